"""The report as strict JSON, in ASCII."""

import json
import math
from dataclasses import asdict

from convexsvm.cli.program_command import ProgramReport, Record
from convexsvm.cli.results import Report, Result

_SUPPORT_SETS = ("margin", "bound", "outside", "degenerate")
_AUDIT_FIELDS = ("verdict", "model", "problem", "findings")


def format_json_report(report: Report | ProgramReport) -> str:
    if isinstance(report, ProgramReport):
        return json.dumps(_serialize_program_report(report), allow_nan=False)
    content: dict[str, object] = {
        "data": report.samples.to_dict() | {"lines": report.samples.lines.tolist()},
        "results": [_serialize_result(result) for result in report.results],
    }
    if report.audit is not None:
        content["audit"] = {field: getattr(report.audit, field) for field in _AUDIT_FIELDS}
    return json.dumps(content, allow_nan=False)


def _serialize_result(result: Result) -> dict[str, object]:
    svm, support = result.svm, result.support
    content = {
        "form": result.formulation_name,
        **result.certificate.to_dict(),
        "settings": svm.hyperparameters,
        "kernel": {"name": type(svm.kernel).__name__.lower(), **vars(svm.kernel)},
        "offset": svm.has_offset,
        "solver": result.solver,
        "support": support and {name: getattr(support, name).tolist() for name in _SUPPORT_SETS},
        "nu_bounds": result.nu_bounds,
        "findings": list(result.findings),
    }
    if (subset := result.source_map.subset) is not None:
        content |= {"name": result.class_pair, "rows": subset.tolist()}
    return content


def _serialize_program_report(report: ProgramReport) -> dict[str, object]:
    program, sensitivity = report.program, report.sensitivity
    names = {label: group.names.tolist() for label, group in report.groups.items()}
    data = {
        "name": program.name,
        "format": program.format,
        "sense": "maximize" if program.is_maximization else "minimize",
        "constraints": program.A.shape[0],
        "variables": program.A.shape[1],
        "notes": program.notes,
    }
    result = {
        **report.certificate.to_dict(),
        "solver": report.solver,
        "names": {"x": program.variables.names.tolist(), **names},
        "solution": report.values,
        "sensitivity": sensitivity and [*map(_remove_infinities, sensitivity)],
        "conflict": report.conflict and asdict(report.conflict),
        "direction": report.direction,
        "findings": report.findings,
    }
    return {"data": data, "results": [result]}


def _remove_infinities(record: Record) -> Record:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in record.items()
    }
