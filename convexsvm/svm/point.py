"""Values of an SVM's primal and dual variables."""

from dataclasses import dataclass

import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array, Matrix
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.reduction import NamedValues


@dataclass(frozen=True, eq=False)
class PrimalDualPoint:
    """Values by variable name. Slacks and eliminated multipliers may be left out.

    `primal["b"]` is the offset for the targets less `target_centre` and, if `is_centred`, for X
    less the design matrix's centre. Far from the origin only that offset is exact.
    """

    primal: NamedValues
    multipliers: NamedValues
    is_centred: bool = False
    target_centre: float = 0.0

    @property
    def offset(self) -> float:
        return float(self.primal.get("b", 0.0))


def get_coefficients(instance: SVMInstance, point: PrimalDualPoint) -> Array:
    """Return w or β."""
    return point.primal[instance.model.f.coefficients.name()]


def centre_point(
    instance: SVMInstance, primal: NamedValues, multipliers: NamedValues
) -> PrimalDualPoint:
    """Return the point whose values in the user's units are `primal`."""
    design, coefficients = instance.design, primal[instance.model.f.coefficients.name()]
    if not (design.has_offset and instance.is_box_qp):
        return PrimalDualPoint(primal, multipliers, is_centred=instance.is_box_qp)
    offset = np.longdouble(primal["b"]) - instance.target_centre
    # Centring changes Xᵀβ unless β sums to 0.
    is_centred = not design.is_expansion or design.centre is None
    is_centred |= abs(coefficients.sum()) <= ROUNDING_TOLERANCE * abs(coefficients).sum()
    if is_centred:
        offset += design.compute_score_at_centre(coefficients)
    primal = primal | {"b": np.array(offset, float)}
    return PrimalDualPoint(primal, multipliers, bool(is_centred), instance.target_centre)


def uncentre_offset(instance: SVMInstance, point: PrimalDualPoint, offset: float) -> float:
    """Return b in the user's units, for an `offset` in the frame of `point`."""
    coefficients = get_coefficients(instance, point)
    shift = instance.design.compute_score_at_centre(coefficients) if point.is_centred else 0.0
    return float(offset - shift + point.target_centre)


def uncentre_primal(instance: SVMInstance, point: PrimalDualPoint) -> NamedValues:
    """Return the primal values in the user's units."""
    if not instance.design.has_offset:
        return point.primal
    return point.primal | {"b": np.array(uncentre_offset(instance, point, point.offset))}


def compute_function_values(instance: SVMInstance, point: PrimalDualPoint, X: Matrix) -> Array:
    """Return f at the samples X."""
    scores = instance.design.compute_scores(X, get_coefficients(instance, point), point.is_centred)
    offset = point.offset if instance.design.has_offset else 0.0
    return scores + offset + point.target_centre
