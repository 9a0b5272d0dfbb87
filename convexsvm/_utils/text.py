"""Formatting for notes and error messages, which stay short and printable for any input."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

from convexsvm._utils.arrays import Array

_MAX_QUOTE_LENGTH = 40
_MAX_LIST_LENGTH = 8


def quote_text(text: str) -> str:
    """Return `text` in quotes, truncated, with control characters escaped."""
    return repr(text if len(text) <= _MAX_QUOTE_LENGTH else text[:_MAX_QUOTE_LENGTH] + "…")


def quote_argument(text: str) -> str:
    """Return `text` as a shell argument, or as `quote_text` does if it is long or unprintable."""
    if text.isprintable() and len(text) <= _MAX_QUOTE_LENGTH:
        return shlex.quote(text)
    return quote_text(text)


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 sample" or "1,200 samples"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(
    items: Sequence[object] | Array, format_item: Callable[[Any], str] = quote_text
) -> str:
    """Return text such as "'a', 'b' and 'c'". A long list ends with the count of omitted items."""
    parts = [format_item(item) for item in items[:_MAX_LIST_LENGTH]]
    if len(items) > _MAX_LIST_LENGTH:
        parts.append(f"{len(items) - _MAX_LIST_LENGTH:,} more")
    if len(parts) <= 1:
        return "".join(parts)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def format_line_numbers(lines: Sequence[int] | Array, unit: str = "line") -> str:
    """Return text such as "line 5" or "lines 5, 9 and 12"."""
    return f"{unit}{'' if len(lines) == 1 else 's'} {format_list(lines, str)}"
