"""What the four estimators share: scikit-learn's input rules, fitted attributes and prediction."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, TypeGuard

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm.errors import InputError
from convexsvm.estimators.binary_fit import BinaryFit
from convexsvm.kernels import Gram, Linear, Precomputed, resolve_kernel
from convexsvm.kernels.distances import split_row_blocks
from convexsvm.kernels.feature_map import compute_features, has_few_features
from convexsvm.svm.design_matrix import subtract_centre
from convexsvm.svm.libsvm import ProblemSpecification, specify_estimator
from convexsvm.svm.solution import MAX_RELATIVE_GAP
from convexsvm.svm.validation import MatrixLike, validate_features

_ARRAY_FORMAT = {"accept_sparse": "csr", "dtype": np.float64, "order": "C"}
_MAX_BLOCK_VALUES = 4_000_000  # k classes give each sample k(k − 1)/2 decision values


class ExactEstimator(BaseEstimator):
    """A mixin that replaces LIBSVM. The scikit-learn class after it supplies the parameters."""

    _kind: ClassVar[str]
    _uses_feature_map = False  # whether `_normals` are in a polynomial kernel's feature space

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True  # a precomputed kernel too
        return tags

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Inspect the signature once: a grid search asks several times for each fit."""
        return super()._get_param_names()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rows" in state:  # its name in version 0.1
            state = {"_training_samples" if key == "_rows" else key: state[key] for key in state}
        super().__setstate__(state)

    @property
    def coef_(self) -> Matrix:
        """w for each binary problem, read-only. Only the linear kernel has one."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel.")
        check_is_fitted(self)
        coefficients = self._sign * self._normals
        if is_sparse(self.dual_coef_):
            coefficients = _get_sparse_type()(coefficients)
        (coefficients.data if is_sparse(coefficients) else coefficients).flags.writeable = False
        return coefficients

    @property
    def n_support_(self) -> Array:
        """The number of support vectors in each class."""
        return self._n_support

    @property
    def _sign(self) -> int:
        """With two classes, scikit-learn reverses LIBSVM's signs."""
        return -1 if len(self._n_support) == 2 else 1

    def _validate_inputs(
        self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> tuple[ProblemSpecification, Matrix, ArrayLike | None, Array | None]:
        self._validate_params()
        if callable(self.kernel):
            self._training_samples = X
            X = to_dense(self.kernel(X, X))
        elif y is None and not self.__sklearn_tags__().target_tags.required:
            X = validate_data(self, X, skip_check_array=_is_clean(X), **_ARRAY_FORMAT)
        else:
            X, y = validate_data(self, X, y, skip_check_array=_are_clean(X, y), **_ARRAY_FORMAT)
        matrix, weights = validate_features(X), None
        if sample_weight is not None:
            options = {"dtype": np.float64, "allow_all_zero_weights": True}
            # As in LIBSVM, a negative weight removes its sample.
            weights = _check_sample_weight(sample_weight, matrix, **options).clip(0)
            if not weights.any():
                raise InputError("Invalid input - all samples have zero or negative weights.")
        specification = specify_estimator(self._kind, self, self.gamma)
        self._kernel = Gram(resolve_kernel(specification.kernel, matrix, weights), matrix).kernel
        self._gamma, self.shape_fit_ = getattr(self._kernel, "gamma", 0.0), matrix.shape
        return replace(specification, kernel=self._kernel), matrix, y, weights

    def _solve_problems(
        self,
        solve: Callable[[ProblemSpecification, Matrix], list[BinaryFit]],
        specification: ProblemSpecification,
        X: Matrix,
    ) -> list[BinaryFit]:
        """Return `solve`'s fits, from explicit features if K is too ill-conditioned for float64."""
        fits = solve(specification, X)
        self._uses_feature_map = False
        if _get_max_gap(fits) > MAX_RELATIVE_GAP and has_few_features(self._kernel, X):
            features = compute_features(self._kernel, X)
            explicit_fits = solve(replace(specification, kernel=Linear()), features)
            if _get_max_gap(explicit_fits) < _get_max_gap(fits):
                fits, self._uses_feature_map = explicit_fits, True
        return fits

    def _set_fitted_attributes(
        self, X: Matrix, table: Array, class_members: Sequence[Array], fits: Sequence[BinaryFit]
    ) -> None:
        """`table` has LIBSVM's layout, with a column for every sample."""
        is_support_vector = table.any(axis=0)
        support = [members[is_support_vector[members]] for members in class_members]
        self._n_support = np.array([len(indices) for indices in support], np.int32)
        self.support_ = np.concatenate(support).astype(np.int32)
        convert = _get_sparse_type() if is_sparse(X) else np.asarray
        self.dual_coef_ = convert(self._sign * table[:, self.support_])
        self.support_vectors_ = np.empty((0, 0))
        if not isinstance(self._kernel, Precomputed):
            self.support_vectors_ = convert(X[self.support_])
        self.intercept_ = self._sign * np.array([fit.compute_offset(None) for fit in fits])

        # Far from the origin Xw and b cancel, so predictions use an origin within the data.
        self._origin = next((fit.centre for fit in fits if fit.centre is not None), None)
        self._offsets = np.array([fit.compute_offset(self._origin) for fit in fits])
        if self._uses_feature_map or isinstance(self._kernel, Linear):
            zero = np.zeros(self._map_features(X[:1]).shape[1])
            self._normals = np.array([zero if fit.w is None else fit.w for fit in fits])

        self.duality_gap_ = _get_max_gap(fits)
        worst = max(fits, key=lambda fit: (bool(fit.convergence_message), fit.nu_min))
        self.fit_status_ = int(bool(worst.convergence_message))
        if self.fit_status_:
            message = f"{type(self).__name__} found no usable optimum: {worst.convergence_message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _compute_values(
        self, X: MatrixLike, reduce: Callable[[Array], Array] = np.asarray
    ) -> Array:
        """Return `reduce` of f for each binary problem, a column each, with LIBSVM's signs."""
        check_is_fitted(self)
        if callable(self.kernel):
            matrix = validate_features(to_dense(self.kernel(X, self._training_samples)))
            if matrix.shape[1] != self.shape_fit_[0]:
                raise InputError(
                    f"kernel returned {matrix.shape[1]} columns, but the fit had "
                    f"{self.shape_fit_[0]} samples."
                )
        else:
            X = validate_data(self, X, reset=False, skip_check_array=_is_clean(X), **_ARRAY_FORMAT)
            matrix = validate_features(X)
        value_count = self._normals.size if self._uses_feature_map else len(self._offsets)
        blocks = split_row_blocks(matrix.shape[0], value_count, _MAX_BLOCK_VALUES)
        return np.concatenate([reduce(self._compute_block_values(matrix[each])) for each in blocks])

    def _compute_block_values(self, X: Matrix) -> Array:
        if self._uses_feature_map or isinstance(self._kernel, Linear):
            return (
                subtract_centre(self._map_features(X), self._origin) @ self._normals.T
                + self._offsets
            )
        table = self._sign * to_dense(self.dual_coef_)
        values = np.repeat(self._offsets[:, None], X.shape[0], axis=1)
        # Each kernel entry is computed once, for all the problems that its class is in.
        ends = self._n_support.cumsum()
        for end, count, problems in zip(ends, self._n_support, self._get_problems(), strict=True):
            members = slice(end - count, end)
            if isinstance(self._kernel, Precomputed):
                values[problems] += (X[:, self.support_[members]] @ table[:, members].T).T
            elif count:
                vectors = validate_features(self.support_vectors_[members])
                gram = Gram(self._kernel, vectors)
                values[problems] += gram.multiply_cross(X, table[:, members].T).T
        return values.T

    def _map_features(self, X: Matrix) -> Matrix:
        return compute_features(self._kernel, X) if self._uses_feature_map else X

    def _get_problems(self) -> Array:
        """Return, for each class, the binary problem of each row of its coefficients."""
        return np.zeros((1, 1), int)


def _is_clean(values: object, ndim: int = 2) -> TypeGuard[Array]:
    """Return whether `check_array` has nothing to report. It costs a tenth of a small fit."""
    if type(values) is not np.ndarray or values.ndim != ndim or not values.size:
        return False
    if values.dtype == np.float64:
        return math.isfinite(np.einsum(values, range(ndim), []))
    return ndim == 1 and has_discrete_type(values)


def has_discrete_type(labels: Array) -> bool:
    """Return whether `labels` are all integers, all booleans or all strings."""
    kind = labels.dtype.kind
    return kind in "biuU" or (kind == "O" and set(map(type, labels)) == {str})


def _are_clean(X: object, y: object) -> bool:
    return _is_clean(X) and _is_clean(y, ndim=1) and len(X) == len(y)


def _get_max_gap(fits: Sequence[BinaryFit]) -> float:
    return float(max(fit.gap for fit in fits))


def _get_sparse_type() -> type[sp.csr_array | sp.csr_matrix]:
    return sp.csr_array if get_config()["sparse_interface"] == "sparray" else sp.csr_matrix
