"""The BLAS thread limit and the thread pool, under concurrent threads and fork."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from threadpoolctl import OpenBLASController, threadpool_limits

from convexsvm._utils import threads
from convexsvm.estimators import SVC

ORIGINAL_COUNT = 3
TIMEOUT = 60
allow_fork_with_threads = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def get_thread_counts():
    return {
        library.num_threads
        for library in threads._find_blas_libraries()
        if getattr(library, "threading_layer", None) != "disabled"  # as in SCS's OpenBLAS
    }


@pytest.fixture(autouse=True)
def multithreaded_blas():
    get_thread_counts()  # loads SciPy's BLAS
    with threadpool_limits(ORIGINAL_COUNT, user_api="blas"):
        OpenBLASController.clear_controlling_thread()  # as in a process that never set a limit
        yield


@contextmanager
def enter_in_other_thread(context):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(context.__enter__).result()
        try:
            yield
        finally:
            executor.submit(context.__exit__, None, None, None).result()


def assert_passes_in_forked_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(TIMEOUT)
    child.kill()
    assert child.exitcode == 0


def assert_limit_is_applied_and_restored():
    assert get_thread_counts() == {ORIGINAL_COUNT}
    with threads.limit_blas_threads():
        assert get_thread_counts() == {1}
    assert get_thread_counts() == {ORIGINAL_COUNT}


def test_limit_is_restored_after_exception():
    with pytest.raises(KeyboardInterrupt), threads.limit_blas_threads():
        raise KeyboardInterrupt
    assert_limit_is_applied_and_restored()


def test_last_overlapping_context_restores_thread_count():
    first = threads.limit_blas_threads()
    first.__enter__()
    with enter_in_other_thread(threads.limit_blas_threads()):
        first.__exit__(None, None, None)
        assert get_thread_counts() == {1}
    assert get_thread_counts() == {ORIGINAL_COUNT}


def test_per_thread_library_is_restored_in_each_thread(monkeypatch):
    class PerThreadLibrary(threading.local):
        internal_api, num_threads = "mkl", ORIGINAL_COUNT

        def set_num_threads(self, count):
            self.num_threads = count

    libraries = [PerThreadLibrary()]
    monkeypatch.setattr(threads, "_find_blas_libraries", lambda: libraries)
    with enter_in_other_thread(threads.limit_blas_threads()):
        assert_limit_is_applied_and_restored()


def test_threaded_fits_restore_thread_count():
    X = np.random.default_rng(0).normal(size=(80, 5))
    y = np.sign(X[:, 0] + X[:, 1] ** 2 - 1)
    for _ in range(5):
        with joblib.parallel_config(backend="threading"):
            cross_val_score(SVC(), X, y, cv=6, n_jobs=2, error_score="raise")
        assert get_thread_counts() == {ORIGINAL_COUNT}


def test_concurrent_first_fits_of_one_shape_match_serial_fits():
    X = np.random.default_rng(0).normal(size=(60, 7))
    y = np.sign(X[:, 0] + X[:, 1] ** 2 - 1)
    sample_counts = np.repeat(range(40, 60), 2)

    def fit_intercept(sample_count):
        return SVC().fit(X[:sample_count], y[:sample_count]).intercept_[0]

    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as executor:
            intercepts = list(executor.map(fit_intercept, sample_counts))
    finally:
        sys.setswitchinterval(original_interval)
    assert intercepts == list(map(fit_intercept, sample_counts))


@allow_fork_with_threads
def test_forked_child_has_original_thread_count():
    with enter_in_other_thread(threads.limit_blas_threads()), threads.limit_blas_threads():
        assert_passes_in_forked_child(assert_limit_is_applied_and_restored)
        assert get_thread_counts() == {1}


@allow_fork_with_threads
def test_fork_while_other_thread_holds_lock_does_not_deadlock():
    is_locked = threading.Event()

    def hold_lock():
        with threads._limits_lock:
            is_locked.set()
            threading.Event().wait(0.3)

    threading.Thread(target=hold_lock).start()
    is_locked.wait()
    assert_passes_in_forked_child(assert_limit_is_applied_and_restored)


@allow_fork_with_threads
def test_forked_child_has_its_own_pool(monkeypatch):
    monkeypatch.setattr(threads, "THREAD_COUNT", 2)

    def assert_items_run_concurrently():
        barrier = threading.Barrier(2, timeout=TIMEOUT / 2)
        assert sorted(threads.map_parallel(lambda _: barrier.wait(), range(2))) == [0, 1]

    assert_items_run_concurrently()
    assert_passes_in_forked_child(assert_items_run_concurrently)
