"""Rendered text: fragments with an operator precedence, and formulas with line-break points."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

# A fragment marks each break point with the private-use character for its depth.
# `styles.format_text` removes such characters from user-supplied text.
_FIRST_MARKER = 0xE000
_MAX_DEPTH = 15
_MARKER = re.compile(f"([{chr(_FIRST_MARKER)}-{chr(_FIRST_MARKER + _MAX_DEPTH)}])")
_DEEPER_MARKERS = {_FIRST_MARKER + depth: _FIRST_MARKER + depth + 1 for depth in range(_MAX_DEPTH)}

RELATION_BREAK, TERM_BREAK = chr(_FIRST_MARKER), chr(_FIRST_MARKER + 1)


class Precedence(IntEnum):
    """The precedence of a fragment's outermost operator, lowest first."""

    SUM = 1
    REDUCTION = 2  # a prefix operator such as Σᵢ, whose operand extends to the next + or −
    ELEMENTWISE = 3
    QUOTIENT = 4
    PRODUCT = 5
    POWER = 6
    ATOM = 7


@dataclass(frozen=True)
class Fragment:
    """A rendered subexpression.

    `is_negative` is a minus sign that `text` omits, so that a product can move it to the front.
    `separate_left` and `separate_right` require a multiplication sign before an adjacent factor.
    """

    text: str
    precedence: Precedence = Precedence.ATOM
    is_negative: bool = False
    separate_left: bool = False
    separate_right: bool = False

    def __neg__(self) -> Fragment:
        return replace(self, is_negative=not self.is_negative)


class Formula(str):
    """A rendered formula, and the offsets at which a line may break.

    `breaks` holds (offset, depth) pairs. The depth is 0 before a relation, 1 before a top-level
    + or −, and greater inside brackets. No break lies inside LaTeX braces.
    """

    breaks: tuple[tuple[int, int], ...] = ()

    @classmethod
    def from_marked_text(cls, text: str) -> Self:
        """Convert the break markers of a fragment's text to offsets."""
        parts = _MARKER.split(text)
        segments, markers = parts[::2], parts[1::2]
        breaks, offset = [], 0
        for segment, marker in zip(segments, markers, strict=False):
            offset += len(segment)
            breaks.append((offset, ord(marker) - _FIRST_MARKER))
        formula = cls("".join(segments))
        formula.breaks = tuple(breaks)
        return formula


def join_formulas(parts: Iterable[str], separator: str = "", depth: int | None = None) -> Formula:
    """Concatenate formulas and plain strings, keeping their break points.

    With `depth`, each separator also gets a break point: after a leading comma or semicolon, and
    otherwise before it.
    """
    texts: list[str] = []
    breaks: list[tuple[int, int]] = []
    offset = 0
    for part in parts:
        if texts:
            if depth is not None:
                breaks.append((offset + separator.startswith((",", ";")), depth))
            offset += len(separator)
        if isinstance(part, Formula):
            breaks += [(offset + start, level) for start, level in part.breaks]
        texts.append(part)
        offset += len(part)
    formula = Formula(separator.join(texts))
    formula.breaks = tuple(breaks)
    return formula


def nest_breaks(text: str) -> str:
    """Increase the depth of every break point, for text that goes inside brackets."""
    return text.translate(_DEEPER_MARKERS)


def remove_breaks(text: str) -> str:
    """Remove every break point, for text that goes inside a superscript, subscript or radical."""
    return _MARKER.sub("", text)
