"""The result of deriving a dual. Signs are those of minimising `sense`·f₀, so that

sense·f₀(x) + Σ ⟨multiplier, constraint⟩ = sup over the conjugates' variables of
    raw_objective + Σ ⟨stationarity.gradient, x⟩.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import cvxpy as cp

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.elimination import (
    DualConstraint,
    Elimination,
    SimplifiedDual,
    SymbolicDual,
    eliminate_variables,
)
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.relations import ObjectiveTerm
from convexsvm.duality.dualization.simplification import (
    build_compact_expression,
    build_expression,
    split_sides,
)
from convexsvm.duality.expressions.cones import is_affine
from convexsvm.duality.expressions.trees import add_expressions

if TYPE_CHECKING:
    from convexsvm.duality.dualization.quadratic.squares import Minimizer

type Origin = Literal["constraint", "attribute", "cone form"]


@dataclass(frozen=True, eq=False)
class Multiplier:
    """The Lagrange multiplier of one primal constraint, with the sign of cvxpy's `dual_value`."""

    name: str
    constraint: cp.Constraint
    variables: tuple[cp.Variable, ...]  # one, or one for each argument of a cone
    domain: tuple[cp.Constraint, ...]  # λ ≥ 0 or the dual cone; empty for an equality
    origin: Origin

    @cached_property
    def is_affine(self) -> bool:
        return is_affine(self.constraint)


@dataclass(frozen=True, eq=False)
class Conjugate:
    """One atom as weight·f(z) = sup over `variables` of Σ⟨subgradient, z⟩ + `objective_term`.

    A maximum has one variable for each argument, constants too, and they sum to the weight.
    """

    atom: cp.Expression
    weight: cp.Expression
    weight_form: LinearForm  # `weight`, term by term
    variables: tuple[cp.Variable, ...]
    arguments: tuple[cp.Expression, ...]
    subgradients: tuple[cp.Expression, ...]  # one for each of `arguments`
    objective_parts: tuple[ObjectiveTerm, ...]
    domain: tuple[cp.Constraint, ...]
    # Maps the values of the weight and the arguments to `variables` that attain the supremum.
    compute_maximizer: Callable[[Array, Sequence[Array]], Sequence[Array]]
    is_smooth: bool  # whether the maximizer is unique
    gradient: Callable[[], LinearForm] | None  # the first variable's maximizer, as a formula

    @cached_property
    def objective_term(self) -> cp.Expression:
        """This atom's term of the dual objective: minus the conjugate of weight·f."""
        return build_compact_expression(LinearForm.sum(part.value for part in self.objective_parts))


@dataclass(frozen=True, eq=False)
class ConeForm:
    """An atom without a conjugate rule, as an expression in new variables under `constraints`."""

    atom: cp.Expression
    epigraph_expression: cp.Expression
    constraints: tuple[cp.Constraint, ...]


@dataclass(frozen=True, eq=False)
class Stationarity:
    """The condition that the Lagrangian's gradient in `variable` is zero: left = right."""

    variable: cp.Variable
    form: LinearForm  # the gradient, term by term

    @cached_property
    def gradient(self) -> cp.Expression:
        """left − right"""
        return build_expression(self.form)

    @cached_property
    def _sides(self) -> tuple[cp.Expression, cp.Expression]:
        return split_sides(self.form)

    @property
    def left(self) -> cp.Expression:
        return self._sides[0]

    @property
    def right(self) -> cp.Expression:
        """The negative terms. A scalar is broadcast to the variable's shape."""
        return self._sides[1]


@dataclass(frozen=True, eq=False)
class Derivation:
    """A problem's multipliers, conjugates, stationarity conditions and dual."""

    primal: cp.Problem
    sense: int  # +1 for Minimize, −1 for Maximize
    multipliers: tuple[Multiplier, ...]
    conjugates: tuple[Conjugate, ...]  # outermost first: a weight contains only earlier variables
    stationarity: tuple[Stationarity, ...]
    cone_forms: tuple[ConeForm, ...]
    symbolic_dual: SymbolicDual  # the dual before any elimination
    # A quadratic problem that is not DCP has minimizers instead of conjugates. Its stationarity
    # conditions contain the primal variables, and the KKT conditions do not imply optimality.
    is_convex: bool = True
    minimizers: tuple[Minimizer, ...] = ()

    @property
    def linear_objective(self) -> LinearForm:
        """The part of the dual objective that the primal's constant terms contribute."""
        return self.symbolic_dual.linear_objective

    @cached_property
    def raw_objective(self) -> cp.Expression:
        """The dual objective before any elimination."""
        terms = [conjugate.objective_term for conjugate in self.conjugates]
        return add_expressions([build_compact_expression(self.linear_objective), *terms])

    @cached_property
    def dual_blocks(self) -> tuple[Multiplier | Conjugate, ...]:
        """Each block of dual variables, with its domain."""
        return (*self.multipliers, *self.conjugates)

    @cached_property
    def simplified(self) -> SimplifiedDual:
        """The dual after elimination."""
        return eliminate_variables(self.symbolic_dual)

    @property
    def objective(self) -> cp.Expression:
        """The simplified objective: at most sense·p* wherever `constraints` hold."""
        return self.simplified.objective

    @property
    def constraints(self) -> tuple[DualConstraint, ...]:
        return self.simplified.constraints

    @property
    def eliminations(self) -> tuple[Elimination, ...]:
        return self.simplified.eliminations

    @cached_property
    def named_variables(self) -> dict[str, tuple[cp.Variable, ...]]:
        """The variables that users can name: the multipliers, and those of labelled atoms."""
        named = {m.name: m.variables for m in self.multipliers if m.origin != "cone form"}
        for conjugate in self.conjugates:
            if conjugate.atom.label:
                named |= {u.name(): (u,) for u in conjugate.variables}
        return named

    @cached_property
    def gradients(self) -> dict[int, LinearForm]:
        """The maximizer of each smooth atom's first variable, keyed by the variable's `id`."""
        return {id(c.variables[0]): c.gradient() for c in self.conjugates if c.gradient}
