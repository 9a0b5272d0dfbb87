"""Problems that are well posed, but written or solved in an unusual way."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain

import convexsvm as cs
from convexsvm.errors import InputError


def test_dual_of_scalar_power_cone_is_certified():
    x = cp.Variable(3)
    primal = cp.Problem(cp.Minimize(x[0] + x[1]), [cp.PowCone3D(x[0], x[1], x[2], 0.3), x[2] == 1])
    dual = cs.dual(primal).problem
    dual.solve()
    assert cs.certify(dual).verdict == "optimal"


def test_ambiguous_variable_name_raises():
    first, second = cp.Variable(name="x"), cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(first**2 + (second - 1) ** 2))
    assert cs.certify(problem, primal={first: 0, second: 1}).verdict == "optimal"
    with pytest.raises(InputError, match="2 variables are named x"):
        cs.certify(problem, primal={"x": 1})


def test_solver_panic_in_auxiliary_solve_leaves_slater_undecided(monkeypatch):
    class PanicException(BaseException):
        pass

    def raise_panic(*args, **options):
        raise PanicException

    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [cp.log_sum_exp(x) <= 1])
    monkeypatch.setattr(SolvingChain, "solve_via_data", raise_panic)
    certificate = cs.certify(problem, primal={x: [3, 3]})
    assert (certificate.verdict, certificate.slater.status) == ("not certified", "undecided")


INACTIVE_CONSTRAINTS = {
    "squares": lambda x: cp.sum_squares(x) <= 1,
    "quad_form": lambda x: cp.quad_form(x, np.eye(3) + 1) <= 4,
    "exp": lambda x: cp.exp(x) <= 3,
    "log_sum_exp": lambda x: cp.log_sum_exp(x) <= 3,
    "square": lambda x: cp.square(x) <= 3,
    "norm": lambda x: cp.norm(x) <= 3,
}


@pytest.mark.parametrize("name", INACTIVE_CONSTRAINTS)
def test_inactive_nonlinear_constraint_with_zero_multiplier(name):
    x = cp.Variable(3, nonneg=True)
    P = np.array([[10.0, -2, -1], [-2, 1, 0], [-1, 0, 3]])
    inactive, total = INACTIVE_CONSTRAINTS[name](x), cp.sum(x) == 0.5
    cost = cp.quad_form(x, P) - np.array([32.0, 0, 0]) @ x
    problem = cp.Problem(cp.Minimize(cost), [inactive, total])
    for nu, verdict in ((22, "optimal"), (21, "not certified")):
        certificate = cs.certify(
            problem, {x: [0.5, 0, 0]}, {inactive: np.zeros(inactive.shape), total: nu}
        )
        assert certificate.verdict == verdict


@pytest.mark.parametrize("seed", range(4))
def test_multipliers_are_estimated_with_inactive_nonlinear_constraints(seed):
    x, target = cp.Variable(20), np.random.default_rng(seed).normal(size=20)
    cost = cp.sum_squares(x - target) + 4 * cp.norm1(cp.diff(x, 2))
    problem = cp.Problem(cp.Minimize(cost), [cp.sum_squares(x) <= 1e3, cp.exp(x / 50) <= 20])
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    assert cs.certify(problem, primal={x: x.value}).verdict == "optimal"
    assert cs.certify(problem, primal={x: x.value + 0.01}).verdict == "not certified"


@pytest.mark.parametrize("seed", range(3))
def test_multipliers_are_estimated_for_large_objective(seed):
    rng, x = np.random.default_rng(seed), cp.Variable(5)
    A, F, minimizer = rng.normal(size=(9, 5)), rng.normal(size=(3, 5)), rng.normal(size=5)
    multipliers = rng.random(9) * (np.arange(9) < 4)
    cost = cp.sum(cp.exp(F @ (x - minimizer))) - (F.sum(axis=0) + multipliers @ A) @ x
    problem = cp.Problem(cp.Minimize(1e8 * cost), [A @ x <= A @ minimizer + (np.arange(9) > 6)])
    assert cs.certify(problem, {x: minimizer}).verdict == "optimal"
    assert cs.certify(problem, {x: minimizer + 0.01}).verdict == "not certified"


def test_zero_objective_is_certified():
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(np.zeros(3) @ x), [cp.sum(x) >= 1, x <= 2])
    problem.solve(cp.CLARABEL)
    assert cs.certify(problem).verdict == "optimal"
    assert cs.dual_function(problem)() == pytest.approx(0, abs=1e-6)


def test_integer_parameter_values_are_supported():
    x, weight = cp.Variable(2), cp.Parameter(nonneg=True, value=2)
    limit = cp.Parameter(2, value=np.array([3, 1]))
    problem = cp.Problem(cp.Minimize(weight * cp.sum_squares(x)), [weight * x >= limit])
    assert cs.certify(problem, {x: [1.5, 0.5]}).verdict == "optimal"
    assert cs.certify(problem, {x: [1.5, 0.6]}).verdict == "not certified"


@pytest.mark.parametrize("total", [1e-11, 1e-13, 1e-20])
def test_tiny_constant_sets_the_scale(total):
    v = cp.Variable(3)
    constraint = cp.sum(v) == total
    problem = cp.Problem(cp.Minimize(cp.norm(v)), [constraint])
    for fractions, verdict in (
        ([1, 1, 1], "optimal"),
        ([3, 0, 0], "not certified"),
        ([0, 0, 0], "not certified"),
    ):
        point = {v: total / 3 * np.array(fractions)}
        assert cs.certify(problem, point, {constraint: -(3**-0.5)}).verdict == verdict
