"""Constraints and summands written in a loop print as one indexed line or sum."""

import pickle
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from duality.printing.course_problems import COURSE_PROBLEMS, sample_normal, sample_positive
from duality.printing.test_names import get_lines
from duality.printing.test_printed_values import assert_printed_values_match

import convexsvm as cs

EXPECTED_COURSE_DUALS = {
    "transportation": ["Σⱼ dⱼμⱼ − Σᵢ sᵢλᵢ", "λᵢ − μⱼ + cᵢⱼ ≥ 0, i = 1…m, j = 1…n"],
    "assignment": ["−Σᵢ νᵢ − Σᵢ μᵢ", "νᵢ + μⱼ + Cᵢⱼ ≥ 0, i = 1…n, j = 1…n"],
    "chebyshev_center": ["Σᵢ bᵢλᵢ", "Σᵢ λᵢaᵢ = 0", "Σᵢ λᵢ‖aᵢ‖₂ = 1"],
    "inventory": ["ν₀ − π = 0.1", "νₜ − νₜ₋₁ ≤ 0.1, t = 1…T−1", "ν_{T−1} + 0.1 ≥ 0"],
    "capped_portfolio": ["2(Qz)ᵢ − μᵢ + ν + λᵢ = 0, i = 1…n"],
    "hinge_loop": ["Σᵢ uᵢ − ¼ ΣᵢΣⱼ uᵢuⱼyᵢyⱼxᵢᵀxⱼ", "Σᵢ yᵢuᵢ = 0"],
    "piecewise_linear": ["Σᵢ bᵢuᵢ", "Σᵢ uᵢaᵢ = 0", "Σᵢ uᵢ = 1"],
    "facility_location": ["Σᵢ uᵢ = 0", "‖uᵢ‖₂ ≤ 1, i = 1…m"],
    "socp": ["Σᵢ μᵢcᵢ + Σᵢ Aᵢᵀηᵢ = f", "‖ηᵢ‖₂ ≤ μᵢ, i = 1…m"],
    "standard_sdp": ["−Σᵢ bᵢνᵢ", "C + Σᵢ νᵢAᵢ ⪰ 0"],
    "shortest_path": ["Σ_{(i, j) ∈ edges} Wᵢⱼλᵢⱼ", "λᵢⱼ ≥ 0, (i, j) ∈ edges"],
    "diet": ["Σᵢ bᵢλᵢ", "Σᵢ Aᵢⱼλᵢ ≤ cⱼ, j = 1…n"],
    "lqr": ["ν_{T−1} + μ₂ = 0"],
}
EXPECTED_TEXTBOOK_DUALS = {
    "unnamed_svm": ["1ᵀλ₁ − ½‖Xᵀ(y∘λ₁)‖²", "yᵀλ₁ = 0", "0 ≤ λ₁ ≤ 2"],
    "loop_svm": ["Σᵢ λᵢ − ½ ΣᵢΣⱼ λᵢλⱼyᵢyⱼxᵢᵀxⱼ", "Σᵢ yᵢλᵢ = 0", "0 ≤ λᵢ ≤ 2, i = 1…n"],
    "least_squares_svm": ["−1ᵀν − ½‖Xᵀ(y∘ν)‖² − ‖ν‖²/(2C)", "yᵀν = 0"],
    "support_vector_data_description": [
        "Σᵢ λᵢ‖xᵢ‖² − ‖Σᵢ λᵢxᵢ‖²",
        "Σᵢ λᵢ = 1",
        "0 ≤ λᵢ ≤ 0.4, i = 1…n",
    ],
    "indexed_lp": [
        "5λ₁ + 11λ₂ + 8λ₃",
        "2λ₁ + 4λ₂ + 3λ₃ ≥ 5",
        "3λ₁ + λ₂ + 4λ₃ ≥ 4",
        "λ₁ + 2λ₂ + 2λ₃ ≥ 3",
        "λ₁ ≥ 0, λ₂ ≥ 0, λ₃ ≥ 0",
    ],
    "trust_region": ["−λ − bᵀ(A + λI)†b", "A + λI ⪰ 0", "λ ≥ 0"],
    "model_predictive_control": [
        "−x0ᵀμ − 1ᵀ Σₜ λₜ − ¼ Σ_{t=0…48} ‖νₜ − Aᵀνₜ₊₁‖² − ¼ Σₜ ‖Bᵀνₜ − qₜ‖² − ¼‖ν₄₉‖²",
        "μ, νₜ, λₜ, qₜ",
        "μ − Aᵀν₀ = 0",
        "|qₜ| ≤ λₜ, t = 0…49",
    ],
}


def derive(builder, *sizes, **options):
    names = builder(*sizes)
    return cs.dual(names["problem"], **{"names": names} | options)


def format_constraints(constraints, **names):
    dual = cs.dual(cp.Problem(cp.Minimize(0), constraints), names=names)
    return get_lines(dual.halves[0])[1:]


@pytest.mark.parametrize("name", EXPECTED_COURSE_DUALS)
def test_course_dual(name):
    assert set(EXPECTED_COURSE_DUALS[name]) <= set(
        get_lines(derive(COURSE_PROBLEMS[name]).halves[1])
    )


@pytest.mark.parametrize("name", EXPECTED_TEXTBOOK_DUALS)
def test_textbook_dual(textbook, name):
    assert get_lines(derive(textbook[f"build_{name}"]).halves[1]) == EXPECTED_TEXTBOOK_DUALS[name]


@pytest.mark.parametrize(
    "name, lengths",
    [
        ("soft_margin_loop", [2, 3, 4, 30]),
        ("enclosing_ball", [3, 30]),
        ("optimal_control", [5, 30]),
    ],
)
def test_dual_and_steps_do_not_depend_on_the_length(name, lengths):
    duals = [derive(COURSE_PROBLEMS[name], length) for length in lengths]
    assert len({f"{dual}\n{dual.steps}" for dual in duals}) == 1


def test_work_is_linear_in_the_length():
    def count_calls(length):
        dual, calls = derive(COURSE_PROBLEMS["optimal_control"], length), []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            str(dual), str(dual.steps)
        finally:
            sys.setprofile(None)
        return len(calls)

    assert count_calls(40) < 2.1 * count_calls(20)


def test_recursion_keeps_its_boundary_cases():
    steps = derive(COURSE_PROBLEMS["optimal_control"]).steps
    conditions = [line.split("  ⇒")[0] for line in steps[1].formulae()]
    assert conditions[:3] == [
        "∂L/∂x₀ = μ − Aᵀν₀ = 0",
        "∂L/∂xₜ = 2xₜ + νₜ₋₁ − Aᵀνₜ = 0",
        "∂L/∂x_T = 2x_T + ν_{T−1} = 0",
    ]


def test_multipliers_keep_their_keys_and_constraints():
    names = COURSE_PROBLEMS["soft_margin_loop"](5)
    dual = cs.dual(names["problem"], names=names)
    assert list(dual.multipliers) == [f"lambda_{number}" for number in range(1, 11)]
    assert dual.printer.format(dual.multipliers[names["constraints"][5]]) == "μ₃"


def test_family_without_names():
    dual = derive(COURSE_PROBLEMS["soft_margin_loop"], names={})
    assert get_lines(dual.halves[0])[1] == "yᵢ(wᵀxᵢ + b) ≥ 1 − ξᵢ, i = 1…9"


def test_matrix_notation_keeps_families_but_not_double_sums():
    dual = derive(COURSE_PROBLEMS["soft_margin_loop"], notation="matrix")
    assert get_lines(dual.halves[1])[0] == "Σᵢ λᵢ − ½‖Σᵢ λᵢyᵢxᵢ‖²"


x, Z = cp.Variable(20), cp.Variable((6, 6))
a, b, table = sample_normal(20), sample_positive(20), sample_normal(20, 3)


@pytest.mark.parametrize(
    "constraints, expected",
    [
        ([x[i] <= a[i] for i in range(0, 20, 2)], ["xᵢ ≤ aᵢ, i = 1,3…19"]),
        ([x[i] <= a[i] for i in reversed(range(20))], ["xᵢ ≤ aᵢ, i = 1…20"]),
        ([x[i] <= -2 * a[i - 1] for i in range(1, 20)], ["xᵢ ≤ −2aᵢ₋₁, i = 1…19"]),
        ([x[i] <= table[i, 2] for i in range(20)], ["xᵢ ≤ tableᵢ,₂, i = 0…19"]),
        ([x[i] == x[19 - i] for i in range(10)], ["xᵢ = x₁₉₋ᵢ, i = 0…9"]),
        ([x[i - 1] + x[i + 1] >= 2 * x[i] for i in range(1, 19)], ["2xₜ₊₁ ≤ xₜ + xₜ₊₂, t = 0…17"]),
        (
            [x[i] <= bound[i] for i in range(20) for bound in (a, b)],
            ["xᵢ ≤ aᵢ, i = 1…20", "xᵢ ≤ bᵢ, i = 1…20"],
        ),
        (
            [Z[i, j] == Z[j, i] for i in range(6) for j in range(i + 1, 6)],
            ["Zᵢⱼ = Zⱼᵢ, i = 1…5, j = i+1…6"],
        ),
        ([x[i] >= 0 for i in range(20) if i % 7], ["xᵢ ≥ 0, i ∈ {1, 2, 3, ⋯, 19}"]),
        ([cp.sum(x[i : i + 3]) <= 1 for i in range(18)], ["Σ_{j=0…2} xᵢ₊ⱼ ≤ 1, i = 0…17"]),
        ([cp.maximum(*(x[i] - a[i] for i in range(20))) <= 0], ["maxᵢ (xᵢ − aᵢ) ≤ 0"]),
        # Typed one by one:
        ([x[0] <= 3, x[1] <= 4, x[2] <= 7], ["x₀ ≤ 3", "x₁ ≤ 4", "x₂ ≤ 7"]),
        ([a @ x <= 1, b @ x <= 2], ["aᵀx ≤ 1", "bᵀx ≤ 2"]),
    ],
)
def test_index_patterns(constraints, expected):
    assert format_constraints(constraints, x=x, Z=Z, a=a, b=b, table=table) == expected


def test_labels_name_the_family_or_keep_its_members_apart():
    numbered = [(x[i] <= a[i]).set_label(f"alpha_{i}") for i in range(20)]
    table = cs.dual(cp.Problem(cp.Maximize(cp.sum(x)), numbered)).halves[0]
    assert table.format_rows("unicode")[1].tag == "(αᵢ)"
    named = [(x[i] <= a[i]).set_label(label) for i, label in enumerate("pqrsvw")]
    assert len(format_constraints(named, x=x, a=a)) == 6


def test_shared_atom_gets_one_conjugate_variable_per_constraint():
    w = cp.Variable(3)
    risk = cp.norm1(w)
    constraints = [risk + table[i] @ w <= b[i] for i in range(20)]
    lines = get_lines(cs.dual(cp.Problem(cp.Minimize(w[0]), constraints)).halves[1])
    assert "‖uᵢ‖∞ ≤ λᵢ, i = 0…19" in lines


def test_parameters_stay_symbolic():
    p = cp.Parameter(20, value=np.ones(20))
    dual = cs.dual(cp.Problem(cp.Minimize(cp.sum(x)), [x[i] >= p[i] for i in range(20)]))
    assert get_lines(dual.halves[1])[0] == "Σᵢ pᵢλᵢ"


def test_certificate_has_one_line_per_family():
    def certify(length):
        names = COURSE_PROBLEMS["soft_margin_loop"](length)
        names["problem"].solve(solver=cp.CLARABEL)
        return cs.certify(names["problem"], names=names)

    short, long = certify(3), certify(40)
    formulas = [write("unicode") for write, _ in long.families]
    assert formulas == [write("unicode") for write, _ in short.families]
    assert "λᵢ(yᵢ(wᵀxᵢ + b) − 1 + ξᵢ) = 0,  i = 1…n" in formulas
    assert "λᵢ + μᵢ = 3,  i = 1…n" in formulas
    assert len(long.text(width=200).splitlines()) == len(short.text(width=200).splitlines())
    assert long.checks[4].formula == "y₃(wᵀx₃ + b) ≥ 1 − ξ₃"
    assert str(pickle.loads(pickle.dumps(short))) == str(short)


def test_certificate_shows_the_worst_member_of_a_family():
    problem = cp.Problem(cp.Maximize(cp.sum(x)), [x[i] <= b[i] for i in range(20)])
    point = b + 0.1 * (np.arange(20) == 4) + 0.5 * (np.arange(20) == 6)
    text = cs.certify(problem, primal={x: point}).text(width=120)
    assert "xᵢ ≤ bᵢ,  i = 1…20" in text
    assert "2 of 20 fail, worst x₇ ≤ b₇" in text


def test_farkas_ray_has_one_line_per_family():
    problem = cp.Problem(cp.Minimize(0), [cp.sum(x) <= 1, *(x[i] >= b[i] for i in range(20))])
    problem.solve(solver=cp.CLARABEL)
    formulas = [write("unicode") for write, _ in cs.certify(problem).families]
    assert formulas == ["μ ≥ 0", "λᵢ ≥ 0,  i = 1…20", "μ − λᵢ = 0,  i = 1…20"]


@pytest.mark.parametrize("n", [5, 20])
def test_diagonal_constraints_of_a_symmetric_matrix(n):
    W, X = np.diag(np.arange(1.0, n + 1)), cp.Variable((n, n), symmetric=True)
    constraints = [X >> 0, *(X[i, i] == 1 for i in range(n))]
    primal, dual = cs.dual(cp.Problem(cp.Minimize(cp.trace(W @ X)), constraints)).halves
    assert get_lines(primal) == ["tr(WX)", "X ⪰ 0", "Xᵢᵢ = 1, i = 1…n"]
    assert get_lines(dual) == ["−Σᵢ νᵢ", "W + Σᵢ νᵢeᵢeᵢᵀ ⪰ 0"]


def test_loops_over_two_matrices_are_separate_families():
    A, G, w = sample_normal(6, 3), sample_normal(7, 3), cp.Variable(3)
    constraints = [row @ w <= 1 for row in [*A, *G]]
    expected = ["aᵢᵀw ≤ 1, i = 1…6", "gⱼᵀw ≤ 1, j = 1…7"]
    assert format_constraints(constraints, A=A, G=G, w=w) == expected


def test_loop_over_some_rows_keeps_the_matrix_name():
    w = cp.Variable(3)
    constraints = [table[i] @ w <= b[i] for i in range(20) if i != 2]
    expected = ["aᵢᵀw ≤ bᵢ, i ∈ {0, 1, 3, ⋯, 19}"]
    assert format_constraints(constraints, A=table, b=b, w=w) == expected


def test_variables_created_in_the_loop():
    w, constraints = cp.Variable(3), []
    for row in table:
        t = cp.Variable()
        constraints.append(cp.norm(w - row) <= t)
    assert format_constraints(constraints, A=table, w=w, t=t) == ["‖w − aᵢ‖₂ ≤ tᵢ, i = 1…20"]


def test_numbered_variables_keep_their_numbers():
    constraints = [cp.Variable(name=f"p{i}") <= b[i] for i in range(20)]
    assert format_constraints(constraints, b=b) == ["pᵢ ≤ bᵢ, i = 0…19"]


def test_data_frame_columns_name_the_data():
    frame = pd.DataFrame({"cost": a, "cap": b})
    constraints = [x[i] <= frame.cap[i] for i in range(20)]
    assert format_constraints(constraints, x=x, frame=frame) == ["xᵢ ≤ capᵢ, i = 1…20"]


def test_zero_entry_does_not_split_a_family():
    w, offset = cp.Variable(3), np.where(np.arange(20) % 6, b, 0)
    constraints = [table[i] @ w + offset[i] <= 2 for i in range(20)]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w - 1)), constraints)
    names = {"A": table, "c": offset, "w": w}
    assert get_lines(cs.dual(problem, names=names).halves[0])[1:] == ["aᵢᵀw + cᵢ ≤ 2, i = 1…20"]
    assert_printed_values_match(problem, names, "auto")


def test_adjacent_entries_print_as_a_recursion():
    z, demand = cp.Variable(12), sample_positive(11)
    constraints = [z[t] + z[t + 1] >= demand[t] for t in range(11)]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(z)), constraints)
    text = cs.dual(problem).text(width=None)
    assert "zₜ + zₜ₊₁ ≥ demandₜ" in text and "Σ_{t=0…9} (λₜ + λₜ₊₁)²" in text
    assert_printed_values_match(problem, {"z": z, "demand": demand}, "auto")
