"""Parsing and validation of the command-line arguments."""

import argparse
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from convexsvm.errors import InputError

FORMULATION_NAMES = ("hard", "hinge", "slack", "nu", "rkhs")
KERNEL_NAMES = ("linear", "rbf", "poly", "laplacian", "precomputed")
READER_OPTIONS = (
    "label",
    "classes",
    "positive",
    "ignore",
    "keep",
    "encoding",
    "separator",
    "sheet",
    "case_sensitive",
)
_OPTIONS_FIXED_BY_MODEL = ("form", "kernel", "gamma", "offset", "solver", "classes", "positive")
_SVM_OPTIONS = (
    *("form", "C", "nu", "kernel", "gamma", "offset", "standardize", "model", "class_weight"),
    *(name for name in READER_OPTIONS if name != "encoding"),
    "notation",
)
_PROGRAM_SUFFIX = re.compile(r"\.(mps|qps|lp)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse `argv`, and raise InputError for values that are out of range or conflict."""
    parser = _build_parser()
    options = parser.parse_args(argv)
    if get_program_format(options.file):
        _reject_svm_options(options, parser)
    _validate_options(options)
    if options.html is not None:
        _validate_html_path(options.html, input_paths=[options.file, options.model])
    return options


def get_given_options(options: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    """Return those of the options in `names` that the user passed."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def get_program_format(path: str | None) -> str | None:
    """Return "mps" or "lp" if the file's name marks it as a program, and None for data."""
    match = _PROGRAM_SUFFIX.search(path or "")
    return match and match[1].lower().replace("qps", "mps")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="convexsvm",
        description="Solve support vector machines, show each primal beside its dual, and "
        "certify the solutions. Or solve and certify an LP or QP from an MPS or LP file, and show "
        "its binding constraints or its conflict.",
        epilog="Exit code: 0 if every verdict is certified (including infeasible and unbounded), "
        "1 if one is not, 2 for invalid input.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="CSV or similar text, LIBSVM, ARFF, .xlsx, Parquet, .mat or .npz data, optionally "
        "compressed; or an LP or QP named .mps, .qps or .lp, to which the SVM and data options do "
        "not apply (default: the standardised Wisconsin breast cancer data)",
    )

    add_option = parser.add_argument_group("problem").add_argument
    add_option(
        "--form",
        action="append",
        choices=FORMULATION_NAMES,
        help="the formulation; may be repeated (default: all five)",
    )
    add_option("--C", type=float, help="the slack penalty of hinge, slack and rkhs (default: 1)")
    add_option("--nu", type=float, help="the parameter of nu, in (0, 1] (default: 0.5)")
    add_option(
        "--kernel",
        type=str.lower,
        choices=KERNEL_NAMES,
        metavar="NAME",
        help=f"one of {', '.join(KERNEL_NAMES)}, for every formulation (default: rbf for rkhs, "
        "linear for the others)",
    )
    add_option(
        "--gamma",
        type=_parse_gamma,
        metavar="G",
        help="a number, scale (the default) or auto, for the rbf, poly and laplacian kernels; "
        "without --kernel it applies only to rkhs",
    )
    add_option(
        "--offset",
        action=argparse.BooleanOptionalAction,
        help="whether every formulation has an offset b (default: only hard, hinge and slack)",
    )

    add_option = parser.add_argument_group("data").add_argument
    add_option("--standardize", action="store_true", help="scale features to mean 0, variance 1")
    add_option(
        "--label",
        metavar="COLUMN",
        help="the label column, by name or by number from 1 (default: the last)",
    )
    add_option("--ignore", action="append", metavar="COLUMN", help="drop a column; may be repeated")
    add_option(
        "--keep",
        action="append",
        metavar="COLUMN",
        help="use a column as a feature although it looks like an identifier; may be repeated",
    )
    add_option("--classes", nargs=2, metavar=("A", "B"), help="keep only these two classes")
    add_option("--positive", metavar="A", help="make this class +1, and all the others -1")
    add_option("--encoding", metavar="NAME", help="of a text file (default: detected)")
    add_option("--separator", metavar="CHAR", help="of a table; \\t is a tab (default: detected)")
    add_option("--sheet", metavar="NAME", help="of a workbook (default: the first with data)")
    add_option(
        "--case-sensitive",
        action="store_true",
        default=None,
        help="treat values that differ only in case as distinct categories",
    )

    add_option = parser.add_argument_group("solving and verification").add_argument
    add_option(
        "--solver",
        metavar="NAME",
        help="a cvxpy solver, run with its default settings (default: the native engine)",
    )
    add_option(
        "--tol",
        type=float,
        default=1e-6,
        metavar="T",
        help="the tolerance of each relative residual (default: 1e-6)",
    )
    add_option(
        "--exact",
        action="store_true",
        help="prove each result in rational arithmetic, with a tolerance of 0; needs the linear or "
        "poly kernel, and makes linear the default of rkhs",
    )
    add_option("--model", metavar="FILE", help="audit this svm-train model; needs its --C or --nu")
    add_option(
        "--class-weight",
        action="append",
        type=_parse_class_weight,
        metavar="LABEL=WEIGHT",
        help="with --model, a class weight that svm-train had as -w; may be repeated",
    )

    add_option = parser.add_argument_group("output").add_argument
    add_option(
        "--notation",
        choices=("auto", "matrix", "index"),
        default="auto",
        help="of the primal, the dual and the derivation; index writes sums over the samples "
        "(default: auto, which is matrix for these formulations)",
    )
    add_option("--json", action="store_true", help="print JSON instead of the text report")
    add_option("--html", type=Path, metavar="OUT", help="also write the report as one HTML file")
    return parser


def _parse_gamma(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # the kernel validates keywords such as "scale"


def _parse_class_weight(text: str) -> tuple[str, float]:
    label, _, weight = text.rpartition("=")
    with suppress(ValueError):
        if label:
            return label, float(weight)
    raise argparse.ArgumentTypeError(f"expected LABEL=WEIGHT, such as 1=5; got {text!r}")


def _reject_svm_options(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    for name in _SVM_OPTIONS:
        if (value := getattr(options, name)) != parser.get_default(name):
            option = "no-" * (value is False) + name.replace("_", "-")
            raise InputError(
                f"--{option} applies only to support vector machines, and FILE is an MPS or LP "
                f"model. Omit --{option}."
            )


def _validate_options(options: argparse.Namespace) -> None:
    if not 0 < options.tol < 1:
        raise InputError(f"--tol is relative, and must be between 0 and 1; got {options.tol:g}.")
    if options.C is not None and not 0 < options.C < math.inf:
        raise InputError(
            f"--C must be finite and above 0; got {options.C:g}. For no slack, use --form hard."
        )
    if options.file is None and (given := get_given_options(options, (*READER_OPTIONS, "model"))):
        option = next(iter(given)).replace("_", "-")
        raise InputError(f"--{option} needs a data file. Pass its path as FILE.")
    if options.model is None and options.class_weight:
        raise InputError("--class-weight describes how a model was trained, and needs --model.")
    if options.model is not None:
        if given := get_given_options(options, _OPTIONS_FIXED_BY_MODEL):
            raise InputError(f"the model file determines --{next(iter(given))}. Omit that option.")
        if options.C is not None and options.nu is not None:
            raise InputError(
                "--model takes either --C or --nu; got both. Pass the one used in training."
            )
    if options.exact and (given := get_given_options(options, ("solver", "model"))):
        raise InputError(
            f"--exact computes its own solution. Omit --{next(iter(given))} or --exact."
        )
    if options.standardize and options.kernel == "precomputed":
        raise InputError("--kernel precomputed has no features to scale. Omit --standardize.")


def _validate_html_path(path: Path, input_paths: list[str | None]) -> None:
    """Reject, before solving, an output path that cannot or must not be written."""
    is_special_file = os.path.exists(path) and not os.path.isfile(path)
    directory = os.path.dirname(os.path.realpath(path))  # holds the temporary file
    if (
        os.path.isdir(path)
        or (os.path.exists(path) and not os.access(path, os.W_OK))
        or not (is_special_file or os.access(directory, os.W_OK))
    ):
        raise InputError(f"--html {path} cannot be written. Pass a file in a writable directory.")
    if not os.path.isfile(path):
        return
    if any(other and os.path.exists(other) and path.samefile(other) for other in input_paths):
        raise InputError(f"--html {path} would overwrite an input file. Pass another path.")
    # `convexsvm --html data.csv` is a likely mistake, and must not destroy the data.
    if path.suffix.lower() not in (".html", ".htm") and path.stat().st_size:
        raise InputError(
            f"--html {path} would overwrite a file that is not HTML. "
            "Pass the output path, such as --html report.html."
        )
