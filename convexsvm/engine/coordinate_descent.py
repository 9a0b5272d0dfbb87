"""Dual coordinate descent, for the linear kernel on wide sparse data.

A step costs only the stored entries of one sample. An augmented Lagrangian enforces the
equalities. On text data it nearly solves the problem; if it converges slowly, SMO takes over.
"""

import numpy as np

from convexsvm._utils.arrays import Array, is_sparse
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.qp import BoxQP
from convexsvm.engine.standard_form import StandardForm
from convexsvm.kernels.simd import compile_cached

MAX_ROUNDS = 100
EPOCHS_PER_ROUND = 6  # over the working set, before the full gradient is computed again
TOLERANCE = 1e-13
# The method stops unless the violation shrinks by this factor within this many rounds.
MIN_REDUCTION, REDUCTION_WINDOW = 3, 10


def run_coordinate_descent(
    qp: BoxQP, problem: StandardForm, alpha: Array, monitor: Monitor
) -> Array:
    """Return a feasible α, improved until it is optimal or convergence is too slow."""
    X, equalities, alpha = qp.gram.X, problem.equalities, alpha.copy()
    assert problem.Q is not None and is_sparse(X)
    w, multipliers = X.T @ qp.compute_coefficients(alpha), np.zeros(len(equalities))
    penalty = problem.curvature / 20
    # Copies are writeable and contiguous, so that numba compiles a single specialisation.
    vectors = qp.signs, problem.linear, qp.lower, qp.upper, qp.ridge, problem.Q.diagonal
    variables = qp.points.astype(np.intp), *map(np.array, vectors)
    csr_arrays = X.data, X.indices, X.indptr
    rng, max_violations = np.random.default_rng(0), [np.inf] * REDUCTION_WINDOW
    for _ in range(MAX_ROUNDS):
        margins = qp.signs * (X @ w)[qp.points] + qp.ridge * alpha
        gradient = problem.linear - margins - equalities.matrix @ multipliers
        violations = np.maximum(
            np.where(alpha < qp.upper, gradient, -np.inf),
            np.where(alpha > qp.lower, -gradient, -np.inf),
        )
        max_violation = violations.max()
        objective = qp.linear @ alpha - margins @ alpha / 2
        gap_estimate = np.abs(alpha) @ np.maximum(violations, 0)
        monitor.record_iteration(objective, objective + gap_estimate, is_estimate=True)
        converged = max_violation * np.abs(alpha).sum() < TOLERANCE * (margins @ alpha)
        is_slow = max_violation > max_violations[-REDUCTION_WINDOW] / MIN_REDUCTION
        if converged or is_slow or monitor.is_timed_out:
            break
        max_violations.append(max_violation)

        working_set = np.flatnonzero(violations > -max_violation / 10)
        for _ in range(EPOCHS_PER_ROUND):
            residual = alpha @ equalities.matrix - equalities.rhs
            order, state = rng.permutation(working_set), (alpha, w, multipliers, residual)
            _run_epoch(csr_arrays, order, variables, equalities.matrix, penalty, state)
            multipliers += penalty * residual
    return problem.restore_feasibility(alpha, gradient)


@compile_cached
def _run_epoch(
    csr_arrays: tuple[Array, ...],
    order: Array,
    variables: tuple[Array, ...],
    A: Array,
    penalty: float,
    state: tuple[Array, ...],
) -> None:
    """Maximise the augmented Lagrangian over each variable in `order`, updating `state`."""
    values, indices, indptr = csr_arrays
    points, signs, linear, lower, upper, ridge, diagonal = variables
    alpha, w, multipliers, residual = state
    for i in order:
        entries = range(np.uintp(indptr[points[i]]), np.uintp(indptr[points[i] + 1]))
        score = 0.0
        for entry in entries:
            score += values[entry] * w[np.uintp(indices[entry])]
        gradient = linear[i] - signs[i] * score - ridge[i] * alpha[i]
        for k in range(len(residual)):
            gradient -= A[i, k] * (multipliers[k] + penalty * residual[k])
        curvature = diagonal[i] + ridge[i] + penalty
        new_alpha = min(max(alpha[i] + gradient / curvature, lower[i]), upper[i])
        step, alpha[i] = new_alpha - alpha[i], new_alpha
        if step:
            for entry in entries:
                w[np.uintp(indices[entry])] += step * signs[i] * values[entry]
            for k in range(len(residual)):
                residual[k] += step * A[i, k]
