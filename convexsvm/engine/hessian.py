"""The Hessian operator Qᵢⱼ = signsᵢ·signsⱼ·K[pointsᵢ, pointsⱼ]."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexsvm._utils.arrays import EPS, Array, is_sparse
from convexsvm.engine.qp import BoxQP

if TYPE_CHECKING:
    from convexsvm.engine.cache import KernelCache

ENTRY_ROUNDINGS = 128  # the error of an entry of K, in units of EPS·√(Kᵢᵢ·Kⱼⱼ)
ERROR_SAFETY_FACTOR = 4  # from the largest measured float32 error to a bound on the others
# Of the samples. A few products with this many columns cost as much as one side of the block.
MIN_STORED_SUPPORT_FRACTION = 1 / 3


class _Snapshot(NamedTuple):
    """The state in which some entries of Qα were frozen, with the error of each at that time."""

    is_frozen: Array
    alpha: Array
    product: Array
    error: Array


class Hessian:
    """Products with Q and blocks of it. Only `to_dense` forms the matrix.

    The last product is cached, so that a product with a nearby α computes only the columns of the
    variables that changed. If entries are expensive, the block of K that products use is stored.
    """

    def __init__(self, qp: BoxQP, cache: KernelCache | None = None) -> None:
        self.qp, self.cache = qp, cache
        self._dense: Array | None = None
        self.reset()

    @cached_property
    def diagonal(self) -> Array:
        return np.maximum(self.qp.gram.diagonal()[self.qp.points], 0)

    def to_dense(self) -> Array:
        if self._dense is None:
            self._dense = self.compute_block(np.arange(len(self.qp.signs)))
        return self._dense

    def compute_block(self, index: Array) -> Array:
        """Return the principal submatrix of Q on `index`."""
        if self._dense is not None:
            return self._dense.take(index, axis=0).take(index, axis=1)
        points, signs = self.qp.points[index], self.qp.signs[index]
        if self.cache is not None and self.cache.is_stored(points):
            block = np.empty((len(points), len(points)))
            self.cache.fill_block(points, block)
        else:
            block = self.qp.gram.compute_block(points, points)
        block *= signs
        block *= signs[:, None]
        return block

    def restrict(self, index: Array) -> Hessian:
        qp = replace(self.qp, points=self.qp.points[index], signs=self.qp.signs[index])
        return Hessian(qp, self.cache)

    def reset(self) -> None:
        """Discard the cached product, and unfreeze every entry."""
        self._last_alpha = self._last_product = self._frozen_values = np.zeros(len(self.qp.signs))
        self._computed: Array | slice = slice(None)
        self._snapshot: _Snapshot | None = None
        self._summed_norm = 0.0  # Σ √Qⱼⱼ·|Δαⱼ| over the updates in the cached product

    def freeze(self, is_frozen: Array, alpha: Array, estimate: Array, error: Array) -> None:
        """Take the entries `is_frozen` of every product from `estimate`, an approximate Qα.

        `error` is an a priori bound on the error of `estimate`. The other entries are computed
        in float64, and the error measured on them is added to it.
        """
        self.reset()
        self._last_product = self._frozen_values = np.where(is_frozen, estimate, 0.0)
        self._computed = np.flatnonzero(~is_frozen)
        product = self @ alpha
        measured_error = np.nanmax(np.abs(product - estimate), initial=0)
        error = error + ERROR_SAFETY_FACTOR * measured_error
        self._snapshot = _Snapshot(is_frozen, alpha.copy(), product, error)

    def __matmul__(self, alpha: Array) -> Array:
        if self._dense is not None:
            return self._dense @ alpha
        qp, change = self.qp, alpha - self._last_alpha
        if not change.any():
            return self._last_product
        is_cheaper = np.count_nonzero(change) < np.count_nonzero(alpha)
        if is_cheaper and np.abs(change).sum() < np.abs(alpha).sum():
            product, summed_norm = self._last_product.copy(), self._summed_norm
        else:
            change, product, summed_norm = alpha, self._frozen_values.copy(), 0.0
        scores = self._compute_scores(qp.points[self._computed], qp.compute_coefficients(change))
        product[self._computed] += qp.signs[self._computed] * scores
        self._last_alpha, self._last_product = alpha.copy(), product
        self._summed_norm = summed_norm + float(self._norms @ np.abs(change))
        return product

    def bound_absolute_product(self, alpha: Array) -> Array:
        """Return |Q||α| if Q is formed, and otherwise its Cauchy–Schwarz bound."""
        if self._dense is not None:
            return self._absolute @ np.abs(alpha)
        return self._norms * (self._norms @ np.abs(alpha))

    def bound_score_change(self, alpha: Array) -> Array:
        """Return ‖Δf‖·√Qᵢᵢ, a bound on the change in each entry of Qα since `freeze`."""
        assert self._snapshot is not None
        change = alpha - self._snapshot.alpha
        if change[self._snapshot.is_frozen].any():  # ΔαᵀQΔα would need the frozen entries
            return self.bound_absolute_product(change)
        squared_norm = abs(change @ (self @ alpha - self._snapshot.product))
        squared_norm += 2 * np.abs(change) @ self._bound_update_error(alpha)
        return np.sqrt(squared_norm * self.diagonal)

    def bound_product_error(self, alpha: Array) -> Array:
        """Return a bound on the error in each entry of `self @ alpha`."""
        self @ alpha  # makes it the cached product
        error = self._bound_update_error(alpha)
        if self._snapshot is not None:
            frozen_error = self._snapshot.error + self.bound_score_change(alpha)
            error += np.where(self._snapshot.is_frozen, frozen_error, 0)
        return error

    def _compute_scores(self, points: Array, coefficients: Array) -> Array:
        """Return (K @ coefficients)[points]."""
        gram, cache, support = self.qp.gram, self.cache, np.flatnonzero(coefficients)
        if cache is not None and len(support):
            if gram.has_expensive_entries and not (cache.is_complete or is_sparse(gram.X)):
                samples = np.union1d(points, support)
                if len(support) >= MIN_STORED_SUPPORT_FRACTION * len(samples):
                    cache.store_submatrix(samples)
            if cache.is_stored(points) and cache.is_stored(support):
                return cache.multiply_stored(points, coefficients)
        if len(points) < len(coefficients) or cache is not None:
            return gram.multiply_block(points, support, coefficients[support])
        return (gram @ coefficients)[points]

    def _bound_update_error(self, alpha: Array) -> Array:
        summed_norm = max(self._summed_norm, float(self._norms @ np.abs(alpha)))
        return bound_relative_error(alpha) * summed_norm * self._norms

    @cached_property
    def _norms(self) -> Array:
        return np.sqrt(self.diagonal)

    @cached_property
    def _absolute(self) -> Array:
        return np.abs(self.to_dense())


def bound_rounding_error(qp: BoxQP, alpha: Array) -> Array:
    """Return a bound on the error of each sample's score Kc, computed directly in float64."""
    norms = np.sqrt(np.abs(qp.gram.diagonal()))
    return bound_relative_error(alpha) * (norms[qp.points] @ np.abs(alpha)) * norms


def bound_relative_error(alpha: Array) -> float:
    """Return the entries' error plus that of a sum of m terms, which grows as √m."""
    return EPS * (ENTRY_ROUNDINGS + float(np.sqrt(np.count_nonzero(alpha))))
