"""The engine's two entry points, and the choice of method."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm._utils.threads import limit_blas_threads
from convexsvm.engine.active_set import (
    GRADIENT_ROUNDINGS,
    SHORT_POLISH,
    identify_active_set,
    run_active_set,
)
from convexsvm.engine.hessian import bound_rounding_error
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.postsolve import build_solution
from convexsvm.engine.qp import BoxQP, Solution
from convexsvm.engine.rays import cancel_duplicates, project_onto_null_space, sparsify_ray
from convexsvm.engine.standard_form import Iterate, StandardForm
from convexsvm.engine.strategies import (
    refine_by_interior_point,
    solve_by_decomposition,
    solve_by_factorization,
)
from convexsvm.errors import TooLargeError
from convexsvm.kernels import Gram, Linear
from convexsvm.kernels.compilation import record_compiled_solve, record_numpy_solve
from convexsvm.kernels.gram import MAX_DENSE_SAMPLES

MAX_FEATURES = 2000  # beyond this the normal equations cost more than the kernel methods
FEW_FEATURES = 200  # up to this they are cheap even if there are fewer samples than features
MAX_QR_FLOPS = 1e9  # for polishing on the features of a wide X
ACCURATE_GAP = 1e-9  # a solution with a larger relative gap gets a further attempt
MAX_POLISHED_HULL_GAP = 1e-4  # above this, polishing already failed on the convex hulls
SMALL_ALPHA_FRACTION = 1 / 32  # of the upper bound


def solve(
    qp: BoxQP,
    *,
    start: Solution | None = None,
    time_limit: float | None = None,
    progress: Callable[[float], None] | None = None,
    compiled: bool | None = None,
) -> Solution:
    """Solve a box QP to rounding level.

    Parameters
    ----------
    qp : BoxQP
        The problem.
    start : Solution, optional
        A warm start: the solution for the same Gram matrix at another C or ν.
    time_limit : float, optional
        Seconds, checked between iterations. On expiry the status is "stopped".
    progress : callable, optional
        Called with the relative gap at each iteration. Its exceptions propagate.
    compiled : bool, optional
        Whether to use the compiled loops. By default, `qp.gram.compiled`.

    Returns
    -------
    Solution
        The best point found, with its status and gap.

    Raises
    ------
    TooLargeError
        If a problem of over 15,000 variables needs the kernel matrix without the compiled loops.

    Examples
    --------
    >>> import numpy as np
    >>> from convexsvm.engine import BoxQP, solve
    >>> from convexsvm.kernels import Gram, Linear
    >>> gram, y, ones = Gram(Linear(), np.array([[1.0], [3.0]])), np.array([-1.0, 1.0]), np.ones(2)
    >>> solution = solve(BoxQP(gram, np.arange(2), y, ones, 0 * ones, ones, 0 * ones, balance=0.0))
    >>> solution.status, solution.alpha.round(9), round(solution.offset, 9)
    ('optimal', array([0.5, 0.5]), -2.0)
    """
    monitor = Monitor(time_limit, progress)
    if compiled not in (None, qp.gram.compiled):
        qp = replace(qp, gram=Gram(qp.gram.kernel, qp.gram.X, compiled=compiled))
    with limit_blas_threads(), np.errstate(all="ignore"):
        if qp.mass is None and (np.isinf(qp.upper) & (qp.ridge == 0)).any():
            return _solve_hard_margin(qp, monitor)
        return _solve_bounded(qp, start, monitor)


def polish(qp: BoxQP, alpha: Array, w: Array | None = None) -> Solution:
    """Refine an approximate solution to rounding level by the active-set method.

    Parameters
    ----------
    qp : BoxQP
        The problem.
    alpha : ndarray of shape (n_variables,)
        An approximate solution, which need not be feasible.
    w : ndarray of shape (n_features,), optional
        Approximate weights for the linear kernel. By default, Xᵀc.

    Returns
    -------
    Solution
        The polished point, with its status and gap.

    Examples
    --------
    >>> import numpy as np
    >>> from convexsvm.engine import BoxQP, polish
    >>> from convexsvm.kernels import Gram, Linear
    >>> gram, y, ones = Gram(Linear(), np.array([[1.0], [3.0]])), np.array([-1.0, 1.0]), np.ones(2)
    >>> qp = BoxQP(gram, np.arange(2), y, ones, 0 * ones, ones, 0 * ones, balance=0.0)
    >>> polish(qp, np.array([0.49, 0.52])).alpha.round(9)
    array([0.5, 0.5])
    """
    with limit_blas_threads(), np.errstate(all="ignore"):
        problem = StandardForm.from_qp(qp, use_features=_can_polish_on_features(qp))
        iterate = problem.make_iterate(np.clip(alpha, qp.lower, qp.upper), w)
        return _finalize(qp, problem, identify_active_set(problem, iterate), Monitor())


def _solve_bounded(qp: BoxQP, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve a QP whose optimum is finite."""
    sample_count, feature_count = qp.gram.X.shape
    is_linear = isinstance(qp.gram.kernel, Linear)
    if qp.mass and not is_linear and (alpha := cancel_duplicates(qp)) is not None:
        scores, error = np.zeros(sample_count), bound_rounding_error(qp, alpha)
        return Solution("optimal", alpha, scores, None, 0.0, 0.0, 0.0, 0, score_error=error)
    use_features = is_linear and feature_count <= min(max(sample_count, FEW_FEATURES), MAX_FEATURES)
    if not (use_features or qp.gram.compiled) and len(qp.signs) > MAX_DENSE_SAMPLES:
        raise TooLargeError(
            "Without compiled code (compiled=False or NUMBA_DISABLE_JIT=1) the solver forms the "
            f"kernel matrix, for at most {MAX_DENSE_SAMPLES:,} variables; got {len(qp.signs):,}."
        )
    problem = StandardForm.from_qp(qp, use_features=use_features)
    if not (problem.equalities.rhs.any() or qp.lower.any() or qp.upper[problem.linear > 0].any()):
        return _finalize(qp, problem, problem.make_iterate(0 * qp.linear), monitor)  # α = 0

    if problem.compiled and not use_features:
        record_compiled_solve()
        iterate, converged = solve_by_decomposition(qp, problem, start, monitor)
    else:
        iterate, converged = solve_by_factorization(problem, monitor)
        if not use_features:
            record_numpy_solve(sample_count)
    if problem.compiled and not converged:
        iterate, converged = refine_by_interior_point(problem, iterate, monitor)
    if not use_features and _can_polish_on_features(qp):
        if converged and _is_accurate(solution := build_solution(qp, problem, iterate, monitor)):
            return solution
        problem = StandardForm.from_qp(qp, use_features=True)
        iterate, converged = problem.make_iterate(iterate.alpha), False
    return _finalize(qp, problem, iterate, monitor, skip_polishing=converged)


def _solve_hard_margin(qp: BoxQP, monitor: Monitor) -> Solution:
    """Find the nearest points of the two convex hulls, a problem that always has a solution.

    If they coincide, their weights are a Farkas ray. Otherwise α is a multiple of the weights.
    """
    hull_qp = replace(qp, linear=0 * qp.linear, upper=np.minimum(qp.upper, 2.0), mass=1.0)
    nearest = _solve_bounded(hull_qp, None, monitor)
    # Where the objective of `hull_qp` is v < 0, that of the hard margin is −margin²/(4v).
    margin = qp.linear.max()
    monitor.history[:] = [
        (-0.25 * margin**2 / lower, -0.25 * margin**2 / upper if upper < 0 else np.inf)
        for lower, upper in monitor.history
        if lower < 0
    ]
    if nearest.status == "optimal" and nearest.rho == 0:
        return replace(
            nearest,
            status="unbounded",
            alpha=sparsify_ray(qp, nearest.alpha),
            history=monitor.history,
            score_error=np.full(len(nearest.scores), np.inf),
        )
    scale = margin / nearest.rho if nearest.rho > 0 else 1.0
    if qp.gram.X.shape[1] > len(qp.signs) and _can_polish_on_features(qp):
        problem = StandardForm.from_qp(qp, use_features=False)
        iterate = problem.make_iterate(scale * nearest.alpha)
        iterate, converged = run_active_set(problem, iterate, monitor, SHORT_POLISH)
        if converged and _is_accurate(solution := build_solution(qp, problem, iterate, monitor)):
            return solution
    problem = StandardForm.from_qp(qp, use_features=_can_polish_on_features(qp))
    w = None if nearest.w is None else scale * nearest.w
    iterate = problem.make_iterate(scale * nearest.alpha, w)
    skip_polishing = not nearest.gap < MAX_POLISHED_HULL_GAP
    return _finalize(qp, problem, iterate, monitor, skip_polishing=skip_polishing)


def _can_polish_on_features(qp: BoxQP) -> bool:
    sample_count, feature_count = qp.gram.X.shape
    is_tall = feature_count <= min(sample_count, MAX_FEATURES)
    qr_flops = feature_count * sample_count * max(sample_count, 50)
    return isinstance(qp.gram.kernel, Linear) and (is_tall or qr_flops <= MAX_QR_FLOPS)


def _is_accurate(solution: Solution) -> bool:
    """Return whether a solution found through K makes factorising a wide X unnecessary."""
    is_optimal = solution.status == "optimal" and solution.gap < ACCURATE_GAP
    return is_optimal and bool(solution.scores.any())


def _finalize(
    qp: BoxQP,
    problem: StandardForm,
    iterate: Iterate,
    monitor: Monitor,
    *,
    skip_polishing: bool = False,
) -> Solution:
    """Polish the iterate, build the Solution, and reduce the effect of rounding on it."""
    if not skip_polishing:
        # A factorisation costs more with more free variables, so fewer are allowed.
        free_count = np.count_nonzero(problem.get_free_mask(iterate.alpha))
        max_factorizations = SHORT_POLISH + 2000 / (1 + (free_count / 300) ** 2)
        iterate, _ = run_active_set(problem, iterate, monitor, max_factorizations)
    solution = build_solution(qp, problem, iterate, monitor)
    if not qp.linear.any() and problem.Q is not None and solution.gap == solution.rho == 0:
        alpha = project_onto_null_space(qp, solution.alpha)
        solution = build_solution(qp, problem, Iterate(alpha, iterate.z), monitor)
    if solution.gap > ACCURATE_GAP and not monitor.is_timed_out:
        # At large C a margin of 1 − ε costs Cε, and one of 1 + ε only αε. So aim at 1 + ε.
        error = problem.estimate_gradient_error(iterate) + EPS * np.abs(qp.linear)
        is_small = iterate.alpha < SMALL_ALPHA_FRACTION * qp.upper
        perturbation = 2 * GRADIENT_ROUNDINGS * error * is_small
        perturbed_problem = replace(problem, linear=problem.linear + perturbation)
        iterate, _ = run_active_set(perturbed_problem, iterate, monitor, SHORT_POLISH)
        if (candidate := build_solution(qp, problem, iterate, monitor)).gap < solution.gap:
            return candidate
    return solution
