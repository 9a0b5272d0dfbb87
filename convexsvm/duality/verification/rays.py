"""Proofs that a problem has no optimum: a Farkas ray, or a recession ray.

Every entry of every condition on a ray must hold to rounding error, whatever the tolerance is.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.dualization.derivation import Multiplier
from convexsvm.duality.expressions.cones import compute_residual
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.duality.printing.statements import Statement
from convexsvm.duality.verification.candidates import FarkasRay, Ray, RecessionRay
from convexsvm.duality.verification.certificate import Certificate, Check, Condition, Slater
from convexsvm.duality.verification.contributors import describe_farkas_ray, describe_recession_ray
from convexsvm.duality.verification.kkt import create_check
from convexsvm.duality.verification.model import ProblemModel
from convexsvm.duality.verification.slater import verify_slater

_FARKAS_CAUSE = "a Farkas ray of multipliers combines the constraints into a contradiction."
_RECESSION_CAUSE = "from a feasible point, a ray improves the objective without bound."


class RayCondition(NamedTuple):
    """A `constraint` on a ray, with the fields of its Check."""

    name: Condition
    subject: str
    constraint: cp.Constraint
    format_formula: Callable[[str], str]
    source: cp.Constraint | None


def verify_ray(model: ProblemModel, ray: Ray | None) -> Certificate | None:
    """Return the certificate of infeasibility or unboundedness that `ray` proves, or None."""
    if isinstance(ray, FarkasRay):
        return _verify_farkas_ray(model, _bind_multipliers(model, ray))
    return None if ray is None else _verify_recession_ray(model, ray)


def _bind_multipliers(model: ProblemModel, ray: FarkasRay) -> Evaluator:
    values = {constraint.id: value for constraint, value in ray.multipliers.items()}
    known = [m for m in model.feasibility.multipliers if m.constraint.id in values]
    return ray.point.replace_values((m.variables[0], values[m.constraint.id]) for m in known)


def _verify_farkas_ray(model: ProblemModel, ray: Evaluator) -> Certificate | None:
    """Check Farkas' lemma: with a zero objective, the dual has a feasible point of value > 0."""
    derivation = model.feasibility
    if not (_is_positive(derivation.raw_objective, ray) and model.farkas_cone.is_feasible(ray)):
        return None
    checks = [_check(condition, ray) for condition in list_farkas_conditions(model)]
    return create_ray_certificate(
        model,
        np.inf,
        checks,
        {y.name(): ray.evaluate(y) for m in derivation.multipliers for y in m.variables},
        Slater("fails", "no point is feasible"),
        partial(describe_farkas_ray, model, ray),
    )


def _verify_recession_ray(model: ProblemModel, ray: RecessionRay) -> Certificate | None:
    """Check that the start is feasible, and that the direction improves and stays feasible."""
    recession, cone, start = model.recession, model.recession_cone, ray.start
    direction = start.replace_values(
        (d, ray.direction.get(x, np.zeros(x.shape))) for x, d in recession.directions.items()
    )
    direction = cone.attach_correction(direction, ray.correction)
    is_improving = _is_positive(recession.improvement, direction)
    if not (is_improving and cone.is_feasible(direction) and model.is_feasible(start)):
        return None
    checks = [_check(condition, direction) for condition in list_recession_conditions(model)]
    return create_ray_certificate(
        model,
        -np.inf,
        checks,
        {x.name(): step for x, step in ray.direction.items()},
        verify_slater(model, start, "the start of the ray", None, is_feasible=True),
        partial(describe_recession_ray, model, ray.direction),
    )


def list_farkas_conditions(model: ProblemModel) -> Iterator[RayCondition]:
    derivation = model.feasibility
    printer = DerivationPrinter(derivation, names=model.printer.names)
    for block in derivation.dual_blocks:
        source = block.constraint if isinstance(block, Multiplier) else None
        for constraint in block.domain:
            subject, formula = block.variables[0].name(), Statement.from_parts(printer, constraint)
            yield RayCondition("dual feasibility", subject, constraint, formula, source)
    for equation in derivation.stationarity:
        subject, constraint = equation.variable.name(), equation.left == equation.right
        formula = Statement(printer, partial(printer.build_stationarity_cases, equation))
        yield RayCondition("stationarity", subject, constraint, formula, None)


def list_recession_conditions(model: ProblemModel) -> Iterator[RayCondition]:
    names = {id(m.constraint): m.name for m in model.multipliers}
    for source, condition in model.recession.conditions:
        suffix = " stays true" if isinstance(source, cp.Constraint) else " gets no worse"
        formula = Statement.from_parts(model.printer, source, suffix)
        subject, constraint = (names[id(source)], source) if id(source) in names else ("", None)
        yield RayCondition("primal feasibility", subject, condition, formula, constraint)


def _check(condition: RayCondition, ray: Evaluator) -> Check:
    name, subject, constraint, formula, source = condition
    residuals = compute_residual(constraint, ray)
    return create_check(name, subject, residuals, ROUNDING_TOLERANCE, formula, source)


def _is_positive(value: cp.Expression, ray: Evaluator) -> bool:
    """Return whether `value` is finite, and positive by more than its rounding error."""
    rounding_error = ROUNDING_TOLERANCE * ray.compute_magnitude(value).item()
    return bool(rounding_error < ray.evaluate(value).item() < np.inf)


def create_ray_certificate(
    model: ProblemModel,
    optimum: float,
    checks: Sequence[Check],
    ray: Mapping[str, Array],
    slater: Slater,
    describe_ray: Callable[[str], str],
) -> Certificate | None:
    if not all(check.passed for check in checks):
        return None
    value = model.derivation.sense * optimum
    return Certificate(
        "infeasible" if optimum > 0 else "unbounded",
        _FARKAS_CAUSE if optimum > 0 else _RECESSION_CAUSE,
        primal_value=value,
        dual_value=value,
        lower=value,
        upper=value,
        gap=0.0,
        relative_gap=0.0,
        slater=slater,
        checks=tuple(checks),
        ray=ray,
        describe_ray=describe_ray,
    )
