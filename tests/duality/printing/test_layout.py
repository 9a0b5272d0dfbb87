"""Displays break and stack to fit their width, and lose nothing by it."""

import re
import shutil
import subprocess

import cvxpy as cp
import pytest
from duality.catalogue import CATALOGUE, create_certificates

import convexsvm as cs
from convexsvm.duality.printing.latex_text import wrap_latex_text
from convexsvm.duality.printing.line_breaking import break_lines
from convexsvm.duality.printing.text_width import count_columns

SLACK_SVM = cs.dual(CATALOGUE["slack_svm"])
AWKWARD_PROSE = r"ν≤‖xᵢ‖² 5% $a_b & #{\end ^~<é>"


def remove_layout(text):
    return re.sub(r"\\quad|\\;|\\\\|\{\}|&|\s", "", text)


def test_side_by_side():
    assert SLACK_SVM.text(values=(26.5, 26.5)).splitlines() == [
        "PRIMAL                               │ DUAL",
        "minimise    ½‖w‖² + C·1ᵀξ            │ maximise    1ᵀα − ½‖Xᵀ(y∘α)‖²",
        "subject to  y∘(Xw + b) ≥ 1 − ξ   (α) │ subject to  yᵀα = 0     (b)",
        "            ξ ≥ 0                (λ) │             0 ≤ α ≤ C   (ξ)",
        "value       26.5                     │ value       26.5",
    ]


def test_sign_constraints_share_the_last_line():
    assert cs.dual(CATALOGUE["entrywise_lp"]).text(width=50).splitlines()[-2:] == [
        "            λ₁ + 2λ₂ + 2λ₃ ≥ 3    (x₂)",
        "            λ₁ ≥ 0, λ₂ ≥ 0, λ₃ ≥ 0",
    ]


def test_dual_with_conjugate_variables_lists_its_variables():
    assert "over        λ, u" in cs.dual(CATALOGUE["socp"]).text()


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (40, ["a + b(c + d) ≤ f + g + h"]),
        (20, ["a + b(c + d)", "  ≤ f + g + h"]),
        (13, ["a + b(c + d)", "  ≤ f + g + h"]),
        (12, ["a + b(c + d)", "  ≤ f + g", "  + h"]),
        (9, ["a + b(c", "  + d)", "  ≤ f + g", "  + h"]),
    ],
)
def test_lines_break_at_the_outermost_operator_that_fits(width, expected):
    a, b, c, d, f, g, h = (cp.Variable(name=name) for name in "abcdfgh")
    assert break_lines(cs.formula(a + b * (c + d) <= f + g + h), "unicode", width) == expected


def test_latex_is_side_by_side_only_where_it_fits():
    assert "{lll|lll}" in SLACK_SVM._repr_latex_()
    assert "{lll|lll}" in SLACK_SVM.latex(width=None)
    assert "{lll|lll}" in cs.dual(CATALOGUE["svr"])._repr_latex_()  # with its objective broken
    assert "{lll}" in SLACK_SVM.latex()
    assert "{lll}" in cs.dual(CATALOGUE["diet_lp"])._repr_latex_()


@pytest.mark.parametrize("name", CATALOGUE)
def test_text_fits_its_width(name):
    dual = cs.dual(CATALOGUE[name])
    for display in (dual, dual.steps):
        for style in ("unicode", "ascii"):
            assert max(map(count_columns, display.text(style, 64).splitlines())) <= 64


@pytest.mark.parametrize("name", ["svr", "diet_lp", "qcqp", "loop_svm"])
@pytest.mark.parametrize("style", ["unicode", "ascii", "latex"])
def test_breaking_changes_only_the_layout(name, style):
    steps = cs.dual(CATALOGUE[name]).steps
    narrow, unbroken = steps.text(style, 30), steps.text(style, None)
    assert narrow != unbroken
    assert remove_layout(narrow) == remove_layout(unbroken)


@pytest.mark.parametrize("width", [0, -5, "wide", float("nan")])
def test_invalid_width_raises(width):
    with pytest.raises(cs.InputError, match="width must be a positive number"):
        SLACK_SVM.latex(width=width)


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not on PATH")
def test_latex_fits_a_beamer_frame(tmp_path):
    if subprocess.run(["kpsewhich", "beamer.cls", "pgfmath.sty"], capture_output=True).returncode:
        pytest.skip("beamer is not installed")
    displays = {"prose": wrap_latex_text(AWKWARD_PROSE, 54)[0]}
    for name, problem in CATALOGUE.items():
        for notation in ("auto", "index") if isinstance(problem, cs.SVM) else ("auto",):
            dual = cs.dual(problem, notation=notation)
            displays[f"{name}-{notation}"] = dual.latex(values=(1.234567891e-5, 1.5))
            displays[f"{name}-{notation}-steps"] = dual.steps.latex()
    displays |= {name: certificate.latex() for name, certificate in create_certificates().items()}
    body = [
        rf"\sbox0{{${latex}$}}\typeout{{WIDTH \detokenize{{{name}}} \the\wd0\space\the\textwidth}}"
        for name, latex in displays.items()
    ]
    lines = [r"\documentclass{beamer}\begin{document}", *body, r"\end{document}"]
    (tmp_path / "slides.tex").write_text("\n".join(lines), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "slides.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-1000:]
    widths = re.findall(r"^WIDTH (\S+) ([\d.]+)pt ?([\d.]+)pt", process.stdout, re.M)
    assert len(widths) == len(displays)
    assert {name: width for name, width, limit in widths if float(width) > float(limit)} == {}
