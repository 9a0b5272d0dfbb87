"""Why a model's solver stopped short of the optimum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.kernels import RBF
from convexsvm.kernels.distances import compute_squared_norms
from convexsvm.svm.audit.cases import Case
from convexsvm.svm.libsvm import compute_alpha_scale
from convexsvm.svm.messages import suggest_conditioning
from convexsvm.svm.solution import MAX_RELATIVE_GAP

_SAFETY_FACTOR = 10  # a solver's stopping rule is not quite our residual
_MAX_FREE_SAMPLES_TESTED = 50
_SVM_TRAIN_MAX_VIOLATION = 2e-3  # twice its default -e
_BOUND_TOLERANCE = 1e-6
_OTHER_DATA = "not fitted on these samples, labels, weights and parameters"


@dataclass(frozen=True)
class LibsvmRun:
    """A run of LIBSVM, which stops when no sample's margin is off by more than `tol`."""

    tol: float | None  # a model file does not record it
    reached_max_iter: int | None = None
    remedy: str = ""

    def explain_failure(self, case: Case, certificate: Certificate) -> str:
        if violation := _describe_bound_violation(case):
            return violation
        if case.instance.nu is not None and case.multipliers["alpha"].sum() < 0:
            return (
                "LIBSVM's error exceeds the margin ρ, which came out negative. A ν model is stored "
                f"divided by ρ, so all of its signs are reversed. Raise ν{self.remedy}."
            )
        if (limit := self.reached_max_iter) is not None:
            return f"The solver stopped early, at max_iter = {limit:,}. Raise it{self.remedy}."
        if not case.multipliers:
            return "Pass the samples in the order of the fit to learn the cause."
        violations = _compute_violations(case, certificate)
        if violations.float32 < violations.exact / 2:
            return (
                "LIBSVM solved a float32-rounded problem: it keeps K in float32, and against that "
                f"K the worst margins are off by {violations.float32:.1e}, not "
                f"{violations.exact:.1e}. No tolerance fixes this. "
                f"{suggest_conditioning(case.instance).removesuffix('.')}{self.remedy}."
            )
        if violations.exact / _SAFETY_FACTOR < violations.cancellation:
            return (
                "LIBSVM solved a rounded problem: it computes ‖a − b‖² as ‖a‖² + ‖b‖² − 2aᵀb, "
                f"which cancels this far from the origin. Centre the features{self.remedy}."
            )
        return self._explain_tolerance(case, violations)

    def _explain_tolerance(self, case: Case, violations: _Violations) -> str:
        margins = f"margins are off by up to {violations.exact:.1e}"
        if self.tol is None:
            if violations.exact <= _SVM_TRAIN_MAX_VIOLATION:
                return f"The solver stopped early, within its tolerance: {margins}. Lower -e."
            return (
                f"The {margins}, more than svm-train's default tolerance allows. Either it stopped "
                f"early, or the model was {_OTHER_DATA}."
            )
        if violations.float32 <= _SAFETY_FACTOR * (self.tol + _compute_float32_error(case)):
            return (
                f"The solver stopped early, within its tol = {self.tol:g}: {margins}. "
                f"Lower that{self.remedy}."
            )
        return (
            f"The model was {_OTHER_DATA}: its solver met tol = {self.tol:g}, but here the "
            f"{margins}. If the fit had a sample_weight, pass it, since models do not store it."
        )


@dataclass(frozen=True)
class LiblinearRun:
    """A run of LIBLINEAR, which stops when the gradient is at most `tol`."""

    tol: float
    reached_max_iter: int | None

    def explain_failure(self, case: Case, certificate: Certificate) -> str:
        if self.reached_max_iter is not None:
            is_standardized = case.instance.data.is_standardized
            remedy = "Raise that" if is_standardized else "Standardise the features, or raise that"
            return f"The solver stopped early, at max_iter = {self.reached_max_iter:,}. {remedy}."
        data, C = case.instance.data, case.instance.hyperparameters["C"]
        errors = _SAFETY_FACTOR * self.tol * C * np.asarray(data.weights)
        # The gap that the rule allows: a sum over the samples, or from the gradient's norm.
        is_smooth = case.instance.reduction.qp.ridge.any()
        max_gap = 2 * np.sum((abs(data.X).T @ errors) ** 2) if is_smooth else errors.sum()
        if certificate.gap <= max_gap or certificate.relative_gap < 1e-6:
            return (
                f"The solver stopped early, within its tol = {self.tol:g}. "
                "Lower that, and standardise the features if their scales differ."
            )
        return (
            f"The model was probably {_OTHER_DATA}: the gap is far more than its solver's "
            f"tol = {self.tol:g} allows. If the fit had a sample_weight, pass it."
        )


@dataclass(frozen=True)
class EngineRun:
    """A run of `convexsvm.estimators`, which has no tolerance and records its gap."""

    gap: float

    def explain_failure(self, case: Case, certificate: Certificate) -> str:
        if violation := _describe_bound_violation(case):
            return violation
        if self.gap > MAX_RELATIVE_GAP:
            return (
                f"The fit warned that float64 allows no better than a gap of {self.gap:.1e}. "
                f"{suggest_conditioning(case.instance)}"
            )
        return f"Unless tol is too small for float64, the model was {_OTHER_DATA}."


class _Violations(NamedTuple):
    """The largest KKT violation among the margins, in LIBSVM's units."""

    exact: float
    float32: float  # with K rounded as LIBSVM stores it
    cancellation: float  # the most that cancellation in LIBSVM's distances could cause


def _describe_bound_violation(case: Case) -> str:
    """No iterate of LIBSVM leaves its box, so an α outside it belongs to another problem."""
    alpha = sum(case.multipliers.values(), np.zeros(1))
    bounds = case.instance.reduction.alpha_bounds
    if count := np.count_nonzero(alpha > bounds * (1 + _BOUND_TOLERANCE)):
        return (
            f"The model was {_OTHER_DATA}: {count:,} of its α exceed their bounds. The largest is "
            f"{alpha.max():.6g}, and the largest bound {bounds.max():.6g}."
        )
    return ""


def _compute_violations(case: Case, certificate: Certificate) -> _Violations:
    """Measure the samples that the certificate names, and some free support vectors."""
    instance = case.instance
    qp, gram = instance.reduction.qp, instance.design.gram
    alpha = instance.reduction.stack(case.multipliers)
    c = qp.compute_coefficients(alpha)
    can_decrease, can_increase = alpha > 0, alpha < qp.upper * (1 - 1e-9)

    failed = (check for check in certificate.failed if check.condition != "stationarity")
    is_tested = np.zeros(len(c), bool)
    is_tested[[index for check in failed for index in check.rows]] = True
    is_tested[qp.points[can_decrease & can_increase][:_MAX_FREE_SAMPLES_TESTED]] = True
    tested, support = np.flatnonzero(is_tested[qp.points]), np.flatnonzero(c)
    margins = qp.linear[tested] + (0.0 if instance.nu is None else case.primal["rho"])
    offset = case.offset - instance.target_centre

    def compute_violation(K: Array) -> float:
        gradient = margins - qp.signs[tested] * (K @ c[support] + offset)
        violations = np.maximum(gradient * can_increase[tested], -gradient * can_decrease[tested])
        return violations.max(initial=0.0)

    cancellation = 0.0
    if isinstance(gram.kernel, RBF):
        distance_error = EPS * compute_squared_norms(gram.X).max()
        cancellation = distance_error * gram.kernel.gamma * np.linalg.norm(c)
    K, scale = gram.compute_block(qp.points[tested], support), compute_alpha_scale(instance)
    exact, rounded = compute_violation(K), compute_violation(K.astype(np.float32))
    return _Violations(scale * exact, scale * rounded, scale * cancellation)


def _compute_float32_error(case: Case) -> float:
    """Return the change in one margin if one float32 entry of K is rounded the other way."""
    max_alpha = max(abs(alpha).max() for alpha in case.multipliers.values())
    entry_error = np.finfo(np.float32).eps * case.instance.design.gram.diagonal().max()
    return float(compute_alpha_scale(case.instance) * max_alpha * entry_error)
