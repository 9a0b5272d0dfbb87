"""Quadratic atoms as products of two affine expressions, and their linear and constant terms."""

from collections import defaultdict
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import BinaryOperator, MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.quad_form import QuadForm

from convexsvm._utils.arrays import to_dense
from convexsvm.duality.dualization.adjoints import pull_back
from convexsvm.duality.dualization.axis_adjoints import broadcast_form
from convexsvm.duality.dualization.conjugates.quadratics import is_squared_norm
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.expressions.axes import get_operand
from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.trees import (
    ONE,
    add_expressions,
    flatten_expression,
    get_literal,
    is_affine_atom,
    is_symmetric,
    iterate_nodes,
    replace_nodes,
    unwrap_expression,
)

_PRODUCT_ATOMS = (BinaryOperator, cp.kron, cp.convolve, cp.conv)


class Product(NamedTuple):
    """⟨weight, left∘right⟩, or weight·leftᵀ·matrix·right for a symmetric `matrix`."""

    weight: LinearForm  # of the same shape as `left` and `right`
    left: cp.Expression
    right: cp.Expression
    matrix: cp.Expression | None = None

    @property
    def variables(self) -> list[cp.Variable]:
        return list(dict.fromkeys([*self.left.variables(), *self.right.variables()]))

    def apply_matrix(self, z: cp.Expression) -> cp.Expression:
        return z if self.matrix is None else self.matrix @ z


def get_product(atom: cp.Expression, weight: LinearForm) -> Product | None:
    """Return ⟨weight, atom⟩ as a product, or None unless it is quadratic in affine operands."""
    product = _match_product(atom, weight)
    if product is None or not (_is_affine(product.left) and _is_affine(product.right)):
        return None
    return product


def _match_product(atom: cp.Expression, weight: LinearForm) -> Product | None:
    z = atom.args[0]
    if is_squared_norm(atom):
        operand = get_operand(z)
        weight = weight.promote(operand.shape) if z.size == 1 else broadcast_form(z, weight)
        return Product(weight, operand, operand)
    if isinstance(atom, Power) and get_literal(atom.p) in (1, 2):
        return Product(weight, z, z if atom.p_used == 2 else cp.promote(ONE, z.shape))
    if isinstance(atom, cp.quad_over_lin) and atom.args[1].is_constant():
        return Product(broadcast_form(atom, weight).multiply(atom.args[1], -1), z, z)
    if isinstance(atom, QuadForm):
        P, z = unwrap_expression(atom.args[1]), flatten_expression(z)
        return Product(weight.promote(z.shape), z, z, P if is_symmetric(P) else 0.5 * (P + P.T))
    if isinstance(atom, cp.multiply):
        return _multiply_operands(weight, *atom.args)
    if type(atom) is not MulExpression or max(arg.ndim for arg in atom.args) > 2:
        return None
    left, right = atom.args
    if atom.size == 1:
        left, right = flatten_expression(left), flatten_expression(right)
        return _multiply_operands(weight.promote(left.shape), left, right)
    # Entry (i, j) of the product is the sum over k of left[i, k]·right[k, j].
    inner = right.shape[0]
    left = cp.reshape(left, (left.size // inner, inner, 1), order="C")
    right = cp.reshape(right, (1, inner, right.size // inner), order="C")
    total = cp.sum(cp.multiply(left, right), axis=1)
    weight = broadcast_form(total, weight.reshape(total.shape, "C"))
    return _multiply_operands(weight, left, right)


def _multiply_operands(weight: LinearForm, *operands: cp.Expression) -> Product:
    """Move the operands' constant scalar factors into the weight, and broadcast them to it."""
    factors = []
    for operand in operands:
        while isinstance(operand, cp.multiply) and operand.args[0].is_constant():
            if operand.args[0].shape != weight.shape:
                break
            weight, operand = weight.multiply(operand.args[0]), operand.args[1]
        is_full = operand.shape == weight.shape
        factors.append(operand if is_full else cp.broadcast_to(operand, weight.shape))
    return Product(weight, *factors)


def _is_affine(expression: cp.Expression) -> bool:
    """Return whether adjoints alone expand `expression`. cvxpy also calls x**1 affine."""
    return expression.is_affine() and all(
        not node.args or is_affine_atom(node) or node.is_constant()
        for node in iterate_nodes([expression])
    )


def compute_coefficients(z: cp.Expression, weight: LinearForm) -> dict[cp.Variable, LinearForm]:
    """Return the gradient of ⟨weight, z⟩ in each variable of an affine `z`."""
    forms = defaultdict(list)
    for node, form in pull_back(_restore_broadcasts(z), weight):
        if isinstance(node, cp.Variable):
            forms[node].append(form)
    return {x: LinearForm.sum(parts, x.shape) for x, parts in forms.items()}


def _restore_broadcasts(z: cp.Expression) -> cp.Expression:
    """Undo cvxpy's rewriting of a broadcast row or column as a product with a vector of ones."""
    replacements = {}
    for node in iterate_nodes([z]):
        if type(node) is MulExpression and node.ndim == 2 and node.args[0].shape[-1] == 1:
            ones, vector = node.args if node.args[0].is_constant() else node.args[::-1]
            if type(ones) is cp.Constant and np.all(to_dense(ones.value) == 1):
                replacements[id(node)] = cp.broadcast_to(vector, node.shape)
    return replace_nodes(z, replacements) if replacements else z


def expand_at_origin(
    atom: cp.Expression, weight: LinearForm, product: Product
) -> tuple[LinearForm, list[tuple[cp.Variable, LinearForm]]]:
    """Return the value of ⟨weight, atom⟩, which equals `product`, and its gradient, at x = 0."""
    left_offset = _get_offset(product.left)
    right_offset = left_offset if product.right is product.left else _get_offset(product.right)
    pairs = [(product.left, right_offset), (product.right, left_offset)]
    factor = 2 if product.left is product.right else 1
    gradient: list[tuple[cp.Expression, LinearForm]] = []
    for operand, offset in pairs[::factor]:
        if offset is not None:
            form = product.weight.multiply(product.apply_matrix(offset)).scale(factor)
            gradient += compute_coefficients(operand, form).items()
    if left_offset is None or right_offset is None:
        return LinearForm.sum([]), gradient
    if product.left is not product.right:
        return product.weight.multiply(left_offset).multiply(right_offset).sum_entries(), gradient
    # A square keeps its atom, so that it prints as ‖b‖² or bᵀPb.
    offset = left_offset.args[0] if isinstance(left_offset, NegExpression) else left_offset
    if product.matrix is not None:
        value = MulExpression(offset, product.matrix @ offset)
    else:
        value = replace_nodes(atom, {id(product.left): offset})
    return weight.multiply(_fold_literals(value)).sum_entries(), gradient


def _get_offset(z: cp.Expression) -> cp.Expression | None:
    """Return the constant term of an affine `z`, with its shape, or None if there is none."""
    if z.is_constant():
        return z
    offsets = [_get_offset(arg) for arg in z.args]
    pairs = list(zip(z.args, offsets, strict=True))
    if isinstance(z, AddExpression):
        terms = [offset for offset in offsets if offset is not None]
        if not terms:
            return None
        total = add_expressions(
            [t if t.shape == z.shape else cp.broadcast_to(t, z.shape) for t in terms]
        )
        return _fold_literals(total)
    is_stack = len(z.args) > 1 and not isinstance(z, _PRODUCT_ATOMS)
    if all(offset is None for arg, offset in pairs if is_stack or not arg.is_constant()):
        return None
    zeros_filled = [cp.Constant(np.zeros(arg.shape)) if b is None else b for arg, b in pairs]
    return _fold_literals(z.copy(zeros_filled))


def _fold_literals(constant: cp.Expression) -> cp.Expression:
    """Return a scalar that is built from unnamed scalar Constants as one number."""
    leaves = [node for node in iterate_nodes([constant]) if not node.args]
    is_literal = constant.shape == () and all(
        isinstance(leaf, cp.Constant) and leaf.size == 1 and get_given_name(leaf) is None
        for leaf in leaves
    )
    return cp.Constant(float(constant.value)) if is_literal else constant
