"""The user's Python variables, as a source of names for unnamed leaves."""

import hashlib
import inspect
import math
import os
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.expressions.leaf import Leaf

from convexsvm._utils.arrays import Array, Matrix, to_dense
from convexsvm.duality.expressions.cvxpy_internals import get_given_name, get_source_array_id
from convexsvm.duality.expressions.trees import Shape, iterate_nodes
from convexsvm.duality.printing.indices import FULL, Entry, Node, Subscript, create_key
from convexsvm.errors import InputError

type Names = Mapping[str, object]

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[2]}{os.sep}"
SIZE_NAMES = "nmNMTHdpKL"  # the integers that may name the bound of an index range
_ROUNDING_TOLERANCE = 4 * np.finfo(float).eps  # relative, for a multiple of a named array
_NAMEABLE_TYPES = (Leaf, np.ndarray, sp.sparray, sp.spmatrix, list, tuple, set, dict, Integral)
_MAX_NAMED_COLUMNS = 100
_MAX_RETAINED_SIZE = 100_000  # entries
_FACTOR_DIGITS = 4  # a factor with more significant digits is taken for a coincidence


def capture_names(names: Names | None) -> Names:
    """Return a snapshot of `names`, or if it is None, of the variables of the library's caller."""
    if names is None:
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
            frame = frame.f_back
        # Locals come first, and shadow globals.
        variables = {**frame.f_locals, **frame.f_globals, **frame.f_locals} if frame else {}
        return {name: x for name, x in _select_nameable(variables).items() if name.isidentifier()}
    if not isinstance(names, Mapping):
        raise InputError(f"names must map names to objects; got a {type(names).__name__}.")
    return _select_nameable(names)


def _select_nameable(names: Names) -> Names:
    return {
        name: value
        for name, value in names.items()
        if isinstance(name, str)
        and not name.startswith("_")
        and _can_be_named(cast(Hashable, type(value)))
    }


def drop_unrelated_arrays(names: Names, roots: Sequence[Node]) -> Names:
    """Omit the large arrays that no constant can match, so that a printer does not retain them."""
    shapes = {name: _get_array_shape(value) or () for name, value in names.items()}
    large = {name: shape for name, shape in shapes.items() if math.prod(shape) > _MAX_RETAINED_SIZE}
    if not large:
        return names
    lengths = {length for node in iterate_nodes(roots) for length in node.shape}
    return {name: x for name, x in names.items() if name not in large or lengths & {*large[name]}}


@lru_cache(maxsize=256)  # subclass checks against abstract classes are slow
def _can_be_named(kind: type) -> bool:
    return issubclass(kind, _NAMEABLE_TYPES) or _is_pandas_type(kind)


def _is_pandas_type(kind: type) -> bool:
    return kind.__module__.startswith("pandas") and hasattr(kind, "to_numpy")


class Scope:
    """Finds the name of a Variable or Parameter by identity, and that of an array by value.

    Names that `leaves` already have are excluded.
    """

    def __init__(self, names: Names, leaves: Collection[cp.Expression]) -> None:
        given_names = set(map(get_given_name, leaves))
        names = {**names, **_get_frame_columns(names), **names}
        self._objects = {name: value for name, value in names.items() if name not in given_names}
        self._leaf_names = {
            id(value): name
            for name, value in reversed(self._objects.items())
            if isinstance(value, Leaf)
        }
        self._placeholders: dict[tuple[str, Shape], cp.Expression] = {}
        self._row_indices: dict[str, dict[bytes, int]] = {}
        self._set_names: set[str] = set()
        self._arrays: dict[str, Matrix | None] = {}

    @property
    def bound_names(self) -> list[str]:
        """The names of the user's leaves and arrays, which must not stand for anything else."""
        return [
            name
            for name, value in self._objects.items()
            if isinstance(value, Leaf) or name in self._shapes
        ]

    @property
    def sizes(self) -> dict[str, int]:
        """The integers with a conventional name for a dimension, such as n."""
        values = {name: self._objects.get(name) for name in SIZE_NAMES}
        return {name: int(value) for name, value in values.items() if isinstance(value, Integral)}

    def select_used_names(self, leaves: Collection[cp.Expression]) -> Names:
        """Return the part of the scope that the printed form of `leaves` draws on."""
        used = {*(self.get_name(x) for x in leaves if not x.args), *self.sizes, *self._set_names}
        return {name: value for name, value in self._objects.items() if name in used}

    def get_name(self, leaf: cp.Expression) -> str | None:
        return get_given_name(leaf) or self._leaf_names.get(id(leaf))

    def get_placeholder(
        self, name: str, shape: Shape, kind: type = cp.Parameter, symmetric: bool = False
    ) -> cp.Expression:
        """Return a leaf without a value that prints as `name`."""
        if (name, shape) not in self._placeholders:
            self._placeholders[name, shape] = kind(shape, symmetric=symmetric)
            self._leaf_names[id(self._placeholders[name, shape])] = name
        return self._placeholders[name, shape]

    def iterate_arrays(self, inner_shape: Shape, extra_axes: int) -> Iterator[tuple[str, Matrix]]:
        """Yield the named arrays that have the axes `inner_shape` and `extra_axes` more."""
        for name, shape in self._shapes.items():
            if len(shape) == len(inner_shape) + extra_axes and set(inner_shape) <= set(shape):
                if name not in self._arrays:
                    self._arrays[name] = _convert_to_array(self._objects[name])
                if (array := self._arrays[name]) is not None:
                    yield name, array

    def find_row(self, value: Array) -> tuple[str, int] | None:
        """Return the name of a matrix that has the row `value`, and the index of that row."""
        for name, array in _select_dense(self.iterate_arrays(value.shape, 1)):
            if array.shape[1:] == value.shape:
                if name not in self._row_indices:
                    rows = reversed(list(enumerate(array)))
                    self._row_indices[name] = {row.tobytes(): i for i, row in rows}
                if (row := self._row_indices[name].get(value.tobytes())) is not None:
                    return name, row
        return None

    def get_row_lengths(self) -> list[int]:
        return sorted({shape[1] for shape in self._shapes.values() if len(shape) == 2})

    def find_index_set(self, members: Collection[tuple[int, ...]]) -> str | None:
        """Return the name of a collection of exactly these integers or tuples of integers."""
        expected = {member if len(member) > 1 else member[0] for member in members}
        for name, value in self._objects.items():
            if isinstance(value, Collection) and self._get_length(name) == len(expected):
                items = [tuple(x) if isinstance(x, list | np.ndarray) else x for x in value]
                if all(map(_is_index, items)) and set(items) == expected:
                    self._set_names.add(name)
                    return name
        return None

    def find_container_entries(self) -> Iterator[tuple[cp.Expression, Entry]]:
        """Yield (leaf, x[key]) for the leaves of each list or dict x of similar, unnamed leaves."""
        for name, container in self._objects.items():
            items = dict(_iterate_container(container))
            if len({(type(x), x.shape, len(key)) for key, x in items.items()}) != 1:
                continue
            # A loop variable that is left over names one member.
            if len(items) < 2 or sum(id(x) in self._leaf_names for x in items.values()) > 1:
                continue
            first = next(iter(items.values()))
            shape = (*(int(n) + 1 for n in np.max(list(items), axis=0)), *first.shape)
            kind = cp.Variable if isinstance(first, cp.Variable) else cp.Parameter
            array = self.get_placeholder(name, shape, kind)
            for key, leaf in items.items():
                yield leaf, create_entry(array, key)

    def match_constant(self, constant: cp.Constant) -> cp.Expression | None:
        """Name `constant` after an array of equal value, or return an expression that equals it.

        The expression is a transpose, multiple, row, column or diagonal matrix of a named array.
        """
        value = constant.value
        candidates = list(self.iterate_arrays(constant.shape, 0))
        equal = [name for name, array in candidates if _are_equal(array, value)]
        if equal:
            source_id = get_source_array_id(constant)
            name = next((x for x in equal if id(self._objects[x]) == source_id), equal[0])
            self._leaf_names[id(constant)] = name
            return None
        if not sp.issparse(value) and np.all(value == value.flat[0]):
            return None
        return next(self._iterate_matches(value, candidates), None)

    def _iterate_matches(
        self, value: Matrix, candidates: list[tuple[str, Matrix]]
    ) -> Iterator[cp.Expression]:
        for name, array in candidates:
            if _are_equal(array.T, value) and array.ndim == 2:
                yield self.get_placeholder(name, array.shape).T
        if sp.issparse(value):
            return
        for name, array in _select_dense(self.iterate_arrays(value.shape, 1)):
            for axis in (0, array.ndim - 1):
                if (position := _find_slice(np.moveaxis(array, axis, 0), value)) is not None:
                    key = create_key(array.ndim, {axis: Subscript(offset=position)})
                    yield Entry(self.get_placeholder(name, array.shape), key)
        for name, array in _select_dense(iter(candidates)):
            if factor := find_factor(array, value):
                yield factor * self.get_placeholder(name, array.shape)
            if array.ndim == 2 and (factor := find_factor(array.T, value)):
                yield factor * self.get_placeholder(name, array.shape).T
        if value.ndim == 2 and np.count_nonzero(value) == np.count_nonzero(np.diag(value)):
            for name, array in _select_dense(self.iterate_arrays(value.shape[:1], 0)):
                if value.shape == array.shape * 2 and _are_equal(array, np.diag(value)):
                    yield cp.diag(self.get_placeholder(name, array.shape))

    def _get_length(self, name: str) -> int | None:
        value = self._objects[name]
        if isinstance(value, np.ndarray):
            return len(value) if value.ndim in (1, 2) else None
        return len(value) if isinstance(value, list | tuple | set | dict) else None

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        shapes = {name: _get_array_shape(value) for name, value in self._objects.items()}
        return {name: shape for name, shape in shapes.items() if shape and 0 not in shape}


def create_entry(array: cp.Expression, leading_key: tuple[int, ...]) -> Entry:
    """Return `array[leading_key]`."""
    subscripts = {axis: Subscript(offset=int(i)) for axis, i in enumerate(leading_key)}
    return Entry(array, create_key(array.ndim, subscripts))


def find_factor(array: Array, value: Array) -> float | None:
    """Return the short decimal c with `value` = c·`array`, if there is one."""
    if array.shape != value.shape or not (array.any() and np.isfinite([array, value]).all()):
        return None
    largest = abs(array).argmax()
    factor = float(f"{float(value.flat[largest]) / float(array.flat[largest]):.{_FACTOR_DIGITS}g}")
    return factor if np.isfinite(factor) and are_close(factor * array, value) else None


def are_close(left: Array, right: Array) -> bool:
    return np.allclose(left, right, rtol=_ROUNDING_TOLERANCE, atol=0)


def compute_leaf_key(leaf: cp.Expression) -> Hashable:
    """Return a key that is equal for the same leaf, and for Constants of equal value."""
    if not isinstance(leaf, cp.Constant):
        return leaf.id
    arrays = [leaf.value]
    if sp.issparse(leaf.value):
        entries = sp.coo_array(leaf.value)
        arrays = [entries.data, *entries.coords]
    digest = hashlib.blake2b()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return leaf.shape, digest.digest()


def _get_frame_columns(names: Names) -> Names:
    """Return the columns of the DataFrames among `names`, by label."""
    frames = [
        x
        for x in names.values()
        if _is_pandas_type(type(x)) and len(_get_array_shape(x) or ()) == 2
    ]
    return {
        label: column
        for frame in cast(list[Mapping[object, object]], frames)
        if len(frame.keys()) <= _MAX_NAMED_COLUMNS
        for label, column in frame.items()
        if isinstance(label, str) and label.isidentifier()
    }


def _get_array_shape(value: object) -> Shape | None:
    """Return the shape that `value` would have as an array, without converting it."""
    if isinstance(value, list | tuple):
        inner_shape = _get_array_shape(value[0]) if value and value[0] is not value else None
        return None if inner_shape is None else (len(value), *inner_shape)
    if isinstance(value, np.ndarray) or sp.issparse(value) or _is_pandas_type(type(value)):
        return cast(Array, value).shape
    return () if isinstance(value, Real) else None


def _convert_to_array(value: object) -> Matrix | None:
    """Return `value` as a real array, or None if it is ragged or not numeric."""
    if sp.issparse(value):
        return value
    try:
        array = np.asarray(value)
    except ValueError, TypeError:
        return None
    return array.astype(float, copy=False) if array.dtype.kind in "biuf" else None


def _select_dense(arrays: Iterator[tuple[str, Matrix]]) -> Iterator[tuple[str, Array]]:
    return ((name, array) for name, array in arrays if not sp.issparse(array))


def _are_equal(left: Matrix, right: Matrix) -> bool:
    if left.shape != right.shape:
        return False
    if sp.issparse(left) and sp.issparse(right):
        return bool((left != right).nnz == 0)
    return np.array_equal(to_dense(left), to_dense(right))


def _find_slice(array: Array, value: Array) -> int | None:
    """Return the first i with `array[i]` equal to `value`."""
    if array.shape[1:] != value.shape:
        return None
    candidates = np.flatnonzero(array[(FULL,) + (0,) * value.ndim] == value.flat[0])
    return next((int(i) for i in candidates if np.array_equal(array[i], value)), None)


def _is_index(key: object) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(isinstance(part, Integral) and int(part) >= 0 for part in parts)


def _iterate_container(
    container: object, key: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], cp.Expression]]:
    """Yield (key, leaf) for a list or dict of Variables or Parameters, nested at most twice."""
    if isinstance(container, cp.Variable | cp.Parameter) and key:
        yield key, container
    elif isinstance(container, list | tuple | dict) and len(key) < 2:
        items = container.items() if isinstance(container, dict) else enumerate(container)
        for position, item in items:
            if not _is_index(position) or not isinstance(item, Leaf | list | tuple | dict):
                return
            parts = position if isinstance(position, tuple) else (position,)
            yield from _iterate_container(item, (*key, *parts))
