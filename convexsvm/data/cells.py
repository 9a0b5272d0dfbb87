"""The interpretation of cells as numbers, missing values and categories."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from convexsvm._utils.arrays import Array

MAX_EXACT_INTEGER = 2**53  # from this magnitude, distinct integers can round to the same float

MISSING_MARKERS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "-nan", "NAN", "<NA>", "NULL", "null", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!"}
)
# Case-folded. In a text column the first are values: "none" can be a treatment, and "-" a class.
NUMERIC_MISSING_MARKERS = {"none", "n.a.", "missing", "-", "--", "–", "—", "."}
NUMERIC_MISSING_MARKERS.update(map(str.casefold, MISSING_MARKERS))

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?")
_SWAP_DECIMAL_MARKS = str.maketrans(".,", ",.")
_WIDTH_VARIANTS = re.compile(r"[！-～\u2009\u202f]")


class Categories(NamedTuple):
    """Sample i has the category `names[codes[i]]`, or is missing if its code is −1."""

    names: tuple[str, ...]
    codes: Array

    def select(self, mask: Array) -> Categories:
        """Return the samples in `mask`, without the names that they do not use."""
        return build_categories(self.names, self.codes[mask])


def clean_cell(cell: str) -> str:
    """Strip surrounding spaces, quotes and invisible characters, and normalise to NFC."""
    cell = cell.replace("\xa0", " ").replace("\r", "\n")  # see `dialect.join_records`
    return unicodedata.normalize("NFC", cell.strip().strip("'\"\ufeff\u200b\x1a").strip())


def parse_number(cell: str, decimal_mark: str = ".") -> float | None:
    """Return the value of a cleaned cell such as 1.5e3, −2, 1,200.50, $3, (4) or 5%, or None."""
    if _WIDTH_VARIANTS.search(cell):
        cell = unicodedata.normalize("NFKC", cell)
    if decimal_mark == ",":
        cell = cell.translate(_SWAP_DECIMAL_MARKS)
    if _NUMBER.fullmatch(cell):
        return float(cell)
    if cell[:1].isalpha():
        return None
    cell = re.sub(r"\s?[$€£¥₹]\s?", "", cell, count=1).replace("−", "-")
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    cell, divisor = (cell[:-1].rstrip(), 100) if cell.endswith("%") else (cell, 1)
    if grouped := _GROUPED_NUMBER.fullmatch(cell):
        cell = cell.replace(grouped[1][0], "")
    return float(cell) / divisor if _NUMBER.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def format_label(cell: str, decimal_mark: str = ".") -> str:
    """Return a number in one spelling, so that 1, +1 and 1.0 are one class, and text as it is."""
    value, literal = parse_number(cell, decimal_mark), cell.replace(decimal_mark, ".")
    if value is None:
        return cell
    if MAX_EXACT_INTEGER <= abs(value) < math.inf and _NUMBER.fullmatch(literal):
        return str(int(Decimal(literal)))
    return repr(value + 0.0).removesuffix(".0")


def fold_spelling(text: str) -> str:
    """Return `text` without differences in case, character width, spacing and a final period."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def build_categories(texts: Sequence[str], codes: Array) -> Categories:
    """Return the sorted categories of `texts[codes]`. The code −1 and the text "" are missing."""
    used_codes = np.flatnonzero(np.bincount(codes + 1)[1:])
    names = sorted({texts[code] for code in used_codes.tolist()} - {""})
    names.sort(key=Decimal if all(map(_NUMBER.fullmatch, names)) else fold_spelling)
    code_of = {name: code for code, name in enumerate(names)}
    return Categories(tuple(names), np.array([code_of.get(t, -1) for t in [*texts, ""]])[codes])
