"""Feasibility repair, for a primal or a dual point: projection, faces and a line search."""

import bisect
from collections.abc import Iterator, Sequence
from functools import cache

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.refinement.affine_repair import AffineRepair
from convexsvm.duality.refinement.norm_cuts import NormCuts
from convexsvm.duality.refinement.phase_one import solve_phase_one
from convexsvm.duality.verification.constraint_set import ConstraintSet

# Fractions of its minimum scale below which an entry may be a solver's approximation of 0.
_STRICT_ZERO_THRESHOLD = 1e-7
_LOOSE_ZERO_THRESHOLD = 1e-4
_STEP_LENGTHS = np.logspace(-14, 0, 29)


class FeasibilityRepair(AffineRepair):
    """Moves points into `constraint_set`, and into the interior of the constraints `strict`."""

    def __init__(
        self, constraint_set: ConstraintSet, strict: Sequence[cp.Constraint], *, is_dual: bool
    ) -> None:
        super().__init__(constraint_set)
        self._strict, self._cuts = strict, NormCuts(constraint_set, strict, is_dual)
        self._last_interior: tuple[Evaluator | None, Evaluator | None] = None, None

    def generate_repairs(
        self, point: Evaluator, scales: Array, preferences: Array | float = 1.0
    ) -> Iterator[Evaluator]:
        """Yield points near `point` that may be feasible, the cheapest first.

        `scales` are the entries' typical changes, and `preferences` multiply their weights.
        """

        @cache
        def get_weights() -> Array:
            step_bounds = self.polyhedron.compute_step_bounds(self._set.get_vector(point), scales)
            return preferences * step_bounds**2

        if self._cuts.norms and (inside := self._cuts.project(point, get_weights())):
            yield inside
        if self.is_projected(point):
            projected = self.remove_absorbed_violations(point)
        else:
            projected = self.project(point, get_weights(), scales**2, np.ones_like(scales))
        yield projected

        magnitudes = abs(self._set.get_vector(point))
        is_tiny = magnitudes <= _STRICT_ZERO_THRESHOLD * self._set.min_scales
        is_small = magnitudes <= _LOOSE_ZERO_THRESHOLD * self._set.min_scales
        faces = []
        if is_tiny.any():
            faces.append(self._project_onto_face(point, is_tiny, scales, preferences))
            yield faces[-1]
        if self._strict and self._set.is_affine_satisfied(projected):
            yield from self._search_line(projected, self.find_interior_point(point))
        if (is_small != is_tiny).any():
            faces.append(self._project_onto_face(point, is_small, scales, preferences))
            yield faces[-1]
        if self._strict:  # a set without an interior may have one relative to a face
            for face in filter(self._set.is_affine_satisfied, faces):
                interior = self._solve_phase_one(self._set.apply_face_scales(face))
                yield from self._search_line(face, interior)

    def project_locally(self, point: Evaluator, weights: Array) -> Evaluator:
        """Project onto the affine constraints and the 2-norm cones, without an auxiliary solve."""
        inside = self._cuts.project(point, weights) if self._cuts.norms else None
        return inside or self.project(point, weights)

    def find_interior_point(self, point: Evaluator) -> Evaluator | None:
        """Return a point near `point` that is strictly inside the strict constraints, or None."""
        if self._last_interior[0] is not point:
            self._last_interior = point, self._solve_phase_one(self._set.apply_min_scales(point))
        return self._last_interior[1]

    def _solve_phase_one(self, scaled_point: Evaluator) -> Evaluator | None:
        if (vector := solve_phase_one(self._set, self._strict, scaled_point)) is None:
            return None
        scales = self._set.jacobian.pack(scaled_point.compute_magnitude)
        interior = self._set.create_point(scaled_point, vector)
        return self.project(interior, scales**2, 1.0 * (scales > 0))

    def _project_onto_face(
        self, point: Evaluator, is_zero: Array, scales: Array, preferences: Array | float
    ) -> Evaluator:
        """Set entries to exactly 0, which may be all that their cone allows, and keep them so."""
        start = self._set.create_point(point, ~is_zero * self._set.get_vector(point))
        weights = ~is_zero * scales**2
        return self.project(start, preferences * weights, weights)

    def _search_line(self, start: Evaluator, end: Evaluator | None) -> Iterator[Evaluator]:
        """Yield the first feasible point on the segment from `start` to `end`, if there is one."""
        if end is None:
            return
        origin, target = self._set.get_vector(start), self._set.get_vector(end)

        def interpolate(step: float) -> Evaluator:
            return self._set.create_point(start, (1 - step) * origin + step * target)

        def is_inside(step: float) -> bool:
            point = interpolate(step)
            return all(cones.is_satisfied(constraint, point) for constraint in self._strict)

        for step in _STEP_LENGTHS[bisect.bisect(_STEP_LENGTHS, False, key=is_inside) :]:
            if self._set.is_feasible(point := self.remove_absorbed_violations(interpolate(step))):
                yield point
                return
