"""Course problems whose duals need a closed form, as printed and as solved."""

import cvxpy as cp
import numpy as np
import pytest

import convexsvm as cs

pytestmark = pytest.mark.filterwarnings("ignore:Forming a nonconvex")


def sample_normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def minimize(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def build_scalar_qcqp():
    x = cp.Variable()
    return minimize(x**2 + 1, x**2 - 6 * x + 8 <= 0), locals()


def build_factored_qcqp():
    x = cp.Variable()
    return minimize(x**2 + 1, (x - 2) * (x - 4) <= 0), locals()


def build_definite_qp():
    P, A, b, x = np.diag([1.0, 2, 3]) + 0.5, sample_normal(2, 3), -np.ones(2), cp.Variable(3)
    return minimize(cp.quad_form(x, P), A @ x <= b), locals()


def build_ball_projection():
    a, x = np.array([3.0, 4, 0]), cp.Variable(3)
    return minimize(cp.sum_squares(x - a), cp.sum_squares(x) <= 1), locals()


def build_constrained_least_squares():
    A, b, x = sample_normal(5, 3), sample_normal(5), cp.Variable(3)
    G, h = sample_normal(2, 3), sample_normal(2)
    return minimize(cp.sum_squares(A @ x - b), G @ x == h), locals()


def build_data_description():
    X, c, R, xi = sample_normal(12, 2), cp.Variable(2), cp.Variable(), cp.Variable(12)
    constraints = [cp.sum_squares(X[i] - c) <= R + xi[i] for i in range(12)]
    return minimize(R + 0.4 * cp.sum(xi), *constraints, xi >= 0), locals()


def build_enclosing_ball():
    X, c, R = sample_normal(12, 2), cp.Variable((1, 2)), cp.Variable()
    return minimize(R, cp.sum_squares(X - c, axis=1) <= R), locals()


def build_indexed_lp():
    x = cp.Variable(2)
    constraints = [x[0] + 2 * x[1] <= 4, 3 * x[0] + x[1] <= 7, x >= 0]
    return cp.Problem(cp.Maximize(5 * x[0] + 4 * x[1]), constraints), locals()


def build_quartic():
    x = cp.Variable()
    return minimize(x**4, x >= 1), locals()


def build_reciprocal_cost():
    c, x = np.array([1.0, 2, 3]), cp.Variable(3)
    return minimize(c @ cp.inv_pos(x), cp.sum(x) == 1), locals()


def build_square_root_utility():
    p, x = np.array([1.0, 2, 3]), cp.Variable(3)
    return cp.Problem(cp.Maximize(cp.sum(cp.sqrt(x))), [p @ x <= 1]), locals()


def build_relative_entropy():
    A, q, x = sample_normal(2, 4), np.array([0.4, 0.3, 0.2, 0.1]), cp.Variable(4)
    b = A @ q[::-1]
    return minimize(cp.sum(cp.rel_entr(x, q)), A @ x == b, cp.sum(x) == 1), locals()


def build_d_optimal_design():
    V, x = sample_normal(2, 5), cp.Variable(5)
    return minimize(-cp.log_det(V @ cp.diag(x) @ V.T), x >= 0, cp.sum(x) == 1), locals()


def build_covering_ellipsoid():
    A, X = sample_normal(5, 2), cp.Variable((2, 2), symmetric=True)
    return minimize(-cp.log_det(X), cp.diag(A @ X @ A.T) <= 1), locals()


def build_two_way_partitioning():
    W, x = np.ones((3, 3)) - np.eye(3), cp.Variable(3)
    return minimize(cp.quad_form(x, W), cp.square(x) == 1), locals()


def build_partitioning_in_a_loop(n=12):
    W, x = np.ones((n, n)) - np.eye(n), cp.Variable(n)
    return minimize(cp.quad_form(x, W), *(x[i] ** 2 == 1 for i in range(n))), locals()


def build_trust_region():
    A, b, x = np.diag([-3.0, 1]), np.array([1.0, 0]), cp.Variable(2)
    return minimize(cp.quad_form(x, A) + 2 * b @ x, cp.sum_squares(x) <= 1), locals()


def build_largest_eigenvalue():
    A, x = np.array([[2.0, 1], [1, 2]]), cp.Variable(2)
    return cp.Problem(cp.Maximize(x.T @ A @ x), [x.T @ x == 1]), locals()


def build_saddle():
    x1, x2 = cp.Variable(), cp.Variable()
    return minimize(x1 * x2, x1**2 + x2**2 <= 1), locals()


EXPECTED_LINES = {
    build_scalar_qcqp: ["1 + 8λ − 9λ²/(1 + λ)", "λ ≥ 0"],
    build_factored_qcqp: ["1 + 8λ − 9λ²/(1 + λ)", "λ ≥ 0"],
    build_definite_qp: ["−bᵀλ − ¼λᵀAP⁻¹Aᵀλ", "λ ≥ 0"],
    build_ball_projection: ["‖a‖² − λ − ‖a‖²/(1 + λ)", "λ ≥ 0"],
    build_constrained_least_squares: ["‖b‖² − hᵀν − ¼(Gᵀν − 2Aᵀb)ᵀ(AᵀA)⁻¹(Gᵀν − 2Aᵀb)"],
    build_data_description: ["Σᵢ λᵢ‖xᵢ‖² − ‖Σᵢ λᵢxᵢ‖²", "Σᵢ λᵢ = 1", "0 ≤ λᵢ ≤ 0.4,  i = 1…12"],
    build_enclosing_ball: ["sum(X², axis=1)ᵀλ − ‖(Xᵀλ)ᵀ‖²", "1ᵀλ = 1", "λ ≥ 0"],
    build_indexed_lp: ["4λ₁ + 7λ₂", "λ₁ ≥ 0", "λ₂ ≥ 0", "λ₁ + 3λ₂ ≥ 5", "2λ₁ + λ₂ ≥ 4"],
    build_quartic: ["λ − 3(λ/4)^(4/3)", "λ ≥ 0"],
    build_reciprocal_cost: ["2·1ᵀ√(νc) − ν", "ν ≥ 0"],
    build_square_root_utility: ["λ + ¼·1ᵀ(1/(λp))", "λ ≥ 0"],
    build_relative_entropy: ["−bᵀν₁ − ν₂ − qᵀexp(−Aᵀν₁ − ν₂ − 1)"],
    build_d_optimal_design: ["log det(U) + 2 − ν", "U, ν", "U ⪰ 0", "diag(VᵀUV) ≤ ν"],
    build_covering_ellipsoid: ["log det(Aᵀ·Diag(λ)A) + 2 − 1ᵀλ", "λ ≥ 0"],
    build_two_way_partitioning: ["−1ᵀν", "W + Diag(ν) ⪰ 0"],
    build_partitioning_in_a_loop: ["−Σᵢ νᵢ", "W + Diag(ν) ⪰ 0"],
    build_trust_region: ["−λ − bᵀ(A + λI)†b", "A + λI ⪰ 0", "λ ≥ 0"],
    build_largest_eigenvalue: ["ν", "νI − A ⪰ 0"],
    build_saddle: ["−λ", "[λ, 0.5; 0.5, λ] ⪰ 0", "λ ≥ 0"],
}
# d* of the problems that cvxpy cannot solve.
DUAL_VALUES = {
    build_factored_qcqp: 5,
    build_two_way_partitioning: -3,
    build_partitioning_in_a_loop: -12,
    build_trust_region: -5,
    build_largest_eigenvalue: 3,
    build_saddle: -0.5,
}


@pytest.mark.parametrize("build", EXPECTED_LINES)
def test_dual_has_expected_form_and_value(build):
    problem, names = build()
    dual = cs.dual(problem, names=names)
    assert [row[1] for row in dual.halves[1].format_rows("unicode")] == EXPECTED_LINES[build]
    expected = DUAL_VALUES.get(build) or problem.solve(solver="CLARABEL")
    assert dual.problem.solve() == pytest.approx(expected, rel=1e-6)
    assert dual.steps.text("ascii").isascii()


def test_indexed_lp_has_one_scalar_constraint_per_entry():
    problem, _ = build_indexed_lp()
    dual = cs.dual(problem)
    dual.problem.solve()
    assert [each.shape for each in dual.problem.constraints] == [()] * 4
    entries = {c.index: c.constraint.dual_value for c in dual.derivation.constraints if c.index}
    assert entries == pytest.approx({(0,): 2, (1,): 1})
