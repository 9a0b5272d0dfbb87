"""The derivation of a dual in the order of a lecture: from the Lagrangian to the dual problem."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import cvxpy as cp
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Inequality

from convexsvm.duality.dualization.closed_form import FinalDual
from convexsvm.duality.dualization.derivation import Conjugate, Multiplier
from convexsvm.duality.dualization.elimination import DualConstraint, Elimination
from convexsvm.duality.dualization.entries import stack_entries
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.simplification import balance_sides, build_compact_expression
from convexsvm.duality.dualization.substitution import (
    CollectedLagrangian,
    EntryKey,
    build_inner_product,
    build_weighted_atom,
    select_part,
    split_by_entry,
)
from convexsvm.duality.expressions.trees import (
    add_expressions,
    get_variables,
    negate_expression,
)
from convexsvm.duality.printing.derivation_printer import DerivationPrinter, Row
from convexsvm.duality.printing.fragments import join_formulas
from convexsvm.duality.printing.layout import ProblemTable, is_sign_constraint
from convexsvm.duality.printing.line_breaking import CLAUSE_DEPTH
from convexsvm.duality.printing.lists import (
    format_families,
    format_variable_list,
    join_constraints,
    shorten_list,
)
from convexsvm.duality.printing.steps import Step, Steps
from convexsvm.duality.printing.styles import format_template


def build_steps(printer: DerivationPrinter, final: FinalDual, dual_table: ProblemTable) -> Steps:
    """Return the five steps. `final` is the dual of `printer.displayed`."""
    lagrangian = CollectedLagrangian(printer.displayed, final)

    def bind(method: Callable[[_StepWriter], list[str]]) -> Callable[[str], list[str]]:
        return lambda style: method(_StepWriter(printer, final, lagrangian, style))

    return Steps(
        [
            Step("Lagrangian", bind(_StepWriter.format_lagrangian)),
            Step("Stationarity", bind(_StepWriter.format_stationarity)),
            Step("Substitution", bind(_StepWriter.format_substitution)),
            Step("Dual function", bind(_StepWriter.format_dual_function)),
            Step("Dual problem", bind(_StepWriter.format_slack_eliminations), dual_table),
        ]
    )


class _Slack(NamedTuple):
    """An eliminated multiplier, or one entry of it: `multiplier` = `form` ≥ 0."""

    key: EntryKey  # of the primal variable whose stationarity condition this is
    multiplier: cp.Expression
    form: LinearForm
    relation: str


class _StepWriter:
    """Formats the formulae of each step in one style."""

    def __init__(
        self,
        printer: DerivationPrinter,
        final: FinalDual,
        lagrangian: CollectedLagrangian,
        style: str,
    ) -> None:
        self._printer = printer
        self._derivation = printer.displayed
        self._final = final
        self._lagrangian = lagrangian
        self._style = style

    def format_lagrangian(self) -> list[str]:
        """L and the domain of its multipliers, then the atoms that are rewritten."""
        derivation = self._derivation
        multipliers = [each for each in derivation.multipliers if each.origin != "cone form"]
        objective = derivation.primal.objective.expr
        terms = [objective if derivation.sense > 0 else negate_expression(objective)]
        terms += [term for each in multipliers for term in _build_constraint_terms(each)]
        primal_variables = sorted(derivation.primal.variables(), key=lambda x: x.id)
        arguments = [*primal_variables, *(y for each in multipliers for y in each.variables)]
        lines = [self._define_function("L", arguments, self._format(add_expressions(terms)))]
        if domain := [constraint for each in multipliers for constraint in each.domain]:
            lines.append(self._add_prefix("with", self._format_constraints(domain)))
        conjugates = map(_build_conjugate_row, self._lagrangian.replaced)
        return [
            *lines,
            *self._format_cone_forms(),
            *self._format_rows(conjugates, self._join_conjugate),
        ]

    def format_stationarity(self) -> list[str]:
        """Each ∂L/∂x = 0, and its solution where it has one."""
        solved = {
            (each.source, each.index): each
            for each in self._final.eliminations
            if not self._is_slack(each)
        }
        minimizers = {each.entries: each for each in self._final.minimizers}
        rows: list[Row] = []
        for equation in self._lagrangian.equations:
            left = right = system = None
            if solution := self._lagrangian.solutions.get(equation.key):
                left, right = equation.point, solution.value
            elif elimination := solved.get(equation.key):
                left, right = elimination.variable, elimination.value
            elif minimizer := minimizers.pop((equation.key,), None):
                # A homogeneous system would only repeat the gradient.
                system = minimizer.equation if minimizer.block.gradients[0].terms else None
            # Px = Pv does not imply x = v if P is singular.
            is_unique = not (solution and isinstance(solution.conjugate.atom, QuadForm))
            sides = (left, right, None, None) if is_unique else (None, None, left, right)
            rows.append((equation.point, self._lagrangian.build_gradient(equation), system, *sides))
        implies = format_template("so", self._style)
        systems = [(each.equation,) for each in minimizers.values()]
        return [
            *self._format_rows(rows, self._join_stationarity),
            *self._format_rows(systems, lambda equation: join_formulas([implies, equation], " ")),
        ]

    def format_substitution(self) -> list[str]:
        """L collected by variable, then what each variable's terms become at stationarity."""
        derivation, lagrangian = self._derivation, self._lagrangian
        rows: list[Row] = []
        for equation in lagrangian.equations:
            if equation.key in lagrangian.solutions:
                rows.append(lagrangian.build_substitution(equation))
            elif lagrangian.is_linear(equation):
                rows.append((lagrangian.build_variable_term(equation), "0"))
        rows += [(each.terms, each.minimum) for each in self._final.minimizers]
        rows += [
            (each.variable, each.value) for each in self._final.eliminations if each.source is None
        ]

        lines = []
        dual_variables = [y for each in derivation.multipliers for y in each.variables]
        dual_variables += [y for each in lagrangian.replaced for y in each.variables]
        if dual_variables:
            arguments = [*(each.variable for each in derivation.stationarity), *dual_variables]
            collected = add_expressions(lagrangian.build_terms())
            lines.append(self._define_function("L", arguments, self._format(collected)))
        return lines + self._format_rows(rows, _join_equal)

    def format_dual_function(self) -> list[str]:
        """g = ±inf L, and the constraints under which it is finite."""
        final, style = self._final, self._style
        slacks = {each.key: each for each in self._slacks}
        domain = []
        for each in final.constraints:
            if slack := slacks.pop((each.source, each.index), None):
                domain.append(_build_slack_equation(slack))
            elif not self._is_multiplier_domain(each):
                domain.append(each.constraint)
        domain += map(_build_slack_equation, slacks.values())

        is_minimization = self._derivation.sense > 0
        minus = format_template("minus", style)
        infimum = f"{'' if is_minimization else minus}{format_template('inf', style)} L"
        value = final.objective if is_minimization else negate_expression(final.objective)
        variables = {y for each in self._derivation.multipliers for y in each.variables}
        variables.update(get_variables([value, *domain]))
        arguments = sorted(variables, key=lambda y: y.id)
        lines = [self._define_function("g", arguments, _join_equal(infimum, self._format(value)))]
        if domain:
            infinity = (minus if is_minimization else "+") + format_template("infinity", style)
            lines.append(self._add_prefix("if", self._format_constraints(domain)))
            lines.append(self._add_prefix("otherwise", f"g = {infinity}"))
        return lines

    def format_slack_eliminations(self) -> list[str]:
        """The multipliers that the dual problem omits, such as λ = C − α ≥ 0."""

        def join_parts(variable: str, value: str, relation: str) -> str:
            definition = _join_equal(variable, value)
            sign = f" {format_template(relation, self._style)} 0"
            return self._add_prefix("eliminate", join_formulas([definition, sign]))

        lines = []
        for relation in (">=", ">>"):
            rows = [
                (each.multiplier, build_compact_expression(stack_entries(each.form)))
                for each in self._slacks
                if each.relation == relation
            ]
            lines += self._format_rows(rows, partial(join_parts, relation=relation))
        return lines

    @cached_property
    def _multipliers(self) -> dict[cp.Variable, Multiplier]:
        return {y: each for each in self._derivation.multipliers for y in each.variables}

    @cached_property
    def _slacks(self) -> list[_Slack]:
        slacks = []
        for each in filter(self._is_slack, self._final.eliminations):
            is_matrix_inequality = isinstance(self._multipliers[each.variable].constraint, cp.PSD)
            relation = ">>" if is_matrix_inequality else ">="
            for index, form in split_by_entry(each.source, each.form or LinearForm.sum([])):
                key = each.source, index or each.index
                slacks.append(_Slack(key, select_part(each.variable, index), form, relation))
        return slacks

    def _is_slack(self, elimination: Elimination) -> bool:
        return elimination.variable in self._multipliers and elimination.source is not None

    def _is_multiplier_domain(self, dual_constraint: DualConstraint) -> bool:
        """Return whether a constraint is λ ≥ 0 or a dual cone, which the first step has stated."""
        variables = dual_constraint.constraint.variables()
        if dual_constraint.source is not None or not variables:
            return False
        multiplier = self._multipliers.get(variables[0])
        if multiplier is None or multiplier.origin == "cone form":
            return False
        if is_sign_constraint(dual_constraint.constraint):
            return True
        return self._format(dual_constraint.constraint) in map(self._format, multiplier.domain)

    def _format_cone_forms(self) -> list[str]:
        """Each atom's replacement, with the constraints that it adds and their multipliers."""
        names = {id(each.constraint): each.name for each in self._derivation.multipliers}
        rows = [
            (
                form.atom,
                form.epigraph_expression,
                *(part for each in form.constraints for part in (each, names[id(each)])),
            )
            for form in self._derivation.cone_forms
        ]
        return self._format_rows(rows, self._join_cone_form)

    def _join_cone_form(self, atom: str, replacement: str, *tagged: str) -> str:
        arrow = f" {format_template('becomes', self._style)} "
        gap = format_template("gap", self._style)
        constraints = [
            format_template("ellipsis", self._style)
            if pair is None
            else join_formulas([pair[0], f"({pair[1]})"], gap)
            for pair in shorten_list([*zip(tagged[::2], tagged[1::2], strict=True)])
        ]
        return self._join_clauses(
            join_formulas([atom, replacement], arrow, depth=0),
            self._join_domain(constraints),
        )

    def _join_conjugate(self, atom: str, body: str, maximizer: str, *rest: str) -> str:
        separator = rest.index("")
        variables, domain = rest[:separator], rest[separator + 1 :]
        supremum = format_template("sup", self._style, ", ".join(variables), "")
        return self._join_clauses(
            _join_equal(atom, join_formulas([supremum, body])),
            self._join_domain(domain),
            maximizer and self._add_prefix("at", _join_equal(variables[0], maximizer)),
        )

    def _join_stationarity(self, x: str, gradient: str, equation: str, *sides: str) -> str:
        derivative = format_template("partial", self._style, "L", x)
        condition = join_formulas([f"{derivative} = ", gradient, " = 0"])
        consequence = equation or (sides[0] and _join_equal(*sides[:2]))
        implies = format_template("so", self._style) + format_template("gap", self._style)
        return self._join_clauses(
            condition,
            consequence and join_formulas([implies, consequence]),
            sides[2] and self._add_prefix("at", _join_equal(*sides[2:])),
        )

    def _define_function(self, name: str, arguments: Sequence[cp.Variable], value: str) -> str:
        names = format_variable_list(self._printer, arguments, self._style)
        return _join_equal(join_formulas([name, "(", names, ")"]) if names else name, value)

    def _format(self, item: cp.Expression | cp.Constraint) -> str:
        return self._printer.format(item, self._style)

    def _format_rows(self, rows: Iterable[Row], join_parts: Callable[..., str]) -> list[str]:
        families = self._printer.find_families(list(rows))
        return format_families(self._printer, families, self._style, join_parts)

    def _format_constraints(self, constraints: Sequence[cp.Constraint]) -> str:
        families = self._printer.find_families([(each,) for each in constraints])
        formulas = format_families(self._printer, families, self._style)
        return join_constraints(formulas, self._style)

    def _add_prefix(self, word: str, formula: str) -> str:
        return join_formulas(
            [rf"\text{{{word} }}" if self._style == "latex" else f"{word} ", formula]
        )

    def _join_domain(self, constraints: Sequence[str]) -> str:
        return (
            self._add_prefix("with", join_constraints(constraints, self._style))
            if constraints
            else ""
        )

    def _join_clauses(self, *clauses: str) -> str:
        """Join the clauses that are not empty."""
        present = [clause for clause in clauses if clause]
        return join_formulas(present, format_template("gap", self._style), CLAUSE_DEPTH)


def _build_constraint_terms(multiplier: Multiplier) -> list[cp.Expression]:
    """Return the terms that a constraint adds to L. That of ξ ≥ 0 is −λᵀξ, not λᵀ(0 − ξ)."""
    constraint = multiplier.constraint
    parts = get_lagrangian_terms(constraint)
    if isinstance(constraint, Inequality) and _is_zero(constraint.args[0]):
        parts = [(constraint.args[1], -1)]
    terms = []
    for variable, (expression, sign) in zip(multiplier.variables, parts, strict=True):
        product = build_inner_product(variable, expression)
        terms.append(product if sign > 0 else -product)
    return terms


def _build_conjugate_row(conjugate: Conjugate) -> Row:
    """Return the atom, the supremum's body, its maximiser, its variables, None, and its domain."""
    pairs = zip(conjugate.subgradients, conjugate.arguments, strict=True)
    products = [build_inner_product(u, z) for u, z in pairs if not _is_zero(z)]
    body = add_expressions([*products, conjugate.objective_term])
    maximizer = build_compact_expression(conjugate.gradient()) if conjugate.gradient else None
    atom = build_weighted_atom(conjugate)
    return atom, body, maximizer, *conjugate.variables, None, *conjugate.domain


def _build_slack_equation(slack: _Slack) -> cp.Constraint:
    """Return the stationarity condition that defines an eliminated multiplier: α + λ = C."""
    form = stack_entries(slack.form) - LinearForm.from_leaf(slack.multiplier)
    left, right, _ = balance_sides(form)
    return left == right


def _is_zero(expression: cp.Expression) -> bool:
    return isinstance(expression, cp.Constant) and expression.is_zero()


def _join_equal(*sides: str) -> str:
    """Join expressions with equals signs, omitting any that prints like its predecessor."""
    distinct = [side for i, side in enumerate(sides) if i == 0 or side != sides[i - 1]]
    return join_formulas(distinct, " = ", depth=0)
