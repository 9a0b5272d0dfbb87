"""The polynomial kernel's explicit features, whose condition number is the root of K's."""

import math
from collections import Counter
from itertools import combinations_with_replacement

import numpy as np

from convexsvm._utils.arrays import Array, Matrix, to_dense
from convexsvm.kernels.functions import Kernel, Polynomial

_MAX_FEATURE_COUNT = 2000
_MAX_ENTRIES = 50_000_000


def has_few_features(kernel: Kernel, X: Matrix) -> bool:
    """Return whether `kernel` has a feature map that is small enough to form for X."""
    if not isinstance(kernel, Polynomial) or kernel.coef0 < 0:
        return False
    base_count = X.shape[1] + bool(kernel.coef0)
    feature_count = math.comb(base_count + kernel.degree - 1, kernel.degree)
    return feature_count <= min(_MAX_FEATURE_COUNT, _MAX_ENTRIES / X.shape[0])


def compute_features(kernel: Kernel, X: Matrix) -> Array:
    """Return Φ with ΦΦᵀ = K, by the multinomial theorem. `has_few_features` must be true."""
    assert isinstance(kernel, Polynomial)
    base = math.sqrt(float(kernel.gamma)) * to_dense(X)
    if kernel.coef0:
        base = np.column_stack([base, np.full(len(base), math.sqrt(kernel.coef0))])
    features = []
    for factors in combinations_with_replacement(range(base.shape[1]), kernel.degree):
        powers = Counter(factors)
        count = math.factorial(kernel.degree) // math.prod(map(math.factorial, powers.values()))
        monomial = np.prod(base[:, list(powers)] ** list(powers.values()), axis=1)
        features.append(math.sqrt(count) * monomial)
    return np.column_stack(features)
