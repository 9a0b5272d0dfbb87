"""The text and the tables that the terminal and HTML reports on a program have in common."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from convexsvm._utils.text import format_count
from convexsvm.cli.program_command import Conflict, ProgramReport, Record
from convexsvm.duality.iis import describe_conflict, describe_relaxation, format_signed
from convexsvm.duality.printing.styles import format_number

TEXT_HEADINGS = "constraint", "variable", "name", "kind", "limit"  # the others are numeric
_MAX_RECORD_COUNT = 1000
_BREAKPOINT_TOLERANCE = 1e-6  # relative difference of the one-sided rates
_RELATION_SYMBOLS = {"=": "=", ">=": "≥", "<=": "≤"}


class Table(NamedTuple):
    title: str
    caption: str
    headings: Sequence[str]
    records: Sequence[Sequence[str]]


def format_title(report: ProgramReport) -> str:
    program = report.program
    constraint_count, variable_count = program.A.shape
    return (
        f"{program.name}, {'QP' if program.Q.nnz else 'LP'} with "
        f"{format_count(constraint_count, 'constraint')} and "
        f"{format_count(variable_count, 'variable')}"
    )


def format_conclusion(report: ProgramReport) -> str:
    certificate = report.certificate
    if not report.is_certified:
        return "The solution is not certified."
    if certificate.verdict != "optimal":
        return f"The model is {certificate.verdict}. The verdict is certified."
    extremum = "maximum" if report.program.is_maximization else "minimum"
    return f"The {extremum} is {_format(certificate.primal_value, 10)}. The verdict is certified."


def build_tables(report: ProgramReport) -> list[Table]:
    """Return the tables, each cut to a readable length."""
    tables = []
    for table in _generate_tables(report):
        if (count := len(table.records)) > _MAX_RECORD_COUNT:
            note = f"These are the first {_MAX_RECORD_COUNT:,} of {count:,}; --json has all."
            table = table._replace(
                caption=f"{table.caption} {note}", records=table.records[:_MAX_RECORD_COUNT]
            )
        tables.append(table)
    return tables


def _generate_tables(report: ProgramReport) -> Iterator[Table]:
    if report.sensitivity is not None:
        yield from _generate_binding_tables(report, report.sensitivity)
    if report.values is not None:
        at_zero = {
            record["name"]
            for record in report.sensitivity or ()
            if record["kind"] == "bound" and record["binding"] and not record["right_side"]
        }
        values = {name: x for name, x in report.values.items() if name not in at_zero}
        caption = "Variables at a bound of 0 are left out." * bool(at_zero)
        yield _build_variable_table("Solution", caption, "value", values)
    if report.direction is not None:
        caption = "Along this direction the objective improves without bound."
        yield _build_variable_table("Variables that grow", caption, "rate", report.direction)
    if report.conflict is not None:
        yield from _generate_conflict_tables(report.conflict)


def _build_variable_table(
    title: str, caption: str, heading: str, values: Mapping[str, float]
) -> Table:
    records = [(name, _format(value, 7)) for name, value in values.items()]
    return Table(title, caption, ("variable", heading), records)


def _generate_binding_tables(report: ProgramReport, records: list[Record]) -> Iterator[Table]:
    has_ranges = any("allowable_increase" in record for record in records[:1])
    caption = "A shadow price is the change of the objective per unit added to the right side."
    if has_ranges:
        shape = "quadratic" if report.program.Q.nnz else "linear"
        caption += (
            " At a breakpoint it has two values: below | above. Within the allowable decrease and "
            f"increase, the objective is one {shape} function of that side."
        )
    parts = (
        ("constraint", "constraint", "shadow price", report.program.constraints, caption),
        ("bound", "variable", "reduced cost", report.program.variables, ""),
    )
    for kind, name_heading, rate_heading, intervals, text in parts:
        positions = {name: position for position, name in enumerate(intervals.names)}
        binding = [record for record in records if record["kind"] == kind and record["binding"]]
        binding.sort(key=lambda record: positions[record["name"]])
        headings = name_heading, "limit", rate_heading, *(("decrease", "increase") * has_ranges)
        cells = [_format_binding_record(report, record) for record in binding]
        yield Table(f"Binding {kind}s", text if cells else "There are none.", headings, cells)


def _format_binding_record(report: ProgramReport, record: Record) -> tuple[str, ...]:
    name, limit = record["name"], _format_limit(record)
    if "left_derivative" not in record:
        sign = 1 if (record["relation"] == ">=") != report.program.is_maximization else -1
        return name, limit, _format(sign * record["multiplier"])
    left, right = record["left_derivative"], record["right_derivative"]
    is_smooth = math.isclose(left, right, rel_tol=_BREAKPOINT_TOLERANCE)
    rate = _format(right) if is_smooth else f"{_format(left)} | {_format(right)}"
    return name, limit, rate, *(_format(record[f"allowable_{x}"]) for x in ("decrease", "increase"))


def _generate_conflict_tables(conflict: Conflict) -> Iterator[Table]:
    caption = describe_conflict(len(conflict.members), conflict.is_irreducible)
    records = [(m["name"], m["kind"], _format_limit(m)) for m in conflict.members]
    yield Table("Conflict", caption[0].upper() + caption[1:], ("name", "kind", "limit"), records)
    if conflict.relaxation is not None:
        caption = describe_relaxation([m["change"] for m in conflict.relaxation], "unicode")
        changes = [
            (m["name"], m["kind"], _format_limit(m), format_signed(m["change"], "unicode"))
            for m in conflict.relaxation
        ]
        yield Table("Relaxation", caption, ("name", "kind", "limit", "change"), changes)


def _format_limit(record: Record) -> str:
    return f"{_RELATION_SYMBOLS[record['relation']]} {_format(record['right_side'], 10)}"


def _format(value: float, digits: int = 6) -> str:
    return format_number(value, "unicode", digits)
