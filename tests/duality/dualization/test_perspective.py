"""The perspective atom: its value, its cone form and its certificate."""

import cvxpy as cp
import numpy as np
import pytest

import convexsvm as cs
from convexsvm.duality.expressions.evaluator import Evaluator

x, s = cp.Variable(name="x"), cp.Variable(name="s", nonneg=True)


@pytest.mark.parametrize(
    ("function", "recession", "x_value", "s_value", "expected"),
    [
        (20 * x + 5, 20 * x, 1, 0, 20),
        (20 * x + 5, None, 1, 0, 20),
        (20 * x + 5, None, 1, 1e-9, 20 + 5e-9),
        (cp.abs(x - 1), None, -3, 0, 3),
        (cp.huber(x), 2 * cp.abs(x), -3, 0, 6),
        (cp.huber(x), 0 * x, -3, 0, 6),  # f_recession is understated
        (cp.sqrt(x), 0 * x, 4, 0, 0),
        (x**2, None, 3, 2, 4.5),
        (x**2, None, 0, 0, 0),
        (x**2, None, 1, 0, np.nan),
        (x**2, None, 1, -1, np.nan),
        (cp.inv_pos(x), None, -1, 1, np.nan),
    ],
)
def test_value_matches_closure_and_leaves_variables_unset(
    function, recession, x_value, s_value, expected
):
    point = Evaluator([(x, np.array(x_value, float)), (s, np.array(s_value, float))])
    value = point.evaluate(cp.perspective(function, s, f_recession=recession))
    assert value == pytest.approx(expected, rel=1e-12, abs=1e-20, nan_ok=True)
    assert x.value is None
    assert s.value is None


def build_zero_scale():
    x, s = cp.Variable(), cp.Variable(nonneg=True)
    cost = cp.perspective(20 * x + 5, s, f_recession=20 * x)
    return cp.Problem(cp.Minimize(cost), [x >= 1, s <= 1]), 20


def build_nested():
    """The objective is x²/s + 2x − 4s, whatever t is."""
    x, s, t = cp.Variable(), cp.Variable(nonneg=True), cp.Variable(nonneg=True)
    cost = cp.perspective(cp.perspective(cp.square(x) + 2 * x - 4, s), t)
    return cp.Problem(cp.Minimize(cost), [s >= 0.1, s <= 0.5, x >= 2, t >= 0.1, t <= 0.5]), 10


def build_diagonal():
    X, s = cp.Variable((2, 2), diag=True), cp.Variable(nonneg=True)
    cost = cp.perspective(cp.sum_squares(X) + 1, s)
    return cp.Problem(cp.Minimize(cost), [cp.diag(X) >= [3, 4]]), 10


def build_semidefinite():
    X, s = cp.Variable((2, 2), PSD=True), cp.Variable(nonneg=True)
    cost = cp.perspective(cp.trace(X) + 1, s)
    return cp.Problem(cp.Minimize(cost), [X[0, 1] == 1, s >= 2]), 4


def build_log_determinant():
    X, s = cp.Variable((2, 2), PSD=True), cp.Variable(nonneg=True)
    cost = cp.perspective(cp.log_det(X), s)
    return cp.Problem(cp.Maximize(cost), [cp.trace(X) <= 2, s <= 1]), 2 / np.e


@pytest.mark.parametrize(
    "build",
    [build_zero_scale, build_nested, build_diagonal, build_semidefinite, build_log_determinant],
)
def test_dual_dual_function_and_certificate_reach_optimum(build):
    problem, expected = build()
    assert cs.dual(problem).problem.solve() == pytest.approx(expected, rel=1e-6)
    problem.solve(solver="HIGHS" if build is build_zero_scale else "CLARABEL")
    assert cs.dual_function(problem)() == pytest.approx(expected, rel=1e-5)
    certificate = cs.certify(problem, tol=1e-5)
    assert certificate.lower <= expected <= certificate.upper
    assert certificate.verdict == "optimal"


def test_bounds_attribute_is_rejected():
    cost = cp.perspective(cp.Variable(name="z", bounds=[1, 2]) ** 2, s)
    with pytest.raises(cs.UnsupportedError, match="z of a perspective has bounds="):
        cs.dual(cp.Problem(cp.Minimize(cost)))
