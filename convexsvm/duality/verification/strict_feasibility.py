"""Whether a nonlinear constraint holds with more slack than rounding error can explain."""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import get_variables
from convexsvm.duality.verification.problem_data import find_nonlinear_atoms

_UNDERFLOW_MAGNITUDE = 1e-280


def has_safe_margin(constraint: cp.Constraint, point: Evaluator) -> bool:
    """Return whether the slack exceeds the rounding error. A magnitude of 0 needs no slack."""
    enlarged = [
        (atom, point.compute_magnitude(atom) + hidden)
        for atom in find_nonlinear_atoms(constraint.args)
        if np.any(hidden := _compute_hidden_magnitude(atom, point))
    ]
    if enlarged:
        variables = [(x, point.compute_magnitude(x)) for x in get_variables([constraint])]
        point = point.replace_magnitudes([*variables, *enlarged])
    if type(constraint) in cones.ELEMENTWISE_TYPES:
        rounding_error = ROUNDING_TOLERANCE * point.compute_magnitude(constraint.expr)
        return bool(np.all(cones.compute_slack(constraint, point) >= rounding_error))
    if isinstance(constraint, cp.PSD):
        magnitude = point.compute_magnitude(constraint.args[0])
        is_zero_row = ~(magnitude + magnitude.mT).any(axis=-1, keepdims=True)
        constraint = cp.PSD(constraint.args[0] + is_zero_row * np.eye(magnitude.shape[-1]))
    return bool(np.all(cones.compute_relative_margin(constraint, point) >= ROUNDING_TOLERANCE))


def _compute_hidden_magnitude(atom: cp.Expression, point: Evaluator) -> Array | float:
    """Return the terms that cancel or underflow inside an atom, in both value and gradient."""
    magnitude = point.compute_magnitude(atom.args[0])
    if isinstance(atom, cp.exp | cp.logistic | Power):
        return _UNDERFLOW_MAGNITUDE * ((magnitude > 0) | (not atom.args[0].is_affine()))
    if isinstance(atom, cp.rel_entr | cp.kl_div):
        return magnitude
    if isinstance(atom, cp.lambda_max):
        return magnitude.sum()
    return float(isinstance(atom, cp.log_sum_exp))
