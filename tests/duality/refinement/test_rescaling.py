"""A rescaled cone program is equivalent to the original, and its solution is near 1."""

import cvxpy as cp
import numpy as np
import pytest

from convexsvm.duality.refinement.auxiliary import (
    RESCALED_OPTIONS,
    TIGHTEST_OPTIONS,
    CompiledProblem,
)
from convexsvm.duality.refinement.rescaling import Rescaler, orthogonalize_columns

pytestmark = pytest.mark.filterwarnings("error")

x, S = cp.Variable(2), cp.Variable((2, 2), symmetric=True)
# The cost and constraints in each kind of cone, with p*, as functions of a large number k.
PROBLEMS = {
    "quadratic": lambda k: (cp.sum_squares(x / k), [x[0] >= k], 1),
    "second order": lambda k: (k**2 * cp.inv_pos(x[0]) + x[0], [], 2 * k),
    "exponential": lambda k: (x[0] / k - cp.log(x[0]), [], 1 - np.log(k)),
    "power": lambda k: (x[0] - 3 * k ** (2 / 3) * cp.power(x[0], 1 / 3, approx=False), [], -2 * k),
    "generalised power": lambda k: (-cp.geo_mean(x, approx=False), [x <= np.array([k**2, 1])], -k),
    "semidefinite": lambda k: (k**2 * S[0, 0] + S[1, 1], [S >> 0, S[0, 1] == 1], 2 * k),
}


def compile_problem(cost, constraints):
    return CompiledProblem(cp.Minimize(cost), constraints, cp.CLARABEL, TIGHTEST_OPTIONS)


def solve_rescaled(compiled, rescaling):
    status, scaled = compiled.solve_cone_program(rescaling.program, RESCALED_OPTIONS)
    return scaled, compiled.invert_cone_point(status, rescaling.invert(scaled))


@pytest.mark.parametrize("name", PROBLEMS)
def test_rescaling_preserves_optimum_and_balances_solution(name):
    cost, constraints, expected = PROBLEMS[name](1e7)
    compiled = compile_problem(cost, constraints)
    rescaler = Rescaler(compiled.cone_program)
    _, result = solve_rescaled(compiled, rescaler.scale_by_data())
    scaled, result = solve_rescaled(compiled, rescaler.scale_around(result.cone_point))
    assert result.value == pytest.approx(expected, rel=1e-8)
    assert abs(scaled.x).max() == pytest.approx(1, rel=0.1)
    assert 0.01 < abs(scaled.z).max() < 100


def test_orthogonalization_solves_ill_conditioned_least_squares():
    t, coefficients = np.linspace(0, 1, 40), cp.Variable(14)
    targets = np.random.default_rng(0).normal(size=40)
    compiled = compile_problem(cp.norm(np.vander(t, 14) @ coefficients - targets), [])
    _, result = solve_rescaled(compiled, orthogonalize_columns(compiled.cone_program))
    expected = np.linalg.norm(np.polynomial.Chebyshev.fit(t, targets, 13)(t) - targets)
    assert result.value == pytest.approx(expected, rel=1e-6)
    assert compiled.solve().value != pytest.approx(expected, rel=1e-4)
