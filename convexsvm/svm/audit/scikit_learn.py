"""The audit of a fitted scikit-learn model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import EPS, Array, Matrix, is_sparse, to_dense
from convexsvm.errors import InputError, NotSolvedError, UnsupportedError
from convexsvm.kernels import Linear, Precomputed
from convexsvm.kernels.distances import group_duplicate_rows
from convexsvm.svm.audit import linear_svc
from convexsvm.svm.audit.cases import Case, CoefficientTable
from convexsvm.svm.audit.causes import EngineRun, LibsvmRun
from convexsvm.svm.audit.matching import (
    ZERO_WEIGHT_CLASS_MESSAGE,
    DataMismatchError,
    encode_classes,
    is_equal_to_rounding,
    match_support_vectors,
    replace_samples,
)
from convexsvm.svm.audit.result import Audit
from convexsvm.svm.audit.review import ImportedModel, review_model
from convexsvm.svm.design_matrix import subtract_centre
from convexsvm.svm.libsvm import (
    ESTIMATOR_FORMULATIONS,
    ProblemSpecification,
    find_weighted_samples,
    specify_estimator,
)
from convexsvm.svm.training_data import TrainingData
from convexsvm.svm.validation import MatrixLike, Table, validate_features

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_SUPPORTED_KINDS = (*ESTIMATOR_FORMULATIONS, "LinearSVC")


def audit(
    model: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-6,
) -> Audit:
    """Verify whether a fitted SVM solves its problem, given the arguments of its `fit`.

    Parameters
    ----------
    model : estimator
        A fitted SVC, NuSVC, LinearSVC, SVR or OneClassSVM, alone or inside a Pipeline, a search, a
        calibration, a threshold classifier or a FrozenEstimator. It is not modified.
    X : array-like or sparse matrix
        The training samples.
    y : array-like, optional
        The labels or targets. A OneClassSVM has none.
    sample_weight : array-like, optional
        The weights of the fit, which models do not store.
    tol : float, default=1e-6
        The tolerance on each relative residual.

    Returns
    -------
    Audit
        The verdict, the findings, and a certificate for each binary problem.

    Raises
    ------
    NotSolvedError
        If `model` is not fitted.
    UnsupportedError
        If `model` is of another kind, or has an L1 penalty or the sigmoid kernel.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> import convexsvm as cs
    >>> X, y = [[-1], [1]], ["no", "yes"]
    >>> cs.audit(SVC(kernel="linear").fit(X, y), X, y).verdict
    'optimal'
    """
    model, X = _unwrap_model(model, X)
    kind = _get_kind(model)
    _require_fitted(model)
    if y is None and kind != "OneClassSVM":
        raise InputError(f"An audit of {kind} needs y. Pass the y that its fit was given.")
    if kind == "LinearSVC":
        specification, problem = None, linear_svc.describe_problem(model)
    else:
        # `_gamma` is the only record of the value of gamma="scale".
        specification = specify_estimator(kind, model, model._gamma)
        problem = str(specification)
    precision = np.finfo(np.float32).eps if getattr(X, "dtype", None) == np.float32 else EPS
    try:
        data = _validate_data(model, X, sample_weight)
        if specification is None:
            imported = linear_svc.import_model(model, data, y)
        else:
            imported = _import_model(model, specification, data, y, float(precision))
    except DataMismatchError as error:
        return Audit("not certified", kind, problem, (error.finding,))
    if kind == "OneClassSVM":
        imported = replace(imported, predict_inliers=lambda: model.predict(X) > 0)
    return review_model(kind, problem, imported, tol)


def _unwrap_model(model: BaseEstimator, X: MatrixLike) -> tuple[BaseEstimator, MatrixLike]:
    """Return the SVM inside a meta-estimator, and X as that SVM received it."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator
    from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
    from sklearn.pipeline import Pipeline

    if isinstance(model, FrozenEstimator):
        return _unwrap_model(model.estimator, X)
    if isinstance(model, Pipeline):
        _require_fitted(model)
        # Step by step: a sliced Pipeline counts as unfitted if its last step has no state.
        for _, step in model.steps[:-1]:
            X = X if step is None or step == "passthrough" else step.transform(X)
        return _unwrap_model(model[-1], X)
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        _require_fitted(model)
        return _unwrap_model(getattr(model, "estimator_", model.estimator), X)
    if isinstance(model, CalibratedClassifierCV):
        _require_fitted(model)
        if len(classifiers := model.calibrated_classifiers_) > 1:
            raise UnsupportedError(
                f"This CalibratedClassifierCV has {len(classifiers)} models, each fitted on a part "
                "of the data. Fit it with ensemble=False."
            )
        return _unwrap_model(classifiers[0].estimator, X)
    if hasattr(model, "refit"):
        if not hasattr(model, "best_estimator_"):
            raise NotSolvedError("This search holds no fitted model. Fit it, with refit=True.")
        return _unwrap_model(model.best_estimator_, X)
    return model, X


def _get_kind(model: BaseEstimator) -> str:
    from sklearn import svm

    for kind in _SUPPORTED_KINDS:
        if isinstance(model, getattr(svm, kind)):
            return kind
    raise UnsupportedError(
        f"{type(model).__name__} cannot be audited. Pass a fitted {', '.join(_SUPPORTED_KINDS)}, "
        "or a Pipeline or search that ends in one. For a cvxpy problem, use certify."
    )


def _require_fitted(model: BaseEstimator) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        raise NotSolvedError(
            f"This {type(model).__name__} is not fitted. Call fit first."
        ) from None


def _validate_data(
    model: BaseEstimator, X: MatrixLike, sample_weight: ArrayLike | None
) -> TrainingData:
    """Return the samples and weights as the model's solver saw them. The targets are not set."""
    names = getattr(model, "feature_names_in_", None)
    has_kernel_function = callable(getattr(model, "kernel", None))
    if has_kernel_function:
        X = to_dense(model.kernel(X, X))
    elif names is not None and isinstance(X, Table):
        if missing := [name for name in names if name not in X.columns]:
            raise DataMismatchError(f"X lacks its column {missing[0]!r}.")
        X = X[list(names)]
    weights = None if sample_weight is None else np.asarray(sample_weight)
    if weights is not None and weights.dtype.kind in "iuf":
        # To scikit-learn a number is every sample's weight, and a negative weight is 0.
        weights = (
            weights.clip(0) if weights.ndim else np.full(validate_features(X).shape[0], weights)
        )
    data = TrainingData.from_arrays("one-class", X, sample_weight=weights)
    column_count = model.shape_fit_[0] if has_kernel_function else model.n_features_in_
    if data.X.shape[1] != column_count:
        raise DataMismatchError(
            f"it takes {column_count:,} columns, and X has {data.X.shape[1]:,}."
        )
    return data


def _import_model(
    model: BaseEstimator,
    specification: ProblemSpecification,
    data: TrainingData,
    y: ArrayLike | None,
    precision: float,
) -> ImportedModel:
    is_exact_estimator = hasattr(model, "duality_gap_")
    classes, X, weights = getattr(model, "classes_", None), data.X, data.weights
    codes, vector_codes = np.zeros(data.sample_count, int), np.zeros(len(model.support_), int)
    if classes is not None:
        if len(model.n_support_) != len(classes):
            raise UnsupportedError(ZERO_WEIGHT_CLASS_MESSAGE)
        codes = encode_classes(y, classes, data.sample_count)
        vector_codes = np.repeat(np.arange(len(classes)), model.n_support_)
        if "C" in specification.hyperparameters and model.class_weight is not None:
            weights = model.class_weight_[codes] * (1 if weights is None else weights)
    sign = (
        -1 if classes is not None and len(classes) == 2 else 1
    )  # scikit-learn's, against LIBSVM's
    coefficients = sign * to_dense(model.dual_coef_)
    numbering_weights = None if is_exact_estimator else data.weights
    indices = _find_support_indices(model.support_, codes, vector_codes, numbering_weights)
    if indices is None and sign < 0:
        # scikit-learn-intelex does not group two classes' vectors. Their signs give the class.
        sign_codes = (coefficients[0] < 0).astype(int)
        indices = _find_support_indices(model.support_, codes, sign_codes, numbering_weights)
        if indices is not None or "C" in specification.hyperparameters:
            vector_codes = sign_codes

    notes, defects = [], []
    if isinstance(specification.kernel, Precomputed):
        if indices is None or X.shape[0] != X.shape[1]:
            raise DataMismatchError(
                "pass the square kernel matrix and the labels of its fit, in order."
            )
        if not np.array_equal(indices, model.support_):
            defects.append(
                "With a precomputed or callable kernel and zero weights, scikit-learn predicts "
                "from the wrong columns of K, whatever its coefficients. Drop the samples of "
                "weight 0, or use convexsvm.estimators."
            )
    elif len(model.support_):
        vectors: Matrix = (sp.csr_array if is_sparse(X) else to_dense)(model.support_vectors_)
        if indices is not None and (X[indices] != vectors).max():
            if is_equal_to_rounding(X[indices], vectors, precision):
                X = replace_samples(X, indices, vectors)
                notes.append("X differs from the support vectors by rounding. Theirs were used.")
            else:
                indices = None
    if indices is None:
        table = match_support_vectors(coefficients, vectors, vector_codes, X, codes, weights)
        notes.append("The samples are not in the order of the fit, so they were matched by value.")
    else:
        table = np.zeros((len(coefficients), data.sample_count))
        table[:, indices] = coefficients
    if data.sample_count != (fitted_count := model.shape_fit_[0]):
        notes.append(f"The fit had {fitted_count:,} samples, and X has {data.sample_count:,}.")

    if classes is None and specification.hyperparameters.get("C") == np.inf:
        # Every C at which no α is at its bound has the same solution.
        bounds = np.ones(len(codes)) if weights is None else np.where(weights, weights, np.inf)
        C = 4 * (abs(table) / bounds).max() or 1.0
        specification = replace(specification, hyperparameters={"C": C, "epsilon": model.epsilon})
    imported = CoefficientTable(specification, table, sign * model.intercept_)
    if is_exact_estimator and (model._uses_feature_map or isinstance(specification.kernel, Linear)):
        X = subtract_centre(model._map_features(X), model._origin)  # as it predicts: from w
        linear = replace(specification, kernel=Linear())
        imported = CoefficientTable(linear, table, model._offsets, model._normals)
    cases: Iterable[Case]
    if classes is not None:
        cases = imported.iterate_classifier_cases(X, codes, classes, weights)
    else:
        case = imported.create_single_case(X, y, weights)
        # Duplicate samples may have different targets. Matching by value then keeps f, but not α.
        is_ambiguous = case.instance.formulation.task == "regression" and indices is None
        if is_ambiguous and group_duplicate_rows(X).shape[1] < data.sample_count:
            case = replace(case, multipliers={})
        cases = [case]

    run: EngineRun | LibsvmRun
    if is_exact_estimator:
        run = EngineRun(model.duality_gap_)
    else:
        reached_max_iter = model.max_iter if model.fit_status_ else None
        run = LibsvmRun(model.tol, reached_max_iter, ", or use convexsvm.estimators")
    return ImportedModel(cases, run.explain_failure, notes, defects)


def _find_support_indices(
    support: Array, codes: Array, vector_codes: Array, weights: Array | None
) -> Array | None:
    """Return the samples that `support_` refers to, if they exist and have the right classes.

    scikit-learn numbers its support vectors among the samples with a positive weight.
    """
    numbered = find_weighted_samples(len(codes), weights)
    if (support < len(numbered)).all() and (codes[numbered[support]] == vector_codes).all():
        return numbered[support]
    return None
