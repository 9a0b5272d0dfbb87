"""The scale V that a general problem's duality gap is relative to, also where p* is near 0."""

import math
from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.jacobian import Jacobian, VariableLayout
from convexsvm.duality.verification.model import GeneralModel
from convexsvm.duality.verification.problem_data import find_nonlinear_atoms
from convexsvm.duality.verification.variable_scales import remove_constant_terms

_ZERO_SCALE_FRACTION = 0.2  # of the objective's terms: the scale of a value that is about 0
_ZERO_THRESHOLD = 1e-6  # of that scale: a smaller value is about 0
# The scale of an optimum that is small but not 0 is raised to at most 0.05, by at most 20 times.
_SMALL_OPTIMUM = 0.05
_MAX_SMALL_OPTIMUM_FACTOR = 20
_MIN_RELATIVE_SCALE = 4e-9  # of a term, whose rounding error hides any smaller gap
_MAX_STEP_FRACTION = 1e-6  # of the objective's change over a unit step
_LINEARIZATION_STEP = 1e-100
_MIN_LINEAR_FRACTION = 1e-30  # a smaller linear part is an artefact of that step


class ObjectiveScale:
    """Scales of objective values near the model's point. A constant term adds nothing to them.

    Unless `is_qualified`, a tiny violation may gain much value, so there is no minimum scale.
    """

    def __init__(self, model: GeneralModel, is_qualified: bool) -> None:
        self._model, self._is_qualified = model, is_qualified
        objective, jacobian = model.derivation.primal.objective.expr, model.jacobian
        self._objective = remove_constant_terms(objective)
        matrix = jacobian(objective)
        is_constant = matrix.columns == jacobian.size
        self._offset = model.derivation.sense * float(matrix.values[is_constant].sum())
        has_linear_terms = matrix.values[~is_constant].any() or not jacobian.is_complete
        self.is_constant = not has_linear_terms and objective.is_affine()

    def compute_scale(self, lower: float, upper: float) -> float:
        """Return V for the gap between two values. If both are the point's, it is `at_point`."""
        is_point = lower == upper == self._model.evaluate_objective(self._model.point)
        return self.at_point if is_point else self._compute_gap_scale(lower, upper)

    def _compute_gap_scale(self, lower: float, upper: float) -> float:
        values = [value for value in (lower, upper) if math.isfinite(value)]
        if not values:
            return 0.0
        shifted = [abs(value - self._offset) for value in values]
        magnitudes = min([abs(value) for value in values], shifted, key=max)
        scale = max(*magnitudes, _MIN_RELATIVE_SCALE * abs(self._offset))
        if not self._is_qualified:
            return max(scale, min(_MIN_RELATIVE_SCALE * self._magnitude, self._zero_scale))
        if min(magnitudes) <= max(values) - min(values):  # the values cannot tell p* from 0
            return max(scale, self._zero_scale)
        if scale >= _SMALL_OPTIMUM:
            return scale
        return max(scale, min(self._zero_scale, _SMALL_OPTIMUM, _MAX_SMALL_OPTIMUM_FACTOR * scale))

    @cached_property
    def at_point(self) -> float:
        """The scale of the KKT conditions at the model's point."""
        value = self._model.evaluate_objective(self._model.point)
        scale = self._compute_gap_scale(value, value)
        magnitude = min(abs(value), abs(value - self._offset)) / _ZERO_THRESHOLD
        is_small = self._is_qualified and magnitude <= _ZERO_SCALE_FRACTION * self._max_magnitude
        is_zero = is_small and magnitude <= self._zero_scale
        return max(scale, self._zero_scale) if is_zero else scale

    @cached_property
    def _zero_scale(self) -> float:
        """The scale if p* is 0: a fraction of the objective's terms near the point."""
        if self.is_constant:
            return _ZERO_SCALE_FRACTION
        scales = self._model.scales
        steps = np.where(scales.is_determined, np.minimum(scales.ranges, scales.min_scales), 1.0)
        if (at_origin := self._compute_magnitude(0 * steps)) != 0:
            magnitude = max(self._magnitude, at_origin if at_origin < np.inf else 0)
        else:
            vector = self._model.feasible_set.get_vector(self._model.point)
            magnitude = self._compute_magnitude(np.maximum(abs(vector), steps))
            # With linear and quadratic terms, the scale is where the two are equal.
            linear = self._compute_magnitude(_LINEARIZATION_STEP * steps) / _LINEARIZATION_STEP
            if _MIN_LINEAR_FRACTION * magnitude < linear < magnitude:
                magnitude = linear**2 / magnitude
        return _ZERO_SCALE_FRACTION * min(magnitude, self._max_magnitude) if magnitude > 0 else 0.0

    @cached_property
    def _max_magnitude(self) -> float:
        """1, or more if every term is large. A translation or one large term must not raise it."""
        point, feasible_set = self._model.point, self._model.feasible_set
        vector = feasible_set.get_vector(point)
        step = np.where(np.arange(vector.size) % 3 == 1, -1.0, 1.0)  # no symmetry cancels it
        moved = feasible_set.create_point(point, vector + step)
        change = abs(moved.evaluate(self._objective) - point.evaluate(self._objective)).item()
        if not 1 < (limit := _MAX_STEP_FRACTION * change) < np.inf:
            return 1.0
        return max(1.0, min(limit, self._magnitude, self._find_smallest_coefficient()))

    @cached_property
    def _magnitude(self) -> float:
        return self._model.point.compute_magnitude(self._objective).item()

    def _compute_magnitude(self, vector: Array) -> float:
        point = self._model.feasible_set.create_point(self._model.point, vector)
        return point.compute_magnitude(self._objective).item()

    def _find_smallest_coefficient(self) -> float:
        """Return the smallest product of non-zero coefficients on a path from a variable."""
        atoms = find_nonlinear_atoms([self._objective])
        layout = VariableLayout([*self._model.jacobian.layout.variables, *atoms])
        jacobian = Jacobian(layout, self._model.point)
        factors = np.append(np.ones(layout.size), np.inf)

        def find_minimum(node: cp.Expression) -> float:
            matrix = jacobian(node)
            products = abs(matrix.values) * factors[matrix.columns]
            return float(products[products > 0].min(initial=np.inf))

        for atom in reversed(atoms):
            factors[layout.indices[id(atom)]] = min(map(find_minimum, atom.args))
        return find_minimum(self._objective)
