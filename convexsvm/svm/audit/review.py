"""Verification of each binary problem of a model, and the findings that follow from it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_list
from convexsvm._utils.threads import limit_blas_threads
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import InputError
from convexsvm.svm.audit.cases import Case
from convexsvm.svm.audit.result import Audit
from convexsvm.svm.completion import create_zero_point, override_point
from convexsvm.svm.diagnostics import describe_solution
from convexsvm.svm.nu_min import compute_nu_min
from convexsvm.svm.reduction import NamedValues
from convexsvm.svm.refinement import certify_point
from convexsvm.svm.solution import SVMSolution, compute_decision_values
from convexsvm.svm.solver import solve_instance, verify_result
from convexsvm.svm.verification import evaluate_point

# Above either of these, the problem is solved to measure the effect on predictions.
SMALL_GAP, SMALL_RESIDUAL = 1e-3, 1e-2
_COMPARISON_TIME_LIMIT = 60  # seconds
_MAX_REFERENCE_GAP = 1e-6
_BOUNDARY_TOLERANCE = 1e-9  # of the largest decision value


@dataclass(frozen=True, eq=False)
class ImportedModel:
    """A fitted model as points of our formulations."""

    cases: Iterable[Case]
    explain_failure: Callable[[Case, Certificate], str]
    notes: Sequence[str] = ()
    defects: Sequence[str] = ()  # ways in which it predicts otherwise than its cases say
    predict_inliers: Callable[[], Array] | None = None  # a one-class model's own training labels


def review_model(title: str, problem: str, model: ImportedModel, tol: float) -> Audit:
    with limit_blas_threads():
        certificates = {case: certify_case(case, tol) for case in model.cases}
    trivial = [case for case, each in certificates.items() if _has_zero_optimum(case, each)]
    failed = [
        case
        for case, each in certificates.items()
        if each.verdict != "optimal" and case not in trivial
    ]

    findings = list(model.defects)
    if trivial:
        findings.append(_describe_zero_optimum(trivial, is_named=len(certificates) > 1))
    if failed:
        case = max(failed, key=lambda each: _compute_severity(certificates[each]))
        if len(certificates) > 1:
            findings.append(
                f"Not certified: {len(failed):,} of the {len(certificates):,} binary problems. "
                f"What follows is about the worst, {case.name}."
            )
        findings += _describe_failure(case, certificates[case], model, tol)
    is_optimal = not findings
    if is_optimal:
        max_gap = max(each.relative_gap for each in certificates.values())
        findings.append(
            f"The model solves its problem: the relative duality gap is at most {max_gap:.1e}, "
            f"and every KKT condition holds to {tol:g}."
        )
    findings += model.notes
    findings += dict.fromkeys(line for each in certificates.values() for line in each.assumptions)
    return Audit(
        "optimal" if is_optimal else "not certified",
        title,
        problem,
        tuple(findings),
        tuple(certificates),
        # A certificate's remedy is advice on solve(), which does not apply to a fitted model.
        tuple(replace(each, remedy="") for each in certificates.values()),
    )


def certify_case(case: Case, tol: float) -> Certificate:
    if not all(np.isfinite(x).all() for x in (*case.primal.values(), *case.multipliers.values())):
        raise InputError("The model's coefficients contain NaN or inf. Fit it again.")
    certificate = _verify_case(case, case.multipliers, tol)
    if case.is_alpha_inferred and certificate.verdict != "optimal":
        # Where that α may be all that is wrong, w gets the best lower bound that there is.
        is_gap_only = all(check.condition == "duality gap" for check in certificate.failed)
        if is_gap_only or certificate.relative_gap > SMALL_GAP:
            return _verify_case(case, {}, tol)
    return certificate


def _verify_case(case: Case, multipliers: NamedValues, tol: float) -> Certificate:
    instance = case.instance
    if instance.is_above_nu_max:
        point = create_zero_point(instance)
    else:
        point = override_point(instance, None, case.primal, multipliers, lambda: case.result)
    return certify_point(instance, point, evaluate_point(instance, point), lambda: case.result, tol)


def _solve_case(case: Case) -> SVMSolution:
    if "result" in vars(case):  # verification needed it already
        return verify_result(case.instance, case.result)
    return solve_instance(case.instance, time_limit=_COMPARISON_TIME_LIMIT)


def _compute_severity(certificate: Certificate) -> float:
    """Return a number that is above 1 unless the point is clearly close to the optimum."""
    residual = max(check.residual for check in certificate.checks)
    return max(certificate.relative_gap / SMALL_GAP, residual / SMALL_RESIDUAL)


def _has_zero_optimum(case: Case, certificate: Certificate) -> bool:
    """Return whether the solution is w = 0 and ρ = 0. A negative objective proves otherwise."""
    has_rho = case.instance.model.box_dual.rho is not None
    return (
        has_rho and certificate.ray is None and certificate.upper >= 0 and case.result.is_constant
    )


def _describe_zero_optimum(cases: list[Case], is_named: bool) -> str:
    if cases[0].instance.formulation.task == "one-class":
        return (
            "The optimum is w = 0 and ρ = 0, since the data surround the origin, so the model's "
            "predictions are constant, or rounding error. Use the RBF kernel, or do not centre "
            "the features."
        )
    worst = max(cases, key=lambda case: compute_nu_min(case.instance))
    finding = f"For {worst.name}: " * is_named + next(describe_solution(_solve_case(worst)))
    if others := [case.name for case in cases if case is not worst]:
        finding += f" ν is too low for {format_list(others, str)} as well."
    if not any(alpha.any() for alpha in worst.multipliers.values()):
        return f"{finding} The model gives every sample the larger class."
    return (
        f"{finding} A ν model is stored divided by ρ, so this one is its solver's remaining "
        "error, magnified, which predicts well only by chance."
    )


def _describe_failure(
    case: Case, certificate: Certificate, model: ImportedModel, tol: float
) -> Iterator[str]:
    if certificate.ray is not None:
        yield "The problem has no solution for a model to hold."
        yield from describe_solution(_solve_case(case))
        return
    gap = f"The relative duality gap is {certificate.relative_gap:.1e}"
    if certificate.relative_gap <= tol:
        worst = max(certificate.failed, key=lambda check: check.residual)
        gap += f", but {worst.condition} is off by {worst.residual:.1e}"
    gap += f", above tol = {tol:g}."
    if _compute_severity(certificate) <= 1:
        yield f"{gap} That is small, and unlikely to matter for prediction."
    else:
        yield gap
        optimum = _solve_case(case)
        if optimum.point is not None and optimum.certificate.relative_gap <= _MAX_REFERENCE_GAP:
            yield _compare_with_optimum(case, certificate, optimum, model)
    yield model.explain_failure(case, certificate)


def _compare_with_optimum(
    case: Case, certificate: Certificate, optimum: SVMSolution, model: ImportedModel
) -> str:
    instance, data = case.instance, case.instance.data
    coefficients = case.primal[instance.model.f.coefficients.name()]
    scores = instance.design.compute_scores(data.X, coefficients, is_centred=False)
    actual = (scores + case.offset)[data.weighted_samples]
    expected = compute_decision_values(instance, optimum.get_point(), data.X)[data.weighted_samples]

    p_star = optimum.certificate.primal_value
    excess = max(certificate.upper - p_star, 0.0)
    digits = 6 if excess > 1e-4 * abs(p_star) else 9  # enough to tell the two apart
    objective = (
        f"the model's objective is {certificate.upper:.{digits}g} against {p_star:.{digits}g}"
    )
    if 0 < excess < abs(p_star):
        objective += f", which is {100 * excess / abs(p_star):.2g}% above it"

    if instance.formulation.task == "regression":
        error = abs(actual - expected).max()
        is_significant = error > SMALL_RESIDUAL * np.std(data.targets)
        effect = f"its predictions on the training samples are off by up to {error:.3g}"
    else:
        # With every sample on a one-class boundary, all of `expected` is rounding error.
        rho = float(optimum.get_point().primal.get("rho", 0.0))
        tolerance = _BOUNDARY_TOLERANCE * max(float(abs(expected).max()), abs(rho))
        is_changed = ((actual > 0) != (expected > 0)) & (abs(expected) > tolerance)
        if model.predict_inliers is not None:  # the optimum's boundary samples are inliers
            is_changed = model.predict_inliers()[data.weighted_samples] != (expected >= -tolerance)
        changed_count = np.count_nonzero(is_changed)
        is_significant = changed_count > SMALL_GAP * len(expected)
        effect = (
            f"the two label {changed_count:,} of the {len(expected):,} training samples differently"
        )
    significance = "This matters" if is_significant else "This matters little for prediction"
    return f"{significance}. Compared with the true optimum, {objective}, and {effect}."
