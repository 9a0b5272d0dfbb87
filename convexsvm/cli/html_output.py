"""The report as one self-contained HTML file, with no scripts."""

from functools import cache
from itertools import pairwise
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from latex2mathml.converter import convert
from markupsafe import Markup

from convexsvm.cli import messages, program_tables
from convexsvm.cli.atomic_write import write_text_atomically
from convexsvm.cli.console import escape_control_characters
from convexsvm.cli.figures import render_figures
from convexsvm.cli.program_command import ProgramReport
from convexsvm.cli.results import Report
from convexsvm.duality.printing.formatter import Notation
from convexsvm.duality.printing.line_breaking import get_breaks
from convexsvm.errors import InputError


def write_html_report(report: Report | ProgramReport, path: Path, notation: Notation) -> None:
    html = format_html_report(report, notation)
    try:
        write_text_atomically(path, html)
    except OSError as error:
        raise InputError(f"--html {path} cannot be written: {error.strerror}.") from None


def format_html_report(report: Report | ProgramReport, notation: Notation) -> str:
    """Return the content of the text report, typeset, with the derivations and figures."""
    environment = Environment(
        loader=PackageLoader("convexsvm.cli"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"typeset": _typeset_formula, "printable": escape_control_characters}
    if isinstance(report, ProgramReport):
        template = environment.get_template("program.html")
        return template.render(report=report, messages=messages, tables=program_tables)
    template = environment.get_template("page.html")
    return template.render(
        report=report, notation=notation, messages=messages, render_figures=render_figures
    )


def _typeset_formula(latex: str) -> Markup:
    """Return MathML that can wrap, which a single <math> element cannot."""
    return _typeset_range(latex, 0, len(latex), get_breaks(latex))


def _typeset_range(latex: str, start: int, end: int, breaks: list[tuple[int, int]]) -> Markup:
    """Split at the shallowest breaks into inline blocks, so that the browser prefers those."""
    inside = [(offset, depth) for offset, depth in breaks if start < offset < end]
    if not inside:
        # The empty group gives a leading operator the spacing of a binary one.
        return _convert_to_mathml(("{}" if start else "") + latex[start:end])
    least_depth = min(depth for _, depth in inside)
    offsets = [start, *(offset for offset, depth in inside if depth == least_depth), end]
    parts = (_typeset_range(latex, *bounds, inside) for bounds in pairwise(offsets))
    return Markup().join(Markup('<span class="term">{}</span>').format(part) for part in parts)


@cache
def _convert_to_mathml(latex: str) -> Markup:
    """The result is not escaped: `latex` comes from the printer, and holds no text of the user."""
    return Markup(convert(latex) if latex else "")
