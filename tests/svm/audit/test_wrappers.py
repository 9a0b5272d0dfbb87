"""Models inside meta-estimators, and models with other conventions than scikit-learn's."""

import re

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, OneClassSVM
from svm_datasets import make_blobs

import convexsvm as cs
from convexsvm import estimators

X, y = make_blobs(80, 6)


class Squash(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return np.tanh(X)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: CalibratedClassifierCV(model, ensemble=False),
        lambda model: CalibratedClassifierCV(FrozenEstimator(model.fit(X, y))),
        TunedThresholdClassifierCV,
        FixedThresholdClassifier,
        lambda model: FrozenEstimator(model.fit(X, y)),
        lambda model: make_pipeline(StandardScaler(), "passthrough", Squash(), model),
        lambda model: TunedThresholdClassifierCV(make_pipeline(Squash(), model)),
    ],
)
def test_meta_estimator_is_unwrapped(wrap):
    model = wrap(SVC(tol=1e-10)).fit(X, y)
    assert cs.audit(model, X, y, tol=1e-5).verdict == "optimal"
    assert cs.audit(model, X + 0.1, y, tol=1e-5).verdict == "not certified"


def test_calibration_ensemble_raises_with_remedy():
    with pytest.raises(cs.UnsupportedError, match="ensemble=False"):
        cs.audit(CalibratedClassifierCV(SVC(), ensemble=True).fit(X, y), X, y)


@pytest.mark.parametrize("model", [SVC(tol=1e-10), NuSVC(tol=1e-10)], ids=["SVC", "NuSVC"])
@pytest.mark.parametrize("order", [np.arange(80), np.argsort(-y)], ids=["mixed", "descending"])
def test_support_vectors_in_sample_order_are_accepted(model, order):
    """scikit-learn-intelex does not group a binary model's support vectors by class."""
    model.fit(X[order], y[order])
    permutation = np.argsort(model.support_)
    model.support_ = model.support_[permutation]
    model.support_vectors_ = model.support_vectors_[permutation]
    model.dual_coef_ = model.dual_coef_[:, permutation]
    assert cs.audit(model, X[order], y[order], tol=1e-5).verdict == "optimal"


def test_one_class_changed_labels_are_counted_with_predict():
    model = OneClassSVM(nu=0.2, tol=0.5).fit(X)
    expected = np.count_nonzero(model.predict(X) != estimators.OneClassSVM(nu=0.2).fit_predict(X))
    findings = " ".join(cs.audit(model, X).findings)
    assert int(re.search(r"label (\d+) of the 80", findings)[1]) == expected > 0


def test_svr_with_infinite_C_is_audited():
    targets = X[:20, 0] ** 2
    model = SVR(C=np.inf, tol=1e-10).fit(X[:20], targets)
    assert cs.audit(model, X[:20], targets, tol=1e-4).verdict == "optimal"
    assert cs.audit(model, X[:20], 1.1 * targets, tol=1e-4).verdict == "not certified"


def test_one_class_count_when_every_sample_is_on_optimal_boundary():
    X = np.random.default_rng(0).normal(size=(120, 8)) * 2
    model = OneClassSVM(nu=0.05, gamma=2, tol=0.05).fit(X)
    outlier_count = np.count_nonzero(model.predict(X) < 0)
    assert f"label {outlier_count} of the 120" in " ".join(cs.audit(model, X).findings)
