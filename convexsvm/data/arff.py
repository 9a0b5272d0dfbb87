"""Weka's ARFF format, parsed by liac-arff.

Weka accepts more than liac-arff does: any whitespace between tokens, trailing commas and comments,
numeric ranges and dates. Each line is therefore passed on in the canonical form.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import arff
import numpy as np
import pandas as pd

from convexsvm._utils.text import quote_text
from convexsvm.data.cells import MAX_EXACT_INTEGER, clean_cell
from convexsvm.data.source import check_size
from convexsvm.data.table import Table
from convexsvm.errors import InputError

_QUOTED = r""" '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" """
_TOKEN = re.compile(rf"(?x) %.* | ({_QUOTED} | [{{}}] | [^\s,{{}}%]+)")
_NUMERIC_TYPE = re.compile(r"numeric|real|integer", re.IGNORECASE)


def read_arff(lines: list[str]) -> Table:
    tokenized = (
        (line, tokens)
        for line, text in enumerate(lines, 1)
        if (tokens := list(filter(None, _TOKEN.findall(text.rstrip("\x1a")))))
    )
    names, types = _parse_header(tokenized)
    records = {line: _format_record(tokens) for line, tokens in tokenized}
    check_size(8 * len(records) * len(names))

    # Numbers are declared as strings, because liac-arff truncates integers and ignores typos.
    declarations = [
        f"@attribute a{index} {'string' if kind == 'numeric' else kind}"
        for index, kind in enumerate(types)
    ]
    is_sparse = all(record.startswith("{") for record in records.values())
    cells = np.zeros((len(records), len(names)), dtype=object)  # sparse records omit zeros
    line = None
    try:
        decoded = arff.load(
            ["@relation data", *declarations, "@data", *records.values()],
            return_type=arff.LOD_GEN if is_sparse else arff.DENSE_GEN,
        )
        for row, line in zip(cells, records, strict=True):  # noqa: B007
            values = next(decoded["data"])
            row[list(values) if is_sparse else ...] = list(values.values()) if is_sparse else values
    except (arff.ArffException, ValueError, IndexError) as error:
        if line is None:
            raise InputError("a nominal @attribute has a value with an unmatched quote.") from None
        problem = f"does not have one value for each of the {len(names)} attributes"
        problem += " (a value with spaces needs quotes, and a missing value is ?)"
        if isinstance(error, arff.BadNominalValue):
            problem = "has a value that its nominal @attribute does not declare"
        elif re.search(r".,\{,", records[line]):
            problem = "has an instance weight, which is not supported"
        text = quote_text(lines[line - 1])
        raise InputError(f"line {line}, {text}, {problem}. Correct or remove it.") from None

    columns = {}
    for index, (_, declared) in enumerate(decoded["attributes"]):
        column = columns[index] = cells[:, index]
        if isinstance(declared, list):
            columns[index] = pd.Categorical(np.where(column == 0, declared[0], column))
        elif types[index] == "numeric":
            with suppress(ValueError):  # an invalid cell is reported later, with its line
                if not (abs(numbers := column.astype(float)) >= MAX_EXACT_INTEGER).any():
                    columns[index] = numbers
    return Table(pd.DataFrame(columns, list(records)), names, "an ARFF file", {"format": "arff"})


def _parse_header(tokenized: Iterator[tuple[int, list[str]]]) -> tuple[list[str], list[str]]:
    """Consume the lines through @data, and return each attribute's name and canonical type."""
    names: list[str] = []
    types: list[str] = []
    for line, (keyword, *tokens) in tokenized:
        if keyword.lower() == "@data" and names:
            return names, types
        if keyword.lower() != "@attribute":
            continue
        match tokens:
            case [_, "{", *values, "}"] if values:
                types.append("{" + ",".join(values) + "}")
            case [_, kind, *_] if _NUMERIC_TYPE.match(kind):
                types.append("numeric")
            case [_, kind, *_] if kind.lower() in ("string", "date"):
                types.append("string")
            case [_, kind] if kind.lower() == "relational":
                raise InputError(
                    f"line {line}: a relational attribute is not supported. Flatten it first, as "
                    "Weka's MultiInstanceToPropositional filter does."
                )
            case _:
                raise InputError(
                    f"line {line}: expected an attribute's name and then numeric, string, date or "
                    f"{{values}}; got {quote_text(' '.join(tokens))}. Quote a name that has spaces."
                )
        names.append(clean_cell(tokens[0]))
    raise InputError("the ARFF file has no @data line after its @attribute lines.")


def _format_record(tokens: list[str]) -> str:
    if tokens[0] == "{" and tokens[-1] == "}" and len(tokens) % 2 == 0:
        pairs = zip(tokens[1:-1:2], tokens[2:-1:2], strict=True)
        return "{" + ",".join(map(" ".join, pairs)) + "}"
    return ",".join(tokens)
