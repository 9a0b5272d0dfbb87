"""Cone residuals against the cones' definitions."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.constraints.second_order import RSOC

from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator

v = cp.Variable(3)
CONES = {
    "second order": (cp.SOC(v[0], v[1:]), lambda a, b, c: np.hypot(b, c) <= a),
    "rotated": (RSOC(v[0], v[1], v[2:]), lambda a, b, c: min(a, b) >= 0 and c * c <= 2 * a * b),
    "exponential": (cp.ExpCone(*v), lambda a, b, c: b > 0 and np.log(b) + a / b <= np.log(c)),
    "power": (cp.PowCone3D(*v, 0.25), lambda a, b, c: min(a, b) >= 0 and c**4 <= a * b**3),
    "many powers": (
        cp.PowConeND(v[:2], v[2], np.array([0.25, 0.75])),
        lambda a, b, c: min(a, b) >= 0 and c**4 <= a * b**3,
    ),
    "semidefinite": (
        cp.bmat([[v[0], v[2]], [v[2], v[1]]]) >> 0,
        lambda a, b, c: min(a, b) >= 0 and c * c <= a * b,
    ),
}


@pytest.mark.parametrize("name", CONES)
def test_cone_residual_is_zero_inside_and_scale_invariant(name):
    cone, is_inside = CONES[name]
    for point in np.random.default_rng(1).normal(0.5, 1, size=(40, 3)):
        here, far = (
            cones.compute_residual(cone, Evaluator([(v, s * point)])).item() for s in (1, 1e9)
        )
        with np.errstate(invalid="ignore"):
            assert (here == 0) == is_inside(*point)
        assert far == pytest.approx(here, rel=0.1)
