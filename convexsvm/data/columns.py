"""The interpretation of a table's column as numbers or categories."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from convexsvm._utils.arrays import Array
from convexsvm.data import cells
from convexsvm.data.cells import Categories

type Values = Array | Categories  # in a numeric column, NaN is a missing value

# Case-folded genotypes such as aa, a/a and aabb, in which case is the only information.
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2[ ;_-]?)+")


def parse_column(
    column: pd.Series, decimal_mark: str, is_label: bool, case_sensitive: bool
) -> tuple[Values, list[list[str]]]:
    """Return the values, and the groups of spellings that were merged.

    The column is numeric if most samples or most distinct cells are numbers. Text in a numeric
    feature becomes infinity, which validation rejects with its location.
    """
    if column.dtype.kind in "iuf" and not is_label:
        return np.asarray(column.array, dtype=float), []
    codes, distinct = column.factorize()  # in the order of first occurrence
    texts = [str(cell) for cell in distinct.tolist()]
    merged: list[list[str]] = []
    if column.dtype != "category":  # declared categories are taken literally
        decimal_mark = "." if column.dtype.kind in "iuf" else decimal_mark
        texts = [*map(cells.clean_cell, texts), ""]  # the code −1 selects the last
        numbers = np.array([cells.parse_number(text, decimal_mark) for text in texts], dtype=float)
        is_missing = np.array([text.casefold() in cells.NUMERIC_MISSING_MARKERS for text in texts])
        votes = np.select([is_missing, np.isnan(numbers)], [0, -1], default=1)
        if votes.max() < 1 or (votes.sum() <= 0 and votes[codes].sum() < 0):
            texts = ["" if text in cells.MISSING_MARKERS else text for text in texts]
        elif is_label:
            texts = [cells.format_label(t, decimal_mark) for t in np.where(is_missing, "", texts)]
        else:
            return np.where(votes < 0, np.inf, numbers)[codes], []
        if not case_sensitive:
            texts, merged = _merge_spellings(texts, is_label)
    return cells.build_categories(texts, codes), merged


def find_missing(values: Values) -> Array:
    """Return the indices of the missing values."""
    return np.flatnonzero(values.codes < 0 if isinstance(values, Categories) else np.isnan(values))


def _merge_spellings(texts: list[str], is_label: bool) -> tuple[list[str], list[list[str]]]:
    """Use each text's first spelling, except among genotypes or if a feature became constant."""
    groups = defaultdict(list)
    for text in dict.fromkeys(filter(None, texts)):
        groups[cells.fold_spelling(text)].append(text)
    variants = {key: group for key, group in groups.items() if len(group) > 1}
    if (len(groups) == 1 and not is_label) or any(map(_GENOTYPE.fullmatch, variants)):
        return texts, []
    first_spelling = {text: group[0] for group in variants.values() for text in group}
    return [first_spelling.get(text, text) for text in texts], list(variants.values())
