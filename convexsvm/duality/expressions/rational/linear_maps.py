"""The exact matrix of one affine atom, from the floating-point Jacobian of its index pattern."""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression

from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Jacobian, VariableLayout
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.sparse import RationalMatrix
from convexsvm.errors import UnsupportedError

PRODUCT_ATOMS = (MulExpression, cp.multiply, DivExpression, cp.kron, cp.convolve, cp.conv)


def build_structural_map(atom: cp.Expression) -> RationalMatrix:
    """Return the integer matrix of an atom that only moves and adds its arguments' entries."""
    placeholders = [cp.Variable(argument.shape) for argument in atom.args]
    shape, rows, columns, values = _compute_pattern(atom.copy(placeholders), placeholders)
    return RationalMatrix(shape, rows, columns, RationalArray.from_integers(values))


def build_product_map(
    atom: cp.Expression, constant_index: int, constant: RationalArray | RationalMatrix
) -> RationalMatrix:
    """Return the matrix of a product in one argument, if the other one has the value `constant`.

    Each entry of that matrix is an entry of the constant, so 1-based indices replace those.
    """
    arguments = [cp.Variable(argument.shape) for argument in atom.args]
    if isinstance(constant, RationalMatrix):
        constant = constant.sum_duplicates()
        entries = constant.values
        pattern = constant.to_floats()
        pattern.data = np.arange(1.0, entries.size + 1)
    else:
        entries = constant.reshape(-1)
        pattern = np.arange(1.0, entries.size + 1).reshape(constant.shape)
        pattern = pattern * constant.numerators.astype(bool)
    arguments[constant_index] = cp.Constant(pattern)
    if isinstance(atom, DivExpression):
        product, entries = cp.multiply(*arguments), RationalArray.from_integers(1) / entries
    else:
        product = atom.copy(arguments)
    shape, rows, columns, indices = _compute_pattern(product, [arguments[1 - constant_index]])
    is_nonzero = indices > 0
    values = entries[indices[is_nonzero] - 1]
    return RationalMatrix(shape, rows[is_nonzero], columns[is_nonzero], values)


def _compute_pattern(
    atom: cp.Expression, variables: list[cp.Variable]
) -> tuple[tuple[int, int], np.ndarray, np.ndarray, np.ndarray]:
    layout = VariableLayout(variables)
    jacobian = Jacobian(layout, Evaluator())
    matrix = jacobian(atom)
    if not jacobian.is_complete:
        raise UnsupportedError(f"This {type(atom).__name__} is too large for exact=True.")
    return (atom.size, layout.size), matrix.rows, matrix.columns, matrix.values.astype(np.int64)
