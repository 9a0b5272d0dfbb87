"""Candidate solutions of a problem, from the cheapest method to the most expensive."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexsvm.duality.refinement.auxiliary import (
    DEFAULT_SCS_OPTIONS,
    RESCALED_OPTIONS,
    TIGHT_CLARABEL_OPTIONS,
    TIGHTEST_OPTIONS,
    CompiledProblem,
    SolverResult,
    run_solver,
)
from convexsvm.duality.refinement.cone_program import ConePoint
from convexsvm.duality.refinement.polishing import polish_point
from convexsvm.duality.refinement.rescaling import Rescaler, Rescaling, orthogonalize_columns

_MAX_RESCALING_ROUNDS = 4
_CONVERGED_VALUE_CHANGE = 1e-6  # relative; another round would then use the same scales

_FIRST_OPTIONS = TIGHT_CLARABEL_OPTIONS | {
    "tol_gap_abs": 1e-10,
    "tol_gap_rel": 1e-10,
    "tol_feas": 1e-10,
}
_FALLBACK_SOLVERS: dict[str, Mapping[str, object]] = {
    cp.HIGHS: dict.fromkeys(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), 1e-10),
    cp.PIQP: {"eps_abs": 1e-10, "eps_rel": 1e-12, "eps_duality_gap_rel": 1e-12},
    cp.SCS: {"eps_abs": 1e-11, "eps_rel": 1e-11, "max_iters": 20_000},
}


class Candidate(NamedTuple):
    method: str
    solver: str
    result: SolverResult


def generate_candidates(problem: cp.Problem) -> Iterator[Candidate]:
    """Yield candidates lazily, so that a caller pays only for those that it examines."""
    objective, constraints = problem.objective, problem.constraints
    if not problem.variables():
        yield Candidate("solve", cp.CLARABEL, run_solver(objective, constraints))
        return
    compiled = CompiledProblem(objective, constraints, cp.CLARABEL, _FIRST_OPTIONS)
    if compiled.has_large_psd_cone:
        result = run_solver(objective, constraints, cp.SCS, **DEFAULT_SCS_OPTIONS)
        yield Candidate("solve", cp.SCS, result)
    else:
        for method, result in generate_clarabel_results(compiled):
            yield Candidate(method, cp.CLARABEL, result)
    has_infinite_bound = np.isinf(compiled.cone_program.b).any()  # PIQP and SCS print errors
    for solver in [cp.HIGHS] if has_infinite_bound else _FALLBACK_SOLVERS:
        # The solver may be missing, lack a cone, or reject a problem without constraints.
        with contextlib.suppress(cp.SolverError, ValueError):
            result = run_solver(objective, constraints, solver, **_FALLBACK_SOLVERS[solver])
            yield Candidate("solve at tight tolerances", solver, result)


def generate_clarabel_results(compiled: CompiledProblem) -> Iterator[tuple[str, SolverResult]]:
    """Yield each method's name and result, for a problem that was compiled for Clarabel."""
    first = compiled.solve()
    yield "solve", first
    refiner = _Refiner(compiled)
    yield from refiner.refine(first.cone_point)

    # The first point may be missing, or too wrong to indicate the scales.
    result, point = refiner.solve(refiner.rescaler.scale_by_data(), RESCALED_OPTIONS)
    yield "rescale by the data", result
    yield from refiner.refine(point)

    if preconditioner := orthogonalize_columns(compiled.cone_program):
        refiner = _Refiner(compiled, preconditioner)
        result, point = refiner.solve(Rescaling.create_identity(refiner.program), TIGHTEST_OPTIONS)
        yield "orthogonalise the columns", result
        yield from refiner.refine(point)


class _Refiner:
    """Solves rescalings of `program`, which is the compiled one after a `preconditioner`."""

    def __init__(self, compiled: CompiledProblem, preconditioner: Rescaling | None = None) -> None:
        self._compiled = compiled
        self._preconditioner = preconditioner or Rescaling.create_identity(compiled.cone_program)
        self.program = self._preconditioner.program
        self.rescaler = Rescaler(self.program)

    def solve(
        self, rescaling: Rescaling, options: Mapping[str, object]
    ) -> tuple[SolverResult, ConePoint | None]:
        """Return the result for the user's problem, and the point of `program` if there is one."""
        status, scaled_point = self._compiled.solve_cone_program(rescaling.program, options)
        point = rescaling.invert(scaled_point)
        result = self._invert(status, point)
        return result, point if result.cone_point else None

    def refine(self, point: ConePoint | None) -> Iterator[tuple[str, SolverResult]]:
        """Alternate polishing and rescaling around the latest point, until its value converges."""
        previous_value = math.nan
        for _ in range(_MAX_RESCALING_ROUNDS):
            if point is None:
                return
            rescaling = self.rescaler.scale_around(point)
            if self.program.is_polyhedral:
                polished = polish_point(rescaling.program, rescaling.apply_diagonal(point))
                yield "polish", self._invert("Solved", rescaling.invert(polished))
            value = self.program.compute_objective(point.x)
            if math.isclose(value, previous_value, rel_tol=_CONVERGED_VALUE_CHANGE):
                return
            previous_value = value
            result, point = self.solve(rescaling, RESCALED_OPTIONS)
            yield "rescale around the point", result

    def _invert(self, status: str, point: ConePoint) -> SolverResult:
        return self._compiled.invert_cone_point(status, self._preconditioner.invert(point))
