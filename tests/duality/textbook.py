"""Textbook problems, each with its expected dual as text and as a cvxpy problem."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

rng = np.random.default_rng(0)
CONSTRAINT_COUNT, VARIABLE_COUNT = 4, 7


class Case(NamedTuple):
    primal: cp.Problem
    expected_lines: list[str]
    reference_dual: cp.Problem


def create_constant(name, value):
    return cp.Constant(value, name=name)


def sample_gram_matrix(order, rank):
    factor = rng.normal(size=(order, rank))
    return factor @ factor.T


def build_minimization(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def build_maximization(objective, *constraints):
    return cp.Problem(cp.Maximize(objective), list(constraints))


def solve_problem(problem):
    problem.solve(solver="CLARABEL", ignore_dpp=True)
    return problem.value


A = create_constant("A", rng.normal(size=(CONSTRAINT_COUNT, VARIABLE_COUNT)))
b = create_constant("b", A.value @ rng.dirichlet(np.ones(VARIABLE_COUNT)))
c = create_constant("c", rng.uniform(0.1, 1, VARIABLE_COUNT))
X = create_constant("X", rng.normal(size=(12, 5)))
y = create_constant("y", np.repeat([1.0, -1.0], 6))
gamma = cp.Parameter(nonneg=True, name="gamma", value=0.7)
x, w = cp.Variable(VARIABLE_COUNT, name="x"), cp.Variable(5, name="w")


def build_standard_lp():
    nu = cp.Variable(CONSTRAINT_COUNT)
    return Case(
        build_minimization(c @ x, A @ x == b, x >= 0),
        ["maximise −bᵀν", "Aᵀν + c ≥ 0"],
        build_maximization(-b @ nu, A.T @ nu + c >= 0),
    )


def build_inequality_lp():
    cost = create_constant("c", -A.value.T @ np.ones(CONSTRAINT_COUNT))
    lam = cp.Variable(CONSTRAINT_COUNT, nonneg=True)
    return Case(
        build_minimization(cost @ x, A @ x <= b),
        ["maximise −bᵀλ", "Aᵀλ + c = 0", "λ ≥ 0"],
        build_maximization(-b @ lam, A.T @ lam + cost == 0),
    )


def build_production_lp():
    usage, capacity = (
        create_constant("A", abs(A.value)),
        create_constant("b", np.arange(1.0, CONSTRAINT_COUNT + 1)),
    )
    multiplier = cp.Variable(CONSTRAINT_COUNT, nonneg=True)
    return Case(
        build_maximization(c @ x, (usage @ x <= capacity).set_label("y"), x >= 0),
        ["minimise bᵀy", "y ≥ 0", "Aᵀy ≥ c"],
        build_minimization(capacity @ multiplier, usage.T @ multiplier >= c),
    )


def build_qp():
    P = create_constant("P", sample_gram_matrix(VARIABLE_COUNT, 9))
    lam = cp.Variable(CONSTRAINT_COUNT, nonneg=True)
    return Case(
        build_minimization(0.5 * cp.quad_form(x, P) + c @ x, A @ x <= b),
        ["maximise −bᵀλ − ½(c + Aᵀλ)ᵀP⁻¹(c + Aᵀλ)", "λ ≥ 0"],
        build_maximization(-b @ lam - 0.5 * cp.matrix_frac(c + A.T @ lam, P.value)),
    )


def build_singular_qp():
    factor = rng.normal(size=(VARIABLE_COUNT, 2))
    P = create_constant("P", factor @ factor.T)
    nu, v = cp.Variable(CONSTRAINT_COUNT), cp.Variable(2)
    return Case(
        build_minimization(0.5 * cp.quad_form(x, cp.psd_wrap(P)) + c @ x, A @ x == b, x >= 0),
        ["maximise −bᵀν − ½zᵀPz", "Pz + Aᵀν + c ≥ 0"],
        build_maximization(-b @ nu - 0.5 * cp.sum_squares(v), factor @ v + A.T @ nu + c >= 0),
    )


def build_qcqp():
    P0, P1 = (
        create_constant("P_0", sample_gram_matrix(VARIABLE_COUNT, 9)),
        create_constant("P_1", sample_gram_matrix(VARIABLE_COUNT, 3)),
    )
    q0, q1, r = (
        create_constant("q_0", 5 * c.value),
        create_constant("q_1", rng.normal(size=VARIABLE_COUNT)),
        create_constant("r", -0.1),
    )
    lam, t = cp.Variable(nonneg=True), cp.Variable((1, 1))
    q = cp.reshape(q0 + lam * q1, (VARIABLE_COUNT, 1), order="F")
    return Case(
        build_minimization(
            0.5 * cp.quad_form(x, P0) + q0 @ x,
            0.5 * cp.quad_form(x, cp.psd_wrap(P1)) + q1 @ x + r <= 0,
        ),
        ["maximise rλ − ½(q₀ + λq₁)ᵀ(P₀ + λP₁)⁻¹(q₀ + λq₁)", "λ ≥ 0"],
        build_maximization(r * lam - 0.5 * t, cp.bmat([[P0 + lam * P1, q], [q.T, t]]) >> 0),
    )


def build_least_norm():
    nu = cp.Variable(CONSTRAINT_COUNT)
    return Case(
        build_minimization(cp.sum_squares(x), A @ x == b),
        ["maximise −bᵀν − ¼‖Aᵀν‖²"],
        build_maximization(-b @ nu - cp.sum_squares(A.T @ nu) / 4),
    )


def _build_norm_minimization(p, q, subscript):
    nu = cp.Variable(CONSTRAINT_COUNT)
    return Case(
        build_minimization(cp.norm(x, p), A @ x == b),
        ["maximise −bᵀν", f"‖Aᵀν‖{subscript} ≤ 1"],
        build_maximization(-b @ nu, cp.norm(A.T @ nu, q) <= 1),
    )


def build_basis_pursuit():
    return _build_norm_minimization(1, "inf", "∞")


def build_euclidean_norm():
    return _build_norm_minimization(2, 2, "₂")


def build_three_halves_norm():
    return _build_norm_minimization(1.5, 3, "₃")


def build_chebyshev_fit():
    u = cp.Variable(12)
    return Case(
        build_minimization(cp.norm_inf(X @ w - y)),
        ["maximise −yᵀu", "Xᵀu = 0", "‖u‖₁ ≤ 1"],
        build_maximization(y @ u, X.T @ u == 0, cp.norm1(u) <= 1),
    )


def build_ridge():
    u = cp.Variable(12)
    return Case(
        build_minimization(0.5 * cp.sum_squares(y - X @ w) + 0.5 * gamma * cp.sum_squares(w)),
        ["maximise yᵀu − ½‖u‖² − ‖Xᵀu‖²/(2γ)"],
        build_maximization(y @ u - cp.sum_squares(u) / 2 - cp.sum_squares(X.T @ u) / (2 * gamma)),
    )


def build_lasso():
    u = cp.Variable(12)
    return Case(
        build_minimization(0.5 * cp.sum_squares(y - X @ w) + gamma * cp.norm1(w)),
        ["maximise yᵀu − ½‖u‖²", "‖Xᵀu‖∞ ≤ γ"],
        build_maximization(
            0.5 * (cp.sum_squares(y) - cp.sum_squares(y - u)), cp.abs(X.T @ u) <= gamma
        ),
    )


def build_ridge_by_squared_norms():
    primal = build_minimization(0.5 * cp.norm(y - X @ w) ** 2 + 0.5 * gamma * cp.pnorm(w, 2) ** 2)
    return build_ridge()._replace(primal=primal)


def build_lasso_in_a_column():
    W = cp.Variable((5, 1), name="w")
    fit = cp.norm(create_constant("y", y.value[:, None]) - X @ W, "fro") ** 2
    return Case(
        build_minimization(0.5 * fit + gamma * cp.norm(W, 1)),
        ["maximise tr(yᵀu) − ½‖u‖²", "‖Xᵀu‖∞ ≤ γ"],
        build_lasso().reference_dual,
    )


def build_largest_box():
    lam, sides, lengths = (
        cp.Variable(),
        cp.Variable(3, name="x"),
        create_constant("c", np.array([1, 2, 4])),
    )
    return Case(
        build_maximization(cp.geo_mean(sides), lengths @ sides <= 1),
        ["minimise λ", "λc ≥ 0", "3·geo_mean(λc) ≥ 1", "λ ≥ 0"],
        build_minimization(lam, 3 * lam * 2 >= 1),
    )


def build_logistic_regression():
    u = cp.Variable(12)
    entropy = cp.sum(cp.entr(u) + cp.entr(1 - u))
    return Case(
        build_minimization(cp.sum(cp.logistic(-cp.multiply(y, X @ w))) + 0.5 * cp.sum_squares(w)),
        ["maximise −uᵀlog(u) − (1 − u)ᵀlog(1 − u) − ½‖Xᵀ(y∘u)‖²", "0 ≤ u ≤ 1"],
        build_maximization(entropy - cp.sum_squares(X.T @ cp.multiply(y, u)) / 2),
    )


def build_huber_regression():
    u, M = cp.Variable(12), cp.Parameter(nonneg=True, name="M", value=0.4)
    return Case(
        build_minimization(0.5 * cp.sum(cp.huber(y - X @ w, M))),
        ["maximise yᵀu − ½‖u‖²", "Xᵀu = 0", "|u| ≤ M"],
        build_maximization(y @ u - cp.sum_squares(u) / 2, X.T @ u == 0, cp.norm_inf(u) <= M),
    )


def build_maximum_entropy():
    lam, nu = cp.Variable(CONSTRAINT_COUNT, nonneg=True), cp.Variable()
    return Case(
        build_minimization(-cp.sum(cp.entr(x)), A @ x <= b, cp.sum(x) == 1),
        ["maximise −bᵀλ − ν − 1ᵀexp(−Aᵀλ − ν − 1)", "λ ≥ 0"],
        build_maximization(-b @ lam - nu - cp.sum(cp.exp(-A.T @ lam - nu - 1))),
    )


def build_water_filling():
    noise_levels = create_constant("alpha", c.value)
    lam, nu = cp.Variable(VARIABLE_COUNT, nonneg=True), cp.Variable()
    return Case(
        build_minimization(-cp.sum(cp.log(noise_levels + x)), x >= 0, cp.sum(x) == 1),
        ["maximise αᵀλ + 1ᵀlog(ν − λ) + 7 − ν·1ᵀα − ν", "λ ≤ ν", "λ ≥ 0"],
        build_maximization(
            cp.sum(cp.log(nu - lam)) + VARIABLE_COUNT - noise_levels @ (nu - lam) - nu
        ),
    )


def build_socp():
    f, gradient, d = (
        create_constant("f", rng.normal(size=5)),
        create_constant("c", rng.normal(size=5) / 9),
        create_constant("d", 5),
    )
    u, lam = cp.Variable(12), cp.Variable()
    return Case(
        build_minimization(f @ w, cp.norm(X @ w + y) <= gradient @ w + d),
        ["maximise yᵀu − dλ", "Xᵀu − λc + f = 0", "‖u‖₂ ≤ λ"],
        build_maximization(y @ u - d * lam, X.T @ u - lam * gradient + f == 0, cp.norm(u) <= lam),
    )


def build_standard_sdp():
    C, A1, A2 = (create_constant(name, sample_gram_matrix(3, 4)) for name in ("C", "A_1", "A_2"))
    b1, b2 = create_constant("b_1", np.trace(A1.value)), create_constant("b_2", np.trace(A2.value))
    S, nu = cp.Variable((3, 3), symmetric=True, name="X"), cp.Variable(2)
    return Case(
        build_minimization(cp.trace(C @ S), cp.trace(A1 @ S) == b1, cp.trace(A2 @ S) == b2, S >> 0),
        ["maximise −b₁ν₁ − b₂ν₂", "C + ν₁A₁ + ν₂A₂ ⪰ 0"],
        build_maximization(-b1 * nu[0] - b2 * nu[1], C + nu[0] * A1 + nu[1] * A2 >> 0),
    )


def build_inequality_sdp():
    F1, F2, G = (
        create_constant("F_1", sample_gram_matrix(3, 4)),
        create_constant("F_2", sample_gram_matrix(3, 4)),
        create_constant("G", -sample_gram_matrix(3, 4)),
    )
    c1, c2 = (
        create_constant("c_1", -np.trace(F1.value)),
        create_constant("c_2", -np.trace(F2.value)),
    )
    x1, x2, Z = cp.Variable(name="x_1"), cp.Variable(name="x_2"), cp.Variable((3, 3), PSD=True)
    return Case(
        build_minimization(c1 * x1 + c2 * x2, x1 * F1 + x2 * F2 + G << 0),
        ["maximise tr(GZ)", "tr(F₁Z) + c₁ = 0", "tr(F₂Z) + c₂ = 0", "Z ⪰ 0"],
        build_maximization(cp.trace(G @ Z), cp.trace(F1 @ Z) + c1 == 0, cp.trace(F2 @ Z) + c2 == 0),
    )


def build_max_cut_relaxation():
    W, S, nu = (
        create_constant("W", sample_gram_matrix(4, 2)),
        cp.Variable((4, 4), PSD=True, name="X"),
        cp.Variable(4),
    )
    return Case(
        build_minimization(cp.trace(W @ S), cp.diag(S) == 1),
        ["maximise −1ᵀν", "W + Diag(ν) ⪰ 0"],
        build_maximization(-cp.sum(nu), W + cp.diag(nu) >> 0),
    )


def build_largest_determinant():
    C, S = (
        create_constant("C", sample_gram_matrix(3, 5)),
        cp.Variable((3, 3), symmetric=True, name="X"),
    )
    lam = cp.Variable(nonneg=True)
    return Case(
        build_maximization(cp.log_det(S), cp.trace(C @ S) <= 1),
        ["minimise λ − log det(λC) − 3", "λC ⪰ 0", "λ ≥ 0"],
        build_minimization(lam - 3 * cp.log(lam) - np.linalg.slogdet(C.value)[1] - 3),
    )


BUILDERS = [
    build_standard_lp,
    build_inequality_lp,
    build_production_lp,
    build_qp,
    build_singular_qp,
    build_qcqp,
    build_least_norm,
    build_basis_pursuit,
    build_euclidean_norm,
    build_three_halves_norm,
    build_chebyshev_fit,
    build_ridge,
    build_lasso,
    build_ridge_by_squared_norms,
    build_lasso_in_a_column,
    build_largest_box,
    build_logistic_regression,
    build_huber_regression,
    build_maximum_entropy,
    build_water_filling,
    build_socp,
    build_standard_sdp,
    build_inequality_sdp,
    build_max_cut_relaxation,
    build_largest_determinant,
]
TEXTBOOK = {build.__name__.removeprefix("build_"): build() for build in BUILDERS}
