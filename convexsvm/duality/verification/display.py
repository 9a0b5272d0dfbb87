"""A Certificate as plain text and as LaTeX."""

import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from convexsvm.duality.printing.fragments import join_formulas
from convexsvm.duality.printing.latex_text import format_latex_text, wrap_latex_text
from convexsvm.duality.printing.line_breaking import (
    CLAUSE_DEPTH,
    LATEX_COLUMN_PADDING,
    break_lines,
    format_array,
)
from convexsvm.duality.printing.styles import format_number, format_template
from convexsvm.duality.printing.text_width import measure_width, pad_text

if TYPE_CHECKING:
    from convexsvm.duality.verification.certificate import Certificate, Check

_MARKS = {
    "unicode": {True: "✓", False: "✗", None: "?"},
    "ascii": {True: "+", False: "X", None: "?"},
    "latex": {True: r"\checkmark", False: r"\times", None: r"\text{?}"},
}
_COLORS = {True: "teal", False: "red"}
_SHORT_TITLES = {
    "primal feasibility": "primal",
    "dual feasibility": "dual",
    "complementary slackness": "slackness",
    "duality gap": "gap",
}
_SLATER_PHRASES = {True: "holds", False: "fails", None: "is undecided"}
_MIN_WIDTH_FOR_FULL_TITLES = 72
_MAX_FORMULA_LINE_COUNT = 8
_MAX_CHECK_COUNT = 24  # with more families, each condition shows only its worst
_MAX_FAILURE_COUNT = 3
_TITLE_WIDTH = 24
_RESIDUAL_WIDTH = 8
_MIN_FORMULA_WIDTH = 20
_VALUE_DIGITS = 12
_LATEX_VALUE_DIGITS = 8
_BOLD_ALLOWANCE = 2  # characters by which the verdict is wider in bold


class _Line(NamedTuple):
    passed: bool | None
    title: str
    formula: str
    notes: list[str]
    residual: str


class _Family(NamedTuple):
    format_formula: Callable[[str], str]
    checks: Sequence[Check]

    @property
    def worst(self) -> Check:
        return max(self.checks, key=lambda check: (not check.passed, check.residual))


def format_worst_indices(check: Check) -> str:
    """Return a note such as "largest at indices 3, 17"."""
    noun = "indices" if len(check.rows) > 1 else "index"
    return f"largest at {noun} {', '.join(map(str, check.rows))}"


def render_text(
    certificate: Certificate, style: str, width: int, format_indices: Callable[[Check], str]
) -> str:
    bounds = _format_bounds(certificate, style, _VALUE_DIGITS) if certificate.ray is None else []
    headline = f"{certificate.verdict.upper()}: {certificate.reason}"
    summary = [headline, *bounds, *_format_remarks(certificate, style)]
    lines = [*(line for paragraph in summary for line in textwrap.wrap(paragraph, width)), ""]
    table = [_build_slater_line(certificate), *_build_table(certificate, style, format_indices)]
    for passed, title, formula, notes, residual in table:
        prefix = f"{_MARKS[style][passed]} {title:<{_TITLE_WIDTH}}"
        available = width - len(prefix) - (_RESIDUAL_WIDTH + 1 if residual else 0)
        available = max(available, _MIN_FORMULA_WIDTH)
        # textwrap also cuts what has no break point, such as a very long name.
        parts = [
            part
            for text in break_lines(formula, style, available)
            for part in textwrap.wrap(text, available)
        ]
        note_lines = [part for note in notes for part in textwrap.wrap(note, available)]
        first, *rest = [*_truncate_lines(parts, style), *note_lines] or [""]
        lines.append(f"{prefix}{pad_text(first, available)} {residual:>{_RESIDUAL_WIDTH}}".rstrip())
        lines += [" " * len(prefix) + line for line in rest]
    return "\n".join(lines)


def render_latex(
    certificate: Certificate,
    width: int,
    format_indices: Callable[[Check], str] = format_worst_indices,
    is_colored: bool = False,
) -> str:
    """Return one array. `is_colored` needs xcolor outside MathJax."""

    def format_mark(passed: bool | None) -> str:
        mark = _MARKS["latex"][passed]
        return (
            rf"{{\color{{{_COLORS[passed]}}} {mark}}}"
            if is_colored and passed is not None
            else mark
        )

    text_width = width - LATEX_COLUMN_PADDING
    slater, verdict = _build_slater_line(certificate), certificate.verdict.capitalize()
    lines = wrap_latex_text(f"{verdict}: {certificate.reason}", text_width - _BOLD_ALLOWANCE)
    lines[0] = lines[0].replace(rf"\text{{{verdict}", rf"\textbf{{{verdict}}}\text{{", 1)
    if certificate.ray is None:
        lines += [
            line
            for formula in _format_bounds(certificate, "latex", _LATEX_VALUE_DIGITS)
            for line in break_lines(formula, "latex", text_width)
        ]
    slater_text = f"Slater's condition {_SLATER_PHRASES[slater.passed]}: {slater.notes[0]}"
    for text in (*_format_remarks(certificate, "unicode"), slater_text):
        lines += wrap_latex_text(text, text_width)
    table = _build_table(certificate, "latex", format_indices)
    if not table:
        return format_array("l", lines)
    return format_array("l", lines, [_format_latex_table(table, text_width, format_mark)])


def _format_latex_table(
    table: list[_Line], width: int, format_mark: Callable[[bool | None], str]
) -> str:
    short_titles = _SHORT_TITLES if width < _MIN_WIDTH_FOR_FULL_TITLES else {}
    titles = [format_latex_text(short_titles.get(line.title, line.title)) for line in table]
    residuals = [format_latex_text(line.residual) for line in table]
    other_columns = [_MARKS["latex"][True]], titles, residuals
    reserved = sum(max(measure_width(cell, "latex") for cell in column) for column in other_columns)
    available = max(width - reserved - 4 * LATEX_COLUMN_PADDING, _MIN_FORMULA_WIDTH)
    rows = []
    for line, title, residual in zip(table, titles, residuals, strict=True):
        first, *rest = _truncate_lines(break_lines(line.formula, "latex", available), "latex")
        rest += [part for note in line.notes for part in wrap_latex_text(note, available)]
        rows.append(f"{format_mark(line.passed)} & {title} & {first} & {residual}")
        rows += [f"{{}} & & {part} & " for part in rest]
    return format_array("lllr", rows)


def _truncate_lines(lines: list[str], style: str) -> list[str]:
    if len(lines) <= _MAX_FORMULA_LINE_COUNT:
        return lines
    return [*lines[: _MAX_FORMULA_LINE_COUNT - 2], format_template("ellipsis", style), lines[-1]]


def _format_remarks(certificate: Certificate, style: str) -> list[str]:
    lines = [certificate.describe_ray(style)] if certificate.describe_ray else []
    if attempts := certificate.attempts:
        steps = ", ".join(dict.fromkeys(map(str, attempts)))
        lines.append(f"{len(attempts)} attempt{'s' * (len(attempts) > 1)}: {steps}")
    return [*lines, *certificate.assumptions]


def _format_bounds(certificate: Certificate, style: str, digits: int) -> list[str]:
    if certificate.exact:
        return [certificate.exact.format_value(style, digits)]
    values = certificate.lower, certificate.upper, certificate.primal_value, certificate.dual_value
    template = "{{{}}}" if style == "latex" else "{}"  # braces keep a minus after text unary
    lower, upper, primal, dual = (template.format(format_number(v, style, digits)) for v in values)
    format_words = format_latex_text if style == "latex" else str
    optimum = r"p^\star" if style == "latex" else "p*"
    bounds = join_formulas([lower, optimum, upper], f" {format_template('<=', style)} ", depth=0)
    comma = r",\; " if style == "latex" else ", "
    if math.isfinite(certificate.upper - certificate.lower):
        gap = format_words(f"relative gap {_format_residual(certificate.relative_gap, style)}")
        return [join_formulas([bounds, gap], comma, CLAUSE_DEPTH)]
    objective_values = [format_words("primal value ") + primal, format_words("dual value ") + dual]
    return [
        join_formulas(objective_values, comma, CLAUSE_DEPTH),
        join_formulas([format_words("proved: "), bounds]),
    ]


def _build_slater_line(certificate: Certificate) -> _Line:
    holds = {"holds": True, "fails": False}.get(certificate.slater.status)
    return _Line(holds, "Slater", "", [certificate.slater.reason], "")


def _build_table(
    certificate: Certificate, style: str, format_indices: Callable[[Check], str]
) -> list[_Line]:
    """Return a line for each family of checks. Only the formula is in LaTeX, for that style."""
    text_style = "unicode" if style == "latex" else style
    table = []
    for family, note in _select_families([_Family(*each) for each in certificate.families]):
        check = family.worst
        indices = format_indices(check) if check.rows else ""
        notes = [_describe_failures(family, text_style), indices, note]
        formula, residual = (
            family.format_formula(style),
            _format_residual(check.residual, text_style),
        )
        table.append(
            _Line(check.passed, check.condition, formula, [*filter(None, notes)], residual)
        )
    return table


def _describe_failures(family: _Family, style: str) -> str:
    failure_count = sum(not check.passed for check in family.checks)
    if not failure_count or len(family.checks) == 1:
        return ""
    worst = family.worst.format_formula(style)
    return f"{failure_count:,} of {len(family.checks):,} fail, worst {worst}"


def _select_families(families: Sequence[_Family]) -> Iterator[tuple[_Family, str]]:
    """Yield the families to display, each with a note on those that are left out."""
    if len(families) <= _MAX_CHECK_COUNT:
        yield from ((family, "") for family in families)
        return
    for _, members in itertools.groupby(families, lambda family: family.checks[0].condition):
        group = sorted(members, key=lambda family: -family.worst.residual)
        failure_count = sum(not family.worst.passed for family in group)
        *worst, last = group[: min(failure_count, _MAX_FAILURE_COUNT) or 1]
        yield from ((family, "") for family in worst)
        if failure_count:
            note = f"({failure_count:,} of {len(group):,} fail)"
        else:
            note = f"(worst of {len(group):,})"
        yield last, note if len(group) > 1 else ""


def _format_residual(value: float, style: str) -> str:
    if math.isfinite(value):
        return f"{value:.1e}"
    return format_template("infinity", "ascii" if style == "ascii" else "unicode")
