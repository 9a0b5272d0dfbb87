"""Sparse matrices of rationals, in coordinate format."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from flint import fmpz

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.rational.dense import RationalArray, concatenate_arrays

_CHUNK_SIZE = 20_000  # products of long integers that are held at once


@dataclass(frozen=True, eq=False)
class RationalMatrix:
    """An immutable matrix with `values[k]` at (`rows[k]`, `columns[k]`). Duplicates are summed."""

    shape: tuple[int, int]
    rows: Array
    columns: Array
    values: RationalArray

    @staticmethod
    def create_zeros(shape: tuple[int, int]) -> RationalMatrix:
        empty = np.zeros(0, dtype=int)
        return RationalMatrix(shape, empty, empty, RationalArray.create_zeros(0))

    @staticmethod
    def from_dense(matrix: RationalArray | RationalMatrix) -> RationalMatrix:
        if isinstance(matrix, RationalMatrix):
            return matrix
        rows, columns = matrix.numerators.nonzero()
        values = RationalArray(matrix.numerators[rows, columns], matrix.denominator)
        return RationalMatrix((matrix.shape[0], matrix.shape[1]), rows, columns, values)

    @property
    def T(self) -> RationalMatrix:
        return RationalMatrix(self.shape[::-1], self.columns, self.rows, self.values)

    def __neg__(self) -> RationalMatrix:
        return replace(self, values=-self.values)

    def scale(self, factor: RationalArray) -> RationalMatrix:
        return replace(self, values=self.values * factor.reshape(()))

    def __matmul__(self, other: RationalArray) -> RationalArray:
        is_nonzero = other.numerators.astype(bool).any(axis=tuple(range(1, len(other.shape))))
        entries = np.flatnonzero(is_nonzero[self.columns])
        sums = np.full(self.shape[:1] + other.shape[1:], fmpz(0), dtype=object)
        for start in range(0, len(entries), _CHUNK_SIZE):
            chunk = entries[start : start + _CHUNK_SIZE]
            products = self.values.numerators[chunk] * other.numerators[self.columns[chunk]].T
            np.add.at(sums, self.rows[chunk], products.T)
        return RationalArray(sums, self.values.denominator * other.denominator)

    def compose(self, other: RationalMatrix) -> RationalMatrix:
        """Return the matrix product."""
        order, starts, counts = other._row_index
        counts = counts[self.columns]
        left = np.repeat(np.arange(len(counts)), counts)
        offsets = starts[self.columns] + counts - np.cumsum(counts)
        right = order[np.arange(len(left)) + offsets[left]]
        if self._is_selection:
            values = other.values[right]
        elif other._is_selection:
            values = self.values[left]
        else:
            values = self.values[left] * other.values[right]
        shape = self.shape[0], other.shape[1]
        return RationalMatrix(shape, self.rows[left], other.columns[right], values)

    def filter_entries(self, is_kept: Array) -> RationalMatrix:
        rows, columns = self.rows[is_kept], self.columns[is_kept]
        return RationalMatrix(self.shape, rows, columns, self.values[is_kept])

    def select(self, rows: Array | None = None, columns: Array | None = None) -> RationalMatrix:
        """Return the submatrix of distinct `rows` and `columns`. None selects all."""
        if columns is not None:
            return self.T.select(columns).T.select(rows)
        if rows is None:
            return self
        positions = np.full(self.shape[0], -1)
        positions[rows] = np.arange(len(rows))
        kept = self.filter_entries(positions[self.rows] >= 0)
        return replace(kept, shape=(len(rows), self.shape[1]), rows=positions[kept.rows])

    def embed(self, shape: tuple[int, int], rows: Array, columns: Array) -> RationalMatrix:
        """Return a matrix of `shape` whose submatrix at `rows` and `columns` is this one."""
        return RationalMatrix(shape, rows[self.rows], columns[self.columns], self.values)

    def sum_duplicates(self) -> RationalMatrix:
        """Return the matrix with one entry per non-zero, in C order."""
        keys = self.rows.astype(np.int64) * self.shape[1] + self.columns
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        values = self.values[order].apply(lambda numerators: np.add.reduceat(numerators, starts))
        first = order[starts]
        summed = RationalMatrix(self.shape, self.rows[first], self.columns[first], values)
        return summed.filter_entries(values.numerators.astype(bool))

    def to_dense(self) -> RationalArray:
        numerators = np.full(self.shape, fmpz(0), dtype=object)
        np.add.at(numerators, (self.rows, self.columns), self.values.numerators)
        return RationalArray(numerators, self.values.denominator)

    def to_floats(self) -> sp.csr_array:
        """Return the matrix to within two roundings, which is faster than the nearest floats."""
        try:
            values = self.values.numerators.astype(float) / float(self.values.denominator)
        except OverflowError:
            values = self.values.to_floats()
        return sp.csr_array((values, (self.rows, self.columns)), self.shape)

    @cached_property
    def _row_index(self) -> tuple[Array, Array, Array]:
        """The entries' order by row, and each row's start and length in that order."""
        counts = np.bincount(self.rows, minlength=self.shape[0])
        return np.argsort(self.rows, kind="stable"), np.cumsum(counts) - counts, counts

    @cached_property
    def _is_selection(self) -> bool:
        """Whether every entry is 1."""
        return all(each == self.values.denominator for each in self.values.numerators)


def add_matrices(parts: Sequence[RationalMatrix]) -> RationalMatrix:
    """Add one or more matrices of the same shape."""
    return RationalMatrix(
        parts[0].shape,
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.columns for part in parts]),
        concatenate_arrays([part.values for part in parts]),
    )


def stack_matrices(parts: Sequence[RationalMatrix], column_count: int) -> RationalMatrix:
    """Stack matrices vertically."""
    *offsets, row_count = itertools.accumulate((part.shape[0] for part in parts), initial=0)
    shape = row_count, column_count
    shifted = [
        replace(part, shape=shape, rows=part.rows + offset)
        for part, offset in zip(parts, offsets, strict=True)
    ]
    return add_matrices([RationalMatrix.create_zeros(shape), *shifted])


class GramArray(RationalArray):
    """A dense matrix that is positive semidefinite by construction."""


@dataclass(frozen=True, eq=False)
class LinearGram:
    """The matrix XXᵀ, which is never formed."""

    X: RationalArray | RationalMatrix

    @property
    def T(self) -> LinearGram:
        return self

    def __matmul__(self, other: RationalArray) -> RationalArray:
        if isinstance(self.X, RationalArray):
            _ = self.X.integer_matrix  # so that Xᵀ shares the conversion
        return self.X @ (self.X.T @ other).reduce()

    def to_dense(self) -> RationalArray:
        X = self.X if isinstance(self.X, RationalArray) else self.X.to_dense()
        return X @ X.T
