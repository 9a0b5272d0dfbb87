"""The one wrapper around cvxpy's solvers.

A solve writes into no Variable or Constraint, and its result is only a candidate to verify.
Warning filters are process-wide, so cvxpy's warnings are avoided here instead of being filtered.
"""

import contextlib
import copy
import itertools
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeMatrixStuffing
from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from cvxpy.reductions.solvers.solver_inverse_data import SolverInverseData
from cvxpy.reductions.solvers.solving_chain import SolvingChain, resolve_and_build_chain
from cvxpy.utilities.debug_tools import MAX_NODES

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.conjugates.spectral import is_always_symmetric
from convexsvm.duality.expressions.cones import copy_constraint
from convexsvm.duality.expressions.trees import add_expressions, get_roots, iterate_nodes
from convexsvm.duality.refinement.cone_program import ConePoint, ConeProgram
from convexsvm.duality.refinement.rescaling import Rescaler, orthogonalize_equations
from convexsvm.errors import InputError

type Objective = cp.Minimize | cp.Maximize

TIGHT_CLARABEL_OPTIONS = {
    "tol_gap_abs": 1e-11,
    "tol_gap_rel": 1e-11,
    "tol_feas": 1e-11,
    "equilibrate_min_scaling": 1e-8,
    "equilibrate_max_scaling": 1e8,
    "accept_unknown": True,
}
TIGHTEST_OPTIONS = TIGHT_CLARABEL_OPTIONS | dict.fromkeys(
    ("tol_gap_abs", "tol_gap_rel", "tol_feas", "tol_infeas_abs", "tol_infeas_rel"), 1e-12
)
RESCALED_OPTIONS = TIGHTEST_OPTIONS | {"equilibrate_enable": False}
DEFAULT_SCS_OPTIONS = {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iters": 20_000}
TIGHT_SCS_OPTIONS = {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 2000}
_MAX_OBJECTIVE_ERROR = 1e-7  # of an auxiliary problem, whose objective is scaled to about 1
MAX_CLARABEL_PSD_ORDER = 50  # Clarabel's memory grows as the fourth power of a cone's order
_MAX_SUM_NODE_COUNT = MAX_NODES // 4  # canonicalization enlarges a tree
_TIME_LIMIT_OPTIONS = {cp.CLARABEL: "time_limit", cp.HIGHS: "time_limit", cp.SCS: "time_limit_secs"}
_MIN_TIME_LIMIT = 1e-9  # SCS reads 0 as no limit

# The `time.monotonic()` at which every solve in the current context stops.
DEADLINE = ContextVar("DEADLINE", default=np.inf)


@dataclass(frozen=True)
class SolverResult:
    """The outcome of one solver call.

    Attributes
    ----------
    status : str
        A cvxpy status. It is `cvxpy.SOLVER_ERROR` if the solver failed.
    value : float
        The optimal value: infinite if the problem is infeasible or unbounded, NaN on failure.
    primal : dict
        The value of each variable. It is empty if the solver returned no point.
    solution : cvxpy.reductions.solution.Solution or None
        The same in the form that `Problem.unpack` takes, with the multipliers or a Farkas ray.
    cone_point : ConePoint or None
        Clarabel's last iterate, even if it failed, unless that is a ray or is not finite.
    """

    status: str
    value: float = np.nan
    primal: dict[cp.Variable, Array] = field(default_factory=dict)
    solution: Solution | None = None
    cone_point: ConePoint | None = None

    def get_multipliers(self, constraint: cp.Constraint) -> list[Array]:
        """Return one array per dual variable of `constraint`, or [] if the solver gave none."""
        if self.solution is None or constraint.id not in self.solution.dual_vars:
            return []
        scratch = copy.copy(constraint)
        scratch.dual_variables = [cp.Variable(y.shape) for y in constraint.dual_variables]
        scratch.save_dual_value(self.solution.dual_vars[constraint.id])
        return [to_dense(y.value).reshape(y.shape) for y in scratch.dual_variables]


def run_solver(
    objective: Objective,
    constraints: Sequence[cp.Constraint],
    solver: str = cp.CLARABEL,
    **options: object,
) -> SolverResult:
    """Solve a DCP problem with `solver` and its `options`. A solver failure is a status."""
    return CompiledProblem(objective, constraints, solver, options).solve()


def solve_auxiliary_problem(
    objective: cp.Expression | float,
    constraints: Sequence[cp.Constraint],
    scales: Sequence[tuple[cp.Variable, Array]] = (),
    orthogonalize: bool = False,
) -> dict[cp.Variable, Array] | None:
    """Maximise `objective` to high accuracy. Return the solver's point, or None if it has none.

    If `scales` is given, the solver works in variable / scale and only those variables are
    returned. They must have no attribute other than symmetry. Otherwise, `orthogonalize`
    preconditions equations that are nearly dependent.
    """
    if time.monotonic() >= DEADLINE.get():
        return None
    if scales:
        return _solve_scaled(cp.Expression.cast_to_const(objective), constraints, scales)
    goal = cp.Maximize(objective)
    parts = [goal, *constraints]
    if not (any(part.variables() for part in parts) and all(part.is_dcp() for part in parts)):
        return None
    try:
        compiled = CompiledProblem(goal, constraints, cp.CLARABEL, TIGHT_CLARABEL_OPTIONS)
        if compiled.has_large_psd_cone:
            primal = run_solver(goal, constraints, cp.SCS, **TIGHT_SCS_OPTIONS).primal
        else:
            primal = _solve_accurately(compiled, orthogonalize).primal
    except ValueError, cp.SolverError:  # data that are not finite, or an unsupported cone
        return None
    return primal if primal and all(np.isfinite(x).all() for x in primal.values()) else None


def substitute_in_constraint(
    constraint: cp.Constraint, substitutions: Mapping[int, cp.Expression]
) -> cp.Constraint:
    """Return a copy of `constraint` in which leaves are replaced, by their `id`."""
    return copy_constraint(constraint, [arg.tree_copy(substitutions) for arg in constraint.args])


@np.errstate(all="ignore")
def _solve_accurately(compiled: CompiledProblem, orthogonalize: bool) -> SolverResult:
    """Precondition nearly dependent equations, or else re-solve around an inaccurate point."""
    program = compiled.cone_program
    if orthogonalize and (preconditioner := orthogonalize_equations(program)):
        status, point = compiled.solve_cone_program(preconditioner.program, TIGHT_CLARABEL_OPTIONS)
        if (result := compiled.invert_cone_point(status, preconditioner.invert(point))).primal:
            return result
    result = compiled.solve()
    if result.cone_point is None:
        return result
    error = program.estimate_objective_error(result.cone_point)
    if result.primal and error <= _MAX_OBJECTIVE_ERROR * max(abs(result.value), 1.0):
        return result
    rescaling = Rescaler(program).scale_around(result.cone_point)
    status, scaled_point = compiled.solve_cone_program(rescaling.program, RESCALED_OPTIONS)
    point = rescaling.invert(scaled_point)
    second = compiled.invert_cone_point(status, point)
    is_better = not result.primal or program.estimate_objective_error(point) < error
    return second if second.primal and is_better else result


def _solve_scaled(
    objective: cp.Expression,
    constraints: Sequence[cp.Constraint],
    scales: Sequence[tuple[cp.Variable, Array]],
) -> dict[cp.Variable, Array] | None:
    scaled = {x: cp.Variable(x.shape, symmetric=x.attributes["symmetric"]) for x, _ in scales}
    substitutions = {id(x): cp.multiply(scale, scaled[x]) for x, scale in scales}
    copies = [substitute_in_constraint(constraint, substitutions) for constraint in constraints]
    primal = solve_auxiliary_problem(objective.tree_copy(substitutions), copies)
    return primal and {x: scale * primal[scaled[x]] for x, scale in scales if scaled[x] in primal}


class CompiledProblem:
    """A problem in one solver's standard form, with the reductions that map a solution back."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        objective: Objective,
        constraints: Sequence[cp.Constraint],
        solver: str,
        options: Mapping[str, object],
    ) -> None:
        self._options = dict(options)
        nodes = list(iterate_nodes(get_roots([objective.expr, *constraints])))
        self._variables = [node for node in nodes if isinstance(node, cp.Variable)]
        is_large = sum(len(node.args) for node in nodes) >= _MAX_SUM_NODE_COUNT
        if is_large or any(_needs_replacement(x) or _has_implicit_symmetry(x) for x in nodes):
            objective, *constraints = _Rewriter().rewrite([objective, *constraints])
        self._problem = cp.Problem(objective, list(constraints))
        self._chain = _build_chain(self._problem, solver, self._options)
        self._solver = solver if self._variables else "CONSTANT_SOLVER"
        self._data, self._inverse_data = self._chain.apply(self._problem)
        self._inverse_data[-1] = SolverInverseData(
            self._inverse_data[-1], self._chain.solver, self._options
        )

    @property
    def has_large_psd_cone(self) -> bool:
        return max(self._data["dims"].psd, default=0) > MAX_CLARABEL_PSD_ORDER

    @cached_property
    def cone_program(self) -> ConeProgram:
        """The data of a problem that was compiled for Clarabel."""
        data, size = self._data, len(self._data["c"])
        P = sp.csc_array(data.get("P", (size, size)))
        return ConeProgram(P, data["c"], sp.csc_array(data["A"]), data["b"], data["dims"])

    def solve(self) -> SolverResult:
        try:
            output = self._call_solver(self._data, self._options)
        except ValueError as error:  # cvxpy's check for NaN and infinite data
            raise InputError(f"{self._solver} rejects the problem: {error}") from error
        return SolverResult(cp.SOLVER_ERROR) if output is None else self._invert(output)

    def solve_cone_program(
        self, program: ConeProgram, options: Mapping[str, object]
    ) -> tuple[str, ConePoint]:
        """Run Clarabel on a transformed `cone_program`. Return its own status and its iterate."""
        output = None
        with contextlib.suppress(ValueError):  # the transformation has overflowed
            output = self._call_solver(self._data | vars(program), options)
        if output is None:
            return "NumericalError", ConePoint(np.nan * program.c, np.nan * program.b)
        return str(output.status), ConePoint(np.array(output.x), np.array(output.z))

    def invert_cone_point(self, status: str, point: ConePoint) -> SolverResult:
        """Map a point of `cone_program`, with a status of Clarabel's, to the original problem."""
        value = self.cone_program.compute_objective(point.x)
        attributes = {"status": status, "obj_val": value, "solve_time": None, "iterations": None}
        return self._invert(SimpleNamespace(x=point.x, z=point.z, **attributes))

    @np.errstate(all="ignore")
    def _call_solver(self, data: Mapping[str, Any], options: Mapping[str, object]) -> Any:
        """Return the solver's own result object, or None if it failed."""
        options = dict(options)
        if self._solver == cp.CLARABEL:  # a forked child would wait for the parent's thread pool
            options["max_threads"] = 1
        if self._solver in _TIME_LIMIT_OPTIONS and DEADLINE.get() < np.inf:
            remaining = max(DEADLINE.get() - time.monotonic(), _MIN_TIME_LIMIT)
            options[_TIME_LIMIT_OPTIONS[self._solver]] = remaining
        try:
            return self._chain.solve_via_data(self._problem, data, solver_opts=options)
        except BaseException as error:
            # Clarabel's panic is not an Exception, and its class cannot be imported.
            if isinstance(error, cp.SolverError) or type(error).__name__ == "PanicException":
                return None
            raise

    @np.errstate(all="ignore")
    def _invert(self, output: Any) -> SolverResult:
        solution = self._chain.invert(output, self._inverse_data)
        values = solution.primal_vars if solution.status in cp.settings.SOLUTION_PRESENT else {}
        cone_point = None
        if self._solver == cp.CLARABEL and solution.status not in cp.settings.INF_OR_UNB:
            x, z = np.array(output.x), np.array(output.z)
            cone_point = ConePoint(x, z) if np.isfinite(x).all() and np.isfinite(z).all() else None
        return SolverResult(
            solution.status,
            np.nan if solution.opt_val is None else float(solution.opt_val),
            {x: to_dense(values[x.id]).reshape(x.shape) for x in self._variables if x.id in values},
            solution,
            cone_point,
        )


class _Clarabel(CLARABEL):
    """Clarabel without its generalised power cone, in which it panics and prints a backtrace.

    cvxpy then decomposes that cone into three-dimensional ones.
    """

    SUPPORTED_CONSTRAINTS = tuple(set(CLARABEL.SUPPORTED_CONSTRAINTS) - {cp.PowConeND})

    def name(self) -> str:
        return "CLARABEL_3D"  # cvxpy rejects a custom solver with a built-in name


def _build_chain(problem: cp.Problem, solver: str, options: dict[str, object]) -> SolvingChain:
    """Return cvxpy's reductions for `solver`, configured so that none of them warns."""
    interface = _Clarabel() if solver == cp.CLARABEL else solver
    chain = resolve_and_build_chain(problem, interface, ignore_dpp=True, solver_opts=options)
    for reduction in chain.reductions:
        if isinstance(reduction, Dcp2Cone):  # it reads the cones only to recommend approx=False
            reduction.solver_context = copy.copy(reduction.solver_context)
            reduction.solver_context.solver_supported_constraints = frozenset()
            reduction.solver_context.solver_name = solver  # a perspective looks it up
        elif isinstance(reduction, ConeMatrixStuffing) and reduction.canon_backend is None:
            reduction.canon_backend = (
                cp.SCIPY_CANON_BACKEND
            )  # the default falls back with a warning
    return chain


def _needs_replacement(node: cp.Expression) -> bool:
    """Whether cvxpy mishandles `node`: a sparse variable, a constant quadratic form, or a
    symmetric n × n Parameter, which it expands through a dense matrix of n⁴/2 entries.
    """
    if isinstance(node, cp.Variable):
        return node.sparse_idx is not None
    if isinstance(node, cp.Parameter):
        return node.ndim == 2 and node.is_symmetric()
    return isinstance(node, QuadForm) and node.is_constant()


def _replace_node(node: cp.Expression) -> cp.Expression:
    if isinstance(node, cp.Variable):
        return _SparseVariable(node)
    constant = cp.Constant(node.value)
    if node.args or not (node.attributes["PSD"] or node.attributes["NSD"]):
        return constant
    return cp.psd_wrap(constant) if node.attributes["PSD"] else cp.nsd_wrap(constant)


def _has_implicit_symmetry(node: cp.Expression) -> bool:
    """Whether cvxpy would add equations X = Xᵀ whose coefficients are only rounding errors."""
    if type(node) is not cp.lambda_max or node.shape or node.args[0].is_symmetric():
        return False
    return is_always_symmetric(node.args[0])


class _SparseVariable(cp.Variable):
    """A proxy for a sparse variable. cvxpy reads `value` while compiling, and warns if it does."""

    value = None

    def __init__(self, variable: cp.Variable) -> None:
        self.__dict__.update(vars(variable))


class _Rewriter:
    """Replaces the nodes that need it, and splits long sums, since cvxpy warns of large trees."""

    def __init__(self) -> None:
        self._definitions: list[cp.Constraint] = []
        self._results: dict[int, tuple[cp.Expression, int]] = {}

    def rewrite(
        self, parts: Sequence[Objective | cp.Constraint]
    ) -> list[Objective | cp.Constraint]:
        """Return equivalents of `parts`, followed by the constraints that define partial sums."""
        return [self._rewrite_node(part)[0] for part in parts] + self._definitions

    def _rewrite_node(self, node: cp.Expression) -> tuple[cp.Expression, int]:
        """Return an equivalent of `node`, and its node count."""
        if id(node) not in self._results:
            if _needs_replacement(node):
                return self._results.setdefault(id(node), (_replace_node(node), 1))
            parts = [self._rewrite_node(arg) for arg in node.args]
            if isinstance(node, AddExpression):
                parts = self._shorten_sum(parts)
            args = [arg for arg, _ in parts]
            if _has_implicit_symmetry(node):
                args = [cp.symmetric_wrap(args[0])]
            is_unchanged = [*map(id, args)] == [*map(id, node.args)]
            node_count = 1 + sum(count for _, count in parts)
            self._results[id(node)] = node if is_unchanged else node.copy(args), node_count
        return self._results[id(node)]

    def _shorten_sum(
        self, terms: list[tuple[cp.Expression, int]]
    ) -> list[tuple[cp.Expression, int]]:
        totals = np.cumsum([count for _, count in terms])
        if totals[-1] < _MAX_SUM_NODE_COUNT:
            return terms
        batches = itertools.groupby(
            zip(totals // _MAX_SUM_NODE_COUNT, terms, strict=True), key=lambda pair: pair[0]
        )
        sums = [add_expressions([term for _, (term, _) in batch]) for _, batch in batches]
        return [(self._define_variable(partial_sum), 1) for partial_sum in sums]

    def _define_variable(self, expression: cp.Expression) -> cp.Expression:
        if expression.is_constant():
            return cp.Constant(expression.value)
        is_nonneg = expression.is_nonneg()  # the DCP rules may depend on the sign
        is_nonpos = expression.is_nonpos() and not is_nonneg
        variable = cp.Variable(expression.shape, nonneg=is_nonneg, nonpos=is_nonpos)
        if expression.is_affine():
            self._definitions.append(variable == expression)
        else:
            is_convex = expression.is_convex()
            self._definitions.append(
                variable >= expression if is_convex else variable <= expression
            )
        return variable
