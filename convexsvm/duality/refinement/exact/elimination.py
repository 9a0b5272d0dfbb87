"""Exact Gaussian elimination: sparse pivots first, then FLINT on the dense blocks that remain."""

import heapq
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat, nmod_mat
from scipy.sparse.csgraph import connected_components

from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.sparse import RationalMatrix
from convexsvm.duality.refinement.exact.limits import SearchLimitError, check_deadline

MAX_DENSE_ENTRIES = 1_000_000
_MAX_SPARSE_DENSITY = 0.25  # of the sparsest remaining row or column
_MAX_CHEAP_COUNT = 3  # a row or column this short is eliminated whatever the density is
_PRIME = 2**61 - 1  # columns that are independent modulo a prime are independent

type Row = dict[int, fmpq]


@dataclass(frozen=True, eq=False)
class _Pivot:
    row: int
    column: int
    value: fmpq
    rest: Row  # the other entries of the pivot row
    factors: Row  # by row, the multiple of the pivot row that was subtracted


@dataclass(frozen=True, eq=False)
class _DenseBlock:
    rows: list[int]
    columns: list[int]
    matrix: fmpq_mat

    def find_independent_columns(self) -> list[int]:
        echelon, rank = nmod_mat(self.matrix.numer_denom()[0], _PRIME).rref()
        pivots: list[int] = []
        for index, column in enumerate(self.columns):
            if len(pivots) < rank and echelon[len(pivots), index] != 0:
                pivots.append(column)
        return pivots


class Elimination:
    """The factors of a square matrix without duplicate entries."""

    def __init__(self, matrix: RationalMatrix) -> None:
        self._order = matrix.shape[0]
        self._rows: dict[int, Row] = defaultdict(dict)
        self._columns: dict[int, set[int]] = defaultdict(set)
        entries = matrix.rows.tolist(), matrix.columns.tolist(), matrix.values.to_scalars()
        for row, column, value in zip(*entries, strict=True):
            self._rows[row][column] = value
            self._columns[column].add(row)
        self._pivots: list[_Pivot] = []
        self._eliminate_sparse_part()
        self._blocks = self._build_dense_blocks()

    def find_independent_columns(self) -> list[int]:
        """Return a basis of the column space."""
        dense = [column for block in self._blocks for column in block.find_independent_columns()]
        return [pivot.column for pivot in self._pivots] + dense

    def solve(self, right_side: RationalArray) -> RationalArray:
        """Solve a non-singular system."""
        b, x = right_side.to_scalars(), [fmpq(0)] * self._order
        for pivot in self._pivots:
            if value := b[pivot.row]:
                for row, factor in pivot.factors.items():
                    b[row] -= factor * value
        for block in self._blocks:
            check_deadline()
            if any(values := [b[row] for row in block.rows]):
                solution = block.matrix.solve(fmpq_mat(len(values), 1, values))
                for column, value in zip(block.columns, solution.entries(), strict=True):
                    x[column] = value
        for pivot in reversed(self._pivots):
            known = sum(value * x[column] for column, value in pivot.rest.items())
            x[pivot.column] = (b[pivot.row] - known) / pivot.value
        return RationalArray.from_scalars(x)

    def _eliminate_sparse_part(self) -> None:
        """Pivot in the shortest row or column, as long as that is sparse."""
        rows, columns = self._rows, self._columns
        heap = [(len(entries), False, index) for index, entries in columns.items()]
        heap += [(len(entries), True, index) for index, entries in rows.items()]
        heapq.heapify(heap)
        while heap:
            count, is_row, index = heapq.heappop(heap)
            if not count or count != len((rows if is_row else columns).get(index, ())):
                continue  # an outdated count
            if count > max(_MAX_CHEAP_COUNT, _MAX_SPARSE_DENSITY * len(rows)):
                return
            check_deadline()
            if is_row:
                pivot = self._pivot(index, min(rows[index], key=lambda j: len(columns[j])))
            else:
                pivot = self._pivot(min(columns[index], key=lambda i: len(rows[i])), index)
            for row in pivot.factors:
                heapq.heappush(heap, (len(rows[row]), True, row))
            for column in pivot.rest:
                heapq.heappush(heap, (len(columns[column]), False, column))

    def _pivot(self, row: int, column: int) -> _Pivot:
        rest, factors = self._rows.pop(row), {}
        value = rest.pop(column)
        for other in rest:
            self._columns[other].discard(row)
        for target in self._columns.pop(column) - {row}:
            entries = self._rows[target]
            factor = factors[target] = entries.pop(column) / value
            for other, entry in rest.items():
                if updated := entries.get(other, 0) - factor * entry:
                    entries[other] = updated
                    self._columns[other].add(target)
                else:
                    del entries[other]
                    self._columns[other].discard(target)
        self._pivots.append(_Pivot(row, column, value, rest, factors))
        return self._pivots[-1]

    def _build_dense_blocks(self) -> list[_DenseBlock]:
        """Split the remaining entries into connected blocks, such as an LP's B and Bᵀ."""
        order = self._order
        edges = [(row, order + column) for row, entries in self._rows.items() for column in entries]
        if not edges:
            return []
        graph = sp.coo_array((np.ones(len(edges)), np.transpose(edges)), (2 * order, 2 * order))
        _, labels = connected_components(graph, directed=False)
        blocks = []
        for label in np.flatnonzero(np.bincount(labels) > 1):
            rows, columns = (np.flatnonzero(each == label).tolist() for each in np.split(labels, 2))
            if len(rows) * len(columns) > MAX_DENSE_ENTRIES:
                raise SearchLimitError(
                    f"the KKT system has a dense {len(rows):,} x {len(columns):,} block, past the "
                    f"limit of {MAX_DENSE_ENTRIES:,} entries"
                )
            entries = [self._rows[row].get(column, 0) for row in rows for column in columns]
            blocks.append(_DenseBlock(rows, columns, fmpq_mat(len(rows), len(columns), entries)))
        return blocks
