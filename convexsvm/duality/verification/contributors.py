"""The largest entries of a verified ray, under the user's names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.cones import is_affine, sanitize_scale
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import get_variables
from convexsvm.duality.printing.styles import format_number, format_text
from convexsvm.duality.verification.candidates import Values
from convexsvm.duality.verification.model import GeneralModel, ProblemModel

_MAX_ENTRY_COUNT = 8
_MIN_RELATIVE_WEIGHT = 0.05
_DIGITS = 3


class RayPart(NamedTuple):
    """One array of a ray, the weights that rank its entries, and the name of an entry."""

    values: Array
    weights: Array
    format_name: Callable[[tuple[int, ...]], str]


def describe_farkas_ray(model: ProblemModel, ray: Evaluator, style: str) -> str:
    """List the constraints with the largest multiplier, once each has coefficients of norm 1."""

    def format_name(constraint: cp.Constraint, index: tuple[int, ...]) -> str:
        if constraint.label:
            return format_text(constraint.label, style) + _format_index(index)
        return str(model.printer.format(constraint, style)) + _format_index(index, " at ")

    parts = []
    for multiplier in model.feasibility.multipliers:
        constraint, y = multiplier.constraint, ray.evaluate(multiplier.variables[0])
        if multiplier.origin == "cone form":
            continue
        if len(multiplier.variables) > 1 or isinstance(constraint, cp.PSD):
            y = np.max([abs(ray.evaluate(part)).max() for part in multiplier.variables])
        weights = abs(y)
        if isinstance(model, GeneralModel) and is_affine(constraint):
            weights = weights * _compute_coefficient_norms(constraint)
        parts.append(RayPart(y, weights, partial(format_name, constraint)))
    return f"Largest contributors (multipliers): {format_largest_entries(parts, style)}."


def describe_recession_ray(model: ProblemModel, direction: Values, style: str) -> str:
    def format_name(x: cp.Variable, index: tuple[int, ...]) -> str:
        return str(model.printer.format(x, style)) + _format_index(index)

    parts = [RayPart(d, abs(d), partial(format_name, x)) for x, d in direction.items()]
    return f"Entries that grow (rates): {format_largest_entries(parts, style)}."


def format_largest_entries(parts: Sequence[RayPart], style: str) -> str:
    """Return text such as "a (1), b[2] (−0.5) and 3 more", largest first."""
    weights = np.concatenate([np.ravel(part.weights) for part in parts])
    starts = np.cumsum([0, *(np.size(part.weights) for part in parts)])
    order = np.argsort(-weights, kind="stable")[:_MAX_ENTRY_COUNT]
    entries = []
    for position in order[weights[order] >= _MIN_RELATIVE_WEIGHT * weights.max()]:
        part_index = np.searchsorted(starts, position, side="right") - 1
        values, _, format_name = parts[part_index]
        index = np.unravel_index(position - starts[part_index], np.shape(values))
        entries.append(
            (format_name(tuple(map(int, index))), float(float(np.asarray(values)[index])))
        )
    text = ", ".join(f"{name} ({format_number(x, style, _DIGITS)})" for name, x in entries)
    omitted_count = np.count_nonzero(weights) - len(entries)
    return f"{text} and {omitted_count:,} more" if omitted_count else text


def _compute_coefficient_norms(constraint: cp.Constraint) -> Array:
    """Return ‖aᵢ‖₁ for each entry aᵢᵀx + bᵢ, or 1 if that is 0."""
    variables = get_variables([constraint])
    points = (Evaluator().fill_values(dict.fromkeys(variables, fill)) for fill in (1.0, 0.0))
    at_one, at_zero = (point.compute_magnitude(constraint.expr) for point in points)
    with np.errstate(invalid="ignore"):  # an infinite bound
        return sanitize_scale(at_one - at_zero)


def _format_index(index: tuple[int, ...], prefix: str = "") -> str:
    return f"{prefix}[{', '.join(map(str, index))}]" if index else ""
