"""Parametric analysis of an LP or QP in the right side b of one constraint.

Every result is a property of the optimal value p*(b), so none depends on the choice of a basis.
"""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from convexsvm._utils.arrays import Array
from convexsvm.duality.refinement.cone_program import ConePoint, ConeProgram
from convexsvm.duality.refinement.kkt_system import KKTSystem
from convexsvm.duality.refinement.linear_program import Bounds, LinearProgram
from convexsvm.errors import NotSolvedError

_ZERO_TOLERANCE = 1e-9  # of a slack or a null vector's entry, in the scaled program
# A multiplier is 0 below this fraction of the terms of each of its equations, or below the minimum.
_MIN_TERM_FRACTION, _MIN_MULTIPLIER = 1e-11, 1e-13
_MIN_RATE = 1e-11  # a smaller rate of change blocks no step in a ratio test
_MIN_RANGE = 1e-13  # a smaller step is rounding error
_TANGENT_OBJECTIVE_SCALES = (1.0, 1e4, 1e8)  # the larger ones resolve small curvatures
_BATCH_SIZE = 32  # right sides in one solve of the KKT system
_DIRECTIONS = (1, -1)


class ParametricAnalysis:
    """The analysis at a polished solution of a well-scaled polyhedral program.

    `solve_qp` returns a solution of another polyhedral program, by an interior-point method.
    """

    def __init__(
        self, program: ConeProgram, point: ConePoint, solve_qp: Callable[[ConeProgram], ConePoint]
    ) -> None:
        self._program, self._solve_qp = program, solve_qp
        self._A, self._transpose = sp.csr_array(program.A), program.A.T
        self._is_equality = np.arange(len(program.b)) < program.dims.zero
        slacks = program.b - program.A @ point.x
        self.is_active = self._is_equality | (slacks <= _ZERO_TOLERANCE)
        self._slacks = np.where(self.is_active, 0.0, slacks)
        self._z_lower = np.where(self._is_equality, -np.inf, 0.0)[self.is_active]
        self._positions = self.is_active.cumsum() - 1  # of each row among the active ones
        self._gradient = program.P @ point.x + program.c
        self._gradient_terms = abs(program.P) @ abs(point.x) + abs(program.c)
        self.z = self._remove_rounding_errors(np.where(self.is_active, point.z, 0.0))
        self._support = self._get_support(self.z)

        self._kkt_system = KKTSystem(program.P, self._A[self.is_active])
        null_x, null_z = self._kkt_system.sample_null_space(2)
        self._is_unique = np.ones(len(slacks), dtype=bool)
        self._is_unique[self.is_active] = abs(null_z).max(axis=1) <= _ZERO_TOLERANCE
        self._is_strictly_complementary = np.array_equal(self._support, self.is_active)
        self._is_slack_unique = abs(self._A @ null_x).max(axis=1) <= _ZERO_TOLERANCE
        self._is_variable_unique = abs(null_x).max(axis=1) <= _ZERO_TOLERANCE
        self._extremes: dict[tuple[int, int], tuple[float, Array]] = {}

    def compute_extreme_multipliers(self, rows: Array) -> Array:
        """Return the least and the greatest optimal z[rows]: −∂p*/∂b on the right and the left."""
        extremes = np.tile(self.z[rows], (2, 1))
        for index in np.flatnonzero(~self._is_unique[rows]):
            for side, direction in enumerate(_DIRECTIONS):
                extremes[side, index], _ = self._find_extreme_multiplier(rows[index], direction)
        return extremes

    def compute_ranges(self, rows: Array) -> Array:
        """Return how far each b[row] can rise, and fall, while p* stays one linear or quadratic."""
        ranges = np.full((2, len(rows)), np.nan)
        if self._is_strictly_complementary:
            is_active = self.is_active[rows]
            ranges[0, ~is_active] = np.inf
            ranges[1, ~is_active] = self._maximize_slacks(rows[~is_active])
            indices = np.flatnonzero(is_active & self._is_unique[rows])
            for start in range(0, len(indices), _BATCH_SIZE):
                batch = indices[start : start + _BATCH_SIZE]
                ranges[:, batch] = self._run_ratio_tests(rows[batch])
        for index, side in np.argwhere(np.isnan(ranges.T)):
            ranges[side, index] = self._solve_for_range(rows[index], _DIRECTIONS[side])
        return ranges

    def _solve_for_range(self, row: int, direction: int) -> float:
        multiplier, packed_support = self._find_extreme_multiplier(row, direction)
        if np.isinf(multiplier):
            return 0.0
        if direction > 0 and not self._is_equality[row] and multiplier == 0:
            return np.inf  # p* is convex and non-increasing in b[row], so it stays constant
        support = np.unpackbits(packed_support, count=len(self.z)).astype(bool)
        # A finite derivative holds over a positive range, so a step of 0 refutes an active set.
        for is_tight in self._generate_active_sets(row, direction, support):
            steps = self._maximize_steps(np.array([row]), direction, is_tight)
            if steps is None or steps.item() > _MIN_RANGE:
                return np.inf if steps is None else steps.item()
        raise NotSolvedError(
            "An allowable range could not be established, because the problem is too "
            "ill-conditioned. Rescale or centre its data."
        )

    def _maximize_slacks(self, rows: Array) -> Array:
        """Return the greatest slack of inactive `rows` over the optimal x, or NaN if unknown.

        One LP serves a row of every component, as for the epigraph variables of |Ax − b| ≤ c.
        """
        slacks = np.where(self._is_slack_unique[rows], self._slacks[rows], np.nan)
        pending = np.flatnonzero(np.isnan(slacks))
        while pending.size:
            _, firsts = np.unique(self._components[rows[pending]], return_index=True)
            batch, pending = pending[firsts], np.delete(pending, firsts)
            if (steps := self._maximize_steps(rows[batch], -1, self._support)) is not None:
                slacks[batch] = steps
        return slacks

    @cached_property
    def _components(self) -> Array:
        """A label for each row. Rows with different labels vary independently at the optimum."""
        links = sp.vstack([self._A, self._program.P], format="csc")[:, ~self._is_variable_unique]
        graph = sp.block_array([[None, links], [links.T, None]])
        return connected_components(graph, directed=False)[1]

    def _remove_rounding_errors(self, z: Array) -> Array:
        """Return `z` with 0 for each entry that is negligible throughout Px + c + Aᵀz = 0."""
        z = np.where(abs(z) > _MIN_MULTIPLIER, z, 0.0)
        if len(rows := np.flatnonzero((z != 0) & (abs(z) <= _ZERO_TOLERANCE))):
            terms = self._gradient_terms + abs(self._transpose) @ abs(z)
            A = abs(self._A[rows]).tocoo()
            is_significant = A.data * abs(z[rows[A.row]]) > _MIN_TERM_FRACTION * terms[A.col]
            z[np.delete(rows, A.row[is_significant])] = 0.0
        return z

    def _get_support(self, z: Array) -> Array:
        return self._is_equality | (z > 0)

    def _find_extreme_multiplier(self, row: int, direction: int) -> tuple[float, Array]:
        """Minimise direction · z[row] over the optimal z. Return z[row] and z's packed support."""
        if (row, direction) not in self._extremes:
            z = self.z.copy()
            if not self._is_unique[row]:
                cost = direction * (np.flatnonzero(self.is_active) == row)
                if (vertex := self._dual_face.minimize(cost)) is None:
                    z[row] = -direction * np.inf
                else:
                    z[self.is_active] = vertex
                    z = self._remove_rounding_errors(z)
            self._extremes[row, direction] = float(z[row]), np.packbits(self._get_support(z))
        return self._extremes[row, direction]

    @cached_property
    def _dual_face(self) -> LinearProgram:
        """The optimal z: Aᵀz = −(Px + c) and z ≥ 0, on the active set.

        Steps from `self.z` would inherit its error, which is large where this set is unbounded.
        """
        face = LinearProgram(self._A[self.is_active].T)
        face.set_bounds((-self._gradient, -self._gradient), (self._z_lower, np.inf))
        return face

    def _run_ratio_tests(self, rows: Array) -> Array:
        """Follow one solution until a slack or a multiplier reaches 0, as each b[row] moves.

        The result is NaN where that quantity is not unique, since another solution may go further.
        """
        variable_count = self._A.shape[1]
        right_sides = np.zeros((variable_count + np.count_nonzero(self.is_active), len(rows)))
        right_sides[variable_count + self._positions[rows], np.arange(len(rows))] = 1.0
        dx, dz = self._kkt_system.solve(right_sides, step_count=3)
        decrease_rates = self._A @ dx
        decrease_rates[self.is_active] = -dz if self._program.P.nnz else 0.0
        decrease_rates[self._is_equality] = 0.0
        distances = (self._slacks + self.z)[:, None]
        is_unique = np.where(self.is_active, self._is_unique, self._is_slack_unique)
        ranges = []
        for rates in (decrease_rates, -decrease_rates):
            ratios = np.where(rates > _MIN_RATE, distances / rates, np.inf)
            steps = ratios.min(axis=0)
            is_exact = np.isinf(steps) | is_unique[ratios.argmin(axis=0)]
            ranges.append(np.where(is_exact, steps, np.nan))
        return np.array(ranges)

    def _generate_active_sets(self, row: int, direction: int, is_fixed: Array) -> Iterator[Array]:
        """Yield estimates of which constraints stay tight as b[row] starts to move.

        In a QP, the derivative of x minimises dᵀPd over the directions that keep the constraints in
        `is_fixed` tight and the other active ones feasible.
        """
        P, weak_rows = self._program.P, np.flatnonzero(self.is_active & ~is_fixed)
        if P.nnz and self.is_active[row] and weak_rows.size:
            rows = np.concatenate([np.flatnonzero(is_fixed), weak_rows])
            dims = copy.copy(self._program.dims)
            dims.zero, dims.nonneg = len(rows) - len(weak_rows), len(weak_rows)
            A, b = sp.csc_array(self._A[rows]), direction * (rows == row).astype(float)
            for scale in _TANGENT_OBJECTIVE_SCALES:
                hessian = scale / abs(P).max() * P
                d, z = self._solve_qp(ConeProgram(hessian, np.zeros(A.shape[1]), A, b, dims))
                is_tight = is_fixed.copy()
                is_tight[weak_rows] = (b - A @ d < z)[dims.zero :]
                yield is_tight
        yield is_fixed

    def _maximize_steps(self, rows: Array, direction: int, is_tight: Array) -> Array | None:
        """Maximise the changes of b[rows] over the KKT points where `is_tight` is the active set.

        Return None if their sum is unbounded.
        """
        path, variable_count = self._solution_path, self._A.shape[1]
        lower, upper = np.where(is_tight, 0.0, -np.inf), self._slacks.copy()
        lower[rows], upper[rows] = -np.inf, np.inf
        cost = -direction * (self._transpose @ np.bincount(rows, minlength=len(upper)))
        column_bounds: Bounds = -np.inf, np.inf
        if self._program.P.nnz:
            lower, upper = np.append(lower, -self._gradient), np.append(upper, -self._gradient)
            free = np.full(variable_count, np.inf)
            z_upper = np.where(is_tight, np.inf, 0.0)[self.is_active]
            column_bounds = np.append(-free, self._z_lower), np.append(free, z_upper)
            cost = np.append(cost, np.zeros(len(z_upper)))
        path.set_bounds((lower, upper), column_bounds)
        if (step := path.minimize(cost)) is None:
            return None
        changes = direction * (self._A @ step[:variable_count])[rows]
        return np.maximum(self._slacks[rows] + changes, 0.0)

    @cached_property
    def _solution_path(self) -> LinearProgram:
        """The rows AΔx; for a QP also PΔx + Aᵀz, since its multipliers move too."""
        if not self._program.P.nnz:
            return LinearProgram(self._A)
        stationarity = [self._program.P, self._A[self.is_active].T]
        return LinearProgram(sp.block_array([[self._A, None], stationarity]))
