"""SMO decomposition for kernel problems: working sets inside nested shrinking.

`KernelCache` decides which entries of K are stored, and which are computed again.
A variable removed by shrinking gets one gradient update, for the net change, when it returns.
"""

import math
import time

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.engine.active_set import MAX_FREE_VARIABLES
from convexsvm.engine.cache import KernelCache
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.qp import BoxQP
from convexsvm.engine.smo import MASK, Block
from convexsvm.engine.smo_variables import MIN_REDUCTIONS, SMOVariables
from convexsvm.engine.standard_form import StandardForm
from convexsvm.kernels import Gram, Linear
from convexsvm.kernels.gram import FloatType

MIN_WORKING_SET_SIZE, MAX_WORKING_SET_SIZE = 512, 1024
# The factors by which the violation is reduced on a working set, and on a shrunken problem.
WORKING_SET_REDUCTION, SHRINKING_REDUCTION = 0.1, 0.002
MAX_SHRUNKEN_FRACTION = 0.7  # shrinking must remove at least the rest of the variables
MIN_FREE_FRACTION = 0.6  # with this many variables free, a working set would exclude little
# If this much of the first working set becomes support vectors, most of K will be needed.
MIN_FORMED_SUPPORT_FRACTION = 0.85
BASE_STEP_LIMIT, STEP_LIMIT_PER_VARIABLE, WORKING_SET_STEPS_PER_VARIABLE = 100_000, 300, 20
SHRINKING_INTERVAL = 500_000  # steps × variables, but at least one step for each two variables
PRODUCT_ROUNDINGS = 8
# After a timeout: one float64 product for the gap, and float32 updates of the shrunken variables.
FINAL_PRODUCT_COUNT = 1.2
PROBE_COLUMNS, MIN_PROBE_ROWS, PROBE_WORK = 512, 1280, 1e8  # the last in multiply-adds


class Decomposition:
    """One run of SMO decomposition, with kernel entries of type `dtype` and a step limit."""

    def __init__(
        self,
        qp: BoxQP,
        problem: StandardForm,
        cache: KernelCache,
        dtype: FloatType,
        monitor: Monitor,
    ) -> None:
        self.qp, self.problem, self.monitor = qp, problem, monitor
        self.cache, self.dtype = cache, dtype
        self.remaining_steps = BASE_STEP_LIMIT + STEP_LIMIT_PER_VARIABLE * len(qp.signs)
        self.objective, self.step_count, self.support_count = 0.0, 0, 0
        has_time_limit = math.isfinite(monitor.deadline)
        self.seconds_per_column = _measure_column_time(qp.gram) if has_time_limit else 0.0

    @property
    def is_at_step_limit(self) -> bool:
        return self.remaining_steps <= 0

    def run(self, alpha: Array, product: Array, tolerance: float) -> tuple[Array, Array]:
        """Improve a feasible α until no KKT violation exceeds `tolerance` times the mean margin.

        `product` is Qα. Return the new α and its approximate product, NaN at fixed variables.
        """
        qp, problem = self.qp, self.problem
        margins, self.support_count = product + qp.ridge * alpha, int(np.count_nonzero(alpha))
        self.objective = qp.linear @ alpha - margins @ alpha / 2
        indices = (qp.lower < qp.upper).nonzero()[0]
        variables = SMOVariables.from_alpha(qp, indices, alpha, problem.linear - margins)
        indices, flips = variables.indices, variables.flips
        self._solve(variables, tolerance, linear=flips * problem.linear[indices])

        alpha, gradient = variables.update_alpha(alpha), np.full(len(alpha), np.nan)
        gradient[indices] = flips * variables.gradient
        return alpha, problem.linear - gradient - qp.ridge * alpha

    def bound_gradient_error(self, alpha: Array) -> float:
        """Return a bound on the gradient's error from rounding the kernel entries to `dtype`."""
        assert self.problem.Q is not None
        entry_error = PRODUCT_ROUNDINGS * float(np.finfo(self.dtype).eps)
        return entry_error * self.problem.Q.diagonal.max() * np.abs(alpha).sum()

    def _solve(
        self, variables: SMOVariables, tolerance: float, linear: Array | None = None
    ) -> None:
        """Reduce the largest KKT violation to `tolerance`.

        The top level passes `linear`, which makes the tolerance relative to the mean margin.
        """
        x, gradient, lower, upper = variables[:4]
        target, working_set, block = tolerance, np.empty(0, dtype=np.intp), None
        while not (self.is_at_step_limit or self.monitor.is_timed_out):
            up_violations, down_violations, gap = variables.compute_violations()
            violations = np.maximum(up_violations, down_violations)
            max_violation = violations.max(initial=0)
            self.monitor.record_iteration(self.objective, self.objective + gap, is_estimate=True)
            if linear is not None:
                self._record_bounds(variables, gap)
                target = tolerance * abs(x @ (linear - gradient)) / (np.abs(x).sum() or 1)
            if not max_violation > target:
                return

            is_free, is_violating = (lower < x) & (x < upper), violations > 0
            free_count = int(np.count_nonzero(is_free))
            is_large = len(x) > MIN_WORKING_SET_SIZE
            if is_large and np.count_nonzero(is_violating) < MAX_SHRUNKEN_FRACTION * len(x):
                block, shrunken_target = None, max(target, SHRINKING_REDUCTION * max_violation)
                self._solve_shrunken(variables, is_violating, shrunken_target)
            elif block := block or self._prepare_whole_block(variables, free_count):
                max_steps = max(len(x) // 2, SHRINKING_INTERVAL // len(x)) if is_large else None
                smo_target = max(target, MIN_REDUCTIONS[self.dtype] * max_violation)
                self._run_smo(block, variables, smo_target, max_steps)
            else:
                size = _get_working_set_size(free_count)
                retained = working_set[is_free[working_set]]
                working_set = _select_working_set(up_violations, down_violations, retained, size)
                block, smo_target = None, max(target, WORKING_SET_REDUCTION * max_violation)
                self._solve_working_set(variables, working_set, smo_target)

    def _prepare_whole_block(self, variables: SMOVariables, free_count: int) -> Block | None:
        """Return K on all the variables, or None if working sets are faster."""
        size = len(variables.x)
        if self.dtype == np.float32 and (block := self.cache.get_whole_block(variables.points)):
            is_hessian = variables.signs.min() > 0 and not variables.ridge.any()
            if is_hessian:  # otherwise SMO would change the cached rows
                return block
        is_small = size <= _get_working_set_size(free_count)
        is_mostly_free = size <= min(free_count / MIN_FREE_FRACTION, MAX_FREE_VARIABLES)
        if is_small or is_mostly_free or self.cache.supports_lazy_rows(size, self.dtype):
            return self._prepare_block(variables)
        return None

    def _record_bounds(self, variables: SMOVariables, gap: float) -> None:
        """Add bounds on p* to the history, widened by the gradient's error."""
        norm, error = np.abs(variables.x).sum(), self.bound_gradient_error(variables.x)
        lower = self.objective - error * norm
        upper = self.objective + gap + error * (norm + (variables.upper - variables.lower).sum())
        if np.isfinite(upper):
            self.monitor.history.append((float(lower), float(upper)))

    def _solve_shrunken(self, variables: SMOVariables, is_kept: Array, tolerance: float) -> None:
        index = np.flatnonzero(is_kept)
        subset = variables.take(index)
        self._solve(subset, tolerance)
        self._update_variables(variables, index, subset.x, np.flatnonzero(~is_kept))
        variables.gradient[index] = subset.gradient

    def _solve_working_set(self, variables: SMOVariables, index: Array, tolerance: float) -> None:
        subset, is_first = variables.take(index), not self.support_count
        self._run_smo(self._prepare_block(subset), subset, tolerance)
        needs_most_rows = is_first and self.support_count > MIN_FORMED_SUPPORT_FRACTION * len(index)
        has_time_limit = math.isfinite(self.monitor.deadline)  # forming K cannot be interrupted
        if needs_most_rows and self.dtype == np.float32 and not has_time_limit:
            self.cache.load_all_rows()
        variables.gradient[index] -= subset.ridge * (subset.x - variables.x[index])
        self._update_variables(variables, index, subset.x, slice(None))

    def _prepare_block(self, variables: SMOVariables) -> Block:
        is_lazy = self.cache.supports_lazy_rows(len(variables.x), self.dtype)
        return self.cache.prepare_block(variables.points, self.dtype, is_lazy=is_lazy)

    def _run_smo(
        self, block: Block, variables: SMOVariables, tolerance: float, max_steps: int | None = None
    ) -> None:
        size, previous_support_count = len(variables.x), np.count_nonzero(variables.x)
        max_steps = min(self.remaining_steps, max_steps or WORKING_SET_STEPS_PER_VARIABLE * size)
        step_count, improvement = variables.optimize(block, 0.9 * tolerance, max_steps)
        self.remaining_steps -= max(step_count, min(size, max_steps))
        self.step_count += step_count
        self.objective += improvement
        self.support_count += int(np.count_nonzero(variables.x) - previous_support_count)
        self.monitor.reserve_time(
            FINAL_PRODUCT_COUNT * self.support_count * self.seconds_per_column
        )

    def _update_variables(
        self, variables: SMOVariables, index: Array, x: Array, affected: Array | slice
    ) -> None:
        """Set `variables.x[index]` to `x`, and update the gradient at `affected`."""
        change = x - variables.x[index]
        variables.x[index] = x
        changed = np.flatnonzero(change)
        if len(changed):
            rows, columns = variables.points[affected], variables.points[index[changed]]
            coefficients = (variables.signs[index] * change)[changed]
            scores = self.cache.multiply_block(rows, columns, coefficients, self.dtype)
            variables.gradient[affected] -= variables.signs[affected] * scores


def _get_working_set_size(free_count: int) -> int:
    return min(max(MIN_WORKING_SET_SIZE, 2 * free_count), MAX_WORKING_SET_SIZE)


def _measure_column_time(gram: Gram) -> float:
    """Return the seconds that each non-zero coefficient adds to a float64 product with K."""
    if isinstance(gram.kernel, Linear):  # the product goes through w
        return 0.0
    samples = np.arange(gram.shape[0])
    rows = samples[: max(MIN_PROBE_ROWS, int(PROBE_WORK / PROBE_COLUMNS / (1 + gram.entry_cost)))]
    columns = samples[-PROBE_COLUMNS:]
    for _ in range(2):  # the first run loads the compiled loops and starts the threads
        start = time.monotonic()
        gram.multiply_block(rows, columns, np.ones(len(columns)))
    return (time.monotonic() - start) / len(columns) * len(samples) / len(rows)


def _select_working_set(
    up_violations: Array, down_violations: Array, retained: Array, size: int
) -> Array:
    """Return the top violators in each direction, plus some `retained` to prevent zigzagging."""
    retained = _select_evenly(retained, size // 2)
    count = (size - len(retained)) // 2
    is_selected = np.zeros(len(up_violations), bool)
    is_selected[retained] = True
    for violations in up_violations, down_violations:
        threshold = max(np.partition(violations, -count)[-count], -MASK / 2)
        is_selected |= (is_above := violations > threshold)
        ties = (violations == threshold).nonzero()[0]
        is_selected[_select_evenly(ties, count - int(is_above.sum()))] = True
    return is_selected.nonzero()[0]


def _select_evenly(index: Array, max_count: int) -> Array:
    """Return evenly spaced entries, since the first ones of sorted data would all be alike."""
    count = min(len(index), max_count)
    return index[np.arange(count) * len(index) // max(count, 1)]
