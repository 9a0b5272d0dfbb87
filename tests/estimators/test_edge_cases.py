"""Inputs that scikit-learn accepts and that are numerically or structurally degenerate."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from svm_datasets import make_blobs

import convexsvm as cs
from convexsvm.estimators import SVC, SVR, NuSVC, OneClassSVM
from convexsvm.kernels.feature_map import compute_features

X, y = make_blobs(90, 8)


@pytest.mark.parametrize("labels", [y, np.arange(90) % 3], ids=["binary", "multiclass"])
def test_float32_kernel_is_accepted_and_adjustment_is_stated(labels):
    K = cosine_similarity(X.astype(np.float32))
    assert np.linalg.eigvalsh(K.astype(float))[0] < -1e-8
    expected = svm.SVC(kernel="precomputed", tol=1e-9).fit(cosine_similarity(X), labels)
    actual = SVC(kernel="precomputed").fit(K, labels)
    assert_allclose(actual.decision_function(K), expected.decision_function(K), atol=1e-4)
    audit = cs.audit(actual, K, labels)
    assert audit.verdict == "optimal"
    assert "added to its diagonal" in audit.certificates[0].assumptions[0]


@pytest.mark.parametrize("template", ["{:g}", "{:.6f}", "{:.8e}"])
def test_kernel_rounded_in_text_file_is_accepted(template):
    exact = cosine_similarity(X)
    K = np.vectorize(lambda entry: float(template.format(entry)))(exact)
    assert np.linalg.eigvalsh(K)[0] < -1e-9
    expected = svm.SVC(kernel="precomputed", tol=1e-9).fit(exact, y).decision_function(exact)
    assert_allclose(SVC(kernel="precomputed").fit(K, y).decision_function(K), expected, atol=1e-3)


def test_one_class_does_not_predict_from_float32_rounding():
    K = cosine_similarity(X.astype(np.float32))
    with pytest.warns(ConvergenceWarning, match="w = 0"):
        assert (OneClassSVM(kernel="precomputed").fit(K).predict(K) == 1).all()


def test_one_class_boundary_samples_are_inliers_with_float32_kernel():
    exact, rounded = cosine_similarity(X + 2), cosine_similarity((X + 2).astype(np.float32))
    expected = OneClassSVM(kernel="precomputed", nu=0.1).fit(exact).predict(exact)
    actual = OneClassSVM(kernel="precomputed", nu=0.1).fit(rounded).predict(rounded)
    assert (actual == expected).all()


@pytest.mark.parametrize(("dtype", "shift"), [(np.float64, 1e-7), (np.float32, 1e-3)])
def test_kernel_indefinite_beyond_its_precision_is_rejected(dtype, shift):
    K = (cosine_similarity(X) - shift * np.eye(90)).astype(dtype)
    with pytest.raises(cs.InputError, match="semidefinite"):
        SVC(kernel="precomputed").fit(K, y)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_one_class_zero_function_predicts_only_inliers(layout):
    symmetric = np.vstack([X[:5, :2], -X[:5, :2]])
    with pytest.warns(ConvergenceWarning, match="w = 0"):
        model = OneClassSVM(kernel="poly", gamma=1).fit(layout(symmetric))
    assert not model.decision_function(X[:, :2]).any()
    assert (model.predict(X[:, :2]) == 1).all()


@pytest.mark.parametrize(("degree", "coef0"), [(0, 1), (1, 0), (3, 0), (4, 2.5)])
def test_polynomial_features_reproduce_kernel(degree, coef0):
    kernel = cs.Polynomial(degree=degree, gamma=0.3, coef0=coef0)
    features = compute_features(kernel, X[:, :3])
    assert_allclose(features @ features.T, kernel(X[:, :3], X[:, :3]), atol=1e-12)


def test_ill_conditioned_polynomial_svr_is_solved_on_features():
    x = np.arange(1.0, 8)[:, None]
    targets = 3 * x[:, 0] - 2
    model = SVR(kernel="poly", degree=11, gamma=1).fit(x, targets)
    # The one feature is x¹¹, and the penalty on its coefficient is negligible.
    w, b = cp.Variable(), cp.Variable()
    loss = cp.sum(cp.pos(cp.abs(targets - w * (x[:, 0] / 7) ** 11 - b) - 0.1))
    expected = cp.Problem(cp.Minimize(loss)).solve("HIGHS")
    actual = np.maximum(abs(targets - model.predict(x)) - 0.1, 0).sum()
    assert actual == pytest.approx(expected, rel=1e-8) and model.duality_gap_ < 1e-8
    assert cs.audit(model, x, targets).verdict == "optimal"
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(x), model.predict(x))


def test_unconverged_fit_is_no_worse_than_constant():
    x = np.arange(1.0, 8)
    K, targets = np.outer(x, x) ** 11, 3 * x - 2
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        predictions = SVR(kernel="precomputed").fit(K, targets).predict(K)
    constant_loss = np.maximum(abs(targets - np.median(targets)) - 0.1, 0).sum()
    assert np.maximum(abs(targets - predictions) - 0.1, 0).sum() <= constant_loss + 1e-9


def test_svr_with_infinite_C_fits_tube_exactly():
    assert_allclose(SVR(kernel="linear", C=np.inf).fit([[0], [1]], [0, 2]).coef_, [[1.8]])
    targets = X[:30, 0] ** 2
    expected = svm.SVR(C=1e9, tol=1e-10).fit(X[:30], targets).predict(X)
    assert_allclose(SVR(C=np.inf).fit(X[:30], targets).predict(X), expected, atol=1e-5)
    with pytest.raises(cs.InputError, match="C is infinite"):
        SVR(kernel="linear", C=np.inf).fit([[0], [1], [2]], [0, 2, 0])


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (SVC(probability=True), np.r_[2, y[1:]]),
        (NuSVC(nu=14 / 90, probability=True), np.arange(90) < 7),
    ],
    ids=["one sample in a class", "infeasible fold"],
)
def test_probabilities_without_solvable_folds(model, labels):
    with pytest.warns(FutureWarning, match="`probability` parameter was deprecated"):
        probabilities = model.fit(X, labels).predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(model.classes_[probabilities.argmax(axis=1)] == labels) > 0.75


def test_fit_does_not_need_probability_parameter(monkeypatch):
    model = SVC()
    del model.probability
    names = [name for name in SVC._get_param_names() if name != "probability"]
    monkeypatch.setattr(SVC, "_get_param_names", classmethod(lambda cls: names))
    assert model.fit(X, y).score(X, y) > 0.8 and not hasattr(model, "predict_proba")


@pytest.mark.parametrize(
    ("interface", "expected"), [("sparray", sp.csr_array), ("spmatrix", sp.csr_matrix)]
)
@pytest.mark.parametrize("layout", [sp.csr_array, sp.csr_matrix])
def test_sparse_attributes_follow_sparse_interface(layout, interface, expected):
    with sklearn.config_context(sparse_interface=interface):
        model = SVC(kernel="linear").fit(layout(X), y)
        attributes = model.dual_coef_, model.support_vectors_, model.coef_
    assert {type(each) for each in attributes} == {expected}


def test_negative_weight_removes_sample():
    weights = np.where(np.arange(90) < 10, -0.5, 1.0)
    expected = SVC(gamma=0.1).fit(X[10:], y[10:]).decision_function(X)
    assert_allclose(SVC(gamma=0.1).fit(X, y, weights).decision_function(X), expected, atol=1e-9)


def test_version_1_pickles_predict_the_same(shared):
    stored = pickle.loads((shared / "cases/stored/estimators_v1.pickle").read_bytes())
    for name, model in stored["models"].items():
        for method, expected in stored["expected"][name].items():
            actual = getattr(model, method)(stored["X"])
            if expected.dtype.kind == "f":
                assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)
            else:
                assert_array_equal(actual, expected)


def test_version_1_callable_kernel_state_is_migrated():
    model = SVC(kernel=rbf_kernel).fit(X, y)
    state = model.__getstate__().copy()
    state["_rows"] = state.pop("_training_samples")
    del state["_uses_feature_map"]
    restored = SVC.__new__(SVC)
    restored.__setstate__(state)
    assert_array_equal(restored.decision_function(X), model.decision_function(X))
