"""The text that the terminal and HTML reports have in common."""

import math

from convexsvm.cli.results import Report, Result
from convexsvm.data import Samples
from convexsvm.duality.printing.styles import format_number
from convexsvm.duality.verification.certificate import Certificate


def format_data_title(samples: Samples) -> str:
    sample_count, feature_count = samples.X.shape
    suffix = ", standardised" if samples.facts.get("standardized") else ""
    return f"{samples.name}, {sample_count:,} × {feature_count:,}{suffix}"


def format_audit_findings(report: Report) -> list[str]:
    """Return an audit's verdict on the whole model, followed by its findings."""
    if (audit := report.audit) is None:
        return []
    verdict = f"{audit.verdict.upper()}: {audit.model}, checked against {audit.problem}."
    paragraphs = [verdict, *audit.findings]
    if len(report.summary_results) < len(report.results):
        paragraphs.append(f"Of the {len(report.results):,} pairs, these have the largest gaps.")
    return paragraphs


def format_summary_row(result: Result) -> dict[str, str]:
    """Return one row of the summary table, keyed by column heading."""
    certificate, support = result.certificate, result.support
    values = {
        "primal value": format_number(certificate.primal_value, "unicode", digits=10),
        "dual value": format_number(certificate.dual_value, "unicode", digits=10),
        "rel. gap": "" if certificate.ray else f"{certificate.relative_gap:.1e}",
    }
    if certificate.exact and (fraction := certificate.exact.format_short_value("unicode")):
        values |= dict.fromkeys(("primal value", "dual value"), fraction)
    if not (certificate.ray or _has_finite_bounds(certificate)):  # the values do not bound p*
        values = dict.fromkeys(values, "")
    verdict = f"{certificate.verdict}, w = 0" if result.is_constant else certificate.verdict
    cells = {"verdict": verdict, **values}
    if result.class_pair:
        return {"classes": result.class_pair, **cells}
    support_vector_count = f"{len(support.margin) + len(support.bound):,}" if support else ""
    return {"form": result.formulation_name, **cells, "α > 0": support_vector_count}


def format_summary_notes(report: Report) -> list[str]:
    """Return the findings of each result with w = 0, which is optimal but no usable classifier."""
    return [
        f"{result.formulation_name}: {finding}"
        for result in report.summary_results
        if result.is_constant
        for finding in result.findings
    ]


def format_conclusion(report: Report) -> str:
    if report.audit is not None:
        return f"The model is {report.audit.verdict}."
    if failed := [result.formulation_name for result in report.results if not result.is_certified]:
        return f"Not certified: {', '.join(failed)}."
    return f"{'Every' if len(report.results) > 1 else 'The'} verdict is certified."


def format_settings(result: Result) -> list[str]:
    """Return phrases such as "C = 1", "linear kernel" and "native engine"."""
    svm = result.svm
    phrases = [
        f"{name.replace('nu', 'ν')} = {value:.10g}" for name, value in svm.hyperparameters.items()
    ]
    kernel_name, _, kernel_parameters = str(svm.kernel).partition(" ")
    phrases.append(f"{kernel_name} kernel {kernel_parameters}".strip())
    if not svm.has_offset:
        phrases.append("no offset")
    if result.class_pair:
        phrases.append(result.class_pair)
    if result.solver:
        phrases.append("native engine" if result.solver == "NATIVE" else result.solver)
    return phrases


def format_support_table(result: Result) -> list[tuple[str, str, str]]:
    """Return (condition on α, sample count, description) for each support set."""
    support = result.support
    if support is None:
        return []
    upper_bound = result.svm.margin.bound_symbol
    interior = f"0 < α < {upper_bound}" if upper_bound else "α > 0"
    sets = [
        ("α = 0", support.outside, "not support vectors: on or outside the margin"),
        (interior, support.margin, "margin support vectors: on the margin"),
    ]
    if upper_bound:
        description = "non-margin support vectors: on or inside it"
        sets.append((f"α = {upper_bound}", support.bound, description))
    return [(condition, f"{len(indices):,}", meaning) for condition, indices, meaning in sets]


def format_findings(result: Result) -> list[str]:
    """Return the bounds on ν, where they apply, followed by the findings."""
    if result.nu_bounds is None:
        return list(result.findings)
    error_fraction, support_fraction = result.nu_bounds
    bounds = (
        f"Fraction of margin errors {error_fraction:.4g} ≤ ν = {result.svm.instance.nu:g} "
        f"≤ {support_fraction:.4g} fraction of support vectors."
    )
    return [bounds, *result.findings]


def format_objective_bounds(certificate: Certificate) -> str:
    if certificate.exact:
        return certificate.exact.format_value("unicode", digits=12)
    lower = format_number(certificate.lower, "unicode", digits=12)
    upper = format_number(certificate.upper, "unicode", digits=12)
    if not _has_finite_bounds(certificate):
        return f"{lower} ≤ p* ≤ {upper}"
    return f"{lower} ≤ p* ≤ {upper}, relative gap {certificate.relative_gap:.1e}"


def _has_finite_bounds(certificate: Certificate) -> bool:
    return math.isfinite(certificate.upper - certificate.lower)
