"""When w = 0: ν_min, and kernels of low rank."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from svm_datasets import make_blobs, make_nearly_separable

import convexsvm as cs


def compute_min_hinge_loss(features, y, weights):
    """ν_min by the other side of its linear program."""
    n, d = features.shape
    A = np.hstack([-y[:, None] * features, -np.eye(n)])
    cost = np.r_[np.zeros(d), weights / weights.sum()]
    return linprog(cost, A, -np.ones(n), bounds=[(None, None)] * d + [(0, None)] * n).fun


def compute_cubic_features(X):
    triples = itertools.combinations_with_replacement(X.T, 3)
    return np.column_stack([a * b * c for a, b, c in triples])


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("kernel", "features"), [("linear", np.asarray), ("poly", compute_cubic_features)]
)
def test_nu_min_equals_minimum_mean_hinge_loss(kernel, features, layout, offset):
    X, y = make_blobs(80, 2, separation=0.5)
    weights = np.arange(80) % 4
    svm = cs.nu_svm(layout(X), y, kernel=kernel, offset=offset, sample_weight=weights)
    explicit = np.column_stack([features(X), np.full(80, offset)])
    assert svm.nu_range[0] == pytest.approx(compute_min_hinge_loss(explicit, y, weights), rel=1e-9)


@pytest.mark.parametrize(
    "data", [make_nearly_separable(1e-6), make_blobs(20, 50), make_blobs(separation=5)]
)
def test_nu_min_is_zero_for_separable_classes(data):
    assert cs.nu_svm(*data, offset=True).nu_range[0] == 0


def test_nu_min_does_not_form_kernel_matrix():
    X, y = make_blobs(16_000, 1)
    expected = cs.nu_svm(compute_cubic_features(X), y).nu_range[0]
    assert cs.nu_svm(X, y, kernel="poly").nu_range[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_low_rank_kernel_below_nu_min_is_certified(seed):
    X, y = make_blobs(50, 2, separation=0.3, seed=seed)
    for svm in (
        cs.nu_svm(X @ X.T, y, 0.1, kernel="precomputed"),
        cs.nu_svm(X[:, :1], y, 0.1, kernel="poly"),
    ):
        assert svm.solve() == 0 and svm.status == "optimal"


def test_function_below_rounding_error_is_not_reported_as_zero():
    years = [[1990], [1993], [1996], [2001], [2004], [2008]]
    svm = cs.rkhs_svm(years, [0, 1, 0, 0, 0, 0], kernel="poly")
    with pytest.warns(UserWarning, match="optimal_inaccurate"):
        svm.solve()
    assert not any("w = 0" in finding for finding in svm.findings)


@pytest.mark.parametrize("seed", range(12))
def test_one_class_data_around_origin_are_certified(seed):
    X = np.random.default_rng(seed).normal(size=(400, 2))
    svm = cs.one_class_svm(X, kernel="poly")
    assert svm.solve() == 0 and svm.status == cs.certify(svm).verdict == "optimal"
