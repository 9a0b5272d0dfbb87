"""Limits on the scale of a constraint, so that a distant origin cannot hide its violation.

At t ≈ 1.8e9, the terms of t₁ ≥ t₀ + 600 sum to 3.6e9, but the large terms cancel and the
constraint is about 600. Its scale is therefore limited to a multiple of what does not cancel.
"""

from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.duality.expressions.cones import is_affine
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Triplets
from convexsvm.duality.expressions.lifting import LiftedJacobian

# The scale of a constraint is at most this multiple of the terms that do not cancel.
_MAX_SCALE_RATIO = 100.0
# Below this fraction of a constraint's magnitude, a constant may be the rounding error of a zero.
_ROUNDED_ZERO_THRESHOLD = 64 * EPS
# No limit is below this fraction of the magnitude, so that rounding error passes at tol = 1e-6.
_MIN_SCALE_RATIO = 2e6 * EPS


class OriginFreeScales:
    """The limits for the elementwise constraints of one problem at one point.

    `affine_matrix` stacks the affine constraints. `data_scales` has, for each entry of the
    variables, the scale that the problem's constants give it, or 0 where they give none.
    """

    def __init__(
        self,
        jacobian: LiftedJacobian,
        affine_matrix: Triplets,
        point: Evaluator,
        data_scales: Array,
    ) -> None:
        self._jacobian, self._affine_matrix, self._point = jacobian, affine_matrix, point
        self._vector = np.append(jacobian.pack(point.evaluate), 1.0)
        lengths = np.where(data_scales > 0, np.maximum(data_scales, abs(self._vector[:-1])), 0.0)
        self._data_lengths = np.append(lengths, 0.0)

    def limit_scales(self, constraint: cp.Constraint, scales: Array) -> Array:
        """Return `scales`, reduced for the entries of `constraint` whose large terms cancel."""
        matrix = self._jacobian(constraint.expr)
        magnitudes = self._point.compute_magnitude(constraint.expr).ravel()
        remainders = self._compute_remainders(matrix, magnitudes)
        remainders = _discard_rounded_zeros(remainders, scales.ravel())
        if is_affine(constraint):
            terms = abs(matrix.values) * self._resolutions[matrix.columns]
            inherited = np.bincount(matrix.rows, terms, matrix.row_count)
            remainders = np.fmin(remainders, _discard_rounded_zeros(inherited, magnitudes))
        else:  # the constant term may be inside an atom
            at_origin = abs(self._origin.evaluate(constraint.expr)).ravel()
            remainders = np.fmin(remainders, _discard_rounded_zeros(at_origin, magnitudes))
        limits = np.maximum(_MAX_SCALE_RATIO * remainders, _MIN_SCALE_RATIO * magnitudes)
        return np.fmin(scales, limits.reshape(scales.shape))

    @cached_property
    def _origin(self) -> Evaluator:
        return self._point.fill_values(dict.fromkeys(self._jacobian.variables, 0.0))

    def _compute_remainders(self, matrix: Triplets, magnitudes: Array) -> Array:
        """Return each constraint's constant plus its small terms, or inf where there are none."""
        rows, row_count = matrix.rows, matrix.row_count
        is_constant = matrix.columns == len(self._vector) - 1
        constants = abs(np.bincount(rows[is_constant], matrix.values[is_constant], row_count))
        terms = abs(matrix.values) * self._data_lengths[matrix.columns]
        is_small = _MAX_SCALE_RATIO * terms < magnitudes[rows]
        remainders = constants + np.bincount(rows[is_small], terms[is_small], row_count)
        return _discard_rounded_zeros(remainders, magnitudes)

    @cached_property
    def _resolutions(self) -> Array:
        """The length at which the problem resolves each entry far from the origin, or else inf.

        It comes from a difference constraint, or from the distance between the entry's bounds.
        """
        matrix, lengths = self._affine_matrix, abs(self._vector)
        is_variable = (matrix.columns < len(lengths) - 1) & (matrix.values != 0)
        rows, columns, values = (
            a[is_variable] for a in (matrix.rows, matrix.columns, matrix.values)
        )
        terms = abs(values) * lengths[columns]
        magnitudes = np.bincount(rows, terms, matrix.row_count)

        is_large = _MAX_SCALE_RATIO * terms >= magnitudes[rows]
        signed, absolute = (
            np.bincount(rows, is_large * v, matrix.row_count) for v in (values, abs(values))
        )
        is_difference = (abs(signed) <= EPS * absolute)[rows] & is_large
        candidates = self._compute_remainders(matrix, magnitudes)[rows] / abs(values)
        candidates[~is_difference] = np.inf

        is_bound = np.bincount(rows, minlength=matrix.row_count)[rows] == 1
        constants = matrix @ np.eye(1, len(lengths), len(lengths) - 1)[0]
        bounds = (-constants[rows] / values)[is_bound]
        lowest, highest = np.full(len(lengths), np.inf), np.full(len(lengths), -np.inf)
        np.fmin.at(lowest, columns[is_bound], bounds)
        np.fmax.at(highest, columns[is_bound], bounds)
        widths = _discard_rounded_zeros(highest - lowest, lengths)

        resolutions = np.where(_MAX_SCALE_RATIO * widths < lengths, widths, 0.0)
        is_fine = _MAX_SCALE_RATIO * candidates < lengths[columns]
        np.maximum.at(resolutions, columns[is_fine], candidates[is_fine])
        resolutions[resolutions == 0] = np.inf
        resolutions[-1] = 0.0
        return resolutions


def limit_cone_magnitudes(cone: cp.Constraint, point: Evaluator) -> Evaluator:
    """Return `point`, with each argument's magnitude limited by its value and the others."""
    magnitudes = [point.compute_magnitude(argument) for argument in cone.args]
    smallest = min((each.max() for each in magnitudes if each.any()), default=0.0)
    limits = (_MAX_SCALE_RATIO * (abs(point.evaluate(z)) + smallest) for z in cone.args)
    return point.replace_magnitudes(
        (argument, np.clip(limit, _MIN_SCALE_RATIO * size, size))
        for argument, size, limit in zip(cone.args, magnitudes, limits, strict=True)
    )


def _discard_rounded_zeros(values: Array, magnitudes: Array) -> Array:
    return np.where(values > _ROUNDED_ZERO_THRESHOLD * magnitudes, values, np.inf)
