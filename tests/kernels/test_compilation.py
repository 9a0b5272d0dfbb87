"""The policy for switching from NumPy to the compiled loops."""

import numpy as np
import pytest

import convexsvm as cs
from convexsvm.estimators import SVC
from convexsvm.kernels import RBF, Gram, compilation

X = np.random.default_rng(0).normal(size=(1100, 3))
y = np.sign(X[:, 0] * X[:, 1])


@pytest.mark.parametrize(("is_cached", "expected"), [(True, 6), (False, 72)])
def test_switch_waits_longer_without_disk_cache(is_cached, expected, monkeypatch):
    monkeypatch.setattr(compilation, "_is_cached_on_disk", lambda: is_cached)
    solve_count = 0
    while not compilation.should_compile_solver(1000):
        compilation.record_numpy_solve(1000)
        solve_count += 1
    assert solve_count == expected


@pytest.mark.parametrize(
    "run",
    [
        lambda: cs.slack_svm(X[:120], y[:120], kernel="rbf").solve(),
        lambda: cs.sweep(cs.slack_svm(X[:120], y[:120], kernel="rbf"), C=[1]),
        lambda: SVC().fit(X[:120], y[:120]),
        lambda: SVC(kernel="linear").fit(X[:120], X[:120].argmax(axis=1)),
        lambda: Gram(RBF(1.0), X[:120]).multiply_cross(X, y[:120]),
    ],
    ids=["solve", "sweep", "fit", "linear pairs", "prediction"],
)
def test_every_entry_point_counts_towards_switch(run, monkeypatch):
    monkeypatch.setattr(compilation, "_numpy_seconds", compilation.COMPILE_SECONDS - 1e-3)
    monkeypatch.setattr(compilation, "_is_cached_on_disk", lambda: False)
    gram = Gram(RBF(1.0), X[:120])
    assert not gram.compiled
    run()
    assert gram.compiled


def test_loaded_loops_serve_small_problems_but_not_tiny_ones():
    cs.slack_svm(X, y, kernel="rbf").solve()
    assert Gram(RBF(1.0), X[:100]).compiled
    assert not Gram(RBF(1.0), X[:99]).compiled
    assert not Gram(RBF(1.0), X, compiled=False).compiled
    assert compilation._is_cached_on_disk.__wrapped__()
