"""The figure of a certificate: each residual against its tolerance."""

from itertools import chain

import numpy as np
from matplotlib.axes import Axes

from convexsvm.duality.verification.certificate import Certificate, Check
from convexsvm.errors import InputError
from convexsvm.plot.scales import set_ticks
from convexsvm.plot.style import (
    BLACK,
    BLUE,
    GRAY,
    LIGHT_GRAY,
    SHADE,
    THICK,
    THIN,
    VERMILION,
    format_label,
    format_number,
    get_size_in_points,
    get_text_style,
    measure_text,
    prepare_axes,
    wrap_text,
)

_MIN_EXPONENT, _MAX_EXPONENT = -18.0, 1.0  # residuals are clipped to these powers of ten
_MAX_LABEL_FRACTION = 0.62  # of the width of the axes
_MAX_FORMULA_LENGTH = 120
_HEADING_LINES = 1.6  # the height of the heading above the tolerance line
_CONDITION_LABELS = {
    "primal feasibility": "primal",
    "dual feasibility": "dual",
    "complementary slackness": "slackness",
    "duality gap": "gap",
}


def residuals(certificate: Certificate, *, ax: Axes | None = None) -> Axes:
    """Draw the residual of each check against its tolerance, on a logarithmic scale.

    Long formulae are wrapped. If the checks do not all fit, the worst of each condition is drawn.

    Parameters
    ----------
    certificate : Certificate
        The result of `convexsvm.certify`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `certificate` is not a `Certificate`.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[-1], [1]], [-1, 1], C=10)
    >>> value = svm.solve()
    >>> cs.plot.residuals(cs.certify(svm)).get_title()
    'Verdict: optimal'
    """
    if not isinstance(certificate, Certificate):
        raise InputError(
            f"certificate must be the result of cs.certify(problem); "
            f"got a {type(certificate).__name__}."
        )
    ax = prepare_axes(ax, f"Verdict: {certificate.verdict}")
    if not certificate.checks:
        ax.set_axis_off()
        ax.text(0.5, 0.5, "The certificate has no checks.", ha="center", **get_text_style(GRAY))
        return ax

    width, height = get_size_in_points(ax)
    max_line_count = height / measure_text("x", "small")[1] - _HEADING_LINES
    labels = _label_checks(certificate.checks, _MAX_LABEL_FRACTION * width, max_line_count)
    # x is the exponent, so that the labels fit inside the axes, left of the scale. y counts lines.
    label_fraction = max(measure_text(text, "small")[0] + 14 for text, _ in labels) / width
    right = _MAX_EXPONENT + 1
    left = _MIN_EXPONENT - (right - _MIN_EXPONENT) * label_fraction / (1 - label_fraction)
    edges = np.cumsum([0, *(text.count("\n") + 1 for text, _ in labels)])
    centers = (edges[:-1] + edges[1:]) / 2
    ax.set(xlim=(left, right), ylim=(edges[-1], -_HEADING_LINES * edges[-1] / max_line_count))
    powers = {exponent: format_number(10.0**exponent) for exponent in (-12.0, -6.0, 0.0)}
    set_ticks(ax.xaxis, [], {_MIN_EXPONENT: "0"} | powers)
    ax.xaxis.label.set(text="residual", x=(1 + label_fraction) / 2)
    ax.spines["bottom"].set_bounds(_MIN_EXPONENT, _MAX_EXPONENT)
    ax.spines["left"].set_visible(False)
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", length=0, pad=0)

    condition_ticks: dict[str, float] = {}
    for (text, check), y, top, bottom in zip(labels, centers, edges, edges[1:], strict=False):
        condition_ticks.setdefault(_CONDITION_LABELS.get(check.condition, check.condition), y)
        residual, tolerance = _compute_exponent(check.residual), _compute_exponent(check.tolerance)
        color, marker = (BLUE, "o") if check.passed else (VERMILION, "X")
        ax.plot([_MIN_EXPONENT, _MAX_EXPONENT], [y, y], color=SHADE, linewidth=THIN)
        ax.plot([_MIN_EXPONENT, residual], [y, y], color=LIGHT_GRAY, linewidth=THICK)
        ax.plot([tolerance] * 2, [top, bottom], color=BLACK, linewidth=THIN)
        ax.plot(residual, y, marker, color=color, markersize=7, gid="residual")
        style = get_text_style(BLACK if check.passed else color, "small")
        ax.text(0.02, y, text, va="center", transform=ax.get_yaxis_transform(), **style)
    set_ticks(ax.yaxis, [], {y: condition for condition, y in condition_ticks.items()})
    tolerance = labels[0][1].tolerance
    text, style = f"tolerance {format_number(tolerance)}", get_text_style(BLACK, "small")
    ax.text(_compute_exponent(tolerance), 0, text, ha="center", va="bottom", **style)
    return ax


def _compute_exponent(residual: float) -> float:
    if np.isnan(residual):
        return _MAX_EXPONENT
    return np.log10(np.clip(residual, 10**_MIN_EXPONENT, 10**_MAX_EXPONENT))


def _label_checks(
    checks: tuple[Check, ...], max_width: float, max_line_count: float
) -> list[tuple[str, Check]]:
    """Return the checks to draw, grouped by condition, each with its wrapped label."""

    def format_formula(check: Check) -> str:
        return wrap_text(format_label(check.formula, _MAX_FORMULA_LENGTH), max_width, "small")

    groups: dict[str, list[Check]] = {}
    for check in checks:
        groups.setdefault(check.condition, []).append(check)
    if len(checks) <= max_line_count:
        labels = [(format_formula(check), check) for check in chain(*groups.values())]
        if sum(text.count("\n") + 1 for text, _ in labels) <= max_line_count:
            return labels
    labels = []
    for group in groups.values():
        worst = max(group, key=lambda check: (not check.passed, check.residual))
        note = f"\n(the worst of {len(group):,})" if len(group) > 1 else ""
        labels.append((format_formula(worst) + note, worst))
    return labels
