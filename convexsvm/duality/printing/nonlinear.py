"""Printing rules for norms, powers, quadratic forms and entropies."""

import math
from fractions import Fraction

import cvxpy as cp
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.geo_mean import GeoMean
from cvxpy.atoms.matrix_frac import MatrixFrac
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm

from convexsvm.duality.expressions.atoms import PseudoMatrixFrac
from convexsvm.duality.expressions.axes import is_single_entry_extremum
from convexsvm.duality.expressions.cvxpy_internals import get_geo_mean_weights
from convexsvm.duality.expressions.trees import get_literal, is_transpose
from convexsvm.duality.printing import styles
from convexsvm.duality.printing.affine import render_factors
from convexsvm.duality.printing.fragments import Fragment, Precedence, remove_breaks
from convexsvm.duality.printing.printer import Printer, render_node

_MAX_EXPONENT_DENOMINATOR = 100
_SUPERSCRIPTS: dict[float | None, str] = dict(enumerate("³⁴⁵⁶⁷⁸⁹", start=3))


@render_node.register
def _render_sum_of_squares(node: cp.quad_over_lin, printer: Printer) -> Fragment:
    x, denominator = node.args
    base = printer.render(x)
    if node.size == 1 and x.size > 1:
        base = printer.render_norm(base, "" if x.is_vector() else "F")
    squares = printer.render_superscript("square", base)
    if node.size > 1:
        squares = printer.render_axis_call(node, "sum", squares)
    if get_literal(denominator) == 1:
        return squares
    return printer.render_quotient(squares, printer.render(denominator))


@render_node.register
def _render_quadratic_form(node: QuadForm, printer: Printer) -> Fragment:
    x, P = map(printer.render, node.args)
    argument = node.args[0]
    if type(argument) is MulExpression and is_transpose(argument.args[0]) and argument.ndim == 1:
        # (Aᵀλ)ᵀP(Aᵀλ) prints as λᵀAPAᵀλ.
        transposed, vector = argument.args
        row = printer.render_inner_product(*map(printer.render, (vector, transposed.args[0])))
        return printer.render_product(printer.render_product(row, P), x)
    return printer.render_product(printer.render_inner_product(x, P), x)


@render_node.register
def _render_matrix_fraction(node: MatrixFrac, printer: Printer) -> Fragment:
    x, P = map(printer.render, node.args)
    if not isinstance(node, PseudoMatrixFrac):
        inverse = printer.render_superscript("inverse", P)
    elif printer.style == "ascii":
        inverse = printer.render_call("pinv", P)
    else:
        inverse = printer.render_superscript("pseudo-inverse", P)
    product = printer.render_product(printer.render_inner_product(x, inverse), x)
    return product if node.args[0].is_vector() else printer.render_call("tr", product)


@render_node.register
def _render_norm(node: Pnorm | cp.norm1 | cp.norm_inf, printer: Printer) -> Fragment:
    (x,) = node.args
    if isinstance(x, cp.reshape) and node.size == 1:
        x = x.args[0]
    if isinstance(node, Pnorm):
        order = styles.format_number(float(node.p), printer.style)
    else:
        order = "1" if isinstance(node, cp.norm1) else printer.format_template("infinity")
    operand = printer.render(x)
    if node.size > 1:
        return printer.render_axis_call(node, "norm", operand, Fragment(order))
    if x.is_vector():
        return printer.render_norm(operand, order)
    if order == "2":
        return printer.render_norm(operand, "F")
    return printer.render_norm(printer.render_call("vec", operand), order)


@render_node.register
def _render_matrix_norm(node: cp.sigma_max | cp.normNuc, printer: Printer) -> Fragment:
    order = "2" if isinstance(node, cp.sigma_max) else printer.format_template("asterisk")
    return printer.render_norm(printer.render(node.args[0]), order)


@render_node.register
def _render_absolute_value(node: cp.abs, printer: Printer) -> Fragment:
    return printer.render_delimited("abs", printer.render(node.args[0]).text)


@render_node.register
def _render_power(node: Power, printer: Printer) -> Fragment:
    base, exponent = printer.render(node.args[0]), get_literal(node.p)
    if exponent == 2:
        return printer.render_superscript("square", base)
    if exponent in _SUPERSCRIPTS and printer.style == "unicode":
        base = printer.bracket_signed(base)
        return Fragment(
            base.text + _SUPERSCRIPTS[exponent], Precedence.POWER, False, base.separate_left
        )
    if exponent == -1:
        return printer.render_quotient(printer.render_number(1), base)
    if exponent == 0.5:
        return _render_square_root(base, printer)
    power = printer.format_signed(printer.render_compact(node.p))
    fraction = Fraction(exponent or 0).limit_denominator(_MAX_EXPONENT_DENOMINATOR)
    # An exponent such as 4/3 has no exact decimal form.
    if exponent and exponent != round(exponent, 3) and math.isclose(fraction, exponent):
        power = str(fraction).replace("-", printer.format_template("minus"))
        power = power if printer.style == "latex" else f"({power})"
    return printer.render_superscript("power", base, power)


def _render_square_root(radicand: Fragment, printer: Printer) -> Fragment:
    if printer.style == "ascii":
        return printer.render_call("sqrt", radicand)
    if printer.style == "latex":
        text = rf"\sqrt{{{remove_breaks(printer.format_signed(radicand))}}}"
    else:
        text = "√" + printer.bracket_signed(radicand).text
    return Fragment(text, Precedence.POWER, separate_left=True)


@render_node.register
def _render_geometric_mean(node: GeoMean, printer: Printer) -> Fragment:
    (stack,) = node.args
    is_pair = isinstance(stack, Hstack | Vstack) and len(stack.args) == stack.shape[0] == 2
    if (
        is_pair
        and node.size == stack.size // 2
        and get_geo_mean_weights(node) is None
        and node.axis in (None, 0)
    ):
        return _render_square_root(printer.render(cp.multiply(*stack.args)), printer)
    arguments = [printer.render(node.args[0])]
    if (weights := get_geo_mean_weights(node)) is not None:
        arguments.append(printer.render(cp.Constant(weights.astype(float))))
    return printer.render_axis_call(node, "geo_mean", *arguments)


@render_node.register
def _render_perspective(node: PerspectiveAtom, printer: Printer) -> Fragment:
    return printer.render_call("perspective", printer.render(node.f), printer.render(node.args[0]))


@render_node.register
def _render_maximum(node: cp.maximum, printer: Printer) -> Fragment:
    items = printer.render_items(node.args)
    if len(items) == 2 and items[1].text == "0":
        return printer.render_delimited("positive part", printer.format_signed(items[0]))
    return printer.render_call("max", *items)


@render_node.register
def _render_extremum(node: cp.max | cp.min, printer: Printer) -> Fragment:
    operand = printer.render(node.args[0])
    if is_single_entry_extremum(node):
        return operand
    return printer.render_axis_call(node, type(node).__name__, operand)


@render_node.register
def _render_log_one_plus(node: cp.logistic | cp.log1p, printer: Printer) -> Fragment:
    term = printer.render(node.args[0])
    if isinstance(node, cp.logistic):
        term = printer.render_call("exp", term)
    return printer.render_call("log", printer.render_sum([printer.render_number(1), term]))


@render_factors.register
def _render_entropy_factors(
    node: cp.entr | cp.rel_entr, printer: Printer
) -> tuple[Fragment, Fragment]:
    x = printer.render(cp.broadcast_to(node.args[0], node.shape) if node.shape else node.args[0])
    if isinstance(node, cp.entr):
        return -x, printer.render_call("log", x)
    ratio = printer.render_quotient(*map(printer.render_compact, node.args))
    return x, printer.render_call("log", ratio)


@render_node.register
def _render_entropy(node: cp.entr | cp.rel_entr, printer: Printer) -> Fragment:
    multiply = printer.render_product if node.size == 1 else printer.render_elementwise_product
    return multiply(*_render_entropy_factors(node, printer))
