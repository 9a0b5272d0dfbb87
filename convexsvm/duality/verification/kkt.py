"""The KKT residuals of a point: each condition's violation, relative to its scale."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.dualization.derivation import Conjugate, Derivation, Multiplier
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.expressions.cones import compute_maximum, divide_by_scale
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.printing.statements import Statement, format_words
from convexsvm.duality.verification.certificate import Check, Condition
from convexsvm.duality.verification.conditions import (
    Feasibility,
    KKTConditions,
    Orthogonality,
    build_kkt_conditions,
)
from convexsvm.duality.verification.model import ProblemModel
from convexsvm.duality.verification.structure import Scaling

_MAX_REPORTED_INDICES = 5


def create_check(
    condition: Condition,
    subject: str,
    residuals: ArrayLike,
    tol: float,
    format_formula: Callable[[str], str],
    constraint: cp.Constraint | None = None,
) -> Check:
    """Return the check of the largest residual, with the worst indices along the first axis."""
    residuals = np.asarray(residuals)
    largest = compute_maximum(residuals)
    indices: tuple[int, ...] = ()
    if largest > tol and residuals.size > 1:
        maxima = residuals.reshape(len(residuals), -1).max(axis=1)
        worst = np.argsort(-maxima, kind="stable")[:_MAX_REPORTED_INDICES]
        indices = tuple(int(index) for index in worst if maxima[index] > tol)
    return Check(condition, subject, largest, tol, indices, format_formula, constraint)


def multiply_finite(multiplier: Array, values: Array) -> Array:
    """Return multiplier ∘ values, where an infinite bound contributes 0."""
    is_infinite = np.isinf(values)
    if np.count_nonzero(is_infinite):
        values = np.where(is_infinite, 0.0, values)
    return multiplier * values


def bind_subgradients(derivation: Derivation, point: Evaluator) -> None:
    """Bind each conjugate's unbound variables to a subgradient of its atom at `point`."""
    for conjugate in derivation.conjugates:
        if not all(map(point.is_bound, conjugate.variables)):
            arguments = [point.evaluate(argument) for argument in conjugate.arguments]
            with np.errstate(all="ignore"):
                values = conjugate.compute_maximizer(point.evaluate(conjugate.weight), arguments)
            for variable, value in zip(conjugate.variables, values, strict=True):
                point.bind(variable, value)


class KKTResiduals:
    """Checks of a problem's KKT conditions, to the relative tolerance `tol`."""

    def __init__(self, model: ProblemModel, scaling: Scaling, tol: float) -> None:
        self._model, self._scaling, self._tol = model, scaling, tol
        self._last_primal: tuple[Evaluator | None, list[Check]] = None, []
        self._last_dual: tuple[Evaluator | None, list[Check]] = None, []

    @cached_property
    def _conditions(self) -> KKTConditions:
        return build_kkt_conditions(self._model)

    def check_primal(self, point: Evaluator) -> list[Check]:
        """Check primal feasibility. An implicit constraint is listed only if it fails."""

        def check(condition: Feasibility) -> Check:
            residuals = self._scaling.compute_primal_residuals(condition.constraint, point)
            return self._check_feasibility("primal feasibility", condition, residuals)

        if self._last_primal[0] is not point:
            implicit = map(check, self._conditions.implicit_feasibility)
            failures = [each for each in implicit if not each.passed]
            self._last_primal = point, [*map(check, self._conditions.primal_feasibility), *failures]
        return self._last_primal[1]

    def check_dual(self, point: Evaluator) -> list[Check]:
        """Check dual feasibility, stationarity and complementary slackness."""
        if self._last_dual[0] is not point:
            checks = []
            for condition in self._conditions.dual_feasibility:
                residuals = self._scaling.compute_dual_residuals(condition.constraint, point)
                checks.append(self._check_feasibility("dual feasibility", condition, residuals))
            checks += [*self._check_stationarity(point), *self._check_complementarity(point)]
            self._last_dual = point, checks
        return self._last_dual[1]

    def _check_feasibility(
        self, name: Condition, condition: Feasibility, residuals: Array
    ) -> Check:
        formula = Statement(self._model.printer, condition.build_cases)
        subject, source = condition.subject, condition.source
        return create_check(name, subject, residuals, self._tol, formula, source)

    def _check_stationarity(self, point: Evaluator) -> Iterator[Check]:
        smooth_gaps, subgradient_checks = self._check_subgradients(point)
        for equation in self._conditions.stationarity:
            x, gradient = equation.variable, equation.gradient
            magnitude = point.compute_magnitude(gradient)
            scale = self._scaling.compute_stationarity_scale(x, magnitude, point)
            residuals = divide_by_scale(abs(point.evaluate(gradient)), scale)
            if x in smooth_gaps and smooth_gaps[x] > residuals.max(initial=0.0):
                residuals = np.array(smooth_gaps[x])
            printer = self._model.printer
            formula = Statement(printer, partial(printer.build_stationarity_cases, equation))
            yield create_check("stationarity", x.name(), residuals, self._tol, formula)
        yield from subgradient_checks

    def _check_subgradients(self, point: Evaluator) -> tuple[dict[cp.Variable, float], list[Check]]:
        """Return the smooth atoms' Fenchel gaps by variable, and a check for each other atom.

        Stationarity is printed with a smooth atom's gradient in it, so that gap counts there.
        """
        smooth_gaps: dict[cp.Variable, float] = {}
        checks: list[Check] = []
        if not (self._conditions.subgradients or self._model.derivation.cone_forms):
            return smooth_gaps, checks
        value = self._model.evaluate_objective(point)
        scale = self._scaling.compute_objective_scale(value, value)
        for condition in self._conditions.subgradients:
            conjugate = condition.conjugate
            gap = divide_by_scale(_compute_fenchel_gap(conjugate, point), scale)
            if conjugate.gradient:
                for x in conjugate.atom.variables():
                    smooth_gaps[x] = max(smooth_gaps.get(x, 0.0), float(gap))
            else:
                formula = Statement(self._model.printer, condition.build_cases)
                subject = conjugate.variables[0].name()
                checks.append(create_check("stationarity", subject, gap, self._tol, formula))
        if self._model.derivation.cone_forms:
            gap = divide_by_scale(_compute_lagrangian_gap(self._model, point), scale)
            text = partial(format_words, "the point minimises the Lagrangian")
            checks.append(create_check("stationarity", "cone forms", gap, self._tol, text))
        return smooth_gaps, checks

    def _check_complementarity(self, point: Evaluator) -> Iterator[Check]:
        for condition in self._conditions.complementarity:
            if isinstance(condition, Orthogonality):
                multiplier = condition.multiplier
                subject, source, y = multiplier.name, multiplier.constraint, multiplier.variables[0]
                product, expression = _compute_lagrangian_term(multiplier, point), source.args[0]
            else:
                y, source, expression = condition.multiplier, condition.source, condition.expression
                slack = point.evaluate(condition.greater) - point.evaluate(condition.lesser)
                subject, product = y.name(), multiply_finite(point.evaluate(y), slack)
            scale = self._scaling.compute_complementarity_scale(y, expression, point)
            residuals = divide_by_scale(abs(product), scale)
            formula = Statement(self._model.printer, condition.build_cases)
            yield create_check(
                "complementary slackness", subject, residuals, self._tol, formula, source
            )


def _compute_lagrangian_term(multiplier: Multiplier, point: Evaluator) -> Array:
    pairs = zip(multiplier.variables, get_lagrangian_terms(multiplier.constraint), strict=True)
    terms = [s * multiply_finite(point.evaluate(y), point.evaluate(z)).sum() for y, (z, s) in pairs]
    return np.sum(terms)


def _compute_fenchel_gap(conjugate: Conjugate, point: Evaluator) -> float:
    """Return f(z) + f*(u) − ⟨u, z⟩ less its rounding error: the ε of u as an ε-subgradient.

    It is small for every subgradient at a kink that z only just misses.
    """
    evaluate = point.evaluate
    pairs = zip(conjugate.subgradients, conjugate.arguments, strict=True)
    terms = [
        (evaluate(conjugate.weight) * evaluate(conjugate.atom)).sum(),
        -evaluate(conjugate.objective_term).item(),
        *(-(evaluate(u) * evaluate(z)).sum() for u, z in pairs),
    ]
    return float(np.maximum(abs(sum(terms)) - ROUNDING_TOLERANCE * sum(map(abs, terms)), 0))


def _compute_lagrangian_gap(model: ProblemModel, point: Evaluator) -> float:
    """Return the sum of the Fenchel gaps of all atoms, including those in cone form."""
    derivation, evaluate = model.derivation, point.evaluate
    gap = model.evaluate_objective(point) - evaluate(derivation.raw_objective).item()
    gap += sum(_compute_lagrangian_term(multiplier, point) for multiplier in model.multipliers)
    for equation in derivation.stationarity:
        gap -= np.sum(evaluate(equation.gradient) * evaluate(equation.variable))
    return abs(gap)
