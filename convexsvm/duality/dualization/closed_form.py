"""The final dual, in which completing the square replaces the variables of quadratic atoms."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.index import index, special_index

from convexsvm._utils.arrays import is_sparse
from convexsvm.duality.dualization.derivation import Conjugate, Derivation
from convexsvm.duality.dualization.elimination import (
    DualConstraint,
    Elimination,
    SymbolicDual,
    eliminate_variables,
)
from convexsvm.duality.dualization.entries import MAX_ENTRY_COUNT
from convexsvm.duality.dualization.linear_form import LinearForm, Term
from convexsvm.duality.dualization.quadratic.hessian import (
    Block,
    build_blocks,
    group_products,
)
from convexsvm.duality.dualization.quadratic.products import (
    Product,
    compute_coefficients,
    expand_at_origin,
    get_product,
)
from convexsvm.duality.dualization.quadratic.squares import (
    Method,
    Minimizer,
    build_matrix_form,
    complete_square,
    is_definite,
    is_divisor,
    is_invertible_constant,
    is_scalar,
)
from convexsvm.duality.dualization.relations import ObjectiveTerm, Relation, require_zero
from convexsvm.duality.dualization.simplification import build_expression
from convexsvm.duality.expressions.atoms import PseudoMatrixFrac
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import (
    ONE,
    get_stored_value,
    get_subspace_mask,
    get_variables,
    is_symmetric,
    iterate_nodes,
    replace_nodes,
)

# Solvers invert P(λ) by a semidefinite constraint, and the inverse of a sparse P is dense.
MAX_ORDER = 50
MAX_DENSE_CONSTANT_ORDER = 200
# The largest ratios of the constant term r to the closed form's value.
MAX_CANCELLATION = 1e3
MAX_RESIDUAL_CANCELLATION = 1e2
_SMALL_MULTIPLIER = 1e-3


class FinalDual(NamedTuple):
    objective: cp.Expression
    constraints: tuple[DualConstraint, ...]
    eliminations: tuple[Elimination, ...]
    minimizers: tuple[Minimizer, ...] = ()  # for the variables that a closed form minimises over

    def build_solver_form(self) -> tuple[cp.Expression, list[cp.Constraint]]:
        """Return the objective and the constraints in atoms that cvxpy can canonicalise."""
        constraints, replacements = [each.constraint for each in self.constraints], {}
        for node in iterate_nodes([self.objective] if self.minimizers else []):
            if isinstance(node, PseudoMatrixFrac):
                replacements[id(node)], inequality = node.build_epigraph()
                constraints.append(inequality)
        if not replacements:
            return self.objective, constraints
        return replace_nodes(self.objective, replacements), constraints


class _Completion(NamedTuple):
    """The closed form of one group of quadratic atoms that share variables."""

    conjugates: Sequence[Conjugate]
    variables: Sequence[cp.Variable]
    constant: LinearForm
    minimizers: list[Minimizer]
    equations: list[Relation]  # for the entries that occur only linearly


def build_final_dual(derivation: Derivation) -> FinalDual:
    """Return the simplified dual, in closed form wherever a quadratic is definite."""
    conjugates, products = [], []
    for conjugate in derivation.conjugates:
        if _is_candidate(conjugate) and (
            product := get_product(conjugate.atom, conjugate.weight_form)
        ):
            conjugates.append(conjugate)
            products.append(product)
    completer, completions = _Completer(derivation), []
    for indices in group_products(products):
        group = [conjugates[k] for k in indices]
        if completion := completer.complete(group, [products[k] for k in indices]):
            completions.append(completion)
    if not completions:
        return FinalDual(*derivation.simplified, derivation.minimizers)
    dual = _apply_completions(derivation.symbolic_dual, completions)
    minimizers = tuple(minimizer for each in completions for minimizer in each.minimizers)
    return FinalDual(*eliminate_variables(dual), minimizers)


class _Completer:
    """Completes the square in one group of quadratic atoms at a time."""

    def __init__(self, derivation: Derivation) -> None:
        self._derivation, self._dual = derivation, derivation.symbolic_dual
        self._gradients = {each.variable: each.form for each in derivation.stationarity}

    @cached_property
    def _eliminated(self) -> set[int]:
        return {id(elimination.variable) for elimination in self._derivation.eliminations}

    @cached_property
    def _scalar_equations(self) -> dict[Hashable, list[LinearForm]]:
        """The scalar equality constraints of the dual, keyed by each of their terms."""
        equations = defaultdict(list)
        for relation in (*self._dual.equations, *self._dual.domains):
            if relation.kind == "zero" and relation.forms[0].shape == ():
                for term in relation.forms[0].terms:
                    equations[term.path.key].append(relation.forms[0])
        return equations

    def complete(
        self, group: Sequence[Conjugate], products: Sequence[Product]
    ) -> _Completion | None:
        """Return the closed form, or None if P is not definite or the conjugate form is better."""
        variables = sorted({x for each in products for x in each.variables}, key=lambda x: x.id)
        entry_count = sum(x.size for x in variables)
        is_small = entry_count <= MAX_ENTRY_COUNT
        if len(variables) > 1 and not (is_small and self._dual.allows_joint_completion):
            return None
        own_variables = {id(u) for conjugate in group for u in conjugate.variables}
        # Each entry's stationarity equation eliminates at most one variable.
        if len(own_variables) <= entry_count and own_variables <= self._eliminated:
            return None
        if any(x not in self._gradients or _has_subspace(x) for x in variables):
            return None

        parts = {x: [_remove_leaves(self._gradients[x], own_variables)] for x in variables}
        constants = []
        for conjugate, product in zip(group, products, strict=True):
            constant, gradient = expand_at_origin(conjugate.atom, conjugate.weight_form, product)
            constants.append(constant)
            for x, form in gradient:
                parts[x].append(form)
        constant = LinearForm.sum(constants)
        gradients = {x: LinearForm.sum(forms, x.shape) for x, forms in parts.items()}
        # Numeric coefficients are readable only in a small matrix.
        allow_numeric = is_small and not any(c.atom.parameters() for c in group)
        blocks = build_blocks(products, gradients, allow_numeric)
        if not blocks or self._prefers_conjugate_form(constant, blocks, products):
            return None

        minimizers, equations = [], []
        for block in map(self._simplify_scalar, blocks):
            if not (block.diagonal.terms or block.matrix.terms):
                equations.append(require_zero(block.gradients[0], *block.entries[0]))
            elif method := _select_method(block):
                minimizers.append(complete_square(block, method))
            else:
                return None
        return _Completion(group, variables, constant, minimizers, equations)

    def _prefers_conjugate_form(
        self, constant: LinearForm, blocks: Sequence[Block], products: Sequence[Product]
    ) -> bool:
        """Return whether the closed form is inaccurate, or the problem is a regression.

        A residual ‖Ax − b‖² keeps its variable if there are no constraints or if there is a
        non-quadratic penalty, as in the conventional duals of ridge regression and the lasso.
        """
        fixed = [each for each in products if each.matrix is None and each.weight.is_constant]
        if any(_is_mixing(product.left) for product in fixed):
            forms = [
                f for block in blocks for f in (block.diagonal, block.matrix, *block.gradients)
            ]
            leaves = {id(term.path.leaf) for form in forms for term in form.terms} - {id(ONE)}
            if not leaves or leaves & self._dual.conjugate_variables.keys():
                return True
            # A good fit is a small difference, which shows at multipliers near 0.
            if _has_cancellation(constant, blocks, _SMALL_MULTIPLIER, MAX_RESIDUAL_CANCELLATION):
                return True
        return _has_cancellation(constant, blocks, 1.0, MAX_CANCELLATION)

    def _simplify_scalar(self, block: Block) -> Block:
        """Replace a scalar P by the number that a dual constraint fixes it to, as in 1ᵀλ = 1."""
        terms = [term for term in block.diagonal.terms if term.path.leaf is not ONE]
        if not terms or not is_scalar(block):
            return block
        for equation in self._scalar_equations[terms[0].path.key]:
            match = next(term for term in equation.terms if term.path.key == terms[0].path.key)
            diagonal = block.diagonal - equation.scale(terms[0].number / match.number)
            if (diagonal.number or 0) > 0:
                return block._replace(diagonal=diagonal)
        return block


def _has_subspace(x: cp.Variable) -> bool:
    return get_subspace_mask(x) is not None or (x.size > 1 and is_symmetric(x))


def _is_candidate(conjugate: Conjugate) -> bool:
    # The variables of a labelled atom are part of the dual that the user asked for.
    if conjugate.atom.label or not (conjugate.is_smooth and conjugate.arguments[0].is_affine()):
        return False
    # Part of a large variable would need selection matrices in P.
    return not any(
        type(node) in (index, special_index)
        and node.args[0].size > max(node.size, MAX_ENTRY_COUNT)
        and not node.is_constant()
        for node in iterate_nodes(conjugate.arguments)
    )


def _is_mixing(z: cp.Expression) -> bool:
    """Return whether an entry of `z` combines several entries of the variables."""
    coefficients = compute_coefficients(z, LinearForm.from_leaf(cp.Variable(z.shape)))
    terms = [term for form in coefficients.values() for term in form.terms]
    operators = [operator for term in terms for operator in term.path.get_operators()]
    return len(terms) > 1 or any(operator.constant is not None for operator in operators)


def _select_method(block: Block) -> Method | None:
    """Return how to invert P, which the DCP rules make semidefinite, or None to keep its atoms."""
    if is_divisor(block):
        return "divide"
    if block.size > MAX_DENSE_CONSTANT_ORDER:
        return None
    P = build_matrix_form(block._replace(is_numeric=False), block.diagonal, block.matrix)
    leaves = [node for node in iterate_nodes([build_expression(P)]) if not node.args]
    is_constant = not any(isinstance(leaf, cp.Variable) for leaf in leaves)
    has_sparse_data = any(type(leaf) is cp.Constant and is_sparse(leaf.value) for leaf in leaves)
    if block.size > MAX_ORDER and (has_sparse_data or not is_constant):
        return None
    if is_constant:
        return "constant inverse" if is_invertible_constant(P) else None
    constant = LinearForm(tuple(term for term in P.terms if term.path.leaf is ONE), P.shape)
    return "inverse" if is_definite(constant) or all(map(_is_definite_term, P.terms)) else None


def _has_cancellation(
    constant: LinearForm, blocks: Sequence[Block], fill: float, limit: float
) -> bool:
    """Return whether r − ¼qᵀP⁻¹q is below r/`limit` when every multiplier equals `fill`.

    A solver's error is relative to r, so data far from the origin must keep their atoms.
    """
    r = _evaluate_filled(build_expression(constant), fill)
    if abs(r) <= limit:  # solvers' tolerances are absolute below 1
        return False
    minima = [complete_square(b, method).minimum for b in blocks if (method := _select_method(b))]
    return not abs(r) <= limit * abs(r + sum(_evaluate_filled(each, fill) for each in minima))


def _evaluate_filled(expression: cp.Expression, fill: float) -> float:
    """Return the value with every variable equal to `fill`, or NaN if a Parameter has none."""
    if any(get_stored_value(parameter) is None for parameter in expression.parameters()):
        return np.nan
    point = Evaluator().fill_values(dict.fromkeys(get_variables([expression]), fill))
    return point.evaluate(expression).item()


def _is_definite_term(term: Term) -> bool:
    """Return whether `term` is Diag(λ), or a scalar variable times a definite matrix."""
    if term.scalars or not term.path.last:
        return False
    operator, operand = term.path.last
    if operator.kind == "diagonal":
        return term.number > 0 and operand.last is None
    if operator.kind != "multiply" or operand.shape != ():
        return False
    return is_definite(LinearForm.from_leaf(operator.constant).scale(term.number))


def _remove_leaves(form: LinearForm, leaves: set[int]) -> LinearForm:
    return LinearForm(tuple(t for t in form.terms if id(t.path.leaf) not in leaves), form.shape)


def _apply_completions(dual: SymbolicDual, completions: Sequence[_Completion]) -> SymbolicDual:
    """Replace the completed atoms' variables, terms and stationarity equations."""
    removed = {id(u) for each in completions for c in each.conjugates for u in c.variables}
    minimized = {x for each in completions for x in each.variables}

    def is_kept(part: Relation | ObjectiveTerm) -> bool:
        return removed.isdisjoint(id(term.path.leaf) for term in part.forms[0].terms)

    constants = [each.constant for each in completions]
    return dual._replace(
        linear_objective=LinearForm.sum(
            [_remove_leaves(dual.linear_objective, removed), *constants]
        ),
        objective_terms=[
            *filter(is_kept, dual.objective_terms),
            *(minimizer.objective_term for each in completions for minimizer in each.minimizers),
        ],
        equations=[
            *(equation for equation in dual.equations if equation.source not in minimized),
            *(equation for each in completions for equation in each.equations),
        ],
        domains=[*filter(is_kept, dual.domains)],
    )
