"""Phase I: an auxiliary problem that finds a point strictly inside a constraint set."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Inequality, NonNeg

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import get_subspace_mask
from convexsvm.duality.refinement.auxiliary import solve_auxiliary_problem
from convexsvm.duality.verification.constraint_set import ConstraintSet
from convexsvm.duality.verification.recession import HOMOGENEOUS_ATOMS

_ZERO_MARGIN_TOLERANCE = 1e-7  # the solver's error in a margin that is really 0


def solve_phase_one(
    constraint_set: ConstraintSet, strict: Sequence[cp.Constraint], point: Evaluator
) -> Array | None:
    """Maximise the relative margin of the `strict` constraints. Return None if it is not positive.

    The search is within one magnitude of `point` if that suffices. An entry whose magnitude is 0
    stays at 0.
    """
    jacobian, margin = constraint_set.jacobian, cp.Variable()
    strict_ids = set(map(id, strict))
    constraints = [
        *(
            scale_constraint(c, point)
            for c in constraint_set.constraints
            if id(c) not in strict_ids
        ),
        *(cones.tighten_constraint(scale_constraint(c, point), margin, point) for c in strict),
        margin <= 1,
    ]
    is_free = jacobian.pack(point.compute_magnitude) > 0
    constraints += [
        cp.multiply(mask, x) == 0 for x, mask in jacobian.unpack(~is_free) if mask.any()
    ]
    steps = [
        (x - point.evaluate(x)) / cones.sanitize_scale(point.compute_magnitude(x))
        for x in jacobian.variables
    ]
    trust_region = [side <= 1 for step in steps for side in (step, -step)]
    scales = [(x, cones.sanitize_scale(point.compute_magnitude(x))) for x in jacobian.variables]
    scales.append((margin, np.ones(())))
    if any(x.domain or get_subspace_mask(x) is not None for x in jacobian.variables):
        scales = []  # a scaled copy would lose the attribute
    for limits in (trust_region, []):
        solution = solve_auxiliary_problem(margin, [*constraints, *limits], scales)
        if solution is not None and solution[margin] > 0:
            return is_free * constraint_set.get_vector(point.replace_values(solution.items()))
        if solution is not None and solution[margin] > -_ZERO_MARGIN_TOLERANCE:
            break  # the trust region has a feasible point, so it would meet any interior
    return None


def scale_constraint(constraint: cp.Constraint, point: Evaluator) -> cp.Constraint:
    """Return the constraint divided by its magnitude at `point`, to condition it for a solver."""
    if type(constraint) is cp.PSD:  # a diagonal congruence maps the cone to itself
        (Z,) = constraint.args
        return constraint.copy([Z / cones.compute_congruence_scale(point.compute_magnitude(Z))])
    if type(constraint) not in cones.ELEMENTWISE_TYPES:
        magnitude = max(point.compute_magnitude(arg).max() for arg in constraint.args)
        scale = cones.sanitize_scale(np.array(magnitude))
        return cones.copy_constraint(constraint, [arg / scale for arg in constraint.args])
    factors = 1 / cones.sanitize_scale(point.compute_magnitude(constraint.expr))
    left = constraint.args[0]
    if isinstance(constraint, Inequality) and isinstance(left, HOMOGENEOUS_ATOMS):
        # Scaling inside the atom also scales the epigraph variables that cvxpy adds.
        factor = factors.min()
        return left.copy([arg * factor for arg in left.args]) <= constraint.args[1] * factor
    expression = cp.multiply(factors, constraint.expr)
    if type(constraint) in cones.EQUALITY_TYPES:
        return expression == 0
    return expression >= 0 if type(constraint) is NonNeg else expression <= 0
