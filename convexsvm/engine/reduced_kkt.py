"""The KKT system in the free variables, from which polishing takes its Newton steps."""

import numpy as np

from convexsvm._utils.arrays import EPS, Array, to_dense
from convexsvm.engine.kkt import MIN_REGULARIZATION, QRSolver, SchurSolver
from convexsvm.engine.standard_form import Iterate, StandardForm

MAX_RIDGE_FEATURES = 150  # up to this many variables, the QR solver takes a ridge as features
REGULARIZATION = 1e-11  # relative to the diagonal of Q
DAMPING = 1e-8
MAX_FIXED_FRACTION = 1 / 8  # of the variables: beyond this, factorising again is cheaper


class ReducedKKTSystem:
    """The Newton system of the variables `index`, updated as they reach their bounds.

    A singular system needs regularisation. The default is large enough that rounding errors cannot
    move α far along the null space. If polishing `is_stalled`, it is as small as possible.
    """

    def __init__(
        self,
        problem: StandardForm,
        index: Array,
        gradient: Array,
        residual: Array,
        tolerance: Array,
        is_stalled: bool,
        previous: ReducedKKTSystem | None = None,
    ) -> None:
        self.problem, self.index, self.is_stalled = problem, index, is_stalled
        self.gradient, self.residual, self.tolerance = gradient[index], residual, tolerance[index]
        self.A = problem.A[index]
        self.Q: Array | None = None
        self.solver: SchurSolver | None = None
        self.is_undamped = True  # then the next step can reuse the factorisation
        if previous is not None and np.array_equal(previous.index, index):
            self.Q = previous.Q
            is_intact = previous.solver is not None and not previous.solver.fixed
            if previous.is_undamped and is_intact and previous.is_stalled == is_stalled:
                self.solver = previous.solver
        elif problem.Q is not None:
            self.Q = problem.Q.compute_block(index)

    def compute_step(self) -> tuple[Iterate, float]:
        """Return a step and its full length: 1 for a Newton step, and inf for zero curvature."""
        problem, gradient, residual = self.problem, self.gradient, self.residual
        ridge, size = problem.ridge[self.index], len(self.index)
        if self.Q is not None or (ridge.any() and size > MAX_RIDGE_FEATURES):
            self.solver = self.solver or self._factorize(ridge)
            return self.solver.solve(gradient, residual), 1.0
        if ridge.any():  # a ridge is equivalent to one more feature for each variable
            A = np.hstack([np.diag(np.sqrt(ridge)), to_dense(self.A)])
            solver = QRSolver(A, size + problem.feature_count)
            alpha, z = solver.solve(gradient, np.concatenate([np.zeros(size), residual]))
            return Iterate(alpha, z[size:]), 1.0
        # Far more free variables than features, as when w = 0 puts a whole class on the margin.
        is_degenerate = size > 2000 + 10 * problem.feature_count
        if is_degenerate and not self.is_stalled:
            diagonal = np.full(size, DAMPING * problem.curvature)
            return SchurSolver(problem, None, self.A, diagonal).solve(gradient, residual), 1.0

        solver = QRSolver(to_dense(self.A), problem.feature_count)
        ray = solver.project_onto_null_space(gradient)
        ray_error = np.linalg.norm(self.tolerance) + 64 * EPS * np.linalg.norm(gradient)
        if np.linalg.norm(ray) > ray_error:
            return Iterate(ray, np.zeros(len(residual))), np.inf
        return solver.solve(gradient, residual), 1.0

    def apply_partial_step(self, step: Iterate, length: float, full_length: float) -> None:
        """Update the right side after a step that a bound blocked."""
        change = self.A @ step.z + self.problem.ridge[self.index] * step.alpha
        self.gradient -= length * (change if self.Q is None else change + self.Q @ step.alpha)
        self.residual = self.residual * (1 - length / full_length)

    def remove_variables(self, is_removed: Array) -> None:
        """Fix the variables that reached a bound, by updating or discarding the factorisation."""
        if self.solver is not None:
            fixed_count = len(self.solver.fixed) + np.count_nonzero(is_removed)
            if self.Q is not None and fixed_count < MAX_FIXED_FRACTION * len(is_removed):
                for position in np.flatnonzero(is_removed):
                    self.solver.fix_variable(int(position))
                return
            is_removed[self.solver.fixed] = True
        kept = np.flatnonzero(~is_removed)
        self.index, self.A = self.index[kept], self.A[kept]
        self.gradient, self.tolerance = self.gradient[kept], self.tolerance[kept]
        self.Q = None if self.Q is None else self.Q[kept][:, kept]
        self.solver = None

    def _factorize(self, ridge: Array) -> SchurSolver:
        # Where Kᵢᵢ is nearly 0, an undamped step of 1e16 box widths would swamp the equalities.
        widths = (self.problem.upper - self.problem.lower)[self.index]
        damping = DAMPING * np.abs(self.gradient).max(initial=0) / widths
        regularization = MIN_REGULARIZATION if self.is_stalled else REGULARIZATION
        pivots = ridge if self.Q is None else ridge + self.Q.diagonal()
        self.is_undamped = bool((damping <= regularization * pivots).all())
        return SchurSolver(self.problem, self.Q, self.A, ridge + damping, regularization)
