"""Constraints of the form ‖z‖ ≤ r, whether they are written as inequalities or as cones."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.constraints import Inequality

from convexsvm.duality.expressions.evaluator import Evaluator


class NormBound(NamedTuple):
    """‖z‖ ≤ radius for affine z and radius, with one norm for each slice of z along `axis`."""

    z: cp.Expression
    radius: cp.Expression
    axis: int | None
    order: float


def parse_norm_bound(constraint: cp.Constraint) -> NormBound | None:
    left = constraint.args[0]
    if type(constraint) is cp.SOC:
        z, radius, axis, order = constraint.args[1], left, constraint.axis, 2.0
    elif (
        type(constraint) is Inequality and isinstance(left, Pnorm) and left.size == constraint.size
    ):
        z, radius, axis, order = left.args[0], constraint.args[1], left.axis, float(left.p)
    else:
        return None
    is_norm_bound = order >= 1 and z.ndim <= 2 and z.is_affine() and radius.is_affine()
    return NormBound(z, radius, axis if z.ndim > 1 else None, order) if is_norm_bound else None


def split_zero_radii(constraint: cp.Constraint, data: Evaluator) -> list[cp.Constraint]:
    """Return equivalent constraints in which each ‖z‖ ≤ 0 is written as z = 0."""
    if (bound := parse_norm_bound(constraint)) is None or not bound.radius.is_constant():
        return [constraint]
    radii = data.evaluate(bound.radius).ravel()
    if radii.all():
        return [constraint]
    if not radii.any():
        return [bound.z == 0]
    slices = bound.z if bound.axis in (0, -2) else bound.z.T
    zero, others = np.flatnonzero(radii == 0), np.flatnonzero(radii)
    norms = cp.pnorm(slices[:, others], bound.order, axis=0, approx=bound.order == 2)
    return [slices[:, zero] == 0, norms <= radii[others]]
