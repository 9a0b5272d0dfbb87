"""Conditions that are formatted on demand, and grouped into families for display."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cvxpy as cp

from convexsvm.duality.printing import styles
from convexsvm.duality.printing.formatter import Family, Formatter, Row
from convexsvm.duality.printing.fragments import Formula, join_formulas
from convexsvm.duality.printing.line_breaking import CLAUSE_DEPTH, TOP_LEVEL_DEPTH

type Writer = Callable[[str], str]  # maps a style to a formula


@dataclass(frozen=True, eq=False, slots=True)
class Statement:
    """A condition with one or more cases. Each case is a row of formulas and plain text."""

    formatter: Formatter
    build_cases: Callable[[], Sequence[Row]]

    @classmethod
    def from_parts(
        cls, formatter: Formatter, *parts: cp.Expression | cp.Constraint | str
    ) -> Statement:
        return cls(formatter, lambda: [parts])

    def __call__(self, style: str) -> Formula:
        families = self.formatter.find_families(self.build_cases())
        cases = (_format_family(self.formatter, family, style) for family in families)
        return join_formulas(cases, ";" + styles.format_template("gap", style), CLAUSE_DEPTH)


def group_statements(writers: Sequence[Writer]) -> list[tuple[Writer, Sequence[int]]]:
    """Return a writer for each family among `writers`, with the positions of its members."""
    groups: list[tuple[Writer, Sequence[int]]] = []
    rows: dict[Formatter, dict[int, Row]] = defaultdict(dict)
    for position, writer in enumerate(writers):
        has_loops = isinstance(writer, Statement) and writer.formatter.has_loops
        if has_loops and isinstance(writer, Statement) and len(cases := writer.build_cases()) == 1:
            rows[writer.formatter][position] = cases[0]
        else:
            groups.append((writer, [position]))
    for formatter, own_rows in rows.items():
        positions = list(own_rows)
        for family in formatter.find_families(list(own_rows.values())):
            members = [positions[member] for member in family.members]
            groups.append((partial(_format_family, formatter, family), members))
    return sorted(groups, key=lambda group: group[1][0])


def format_words(text: str, style: str) -> Formula:
    """Escape `text`, and allow a line break before each of its spaces."""
    words = (styles.format_text(word, style) for word in re.findall(r" ?[^ ]+| ", text))
    return join_formulas(words, depth=TOP_LEVEL_DEPTH)


def _format_family(formatter: Formatter, family: Family, style: str) -> Formula:
    parts = (
        format_words(part, style) if isinstance(part, str) else formatter.format(part, style)
        for part in family.parts
    )
    return formatter.quantify(join_formulas(parts), family.quantifier, style)
