"""Write vectorised constraints and sums entry by entry, along the axes that loops index.

With x split into blocks, x ≥ 0 becomes the family xᵢ ≥ 0 and ‖x − y‖² becomes Σᵢ (xᵢ − yᵢ)², so
that each block's multiplier or conjugate variable can be eliminated.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.index import index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise

from convexsvm.duality.expressions.axes import get_operand
from convexsvm.duality.expressions.trees import Shape, is_nonlinear_atom, iterate_nodes
from convexsvm.duality.printing.aliases import get_key
from convexsvm.duality.printing.index_notation import ELEMENTWISE_CONSTRAINTS
from convexsvm.duality.printing.indices import FULL, Key, Node, Subscript

type NumpyKey = tuple[int | slice, ...]

_ELEMENTWISE_ATOMS = (Elementwise, AddExpression, NegExpression, DivExpression, cp.multiply)


class Member(NamedTuple):
    """The position of a constraint or an atom in its family, whose indices span `extents`.

    Without a position, the node is the vectorised form of the whole family.
    """

    family: Hashable
    extents: Shape = ()
    position: tuple[int, ...] = ()


class _NotSeparableError(Exception):
    """An entry of the expression depends on more than one block of a variable."""


class Unroller:
    """Unrolls nodes outside every family, and records the new families in `members`."""

    def __init__(
        self, split_axes: Mapping[cp.Variable, tuple[int, ...]], members: dict[int, list[Member]]
    ) -> None:
        self._split_axes, self._members = split_axes, members
        self._copies: list[tuple[Node, Node]] = []  # (original, entry) for the current position
        self._selects_block = False

    def unroll_constraint(self, constraint: cp.Constraint) -> list[cp.Constraint]:
        is_elementwise = isinstance(constraint, ELEMENTWISE_CONSTRAINTS)
        return (is_elementwise and self._unroll(constraint, constraint.shape)) or [constraint]

    def unroll_sum(self, node: Node) -> cp.Expression | None:
        """Return `node` as a sum of terms, if it is a nonlinear sum over the blocks."""
        is_sum = type(node) in (Sum, cp.norm1, cp.quad_over_lin) and node.shape == ()
        if not is_sum or node.is_affine() or not all(x.is_constant() for x in node.args[1:]):
            return None
        terms = self._unroll(node, get_operand(node).shape)
        return terms and AddExpression(terms)

    def _unroll(self, node: Node, shape: Shape) -> list[Node] | None:
        if (
            len(shape) > 2
            or 0 in shape
            or any(_is_source(x) and x.id in self._members for x in iterate_nodes([node]))
        ):
            return None
        for axes in [(), ((0,),), ((0,), (1,), (0, 1))][len(shape)]:
            extents = tuple(shape[axis] for axis in axes)
            try:
                return [self._select_member(node, shape, axes, p) for p in np.ndindex(extents)]
            except _NotSeparableError:
                continue
        return None

    def _select_member(
        self, node: Node, shape: Shape, axes: tuple[int, ...], position: tuple[int, ...]
    ) -> Node:
        key = tuple(position[axes.index(a)] if a in axes else FULL for a in range(len(shape)))
        self._copies, self._selects_block = [], False
        if isinstance(node, cp.Constraint):
            member = copy_constraint(node, [self._select(x, key) for x in node.args])
        else:
            operand = self._select(get_operand(node), key)
            if operand.shape == () and not isinstance(node, cp.quad_over_lin):
                member = operand if isinstance(node, Sum) else cp.abs(operand).set_label(node.label)
            else:
                member = type(node)(operand, *node.args[1:]).set_label(node.label)
        if not self._selects_block:
            raise _NotSeparableError
        extents = tuple(shape[axis] for axis in axes)
        for original, entry in [*self._copies, (node, member)]:
            if _is_source(original):
                self._members[original.id] = [Member(original.id, extents)]
                self._members[entry.id] = [Member(original.id, extents, position)]
        return member

    def _select(self, node: cp.Expression, key: NumpyKey) -> cp.Expression:
        """Return `node[key]` with the key on the leaves. `node` is broadcast to the key's axes."""
        key = (0,) * node.ndim + key
        parts = zip(key[len(key) - node.ndim :], node.shape, strict=True)
        key = tuple(0 if length == 1 and part != FULL else part for part, length in parts)
        if isinstance(node, Promote):
            return node.args[0]
        if all(part == FULL for part in key):
            return node
        if isinstance(node, cp.Variable):
            axes = tuple(axis for axis, part in enumerate(key) if isinstance(part, int))
            if axes != self._split_axes[node]:
                raise _NotSeparableError
            self._selects_block = True
            return node[key]
        if isinstance(node, _ELEMENTWISE_ATOMS):
            entry = node.copy([self._select(x, key) for x in node.args])
            self._copies.append((node, entry))
            return entry
        if node.is_constant():
            return node[key]
        if type(node) is index and (own_key := get_key(node)) is not None:
            return self._select(node.args[0], _compose_keys(convert_key(own_key), key))
        if type(node) is MulExpression and max(x.ndim for x in node.args) == 2:
            left, right = node.args
            row, column = key[: left.ndim - 1], key[left.ndim - 1 :]
            return self._select(left, (*row, FULL)) @ self._select(right, (FULL, *column))
        raise _NotSeparableError


def _is_source(node: Node) -> bool:
    """Return whether `node` brings variables into the dual."""
    return isinstance(node, cp.Constraint) or is_nonlinear_atom(node)


def _compose_keys(outer: NumpyKey, inner: NumpyKey) -> NumpyKey:
    """Return the key of x[outer][inner], where `inner` has only integers and full slices."""
    parts, key = iter(inner), []
    for part in outer:
        if isinstance(part, slice) and isinstance(selected := next(parts), int):
            part = (part.start or 0) + selected
        key.append(part)
    return tuple(key)


def convert_key(key: Key) -> NumpyKey:
    """Convert a key whose subscripts are literal."""

    def convert(part: Subscript | slice) -> int | slice:
        if isinstance(part, Subscript):
            return part.offset
        return part if part == FULL else slice(part.start.offset, part.stop.offset)

    return tuple(map(convert, key))


def copy_constraint(constraint: cp.Constraint, arguments: list[cp.Expression]) -> cp.Constraint:
    """Return `constraint` on other arguments. Unlike cvxpy's `copy`, give it a new id."""
    copy = type(constraint)(*arguments, *constraint.get_data()[:-1])
    return copy.set_label(constraint.label)
