"""The rational number that a float stands for."""

import numbers
from functools import lru_cache

import numpy as np
from flint import fmpq, fmpz
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm.duality.expressions.rational.dense import RationalArray, compute_lcm, to_integers
from convexsvm.duality.expressions.rational.sparse import RationalMatrix
from convexsvm.errors import InputError

MAX_FRACTION_SIZE = 10**9  # of |p|·q
MAX_DECIMAL_DIGITS = 12
READING_RULE = (
    f"Each float is read as the fraction p/q with |p|*q <= 10^9, or else the decimal of at most "
    f"{MAX_DECIMAL_DIGITS} digits, that rounds to it (1/3, 0.1); any other as its binary value."
)
_MANTISSA_BITS = 53
_DECIMAL_FILTER = 0.01  # a scaled float further than this from an integer is no short decimal


def read_floats(values: ArrayLike, *, is_binary: bool = False) -> RationalArray:
    """Return floats as rationals, by `READING_RULE` or, if `is_binary`, as their binary values."""
    floats = np.asarray(values, dtype=float)
    if floats.ndim == 0:
        return _read_scalar(float(floats), is_binary)
    distinct, inverse = np.unique(floats, return_inverse=True)
    return _read_distinct(distinct, is_binary)[inverse]


def read_matrix(matrix: Matrix, *, is_binary: bool = False) -> RationalArray | RationalMatrix:
    """Return `read_floats` of an array. A sparse matrix stays sparse."""
    if not (is_sparse(matrix) and matrix.ndim == 2):
        return read_floats(to_dense(matrix), is_binary=is_binary)
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    values = read_floats(entries.data, is_binary=is_binary)
    return RationalMatrix(entries.shape, entries.row, entries.col, values)


def read_numbers(values: ArrayLike) -> RationalArray:
    """Return `read_floats` of a user's values, but keep every int and Fraction as it is."""
    entries = np.array(to_dense(values) if is_sparse(values) else values, dtype=object)
    floats = [0.0 if isinstance(entry, numbers.Rational) else entry for entry in entries.flat]
    scalars = read_floats(floats).to_scalars()
    for index, entry in enumerate(entries.flat):
        if isinstance(entry, numbers.Rational):
            scalars[index] = fmpq(int(entry.numerator), int(entry.denominator))
    return RationalArray.from_scalars(scalars).reshape(entries.shape)


@lru_cache(maxsize=1024)
def _read_scalar(value: float, is_binary: bool) -> RationalArray:
    return _read_distinct(np.array([value]), is_binary).reshape(())


def _read_distinct(values: Array, is_binary: bool) -> RationalArray:
    """Write each value as an int64 times one of a few scales, such as 1/3, 10⁻⁴ or 2⁻⁵²."""
    if not np.isfinite(values).all():
        raise InputError("exact=True needs finite data, but the problem contains NaN or inf.")
    mantissas, exponents = np.frexp(values)
    integers = np.ldexp(mantissas, _MANTISSA_BITS).astype(np.int64)
    bases, exponents = np.full(len(values), 2), exponents.astype(int) - _MANTISSA_BITS
    if not is_binary:
        indices, numerators, denominators = _find_fractions(values)
        integers[indices], bases[indices], exponents[indices] = numerators, denominators, -1
        others = np.delete(np.arange(len(values)), indices)
        indices, digits, powers = _find_decimals(values[others])
        indices = others[indices]
        integers[indices], bases[indices], exponents[indices] = digits, 10, powers
    keys = bases * 2**16 + exponents
    _, first, scale_indices = np.unique(keys, return_index=True, return_inverse=True)
    scales = [fmpq(int(bases[index])) ** int(exponents[index]) for index in first]
    denominator = compute_lcm(scale.q for scale in scales)
    factors = np.fromiter((scale.p * (denominator // scale.q) for scale in scales), object)
    return RationalArray(to_integers(integers) * factors[scale_indices], fmpz(denominator)).reduce()


@np.errstate(all="ignore")
def _find_fractions(values: Array) -> tuple[Array, Array, Array]:
    """Return the indices, numerators and denominators of the small fractions.

    Such a fraction is a convergent of the float's nearest-integer continued fraction.
    """
    numerators, denominators = np.zeros((2, len(values)), dtype=np.int64)
    indices, remainders = np.arange(len(values)), values
    p, previous_p = np.ones(len(values)), np.zeros(len(values))
    q, previous_q = previous_p, p
    while len(indices):
        quotients = np.rint(remainders)
        p, previous_p, q, previous_q = quotients * p + previous_p, p, quotients * q + previous_q, q
        is_small, is_equal = abs(p * q) <= MAX_FRACTION_SIZE, p / q == values[indices]
        found = np.flatnonzero(is_small & is_equal)
        numerators[indices[found]] = p[found] * np.sign(q[found])
        denominators[indices[found]] = abs(q[found])
        pending = np.flatnonzero(is_small & ~is_equal)
        indices, remainders = indices[pending], 1 / (remainders - quotients)[pending]
        p, previous_p, q, previous_q = (each[pending] for each in (p, previous_p, q, previous_q))
    found = np.flatnonzero(denominators)
    return found, numerators[found], denominators[found]


@np.errstate(all="ignore")
def _find_decimals(values: Array) -> tuple[Array, Array, Array]:
    """Return the indices of the short decimals, and each as digits·10^exponent."""
    exponents = np.floor(np.log10(abs(values))).astype(int) - (MAX_DECIMAL_DIGITS - 1)
    scaled = values * 10.0 ** -(exponents // 2) * 10.0 ** -(exponents - exponents // 2)
    indices = np.flatnonzero(abs(scaled - np.rint(scaled)) < _DECIMAL_FILTER)
    digits, exponents = np.rint(scaled[indices]).astype(np.int64), exponents[indices]
    rounded = map(float, map("{}e{}".format, digits.tolist(), exponents.tolist(), strict=True))
    is_equal = np.fromiter(rounded, float) == values[indices]
    return indices[is_equal], digits[is_equal], exponents[is_equal]
