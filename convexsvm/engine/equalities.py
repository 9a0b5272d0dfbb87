"""The linear constraints of a BoxQP, as equalities on disjoint sets of variables."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.engine.qp import BoxQP

MIN_INTERIOR_FRACTION = 1e-9  # of a box width: a starting point's least distance from a bound
MAX_RANGE_FRACTION = 0.99  # a right side nearer to the end of its range leaves no useful interior


@dataclass(frozen=True)
class Equalities:
    """The constraints matrixᵀα = rhs, where the entries of `matrix` are 0 or ±1.

    The mass constraint becomes an equality: with no linear term, scaling down an α of greater
    mass never lowers the objective. With the balance constraint it fixes the sum of each class.
    """

    matrix: Array
    rhs: Array

    @classmethod
    def from_qp(cls, qp: BoxQP) -> Equalities:
        if qp.mass is None and qp.balance is None:
            return cls(np.zeros((len(qp.signs), 0)), np.zeros(0))
        if qp.mass is None:
            return cls(qp.signs[:, None].astype(float), np.array([qp.balance], dtype=float))
        if qp.balance is None:
            return cls(np.ones((len(qp.signs), 1)), np.array([qp.mass], dtype=float))
        classes = np.array([qp.signs > 0, qp.signs < 0], dtype=float).T
        return cls(classes, np.array([qp.mass + qp.balance, qp.mass - qp.balance]) / 2)

    def __len__(self) -> int:
        return len(self.rhs)

    def __iter__(self) -> Iterator[tuple[Array, float]]:
        return zip(self.matrix.T, self.rhs, strict=True)

    def estimate_multipliers(
        self, alpha: Array, gradient: Array, lower: Array, upper: Array
    ) -> Array:
        """Return the multipliers that minimise the gap at α: weighted quantiles of the gradient."""
        radius = np.abs(alpha).max() or (np.inf if np.isfinite(upper - lower).all() else 1.0)
        lower, upper = np.maximum(lower, alpha - radius), np.minimum(upper, alpha + radius)
        widths, multipliers = upper - lower, np.zeros(len(self))
        for constraint, (column, rhs) in enumerate(self):
            members = np.flatnonzero(column * widths)
            if len(members):
                signed_gradient = (column * gradient)[members]
                order = np.argsort(-signed_gradient)
                deficit = rhs - np.minimum(column * lower, column * upper).sum()
                quantile = np.searchsorted(np.cumsum(widths[members[order]]), deficit)
                multipliers[constraint] = signed_gradient[order[min(quantile, len(order) - 1)]]
        return multipliers

    def restore_feasibility(
        self, alpha: Array, gradient: Array, lower: Array, upper: Array
    ) -> Array:
        """Clip α to the box and satisfy the equalities, at a small cost in the objective."""
        alpha = np.clip(alpha, lower, upper)
        for column, rhs in self:
            residual = rhs - (column * alpha).sum()
            if abs(residual) <= 4 * EPS * np.abs(column * alpha).sum():
                continue
            direction = np.sign(residual) * column
            bound = np.where(direction > 0, upper, lower)
            max_step = np.where(direction == 0, 0, np.abs(bound - alpha))
            is_free = (lower < alpha) & (alpha < upper)
            weights = np.minimum(max_step, np.abs(alpha)) * is_free
            if weights.sum() > abs(residual):  # the free variables can absorb it
                alpha += direction * weights * (abs(residual) / weights.sum())
                continue
            # Otherwise move variables to their bounds greedily: free ones first, then by gradient.
            order = np.lexsort((-direction * gradient, ~is_free))
            order = order[max_step[order] > 0]
            saturated_count = np.searchsorted(np.cumsum(max_step[order]), abs(residual))
            alpha[order[:saturated_count]] = bound[order[:saturated_count]]
            last = order[saturated_count : saturated_count + 1]
            alpha[last] += column[last] * (rhs - (column * alpha).sum())
        return np.clip(alpha, lower, upper)

    def find_interior_fractions(self, widths: Array) -> Array:
        """Return fractions well inside (0, 1) for which α = fractions∘widths is feasible."""
        fractions = np.full(len(widths), 0.5)
        for column, rhs in self:
            positive_width, negative_width = widths[column > 0].sum(), widths[column < 0].sum()
            positive_sum = (max(0, rhs) + min(positive_width, negative_width + rhs)) / 2
            fractions[column > 0] = positive_sum / positive_width
            fractions[column < 0] = (positive_sum - rhs) / negative_width
        return np.clip(fractions, MIN_INTERIOR_FRACTION, 1 - MIN_INTERIOR_FRACTION)

    def is_strictly_feasible(self, lower: Array, upper: Array) -> bool:
        """Return whether the equalities can be satisfied in the interior of a finite box."""
        centre = (upper + lower) @ self.matrix / 2
        radius = (upper - lower) @ np.abs(self.matrix) / 2
        return bool((np.abs(self.rhs - centre) < MAX_RANGE_FRACTION * radius).all())
