"""Bounds on sense · p*, by weak duality, from a primal-feasible and a dual-feasible point."""

from collections.abc import Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.verification.certificate import Check
from convexsvm.duality.verification.constraint_set import ConstraintList
from convexsvm.duality.verification.kkt import multiply_finite
from convexsvm.duality.verification.model import GeneralModel, ProblemModel
from convexsvm.duality.verification.scaling import GeneralScaling
from convexsvm.duality.verification.structure import Scaling

_TERM_ERROR = 4 * EPS  # the relative rounding error of one term of the Lagrangian
# A value within this many rounding errors of 0 is itself rounding error.
_ZERO_THRESHOLD_FACTOR = 100
_MAX_FLOAT = float(np.finfo(float).max)
# The fraction of the gap by which a bound is widened, unless its point is exactly feasible.
_GAP_MARGIN = 1e-3
_MIN_GAP_MARGIN = 1e-9  # relative to the bound: a smaller margin is applied without that test


class ObjectiveBounds:
    """The bounds of a structured problem, whose dual is the simplified one."""

    def __init__(self, model: ProblemModel, scaling: Scaling) -> None:
        self._model, self._scaling = model, scaling

    @cached_property
    def _dual_objective(self) -> cp.Expression:
        return self._model.derivation.objective

    @cached_property
    def _dual_set(self) -> ConstraintList:
        return ConstraintList([each.constraint for each in self._model.derivation.constraints])

    def evaluate_dual_objective(self, point: Evaluator) -> float:
        value = point.evaluate(self._dual_objective).item()
        return value if np.isfinite(value) else -np.inf

    def is_in_dual_domain(self, point: Evaluator, checks: Sequence[Check], tol: float) -> bool:
        """Return whether the conditions that are constraints of the dual hold. If not, g = −∞."""
        sources = [each.source for each in self._model.derivation.constraints]
        names = {x.name() for x in sources if x is not None}
        return all(
            check.passed
            for check in checks
            if check.condition == "dual feasibility"
            or (check.condition == "stationarity" and check.subject in names)
        )

    def compute_lower_bound(self, point: Evaluator | None, minimum: float = -np.inf) -> float:
        """Return the bound that `point` proves if it exceeds `minimum`, or else −inf."""
        if point is None:
            return -np.inf
        value = self.evaluate_dual_objective(point) - self._scaling.compute_dual_error(point)
        return value if value > minimum and self._dual_set.is_feasible(point) else -np.inf

    def compute_upper_bound(self, point: Evaluator | None, multipliers: Evaluator) -> float:
        """Return the bound that `point` proves, or inf if it is not feasible."""
        if point is None or not self._model.is_feasible(point):
            return np.inf
        value = self._model.evaluate_objective(point)
        return value + self._compute_primal_error(point, multipliers)

    def compute_rounding_error(self, point: Evaluator) -> float:
        """Return the Lagrangian's rounding error: that of each term, times its multiplier.

        The errors of different entries are independent, so they add in quadrature. If they come
        near the objective's value, the point is itself rounding error, and they may be correlated.
        """
        pairs = [
            (y, term)
            for m in self._model.multipliers
            for y, (term, _) in zip(m.variables, get_lagrangian_terms(m.constraint), strict=True)
        ]
        for conjugate in self._model.conjugates:
            pairs += zip(conjugate.subgradients, conjugate.arguments, strict=True)
        terms = [multiply_finite(point.evaluate(y), point.compute_magnitude(z)) for y, z in pairs]
        error = _TERM_ERROR * float(sum(map(np.linalg.norm, terms)))
        value = self._model.evaluate_objective(point)
        zero_threshold = _ZERO_THRESHOLD_FACTOR * error
        compute_scale = self._scaling.compute_objective_scale
        if zero_threshold > abs(value) and zero_threshold > compute_scale(value, value):
            error *= max(map(np.size, terms))
        return error if np.isfinite(error) else np.inf

    def widen_bounds(
        self, lower: float, upper: float, dual: Evaluator | None, primal: Evaluator | None
    ) -> tuple[float, float]:
        """Return the bounds of the points `dual` and `primal`, with any further margin."""
        return lower, upper

    def _compute_primal_error(self, point: Evaluator, multipliers: Evaluator) -> float:
        objective_error = ROUNDING_TOLERANCE * abs(self._model.evaluate_objective(point))
        return objective_error + self._weigh_violations(point, multipliers)

    def _weigh_violations(self, point: Evaluator, multipliers: Evaluator) -> float:
        """Return |λ|ᵀ(violations), by which a point feasible only to rounding may be below p*."""
        total = 0.0
        for multiplier in self._model.multipliers:
            if type(multiplier.constraint) in cones.ELEMENTWISE_TYPES:
                violation = cones.compute_violation(multiplier.constraint, point)
                if cones.compute_maximum(violation):
                    weights = np.fmax(abs(multipliers.evaluate(multiplier.variables[0])), 0)
                    total += float(np.vdot(np.minimum(weights, _MAX_FLOAT), violation))
        return total


class GeneralBounds(ObjectiveBounds):
    """The bounds of any problem, from its dual before any elimination."""

    def __init__(self, model: GeneralModel, scaling: GeneralScaling) -> None:
        super().__init__(model, scaling)
        self._dual_objective, self._dual_set = model.derivation.raw_objective, scaling.dual_set
        self._sets = scaling.dual_set, model.feasible_set

    def is_in_dual_domain(self, point: Evaluator, checks: Sequence[Check], tol: float) -> bool:
        constraints, scaled = self._dual_set.constraints, self._dual_set.apply_min_scales(point)
        return all(cones.compute_max_residual(each, scaled) <= tol for each in constraints)

    def widen_bounds(
        self, lower: float, upper: float, dual: Evaluator | None, primal: Evaluator | None
    ) -> tuple[float, float]:
        """Allow for violations that were weighted at a point far from the optimum."""
        if dual is None or primal is None or not 0 < upper - lower < np.inf:
            return lower, upper
        margin = _GAP_MARGIN * (upper - lower)
        if margin <= _MIN_GAP_MARGIN * max(abs(lower), abs(upper)):
            return lower - margin, upper + margin
        dual_set, primal_set = self._sets
        return (
            lower if dual_set.is_affine_exact(dual) else lower - margin,
            upper if primal_set.is_affine_exact(primal) else upper + margin,
        )

    def _compute_primal_error(self, point: Evaluator, multipliers: Evaluator) -> float:
        """Return |λ|ᵀ(violations) plus the rounding error of the objective."""
        # The affine constraints of a feasible point often hold exactly.
        is_exact = not (
            self._sets[1].nonlinear or any(self._sets[1].compute_affine_residuals(point))
        )
        violation_value = 0.0 if is_exact else self._weigh_violations(point, multipliers)
        magnitude = point.compute_magnitude(self._model.derivation.primal.objective.expr).item()
        return violation_value + 2 * EPS * magnitude
