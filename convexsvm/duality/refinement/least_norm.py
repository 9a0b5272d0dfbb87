"""Least-norm solutions of Bv = r, for a matrix B in triplet form."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.linalg import blas, lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm.duality.expressions.jacobian import Triplets, add_triplets

type LinearSolver = Callable[[Array], Array]

_MAX_FLOPS = 1e10  # of a factorisation
_MAX_GRAM_PRODUCTS = 5e7  # multiplications that form a sparse Gram matrix of large order
_SPARSE_SETUP_FLOPS = 6e6  # dense operations that take as long as setting up a sparse product
_SPARSE_SLOWDOWN = 30  # dense operations in the time of one sparse operation
_MIN_TALL_ROW_COUNT = 300  # from which Woodbury's identity replaces BBᵀ for a tall B
_MIN_SPARSE_LU_ORDER = 150
_MAX_SPARSE_LU_DENSITY = 0.1
_REGULARIZATION = 1e-14  # relative, for linearly dependent rows
_BORDERED_REGULARIZATION_FACTOR = 100
_DENSE_LINE_FACTOR = 10  # times √order: a row or column with more non-zeros is dense
_MAX_BORDER_SIZE = 50
_MAX_SVD_FLOPS = 1e8
_RANK_TOLERANCE = 1e-14


def create_direct_solver(B: Triplets, column_count: int) -> LinearSolver | None:
    """Factorise the normal equations. Return None if that would exceed the flop limit."""
    if B.row_count > _MIN_TALL_ROW_COUNT:
        is_coupling = np.bincount(B.columns, minlength=column_count) > 1
        if B.row_count > 2 * is_coupling.sum():
            return _create_tall_solver(B, is_coupling)
    transposed, solve = B.transpose(column_count), _factorize_gram(B, column_count)
    return solve and (lambda r: transposed @ solve(r))


def _create_tall_solver(B: Triplets, is_coupling: Array) -> LinearSolver | None:
    """Factorise a matrix of the order of the coupling columns C, by Woodbury's identity.

    Each other column has one entry, so BBᵀ = D + CCᵀ for a diagonal D. The part of v that
    multiplies C solves (I + CᵀD⁻¹C)v = CᵀD⁻¹r, and the other columns absorb the residual.
    """
    in_block, order = is_coupling[B.columns], int(is_coupling.sum())
    singles = Triplets(len(is_coupling), B.columns, B.rows, ~in_block * B.values)
    rows, values = B.rows[in_block], B.values[in_block]
    C = Triplets(B.row_count, rows, (is_coupling.cumsum() - 1)[B.columns[in_block]], values)
    D = np.bincount(B.rows, singles.values**2, B.row_count) + _compute_ridge(B)
    identity = Triplets(order, np.arange(order), B.row_count + np.arange(order), np.ones(order))
    factor = add_triplets([C.scale_rows(D**-0.5).transpose(order), identity])
    if (solve_block := _factorize_gram(factor, B.row_count + order) if order else np.copy) is None:
        return None

    def solve(right_side: Array) -> Array:
        block = solve_block(C.transpose(order) @ (right_side / D))
        solution = singles @ ((right_side - C @ block) / D)
        solution[is_coupling] = block
        return solution

    return solve


def create_svd_solver(B: Triplets, column_count: int) -> LinearSolver | None:
    """Use the pseudo-inverse, which does not square the condition number, if B is small."""
    used, columns = np.unique(B.columns, return_inverse=True)
    shape = B.row_count, len(used)
    if min(shape) ** 2 * max(shape) > _MAX_SVD_FLOPS or not np.isfinite(B.values).all():
        return None
    dense = Triplets(B.row_count, B.rows, columns, B.values).to_csr(len(used)).toarray()
    left, singular_values, right = np.linalg.svd(dense, full_matrices=False)
    is_kept = singular_values > _RANK_TOLERANCE * singular_values.max(initial=0.0)
    left, right = left[:, is_kept] / singular_values[is_kept], right[is_kept]
    return lambda r: np.bincount(used, (r @ left) @ right, column_count)


def create_iterative_solver(B: Triplets, column_count: int) -> LinearSolver:
    """Return an approximate solver, by LSMR."""
    matrix = B.to_csr(column_count)
    return lambda r: scipy.sparse.linalg.lsmr(matrix, r, atol=1e-9, btol=1e-9, maxiter=100)[0]


def _compute_ridge(B: Triplets) -> Array:
    squared_norms = np.bincount(B.rows, B.values**2, B.row_count)
    return np.where(squared_norms > 0, _REGULARIZATION * squared_norms, 1.0)


def _factorize_gram(B: Triplets, column_count: int) -> LinearSolver | None:
    """Return a solver for the regularised BBᵀ, dense or sparse according to which is faster."""
    order = B.row_count
    column_sizes = np.bincount(B.columns, minlength=column_count).astype(float)
    ridge, is_coupling = _compute_ridge(B), column_sizes > 1
    coupling_count = np.count_nonzero(is_coupling)
    if order**2 * (coupling_count + order / 3) <= _SPARSE_SETUP_FLOPS:
        return _factorize(_compute_dense_gram(B, is_coupling, ridge))
    row_sizes = np.bincount(B.rows, minlength=order)
    threshold = _DENSE_LINE_FACTOR * np.sqrt(order)
    is_dense_row, is_dense_column = row_sizes > threshold, column_sizes > threshold
    if 0 < is_dense_row.sum() + is_dense_column.sum() <= min(_MAX_BORDER_SIZE, order / 10):
        return _factorize_bordered(B.to_csr(column_count), is_dense_row, is_dense_column, ridge)

    sparse_products = column_sizes @ column_sizes
    is_dense_faster = order**2 * (coupling_count + 3) <= _SPARSE_SLOWDOWN * sparse_products
    if is_dense_faster and order**3 / 3 <= _MAX_FLOPS:
        return _factorize(_compute_dense_gram(B, is_coupling, ridge))
    return _factorize_sparse_gram(B, column_count, ridge)


def _factorize_sparse_gram(B: Triplets, column_count: int, ridge: Array) -> LinearSolver | None:
    order, column_sizes = B.row_count, np.bincount(B.columns).astype(float)
    is_dense_lu_affordable = order**3 / 3 <= _MAX_FLOPS
    if not is_dense_lu_affordable and column_sizes @ column_sizes > _MAX_GRAM_PRODUCTS:
        return None
    diagonal = Triplets(order, np.arange(order), column_count + np.arange(order), np.sqrt(ridge))
    augmented = add_triplets([B, diagonal]).to_csr(column_count + order)
    gram = augmented @ augmented.T
    is_affordable = is_dense_lu_affordable or _is_sparse_lu_affordable(gram)
    return _factorize(gram) if is_affordable else None


def _factorize_bordered(
    B: sp.csr_array, is_dense_row: Array, is_dense_column: Array, ridge: Array
) -> LinearSolver | None:
    """Eliminate a few dense rows and columns by a Schur complement, so that BBᵀ stays sparse.

    With B = [S D], the system is [[SSᵀ, D], [Dᵀ, −I]], and its border also holds S's dense rows.
    """
    ridge = ridge * _BORDERED_REGULARIZATION_FACTOR  # S alone may have dependent rows
    S, D = B[:, ~is_dense_column], B[:, is_dense_column].toarray()
    core, dense = S[~is_dense_row], S[is_dense_row].toarray()
    entries = core.tocoo()
    triplets = Triplets(core.shape[0], entries.row, entries.col, entries.data)
    if (
        solve_core := _factorize_sparse_gram(triplets, core.shape[1], ridge[~is_dense_row])
    ) is None:
        return None
    border = np.hstack([core @ dense.T, D[~is_dense_row]])
    corner = np.block(
        [
            [dense @ dense.T + np.diag(ridge[is_dense_row]), D[is_dense_row]],
            [D[is_dense_row].T, -np.eye(D.shape[1])],
        ]
    )
    eliminated = solve_core(border)
    solve_border = _factorize(corner - border.T @ eliminated)

    def solve(right_side: Array) -> Array:
        partial = solve_core(right_side[~is_dense_row])
        tail = solve_border(
            np.append(right_side[is_dense_row], np.zeros(D.shape[1])) - border.T @ partial
        )
        solution = np.empty(len(right_side))
        solution[~is_dense_row], solution[is_dense_row] = (
            partial - eliminated @ tail,
            tail[: len(dense)],
        )
        return solution

    return solve


def _compute_dense_gram(B: Triplets, is_coupling: Array, ridge: Array) -> Array:
    """Return BBᵀ + diag(ridge). A column with one entry adds only to the diagonal."""
    order, width = B.row_count, np.count_nonzero(is_coupling)
    # The other columns go to a spare last one, which is faster than selecting the entries.
    offsets = order * np.where(is_coupling, is_coupling.cumsum() - 1, width)
    entries = np.bincount(offsets[B.columns] + B.rows, B.values, order * (width + 1))
    block, singles = (
        entries.reshape(width + 1, order)[:width].T,
        np.flatnonzero(~is_coupling[B.columns]),
    )
    # SciPy's BLAS, as for the factorisation: its threads and NumPy's would compete.
    gram = blas.dgemm(1.0, block, block, trans_b=True)
    gram.flat[:: order + 1] += ridge + np.bincount(B.rows[singles], B.values[singles] ** 2, order)
    return gram


def _is_sparse_lu_affordable(gram: sp.csr_array) -> bool:
    """Bound the flop count by the envelope, in the given order or the reverse Cuthill-McKee one."""

    def is_affordable(positions: Array) -> bool:
        bandwidths = positions - np.minimum.reduceat(positions[gram.indices], gram.indptr[:-1])
        return bool(np.square(bandwidths, dtype=float).sum() <= _MAX_FLOPS)

    return is_affordable(np.arange(gram.shape[0])) or is_affordable(
        np.argsort(reverse_cuthill_mckee(gram, symmetric_mode=True))
    )


def _factorize(gram: Matrix) -> LinearSolver:
    order = gram.shape[0]
    is_large_and_sparse = is_sparse(gram) and order > _MIN_SPARSE_LU_ORDER
    if is_large_and_sparse and gram.size < _MAX_SPARSE_LU_DENSITY * order**2:
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.01}
        return scipy.sparse.linalg.splu(gram.T, options={"SymmetricMode": True}, **options).solve
    lu, pivots, _ = lapack.dgetrf(to_dense(gram), overwrite_a=True)
    return lambda r: lapack.dgetrs(lu, pivots, r)[0]
