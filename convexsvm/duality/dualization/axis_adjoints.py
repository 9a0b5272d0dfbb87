"""Broadcast and reduce linear forms along the axes of a reduction atom."""

import cvxpy as cp

from convexsvm.duality.dualization import operators
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.expressions.axes import get_keepdims_shape


def broadcast_form(atom: cp.Expression, form: LinearForm) -> LinearForm:
    """Broadcast a form from the atom's shape to its argument's."""
    shape = atom.args[0].shape
    if atom.size == 1:
        return form.promote(shape)
    return form.apply(operators.broadcast(form.shape, get_keepdims_shape(atom), shape))


def reduce_form(atom: cp.Expression, form: LinearForm) -> LinearForm:
    """Sum a form of the argument's shape along the atom's axes."""
    return form.sum_to_shape(get_keepdims_shape(atom)).reshape(atom.shape)
