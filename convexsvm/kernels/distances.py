"""Distances and variances that stay accurate far from the origin, for dense and sparse samples."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm._utils.threads import map_parallel

BLOCK_ENTRIES = 2**20
CACHED_BLOCK_ENTRIES = 2**16  # a temporary array of this size stays in the L2 cache
# ‖a‖² + ‖b‖² − 2aᵀb is used while its terms are at most this many times the required resolution.
MAX_CANCELLATION = 32
MEDIAN_SAMPLE_SIZE, DENSITY_SAMPLE_SIZE = 16, 64
MANHATTAN_BLOCK_SIZE = 16


def split_row_blocks(
    row_count: int, column_count: int, block_entries: int = BLOCK_ENTRIES
) -> Iterator[slice]:
    """Return row slices for blocks of `block_entries` entries."""
    step = max(1, block_entries // max(1, column_count))
    return (slice(start, start + step) for start in range(0, row_count, step))


def compute_squared_norms(A: Matrix) -> Array:
    """Return ‖aᵢ‖² for each row."""
    if not is_sparse(A):
        return np.einsum("ij,ij->i", A, A)
    csr = A.tocsr()
    return sparse.csr_array((csr.data**2, csr.indices, csr.indptr), A.shape) @ np.ones(A.shape[1])


def estimate_density(A: Matrix) -> float:
    """Return the fraction of non-zero entries, from a few rows if A is dense."""
    if is_sparse(A):
        return A.nnz / (A.shape[0] * A.shape[1])
    subsample = A[:: 1 + len(A) // DENSITY_SAMPLE_SIZE]
    return np.count_nonzero(subsample) / subsample.size


def estimate_median(A: Matrix) -> Array:
    """Return the column medians of a few rows: a centre that is robust to outliers."""
    subsample = np.sort(to_dense(A[:: 1 + A.shape[0] // MEDIAN_SAMPLE_SIZE]), axis=0)
    return subsample[len(subsample) // 2]


def compute_squared_distances(A: Matrix, B: Matrix, resolution: float) -> Array:
    """Return ‖aᵢ − bⱼ‖², accurate relative to the larger of itself and `resolution`."""
    centered_a, centered_b = A, B
    if not (is_sparse(A) or is_sparse(B)) and len(B):
        center = estimate_median(B)
        centered_a, centered_b = A - center, B - center
    norms_a, norms_b = compute_squared_norms(centered_a), compute_squared_norms(centered_b)
    distances = to_dense(centered_a @ (-2 * centered_b).T)
    distances += norms_a[:, None]
    distances += norms_b

    # Cancellation needs two nearby samples of large norm. Subtract those pairs directly.
    min_norm = MAX_CANCELLATION * resolution / 4
    large_a, large_b = np.flatnonzero(norms_a > min_norm), np.flatnonzero(norms_b > min_norm)
    if len(large_a) and len(large_b):
        excess = distances[large_a].take(large_b, axis=1)
        excess -= norms_b[large_b] / MAX_CANCELLATION
        inaccurate = np.flatnonzero(~(excess > norms_a[large_a, None] / MAX_CANCELLATION))
        i, j = large_a[inaccurate // len(large_b)], large_b[inaccurate % len(large_b)]
        row_entries = 1 + A.nnz // A.shape[0] if is_sparse(A) and is_sparse(B) else A.shape[1]
        for block in split_row_blocks(len(i), row_entries):
            distances[i[block], j[block]] = compute_squared_norms(A[i[block]] - B[j[block]])
    return np.maximum(distances, 0, out=distances)


def compute_manhattan_distances(A: Matrix, B: Matrix) -> Array:
    """Return ‖aᵢ − bⱼ‖₁."""
    from scipy.spatial.distance import cdist

    if not (is_sparse(A) or is_sparse(B)):
        return cdist(A, B, "cityblock")
    csr_a, csr_b = sparse.csr_array(A), sparse.csr_array(B)
    distances, absolute_a = np.empty((A.shape[0], B.shape[0])), abs(csr_a)
    # A small block of B has few non-zero features. Every other feature contributes |a|.
    for rows in split_row_blocks(B.shape[0], 1, MANHATTAN_BLOCK_SIZE):
        block = csr_b[rows]
        features = np.unique(block.indices)
        other_features = np.ones(A.shape[1])
        other_features[features] = 0
        partial = cdist(to_dense(csr_a[:, features]), to_dense(block[:, features]), "cityblock")
        distances[:, rows] = partial + (absolute_a @ other_features)[:, None]
    return distances


def group_duplicate_rows(X: Matrix) -> sparse.csr_array:
    """Return an indicator matrix with one column for each distinct row of X.

    Under a strictly positive definite kernel, the φ(xᵢ) have no other linear dependence.
    """
    csr = sparse.csr_array(X, copy=True)
    csr.eliminate_zeros()
    keys = (
        csr.indices[start:stop].tobytes() + csr.data[start:stop].tobytes()
        for start, stop in zip(csr.indptr[:-1], csr.indptr[1:], strict=True)
    )
    group_by_key: dict[bytes, int] = {}
    groups = [group_by_key.setdefault(key, len(group_by_key)) for key in keys]
    return sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))


def compute_variance(X: Matrix, weights: Array | None) -> float:
    """Return the variance of all entries of X, with sample i counted `weights[i]` times.

    It avoids BLAS, whose sums depend on its thread count, and whose threads would keep spinning
    while the solver starts.
    """
    n, d = X.shape
    weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    # Shifting by one of the entries gives constant data a variance of exactly 0.
    origin = X[weights.argmax(), 0]
    with np.errstate(over="ignore", invalid="ignore"):
        if is_sparse(X):
            nonzero_counts = np.diff(X.indptr)
            entry_weights = np.repeat(weights, nonzero_counts)
            zero_weight = np.einsum("i,i", weights, d - nonzero_counts)
            shifted_sum = np.einsum("i,i", entry_weights, X.data - origin)
            mean = origin + (shifted_sum - zero_weight * origin) / d
            squares = np.einsum("i,i", entry_weights, (X.data - mean) ** 2)
            return float(squares + zero_weight * mean**2) / d
        blocks = list(split_row_blocks(n, d, CACHED_BLOCK_ENTRIES))

        def sum_moments(rows: slice) -> tuple[float, float, float]:
            """Return the block's weight, mean, and sum of squared deviations from that mean."""
            values, block_weights = X[rows] - origin, weights[rows]
            weight = block_weights.sum()
            mean = (block_weights * np.einsum("ij->i", values)).sum() / (d * weight or 1)
            values -= mean
            return weight, mean, (block_weights * compute_squared_norms(values)).sum() / d

        moments = map_parallel(sum_moments, blocks)
        mean = sum(weight * block_mean for weight, block_mean, _ in moments)
        return float(sum(squares + weight * (x - mean) ** 2 for weight, x, squares in moments))
