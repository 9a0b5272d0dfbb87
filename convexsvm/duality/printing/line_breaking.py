"""Break a formula into lines, as TeX breaks a paragraph: by minimising a total penalty."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from numbers import Real

from convexsvm.duality.printing.fragments import Formula
from convexsvm.duality.printing.text_width import measure_width
from convexsvm.errors import InputError

# Default widths, in characters.
TERMINAL_WIDTH = 80
SLIDE_WIDTH = 54  # a 4:3 beamer frame at 11 pt is 56 wide; the rest covers estimation error
NOTEBOOK_WIDTH = 90  # an output cell of 848 px, in which JupyterLab's em is 18 px

LATEX_COLUMN_PADDING = 2  # characters that an array adds to the width of each column

CLAUSE_DEPTH = -1  # of a break between clauses, which is preferred to any within a formula
TOP_LEVEL_DEPTH = 1

_LINE_PENALTY = 13
_DEPTH_PENALTY = 3
_BRACKET_PENALTY = 25  # per level: one more line is better than a break inside brackets
_RAGGEDNESS_PENALTY = 12  # of an empty line; it is quadratic in the unused fraction
_OVERFLOW_PENALTY = 1000  # per character


def validate_width(width: float | None) -> None:
    if width is not None and not (isinstance(width, Real) and width > 0):
        raise InputError(f"width must be a positive number of characters, or None; got {width!r}.")


def break_lines(
    formula: str, style: str, width: float | None, max_depth: float = math.inf
) -> list[str]:
    """Return `formula` as lines of at most `width` characters, wherever its breaks allow that.

    Each line after the first is indented. `width=None` means no limit. Breaks deeper than
    `max_depth` are not used.
    """
    breaks = [(offset, depth) for offset, depth in get_breaks(formula) if depth <= max_depth]
    if width is None or not breaks or measure_width(formula, style) <= width:
        return [formula]
    # The empty group makes LaTeX space a leading operator as a binary one.
    indent = r"\quad {}" if style == "latex" else "  "
    offsets = _choose_offsets(formula, breaks, style, width, measure_width(indent, style))
    first, *rest = (_strip_gap(formula[start:end]) for start, end in pairwise(offsets))
    return [first, *(indent + line for line in rest)]


def format_array(columns: str, *groups: Iterable[str]) -> str:
    """Return a LaTeX array of the given groups of lines, with some space between groups."""
    body = r" \\[1ex] ".join(r" \\ ".join(lines) for lines in groups)
    return rf"\begin{{array}}{{{columns}}} {body} \end{{array}}"


def get_breaks(formula: str) -> list[tuple[int, int]]:
    """Return the (offset, depth) of each possible break, in order. A plain string has none."""
    return sorted(formula.breaks) if isinstance(formula, Formula) else []


def _choose_offsets(
    formula: str, breaks: list[tuple[int, int]], style: str, width: float, indent_width: float
) -> list[int]:
    """Return the offsets of the best breaks, between 0 and the length of `formula`."""
    offsets = [0, *(offset for offset, _ in breaks), len(formula)]
    segments = [formula[start:end] for start, end in pairwise(offsets)]
    positions = [0.0, *accumulate(measure_width(segment, style) for segment in segments)]
    # A continuation line gains the indent and loses its leading spaces.
    margins = [
        indent_width + measure_width(_strip_gap(segment), style) - measure_width(segment, style)
        for segment in segments
    ]
    margins[0] = 0

    def compute_line_penalty(start: int, end: int) -> float:
        unused = width - (margins[start] + positions[end] - positions[start])
        penalty = _OVERFLOW_PENALTY * max(-unused, 0)
        if end == len(segments):
            return penalty
        raggedness = _RAGGEDNESS_PENALTY * (max(unused, 0) / max(width, 1)) ** 2
        return penalty + raggedness + _compute_break_penalty(depth=breaks[end - 1][1])

    # best[end] is the least penalty of the segments before `end`, and its last line's start.
    best = [(0.0, 0)]
    for end in range(1, len(offsets)):
        best.append(min((best[i][0] + compute_line_penalty(i, end), i) for i in range(end)))
    chosen = [len(segments)]
    while chosen[-1]:
        chosen.append(best[chosen[-1]][1])
    return [offsets[index] for index in reversed(chosen)]


def _strip_gap(line: str) -> str:
    """Remove the space before the first symbol of a line."""
    return line.lstrip().removeprefix(r"\quad").removeprefix(r"\;").lstrip()


def _compute_break_penalty(depth: int) -> float:
    bracket_count = max(depth - TOP_LEVEL_DEPTH, 0)
    return _LINE_PENALTY + _DEPTH_PENALTY * depth + _BRACKET_PENALTY * bracket_count
