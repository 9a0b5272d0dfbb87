"""Standardisation of dense and sparse features."""

import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense

_SMALL_DENSE_SIZE = 10_000_000  # 80 MB
_MAX_DENSE_EXPANSION = 4


def fits_dense(shape: tuple[int, int], stored_count: int) -> bool:
    """Return whether a dense array is small, or not much larger than the sparse one."""
    return shape[0] * shape[1] <= max(_SMALL_DENSE_SIZE, _MAX_DENSE_EXPANSION * stored_count)


def standardize_features(X: Matrix) -> tuple[Matrix, bool]:
    """Return X with features of variance 1, and whether they are also centred."""
    if is_sparse(X) and not fits_dense(X.shape, X.nnz):
        return _scale_sparse(X), False
    # Subtracting a sample is exact far from the origin, and makes a constant feature exactly 0.
    Z = to_dense(X)
    Z = Z - Z[0]
    Z /= _replace_zeros(np.abs(Z).max(axis=0))  # so that squares neither overflow nor underflow
    Z -= Z.mean(axis=0)
    Z /= _replace_zeros(Z.std(axis=0))
    return Z, True


def _scale_sparse(X: sp.csr_array) -> sp.csr_array:
    """Apply the same steps to the non-empty columns, counting the implicit zeros."""
    sample_count = X.shape[0]
    _, first_entries, columns, stored_counts = np.unique(
        X.indices, return_index=True, return_inverse=True, return_counts=True
    )
    shifted = X.data - np.where(stored_counts == sample_count, X.data[first_entries], 0.0)[columns]
    magnitudes = np.zeros(len(stored_counts))
    np.maximum.at(magnitudes, columns, np.abs(shifted))
    shifted /= _replace_zeros(magnitudes)[columns]
    means = np.bincount(columns, shifted) / sample_count
    stored_squares = np.bincount(columns, (shifted - means[columns]) ** 2)
    implicit_squares = (sample_count - stored_counts) * means**2
    deviations = magnitudes * np.sqrt((stored_squares + implicit_squares) / sample_count)
    scaled = X.data / _replace_zeros(deviations)[columns]
    return sp.csr_array((scaled, X.indices, X.indptr), shape=X.shape)


def _replace_zeros(divisors: Array) -> Array:
    return np.where(divisors > 0, divisors, 1.0)
