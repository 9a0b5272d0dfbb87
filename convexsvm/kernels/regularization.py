"""Repair of a precomputed kernel matrix that is positive semidefinite only to its own precision."""

import numpy as np
from scipy import linalg

from convexsvm._utils.arrays import Array, Matrix, to_dense
from convexsvm.kernels.gram import FLOAT32_PSD_TOLERANCE, MAX_PSD_TEST_SAMPLES, PSD_SUBSAMPLE_SIZE

_TEXT_PSD_TOLERANCE = 5e-6  # the relative error of the 6 digits of printf's %g
_MAX_TEXT_DIGITS = 9  # enough to print any float32
_SAMPLED_ENTRY_COUNT = 1000


def regularize_rounded_kernel(matrix: Matrix) -> tuple[Array, float] | None:
    """Return (K + Kᵀ)/2 + δI and δ, or None unless the rounding of K explains its defect."""
    K = to_dense(matrix)
    tolerance = _estimate_precision(K)
    if not tolerance or abs(K - K.T).max() > tolerance * abs(K).max():
        return None
    K = (K + K.T) / 2
    step = 1 if len(K) <= MAX_PSD_TEST_SAMPLES else len(K) // PSD_SUBSAMPLE_SIZE
    smallest, largest = linalg.eigvalsh(K[::step, ::step])[[0, -1]]
    if smallest < -tolerance * largest:
        return None
    # The norm of the rounding errors grows at most in proportion to the order of the matrix.
    shift = max(-float(smallest), 0.0) * (1.01 if step == 1 else 2 * step)
    K[np.diag_indices(len(K))] += shift
    return K, shift


def _estimate_precision(K: Array) -> float:
    """Return the relative tolerance of float32 values or short decimals, and 0 for any others."""
    with np.errstate(over="ignore"):
        if np.array_equal(K, K.astype(np.float32)):
            return FLOAT32_PSD_TOLERANCE
    sample = K.flat[:: 1 + K.size // _SAMPLED_ENTRY_COUNT].tolist() + K[0].tolist()
    is_short = all(float(f"{entry:.{_MAX_TEXT_DIGITS}g}") == entry for entry in sample)
    return _TEXT_PSD_TOLERANCE if is_short else 0.0
