"""Verification trusts no candidate, and solves nothing."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from duality.verification.battery import minimize

import convexsvm as cs
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.refinement import general
from convexsvm.duality.verification import optimality
from convexsvm.duality.verification.candidates import FarkasRay, RecessionRay
from convexsvm.duality.verification.model import GeneralModel
from convexsvm.duality.verification.rays import verify_ray

v, u = cp.Variable(2, name="v"), cp.Variable(4, name="u")
LARGE = 2.0**60


def build_model(problem, point):
    derivation, (variable,) = derive_dual(problem), problem.variables()
    values = {variable: np.array(point, float)}
    return GeneralModel(derivation, general.read_primal_point(derivation, values)[0])


@pytest.fixture
def verify(monkeypatch):
    """Verify the optimum of min v₀ over the unit disc, with some candidates replaced."""
    model = build_model(minimize(v[0], cp.sum_squares(v) <= 1), [-1.0, 0.0])
    with np.errstate(all="ignore"):
        primal = general.find_primal_candidates(model, 1e-6)
        verifier = optimality.create_general_verifier(model, primal.slater_point, 1e-6)
        candidates = general.find_candidates(verifier, primal, {}, is_solver_point=False)
    monkeypatch.setattr(SolvingChain, "solve_via_data", lambda *_, **__: pytest.fail("solved"))

    def verify_with(**builders):
        changes = {name: build(candidates.point, model) for name, build in builders.items()}
        return optimality.verify_optimality(verifier, replace(candidates, **changes))

    return verify_with


def move_outside(point, model):
    return point.fill_values({v: -2.0})


def test_verification_calls_no_solver(verify):
    certificate = verify()
    assert (certificate.verdict, certificate.slater.status) == ("optimal", "holds")


def test_infeasible_candidates_give_no_upper_bound_or_slater_point(verify):
    certificate = verify(primal_feasible=move_outside, slater_point=move_outside)
    assert (certificate.verdict, certificate.upper) == ("not certified", np.inf)
    assert certificate.slater.status == "undecided"


def test_dual_infeasible_candidate_gives_no_lower_bound(verify):
    def halve_dual_variables(point, model):
        variables = [y for block in model.derivation.dual_blocks for y in block.variables]
        return point.replace_values((y, point.evaluate(y) / 2) for y in variables)

    certificate = verify(dual_feasible=halve_dual_variables)
    assert (certificate.verdict, certificate.lower) == ("not certified", -np.inf)


@pytest.mark.parametrize(
    ("upper_bound", "multipliers", "is_proof"),
    [(0, [1, 1], True), (0, [1, 0.999], False), (2, [1, 1], False), (2, [-1, -1], False)],
)
def test_farkas_ray_is_checked(upper_bound, multipliers, is_proof):
    problem = minimize(v[1], v[0] >= 1, v[0] <= upper_bound)
    model = build_model(problem, [0.0, 0.0])
    values = dict(zip(problem.constraints, np.array(multipliers, float), strict=True))
    assert (verify_ray(model, FarkasRay(model.point, values)) is not None) == is_proof


@pytest.mark.parametrize(
    ("start", "direction", "is_proof"),
    [
        ([1, 0], [0, -1], True),
        ([0, 0], [0, -1], False),
        ([1, 0], [-1e-3, -1], False),
        ([1, 0], [1, 0], False),
    ],
)
def test_recession_ray_is_checked(start, direction, is_proof):
    model = build_model(minimize(v[1], v[0] >= 1), np.array(start, float))
    ray = RecessionRay(model.point, {v: np.array(direction, float)})
    assert (verify_ray(model, ray) is not None) == is_proof


def test_farkas_ray_with_an_absorbed_term_is_rejected():
    problem = minimize(0, u[0] - u[1] >= 1, u[0] - u[1] <= u[2] / LARGE, u[2] <= u[0])
    model = build_model(problem, np.zeros(4))  # feasible at u = LARGE
    values = dict(zip(problem.constraints, np.array([1, 1, 1 / LARGE]), strict=True))
    assert verify_ray(model, FarkasRay(model.point, values)) is None


def test_recession_ray_with_an_absorbed_term_is_rejected():
    model = build_model(minimize(u[0], u[0] >= u[1] - u[2], u[1] >= u[2]), np.zeros(4))
    direction = np.array([-1, LARGE, LARGE, 0])
    assert verify_ray(model, RecessionRay(model.point, {u: direction})) is None


def test_piecewise_linear_constraint_with_an_absorbed_term_is_infeasible():
    problem = minimize(0, cp.maximum(u[0] - (u[1] - u[2]), u[3]) <= 0)
    model = build_model(problem, [1, LARGE, LARGE, 0])
    assert not model.is_feasible(model.point)


def test_slack_from_the_rounding_of_an_equality_is_infeasible():
    difference = 2.0**-13
    problem = minimize(0, cp.square(u[0]) <= u[1], u[1] == u[2] - u[3])
    point = [np.sqrt(difference + 4e-11), difference + 5e-11, 1e4 + difference, 1e4]
    model = build_model(problem, point)
    assert model.feasible_set.is_satisfied(model.point)
    assert not model.is_feasible(model.point)


def test_approximate_null_space_proves_no_feasibility():
    matrix = cp.bmat([[v[0] + v[1], v[0]], [v[0], v[0] - v[1]]])  # its determinant is −v₁²
    constraint = matrix >> 0
    model = build_model(minimize(0, constraint), [1e9, -1])
    null_spaces = {constraint.id: np.array([[1e9 + 1], [-1e9]])}
    assert not model.is_feasible(model.feasible_set.attach_null_spaces(model.point, null_spaces))


def test_checks_carry_their_constraint():
    constraint = v >= 1
    certificate = cs.certify(minimize(cp.sum(v), constraint), {v: [1, 1]})
    conditions = {check.condition for check in certificate.checks if check.constraint is constraint}
    assert conditions == {"primal feasibility", "dual feasibility", "complementary slackness"}
