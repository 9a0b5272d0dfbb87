"""Prove that a linear form is non-negative or semidefinite from the signs of its variables."""

from collections.abc import Sequence

from convexsvm.duality.dualization.linear_form import LinearForm, Path, Term
from convexsvm.duality.dualization.relations import Relation
from convexsvm.duality.expressions.trees import ONE


class SignAnalysis:
    """Sufficient tests, given that each bare variable in a "nonnegative" relation is ≥ 0."""

    def __init__(self, domains: Sequence[Relation]) -> None:
        leaves = [each.forms[0].bare_leaf for each in domains if each.kind == "nonnegative"]
        self._nonnegative_leaves = {id(leaf) for leaf in (ONE, *leaves) if leaf is not None}

    def implies(self, relation: Relation) -> bool:
        if relation.kind == "semidefinite":
            return all(map(self._is_term_semidefinite, relation.forms[0].terms))
        return relation.kind == "nonnegative" and self.is_nonnegative(relation.forms[0])

    def is_nonnegative(self, form: LinearForm) -> bool:
        return all(_is_positive(term) and self._is_nonnegative(term.path) for term in form.terms)

    def _is_nonnegative(self, path: Path) -> bool:
        # An operator without a constant only copies and adds entries.
        constants = [operator.constant for operator in path.get_operators()]
        return id(path.leaf) in self._nonnegative_leaves and all(
            constant is None or constant.is_nonneg() for constant in constants
        )

    def _is_term_semidefinite(self, term: Term) -> bool:
        """Recognise Aᵀ·Diag(λ)·A for λ ≥ 0."""
        path = term.path.get_congruence_operand() or term.path
        is_diagonal = path.last is not None and path.last[0].kind == "diagonal"
        return is_diagonal and _is_positive(term) and self._is_nonnegative(path)


def _is_positive(term: Term) -> bool:
    return term.number > 0 and all(scalar.is_nonneg() for scalar, _ in term.scalars)
