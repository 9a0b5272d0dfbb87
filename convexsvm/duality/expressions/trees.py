"""Traversal, predicates and constructors for cvxpy expression trees."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap

from convexsvm._utils.arrays import Array, Matrix, to_dense
from convexsvm.duality.expressions.cvxpy_internals import get_given_name

type Shape = tuple[int, ...]

ZERO, ONE = cp.Constant(0.0), cp.Constant(1.0)
_MAX_DENSE_SIZE = 40_000  # entries up to which a sparse matrix is faster to compare as dense


def iterate_nodes(roots: Iterable[cp.Expression]) -> Iterator[cp.Expression]:
    """Yield each distinct node under `roots`, in pre-order."""
    seen = set()
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            stack += node.args[::-1]


def get_expressions(problem: cp.Problem) -> list[cp.Expression]:
    return get_roots([problem.objective.expr, *problem.constraints])


def get_roots(parts: Sequence[cp.Expression | cp.Constraint]) -> list[cp.Expression]:
    """Return the expressions among `parts`, and the arguments of the constraints among them."""
    return [x for part in parts for x in (part.args if isinstance(part, cp.Constraint) else [part])]


def get_variables(parts: Sequence[cp.Expression | cp.Constraint]) -> list[cp.Variable]:
    """Return the variables of expressions and constraints, in linear time."""
    return [node for node in iterate_nodes(get_roots(parts)) if isinstance(node, cp.Variable)]


def replace_nodes(
    expression: cp.Expression, replacements: Mapping[int, cp.Expression]
) -> cp.Expression:
    """Return `expression` with `replacements`, keyed by `id`. Unchanged subtrees are shared."""
    if id(expression) in replacements:
        return replacements[id(expression)]
    arguments = [replace_nodes(arg, replacements) for arg in expression.args]
    is_unchanged = all(map(operator.is_, arguments, expression.args, strict=True))
    return expression if is_unchanged else expression.copy(arguments)


def is_affine_atom(node: cp.Expression) -> bool:
    """Return whether a node is an affine atom. `isinstance` is slow on cvxpy's abstract classes."""
    return AffAtom in type(node).__mro__


def is_nonlinear_atom(node: cp.Expression) -> bool:
    """Return whether a node is an atom that is not affine, applied to variables."""
    return bool(node.args) and not is_affine_atom(node) and not node.is_constant()


def get_subspace_mask(x: cp.Variable) -> Array | None:
    """Return the sparsity pattern of a `diag` or `sparsity` variable, and None for any other."""
    if not (x.attributes["diag"] or x.attributes["sparsity"]):
        return None
    mask = np.zeros(x.shape)
    mask[np.diag_indices(len(mask)) if x.attributes["diag"] else x.sparse_idx] = 1
    return mask


def get_literal(expr: cp.Expression) -> float | None:
    """Return the value of an unnamed scalar Constant, and None for any other expression."""
    if isinstance(expr, cp.Constant) and expr.shape == () and get_given_name(expr) is None:
        return float(expr.value)
    return None


def is_symbolic_literal(expr: cp.Expression) -> bool:
    """Return whether a literal must stay a factor of its own, so that nothing rounds it."""
    return getattr(expr, "is_symbolic", False)


@lru_cache(maxsize=64)  # the same few factors recur in every derivation
def create_literal(number: float) -> cp.Constant:
    return cp.Constant(number)


def get_stored_value(expr: cp.Expression) -> Matrix | None:
    """Return a constant's current value, or None if it is unset or needs a callback."""
    if type(expr) is not cp.Constant and any(
        isinstance(parameter, cp.CallbackParam) for parameter in expr.parameters()
    ):
        return None
    return expr.value


def unwrap_expression(expr: cp.Expression) -> cp.Expression:
    while isinstance(expr, Wrap):
        expr = expr.args[0]
    return expr


def get_squared_matrix(root: cp.Expression | None) -> cp.Expression | None:
    """Return P if `root` is a derived leaf R with RᵀR = P, and None otherwise."""
    return getattr(root, "root_of", None)


def get_inverted_matrix(inverse: cp.Expression) -> cp.Expression | None:
    """Return P if `inverse` is a derived leaf that equals P⁻¹, and None otherwise."""
    return getattr(inverse, "inverse_of", None)


def get_original_bound(bound: cp.Expression) -> cp.Expression | None:
    """Return b if `bound` is a derived leaf that equals b with 0 for each infinite entry."""
    return getattr(bound, "finite_part_of", None)


def get_summands(expr: cp.Expression) -> list[cp.Expression] | None:
    """Return the signed terms of a long sum, if `expr` is the sparse product that replaces it."""
    build_summands = getattr(expr, "get_summands", None)
    return build_summands and build_summands()


def is_symmetric(expr: cp.Expression) -> bool:
    """Return whether a leaf equals its transpose. cvxpy's own test has a tolerance."""
    expr = unwrap_expression(expr)
    if expr.args or expr.ndim < 2 or expr.shape[-1] != expr.shape[-2]:
        return False
    if not isinstance(expr, cp.Constant):
        return bool(expr.is_symmetric())
    value = expr.value
    if sp.issparse(value) and expr.size > _MAX_DENSE_SIZE:
        return expr.ndim == 2 and (value != value.T).nnz == 0
    value = to_dense(value)
    return bool((value == value.mT).all())


def are_transposes(A: cp.Expression, B: cp.Expression) -> bool:
    """Return whether A = Bᵀ, by structure or, for two Constants, by value."""
    if A.ndim != 2 or A.shape != B.shape[::-1]:
        return False
    if isinstance(A, cp.Constant) and isinstance(B, cp.Constant):
        return not abs(A.value - B.value.T).max()
    return any(transpose_matrix(left) is right for left, right in ((A, B), (B, A)))


def transpose_matrix(matrix: cp.Expression) -> cp.Expression:
    """Return `matrix` with its last two axes swapped."""
    if is_symmetric(matrix):
        return unwrap_expression(matrix)
    if matrix.ndim > 2:
        return cp.swapaxes(matrix, -1, -2)
    return matrix.args[0] if is_transpose(matrix) else matrix.T


def is_transpose(expr: cp.Expression) -> bool:
    return (
        isinstance(expr, transpose)
        and expr.ndim == 2
        and (expr.axes is None or expr.axes[0] % 2 == 1)
    )


def create_flat_indices(shape: Shape, order: Literal["C", "F"] = "C") -> Array:
    """Return an array of `shape` that holds each entry's own flat index."""
    return np.arange(math.prod(shape)).reshape(shape, order=order)


def reshape_expression(expr: cp.Expression, shape: Shape) -> cp.Expression:
    return expr if expr.shape == shape else cp.reshape(expr, shape, order="F")


def flatten_expression(expr: cp.Expression) -> cp.Expression:
    return reshape_expression(expr, (expr.size,))


def split_terms(expression: cp.Expression) -> list[cp.Expression]:
    """Return the summands of `expression`. cvxpy flattens nested sums."""
    return expression.args if isinstance(expression, AddExpression) else [expression]


def add_expressions(terms: list[cp.Expression]) -> cp.Expression:
    """Return the sum of scalars and arrays of one shape, in linear time, unlike repeated `+`."""
    if len(terms) < 2:
        return terms[0] if terms else ZERO
    shape = max((term.shape for term in terms), key=len)
    return AddExpression([cp.promote(term, shape) for term in terms])


def negate_expression(expr: cp.Expression) -> cp.Expression:
    """Return −`expr`, term by term, with the positive terms first."""
    terms = split_terms(expr)
    positive = [term.args[0] for term in terms if isinstance(term, NegExpression)]
    negative = [-t for t in terms if not isinstance(t, NegExpression) and get_literal(t) != 0]
    return add_expressions(positive + negative)
