"""The matrix of a quadratic form: its semidefiniteness test and its square root."""

import cvxpy as cp
import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.sparse.csgraph import connected_components

from convexsvm._utils.arrays import Array, Matrix, to_dense
from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.trees import get_stored_value, is_symmetric, unwrap_expression
from convexsvm.errors import UnsupportedError

EIGENVALUE_TOLERANCE = 1e-10  # for a negative eigenvalue, relative to the matrix norm
MAX_DENSE_ORDER = 200  # up to this order, dense factorisation is faster


def validate_quadratic_matrix(matrix: cp.Expression, sign: int) -> cp.Expression:
    """Return the symmetric part P of a quad_form's matrix, if `sign`·P is semidefinite.

    `psd_wrap` only asserts that it is, and the dual of an indefinite form would not be a bound.
    """
    P = unwrap_expression(matrix)
    name = (None if P.args else get_given_name(P)) or "its matrix"
    if not is_symmetric(P):
        P = 0.5 * (P + P.T)
    value = get_stored_value(P)
    if value is not None and not _is_semidefinite(value if sign > 0 else -value):
        raise UnsupportedError(
            f"A quad_form is not {'convex' if sign > 0 else 'concave'}: {name} has an eigenvalue "
            f"of the wrong sign, beyond {EIGENVALUE_TOLERANCE:g} of its norm. If that is "
            "rounding error, clip the eigenvalues at zero first."
        )
    return P


def _is_semidefinite(P: Matrix) -> bool:
    order = P.shape[0]
    P = to_dense(P) if order <= MAX_DENSE_ORDER else P
    row_sums = abs(P).sum(axis=1)
    shift = EIGENVALUE_TOLERANCE * row_sums.max()
    if not np.isfinite(shift):
        return False
    if (2 * P.diagonal() >= row_sums).all():  # by Gershgorin's discs
        return True
    if not sp.issparse(P):
        return scipy.linalg.lapack.dpotrf(P + shift * np.eye(order), overwrite_a=True)[1] == 0
    try:
        # With the pivots kept on the diagonal, LU is LDLᵀ, and D has the signs of the eigenvalues.
        factors = scipy.sparse.linalg.splu(
            sp.csc_array(P + shift * sp.eye_array(order)),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
    except RuntimeError:
        return False
    return np.array_equal(factors.perm_r, factors.perm_c) and bool(factors.U.diagonal().min() > 0)


def build_square_root(P: cp.Expression, sign: int) -> cp.Expression:
    """Return a leaf R with RᵀR = `sign`·P, which follows the Parameters in P."""
    if P.parameters():
        R = cp.CallbackParam(lambda: _compute_dense_root(sign * to_dense(P.value)), P.shape)
    elif sp.issparse(P.value):
        R = cp.Constant(_compute_sparse_root(sp.csr_array(sign * P.value)))
    else:
        R = cp.Constant(_compute_dense_root(sign * P.value))
    R.root_of = P if sign > 0 else -P
    return R


def _compute_dense_root(P: Array) -> Array:
    # Scaling to a unit diagonal keeps the small eigenvalues of a badly scaled matrix.
    scale = np.sqrt(
        np.maximum(np.diag(P), np.finfo(float).eps * EIGENVALUE_TOLERANCE * abs(P).max())
    )
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(P / np.outer(scale, scale))
    values[values < len(values) * np.finfo(float).eps * values[-1]] = 0
    return (vectors * np.sqrt(values)) @ vectors.T * scale


def _compute_sparse_root(P: sp.csr_array) -> sp.csc_array:
    """Factor each connected block separately, so that a sparse matrix stays sparse."""
    _, labels = connected_components(P, directed=False)
    component_sizes = np.bincount(labels)
    singletons = np.flatnonzero(component_sizes[labels] == 1)
    rows, columns, values = (
        [singletons],
        [singletons],
        [np.sqrt(np.maximum(P.diagonal()[singletons], 0))],
    )
    order, ends = np.argsort(labels, kind="stable"), np.cumsum(component_sizes)
    for label in np.flatnonzero(component_sizes > 1):
        members = order[ends[label] - component_sizes[label] : ends[label]]
        rows.append(np.repeat(members, members.size))
        columns.append(np.tile(members, members.size))
        values.append(_compute_dense_root(P[members][:, members].toarray()).ravel())
    entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
    return sp.csc_array(entries, shape=P.shape)
