"""exact=True for SVMs. Every result is rechecked here with `fractions.Fraction` alone."""

import json
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import convexsvm as cs
from convexsvm.errors import TooLargeError, UnsupportedError

CONSTRUCTORS = {
    "hard": cs.hard_margin_svm,
    "hinge": cs.hinge_svm,
    "slack": cs.slack_svm,
    "nu": cs.nu_svm,
    "rkhs": cs.rkhs_svm,
}


def to_fractions(values):
    """Return each float as its shortest decimal, which is how short decimals are read."""
    return np.vectorize(lambda x: Fraction(str(x)), otypes=[object])(values)


def recheck_classifier(formulation, X, y, exact, *, offset, C=None, nu=None, weights=None, K=None):
    """Assert that the primal and the dual point are feasible, and have the proved value."""
    weights = np.full(len(y), Fraction(1)) if weights is None else weights
    y, alpha = np.array(y, dtype=object), exact.multipliers["alpha"]

    def apply_kernel(vector):
        return X @ (X.T @ vector) if K is None else K @ vector

    if "w" in exact.primal:
        scores, squared_norm = X @ exact.primal["w"], exact.primal["w"] @ exact.primal["w"]
    else:
        scores = apply_kernel(exact.primal["beta"])
        squared_norm = exact.primal["beta"] @ scores
    assert ("b" in exact.primal) == offset
    margins = y * (scores + exact.primal.get("b", 0))
    losses = np.maximum(exact.primal.get("rho", 1) - margins, 0)
    primal, dual = squared_norm / 2, -(y * alpha) @ apply_kernel(y * alpha) / 2
    assert (alpha >= 0).all() and (not offset or y @ alpha == 0)
    if formulation == "nu":
        assert exact.primal["rho"] >= 0 and alpha.sum() >= nu
        assert (alpha <= weights / weights.sum()).all()
        primal += weights @ losses / weights.sum() - nu * exact.primal["rho"]
    elif formulation == "hard":
        assert not losses.any()
        dual += alpha.sum()
    else:
        assert (alpha <= C * weights).all()
        primal, dual = primal + C * (weights @ losses), dual + alpha.sum()
    assert type(exact.value) is Fraction and primal == dual == exact.value


def recheck_farkas_ray(X, y, exact, *, offset=True):
    alpha = exact.ray["alpha"]
    assert (alpha >= 0).all() and alpha.sum() > 0
    assert not (X.T @ (alpha * y)).any() and (not offset or alpha @ y == 0)


def solve_and_recheck(formulation, X, y, *, offset=True, sample_weight=None, **hyperparameters):
    options = {name: float(value) for name, value in hyperparameters.items()}
    if sample_weight is not None:
        options["sample_weight"] = sample_weight.astype(float)
    svm = CONSTRUCTORS[formulation](X.astype(float), y, kernel="linear", offset=offset, **options)
    certificate = cs.solve_and_certify(svm, exact=True)
    assert all(check.tolerance == check.residual == 0 for check in certificate.checks)
    if certificate.verdict == "infeasible":
        recheck_farkas_ray(X, y, certificate.exact, offset=offset)
    else:
        assert certificate.verdict == "optimal"
        recheck_classifier(
            formulation,
            X,
            y,
            certificate.exact,
            offset=offset,
            weights=sample_weight,
            **hyperparameters,
        )
    return certificate


def make_grid_data(seed, sample_count=30, feature_count=2):
    """Return small integer features, which give many ties and duplicates."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (sample_count, feature_count))
    y = np.where(X.sum(axis=1) + rng.normal(0, seed % 3, sample_count) > 0.25, 1, -1)
    return to_fractions(X), y


def test_shared_cases(shared):
    for case in json.loads((shared / "cases" / "exact.json").read_text()):
        options = {name: Fraction(case[name]) for name in ("C", "nu") if name in case}
        if "sample_weight" in case:
            options["sample_weight"] = to_fractions(case["sample_weight"])
        X, y = to_fractions(case["X"]), np.array(case["y"])
        certificate = solve_and_recheck(case["form"], X, y, offset=case["offset"], **options)
        assert certificate.verdict == case.get("verdict", "optimal"), case["name"]
        assert str(certificate.exact.value) == case.get("value", "None"), case["name"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("formulation", CONSTRUCTORS)
def test_degenerate_classifiers(formulation, seed):
    options = {"hard": {}, "nu": {"nu": Fraction(1, 3)}}.get(formulation, {"C": Fraction(2, 7)})
    solve_and_recheck(formulation, *make_grid_data(seed), offset=seed != 2, **options)


@pytest.mark.parametrize("formulation", ["hard", "slack", "nu"])
def test_polynomial_kernel(formulation):
    X, y = make_grid_data(3, sample_count=14)
    X, options = X / 10, {"hard": {}, "nu": {"nu": Fraction(1, 2)}, "slack": {"C": 3}}[formulation]
    kernel = cs.kernels.Polynomial(degree=2, gamma=1 / 3, coef0=0.1)
    floats = {name: float(value) for name, value in options.items()}
    svm = CONSTRUCTORS[formulation](X.astype(float), y, kernel=kernel, offset=True, **floats)
    K = (X @ X.T / 3 + Fraction(1, 10)) ** 2
    recheck_classifier(
        formulation, X, y, cs.solve_and_certify(svm, exact=True).exact, offset=True, K=K, **options
    )


@cs.define_formulation()
def l1_svm(data, f, C=1.0):
    losses = cp.pos(1 - cp.multiply(data.y, f.values))
    return cp.Minimize(cp.norm1(f.coefficients) + C * data.sum(losses)), {}


@cs.define_formulation()
def wide_margin_svm(data, f, C=1.0):
    losses = cp.pos(2.1 - cp.multiply(data.y, f.values)).set_label("alpha, lambda")
    return cp.Minimize(0.3 * f.squared_norm + C * data.sum(losses)), {}


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize(
    "constructor",
    [cs.svr, cs.one_class_svm, cs.kernel_ridge, cs.squared_hinge_svm, l1_svm, wide_margin_svm],
)
def test_other_formulations_match_the_default_solve(constructor, kernel):
    X, y = make_grid_data(1, sample_count=12)
    data = [sp.csr_array(X.astype(float) + 1), y][: 1 if constructor is cs.one_class_svm else 2]
    svm = constructor(*data, kernel=kernel, sample_weight=np.arange(12) % 4)
    expected, certificate = svm.solve(), cs.solve_and_certify(svm, exact=True)
    assert float(certificate.exact.value) == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert svm.predict(data[0]).shape == (12,)


def test_nu_svm_with_hundreds_of_free_multipliers():
    rng = np.random.default_rng(0)
    X, y = to_fractions(rng.normal(size=(400, 3)).round(3)), rng.choice([-1, 1], 400)
    assert solve_and_recheck("nu", X, y, nu=Fraction(1, 2)).exact.value == 0


def test_nu_above_its_maximum_has_an_exact_ray():
    svm = cs.nu_svm([[0], [1], [2], [5]], [-1, -1, -1, 1], nu=0.9, offset=True)
    ray = cs.solve_and_certify(svm, exact=True).exact.ray
    assert not ray["w"].any() and (ray["xi"] >= 0).all() and ray["rho"] >= 0
    assert (np.array([-1, -1, -1, 1]) * ray["b"] >= ray["rho"] - ray["xi"]).all()
    assert ray["xi"].sum() / 4 < Fraction(9, 10) * ray["rho"]


@pytest.mark.parametrize("sign", [-1, 1])
def test_hard_margin_is_decided_beyond_float64(sign):
    """The last point is 2⁻⁵² to one side of the segment between the first two."""
    X = np.array([[0, 0], [2, 2], [0, 2], [1 + sign * Fraction(2.0**-52), 1]], dtype=object)
    y = np.array([1, 1, 1, -1])
    assert solve_and_recheck("hard", X, y).verdict == ("optimal" if sign > 0 else "infeasible")


@pytest.mark.parametrize("formulation", ["slack", "hinge", "rkhs"])
def test_given_point_is_completed(formulation):
    """Every b in [−1/2, 1/2] is optimal, and each has its own slacks."""
    svm = CONSTRUCTORS[formulation]([[-1], [1]], [-1, 1], C=0.25, kernel="linear", offset=True)
    point = {"beta": [0, Fraction(1, 2)]} if formulation == "rkhs" else {"w": [0.5]}

    def get_verdict(b, **multipliers):
        return cs.certify(svm, point | {"b": b}, multipliers, exact=True).verdict

    assert get_verdict(Fraction(1, 7)) == get_verdict(-0.5, alpha=[0.25, 0.25]) == "optimal"
    assert get_verdict(Fraction(1, 2) + Fraction(1, 10**30)) == "not certified"
    assert get_verdict(0, alpha=[0.2, 0.2]) == "not certified"
    assert cs.certify(svm, multipliers={"alpha": [0.25, 0.25]}, exact=True).verdict == "optimal"
    assert svm.status is None


def test_other_kernels_and_large_data_are_rejected():
    with pytest.raises(UnsupportedError, match="RBF kernel"):
        cs.solve_and_certify(cs.rkhs_svm([[0], [1]], [-1, 1]), exact=True)
    svm = cs.slack_svm(np.arange(1001.0)[:, None], np.arange(1001) % 2, kernel="poly")
    with pytest.raises(TooLargeError, match="1,001 samples"):
        cs.solve_and_certify(svm, exact=True)
    assert svm.status is None
