"""Jacobians against the values that cvxpy computes."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Jacobian, VariableLayout
from convexsvm.duality.expressions.lifting import LiftedJacobian

rng = np.random.default_rng(0)
v, M, T = cp.Variable(3), cp.Variable((3, 4)), cp.Variable((2, 3, 4))
S, A = cp.Variable((3, 3), symmetric=True), rng.normal(size=(3, 3))
AFFINE = [
    *(A @ v + 1, v @ A, A[0] @ v, A @ M, M.T @ A, A[0] @ M, M @ np.arange(4.0), A @ (A @ (A @ v))),
    *(sp.csr_array(A) @ v, M.T @ sp.csr_array(A), sp.eye_array(200, 3).T.T @ v, A @ T),
    *(
        cp.multiply(A, v),
        M / np.arange(1.0, 5),
        M + v[:, None],
        2 - v[0],
        cp.Parameter(value=3) * v,
    ),
    *(M[::2, 1:], M[[0, 0], [1, 2]], cp.reshape(M, (6, 2), order="F"), cp.transpose(T, (1, 2, 0))),
    *(cp.sum(M, axis=0), cp.sum(T, axis=(0, 2), keepdims=True), cp.trace(A @ S), cp.diff(v)),
    *(cp.hstack([v, 1, M[0]]), cp.vstack([v, A]), cp.diag(v, 1), cp.diag(S), cp.upper_tri(S)),
    *(cp.cumsum(M, 1), cp.kron(A, M), cp.convolve(A[0], v), cp.bmat([[S, M]])),
    *(cp.kron(M, A[:2]), cp.convolve([1, 0, 2, 3], v), T @ np.arange(4.0), A[0] @ T),
    *(T @ rng.normal(size=(2, 4, 5)), rng.normal(size=(5, 1, 2, 3)) @ T, cp.cumsum(T, 2)),
    cp.cumsum(A @ cp.cumsum(v - 1)),
]


@pytest.mark.parametrize("expression", AFFINE, ids=range(len(AFFINE)))
def test_jacobian_matches_cvxpy_value(expression):
    layout = VariableLayout([v, M, T, S])
    vector = rng.normal(size=layout.size)
    for x, value in layout.unpack(vector):
        x.value = value
    matrix = Jacobian(layout, Evaluator())(expression).to_csr(layout.size + 1)
    assert matrix @ np.append(vector, 1) == pytest.approx(np.ravel(expression.value))


@pytest.mark.parametrize("expression", AFFINE, ids=range(len(AFFINE)))
def test_lifted_jacobian_matches_dense_jacobian(expression):
    variables = [v, M, T]
    point = Evaluator([(S, A + A.T), *((x, rng.normal(size=x.shape)) for x in variables)])
    lifted = LiftedJacobian([*variables, S], [expression], point)
    vector = np.append(lifted.pack(point.evaluate), 1)
    assert lifted(expression) @ vector == pytest.approx(point.evaluate(expression).ravel())
    assert lifted.definitions @ vector == pytest.approx(0, abs=1e-12)


def test_lifting_preserves_column_sums_and_term_counts():
    expression = cp.cumsum(2 * cp.cumsum(v))
    lifted, dense = LiftedJacobian([v], [expression], Evaluator()), 2 * np.tri(3) @ np.tri(3)
    assert lifted.sum_columns(lifted(expression))[:3] == pytest.approx(dense.sum(axis=0))
    totals = lifted.propagate(np.ones(lifted.size), exponent=1)
    assert totals[lifted.get_indices(expression)] == pytest.approx(dense.sum(axis=1))


def test_long_cumulative_sum_has_no_accumulated_error():
    x = cp.Variable(100_000)
    sums = Evaluator([(x, np.full(x.size, 0.1))]).evaluate(cp.cumsum(x))
    assert sums == pytest.approx(0.1 * np.arange(1, x.size + 1), rel=3e-16, abs=0)
