"""The simplified dual as a cvxpy Problem."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
from cvxpy.reductions.solution import Solution

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.closed_form import FinalDual, build_final_dual
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.dualization.elimination import Elimination
from convexsvm.duality.dualization.staleness import StalenessCheck
from convexsvm.duality.expressions.cvxpy_internals import get_picklable_state
from convexsvm.duality.expressions.trees import negate_expression
from convexsvm.duality.refinement.auxiliary import DEFAULT_SCS_OPTIONS, MAX_CLARABEL_PSD_ORDER


class SavedSolution(NamedTuple):
    """A solution keyed by position, so that it applies to another derivation of the same dual."""

    status: str
    value: float | None
    signature: list[tuple[int, ...]]  # the shape of each variable that `values` assigns
    values: list[Array | None]


class DualProblem(cp.Problem):
    """A Problem that defaults to Clarabel and also assigns the eliminated variables.

    Parameters
    ----------
    objective, constraints
        As for `cvxpy.Problem`.
    primal : cvxpy.Problem
        The problem whose dual this is.
    multipliers : sequence of cvxpy.Variable
        The multipliers of the primal constraints, in order.
    eliminations : sequence of Elimination
        Definitions of the eliminated variables, evaluated in order after each solve.
    """

    def __init__(
        self,
        objective: cp.Minimize | cp.Maximize,
        constraints: list[cp.Constraint],
        primal: cp.Problem,
        multipliers: Sequence[cp.Variable],
        eliminations: Sequence[Elimination],
    ) -> None:
        super().__init__(objective, constraints)
        self.primal = primal
        self._multipliers = multipliers
        # The forms hold closures, which cannot be pickled.
        self._eliminations = [replace(each, form=None) for each in eliminations]
        # Equates the multipliers of earlier derivations, which users may hold, to the current ones.
        self._links: Sequence[Elimination] = ()
        # What this problem was built from. Copies and pickles do not keep it.
        self.source: tuple[Derivation, FinalDual] | None = None

    def solve(self, *args: object, **options: object) -> float | None:
        """Solve as `cvxpy.Problem.solve` does, with Clarabel unless an option selects a solver.

        Without any option, SCS solves a problem with a semidefinite cone of order above 50.
        """
        definitions = [elimination.value for elimination in self._eliminations]
        if StalenessCheck([self.objective.expr, *self.constraints, *definitions]).is_stale():
            self._derive_again()
        orders = (each.args[0].shape[-1] for each in self.constraints if type(each) is cp.PSD)
        if not (args or options) and max(orders, default=0) > MAX_CLARABEL_PSD_ORDER:
            options = {"solver": cp.SCS, **DEFAULT_SCS_OPTIONS}
        is_custom = options.get("method") is not None
        result = super().solve(*args, **(options if is_custom else _add_defaults(args, options)))
        self._assign_eliminated_variables()
        return result if is_custom else self.value

    @property
    def value(self) -> float | None:
        """The optimal value: the solver's own if the objective is undefined, as entr(−1e-12) is."""
        value = super().value
        if value is None and self.status == cp.INFEASIBLE:  # a dual without variables
            return -math.inf if isinstance(self.objective, cp.Maximize) else math.inf
        return value if value is None or math.isfinite(value) else self.solution.opt_val

    def copy(
        self,
        args: Sequence[object] | None = None,
        id_objects: Mapping[int, cp.Problem] | None = None,
    ) -> cp.Problem:
        """Return a shallow copy. With new `args` it is no longer this dual, so a plain Problem."""
        if args is not None:
            return cp.Problem(*args)
        copied = DualProblem(
            self.objective, self.constraints, self.primal, self._multipliers, self._eliminations
        )
        copied._links = self._links
        return copied

    def __getstate__(self) -> dict[str, object]:
        return get_picklable_state(self) | {"primal": make_picklable(self.primal), "source": None}

    def save_solution(self) -> SavedSolution | None:
        """Return the last solution, or None before the first solve."""
        if self.status is None:
            return None
        variables = self._get_solution_variables()
        signature = [variable.shape for variable in variables]
        return SavedSolution(self.status, self.value, signature, [x.value for x in variables])

    def load_solution(self, saved: SavedSolution) -> None:
        """Assign a saved solution, unless a Parameter has since changed the dual's structure."""
        variables = self._get_solution_variables()
        if [variable.shape for variable in variables] != saved.signature:
            return
        values = dict(zip((variable.id for variable in variables), saved.values, strict=True))
        self.unpack(Solution(saved.status, saved.value, values, {}, {}))
        for variable in variables:
            variable.save_value(values[variable.id])
        self._assign_eliminated_variables()

    def _get_solution_variables(self) -> list[cp.Variable]:
        """Return the variables, followed by those that hold the constraints' dual values."""
        return [*self.variables(), *(y for each in self.constraints for y in each.dual_variables)]

    def _assign_eliminated_variables(self) -> None:
        has_solution = self.status in cp.settings.SOLUTION_PRESENT
        for elimination in (*self._eliminations, *self._links):
            elimination.variable.save_value(elimination.value.value if has_solution else None)

    def _derive_again(self) -> None:
        """Replace this problem by the dual at the current Parameter values."""
        derivation = derive_dual(self.primal, allow_nonconvex=True)
        current = build_dual_problem(derivation, build_final_dual(derivation))
        pairs = zip(self._multipliers, current._multipliers, strict=True)
        current._links = (*(Elimination(old, new, None) for old, new in pairs), *self._links)
        eliminated = [elimination.variable for elimination in self._eliminations]
        for variable in [*self.variables(), *eliminated]:
            variable.save_value(None)
        self.__dict__ = current.__dict__


def build_dual_objective(expression: cp.Expression, sense: int) -> cp.Minimize | cp.Maximize:
    """Return the objective for a dual `expression`, opposite to the primal's `sense`."""
    return cp.Maximize(expression) if sense > 0 else cp.Minimize(negate_expression(expression))


def build_dual_problem(derivation: Derivation, final: FinalDual) -> DualProblem:
    """Return `final` as a Problem that shares its variables with `derivation`."""
    multipliers = [
        variable
        for multiplier in derivation.multipliers
        if multiplier.origin != "cone form"
        for variable in multiplier.variables
    ]
    expression, constraints = final.build_solver_form()
    objective = build_dual_objective(expression, derivation.sense)
    problem = DualProblem(
        objective, constraints, derivation.primal, multipliers, final.eliminations
    )
    problem.source = derivation, final
    return problem


def make_picklable(problem: cp.Problem) -> cp.Problem:
    """Return `problem` without cached solver objects. A subclass handles its own state."""
    if type(problem) is not cp.Problem:
        return problem
    stripped = object.__new__(cp.Problem)
    stripped.__dict__ = get_picklable_state(problem)
    return stripped


def _add_defaults(args: Sequence[object], options: dict[str, object]) -> dict[str, object]:
    """Return the solve options with this class's defaults wherever they cause no conflict."""
    if not args and not any(map(options.get, ("solver", "solver_path", "requires_grad"))):
        options = options | {"solver": cp.CLARABEL}
    if not any(map(options.get, ("enforce_dpp", "requires_grad"))):
        # DPP compilation of an n × n Parameter costs far more than a solve.
        options = {"ignore_dpp": True} | options
    return options
