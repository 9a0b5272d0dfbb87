"""Candidates for an SVM's feasible points and rays. None of them is trusted before verification."""

from collections.abc import Callable

import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.certify import TOLERANCE, certify_candidates
from convexsvm.duality.expressions.cones import is_satisfied
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.verification.candidates import Candidates, FarkasRay, Ray, RecessionRay
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.duality.verification.model import ProblemModel
from convexsvm.duality.verification.optimality import create_structured_verifier, verify_gap
from convexsvm.engine import BoxQP
from convexsvm.svm.completion import bind_point, create_zero_point, invert_result, minimize_slacks
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.messages import suggest_conditioning
from convexsvm.svm.point import PrimalDualPoint, uncentre_primal
from convexsvm.svm.qp_result import QPResult
from convexsvm.svm.scaling import SVMScaling, is_box_feasible, stack_multipliers
from convexsvm.svm.verification import evaluate_point

_DEFAULT_REMEDY = "Call solve() with no solver named, which is accurate by default."


def certify_point(
    instance: SVMInstance,
    point: PrimalDualPoint,
    evaluator: Evaluator,
    get_result: Callable[[], QPResult],
    tol: float = TOLERANCE,
    remedy: str = "",
) -> Certificate:
    """Find the candidates for `point`, and then verify them."""
    candidates, scaling = find_candidates(instance, point, evaluator, get_result, remedy)
    return certify_candidates(instance.model.derivation, candidates, scaling, tol)


def verify_point_gap(instance: SVMInstance, point: Evaluator, tol: float) -> float:
    """Return the verified relative gap of `point`, or inf if it exceeds `tol`."""
    candidates = Candidates(
        point=point,
        primal_feasible=restore_primal_feasibility(instance, point),
        dual_feasible=restore_dual_feasibility(instance, point),
    )
    model, scaling = ProblemModel(instance.model.derivation), SVMScaling(instance, point)
    return verify_gap(create_structured_verifier(model, scaling, tol), candidates)


def find_candidates(
    instance: SVMInstance,
    point: PrimalDualPoint,
    evaluator: Evaluator,
    get_result: Callable[[], QPResult],
    remedy: str = "",
) -> tuple[Candidates, SVMScaling]:
    """Return what verification needs. `get_result` may run the engine, and is seldom called."""
    scaling, ray = SVMScaling(instance, evaluator), None
    if instance.is_above_nu_max:
        ray = _build_recession_ray(instance)
    elif scaling.is_near_zero and (result := get_result()).is_constant:
        scaling = SVMScaling(instance, evaluator, result.solution.alpha)

    feasible = restore_primal_feasibility(instance, evaluator)
    if feasible is None:  # a hard margin, which this point does not separate
        point = invert_result(instance, result := get_result())
        feasible = restore_primal_feasibility(instance, evaluate_point(instance, point))
        if result.is_farkas_ray:
            ray = _build_farkas_ray(instance, result.solution.alpha)

    slater_point, slater_point_name = find_slater_point(instance, feasible, point) or (None, "")
    candidates = Candidates(
        point=evaluator,
        primal_feasible=feasible,
        dual_feasible=restore_dual_feasibility(instance, evaluator),
        slater_point=slater_point,
        slater_point_name=slater_point_name,
        ray=ray,
        remedy=remedy or _DEFAULT_REMEDY,
        get_rounding_remedy=lambda: remedy or suggest_conditioning(instance),
        assumptions=instance.design.assumptions,
    )
    return candidates, scaling


def restore_primal_feasibility(instance: SVMInstance, point: Evaluator) -> Evaluator | None:
    """Return a feasible point with the same boundary, or None if a hard margin allows none."""
    dual, reduction = instance.model.box_dual, instance.reduction
    if reduction.is_hard_margin:
        if all(is_satisfied(constraint, point) for constraint in instance.model.constraints):
            return point
        margins = reduction.qp.signs * point.evaluate(dual.f.values) / reduction.qp.linear
        if not (min_margin := margins.min()) > 0:
            return None
        variables = dual.f.values.variables()
        return point.replace_values((x, point.evaluate(x) / min_margin) for x in variables)
    if dual.mass is not None and point.evaluate(dual.mass.source) < 0:
        point = point.fill_values({dual.mass.source: 0.0})
    return minimize_slacks(instance, point, dual.slacks)


def restore_dual_feasibility(instance: SVMInstance, point: Evaluator) -> Evaluator:
    reduction = instance.reduction
    alpha = stack_multipliers(instance, point)
    if is_box_feasible(reduction, alpha, ROUNDING_TOLERANCE / 2):
        return point
    alpha = restore_box_feasibility(reduction.qp, alpha)
    variables = instance.model.dual_variables
    return point.replace_values(
        (variables[name], x) for name, x in reduction.unstack(alpha).items()
    )


def restore_box_feasibility(qp: BoxQP, alpha: Array) -> Array:
    """Clip α to the box, and adjust the total of each sign until balance and mass hold."""
    alpha = np.clip(alpha, qp.lower, qp.upper)
    if qp.balance is None:
        return _adjust_total(alpha, qp.upper, max(alpha.sum(), qp.mass)) if qp.mass else alpha
    if np.isinf(qp.lower).any():
        is_free = np.isinf(qp.lower)
        return alpha - is_free * qp.signs * (qp.signs @ alpha - qp.balance) / is_free.sum()
    is_positive = qp.signs > 0
    negative_total = min(alpha[~is_positive].sum(), alpha[is_positive].sum() - qp.balance)
    negative_total = max(negative_total, 0.0, ((qp.mass or 0.0) - qp.balance) / 2, -qp.balance)
    for mask, total in ((~is_positive, negative_total), (is_positive, negative_total + qp.balance)):
        alpha[mask] = _adjust_total(alpha[mask], qp.upper[mask], total)
    return alpha


def find_slater_point(
    instance: SVMInstance, feasible: Evaluator | None, point: PrimalDualPoint
) -> tuple[Evaluator, str] | None:
    """Return a feasible point in the user's units, with its description. Constraints are affine."""
    dual, design = instance.model.box_dual, instance.design
    if not instance.is_hard_margin:
        operator = design.create_operator(is_centred=True)  # f = 0 is the same in every frame
        fills = dict.fromkeys(instance.model.primal.variables(), 0.0)
        fills |= {} if dual.rho is None else {dual.rho: 1.0}
        zero = instance.create_evaluator([(dual.f.matrix, operator)]).fill_values(fills)
        tight = minimize_slacks(instance, zero, dual.slacks)
        strict_slacks = [
            (slack, np.full(slack.shape, 2 * max(1.0, tight.evaluate(slack).max())))
            for slack, term in dual.slacks.items()
            if not term.is_equality
        ]
        return tight.replace_values(strict_slacks), "the zero function with enough slack"
    if feasible is None:
        return None
    if design.centre is not None and point.is_centred:
        # Doubling the margin keeps the point feasible when b is rounded.
        doubled = {x.name(): 2 * feasible.evaluate(x) for x in dual.f.values.variables()}
        primal = uncentre_primal(instance, PrimalDualPoint(doubled, {}, is_centred=True))
        bindings = [(x, primal[x.name()]) for x in dual.f.values.variables()]
        operator = design.create_operator(is_centred=False)
        feasible = instance.create_evaluator([(dual.f.matrix, operator), *bindings])
    return feasible, "a separating function"


def _build_farkas_ray(instance: SVMInstance, alpha: Array) -> Ray:
    (multiplier,) = instance.model.derivation.multipliers
    (values,) = instance.reduction.unstack(alpha / alpha.sum()).values()
    operator = instance.design.create_operator(is_centred=True)
    data = instance.create_evaluator([(instance.model.f.matrix, operator)])
    return FarkasRay(data, {multiplier.constraint: values})


def _build_recession_ray(instance: SVMInstance) -> Ray:
    """Above ν_max, increase ρ: b satisfies the larger class's margins, and ξ the smaller's."""
    dual, qp = instance.model.box_dual, instance.reduction.qp
    operator = instance.design.create_operator(is_centred=True)
    start = bind_point(instance, create_zero_point(instance), operator)
    assert instance.reduction.mass_variable is not None
    direction = {dual.rho: np.array(instance.reduction.mass_variable.scale)}
    if dual.f.offset is not None:
        direction[dual.f.offset] = np.array(np.sign(qp.signs @ qp.upper) or 1.0)
    step = minimize_slacks(instance, start.replace_values(direction.items()), dual.slacks)
    return RecessionRay(start, direction | {slack: step.evaluate(slack) for slack in dual.slacks})


def _adjust_total(alpha: Array, upper: Array, total: float) -> Array:
    deficit = total - alpha.sum()
    if deficit <= 0:
        return alpha * (total / alpha.sum()) if deficit else alpha
    slack = upper - alpha
    if slack[alpha > 0].sum() >= deficit:
        slack *= alpha > 0  # keep α sparse if possible
    return alpha + slack * min(1.0, deficit / slack.sum()) if slack.any() else alpha
