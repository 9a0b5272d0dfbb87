"""The one-vs-one classifiers."""

import warnings
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from convexsvm._utils.arrays import Array, Matrix
from convexsvm._utils.threads import limit_blas_threads
from convexsvm.errors import InputError
from convexsvm.estimators.base import ExactEstimator, has_discrete_type
from convexsvm.estimators.binary_fit import BinaryFit
from convexsvm.estimators.calibration import (
    calibrate_classifier,
    get_probability,
    has_probabilities,
)
from convexsvm.estimators.pairwise import PairwiseSolver
from convexsvm.svm.instance import compute_nu_max, exceeds_nu_max
from convexsvm.svm.libsvm import ProblemSpecification, find_weighted_samples, iterate_class_pairs
from convexsvm.svm.validation import MatrixLike, validate_vector


class _Classifier(ExactEstimator):
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Solve for every pair of classes. A sample of weight 2 counts as two samples."""
        specification, matrix, labels, weights = self._validate_inputs(X, y, sample_weight)
        labels = validate_vector(labels, "y", matrix.shape[0])
        self.classes_, codes = _encode_classes(labels)
        self.class_weight_ = np.ones(len(self.classes_))
        if self.class_weight is not None:
            self.class_weight_ = compute_class_weight(
                self.class_weight, classes=self.classes_, y=labels
            )
        if get_probability(self) is not None:
            warnings.warn(
                "The `probability` parameter was deprecated in 1.9 and will be removed in version "
                f"1.11 of scikit-learn. Use `CalibratedClassifierCV({self._kind}(), "
                "ensemble=False)` instead.",
                FutureWarning,
                stacklevel=2,
            )
        costs = self._apply_class_weights(specification, codes, weights)
        _require_feasible(specification, np.bincount(codes, costs))
        class_count, included = len(self.classes_), find_weighted_samples(len(codes), costs)
        table = np.zeros((class_count - 1, len(codes)))

        def solve_pairs(specification: ProblemSpecification, features: Matrix) -> list[BinaryFit]:
            solver = PairwiseSolver(specification, features, costs, self.classes_)
            return solver.solve_pairs(iterate_class_pairs(codes, class_count, included))

        with limit_blas_threads():
            fits = self._solve_problems(solve_pairs, specification, matrix)
        for pair, fit in zip(iterate_class_pairs(codes, class_count, included), fits, strict=True):
            table[pair.table_index] = fit.c
        members = [np.flatnonzero(codes == code) for code in range(class_count)]
        self._set_fitted_attributes(matrix, table, members, fits)
        self.n_iter_ = np.array([max(1, fit.iteration_count) for fit in fits], np.int32)
        self._calibrated = None
        if has_probabilities(self):
            self._calibrated = calibrate_classifier(self, X, labels, weights)
        return self

    def decision_function(self, X: MatrixLike) -> Array:
        """Return f, which for two classes is positive for `classes_[1]`.

        With more classes there is a column for each pair ("ovo"), or for each class ("ovr"): its
        votes, plus less than a third of a vote for its confidence.
        """
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return -self._compute_values(X)[:, 0]
        if self.decision_function_shape == "ovo":
            return self._compute_values(X)
        return self._compute_values(X, self._compute_ovr_scores)

    def predict(self, X: MatrixLike) -> Array:
        """Return the class with the most votes. A tie goes to the first, unless `break_ties`."""
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if len(self.classes_) == 2:
            return self.classes_[np.where(self._compute_values(X)[:, 0] > 0, 0, 1)]
        if self.break_ties:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return self.classes_[self._compute_values(X, lambda f: self._count_votes(f > 0).argmax(1))]

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted fraction of `y` that `predict` gives."""
        labels = self.predict(X)
        if type(y) is np.ndarray and y.shape == labels.shape and sample_weight is None:
            has_known_classes = set(y.tolist()) <= set(self.classes_.tolist())
            if has_known_classes and y.dtype == labels.dtype:
                return float(np.mean(labels == y))  # validating would take longer than predicting
        return accuracy_score(y, labels, sample_weight=sample_weight)

    @available_if(has_probabilities)
    def predict_proba(self, X: MatrixLike) -> Array:
        """Return each class's probability, from sigmoids fitted to held-out decision values."""
        check_is_fitted(self)
        if self._calibrated is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._calibrated.predict_proba(X)

    @available_if(has_probabilities)
    def predict_log_proba(self, X: MatrixLike) -> Array:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def _apply_class_weights(
        self, specification: ProblemSpecification, codes: Array, weights: Array | None
    ) -> Array | None:
        if self.class_weight is None:
            return weights
        if "C" not in specification.hyperparameters:
            message = "As in scikit-learn, class_weight has no effect on NuSVC. Use sample_weight."
            warnings.warn(message, stacklevel=3)
            return weights
        if not ((self.class_weight_ >= 0) & np.isfinite(self.class_weight_)).all():
            raise InputError(
                f"class_weight must be finite, and 0 or more; got {self.class_weight}."
            )
        return self.class_weight_[codes] * (1 if weights is None else weights)

    def _compute_ovr_scores(self, pairwise_scores: Array) -> Array:
        confidence = self._sum_by_class(pairwise_scores)
        return self._count_votes(pairwise_scores >= 0) + confidence / (3 * (abs(confidence) + 1))

    def _count_votes(self, is_first_winner: Array) -> Array:
        # Class j is the second class of j pairs, and wins those that the first does not.
        return self._sum_by_class(is_first_winner) + np.arange(len(self.classes_))

    def _sum_by_class(self, values: Array) -> Array:
        """Return, for each class, the sum over the pairs that it is first in, less the others."""
        sums = [
            values[:, problems[code:]].sum(axis=1) - values[:, problems[:code]].sum(axis=1)
            for code, problems in enumerate(self._get_problems())
        ]
        return np.column_stack(sums)

    def _get_problems(self) -> Array:
        return _index_pairs(len(self.classes_))


@lru_cache(1)
def _index_pairs(class_count: int) -> Array:
    """Return, for each class, the index of its pair with each other class."""
    indices = np.zeros((class_count, class_count), int)
    indices[np.triu_indices(class_count, 1)] = np.arange(class_count * (class_count - 1) // 2)
    return (indices + indices.T)[~np.eye(class_count, dtype=bool)].reshape(class_count, -1)


def _encode_classes(labels: Array) -> tuple[Array, Array]:
    """Return the classes and each label's index. scikit-learn's slow check runs only in doubt."""
    if labels.dtype == np.float64 or has_discrete_type(labels):
        classes = np.array(sorted(set(labels.tolist())), labels.dtype)
        is_discrete = labels.dtype != np.float64 or all(map(float.is_integer, classes))
        if is_discrete and 2 * len(classes) <= len(labels):
            return classes, classes.searchsorted(labels)
    check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


def _require_feasible(specification: ProblemSpecification, class_weights: Array) -> None:
    positive = class_weights[class_weights > 0]
    nu = specification.hyperparameters.get("nu")
    if len(positive) < 2:  # the first phrases are those by which callers know LIBSVM's errors
        cause = "Invalid input - all samples with positive weights belong to the same class"
        cause = cause if nu is None else "The specified nu is infeasible"
        raise InputError(f"{cause}: y needs 2 classes with sample_weight > 0; got 1 class.")
    if nu is not None and exceeds_nu_max(float(nu), nu_max := compute_nu_max(positive)):
        raise InputError(
            f"The specified nu is infeasible: {nu:g} is above {nu_max:.6g}, twice the smaller "
            "fraction in the least balanced pair of classes. Lower nu."
        )


class SVC(_Classifier, svm.SVC):
    """scikit-learn's SVC, as `slack_svm` solved to a verified duality gap.

    The parameters and the other attributes are those of `sklearn.svm.SVC`.

    Attributes
    ----------
    duality_gap_ : float
        The largest relative gap among the pairs of classes.

    Examples
    --------
    >>> from convexsvm.estimators import SVC
    >>> SVC(kernel="linear", C=10).fit([[-1], [1]], ["no", "yes"]).dual_coef_
    array([[-0.5,  0.5]])
    """

    _kind = "SVC"


class NuSVC(_Classifier, svm.NuSVC):
    """scikit-learn's NuSVC, as `nu_svm` with an offset, solved exactly and divided by ρ.

    The parameters and the other attributes are those of `sklearn.svm.NuSVC`. At or below ν_min
    the solution is w = 0: the fit warns, and predicts the larger class.

    Attributes
    ----------
    duality_gap_ : float
        The largest relative gap among the pairs of classes.

    Examples
    --------
    >>> from convexsvm.estimators import NuSVC
    >>> NuSVC(kernel="linear", nu=0.5).fit([[-2], [2]], ["no", "yes"]).coef_
    array([[0.5]])
    """

    _kind = "NuSVC"
