"""Global minimisation on an interval: a grid search, then a pattern search from each minimum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.errors import InputError

type ScalarFunction = Callable[[Any], Any]  # may accept arrays, or only numbers

_MAX_LOCAL_MINIMA = 32  # only the lowest grid minima are refined
_STENCIL = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4]) / 4  # the center is first, so it wins ties
_ITERATION_COUNT = 23  # each divides the radius by 4, from the grid step to machine precision


def make_grid(interval: tuple[float, float], point_count: int, name: str = "interval") -> Array:
    ends = np.asarray(interval, dtype=float)
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise InputError(f"{name} must be a finite (low, high) with low < high; got {interval}.")
    return np.linspace(ends[0], ends[1], point_count)


def evaluate_function(function: ScalarFunction, x: Array) -> Array:
    """Evaluate `function` elementwise, with NaN outside its domain."""
    if not callable(function):
        raise InputError(f"Expected a function of x, such as lambda x: x**2; got {function!r}.")
    points = np.ravel(x)
    with np.errstate(all="ignore"):
        try:
            # The math module warns about an array of size 1, so that is passed as a number.
            argument = points[0] if len(points) == 1 else points.copy()
            values = np.asarray(function(argument), dtype=float).reshape(points.shape)
        except TypeError, ValueError, ArithmeticError:
            values = np.array([_evaluate_at_point(function, point) for point in points])
    return np.where(np.isfinite(values), values, np.nan).reshape(np.shape(x))


def _evaluate_at_point(function: ScalarFunction, point: float) -> float:
    try:
        value = function(point)
    except ValueError, ArithmeticError:  # a domain error from the math module
        return np.nan
    if isinstance(value, complex):  # a fractional power of a negative number
        return np.nan
    try:
        return float(value)
    except TypeError, ValueError:
        raise InputError(
            f"The function must return one number for each x; got a {type(value).__name__} at "
            f"x = {point:g}. Write it with NumPy, such as lambda x: np.exp(x)."
        ) from None


def find_local_minima(values: Array) -> Array:
    """Return a mask of the finite local minima along the last axis of a 2-D array."""
    padded = np.pad(values, ((0, 0), (1, 1)), constant_values=np.inf)
    return (values < padded[:, :-2]) & (values <= padded[:, 2:])


def refine_minima(
    objective: Callable[[Array], Array], points: Array, grid: Array
) -> tuple[Array, Array]:
    """Return the local minimiser within one `grid` step of each point, and its value."""
    indices, radius = np.arange(len(points)), np.diff(grid).max()
    for _ in range(_ITERATION_COUNT):
        candidates = np.clip(points[:, None] + radius * _STENCIL, grid[0], grid[-1])
        values = objective(candidates)
        best = values.argmin(axis=1)
        points, radius = candidates[indices, best], radius / 4
    return points, values[indices, best]


def minimize_globally(
    objective: Callable[[Array, Array], Array], parameters: Array, grid: Array, grid_values: Array
) -> tuple[Array, Array]:
    """Return the global minimiser and minimum of `objective(x, parameter)` for each parameter.

    `grid_values[i, j]` is `objective(grid[j], parameters[i])`. The result is (NaN, +∞) for a
    parameter at which they are all +∞.
    """
    parameter_indices, grid_indices = np.nonzero(find_local_minima(grid_values))
    order = np.lexsort((grid_values[parameter_indices, grid_indices], parameter_indices))
    ranks = np.arange(len(order)) - np.searchsorted(parameter_indices, parameter_indices)
    lowest = order[ranks < _MAX_LOCAL_MINIMA]
    parameter_indices, grid_indices = parameter_indices[lowest], grid_indices[lowest]

    points, values = refine_minima(
        lambda x: objective(x, parameters[parameter_indices, None]), grid[grid_indices], grid
    )
    order = np.lexsort((values, parameter_indices))
    solved, first = np.unique(parameter_indices[order], return_index=True)
    minimizers, minima = np.full(len(parameters), np.nan), np.full(len(parameters), np.inf)
    minimizers[solved], minima[solved] = points[order[first]], values[order[first]]
    return minimizers, minima
