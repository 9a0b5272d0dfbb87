"""Lay out one problem as a table, and a primal beside its dual."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
from cvxpy.constraints import Inequality

from convexsvm.duality.expressions.trees import get_literal
from convexsvm.duality.printing.derivation_printer import DerivationPrinter, Family, Row
from convexsvm.duality.printing.formulas import Objective, get_objective_keyword, orient_constraint
from convexsvm.duality.printing.fragments import join_formulas
from convexsvm.duality.printing.line_breaking import (
    LATEX_COLUMN_PADDING,
    SLIDE_WIDTH,
    TOP_LEVEL_DEPTH,
    break_lines,
    format_array,
)
from convexsvm.duality.printing.lists import (
    append_quantifier,
    format_families,
    format_parts,
    format_quantifier,
    format_variable_list,
    join_constraints,
    shorten_list,
)
from convexsvm.duality.printing.styles import format_number, format_template, format_text
from convexsvm.duality.printing.text_width import count_columns, measure_width, pad_text

# A constraint, and its multiplier if that is displayed.
type TaggedConstraint = tuple[cp.Constraint, cp.Expression | str | None]

_VALUE_DIGITS = 10
_MIN_FORMULA_WIDTH = 16
_MIN_MERGED_SIGN_COUNT = 3  # so many constraints like λ ≥ 0 share the dual's last line
_MAX_EXCESS_FRACTION = 0.2  # of the width: problems that exceed it by more are stacked
_KEYWORD_WIDTH = len("subject to  ")
_TAG_GAP = "   "


class TableRow(NamedTuple):
    keyword: str  # "minimise", "subject to", ..., or empty
    formula: str
    tag: str  # the multipliers in parentheses, or empty


_BLANK_ROW = TableRow("", "", "")


@dataclass(frozen=True, eq=False)
class ProblemTable:
    """One problem, with each constraint beside its multiplier."""

    title: str
    objective: Objective
    constraints: Sequence[TaggedConstraint]
    printer: DerivationPrinter
    joins_bounds: bool = False  # whether 0 ≤ α and α ≤ C share a line
    listed_variables: Sequence[cp.Variable] = ()
    _rows: dict[tuple[str, bool], list[TableRow]] = field(default_factory=dict, init=False)

    def format_rows(
        self, style: str, value: float | None = None, aligns_quantifiers: bool = False
    ) -> list[TableRow]:
        """Return the rows, with unbroken formulae. `value` adds a row for the optimal value."""
        if (key := (style, aligns_quantifiers)) not in self._rows:
            self._rows[key] = self._format_objective(style) + self._format_constraints(*key)
        if value is None:
            return list(self._rows[key])
        return [*self._rows[key], TableRow("value", format_number(value, style, _VALUE_DIGITS), "")]

    def format_lines(
        self, style: str, value: float | None = None, width: float | None = None
    ) -> list[str]:
        """Return lines of at most `width` characters. In LaTeX, the only line is the array."""
        if style == "latex":
            return [self.latex(value, width)]
        lines = _format_text_lines(self.format_rows(style, value, aligns_quantifiers=True))
        if width is None or max(map(count_columns, lines)) <= width:
            return lines
        return _format_text_lines(_break_rows(self.format_rows(style, value), style, width))

    def latex(self, value: float | None = None, width: float | None = SLIDE_WIDTH) -> str:
        """Return the problem as a LaTeX array of at most `width` characters."""
        rows = _break_rows(self.format_rows("latex", value), "latex", width)
        return format_array("lll", map(_format_latex_cells, rows))

    @cached_property
    def _families(self) -> list[Family]:
        """Families with the parts: a constraint or the three sides of two bounds, and two tags."""
        if self.joins_bounds:
            return self.printer.find_families(_join_bounds(self.constraints))
        return self.printer.find_families([(*tagged, None) for tagged in self.constraints])

    def _format_objective(self, style: str) -> list[TableRow]:
        objective = self.printer.format(self.objective.expr, style)
        rows = [TableRow(get_objective_keyword(self.objective), objective, "")]
        if self.listed_variables:
            names = format_variable_list(self.printer, self.listed_variables, style)
            rows.append(TableRow("over", names, ""))
        return rows

    def _format_constraints(self, style: str, aligns_quantifiers: bool) -> list[TableRow]:
        families, signs = self._families, []
        if self.joins_bounds and sum(map(_is_sign_row, families)) >= _MIN_MERGED_SIGN_COUNT:
            signs = format_families(
                self.printer, [*filter(_is_sign_row, families)], style, lambda formula, *_: formula
            )
            families = [family for family in families if not _is_sign_row(family)]
        shown = shorten_list(families)
        entries = []  # (formula, quantifier, tag)
        for family in shown:
            if family is None:
                count = format_text(f"{len(families) - len(shown) + 1} more", style)
                entries.append((f"{format_template('ellipsis', style)} {count}", "", ""))
                continue
            *sides, lower_tag, upper_tag = format_parts(self.printer, family, style)
            formula: str = join_formulas(sides, f" {format_template('<=', style)} ", depth=0)
            tags = ", ".join(filter(None, (lower_tag, upper_tag)))
            quantifier = format_quantifier(self.printer, family, style)
            entries.append((formula, quantifier, tags and f"({tags})"))
        if signs:
            entries.append((join_constraints(signs, style), "", ""))

        quantified_width = max((count_columns(text) for text, q, _ in entries if q), default=0)
        rows: list[TableRow] = []
        for formula, quantifier, tag in entries:
            if quantifier and aligns_quantifiers:
                quantifier = " " * (quantified_width - count_columns(formula)) + quantifier
            keyword = "" if rows else "subject to"
            rows.append(TableRow(keyword, append_quantifier(formula, quantifier, style), tag))
        return rows


def format_side_by_side(
    tables: Sequence[ProblemTable], values: Sequence[float | None], style: str, width: float | None
) -> str:
    """Return two problems in columns, or stacked if the columns would exceed `width`."""
    if style == "latex":
        return _format_latex_pair(tables, values, width)
    blocks = [
        [table.title.upper(), *table.format_lines(style, value, width)]
        for table, value in zip(tables, values, strict=True)
    ]
    separator = f" {format_template('rule', style)} "
    left_width, right_width = (max(map(count_columns, block)) for block in blocks)
    if width is not None and left_width + len(separator) + right_width > width:
        return "\n\n".join("\n".join(block) for block in blocks)
    pairs = _pair_rows(blocks, "", aligns_last=values[0] is not None)
    return "\n".join(f"{pad_text(a, left_width)}{separator}{b}".rstrip() for a, b in pairs)


def _format_latex_pair(
    tables: Sequence[ProblemTable], values: Sequence[float | None], width: float | None
) -> str:
    titles = [rf"\textbf{{{table.title}}} & & " for table in tables]
    blocks = [
        table.format_rows("latex", value) for table, value in zip(tables, values, strict=True)
    ]
    if columns := _fit_latex_columns(blocks, width):
        pairs = _pair_rows(columns, _BLANK_ROW, aligns_last=values[0] is not None)
        lines = [" & ".join(map(_format_latex_cells, pair)) for pair in pairs]
        return format_array("lll|lll", [" & ".join(titles), *lines])
    # One array, so that the columns of the two problems line up.
    formula_width = _compute_formula_width([*blocks[0], *blocks[1]], "latex", width or math.inf)
    primal, dual = (
        [
            _format_latex_cells(line)
            for row in rows
            for line in _break_row(row, "latex", formula_width)
        ]
        for rows in blocks
    )
    return format_array("lll", [titles[0], *primal], [titles[1], *dual])


def _fit_latex_columns(
    blocks: list[list[TableRow]], width: float | None
) -> list[list[TableRow]] | None:
    """Return the blocks as they fit side by side, after a few breaks if necessary, or None."""
    excess = -1 if width is None else sum(map(_measure_latex_table, blocks)) - width
    if width is None or excess <= 0:
        return blocks
    if excess > _MAX_EXCESS_FRACTION * width:
        return None
    # Narrow the dual in preference to the primal, which should appear as the user wrote it.
    for index in (1, 0):
        rows, other = blocks[index], blocks[1 - index]
        available = width - _measure_latex_table(other)
        formula_width = _compute_formula_width(rows, "latex", available)
        broken = [
            line
            for row in rows
            for line in _break_row(row, "latex", formula_width, TOP_LEVEL_DEPTH)
        ]
        if _measure_latex_table(broken) <= available:
            return [other, broken] if index else [broken, other]
    return None


def _break_rows(rows: Sequence[TableRow], style: str, width: float | None) -> list[TableRow]:
    if width is None:
        return list(rows)
    formula_width = _compute_formula_width(rows, style, width)
    # In text, a row without a tag may extend into the column of the tags.
    untagged_width = (
        formula_width if style == "latex" else max(width - _KEYWORD_WIDTH, formula_width)
    )
    return [
        line
        for row in rows
        for line in _break_row(row, style, formula_width if row.tag else untagged_width)
    ]


def _break_row(
    row: TableRow, style: str, formula_width: float, max_depth: float = math.inf
) -> list[TableRow]:
    """Return one row per line of the formula: the keyword is on the first, the tag on the last."""
    lines = break_lines(row.formula, style, formula_width, max_depth)
    return [
        TableRow(row.keyword if number == 1 else "", line, row.tag if number == len(lines) else "")
        for number, line in enumerate(lines, start=1)
    ]


def _compute_formula_width(rows: Sequence[TableRow], style: str, width: float) -> float:
    """Return what the keywords and the tags leave of `width`."""
    if style == "latex":
        reserved = _measure_latex_table([row._replace(formula="") for row in rows])
    else:
        reserved = _KEYWORD_WIDTH + len(_TAG_GAP) + max(count_columns(row.tag) for row in rows)
    return max(width - reserved, _MIN_FORMULA_WIDTH)


def _measure_latex_table(rows: Sequence[TableRow]) -> float:
    return sum(
        LATEX_COLUMN_PADDING + max(measure_width(cell, "latex") for cell in column)
        for column in zip(*rows, strict=True)
    )


def _format_text_lines(rows: Sequence[TableRow]) -> list[str]:
    tag_offset = max((count_columns(row.formula) for row in rows if row.tag), default=0)
    return [
        keyword.ljust(_KEYWORD_WIDTH)
        + (pad_text(formula, tag_offset) + _TAG_GAP + tag if tag else formula)
        for keyword, formula, tag in rows
    ]


def _format_latex_cells(row: TableRow) -> str:
    keyword = rf"\text{{{row.keyword}}}" if row.keyword else "{}"
    return f"{keyword} & {row.formula} & {row.tag}"


def _pair_rows[Item](
    blocks: Sequence[Sequence[Item]], blank: Item, aligns_last: bool
) -> list[tuple[Item, ...]]:
    """Return the blocks' rows in pairs. Blanks pad a block at its end, or before its last row."""
    height = max(map(len, blocks))
    padded = []
    for block in blocks:
        body_length = len(block) - aligns_last
        padded.append(
            [*block[:body_length], *[blank] * (height - len(block)), *block[body_length:]]
        )
    return list(zip(*padded, strict=True))


def _is_sign_row(family: Family) -> bool:
    """Return whether a row is λ ≥ 0 alone: no upper bound, no tag and no index range."""
    constraint, *others = family.parts
    if family.quantifier is not None or any(part is not None for part in others):
        return False
    return is_sign_constraint(constraint)


def is_sign_constraint(constraint: object) -> bool:
    """Return whether `constraint` is x ≥ 0 or X ⪰ 0 for a Variable."""
    sides = orient_constraint(constraint) if isinstance(constraint, cp.Constraint) else None
    if sides is None:
        return False
    left, relation, right = sides
    return isinstance(left, cp.Variable) and relation in (">=", ">>") and get_literal(right) == 0


def _join_bounds(constraints: Sequence[TaggedConstraint]) -> list[Row]:
    """Merge each constant lower bound with the next constant upper bound on the same expression."""
    rows: list[Row] = []
    lower_bound_positions: dict[int, int] = {}  # by the `id` of the bounded expression
    lower_bounds: dict[int, cp.Expression] = {}
    for constraint, tag in constraints:
        if isinstance(constraint, Inequality):
            lower, upper = constraint.args
            if upper.is_constant() and id(lower) in lower_bound_positions:
                position = lower_bound_positions.pop(id(lower))
                rows[position] = (lower_bounds[position], lower, upper, rows[position][1], tag)
                continue
            if lower.is_constant():
                lower_bound_positions.setdefault(id(upper), len(rows))
                lower_bounds[len(rows)] = lower
        rows.append((constraint, tag, None))
    return rows
