"""Figures of convex sets, convex functions, indicator functions and the hinge loss."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import EPS, Array
from convexsvm.errors import InputError
from convexsvm.plot.global_search import ScalarFunction, evaluate_function, make_grid
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scales import compute_limits, compute_robust_range, set_equal_aspect, set_ticks
from convexsvm.plot.style import (
    BLACK,
    BLUE,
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
    VERMILION,
    Interval,
    draw_dots,
    format_number,
    prepare_axes,
)

_MIN_CONCAVITY_AREA = 1e-9  # relative to the bounding box
_INFINITY_HEIGHT, _MAX_LINE_HEIGHT = 2.6, 2.2  # in the figure of the indicator function


def convex_set(outline: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a set and a segment between two of its points, which leaves it if it is not convex.

    Parameters
    ----------
    outline : array_like of shape (n, 2)
        The vertices of the boundary, in order.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `outline` is not finite, encloses no area or intersects itself.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.convex_set([(0, 0), (2, 0), (2, 2), (1, 0.7), (0, 2)]).get_title()
    'Not convex: a segment leaves the set'
    """
    vertices = np.asarray(outline, dtype=float)
    endpoints = _find_largest_concavity(vertices, _compute_hull_indices(vertices))
    title, color = "Not convex: a segment leaves the set", VERMILION
    if endpoints is None:
        title, color = "Convex: every segment stays in the set", BLUE
        center, diagonal = vertices.mean(axis=0), vertices.sum(axis=1)
        endpoints = center + 0.7 * (vertices[[diagonal.argmin(), diagonal.argmax()]] - center)

    ax = prepare_axes(ax, title)
    ax.fill(*vertices.T, facecolor=SHADE, edgecolor="none")
    ax.plot(*np.vstack([vertices, vertices[:1]]).T, color=BLACK, linewidth=THIN)
    ax.plot(*endpoints.T, color=color, linewidth=THICK)
    draw_dots(ax, endpoints[:, 0], endpoints[:, 1], color)
    ax.set_xlim(compute_limits(vertices[:, 0]))
    ax.set_ylim(compute_limits(vertices[:, 1], below=0.12, above=0.12))
    ax.set_axis_off()
    set_equal_aspect(ax)
    labels = LabelPlacer(ax)
    for text, (x, y) in zip(("x₁", "x₂"), sorted(endpoints.tolist()), strict=True):
        labels.label_point(text, x, y, color)
    return ax


def _compute_hull_indices(vertices: Array) -> Array:
    """Validate an outline, and return the sorted indices of its convex hull's vertices."""
    from scipy.spatial import ConvexHull

    if vertices.ndim != 2 or vertices.shape[1] != 2 or not np.isfinite(vertices).all():
        raise InputError(f"outline must be finite, of shape (n, 2); got shape {vertices.shape}.")
    if len(vertices) < 3 or np.linalg.matrix_rank(vertices - vertices[0]) < 2:
        raise InputError("outline encloses no area. Give at least 3 points that are not collinear.")
    indices = ConvexHull(vertices).vertices
    # A simple polygon visits its hull's vertices in cyclic order, in either orientation.
    is_ascending = np.diff(indices, append=indices[0]) > 0
    if min(is_ascending.sum(), (~is_ascending).sum()) > 1:
        raise InputError("outline intersects itself. Give its points in order around the set.")
    return np.sort(indices)


def _find_largest_concavity(vertices: Array, hull_indices: Array) -> Array | None:
    """Return the hull edge that encloses the largest area outside the polygon, if any does."""
    max_area, endpoints = _MIN_CONCAVITY_AREA * np.ptp(vertices, axis=0).prod(), None
    next_indices = [*hull_indices[1:], hull_indices[0] + len(vertices)]
    for start, stop in zip(hull_indices, next_indices, strict=True):
        chain = vertices.take(range(start, stop + 1), axis=0, mode="wrap")
        x, y = (chain - chain[0]).T
        area = abs(x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2  # the shoelace formula
        if area > max_area:
            max_area, endpoints = area, chain[[0, -1]]
    return endpoints


def chord(
    f: ScalarFunction,
    interval: tuple[float, float],
    between: tuple[float, float] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a function and one of its chords. A convex function lies on or below every chord.

    Parameters
    ----------
    f : callable
        A function of one variable. It is +∞ wherever it is not finite.
    interval : (float, float)
        The range of x to draw.
    between : (float, float), optional
        The x coordinates of the chord's endpoints. By default, a chord that shows that `f` is
        not convex, if there is one.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `f` is not finite on `interval`, or at an endpoint of the chord.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.chord(lambda x: x**3, (-2, 2)).get_title()
    'Not convex: f exceeds a chord'
    """
    x = make_grid(interval, 801)
    y = evaluate_function(f, x)
    in_domain = np.isfinite(y)
    if in_domain.sum() < 3:
        raise InputError(f"f is not finite on interval={interval}.")
    low, high = compute_robust_range(y)
    tolerance = 64 * EPS * abs(y[in_domain]).max()
    in_view = (low <= y) & (y <= high)  # preferred, since a chord to a pole flattens the graph
    counterexample = (
        _find_domain_gap(x, in_domain)
        or _find_violated_chord(x[in_view], y[in_view], tolerance)
        or _find_violated_chord(x[in_domain], y[in_domain], tolerance)
    )
    if between is None:
        default = np.quantile(x[in_domain], [1 / 6, 7 / 8], method="nearest")
        between = counterexample or tuple(default)

    chord_x = make_grid(between, 201, "between")
    graph_y = evaluate_function(f, chord_x)
    if np.isnan(graph_y[[0, -1]]).any():
        raise InputError(f"f must be finite at both ends of between={between}.")
    chord_y = np.linspace(graph_y[0], graph_y[-1], len(chord_x))
    if (graph_y > chord_y + tolerance).any() or np.isnan(graph_y).sum() > 1:
        title, color = "Not convex: f exceeds a chord", VERMILION
    elif counterexample:
        title, color = "Not convex, though f is below this chord", BLUE
    else:
        title, color = "Convex: f is on or below every chord", BLUE

    ax = prepare_axes(ax, title, "x")
    ax.fill_between(chord_x, graph_y, chord_y, color=color, alpha=0.12, linewidth=0)
    ax.plot(x, y, color=BLACK, linewidth=THICK)
    ax.plot(chord_x, chord_y, color=color, linewidth=THICK)
    draw_dots(ax, chord_x[[0, -1]], chord_y[[0, -1]], color)
    ax.set_xlim(compute_limits(x, chord_x, below=0.03, above=0.03))
    ax.set_ylim(compute_limits(low, high, chord_y, below=0.12))
    labels = LabelPlacer(ax)
    labels.label_curve("chord", chord_x, chord_y, color, position=0.5)
    labels.label_curve("f", x, y, position=0.95)
    return ax


def _find_domain_gap(x: Array, in_domain: Array) -> Interval | None:
    """Return the widest gap in the domain. One missing point, such as a 0/0, is not a gap."""
    indices = np.flatnonzero(in_domain)
    before, after = indices[np.diff(indices).argmax() :][:2]
    return (x[before], x[after]) if after - before > 2 else None


def _find_violated_chord(x: Array, y: Array, tolerance: float) -> Interval | None:
    """Return the edge of the convex envelope that `y` exceeds most, if by over `tolerance`."""
    from scipy.optimize import isotonic_regression

    # The slopes of the convex envelope are the isotonic regression of the function's slopes.
    breakpoints = isotonic_regression(np.diff(y) / np.diff(x), weights=np.diff(x)).blocks
    excess = y - np.interp(x, x[breakpoints], y[breakpoints])
    if excess.max() <= tolerance:
        return None
    edge_index = np.searchsorted(breakpoints, excess.argmax())
    return x[breakpoints[edge_index - 1]], x[breakpoints[edge_index]]


def indicator(
    multipliers: float | Sequence[float] = (0.5, 1, 2),
    *,
    equality: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the indicator function of u ≤ 0, and its linear lower bounds λu.

    Parameters
    ----------
    multipliers : float or sequence of float, default (0.5, 1, 2)
        The slopes. A negative λ is drawn too, to show that it gives no lower bound.
    equality : bool, default False
        Draw the indicator function of u = 0 and the lines νu instead.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If a multiplier is not finite.

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.indicator((-1, 0.5, 2), equality=True).get_title()
    'νu is a lower bound for every ν'
    """
    slopes = np.ravel(np.asarray(multipliers, dtype=float))
    if not np.isfinite(slopes).all():
        raise InputError(f"multipliers must be finite; got {multipliers}.")
    if equality:
        ax = prepare_axes(ax, "νu is a lower bound for every ν", "u = h(x)", "penalty")
    else:
        ax = prepare_axes(ax, "λu is a lower bound when λ ≥ 0", "u = f₁(x)", "penalty")
        ax.plot([-1, 0], [0, 0], color=PRIMAL, linewidth=EXTRA_THICK)
    ax.set(xlim=(-1, 1), ylim=(-2.2, 3.2))
    set_ticks(ax.yaxis, [-2, -1, 0, 1, 2], {_INFINITY_HEIGHT: "∞"})
    ax.plot([-1 if equality else 0, 1], [_INFINITY_HEIGHT] * 2, color=PRIMAL, lw=EXTRA_THICK)
    ax.plot([0, 0], [0, _INFINITY_HEIGHT], color=PRIMAL, linewidth=THIN, linestyle=DOTTED)
    ax.plot(0, _INFINITY_HEIGHT, "o", color=PRIMAL, markerfacecolor="white", markersize=6)
    draw_dots(ax, 0, 0, PRIMAL)
    u_ranges = np.outer(_MAX_LINE_HEIGHT / np.maximum(_MAX_LINE_HEIGHT, abs(slopes)), [-1, 1])
    for slope, u in zip(slopes, u_ranges, strict=True):
        ax.plot(u, slope * u, color=DUAL, linewidth=MEDIUM)
    labels = LabelPlacer(ax)
    labels.label_point("I₀(u)" if equality else "I₋(u)", 0.5, _INFINITY_HEIGHT, PRIMAL)
    for slope, u in zip(slopes, u_ranges, strict=True):
        text = f"{'ν' if equality else 'λ'} = {format_number(slope)}"
        labels.label_curve(text, u, slope * u, DUAL, "small", position=0.95)
    return ax


def hinge_loss(*, ax: Axes | None = None) -> Axes:
    """Draw the hinge loss (1 − m)₊, a convex upper bound on the 0-1 loss, against m = yf(x).

    Parameters
    ----------
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from convexsvm import plot
    >>> plot.hinge_loss().get_xlabel()
    'y f(x)'
    """
    ax = prepare_axes(ax, "The hinge is a convex bound on the 0-1 loss", "y f(x)", "loss")
    ax.set(xlim=(-2, 3), ylim=(-0.45, 3.1), yticks=[0, 1, 2, 3])
    ax.fill([-2, 1, 0, 0, -2], [3, 0, 0, 1, 1], color=BLUE, alpha=0.08, linewidth=0)
    for threshold in (0, 1):
        ax.axvline(threshold, color=LIGHT_GRAY, linewidth=THIN, linestyle=DOTTED)
    ax.plot([-2, 1, 3], [3, 0, 0], color=BLUE, linewidth=EXTRA_THICK)
    ax.plot([-2, 0, 0, 3], [1, 1, 0, 0], color=BLACK, linewidth=MEDIUM)
    labels = LabelPlacer(ax)
    labels.label_point("hinge", -1.1, 2.1, BLUE)
    labels.label_point("0-1 loss", -1.3, 1)
    for text, x in (("misclassified", -1), ("in the\nmargin", 0.5), ("outside\nthe margin", 2)):
        labels.label_point(text, x, 3.1, GRAY, "small")
    return ax
