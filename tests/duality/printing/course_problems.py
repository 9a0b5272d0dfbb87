"""Problems from a convex optimisation course, typed as students type them.

Each builder returns its local variables, to be passed as `names`.
"""

import cvxpy as cp
import numpy as np


def sample_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def sample_positive(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(1, 2, size=shape)


def sample_classes(n, shift=0.7):
    y = np.resize([1.0, -1.0], n)
    return sample_normal(n, 2) + shift * y[:, None], y


def build_transportation(m=3, n=4):
    c, s, d = sample_positive(m, n), 3 * n * sample_positive(m), sample_positive(n, seed=1)
    x = cp.Variable((m, n), nonneg=True)
    cost = sum(c[i, j] * x[i, j] for i in range(m) for j in range(n))
    constraints = [cp.sum(x[i, :]) <= s[i] for i in range(m)]
    constraints += [sum(x[i, j] for i in range(m)) >= d[j] for j in range(n)]
    problem = cp.Problem(cp.Minimize(cost), constraints)
    return locals()


def build_assignment(n=4):
    C, X = sample_positive(n, n), cp.Variable((n, n))
    constraints = [X >= 0]
    for i in range(n):
        constraints += [cp.sum(X[i, :]) == 1, cp.sum(X[:, i]) == 1]
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(C, X))), constraints)
    return locals()


def build_chebyshev_center(m=6):
    A, b = np.vstack([np.eye(2), -np.eye(2), sample_normal(m - 4, 2)]), sample_positive(m)
    x_c, r = cp.Variable(2), cp.Variable()
    constraints = [A[i] @ x_c + r * np.linalg.norm(A[i]) <= b[i] for i in range(m)]
    problem = cp.Problem(cp.Maximize(r), constraints)
    return locals()


def build_water_filling(n=6):
    alpha, x = sample_positive(n), cp.Variable(n)
    rate = sum(cp.log(alpha[i] + x[i]) for i in range(n))
    problem = cp.Problem(cp.Maximize(rate), [x >= 0, cp.sum(x) == 1])
    return locals()


def build_inventory(T=8):
    d, c, h = sample_positive(T), sample_positive(T, seed=1), 0.1
    s, u = cp.Variable(T + 1), cp.Variable(T)
    constraints = [s[0] == 0]
    for t in range(T):
        constraints += [s[t + 1] == s[t] + u[t] - d[t], u[t] >= 0, u[t] <= 3, s[t + 1] >= 0]
    problem = cp.Problem(cp.Minimize(c @ u + h * cp.sum(s)), constraints)
    return locals()


def build_portfolio(n=5):
    mu, F = sample_positive(n), sample_normal(n, n)
    Sigma, w, gamma = F @ F.T + np.eye(n), cp.Variable(n), cp.Parameter(nonneg=True, value=2)
    objective = cp.Maximize(mu @ w - gamma * cp.quad_form(w, Sigma))
    problem = cp.Problem(objective, [cp.sum(w) == 1, w >= 0])
    return locals()


def build_capped_portfolio(n=5):
    mu, cap, F = sample_positive(n), sample_positive(n, seed=1) / 3, sample_normal(n, n)
    Q, w = F @ F.T + np.eye(n), cp.Variable(n)
    constraints = [cp.sum(w) == 1, *(w[i] <= cap[i] for i in range(n))]
    problem = cp.Problem(cp.Minimize(cp.quad_form(w, Q) - mu @ w), constraints)
    return locals()


def build_lasso(m=7, n=3):
    A, b, x = sample_normal(m, n), sample_normal(m), cp.Variable(n)
    problem = cp.Problem(cp.Minimize(0.5 * cp.sum_squares(A @ x - b) + 0.3 * cp.norm1(x)))
    return locals()


def build_logistic_regression(n=10):
    (X, y), w = sample_classes(n), cp.Variable(2)
    loss = 0
    for i in range(n):
        loss += cp.logistic(-y[i] * X[i] @ w)
    problem = cp.Problem(cp.Minimize(loss + 0.5 * cp.sum_squares(w)))
    return locals()


def build_hinge_loop(n=10):
    (X, y), w, b = sample_classes(n), cp.Variable(2), cp.Variable()
    loss = cp.sum([cp.pos(1 - label * (row @ w + b)) for row, label in zip(X, y, strict=True)])
    problem = cp.Problem(cp.Minimize(loss / n + cp.sum_squares(w)))
    return locals()


def build_total_variation(n=9):
    y, x = sample_normal(n), cp.Variable(n)
    variation = sum(cp.abs(x[i] - x[i - 1]) for i in range(1, n))
    problem = cp.Problem(cp.Minimize(0.5 * cp.sum_squares(x - y) + 2 * variation))
    return locals()


def build_piecewise_linear(m=7):
    a, b, x = sample_normal(m, 2), sample_normal(m), cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.max(cp.hstack([a[i] @ x + b[i] for i in range(m)]))))
    return locals()


def build_facility_location(m=6):
    points, x = list(sample_normal(m, 2)), cp.Variable(2)
    problem = cp.Problem(cp.Minimize(sum(cp.norm(x - p) for p in points)))
    return locals()


def build_robust_lp(m=5):
    a, b, c, P = sample_normal(m, 3), sample_positive(m), sample_normal(3), sample_normal(m, 3, 3)
    x = cp.Variable(3)
    constraints = [a[i] @ x + cp.norm(P[i] @ x) <= b[i] for i in range(m)]
    problem = cp.Problem(cp.Minimize(c @ x), constraints)
    return locals()


def build_socp(m=5):
    A, b = [sample_normal(2, 3, seed=i) for i in range(m)], sample_normal(m, 2)
    c, d, f = sample_normal(m, 3) / 9, 4 * sample_positive(m), sample_normal(3)
    x = cp.Variable(3)
    constraints = [cp.SOC(c[i] @ x + d[i], A[i] @ x + b[i]) for i in range(m)]
    problem = cp.Problem(cp.Minimize(f @ x), constraints)
    return locals()


def build_standard_sdp(p=3):
    A = [M + M.T for M in sample_normal(p, 4, 4)]
    b, C = [np.trace(M) for M in A], np.diag([1.0, 2, 3, 4])
    X = cp.Variable((4, 4), symmetric=True)
    constraints = [X >> 0] + [cp.trace(A[i] @ X) == b[i] for i in range(p)]
    problem = cp.Problem(cp.Minimize(cp.trace(C @ X)), constraints)
    return locals()


def build_eigenvalue_lmi(n=3):
    F = [M + M.T for M in sample_normal(n, 4, 4)]
    F0, x, t = np.diag([1.0, 2, 3, 4]), cp.Variable(n), cp.Variable()
    constraints = [F0 + sum(x[i] * F[i] for i in range(n)) << t * np.eye(4), cp.abs(x) <= 1]
    problem = cp.Problem(cp.Minimize(t), constraints)
    return locals()


def build_qcqp(m=4):
    P = [M @ M.T + np.eye(2) for M in sample_normal(m, 2, 2)]
    q, r, c, x = sample_normal(m, 2), -sample_positive(m), sample_normal(2), cp.Variable(2)
    constraints = [cp.quad_form(x, P[i]) + q[i] @ x + r[i] <= 0 for i in range(m)]
    problem = cp.Problem(cp.Minimize(c @ x), constraints)
    return locals()


def build_shortest_path():
    edges = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 4), (3, 5), (4, 5)]
    W, p = sample_positive(6, 6), cp.Variable(6)
    constraints = [p[j] - p[i] <= W[i, j] for i, j in edges]
    problem = cp.Problem(cp.Maximize(p[5] - p[0]), constraints)
    return locals()


def build_maximum_entropy(m=2, n=6):
    A, x = sample_normal(m, n), cp.Variable(n)
    b = A.mean(axis=1)
    problem = cp.Problem(cp.Maximize(cp.sum(cp.entr(x))), [A @ x == b, cp.sum(x) == 1])
    return locals()


def build_diet(m=4, n=5):
    A, b, c, x = sample_positive(m, n), sample_positive(m), sample_positive(n), cp.Variable(n)
    constraints = [sum(A[i][j] * x[j] for j in range(n)) >= b[i] for i in range(m)]
    problem = cp.Problem(cp.Minimize(c @ x), [*constraints, x >= 0])
    return locals()


def build_economic_dispatch(n=5):
    a, b, p_max = sample_positive(n), sample_positive(n, seed=1), sample_positive(n, seed=2)
    p = [cp.Variable(nonneg=True) for _ in range(n)]
    cost = sum(a[i] * p[i] ** 2 + b[i] * p[i] for i in range(n))
    problem = cp.Problem(cp.Minimize(cost), [sum(p) == 3, *(p[i] <= p_max[i] for i in range(n))])
    return locals()


def build_cumulative_budget(T=6):
    budget, x = np.cumsum(sample_positive(T)), cp.Variable(T)
    constraints = [sum(x[s] for s in range(t + 1)) <= budget[t] for t in range(T)]
    problem = cp.Problem(cp.Maximize(cp.sum(cp.log(x))), constraints)
    return locals()


def build_isotonic_regression(n=7):
    y, x = sample_normal(n), cp.Variable(n)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - y)), [x[:-1] <= x[1:]])
    return locals()


def build_production_lp():
    x1, x2 = cp.Variable(), cp.Variable()
    constraints = [x1 + 2 * x2 <= 14, 3 * x1 - x2 >= 0, x1 - x2 <= 2, x1 >= 0, x2 >= 0]
    problem = cp.Problem(cp.Maximize(3 * x1 + 4 * x2), constraints)
    return locals()


def build_lqr(T=6):
    A, B = np.array([[1.0, 0.1], [0, 1]]), np.array([[0.0], [0.1]])
    Q, x_init = np.diag([2.0, 1]), np.array([1.0, 0.5])
    x, u = cp.Variable((T + 1, 2)), cp.Variable((T, 1))
    cost = sum(cp.quad_form(x[t], Q) + cp.sum_squares(u[t]) for t in range(T))
    constraints = [x[t + 1] == A @ x[t] + B @ u[t] for t in range(T)]
    problem = cp.Problem(cp.Minimize(cost), [*constraints, x[0] == x_init, x[T] == 0])
    return locals()


def build_chebyshev_approximation(m=7, n=2):
    A, b, x = sample_normal(m, n), sample_normal(m), cp.Variable(n)
    problem = cp.Problem(cp.Minimize(cp.norm(A @ x - b, "inf")))
    return locals()


def build_matrix_game(m=3, n=4):
    P, u, t = sample_normal(m, n), cp.Variable(m), cp.Variable()
    problem = cp.Problem(cp.Minimize(t), [P.T @ u <= t, u >= 0, cp.sum(u) == 1])
    return locals()


def build_soft_margin_loop(n=9):
    (X, y), w, b, xi = sample_classes(n), cp.Variable(2), cp.Variable(), cp.Variable(n)
    constraints = []
    for i in range(n):
        constraints += [y[i] * (w @ X[i] + b) >= 1 - xi[i], xi[i] >= 0]
    problem = cp.Problem(cp.Minimize(0.5 * cp.sum_squares(w) + 3 * cp.sum(xi)), constraints)
    return locals()


def build_enclosing_ball(n=7):
    X, c, r = sample_normal(n, 2), cp.Variable(2), cp.Variable()
    problem = cp.Problem(cp.Minimize(r), [cp.sum_squares(x - c) <= r for x in X])
    return locals()


def build_optimal_control(T=7):
    A, B, x0 = np.eye(3) - 0.1 * sample_positive(3, 3), sample_normal(3, 2), sample_normal(3)
    x, u = cp.Variable((3, T + 1)), cp.Variable((2, T))
    cost, constraints = 0, [x[:, 0] == x0]
    for t in range(T):
        cost += cp.sum_squares(x[:, t + 1]) + cp.norm1(u[:, t])
        constraints.append(x[:, t + 1] == A @ x[:, t] + B @ u[:, t])
    problem = cp.Problem(cp.Minimize(cost), constraints)
    return locals()


def build_vectorised_control(T=7):
    A, B, x0 = np.eye(3) - 0.1 * sample_positive(3, 3), sample_normal(3, 2), sample_normal(3)
    x, u = cp.Variable((3, T + 1)), cp.Variable((2, T))
    constraints = [x[:, 0] == x0, x[:, 1:] == A @ x[:, :-1] + B @ u]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x) + cp.sum_squares(u)), constraints)
    return locals()


COURSE_PROBLEMS = {
    name.removeprefix("build_"): builder
    for name, builder in list(globals().items())
    if name.startswith("build_")
}
