"""Correct solutions are certified, at any scale and size, and the advice fits the case."""

import runpy

import cvxpy as cp
import numpy as np
import pytest
from duality.verification.battery import maximize, minimize

import convexsvm as cs
from convexsvm.duality.refinement.auxiliary import CompiledProblem

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

TIGHT = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
x, y = cp.Variable(name="x"), cp.Variable(name="y")


@pytest.mark.parametrize("scale", [1e-4, 1e2, 1e7])
@pytest.mark.parametrize("atom", ["inv_pos", "sqrt", "power"])
def test_closed_form_optimum_is_certified_at_any_scale(atom, scale):
    optimum, v = scale * np.array([1.0, 5.0, 0.2]), cp.Variable(3)
    objective = {
        "inv_pos": optimum**2 @ cp.inv_pos(v) + cp.sum(v),
        "sqrt": cp.sum(v) - 2 * np.sqrt(optimum) @ cp.sqrt(v),
        "power": cp.sum(cp.power(v, 1.5)) - 1.5 * np.sqrt(optimum) @ v,
    }[atom]
    assert cs.certify(minimize(objective), {v: optimum}).verdict == "optimal"
    assert cs.certify(minimize(objective), {v: 1.02 * optimum}).verdict == "not certified"


@pytest.mark.parametrize("radii", [[1, 0, 1], [0, 0, 0]])
@pytest.mark.parametrize("form", ["norm", "cone", "shifted"])
def test_norm_bounded_by_zero_is_certified(form, radii):
    u, radii = cp.Variable((3, 2)), np.array(radii, float)
    constraint = {
        "norm": cp.norm(u, 2, axis=1) <= radii,
        "cone": cp.SOC(radii, u.T, axis=0),
        "shifted": cp.norm(u @ np.array([[0.6, 0.8], [-0.8, 0.6]]) - 0.1, 2, axis=1) <= radii,
    }[form]
    problem = minimize(cp.sum_squares(cp.sum(u, axis=0) - [3, 4]), constraint)
    problem.solve(cp.CLARABEL, **TIGHT)
    certificate = cs.certify(problem)
    assert certificate.verdict == "optimal"
    assert "does not need it" in certificate.slater.reason
    assert cs.certify(problem, {u: u.value + 1e-3}).verdict == "not certified"


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
@pytest.mark.parametrize("cost", [cp.kl_div(x, y), cp.rel_entr(x, y) + y - x])
def test_divergence_with_zero_optimum_is_certified(cost, scale):
    problem = minimize(cost, x + y <= scale)
    assert cs.certify(problem, {x: scale / 4, y: scale / 4}).verdict == "optimal"
    assert cs.certify(problem, {x: scale / 4, y: scale / 2}).verdict == "not certified"


def test_ill_conditioned_least_norm_fit_gets_a_tight_lower_bound():
    inputs, v = np.linspace(0, 1, 60), cp.Variable(13)
    A, b = np.vander(inputs, 13), np.sin(7 * inputs) + np.random.default_rng(0).normal(size=60) / 20
    certificate = cs.certify(minimize(cp.norm(A @ v - b)), {v: np.linalg.lstsq(A, b)[0]})
    assert certificate.verdict == "optimal"


@pytest.mark.parametrize("side", ["primal", "dual"])
def test_semidefinite_problem_without_interior_gets_both_bounds(side):
    """1ᵀX1 = 0 forces X1 = 0, so the equipartition relaxation has no Slater point."""
    C, X = np.random.default_rng(0).normal(size=(6, 6)), cp.Variable((6, 6), PSD=True)
    problem = minimize(cp.trace((C + C.T) @ X), cp.diag(X) == 1, cp.sum(X) == 0)
    basis, R = np.vstack([np.eye(5), -np.ones(5)]), cp.Variable((5, 5), PSD=True)
    reduced = basis @ R @ basis.T
    optimum = minimize(cp.trace((C + C.T) @ reduced), cp.diag(reduced) == 1).solve(
        cp.CLARABEL, **TIGHT
    )
    if side == "dual":
        u = cp.Variable(6)
        problem = maximize(cp.sum(u), C + C.T - cp.diag(u) - x * np.ones((6, 6)) >> 0)
    problem.solve(cp.CLARABEL)
    certificate = cs.certify(problem)
    bound = certificate.upper  # from a feasible X, on either side
    assert bound == pytest.approx(optimum, rel=1e-6)
    assert certificate.lower <= optimum <= bound + 1e-9


def build_structured_problems(size):
    rng, v = np.random.default_rng(0), cp.Variable(size)
    path, points = cp.Variable((size // 2, 2)), rng.normal(size=(size // 2, 2))
    demand, kernel = rng.uniform(1, 9, size), np.array([1, 0.6, 0.3])
    signal = np.sin(np.arange(size) / 50) + rng.normal(size=size) / 10
    stock = cp.cumsum(v - demand)
    return {
        "cumsum": minimize(
            rng.uniform(1, 2, size) @ v + cp.sum(stock) / 100, stock >= 0, v >= 0, v <= 12
        ),
        "convolve": minimize(cp.sum(v), cp.convolve(kernel, v)[:size] >= demand, v >= 0),
        "kron": minimize(
            cp.norm1(cp.kron(np.array([[1, 2.0]]), path) - np.c_[points, signal.reshape(-1, 2)])
        ),
        "kinks": minimize(cp.sum_squares(v - signal) + 5 * cp.norm1(cp.diff(v, 2))),
        "cones": minimize(
            cp.sum(cp.norm(path - points, axis=1)), cp.norm(cp.diff(path), axis=1) <= 0.5
        ),
        "dense constraint": minimize(
            cp.norm1(cp.diff(v)) + cp.sum_squares(v - signal), cp.sum(v) == 1
        ),
    }


@pytest.mark.parametrize("name", build_structured_problems(4))
def test_large_structured_problem_is_certified_without_auxiliary_solve(name, monkeypatch):
    problem = build_structured_problems(4000)[name]
    problem.solve(cp.CLARABEL)
    monkeypatch.setattr(CompiledProblem, "solve", lambda _: pytest.fail("auxiliary solve"))
    assert cs.certify(problem).verdict == "optimal"


def test_multipliers_of_scalar_terms_are_estimated_without_auxiliary_solve(monkeypatch):
    v, targets = cp.Variable(100), np.arange(100) % 7
    problem = minimize(sum(cp.square(v[i] - targets[i]) for i in range(100)), v >= 1)
    monkeypatch.setattr(CompiledProblem, "solve", lambda _: pytest.fail("auxiliary solve"))
    assert cs.certify(problem, {v: np.maximum(targets, 1)}).verdict == "optimal"


def test_lower_bound_of_nonnegative_objective_is_not_negative():
    assert cs.certify(minimize(cp.square(x - 1), x >= -5), {x: 1e9}, {"lambda": 1e12}).lower == 0


def test_slater_point_gives_the_upper_bound_if_no_nearby_point_does():
    certificate = cs.certify(minimize(x, cp.exp(x) + cp.exp(y) <= 1), {x: 800, y: 800})
    assert (certificate.slater.status == "holds") == np.isfinite(certificate.upper)
    assert ("Slater" in certificate.remedy) == (certificate.slater.status != "holds")


def test_remedy_after_parameter_change_is_to_solve_again():
    limit = cp.Parameter(value=0.0)
    problem = minimize(x, x >= 1, x <= limit)
    problem.solve(cp.CLARABEL)
    limit.value = 2.0
    remedy = cs.certify(problem).remedy
    assert remedy.startswith("If a Parameter has changed")
    assert "escale" not in remedy


@pytest.mark.parametrize(("scale", "is_suggested"), [(1, False), (1e4, True)])
def test_standardising_is_suggested_only_for_unscaled_data(scale, is_suggested):
    X = scale * np.random.default_rng(0).normal(size=(40, 1))
    svm = cs.rkhs_svm(X, np.arange(40) % 2, C=1e15, kernel=cs.RBF(gamma=0.01 / scale**2))
    with pytest.warns(UserWarning, match="smaller C") as warnings:
        svm.solve()
    assert ("Standardise" in str(warnings[0].message)) == is_suggested


def test_rounded_zero_constant_is_listed_as_an_assumption():
    problem = minimize(cp.square(x - 1) + y, x - y >= 0.1 + 0.2 - 0.3, y >= 0)
    certificate = cs.certify(problem, {x: 1, y: 0})
    assert certificate.assumptions == ("Constants up to 5.6e-17 are read as rounded zeros.",)


@pytest.mark.parametrize(
    ("reader", "path", "verdict"),
    [
        ("read_mps", "netlib/klein1.mps", "infeasible"),
        ("read_sdpa", "sdplib/qap5.dat-s", "optimal"),
    ],
)
def test_hard_public_problem_is_certified(shared, pytestconfig, reader, path, verdict):
    readers = runpy.run_path(pytestconfig.rootpath / "benchmarks" / "problem_files.py")
    problem = readers[reader](shared / "data" / path)
    problem.solve(cp.CLARABEL)
    assert cs.certify(problem).verdict == verdict


def test_inactive_norm_constraint_needs_no_auxiliary_solve(monkeypatch):
    centres, points = 3 * np.random.default_rng(0).normal(size=(100, 2)), cp.Variable((100, 2))
    steps = cp.norm(cp.diff(points), axis=1)
    problem = minimize(cp.sum(steps), cp.norm(points - centres, axis=1) <= 1, steps <= 100)
    problem.solve(cp.CLARABEL)
    monkeypatch.setattr(CompiledProblem, "solve", lambda _: pytest.fail("auxiliary solve"))
    assert cs.certify(problem).verdict == "optimal"
