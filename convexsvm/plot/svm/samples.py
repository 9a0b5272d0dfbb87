"""The training samples of a solved SVM, grouped by support set, and their markers."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from convexsvm._utils.arrays import Array
from convexsvm.errors import InputError, UnsupportedError
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.style import BLACK, BLUE, GRAY, VERMILION, format_label, format_number
from convexsvm.svm.margin import Margin
from convexsvm.svm.problem import SVM

type Group = Literal["all", "outside", "bound", "margin"]

CLASS_STYLES = {1: (BLUE, "o"), -1: (VERMILION, "^")}
MAX_VECTOR_MARKERS = 1500  # more are rasterized in vector formats
ACTIVITY_TOLERANCE = 1e-4  # relative; well below the resolution of a figure
FRACTION_TOLERANCE = 1e-6  # for comparing ν with a fraction of the samples
_LEVEL_TOLERANCE = 1e-6  # relative; closer margin levels are equal
_MAX_SYMBOL_LENGTH = 12


@dataclass(frozen=True)
class Samples:
    """The samples with positive weight, grouped by their multipliers.

    They form the one group "all" unless the formulation has an inequality as its margin.
    """

    signs: Array
    groups: dict[Group, Array]  # sample indices, in drawing order
    margin: Margin | None = None

    @classmethod
    def from_svm(cls, svm: SVM) -> Samples:
        try:
            margin = validate_svm(svm).margin
        except UnsupportedError:
            margin = None
        all_indices = np.arange(svm.X.shape[0])
        groups: dict[Group, Array] = {"all": all_indices}
        if margin and not margin.is_equality:
            support = svm.support
            groups = {"outside": support.outside, "bound": support.bound, "margin": support.margin}
            if not _is_bounded(margin):  # either every α > 0 has slack, or none does
                active: Group = "bound" if margin.has_slack else "margin"
                groups = {"outside": support.outside, active: support.margin}
        if svm.sample_weight is not None:
            groups = {name: index[svm.sample_weight[index] > 0] for name, index in groups.items()}
        if margin:
            return cls(margin.signs, groups, margin)
        return cls(
            np.ones(len(all_indices)) if svm.classes is None else svm.instance.data.targets, groups
        )

    @property
    def indices(self) -> Array:
        return np.concatenate(list(self.groups.values()))

    @cached_property
    def levels(self) -> dict[int, float]:
        """The margin level of each sign that occurs. Empty if it varies within a sign."""
        levels: dict[int, float] = {}
        if self.margin:
            for sign in CLASS_STYLES:
                values = self.margin.levels[self.indices[self.signs[self.indices] == sign]]
                if values.size and np.ptp(values) > _LEVEL_TOLERANCE * abs(values).max():
                    return {}
                if values.size:
                    levels[sign] = float(np.median(values))
        return levels

    @property
    def common_level(self) -> float | None:
        """The margin level, if all the samples have the same one."""
        values = list(self.levels.values())
        if values and np.ptp(values) <= _LEVEL_TOLERANCE * abs(values[0]):
            return values[0]
        return None

    @cached_property
    def violators(self) -> Array:
        """The indices of the samples with positive slack."""
        if not self.margin or self.margin.is_equality:
            return np.empty(0, int)
        scale = abs(self.margin.levels).max() or abs(self.margin.distances).max()
        indices = np.sort(self.indices)
        return indices[self.margin.distances[indices] < -ACTIVITY_TOLERANCE * scale]

    @cached_property
    def bound_symbol(self) -> str:
        """The name of the upper bound on α, or "" if there is no bound."""
        if not (self.margin and _is_bounded(self.margin)):
            return ""
        symbol = self.margin.bound_symbol
        is_usable = 0 < len(symbol) <= _MAX_SYMBOL_LENGTH
        return format_label(symbol) if is_usable else f"{self.alpha_symbol}ₘₐₓ"

    @property
    def alpha_symbol(self) -> str:
        return format_label(self.margin.alpha_symbol, _MAX_SYMBOL_LENGTH) if self.margin else ""

    def format_level(self, level: float) -> str:
        """Return the symbol of the margin level, or the number `level` if it has none."""
        symbol = self.margin.level_symbol if self.margin else ""
        return format_label(symbol, _MAX_SYMBOL_LENGTH) or format_number(level)

    def format_condition(self, group: Group) -> str:
        """Return the condition on α that defines `group`."""
        alpha, bound = self.alpha_symbol, self.bound_symbol
        if group == "outside":
            return f"{alpha} = 0"
        if not bound:
            return f"{alpha} > 0"
        return f"{alpha} = {bound}" if group == "bound" else f"0 < {alpha} < {bound}"

    def draw(self, ax: Axes, x: Array, y: Array) -> None:
        """Draw the markers. Color and shape encode the class, and fill encodes the group."""
        for group, indices in self.groups.items():
            scale = np.clip((60 / max(len(indices), 1)) ** 0.25, 0.35, 1)
            for sign, (color, marker) in CLASS_STYLES.items():
                members = indices[self.signs[indices] == sign]
                line = _create_markers(group, color, marker, scale)
                line.set_data(x[members], y[members])
                line.set_gid(f"{group}{sign:+d}")
                line.set_rasterized(len(indices) > MAX_VECTOR_MARKERS)
                ax.add_line(line)

    def create_legend_handles(self) -> list[Line2D]:
        handles = []
        for group in ("outside", "margin", "bound"):
            if group in self.groups:
                handles.append(_create_markers(group, GRAY, "o", 1))
                handles[-1].set_label(self.format_condition(group))
        return handles


def _is_bounded(margin: Margin) -> bool:
    return bool(np.isfinite(margin.alpha_bounds[margin.alpha_bounds > 0]).any())


def _create_markers(group: Group, color: str, marker: str, scale: float) -> Line2D:
    size, face_color, edge_color, opacity = {
        "all": (5, color, "none", 0.8),
        "outside": (4.6, color, "none", 0.4),
        "margin": (7.7, color, BLACK, 1),
        "bound": (5.8, "white", color, 1),
    }[group]
    return Line2D(
        [],
        [],
        linestyle="None",
        marker=marker,
        color=color,
        markersize=size * scale,
        markerfacecolor=face_color,
        markeredgecolor=edge_color,
        markeredgewidth=1.15 * scale,
        alpha=opacity,
        zorder=4,
    )


def validate_svm(svm: SVM) -> SVM:
    if not isinstance(svm, SVM):
        raise InputError(
            f"Expected a convexsvm SVM, such as cs.slack_svm(X, y); got a {type(svm).__name__}."
        )
    return svm


def format_class_label(svm: SVM, sign: int) -> str:
    assert svm.classes is not None
    label = svm.classes.tolist()[sign > 0]
    if isinstance(label, Real) and not isinstance(label, bool):
        return f"y = {format_number(float(label), 9)}"
    return format_label(label, 22)


def normalize_columns(X: Array) -> Array:
    """Center each column and divide it by its range."""
    ranges = np.ptp(X, axis=0)
    return (X - X.mean(axis=0)) / np.where(ranges > 0, ranges, 1)


def label_classes(svm: SVM, X: Array, labels: LabelPlacer) -> None:
    """Write each class label in its color, at the samples farthest from the other class."""
    if svm.classes is None:
        return
    normalized = normalize_columns(X)
    for sign, (color, _) in CLASS_STYLES.items():
        members = np.flatnonzero(svm.y == sign)
        other_center = normalized[svm.y != sign].mean(axis=0)
        distances = np.linalg.norm(normalized[members] - other_center, axis=1)
        x, y = X[members[np.argsort(-distances)[:60]]].T
        labels.label_point(format_class_label(svm, sign), x, y, color)
