"""SMO alone, for small C-SVMs and for the pairs of a multiclass SVC."""

from dataclasses import replace

import numpy as np
import pytest
from engine.problems import QP_FACTORIES, compute_true_gap, make_blobs, make_slack_qp

from convexsvm.engine import direct_smo, solve, subsets
from convexsvm.engine.smo import Block
from convexsvm.kernels import RBF, Gram, Linear

X, y = make_blobs(150, 3)
SAMPLES = np.arange(20, 120)


def use_compiled_loops(qp):
    return replace(qp, gram=Gram(qp.gram.kernel, qp.gram.X, compiled=True))


def create_solver(X, C, kernel):
    return subsets.SubsetSolver(use_compiled_loops(make_slack_qp(X, np.ones(len(X)), C, kernel)))


def assert_subset_is_solved(kernel):
    solution = create_solver(X, 1.0, kernel).solve(SAMPLES, y[SAMPLES])
    true_gap = compute_true_gap(make_slack_qp(X[SAMPLES], y[SAMPLES], 1.0, kernel), solution)
    assert true_gap - 1e-15 <= solution.gap <= 1e-10


@pytest.mark.parametrize("kernel", [Linear(), RBF(0.5)], ids=str)
def test_small_subset_is_solved_by_smo_alone(kernel, monkeypatch):
    monkeypatch.delattr(subsets, "solve")
    assert_subset_is_solved(kernel)


def test_smo_iteration_limit_gives_the_driver_a_warm_start(monkeypatch):
    starts = []
    monkeypatch.setattr(direct_smo, "MAX_RUN_WORK", 5000)
    monkeypatch.setattr(subsets, "solve", lambda qp, start: starts.append(start) or solve(qp))
    assert_subset_is_solved(RBF(0.5))
    assert [(start.status, start.iterations) for start in starts] == [("inaccurate", 25)]


def test_inaccurate_solution_is_rejected():
    assert create_solver(X[:, :1], 1e12, "rbf").solve(SAMPLES, y[SAMPLES]) is None


@pytest.mark.parametrize(
    "max_kept_gradient", [1e-2, 1e-4], ids=["default", "removes free variables"]
)
@pytest.mark.parametrize("shape", [(900, 5), (300, 70)], ids=["lazy rows", "formed block"])
def test_small_qp_is_solved_with_shrinking(shape, max_kept_gradient, monkeypatch):
    sizes, restrict = [], Block.restrict
    monkeypatch.setattr(direct_smo, "MAX_KEPT_GRADIENT", max_kept_gradient)
    monkeypatch.setattr(Block, "restrict", lambda *a: sizes.append(len(a[1])) or restrict(*a))
    samples, labels = make_blobs(*shape)
    qp = use_compiled_loops(make_slack_qp(samples, labels, np.arange(shape[0]) % 4 / 2, "rbf"))
    solution = subsets.solve_small_qp(qp)
    assert solution.status == "optimal"
    assert compute_true_gap(qp, solution) - 1e-15 <= solution.gap < 1e-12
    assert [size < shape[0] * 0.7 for size in sizes] == [True]
    expected = qp.gram.dense().astype(np.longdouble) @ (labels * solution.alpha)
    assert (abs(solution.scores - expected) <= solution.score_error).all()


@pytest.mark.parametrize("formulation", sorted(QP_FACTORIES.keys() - {"slack", "weighted"}))
def test_other_formulations_are_left_to_the_driver(formulation):
    assert (
        subsets.solve_small_qp(use_compiled_loops(QP_FACTORIES[formulation](X, y, "rbf"))) is None
    )


def test_wide_subsets_share_blocks_within_each_class(monkeypatch):
    monkeypatch.delattr(subsets, "solve")
    classes = np.arange(630) % 3
    wide = np.random.default_rng(0).normal(size=(630, 160)) + np.eye(160)[classes]
    kernel, entry_counts, compute_block = RBF(1 / 160), [], Gram.compute_block

    def count_entries(gram, rows, columns):
        entry_counts.append(len(rows) * len(columns))
        return compute_block(gram, rows, columns)

    solver = create_solver(wide, 1.0, kernel)
    for excluded in range(3):
        samples = np.flatnonzero(classes != excluded)
        signs = np.where(classes[samples] == classes[samples[0]], 1.0, -1.0)
        with monkeypatch.context() as patch:
            patch.setattr(Gram, "compute_block", count_entries)
            result = solver.solve(samples, signs)
        true_gap = compute_true_gap(make_slack_qp(wide[samples], signs, 1.0, kernel), result)
        assert true_gap - 1e-15 <= result.gap <= 5e-14
    assert entry_counts == [210**2] * 6


@pytest.mark.parametrize("noise", [0, 0.01], ids=["duplicates", "near-duplicates"])
@pytest.mark.parametrize("feature_count", [100, 2500], ids=["one block", "shared blocks"])
def test_gap_allows_for_cancellation_in_sparse_distances(feature_count, noise):
    rng, C = np.random.default_rng(0), 1e10
    samples = rng.normal(size=(30, feature_count)) * (rng.random((30, feature_count)) < 0.1)
    samples = np.vstack([samples, samples * (1 + noise * rng.normal(size=samples.shape))])
    signs, gamma = np.resize([1.0, -1.0], 60), 100 / (samples**2).sum(axis=1).max()
    solution = create_solver(samples, C, RBF(gamma)).solve(np.arange(60), signs)

    c, exact_samples = signs * solution.alpha, samples.astype(np.longdouble)
    distances = np.array([((exact_samples - x) ** 2).sum(axis=1) for x in exact_samples])
    scores = np.exp(-gamma * distances) @ c
    primal = c @ scores / 2 + C * np.maximum(1 - signs * (scores + solution.offset), 0).sum()
    true_gap = 1 - (solution.alpha.sum() - c @ scores / 2) / primal
    assert true_gap - 1e-15 <= solution.gap <= 1e-10
