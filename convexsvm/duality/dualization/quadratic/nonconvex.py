"""The Lagrange dual of a quadratic problem that is not DCP. It is a semidefinite program."""

import math
from collections import defaultdict
from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power

from convexsvm.duality.dualization import operators
from convexsvm.duality.dualization.adjoints import WeightedExpressions
from convexsvm.duality.dualization.elimination import SymbolicDual
from convexsvm.duality.dualization.entries import MAX_ENTRY_COUNT, select_entry
from convexsvm.duality.dualization.lagrangian import Lagrangian
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.names import NameGenerator
from convexsvm.duality.dualization.quadratic.hessian import (
    Block,
    build_blocks,
    group_products,
)
from convexsvm.duality.dualization.quadratic.products import Product, expand_at_origin, get_product
from convexsvm.duality.dualization.quadratic.squares import (
    Minimizer,
    build_matrix_form,
    complete_square,
    is_divisor,
    is_invertible_constant,
    is_scalar,
)
from convexsvm.duality.dualization.relations import Relation, require_nonnegative, require_zero
from convexsvm.duality.dualization.signs import SignAnalysis
from convexsvm.duality.dualization.simplification import (
    apply_weight,
    build_expression,
)
from convexsvm.duality.dualization.validation import (
    create_non_quadratic_error,
    validate_matrix_order,
)
from convexsvm.duality.expressions.trees import reshape_expression


class QuadraticLagrangian(Lagrangian):
    """A Lagrangian that keeps its quadratic terms as products, whatever their curvature."""

    def __init__(self, names: NameGenerator, problem: cp.Problem) -> None:
        super().__init__(names)
        self._problem = problem
        self._products: list[Product] = []

    def _linearize_atom(self, atom: cp.Expression, weight: LinearForm) -> WeightedExpressions:
        product = get_product(atom, weight)
        if product is None:
            raise create_non_quadratic_error(self._problem, atom)
        if isinstance(atom, Power) and atom.p_used == 1:
            return [(product.left, weight)]
        self._products.append(product)
        constant, gradient = expand_at_origin(atom, weight, product)
        self._constants.append(constant)
        return [*gradient, *((x, LinearForm.sum([], x.shape)) for x in product.variables)]

    def minimize(self) -> tuple[SymbolicDual, list[Minimizer], dict[cp.Variable, LinearForm]]:
        """Return the dual, each block's minimizer, and the gradient 2Px + q in each variable."""
        dual = self.build_dual()
        gradients = {equation.source: equation.forms[0] for equation in dual.equations}
        blocks, quadratic_variables = [], set()
        for indices in group_products(self._products):
            products = [self._products[index] for index in indices]
            variables = sorted({x for each in products for x in each.variables}, key=lambda x: x.id)
            quadratic_variables.update(variables)
            own = {x: gradients[x] for x in variables}
            blocks += build_blocks(products, own)

        equations = [each for each in dual.equations if each.source not in quadratic_variables]
        domains, minimizers, signs = [], [], SignAnalysis(dual.domains)
        for block in blocks:
            if block.diagonal.terms or block.matrix.terms:
                minimizer, domain = _minimize_block(block, signs)
                minimizers.append(minimizer)
                domains += domain
            else:
                pairs = zip(block.gradients, block.entries, strict=True)
                equations += [require_zero(form, *entry) for form, entry in pairs]
        dual = dual._replace(
            objective_terms=[minimizer.objective_term for minimizer in minimizers],
            equations=equations,
            domains=[*domains, *dual.domains],
        )
        return dual, minimizers, _add_quadratic_gradients(gradients, minimizers)


def _minimize_block(block: Block, signs: SignAnalysis) -> tuple[Minimizer, list[Relation]]:
    """Return the block's minimizer, and the condition P ⪰ 0 unless it always holds."""
    diagonal = block.diagonal
    is_nonnegative = signs.is_nonnegative(diagonal)
    # cvxpy accepts a constant divisor only if it knows its sign.
    can_divide = is_divisor(block) and (is_nonnegative or not diagonal.is_constant)
    is_homogeneous = not any(form.terms for form in block.gradients)
    if can_divide or (is_homogeneous and not block.matrix.terms):
        condition = LinearForm(diagonal.terms, ()) if is_scalar(block) else diagonal
        domain = [] if is_nonnegative else [require_nonnegative(condition)]
        return complete_square(block, "divide"), domain
    validate_matrix_order(block.size)
    if is_invertible_constant(build_matrix_form(block, diagonal, block.matrix)):
        return complete_square(block, "constant inverse"), []

    def build_constraint(*forms: LinearForm) -> cp.Constraint:
        return cp.PSD(build_expression(build_matrix_form(block, *forms)))

    domain = [Relation("other", (diagonal, block.matrix), build_constraint)]
    return complete_square(block, "pseudo-inverse"), domain


def _add_quadratic_gradients(
    gradients: dict[cp.Variable, LinearForm], minimizers: Sequence[Minimizer]
) -> dict[cp.Variable, LinearForm]:
    """Return 2Px + q for each variable, given q."""
    parts: dict[cp.Variable, list[LinearForm]] = defaultdict(list)
    for minimizer in minimizers:
        for (x, index), form in zip(minimizer.entries, _split_product(minimizer), strict=True):
            if index is not None:
                flat_index = np.ravel_multi_index(index, x.shape, order="F")
                form = form.apply(operators.scatter((), x.shape, np.array([flat_index])))
            parts[x].append(form.scale(2))
    return {x: LinearForm.sum([*parts[x], q], x.shape) for x, q in gradients.items()}


def _split_product(minimizer: Minimizer) -> list[LinearForm]:
    """Return the rows of Px that belong to each of the minimizer's entries."""
    block, product = minimizer.block, minimizer.build_product()
    if len(block.entries) == 1:
        return [product]
    if block.is_numeric and block.size == len(block.entries) and block.size <= MAX_ENTRY_COUNT:
        rows = [
            [(x, select_entry(block.matrix, (i, j))) for j, x in enumerate(minimizer.point.args)]
            for i in range(block.size)
        ]
        return [
            LinearForm.sum(apply_weight(reshape_expression(x, ()), p) for x, p in row if p.terms)
            for row in rows
        ]
    expression, forms, start = build_expression(product), [], 0
    for form in block.gradients:
        stop = start + math.prod(form.shape)
        forms.append(LinearForm.from_leaf(reshape_expression(expression[start:stop], form.shape)))
        start = stop
    return forms
