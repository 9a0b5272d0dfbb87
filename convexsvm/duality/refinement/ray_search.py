"""The search for Farkas rays, recession rays and proofs of an empty interior.

A solver's ray is only a start: its small entries are removed, and it is projected onto its cone.
"""

from collections.abc import Iterator
from itertools import chain

import cvxpy as cp
import numpy as np

from convexsvm.duality.expressions.evaluator import ClippingEvaluator, Evaluator
from convexsvm.duality.refinement.affine_repair import AffineRepair
from convexsvm.duality.refinement.auxiliary import solve_auxiliary_problem
from convexsvm.duality.verification.candidates import FarkasRay, Ray, RecessionRay, Values
from convexsvm.duality.verification.constraint_set import ConstraintSet
from convexsvm.duality.verification.model import GeneralModel
from convexsvm.duality.verification.problem_data import read_solver_multipliers
from convexsvm.duality.verification.slater import build_strict_multiplier_sum, proves_empty_interior

# Fractions of a ray's largest entry below which an entry is set to 0, in the order they are tried.
_ZERO_THRESHOLDS = (1e-7, 0.0, 1e-10, 1e-4, 1e-2)


def generate_rays(model: GeneralModel, feasible: Evaluator | None) -> Iterator[Ray]:
    """Yield recession rays from the point `feasible`, or Farkas rays if there is none."""
    if feasible is None:
        yield from map(FarkasRay, _generate_farkas_rays(model))
        return
    recession, cone = model.recession, model.recession_cone
    for ray in _generate_improving_rays(cone, recession.improvement):
        direction = {x: ray.evaluate(d) for x, d in recession.directions.items()}
        yield RecessionRay(feasible, direction, cone.get_correction(ray))


def find_empty_interior_multipliers(model: GeneralModel) -> Evaluator | None:
    """Return multipliers which prove that no point is strictly feasible, or None."""
    cone, objective = model.farkas_cone, model.feasibility.raw_objective
    normalization = build_strict_multiplier_sum(model) == 1
    solution = solve_auxiliary_problem(objective, [*cone.constraints, normalization])
    # An affine objective can be projected onto exactly 0.
    zero_objective = [objective == 0] if objective.is_affine() else []
    level_set = ConstraintSet.create([*cone.constraints, *zero_objective], cone.jacobian.variables)
    rays = chain(_generate_projections(level_set, solution), _generate_projections(cone, solution))
    return next((ray for ray in rays if proves_empty_interior(model, ray)), None)


def _generate_farkas_rays(model: GeneralModel) -> Iterator[Evaluator]:
    cone, (solver_ray, _) = model.farkas_cone, read_solver_multipliers(model.feasibility)
    if all(y in solver_ray for y in cone.jacobian.variables):
        yield from _generate_projections(cone, solver_ray)
    yield from _generate_improving_rays(cone, model.feasibility.raw_objective)


def _generate_improving_rays(cone: ConstraintSet, value: cp.Expression) -> Iterator[Evaluator]:
    """Yield a ray well inside the cone; then the steepest, in case its value is too small."""
    box = [side <= 1 for y in cone.jacobian.variables for side in (y, -y)]
    for objective, constraints in ((0, [value >= 1]), (value, box)):
        solution = solve_auxiliary_problem(objective, [*cone.constraints, *constraints])
        yield from _generate_projections(cone, solution)


def _generate_projections(cone: ConstraintSet, ray: Values | None) -> Iterator[Evaluator]:
    if ray is None:
        return
    repair, variables = AffineRepair(cone), cone.jacobian.variables
    point = ClippingEvaluator((y, ray.get(y, np.zeros(y.shape))) for y in variables)
    vector = cone.get_vector(point)
    for threshold in _ZERO_THRESHOLDS:
        kept = np.where(abs(vector) > threshold * abs(vector).max(initial=0.0), vector, 0.0)
        yield repair.project(cone.create_point(point, kept), kept**2)
