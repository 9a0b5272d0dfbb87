"""Variable elimination: the three rewrites that turn a raw dual into the textbook's.

1. Substitute a conjugate's variable that a stationarity equation determines: u = Xᵀ(y∘α).
2. Cancel P from Pz = Pr first, where z occurs only as Pz and zᵀPz, so P may be singular.
3. Drop a slack, a signed multiplier in only one equation: α + λ = C and λ ≥ 0 give α ≤ C.

A variable that occurs in a definition is never defined itself. So one substitution pass suffices,
and a chain of equations cannot make the dual grow faster than the primal.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp

from convexsvm.duality.dualization.entries import is_written_by_entry, split_entries, stack_entries
from convexsvm.duality.dualization.linear_form import LinearForm, Term, raise_scalars
from convexsvm.duality.dualization.relations import Index, ObjectiveTerm, Relation
from convexsvm.duality.dualization.signs import SignAnalysis
from convexsvm.duality.dualization.simplification import build_compact_expression, build_expression
from convexsvm.duality.expressions.trees import is_symmetric

MAX_DEFINITION_TERMS = 4  # for a definition that is substituted into other equations


class SymbolicDual(NamedTuple):
    """Maximise `linear_objective` plus `objective_terms`, subject to `equations` and `domains`."""

    linear_objective: LinearForm
    objective_terms: Sequence[ObjectiveTerm]
    equations: Sequence[Relation]  # stationarity
    domains: Sequence[Relation]
    # The `id` of each conjugate's variable, with its matrix P if rewrite 2 applies to it.
    conjugate_variables: Mapping[int, cp.Expression | None]
    retained_variables: frozenset[int] = frozenset()  # the `id`s of those never to eliminate
    allows_joint_completion: bool = True  # whether a square may be completed in several variables


@dataclass(frozen=True, eq=False)
class Elimination:
    """`variable` equals `value`, which contains only variables of the simplified dual."""

    variable: cp.Variable
    value: cp.Expression
    source: cp.Variable | None  # the primal variable whose stationarity condition this is
    index: Index | None = None  # the entry of `source`, if it covers only one
    form: LinearForm | None = None  # `value`, term by term


@dataclass(frozen=True, eq=False)
class DualConstraint:
    """A constraint of the simplified dual, and the primal variable that is its multiplier."""

    constraint: cp.Constraint
    source: cp.Variable | None
    index: Index | None = None  # the entry of `source`, if it covers only one


class SimplifiedDual(NamedTuple):
    objective: cp.Expression
    constraints: tuple[DualConstraint, ...]
    eliminations: tuple[Elimination, ...]


def eliminate_variables(dual: SymbolicDual) -> SimplifiedDual:
    """Apply the three rewrites to `dual`."""
    equations = [part for each in dual.equations for part in _split_conjugate_equation(each, dual)]
    dual = dual._replace(equations=equations)
    eliminator = _Eliminator(dual)
    relations = [each for each in dual.equations if not eliminator.eliminate_conjugate(each)]
    relations += [each for each in dual.domains if each.kind == "zero"]
    relations = [each for each in relations if not eliminator.eliminate_slack(each)]
    relations += _remove_implied([each for each in dual.domains if each.kind != "zero"])

    definitions, signs = eliminator.definitions, SignAnalysis(dual.domains)
    unassigned = {id(each.variable): each for each in eliminator.eliminations}
    in_objective_terms = _count_leaves(term.forms[0] for term in dual.objective_terms)
    constraints = []
    for relation in relations:
        leaf = relation.forms[0].bare_leaf
        # An eliminated variable's domain takes over the multiplier of its equation, unless a
        # nonlinear objective term accounts for part of that multiplier.
        is_term_domain = id(leaf) in definitions and id(leaf) in in_objective_terms
        is_untagged = relation.source is None and relation.kind != "other" and not is_term_domain
        if is_untagged and (origin := unassigned.pop(id(leaf), None)):
            relation = replace(relation, source=origin.source, index=origin.index)
        relation = relation.substitute(definitions)
        if not (is_term_domain and signs.implies(relation)):
            constraints += [
                DualConstraint(part.constraint, part.source, part.index)
                for part in _split_relation(relation)
                if not _is_trivial(part)
            ]
    terms = [
        _build_objective_term(term.substitute(definitions), signs) for term in dual.objective_terms
    ]
    objective = LinearForm.sum([dual.linear_objective.substitute(definitions), *terms])
    return SimplifiedDual(
        build_compact_expression(objective), tuple(constraints), tuple(eliminator.eliminations)
    )


def _split_conjugate_equation(equation: Relation, dual: SymbolicDual) -> list[Relation]:
    """Split an equation that determines scalar conjugate variables, as for x[0]² + x[1]²."""
    terms = equation.forms[0].terms
    has_scalar = any(
        term.path.leaf.shape == () and id(term.path.leaf) in dual.conjugate_variables
        for term in terms
    )
    return _split_relation(equation) if has_scalar else [equation]


def _split_relation(relation: Relation) -> list[Relation]:
    """Return one relation for each entry if it was written entry by entry, or else itself."""
    if not any(map(is_written_by_entry, relation.forms)):
        return [relation]
    form, source = relation.forms[0], relation.source
    if relation.kind not in ("zero", "nonnegative") or (
        source is not None and is_symmetric(source)
    ):
        return [replace(relation, forms=tuple(map(stack_entries, relation.forms)))]
    is_stationarity = source is not None and source.shape == form.shape
    return [
        replace(relation, forms=(entry,), index=index if is_stationarity else relation.index)
        for index, entry in split_entries(form)
    ]


def _build_objective_term(term: ObjectiveTerm, signs: SignAnalysis) -> LinearForm:
    if term.build_if_nonnegative and signs.is_nonnegative(term.forms[0]):
        term = replace(term, build=term.build_if_nonnegative)
    if any(map(is_written_by_entry, term.forms)):
        term = replace(term, forms=tuple(map(stack_entries, term.forms)))
    return term.value


class _Eliminator:
    """Solves equations for variables, one at a time, and collects the definitions."""

    def __init__(self, dual: SymbolicDual) -> None:
        self.eliminations: list[Elimination] = []
        self.definitions: dict[int, LinearForm] = {}  # the same, keyed by the variable's `id`
        self._used_in_definitions = set(dual.retained_variables)
        self._conjugate_variables = dual.conjugate_variables
        self._equation_counts = _count_leaves(each.forms[0] for each in dual.equations)
        other_forms = [form for each in dual.domains for form in each.forms]
        other_forms += [form for each in dual.objective_terms for form in each.forms]
        self._total_counts = _count_leaves([dual.linear_objective, *other_forms])
        self._total_counts += self._equation_counts
        self._signed_variables = {
            id(relation.forms[0].bare_leaf)
            for relation in dual.domains
            if relation.kind in ("nonnegative", "semidefinite")
        }

    def eliminate_conjugate(self, equation: Relation) -> bool:
        """Apply rewrites 1 and 2. Return whether `equation` became a definition."""
        form = equation.forms[0].substitute(self.definitions)
        candidates = [
            term
            for term in self._find_solvable_terms(form, equation)
            if id(term.path.leaf) in self._conjugate_variables and not term.scalars
        ]
        if not candidates and (factorization := _factor_common_matrix(form)):
            P, form = factorization
            candidates = [
                term
                for term in self._find_solvable_terms(form, equation)
                if self._conjugate_variables.get(id(term.path.leaf)) is P
            ]
        if len(form.terms) - 1 > MAX_DEFINITION_TERMS:
            candidates = [t for t in candidates if self._equation_counts[id(t.path.leaf)] == 1]
        if candidates:
            rarest = min(candidates, key=lambda term: self._total_counts[id(term.path.leaf)])
            self._define_variable(rarest, form, equation)
        return bool(candidates)

    def eliminate_slack(self, equation: Relation) -> bool:
        """Apply rewrite 3. Return whether `equation` became a definition."""
        form = equation.forms[0].substitute(self.definitions)
        for term in reversed(self._find_solvable_terms(form, equation)):
            key = id(term.path.leaf)
            # Its two occurrences are this equation and its sign constraint.
            if key in self._signed_variables and self._total_counts[key] == 2 and not term.scalars:
                self._define_variable(term, form, equation)
                return True
        return False

    def _find_solvable_terms(self, form: LinearForm, equation: Relation) -> list[Term]:
        """Return the terms that are a whole variable, which occurs nowhere else in `form`."""
        counts = _count_leaves([form])
        # Solving for a symmetric variable would drop the condition that the rest is symmetric.
        is_form_symmetric = equation.source is not None and is_symmetric(equation.source)
        return [
            term
            for term in form.terms
            if term.path.last is None
            and term.path.shape == form.shape
            and counts[id(term.path.leaf)] == 1
            and id(term.path.leaf) not in self._used_in_definitions
            and (is_form_symmetric or not is_symmetric(term.path.leaf))
        ]

    def _define_variable(self, term: Term, form: LinearForm, equation: Relation) -> None:
        rest = LinearForm(tuple(other for other in form.terms if other is not term), form.shape)
        value = rest.scale(-1 / term.number, raise_scalars(term.scalars, -1))
        self.definitions[id(term.path.leaf)] = value
        self._used_in_definitions.update(id(other.path.leaf) for other in value.terms)
        self.eliminations.append(
            Elimination(
                term.path.leaf,
                build_expression(stack_entries(value)),
                equation.source,
                equation.index,
                value,
            )
        )


def _remove_implied(relations: list[Relation]) -> list[Relation]:
    """Remove each λ ≥ 0 that some ‖u‖ ≤ λ implies."""
    radii = {id(each.forms[1].bare_leaf) for each in relations if each.kind == "norm bound"}
    radii.discard(id(None))
    return [
        each
        for each in relations
        if each.kind != "nonnegative" or id(each.forms[0].bare_leaf) not in radii
    ]


def _count_leaves(forms: Iterable[LinearForm]) -> Counter[int]:
    return Counter(id(term.path.leaf) for form in forms for term in form.terms)


def _factor_common_matrix(form: LinearForm) -> tuple[cp.Expression, LinearForm] | None:
    """Return P and r, if every term of `form` has the factor P, so that it is Pr."""
    steps = [term.path.last for term in form.terms]
    if not steps or steps[0] is None or steps[0][0].kind != "matrix":
        return None
    operator, operands = steps[0][0], []
    for term, step in zip(form.terms, steps, strict=True):
        if step is None or step[0].key != operator.key:
            return None
        operands.append(term._replace(path=step[1]))
    return operator.constant, LinearForm(tuple(operands), operator.input_shape)


def _is_trivial(relation: Relation) -> bool:
    """Return whether `relation` is a true statement about a literal number."""
    number = relation.forms[0].number
    if number is None:
        return False
    return (
        number == 0 if relation.kind == "zero" else relation.kind == "nonnegative" and number >= 0
    )
