"""The default instances of an SVM formulation: small problems that expose a wrong dual.

A missing constraint changes the value only where it would be active. So the data sets are
separable and not, with large and small C. Each is used with both labellings, which turns
yᵀα ≤ 0 into yᵀα ≥ 0.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.course.grading.instances import Instance
from convexsvm.kernels import RBF
from convexsvm.svm.definition import get_formulation
from convexsvm.svm.formulation import Formulation
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.problem import SVM
from convexsvm.svm.roles import find_cost_exponents, find_nu_name


class _DataSet(NamedTuple):
    X: Array
    y: Array
    C: float
    fraction: float  # of the largest ν that an offset allows; it also varies other hyperparameters


# X, y, C and the fraction. The smallest come first, as they make the clearest counterexamples.
_FIXED_DATA_SETS = (
    ([[1], [-2]], [1, -1], 0.125, 0.5),
    ([[2], [-1], [4]], [1, -1, 1], 4.0, 0.75),
    ([[1, 2], [-1, 0], [3, 0]], [1, -1, 1], 0.25, 0.9),
    ([[0], [2], [1], [3]], [-1, -1, 1, 1], 2.0, 0.75),
    ([[0.1, 0], [0, 0.1], [0.3, -0.1], [0.1, 0.12]], [1, -1, 1, 1], 300.0, 0.3),
)
# The sample count, the feature count, the classes' distance from the origin, C and the fraction.
_RANDOM_DATA_SETS = (
    (6, 2, 1.5, 0.5, 0.6),
    (7, 3, 1.5, 10.0, 0.85),
    (5, 7, 1.5, 0.01, 0.2),
    (12, 2, 0.4, 3.0, 0.95),
)
_POSITIVE_CLASS_FRACTION = 0.6


def create_svm_instances(
    constructor: Callable[..., SVM], options: Mapping[str, object]
) -> list[Instance]:
    """Return the same instances on every call, smallest first."""
    formulation = get_formulation(constructor)
    parameters = inspect.signature(constructor).parameters
    instances, probe = [], None
    for data_set in _generate_data_sets():
        X, y = data_set.X, data_set.y
        arguments: dict[str, object] = {
            "X": RBF(gamma=0.5)(X, X) if options.get("kernel") == "precomputed" else X
        }
        if formulation.task == "classification":
            arguments["y"] = y
        elif formulation.task == "regression":
            arguments["y"] = y * np.arange(1, len(y) + 1) / 2  # ±1 would hide a factor yᵢ²
        values = {name: _scale_default(parameters[name], data_set) for name in formulation.ranges}
        values = _clip_to_ranges(formulation, values, data_set)
        probe = probe or constructor(**arguments, **values, **options).instance
        values = _clip_to_ranges(formulation, values | _choose_by_role(probe, data_set), data_set)
        instances.append(Instance(constructor, arguments | values, options))
    return instances


def _scale_default(parameter: inspect.Parameter, data_set: _DataSet) -> float:
    default = 1.0 if parameter.default is parameter.empty else parameter.default or 1.0
    return round(2 * data_set.fraction * default, 12)


def _choose_by_role(probe: SVMInstance, data_set: _DataSet) -> dict[str, float]:
    """Return a value for ν or, if the formulation has none, for its first cost."""
    _, y, C, fraction = data_set
    if nu_name := find_nu_name(probe):
        return {nu_name: round(fraction * 2 * float(min(np.mean(y > 0), np.mean(y < 0))), 2)}
    costs = list(find_cost_exponents(probe.model).items())
    return {name: C**exponent for name, exponent in costs[:1]}


def _clip_to_ranges(
    formulation: Formulation, values: Mapping[str, float], data_set: _DataSet
) -> dict[str, float]:
    """Return `values`, with a value inside its range for each one that is outside."""
    clipped = dict(values)
    for name, interval in formulation.ranges.items():
        low, high = interval or (0, math.inf)
        if not low < values[name] <= high:
            clipped[name] = low + data_set.fraction * (
                high - low if high < math.inf else max(low, 1)
            )
    return clipped


def _generate_data_sets() -> Iterator[_DataSet]:
    generator = np.random.default_rng(6)
    data_sets = [
        _DataSet(np.array(X, dtype=float), np.array(y, dtype=float), C, fraction)
        for X, y, C, fraction in _FIXED_DATA_SETS
    ]
    for sample_count, feature_count, distance, C, fraction in _RANDOM_DATA_SETS:
        is_positive = np.arange(sample_count) < _POSITIVE_CLASS_FRACTION * sample_count
        labels = generator.permutation(np.where(is_positive, 1.0, -1.0))
        samples = generator.normal(size=(sample_count, feature_count)) + distance * labels[:, None]
        data_sets.append(_DataSet(samples.round(1), labels, C, fraction))
    for data_set in data_sets:
        yield data_set
        yield data_set._replace(y=-data_set.y)
