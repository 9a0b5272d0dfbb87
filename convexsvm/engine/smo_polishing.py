"""Polishing after SMO: first the subproblem in the nearly free variables, then all of them."""

import numpy as np

from convexsvm.engine.active_set import MAX_FREE_VARIABLES, SHORT_POLISH, run_active_set
from convexsvm.engine.cache import KernelCache
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.qp import BoxQP
from convexsvm.engine.smo import STEP_OVERHEAD, Block
from convexsvm.engine.smo_variables import MIN_REDUCTIONS, SMOVariables
from convexsvm.engine.standard_form import Iterate, StandardForm
from convexsvm.kernels.gram import FloatType

MAX_SUBPROBLEM_RUNS = 4
# A variable is nearly free if its gradient is within this many times the largest violation of 0.
NEAR_VIOLATION_FACTOR = 20
MAX_ERROR_COST = 1e-10  # relative to the objective
MIN_FLOAT32_SIZE = 700  # from here on, halving the memory traffic repays a second run
# Costs in units of the time that one variable adds to an SMO step.
NEWTON_OVERHEAD, NEWTON_ENTRY_COST, CHOLESKY_COST = 1e6, 8, 0.02
CHECKS_PER_STEP_LIMIT = 4


class SMOPolisher:
    """Takes the result of SMO decomposition, with entries of type `dtype`, to rounding level."""

    def __init__(
        self,
        qp: BoxQP,
        problem: StandardForm,
        cache: KernelCache,
        dtype: FloatType,
        monitor: Monitor,
    ) -> None:
        self.qp, self.problem, self.cache, self.monitor = qp, problem, cache, monitor
        self.dtype = dtype

    def polish(self, iterate: Iterate) -> tuple[Iterate, bool]:
        """Return the polished iterate, and whether it is optimal to rounding level."""
        return self.polish_by_active_set(self.problem, self._solve_subproblem(iterate))

    def polish_by_active_set(self, problem: StandardForm, iterate: Iterate) -> tuple[Iterate, bool]:
        # A factorisation costs more with more free variables, so fewer are allowed.
        free_count = np.count_nonzero(problem.get_free_mask(iterate.alpha))
        max_factorizations = SHORT_POLISH + 400 / (1 + (free_count / 150) ** 2)
        return run_active_set(problem, iterate, self.monitor, max_factorizations)

    def _solve_subproblem(self, iterate: Iterate) -> Iterate:
        """Solve by SMO while that is faster than factorising, and otherwise by Newton steps."""
        problem, is_included = self.problem, np.zeros(len(iterate.alpha), bool)
        error = problem.estimate_gradient_error(iterate)
        for _ in range(MAX_SUBPROBLEM_RUNS):
            alpha, gradient = iterate.alpha, problem.compute_gradient(iterate)
            violations = np.maximum(
                np.where(alpha < problem.upper, gradient, -np.inf),
                np.where(alpha > problem.lower, -gradient, -np.inf),
            )
            violation = violations.max()
            is_near = violations > -NEAR_VIOLATION_FACTOR * violation
            size = np.count_nonzero(is_near)
            if not 1 < size <= MAX_FREE_VARIABLES or self.monitor.is_timed_out:
                break
            if violation <= (rounding_error := error @ is_near / size):
                break
            # At a large C the gap magnifies the gradient's error, which Newton steps leave smaller.
            widths = (problem.upper - problem.lower)[is_near]
            error_cost = rounding_error * widths.sum(where=widths < np.inf)
            if error_cost > MAX_ERROR_COST * abs(alpha @ (problem.linear - gradient)):
                break
            has_new_variables = (is_near > is_included).any()
            is_included |= is_near
            variables = SMOVariables.from_alpha(self.qp, is_included.nonzero()[0], alpha, gradient)
            if has_new_variables:
                is_large = size > MIN_FLOAT32_SIZE and self.cache.is_stored(variables.points)
                dtype = self.dtype if is_large else np.float64
                block = self.cache.prepare_block(variables.points, dtype)
            target = max(rounding_error / 4, MIN_REDUCTIONS[dtype] * violation)
            if not self._run_smo(block, variables, violation, target):
                return self._take_newton_steps(iterate, variables)
            alpha = problem.restore_feasibility(variables.update_alpha(alpha), gradient)
            iterate = problem.fit_multipliers(alpha)
        return iterate

    def _run_smo(
        self, block: Block, variables: SMOVariables, violation: float, target: float
    ) -> bool:
        """Reduce `violation` to `target`. Return False once Newton steps would be faster."""
        size = len(variables.x)
        free_count = int(np.sum((variables.lower < variables.x) & (variables.x < variables.upper)))
        entry_cost = NEWTON_ENTRY_COST + CHOLESKY_COST * free_count
        newton_cost = NEWTON_OVERHEAD + entry_cost * free_count**2
        max_steps = int(newton_cost / (STEP_OVERHEAD + size) / CHECKS_PER_STEP_LIMIT)
        for _ in range(2 * CHECKS_PER_STEP_LIMIT):
            self.monitor.iterations += 1
            if variables.optimize(block, target, max_steps)[0] < max_steps:
                return True
            previous, violation = violation, np.max(variables.compute_violations()[:2])
            extrapolation = violation * (violation / previous) ** CHECKS_PER_STEP_LIMIT
            if extrapolation > target or self.monitor.is_timed_out:
                break
        return False

    def _take_newton_steps(self, iterate: Iterate, variables: SMOVariables) -> Iterate:
        """Run the active-set method on `variables` alone, whose products need no other sample."""
        alpha, indices = variables.update_alpha(iterate.alpha), variables.indices
        subproblem = self.problem.restrict(indices, iterate.alpha)
        solution, _ = self.polish_by_active_set(subproblem, Iterate(alpha[indices], iterate.z))
        alpha[indices] = solution.alpha
        return Iterate(alpha, solution.z)
