"""solve_and_certify: escalation, its report, its time limit and what it leaves in the problem."""

import itertools
import json
import pickle
import time

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain

import convexsvm as cs
from convexsvm.duality import solve_and_certify as module
from convexsvm.duality.refinement import escalation
from convexsvm.duality.refinement.auxiliary import SolverResult, run_solver

pytestmark = pytest.mark.filterwarnings("error")


def build_lp():
    """p* = 9 at (3, 1), with multipliers (3, 1, 0)."""
    x, z = cp.Variable(name="x"), cp.Variable(name="z")
    return cp.Problem(cp.Minimize(2 * x + 3 * z), [x + z >= 4, x <= 3, z >= 0])


def build_disc_problem(radius):
    """p* = −5·radius, in units that defeat an unscaled solve."""
    x = cp.Variable(2, name="x")
    return cp.Problem(cp.Minimize(3 * x[0] + 4 * x[1]), [cp.sum_squares(x) <= radius**2])


def test_first_solve_that_passes_is_the_only_solver_call(monkeypatch):
    calls, original = [], SolvingChain.solve_via_data
    monkeypatch.setattr(
        SolvingChain, "solve_via_data", lambda *a, **k: calls.append(1) or original(*a, **k)
    )
    certificate = cs.solve_and_certify(build_lp())
    assert (certificate.verdict, len(certificate.attempts), len(calls)) == ("optimal", 1, 1)


def test_solution_is_left_in_problem():
    problem = build_lp()
    cs.solve_and_certify(problem)
    assert (problem.status, problem.solver_stats.solver_name) == (cp.OPTIMAL, cp.CLARABEL)
    assert problem.value == pytest.approx(9)
    assert [x.value for x in problem.variables()] == pytest.approx([3, 1])
    assert [c.dual_value for c in problem.constraints] == pytest.approx([3, 1, 0], abs=1e-8)


@pytest.mark.parametrize("radius", [1e-7, 1e7])
def test_badly_scaled_cone_is_certified_by_rescaling(radius):
    problem = build_disc_problem(radius)
    certificate = cs.solve_and_certify(problem)
    assert certificate.attempts[0].verdict == "not certified"
    assert certificate.attempts[-1].method.startswith("rescale")
    assert certificate.verdict == cs.certify(problem).verdict == "optimal"
    assert problem.value == pytest.approx(-5 * radius, rel=1e-6)
    assert problem.constraints[0].dual_value == pytest.approx(2.5 / radius, rel=1e-3)


def test_polishing_reaches_tolerance_beyond_interior_point_accuracy():
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - np.array([1, 0, -1]))), [x >= 0])
    certificate = cs.solve_and_certify(problem, tol=1e-13)
    assert (certificate.verdict, certificate.attempts[-1].method) == ("optimal", "polish")
    assert x.value == pytest.approx([1, 0, 0], abs=1e-14)


def test_failure_of_clarabel_falls_back_to_another_solver(monkeypatch):
    original = SolvingChain.solve_via_data

    def fail_in_clarabel(chain, *args, **kwargs):
        if chain.solver.name().startswith(cp.CLARABEL):
            raise cp.SolverError
        return original(chain, *args, **kwargs)

    monkeypatch.setattr(SolvingChain, "solve_via_data", fail_in_clarabel)
    problem = build_lp()
    certificate = cs.solve_and_certify(problem)
    assert (certificate.verdict, problem.solver_stats.solver_name) == ("optimal", cp.HIGHS)
    assert certificate.attempts[0].status == cp.SOLVER_ERROR


@pytest.mark.parametrize(("sense", "sign"), [(cp.Minimize, 1), (cp.Maximize, -1)])
def test_infeasible_and_unbounded_problems_are_certified(sense, sign):
    x = cp.Variable()
    infeasible, unbounded = cp.Problem(sense(x), [x >= 1, x <= 0]), cp.Problem(sense(x))
    assert cs.solve_and_certify(infeasible).verdict == infeasible.status == "infeasible"
    assert cs.solve_and_certify(unbounded).verdict == unbounded.status == "unbounded"
    assert (infeasible.value, unbounded.value) == (sign * np.inf, -sign * np.inf)


def test_problem_without_multipliers_is_not_certified():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(x), [x**2 <= 0])
    certificate = cs.solve_and_certify(problem)
    assert (certificate.verdict, problem.status) == ("not certified", cp.OPTIMAL_INACCURATE)
    assert certificate.lower <= 0 <= certificate.upper
    assert "solve_and_certify" not in certificate.reason


@pytest.mark.parametrize(("sense", "sign"), [(cp.Minimize, 1), (cp.Maximize, -1)])
def test_best_feasible_point_is_kept(monkeypatch, sense, sign):
    x = cp.Variable()
    problem = cp.Problem(sense(sign * x), [x >= 1])
    results = [run_solver(problem.objective, [x >= bound]) for bound in (0, 3, 2, 4, 0.5)]
    results.append(SolverResult(cp.SOLVER_ERROR))
    candidates = [escalation.Candidate("solve", cp.CLARABEL, result) for result in results]
    monkeypatch.setattr(module, "generate_candidates", lambda _: candidates)
    certificate = cs.solve_and_certify(problem)
    assert (certificate.verdict, len(certificate.attempts)) == ("not certified", 6)
    assert (x.value, problem.value) == pytest.approx((2, sign * 2))
    assert certificate.primal_value == problem.value


def test_zero_time_limit_stops_first_solve():
    problem = build_lp()
    certificate = cs.solve_and_certify(problem, time_limit=0)
    assert [attempt.status for attempt in certificate.attempts] == [cp.USER_LIMIT]
    assert (certificate.verdict, problem.status) == ("not certified", cp.USER_LIMIT)
    assert "time_limit=0" in certificate.reason
    assert run_solver(problem.objective, problem.constraints).status == cp.OPTIMAL


def test_no_attempt_starts_after_deadline(monkeypatch):
    ticks = itertools.count(step=100)
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    assert len(cs.solve_and_certify(build_disc_problem(1e7), time_limit=150).attempts) == 1


def test_attempts_are_displayed_and_serialized():
    certificate = cs.solve_and_certify(build_disc_problem(1e7))
    assert f"{len(certificate.attempts)} attempts: solve (CLARABEL), rescale" in str(certificate)
    assert pickle.loads(pickle.dumps(certificate)).attempts == certificate.attempts
    assert json.loads(json.dumps(certificate.to_dict()))["attempts"][-1]["verdict"] == "optimal"


def test_changed_parameter_is_solved_again():
    x, bound = cp.Variable(), cp.Parameter()
    problem = cp.Problem(cp.Minimize(x**2), [x >= bound**2])
    for bound.value in (1, 2):
        assert cs.solve_and_certify(problem).primal_value == pytest.approx(bound.value**4)


def test_problem_without_variables_is_certified():
    assert cs.solve_and_certify(cp.Problem(cp.Minimize(3))).primal_value == 3


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_svm_is_certified(kernel):
    X = np.random.default_rng(0).normal(size=(30, 2))
    y = np.sign(X[:, 0] + X[:, 1] ** 2 - 1)
    svm, reference = (cs.slack_svm(X, y, kernel=kernel) for _ in range(2))
    assert cs.solve_and_certify(svm).verdict == "optimal"
    assert svm.value == pytest.approx(reference.solve())
    assert np.array_equal(svm.predict(X), reference.predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": 0}, "tol must be in"),
        ({"tol": "1e-6"}, "tol must be in"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"time_limit": np.nan}, "time_limit must be"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.solve_and_certify(build_lp(), **options)


def test_invalid_problem_raises():
    x, count = cp.Variable(), cp.Variable(integer=True)
    with pytest.raises(cs.InputError, match="demand has no value"):
        cs.solve_and_certify(cp.Problem(cp.Minimize(x), [x >= cp.Parameter(name="demand")]))
    with pytest.raises(cs.UnsupportedError, match="integer"):
        cs.solve_and_certify(cp.Problem(cp.Minimize(count), [count >= 0.5]))
    with pytest.raises(cs.UnsupportedError, match="not DCP"):
        cs.solve_and_certify(cp.Problem(cp.Maximize(x**2)))
    with pytest.raises(cs.InputError, match="NaN"):
        cs.solve_and_certify(cp.Problem(cp.Minimize(np.nan * x), [x >= 0]))
    with pytest.raises(cs.InputError, match="Problem"):
        cs.solve_and_certify(x)


@pytest.mark.parametrize("budget", [1e-6, 1e8])
@pytest.mark.parametrize("atom", ["geo_mean", "harmonic_mean", "quad_over_lin"])
def test_homogeneous_atom_is_certified_at_any_scale(atom, budget):
    x, prices, weights = cp.Variable(3), np.array([1, 30, 1e3]), np.array([1, 2, 4]) / 7
    cost, expected = {
        "geo_mean": (-cp.geo_mean(x, [1, 2, 4]), -np.prod((weights / prices) ** weights)),
        "harmonic_mean": (-cp.harmonic_mean(x), -3 / np.sqrt(prices).sum() ** 2),
        "quad_over_lin": (cp.quad_over_lin(x[1] - budget, x[2]), 1e3),
    }[atom]
    problem = cp.Problem(cp.Minimize(cost), [prices @ x <= budget, x >= 0])
    assert cs.solve_and_certify(problem).verdict == "optimal"
    assert problem.value == pytest.approx(expected * budget, rel=1e-6)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_ill_conditioned_polynomial_fit_is_certified(norm):
    t = np.linspace(0, 1, 60)
    targets = np.sin(7 * t) + 0.05 * np.random.default_rng(0).normal(size=60)
    monomial, chebyshev = (
        cp.Problem(cp.Minimize(cp.norm(basis @ cp.Variable(13) - targets, norm)))
        for basis in (np.vander(t, 13), np.polynomial.chebyshev.chebvander(2 * t - 1, 12))
    )
    assert cs.solve_and_certify(monomial).verdict == "optimal"
    assert monomial.value == pytest.approx(chebyshev.solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_unreachable_tolerance_stops_once_attempts_stall(kernel):
    X = np.random.default_rng(0).normal(size=(60, 3))
    svm = cs.slack_svm(X, np.sign(X[:, 0] * X[:, 1]), kernel=kernel)
    certificate = cs.solve_and_certify(svm, tol=1e-17)
    assert certificate.verdict == "not certified" and certificate.relative_gap < 1e-11
    assert len(certificate.attempts) <= 4


@pytest.mark.parametrize("scale", [1e-6, 1e-4, 1e4, 1e6])
@pytest.mark.parametrize("criterion", ["A", "c"])
def test_experiment_design_is_certified_in_any_units(criterion, scale):
    """With orthogonal experiments of norms d, the optimum is (Σ |cᵢ| / dᵢ)², and c = 1 for A."""
    Q, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))
    norms, weights = scale * np.array([1.0, 2.0, 5.0]), cp.Variable(3, nonneg=True)
    information = (Q * norms) @ cp.diag(weights) @ (Q * norms).T
    cost = cp.tr_inv(information) if criterion == "A" else cp.matrix_frac(Q.sum(1), information)
    certificate = cs.solve_and_certify(cp.Problem(cp.Minimize(cost), [cp.sum(weights) == 1]))
    assert certificate.verdict == "optimal"
    assert certificate.lower <= np.sum(1 / norms) ** 2 <= certificate.upper
