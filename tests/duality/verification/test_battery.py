"""Accurate solutions pass and inaccurate ones do not, whatever the problem and its units."""

import csv

import cvxpy as cp
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from duality.verification.battery import (
    build_composition,
    build_families,
    minimize,
    rescale_problem,
)

import convexsvm as cs

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

FAMILIES = build_families(seed=0)
# These have no scale of their own, in x or in value, so there is none to be invariant to.
SCALELESS = {"origin", "feasibility"}
TIGHT = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


def solve_and_check_bounds(problem, optimum, **settings):
    """The certificate of a solve, whose bounds must contain the optimum, and its relative error."""
    problem.solve(warm_start=False, **settings)
    certificate, scale = cs.certify(problem), max(abs(optimum), 0.05)
    assert certificate.lower - 1e-7 * scale <= optimum <= certificate.upper + 1e-7 * scale
    return certificate, abs(certificate.primal_value - optimum) / scale


def assert_only_accurate_solution_passes(problem):
    optimum = problem.solve(solver="CLARABEL", **TIGHT)
    certificate, _ = solve_and_check_bounds(problem, optimum, solver="CLARABEL")
    assert (certificate.verdict, certificate.slater.status) == ("optimal", "holds"), certificate
    if problem.constraints:  # cvxpy may reject an unconstrained problem for SCS
        certificate, error = solve_and_check_bounds(problem, optimum, solver="SCS", eps=1e-2)
        assert certificate.verdict == "not certified" or error < 2e-6


@pytest.mark.parametrize("name", FAMILIES)
def test_only_accurate_solution_of_family_passes(name):
    assert_only_accurate_solution_passes(FAMILIES[name])


@pytest.mark.parametrize("seed", range(20))
def test_only_accurate_solution_of_random_composition_passes(seed):
    assert_only_accurate_solution_passes(build_composition(seed))


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - SCALELESS))
def test_verdict_is_scale_invariant(name):
    problem = FAMILIES[name]
    problem.solve(solver="CLARABEL", warm_start=False)
    for scales in (
        {"objective_factor": 1e-5, "constraint_factor": 1e5},
        {"variable_factor": 1e-5},
        {"variable_factor": 1e5},
    ):
        copy, primal, multipliers = rescale_problem(problem, **scales)
        assert cs.certify(copy, primal, multipliers).verdict == "optimal", scales
        perturbed = {x: 0.97 * value + 0.02 * abs(value).max() for x, value in primal.items()}
        assert cs.certify(copy, perturbed, multipliers).verdict == "not certified", scales


@pytest.mark.parametrize("name", list(FAMILIES)[::2])
def test_primal_point_without_multipliers_is_certified(name):
    FAMILIES[name].solve(solver="CLARABEL", warm_start=False)
    unsolved, primal, _ = rescale_problem(FAMILIES[name])
    assert cs.certify(unsolved, primal).verdict == "optimal"


def read_maros_meszaros(path):
    data = scipy.io.loadmat(path, spmatrix=False)
    P, A = (sp.csr_array(data[name].astype(float)) for name in "PA")
    q, low, high, (r,) = (data[name].astype(float).ravel() for name in "qlur")
    x, equal = cp.Variable(len(q)), low == high
    above, below = ~equal & (low > -1e19), ~equal & (high < 1e19)
    constraints = [A[equal] @ x == low[equal]] if equal.any() else []
    constraints += [A[above] @ x >= low[above]] if above.any() else []
    constraints += [A[below] @ x <= high[below]] if below.any() else []
    return minimize(cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x + r, *constraints)


def test_maros_meszaros(shared):
    directory = shared / "data" / "maros_meszaros"
    for entry in csv.DictReader((directory / "optimal_values.csv").read_text().splitlines()):
        name, optimum = entry["name"], float(entry["published_opt"])
        problem = read_maros_meszaros(directory / f"{name}.mat")
        if name == "VALUES":
            with pytest.raises(cs.UnsupportedError, match="not convex"):
                cs.certify(problem, {problem.variables()[0]: np.zeros(202)})
            continue
        for settings in ({"solver": "PIQP"}, {"solver": "CLARABEL", **TIGHT}):
            assert solve_and_check_bounds(problem, optimum, **settings)[0].verdict == "optimal", (
                name,
                settings,
            )
        certificate, error = solve_and_check_bounds(problem, optimum, solver="SCS", eps=1e-2)
        assert certificate.verdict == "not certified" or error < 1e-6, name
