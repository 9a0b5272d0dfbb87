"""Operators that replace X and K in the verifier's evaluator, which repeats a few products."""

from functools import cached_property
from typing import Self

import numpy as np

from convexsvm._utils.arrays import EPS, Array, Matrix, compute_absolute
from convexsvm.kernels import Gram

# A vector this near a multiple of another, entry by entry, differs from it by less than the
# rounding error of K's entries.
_MULTIPLE_TOLERANCE = 2 * EPS


class FeatureOperator:
    """X, with |X| computed once for all the points that are verified."""

    def __init__(self, X: Matrix) -> None:
        self.X = X

    @property
    def T(self) -> Matrix:
        return self.X.T

    def __matmul__(self, vector: Array) -> Array:
        return self.X @ vector

    def __abs__(self) -> Matrix:
        return self._absolute

    @cached_property
    def _absolute(self) -> Matrix:
        return compute_absolute(self.X)


class KernelOperator:
    """K, which caches its last product because Kβ and K(y∘α) are usually proportional."""

    def __init__(self, gram: Gram) -> None:
        self.gram = gram
        self.cache_product(np.zeros(gram.shape[0]), np.zeros(gram.shape[0]))

    def cache_product(self, vector: Array, product: Array) -> None:
        self._vector, self._product = vector, product

    @property
    def T(self) -> Self:
        return self

    def __matmul__(self, vector: Array) -> Array:
        if not np.count_nonzero(vector):
            return np.zeros(len(vector))
        if vector is self._vector or not np.count_nonzero(vector - self._vector):
            return self._product
        if pivot := self._vector[index := abs(self._vector).argmax()]:
            scale = vector[index] / pivot
            if (abs(vector - scale * self._vector) <= _MULTIPLE_TOLERANCE * abs(vector)).all():
                return scale * self._product
        self.cache_product(vector, self.gram @ vector)
        return self._product

    def __abs__(self) -> KernelMagnitude:
        return self._magnitude

    @cached_property
    def _magnitude(self) -> KernelMagnitude:
        return KernelMagnitude(np.sqrt(abs(self.gram.diagonal())))


class KernelMagnitude:
    """The magnitude of the terms of Kv from |Kᵢⱼ| ≤ √(KᵢᵢKⱼⱼ), without a second pass over K.

    The bound is loose, so the terms are added in quadrature, as their rounding errors are.
    """

    def __init__(self, norms: Array) -> None:
        self.norms = norms

    @property
    def T(self) -> Self:
        return self

    def __matmul__(self, vector: Array) -> Array:
        return self.norms * np.linalg.norm(self.norms * vector)
