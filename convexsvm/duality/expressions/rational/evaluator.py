"""Evaluate cvxpy expressions in rational arithmetic."""

import math
import operator
from collections.abc import Iterable
from functools import partial, reduce

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from flint import fmpz

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.rational.dense import (
    RationalArray,
    align_denominators,
    concatenate_arrays,
)
from convexsvm.duality.expressions.rational.linear_maps import (
    PRODUCT_ATOMS,
    build_product_map,
    build_structural_map,
)
from convexsvm.duality.expressions.rational.reading import read_matrix
from convexsvm.duality.expressions.rational.sparse import LinearGram, RationalMatrix
from convexsvm.duality.expressions.trees import get_summands, is_affine_atom, is_transpose
from convexsvm.errors import NotSolvedError

type RationalValue = RationalArray | RationalMatrix | LinearGram
type RationalBindings = Iterable[tuple[cp.Expression, RationalValue]]
type _Cache = dict[int, tuple[cp.Expression, RationalValue]]

HALF = RationalArray.from_integers(1, 2)
_MAX_EXPONENT = 64


class IrrationalValueError(ArithmeticError):
    """An atom has no rule in rational arithmetic, or its value is not rational."""


class RationalEvaluator:
    """The exact values of expressions at one point.

    A leaf takes the value bound to it, or else its own floats as `read_matrix` reads them. A
    constant that is not rational, such as `sqrt(2)`, is rounded to float64 first, and is then
    listed in `rounded_constants`.
    """

    def __init__(self, bindings: RationalBindings = (), *, is_binary: bool = False) -> None:
        self._is_binary = is_binary
        # Each entry references its expression, so that the `id` cannot be reused.
        self._values: _Cache = {id(leaf): (leaf, value) for leaf, value in bindings}
        self._inherited: _Cache = {}
        self.rounded_constants: list[cp.Expression] = []

    def bind(self, leaf: cp.Expression, value: RationalValue) -> None:
        self._values[id(leaf)] = leaf, value

    def create_point(self, bindings: RationalBindings) -> RationalEvaluator:
        """Return an evaluator that binds variables, and shares the constants of this one."""
        point = RationalEvaluator(bindings, is_binary=self._is_binary)
        point._inherited, point.rounded_constants = self._values, self.rounded_constants
        return point

    def evaluate(self, node: cp.Expression) -> RationalArray:
        value = self.evaluate_raw(node)
        return value if isinstance(value, RationalArray) else value.to_dense()

    def evaluate_raw(self, node: cp.Expression) -> RationalValue:
        """Return the value without converting a sparse or factored matrix to an array."""
        if (entry := self._values.get(id(node)) or self._inherited.get(id(node))) is None:
            entry = self._values[id(node)] = node, self._compute_value(node)
        return entry[1]

    def _compute_value(self, node: cp.Expression) -> RationalValue:
        if not node.args:
            return self._read_leaf(node)
        if 0 in node.shape:
            return RationalArray.create_zeros(node.shape)
        # The product that replaces a long sum has coefficients that were added as floats.
        if summands := get_summands(node):
            return _add_arrays(map(self.evaluate, summands)).broadcast(node.shape)
        if isinstance(node, Wrap):
            return self.evaluate_raw(node.args[0])
        if is_transpose(node):
            return self.evaluate_raw(node.args[0]).T
        if is_affine_atom(node):
            return self._apply_affine_atom(node).reshape(node.shape)
        try:
            return self._apply_nonlinear_atom(node).reshape(node.shape)
        except IrrationalValueError:
            if not node.is_constant():
                raise
        self.rounded_constants.append(node)
        return read_matrix(node.value, is_binary=self._is_binary)

    def _read_leaf(self, leaf: cp.Expression) -> RationalValue:
        if isinstance(leaf, cp.Variable) or (floats := leaf.value) is None:
            raise NotSolvedError(f"{leaf.name()} has no value. Solve first, or assign its value.")
        value = read_matrix(floats, is_binary=self._is_binary)
        if isinstance(leaf, cp.Parameter) and leaf.ndim == 2 and leaf.is_symmetric():
            value = value if isinstance(value, RationalArray) else value.to_dense()
            return (HALF * (value + value.T)).reduce()  # cvxpy tolerates a slight asymmetry
        return value

    def _apply_affine_atom(self, atom: cp.Expression) -> RationalArray:
        kind = type(atom)
        if kind is MulExpression and atom.args[0].shape and atom.args[1].shape:
            return self._multiply_matrices(*atom.args)
        first, *others = arguments = [*map(self.evaluate, atom.args)]
        if kind is AddExpression:
            return _add_arrays(arguments)
        if kind is NegExpression:
            return -first
        if kind in (cp.multiply, MulExpression):
            return first * others[0]
        if kind is DivExpression:
            return first / others[0]
        if kind is Promote:
            return first.reshape(()).broadcast(atom.shape)
        if kind is Sum and not atom.shape:
            return first.sum()
        if kind in PRODUCT_ATOMS:
            return build_product_map(atom, 0, first) @ others[0].reshape(-1)
        return build_structural_map(atom) @ concatenate_arrays(arguments)

    def _multiply_matrices(self, left: cp.Expression, right: cp.Expression) -> RationalArray:
        if max(left.ndim, right.ndim) > 2:
            return self.evaluate(left) @ self.evaluate(right)
        if isinstance(matrix := self.evaluate_raw(right), RationalArray):
            return self.evaluate_raw(left) @ matrix.reduce()
        return (matrix.T @ self.evaluate(left).T).T

    def _apply_nonlinear_atom(self, atom: cp.Expression) -> RationalArray:
        if isinstance(atom, Power):
            return self._apply_power(atom)
        z = self.evaluate(atom.args[0])
        axis = getattr(atom, "axis", None) if z.shape else None
        match atom:
            case cp.abs():
                return abs(z)
            case cp.maximum() | cp.minimum():
                select = np.maximum if isinstance(atom, cp.maximum) else np.minimum
                numerators, denominator = align_denominators([*map(self.evaluate, atom.args)])
                return RationalArray(reduce(select, numerators), denominator)
            case cp.max():
                return z.apply(partial(np.max, axis=axis))
            case cp.min():
                return z.apply(partial(np.min, axis=axis))
            case cp.norm1():
                return abs(z).apply(partial(np.sum, axis=axis))
            case cp.norm_inf():
                return abs(z).apply(partial(np.max, axis=axis))
            case cp.cummax():
                return z.apply(partial(np.maximum.accumulate, axis=axis or 0))
            case cp.sum_largest():
                return self._sum_largest(z, atom.k, axis)
            case cp.dotsort():
                weights = self.evaluate(atom.args[1])
                padded = concatenate_arrays([weights, z.create_zeros(z.size - weights.size)])
                return z.reshape(-1).apply(np.sort) @ padded.apply(np.sort)
            case cp.quad_over_lin() if (divisor := self.evaluate(atom.args[1])).signs.min() > 0:
                return (z * z).apply(partial(np.sum, axis=axis)) / divisor.reshape(())
            case QuadForm():
                vector = z.reshape(-1)
                return vector @ (self.evaluate_raw(atom.args[1]) @ vector)
            case HuberAtom():
                (magnitudes, M), denominator = align_denominators([abs(z), self.evaluate(atom.M)])
                clipped = RationalArray(np.minimum(magnitudes, M), denominator)
                return clipped * (abs(z) + abs(z) - clipped)
            case Pnorm() if atom.p == 2:
                return _compute_square_root(self._compute_squared_norm(atom))
        raise IrrationalValueError(type(atom).__name__)

    def _apply_power(self, atom: Power) -> RationalArray:
        exponent, base = float(atom.p.value), atom.args[0]
        if exponent == 2 and isinstance(base, Pnorm) and base.p == 2:
            return self._compute_squared_norm(base)
        z = self.evaluate(base)
        if exponent == 0.5:
            return _compute_square_root(z)
        is_in_domain = exponent in (1, 2) or z.signs.min() > 0
        if not (exponent.is_integer() and abs(exponent) <= _MAX_EXPONENT and is_in_domain):
            raise IrrationalValueError(f"power {exponent:g}")
        one = RationalArray.from_integers(1).broadcast(z.shape)
        power = math.prod([z] * int(abs(exponent)), start=one)
        return power if exponent > 0 else one / power

    def _compute_squared_norm(self, norm: Pnorm) -> RationalArray:
        z = self.evaluate(norm.args[0])
        return (z * z).apply(partial(np.sum, axis=norm.axis))

    def _sum_largest(self, z: RationalArray, k: float, axis: int | None) -> RationalArray:
        """Weight the entry of rank i, from 0, by k − i clipped to [0, 1]."""
        axes = tuple(range(len(z.shape))) if axis is None else np.atleast_1d(axis).tolist()
        length = math.prod(z.shape[each] for each in axes)
        groups = z.apply(lambda array: np.moveaxis(array, axes, range(len(axes))))
        descending = groups.reshape((length, -1)).apply(lambda array: np.sort(array, 0)[::-1])
        ranks = RationalArray.from_integers(np.arange(length))
        excess = self.evaluate(cp.Constant(k)) - ranks
        weights = excess.mask(excess.signs > 0).apply(partial(np.minimum, excess.denominator))
        return weights @ descending


def _add_arrays(arrays: Iterable[RationalArray]) -> RationalArray:
    return reduce(operator.add, arrays)


def _compute_square_root(squares: RationalArray) -> RationalArray:
    products: Array = np.asarray(squares.numerators * squares.denominator, dtype=object)
    if not all(product.is_square() for product in products.flat):
        raise IrrationalValueError("square root")
    return RationalArray(np.frompyfunc(fmpz.isqrt, 1, 1)(products), squares.denominator)
