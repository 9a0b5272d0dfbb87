"""Mehrotra's predictor-corrector interior-point method, which polishing follows."""

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.engine.kkt import SchurSolver
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.standard_form import Iterate, StandardForm

MAX_ITERATIONS, MAX_SUBPROBLEM_ITERATIONS = 200, 50
TOLERANCE = 1e-9
FRACTION_TO_BOUNDARY = 0.995
MIN_STEP_LENGTH = 1e-8
NARROW_BOX_FRACTION = 0.1  # of the mean width
SATURATION_TOLERANCE = 1e-13
SMALL_ALPHA_RESOLUTION = 1e-5  # the smallest free α to resolve, relative to margin / curvature
STALLED_TOLERANCE = 1e-3
MIN_SHRINKING_SIZE = 1500  # with fewer variables an iteration is too cheap for shrinking to pay
SHRINKING_DISTANCE = 0.1  # a variable this near its bound, relative to its gradient, is fixed


def run_interior_point(
    problem: StandardForm, monitor: Monitor, subset: Array | None = None, alpha: Array | None = None
) -> Iterate:
    """Return a near-optimal iterate. Given `subset`, the other variables stay as in `alpha`."""
    alpha = np.clip(0.0, problem.lower, problem.upper) if alpha is None else alpha.copy()
    # At ν_max an equality holds only with all of its variables at their upper bounds.
    is_member = problem.equalities.matrix != 0
    capacities = np.where(is_member, problem.upper[:, None], 0).sum(axis=0)
    is_saturated = is_member @ (problem.equalities.rhs >= capacities * (1 - SATURATION_TOLERANCE))
    alpha[is_saturated] = problem.upper[is_saturated]
    has_interior = (problem.lower < problem.upper) & ~is_saturated
    index = np.flatnonzero(has_interior) if subset is None else subset[has_interior[subset]]
    if not len(index) or not np.isfinite(problem.lower).all():
        return problem.make_iterate(alpha)

    can_shrink = problem.Q is None and subset is None and np.isfinite(problem.upper).all()
    use_shrinking = can_shrink and len(index) > MIN_SHRINKING_SIZE
    state = (_ShrinkingState if use_shrinking else _State)(problem, index, alpha)
    for _ in range(MAX_ITERATIONS if subset is None else MAX_SUBPROBLEM_ITERATIONS):
        if monitor.is_timed_out or state.check_convergence(monitor) or not state.take_step():
            break
    alpha[state.index], z = state.iterate
    if is_saturated.any():
        return problem.make_iterate(alpha, z[: problem.feature_count])
    return Iterate(alpha, z)


class _State:
    """The primal-dual iterate of the subproblem in the variables `index`.

    `slacks` and their `multipliers` have shape (2, size) for the lower and upper bounds, or
    (1, size) if there is no upper bound. The other variables are fixed as in `alpha`.
    """

    problem: StandardForm
    complementarity: float

    def __init__(self, full_problem: StandardForm, index: Array, alpha: Array) -> None:
        self.full_problem, self.index, self.alpha = full_problem, index, alpha
        problem = full_problem if len(index) == len(alpha) else full_problem.restrict(index, alpha)
        self._set_problem(problem)
        # The bounds of a subproblem are not bounds on p*.
        variable_count = int(np.count_nonzero(full_problem.upper > full_problem.lower))
        self.is_subproblem = len(index) < variable_count
        self.Q = None if problem.Q is None else problem.Q.to_dense()
        widths = problem.upper - problem.lower
        side_count = 2 if np.isfinite(widths).all() else 1
        if side_count == 1:  # start high: the method decreases α far faster than it increases it
            curvature = problem.ridge.mean() or problem.curvature
            widths = np.full(len(widths), 2 * (problem.linear_scale or 1.0) / curvature)
        fractions = problem.equalities.find_interior_fractions(widths)
        self.slacks = np.array([fractions * widths, (1 - fractions) * widths])[:side_count]
        self.slack_signs = np.array([[1.0], [-1.0]])[:side_count]
        self._update_iterate(np.zeros(problem.A.shape[1]))
        scale = np.abs(self.gradient).mean() or problem.curvature * self.slacks[0].mean()
        self.multipliers = scale * widths / (2 * self.slacks)

    def check_convergence(self, monitor: Monitor) -> bool:
        """Record the bounds, and test the complementarity against the objective and the margins."""
        problem, iterate, alpha = self.problem, self.iterate, self.iterate.alpha
        complementarity = np.vdot(self.slacks, self.multipliers)
        objective = problem.compute_objective(iterate, self.gradient, self.residual)
        weight_residual = self.residual[: problem.feature_count]
        residual_cost = weight_residual @ weight_residual / 2
        is_estimate = self.is_subproblem or not problem.is_feasible(alpha, self.residual)
        if is_estimate:
            gap = complementarity + residual_cost
        else:
            gap = problem.compute_gap(iterate, self.gradient, self.residual)
        monitor.record_iteration(objective, objective + gap, is_estimate=is_estimate)
        is_stalled = complementarity > self.complementarity / 2
        self.complementarity = complementarity

        is_negligible = complementarity < TOLERANCE * problem.curvature * alpha.sum() ** 2
        if is_negligible and problem.is_near_zero_optimum(iterate):
            return True
        if self.Q is not None and is_stalled:
            rounding_error = alpha @ problem.estimate_gradient_error(iterate)
            if complementarity <= rounding_error:
                return True
        if not complementarity <= TOLERANCE * abs(objective) or residual_cost > abs(objective) / 2:
            return False
        # At tiny C the margins barely affect the objective, so they need a test of their own.
        margin = problem.compute_margin_scale(alpha, self.gradient)
        if is_stalled and complementarity <= STALLED_TOLERANCE * margin * alpha.sum():
            return True
        # At large C some free α are far smaller than the rest, and must still be told from 0.
        resolution = SMALL_ALPHA_RESOLUTION * len(alpha) * margin / problem.curvature
        return bool(complementarity <= margin * min(TOLERANCE * alpha.sum(), resolution))

    def take_step(self) -> bool:
        """Take one predictor-corrector step. Return False if rounding errors prevent it.

        Steps in the slacks and multipliers are relative to their values, so −1 is the boundary.
        """
        problem, slacks, multipliers = self.problem, self.slacks, self.multipliers
        inverse_slacks = self.slack_signs / slacks
        barrier_hessian = np.add.reduce(multipliers / slacks) + problem.ridge
        solver = SchurSolver(problem, self.Q, problem.A, barrier_hessian)

        # The predictor, or affine-scaling step, gives the second-order and centring terms.
        affine_step = solver.solve(self.gradient, self.residual).alpha * inverse_slacks
        length = 1 / max(1.0, -affine_step.min(), 1 + affine_step.max())
        products = slacks * multipliers
        targets = products * affine_step * (1 + affine_step)
        affine_reduction = 1 - length - length**2 * targets.sum() / self.complementarity
        centering = max(affine_reduction, 0) ** 3
        targets += centering * self.complementarity / products.size * self.barrier_weights

        # The corrector.
        step = solver.solve(self.gradient + np.add.reduce(targets * inverse_slacks), self.residual)
        slack_step = step.alpha * inverse_slacks
        multiplier_step = targets / products - 1 - slack_step
        max_decrease = -min(slack_step.min(), multiplier_step.min())
        length = 1 / max(1.0, max_decrease / FRACTION_TO_BOUNDARY)
        if not (length > MIN_STEP_LENGTH and np.isfinite(multiplier_step.sum())):
            return False
        slacks *= 1 + length * slack_step
        multipliers *= 1 + length * multiplier_step
        self._update_iterate(self.iterate.z + length * step.z)
        return True

    def _set_problem(self, problem: StandardForm) -> None:
        """Use a weighted central path: slack × multiplier = μ·weight.

        A narrow box, as from a tiny sample weight, starts with a product in proportion to its
        width. Aiming at the common μ would make its step, and so the whole step, vanish.
        """
        self.problem, self.complementarity = problem, np.inf
        widths = problem.upper - problem.lower
        self.barrier_weights = np.ones(len(widths))
        if np.isfinite(widths).all():
            self.barrier_weights = np.minimum(1, widths / (NARROW_BOX_FRACTION * widths.mean()))

    def _update_iterate(self, z: Array) -> None:
        self.iterate = Iterate(self.problem.lower + self.slacks[0], z)
        self.gradient = self.problem.compute_gradient(self.iterate)
        self.residual = self.problem.compute_residual(self.iterate)


class _ShrinkingState(_State):
    """Fixes variables that are converging to a bound, and releases any that violate KKT later."""

    def __init__(self, full_problem: StandardForm, index: Array, alpha: Array) -> None:
        super().__init__(full_problem, index, alpha)
        self.is_subproblem = True
        self.last_checked_complementarity = np.inf
        self.initial_slacks = np.zeros(len(alpha))  # stays 0 for variables with no interior
        self.initial_slacks[index] = self.slacks.min(axis=0)

    def take_step(self) -> bool:
        if not super().take_step():
            return False
        # Shrinking pays only if it removes half of the variables. The cheaper test comes first.
        size = len(self.index)
        min_count = size / 2 if size >= MIN_SHRINKING_SIZE else np.inf
        is_active = np.minimum(*self.slacks) < self.initial_slacks[self.index] / 5
        if np.count_nonzero(is_active) >= min_count:
            is_active &= self.problem.predict_active_bounds(
                self.iterate.alpha, self.gradient, SHRINKING_DISTANCE, SHRINKING_DISTANCE
            )
        is_check_due = self.complementarity <= self.last_checked_complementarity / 4
        if np.count_nonzero(is_active) >= min_count:
            threshold = np.abs(self.gradient[is_active]).min()
            self._update_working_set(np.flatnonzero(~is_active), threshold)
        elif self.problem is not self.full_problem and is_check_due:
            self._update_working_set(np.arange(size), threshold=0)
        return True

    def _update_working_set(self, kept: Array, threshold: float) -> None:
        """Keep the positions `kept`, and release fixed variables with multiplier < `threshold`."""
        full_problem, z = self.full_problem, self.iterate.z
        self.last_checked_complementarity = self.complementarity
        alpha = self.alpha.copy()
        alpha[self.index] = np.where(self.gradient > 0, self.problem.upper, self.problem.lower)
        at_upper = alpha == full_problem.upper
        bound_multipliers = full_problem.compute_gradient(Iterate(alpha, z)) * (2.0 * at_upper - 1)
        bound_multipliers[self.index] = np.inf
        released = np.flatnonzero((bound_multipliers < threshold) & (self.initial_slacks > 0))
        index = np.concatenate([self.index[kept], released])
        if not len(index) or np.array_equal(index, self.index):
            return
        problem = full_problem.restrict(index, alpha)
        if not problem.equalities.is_strictly_feasible(problem.lower, problem.upper):
            return

        # A released variable starts on the central path.
        self._set_problem(problem)
        mu = np.vdot(self.slacks, self.multipliers) / self.slacks.size
        mu *= self.barrier_weights[len(kept) :]
        widths = full_problem.upper[released] - full_problem.lower[released]
        max_distance = SHRINKING_DISTANCE * np.minimum(widths, self.iterate.alpha.max())
        distance = np.minimum(mu / np.maximum(bound_multipliers[released], 0), max_distance)
        slacks = np.where([at_upper[released], ~at_upper[released]], widths - distance, distance)
        self.slacks = np.hstack([self.slacks.take(kept, axis=1), slacks])
        self.multipliers = np.hstack([self.multipliers.take(kept, axis=1), mu / slacks])
        self.index, self.alpha[:] = index, alpha
        self._update_iterate(z)
