"""The one-variable problem, against closed forms and brute force."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import Polynomial
from pytest import approx

from convexsvm.errors import InputError
from convexsvm.plot import ScalarProblem, convex_example, nonconvex_example

polynomials = st.lists(st.integers(-5, 5), min_size=3, max_size=7).map(Polynomial)


def compute_exact_minimum(polynomial):
    """Return the minimum on [−1, 1], from the roots of the derivative."""
    critical = np.clip(polynomial.deriv().trim().roots().real, -1, 1)
    return polynomial(np.append(critical, [-1, 1])).min()


def test_nonconvex_example_has_known_gap():
    problem = nonconvex_example()
    assert problem.feasible_set == [approx((-0.46, 0.46), abs=1e-12)]
    assert (problem.x_star, problem.p_star) == approx((-0.46, 1.54), abs=1e-12)
    assert (problem.lambda_star, problem.d_star) == approx((0.446388, 1.403856), abs=5e-7)
    assert problem.gap == approx(1.54 - 1.403856, abs=5e-7)


def test_g_is_the_global_minimum():
    problem, multipliers = nonconvex_example(), np.linspace(0, 1, 101)
    x = np.linspace(-1, 1, 200_001)
    f0, f1 = problem.f0(x), problem.f1(x)
    expected = [(f0 + multiplier * f1).min() for multiplier in multipliers]
    assert problem.g(multipliers) == approx(expected, abs=1e-9)


def test_convex_example_matches_closed_forms():
    problem, t, u = convex_example(), np.linspace(0, 5, 11), np.linspace(-1, 3, 9)
    assert problem.g(t) == approx(1 - t + 4 * t / (1 + t), abs=1e-13)
    assert problem.minimiser(t) == approx(2 * t / (1 + t), abs=1e-7)
    assert problem.perturbation(u) == approx((2 - np.sqrt(1 + u)) ** 2 + 1, abs=1e-6)
    assert problem.perturbation(-1.001) == np.inf
    assert problem.lambda_star == approx(1, abs=1e-6)
    assert problem.gap == 0


@pytest.mark.parametrize(
    ("f0", "f1", "p_star", "d_star", "lambda_star"),
    [
        pytest.param(lambda x: x, lambda x: x**2, 0, 0, np.inf, id="dual not attained"),
        pytest.param(lambda x: x, lambda x: (x - 0.3) ** 2, 0.3, 0.3, np.inf, id="off the grid"),
        pytest.param(lambda x: x, abs, 0, 0, 1, id="attained without Slater"),
        pytest.param(lambda x: x * x, lambda x: x, 0, 0, 0, id="weakly active"),
        pytest.param(lambda x: x * x, lambda x: x - 1, 0, 0, 0, id="inactive"),
        pytest.param(lambda x: -x * x, lambda x: x * x - 1, -1, -1, 1, id="concave, no gap"),
        pytest.param(lambda x: x, lambda x: x * x + 1, np.inf, np.inf, np.inf, id="infeasible"),
        pytest.param(lambda x: 7, lambda x: x, 7, 7, 0, id="constant"),
        pytest.param(lambda x: -math.log(x), lambda x: x - 1, 0, 0, 1, id="math module"),
        pytest.param(lambda x: max(x, -2 * x), lambda x: x + 1, 2, 2, 2, id="branches"),
        pytest.param(lambda x: x, lambda x: abs(x - 0.3) - 1e-6, 0.299999, 0.299999, 1, id="thin"),
    ],
)
def test_edge_cases(f0, f1, p_star, d_star, lambda_star):
    problem = ScalarProblem(f0, f1, (-2, 2.1))
    assert (problem.p_star, problem.d_star) == approx((p_star, d_star), abs=1e-9)
    assert problem.lambda_star == approx(lambda_star, abs=1e-6)
    assert problem.gap == 0


def test_irrational_isolated_feasible_points():
    problem = ScalarProblem(lambda x: x, lambda x: abs(x * x - 2), (-2, 2))
    assert np.ravel(problem.feasible_set) == approx(np.sqrt(2) * np.array([-1, -1, 1, 1]))


@pytest.mark.parametrize(("objective", "constraint"), [(1e-12, 1), (1e9, 1e-9), (1, 1e12)])
def test_scale_invariance(objective, constraint):
    original = nonconvex_example()
    scaled = ScalarProblem(
        lambda x: objective * original.f0(x),
        lambda x: constraint * original.f1(x),
        original.interval,
    )
    assert scaled.gap / objective == approx(original.gap)
    assert scaled.lambda_star * constraint / objective == approx(original.lambda_star)


@given(polynomials, polynomials)
def test_polynomial_problems(f0, f1):
    problem, multipliers = ScalarProblem(f0, f1, (-1, 1)), np.linspace(0, 6, 13)
    g = problem.g(multipliers)
    assert g == approx([compute_exact_minimum(f0 + t * f1) for t in multipliers], abs=1e-10)
    assert g.max() - 1e-7 <= problem.d_star <= problem.p_star + 1e-7
    x = np.linspace(-1, 1, 1777)
    assert problem.p_star <= f0(x[f1(x) <= 0]).min(initial=np.inf) + 1e-10
    if problem.p_star < np.inf:
        assert f1(problem.x_star) <= 1e-13
        assert f0(problem.x_star) == problem.p_star


@pytest.mark.parametrize(
    ("f0", "interval", "message"),
    [
        (abs, (1, 0), "low < high"),
        (abs, (0, np.inf), "finite"),
        (np.log, (-2, -1), "nowhere"),
        (3, (0, 1), "function of x"),
    ],
)
def test_invalid_input_raises(f0, interval, message):
    with pytest.raises(InputError, match=message):
        ScalarProblem(f0, abs, interval)


@pytest.mark.parametrize(
    ("f0", "f1", "interval", "d_star", "expected"),
    [
        (lambda x: x**3, lambda x: 1 - x, (0, 2), 1, True),
        (lambda x: x**3, lambda x: 1 - x, (-2, 2), 1, True),
        (lambda x: x**3, lambda x: 1 - x, (-10, 10), -175, True),
        (lambda x: x**2, lambda x: 1 - x, (2, 3), 4, True),
        (lambda x: x**2, lambda x: 1 - x, (-1, 0), np.inf, True),
        (lambda x: x**2, lambda x: 1 - x, (-1, 3), 1, False),
        (lambda x: x**2, lambda x: 1 - x, (1, 3), 1, False),
        (lambda x: x, lambda x: 1 - x, (-1, 3), 1, False),
        (lambda x: -x * x, lambda x: x * x - 1, (-2, 2), -1, False),
        (lambda x: x, lambda x: x * x, (-2, 2), 0, False),
        (lambda x: x, lambda x: x * x + 1, (-2, 2), np.inf, False),
        (lambda x: math.sqrt(x) ** 6, lambda x: 1 - x, (0, 2), 1, False),
    ],
)
def test_interval_dependence(f0, f1, interval, d_star, expected):
    problem = ScalarProblem(f0, f1, interval)
    assert problem.d_star == approx(d_star, abs=1e-6)
    assert problem.is_interval_dependent == expected
    assert ("determines d*" in repr(problem)) == expected
