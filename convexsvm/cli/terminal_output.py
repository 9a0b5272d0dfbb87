"""The report as plain text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from convexsvm.cli import messages
from convexsvm.cli.console import Console
from convexsvm.cli.results import Report, Result
from convexsvm.duality.printing.formatter import Notation
from convexsvm.duality.verification.certificate import Certificate, Check

if TYPE_CHECKING:
    from convexsvm.cli.program_command import ProgramReport

_VERDICT_MARKS = {"unicode": {True: "✓", False: "✗"}, "ascii": {True: "+", False: "X"}}
_RULE_CHARACTERS = {"unicode": "─", "ascii": "-"}
_TITLE_SEPARATORS = {"unicode": " · ", "ascii": ", "}
_MAX_COLUMN_GAP = 3


def format_text_report(report: Report | ProgramReport, console: Console, notation: Notation) -> str:
    if isinstance(report, Report):
        blocks = _format_svm_report(report, console, notation)
    else:
        blocks = list(_format_program_report(report, console))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _format_program_report(report: ProgramReport, console: Console) -> Iterator[list[str]]:
    from convexsvm.cli import program_tables  # Deferred: it imports HiGHS.

    heading = _format_heading(program_tables.format_title(report), console)
    yield heading + _wrap_paragraphs(report.program.notes, console)
    yield _format_certificate(report.certificate, report.format_violations, console)
    for title, caption, headings, records in program_tables.build_tables(report):
        yield _format_heading(title, console) + console.wrap_text(caption)
        alignments = "".join("<" if x in program_tables.TEXT_HEADINGS else ">" for x in headings)
        yield _format_table([headings, *records], alignments, console) if records else []
    yield _wrap_paragraphs([*report.findings, program_tables.format_conclusion(report)], console)


def _format_svm_report(report: Report, console: Console, notation: Notation) -> list[list[str]]:
    """Return the reader's notes, the summary table, and a section for each result."""
    blocks = [
        _format_heading(messages.format_data_title(report.samples), console)
        + _wrap_paragraphs(report.samples.notes, console),
        _wrap_paragraphs(messages.format_audit_findings(report), console),
        _format_summary(report, console),
        _wrap_paragraphs(messages.format_summary_notes(report), console),
    ]
    for result in report.detailed_results:
        blocks += _format_section(result, console, notation)
    blocks.append(console.wrap_text(messages.format_conclusion(report)))
    return blocks


def _format_summary(report: Report, console: Console) -> list[str]:
    rows: list[list[str]] = []
    for result in report.summary_results:
        cells = messages.format_summary_row(result)
        mark = _VERDICT_MARKS[console.style][result.is_certified]
        cells["verdict"] = f"{mark} {cells['verdict']}"
        if not rows:
            rows.append(list(cells))
        rows.append(list(cells.values()))
    return _format_table(rows, "<" * 2 + ">" * 4, console)


def _format_section(result: Result, console: Console, notation: Notation) -> Iterator[list[str]]:
    title_parts = [result.svm.formulation.title, *messages.format_settings(result)]
    title = _TITLE_SEPARATORS[console.style].join(title_parts)
    primal_and_dual = result.build_dual(notation).text(
        style=console.style, width=console.width, values=result.objective_values
    )
    yield ["", *_format_heading(title, console), *primal_and_dual.splitlines()]
    yield _format_certificate(result.certificate, result.source_map.format_violations, console)
    yield _format_table(messages.format_support_table(result), "<><", console)
    yield _wrap_paragraphs(messages.format_findings(result), console)


def _format_certificate(
    certificate: Certificate, format_violations: Callable[[Check], str], console: Console
) -> list[str]:
    # Sanitizing changes the length of the text, so it must precede the certificate's wrapping.
    sanitize = console.sanitize_text
    sanitized = replace(
        certificate,
        cause=sanitize(certificate.cause),
        remedy=sanitize(certificate.remedy),
        slater=replace(certificate.slater, reason=sanitize(certificate.slater.reason)),
        assumptions=tuple(map(sanitize, certificate.assumptions)),
    )
    return sanitized.text(
        console.style, console.width, lambda check: sanitize(format_violations(check))
    ).splitlines()


def _format_heading(title: str, console: Console) -> list[str]:
    return [*console.wrap_text(title), _RULE_CHARACTERS[console.style] * console.width]


def _wrap_paragraphs(paragraphs: Sequence[str], console: Console) -> list[str]:
    return [line for paragraph in paragraphs for line in console.wrap_text(paragraph)]


def _format_table(rows: Sequence[Sequence[str]], alignments: str, console: Console) -> list[str]:
    """Align `rows`. `alignments` has "<" or ">" for each column that the table can have."""
    cells = [[console.sanitize_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    available_gap = (console.width - sum(widths)) // (len(alignments) - 1)
    gap = " " * min(_MAX_COLUMN_GAP, max(1, available_gap))
    formats = [f"{alignments[index]}{width}" for index, width in enumerate(widths)]
    lines = (gap.join(map(format, row, formats, strict=True)) for row in cells)
    third_column_indent = " " * (sum(widths[:2]) + 2 * len(gap))
    return [part for line in lines for part in console.wrap_text(line, third_column_indent)]
