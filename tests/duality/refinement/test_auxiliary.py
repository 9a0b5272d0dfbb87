"""The solver wrapper: correct results, and no effect on the user's objects or process."""

import gc
import multiprocessing
import os
import threading
import warnings

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from cvxpy.utilities.debug_tools import MAX_NODES

import convexsvm as cs
from convexsvm.duality.refinement.auxiliary import CompiledProblem, run_solver

pytestmark = pytest.mark.filterwarnings("error")


def test_run_solver_matches_cvxpy_and_stores_nothing():
    x, t = cp.Variable((2, 3)), cp.Variable(3)
    constraints = [cp.SOC(t, x - 1), cp.ExpCone(x[0], np.ones(3), t), x[1] <= np.arange(3)]
    objective = cp.Minimize(cp.sum(t) + cp.sum_squares(x))
    result = run_solver(objective, constraints)
    assert x.value is None
    assert all(y.value is None for c in constraints for y in c.dual_variables)
    assert result.value == pytest.approx(cp.Problem(objective, constraints).solve(cp.CLARABEL))
    assert result.primal[x] == pytest.approx(x.value, abs=1e-6)
    for constraint in constraints:
        for actual, y in zip(
            result.get_multipliers(constraint), constraint.dual_variables, strict=True
        ):
            assert actual == pytest.approx(y.value, abs=1e-6)


def test_generalized_power_cone_is_decomposed_and_keeps_its_multiplier():
    x, t, weights = cp.Variable(3), cp.Variable(), np.array([0.1, 0.25, 0.65])
    objective, constraints = cp.Maximize(t), [cp.PowConeND(x, t, weights), x <= 1]
    assert not CompiledProblem(objective, constraints, cp.CLARABEL, {}).cone_program.dims.pnd
    x_part, t_part = run_solver(objective, constraints).get_multipliers(constraints[0])
    assert (x_part, t_part) == (pytest.approx(weights, abs=1e-4), pytest.approx(-1))


def test_infeasible_and_unbounded_problems_have_infinite_values():
    x = cp.Variable()
    infeasible = run_solver(cp.Maximize(x), [x >= 1, x <= 0])
    assert (infeasible.status, infeasible.value, infeasible.primal) == (cp.INFEASIBLE, -np.inf, {})
    assert run_solver(cp.Maximize(x), [x >= 1]).value == np.inf


def test_inaccurate_solution_does_not_warn():
    x = cp.Variable(3)
    assert run_solver(cp.Minimize(cp.log_sum_exp(x)), [x >= 1], max_iter=2).status == cp.USER_LIMIT


def test_rational_power_does_not_warn():
    x = cp.Variable()
    assert run_solver(cp.Minimize(x**1.37), [x >= 2]).value == pytest.approx(2**1.37)


def test_three_dimensional_variable_does_not_warn():
    x = cp.Variable((2, 2, 2))
    assert run_solver(cp.Minimize(cp.sum(x)), [x >= 1]).value == pytest.approx(8)


def test_sparse_variable_does_not_warn():
    x = cp.Variable((2, 2), sparsity=([0, 1], [1, 0]))
    result = run_solver(cp.Minimize(cp.sum_squares(x - 1)), [])
    assert result.primal[x] == pytest.approx(1 - np.eye(2))


def test_constant_quadratic_form_is_folded():
    x, constant = cp.Variable(), QuadForm(cp.Constant([1.0, 2.0]), cp.psd_wrap(np.eye(2)))
    assert run_solver(cp.Maximize(x - x**2 - constant), []).value == pytest.approx(0.25 - 5)


def test_long_sum_does_not_warn():
    x, y = cp.Variable(), cp.Variable()
    count = MAX_NODES // 4
    total = cp.sum([2 * x + 1] * count) / count
    constraint = cp.square(cp.sum([cp.abs(y - 1)] * count) / count) <= 4
    result = run_solver(cp.Minimize(total + y), [x >= 1, constraint])
    assert result.value == pytest.approx(2)
    assert set(result.primal) == {x, y}
    assert result.get_multipliers(constraint)[0] == pytest.approx(1 / 4, rel=1e-4)


def build_solved_problem():
    """Both certify and the dual function need an auxiliary solve for this problem."""
    x = cp.Variable(3)
    objective = cp.norm1(x - np.array([2, -1, 0.5])) + cp.log_sum_exp(x)
    problem = cp.Problem(cp.Minimize(objective), [cp.norm(x, 3) <= 1])
    problem.solve(cp.SCS, eps=1e-3)
    return problem


def get_process_state():
    return list(warnings.filters), gc.isenabled(), os.fstat(2).st_ino


CALLS = {"certify": cs.certify, "dual_function": lambda problem: cs.dual_function(problem)()}


@pytest.fixture(params=CALLS)
def pause_in_auxiliary_solve(request, monkeypatch):
    """Return a function that leaves another thread blocked inside an auxiliary solve."""
    problem, original = build_solved_problem(), SolvingChain.solve_via_data
    has_entered, may_resume = threading.Event(), threading.Event()
    worker = threading.Thread(target=CALLS[request.param], args=[problem])

    def solve_via_data(*args, **kwargs):
        if threading.current_thread() is worker:
            has_entered.set()
            may_resume.wait()
        return original(*args, **kwargs)

    def start_worker():
        worker.start()
        assert has_entered.wait(timeout=60)

    monkeypatch.setattr(SolvingChain, "solve_via_data", solve_via_data)
    yield start_worker
    may_resume.set()
    worker.join()


def test_warning_filters_gc_and_stderr_are_unchanged_during_solve(pause_in_auxiliary_solve):
    expected = get_process_state()
    pause_in_auxiliary_solve()
    assert get_process_state() == expected
    with pytest.raises(UserWarning, match="main thread"):
        warnings.warn("from the main thread", stacklevel=1)


def run_in_forked_child(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join(timeout=60)
    child.kill()
    return child.exitcode


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_child_forked_during_solve_can_certify(pause_in_auxiliary_solve):
    pause_in_auxiliary_solve()
    assert run_in_forked_child(lambda: cs.certify(build_solved_problem())) == 0


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_child_forked_after_dense_solve_can_solve():
    """By default Clarabel factorises a large dense system in a thread pool that a child lacks."""
    A, x = np.random.default_rng(0).normal(size=(400, 300)), cp.Variable(300)

    def solve():
        assert run_solver(cp.Minimize(cp.sum(x)), [cp.norm(A @ x) <= 1]).status == cp.OPTIMAL

    solve()
    assert run_in_forked_child(solve) == 0
