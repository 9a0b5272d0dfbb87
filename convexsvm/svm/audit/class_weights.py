"""The class weights of svm-train's -w option, which a model file does not store."""

import math
import numbers
from collections.abc import Mapping

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_list, quote_argument
from convexsvm.data import LibsvmModel
from convexsvm.errors import InputError
from convexsvm.svm.libsvm import format_class

_WEIGHT_TOLERANCE = 1e-6


def validate_class_weights(
    model: LibsvmModel, class_weight: Mapping[str, float] | None
) -> Array | None:
    """Return a weight for each of `model.labels`. A label may be spelt as any equal number."""
    if not class_weight:
        return None
    if model.svm_type != "c_svc":
        raise InputError(f"Class weights scale C, so a {model.svm_type} model has none.")
    weights, labels = np.ones(len(model.labels)), list(map(_parse_label, model.labels))
    for label, weight in class_weight.items():
        if _parse_label(label) not in labels:
            known = format_list(model.labels)
            raise InputError(f"class_weight names {str(label)!r}, but the classes are {known}.")
        if not (isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
            raise InputError(f"The class weight of {str(label)!r} must be above 0; got {weight!r}.")
        weights[labels.index(_parse_label(label))] = weight
    return weights


def infer_class_weights(model: LibsvmModel, C: float) -> Array:
    """Return each class's largest α over C. If that α is not at its bound, no bound matters."""
    blocks = np.split(abs(model.coefficients), np.cumsum(model.nr_sv)[:-1], axis=1)
    return np.array([block.max(initial=0.0) / C or 1.0 for block in blocks])


def format_class_weights(model: LibsvmModel, weights: Array) -> str:
    pairs = sorted(zip(model.labels, weights, strict=True), key=lambda pair: np.isclose(pair[1], 1))
    return format_list([f"{weight:.7g} for {format_class(label)}" for label, weight in pairs], str)


def describe_class_weights(model: LibsvmModel, weights: Array, C: float, gap: float) -> str:
    evidence = f"with which its relative duality gap is only {gap:.1e}"
    if np.ptp(weights) <= _WEIGHT_TOLERANCE * weights.max():
        return (
            f"The model was not fitted with C = {C:g}: its α are bounded by {C * weights[0]:.7g}, "
            f"{evidence}. Pass that as --C."
        )
    options = [
        f"--class-weight={quote_argument(f'{label}={weight:.7g}')}"
        for label, weight in zip(model.labels, weights, strict=True)
        if abs(weight - 1) > _WEIGHT_TOLERANCE
    ]
    return (
        "The model was probably trained with class weights (svm-train's -w), which its file does "
        f"not record. Its largest α imply {format_class_weights(model, weights)}, {evidence}. "
        f"Pass {' '.join(options)}, or class_weight= in Python."
    )


def _parse_label(label: object) -> float | str:
    try:
        return float(str(label))
    except ValueError:
        return str(label)
