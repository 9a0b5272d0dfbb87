"""An exact test of positive semidefiniteness."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.sparse import RationalMatrix, add_matrices
from convexsvm.errors import TooLargeError

MAX_BLOCK_ORDER = 1000
MAX_SINGULAR_BLOCK_ORDER = 300
_FACTOR_BITS = 60  # of the integers that a Cholesky factor is rounded to
_CLEAR_EIGENVALUE = 1e-13  # relative to a unit diagonal


def is_semidefinite(matrix: RationalArray | RationalMatrix) -> bool:
    """Return whether xᵀMx ≥ 0 for all x. Each connected block is tested separately."""
    matrix = RationalMatrix.from_dense(matrix)
    symmetric = add_matrices([matrix, matrix.T]).sum_duplicates()
    edges = np.ones(len(symmetric.rows)), (symmetric.rows, symmetric.columns)
    _, labels = connected_components(sp.csr_array(edges, symmetric.shape), directed=False)
    is_diagonal = symmetric.rows == symmetric.columns
    is_undominated = _find_undominated_rows(symmetric, is_diagonal)
    blocks = (np.flatnonzero(labels == label) for label in np.unique(labels[is_undominated]))
    return all(_is_block_semidefinite(symmetric.select(block, block)) for block in blocks)


def _find_undominated_rows(matrix: RationalMatrix, is_diagonal: Array) -> Array:
    """Return a mask of the rows whose Gershgorin disc contains a negative number."""
    terms = matrix.values.apply(lambda entries: np.where(is_diagonal, entries, -abs(entries)))
    ones = RationalArray.from_integers(1).broadcast(matrix.shape[1:])
    return (RationalMatrix(matrix.shape, matrix.rows, matrix.columns, terms) @ ones).signs < 0


def _is_block_semidefinite(block: RationalMatrix) -> bool:
    order = block.shape[0]
    _validate_order(order, MAX_BLOCK_ORDER, "block")
    matrix = block.to_dense().reduce()
    if matrix.signs.diagonal().min() <= 0:  # in a connected block, a zero has a non-zero beside it
        return False
    if (verdict := _test_with_float_hint(matrix)) is not None:
        return verdict
    _validate_order(order, MAX_SINGULAR_BLOCK_ORDER, "nearly singular block")
    # det(tI + M) has no root t > 0 exactly if none of its coefficients is negative.
    return all(coefficient >= 0 for coefficient in (-matrix.integer_matrix).charpoly().coeffs())


def _test_with_float_hint(matrix: RationalArray) -> bool | None:
    """Look for a vector with xᵀMx < 0, or an L for which M − LLᵀ is diagonally dominant."""
    half_bits = [entry.bit_length() // 2 for entry in matrix.numerators.diagonal()]
    largest = max(half_bits)
    scales = RationalArray.from_integers([2 ** (largest - bits) for bits in half_bits])
    scaled = RationalArray(matrix.numerators, 4**largest) * scales * scales.reshape((-1, 1))
    floats = scaled.to_floats().clip(-4, 4)  # the diagonal is in [1/2, 2)
    eigenvalues, eigenvectors = np.linalg.eigh(floats)
    if eigenvalues[0] < _CLEAR_EIGENVALUE * len(floats):
        vector = _round_to_rationals(eigenvectors[:, 0])
        return False if (vector @ (scaled @ vector)).signs < 0 else None
    shift = eigenvalues[0] / 2 * np.eye(len(floats))
    factor = _round_to_rationals(np.linalg.cholesky(floats - shift))
    remainder = RationalMatrix.from_dense(scaled - factor @ factor.T)
    is_undominated = _find_undominated_rows(remainder, remainder.rows == remainder.columns)
    return None if is_undominated.any() else True


def _round_to_rationals(values: Array) -> RationalArray:
    integers = np.ldexp(values, _FACTOR_BITS).astype(np.int64)
    return RationalArray.from_integers(integers, 2**_FACTOR_BITS)


def _validate_order(order: int, limit: int, kind: str) -> None:
    if order > limit:
        raise TooLargeError(
            f"The matrix of a quad_form has a {kind} of order {order:,}, and exact=True tests "
            f"semidefiniteness up to order {limit:,}. Write the term as sum_squares(F @ x)."
        )
