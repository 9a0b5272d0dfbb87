"""The duality gap of a box QP."""

import math

import numpy as np

from convexsvm._utils.arrays import Array

TINY = float(np.finfo(float).tiny)


def compute_duality_gap(
    alpha: Array,
    gradient: Array,
    lower: Array,
    upper: Array,
    *,
    ridge: Array | None = None,
    residual_cost: float,
    gradient_error: Array | float | None = None,
) -> float:
    """Return the primal objective minus the dual objective, as a sum of non-negative terms.

    Each variable adds the most that the Lagrangian can increase as that variable alone moves in
    the box. `ridge=None` states that the ridge is 0 and the box finite. `residual_cost` is the
    term for the equality constraints. Given `gradient_error`, the gap still holds if each
    gradient entry is larger by that much, which costs up to C times the error.
    """
    min_step, max_step = lower - alpha, upper - alpha
    if ridge is None:
        gap = np.maximum(gradient * min_step, gradient * max_step).sum()
    else:
        step = np.clip(gradient / (ridge + TINY), min_step, max_step)
        # A violated hard margin has no slack variable, so it is repaired by scaling w up.
        is_violated = np.isinf(max_step) & (ridge == 0) & (gradient > 0)
        violation = gradient[is_violated].max(initial=0)
        scaling_cost = violation * alpha.sum() / (1 - violation) ** 2 if violation < 1 else np.inf
        step[is_violated] = 0
        gap = step @ (gradient - ridge * step / 2) + scaling_cost
        max_step[np.isinf(upper)] = 0
    gap += residual_cost
    if gradient_error is not None:
        gap += max_step @ np.minimum(np.maximum(gradient + gradient_error, 0), gradient_error)
    return float(gap)


def compute_relative_gap(lower_bound: float, gap: float) -> float:
    """Return the gap divided by the larger magnitude of the two objective bounds."""
    if not math.isfinite(gap):
        return math.inf
    return float(abs(gap) / max(abs(lower_bound), abs(lower_bound + gap))) if gap else 0.0
