"""A thread pool for the compiled loops, and a limit on BLAS threads, which compete with it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import batched
from typing import NamedTuple

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

DEFAULT_MAX_THREADS = 16
ITEMS_PER_THREAD = 16  # in a batch of `imap_parallel`, at whose end some threads are idle
# joblib and Dask set this variable in their workers, so that the cores are not oversubscribed.
_REQUESTED_THREADS = os.environ.get("OMP_NUM_THREADS", "")
_MAX_THREADS = int(_REQUESTED_THREADS) if _REQUESTED_THREADS.isdecimal() else DEFAULT_MAX_THREADS
THREAD_COUNT = max(1, min(_MAX_THREADS, os.process_cpu_count() or 1))


class _Scope(NamedTuple):
    """A BLAS library's thread count: that of one thread, or of the process if `thread` is None."""

    library: LibController
    thread: int | None


class _Limit(NamedTuple):
    original_count: int
    references: set[object]  # one for each open `limit_blas_threads` context


_limits: dict[_Scope, _Limit] = {}
_limits_lock = threading.RLock()
_is_in_parallel_task = ContextVar("is_in_parallel_task", default=False)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside the context.

    The limit is reference-counted, so contexts may overlap across threads: the last to exit
    restores the thread count. A forked child starts with the count restored.
    """
    scopes, reference = [_get_scope(library) for library in _find_blas_libraries()], object()
    try:
        with _limits_lock:
            for scope in scopes:
                if scope not in _limits:
                    _limits[scope] = _Limit(scope.library.num_threads, set())
                    _set_thread_count(scope.library, 1)
                _limits[scope].references.add(reference)
        yield
    finally:
        with _limits_lock:
            for scope in _limits.keys() & scopes:
                _limits[scope].references.discard(reference)
                if not _limits[scope].references:
                    _remove_limit(scope)


def map_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function(item)` for each item, computed on the thread pool.

    The calling thread takes items too, so it handles KeyboardInterrupt between two of them. A
    nested call runs serially, since the cores are already busy.
    """
    if len(items) == 1 or _is_in_parallel_task.get():
        return [function(item) for item in items]
    pending = list(reversed(range(len(items))))
    results: dict[int, R] = {}

    def process_items() -> None:
        _is_in_parallel_task.set(True)
        while True:
            try:
                index = pending.pop()
            except IndexError:
                return
            results[index] = function(items[index])

    futures = [
        _get_pool().submit(copy_context().run, process_items)  # the context holds np.errstate
        for _ in range(min(THREAD_COUNT, len(items)) - 1)
    ]
    try:
        copy_context().run(process_items)
    finally:
        pending.clear()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(items))]


def imap_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield the results of `map_parallel` in order, holding only a few per thread in memory."""
    for batch in batched(items, ITEMS_PER_THREAD * THREAD_COUNT, strict=False):
        yield from map_parallel(function, batch)


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="convexsvm")


@cache
def _find_blas_libraries() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _get_scope(library: LibController) -> _Scope:
    is_per_thread = library.internal_api == "mkl" or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )
    return _Scope(library, threading.get_ident() if is_per_thread else None)


def _set_thread_count(library: LibController, count: int) -> None:
    if library.num_threads != count:
        library.set_num_threads(count)
        # Otherwise threadpoolctl ignores every other thread's calls while this thread is alive.
        OpenBLASController.clear_controlling_thread()


def _remove_limit(scope: _Scope) -> None:
    if scope.library.num_threads == 1:  # any other count was set by the user in the meantime
        _set_thread_count(scope.library, _limits[scope].original_count)
    del _limits[scope]


def _reset_after_fork() -> None:
    """Drop the parent's pool and limits: the threads that own them do not exist in the child."""
    _limits_lock.release()
    _get_pool.cache_clear()
    for scope in list(_limits):
        if scope.thread in (None, threading.get_ident()):
            _remove_limit(scope)
    _limits.clear()


if hasattr(os, "register_at_fork"):  # absent on Windows
    # The forking thread holds the lock, so the child never inherits it from another thread.
    os.register_at_fork(
        before=_limits_lock.acquire,
        after_in_parent=_limits_lock.release,
        after_in_child=_reset_after_fork,
    )
