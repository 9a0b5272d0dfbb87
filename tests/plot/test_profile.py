import cvxpy as cp
import numpy as np
import pytest
from plot.inspection import get_points, get_texts
from pytest import approx

import convexsvm as cs
from convexsvm import plot


def test_pole_does_not_set_the_limits(ax):
    p = cp.Variable(2)
    problem = cp.Problem(cp.Maximize(cp.sum(cp.log(p))), [cp.sum(p) == 2])
    plot.dual_profile(problem, problem.constraints[0], ax=ax)
    assert 1 < ax.get_ylim()[1] < 10  # g = 2(ν − 1 − log ν), which is infinite at 0


def test_other_multipliers_are_maximized_out(ax):
    x, z = cp.Variable(), cp.Variable()
    problem = cp.Problem(cp.Minimize(x**2 + z**2), [x >= 1, z >= 2])
    problem.solve()
    t, g = get_points(plot.dual_profile(problem, problem.constraints[0], ax=ax), "g").T
    assert t.min() == approx(0, abs=1e-7)
    assert g == approx(t - t**2 / 4 + 4, abs=1e-7)
    assert {"p* = 5", "d* = 5"} <= set(get_texts(ax))
    assert (x.value, z.value) == approx((1, 2))


def test_maximization_problem_has_convex_profile(ax):
    x = cp.Variable()
    problem = cp.Problem(cp.Maximize(4 * x - x**2), [x <= 1])
    t, g = get_points(plot.dual_profile(problem, problem.constraints[0], ax=ax), "g").T
    assert g == approx((4 - t) ** 2 / 4 + t, abs=1e-7)
    assert x.value is None


def test_eliminated_multiplier(ax):
    svm = cs.slack_svm([[-1], [1]], [-1, 1], C=2)
    plot.dual_profile(svm, "lambda", 0, values=[0, 1, 2, 3], ax=ax)
    t, g = get_points(ax, "g").T
    alpha = 2 - t[:-1]
    assert g[:-1] == approx(2 * alpha - 2 * alpha**2, abs=1e-6)
    assert np.isnan(g[-1])


@pytest.mark.parametrize(
    ("along", "index", "message"), [("mu", 0, "alpha, lambda"), ("alpha", 2, "select one entry")]
)
def test_invalid_multiplier_raises(along, index, message, ax):
    with pytest.raises(cs.InputError, match=message):
        plot.dual_profile(cs.slack_svm([[-1], [1]], [-1, 1]), along, index, ax=ax)
