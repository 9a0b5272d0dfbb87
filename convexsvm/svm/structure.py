"""Expressions that act on each sample separately: margin terms, slacks and multiplier bounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import Equality, Inequality

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import derive_coefficients
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import iterate_nodes, replace_nodes
from convexsvm.svm.formulation import DecisionFunction

_ELEMENTWISE_ATOMS = (AddExpression, NegExpression, cp.multiply, DivExpression, Promote)


@dataclass(frozen=True, eq=False)
class SampleTerm:
    """An affine function of f(xᵢ) for each sample: a constraint's excess or a hinge's argument."""

    expression: cp.Expression
    multiplier: cp.Variable
    constraint: cp.Constraint | None  # None for a hinge
    scores: cp.Variable  # replaces Xw or Kβ in `separable`
    separable: cp.Expression

    @cached_property
    def coefficients(self) -> dict[cp.Variable, cp.Expression]:
        """Each vector variable's coefficient, sample by sample."""
        return {x: value for x, value in derive_coefficients(self.separable).items() if x.shape}

    @cached_property
    def slacks(self) -> list[cp.Variable]:
        return [x for x in self.separable.variables() if x.shape and x is not self.scores]

    @property
    def is_equality(self) -> bool:
        return isinstance(self.constraint, Equality)


@dataclass(frozen=True, eq=False)
class BoundConstraint:
    """Σ coefficientₓ∘x + constant ≤ 0, elementwise in the dual variables x."""

    constraint: cp.Constraint
    expression: cp.Expression
    coefficients: dict[cp.Variable, cp.Expression]


def is_elementwise(expression: cp.Expression) -> bool:
    """Return whether entry i depends only on entry i of vector variables, and on scalars."""
    if isinstance(expression, cp.Variable) or expression.is_constant():
        return True
    return type(expression) in _ELEMENTWISE_ATOMS and all(map(is_elementwise, expression.args))


def contains_node(expression: cp.Expression, node: cp.Expression) -> bool:
    return any(each is node for each in iterate_nodes([expression]))


def find_sample_terms(derivation: Derivation, f: DecisionFunction) -> Iterator[SampleTerm]:
    """Yield the constraints and hinges that are elementwise and affine in f."""
    candidates: list[tuple[cp.Expression, cp.Variable, cp.Constraint | None]] = [
        (each.constraint.expr, each.variables[0], each.constraint)
        for each in derivation.multipliers
        if isinstance(each.constraint, Equality | Inequality) and each.origin == "constraint"
    ]
    for conjugate in derivation.conjugates:
        if isinstance(conjugate.atom, cp.maximum) and len(arguments := conjugate.atom.args) == 2:
            index = int(arguments[0].is_constant())
            if arguments[1 - index].is_constant():
                hinge = arguments[index] - arguments[1 - index]
                candidates.append((hinge, conjugate.variables[index], None))

    scores = cp.Variable(f.scores.shape)
    for expression, multiplier, constraint in candidates:
        if expression.shape == scores.shape and contains_node(expression, f.scores):
            separable = replace_nodes(expression, {id(f.scores): scores})
            if is_elementwise(separable) and f.coefficients not in set(separable.variables()):
                yield SampleTerm(expression, multiplier, constraint, scores, separable)


def parse_bounds(constraint: cp.Constraint) -> list[BoundConstraint]:
    """Return a dual constraint as elementwise inequalities, or [] if it is of another kind."""
    if not isinstance(constraint, Inequality):
        return []
    left, right = constraint.args
    sides = [constraint.expr]
    if isinstance(left, cp.abs | cp.norm_inf) and right.is_constant():
        sides = [left.args[0] - right, -left.args[0] - right]
    if not all(side.shape and is_elementwise(side) for side in sides):
        return []
    return [BoundConstraint(constraint, side, derive_coefficients(side)) for side in sides]


def compute_bounds(
    variable: cp.Variable, bounds: Sequence[BoundConstraint], origin: Evaluator
) -> tuple[Array, Array]:
    """Return the lower and upper bounds on `variable` where all other dual variables are 0."""
    lower, upper = np.full(variable.shape, -np.inf), np.full(variable.shape, np.inf)
    for bound in bounds:
        if variable in bound.coefficients:
            coefficient = origin.evaluate(bound.coefficients[variable])
            limit = 0.0 - origin.evaluate(bound.expression) / np.where(coefficient, coefficient, 1)
            upper = np.where(coefficient > 0, np.minimum(upper, limit), upper)
            lower = np.where(coefficient < 0, np.maximum(lower, limit), lower)
    return lower, upper
