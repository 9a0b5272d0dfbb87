"""Polishing with screening: samples far outside the margin keep their float32 scores."""

from collections.abc import Callable

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.engine.standard_form import Iterate, StandardForm

SCREENING_THRESHOLD = 0.03  # of the margin scale: the largest error allowed in a screened gradient


def polish_with_screening(
    problem: StandardForm,
    alpha: Array,
    product: Array,
    error: float,
    start_error: Array | float,
    polish: Callable[[Iterate], tuple[Iterate, bool]],
) -> tuple[Iterate, bool]:
    """Run `polish`, given `product` ≈ Qα, with NaN at unknown entries.

    `error` bounds the rounding in `product`, and `start_error` what it inherits from a warm start.
    For a variable at 0 whose gradient is clearly negative only that sign matters, so its entry is
    not recomputed. If polishing changes f enough to make a sign uncertain, all entries are.
    """
    Q, free_matrix = problem.Q, problem.mask_equalities(alpha)
    assert Q is not None
    gradient = np.nan_to_num(problem.linear - product - problem.ridge * alpha)
    threshold = SCREENING_THRESHOLD * problem.compute_margin_scale(alpha, gradient)
    if not (error < threshold and free_matrix.any(axis=0).all()):
        return polish(problem.fit_multipliers(alpha))

    z = gradient @ free_matrix / np.abs(free_matrix).sum(axis=0)
    gradient -= problem.A @ z
    is_at_zero = (alpha == 0) & (problem.lower == 0)
    is_screened = is_at_zero & (gradient < -3 * threshold) & ~np.isnan(product)
    # A sample with two variables is screened only if both are.
    is_screened &= np.bincount(Q.qp.points, ~is_screened)[Q.qp.points] == 0
    Q.freeze(is_screened, alpha, product, error + start_error + _bound_smo_error(gradient))
    iterate, converged = polish(Iterate(alpha, z))

    max_gradient = problem.compute_gradient(iterate) + Q.bound_score_change(iterate.alpha)
    is_inactive = (max_gradient < -2 * threshold) & (iterate.alpha == 0)
    has_multipliers = problem.mask_equalities(iterate.alpha).any(axis=0).all()
    if converged and is_inactive[is_screened].all() and has_multipliers:
        return iterate, True
    Q.reset()
    if not converged:
        return iterate, False
    return polish(iterate)


def _bound_smo_error(gradient: Array) -> Array:
    """Each SMO step rounds the float32 gradient, so a million steps cost 1,000 roundings."""
    return 1000 * float(np.finfo(np.float32).eps) * np.abs(gradient)
