"""Conversion of a user's arrays to float64, with errors that name the offending entry."""

from typing import Protocol, runtime_checkable

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix, is_sparse
from convexsvm.errors import InputError

MAX_MAGNITUDE = 1e100  # its square, times C and the sample count, must be finite in float64


@runtime_checkable
class Table(Protocol):
    """A DataFrame of pandas or a similar library."""

    @property
    def columns(self) -> list[object]: ...

    def __getitem__(self, key: object) -> ArrayLike: ...


type MatrixLike = ArrayLike | sp.sparray | sp.spmatrix | Table


def validate_features(X: MatrixLike) -> Matrix:
    """Return X as a two-dimensional float64 array, or as a CSR array if it is sparse."""
    try:
        matrix = validate_finite(X, "X")
    except InputError:
        if isinstance(X, Table):  # repeat the check by column, so that the error names one
            for name in X.columns:
                validate_finite(X[name], f"X's column {name!r}")
        raise
    if matrix.ndim != 2:
        raise InputError(
            f"X must have shape (sample_count, feature_count); got {matrix.shape}. "
            "Use X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one sample."
        )
    if 0 in matrix.shape:
        raise InputError(f"X is empty: its shape is {matrix.shape}.")
    return matrix


def validate_finite(values: MatrixLike, name: str) -> Matrix:
    """Return `values` as float64, if every entry is real and at most MAX_MAGNITUDE."""
    try:
        array = _convert_to_float(values)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must contain only real numbers ({error}). Encode text and dates as numbers, "
            "drop or impute missing values, and give every sample the same length."
        ) from None
    entries = get_entries(array)
    squared_norm = np.einsum("i,i", entries.ravel(), entries.ravel())  # one pass, and no copy
    if squared_norm < MAX_MAGNITUDE**2 or (abs(entries) <= MAX_MAGNITUDE).all():
        return array

    first = np.flatnonzero(~(abs(entries) <= MAX_MAGNITUDE))[0]
    if is_sparse(array):
        index = [axis[first] for axis in array.tocoo().coords]
    else:
        index = list(np.unravel_index(first, array.shape))
    location, value = ", column ".join(map(str, index)), entries.flat[first]
    remedy = "Rescale it." if np.isfinite(value) else "Drop that sample, or impute the value."
    shown = "NaN" if np.isnan(value) else f"{value:g}"
    raise InputError(f"{name} contains {shown} at row {location}. {remedy}")


def validate_vector(values: ArrayLike | None, name: str, sample_count: int) -> Array:
    """Return `values`, of any dtype, as an array of shape (sample_count,)."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries. Drop those samples, or impute the values.")
    entries = np.asarray(values)
    if entries.dtype.kind == "U" and isinstance(values, list | tuple):
        original = np.array(values, dtype=object)  # np.asarray turns a NaN among strings to "nan"
        entries = entries if (entries == original).all() else original
    if entries.shape[1:] == (1,):
        entries = entries[:, 0]
    if entries.ndim != 1:
        raise InputError(f"{name} must have one value per sample; got shape {entries.shape}.")
    if len(entries) != sample_count:
        raise InputError(f"X has {sample_count} samples but {name} has {len(entries)}.")
    return entries


def get_entries(matrix: Matrix) -> Array:
    """Return the stored entries of a dense or sparse matrix."""
    return matrix.data if is_sparse(matrix) else matrix


def _convert_to_float(values: MatrixLike) -> Matrix:
    if sp.issparse(values):
        array = sp.csr_array(values)
        if not array.has_canonical_format:
            array = array.copy()
            array.sum_duplicates()
    elif isinstance(values, np.ma.MaskedArray):
        array = np.ma.filled(values.astype(float), np.nan)
    else:
        array = np.asarray(values, order="C")
    if array.dtype.kind in "cmM":
        raise TypeError(f"its dtype is {array.dtype}")
    return array.astype(float, copy=False)
