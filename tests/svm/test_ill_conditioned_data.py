"""Accuracy on hard data, checked by exact arithmetic as well as by the certificate."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import datasets
from svm_datasets import make_blobs, make_ill_conditioned_datasets, make_nearly_separable

import convexsvm as cs

DATA = make_ill_conditioned_datasets()
to_fractions = np.vectorize(Fraction, otypes=[object])


def compute_exact_gap(X, y, C, w, alpha):
    """The slack form's relative gap in rational arithmetic, at the best b and a feasible α."""
    X, y, w, alpha, C = (
        to_fractions(X.astype(float)),
        to_fractions(y),
        to_fractions(w),
        to_fractions(alpha),
        Fraction(C),
    )
    scores = X @ w
    # The hinge sum is piecewise linear in b, and its derivative changes sign at this kink.
    b = sorted(y - scores)[int((y > 0).sum())]
    upper = w @ w / 2 + C * np.maximum(1 - y * (scores + b), 0).sum()
    plus, minus = alpha[y > 0].sum(), alpha[y < 0].sum()
    alpha = alpha * np.where(y > 0, min(1, minus / plus), min(1, plus / minus))
    assert alpha.min() >= 0 and alpha.max() <= C
    v = X.T @ (y * alpha)
    return float((upper - (alpha.sum() - v @ v / 2)) / upper)


def assert_solved(svm):
    svm.solve()
    certificate = cs.certify(svm)
    assert (svm.status, certificate.verdict) in [("optimal",) * 2, ("infeasible",) * 2]
    assert certificate.relative_gap <= 1e-8


@pytest.mark.parametrize("C", [1e-6, 1, 1e8])
@pytest.mark.parametrize("name", DATA)
def test_soft_margins_reach_exact_gap_of_1e_8(name, C):
    X, y = DATA[name]
    for constructor in (cs.slack_svm, cs.hinge_svm):
        svm = constructor(X, y, C)
        assert_solved(svm)
    assert 0 <= compute_exact_gap(X, y, C, svm.primal["w"], svm.multipliers["alpha"]) <= 1e-8


@pytest.mark.parametrize("name", ["plain", "scaled up", "timestamps", "contradictory"])
def test_linear_rkhs_formulation_avoids_cancellation_in_beta(name):
    X, y = DATA[name]
    assert_solved(svm := cs.rkhs_svm(X, y, 1e8, kernel="linear", offset=True))
    assert svm.value == pytest.approx(cs.slack_svm(X, y, 1e8).solve(), rel=1e-9)


@pytest.mark.parametrize("name", DATA)
def test_other_formulations_are_certified(name):
    X, y = DATA[name]
    assert_solved(cs.hard_margin_svm(X, y))
    assert_solved(cs.slack_svm(sp.csr_array(X), y))
    for nu in (0.003, 0.6):
        assert_solved(cs.nu_svm(X, y, nu))
    for C in (1e-6, 1e4):
        assert_solved(cs.rkhs_svm(X, y, C))


def test_contradictory_duplicates_determine_rbf_feasibility():
    X, y = DATA["contradictory"]
    assert_solved(hard := cs.hard_margin_svm(X, y, kernel="rbf"))
    assert hard.status == "infeasible"
    assert_solved(svm := cs.nu_svm(X, y, 0.2, kernel="rbf"))
    assert svm.value == 0
    assert svm.nu_range == pytest.approx((0.5, 1))


@pytest.mark.parametrize(
    ("load", "positive", "C", "optimum"),
    [
        (datasets.load_breast_cancer, 1, 1e-6, 1.3398063626e-4),
        (datasets.load_breast_cancer, 1, 1, 48.875725715),
        (datasets.load_breast_cancer, 1, None, 292126013.45),
        (datasets.load_wine, 1, 1, 7.5385861348),
        (datasets.load_wine, 1, 1e8, 13.999417694),
        (datasets.load_digits, 3, 1e-6, 3.385725875e-4),
        (datasets.load_digits, 3, None, 0.045103870208),
    ],
)
def test_unscaled_data_match_extended_precision_optimum(load, positive, C, optimum):
    X, y = load(return_X_y=True)
    samples = np.isin(y, (3, 8)) if load is datasets.load_digits else slice(None)
    data = X[samples], y[samples] == positive
    svm = cs.slack_svm(*data, C) if C else cs.hard_margin_svm(*data)
    assert_solved(svm)
    assert svm.value == pytest.approx(optimum, rel=1e-9)


@pytest.mark.filterwarnings("ignore:The solve ended")
@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-10, 1e-12])
def test_nearly_inseparable_data_are_never_reported_infeasible(gap):
    svm = cs.hard_margin_svm(*make_nearly_separable(gap))
    svm.solve()
    assert svm.status != "infeasible"
    assert cs.certify(svm).verdict != "infeasible"


@pytest.mark.parametrize("kernel", [cs.RBF(gamma=1e-12), cs.Polynomial(degree=2, gamma=1, coef0=1)])
def test_numerically_singular_kernel_is_not_certified(kernel):
    svm = cs.hard_margin_svm(np.array([[0], [1], [3]]) + 1e9, [1, -1, 1], kernel=kernel)
    with pytest.warns(UserWarning, match="float64"):
        svm.solve()
    assert svm.status.endswith("inaccurate")
    assert cs.certify(svm).verdict == "not certified"


def test_precision_limit_gives_reason_and_remedy():
    X, y = make_blobs(d=1)
    svm = cs.rkhs_svm(X, y, C=1e15)
    with pytest.warns(UserWarning, match="smaller C"):
        svm.solve()
    certificate = cs.certify(svm)
    assert (svm.status, certificate.verdict) == ("optimal_inaccurate", "not certified")
    assert "float64" in certificate.reason and "smaller C" in certificate.reason


def test_predictions_are_exact_far_from_origin():
    X, y = make_blobs()
    X = np.round(X * 1024) / 1024  # so that the shift itself rounds nothing
    near, far = cs.slack_svm(X, y), cs.slack_svm(X + 2.0**40, y)
    near.solve(), far.solve()
    np.testing.assert_allclose(
        far.decision_function(X + 2.0**40), near.decision_function(X), atol=1e-11
    )
    assert cs.certify(far, far.primal, far.multipliers).verdict == "optimal"


@pytest.mark.parametrize("seed", [12, 28, 30, 42])
def test_polynomial_kernel_with_tiny_diagonal_entries(seed):
    X, y = make_blobs(20, 1, separation=0.5, seed=seed)
    X[0] *= 100
    svm = cs.slack_svm(X, y, kernel="poly")
    explicit = cs.slack_svm((np.sqrt(svm.kernel.gamma) * X) ** 3, y)
    assert svm.solve() == pytest.approx(explicit.solve(), rel=1e-8)
    assert svm.status == "optimal"


@pytest.mark.parametrize("seed", range(3))
def test_rho_range_at_nu_max_starts_at_last_bound_sample(seed):
    y = np.where(np.arange(30) < 13, 1, -1)
    X = np.random.default_rng(seed).normal(size=(30, 40)) + y[:, None] / 2
    X[0] *= 100
    svm = cs.nu_svm(X, y, 26 / 30, offset=True)
    svm.solve()
    alpha, margins = svm.multipliers["alpha"], y * (X @ svm.primal["w"])
    assert alpha[alpha > 0].min() > 1e-9
    least = sum(margins[(alpha > 1e-9) & (y == sign)].max() for sign in (1, -1)) / 2
    assert svm.rho_range == pytest.approx((least, np.inf))


@pytest.mark.parametrize("constructor", [cs.hard_margin_svm, cs.hinge_svm, cs.nu_svm])
@pytest.mark.parametrize("spread", [0, 6])
def test_wide_problem_equals_row_space_problem(constructor, spread):
    X, y = make_blobs(12, 3000)
    X *= np.logspace(0, spread, 3000)
    narrow = np.linalg.qr(X.T)[1].T
    assert constructor(X, y).solve() == pytest.approx(constructor(narrow, y).solve(), rel=1e-8)


@pytest.mark.parametrize("seed", [1, 7])
def test_outlier_does_not_make_other_samples_degenerate(seed):
    X, y = make_blobs(n=100, d=40, seed=seed)
    X[3] *= 1e5
    assert_solved(svm := cs.nu_svm(X, y, 0.6, kernel="poly"))
    margins, rho = y * svm.decision_function(X), svm.primal["rho"]
    others = np.arange(100) != 3
    assert np.allclose(svm.primal["xi"][others] / rho, (1 - margins / rho).clip(0)[others])
    assert not len(svm.support.degenerate)


def test_constant_sparse_data_have_no_variance():
    X, y = np.full((30, 1), 7.0), make_blobs(30)[1]
    assert cs.slack_svm(sp.csr_array(X), y, kernel="poly").kernel.gamma == 1


@pytest.mark.filterwarnings("ignore:The solve ended")
@pytest.mark.parametrize("seed", range(6))
def test_bounds_hold_when_rounding_exceeds_objective(seed):
    X, y = make_blobs(n=400, d=5, seed=seed)
    svm = cs.hinge_svm(X + 1e5, y, kernel="poly")
    svm.solve()
    certificate = cs.certify(svm)
    assert certificate.lower <= len(y) and certificate.upper >= 0  # f = 0 costs n


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("constructor", [cs.svr, cs.kernel_ridge])
def test_translated_targets_change_only_offset(constructor, kernel):
    X, _ = make_blobs()
    y, shift = np.round(64 * (X[:, 0] + X[:, 1] ** 2)) / 64, 1.7e9  # their sum is exact
    near, far = (constructor(X, targets, kernel=kernel, offset=True) for targets in (y, y + shift))
    assert_solved(far)
    assert far.value == pytest.approx(near.solve("CLARABEL"), rel=1e-7)
    near.solve()
    assert np.array_equal(far.support.margin, near.support.margin)
    assert np.subtract(far.offset_range, shift) == pytest.approx(near.offset_range, abs=1e-6)
    assert far.predict(X) - shift == pytest.approx(near.predict(X), abs=1e-6)
    assert cs.certify(far, {"b": far.primal["b"] + 0.1}).verdict == "not certified"


@pytest.mark.parametrize("shift", [100, 1e9])
def test_slater_witness_is_feasible_in_user_units(shift):
    X, y = make_blobs(separation=8)
    X = X + shift
    hard, regression = cs.hard_margin_svm(X, y), cs.svr(X, X[:, 0], epsilon=0)
    hard.solve(), regression.solve()
    point = cs.certify(hard).slater.witness
    assert (
        to_fractions(y) * (to_fractions(X) @ to_fractions(point["w"]) + Fraction(float(point["b"])))
        >= 1
    ).all()
    point = cs.certify(regression).slater.witness
    errors = X[:, 0] - X @ point["w"] - point["b"]
    assert (errors <= point["xi"]).all() and (-errors <= point["xi_star"]).all()


@pytest.mark.parametrize("weights", [None, [0.5, 3, 0, 1, 2]])
def test_squared_hinge_at_large_C_equals_hard_margin(weights):
    X, y = make_blobs(separation=8)
    svm = cs.squared_hinge_svm(
        1e6 * X, y, 1e3, sample_weight=weights and np.resize(weights, len(y))
    )
    assert_solved(svm)
    kept = slice(None) if weights is None else svm.sample_weight > 0
    hard = cs.hard_margin_svm(X[kept], y[kept]).solve("CLARABEL")
    assert 1e12 * svm.value == pytest.approx(hard, rel=1e-6)
