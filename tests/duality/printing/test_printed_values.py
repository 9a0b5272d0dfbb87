"""Printed formulas, read back by an independent interpreter, have the values of the problems."""

import re
from collections import defaultdict

import cvxpy as cp
import numpy as np
import pytest
from duality.printing.course_problems import COURSE_PROBLEMS, sample_classes
from duality.printing.interpreter import Array, compute_slacks, evaluate

import convexsvm as cs
from convexsvm.duality.dual import Dual

COLUMN_NAMES = {  # one subscript on these matrices selects a column
    "optimal_control": "xu",
    "vectorised_control": "xu",
    "model_predictive_control": "xu",
    "d_optimal_design": "v",
}
# In matrix notation these duals have selection matrices, which the user's names do not define.
VECTORISED_RECURSIONS = ("isotonic_regression", "vectorised_control")


def compute_expected_slacks(constraint):
    if isinstance(constraint, cp.SOC):
        t, x = constraint.args
        return t.value - np.linalg.norm(x.value, axis=0)
    value = constraint.expr.value
    if isinstance(constraint, cp.constraints.Equality | cp.Zero):
        return -abs(value)
    return -value if isinstance(constraint, cp.constraints.Inequality) else value


def assert_table_matches(table, problem, scope):
    """The table's objective, and the slacks of all its constraints, are those of `problem`."""
    rows = [row for row in table.format_rows("ascii") if row.keyword != "over"]
    objective, *lines = (row.formula for row in rows)
    assert np.isfinite(problem.objective.value)
    assert evaluate(objective, scope) == pytest.approx(problem.objective.value, rel=1e-5)
    slacks = [slack for line in lines for slack in compute_slacks(line, scope)]
    attributes = [constraint for x in problem.variables() for constraint in x.domain]
    expected = [np.ravel(compute_expected_slacks(c)) for c in problem.constraints + attributes]
    assert sorted(slacks) == pytest.approx(sorted(np.concatenate([[], *expected])), abs=1e-5)


def perturb_values(variables):
    """Move off the optimum, where slacks are zero, but stay in the domain of log and sqrt."""
    rng = np.random.default_rng(0)
    for x in variables:
        noise = rng.uniform(0, 1e-3, x.shape)
        noise = (noise + noise.T) / 2 if x.ndim == 2 and x.is_symmetric() else noise
        x.save_value(x.value * (1 + 10 * noise) + noise)


def build_scope(names, origin, column_names=""):
    scope = {"origin": origin}
    for name, value in names.items():
        if isinstance(value, list) and isinstance(value[0], cp.Variable):
            value = [x.value for x in value]
        value = value.value if isinstance(value, cp.Variable | cp.Parameter) else value
        if name in ("edges", "k") or (isinstance(value, int) and name not in "ijt"):
            scope[name] = value
        elif isinstance(value, np.ndarray | float | list) and np.asarray(value).dtype == float:
            scope[name] = Array(value, origin, axis=int(name.lower() in column_names))
    rows = {name.lower(): x for name, x in scope.items() if isinstance(x, Array) and name != "I"}
    return rows | scope


def bind_variables(printer, variables, scope):
    """Return the value of each variable under its printed symbol, such as lambda[3]."""
    values = defaultdict(dict)
    for y in variables:
        name, _, key = printer.format(y, "ascii").removesuffix("]").partition("[")
        if key:
            values[name][tuple(int(evaluate(i, scope)) for i in key.split(","))] = y.value
        else:
            values[name] = Array(y.value, scope["origin"])
    return values


def assert_printed_values_match(problem, names, notation, column_names=""):
    dual = cs.dual(problem, notation=notation, names=names)
    displayed = Dual(dual.printer.displayed).problem
    values = [dual.problem.solve(), displayed.solve()]
    assert values == pytest.approx([problem.solve(solver=cp.CLARABEL)] * 2, rel=1e-4, abs=1e-5)

    is_zero_based = re.search(r"\[0[],]|= ?0\.\.| in ", dual.text("ascii", width=None))
    perturb_values([*problem.variables(), *displayed.variables()])
    scope = build_scope(names, 0 if is_zero_based else 1, column_names)
    assert_table_matches(dual.halves[0], problem, scope)
    scope |= bind_variables(dual.printer, displayed.variables(), scope)
    assert_table_matches(dual.halves[1], displayed, scope)


@pytest.mark.parametrize(
    "name, notation",
    [(name, "index") for name in COURSE_PROBLEMS]
    + [(name, "auto") for name in COURSE_PROBLEMS if name not in VECTORISED_RECURSIONS],
)
def test_course_problem(name, notation):
    names = COURSE_PROBLEMS[name]() | {"I": np.eye(4)}
    assert_printed_values_match(names["problem"], names, notation, COLUMN_NAMES.get(name, ""))


@pytest.mark.parametrize("length", [2, 3, 20])
@pytest.mark.parametrize(
    "name", ["soft_margin_loop", "optimal_control", "inventory", "total_variation", "assignment"]
)
def test_loop_of_any_length(name, length):
    names = COURSE_PROBLEMS[name](min(length, 5) if name == "assignment" else length)
    assert_printed_values_match(names["problem"], names, "auto", COLUMN_NAMES.get(name, ""))


@pytest.mark.parametrize(
    "name",
    [
        "unnamed_svm",
        "loop_svm",
        "least_squares_svm",
        "support_vector_data_description",
        "indexed_lp",
        "scaled_sum_lp",
        "definite_qp",
        "reciprocal_cost",
        "square_root_utility",
        "relative_entropy",
        "d_optimal_design",
        "covering_ellipsoid",
        "model_predictive_control",
    ],
)
def test_textbook_problem(textbook, name):
    names = textbook[f"build_{name}"]()
    assert_printed_values_match(names["problem"], names, "index", COLUMN_NAMES.get(name, ""))


@pytest.mark.parametrize("kernel", ["linear", cs.RBF(gamma=0.5)])
@pytest.mark.parametrize(
    "formulation",
    [
        cs.hard_margin_svm,
        cs.hinge_svm,
        cs.slack_svm,
        cs.nu_svm,
        cs.rkhs_svm,
        cs.svr,
        cs.kernel_ridge,
    ],
)
def test_svm(formulation, kernel):
    X, y = sample_classes(8, shift=3)
    svm = formulation(X, y, kernel=kernel)
    names = {leaf.name(): leaf for leaf in [*svm.variables(), *svm.parameters()]}
    names |= {"X": X, "y": y, "n": 8}
    names["k"] = lambda a, b: (
        np.sum(a * b) if kernel == "linear" else np.exp(-np.sum((a - b) ** 2) / 2)
    )
    assert_printed_values_match(svm, names, "index")
