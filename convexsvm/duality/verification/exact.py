"""The verifier in rational arithmetic: the same conditions, each with a tolerance of 0."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import cvxpy as cp
import numpy as np
from cvxpy.atoms.quad_form import QuadForm

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.derivation import Conjugate, Derivation
from convexsvm.duality.dualization.simplification import build_expression
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.evaluator import RationalEvaluator
from convexsvm.duality.expressions.rational.reading import READING_RULE
from convexsvm.duality.expressions.rational.semidefinite import is_semidefinite
from convexsvm.duality.expressions.rational.sparse import GramArray, LinearGram, RationalMatrix
from convexsvm.duality.printing.scope import Names
from convexsvm.duality.printing.statements import Statement
from convexsvm.duality.verification import problem_data
from convexsvm.duality.verification.certificate import Certificate, Check, Condition, Slater
from convexsvm.duality.verification.conditions import (
    Complementarity,
    Feasibility,
    build_kkt_conditions,
)
from convexsvm.duality.verification.contributors import describe_farkas_ray, describe_recession_ray
from convexsvm.duality.verification.exact_solution import ExactSolution
from convexsvm.duality.verification.kkt import create_check
from convexsvm.duality.verification.model import ProblemModel
from convexsvm.duality.verification.optimality import format_gap
from convexsvm.duality.verification.rational import compute_violation, evaluate_excess
from convexsvm.duality.verification.rays import (
    create_ray_certificate,
    list_farkas_conditions,
    list_recession_conditions,
)

type RationalValues = dict[cp.Variable, RationalArray]


@dataclass(frozen=True, eq=False)
class ExactCandidate:
    """By `status`: a primal-dual point, a Farkas ray, or a feasible point and a `direction`."""

    status: str
    values: RationalValues
    direction: RationalValues | None = None


class ExactModel(ProblemModel):
    """A derivation from `derive_rational_dual`, with the exact values of its constants."""

    def __init__(self, derivation: Derivation, data: RationalEvaluator, names: Names) -> None:
        super().__init__(derivation, names)
        self.data, self.variables = data, derivation.primal.variables()
        self.multipliers = [m for m in derivation.multipliers if m.origin != "cone form"]
        self.implicit_constraints = problem_data.build_subspace_constraints(self.variables)

    def is_subgradient_exact(self, conjugate: Conjugate) -> bool:
        return conjugate.gradient is not None  # the duality gap contains its Fenchel gap

    @cached_property
    def has_indefinite_matrix(self) -> bool:
        """Whether a weighted quad_form is not convex in rational arithmetic."""
        conjugates = (each for each in self.conjugates if isinstance(each.atom, QuadForm))
        return not all(map(self._is_convex, conjugates))

    def _is_convex(self, conjugate: Conjugate) -> bool:
        x, P = conjugate.atom.args
        matrix, sign = self.data.evaluate_raw(P), self.data.evaluate(conjugate.weight).signs.item()
        if sign == 0 or (sign > 0 and isinstance(matrix, LinearGram | GramArray)):
            return True
        if not isinstance(matrix, RationalMatrix):
            matrix = self.data.evaluate(P).reshape((x.size, x.size))
        return is_semidefinite(matrix if sign > 0 else -matrix)

    def list_assumptions(self) -> tuple[str, ...]:
        names = {
            type(each).__name__.removesuffix("Approx").lower()
            for each in self.data.rounded_constants
        }
        note = f"Irrational constants ({', '.join(sorted(names))}) are rounded to float64 first."
        return (READING_RULE, note) if names else (READING_RULE,)


def verify_candidate(model: ExactModel, candidate: ExactCandidate) -> Certificate | None:
    """Return the certificate of a point or of a valid ray, and None for a non-convex model."""
    if model.has_indefinite_matrix:
        return None
    if candidate.status == cp.INFEASIBLE:
        certificate = _verify_farkas_ray(model, candidate.values)
    elif candidate.direction is not None:
        certificate = _verify_recession_ray(model, candidate.values, candidate.direction)
    else:
        certificate = _verify_optimality(model, candidate.values)
    return certificate and replace(certificate, assumptions=model.list_assumptions())


def _verify_optimality(model: ExactModel, values: RationalValues) -> Certificate:
    derivation, point = model.derivation, model.data.create_point(values.items())
    for conjugate in model.conjugates:
        if conjugate.gradient and (u := conjugate.variables[0]) not in values:
            point.bind(u, point.evaluate(build_expression(conjugate.gradient())).reshape(u.shape))
    checks = list(_check_kkt_conditions(model, point))
    failed = {check.condition for check in checks if not check.passed}
    is_feasible = "primal feasibility" not in failed
    is_dual_feasible = "dual feasibility" not in failed and not any(
        point.evaluate(equation.gradient).any() for equation in derivation.stationarity
    )

    sense = RationalArray.from_integers(derivation.sense)
    value = point.evaluate(derivation.primal.objective.expr).reshape(())
    dual_value = sense * point.evaluate(derivation.raw_objective).reshape(())
    has_bounds = is_feasible and is_dual_feasible
    gap = _measure(value - dual_value).item() if has_bounds else math.inf
    checks.append(create_check("duality gap", "", gap, 0.0, format_gap))
    bounds = [
        _round_outward(sense * dual_value, -math.inf) if is_dual_feasible else -math.inf,
        _round_outward(sense * value, math.inf) if is_feasible else math.inf,
    ]
    lower, upper = bounds if derivation.sense > 0 else (0.0 - bounds[1], 0.0 - bounds[0])

    primal = _name_values(model.variables, point)
    labelled = [u for each in model.conjugates if each.atom.label for u in each.variables]
    multipliers = _name_values([*(m.variables[0] for m in model.multipliers), *labelled], point)
    failures = ", ".join(dict.fromkeys(check.condition for check in checks if not check.passed))
    cause = "the duality gap is 0 and every KKT condition holds, in rational arithmetic."
    return Certificate(
        "not certified" if failures else "optimal",
        f"in rational arithmetic, the point fails on {failures}." if failures else cause,
        primal_value=float(value.to_floats()),
        dual_value=float(dual_value.to_floats())
        if is_dual_feasible
        else -derivation.sense * math.inf,
        lower=lower,
        upper=upper,
        gap=gap,
        relative_gap=gap / (max(abs(lower), abs(upper)) or 1.0) if has_bounds else math.inf,
        slater=_get_slater_status(primal if is_feasible else None),
        checks=tuple(checks),
        multipliers=_to_floats(multipliers),
        exact=None if failures else ExactSolution(value, primal, multipliers),
    )


def _check_kkt_conditions(model: ExactModel, point: RationalEvaluator) -> Iterator[Check]:
    conditions, printer = build_kkt_conditions(model), model.printer

    def check_feasibility(name: Condition, condition: Feasibility) -> Check:
        violation = compute_violation(condition.constraint, point)
        formula = Statement(printer, condition.build_cases)
        return _check(name, condition.subject, violation, formula, condition.source)

    for condition in conditions.primal_feasibility + conditions.implicit_feasibility:
        yield check_feasibility("primal feasibility", condition)
    for condition in conditions.dual_feasibility:
        yield check_feasibility("dual feasibility", condition)
    for equation in conditions.stationarity:
        formula = Statement(printer, partial(printer.build_stationarity_cases, equation))
        gradient = point.evaluate(equation.gradient)
        yield _check("stationarity", equation.variable.name(), gradient, formula)
    for subgradient in conditions.subgradients:
        conjugate, formula = subgradient.conjugate, Statement(printer, subgradient.build_cases)
        gap = _compute_fenchel_gap(conjugate, point)
        yield _check("stationarity", conjugate.variables[0].name(), gap, formula)
    for pair in conditions.complementarity:
        assert isinstance(pair, Complementarity)
        y, formula = point.evaluate(pair.multiplier), Statement(printer, pair.build_cases)
        if pair.source is None:
            slack = point.evaluate(pair.greater) - point.evaluate(pair.lesser)
        else:
            slack = evaluate_excess(pair.source, point)
        name = pair.multiplier.name()
        yield _check("complementary slackness", name, y * slack, formula, pair.source)


def _compute_fenchel_gap(conjugate: Conjugate, point: RationalEvaluator) -> RationalArray:
    evaluate = point.evaluate
    gap = (evaluate(conjugate.weight) * evaluate(conjugate.atom)).sum()
    for u, z in zip(conjugate.subgradients, conjugate.arguments, strict=True):
        gap -= (evaluate(u) * evaluate(z)).sum()
    return gap - evaluate(conjugate.objective_term).sum()


def _verify_farkas_ray(model: ExactModel, values: RationalValues) -> Certificate | None:
    derivation, ray = model.feasibility, model.data.create_point(values.items())
    if ray.evaluate(derivation.raw_objective).signs.item() <= 0:
        return None
    checks = [
        _check(name, subject, compute_violation(constraint, ray), formula, source)
        for name, subject, constraint, formula, source in list_farkas_conditions(model)
    ]
    listed = [m.variables[0] for m in derivation.multipliers if m.origin != "cone form"]
    multipliers = _name_values(listed, ray)
    slater = Slater("fails", "no point is feasible")
    floats = Evaluator((y, value.to_floats()) for y, value in values.items())
    describe = partial(describe_farkas_ray, model, floats)
    certificate = create_ray_certificate(
        model, math.inf, checks, _to_floats(multipliers), slater, describe
    )
    return _attach_ray(certificate, ExactSolution(None, {}, multipliers, multipliers))


def _verify_recession_ray(
    model: ExactModel, values: RationalValues, steps: RationalValues
) -> Certificate | None:
    # A variable that no constraint contains has no value in `values`.
    start = model.data.create_point(
        (x, values.get(x) or RationalArray.create_zeros(x.shape)) for x in model.variables
    )
    recession = model.recession
    direction = model.data.create_point((d, steps[x]) for x, d in recession.directions.items())
    is_feasible = not any(compute_violation(each, start).any() for each in model.constraints)
    if not (is_feasible and direction.evaluate(recession.improvement).signs.item() > 0):
        return None
    checks = [
        _check(name, subject, compute_violation(constraint, direction), formula, source)
        for name, subject, constraint, formula, source in list_recession_conditions(model)
    ]
    primal, ray = (
        _name_values(model.variables, start),
        {x.name(): steps[x] for x in model.variables},
    )
    slater = _get_slater_status(primal)
    describe = partial(
        describe_recession_ray, model, {x: steps[x].to_floats() for x in model.variables}
    )
    certificate = create_ray_certificate(
        model, -math.inf, checks, _to_floats(ray), slater, describe
    )
    return _attach_ray(certificate, ExactSolution(None, primal, {}, ray))


def _attach_ray(certificate: Certificate | None, exact: ExactSolution) -> Certificate | None:
    if certificate is None:
        return None
    return replace(certificate, cause=f"in rational arithmetic, {certificate.cause}", exact=exact)


def _check(
    condition: Condition,
    subject: str,
    violation: RationalArray,
    format_formula: Callable[[str], str],
    source: cp.Constraint | None = None,
) -> Check:
    return create_check(condition, subject, _measure(violation), 0.0, format_formula, source)


def _measure(violation: RationalArray) -> Array:
    """Return the absolute values as floats, of which only an exact 0 is 0."""
    if not violation.any():
        return np.zeros(violation.shape)
    return np.maximum(abs(violation.to_floats()), math.ulp(0) * abs(violation.signs))


def _round_outward(value: RationalArray, direction: float) -> float:
    """Return the float next to `value` towards `direction`, or equal to it."""
    number, fraction = float(value.to_floats()), value.to_fractions()
    is_inside = number > fraction if direction < 0 else number < fraction
    return math.nextafter(number, direction) if is_inside else number


def _get_slater_status(feasible_point: dict[str, RationalArray] | None) -> Slater:
    if feasible_point is None:
        return Slater("undecided", "the point is not feasible")
    reason = "the feasible set is a polyhedron, and is not empty"
    return Slater("holds", reason, _to_floats(feasible_point))


def _name_values(
    variables: Sequence[cp.Variable], point: RationalEvaluator
) -> dict[str, RationalArray]:
    return {x.name(): point.evaluate(x) for x in variables}


def _to_floats(values: dict[str, RationalArray]) -> dict[str, Array]:
    return {name: value.to_floats()[()] for name, value in values.items()}
