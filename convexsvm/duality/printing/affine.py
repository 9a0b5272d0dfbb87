"""Printing rules for leaves, sums, products and other affine atoms."""

from dataclasses import replace
from functools import singledispatch

import cvxpy as cp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.expressions.leaf import Leaf

from convexsvm._utils.arrays import to_dense
from convexsvm.duality.expressions.trees import (
    Shape,
    get_literal,
    is_symmetric,
    is_transpose,
)
from convexsvm.duality.printing import styles
from convexsvm.duality.printing.fragments import Fragment, Precedence
from convexsvm.duality.printing.indices import MatrixFunction
from convexsvm.duality.printing.printer import Printer, render_node, strip_broadcast


@render_node.register
def _render_leaf(leaf: Leaf, printer: Printer) -> Fragment:
    if not printer.symbols.is_inline(leaf):
        name = printer.symbols.get_name(leaf)
        return printer.render_name(name, printer.symbols.is_verbatim(name))
    values = to_dense(leaf.value).ravel()
    if values.size > 1 and values.min() != values.max():
        return printer.render_list([printer.render_number(value) for value in values])
    return _render_uniform(printer.render_number(values[0]), leaf.shape, printer)


@render_node.register
def _render_matrix_function(node: MatrixFunction, printer: Printer) -> Fragment:
    operand = printer.render(node.args[0])
    if node.template_key == "sym":
        return printer.render_call("sym", operand)
    return printer.render_superscript(node.template_key, operand)


def _render_uniform(scalar: Fragment, shape: Shape, printer: Printer) -> Fragment:
    """Render an array whose entries all equal `scalar`, as a multiple of 1, 1ᵀ or 11ᵀ."""
    if scalar.text == "0" or all(length == 1 for length in shape):
        return scalar
    ones = printer.render_ones()
    if len(shape) == 2 and shape[1] > 1:
        row = printer.render_transpose(ones)
        ones = row if shape[0] == 1 else printer.render_product(ones, row)
    if scalar.text == "1":
        return -ones if scalar.is_negative else ones
    return printer.render_product(scalar, ones)


@render_node.register
def _render_broadcast(node: Promote | cp.broadcast_to, printer: Printer) -> Fragment:
    if strip_broadcast(node) is not node:
        return _render_uniform(printer.render_compact(node), node.shape, printer)
    (x,) = node.args
    operand = printer.render(x)
    if x.shape == node.shape:
        return operand
    if node.ndim > 2:
        return printer.render_call("broadcast", operand, *map(printer.render_number, node.shape))
    if x.shape == (node.shape[0], 1):
        return printer.render_product(operand, printer.render_transpose(printer.render_ones()))
    row = printer.render_transpose(operand) if x.ndim == 1 else operand
    return row if node.shape[0] == 1 else printer.render_product(printer.render_ones(), row)


@render_node.register
def _render_identity(node: Wrap | cp.conj | cp.real, printer: Printer) -> Fragment:
    return printer.render(node.args[0])


@render_node.register
def _render_negation(node: NegExpression, printer: Printer) -> Fragment:
    return -printer.render(node.args[0])


@render_node.register
def render_addition(node: AddExpression, printer: Printer, show_shapes: bool = False) -> Fragment:
    terms = []
    for term in node.args:
        # a − (b − c) reads better as a − b + c.
        subtrahend = term.args[0] if isinstance(term, NegExpression) else None
        if isinstance(subtrahend, AddExpression) and any(map(_is_negation, subtrahend.args)):
            terms += [-part for part in subtrahend.args]
        elif get_literal(strip_broadcast(term)) != 0:
            terms.append(term)
    return printer.render_sum(printer.render_items(terms, show_shapes))


def _is_negation(term: cp.Expression) -> bool:
    return isinstance(strip_broadcast(term), NegExpression)


@render_node.register
def _render_elementwise_product(node: cp.multiply, printer: Printer) -> Fragment:
    left, right = map(strip_broadcast, node.args)
    if get_literal(right) is not None or (right.size == 1 and left.size > 1):
        left, right = right, left
    if left.size > 1:
        return printer.render_elementwise_product(printer.render(left), printer.render(right))
    value = to_dense(left.value).item() if printer.symbols.is_inline(left) else None
    operand = printer.render(right)
    if value in (1, -1):
        return operand if value == 1 else -operand
    scalar = printer.render(left) if value is None else printer.render_number(value, True)
    is_associative = operand.precedence in (Precedence.ELEMENTWISE, Precedence.QUOTIENT)
    if scalar.precedence == Precedence.QUOTIENT or not is_associative:
        return printer.render_product(scalar, operand)
    # c(a∘b) = (ca)∘b and c(a/b) = (ca)/b, so the brackets are redundant.
    product = printer.render_product(scalar, replace(operand, precedence=Precedence.PRODUCT))
    return replace(product, precedence=operand.precedence)


@render_node.register
def _render_quotient(node: DivExpression, printer: Printer) -> Fragment:
    return printer.render_quotient(*map(printer.render_compact, node.args))


@render_node.register
def _render_matrix_product(node: MulExpression, printer: Printer) -> Fragment:
    left, right = node.args
    if left.size == right.size == 1:
        return _render_elementwise_product(node, printer)
    if left.ndim > 1:
        return printer.render_product(printer.render(left), printer.render(right))
    if right.ndim == 2:  # cvxpy's x @ A is a vector, and every vector prints as a column
        return printer.render_product(printer.render(right.T), printer.render(left))
    if type(left) is MulExpression and [arg.ndim for arg in left.args] == [1, 2]:
        row = printer.render_inner_product(*map(printer.render, left.args))
        return printer.render_product(row, printer.render(right))
    return printer.render_inner_product(printer.render(left), printer.render(right))


@render_node.register
def _render_kronecker_product(node: cp.kron, printer: Printer) -> Fragment:
    left, right = (printer.bracket_signed(printer.render(arg)).text for arg in node.args)
    return Fragment(printer.format_template("kron", left, right), Precedence.ELEMENTWISE)


@render_node.register
def _render_transpose(node: cp.transpose, printer: Printer) -> Fragment:
    (x,) = node.args
    if not is_transpose(node):
        return printer.render_call("transpose", printer.render(x), Fragment(str(node.axes)))
    if printer.symbols.is_inline(x):
        return printer.render(cp.Constant(x.value.T))
    if is_transpose(x):
        return printer.render(x.args[0])
    return printer.render_transpose(printer.render(x))


@render_node.register
def _render_reshape(node: cp.reshape, printer: Printer) -> Fragment:
    (x,) = node.args
    operand = printer.render(x)
    if node.size == 1 or x.shape == node.shape:
        return operand
    if x.is_vector() and node.is_vector():
        is_transposed = (x.shape[0] == 1) != (node.shape[0] == 1)
        return printer.render_transpose(operand) if is_transposed else operand
    if node.ndim == 1 and node.order == "F":
        return printer.render_call("vec", operand)
    options = [printer.render_number(length) for length in node.shape]
    if node.order != "F":
        options.append(Fragment(styles.format_text("by rows", printer.style)))
    return printer.render_call("reshape", operand, *options)


@render_node.register
def _render_sum_of_entries(node: Sum, printer: Printer) -> Fragment:
    (x,) = node.args
    if x.size == 1:
        return printer.render(x)
    if node.size > 1 or x.ndim > 2:
        return printer.render_axis_call(node, "sum", printer.render(x))
    if printer.symbols.is_inline(x):
        return printer.render_number(x.value.sum())
    factors = render_factors(x, printer)
    if factors is None:
        if printer.style == "ascii" or x.ndim == 2:
            return printer.render_call("sum", printer.render(x))
        return printer.render_inner_product(printer.render_ones(), printer.render(x))
    if x.ndim == 1:
        return printer.render_inner_product(*factors)
    return printer.render_call("tr", _render_trace_argument(x, *factors, printer))


@singledispatch
def render_factors(x: cp.Expression, printer: Printer) -> tuple[Fragment, Fragment] | None:
    """Render a and b if `x` is the elementwise product a∘b of two arrays."""
    if isinstance(x, cp.multiply) and all(strip_broadcast(a).shape == x.shape for a in x.args):
        return printer.render(x.args[0]), printer.render(x.args[1])
    return None


def _render_trace_argument(
    x: cp.Expression, left: Fragment, right: Fragment, printer: Printer
) -> Fragment:
    """Render the matrix whose trace is the sum of the entries of `x` = left∘right."""
    if isinstance(x, cp.multiply) and is_transpose(x.args[1]):
        return printer.render_product(left, printer.render(x.args[1].args[0]))
    if left.text == "I":
        return right
    if any(map(is_symmetric, x.args)):
        return printer.render_product(left, right)
    return printer.render_inner_product(left, right)
