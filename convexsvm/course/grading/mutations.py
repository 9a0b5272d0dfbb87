"""Mutations: the common errors in a dual, as edits of the derived one.

A mutation edits one part: some terms of the objective, or some constraints. Parts are selected by
their structure and not by their values, so one mutation applies to every instance.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cvxpy as cp
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.pnorm import Pnorm

from convexsvm._utils.arrays import to_dense
from convexsvm.course.grading.instances import Instance
from convexsvm.duality.dualization.closed_form import FinalDual
from convexsvm.duality.dualization.elimination import DualConstraint
from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.trees import (
    add_expressions,
    get_literal,
    is_symmetric,
    is_transpose,
    iterate_nodes,
    replace_nodes,
    split_terms,
)
from convexsvm.duality.printing import orient_constraint
from convexsvm.duality.printing.layout import is_sign_constraint

type Part = cp.Expression | cp.Constraint
type Edit = Callable[[Part, Instance], Part | None]  # None removes the part
type Substitution = Callable[[cp.Expression], cp.Expression | None]  # None keeps the node

_RELATIONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    ">>": operator.rshift,
    "<<": operator.lshift,
}
_MAX_GROUP_SIZE = 6  # the parts of a larger group come from a loop, and are mutated only together
_MAX_SIDE_TERM_COUNT = 5
_NORM_TYPES = cp.norm1, cp.norm_inf, Pnorm
_BOUND_ERRORS: dict[str, Callable[[cp.Expression, Instance], object]] = {
    "1": lambda bound, _: 1,
    "the reciprocal of {}": lambda bound, _: 1 / bound,
    "twice {}": lambda bound, _: 2 * bound,
    "half of {}": lambda bound, _: bound / 2,
}


class Selector(NamedTuple):
    """The parts of one category: all of them, or only the one at `ordinal`."""

    is_objective: bool
    category: Hashable
    ordinal: int | None = None


@dataclass(frozen=True, eq=False)
class Mutation:
    selector: Selector | None
    symptom: str  # completes "It seems that ..."
    explanation: str
    edit: Edit = lambda part, instance: part
    is_common: bool = True  # whether it is also tried in pairs
    options: Mapping[str, object] = field(default_factory=dict)  # for a different primal


def generate_mutations(instance: Instance) -> Iterator[Mutation]:
    """Yield the mutations that apply to any problem, described in the symbols of `instance`."""
    terms = split_terms(instance.dual.objective)
    for selector, indices in group_parts(instance).items():
        if selector.is_objective:
            yield from _mutate_terms(selector, [terms[i] for i in indices], instance)
        else:
            yield from _mutate_constraints(selector, indices, instance)


def apply_mutations(mutations: Sequence[Mutation], instance: Instance) -> FinalDual:
    for mutation in mutations:
        if mutation.options:
            instance = replace(instance, options={**instance.options, **mutation.options})
    terms: list[Part | None] = [*split_terms(instance.dual.objective)]
    constraints: list[Part | None] = [each.constraint for each in instance.dual.constraints]
    groups = group_parts(instance)
    for mutation in mutations:
        if mutation.selector is not None:
            parts = terms if mutation.selector.is_objective else constraints
            for index in groups.get(mutation.selector, ()):
                if (part := parts[index]) is not None:
                    parts[index] = mutation.edit(part, instance)
    return instance.dual._replace(
        objective=add_expressions([term for term in terms if term is not None]),
        constraints=tuple(DualConstraint(each, None) for each in constraints if each is not None),
    )


def group_parts(instance: Instance) -> dict[Selector, list[int]]:
    """Return the indices of the constraints or of the objective's terms for each selector."""
    positions = {x: position for position, x in enumerate(instance.primal.variables())}
    categories: dict[Selector, list[int]] = defaultdict(list)
    for index, each in enumerate(instance.dual.constraints):
        source = (
            None
            if each.source is None
            else get_given_name(each.source) or positions.get(each.source)
        )
        category = source, type(each.constraint).__name__, is_sign_constraint(each.constraint)
        categories[Selector(False, category)].append(index)
    for index, term in enumerate(split_terms(instance.dual.objective)):
        if get_literal(term) != 0:
            categories[Selector(True, _classify_term(term))].append(index)
    groups: dict[Selector, list[int]] = {}
    for selector, indices in categories.items():
        if 1 < len(indices) <= _MAX_GROUP_SIZE:
            groups |= {selector._replace(ordinal=k): [index] for k, index in enumerate(indices)}
        groups[selector] = indices
    return groups


def substitute_nodes(part: Part, substitution: Substitution) -> Part:
    """Return `part` with each node replaced for which `substitution` gives an expression."""
    roots = part.args if isinstance(part, cp.Constraint) else [part]
    replacements = {
        id(node): new for node in iterate_nodes(roots) if (new := substitution(node)) is not None
    }
    replaced = [replace_nodes(root, replacements) for root in roots]
    return part.copy(replaced) if isinstance(part, cp.Constraint) else replaced[0]


def describe_constraints(indices: Sequence[int], instance: Instance) -> str:
    constraints = [instance.dual.constraints[index].constraint for index in indices]
    return instance.printer.format(constraints[0]) + " (and each one like it)" * (len(indices) > 1)


def change_bound(change: Callable[[cp.Expression, Instance], object]) -> Edit:
    """Return an edit that replaces the right side of a constraint."""

    def edit_constraint(constraint: cp.Constraint, instance: Instance) -> cp.Constraint:
        sides = orient_constraint(constraint)
        if sides is None or not has_constant_bound(constraint):
            return constraint
        return _relate(sides[0], sides[1], change(sides[2], instance))

    return edit_constraint


def has_constant_bound(constraint: cp.Constraint) -> bool:
    """Return whether the right side is constant, and has no zero entry."""
    sides = orient_constraint(constraint)
    return sides is not None and sides[2].is_constant() and bool(to_dense(sides[2].value).all())


def explain_constraint(dual_constraint: DualConstraint, instance: Instance) -> str:
    """Return the step of the derivation that produces a constraint."""
    derivation, printer = instance.derivation, instance.printer
    constraint, source = dual_constraint.constraint, dual_constraint.source
    conjugates = {u: each for each in derivation.conjugates for u in each.variables}
    for equation in derivation.stationarity:
        if equation.variable is source:
            eliminated = {
                each.variable for each in instance.dual.eliminations if each.source is source
            }
            is_nonlinear = any(
                source in set(each.atom.variables()) and (each.gradient or u in eliminated)
                for u, each in conjugates.items()
            )
            if is_nonlinear or not derivation.is_convex:
                return f"Otherwise the Lagrangian is unbounded in {printer.format(source)}."
            is_equation = isinstance(constraint, cp.constraints.Equality)
            signs = "" if is_equation else ", where each multiplier must be in its cone"
            if isinstance(constraint, cp.constraints.Inequality):
                signs = ", where no multiplier of an inequality is negative"
            return (
                f"The Lagrangian is linear in {printer.format(source)}, so it is bounded only if "
                f"{printer.format_stationarity(equation)}{signs}."
            )
    for variable in constraint.variables():
        if variable in conjugates:
            atom = printer.format(conjugates[variable].atom)
            name = printer.format(variable)
            return f"{name} is a weighted subgradient of {atom}, which limits its range."
    if is_sign_constraint(constraint):
        return "The multiplier of an inequality is never negative, or g would be no bound on p*."
    return "Outside this constraint, the dual function gives no bound on p*."


def _mutate_constraints(
    selector: Selector, indices: Sequence[int], instance: Instance
) -> Iterator[Mutation]:
    first = instance.dual.constraints[indices[0]]
    text, explanation = describe_constraints(indices, instance), explain_constraint(first, instance)

    def create(symptom: str, edit: Edit, is_common: bool = True) -> Mutation:
        return Mutation(selector, symptom, explanation, edit, is_common)

    def create_replacement(edit: Edit) -> Mutation:
        mutated = instance.printer.format(edit(first.constraint, instance))
        return create(f"you have {mutated} in place of {text}", edit)

    yield create(f"the constraint {text} is missing", remove_part)
    if (sides := orient_constraint(first.constraint)) is None:
        return
    left, relation, right = sides
    if left.is_affine() and right.is_affine():
        relations = (">>", "<<") if relation in (">>", "<<") else ("<=", "==", ">=")
        yield from (
            create_replacement(_change_relation(other)) for other in relations if other != relation
        )
    if has_constant_bound(first.constraint):
        yield create_replacement(change_bound(lambda bound, _: -bound))
        for template, change in _BOUND_ERRORS.items():
            symptom = f"your bound in {text} is {template.format(instance.printer.format(right))}"
            yield create(symptom, change_bound(change), False)
    if 1 < len(terms := split_terms(left)) <= _MAX_SIDE_TERM_COUNT:
        for position, term in enumerate(terms):
            name = instance.printer.format(_strip_sign(term))
            yield create(f"{name} has the wrong sign in {text}", _scale_side_term(position, -1))
            yield create(f"{name} is missing from {text}", _scale_side_term(position, 0), False)
    yield from _mutate_atoms(selector, left, text, instance)


def _mutate_terms(
    selector: Selector, terms: Sequence[cp.Expression], instance: Instance
) -> Iterator[Mutation]:
    text = instance.printer.format(_strip_sign(terms[0])) + " (and each one like it)" * (
        len(terms) > 1
    )
    subject = f"the {selector.category} term {text}"
    if selector.category in ("constant", "linear"):
        explanation = "Collect the terms of the Lagrangian that contain no primal variable."
    else:
        explanation = "Substitute the minimiser into both the objective and the constraint terms."

    def create(symptom: str, factor: float, is_common: bool = True) -> Mutation:
        return Mutation(selector, symptom, explanation, lambda term, _: factor * term, is_common)

    yield create(f"{subject} has the wrong sign", -1)
    yield Mutation(selector, f"{subject} is missing", explanation, remove_part)
    yield create(f"{subject} is doubled" + ", as if the ½ were lost" * text.startswith("½"), 2)
    yield create(f"{subject} is halved", 0.5)
    if selector.category == "quadratic":
        yield create(f"{subject} is 4 times too large", 4, False)
    yield from _mutate_atoms(selector, terms[0], subject, instance)


def _mutate_atoms(
    selector: Selector, expression: cp.Expression, location: str, instance: Instance
) -> Iterator[Mutation]:
    """Yield the errors inside an expression: a missing transpose, or the wrong norm."""
    nodes = list(iterate_nodes([expression]))

    def remove_transpose(node: cp.Expression) -> cp.Expression | None:
        is_square = is_transpose(node) and node.shape[0] == node.shape[1]
        return node.args[0] if is_square and not is_symmetric(node.args[0]) else None

    def create(symptom: str, explanation: str, substitution: Substitution) -> Mutation:
        return Mutation(
            selector,
            symptom,
            explanation,
            lambda part, _: substitute_nodes(part, substitution),
            False,
        )

    if any(remove_transpose(node) is not None for node in nodes):
        explanation = "νᵀAx = (Aᵀν)ᵀx, so the dual has the transpose of the primal's matrix."
        yield create(f"a transpose is missing from {location}", explanation, remove_transpose)
    if any(isinstance(node, _NORM_TYPES) and node.args[0].ndim == 1 for node in nodes):
        explanation = "The dual has the dual norm: ℓ₁ and ℓ∞ exchange, and ℓ₂ is its own dual."
        for name, order in {"ℓ₁": 1, "ℓ₂": 2, "ℓ∞": math.inf}.items():

            def replace_norm(node: cp.Expression, order: float = order) -> cp.Expression | None:
                is_norm = isinstance(node, _NORM_TYPES) and node.args[0].ndim == 1
                return cp.norm(node.args[0], order) if is_norm else None

            yield create(f"you have the {name} norm in {location}", explanation, replace_norm)


def remove_part(part: Part, instance: Instance) -> None:
    return None


def _change_relation(relation: str) -> Edit:
    def edit_constraint(constraint: cp.Constraint, _: Instance) -> cp.Constraint:
        sides = orient_constraint(constraint)
        return constraint if sides is None else _relate(sides[0], relation, sides[2])

    return edit_constraint


def _scale_side_term(position: int, factor: float) -> Edit:
    def edit_constraint(constraint: cp.Constraint, _: Instance) -> cp.Constraint:
        sides = orient_constraint(constraint)
        if sides is None:
            return constraint
        terms = [factor * x if i == position else x for i, x in enumerate(split_terms(sides[0]))]
        return _relate(add_expressions(terms), *sides[1:])

    return edit_constraint


def _relate(left: cp.Expression, relation: str, right: object) -> cp.Constraint:
    return _RELATIONS[relation](left, right)


def _classify_term(term: cp.Expression) -> str:
    if term.is_affine():
        return "constant" if term.is_constant() else "linear"
    return "quadratic" if term.is_quadratic() else "nonlinear"


def _strip_sign(term: cp.Expression) -> cp.Expression:
    return term.args[0] if isinstance(term, NegExpression) else term
