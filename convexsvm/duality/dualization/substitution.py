"""Minimise the Lagrangian as it is done by hand: collect its terms by variable, and substitute.

A quadratic atom stays in the Lagrangian if stationarity can be solved for its variable, as in
w = Xᵀ(y∘α). Every other atom is replaced by its conjugate, which leaves a linear term.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
from cvxpy.atoms.affine.index import index as IndexExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from convexsvm.duality.dualization.closed_form import FinalDual
from convexsvm.duality.dualization.derivation import Conjugate, Derivation
from convexsvm.duality.dualization.entries import is_written_by_entry, split_entries, stack_entries
from convexsvm.duality.dualization.linear_form import LinearForm, Term, raise_scalars
from convexsvm.duality.dualization.relations import Index
from convexsvm.duality.dualization.simplification import (
    apply_weight,
    build_compact_expression,
    build_expression,
)
from convexsvm.duality.expressions.trees import (
    ZERO,
    add_expressions,
    get_variables,
    is_symmetric,
    negate_expression,
    replace_nodes,
    split_terms,
)

type EntryKey = tuple[cp.Variable | None, Index | None]


@dataclass(frozen=True, eq=False)
class Equation:
    """The stationarity condition `form` = 0 of a variable, or of its entry `index`."""

    variable: cp.Variable
    index: Index | None
    form: LinearForm

    @property
    def key(self) -> EntryKey:
        return self.variable, self.index

    @cached_property
    def point(self) -> cp.Expression:
        return select_part(self.variable, self.index)


@dataclass(frozen=True, eq=False)
class ExplicitSolution:
    """x = `shift` + `displacement` minimises weight·f(±(x − shift)) + ⟨q, x⟩, f quadratic."""

    conjugate: Conjugate
    shift: LinearForm
    displacement: LinearForm

    @cached_property
    def value(self) -> cp.Expression:
        return build_expression(stack_entries(self.shift + self.displacement))

    @cached_property
    def atom_value(self) -> LinearForm:
        """weight·f at the minimiser."""
        number, scalars, cofactor = self.displacement.factor()
        argument = build_expression(stack_entries(cofactor))
        atom = replace_nodes(self.conjugate.atom, {id(self.conjugate.arguments[0]): argument})
        weighted = apply_weight(atom, self.conjugate.weight_form).sum_entries()
        return weighted.scale(number**2, raise_scalars(scalars, 2))


class CollectedLagrangian:
    """L = Σ retained atoms + Σ ⟨x, coefficient of x⟩ + terms without a primal variable."""

    def __init__(self, derivation: Derivation, final: FinalDual) -> None:
        self._derivation, self._final = derivation, final
        self.solutions = find_explicit_solutions(derivation, final)
        constraints = [each.constraint for each in final.constraints]
        visible = {*get_variables([final.objective, *constraints])}
        visible |= {each.variable for each in final.eliminations}
        visible -= {solution.conjugate.variables[0] for solution in self.solutions.values()}
        self.retained: list[Conjugate] = []
        self.replaced: list[Conjugate] = []
        for conjugate in derivation.conjugates:
            is_retained = conjugate.gradient and conjugate.variables[0] not in visible
            (self.retained if is_retained else self.replaced).append(conjugate)
        keys = [id(conjugate.variables[0]) for conjugate in self.retained]
        self._gradients = {key: derivation.gradients[key] for key in keys}
        self._nonlinear_entries = {
            *self.solutions,
            *(x for each in final.minimizers for x in each.entries),
        }
        self._nonlinear_variables = {x for x, _ in self._nonlinear_entries}

    @cached_property
    def equations(self) -> list[Equation]:
        """The stationarity conditions, entry by entry for a variable that is written that way."""
        conjugate_variables = {u for each in self._derivation.conjugates for u in each.variables}
        solved_whole = {
            each.source
            for each in self._final.eliminations
            if each.index is None and each.variable in conjugate_variables
        }
        equations = []
        for each in self._derivation.stationarity:
            x = each.variable
            parts = [(None, each.form)] if x in solved_whole else split_by_entry(x, each.form)
            equations += [Equation(x, index, form) for index, form in parts if form.terms]
        return equations

    def build_gradient(self, equation: Equation) -> cp.Expression:
        """Return ∂L/∂x."""
        return build_compact_expression(stack_entries(equation.form.substitute(self._gradients)))

    def build_variable_term(self, equation: Equation) -> cp.Expression:
        """Return the terms in the equation's variable, outside the retained atoms."""
        coefficient = self._remove_retained(equation.form)
        return _build_linear_term(equation.point, coefficient) if coefficient.terms else ZERO

    def build_terms(self) -> list[cp.Expression]:
        """Return the terms whose sum is L."""
        terms = [*map(build_weighted_atom, self.retained)]
        if self._derivation.is_convex:
            terms += map(self.build_variable_term, self.equations)
        else:  # there are no conjugates, and the forms contain the primal variables
            terms += [each.terms for each in self._final.minimizers]
            terms += map(self.build_variable_term, filter(self.is_linear, self.equations))
        constant = build_compact_expression(
            self._remove_retained(self._derivation.linear_objective)
        )
        return [*terms, constant, *(conjugate.objective_term for conjugate in self.replaced)]

    def is_linear(self, equation: Equation) -> bool:
        """Return whether L is linear in the equation's variable, so that its terms vanish."""
        if equation.index is None:
            return equation.variable not in self._nonlinear_variables
        return self._nonlinear_entries.isdisjoint([equation.key, (equation.variable, None)])

    def build_substitution(self, equation: Equation) -> list[cp.Expression]:
        """Return equal expressions: the terms in x, the same at its minimiser, and their sum."""
        solution = self.solutions[equation.key]
        terms = [build_weighted_atom(solution.conjugate), self.build_variable_term(equation)]
        coefficient = self._remove_retained(equation.form)
        at_shift = []
        if solution.shift.terms and coefficient.terms:
            at_shift.append(_build_linear_term(build_expression(solution.shift), coefficient))
        # By Euler's theorem, the linear term is −2 times the quadratic one at the minimiser.
        quadratic, linear, total = (
            build_compact_expression(solution.atom_value.scale(factor)) for factor in (1, -2, -1)
        )
        return [*map(add_expressions, (terms, [quadratic, linear, *at_shift], [total, *at_shift]))]

    def _remove_retained(self, form: LinearForm) -> LinearForm:
        return _select_terms(form, lambda term: id(term.path.leaf) not in self._gradients)


def find_explicit_solutions(
    derivation: Derivation, final: FinalDual
) -> dict[EntryKey, ExplicitSolution]:
    """Return each primal variable or entry that an elimination u = s·(x − shift) determines."""
    conjugates = {id(c.variables[0]): c for c in derivation.conjugates if c.gradient}
    solutions: dict[EntryKey, ExplicitSolution] = {}
    for elimination in final.eliminations:
        key = id(elimination.variable)
        if key not in conjugates or elimination.form is None:
            continue
        conjugate, (first, *others) = conjugates[key], derivation.gradients[key].terms or [None]
        argument = conjugate.arguments[0]
        is_quadratic = first and not others and not first.path.last and first.path.leaf is argument
        match = match_shifted_variable(argument) if is_quadratic else None
        if (
            first
            and match
            and match.variable is elimination.source
            and match.index == elimination.index
        ):
            factor = match.sign / first.number, raise_scalars(first.scalars, -1)
            solution = ExplicitSolution(conjugate, match.shift, elimination.form.scale(*factor))
            solutions[match.variable, match.index] = solution
    return solutions


@dataclass(frozen=True)
class ShiftedVariable:
    """The expression `sign`·(x − `shift`), where x is `variable` or its entry `index`."""

    variable: cp.Variable
    index: Index | None
    sign: int
    shift: LinearForm


def match_shifted_variable(expression: cp.Expression) -> ShiftedVariable | None:
    terms = split_terms(expression)
    varying = [term for term in terms if not term.is_constant()]
    if len(varying) != 1 or varying[0].shape != expression.shape:
        return None
    sign = -1 if isinstance(varying[0], NegExpression) else 1
    x, index = varying[0].args[0] if sign < 0 else varying[0], None
    if isinstance(x, IndexExpression) and not x.shape:
        x, index = x.args[0], tuple(key.start for key in x.key)
    if not isinstance(x, cp.Variable):
        return None
    ones = LinearForm.from_number(-sign, expression.shape)
    constants = (ones.multiply(term) for term in terms if term.is_constant())
    return ShiftedVariable(x, index, sign, LinearForm.sum(constants, expression.shape))


def split_by_entry(x: cp.Variable, form: LinearForm) -> Sequence[tuple[Index | None, LinearForm]]:
    """Return each entry of a form of the shape of `x` if it is written by entry, or else itself."""
    is_split = is_written_by_entry(form) and not is_symmetric(x)
    return split_entries(form) if is_split else [(None, form)]


def select_part(x: cp.Variable, index: Index | None) -> cp.Expression:
    return x if index is None else x[index[0] if len(index) == 1 else index]


def build_weighted_atom(conjugate: Conjugate) -> cp.Expression:
    """Return ⟨weight, atom⟩."""
    weight, atom = conjugate.weight_form, conjugate.atom
    if weight.is_uniform:
        return build_compact_expression(apply_weight(cp.sum(atom) if atom.shape else atom, weight))
    return _build_linear_term(atom, weight)


def build_inner_product(left: cp.Expression, right: cp.Expression) -> cp.Expression:
    return cp.sum(cp.multiply(left, right))


def _build_linear_term(x: cp.Expression, coefficient: LinearForm) -> cp.Expression:
    """Return ⟨x, coefficient⟩, with a minus sign in front if every term has one."""
    if all(term.number < 0 for term in coefficient.terms):
        return negate_expression(_build_linear_term(x, -coefficient))
    expression = build_compact_expression(stack_entries(coefficient))
    if coefficient.is_uniform and x.size > 1:
        return cp.multiply(expression, cp.sum(x))
    is_single_symbol = len(coefficient.terms) == 1 and not coefficient.terms[0].path.last
    if x.size == 1 and (is_single_symbol or coefficient.is_constant):
        return cp.multiply(expression, x)
    return build_inner_product(x, expression)


def _select_terms(form: LinearForm, predicate: Callable[[Term], bool]) -> LinearForm:
    return LinearForm(tuple(filter(predicate, form.terms)), form.shape)
