"""Problems whose primal or dual has no interior, so that small residuals prove little."""

import cvxpy as cp
import numpy as np
import pytest
from duality.verification.battery import maximize, minimize

import convexsvm as cs

x, y, z = (cp.Variable(name=name) for name in "xyz")
v, X = cp.Variable(2, name="v"), cp.Variable((3, 3), symmetric=True, name="X")
w, Y = cp.Variable(5, name="w"), cp.Variable((2, 2), symmetric=True, name="Y")

UNBOUNDED_WITHOUT_A_RAY = {
    "parabola": minimize(1e-8 * x + z, cp.square(x) <= y, z >= 1),
    "square root": maximize(1e-8 * cp.sqrt(x) + y, y <= 1),
    "logarithm": minimize(cp.square(y - 1) + cp.abs(y + 3) - 1e-9 * cp.log(x)),
    "norm": minimize(cp.norm(v) - v[0] + 1e-9 * v[1] + z, z >= 1),
    "cone": minimize(x - v[0] + 1e-9 * v[1] + z, cp.SOC(x, v), z >= 1),
    "matrix": minimize(Y[0, 0] + 1e-9 * Y[0, 1] + z, Y >> 0, z >= 1),
    "logarithm, on a ridge": minimize(x - y + z - 1e-12 * cp.log(x), x >= y, z >= 1),
    "square, on a ridge": minimize(x - y + z - 1e-12 * v[0], x >= y, z >= 1, v[0] ** 2 <= x),
    "matrix, very slightly": minimize(Y[0, 0] + 1e-20 * Y[0, 1] + z, Y >> 0, z >= 1),
}


@pytest.mark.parametrize("name", UNBOUNDED_WITHOUT_A_RAY)
def test_unbounded_problem_without_ray_is_not_certified(name):
    problem = UNBOUNDED_WITHOUT_A_RAY[name]
    problem.solve(cp.CLARABEL)
    certificate = cs.certify(problem)
    assert (problem.status, certificate.verdict) == ("optimal", "not certified")
    assert np.isinf(certificate.upper - certificate.lower)


def build_matrix_point(diagonal, far):
    return {X: [[diagonal, -1, 0], [-1, far, 0], [0, 0, 0]]}


SDP = minimize(X[0, 1], X >> 0, X[0, 0] == 0, X[2, 2] == X[0, 1] + 1)
# In each, p* = 0, and a point that is all but feasible has the dual's value, −1.
DUALITY_GAP_CASES = {
    "semidefinite": (SDP, build_matrix_point(1e-8, 1e8)),
    "semidefinite, with one huge entry": (SDP, build_matrix_point(0, 1e17)),
    "second-order": (minimize(v[1], cp.SOC(v[0], v), v[1] >= -1), {v: [1e4, -1]}),
    "quotient": (
        minimize(-x, cp.quad_over_lin(x, y) <= z, z <= 0, x <= 1),
        {x: 1, y: 1e8, z: 1e-8},
    ),
    "a norm, to rounding": (minimize(v[1], cp.norm(v) <= v[0], v[1] >= -1), {v: [1e7, -1]}),
    "a norm, exact in float64": (minimize(v[1], cp.norm(v) <= v[0], v[1] >= -1), {v: [1e9, -1]}),
    "a norm, in a box": (minimize(v[1], cp.norm(v) <= v[0], v >= -1, v <= 1e9), {v: [1e9, -1]}),
    "a norm, with a false recession ray": (minimize(v[1], cp.SOC(v[0], v)), {v: [1e9, -1]}),
    "slack from an equation's rounding error": (
        minimize(v[1], cp.SOC(x, v), x == v[0], v[1] >= -1),
        {v: [1e9, -1], x: 1e9 + 1e-6},
    ),
    "a rotated matrix": (
        minimize(y, cp.bmat([[x + y, x], [x, x - y]]) >> 0, y >= -1),
        {x: 1e8, y: -1},
    ),
    "an eigenvalue": (
        minimize(y, cp.lambda_min(cp.bmat([[x + y, x], [x, x - y]])) >= 0, y >= -1),
        {x: 1e12, y: -1},
    ),
    "slack from a large difference": (
        minimize(-y, y**2 <= z, z == v[0] - v[1], v == 1e12, y <= 0.01),
        {v: [1e12, 1e12], y: 0.01, z: 1e-4},
    ),
    "a power cone": (
        minimize(-z, cp.PowCone3D(*v, z, 0.5), v[0] + x == 1, x == 1, z <= 1),
        {v: [1e-18, 2e18], x: 1, z: 1},
    ),
    "the boundary of a domain": (
        minimize(-cp.minimum(200 * x**0.125, 1), x + y <= 1, y >= 1),
        {x: 1e-16, y: 1},
    ),
    "a chain of squares": (
        minimize(10 - 10 * w[4], w[0] == 1, cp.square(w[1:] - 1) <= w[:-1] - 1, w[4] <= 1.1),
        {w: 1 + 1e-16 ** (0.5 ** np.arange(5))},
    ),
    "a huge coefficient": (minimize(-x, x <= 1e24 * z, z <= 0, x <= 1), {x: 1, z: 0}),
}


@pytest.mark.parametrize("name", DUALITY_GAP_CASES)
def test_nearly_feasible_point_with_dual_value_is_rejected(name):
    certificate = cs.certify(*DUALITY_GAP_CASES[name])
    assert certificate.verdict == "not certified"
    assert certificate.lower <= 0 <= certificate.upper


def test_point_outside_thin_interior_is_rejected():
    problem = minimize(v[1], cp.norm(v) <= v[0] + 1e-9, v[1] >= -1, v[0] <= 1e7)
    certificate = cs.certify(problem, {v: [1e7, -1]})
    assert certificate.verdict == "not certified"
    assert certificate.lower <= -np.sqrt(0.02) <= certificate.upper


@pytest.mark.parametrize(
    "constraints",
    [
        [cp.inv_pos(y) <= z, z <= 0],
        [cp.norm(cp.hstack([y, 1])) <= y + z, z <= 0],
        [cp.exp(-y) <= z, z <= 0],
        [y**-50 <= z, z <= 0],
        [cp.log_sum_exp(cp.hstack([0, -y])) <= z, z <= 0],
        [cp.logistic(y) <= y + z, z <= 0],
        [cp.bmat([[y + 1, y], [y, y - 1]]) >> z, z == 0],
    ],
)
@pytest.mark.parametrize("slack", [0, 1e-8])
def test_weakly_infeasible_problem_has_no_upper_bound(constraints, slack):
    certificate = cs.certify(minimize(x, x >= 1, *constraints), {x: 1, y: 1e8, z: slack})
    assert certificate.verdict != "optimal"
    assert certificate.upper == np.inf


def build_tangent_discs(distance):
    return [distance(v - np.array([0, side])) <= 1 for side in (1, -1)]


WITHOUT_AN_INTERIOR = {
    "discs": (minimize(v[1] + z, z >= 1, *build_tangent_discs(cp.norm)), {v: [0, 0], z: 1}),
    "squared discs": (
        minimize(v[1] + z, z >= 1, *build_tangent_discs(cp.sum_squares)),
        {v: [0, 0], z: 1},
    ),
    "ellipses": (
        minimize(
            v[1] + z, z >= 1, *build_tangent_discs(lambda d: cp.quad_form(d, np.diag([3.0, 1.0])))
        ),
        {v: [0, 0], z: 1},
    ),
    "a square": (minimize(z, cp.square(x - 1) <= 0, z >= 1), {x: 1, z: 1}),
    "a half-line": (minimize(cp.square(v[0] - 3), cp.norm(v) <= v[0]), {v: [3, 0]}),
    "a cone": (minimize(v[0], cp.SOC(v[0], v), v[0] >= 2), {v: [2, 0]}),
    "rank one": (
        minimize(Y[1, 1], Y >> 0, cp.trace(Y) == 2 * Y[0, 1], Y[1, 1] >= 2),
        {Y: np.full((2, 2), 2)},
    ),
    "a face": (
        minimize(X[1, 1] + X[2, 2], X >> 0, X[0, 0] == 0, X[1, 2] == 0.1),
        {X: [[0, 0, 0], [0, 0.1, 0.1], [0, 0.1, 0.1]]},
    ),
}


@pytest.mark.parametrize("name", WITHOUT_AN_INTERIOR)
def test_kkt_point_is_certified_without_slater_point(name):
    certificate = cs.certify(*WITHOUT_AN_INTERIOR[name])
    assert certificate.verdict == "optimal"
    assert certificate.slater.status != "holds"


WEDGE_ANGLE = (1 + 1e-7) - 1
ILL_CONDITIONED = {
    "a reciprocal": (minimize(1 + cp.inv_pos(x)), 1),
    "a hyperbola": (minimize(1 + cp.norm(cp.hstack([x, 1])) - x), 1),
    "a matrix": (minimize(Y[0, 0], Y >> 0, Y[0, 1] == 1), 0),
    "a wedge": (maximize(y, x - y <= 1, x - (1 + WEDGE_ANGLE) * y >= 0), 1 / WEDGE_ANGLE),
    "a singular quadratic": (
        minimize(cp.quad_form(v, np.array([[1, 1], [1, 1 + 2.0**-30]])) + v[1], z == 0),
        -(2.0**28),
    ),
    "a small gradient on a long interval": (minimize(y - x / 2**20, y >= 1, x >= 0, x <= 2**20), 0),
    "a huge coefficient": (minimize(y - x, x <= 1e13 * z, z <= 0, x <= 1, y >= 1), 1),
}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_bounds_contain_optimum_of_ill_conditioned_problem(name, solver):
    problem, optimum = ILL_CONDITIONED[name]
    problem.solve(solver, warm_start=False, **{"max_iters": 3000} if solver == "SCS" else {})
    certificate = cs.certify(problem)
    assert certificate.lower <= optimum <= certificate.upper


@pytest.mark.parametrize("seed", range(3))
def test_multipliers_on_a_face_give_a_lower_bound(seed):
    factor = np.random.default_rng(seed).normal(size=(2, 2))
    C = factor @ factor.T
    problem = minimize(cp.trace(C @ X[:2, :2]), X >> 0, cp.diag(X)[:2] == 1)
    problem.solve(cp.CLARABEL)
    certificate = cs.certify(problem)
    assert certificate.verdict == "optimal"
    assert -np.inf < certificate.lower <= np.trace(C) - 2 * abs(C[0, 1]) <= certificate.upper


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("constraint", [cp.SOC(z, v), cp.norm(v) <= z, cp.exp(v) <= z])
def test_cone_with_only_zero_multiplier_is_certified(constraint, seed):
    rng = np.random.default_rng(seed)
    cost = cp.norm1(rng.normal(size=(6, 2)) @ v - rng.normal(size=6))
    optimum = minimize(cost).solve(cp.HIGHS)
    problem = minimize(cost, constraint)
    problem.solve(cp.CLARABEL)
    certificate = cs.certify(problem)
    assert certificate.verdict == "optimal"
    assert [certificate.lower, certificate.upper] == pytest.approx([optimum, optimum], rel=1e-6)


@pytest.mark.parametrize("cost", [cp.dotsort(v, [2, 1]), cp.sum(cp.cummax(v)) - v[0]])
def test_recession_ray_of_sorting_atom(cost):
    problem = minimize(cost, v[0] - v[1] == 1)
    problem.solve(cp.CLARABEL)
    assert cs.certify(problem).verdict == "unbounded"


@pytest.mark.parametrize("seed", range(3))
def test_barely_unbounded_problem_has_no_lower_bound(seed):
    rng, w = np.random.default_rng(seed), cp.Variable(3)
    B = rng.integers(-4, 5, (6, 3)).astype(float)
    B[:, 0] = -B[:, 1] - B[:, 2]  # so that only the small cost term changes along (1, 1, 1)
    c = -rng.integers(0, 3, 6) @ B - [2.0**-28, 0, 0]
    problem = minimize(c @ w + cp.sum_squares(B @ w), B @ w <= B @ [3, -2, 1] + 1, w[0] >= 0)
    problem.solve(cp.CLARABEL)
    assert cs.certify(problem).lower == -np.inf
