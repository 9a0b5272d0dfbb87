"""Axis limits, scales and ticks."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array
from convexsvm.plot.style import Interval, format_number

_MAX_EQUAL_ASPECT_RATIO = 5  # ranges that differ by more are taken to have different units
_MAX_LINEAR_MARGINS = 15  # on a linear axis that spans more margins, the margin is too thin to see


def compute_limits(*values: ArrayLike, below: float = 0.08, above: float = 0.08) -> Interval:
    """Return limits that contain all finite `values`, padded by fractions of their range."""
    finite = np.concatenate([np.ravel(np.asarray(part, dtype=float)) for part in values])
    finite = finite[np.isfinite(finite)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    if high - low <= 1e-12 * abs(high):
        low, high = low - (abs(low) or 1.0) / 2, high + (abs(high) or 1.0) / 2
    return float(low - below * (high - low)), float(high + above * (high - low))


def compute_robust_range(values: ArrayLike) -> Interval:
    """Return the range of a sampled curve, excluding the extreme values near a pole."""
    samples = np.asarray(values, dtype=float)
    minimum, low, high, maximum = np.quantile(samples[np.isfinite(samples)], [0, 0.05, 0.95, 1])
    spread = (high - low) or np.inf
    return max(minimum, low - spread), min(maximum, high + spread)


def set_equal_aspect(ax: Axes) -> None:
    """Widen the limits to an equal aspect ratio, unless x and y have very different ranges."""
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    ranges = np.ptp(limits, axis=1)
    if ranges.max() < _MAX_EQUAL_ASPECT_RATIO * ranges.min():
        pixels = np.array(ax.bbox.size)
        half_ranges = (ranges / pixels).max() * pixels / 2
        xlim, ylim = limits.mean(axis=1, keepdims=True) + np.outer(half_ranges, [-1, 1])
        ax.set(xlim=xlim, ylim=ylim, aspect="equal")


def set_log_scales(ax: Axes) -> None:
    """Make both axes logarithmic, with ticks at powers of ten where they span enough of them."""
    ax.set(xscale="log", yscale="log")
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        is_narrow = high < 20 * low
        axis.set_major_locator(
            MaxNLocator(5, steps=[1, 2, 5, 10]) if is_narrow else LogLocator(numticks=7)
        )
        axis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
        axis.set_minor_locator(NullLocator())


def needs_asinh_scale(values: Array, margin: float) -> bool:
    return bool(0 < _MAX_LINEAR_MARGINS * margin < np.ptp(values))


def compute_asinh_ticks(limits: Interval, linear_width: float) -> list[float]:
    """Return 0 and a few signed powers of ten outside the linear region of an asinh scale."""
    first, last = np.floor(np.log10([30 * linear_width, np.abs(limits).max()]))
    powers = 10.0 ** np.arange(first, last + 1, 1 + max(last - first, 0) // 3)
    return [tick for tick in (*-powers, 0, *powers) if limits[0] <= tick <= limits[1]]


def set_ticks(axis: Axis, values: Sequence[float], symbols: dict[float, str] | None = None) -> None:
    """Tick `values` with numbers, and the keys of `symbols` with literal text."""
    labels = {value: format_number(value) for value in values} | (symbols or {})
    axis.set_ticks(list(labels), list(labels.values()), parse_math=False, usetex=False)
    axis.set_minor_locator(NullLocator())
