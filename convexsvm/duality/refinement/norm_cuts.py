"""Tangent planes of 2-norm constraints, with which a projection can reach their interior."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions.cones import sanitize_scale
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Jacobian, Triplets, add_triplets, stack_triplets
from convexsvm.duality.refinement.affine_repair import AffineRepair
from convexsvm.duality.refinement.projection import Polyhedron
from convexsvm.duality.verification.constraint_set import ConstraintSet
from convexsvm.duality.verification.norms import parse_norm_bound
from convexsvm.duality.verification.slater import MIN_SLATER_MARGIN

_BOUNDARY_TOLERANCE = 2e-5  # of the radius
_MAX_PASSES = 8
_SAFETY_FACTOR = 4  # times the slack that verification requires


@dataclass(frozen=True, eq=False)
class NormConstraint:
    """‖z‖₂ ≤ radius for affine z and radius, with one cone for each slice of z along `axis`."""

    z: cp.Expression
    radius: cp.Expression
    axis: int | None

    def compute_norms(self, values: Array) -> Array:
        return np.sqrt(np.sum(values**2, self.axis, keepdims=True))

    def compute_slack(self, point: Evaluator) -> Array:
        """Return radius − ‖z‖, for each cone."""
        return (
            point.evaluate(self.radius).ravel() - self.compute_norms(point.evaluate(self.z)).ravel()
        )

    def is_on_boundary(self, point: Evaluator) -> Array:
        radius = point.evaluate(self.radius).ravel()
        return abs(self.compute_slack(point)) <= _BOUNDARY_TOLERANCE * radius

    def compute_magnitude(self, point: Evaluator) -> Array:
        norms = self.compute_norms(point.compute_magnitude(self.z))
        return point.compute_magnitude(self.radius).ravel() + norms.ravel()

    def build_cuts(self, jacobian: Jacobian, point: Evaluator, margins: Array) -> Triplets:
        """Return [A b] of nᵀz − radius + margin ≤ 0, where n is the direction of z at `point`."""
        values = point.evaluate(self.z)
        norms = self.compute_norms(values)
        cones = np.arange(norms.size)
        targets = np.broadcast_to(cones.reshape(norms.shape), values.shape).ravel()
        normals, z = (values / sanitize_scale(norms)).ravel(), jacobian(self.z)
        tangent = Triplets(norms.size, targets[z.rows], z.columns, normals[z.rows] * z.values)
        radius = jacobian(self.radius).select_rows(cones % self.radius.size).scale_rows(-1.0)
        constants = Triplets(norms.size, cones, np.full(norms.size, jacobian.layout.size), margins)
        return add_triplets([tangent, radius, constants])


class NormCuts:
    """Projection into those of the constraints `strict` that bound a 2-norm.

    A dual point first stays on the boundary of the cones that it is on, because leaving it would
    widen the duality gap. A primal point moves far enough inside to be a Slater point.
    """

    def __init__(
        self, constraint_set: ConstraintSet, strict: Sequence[cp.Constraint], is_dual: bool
    ) -> None:
        self._set, self._affine, self._is_dual = (
            constraint_set,
            AffineRepair(constraint_set),
            is_dual,
        )
        bounds = filter(None, map(parse_norm_bound, strict))
        self.norms = [NormConstraint(z, radius, axis) for z, radius, axis, p in bounds if p == 2]

    def project(self, point: Evaluator, weights: Array) -> Evaluator | None:
        """Project onto the affine constraints and new tangent planes until the point is inside."""
        (matrix, is_equality), jacobian = self._set.affine_system, self._set.jacobian
        is_held = [self._is_dual & norm.is_on_boundary(point) for norm in self.norms]
        extra_margins: Sequence[Array | float] = [0.0] * len(self.norms)
        for count in range(_MAX_PASSES):
            triples = zip(self.norms, self._compute_margins(point), extra_margins, strict=True)
            pairs = [(norm, margin + extra) for norm, margin, extra in triples]
            is_inside = all((norm.compute_slack(point) >= m / 2).all() for norm, m in pairs)
            if is_inside and self._set.is_affine_satisfied(point):
                corrected = self._affine.remove_absorbed_violations(point)
                if corrected is point or self._set.is_feasible(corrected):
                    return corrected
                # In an ill-conditioned system the correction is far larger than rounding error.
                changes = (n.compute_slack(corrected) - n.compute_slack(point) for n in self.norms)
                extra_margins = [_SAFETY_FACTOR * abs(change) for change in changes]
                continue
            if count == 1 and self._is_dual:  # what is left is of second order, and may be radial
                is_held, weights = (
                    [*map(np.zeros_like, is_held)],
                    self._maximize_radius_weights(weights),
                )
            cuts = stack_triplets([matrix, *(n.build_cuts(jacobian, point, m) for n, m in pairs)])
            polyhedron = Polyhedron(cuts, np.concatenate([is_equality, *is_held]), jacobian.size)
            point, is_feasible = self._affine.project_onto(polyhedron, point, [weights])
            if not is_feasible:
                break
        return None

    def _compute_margins(self, point: Evaluator) -> list[Array]:
        rounding, scaled = self._set.apply_rounding_scales(point), self._set.apply_min_scales(point)
        margins = [ROUNDING_TOLERANCE * norm.compute_magnitude(rounding) for norm in self.norms]
        if not self._is_dual:
            for margin, norm in zip(margins, self.norms, strict=True):
                margin += MIN_SLATER_MARGIN * norm.compute_magnitude(scaled)
        return [_SAFETY_FACTOR * margin for margin in margins]

    def _maximize_radius_weights(self, weights: Array) -> Array:
        """Return `weights`, with the largest of them for every variable of a radius."""
        freed = np.append(weights, 0.0)
        for norm in self.norms:
            freed[self._set.jacobian(norm.radius).columns] = weights.max()
        return freed[:-1]
