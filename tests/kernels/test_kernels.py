import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import pairwise
from threadpoolctl import threadpool_limits

from convexsvm._utils import threads
from convexsvm._utils.arrays import EPS
from convexsvm.errors import InputError, TooLargeError
from convexsvm.kernels import (
    RBF,
    Custom,
    Gram,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    resolve_kernel,
)

KERNELS = [Linear(), RBF(0.3), Laplacian(0.2), Polynomial(3, 0.4, 1.0), Polynomial(0, 1.0)]
each_backend = pytest.mark.parametrize("compiled", [False, True], ids=["numpy", "compiled"])


def evaluate_formula(kernel, A, B):
    """Evaluate the kernel's formula in extended precision."""
    A, B = A.astype(np.longdouble), B.astype(np.longdouble)
    if isinstance(kernel, Linear):
        return A @ B.T
    if isinstance(kernel, Polynomial):
        return (kernel.gamma * A @ B.T + kernel.coef0) ** kernel.degree
    power = 2 if isinstance(kernel, RBF) else 1
    return np.exp(-kernel.gamma * (np.abs(A[:, None] - B) ** power).sum(axis=2))


def make_samples(n, d, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < density)


def test_kernels_match_scikit_learn():
    A, B = make_samples(7, 4), make_samples(5, 4, seed=1)
    assert RBF(0.3)(A, B) == pytest.approx(pairwise.rbf_kernel(A, B, gamma=0.3))
    assert Laplacian(0.3)(A, B) == pytest.approx(pairwise.laplacian_kernel(A, B, gamma=0.3))
    assert Polynomial(2, 0.3, 1.5)(A, B) == pytest.approx(
        pairwise.polynomial_kernel(A, B, 2, 0.3, 1.5)
    )
    assert resolve_kernel("rbf", A).gamma == pytest.approx(1 / (4 * A.var()))
    assert resolve_kernel(RBF("auto"), A).gamma == 1 / 4


@each_backend
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@given(
    n=st.integers(1, 150),
    d=st.integers(1, 40),
    density=st.sampled_from([0.0, 0.1, 1.0]),
    to_matrix=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
    to_new_matrix=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_gram_operations_match_formula(kernel, compiled, n, d, density, to_matrix, to_new_matrix):
    X, X_new, V = (
        make_samples(n, d, density),
        make_samples(9, d, 0.5, seed=1),
        make_samples(n, 3, 0.5, seed=2),
    )
    gram, K = (
        Gram(kernel, to_matrix(X), compiled=compiled),
        evaluate_formula(kernel, X, X).astype(float),
    )
    rows, columns = np.arange(n)[::-2], np.arange(n)[::3]
    tolerances = {"rel": 1e-11, "abs": 1e-13 * np.abs(K).max() * n}
    assert gram @ V[:, 0] == pytest.approx(K @ V[:, 0], **tolerances)
    np.testing.assert_allclose(
        gram.multiply_cross(to_new_matrix(X_new), V),
        evaluate_formula(kernel, X_new, X) @ V,
        rtol=1e-9,
        atol=1e-10,
    )
    np.testing.assert_allclose(
        gram.compute_block(rows, columns), K[rows][:, columns], rtol=1e-11, atol=1e-12
    )
    np.testing.assert_allclose(gram.diagonal(), K.diagonal(), rtol=1e-12)
    float32_product = gram.multiply_block(rows, columns, V[columns, 1], np.float32)
    np.testing.assert_allclose(
        float32_product, K[rows][:, columns] @ V[columns, 1], atol=1e-4 * np.abs(K).max()
    )


@each_backend
@pytest.mark.parametrize("kernel", [RBF(0.5), Laplacian(0.5)], ids=str)
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("geometry", ["offset", "far cluster", "timestamps"])
def test_distances_are_accurate_far_from_origin(kernel, compiled, to_matrix, geometry):
    X = make_samples(80, 12, density=0.2)
    if geometry == "offset":
        X += 1e9
    elif geometry == "far cluster":
        X[:20, 0] += 1e8
    else:
        X[:, 0] += 1e9 + 1e6 * (np.arange(80) // 10)
    K, v = evaluate_formula(kernel, X, X), make_samples(80, 1, seed=1)[:, 0]
    error = np.abs(Gram(kernel, to_matrix(X), compiled=compiled) @ v - K @ v)
    assert (error <= 32 * EPS * (K @ np.abs(v))).all()


@each_backend
def test_exponential_is_accurate_over_whole_range(compiled):
    x = np.append(np.linspace(0, 590, 5000), [1e4, 1e300])[:, None]
    values = Gram(Laplacian(1.0), x, compiled=compiled).compute_block([0], slice(None))[0]
    np.testing.assert_allclose(values, np.exp(-x[:, 0]), rtol=2 * EPS)


def test_thread_count_does_not_change_product(monkeypatch):
    gram, v = Gram(RBF(0.1), make_samples(3000, 8)), make_samples(3000, 1, seed=1)[:, 0]
    products = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "THREAD_COUNT", count)
        monkeypatch.setattr("convexsvm.kernels.backend.THREAD_COUNT", count)
        products.append(gram @ v)
    assert np.array_equal(*products)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_gamma_scale_treats_weights_as_repeats_and_ignores_translation(to_matrix):
    X, weights = make_samples(6, 3, density=0.6), np.array([1, 0, 3, 2, 1, 1])
    expected = 1 / (3 * np.repeat(X, weights, axis=0).var())
    assert resolve_kernel("rbf", to_matrix(X), weights).gamma == pytest.approx(expected)
    assert resolve_kernel("rbf", to_matrix(X + 1e9), weights).gamma == pytest.approx(
        expected, rel=1e-6
    )
    assert resolve_kernel("rbf", np.full((7, 3), 0.1)).gamma == 1


@each_backend
def test_precomputed_and_custom_kernels_match_built_in_kernel(compiled):
    X, X_new, v = make_samples(30, 3), make_samples(4, 3, seed=1), make_samples(30, 1, seed=2)[:, 0]
    kernel, index = RBF(0.5), np.array([4, 2, 9])
    for gram, new_data in [
        (Gram(Precomputed(), kernel(X, X), compiled=compiled), kernel(X_new, X)),
        (Gram(Custom(kernel), X, compiled=compiled), X_new),
    ]:
        assert gram.check_psd()
        assert gram.diagonal() == pytest.approx(1)
        assert gram.multiply_cross(new_data, v) == pytest.approx(kernel(X_new, X) @ v)
        assert gram.multiply_block(index, index, v[:3]) == pytest.approx(
            kernel(X[index], X[index]) @ v[:3]
        )


def test_pickle_excludes_cached_values():
    gram = Gram(RBF(0.5), make_samples(200, 5), compiled=True)
    size, product = len(pickle.dumps(gram)), gram @ np.ones(200)
    assert len(pickle.dumps(gram)) == size
    assert np.array_equal(pickle.loads(pickle.dumps(gram)) @ np.ones(200), product)


def test_psd_tolerance_is_relative_to_largest_eigenvalue():
    X = 1e6 * make_samples(40, 3)
    assert Gram(Precomputed(), X @ X.T).check_psd()
    with pytest.raises(InputError, match=r"smallest eigenvalue is -0\.0909"):
        Gram(Custom(lambda A, B: np.tanh(A @ B.T)), np.array([[1.0], [2.0]])).check_psd()
    with pytest.raises(InputError, match="float32 rounding"):
        Gram(Precomputed(), (X @ X.T).astype(np.float32).astype(float)).check_psd()
    with pytest.raises(InputError, match="not symmetric"):
        Gram(Precomputed(), np.array([[1.0, 0.5], [0.0, 1.0]])).check_psd()


def test_large_gram_matrix_is_subsampled_and_never_formed():
    X = make_samples(20_000, 2)
    assert not Gram(Custom(Linear()), X).check_psd()
    with pytest.raises(InputError, match="not positive semidefinite"):
        Gram(Polynomial(2, 1.0, -1.0), X).check_psd()
    with pytest.raises(TooLargeError, match="15,000 samples"):
        Gram(RBF(1.0), X).dense()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: RBF(-1), "gamma must be"),
        (lambda X: Laplacian("big"), "gamma must be"),
        (lambda X: Polynomial(degree=1.5), "degree must be"),
        (lambda X: Polynomial(coef0=np.nan), "coef0 must be"),
        (lambda X: resolve_kernel("gauss", X), "Unknown kernel"),
        (lambda X: resolve_kernel("sigmoid", X), "not positive semidefinite"),
        (lambda X: resolve_kernel(RBF, X), "not its class"),
        (lambda X: Gram(Precomputed(), X), "must be square"),
        (lambda X: Custom(lambda a, b: 1.0)(X, X), "returned shape"),
        (
            lambda X: Gram(RBF(1.0), X, compiled=True).multiply_cross(X[:, :1], X[:, 0]),
            "samples of 2 columns",
        ),
        (lambda X: Gram(Polynomial(200, 1e3), X) @ X[:, 0], "overflows"),
        (lambda X: Gram(Polynomial(200, 1e3), X, compiled=True) @ X[:, 0], "overflows"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call(make_samples(5, 2))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("shape", [(30_000, 2), (3, 30_000)], ids=["tall", "wide"])
def test_blas_thread_count_does_not_change_gamma(shape, convert):
    rng = np.random.default_rng(0)
    for _ in range(4):
        X, kernels = convert(rng.normal(size=shape).clip(0)), []
        for count in 1, 2:
            with threadpool_limits(count, "blas"):
                kernels.append(resolve_kernel(RBF("scale"), X))
        assert kernels[0].gamma == kernels[1].gamma
