import math

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure
from plot.inspection import assert_legible, get_points, get_texts
from pytest import approx

import convexsvm as cs
from convexsvm import plot

FIGURES = plot.lagrangian, plot.dual_function, plot.envelope, plot.value_set, plot.perturbation


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("f0", "f1", "title"),
    [
        (lambda x: -1e4 * math.log(x + 2), lambda x: math.pow(x, 3), "A duality gap"),
        (lambda x: x, lambda x: x * x, "d* = p*, but no λ"),
        (lambda x: x * x, lambda x: x - 1, "Strong duality"),
        (lambda x: x, lambda x: x * x + 1, "Infeasible"),
        (lambda x: 1, lambda x: -1, "Strong duality"),
    ],
)
def test_degenerate_problems_are_legible(f0, f1, title):
    problem, figure = plot.ScalarProblem(f0, f1, (-2, 2)), Figure()
    for draw, ax in zip(FIGURES, plot.panels(5, figure=figure), strict=True):
        assert draw(problem, ax=ax) is ax
    assert figure.axes[1].get_title().startswith(title)
    assert_legible(figure)


def test_dual_function_labels_the_gap(ax):
    plot.dual_function(plot.nonconvex_example(), ax=ax)
    assert {"p* = 1.54", "d* = 1.404", "gap 0.136", "λ* = 0.446"} <= set(get_texts(ax))


@pytest.mark.parametrize("draw", [plot.lagrangian, plot.value_set, plot.perturbation])
def test_explicit_multiplier_labels_its_dual_value(draw, ax):
    assert "g(λ) = 1" in get_texts(draw(plot.convex_example(), 3, ax=ax))  # 1 − 3 + 12/4


@pytest.mark.parametrize(
    ("draw", "arguments", "message"),
    [
        (plot.convex_set, [[(0, 0), (1, 1), (1, 0), (0, 1)]], "intersects itself"),
        (plot.chord, [cp.exp, (0, 1)], "one number for each x"),
        (plot.indicator, [np.nan], "finite"),
        (plot.lagrangian, [plot.convex_example(), [1, 2]], "one number"),
        (plot.dual_profile, [plot.convex_example(), "lambda"], "dual_function"),
    ],
)
def test_invalid_input_raises(draw, arguments, message, ax):
    with pytest.raises(cs.InputError, match=message):
        draw(*arguments, ax=ax)


def test_lagrangian_draws_the_constraint_function(ax):
    x, f1 = get_points(plot.lagrangian(plot.convex_example(), ax=ax), "f1").T
    assert f1 == approx((x - 2) ** 2 - 1)
    assert ax.get_ylim()[0] < -1
    assert "f₁" in get_texts(ax)


@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1), (0, 1e-6), (0, 1e6)])
def test_constraint_function_on_another_scale_is_rescaled(offset, scale, ax):
    problem = plot.ScalarProblem(lambda x: x**2 + offset, lambda x: scale * (1 - x), (-2, 2))
    x, heights = get_points(plot.lagrangian(problem, ax=ax), "f1").T
    assert np.interp(1, x, heights) == approx(get_points(ax, "zero")[0, 1], abs=1e-6)
    assert 0.1 < np.ptp(heights) / np.ptp(ax.get_ylim()) < 0.5
    assert {"f₁, rescaled", "f₁ = 0"} <= set(get_texts(ax))


@pytest.mark.parametrize(("power", "expected"), [(2, False), (3, True)])
def test_dual_function_notes_when_the_interval_determines_d_star(power, expected, ax):
    plot.dual_function(plot.ScalarProblem(lambda x: x**power, lambda x: 1 - x, (0, 2)), ax=ax)
    assert any("x ∈ [0, 2] determines d*" in text for text in get_texts(ax)) == expected
