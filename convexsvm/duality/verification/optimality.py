"""The verdict on a point: its KKT residuals, the duality gap and Slater's condition."""

from dataclasses import dataclass, replace

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.cones import divide_by_scale
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.verification.bounds import GeneralBounds, ObjectiveBounds
from convexsvm.duality.verification.candidates import Candidates
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.duality.verification.kkt import KKTResiduals, create_check
from convexsvm.duality.verification.model import GeneralModel, ProblemModel
from convexsvm.duality.verification.scaling import GeneralScaling
from convexsvm.duality.verification.slater import verify_slater
from convexsvm.duality.verification.structure import Scaling

# Rounding error is named as the cause of a failure if it exceeds this fraction of the tolerance,
# and the gap is within this factor of it.
_MIN_ROUNDING_FRACTION = 0.1
_MAX_ROUNDING_FACTOR = 100
_GAP_FORMULAS = {"unicode": "f₀(x) = p* = d*", "ascii": "f0(x) = p* = d*"}


@dataclass(frozen=True, eq=False)
class Verifier[Model: ProblemModel = ProblemModel, Scales: Scaling = Scaling]:
    """The arithmetic that checks points of one problem, to the relative tolerance `tol`."""

    model: Model
    scaling: Scales
    residuals: KKTResiduals
    bounds: ObjectiveBounds
    tol: float


type GeneralVerifier = Verifier[GeneralModel, GeneralScaling]


def create_structured_verifier(model: ProblemModel, scaling: Scaling, tol: float) -> Verifier:
    residuals = KKTResiduals(model, scaling, tol)
    return Verifier(model, scaling, residuals, ObjectiveBounds(model, scaling), tol)


def create_general_verifier(
    model: GeneralModel, slater_point: Evaluator | None, tol: float
) -> GeneralVerifier:
    scaling = GeneralScaling(model, slater_point)
    residuals = KKTResiduals(model, scaling, tol)
    return Verifier(model, scaling, residuals, GeneralBounds(model, scaling), tol)


def verify_optimality(verifier: Verifier, candidates: Candidates) -> Certificate:
    """Return "optimal" if every KKT condition holds and two verified bounds close the gap."""
    model, bounds, tol, point = verifier.model, verifier.bounds, verifier.tol, candidates.point
    checks = verifier.residuals.check_primal(point) + verifier.residuals.check_dual(point)
    kkt_holds = all(check.passed for check in checks)
    primal_value, dual_value = model.evaluate_objective(point), -np.inf
    if kkt_holds or bounds.is_in_dual_domain(point, checks, tol):
        dual_value = bounds.evaluate_dual_objective(point)

    lower, upper, rounding_error = _compute_bounds(verifier, candidates)
    is_feasible, bound_failure = upper < np.inf, explain_bound_failure(lower, upper)
    if lower > upper:  # at least one of them is wrong
        lower, upper = -np.inf, np.inf
    low, high = (dual_value, primal_value) if bound_failure else (lower, upper)
    gap, scale = abs(high - low), verifier.scaling.compute_objective_scale(low, high)
    spread = np.inf if bound_failure else _compute_spread(lower, upper, primal_value)
    checks.append(create_check("duality gap", "", divide_by_scale(spread, scale), tol, format_gap))

    slater = verify_slater(
        model,
        candidates.slater_point,
        candidates.slater_point_name,
        candidates.empty_interior_multipliers,
        is_feasible,
    )
    failed = ", ".join(dict.fromkeys(check.condition for check in checks if not check.passed))
    cause, remedy = f"the point fails on {failed}", candidates.remedy
    if not failed:
        cause, remedy = f"the duality gap is closed and every KKT condition holds, to {tol:g}", ""
        if slater.status != "holds":
            slater = replace(slater, reason=f"{slater.reason}; this verdict does not need it")
    elif kkt_holds and bound_failure:
        cause += f", because {bound_failure}"
    elif max(_MIN_ROUNDING_FRACTION * tol * scale, gap / _MAX_ROUNDING_FACTOR) < rounding_error:
        cause += ", because float64 cannot resolve this problem's terms"
        remedy = candidates.get_rounding_remedy()

    sense = model.derivation.sense
    return Certificate(
        "not certified" if failed else "optimal",
        f"{cause}.",
        primal_value=sense * primal_value,
        dual_value=sense * dual_value,
        lower=lower if sense > 0 else -upper,
        upper=upper if sense > 0 else 0.0 - lower,
        gap=gap,
        relative_gap=float(divide_by_scale(gap, scale)),
        slater=slater,
        checks=tuple(checks),
        multipliers=_collect_multipliers(model, point),
        assumptions=candidates.assumptions,
        remedy=remedy,
    )


def verify_gap(verifier: Verifier, candidates: Candidates) -> float:
    """Return the relative gap between the two verified bounds, or inf if it exceeds `tol`.

    That alone proves the point's value optimal, so no KKT residual is computed.
    """
    lower, upper, _ = _compute_bounds(verifier, candidates)
    if explain_bound_failure(lower, upper):
        return np.inf
    scale = verifier.scaling.compute_objective_scale(lower, upper)
    spread = _compute_spread(lower, upper, verifier.model.evaluate_objective(candidates.point))
    is_closed = divide_by_scale(spread, scale) <= verifier.tol
    return float(divide_by_scale(upper - lower, scale)) if is_closed else np.inf


def _compute_spread(lower: float, upper: float, primal_value: float) -> float:
    """Tight bounds on p* do not help a point whose own value lies outside them."""
    return max(upper, primal_value) - min(lower, primal_value)


def _compute_bounds(verifier: Verifier, candidates: Candidates) -> tuple[float, float, float]:
    """Return the lower and upper bounds on sense · p*, and the rounding error that they include."""
    bounds, point = verifier.bounds, candidates.point
    primal, dual = candidates.primal_feasible, candidates.dual_feasible
    if (upper := bounds.compute_upper_bound(primal, point)) == np.inf:
        upper = bounds.compute_upper_bound(primal := candidates.slater_point, point)
    lower, upper = bounds.widen_bounds(bounds.compute_lower_bound(dual), upper, dual, primal)
    # It is infinite at a point that overflows, whose multipliers say nothing about the upper bound.
    error = bounds.compute_rounding_error(point)
    lower, upper = float(lower - error), float(upper + (error if error < np.inf else 0.0))
    if lower < 0 and verifier.model.is_objective_nonnegative:
        lower = 0.0
    return lower, upper, error


def explain_bound_failure(lower: float, upper: float) -> str | None:
    """Return why the bounds cannot prove optimality however small the residuals are, or None."""
    if lower > upper:
        return f"the computed bounds cross by {lower - upper:.1e}, so neither can be trusted"
    if upper == np.inf:
        return "no point is proved to satisfy all the constraints at once"
    if lower == -np.inf:
        return "no multipliers are proved to bound the optimum, so a better point may lie far away"
    return None


def _collect_multipliers(model: ProblemModel, point: Evaluator) -> dict[str, Array | list[Array]]:
    values: dict[str, Array | list[Array]] = {}
    for multiplier in model.multipliers:
        parts = [point.evaluate(y)[()] for y in multiplier.variables]
        values[multiplier.name] = parts if len(parts) > 1 else parts[0]
    for conjugate in model.conjugates:
        if conjugate.atom.label:
            values |= {y.name(): point.evaluate(y)[()] for y in conjugate.variables}
    return values


def format_gap(style: str) -> str:
    return _GAP_FORMULAS.get(style, r"f_0(x) = p^\star = d^\star")
