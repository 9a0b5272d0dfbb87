import cvxpy as cp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from svm_datasets import make_blobs

import convexsvm as cs

seeds = st.integers(0, 10**6)
samples = st.builds(make_blobs, st.integers(4, 30), st.integers(1, 5), st.floats(0, 3), seeds)
costs = st.floats(-3, 3).map(lambda power: 10**power)
kernels = st.sampled_from(["linear", "rbf", "poly", "laplacian"])
FIVE = cs.hard_margin_svm, cs.hinge_svm, cs.slack_svm, cs.nu_svm, cs.rkhs_svm


def solve_svm(svm):
    svm.solve()
    return svm


@pytest.mark.parametrize("constructor", [*FIVE, cs.svr, cs.kernel_ridge, cs.squared_hinge_svm])
@given(seeds, st.booleans(), st.floats(-6, 2))
def test_bounds_contain_optimum_for_any_point(constructor, seed, offset, power):
    X, y = make_blobs(
        12, 2, separation=6 if constructor is cs.hard_margin_svm else 1, seed=seed % 3
    )
    optimum = constructor(X, y, offset=offset).solve(solver=cp.CLARABEL)
    svm, rng = solve_svm(constructor(X, y, offset=offset)), np.random.default_rng(seed)
    primal, multipliers = (
        {
            name: value + 10**power * rng.normal(size=np.shape(value))
            for name, value in values.items()
        }
        for values in (svm.primal, svm.multipliers)
    )
    certificate = cs.certify(svm, primal, multipliers)
    assert svm.value == pytest.approx(optimum, rel=1e-6, abs=1e-7)
    assert -np.inf < certificate.lower <= svm.value <= certificate.upper < np.inf


@given(samples, costs, st.integers(-20, 20), st.floats(-1e9, 1e9), seeds)
def test_solution_is_invariant_to_scale_translation_and_order(sample, C, power, shift, seed):
    X, y = np.round(sample[0] * 256) / 256, sample[1]
    scale, order = 2.0**power, np.random.default_rng(seed).permutation(len(y))
    plain = solve_svm(cs.slack_svm(X, y, C))
    moved = solve_svm(cs.slack_svm((X[order] + round(shift)) * scale, y[order], C / scale**2))
    assert moved.value * scale**2 == pytest.approx(plain.value, rel=1e-9)
    assert cs.certify(moved).verdict == "optimal"
    alpha = moved.multipliers["alpha"] * 1.001
    assert cs.certify(moved, moved.primal, {"alpha": alpha}).verdict == "not certified"


@pytest.mark.parametrize("constructor", [*FIVE[1:], cs.svr, cs.kernel_ridge, cs.squared_hinge_svm])
@given(samples, st.sampled_from(["linear", "rbf"]), seeds)
def test_integer_weights_equal_repeated_samples(constructor, sample, kernel, seed):
    X, y = sample
    counts = np.random.default_rng(seed).integers(0, 4, len(y)) + (np.arange(len(y)) < 2)
    weighted = solve_svm(constructor(X, y, kernel=kernel, sample_weight=counts))
    repeated = solve_svm(constructor(X.repeat(counts, axis=0), y.repeat(counts), kernel=kernel))
    assert weighted.value == pytest.approx(repeated.value, rel=1e-8)


@given(samples, costs, st.booleans())
def test_hinge_slack_and_linear_rkhs_agree(sample, C, offset):
    constructors = cs.hinge_svm, cs.slack_svm, cs.rkhs_svm
    hinge, slack, rkhs = (
        solve_svm(constructor(*sample, C, kernel="linear", offset=offset))
        for constructor in constructors
    )
    assert hinge.value == pytest.approx(slack.value, rel=1e-9) == rkhs.value
    np.testing.assert_allclose(sample[0].T @ rkhs.primal["beta"], hinge.primal["w"], atol=1e-8)


@given(samples, st.floats(0.05, 0.65), kernels, st.booleans())
@pytest.mark.filterwarnings("ignore:The solve ended")
def test_nu_bounds_hold_and_equivalent_C_matches(sample, nu, kernel, offset):
    (X, y), options = sample, dict(kernel=kernel, offset=offset)
    svm = solve_svm(cs.nu_svm(X, y, nu, **options))
    rho = svm.primal["rho"]
    assume(rho > 1e-6)
    errors, used = np.mean(svm.primal["xi"] > 0), np.mean(svm.multipliers["alpha"] > 0)
    assert errors <= nu + 1e-12 and nu <= used + 1e-12
    assert svm.nu_bounds == pytest.approx((errors, used))
    assert svm.multipliers["gamma"] == 0
    duplicate = solve_svm(cs.slack_svm(X, y, 1 / (len(y) * rho), **options))
    difference = svm.decision_function(X) / rho - duplicate.decision_function(X)
    assert np.ptp(difference) < 1e-6 * (1 + abs(duplicate.decision_function(X)).max())


@given(samples, st.booleans())
def test_w_is_zero_exactly_up_to_nu_min(sample, offset):
    least, most = cs.nu_svm(*sample, offset=offset).nu_range
    assume(0.01 < least < most / 1.01)
    assert not solve_svm(cs.nu_svm(*sample, least * 0.999, offset=offset)).primal["w"].any()
    above = solve_svm(cs.nu_svm(*sample, least * 1.001, offset=offset))
    assert above.value < 0
    nothing = {"w": 0 * above.primal["w"], "rho": 0} | ({"b": 0} if offset else {})
    assert cs.certify(above, nothing).verdict == "not certified"


@given(samples, costs)
def test_offset_range_contains_every_optimal_b(sample, C):
    X, y = sample
    svm = solve_svm(cs.slack_svm(X, y, C))
    w, (low, high) = svm.primal["w"], svm.offset_range

    def compute_objective(b):
        return w @ w / 2 + C * np.maximum(1 - y * (X @ w + b), 0).sum()

    assert compute_objective(low) == pytest.approx(svm.value, rel=1e-9) == compute_objective(high)
    assert (
        min(compute_objective(low - 1e-3), compute_objective(high + 1e-3)) > svm.value + 0.9e-3 * C
    )
