"""compute_sensitivity and the readings of sensitivities(), against closed forms and re-solves."""

import runpy

import cvxpy as cp
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import convexsvm as cs
from convexsvm.duality.refinement.linear_program import LinearProgram
from convexsvm.duality.refinement.parametric import ParametricAnalysis

pytestmark = pytest.mark.filterwarnings("error")

DERIVATIVES = ["left_derivative", "right_derivative"]
RANGES = ["allowable_decrease", "allowable_increase"]


def get_record(table, name, columns):
    return table.loc[table.constraint == name, columns].to_numpy(dtype=float).squeeze()


def build_dispatch_problem(megawatt=1.0, dollar=1.0):
    """Three generators of 100 MW, at 10, 50 and 200 per MW, and a demand of exactly 100 MW."""
    output, demand = cp.Variable(3, name="p"), cp.Parameter(value=100 * megawatt)
    balance = (cp.sum(output) == demand).set_label("balance")
    cost = dollar / megawatt * np.array([10, 50, 200]) @ output
    return cp.Problem(cp.Minimize(cost), [balance, output >= 0, output <= 100 * megawatt]), demand


def test_textbook_lp_matches_published_ranging():
    """The Wyndor Glass problem of Hillier and Lieberman."""
    x = cp.Variable(2, nonneg=True, name="x")
    hours = (np.array([[1, 0], [0, 2], [3, 2]]) @ x <= np.array([4, 12, 18])).set_label("hours")
    table = cs.compute_sensitivity(cp.Problem(cp.Maximize(3 * x[0] + 5 * x[1]), [hours]))
    assert list(table) == [
        "constraint",
        "index",
        "slack",
        "binding",
        "multiplier",
        *DERIVATIVES,
        *RANGES,
    ]
    assert table.constraint.tolist() == ["hours"] * 3 + ["x ≥ 0"] * 2
    assert table["index"].tolist() == [(0,), (1,), (2,), (0,), (1,)]
    assert table.binding.tolist() == [False, True, True, False, False]
    expected = [
        [2, 0, 0, 0, 2, np.inf],
        [0, 1.5, 1.5, 1.5, 6, 6],
        [0, 1, 1, 1, 6, 6],
        [2, 0, 0, 0, np.inf, 2],
        [6, 0, 0, 0, np.inf, 6],
    ]
    actual = table[["slack", "multiplier", *DERIVATIVES, *RANGES]].to_numpy()
    assert actual == pytest.approx(np.array(expected))
    assert x.value is None and hours.dual_value is None


@pytest.mark.parametrize(("megawatt", "dollar"), [(1, 1), (1e6, 1e-6), (1e-7, 1e8)])
def test_breakpoint_has_two_derivatives_in_any_units(megawatt, dollar):
    table = cs.compute_sensitivity(build_dispatch_problem(megawatt, dollar)[0])
    assert get_record(table, "balance", DERIVATIVES) * megawatt / dollar == pytest.approx([10, 50])
    assert get_record(table, "balance", RANGES) / megawatt == pytest.approx([100, 100])


def test_infeasible_side_has_infinite_derivative_and_no_range():
    problem, demand = build_dispatch_problem()
    demand.value = 300
    record = get_record(cs.compute_sensitivity(problem), "balance", DERIVATIVES + RANGES)
    assert record == pytest.approx([200, np.inf, 100, 0])


def test_slacks_and_multipliers_are_those_of_certified_solution():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [cp.sum(x) >= 1, 2 * cp.sum(x) >= 2, x >= 0])
    problem.solve(cp.HIGHS)
    table = cs.compute_sensitivity(problem)
    assert table.slack[2:].tolist() == pytest.approx(x.value)
    assert sorted(table.binding[2:]) == [False, True]
    assert table.multiplier[:2].tolist() == pytest.approx(
        [c.dual_value for c in problem.constraints[:2]]
    )


def build_random_problem(seed, kind):
    """Small integer data make degenerate vertices and ties common."""
    rng = np.random.default_rng(seed)
    A, feasible = rng.integers(-1, 3, (5, 3)).astype(float), rng.integers(0, 3, 3)
    b = cp.Parameter(5, value=A @ feasible + rng.integers(0, 2, 5) * (np.arange(5) > 0))
    x, c = cp.Variable(3, bounds=[0, 3]), rng.integers(-2, 3, 3)
    cost = {
        "LP": c @ x,
        "piecewise linear": cp.norm1(x - c) + cp.max(x),
        "QP": cp.sum_squares(x - c),
        "singular QP": cp.square(x[0] - x[1]) + c @ x,
    }[kind]
    objective = cp.Minimize(cost) if seed % 2 else cp.Maximize(-cost)
    constraints = [A[0] @ x == b[0], A[1:3] @ x <= b[1:3], -A[3:] @ x >= -b[3:]]
    return cp.Problem(objective, constraints), b


def solve_shifted(problem, parameter, shift):
    original = parameter.value
    parameter.value = original + shift
    value = problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    parameter.value = original
    return value


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["LP", "piecewise linear", "QP", "singular QP"])
def test_derivatives_and_ranges_match_resolves(kind, seed):
    problem, b = build_random_problem(seed, kind)
    table, optimum = cs.compute_sensitivity(problem), solve_shifted(problem, b, 0)
    for index, orientation in enumerate([1, 1, 1, -1, -1]):
        for side, derivative, limit in zip(
            (-1, 1), table.loc[index, DERIVATIVES], table.loc[index, RANGES], strict=True
        ):
            direction = orientation * side * np.eye(5)[index]
            if np.isinf(derivative):
                assert (limit, solve_shifted(problem, b, 0.01 * direction)) == (
                    0,
                    side * derivative,
                )
                continue
            assert limit > 1e-3
            end = min(limit, 20.0) * (1 - 1e-6)
            steps = np.array([end / 2, end, end + 0.3])
            values = np.array([solve_shifted(problem, b, step * direction) for step in steps])
            curvatures = (values - optimum - side * derivative * steps) / steps**2
            expected = curvatures[0] if "QP" in kind else 0.0
            assert curvatures[:2] == pytest.approx([expected] * 2, abs=1e-5)
            assert np.isinf(limit) or abs(curvatures[2] - expected) > 1e-6


v, S = cp.Variable(2), cp.Variable((2, 2), symmetric=True)
# Each problem as a function of t, which is added to the right side of its first constraint.
NONLINEAR_PROBLEMS = {
    "ball": lambda t: (v[0] + v[1], [cp.norm(v) <= 1 + t]),
    "cone": lambda t: (v[0] + v[1], [cp.SOC(cp.Constant(1 + t), v)]),
    "ball at a corner": lambda t: (-v[0] - 2 * v[1], [cp.norm(v) <= 5 + t, v <= [3, 4]]),
    "corner on a ball": lambda t: (-v[0] - 2 * v[1], [v[1] <= 4 + t, v[0] <= 3, cp.norm(v) <= 5]),
    "one ball twice": lambda t: (v[0] + 2 * v[1], [cp.norm(v) <= 1 + t, cp.sum_squares(v) <= 1]),
    "apex of a norm": lambda t: (cp.norm(v) + 0.5 * v[1], [v[0] == t]),
    "entropy": lambda t: (-cp.sum(cp.entr(v)), [cp.sum(v) == 0.5 + t]),
    "exponential at a corner": lambda t: (cp.sum(cp.exp(v)), [cp.sum(v) >= 2 + t, v >= 1]),
    "power cone": lambda t: (cp.pnorm(v, 3, approx=False), [v[0] == t]),
    "inactive": lambda t: (cp.log_sum_exp(v) + cp.sum_squares(v), [v[0] <= 1 + t]),
    "semidefinite": lambda t: (cp.trace(S), [S[0, 1] == 1 + t, S >> 0]),
    "tied eigenvalues": lambda t: (cp.lambda_max(S), [S[0, 0] == 1 + t, S[1, 1] == 1]),
    "boundary of feasibility": lambda t: (cp.norm(v - 3), [v[0] <= 1 + t, v[0] >= 1]),
}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", NONLINEAR_PROBLEMS)
def test_nonlinear_derivatives_match_finite_differences(name):
    def build_problem(t):
        cost, constraints = NONLINEAR_PROBLEMS[name](t)
        return cp.Problem(cp.Minimize(cost), constraints)

    record = cs.compute_sensitivity(build_problem(0.0)).iloc[0]
    values = [build_problem(t).solve(cp.CLARABEL) for t in (-1e-3, 0.0, 1e-3)]
    assert record[DERIVATIVES].tolist() == pytest.approx(np.diff(values) / 1e-3, abs=3e-3)
    assert record[RANGES].isna().all()
    assert record.binding == (name != "inactive")


def test_matrix_constraint_is_indexed_by_entry():
    X, costs = cp.Variable((2, 3)), np.arange(1.0, 7).reshape(2, 3)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(costs, X))), [X >= 1])
    table = cs.compute_sensitivity(problem)
    assert table.right_derivative.tolist() == pytest.approx([costs[i] for i in table["index"]])


def test_infinite_bound_is_never_binding():
    problem = cp.Problem(cp.Maximize(v[0] - v[1] ** 2), [v <= np.array([1, np.inf])])
    table = cs.compute_sensitivity(problem)
    assert table.binding.tolist() == [True, False]
    assert table.slack.tolist() == [0, np.inf]


def test_bound_that_convexity_needs_is_omitted():
    x, y = cp.Variable(nonneg=True), cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.square(x + cp.abs(y))), [y >= 2])
    assert cs.compute_sensitivity(problem).right_derivative.tolist() == pytest.approx([4])


def test_perspective_keeps_its_scale_nonnegative():
    x, s = cp.Variable(), cp.Variable(nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.perspective(cp.square(x), s) + s), [x >= 1])
    assert cs.compute_sensitivity(problem).right_derivative.tolist() == pytest.approx([2], rel=1e-4)


def test_unconstrained_problem_gives_empty_table():
    assert cs.compute_sensitivity(cp.Problem(cp.Minimize(cp.sum_squares(v - 1)))).shape == (0, 9)


def test_svm_multipliers_are_reported():
    svm = cs.slack_svm([[-1], [1], [3]], [-1, 1, 1], C=10)
    table = cs.compute_sensitivity(svm)
    assert get_record(table, "alpha", "multiplier") == pytest.approx([0.5, 0.5, 0])


@pytest.mark.parametrize("status", ["infeasible", "unbounded"])
def test_problem_without_optimum_raises(status):
    constraints = [v >= 1, v <= 0] if status == "infeasible" else [v <= 0]
    with pytest.raises(cs.NotSolvedError, match=status):
        cs.compute_sensitivity(cp.Problem(cp.Minimize(cp.sum(v)), constraints))


def test_reading_at_breakpoint_gives_both_derivatives():
    problem, _ = build_dispatch_problem()
    problem.solve(cp.CLARABEL)
    reading = cs.dual_function(problem).sensitivities()["balance"].reading
    assert reading.startswith("p* rises by 50 per unit added to the right side of")
    assert reading.endswith("and falls by 10 per unit subtracted from it")


def test_rates_follow_changed_parameter():
    problem, demand = build_dispatch_problem()
    problem.solve(cp.CLARABEL)
    g = cs.dual_function(problem)
    earlier = g.sensitivities()["balance"]
    demand.value = 250
    assert g.sensitivities()["balance"].rate == pytest.approx(200)
    assert get_record(cs.compute_sensitivity(problem), "balance", "multiplier") == pytest.approx(
        -200
    )
    assert earlier.reading.endswith("if the multiplier is unique")
    demand.value = 400
    with pytest.raises(cs.NotSolvedError, match="infeasible"):
        g.sensitivities()


def test_svm_rates_follow_changed_hyperparameter():
    svm = cs.slack_svm([[-1], [1]], [-1, 1], C=10)
    svm.solve()
    svm.param_dict["C"].value = 0.25
    assert cs.dual_function(svm).sensitivities()["alpha"].rate == pytest.approx([0.25, 0.25])


def test_variables_cleared_by_another_problem():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(3 * x), [x >= 1])
    problem.solve()
    cp.Problem(problem.objective, [*problem.constraints, x <= 0]).solve()
    assert cs.compute_sensitivity(problem).right_derivative[0] == pytest.approx(3)


@pytest.fixture
def lp_costs(monkeypatch):
    """The cost vector of every LP that the analysis solves."""
    costs, minimize = [], LinearProgram.minimize

    def record_cost(program, cost):
        costs.append(cost)
        return minimize(program, cost)

    monkeypatch.setattr(LinearProgram, "minimize", record_cost)
    return costs


def test_inactive_absolute_value_bounds_share_one_lp(lp_costs):
    target, x = np.linspace(-2, 2, 40), cp.Variable()
    band = (cp.abs(x - target) <= 5).set_label("band")
    table = cs.compute_sensitivity(cp.Problem(cp.Minimize(cp.square(x - 1)), [band]))
    assert table.allowable_decrease.to_numpy() == pytest.approx(5 - abs(1 - target))
    assert len(lp_costs) == 1


def test_degenerate_block_does_not_disable_ratio_tests_elsewhere(lp_costs):
    x, z, floors = cp.Variable(40), cp.Variable(), np.linspace(0, 2, 40)
    constraints = [(x >= floors).set_label("floor"), x <= 3, z >= 1, 2 * z >= 2]
    table = cs.compute_sensitivity(cp.Problem(cp.Minimize(cp.sum(x) + z), constraints))
    assert get_record(table, "floor", "allowable_increase") == pytest.approx(3 - floors)
    assert len(lp_costs) <= 8  # for the two constraints on z


def test_range_of_ill_conditioned_qp_ends_at_its_breakpoint(shared, pytestconfig):
    """Re-solves put the change of curvature between 0.024 and 0.036."""
    readers = runpy.run_path(pytestconfig.rootpath / "benchmarks" / "problem_files.py")
    problem = readers["read_maros_meszaros"](shared / "data/maros_meszaros/QPCBOEI2.mat")
    record = cs.compute_sensitivity(problem).iloc[291]
    assert record.right_derivative == pytest.approx(118.3495)
    assert 0.024 < record.allowable_increase < 0.036


def build_permuted_qp(path, seed, shifts=0.0):
    """Return a Maros-Meszaros QP in permuted, rescaled variables. Its equalities come first."""
    data = scipy.io.loadmat(path, spmatrix=False)
    P, A = (sp.csr_array(data[name].astype(float)) for name in "PA")
    # The files' rounding errors make some of the problems infeasible in exact arithmetic.
    q, low, high = (data[name].astype(float).ravel().round(9) for name in "qlu")
    rng, x = np.random.default_rng(seed), cp.Variable(len(q))
    order = rng.permutation(len(q))
    S = sp.diags_array(2.0 ** rng.integers(-3, 4, len(q)), format="csr")[:, order]
    P, A, is_equality = S.T @ P @ S, A @ S, low == high
    has_low, has_high = ~is_equality & (low > -1e19), ~is_equality & (high < 1e19)
    constraints = [
        A[is_equality] @ x == low[is_equality] + shifts,
        A[has_low] @ x >= low[has_low],
        A[has_high] @ x <= high[has_high],
    ]
    return cp.Problem(cp.Minimize(cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ S @ x), constraints)


@pytest.mark.parametrize(
    ("name", "seeds"), [("QSHARE2B", (0, 1)), ("QPCBOEI2", (1, 2)), ("QRECIPE", (1, 2))]
)
def test_table_is_invariant_under_change_of_variables(shared, name, seeds):
    path = shared / f"data/maros_meszaros/{name}.mat"
    first, second = (
        cs.compute_sensitivity(build_permuted_qp(path, seed))[DERIVATIVES + RANGES].to_numpy()
        for seed in seeds
    )
    assert first == pytest.approx(second, rel=1e-6, abs=1e-9)


def test_derivatives_of_ill_conditioned_qp_match_exact_resolves(shared):
    path, index, step = shared / "data/maros_meszaros/QSHARE2B.mat", 10, 1e-9
    problem = build_permuted_qp(path, 0)
    record = cs.compute_sensitivity(problem).iloc[index]
    for column, sign in zip(DERIVATIVES, (-1, 1), strict=True):
        shifts = sign * step * np.eye(problem.constraints[0].size)[index]
        shifted = build_permuted_qp(path, 0, shifts)
        assert cs.solve_and_certify(shifted, exact=True).verdict == "optimal"
        assert record[column] == pytest.approx(-shifted.constraints[0].dual_value[index], rel=1e-6)


def test_range_that_cannot_be_established_raises(monkeypatch):
    monkeypatch.setattr(ParametricAnalysis, "_maximize_steps", lambda *_: np.zeros(1))
    x = cp.Variable()
    with pytest.raises(cs.NotSolvedError, match="range could not be established"):
        cs.compute_sensitivity(cp.Problem(cp.Minimize(x), [x >= 1, 2 * x >= 2]))


def test_linear_program_omits_columns_fixed_at_zero():
    size = 500
    program = LinearProgram(sp.csr_array(np.ones((1, size))))
    for index in range(size):
        upper = np.eye(1, size, index)[0] * 2
        program.set_bounds((-np.inf, 1.0), (0.0, upper))
        assert program.minimize(-np.ones(size)) == pytest.approx(upper / 2)
    assert program._highs.getNumCol() < size / 2
