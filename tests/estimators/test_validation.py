"""The checks that are skipped for clean arrays must still run on all others."""

import numpy as np
import pytest
from sklearn import svm

from convexsvm.estimators import SVC, SVR

X = np.random.default_rng(0).normal(size=(120, 3))
CODES = (X[:, 0] > 0).astype(int)
STRINGS = np.array(["no", "yes"])[CODES]


def replace_first(values, value):
    values = values.copy()
    values.flat[0] = value
    return values


@pytest.mark.parametrize(
    "y",
    [CODES, CODES > 0, CODES.astype(np.uint8), 2.0 * CODES - 1, STRINGS, STRINGS.astype(object)],
    ids=lambda y: str(y.dtype),
)
def test_labels_are_encoded_and_scored_as_in_scikit_learn(y):
    model, expected = SVC().fit(X, y), svm.SVC(tol=1e-9).fit(X, y)
    np.testing.assert_array_equal(model.classes_, expected.classes_, strict=True)
    np.testing.assert_array_equal(model.class_weight_, expected.class_weight_, strict=True)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X), strict=True)
    for weights in None, np.arange(120):
        assert model.score(X, y[::-1], weights) == expected.score(X, y[::-1], weights)


@pytest.mark.parametrize(
    "samples, y, message",
    [
        (replace_first(X, np.nan), CODES, "Input X contains NaN"),
        (replace_first(X, np.inf), CODES, "Input X contains infinity"),
        (X, replace_first(1.0 * CODES, np.nan), "Input y contains NaN"),
        (X, replace_first(1.0 * CODES, 0.5), "Unknown label type: continuous"),
        (X, CODES.astype(object), "Unknown label type"),
        (X, CODES[1:], "inconsistent numbers of samples"),
        (X[:0], CODES[:0], "0 sample"),
    ],
)
def test_invalid_arrays_raise_scikit_learn_errors(samples, y, message):
    with pytest.raises(ValueError, match=message):
        SVC().fit(samples, y)


def test_mostly_distinct_labels_warn():
    with pytest.warns(UserWarning, match="could represent a regression problem"):
        SVC().fit(X[:22], np.arange(22).clip(max=13))


def test_score_rejects_continuous_targets():
    with pytest.raises(ValueError, match="continuous"):
        SVC().fit(X, 1.0 * CODES).score(X, X[:, 0])


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_fit_neither_changes_nor_references_the_samples(estimator):
    samples = X.copy()
    model = estimator(kernel="linear").fit(samples, CODES)
    np.testing.assert_array_equal(samples, X)
    expected, support_vectors = model.predict(X), model.support_vectors_.copy()
    samples[:] = 0
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(model.support_vectors_, support_vectors)
