"""Evaluate cvxpy expressions without assigning their variables or forming a lazy matrix."""

import operator
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.index import index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.matrix_frac import MatrixFrac
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Inequality

from convexsvm._utils.arrays import DENSE_TYPES, ROUNDING_TOLERANCE, Array, is_sparse, to_dense
from convexsvm.duality.expressions.atoms import compute_pseudo_matrix_frac
from convexsvm.duality.expressions.cvxpy_internals import get_atom_domain
from convexsvm.duality.expressions.trees import (
    Shape,
    is_affine_atom,
    is_nonlinear_atom,
    iterate_nodes,
)
from convexsvm.errors import NotSolvedError

# An array, a sparse matrix, or a lazy operator with `@`, `.T` and `abs()`.
type Value = Any
type Bindings = Iterable[tuple[cp.Expression, Value]]

_MAX_DENSE_SIZE = 10_000  # entries up to which a sparse constant is faster to use as dense
_RELATIVE_STEP = 1e-7  # for the finite difference of a nonlinear atom
_LIMIT_SCALE = 2.0**-200  # the s at which s·f(x/s) stands for its limit at s = 0
_ENTRYWISE_OPERATORS = {AddExpression: operator.add, multiply: operator.mul}
_pack_float = struct.Struct("d").pack
_transpose = operator.attrgetter("T")


class _Entry:
    """A node's value and magnitude, shared by the evaluators that agree on the node's leaves."""

    __slots__ = "magnitude", "node", "value"

    def __init__(self, node: cp.Expression, value: Value) -> None:
        self.node, self.value = node, value
        self.magnitude: Value = None


class Evaluator:
    """The values and magnitudes of expressions at one point.

    A leaf takes the value bound to it, or else its own. A matrix may be bound to any operator
    that has `@`, `.T` and `abs()`. Results are cached, so bind a leaf before it is used.
    """

    def __init__(self, bindings: Bindings = ()) -> None:
        # Each entry references its expression, so that the `id` cannot be reused.
        self._bindings = {id(leaf): (leaf, value) for leaf, value in bindings}
        self._values: dict[int, _Entry] = {}
        self._magnitudes: dict[int, tuple[cp.Expression, Value]] = {}
        self._has_replaced_magnitudes = False
        # Shared with the evaluators that are derived from this one.
        self._constant_cache: dict[tuple[Hashable, int], tuple[object, Value]] = {}

    def bind(self, leaf: cp.Expression, value: Value) -> None:
        self._bindings[id(leaf)] = leaf, value

    def is_bound(self, leaf: cp.Expression) -> bool:
        return id(leaf) in self._bindings

    def fill_values(self, fills: Mapping[cp.Variable, float]) -> Evaluator:
        """Return this point with each variable in `fills` set to one number in every entry."""
        return self.replace_values([(x, _fill_array(x.shape, fill)) for x, fill in fills.items()])

    def replace_values(self, bindings: Bindings) -> Evaluator:
        """Return this point with some leaves changed. Unaffected cached results are kept."""
        changes = list(bindings)
        derived = type(self)(changes)
        derived._bindings = self._bindings | derived._bindings
        derived._constant_cache = self._constant_cache
        stale = {id(leaf) for leaf, _ in changes}
        for key, entry in self._values.items():  # arguments precede their atoms
            if key in stale or not stale.isdisjoint(map(id, entry.node.args)):
                stale.add(key)
            else:
                derived._values[key] = entry
        return derived

    def replace_magnitudes(self, magnitudes: Bindings) -> Evaluator:
        """Return this point with the magnitudes of some leaves overridden."""
        derived = type(self)()
        derived._bindings, derived._values = self._bindings, self._values
        derived._magnitudes = {id(leaf): (leaf, magnitude) for leaf, magnitude in magnitudes}
        derived._has_replaced_magnitudes, derived._constant_cache = True, self._constant_cache
        return derived

    def get_cached[T, R](self, function: Callable[[T], R], data: T) -> R:
        """Return `function(data)` for constant `data`, cached across derived evaluators."""
        if (entry := self._constant_cache.get((function, id(data)))) is None:
            entry = self._constant_cache[function, id(data)] = data, function(data)
        return entry[1]

    def evaluate_raw(self, expression: cp.Expression) -> Value:
        """Return the value without converting a sparse or lazy matrix to an array."""
        return self._get_value(expression)

    def evaluate(self, expression: cp.Expression) -> Array:
        if entry := self._values.get(id(expression)):
            return to_dense(entry.value)
        if not expression.args:
            return to_dense(self._get_value(expression))
        return to_dense(_call_ignoring_errors(self._get_value, expression))

    def compute_magnitude(self, expression: cp.Expression) -> Array:
        """Return the sum of the absolute terms of each entry, which scales its rounding error."""
        entry = self._magnitudes.get(id(expression))
        return to_dense(
            entry[1] if entry else _call_ignoring_errors(self._get_magnitude, expression)
        )

    def _get_value(self, node: cp.Expression) -> Value:
        key = id(node)
        if entry := self._values.get(key):
            return entry.value
        if node.args:
            value = self._apply_atom(node, [*map(self._get_value, node.args)])
        elif key in self._bindings:
            value = self._bindings[key][1]
        elif (value := node.value) is None:
            raise NotSolvedError(f"{node.name()} has no value. Solve first, or assign its value.")
        elif is_sparse(value) and node.size <= _MAX_DENSE_SIZE:
            value = self.get_cached(to_dense, value)
        self._values[key] = _Entry(node, value)
        return value

    def _get_magnitude(self, node: cp.Expression) -> Value:
        key = id(node)
        if cached := self._magnitudes.get(key):
            return cached[1]
        entry = None if self._has_replaced_magnitudes else self._values.get(key)
        if entry is None:
            magnitude = self._estimate_magnitude(node)
        elif (magnitude := entry.magnitude) is None:
            magnitude = entry.magnitude = self._estimate_magnitude(node)
        self._magnitudes[key] = node, magnitude
        return magnitude

    def _estimate_magnitude(self, node: cp.Expression) -> Value:
        if len(node.shape) == 2 and type(node) is not transpose:  # |Xᵀ| reuses |X|
            matrix = self._get_value(node)
            if type(node) is cp.Constant or is_sparse(matrix):
                return self.get_cached(abs, matrix)
        if not node.args:
            return abs(self._get_value(node))
        kind, magnitudes = type(node), [*map(self._get_magnitude, node.args)]
        if kind is NegExpression:
            return magnitudes[0]
        if kind is DivExpression:
            return self._apply_atom(node, [magnitudes[0], abs(self._get_value(node.args[1]))])
        if kind is QuadForm or is_affine_atom(node):
            return self._apply_atom(node, magnitudes)
        # Otherwise |f| plus its first-order change if each argument moves by its magnitude.
        value, *values = (to_dense(self._get_value(each)) for each in (node, *node.args))
        steps = [
            0.0 if argument.is_constant() else np.copysign(_RELATIVE_STEP * to_dense(magnitude), z)
            for argument, magnitude, z in zip(node.args, magnitudes, values, strict=True)
        ]
        perturbed = self._apply_atom(
            node, [z + step for z, step in zip(values, steps, strict=True)]
        )
        sensitivity = abs(perturbed - value) / _RELATIVE_STEP
        return abs(value) + np.where(np.isfinite(sensitivity), sensitivity, 0.0)

    def _apply_atom(self, atom: cp.Expression, arguments: list[Value]) -> Value:
        """Return the atom's value. Products keep their operands sparse or lazy."""
        kind, first = type(atom), arguments[0]
        if kind is NegExpression:
            return -first
        if kind is Promote:
            return _broadcast_number(atom.shape, to_dense(first).item())
        if DENSE_TYPES.issuperset(map(type, arguments)):
            if kind in _ENTRYWISE_OPERATORS:
                return reduce(_ENTRYWISE_OPERATORS[kind], arguments)
            if kind is index:
                return atom.numeric([np.asarray(first)])
            if kind is DivExpression:
                return (first / arguments[1]).reshape(atom.shape)
            if kind is Sum and not atom.shape:
                return np.add.reduce(first, axis=None)
        if kind is MulExpression and atom.args[0].shape and atom.args[1].shape:
            return first @ arguments[1]
        if kind is QuadForm:
            x = to_dense(first).ravel()
            return (x @ (arguments[1] @ x)).reshape(atom.shape)
        if kind is transpose and len(atom.shape) == 2 and atom.axes is None:
            return self.get_cached(_transpose, first) if is_sparse(first) else first.T
        if kind is cp.reshape and not is_sparse(first):
            return np.reshape(first, atom.shape, order=atom.order)
        if kind is cp.cumsum and atom.ndim:
            return _compute_cumsum(to_dense(first), atom.axis)
        if not is_affine_atom(atom):
            return self._apply_nonlinear_atom(atom, [*map(to_dense, arguments)])
        if Wrap in kind.__mro__:
            return first
        if len(atom.shape) == 2 and atom.is_constant():
            return atom.numeric(arguments)
        return self._call_numeric(atom, [*map(to_dense, arguments)])

    def _apply_nonlinear_atom(self, atom: cp.Expression, arguments: list[Array]) -> Array:
        if type(atom) is cp.quad_over_lin and not arguments[1].any():  # 0/0 is the limit 0
            return np.where(atom.numeric([arguments[0], np.ones(())]) == 0, 0.0, np.inf)
        if type(atom) is cp.tr_inv:  # cvxpy's test of symmetry is absolute, so rounding can fail it
            (X,) = arguments
            if abs(X - X.T).max() <= ROUNDING_TOLERANCE * abs(X).max():
                arguments = [(X + X.T) / 2]
        if type(atom) is PerspectiveAtom:
            return np.reshape(_evaluate_perspective(atom, *arguments), atom.shape)
        try:
            return self._call_numeric(atom, arguments)
        except np.linalg.LinAlgError:
            if type(atom) is MatrixFrac and arguments[0].ndim == 1:
                return np.asarray(compute_pseudo_matrix_frac(*arguments))
            return np.full(atom.shape, np.nan)

    def _call_numeric(self, atom: cp.Expression, arguments: list[Array]) -> Array:
        return to_dense(atom.numeric(arguments)).reshape(atom.shape)


class ClippingEvaluator(Evaluator):
    """Clips an argument to the lower bound of its atom's domain, as for entr(−1e-12).

    The caller must check the domains separately.
    """

    def _apply_nonlinear_atom(self, atom: cp.Expression, arguments: list[Array]) -> Array:
        for constraint in self.get_cached(get_atom_domain, atom):
            for i, argument in enumerate(atom.args):
                if type(constraint) is Inequality and constraint.args[1] is argument:
                    arguments[i] = np.maximum(arguments[i], constraint.args[0].value)
        return super()._apply_nonlinear_atom(atom, arguments)


def _compute_cumsum(values: Array, axis: int | None) -> Array:
    """Return the cumulative sum with compensation, because NumPy's error grows with the length."""
    terms = np.moveaxis(values.ravel() if axis is None else values, axis or 0, 0).astype(float)
    sums = np.cumsum(terms, axis=0)
    added = sums[1:] - sums[:-1]  # Knuth's TwoSum gives the exact error of each addition
    errors = (sums[:-1] - (sums[1:] - added)) + (terms[1:] - added)
    sums[1:] += np.cumsum(np.where(np.isfinite(errors), errors, 0.0), axis=0)
    return np.moveaxis(sums, 0, axis or 0)


def _evaluate_perspective(atom: PerspectiveAtom, s: Array, *inputs: Array) -> float:
    """Return the closure of s·f(x/s), or NaN where it is undefined or unknown.

    cvxpy's `numeric` writes into the variables, and returns 0 for every s below 1e-8.
    """

    def evaluate_scaled(function: cp.Expression, scale: float) -> float:
        point = Evaluator(zip(atom.f.variables(), [x / scale for x in inputs], strict=True))
        is_defined = _is_in_domain(function, point)
        return scale * point.evaluate(function).item() if is_defined else np.nan

    if s.item() != 0:
        return evaluate_scaled(atom.f, s.item()) if s.item() > 0 else np.nan
    if not any(x.any() for x in inputs):
        return 0.0
    limit = evaluate_scaled(atom.f, _LIMIT_SCALE)
    if atom.f.is_pwl():
        return limit
    if atom.f_recession is None:
        return np.nan
    # The recession function is at least the limit, so an understated f_recession is corrected.
    declared = evaluate_scaled(cp.Expression.cast(atom.f_recession), 1.0)
    is_understated = limit > declared if atom.f.is_convex() else limit < declared
    return limit if is_understated else declared


def _is_in_domain(expression: cp.Expression, point: Evaluator) -> bool:
    for atom in filter(is_nonlinear_atom, iterate_nodes([expression])):
        for constraint in get_atom_domain(atom):
            values = [point.evaluate(arg) for arg in constraint.args]
            if not all(np.isfinite(value).all() for value in values):
                return False
            if np.any(constraint.copy([*map(cp.Constant, values)]).violation() > 0):
                return False
    return True


@np.errstate(all="ignore")
def _call_ignoring_errors(compute: Callable[[cp.Expression], Value], node: cp.Expression) -> Value:
    return compute(node)


def _fill_array(shape: Shape, number: float) -> Array:
    array = np.empty(shape)
    array.fill(number)  # in half the time of np.full
    return array


def _broadcast_number(shape: Shape, number: float) -> Array:
    """Return a read-only array with strides of 0, in a fraction of np.broadcast_to's time."""
    return np.ndarray(shape, float, _pack_float(number), 0, (0,) * len(shape))
