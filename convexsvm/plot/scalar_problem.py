"""A problem in one variable with one constraint, convex or not, and its Lagrange dual."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import EPS, Array
from convexsvm.errors import InputError
from convexsvm.plot.global_search import (
    ScalarFunction,
    evaluate_function,
    find_local_minima,
    make_grid,
    minimize_globally,
    refine_minima,
)
from convexsvm.plot.scales import compute_robust_range

_GRID_SIZE = 4001
_BATCH_SIZE = 256  # parameters per grid search, which bounds the memory
_MAX_MULTIPLIER = 1e6  # times multiplier_scale; if g still increases there, d* is not attained
_BISECTION_STEPS = 60
_GAP_TOLERANCE = 1e-10  # relative to the range of f₀
_INTERVAL_TOLERANCE = 1e-6  # likewise
_EXTERIOR_DISTANCES = np.geomspace(1e-4, 1e6, 1001)  # in interval widths


class ScalarProblem:
    """Minimise f₀(x) subject to f₁(x) ≤ 0, for x in a closed interval.

    Minima are global, provided that no basin is narrower than 1/4000 of the interval. The
    interval is the domain, so the dual function is minimised over it alone:
    `is_interval_dependent` says whether that affects d*. Methods take numbers or arrays.

    Parameters
    ----------
    f0, f1 : callable
        The objective and the constraint function. Neither has to be convex or accept arrays.
        A point where either is not finite is outside the domain.
    interval : (float, float)
        The finite bounds on x.

    Raises
    ------
    InputError
        If `interval` is empty or infinite, or the functions are nowhere both finite on it.

    Examples
    --------
    >>> from convexsvm import plot
    >>> problem = plot.ScalarProblem(lambda x: x**2, lambda x: 1 - x, (-1, 3))
    >>> round(problem.p_star, 6), round(problem.lambda_star, 6), float(problem.g(1))
    (1.0, 2.0, 0.75)
    >>> plot.ScalarProblem(lambda x: x**3, lambda x: 1 - x, (0, 2)).is_interval_dependent
    True
    """

    def __init__(
        self, f0: ScalarFunction, f1: ScalarFunction, interval: tuple[float, float]
    ) -> None:
        self.f0, self.f1 = f0, f1
        grid = make_grid(interval, _GRID_SIZE)
        self.interval = low, high = float(grid[0]), float(grid[-1])
        grid = np.union1d(grid, np.clip(0, low, high))  # textbook solutions are often exactly 0
        constraint = self._evaluate_constraint(grid)
        if np.isinf(constraint).all():
            raise InputError(f"f0 and f1 are nowhere both finite on interval={self.interval}.")

        # A feasible set that lies between grid points contains a local minimiser of f₁.
        starts = grid[find_local_minima(constraint[None])[0]]
        minimizers, minima = refine_minima(self._evaluate_constraint, starts, grid)
        self._grid = np.union1d(grid, minimizers)
        self._f0_values, self._f1_values = self.values(self._grid)

        # A minimum of f₁ that is exactly 0 may be computed as positive, by the rounding error.
        neighbors = np.clip(minimizers * (1 + 4 * EPS * np.c_[[-1, 1]]), low, high)
        variation = np.nan_to_num(abs(self._evaluate_constraint(neighbors) - minima), posinf=0)
        self._f1_rounding_error = 4 * EPS * np.nanmedian(abs(self._f1_values))
        is_feasible = minima <= variation.max(axis=0) + self._f1_rounding_error
        self._feasibility_tolerance = float(minima[is_feasible].max(initial=0.0))

    def __repr__(self) -> str:
        low, high = self.interval
        note = f"; the interval [{low:g}, {high:g}] determines d*, which is lower on the real line"
        return (
            f"ScalarProblem(p*={self.p_star:.6g} at x*={self.x_star:.6g}, "
            f"d*={self.d_star:.6g} at λ*={self.lambda_star:.6g}"
            f"{note if self.is_interval_dependent else ''})"
        )

    def values(self, x: ArrayLike) -> tuple[Array, Array]:
        """Evaluate both functions.

        Parameters
        ----------
        x : array_like

        Returns
        -------
        f0, f1 : ndarray
            f₀(x) and f₁(x). Both are NaN where either is not finite.
        """
        f0, f1 = (evaluate_function(f, np.asarray(x, dtype=float)) for f in (self.f0, self.f1))
        return f0 + 0 * f1, f1 + 0 * f0

    def lagrangian(self, x: ArrayLike, multiplier: ArrayLike) -> Array:
        """Evaluate the Lagrangian.

        Parameters
        ----------
        x, multiplier : array_like
            Values of x and λ, broadcast together.

        Returns
        -------
        ndarray or float
            L(x, λ) = f₀(x) + λf₁(x).
        """
        f0, f1 = self.values(x)
        return f0 + np.asarray(multiplier) * f1

    def g(self, multiplier: ArrayLike) -> Array:
        """Evaluate the dual function.

        Parameters
        ----------
        multiplier : array_like
            Finite values of λ.

        Returns
        -------
        ndarray or float
            g(λ) = min L(x, λ) over the interval, which is at most p* for λ ≥ 0.
        """
        return self._minimize(_compute_lagrangian, multiplier, "multiplier")[1]

    def minimiser(self, multiplier: ArrayLike) -> Array:
        """Find a minimiser of the Lagrangian.

        Parameters
        ----------
        multiplier : array_like
            Finite values of λ.

        Returns
        -------
        ndarray or float
            An x with L(x, λ) = g(λ). It may be infeasible.
        """
        return self._minimize(_compute_lagrangian, multiplier, "multiplier")[0]

    def perturbation(self, u: ArrayLike) -> Array:
        """Evaluate the perturbation function.

        Parameters
        ----------
        u : array_like
            Finite right-hand sides.

        Returns
        -------
        ndarray or float
            p*(u) = min f₀(x) subject to f₁(x) ≤ u, or +∞ where that is infeasible.
        """
        return self._minimize(_add_indicator, np.add(u, self._feasibility_tolerance), "u")[1]

    @cached_property
    def p_star(self) -> float:
        """The optimal value, or +∞ if the problem is infeasible."""
        return float(self.perturbation(0.0))

    @cached_property
    def x_star(self) -> float:
        """A minimiser, or NaN if the problem is infeasible."""
        return float(self._minimize(_add_indicator, self._feasibility_tolerance, "u")[0])

    @cached_property
    def lambda_star(self) -> float:
        """A maximiser of g over λ ≥ 0, or +∞ if the supremum is not attained."""
        if self.p_star == np.inf:
            return np.inf
        low, high = 0.0, _MAX_MULTIPLIER * self.multiplier_scale
        slater_index = np.nanargmin(self._f1_values)
        if (slack := -self._f1_values[slater_index]) > self._f1_rounding_error:
            # A Slater point bounds λ*, because g(0) ≤ g(λ*) ≤ f₀ + λ*f₁ there.
            high = float((self._f0_values[slater_index] - self.g(0.0)) / slack)
        elif self._is_g_increasing(high):
            return np.inf
        for _ in range(_BISECTION_STEPS):
            if high - low <= 1e-13 * high or high <= EPS * self.multiplier_scale:
                break
            candidates = np.linspace(low, high, 33)
            last_increasing = np.argmin(np.append(self._is_g_increasing(candidates[1:-1]), False))
            low, high = candidates[last_increasing : last_increasing + 2]
        return 0.0 if self.g(0.0) >= self.g(high) else float(high)

    @cached_property
    def d_star(self) -> float:
        """The dual optimal value, sup g(λ) over λ ≥ 0."""
        # On a compact domain, a g that increases for all λ converges to p*.
        return self.p_star if self.lambda_star == np.inf else float(self.g(self.lambda_star))

    @property
    def gap(self) -> float:
        """The duality gap p* − d*; exactly 0 if it is within rounding error."""
        if self.d_star == self.p_star:
            return 0.0
        gap = self.p_star - self.d_star
        return gap if gap > self._compute_tolerance(_GAP_TOLERANCE) else 0.0

    @cached_property
    def is_interval_dependent(self) -> bool:
        """Whether d* is lower when x ranges over the real line instead of the interval.

        The functions are sampled up to 10⁶ interval widths beyond each end. True is therefore
        established by sample points, while False means that none was found.
        """
        low, high = self.interval
        distances = (high - low) * _EXTERIOR_DISTANCES
        f0, f1 = self.values(np.concatenate([low - distances, high + distances]))
        threshold = self.d_star - self._compute_tolerance(_INTERVAL_TOLERANCE)
        # Each exterior point requires f₀ + λf₁ ≥ threshold, which bounds λ on one side.
        with np.errstate(all="ignore"):
            deficit = threshold - f0 - 16 * EPS * abs(f0)
            bounds = deficit / f1
        lower, upper = bounds[f1 > 0].max(initial=0.0), bounds[f1 < 0].min(initial=np.inf)
        if lower > upper or (deficit[f1 == 0] > 0).any():
            return True
        multiplier = np.clip(self.lambda_star, lower, upper)  # the best of them, as g is concave
        return bool(multiplier != self.lambda_star and self.g(multiplier) < threshold)

    @cached_property
    def feasible_set(self) -> list[tuple[float, float]]:
        """The intervals (low, high) on which f₁ ≤ 0."""
        is_feasible = np.pad(self._f1_values <= self._feasibility_tolerance, 1)
        grid = np.pad(self._grid, 1, mode="edge")
        edges = np.flatnonzero(np.diff(is_feasible))
        inner, outer = grid[edges + ~is_feasible[edges]], grid[edges + is_feasible[edges]]
        for _ in range(_BISECTION_STEPS):
            midpoint = (inner + outer) / 2
            is_inner = self._evaluate_constraint(midpoint) <= self._feasibility_tolerance
            inner, outer = np.where(is_inner, midpoint, inner), np.where(is_inner, outer, midpoint)
        return [(low, high) for low, high in inner.reshape(-1, 2).tolist()]

    @cached_property
    def multiplier_scale(self) -> float:
        """The λ at which λf₁ has the same range as f₀."""
        f0_range, f1_range = (
            np.ptp(compute_robust_range(values)) for values in (self._f0_values, self._f1_values)
        )
        return float((f0_range or 1.0) / (f1_range or 1.0))

    def _compute_tolerance(self, relative_tolerance: float) -> float:
        """Return an absolute tolerance for objective values."""
        f0_range = np.ptp(compute_robust_range(self._f0_values))
        magnitude = abs(self.p_star) if np.isfinite(self.p_star) else 0.0
        return relative_tolerance * f0_range + 16 * EPS * magnitude

    def _evaluate_constraint(self, x: Array) -> Array:
        return _extend_with_infinity(self.values(x)[1])

    def _is_g_increasing(self, multiplier: ArrayLike) -> Array:
        """f₁ at a minimiser of the Lagrangian is a supergradient of g."""
        return self._evaluate_constraint(self.minimiser(multiplier)) > self._feasibility_tolerance

    def _minimize(
        self, objective: Callable[[Array, Array, Array], Array], parameter: ArrayLike, name: str
    ) -> tuple[Array, Array]:
        """Minimise `objective(f₀(x), f₁(x), parameter)`, elementwise in `parameter`."""
        parameters = np.asarray(parameter, dtype=float)
        if not np.isfinite(parameters).all():
            raise InputError(f"{name} must be finite; got {parameters}.")
        results = [
            minimize_globally(
                lambda x, values: objective(*self.values(x), values),
                batch,
                self._grid,
                objective(self._f0_values, self._f1_values, batch[:, None]),
            )
            for batch in np.array_split(parameters.ravel(), parameters.size // _BATCH_SIZE + 1)
        ]
        minimizers, minima = np.concatenate(results, axis=1)
        return minimizers.reshape(parameters.shape)[()], minima.reshape(parameters.shape)[()]


def _extend_with_infinity(values: Array) -> Array:
    return np.where(np.isnan(values), np.inf, values)


def _compute_lagrangian(f0: Array, f1: Array, multiplier: Array) -> Array:
    return _extend_with_infinity(f0 + multiplier * f1)


def _add_indicator(f0: Array, f1: Array, u: Array) -> Array:
    return np.where(f1 <= u, f0, np.inf)


def convex_example() -> ScalarProblem:
    """Return a problem with strong duality: minimise x² + 1 subject to (x − 2)² ≤ 1.

    Returns
    -------
    ScalarProblem
        On [−½, 3½], with p* = d* = 2 at x* = 1 and λ* = 1.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.convex_example().gap
    0.0
    """
    return ScalarProblem(lambda x: x**2 + 1, lambda x: (x - 2) ** 2 - 1, (-0.5, 3.5))


def nonconvex_example() -> ScalarProblem:
    """Return a non-convex problem with a duality gap.

    It reconstructs figures 5.1 and 5.2 of Boyd and Vandenberghe's *Convex Optimization*, which
    give no formulae.

    Returns
    -------
    ScalarProblem
        On [−1, 1], with p* = 1.54 at x* = −0.46 and d* ≈ 1.404.

    Examples
    --------
    >>> from convexsvm import plot
    >>> round(plot.nonconvex_example().gap, 3)
    0.136
    """
    return ScalarProblem(
        lambda x: 2 + x + 0.05 * np.sin(np.pi * x / 0.46),
        lambda x: -np.cos(np.pi * x / 0.92),
        (-1, 1),
    )
