"""What a problem with a solver of its own, such as an SVM, gives to the exact search."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import cvxpy as cp

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator

if TYPE_CHECKING:
    from convexsvm.duality.expressions.rational.evaluator import RationalBindings


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """Coefficients β that occur only in `scores` = Kβ, and in βᵀKβ with a positive weight."""

    coefficients: cp.Variable
    matrix: cp.Expression
    scores: cp.Expression


@dataclass(frozen=True, eq=False)
class FloatSolution:
    """A solution, or for the status "infeasible" or "unbounded" a ray, that may be inaccurate."""

    status: str
    point: Evaluator  # binds every primal variable
    dual_values: Mapping[str, Array] = field(default_factory=dict)  # by name; the default is 0
    expansion: KernelExpansion | None = None


@runtime_checkable
class ExactlySolvable(Protocol):
    def create_rational_bindings(self) -> RationalBindings:
        """Return exact values for lazy leaves. Raise if the problem is unsupported or too large."""

    def find_float_solution(self) -> FloatSolution | None:
        """Return the native solver's solution, or None if that solver does not apply."""

    def record_external_solve(self) -> None:
        """Note that the Variables hold a solution that is not the native solver's."""
