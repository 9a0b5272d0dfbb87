"""The dual panel: each multiplier against its margin, which shows complementary slackness."""

import numpy as np
from matplotlib.axes import Axes

from convexsvm._utils.arrays import Array
from convexsvm.duality.printing import formula
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scales import (
    compute_asinh_ticks,
    compute_limits,
    needs_asinh_scale,
    set_ticks,
)
from convexsvm.plot.style import (
    DOTTED,
    EXTRA_THICK,
    GRAY,
    LIGHT_GRAY,
    THIN,
    Interval,
    format_label,
    format_number,
    get_size_in_points,
    get_text_style,
    make_offset,
    measure_text,
    prepare_axes,
    set_title,
    wrap_text,
)
from convexsvm.plot.svm.samples import (
    ACTIVITY_TOLERANCE,
    FRACTION_TOLERANCE,
    Group,
    Samples,
)
from convexsvm.svm.problem import SVM
from convexsvm.svm.roles import find_nu_name

_LABEL_POSITIONS = np.array([0.5, 0.6, 0.4, 0.7, 0.3])  # fractions of a segment, best first


def draw_multipliers(svm: SVM, samples: Samples, ax: Axes | None, title: str) -> Axes:
    """Draw α against the margin, over the curve on which the KKT conditions put every sample."""
    margin, indices = svm.margin, samples.indices
    level, xlabel = _get_horizontal_axis(svm, samples)
    values = margin.distances + level
    alpha, bound, ylabel = _normalize_multipliers(svm, samples)
    is_bound_visible = alpha.max() >= bound / 4  # otherwise it would flatten all the multipliers
    top = bound if is_bound_visible else 1.15 * alpha.max() or 1.0
    bottom = min(alpha.min(), 0.0)
    slope = _fit_ramp(alpha[indices], -margin.distances[indices], bound, margin.is_equality)
    is_step = not margin.is_equality and slope is None
    is_step &= bool((alpha[samples.violators] >= (1 - 10 * ACTIVITY_TOLERANCE) * bound).all())

    ax = prepare_axes(ax, title, xlabel, ylabel)
    if is_step and needs_asinh_scale(values[indices], level):
        ax.set_xscale("asinh", linear_width=level)
        ax.xaxis.label.set_text(f"{xlabel}, asinh scale")
    has_errors = bool(level > 0 and values[indices].min() < -1e-9 * level)
    left, right = ax.set_xlim(_compute_margin_limits(ax, values[indices], level, has_errors))
    ax.set_ylim(compute_limits(bottom, top, above=0.25 if is_bound_visible else 0.05))

    curve = [] if margin.is_equality else [(level, 0.0), (right, 0.0)]
    if is_step:
        curve[:0] = [(left, top), (level, top)] if is_bound_visible else [(level, top)]
    elif slope is not None:
        knots = {left, right if margin.is_equality else max(left, level - bound / slope)}
        curve[:0] = [(x, min(slope * (level - x), bound)) for x in sorted(knots)]
    x, y = np.reshape(curve, (-1, 2)).T
    ax.plot(x, y, color=LIGHT_GRAY, linewidth=EXTRA_THICK, alpha=0.7, zorder=1, gid="step")
    if level:
        ax.plot([0, 0], [ax.get_ylim()[0], top], color=GRAY, lw=THIN, linestyle=DOTTED, zorder=1)
        _tick_margin(ax, level, samples.format_level(level))
    is_normalized = ylabel != samples.alpha_symbol
    if is_bound_visible:
        set_ticks(ax.yaxis, [0], {top: "1" if is_normalized else samples.bound_symbol})
    samples.draw(ax, values, alpha)

    labels = LabelPlacer(ax)
    outside = "in the tube" if svm.formulation.task == "regression" else "non-support"
    descriptions: dict[Group, str] = {
        "outside": outside,
        "bound": "at the bound" if samples.bound_symbol else "with slack",
        "margin": "on the margin" if is_step else "with slack",
    }
    for group, description in descriptions.items():
        members = samples.groups.get(group)
        if members is None or not (len(members) or is_bound_visible):
            continue
        if group == "outside":
            anchors = _interpolate(ax, level, right), np.zeros(1)
        elif group == "margin" and is_step:
            anchors = np.array([level]), top * _LABEL_POSITIONS
        elif group == "bound" and is_bound_visible:
            anchors = _interpolate(ax, level, left), np.array([top])
        else:
            anchors = values[members[:200]], alpha[members[:200]]
        text = f"{samples.format_condition(group)}\n{len(members):,} {description}"
        labels.label_point(text, *anchors)
    notes = {} if is_normalized or bound == np.inf else {samples.bound_symbol: bound}
    notes |= {samples.format_level(level): level} if level else {}
    lines = [
        f"{name} = {format_number(x)}" for name, x in notes.items() if name != format_number(x)
    ]
    if lines:
        labels.label_axes("\n".join(lines))
    if has_errors:
        labels.label_point("misclassified", _interpolate(ax, 0, left), bottom, GRAY, "small")
    if (name := find_nu_name(svm.instance)) and not svm.is_constant:
        _state_nu_bounds(ax, format_label(formula(name)), svm.hyperparameters[name], *svm.nu_bounds)
    return ax


def _get_horizontal_axis(svm: SVM, samples: Samples) -> tuple[float, str]:
    """Return the position of the margin on the horizontal axis, and the label of that axis."""
    level, task = samples.common_level, svm.formulation.task
    if task == "classification" and level is not None:
        return level, "y f(x)"
    symbol = "margin" if level is None else samples.format_level(level)
    if task == "regression" and svm.margin.is_equality:
        return 0.0, "constraint residual without slack"
    labels = {"regression": f"{symbol} − |y − f(x)|", "one-class": f"f(x) − {symbol}"}
    return 0.0, labels.get(task, "y f(x) − margin")


def _state_nu_bounds(
    ax: Axes, symbol: str, nu: float, error_fraction: float, support_fraction: float
) -> None:
    """Write the two bounds on ν below the title, if they hold in this formulation."""
    if max(error_fraction - nu, nu - support_fraction) <= FRACTION_TOLERANCE:
        errors, value, supports = map(format_number, (error_fraction, nu, support_fraction))
        text = f"margin errors {errors} ≤ {symbol} = {value} ≤ support vectors {supports}"
        text = wrap_text(text, 1.08 * get_size_in_points(ax)[0], "small")
        set_title(ax, ax.get_title().replace("\n", " "), pad=10 + measure_text(text, "small")[1])
        position = ax.transAxes + make_offset(ax, 0, 3)
        style = get_text_style(size="small")
        ax.text(0.5, 1, text, transform=position, ha="center", va="bottom", **style)


def _normalize_multipliers(svm: SVM, samples: Samples) -> tuple[Array, float, str]:
    """Return α, its upper bound and its axis label, scaled so that all samples share one curve."""
    margin, indices, symbol = svm.margin, samples.indices, samples.alpha_symbol
    bounds = margin.alpha_bounds[indices]
    if np.isfinite(bounds).all() and np.ptp(bounds) > ACTIVITY_TOLERANCE * bounds.max():
        scale = np.where(margin.alpha_bounds > 0, margin.alpha_bounds, 1)
        divisor = (
            samples.bound_symbol if samples.bound_symbol.isalpha() else f"({samples.bound_symbol})"
        )
        return margin.alpha / scale, 1.0, f"{symbol} ÷ {divisor}"
    if not samples.bound_symbol and svm.sample_weight is not None:
        weights = np.where(svm.sample_weight > 0, svm.sample_weight, 1)
        for scale, divisor in ((weights, "sᵢ"), (np.sqrt(weights), "√sᵢ")):
            alpha, slacks = margin.alpha / scale, -margin.distances
            if _fit_ramp(alpha[indices], slacks[indices], np.inf, margin.is_equality):
                return alpha, np.inf, f"{symbol} ÷ {divisor}"
    return margin.alpha, bounds.max(), symbol


def _fit_ramp(alpha: Array, slacks: Array, bound: float, is_equality: bool) -> float | None:
    """Return s if every α is s·slack clipped to its bounds, as under a quadratic penalty."""
    is_interior = (slacks > 0) & (alpha < (1 - 10 * ACTIVITY_TOLERANCE) * bound)
    index = np.where(is_interior, slacks, 0).argmax()
    if not is_interior[index] or slacks[index] <= ACTIVITY_TOLERANCE * abs(slacks).max():
        return None
    slope = alpha[index] / slacks[index]
    error = abs(alpha - np.clip(slope * slacks, -np.inf if is_equality else 0, bound)).max()
    return slope if slope > 0 and error <= 10 * ACTIVITY_TOLERANCE * alpha.max() else None


def _compute_margin_limits(ax: Axes, values: Array, level: float, has_errors: bool) -> Interval:
    """Return x limits that leave space for a label on each side of `level`."""
    scale = ax.xaxis.get_transform()
    scaled, center = scale.transform(values), scale.transform([level])[0]
    padding = 0.35 * np.ptp(compute_limits(scaled, 0, center, below=0, above=0))
    required = [center - padding, center + padding, -1.1 * padding if has_errors else 0]
    left, right = scale.inverted().transform(
        compute_limits(scaled, required, below=0.05, above=0.05)
    )
    return left, right


def _interpolate(ax: Axes, start: float, stop: float) -> Array:
    """Return label anchors between two x values, evenly spaced on the page."""
    scale = ax.xaxis.get_transform()
    first, last = scale.transform([start, stop])
    return scale.inverted().transform(first + (last - first) * _LABEL_POSITIONS)


def _tick_margin(ax: Axes, level: float, symbol: str) -> None:
    left, right = ax.get_xlim()
    if ax.get_xscale() == "linear":
        ticks = [x for x in ax.get_xticks() if not x or abs(x - level) > (right - left) / 12]
    else:
        ticks = compute_asinh_ticks((left, right), level)
    set_ticks(ax.xaxis, [x for x in ticks if left <= x <= right], {level: symbol})
