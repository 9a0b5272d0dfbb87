"""The conjugate rules for powers, relative entropies and symmetric matrix expressions."""

import cvxpy as cp
import numpy as np
import pytest

import convexsvm as cs
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.dualization.simplification import build_expression
from convexsvm.duality.expressions.cones import compute_residual
from convexsvm.duality.expressions.evaluator import Evaluator

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "ignore:Power atom")

x, y, t = cp.Variable(3), cp.Variable(3), cp.Variable()
c = np.array([0.5, 1.0, 2.0])
V = np.random.default_rng(0).normal(size=(2, 3))
EXPONENTS = [-3, -1, -0.5, 0.25, 0.5, 1.5, 3, 4, 6, 8]
ATOMS = {
    **{f"power {p}": cp.power(x, p) for p in EXPONENTS},
    **{f"scalar power {p}": cp.power(t, p) for p in (-1, 0.5, 3)},
    "power of a negative point": cp.power(x - 4, 4),
    "irrational power": cp.power(x, np.pi, approx=False),
    "power of a convex argument": cp.power(cp.abs(x - 1), 3),
    "even power of a concave argument": cp.power(-cp.abs(x - 1), 4),
    "reciprocal of a concave argument": cp.inv_pos(cp.sqrt(x)),
    **{
        f"{atom.__name__} {name}": atom(*arguments)
        for atom in (cp.rel_entr, cp.kl_div)
        for name, arguments in {
            "of x": (x, c),
            "of y": (c, y),
            "of both": (x, y),
            "with a scalar": (x, 2.0),
            "with a scalar variable": (c, t),
            "with a zero": (np.array([0.0, 1, 2]), y),
        }.items()
    },
    "entr": cp.entr(x),
}


def build_problems(atom):
    """Yield `atom` with a number, a vector, a Parameter and a multiplier as its weight."""
    convex = atom if atom.is_convex() else -atom
    distance = sum(cp.sum_squares(v - 1.3) for v in atom.variables())
    weights = np.resize(c, atom.shape)
    for weight in (1, weights, cp.Parameter(nonneg=True, value=0.7)):
        yield cp.Problem(cp.Minimize(distance + cp.sum(cp.multiply(weight, convex))))
    level = Evaluator().fill_values(dict.fromkeys(atom.variables(), 0.9)).evaluate(convex)
    yield cp.Problem(cp.Minimize(distance), [convex <= level + 0.01])


@pytest.mark.parametrize("name", ATOMS)
def test_dual_needs_no_cone_form_and_attains_primal_value(name):
    for problem in build_problems(ATOMS[name]):
        dual = cs.dual(problem)
        assert not dual.derivation.cone_forms
        problem.solve(solver="CLARABEL")
        assert dual.problem.solve() == pytest.approx(problem.value, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", ATOMS)
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_maximizer_attains_supremum_and_matches_gradient(name, scale):
    for problem in build_problems(ATOMS[name]):
        derivation = derive_dual(problem)
        point = Evaluator([(x, scale * c), (y, scale * c[::-1]), (t, np.array(scale))])
        for multiplier in derivation.multipliers:
            point.bind(multiplier.variables[0], np.full(multiplier.variables[0].shape, 0.7))
        for conjugate in derivation.conjugates:
            weight = point.evaluate(conjugate.weight)
            arguments = [point.evaluate(z) for z in conjugate.arguments]
            values = conjugate.compute_maximizer(weight, arguments)
            for variable, value in zip(conjugate.variables, values, strict=True):
                point.bind(variable, value)
            pairs = zip(conjugate.subgradients, arguments, strict=True)
            terms = [np.sum(point.evaluate(u) * z) for u, z in pairs]
            terms.append(point.evaluate(conjugate.objective_term))
            expected = np.sum(weight * point.evaluate(conjugate.atom))
            assert sum(terms) == pytest.approx(expected, abs=1e-12 * sum(map(abs, terms)))
            for constraint in conjugate.domain:
                assert np.max(compute_residual(constraint, point)) < 1e-9 * np.max(
                    np.abs(values[0]) + 1
                )
            if conjugate.gradient:
                gradient = point.evaluate(build_expression(conjugate.gradient()))
                assert gradient == pytest.approx(values[0], rel=1e-12)


def test_odd_power_keeps_its_domain():
    """x³ + x is unbounded without the implicit constraint x ≥ 0."""
    assert cs.dual(cp.Problem(cp.Minimize(t**3 + t))).problem.solve() == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize(
    ("matrix", "is_symmetric"),
    [
        (V @ cp.diag(x) @ V.T, True),
        (sum(x[i] * np.outer(V[:, i], V[:, i]) for i in range(3)), True),
        (cp.outer(c, x) + cp.outer(x, c), True),
        (cp.bmat([[x[0], x[1]], [x[1], x[2]]]), True),
        (cp.bmat([[x[0], x[1]], [x[2], x[2]]]), False),
        (cp.bmat([[x[0], x[1]], [x[1] + 1e-9, x[2]]]), False),
    ],
)
def test_lambda_max_uses_its_conjugate_only_for_a_symmetric_argument(matrix, is_symmetric):
    problem = cp.Problem(cp.Minimize(cp.lambda_max(matrix) + cp.sum_squares(x - c)))
    dual = cs.dual(problem)
    assert bool(dual.derivation.cone_forms) != is_symmetric
    problem.solve(solver="CLARABEL")
    assert dual.problem.solve() == pytest.approx(problem.solution.opt_val, rel=1e-6)
