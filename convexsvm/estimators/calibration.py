"""Class probabilities for `probability=True`, a parameter that scikit-learn 1.11 removes."""

import contextlib
import copy

import numpy as np
from sklearn.base import BaseEstimator, clone

from convexsvm._utils.arrays import Array
from convexsvm.errors import InputError
from convexsvm.svm.validation import MatrixLike

_MAX_FOLD_COUNT = 5
_UNSET = "deprecated"


def get_probability(classifier: BaseEstimator) -> bool | None:
    """Return the `probability` parameter, or None if it is not set or no longer exists."""
    probability = getattr(classifier, "probability", _UNSET)
    return None if probability == _UNSET else bool(probability)


def has_probabilities(classifier: BaseEstimator) -> bool:
    return bool(get_probability(classifier))


def calibrate_classifier(
    classifier: BaseEstimator, X: MatrixLike, y: Array, weights: Array | None
) -> BaseEstimator:
    """Fit sigmoids to held-out decision values, or to the fit's own if no folds can be solved."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator
    from sklearn.model_selection import StratifiedKFold

    fitted = copy.copy(classifier).set_params(probability=_UNSET, decision_function_shape="ovr")
    fold_count = min(_MAX_FOLD_COUNT, int(np.unique(y, return_counts=True)[1].min()))
    if fold_count >= 2:
        folds = StratifiedKFold(fold_count, shuffle=True, random_state=classifier.random_state)
        with contextlib.suppress(InputError):  # ν is infeasible in a fold, or a class has no weight
            return CalibratedClassifierCV(clone(fitted), cv=folds, ensemble=False).fit(
                X, y, weights
            )
    indices = np.arange(len(y))
    calibrated = CalibratedClassifierCV(FrozenEstimator(fitted), cv=[(indices, indices)])
    return calibrated.fit(X, y, weights)
