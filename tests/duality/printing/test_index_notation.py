"""The form of index notation. `test_printed_values.py` checks its values."""

import cvxpy as cp
import numpy as np
import pytest
from duality.printing.course_problems import COURSE_PROBLEMS, sample_classes, sample_normal
from duality.printing.test_formulas import assert_renders
from duality.printing.test_names import build_unnamed_svm, get_lines

import convexsvm as cs

LINEAR_DUAL = "Σᵢ αᵢ − ½ ΣᵢΣⱼ αᵢαⱼyᵢyⱼxᵢᵀxⱼ"
BOX = "0 ≤ αᵢ ≤ C, i = 1…n"
LECTURE = {
    cs.hard_margin_svm: (
        ["½‖w‖²", "yᵢ(wᵀxᵢ + b) ≥ 1, i = 1…n"],
        [LINEAR_DUAL, "Σᵢ yᵢαᵢ = 0", "αᵢ ≥ 0, i = 1…n"],
    ),
    cs.hinge_svm: (["½‖w‖² + C Σᵢ (1 − yᵢ(wᵀxᵢ + b))₊"], [LINEAR_DUAL, "Σᵢ yᵢαᵢ = 0", BOX]),
    cs.slack_svm: (
        ["½‖w‖² + C Σᵢ ξᵢ", "yᵢ(wᵀxᵢ + b) ≥ 1 − ξᵢ, i = 1…n", "ξᵢ ≥ 0, i = 1…n"],
        [LINEAR_DUAL, "Σᵢ yᵢαᵢ = 0", BOX],
    ),
    cs.nu_svm: (
        ["½‖w‖² − νρ + (1/n) Σᵢ ξᵢ", "yᵢwᵀxᵢ ≥ ρ − ξᵢ, i = 1…n", "ξᵢ ≥ 0, i = 1…n", "ρ ≥ 0"],
        ["−½ ΣᵢΣⱼ αᵢαⱼyᵢyⱼxᵢᵀxⱼ", "0 ≤ αᵢ ≤ 1/n, i = 1…n", "Σᵢ αᵢ ≥ ν"],
    ),
    cs.rkhs_svm: (
        [
            "½ ΣᵢΣⱼ βᵢβⱼk(xᵢ, xⱼ) + C Σᵢ ξᵢ",
            "yᵢ Σⱼ βⱼk(xᵢ, xⱼ) ≥ 1 − ξᵢ, i = 1…n",
            "ξᵢ ≥ 0, i = 1…n",
        ],
        ["Σᵢ αᵢ − ½ ΣᵢΣⱼ αᵢαⱼyᵢyⱼk(xᵢ, xⱼ)", BOX],
    ),
}
NAMES = {
    "A": sample_normal(5, 3),
    "b": sample_normal(5),
    "x": cp.Variable(3),
    "z": cp.Variable(5),
    "Z": cp.Variable((5, 3)),
    "S": cp.Variable((3, 3)),
}
A, b, x, z, Z, S = NAMES.values()


@pytest.mark.parametrize("formulation", LECTURE)
@pytest.mark.parametrize("X", [sample_normal(6, 2), sample_normal(2, 2)])
def test_svm_prints_as_in_the_lecture(formulation, X):
    dual = cs.dual(formulation(X, np.resize([1, -1], len(X))), notation="index", names={})
    assert tuple(map(get_lines, dual.halves)) == LECTURE[formulation]


def test_svm_in_latex_and_ascii():
    dual = cs.dual(cs.rkhs_svm(*sample_classes(6)), notation="index").halves[1]
    assert get_lines(dual, "latex") == [
        r"\sum_{i} \alpha_{i} - \frac{1}{2} \sum_{i} \sum_{j} "
        r"\alpha_{i} \alpha_{j} y_{i} y_{j} k(x_{i}, x_{j})",
        r"0 \leq \alpha_{i} \leq C, \quad i = 1,\dots,n",
    ]
    assert get_lines(dual, "ascii") == [
        "sum_i alpha[i] - 0.5*sum_i sum_j alpha[i]*alpha[j]*y[i]*y[j]*k(x[i], x[j])",
        "0 <= alpha[i] <= C, i = 1..n",
    ]


@pytest.mark.parametrize(
    "item, expected",
    [
        (A @ x <= b, "aᵢᵀx ≤ bᵢ,  i = 1…5"),
        (cp.norm1(A @ x - b) + cp.sum(x), "Σᵢ |Σⱼ Aᵢⱼxⱼ − bᵢ| + Σⱼ xⱼ"),
        (cp.norm(A @ x - b), "√(Σᵢ (aᵢᵀx − bᵢ)²)"),
        (cp.log_sum_exp(-z), "log(Σᵢ exp(−zᵢ))"),
        (cp.max(-z), "maxᵢ (−zᵢ)"),
        (cp.sum(Z, axis=0) == 1, "Σᵢ Zᵢⱼ = 1,  j = 1…3"),
        (z <= Z.T, "zᵢ ≤ Zᵢⱼ,  j = 1…3, i = 1…5"),
        (cp.trace(S), "Σᵢ Sᵢᵢ"),
        (cp.cumsum(z) <= b, "Σ_{j=0…i} zⱼ ≤ bᵢ,  i = 0…4"),
        (cp.sum(z) * cp.sum(b @ z), "(Σᵢ bᵢzᵢ) Σᵢ zᵢ"),
        (cp.sum(z + 1) / 2, "(1/2) Σᵢ (zᵢ + 1)"),
        (cp.sum_largest(z, 2), "sum_largest(z, 2)"),
        (S >> 0, "S ⪰ 0"),
    ],
)
def test_formula(item, expected):
    assert cs.formula(item, notation="index", names=NAMES) == expected
    assert_renders(cs.formula(item, "latex", notation="index", names=NAMES))


def test_numbered_multipliers_get_letters_of_their_own():
    names = build_unnamed_svm()
    dual = cs.dual(names["problem"], notation="index", names=names)
    assert [row.tag for row in dual.halves[0].format_rows("unicode")] == ["", "(λᵢ)", "(μᵢ)"]
    assert list(dual.multipliers) == ["lambda_1", "lambda_2"]


def test_vectorised_recursion_has_no_selection_matrices():
    names = COURSE_PROBLEMS["isotonic_regression"]()
    dual = cs.dual(names["problem"], notation="index", names=names)
    assert get_lines(dual.halves[0]) == ["Σᵢ (xᵢ − yᵢ)²", "xᵢ ≤ xᵢ₊₁, i = 0…n−2"]
    assert "Σ_{i=0…n−3} (λᵢ − λᵢ₊₁)²" in get_lines(dual.halves[1])[0]


@pytest.mark.parametrize("name", COURSE_PROBLEMS)
def test_every_style_renders(name):
    names = COURSE_PROBLEMS[name]()
    dual = cs.dual(names["problem"], notation="index", names=names)
    assert dual.text("ascii").isascii()
    assert_renders(dual.latex())
    assert_renders(dual.steps.latex())
