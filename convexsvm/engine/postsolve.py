"""From an iterate to a Solution: the final duality gap, the status and the scores."""

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.engine.gap import compute_relative_gap
from convexsvm.engine.hessian import bound_rounding_error
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.qp import BoxQP, Solution, Status
from convexsvm.engine.standard_form import Iterate, StandardForm
from convexsvm.kernels import Linear

OPTIMAL_GAP = 1e-8
# The error estimates add the magnitudes of all terms. Actual errors are about this fraction.
ERROR_FRACTION = 1 / 8


def build_solution(
    qp: BoxQP, problem: StandardForm, iterate: Iterate, monitor: Monitor
) -> Solution:
    """Make the iterate feasible, compute its gap, and derive the status from the gap."""
    alpha, z = iterate.alpha, iterate.z.copy()
    if not problem.is_feasible(alpha, problem.compute_residual(iterate)):
        alpha = problem.restore_feasibility(alpha, problem.compute_gradient(iterate))
    iterate = Iterate(alpha, z)
    feature_count, is_homogeneous = problem.feature_count, not qp.linear.any()
    error = problem.estimate_gradient_error(iterate)
    is_zero = _is_zero_optimum(qp, problem, iterate, error)
    if is_zero:
        z[: len(z) if is_homogeneous else feature_count] = 0

    # The gap must also hold when the verifier evaluates this point with other rounding errors.
    gradient, residual = problem.compute_gradient(iterate), problem.compute_residual(iterate)
    max_residual = np.abs(residual) + ERROR_FRACTION * problem.estimate_residual_error(iterate)
    gradient_error = ERROR_FRACTION * error + EPS * np.abs(qp.linear)
    objective = problem.compute_objective(iterate, gradient, residual)
    gap = problem.compute_gap(iterate, gradient, max_residual, gradient_error)
    if problem.Q is None or is_homogeneous:
        gap += ERROR_FRACTION * (np.abs(alpha) @ error)
    if is_zero and is_homogeneous:
        objective = gap = 0.0
    monitor.record_iteration(objective, objective + gap)
    relative_gap = compute_relative_gap(objective, gap)
    status: Status = "optimal"
    if not (relative_gap <= OPTIMAL_GAP and problem.is_feasible(alpha, residual)):
        status = "stopped" if monitor.is_timed_out else "inaccurate"

    w, scores, score_error = _compute_scores(qp, problem, iterate, residual, is_zero)
    offset, rho = _compute_offset_and_rho(qp, z[feature_count:] + problem.base_multipliers)
    return Solution(
        status=status,
        alpha=alpha,
        scores=scores,
        w=w,
        offset=offset,
        rho=rho,
        gap=relative_gap,
        iterations=monitor.iterations,
        history=monitor.history.copy(),
        upper=qp.upper,
        score_error=score_error,
    )


def _is_zero_optimum(qp: BoxQP, problem: StandardForm, iterate: Iterate, error: Array) -> bool:
    if qp.gram.kernel.is_strictly_pd:  # then only duplicates cancel, and they cancel exactly
        return False
    if qp.linear.any():
        max_score = np.abs(problem.A @ (problem.weight_mask * iterate.z)).max()
        if not ERROR_FRACTION * max_score <= error.max():
            return False
    return problem.is_zero_function(iterate)


def _compute_scores(
    qp: BoxQP, problem: StandardForm, iterate: Iterate, residual: Array, is_zero: bool
) -> tuple[Array | None, Array, Array]:
    """Return w (for the linear kernel), the scores, and a bound on |scores − Kc|."""
    gram, alpha = qp.gram, iterate.alpha
    error = bound_rounding_error(qp, alpha)
    if problem.Q is None:
        w, w_error = iterate.z[: problem.feature_count], residual[: problem.feature_count]
    elif isinstance(gram.kernel, Linear):
        expansion = gram.X.T @ qp.compute_coefficients(alpha)
        w, w_error = expansion * (not is_zero), expansion * is_zero
    else:
        scores = np.full(gram.shape[0], np.nan)
        scores[qp.points] = qp.signs * (problem.Q @ alpha)
        if np.isnan(scores).any():  # some sample has no variable
            return None, gram @ qp.compute_coefficients(alpha), error
        error[qp.points] = problem.Q.bound_product_error(alpha)
        return None, scores, error
    # w differs from Xᵀc by w_error, which changes a score by at most ‖xᵢ‖·‖w_error‖.
    return w, gram.X @ w, error + np.sqrt(gram.diagonal() * (w_error @ w_error))


def _compute_offset_and_rho(qp: BoxQP, multipliers: Array) -> tuple[float, float]:
    """Convert the multipliers of `Equalities` to those of the balance and mass constraints."""
    if qp.mass is None:
        return float(multipliers.sum()), 0.0
    offset = (multipliers[0] - multipliers[-1]) / 2
    return float(offset), max(0.0, -float(multipliers.mean()))
