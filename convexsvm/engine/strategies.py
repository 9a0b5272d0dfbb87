"""Sequences of an approximate method and polishing, with their fallbacks.

Each returns an iterate and whether it converged.
"""

import numpy as np

from convexsvm._utils.arrays import Array, is_sparse
from convexsvm.engine.active_set import (
    MAX_FREE_VARIABLES,
    SHORT_POLISH,
    identify_active_set,
    run_active_set,
)
from convexsvm.engine.admm import is_admm_suitable, run_admm
from convexsvm.engine.interior_point import run_interior_point
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.qp import BoxQP, Solution
from convexsvm.engine.screening import polish_with_screening
from convexsvm.engine.standard_form import Iterate, StandardForm
from convexsvm.kernels import Linear

INITIAL_SMO_TOLERANCE, MIN_SMO_TOLERANCE = 1e-4, 1e-12
MAX_SMO_RUNS = 4
MAX_CHEAP_FACTORIZATION = 2500  # variables: up to this, a factorisation is faster than SMO
MAX_FORMED_WORK = 5e6  # multiply-adds: up to this, forming K costs less than avoiding it
MIN_UNPOLISHED_FREE_COUNT = 2000
UNPOLISHED_GAP = 5e-10  # the relative gap at which SMO stops when no polishing follows
FLOAT32_DIAGONAL_RANGE = 1e-15, 1e15  # outside it, squared kernel entries overflow or underflow
MAX_REFINEMENTS = 30
MIN_SUBPROBLEM_SIZE, MAX_KERNEL_SUBPROBLEM_SIZE = 1000, 2000
MIN_GAP_REDUCTION = 0.9  # refinement stops unless the gap shrinks by this factor in two rounds
MAX_RELATIVE_ROUNDING_ERROR = 1e-4  # or if rounding error alone is this part of the objective


def solve_by_factorization(problem: StandardForm, monitor: Monitor) -> tuple[Iterate, bool]:
    """Polish ADMM's iterate. If ADMM is unsuitable or that fails, use the interior-point method."""
    if is_admm_suitable(problem):
        iterate = identify_active_set(problem, run_admm(problem, monitor))
        iterate, converged = run_active_set(problem, iterate, monitor, 2 * SHORT_POLISH)
        if converged or monitor.is_timed_out:
            return iterate, converged
    iterate = identify_active_set(problem, run_interior_point(problem, monitor))
    return run_active_set(problem, iterate, monitor, SHORT_POLISH)


def solve_by_decomposition(
    qp: BoxQP, problem: StandardForm, start: Solution | None, monitor: Monitor
) -> tuple[Iterate, bool]:
    """Alternate SMO decomposition and polishing, with a decreasing tolerance.

    Each SMO run starts from a float64 gradient, so float32 rounds only the change that it makes.
    """
    # These modules import numba.
    from convexsvm.engine.cache import KernelCache
    from convexsvm.engine.coordinate_descent import run_coordinate_descent
    from convexsvm.engine.decomposition import Decomposition
    from convexsvm.engine.smo_polishing import SMOPolisher
    from convexsvm.kernels.backend import ENTRY_OVERHEAD

    assert problem.Q is not None
    has_no_bounds = (np.isinf(qp.lower) & np.isinf(qp.upper) | (qp.lower == qp.upper)).all()
    if has_no_bounds and len(qp.signs) <= MAX_CHEAP_FACTORIZATION:  # one Newton step solves it
        origin = problem.make_iterate(np.clip(0.0, qp.lower, qp.upper))
        return run_active_set(problem, origin, monitor, SHORT_POLISH)
    cache = problem.Q.cache = KernelCache(qp.gram)
    sample_count = qp.gram.shape[0]
    if sample_count**2 * (ENTRY_OVERHEAD + qp.gram.entry_cost) <= MAX_FORMED_WORK:
        cache.store_submatrix(np.arange(sample_count))
    alpha, product, start_error = _compute_starting_point(qp, problem, start)
    if isinstance(qp.gram.kernel, Linear) and is_sparse(qp.gram.X):
        alpha = run_coordinate_descent(qp, problem, alpha, monitor)
        product = problem.Q @ alpha
    min_diagonal, max_diagonal = FLOAT32_DIAGONAL_RANGE
    dtype = np.float32 if min_diagonal < problem.Q.diagonal.max() < max_diagonal else np.float64
    tolerance, skip_polishing = INITIAL_SMO_TOLERANCE, False
    for run in range(MAX_SMO_RUNS):
        smo = Decomposition(qp, problem, cache, dtype, monitor)
        alpha, product = smo.run(alpha, product, tolerance)
        free_count = int(np.count_nonzero(problem.get_free_mask(alpha)))
        if run == 0:
            skip_polishing = _is_smo_faster_than_polishing(free_count, smo.step_count)
        skip_polishing |= free_count > MAX_FREE_VARIABLES
        if skip_polishing:
            iterate = problem.make_iterate(alpha)
            objective, gap = problem.compute_objective_and_gap(iterate)
            target_gap = UNPOLISHED_GAP * abs(objective)
            converged = gap < target_gap
            tolerance *= np.clip(target_gap / (4 * gap), 1e-7, 0.1)
        else:
            polisher = SMOPolisher(qp, problem, cache, dtype, monitor)
            if smo.is_at_step_limit or monitor.is_timed_out:
                iterate = problem.make_iterate(alpha)
                iterate, converged = polisher.polish_by_active_set(problem, iterate)
            elif run or cache.is_complete:
                iterate, converged = polisher.polish(problem.fit_multipliers(alpha))
            else:
                errors = smo.bound_gradient_error(alpha), start_error
                iterate, converged = polish_with_screening(
                    problem, alpha, product, *errors, polisher.polish
                )
            tolerance, dtype = max(1e-6 * tolerance, MIN_SMO_TOLERANCE), np.float64
        needs_interior_point = smo.is_at_step_limit and free_count < MAX_KERNEL_SUBPROBLEM_SIZE
        if converged or needs_interior_point or monitor.is_timed_out:
            break
        alpha, product = iterate.alpha, problem.Q @ iterate.alpha
    return iterate, converged


def refine_by_interior_point(
    problem: StandardForm, iterate: Iterate, monitor: Monitor
) -> tuple[Iterate, bool]:
    """Solve and polish subproblems in the most violating variables, while the gap decreases."""
    best, gaps = iterate, [np.inf, problem.compute_objective_and_gap(iterate)[1]]
    while not monitor.is_timed_out and len(index := _select_subproblem(problem, iterate)):
        iterate = run_interior_point(problem, monitor, index, iterate.alpha)
        iterate = identify_active_set(problem, iterate)
        iterate, converged = run_active_set(problem, iterate, monitor, SHORT_POLISH)
        if converged:
            return iterate, True
        objective, gap = problem.compute_objective_and_gap(iterate)
        if gap < min(gaps):
            best = iterate
        rounding_error = np.abs(iterate.alpha) @ problem.estimate_gradient_error(iterate)
        is_ill_conditioned = rounding_error > MAX_RELATIVE_ROUNDING_ERROR * abs(objective)
        is_improving = gap < MIN_GAP_REDUCTION * max(gaps[-2:])
        if is_ill_conditioned or not is_improving or len(gaps) > MAX_REFINEMENTS:
            break
        gaps.append(gap)
    return best, False


def _is_smo_faster_than_polishing(free_count: int, step_count: int) -> bool:
    """Return whether SMO converges in so few steps that it beats one large factorisation."""
    min_free_count = MIN_UNPOLISHED_FREE_COUNT if step_count else 500
    return free_count > min_free_count and step_count < free_count**2 / 200


def _select_subproblem(problem: StandardForm, iterate: Iterate) -> Array:
    """Return the free variables, the KKT violators, and as many of those nearest to violating."""
    gradient = problem.compute_gradient(iterate)
    at_upper, at_lower = iterate.alpha == problem.upper, iterate.alpha == problem.lower
    bound_multipliers = np.select(
        [at_upper & at_lower, at_upper, at_lower], [np.inf, gradient, -gradient], -np.inf
    )
    size = max(MIN_SUBPROBLEM_SIZE, 2 * int(np.count_nonzero(bound_multipliers < 0)))
    if problem.Q is not None:
        free_count = np.count_nonzero(~(at_upper | at_lower))
        size = min(size, MAX_KERNEL_SUBPROBLEM_SIZE) * int(free_count < MAX_KERNEL_SUBPROBLEM_SIZE)
    return np.sort(np.argsort(bound_multipliers, kind="stable")[:size])


def _compute_starting_point(
    qp: BoxQP, problem: StandardForm, start: Solution | None
) -> tuple[Array, Array, Array | float]:
    """Return a feasible α, Qα, and the error that Qα inherits from the scores of `start`.

    α is the best multiple of the warm start, or else a point near 0.
    """
    assert problem.Q is not None
    if start is None or start.upper is None or start.status == "unbounded":
        alpha = np.zeros(len(qp.signs))
        if problem.equalities.rhs.any():
            random_order = np.random.default_rng(0).random(len(alpha))
            alpha = problem.restore_feasibility(alpha, random_order)
        return alpha, problem.Q @ alpha, 0.0
    margins = qp.signs * start.scores[qp.points]
    box_scale = qp.upper.max() / start.upper.max() if np.isfinite(qp.upper.max()) else 1.0
    best_scale = qp.linear @ start.alpha / (start.alpha @ (margins + qp.ridge * start.alpha))
    scale = best_scale if qp.linear.any() and 0 < best_scale < box_scale else box_scale
    stays_at_upper = (start.alpha == start.upper) & (scale == box_scale)
    alpha = np.where(stays_at_upper, qp.upper, scale * start.alpha)
    alpha = problem.restore_feasibility(alpha, qp.linear - scale * margins)
    product = scale * margins + problem.Q @ (alpha - scale * start.alpha)
    problem.Q.reset()
    return alpha, product, scale * start.score_error[qp.points]
