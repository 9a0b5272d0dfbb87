"""Format lists of formulae: one item per family, with the middle of a long list omitted."""

import itertools
from collections.abc import Callable, Sequence

import cvxpy as cp

from convexsvm.duality.printing.derivation_printer import DerivationPrinter, Family
from convexsvm.duality.printing.fragments import Formula, join_formulas
from convexsvm.duality.printing.line_breaking import CLAUSE_DEPTH, get_breaks
from convexsvm.duality.printing.styles import format_template

_MAX_ITEM_COUNT = 16
_HEAD_COUNT = 8
_TAIL_COUNT = 4


def shorten_list[Item](items: Sequence[Item]) -> list[Item | None]:
    """Return the items, with one None in place of the middle of a long list."""
    if len(items) <= _MAX_ITEM_COUNT:
        return list(items)
    return [*items[:_HEAD_COUNT], None, *items[-_TAIL_COUNT:]]


def format_families(
    printer: DerivationPrinter,
    families: Sequence[Family],
    style: str,
    join_parts: Callable[..., str] = lambda part: part,
) -> list[str]:
    """Return one formula per family: `join_parts` of its formatted parts, and its index range."""
    formulas = []
    for family in shorten_list(families):
        if family is None:
            formulas.append(format_template("ellipsis", style))
            continue
        formula = join_parts(*format_parts(printer, family, style))
        formulas.append(
            append_quantifier(formula, format_quantifier(printer, family, style), style)
        )
    return formulas


def format_parts(printer: DerivationPrinter, family: Family, style: str) -> list[str]:
    """Return each part of `family`, with an empty string for None."""
    return ["" if part is None else printer.format(part, style) for part in family.parts]


def format_quantifier(printer: DerivationPrinter, family: Family, style: str) -> str:
    return "" if family.quantifier is None else printer.format(family.quantifier, style)


def append_quantifier(formula: str, quantifier: str, style: str) -> str:
    if not quantifier:
        return formula
    return join_formulas([formula, quantifier], "," + format_template("gap", style), CLAUSE_DEPTH)


def join_constraints(formulas: Sequence[str], style: str) -> Formula:
    """Join constraints on one line. Neighbours with the same index range state it once."""
    marker = "," + format_template("gap", style)
    space = r"\; " if style == "latex" else " "
    groups = []
    for quantifier, members in itertools.groupby(formulas, lambda text: text.partition(marker)[2]):
        bodies = [_truncate_formula(text, len(text.partition(marker)[0])) for text in members]
        body = join_formulas(bodies, "," + space, CLAUSE_DEPTH)
        groups.append(append_quantifier(body, quantifier, style))
    return join_formulas(groups, ";" + space, CLAUSE_DEPTH)


def _truncate_formula(text: str, length: int) -> Formula:
    formula = Formula(text[:length])
    formula.breaks = tuple(each for each in get_breaks(text) if each[0] < length)
    return formula


def format_variable_list(
    printer: DerivationPrinter, variables: Sequence[cp.Variable], style: str
) -> Formula:
    """Return the variables' symbols, separated by commas, with one indexed symbol per family."""
    families = printer.find_families([(variable,) for variable in variables])
    symbols = [
        family.parts[0] if len(family.members) > 1 else variables[family.members[0]]
        for family in families
    ]
    names = (
        format_template("ellipsis", style) if symbol is None else printer.format(symbol, style)
        for symbol in shorten_list(symbols)
    )
    return join_formulas(dict.fromkeys(names), ", ", depth=2)
