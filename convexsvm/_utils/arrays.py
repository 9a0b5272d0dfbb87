"""Array type aliases, rounding constants, and operations common to dense and sparse matrices."""

from typing import Any, TypeIs

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]
type Matrix = Array | sp.csr_array

EPS = float(np.finfo(float).eps)
# A sum at most this fraction of the sum of its absolute terms is indistinguishable from 0.
ROUNDING_TOLERANCE = 32 * EPS
DENSE_TYPES = frozenset({np.ndarray, np.float64})


def is_sparse(matrix: object) -> TypeIs[sp.csr_array]:
    """Return `scipy.sparse.issparse(matrix)`, skipping its slow ABC check for dense arrays."""
    return type(matrix) not in DENSE_TYPES and sp.issparse(matrix)


def to_dense(matrix: Matrix | ArrayLike) -> Array:
    if type(matrix) is np.ndarray:
        return matrix
    return matrix.toarray() if is_sparse(matrix) else np.asarray(matrix)


def compute_absolute(matrix: Matrix) -> Matrix:
    """Return |matrix|. A sparse result shares its index arrays, which `abs` would copy."""
    if not is_sparse(matrix):
        return abs(matrix)
    if matrix.data.min(initial=0) == 0:
        return matrix
    return sp.csr_array((abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
