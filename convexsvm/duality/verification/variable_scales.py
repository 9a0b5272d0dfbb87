"""A minimum scale for each entry of a general problem's variables.

A residual is relative to its constraint's terms. Where those all vanish, as in x ≥ 0 at
x = −1e-12, the scale must come from the data. It is capped, so that a distant bound or a
translation cannot inflate it.
"""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Triplets, stack_triplets
from convexsvm.duality.expressions.lifting import LiftedJacobian
from convexsvm.duality.expressions.trees import add_expressions, split_terms

_ZERO_THRESHOLD = 1e-5  # a smaller range that no constant supports may be a solver's error
_ROUNDED_ZERO_THRESHOLD = 1e-12  # relative to the cap: a smaller constant implies no scale
_SECOND_LARGEST_FRACTION = 0.01


class VariableScales:
    """Scales at `point`, from `terms`: the constraints' sides and the nonlinear atoms' arguments.

    Attributes
    ----------
    ranges
        maxᵢ magnitudeᵢ / |Aᵢⱼ|: the change of entry j that equals the magnitude of a term i.
    data_scales
        Σᵢ |bᵢ| / |Aᵢⱼ| over the terms that contain entry j, or 0 if that is a rounded zero.
    is_determined
        Whether a constant determines the range, directly or through one other entry.
    min_scales
        The range, capped at 1 or at the typical magnitude of the entry's variable.
    """

    def __init__(
        self,
        jacobian: LiftedJacobian,
        objective: cp.Expression,
        terms: Sequence[cp.Expression],
        point: Evaluator,
    ) -> None:
        caps = jacobian.pack(lambda x: max(1.0, _compute_typical_magnitude(point.evaluate(x))))
        magnitudes = np.append(abs(jacobian.pack(point.evaluate)), 1.0)
        is_constant = np.arange(len(magnitudes)) == jacobian.size
        matrices = [*map(jacobian, terms), jacobian.definitions]
        ranges, data_scales = _compute_ranges(stack_triplets(matrices), magnitudes, is_constant)

        # If the point and all the constants are tiny, that is the problem's own scale.
        largest = max(data_scales[:-1].max(initial=0.0), magnitudes[:-1].max(initial=0.0))
        thresholds = _ROUNDED_ZERO_THRESHOLD * min(1.0, largest) * np.append(caps, 1.0)
        is_determined = data_scales > thresholds
        self.data_scales = (is_determined * data_scales)[:-1]
        if not is_determined[:-1].all():
            known = np.maximum(magnitudes, is_determined * np.minimum(ranges, 1.0))
            matrix = stack_triplets([*matrices, jacobian(remove_constant_terms(objective))])
            indirect_ranges, indirect_scales = _compute_ranges(matrix, known, is_determined)
            is_indirect = ~is_determined & (indirect_scales > thresholds)
            ranges = np.where(is_indirect, indirect_ranges, ranges)
            is_determined = is_determined | is_indirect

        self.ranges, self.is_determined = ranges[:-1], is_determined[:-1]
        is_reliable = self.is_determined | (self.ranges > _ZERO_THRESHOLD)
        self.min_scales = np.where(is_reliable, np.minimum(self.ranges, caps), caps)


def remove_constant_terms(expression: cp.Expression) -> cp.Expression:
    terms = split_terms(expression)
    return add_expressions([term for term in terms if not term.is_constant()])


def _compute_ranges(matrix: Triplets, magnitudes: Array, is_known: Array) -> tuple[Array, Array]:
    """Return each entry's range, and the scale that the entries in `is_known` give it."""
    rows, columns, coefficients = matrix.rows, matrix.columns, abs(matrix.values)
    if not (kept := (coefficients > 0) & (coefficients < np.inf)).all():
        rows, columns, coefficients = rows[kept], columns[kept], coefficients[kept]
    terms, known = coefficients * magnitudes[columns], np.flatnonzero(is_known[columns])
    totals = np.bincount(rows, terms, matrix.row_count)
    known_totals = np.bincount(rows[known], terms[known], matrix.row_count)
    ranges = magnitudes.copy()
    np.maximum.at(ranges, columns, totals[rows] / coefficients)
    return ranges, np.bincount(columns, known_totals[rows] / coefficients, len(magnitudes))


def _compute_typical_magnitude(values: Array) -> float:
    """Return the upper quartile or a fraction of the second largest, so as to ignore an outlier."""
    magnitudes = np.sort(abs(values), axis=None)
    if len(magnitudes) < 2:
        return float(magnitudes.sum())
    upper_quartile = magnitudes[3 * (len(magnitudes) - 1) // 4]
    return float(max(upper_quartile, _SECOND_LARGEST_FRACTION * magnitudes[-2]))
