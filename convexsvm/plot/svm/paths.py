"""The solution as a hyperparameter varies. Each figure is one sweep, and modifies no SVM."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from convexsvm.duality.printing import formula
from convexsvm.errors import InputError, UnsupportedError
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scales import compute_limits, set_log_scales
from convexsvm.plot.style import (
    BLACK,
    DASHED,
    DOTTED,
    DUAL,
    EXTRA_THICK,
    GRAY,
    MEDIUM,
    PRIMAL,
    SHADE,
    THICK,
    THIN,
    format_label,
    format_number,
    prepare_axes,
)
from convexsvm.plot.svm.samples import (
    CLASS_STYLES,
    FRACTION_TOLERANCE,
    format_class_label,
    validate_svm,
)
from convexsvm.svm.problem import SVM
from convexsvm.svm.roles import find_cost_exponents, find_nu_name
from convexsvm.svm.sweep import sweep

_MAX_PATHS = 100
_MAX_MARKED_VALUES = 20
_SOLVER_ACCURACY = 1e-6  # of α from a cvxpy solver, relative to the largest


def multiplier_path(
    svm: SVM, C: ArrayLike | None = None, *, ax: Axes | None = None, **grid: ArrayLike
) -> Axes:
    """Draw each multiplier αᵢ as C, or another hyperparameter, varies.

    A path follows α = C while its sample violates the margin, and falls to 0 when the sample is
    outside it. At most 100 paths are drawn.

    Parameters
    ----------
    svm : SVM
        A classifier with a margin constraint. It does not have to be solved.
    C : array_like, optional
        Positive values of C. By default the path varies the hyperparameter that weights the loss
        or the penalty, whatever its name, from 1/100 to 100 times its current value.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    **grid : array_like
        Positive values of one other hyperparameter, to vary instead of C.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `svm` is not a classifier, or lacks the hyperparameter.
    UnsupportedError
        If it has no margin constraint, or its multipliers can be negative.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[-1], [1], [3]], [-1, 1, 1])
    >>> cs.plot.multiplier_path(svm, [0.1, 1, 10]).get_title()
    'The multipliers as C varies'
    """
    if (task := validate_svm(svm).formulation.task) != "classification":
        raise InputError(f"svm must be a classifier; got task={task!r}.")
    if C is not None:
        grid["C"] = C
    grid = grid or _create_default_grid(svm)
    if len(grid) > 1:
        raise InputError(f"A path varies one hyperparameter; got {', '.join(grid)}.")
    ((name, values),) = grid.items()
    if name not in svm.hyperparameters:
        raise InputError(f"svm has no hyperparameter {name!r}. {_list_hyperparameters(svm)}")
    values = np.unique(values)
    if len(values) < 2 or values[0] <= 0:
        raise InputError(f"{name} must have at least 2 values, all positive; got {values}.")
    alpha_bounds = svm.alpha_bounds
    table = sweep(svm, progress=False, alpha=True, **{name: values.tolist()})
    alpha = np.stack(table["alpha"].to_list())
    zero_threshold = 0.0 if svm.instance.is_box_qp else _SOLVER_ACCURACY
    alpha[abs(alpha) <= zero_threshold * abs(alpha).max(axis=1, keepdims=True)] = 0.0
    support = np.flatnonzero((alpha > 0).any(axis=0))
    if not len(support) or (alpha < 0).any():
        raise UnsupportedError(
            f"This figure draws α ≥ 0 on a log scale, but the multipliers of {svm.form} are "
            f"{'of either sign, as for an equality' if len(support) else 'never positive'}."
        )
    indices = support[:: math.ceil(len(support) / _MAX_PATHS)]
    weights = np.ones(alpha.shape[1]) if svm.sample_weight is None else svm.sample_weight
    paths = alpha[:, indices] / weights[indices]
    is_bound_diagonal = np.allclose(alpha_bounds, svm.hyperparameters[name] * weights, atol=0)

    symbol, ylabel = format_label(formula(name)), "α" if svm.sample_weight is None else "α ÷ sᵢ"
    subset = f" ({len(indices)} of {len(support):,})" if len(indices) < len(support) else ""
    ax = prepare_axes(ax, f"The multipliers as {symbol} varies{subset}", symbol, ylabel)
    bottom = np.median(paths[paths > 0])
    bottom = (min(values[0], bottom) if is_bound_diagonal else bottom / 10) / 6
    ax.set(xlim=values[[0, -1]], ylim=(bottom, 3 * np.nanmax(paths)))
    set_log_scales(ax)
    opacity = float(np.clip(4 / np.sqrt(len(indices)), 0.3, 0.9))
    for sign, (color, _) in CLASS_STYLES.items():
        # A log scale has no 0, so a path that reaches 0 leaves through the bottom.
        class_paths = np.maximum(paths[:, svm.instance.data.targets[indices] == sign], bottom / 2)
        lines = LineCollection([np.column_stack([values, path]) for path in class_paths.T])
        lines.set(color=color, linewidth=0.9, linestyle="-" if sign > 0 else DASHED, alpha=opacity)
        ax.add_collection(lines, autolim=False)
    if is_bound_diagonal:
        ax.plot(values, values, color=BLACK, linewidth=THICK, gid="bound")

    labels, heights = LabelPlacer(ax), np.geomspace(ax.get_ylim()[1], bottom, 100)
    for sign, (color, _) in CLASS_STYLES.items():
        text = f"{'solid' if sign > 0 else 'dashed'}: {format_class_label(svm, sign)}"
        labels.label_point(text, values[0], heights, color, "small")
    labels.label_point("off the scale: α = 0", values[0], heights, GRAY, "small")
    if is_bound_diagonal:
        labels.label_curve(f"{ylabel} = {symbol}", values, values, position=0.6)
    return ax


def nu_bounds(svm: SVM, nu: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the fractions of margin errors (ξ > 0) and of support vectors (α > 0), which bound ν.

    The bounds need ρ > 0. The ranges ν ≤ ν_min, where w = 0, and ν > ν_max, where the problem is
    unbounded, are shaded.

    Parameters
    ----------
    svm : SVM
        A formulation with a hyperparameter ν, under any name. It does not have to be solved.
    nu : array_like, optional
        The values of ν. By default, 40 between ν_min and ν_max.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `svm` has no ν, or its ν does not lie between the two fractions.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.nu_svm([[-2], [-1], [1], [3]], [-1, -1, 1, 1])
    >>> cs.plot.nu_bounds(svm, [0.3, 0.6, 0.9]).get_xlabel()
    'ν'
    """
    if (name := find_nu_name(validate_svm(svm).instance)) is None:
        raise InputError(
            f"This figure varies ν, but no hyperparameter of {svm.form} is the least 1ᵀα over the "
            f"sum of α's upper bounds, as nu is in nu_svm. {_list_hyperparameters(svm)}"
        )
    nu_min, nu_max = svm.nu_range if svm.has_nu_range else (0.0, 1.0)
    if nu is None:
        nu = nu_min + (nu_max - nu_min) * np.linspace(0.01, 0.999, 40)
    values = np.unique(nu)
    values = values[(nu_min < values) & (values <= nu_max)]
    errors = supports = values
    if len(values):
        table = sweep(svm, progress=False, **{name: values.tolist()})
        errors, supports = table["error_share"].to_numpy(), table["support_share"].to_numpy()
        if np.isnan(errors).all():
            raise UnsupportedError(f"{svm.form} has no support sets at these values of {name}.")
    is_violated = np.maximum(errors - values, values - supports) > FRACTION_TOLERANCE
    if is_violated.any():
        index = is_violated.argmax()
        raise InputError(
            f"In this formulation, {name}={values[index]:g} does not lie between the fractions of "
            f"margin errors ({errors[index]:g}) and of support vectors ({supports[index]:g})."
        )

    symbol = format_label(formula(name))
    title = f"margin errors ≤ {symbol} ≤ support vectors"
    ax = prepare_axes(ax, title, symbol, "fraction of the samples")
    ax.set(xlim=(0, 1), ylim=compute_limits(0, 1, below=0.02, above=0.04))
    ax.plot([0, 1], [0, 1], color=BLACK, linewidth=THIN, linestyle=DASHED)
    limits = [(f"{symbol}ₘᵢₙ", nu_min, 0, "w = 0"), (f"{symbol}ₘₐₓ", nu_max, 1, "unbounded")]
    limits = [limit for limit in limits if limit[1] != limit[2]]
    for _, limit, end, _ in limits:
        ax.axvspan(*sorted((limit, end)), color=SHADE, linewidth=0, zorder=0)
        ax.axvline(limit, color=GRAY, linewidth=THIN, linestyle=DOTTED)
    # The widths differ because the curves nearly coincide for many samples. The last item is the
    # corner of the half-plane that the curve's label must stay out of.
    curves = [
        ("support vectors", supports, DUAL, EXTRA_THICK, (2, -1)),
        ("margin errors", errors, PRIMAL, MEDIUM, (-1, 2)),
    ]
    marker = "o" if len(values) < _MAX_MARKED_VALUES else ""
    for label, fractions, color, width, _ in curves:
        ax.plot(values, fractions, color=color, lw=width, marker=marker, markersize=4, gid=label)

    labels = LabelPlacer(ax)
    for label, fractions, color, _, corner in curves:
        excluded = [(-1, -1), (2, 2), corner]
        labels.label_curve(label, values, fractions, color, position=0.5, excluded=excluded)
    for label, limit, end, outcome in limits:
        labels.label_point(f"{label} = {format_number(limit)}", limit, [0, 1], GRAY)
        if abs(limit - end) > 0.02 * len(outcome):
            labels.label_point(outcome, (limit + end) / 2, [0.5, 0.7, 0.3], GRAY, "small")
    labels.label_curve(symbol, [0, 1], [0, 1], position=0.05, optional=True)
    return ax


def _create_default_grid(svm: SVM) -> dict[str, ArrayLike]:
    names = list(find_cost_exponents(svm.instance.model))
    if len(names) != 1 or svm.instance.model.rho is not None:
        raise InputError(
            f"Give the values to vary, as name=[...]: this formulation has no single "
            f"hyperparameter that acts like C. {_list_hyperparameters(svm)}"
        )
    values = svm.hyperparameters[names[0]] * np.logspace(-2, 2, 61)
    low, high = svm.formulation.ranges[names[0]] or (0, math.inf)
    return {names[0]: values[(low < values) & (values <= high)]}


def _list_hyperparameters(svm: SVM) -> str:
    return f"Its hyperparameters are: {', '.join(map(repr, svm.hyperparameters)) or 'none'}."
