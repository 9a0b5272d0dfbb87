"""Candidates for any real, continuous DCP problem: feasible points, and a completed point."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

import cvxpy as cp
import numpy as np

from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.expressions.cones import compute_max_residual
from convexsvm.duality.expressions.evaluator import Bindings, ClippingEvaluator, Evaluator
from convexsvm.duality.expressions.trees import get_variables
from convexsvm.duality.refinement.auxiliary import solve_auxiliary_problem
from convexsvm.duality.refinement.facial_reduction import generate_face_repairs
from convexsvm.duality.refinement.multipliers import MultiplierEstimator
from convexsvm.duality.refinement.ray_search import find_empty_interior_multipliers
from convexsvm.duality.refinement.repair import FeasibilityRepair
from convexsvm.duality.verification.candidates import Candidates, Values
from convexsvm.duality.verification.model import GeneralModel
from convexsvm.duality.verification.objective_scale import ObjectiveScale
from convexsvm.duality.verification.optimality import GeneralVerifier
from convexsvm.duality.verification.problem_data import read_solver_multipliers, read_variable_value
from convexsvm.duality.verification.slater import has_tight_nonlinear_constraint, is_slater_point

# Fractions of the tolerance at which a search stops.
_RESIDUAL_TARGET = 0.1  # the residuals of the starting multipliers
_UPPER_BOUND_TARGET = 0.1  # the increase of the objective by the primal repair
_NEGLIGIBLE_INCREASE = 0.01  # the same, relative to the objective's value, which is cheaper
_GAP_TARGET = 0.75


@dataclass(frozen=True, eq=False)
class PrimalCandidates:
    feasible: Evaluator | None
    slater_point: Evaluator | None  # feasible, and strictly so if such a point was found
    repair: FeasibilityRepair


def read_primal_point(derivation: Derivation, primal: Values) -> tuple[Evaluator, list[str]]:
    """Return `primal` completed from the last solve, and the names that have no value."""
    values = {
        x: primal[x] if x in primal else read_variable_value(x)
        for x in derivation.primal.variables()
    }
    # The variables of a cone form multiply only residuals, so only their scale matters.
    point = ClippingEvaluator(
        (x, np.zeros(x.shape) if (value := values.get(x)) is None else value)
        for x in [*values, *(equation.variable for equation in derivation.stationarity)]
    )
    missing = [x.name() for x, value in values.items() if value is None]
    return point.replace_values(_estimate_epigraph_variables(derivation, point, values)), missing


def _estimate_epigraph_variables(
    derivation: Derivation, point: Evaluator, primal: Collection[cp.Variable]
) -> Bindings:
    """Yield each epigraph variable with its atom's magnitude, which scales its dual constraint."""
    for form in derivation.cone_forms:
        magnitude = np.nan_to_num(point.compute_magnitude(form.atom), posinf=0.0)
        for t in get_variables([form.epigraph_expression]):
            if t not in primal:
                is_entrywise = t.shape == magnitude.shape
                yield t, magnitude if is_entrywise else np.full(t.shape, magnitude.max())


def find_primal_candidates(model: GeneralModel, tol: float) -> PrimalCandidates:
    """Find a feasible point near the model's point, and a point for Slater's condition."""
    repair = FeasibilityRepair(model.feasible_set, model.reduced_strict_constraints, is_dual=False)
    feasible = _repair_primal(model, repair, tol)
    if is_slater_point(model, feasible, model.reduced_strict_constraints):
        return PrimalCandidates(feasible, feasible, repair)
    interior = repair.find_interior_point(model.point)
    is_usable = interior is not None and model.is_feasible(interior)
    return PrimalCandidates(feasible, interior if is_usable else feasible, repair)


def find_feasible_point(model: GeneralModel, tol: float) -> Evaluator | None:
    """Return any feasible point, however far it is from the model's point, or None."""
    candidates = find_primal_candidates(model, tol)
    if candidates.slater_point is not None:
        return candidates.slater_point
    if not (solution := solve_auxiliary_problem(0, model.constraints)):
        return None
    start = model.point.replace_values(solution.items())
    point = candidates.repair.project(start, np.ones(model.jacobian.size))
    return point if model.is_feasible(point) else None


def find_candidates(
    verifier: GeneralVerifier, primal: PrimalCandidates, multipliers: Values, is_solver_point: bool
) -> Candidates:
    """Complete the model's point with dual variables, and find a dual-feasible point near it."""
    model, estimator = verifier.model, MultiplierEstimator(verifier.model, verifier.scaling)
    completions = generate_completions(verifier, estimator, multipliers, is_solver_point)
    point = _select_completion(verifier, completions)
    primal_feasible, (dual_feasible, lower) = (
        primal.feasible,
        _repair_dual(verifier, estimator, point),
    )

    if primal_feasible is not None and dual_feasible is not None:
        upper = model.evaluate_objective(primal_feasible)
        if upper - lower > verifier.tol * verifier.scaling.compute_objective_scale(lower, upper):
            # Across a wide gap, only an exactly feasible point gives a bound without a margin.
            primal_feasible = primal.repair.correct_exactly(primal_feasible)
            dual_feasible = estimator.repair.correct_exactly(dual_feasible)

    is_undecided = model.strict_constraints and not (
        has_tight_nonlinear_constraint(model)
        or is_slater_point(model, primal.slater_point, model.strict_constraints)
    )
    zero = model.feasible_set.largest_rounded_zero
    names = {id(primal.feasible): "a nearby point", id(model.point): "the point"}
    return Candidates(
        point=point,
        primal_feasible=primal_feasible,
        dual_feasible=dual_feasible,
        slater_point=primal.slater_point,
        slater_point_name=names.get(id(primal.slater_point), "another point"),
        assumptions=(f"Constants up to {zero:.1e} are read as rounded zeros.",) if zero else (),
        empty_interior_multipliers=find_empty_interior_multipliers(model) if is_undecided else None,
    )


def generate_completions(
    verifier: GeneralVerifier,
    estimator: MultiplierEstimator,
    multipliers: Values,
    is_solver_point: bool,
) -> Iterator[Evaluator]:
    """Yield the model's point with the given multipliers, the last solve's, and estimates."""
    derivation = verifier.model.derivation
    solved, estimated = read_solver_multipliers(derivation)
    # Without an objective, zero multipliers are exact and a solver's are only its error.
    if derivation.primal.status in cp.settings.INF_OR_UNB or verifier.scaling.objective.is_constant:
        solved = {}
    # A solver's multipliers belong to its own point. For another point they are only a start.
    fixed = {*multipliers, *(solved.keys() - estimated if is_solver_point else ())}
    return estimator.generate_completions(verifier.model.point, solved | multipliers, fixed)


def _repair_primal(model: GeneralModel, repair: FeasibilityRepair, tol: float) -> Evaluator | None:
    """Return the first repair that barely raises the objective, or else the best one."""
    start_value = model.evaluate_objective(model.point)

    @cache
    def get_allowance() -> float:
        if any(compute_max_residual(each, model.scaled_point) > tol for each in model.constraints):
            return np.inf  # the point itself is infeasible, so any bound will do
        return _UPPER_BOUND_TARGET * tol * ObjectiveScale(model, is_qualified=True).at_point

    repairs = repair.generate_repairs(model.point, model.feasible_set.compute_scales(model.point))
    best, best_value = None, np.inf
    for candidate in filter(model.is_feasible, repairs):
        if (value := model.evaluate_objective(candidate)) < best_value:
            best, best_value = candidate, value
        increase = best_value - start_value
        if increase <= _NEGLIGIBLE_INCREASE * tol * abs(start_value) or increase <= get_allowance():
            break
    if best is not None:
        return best
    objective = -model.derivation.sense * model.derivation.primal.objective.expr
    faces = generate_face_repairs(
        model.feasible_set, model.domain_constraints, model.point, objective
    )
    return next(filter(model.is_feasible, faces), None)


def _select_completion(verifier: GeneralVerifier, completions: Iterator[Evaluator]) -> Evaluator:
    """Return the first completion that passes the dual checks, or else the nearest to passing."""
    tried: list[tuple[float, Evaluator]] = []
    for point in completions:
        checks = verifier.residuals.check_dual(point)
        residual = max((check.residual for check in checks), default=0.0)
        target = verifier.tol if tried else _RESIDUAL_TARGET * verifier.tol
        tried.append((residual, point))
        if residual <= target:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def _repair_dual(
    verifier: GeneralVerifier, estimator: MultiplierEstimator, point: Evaluator
) -> tuple[Evaluator | None, float]:
    """Return the first repair that closes the gap, or else the best one, and its lower bound."""
    model, bounds, residuals = verifier.model, verifier.bounds, verifier.residuals
    target = -np.inf  # if the point fails a KKT condition, any bound will do
    if all(check.passed for check in residuals.check_dual(point) + residuals.check_primal(point)):
        value, dual_value = model.evaluate_objective(point), bounds.evaluate_dual_objective(point)
        scale = verifier.scaling.compute_objective_scale(dual_value, value)
        target = value - _GAP_TARGET * verifier.tol * scale
        if target <= 0 and model.is_objective_nonnegative:
            return None, 0.0
    best, best_bound = None, -np.inf
    for candidate in estimator.generate_repairs(point):
        if (bound := bounds.compute_lower_bound(candidate, minimum=best_bound)) > best_bound:
            best, best_bound = candidate, bound
            if bound >= target:
                break
    return best, best_bound
