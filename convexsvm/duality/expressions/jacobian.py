"""Jacobians of affine cvxpy expressions, in time proportional to their non-zeros."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm.duality.expressions.axes import restore_reduced_axes
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import (
    Shape,
    create_flat_indices,
    is_affine_atom,
    is_symmetric,
    is_transpose,
)

_SELECTIONS = (index, special_index, Promote, cp.broadcast_to, cp.reshape, cp.transpose, diag_mat)
_STACKS = (Hstack, Vstack, Concatenate, diag_vec, cp.upper_tri)
_MAX_PROBED_SIZE = 4_000_000  # entries of a matrix that is computed column by column
_MAX_GATHER_DENSITY = 3  # non-zeros per row, above which a sparse product is faster


class VariableLayout:
    """The index of each entry of `variables` in one vector. Index `size` is the constant term."""

    def __init__(self, variables: Sequence[cp.Variable]) -> None:
        self.variables = variables
        self.size = 0
        self.indices: dict[int, Array] = {}
        for x in variables:
            indices = create_flat_indices(x.shape)
            if x.ndim > 1 and is_symmetric(x):  # mirrored entries share an index
                indices = np.minimum(indices, indices.mT)
            self.indices[id(x)] = indices + self.size
            self.size += x.size

    def pack(self, values: Iterable[ArrayLike]) -> Array:
        vector = np.zeros(self.size)
        for x, value in zip(self.variables, values, strict=True):
            vector[self.indices[id(x)]] = value
        return vector

    def unpack(self, vector: Array) -> list[tuple[cp.Variable, Array]]:
        return [(x, vector[self.indices[id(x)]]) for x in self.variables]


@dataclass(eq=False)
class Triplets:
    """A COO matrix with one row per entry of an expression, in C order. Duplicates are summed.

    It avoids the construction cost of SciPy's classes, which dominates on small expressions.
    """

    row_count: int
    rows: Array
    columns: Array
    values: Array

    @cached_property
    def has_one_entry_per_row(self) -> bool:
        """Whether entry k is the only entry of row k, as for a variable."""
        return len(self.rows) == self.row_count and bool(
            (self.rows == np.arange(self.row_count)).all()
        )

    @cached_property
    def _row_index(self) -> tuple[Array, Array, Array]:
        """The entries' order by row, and each row's start and length in that order."""
        counts = np.bincount(self.rows, minlength=self.row_count)
        return np.argsort(self.rows, kind="stable"), np.cumsum(counts) - counts, counts

    def combine_rows(
        self, sources: Array, targets: Array, row_count: int, factors: Array | None = None
    ) -> Triplets:
        """Add `factors[k]` times row `sources[k]` to row `targets[k]` of a new matrix."""
        if self.has_one_entry_per_row:
            values = self.values[sources] if factors is None else self.values[sources] * factors
            return Triplets(row_count, targets, self.columns[sources], values)
        order, starts, counts = self._row_index
        counts = counts[sources]
        k = np.repeat(np.arange(len(sources)), counts)
        entries = order[np.arange(len(k)) + (starts[sources] + counts - np.cumsum(counts))[k]]
        values = self.values[entries] if factors is None else self.values[entries] * factors[k]
        return Triplets(row_count, targets[k], self.columns[entries], values)

    def select_rows(self, sources: Array) -> Triplets:
        return self.combine_rows(sources.ravel(), np.arange(sources.size), sources.size)

    def scale_rows(self, factors: float | Array) -> Triplets:
        values = self.values * (factors[self.rows] if isinstance(factors, np.ndarray) else factors)
        return Triplets(self.row_count, self.rows, self.columns, values)

    def mask_rows(self, is_kept: Array) -> Triplets:
        """Return the matrix with zeros in the other rows."""
        if is_kept.all():
            return self
        kept = is_kept[self.rows]
        return Triplets(self.row_count, self.rows[kept], self.columns[kept], self.values[kept])

    def transpose(self, column_count: int) -> Triplets:
        return Triplets(column_count, self.columns, self.rows, self.values)

    def __matmul__(self, vector: Array) -> Array:
        return np.bincount(self.rows, self.values * vector[self.columns], self.row_count)

    def to_csr(self, column_count: int) -> sp.csr_array:
        return sp.csr_array(
            (self.values, (self.rows, self.columns)), shape=(self.row_count, column_count)
        )


def stack_triplets(parts: Sequence[Triplets]) -> Triplets:
    """Stack matrices vertically."""
    *offsets, row_count = itertools.accumulate((part.row_count for part in parts), initial=0)
    shifted = [
        Triplets(row_count, part.rows + offset if offset else part.rows, part.columns, part.values)
        for part, offset in zip(parts, offsets, strict=True)
        if len(part.rows)
    ]
    return add_triplets(shifted) if shifted else _create_zeros(row_count)


def add_triplets(parts: Sequence[Triplets]) -> Triplets:
    """Add one or more matrices of the same shape."""
    if len(parts) == 1:
        return parts[0]
    return Triplets(
        parts[0].row_count,
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


class Jacobian:
    """Maps an expression Ax + b in `layout`'s variables to [A b]. Nonlinear atoms count as 0."""

    def __init__(self, layout: VariableLayout, data: Evaluator) -> None:
        self.layout, self.data = layout, data
        self.is_complete = True  # until a linear map exceeds _MAX_PROBED_SIZE
        self._cache: dict[int, tuple[cp.Expression, Triplets]] = {}

    def __call__(self, node: cp.Expression) -> Triplets:
        if (entry := self._cache.get(id(node))) is None:
            entry = self._cache[id(node)] = node, self._compute_entries(node)
        return entry[1]

    def broadcast(self, node: cp.Expression, shape: Shape) -> Triplets:
        if node.shape == shape:
            return self(node)
        return self(node).select_rows(np.broadcast_to(create_flat_indices(node.shape), shape))

    def _compute_entries(self, node: cp.Expression) -> Triplets:
        kind, size = type(node), math.prod(node.shape)
        if id(node) in self.layout.indices:
            indices = self.layout.indices[id(node)].ravel()
            return Triplets(size, create_flat_indices((size,)), indices, np.ones(size))
        if kind is AddExpression:
            return add_triplets([self.broadcast(arg, node.shape) for arg in node.args])
        if kind is NegExpression:
            return self(node.args[0]).scale_rows(-1.0)
        if self._is_constant(node):
            values = self.data.evaluate(node).ravel()
            rows = values.nonzero()[0]
            return Triplets(size, rows, np.full(len(rows), self.layout.size), values[rows])
        if not is_affine_atom(node):
            return _create_zeros(size)
        first = node.args[0]
        if kind is MulExpression and 0 < first.ndim <= 2 and 0 < node.args[1].ndim <= 2:
            return self._compute_product(node)
        if kind is MulExpression and first.ndim and node.args[1].ndim:
            return self._compute_batched_product(node)
        if kind is cp.kron or kind is cp.convolve or kind is cp.conv:
            return self._compute_shifted_copies(node)
        if kind is cp.multiply or kind is DivExpression:
            constant, x = node.args if self._is_constant(first) else node.args[::-1]
            factors = self.data.evaluate(constant) ** (1 if kind is cp.multiply else -1.0)
            # cvxpy gives a scalar over an array of one entry the shape of the scalar.
            if factors.size == 1:
                return self.broadcast(x, node.shape).scale_rows(factors.item())
            return self.broadcast(x, node.shape).scale_rows(
                np.broadcast_to(factors, node.shape).ravel()
            )
        if kind is Sum:
            inner = self(first)
            targets = np.broadcast_to(
                restore_reduced_axes(node, create_flat_indices(node.shape)), first.shape
            ).ravel()
            return Triplets(size, targets[inner.rows], inner.columns, inner.values)
        if kind is Trace and first.ndim == 2:
            diagonal = create_flat_indices(first.shape).diagonal()
            return self(first).combine_rows(diagonal, np.zeros_like(diagonal), 1)
        if kind in _SELECTIONS:
            return self(first).select_rows(
                np.asarray(node.numeric([create_flat_indices(first.shape)]), int)
            )
        if kind in _STACKS:
            return self._compute_stack(node)
        return (
            self(first) if isinstance(node, Wrap | cp.conj | cp.real) else self._probe_columns(node)
        )

    def _is_constant(self, node: cp.Expression) -> bool:
        """Return `node.is_constant()`, with a fast path for shallow trees."""
        while len(node.args) == 1:
            node = node.args[0]
        indices = self.layout.indices
        if not node.args:
            return id(node) not in indices
        return indices.keys().isdisjoint(map(id, node.args)) and node.is_constant()

    def _compute_stack(self, node: cp.Expression) -> Triplets:
        """Apply the atom to the 1-based indices of its arguments' entries; 0 marks a zero."""
        parts = [_create_zeros(1), *map(self, node.args)]
        starts = np.cumsum([part.row_count for part in parts])
        numbers = [
            create_flat_indices(x.shape) + n for x, n in zip(node.args, starts, strict=False)
        ]
        return stack_triplets(parts).select_rows(to_dense(node.numeric(numbers)).astype(int))

    def _compute_product(self, node: cp.Expression) -> Triplets:
        on_left = self._is_constant(node.args[0])
        A, x = node.args if on_left else node.args[::-1]
        rows, columns, values = self._find_nonzeros(A, transposed=not on_left)
        if x.ndim == 2:  # the same map applies to every column of x, or to every row
            sources, targets = create_flat_indices(x.shape), create_flat_indices(node.shape)
            count = x.shape[1 if on_left else 0]
            targets = targets.reshape(-1, count) if on_left else targets.reshape(count, -1).T
            columns = (sources if on_left else sources.T)[columns].ravel()
            rows, values = targets[rows].ravel(), np.repeat(values, count)
        return self._compose(x, Triplets(node.size, rows, columns, values))

    def _compute_batched_product(self, node: cp.Expression) -> Triplets:
        """Expand a product of stacked matrices into its terms left[..., i, k]·right[..., k, j]."""
        on_left = self._is_constant(node.args[0])
        left, right = (create_flat_indices(arg.shape) for arg in node.args)
        left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
        left, right = np.broadcast_arrays(left[..., :, None, :], right.mT[..., None, :, :])
        (A, x), (factors, columns) = (
            (node.args, (left, right)) if on_left else (node.args[::-1], (right, left))
        )
        rows = np.arange(node.size).repeat(left.shape[-1])
        values = self.data.evaluate(A).ravel()[factors.ravel()]
        return self._compose(x, Triplets(node.size, rows, columns.ravel(), values))

    def _compute_shifted_copies(self, node: cp.Expression) -> Triplets:
        """Expand a Kronecker product or a convolution: one copy of x per non-zero constant."""
        on_left = self._is_constant(node.args[0])
        A, x = node.args if on_left else node.args[::-1]
        constant, columns = self.data.evaluate(A).ravel(), np.arange(x.size)
        (nonzeros,) = constant.nonzero()
        if type(node) is cp.kron:
            (m, n), (p, q) = (arg.shape for arg in node.args)
            targets = create_flat_indices((m, p, n, q))
            left, right = targets[:, 0, :, 0].ravel(), targets[0, :, 0, :].ravel()
            shifts, offsets = (left[nonzeros], right) if on_left else (right[nonzeros], left)
        else:
            shifts, offsets = nonzeros, columns
        rows, values = np.add.outer(shifts, offsets).ravel(), constant[nonzeros].repeat(x.size)
        return self._compose(x, Triplets(node.size, rows, np.tile(columns, len(nonzeros)), values))

    def _find_nonzeros(self, A: cp.Expression, transposed: bool) -> tuple[Array, Array, Array]:
        """Return the COO arrays of a constant, or of its transpose. A vector is one row."""
        if is_transpose(A):
            return self._find_nonzeros(A.args[0], not transposed)
        rows, columns, values = self.data.get_cached(_find_nonzeros, self.data.evaluate_raw(A))
        return (columns, rows, values) if transposed and A.ndim == 2 else (rows, columns, values)

    def _probe_columns(self, node: cp.Expression) -> Triplets:
        """Compute the matrix of a linear atom from its values at the unit vectors."""
        (x,) = [arg for arg in node.args if not arg.is_constant()]
        if x.size * node.size > _MAX_PROBED_SIZE:
            self.is_complete = False
            return _create_zeros(node.size)
        images = [
            to_dense(
                node.numeric([unit_vector if a is x else self.data.evaluate(a) for a in node.args])
            ).ravel()
            for unit_vector in (np.eye(1, x.size, k).reshape(x.shape) for k in range(x.size))
        ]
        return self._compose(x, Triplets(node.size, *_find_nonzeros(np.array(images).T)))

    def _compose(self, x: cp.Expression, outer: Triplets) -> Triplets:
        if (indices := self.layout.indices.get(id(x))) is not None:
            return Triplets(
                outer.row_count, outer.rows, indices.ravel()[outer.columns], outer.values
            )
        inner = self(x)
        if len(inner.rows) <= _MAX_GATHER_DENSITY * inner.row_count:
            return inner.combine_rows(outer.columns, outer.rows, outer.row_count, outer.values)
        product = (outer.to_csr(inner.row_count) @ inner.to_csr(self.layout.size + 1)).tocoo()
        return Triplets(outer.row_count, product.row, product.col, product.data)


def _find_nonzeros(matrix: Matrix) -> tuple[Array, Array, Array]:
    if not is_sparse(matrix):
        indices = (matrix != 0).ravel().nonzero()[0]
        return *np.divmod(indices, matrix.shape[-1]), matrix.ravel()[indices]
    if matrix.ndim == 2 and matrix.format == "csc":
        columns = np.arange(matrix.shape[1]).repeat(np.diff(matrix.indptr))
        return matrix.indices, columns, matrix.data
    entries = matrix.tocoo()
    return entries.row, entries.col, entries.data


def _create_zeros(row_count: int) -> Triplets:
    return Triplets(row_count, np.zeros(0, dtype=int), np.zeros(0, dtype=int), np.zeros(0))
