"""From a table's columns to samples: selecting the label, and encoding the features."""

import re
from collections import Counter
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import scipy.sparse as sp

from convexsvm._utils.arrays import Array, Matrix
from convexsvm._utils.text import (
    format_count,
    format_line_numbers,
    format_list,
    quote_argument,
    quote_text,
)
from convexsvm._utils.threads import map_parallel
from convexsvm.data import validation
from convexsvm.data.cells import Categories, clean_cell, is_number
from convexsvm.data.columns import Values, find_missing, parse_column
from convexsvm.data.dataset import Samples, get_line_unit, select_samples
from convexsvm.data.options import ColumnKey, ReadOptions
from convexsvm.data.scaling import fits_dense
from convexsvm.errors import InputError


class Table(NamedTuple):
    """Columns 0, 1, … of numbers, unparsed text or declared categories, indexed by line number."""

    frame: pd.DataFrame
    names: list[str]  # "" for a column without a name
    description: str
    facts: dict[str, Any]

    def get_title(self, index: int) -> str:
        return self.names[index] or f"column {index + 1}"

    def get_argument(self, index: int) -> str:
        """Return the column as the value of a command-line option."""
        return quote_argument(self.names[index] or str(index + 1))

    def find_column(self, key: ColumnKey, option: str) -> int:
        """Return the index of the column with this name, or else this number (−1 is the last)."""
        text, indices = clean_cell(str(key)), range(len(self.names))
        matches = [i for i in indices if self.get_title(i).casefold() == text.casefold()]
        matches = [i for i in matches if self.names[i] == text] or matches
        if isinstance(key, str) and len(matches) == 1:
            return matches[0]
        if re.fullmatch(r"-?\d{1,9}", text) and 1 <= abs(number := int(text)) <= len(indices):
            return indices[number - 1 if number > 0 else number]
        names = format_list(list(filter(None, self.names)))
        raise InputError(
            f"there is {'more than one' if matches else 'no'} column {quote_text(text)}. "
            f"Pass {option} a number from 1 to {len(indices)}"
            + (f", or a name: {names}." if names else "; the file has no header.")
        )


def build_samples(file_name: str, table: Table, options: ReadOptions) -> Samples:
    if table.frame.empty:
        raise InputError("found no data records. Check the export that wrote the file.")
    features, missing, label, facts = _parse_columns(table, options)
    counts = Counter({table.get_title(i): len(each) for i, each in missing.items() if len(each)})
    by_column = format_list([f"{n:,} in {quote_text(c)}" for c, n in counts.most_common()], str)
    labels, lines = cast(Categories, features.pop(label)), table.frame.index.to_numpy()
    is_used, notes, selection_facts = select_samples(
        labels, np.concatenate([*missing.values()]), options.classes, lines, get_line_unit(facts)
    )
    if not is_used.any():
        raise InputError(
            f"every sample has a missing value: {by_column}. "
            "Fill them in, or drop a column with --ignore COLUMN."
        )
    if selection_facts["lines_with_missing_values"]:
        notes.append(f"Missing values: {by_column}.")
    if not is_used.all():
        labels, lines = labels.select(is_used), lines[is_used]
        selected = map_parallel(
            lambda v: v.select(is_used) if isinstance(v, Categories) else v[is_used],
            list(features.values()),
        )
        features = dict(zip(features, selected, strict=True))
    _check_features(table, features, lines, label, options)

    titles = {index: table.get_title(index) for index in features}
    one_hot = {titles[i]: list(v.names) for i, v in features.items() if isinstance(v, Categories)}
    facts |= selection_facts | {"missing_values": dict(counts), "one_hot": one_hot}
    X, feature_names = _encode_features(features, titles, len(lines))
    summary = (
        f"Read {format_count(X.shape[0], 'sample')} and {format_count(X.shape[1], 'feature')} "
        f"from {table.description}. The label is {quote_text(facts['label'])}."
    )
    all_notes = (summary, *_describe_columns(facts), *notes)
    return Samples(file_name, X, labels, lines, all_notes, facts, feature_names)


def _parse_columns(
    table: Table, options: ReadOptions
) -> tuple[dict[int, Values], dict[int, Array], int, dict[str, Any]]:
    """Return the used columns' values and missing indices, the label's index, and facts."""
    ignored = {table.find_column(key, "--ignore") for key in options.ignore}
    label = max(set(table.frame) - ignored, default=0)
    if options.label is not None:
        label = table.find_column(options.label, "--label")
    title, decimal_mark = table.get_title(label), table.facts.get("decimal", ".")
    if label in ignored:
        raise InputError(f"--ignore drops the label column, {quote_text(title)}.")
    raw = {index: column for index, column in table.frame.items() if index not in ignored}
    parsed = map_parallel(
        lambda i: parse_column(raw[i], decimal_mark, i == label, options.case_sensitive), list(raw)
    )
    columns, missing, merged = {}, {}, {}
    dropped = {"ignored": sorted(ignored), "empty": [], "row names": []}
    for index, (values, merged[index]) in zip(raw, parsed, strict=True):
        is_unnamed_first = index == 0 and not table.names[0] and any(table.names)
        may_be_index = is_unnamed_first or table.names[index].startswith("Unnamed: ")
        if len(missing_indices := find_missing(values)) == len(table.frame):
            dropped["empty"].append(index)
        elif index != label and may_be_index and validation.is_row_index(values):
            dropped["row names"].append(index)
        else:
            columns[index], missing[index] = values, missing_indices
    if label not in columns:
        raise InputError(f"the label column {quote_text(title)} is empty. Pass --label COLUMN.")
    if len(columns) == 1:
        raise InputError(
            f"no feature is left beside the label, {quote_text(title)}. "
            "A table needs two columns that are not empty, row names or passed to --ignore."
        )
    facts = {
        "label": title,
        "merged_spellings": {table.get_title(i): merged[i] for i in columns if merged[i]},
        "columns_left_out": {k: list(map(table.get_title, v)) for k, v in dropped.items() if v},
    }
    return columns, missing, label, table.facts | facts


def _check_features(
    table: Table, features: dict[int, Values], lines: Array, label: int, options: ReadOptions
) -> None:
    """Reject invalid numbers, and columns that are unlikely to be meant as features."""
    kept = {table.find_column(key, "--keep") for key in options.keep}
    for index, values in features.items():
        line, name, argument = lines[0], table.names[index], table.get_argument(index)
        remedy = f"use it as it is with --keep {argument}"
        if isinstance(values, np.ndarray) and np.isinf(values).any():
            line, remedy = lines[np.isinf(values)][0], "correct the cell"
            problem: str | None = "is not a finite number"
        elif index in kept:
            continue
        elif isinstance(values, Categories):
            problem = validation.diagnose_categories(values, table.frame[index].dtype == "category")
            if problem:  # the example should not be a plain number
                line = lines[np.argmin(np.array([*map(is_number, values.names)])[values.codes])]
        else:
            problem = validation.diagnose_numbers(values, name, index)
        if problem:
            raise InputError(
                f"{get_line_unit(table.facts)} {line}, column "
                f"{quote_text(name) if name else index + 1}: "
                f"{quote_text(str(table.frame.at[line, index]).removesuffix('.0'))} {problem}. "
                f"Drop the column with --ignore {argument}, or {remedy}."
            )
    candidates = {index: values for index, values in features.items() if index not in kept}
    rival = validation.find_likelier_label(candidates, table.names, label)
    if options.label is None and rival is not None:
        raise InputError(
            f"column {quote_text(table.names[rival])} is named like a label, but the default "
            f"label is the last column, {quote_text(table.get_title(label))}. "
            f"Pass --label {table.get_argument(rival)} or --label {table.get_argument(label)}."
        )


def _encode_features(
    features: dict[int, Values], titles: dict[int, str], sample_count: int
) -> tuple[Matrix, tuple[str, ...]]:
    """Return X, with categories one-hot encoded, and its feature names. X is sparse if large."""
    names = []
    for index, values in features.items():
        suffixes = [f"={name}" for name in values.names] if isinstance(values, Categories) else [""]
        names += [titles[index] + suffix for suffix in suffixes]
    if fits_dense((sample_count, len(names)), sample_count * len(features)):
        rows = [
            np.arange(len(v.names))[:, None] == v.codes if isinstance(v, Categories) else v[None]
            for v in features.values()
        ]
        return np.concatenate(rows, dtype=float).T, tuple(names)
    blocks = [
        sp.eye_array(len(v.names), format="csr")[v.codes]
        if isinstance(v, Categories)
        else sp.csr_array(v[:, None])
        for v in features.values()
    ]
    return sp.hstack(blocks, format="csr"), tuple(names)


def _describe_columns(facts: dict[str, Any]) -> list[str]:
    notes = []
    if one_hot := facts["one_hot"].items():
        sizes = [f"{quote_text(title)} ({format_count(len(v), 'value')})" for title, v in one_hot]
        notes.append(f"One-hot encoded {format_list(sizes, str)}.")
    for title, groups in facts["merged_spellings"].items():
        spellings = format_list([" = ".join(map(quote_text, group)) for group in groups], str)
        remedy = "--case-sensitive keeps them distinct"
        notes.append(f"Merged spellings in {quote_text(title)}: {spellings}. {remedy}.")
    for reason, titles in facts["columns_left_out"].items():
        notes.append(f"Dropped {format_list(titles)} ({reason}).")
    if lines := facts.get("text_lines"):
        location = format_line_numbers(lines, get_line_unit(facts))
        notes.append(f"Skipped text that is not part of the table: {location}.")
    return notes
