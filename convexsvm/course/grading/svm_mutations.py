"""The mutations that are specific to SVMs: labels, kernels, the sample count and the offset."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from convexsvm.course.grading.instances import Instance
from convexsvm.course.grading.mutations import (
    Mutation,
    Part,
    Selector,
    Substitution,
    change_bound,
    describe_constraints,
    explain_constraint,
    group_parts,
    has_constant_bound,
    substitute_nodes,
)
from convexsvm.duality.printing import orient_constraint
from convexsvm.svm.problem import SVM

_QUADRATIC_TERM = Selector(True, "quadratic")


def generate_svm_mutations(
    instance: Instance, svm: SVM, can_add_offset: bool
) -> Iterator[Mutation]:
    groups = group_parts(instance)
    has_labels = svm.classes is not None
    for selector, indices in groups.items():
        if selector.is_objective:
            continue
        first = instance.dual.constraints[indices[0]]
        text, explanation = (
            describe_constraints(indices, instance),
            explain_constraint(first, instance),
        )
        if has_constant_bound(first.constraint) and (sides := orient_constraint(first.constraint)):
            prefix = f"your bound in {text} is {instance.printer.format(sides[2])}"
            divide = change_bound(lambda bound, each: bound / each.primal.X.shape[0])
            multiply = change_bound(lambda bound, each: bound * each.primal.X.shape[0])
            yield Mutation(selector, f"{prefix} divided by n", explanation, divide)
            yield Mutation(selector, f"{prefix} times n", explanation, multiply)
        if has_labels and any(leaf.name() == "y" for leaf in first.constraint.constants()):
            yield Mutation(
                selector, f"the labels are missing from {text}", explanation, _remove_labels
            )
    if can_add_offset and not svm.has_offset and svm.y is not None:
        explanation = "This primal has no offset b, so there is no derivative in b to set to zero."
        symptom = "you have the dual of the problem with an offset"
        yield Mutation(None, symptom, explanation, options={"offset": True})
    if _QUADRATIC_TERM not in groups:
        return
    if has_labels:
        explanation = "Each αᵢ is multiplied by yᵢ, so each pair of samples has the factor yᵢyⱼ."
        yield Mutation(
            _QUADRATIC_TERM,
            "the labels are missing from the quadratic term",
            explanation,
            _remove_labels,
        )
    if Selector(True, "linear") not in groups:
        explanation = "Collect the terms of the Lagrangian that contain no primal variable."
        yield Mutation(
            _QUADRATIC_TERM, "the objective has an extra term 1ᵀα", explanation, _add_sum
        )
    if not svm.instance.design.is_linear:
        explanation = "Every inner product of two samples becomes k(xᵢ, xⱼ)."
        yield Mutation(
            _QUADRATIC_TERM,
            "the quadratic term has xᵢᵀxⱼ in place of the kernel",
            explanation,
            _remove_kernel,
        )


def _remove_labels(part: Part, _: Instance) -> Part:
    return _replace_leaf(part, "y", lambda leaf: cp.Constant(np.ones(leaf.shape)))


def _remove_kernel(part: Part, instance: Instance) -> Part:
    X = instance.primal.X
    return _replace_leaf(part, "K", lambda _: cp.Constant(X @ X.T))


def _add_sum(term: Part, _: Instance) -> Part:
    return term + cp.sum(min(term.variables(), key=lambda variable: variable.id))


def _replace_leaf(part: Part, name: str, build: Substitution) -> Part:
    return substitute_nodes(
        part, lambda node: None if node.args or node.name() != name else build(node)
    )
