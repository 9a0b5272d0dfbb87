"""Constraints in rational arithmetic, for exact certificates and for points on a boundary."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Inequality, NonNeg

from convexsvm._utils.arrays import Array, is_sparse
from convexsvm.duality.dualization.lagrangian import remove_infinite_bounds
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES, EQUALITY_TYPES
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.evaluator import IrrationalValueError, RationalEvaluator
from convexsvm.duality.expressions.rational.reading import read_floats
from convexsvm.duality.expressions.rational.semidefinite import is_semidefinite
from convexsvm.duality.expressions.trees import get_roots, iterate_nodes
from convexsvm.errors import ConvexSVMError

# A floating-point certificate must stay fast, so it checks no more than this exactly.
_MAX_ENTRY_COUNT = 20_000  # in one expression
_MAX_PSD_ORDER = 30


def get_finite_excess(constraint: cp.Constraint) -> tuple[cp.Expression, Array | bool]:
    """Return the e of e ≤ 0 or e = 0, and a mask that is False where its bound is infinite."""
    if isinstance(constraint, Inequality) and (split := remove_infinite_bounds(constraint)):
        return split[0], np.broadcast_to(split[1].value == 0, constraint.shape)
    return -constraint.expr if type(constraint) is NonNeg else constraint.expr, True


def evaluate_excess(constraint: cp.Constraint, point: RationalEvaluator) -> RationalArray:
    expression, is_finite = get_finite_excess(constraint)
    return point.evaluate(expression).mask(is_finite)


def compute_violation(constraint: cp.Constraint, point: RationalEvaluator) -> RationalArray:
    """Return the violation of each entry of an equality or an inequality."""
    excess = evaluate_excess(constraint, point)
    return excess if type(constraint) in EQUALITY_TYPES else excess.mask(excess.signs > 0)


def is_exactly_feasible(constraints: Sequence[cp.Constraint], point: Evaluator) -> bool:
    """Return whether the constraints hold for the binary values of `point` and of the data.

    It is also False if they are large, or if an atom or a cone has no rule in rational arithmetic.
    """
    nodes = list(iterate_nodes(get_roots(constraints)))
    if any(_count_entries(node) > _MAX_ENTRY_COUNT for node in nodes):
        return False
    variables = [node for node in nodes if isinstance(node, cp.Variable)]
    try:
        bindings = [(x, read_floats(point.evaluate(x), is_binary=True)) for x in variables]
        exact = RationalEvaluator(bindings, is_binary=True)
        return all(_is_satisfied(constraint, exact) for constraint in constraints)
    except IrrationalValueError, ZeroDivisionError, ConvexSVMError:
        return False


def _count_entries(node: cp.Expression) -> int:
    if node.args and node.is_constant():
        return 0  # such as the transpose of a sparse matrix
    if not isinstance(node, cp.Constant):
        return node.size
    return node.value.nnz if is_sparse(node.value) else int(np.count_nonzero(node.value))


def _is_satisfied(constraint: cp.Constraint, point: RationalEvaluator) -> bool:
    if type(constraint) in ELEMENTWISE_TYPES:
        return not compute_violation(constraint, point).any()
    if type(constraint) is cp.SOC:
        t, z = (point.evaluate(argument) for argument in constraint.args)
        axis = constraint.axis if len(z.shape) > 1 else None
        slacks = t * t - (z * z).apply(lambda squares: np.sum(squares, axis))
        return bool(t.signs.min() >= 0 and slacks.signs.min() >= 0)
    matrix = constraint.args[0]
    is_small = matrix.ndim == 2 and matrix.shape[0] <= _MAX_PSD_ORDER
    return type(constraint) is cp.PSD and is_small and is_semidefinite(point.evaluate(matrix))
