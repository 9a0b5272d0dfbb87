"""No wrong point is certified, and the bounds always contain the optimum."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from duality.verification.battery import maximize, minimize

import convexsvm as cs
from convexsvm.duality.expressions.jacobian import Triplets
from convexsvm.duality.refinement.affine_repair import AffineRepair
from convexsvm.duality.verification.bounds import ObjectiveBounds
from convexsvm.duality.verification.compensated import multiply_accurately

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

x, y, z, w = (cp.Variable(name=name) for name in "xyzw")
t = cp.Variable(3, name="t")
to_fractions = np.frompyfunc(Fraction, 1, 1)


def test_infeasible_plan_with_cumsum_is_not_optimal():
    demand = np.r_[np.full(2000, 1000.0), 1002]
    output = cp.Variable(len(demand))
    constraints = [output >= 0, output <= 1000, cp.cumsum(output) >= np.cumsum(demand)]
    problem = maximize(3 * cp.sum(output), *constraints)
    problem.solve(solver="SCS")
    assert cs.certify(problem).verdict != "optimal"


def test_point_far_below_optimum_of_large_problem_is_rejected():
    demand = np.full(3000, 1000.0)
    output = cp.Variable(len(demand))
    capacity = demand.sum() - 2 + z
    constraints = [cp.cumsum(output) >= np.cumsum(demand), cp.sum(output) <= capacity, z >= 0]
    problem = minimize(cp.sum(output) + 1e7 * z, *constraints)
    multipliers = dict(zip(constraints, [np.eye(1, 3000, 2999)[0], 0, 1e7], strict=True))
    certificate = cs.certify(problem, {output: demand, z: 0}, multipliers)
    assert certificate.verdict == "not certified"
    assert certificate.lower <= 2.3e7 <= certificate.upper


def build_schedules(start):
    """Map a name to constraints that t = start + (0, 600, 1200) satisfies with equality."""
    first = t[0] >= start
    return {
        "inequalities": [first, t[1] >= t[0] + 600, t[2] >= t[1] + 600],
        "equalities": [t[0] == start, cp.diff(t) == 600],
        "variable durations": [first, cp.diff(t) >= z, z >= 600],
        "maximum": [first, t[1] >= t[0] + 600, cp.maximum(t[0] + 600, t[1] + 600) <= t[2]],
        "time windows": [t >= start + np.array([0, 600, 1200]), t <= start + 3600],
        "norm": [cp.norm(t - (start + np.array([0, 600, 1205]))) <= 5],
        "cone": [cp.SOC(cp.Constant(5), t - (start + np.array([0, 600, 1205])))],
    }


@pytest.mark.parametrize("start", [0, 1.8e9, -1e11])
@pytest.mark.parametrize("name", build_schedules(0))
def test_feasibility_does_not_depend_on_the_origin(name, start):
    problem = minimize(t[2] + 600, *build_schedules(start)[name])
    duration = {z: 600} if name == "variable durations" else {}
    assert (
        cs.certify(problem, {t: start + np.array([0, 600, 1200])} | duration).verdict == "optimal"
    )
    for offsets in ([0, 0, 0], [0, 600, 1199], [-600, 0, 600]):
        certificate = cs.certify(problem, {t: start + np.array(offsets)} | duration)
        assert "primal feasibility" in {check.condition for check in certificate.failed}, offsets


def build_absorbed_cases(large):
    """Map a name to a problem, a point that float64 cannot tell from optimal, and p*."""
    far = {x: 1, y: large, z: large}
    tiny = {x: 1, y: 1, z: 1 / large}
    step = max(1.0, np.spacing(large))
    ridge = {x: 0, y: 0, z: 1, w: 0}
    return {
        "big-M, equality": (minimize(-x, x <= large * z, z + y == 1, y == 1, x <= 1), tiny, 0),
        "big-M, inequality": (minimize(-x, x <= large * z, z + y <= 1, y >= 1, x <= 1), tiny, 0),
        "big-M, maximum": (
            minimize(-x, cp.maximum(x - large * z, x - 1) <= 0, z + y <= 1, y >= 1),
            tiny,
            0,
        ),
        "difference": (minimize(-x, x <= z - y, z <= y, x <= 1), far, 0),
        "difference, maximum": (minimize(-x, cp.maximum(x - (z - y), x - 1) <= 0, z <= y), far, 0),
        "infeasible": (minimize(x, x >= 1, z >= y + 1, y >= z), far, np.inf),
        "infeasible, elsewhere": (
            minimize(x, x >= 1, z >= y + step, y >= z),
            far | {z: large + step},
            np.inf,
        ),
        "unbounded": (minimize(x - y + z - w / large, x >= y, z >= 1, w <= x), ridge, -np.inf),
        "false ray": (minimize(x, x >= z - y, z >= y + 0.125), far, 0.125),
        "heavy term": (
            minimize(large * (x - y) + z, x >= y, z + x >= 1, x <= 1, z >= 0),
            {x: 0, y: 0, z: 1},
            0,
        ),
        "heavy norm": (minimize(large * cp.abs(x - y) + cp.abs(x - 1)), {x: 2, y: 2}, 0),
    }


@pytest.mark.parametrize("exponent", [20, 40, 57, 100])
@pytest.mark.parametrize("name", build_absorbed_cases(1.0))
def test_terms_absorbed_by_rounding_do_not_certify_a_wrong_point(name, exponent):
    problem, point, optimum = build_absorbed_cases(2.0**exponent)[name]
    certificate = cs.certify(problem, point)
    assert certificate.verdict != "optimal"
    assert certificate.lower <= optimum <= certificate.upper


def test_accurate_product_matches_rational_arithmetic():
    rng = np.random.default_rng(0)
    A, vector = rng.normal(size=(20, 30)) * 10.0 ** rng.integers(-9, 9, (20, 30)), rng.random(30)
    A[:, -1] = -A[:, :-1] @ vector[:-1] / vector[-1]  # so that every sum cancels
    matrix = Triplets(20, *np.indices(A.shape).reshape(2, -1), A.ravel())
    expected = (to_fractions(A) @ to_fractions(vector)).astype(float)
    assert multiply_accurately(matrix, vector) == pytest.approx(expected, rel=1e-12, abs=0)


def solve_exactly(matrix, right_side):
    """Solve a nonsingular system of Fractions by Gauss-Jordan elimination."""
    augmented = np.column_stack([matrix, right_side])
    for k in range(len(augmented)):
        pivot = k + np.flatnonzero(augmented[k:, k])[0]
        augmented[[k, pivot]] = augmented[[pivot, k]]
        scaled = augmented[k] / augmented[k, k]
        augmented = augmented - np.outer(augmented[:, k], scaled)
        augmented[k] = scaled
    return augmented[:, -1]


def build_polynomial_fit(rng):
    """Return an ill-conditioned least-squares problem, its minimiser and p*, both exact."""
    inputs = rng.choice([0.0, 30.0, 1990.0]) + np.arange(25)
    A, b = np.vander(inputs, rng.integers(2, 5)), np.sin(inputs / 3) + rng.normal(size=25) / 20
    return build_least_squares(A, b)


def build_least_squares(A, b):
    exact_A, exact_b = to_fractions(A), to_fractions(b)
    solution = solve_exactly(exact_A.T @ exact_A, exact_A.T @ exact_b)
    problem = minimize(cp.sum_squares(A @ cp.Variable(A.shape[1]) - b))
    return problem, solution, sum((exact_A @ solution - exact_b) ** 2)


def build_translated_lp(rng):
    """Return a badly scaled LP whose optimum is a known vertex far from the origin."""
    A = (
        rng.normal(size=(4, 4))
        * 10.0 ** rng.integers(-3, 4, 4)
        * 10.0 ** rng.integers(-3, 4, (4, 1))
    )
    b = A @ (10.0 ** rng.integers(0, 10) + rng.normal(size=4))
    cost = (rng.uniform(1, 2, 4) / abs(A).max(axis=1)) @ A
    assert all(solve_exactly(to_fractions(A).T, to_fractions(cost)) > 0)
    solution, variable = solve_exactly(to_fractions(A), to_fractions(b)), cp.Variable(4)
    return minimize(cost @ variable, A @ variable >= b), solution, to_fractions(cost) @ solution


def build_translated_projection(rng):
    """Return the projection of a point far from the origin onto a nearby affine subspace."""
    A, target = rng.normal(size=(2, 5)), 10.0 ** rng.integers(0, 11) + rng.normal(size=5)
    b, exact_A, variable = A @ target + rng.normal(size=2), to_fractions(A), cp.Variable(5)
    residual = to_fractions(b) - exact_A @ to_fractions(target)
    step = exact_A.T @ solve_exactly(exact_A @ exact_A.T, residual)
    problem = minimize(cp.sum_squares(variable - target), A @ variable == b)
    return problem, to_fractions(target) + step, step @ step


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "build", [build_polynomial_fit, build_translated_lp, build_translated_projection]
)
def test_bounds_contain_the_exact_rational_optimum(build, seed):
    rng = np.random.default_rng(seed)
    problem, solution, optimum = build(rng)
    (variable,), solution = problem.variables(), solution.astype(float)
    for error in (0, 1e-12, 1e-6, 1):
        point = solution * (1 + error * rng.uniform(-1, 0, solution.size))
        certificate = cs.certify(problem, {variable: point})
        assert float(certificate.lower) <= optimum <= float(certificate.upper), error
        assert error or np.isfinite(certificate.upper)


@pytest.mark.parametrize("solver", ["OSQP", "CLARABEL"])
@pytest.mark.parametrize("seed", range(4))
def test_bounds_contain_optimum_where_a_solver_stops_far_from_it(seed, solver, monkeypatch):
    monkeypatch.setattr(AffineRepair, "correct_exactly", lambda _, point: point)  # it may fail
    years = np.arange(1990.0, 2025)
    A, b = np.vander(years, 4), np.sin(years / 3) + np.random.default_rng(seed).normal(size=35) / 20
    problem, _, optimum = build_least_squares(A, b)
    try:
        problem.solve(solver)
    except cp.SolverError:
        problem.variables()[0].value = np.zeros(4)
    certificate = cs.certify(problem)
    assert certificate.lower <= optimum <= certificate.upper


def test_wide_gap_needs_an_exactly_feasible_point_for_a_tight_bound(monkeypatch):
    problem = minimize(x, 3 * x >= 3)  # the multiplier 1/3 is not a float
    assert cs.certify(problem, {x: 11}).lower == pytest.approx(1, abs=1e-12)
    monkeypatch.setattr(AffineRepair, "correct_exactly", lambda _, point: point)
    assert cs.certify(problem, {x: 11}).lower == pytest.approx(1 - 0.001 * 10)


def test_bounds_contain_optimum_of_kernel_svm_with_contradictory_duplicates():
    labels = [1, -1, -1, -1, 1, -1, 1, -1, 1, -1]  # four of the five pairs have opposite labels
    kernel = cs.Polynomial(degree=2, gamma=0.03, coef0=1)
    for seed in range(40):
        samples = np.random.default_rng(seed).normal(size=(5, 25))
        svm = cs.hinge_svm(np.r_[samples, samples], labels, 1e5, kernel=kernel)
        svm.solve()
        certificate = cs.certify(svm)
        assert certificate.verdict == "optimal"
        assert certificate.lower <= 8e5 <= certificate.upper, seed


def test_crossed_bounds_are_withheld(monkeypatch):
    monkeypatch.setattr(ObjectiveBounds, "compute_lower_bound", lambda *_, **__: 1 + 1e-9)
    certificate = cs.certify(minimize(x, x >= 1), {x: 1})
    assert certificate.verdict == "not certified"
    assert "cross" in certificate.reason
    assert (certificate.lower, certificate.upper) == (-np.inf, np.inf)


def test_perspective_at_zero_is_certified():
    s = cp.Variable(nonneg=True)
    problem = minimize(cp.perspective(20 * x + 5, s, f_recession=20 * x), x >= 1, s <= 1)
    problem.solve(solver="HIGHS")
    certificate = cs.certify(problem)
    assert certificate.verdict == "optimal"
    assert certificate.lower <= 20 <= certificate.upper


def test_nested_perspective_is_certified():
    u, inner, outer = cp.Variable(), cp.Variable(nonneg=True), cp.Variable(nonneg=True)
    cost = cp.perspective(cp.perspective(cp.square(u) + 2 * u - 4, inner), outer)
    problem = minimize(cost, u >= 2, inner >= 0.1, inner <= 0.5, outer >= 0.1, outer <= 0.5)
    problem.solve(solver="CLARABEL")
    assert cs.certify(problem, tol=1e-5).verdict == "optimal"


@pytest.mark.parametrize("seed", range(12))
def test_bounds_include_rounding_error_of_lagrangian(seed):
    """At a large C, the rounding of each margin changes the objective by more than the gap."""
    X = np.random.default_rng(seed).integers(-99, 99, (8, 2))
    svm = cs.slack_svm(X, np.resize([1, -1], 8), C=1e3)
    svm.solve()
    certificate = cs.certify(svm)
    optimum = cs.solve_and_certify(svm, exact=True).exact.value
    assert certificate.verdict == "optimal" and certificate.lower <= optimum <= certificate.upper


TINY_CONFLICTS = {
    "sum": lambda c: [y + z <= -c, y >= 0, z >= 0, x + y + z <= 2],
    "equality": lambda c: [y + z == -c, y >= 0, z >= 0],
    "bound": lambda c: [y + z <= 0, y >= c, z >= 0],
    "chain": lambda c: [y >= c, z >= y, w >= z, w <= 0],
    "cycle": lambda c: [y - z >= c, z >= w, w >= y, y >= 0],
    "maximum": lambda c: [cp.maximum(y, z) <= 0, y + z >= c],
}


@pytest.mark.parametrize("constant", [1e-15, 1e-17, 2.0**-70, 1e-30])
@pytest.mark.parametrize("name", TINY_CONFLICTS)
def test_conflict_by_a_tiny_constant_is_infeasible(name, constant):
    problem = minimize(cp.square(x - 1) + y + z, *TINY_CONFLICTS[name](constant))
    point = {variable: float(variable is x) for variable in problem.variables()}
    assert cs.certify(problem, point).verdict != "optimal"
    assert cs.solve_and_certify(problem).verdict == "infeasible"


@pytest.mark.parametrize("constant", [1e-15, 1e-17, 1e-30])
def test_tiny_constant_counts_in_the_optimum(constant):
    problem = minimize(x, y + z >= constant, y >= 0, z >= 0, x >= (y + z) / constant)
    assert cs.certify(problem, {x: 0, y: 0, z: 0}).upper >= 1
    certificate = cs.solve_and_certify(problem)
    assert certificate.verdict == "optimal" and certificate.lower <= 1 <= certificate.upper
    assert not certificate.assumptions
