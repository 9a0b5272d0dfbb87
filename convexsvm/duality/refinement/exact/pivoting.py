"""Parametric principal pivoting for the KKT system of a convex QP, in rational arithmetic.

A floating-point solution solves a slightly perturbed system exactly. The method follows the
solution while that perturbation shrinks to 0, and pivots wherever the active set changes. If the
floating-point active set is right, one linear solve is enough.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from flint import fmpq

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.reading import read_floats
from convexsvm.duality.expressions.rational.sparse import RationalMatrix
from convexsvm.duality.refinement.exact.factorization import Factorization
from convexsvm.duality.refinement.exact.limits import SearchLimitError, check_deadline

MAX_PIVOTS = 2000
_MAX_VERTEX_SIZE = 60  # up to this size the solution is a vertex, which has short fractions
_PERTURBATION = 1e-13  # the least slack of an inactive constraint at the start, relatively
_DECIMAL_DIGITS = 11


@dataclass(frozen=True, eq=False)
class KKTSystem:
    """Find z with slacks w = σ∘(Kz + q), where σ is −1 for a multiplier and +1 otherwise.

    A bounded entry needs z ≥ 0, w ≥ 0 and zw = 0, and any other needs w = 0. K is symmetric, with
    a positive semidefinite block for the variables and a negative one for the multipliers.
    """

    matrix: RationalMatrix
    offset: RationalArray
    is_multiplier: Array
    is_bounded: Array

    @cached_property
    def signs(self) -> RationalArray:
        return RationalArray.from_integers(np.where(self.is_multiplier, -1, 1))

    def is_ray(self, z: RationalArray) -> bool:
        """Return whether `z`, which is 0 for all variables or for all multipliers, is a ray."""
        slacks = (self.signs * (self.matrix @ z)).signs
        is_feasible = np.where(self.is_bounded, (z.signs >= 0) & (slacks >= 0), slacks == 0)
        is_complementary = not (z.signs * slacks).any()
        is_improving = (z @ (self.signs * self.offset)).signs < 0
        return bool(is_feasible.all() and is_complementary and is_improving)

    def fix_entries(self, indices: Array, values: RationalArray) -> KKTSystem:
        """Return the system for the other entries, in which those at `indices` are unused."""
        z = RationalArray.create_zeros(self.offset.size).replace_entries(indices, values)
        is_kept = np.ones(z.size, dtype=bool)
        is_kept[indices] = False
        matrix = self.matrix.filter_entries(
            is_kept[self.matrix.rows] & is_kept[self.matrix.columns]
        )
        return replace(self, matrix=matrix, offset=(self.offset + self.matrix @ z).mask(is_kept))


@dataclass(frozen=True, eq=False)
class PivotResult:
    """A solution, or a direction z that proves that there is none."""

    z: RationalArray
    is_ray: bool


@dataclass(frozen=True, eq=False)
class _Pair:
    z: RationalArray
    w: RationalArray  # 0 in the basis


def solve_kkt_system(system: KKTSystem, start: Array) -> PivotResult:
    """Solve `system`, from the floating-point estimate `start` of z."""
    return _Homotopy(system, start).run()


class _Homotopy:
    """The solution for the offset q + t·r, as t falls from 1 to 0.

    The basis indexes a non-singular principal submatrix. Outside it, z is 0 or is superbasic:
    held at a value that is not a bound, for as long as its slack stays 0.
    """

    @np.errstate(all="ignore")
    def __init__(self, system: KKTSystem, start: Array) -> None:
        self._system, self._start = system, np.nan_to_num(start, posinf=0, neginf=0)
        is_active, self._start_slacks = _estimate_active_set(system, self._start)
        self._is_basic = is_active.copy()
        self._factorize()
        if len(redundant := self._factors.find_redundant_columns()):
            self._is_basic[self._basis[redundant]] = False
            self._factorize()
        if len(independent := self._factors.find_independent_columns()) < len(self._basis):
            self._is_basic[np.delete(self._basis, independent)] = False
            self._factorize()
        is_held = is_active & ~self._is_basic & (len(start) > _MAX_VERTEX_SIZE)
        self._held = round_to_decimals(self._start * is_held)

    def run(self) -> PivotResult:
        perturbation = None
        for _ in range(MAX_PIVOTS):
            check_deadline()
            target = self._solve(self._system.offset, self._held)
            if not len(violated := np.flatnonzero(self._find_decreasing(target))):
                return PivotResult(target.z, is_ray=False)
            perturbation = perturbation or self._compute_perturbation()
            derivative = self._solve(perturbation, RationalArray.create_zeros(perturbation.size))
            targets, derivatives = (
                self._select_monitored(target),
                self._select_monitored(derivative),
            )
            # Each violated entry crosses 0 at t = |target / derivative|. The largest t is first.
            position, ratio = _find_least_ratio(derivatives[violated], targets[violated])
            index, t = violated[position], RationalArray.from_scalars([1 / ratio])
            direction = self._compute_direction(index, -int(targets[index].signs))
            if self._select_monitored(direction)[index].any():
                self._exchange([index])
                continue
            # The pivot is 0, so a second entry changes with it: the first that blocks `direction`.
            is_blocking = self._find_decreasing(direction)
            rates = self._select_monitored(direction)
            if not self._is_basic[index] and self._system.is_bounded[index]:
                is_blocking[index] = direction.z[index].signs < 0
                rates = rates.replace_entries([index], direction.z[[index]])
                targets = targets.replace_entries([index], self._held[[index]])
                derivatives = derivatives.mask(np.arange(derivatives.size) != index)
            if not len(blocking := np.flatnonzero(is_blocking)):
                return PivotResult(direction.z, is_ray=True)
            values = targets[blocking] + t * derivatives[blocking]
            blocker = blocking[_find_least_ratio(values, rates[blocking])[0]]
            self._exchange([] if blocker == index else [index, blocker])
            self._held = self._held.mask(np.arange(self._held.size) != index)
        raise SearchLimitError(f"the search stopped after {MAX_PIVOTS:,} exact pivots")

    def _factorize(self) -> None:
        self._basis = np.flatnonzero(self._is_basic)
        self._factors = Factorization(self._system.matrix.select(self._basis, self._basis))

    def _exchange(self, indices: list[int]) -> None:
        self._is_basic[indices] ^= True
        self._held = self._held.mask(~self._is_basic)
        self._factorize()

    def _solve(self, offset: RationalArray, nonbasic: RationalArray) -> _Pair:
        """Return the z that has the values `nonbasic`, and slacks of 0 in the basis."""
        matrix, basis, others = self._system.matrix, self._basis, ~self._is_basic
        right_side = -(offset + matrix @ nonbasic)[basis]
        z = nonbasic.replace_entries(basis, self._factors.solve(right_side))
        residuals = matrix.filter_entries(others[matrix.rows]) @ z + offset.mask(others)
        return _Pair(z, self._system.signs * residuals)

    def _compute_direction(self, index: int, sign: int) -> _Pair:
        """Move a nonbasic z[index] in the direction `sign`, or raise a basic entry's slack."""
        zeros = RationalArray.create_zeros(self._held.size)
        unit_vector = zeros.replace_entries([index], RationalArray.from_integers([sign]))
        if self._is_basic[index]:
            return self._solve(-self._system.signs * unit_vector, zeros)
        return self._solve(zeros, unit_vector)

    def _select_monitored(self, pair: _Pair) -> RationalArray:
        """Return z in the basis and w outside it."""
        return pair.w.replace_entries(self._basis, pair.z[self._basis])

    def _find_decreasing(self, pair: _Pair) -> Array:
        """Return a mask of the entries that are negative but must not be, or must be 0."""
        is_bounded = self._system.is_bounded
        is_superbasic = ~self._is_basic & (~is_bounded | (self._held.signs != 0))
        signs = np.where(self._is_basic, pair.z.signs, pair.w.signs)
        return np.where(is_superbasic, signs != 0, is_bounded & (signs < 0))

    def _compute_perturbation(self) -> RationalArray:
        """Return the r for which the start, with its estimated slacks, is an exact solution."""
        system, is_basic = self._system, self._is_basic
        z = self._held + read_floats(self._start * is_basic, is_binary=True)
        is_at_bound = system.is_bounded & ~is_basic & (self._held.signs == 0)
        w = read_floats(self._start_slacks * is_at_bound, is_binary=True)
        return system.signs * w - system.matrix @ z - system.offset


def round_to_decimals(values: Array) -> RationalArray:
    """Return short decimals close to `values`."""
    rounded, indices = np.zeros(len(values)), np.flatnonzero(values)
    rounded[indices] = [float(f"{value:.{_DECIMAL_DIGITS}g}") for value in values[indices]]
    return read_floats(rounded)


def _estimate_active_set(system: KKTSystem, z: Array) -> tuple[Array, Array]:
    """Return a mask of the entries whose slack seems to be 0, and a positive slack for each."""
    matrix = system.matrix.filter_entries(system.is_bounded[system.matrix.rows]).to_floats()
    offset = system.offset.to_floats()
    slacks = -(matrix @ z + offset)
    norms = abs(matrix) @ (~system.is_multiplier).astype(float)
    primal_scale = abs(z[~system.is_multiplier]).max(initial=0) or 1.0
    forces = np.where(system.is_bounded, z * np.where(norms > 0, norms, 1.0), 0.0)
    magnitudes = abs(matrix) @ abs(z) + abs(offset) + norms * primal_scale
    magnitudes = np.nan_to_num(np.where(magnitudes > 0, magnitudes, 1.0))
    is_active = (z > 0) & (forces / (abs(forces).max(initial=0) or 1.0) > slacks / magnitudes)
    # Random slacks make ties in the ratio test unlikely, so the method does not cycle.
    least_slacks = _PERTURBATION * magnitudes * np.random.default_rng(0).uniform(1, 2, len(z))
    return is_active | ~system.is_bounded, np.nan_to_num(abs(slacks) + least_slacks)


def _find_least_ratio(dividends: RationalArray, divisors: RationalArray) -> tuple[int, fmpq]:
    """Return the first index of the least |dividend / divisor|, and that ratio."""
    numerators, denominators = abs(dividends.numerators), abs(divisors.numerators)
    best = 0
    for index in range(1, len(numerators)):
        if numerators[index] * denominators[best] < numerators[best] * denominators[index]:
            best = index
    ratio = fmpq(numerators[best], denominators[best])
    return best, ratio * divisors.denominator / dividends.denominator
