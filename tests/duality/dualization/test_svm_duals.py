"""The SVMs' derived duals against the lecture's, in form and in value."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from duality.textbook import build_maximization, solve_problem

from convexsvm.duality.dual import dual
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.svm import formulations

n, C, NU = 20, 2.0, 0.7
y = np.repeat([1.0, -1.0], n // 2)
X = np.random.default_rng(0).normal(size=(n, 3)) + 0.5 * y[:, None]
SEPARABLE = X + 3 * y[:, None]
alpha = cp.Variable(n, nonneg=True)


def build_half_squared_norm(X):
    return 0.5 * cp.sum_squares(X.T @ cp.multiply(y, alpha))


SOFT = (
    ["1ᵀα − ½‖Xᵀ(y∘α)‖²", "yᵀα = 0", "0 ≤ α ≤ C"],
    build_maximization(cp.sum(alpha) - build_half_squared_norm(X), alpha <= C, y @ alpha == 0),
)
DUALS = {
    "hard": (
        lambda: formulations.hard_margin_svm(SEPARABLE, y),
        ["1ᵀα − ½‖Xᵀ(y∘α)‖²", "yᵀα = 0", "α ≥ 0"],
        build_maximization(cp.sum(alpha) - build_half_squared_norm(SEPARABLE), y @ alpha == 0),
    ),
    "hinge": (lambda: formulations.hinge_svm(X, y, C), *SOFT),
    "slack": (lambda: formulations.slack_svm(X, y, C), *SOFT),
    "nu": (
        lambda: formulations.nu_svm(X, y, NU),
        ["−½‖Xᵀ(y∘α)‖²", "0 ≤ α ≤ 1/n", "1ᵀα ≥ ν"],
        build_maximization(-build_half_squared_norm(X), alpha <= 1 / n, cp.sum(alpha) >= NU),
    ),
    "rkhs of rank 3": (
        lambda: formulations.rkhs_svm(X, y, C, kernel="linear"),
        ["1ᵀα − ½(y∘α)ᵀK(y∘α)", "0 ≤ α ≤ C"],
        build_maximization(cp.sum(alpha) - build_half_squared_norm(X), alpha <= C),
    ),
}
STATIONARITY = {
    "hard": ["w = Xᵀ(y∘α)", "yᵀα = 0"],
    "hinge": ["w = Xᵀ(y∘α)", "yᵀα = 0"],
    "slack": ["w = Xᵀ(y∘α)", "yᵀα = 0", "α + λ = C"],
    "nu": ["w = Xᵀ(y∘α)", "1ᵀα − γ = ν", "α + β = 1/n"],
    "rkhs of rank 3": ["K(β − y∘α) = 0", "α + λ = C"],
}


@pytest.mark.parametrize("name", DUALS)
def test_dual_has_expected_form_and_value(name):
    create_svm, expected_lines, reference_dual = DUALS[name]
    derived = dual(create_svm())
    assert [formula for _, formula, _ in derived.halves[1].format_rows("unicode")] == expected_lines
    assert derived.problem.solve() == pytest.approx(solve_problem(reference_dual), rel=1e-6)
    conditions = map(derived.printer.format_stationarity, derived.derivation.stationarity)
    assert sorted(conditions) == sorted(STATIONARITY[name])


@pytest.mark.parametrize("name", formulations.BUILTIN_FORMULATIONS)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_dual_has_only_alpha_and_attains_primal_value(name, kernel):
    data = (SEPARABLE,) if name == "one-class" else (SEPARABLE, y)
    weights = {} if name == "hard" else {"sample_weight": np.arange(1.0, n + 1)}
    svm = formulations.BUILTIN_FORMULATIONS[name](*data, kernel=kernel, **weights)
    problem = dual(svm).problem
    assert {variable.name() for variable in problem.variables()} <= {"alpha", "alpha_star"}
    assert problem.solve() == pytest.approx(svm.solve(), rel=1e-5, abs=1e-7)


def test_hinge_label_names_its_dual_variables():
    derived = dual(formulations.hinge_svm(X, y, C))
    derived.problem.solve()
    total = derived.multipliers["alpha"].value + derived.multipliers["lambda"].value
    assert total == pytest.approx(C)


def test_derivation_allocates_no_per_sample_arrays():
    sample_count = 10**6
    K = cp.CallbackParam(
        lambda: pytest.fail("K was formed"), (sample_count, sample_count), PSD=True, name="K"
    )
    labels, cost = cp.Constant(np.ones(sample_count), name="y"), cp.Parameter(nonneg=True, name="C")
    beta, xi = cp.Variable(sample_count, name="beta"), cp.Variable(sample_count, name="xi")
    objective = cp.Minimize(0.5 * cp.quad_form(beta, K) + cost * cp.sum(xi))
    problem = cp.Problem(objective, [cp.multiply(labels, K @ beta) >= 1 - xi, xi >= 0])
    tracemalloc.start()
    derivation = derive_dual(problem)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < sample_count / 4
    assert DerivationPrinter(derivation).format(derivation.objective) == "1ᵀλ₁ − ½(y∘λ₁)ᵀK(y∘λ₁)"
