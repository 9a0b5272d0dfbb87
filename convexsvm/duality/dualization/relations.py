"""Dual constraints and objective terms, held as linear forms so that they allow substitution."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cvxpy as cp

from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.simplification import (
    balance_sides,
    build_compact_expression,
    build_expression,
)
from convexsvm.duality.expressions.trees import ONE, ZERO

type Index = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Relation:
    """A constraint on linear forms."""

    kind: Literal["zero", "nonnegative", "semidefinite", "norm bound", "other"]
    forms: tuple[LinearForm, ...]
    build: Callable[..., cp.Constraint]
    source: cp.Variable | None = None  # the primal variable whose stationarity it expresses
    index: Index | None = None  # the entry of `source`, if it covers only one

    @cached_property
    def constraint(self) -> cp.Constraint:
        return self.build(*self.forms)

    @property
    def cone_constraint(self) -> cp.Constraint:
        """`constraint`, with λ ≥ 0 as `NonNeg(λ)`, which is faster to build and to check."""
        leaf = self.forms[0].bare_leaf if self.kind == "nonnegative" else None
        return self.constraint if leaf is None else cp.NonNeg(leaf)

    def substitute(self, definitions: Mapping[int, LinearForm]) -> Relation:
        forms = tuple(form.substitute(definitions) for form in self.forms)
        return self if forms == self.forms else replace(self, forms=forms)


@dataclass(frozen=True, eq=False)
class ObjectiveTerm:
    """A concave term of the dual objective. `build` maps `forms` to a scalar form."""

    forms: tuple[LinearForm, ...]
    build: Callable[..., LinearForm]
    # Replaces `build` if the constraints imply that the first form is non-negative.
    build_if_nonnegative: Callable[..., LinearForm] | None = None

    @cached_property
    def value(self) -> LinearForm:
        return self.build(*self.forms)

    def substitute(self, definitions: Mapping[int, LinearForm]) -> ObjectiveTerm:
        forms = tuple(form.substitute(definitions) for form in self.forms)
        return self if forms == self.forms else replace(self, forms=forms)


def require_zero(
    form: LinearForm, source: cp.Variable | None = None, index: Index | None = None
) -> Relation:
    return Relation("zero", (form,), _build_equation, source, index)


def require_nonnegative(form: LinearForm) -> Relation:
    return Relation("nonnegative", (form,), _build_inequality)


def require_semidefinite(form: LinearForm) -> Relation:
    return Relation("semidefinite", (form,), lambda form: cp.PSD(build_expression(form)))


def require_norm_bound(
    norm: Callable[[cp.Expression], cp.Expression], u: LinearForm, radius: LinearForm
) -> Relation:
    def build(u: LinearForm, radius: LinearForm) -> cp.Constraint:
        argument = -u if all(term.number < 0 for term in u.terms) else u
        return norm(build_expression(argument)) <= build_compact_expression(radius)

    return Relation("norm bound", (u, radius), build)


def _build_equation(form: LinearForm) -> cp.Constraint:
    left, right, _ = balance_sides(form)
    return left == right


def _build_inequality(form: LinearForm) -> cp.Constraint:
    if form.bare_leaf is not None:
        return form.bare_leaf >= ZERO
    if len(form.terms) == 2 and not any(term.path.leaf is ONE for term in form.terms):
        scalar, array = sorted(form.terms, key=lambda term: len(term.path.shape))
        if not scalar.path.shape and array.path.shape and scalar.number * array.number < 0:
            # A bound on an array by a scalar variable reads as Aᵀλ ≤ ν.
            positive, negative = (
                build_compact_expression(
                    LinearForm((t._replace(number=abs(t.number)),), form.shape)
                )
                for t in sorted(form.terms, key=lambda term: -term.number)
            )
            return negative <= positive if scalar.number > 0 else positive >= negative
    left, right, is_negated = balance_sides(form)
    return left <= right if is_negated else left >= right
