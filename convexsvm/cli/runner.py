"""One run of the command: read the input, build the report, and write the output."""

import gc
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from enum import IntEnum
from functools import partial
from io import StringIO
from typing import TYPE_CHECKING

from convexsvm.cli.arguments import (
    FORMULATION_NAMES,
    READER_OPTIONS,
    get_given_options,
    get_program_format,
)
from convexsvm.cli.console import Console
from convexsvm.errors import InputError

if TYPE_CHECKING:
    from convexsvm.cli.program_command import ProgramReport
    from convexsvm.cli.results import Report


class ExitCode(IntEnum):
    CERTIFIED = 0
    NOT_CERTIFIED = 1
    INVALID_INPUT = 2
    INTERRUPTED = 130  # 128 + SIGINT
    BROKEN_PIPE = 141  # 128 + SIGPIPE


def run_command(options: Namespace, owns_process: bool) -> ExitCode:
    """Run the command. The garbage collector is tuned only if it `owns_process`."""
    with _suppress_library_output():
        with _freeze_imported_objects() if owns_process else nullcontext():
            build_report = _load_command(options)
        report = build_report()

    # The HTML is written last, and also if printing fails, so that neither output loses the other.
    try:
        _print_report(report, options)
    except OSError as error:
        # Python flushes stdout again at exit, which would raise the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return ExitCode.BROKEN_PIPE
        raise InputError(f"the report cannot be printed: {error.strerror}.") from None
    finally:
        if options.html is not None:
            from convexsvm.cli.html_output import write_html_report

            with _suppress_library_output():
                write_html_report(report, options.html, options.notation)
    return ExitCode.CERTIFIED if report.is_certified else ExitCode.NOT_CERTIFIED


def _load_command(options: Namespace) -> Callable[[], Report | ProgramReport]:
    """Read the input files before importing the solvers, so that an invalid file fails fast."""
    from convexsvm import data

    if file_format := get_program_format(options.file):
        from convexsvm.data.program import read_program

        program = read_program(options.file, file_format, options.encoding)

        from convexsvm.cli.program_command import solve_program

        return partial(solve_program, program, options.tol, options.solver, options.exact)

    reader_options = get_given_options(options, READER_OPTIONS)
    hyperparameters = get_given_options(options, ("C", "nu"))
    if options.model is not None:
        model = data.read_model(options.model)
        samples = data.read_samples(options.file, **reader_options)
        if options.standardize:
            samples = samples.standardized()

        from convexsvm.cli.audit_command import audit_model

        class_weight = dict(options.class_weight) if options.class_weight else None
        return partial(audit_model, samples, model, options.tol, class_weight, **hyperparameters)

    if options.file is None:
        dataset = data.breast_cancer().standardized()
    else:
        is_precomputed = options.kernel == "precomputed"
        dataset = data.read(options.file, precomputed=is_precomputed, **reader_options)
        if options.standardize:
            dataset = dataset.standardized()

    from convexsvm.cli.solve_command import solve_formulations

    names = list(dict.fromkeys(options.form or FORMULATION_NAMES))
    settings = hyperparameters | get_given_options(options, ("kernel", "gamma", "offset", "solver"))
    return partial(solve_formulations, dataset, names, options.tol, exact=options.exact, **settings)


def _print_report(report: Report | ProgramReport, options: Namespace) -> None:
    console = Console(sys.stdout)
    if options.json:
        from convexsvm.cli.json_output import format_json_report

        console.print_line(format_json_report(report))
    else:
        from convexsvm.cli.terminal_output import format_text_report

        console.print_highlighted(format_text_report(report, console, options.notation))


@contextmanager
def _suppress_library_output() -> Iterator[None]:
    """Discard solvers' warnings and logs. The certificate reports whatever affects the result."""
    with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
        yield


@contextmanager
def _freeze_imported_objects() -> Iterator[None]:
    """Exclude imported modules from garbage collection, which saves a tenth of the run time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
