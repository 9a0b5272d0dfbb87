"""Certificates for quadratic problems that are not DCP, against optima that are known exactly."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexsvm as cs

pytestmark = pytest.mark.filterwarnings("ignore:Forming a nonconvex")

t, x = cp.Variable(name="t"), cp.Variable(2, name="x")
A = np.diag([-3.0, 1.0])
ROOT = np.sqrt(0.5)


def build_problem(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def build_partitioning(W):
    x = cp.Variable(len(W), name="x")
    return build_problem(cp.quad_form(x, W), cp.square(x) == 1)


TRUST_REGION = build_problem(cp.quad_form(x, A) + 2 * x[0], cp.sum_squares(x) <= 1)
nonnegative = cp.Variable(2, name="x", nonneg=True)
# Each problem has p* = d*: its optimal value, an optimal point, and a point that is not optimal.
TIGHT = {
    "factored": (build_problem(t**2 + 1, (t - 2) * (t - 4) <= 0), 5, 2, 4),
    "inner product": (build_problem(x.T @ x, cp.sum(x) == 2), 2, [1, 1], [2, 0]),
    "local minimum": (TRUST_REGION, -5, [-1, 0], [1, 0]),
    "hard case": (
        build_problem(cp.quad_form(x, A) + 2 * x[1], x @ x <= 1),
        -3.25,
        [np.sqrt(15) / 4, -0.25],
        [0, -1],
    ),
    "eigenvalue": (
        cp.Problem(cp.Maximize(2 * x[0] * x[1]), [x @ x == 1]),
        1,
        [ROOT, ROOT],
        [ROOT, -ROOT],
    ),
    "saddle point": (build_problem(x[0] * x[1], x @ x <= 2), -1, [1, -1], [0, 0]),
    "tiny saddle point": (
        build_problem(x[0] * x[1], x @ x <= 2e-12),
        -1e-12,
        [1e-6, -1e-6],
        [0, 0],
    ),
    "large scale": (build_problem(x[0] * x[1], x @ x <= 2e12), -1e12, [1e6, -1e6], [1e6, -0.99e6]),
    "far from the origin": (
        build_problem((t - 1e5) * (t - 1e5), (t - 1e5 - 2) * (t - 1e5 - 4) <= 0),
        4,
        1e5 + 2,
        1e5 + 2.1,
    ),
    "large constant": (build_problem(t * t + 1e6, t >= 1), 1e6 + 1, 1, 1.01),
    "zero optimum": (build_problem(x.T @ x), 0, [1e-9, 0], [0.01, 0]),
    "singular": (
        build_problem(x[0] * x[0] - 2 * x[0] * x[1] + x[1] * x[1] + x[0] - x[1]),
        -0.25,
        [1, 1.5],
        [1, 1],
    ),
    "linear variable": (
        build_problem(x[1], x[0] * x[0] - x[0] <= x[1]),
        -0.25,
        [0.5, -0.25],
        [0, 0],
    ),
    "binary": (build_problem(x[0] - x[1], cp.multiply(x, 1 - x) == 0), -1, [0, 1], [1, 1]),
    "attribute": (build_problem(nonnegative @ (nonnegative - [2, -2])), -1, [1, 0], [1, 1]),
    "infinite bound": (build_problem(x @ (x - 4), x <= [1, np.inf]), -7, [1, 2], [1, 1]),
    "degenerate vertex": (
        build_problem(-cp.sum(x), x @ x <= 2, x <= 1, x[0] * x[1] <= 1),
        -2,
        [1, 1],
        [1, 0],
    ),
}


def certify_point(problem, value, **options):
    return cs.certify(problem, primal={problem.variables()[0]: value}, **options)


@pytest.mark.parametrize("name", TIGHT)
def test_only_global_optimum_is_certified(name):
    problem, expected, optimal, other = TIGHT[name]
    accepted, rejected = certify_point(problem, optimal), certify_point(problem, other)
    assert (accepted.verdict, rejected.verdict) == ("optimal", "not certified")
    for certificate in (accepted, rejected):
        assert certificate.lower <= expected <= certificate.upper
        assert certificate.dual_value == pytest.approx(
            expected, rel=1e-6, abs=1e-15 * (not expected)
        )
    assert problem.variables()[0].value is None


@pytest.mark.parametrize("name", TIGHT)
def test_solver_accuracy_suffices(name):
    problem, expected, optimal, _ = TIGHT[name]
    error = 1e-9 * min(np.max(np.abs(optimal)), 1) * np.resize([1, -0.7], np.shape(optimal))
    for point in (optimal + error, optimal - error):
        certificate = certify_point(problem, point)
        assert certificate.verdict == "optimal"
        assert certificate.lower <= expected <= certificate.upper


def test_distant_origin_does_not_enlarge_the_tolerance():
    problem = build_problem((t - 1e9) * (t - 1e9), (t - 1e9 - 2) * (t - 1e9 - 4) <= 0)
    for offset in (2.1, 1.9):
        assert certify_point(problem, 1e9 + offset).verdict == "not certified"


def test_duality_gap_leaves_global_optimum_uncertified():
    certificate = certify_point(build_partitioning(np.ones((3, 3)) - np.eye(3)), [1, 1, -1])
    assert certificate.verdict == "not certified"
    assert (certificate.lower, certificate.upper) == pytest.approx((-3, -2), abs=1e-7)
    assert [check.condition for check in certificate.failed] == ["duality gap"]
    assert "not known to be convex" in certificate.reason
    assert certificate.text("ascii").isascii()
    assert str(pickle.loads(pickle.dumps(certificate))) == str(certificate)


def test_infeasible_point_with_optimal_value_is_rejected():
    certificate = certify_point(
        build_partitioning(np.ones((3, 3)) - np.eye(3)), [np.sqrt(1.5), -np.sqrt(1.5), 0]
    )
    assert certificate.primal_value == pytest.approx(-3)
    assert "primal feasibility" in [check.condition for check in certificate.failed]


def test_rounding_error_does_not_prove_feasibility_or_convexity():
    """The first constraint has no solution, and the second objective is unbounded."""
    infeasible = certify_point(build_problem(t, t * t - 2 * t + (1 + 2e-16) <= 0), 1)
    assert (infeasible.verdict, infeasible.upper) == ("not certified", np.inf)
    indefinite = x[0] * x[0] + 2 * x[0] * x[1] + (1 - 2e-16) * x[1] * x[1]
    unbounded = certify_point(build_problem(indefinite), [0, 0])
    assert (unbounded.verdict, unbounded.lower) == ("not certified", -np.inf)


def test_given_multipliers_are_verified():
    assert certify_point(TRUST_REGION, [-1, 0], multipliers={"lambda": 4}).verdict == "optimal"
    weak = certify_point(TRUST_REGION, [-1, 0], multipliers={"lambda": 5})
    assert (weak.verdict, weak.lower) == ("not certified", pytest.approx(-5.5))
    # The local minimum satisfies every KKT condition with this multiplier.
    local = certify_point(TRUST_REGION, [1, 0], multipliers={"lambda": 2})
    assert [check.formula for check in local.failed] == ["∇²L ⪰ 0", "f₀(x) = p* = d*"]


@pytest.mark.parametrize("seed", [3, 12, 15])
def test_solved_dual_of_boolean_lp_gives_its_relaxation(seed):
    """Its multipliers are 0 up to the solver's error, which may have either sign."""
    generator, z = np.random.default_rng(seed), cp.Variable(4)
    G, h, c = generator.normal(size=(2, 4)), abs(generator.normal(size=2)), generator.normal(size=4)
    problem = build_problem(c @ z, G @ z <= h, cp.multiply(z, 1 - z) == 0)
    expected = build_problem(c @ z, G @ z <= h, z >= 0, z <= 1).solve(solver="HIGHS")
    dual = cs.dual(problem)
    dual.problem.solve()
    multipliers = {each: dual.multipliers[each].value for each in problem.constraints}
    assert cs.dual_function(problem)(multipliers) == pytest.approx(expected, rel=1e-6)
    for given_multipliers in (None, multipliers):
        certificate = certify_point(problem, np.zeros(4), multipliers=given_multipliers)
        assert certificate.lower == pytest.approx(expected, rel=1e-6)
        assert [check.condition for check in certificate.failed] == ["duality gap"]


def test_orthogonal_procrustes_solution_is_certified():
    """XᵀX = I states each off-diagonal constraint twice."""
    B, X = np.random.default_rng(0).normal(size=(3, 3)), cp.Variable((3, 3))
    U, singular_values, Vt = np.linalg.svd(B)
    problem = cp.Problem(cp.Maximize(cp.trace(B.T @ X)), [np.eye(3) == X.T @ X])
    certificate = certify_point(problem, U @ Vt, names={"X": X})
    assert certificate.verdict == "optimal"
    assert certificate.dual_value == pytest.approx(singular_values.sum())
    assert certificate.checks[0].formula.startswith("XᵀX")


def test_large_problem_is_certified_without_solving_its_dual():
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 200)
    noise = np.random.default_rng(1).normal(size=(200, 200))
    problem = build_partitioning(noise + noise.T - np.outer(signs, signs))
    assert certify_point(problem, signs).verdict == "optimal"
    assert "does not solve the dual" in certify_point(problem, np.ones(200)).remedy


def test_overflowing_point_is_not_certified():
    certificate = certify_point(TRUST_REGION, [1e200, 0])
    assert (certificate.verdict, certificate.upper) == ("not certified", np.inf)


def test_errors_name_their_cause():
    with pytest.raises(cs.InputError, match="NaN"):
        certify_point(build_problem(x @ (np.nan * x)), [0, 0])
    with pytest.raises(cs.NotSolvedError, match="primal="):
        cs.certify(TRUST_REGION)
    with pytest.raises(cs.TooLargeError, match="3000 scalar variables"):
        large = cp.Variable(3000)
        certify_point(build_problem(large @ large), np.zeros(3000))
    with pytest.raises(cs.UnsupportedError, match="non-convex"):
        cs.dual_function(TRUST_REGION).sensitivities({"lambda": 4})
    for function in (cs.solve_and_certify, cs.compute_sensitivity):
        with pytest.raises(cs.UnsupportedError, match="not DCP"):
            function(TRUST_REGION)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(2, 6), st.sampled_from([1e-6, 1.0, 1e6]))
def test_bounds_contain_optimum_of_random_binary_problem(seed, size, scale):
    generator = np.random.default_rng(seed)
    W, c = scale * generator.integers(-5, 6, (size, size)), scale * generator.integers(-5, 6, size)
    z = cp.Variable(size)
    problem = build_problem(z @ (W @ z + c), cp.multiply(z, z) == 1)
    points = np.array([*itertools.product([-1.0, 1.0], repeat=size)])
    values = np.einsum("ki,ij,kj->k", points, W, points) + points @ c
    unscaled = build_problem(z @ (W / scale @ z + c / scale), cp.multiply(z, z) == 1)
    dual_value, optimum = scale * cs.dual(unscaled).problem.solve(), values.min()
    for index in (values.argmin(), generator.integers(len(points))):
        certificate = certify_point(problem, points[index])
        assert certificate.lower <= optimum <= certificate.upper
        assert certificate.lower == pytest.approx(dual_value, abs=1e-5 * scale)
        is_tight = values[index] - dual_value < 1e-6 * scale
        assert (certificate.verdict == "optimal") == is_tight
