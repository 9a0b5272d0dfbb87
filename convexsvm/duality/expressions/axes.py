"""Helpers for reduction atoms, which have an `axis` attribute."""

import cvxpy as cp
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.trees import Shape


def _get_axes(atom: cp.Expression) -> tuple[int, ...]:
    ndim = atom.args[0].ndim
    is_full_reduction = atom.axis is None or ndim == 0
    return tuple(range(ndim)) if is_full_reduction else normalize_axis_tuple(atom.axis, ndim)


def get_keepdims_shape(atom: cp.Expression) -> Shape:
    axes = _get_axes(atom)
    return tuple(1 if axis in axes else length for axis, length in enumerate(atom.args[0].shape))


def get_operand(atom: cp.Expression) -> cp.Expression:
    """Return the argument, without the reshape that cvxpy inserts before a full reduction."""
    z = atom.args[0]
    return z.args[0] if type(z) is cp.reshape and atom.axis is None else z


def is_single_entry_extremum(node: cp.Expression) -> bool:
    """Return whether a node is the max or min of one entry, as in cvxpy's 1-norm of a column."""
    return type(node) in (cp.max, cp.min) and node.args[0].size == 1 and not node.label


def restore_reduced_axes(atom: cp.Expression, values: Array) -> Array:
    """Reshape `values` from the atom's shape, so that they broadcast against its argument."""
    return np.reshape(values, get_keepdims_shape(atom))


def compute_argmax_weights(atom: cp.Expression, values: Array) -> Array:
    """Return weights that sum to 1 along the atom's axes, and are uniform on the argmax."""
    is_maximum = values == np.max(values, axis=_get_axes(atom), keepdims=True)
    return is_maximum / np.sum(is_maximum, axis=_get_axes(atom), keepdims=True)
