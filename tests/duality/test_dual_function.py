"""The dual function, and multipliers as sensitivities."""

import contextlib

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from duality.textbook import TEXTBOOK, A, b, c, solve_problem
from duality.verification.battery import build_composition, build_families, rescale_problem

from convexsvm.duality.dual_function import dual_function
from convexsvm.errors import ConvexSVMError, InputError, NotSolvedError, UnsupportedError
from convexsvm.svm import formulations

x = cp.Variable(name="x")


def test_quadratic_objective_matches_closed_form():
    constraint = x >= 1
    g = dual_function(cp.Problem(cp.Minimize(x**2), [constraint]))
    assert [g({"lambda": 2}), g({constraint: 6}), g({constraint: 0}), g({constraint: -1e-9})] == [
        1,
        -3,
        0,
        -np.inf,
    ]


def test_maximization_gives_upper_bound():
    g = dual_function(cp.Problem(cp.Maximize(4 * x - x**2), [x <= 1]))
    assert [g({"lambda": value}) for value in (2, 0, -1)] == [3, 4, np.inf]


def test_unattained_dual_optimum():
    g = dual_function(cp.Problem(cp.Minimize(x), [x**2 <= 0]))
    assert [g({"lambda": value}) for value in (1, 100, 0)] == [-1 / 4, -1 / 400, -np.inf]


def test_eliminated_multiplier_is_derived_or_validated():
    g, nu = dual_function(TEXTBOOK["standard_lp"].primal), np.full(4, 0.01)
    slack = c.value + A.value.T @ nu
    assert g({"nu": nu}) == g({"nu": nu, "lambda": slack}) == pytest.approx(-b.value @ nu)
    assert g({"nu": nu, "lambda": slack + 0.01}) == g({"nu": 1e3 * nu}) == -np.inf


def test_singular_quadratic_is_finite_only_on_its_range():
    v = cp.Variable(2)
    g = dual_function(cp.Problem(cp.Minimize(cp.quad_form(v, np.ones((2, 2)))), [v == 1]))
    assert g({"nu": [2, 2]}) == pytest.approx(-5)
    assert g({"nu": [2, 2 + 1e-7]}) == pytest.approx(-5, rel=1e-5)
    assert g({"nu": [2, 2.001]}) == -np.inf


def test_second_order_cone_multiplier():
    v = cp.Variable(2)
    cone = cp.SOC(cp.Constant(2.0), v)
    g = dual_function(cp.Problem(cp.Minimize(3 * v[0] + 4 * v[1]), [cone]))
    assert [g({cone: [t, [3, 4]]}) for t in (5, 6, 4.9)] == [-10, -12, -np.inf]


def test_entropy_at_domain_boundary():
    loss = cp.logistic(x).set_label("u")
    g = dual_function(cp.Problem(cp.Minimize(loss), [x >= 0]))
    assert g({"lambda": 1 + 1e-12}) == pytest.approx(0, abs=1e-9)
    assert g({"lambda": 1.01}) == -np.inf


def test_svm_dual_is_finite_only_for_feasible_alpha():
    g = dual_function(formulations.hard_margin_svm([[1.0], [3.0]], [-1, 1]))
    assert g({"alpha": [0.5, 0.5]}) == 0.5
    assert g({"alpha": [3, 1]}) == -np.inf


@pytest.mark.parametrize("name", sorted(formulations.BUILTIN_FORMULATIONS.keys() - {"one-class"}))
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_svm_solution_gives_optimal_value(name, kernel):
    X = [[0.0, 1], [1, 2], [1, 0], [3, 3], [4, 2], [2.5, 4]]
    svm = formulations.BUILTIN_FORMULATIONS[name](X, [-1, -1, -1, 1, 1, 1], kernel=kernel)
    expected = svm.solve()
    assert dual_function(svm)() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", TEXTBOOK)
def test_solver_output_gives_optimal_value_and_is_unchanged(name):
    primal = TEXTBOOK[name].primal
    expected = solve_problem(primal)
    values = [variable.value.copy() for variable in primal.variables()]
    assert dual_function(primal)() == pytest.approx(expected, rel=1e-5)
    assert all(
        map(
            np.array_equal, values, (variable.value for variable in primal.variables()), strict=True
        )
    )


def test_invalid_input_raises():
    problem = cp.Problem(cp.Minimize(x**2), [x >= 1])
    g = dual_function(problem)
    with pytest.raises(NotSolvedError):
        g()
    for multipliers, cause in [
        ({}, "no value for lambda"),
        ({"mu": 1}, "no multiplier mu"),
        ({"lambda": [1, 2]}, "shape"),
        ({"lambda": np.nan}, "NaN"),
    ]:
        with pytest.raises(InputError, match=cause):
            g(multipliers)
    with pytest.raises(InputError, match="tol"):
        dual_function(problem, tol=-1)


v = cp.Variable(2, name="v")
S = cp.Variable((2, 2), symmetric=True, name="S")
# Each constraint as a function of t, the amount added to the right side as it is shown.
SHIFTED = {
    "x = 3": lambda t: x == 3 + t,
    "3 = x": lambda t: cp.Constant(3 + t) == x,
    "x = v": lambda t: x == v[0] + 2 + t,
    "x ≥ 3": lambda t: x >= 3 + t,
    "x ≤ −3": lambda t: x <= -3 + t,
    "inactive": lambda t: x <= 3 + t,
    "vector": lambda t: v >= np.array([2.0, 4.0]) + t,
    "nonlinear": lambda t: cp.sqrt(x + 1) >= v[0] + 2 + t,
    "NonNeg": lambda t: cp.NonNeg(x - 3 - t),
    "Zero": lambda t: cp.Zero(x - 3 - t),
    "⪰": lambda t: S - t >> np.eye(2) + 1,
    "⪯": lambda t: S + np.eye(2) + 1 - t << 0,
    "SOC": lambda t: cp.SOC(x - 1 - t, v + 1 - t),
}


@pytest.mark.parametrize("name", SHIFTED)
@pytest.mark.parametrize("sense", [cp.Minimize, cp.Maximize])
def test_sensitivities_match_finite_differences(name, sense):
    cost = x**2 + cp.sum_squares(v) + cp.sum_squares(S)

    def build_problem(t):
        return cp.Problem(sense(cost if sense is cp.Minimize else -cost), [SHIFTED[name](t)])

    problem = build_problem(0.0)
    solve_problem(problem)
    (sensitivity,) = dual_function(problem).sensitivities().values()
    rate = sum(map(np.sum, sensitivity.rate)) if name == "SOC" else np.sum(sensitivity.rate)
    assert rate == pytest.approx(
        (solve_problem(build_problem(0.01)) - solve_problem(build_problem(-0.01))) / 0.02, abs=2e-3
    )


def test_reading_states_rate():
    problem = cp.Problem(cp.Maximize(4 * x - x**2), [(x <= 1).set_label("cap")])
    reading = dual_function(problem).sensitivities({"cap": 2})["cap"].reading
    assert reading == "p* rises by 2 per unit added to the right side of x ≤ 1"


def test_variable_bounds_have_sensitivities():
    z = cp.Variable(2, bounds=[0, 1])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(z - np.array([-1.0, 4.0]))))
    solve_problem(problem)
    lower, upper = dual_function(problem).sensitivities().values()
    assert np.allclose([lower.rate, upper.rate], [[2, 0], [0, -6]], atol=1e-5)


def test_feasibility_problem_has_zero_value():
    problem = cp.Problem(cp.Minimize(0), [cp.norm(v) <= 1, cp.sum(v) >= 1])
    problem.solve(cp.CLARABEL)
    assert dual_function(problem)() == 0


def build_degenerate_problem(seed, quadratic):
    """A problem with many zero multipliers, and a singular quadratic or none."""
    rng = np.random.default_rng(seed)
    n = rng.integers(3, 25)
    m = rng.integers(2, n + 1)
    M = rng.normal(size=(m, n)) * (rng.random((m, n)) < (1 if seed % 2 else 0.4))
    z, feasible = cp.Variable(n), np.maximum(rng.normal(size=n), 0)
    nu = rng.normal(size=m) * (rng.random(m) < 0.6)
    slack = rng.random(n) * (feasible == 0) * (rng.random(n) < 0.7)
    F = rng.normal(size=(n // 3, n))
    cost = (cp.quad_form(z, cp.psd_wrap(F.T @ F)) / 2 if quadratic else 0) + (M.T @ nu + slack) @ z
    return cp.Problem(cp.Minimize(cost), [M @ z == M @ feasible, z >= 0])


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "OSQP", "HIGHS"])
@pytest.mark.parametrize("quadratic", [False, True])
def test_default_solver_output_gives_optimal_value(solver, quadratic):
    for seed in range(6):
        problem = build_degenerate_problem(seed, quadratic)
        expected = solve_problem(problem)
        problem.solve(solver, warm_start=False)
        if problem.status != cp.USER_LIMIT:
            assert dual_function(problem)() == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_rounding_error_in_zero_multiplier_is_tolerated():
    z = cp.Variable(2, bounds=[0, 5])
    inactive = cp.sum(z) <= 20
    problem = cp.Problem(cp.Minimize(z[0] - z[1]), [inactive])
    solve_problem(problem)
    g = dual_function(problem)
    assert [g({inactive: -1e-15}), g({inactive: -1e-4})] == [pytest.approx(-5), -np.inf]


@pytest.mark.parametrize("is_solved", [False, True])
def test_large_multiplier_does_not_widen_tolerance_of_others(is_solved):
    constraints = cp.multiply([1e-7, 1], v) >= np.array([1e-7, -100])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(v)), [constraints])
    if is_solved:
        solve_problem(problem)
    g = dual_function(problem)
    assert [g({constraints: [2e7, 0]}), g({constraints: [2e7, -1]})] == [pytest.approx(1), -np.inf]


def test_stale_multipliers_are_not_repaired():
    cost = cp.Parameter(value=1.0)
    problem = cp.Problem(cp.Minimize(cost * x), [x >= 1])
    solve_problem(problem)
    cost.value = 2.0
    assert dual_function(problem)() == -np.inf


@pytest.mark.parametrize("seed", [57, 81, 34, 75, 85, 41, 137, 146, 260])
def test_solver_error_outside_range_of_singular_quadratic(seed):
    problem = build_degenerate_problem(seed, quadratic=True)
    expected = problem.solve(cp.CLARABEL)
    assert dual_function(problem)() == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize("name", ["singular QP", "lasso", "logistic", "log det", "divergence"])
def test_value_scales_with_objective(name, factor):
    problem = build_families(seed=1)[name]
    expected = solve_problem(problem)
    copy, _, multipliers = rescale_problem(problem, objective_factor=factor)
    assert dual_function(copy)(multipliers) / factor == pytest.approx(expected, rel=1e-5)


def test_inaccurate_inner_solve_keeps_weak_duality():
    problem = build_composition(148)
    expected = problem.solve(cp.CLARABEL)
    assert dual_function(problem)() == pytest.approx(expected, rel=1e-6)


C = sp.csr_array(np.array([[2.0, 0, 1], [0, 1, 0], [1, 0, 3]]))
SPARSE_OBJECTIVES = {
    "elementwise cost": lambda Z, C: cp.sum(cp.multiply(C, Z)) + cp.sum_squares(Z - 1),
    "trace cost": lambda Z, C: cp.trace(C @ Z) + cp.sum_squares(Z),
    "linear": lambda Z, C: cp.sum(cp.multiply(C, Z)),
    "target": lambda Z, C: cp.sum_squares(Z - C) + cp.norm1(Z),
    "norm": lambda Z, C: cp.norm(Z - C, "fro") + cp.sum(cp.multiply(Z, C)),
    "entropy": lambda Z, C: cp.sum(cp.multiply(C, Z)) - cp.sum(cp.entr(Z)),
    "weighted exp": lambda Z, C: cp.sum(cp.multiply(C, cp.exp(-Z))) + cp.sum(Z),
    "quadratic form": lambda Z, C: cp.quad_form(Z[0], C) + cp.sum(Z),
}


@pytest.mark.parametrize("is_constrained", [False, True])
@pytest.mark.parametrize("name", SPARSE_OBJECTIVES)
def test_sparse_data_gives_optimal_value(name, is_constrained):
    Z = cp.Variable((3, 3), nonneg=name not in ("elementwise cost", "trace cost"))
    constraints = [Z >= C / 2] if is_constrained else []
    problem = cp.Problem(cp.Minimize(SPARSE_OBJECTIVES[name](Z, C)), constraints)
    expected = problem.solve(cp.CLARABEL)
    assert dual_function(problem)() == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("factor", [1, 1 + 1e-7, 1.001, 1e3])
def test_small_domain_violation_keeps_weak_duality(factor):
    perturbation = 2.0**-30
    constraints = [v[0] - v[1] >= 1, v[0] - (1 + perturbation) * v[1] <= 0]
    g = dual_function(cp.Problem(cp.Minimize(v[1]), constraints))
    value = g(dict.fromkeys(constraints, factor / perturbation))
    assert value == 1 / perturbation if factor == 1 else value <= (1 + 1e-6) / perturbation


def test_projected_multipliers_give_valid_bound():
    g = dual_function(cp.Problem(cp.Minimize(x), [x >= 1]))
    assert g({"lambda": 1 + 1e-7}) == 1
    cone = cp.SOC(cp.Constant(2.0), v)
    g = dual_function(cp.Problem(cp.Minimize(3 * v[0] + 4 * v[1]), [cone]))
    assert -10 - 1e-5 < g({cone: [5 - 1e-6, [3, 4]]}) <= -10 + 1e-13


def test_ill_conditioned_inner_problem_is_accurate_or_raises():
    discs = [cp.norm(v - np.array([0, side])) <= 1 for side in (1, -1)]
    g = dual_function(cp.Problem(cp.Minimize(v[0]), discs))
    for multiplier in 10.0 ** np.arange(9):
        with contextlib.suppress(ConvexSVMError) if multiplier > 10 else contextlib.nullcontext():
            exact = -1 / (np.sqrt(4 * multiplier**2 - 1) + 2 * multiplier)
            assert g(dict.fromkeys(discs, multiplier)) == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_inactive_constraint_in_cone_form(seed):
    rng, z, bound = np.random.default_rng(seed), cp.Variable(4), cp.Variable(4)
    M, target = rng.normal(size=(6, 4)), rng.normal(size=6)
    problem = cp.Problem(cp.Minimize(cp.norm(M @ z - target)), [z**4 <= bound])
    problem.solve(cp.CLARABEL)
    assert dual_function(problem)() ** 2 == pytest.approx(np.linalg.lstsq(M, target)[1], rel=2e-5)


def test_inner_problem_with_empty_interior():
    z, W = cp.Variable(3), cp.Variable((4, 4), symmetric=True)
    chain = [W >= 0, cp.sum(W, axis=1) == 1, W[0, 2] == 0, W[0, 3] == 0]
    for problem in (
        cp.Problem(cp.Maximize(cp.geo_mean(z)), [np.array([1, 2, 3]) @ z <= 1]),
        cp.Problem(cp.Minimize(cp.sigma_max(W - np.full((4, 4), 0.25))), chain),
    ):
        expected = problem.solve(cp.CLARABEL)
        assert dual_function(problem)() == pytest.approx(expected, rel=1e-5)


def test_nonconvex_quadratic_problem_matches_closed_form():
    problem = cp.Problem(cp.Minimize(-(x**2) + 2 * x), [x**2 <= 1])
    g = dual_function(problem)
    for multiplier in (1.5, 2, 4):
        assert g({"lambda": multiplier}) == pytest.approx(-1 / (multiplier - 1) - multiplier)
    assert g({"lambda": 0.5}) == -np.inf
    with pytest.raises(InputError, match="Pass multipliers"):
        g()
    with pytest.raises(UnsupportedError, match="non-convex"):
        g.sensitivities({"lambda": 2})


def test_multiplier_of_sign_constraint_is_optional_in_definite_qp():
    P = np.array([[2.0, 1], [1, 2]])
    problem = cp.Problem(cp.Minimize(cp.quad_form(v, P)), [cp.sum(v) == 2, v >= 0])
    assert dual_function(problem)({"nu": -6}) == pytest.approx(6)
