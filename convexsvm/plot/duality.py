"""Five figures of the duality of a `ScalarProblem`. One `multiplier` slider can drive them all."""

from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from convexsvm._utils.arrays import Array
from convexsvm.errors import InputError
from convexsvm.plot.global_search import make_grid
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scalar_problem import ScalarProblem
from convexsvm.plot.scales import compute_limits, compute_robust_range
from convexsvm.plot.style import (
    BLACK,
    DASH_DOTTED,
    DASHED,
    DOTTED,
    DUAL,
    EXTRA_THICK,
    GRAY,
    LIGHT_GRAY,
    MEDIUM,
    PRIMAL,
    SHADE,
    THICK,
    THIN,
    Interval,
    draw_dots,
    format_coordinate,
    format_number,
    prepare_axes,
)

_CURVE_POINT_COUNT = 801
_MIN_HEIGHT_FRACTIONS = 0.35, 0.08  # of the axes, for f₀ and for f₁ to share a scale


def lagrangian(
    problem: ScalarProblem, multiplier: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw f₀, f₁, the feasible set and the Lagrangians f₀ + λf₁, whose minima are at most p*.

    f₁ is rescaled, and labelled so, if it cannot be seen on the same scale as f₀.

    Parameters
    ----------
    problem : ScalarProblem
    multiplier : float, optional
        The λ to highlight. By default, λ*.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `problem` is not a `ScalarProblem`, or `multiplier` is not one finite number.

    Examples
    --------
    >>> from convexsvm import plot
    >>> ax = plot.lagrangian(plot.convex_example(), 3)
    >>> "g(λ) = 1" in [text.get_text() for text in ax.texts]
    True
    """
    multiplier = _resolve_multiplier(problem, multiplier)
    x, f0, f1 = _sample_functions(problem)
    family = f0 + np.linspace(0, _get_max_multiplier(problem), 9)[1:, None] * f1
    minimizer, g = problem.minimiser(multiplier), float(problem.g(multiplier))
    family_minimum = min(compute_robust_range(curve)[0] for curve in family)
    f0_limits = compute_limits(compute_robust_range(f0), family_minimum, g, problem.p_star)
    f1_zero, f1_scale = _fit_constraint_curve(f0_limits, f1)
    f1_limits = f1_zero + f1_scale * np.append(compute_robust_range(f1), 0)

    ax = prepare_axes(ax, "The Lagrangian f₀ + λf₁", "x")
    ax.set_xlim(compute_limits(x, below=0.02, above=0.02))
    ax.set_ylim(compute_limits(f0_limits, f1_limits, below=0.12, above=0.03))
    for low, high in problem.feasible_set:
        ax.axvspan(low, high, color=SHADE, linewidth=MEDIUM, zorder=0)
    _draw_family(ax, x, family)
    ax.axhline(f1_zero, color=GRAY, linewidth=THIN, linestyle=DOTTED, gid="zero")
    ax.plot(x, f1_zero + f1_scale * f1, color=BLACK, lw=MEDIUM, linestyle=DASH_DOTTED, gid="f1")
    ax.axhline(problem.p_star, color=PRIMAL, linewidth=THIN, linestyle=DASHED)
    ax.plot(x, f0, color=PRIMAL, linewidth=EXTRA_THICK)  # wider, to stay visible at λ = 0
    ax.plot(x, f0 + multiplier * f1, color=DUAL, linewidth=MEDIUM)
    draw_dots(ax, problem.x_star, problem.p_star, PRIMAL, size=9)
    draw_dots(ax, minimizer, g, DUAL)

    labels, symbol = LabelPlacer(ax), _get_symbol(problem, multiplier)
    if problem.feasible_set:
        widest = max(problem.feasible_set, key=np.ptp)
        labels.label_point("feasible", np.mean(widest), ax.get_ylim(), GRAY, "small")
    labels.label_point(_format_height(ax, f"g({symbol})", g), minimizer, g, DUAL)
    labels.label_curve(_format_height(ax, "p*", problem.p_star), x, problem.p_star, PRIMAL)
    labels.label_curve("f₀", x, f0, PRIMAL)
    text = f"{symbol} = {format_number(multiplier)}"
    labels.label_curve(text, x, f0 + multiplier * f1, DUAL, position=0.1)
    is_rescaled = (f1_zero, f1_scale) != (0, 1)
    labels.label_curve("f₁, rescaled" if is_rescaled else "f₁", x, f1_zero + f1_scale * f1)
    if is_rescaled:
        labels.label_curve("f₁ = 0", x, f1_zero, GRAY, "small", position=0.1)
    return ax


def _fit_constraint_curve(f0_limits: Interval, f1: Array) -> tuple[float, float]:
    """Return the height of f₁ = 0 and the scale of f₁: (0, 1) if it can share the axis of f₀."""
    f1_low, f1_high = compute_limits(compute_robust_range(f1), 0, below=0, above=0)
    f0_range, f1_range = f0_limits[1] - f0_limits[0], f1_high - f1_low
    fractions = np.array([f0_range, f1_range]) / np.ptp([*f0_limits, f1_low, f1_high])
    if (fractions >= _MIN_HEIGHT_FRACTIONS).all():
        return 0.0, 1.0
    scale = 0.4 * f0_range / f1_range
    return f0_limits[0] - scale * f1_high, scale


def dual_function(
    problem: ScalarProblem, multiplier: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw g(λ) = min f₀ + λf₁ below p*, with its maximum d* and the duality gap.

    A note says so if the problem's interval determines d*.

    Parameters
    ----------
    problem : ScalarProblem
    multiplier : float, optional
        A λ to mark.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `problem` is not a `ScalarProblem`, or `multiplier` is not one finite number.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.dual_function(plot.convex_example()).get_title()
    'Strong duality: d* = p*'
    """
    multipliers, g_values = _sample_dual_function(problem, multiplier)
    lambda_star, p_star, d_star = problem.lambda_star, problem.p_star, problem.d_star
    ax = prepare_axes(ax, _describe_duality(problem), "λ")
    ax.plot(multipliers, g_values, color=DUAL, linewidth=THICK)
    ax.axhline(p_star, color=PRIMAL, linewidth=MEDIUM, linestyle=DASHED)
    ax.set_xlim(compute_limits(multipliers, below=0.02, above=0.02))
    bottom, _ = ax.set_ylim(compute_limits(g_values, p_star, above=0.18))
    if np.isfinite(lambda_star):
        ax.plot([lambda_star] * 2, [bottom, d_star], color=GRAY, linewidth=THIN, linestyle=DOTTED)
        ax.plot([lambda_star] * 2, [d_star, p_star], color=BLACK, linewidth=MEDIUM)
        draw_dots(ax, lambda_star, d_star, DUAL)
    if multiplier is not None:
        draw_dots(ax, multiplier, g := float(problem.g(multiplier)), BLACK)

    labels = LabelPlacer(ax)
    if problem.gap:
        labels.label_point(f"gap {format_number(problem.gap)}", lambda_star, (p_star + d_star) / 2)
    labels.label_point(_format_height(ax, "d*", d_star), lambda_star, d_star, DUAL)
    if multiplier is not None:
        text = _format_height(ax, f"g({format_number(multiplier)})", g)
        labels.label_point(text, multiplier, g, size="small")
    labels.label_curve(_format_height(ax, "p*", p_star), multipliers, p_star, PRIMAL)
    labels.label_point(f"λ* = {format_number(lambda_star)}", lambda_star, bottom, GRAY, "small")
    labels.label_curve("g(λ)", multipliers, g_values, DUAL, position=0.85)
    if problem.is_interval_dependent:
        low, high = map(format_number, problem.interval)
        labels.label_axes(f"x ∈ [{low}, {high}] determines d*:\nit is lower for x ∈ ℝ")
    return ax


def envelope(
    problem: ScalarProblem, multiplier: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw g as the lower envelope of the lines λ ↦ f₀(x) + λf₁(x), which makes it concave.

    Parameters
    ----------
    problem : ScalarProblem
    multiplier : float, optional
        The λ at which to highlight the active line.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `problem` is not a `ScalarProblem`, or `multiplier` is not one finite number.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.envelope(plot.nonconvex_example()).get_title()
    'g is the lower envelope of lines'
    """
    multipliers, g_values = _sample_dual_function(problem, multiplier)
    ends = multipliers[[0, -1]]
    if multiplier is None:
        multiplier = ends[1] / 4
    minimizer = float(problem.minimiser(multiplier))
    active_line = problem.lagrangian(minimizer, ends)
    active_x = problem.minimiser(np.linspace(ends[0], ends[1], 9))
    x = np.union1d(active_x, make_grid(problem.interval, 21))

    ax = prepare_axes(ax, "g is the lower envelope of lines", "λ")
    ax.set(xlim=tuple(ends), ylim=compute_limits(g_values, above=0.7))
    _draw_family(ax, ends, problem.lagrangian(x[:, None], ends))
    ax.plot(multipliers, g_values, color=DUAL, linewidth=EXTRA_THICK)
    ax.plot(ends, active_line, color=BLACK, linewidth=MEDIUM)
    draw_dots(ax, multiplier, problem.g(multiplier), BLACK)
    labels = LabelPlacer(ax)
    labels.label_curve("g(λ)", multipliers, g_values, DUAL, position=0.7)
    text = f"f₀(x) + λf₁(x)\nat x = {format_coordinate(minimizer, problem.interval)}"
    labels.label_curve(text, ends, active_line, size="small")
    return ax


def value_set(
    problem: ScalarProblem, multiplier: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the set of (f₁(x), f₀(x)), whose supporting line of slope −λ has intercept g(λ).

    Parameters
    ----------
    problem : ScalarProblem
    multiplier : float, optional
        The λ to highlight. By default, λ*.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `problem` is not a `ScalarProblem`, or `multiplier` is not one finite number.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.value_set(plot.nonconvex_example()).get_xlabel()
    'u = f₁(x)'
    """
    multiplier = _resolve_multiplier(problem, multiplier)
    _, f0, f1 = _sample_functions(problem)
    u = np.array(compute_limits(compute_robust_range(f1), 0, below=0.15))
    u[0] = min(u[0], -0.45 * u[1])  # space for the labels to the left of u = 0
    multipliers = np.linspace(0, _get_max_multiplier(problem), 5)

    ax = prepare_axes(ax, "Supporting lines of the set of values", "u = f₁(x)", "t = f₀(x)")
    ax.axvspan(u[0], 0, color=SHADE, linewidth=0, zorder=0)
    _draw_family(ax, u, problem.g(multipliers)[:, None] - multipliers[:, None] * u)
    ax.plot(f1, f0, color=PRIMAL, linewidth=EXTRA_THICK)
    labels = _draw_supporting_line(ax, problem, multiplier, u, compute_robust_range(f0))
    labels.label_curve("(f₁, f₀)", f1, f0, PRIMAL, position=0.8)
    labels.label_point("feasible", u[0] / 2, ax.get_ylim()[0], GRAY, "small")
    return ax


def perturbation(
    problem: ScalarProblem, multiplier: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw p*(u), the optimal value subject to f₁ ≤ u, above the line g(λ) − λu.

    Under strong duality the line of slope −λ* supports it at u = 0, so λ* is the shadow price.

    Parameters
    ----------
    problem : ScalarProblem
    multiplier : float, optional
        The λ of the line. By default, λ*.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `problem` is not a `ScalarProblem`, or `multiplier` is not one finite number.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.perturbation(plot.convex_example()).get_title()
    'The perturbation function'
    """
    multiplier = _resolve_multiplier(problem, multiplier)
    _, _, f1 = _sample_functions(problem)
    f1_low, f1_high = compute_robust_range(f1)
    inactive_u = float(problem.values(problem.minimiser(0.0))[1])  # p*(u) is constant beyond it
    max_u = min(f1_high, max(inactive_u, -f1_low))
    limits = np.array(compute_limits(f1_low, 0, max_u, below=0.15, above=0.2))
    u, min_feasible_u = np.linspace(limits[0], limits[1], 241), np.nanmin(f1)
    u = np.append(min_feasible_u, u[u > min_feasible_u])
    values = problem.perturbation(u)

    ax = prepare_axes(ax, "The perturbation function", "u, in f₁(x) ≤ u")
    ax.axvline(0, color=GRAY, linewidth=THIN, linestyle=DOTTED)
    ax.plot(*_split_at_discontinuities(u, values), color=PRIMAL, linewidth=EXTRA_THICK)
    labels = _draw_supporting_line(ax, problem, multiplier, limits, compute_robust_range(values))
    labels.label_curve("p*(u)", u, values, PRIMAL)
    return ax


def _split_at_discontinuities(u: Array, values: Array) -> tuple[Array, Array]:
    """Insert NaN at each jump of a non-increasing curve, so that no line is drawn across it."""
    decreases = np.nan_to_num(-np.diff(np.where(np.isinf(values), np.nan, values)))
    padded = np.pad(decreases, 1, mode="edge")
    is_jump = (decreases > 3 * (padded[:-2] + padded[2:])) & (decreases > decreases.sum() / 30)
    indices = np.flatnonzero(is_jump) + 1
    return np.insert(u, indices, np.nan), np.insert(values, indices, np.nan)


def _draw_supporting_line(
    ax: Axes, problem: ScalarProblem, multiplier: float, u: Array, value_range: Interval
) -> LabelPlacer:
    """Draw the line g(λ) − λu between the limits `u`, and mark p* and g(λ) at u = 0."""
    g = float(problem.g(multiplier))
    line = g - multiplier * u
    ax.plot(u, line, color=DUAL, linewidth=MEDIUM)
    draw_dots(ax, 0, problem.p_star, PRIMAL, size=9)
    draw_dots(ax, 0, g, DUAL)
    ax.set(xlim=tuple(u), ylim=compute_limits(value_range, g, problem.p_star, below=0.25))
    labels, symbol = LabelPlacer(ax), _get_symbol(problem, multiplier)
    labels.label_point(_format_height(ax, "p*", problem.p_star), 0, problem.p_star, PRIMAL)
    labels.label_point(_format_height(ax, f"g({symbol})", g), 0, g, DUAL)
    text = f"slope −{symbol} = {format_number(-multiplier)}"
    labels.label_curve(text, u, line, DUAL, "small", position=0.8)
    return labels


def _draw_family(ax: Axes, x: Array, curves: Array) -> None:
    lines = [np.column_stack([x, y]) for y in curves]
    collection = LineCollection(lines, colors=LIGHT_GRAY, linewidths=0.6, zorder=1)
    ax.add_collection(collection, autolim=False)


def _resolve_multiplier(problem: ScalarProblem, multiplier: float | None) -> float:
    """Validate a figure's arguments, and return the λ to highlight."""
    if not isinstance(problem, ScalarProblem):
        raise InputError(
            f"problem must be a plot.ScalarProblem(f0, f1, interval); got a "
            f"{type(problem).__name__}. For a cvxpy problem, use plot.dual_profile."
        )
    if multiplier is None:
        return min(problem.lambda_star, _get_max_multiplier(problem))
    if np.ndim(multiplier):
        raise InputError(f"multiplier must be one number; got {multiplier}. A Slider can vary it.")
    return float(multiplier)


def _get_max_multiplier(problem: ScalarProblem) -> float:
    """Return the default upper limit of λ in a figure."""
    if problem.lambda_star == np.inf:
        return 3 * problem.multiplier_scale
    return 2.25 * problem.lambda_star or problem.multiplier_scale


def _sample_functions(problem: ScalarProblem) -> tuple[Array, Array, Array]:
    x = make_grid(problem.interval, _CURVE_POINT_COUNT)
    return x, *problem.values(x)


def _sample_dual_function(problem: ScalarProblem, multiplier: float | None) -> tuple[Array, Array]:
    multiplier = _resolve_multiplier(problem, multiplier)
    low, high = min(0.0, multiplier), max(_get_max_multiplier(problem), multiplier)
    return _sample_dual_range(problem, low, high)


@lru_cache(maxsize=8)  # a slider redraws the same curve
def _sample_dual_range(problem: ScalarProblem, low: float, high: float) -> tuple[Array, Array]:
    multipliers = np.union1d(np.linspace(low, high, 121), _resolve_multiplier(problem, None))
    return multipliers, problem.g(multipliers)


def _get_symbol(problem: ScalarProblem, multiplier: float) -> str:
    return "λ*" if multiplier == problem.lambda_star else "λ"


def _format_height(ax: Axes, symbol: str, value: float) -> str:
    return f"{symbol} = {format_coordinate(value, ax.get_ylim())}"


def _describe_duality(problem: ScalarProblem) -> str:
    if problem.p_star == np.inf:
        return "Infeasible: g is unbounded above"
    if problem.lambda_star == np.inf:
        return "d* = p*, but no λ attains it"
    return "A duality gap: d* < p*" if problem.gap else "Strong duality: d* = p*"
