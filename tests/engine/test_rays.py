"""Farkas rays of inseparable classes, and optima with f = 0."""

import numpy as np
import pytest
from engine.problems import (
    compute_true_gap,
    make_blobs,
    make_hard_margin_qp,
    make_nu_qp,
    make_one_hot_data,
    make_slack_qp,
)

from convexsvm._utils.arrays import EPS
from convexsvm.engine import solve


def assert_in_null_space(qp, alpha):
    c = qp.signs * alpha
    M = qp.gram.X if str(qp.gram.kernel) == "linear" else qp.gram.dense()
    assert alpha.min() >= 0
    assert abs(c.sum()) <= 64 * EPS * alpha.sum()
    assert (np.abs(M.T @ c) <= 32 * EPS * (abs(M).T @ alpha)).all()


@pytest.mark.parametrize(
    ("X", "y", "kernel", "max_support_size"),
    [
        (*make_blobs(200, 3), "linear", 5),
        (make_blobs(200, 3)[0] * [1e6, 1, 1e-6], make_blobs(200, 3)[1], "linear", 5),
        (*make_one_hot_data(6000), "linear", 130),
        (*make_blobs(200, 2), "poly", 6),
    ],
    ids=["plain", "mixed scales", "large and sparse", "polynomial"],
)
def test_inseparable_classes_give_sparse_farkas_ray(X, y, kernel, max_support_size):
    qp = make_hard_margin_qp(X, y, kernel)
    solution = solve(qp)
    assert solution.status == "unbounded"
    assert 0 < np.count_nonzero(solution.alpha) <= max_support_size
    assert_in_null_space(qp, solution.alpha)


@pytest.mark.parametrize("width", [1e-3, 1e-6])
def test_barely_separable_classes_are_separated(width):
    X, y = make_blobs(100, 3)
    X[:, 0] = y * (width + np.abs(X[:, 0]) * (np.arange(100) >= 30))
    solution = solve(qp := make_hard_margin_qp(X, y))
    assert solution.status == "optimal"
    assert compute_true_gap(qp, solution) < 1e-8
    assert solution.w[0] == pytest.approx(1 / width)


def test_strictly_definite_kernel_is_unbounded_only_with_contradictory_duplicates():
    X, y = make_blobs(300, 1)
    assert solve(make_hard_margin_qp(X, y, "rbf")).status == "inaccurate"
    X[7] = X[100]
    solution = solve(make_hard_margin_qp(X, y, "rbf"))
    assert solution.status == "unbounded"
    assert list(np.flatnonzero(solution.alpha)) == [7, 100]


@pytest.mark.parametrize(
    "data", [make_blobs(200, 3), make_one_hot_data(6000)], ids=["small", "large"]
)
def test_solution_is_exactly_zero_below_nu_min(data):
    solution = solve(qp := make_nu_qp(*data, nu=0.05))
    assert (solution.status, solution.rho, solution.offset) == ("optimal", 0, 0)
    assert not solution.w.any()
    assert solution.alpha.sum() == pytest.approx(0.05, rel=1e-13)
    assert_in_null_space(qp, solution.alpha)


def test_single_enclosed_positive_sample_gives_constant_classifier():
    X, _ = make_blobs(501, 3)
    X[0] = X.mean(axis=0)
    solution = solve(make_slack_qp(X, np.where(np.arange(501) == 0, 1.0, -1.0)))
    assert (solution.status, solution.offset) == ("optimal", -1)
    assert not solution.w.any()
