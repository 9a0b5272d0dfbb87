"""The linear operators that make up adjoints. Equal operators have equal keys."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import MulExpression

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.trees import (
    ONE,
    Shape,
    flatten_expression,
    reshape_expression,
    transpose_matrix,
)


@dataclass(eq=False, slots=True)
class Operator:
    """A linear map from arrays of shape `input_shape` to arrays of shape `shape`."""

    kind: str
    input_shape: Shape
    shape: Shape
    function: Callable[[cp.Expression], cp.Expression]
    constant: cp.Expression | None = None  # the constant operand, if there is one
    options: Any = None  # any other hashable arguments, such as an axis
    indices: Array | None = None  # a scatter's column-major output index for each input entry

    @property
    def key(self) -> Hashable:
        return self.kind, self.input_shape, self.shape, id(self.constant), self.options

    @property
    def preserves_uniform(self) -> bool:
        """Whether the image of c·1 is c·1 for every scalar c."""
        return self.kind in ("reshape", "transpose", "broadcast", "gather", "symmetrize")

    def __call__(self, x: cp.Expression) -> cp.Expression:
        """Apply the map to `x`. A scalar `x` is broadcast to `input_shape`."""
        accepts_scalar = self.kind in ("multiply", "divide", "dot")
        return self.function(x if accepts_scalar else cp.promote(x, self.input_shape))


def multiply_expressions(left: cp.Expression, right: cp.Expression) -> cp.Expression:
    """Return the entrywise product, omitting a factor `ONE`."""
    return right if left is ONE else left if right is ONE else cp.multiply(left, right)


def multiply_by(c: cp.Expression) -> Operator:
    """Return x ↦ c∘x."""

    def apply_operator(x: cp.Expression) -> cp.Expression:
        return multiply_expressions(c, x) if x.shape else multiply_expressions(x, c)

    return Operator("multiply", c.shape, c.shape, apply_operator, c)


def divide_by(c: cp.Expression) -> Operator:
    """Return the entrywise quotient x ↦ x/c."""
    return Operator("divide", c.shape, c.shape, lambda x: x / c, c)


def dot_with(c: cp.Expression) -> Operator:
    """Return x ↦ ⟨c, x⟩."""

    def apply_operator(x: cp.Expression) -> cp.Expression:
        if x.shape == ():
            return multiply_expressions(x, cp.sum(c))
        return MulExpression(c, x) if c.ndim == 1 else cp.sum(cp.multiply(c, x))

    return Operator("dot", c.shape, (), apply_operator, c)


def sum_entries(input_shape: Shape) -> Operator:
    """Return x ↦ 1ᵀx."""
    return Operator("sum_entries", input_shape, (), cp.sum)


def sum_axes(input_shape: Shape, axes: tuple[int, ...]) -> Operator:
    shape = tuple(length for axis, length in enumerate(input_shape) if axis not in axes)
    axis = axes[0] if len(axes) == 1 else axes
    return Operator("sum", input_shape, shape, lambda x: cp.sum(x, axis=axis), options=axes)


def broadcast(input_shape: Shape, keepdims_shape: Shape, shape: Shape) -> Operator:
    """Return the map that reshapes to `keepdims_shape` and then broadcasts to `shape`."""

    def apply_operator(x: cp.Expression) -> cp.Expression:
        return cp.broadcast_to(reshape_expression(x, keepdims_shape), shape)

    return Operator("broadcast", input_shape, shape, apply_operator, options=keepdims_shape)


def premultiply(A: cp.Expression, input_shape: Shape, shape: Shape, transpose: bool) -> Operator:
    """Return x ↦ Ax, or x ↦ Aᵀx if `transpose`."""
    factor = transpose_matrix(A) if transpose else A
    function = partial(MulExpression, factor)
    return Operator("matrix", input_shape, shape, function, A, options=factor is not A)


def reshape(input_shape: Shape, shape: Shape, order: str = "F") -> Operator:
    function = partial(cp.reshape, shape=shape, order=order)
    return Operator("reshape", input_shape, shape, function, options=order)


def symmetrize(shape: Shape) -> Operator:
    """Return X ↦ (X + Xᵀ)/2."""
    return Operator("symmetrize", shape, shape, lambda X: 0.5 * (X + transpose_matrix(X)))


def scatter(input_shape: Shape, shape: Shape, indices: Array) -> Operator:
    """Return the adjoint of indexing, which adds x into an array of zeros at `indices`."""
    function = partial(_build_scatter, shape=shape, indices=indices)
    return Operator(
        "scatter", input_shape, shape, function, options=indices.tobytes(), indices=indices
    )


def _build_scatter(x: cp.Expression, shape: Shape, indices: Array) -> cp.Expression:
    """Use unit vectors for one entry, row or column, and a selection matrix otherwise."""
    if x.ndim == 0 and len(shape) == 1:
        return multiply_expressions(x, _create_unit_vector(shape[0], indices[0]))
    if len(shape) == 2 and min(shape) > 1 and x.ndim < 2:
        rows, columns = np.unravel_index(indices, shape, order="F")
        row_selector = partial(_create_unit_vector, shape[0], rows[0])
        column_selector = partial(_create_unit_vector, shape[1], columns[0])
        if x.ndim == 0:
            return multiply_expressions(x, cp.outer(row_selector(), column_selector()))
        if np.array_equal(rows, np.arange(shape[0])) and not np.ptp(columns):
            return cp.outer(x, column_selector())
        if np.array_equal(columns, np.arange(shape[1])) and not np.ptp(rows):
            return cp.outer(row_selector(), x)
    entries = np.ones(indices.size), (np.arange(indices.size), indices)
    selection = cp.Constant(sp.coo_array(entries, shape=(indices.size, math.prod(shape))))
    return reshape_expression(selection.T @ flatten_expression(x), shape)


def _create_unit_vector(length: int, index: int) -> cp.Constant:
    return cp.Constant(np.eye(1, length, index)[0], name=f"e_{index}")
