"""The engine's solution of a box QP, and what complementary slackness implies about it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE, Array, to_dense
from convexsvm.engine import BoxQP, Solution
from convexsvm.svm.zero_combination import is_zero_combination

type Interval = tuple[float, float]

# Each of these is a fraction of the margin.
_ACTIVE_TOLERANCE = 1e-9  # a polished solution is exact well within this
_NEGLIGIBLE_SCORE_ERROR = 1e-10  # leaves the gap far below 1e-8
_MAX_ROUNDING_SLACK = 1e-7
_MAX_USABLE_ERROR = 1e-4  # beyond this, a value says nothing about the optimum

_MAX_LEAST_SQUARES_ENTRIES = 10**7


@dataclass(frozen=True, eq=False)
class Support:
    """The training samples of each kind, as indices.

    Attributes
    ----------
    margin : ndarray
        Margin support vectors: 0 < α < C, on the margin.
    bound : ndarray
        Non-margin support vectors: α = C, on or inside the margin.
    outside : ndarray
        Samples with α = 0, on or outside the margin.
    degenerate : ndarray
        The samples of `bound` and `outside` that lie on the margin.
    """

    margin: Array
    bound: Array
    outside: Array
    degenerate: Array


def create_support(is_nonzero: Array, is_at_bound: Array, is_on_margin: Array) -> Support:
    is_free = is_nonzero & ~is_at_bound
    masks = is_free, is_at_bound, ~is_nonzero, is_on_margin & ~is_free
    return Support(*map(np.flatnonzero, masks))


@dataclass(frozen=True, eq=False)
class QPResult:
    """A polished solution of `qp`, in the engine's variables and for centred data."""

    qp: BoxQP
    solution: Solution

    @cached_property
    def expansion(self) -> Array:
        """The coefficients c in w = Σcᵢφ(xᵢ)."""
        return self.qp.compute_coefficients(self.solution.alpha)

    @cached_property
    def is_farkas_ray(self) -> bool:
        """Whether α shows that the convex hulls of the two classes intersect."""
        gram, c = self.qp.gram, self.expansion
        return self.solution.status == "unbounded" and is_zero_combination(gram, c, gram @ c)

    @cached_property
    def is_constant(self) -> bool:
        """Whether w = 0. At a huge C the terms of Xᵀc cancel anyway, so the scores come first."""
        qp, solution = self.qp, self.solution
        max_score = abs(solution.scores).max()
        if solution.w is not None and max_score > _ACTIVE_TOLERANCE * self._margin:
            return False
        if qp.linear.any() and max_score > _MAX_USABLE_ERROR * self._margin:
            return False
        is_finished = solution.status != "stopped"
        return is_finished and is_zero_combination(qp.gram, self.expansion, solution.scores)

    @property
    def is_inaccurate(self) -> bool:
        """Whether the engine ended too far from the optimum for its active set to be known."""
        solution = self.solution
        has_gap = solution.status == "stopped" or not solution.gap < _MAX_USABLE_ERROR
        has_no_margin = self.qp.mass is not None and solution.rho == 0
        return (has_gap or has_no_margin) and not self.is_constant

    @cached_property
    def scores(self) -> Array:
        return self.solution.scores * (not self.is_constant)

    @cached_property
    def reduced_gradient(self) -> Array:
        """The Lagrangian's gradient in α: 0 on the margin, and negative outside it."""
        return self._gradient - self.qp.signs * self.solution.offset + self.solution.rho

    def compute_coefficients(self, is_expansion: bool) -> Array:
        """Return β or w, as exact zeros if it is only rounding error."""
        coefficients = self._compute_beta() if is_expansion else self.solution.w
        assert coefficients is not None
        return np.zeros(len(coefficients)) if self.is_constant else coefficients

    @cached_property
    def support(self) -> Support:
        qp, alpha = self.qp, self.solution.alpha
        is_at_bound = (alpha == qp.upper) & (alpha > 0)
        masks = alpha != 0, is_at_bound, self._is_on_margin
        return create_support(*(np.bincount(qp.points, mask) > 0 for mask in masks))

    @property
    def rounding_slack(self) -> Array:
        """For each sample, the slack that is only rounding error: 0 unless it is on the margin."""
        qp, slack = self.qp, np.zeros(len(self.scores))
        if self.solution.status == "optimal" and not qp.ridge.any():
            on_margin = qp.points[self._is_free | self._is_on_margin]
            slack[on_margin] = _MAX_ROUNDING_SLACK * self._margin
        return slack

    @cached_property
    def multiplier_ranges(self) -> tuple[Interval, Interval]:
        """The intervals of the offset and of ρ that are complementary to α."""
        qp, solution = self.qp, self.solution
        positive_low, positive_high = self._compute_threshold_range(1)
        negative_low, negative_high = self._compute_threshold_range(-1)
        rho = 0.0, 0.0
        if qp.mass is not None and solution.alpha.sum() <= qp.mass * (1 + _ACTIVE_TOLERANCE):
            if qp.balance is None:
                low, high = -min(positive_high, negative_high), -max(positive_low, negative_low)
            else:
                low, high = -(positive_high + negative_high) / 2, -(positive_low + negative_low) / 2
            rho = self._enclose_value(solution.rho, max(low, 0.0), high)
        if qp.balance is None:
            return (0.0, 0.0), rho
        low = max(
            positive_low + rho[0], -negative_high - rho[1], (positive_low - negative_high) / 2
        )
        high = min(
            positive_high + rho[1], -negative_low - rho[0], (positive_high - negative_low) / 2
        )
        return self._enclose_value(solution.offset, low, high), rho

    def _compute_beta(self) -> Array:
        """Return y∘α or, if its terms cancel badly in Xᵀβ, the least-norm β with the same w."""
        qp, w, c = self.qp, self.solution.w, self.expansion
        support = np.flatnonzero(c)
        if w is None or len(support) * len(w) > _MAX_LEAST_SQUARES_ENTRIES:
            return c
        if EPS * abs(c) @ qp.gram.diagonal() <= _NEGLIGIBLE_SCORE_ERROR * self._margin:
            return c
        # With an offset, β must sum to 0 to give the same w on centred data.
        zero_sum = np.full((1, len(support)), float(qp.balance == 0))
        equations = np.vstack([to_dense(qp.gram.X[support]).T, zero_sum])
        norms = np.linalg.norm(equations, axis=1)
        norms[norms == 0] = 1
        beta = np.zeros(len(c))
        beta[support] = np.linalg.lstsq(equations / norms[:, None], np.append(w, 0) / norms)[0]
        return beta

    def _compute_threshold_range(self, sign: int) -> Interval:
        """Return the range of sign·offset − ρ in which no α of that sign violates KKT."""
        qp, alpha = self.qp, self.solution.alpha
        has_sign = qp.signs == sign
        low = self._gradient[has_sign & (alpha < qp.upper)].max(initial=-np.inf)
        high = self._gradient[has_sign & (alpha > qp.lower)].min(initial=np.inf)
        return low, high

    def _enclose_value(self, value: float, low: float, high: float) -> Interval:
        if high - low <= self._score_tolerance:
            return float(value), float(value)
        return float(min(low, value)) + 0.0, float(max(high, value)) + 0.0

    @cached_property
    def _margin(self) -> float:
        """The magnitude of the margin that the problem requires."""
        solution = self.solution
        return float(abs(self.qp.linear).max() or solution.rho or abs(solution.offset))

    @cached_property
    def _gradient(self) -> Array:
        qp = self.qp
        return qp.linear - qp.signs * self.scores[qp.points] - qp.ridge * self.solution.alpha

    @cached_property
    def _is_free(self) -> Array:
        return (self.qp.lower < self.solution.alpha) & (self.solution.alpha < self.qp.upper)

    @cached_property
    def _is_on_margin(self) -> Array:
        return (abs(self.reduced_gradient) <= self._score_tolerance) & (self.qp.upper > 0)

    @cached_property
    def _score_tolerance(self) -> float:
        """The difference below which scores are equal, from the residuals of the free α."""
        residual = float(abs(self.reduced_gradient[self._is_free]).max(initial=0.0))
        # One distant outlier's residual says nothing about the other samples.
        residual = min(residual, _MAX_USABLE_ERROR * self._margin)
        spread = min(self._margin, float(abs(self.scores).max()))
        return _ACTIVE_TOLERANCE * spread + ROUNDING_TOLERANCE * self._margin + 4 * residual
