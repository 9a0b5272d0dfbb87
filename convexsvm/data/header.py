"""Telling a table's header from its titles, units and first records."""

import re
from statistics import mode

from convexsvm.data.cells import NUMERIC_MISSING_MARKERS, is_number, parse_number
from convexsvm.errors import InputError

_YEAR = re.compile(r"(19|20)\d\d")
_NAME = re.compile(r"[^-(\[:\d]")  # not the start of a unit, a Markdown rule or a number
_MAX_COMPARED_COLUMNS = 30
_MIN_NUMERIC_SERIES_LENGTH = 6


def find_header(records: dict[int, list[str]]) -> tuple[int | None, int]:
    """Return the line of the header, if any, and of the first data among `records`, by line."""
    rows = list(records.values())
    data_lines = (line for i, line in enumerate(records) if is_data(rows[i], rows[i + 1 :]))
    if (start := next(data_lines, None)) is None:
        raise InputError("found no data records, only a header or other text. Check the export.")
    width = mode(len(fields) for line, fields in records.items() if line >= start)
    scores = {}  # titles, group names and units have fewer distinct names than the header has
    for line, fields in records.items():
        name_count = min(width, len(set(filter(_NAME.match, fields))))
        fits_width = sum(map(bool, fields)) <= width <= len(fields)
        has_enough_names = 2 * name_count > width or (fits_width and fields[width - 1])
        if line >= start:
            break
        if has_enough_names and (fits_width or line + 1 in records):
            scores[line] = (name_count, fits_width, line)
    if not scores:
        return None, start
    # Below the header, a record with any number is data, even if it is malformed.
    header = max(scores, key=scores.__getitem__)
    below = (line for line in records if line > header and any(map(is_number, records[line])))
    return header, min(start, next(below, start))


def is_data(fields: list[str], below: list[list[str]]) -> bool:
    """Return whether `fields` resemble the records `below`, column by column."""
    filled_count = sum(map(bool, fields))
    if not below or filled_count < 2:
        return filled_count > 1 and any(map(is_number, fields))
    width = mode(map(len, below))
    may_repeat = any(map(is_number, fields)) or not any(map(is_number, below[-1]))
    below = [other for other in below if len(other) == width and (may_repeat or other != fields)]
    if len(fields) == width and _is_numeric_header(fields, below):
        return False
    match_count = mismatch_count = 0
    columns = list(zip(fields, *below, strict=False))
    for cell, *column in columns[:-1][:_MAX_COMPARED_COLUMNS] + columns[-1:]:
        if cell.casefold() in NUMERIC_MISSING_MARKERS or _YEAR.fullmatch(cell):
            continue  # a year may be a column name
        if is_number(cell) or cell.casefold() in map(str.casefold, column):
            match_count += 1
        else:
            mismatch_count += 2 * sum(map(is_number, column)) > len(column)
    # A complete record counts as data when in doubt, so that a typo in it is reported.
    if len(fields) == width and any(sum(map(bool, other)) <= filled_count for other in below[-3:]):
        return match_count > 0 and 2 * match_count >= mismatch_count
    return match_count > max(mismatch_count, 1)


def _is_numeric_header(fields: list[str], below: list[list[str]]) -> bool:
    """Return whether the names are a sequence of numbers, such as 0, 1, 2 or wavelengths."""
    numbers = [number for number in map(parse_number, fields) if number is not None]
    words = {i: field.casefold() for i, field in enumerate(fields) if not is_number(field)}
    is_range = numbers == list(range(len(numbers))) and len(numbers) >= (2 if words else 3)
    is_monotonic = sorted(set(numbers)) in (numbers, numbers[::-1])
    is_series = words and len(numbers) >= _MIN_NUMERIC_SERIES_LENGTH and is_monotonic
    names = {i: word for i, word in words.items() if word} or {-1: fields[-1]}
    # A name does not recur in its own column.
    return bool(is_range or is_series) and not any(
        name in NUMERIC_MISSING_MARKERS or other[index].casefold() == name
        for index, name in names.items()
        for other in below
    )
