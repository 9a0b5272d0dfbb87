"""Polishing: a primal active-set method that takes an approximate solution to rounding level."""

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.engine.gap import TINY
from convexsvm.engine.kkt import project_onto_equations
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.reduced_kkt import ReducedKKTSystem
from convexsvm.engine.standard_form import Iterate, StandardForm

MAX_FREE_VARIABLES = 6000  # their block of Q and its Cholesky factor take 290 MB each
SHORT_POLISH = 20  # factorisations, after which it is cheaper to find a better starting point
FACTOR_UPDATE_COST = 1 / 8  # of a factorisation
GRADIENT_ROUNDINGS = 4  # a gradient entry within this many rounding errors of 0 counts as 0
RESIDUAL_ROUNDINGS = 16
MIN_ERROR_REDUCTION = 8  # a Newton step that divides the KKT error by less has stalled
MAX_STALLS = 2
MAX_STALLED_ERROR = 1e3  # in tolerances: a stalled iterate within this has converged
CONVERGED_GAP = 1e-13
MAX_BOUND_DISTANCE = 1e-3  # relative: a variable further from its bound is never guessed active
MIN_RELEASE_COUNT = 16
MIN_RELATIVE_VIOLATION = 1e-3  # smaller violations are often a consequence of the largest


def identify_active_set(problem: StandardForm, iterate: Iterate) -> Iterate:
    """Move onto its bound each α whose distance from it is small beside its gradient."""
    alpha = np.clip(iterate.alpha, problem.lower, problem.upper)
    if problem.has_variable_pairs:  # the common part of α and α* only adds cancellation
        alpha -= np.tile(alpha.reshape(2, -1).min(axis=0), 2)
    gradient = problem.compute_gradient(Iterate(alpha, iterate.z))
    if problem.is_near_zero_optimum(iterate):
        alpha[alpha < MAX_BOUND_DISTANCE * alpha.mean()] = 0
        if problem.Q is None and problem.feature_count <= len(alpha):
            projection = project_onto_equations(
                problem.A, problem.shift, alpha, problem.upper, compiled=problem.compiled
            )
            if projection is not None:
                return Iterate(projection, np.zeros(len(iterate.z)))
    else:
        is_active = problem.predict_active_bounds(alpha, gradient, 1, MAX_BOUND_DISTANCE)
        alpha[is_active] = np.where(gradient > 0, problem.upper, problem.lower)[is_active]
    return Iterate(problem.restore_feasibility(alpha, gradient), iterate.z)


def run_active_set(
    problem: StandardForm, iterate: Iterate, monitor: Monitor, max_factorizations: float
) -> tuple[Iterate, bool]:
    """Return the polished iterate, and whether it is optimal to rounding level."""
    method = _ActiveSetMethod(problem, iterate, monitor, max_factorizations)
    if method.run():
        return method.iterate, True
    objective, gap = problem.compute_objective_and_gap(method.iterate)
    return method.iterate, gap <= CONVERGED_GAP * abs(objective)


class _ActiveSetMethod:
    """Takes Newton steps in the free variables, adding blocking bounds and releasing violators."""

    def __init__(
        self, problem: StandardForm, iterate: Iterate, monitor: Monitor, max_factorizations: float
    ) -> None:
        self.problem, self.monitor = problem, monitor
        self.remaining_factorizations = max_factorizations
        self.iterate = Iterate(iterate.alpha.copy(), iterate.z.copy())
        self.was_rounded = np.zeros(len(iterate.alpha), dtype=bool)

    @property
    def is_within_limits(self) -> bool:
        return self.remaining_factorizations > 0 and not self.monitor.is_timed_out

    def run(self) -> bool:
        """Update `iterate` in place, and return whether it satisfies the KKT conditions."""
        problem, iterate = self.problem, self.iterate
        previous_error, stall_count, system = np.inf, 0, None
        while self.is_within_limits:
            is_free = self._round_to_bounds()
            gradient = self._center_multipliers(is_free)
            residual = problem.compute_residual(iterate)
            is_feasible = problem.is_feasible(iterate.alpha, residual)
            if problem.is_homogeneous and is_feasible and problem.is_zero_function(iterate):
                return True
            tolerance = self._compute_gradient_tolerance(is_free)
            residual_error = problem.estimate_residual_error(iterate)
            has_residual = (np.abs(residual) > RESIDUAL_ROUNDINGS * residual_error).any()
            residual[np.abs(residual) <= residual_error] = 0

            error = float(np.max(np.abs(gradient[is_free]) / tolerance[is_free], initial=0))
            is_stalled = error > max(1, previous_error / MIN_ERROR_REDUCTION)
            previous_error = error
            stall_count += is_stalled or error <= 1
            is_stationary = (error <= 1 and not has_residual) or stall_count > MAX_STALLS
            violators = self._select_violators(is_free, gradient, max(1, 2 * error) * tolerance)
            if is_stationary and not len(violators):
                return error < MAX_STALLED_ERROR
            if len(violators) and (is_stationary or not problem.is_near_zero_optimum(iterate)):
                is_free[violators] = True
                previous_error, stall_count = np.inf, 0

            index = np.flatnonzero(is_free)
            if problem.Q is not None and len(index) > MAX_FREE_VARIABLES:
                break
            system = ReducedKKTSystem(
                problem, index, gradient, residual, tolerance, is_stalled, system
            )
            if self._solve_subproblem(system):
                previous_error, stall_count = np.inf, 0
        return False

    def _round_to_bounds(self) -> Array:
        """Move variables within rounding error of a bound onto it, and return the free mask."""
        problem, alpha = self.problem, self.iterate.alpha
        is_free = problem.get_free_mask(alpha)
        index = np.flatnonzero(is_free & ~self.was_rounded)
        lower, upper, values = problem.lower[index], problem.upper[index], alpha[index]
        nearest_bound = np.where(values - lower < upper - values, lower, upper)
        # If the bounds alone satisfy an equality, one variable holds the rounding of their sum.
        sum_error = np.minimum(4 * EPS * np.abs(alpha).sum(), 1e-9 * (upper - lower))
        step_error = 1e-13 * np.abs(values).max(initial=0)
        is_near = np.abs(values - nearest_bound) <= np.maximum(step_error, sum_error)
        alpha[index[is_near]] = nearest_bound[is_near]
        self.was_rounded[index[is_near]] = True  # only once: the optimum may really be that near
        is_free[index[is_near]] = False
        return is_free

    def _center_multipliers(self, is_free: Array) -> Array:
        """Centre each multiplier that no free variable determines, and return the gradient."""
        problem, (alpha, z) = self.problem, self.iterate
        gradient = problem.compute_gradient(self.iterate)
        for constraint, (column, _) in enumerate(problem.equalities):
            if column[is_free].any():
                continue
            upward, downward = column * (alpha < problem.upper), column * (alpha > problem.lower)
            signed_gradient = column * gradient
            lower_limits = signed_gradient[(upward > 0) | (downward < 0)]
            upper_limits = signed_gradient[(upward < 0) | (downward > 0)]
            endpoints = [lower_limits.max()] if len(lower_limits) else []
            endpoints += [upper_limits.min()] if len(upper_limits) else []
            change = np.mean(endpoints or 0.0)
            z[problem.feature_count + constraint] += change
            gradient -= change * column
        return gradient

    def _compute_gradient_tolerance(self, is_free: Array) -> Array:
        error = self.problem.estimate_gradient_error(self.iterate)
        # The rounding error of the free variables reaches all the others through z.
        propagated_error = error[is_free].mean() if is_free.any() else 0
        return GRADIENT_ROUNDINGS * np.maximum(error, propagated_error) + TINY

    def _select_violators(self, is_free: Array, gradient: Array, tolerance: Array) -> Array:
        """Return the variables at a bound whose gradient points furthest into the box."""
        problem, alpha = self.problem, self.iterate.alpha
        should_increase = (gradient > tolerance) & (alpha < problem.upper)
        should_decrease = (gradient < -tolerance) & (alpha > problem.lower)
        index = np.flatnonzero((should_increase | should_decrease) & ~is_free)
        if not len(index):
            return index
        violations = np.abs(gradient[index])
        max_count = MIN_RELEASE_COUNT + np.count_nonzero(is_free) // 2
        top = np.argsort(-violations, kind="stable")[:max_count]
        return index[top[violations[top] >= MIN_RELATIVE_VIOLATION * violations.max()]]

    def _solve_subproblem(self, system: ReducedKKTSystem) -> bool:
        """Step to the optimum over the free variables. Return whether any bound blocked a step."""
        problem, (alpha, z), was_blocked = self.problem, self.iterate, False
        while self.is_within_limits:
            self.remaining_factorizations -= 1 if system.solver is None else FACTOR_UPDATE_COST
            self.monitor.iterations += 1
            index, (step, full_length) = system.index, system.compute_step()

            # The ratio test.
            lower, upper = problem.lower[index], problem.upper[index]
            bound = np.where(step.alpha > 0, upper, lower)
            ratios = np.where(step.alpha == 0, np.inf, (bound - alpha[index]) / step.alpha)
            length = ratios.min(initial=full_length)
            if not np.isfinite(length + step.z.sum()):
                self.remaining_factorizations = 0
                break
            is_blocking = ratios <= length
            values = np.clip(alpha[index] + length * step.alpha, lower, upper)
            alpha[index] = np.where(is_blocking, bound, values)
            z += length * step.z
            if length == full_length:
                break
            system.apply_partial_step(step, length, full_length)
            system.remove_variables(is_blocking)
            was_blocked = True
        return was_blocked
