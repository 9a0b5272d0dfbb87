"""Detect a submitted problem that has the right values because it contains the solution."""

import math
from collections.abc import Iterator, Sequence

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.course.grading.instances import Instance
from convexsvm.course.grading.submission import Submission
from convexsvm.duality.expressions.trees import get_expressions, get_roots, iterate_nodes
from convexsvm.svm.problem import SVM

_MAX_SEARCHED_VALUES = 500  # of one array: among more, one may equal p* by chance
_MULTIPLIER_TOLERANCE = 1e-4  # relative to the largest


def is_hard_coded(submissions: Sequence[Submission]) -> bool:
    """Return whether the submitted problems state the optimum instead of a dual."""
    solved = [
        (each.instance, each.problem)
        for each in submissions
        if math.isfinite(each.value) and each.problem
    ]
    if solved and all(_has_constant_objective(*each) for each in solved):
        return True
    solved = [(instance, problem) for instance, problem in solved if not _is_zero(instance)]
    if solved and _omits_data(*solved[-1]):
        return True
    optima = set()
    for instance, problem in solved:
        dual = instance.dual
        derived = get_roots([dual.objective, *(each.constraint for each in dual.constraints)])
        if not _contains_optimum(derived, instance):
            if not _contains_optimum(get_expressions(problem), instance):
                return False
            optima.add(f"{instance.optimum:.4g}")
    return len(optima) > 1  # one coincidence is possible


def _is_zero(instance: Instance) -> bool:
    return instance.is_close(0, instance.optimum)


def _has_constant_objective(instance: Instance, problem: cp.Problem) -> bool:
    return problem.objective.expr.is_constant() and not instance.dual.objective.is_constant()


def _omits_data(instance: Instance, problem: cp.Problem) -> bool:
    """Return whether an SVM's dual has too few distinct constants to depend on every sample."""
    if not (isinstance(svm := instance.primal, SVM) and svm.instance.is_box_qp):
        return False
    matrix = abs(to_dense(svm.instance.model.f.matrix.value))
    required_count = min(len(np.unique(matrix)), len(np.unique(matrix, axis=0))) / 2
    constants = [each.ravel() for each in _iterate_constants(get_expressions(problem))]
    return len(np.unique(np.concatenate([[0.0], *constants]))) < required_count


def _contains_optimum(roots: Sequence[cp.Expression], instance: Instance) -> bool:
    """Return whether a constant is an SVM's optimal α, or has p* as an entry or as its sum."""
    alpha, optimum = abs(instance.alpha), abs(instance.optimum)
    for constant in _iterate_constants(roots):
        if constant.size == alpha.size > 1:
            error = abs(constant.ravel() - alpha).max()
            if error <= _MULTIPLIER_TOLERANCE * alpha.max():
                return True
        values = np.unique(constant)
        nearest = values[abs(values - optimum).argmin()]
        is_entry = len(values) <= _MAX_SEARCHED_VALUES and instance.is_close(nearest, optimum)
        if is_entry or instance.is_close(constant.sum(), optimum):
            return True
    return False


def _iterate_constants(roots: Sequence[cp.Expression]) -> Iterator[Array]:
    """Yield the absolute value of each constant subexpression, and of each variable's bounds."""
    for node in iterate_nodes(roots):
        if isinstance(node, cp.Variable):
            bounds = (bound for bound in node.attributes["bounds"] or () if bound is not None)
            yield from (abs(to_dense(cp.Expression.cast(bound).value)) for bound in bounds)
        elif node.size and node.is_constant():
            yield abs(to_dense(node.value))
