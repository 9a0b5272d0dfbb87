"""Whether Σcᵢφ(xᵢ) is zero, which shows that two convex hulls intersect or that w = 0."""

import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array, Matrix
from convexsvm.kernels import Gram, Linear, Polynomial
from convexsvm.kernels.distances import group_duplicate_rows
from convexsvm.kernels.low_rank import factorize_gram, whiten_gram

_FACTOR_TOLERANCE = 1e-8  # a Cholesky factor has half the digits of its matrix


def is_zero_combination(gram: Gram, c: Array, scores: Array) -> bool:
    """Return whether the sum is zero up to rounding, given `scores` = Kc.

    Kc can round to zero when the sum is only small, so each kernel gets its strictest test.
    """
    support = np.flatnonzero(c)
    if not len(support):
        return True
    norms = np.sqrt(abs(gram.diagonal()))
    if (abs(scores) > ROUNDING_TOLERANCE * norms * (norms @ abs(c))).any():
        return False
    X, c = gram.X[support], c[support]
    if isinstance(gram.kernel, Linear):
        return _is_in_left_null_space(X, c)
    if gram.kernel.is_strictly_pd:
        return _is_in_left_null_space(group_duplicate_rows(X), c)
    if isinstance(gram.kernel, Polynomial):
        features = factorize_gram(whiten_gram(Gram(gram.kernel, X)))
        return _is_in_left_null_space(features, c, _FACTOR_TOLERANCE)
    return True  # a user's own kernel is known only by its rounded values


def _is_in_left_null_space(X: Matrix, c: Array, tolerance: float = ROUNDING_TOLERANCE) -> bool:
    return bool((abs(X.T @ c) <= tolerance * (abs(X).T @ abs(c))).all())
