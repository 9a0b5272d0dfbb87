"""A problem written in loops: its families, and an equivalent problem whose dual has them too.

In the equivalent problem each x[:, t] is a Variable of its own, so it has its own stationarity
condition and eliminations, and each y[i] is a named Constant, so its value is not folded into a
coefficient. Aliases make both print as entries of the original arrays.
"""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.perspective import PerspectiveAtom

from convexsvm.duality.expressions.trees import get_variables, iterate_nodes
from convexsvm.duality.printing.aliases import Aliases, get_key, merge_keys
from convexsvm.duality.printing.families import Bundle, FamilyFinder, Template
from convexsvm.duality.printing.index_notation import LeafAxis
from convexsvm.duality.printing.indices import (
    FULL,
    Entry,
    Key,
    Node,
    Subscript,
    create_key,
    get_subscripts,
    substitute_indices,
    transform_tree,
)
from convexsvm.duality.printing.loop_nest import Loop, LoopNest
from convexsvm.duality.printing.scope import Scope, compute_leaf_key
from convexsvm.duality.printing.unrolling import Member, Unroller, convert_key, copy_constraint

_STRUCTURE_ATTRIBUTES = ("symmetric", "PSD", "NSD", "diag", "sparsity")
_MAX_ENTRIES_PER_ACCESS = 16  # a variable whose loops touch few of its entries is not split
_MAX_HASHED_SIZE = 1_000  # a larger named Constant is compared by identity
_MIN_SLICED_LENGTH = 3
_MAX_SLICED_LENGTH = 2_000  # a longer vectorised recursion is not unrolled


class _Block(cp.Variable):
    """A variable with a known sign, whose attribute constraints the problem lists explicitly."""

    @property
    def domain(self) -> list[cp.Constraint]:
        return []


def _is_structured(x: cp.Variable) -> bool:
    return any(x.attributes[name] for name in _STRUCTURE_ATTRIBUTES)


def get_label_stem(label: str | None) -> str | None:
    """Return "cap" for labels such as "cap_3" and "cap[3]"."""
    return label and (re.sub(r"[\W_]*\d+[\W\d_]*$", "", label) or label)


def find_loops(
    objective: cp.Expression,
    constraints: Sequence[cp.Constraint],
    scope: Scope,
    aliases: Aliases,
    slices_are_loops: bool,
) -> LoopProblem | None:
    """Return the families of a problem, or None if it was not written in loops.

    With `slices_are_loops`, x[1:] ≥ x[:-1] counts as the loop that it vectorises.
    """
    problem = Bundle([objective, *constraints])
    rows = [Bundle([constraint], get_label_stem(constraint.label)) for constraint in constraints]
    if PerspectiveAtom in map(type, iterate_nodes(problem.args)):
        return None  # its function is not one of its arguments, so it could not be rewritten
    resolved = aliases.resolve(Bundle([objective, *rows]), for_families=True).args
    finder = FamilyFinder(scope, _identify_leaf, constants_may_vary=True)
    templates = [Template(finder.roll(resolved[0]), [], [0]), *finder.find_families(resolved[1:])]
    entries = [x for x in iterate_nodes(t.tree for t in templates) if isinstance(x, Entry)]
    indexed_axes = {
        (id(entry.args[0]), axis)
        for entry in entries
        for axis, part in enumerate(entry.key)
        if any(subscript.terms for subscript in get_subscripts((part,)))
    }
    sliced_axes = _find_sliced_axes(entries, problem) if slices_are_loops else set()
    if not (sliced_axes or any(loop.is_evident for nest in finder.nests for loop in nest.loops)):
        return None
    return LoopProblem(problem, templates, finder.nests, indexed_axes | sliced_axes, aliases)


def _identify_leaf(leaf: cp.Expression) -> Hashable:
    return id(leaf) if leaf.size > _MAX_HASHED_SIZE else compute_leaf_key(leaf)


def _find_sliced_axes(entries: Sequence[Entry], problem: Bundle) -> set[LeafAxis]:
    """Return the variables' axes that are sliced, or that are as long as such a slice."""
    spans = set()  # (number of axes, axis, length)
    for entry in entries:
        (x,) = entry.args
        for axis, part in enumerate(convert_key(entry.key)):
            is_sliced = isinstance(x, cp.Variable) and part != FULL
            if (
                isinstance(part, slice)
                and is_sliced
                and _MIN_SLICED_LENGTH <= x.shape[axis] <= _MAX_SLICED_LENGTH
            ):
                spans |= {
                    (x.ndim, axis, n)
                    for n in (x.shape[axis], len(range(*part.indices(x.shape[axis]))))
                }
    return {
        (id(x), axis)
        for x in get_variables(problem.args)
        for axis, length in enumerate(x.shape)
        if (x.ndim, axis, length) in spans
    }


class LoopProblem:
    """The families of a problem. Construction adds the aliases of the constants that vary."""

    def __init__(
        self,
        problem: Bundle,
        templates: Sequence[Template],
        nests: Sequence[LoopNest],
        indexed_axes: set[LeafAxis],
        aliases: Aliases,
    ) -> None:
        self.templates, self.indexed_axes = templates, indexed_axes
        self.members: dict[int, list[Member]] = defaultdict(list)  # keyed by cvxpy's node id
        self._aliases = aliases
        self._varying_ids: set[int] = set()
        self._zero_terms = {key: zero for nest in nests for key, zero in nest.zero_terms.items()}
        for nest in nests:
            for (loop, constants), template in zip(nest.constants, nest.templates, strict=True):
                self._alias_constants(loop, constants, template)
            for loop, nodes in nest.dual_sources:
                self._add_members(loop, nodes)
        nodes = list(iterate_nodes(problem.args))
        variables = sorted((x for x in nodes if isinstance(x, cp.Variable)), key=lambda x: x.id)
        access_counts: Counter[int] = Counter()
        for node in nodes:
            if type(node) is index:
                access_counts[id(node.args[0])] += node.size
        self.split_axes = {x: self._choose_split_axes(x, access_counts[id(x)]) for x in variables}
        self.indexed_axes -= {
            (id(x), axis) for x in variables if _is_structured(x) for axis in range(x.ndim)
        }
        unroller = Unroller(self.split_axes, self.members)
        objective, *constraints = problem.args
        constraints = [part for each in constraints for part in unroller.unroll_constraint(each)]
        self._unrolled = transform_tree(
            Bundle([objective, *constraints]), self._copy_node, unroller.unroll_sum
        )
        self.blocks: dict[cp.Variable, dict[tuple[int, ...], cp.Variable]] = {}
        self._views: dict[Hashable, cp.Expression] = {}
        self._view_keys: dict[int, tuple[cp.Variable, Key]] = {}

    def _alias_constants(
        self, loop: Loop, constants: Sequence[cp.Constant], template: cp.Expression
    ) -> None:
        columns = loop.get_columns()
        for i, constant in enumerate(constants):
            values = {index: Subscript((), int(column[i])) for index, column in columns.items()}
            self._aliases.add(constant, substitute_indices(template, values))
            self._varying_ids.add(id(constant))

    def _add_members(self, loop: Loop, nodes: Sequence[Node]) -> None:
        positions = np.column_stack(list(loop.get_columns().values()))
        family, extents = object(), tuple((positions.max(axis=0) + 1).tolist())
        for node, position in zip(nodes, positions.tolist(), strict=True):
            self.members[node.id].append(Member(family, extents, tuple(position)))

    def _choose_split_axes(self, x: cp.Variable, access_count: int) -> tuple[int, ...]:
        axes = tuple(axis for axis in range(x.ndim) if (id(x), axis) in self.indexed_axes)
        is_sparse_access = 0 < _MAX_ENTRIES_PER_ACCESS * access_count < x.size
        return () if is_sparse_access or _is_structured(x) or x.ndim > 2 else axes

    def build_problem(self, sense: int) -> cp.Problem:
        """Return the equivalent problem. Call it once: it adds aliases and members."""
        for x in self.split_axes:
            self._create_blocks(x)
        rewritten = transform_tree(self._unrolled, self._rewrite).args
        objective = cp.Minimize if sense > 0 else cp.Maximize
        return cp.Problem(objective(rewritten[0]), rewritten[1:])

    def _create_blocks(self, x: cp.Variable) -> None:
        axes = self.split_axes[x]
        shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
        attributes = {name: x.attributes[name] for name in _STRUCTURE_ATTRIBUTES}
        if not any(attributes.values()):
            attributes = {"nonneg": x.is_nonneg(), "nonpos": x.is_nonpos() and not x.is_nonneg()}
        self.blocks[x] = {}
        for position, key in self._iterate_block_keys(x):
            block = self.blocks[x][position] = _Block(shape, **attributes)
            self._aliases.add(block, Entry(x, key) if axes else self._aliases.get(x) or x)

    def _iterate_block_keys(self, x: cp.Variable) -> Iterator[tuple[tuple[int, ...], Key]]:
        axes = self.split_axes[x]
        for position in np.ndindex(*(x.shape[axis] for axis in axes)):
            subscripts = {axis: Subscript((), i) for axis, i in zip(axes, position, strict=True)}
            yield position, create_key(x.ndim, subscripts)

    def _rewrite(self, node: Node, arguments: list[cp.Expression]) -> Node | Bundle:
        result = self._rewrite_node(node, arguments)
        if type(node) is not Bundle and node.args and node.id in self._zero_terms:
            return AddExpression([result, self._rewrite_node(self._zero_terms[node.id], [])])
        return result

    def _rewrite_node(self, node: Node, arguments: list[cp.Expression]) -> Node | Bundle:
        if not arguments and isinstance(node, cp.Variable):
            return self._get_view(node, (FULL,) * node.ndim)
        if id(node) in self._varying_ids:
            constant = cp.Constant(node.value, name="member")
            self._aliases.add(constant, self._aliases.get(node))
            return constant
        if type(node) is index and id(arguments[0]) in self._view_keys:
            x, outer_key = self._view_keys[id(arguments[0])]
            is_mergeable = all(part == FULL or isinstance(part, Subscript) for part in outer_key)
            if is_mergeable and node.size and (key := get_key(node)) is not None:
                return self._get_view(x, merge_keys(outer_key, key))
        return self._copy_node(node, arguments)

    def _copy_node(self, node: Node | Bundle, arguments: list[cp.Expression]) -> Node | Bundle:
        """Return `node` on other arguments, as the same member of its family."""
        if isinstance(node, Bundle):
            return Bundle(arguments)
        if all(map(operator.is_, arguments, node.args, strict=True)):
            return node
        is_constraint = isinstance(node, cp.Constraint)
        copy = copy_constraint(node, arguments) if is_constraint else node.copy(arguments)
        self.members[copy.id] = self.members.get(node.id) or [Member(node.id)]
        return copy

    def _get_view(self, x: cp.Variable, key: Key) -> cp.Expression:
        """Return x[key] in terms of the blocks of x."""
        if (view := self._views.get((x, key))) is None:
            view = self._views[x, key] = self._build_view(x, key)
            if self.split_axes[x]:
                self._view_keys[id(view)] = x, key
                is_whole = all(part == FULL for part in key)
                self._aliases.add(view, x if is_whole else Entry(x, key, view.shape))
        return view

    def _build_view(self, x: cp.Variable, key: Key) -> cp.Expression:
        axes, numpy_key = self.split_axes[x], convert_key(key)
        for axis in axes:
            if isinstance(part := numpy_key[axis], slice):
                positions = range(x.shape[axis])[part]
                keys = [(*key[:axis], Subscript((), i), *key[axis + 1 :]) for i in positions]
                parts = [self._get_view(x, part_key) for part_key in keys]
                if parts[0].shape == ():
                    return Hstack(*parts)
                return Vstack(*parts).T if axis else Vstack(*parts)
        block = self.blocks[x][
            tuple(s.offset for s in get_subscripts(tuple(key[axis] for axis in axes)))
        ]
        inner_key = tuple(part for axis, part in enumerate(numpy_key) if axis not in axes)
        return block if all(part == FULL for part in inner_key) else block[inner_key]
