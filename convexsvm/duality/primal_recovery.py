"""Recover a primal solution from a solved dual.

A primal variable is either determined by stationarity, as in w = Xᵀ(y∘α), or it is the multiplier
of a dual constraint, as b is of yᵀα = 0.
"""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.unary_operators import NegExpression

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.closed_form import FinalDual
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.elimination import DualConstraint
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.dualization.relations import Index
from convexsvm.duality.dualization.simplification import build_expression
from convexsvm.duality.dualization.substitution import (
    find_explicit_solutions,
    match_shifted_variable,
)
from convexsvm.duality.expressions.cones import compute_max_residual
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import is_symmetric
from convexsvm.duality.refinement.auxiliary import run_solver
from convexsvm.errors import UnsupportedError

type Entry = tuple[cp.Variable, Index | None, Array]
type Point = dict[cp.Variable, Array]

# Relative. A convex problem has a more accurate fallback. A non-convex one has only the solver's
# multipliers, whose error is about the square root of its duality gap.
_CONVEX_TOLERANCE = 1e-5
_NONCONVEX_TOLERANCE = 1e-3
_ABSOLUTE_GAP = 1e-8  # what a solver leaves where the optimal value is 0


def recover_primal_point(derivation: Derivation, final: FinalDual, dual_value: float) -> Point:
    """Return a value for each primal variable, given that `final`'s variables hold an optimum."""
    primal = derivation.primal
    point = {x: np.full(x.shape, np.nan) for x in primal.variables()}
    sources = (_differentiate_conjugates, _read_multipliers, _solve_stationarity)
    for source in sources:  # a later source is more direct, and takes precedence
        for x, index, value in source(derivation, final):
            if x in point and np.isfinite(value).all():
                point[x][index or ...] = np.reshape(value, x.shape if index is None else ())
    if _is_optimal(derivation, point, dual_value):
        return point
    if not derivation.is_convex:
        raise UnsupportedError(
            "The dual solution does not determine a solution of this non-convex problem: the "
            f"minimiser of the Lagrangian does not attain the bound d* = {dual_value:.6g}."
        )
    # The simplified dual has lost information: ‖Aᵀν‖∞ ≤ 1, say, has one multiplier for all of x.
    result = run_solver(primal.objective, primal.constraints)
    if not result.primal:
        raise UnsupportedError(
            "The dual solution does not determine the primal variables, and solving the primal "
            f"ended with status {result.status!r}."
        )
    return result.primal


def _solve_stationarity(derivation: Derivation, final: FinalDual) -> Iterator[Entry]:
    evaluator = Evaluator()
    for (x, index), solution in find_explicit_solutions(derivation, final).items():
        yield x, index, evaluator.evaluate(solution.value)
    for minimizer in final.minimizers:
        yield from minimizer.compute_values(evaluator)


def _differentiate_conjugates(derivation: Derivation, _: FinalDual) -> Iterator[Entry]:
    """Yield z = ∇f*(u) for each atom f(z) with z = ±(x − shift), as exp(u − 1) for −entr(z)."""
    evaluator = Evaluator()
    for conjugate in derivation.conjugates:
        z, u, term = conjugate.arguments[0], conjugate.variables[0], conjugate.objective_term
        subgradient, match = conjugate.subgradients[0], match_shifted_variable(z)
        is_negated = isinstance(subgradient, NegExpression) and subgradient.args[0] is u
        has_values = all(y.value is not None for y in term.variables())
        if match is None or not (subgradient is u or is_negated) or not has_values:
            continue
        with np.errstate(all="ignore"):
            gradient = term.grad.get(u)
        if gradient is not None:
            argument = (1 if is_negated else -1) * to_dense(gradient).reshape(z.shape, order="F")
            shift = evaluator.evaluate(build_expression(match.shift))
            yield match.variable, match.index, shift + match.sign * argument


def _read_multipliers(derivation: Derivation, final: FinalDual) -> Iterator[Entry]:
    """Yield each primal variable that is the multiplier of a dual constraint."""
    gradients = {each.variable: each for each in derivation.stationarity}
    eliminations = {(each.source, each.index): each for each in final.eliminations}
    primal_constraints = {each.variables[0]: each.constraint for each in derivation.multipliers}
    probe = _create_probe(derivation, final)
    for each in final.constraints:
        x, index = each.source, each.index
        if x is None or each.constraint.dual_value is None:
            continue
        if (slack := eliminations.get((x, index)) or eliminations.get((x, None))) is None:
            gradient = probe.evaluate(gradients[x].gradient)[index or ...]
            value = _compute_coefficient(each, gradient, probe)
            yield x, index, (value + value.T) / 2 if index is None and is_symmetric(x) else value
        elif (constraint := primal_constraints.get(slack.variable)) is not None:
            # The constraint is λ ≥ 0, whose multiplier is the slack of λ's own constraint on x.
            definition = probe.evaluate(slack.value)[index if slack.index != index else ...]
            margin = _compute_coefficient(each, definition, probe)
            yield x, index, _solve_for_margin(constraint, x, index, margin)


def _create_probe(derivation: Derivation, final: FinalDual) -> Evaluator:
    """Return a generic point of the dual, at which two affine expressions can be compared."""
    generator = np.random.default_rng(0)
    eliminated = {each.variable for each in final.eliminations}
    variables = [y for block in derivation.dual_blocks for y in block.variables]
    probe = Evaluator()
    for y in variables:
        if y not in eliminated:
            value = generator.normal(size=y.shape)
            probe.bind(y, value + value.T if is_symmetric(y) else value)
    for each in final.eliminations:
        probe.bind(each.variable, probe.evaluate(each.value))
    return probe


def _compute_coefficient(each: DualConstraint, reference: Array, probe: Evaluator) -> Array:
    """Return the multiplier of `reference` in the dual's own Lagrangian, or NaN.

    The constraint is printed as some multiple of the expression whose value is `reference`.
    """
    (expression, sign), *_ = get_lagrangian_terms(each.constraint)
    if expression.size != reference.size or not reference.any():
        return np.full(reference.shape, np.nan)
    ratio = np.vdot(probe.evaluate(expression), reference) / np.vdot(reference, reference)
    return -sign * ratio * to_dense(each.constraint.dual_value).reshape(reference.shape)


def _solve_for_margin(
    constraint: cp.Constraint, x: cp.Variable, index: Index | None, margin: Array
) -> Array:
    """Return the `x` at which `constraint`, a bound on `x`, holds with the given `margin`."""
    (expression, sign), *_ = get_lagrangian_terms(constraint)
    at_zero, at_one = (
        Evaluator((y, np.full(y.shape, fill)) for y in expression.variables()).evaluate(expression)
        for fill in (0.0, 1.0)
    )
    if index is not None and expression.shape == x.shape:
        at_zero, at_one = at_zero[index], at_one[index]
    return (-sign * margin - at_zero) / (at_one - at_zero)


def _is_optimal(derivation: Derivation, point: Point, dual_value: float) -> bool:
    """Return whether `point` is feasible and attains `dual_value`, to the tolerance."""
    if not all(np.isfinite(value).all() for value in point.values()):
        return False
    tolerance = _CONVEX_TOLERANCE if derivation.is_convex else _NONCONVEX_TOLERANCE
    largest = max((np.abs(value).max(initial=0) for value in point.values()), default=0)
    evaluator = Evaluator(point.items())
    scaled = evaluator.replace_magnitudes((x, np.full(x.shape, largest)) for x in point)
    constraints = [each.constraint for each in derivation.multipliers if each.origin != "cone form"]
    if any(compute_max_residual(each, scaled) > tolerance for each in constraints):
        return False
    objective = derivation.primal.objective.expr
    gap = abs(evaluator.evaluate(objective).item() - dual_value)
    return bool(gap <= tolerance * evaluator.compute_magnitude(objective).item() + _ABSOLUTE_GAP)
