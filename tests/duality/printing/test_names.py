"""Leaves without a name take the names of the user's Python variables."""

import copy
import pickle
import weakref

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from duality.printing.course_problems import COURSE_PROBLEMS, sample_classes, sample_normal

import convexsvm as cs

DATA = sample_normal(5, 4)


def get_lines(table, style="unicode"):
    return [" ".join(row.formula.split()) for row in table.format_rows(style)]


def build_unnamed_svm():
    X, y = sample_classes(9)
    w, b, xi = cp.Variable(2), cp.Variable(), cp.Variable(9)
    objective = cp.Minimize(cp.sum_squares(w) + cp.sum(xi))
    problem = cp.Problem(objective, [cp.multiply(y, X @ w + b) >= 1 - xi, xi >= 0])
    return locals()


def test_default_names_are_the_callers_locals_and_globals():
    theta, rhs = cp.Variable(4), np.arange(5.0)
    dual = cs.dual(cp.Problem(cp.Minimize(cp.sum_squares(theta)), [DATA @ theta <= rhs]))
    assert get_lines(dual.halves[0]) == ["‖θ‖²", "DATA·θ ≤ rhs"]


def test_own_name_has_priority_and_lookup_keys_do_not_change():
    lambda_, z = cp.Parameter(value=1), cp.Variable(name="x")
    dual = cs.dual(cp.Problem(cp.Minimize(z), [z >= lambda_]))
    assert dual.halves[0].format_rows("unicode")[1][1:] == ("x ≥ λ", "(λ′)")
    assert list(dual.multipliers) == ["lambda"]
    assert lambda_.name().startswith("param")


@pytest.mark.parametrize(
    "build_constant, expected",
    [
        (lambda A, b: A.copy(), "A"),
        (lambda A, b: A.T, "Aᵀ"),
        (lambda A, b: A[3], "a₃"),
        (lambda A, b: A[:, 2], "a₂"),
        (lambda A, b: -b, "−b"),
        (lambda A, b: 2.5 * A.T, "2.5Aᵀ"),
        (lambda A, b: np.diag(b), "Diag(b)"),
        (lambda A, b: np.eye(4), "I"),
        (lambda A, b: sp.csr_array(A), "A"),
        (lambda A, b: A + 1e-12, "B"),
        (lambda A, b: b + 1, "d"),
    ],
)
def test_arrays_match_by_value(build_constant, expected):
    names = {"A": DATA, "b": sample_normal(4)}
    assert cs.formula(cp.Constant(build_constant(**names)), names=names) == expected


@pytest.mark.parametrize("convert", [pd.DataFrame, sp.csc_array, np.ndarray.tolist, list])
def test_array_likes_match_by_value(convert):
    assert cs.formula(cp.Constant(DATA), names={"G": convert(DATA)}) == "G"


def test_equal_arrays_keep_their_own_names():
    b, c, x = np.ones(4), np.ones(4), cp.Variable(4)
    assert cs.formula(c @ x + cp.norm1(x - b)) == "cᵀx + ‖x − b‖₁"


def test_rows_and_columns_of_one_matrix_are_distinguished():
    A, x = sample_normal(4, 4), cp.Variable(4)
    assert cs.formula(A[0] @ x - A[:, 1] @ x) == "a₀ᵀx − A[:, 1]ᵀx"


def test_numeric_factor_moves_out_of_a_product():
    b, x = sample_normal(4), cp.Variable(4)
    assert cs.formula(2 * b @ x) == "2bᵀx"
    assert cs.formula(cp.norm1(x) - 3 * (-2 * b @ x)) == "‖x‖₁ + 6bᵀx"


def test_transpose_of_an_unnamed_matrix_shares_its_letter():
    x = cp.Variable(4)
    assert cs.formula(DATA @ cp.diag(x) @ DATA.T, names={}) == "A·Diag(x)Aᵀ"


@pytest.mark.parametrize(
    "name, unicode, latex",
    [
        ("x1", "x₁", "x_{1}"),
        ("mu0", "μ₀", r"\mu_{0}"),
        ("lambda_", "λ", r"\lambda"),
        ("x_hat", "x̂", r"\hat{x}"),
        ("sigma_max", "σ_max", r"\sigma_{\mathrm{max}}"),
        ("cost2", "cost2", r"\mathrm{cost2}"),
    ],
)
def test_name_formats(name, unicode, latex):
    assert (cs.formula(name), cs.formula(name, "latex")) == (unicode, latex)


def test_numbered_name_does_not_read_as_an_entry():
    x, x0 = cp.Variable(4), cp.Parameter()
    assert cs.formula(x[0] == x0) == "x₀ = x0"


def test_fallback_letters_of_a_classifier():
    dual = cs.dual(build_unnamed_svm()["problem"], names={})
    assert get_lines(dual.halves[0]) == ["‖w‖² + 1ᵀξ", "y∘(Xw + b) ≥ 1 − ξ", "ξ ≥ 0"]


def test_fallback_letters_avoid_the_users_variables():
    names = {"x": cp.Variable(), "A": np.eye(2), "B": np.eye(3)}
    assert cs.formula(DATA @ cp.Variable(4), names=names) == "Dy"


def test_conjugate_variable_avoids_the_users_letter():
    u = cp.Variable(4)
    dual = cs.dual(cp.Problem(cp.Minimize(cp.norm1(DATA @ u - 1))))
    assert get_lines(dual.halves[1])[:2] == ["−1ᵀv", "v"]


def test_unrelated_objects_are_ignored():
    recursive = []
    recursive.append(recursive)
    names = {
        "ragged": [[1, 2, 3, 4], [1]] * 2 + [[1]],
        "words": np.full((5, 4), "a"),
        "mixed": pd.DataFrame([[1, "a", None, 2]] * 5),
        "missing": np.full((5, 4), np.nan),
        "recursive": recursive,
        "empty": np.zeros((0, 4)),
        "options": {"solver": cp.Variable(), (1, 2): None},
        3: DATA,
    }
    assert cs.formula(DATA @ cp.Variable(4), names=names) == "Ax"


def test_names_are_escaped():
    x = cp.Variable(3)
    latex = cs.formula(cp.sum(x), "latex", notation="index", names={r"\input{a}": x})
    assert latex == r"\sum_{i} \mathrm{\backslash input\{a\}}_{i}"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_keeps_names_and_notation(clone):
    names = COURSE_PROBLEMS["inventory"]() | {"unpicklable": [lambda: None]}
    dual = cs.dual(names["problem"], notation="index", names=names)
    assert str(clone(dual)) == str(dual)


def test_invalid_options_raise():
    problem = build_unnamed_svm()["problem"]
    with pytest.raises(
        cs.InputError, match="notation must be one of auto, matrix, index; got 'sum'"
    ):
        cs.dual(problem, notation="sum")
    with pytest.raises(cs.InputError, match="names must map names to objects; got a list"):
        cs.dual(problem, names=["x"])


def test_certificate_takes_names():
    theta = cp.Variable()
    problem = cp.Problem(cp.Minimize(theta), [theta >= 1])
    assert cs.certify(problem, {theta: 1}).checks[0].formula == "θ ≥ 1"
    assert cs.certify(problem, {theta: 1}, names={"rho": theta}).checks[0].formula == "ρ ≥ 1"


def test_large_unrelated_array_is_not_retained():
    x, unrelated = cp.Variable(3), np.zeros((400, 400))
    reference = weakref.ref(unrelated)
    dual = cs.dual(cp.Problem(cp.Minimize(cp.norm1(x))))
    del unrelated
    assert reference() is None and "‖x‖₁" in str(dual)
