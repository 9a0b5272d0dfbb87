"""Colors, fonts, panel layout and number formats. `rcParams` is read and never modified.

Symbols are Unicode and mathtext is disabled, which draws faster and keeps a user's `$` literal.
"""

import textwrap
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array

type FontSize = float | Literal["small", "medium"]
type Interval = tuple[float, float]

# From the Okabe-Ito palette: distinguishable under every common color vision deficiency.
BLUE, VERMILION = "#0072B2", "#D55E00"
BLACK, GRAY, LIGHT_GRAY, SHADE = "#1A1A1A", "#666666", "#B8B8B8", "#EEEEEE"
PRIMAL, DUAL = BLUE, VERMILION

THIN, MEDIUM, THICK, EXTRA_THICK = 0.8, 1.3, 1.8, 2.6  # line widths in points
DASHED, DOTTED, DASH_DOTTED = (0, (5, 3)), (0, (1, 2)), (0, (5, 1.5, 1, 1.5))
POINTS_PER_INCH = 72
LINE_SPACING = 1.2

_AXES_WIDTH, _AXES_HEIGHT = 3.85, 2.85  # inches
_MAX_UNSCALED_FONT_SIZE = 13  # points; the axes grow with a larger font, so that the labels fit
_FALLBACK_FONT = "DejaVu Sans"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class _VisibleTickLocator(MaxNLocator):
    """Omit the ticks beyond the view limits, which cost a millisecond each to construct."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks = np.asarray(super().tick_values(vmin, vmax))
        return ticks[abs(ticks - (vmin + vmax) / 2) <= 0.500001 * abs(vmax - vmin)]


def panels(count: int = 1, *, rows: int = 1, figure: Figure | None = None) -> list[Axes]:
    """Create a grid of axes whose margins fit the current font sizes.

    Parameters
    ----------
    count : int, default 1
        The number of axes in each row.
    rows : int, default 1
        The number of rows.
    figure : matplotlib.figure.Figure, optional
        The figure to resize and fill. By default, a new pyplot figure.

    Returns
    -------
    list of matplotlib.axes.Axes
        The axes in row-major order.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from convexsvm import plot
    >>> len(plot.panels(2, rows=3, figure=Figure()))
    6
    """
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    # The margins are computed, because a layout engine doubles the drawing time.
    title, label, xtick, ytick = (
        get_font_size(key) / POINTS_PER_INCH
        for key in ("axes.titlesize", "axes.labelsize", "xtick.labelsize", "ytick.labelsize")
    )
    left, right = 0.1 + 1.4 * label + 3.9 * ytick, 1.6 * xtick
    bottom = 0.15 + 1.4 * label + 1.2 * xtick
    legend = get_font_size("legend.fontsize") / POINTS_PER_INCH
    top = 0.1 + 1.2 * title + max(1.5 * title, 1.8 * legend)  # for a second line or a legend
    scale = max(1.0, get_font_size("font.size") / _MAX_UNSCALED_FONT_SIZE)
    axes_width, axes_height = scale * _AXES_WIDTH, scale * _AXES_HEIGHT
    width = count * (left + axes_width + right)
    height = rows * (bottom + axes_height + top)
    figure.set_size_inches(width, height)
    grid = figure.add_gridspec(
        rows,
        count,
        left=left / width,
        right=1 - right / width,
        bottom=bottom / height,
        top=1 - top / height,
        wspace=(left + right) / axes_width,
        hspace=(bottom + top) / axes_height,
    )
    return [figure.add_subplot(grid[index]) for index in range(rows * count)]


def prepare_axes(ax: Axes | None, title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    """Title and style `ax`, or new axes if it is None."""
    if ax is None:
        (ax,) = panels()
    set_title(ax, title)
    ax.set_xlabel(xlabel, **get_text_style(size=get_font_size("axes.labelsize")))
    ax.set_ylabel(ylabel, **get_text_style(size=get_font_size("axes.labelsize")))
    # An explicit position saves matplotlib from measuring every tick label.
    label_offset = 9 + LINE_SPACING * get_font_size("xtick.labelsize")
    ax.xaxis.set_label_coords(0.5, 0, ax.transAxes + make_offset(ax, 0, -label_offset))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GRAY)
    ax.tick_params(colors=GRAY, labelfontfamily=get_text_style()["family"])
    ax.grid(False)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "linear":
            formatter = ScalarFormatter(useMathText=False)
            formatter.set_powerlimits((-3, 5))
            axis.set_major_formatter(formatter)
            axis.set_major_locator(_VisibleTickLocator(6, steps=[1, 2, 5, 10]))
    return ax


def set_title(ax: Axes, title: str, pad: float = 10) -> None:
    """Set the title `pad` points above the axes, wrapped if it is much wider than they are."""
    size = get_font_size("axes.titlesize")
    wrapped = wrap_text(title, 1.08 * get_size_in_points(ax)[0], size)
    ax.set_title(wrapped, y=1.0, pad=pad, **get_text_style(size=size))


def get_size_in_points(ax: Axes) -> Array:
    return np.multiply(ax.bbox.size, POINTS_PER_INCH / ax.figure.dpi)


def make_offset(ax: Axes, dx: float, dy: float) -> ScaledTranslation:
    """Return a translation by (dx, dy) points."""
    return ScaledTranslation(dx / POINTS_PER_INCH, dy / POINTS_PER_INCH, ax.figure.dpi_scale_trans)


def draw_dots(ax: Axes, x: ArrayLike, y: ArrayLike, color: str, size: float = 7) -> None:
    ax.plot(x, y, "o", color=color, markersize=size, mec="white", mew=THIN, zorder=5)


def get_font_size(key: str) -> float:
    """Return `rcParams[key]` in points."""
    return FontProperties(size=mpl.rcParams[key]).get_size_in_points()  # type: ignore[index]


def get_text_style(color: str = BLACK, size: FontSize = "medium") -> dict[str, Any]:
    """Return `Text` keywords for literal text in the user's font, with DejaVu as the fallback."""
    family = mpl.rcParams["font.family"]
    # Each font in the list is looked up three times per text, so the fallback is not listed twice.
    if family != ["sans-serif"] or mpl.rcParams["font.sans-serif"][:1] != [_FALLBACK_FONT]:
        family = [*family, _FALLBACK_FONT]
    return {"color": color, "size": size, "family": family, "parse_math": False, "usetex": False}


def measure_text(text: str, size: FontSize) -> Array:
    """Return the width and height of `text` in points."""
    font = FontProperties(family=get_text_style()["family"], size=size)
    lines = text.split("\n")
    width = max(_measure_line_width(line, font) for line in lines)
    return np.array([width, LINE_SPACING * font.get_size_in_points() * len(lines)])


@lru_cache(maxsize=1024)  # a slider measures the same strings on every redraw
def _measure_line_width(line: str, font: FontProperties) -> float:
    return text_to_path.get_text_width_height_descent(line, font, False)[0]


def wrap_text(text: str, max_width: float, size: FontSize) -> str:
    """Break `text` into lines of at most `max_width` points."""
    wrapped, column_count = text, len(text)
    while column_count > 1 and (width := measure_text(wrapped, size)[0]) > max_width:
        column_count = max(1, int(column_count * max_width / width))
        wrapped = textwrap.fill(text, column_count)
    return wrapped


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` typographically: −0.46, 2.5×10⁻⁷, ∞."""
    if value == np.inf:
        return "∞"
    if value < 0:
        return "−" + format_number(-value, digits)
    mantissa, _, exponent = f"{abs(value):.{digits}g}".partition("e")
    if not exponent:
        return mantissa
    if 0 < int(exponent) < 5:
        return f"{value:.0f}"
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if mantissa == "1" else f"{mantissa}×{power}"


def format_coordinate(value: float, limits: Interval) -> str:
    """Format `value` with the digits that an axis with these `limits` resolves."""
    relative_magnitude = abs(value / (limits[1] - limits[0]))
    if relative_magnitude < 1e-7:
        return "0"
    extra_digits = int(np.log10(relative_magnitude)) if np.isfinite(relative_magnitude) else 0
    return format_number(value, digits=max(4, 3 + extra_digits))


def format_label(text: object, max_length: int = 40) -> str:
    """Return a user's label on one line, without control characters, truncated to `max_length`."""
    line = "".join(character if character.isprintable() else " " for character in str(text))
    return line if len(line) <= max_length else line[: max_length - 1] + "…"
