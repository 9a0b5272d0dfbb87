"""Completion of a partial point: from the engine's solution, or from a user's values."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.verification.kkt import bind_subgradients
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.operators import FeatureOperator, KernelOperator
from convexsvm.svm.point import PrimalDualPoint, centre_point, uncentre_primal
from convexsvm.svm.qp_result import QPResult
from convexsvm.svm.reduction import NamedValues


def invert_result(instance: SVMInstance, result: QPResult) -> PrimalDualPoint:
    """Return the point that the engine's solution determines."""
    model, reduction, solution = instance.model, instance.reduction, result.solution
    primal, multipliers = reduction.invert(solution)
    primal[model.f.coefficients.name()] = result.compute_coefficients(instance.design.is_expansion)
    if reduction.qp.ridge.any() and solution.status == "optimal":
        excesses, data = reduction.compute_excesses(solution.alpha), instance.create_evaluator()
        for slack, term in model.box_dual.slacks.items():
            if (excess := excesses.get(term.multiplier.name())) is not None:
                primal[slack.name()] = excess / -data.evaluate(term.coefficients[slack]) + 0.0
    return PrimalDualPoint(primal, multipliers, True, instance.target_centre)


def create_zero_point(instance: SVMInstance) -> PrimalDualPoint:
    """Return the origin, which stands in where a solve left no point."""
    dual = instance.model.box_dual
    variables = (x for x in instance.model.primal.variables() if x not in dual.slacks)
    primal = {x.name(): np.zeros(x.shape) for x in variables}
    multipliers = {x.name(): np.zeros(x.shape) for x in dual.variables}
    return PrimalDualPoint(primal, multipliers, True, instance.target_centre)


def override_point(
    instance: SVMInstance,
    base: PrimalDualPoint | None,
    primal: NamedValues,
    multipliers: NamedValues,
    get_result: Callable[[], QPResult],
) -> PrimalDualPoint:
    """Return `base` with the given values, and without the values that those invalidate.

    What neither has comes from the engine's solution, which `get_result` may have to compute.
    """
    dual = instance.model.box_dual
    coefficients_name = dual.f.coefficients.name()
    function_names = [x.name() for x in dual.f.values.variables()]
    alpha_names = [x.name() for x in dual.variables]
    base_primal = uncentre_primal(instance, base) if base else {}
    base_multipliers = base.multipliers if base else {}
    changed = find_changed_names(primal, base_primal)
    is_alpha_changed = not find_changed_names(multipliers, base_multipliers).isdisjoint(alpha_names)

    def get_source() -> PrimalDualPoint:
        return base or invert_result(instance, get_result())

    if is_alpha_changed:
        base_multipliers = _select(base_multipliers, alpha_names)
    multipliers = base_multipliers | multipliers
    if not multipliers.keys() >= set(alpha_names):
        multipliers = instance.reduction.unstack(get_result().solution.alpha) | multipliers

    implied = {}
    if is_alpha_changed and coefficients_name not in primal:
        implied = {coefficients_name: _expand_multipliers(instance, multipliers)}
    given = _select(primal | implied, function_names)
    if len(given) == len(function_names) and (implied or changed.intersection(given)):
        point = centre_point(instance, given, multipliers)
    elif changed.intersection(given):
        point = centre_point(instance, uncentre_primal(instance, get_source()) | given, multipliers)
    else:  # keep the exact offset of the centred data
        point = get_source()

    values = _select(point.primal, function_names) | implied
    if dual.rho is not None and (name := dual.rho.name()) not in primal:
        values[name] = get_source().primal[name]
    slack_names = [slack.name() for slack in dual.slacks]
    if not is_alpha_changed and changed <= set(slack_names):
        values |= _select(base_primal, slack_names)
    return replace(
        point, primal=primal | values | _select(primal, slack_names), multipliers=multipliers
    )


def find_changed_names(values: NamedValues, base: NamedValues) -> set[str]:
    return {
        name for name, x in values.items() if name not in base or np.count_nonzero(x != base[name])
    }


def bind_point(
    instance: SVMInstance,
    point: PrimalDualPoint,
    operator: FeatureOperator | KernelOperator,
    rounding_slack: Array | float = 0.0,
) -> Evaluator:
    """Return an evaluator with every variable bound. Missing ones follow from the KKT conditions.

    A missing slack is the least feasible one, or exactly 0 if that is at most `rounding_slack`.
    """
    model, derivation = instance.model, instance.model.derivation
    bindings: list[tuple[cp.Expression, object]] = [(model.f.matrix, operator)]
    bindings += [(model.primal.var_dict[name], value) for name, value in point.primal.items()]
    bindings += [(model.dual_variables[name], value) for name, value in point.multipliers.items()]
    evaluator = instance.create_evaluator(bindings, point.target_centre)
    slacks = [slack for slack in model.box_dual.slacks if slack.name() not in point.primal]
    evaluator = minimize_slacks(instance, evaluator, slacks, rounding_slack)

    # The other weights of a hinge follow from its α, whether or not they have names.
    multipliers = set(model.multipliers).union(
        *(
            each.variables
            for each in derivation.conjugates
            if any(map(evaluator.is_bound, each.variables))
        )
    )
    for step in derivation.eliminations:
        if step.variable in multipliers and not evaluator.is_bound(step.variable):
            zeros = np.zeros(step.variable.shape)
            evaluator.bind(step.variable, evaluator.evaluate(step.value) + zeros)
    bind_subgradients(derivation, evaluator)
    return evaluator


def minimize_slacks(
    instance: SVMInstance,
    point: Evaluator,
    slacks: Iterable[cp.Variable],
    rounding_slack: Array | float = 0.0,
) -> Evaluator:
    """Return `point` with each of `slacks` at the least value that satisfies its constraint."""
    tight = point.fill_values(dict.fromkeys(slacks, 0.0))
    values = []
    for slack in slacks:
        term = instance.model.box_dual.slacks[slack]
        value = tight.evaluate(term.expression) / -tight.evaluate(term.coefficients[slack])
        values.append(
            (slack, value if term.is_equality else np.where(value <= rounding_slack, 0.0, value))
        )
    return tight.replace_values(values)


def _expand_multipliers(instance: SVMInstance, multipliers: NamedValues) -> Array:
    """Return the w or β that stationarity gives for `multipliers`."""
    qp = instance.reduction.qp
    c = qp.compute_coefficients(instance.reduction.stack(multipliers))
    return c if instance.design.is_expansion else qp.gram.X.T @ c


def _select(values: NamedValues, names: Iterable[str]) -> NamedValues:
    return {name: values[name] for name in names if name in values}
