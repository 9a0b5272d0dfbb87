"""`Dual.problem` accepts cvxpy's solve options, and a Dual can be copied and pickled."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest

import convexsvm as cs

X = np.array([[0.0, 0.0], [1.0, 0.5], [2.0, 2.0], [3.0, 1.5]])
y = np.array([-1, -1, 1, 1])


def build_problem():
    """Return min ‖x‖² subject to x ≥ 0 and x₀ + x₁ ≥ 2, for which p* = 2, α = 2 and λ = 0."""
    x, demand = cp.Variable(2, name="x"), cp.Parameter(name="d", value=2.0)
    constraints = [(cp.sum(x) >= demand).set_label("alpha"), (x >= 0).set_label("lambda")]
    return cp.Problem(cp.Minimize(cp.sum_squares(x)), constraints)


def build_problem_with_infinite_bound():
    x, limit = cp.Variable(2, name="x"), cp.Parameter(2, name="u", value=[np.inf, 1.0])
    return cp.Problem(cp.Minimize(cp.sum_squares(x - 3)), [x <= limit])


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    ("options", "solver"),
    [
        ({}, "CLARABEL"),
        ({"solver": None, "solver_path": None, "method": None}, "CLARABEL"),
        ({"solver": "SCS"}, "SCS"),
        ({"solver_path": ["OSQP", "CLARABEL"]}, "OSQP"),
        ({"solver_path": [("SCS", {"eps": 1e-7})]}, "SCS"),
        ({"enforce_dpp": True}, "CLARABEL"),
        ({"enforce_dpp": False, "requires_grad": False, "ignore_dpp": False}, "CLARABEL"),
    ],
)
def test_solve_accepts_cvxpy_options(options, solver):
    dual = cs.dual(build_problem())
    assert dual.problem.solve(**options) == pytest.approx(2, rel=1e-4)
    assert dual.problem.solver_stats.solver_name == solver
    assert dual.multipliers["alpha"].value == pytest.approx(2, rel=1e-3)


def test_custom_method_receives_only_the_given_options(monkeypatch):
    def solve_and_tag(problem, tag):
        return tag, problem.solve(solver="SCS")

    monkeypatch.setitem(cp.Problem.REGISTERED_SOLVE_METHODS, "tagged", solve_and_tag)
    result = cs.dual(build_problem()).problem.solve(method="tagged", tag="first")
    assert result == ("first", pytest.approx(2, rel=1e-4))


def test_requires_grad_leaves_the_solver_and_dpp_to_cvxpy(monkeypatch):
    received = []
    monkeypatch.setattr(cp.Problem, "_solve", lambda _, **options: received.append(options))
    cs.dual(build_problem()).problem.solve(requires_grad=True)
    assert received == [{"requires_grad": True}]


@pytest.mark.parametrize("make_copy", [copy.copy, lambda problem: problem.copy()])
def test_copied_problem_assigns_eliminated_multipliers(make_copy):
    dual = cs.dual(cs.slack_svm(X, y, C=10))
    assert make_copy(dual.problem).solve() == pytest.approx(cs.slack_svm(X, y, C=10).solve())
    assert dual.multipliers["alpha"].value + dual.multipliers["lambda"].value == pytest.approx(10)


@pytest.mark.parametrize("make_copy", [copy_by_pickle, copy.deepcopy, lambda p: p.tree_copy()])
def test_solved_problem_can_be_copied(make_copy):
    primal = build_problem()
    primal.solve(solver="CLARABEL")
    problem = cs.dual(primal).problem
    problem.solve()
    assert make_copy(problem).solve(solver="CLARABEL") == pytest.approx(2)


@pytest.mark.parametrize("make_copy", [copy_by_pickle, copy.deepcopy])
@pytest.mark.parametrize(
    "build",
    [
        build_problem,
        build_problem_with_infinite_bound,
        lambda: cs.slack_svm(X, y),
        lambda: cs.rkhs_svm(X, y),
        lambda: cs.dual(build_problem()).problem,
    ],
)
def test_copied_dual_keeps_its_text_and_solution(build, make_copy):
    primal = build()
    optimum = primal.solve(solver="CLARABEL")
    dual = cs.dual(primal)
    assert make_copy(dual).problem.status is None
    dual.problem.solve()
    text = dual.text(), dual.steps.text()

    copied = make_copy(dual)
    assert (copied.text(), copied.steps.text()) == text
    assert (copied.problem.status, copied.problem.value) == ("optimal", dual.problem.value)
    for name, variable in dual.multipliers.items():
        assert np.array_equal(copied.multipliers[name].value, variable.value)
    assert copied.problem.solve() == pytest.approx(optimum, rel=1e-6)


def test_dual_pickled_with_its_primal_shares_constraints_and_parameters():
    primal = build_problem()
    primal, dual = copy_by_pickle((primal, cs.dual(primal)))
    primal.param_dict["d"].value = 4.0
    assert dual.problem.solve() == pytest.approx(8)
    assert dual.multipliers[primal.constraints[0]].value == pytest.approx(4, rel=1e-4)


def test_large_semidefinite_dual_defaults_to_scs():
    A, x = np.random.default_rng(0).normal(size=(52, 52)), cp.Variable(52)
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, A + A.T)), [cp.sum_squares(x) == 1])
    dual = cs.dual(problem).problem
    assert dual.solve() == pytest.approx(np.linalg.eigvalsh(A + A.T)[0], rel=1e-6)
    assert dual.solver_stats.solver_name == cp.SCS
