"""Helpers that inspect the artists of a figure."""

from itertools import combinations

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg


def find_artists(ax, gid):
    return [artist for artist in ax.get_children() if (artist.get_gid() or "").startswith(gid)]


def get_points(ax, gid):
    return np.concatenate(
        [np.reshape(line.get_xydata(), (-1, 2)) for line in find_artists(ax, gid)]
    )


def get_marker_positions(ax):
    return np.concatenate(
        [
            get_points(ax, group)
            for group in ("all", "outside", "margin", "bound")
            if find_artists(ax, group)
        ]
    )


def compute_distance_to_line(points, line):
    starts, steps = line[:-1], np.diff(line, axis=0)
    offsets = points[:, None] - starts
    fractions = np.clip((offsets * steps).sum(axis=2) / (steps**2).sum(axis=1), 0, 1)
    return np.nanmin(np.linalg.norm(offsets - fractions[..., None] * steps, axis=2), axis=1)


def get_texts(ax):
    return [text.get_text() for text in [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts]]


def assert_legible(figure):
    """Assert that no rendered text leaves the figure and no two labels overlap."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    texts = [
        text
        for ax in figure.axes
        for text in [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts]
        if text.get_text()
    ]
    boxes = [(text.get_text(), text.get_window_extent(canvas.get_renderer())) for text in texts]
    for text, box in boxes:
        assert figure.bbox.contains(*box.p0), text
        assert figure.bbox.contains(*box.p1), text
    for (first, first_box), (second, second_box) in combinations(boxes, 2):
        assert not first_box.overlaps(second_box), (first, second)
