"""Printing rules for indexing and stacking."""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.vstack import Vstack

from convexsvm.duality.expressions.trees import reshape_expression
from convexsvm.duality.printing import styles
from convexsvm.duality.printing.fragments import Fragment, Precedence
from convexsvm.duality.printing.printer import MAX_ITEMS, Printer, render_node


@render_node.register
def _render_index(node: index | special_index, printer: Printer) -> Fragment:
    (x,), subscripts = node.args, _format_key(node, printer)
    if type(x) is type(node) is index and x.ndim == x.args[0].ndim == len(subscripts) == 2:
        row_subscripts = _format_key(x, printer)
        if len(row_subscripts) == 1 and subscripts[0] == ":":  # Z[0:3][:, 3:4] is Z[0:3, 3:4]
            (x,), subscripts = x.args, [*row_subscripts, subscripts[1]]
    base = printer.bracket(printer.render(x), Precedence.ATOM)
    takes_subscript = not base.separate_right and (base.text.isalpha() or base.text.endswith(")"))
    if takes_subscript and printer.style != "ascii" and all(map(str.isdigit, subscripts)):
        text = styles.format_subscript(base.text, ",".join(subscripts), printer.style)
    else:
        text = f"{base.text}[{', '.join(subscripts)}]"
    return Fragment(text, Precedence.ATOM, base.is_negative, base.separate_left)


def _format_key(node: index | special_index, printer: Printer) -> list[str]:
    """Format the key as it was typed, one string per axis."""
    key = node.get_data()[-1]
    return [_format_subscript(part, printer) for part in (key if isinstance(key, tuple) else [key])]


def _format_subscript(key: object, printer: Printer) -> str:
    if isinstance(key, slice):
        bounds = ("" if bound is None else str(bound) for bound in (key.start, key.stop))
        return ":".join(bounds) + ("" if key.step in (None, 1) else f":{key.step}")
    if key is None or key is Ellipsis:
        return "..." if key else styles.format_text("None", printer.style)
    indices = np.asarray(key)
    if indices.dtype == bool and indices.ndim == 1:  # a mask would read as the indices 0 and 1
        indices = np.flatnonzero(indices)
    if indices.ndim == 1 and indices.size <= MAX_ITEMS:
        return printer.render_list([Fragment(str(entry)) for entry in indices]).text
    return printer.format_signed(printer.render(cp.Constant(indices.astype(float))))


def _is_row_of_scalars(node: cp.Expression) -> bool:
    return isinstance(node, Hstack) and len(node.args) == node.size


@render_node.register
def _render_stack(node: Hstack | Vstack | Concatenate, printer: Printer) -> Fragment:
    if isinstance(node, Vstack) and all(map(_is_row_of_scalars, node.args)):
        rows = [
            printer.render_list([*map(printer.render_compact, row.args)], ",", ("", ""))
            for row in node.args
        ]
        return printer.render_list(rows, ";", "[]")
    blocks = [
        reshape_expression(x, (1, x.size)) if isinstance(node, Vstack) and x.ndim == 1 else x
        for x in node.args
    ]
    items = printer.render_items(blocks, show_shapes=True)
    if node.ndim == 1:
        return printer.render_list(items)
    if node.ndim > 2:
        return printer.render_axis_call(node, type(node).__name__.lower(), *items)
    is_vertical = isinstance(node, Vstack) or getattr(node, "axis", 1) == 0
    return printer.render_list(items, ";" if is_vertical else ",", "[]")
