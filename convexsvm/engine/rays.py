"""Non-zero α with Kc = 0: Farkas rays of a hard margin, and optima with f = 0."""

import numpy as np

from convexsvm._utils.arrays import EPS, Array, to_dense
from convexsvm.engine.equalities import Equalities
from convexsvm.engine.gap import TINY
from convexsvm.engine.kkt import project_onto_equations
from convexsvm.engine.qp import BoxQP
from convexsvm.kernels import Linear
from convexsvm.kernels.distances import group_duplicate_rows
from convexsvm.kernels.low_rank import factorize_gram, whiten_gram

MAX_NNLS_ENTRIES = 20_000_000
SUBSAMPLE_SIZE = 2000
MIN_RAY_WEIGHT = 1e-12  # the weights sum to 1
RAY_ROUNDINGS = 16


def cancel_duplicates(qp: BoxQP) -> Array | None:
    """Return an α of mass `qp.mass` that cancels on duplicates with opposite labels, or None.

    Under a strictly positive definite kernel no other α has Kc = 0.
    """
    assert qp.mass is not None
    X, sample_count = qp.gram.X, qp.gram.shape[0]
    # A random projection cheaply bounds the number of duplicates.
    hashes = (X @ np.random.default_rng(0).random(X.shape[1])).astype(np.float32)
    max_duplicate_count = sample_count - len(np.unique(hashes))
    if 2 * max_duplicate_count * qp.upper.max() < qp.mass * (1 - 1e-9):
        return None
    groups = group_duplicate_rows(X).indices[qp.points]
    signed_groups = 2 * groups + (qp.signs > 0)
    capacities = np.bincount(signed_groups, qp.upper, minlength=2 * sample_count)
    max_masses = capacities.reshape(-1, 2).min(axis=1)
    if 2 * max_masses.sum() < qp.mass * (1 - 8 * EPS):
        return None
    masses = np.clip(qp.mass / 2 - (np.cumsum(max_masses) - max_masses), 0, max_masses)
    return qp.upper * (masses[groups] / np.maximum(capacities[signed_groups], TINY))


def project_onto_null_space(qp: BoxQP, alpha: Array) -> Array:
    """Reduce an already small Kc to a few rounding errors, or return `alpha` if that fails."""
    support, equalities = np.flatnonzero(alpha), Equalities.from_qp(qp)
    features = factorize_gram(whiten_gram(qp.gram), qp.points[support]) * qp.signs[support, None]
    A = np.column_stack([features, equalities.matrix[support]])
    shift = np.append(np.zeros(features.shape[1]), -equalities.rhs)
    projection = project_onto_equations(A, shift, alpha[support], qp.upper[support])
    return alpha if projection is None else np.bincount(support, projection, minlength=len(alpha))


def sparsify_ray(qp: BoxQP, ray: Array) -> Array:
    """Return a Farkas ray on at most rank + 2 samples (Carathéodory), or `ray` if that fails."""
    support = np.random.default_rng(0).permutation(np.flatnonzero(ray))
    # A subsample of a large support nearly always contains a ray, and is far cheaper to search.
    for stride in sorted({1 + len(support) // SUBSAMPLE_SIZE, 1}, reverse=True):
        if (weights := _find_ray(qp, support[::stride])) is not None:
            return np.bincount(support[::stride], weights, minlength=len(ray))
    return ray


def _find_ray(qp: BoxQP, index: Array) -> Array | None:
    """Return the weights of a ray on the variables `index`, by non-negative least squares."""
    from scipy.optimize import nnls

    points, signs = qp.points[index], qp.signs[index]
    is_linear = isinstance(qp.gram.kernel, Linear)
    if len(index) * (qp.gram.X.shape[1] if is_linear else len(index)) > MAX_NNLS_ENTRIES:
        return None
    # Kc = 0 on these samples alone makes cᵀKc = 0, and therefore all of Kc.
    matrix = to_dense(qp.gram.X[points]) if is_linear else qp.gram.compute_block(points, points)
    features = matrix if is_linear else factorize_gram(qp.gram, points)
    if qp.balance is not None:
        features = np.column_stack([features, np.ones(len(index))])
    scales = np.abs(features).max(axis=0, initial=0)
    scaled_features = features[:, scales > 0] * signs[:, None] / scales[scales > 0]
    A = np.column_stack([scaled_features, np.ones(len(index))])
    rhs = np.append(np.zeros(scaled_features.shape[1]), 1.0)
    weights, _ = nnls(A.T, rhs, maxiter=10 * sum(A.shape))
    weights = project_onto_equations(A, -rhs, weights * (weights > MIN_RAY_WEIGHT), upper=2.0)
    if weights is None:
        return None
    tolerance = RAY_ROUNDINGS * EPS * (weights @ np.abs(matrix))
    return weights if (np.abs((signs * weights) @ matrix) <= tolerance).all() else None
