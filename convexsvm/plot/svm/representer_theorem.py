"""The representer theorem: a component orthogonal to every k(xᵢ, ·) only increases the norm."""

import numpy as np
from matplotlib.axes import Axes

from convexsvm._utils.arrays import Array
from convexsvm.errors import InputError, TooLargeError
from convexsvm.kernels import Kernel
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scales import compute_limits
from convexsvm.plot.style import (
    BLACK,
    BLUE,
    GRAY,
    LIGHT_GRAY,
    MEDIUM,
    THICK,
    THIN,
    VERMILION,
    draw_dots,
    format_number,
    prepare_axes,
)
from convexsvm.plot.svm.projection import get_feature_label, get_features
from convexsvm.plot.svm.samples import validate_svm
from convexsvm.svm.problem import SVM

MAX_SAMPLES = 2000
_RANK_TOLERANCE = 1e-13  # for the eigenvalues of K, relative to the largest
_MIN_COMPLEMENT_FRACTION = 1e-8  # of the trace of the grid's Gram matrix
_MIN_VISIBLE_AMPLITUDE = 0.15  # of f⊥, relative to the range of the fit


def representer(model: SVM, amount: float | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a fit fₛ = Σβᵢk(xᵢ, ·), and fₛ + f⊥ for an f⊥ orthogonal to every k(xᵢ, ·).

    They agree at the samples, so the loss is the same, but ‖fₛ + f⊥‖² = ‖fₛ‖² + ‖f⊥‖².

    Parameters
    ----------
    model : SVM
        A solved kernel model with one feature.
    amount : float, optional
        The signed multiple t in f⊥ = t·h, for a fixed h with ‖h‖ = ‖fₛ‖. By default 1, or more if
        f⊥ would be too small to see.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `model` does not have one feature, or the k(xᵢ, ·) span the kernel's whole space.
    TooLargeError
        If `model` has more than 2,000 samples.

    Examples
    --------
    >>> import convexsvm as cs
    >>> ridge = cs.kernel_ridge([[0], [1], [3]], [0.5, 1.5, 0.0], kernel=cs.RBF(gamma=1))
    >>> value = ridge.solve()
    >>> cs.plot.representer(ridge, 0.5).get_title()
    'f⊥ increases the norm, but not the loss'
    """
    X = get_features(validate_svm(model), 1)
    if len(X) > MAX_SAMPLES:
        raise TooLargeError(f"model may have at most {MAX_SAMPLES:,} samples; got {len(X):,}.")
    fitted, K = model.decision_function(X), model.kernel(X, X)
    limits = compute_limits(X, below=0.15, above=0.15)
    grid = np.union1d(np.linspace(*limits, 301), X[:100])
    unit_function = _compute_orthogonal_function(model.kernel, X, K, grid[:, None])
    squared_norm = model.primal["beta"] @ K @ model.primal["beta"]
    fit, orthogonal = model.decision_function(grid[:, None]), np.sqrt(squared_norm) * unit_function
    if amount is None:
        amount = max(1.0, _MIN_VISIBLE_AMPLITUDE * np.ptp(fit) / (abs(orthogonal).max() or np.inf))
    total, targets = fit + amount * orthogonal, fitted if model.y is None else model.y

    ax = prepare_axes(ax, "f⊥ increases the norm, but not the loss", get_feature_label(model))
    ax.set(xlim=limits, ylim=compute_limits(fit, total, targets, below=0.18, above=0.25))
    ax.fill_between(grid, fit, total, color=VERMILION, alpha=0.1, linewidth=0)
    ax.plot(grid, total, color=VERMILION, linewidth=MEDIUM, gid="sum")
    ax.plot(grid, fit, color=BLUE, linewidth=THICK, gid="fit")
    marker_size = 6 if len(X) <= 40 else 3
    ax.vlines(X[:, 0], fitted, targets, color=LIGHT_GRAY, linewidth=THIN)
    ax.plot(X[:, 0], targets, "x", color=GRAY, markersize=marker_size - 0.5, markeredgewidth=1.1)
    draw_dots(ax, X[:, 0], fitted, BLACK, marker_size)

    labels, amplitudes = LabelPlacer(ax), abs(unit_function)
    anchors = np.argsort(-amplitudes)[: np.count_nonzero(amplitudes > amplitudes.max() / 4)]
    text = f"fₛ + f⊥\nnorm² {format_number(squared_norm * (1 + amount**2))}"
    labels.label_point(text, grid[anchors], total[anchors], VERMILION)
    labels.label_curve(f"fₛ\nnorm² {format_number(squared_norm)}", grid, fit, BLUE, position=0.5)
    labels.label_point("data", X[:200, 0], targets[:200], GRAY, "small")
    return ax


def _compute_orthogonal_function(kernel: Kernel, X: Array, K: Array, grid: Array) -> Array:
    """Return the values on `grid` of a function with RKHS norm 1 that vanishes on `X`."""
    eigenvalues, eigenvectors = np.linalg.eigh(K)
    in_range = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
    span_basis = kernel(grid, X) @ eigenvectors[:, in_range] / np.sqrt(eigenvalues[in_range])
    grid_gram = kernel(grid, grid)
    # The Schur complement is the kernel of the orthogonal complement of the span.
    eigenvalues, eigenvectors = np.linalg.eigh(grid_gram - span_basis @ span_basis.T)
    if eigenvalues[-1] <= _MIN_COMPLEMENT_FRACTION * np.trace(grid_gram):
        raise InputError(
            f"The k(xᵢ, ·) span the whole space of kernel={kernel} on this range, so there is no "
            "f⊥ to draw. Use fewer samples, or an RBF kernel with a larger gamma."
        )
    is_dominant = eigenvalues > eigenvalues[-1] / 30
    eigenvalues, eigenvectors = eigenvalues[is_dominant], eigenvectors[:, is_dominant]
    # Projecting an alternating sign pattern makes the result independent of eigenvector signs.
    coefficients = (-1.0) ** np.searchsorted(np.unique(X), grid[:, 0]) @ eigenvectors
    return (eigenvectors * np.sqrt(eigenvalues)) @ coefficients / np.linalg.norm(coefficients)
