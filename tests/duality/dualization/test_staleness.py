"""A derived dual stays correct when its Parameters become zero or infinite."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import convexsvm as cs
from convexsvm.errors import InputError

WEIGHTED_TERMS = {
    "squares": lambda x, s: s * cp.sum_squares(x),
    "entrywise": lambda x, s: cp.hstack([s, 1.0]) @ cp.square(x),
    "quad_form": lambda x, s: s * cp.quad_form(x, np.array([[2.0, 1], [1, 2]])),
    "huber": lambda x, s: s * cp.sum(cp.huber(x)),
    "entropy": lambda x, s: -s * cp.sum(cp.entr(x)),
    "exp": lambda x, s: s * cp.sum(cp.exp(x)),
    "log": lambda x, s: -s * cp.sum(cp.log(x)),
    "logistic": lambda x, s: s * cp.sum(cp.logistic(x)),
}


def assert_dual_matches_primal(problem, dual, g):
    optimum = problem.solve(cp.CLARABEL)
    assert dual.problem.solve() == pytest.approx(optimum, rel=1e-6)
    assert g() == pytest.approx(optimum, rel=1e-4)
    for constraint in problem.constraints:
        assert dual.multipliers[constraint].value == pytest.approx(constraint.dual_value, abs=2e-3)


@pytest.mark.parametrize("name", WEIGHTED_TERMS)
@pytest.mark.parametrize("initial", [2.0, 0.0, None])
def test_dual_follows_weight_through_zero(name, initial):
    x, s = cp.Variable(2), cp.Parameter(nonneg=True, value=initial)
    cost = WEIGHTED_TERMS[name](x, s) + np.array([1.0, 3.0]) @ x
    problem = cp.Problem(cp.Minimize(cost), [x >= 0.5, cp.sum(x) >= 2])
    dual, g = cs.dual(problem), cs.dual_function(problem)
    for s.value in (1.0, 0.0, 0.5):
        assert_dual_matches_primal(problem, dual, g)


def test_dual_follows_two_weights_to_zero():
    x, s = cp.Variable(2), [cp.Parameter(nonneg=True, value=1.0) for _ in range(2)]
    problem = cp.Problem(cp.Minimize(s[0] * x[0] ** 2 + s[1] * x[1] ** 2 + cp.sum(x)), [x >= 1])
    dual, g = cs.dual(problem), cs.dual_function(problem)
    for weight in s:
        weight.value = 0.0
        assert_dual_matches_primal(problem, dual, g)


@pytest.mark.parametrize("initial", [[1.0, 1.0], [np.inf, 1.0]])
@pytest.mark.parametrize("sign", [1, -1])
def test_dual_follows_bound_through_infinity(initial, sign):
    x, limit = cp.Variable(2), cp.Parameter(2, value=initial)
    constraint = x <= limit if sign > 0 else x >= -limit
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - 3 * sign)), [constraint])
    dual, g = cs.dual(problem), cs.dual_function(problem)
    for limit.value in ([np.inf, 1.0], [0.0, np.inf], [2.0, 1.0]):
        assert_dual_matches_primal(problem, dual, g)
        assert cs.certify(problem).verdict == "optimal"


def test_infinite_bound_may_be_an_expression():
    x, limit = cp.Variable(2), cp.Constant([np.inf, 1.0], name="u")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x + 3)), [x >= -limit, x <= 2 * limit])
    assert_dual_matches_primal(problem, cs.dual(problem), cs.dual_function(problem))


def test_infinite_parameter_outside_bound_raises():
    x = cp.Variable()
    with pytest.raises(InputError, match="infinite"):
        cs.dual(cp.Problem(cp.Minimize(cp.abs(x - cp.Parameter(value=np.inf)))))


def test_dual_problem_pickles():
    x = cp.Variable()
    dual = cs.dual(cp.Problem(cp.Minimize(x**2), [x >= 1])).problem
    assert pickle.loads(pickle.dumps(dual)).solve() == pytest.approx(1)
