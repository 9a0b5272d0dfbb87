"""The entries of K that one solve keeps, where they cost more to compute than to read."""

from functools import cached_property

import numpy as np

from convexsvm._utils.arrays import Array, to_dense
from convexsvm._utils.threads import imap_parallel, map_parallel
from convexsvm.engine.smo import Block
from convexsvm.kernels import Gram, Precomputed
from convexsvm.kernels.backend import create_empty_panels
from convexsvm.kernels.distances import split_row_blocks
from convexsvm.kernels.gram import EXPENSIVE_ENTRY_COST, FloatType
from convexsvm.kernels.simd import CACHE_LINE_BYTES, compile_cached, pad_to_vectors

MAX_CACHE_BYTES = 2**30
MODERATE_ENTRY_COST = 48  # in multiply-adds
MIN_MEAN_USE_COUNT = 4
MAX_STORED_SAMPLES = 8000  # 512 MB
MAX_LAZY_SIZE, MAX_LAZY_ENTRIES = 6000, 80_000  # X then stays in the L2 cache
ENTRIES_PER_TASK = 2**17


class KernelCache:
    """Blocks of K and products with it, from stored entries where that is faster.

    It keeps one principal submatrix in float64, and whole rows in float32. Expensive rows are
    always cached, those of moderate cost once they are requested repeatedly, and cheap ones never.
    There is no eviction: when the cache is full, other rows are computed.
    """

    def __init__(self, gram: Gram) -> None:
        self.gram, sample_count = gram, gram.shape[0]
        self._submatrix, self._workspace = np.empty((0, 0)), np.empty(0, np.uint8)
        self._use_counts = np.zeros(sample_count)
        self._caches_every_row = gram.entry_cost >= EXPENSIVE_ENTRY_COST
        # Each sample's index in `_submatrix` and in `_rows`, or −1.
        self._positions, self._slots = np.full((2, sample_count), -1)
        if isinstance(gram.kernel, Precomputed):
            self._submatrix = np.ascontiguousarray(to_dense(gram.X))
            self._positions = np.arange(sample_count)

    @property
    def is_complete(self) -> bool:
        """Whether all of K is stored in float64."""
        return len(self._submatrix) == len(self._positions)

    def is_stored(self, samples: Array) -> bool:
        """Return whether the float64 submatrix covers `samples`."""
        return self.is_complete or self._positions[samples].min(initial=0) >= 0

    def store_submatrix(self, samples: Array) -> None:
        """Keep K on the sorted `samples` in float64, unless it is stored already or too large."""
        if len(samples) <= MAX_STORED_SAMPLES and not self.is_stored(samples):
            self._submatrix = self.gram.compute_block(samples, samples)
            self._positions[:], self._positions[samples] = -1, np.arange(len(samples))

    def load_all_rows(self) -> None:
        """Cache every row, unless they are cheap or do not fit. Symmetry halves the cost."""
        samples = np.arange(len(self._slots))
        if self.gram.entry_cost < MODERATE_ENTRY_COST or len(self._rows) < len(samples):
            return
        if not self.is_complete and (backend := self.gram.get_backend(np.float32)):
            self._caches_every_row = True
            backend.compute_block(samples, samples, self._rows)
            self._rows[:, len(samples) :], self._slots = 0, samples

    def get_whole_block(self, points: Array) -> Block | None:
        """Return the cached rows themselves, if they are K on `points`. They must not change."""
        if not (np.array_equal(points, self._slots) and (np.diff(points) == 1).all()):
            return None
        K = self._rows
        return Block(K, K.diagonal().astype(float), points, create_empty_panels(K.dtype))

    def multiply_stored(self, rows: Array, vector: Array) -> Array:
        """Return (K @ vector)[rows], if the submatrix covers `rows` and the non-zero entries."""
        return (self._submatrix @ vector[self._positions >= 0])[self._positions[rows]]

    def supports_lazy_rows(self, size: int, dtype: FloatType) -> bool:
        """Return whether SMO should compute each row of a block of `size` when it first uses it."""
        is_small = size <= MAX_LAZY_SIZE and size * self.gram.X.shape[1] <= MAX_LAZY_ENTRIES
        if self.is_complete or self._caches_every_row or not is_small:
            return False
        backend = self.gram.get_backend(dtype)
        return backend is not None and not backend.is_sparse

    def prepare_block(self, points: Array, dtype: FloatType, *, is_lazy: bool = False) -> Block:
        """Return K on `points` for `run_smo`. The next block overwrites it."""
        size, itemsize = len(points), np.dtype(dtype).itemsize
        padded_size = pad_to_vectors(size, itemsize)
        if self._workspace.nbytes < size * padded_size * itemsize:
            storage = np.empty(size * padded_size * itemsize + CACHE_LINE_BYTES, np.uint8)
            self._workspace = storage[-storage.ctypes.data % CACHE_LINE_BYTES :]
        K = np.ndarray((size, padded_size), dtype, self._workspace)  # reuse avoids page faults
        slots = np.full(size, -1)
        if is_lazy and (backend := self.gram.get_backend(dtype)):
            panels = backend.pack_panels(points.take(np.arange(padded_size), mode="clip"))
            return Block(K, self.gram.diagonal()[points], slots, panels)
        self.fill_block(points, K)
        K[:, size:] = 0
        return Block(K, K.diagonal().astype(float), slots, create_empty_panels(K.dtype))

    def fill_block(self, points: Array, out: Array) -> None:
        """Write K on `points` to the first columns of `out`."""
        if self.is_stored(points):
            _gather_block(self._submatrix, self._positions[points], self._positions[points], out)
            return
        dtype, slots, block = out.dtype.type, self._slots[points], out[:, : len(points)]
        missing = np.flatnonzero(slots < 0)
        if dtype != np.float32 or not self._caches_every_row or len(missing) == len(points):
            if backend := self.gram.get_backend(dtype):
                backend.compute_block(points, points, out)
            else:
                block[:] = self.gram.compute_block(points, points, dtype)
            return
        # A whole row is cached only once its variable changes, which many never do.
        _gather_block(self._rows, slots, points, out)
        if len(missing):
            rows = block.take(missing, axis=1).T
            rows[:, missing] = self.gram.compute_block(points[missing], points[missing], dtype)
            block[missing] = rows

    def multiply_block(self, rows: Array, columns: Array, vector: Array, dtype: FloatType) -> Array:
        """Return K[rows][:, columns] @ vector. K is symmetric, so stored rows serve as columns."""
        if self.is_complete:
            return _combine_rows(self._submatrix, columns, vector)[rows]
        if dtype != np.float32 or not self._should_cache(rows, columns):
            return self.gram.multiply_block(rows, columns, vector, dtype)
        is_cached = self._load_rows(columns)
        slots = self._slots[columns[is_cached]]
        product = _combine_rows(self._rows, slots, vector[is_cached])[rows]
        if not is_cached.all():
            product += self.gram.multiply_block(
                rows, columns[~is_cached], vector[~is_cached], dtype
            )
        return product

    @cached_property
    def _rows(self) -> Array:
        """The storage for cached rows. A page takes no memory until it is written."""
        sample_count = len(self._slots)
        capacity = min(sample_count, MAX_CACHE_BYTES // (4 * sample_count))
        return np.empty((capacity, pad_to_vectors(sample_count, 4)), np.float32)

    def _should_cache(self, rows: Array, columns: Array) -> bool:
        """Count a request, and return whether its columns are expensive or often needed in full."""
        if self._caches_every_row:
            return True
        if self.gram.entry_cost < MODERATE_ENTRY_COST or 2 * len(rows) < len(self._slots):
            return False
        self._use_counts[columns] += 1
        return bool(self._use_counts[columns].mean() > MIN_MEAN_USE_COUNT)

    def _load_rows(self, index: Array) -> Array:
        """Cache as many of the rows `index` as fit, and return a mask of those that are cached."""
        slots, used_count = self._slots, self._slots.max() + 1
        missing = np.unique(index[slots[index] < 0])[: len(self._rows) - used_count]
        slots[missing] = used_count + np.arange(len(missing))
        destination = self._rows[used_count : used_count + len(missing)]
        if len(missing) and (backend := self.gram.get_backend(np.float32)):
            backend.compute_block(missing, np.arange(len(slots)), destination)
        else:
            for block in split_row_blocks(len(missing), len(slots) // 8):
                destination[block, : len(slots)] = self.gram.compute_block(
                    missing[block], slice(None)
                )
        destination[:, len(slots) :] = 0
        return slots[index] >= 0


def _gather_block(storage: Array, rows: Array, columns: Array, out: Array) -> None:
    """Copy storage[rows][:, columns] to the first columns of `out`, except where `rows` is −1."""

    def gather(task: slice) -> None:
        _gather_entries(storage, rows[task], columns, out[task])

    map_parallel(gather, list(split_row_blocks(len(rows), len(columns), ENTRIES_PER_TASK)))


def _combine_rows(storage: Array, rows: Array, weights: Array) -> Array:
    """Return weights @ storage[rows]."""
    blocks = list(split_row_blocks(len(rows), storage.shape[1]))
    sums = imap_parallel(lambda block: _sum_rows(storage, rows[block], weights[block]), blocks)
    return sum(sums, np.zeros(storage.shape[1]))


@compile_cached
def _gather_entries(storage: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        if rows[i] >= 0:
            source, destination = storage[rows[i]], out[i]
            for j in range(len(columns)):
                destination[j] = source[np.uintp(columns[j])]


@compile_cached
def _sum_rows(storage: Array, rows: Array, weights: Array) -> Array:
    total = np.zeros(storage.shape[1])
    for i in range(len(rows)):
        row = storage[rows[i]]
        for j in range(len(total)):
            total[j] += weights[i] * row[j]
    return total
