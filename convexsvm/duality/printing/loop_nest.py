"""Recover the loops of a family from the values that its subscripts and constants take."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from convexsvm._utils.arrays import Array
from convexsvm.duality.printing.indices import (
    FULL,
    Domain,
    Entry,
    Index,
    IndexSet,
    Key,
    Node,
    Range,
    Subscript,
    create_key,
)
from convexsvm.duality.printing.printer import MAX_ITEMS
from convexsvm.duality.printing.scope import Scope, are_close, find_factor

type Column = NDArray[np.int64]  # one value for each iteration of a loop

# Short families may have been typed term by term, so they need other evidence of a loop.
_MIN_LENGTH = 5  # from this length, equal structure is enough
_MIN_LENGTH_UNNAMED_ARRAYS = 4  # for a family whose arrays get a fallback letter
_MIN_LENGTH_UNNAMED_NUMBERS = 9  # for a family whose numbers get a fallback letter
_MIN_LENGTH_PATTERN = 4  # for a step, a multiple of an index, or a part of a named array
_MAX_LITERAL_SUBSCRIPT = 8  # in a match such as data[i, 2]
_MAX_FALLBACK_FILL = 16  # the most entries of a fallback array per known value


class NotALoopError(Exception):
    """The iterations of `loop` read better one by one."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop


@dataclass(eq=False)
class Loop:
    """One level of a nest. `parents` gives the outer loop's iteration for each of its own."""

    outer: Loop | None
    key: Hashable
    parents: Column
    is_ordered: bool  # whether the index must equal the position, as in a stack
    indices: dict[Index, Column] = field(default_factory=dict)
    domains: list[Domain] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)  # those whose subscripts vary here
    has_named_data: bool = False
    min_length: int = 2

    @property
    def length(self) -> int:
        return int(np.bincount(self.parents).max())

    @property
    def is_ragged(self) -> bool:
        """Whether the length depends on the outer loop's iteration."""
        return bool(np.ptp(np.bincount(self.parents)))

    @property
    def is_short(self) -> bool:
        return self.length < _MIN_LENGTH and not self.is_ragged

    @property
    def is_evident(self) -> bool:
        """Whether this loop alone shows that the problem was written in loops."""
        has_slices = any(entry.size > 1 for entry in self.entries)
        is_long = self.length >= _MIN_LENGTH or self.min_length > 2
        return self.has_named_data or is_long or has_slices

    def get_columns(self) -> dict[Index, Column]:
        """Return the values of the indices of this loop and the outer ones, outermost first."""
        outer = self.outer.get_columns() if self.outer else {}
        return {index: column[self.parents] for index, column in outer.items()} | self.indices

    def hoist(self, values: np.ndarray) -> tuple[Loop, np.ndarray]:
        """Return the outermost loop on whose iterations `values` depend, and the values there."""
        firsts = values[np.unique(self.parents, return_index=True)[1]]
        if self.outer is None or not np.array_equal(firsts[self.parents], values):
            return self, values
        return self.outer.hoist(firsts)

    def fit(self, column: Column) -> Subscript | None:
        return _fit_subscript(self.get_columns(), column)


class LoopNest:
    """Collects the varying parts of a family. `resolve` then finds its indices and domains.

    With `require_ranges`, an irregular index set is rejected.
    """

    def __init__(self, length: int, scope: Scope, require_ranges: bool, is_ordered: bool) -> None:
        self.root = Loop(None, None, np.zeros(length, dtype=int), is_ordered)
        self.loops = [self.root]
        self.constants: list[tuple[Loop, Sequence[cp.Constant]]] = []
        self.templates: list[cp.Expression] = []  # one for each item of `constants`
        self.unnamed_arrays: Array | None = None  # the first that got a fallback letter
        self.zero_terms: dict[int, cp.Constant] = {}  # restored, by the cvxpy id of their sum
        self.dual_sources: list[tuple[Loop, Sequence[Node]]] = []
        self._scope, self._require_ranges = scope, require_ranges
        self._columns: dict[Loop, list[Column]] = defaultdict(list)

    def add_loop(self, outer: Loop, key: Hashable, lengths: list[int], is_ordered: bool) -> Loop:
        parents = np.repeat(np.arange(len(lengths)), lengths)
        self.loops.append(Loop(outer, key, parents, is_ordered))
        return self.loops[-1]

    def add_subscript(
        self, loop: Loop, column: Column, entry: Entry | None
    ) -> Callable[[], Subscript]:
        """Register the values of a subscript, and return a getter for its formula."""
        loop, column = loop.hoist(column)
        if np.ptp(column):
            self._columns[loop].append(column)
            loop.entries += [] if entry is None else [entry]

        def get_subscript() -> Subscript:
            subscript = loop.fit(column)
            assert subscript is not None  # a column that fits no index has become one
            return subscript

        return get_subscript

    def add_constants(self, loop: Loop, constants: Sequence[cp.Constant]) -> Callable[[], Node]:
        """Register a constant that varies, and return a getter for its template."""
        position = len(self.constants)
        self.constants.append((loop, constants))
        return lambda: self.templates[position]

    def add_dual_sources(self, loop: Loop, nodes: Sequence[Node]) -> None:
        """Register constraints or atoms, whose dual variables will share an indexed symbol."""
        self.dual_sources.append((loop, nodes))

    def resolve(self) -> None:
        for loop in self.loops:
            self._choose_indices(loop)
        self.templates = [self._match_constants(*item) for item in self.constants]
        for loop in self.loops:
            loop.domains = self._find_domains(loop)
            self._validate_length(loop)

    def _choose_indices(self, loop: Loop) -> None:
        columns = self._columns[loop]
        counts = Counter(column.tobytes() for column in columns)
        if loop.is_ordered:
            loop.indices[Index()] = _count_occurrences([loop.parents])
        # Of t and t + 1, the index is the more frequent one, or else the smaller.
        for column in sorted(columns, key=lambda c: (np.ptp(c), -counts[c.tobytes()], c.min())):
            if loop.fit(column) is None:
                loop.indices[Index()] = column
        occurrences = _count_occurrences([loop.parents, *loop.indices.values()])
        if occurrences.any() or not loop.indices:
            is_two_loops = self._require_ranges and loop.indices
            if is_two_loops or not (self.constants or any(x.is_ragged for x in self.loops)):
                raise NotALoopError(loop)
            loop.indices[Index()] = occurrences
        first_uses = {c.tobytes(): i for i, c in reversed(list(enumerate(columns)))}
        items = sorted(loop.indices.items(), key=lambda x: first_uses.get(x[1].tobytes(), math.inf))
        loop.indices = dict(items)

    def _match_constants(self, loop: Loop, constants: Sequence[cp.Constant]) -> cp.Expression:
        """Return an indexed expression for `constants`, in named arrays if possible."""
        if sp.issparse(constants[0].value) or any(sp.issparse(c.value) for c in constants):
            loop.min_length = max(loop.min_length, _MIN_LENGTH_UNNAMED_ARRAYS)
            return _create_fallback(loop.get_columns(), constants[0].shape, None)
        loop, values = loop.hoist(np.array([constant.value for constant in constants]))
        if (template := self._match_named_arrays(loop, values)) is not None:
            loop.has_named_data = True
            return template
        if self.zero_terms:  # without a named array, nothing shows that the zeros are entries
            raise NotALoopError(self.root)
        is_scalar = constants[0].size == 1
        if loop is self.root and not is_scalar and self.unnamed_arrays is None:
            self.unnamed_arrays = values
        min_length = _MIN_LENGTH_UNNAMED_NUMBERS if is_scalar else _MIN_LENGTH_UNNAMED_ARRAYS
        if loop.min_length != _MIN_LENGTH_UNNAMED_ARRAYS or not is_scalar:
            loop.min_length = min_length
        return _create_fallback(loop.get_columns(), values.shape[1:], values)

    def _match_named_arrays(self, loop: Loop, values: Array) -> cp.Expression | None:
        candidates = list(self._iterate_candidates(loop, values.shape[1:]))
        for create_entry, selected in candidates:
            if np.array_equal(selected, values):
                return create_entry()
        for create_entry, selected in candidates:
            if factor := find_factor(selected, values):
                return -create_entry() if factor == -1 else factor * create_entry()
        return self._match_derived_values(loop, values) if np.isfinite(values).all() else None

    def _match_derived_values(self, loop: Loop, values: Array) -> cp.Expression | None:
        """Match ±y[i] * X[i] and norm(A[i]), which NumPy evaluates before cvxpy sees them."""
        if values.ndim == 1:
            for length in self._scope.get_row_lengths():
                for create_row, rows in self._iterate_candidates(loop, (length,)):
                    if are_close(np.linalg.norm(rows, axis=1), values):
                        return cp.norm(create_row())
        elif values.ndim == 2:
            pairs = itertools.product(
                self._iterate_candidates(loop, ()), self._iterate_candidates(loop, values.shape[1:])
            )
            for (create_scalar, scalars), (create_row, rows) in pairs:
                sign = find_factor(scalars[0] * rows[0], values[0])
                if sign in (1, -1) and are_close(sign * scalars[:, None] * rows, values):
                    product = cp.multiply(create_scalar(), create_row())
                    return product if sign > 0 else -product
        return None

    def _iterate_candidates(
        self, loop: Loop, shape: tuple[int, ...]
    ) -> Iterator[tuple[Callable[[], Entry], Array]]:
        """Yield each way to index a named array so that every iteration selects `shape`."""
        columns = loop.get_columns()
        subscripts: dict[Subscript, Column] = {}
        for shift in (0, -1, 1):
            subscripts |= {Subscript.from_index(i, shift): c + shift for i, c in columns.items()}
        positions = _count_occurrences([loop.parents])
        if (position := loop.fit(positions)) is not None:
            subscripts[position] = positions
        literals = {Subscript((), k): 0 * positions + k for k in range(_MAX_LITERAL_SUBSCRIPT)}
        for count in range(1, max(len(columns), 2) + 1):
            choices = subscripts | literals if count == 2 else subscripts
            for name, array in self._scope.iterate_arrays(shape, count):
                if not sp.issparse(array):
                    yield from self._index_array(loop, name, array, shape, choices)

    def _index_array(
        self,
        loop: Loop,
        name: str,
        array: Array,
        shape: tuple[int, ...],
        choices: dict[Subscript, Column],
    ) -> Iterator[tuple[Callable[[], Entry], Array]]:
        count = array.ndim - len(shape)
        is_short = len(loop.parents) < _MIN_LENGTH_PATTERN
        for axes in dict.fromkeys([tuple(range(count)), tuple(range(len(shape), array.ndim))]):
            moved = np.moveaxis(array, axes, range(count))
            if moved.shape[count:] != shape:
                continue
            valid = [
                [
                    s
                    for s, column in choices.items()
                    if column.min() >= 0 and column.max() < length
                    if not (is_short and s.terms and np.ptp(column) + 1 < length)
                ]
                for length in moved.shape[:count]
            ]
            for chosen in itertools.product(*valid):
                if any(s.terms for s in chosen):
                    key = create_key(array.ndim, dict(zip(axes, chosen, strict=True)))
                    selected = moved[*(choices[s] for s in chosen)]
                    yield partial(self._create_entry, name, array.shape, key), selected

    def _create_entry(self, name: str, shape: tuple[int, ...], key: Key) -> Entry:
        return Entry(self._scope.get_placeholder(name, shape), key)

    def _find_domains(self, loop: Loop) -> list[Domain]:
        columns = loop.get_columns()
        known = {index: column for index, column in columns.items() if index not in loop.indices}
        ranges = []
        for index, column in loop.indices.items():
            if (found := _fit_range(index, column, known)) is None:
                break
            ranges.append(found)
            known[index] = column
        else:
            if not loop.is_ordered or len(ranges) == 1:
                return list(ranges)
        if self._require_ranges or loop.is_ordered:
            raise NotALoopError(loop)
        for order in itertools.islice(itertools.permutations(columns), 2):
            members = list(zip(*(columns[index].tolist() for index in order), strict=True))
            if name := self._scope.find_index_set(members):
                break
        else:
            order, name = tuple(columns), None
            members = list(zip(*(column.tolist() for column in columns.values()), strict=True))
            if len(members) <= MAX_ITEMS or loop.outer is not None:
                raise NotALoopError(loop)
        loop.indices = {index: loop.indices[index] for index in order if index in loop.indices}
        subscripts = tuple(map(Subscript.from_index, order))
        return [IndexSet(tuple(loop.indices), subscripts, members, name)]

    def _validate_length(self, loop: Loop) -> None:
        """Reject a short loop that was probably typed term by term."""
        if loop.length < loop.min_length and not loop.has_named_data:
            raise NotALoopError(loop)
        is_long = loop.length >= _MIN_LENGTH or loop.min_length > 2
        if (
            is_long
            or loop.is_ragged
            or loop.has_named_data
            or isinstance(loop.domains[0], IndexSet)
        ):
            return
        lengths = {n for entry in loop.entries for n in entry.args[0].shape if n <= loop.length}
        covers_axis = all(np.ptp(column) + 1 in lengths for column in loop.indices.values())
        is_recursion = len({column.tobytes() for column in self._columns[loop]}) > 1
        if not (covers_axis or (loop is self.root and (loop.is_evident or is_recursion))):
            raise NotALoopError(loop)


def _count_occurrences(columns: Sequence[Column]) -> Column:
    """Return, for each iteration, the number of earlier ones with the same values."""
    counters: dict[tuple[int, ...], Iterator[int]] = defaultdict(itertools.count)
    keys = zip(*(column.tolist() for column in columns), strict=True)
    return np.array([next(counters[key]) for key in keys])


def _fit_subscript(columns: dict[Index, Column], values: Column) -> Subscript | None:
    """Return the affine function of the indices that gives `values`, if there is one."""
    if not np.ptp(values):
        return Subscript((), int(values[0]))
    for index, column in reversed(columns.items()):
        if not np.ptp(values - column):
            return Subscript.from_index(index, int(values[0] - column[0]))
    design = np.column_stack([*columns.values(), np.ones_like(values)])
    solution = np.rint(np.linalg.lstsq(design, values)[0]).astype(int)
    if len(values) < _MIN_LENGTH_PATTERN or not np.array_equal(design @ solution, values):
        return None
    *coefficients, offset = solution.tolist()
    terms = zip(columns, coefficients, strict=True)
    return Subscript(tuple(term for term in terms if term[1]), offset)


def _fit_range(index: Index, column: Column, known: dict[Index, Column]) -> Range | None:
    """Return the range of `index`, with bounds that are affine in the `known` indices."""
    keys = np.column_stack([*known.values(), np.zeros_like(column)])
    _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    group_ids, values = np.unique(np.column_stack([groups, column]), axis=0).T
    is_last = np.append(np.diff(group_ids) > 0, True)
    steps = set(np.diff(values)[~is_last[:-1]].tolist()) or {1}
    if len(steps) > 1 or (steps != {1} and len(values) < _MIN_LENGTH_PATTERN * len(firsts)):
        return None
    outer = {other: other_column[firsts] for other, other_column in known.items()}
    first = _fit_subscript(outer, values[np.roll(is_last, 1)])
    last = _fit_subscript(outer, values[is_last])
    return Range(index, first, last, steps.pop()) if first and last else None


def _create_fallback(
    columns: dict[Index, Column], shape: tuple[int, ...], values: Array | None
) -> Entry:
    """Return an entry of a new, unnamed array, indexed by the indices that `values` depend on."""
    if values is not None:
        for index in list(columns):
            others = {other: column for other, column in columns.items() if other is not index}
            if others and np.array_equal(_scatter(others, values)[*others.values()], values):
                columns = others
    array_shape = (*(int(column.max()) + 1 for column in columns.values()), *shape)
    array = cp.Parameter(array_shape)
    if values is not None and array.size <= _MAX_FALLBACK_FILL * values.size:
        array = cp.Constant(_scatter(columns, values))  # equal data then gets the same letter
    return Entry(array, (*map(Subscript.from_index, columns), *[FULL] * len(shape)))


def _scatter(columns: dict[Index, Column], values: Array) -> Array:
    array = np.zeros((*(column.max() + 1 for column in columns.values()), *values.shape[1:]))
    array[*columns.values()] = values
    return array
