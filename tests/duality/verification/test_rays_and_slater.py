"""Proofs of infeasibility and unboundedness, and Slater's condition."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solution import failure_solution
from duality.verification.battery import maximize, minimize

import convexsvm as cs

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

x, z, v = cp.Variable(name="x"), cp.Variable(name="z"), cp.Variable(2, name="v")
S, p = cp.Variable((2, 2), PSD=True, name="S"), cp.Variable(2, nonneg=True, name="p")

INFEASIBLE = {
    "bounds": minimize(x, x >= 1, x <= 0),
    "equations": maximize(x, x + z == 1, 2 * x + 2 * z == 3),
    "tiny constraints": minimize(x**2, 1e-4 * x >= 1e-4, x <= 0.5),
    "an attribute": minimize(cp.sum_squares(p), cp.sum(p) == -1),
    "a ball": minimize(0, cp.norm(v) <= 1, v[0] >= 2),
    "two discs": minimize(v[0], cp.sum_squares(v) <= 1, cp.sum_squares(v - 3) <= 1),
    "a domain": maximize(cp.log(x), x <= -1),
    "a cone": minimize(0, cp.SOC(x, v), x <= -1),
    "a matrix": minimize(0, cp.diag(S) == 1, S[0, 1] == 2),
    "a diagonal entry": minimize(0, S[0, 0] == -1),
    "an exponential": minimize(x, cp.exp(x) <= x),
    "a root": minimize(x, cp.sqrt(x) >= 2, x <= 1),
    "an infinite bound": minimize(0, v <= [1, np.inf], v >= 2),
    "unbounded too": minimize(z, x >= 1, x <= 0),
}
UNBOUNDED = {
    "free": minimize(x),
    "a wedge": maximize(x + z, x - z <= 1, z - x <= 1, x >= 0),
    "a singular quadratic": minimize(cp.quad_form(v, cp.psd_wrap(np.ones((2, 2)))) + v[0]),
    "a square": minimize(cp.square(x - 3 * z) - x),
    "an attribute": maximize(p[0] - p[1], p[1] >= 1),
    "a weak norm": minimize(cp.norm(v) - 2 * v[0]),
    "a cone": minimize(v[0], cp.SOC(x, v)),
    "a matrix": maximize(S[0, 1], S[0, 0] == S[1, 1]),
    "an exponential": minimize(cp.exp(x) + x),
    "a logarithm": maximize(cp.log(x) + x),
    "a logistic loss": minimize(cp.logistic(x) - 2 * x),
    "a cylinder": minimize(x, cp.norm(v - np.array([0.3, 0.7]) * x) <= 1),
    "a conic cylinder": minimize(x, cp.SOC(1, v - np.array([0.3, 0.7]) * x)),
    "beside a ball": minimize(x + v[0], cp.sum_squares(v) <= 1),
    "an infinite bound": maximize(cp.sum(v), v <= [1, np.inf]),
}


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize(
    ("verdict", "name"),
    [("infeasible", name) for name in INFEASIBLE] + [("unbounded", name) for name in UNBOUNDED],
)
def test_ray_is_found_and_verified(verdict, name, solver):
    problem = (INFEASIBLE if verdict == "infeasible" else UNBOUNDED)[name]
    problem.solve(solver=solver if problem.constraints and "infinite" not in name else "CLARABEL")
    certificate = cs.certify(problem)
    assert certificate.verdict == verdict
    assert all(check.residual < 1e-14 for check in certificate.checks)
    is_above = isinstance(problem.objective, cp.Minimize) == (verdict == "infeasible")
    assert certificate.lower == certificate.upper == (np.inf if is_above else -np.inf)
    assert str(certificate).startswith(verdict.upper())


@pytest.mark.parametrize("solver", ["CLARABEL", "HIGHS", "OSQP"])
@pytest.mark.parametrize("seed", range(3))
def test_rays_of_random_lps_satisfy_farkas_lemma(seed, solver):
    rng = np.random.default_rng(seed)
    A, b, w = rng.normal(size=(40, 8)), rng.normal(size=40), cp.Variable(8, name="w")
    problem = minimize(cp.sum(w), A @ w <= b)
    problem.solve(solver=solver)
    ray = cs.certify(problem).ray["lambda"]
    assert ray.min() >= 0 > b @ ray
    assert (abs(A.T @ ray) <= 1e-14 * abs(A.T) @ ray).all()

    A[:, 0] = 1 - A[:, 1:].sum(axis=1)
    problem = minimize(cp.sum(w), (A[:3] - A[3:6]) @ w == 1, A[6:] @ w <= b[6:])
    problem.solve(solver=solver)
    ray = cs.certify(problem).ray["w"]
    assert max(ray.sum(), (A[6:] @ ray).max()) < 0
    assert abs((A[:3] - A[3:6]) @ ray).max() <= 1e-13 * abs(ray).max()


@pytest.mark.parametrize("status", [cp.INFEASIBLE, cp.UNBOUNDED])
@pytest.mark.parametrize(
    "problem",
    [
        minimize(x, x >= 1),
        minimize(x, x >= 1, x <= 1),
        minimize(0, x + z >= 1, x + (1 + 1e-10) * z <= 0),
        minimize(x + 1e-12 * x**2),
        minimize(cp.exp(x)),
        minimize(-x, 1e-12 * x <= 1),
        minimize(x, x**2 <= 0),
    ],
)
def test_false_solver_status_is_not_certified(problem, status):
    problem.unpack(failure_solution(status))
    certificate = cs.certify(problem)
    assert certificate.verdict == "not certified"
    assert status in certificate.reason


@pytest.mark.parametrize(
    ("status", "constraints"),
    [
        ("holds", []),
        ("holds", [x >= 1, x <= 1]),
        ("holds", [cp.norm(v) <= 1, x == v[0]]),
        ("holds", [cp.square(x - 1e3) <= 1e-4]),
        ("holds", [x**2 <= 1e-12]),
        ("holds", [cp.log(x) >= z, x + z == 0]),
        ("holds", [cp.diag(S) == 1]),
        ("fails", [x**2 <= 0]),
        ("fails", [cp.sqrt(x) >= z, x <= 0]),
        ("fails", [cp.quad_over_lin(x, z) <= 0]),
        ("fails", [cp.norm(v) <= 1, v[0] >= 1]),
        ("fails", [S[0, 0] == 0]),
        ("fails", [cp.SOC(x, v), x == v[0]]),
    ],
)
def test_slater_status_and_witness(status, constraints):
    problem = minimize(cp.square(x - 2), *constraints)
    slater = cs.certify(problem, {y: np.zeros(y.shape) for y in problem.variables()}).slater
    assert slater.status == status
    if status == "holds":
        for variable in problem.variables():
            variable.value = slater.witness[variable.name()]
        for constraint in constraints:
            assert (
                constraint.expr.value.max() <= 1e-14
                if constraint.expr.is_affine()
                else constraint.expr.value < 0
            )


def test_slater_is_undecided_for_interior_below_rounding():
    constraints = [cp.norm(v - 1) <= 1, v[0] >= 2 - 1e-13]
    assert cs.certify(minimize(v[1], *constraints), {v: [2, 1]}).slater.status == "undecided"
