"""The Lagrangian, built by one reverse-mode pass over every expression tree of a problem.

A constant adds to the dual objective, and a variable to its own stationarity equation. An affine
atom applies its adjoint, and an atom with a conjugate rule becomes a supremum of affine functions.
Any other atom is replaced by its cone form.
"""

from collections import defaultdict, deque

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonPos, Zero
from cvxpy.expressions.leaf import Leaf

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization import operators
from convexsvm.duality.dualization.adjoints import WeightedExpressions, pull_back
from convexsvm.duality.dualization.cone_forms import CONSTRAINT_KINDS, build_cone_form
from convexsvm.duality.dualization.conjugates.builder import ConjugateBuilder
from convexsvm.duality.dualization.conjugates.rules import CONJUGATE_RULES
from convexsvm.duality.dualization.derivation import ConeForm, Multiplier, Origin
from convexsvm.duality.dualization.elimination import SymbolicDual
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.names import NameGenerator
from convexsvm.duality.dualization.relations import (
    Relation,
    require_nonnegative,
    require_semidefinite,
    require_zero,
)
from convexsvm.duality.dualization.simplification import build_expression
from convexsvm.duality.expressions.axes import is_single_entry_extremum
from convexsvm.duality.expressions.cvxpy_internals import (
    create_dual_cone_constraint,
    get_given_name,
)
from convexsvm.duality.expressions.trees import (
    ONE,
    Shape,
    get_stored_value,
    get_subspace_mask,
    is_symmetric,
)
from convexsvm.errors import InputError, UnsupportedError


def get_lagrangian_terms(constraint: cp.Constraint) -> list[tuple[cp.Expression, int]]:
    """Return each expression and sign in ±⟨multiplier, expression⟩, by cvxpy's convention."""
    if isinstance(constraint, Inequality | Equality | Zero | NonPos):
        return [(constraint.expr, 1)]
    return [(arg, -1) for arg in constraint.args]


class Lagrangian:
    """Accumulates the Lagrangian's constant terms, and its coefficient in each primal variable."""

    def __init__(self, names: NameGenerator) -> None:
        self.multipliers: list[Multiplier] = []
        self.conjugates: list[ConjugateBuilder] = []
        self.cone_forms: list[ConeForm] = []
        self._names = names
        self._domains: list[Relation] = []
        self._constants: list[LinearForm] = []
        self._coefficients: dict[cp.Variable, list[LinearForm]] = defaultdict(list)

    def add_term(self, expression: cp.Expression, weight: LinearForm) -> None:
        """Add ⟨weight, expression⟩."""
        pending = deque([(expression, weight)])
        while pending:
            for node, weight in pull_back(*pending.popleft()):
                if isinstance(node, cp.Variable):
                    self._coefficients[node].append(weight)
                elif node.is_constant():
                    self._add_constant(node, weight)
                else:
                    pending += self._linearize_atom(node, weight)

    def add_constraint(self, constraint: cp.Constraint, origin: Origin) -> None:
        """Add the constraint, weighted by a new multiplier."""
        kind = CONSTRAINT_KINDS.get(type(constraint))
        if kind is None:
            raise UnsupportedError(
                f"No dual is known for the constraint {type(constraint).__name__}. Use equalities, "
                "inequalities, and second-order, semidefinite, exponential or power cones."
            )
        name = self._names.create_name(origin if origin == "cone form" else kind, constraint.label)
        terms = get_lagrangian_terms(constraint)
        variables = tuple(
            cp.Variable(
                expression.shape,
                name=name if len(terms) == 1 else self._names.create_numbered_name(name),
                symmetric=kind == "semidefinite",
            )
            for expression, _ in terms
        )
        forms = [LinearForm.from_leaf(variable) for variable in variables]
        domain = _build_dual_cone(constraint, kind, forms)
        if isinstance(constraint, Inequality) and (split := remove_infinite_bounds(constraint)):
            finite_expression, is_infinite = split
            terms = [(finite_expression, 1)]
            domain.append(require_zero(forms[0].multiply(is_infinite)))
        self._domains += domain
        cones = tuple(relation.cone_constraint for relation in domain)
        self.multipliers.append(Multiplier(name, constraint, variables, cones, origin))
        for (expression, sign), form in zip(terms, forms, strict=True):
            self.add_term(expression, form.scale(sign))

    def build_dual(self) -> SymbolicDual:
        """Return the dual: the infimum over the primal variables is finite only if stationary."""
        variables = sorted(self._coefficients, key=lambda variable: variable.id)
        return SymbolicDual(
            linear_objective=LinearForm.sum(self._constants),
            objective_terms=[term for each in self.conjugates for term in each.objective_terms],
            equations=[require_zero(self._build_gradient(x), source=x) for x in variables],
            domains=self._domains,
            conjugate_variables={
                id(u): each.cancellable_matrix for each in self.conjugates for u in each.variables
            },
        )

    def _build_gradient(self, x: cp.Variable) -> LinearForm:
        """Return the coefficient of `x`, projected on the subspace that its attributes define."""
        form = LinearForm.sum(self._coefficients[x], x.shape)
        if (mask := get_subspace_mask(x)) is not None:
            return form.multiply(cp.Constant(mask))
        return form.apply(operators.symmetrize(x.shape)) if x.size > 1 and is_symmetric(x) else form

    def _add_constant(self, constant: cp.Expression, weight: LinearForm) -> None:
        if (value := get_stored_value(constant)) is not None:
            value = to_dense(value)
            if np.count_nonzero(np.isfinite(value)) < value.size:
                raise InputError(
                    "The problem adds a constant that is NaN or infinite. Only a bound may be "
                    "infinite, as in x <= upper. Remove those entries."
                )
            is_anonymous = isinstance(constant, cp.Constant) and not get_given_name(constant)
            if is_anonymous and not np.count_nonzero(value):
                return
        self._constants.append(weight.multiply(constant).sum_entries())

    def _linearize_atom(self, atom: cp.Expression, weight: LinearForm) -> WeightedExpressions:
        """Return the weighted expressions that replace a nonlinear atom."""
        if is_single_entry_extremum(atom):
            return [(atom.args[0], weight.reshape(atom.args[0].shape))]
        builder = ConjugateBuilder(atom, weight, self._names)
        if weight.terms and type(atom) in CONJUGATE_RULES:
            CONJUGATE_RULES[type(atom)](builder)
        if builder.variables:
            self.conjugates.append(builder)
            self._domains += builder.domain
            return builder.linear_terms
        form = build_cone_form(atom)
        self.cone_forms.append(form)
        for constraint in form.constraints:
            self.add_constraint(constraint, "cone form")
        return [(form.epigraph_expression, weight.reshape(form.epigraph_expression.shape))]


def _build_dual_cone(cone: cp.Constraint, kind: str, forms: list[LinearForm]) -> list[Relation]:
    def build_constraint(*forms: LinearForm) -> cp.Constraint:
        return create_dual_cone_constraint(cone, *map(build_expression, forms))

    match kind:
        case "equality":
            return []
        case "inequality":
            return [require_nonnegative(forms[0])]
        case "semidefinite":
            return [require_semidefinite(forms[0])]
    return [Relation("other", tuple(forms), build_constraint)]


def remove_infinite_bounds(inequality: Inequality) -> tuple[cp.Expression, Leaf] | None:
    """Return the expression with 0 for each infinite bound, and a mask of those entries."""
    for side, infinity in enumerate((-np.inf, np.inf)):
        bound = inequality.args[side]
        value = get_stored_value(bound) if bound.is_constant() else None
        if value is not None and np.count_nonzero(to_dense(value) == infinity):
            sides = list(inequality.args)
            sides[side], mask = _split_bound(bound, infinity, inequality.shape)
            return sides[0] - sides[1], mask
    return None


def _split_bound(bound: cp.Expression, infinity: float, shape: Shape) -> tuple[Leaf, Leaf]:
    """Return the bound with 0 for `infinity`, and the mask. Both follow the bound's Parameters."""

    def compute_finite() -> Array:
        return np.where(to_dense(bound.value) == infinity, 0.0, to_dense(bound.value))

    def compute_mask() -> Array:
        return np.broadcast_to(to_dense(bound.value) == infinity, shape).astype(float)

    name = None if bound.args else get_given_name(bound)
    if bound.parameters():
        finite = cp.CallbackParam(compute_finite, bound.shape, name=name)
        mask = cp.CallbackParam(compute_mask, shape)
    else:
        finite = cp.Constant(compute_finite(), name=name)
        mask = ONE if compute_mask().all() else cp.Constant(compute_mask())
    finite.finite_part_of = bound
    return finite, mask
