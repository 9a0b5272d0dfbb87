"""What a solution shows about the problem itself, in sentences."""

from collections.abc import Callable, Iterator, Sequence

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm._utils.text import format_list
from convexsvm.duality.printing import formula
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.messages import NEAR_OVERLAP_MESSAGE, describe_excess_nu
from convexsvm.svm.nu_min import compute_nu_min
from convexsvm.svm.qp_result import QPResult
from convexsvm.svm.roles import find_nu_name
from convexsvm.svm.solution import SVMSolution

type SampleFormatter = Callable[[Array], str]

_MAX_COORDINATES_SHOWN = 8


def format_sample_indices(indices: Sequence[int] | Array) -> str:
    return f"sample{'s' * (len(indices) > 1)} {format_list(indices, str)}"


def describe_solution(
    solution: SVMSolution, format_samples: SampleFormatter = format_sample_indices
) -> Iterator[str]:
    """Yield the findings. `format_samples` turns sample indices into a phrase."""
    instance, result = solution.instance, solution.result
    if instance.is_above_nu_max:
        yield describe_excess_nu(instance, formula)
    elif solution.point is None and result is None:
        yield f"The problem is {solution.certificate.verdict}: {solution.certificate.reason}"
    elif solution.status == cp.INFEASIBLE and result is not None:
        yield _describe_overlap(instance, result.solution.alpha, format_samples)
    elif solution.point is None:
        yield NEAR_OVERLAP_MESSAGE
    elif solution.inaccuracy_message:
        yield solution.inaccuracy_message
    else:
        yield from _describe_optimum(solution, format_samples)


def _describe_optimum(solution: SVMSolution, format_samples: SampleFormatter) -> Iterator[str]:
    instance, result = solution.instance, solution.result
    if instance.nu is not None and result is not None:
        yield from _describe_nu(instance, result)
    if solution.is_constant:
        is_classifier = instance.formulation.task == "classification"
        kind = "classifier: it gives every sample one label" if is_classifier else "function"
        yield f"w = 0, so this is a constant {kind}."
        return
    if solution.has_support and len(degenerate := solution.support.degenerate):
        yield f"Degenerate (on the margin, with α at a bound): {format_samples(degenerate)}."
    if result is not None:
        yield from _describe_interval("b", *solution.offset_range)
        if (rho := instance.model.box_dual.rho) is not None:
            yield from _describe_interval(formula(rho), *solution.rho_range)


def _describe_overlap(instance: SVMInstance, ray: Array, format_samples: SampleFormatter) -> str:
    if not instance.design.has_offset:
        return (
            "No boundary without an offset separates the classes: the vectors y·x of "
            f"{format_samples(np.flatnonzero(ray))} have 0 in their convex hull. Use a soft margin."
        )
    signs = instance.reduction.qp.signs
    negative, positive = (np.flatnonzero(ray * (signs == sign)) for sign in (-1, 1))
    intersection = "a point in the kernel's feature space"
    if instance.design.is_linear:
        features, weights = instance.data.X[positive].T, ray[positive] / ray[positive].sum()
        point = features @ weights
        point[abs(point) <= ROUNDING_TOLERANCE * (abs(features) @ weights)] = 0.0
        shown = ", ".join(f"{value:.6g}" for value in point[:_MAX_COORDINATES_SHOWN])
        intersection = f"the point ({shown}{', …' * (len(point) > _MAX_COORDINATES_SHOWN)})"
    return (
        f"The classes are not separable: their convex hulls share {intersection}. It is a convex "
        f"combination of {format_samples(negative)} of one class, and also of "
        f"{format_samples(positive)} of the other. Use a soft margin."
    )


def _describe_nu(instance: SVMInstance, result: QPResult) -> Iterator[str]:
    variable = instance.reduction.mass_variable
    symbol = (
        formula(instance.model.box_dual.rho) if variable and variable.scale == 1 else "the margin"
    )
    if result.is_constant:
        nu_min = compute_nu_min(instance)
        nu = formula(name) if (name := find_nu_name(instance)) else "ν"
        definition = "" if name else "Let ν be the least 1ᵀα over the sum of α's upper bounds. "
        remedy = f"Choose {nu} above that, up to {instance.nu_max:.6g}."
        if np.isclose(nu_min, instance.nu_max, rtol=0, atol=1e-9):
            remedy = f"No {nu} does better: try another kernel."
        yield (
            f"{definition}{nu} = {instance.nu:g} is at or below {nu}_min = {nu_min:.6g}, where "
            f"w = 0 and {symbol} = 0. {remedy}"
        )
    elif (rho := result.solution.rho) > 0:
        data = instance.data
        weights = np.ones(data.sample_count) if data.weights is None else data.weights
        bound = result.qp.upper.sum() / data.total_weight
        if np.allclose(result.qp.upper, bound * weights, rtol=1e-9, atol=0):
            yield (
                f"Divided by {symbol} = {rho:.6g}, this is the solution of the slack form "
                f"with C = {bound / rho:.6g}."
            )


def _describe_interval(name: str, low: float, high: float) -> Iterator[str]:
    if low < high:
        yield f"{name} is not unique: every value from {low:.9g} to {high:.9g} is optimal."
