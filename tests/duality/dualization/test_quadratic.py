"""Closed forms and non-convex duals, against a Lagrangian that is expanded numerically."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import convexsvm as cs
from convexsvm.duality.expressions.evaluator import Evaluator

pytestmark = pytest.mark.filterwarnings(
    "ignore:Solution may be inaccurate",
    "ignore:Forming a nonconvex",
    "ignore:.*not DPP",
    "ignore:.*CPP backend",
)

generator = np.random.default_rng(0)
x, y, t = cp.Variable(3, name="x"), cp.Variable(3, name="y"), cp.Variable(name="t")
column, M, long = cp.Variable((3, 1)), cp.Variable((2, 3), name="M"), cp.Variable(11)
A, B, a = generator.normal(size=(4, 3)), generator.normal(size=(3, 3)), generator.normal(size=3)
P, W = B @ B.T + np.eye(3), B + B.T
gamma, shift = cp.Parameter(nonneg=True, value=0.7), cp.Parameter(3, value=a)
scalars = [cp.Variable() for _ in range(3)]
matrix_parameter = cp.Parameter((3, 3), value=B)

CONVEX = {
    "square": (t - 2) ** 2,
    "scaled square": 3 * cp.square(1 - 2 * t),
    "broadcast scalar": cp.sum_squares(t - a),
    "entrywise": cp.square(x - a),
    "weighted": cp.multiply([1, 2, 3], cp.square(x + 1)),
    "shifted": cp.sum_squares(a - x),
    "shifted by a parameter": gamma * cp.sum_squares(x - shift),
    "squared norm": cp.norm(x - a) ** 2,
    "quotient": cp.quad_over_lin(x - 1, 3),
    "quad_form": cp.quad_form(x - a, P),
    "sparse quad_form": cp.quad_form(x, sp.csc_array(P)),
    "negated concave": -cp.quad_form(x, -P),
    "composed quad_form": cp.quad_form(B @ x + 1, P),
    "residual": cp.sum_squares(A @ x - 1),
    "row residual": cp.sum_squares(x @ A.T - 1),
    "scaled entries": cp.sum_squares(cp.multiply(a, x) - 1),
    "functional": (a @ x - 1) ** 2,
    "total": cp.sum(x) ** 2,
    "entries": (x[0] - 1) ** 2 + 2 * x[2] ** 2,
    "slice": cp.sum_squares(x[1:] - 1),
    "reversed": cp.square(x[::-1] - a),
    "coupled entries": (x[0] - x[1] + 1) ** 2,
    "coupled variables": cp.sum_squares(x - y + t - 1),
    "stack": cp.sum_squares(cp.hstack([x, 2, t - 1])),
    "column": cp.sum_squares(A @ column - 1) + cp.quad_form(column, P),
    "matrix": cp.sum_squares(M - A[:2]),
    "transposed matrix": cp.square(M.T - B[:, :2]),
    "matrix rows": cp.sum_squares(M - 1, axis=1),
    "matrix product": cp.sum_squares(M @ B - 1),
    "distances": cp.sum_squares(A - x, axis=1),
    "distances by norm": cp.norm(A - x[None], axis=1) ** 2,
    "distances by column": cp.sum(cp.square(A.T - column), axis=0),
}
NOT_DCP = {
    "factored": (t - 2) * (t - 4),
    "first power": t**1 + t * t,
    "concave": -((t - 1) ** 2),
    "inner product": x.T @ x,
    "shifted inner product": (x - a) @ (x + 1),
    "column inner product": column.T @ column + column.T @ W @ column,
    "indefinite": cp.quad_form(x - a, W),
    "indefinite by matmul": x @ W @ x,
    "asymmetric": x @ (B @ x + a),
    "bilinear": (x + 1) @ B @ y,
    "two maps": (A @ x - 1) @ (A[::-1] @ x + 2),
    "two functionals": (a @ x) * (B[0] @ x + 1),
    "total times entry": cp.sum(x) * x[0],
    "binary": cp.multiply(x, 1 - x),
    "entry product": 3 * x[0] * x[1] - x[2] * t,
    "scalar times vector": t * x,
    "permuted": cp.multiply(x, x[::-1]),
    "outer": cp.outer(x, x - 1),
    "gram": M @ M.T,
    "matrix times vector": M @ (x + 1),
    "vector times matrix": (x + 1) @ M.T,
    "trace": cp.trace(M.T @ M @ W),
    "entrywise matrix": cp.multiply(M, M[::-1] + 1),
    "parameter weight": gamma * x[0] * x[1],
    "parameter shift": (x - shift) @ (y + shift),
    "parameter matrix": x @ (matrix_parameter @ x),
    "parameter in operand": x @ (matrix_parameter @ y),
    "stacked scalars": cp.quad_form(cp.hstack(scalars), W) + scalars[0] * (scalars[0] - 1),
    "matrix entries": cp.hstack([M[0, 1] * M[0, 1], -(M[1, 0] ** 2)]) + cp.quad_form(x, W),
    "cycle": sum(long[i] * long[i - 1] for i in range(11)),
    "long slices": cp.multiply(long[1:], long[:-1] + t),
    "long entries": -cp.hstack([long[i] ** 2 for i in range(11)]),
}


def expand_quadratic(expression, variables):
    """Return the matrix Q of each entry, such that the entry is [x; 1]ᵀQ[x; 1]."""
    sizes = [variable.size for variable in variables]

    def evaluate(vector):
        parts = np.split(vector, np.cumsum(sizes)[:-1])
        for variable, part in zip(variables, parts, strict=True):
            variable.value = part.reshape(variable.shape)
        return np.ravel(expression.value)

    basis = np.eye(sum(sizes))
    constant, plus, minus = (
        evaluate(0 * basis[0]),
        [*map(evaluate, basis)],
        [*map(evaluate, -basis)],
    )
    Q = np.zeros((len(basis) + 1, len(basis) + 1, expression.size))
    Q[-1, -1] = constant
    for i, j in zip(*np.triu_indices(len(basis)), strict=True):
        Q[i, j] = Q[j, i] = (evaluate(basis[i] + basis[j]) - plus[i] - plus[j] + constant) / 2
        Q[i, -1] = Q[-1, i] = (plus[i] - minus[i]) / 4
    return np.moveaxis(Q, -1, 0)


def solve_shor_relaxation(problem):
    """Return the value of the semidefinite relaxation, which is the dual of the dual."""
    variables = problem.variables()
    Z = cp.Variable((sum(v.size for v in variables) + 1,) * 2, PSD=True)

    def lift_quadratic(expression):
        return expand_quadratic(expression, variables).reshape(expression.size, -1) @ cp.vec(Z, "C")

    constraints = [
        lift_quadratic(each.expr) == 0
        if isinstance(each, cp.constraints.Equality)
        else lift_quadratic(each.expr) <= 0
        for each in problem.constraints
    ]
    objective = type(problem.objective)(cp.sum(lift_quadratic(problem.objective.expr)))
    return cp.Problem(objective, [*constraints, Z[-1, -1] == 1]).solve(solver="CLARABEL")


def build_problems(expression):
    """Yield bounded, strictly feasible problems that contain `expression`."""
    variables = expression.variables()
    random = np.random.default_rng(expression.size)
    ball = sum(cp.sum_squares(v) for v in variables) <= 9
    linear = sum(cp.sum(cp.multiply(random.normal(size=v.shape), v)) for v in variables)
    distance = sum(cp.sum_squares(v - 1) for v in variables)
    weighted = cp.sum(cp.multiply(random.uniform(0.5, 2, expression.shape), expression))
    level = Evaluator().fill_values(dict.fromkeys(variables, 0.1)).evaluate(expression) + 0.2
    yield cp.Problem(cp.Minimize(weighted + linear), [ball])
    yield cp.Problem(cp.Maximize(-distance - linear), [expression <= level])
    yield cp.Problem(cp.Minimize(cp.sum(expression) + 9 * distance), [linear == 1])


@pytest.mark.parametrize("name", [*CONVEX, *NOT_DCP])
def test_dual_value_equals_shor_relaxation(name):
    in_objective, _, strictly_convex = build_problems((CONVEX | NOT_DCP)[name])
    for problem in (in_objective, strictly_convex):
        dual = cs.dual(problem)
        assert dual.problem.solve() == pytest.approx(
            solve_shor_relaxation(problem), rel=2e-6, abs=2e-6
        )


@pytest.mark.parametrize("name", [*CONVEX, *NOT_DCP])
def test_dual_function_and_gradient_match_numeric_lagrangian(name):
    _, problem, _ = build_problems((CONVEX | NOT_DCP)[name])
    (constraint,), variables = problem.constraints, problem.variables()
    multiplier = np.random.default_rng(1).uniform(0.01, 0.05, constraint.shape)
    lagrangian = cp.sum(cp.multiply(multiplier, constraint.expr)) - problem.objective.expr
    (Q,) = expand_quadratic(lagrangian, variables)
    infimum = Q[-1, -1] - Q[-1, :-1] @ np.linalg.solve(Q[:-1, :-1], Q[-1, :-1])
    g = cs.dual_function(problem)
    assert g({constraint: multiplier}) == pytest.approx(-infimum, rel=1e-6)
    if not g.derivation.is_convex:
        values = [np.arange(v.size).reshape(v.shape) + 0.5 for v in variables]
        point = Evaluator(
            [*zip(variables, values, strict=True), (g.multipliers[constraint], multiplier)]
        )
        gradients = {
            each.variable: point.evaluate(each.gradient) for each in g.derivation.stationarity
        }
        expected = 2 * Q[:-1] @ np.concatenate([*map(np.ravel, values), [1]])
        assert np.concatenate([gradients[v].ravel() for v in variables]) == pytest.approx(expected)


@pytest.mark.parametrize("name", CONVEX)
def test_definite_qcqp_has_only_its_multipliers(name):
    _, problem, _ = build_problems(CONVEX[name])
    dual = cs.dual(problem)
    assert dual.problem.variables() == [dual.multipliers[problem.constraints[0]]]
    assert dual.problem.solve() == pytest.approx(problem.solve(solver="CLARABEL"), abs=1e-6)
    recovered = dual.recover_primal()
    for variable in problem.variables():
        assert recovered[variable.name()] == pytest.approx(variable.value, abs=1e-3)


@settings(max_examples=15)
@given(st.lists(st.sampled_from(sorted(NOT_DCP)[:9]), min_size=2, max_size=2), st.integers(0, 99))
def test_nonconvex_dual_bounds_feasible_points_and_equals_its_own_dual(names, seed):
    random = np.random.default_rng(seed)
    objective, function = (cp.sum(NOT_DCP[name]) for name in names)
    variables = [*dict.fromkeys([*objective.variables(), *function.variables()])]
    point = Evaluator((v, random.uniform(-0.3, 0.3, v.shape)) for v in variables)
    ball = sum(cp.sum_squares(v) for v in variables) <= 4
    problem = cp.Problem(cp.Minimize(objective), [function <= point.evaluate(function) + 0.1, ball])
    dual = cs.dual(problem).problem
    bound = dual.solve()
    assert bound <= point.evaluate(objective) + 1e-6
    assert cs.dual(dual).problem.solve() == pytest.approx(bound, rel=1e-5, abs=1e-6)
    multipliers = dict(zip(problem.constraints, random.uniform(0, [1, 30]), strict=True))
    assert cs.dual_function(problem)(multipliers) <= bound + 1e-6


def test_dual_function_is_finite_only_on_its_domain():
    matrix, z = np.diag([-3.0, 1.0]), cp.Variable(2)
    for linear, at_boundary in ((z[0], -np.inf), (z[1], -3.25)):
        problem = cp.Problem(cp.Minimize(cp.quad_form(z, matrix) + 2 * linear), [z @ z <= 1])
        g = cs.dual_function(problem)
        assert g({"lambda": 2.9}) == -np.inf
        assert g({"lambda": 3}) == pytest.approx(at_boundary)  # A + λI is singular
    g = cs.dual_function(cp.Problem(cp.Minimize(a @ x), [cp.quad_form(x, P) <= 1]))
    assert g({"lambda": 0}) == -np.inf


def test_dual_function_maximises_over_attribute_multipliers():
    z = cp.Variable(2, nonneg=True)
    problem = cp.Problem(cp.Minimize(z[0] * z[1] + cp.sum(z)), [z @ z <= 1])
    assert cs.dual_function(problem)({"lambda_1": 2}) == pytest.approx(-2, abs=1e-6)


def test_nonconvex_dual_follows_parameters():
    weight, center = cp.Parameter(value=1.0), cp.Parameter(3, value=a)
    problem = cp.Problem(cp.Minimize(weight * (x - center) @ x[::-1]), [x @ x <= 1])
    unconstrained = cp.Problem(cp.Minimize(weight * t * t + t), [t >= -1])
    duals = [cs.dual(each).problem for each in (problem, unconstrained)]
    for weight.value, center.value, expected in (
        (2.0, -a, -0.125),
        (0.0, a, -1),
        (-1.0, a, -np.inf),
    ):
        assert duals[0].solve() == pytest.approx(solve_shor_relaxation(problem), abs=1e-6)
        assert duals[1].solve() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("matrix", "is_inverted"),
    [
        (P, True),
        (np.diag([1e-8, 1, 1e8]) @ P @ np.diag([1e-8, 1, 1e8]), True),
        (A[:2].T @ A[:2], False),
        (A[:2].T @ A[:2] + 1e-9 * np.eye(3), False),
        (cp.Parameter((3, 3), PSD=True, value=P), False),
        (
            sp.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(60, 60), format="csc"),
            False,
        ),
    ],
)
def test_only_a_safely_definite_constant_matrix_is_inverted(matrix, is_inverted):
    z = cp.Variable(matrix.shape[0])
    problem = cp.Problem(cp.Minimize(cp.quad_form(z, cp.psd_wrap(matrix))), [cp.sum(z) == 1])
    assert (len(cs.dual(problem).problem.variables()) == 1) == is_inverted


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (cp.Problem(cp.Minimize(t * t * t)), r"contains t \* t \* t"),
        (cp.Problem(cp.Minimize(t * t + cp.abs(t))), r"contains abs\(t\)"),
        (cp.Problem(cp.Minimize(x[0] / t)), r"contains x\[0\] / t"),
        (cp.Problem(cp.Maximize(cp.square(cp.square(t)))), "not DCP"),
        (cp.Problem(cp.Minimize(t * t), [cp.SOC(t, x)]), "a SOC constraint"),
        (cp.Problem(cp.Maximize(cp.sum_squares(cp.Variable((2, 2), PSD=True)))), "PSD variable"),
    ],
)
def test_non_quadratic_problem_is_rejected_by_name(problem, cause):
    for function in (cs.dual, cs.dual_function, cs.certify):
        with pytest.raises(cs.UnsupportedError, match=cause):
            function(problem)


def test_large_nonconvex_problem_is_rejected_unless_it_is_separable():
    z = cp.Variable(5000)
    dual = cs.dual(cp.Problem(cp.Minimize(z.T @ z), [cp.sum(z) == 100]))
    assert dual.problem.solve() == pytest.approx(2)
    with pytest.raises(cs.TooLargeError, match="5000 entries"):
        cs.dual(cp.Problem(cp.Minimize(z @ z[::-1]), [z @ z <= 1]))


def test_large_nonconvex_problem_is_rejected_before_factorization_or_expansion(monkeypatch):
    x, y, matrix = cp.Variable(2001), cp.Variable(2001), np.eye(2001) - 1
    monkeypatch.delattr("convexsvm.duality.dualization.quadratic.hessian._compute_jacobians")
    constant = cp.Constant(matrix)
    monkeypatch.setattr(constant, "is_psd", lambda: pytest.fail("is_psd factorizes the matrix"))
    for objective in (cp.QuadForm(x, constant), x @ matrix @ y):
        with pytest.raises(cs.TooLargeError, match="limit is 2000"):
            cs.dual(cp.Problem(cp.Minimize(objective)))


def test_large_convex_quad_form_is_accepted():
    x = cp.Variable(2001)
    problem = cp.Problem(cp.Maximize(-cp.quad_form(x, np.eye(2001))), [x >= 1])
    assert cs.dual(problem).problem.is_dcp()


@pytest.mark.parametrize("offset", [1e3, 1e5])
def test_distant_data_keep_an_accurate_dual(offset):
    distance = cp.sum_squares(x - offset - np.array([3.0, 4, 0]))
    problem = cp.Problem(cp.Minimize(distance), [cp.sum_squares(x - offset) <= 1])
    assert cs.dual(problem).problem.solve() == pytest.approx(16, rel=1e-6)


def test_close_fit_keeps_an_accurate_dual():
    target = A @ (30 + a) + [0.1, -0.1, 0.2, 0]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ x - target)), [x >= 0])
    expected = np.linalg.lstsq(A, target)[1].item()
    assert cs.dual(problem).problem.solve() == pytest.approx(expected, rel=1e-6)
