"""Delimited text, parsed by pandas with each record's line number as the index."""

import io
import re
from functools import partial
from itertools import compress, islice
from statistics import mode
from typing import Any

import pandas as pd

from convexsvm._utils.text import format_count
from convexsvm._utils.threads import map_parallel
from convexsvm.data import cells, dialect
from convexsvm.data.dialect import COMMENT, SEPARATOR_NAMES, split_record
from convexsvm.data.header import find_header, is_data
from convexsvm.data.source import iterate_lines
from convexsvm.data.table import Table
from convexsvm.errors import InputError

type Block = re.Match[str]  # of whole lines; unlike a slice, it does not copy them

_SEPARATOR_DECLARATION = re.compile(r'"?sep=([\t;|, ])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_MIN_HEAD_LINES, _MAX_HEAD_LINES, _MAX_HEAD_CHARACTERS = 10, 100, 10_000
_RECORDS_PER_BLOCK = 2**15
_PANDAS_OPTIONS = dict(header=None, skip_blank_lines=False, low_memory=False, keep_default_na=False)


def read_delimited(content: str, separator: str | None, decimal_mark: str = "") -> Table:
    """Parse a table. The header is detected, and so are the arguments that are not given."""
    if declaration := _SEPARATOR_DECLARATION.match(content):
        content, separator = content[declaration.end() :], separator or declaration[1]
    lines = (line for line in iterate_lines(content) if line.strip() and not COMMENT.match(line))
    head = list(islice(lines, _MAX_HEAD_LINES))
    del head[_MIN_HEAD_LINES + _MAX_HEAD_CHARACTERS // max(map(len, head), default=1) :]
    separator = separator.replace(r"\t", "\t") if separator else dialect.detect_separator(head)
    if separator not in SEPARATOR_NAMES:
        raise InputError(f"--separator must be one of {list(SEPARATOR_NAMES)}; got {separator!r}.")
    text, text_lines = dialect.strip_comments(dialect.join_records(content, separator))

    rows = enumerate((split_record(line, separator) for line in iterate_lines(text)), 1)
    records = dict(islice(((line, fields) for line, fields in rows if any(fields)), len(head)))
    header_line, first_line = find_header(records)
    data = [fields for line, fields in records.items() if line >= first_line]
    if not header_line and first_line - 1 in text_lines:  # numpy.savetxt writes it as a comment
        comment = next(islice(iterate_lines(content), first_line - 2, None))
        names = split_record(comment.lstrip("# "), separator)
        if len(names) == len(data[0]) and not is_data(names, data):
            header_line, records[first_line - 1] = first_line - 1, names
    names = _align_names(records.get(header_line or 0, []), header_line, data)
    decimal_mark = (
        decimal_mark
        or dialect.detect_decimal_mark(field for fields in data for field in fields)
        or dialect.scan_for_decimal_mark(text, separator, first_line)
    )

    blocks, footer = _split_body(text, first_line, separator, len(separator.join(data[0])))
    frame, end_line = _parse_blocks(blocks, first_line, names, separator, decimal_mark)

    text_lines += [line for line in records if line < first_line]
    text_lines += [line for line, first in enumerate(footer, end_line) if first]
    description = (
        f"a table separated by {SEPARATOR_NAMES[separator]}, with "
        + ("decimal commas and " if decimal_mark == "," else "")
        + (f"a header on line {header_line}" if header_line else "no header")
    )
    facts: dict[str, Any] = {"format": "table", "separator": separator, "decimal": decimal_mark}
    facts |= {"header_line": header_line, "text_lines": sorted({*text_lines} - {header_line})}
    return Table(frame, names[: frame.shape[1]], description, facts)


def _align_names(header: list[str], line: int | None, data: list[list[str]]) -> list[str]:
    """Return each column's name, or "" if it has none."""
    width = mode(map(len, data))
    if header and any(any(fields[len(header) : width]) for fields in data):
        row_names = {row[0] for row in data if row[0].isdigit() or not cells.is_number(row[0])}
        if len(header) == width - 1 and len(row_names) == len(data):
            return ["", *header]  # R writes no header field for its row names
        raise InputError(
            f"the header on line {line} has {format_count(len(header), 'name')}, but the records "
            f"have {width} fields. Name every column, and quote fields with a separator."
        )
    return header + [""] * (width - len(header))


def _split_body(
    text: str, first_line: int, separator: str, record_length: int
) -> tuple[list[Block], list[str]]:
    """Return the records in blocks, and the first field of each line of the footer."""
    start = sum(len(line) + 1 for line in islice(iterate_lines(text), first_line - 1))
    end, footer = len(text), []
    while (line_break := text.rfind("\n", start, end)) > 0:
        first, *others = split_record(text[line_break + 1 : end], separator) or [""]
        if any(others) or cells.is_number(first):  # a footer has text in the first column only
            break
        end = line_break
        footer.append(first)
    block = re.compile(rf"(?s).{{1,{min(end, _RECORDS_PER_BLOCK * record_length)}}}[^\n]*\n?")
    return list(block.finditer(text, start, end)), footer[::-1]


def _parse_blocks(
    blocks: list[Block], first_line: int, names: list[str], separator: str, decimal_mark: str
) -> tuple[pd.DataFrame, int]:
    """Return the non-empty records, and the line that follows them."""

    def parse_block(block: Block, **options: Any) -> tuple[pd.DataFrame, bool]:
        """Return one row for each line, and whether some record had surplus fields."""
        # The first record fixes the width, so that pandas rejects every longer one.
        content = f"{separator.join(['NA'] * len(names))}\n{block[0]}".encode()
        options |= _PANDAS_OPTIONS | {
            "na_values": cells.MISSING_MARKERS,
            "sep": r"\s+" if separator == " " else separator,
            "decimal": decimal_mark,
            "skipinitialspace": b" " in content,  # it slows pandas by half
        }
        try:
            return pd.read_csv(io.BytesIO(content), **options)[1:], False
        except pd.errors.ParserError:
            return pd.read_csv(io.BytesIO(content), usecols=range(len(names)), **options)[1:], True

    parts = map_parallel(parse_block, blocks)
    frame = pd.concat([part for part, _ in parts], ignore_index=True)
    if lossy := [index for index, column in frame.items() if _is_lossy(column)]:
        texts = map_parallel(partial(parse_block, usecols=lossy, dtype=str), blocks)
        frame[lossy] = pd.concat([part for part, _ in texts], ignore_index=True)
    frame.index += first_line

    width = len(names)  # a separator at the end of each line leaves an empty, unnamed column
    while width > 1 and not names[width - 1] and frame[width - 1].isna().all():
        width -= 1
    empty_lines = []
    for block, (part, has_surplus) in zip(blocks, parts, strict=True):
        is_suspect = part[width - 1].isna() | has_surplus  # pandas pads short and empty records
        if has_surplus or (is_suspect.any() and not _is_full(block[0], part, separator)):
            for line, record in compress(enumerate(block[0].split("\n"), first_line), is_suspect):
                if not any(fields := split_record(record, separator)):
                    empty_lines.append(line)
                elif len(fields) < width or any(fields[width:]):
                    raise InputError(
                        f"line {line} has {format_count(len(fields), 'field')}, but the table has "
                        f"{width} columns. Correct or remove the line; a field that contains a "
                        "separator needs quotes. If the separator is wrong, pass --separator."
                    )
        first_line += len(part)
    frame = frame.drop(empty_lines) if empty_lines else frame  # drop always copies
    return frame.iloc[:, :width], first_line


def _is_full(text: str, part: pd.DataFrame, separator: str) -> bool:
    """Return whether the separator count shows that no record of a block is short or empty."""
    is_countable = separator != " " and '"' not in text and part.notna().any(axis=1).all()
    return is_countable and text.count(separator) == part.size - len(part)


def _is_lossy(column: pd.Series) -> bool:
    """Return whether only some blocks were converted to numbers, or large integers were rounded."""
    if column.dtype.kind == "f":
        return bool((abs(column.to_numpy()) >= cells.MAX_EXACT_INTEGER).any())
    return pd.api.types.infer_dtype(column).startswith("mixed")
