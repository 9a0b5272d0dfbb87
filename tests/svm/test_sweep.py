import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVC, SVR
from svm_datasets import make_blobs

import convexsvm as cs

rng = np.random.default_rng(0)
Y = np.where(rng.permutation(90) < 30, "rare", "common")
X = rng.normal(size=(90, 3)) + 1.2 * (Y == "rare")[:, None]
COSTS = [10, 0.1, 1]


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_scores_match_scikit_learn(layout):
    frame = cs.sweep(cs.slack_svm(layout(X), Y), C=COSTS, kernel=["linear", "rbf"], cv=3)
    assert frame[["kernel", "C"]].values.tolist() == [
        [k, C] for k in ("linear", "rbf") for C in COSTS
    ]
    for record in frame.itertuples():
        expected = cross_val_score(
            SVC(C=record.C, kernel=record.kernel, tol=1e-9), X, Y, cv=3
        ).mean()
        assert record.score == pytest.approx(expected)


def test_regression_is_scored_by_r_squared():
    folds, y = KFold(3, shuffle=True, random_state=0), np.sin(X[:, 0])
    frame = cs.sweep(cs.svr(X, y, kernel="rbf"), epsilon=[0.2, 0], cv=folds)
    expected = [cross_val_score(SVR(epsilon=e, tol=1e-9), X, y, cv=folds).mean() for e in (0.2, 0)]
    assert_allclose(frame.score, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("constructor", "name", "grid"), [(cs.rkhs_svm, "C", COSTS), (cs.nu_svm, "nu", [0.9, 0.5, 0.7])]
)
def test_warm_start_matches_cold_start(constructor, name, grid):
    options = {"kernel": "rbf", "sample_weight": np.arange(90) % 3}
    svm = constructor(X, Y, **options)
    before, frame = svm.hyperparameters, cs.sweep(svm, alpha=True, **{name: grid})
    assert (svm.status, svm.hyperparameters) == (None, before)
    assert set(frame.verdict) == {"optimal"}
    for record, value in zip(frame.itertuples(), grid, strict=True):
        cold = constructor(X, Y, value, **options)
        assert [record.primal_value, record.dual_value] == pytest.approx(
            [cold.solve()] * 2, rel=1e-9
        )
        assert (record.margin, record.bound) == (len(cold.support.margin), len(cold.support.bound))
        assert_allclose(record.alpha, cold.multipliers["alpha"], atol=1e-7)


def test_precomputed_kernel_is_split_on_both_axes():
    named = cs.sweep(cs.slack_svm(X, Y, kernel=cs.RBF(gamma=0.5)), C=COSTS, cv=3)
    given = cs.sweep(cs.slack_svm(rbf_kernel(X, gamma=0.5), Y, kernel="Precomputed"), C=COSTS, cv=3)
    pd.testing.assert_frame_equal(named, given, atol=1e-8)


def test_nu_above_maximum_gives_unbounded_record():
    frame = cs.sweep(cs.nu_svm(X, Y, kernel="rbf", offset=True), nu=[0.9, 0.5], cv=3)
    assert frame.verdict.tolist() == ["unbounded", "optimal"]
    assert frame.score.isna().tolist() == frame.margin.isna().tolist() == [True, False]


def test_result_is_ordinary_dataframe():
    frame = cs.sweep(cs.slack_svm(X, Y), C=COSTS)
    assert len(pd.concat([frame, frame])) == 6
    assert len(frame.merge(frame, on="C")) == 3
    with pd.option_context("display.max_rows", 2, "display.max_columns", 4):
        assert "C" in repr(frame)


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({}, "C or kernel"),
        ({"nu": [0.5]}, "C or kernel"),
        ({"C": []}, "empty"),
        ({"C": [0]}, "above 0"),
    ],
)
def test_invalid_grid_raises(grid, cause):
    with pytest.raises(cs.InputError, match=cause):
        cs.sweep(cs.slack_svm(X, Y), **grid)


def test_dask_cluster_gives_same_frame():
    distributed = pytest.importorskip("distributed")
    svm, grid = cs.slack_svm(X, Y), {"C": COSTS, "kernel": ["linear", "rbf"], "cv": 3}
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client, joblib.parallel_config(backend="dask"):
        remote = cs.sweep(svm, **grid)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(executed) == 2
    assert all(executed.values())
    pd.testing.assert_frame_equal(remote, cs.sweep(svm, **grid), atol=1e-8)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_argument_controls_progress_bar(progress, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("convexsvm._utils.progress._DISPLAY_DELAY", 0)
    cs.sweep(cs.slack_svm(X, Y), C=[1, 2], progress=progress)
    shown = capsys.readouterr().err
    assert "Solving" not in shown
    assert ("1 of 2 fits, gap" in shown, "2 of 2 fits" in shown, bool(shown)) == (progress,) * 3


@pytest.mark.parametrize(
    ("cv", "cause"),
    [
        (100, "cannot split"),
        ([], "no splits"),
        ([(np.flatnonzero(Y == "rare"), [0])], "Fold 0 of cv leaves out a whole class"),
    ],
)
def test_invalid_folds_raise(cv, cause):
    with pytest.raises(cs.InputError, match=cause):
        cs.sweep(cs.slack_svm(X, Y), C=COSTS, cv=cv)


def test_multiprocessing_backend_gives_same_frame():
    svm = cs.slack_svm(*make_blobs())
    with joblib.parallel_config(backend="multiprocessing"):
        actual = cs.sweep(svm, C=[0.1, 1, 10], n_jobs=2)
    expected = cs.sweep(svm, C=[0.1, 1, 10])
    assert list(actual.primal_value) == pytest.approx(list(expected.primal_value), rel=1e-9)
