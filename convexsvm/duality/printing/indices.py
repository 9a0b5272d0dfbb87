"""Symbolic indices, and the two nodes that extend cvxpy's trees with them: Entry and Reduction.

Indices are 0-based, as in NumPy. The printer adds the symbol table's index origin.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import Literal, Self

import cvxpy as cp
from cvxpy.atoms.affine.affine_atom import AffAtom

from convexsvm.duality.expressions.trees import Shape, iterate_nodes

FULL = slice(None)


@dataclass(eq=False)
class Index:
    """An index variable. `index_letters.assign_letters` sets its letter before it is printed."""

    letter: str = ""


@dataclass(frozen=True)
class Subscript:
    """An integer-valued affine function of indices: Σ coefficient·index + offset."""

    terms: tuple[tuple[Index, int], ...] = ()
    offset: int = 0

    @classmethod
    def from_index(cls, index: Index, offset: int = 0) -> Self:
        return cls(((index, 1),), offset)

    def shift(self, offset: int) -> Subscript:
        return Subscript(self.terms, self.offset + offset)

    def scale(self, factor: int) -> Subscript:
        return Subscript(tuple((i, c * factor) for i, c in self.terms), self.offset * factor)

    def substitute(self, values: Mapping[Index, Subscript]) -> Subscript:
        coefficients: dict[Index, int] = {}
        offset = self.offset
        for index, coefficient in self.terms:
            value = values.get(index, Subscript.from_index(index)).scale(coefficient)
            offset += value.offset
            for other, factor in value.terms:
                coefficients[other] = coefficients.get(other, 0) + factor
        return Subscript(tuple(term for term in coefficients.items() if term[1]), offset)


# One item per axis. A slice is FULL, or has a Subscript for both its start and its stop.
type Key = tuple[Subscript | slice, ...]


def create_key(ndim: int, subscripts: Mapping[int, Subscript]) -> Key:
    """Return the key that has `subscripts` on some axes, and is FULL on the others."""
    return tuple(subscripts.get(axis, FULL) for axis in range(ndim))


def get_subscripts(key: Key) -> list[Subscript]:
    """Return the subscripts of `key`, including the bounds of its slices."""
    subscripts = []
    for part in key:
        if not isinstance(part, slice):
            subscripts.append(part)
        elif part != FULL:
            subscripts += part.start, part.stop
    return subscripts


def replace_subscripts(key: Key, subscripts: Iterable[Subscript]) -> Key:
    """Return `key` with new subscripts, in the order of `get_subscripts`."""
    new = iter(subscripts)
    return tuple(
        p if p == FULL else slice(next(new), next(new)) if isinstance(p, slice) else next(new)
        for p in key
    )


@dataclass(frozen=True)
class Range:
    """index = first, first + step, …, last"""

    index: Index
    first: Subscript
    last: Subscript
    step: int = 1

    @classmethod
    def from_length(cls, length: int) -> Self:
        return cls(Index(), Subscript(), Subscript(offset=length - 1))

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)

    @property
    def subscript(self) -> Subscript:
        return Subscript.from_index(self.index)

    @property
    def subscripts(self) -> tuple[Subscript, ...]:
        return self.first, self.last

    def covers(self, length: int) -> bool:
        """Return whether the range is all of an axis of `length` entries."""
        return (self.first, self.last, self.step) == (Subscript(), Subscript((), length - 1), 1)

    def substitute(self, values: Mapping[Index, Subscript]) -> Range:
        return replace(self, first=self.first.substitute(values), last=self.last.substitute(values))


@dataclass(frozen=True, eq=False)
class IndexSet:
    """The values of `indices` for which `subscripts` is one of `members`, a set called `name`."""

    indices: tuple[Index, ...]
    subscripts: tuple[Subscript, ...]
    members: Sequence[tuple[int, ...]]
    name: str | None

    def substitute(self, values: Mapping[Index, Subscript]) -> IndexSet:
        return replace(self, subscripts=tuple(s.substitute(values) for s in self.subscripts))


type Domain = Range | IndexSet


@dataclass(frozen=True, eq=False)
class Quantifier:
    """The domains of a family's indices, printed as "i = 1…n"."""

    domains: Sequence[Domain]


class _IndexedAtom(AffAtom):
    """An atom that is only printed, never evaluated or compiled."""

    def __init__(self, argument: cp.Expression, shape: Shape) -> None:
        self._output_shape = shape
        super().__init__(argument)

    def shape_from_args(self) -> Shape:
        return self._output_shape

    def validate_arguments(self) -> None:
        """Skip cvxpy's search for complex leaves, which dualization has already rejected."""

    def is_incr(self, idx: int) -> bool:
        return True

    def is_decr(self, idx: int) -> bool:
        return False


class Entry(_IndexedAtom):
    """`array[key]`: an entry, a row or a column, with symbolic or literal subscripts."""

    def __init__(self, array: cp.Expression, key: Key, shape: Shape | None = None) -> None:
        self.key = key
        if shape is None:
            shape = tuple(n for n, part in zip(array.shape, key, strict=True) if part == FULL)
        super().__init__(array, shape)


class Listing(_IndexedAtom):
    """Expressions that print with commas between them, such as the parts of a cone's multiplier."""

    def __init__(self, *items: cp.Expression) -> None:
        super().__init__(items[0], ())
        self.args = list(items)


class MatrixFunction(_IndexedAtom):
    """P⁻¹, P^½ or sym(P), in place of the leaf or the expression that has its value."""

    def __init__(self, template_key: str, matrix: cp.Expression, shape: Shape) -> None:
        self.template_key = template_key
        super().__init__(matrix, shape)

    def get_data(self) -> list[str]:
        return [self.template_key]


type Operator = Literal["sum", "max", "min", "stack"]


class Reduction(_IndexedAtom):
    """The sum, maximum or minimum of `body` over `domain`, or the vector of its values."""

    def __init__(self, operator: Operator, domain: Domain, body: cp.Expression) -> None:
        self.operator, self.index_domain = operator, domain
        shape = body.shape
        if operator == "stack" and isinstance(domain, Range):
            shape = (domain.last.offset + 1,)
        super().__init__(body, shape)

    def is_atom_convex(self) -> bool:
        return self.operator != "min"

    def is_atom_concave(self) -> bool:
        return self.operator != "max"


type Node = cp.Expression | cp.Constraint


def replace_arguments[T: Node](node: T, arguments: Sequence[cp.Expression]) -> T:
    """Return a printable copy of `node` with other arguments of the same shapes.

    cvxpy's `copy` validates the arguments, and rejects an Entry where it needs a symmetric leaf.
    """
    if all(map(is_, arguments, node.args, strict=True)):
        return node
    copy = object.__new__(type(node))
    vars(copy).update(vars(node), args=list(arguments))
    return copy


def transform_tree(
    root: Node,
    transform: Callable[[Node, list[cp.Expression]], Node],
    substitute: Callable[[Node], Node | None] = lambda _: None,
) -> Node:
    """Apply `transform(node, transformed arguments)` bottom-up, once for each distinct node.

    A node for which `substitute` returns a replacement is not entered.
    """
    results: dict[int, Node] = {}
    stack: list[tuple[Node, Iterator[Node], list[Node]]] = []  # the ancestors of the next node
    arguments: list[Node] = []
    parent, pending = root, iter([root])
    while True:
        for node in pending:
            if (result := results.get(id(node))) is None:
                if (result := substitute(node)) is None:
                    stack.append((parent, pending, arguments))
                    parent, pending, arguments = node, iter(node.args), []
                    break
                results[id(node)] = result
            arguments.append(result)
        else:
            if not stack:
                return arguments[0]
            result = results[id(parent)] = transform(parent, arguments)
            parent, pending, arguments = stack.pop()
            arguments.append(result)


def substitute_indices(root: cp.Expression, values: Mapping[Index, Subscript]) -> cp.Expression:
    """Return `root` with `values` in place of some of its free indices."""

    def substitute(node: cp.Expression, arguments: list[cp.Expression]) -> cp.Expression:
        if isinstance(node, Entry):
            subscripts = (s.substitute(values) for s in get_subscripts(node.key))
            return Entry(arguments[0], replace_subscripts(node.key, subscripts), node.shape)
        if isinstance(node, Reduction):
            return Reduction(node.operator, node.index_domain.substitute(values), arguments[0])
        return replace_arguments(node, arguments)

    return transform_tree(root, substitute)


def iterate_index_uses(
    roots: Iterable[Node], index: Index
) -> Iterator[tuple[cp.Expression, int, Subscript | slice]]:
    """Yield (array, axis, subscript) for each Entry axis under `roots` that depends on `index`."""
    for node in iterate_nodes(roots):
        if isinstance(node, Entry):
            for axis, part in enumerate(node.key):
                if any(index in dict(s.terms) for s in get_subscripts((part,))):
                    yield node.args[0], axis, part


def depends_on(root: cp.Expression, indices: Iterable[Index]) -> bool:
    """Return whether a subscript or a domain under `root` uses any of `indices`."""
    subscripts: list[Subscript] = []
    for node in iterate_nodes([root]):
        if isinstance(node, Entry):
            subscripts += get_subscripts(node.key)
        elif isinstance(node, Reduction):
            subscripts += node.index_domain.subscripts
    return not {index for s in subscripts for index, _ in s.terms}.isdisjoint(indices)


def is_complete(domain: Domain, roots: Sequence[Node]) -> bool:
    """Return whether `domain` runs over all of every axis that it indexes under `roots`."""
    if not isinstance(domain, Range):
        return False
    uses = list(iterate_index_uses(roots, domain.index))
    return bool(uses) and all(
        part == domain.subscript and domain.covers(array.shape[axis]) for array, axis, part in uses
    )
