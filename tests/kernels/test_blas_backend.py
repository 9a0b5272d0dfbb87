"""Kernel entries of wide dense samples, from BLAS inner products."""

import numpy as np
import pytest
from scipy import sparse

from convexsvm._utils import threads
from convexsvm._utils.arrays import EPS
from convexsvm.engine.hessian import ENTRY_ROUNDINGS
from convexsvm.kernels import RBF, Gram, Polynomial, backend


def make_wide_samples(geometry, sample_count=90, feature_count=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(sample_count, feature_count))
    if geometry == "offset":
        X += 1e9
    elif geometry == "binary":  # equal terms, whose rounding errors are correlated
        X = 0.1 * (X > 0.5)
    elif geometry == "outliers":
        X[:8] += 1e6
    # Exact duplicates, and neighbours at every distance.
    X[-1], X[-21:-1] = (
        X[0],
        X[10:30] + np.logspace(-9, 0, 20)[:, None] * X[30:50].std() * X[50] / X[50].max(),
    )
    return X


def evaluate_rbf(gamma, A, B):
    return np.array([np.exp(-gamma * ((np.longdouble(a) - B) ** 2).sum(axis=1)) for a in A])


@pytest.fixture(autouse=True)
def use_small_tiles(monkeypatch):
    monkeypatch.setattr(backend, "TILE_ROWS", 50)
    monkeypatch.setattr(backend, "TILE_COLUMNS", 37)


@pytest.mark.parametrize("geometry", ["normal", "binary", "offset", "outliers"])
@pytest.mark.parametrize("relative_gamma", [0.01, 1, 8, 1e6])
def test_rbf_entries_are_within_error_bound(geometry, relative_gamma):
    X = make_wide_samples(geometry)
    gamma = relative_gamma / X[10:50].var(axis=0).sum()
    gram, expected = Gram(RBF(gamma), X, compiled=True), evaluate_rbf(gamma, X, X)
    assert isinstance(gram.get_backend(np.float64), backend.BlasBackend)
    K = gram.compute_block(slice(None), slice(None))
    assert abs(K - expected).max() <= ENTRY_ROUNDINGS * EPS / 4
    assert (K.diagonal() == 1).all()
    assert K[0, -1] == K[-1, 0] == 1
    identity = np.eye(len(X))
    cross = gram.multiply_cross(X[::-2].copy(), identity)
    assert abs(cross - expected[::-2]).max() <= ENTRY_ROUNDINGS * EPS / 4


@pytest.mark.parametrize("kernel", [RBF(0.002), Polynomial(3, 0.002, 1.0)], ids=str)
@pytest.mark.parametrize("to_matrix", [np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blocks_and_products_match_numpy(kernel, to_matrix, dtype):
    X, rows, columns = make_wide_samples("normal"), np.arange(89, 0, -1), np.arange(0, 90, 2)
    gram, expected = Gram(kernel, to_matrix(X), compiled=True), kernel(X[rows], X[columns])
    vector, tolerance = X[columns, 0], 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(gram.compute_block(rows, columns, dtype), expected, atol=tolerance)
    product = gram.multiply_block(rows, columns, vector, dtype)
    np.testing.assert_allclose(product, expected @ vector, atol=tolerance)
    assert not gram.multiply_block(rows, columns[:0], vector[:0], dtype).any()


def test_tight_clusters_use_differences():
    X = make_wide_samples("normal") + 100 * (np.arange(90) % 3)[:, None]
    assert type(Gram(RBF(0.002), X).get_backend(np.float64)) is backend.CompiledBackend


def test_thread_count_does_not_change_product(monkeypatch):
    X, products = make_wide_samples("normal"), []
    for count in 1, 3:
        monkeypatch.setattr(threads, "THREAD_COUNT", count)
        products.append(Gram(RBF(0.002), X, compiled=True) @ X[:, 0])
    assert np.array_equal(*products)
