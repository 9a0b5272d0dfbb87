"""MATLAB .mat and NumPy .npz files that hold a feature matrix X and labels y."""

import io
import re
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import scipy.io
import scipy.sparse as sp

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm._utils.text import format_list, quote_text
from convexsvm.data.cells import (
    MISSING_MARKERS,
    Categories,
    build_categories,
    clean_cell,
    format_label,
)
from convexsvm.data.dataset import Samples, build_matrix_samples, find_rows
from convexsvm.data.options import ReadOptions
from convexsvm.data.source import check_size, translate_errors
from convexsvm.errors import InputError

_LABEL_NAMES = ("y", "label", "labels", "target", "targets")
_LABEL_SYMBOL = re.compile(r"(?<![^._])[yY](?!.*\.)|(?<=[a-z])Y$")
_MAT_HEADER_BYTES = 128
_MAT_COMPRESSED_TYPE = 15


def read_arrays(file_name: str, content: bytes, format_name: str, options: ReadOptions) -> Samples:
    if options.ignore or options.keep:
        raise InputError(f"--ignore and --keep are for tables, not .{format_name} files.")
    arrays = _load_mat(content) if format_name == "mat" else _load_npz(content)
    vectors = [name for name, array in arrays.items() if _is_vector(array)]
    label_names = _LABEL_NAMES if options.label is None else [str(options.label)]
    label_name = _find_array(arrays, label_names, vectors if options.label is None else [])
    y = to_dense(arrays[label_name])
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and min(array.shape) > 1]
    counterpart, count = _LABEL_SYMBOL.subn("X", label_name, count=1)  # X_train for y_train
    matrix_name = _find_array(arrays, [counterpart, "X"] if count else ["X"], matrices)
    X = arrays[matrix_name]
    if not _is_vector(y) or y.dtype.kind not in "biufSU":
        raise InputError(
            f"the labels must be a numeric or text vector; got {_describe_array(label_name, y)}."
        )
    if X.ndim not in (1, 2) or X.dtype.kind not in "biuf" or 0 in X.shape:
        raise InputError(
            f"the features must be a real matrix; got {_describe_array(matrix_name, X)}."
        )
    X = X.reshape(-1, 1) if X.ndim == 1 else X
    if y.size not in X.shape:
        raise InputError(
            f"{_describe_array(matrix_name, X)} does not match {_describe_array(label_name, y)}."
        )
    is_transposed = X.shape[0] != y.size
    X = X.T if is_transposed else X
    X = sp.csr_array(X, dtype=float) if is_sparse(X) else X.astype(float)
    if len(infinite_rows := find_rows(X, np.isinf)):
        raise InputError(
            f"row {infinite_rows[0] + 1} of {quote_text(matrix_name)} has an infinity."
        )

    description = (
        f"from {quote_text(matrix_name)}{', transposed,' if is_transposed else ''} in a "
        f".{format_name} file. The label is {quote_text(label_name)}"
    )
    facts = {"format": format_name, "label": label_name}
    labels, rows = _convert_labels(y.ravel()), np.arange(1, y.size + 1)
    return build_matrix_samples(file_name, X, labels, rows, options.classes, description, facts)


def _load_npz(content: bytes) -> dict[str, Matrix]:
    """Return the arrays by name. One that would need unpickling is an error only if it is used."""
    arrays = {}
    with translate_errors(".npz file"), np.load(io.BytesIO(content), allow_pickle=False) as archive:
        for name in archive.files:
            try:
                arrays[name] = np.asarray(archive[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                arrays[name] = np.array(None)
    return arrays


def _load_mat(content: bytes) -> dict[str, Matrix]:
    """Return the variables by name. The fields of a scalar struct count as variables."""
    if content.startswith(b"MATLAB 7.3"):
        raise InputError("MATLAB's -v7.3 format is not supported. Save the file with -v7.")
    with translate_errors(".mat file"):
        check_size(_measure_mat_size(content))
        variables = scipy.io.loadmat(io.BytesIO(content), spmatrix=False)
    arrays = {}
    pending = [item for item in variables.items() if not item[0].startswith("__")]
    for name, value in pending:
        if value.dtype.names and value.size == 1:
            pending += [(f"{name}.{field}", value[field].item()) for field in value.dtype.names]
        else:
            arrays[name] = _convert_cell_strings(value)
    return arrays


def _find_array(arrays: dict[str, Matrix], names: Sequence[str], fallbacks: list[str]) -> str:
    """Return the first of `names` with one match in any case or struct, or the only fallback."""
    for name in names:
        matches = [each for each in arrays if f".{each}".lower().endswith(f".{name}".lower())]
        if name in arrays or len(matches) == 1:
            return name if name in arrays else matches[0]
    if len(fallbacks) == 1:
        return fallbacks[0]
    content = format_list([_describe_array(*item) for item in arrays.items()], str) or "no arrays"
    raise InputError(
        f"there is no unique array {quote_text(names[0])}; the file holds {content}. "
        "Save the features as X and the labels as y, or select the labels with --label NAME."
    )


def _convert_labels(y: Array) -> Categories:
    values, codes = np.unique(y.astype(int) if y.dtype == bool else y, return_inverse=True)
    if y.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "backslashreplace")
    texts = [clean_cell(str(value)) for value in values.tolist()]
    return build_categories(["" if t in MISSING_MARKERS else format_label(t) for t in texts], codes)


def _convert_cell_strings(array: Matrix) -> Matrix:
    """Return a MATLAB cell array of scalars or strings as a plain array."""
    if array.dtype == object:
        with suppress(ValueError, AttributeError):
            return np.array([cell.item() if cell.size else "" for cell in array.flat])
    return array


def _measure_mat_size(content: bytes) -> int:
    """Return the total uncompressed size of the variables, as their tags declare it."""
    tag = struct.Struct("<II" if content[_MAT_HEADER_BYTES - 2] == ord("I") else ">II")
    position, total = _MAT_HEADER_BYTES, 0
    while position < len(content):
        data_type, stored_size = tag.unpack_from(content, position)
        position += tag.size
        size = stored_size
        if data_type == _MAT_COMPRESSED_TYPE:
            data = memoryview(content)[position : position + stored_size]
            _, size = tag.unpack(zlib.decompressobj().decompress(data, tag.size))
        position, total = position + stored_size, total + size
    return total


def _is_vector(array: Matrix) -> bool:
    return sum(length != 1 for length in array.shape) == 1


def _describe_array(name: str, array: Matrix) -> str:
    if array.dtype == object:
        return f"{quote_text(name)} (Python or MATLAB objects; pickles are never loaded)"
    return f"{quote_text(name)} ({' × '.join(map(str, array.shape)) or 'scalar'}, {array.dtype})"
