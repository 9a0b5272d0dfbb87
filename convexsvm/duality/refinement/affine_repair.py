"""Projection onto a set's affine constraints, and iterative refinement beyond float64."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Triplets, add_triplets
from convexsvm.duality.refinement.projection import PROJECTION_TOLERANCE, Polyhedron
from convexsvm.duality.verification.compensated import multiply_accurately
from convexsvm.duality.verification.constraint_set import ConstraintSet

_MAX_CUMSUM_PASSES = 3
_REFINEMENT_STEP_COUNT = 2


class AffineRepair:
    """Moves points onto the affine constraints of `constraint_set`.

    An entry moves the more freely the larger its weight is, and not at all if that is 0.
    """

    def __init__(self, constraint_set: ConstraintSet) -> None:
        self._set = constraint_set

    @cached_property
    def polyhedron(self) -> Polyhedron:
        return Polyhedron(*self._set.affine_system, self._set.jacobian.size)

    def is_projected(self, point: Evaluator) -> bool:
        """Return whether the affine constraints hold as well as a projection could make them."""
        return max(self._set.compute_affine_residuals(point), default=0.0) <= PROJECTION_TOLERANCE

    def project(self, point: Evaluator, *weight_choices: Array) -> Evaluator:
        """Project onto the affine constraints, in the first weighted norm in which it succeeds."""
        projected, _ = self.project_onto(self.polyhedron, point, weight_choices)
        return self.remove_absorbed_violations(projected)

    def project_onto(
        self, polyhedron: Polyhedron, point: Evaluator, weight_choices: Sequence[Array]
    ) -> tuple[Evaluator, bool]:
        """Return the projection onto `polyhedron`, and whether it succeeded."""
        # The rounding errors of a cumulative sum's equations add up, so those need further passes.
        for _ in range(_MAX_CUMSUM_PASSES if self._set.jacobian.cumsums else 1):
            start = self._set.get_vector(point)
            for weights in weight_choices:
                end, is_feasible = polyhedron.project_point(
                    start, self._complete_weights(weights), self._set.min_scales
                )
                if is_feasible:
                    break
            if (start == end).all():
                break
            point = self._set.create_point(point, end)
            if not is_feasible:
                break
        return point, is_feasible

    def remove_absorbed_violations(self, point: Evaluator) -> Evaluator:
        """Return a corrected point, if rounding hides a significant violation at `point`."""
        has_violation = self._set.has_absorbed_violation
        is_uncertain = self._set.find_absorbed_violations(point)
        if is_uncertain is None or not self._set.is_affine_satisfied(point):
            return point
        # A step in those constraints alone usually changes the others only by rounding error.
        weights = self._complete_weights(self._set.get_vector(point) ** 2)
        local, _ = self._correct_residuals(point, weights, is_uncertain)
        if self._set.is_affine_satisfied(local) and not has_violation(local):
            return local
        return next((x for x in self._generate_corrections(point) if not has_violation(x)), point)

    def correct_exactly(self, point: Evaluator) -> Evaluator:
        """Return a feasible point that satisfies the affine constraints exactly, or `point`."""
        is_exact = self._set.is_affine_exact
        if is_exact(point):
            return point
        corrections = islice(self._generate_corrections(point), _REFINEMENT_STEP_COUNT)
        corrected = next(filter(is_exact, corrections), None)
        return corrected if corrected and self._set.is_feasible(corrected) else point

    def _generate_corrections(self, point: Evaluator) -> Iterator[Evaluator]:
        """Yield steps of iterative refinement: first with the zero entries fixed, then without."""
        magnitudes = abs(self._set.get_vector(point))
        for scales in (magnitudes, magnitudes + self._set.min_scales):
            corrected, weights = point, self._complete_weights(scales**2)
            for _ in range(_REFINEMENT_STEP_COUNT):
                corrected, is_solved = self._correct_residuals(corrected, weights)
                yield corrected
                if not is_solved:
                    break

    def _correct_residuals(
        self, point: Evaluator, weights: Array, is_included: Array | None = None
    ) -> tuple[Evaluator, bool]:
        """Solve for the step that removes the residuals, which are computed without rounding."""
        (matrix, is_equality), vector = self._set.affine_system, self._set.get_vector(point)
        matrix = matrix if is_included is None else matrix.mask_rows(is_included)
        size, rows = len(vector), np.arange(matrix.row_count)
        linear = np.where(matrix.columns < size, matrix.values, 0.0)
        residuals = multiply_accurately(matrix, np.append(vector, 1.0))
        shifted = [
            Triplets(len(rows), matrix.rows, matrix.columns, linear),
            Triplets(len(rows), rows, np.full(len(rows), size), residuals),
        ]
        polyhedron, zeros = Polyhedron(add_triplets(shifted), is_equality, size), np.zeros(size)
        step, is_solved = polyhedron.project_point(zeros, weights, zeros)
        moved = self._set.create_point(point, vector + step)
        remainder = step - (self._set.get_vector(moved) - vector)
        return self._set.attach_correction(moved, remainder), is_solved

    def _complete_weights(self, weights: Array) -> Array:
        """Give each cumulative sum the total weight of its summands, so that it follows them."""
        return self._set.jacobian.propagate(np.where(weights < np.inf, weights, 0.0), exponent=2)
