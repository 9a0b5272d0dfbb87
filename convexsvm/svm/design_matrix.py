"""The matrix X or K of a decision function, and its centred version.

Far from the origin Xw and b cancel, and rounding b alone changes the objective. Arithmetic
therefore uses X − centre with the offset b + wᵀcentre, which is the same problem if b is free.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm.errors import InputError
from convexsvm.kernels import Gram, Linear, Precomputed, resolve_kernel
from convexsvm.kernels.functions import KernelLike
from convexsvm.kernels.regularization import regularize_rounded_kernel
from convexsvm.svm.operators import FeatureOperator, KernelOperator
from convexsvm.svm.training_data import TrainingData

_MAX_DENSIFIED_ENTRIES = 100_000  # up to this size, sparse arithmetic is mostly overhead
_QUARTILE_SAMPLE_COUNT = 200


class DesignMatrix:
    """X under the linear kernel, and K under any other or if `is_expansion` is set."""

    def __init__(
        self, data: TrainingData, kernel: KernelLike, has_offset: bool, is_expansion: bool
    ) -> None:
        self.kernel_argument = kernel  # before gamma="scale" is resolved
        self.kernel = resolve_kernel(kernel, data.X, data.weights)
        self.gram = Gram(self.kernel, data.X)
        self.diagonal_shift = 0.0
        try:
            self.is_psd_verified = self.gram.check_psd()
        except InputError:
            repair = isinstance(self.kernel, Precomputed) and regularize_rounded_kernel(data.X)
            if not repair:
                raise
            self.gram, self.diagonal_shift = Gram(self.kernel, repair[0]), repair[1]
            self.is_psd_verified = self.gram.check_psd()
        self.is_adjusted = self.gram.X is not data.X
        self.has_offset = has_offset
        self.is_linear = isinstance(self.kernel, Linear)
        self.is_expansion = is_expansion or not self.is_linear

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What a certificate must say about K."""
        adjustment = (
            "K is positive semidefinite only to its own precision, so this is the problem for "
            f"(K + K.T)/2 with {self.diagonal_shift:.2g} added to its diagonal."
        )
        assumption = "K is too large to test: that it is semidefinite is assumed."
        return (adjustment,) * self.is_adjusted + (assumption,) * (not self.is_psd_verified)

    @cached_property
    def centre(self) -> Array | None:
        """The median of each feature that is further from 0 than its spread, or None if none is.

        A median is one of the data, so subtracting it is exact for nearby values. It is 0 for a
        feature that is mostly 0, so sparse data stay sparse.
        """
        if not (self.has_offset and self.is_linear):
            return None
        samples = _subsample(self._features)
        columns: Array | slice = slice(None)
        if is_sparse(samples):
            nonzero_counts = np.bincount(samples.indices, minlength=samples.shape[1])
            columns = 2 * nonzero_counts > samples.shape[0]
        ordered = np.sort(to_dense(samples[:, columns]), axis=0)
        low, median, high = _get_quartiles(ordered)
        # An indicator that is mostly 1 has no interquartile range, but needs no centring.
        is_zero = ordered == 0
        is_indicator = is_zero.any(axis=0) & (is_zero | (ordered == median)).all(axis=0)
        centre = np.zeros(samples.shape[1])
        centre[columns] = np.where((abs(median) > (high - low) / 2) & ~is_indicator, median, 0.0)
        return centre if centre.any() else None

    @cached_property
    def centred_gram(self) -> Gram:
        if not self.is_linear:
            return self.gram
        return Gram(self.kernel, subtract_centre(self._features, self.centre))

    def create_operator(self, is_centred: bool) -> FeatureOperator | KernelOperator:
        """Return the operator that replaces X or K when an expression is evaluated."""
        gram = self.centred_gram if is_centred else self.gram
        return KernelOperator(gram) if self.is_expansion else FeatureOperator(gram.X)

    def compute_score_at_centre(self, coefficients: Array) -> np.longdouble:
        """Return wᵀcentre, in extended precision because it is about to cancel."""
        if self.centre is None:
            return np.longdouble(0)
        w = self.centred_gram.X.T @ coefficients if self.is_expansion else coefficients
        return np.longdouble(self.centre.astype(np.longdouble) @ w)

    def compute_scores(self, X: Matrix, coefficients: Array, is_centred: bool) -> Array:
        """Return f without its offset, at the samples X."""
        gram = self.gram
        if is_centred:
            gram, X = self.centred_gram, subtract_centre(X, self.centre)
        return gram.multiply_cross(X, coefficients) if self.is_expansion else X @ coefficients

    @cached_property
    def _features(self) -> Matrix:
        X = self.gram.X
        return to_dense(X) if X.shape[0] * X.shape[1] <= _MAX_DENSIFIED_ENTRIES else X


def compute_target_centre(targets: Array) -> float:
    """Return the median target if it is further from 0 than the interquartile range, else 0."""
    low, median, high = _get_quartiles(np.sort(_subsample(targets)))
    return float(median) if abs(median) > high - low else 0.0


def subtract_centre(X: Matrix, centre: Array | None) -> Matrix:
    """Return X − centre, which is sparse if X is."""
    if centre is None:
        return X
    if not is_sparse(X):
        return X - centre
    sample_count, row = X.shape[0], sp.csr_array(centre[None])
    indptr = np.arange(0, sample_count * row.nnz + 1, row.nnz, dtype=X.indptr.dtype)
    data, indices = np.tile(row.data, sample_count), np.tile(row.indices, sample_count)
    return X - sp.csr_array((data, indices, indptr), X.shape)


def _subsample(samples: Matrix) -> Matrix:
    return samples[:: max(1, samples.shape[0] // _QUARTILE_SAMPLE_COUNT)]


def _get_quartiles(ordered: Array) -> list[Array]:
    return [ordered[len(ordered) * quarter // 4] for quarter in (1, 2, 3)]
