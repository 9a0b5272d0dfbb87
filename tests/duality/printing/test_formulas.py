"""Formulas and names."""

import itertools
from xml.etree import ElementTree

import cvxpy as cp
import numpy as np
import pytest
from duality.textbook import TEXTBOOK, A, X, b, build_minimization, w, x, y
from latex2mathml.converter import convert

from convexsvm.duality.dual import dual
from convexsvm.duality.printing import formula
from convexsvm.duality.printing.fragments import join_formulas
from convexsvm.errors import InputError
from convexsvm.svm.formulations import nu_svm

t, S = cp.Variable(name="t"), cp.Variable((2, 2), name="S")
xi, cost = cp.Variable(12, name="xi"), cp.Parameter(name="cost")


@pytest.mark.parametrize(
    "item, unicode, ascii",
    [
        ("alpha_star", "α*", "alpha_star"),
        ("lambda_12", "λ₁₂", "lambda_12"),
        (0.5 * cp.sum_squares(w), "½‖w‖²", "0.5*||w||^2"),
        (cp.multiply(y, X @ w + t) >= 1 - xi, "y∘(Xw + t) ≥ 1 − ξ", "y.*(X*w + t) >= 1 - xi"),
        (cost * cp.sum(xi), "cost·1ᵀξ", "cost*sum(xi)"),
        (cp.pos(1 - xi).set_label("alpha, lambda"), "(1 − ξ)₊", "max(1 - xi, 0)"),
        (-b @ (A @ x), "−bᵀAx", "-b'*A*x"),
        (t - (1 - t), "t − 1 + t", "t - 1 + t"),
        (t - (1 + t), "t − (1 + t)", "t - (1 + t)"),
        (-2 * (t + 1), "−2(t + 1)", "-2*(t + 1)"),
        (cp.square(-t), "(−t)²", "(-t)^2"),
        (-cp.square(t), "−t²", "-t^2"),
        (t / (2 * cost), "t/(2·cost)", "t/(2*cost)"),
        (1e-7 * t, "1e-7·t", "1e-7*t"),
        (3 * (2 * t), "3·2t", "3*2*t"),
        (x[0] + cp.sum(x[1:3]), "x₀ + 1ᵀx[1:3]", "x[0] + sum(x[1:3])"),
        (cp.sum_squares(x[:2] - [-1, 2]), "‖x[:2] − (−1, 2)‖²", "||x[:2] - (-1, 2)||^2"),
        (cp.norm(S, "fro"), "‖S‖_F", "||S||_F"),
        (cp.sqrt(t) + cp.inv_pos(t), "√t + 1/t", "sqrt(t) + 1/t"),
        (cp.sum_largest(x, 2), "sum_largest(x, 2)", "sum_largest(x, 2)"),
        (x @ A.T + 1, "Ax + 1", "A*x + 1"),
        (b @ A @ x, "bᵀAx", "b'*A*x"),
        (cp.norm(t - np.ones(3)), "‖t·1 − 1‖₂", "||t*1 - 1||_2"),
        (S + x[:2], "S + 1·x[:2]ᵀ", "S + 1*x[:2]'"),
        (cp.vstack([x, x]), "[xᵀ; xᵀ]", "[x'; x']"),
        (xi[np.arange(12) % 5 == 1], "ξ[(1, 6, 11)]", "xi[(1, 6, 11)]"),
        (cp.geo_mean(x[:3], [1, 0, 2]), "geo_mean(x[:3], (1, 0, 2))", "geo_mean(x[:3], (1, 0, 2))"),
        (cp.vec(S, order="C"), "reshape(S, 4, by rows)", "reshape(S, 4, by rows)"),
        (
            cp.perspective(t**2, cp.Variable(name="s", nonneg=True)),
            "perspective(t², s)",
            "perspective(t^2, s)",
        ),
        (t - cp.Variable(name="t"), "t₁ − t₂", "t_1 - t_2"),
        (S << 0, "S ⪯ 0", "S << 0"),
        (cp.Constant(3) == t, "t = 3", "t = 3"),
        (cp.SOC(t, x), "‖x‖₂ ≤ t", "||x||_2 <= t"),
        (cp.ExpCone(t, 1, t), "(t, 1, t) ∈ K_exp", "(t, 1, t) in K_exp"),
        (cp.Maximize(t), "maximise  t", "maximise  t"),
    ],
)
def test_formula(item, unicode, ascii):
    assert (formula(item), formula(item, "ascii")) == (unicode, ascii)
    assert_renders(formula(item, "latex"))


def assert_renders(latex):
    """Convert `latex` to MathML, check that every command was parsed, and return the text."""
    text = "".join(ElementTree.fromstring(convert(latex)).itertext())
    assert "\\" not in text.replace("\\", "", latex.count(r"\backslash"))
    return text


def test_unknown_style_raises():
    with pytest.raises(InputError, match="unicode, latex, ascii"):
        formula(t + 1, "html")


def test_multiplier_with_a_primal_name_gets_a_prime():
    assert "ξ ≥ 0                (β′)" in str(
        dual(nu_svm(X.value, y.value, kernel="rbf", offset=True))
    )


@pytest.mark.parametrize("name", TEXTBOOK)
def test_display_fits_width_and_renders(name):
    derived = dual(TEXTBOOK[name].primal)
    for style in ("unicode", "ascii"):
        assert max(map(len, derived.text(style, width=60).splitlines())) <= 60
    assert derived.text("ascii").isascii()
    assert_renders(derived.latex(values=(1e-9, -np.inf)))
    assert_renders(derived.steps.latex())


def test_fallback_letters_match_in_primal_and_dual():
    v = cp.Variable(7)
    problem = build_minimization(np.arange(7.0) @ v, A.value @ v <= b.value, A.value @ v >= -9)
    assert dual(problem, names={}).text(width=40).splitlines() == [
        "PRIMAL",
        "minimise    cᵀx",
        "subject to  Ax ≤ b    (λ₁)",
        "            Ax ≥ −9   (λ₂)",
        "",
        "DUAL",
        "maximise    −bᵀλ₁ − 9·1ᵀλ₂",
        "subject to  Aᵀλ₁ − Aᵀλ₂ + c = 0   (x)",
        "            λ₁ ≥ 0",
        "            λ₂ ≥ 0",
    ]


def test_multiplier_names_are_unique():
    nu = cp.Parameter(name="nu")
    rows = [t == nu, (t <= 1).set_label("cap"), (t <= 2).set_label("cap"), t >= 0]
    rows.append((t >= -1).set_label("lambda"))
    multipliers = dual(build_minimization(t, *rows, rows[0])).multipliers
    assert list(multipliers) == ["mu", "cap", "cap_2", "eta", "lambda"]
    assert multipliers[rows[2]] is multipliers["cap_2"]
    with pytest.raises(KeyError, match="mu, cap"):
        multipliers["alpha"]


def test_long_constraint_list_is_abbreviated():
    text = str(dual(build_minimization(t, *((t >= k).set_label(f"c{k}c") for k in range(100)))))
    assert "⋯ 88 more" in text and "t ≥ 99" in text and len(text.splitlines()) < 40


@pytest.mark.parametrize(
    "name", ["a_b & 50% #1", r"\input{x}$", "<b>bold</b>", "x^2~y", "red\x1b[31m\n", "größe", "}"]
)
def test_user_names_are_escaped(name):
    v = cp.Variable(name=name)
    derived = dual(build_minimization(v, (v >= 1).set_label(name + "!")))
    assert all(line.isprintable() for line in str(derived).split("\n"))
    assert derived.text("ascii").isascii()
    assert "<" not in derived.latex() and "\\input" not in derived.latex()
    shown = assert_renders(derived.latex())
    assert all(
        character in shown for character in name if character.isalnum() or character in "%#&$}"
    )


def test_axis_sums_and_columns_print_with_ones_and_unit_vectors():
    rows = [cp.sum(S, axis=1) == 1, S[:, 1] == 0, S >= 0]
    problem = cp.Problem(cp.Minimize(cp.trace(S)), rows)
    assert "ν₁·1ᵀ + ν₂e₁ᵀ + I ≥ 0" in str(dual(problem))


def test_uncoupled_square_leaves_no_dual_term():
    other = cp.Variable(name="s")
    assert "0²" not in str(dual(cp.Problem(cp.Minimize(t**2 + other), [other >= 1])))


def test_matrix_inequality_prints_blocks_symmetric_part_and_ones():
    Z = cp.Variable((4, 4), PSD=True, name="Z")
    theta = cp.Problem(cp.Maximize(cp.sum(Z)), [cp.trace(Z) == 1, Z[0, 1] == 0, Z[1, 2] == 0])
    assert "ν₁I + sym(ν₂e₀e₁ᵀ + ν₃e₁e₂ᵀ) − 1·1ᵀ ⪰ 0" in str(dual(theta))
    assert formula(Z[0:2][:, 1:3]) == "Z[0:2, 1:3]"
    assert formula(Z[0:2][1:, 1:3]) == "Z[0:2][1:, 1:3]"


def test_sum_of_inline_constant_prints_as_a_number():
    assert formula(cp.sum(cp.Constant(np.full(30, 0.1)))) == "3"


def test_ones_vector_is_separated_from_a_coefficient():
    assert formula(2 * cp.sum(x)) == "2·1ᵀx"
    assert formula(2 * cp.sum(x), "latex") == r"2 \cdot \mathbf{1}^\top x"


def split_at_breaks(text, max_depth):
    offsets = [0, *(offset for offset, depth in text.breaks if depth <= max_depth), None]
    return [text[start:stop] for start, stop in itertools.pairwise(offsets)]


def test_break_points_are_ranked_by_depth():
    text = formula(t - cp.norm(x - 1) + cp.sqrt(t + 1) >= 2 * t)
    assert split_at_breaks(text, 0) == ["t − ‖x − 1‖₂ + √(t + 1)", " ≥ 2t"]
    assert split_at_breaks(text, 1) == ["t", " − ‖x − 1‖₂", " + √(t + 1)", " ≥ 2t"]
    assert split_at_breaks(text, 2)[1:3] == [" − ‖x", " − 1‖₂"]


def test_latex_has_no_break_point_inside_braces():
    text = formula(cp.sqrt(t + 1) + cp.abs(t - 1), "latex")
    assert split_at_breaks(text, 9) == [r"\sqrt{t + 1}", " + |t", " - 1|"]


def test_join_formulas_keeps_and_adds_break_points():
    text = join_formulas([formula(t + 1), "0", formula(t - 2)], ", ", depth=0)
    assert split_at_breaks(text, 1) == ["t", " + 1,", " 0,", " t", " − 2"]
