"""`solve` and `polish` reach the optimum, by Clarabel and by a gap in extended precision."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from engine.problems import (
    QP_FACTORIES,
    assert_optimal,
    compute_objectives,
    make_blobs,
    make_hard_margin_qp,
    make_one_hot_data,
    make_slack_qp,
    make_wide_sparse_data,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_breast_cancer

from convexsvm.engine import polish, solve


def solve_with_clarabel(qp):
    eigenvalues, eigenvectors = np.linalg.eigh(qp.gram.dense())
    factor = (eigenvectors * np.sqrt(eigenvalues.clip(0)))[qp.points].T * qp.signs
    alpha = cp.Variable(len(qp.signs))
    constraints = [alpha >= 0] if np.isfinite(qp.lower).all() else []
    constraints += [alpha <= qp.upper] if np.isfinite(qp.upper).all() else []
    constraints += [] if qp.balance is None else [qp.signs @ alpha == qp.balance]
    constraints += [] if qp.mass is None else [cp.sum(alpha) >= qp.mass]
    objective = qp.linear @ alpha - cp.sum_squares(factor @ alpha) / 2 - qp.ridge @ alpha**2 / 2
    return cp.Problem(cp.Maximize(objective), constraints).solve(solver="CLARABEL"), alpha.value


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("formulation", QP_FACTORIES)
def test_solve_and_polish_agree_with_clarabel(formulation, kernel):
    qp = QP_FACTORIES[formulation](*make_blobs(41, 3), kernel)
    expected, approximate_alpha = solve_with_clarabel(qp)
    for solution in solve(qp), solve(qp, compiled=True), polish(qp, approximate_alpha):
        assert_optimal(qp, solution)
        assert compute_objectives(qp, solution)[0] == pytest.approx(expected, rel=1e-6, abs=1e-8)
        bound_distances = np.minimum(solution.alpha - qp.lower, qp.upper - solution.alpha)
        assert not ((bound_distances > 0) & (bound_distances < 1e-7)).any()


@pytest.mark.parametrize("compiled", [False, True], ids=["numpy", "compiled"])
@pytest.mark.parametrize("formulation", QP_FACTORIES)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(12, 60),
    d=st.sampled_from([1, 3, 80, 250]),
    kernel=st.sampled_from(["linear", "rbf", "laplacian", "poly"]),
    to_matrix=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_random_problems(formulation, compiled, seed, n, d, kernel, to_matrix):
    X, y = make_blobs(n, d, distance=2, seed=seed)
    X[-2:] = X[:2]  # duplicates, with opposite labels if n is odd
    qp = QP_FACTORIES[formulation](to_matrix(X), y, kernel)
    solution = solve(qp, compiled=compiled)
    if solution.gap == 0 and not qp.linear.any():  # an optimum of 0 has no relative gap
        assert abs(compute_objectives(qp, solution)[0]) < 1e-14 * qp.gram.diagonal().max()
    else:
        assert_optimal(qp, solution, max_gap=1e-8)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("formulation", QP_FACTORIES)
def test_large_dense_data(formulation, kernel):
    qp = QP_FACTORIES[formulation](*make_blobs(1700, 4), kernel)
    assert_optimal(qp, solve(qp), max_gap=1e-9)


@pytest.mark.parametrize("C", [1e-6, 1.0, 1e6])
def test_large_sparse_one_hot_data(C):
    qp = make_slack_qp(*make_one_hot_data(6000), C)
    assert_optimal(qp, solve(qp))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("formulation", ["slack", "no offset", "nu", "regression", "squared hinge"])
def test_wide_sparse_data(formulation, kernel):
    qp = QP_FACTORIES[formulation](*make_wide_sparse_data(), kernel)
    assert_optimal(qp, solve(qp), max_gap=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6, [1e6, 1, 1e-6]])
@pytest.mark.parametrize("C", [1e-6, 1.0, 1e8])
@pytest.mark.parametrize("distance", [1, 6], ids=["overlapping", "separable"])
def test_extreme_feature_scales_and_C(scale, C, distance):
    X, y = make_blobs(80, 3, distance)
    qp = make_slack_qp(X * scale, y, C)
    assert_optimal(qp, solve(qp), max_gap=1e-9)


def test_weights_are_accurate_where_objective_is_insensitive_to_them():
    X, y = make_blobs(90, 3)
    is_kept = (y > 0) | (np.arange(90) < 50)
    X, y = X[is_kept], y[is_kept]
    # Below some C the active set is constant, and w is proportional to C.
    expected, actual = (solve(make_slack_qp(X, y, C)).w / C for C in (1e-5, 1e-18))
    assert actual == pytest.approx(expected, rel=1e-10)
    # Above some C, w is constant.
    expected, actual = (solve(make_slack_qp(X, y, C)).w for C in (1e6, 1e19))
    assert actual == pytest.approx(expected, rel=1e-10)


def test_history_contains_only_valid_bounds():
    X, labels = load_breast_cancer(return_X_y=True)
    X, y = X - X.mean(axis=0), 2.0 * labels - 1
    cases = (make_hard_margin_qp(X, y), 292126013.45), (make_slack_qp(X, y), 48.875725715)
    for qp, optimum in cases:
        lower, upper = np.array(solve(qp).history).T
        assert len(lower) > 10
        assert lower.max() <= optimum * (1 + 1e-8)
        assert upper.min() >= optimum * (1 - 1e-8)
        assert upper[-1] == pytest.approx(optimum, rel=1e-9)


def test_polish_corrects_wrong_active_set():
    qp = make_slack_qp(*make_blobs(60, 3), 1.0, "rbf")
    other_solution = solve(replace(qp, upper=3 * qp.upper))
    assert polish(qp, other_solution.alpha).alpha == pytest.approx(solve(qp).alpha, abs=1e-9)


def test_status_is_inaccurate_beyond_float64_precision():
    assert solve(make_slack_qp(*make_blobs(100, 2), 1e12, "rbf")).status == "inaccurate"
