"""The hard-margin dual as the nearest points of two convex hulls."""

import numpy as np
from matplotlib.axes import Axes

from convexsvm._utils.arrays import Array
from convexsvm.errors import UnsupportedError
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.style import BLACK, DASHED, GRAY, THICK, THIN, draw_dots, format_number
from convexsvm.plot.svm.projection import Projection
from convexsvm.plot.svm.samples import (
    ACTIVITY_TOLERANCE,
    CLASS_STYLES,
    Samples,
    label_classes,
    normalize_columns,
    validate_svm,
)
from convexsvm.svm.problem import SVM

_NOT_APPLICABLE = (
    "The multipliers of svm do not give the nearest points of the classes' convex hulls. That "
    "needs a linear hard margin with an offset and the penalty ‖w‖², as in cs.hard_margin_svm."
)


def hulls(svm: SVM, *, ax: Axes | None = None) -> Axes:
    """Draw the convex hulls of the classes and their nearest points c± = Σαᵢxᵢ / Σαᵢ.

    The boundary bisects the segment between them, whose length is the margin width. If the hulls
    intersect, c₊ = c₋ is a common point, which proves that the problem is infeasible.

    Parameters
    ----------
    svm : SVM
        A solved linear hard-margin problem with an offset and two features.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `svm` does not have two features.
    UnsupportedError
        If its multipliers do not give the nearest points.
    NotSolvedError
        If `svm` has no current solution.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.hard_margin_svm([[0, 0], [3, 4], [5, 3]], [-1, 1, 1])
    >>> value = svm.solve()
    >>> cs.plot.hulls(svm).get_title()
    'The distance between the hulls is 5'
    """
    if validate_svm(svm).classes is None or svm.is_kernel_expansion:
        raise UnsupportedError(_NOT_APPLICABLE)
    projection, is_infeasible = Projection.from_features(svm), svm.status == "infeasible"
    X, y = projection.X, svm.instance.data.targets
    if is_infeasible:  # the Farkas ray's entries for the first per-sample constraint
        alpha = next(ray for ray in svm.multipliers.values() if np.shape(ray) == y.shape)
    else:
        alpha = svm.margin.alpha
    nearest = _compute_nearest_points(X, y, alpha, is_infeasible)
    midpoint, (dx, dy) = nearest.mean(axis=0), nearest[0] - nearest[1]

    title = f"The distance between the hulls is {format_number(np.hypot(dx, dy))}"
    if is_infeasible:  # a label at the common point would hide samples
        title = "The hulls intersect at c₊ = c₋ (●)"
    ax = projection.prepare_axes(ax, title)
    for sign, (color, _) in CLASS_STYLES.items():
        outline = _compute_hull_outline(X[y == sign])
        ax.fill(*outline.T, color=color, alpha=0.1, linewidth=0)
        ax.plot(*outline.T, color=color, linewidth=THIN)
    boundary = np.empty((0, 2))
    if not is_infeasible:
        direction = np.array([-dy, dx])
        boundary = midpoint + np.outer([-1, 1], direction) / abs(direction / ax.viewLim.size).max()
    ax.plot(*boundary.T, color=GRAY, linewidth=THIN, linestyle=DASHED)
    is_support = alpha > ACTIVITY_TOLERANCE * alpha.max()
    outside, support = np.flatnonzero(~is_support), np.flatnonzero(is_support)
    Samples(y, {"outside": outside, "margin": support}).draw(ax, *X.T)
    ax.plot(*nearest.T, color=BLACK, linewidth=THICK, zorder=5, gid="nearest")
    draw_dots(ax, nearest[:, 0], nearest[:, 1], BLACK, size=7 if is_infeasible else 5.5)

    labels = LabelPlacer(ax)
    if not is_infeasible:
        labels.label_point("c₊", *nearest[0])
        labels.label_point("c₋", *nearest[1])
    label_classes(svm, X, labels)
    labels.label_curve("f = 0", boundary[:, 0], boundary[:, 1], GRAY, "small")
    return ax


def _compute_nearest_points(X: Array, y: Array, alpha: Array, is_infeasible: bool) -> Array:
    """Return c₊ and c₋, after verifying that no two points of the hulls are closer."""
    is_nonnegative = alpha.min() >= -ACTIVITY_TOLERANCE * alpha.max()
    if not (is_nonnegative and all(alpha[y == sign].sum() > 0 for sign in CLASS_STYLES)):
        raise UnsupportedError(_NOT_APPLICABLE)
    nearest = np.array([np.average(X, axis=0, weights=alpha * (y == sign)) for sign in (1, -1)])
    difference = nearest[0] - nearest[1]
    if is_infeasible:
        is_nearest = (abs(difference) <= ACTIVITY_TOLERANCE * np.ptp(X, axis=0)).all()
    else:  # the optimality condition: no sample lies in the slab between c₊ and c₋
        heights = y * ((X - nearest.mean(axis=0)) @ difference)
        is_nearest = heights.min() > (0.5 - 10 * ACTIVITY_TOLERANCE) * (difference @ difference)
    if not is_nearest:
        raise UnsupportedError(_NOT_APPLICABLE)
    return nearest


def _compute_hull_outline(X: Array) -> Array:
    """Return the closed outline of the convex hull, which may be a point or a segment."""
    from scipy.spatial import ConvexHull

    if len(X) > 2:  # the option QJ accepts collinear points
        X = X[ConvexHull(normalize_columns(X), qhull_options="QJ").vertices]
    return np.vstack([X, X[:1]])
