"""The public readers, which select a format by the file's content."""

import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from convexsvm._utils.text import format_list, quote_text
from convexsvm.data import libsvm
from convexsvm.data.cells import Categories
from convexsvm.data.dataset import Dataset, Samples, add_note, binarize_labels
from convexsvm.data.options import ColumnKey, ReadOptions
from convexsvm.data.source import (
    FilePath,
    check_size,
    decode_text,
    iterate_lines,
    prefix_errors,
    read_bytes,
    translate_errors,
)
from convexsvm.errors import InputError

# Digits and one character of a single-byte code page, so not a CJK category such as 1班.
_NUMBER_WITH_SYMBOL = re.compile(r"(?=.*\d)[-\d., ]*[\x80-\u2e7f][-\d., ]*")
# Up to three CJK characters, as a single-byte code page shows them.
_DOUBLE_BYTE_WORD = re.compile(r"([\x80-\u2e7f].){1,3}")


def read(
    path: FilePath,
    *,
    label: str | int | None = None,
    classes: Sequence[str | float] | None = None,
    positive: str | float | None = None,
    ignore: Iterable[str | int] = (),
    keep: Iterable[str | int] = (),
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    case_sensitive: bool = False,
    precomputed: bool = False,
) -> Dataset:
    r"""Read a data file as a binary classification problem.

    Parameters
    ----------
    path : str or path-like
        Delimited text, LIBSVM, ARFF, .xlsx, Parquet, .mat or .npz data, optionally compressed with
        gzip, bzip2, xz or Zstandard. The content determines the format.
    label : str or int, optional
        The label column, by name or by number from 1. The default is the last. In a .mat or .npz
        file, the name of the label array.
    classes : sequence of two labels, optional
        Keep only the samples of these classes.
    positive : str or float, optional
        The class that is +1; all others are −1. The default is the class that sorts last.
    ignore : iterable of str or int, optional
        Columns to drop.
    keep : iterable of str or int, optional
        Columns to use as features although they look like identifiers, dates or labels.
    encoding : str, optional
        The encoding of a text file. By default it is detected.
    separator : {",", ";", "|", "\t", " "}, optional
        The separator of delimited text. By default it is detected.
    sheet : str, optional
        The name of a workbook's sheet. The default is the first visible sheet with data.
    case_sensitive : bool, default False
        Whether values of a table that differ only in case are always distinct categories.
    precomputed : bool, default False
        Whether the file holds a kernel matrix, either square or in LIBSVM's ``0:serial`` format.

    Returns
    -------
    Dataset
        The features and ±1 labels, with notes on what was read and what was dropped.

    Raises
    ------
    InputError
        If the file is unreadable, malformed or ambiguous. The message names the line or column.
    TooLargeError
        If the uncompressed data exceeds 1 GiB.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from convexsvm.data import read
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "trial.csv")
    ...     _ = path.write_text("dose;cured\n0,5;no\n1,5;no\n2,5;yes\n")
    ...     dataset = read(path)
    >>> dataset.X.ravel(), dataset.y, dataset.classes
    (array([0.5, 1.5, 2.5]), array([-1., -1.,  1.]), ('no', 'yes'))
    """
    if classes is not None and (isinstance(classes, str) or len(classes) != 2):
        raise InputError(f"--classes takes exactly two classes; got {classes!r}.")
    options = ReadOptions(
        label, _to_list(ignore), _to_list(keep), classes, encoding, separator, sheet, case_sensitive
    )
    with prefix_errors(path):
        samples = _read_file(path, options)
        if precomputed:
            samples = libsvm.extract_kernel_matrix(samples)
        elif libsvm.has_serial_numbers(samples):
            note = "Feature 0 looks like a serial number. For a kernel, pass --kernel precomputed."
            samples = add_note(samples, note)
        return binarize_labels(samples, positive)


def read_samples(
    path: FilePath,
    *,
    label: str | int | None = None,
    ignore: Iterable[str | int] = (),
    keep: Iterable[str | int] = (),
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    case_sensitive: bool = False,
) -> Samples:
    r"""Read a data file with any number of classes.

    Parameters
    ----------
    path, label, ignore, keep, encoding, separator, sheet, case_sensitive
        As for `read`.

    Returns
    -------
    Samples
        The features and labels, with notes on what was read and what was dropped.

    Raises
    ------
    InputError, TooLargeError
        As for `read`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from convexsvm.data import read_samples
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "three.libsvm")
    ...     _ = path.write_text("1 1:0.5\n2 2:1.5\n3 1:2 2:1\n")
    ...     samples = read_samples(path)
    >>> samples.X.shape, list(samples.labels)
    ((3, 2), ['1', '2', '3'])
    """
    options = ReadOptions(
        label, _to_list(ignore), _to_list(keep), None, encoding, separator, sheet, case_sensitive
    )
    with prefix_errors(path):
        return _read_file(path, options)


def breast_cancer() -> Dataset:
    """Load the Wisconsin diagnostic breast cancer data of Wolberg, Street and Mangasarian.

    Returns
    -------
    Dataset
        569 samples with 30 unscaled features. +1 is benign, which is scikit-learn's target 1.

    Examples
    --------
    >>> from convexsvm.data import breast_cancer
    >>> breast_cancer().classes
    ('malignant', 'benign')
    """
    # Importing scikit-learn takes longer than solving the problem, so only its path is looked up.
    spec = find_spec("sklearn")
    assert spec and spec.origin, "scikit-learn is a dependency"
    path = Path(spec.origin).parent / "datasets" / "data" / "breast_cancer.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    measures = ["radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity"]
    measures += ["concave points", "symmetry", "fractal dimension"]
    templates = ("mean {}", "{} error", "worst {}")
    samples = Samples(
        name="breast cancer",
        X=np.ascontiguousarray(table[:, :-1]),
        categories=Categories(("malignant", "benign"), table[:, -1].astype(int)),
        lines=np.arange(len(table)) + 2,
        notes=("Read the Wisconsin diagnostic breast cancer data that comes with scikit-learn.",),
        facts={"format": "bundled"},
        feature_names=tuple(template.format(name) for template in templates for name in measures),
    )
    return binarize_labels(samples)


def _read_file(path: FilePath, options: ReadOptions) -> Samples:
    """Dispatch on the content. Each reader is imported on demand, since pandas loads slowly."""
    name, content = Path(path).name, read_bytes(path)
    format_name = _detect_binary_format(content)
    if options.sheet is not None and format_name != "xlsx":
        raise InputError(f"--sheet {options.sheet!r} is for .xlsx workbooks, and this is not one.")
    match format_name:
        case "xlsx":
            from convexsvm.data.excel import read_excel

            return read_excel(name, content, options)
        case "parquet":
            from convexsvm.data.parquet import read_parquet
            from convexsvm.data.table import build_samples

            return build_samples(name, read_parquet(content), options)
        case "mat" | "npz":
            from convexsvm.data.arrays import read_arrays

            return read_arrays(name, content, format_name, options)
    text, encoding = decode_text(content, options.encoding)
    del content
    if options.encoding or encoding in ("ascii", "utf-8", "utf-8-sig"):
        note = f"The encoding is {encoding}."
        return add_note(_read_text(name, text, options), note, encoding=encoding)
    note = f"The detected encoding is {encoding}. If the text looks wrong, pass --encoding."
    try:
        samples = _read_text(name, text, options)
        _reject_garbled_values(samples)
    except InputError as error:
        raise type(error)(f"{error} {note}") from None
    return add_note(samples, note, encoding=encoding)


def _reject_garbled_values(samples: Samples) -> None:
    """Reject the two results in which a wrong code page would change more than names."""
    for title, names in samples.facts.get("one_hot", {}).items():
        garbled = list(filter(_NUMBER_WITH_SYMBOL.fullmatch, names))
        if 2 * len(garbled) > len(names):
            raise InputError(
                f"column {quote_text(title)}: {quote_text(garbled[0])} may be a category, or a "
                "number with a misread symbol."
            )
    for title, groups in samples.facts.get("merged_spellings", {}).items():
        for group in groups:
            if all(map(_DOUBLE_BYTE_WORD.fullmatch, group)):
                raise InputError(
                    f"column {quote_text(title)}: {format_list(group)} may be spellings of one "
                    "value, or different characters of a double-byte encoding."
                )


def _read_text(name: str, text: str, options: ReadOptions) -> Samples:
    if text.startswith("svm_type "):
        raise InputError("this is a LIBSVM model. Pass the data file, and the model with --model.")
    lines = map(str.lstrip, iterate_lines(text))
    statements = (line for line in lines if line and line[0] not in "%#")
    is_arff = re.match(r"@(relation|attribute)\s", next(statements, ""), re.IGNORECASE)
    if not is_arff and libsvm.is_libsvm(iterate_lines(text)):
        return libsvm.read_libsvm(name, text.split("\n"), options)

    from convexsvm.data.arff import read_arff
    from convexsvm.data.delimited import read_delimited
    from convexsvm.data.table import build_samples

    if is_arff:
        return build_samples(name, read_arff(text.split("\n")), options)
    return build_samples(name, read_delimited(text, options.separator), options)


def _detect_binary_format(content: bytes) -> str | None:
    if re.match(rb"PAR1[\x00-\x1f]", content):
        return "parquet"
    if content[124:128] in (b"\0\1IM", b"\1\0MI") or content.startswith(b"MATLAB 7.3 MAT-file"):
        return "mat"
    if not content.startswith(b"PK\3\4"):
        return None
    with translate_errors("zip archive"):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    check_size(sum(member.file_size for member in members))
    if any(member.filename == "xl/workbook.xml" for member in members):
        return "xlsx"
    return "npz" if all(member.filename.endswith(".npy") for member in members) else None


def _to_list(keys: ColumnKey | Iterable[ColumnKey]) -> list[ColumnKey]:
    return [keys] if isinstance(keys, str | int) else list(keys)
