import copy
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM

import convexsvm as cs
from convexsvm import estimators

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RAW, DIAGNOSIS = datasets.load_breast_cancer(return_X_y=True)
SCALED = scale(RAW)
rng = np.random.default_rng(0)
THREE = np.arange(90) % 3
TWO = np.where(THREE == 0, "yes", "no")
X = (rng.normal(size=(90, 4)) + np.eye(4)[THREE] * 2).round(1) / 2
TARGET = X[:, 0] + rng.normal(size=90) / 2
WEIGHTS = rng.choice([0, 0.5, 1, 2], 90)
TIGHT = {"tol": 1e-10}
TOL = 1e-5  # above the error of LIBSVM's float32 on these data


def join_findings(audit):
    return " ".join(audit.findings)


MODELS = {
    "SVC": (lambda: SVC(**TIGHT), TWO, 1),
    "balanced": (lambda: SVC(kernel="linear", class_weight="balanced", **TIGHT), TWO, 1),
    "multiclass": (lambda: SVC(kernel="poly", coef0=1, class_weight={1: 3}, **TIGHT), THREE, 3),
    "NuSVC": (lambda: NuSVC(nu=0.4, gamma="auto", class_weight={"no": 5}, **TIGHT), TWO, 1),
    "multiclass NuSVC": (lambda: NuSVC(kernel="linear", nu=0.6, **TIGHT), THREE, 3),
    "SVR": (lambda: SVR(epsilon=0.2, **TIGHT), TARGET, 1),
    "OneClassSVM": (lambda: OneClassSVM(nu=0.3, **TIGHT), None, 1),
    "LinearSVC": (lambda: LinearSVC(class_weight="balanced", dual=True, **TIGHT), TWO, 1),
    "one against the rest": (
        lambda: LinearSVC(class_weight={0: 3}, intercept_scaling=2, **TIGHT),
        THREE,
        3,
    ),
    "hinge": (
        lambda: LinearSVC(loss="hinge", fit_intercept=False, max_iter=10**6, **TIGHT),
        TWO,
        1,
    ),
}


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix, np.float32])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", MODELS)
def test_optimal_model_passes_and_perturbed_model_fails(name, weights, layout):
    make, y, problems = MODELS[name]
    model = make().fit(layout(X), y, sample_weight=weights)
    audit = cs.audit(model, layout(X), y, weights, tol=TOL)
    assert (audit.verdict, len(audit.certificates)) == ("optimal", problems), audit

    if name == "hinge":
        model.coef_ *= 1.05
    else:
        model.intercept_[-1] += 0.1
    assert cs.audit(model, layout(X), y, weights, tol=TOL).verdict == "not certified"


@pytest.mark.parametrize("name", MODELS)
def test_reordered_and_duplicate_samples_are_matched(name):
    make, y, _ = MODELS[name]
    indices, order = np.r_[:90, :30], np.random.default_rng(1).permutation(120)
    if y is not None:
        y = y[indices] + np.arange(120) / 100 if name == "SVR" else y[indices]
    model = make().fit(X[indices], y, sample_weight=WEIGHTS[indices - 1])
    shuffled = X[indices][order], None if y is None else y[order], WEIGHTS[indices - 1][order]
    assert cs.audit(model, *shuffled, tol=TOL).verdict == "optimal"


@pytest.mark.parametrize("name", MODELS)
def test_mismatched_data_is_reported(name):
    make, y, _ = MODELS[name]
    model = make().fit(X, y)
    others = [(X + 0.3, y, None), (X[:, :3], y, None), (X, y, WEIGHTS + 0.1)]
    others += [] if y is None else [(X, np.roll(y, 1), None), (X[:45], y[:45], None)]
    for other in others:
        audit = cs.audit(model, *other)
        assert audit.verdict == "not certified"
        assert "not fitted on" in join_findings(audit), audit


def test_changed_label_of_non_support_vector_is_detected():
    model = SVC().fit(SCALED, DIAGNOSIS)
    y, index = DIAGNOSIS.copy(), np.setdiff1d(np.arange(569), model.support_)[0]
    y[index] = 1 - y[index]
    assert "not fitted on" in join_findings(cs.audit(model, SCALED, y))


def test_raw_breast_cancer_failure_is_attributed_to_float32():
    audit = cs.audit(SVC(kernel="linear").fit(RAW, DIAGNOSIS), RAW, DIAGNOSIS)
    (certificate,) = audit.certificates
    assert certificate.lower <= 48.875725715 <= certificate.upper
    assert certificate.relative_gap > 1e-3
    assert "float32" in join_findings(audit)
    assert "This matters." in join_findings(audit)


@pytest.mark.parametrize(
    ("model", "shift", "cause"),
    [
        (SVC(), 0, "stopped early, within its tol"),
        (SVC(C=1000), 0, "stopped early, within its tol"),
        (NuSVC(tol=0.1), 0, "stopped early, within its tol"),
        (OneClassSVM(tol=0.1), 0, "stopped early, within its tol"),
        (SVR(tol=0.1), 0, "stopped early, within its tol"),
        (LinearSVC(tol=0.01), 0, "stopped early, within its tol"),
        (SVC(max_iter=10), 0, "stopped early, at max_iter = 10"),
        (LinearSVC(max_iter=2), 0, "stopped early, at max_iter = 2"),
        (SVC(C=1000, tol=1e-12), 0, "float32"),
        (SVC(C=np.inf, tol=1e-12), 0, "float32"),
        (SVC(tol=1e-9), 1e7, "far from the origin"),
    ],
    ids=str,
)
def test_failure_cause_is_identified(model, shift, cause):
    findings = join_findings(
        cs.audit(model.fit(SCALED + shift, DIAGNOSIS), SCALED + shift, DIAGNOSIS)
    )
    assert cause in findings
    causes = "stopped early", "float32", "far from the origin", "not fitted on"
    assert sum(each in findings for each in causes) == 1


def test_linear_svc_bounds_contain_its_objective():
    model = LinearSVC(C=2, intercept_scaling=3).fit(SCALED, DIAGNOSIS)
    loss = np.maximum(0, 1 - (2 * DIAGNOSIS - 1) * model.decision_function(SCALED)) ** 2
    objective = (np.sum(model.coef_**2) + (model.intercept_[0] / 3) ** 2) / 2 + 2 * loss.sum()
    audit = cs.audit(model, SCALED, DIAGNOSIS)
    assert audit.certificates[0].primal_value == pytest.approx(objective, rel=1e-12)
    assert "squared hinge" in audit.problem
    assert "penalised offset" in audit.problem


@pytest.mark.parametrize("tol", [1e-3, 1e-10])
def test_zero_optimum_is_never_certified(tol):
    y = np.arange(90) % 2
    audit = cs.audit(NuSVC(nu=0.1, kernel="linear", tol=tol, max_iter=10**5).fit(X, y), X, y)
    assert (audit.verdict, "ν_min" in join_findings(audit)) == ("not certified", True)
    model = OneClassSVM(kernel="linear", tol=tol, max_iter=10**5).fit(scale(X))
    audit = cs.audit(model, scale(X))
    assert (audit.verdict, "rounding error" in join_findings(audit)) == ("not certified", True)


@pytest.mark.parametrize(("kernel", "data"), [("precomputed", rbf_kernel(X)), (rbf_kernel, X)])
def test_custom_kernel_is_audited(kernel, data):
    model = SVC(kernel=kernel, **TIGHT)
    assert cs.audit(model.fit(data, THREE), data, THREE, tol=TOL).verdict == "optimal"
    assert "not fitted on" in join_findings(cs.audit(model, data, THREE[::-1]))

    # With zero weights scikit-learn's coefficients are right, but its predictions are not.
    right = SVC(gamma="auto", **TIGHT).fit(X, TWO, WEIGHTS).decision_function(X)
    assert abs(model.fit(data, TWO, WEIGHTS).decision_function(data) - right).max() > 0.1
    audit = cs.audit(model, data, TWO, WEIGHTS, tol=TOL)
    assert (audit.verdict, "wrong columns" in join_findings(audit)) == ("not certified", True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_search_over_pipeline_is_audited_without_mutation(dtype):
    pipeline = make_pipeline(StandardScaler(), PCA(3, svd_solver="full"), SVC(**TIGHT))
    search = GridSearchCV(pipeline, {"svc__C": [0.5, 2]}, cv=2).fit(X.astype(dtype), TWO)
    before = pickle.dumps(search.best_estimator_[-1].dual_coef_)
    audit = cs.audit(search, X.astype(dtype), TWO, tol=TOL)
    assert audit.verdict == "optimal"
    assert f"C = {search.best_params_['svc__C']}" in audit.problem
    assert pickle.dumps(search.best_estimator_[-1].dual_coef_) == before


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = SVC(**TIGHT).fit(frame, TWO)
    assert cs.audit(model, frame[list("dcba")], pd.Series(TWO), tol=TOL).verdict == "optimal"
    assert "lacks its column 'd'" in join_findings(cs.audit(model, frame[list("abc")], TWO))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LinearSVC(penalty="l1"), "L1"),
        (LinearSVC(multi_class="crammer_singer"), "Crammer-Singer"),
        (SVC(kernel="sigmoid"), "sigmoid"),
        (NuSVR(), "NuSVR"),
    ],
)
def test_unsupported_models_raise_with_name(model, name):
    with pytest.raises(cs.UnsupportedError, match=name):
        cs.audit(model.fit(X, THREE), X, THREE)


@pytest.mark.parametrize("model", [SVC(), LinearSVC()])
def test_zero_weight_class_is_reported(model):
    weights = 1.0 * (THREE != 1)
    with pytest.raises(cs.UnsupportedError, match="whole class no weight"):
        cs.audit(model.fit(X, THREE, weights), X, THREE, weights)


def test_invalid_input_error_names_cause():
    for model in SVC(), make_pipeline(StandardScaler(), SVC()), GridSearchCV(SVC(), {}):
        with pytest.raises(cs.NotSolvedError, match="fit"):
            cs.audit(model, X, TWO)
    with pytest.raises(cs.InputError, match="needs y"):
        cs.audit(SVC().fit(X, TWO), X)
    with pytest.raises(cs.InputError, match="90 samples but y has 89"):
        cs.audit(SVC().fit(X, TWO), X, TWO[1:])
    with pytest.raises(cs.InputError, match="tol is a relative tolerance"):
        cs.audit(SVC().fit(X, TWO), X, TWO, tol=2)
    spoilt = SVC().fit(X, TWO)
    spoilt.intercept_[0] = np.nan
    with pytest.raises(cs.InputError, match="NaN"):
        cs.audit(spoilt, X, TWO)


def test_labels_are_escaped_and_dict_is_strict_json():
    y = np.array(["<b>", "\x1b[2J", "c", "d", "e", "f"])[np.arange(90) % 6]
    audit = cs.audit(SVC(tol=0.5).fit(X, y), X, y)
    data = json.loads(json.dumps(audit.to_dict(), allow_nan=False))
    assert [each["name"] for each in data["certificates"]] == list(audit.names)
    assert "\x1b" not in repr(audit)
    assert "with 5 more" in repr(audit)
    assert "&lt;b&gt;" in audit._repr_html_()
    assert "<b> against" not in audit._repr_html_()


def test_scalar_sample_weight_is_broadcast():
    model = LinearSVC(**TIGHT).fit(X, TWO, sample_weight=2.0)
    assert cs.audit(model, X, TWO, 2.0, tol=TOL).verdict == "optimal"


def test_invalid_weights_and_labels_are_reported():
    model = SVC().fit(X, TWO)
    with pytest.raises(cs.InputError, match="sample_weight must contain only real numbers"):
        cs.audit(model, X, TWO, TWO)
    assert "missing" in join_findings(cs.audit(model, X, np.where(THREE, TWO, None)))


@pytest.mark.parametrize("model", [SVC(), NuSVC(), LinearSVC()], ids=str)
def test_audit_can_be_pickled_and_copied(model):
    audit = cs.audit(model.fit(X, THREE), X, THREE)
    fields = audit.to_dict()
    for other in pickle.loads(pickle.dumps(audit)), copy.deepcopy(audit):
        assert other.to_dict() == fields
        certificate = other.certificates[0]
        assert certificate.lower <= other.cases[0].svm.solve() <= certificate.upper


def test_float32_parameter_keeps_exact_value():
    model = OneClassSVM(nu=np.float16(0.3), tol=1e-9).fit(X)
    assert cs.audit(model, X, tol=TOL).verdict == "optimal"


def test_negative_rho_is_reported():
    rng = np.random.default_rng(5)
    data, y = rng.normal(size=(20, 1)), rng.integers(2, size=20)
    model = NuSVC(nu=0.1, gamma=0.5).fit(data, y)
    if model.dual_coef_[0, 0] < 0:  # which sign LIBSVM's error takes depends on the processor
        model.dual_coef_, model.intercept_ = -model.dual_coef_, -model.intercept_
    assert "signs are reversed" in join_findings(cs.audit(model, data, y))


def test_suggested_nu_is_valid_for_every_pair():
    y = np.repeat([0, 1, 2], 60)
    data = np.random.default_rng(0).normal(size=(180, 2)) + np.array([[0, 0], [2, 0], [3, 0]])[y]
    close = cs.nu_svm(data[y > 0], y[y > 0], offset=True).nu_range[0]
    advice = f"1 against 2.*ν_min = {close:.6g}"
    model = NuSVC(nu=0.02, kernel="linear").fit(data, y)
    assert re.search(advice, join_findings(cs.audit(model, data, y)))
    with pytest.warns(UserWarning, match=advice):
        cs.estimators.NuSVC(nu=0.02, kernel="linear").fit(data, y)
    with pytest.raises(cs.InputError, match=f"above {2 * 10 / 70:.6g}"):
        cs.estimators.NuSVC(nu=0.9).fit(data[:130], np.repeat([0, 1, 2], [60, 60, 10]))


def test_translated_targets_are_not_reported_as_mismatch():
    y = TARGET + 1e6
    assert "stopped early" in join_findings(cs.audit(SVR().fit(X, y), X, y))


def test_estimator_convergence_failure_is_attributed_to_float64():
    y = np.arange(90) % 2
    rounded = join_findings(cs.audit(estimators.SVC(C=1e13).fit(X[:, :1], y), X[:, :1], y))
    assert "float64 allows no better" in rounded and "not fitted" not in rounded
    constant = join_findings(cs.audit(estimators.NuSVC(kernel="linear", nu=0.05).fit(X, y), X, y))
    assert "ν_min" in constant and "larger class" in constant and "magnified" not in constant
