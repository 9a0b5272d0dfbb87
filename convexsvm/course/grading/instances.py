"""One test instance: a primal problem, its derived dual and the value that a dual must have.

Values are normalised as if the primal were a minimisation, so that every dual is a maximisation.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.closed_form import FinalDual, build_final_dual
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import get_derivation
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.duality.printing.scope import capture_names
from convexsvm.duality.refinement.auxiliary import run_solver
from convexsvm.errors import InputError
from convexsvm.svm.problem import SVM

_RELATIVE_TOLERANCE = 1e-5
_ABSOLUTE_TOLERANCE = 1e-8  # a solver's error where p* is 0, for data of magnitude 1
_RIDGE = 2e-8  # tolerated on the diagonal of K, because a Cholesky factorisation needs one
_SOLVER_OPTIONS = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10}


@dataclass(frozen=True, eq=False)
class Instance:
    """One call of `make_primal`. The dual receives `arguments` too, but not `options`."""

    make_primal: Callable[..., cp.Problem]
    arguments: Mapping[str, object]
    options: Mapping[str, object] = field(default_factory=dict)

    @cached_property
    def primal(self) -> cp.Problem:
        primal = self.make_primal(**copy.deepcopy(self.arguments), **self.options)
        if not isinstance(primal, cp.Problem):
            raise InputError(f"declaration must return a cvxpy Problem; got {primal!r:.60}.")
        return primal

    @cached_property
    def derivation(self) -> Derivation:
        return get_derivation(self.primal, allow_nonconvex=True)

    @cached_property
    def dual(self) -> FinalDual:
        return build_final_dual(self.derivation)

    @cached_property
    def printer(self) -> DerivationPrinter:
        return DerivationPrinter(self.derivation, "matrix", capture_names(self.arguments))

    @cached_property
    def primal_value(self) -> float:
        """p*, or NaN for a non-convex problem."""
        if isinstance(self.primal, SVM):
            return -math.inf if self.primal.is_above_nu_max else float(self.primal.solve())
        if not self.derivation.is_convex:
            return math.nan
        return -compute_maximum(self.primal.objective, self.primal.constraints)

    @cached_property
    def optimum(self) -> float:
        """d*. It is taken from the primal where that is finite, as solvers are more accurate."""
        if math.isfinite(self.primal_value) or isinstance(self.primal, SVM):
            return self.primal_value
        optimum = solve_final_dual(self.dual)
        if math.isnan(optimum):
            raise InputError(f"Clarabel failed on the instance {dict(self.arguments)!r:.200}.")
        return optimum

    @cached_property
    def alpha(self) -> Array:
        """An SVM's optimal multipliers or Farkas ray. It is empty if there is none."""
        if not isinstance(self.primal, SVM) or self.primal_value == -math.inf:
            return np.empty(0)
        variable = self.primal.instance.model.alpha
        return self.primal.multipliers.get("" if variable is None else variable.name(), np.empty(0))

    def is_close(self, value: float, target: float) -> bool:
        """Return whether a dual's `value` equals `target`, up to solver error and a tiny ridge."""
        if value == target:
            return True
        if target == self.optimum == math.inf and self._ridge_effect:
            # Along the ray α, which sums to 1, a ridge bounds the objective at 1/(4·effect).
            return value >= 1 / (4 * self._ridge_effect)
        tolerance = _RELATIVE_TOLERANCE * abs(target) + self._absolute_tolerance
        return math.isfinite(target) and abs(value - target) <= tolerance

    @cached_property
    def _absolute_tolerance(self) -> float:
        if isinstance(self.primal, SVM):
            return _ABSOLUTE_TOLERANCE + self._ridge_effect
        entries = (to_dense(constant.value) for constant in self.primal.constants())
        magnitude = max((abs(x[np.isfinite(x)]).max(initial=1) for x in entries), default=1)
        return _ABSOLUTE_TOLERANCE * magnitude

    @cached_property
    def _ridge_effect(self) -> float:
        """The decrease of an SVM's dual objective that the tolerated ridge causes."""
        return _RIDGE * float(self.alpha @ self.alpha) / 2


def compute_maximum(
    objective: cp.Minimize | cp.Maximize, constraints: list[cp.Constraint]
) -> float:
    """Return the optimal value, negated for a Minimize. It is NaN if the solver fails."""
    value = run_solver(objective, constraints, cp.CLARABEL, **_SOLVER_OPTIONS).value
    return (value if isinstance(objective, cp.Maximize) else -value) + 0.0


def solve_final_dual(dual: FinalDual) -> float:
    """Return the optimal value of a derived or mutated dual, or NaN if it is not convex."""
    expression, constraints = dual.build_solver_form()
    objective = cp.Maximize(expression)
    if not all(part.is_dcp() for part in (objective, *constraints)):
        return math.nan
    return compute_maximum(objective, constraints)
