"""The estimators that solve a single problem."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import svm

from convexsvm._utils.arrays import Array, Matrix
from convexsvm.errors import InputError
from convexsvm.estimators.base import ExactEstimator
from convexsvm.estimators.binary_fit import BinaryFit, fit_instance
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.libsvm import ProblemSpecification
from convexsvm.svm.validation import MatrixLike

_COST_FACTORS = np.logspace(2, 14, 7)  # of the ratio of the targets' range to K's diagonal


class _SingleProblemEstimator(ExactEstimator):
    def _fit(self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None) -> None:
        specification, matrix, targets, weights = self._validate_inputs(X, y, sample_weight)

        def solve(specification: ProblemSpecification, features: Matrix) -> list[BinaryFit]:
            if specification.hyperparameters.get("C") != math.inf:
                instance = specification.create_instance(features, targets, weights, copy=False)
                return [fit_instance(instance)]
            finite = replace(
                specification, hyperparameters=specification.hyperparameters | {"C": 1}
            )
            return [_fit_hard_tube(finite.create_instance(features, targets, weights))]

        (fit,) = self._solve_problems(solve, specification, matrix)
        self._set_fitted_attributes(matrix, fit.c[None], [np.arange(matrix.shape[0])], [fit])
        self.n_iter_ = max(1, int(fit.iteration_count))


def _fit_hard_tube(instance: SVMInstance) -> BinaryFit:
    """Solve for C = ∞. A finite C at which no α is at its bound has the same solution."""
    diagonal = instance.design.centred_gram.diagonal().max()
    scale = np.ptp(instance.data.targets) / diagonal if diagonal else 0.0
    for factor in _COST_FACTORS:
        values = {**instance.hyperparameters, "C": factor * (scale or 1.0)}
        finite = instance.replace_hyperparameters(values)
        fit, bounds = fit_instance(finite), finite.reduction.alpha_bounds
        if not fit.convergence_message and (abs(fit.c) < bounds / 2)[bounds > 0].all():
            return fit
    raise InputError(
        "C is infinite, but no function within float64's reach fits every target to "
        f"epsilon = {instance.hyperparameters['epsilon']:g}. Use a finite C, or a larger epsilon."
    )


class SVR(_SingleProblemEstimator, svm.SVR):
    """scikit-learn's SVR, as `svr` solved to a verified duality gap.

    The parameters and the other attributes are those of `sklearn.svm.SVR`.

    Attributes
    ----------
    duality_gap_ : float
        The relative gap.

    Examples
    --------
    >>> from convexsvm.estimators import SVR
    >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1]], [0, 2]).predict([[2]])
    array([4.])
    """

    _kind = "SVR"

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Solve for these samples. A weight multiplies the sample's C."""
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: MatrixLike) -> Array:
        """Return f at each sample."""
        return self._compute_values(X)[:, 0]


class OneClassSVM(_SingleProblemEstimator, svm.OneClassSVM):
    """scikit-learn's OneClassSVM, as `one_class_svm` solved exactly and scaled to 1ᵀα = νn.

    The parameters and the other attributes are those of `sklearn.svm.OneClassSVM`.

    Attributes
    ----------
    duality_gap_ : float
        The relative gap.

    Examples
    --------
    >>> from convexsvm.estimators import OneClassSVM
    >>> OneClassSVM().fit([[0], [1], [2]]).predict([[1], [9]])
    array([ 1, -1])
    """

    _kind = "OneClassSVM"

    def fit(self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Solve for these samples. `y` is not used."""
        self._fit(X, None, sample_weight)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: MatrixLike) -> Array:
        """Return f − ρ at each sample, which is negative for an outlier."""
        return self._compute_values(X)[:, 0]

    def predict(self, X: MatrixLike) -> Array:
        """Return +1 for an inlier, which includes the boundary, and −1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
