"""Violations of constraints and margins inside them, for every type of constraint.

Relative quantities are divided by the magnitudes that the given evaluator reports.
"""

from collections.abc import Callable, Sequence

import cvxpy as cp
import numpy as np
import scipy.special
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from cvxpy.constraints.second_order import RSOC
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import is_nonlinear_atom, iterate_nodes, reshape_expression

EQUALITY_TYPES = (Equality, Zero)
ELEMENTWISE_TYPES = (*EQUALITY_TYPES, Inequality, NonNeg, NonPos)

# A cone's margin is bisected on its logarithm, between 1e-17 and 1, to a few per cent.
_MIN_MARGIN_EXPONENT = -17.0
_BISECTION_STEP_COUNT = 9


@np.errstate(all="ignore")
def divide_by_scale(violation: ArrayLike, scale: ArrayLike) -> Array:
    """Return violation / scale, where 0 / 0 is 0 and any other NaN is infinite."""
    ratio = np.asarray(np.divide(violation, scale))
    if not np.count_nonzero(np.isnan(ratio)):
        return ratio
    return np.where(violation == 0, 0.0, np.fmin(ratio, np.inf))


def compute_maximum(residuals: Array) -> float:
    """Return the largest of non-negative `residuals`, or NaN. `argmax` is faster than `max`."""
    return abs(residuals.item(residuals.argmax())) if residuals.size else 0.0


def sanitize_scale(scale: Array) -> Array:
    """Return `scale` as a divisor: with 1 for each entry that is 0 or not finite."""
    return np.where(np.isfinite(scale) & (scale > 0), scale, 1.0)


def is_affine(constraint: cp.Constraint) -> bool:
    # cvxpy's own test computes signs first, which is slow on large constants.
    return type(constraint) in ELEMENTWISE_TYPES and not any(
        map(is_nonlinear_atom, iterate_nodes(constraint.args))
    )


def compute_slack(constraint: cp.Constraint, point: Evaluator) -> Array:
    """Return the slack of each entry of an elementwise constraint, negative if it is violated."""
    return -_compute_signed_violation(constraint, point)


def compute_violation(constraint: cp.Constraint, point: Evaluator) -> Array:
    return np.maximum(_compute_signed_violation(constraint, point), 0.0)


def _compute_signed_violation(constraint: cp.Constraint, point: Evaluator) -> Array:
    value = point.evaluate(constraint.expr)
    if type(constraint) in EQUALITY_TYPES:
        return abs(value)
    return -value if type(constraint) is NonNeg else value


def compute_residual(constraint: cp.Constraint, point: Evaluator) -> Array:
    """Return the relative violation of each entry of a constraint, or of each of its cones."""
    if type(constraint) not in ELEMENTWISE_TYPES:
        return np.maximum(-compute_relative_margin(constraint, point), 0)
    violation = compute_violation(constraint, point)
    if not compute_maximum(violation):  # faster than counting the non-zero floats
        return violation
    return divide_by_scale(violation, point.compute_magnitude(constraint.expr))


def compute_max_residual(constraint: cp.Constraint, point: Evaluator) -> float:
    return compute_maximum(compute_residual(constraint, point))


def is_satisfied(constraint: cp.Constraint, point: Evaluator) -> bool:
    """Return whether every entry of a constraint holds up to rounding error."""
    return compute_max_residual(constraint, point) <= ROUNDING_TOLERANCE


def compute_relative_margin(constraint: cp.Constraint, point: Evaluator) -> Array:
    """Return the relative change of the terms that reaches the boundary. It is negative outside."""
    if type(constraint) in ELEMENTWISE_TYPES:
        slack = compute_slack(constraint, point)
        margin = -divide_by_scale(-slack, point.compute_magnitude(constraint.expr))
        return np.where(np.isposinf(slack), 1.0, margin)
    values = [np.asarray(point.evaluate(arg), dtype=float) for arg in constraint.args]
    magnitudes = [point.compute_magnitude(arg) for arg in constraint.args]
    with np.errstate(all="ignore"):
        if isinstance(constraint, cp.PSD):
            return _compute_scaled_min_eigenvalue(values[0], magnitudes[0])
        return _bisect_margin(lambda shift: _is_in_cone(constraint, values, magnitudes, shift))


def get_interior_direction(constraint: cp.Constraint) -> list[int | Array]:
    """Return a point in the interior of the constraint's cone, as one factor per argument."""
    if type(constraint) in ELEMENTWISE_TYPES:
        return [1]
    if isinstance(constraint, cp.PSD):
        return [np.eye(constraint.args[0].shape[-1])]
    if isinstance(constraint, cp.ExpCone):
        return [-1, 1, 1]
    return [*[1] * (len(constraint.args) - 1), 0]


def tighten_constraint(
    constraint: cp.Constraint, margin: cp.Expression, point: Evaluator
) -> cp.Constraint:
    """Return the constraint with a slack of at least `margin` times its magnitude at `point`."""
    if type(constraint) in ELEMENTWISE_TYPES:
        expression = -constraint.expr if type(constraint) is NonNeg else constraint.expr
        magnitude = point.compute_magnitude(constraint.expr)
        scaled = cp.multiply(1 / sanitize_scale(magnitude), expression)
        return scaled + margin * (magnitude != 0) <= 0
    magnitudes = map(point.compute_magnitude, constraint.args)
    shifts = [
        factor * sanitize_scale(magnitude) * (magnitude != 0)
        for magnitude, factor in zip(magnitudes, get_interior_direction(constraint), strict=True)
    ]
    if isinstance(constraint, cp.ExpCone):  # a larger y alone can leave the cone
        shifts[1] = np.minimum(shifts[1], np.minimum(-shifts[0], shifts[2]))
    args = [arg - margin * shift for arg, shift in zip(constraint.args, shifts, strict=True)]
    return copy_constraint(constraint, args)


def copy_constraint(constraint: cp.Constraint, args: list[cp.Expression]) -> cp.Constraint:
    """Return the same type of constraint on `args`."""
    if isinstance(constraint, cp.PowCone3D):  # cvxpy's own dual cone mixes the shapes () and (1,)
        args = [reshape_expression(arg, constraint.alpha.shape) for arg in args]
    return constraint.copy(args)


def compute_congruence_scale(magnitude: Array) -> Array:
    """Return ddᵀ, where dividing by it makes the diagonal of `magnitude` 1."""
    diagonal = np.diagonal(magnitude, axis1=-2, axis2=-1)
    root = np.sqrt(sanitize_scale(np.maximum(diagonal, EPS * magnitude.max(axis=-1))))
    return root[..., :, None] * root[..., None, :]


def _compute_scaled_min_eigenvalue(matrix: Array, magnitude: Array) -> Array:
    """Return the smallest eigenvalue after the magnitudes on the diagonal are scaled to 1."""
    if not np.isfinite(matrix).all():
        return np.array(-np.inf)
    scale = compute_congruence_scale(magnitude)
    smallest = np.linalg.eigvalsh((matrix + matrix.mT) / (2 * scale))[..., 0]
    return -divide_by_scale(-smallest, np.linalg.norm(magnitude / scale, axis=-1).max(axis=-1))


def _is_in_cone(
    cone: cp.Constraint, values: Sequence[Array], magnitudes: Sequence[Array], shift: Array
) -> Array:
    """Return whether each cone holds after its arguments move outwards by shift · magnitude."""
    if isinstance(cone, cp.ExpCone):
        (x, y, z), (dx, dy, dz) = values, (shift * magnitude for magnitude in magnitudes)
        below, above = (scipy.special.rel_entr(v, z - dz) + x + dx <= 0 for v in (y - dy, y + dy))
        is_on_face = (abs(y) <= -dy) & (x + dx <= 0) & (z - dz >= 0)
        return np.where(shift > 0, below & above, below | above | is_on_face)
    if isinstance(cone, cp.PowConeND):
        parts = values[0], magnitudes[0], cone.alpha.value
        bases, base_magnitudes, alpha = (_arrange_by_cone(cone, part) for part in parts)
        bases = bases - shift * base_magnitudes
        mean = np.where((bases >= 0).all(axis=0), np.prod(bases**alpha, axis=0), -np.inf)
        return abs(values[1]) + shift * magnitudes[1] <= mean

    *heads, tail = values
    *head_magnitudes, tail_magnitude = magnitudes
    pairs = zip(heads, head_magnitudes, strict=True)
    if isinstance(cone, cp.PowCone3D):
        alpha = np.reshape(cone.alpha.value, heads[0].shape)
        x, y = (head - shift * magnitude for head, magnitude in pairs)
        mean = x**alpha * y ** (1 - alpha)
        return (x >= 0) & (y >= 0) & (abs(tail) + shift * tail_magnitude <= mean)
    norm, norm_magnitude = (
        np.linalg.norm(_arrange_by_cone(cone, part), axis=0) for part in (tail, tail_magnitude)
    )
    radii = [head.ravel() - shift * magnitude.ravel() for head, magnitude in pairs]
    radius = np.sqrt(2 * radii[0]) * np.sqrt(radii[1]) if isinstance(cone, RSOC) else radii[0]
    return norm + shift * norm_magnitude <= radius


def _arrange_by_cone(cone: cp.Constraint, matrix: Array) -> Array:
    """Return `matrix` with one column per cone."""
    return np.reshape(matrix, (-1, 1)) if np.ndim(matrix) < 2 else np.moveaxis(matrix, cone.axis, 0)


def _bisect_margin(holds: Callable[[Array], Array]) -> Array:
    """Return the largest signed shift at which each cone holds."""
    is_inside = holds(np.array(0.0))
    sign = np.where(is_inside, 1.0, -1.0)
    low, high = np.full(sign.shape, _MIN_MARGIN_EXPONENT), np.zeros(sign.shape)
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        is_unchanged = holds(sign * 10**middle) == is_inside
        low, high = np.where(is_unchanged, middle, low), np.where(is_unchanged, high, middle)
    return np.where(is_inside, 10**low, -(10**high))
