import copy
import pickle
import subprocess
import sys
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from svm_datasets import make_blobs

import convexsvm as cs

X, y = make_blobs()


def replace_entry(value):
    bad = X.copy()
    bad[7, 2] = value
    return bad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cs.slack_svm(replace_entry(np.nan), y), "NaN at row 7, column 2"),
        (lambda: cs.slack_svm(sp.csr_array(replace_entry(np.inf)), y), "inf at row 7, column 2"),
        (lambda: cs.slack_svm(replace_entry(1e200), y), "Rescale"),
        (lambda: cs.slack_svm(X * 1e-170, y), "Rescale"),
        (lambda: cs.slack_svm(pd.DataFrame({"age": [1, 2], "sex": ["f", "m"]}), [0, 1]), "'sex'"),
        (lambda: cs.slack_svm(X, np.ma.array(y, mask=X[:, 0] > 1)), "masked"),
        (lambda: cs.slack_svm(X, y).solve(time_limit="3"), "seconds"),
        (lambda: cs.slack_svm(X + 1j, y), "real numbers"),
        (lambda: cs.slack_svm([["a"], ["b"]], [0, 1]), "Encode text"),
        (lambda: cs.slack_svm(X[:, 0], y), "reshape"),
        (lambda: cs.slack_svm(X[:0], y[:0]), "empty"),
        (lambda: cs.slack_svm(X, y * 0), "only one class"),
        (lambda: cs.slack_svm(X, np.arange(60) % 3), "3 classes"),
        (lambda: cs.slack_svm(X, np.where(y > 0, 1, np.nan)), "NaN"),
        (lambda: cs.slack_svm(X[:3], ["a", None, "b"]), "missing"),
        (lambda: cs.slack_svm(X[:3], ["a", np.nan, "a"]), "missing"),
        (lambda: cs.slack_svm(X, y[1:]), "60 samples but y has 59"),
        (lambda: cs.slack_svm(X, y, C=0), "C is 0"),
        (lambda: cs.slack_svm(X, y, C=np.inf), "hard_margin_svm"),
        (lambda: cs.hinge_svm(X, y, C="1"), "C is '1'"),
        (lambda: cs.nu_svm(X, y, nu=1.5), "at most 1"),
        (lambda: cs.svr(X, y, epsilon=-1), "0 or more"),
        (lambda: cs.slack_svm(X, y, sample_weight=y), "0 or more"),
        (lambda: cs.slack_svm(X, y, sample_weight=y + 1), "only one class"),
        (lambda: cs.slack_svm(X, y, kernel="gauss"), "gauss"),
        (lambda: cs.rkhs_svm([[1], [2]], [0, 1], kernel=lambda A, B: np.tanh(A @ B.T)), "-0.0909"),
        (lambda: cs.slack_svm(X, y).solve(eps=1), "name a solver"),
        (lambda: cs.certify(cs.slack_svm(X, y), {"v": 1}), "no variable v"),
        (lambda: cs.certify(cs.slack_svm(X, y), {"w": [1, 2]}), "shape"),
        (lambda: cs.rkhs_svm(*make_blobs(10_001)).solve(solver="OSQP"), "10,000"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(cs.InputError, match=message):
        call()


@pytest.mark.parametrize("name", ["primal", "multipliers", "support", "offset_range", "findings"])
def test_results_require_solve(name):
    with pytest.raises(cs.NotSolvedError, match=r"solve\(\)"):
        getattr(cs.slack_svm(X, y), name)


def test_out_of_range_parameter_raises_at_solve():
    svm = cs.slack_svm(X, y)
    svm.param_dict["C"].value = 0.0
    with pytest.raises(cs.InputError, match="C is 0"):
        svm.solve()


def test_solution_is_stored_in_cvxpy_problem():
    svm = cs.nu_svm(X, y[:, None], 0.8)
    value = svm.solve()
    assert isinstance(svm, cp.Problem) and svm.solver_stats.solver_name == "NATIVE"
    assert svm.objective.value == pytest.approx(value, rel=1e-12)
    plain = cp.Problem(*cs.nu_svm(X, y, 0.8).args)
    plain.solve(solver=cp.CLARABEL, tol_gap_abs=1e-13, tol_gap_rel=1e-13)
    for actual, expected in zip(svm.constraints, plain.constraints, strict=True):
        assert np.array_equal(actual.dual_value, svm.multipliers[actual.label])
        np.testing.assert_allclose(actual.dual_value, expected.dual_value, atol=1e-6)


def test_user_labels_and_column_names_are_preserved():
    frame, labels = pd.DataFrame(X, columns=list("abc")), pd.Series(np.where(y > 0, "sick", "well"))
    svm = cs.slack_svm(frame, labels)
    svm.solve()
    assert list(svm.classes) == ["sick", "well"]
    assert np.mean(svm.predict(frame) == labels) > 0.7
    assert (svm.predict(frame[list("cab")]) == svm.predict(sp.csr_array(X))).all()
    with pytest.raises(cs.InputError, match="lacks the column 'b'"):
        svm.predict(frame[list("ac")])


def test_training_data_is_copied():
    user_array = X.copy()
    svm = cs.rkhs_svm(user_array, y)
    user_array[:] = 0
    assert svm.solve() == cs.rkhs_svm(X, y).solve()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda svm: pickle.loads(pickle.dumps(svm))])
@pytest.mark.parametrize("constructor", [cs.hinge_svm, cs.rkhs_svm])
def test_solved_svm_can_be_copied(clone, constructor):
    svm = constructor(X, y)
    svm.solve()
    duplicate = clone(svm)
    assert cs.certify(duplicate).verdict == "optimal"
    duplicate.param_dict["C"].value = 3.0
    assert duplicate.solve() == pytest.approx(constructor(X, y, 3).solve())
    assert cs.certify(svm).verdict == "optimal"


def test_prediction_below_nu_min_is_constant_and_warns():
    svm = cs.nu_svm([[0], [1], [2], [3]], ["a", "b", "a", "b"], 0.3, offset=True)
    svm.solve()
    assert "ν_min = 0.666667" in svm.findings[0] and "constant classifier" in svm.findings[1]
    with pytest.warns(UserWarning, match="w = 0"):
        assert len(set(svm.predict(np.linspace(-9, 9, 50)[:, None]))) == 1


def test_timed_out_solve_keeps_point_and_valid_bounds():
    svm = cs.rkhs_svm(*make_blobs(300))
    with pytest.warns(UserWarning, match="time ran out"):
        svm.solve(time_limit=0)
    certificate = cs.certify(svm)
    assert (svm.status, certificate.verdict) == ("user_limit", "not certified")
    assert certificate.lower <= svm.solve() <= certificate.upper < np.inf


def test_large_problem_is_displayed_without_forming_K():
    svm = cs.rkhs_svm(*make_blobs(10**6, 2))
    assert "0 ≤ α ≤ C" in str(svm) and r"\alpha" in svm._repr_latex_()


def test_small_solve_imports_no_optional_library():
    script = (
        "import sys, convexsvm as cs; svm = cs.rkhs_svm([[0], [1]], [0, 1]); svm.solve();"
        "str(cs.certify(svm)); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "pandas", "sklearn", "matplotlib", "scipy.optimize"} & set(loaded)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_cvxpy_solve_options_are_accepted(kernel, monkeypatch):
    expected, svm = cs.slack_svm(X, y, kernel=kernel).solve(), cs.slack_svm(X, y, kernel=kernel)
    monkeypatch.setitem(cp.Problem.REGISTERED_SOLVE_METHODS, "own", lambda p: p.solve("CLARABEL"))
    for options in (
        {"solver_path": ["CLARABEL", "SCS"]},
        {"method": "own"},
        {"solver": "CLARABEL", "enforce_dpp": True},
    ):
        assert svm.solve(**options) == pytest.approx(expected, rel=1e-6)
        assert svm.solver_stats.solver_name == "CLARABEL"
    assert svm.solve(enforce_dpp=True) == pytest.approx(expected, rel=1e-3)
    duplicate = svm.copy()
    assert isinstance(duplicate, cs.SVM) and duplicate.solve() == pytest.approx(expected)
    assert svm.solver_stats.solver_name != "NATIVE"


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_requires_grad_gives_derivative_in_C(kernel):
    pytest.importorskip("diffcp")  # it has no wheel, so the test extra leaves it out
    svm = cs.squared_hinge_svm(X[:15], y[:15], kernel=kernel)
    svm.solve(requires_grad=True, eps=1e-10)
    svm.param_dict["C"].delta = 1.0
    svm.derivative()
    offsets = []
    for C in (0.999, 1.001):
        perturbed = cs.squared_hinge_svm(X[:15], y[:15], C, kernel=kernel)
        perturbed.solve()
        offsets.append(perturbed.primal["b"])
    assert svm.var_dict["b"].delta == pytest.approx(np.diff(offsets)[0] / 0.002, rel=1e-2)
    assert cs.certify(svm).verdict == "optimal"


def test_kernel_matrix_is_not_expanded_by_cvxpy():
    """For a DPP problem, cvxpy maps a symmetric Parameter by n⁴/2 entries: 52 MB at n = 60."""

    @cs.define_formulation(task="classification", kernel="rbf")
    def l1_svm(data, f):
        return cp.Minimize(cp.norm1(f.coefficients)), {"alpha": cp.multiply(data.y, f.values) >= 1}

    X = np.random.default_rng(0).normal(size=(60, 3))
    svm = l1_svm(X, np.sign(X[:, 0]))
    expected = svm.solve()
    tracemalloc.start()
    values = [svm.solve(cp.CLARABEL), cs.dual(svm).problem.solve()]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert values == pytest.approx([expected] * 2, rel=1e-6) and peak < 20e6
