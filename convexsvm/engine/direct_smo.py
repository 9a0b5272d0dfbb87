"""A C-SVM's dual by float64 SMO on one block of K, with no decomposition and no polishing."""

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.engine.gap import compute_duality_gap, compute_relative_gap
from convexsvm.engine.hessian import bound_relative_error
from convexsvm.engine.postsolve import ERROR_FRACTION
from convexsvm.engine.qp import BoxQP, Solution
from convexsvm.engine.smo import STEP_OVERHEAD, Block, run_smo
from convexsvm.kernels import Linear
from convexsvm.kernels.compilation import record_compiled_solve

ACCEPTED_ERROR = 1e-10  # for the relative gap and the KKT violation
INITIAL_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-14
MAX_RUN_WORK = 3_000_000  # steps × variables: beyond this, float32 and polishing are faster
MIN_SHRUNKEN_SIZE = 150
MAX_KEPT_GRADIENT = 10 * INITIAL_TOLERANCE  # shrinking removes bound variables with a larger one
BOUND_ROUNDINGS = 16  # a variable this many rounding errors of Σc from a bound is moved onto it
ENTRY_ERROR_BIAS = 4  # the margins exceed 1 by this many times the error of an entry


@np.errstate(all="ignore")
def solve_by_smo(
    qp: BoxQP,
    samples: Array,
    signs: Array,
    block: Block,
    entry_error: float,
    min_step_limit: int = 0,
) -> Solution:
    """Solve `qp` on `samples`, whose K is `block`, with the given signs. It may be "inaccurate".

    `entry_error` is the error that cancellation adds to an entry of `block`.
    """
    record_compiled_solve()
    # A margin of 1 − ε costs Cε, and one of 1 + ε only αε. So aim at 1 + ε.
    bias = FINAL_TOLERANCE + ENTRY_ERROR_BIAS * entry_error
    linear, bounds = signs * qp.linear[samples], signs * qp.upper[samples]
    smo = _DirectSMO(linear * (1 + bias), bounds, block, min_step_limit)
    if len(samples) < MIN_SHRUNKEN_SIZE:
        is_converged = smo.run(FINAL_TOLERANCE)
    else:
        is_converged = smo.run(INITIAL_TOLERANCE) and smo.run(FINAL_TOLERANCE, should_shrink=True)
    if is_converged and smo.violation > FINAL_TOLERANCE + smo.score_error:
        smo.run(FINAL_TOLERANCE)

    c, scores, alpha, upper = smo.c, smo.scores, abs(smo.c), qp.upper[samples]
    typical_error = ERROR_FRACTION * smo.score_error + entry_error * alpha.max()
    gap = compute_duality_gap(
        alpha,
        signs * (linear - scores - smo.offset),
        qp.lower[samples],
        upper,
        residual_cost=abs(smo.offset * c.sum()),
        gradient_error=typical_error + EPS * abs(linear),
    )
    relative_gap = compute_relative_gap(float(c @ (linear - scores / 2)), gap)
    # At tiny C the scores barely affect the gap, so their accuracy needs a test of its own.
    violation = max(smo.violation, smo.score_error, bias)
    score_scale = min(1.0, scores.max() - scores.min())
    is_optimal = relative_gap <= ACCEPTED_ERROR and violation <= ACCEPTED_ERROR * score_scale
    norms = np.sqrt(abs(block.diagonal))
    return Solution(
        status="optimal" if is_optimal else "inaccurate",
        alpha=alpha,
        scores=scores,
        w=qp.gram.X[samples].T @ c if isinstance(qp.gram.kernel, Linear) else None,
        offset=smo.offset,
        rho=0.0,
        gap=relative_gap,
        iterations=smo.step_count,
        upper=upper,
        score_error=bound_relative_error(alpha) * (norms @ alpha) * norms,
    )


class _DirectSMO:
    """Maximises linearᵀc − ½cᵀKc, with Σc = 0 and each c between 0 and its signed bound."""

    def __init__(self, linear: Array, bounds: Array, block: Block, min_step_limit: int) -> None:
        self.linear, self.block, self.min_step_limit = linear, block, min_step_limit
        self.lower, self.upper = np.minimum(bounds, 0), np.maximum(bounds, 0)
        self.c, self.scores, self.step_count = np.zeros(len(linear)), np.zeros(len(linear)), 0
        self.gradient, self._max_diagonal = linear, block.diagonal.max()
        self.offset = self.violation = self.score_error = 0.0

    def run(self, tolerance: float, *, should_shrink: bool = False) -> bool:
        """Run SMO, and recompute the gradient. Return whether it ended before its step limit."""
        c, block = self.c, self.block
        index: Array | slice = slice(None)
        if should_shrink:  # to the nearly free variables whose rows exist
            is_near = abs(self.gradient - self.offset) < MAX_KEPT_GRADIENT
            index = (is_near & (block.slots >= 0)).nonzero()[0]
            if len(index) < 2:
                return True
            block = block.restrict(index)
        x, size = c[index], len(block.slots)
        max_steps = max(self.min_step_limit, MAX_RUN_WORK // (size + STEP_OVERHEAD))
        signs, ridge, groups = np.ones(size), np.zeros(size), np.zeros(size, np.uint8)
        variables = x, self.gradient[index].copy(), self.lower[index], self.upper[index], groups
        step_count, _ = run_smo(block, signs, ridge, *variables, 1, tolerance, max_steps)
        c[index] = x
        self.step_count += step_count

        # One variable may hold the rounding error of Σc, and must not count as free.
        sum_error = EPS * abs(c).sum()
        for bound in self.lower, self.upper:
            np.copyto(c, bound, where=abs(c - bound) <= BOUND_ROUNDINGS * sum_error)
        self.scores, self.score_error = self.block.multiply(c), sum_error * self._max_diagonal
        self.gradient = self.linear - self.scores
        max_up = self.gradient[c < self.upper].max(initial=-np.inf)
        min_down = self.gradient[c > self.lower].min(initial=np.inf)
        self.offset, self.violation = float(max_up + min_down) / 2, max_up - min_down
        return step_count < max_steps
