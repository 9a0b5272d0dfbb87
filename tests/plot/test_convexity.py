import math

import numpy as np
import pytest

from convexsvm import plot


@pytest.mark.parametrize(
    ("f", "title"),
    [
        (np.exp, "Convex"),
        (abs, "Convex"),
        (lambda x: 1e6 + 3 * x, "Convex"),
        (lambda x: -math.log(x), "Convex"),
        (lambda x: x**3, "Not convex"),
        (lambda x: x**4 - 1e-3 * x**2, "Not convex"),
        (lambda x: 1 / x**2, "Not convex"),
        (lambda x: x**2 if abs(x) > 0.5 else math.inf, "Not convex"),
        (lambda x: math.expm1(x) / x, "Convex"),
    ],
)
def test_chord_detects_convexity(f, title, ax):
    assert plot.chord(f, (-1, 1), ax=ax).get_title().startswith(title)


def test_segment_spans_the_concavity(ax):
    plot.convex_set([(1, 0.7), (0, 2), (0, 0), (1, 0), (2, 0), (2, 2)], ax=ax)
    assert ax.get_title().startswith("Not convex")
    assert sorted(ax.lines[1].get_xydata().tolist()) == [[0, 2], [2, 2]]


def test_collinear_vertices_are_convex(ax):
    assert plot.convex_set([(0, 0), (1, 0), (2, 0), (1, 1)], ax=ax).get_title().startswith("Convex")
