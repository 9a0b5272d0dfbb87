"""Replace leaves by the expressions that they print as, such as a constant by X[3] or Aᵀ."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.matrix_frac import MatrixFrac
from cvxpy.atoms.quad_form import QuadForm

from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.trees import (
    Shape,
    add_expressions,
    are_transposes,
    get_inverted_matrix,
    get_literal,
    get_original_bound,
    get_squared_matrix,
    get_summands,
    is_symmetric,
    is_transpose,
)
from convexsvm.duality.printing.indices import (
    FULL,
    Entry,
    Key,
    MatrixFunction,
    Node,
    Subscript,
    replace_arguments,
    transform_tree,
)
from convexsvm.duality.printing.printer import strip_broadcast
from convexsvm.duality.printing.products import split_factors
from convexsvm.duality.printing.scope import Scope, create_entry

_MIN_VARIABLE_COUNT = 5  # fewer similar variables were probably declared one by one


class Aliases:
    """A map from nodes, by identity, to equal expressions that read better."""

    def __init__(self) -> None:
        self._aliases: dict[int, tuple[cp.Expression, cp.Expression]] = {}
        self._unit_vectors: dict[int, cp.Parameter] = {}  # keyed by length
        self.has_numbered_names = False  # whether subscripts must match names such as x0

    def add(self, node: cp.Expression, alias: cp.Expression) -> None:
        self._aliases[id(node)] = node, alias  # holding the node keeps its id unique

    def get(self, node: cp.Expression) -> cp.Expression | None:
        entry = self._aliases.get(id(node))
        return None if entry is None else entry[1]

    def add_container_entries(self, scope: Scope) -> None:
        """Alias the members of the user's lists and dicts of variables, as x[i]."""
        for leaf, entry in scope.find_container_entries():
            if self.get(leaf) is None and get_given_name(leaf) is None:
                self.add(leaf, entry)

    def add_variable_families(self, leaves: Sequence[cp.Expression], scope: Scope) -> None:
        """Alias variables that were created in a loop: x0, x1, …, or many without any name."""
        groups: dict[tuple[str | None, Shape], dict[int, cp.Variable]] = defaultdict(dict)
        variables = [x for x in leaves if isinstance(x, cp.Variable) and self.get(x) is None]
        given_names = Counter(map(get_given_name, leaves))
        for x in sorted(variables, key=lambda x: x.id):
            name = get_given_name(x)
            match = re.fullmatch(r"([^\W\d]+?)_?(0|[1-9][0-9]{0,6})", name or "")
            if match and given_names[name] == 1 and match[1] not in given_names:
                groups[match[1], x.shape].setdefault(int(match[2]), x)
            elif scope.get_name(x) is None:
                groups[None, x.shape][len(groups[None, x.shape])] = x
        stems = Counter(stem for stem, _ in groups)
        for (stem, shape), group in groups.items():
            if len(group) < _MIN_VARIABLE_COUNT or (stem and stems[stem] > 1):
                continue
            self.has_numbered_names |= stem is not None
            # A loop variable that is left over names the last member of an unnamed family.
            last = max(group.values(), key=lambda x: x.id)
            later = [x for x in variables if x.id > last.id and x.shape == shape]
            if stem is None and len(later) == 1 and get_given_name(later[0]) is None:
                group[len(group)], stem = later[0], scope.get_name(later[0])
            array_shape = (max(group) + 1, *shape)
            array = cp.Variable(array_shape, name=stem)
            for position, x in group.items():
                self.add(x, create_entry(array, (position,)))

    def add_constants(self, leaves: Sequence[cp.Expression], scope: Scope) -> None:
        """Match the remaining unnamed constants with the user's arrays, or with a transpose."""
        matrices: dict[Hashable, cp.Constant] = {}
        for leaf in leaves:
            if not isinstance(leaf, cp.Constant) or leaf.size < 2 or self.get(leaf) is not None:
                continue
            if scope.get_name(leaf) is None and (alias := scope.match_constant(leaf)) is not None:
                self.add(leaf, alias)
            elif leaf.ndim == 2 and min(leaf.shape) > 1 and not sp.issparse(leaf.value):
                key = leaf.shape, leaf.value.flat[0], leaf.value.flat[-1]
                other = matrices.get((leaf.shape[::-1], *key[1:]))
                is_new = scope.get_name(leaf) is None and not is_symmetric(leaf)
                if is_new and other is not None and are_transposes(other, leaf):
                    self.add(leaf, other.T)
                else:
                    matrices.setdefault(key, leaf)

    def resolve(self, root: Node, for_families: bool = False) -> Node:
        """Apply the aliases under `root`.

        With `for_families`, also turn indexing into Entry nodes and stacked sums into plain sums.
        """
        scaled_ids: set[int] = set()  # products c·z, where c comes from an alias

        def substitute(node: Node) -> Node | None:
            if (alias := self.get(node)) is not None:
                if type(alias) is cp.multiply and _get_factor(alias) is not None:
                    scaled_ids.add(id(alias))
                return alias
            if node.args:
                summands = get_summands(node) if for_families else None
                return summands and self.resolve(add_expressions(summands), for_families)
            if for_families and (unit_vector := self._match_unit_vector(node)) is not None:
                return unit_vector
            return self._resolve_derived_leaf(node)

        def resolve_node(node: Node, arguments: list[cp.Expression]) -> Node:
            if not arguments:
                return node
            result = _abbreviate_symmetric_part(replace_arguments(node, arguments))
            if not scaled_ids.isdisjoint(map(id, arguments)):
                hoisted = _hoist_factor(result, scaled_ids)
                if hoisted is not result:
                    scaled_ids.add(id(hoisted))
                    return hoisted
            return _normalize_indexing(result) if for_families else result

        return transform_tree(root, resolve_node, substitute)

    def _match_unit_vector(self, leaf: Node) -> Entry | None:
        """Return the unit vector e_k of a dual as row k of an array, so that k can be an index."""
        position = _get_unit_position(leaf)
        if position is None:
            return None
        if leaf.size not in self._unit_vectors:
            self._unit_vectors[leaf.size] = cp.Parameter((leaf.size, leaf.size), name="e")
        return create_entry(self._unit_vectors[leaf.size], (position,))

    def _resolve_derived_leaf(self, leaf: cp.Expression) -> cp.Expression | None:
        """Return the expression in the primal's leaves for a leaf that dualization created."""
        if (bound := get_original_bound(leaf)) is not None:
            return self.resolve(bound)
        if (P := get_squared_matrix(leaf)) is not None:
            return MatrixFunction("matrix root", self.resolve(P), leaf.shape)
        if (P := get_inverted_matrix(leaf)) is not None:
            return MatrixFunction("inverse", self.resolve(P), leaf.shape)
        return None


def _get_unit_position(leaf: Node) -> int | None:
    match = isinstance(leaf, cp.Constant) and re.fullmatch("e_([0-9]+)", get_given_name(leaf) or "")
    is_unit = (
        match
        and leaf.ndim == 1
        and np.array_equal(leaf.value, np.eye(1, leaf.size, int(match[1]))[0])
    )
    return int(match[1]) if match and is_unit else None


def _abbreviate_symmetric_part(node: Node) -> Node:
    """Return sym(M) for ½(M + Mᵀ) where M is a sum, which would otherwise print twice."""
    if not (type(node) is cp.multiply and _get_factor(node) == 0.5):
        return node
    total = node.args[1]
    if not (isinstance(total, AddExpression) and is_transpose(total.args[-1])):
        return node
    (M,), terms = total.args[-1].args, [*map(id, total.args[:-1])]
    if not isinstance(M, AddExpression) or terms not in ([id(M)], [*map(id, M.args)]):
        return node
    return M if all(map(_is_diagonal_term, M.args)) else MatrixFunction("sym", M, M.shape)


def _is_diagonal_term(term: cp.Expression) -> bool:
    """Return whether `term` is a scalar times eₖeₖᵀ."""
    outer = next((x for x in split_factors(term)[1] if x.shape != ()), None)
    if outer is None or type(outer) is not MulExpression or outer.args[0].shape[-1] != 1:
        return False
    left, right = (x.args[0] if isinstance(x, cp.reshape) else x for x in outer.args)
    if isinstance(left, Entry) and isinstance(right, Entry):
        return left.args[0] is right.args[0] and left.key == right.key
    return _get_unit_position(left) is not None and _get_unit_position(left) == _get_unit_position(
        right
    )


def _get_factor(product: cp.Expression) -> float | None:
    return get_literal(strip_broadcast(product.args[0]))


def _hoist_factor(node: Node, scaled_ids: set[int]) -> Node:
    """Move a numeric factor out of a product or a quadratic form: (2b)ᵀx becomes 2bᵀx."""
    is_quadratic = isinstance(node, QuadForm | MatrixFrac) and id(node.args[1]) not in scaled_ids
    if not (is_quadratic or isinstance(node, MulExpression | NegExpression | cp.transpose)):
        return node
    factor, arguments = 1.0, []
    for x in node.args:
        if id(x) in scaled_ids:
            factor *= _get_factor(x) or 0.0
        arguments.append(x.args[1] if id(x) in scaled_ids else x)
    operand = replace_arguments(node, arguments)
    if isinstance(node, NegExpression):
        factor, operand = -factor, arguments[0]
    elif isinstance(operand, cp.multiply) and (outer_factor := _get_factor(operand)) is not None:
        factor, operand = factor * outer_factor, operand.args[1]
    return cp.multiply(factor**2 if is_quadratic else factor, operand)


def _normalize_indexing(node: Node) -> Node:
    if type(node) is index and (key := get_key(node)) is not None:
        entry = _index_entry(node.args[0], key, node)
        if entry is not node.args[0]:
            entry.id = node.id  # as for other copies, the id leads back to the original
        return entry
    if type(node) is Sum and node.shape == () and isinstance(node.args[0], Hstack):
        items = [strip_reshape(x) for x in node.args[0].args]
        if all(x.shape == () for x in items):
            return AddExpression(items)
    return node


def strip_reshape(item: cp.Expression) -> cp.Expression:
    """Return the scalar inside `item`, if `cp.hstack` made it a vector of one entry."""
    return item.args[0] if isinstance(item, cp.reshape) and item.args[0].shape == () else item


def get_key(node: index) -> Key | None:
    """Return the key of `node` with one item per axis, or None if it has a step or a new axis."""
    typed_key = node.get_data()[-1]
    parts = typed_key if isinstance(typed_key, tuple) else (typed_key,)
    shape = node.args[0].shape
    if any(part is None or part is Ellipsis for part in parts):
        return None
    key: list[Subscript | slice] = []
    for part, length in zip(parts + (FULL,) * (len(shape) - len(parts)), shape, strict=True):
        if not isinstance(part, slice):
            key.append(Subscript(offset=int(part) % length))
            continue
        start, stop, step = part.indices(length)
        if step != 1:
            return None
        is_full = (start, stop) == (0, length)
        key.append(FULL if is_full else slice(Subscript((), start), Subscript((), stop)))
    return tuple(key)


def _index_entry(array: cp.Expression, key: Key, node: index) -> cp.Expression:
    """Return `array[key]`, merging x[i][j] into x[i, j]."""
    if type(array) is Entry and all(isinstance(p, Subscript) or p == FULL for p in array.key):
        return Entry(array.args[0], merge_keys(array.key, key), node.shape)
    return array if key.count(FULL) == len(key) else Entry(array, key, node.shape)


def merge_keys(outer: Key, inner: Key) -> Key:
    """Return the key of x[outer][inner], where every slice of `outer` is FULL."""
    parts = iter(inner)
    return tuple(next(parts) if part == FULL else part for part in outer)
