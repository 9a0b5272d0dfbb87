"""Weights for projecting a dual point, so that the projection keeps the duality gap small.

A preference multiplies a dual variable's weight. It is large if moving the variable leaves the gap
unchanged, as for a subgradient at a kink or the multiplier of an active constraint.
"""

from collections.abc import Callable, Collection, Sequence

import cvxpy as cp
import numpy as np
from cvxpy.atoms.axis_atom import AxisAtom

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.derivation import Conjugate, Multiplier
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.axes import restore_reduced_axes
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import create_flat_indices
from convexsvm.duality.verification.model import GeneralModel
from convexsvm.duality.verification.scaling import GeneralScaling

type _Perturbation = Callable[[float], Sequence[Array]]

# For `rank_variables`: a preference is about _KINK_DISTANCE / d at a relative distance d.
_KINK_DISTANCE = 1e-5
_MIN_MULTIPLIER_PREFERENCE = 1e-9
_MIN_SUBGRADIENT_PREFERENCE = 1e-6
_MAX_PREFERENCE = 10.0
_LOCAL_STEP = 1e-8
_KINK_SEARCH_STEPS = (1e-6, 1e-4, 1e-2)

# For `linearize_barrier`. Steps are multiples of the barrier parameter μ.
_BARRIER_SEARCH_STEPS = (1e6, 1e5, 1e4, 1e3, 1e2, 1e1)
_CENTERING_STEP = 1e2
_FIXED_PREFERENCE = 0.1  # times μ
_MIN_JUMP = 1e-2  # a smaller relative change of a subgradient crosses no kink
_MIN_BARRIER_MULTIPLIER_PREFERENCE = 1e-15
_MIN_BARRIER_PREFERENCE = 1e-18


class DualPreferences:
    def __init__(self, model: GeneralModel, scaling: GeneralScaling) -> None:
        self._derivation, self._primal = model.derivation, model.scaled_point
        self._set, self._get_indices = scaling.dual_set, scaling.dual_set.jacobian.get_indices
        self._objective_scale = scaling.objective.at_point or 1.0

    def rank_variables(self, point: Evaluator, scales: Array) -> Array:
        """Return moderate preferences, which suit a point of any accuracy."""
        preferences = np.ones(len(scales))
        for multiplier in filter(_is_inequality, self._derivation.multipliers):
            distance = self._compute_slack_distance(multiplier, scales)
            preference = _KINK_DISTANCE / (_KINK_DISTANCE + distance)
            indices = self._get_indices(multiplier.variables[0])
            preferences[indices] = np.maximum(preference, _MIN_MULTIPLIER_PREFERENCE)
        for conjugate in self._derivation.conjugates:
            perturb = self._create_perturbation(conjugate, point)
            groups = [*map(self._get_indices, conjugate.variables)]
            for indices in groups:
                preferences[indices] = 0.0 if conjugate.is_smooth else _MIN_SUBGRADIENT_PREFERENCE
            for step in (_LOCAL_STEP, *(() if conjugate.is_smooth else _KINK_SEARCH_STEPS)):
                factor = (1.0 if step == _LOCAL_STEP else _KINK_DISTANCE) / step
                for indices, above, below in zip(
                    groups, perturb(step), perturb(-step), strict=True
                ):
                    change = cones.divide_by_scale(abs(above - below), scales[indices])
                    preference = np.minimum(factor * change, _MAX_PREFERENCE)
                    preferences[indices] = np.maximum(preferences[indices], preference)
            self._limit_by_weight(conjugate, preferences)
        return preferences

    def linearize_barrier(
        self, point: Evaluator, fixed: Collection[cp.Variable], mu: float
    ) -> tuple[Evaluator, Array]:
        """Return a start and preferences for a Newton step on the barrier problem.

        An interior-point solver stops at a distance d from a kink, with a subgradient within about
        μ/d of its extreme value. So a subgradient starts at the centre of the subdifferential if d
        is tiny, and has the preference (μ/d)². Gradients have about μ, and `fixed` variables less.
        """
        scales = self._set.compute_scales(point)
        preferences = np.ones(len(scales))
        for multiplier in filter(_is_inequality, self._derivation.multipliers):
            preference = (mu / (mu + self._compute_slack_distance(multiplier, scales))) ** 2
            indices = self._get_indices(multiplier.variables[0])
            preferences[indices] = np.maximum(preference, _MIN_BARRIER_MULTIPLIER_PREFERENCE)
        # replace_values takes time in proportion to the whole problem, so it is called seldom.
        centres: list[tuple[cp.Variable, Array]] = []
        for conjugate in self._derivation.conjugates:
            if centres and not conjugate.weight.is_constant():
                point, centres = point.replace_values(centres), []
            perturb = self._create_perturbation(conjugate, point)
            ranks, starts = _smooth_subgradients(perturb, conjugate.is_smooth, mu)
            for y, preference, start in zip(conjugate.variables, ranks, starts, strict=True):
                preferences[self._get_indices(y)] = preference
                centres += [] if y in fixed else [(y, start)]
            self._limit_by_weight(conjugate, preferences)
        for indices in map(self._get_indices, fixed):
            preferences[indices] = np.minimum(preferences[indices], _FIXED_PREFERENCE * mu)
        return point.replace_values(centres), np.clip(preferences, _MIN_BARRIER_PREFERENCE, 1.0)

    def _limit_by_weight(self, conjugate: Conjugate, preferences: Array) -> None:
        """Lower a subgradient's preferences to its weight's: ‖u‖ ≤ λ fixes u if λ is fixed at 0."""
        if conjugate.weight.is_constant():
            return
        weight, atom = self._set.jacobian(conjugate.weight), conjugate.atom
        is_variable = weight.columns < len(preferences)
        limits = np.zeros(weight.row_count)
        limits[weight.rows[~is_variable]] = np.inf
        np.maximum.at(limits, weight.rows[is_variable], preferences[weight.columns[is_variable]])
        for y in conjugate.variables:
            if y.shape == atom.shape:
                limit = limits.reshape(y.shape)
            elif isinstance(atom, AxisAtom) and y.shape == atom.args[0].shape:
                limit = restore_reduced_axes(atom, limits)
            else:
                limit = np.asarray(limits.max())
            indices = self._get_indices(y)
            preferences[indices] = np.minimum(preferences[indices], limit)

    def _compute_slack_distance(self, multiplier: Multiplier, scales: Array) -> Array:
        """Return the relative gap that a change of the multiplier by its scale would open."""
        slack = np.maximum(cones.compute_slack(multiplier.constraint, self._primal), 0)
        return slack * scales[self._get_indices(multiplier.variables[0])] / self._objective_scale

    def _create_perturbation(self, conjugate: Conjugate, point: Evaluator) -> _Perturbation:
        """Return the map from a relative step in the atom's arguments to its subgradients."""
        weight = point.evaluate(conjugate.weight)
        arguments = [*map(self._primal.evaluate, conjugate.arguments)]
        directions = [  # alternating signs, so that ties are broken
            self._primal.compute_magnitude(z) * (-1.0) ** (k + create_flat_indices(z.shape))
            for k, z in enumerate(conjugate.arguments)
        ]

        def compute_subgradients(step: float) -> Sequence[Array]:
            moved = [z + step * d for z, d in zip(arguments, directions, strict=True)]
            return conjugate.compute_maximizer(weight, moved)

        return compute_subgradients


def _smooth_subgradients(
    perturb: _Perturbation, is_smooth: bool, mu: float
) -> tuple[list[Array], list[Array]]:
    """Return the preference (μ/d)² and the start of each of an atom's variables."""

    def probe(step: float) -> tuple[list[Array], list[Array]]:
        """Return the relative change of the subgradients across a step, and their midpoint."""
        pairs = [*zip(perturb(step), perturb(-step), strict=True)]
        changes = [cones.divide_by_scale(abs(a - b), (abs(a) + abs(b)).max()) for a, b in pairs]
        return changes, [(a + b) / 2 for a, b in pairs]

    preferences, extremes = probe(mu)
    starts = list(extremes)
    for step in () if is_smooth else _BARRIER_SEARCH_STEPS:
        changes, midpoints = probe(step * mu)
        if max(change.max() for change in changes) < _MIN_JUMP:
            break
        ratio = 1 / step
        fraction = 1.0 if step <= _CENTERING_STEP else ratio
        for k, (change, midpoint) in enumerate(zip(changes, midpoints, strict=True)):
            preferences[k] = np.maximum(preferences[k], ratio**2 * change)
            if step >= _CENTERING_STEP:
                shifted = extremes[k] + fraction * (midpoint - extremes[k])
                starts[k] = np.where(change >= _MIN_JUMP, shifted, starts[k])
    return preferences, starts


def _is_inequality(multiplier: Multiplier) -> bool:
    kind = type(multiplier.constraint)
    return kind in cones.ELEMENTWISE_TYPES and kind not in cones.EQUALITY_TYPES
