"""Linear and quadratic programs in the MPS and CPLEX LP formats, parsed by HiGHS."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import highspy
import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_list, quote_text
from convexsvm.data.source import FilePath, decode_text, prefix_errors, read_bytes
from convexsvm.errors import InputError

_READER_OPTIONS = {
    "log_to_console": False,
    "small_matrix_value": 1e-12,  # the least that HiGHS allows
    "large_matrix_value": np.inf,
}
_MAX_MESSAGE_LENGTH = 200
_MAX_NOTE_COUNT = 5
# After these warnings HiGHS holds another model than the file's, or has lost its names.
_FATAL_WARNING = re.compile(r"ignor|same name", re.IGNORECASE)
_NUMBER_FIELDS = slice(24, 39), slice(49, 64)
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Named quantities and their bounds, which may be infinite."""

    names: Array
    lower: Array
    upper: Array


@dataclass(frozen=True, eq=False)
class Program:
    """Optimise ½xᵀQx + cᵀx + offset, with Ax within `constraints` and x within `variables`."""

    name: str
    format: str
    is_maximization: bool
    Q: sp.csr_array
    c: Array
    offset: float
    A: sp.csr_array
    constraints: Intervals
    variables: Intervals
    notes: tuple[str, ...]  # the reader's warnings


def read_program(path: FilePath, file_format: str, encoding: str | None = None) -> Program:
    """Read a continuous model in `file_format`, "mps" or "lp". The file may be compressed."""
    with prefix_errors(path):
        # Not detected: an ASCII sum such as x+cBya2 is also valid UTF-7.
        text, _ = decode_text(read_bytes(path), encoding or "utf-8")
        model, notes = _parse_model(text, file_format)
        lp = model.lp_
        if not lp.num_col_:
            raise InputError("the model has no variables. Check the export that wrote it.")
        variables = _create_intervals(lp.col_names_, lp.col_lower_, lp.col_upper_)
        is_discrete = [kind != highspy.HighsVarType.kContinuous for kind in lp.integrality_]
        if any(is_discrete):
            names = format_list(variables.names[is_discrete].tolist())
            raise InputError(
                f"the model has integer or semi-continuous variables ({names}), and duality "
                "certifies only continuous models. Remove those declarations to study the "
                "relaxation."
            )
        if not np.isfinite([*lp.col_cost_, lp.offset_]).all():
            raise InputError("a cost is 1e20 or more, which means infinite. Rescale the objective.")
        matrix, shape = lp.a_matrix_, (lp.num_row_, lp.num_col_)
        return Program(
            Path(path).name,
            file_format,
            lp.sense_ == highspy.ObjSense.kMaximize,
            _build_hessian(model.hessian_, lp.num_col_),
            np.array(lp.col_cost_),
            lp.offset_,
            sp.csr_array(sp.csc_array((matrix.value_, matrix.index_, matrix.start_), shape)),
            _create_intervals(lp.row_names_, lp.row_lower_, lp.row_upper_),
            variables,
            notes,
        )


def _parse_model(text: str, file_format: str) -> tuple[highspy.HighsModel, tuple[str, ...]]:
    """Return the model, and the warnings that leave it as the file states it."""
    highs, log = highspy.Highs(), list[str]()
    for name, value in _READER_OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.cbLogging.subscribe(lambda event: log.append(event.message))
    with tempfile.TemporaryDirectory() as directory:  # HiGHS reads only from a path
        copy = Path(directory, f"model.{file_format}")
        copy.write_text(text + "\n", encoding="utf-8")
        try:
            status = highs.readModel(str(copy))
        except UnicodeDecodeError:  # HiGHS has truncated a message inside a character
            status = highspy.HighsStatus.kError
    errors = [_format_message(each) for each in log if each.startswith("ERROR")]
    warnings = [_format_message(each) for each in log if each.startswith("WARNING")]
    if status == highspy.HighsStatus.kError:
        cause = errors[0] if errors else "it cannot be parsed"
        raise InputError(f"HiGHS rejects this {file_format.upper()} file: {cause}.")
    if fatal := next(filter(_FATAL_WARNING.search, warnings), None):
        raise InputError(
            f"HiGHS would not read the model as it is written: {fatal}. Correct the file, since a "
            "certificate would be for another model."
        )
    if any("fixed format" in each for each in warnings):
        _validate_fixed_format_numbers(text)
    return highs.getModel(), tuple(f"HiGHS: {each}." for each in warnings[:_MAX_NOTE_COUNT])


def _validate_fixed_format_numbers(text: str) -> None:
    """Reject fields such as "2,5", which HiGHS's fixed-format parser would read as 2."""
    for number, line in enumerate(text.split("\n"), start=1):
        for field in (line[columns].strip() for columns in _NUMBER_FIELDS):
            if line.startswith(" ") and field and not _NUMBER.fullmatch(field):
                raise InputError(
                    f"line {number}: {quote_text(field)} is not a number. Names with spaces make "
                    "this a fixed-format file, whose numbers start in columns 25 and 50."
                )


def _format_message(message: str) -> str:
    """Return a log message on one line, with its location and its advice if it has them."""
    summary = message.partition(":")[2].strip().partition("\n")[0].rstrip(".")
    location = re.search(r"--> .*:(\d+):\d+", message)
    advice = re.search(r"= help: (.*)", message)
    prefix = f"line {location[1]}: " if location else ""
    return prefix + summary[:_MAX_MESSAGE_LENGTH] + (f" ({advice[1]})" if advice else "")


def _create_intervals(names: list[str], lower: list[float], upper: list[float]) -> Intervals:
    return Intervals(np.array(names, dtype=object), np.array(lower), np.array(upper))


def _build_hessian(hessian: highspy.HighsHessian, order: int) -> sp.csr_array:
    if not hessian.dim_:
        return sp.csr_array((order, order))
    triangle = sp.csc_array((hessian.value_, hessian.index_, hessian.start_), (order, order))
    return sp.csr_array(triangle + sp.tril(triangle, -1).T)
