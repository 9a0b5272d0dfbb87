"""An SVM's state after a cvxpy solve, a timeout, a changed Parameter or a copy."""

import copy
import gc
import pickle

import numpy as np
import pytest
from svm_datasets import make_blobs

import convexsvm as cs

X, y = make_blobs(separation=0.5)


def copy_by_pickle(svm):
    return pickle.loads(pickle.dumps(svm))


@pytest.mark.parametrize("solver", ["CLARABEL", "OSQP", None])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, copy_by_pickle])
def test_copy_keeps_solution_and_is_independent(clone, solver):
    svm = cs.slack_svm(X, y)
    value = svm.solve(solver)
    duplicate = clone(svm)
    assert duplicate.value == value and cs.certify(duplicate).gap == cs.certify(svm).gap
    duplicate.param_dict["C"].value = 3.0
    assert duplicate.solve("CLARABEL") == pytest.approx(cs.slack_svm(X, y, 3).solve())
    assert svm.objective.value == pytest.approx(value)


def test_prediction_below_nu_min_ignores_solver_error():
    svm = cs.nu_svm(X, y, 0.1)
    svm.solve(solver="CLARABEL")
    assert svm.primal["w"].any() and not svm.decision_function(X).any()
    with pytest.warns(UserWarning, match="w = 0"):
        assert (svm.predict(X) == -1).all()


def test_timed_out_solve_is_not_reported_as_optimum():
    svm = cs.slack_svm(X, y)
    with pytest.warns(UserWarning, match="time ran out"):
        svm.solve(time_limit=0)
    assert "not the optimum" in svm.findings[0]
    with pytest.raises(cs.NotSolvedError, match="time ran out"):
        _ = svm.offset_range


def test_timed_out_second_solve_keeps_better_point():
    svm = cs.slack_svm(X, y)
    assert svm.solve() == svm.solve(time_limit=0)
    assert svm.status == "optimal"


def test_stale_hinge_multipliers_raise():
    svm = cs.hinge_svm(X, y)
    svm.solve()
    svm.param_dict["C"].value = 5.0
    with pytest.raises(cs.NotSolvedError, match="changed"):
        _ = svm.multipliers


@pytest.mark.parametrize("constructor", [cs.hinge_svm, cs.slack_svm])
def test_dual_function_is_exact_far_from_origin(constructor):
    svm = constructor(X + np.array([1e12, 0, 0]), y)
    value = svm.solve()
    assert cs.dual_function(svm)(svm.multipliers) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_solve_and_certify_create_no_reference_cycles(kernel):
    def run_job():
        svm = cs.slack_svm(X, y, kernel=kernel)
        svm.solve()
        cs.certify(svm)

    run_job()
    gc.collect()
    gc.disable()
    try:
        run_job()
        assert gc.collect() == 0
    finally:
        gc.enable()
