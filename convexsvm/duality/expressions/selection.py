"""Select entries of an expression or a constraint, by their flat indices in C order.

The selection is applied to the arguments of elementwise atoms. `log(x)[0]` would keep the domain
x > 0 of every entry, and the cost of all of them.
"""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.constraints.second_order import RSOC

from convexsvm._utils.arrays import Array, is_sparse, to_dense
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES
from convexsvm.duality.expressions.trees import (
    Shape,
    create_flat_indices,
    is_nonlinear_atom,
    reshape_expression,
)

_ELEMENTWISE_ATOMS = (Elementwise, AddExpression, NegExpression, cp.multiply, DivExpression)
_REARRANGEMENTS = (index, special_index, Promote, cp.broadcast_to, cp.reshape, cp.transpose)


def get_entry_shape(constraint: cp.Constraint) -> Shape:
    """Return the shape of a constraint's entries or cones. It is () for a single cone."""
    if type(constraint) in ELEMENTWISE_TYPES:
        return constraint.shape
    scalar_argument = constraint.args[-1 if isinstance(constraint, cp.PowConeND) else 0]
    is_single = isinstance(constraint, cp.PSD) or scalar_argument.size == 1
    return () if is_single else scalar_argument.shape


def select_constraint(constraint: cp.Constraint, indices: Array) -> cp.Constraint:
    """Return the constraint on the entries or cones at `indices`, which is 0-D or 1-D."""
    if not (shape := get_entry_shape(constraint)):
        return constraint
    if type(constraint) in ELEMENTWISE_TYPES or isinstance(constraint, cp.ExpCone):
        return type(constraint)(*(_select_broadcast(x, shape, indices) for x in constraint.args))
    has_alpha = isinstance(constraint, cp.PowCone3D | cp.PowConeND)
    parts = [*constraint.args, constraint.alpha] if has_alpha else constraint.args
    selected = [
        _select_slices(part, constraint.axis, indices)
        if part.ndim > len(shape)
        else _select_broadcast(part, shape, indices)
        for part in parts
    ]
    if isinstance(constraint, cp.SOC | RSOC | cp.PowConeND):
        return type(constraint)(*selected, axis=constraint.axis if indices.ndim else 0)
    return type(constraint)(*selected)


def select_entries(expression: cp.Expression, indices: Array) -> cp.Expression:
    """Return the entries at `indices`, in the shape of `indices`."""
    shape, args = expression.shape, expression.args
    if not shape:
        return cp.promote(expression, indices.shape)
    if expression.is_constant():
        return cp.Constant(to_dense(expression.value).reshape(-1)[indices])
    if isinstance(expression, _ELEMENTWISE_ATOMS):
        return expression.copy([_select_broadcast(arg, shape, indices) for arg in args])
    if isinstance(expression, _REARRANGEMENTS):
        sources = np.ravel(expression.numeric([create_flat_indices(args[0].shape)]))
        return select_entries(args[0], np.array(sources[indices], dtype=int))
    is_product = type(expression) is MulExpression and [arg.ndim for arg in args] == [2, 1]
    if indices.ndim == 1 and is_product and args[0].is_constant():
        matrix = args[0].value
        return cp.Constant((matrix.tocsr() if is_sparse(matrix) else matrix)[indices]) @ args[1]
    axis = getattr(expression, "axis", None)
    is_reduction = len(args) == 1 and args[0].ndim == 2 and axis in (0, 1)
    if indices.ndim == 1 and is_reduction and is_nonlinear_atom(expression):
        reduced = expression.copy([_select_slices(args[0], expression.axis, indices)])
        if reduced.size == indices.size:  # not a cumulative atom
            return reshape_expression(reduced, indices.shape)
    coordinates = np.unravel_index(indices, shape)
    return expression[coordinates if indices.ndim else tuple(map(int, coordinates))]


def _select_broadcast(expression: cp.Expression, shape: Shape, indices: Array) -> cp.Expression:
    sources = np.broadcast_to(create_flat_indices(expression.shape), shape).flat[indices]
    return select_entries(expression, np.asarray(sources))


def _select_slices(matrix: cp.Expression, axis: int, indices: Array) -> cp.Expression:
    """Return the columns (for `axis` 0) or rows (for `axis` 1) at `indices`."""
    if not indices.ndim and not matrix.is_constant():  # a slice prints better
        return matrix[int(indices)] if axis else matrix[:, int(indices)]
    return select_entries(matrix, create_flat_indices(matrix.shape).take(indices, axis=1 - axis))
