"""Matching of a model's support vectors and classes to the samples."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm._utils.text import format_list
from convexsvm.kernels.distances import group_duplicate_rows
from convexsvm.svm.validation import validate_vector

ZERO_WEIGHT_CLASS_MESSAGE = (
    "The fit gave a whole class no weight, which leaves scikit-learn's coefficients inconsistent "
    "with its classes_. Drop that class's samples, and fit again."
)
_RANGE_TOLERANCE = 1e-6  # of a feature's range
_MAX_ROUNDING_STEPS = 100


class DataMismatchError(Exception):
    """The model cannot have come from these data. The message is the evidence."""

    @property
    def finding(self) -> str:
        return f"The model was not fitted on these data: {self}"


def encode_classes(y: ArrayLike | None, classes: Array, sample_count: int) -> Array:
    """Return the index of each sample's label in the model's `classes`."""
    try:
        labels, codes = np.unique(validate_vector(y, "y", sample_count), return_inverse=True)
    except TypeError:
        raise DataMismatchError("y mixes label types, or has missing labels.") from None
    if labels.tolist() != classes.tolist():
        raise DataMismatchError(
            f"its classes are {format_list(classes.tolist(), repr)}, and y has "
            f"{format_list(labels.tolist(), repr)}."
        )
    return codes


def match_support_vectors(
    coefficients: Array,
    vectors: Matrix,
    vector_codes: Array,
    X: Matrix,
    codes: Array,
    weights: Array | None = None,
) -> Array:
    """Return the support vectors' coefficients, moved to the samples of equal value and class.

    Duplicate samples divide a coefficient in proportion to their weights. That leaves f as it
    is, and keeps every α within its bound if any assignment to those samples does.
    """
    sample_count = X.shape[0]
    stacked = sp.vstack([sp.csr_array(X), sp.csr_array(vectors)])
    all_codes = np.concatenate([codes, vector_codes])[:, None]
    groups = group_duplicate_rows(sp.hstack([stacked, all_codes]))
    sample_groups, vector_groups = groups[:sample_count], groups[sample_count:]
    weights = np.ones(sample_count) if weights is None else weights
    totals = vector_groups @ (weights @ sample_groups)
    if missing_count := np.count_nonzero(totals == 0):
        raise DataMismatchError(
            f"no sample has the features and class of {missing_count:,} of its {len(totals):,} "
            "support vectors. Pass the samples, labels and weights of the fit, with the same "
            "preprocessing."
        )
    return weights * ((coefficients / totals) @ vector_groups @ sample_groups.T)


def is_equal_to_rounding(samples: Matrix, vectors: Matrix, precision: float) -> bool:
    """Return whether they differ only as a step's `fit_transform` and `transform` may."""
    high, low = (to_dense(reduce(axis=0)).ravel() for reduce in (vectors.max, vectors.min))
    rounding = _MAX_ROUNDING_STEPS * precision * max(high.max(), -low.min())
    differences = to_dense(abs(samples - vectors).max(axis=0)).ravel()
    return bool((differences <= _RANGE_TOLERANCE * (high - low) + rounding).all())


def replace_samples(X: Matrix, indices: Array, vectors: Matrix) -> Matrix:
    """Return X with `vectors` at `indices`."""
    order = np.arange(X.shape[0])
    order[indices] = len(order) + np.arange(len(indices))
    return (sp.vstack([X, vectors], "csr") if is_sparse(X) else np.vstack([X, vectors]))[order]
