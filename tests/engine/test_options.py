"""Warm starts, time limits, progress reports and determinism."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from engine.problems import compute_true_gap, make_blobs, make_nu_qp, make_slack_qp

from convexsvm.engine import decomposition, monitor, solve
from convexsvm.kernels import backend

each_kernel = pytest.mark.parametrize("kernel", ["linear", "rbf"])


@pytest.mark.parametrize("C", [0.3, 1.3])
def test_warm_start_in_C_begins_near_optimum(C):
    qp = make_slack_qp(*make_blobs(3000, 4), 1.0, "rbf")
    new_qp = replace(qp, upper=C * qp.upper)
    warm, cold = solve(new_qp, start=solve(qp)), solve(new_qp)
    assert compute_true_gap(new_qp, warm) < 1e-10
    assert abs(qp.gram @ qp.compute_coefficients(warm.alpha - cold.alpha)).max() < 1e-8
    assert warm.history[0][0] > 0.8 * cold.history[-1][0] > cold.history[0][0]


@pytest.mark.parametrize("nu", [0.5, 0.8])
def test_warm_start_in_nu_begins_nearer_to_optimum(nu):
    qp = make_nu_qp(*make_blobs(1500, 4), 0.6, "rbf")
    new_qp = replace(qp, mass=nu)
    warm, cold = solve(new_qp, start=solve(qp)), solve(new_qp)
    assert compute_true_gap(new_qp, warm) < 1e-10
    assert warm.history[0][0] > cold.history[0][0]


@each_kernel
def test_time_limit_returns_feasible_point_with_true_gap(kernel):
    qp = make_slack_qp(*make_blobs(2001, 4), 1.0, kernel)
    solution = solve(qp, time_limit=0)
    assert solution.status == "stopped"
    assert solution.gap == pytest.approx(compute_true_gap(qp, solution), rel=1e-6)


@each_kernel
def test_progress_is_reported_and_keyboard_interrupt_propagates(kernel):
    qp, gaps = make_slack_qp(*make_blobs(2000, 4), 1.0, kernel), []
    solve(qp, progress=gaps.append)
    assert gaps[0] > 1e-2 > 1e-8 > gaps[-1]

    def raise_interrupt(gap):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(qp, progress=raise_interrupt)


@each_kernel
def test_results_are_bitwise_reproducible(kernel):
    first, second = (solve(make_slack_qp(*make_blobs(2500, 6), 1.0, kernel)) for _ in range(2))
    assert np.array_equal(first.alpha, second.alpha)


def test_time_limit_includes_final_product(monkeypatch):
    """The clock advances by one second per million float64 entries, or two million float32."""
    clock, accumulate = SimpleNamespace(seconds=0.0), backend.accumulate_product

    def accumulate_and_advance_clock(kernel, A, rows, B, columns, V, out, offset, is_symmetric):
        column_count = offset + len(rows) / 2 if is_symmetric else len(columns)
        clock.seconds += len(rows) * column_count * out.itemsize / 8e6
        accumulate(kernel, A, rows, B, columns, V, out, offset, is_symmetric)

    monkeypatch.setattr(backend, "accumulate_product", accumulate_and_advance_clock)
    monkeypatch.setattr(backend, "map_parallel", lambda function, items: list(map(function, items)))
    for module in decomposition, monitor:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    solution = solve(make_slack_qp(*make_blobs(6000, 20), 1.0, "rbf"), time_limit=20)
    assert solution.status == "stopped"
    assert 12 < clock.seconds <= 22
