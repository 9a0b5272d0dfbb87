"""Exact solution of a sparse linear system, whose singleton rows and columns go first, in bulk.

In an SVM's KKT system they remove every sample that is not on the margin.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.sparse import RationalMatrix
from convexsvm.duality.refinement.exact.elimination import Elimination

_MIN_BULK_FRACTION = 0.02  # of the order. Fewer singletons are left to `Elimination`
_MIN_REDUNDANT_COUNT = 100
_LONG_ROW_FACTOR = 2  # times the median row's non-zeros


@dataclass(frozen=True, eq=False)
class _Singletons:
    """Equations that each determine one of `columns`, once their other unknowns are known."""

    rows: Array
    columns: Array
    pivots: RationalArray


class Factorization:
    """The factors of a square matrix without duplicate entries."""

    def __init__(self, matrix: RationalMatrix) -> None:
        self._matrix, order = matrix, matrix.shape[0]
        self._forward: list[_Singletons] = []
        self._backward: list[_Singletons] = []
        is_row_left, is_column_left = np.ones((2, order), dtype=bool)
        entries = np.arange(len(matrix.rows))
        while len(entries):
            rows, columns = matrix.rows[entries], matrix.columns[entries]
            by_row, by_column = _find_singletons(rows, columns), _find_singletons(columns, rows)
            is_forward = len(by_row) >= len(by_column)
            pivots = entries[by_row if is_forward else by_column]
            if len(pivots) <= _MIN_BULK_FRACTION * order:
                break
            step = _Singletons(matrix.rows[pivots], matrix.columns[pivots], matrix.values[pivots])
            (self._forward if is_forward else self._backward).append(step)
            is_row_left[step.rows] = is_column_left[step.columns] = False
            entries = entries[is_row_left[rows] & is_column_left[columns]]
        self._rows, self._columns = np.flatnonzero(is_row_left), np.flatnonzero(is_column_left)
        self._core = matrix.select(self._rows, self._columns)

    @cached_property
    def _elimination(self) -> Elimination:
        return Elimination(self._core)

    def find_redundant_columns(self) -> Array:
        """Return columns that outnumber the few long rows that they lie in, and so are dependent.

        An SVM with w = 0 has thousands, which floating-point QR discards faster than elimination.
        """
        core = self._core
        if core.shape[0] < _MIN_REDUNDANT_COUNT:
            return np.zeros(0, dtype=int)
        counts = np.bincount(core.rows, minlength=core.shape[0])
        is_long = counts > _LONG_ROW_FACTOR * np.median(counts)
        columns = np.setdiff1d(core.columns, core.columns[~is_long[core.rows]])
        if len(columns) < max(_MIN_REDUNDANT_COUNT, 2 * int(is_long.sum())):
            return np.zeros(0, dtype=int)
        block = np.nan_to_num(core.select(np.flatnonzero(is_long), columns).to_floats().toarray())
        block /= abs(block).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        _, order = scipy.linalg.qr(block, mode="r", pivoting=True)
        return self._columns[columns[order[len(block) :]]]

    def find_independent_columns(self) -> Array:
        """Return a basis of the column space, in ascending order."""
        singletons = [step.columns for step in self._forward + self._backward]
        core = self._columns[self._elimination.find_independent_columns()]
        return np.sort(np.concatenate([*singletons, core]))

    def solve(self, right_side: RationalArray) -> RationalArray:
        """Solve a non-singular system."""
        x = RationalArray.create_zeros(right_side.size)

        def compute_residuals(rows: Array) -> RationalArray:
            return right_side[rows] - self._matrix.select(rows) @ x

        def substitute(step: _Singletons) -> RationalArray:
            values = compute_residuals(step.rows) / step.pivots
            return x.replace_entries(step.columns, values.reduce())

        for step in self._forward:
            x = substitute(step)
        x = x.replace_entries(self._columns, self._elimination.solve(compute_residuals(self._rows)))
        for step in reversed(self._backward):
            x = substitute(step)
        return x


def _find_singletons(lines: Array, crossings: Array) -> Array:
    """Return entries that are alone in their line, with at most one in each crossing line."""
    alone = np.flatnonzero(np.bincount(lines)[lines] == 1)
    return alone[np.unique(crossings[alone], return_index=True)[1]]
