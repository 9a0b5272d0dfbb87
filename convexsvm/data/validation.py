"""Checks for columns that would be misread as features: identifiers, dates, units and labels."""

import re

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.data.cells import Categories
from convexsvm.data.columns import Values
from convexsvm.data.dataset import MAX_CATEGORY_COUNT

_MIN_SERIAL_NUMBER = 10_000
_PATTERN_SAMPLE_SIZE = 100

_IDENTIFIER_NAME = re.compile(
    r"""(?x) .*[a-z]I[dD] | No
      | (?i: (.*[\W_])?(id|uuid) | id[\W_].* | index | idx | nr\.? | no\. | \# | s[lr]?\W+no\.?
           | (sample|case|patient|subject|record|serial|row) ([\W_]?code)?
             ([\W_]? (number|num|n[or]\.?))?)"""
)
# From the strongest evidence that a column is the label to the weakest.
_LABEL_NAMES = (
    r"(.*[\W_])?(target|label)s?([\W_]?(class|var|variable|value|name|id))?",
    r"class([\W_]?(name|id))?|outcome|diagnosis|response|y([\W_]true)?",
)
_QUANTITY = re.compile(r"\D{0,4}?\d[\d., ]*(\D{1,12}[23]?)?")  # such as 5 kg or <0.1
_DATE_OR_TIME = re.compile(
    r"""(?xi) (\d{4}([-/.])\d\d?\2\d\d? | \d\d?([-/.])\d\d?\3\d{2,4} | \d\d?:\d\d)(?!\d)
      | (\d\d?\.?[-\ ])? (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[-\ ]\d{2,4}\b
      | [a-z]{3,9}\ \d\d?,\ \d{4} | (19|20)\d\d[-/](0\d|1[0-2])$"""
)


def is_row_index(values: Values) -> bool:
    """Return whether an unnamed column can be the index that pandas and R write."""
    if isinstance(values, Categories):
        return 2 * len(values.names) > int(np.sum(values.codes >= 0))
    return _is_integral(values)


def find_likelier_label(features: dict[int, Values], names: list[str], label: int) -> int | None:
    """Return the index of a column of classes whose name is more label-like than the label's."""
    names = [name.casefold() for name in names]
    for pattern in map(re.compile, _LABEL_NAMES):
        if pattern.fullmatch(names[label]):
            return None
        for index, values in features.items():
            if pattern.fullmatch(names[index]) and not (names[index] == "y" and "x" in names):
                distinct = np.unique(values.codes if isinstance(values, Categories) else values)
                is_few = isinstance(values, Categories) or len(distinct) <= MAX_CATEGORY_COUNT
                if len(distinct) == 2 or (len(distinct) > 2 and is_few and _is_integral(distinct)):
                    return index
    return None


def diagnose_categories(values: Categories, is_declared: bool) -> str | None:
    """Return why a column with these categories is unlikely to be a feature, if it is."""
    names, sample_count = values.names, len(values.codes)
    sample = () if is_declared else names[:: 1 + len(names) // _PATTERN_SAMPLE_SIZE]
    if 2 * len(list(filter(_DATE_OR_TIME.match, sample))) > len(sample):
        return "shows that it holds dates or times, which must be converted to numbers"
    quantities = list(filter(_QUANTITY.fullmatch, sample))
    has_decimals = any(re.search(r"\d[.,]\d", name) for name in quantities)
    are_codes = len(names) <= MAX_CATEGORY_COUNT or any(name[0].isalpha() for name in quantities)
    if 2 * len(quantities) > len(sample) and (has_decimals or not are_codes):
        return "shows that it holds numbers with units or another decimal mark"
    if len(names) == sample_count > 2 or len(names) > max(sample_count / 2, MAX_CATEGORY_COUNT):
        counts = f"{len(names):,} distinct values in {sample_count:,} samples"
        return f"looks like an identifier or free text ({counts})"
    return None


def diagnose_numbers(values: Array, name: str, index: int) -> str | None:
    """Return why a numeric column is unlikely to be a feature, if it is."""
    count, name = len(values), "" if name == str(index) else name  # pandas' default names
    is_candidate = _IDENTIFIER_NAME.fullmatch(name) if name else count > MAX_CATEGORY_COUNT
    # The first values rule out most columns before the whole is read.
    if not (is_candidate and _is_integral(values[:MAX_CATEGORY_COUNT]) and _is_integral(values)):
        return None
    distinct = np.unique(values)
    if name or (index == 0 and np.median(values) >= _MIN_SERIAL_NUMBER):
        is_identifier = 2 * len(distinct) > count
    else:  # n measurements in a range below n²/10 are all distinct with probability below e⁻⁵
        is_dense = np.ptp(distinct) < count**2 / 10
        is_identifier = len(distinct) == count and (is_dense or (values == distinct).all())
    return "looks like an identifier" if is_identifier else None


def _is_integral(values: Array) -> bool:
    return np.array_equal(values, np.round(values), equal_nan=True)
