"""Degenerate optima: every α at a bound, a tiny margin, or none."""

import numpy as np
import pytest

import convexsvm as cs


@pytest.mark.parametrize("seed", range(6))
def test_one_class_rho_is_interval_when_nu_n_is_integer(seed, monkeypatch):
    monkeypatch.setattr("convexsvm.kernels.compilation.MAX_NUMPY_SAMPLES", 0)
    X = np.random.default_rng(seed).normal(size=(400, 3)) + 1
    svm = cs.one_class_svm(X, kernel="poly")
    for nu in (0.9, 1, 0.8):
        svm.param_dict["nu"].value = nu
        svm.solve()
        alpha, bounds = svm.multipliers["alpha"], svm.alpha_bounds
        distances = np.minimum(alpha, bounds - alpha) / bounds
        assert not ((distances > 0) & (distances < 1e-9)).any()
        scores = np.append(np.sort(svm.decision_function(X) + svm.primal["rho"]), np.inf)
        count = round(400 * nu)
        assert svm.rho_range == pytest.approx(scores[count - 1 : count + 1], rel=1e-9)


@pytest.mark.parametrize("C", [1e-6, 1e-3, 1])
@pytest.mark.parametrize(("n", "d"), [(501, 3), (2000, 1)])
def test_single_positive_sample_with_tiny_features(n, d, C):
    X = np.random.default_rng(0).normal(size=(n, d))
    X[0, 0] = 5
    X, y = 1e-6 * X, np.arange(n) == 0
    svm = cs.slack_svm(X, y, C)
    svm.solve()
    assert svm.status == cs.certify(svm).verdict == "optimal"
    # The positive sample is at its bound, so w/C points to it from the others' convex hull.
    hard = cs.hard_margin_svm(1e6 * X, y)
    hard.solve("CLARABEL")
    w = hard.primal["w"]
    assert 1e6 * svm.primal["w"] / C == pytest.approx(2 * w / (w @ w), abs=1e-5)


def test_contradictory_duplicates_give_zero_w_with_polynomial_kernel():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1100, 60))
    X[550:] = X[:550]
    y = X[:, 0] + rng.normal(size=1100) > 0
    assert np.mean(y[:550] != y[550:]) > 0.2
    kernel = cs.Polynomial(degree=2, gamma=1 / 60, coef0=1)
    svm = cs.nu_svm(X, y, 0.2, kernel=kernel, offset=True)
    assert svm.solve() == 0
    assert svm.status == cs.certify(svm).verdict == "optimal"
    assert "ν_min" in svm.findings[0]
