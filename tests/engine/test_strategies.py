"""Which methods run, and the fallbacks between them.

A later stage can hide a broken earlier one, so these tests assert the calls as well as the result.
"""

from functools import partial

import numpy as np
import pytest
from engine.problems import (
    QP_FACTORIES,
    assert_optimal,
    compute_objectives,
    make_blobs,
    make_slack_qp,
    make_wide_sparse_data,
)

from convexsvm.engine import (
    active_set,
    cache,
    coordinate_descent,
    decomposition,
    interior_point,
    polish,
    reduced_kkt,
    screening,
    smo_polishing,
    smo_variables,
    solve,
    strategies,
)
from convexsvm.engine.active_set import run_active_set
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.standard_form import StandardForm
from convexsvm.kernels import RBF, Custom, Gram
from convexsvm.kernels.backend import CompiledBackend


@pytest.fixture
def spy(monkeypatch):
    """Return a function that wraps `owner.name`, and returns the list of its calls' results."""

    def record_results(owner, name):
        function, results = getattr(owner, name), []

        def wrapper(*args, **kwargs):
            results.append(function(*args, **kwargs))
            return results[-1]

        monkeypatch.setattr(owner, name, wrapper)
        return results

    return record_results


@pytest.mark.parametrize("formulation", sorted(QP_FACTORIES.keys() - {"squared hinge", "ridge"}))
def test_admm_and_polishing_solve_medium_problems(formulation, spy):
    interior_point_results = spy(strategies, "run_interior_point")
    qp = QP_FACTORIES[formulation](*make_blobs(301, 3), "rbf")
    solution = solve(qp)
    assert_optimal(qp, solution)
    assert not interior_point_results
    optimum, (lower, upper) = compute_objectives(qp, solution)[0], np.transpose(solution.history)
    assert lower.max() - 1e-12 * abs(optimum) <= optimum <= upper.min() + 1e-12 * abs(optimum)


def test_failed_polishing_after_admm_falls_back_to_interior_point(monkeypatch, spy):
    qp = make_slack_qp(*make_blobs(301, 3), 1000.0, "rbf")
    monkeypatch.setattr(
        strategies, "run_admm", lambda problem, _: problem.make_iterate(qp.upper / 2)
    )
    interior_point_results = spy(strategies, "run_interior_point")
    polishing_results = spy(strategies, "run_active_set")
    assert_optimal(qp, solve(qp))
    assert len(interior_point_results) == 1
    assert [converged for _, converged in polishing_results] == [False, True]


def test_smo_finishes_alone_if_too_many_variables_are_free(monkeypatch, spy):
    monkeypatch.setattr(strategies, "MAX_FREE_VARIABLES", 10)
    monkeypatch.setattr("convexsvm.engine.active_set.ReducedKKTSystem", None)  # polishing raises
    smo_results = spy(decomposition.Decomposition, "run")
    qp = make_slack_qp(*make_blobs(1200, 10), 1.0, "rbf")
    assert_optimal(qp, solve(qp), max_gap=1e-9)
    assert len(smo_results) > 1


def test_smo_iteration_limit_falls_back_to_interior_point(spy):
    smo_results = spy(decomposition.Decomposition, "run")
    interior_point_results = spy(strategies, "run_interior_point")
    qp = make_slack_qp(*make_blobs(1100, 4), 1e4, "poly")
    assert_optimal(qp, solve(qp), max_gap=1e-8)
    assert len(smo_results) == 1
    assert interior_point_results


@pytest.mark.parametrize("formulation", ["slack", "no offset", "nu", "regression"])
def test_smo_on_working_sets_with_shrinking_needs_no_fallback(formulation, monkeypatch, spy):
    monkeypatch.setattr(cache, "MAX_LAZY_SIZE", 0)
    working_sets = spy(decomposition, "_select_working_set")
    shrinking_results = spy(decomposition.Decomposition, "_solve_shrunken")
    polishing_results = spy(strategies, "polish_with_screening")
    qp = QP_FACTORIES[formulation](*make_blobs(1700, 4), "rbf")
    assert_optimal(qp, solve(qp), max_gap=1e-9)
    assert working_sets
    assert shrinking_results
    assert [converged for _, converged in polishing_results] == [True]


def test_interior_point_shrinking_releases_wrongly_fixed_variables(spy):
    updates = spy(interior_point._ShrinkingState, "_update_working_set")
    results = spy(strategies, "run_interior_point")
    qp = make_slack_qp(*make_blobs(6000, 20, distance=3))
    solution = solve(qp)
    assert_optimal(qp, solution)
    assert updates
    assert len(results) == 1
    assert results[0].z[:20] == pytest.approx(solution.w, rel=1e-5)


def test_coordinate_descent_solves_wide_sparse_linear_problem(spy):
    results = spy(coordinate_descent, "run_coordinate_descent")
    solution = solve(make_slack_qp(*make_wide_sparse_data()))
    assert results == [pytest.approx(solution.alpha, abs=1e-6)]


@pytest.mark.parametrize("capacity", [100, 2000], ids=["partial cache", "full cache"])
@pytest.mark.parametrize("is_precomputed", [True, False], ids=["precomputed", "custom"])
def test_cached_kernel_matches_built_in_kernel(is_precomputed, capacity, monkeypatch, spy):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", capacity * 4 * 1200)
    (X, y), kernel = make_blobs(1200, 4), RBF(0.3)
    expected = solve(make_slack_qp(X, y, 1.0, kernel)).scores
    cached_sums = spy(cache, "_sum_rows")
    data, cached_kernel = (kernel(X, X), "precomputed") if is_precomputed else (X, Custom(kernel))
    solution = solve(make_slack_qp(data, y, 1.0, cached_kernel))
    is_support = solution.alpha > 0
    assert solution.scores[is_support] == pytest.approx(expected[is_support], abs=1e-9)
    assert cached_sums
    assert solution.iterations < 30  # no fallback had to correct SMO's result


@pytest.mark.parametrize("tolerance", [1e-4, 0.3, 1.0])
@pytest.mark.parametrize(
    "formulation", ["slack", "no offset", "weighted", "regression", "one class"]
)
def test_screening_keeps_every_support_vector(formulation, tolerance, monkeypatch):
    monkeypatch.setattr(strategies, "INITIAL_SMO_TOLERANCE", tolerance)
    qp = QP_FACTORIES[formulation](*make_blobs(400, 5, distance=2), "rbf")
    solution = solve(qp, compiled=True)
    assert_optimal(qp, solution)
    errors = abs(solution.scores - qp.gram.dense() @ qp.compute_coefficients(solution.alpha))
    assert errors[qp.points[solution.alpha > 0]].max() < 1e-12


@np.errstate(all="ignore")
def test_screening_is_undone_if_polishing_changes_screened_signs():
    X, y = make_blobs(100, 2)
    qp = make_slack_qp(X, y, 1.0, "rbf")
    subset_alpha = solve(make_slack_qp(X, y, 1.0 * (np.arange(100) < 80), "rbf")).alpha
    problem = StandardForm.from_qp(qp, use_features=False)
    polish = partial(run_active_set, problem, monitor=Monitor(), max_factorizations=1000)
    iterate, converged = screening.polish_with_screening(
        problem, subset_alpha, problem.Q @ subset_alpha, 0.0, 0.0, polish
    )
    assert converged
    assert iterate.alpha == pytest.approx(solve(qp).alpha, abs=1e-7)


def test_small_kernel_ridge_takes_one_factorization_and_no_smo(monkeypatch):
    solvers, create_solver = [], reduced_kkt.SchurSolver

    def record_solver(*arguments):
        solvers.append(create_solver(*arguments))
        return solvers[-1]

    monkeypatch.setattr(reduced_kkt, "SchurSolver", record_solver)
    monkeypatch.delattr(smo_variables, "run_smo")
    qp = QP_FACTORIES["ridge"](*make_blobs(300, 4), "rbf")
    expected = np.linalg.solve(qp.gram.dense() + np.diag(qp.ridge), qp.linear)
    np.testing.assert_allclose(solve(qp, compiled=True).alpha, expected, atol=1e-12)
    assert len(solvers) == 1


@pytest.mark.parametrize("formulation", ["slack", "weighted", "squared hinge"])
@pytest.mark.parametrize("shape", [(400, 25), (1300, 25), (1300, 160)], ids=str)
def test_well_conditioned_problem_is_polished_by_smo(shape, formulation, monkeypatch):
    monkeypatch.setattr("convexsvm.engine.active_set.ReducedKKTSystem", None)  # Newton steps raise
    qp = QP_FACTORIES[formulation](*make_blobs(*shape), "rbf")
    assert_optimal(qp, solve(qp, compiled=True), max_gap=1e-12)


def test_slow_smo_polishing_falls_back_to_newton_steps_on_the_subproblem(spy):
    smo_results = spy(smo_polishing.SMOPolisher, "_run_smo")
    systems = spy(active_set, "ReducedKKTSystem")
    qp = make_slack_qp(*make_blobs(1100, 3), 100.0, "rbf")
    assert_optimal(qp, solve(qp), max_gap=1e-11)
    assert smo_results == [False]
    assert systems
    assert all(len(system.problem.linear) < 300 for system in systems)


@pytest.mark.parametrize("distance, is_formed", [(0.5, True), (6.0, False)])
def test_expensive_kernel_is_formed_only_if_most_samples_are_support_vectors(
    distance, is_formed, spy
):
    caches = spy(cache, "KernelCache")
    qp = make_slack_qp(*make_blobs(1500, 160, distance), 1.0, "rbf")
    solution = solve(qp)
    assert_optimal(qp, solution)
    assert (caches[0].get_whole_block(qp.points) is not None) == is_formed
    assert caches[0]._slots.max() < 2 * np.count_nonzero(solution.alpha)


def test_regression_computes_each_kernel_row_once_per_product(monkeypatch):
    row_counts, multiply_block = [], CompiledBackend.multiply_block

    def count_rows(backend, rows, *arguments):
        row_counts.append(len(rows))
        return multiply_block(backend, rows, *arguments)

    monkeypatch.setattr(CompiledBackend, "multiply_block", count_rows)
    qp = QP_FACTORIES["regression"](*make_blobs(1500, 30), "rbf")
    assert_optimal(qp, solve(qp))
    assert max(row_counts) == 1500


@pytest.mark.parametrize("formulation", ["weighted", "nu", "nu, no offset", "squared hinge"])
def test_formed_rows_are_not_modified_by_smo(formulation):
    X, y = make_blobs(700, 160)
    qp = QP_FACTORIES[formulation](X, y, "rbf")
    problem = StandardForm.from_qp(qp, use_features=False)
    kernel_cache = cache.KernelCache(Gram(qp.gram.kernel, X, compiled=True))
    kernel_cache.load_all_rows()
    alpha = problem.restore_feasibility(np.zeros(700), np.zeros(700))
    smo = decomposition.Decomposition(qp, problem, kernel_cache, np.float32, Monitor())
    with np.errstate(all="ignore"):
        smo.run(alpha, problem.Q @ alpha, 1e-3)
    K = kernel_cache.get_whole_block(qp.points).K[:, :700]
    np.testing.assert_allclose(K, qp.gram.dense(), atol=1e-6)


def test_second_newton_step_reuses_the_factorization(spy):
    qp = make_slack_qp(*make_blobs(200, 2, distance=4), 1000.0, "rbf")
    alpha = solve(qp).alpha
    is_free = (alpha > 0) & (alpha < 1000)
    solvers, systems = spy(reduced_kkt, "SchurSolver"), spy(active_set, "ReducedKKTSystem")
    assert_optimal(qp, polish(qp, alpha * (1 + 1e-2 * is_free * np.sin(np.arange(200)))))
    assert len(solvers) == 1 < len(systems)


@pytest.mark.parametrize("min_exponent", [-12, -40])
@pytest.mark.parametrize("sample_count", [400, 3000], ids=["whole problem", "shrinking"])
def test_interior_point_solves_boxes_of_very_different_widths(sample_count, min_exponent):
    samples, labels = make_blobs(sample_count, 5)
    costs = 10 ** np.random.default_rng(0).uniform(min_exponent, 0, sample_count)
    qp = make_slack_qp(samples, labels, costs)
    assert_optimal(qp, solution := solve(qp))
    assert solution.iterations < 100
