"""Data, each SVM's dual as an explicit BoxQP, and an independent oracle for the gap."""

import numpy as np
from scipy import sparse

from convexsvm.engine import BoxQP
from convexsvm.kernels import Gram, resolve_kernel


def make_blobs(n, d, distance=1.0, seed=0):
    y = np.where(np.arange(n) % 2, 1.0, -1.0)
    return np.random.default_rng(seed).normal(size=(n, d)) + distance * y[:, None] / d**0.5, y


def make_one_hot_data(n):
    """Return census-like data: collinear features, duplicate samples and rare categories."""
    rng = np.random.default_rng(0)
    levels = rng.geometric(0.45, size=(n, 8)).clip(max=16) - 1 + 16 * np.arange(8)
    X = sparse.csr_array((np.ones(8 * n), levels.ravel(), 8 * np.arange(n + 1)), shape=(n, 128))
    scores = X @ rng.normal(size=128) + 2 * rng.normal(size=n)
    return X, np.where(scores > np.quantile(scores, 0.7), 1.0, -1.0)


def make_wide_sparse_data():
    X = sparse.random_array((1100, 5000), density=0.006, format="csr", rng=np.random.default_rng(0))
    return X, make_blobs(1100, 1)[1]


def make_qp(X, signs, kernel, *, linear, upper, lower=0.0, ridge=0.0, points=None, **constraints):
    X = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X, dtype=float)
    ones = np.ones(len(signs))
    return BoxQP(
        gram=Gram(resolve_kernel(kernel, X), X),
        points=np.arange(len(signs)) if points is None else points,
        signs=signs * ones,
        linear=linear * ones,
        lower=lower * ones,
        upper=upper * ones,
        ridge=ridge * ones,
        **constraints,
    )


def make_slack_qp(X, y, C=1.0, kernel="linear", offset=True):
    return make_qp(X, y, kernel, linear=1, upper=C, balance=0.0 if offset else None)


def make_hard_margin_qp(X, y, kernel="linear"):
    return make_slack_qp(X, y, np.inf, kernel)


def make_nu_qp(X, y, nu=0.5, kernel="linear", offset=True):
    balance = 0.0 if offset else None
    return make_qp(X, y, kernel, linear=0, upper=1 / len(y), mass=nu, balance=balance)


def make_squared_hinge_qp(X, y, C=1.0, kernel="linear"):
    return make_qp(X, y, kernel, linear=1, upper=np.inf, ridge=0.5 / C, balance=0.0)


def make_svr_qp(X, target, C=1.0, kernel="linear", epsilon=0.1):
    n = len(target)
    signs, points = np.repeat([1.0, -1.0], n), np.tile(np.arange(n), 2)
    linear = signs * target[points] - epsilon
    return make_qp(X, signs, kernel, linear=linear, upper=C, points=points, balance=0.0)


# Each takes X, y and a kernel.
QP_FACTORIES = {
    "slack": lambda X, y, k: make_slack_qp(X, y, 2.0, k),
    "no offset": lambda X, y, k: make_slack_qp(X, y, 2.0, k, offset=False),
    "weighted": lambda X, y, k: make_slack_qp(X, y, np.arange(len(y)) % 5 / 2, k),
    "nu": lambda X, y, k: make_nu_qp(X, y, 0.9, k),
    "nu, no offset": lambda X, y, k: make_nu_qp(X, y, 0.9, k, offset=False),
    "nu at its maximum": lambda X, y, k: make_nu_qp(X, y, 2 * (len(y) // 2) / len(y), k),
    "squared hinge": lambda X, y, k: make_squared_hinge_qp(X, y, 2.0, k),
    "regression": lambda X, y, k: make_svr_qp(X, y + np.sin(np.arange(len(y))), 2.0, k),
    "one class": lambda X, y, k: make_qp(
        abs(X), np.ones(len(y)), k, linear=0, upper=1 / (0.3 * len(y)), balance=1.0
    ),
    "ridge": lambda X, y, k: make_qp(
        X, np.ones(len(y)), k, linear=y, lower=-np.inf, upper=np.inf, ridge=0.5
    ),
}


def compute_objectives(qp, solution):
    """Return the dual objective at α and the primal one at (w, offset, rho), in long double."""
    alpha = solution.alpha.astype(np.longdouble)
    assert (qp.lower <= alpha).all()
    assert (alpha <= qp.upper).all()
    if qp.balance is not None:
        assert abs(qp.signs @ alpha - qp.balance) <= 1e-13 * np.abs(alpha).sum()
    if qp.mass is not None:
        assert alpha.sum() >= qp.mass * (1 - 1e-13)
    c = np.zeros(qp.gram.shape[0], dtype=np.longdouble)
    np.add.at(c, qp.points, qp.signs * alpha)
    if solution.w is None:
        support = np.flatnonzero(c)
        scores = qp.gram.kernel(qp.gram.X, qp.gram.X[support]) @ c[support] if len(support) else c
        dual_norm = primal_norm = c @ scores
    else:
        X, w = qp.gram.X.astype(np.longdouble), solution.w.astype(np.longdouble)
        scores, dual_norm, primal_norm = X @ w, ((X.T @ c) ** 2).sum(), w @ w
    dual = qp.linear @ alpha - dual_norm / 2 - qp.ridge @ alpha**2 / 2

    violations = qp.linear - qp.signs * (scores[qp.points] + solution.offset) + solution.rho
    slacks = np.where(qp.lower < 0, violations, np.maximum(violations, 0))
    if qp.ridge.any():
        loss = (slacks**2 / qp.ridge).sum() / 2
    elif np.isinf(qp.upper).any():
        loss, primal_norm = 0, primal_norm / (1 - min(violations[qp.upper > 0].max(), 1)) ** 2
    else:
        loss = qp.upper @ slacks
    constraint_terms = solution.offset * (qp.balance or 0) - solution.rho * (qp.mass or 0)
    return dual, primal_norm / 2 + loss + constraint_terms


def compute_true_gap(qp, solution):
    dual, primal = compute_objectives(qp, solution)
    return float(abs(primal - dual) / max(abs(primal), abs(dual))) if primal != dual else 0.0


def assert_optimal(qp, solution, max_gap=1e-10):
    assert solution.status == "optimal"
    assert compute_true_gap(qp, solution) <= max_gap
