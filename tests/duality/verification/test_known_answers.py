"""Small problems whose answers are known, and wrong points that pass a naive check."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.constraints.second_order import RSOC
from duality.verification.battery import maximize, minimize

import convexsvm as cs

x, z, v = cp.Variable(name="x"), cp.Variable(name="z"), cp.Variable(2, name="v")


def assert_certified(problem, solver="CLARABEL"):
    problem.solve(solver=solver)
    certificate = cs.certify(problem)
    assert certificate.verdict == "optimal", certificate
    return certificate


def get_failed_conditions(problem, primal, multipliers=None):
    certificate = cs.certify(problem, primal, multipliers)
    assert certificate.verdict == "not certified"
    return {check.condition for check in certificate.failed}


def build_planar_lp():
    return minimize(2 * x + 3 * z, x + z >= 4, x <= 3, z >= 0)


@pytest.mark.parametrize("solver", ["CLARABEL", "HIGHS", "OSQP"])
@pytest.mark.parametrize(
    ("problem", "optimum", "multipliers"),
    [
        (minimize(x**2, x == 3), 9, [-6]),
        (minimize(x**2, cp.Constant(3) == x), 9, [6]),
        (maximize(4 * x - x**2, x <= 1), 3, [2]),
        (build_planar_lp(), 9, [3, 1, 0]),
        (minimize(cp.sum_squares(cp.Variable(2, nonneg=True) - np.array([-1, 2]))), 1, [2, 0]),
        (minimize(cp.square(cp.Variable(bounds=[1, 2]) - 5)), 9, [0, 6]),
    ],
)
def test_bounds_and_multipliers_match_known_values(problem, optimum, multipliers, solver):
    certificate = assert_certified(problem, solver)
    assert certificate.lower <= optimum <= certificate.upper
    assert certificate.gap < 1e-5
    assert np.hstack(list(certificate.multipliers.values())) == pytest.approx(multipliers, abs=1e-5)


def test_constraint_with_tiny_coefficients_is_checked():
    problem = minimize(x**2, 1e-7 * x >= 1e-7)
    assert "primal feasibility" in get_failed_conditions(problem, {x: 0}, {"lambda": 0})
    assert cs.certify(problem, {x: 1}, {"lambda": 2e7}).verdict == "optimal"


@pytest.mark.parametrize("first", [0, 0.4, 1])
def test_non_unique_multipliers_pass(first):
    problem = minimize(x, x >= 1, 2 * x >= 2)
    given = dict(zip(problem.constraints, [first, (1 - first) / 2], strict=True))
    assert cs.certify(problem, {x: 1}, given).verdict == "optimal"


@pytest.mark.parametrize("solver", ["CLARABEL", "HIGHS"])
def test_multiplier_of_duplicate_constraint_is_summed(solver):
    constraint = x >= 1
    assert assert_certified(minimize(3 * x, constraint, constraint), solver).multipliers[
        "lambda"
    ] == pytest.approx(3)
    p = cp.Variable(nonneg=True)
    fractions = assert_certified(minimize(3 * p, p >= 0), solver).multipliers
    assert sum(fractions.values()) == pytest.approx(3)


def test_multiplier_of_psd_attribute_is_recovered():
    S, C = cp.Variable((2, 2), PSD=True), np.array([[2.0, 1.0], [1.0, 2.0]])
    certificate = assert_certified(minimize(cp.trace(C @ S), cp.trace(S) == 1)).multipliers
    assert certificate["Z"] == pytest.approx(C - np.eye(2), abs=1e-6)


@pytest.mark.parametrize(
    ("primal", "multipliers", "condition"),
    [
        ({"x": 3.1, "z": 0.9}, [3, 1, 0], "primal feasibility"),
        ({"x": 4, "z": 0}, [2, 0, 1], "primal feasibility"),
        ({"x": 3, "z": 1}, [4, 2, -1], "dual feasibility"),
        ({"x": 3, "z": 1}, [3, 2, 0], "stationarity"),
        ({"x": 2, "z": 2}, [3, 1, 0], "complementary slackness"),
    ],
)
def test_each_kkt_condition_detects_its_violation(primal, multipliers, condition):
    problem = build_planar_lp()
    given = dict(zip(problem.constraints, multipliers, strict=True))
    assert condition in get_failed_conditions(problem, primal, given)
    certificate = cs.certify(problem, primal, given)
    assert certificate.lower <= 9 <= certificate.upper


def test_missing_multipliers_are_estimated():
    certificate = cs.certify(build_planar_lp(), {"x": 3, "z": 1})
    assert certificate.verdict == "optimal"
    assert list(certificate.multipliers.values()) == pytest.approx([3, 1, 0], abs=1e-7)
    assert get_failed_conditions(build_planar_lp(), {"x": 2, "z": 2})


@pytest.mark.parametrize("offset", [0, 1e-9, -1e-9])
@pytest.mark.parametrize("kink", [cp.norm1, cp.norm2, cp.norm_inf, lambda v: cp.max(cp.abs(v))])
def test_point_near_kink_gets_its_subgradient(kink, offset):
    problem = minimize(cp.sum_squares(v - np.array([0.2, -0.1])) + kink(v))
    assert cs.certify(problem, {v: [offset, offset]}).verdict == "optimal"
    assert "stationarity" in get_failed_conditions(problem, {v: [1e-4, 0]})


@pytest.mark.parametrize(
    ("objective", "minimizer"), [(cp.entr(v) - v, np.exp(-2)), (3 * v - cp.power(v, 1.5), 4)]
)
def test_point_on_domain_boundary(objective, minimizer):
    problem = maximize(cp.sum(objective) - 40 * v[1], v <= 5)
    assert cs.certify(problem, {v: [minimizer, -1e-12]}).verdict == "optimal"
    assert "primal feasibility" in get_failed_conditions(problem, {v: [minimizer, -0.01]})


FAR, MANY = 1e9, cp.Variable(10**4)
WRONG_POINTS = {
    "a translation": (minimize(cp.square(x - FAR), x >= FAR + 100), {x: FAR}, [0]),
    "a translated zero": (minimize(cp.square(x - FAR)), {x: FAR + 100}, []),
    "a constant term": (minimize(x**2 + FAR), {x: 10}, []),
    "a constant term inside a sum": (minimize(cp.sum(v**2 + FAR) / 2), {v: [10, 0]}, []),
    "a heavy penalty": (minimize(FAR * z + x**2 - x, z >= 0), {x: 0, z: 0}, [FAR]),
    "a heavy square": (minimize(FAR * cp.square(z - 1) + cp.square(x - 1)), {x: 1.1, z: 1}, []),
    "a huge entry": (minimize(cp.sum(v), v >= [FAR, 1]), {v: [FAR, 0.99]}, [[1, 1]]),
    "a huge neighbour": (minimize(v[0], v[0] >= FAR, v[1] >= 0), {v: [FAR, -0.01]}, [1, 0]),
    "a far bound": (minimize(z, z >= 1, x >= 0, x <= FAR), {z: 1, x: -1e-3}, [1, 0, 0]),
    "a nearly degenerate LP": (
        minimize(x + (1 + 1e-8) * z, x + z >= 1, z >= -FAR),
        {x: 0.5, z: 0.5},
        [1, 0],
    ),
    "a long sum": (
        minimize(0, cp.sum(MANY) == 1, MANY <= 1),
        {MANY: np.full(10**4, 1.001e-4)},
        [0, np.zeros(10**4)],
    ),
    "a long norm": (minimize(0, cp.norm1(MANY) <= 1), {MANY: np.full(10**4, 1.001e-4)}, [0]),
    "a small scale": (minimize(1e12 * x**2 - 1e6 * x), {x: 0}, []),
    "a small objective": (minimize(1e-12 * cp.square(x - 1)), {x: 2}, []),
    "a small bound": (minimize(x**2, x >= 1e-7), {x: 0}, [0]),
    "a steep exponential": (minimize(cp.exp(FAR * x) - FAR * x - 1), {x: 1e-9}, []),
    "a small optimum": (minimize(cp.sum_squares(x - np.array([1, 1.002]))), {x: 1.002}, []),
    "a small variance": (
        minimize(cp.quad_form(v, np.array([[1, -0.9999], [-0.9999, 1]])), cp.sum(v) == 1),
        {v: [0.50005, 0.49995]},
        [-1e-4],
    ),
    "the origin missed": (minimize(x**2, x >= 0), {x: 0.01}, [0.02]),
    "no multiplier": (minimize(x, x**2 <= 0), {x: 0}, [1e9]),
    "no multiplier, near": (minimize(x + z, x**2 <= 0, z >= 1), {x: -1e-7, z: 1}, [5e6, 1]),
    "a boundary without a subgradient": (minimize(-cp.sqrt(x), x <= 0), {x: 0}, [1e9]),
    "a pole": (minimize(cp.inv_pos(x) + x), {x: -1}, []),
    "an overflow": (minimize(cp.exp(x) - x), {x: 1e300}, []),
}


@pytest.mark.parametrize("name", WRONG_POINTS)
def test_wrong_point_with_small_relative_residuals_is_rejected(name):
    problem, primal, multipliers = WRONG_POINTS[name]
    assert get_failed_conditions(
        problem, primal, dict(zip(problem.constraints, multipliers, strict=True))
    )
    assert get_failed_conditions(problem, primal)


@pytest.mark.parametrize(
    ("problem", "primal", "expected"),
    [
        (minimize(x + (1 + 1e-8) * z, x + z >= 1), {x: 0.5, z: 0.5}, "unbounded"),
        (minimize(cp.norm(v) - (1 + 1e-7) * v[0]), {v: [0, 0]}, "unbounded"),
        (minimize(0, x >= FAR + 100, x <= FAR), {x: FAR}, "infeasible"),
        (minimize(v[0], cp.norm(v) <= 1, v[0] >= 1 + 1e-7), {v: [1, 0]}, "infeasible"),
    ],
)
def test_approximate_solution_of_problem_without_optimum_is_rejected(problem, primal, expected):
    assert cs.certify(problem, primal).verdict == expected


S, D = cp.Variable((2, 2), symmetric=True), cp.Variable((2, 2), diag=True)
SPARSE = cp.Variable((2, 2), sparsity=([0, 1], [1, 1]))
W, TARGET = cp.Variable((2, 3)), np.array([[1.0, 2.0], [0.0, -1.0]])
ORDINARY = {
    "an active constraint with a zero multiplier": (minimize(x**2, x <= 0), 0),
    "the apex of a cone": (minimize(cp.sum(v), v >= 0), 0),
    "a quartic": (minimize(x**4), 0),
    "a norm at zero": (minimize(cp.norm(v)), 0),
    "a large constant": (minimize(x**2 + 1e9, x >= 1), 1e9 + 1),
    "a far bound": (minimize(x + z, x >= 1, z >= 0, x <= 1e7), 1),
    "an infinite bound": (minimize(cp.sum_squares(v - 2), v <= [1, np.inf]), 1),
    "a constant constraint": (minimize(x**2, x >= 1, cp.Constant(1) <= 2), 1),
    "no variables": (minimize(3), 3),
    "a variable of no effect": (minimize(x**2 + 0 * cp.abs(z), x >= 1), 1),
    "a kink with a small subgradient": (minimize(z, cp.abs(x) <= 0, z >= x + 1), 1),
    "symmetric": (minimize(cp.sum_squares(S - TARGET)), 2),
    "diagonal": (minimize(cp.sum_squares(D - TARGET)), 4),
    "sparse": (minimize(cp.sum_squares(SPARSE - TARGET)), 1),
    "a rotated cone": (minimize(x + z, RSOC(x, z, v), v == 1), 2),
    "cones along axis 1": (minimize(cp.sum(v), cp.SOC(v, W, axis=1), W == 1), 2 * np.sqrt(3)),
    "a power cone": (maximize(x, cp.PowConeND(v, x, np.full(2, 0.5)), cp.sum(v) <= 2), 1),
    "a scalar exponential cone": (minimize(z, cp.ExpCone(x, 1, z), x >= 1), np.e),
    "a running sum": (minimize(cp.norm1(cp.cumsum(v) - 1), v >= 1), 1),
    "a ratio": (minimize(cp.quad_over_lin(v - 1, x) + x, v <= 0), 2 * np.sqrt(2)),
    "an eigenvalue": (minimize(cp.lambda_max(S), cp.trace(S) == 2, S[0, 1] == 1), 2),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning:cvxpy")
@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.filterwarnings("ignore:Reading from a sparse")  # cvxpy's own solve reads `.value`
def test_clarabel_solution_is_certified(name):
    problem, optimum = ORDINARY[name]
    certificate = assert_certified(problem)
    assert certificate.lower - 1e-12 <= optimum <= certificate.upper + 1e-12
    assert str(certificate).startswith("OPTIMAL")


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_zero_optimum_is_certified_at_any_scale(scale):
    problem = minimize(scale * (x**2 - 0.6 * x + 0.09))
    assert cs.certify(problem, {x: 0.3}).verdict == "optimal"
    assert get_failed_conditions(problem, {x: 0.31})


def test_rounded_zero_constant_sets_no_scale():
    problem = minimize(cp.square(x - 1), v[0] - v[1] == 0.1 + 0.2 - 0.3, v >= 0)
    assert cs.certify(problem, {x: 1, v: [-1e-11, -1e-11]}).verdict == "optimal"


def test_point_outside_variable_subspace_is_infeasible():
    for variable in (S, D, SPARSE):
        problem = minimize(cp.sum_squares(variable - TARGET))
        assert "primal feasibility" in get_failed_conditions(problem, {variable: TARGET})


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_problem_without_multipliers_is_not_certified():
    problem = minimize(x, x**2 <= 0)
    problem.solve(solver="CLARABEL")
    certificate = cs.certify(problem)
    assert (certificate.verdict, certificate.slater.status) == ("not certified", "fails")
    assert certificate.lower <= 0 <= certificate.upper


def test_unsupported_or_unsolved_problem_raises():
    indefinite = cp.psd_wrap(np.diag([1.0, -1e-5]))
    with pytest.raises(cs.UnsupportedError, match="not convex"):
        cs.certify(minimize(cp.quad_form(v, indefinite), cp.abs(v) <= 1), {v: [0, 0]})
    i = cp.Variable(integer=True)
    with pytest.raises(cs.UnsupportedError, match="integer"):
        cs.certify(minimize(i, i >= 0.5), {i: 1})
    with pytest.raises(cs.NotSolvedError, match="Solve"):
        cs.certify(minimize(cp.Variable() ** 2))


@pytest.mark.parametrize(
    "primal", [{"y": 1}, {"v": [1, 2, 3]}, {"v": [1, np.nan]}, {"v": "ab"}, {"v": [1j, 0]}, [1, 2]]
)
def test_invalid_primal_raises(primal):
    with pytest.raises(cs.InputError):
        cs.certify(minimize(cp.sum_squares(v)), primal)
