"""Each check must fail on a point corrupted for it."""

import copy
import json

import cvxpy as cp
import numpy as np
import pytest
from svm_datasets import make_blobs

import convexsvm as cs

X, y = make_blobs()


@pytest.fixture
def svm():
    svm = cs.slack_svm(X, y)
    svm.solve()
    return svm


def get_check(certificate, condition, subject):
    (check,) = [c for c in certificate.checks if (c.condition, c.subject) == (condition, subject)]
    return check


@pytest.mark.parametrize(
    ("condition", "subject", "name", "kind", "change"),
    [
        ("primal feasibility", "alpha", "xi", "bound", -0.01),
        ("primal feasibility", "lambda", "xi", "outside", -0.001),
        ("dual feasibility", "alpha", "alpha", "outside", -0.01),
        ("dual feasibility", "lambda", "lambda", "bound", -0.01),
        ("stationarity", "xi", "lambda", "outside", 0.01),
        ("complementary slackness", "alpha", "alpha", "outside", 0.01),
        ("complementary slackness", "lambda", "xi", "margin", 0.01),
    ],
)
def test_failed_check_reports_sample_index(svm, condition, subject, name, kind, change):
    primal, multipliers = svm.primal, svm.multipliers
    index = getattr(svm.support, kind)[1]
    (primal | multipliers)[name][index] += change
    certificate = cs.certify(svm, primal, multipliers)
    assert certificate.verdict == "not certified"
    assert get_check(certificate, condition, subject).rows == (index,)
    assert cs.certify(svm).verdict == "optimal"


def test_stationarity_and_gap_checks_can_fail(svm):
    certificate = cs.certify(svm, {"w": svm.primal["w"] + [0, 0.01, 0]})
    assert get_check(certificate, "stationarity", "w").rows == (1,)
    assert not get_check(certificate, "duality gap", "").passed
    certificate = cs.certify(
        svm, multipliers={"alpha": svm.multipliers["alpha"] * (1 - 0.01 * (y > 0))}
    )
    assert get_check(certificate, "stationarity", "w").passed
    assert not get_check(certificate, "stationarity", "b").passed


def test_nu_rkhs_and_hinge_checks_can_fail():
    nu, rkhs, hinge = cs.nu_svm(X, y, 0.8), cs.rkhs_svm(X, y), cs.hinge_svm(X, y)
    nu.solve(), rkhs.solve(), hinge.solve()
    assert not get_check(cs.certify(nu, {"rho": -0.1}), "primal feasibility", "gamma").passed
    assert not get_check(cs.certify(nu, None, {"gamma": -0.1}), "dual feasibility", "gamma").passed
    certificate = cs.certify(nu, None, {"gamma": 0.1})
    assert {check.condition for check in certificate.failed} == {
        "stationarity",
        "complementary slackness",
    }
    assert not get_check(
        cs.certify(rkhs, {"beta": rkhs.primal["beta"] * 1.01}), "stationarity", "beta"
    ).passed
    certificate = cs.certify(hinge, {"b": hinge.primal["b"] + 0.01})
    assert "primal feasibility" not in {check.condition for check in certificate.checks}
    assert not get_check(certificate, "complementary slackness", "alpha").passed
    assert not get_check(certificate, "complementary slackness", "lambda").passed


def test_check_formulae_match_textbook(svm):
    assert [check.formula for check in cs.certify(svm).checks[:-1]] == [
        "y∘(Xw + b) ≥ 1 − ξ",
        "ξ ≥ 0",
        "α ≥ 0",
        "λ ≥ 0",
        "w = Xᵀ(y∘α)",
        "yᵀα = 0",
        "α + λ = C",
        "α∘(y∘(Xw + b) − 1 + ξ) = 0",
        "λ∘ξ = 0",
    ]


def test_dual_value_is_minus_infinity_outside_domain():
    svm = cs.slack_svm([[1], [3]], [-1, 1], C=10)
    certificate = cs.certify(svm, {"w": [1], "b": -2}, {"alpha": [3, 1]})
    assert certificate.dual_value == -np.inf
    assert certificate.lower <= 0.5 <= certificate.upper
    assert json.loads(json.dumps(certificate.to_dict(), allow_nan=False))["dual_value"] is None


def test_partial_point_is_completed_without_mutation(svm):
    fresh = cs.slack_svm(X, y)
    primal = {fresh.var_dict[name]: svm.primal[name] for name in "wb"}
    assert cs.certify(fresh, primal).verdict == "optimal"
    assert (
        cs.certify(fresh, None, {fresh.constraints[0]: svm.multipliers["alpha"]}).verdict
        == "optimal"
    )
    assert fresh.status is None and all(x.value is None for x in fresh.variables())


def test_wrong_w_fails_despite_small_gap():
    svm = cs.slack_svm(X, y, C=1e-9)
    svm.solve()
    certificate = cs.certify(svm, {"w": 2 * svm.primal["w"]})
    assert certificate.relative_gap < 1e-6
    assert certificate.verdict == "not certified"


def test_suboptimal_objective_fails_despite_tight_bounds():
    svm = cs.slack_svm(*make_blobs(separation=4), C=1e8)
    svm.solve()
    assert cs.certify(svm, {"xi": svm.primal["xi"] + 1e-9}).verdict == "not certified"


def test_changed_parameter_or_variable_is_detected(svm):
    svm.param_dict["C"].value = 10.0
    assert "Solve again" in cs.certify(svm).reason
    assert svm.solve() == pytest.approx(cs.slack_svm(X, y, 10).solve(), rel=1e-12)
    svm.var_dict["b"].value += 0.1
    assert cs.certify(svm).verdict == "not certified"


@pytest.mark.parametrize("constructor", [cs.hinge_svm, cs.slack_svm, cs.nu_svm, cs.rkhs_svm])
def test_cvxpy_solutions_use_same_verifier(constructor):
    svm = constructor(*make_blobs(separation=1.5))
    svm.solve(solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    assert (svm.solver_stats.solver_name, cs.certify(svm).verdict) == ("CLARABEL", "optimal")
    assert svm.multipliers["alpha"].shape == y.shape
    svm.solve(solver="SCS", eps=1e-2)
    assert (svm.status, cs.certify(svm).verdict) == ("optimal", "not certified")


def test_infeasible_verdict_requires_farkas_ray():
    overlapping = cs.hard_margin_svm(X, y)
    overlapping.solve(solver=cp.CLARABEL)
    assert cs.certify(overlapping).verdict == "infeasible"
    separable = cs.hard_margin_svm([[-1e-10], [1e-10]], [-1, 1])
    separable.solve(solver=cp.OSQP)
    certificate = cs.certify(separable)
    assert (separable.status, certificate.verdict) == ("infeasible", "not certified")
    assert certificate.slater.status == "holds"


def test_nu_above_maximum_raises_and_is_proved_unbounded():
    svm = cs.nu_svm([[0], [1], [2], [5]], [-1, -1, -1, 1], 0.6, offset=True)
    with pytest.raises(cs.InputError, match=r"nu_max = 0\.5"):
        svm.solve()
    assert cs.certify(svm).verdict == "unbounded"
    assert "ν_max = 0.5" in svm.findings[0]


def test_cvxpy_zero_solution_below_nu_min_is_certified():
    svm = cs.nu_svm(X, y, 0.1)
    svm.solve(solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    assert svm.nu_range[0] > 0.1
    assert cs.certify(svm).verdict == "optimal"


def test_lower_bound_allows_for_mass_constraint_met_only_to_rounding():
    svm = cs.nu_svm(*make_blobs(200, 2, separation=0.4), 0.6, offset=True)
    svm.solve()
    optimum = cs.solve_and_certify(copy.copy(svm), exact=True).exact.value
    certificate = cs.certify(svm, multipliers={"alpha": svm.multipliers["alpha"] * (1 - 3e-15)})
    assert certificate.dual_value > optimum
    assert certificate.lower <= optimum <= certificate.upper and certificate.verdict == "optimal"


def test_hard_margin_violated_by_rounding_has_valid_bounds():
    """Each margin is 1 − 3e-12, which is rounding error beside terms that sum to thousands."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 5)), rng.choice([-1, 1], 200)
    svm = cs.hard_margin_svm(X, y, kernel="rbf")
    optimum, variables = svm.solve(), svm.var_dict
    primal = {name: (1 - 3e-12) * variables[name].value for name in ("beta", "b")}
    certificate = cs.certify(svm, primal=primal)
    assert certificate.verdict == "optimal"
    assert certificate.lower <= optimum <= certificate.upper
