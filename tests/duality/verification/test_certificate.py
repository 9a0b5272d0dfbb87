"""Side effects of certify, and the display and serialisation of a Certificate."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pytest
from duality.verification.battery import build_families, minimize

import convexsvm as cs

v = cp.Variable(3)


def capture_state(problem):
    variables = [
        *problem.variables(),
        *(y for constraint in problem.constraints for y in constraint.dual_variables),
    ]
    values = pickle.dumps([variable.value for variable in variables])
    cache = problem._cache.param_prog, *problem._solver_cache.values()
    return values, problem.status, problem.value, problem.solver_stats, list(map(id, cache))


@pytest.mark.parametrize("name", ["Chebyshev", "SOCP", "log det", "infeasible", "unbounded"])
def test_certify_does_not_modify_the_problem(name):
    rays = {"infeasible": minimize(0, cp.norm(v) <= 1, v >= 1), "unbounded": minimize(v[0], v <= 1)}
    problem = (build_families(0) | rays)[name]
    problem.solve(solver="CLARABEL")
    before = capture_state(problem)
    assert cs.certify(problem).verdict != "not certified"
    cs.certify(problem, {x: np.ones(x.shape) for x in problem.variables()})
    assert capture_state(problem) == before


def test_solution_is_rejected_after_parameter_change():
    lower_bound = cp.Parameter(value=1.0)
    problem = minimize(cp.sum(v), v >= lower_bound)
    problem.solve(solver="CLARABEL")
    lower_bound.value = 0.5
    certificate = cs.certify(problem)
    assert certificate.verdict == "not certified"
    assert certificate.lower <= 1.5 <= certificate.upper


def test_display_of_many_constraints_is_truncated():
    x = cp.Variable(name="x")
    problem = minimize(x, *[(x >= -k).set_label(f"c{k}c") for k in range(300)])
    certificate = cs.certify(problem, {x: -10.5})
    assert len(certificate.checks) > 900
    assert "(11 of 300 fail)" in str(certificate)
    assert len(str(certificate).splitlines()) < 30
    assert certificate._repr_latex_().count(r"\\") < 30


def test_names_are_escaped():
    x = cp.Variable(2, name="<b>$x\x1b[31m")
    certificate = cs.certify(minimize(cp.norm1(x), (x >= 1).set_label("<i>")), {x: [0, 1]})
    assert "<b" not in certificate._repr_latex_()
    assert "$" not in certificate.latex().replace(r"\$", "")
    assert "\x1b" not in str(certificate)
    assert certificate.text("ascii").isascii()
    assert "largest at ind" in str(certificate)


def test_certificate_survives_pickle_and_json():
    problem = build_families(0)["SOCP"]
    problem.solve(solver="CLARABEL")
    certificate = cs.certify(problem)
    assert str(pickle.loads(pickle.dumps(certificate))) == str(certificate)
    data = json.loads(json.dumps(certificate.to_dict(), allow_nan=False))
    assert data["multipliers"]["mu"][0] == pytest.approx(problem.constraints[0].dual_value[0])
