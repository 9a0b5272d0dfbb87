"""Explicit features for a kernel of low rank, computed without forming K."""

import numpy as np
from scipy import linalg

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE, Array, to_dense
from convexsvm.errors import TooLargeError
from convexsvm.kernels.functions import Polynomial
from convexsvm.kernels.gram import Gram

MAX_FACTOR_ENTRIES = 200_000_000  # 1.6 GB
MAX_WHITENED_ENTRIES = 10**8
BLOCK_SIZE = 512
PIVOT_TOLERANCE = 256 * EPS  # relative to Kᵢᵢ: a smaller pivot is the factor's own rounding error
MAX_PIVOT_RATIO = 16  # a pivot much smaller than the largest available would magnify rounding


def factorize_gram(gram: Gram, samples: Array | slice = slice(None)) -> Array:
    """Return the pivoted Cholesky factor F, with FFᵀ = K on `samples` and rank(K) columns."""
    samples = np.arange(gram.shape[0])[samples]
    norms = np.sqrt(abs(gram.diagonal()[samples]))
    # K is scaled to a unit diagonal. The pivots are the diagonal of the Schur complement.
    pivots, norms = (norms > 0).astype(float), np.where(norms, norms, 1.0)
    F = np.zeros((len(samples), 0))
    while pivots.max() > PIVOT_TOLERANCE:
        if F.size > MAX_FACTOR_ENTRIES:
            raise TooLargeError(
                f"A factor of the kernel matrix is limited to {MAX_FACTOR_ENTRIES:,} entries; got "
                f"{len(samples):,} samples and a rank above {F.shape[1]:,}. Use fewer samples."
            )
        block = np.argsort(-pivots, kind="stable")[:BLOCK_SIZE]
        schur = gram.compute_block(samples, samples[block]) / np.outer(norms, norms[block])
        schur -= F @ F[block].T
        min_pivot = max(PIVOT_TOLERANCE, pivots.max() / MAX_PIVOT_RATIO)
        L, order, rank, _ = linalg.lapack.dpstrf(schur[block], tol=min_pivot, lower=True)
        if not rank:
            break
        pivot_columns = schur[:, order[:rank] - 1]
        new_columns = linalg.solve_triangular(L[:rank, :rank], pivot_columns.T, lower=True).T
        F, pivots = np.hstack([F, new_columns]), pivots - (new_columns**2).sum(axis=1)
    return F * norms[:, None]


def compute_column_basis(X: Array) -> Array:
    """Return an orthonormal basis of the column space of X, whatever the columns' scales."""
    norms = np.linalg.norm(X, axis=0)
    U, singular_values, _ = np.linalg.svd(X / np.where(norms, norms, 1), full_matrices=False)
    return U[:, singular_values > ROUNDING_TOLERANCE * singular_values.max(initial=0)]


def whiten_gram(gram: Gram) -> Gram:
    """Return a better-conditioned Gram matrix with the same null space.

    For a polynomial kernel, an invertible linear map of the features preserves the null space.
    """
    kernel, (n, d) = gram.kernel, gram.X.shape
    if not (isinstance(kernel, Polynomial) and kernel.is_psd) or n * d > MAX_WHITENED_ENTRIES:
        return gram
    X = np.column_stack([to_dense(gram.X), np.full(n, kernel.coef0)])
    basis = compute_column_basis(X) * X.any(axis=1, keepdims=True)
    return Gram(Polynomial(kernel.degree, gamma=1.0), basis, compiled=False)
