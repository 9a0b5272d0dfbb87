"""Slater's condition, in the refined form in which affine constraints need not be strict."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Inequality

from convexsvm._utils.arrays import ROUNDING_TOLERANCE
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import add_expressions
from convexsvm.duality.verification.certificate import Slater
from convexsvm.duality.verification.constraint_set import ConstraintSet
from convexsvm.duality.verification.model import ProblemModel

MIN_SLATER_MARGIN = 1e-12  # a smaller relative slack may be rounding error


def verify_slater(
    model: ProblemModel,
    witness: Evaluator | None,
    witness_name: str,
    empty_interior_multipliers: Evaluator | None,
    is_feasible: bool,
) -> Slater:
    """Return the status of Slater's condition. `is_feasible` says if that much is proved."""
    if witness is not None and is_slater_point(model, witness, model.strict_constraints):
        values = {x.name(): witness.evaluate(x) for x in model.derivation.primal.variables()}
        return Slater("holds", _describe_witness(model, witness_name), values)
    if has_tight_nonlinear_constraint(model):
        return Slater("fails", "a constraint that is not affine can hold only with equality")
    if empty_interior_multipliers and proves_empty_interior(model, empty_interior_multipliers):
        return Slater("fails", "multipliers prove, to rounding, that no point is strictly feasible")
    if not is_feasible:
        return Slater("undecided", "no feasible point was found")
    return Slater("undecided", "no strictly feasible point was found, nor a proof that none exists")


def is_slater_point(
    model: ProblemModel, point: Evaluator | None, strict: Sequence[cp.Constraint]
) -> bool:
    """Return whether `point` is feasible, and strictly so in the constraints `strict`."""
    if point is None or not model.is_feasible(point):
        return False
    margins = (
        cones.compute_relative_margin(constraint, model.feasible_set.apply_min_scales(point))
        for constraint in strict
    )
    return all(margin.min(initial=np.inf) > MIN_SLATER_MARGIN for margin in margins)


def has_tight_nonlinear_constraint(model: ProblemModel) -> bool:
    """Return whether the DCP sign rules exclude strict feasibility, as for x² ≤ 0."""
    return any(
        isinstance(constraint, Inequality) and constraint.expr.is_nonneg()
        for constraint in model.strict_constraints
    )


def proves_empty_interior(model: ProblemModel, multipliers: Evaluator) -> bool:
    """Return whether the multipliers combine the constraints into a function that is ≥ 0.

    If those of the strict constraints are not all 0, it would be negative at a Slater point.
    """
    cone, objective = model.farkas_cone, model.feasibility.raw_objective
    rounding_error = ROUNDING_TOLERANCE * multipliers.compute_magnitude(objective)
    return bool(
        isinstance(cone, ConstraintSet)
        and cone.is_satisfied(multipliers)
        and multipliers.evaluate(build_strict_multiplier_sum(model)) > 0.5
        and multipliers.evaluate(objective) >= -rounding_error > -np.inf
    )


def build_strict_multiplier_sum(model: ProblemModel) -> cp.Expression:
    """Return the total of the strict constraints' multipliers, which a proof normalises to 1."""
    strict_ids = set(map(id, model.strict_constraints))
    terms = []
    for multiplier in model.feasibility.multipliers:
        constraint = multiplier.constraint
        if id(constraint) in strict_ids or not cones.is_affine(constraint):
            pairs = zip(cones.get_interior_direction(constraint), multiplier.variables, strict=True)
            terms += [cp.sum(cp.multiply(factor, y)) for factor, y in pairs]
    return add_expressions(terms)


def _describe_witness(model: ProblemModel, name: str) -> str:
    if model.nonlinear_constraints:
        return f"{name} is feasible, and strictly so in every constraint that is not affine"
    if not model.multipliers:
        interior = ", and the atoms' domains have an interior" if model.domain_constraints else ""
        return f"there are no constraints{interior}"
    inside = " and inside the atoms' domains" if model.domain_constraints else ""
    return f"the constraints are affine, and {name} is feasible{inside}"
