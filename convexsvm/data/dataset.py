"""The readers' results, and the selection of samples and classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexsvm._utils.arrays import Array, Matrix, is_sparse
from convexsvm._utils.text import (
    format_count,
    format_line_numbers,
    format_list,
    quote_argument,
    quote_text,
)
from convexsvm.data.cells import Categories, clean_cell, format_label
from convexsvm.data.scaling import standardize_features
from convexsvm.errors import InputError

MAX_CATEGORY_COUNT = 20  # up to this many distinct values never indicate an identifier

_BINARY_FORMATS = ("xlsx", "parquet", "mat", "npz")


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """The usable samples of a file, with any number of classes.

    Attributes
    ----------
    name : str
        The file's name.
    X : ndarray or scipy.sparse.csr_array of shape (n_samples, n_features)
        The features, as float64.
    lines : ndarray of shape (n_samples,)
        Each sample's line in a text file, or its row in a binary file, from 1.
    notes : tuple of str
        What was read and what was dropped, in sentences.
    feature_names : tuple of str or None
        None for LIBSVM, .mat and .npz files.
    first_index : int
        Without `feature_names`, column j of `X` is feature ``first_index + j`` of the file.

    Examples
    --------
    >>> from convexsvm.data import Samples, breast_cancer
    >>> samples = breast_cancer()
    >>> isinstance(samples, Samples), samples.X.shape, samples.labels[0]
    (True, (569, 30), 'malignant')
    """

    name: str
    X: Matrix
    categories: Categories
    lines: Array
    notes: tuple[str, ...]
    facts: dict[str, Any]
    feature_names: tuple[str, ...] | None = None
    first_index: int = 1

    @property
    def labels(self) -> Array:
        """Each sample's class, as text. A number has one spelling: +1 and 1.0 are both "1"."""
        return np.array(self.categories.names, dtype=object)[self.categories.codes]

    def to_dict(self) -> dict[str, Any]:
        """Return what was read and what was dropped.

        Returns
        -------
        dict
            Strict JSON data, with the keys "name", "rows", "features", "standardized" and "notes",
            and others that depend on the format.

        Examples
        --------
        >>> from convexsvm.data import breast_cancer
        >>> breast_cancer().to_dict()["rows"]
        569
        """
        sample_count, feature_count = self.X.shape
        summary = {"name": self.name, "rows": sample_count, "features": feature_count}
        return summary | {"standardized": False} | self.facts | {"notes": list(self.notes)}

    def standardized(self) -> Self:
        """Return a copy with each feature replaced by (x − mean) / standard deviation.

        Returns
        -------
        Samples or Dataset
            Of the same type. Constant features become 0. Sparse data that is too large to make
            dense is scaled but not centred.

        Examples
        --------
        >>> from convexsvm.data import breast_cancer
        >>> print(breast_cancer().standardized().X[:, 0].std().round(6))
        1.0
        """
        X, is_centred = standardize_features(self.X)
        note = "Standardised each feature to mean 0 and variance 1."
        if not is_centred:
            note = "Scaled each feature to variance 1 without centring it, to keep the data sparse."
        return add_note(replace(self, X=X), note, standardized=True, centred=is_centred)

    def __repr__(self) -> str:
        return "\n".join([f"{self.name}: {self.X.shape[0]:,} × {self.X.shape[1]:,}", *self.notes])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset(Samples):
    """`Samples` with two classes.

    Attributes
    ----------
    y : ndarray of shape (n_samples,)
        −1 or +1 for each sample.
    classes : tuple of str
        The names of the classes −1 and +1.

    Examples
    --------
    >>> import convexsvm as cs
    >>> from convexsvm.data import breast_cancer
    >>> dataset = breast_cancer().standardized()
    >>> print(f"{cs.slack_svm(dataset.X, dataset.y).solve():.4f}")
    26.5255
    """

    y: Array
    classes: tuple[str, str]


def add_note[S: Samples](samples: S, note: str, **facts: object) -> S:
    return replace(samples, notes=(*samples.notes, note), facts=samples.facts | facts)


def get_line_unit(facts: dict[str, Any]) -> str:
    """Return what `Samples.lines` counts in this format."""
    return "row" if facts["format"] in _BINARY_FORMATS else "line"


def select_samples(
    labels: Categories,
    incomplete_indices: Array,
    classes: Sequence[str | float] | None,
    lines: Array,
    unit: str,
) -> tuple[Array, list[str], dict[str, Any]]:
    """Return the mask of complete samples in `classes`, with notes and facts on the others."""
    notes, is_excluded = [], np.zeros(len(lines), dtype=bool)
    if classes is not None:
        codes = [_find_class(labels, name, "--classes") for name in classes]
        if codes[0] == codes[1]:
            raise InputError(
                f"--classes names one class twice: {quote_text(labels.names[codes[0]])}."
            )
        is_excluded = ~np.isin(labels.codes, [*codes, -1])
    if excluded_count := int(is_excluded.sum()):
        names = format_list(labels.select(is_excluded).names)
        notes.append(f"Dropped {format_count(excluded_count, 'sample')} of other classes: {names}.")
    is_incomplete = labels.codes < 0
    is_incomplete[incomplete_indices] = True
    if incomplete_lines := lines[is_incomplete & ~is_excluded].tolist():
        notes.append(
            f"Dropped {format_count(len(incomplete_lines), 'sample')} with missing values: "
            f"{format_line_numbers(incomplete_lines, unit)}."
        )
    facts = {"lines_with_missing_values": incomplete_lines, "rows_of_other_classes": excluded_count}
    return ~(is_incomplete | is_excluded), notes, facts


def build_matrix_samples(
    file_name: str,
    X: Matrix,
    labels: Categories,
    lines: Array,
    classes: Sequence[str | float] | None,
    description: str,
    facts: dict[str, Any],
) -> Samples:
    """Return the samples of a format that stores the feature matrix itself."""
    is_used, notes, selection_facts = select_samples(
        labels, find_rows(X, np.isnan), classes, lines, get_line_unit(facts)
    )
    if not is_used.any():
        raise InputError("every sample has a missing value (nan). Fill those in or remove them.")
    if not is_used.all():
        X = X[is_used]
    size = f"{format_count(X.shape[0], 'sample')} and {format_count(X.shape[1], 'feature')}"
    return Samples(
        file_name,
        X,
        labels.select(is_used),
        lines[is_used],
        notes=(f"Read {size} {description}.", *notes),
        facts=facts | selection_facts,
        first_index=facts.get("first_index", 1),
    )


def find_rows(X: Matrix, predicate: np.ufunc) -> Array:
    """Return the indices of the rows with a stored entry that satisfies `predicate`."""
    if is_sparse(X):
        return np.searchsorted(X.indptr, np.flatnonzero(predicate(X.data)), side="right") - 1
    return np.flatnonzero(predicate(X).any(axis=1))


def binarize_labels(samples: Samples, positive: str | float | None = None) -> Dataset:
    """Assign +1 to the class `positive`, by default the one that sorts last, and −1 to others."""
    categories, class_count = samples.categories, len(samples.categories.names)
    if class_count == 1 or (class_count > 2 and positive is None):
        raise InputError(_explain_class_count(samples))

    code = 1 if positive is None else _find_class(categories, positive, "--positive")
    positive_name = categories.names[code]
    negative_names = [name for name in categories.names if name != positive_name]
    y = np.where(categories.codes == code, 1.0, -1.0)
    positive_count = int(np.count_nonzero(y > 0))
    negative_count = len(y) - positive_count
    note = (
        f"+1 is {quote_text(positive_name)} ({format_count(positive_count, 'sample')}); "
        f"−1 is {format_list(negative_names)} ({format_count(negative_count, 'sample')})."
    )
    class_facts = {
        "negative": {"labels": negative_names, "rows": negative_count},
        "positive": {"labels": [positive_name], "rows": positive_count},
    }
    negative_name = negative_names[0] if class_count == 2 else f"not {positive_name}"
    dataset = Dataset(**vars(samples), y=y, classes=(negative_name, positive_name))
    return add_note(dataset, note, classes=class_facts)


def _find_class(labels: Categories, name: str | float, option: str) -> int:
    """Return the code of the class `name`, matched exactly or else in any spelling."""
    text = clean_cell(str(name))
    if text in labels.names:
        return labels.names.index(text)
    keys = [format_label(each).casefold() for each in labels.names]
    for decimal_mark in ".,":
        if keys.count(key := format_label(text, decimal_mark).casefold()) == 1:
            return keys.index(key)
    raise InputError(
        f"no usable sample has the class {quote_text(text)} that {option} names. The classes are "
        f"{format_list(labels.names)}; --label COLUMN takes them from another column."
    )


def _explain_class_count(samples: Samples) -> str:
    names, codes = samples.categories.names, samples.categories.codes
    column = samples.facts.get("label")
    subject = f"the label, {quote_text(column)}," if column else "the file"
    label_hint = " If the label is in another column, pass --label COLUMN." if column else ""
    if len(names) == 1:
        dropped_count = len(samples.facts["lines_with_missing_values"])
        cause = f" after dropping {format_count(dropped_count, 'sample')} with missing values"
        if column in samples.facts.get("merged_spellings", {}):
            label_hint += " If upper and lower case are distinct classes, pass --case-sensitive."
        only_class = quote_text(names[0]) + (cause if dropped_count else "")
        return f"{subject} has only one class, {only_class}, but two are needed.{label_hint}"
    if column and len(names) > max(len(codes) / 2, MAX_CATEGORY_COUNT):
        return (
            f"{subject} has {len(names):,} distinct values in {len(codes):,} samples, so it holds "
            "no classes. Pass the column that does with --label COLUMN."
        )

    counts = np.bincount(codes)

    def describe_class(code: int) -> str:
        first = f"{get_line_unit(samples.facts)} {samples.lines[np.argmax(codes == code)]}"
        return (
            f"{quote_text(names[code])} ({format_count(counts[code], 'sample')}, first on {first})"
        )

    by_frequency = np.argsort(-counts, kind="stable")
    first, second = (quote_argument(names[code]) for code in sorted(by_frequency[:2]))
    return (
        f"{subject} has {len(names):,} classes, but two are needed: "
        f"{format_list(by_frequency, describe_class)}. Select two with --classes {first} {second}, "
        f"or one against the rest with --positive {second}.{label_hint}"
    )
