"""The search for an exact optimum or an exact ray, from a floating-point estimate."""

from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.rational.dense import RationalArray, concatenate_arrays
from convexsvm.duality.expressions.rational.sparse import RationalMatrix, add_matrices
from convexsvm.duality.refinement.auxiliary import TIGHT_CLARABEL_OPTIONS, CompiledProblem
from convexsvm.duality.refinement.exact.pivoting import (
    KKTSystem,
    PivotResult,
    round_to_decimals,
    solve_kkt_system,
)
from convexsvm.duality.refinement.exact.standard_form import StandardForm
from convexsvm.duality.refinement.exact.structure import FloatSolution
from convexsvm.duality.verification.exact import ExactCandidate, ExactModel, RationalValues


@dataclass(frozen=True, eq=False)
class _Estimate:
    status: str
    z: Array


class ExactSearch:
    """Finds candidates for one problem. Raises SearchLimitError if it reaches a limit."""

    def __init__(self, model: ExactModel, solution: FloatSolution | None) -> None:
        self._model, self._solution = model, solution
        self._expansion = solution.expansion if solution else None
        self._form = StandardForm(model.derivation, model.data, self._expansion)
        self._estimate = self._estimate_solution(self._form)

    @property
    def is_feasible_in_floats(self) -> bool:
        """Whether the floating-point solver returned a point and not a ray."""
        return self._estimate.status == cp.OPTIMAL

    @cached_property
    def candidate(self) -> ExactCandidate:
        """An optimum, a Farkas ray, or a feasible point with a recession direction."""
        form, estimate = self._form, self._estimate
        if estimate.status == cp.INFEASIBLE and self._feasibility.status == cp.INFEASIBLE:
            return self._feasibility
        result = _solve(form.system, estimate)
        if not result.is_ray:
            self._estimate = _Estimate(cp.OPTIMAL, result.z.to_floats())
            return ExactCandidate(cp.OPTIMAL, form.unpack(result.z))
        if self._feasibility.status == cp.INFEASIBLE:
            return self._feasibility
        direction = form.unpack(result.z.mask(~form.system.is_multiplier))
        return ExactCandidate(cp.UNBOUNDED, self._feasibility.values, direction)

    def complete_primal(self, given: RationalValues) -> RationalValues:
        """Return the best values of the other primal variables, if `given` is feasible."""
        system = self._form.fix_values(given)
        has_kernel = self._expansion and self._expansion.coefficients not in given
        estimate = self._estimate if has_kernel else _solve_in_floats(system)
        return self._complete(given, _solve(system, estimate))

    def complete_multipliers(self, given: RationalValues) -> RationalValues:
        """Return the other multipliers, which are optimal if `given` is."""
        return self._complete(given, _solve(self._form.fix_values(given), self._estimate))

    def _complete(self, given: RationalValues, result: PivotResult) -> RationalValues:
        return (self.candidate.values if result.is_ray else self._form.unpack(result.z)) | given

    @cached_property
    def _feasibility(self) -> ExactCandidate:
        """A feasible point, or a Farkas ray."""
        form = StandardForm(self._model.feasibility, self._model.data, self._expansion)
        estimate = self._estimate_solution(form)
        if estimate.status == cp.UNBOUNDED:  # a direction says nothing about a feasible point
            estimate = _Estimate(cp.OPTIMAL, np.zeros_like(estimate.z))
        result = _solve(form.system, estimate)
        if not result.is_ray:
            return ExactCandidate(cp.OPTIMAL, form.unpack(result.z))
        ray = result.z.mask(form.system.is_multiplier)
        return ExactCandidate(cp.INFEASIBLE, form.unpack(ray / (form.system.offset @ ray)))

    def _estimate_solution(self, form: StandardForm) -> _Estimate:
        if self._solution is None:
            return _solve_in_floats(form.system)
        return _Estimate(self._solution.status, form.pack(self._solution))


def _solve(system: KKTSystem, estimate: _Estimate) -> PivotResult:
    """Solve `system`. If the estimate is a ray, first look for an exact ray close to it."""
    if estimate.status == cp.OPTIMAL:
        return solve_kkt_system(system, estimate.z)
    is_farkas = estimate.status == cp.INFEASIBLE
    is_in_ray = system.is_multiplier == is_farkas
    normal = (system.signs * system.offset).mask(is_in_ray)
    start = np.where(is_in_ray, estimate.z, 0.0)
    ray = round_to_decimals(start / (abs(start).max() or 1.0))
    if system.is_ray(ray):
        return PivotResult(ray, is_ray=True)
    homogeneous, scale = _homogenize(system, normal, is_farkas), -(normal.to_floats() @ start)
    if is_farkas:
        initial_point = np.append(start / (scale if scale > 0 else 1.0), 0.0)
    else:  # a direction has no multipliers that would show its active set
        initial_point = _solve_in_floats(homogeneous).z
    result = solve_kkt_system(homogeneous, initial_point)
    z, tau = result.z[:-1], result.z[-1]
    if not (result.is_ray or tau.any()):
        return PivotResult(z.mask(is_in_ray), is_ray=True)
    # If τ is not 0, z / |τ| solves the system whose offset is 0 outside the ray's entries.
    return solve_kkt_system(system, (z / abs(tau)).to_floats() if tau.any() else start)


def _homogenize(system: KKTSystem, normal: RationalArray, is_farkas: bool) -> KKTSystem:
    """Return the system with a zero offset, and the equation normalᵀz = −1 with a new unknown τ.

    It has a solution with τ = 0 exactly if a ray of that kind exists.
    """
    size = normal.size
    shape, indices = (size + 1, size + 1), np.arange(size)
    border = RationalMatrix.from_dense(normal.reshape((-1, 1)))
    border = border.embed(shape, indices, np.array([size]))
    return KKTSystem(
        add_matrices([replace(system.matrix, shape=shape), border, border.T]),
        concatenate_arrays([normal.create_zeros(size), RationalArray.from_integers(1)]),
        np.append(system.is_multiplier, not is_farkas),
        np.append(system.is_bounded, False),
    )


def _solve_in_floats(system: KKTSystem) -> _Estimate:
    """Run Clarabel, whose solution is strictly complementary if it is accurate."""
    matrix, offset = system.matrix.to_floats(), system.offset.to_floats()
    z, columns = np.zeros(len(offset)), np.flatnonzero(~system.is_multiplier)
    if not len(columns):
        return _Estimate(cp.OPTIMAL, z)
    equalities = np.flatnonzero(system.is_multiplier & ~system.is_bounded)
    inequalities = np.flatnonzero(system.is_bounded)
    x, matrix = cp.Variable(len(columns)), matrix[:, columns]
    objective = offset[columns] @ x
    if matrix[columns].nnz:
        objective += cp.quad_form(x, cp.psd_wrap(matrix[columns])) / 2
    constraints = [matrix[equalities] @ x == -offset[equalities]] if len(equalities) else []
    constraints += [matrix[inequalities] @ x <= -offset[inequalities]] if len(inequalities) else []
    options = TIGHT_CLARABEL_OPTIONS
    compiled = CompiledProblem(cp.Minimize(objective), constraints, cp.CLARABEL, options)
    status, point = compiled.solve_cone_program(compiled.cone_program, options)
    z[columns], z[np.concatenate([equalities, inequalities])] = point
    statuses = {"PrimalInfeasible": cp.INFEASIBLE, "DualInfeasible": cp.UNBOUNDED}
    z = np.nan_to_num(z, posinf=0, neginf=0)
    return _Estimate(statuses.get(status.removeprefix("Almost"), cp.OPTIMAL), z)
