"""The data that refinement hands to verification. None of it is trusted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import cvxpy as cp

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator

type Values = dict[cp.Variable, Array]


@dataclass(frozen=True, eq=False)
class FarkasRay:
    """Multipliers that may prove infeasibility: a dual point of `ProblemModel.feasibility`."""

    point: Evaluator
    # Values to bind to `point` first, by constraint, from a caller that lacks that derivation.
    multipliers: Mapping[cp.Constraint, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class RecessionRay:
    """A feasible point, and a direction along which the objective may improve without bound."""

    start: Evaluator
    direction: Values
    correction: Array | None = None  # see ConstraintSet.attach_correction


type Ray = FarkasRay | RecessionRay


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidates:
    """The point to verify, and the points and rays that may prove something about it.

    A point is an Evaluator: the values of variables, and the arithmetic done with them so far.
    """

    point: Evaluator  # the primal values, completed with every multiplier and subgradient
    primal_feasible: Evaluator | None = None  # for the upper bound
    dual_feasible: Evaluator | None = None  # for the lower bound
    slater_point: Evaluator | None = None
    slater_point_name: str = "another point"
    empty_interior_multipliers: Evaluator | None = None  # to prove that Slater's condition fails
    ray: Ray | None = None
    remedy: str = ""  # the advice if the point fails
    get_rounding_remedy: Callable[[], str] = str  # the advice if rounding error is the cause
    assumptions: tuple[str, ...] = ()
