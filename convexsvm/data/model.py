"""The parser for model files written by LIBSVM's svm-train."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_count, format_list, quote_text
from convexsvm.data import libsvm
from convexsvm.data.cells import format_label
from convexsvm.data.dataset import Samples, find_rows
from convexsvm.data.source import FilePath, decode_text, prefix_errors, read_bytes
from convexsvm.errors import InputError

_CLASSIFIER_TYPES = ("c_svc", "nu_svc")
_SVM_TYPES = (*_CLASSIFIER_TYPES, "one_class", "epsilon_svr", "nu_svr")
_KERNEL_TYPES = ("linear", "polynomial", "rbf", "sigmoid", "precomputed")
_REMEDY = "Pass the model file as LIBSVM's svm-train wrote it."


@dataclass(frozen=True, eq=False)
class LibsvmModel:
    r"""The content of a model file, with LIBSVM's names and ordering.

    With two classes, f(x) = Σᵢ coefficients[0, i]·K(vectors[i], x) − rho[0], and f > 0 predicts
    ``labels[0]``.

    Attributes
    ----------
    svm_type, kernel_type : str
        Such as "c_svc" and "rbf".
    gamma, degree, coef0 : float, int, float
        The kernel's parameters. Each is None if the kernel does not use it.
    labels : tuple of str
        The k classes. Empty unless the model is a classifier.
    nr_sv : tuple of int
        The number of support vectors of each class.
    rho : ndarray of shape (k(k − 1)/2,)
        The negated offset of each pair of classes.
    coefficients : ndarray of shape (k − 1, n_vectors)
        The dual coefficients.
    vectors : scipy.sparse.csr_array
        The support vectors, grouped by class. Column j is feature index j.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from convexsvm.data import read_model
    >>> header = "svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 4\n"
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "model")
    ...     _ = path.write_text(header + "SV\n0.5 1:2\n")
    ...     model = read_model(path)
    >>> model.coefficients, model.vectors.toarray(), model.rho
    (array([[0.5]]), array([[0., 2.]]), array([4.]))
    """

    svm_type: str
    kernel_type: str
    gamma: float | None
    degree: int | None
    coef0: float | None
    labels: tuple[str, ...]
    nr_sv: tuple[int, ...]
    rho: Array
    coefficients: Array
    vectors: sp.csr_array

    def aligned(self, samples: Samples) -> tuple[sp.csr_array, sp.csr_array]:
        """Return the data and the support vectors with the same columns.

        Parameters
        ----------
        samples : Samples
            The data. Except in LIBSVM's format, its columns count from 1 unless the model uses
            index 0.

        Returns
        -------
        X, vectors : scipy.sparse.csr_array
            Column j of each is the same feature.
        """
        X = sp.csr_array(samples.X)
        model_first = libsvm.get_first_index(self.vectors)
        data_first = samples.facts.get("first_index", model_first)
        first = min(data_first, model_first)
        width = max(X.shape[1] + data_first, self.vectors.shape[1]) - first
        X = libsvm.shift_columns(X, first - data_first, width)
        return X, libsvm.shift_columns(self.vectors, first, width)


def read_model(path: FilePath) -> LibsvmModel:
    r"""Read a model file written by svm-train. It is parsed as text, and never executed.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed.

    Returns
    -------
    LibsvmModel
        The file's fields, coefficients and support vectors.

    Raises
    ------
    InputError
        If the file is unreadable, truncated or malformed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from convexsvm.data import read_model, read_samples
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model_path, data_path = pathlib.Path(directory, "m"), pathlib.Path(directory, "d")
    ...     _ = model_path.write_text(
    ...         "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\n"
    ...         "label 1 -1\nnr_sv 1 1\nSV\n0.5 1:1\n-0.5 1:-1\n"
    ...     )
    ...     _ = data_path.write_text("1 1:1\n-1 1:-1\n1 1:2 2:5\n")
    ...     model, samples = read_model(model_path), read_samples(data_path)
    >>> model.svm_type, model.labels
    ('c_svc', ('1', '-1'))
    >>> [matrix.shape for matrix in model.aligned(samples)]
    [(3, 2), (2, 2)]
    """
    with prefix_errors(path):
        text, _ = decode_text(read_bytes(path))
        return _parse_model(libsvm.tokenize_lines(text.split("\n")))


def _parse_model(records: Iterator[libsvm.TokenizedLine]) -> LibsvmModel:
    header = _Header(records)
    svm_type = header.get_keyword("svm_type", _SVM_TYPES)
    kernel = header.get_keyword("kernel_type", _KERNEL_TYPES)
    degree = header.get_counts("degree", 1)[0] if kernel == "polynomial" else None
    coef0 = header.get_floats("coef0", 1)[0] if kernel in ("polynomial", "sigmoid") else None
    gamma = None if kernel in ("linear", "precomputed") else header.get_floats("gamma", 1)[0]
    (class_count,) = header.get_counts("nr_class", 1)
    (vector_count,) = header.get_counts("total_sv", 1)
    if class_count < 2:
        raise InputError("the model was trained on one class. Train it on two or more.")
    rho = np.array(header.get_floats("rho", math.comb(class_count, 2)))
    labels: tuple[str, ...] = ()
    nr_sv: tuple[int, ...] = ()
    if svm_type in _CLASSIFIER_TYPES:
        labels = tuple(format_label(str(each)) for each in header.get_floats("label", class_count))
        nr_sv = header.get_counts("nr_sv", class_count)
        if sum(nr_sv) != vector_count or len(set(labels)) != class_count:
            raise InputError(f"label, nr_sv and total_sv do not agree. {_REMEDY}")

    lines, tokens, vectors = libsvm.parse_records(records, leading_count=class_count - 1)
    if len(lines) != vector_count:
        raise InputError(
            f"total_sv is {vector_count}, but the file has "
            f"{format_count(len(lines), 'support vector')}; it may be truncated. {_REMEDY}"
        )
    coefficients = np.reshape(list(map(float, tokens)), (-1, class_count - 1))
    invalid = [*find_rows(vectors, np.isnan), *np.nonzero(~np.isfinite(coefficients))[0]]
    if invalid:
        raise InputError(f"line {lines[min(invalid)]} has a value that is not finite. {_REMEDY}")
    return LibsvmModel(
        svm_type, kernel, gamma, degree, coef0, labels, nr_sv, rho, coefficients.T, vectors
    )


class _Header:
    """The `key value ...` lines before the SV line."""

    def __init__(self, records: Iterator[libsvm.TokenizedLine]) -> None:
        self._fields: dict[str, libsvm.TokenizedLine] = {}
        for line, (key, *values) in records:
            if key == "SV":
                return
            if key == "solver_type":
                raise InputError(f"this is a LIBLINEAR model, which is not supported. {_REMEDY}")
            if not self._fields and key != "svm_type":
                raise InputError(f"line {line} should start with svm_type. {_REMEDY}")
            if key in self._fields:
                raise InputError(f"line {line} repeats the key {quote_text(key)}. {_REMEDY}")
            self._fields[key] = line, values
        raise InputError(f"there is no SV line; the file may be truncated. {_REMEDY}")

    def get_keyword(self, key: str, allowed: tuple[str, ...]) -> str:
        return self._parse(key, str, 1, allowed.__contains__, f"one of {format_list(allowed)}")[0]

    def get_floats(self, key: str, count: int) -> tuple[float, ...]:
        return self._parse(key, float, count, math.isfinite, format_count(count, "finite number"))

    def get_counts(self, key: str, count: int) -> tuple[int, ...]:
        expected = format_count(count, "non-negative integer")
        return self._parse(key, int, count, lambda value: value >= 0, expected)

    def _parse[T](
        self,
        key: str,
        convert: Callable[[str], T],
        count: int,
        is_valid: Callable[[T], bool],
        expected: str,
    ) -> tuple[T, ...]:
        if key not in self._fields:
            raise InputError(f"the model has no {key} line. {_REMEDY}")
        line, tokens = self._fields[key]
        with suppress(ValueError):
            if len(values := tuple(map(convert, tokens))) == count and all(map(is_valid, values)):
                return values
        actual = quote_text(" ".join(tokens))
        raise InputError(f"line {line}: {key} should be {expected}; got {actual}. {_REMEDY}")
