"""Derived duals against reference duals, in form and in value."""

import cvxpy as cp
import numpy as np
import pytest
from duality.textbook import TEXTBOOK, gamma, solve_problem

from convexsvm.duality.dual import dual


def format_dual(problem):
    (verb, objective, _), *constraints = dual(problem).halves[1].format_rows("unicode")
    return [f"{verb} {objective}", *(formula for lead, formula, _ in constraints if lead != "over")]


@pytest.mark.parametrize("name", TEXTBOOK)
def test_dual_has_expected_form(name):
    assert format_dual(TEXTBOOK[name].primal) == TEXTBOOK[name].expected_lines


@pytest.mark.parametrize("name", TEXTBOOK)
def test_dual_has_expected_value(name):
    primal, _, reference_dual = TEXTBOOK[name]
    value = dual(primal).problem.solve()
    assert np.isfinite(value)
    assert value == pytest.approx(solve_problem(reference_dual), rel=1e-6)
    assert value == pytest.approx(solve_problem(primal), rel=1e-6)


@pytest.mark.parametrize("name", ["standard_lp", "production_lp", "qp", "water_filling"])
def test_dual_solution_matches_cvxpy_multipliers(name):
    primal = TEXTBOOK[name].primal
    derived = dual(primal)
    derived.problem.solve()
    solve_problem(primal)
    for constraint in primal.constraints:
        assert derived.multipliers[constraint].value == pytest.approx(
            constraint.dual_value, abs=1e-3
        )


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_dual_follows_parameter(name, monkeypatch):
    primal = TEXTBOOK[name].primal
    problem = dual(primal).problem
    before = problem.solve()
    monkeypatch.setattr(gamma, "value", 0.05)
    assert problem.solve() == pytest.approx(solve_problem(primal), rel=1e-6)
    assert problem.value < before - 0.01


def test_qcqp_dual_follows_matrix_parameter():
    x, P = cp.Variable(2), cp.Parameter((2, 2), PSD=True, value=np.eye(2))
    primal = cp.Problem(cp.Maximize(x[0] + x[1]), [cp.quad_form(x, P) <= 1])
    problem = dual(primal).problem
    assert problem.solve() == pytest.approx(2**0.5, rel=1e-6)
    P.value = np.diag([1, 0.125])
    assert problem.solve() == pytest.approx(3, rel=1e-6)


def test_closed_form_keeps_multipliers_of_bounds():
    x = cp.Variable(2, name="x")
    lower_bound = x >= 0
    primal = cp.Problem(
        cp.Minimize(cp.sum_squares(x) - [4, -2] @ x), [cp.sum_squares(x) <= 1, lower_bound]
    )
    derived = dual(primal)
    assert derived.problem.solve() == pytest.approx(-3, rel=1e-6)
    assert derived.multipliers[lower_bound].value == pytest.approx([0, 2], abs=1e-3)


@pytest.mark.parametrize("attributes", [{}, {"sparsity": ([0, 2],)}, {"bounds": [0.1, 1]}])
@pytest.mark.filterwarnings("ignore:Reading from a sparse")
def test_concave_qcqp_dual_attains_primal_value(attributes):
    x, N = cp.Variable(3, **attributes), -np.eye(3) - 1
    objective = cp.Maximize(cp.quad_form(x, N) + [9, -5, 4] @ x)
    primal = cp.Problem(objective, [cp.quad_form(x, N - np.eye(3)) >= -1])
    assert dual(primal).problem.solve() == pytest.approx(solve_problem(primal), rel=1e-6)


def test_ridge_penalty_may_be_zero(monkeypatch):
    monkeypatch.setattr(gamma, "value", 0.0)
    primal = TEXTBOOK["ridge"].primal
    assert dual(primal).problem.solve() == pytest.approx(solve_problem(primal), rel=1e-6)


def test_dual_of_infeasible_is_unbounded_and_conversely():
    x = cp.Variable()
    assert dual(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0])).problem.solve() == np.inf
    assert dual(cp.Problem(cp.Minimize(x), [x <= 0])).problem.solve() == -np.inf
    assert dual(cp.Problem(cp.Minimize(x))).problem.solve() == -np.inf
    assert dual(cp.Problem(cp.Maximize(3))).problem.solve() == 3
