"""`Dual.recover_primal` returns an optimal point of the primal."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest
from duality.catalogue import CATALOGUE, X, y

import convexsvm as cs
from convexsvm.duality import primal_recovery
from convexsvm.duality.dual_problem import make_picklable

# The duals of these have a norm, a geometric mean or a cone form that hides the entries of x.
NEEDS_PRIMAL_SOLVE = {
    "basis_pursuit",
    "euclidean_norm",
    "three_halves_norm",
    "lasso",
    "lasso_in_a_column",
    "largest_box",
    "cone_form",
}


def solve_and_recover(problem):
    dual = cs.dual(problem)
    dual.problem.solve(tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return dual.recover_primal()


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", [name for name, problem in CATALOGUE.items() if problem.is_dcp()])
def test_recovered_point_is_feasible_and_optimal(name, monkeypatch):
    if name not in NEEDS_PRIMAL_SOLVE:
        monkeypatch.delattr(primal_recovery, "run_solver")
    problem = copy.deepcopy(make_picklable(CATALOGUE[name]))  # another test may have solved it
    optimum = problem.solve(solver="CLARABEL")
    values = solve_and_recover(problem)
    assert values.keys() == problem.var_dict.keys()
    for x in problem.variables():
        x.save_value(np.asarray(values[x.name()]))
    assert problem.objective.value == pytest.approx(optimum, rel=1e-4, abs=1e-7)
    assert all(np.max(each.violation()) < 1e-4 for each in problem.constraints)


def test_known_solution_with_shifted_bounds():
    assert solve_and_recover(CATALOGUE["bounded_lp"]) == pytest.approx({"x": 1.5, "z": 0.5})


def test_kernel_coefficients_are_the_signed_multipliers():
    dual = cs.dual(cs.rkhs_svm(X, y, kernel="linear"))  # K is singular, so β is not unique
    dual.problem.solve()
    assert dual.recover_primal()["beta"] == pytest.approx(y * dual.multipliers["alpha"].value)


def test_trust_region_solution_is_recovered():
    x = cp.Variable(2, name="x")
    objective = cp.quad_form(x, np.diag([-3.0, 1.0])) + 2 * np.array([1.0, 0.0]) @ x
    problem = cp.Problem(cp.Minimize(objective), [cp.sum_squares(x) <= 1])
    assert solve_and_recover(problem)["x"] == pytest.approx([-1, 0], abs=1e-4)


def test_duality_gap_raises():
    x = cp.Variable(3, name="x")
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, 1 - np.eye(3))), [cp.square(x) == 1])
    with pytest.raises(cs.UnsupportedError, match=r"does not attain the bound d\* = -3"):
        solve_and_recover(problem)


def test_primal_variables_are_not_assigned():
    x = cp.Variable(2, name="x")
    problem = cp.Problem(cp.Minimize(cp.norm1(x)), [x[0] + 2 * x[1] == 2])
    assert solve_and_recover(problem)["x"] == pytest.approx([0, 1], abs=1e-6)
    assert x.value is None


def test_recovery_follows_a_parameter_through_zero():
    x, weight = cp.Variable(name="x"), cp.Parameter(nonneg=True, value=1.0)
    dual = cs.dual(cp.Problem(cp.Minimize(weight * x**2 - 2 * x), [x <= 3]))
    for weight.value, expected in [(1.0, 1.0), (0.0, 3.0), (0.5, 2.0)]:
        dual.problem.solve()
        assert dual.recover_primal() == pytest.approx({"x": expected}, rel=1e-4)


def test_variables_of_one_name_are_numbered():
    first, second = cp.Variable(name="x"), cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(first + second), [first >= 1, second >= 2])
    assert solve_and_recover(problem) == pytest.approx({"x": 1, "x_2": 2})


def test_recovery_works_after_pickling():
    dual = cs.dual(CATALOGUE["entrywise_lp"])
    dual.problem.solve()
    assert pickle.loads(pickle.dumps(dual)).recover_primal()["x"] == pytest.approx(
        [2, 0, 1], abs=1e-6
    )


def test_unsolved_or_unbounded_dual_raises():
    x = cp.Variable()
    dual = cs.dual(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0]))
    with pytest.raises(cs.NotSolvedError, match="status is None"):
        dual.recover_primal()
    dual.problem.solve()
    with pytest.raises(cs.NotSolvedError, match="status is 'unbounded'"):
        dual.recover_primal()
