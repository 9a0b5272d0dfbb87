"""Symmetric blocks and products of the compiled loops, against NumPy."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from convexsvm._utils import threads
from convexsvm.errors import InputError
from convexsvm.kernels import RBF, Gram, Laplacian, Polynomial, backend

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(1111, 30))
LAYOUTS = {
    "dense": DENSE,
    "sparse": sparse.random_array((1111, 900), density=0.04, rng=RNG).tocsr(),
}
KERNELS = RBF(0.05), Laplacian(0.03), Polynomial(2, 0.1, 1.0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("size", [1, 16, 33, 301])
def test_symmetric_block_is_exact_and_stays_within_its_columns(size, kernel, layout):
    X, samples = LAYOUTS[layout], np.random.default_rng(size).integers(1111, size=size)
    out = np.full((size, size + 3), -1.0)
    Gram(kernel, X).get_backend(np.float64).compute_block(samples, samples, out)
    expected = kernel(X[samples], X[samples])
    norms = np.sqrt(expected.diagonal())  # the engine's error bound is relative to these
    assert (abs(out[:, :size] - expected) <= 1e-14 * np.outer(norms, norms)).all()
    np.testing.assert_array_equal(out[:, :size], out[:, :size].T)
    assert (out[:, size:] == -1).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_product_uses_symmetry_where_rows_include_columns(kernel, layout, monkeypatch):
    X, sizes, multiply = LAYOUTS[layout], [], backend.CompiledBackend.multiply_symmetric
    monkeypatch.setattr(
        backend.CompiledBackend,
        "multiply_symmetric",
        lambda *arguments: sizes.append(len(arguments[1])) or multiply(*arguments),
    )
    rng = np.random.default_rng(1)
    rows, columns = np.tile(np.arange(1111), 2), rng.integers(1111, size=1003)
    vector = rng.normal(size=1003)
    product = Gram(kernel, X).multiply_block(rows, columns, vector)
    np.testing.assert_allclose(product, (kernel(X, X[columns]) @ vector)[rows], atol=1e-11)
    assert sizes == [1003]

    monkeypatch.setattr(backend, "THREAD_COUNT", 7)
    np.testing.assert_array_equal(Gram(kernel, X).multiply_block(rows, columns, vector), product)


def test_symmetric_product_of_wide_samples(monkeypatch):
    monkeypatch.setattr(backend, "TILE_ROWS", 50)
    monkeypatch.setattr(backend, "TILE_COLUMNS", 37)
    X, samples, vector = DENSE.reshape(-1, 101), np.arange(330)[::-2], DENSE[:165, 0]
    blas_backend = Gram(RBF(0.01), X).get_backend(np.float64)
    assert isinstance(blas_backend, backend.BlasBackend)
    expected = RBF(0.01)(X[samples], X[samples]) @ vector
    np.testing.assert_allclose(
        blas_backend.multiply_symmetric(samples, vector), expected, atol=1e-13
    )


@pytest.mark.parametrize(
    "backend_type", [backend.CompiledBackend, backend.BlasBackend], ids=["loops", "BLAS"]
)
def test_symmetric_product_holds_few_partial_sums(backend_type, monkeypatch):
    monkeypatch.setattr(threads, "THREAD_COUNT", 1)
    monkeypatch.setattr(backend, "MAX_TASK_WORK", 1)  # as many tasks as a huge product has
    monkeypatch.setattr(backend, "TILE_COLUMNS", 8)
    rng, size = np.random.default_rng(0), 3000
    X = rng.normal(size=(size, 64 if backend_type is backend.BlasBackend else 2))
    instance, vector = Gram(RBF(0.01), X).get_backend(np.float64), rng.normal(size=size)
    assert type(instance) is backend_type
    expected = instance.multiply_block(np.arange(size), np.arange(size), vector)
    tracemalloc.start()
    try:
        product = instance.multiply_symmetric(np.arange(size), vector)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(product, expected, atol=1e-11)
    assert peak_bytes < X.nbytes + 80 * vector.nbytes


def test_product_validates_columns_before_the_loops_read_them():
    gram, rows = Gram(RBF(0.05), DENSE), np.arange(3)
    with pytest.raises(IndexError, match="1111"):
        gram.multiply_block(rows, np.array([1111]), np.ones(1))
    with pytest.raises(InputError, match=r"shape \(3,\); got \(2,\)"):
        gram.multiply_block(rows, rows, np.ones(2))
    last_column = gram.multiply_block(rows, np.array([-1]), np.ones(1))
    np.testing.assert_allclose(last_column, gram.kernel(DENSE[:3], DENSE[-1:])[:, 0])
