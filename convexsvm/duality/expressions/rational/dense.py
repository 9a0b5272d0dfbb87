"""Dense arrays of rationals, as integers over one denominator, so that no entry needs a gcd."""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import numpy as np
from flint import fmpq, fmpz, fmpz_mat
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.trees import Shape

type Index = Array | slice | list[int]

_MIN_FLINT_PRODUCT_SIZE = 100  # entries of a matrix, below which NumPy multiplies faster


def to_integers(values: ArrayLike) -> Array:
    """Return an object array of `fmpz`. Unlike `int`, NumPy never narrows those to int64."""
    integers = np.asarray(values).astype(object)
    return np.asarray(np.frompyfunc(fmpz, 1, 1)(integers), dtype=object)


def compute_lcm(integers: Iterable[fmpz]) -> fmpz:
    return reduce(fmpz.lcm, set(integers), fmpz(1))


class RationalArray:
    """An immutable array equal to `numerators / denominator`, where `denominator` is positive."""

    def __init__(self, numerators: Array | fmpz, denominator: fmpz | int = 1) -> None:
        self.numerators = np.asarray(numerators, dtype=object)
        self.denominator = fmpz(denominator)

    @staticmethod
    def from_integers(values: ArrayLike, denominator: int = 1) -> RationalArray:
        return RationalArray(to_integers(values), denominator)

    @staticmethod
    def from_scalars(values: Sequence[fmpq]) -> RationalArray:
        denominator = compute_lcm(value.q for value in values)
        numerators = (value.p * (denominator // value.q) for value in values)
        return RationalArray(np.fromiter(numerators, object, len(values)), denominator)

    @staticmethod
    def create_zeros(shape: Shape | int) -> RationalArray:
        return RationalArray(np.full(shape, fmpz(0), dtype=object))

    @property
    def shape(self) -> Shape:
        return self.numerators.shape

    @property
    def size(self) -> int:
        return self.numerators.size

    @cached_property
    def T(self) -> RationalArray:
        transposed = self.apply(np.transpose)
        if "integer_matrix" in vars(self):  # transposing is faster than converting again
            transposed.integer_matrix = self.integer_matrix.transpose()
        return transposed

    @cached_property
    def signs(self) -> Array:
        return np.asarray(self.numerators > 0).astype(int) - (self.numerators < 0)

    def any(self) -> bool:
        return any(self.numerators.flat)

    def apply(self, function: Callable[[Array], Any]) -> RationalArray:
        """Apply a function for which f(tx) = t·f(x) if t > 0, such as a sum or a maximum."""
        return RationalArray(function(self.numerators), self.denominator)

    def __getitem__(self, index: Index | int) -> RationalArray:
        return RationalArray(self.numerators[index], self.denominator)

    def reshape(self, shape: Shape | int) -> RationalArray:
        return RationalArray(self.numerators.reshape(shape), self.denominator)

    def broadcast(self, shape: Shape) -> RationalArray:
        return RationalArray(np.broadcast_to(self.numerators, shape), self.denominator)

    def replace_entries(self, index: Index, values: RationalArray) -> RationalArray:
        (numerators, replacements), denominator = align_denominators([self, values])
        numerators = numerators.copy()
        numerators[index] = replacements
        return RationalArray(numerators, denominator)

    def mask(self, is_kept: ArrayLike) -> RationalArray:
        """Return the array with 0 wherever `is_kept` is False."""
        return self.apply(lambda numerators: np.where(is_kept, numerators, to_integers(0)))

    def __neg__(self) -> RationalArray:
        return self.apply(np.negative)

    def __abs__(self) -> RationalArray:
        return self.apply(np.abs)

    def __add__(self, other: RationalArray) -> RationalArray:
        (left, right), denominator = align_denominators([self, other])
        return RationalArray(left + right, denominator)

    def __sub__(self, other: RationalArray) -> RationalArray:
        (left, right), denominator = align_denominators([self, other])
        return RationalArray(left - right, denominator)

    def __mul__(self, other: RationalArray) -> RationalArray:
        numerators = self.numerators * other.numerators
        return RationalArray(numerators, self.denominator * other.denominator)

    def __truediv__(self, other: RationalArray) -> RationalArray:
        divisors = other.reduce()
        multiple = compute_lcm(map(abs, divisors.numerators.flat))
        factors = np.asarray(multiple, dtype=object) // divisors.numerators
        return self * RationalArray(factors * divisors.denominator, multiple)

    def __matmul__(self, other: RationalArray) -> RationalArray:
        denominator = self.denominator * other.denominator
        if len(self.shape) != 2 or len(other.shape) > 2 or self.size < _MIN_FLINT_PRODUCT_SIZE:
            return RationalArray(self.numerators @ other.numerators, denominator)
        product = self.integer_matrix * other.reshape((self.shape[1], -1)).integer_matrix
        entries = np.fromiter(product.entries(), object)
        return RationalArray(entries.reshape(self.shape[:1] + other.shape[1:]), denominator)

    @cached_property
    def integer_matrix(self) -> fmpz_mat:
        return fmpz_mat(self.shape[0], self.shape[1], self.numerators.ravel().tolist())

    def sum(self) -> RationalArray:
        return RationalArray(sum(self.numerators.flat, fmpz(0)), self.denominator)

    def reduce(self) -> RationalArray:
        """Return the same values over their least common denominator."""
        divisor = self.denominator
        for numerator in filter(None, self.numerators.flat):
            if (divisor := divisor.gcd(numerator)) == 1:
                return self
        return RationalArray(self.numerators // divisor, self.denominator // divisor)

    def to_scalars(self) -> list[fmpq]:
        return [fmpq(numerator, self.denominator) for numerator in self.numerators.flat]

    def to_fractions(self) -> Array | Fraction:
        """Return an object array of Fractions, or one Fraction for a scalar."""
        fractions = [Fraction(int(value.p), int(value.q)) for value in self.to_scalars()]
        return np.array(fractions, dtype=object).reshape(self.shape)[()]

    def to_floats(self) -> Array:
        """Return the nearest float64 values."""
        denominator = int(self.denominator)
        quotients = (_divide(int(each), denominator) for each in self.numerators.flat)
        return np.fromiter(quotients, float, self.size).reshape(self.shape)


def align_denominators(arrays: Sequence[RationalArray]) -> tuple[list[Array], fmpz]:
    """Return the arrays' numerators over a common denominator, and that denominator."""
    denominator = compute_lcm(array.denominator for array in arrays)
    numerators = [
        array.numerators
        if array.denominator == denominator
        else np.asarray(array.numerators * (denominator // array.denominator), dtype=object)
        for array in arrays
    ]
    return numerators, denominator


def concatenate_arrays(arrays: Sequence[RationalArray]) -> RationalArray:
    """Return the entries of all arrays, in C order, as one vector."""
    parts, denominator = align_denominators([RationalArray.create_zeros(0), *arrays])
    return RationalArray(np.concatenate(parts, axis=None), denominator)


def _divide(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf
