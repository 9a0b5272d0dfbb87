"""`Solution.score_error` bounds the error of the scores, against Kc in extended precision."""

from dataclasses import replace

import numpy as np
import pytest
from engine.problems import (
    assert_optimal,
    make_blobs,
    make_slack_qp,
    make_squared_hinge_qp,
    make_svr_qp,
)
from scipy import sparse

from convexsvm._utils.arrays import to_dense
from convexsvm.engine import solve, strategies
from convexsvm.kernels import Gram, Linear, Polynomial


def compute_score_errors(qp, solution):
    kernel, X = qp.gram.kernel, to_dense(qp.gram.X).astype(np.longdouble)
    c = np.zeros(len(X), np.longdouble)
    np.add.at(c, qp.points, qp.signs * solution.alpha)
    if isinstance(kernel, Linear):
        return abs(solution.scores - X @ (X.T @ c))
    support_vectors = X[c != 0]
    if isinstance(kernel, Polynomial):
        K = (kernel.gamma * X @ support_vectors.T + kernel.coef0) ** kernel.degree
    else:
        K = np.exp(-kernel.gamma * ((X[:, None] - support_vectors) ** 2).sum(axis=2))
    return abs(solution.scores - K @ c[c != 0])


@pytest.mark.parametrize("compiled", [False, True], ids=["numpy", "compiled"])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("C", [1e-6, 1.0, 1e3])
@pytest.mark.parametrize("make_qp", [make_slack_qp, make_svr_qp, make_squared_hinge_qp])
def test_score_error_bounds_actual_error(make_qp, C, kernel, compiled):
    X, y = make_blobs(121, 4, distance=2)
    qp = make_qp(X, y, C, kernel)
    solution = solve(qp, compiled=compiled)
    assert (compute_score_errors(qp, solution) <= solution.score_error).all()
    is_support = qp.compute_coefficients(solution.alpha) != 0
    max_term_sum = qp.gram.diagonal().max() * solution.alpha.sum()
    assert solution.score_error[is_support].max() < 1e-12 * max_term_sum


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("tolerance", [1e-4, 1e-2])
def test_score_error_covers_float32_scores_along_warm_starts(tolerance, to_matrix, monkeypatch):
    monkeypatch.setattr(strategies, "INITIAL_SMO_TOLERANCE", tolerance)
    X, y = make_blobs(1100, 5, distance=2)
    base_qp, solution, max_error = make_slack_qp(to_matrix(X), y, 1.0, "rbf"), None, 0
    for C in (0.1, 0.3, 1, 3, 0.5):
        qp = replace(base_qp, upper=C * base_qp.upper)
        solution = solve(qp, start=solution)
        errors = compute_score_errors(qp, solution)
        assert (errors <= solution.score_error).all()
        # At the default tolerance, the bound proves the margin of every float32-scored sample.
        min_margins = y * (solution.scores + solution.offset) - solution.score_error
        assert tolerance > 1e-4 or (min_margins[errors > 1e-10] > 1).all()
        max_error = max(max_error, errors.max())
    assert max_error > 1e-8


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("make_qp", [make_slack_qp, make_svr_qp])
def test_wide_samples_are_polished_on_one_stored_block(make_qp, kernel, monkeypatch):
    X, y = make_blobs(200, 160, distance=3)
    X[:20] = X[20:40] + np.logspace(-10, -1, 20)[:, None]  # near-duplicates
    qp = make_qp(X, y, 1.0, kernel)
    with monkeypatch.context() as patch:
        patch.delattr(Gram, "multiply_block")
        patch.delattr(Gram, "multiply_cross")
        solution = solve(qp, compiled=True)
    assert_optimal(qp, solution, max_gap=1e-12)
    assert (compute_score_errors(qp, solution) <= solution.score_error).all()


def test_score_error_includes_that_of_warm_start():
    X, y = make_blobs(1100, 5, distance=2)
    qp = make_slack_qp(X, y, 1.0, "rbf")
    start = solve(qp)
    error = 0.01 * (y * (start.scores + start.offset) > 1.5)
    start = replace(start, scores=start.scores + error, score_error=start.score_error + error)
    solution = solve(qp, start=start)
    errors = compute_score_errors(qp, solution)
    assert errors.max() > 0.009
    assert (errors <= solution.score_error).all()


@pytest.mark.parametrize(("C", "time_limit"), [(1e14, None), (1.0, 0)], ids=["large C", "stopped"])
def test_score_error_covers_difference_between_w_and_expansion(C, time_limit):
    qp = make_slack_qp(*make_blobs(80, 3), C)
    solution = solve(qp, time_limit=time_limit)
    errors = compute_score_errors(qp, solution)
    assert errors.max() > 1e-6
    assert (errors <= solution.score_error).all()
