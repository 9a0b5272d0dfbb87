"""The syntax of delimited text: its separator, comments, quoted fields and decimal mark."""

import csv
import re
from collections.abc import Iterable
from itertools import accumulate, count, islice
from statistics import median, mode
from typing import TYPE_CHECKING, NamedTuple

from convexsvm._utils.text import quote_text
from convexsvm.data.cells import clean_cell, is_number, parse_number
from convexsvm.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}

# "#12,..." and "#N/A,..." start data records, so a comment needs a space, or else no separator.
# A lookbehind anchors it because a search for a leading literal is faster than one for ^.
COMMENT = re.compile(r"(?m)#(?<![^\n]#)(?:[ #].*|(?!\S*[\d/!?])[^,;\t|\n]*)$")

_QUOTED_FIELD = re.compile(r"""(?<![^\t;|, ])("(?:[^"]|"")*+"|'[^']*')(?![^\t;|, ])""")
_HEADER_LINE_COUNT, _SAMPLED_LINE_COUNT, _MAX_SAMPLED_FIELDS = 4, 12, 30
_DECIMAL_MARK_VOTE_COUNT = 11


class _Fit(NamedTuple):
    """How well a separator splits the sampled lines. The fields are compared in this order."""

    header_count: int  # the lines near the start that it splits evenly and that may hold names
    digit_count: float  # in numeric fields, per line
    is_unpadded: bool  # false for the comma of "Paris, Texas"
    is_tab: bool
    width: int


def detect_separator(head: list[str]) -> str:
    """Return the separator that fits `head` best. Raise if two fit equally well."""
    step = 1 + len(head) // _SAMPLED_LINE_COUNT
    sample = head[:_HEADER_LINE_COUNT] + head[_HEADER_LINE_COUNT:][::-step]
    sample = [_QUOTED_FIELD.sub("\0", line).strip(" ") for line in sample]  # masks quoted fields
    splits = {separator: _split_evenly(sample, separator) for separator in SEPARATOR_NAMES}
    min_count = max(map(len, splits.values())) / 2
    fits = {s: _measure_fit(sample, s, rows) for s, rows in splits.items() if len(rows) > min_count}
    spaces, best = fits.pop(" ", None), max(fits.values(), default=None)
    winners = [separator for separator in fits if fits[separator] == best]
    if spaces and not best:
        return " "
    if spaces and best and spaces.header_count >= best.header_count:
        # Values and titles contain spaces, so one kind of evidence for spaces is only a tie.
        evidence = int(spaces.header_count > best.header_count and not best.is_tab)
        if spaces.digit_count > best.digit_count:
            line = sample[max(splits[" "])]
            evidence += 2 * bool(re.search(r"\d +[-+]?\d", line))  # adjacent numbers
            evidence += winners == [","] and not re.search(r"\D,|,\D", line)  # decimal commas
            extra_count = _count_texts(splits[winners[0]]) - _count_texts(splits[" "])
            evidence += extra_count >= max(len(splits[" "]) // 2, 3)
        if evidence and spaces.digit_count >= best.digit_count:
            winners = [" "] if evidence > 1 else [*winners, " "]
    if not winners:
        raise InputError(
            "found only one column, but a label and a feature are needed. Separate the columns "
            f"by one of: {', '.join(SEPARATOR_NAMES.values())}, or pass --separator."
        )
    if len(winners) > 1:
        raise InputError(
            f"{' and '.join(SEPARATOR_NAMES[winner] for winner in winners)} split lines such as "
            f"{quote_text(head[-1])} equally well. "
            f"Pass {' or '.join(f'--separator {winner!r}' for winner in winners)}."
        )
    return winners[0]


def _split_evenly(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Return, by index, the lines' fields if they have the modal count and no inner quote."""
    rows = {
        index: [field.strip() for field in line.split(separator.strip(" ") or None)]
        for index, line in enumerate(lines)
        if separator in line
    }
    width = mode([*map(len, reversed(rows.values())), 0])
    return {
        index: fields[:_MAX_SAMPLED_FIELDS]
        for index, fields in rows.items()
        if len(fields) == width and all(field == "\0" for field in fields if "\0" in field)
    }


def _measure_fit(lines: list[str], separator: str, rows: dict[int, list[str]]) -> _Fit:
    header_count = sum(
        i < _HEADER_LINE_COUNT and not re.search(r", |\d,\d", lines[i]) for i in rows
    )
    digits = [sum(map(str.isdigit, "".join(filter(is_number, row)))) for row in rows.values()]
    is_padded = separator == "," and all(", " in lines[index] for index in rows)
    width = max(map(len, rows.values()))
    return _Fit(header_count, median(digits), not is_padded, separator == "\t", width)


def _count_texts(rows: dict[int, list[str]]) -> int:
    """Return the number of distinct non-numeric values, which joining two columns multiplies."""
    below_header = list(rows.values())[1:]
    return len({field for row in below_header for field in row if not is_number(field)})


def join_records(text: str, separator: str) -> str:
    """Put each record on the line where it starts, and leave its other lines blank.

    A line break in a quoted field becomes a carriage return, which decoded text never contains.
    """
    single_line_field = rf'(?<![^\n"{separator}])"[^"\n]*+"'
    if '"' not in text or re.fullmatch(rf'(?:[^"]*+{single_line_field})*+[^"]*+', text):
        return text
    lines = text.split("\n")
    for start, line in enumerate(lines):
        if '"' in line and not COMMENT.match(line):
            reader = _create_reader(map(lines.__getitem__, count(start)), separator)
            try:
                next(reader)
            except IndexError, csv.Error:  # the end of the file, or the field size limit
                raise InputError(f"line {start + 1} opens a quote that is never closed.") from None
            end = start + reader.line_num
            lines[start:end] = ["\r".join(lines[start:end])] + [""] * (end - start - 1)
    return "\n".join(lines)


def strip_comments(text: str) -> tuple[str, list[int]]:
    """Return `text` with its comment lines blank, and their line numbers."""
    parts = COMMENT.split(text) if "#" in text else [text]
    line_numbers = accumulate((part.count("\n") for part in parts[:-1]), initial=1)
    return "".join(parts), list(line_numbers)[1:]


def split_record(record: str, separator: str) -> list[str]:
    """Return the cleaned fields of one record."""
    try:
        return list(map(clean_cell, next(_create_reader([record], separator))))
    except csv.Error as error:
        raise InputError(f"cannot split {quote_text(record)} into fields: {error}.") from None


def _create_reader(lines: Iterable[str], separator: str) -> Reader:
    lines = (" ".join(line.split()) for line in lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the majority mark of the first cells that parse with only one mark, if any do."""
    candidates = (cell for cell in cells if "," in cell or "." in cell)
    marks = ([m for m in ".," if parse_number(cell, m) is not None] for cell in candidates)
    votes = islice((valid[0] for valid in marks if len(valid) == 1), _DECIMAL_MARK_VOTE_COUNT)
    return mode(list(votes) or [None])


def scan_for_decimal_mark(text: str, separator: str, first_line: int) -> str:
    """Search all records for the decimal mark. 1,234 alone is ambiguous, and is not guessed."""
    marks = [mark for mark in {",": "", ";": ",."}.get(separator, ",") if mark in text]
    records = enumerate(text.split("\n")[first_line - 1 :] if marks else [], first_line)
    records_with_marks = [item for item in records if any(mark in item[1] for mark in marks)]
    cells = [
        (line, c) for line, record in records_with_marks for c in split_record(record, separator)
    ]
    if decimal_mark := detect_decimal_mark(cell for _, cell in cells):
        return decimal_mark
    for line, cell in cells:
        if any(mark in cell for mark in marks) and is_number(cell):
            raise InputError(
                f"line {line}: {quote_text(cell)} may have a decimal mark or a thousands "
                "separator, and no other cell shows which. Save the numbers without thousands "
                "separators, or write one of them with a fourth decimal."
            )
    return "."
