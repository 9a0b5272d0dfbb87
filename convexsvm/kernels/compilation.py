"""When to switch from NumPy to the compiled loops: once NumPy has taken as long as loading them.

The times are estimates from the problem sizes, so a script makes the same choices on each run
with the same disk cache. The one policy serves `solve`, `sweep`, the estimators and prediction.
"""

import math
import os
from functools import cache
from pathlib import Path

# The SIMD loops cannot run as plain Python. Reading numba.config instead would import numba.
IS_JIT_ENABLED = os.environ.get("NUMBA_DISABLE_JIT", "") in ("", "0")
MIN_COMPILED_SAMPLES = 100  # with fewer, the compiled loops gain too little
MAX_NUMPY_SAMPLES = 1000  # with more, forming and factorising K takes too long
LOAD_SECONDS, COMPILE_SECONDS = 0.5, 6.0
SOLVE_OVERHEAD_SECONDS, SOLVE_SECONDS_PER_ENTRY = 4e-3, 8e-8
PRODUCT_SECONDS_PER_ENTRY = 1.5e-8

_numpy_seconds = 0.0  # infinite once the solver's loops are loaded


def should_compile_solver(sample_count: int) -> bool:
    """Return whether a problem of `sample_count` samples should use the compiled loops."""
    if sample_count > MAX_NUMPY_SAMPLES:
        return IS_JIT_ENABLED
    return sample_count >= MIN_COMPILED_SAMPLES and _is_loading_repaid()


def should_compile_product(entry_count: int) -> bool:
    """Count a product over `entry_count` kernel entries, and return whether to compile it."""
    if entry_count < MIN_COMPILED_SAMPLES**2:
        return False
    _add_numpy_seconds(PRODUCT_SECONDS_PER_ENTRY * entry_count)
    return _is_loading_repaid()


def record_numpy_solve(sample_count: int) -> None:
    """Count a solve in NumPy that the compiled loops could have made faster."""
    if sample_count >= MIN_COMPILED_SAMPLES:
        _add_numpy_seconds(SOLVE_OVERHEAD_SECONDS + SOLVE_SECONDS_PER_ENTRY * sample_count**2)


def record_compiled_solve() -> None:
    """Record that the solver's loops are loaded, so that later problems can use them at no cost."""
    _add_numpy_seconds(math.inf)


def _add_numpy_seconds(seconds: float) -> None:
    global _numpy_seconds
    _numpy_seconds += seconds


def _is_loading_repaid() -> bool:
    if not IS_JIT_ENABLED or _numpy_seconds < LOAD_SECONDS:
        return False
    return _numpy_seconds >= COMPILE_SECONDS or _is_cached_on_disk()


@cache
def _is_cached_on_disk() -> bool:
    """Return whether an earlier process left compiled loops in numba's cache directory."""
    from convexsvm.kernels import loops  # imports numba

    directory = loops.accumulate_product.stats.cache_path  # type: ignore[attr-defined]
    return directory is not None and any(Path(directory).glob("loops.*.nbi"))
