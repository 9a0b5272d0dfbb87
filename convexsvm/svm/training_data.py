"""Validated samples, targets and sample weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix, to_dense
from convexsvm.errors import InputError
from convexsvm.svm.validation import (
    MAX_MAGNITUDE,
    MatrixLike,
    Table,
    get_entries,
    validate_features,
    validate_finite,
    validate_vector,
)

type Task = Literal["classification", "regression", "one-class"]

_SUBSAMPLE_SIZE = 100
_STANDARDIZED_RANGE = 0.05, 50  # of a feature's largest absolute value


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A private float64 copy of the user's data."""

    X: Matrix
    targets: Array  # ±1 for classification, and all 1 for a one-class task
    classes: Array | None  # the user's labels for −1 and +1
    weights: Array | None
    feature_names: tuple[object, ...] | None

    @classmethod
    def from_arrays(
        cls,
        task: Task,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        copy: bool = True,
    ) -> Self:
        """Validate and copy the arguments, X only with `copy`. A one-class task ignores `y`."""
        matrix = validate_features(X)
        sample_count, entries = matrix.shape[0], get_entries(matrix)
        magnitude = abs(entries[:_SUBSAMPLE_SIZE]).max(initial=0)
        if magnitude < 1 / MAX_MAGNITUDE:
            magnitude = abs(entries).max(initial=0)
        if 0 < magnitude < 1 / MAX_MAGNITUDE:
            raise InputError(f"X's largest entry, {magnitude:g}, underflows if squared. Rescale X.")
        weights = None if sample_weight is None else _validate_weights(sample_weight, sample_count)

        classes, targets = None, np.ones(sample_count)
        if task != "one-class":
            values = validate_vector(y, "y", sample_count)
            if task == "regression":
                targets = validate_finite(values, "y").copy()
            else:
                classes, targets = _encode_labels(values, weights)
        names = tuple(X.columns) if isinstance(X, Table) else None
        return cls(matrix.copy() if copy else matrix, targets, classes, weights, names)

    @property
    def sample_count(self) -> int:
        return self.X.shape[0]

    @property
    def total_weight(self) -> float:
        return self.sample_count if self.weights is None else float(self.weights.sum())

    @property
    def weighted_samples(self) -> Array | slice:
        """An index that selects the samples with a positive weight."""
        return slice(None) if self.weights is None else np.flatnonzero(self.weights)

    @cached_property
    def is_standardized(self) -> bool:
        """Whether a subsample's non-zero entries are of order 1 in every feature."""
        subsample = self.X[:: max(1, self.sample_count // _SUBSAMPLE_SIZE)]
        maxima = to_dense(abs(subsample).max(axis=0))
        low, high = _STANDARDIZED_RANGE
        return bool(((maxima == 0) | ((low <= maxima) & (maxima <= high))).all())

    def validate_new_samples(self, X: MatrixLike) -> Matrix:
        """Return the samples to predict, with their features in the training order."""
        names = self.feature_names
        if names is not None and isinstance(X, Table) and tuple(X.columns) != names:
            if missing := [name for name in names if name not in X.columns]:
                raise InputError(f"X lacks the column {missing[0]!r}, which the fit used.")
            X = X[list(names)]
        matrix = validate_features(X)
        if matrix.shape[1] != self.X.shape[1]:
            raise InputError(
                f"X has {matrix.shape[1]} columns, but the fit used {self.X.shape[1]}. "
                "Pass the same columns, in the same order."
            )
        return matrix


def _validate_weights(sample_weight: ArrayLike, sample_count: int) -> Array:
    values = validate_vector(sample_weight, "sample_weight", sample_count)
    weights = validate_finite(values, "sample_weight").copy()
    if weights.min() < 0 or not weights.any():
        raise InputError(
            f"sample_weight must be 0 or more, and not all 0; its minimum is {weights.min():g}."
        )
    return weights


def _encode_labels(labels: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the two classes in sorted order, and each label as ±1."""
    try:
        classes = np.unique(labels)
    except TypeError:
        raise InputError(
            "y mixes label types, or has missing labels. Drop unlabelled samples, and use one type."
        ) from None
    if any(isinstance(label, float | np.floating) and not np.isfinite(label) for label in classes):
        raise InputError("y contains NaN or inf. Drop the unlabelled samples.")
    if len(classes) == 1:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}; two are required.")
    if len(classes) > 2:
        raise InputError(
            f"y has {len(classes)} classes, but an SVM separates two. Keep two, use y == label "
            "for one against the rest, or use convexsvm.estimators.SVC."
        )
    signs = np.where(labels == classes[1], 1.0, -1.0)
    if weights is not None and np.ptp(signs[weights > 0]) == 0:
        raise InputError("y has only one class with sample_weight > 0; two are required.")
    return classes, signs
