"""The tree walk. Rules register with `render_node`; an atom without one prints as a call."""

from collections.abc import Sequence
from functools import singledispatch

import cvxpy as cp
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression

from convexsvm._utils.arrays import to_dense
from convexsvm.duality.expressions.trees import get_literal
from convexsvm.duality.printing import styles
from convexsvm.duality.printing.fragments import Fragment
from convexsvm.duality.printing.renderer import Renderer
from convexsvm.duality.printing.symbols import SymbolTable

MAX_ITEMS = 12  # a longer sum or list is abbreviated with an ellipsis
_LEADING_ITEMS = 3  # the items before that ellipsis

_FUNCTION_NAMES = {
    "Trace": "tr",
    "diag_vec": "Diag",
    "diag_mat": "diag",
    "maximum": "max",
    "minimum": "min",
    "HuberAtom": "huber",
    "HuberPerspectiveAtom": "huber",
    "SuppFuncAtom": "support",
    "log_det": "log det",
}
_ATOM_OPTIONS = ("k", "M")  # as in sum_largest(x, k) and huber(x, M)


class Printer(Renderer):
    """Renders cvxpy expressions, with the leaf names of `symbols`."""

    def __init__(self, symbols: SymbolTable, style: str) -> None:
        super().__init__(style)
        self.symbols = symbols

    def render(self, node: cp.Expression) -> Fragment:
        return render_node(node, self)

    def render_compact(self, node: cp.Expression) -> Fragment:
        """Render a broadcast scalar as the scalar alone, where the context implies the shape."""
        node = strip_broadcast(node)
        if isinstance(node, NegExpression):
            return -self.render_compact(node.args[0])
        if self.symbols.is_inline(node) and self._is_uniform(node):
            return self.render_number(to_dense(node.value).flat[0])
        return self.render(node)

    def render_items(
        self, nodes: Sequence[cp.Expression], show_shapes: bool = False
    ) -> list[Fragment]:
        """Render the items of a sum or list, abbreviated beyond `MAX_ITEMS`.

        Broadcast scalars show their shape if `show_shapes` is set, or if no other item does.
        """
        is_abbreviated = len(nodes) > MAX_ITEMS
        if is_abbreviated:
            nodes = [*nodes[:_LEADING_ITEMS], nodes[-1]]
        show_shapes = show_shapes or all(map(self._is_uniform, nodes))
        items = list(map(self.render if show_shapes else self.render_compact, nodes))
        if is_abbreviated:
            items.insert(_LEADING_ITEMS, Fragment(self.format_template("ellipsis")))
        return items

    def render_axis_call(self, node: cp.Expression, name: str, *arguments: Fragment) -> Fragment:
        """Render a call, with the atom's axis if its argument has more than one."""
        axis = getattr(node, "axis", None)
        if axis is not None and node.args[0].ndim > 1:
            arguments += (Fragment(f"{styles.format_text('axis', self.style)}={axis}"),)
        return self.render_call(name, *arguments)

    def _is_uniform(self, node: cp.Expression) -> bool:
        """Return whether `node` prints as the same value in every entry."""
        node = strip_broadcast(node)
        if isinstance(node, NegExpression):
            return self._is_uniform(node.args[0])
        if node.size == 1:
            return True
        return self.symbols.is_inline(node) and len(set(to_dense(node.value).flat)) == 1


@singledispatch
def render_node(node: cp.Expression, printer: Printer) -> Fragment:
    """Render `node` by the rule for its type. The default is a function call."""
    options = [cp.Expression.cast(getattr(node, name, 0)) for name in _ATOM_OPTIONS]
    arguments = printer.render_items(node.args)
    arguments += [printer.render_compact(option) for option in options if get_literal(option) != 0]
    name = type(node).__name__
    return printer.render_axis_call(node, _FUNCTION_NAMES.get(name, name), *arguments)


def strip_broadcast(node: cp.Expression) -> cp.Expression:
    """Return the scalar that `node` broadcasts, or else `node`."""
    inner = node
    while isinstance(inner, Promote | cp.broadcast_to):
        inner = inner.args[0]
    return inner if inner.size == 1 else node
