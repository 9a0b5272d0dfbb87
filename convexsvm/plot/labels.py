"""Automatic label placement: candidate positions are scored against an occupancy grid."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array
from convexsvm.plot.style import (
    BLACK,
    GRAY,
    LIGHT_GRAY,
    POINTS_PER_INCH,
    FontSize,
    get_text_style,
    make_offset,
    measure_text,
)

_CELL_SIZE = 1.5  # points
_DIRECTIONS = np.array([(0, 1), (1, 1), (-1, 1), (1, 0), (-1, 0), (0, -1), (1, -1), (-1, -1)])
_UNIT_DIRECTIONS = _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
_BREAK = np.full((1, 2), np.nan)  # a vertex that separates two polylines
_DISTANCES = (3.0, 5.0, 8.5)  # cells between a label and its anchor
_AMBIGUITY_RADIUS = 6  # cells; an artist of another color this close makes a label ambiguous

# Occupancy per cell. That of a line is its width in cells, times _LINE_WEIGHT.
_TEXT_WEIGHT, _MARKER_WEIGHT, _LINE_WEIGHT, _BACKGROUND_WEIGHT = 50.0, 4.0, 2.0, 0.1
_OVERFLOW_COST = 500.0  # per cell outside the axes
_MAX_OPTIONAL_COST = 14.0


class LabelPlacer:
    """Place each label where it overlaps least. Construct it after the limits and artists."""

    def __init__(self, ax: Axes) -> None:
        self._ax = ax
        ax.apply_aspect()
        self._pixels_per_cell = _CELL_SIZE * ax.figure.dpi / POINTS_PER_INCH
        self._shape = np.ceil(np.divide(ax.bbox.size, self._pixels_per_cell)).astype(int)
        self._occupancy_by_color: dict[str, Array] = defaultdict(lambda: np.zeros(self._shape))
        for line in ax.lines:
            pixels, color = line.get_transform().transform(line.get_xydata()), str(line.get_color())
            if line.get_linestyle() == "None":
                self._rasterize_markers(pixels, color, line.get_markersize())
            else:
                self._rasterize_line(
                    pixels, color, _LINE_WEIGHT * line.get_linewidth() / _CELL_SIZE
                )
        for collection in ax.collections:
            if isinstance(collection, LineCollection):
                parts = [
                    part for path in collection.get_paths() for part in (path.vertices, _BREAK)
                ]
                pixels = ax.transData.transform(np.vstack([_BREAK, *parts]))
                self._rasterize_line(pixels, LIGHT_GRAY, _BACKGROUND_WEIGHT)

    def label_point(
        self,
        text: str,
        x: ArrayLike,
        y: ArrayLike,
        color: str = BLACK,
        size: FontSize = "medium",
        *,
        optional: bool = False,
        excluded: ArrayLike | None = None,
    ) -> None:
        """Write `text` beside one of the visible anchors (x, y), preferring the earlier ones.

        An `optional` label is omitted if it would overlap another artist or be ambiguous.
        `excluded` is a polygon, in data coordinates, that must not contain the label's center.
        """
        anchors = np.column_stack([part.ravel() for part in np.broadcast_arrays(x, y)])
        cells = self._convert_to_cells(self._ax.transData.transform(anchors))
        is_visible = np.all((cells >= -0.5) & (cells <= self._shape + 0.5), axis=1)
        if not is_visible.any():
            return
        anchors, cells = anchors[is_visible], cells[is_visible]

        half_size = measure_text(text, size) / 2 / _CELL_SIZE
        offsets = np.concatenate(
            [_DIRECTIONS * half_size + _UNIT_DIRECTIONS * distance for distance in _DISTANCES]
        )
        centers = cells[:, None] + offsets
        low = np.floor(centers - half_size).astype(int)
        high = np.ceil(centers + half_size).astype(int)
        overlap, cost = self._score_boxes(cells, low, high, color)
        if excluded is not None:
            polygon = Path(self._convert_to_cells(self._ax.transData.transform(excluded)))
            cost[polygon.contains_points(centers.reshape(-1, 2)).reshape(cost.shape)] = np.inf
        anchor_index, offset_index = best = np.unravel_index(cost.argmin(), cost.shape)
        if optional and cost[best] > _MAX_OPTIONAL_COST:
            return

        (left, bottom), (right, top) = np.maximum(low[best] - (2, 1), 0), high[best] + (2, 1)
        self._occupancy_by_color[color][left:right, bottom:top] += _TEXT_WEIGHT
        background = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1}
        (x, y), (dx, dy) = anchors[anchor_index], offsets[offset_index] * _CELL_SIZE
        self._ax.text(
            x,
            y,
            text,
            transform=self._ax.transData + make_offset(self._ax, dx, dy),
            ha="center",
            va="center",
            bbox=background if overlap[best] > 1 else None,
            zorder=6,
            **get_text_style(color, size),
        )

    def label_curve(
        self,
        text: str,
        x: ArrayLike,
        y: ArrayLike,
        color: str = BLACK,
        size: FontSize = "medium",
        *,
        position: float = 0.9,
        optional: bool = False,
        excluded: ArrayLike | None = None,
    ) -> None:
        """Label a curve, preferably at the fraction `position` of its visible length."""
        vertices = np.column_stack(np.broadcast_arrays(x, y))
        cells = self._resample_line(self._ax.transData.transform(vertices))[::4]
        order = np.argsort(abs(np.linspace(0, 1, len(cells)) - position), kind="stable")
        pixels = cells[order] * self._pixels_per_cell + self._ax.bbox.p0
        x, y = self._ax.transData.inverted().transform(pixels).T
        self.label_point(text, x, y, color, size, optional=optional, excluded=excluded)

    def label_axes(self, text: str) -> None:
        """Write a note on the whole figure at the least occupied position along the frame."""
        x, y = [1, 0, 1, 0, 0.5, 0.5, 1, 0], [1, 1, 0, 0, 1, 0, 0.5, 0.5]
        anchors = (self._ax.transAxes - self._ax.transData).transform(np.column_stack([x, y]))
        self.label_point(text, anchors[:, 0], anchors[:, 1], GRAY, "small")

    def _score_boxes(
        self, anchors: Array, low: Array, high: Array, color: str
    ) -> tuple[Array, Array]:
        """Return the overlap and the total cost of each box, indexed by anchor and offset."""
        anchor_cells = anchors.astype(int)[:, None]
        # Only the window that the boxes can reach is summed.
        corners = np.vstack([each.reshape(-1, 2) for each in (low, high, anchor_cells)])
        start = np.clip(corners.min(axis=0) - _AMBIGUITY_RADIUS, 0, self._shape)
        window = tuple(map(slice, start, corners.max(axis=0) + _AMBIGUITY_RADIUS, strict=True))
        same_color = self._occupancy_by_color[color][window]
        occupancy = np.sum([each[window] for each in self._occupancy_by_color.values()], axis=0)
        table = _build_summed_area_table(occupancy)
        other_table = _build_summed_area_table(np.minimum(occupancy - same_color, 3))
        box, anchor_box = (low - start, high - start), (anchor_cells - start,) * 2

        overlap = _sum_boxes(table, box, padding=1)
        crowding = _sum_boxes(table, box, padding=3) / 8
        ambiguity = (
            _sum_boxes(other_table, box, _AMBIGUITY_RADIUS) / 10
            + _sum_boxes(other_table, anchor_box, _AMBIGUITY_RADIUS) / 5
        )
        overflow = (np.maximum(2 - low, 0) + np.maximum(high + 2 - self._shape, 0)).sum(axis=-1)
        anchor_count, offset_count = overlap.shape
        rank = np.linspace(0, 4, anchor_count)[:, None] + np.linspace(0, 6, offset_count)
        return overlap, overlap + crowding + ambiguity + _OVERFLOW_COST * overflow + rank

    def _convert_to_cells(self, pixels: Array) -> Array:
        return (np.reshape(pixels, (-1, 2)) - self._ax.bbox.p0) / self._pixels_per_cell

    def _select_visible(self, cells: Array) -> Array:
        return cells[np.all((cells >= 0) & (cells < self._shape), axis=1)]

    def _resample_line(self, pixels: Array) -> Array:
        """Return points at most one cell apart along the visible part of a polyline."""
        cells = self._convert_to_cells(pixels)
        if len(cells) < 2:
            return cells[:0]
        cells[~np.isfinite(cells)] = np.nan
        lengths = np.nan_to_num(np.hypot(*np.diff(cells, axis=0).T))
        arc_length = np.append(0, np.minimum(lengths, 10 * self._shape.max()).cumsum())
        steps = np.arange(0, arc_length[-1], 0.99)
        resampled = np.column_stack([np.interp(steps, arc_length, column) for column in cells.T])
        return self._select_visible(resampled)

    def _rasterize_line(self, pixels: Array, color: str, weight: float) -> None:
        indices = tuple(self._resample_line(pixels).astype(int).T)
        np.add.at(self._occupancy_by_color[color], indices, weight)

    def _rasterize_markers(self, pixels: Array, color: str, size: float) -> None:
        outlines = self._convert_to_cells(pixels)[:, None] + size / 2 / _CELL_SIZE * _DIRECTIONS
        indices = tuple(self._select_visible(outlines.reshape(-1, 2)).astype(int).T)
        self._occupancy_by_color[color][indices] = _MARKER_WEIGHT


def _build_summed_area_table(occupancy: Array) -> Array:
    table = np.zeros(np.add(occupancy.shape, 1))
    np.cumsum(occupancy.cumsum(axis=1), axis=0, out=table[1:, 1:])
    return table


def _sum_boxes(table: Array, corners: tuple[Array, ...], padding: int) -> Array:
    """Return the occupancy of each box between its lower and upper `corners`."""
    (low, high), limits = corners, np.subtract(table.shape, 1)
    x0, y0 = np.minimum(np.maximum(low - padding, 0), limits).transpose(2, 0, 1)
    x1, y1 = np.minimum(np.maximum(high + padding, 0), limits).transpose(2, 0, 1)
    return table[x1, y1] - table[x0, y1] - table[x1, y0] + table[x0, y0]
