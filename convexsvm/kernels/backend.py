"""Multithreaded products with K through the compiled loops. Importing this module loads numba."""

import math
from dataclasses import dataclass
from functools import cache
from typing import override

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm._utils.threads import THREAD_COUNT, imap_parallel, limit_blas_threads, map_parallel
from convexsvm.kernels.distances import (
    CACHED_BLOCK_ENTRIES,
    compute_squared_distances,
    compute_squared_norms,
    estimate_density,
    estimate_median,
    split_row_blocks,
)
from convexsvm.kernels.functions import RBF, Kernel, Laplacian, Linear, Polynomial
from convexsvm.kernels.gram import MIN_DENSE_DENSITY
from convexsvm.kernels.loops import (
    EUCLIDEAN,
    INNER_PRODUCT,
    MANHATTAN,
    MAX_DENSE_CANCELLATION,
    CSRArrays,
    KernelSpec,
    Panels,
    Samples,
    accumulate_product,
    transform_inner_products,
)
from convexsvm.kernels.simd import VECTOR_BYTES, pad_to_vectors

MAX_SPARSE_DENSITY = 0.5
# Sparse distances subtract norms, so their error is γ times the largest norm, in roundings.
MAX_SPARSE_CANCELLATION = 128
MAX_DENSIFIED_ENTRIES = 50_000_000
# In multiply-adds: the least that is worth a thread, and the most between checks for Ctrl-C.
MIN_TASK_WORK, MAX_TASK_WORK = 6e6, 1e9
MAX_SYMMETRIC_TASKS = 32
ENTRY_OVERHEAD = 16  # the exponential or the power, in multiply-adds
TILE_ROWS, TILE_COLUMNS = 1024, 320  # rows whose length is a power of 2 collide in the CPU cache
MIN_MIRRORED_ENTRY_COST = 40  # in multiply-adds: a cheaper entry is faster to compute twice
MIN_BLAS_NONZEROS = 64  # per sample
MAX_RECOMPUTED_FRACTION, PROBE_SAMPLE_COUNT = 0.15, 64
_NO_WEIGHTS = np.empty(0), np.empty(0, np.intp), np.empty(0, np.intp)


@dataclass(frozen=True)
class _Operand:
    """The samples `index`, with their centred values and squared norms."""

    samples: Samples
    index: Array
    values: Array
    norms: Array

    def __getitem__(self, part: slice | Array) -> _Operand:
        return _Operand(self.samples, self.index[part], self.values[part], self.norms[part])


class CompiledBackend:
    """The samples X, packed for one built-in kernel and one floating-point type."""

    def __init__(self, kernel: KernelSpec, X: Matrix, is_sparse: bool, dtype: DTypeLike) -> None:
        self.kernel, self.is_sparse, self.dtype = kernel, is_sparse, np.dtype(dtype)
        self.lane_count = VECTOR_BYTES // self.dtype.itemsize
        if self.dtype == np.float32:  # centre and scale X, for the small precision and range
            scale = kernel.gamma ** (1 if kernel.metric == MANHATTAN else 0.5)
            X = X * scale if is_sparse else _convert_to_float32(X, _find_center(kernel, X), scale)
            self.kernel = kernel._replace(gamma=1.0)
        self.samples = self.pack_samples(X)
        self.entry_cost = ENTRY_OVERHEAD + len(self.samples.values) / X.shape[0]

    @property
    def cancellation(self) -> float:
        """γ times the largest norm that a distance subtracts: 0 unless the samples are sparse."""
        return self.kernel.gamma * float(self.samples.norms.max(initial=0))

    def pack_samples(self, X: Matrix) -> Samples:
        arrays: tuple[ArrayLike, ...]
        if self.is_sparse:
            csr = X if is_sparse(X) else sparse.csr_array(_compress_rows(X), X.shape)
            arrays = csr.data, csr.indices, csr.indptr, _compute_norms(self.kernel, csr)
        else:
            arrays = to_dense(X).ravel(), (), (), ()
        dtypes = self.dtype, np.uint32, np.intp, self.dtype
        values, indices, indptr, norms = map(_to_read_only, arrays, dtypes, strict=True)
        return Samples(values, indices, indptr, norms, X.shape[1])

    def pack_panels(self, members: Array) -> Panels:
        """Pack the dense samples `members`, whose number must be a multiple of the lane count."""
        feature_count = self.samples.feature_count
        rows = self.samples.values.reshape(-1, feature_count).take(members, axis=0)
        values = rows.reshape(-1, self.lane_count, feature_count).transpose(0, 2, 1).copy()
        return Panels(self.kernel, self.samples, _to_read_only(members, np.intp), values)

    def multiply_block(
        self, rows: Array, columns: Array, vector: Array, targets: Samples | None = None
    ) -> Array:
        """Return K[rows][:, columns] @ vector. Given `targets`, `rows` indexes those samples."""
        matrix = vector.reshape(len(vector), math.prod(vector.shape[1:]))
        # np.zeros would cause two page faults per page: one on reading and one on writing.
        shape = matrix.shape[1], pad_to_vectors(len(rows), self.dtype.itemsize)
        out = np.full(shape, 0, self.dtype)
        self._run_loops(targets or self.samples, rows, columns, _compress_rows(matrix), out)
        return out[:, : len(rows)].T.reshape(len(rows), *vector.shape[1:])

    def multiply_symmetric(self, samples: Array, vector: Array) -> Array:
        """Return K[samples][:, samples] @ vector, computing each pair of entries once."""
        size, samples = len(samples), _to_read_only(samples, np.intp)
        weights = np.zeros(pad_to_vectors(size, self.dtype.itemsize), self.dtype)
        weights[:size] = vector
        V = weights, np.zeros(size, np.intp), np.arange(size + 1)

        def multiply_part(part: slice) -> Array:
            out = np.zeros((1, len(weights)), self.dtype)
            operands = self.samples, samples[part], self.samples, samples
            accumulate_product(self.kernel, *operands, V, out, part.start, True)
            return out[0, :size]

        # The parts are summed, so their number must not depend on the thread count.
        parts = self._split_panels(size, size // 2, MAX_SYMMETRIC_TASKS)
        return sum(imap_parallel(multiply_part, parts), np.zeros(size))

    def compute_block(self, rows: Array, columns: Array, out: Array | None = None) -> Array:
        """Return K[rows][:, columns], or write it to the first columns of a contiguous `out`."""
        if out is None:
            out = np.empty((len(rows), len(columns)), self.dtype)
        self._fill_block(rows, columns, out)
        return out

    def _fill_block(self, rows: Array, columns: Array, out: Array) -> None:
        is_symmetric = self.entry_cost >= MIN_MIRRORED_ENTRY_COST and np.array_equal(rows, columns)
        self._run_loops(self.samples, columns, rows, _NO_WEIGHTS, out, is_symmetric)

    def _run_loops(
        self,
        A: Samples,
        rows: Array,
        columns: Array,
        V: CSRArrays,
        out: Array,
        is_symmetric: bool = False,
    ) -> None:
        """Divide `accumulate_product` among the threads."""
        rows, columns = _to_read_only(rows, np.intp), _to_read_only(columns, np.intp)
        V = V[0].astype(self.dtype), V[1], V[2]

        # One thread sums each output in a fixed order, so the thread count never changes a result.
        def run_task(part: slice) -> None:
            operands = A, rows[part], self.samples, columns
            accumulate_product(self.kernel, *operands, V, out, part.start, is_symmetric)

        map_parallel(run_task, self._split_panels(len(rows), len(columns), 4 * THREAD_COUNT))

    def _split_panels(self, row_count: int, column_count: int, max_count: int) -> list[slice]:
        """Return tasks of whole panels, last first: in a symmetric block they take longest."""
        work = row_count * column_count * self.entry_cost * self.dtype.itemsize / 4
        task_count = max(1, min(max_count, work // MIN_TASK_WORK), work // MAX_TASK_WORK)
        size = pad_to_vectors(math.ceil(row_count / task_count), self.dtype.itemsize)
        return list(split_row_blocks(row_count, 1, size))[::-1]


class BlasBackend(CompiledBackend):
    """A backend for wide dense samples, which takes their inner products from BLAS.

    Tiles have a fixed size and one BLAS thread each, so the thread count never changes a result.
    """

    def __init__(self, kernel: KernelSpec, X: Matrix, dtype: DTypeLike) -> None:
        super().__init__(kernel, X, False, dtype)
        self.center = None if self.dtype == np.float32 else _find_center(kernel, X)

    @override
    def multiply_block(
        self, rows: Array, columns: Array, vector: Array, targets: Samples | None = None
    ) -> Array:
        out = np.zeros((len(rows), *vector.shape[1:]))
        sources, weights = self._gather(columns), vector.astype(self.dtype)

        def multiply_strip(strip: slice) -> None:
            operand = self._gather(rows[strip], targets)
            with limit_blas_threads(), np.errstate(all="ignore"):
                for part in split_row_blocks(len(columns), 1, TILE_ROWS):
                    out[strip] += self._compute_tile(sources[part], operand).T @ weights[part]

        map_parallel(multiply_strip, _split_strips(len(rows)))
        return out

    @override
    def multiply_symmetric(self, samples: Array, vector: Array) -> Array:
        sources, weights = self._gather(samples), vector.astype(self.dtype)

        def multiply_strip(strip: slice) -> Array:
            """Return the terms from the strip's columns down to the diagonal, and their mirror."""
            out = np.zeros(strip.stop)
            with limit_blas_threads(), np.errstate(all="ignore"):
                out[strip] = self._compute_tile(sources[strip], sources[strip]) @ weights[strip]
                for start in range(0, strip.start, TILE_ROWS):
                    part = slice(start, min(start + TILE_ROWS, strip.start))
                    tile = self._compute_tile(sources[part], sources[strip])
                    out[part] += tile @ weights[strip]
                    out[strip] += weights[part] @ tile
            return out

        product = np.zeros(len(samples))
        for terms in imap_parallel(multiply_strip, _split_strips(len(samples))[::-1]):
            product[: len(terms)] += terms
        return product

    @override
    def _fill_block(self, rows: Array, columns: Array, out: Array) -> None:
        is_symmetric, sources = np.array_equal(rows, columns), self._gather(rows)

        def fill_strip(strip: slice) -> None:
            targets = sources[strip] if is_symmetric else self._gather(columns[strip])
            row_count = strip.stop if is_symmetric else len(rows)
            for start in range(0, row_count, TILE_ROWS):
                part = slice(start, min(start + TILE_ROWS, row_count))
                out[part, strip] = tile = self._compute_tile(sources[part], targets)
                if is_symmetric:
                    out[strip, part] = tile.T

        map_parallel(fill_strip, _split_strips(len(columns))[::-1])  # the longest first

    def _gather(self, index: Array, samples: Samples | None = None) -> _Operand:
        samples, index = samples or self.samples, np.asarray(index, np.intp)
        matrix = samples.values.reshape(-1, samples.feature_count)
        is_range = len(index) and (np.diff(index) == 1).all()
        values = matrix[index[0] : index[-1] + 1] if is_range else matrix.take(index, axis=0)
        with np.errstate(all="ignore"):
            if self.center is not None:
                values = np.subtract(values, self.center, out=None if is_range else values)
            return _Operand(samples, index, values, np.vecdot(values, values))

    def _compute_tile(self, rows: _Operand, columns: _Operand) -> Array:
        count = len(columns.index)
        if padding := -count % self.lane_count:
            columns = columns[np.arange(count + padding).clip(max=count - 1)]
        with limit_blas_threads(), np.errstate(all="ignore"):
            tile = rows.values @ columns.values.T
        row_arguments = rows.samples, _to_read_only(rows.index, np.intp), rows.norms
        column_arguments = columns.samples, _to_read_only(columns.index, np.intp), columns.norms
        transform_inner_products(self.kernel, *row_arguments, *column_arguments, tile)
        return tile[:, :count]


def create_backend(kernel: Kernel, X: Matrix, dtype: DTypeLike) -> CompiledBackend | None:
    """Return a backend, or None if only NumPy can evaluate the kernel on X accurately."""
    match kernel:
        case Linear():
            spec = KernelSpec(INNER_PRODUCT, 1.0, 0.0, 1)
        case Polynomial(degree, gamma, coef0):
            spec = KernelSpec(INNER_PRODUCT, float(gamma), float(coef0), int(degree))
        case RBF(gamma):
            spec = KernelSpec(EUCLIDEAN, float(gamma), 0.0, 0)
        case Laplacian(gamma):
            spec = KernelSpec(MANHATTAN, float(gamma), 0.0, 0)
        case _:
            return None
    entry_count = X.shape[0] * X.shape[1]
    nonzero_count = estimate_density(X) * entry_count
    is_wide = nonzero_count >= max(MIN_BLAS_NONZEROS * X.shape[0], MIN_DENSE_DENSITY * entry_count)
    can_densify = not is_sparse(X) or entry_count <= MAX_DENSIFIED_ENTRIES
    if is_wide and can_densify and _has_accurate_inner_products(spec, X):
        return BlasBackend(spec, X, dtype)
    use_sparse = bool(nonzero_count < MAX_SPARSE_DENSITY * entry_count)
    if use_sparse and spec.gamma * _compute_norms(spec, X).max() > MAX_SPARSE_CANCELLATION:
        if not can_densify:
            return None
        use_sparse = False
    return CompiledBackend(spec, X, use_sparse, dtype)


@cache
def create_empty_panels(dtype: np.dtype) -> Panels:
    """Return panels of no samples. None would make numba compile their consumer a second time."""
    backend = CompiledBackend(KernelSpec(INNER_PRODUCT, 1.0, 0.0, 1), np.ones((1, 1)), False, dtype)
    return backend.pack_panels(np.empty(0, np.intp))


def _has_accurate_inner_products(kernel: KernelSpec, X: Matrix) -> bool:
    """Return whether inner products give most entries. In tight clusters they cancel."""
    if kernel.metric != EUCLIDEAN:
        return kernel.metric == INNER_PRODUCT
    probe = to_dense(X[:: 1 + X.shape[0] // PROBE_SAMPLE_COUNT])
    with limit_blas_threads(), np.errstate(all="ignore"):
        norms = compute_squared_norms(probe - estimate_median(X))
        distances = compute_squared_distances(probe, probe, resolution=np.inf)
        is_accurate = MAX_DENSE_CANCELLATION * distances > norms[:, None] + norms
    return bool(is_accurate.sum() >= (1 - MAX_RECOMPUTED_FRACTION) * len(probe) * (len(probe) - 1))


def _find_center(kernel: KernelSpec, X: Matrix) -> Array:
    return np.zeros(X.shape[1]) if kernel.metric == INNER_PRODUCT else estimate_median(X)


def _convert_to_float32(X: Matrix, center: Array, scale: float) -> Array:
    """Return (X − center)·scale, with no float64 copy of X."""
    out = np.empty(X.shape, np.float32)

    def convert_strip(rows: slice) -> None:
        np.multiply(to_dense(X[rows]) - center, scale, out=out[rows])

    strips = split_row_blocks(X.shape[0], X.shape[1], CACHED_BLOCK_ENTRIES)
    map_parallel(convert_strip, list(strips))
    return out


def _compress_rows(matrix: Array) -> CSRArrays:
    """Return the arrays of `csr_array(matrix)`, in a fraction of its time."""
    index, (row_count, column_count) = (matrix.ravel() != 0).nonzero()[0], matrix.shape
    indptr = index.searchsorted(np.arange(0, (row_count + 1) * column_count, column_count))
    return matrix.take(index), index % column_count, indptr


def _split_strips(count: int) -> list[slice]:
    return [
        slice(start, min(start + TILE_COLUMNS, count)) for start in range(0, count, TILE_COLUMNS)
    ]


def _compute_norms(kernel: KernelSpec, X: Matrix) -> Array:
    if kernel.metric == INNER_PRODUCT:
        return np.zeros(X.shape[0])
    return compute_squared_norms(X) if kernel.metric == EUCLIDEAN else abs(X).sum(axis=1)


def _to_read_only(values: ArrayLike, dtype: DTypeLike) -> Array:
    """Return a contiguous read-only view: numba compiles again for each layout and flag."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view
