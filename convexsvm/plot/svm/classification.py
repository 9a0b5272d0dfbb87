"""The primal panel of a classifier or a one-class SVM: level curves, slacks, w and the samples."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from convexsvm._utils.arrays import Array
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.style import (
    BLACK,
    DASHED,
    GRAY,
    MEDIUM,
    POINTS_PER_INCH,
    THIN,
    Interval,
    format_number,
)
from convexsvm.plot.svm.projection import Projection
from convexsvm.plot.svm.samples import (
    CLASS_STYLES,
    MAX_VECTOR_MARKERS,
    Samples,
    label_classes,
)
from convexsvm.svm.problem import SVM

MAX_SLACK_SEGMENTS = 100  # more would hide the samples
_GRID_SIZE = 100
_MAX_OBSTACLES = 300  # samples that an arrow avoids
_SOLVER_ACCURACY = 1e-6  # of f from a cvxpy solver, relative to the margin level
_NORMAL_LENGTH, _MIN_ARROW_LENGTH, _MIN_LABELLED_SLACK = 36, 9, 18  # points


def draw_classifier(svm: SVM, samples: Samples, ax: Axes | None, title: str) -> Axes:
    """Draw the samples with the decision boundary, and the margins if they are level curves."""
    is_one_class = svm.formulation.task == "one-class"
    levels = {} if is_one_class else samples.levels
    max_level = max(map(abs, levels.values()), default=0.0)
    projection = Projection.from_svm(svm)
    f = projection.decision_function(projection.X)
    is_below_solver_accuracy = (
        not svm.instance.is_box_qp and np.ptp(f) < _SOLVER_ACCURACY * max_level
    )
    if svm.is_constant or is_below_solver_accuracy:
        ax = projection.prepare_axes(ax, "w = 0: there is no boundary", max_level)
        samples.draw(ax, *projection.X.T)
        label_classes(svm, projection.X, LabelPlacer(ax))
        return ax

    ax = projection.prepare_axes(ax, title, max_level)
    heights = {sign: sign * levels.get(sign, 0.0) for sign in CLASS_STYLES}
    names = {0.0: "f = 0"}
    if is_one_class:
        names, heights = {0.0: f"f = {samples.format_level(samples.levels[1])}"}, {1: 0.0}
    for sign, level in levels.items():
        name = f"f = {'−' * (sign < 0)}{samples.format_level(level)}".replace("−−", "")
        names.setdefault(sign * level, name)
    curves = _draw_level_curves(ax, projection, samples, names, heights)
    slacks = np.empty((0, 2, 2))
    if levels and 0 < len(samples.violators) <= MAX_SLACK_SEGMENTS:
        slacks = _compute_slack_segments(ax, projection, samples, curves, heights)
        draw_slacks(ax, slacks)
    samples.draw(ax, *projection.X.T)
    span = heights.get(-1, 0.0), heights[1]
    width_arrow, normal_arrow = _draw_arrows(ax, projection, curves[0.0], span)

    labels = LabelPlacer(ax)
    if normal_arrow is not None:
        labels.label_point("w", *normal_arrow[1])
    if span[1] > span[0]:
        text = _format_margin_width(svm, samples, f, span[1] - span[0])
        if width_arrow is None:
            labels.label_axes(f"margin width {text}")
        else:
            x, y = np.vstack([width_arrow.mean(axis=0), width_arrow]).T
            labels.label_point(text, x, y, size="small")
    label_slacks(ax, slacks, labels)
    label_classes(svm, projection.X, labels)
    for height, curve in curves.items():
        color = GRAY if height else BLACK
        labels.label_curve(names[height], curve[:, 0], curve[:, 1], color, "small", optional=True)
    return ax


def _format_margin_width(svm: SVM, samples: Samples, f: Array, level_sum: float) -> str:
    """Return the distance between the margins, such as "2/‖w‖ = 1.5". A kernel has ‖w‖² = βᵀKβ."""
    primal = svm.primal
    if svm.is_kernel_expansion:
        squared_norm = primal["beta"] @ (f - primal["b"] if svm.has_offset else f)
    else:
        squared_norm = primal["w"] @ primal["w"]
    width = level_sum / np.sqrt(squared_norm) if squared_norm > 0 else np.inf
    numerator = format_number(level_sum)
    if samples.margin and samples.margin.level_symbol:
        numerator = "2" + samples.format_level(level_sum / 2)
    return f"{numerator}/‖w‖ = {format_number(width)}"


def _draw_level_curves(
    ax: Axes,
    projection: Projection,
    samples: Samples,
    names: dict[float, str],
    heights: dict[int, float],
) -> dict[float, Array]:
    """Draw f = height for each key of `names`, and shade each class beyond its `heights` entry.

    Return the vertices of each curve, with NaN between its components.
    """
    from contourpy import contour_generator

    # Grid lines through the margin support vectors make the margins pass exactly through them.
    knots = projection.X[samples.groups.get("margin", [])[: _GRID_SIZE // 3]]
    x = np.union1d(np.linspace(*ax.get_xlim(), _GRID_SIZE - len(knots)), knots[:, 0])
    y = np.union1d(np.linspace(*ax.get_ylim(), _GRID_SIZE - len(knots)), knots[:, 1])
    mesh = np.stack(np.meshgrid(x, y), axis=-1)
    f = projection.decision_function(mesh.reshape(-1, 2)).reshape(mesh.shape[:2])

    generator = contour_generator(
        x, y, f, line_type="ChunkCombinedNan", fill_type="ChunkCombinedCode"
    )
    for sign, height in heights.items():  # `Axes.contourf` takes several times as long
        (points,), (codes,), *_ = generator.filled(*sorted([height, sign * np.inf]))
        if points is not None:
            shade = to_rgba(CLASS_STYLES[sign][0], 0.07)
            ax.add_artist(PathPatch(Path(points, codes), facecolor=shade, linewidth=0, zorder=0))
    curves = {}
    zorder = 5 if len(projection.X) > MAX_VECTOR_MARKERS else 2  # many markers would hide a curve
    for height, name in names.items():
        (vertices,), *_ = generator.lines(height)
        curves[height] = np.empty((0, 2)) if vertices is None else np.asarray(vertices)
        color, width, style = (GRAY, THIN, DASHED) if height else (BLACK, 1.5, "-")
        ax.plot(*curves[height].T, color=color, lw=width, ls=style, zorder=zorder, gid=name)
    return curves


def _compute_slack_segments(
    ax: Axes,
    projection: Projection,
    samples: Samples,
    curves: dict[float, Array],
    heights: dict[int, float],
) -> Array:
    """Return a segment from each sample with slack to the nearest point of its margin.

    Distance is measured in pixels, so that a segment looks perpendicular in any units.
    """
    X, signs = projection.X[samples.violators], samples.signs[samples.violators]
    if (gradient := projection.gradient) is not None:
        direction = gradient * np.divide(ax.viewLim.size, ax.bbox.size) ** 2
        steps = np.where(signs > 0, heights[1], heights[-1]) - projection.decision_function(X)
        return np.stack([X, X + np.outer(steps, direction / (gradient @ direction))], axis=1)
    segments = [np.empty((0, 2, 2))]
    for sign, height in heights.items():
        starts, curve = X[signs == sign], curves[height]
        if len(starts) and len(curve):
            vertices = np.asarray(Path(curve).interpolated(4).vertices)
            vertices = vertices[np.isfinite(vertices).all(axis=1)]
            distances = _compute_distances(ax, starts, vertices)
            segments.append(np.stack([starts, vertices[distances.argmin(axis=1)]], axis=1))
    return np.concatenate(segments)


def draw_slacks(ax: Axes, segments: Array) -> None:
    lines = LineCollection(list(segments), colors=GRAY, linewidths=0.6, alpha=0.8, gid="slacks")
    ax.add_collection(lines, autolim=False)


def label_slacks(ax: Axes, segments: Array, labels: LabelPlacer) -> None:
    lengths = _compute_distances(ax, segments[:, 0], segments[:, 1]).diagonal()
    x, y = segments[lengths > _MIN_LABELLED_SLACK].mean(axis=1).T
    labels.label_point("ξ", x, y, GRAY, optional=True)


def _draw_arrows(
    ax: Axes, projection: Projection, boundary: Array, span: Interval
) -> tuple[Array | None, Array | None]:
    """Draw a double arrow across the `span` of f and an arrow along w; return their endpoints.

    An arrow is None if it would not be perpendicular to a straight boundary, or does not fit.
    """
    gradient = projection.gradient
    if gradient is None or len(boundary) < 2:
        return None, None
    if not projection.is_height_f and ax.get_aspect() != 1:
        return None, None
    step = gradient / (gradient @ gradient)  # increases f by 1
    origins = np.linspace(boundary[0], boundary[-1], 41)
    obstacles = projection.X[:: len(projection.X) // _MAX_OBSTACLES + 1]

    def draw_arrow(start: float, stop: float, style: str, gid: str) -> Array | None:
        """Draw from f = `start` to f = `stop`, at the origin farthest from the obstacles."""
        nonlocal obstacles
        candidates = origins[:, None] + np.linspace(start, stop, 5)[:, None] * step
        vertices = candidates.reshape(-1, 2)
        clearance = _compute_distances(ax, vertices, obstacles).min(axis=1)
        fractions = (ax.transData - ax.transAxes).transform(vertices)
        clearance[(abs(fractions - 0.5) > 0.45).any(axis=1)] = -1
        clearance = clearance.reshape(len(origins), -1).min(axis=1)
        best = candidates[clearance.argmax()]
        tail, head = endpoints = best[[0, -1]]
        if clearance.max() < 0 or _compute_distances(ax, best[:1], best[-1:]) < _MIN_ARROW_LENGTH:
            return None
        # The line makes the arrow visible to LabelPlacer.
        ax.plot(*endpoints.T, color=BLACK, linewidth=0.5, zorder=5, gid=gid)
        properties = {"arrowstyle": style, "color": BLACK, "shrinkA": 0, "shrinkB": 0}
        properties |= {"linewidth": THIN if start else MEDIUM, "mutation_scale": 9}
        ax.annotate("", tuple(head), tuple(tail), arrowprops=properties, zorder=5)
        obstacles = np.vstack([obstacles, best])
        return endpoints

    width_arrow = draw_arrow(*span, "<|-|>", "width") if span[1] > span[0] else None
    if projection.is_height_f:
        return width_arrow, None
    step_length = _compute_distances(ax, origins[:1], origins[:1] + step).item()
    return width_arrow, draw_arrow(0, _NORMAL_LENGTH / step_length, "-|>", "normal")


def _compute_distances(ax: Axes, first: Array, second: Array) -> Array:
    """Return the pairwise distances on the page, in points, between two sets of data points."""
    from scipy.spatial.distance import cdist

    pixels = cdist(ax.transData.transform(first), ax.transData.transform(second))
    return pixels * POINTS_PER_INCH / ax.figure.dpi
