"""Families: trees that are equal except for integer subscripts and, in a primal, constant values.

Equal trees are found by their signatures, and generalized to one template (anti-unification).
`loop_nest.py` turns the subscripts that vary into indices with domains.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.expressions.leaf import Leaf

from convexsvm.duality.expressions.trees import is_nonlinear_atom
from convexsvm.duality.printing.aliases import strip_reshape
from convexsvm.duality.printing.indices import (
    FULL,
    Domain,
    Entry,
    Node,
    Operator,
    Reduction,
    get_subscripts,
    replace_arguments,
    replace_subscripts,
)
from convexsvm.duality.printing.loop_nest import Column, Loop, LoopNest, NotALoopError
from convexsvm.duality.printing.scope import Scope, compute_leaf_key

type Builder = Callable[[], Node]  # builds a template once the indices are known

_MAX_REPEATED_LOOPS = 3  # the most loops over the same subscripts that are told apart


@dataclass(eq=False)
class Bundle:
    """Trees that are generalized together. Bundles match only if their keys are equal."""

    args: list[Node]
    key: Hashable = None


class Template(NamedTuple):
    """A tree with symbolic indices, their domains, and the positions of the trees it stands for."""

    tree: Node | Bundle
    domains: Sequence[Domain]
    members: Sequence[int]


class _Signature(NamedTuple):
    structure: int  # ignores the number of terms in each sum, and the constants among them
    exact_structure: int
    subscripts: tuple[int, ...]


@dataclass(eq=False)
class FamilyFinder:
    """Finds families among trees whose indexing is in Entry nodes.

    `get_leaf_key` identifies a leaf. With a `scope`, unnamed constants may vary within a family.
    """

    scope: Scope
    get_leaf_key: Callable[[cp.Expression], Hashable]
    constants_may_vary: bool = False
    nests: list[LoopNest] = field(default_factory=list)  # one for each family that was found
    _signatures: dict[int, tuple[Node | Bundle, _Signature]] = field(default_factory=dict)
    _structures: dict[Hashable, int] = field(default_factory=dict)
    _rolled: dict[int, tuple[Node | Bundle, Node | Bundle]] = field(default_factory=dict)

    def find_families(self, trees: Sequence[Node | Bundle]) -> list[Template]:
        """Partition `trees` into families, in order of first occurrence."""
        templates = []
        for group in _group(range(len(trees)), lambda i: self._get_signature(trees[i]).structure):
            exact_groups = _group(group, lambda i: self._get_signature(trees[i]).exact_structure)
            # Sums whose length depends on the index, such as Σ_{s=0…t}, form one family.
            if len(exact_groups) > 1 and (template := self._generalize(trees, group, True)):
                templates.append(template)
                continue
            for exact_group in exact_groups:
                for members in self._split_repeated_loops(trees, exact_group):
                    templates += self._generalize_group(trees, members)
        return sorted(templates, key=lambda template: template.members[0])

    def roll(self, tree: Node | Bundle) -> Node | Bundle:
        """Return `tree` with each family of summands replaced by a Reduction."""
        if id(tree) not in self._rolled:
            self._rolled[id(tree)] = tree, self._roll(tree)
        return self._rolled[id(tree)][1]

    def _roll(self, tree: Node | Bundle) -> Node | Bundle:
        operator, items = _get_items(tree)
        if operator == "sum":
            terms = [_reduce("sum", t.domains, t.tree) for t in self.find_families(items)]
            return terms[0] if len(terms) == 1 else AddExpression(terms)
        if operator is not None and len({self._get_signature(x).structure for x in items}) == 1:
            template = self._generalize(items, list(range(len(items))), True, operator)
            if template is not None:
                return _reduce(operator, template.domains, template.tree)
        return replace_arguments(tree, [self.roll(x) for x in tree.args])

    def _generalize_group(
        self, trees: Sequence[Node | Bundle], members: list[int]
    ) -> list[Template]:
        """Return one template for `members` if possible, and otherwise one for each."""
        template = self._generalize(trees, members, False) if members[1:] else None
        if template is None:
            return [Template(self.roll(trees[i]), [], [i]) for i in members]
        return self._split_by_matrix(trees, members) or [template]

    def _split_by_matrix(
        self, trees: Sequence[Node | Bundle], members: list[int]
    ) -> list[Template]:
        """Regroup the latest family if its unnamed arrays are rows of named matrices.

        Such are a loop over A followed by one over G, and a loop over some of the rows of A.
        """
        nest = self.nests[-1]
        if nest.unnamed_arrays is None:
            return []
        rows = [row for array in nest.unnamed_arrays if (row := self.scope.find_row(array))]
        if len(rows) < len(members):
            return []
        nest_count, templates = len(self.nests), []
        for group in _group(zip(members, rows, strict=True), lambda item: item[1][0]):
            subscripts = np.array([row for _, (_, row) in group])
            template = self._generalize(trees, [i for i, _ in group], False, None, subscripts)
            if template is None or len(group) == 1:
                del self.nests[nest_count:]
                return []
            templates.append(template)
        self.nests.remove(nest)
        return templates

    def _split_repeated_loops(
        self, trees: Sequence[Node | Bundle], group: list[int]
    ) -> list[list[int]]:
        """Separate x[i] ≤ a[i] from x[i] ≤ b[i], which differ only in their constants."""
        counts: Counter[tuple[int, ...]] = Counter()
        occurrences = {}
        for i in group:
            subscripts = self._get_signature(trees[i]).subscripts
            occurrences[i] = counts[subscripts]
            counts[subscripts] += 1
        if len(counts) == 1 or max(counts.values()) > _MAX_REPEATED_LOOPS:
            return [group]
        return _group(group, occurrences.__getitem__)

    def _generalize(
        self,
        trees: Sequence[Node | Bundle],
        members: list[int],
        require_ranges: bool,
        operator: Operator | None = None,
        row_indices: Column | None = None,
    ) -> Template | None:
        """Return the template of `members`, or None if they do not read as a loop."""
        unrolled: set[Hashable] = set()  # the inner sums to print term by term
        while True:
            nest = LoopNest(len(members), self.scope, require_ranges, operator == "stack")
            if row_indices is not None:
                nest.add_subscript(nest.root, row_indices, None)
            try:
                build = self._unify([trees[i] for i in members], nest.root, nest, unrolled)
                nest.resolve()
            except NotALoopError as error:
                # In (λ₁ + λ₂)² + (λ₂ + λ₃)² + ⋯, the subscripts belong to the outer loop.
                is_root = error.loop is nest.root
                loops = [x for x in nest.loops[1:] if x.is_short] if is_root else [error.loop]
                if unrolled.issuperset(keys := [loop.key for loop in loops]):
                    return None
                unrolled.update(keys)
            else:
                self.nests.append(nest)
                return Template(build(), nest.root.domains, members)

    def _unify(
        self, nodes: Sequence[Node | Bundle], loop: Loop, nest: LoopNest, unrolled: set[Hashable]
    ) -> Builder:
        """Generalize `nodes`, which hold one tree for each iteration of `loop`."""
        first = nodes[0]
        if any(type(node) is AddExpression for node in nodes):
            return self._unify_sums(nodes, loop, nest, unrolled)
        if isinstance(first, Leaf):
            if not self._may_vary(first) or len(set(map(compute_leaf_key, nodes))) == 1:
                return lambda: first
            return nest.add_constants(loop, nodes)
        if isinstance(first, cp.Constraint) or (
            isinstance(first, cp.Expression) and is_nonlinear_atom(first)
        ):
            nest.add_dual_sources(loop, nodes)
        operator, items = _get_items(first)
        key = self._get_signature(first).structure
        if (
            operator
            and key not in unrolled
            and len({self._get_signature(x).structure for x in items}) == 1
        ):
            item_lists = [_get_items(node)[1] for node in nodes]
            return self._unify_items(operator, key, item_lists, loop, nest, unrolled)
        columns = zip(*(node.args for node in nodes), strict=True)
        builders = [self._unify(column, loop, nest, unrolled) for column in columns]
        if not isinstance(first, Entry):
            return lambda: replace_arguments(first, [build() for build in builders])
        offsets = np.array([self._get_offsets(node) for node in nodes])
        subscripts = [nest.add_subscript(loop, column, first) for column in offsets.T]
        return lambda: Entry(
            builders[0](), replace_subscripts(first.key, [get() for get in subscripts]), first.shape
        )

    def _unify_sums(
        self, nodes: Sequence[cp.Expression], loop: Loop, nest: LoopNest, unrolled: set[Hashable]
    ) -> Builder:
        nodes = self._restore_zero_terms(nodes, loop, nest)
        term_groups = [self._group_terms(node) for node in nodes]
        positions = {id(term): position for position, term in enumerate(_get_terms(nodes[0]))}
        builders = []
        for key, first_terms in term_groups[0].items():
            term_lists = [groups[key] for groups in term_groups]
            counts = set(map(len, term_lists))
            if counts != {1} and key not in unrolled:
                build = self._unify_items("sum", key, term_lists, loop, nest, unrolled)
                builders.append((positions[id(first_terms[0])], build))
            elif len(counts) > 1:
                raise NotALoopError(loop)
            else:
                for terms in zip(*term_lists, strict=True):
                    builders.append(
                        (positions[id(terms[0])], self._unify(terms, loop, nest, unrolled))
                    )
        builders.sort(key=lambda item: item[0])
        if len(builders) == 1:
            return builders[0][1]
        return lambda: AddExpression([build() for _, build in builders])

    def _restore_zero_terms(
        self, nodes: Sequence[cp.Expression], loop: Loop, nest: LoopNest
    ) -> Sequence[cp.Expression]:
        """Restore the term b[i] in the sums from which cvxpy dropped it for being zero."""
        counts = [sum(map(self._may_vary, _get_terms(node))) for node in nodes]
        shapes = {term.shape for node in nodes for term in _get_terms(node) if self._may_vary(term)}
        if len(set(counts)) == 1 and len(shapes) < 2:
            return nodes
        restored = list(nodes)
        for i, node in enumerate(nodes):
            if (
                counts[i] > 1
                or shapes != {node.shape}
                or not node.args
                or node.id in nest.zero_terms
            ):
                raise NotALoopError(loop)
            if not counts[i]:
                nest.zero_terms[node.id] = cp.Constant(np.zeros(node.shape))
                restored[i] = AddExpression([node, nest.zero_terms[node.id]])
        return restored

    def _unify_items(
        self,
        operator: Operator,
        key: Hashable,
        item_lists: Sequence[Sequence[cp.Expression]],
        loop: Loop,
        nest: LoopNest,
        unrolled: set[Hashable],
    ) -> Builder:
        inner = nest.add_loop(loop, key, list(map(len, item_lists)), operator == "stack")
        build = self._unify([x for items in item_lists for x in items], inner, nest, unrolled)
        return lambda: _reduce(operator, inner.domains, build())

    def _group_terms(self, node: cp.Expression) -> dict[int, list[cp.Expression]]:
        groups = defaultdict(list)
        for term in _get_terms(node):
            groups[self._get_signature(term).structure].append(term)
        return groups

    def _may_vary(self, leaf: cp.Expression) -> bool:
        is_constant = self.constants_may_vary and isinstance(leaf, cp.Constant)
        return is_constant and self.scope.get_name(leaf) is None

    def _get_signature(self, node: Node | Bundle) -> _Signature:
        if (entry := self._signatures.get(id(node))) is None:
            entry = self._signatures[id(node)] = node, self._compute_signature(node)
        return entry[1]

    def _compute_signature(self, node: Node | Bundle) -> _Signature:
        kind: type = type(node)
        if kind is AddExpression:
            return self._compute_sum_signature(node)
        children = [*map(self._get_signature, node.args)]
        structures, exact_structures, parts = zip(*children, strict=True) if children else [()] * 3
        subscripts = tuple(chain.from_iterable(parts))
        data: Hashable
        if isinstance(node, Bundle):
            data = node.key
        elif not children:
            data = node.shape if self._may_vary(node) else (node.shape, self.get_leaf_key(node))
        elif kind is Entry:
            data = node.shape, *[isinstance(part, slice) and (part == FULL,) for part in node.key]
            subscripts += self._get_offsets(node)
        elif isinstance(node, cp.Constraint):
            data = _compute_data_key(node.get_data()[:-1])  # the last item is its id
        else:
            data = node.shape, _compute_data_key(node.get_data())
        structure = self._intern((kind, data, structures))
        return _Signature(structure, self._intern((kind, data, exact_structures)), subscripts)

    def _compute_sum_signature(self, node: AddExpression) -> _Signature:
        structures, groups = set(), defaultdict(list)
        for term in _get_terms(node):
            signature = self._get_signature(term)
            groups[signature.exact_structure].append(signature.subscripts)
            if term.args or not self._may_vary(term):
                structures.add(signature.structure)
        exact_groups: list[Hashable] = []
        subscripts: list[int] = []
        for exact_structure, group in sorted(groups.items()):
            # Which subscripts vary tells a sum over rows from a sum over columns.
            varying = [len(set(column)) > 1 for column in zip(*group, strict=True)]
            exact_groups.append((exact_structure, len(group), *varying))
            subscripts += chain.from_iterable(group)
        structure = min(structures) if len(structures) == 1 else self._intern(frozenset(structures))
        return _Signature(structure, self._intern(tuple(exact_groups)), tuple(subscripts))

    def _intern(self, key: Hashable) -> int:
        return self._structures.setdefault(key, len(self._structures))

    @staticmethod
    def _get_offsets(entry: cp.Expression) -> tuple[int, ...]:
        return tuple([subscript.offset for subscript in get_subscripts(entry.key)])


def _group[T](items: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(groups.values())


def _get_terms(node: cp.Expression) -> Iterator[cp.Expression]:
    if type(node) is AddExpression:
        for term in node.args:
            yield from _get_terms(term)
    else:
        yield node


def _get_items(node: Node | Bundle) -> tuple[Operator | None, list[cp.Expression]]:
    """Return the operator and the operands of a node that may have been built in a loop."""
    if type(node) is AddExpression:
        return "sum", list(_get_terms(node))
    if isinstance(node, cp.maximum | cp.minimum) and len(node.args) > 2:
        return "max" if isinstance(node, cp.maximum) else "min", node.args
    if isinstance(node, Hstack) and node.shape == (len(node.args),) and node.size > 1:
        items = [strip_reshape(x) for x in node.args]
        if all(x.shape == () for x in items):
            return "stack", items
    return None, []


def _reduce(operator: Operator, domains: Sequence[Domain], body: cp.Expression) -> cp.Expression:
    for domain in reversed(domains):
        body = Reduction(operator, domain, body)
    return body


def _compute_data_key(data: object) -> Hashable:
    """Return a key for an atom's options, which may hold arrays and expressions."""
    if data is None:
        return None
    if isinstance(data, list | tuple):
        return tuple(map(_compute_data_key, data))
    if isinstance(data, cp.Expression):
        return compute_leaf_key(data) if isinstance(data, Leaf) else id(data)
    return (data.shape, data.tobytes()) if isinstance(data, np.ndarray) else repr(data)
