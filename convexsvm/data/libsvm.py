"""LIBSVM's sparse record, `number ... index:value ...`, and its data files."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array, to_dense
from convexsvm._utils.text import format_count, quote_text
from convexsvm.data.cells import build_categories, format_label
from convexsvm.data.dataset import Samples, add_note, build_matrix_samples
from convexsvm.data.options import ReadOptions
from convexsvm.data.source import check_size
from convexsvm.errors import InputError, TooLargeError

type TokenizedLine = tuple[int, list[str]]

MAX_FEATURE_INDEX = 100_000_000

_DETECTION_LINE_COUNT, _DETECTION_RECORD_COUNT, _DETECTION_TOKEN_COUNT = 1000, 50, 50
# Permissive, so that a LIBSVM file with an invalid value gets this module's error message.
_PAIR_LIKE = re.compile(r"(-?\d+|qid):[-+−\w.]*(,\d+)?")
_parse_pairs = partial(
    np.loadtxt, dtype=[("index", "i8"), ("value", "f8")], delimiter=":", comments=None, ndmin=1
)


def tokenize_lines(lines: Iterable[str]) -> Iterator[TokenizedLine]:
    """Yield the number and tokens of each line that has more than a comment."""
    for line, text in enumerate(lines, 1):
        if tokens := text.partition("#")[0].split():
            yield line, tokens


def is_libsvm(lines: Iterator[str]) -> bool:
    """Return whether most tokens after the first, on the first lines, are index:value pairs."""
    head = list(islice(lines, _DETECTION_LINE_COUNT))
    if not any(":" in line for line in head):
        return False
    records = (tokens for _, tokens in tokenize_lines(head) if len(tokens) > 1)
    is_pair = [
        _PAIR_LIKE.fullmatch(token) is not None
        for tokens in islice(records, _DETECTION_RECORD_COUNT)
        for token in tokens[1:_DETECTION_TOKEN_COUNT]
    ]
    return 2 * sum(is_pair) > len(is_pair)


def read_libsvm(file_name: str, lines: list[str], options: ReadOptions) -> Samples:
    if options.label is not None or options.ignore or options.keep:
        raise InputError(
            "this is LIBSVM data, whose label comes first on each line. "
            "--label, --ignore and --keep are for tables: omit them."
        )
    line_numbers, label_tokens, X = parse_records(tokenize_lines(lines), leading_count=1)
    first_index = get_first_index(X)
    X = shift_columns(X, first_index, X.shape[1] - first_index)
    if X.shape[1] == 0:
        raise InputError("no line has a feature. Write them after the label, as in 3:0.25.")
    X.eliminate_zeros()

    tokens, codes = np.unique(label_tokens, return_inverse=True)
    names = ["" if np.isnan(float(token)) else format_label(token) for token in tokens]
    labels = build_categories(names, codes)
    description = f"in LIBSVM's format, with features numbered from {first_index}"
    facts = {"format": "libsvm", "first_index": first_index}
    return build_matrix_samples(
        file_name, X, labels, line_numbers, options.classes, description, facts
    )


def has_serial_numbers(samples: Samples) -> bool:
    """Return whether `samples` are in LIBSVM's precomputed format, `0:serial 1:K(x, x₁) ...`."""
    sample_count, column_count = samples.X.shape
    if samples.first_index != 0 or column_count <= sample_count:
        return False
    serials = _get_serial_numbers(samples)
    is_valid = (serials == serials.round()) & (serials >= 1) & (serials < column_count)
    return bool(is_valid.all()) and len(np.unique(serials)) == sample_count


def extract_kernel_matrix(samples: Samples) -> Samples:
    """Return `samples` with X as the square kernel matrix of the selected samples."""
    sample_count, column_count = samples.X.shape
    if has_serial_numbers(samples):
        check_size(8 * sample_count**2)
        K = to_dense(samples.X[:, _get_serial_numbers(samples).astype(int)])
        note = f"Took the {sample_count:,} × {sample_count:,} kernel matrix by serial number."
        return add_note(replace(samples, X=K, first_index=1), note)
    if column_count != sample_count:
        raise InputError(
            f"--kernel precomputed needs a square matrix; got {sample_count:,} × {column_count:,}. "
            "In LIBSVM's format, each line must start with 0:serial, a distinct column index."
        )
    return samples


def parse_records(
    records: Iterable[TokenizedLine], leading_count: int
) -> tuple[Array, list[str], sp.csr_array]:
    """Return the line numbers, each record's leading numbers as text, and the pairs as a matrix."""
    lines: list[int] = []
    leading_tokens: list[str] = []
    row_starts = [0]
    current_pairs: list[str] = []

    def iterate_pairs() -> Iterator[list[str]]:
        yield ["0:0"]  # numpy warns on empty input
        for line, tokens in records:
            lines.append(line)
            try:
                for index in range(leading_count):
                    float(tokens[index])
            except ValueError, IndexError:
                raise InputError(
                    f"line {line} starts with {quote_text(' '.join(tokens[:leading_count]))}, but "
                    f"must start with {format_count(leading_count, 'number')}, followed by "
                    "index:value pairs. Correct or remove the line."
                ) from None
            leading_tokens.extend(tokens[:leading_count])
            has_query_id = len(tokens) > leading_count and tokens[leading_count][:4] == "qid:"
            current_pairs[:] = tokens[leading_count + has_query_id :]
            row_starts.append(row_starts[-1] + len(current_pairs))
            yield current_pairs

    def get_line(entry: int) -> int:
        return lines[np.searchsorted(row_starts, entry, side="right") - 1]

    try:
        pairs: Array = _parse_pairs(chain.from_iterable(iterate_pairs()))[1:]
    except ValueError:
        for token in current_pairs:  # numpy stopped in this record
            try:
                _parse_pairs([token])
            except ValueError:
                raise _create_pair_error(token, lines[-1]) from None
        raise
    indices, values = pairs["index"], pairs["value"]
    if (is_invalid := (indices < 0) | (indices > MAX_FEATURE_INDEX) | np.isinf(values)).any():
        entry = int(is_invalid.argmax())
        raise _create_pair_error(f"{indices[entry]}:{values[entry]:g}", get_line(entry))

    csr_parts = values.copy(), indices.astype(np.int32), np.array(row_starts, dtype=np.int32)
    X = sp.csr_array(csr_parts, shape=(len(lines), indices.max(initial=0) + 1))
    X.sort_indices()
    repeats = np.flatnonzero(X.indices[1:] == X.indices[:-1]) + 1
    if len(repeats := repeats[~np.isin(repeats, X.indptr)]):
        raise InputError(
            f"line {get_line(repeats[0])}: feature index {X.indices[repeats[0]]} is repeated. "
            "Give each index one value."
        )
    return np.array(lines, dtype=int), leading_tokens, X


def get_first_index(X: sp.csr_array) -> int:
    """Return 0 if any record uses feature index 0, and 1 otherwise."""
    return 0 if (X.indices == 0).any() else 1


def shift_columns(X: sp.csr_array, offset: int, width: int) -> sp.csr_array:
    """Return X with column `offset` as column 0, padded to `width` columns."""
    return sp.csr_array((X.data, X.indices - offset, X.indptr), shape=(X.shape[0], width))


def _get_serial_numbers(samples: Samples) -> Array:
    return to_dense(samples.X[:, :1]).ravel()


def _create_pair_error(token: str, line: int) -> InputError:
    index = re.match(r"([0-9]+):", token)
    if index and float(index[1]) > MAX_FEATURE_INDEX:
        return TooLargeError(
            f"line {line}: the feature index in {quote_text(token)} exceeds the limit of "
            f"{MAX_FEATURE_INDEX:,}. Correct it, or number the features consecutively."
        )
    return InputError(
        f"line {line}: {quote_text(token)} is not an index:value pair. "
        "Write a non-negative integer index and a finite value with no spaces, as in 3:0.25."
    )
