"""Stationarity for display: each smooth atom's gradient replaces its dual variable."""

from collections.abc import Mapping

import cvxpy as cp

from convexsvm.duality.dualization.entries import is_written_by_entry, stack_entries
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.simplification import (
    balance_sides,
    build_compact_expression,
    group_terms,
)


def build_stationarity_sides(
    form: LinearForm, gradients: Mapping[int, LinearForm]
) -> tuple[cp.Expression, cp.Expression]:
    """Return the two sides of `form` = 0: w = Xᵀ(y∘α), α + λ = C, K(β − y∘α) = 0."""
    smooth = LinearForm(tuple(t for t in form.terms if id(t.path.leaf) in gradients), form.shape)
    rest = form - smooth
    substituted = form.substitute(gradients)
    if is_written_by_entry(substituted):
        return balance_sides(stack_entries(substituted))[:2]
    is_rest_negative = all(term.number < 0 for term in rest.terms)
    if smooth.terms and is_rest_negative and len(group_terms(substituted).terms) > 1:
        left = smooth.substitute(gradients)
        return build_compact_expression(left), build_compact_expression(-rest)
    return balance_sides(substituted)[:2]
