"""Solvers for the KKT system that the interior-point method, ADMM and polishing share.

With D a non-negative diagonal matrix, the system is::

    (Q + D)·Δα + A·Δz = gradient
    weight_mask∘Δz − Aᵀ·Δα = residual
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from convexsvm._utils.arrays import EPS, Array, Matrix, is_sparse, to_dense
from convexsvm._utils.threads import map_parallel
from convexsvm.engine.standard_form import Iterate, StandardForm
from convexsvm.kernels.distances import split_row_blocks

RANK_TOLERANCE = 1e-12  # for the pivots of a QR factorisation whose columns have unit norm
# Regularisation is relative to the diagonal.
MIN_REGULARIZATION, MAX_REGULARIZATION = 64 * EPS, 1e3
SCHUR_REGULARIZATION, PROJECTION_REGULARIZATION = 2 * EPS, 1e-13
MAX_PROJECTION_ROUNDS, REFINEMENT_STEPS = 6, 3
PROJECTION_ROUNDINGS = 64
MIN_TASK_ENTRIES, MAX_TASK_COUNT = 60_000, 8


class SchurSolver:
    """Eliminates Δα and factorises the Schur complement: without Q, the normal equations."""

    def __init__(
        self,
        problem: StandardForm,
        Q: Array | None,
        A: Matrix,
        diagonal: Array,
        regularization: float = MIN_REGULARIZATION,
    ) -> None:
        self.A, self.weight_mask = A, problem.weight_mask
        self.A_transpose = problem.A_transpose if A is problem.A else A.T
        self.fixed: list[int] = []
        self.solve_hessian: Callable[[Array], Array]
        if Q is None:
            weights = 1 / diagonal
            self.solve_hessian = partial(np.multiply, weights)
            schur_complement = _compute_weighted_gram(A, weights, problem.compiled)
        else:
            has_zero_pivot = Q.diagonal() + diagonal <= 0
            diagonal = diagonal + has_zero_pivot * (regularization * problem.curvature)
            self.solve_hessian = _factorize_cholesky(Q, diagonal, regularization)
            self.inverse_times_A = self.solve_hessian(to_dense(A))
            schur_complement = A.T @ self.inverse_times_A
        self._factorize_schur(schur_complement)

    def fix_variable(self, position: int) -> None:
        """Add the constraint Δα[position] = 0, which avoids factorising Q again."""
        unit_vector = (np.arange(self.A.shape[0]) == position).astype(float)
        self.fixed.append(position)
        self.A = np.column_stack([self.A, unit_vector])
        self.A_transpose, self.weight_mask = self.A.T, np.append(self.weight_mask, 0)
        new_column = self.solve_hessian(unit_vector)
        self.inverse_times_A = np.column_stack([self.inverse_times_A, new_column])
        self._factorize_schur(self.A.T @ self.inverse_times_A)

    def solve(self, gradient: Array, residual: Array) -> Iterate:
        rhs = self.A_transpose @ self.solve_hessian(gradient)
        rhs[: len(residual)] += residual
        z = self.solve_schur(rhs)
        alpha = self.solve_hessian(gradient - self.A @ z)
        if self.fixed:
            alpha[self.fixed] = 0
        return Iterate(alpha, z[: len(residual)])

    def _factorize_schur(self, matrix: Array) -> None:
        self.solve_schur = _factorize_cholesky(matrix, self.weight_mask, SCHUR_REGULARIZATION)


class QRSolver:
    """Solves the system with Q = D = 0, for features of any rank and any mix of scales.

    It never forms AᵀA. One QR factorisation, of normalised columns, finds the rank. A second, of
    the original columns in order of decreasing norm, gives the Δw of least norm.
    """

    def __init__(self, A: Array, feature_count: int) -> None:
        self.features, self.equalities = A[:, :feature_count], A[:, feature_count:]
        self.member_counts = np.maximum(np.abs(self.equalities).sum(axis=0), 1)
        norms = np.sqrt(np.einsum("ij,ij->j", self.features, self.features))
        self.order = np.argsort(-norms)[: np.count_nonzero(norms)]
        centered = self._center(self.features[:, self.order])
        basis, R, _ = _factorize_qr(self._center(centered) / norms[self.order])
        basis = basis[:, : np.count_nonzero(np.abs(R.diagonal()) > RANK_TOLERANCE)]
        self.weight_basis, self.R, pivots = _factorize_qr(centered.T @ basis)
        self.alpha_basis = self._center(basis[:, pivots])

    def project_onto_null_space(self, gradient: Array) -> Array:
        """Return the gradient's component in the null space of Aᵀ, along which w is constant."""
        for _ in range(2):  # reorthogonalisation
            gradient = self._center(gradient)
            gradient = gradient - self.alpha_basis @ (self.alpha_basis.T @ gradient)
        return gradient

    def solve(self, gradient: Array, residual: Array) -> Iterate:
        feature_count = self.features.shape[1]
        alpha = self.equalities @ (-residual[feature_count:] / self.member_counts)
        w = residual[:feature_count] + self.features.T @ alpha
        if self.alpha_basis.size:
            target = blas.dtrsv(self.R, self.alpha_basis.T @ self._center(gradient), trans=True)
            sorted_w, coordinates = w[self.order], np.zeros(len(target))
            for _ in range(2):  # iterative refinement
                correction = target - self.weight_basis.T @ sorted_w
                sorted_w += self.weight_basis @ correction
                coordinates += correction
            w[self.order] = sorted_w
            alpha += self.alpha_basis @ blas.dtrsv(self.R, coordinates)
        multipliers = self.equalities.T @ (gradient - self.features @ w) / self.member_counts
        return Iterate(alpha, np.concatenate([w, multipliers]))

    def _center(self, values: Array) -> Array:
        """Remove the components along the equalities' columns, which are orthogonal."""
        return values - self.equalities @ ((self.equalities / self.member_counts).T @ values)


def project_onto_equations(
    A: Matrix, shift: Array, alpha: Array, upper: Array | float, *, compiled: bool = False
) -> Array | None:
    """Return a nearby α in [0, upper] with shift + Aᵀα = 0 to rounding level, or None.

    The least-squares step is weighted by the distance to the bounds. Variables that it takes 99%
    of the way to a bound are fixed there, and the step is computed again.
    """
    for _ in range(MAX_PROJECTION_ROUNDS):
        weights, projection = np.minimum(alpha, upper - alpha), alpha
        gram = _compute_weighted_gram(A, weights, compiled)
        solve = _factorize_cholesky(gram, np.zeros(len(shift)), PROJECTION_REGULARIZATION)
        for _ in range(REFINEMENT_STEPS):
            projection = projection - weights * (A @ solve(shift + A.T @ projection))
        at_lower, at_upper = projection < alpha / 100, upper - projection < (upper - alpha) / 100
        if not (at_lower.any() or at_upper.any()):
            tolerance = PROJECTION_ROUNDINGS * EPS * (abs(A).T @ projection)
            return projection if (np.abs(shift + A.T @ projection) <= tolerance).all() else None
        alpha = np.select([at_lower, at_upper], [0.0, upper], alpha)
    return None


def _factorize_cholesky(
    matrix: Array, diagonal: Array, regularization: float
) -> Callable[[Array], Array]:
    """Return a solver for matrix + diag(diagonal), raising the regularisation until one exists."""
    if not len(matrix):
        return lambda rhs: rhs
    pivots = matrix.diagonal() + diagonal
    if not pivots.min() > 0:
        pivots = np.where(pivots > 0, pivots, pivots.max() or 1.0)
    while regularization < MAX_REGULARIZATION:
        regularized = matrix.copy()
        regularized.flat[:: len(matrix) + 1] = pivots * (1 + regularization)
        factor, info = lapack.dpotrf(regularized.T, lower=True, overwrite_a=True, clean=False)
        if info == 0:
            break
        regularization *= 100
    return partial(_solve_cholesky, factor)


def _solve_cholesky(factor: Array, rhs: Array) -> Array:
    if rhs.ndim == 2:
        columns = [_solve_cholesky(factor, column) for column in rhs.T]
        return np.array(columns).reshape(rhs.shape[::-1]).T
    return blas.dtrsv(factor, blas.dtrsv(factor, rhs, lower=True), lower=True, trans=True)


def _factorize_qr(matrix: Array) -> tuple[Array, Array, Array]:
    return linalg.qr(matrix, mode="economic", pivoting=True, check_finite=False)


def _compute_weighted_gram(A: Matrix, weights: Array, compiled: bool) -> Array:
    """Return Aᵀ·diag(weights)·A, summed in an order that is independent of the thread count."""
    if is_sparse(A) and not compiled:
        return to_dense(A.T @ (A * weights[:, None]))
    row_count, column_count = A.shape
    max_task_count = min(A.size // MIN_TASK_ENTRIES, row_count // (4 * column_count + 1))
    task_count = max(1, min(max_task_count, MAX_TASK_COUNT))
    tasks = [
        slice(row_count * task // task_count, row_count * (task + 1) // task_count)
        for task in range(task_count)
    ]

    def sum_outer_products(rows: slice) -> Array:
        gram = np.zeros((column_count, column_count))
        if is_sparse(A):
            from convexsvm.kernels.loops import add_outer_products

            add_outer_products(A.data, A.indices, A.indptr[rows.start :], weights[rows], gram)
            return gram
        submatrix, roots = A[rows], np.sqrt(weights[rows])
        for block in split_row_blocks(len(submatrix), 16 * min(column_count, 128)):
            scaled = submatrix[block] * roots[block, None]
            gram += scaled.T @ scaled
        return gram

    gram = reduce(np.add, map_parallel(sum_outer_products, tasks))
    # The sparse loop adds each pair of columns on one side of the diagonal only.
    return gram + gram.T - np.diag(gram.diagonal()) if is_sparse(A) else gram
