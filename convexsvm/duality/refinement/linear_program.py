"""A sequence of LPs with one matrix, each solved from the previous basis."""

import highspy
import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array
from convexsvm.errors import NotSolvedError

type Bounds = tuple[Array | float, Array | float]

# HiGHS's tolerances are absolute and at least 1e-10, and a basis can amplify a violation by 1e5.
_BOUND_SCALE, _COST_SCALE = 2.0**13, 2.0**10
_DATA_ERROR = 1e-11  # no ray counts if this relative change of the matrix can remove it
_MAX_FIXED_COLUMN_COUNT = 200  # in HiGHS's model, whose every run takes time for each column
_TIGHT_TOLERANCES = dict.fromkeys(
    ("primal_feasibility_tolerance", "dual_feasibility_tolerance"), 1e-9
)
# The first set re-solves from the previous basis. The others start afresh if that fails.
_HIGHS_OPTION_SETS: list[dict[str, str | float]] = [
    {"presolve": "off", **_TIGHT_TOLERANCES},
    {"presolve": "off", "simplex_strategy": 4, **_TIGHT_TOLERANCES},  # primal simplex
    {"presolve": "off", "simplex_strategy": 4},
    {"presolve": "off", **_TIGHT_TOLERANCES, "dual_feasibility_tolerance": 1e-5},
    {},
    {"solver": "ipm"},
]


class LinearProgram:
    """A feasible LP that HiGHS re-solves from its last basis.

    Presolve would discard that basis, so its two main reductions are done here: a row with one
    entry becomes a bound, and a column enters HiGHS's model only once it is not fixed at 0.
    """

    def __init__(self, matrix: sp.sparray) -> None:
        self._highs, matrix = highspy.Highs(), sp.csr_array(matrix, copy=True)
        self._options: dict[str, str | float] | None = None
        self._set_options(_HIGHS_OPTION_SETS[0])
        matrix.eliminate_zeros()
        self._row_count, self._column_count = matrix.shape
        is_bound = np.diff(matrix.indptr) == 1
        self._bound_rows, self._general_rows = np.flatnonzero(is_bound), np.flatnonzero(~is_bound)
        self._bounds, self._matrix = matrix[self._bound_rows], matrix[self._general_rows].tocsc()
        self._abs_matrix = abs(self._matrix)
        self._reset_model()

    def set_bounds(self, row_bounds: Bounds, column_bounds: Bounds) -> None:
        sides = [np.full(self._row_count, _BOUND_SCALE * bound) for bound in row_bounds]
        lower, upper = (np.full(self._column_count, _BOUND_SCALE * x) for x in column_bounds)
        limits = [side[self._bound_rows] / self._bounds.data for side in sides]
        np.maximum.at(lower, self._bounds.indices, np.minimum(*limits))
        np.minimum.at(upper, self._bounds.indices, np.maximum(*limits))
        self._include_columns((lower != 0) | (upper != 0))
        rows, columns = self._general_rows, self._columns
        self._is_equality = sides[0][rows] == sides[1][rows]
        # highspy's type stubs lack this method.
        self._highs.changeRowsBounds(*_list_indices(rows), *(side[rows] for side in sides))  # type: ignore[attr-defined]
        self._highs.changeColsBounds(*_list_indices(columns), lower[columns], upper[columns])

    def minimize(self, cost: Array) -> Array | None:
        """Return a minimiser, or None if the LP is unbounded."""
        cost = _COST_SCALE * cost[self._columns]
        self._highs.changeColsCost(*_list_indices(cost), cost)
        statuses = highspy.HighsModelStatus
        for options in _HIGHS_OPTION_SETS:
            self._set_options(options)
            self._highs.run()
            status = self._highs.getModelStatus()
            if status in (statuses.kOptimal, statuses.kModelEmpty):
                solution = np.zeros(self._column_count)
                solution[self._columns] = self._highs.getSolution().col_value
                return solution / _BOUND_SCALE
            if status == statuses.kUnbounded and not self._has_negligible_ray(cost):
                return None
            self._highs.clearSolver()
        raise NotSolvedError(
            f"An LP of the sensitivity analysis ended with status {status.name}. "
            "Rescale the problem's data."
        )

    def _has_negligible_ray(self, cost: Array) -> bool:
        """Return whether the cost's decrease along HiGHS's ray may be rounding error.

        The duals y of the basis give the first-order effect of each row's residual on that cost.
        """
        _, has_ray, model_ray = self._highs.getPrimalRay()  # type: ignore[attr-defined]
        if not has_ray:
            return False
        ray, y = np.zeros(self._column_count), np.array(self._highs.getSolution().row_dual)
        ray[self._columns] = model_ray
        residuals = np.where(self._is_equality, self._matrix @ ray, 0.0)
        error = _DATA_ERROR * abs(y) @ (self._abs_matrix @ abs(ray)) + 2 * abs(y @ residuals)
        return bool(abs(cost @ model_ray) <= error)

    def _reset_model(self) -> None:
        zeros, no_indices = np.zeros(len(self._general_rows)), np.empty(0, dtype=np.int32)
        self._highs.clearModel()
        self._highs.addRows(len(zeros), zeros, zeros, 0, no_indices, no_indices, np.empty(0))
        self._columns = np.empty(0, dtype=int)  # the matrix's column for each of the model's

    def _include_columns(self, is_required: Array) -> None:
        if np.count_nonzero(~is_required[self._columns]) > _MAX_FIXED_COLUMN_COUNT:
            self._reset_model()
        is_missing = is_required.copy()
        is_missing[self._columns] = False
        if count := len(missing := np.flatnonzero(is_missing)):
            block, zeros = self._matrix[:, missing], np.zeros(count)
            self._highs.addCols(
                count, zeros, zeros, zeros, block.nnz, block.indptr[:-1], block.indices, block.data
            )
            self._columns = np.append(self._columns, missing)

    def _set_options(self, options: dict[str, str | float]) -> None:
        if options is self._options:
            return
        self._options = options
        self._highs.resetOptions()
        for name, value in {"output_flag": False, "small_matrix_value": 1e-12, **options}.items():
            self._highs.setOptionValue(name, value)


def _list_indices(entries: Array) -> tuple[int, Array]:
    """Return the arguments by which HiGHS selects its first len(`entries`) rows or columns."""
    return len(entries), np.arange(len(entries), dtype=np.int32)
