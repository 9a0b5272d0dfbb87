"""The derivation reads as in a lecture, and each equation in it holds numerically."""

import cvxpy as cp
import numpy as np
import pytest
from duality.catalogue import CATALOGUE

import convexsvm as cs
from convexsvm.duality.dualization.closed_form import build_final_dual
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.dualization.substitution import CollectedLagrangian
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import is_symmetric

SLACK_SVM_STEPS = """\
Lagrangian
    L(w, b, ξ, α, λ) = ½‖w‖² + C·1ᵀξ + αᵀ(1 − ξ − y∘(Xw + b)) − λᵀξ
    with α ≥ 0, λ ≥ 0

Stationarity
    ∂L/∂w = w − Xᵀ(y∘α) = 0  ⇒  w = Xᵀ(y∘α)
    ∂L/∂b = −yᵀα = 0
    ∂L/∂ξ = C − α − λ = 0

Substitution
    L(w, b, ξ, α, λ) = ½‖w‖² − wᵀXᵀ(y∘α) − byᵀα + ξᵀ(C − α − λ) + 1ᵀα
    ½‖w‖² − wᵀXᵀ(y∘α) = ½‖Xᵀ(y∘α)‖² − ‖Xᵀ(y∘α)‖² = −½‖Xᵀ(y∘α)‖²
    −byᵀα = 0
    ξᵀ(C − α − λ) = 0

Dual function
    g(α, λ) = inf L = 1ᵀα − ½‖Xᵀ(y∘α)‖²
    if yᵀα = 0, α + λ = C
    otherwise g = −∞

Dual problem
    eliminate λ = C − α ≥ 0
    maximise    1ᵀα − ½‖Xᵀ(y∘α)‖²
    subject to  yᵀα = 0     (b)
                0 ≤ α ≤ C   (ξ)"""


def test_slack_svm_steps():
    assert str(cs.dual(CATALOGUE["slack_svm"]).steps) == SLACK_SVM_STEPS


@pytest.mark.parametrize(
    ("name", "title", "expected"),
    [
        ("rkhs_svm", "Stationarity", "∂L/∂β = K(β − y∘α) = 0  at β = y∘α"),
        ("basis_pursuit", "Lagrangian", "‖x‖₁ = sup_{u} uᵀx  with ‖u‖∞ ≤ 1"),
        ("basis_pursuit", "Dual function", "if ‖Aᵀν‖∞ ≤ 1"),
        ("production_lp", "Dual function", "otherwise g = +∞"),
        ("squared_hinge_svm", "Substitution", "C‖ξ‖² − ξᵀα = ‖α‖²/(4C) − ‖α‖²/(2C) = −‖α‖²/(4C)"),
        ("standard_sdp", "Dual problem", "eliminate Z = C + ν₁A₁ + ν₂A₂ ⪰ 0"),
        ("entrywise_lp", "Stationarity", "∂L/∂x₁ = 3λ₁ + λ₂ + 4λ₃ − 4 − λ₄[1] = 0"),
    ],
)
def test_step_contains_line(name, title, expected):
    steps = {step.title: step for step in cs.dual(CATALOGUE[name]).steps}
    assert expected in steps[title].formulae()


@pytest.mark.parametrize("name", CATALOGUE)
def test_no_line_is_repeated(name):
    lines = [line for step in cs.dual(CATALOGUE[name]).steps for line in step.formulae()]
    assert len(lines) == len(set(lines))


def test_cone_form_names_its_new_constraints_multipliers():
    lines = cs.dual(CATALOGUE["cone_form"]).steps[0].formulae()
    assert any("→" in line and "(σ₁)" in line for line in lines)


def test_slice_of_steps_is_displayable():
    steps = cs.dual(CATALOGUE["slack_svm"]).steps
    assert f"{steps[:2]}\n\n{steps[2:]}" == SLACK_SVM_STEPS


def sample_value(variable, generator):
    """Return a positive, or positive definite, value: it is in the domain of every atom here."""
    value = generator.uniform(0.5, 1.5, variable.shape)
    return (
        value @ value.T + np.eye(len(value))
        if value.ndim == 2 and is_symmetric(variable)
        else value
    )


def evaluate_sum(point, expressions):
    return sum(point.evaluate(expression).sum() for expression in expressions)


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name != "cone_form"])
def test_collected_lagrangian_equals_the_lagrangian(name):
    problem, generator = CATALOGUE[name], np.random.default_rng(0)
    derivation = cs.dual(problem).derivation
    lagrangian = CollectedLagrangian(derivation, build_final_dual(derivation))
    multipliers = [y for each in derivation.multipliers for y in each.variables]
    point = Evaluator((x, sample_value(x, generator)) for x in problem.variables() + multipliers)
    for conjugate in lagrangian.replaced:
        arguments = [point.evaluate(z) for z in conjugate.arguments]
        values = conjugate.compute_maximizer(point.evaluate(conjugate.weight), arguments)
        for u, value in zip(conjugate.variables, values, strict=True):
            point.bind(u, value)

    expected = derivation.sense * point.evaluate(problem.objective.expr).item()
    for each in derivation.multipliers:
        terms = zip(each.variables, get_lagrangian_terms(each.constraint), strict=True)
        expected += evaluate_sum(point, [sign * cp.multiply(y, term) for y, (term, sign) in terms])
    assert evaluate_sum(point, lagrangian.build_terms()) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "name", ["svr", "rkhs_svm", "squared_hinge_svm", "kernel_ridge", "projection", "entrywise_qp"]
)
def test_explicit_solution_is_stationary_and_substitutes_correctly(name):
    problem, generator = CATALOGUE[name], np.random.default_rng(0)
    derivation = cs.dual(problem).derivation
    lagrangian = CollectedLagrangian(derivation, build_final_dual(derivation))
    dual_variables = [y for block in derivation.dual_blocks for y in block.variables]
    dual_values = [(y, sample_value(y, generator)) for y in dual_variables]
    primal_values = {x: np.zeros(x.shape) for x in problem.variables()}
    for (x, index), solution in lagrangian.solutions.items():
        primal_values[x][index or ...] = Evaluator(dual_values).evaluate(solution.value)
    point = Evaluator([*dual_values, *primal_values.items()])

    solved = [each for each in lagrangian.equations if each.key in lagrangian.solutions]
    assert solved
    for equation in solved:
        assert point.evaluate(lagrangian.build_gradient(equation)) == pytest.approx(0, abs=1e-12)
        first, *others = (point.evaluate(e).item() for e in lagrangian.build_substitution(equation))
        assert others == pytest.approx([first, first], rel=1e-12)
