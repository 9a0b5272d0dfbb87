"""Index notation: rewrite a cvxpy tree with entries and sums, for the same printer to render.

`select(node, key)` returns an expression for `node[key]`, with the subscripts pushed down to the
leaves. Each rule decides whether to open a contraction as a Σ by asking `should_expand`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import singledispatchmethod

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.index import index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.axis_atom import AxisAtom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from cvxpy.expressions.leaf import Leaf
from numpy.lib.array_utils import normalize_axis_tuple

from convexsvm.duality.expressions.axes import get_operand
from convexsvm.duality.expressions.trees import (
    Shape,
    get_literal,
    is_symmetric,
    iterate_nodes,
)
from convexsvm.duality.printing.aliases import get_key
from convexsvm.duality.printing.indices import (
    FULL,
    Domain,
    Entry,
    Index,
    Key,
    Node,
    Operator,
    Range,
    Reduction,
    Subscript,
    create_key,
    is_complete,
    iterate_index_uses,
    replace_arguments,
    substitute_indices,
)
from convexsvm.duality.printing.products import build_sum, multiply_factors, split_factors
from convexsvm.duality.printing.symbols import SymbolTable

type LeafAxis = tuple[int, int]  # the id of a leaf, and one of its axes

ELEMENTWISE_CONSTRAINTS = (Equality, Inequality, NonNeg, NonPos, Zero)
_FIRST = Subscript()


class IndexNotation:
    """Rewrites expressions, expanding the axes whose leaf axes satisfy `should_expand`.

    Without `expand_matrix_products`, a product with a matrix stays whole, as in (Aᵀν)ᵢ.
    """

    def __init__(
        self,
        symbols: SymbolTable,
        should_expand: Callable[[set[LeafAxis]], bool],
        expand_matrix_products: bool = True,
    ) -> None:
        self._symbols = symbols
        self._should_expand = should_expand
        self._expand_matrix_products = expand_matrix_products

    def expand_row(self, parts: Sequence[Node]) -> tuple[list[Node], list[Range]]:
        """Return one entry of a row of elementwise parts, and the ranges of its free indices."""
        first = next((x for x in parts if not _is_constant_expression(x)), parts[0])
        shape = first.shape if _is_elementwise(first) else ()
        operands = first.args if isinstance(first, cp.Constraint) else [first]
        ranges, key = self._create_axis_ranges([x for x in operands if x.shape == shape], shape)
        selected = []
        for part in parts:
            part_key = key if ranges and part.shape == shape and _is_elementwise(part) else None
            if isinstance(part, cp.Constraint):
                arguments = [self._select_broadcast(x, part_key) for x in part.args]
                selected.append(replace_arguments(part, arguments))
            else:
                selected.append(self._select_broadcast(part, part_key))
        return selected, ranges

    def expand(self, node: cp.Expression) -> cp.Expression:
        """Return `node` with its inner contractions written as sums."""
        return self.select(node, (FULL,) * node.ndim)

    def select(self, node: cp.Expression, key: Key) -> cp.Expression:
        """Return `node[key]`, where each item of `key` is a Subscript or FULL."""
        shape = _get_selected_shape(node.shape, key)
        result = self._select(node, key)
        if result is None:
            result = replace_arguments(node, [self.expand(x) for x in node.args])
            return result if shape == node.shape else Entry(result, key)
        if result.size == np.prod(shape) and result.shape != shape:
            return cp.reshape(result, shape, order="F")
        return result if result.shape == shape else cp.broadcast_to(result, shape)

    def _select_broadcast(self, node: cp.Expression, key: Key | None) -> cp.Expression:
        """Select from `node` as if it were broadcast to an array with the axes of `key`."""
        if key is None:
            return self.expand(node)
        key = (_FIRST,) * node.ndim + key  # cvxpy adds arrays of shape () and (1,) as they are
        parts = zip(key[len(key) - node.ndim :], node.shape, strict=True)
        return self.select(node, tuple(_FIRST if n == 1 and p != FULL else p for p, n in parts))

    def _is_expanded(self, nodes_and_axes: Iterable[tuple[cp.Expression, int]]) -> bool:
        leaf_axes = [find_leaf_axes(node, axis, self._symbols) for node, axis in nodes_and_axes]
        return self._should_expand(set().union(*leaf_axes))

    def _create_axis_ranges(
        self, operands: Sequence[cp.Expression], shape: Shape
    ) -> tuple[list[Range], Key]:
        """Return a range for each expanded axis of `operands`, and the key that selects them."""
        ranges = []
        key: list[Subscript | slice] = []
        for axis, length in enumerate(shape):
            if length > 1 and self._is_expanded((x, axis) for x in operands):
                ranges.append(Range.from_length(length))
                key.append(ranges[-1].subscript)
            else:
                key.append(_FIRST if length == 1 else FULL)
        return ranges, tuple(key)

    @singledispatchmethod
    def _select(self, node: cp.Expression, key: Key) -> cp.Expression | None:
        """Return `node[key]` up to broadcasting, or None if subscripts stay outside `node`."""
        return None

    @_select.register
    def _select_leaf(self, leaf: Leaf, key: Key) -> cp.Expression | None:
        if leaf.size == 1:
            return leaf
        is_uniform = self._symbols.is_inline(leaf) and np.all(leaf.value == leaf.value.flat[0])
        return cp.Constant(leaf.value.flat[0]) if is_uniform else None

    @_select.register
    def _select_entry(self, node: Entry, key: Key) -> cp.Expression | None:
        (array,) = node.args
        parts, merged = iter(key), []
        for part in node.key:
            if isinstance(part, slice) and isinstance(selected := next(parts), Subscript):
                start = part.start or _FIRST
                part = Subscript(start.terms + selected.terms, start.offset + selected.offset)
            merged.append(part)
        if all(isinstance(part, Subscript) or part == FULL for part in merged):
            return self.select(array, tuple(merged))
        return Entry(self.expand(array), tuple(merged), _get_selected_shape(node.shape, key))

    @_select.register
    def _select_index(self, node: index, key: Key) -> cp.Expression | None:
        own_key = get_key(node)
        if own_key is None or node.shape == _get_selected_shape(node.shape, key):
            return None
        return self._select_entry(Entry(node.args[0], own_key, node.shape), key)

    @_select.register
    def _select_reduction(self, node: Reduction, key: Key) -> cp.Expression | None:
        (body,) = node.args
        if node.operator == "stack":
            if not isinstance(position := key[0], Subscript):
                is_whole = isinstance(body, Entry) and body.args[0].shape == node.shape
                return body.args[0] if is_whole and is_complete(node.index_domain, [body]) else None
            return self.expand(substitute_indices(body, {node.index_domain.indices[0]: position}))
        return _reduce(node.operator, [node.index_domain], self.select(body, key))

    @_select.register
    def _select_elementwise(
        self, node: Elementwise | AddExpression | DivExpression | NegExpression, key: Key
    ) -> cp.Expression:
        arguments = [self._select_broadcast(x, key) for x in node.args]
        if isinstance(node, NegExpression):
            return multiply_factors(*arguments, number=-1.0)
        if isinstance(node, Power) and get_literal(node.p) == 2:
            # norm(z) ** 2 is the sum of squares of z.
            norm = node.args[0]
            if isinstance(norm, Pnorm) and norm.p == 2 and norm.shape == ():
                return self.expand(cp.sum_squares(get_operand(norm)))
        if node.shape == _get_selected_shape(node.shape, key):
            return replace_arguments(node, arguments)
        return node.copy(arguments)

    @_select.register
    def _select_elementwise_product(self, node: cp.multiply, key: Key) -> cp.Expression:
        return multiply_factors(*(self._select_broadcast(x, key) for x in node.args))

    @_select.register
    def _select_broadcast_atom(
        self, node: Promote | cp.broadcast_to | Wrap | cp.conj | cp.real, key: Key
    ) -> cp.Expression:
        (x,) = node.args
        return self.expand(x) if x.size == 1 else self._select_broadcast(x, key)

    @_select.register
    def _select_transpose(self, node: cp.transpose, key: Key) -> cp.Expression | None:
        if key.count(FULL) > 1:
            return None
        axes = np.argsort(np.mod(node.axes, node.ndim)) if node.axes else range(node.ndim)[::-1]
        return self.select(node.args[0], tuple(key[axis] for axis in axes))

    @_select.register
    def _select_reshape(self, node: cp.reshape, key: Key) -> cp.Expression | None:
        (x,) = node.args
        if [n for n in x.shape if n > 1] != [n for n in node.shape if n > 1]:
            return None
        parts = (part for part, length in zip(key, node.shape, strict=True) if length > 1)
        return self.select(x, tuple(next(parts) if length > 1 else _FIRST for length in x.shape))

    @_select.register
    def _select_diagonal(self, node: diag_mat, key: Key) -> cp.Expression | None:
        is_main_diagonal = node.k == 0 and node.ndim == 1 and key != (FULL,)
        return self.select(node.args[0], key * 2) if is_main_diagonal else None

    @_select.register
    def _select_trace(self, node: Trace, key: Key) -> cp.Expression | None:
        (X,) = node.args
        if X.ndim > 2 or not self._is_expanded([(X, 0), (X, 1)]):
            return None
        i = Range.from_length(X.shape[0])
        return build_sum(i, self.select(X, (i.subscript, i.subscript)))

    @_select.register
    def _select_matrix_product(self, node: MulExpression, key: Key) -> cp.Expression | None:
        left, right = node.args
        if max(left.ndim, right.ndim) > (2 if self._expand_matrix_products else 1):
            return None
        row, column = key[: left.ndim - 1], key[left.ndim - 1 :]
        if isinstance(right, diag_vec) and right.k == 0 and column != (FULL,):
            return multiply_factors(self.select(left, key), self.select(right.args[0], column))
        if isinstance(left, diag_vec) and left.k == 0 and row != (FULL,):
            return multiply_factors(self.select(left.args[0], row), self.select(right, key))
        length, is_matrix = right.shape[0], key.count(FULL) == 2
        if length == 1 and not is_matrix:
            operands = self.select(left, (*row, _FIRST)), self.select(right, (_FIRST, *column))
            return multiply_factors(*operands)
        # Of products of two matrices, only A·Diag(x)·B reads better as a sum of outer products.
        has_diagonal = any(isinstance(x, diag_vec) for x in (*left.args, *right.args))
        if (has_diagonal or node.ndim < 2) and self._is_expanded([(left, -1), (right, 0)]):
            k = Range.from_length(length)
            left = self.select(left, (*row, k.subscript))
            right = self.select(right, (k.subscript, *column))
            if is_matrix:
                return build_sum(k, _multiply_vectors(left, right, cp.outer))
            return build_sum(k, multiply_factors(left, right))
        if FULL in key and len(set(map(type, key))) == 1:
            return None
        first, second = self.select(left, (*row, FULL)), self.select(right, (FULL, *column))
        if left.ndim == 2 and not left.args and self._symbols.get_name(left) == "X":
            first, second = (second, first) if not key.count(FULL) else (first, second)  # wᵀxᵢ
        return _multiply_vectors(first, second, MulExpression)

    @_select.register
    def _select_quadratic_form(self, node: QuadForm, key: Key) -> cp.Expression | None:
        x, P = node.args
        is_vector = x.ndim == 1 and x.size > 1
        if not (
            is_vector
            and self._expand_matrix_products
            and self._is_expanded([(x, 0), (P, 0), (P, 1)])
        ):
            return None
        i, j = Range.from_length(x.size), Range.from_length(x.size)
        entries = self.select(x, (i.subscript,)), self.select(x, (j.subscript,))
        term = multiply_factors(*entries, self.select(P, (i.subscript, j.subscript)))
        return _build_double_sum(i, j, term)

    @_select.register
    def _select_axis_atom(self, node: AxisAtom, key: Key) -> cp.Expression | None:
        x = get_operand(node)
        if isinstance(node, cp.cumsum) and x.ndim == 1 and isinstance(last := key[0], Subscript):
            j = Range(Index(), _FIRST, last)
            return build_sum(j, self.select(x, (j.subscript,)))
        if (type(node) not in _REDUCTIONS and not isinstance(node, Pnorm)) or x.ndim == 0:
            return None
        axes = range(x.ndim) if node.axis is None else normalize_axis_tuple(node.axis, x.ndim)
        parts = iter(p for axis, p in enumerate(key) if not (node.keepdims and axis in axes))
        outer_key = tuple(FULL if axis in axes else next(parts) for axis in range(x.ndim))
        ranges, inner_key = [], list(outer_key)
        for axis in axes:
            if x.shape[axis] == 1:
                inner_key[axis] = _FIRST
            elif self._is_expanded([(x, axis)]) and getattr(node, "p", 2) == 2:
                ranges.append(Range.from_length(x.shape[axis]))
                inner_key[axis] = ranges[-1].subscript
        is_scalar = outer_key.count(FULL) == len(axes)
        is_partial = any(inner_key[axis] == FULL for axis in axes)
        if is_partial and not is_scalar:
            return None
        if is_partial and not (ranges and isinstance(node, Sum | cp.quad_over_lin | cp.norm1)):
            return self._apply_to_slice(node, self.select(x, outer_key))
        operand = self.select(x, tuple(inner_key))
        if is_partial:
            return _reduce("sum", ranges, self._apply_to_slice(node, operand))
        if isinstance(node, Pnorm):
            return cp.sqrt(_reduce("sum", ranges, cp.square(operand))) if node.p == 2 else None
        operator, apply_inner, apply_outer = _REDUCTIONS[type(node)]
        result = apply_outer(_reduce(operator, ranges, apply_inner(operand)))
        return self._divide(result, node) if isinstance(node, cp.quad_over_lin) else result

    def _apply_to_slice(self, node: AxisAtom, operand: cp.Expression) -> cp.Expression:
        """Return the atom's reduction of all entries of `operand`."""
        if isinstance(node, Pnorm):
            return cp.pnorm(operand, node.original_p)
        if not isinstance(node, cp.quad_over_lin):
            return type(node)(operand)
        return self._divide(self._build_squared_norm(operand), node)

    def _divide(self, numerator: cp.Expression, node: cp.quad_over_lin) -> cp.Expression:
        denominator = node.args[1]
        return numerator if get_literal(denominator) == 1 else numerator / self.expand(denominator)

    def _build_squared_norm(self, operand: cp.Expression) -> cp.Expression:
        """Return ‖operand‖², with ‖Σᵢ αᵢyᵢxᵢ‖² multiplied out as ΣᵢΣⱼ αᵢαⱼyᵢyⱼxᵢᵀxⱼ."""
        number, factors = split_factors(operand)
        total = factors[0] if len(factors) == 1 else operand
        if not (isinstance(total, Reduction) and total.operator == "sum" and operand.ndim == 1):
            return cp.sum_squares(operand)
        i, (term,) = total.index_domain, total.args
        if not (isinstance(i, Range) and self._should_expand({SQUARE})):
            return cp.sum_squares(operand)
        # In a problem written in loops, a plain combination Σᵢ λᵢxᵢ keeps its norm.
        is_plain_combination = len(split_factors(term)[1]) < 3 and not self._expand_matrix_products
        if is_plain_combination or any(isinstance(x, Reduction) for x in iterate_nodes([term])):
            return cp.sum_squares(operand)
        j = Range(Index(), i.first, i.last, i.step)
        other_term = substitute_indices(term, {i.index: j.subscript})
        product = _multiply_vectors(term, other_term, MulExpression)
        return multiply_factors(_build_double_sum(i, j, product), number=number**2)


SQUARE: LeafAxis = (0, -1)  # stands for the second axis of a squared sum
STACK: LeafAxis = (0, -2)  # stands for the axis of a family of stacked scalars


def _return_unchanged(x: cp.Expression) -> cp.Expression:
    return x


type _Map = Callable[[cp.Expression], cp.Expression]

# Each atom as outer(reduction(inner(entry))).
_REDUCTIONS: dict[type, tuple[Operator, _Map, _Map]] = {
    Sum: ("sum", _return_unchanged, _return_unchanged),
    cp.norm1: ("sum", cp.abs, _return_unchanged),
    cp.quad_over_lin: ("sum", cp.square, _return_unchanged),
    cp.log_sum_exp: ("sum", cp.exp, cp.log),
    cp.norm_inf: ("max", cp.abs, _return_unchanged),
    cp.max: ("max", _return_unchanged, _return_unchanged),
    cp.min: ("min", _return_unchanged, _return_unchanged),
}


def _reduce(operator: Operator, domains: Sequence[Domain], body: cp.Expression) -> cp.Expression:
    for domain in reversed(domains):
        body = build_sum(domain, body) if operator == "sum" else Reduction(operator, domain, body)
    return body


def _build_double_sum(i: Range, j: Range, term: cp.Expression) -> cp.Expression:
    """Return ΣᵢΣⱼ term, with the factors that depend only on i left inside."""
    number, factors = split_factors(term)
    inner_sum = Reduction("sum", j, multiply_factors(*factors))
    return multiply_factors(Reduction("sum", i, inner_sum), number=number)


def _multiply_vectors(
    left: cp.Expression,
    right: cp.Expression,
    multiply: Callable[[cp.Expression, cp.Expression], cp.Expression],
) -> cp.Expression:
    """Return `multiply(left, right)`, with the scalar factors of both moved in front."""
    number, scalars, arrays = 1.0, [], []
    for operand in (left, right):
        factor, factors = split_factors(operand)
        own_arrays = [x for x in factors if x.shape != ()]
        if len(own_arrays) == 1 and own_arrays[0].shape == operand.shape:
            number *= factor
            scalars += [x for x in factors if x.shape == ()]
            operand = own_arrays[0]
        arrays.append(operand)
    return multiply_factors(*scalars, multiply(*arrays), number=number)


def _get_selected_shape(shape: Shape, key: Key) -> Shape:
    return tuple(length for length, part in zip(shape, key, strict=True) if part == FULL)


def _is_elementwise(part: Node) -> bool:
    return isinstance(part, (cp.Expression, *ELEMENTWISE_CONSTRAINTS))


def _is_constant_expression(part: Node) -> bool:
    return isinstance(part, cp.Expression) and part.is_constant()


def find_leaf_axes(node: cp.Expression, axis: int, symbols: SymbolTable) -> set[LeafAxis]:
    """Return the axes of the leaves that a subscript on `axis` of `node` reaches."""
    probe = Index()
    key = create_key(node.ndim, {axis % node.ndim: Subscript.from_index(probe)})
    selected = IndexNotation(symbols, lambda _: False).select(node, key)
    uses = iterate_index_uses([selected], probe)
    leaf_axes = {(id(array), own_axis) for array, own_axis, _ in uses}
    is_stack = isinstance(node, Reduction) and node.operator == "stack"
    return leaf_axes | {STACK} if is_stack else leaf_axes


def find_feature_axes(roots: Sequence[Node], symbols: SymbolTable) -> set[LeafAxis]:
    """Return the leaf axes that stay vectors in index notation, as w and xᵢ do in wᵀxᵢ.

    They are contracted with a data matrix, and no constraint or sum runs over them.
    """
    quadratic_forms = [node for node in iterate_nodes(roots) if isinstance(node, QuadForm)]
    contractions = []
    indexed: set[LeafAxis] = set()
    for node in iterate_nodes(roots):
        if isinstance(node, (Sum, cp.norm1, *ELEMENTWISE_CONSTRAINTS)):
            for x in node.args:
                indexed.update(*(find_leaf_axes(x, axis, symbols) for axis in range(x.ndim)))
        elif type(node) is MulExpression and {x.ndim for x in node.args} == {1, 2}:
            left, right = node.args
            matrix = left if left.ndim == 2 else right
            if matrix.is_constant() and not is_symmetric(matrix):
                leaf_axes = find_leaf_axes(left, -1, symbols) | find_leaf_axes(right, 0, symbols)
                contractions.append(leaf_axes)
    feature_axes = set().union(*(axes for axes in contractions if not axes & indexed))
    for x, P in (node.args for node in quadratic_forms):
        if x.ndim == 1 and find_leaf_axes(x, 0, symbols) & feature_axes:
            feature_axes |= find_leaf_axes(P, 0, symbols) | find_leaf_axes(P, 1, symbols)
    return feature_axes
