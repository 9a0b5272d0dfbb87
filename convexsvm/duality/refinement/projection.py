"""Projection of a nearly feasible point onto a polyhedron, to rounding error."""

from collections.abc import Callable

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.duality.expressions.jacobian import Triplets
from convexsvm.duality.refinement import least_norm
from convexsvm.duality.verification.constraint_set import compute_min_constraint_scales

type _Factorization = Callable[[Triplets, int], least_norm.LinearSolver | None]

# These tolerances are relative to the sum of a constraint's absolute terms.
PROJECTION_TOLERANCE = 4 * EPS  # the violation at which the iteration stops
_SUCCESS_TOLERANCE = 16 * EPS  # the violation up to which it reports success
_ILL_CONDITIONING_RESIDUAL = 1e-6  # a stall below it may be due to the normal equations

_CANCELLATION_THRESHOLD = 1e-7  # an entry that a step shrinks by this factor is set to 0
_MIN_STEP_FRACTION = 1e-4
_MAX_ITERATIONS = 50
_STALL_WINDOW = 10  # iterations within which the maximum residual must halve


class Polyhedron:
    """The set {v : Mv + c = 0 where `is_equality`, Mv + c ≤ 0 elsewhere}.

    `augmented` is [M c]. Constraints with a single term are stored as bounds.
    """

    def __init__(self, augmented: Triplets, is_equality: Array, dimension: int) -> None:
        rows, columns, values = augmented.rows, augmented.columns, augmented.values
        is_constant = columns == dimension
        constants = np.bincount(rows[is_constant], values[is_constant], augmented.row_count)
        is_term = ~is_constant & (values != 0)
        term_counts = np.bincount(rows[is_term], minlength=augmented.row_count)

        is_general = (term_counts > 1) & np.isfinite(constants)
        kept, new_rows = is_term & is_general[rows], is_general.cumsum() - 1
        self.constants, self.is_equality = constants[is_general], is_equality[is_general]
        self.matrix = Triplets(
            len(self.constants), new_rows[rows[kept]], columns[kept], values[kept]
        )

        bounds = np.flatnonzero(is_term & (term_counts == 1)[rows])
        rows, columns, values = rows[bounds], columns[bounds], values[bounds]
        limits = -constants[rows] / values
        is_upper, is_lower = is_equality[rows] | (values > 0), is_equality[rows] | (values < 0)
        self.lower, self.upper = np.full(dimension, -np.inf), np.full(dimension, np.inf)
        np.minimum.at(self.upper, columns[is_upper], limits[is_upper])
        np.maximum.at(self.lower, columns[is_lower], limits[is_lower])
        self.is_direct = True  # until a projection has needed the iterative solver

    def compute_step_bounds(self, point: Array, scales: Array) -> Array:
        """Return `scales`, reduced near a bound so that a step seldom crosses it."""
        distances = np.minimum(point - self.lower, self.upper - point)
        return distances.clip(_MIN_STEP_FRACTION * scales, scales)

    def project_point(self, start: Array, weights: Array, min_scales: Array) -> tuple[Array, bool]:
        """Return a point near `start` in the norm Σ Δ²/weight, and whether it is feasible.

        This is an active-set method that never drops a constraint. Each iteration solves the
        constraints violated so far as equations, and fixes the entries that cross a bound.
        An entry with weight 0 does not move.
        """
        point, residual = self._iterate(start, weights, min_scales, least_norm.create_direct_solver)
        if _SUCCESS_TOLERANCE < residual < _ILL_CONDITIONING_RESIDUAL and self.is_direct:
            retried = self._iterate(start, weights, min_scales, least_norm.create_svd_solver)
            point, residual = min((point, residual), retried, key=lambda pair: pair[1])
        return point, residual <= _SUCCESS_TOLERANCE

    def _iterate(
        self, start: Array, weights: Array, min_scales: Array, factorize: _Factorization
    ) -> tuple[Array, float]:
        """Return the last iterate and its largest relative violation."""
        min_magnitudes = compute_min_constraint_scales(self.matrix, min_scales)
        point = np.where(weights > 0, start.clip(self.lower, self.upper), start)
        scales = np.where(self.lower < self.upper, np.sqrt(weights), 0.0)
        is_active, solve, history = self.is_equality.copy(), None, [np.inf]
        for _ in range(_MAX_ITERATIONS):
            values, magnitudes = self._evaluate(point)
            magnitudes = magnitudes + min_magnitudes
            violations = np.where(self.is_equality, abs(values), values)
            is_violated = violations > PROJECTION_TOLERANCE * magnitudes
            residual = (violations[is_violated] / magnitudes[is_violated]).max(initial=0.0)
            has_changed = solve is None or (is_violated & ~is_active).any()
            window = _STALL_WINDOW if has_changed and self.is_direct else 1
            if not 0 < residual < history[max(len(history) - window, 0)] / 2:
                break
            history.append(residual)
            if solve is None or has_changed:
                is_active |= is_violated
                if (solve := self._create_step_solver(is_active, scales, factorize)) is None:
                    break
            trial = point - solve(values[is_active])
            if not np.isfinite(trial).all():
                break
            trial[abs(trial) < _CANCELLATION_THRESHOLD * abs(point)] = 0.0
            point = np.where(scales > 0, trial.clip(self.lower, self.upper), point)
            if (is_clipped := (scales > 0) & (point != trial)).any():
                scales, solve = np.where(is_clipped, 0.0, scales), None
        return point, residual

    def _evaluate(self, point: Array) -> tuple[Array, Array]:
        """Return Mv + c and |M||v| + |c|."""
        rows, count = self.matrix.rows, self.matrix.row_count
        terms = self.matrix.values * point[self.matrix.columns]
        return (
            np.bincount(rows, terms, count) + self.constants,
            np.bincount(rows, abs(terms), count) + abs(self.constants),
        )

    def _create_step_solver(
        self, is_active: Array, scales: Array, factorize: _Factorization
    ) -> least_norm.LinearSolver | None:
        """Return the map from the active constraints' values to the least-norm step with them."""
        matrix = self.matrix
        rows, columns, values = matrix.rows, matrix.columns, matrix.values * scales[matrix.columns]
        if not (is_active.all() and (scales > 0).all()):
            kept = is_active[rows] & (scales > 0)[columns]
            rows, columns, values = (
                (is_active.cumsum() - 1)[rows[kept]],
                columns[kept],
                values[kept],
            )
        row_count = int(is_active.sum())
        norms = np.sqrt(np.bincount(rows, values**2, row_count))
        norms[norms == 0] = np.inf
        normalized = Triplets(row_count, rows, columns, values / norms[rows])
        if (solve := factorize(normalized, len(scales))) is None:
            if factorize is least_norm.create_svd_solver:
                return None
            solve = least_norm.create_iterative_solver(normalized, len(scales))
            self.is_direct = False
        return lambda right_side: scales * solve(right_side / norms)
