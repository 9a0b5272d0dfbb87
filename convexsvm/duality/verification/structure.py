"""What a problem that knows its own structure, such as an SVM, gives to `duality`."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import cvxpy as cp
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.derive import SupportsDerivation
from convexsvm.duality.expressions.evaluator import Evaluator, Value
from convexsvm.duality.verification.candidates import Candidates, Values


class Scaling(Protocol):
    """The denominators of the KKT residuals. Every method is arithmetic on the given point."""

    def compute_primal_residuals(self, constraint: cp.Constraint, point: Evaluator) -> Array:
        """Return the relative violation of each entry of a primal constraint."""

    def compute_dual_residuals(self, constraint: cp.Constraint, point: Evaluator) -> Array:
        """Return the same for a constraint on multipliers or subgradients."""

    def compute_stationarity_scale(
        self, variable: cp.Variable, magnitude: Array, point: Evaluator
    ) -> Array:
        """Return the scale of the Lagrangian's gradient, whose terms have `magnitude`."""

    def compute_complementarity_scale(
        self, multiplier: cp.Variable, expression: cp.Expression, point: Evaluator
    ) -> Array | float:
        """Return the scale of `multiplier` times a slack that has the terms of `expression`."""

    def compute_objective_scale(self, lower: float, upper: float) -> float:
        """Return the scale of the gap between two objective values."""

    def compute_dual_error(self, point: Evaluator) -> float:
        """Return a bound on the error of the dual objective at a dual-feasible point."""


@runtime_checkable
class StructuredProblem(SupportsDerivation, Protocol):
    """A cvxpy Problem that supplies its own operators, repair and scaling."""

    @property
    def multipliers(self) -> Mapping[str, ArrayLike]:
        """The multipliers of the last solve, by name."""

    def get_operators(self) -> Sequence[tuple[cp.Expression, Value]]:
        """Return the operators that replace the data in an Evaluator: none if it is general."""

    def find_candidates(
        self, primal: Values, multipliers: Values
    ) -> tuple[Candidates, Scaling] | None:
        """Complete and repair the given values. Return None to be treated as a general problem."""


def get_operators(problem: cp.Problem) -> Sequence[tuple[cp.Expression, Value]]:
    return problem.get_operators() if isinstance(problem, StructuredProblem) else ()
