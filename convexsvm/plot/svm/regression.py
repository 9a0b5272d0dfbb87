"""The primal panel of a regression: the fit, its ε-tube, the slacks and the samples."""

import numpy as np
from matplotlib.axes import Axes

from convexsvm.errors import UnsupportedError
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scales import compute_limits
from convexsvm.plot.style import BLACK, DASHED, GRAY, SHADE, THIN, format_number, prepare_axes
from convexsvm.plot.svm.classification import MAX_SLACK_SEGMENTS, draw_slacks, label_slacks
from convexsvm.plot.svm.projection import get_feature_label, get_features, has_features
from convexsvm.plot.svm.samples import MAX_VECTOR_MARKERS, Samples
from convexsvm.svm.problem import SVM

_GRID_SIZE = 400


def draw_tube(svm: SVM, samples: Samples, ax: Axes | None, title: str) -> Axes:
    """Draw y against the one feature, or else against f(x), with the tube f ± ε."""
    if not samples.levels or "all" in samples.groups:
        raise UnsupportedError(
            f"{svm.form} has no ε-tube: that needs inequalities that bound y − f(x) by the same "
            "amount for every sample."
        )
    y, fitted = svm.instance.data.targets, svm.decision_function(svm.X)
    above, below = (samples.levels.get(sign, 0.0) for sign in (1, -1))
    is_univariate = has_features(svm, 1)
    x = get_features(svm, 1)[:, 0] if is_univariate else fitted
    limits = compute_limits(x, below=0.05, above=0.05)
    # Grid points at the margin support vectors make the tube pass exactly through them.
    knots = x[samples.groups.get("margin", [])[:_GRID_SIZE]]
    grid = np.union1d(np.linspace(*limits, _GRID_SIZE), knots)
    f = svm.decision_function(grid[:, None]) if is_univariate else grid

    ax = prepare_axes(ax, title, get_feature_label(svm) if is_univariate else "f(x)", "y")
    ax.set(xlim=limits, ylim=compute_limits(y, f - below, f + above, above=0.14))
    ax.fill_between(grid, f - below, f + above, color=SHADE, linewidth=0, zorder=0)
    zorder = 5 if len(x) > MAX_VECTOR_MARKERS else 2
    ax.plot(grid, f, color=BLACK, linewidth=1.5, zorder=zorder, gid="fit")
    edges = {
        f"f {'+' if sign > 0 else '−'} {samples.format_level(level)}": f + sign * level
        for sign, level in samples.levels.items()
        if level
    }
    for name, edge in edges.items():
        ax.plot(grid, edge, color=GRAY, linewidth=THIN, linestyle=DASHED, zorder=zorder, gid=name)
    indices = samples.violators
    if len(indices) > MAX_SLACK_SEGMENTS:
        indices = indices[:0]
    nearest_edge = fitted + np.where(samples.signs > 0, above, -below)
    slacks = np.stack([np.c_[x, y][indices], np.c_[x, nearest_edge][indices]], axis=1)
    draw_slacks(ax, slacks)
    samples.draw(ax, x, y)

    labels = LabelPlacer(ax)
    epsilon = max(above, below)
    if (symbol := samples.format_level(epsilon)) != format_number(epsilon):
        labels.label_axes(f"{symbol} = {format_number(epsilon)}")
    label_slacks(ax, slacks, labels)
    for name, edge in edges.items():
        labels.label_curve(name, grid, edge, GRAY, "small", optional=True)
    labels.label_curve("f", grid, f, size="small", optional=True)
    return ax
