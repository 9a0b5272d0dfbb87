"""Changes of variables under which a cone program's solution has entries near 1.

A solver's own equilibration sees only the matrix, and scales all entries of a cone alike. But
t ≥ 1/x at x = 1e4 is a cone whose entries differ by 1e8. The maps here are automorphisms of each
cone, so they can balance its entries too.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from convexsvm._utils.arrays import Array, Matrix
from convexsvm.duality.expressions.cones import sanitize_scale
from convexsvm.duality.refinement.cone_program import ConePoint, ConeProgram

_MIN_OBJECTIVE_FRACTION = 1e-4  # of the objective's terms: its scale where they cancel
_MIN_TERM_FRACTION = 0.1  # of the objective's scale per variable: the scale of a variable at 0
_GAP_FACTOR = 1e3  # objective terms within this multiple of the duality gap are not resolved
_MIN_SCALE_FRACTION = 1e-2
_MAX_QR_FLOPS = 2e9
_MAX_SVD_FLOPS = 1e8
_RANK_TOLERANCE = 1e-13
_MIN_SINGULAR_VALUE = 1e-5  # of equations with unit norms, below which they are orthogonalised
_QR_REGULARIZATION = 1e-12  # of each column's norm, for linearly dependent columns


@dataclass(frozen=True)
class Rescaling:
    """An equivalent `program` in variables u, where x = `columns` @ u.

    Its constraints are multiplied by each of `row_maps` in turn (their product would lose the
    smaller of a rotated cone's scales to rounding), and its objective is divided by
    `objective_scale`.
    """

    original: ConeProgram
    columns: Matrix
    row_maps: tuple[sp.csr_array, ...] = ()
    objective_scale: float = 1.0

    @classmethod
    def create_identity(cls, program: ConeProgram) -> Rescaling:
        return cls(program, sp.eye_array(len(program.c), format="csr"))

    @cached_property
    def program(self) -> ConeProgram:
        original, columns = self.original, self.columns
        A, b = original.A, original.b
        for row_map in self.row_maps:
            A, b = row_map @ A, row_map @ b
        P = sp.csc_array(columns.T @ (original.P @ columns) / self.objective_scale)
        c = columns.T @ original.c / self.objective_scale
        return ConeProgram(P, c, sp.csc_array(A @ columns), b, original.dims)

    def apply_diagonal(self, point: ConePoint) -> ConePoint:
        """Map a point of the original program to the rescaled one, if all maps are diagonal."""
        z = point.z / self.objective_scale
        for row_map in self.row_maps:
            z = z / row_map.diagonal()
        return ConePoint(point.x / self.columns.diagonal(), z)

    def invert(self, point: ConePoint) -> ConePoint:
        """Map a point of the rescaled program to one of the original."""
        z = self.objective_scale * point.z
        for row_map in reversed(self.row_maps):
            z = row_map.T @ z
        return ConePoint(self.columns @ point.x, z)


class Rescaler:
    """Builds rescalings of one program."""

    def __init__(self, program: ConeProgram) -> None:
        self._program = program
        self._rotation = _build_rotation(program)
        self._exponents, self._exp_cone_starts = _build_scale_exponents(program)
        self._abs_A = abs(self._rotation @ program.A).tocoo()
        self._abs_A.eliminate_zeros()
        self._abs_b = np.where(np.isinf(program.b), 0.0, abs(self._rotation @ program.b))

    def scale_by_data(self) -> Rescaling:
        """Bring the non-zero data near 1, without reference to a point."""
        return self._build(*self._data_scales)

    @cached_property
    def _data_scales(self) -> tuple[Array, Array, float]:
        """The scales that minimise the squared logarithms of the data (Curtis and Reid)."""
        program, A = self._program, self._abs_A
        (row_count, column_count), curvatures = A.shape, program.P.diagonal()
        # The unknowns are the logarithms of the column, row and objective scales.
        identity = sp.eye_array(column_count, format="csr")
        exponents = self._exponents
        b_rows, c_columns, P_columns = (
            np.flatnonzero(v) for v in (self._abs_b, program.c, curvatures)
        )
        design = sp.block_array(
            [
                [identity[A.col], -exponents[A.row], None],
                [None, -exponents[b_rows], None],
                [identity[c_columns], None, -np.ones((len(c_columns), 1))],
                [2 * identity[P_columns], None, -np.ones((len(P_columns), 1))],
            ]
        )
        data = [A.data, self._abs_b[b_rows], program.c[c_columns], curvatures[P_columns]]
        logarithms = scipy.sparse.linalg.lsmr(design, -np.log(abs(np.concatenate(data))))[0]
        scales = sanitize_scale(np.exp(logarithms))
        return scales[:column_count], scales[column_count:][:row_count], scales[-1]

    @np.errstate(divide="ignore", invalid="ignore")
    def scale_around(self, point: ConePoint, is_optimal: bool = False) -> Rescaling:
        """Divide each variable, constraint and the objective by its magnitude at `point`.

        If the objective's terms are within the duality gap, they may be solver error. Their
        magnitude is then used to look for a smaller optimum, unless the point `is_optimal`.
        """
        program, A, x = self._program, self._abs_A, abs(point.x)
        gradient_terms = abs(program.c) + abs(program.P) @ x
        objective_scale = max(
            abs(program.compute_objective(point.x)), _MIN_OBJECTIVE_FRACTION * (gradient_terms @ x)
        )
        is_error = is_optimal and gradient_terms @ x <= _GAP_FACTOR * program.compute_gap(point)
        if is_error or not 0 < objective_scale < np.inf:
            objective_scale = self._data_scales[2]

        # A variable near 0 gets the scale at which it matters to the Lagrangian. If its
        # coefficients vanish too, its curvature, its constraints' terms or the data limit that.
        term_scale = _MIN_TERM_FRACTION * objective_scale / len(x)
        linear_scales = term_scale / (gradient_terms + A.T @ abs(self._rotation @ point.z))
        curvatures = program.P.diagonal()
        quadratic_scales = np.where(curvatures > 0, np.sqrt(term_scale / curvatures), 0.0)
        limits = np.maximum(x, np.minimum(linear_scales, quadratic_scales))
        np.maximum.at(limits, A.col, (A @ limits + self._abs_b)[A.row] / A.data)
        data_scales = self._data_scales[0]
        min_scales = np.minimum(linear_scales, np.maximum(limits, data_scales))
        # Where the optimal multipliers are unbounded, a solver's are huge and these scales tiny.
        if is_optimal and (is_nonzero := x > _MIN_SCALE_FRACTION * min_scales).any():
            typical_scales = data_scales * np.median((x / data_scales)[is_nonzero])
            min_scales = np.maximum(min_scales, _MIN_SCALE_FRACTION * typical_scales)
        column_scales = sanitize_scale(np.maximum(x, min_scales))
        row_scales = sanitize_scale(A @ column_scales + self._abs_b)
        return self._build(column_scales, row_scales, objective_scale)

    def _build(self, column_scales: Array, row_scales: Array, objective_scale: float) -> Rescaling:
        row_scales = np.exp(self._exponents @ np.log(row_scales))
        # y·exp(x/y) ≤ z is unchanged by z → z/k together with x → x − y·log k.
        starts = self._exp_cone_starts
        shears = np.log(row_scales[starts + 1] / row_scales[starts + 2]) / row_scales[starts]
        shear = sp.csr_array((shears, (starts, starts + 1)), shape=self._rotation.shape)
        row_maps = self._rotation, shear + sp.diags_array(1 / row_scales), self._rotation
        columns = sp.diags_array(column_scales, format="csr")
        return Rescaling(self._program, columns, row_maps, objective_scale)


def orthogonalize_columns(program: ConeProgram) -> Rescaling | None:
    """Precondition with a dense QR factorisation, or return None if that is too expensive.

    No diagonal scaling helps where columns are nearly dependent, as in a polynomial fit.
    """
    row_count, column_count = program.A.shape
    if (row_count + column_count) * column_count**2 > _MAX_QR_FLOPS:
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(program.P.toarray())
    stacked = np.vstack([program.A.toarray(), (eigenvectors * np.sqrt(eigenvalues.clip(0))).T])
    ridge = _QR_REGULARIZATION * sanitize_scale(np.linalg.norm(stacked, axis=0))
    R = np.linalg.qr(np.vstack([stacked, np.diag(ridge)]), mode="r")
    return Rescaling(program, scipy.linalg.solve_triangular(R, np.eye(column_count)))


def orthogonalize_equations(program: ConeProgram) -> Rescaling | None:
    """Replace nearly dependent equations by orthonormal ones, if there are any and it is cheap.

    A solver satisfies such equations to its tolerance at points far from their solution set.
    """
    equation_count, column_count = program.dims.zero, len(program.c)
    if equation_count < 2 or equation_count**2 * max(column_count, equation_count) > _MAX_SVD_FLOPS:
        return None
    equations = program.A[:equation_count].toarray()
    if not np.isfinite(equations).all():
        return None
    norms = sanitize_scale(np.linalg.norm(equations, axis=1))
    U, singular_values, _ = np.linalg.svd(equations / norms[:, None], full_matrices=False)
    is_independent = singular_values > _RANK_TOLERANCE
    if singular_values[is_independent].min(initial=1.0) > _MIN_SINGULAR_VALUE:
        return None
    # Exactly dependent equations keep their scale, so that rounding errors are not amplified.
    factors = np.ones(equation_count)
    factors[: np.count_nonzero(is_independent)] = 1 / singular_values[is_independent]
    U = np.hstack([U, scipy.linalg.null_space(U.T)])
    others = sp.eye_array(len(program.b) - equation_count)
    row_map = sp.block_diag([factors[:, None] * U.T / norms, others], format="csr")
    return Rescaling(program, sp.eye_array(column_count, format="csr"), (row_map,))


def _build_rotation(program: ConeProgram) -> sp.csr_array:
    """Return the involution that maps each second-order cone to a rotated one, 2uv ≥ ‖w‖²."""
    dims, row_count = program.dims, len(program.b)
    sizes = np.array(dims.soc, dtype=int)
    first = (dims.zero + dims.nonneg + sizes.cumsum() - sizes)[sizes > 1]
    diagonal, off_diagonal = np.ones(row_count), np.zeros(row_count)
    diagonal[first], diagonal[first + 1], off_diagonal[first] = 0.5**0.5, -(0.5**0.5), 0.5**0.5
    upper = sp.csr_array((off_diagonal[first], (first, first + 1)), shape=(row_count, row_count))
    return sp.diags_array(diagonal, format="csr") + upper + upper.T


def _build_scale_exponents(program: ConeProgram) -> tuple[sp.csr_array, Array]:
    """Return T such that the row scales exp(T log s) preserve every (rotated) cone, for any s > 0.

    Also return the first row of each exponential cone.
    """
    dims = program.dims
    blocks = [sp.eye_array(dims.zero + dims.nonneg)]
    blocks += _repeat_blocks(
        dims.soc, lambda size: _build_mean_block([0.5, 0.5] if size > 1 else [1], size)
    )
    blocks += _repeat_blocks(dims.psd, _build_congruence_block)
    exp_cone_starts = sum(block.shape[0] for block in blocks) + 3 * np.arange(dims.exp)
    blocks.append(sp.kron(sp.eye_array(dims.exp), [[0, 1, 0], [0, 1, 0], [0, 0, 1]]))
    blocks += _repeat_blocks(dims.p3d, lambda alpha: _build_mean_block([alpha, 1 - alpha], 3))
    return sp.csr_array(sp.block_diag(blocks)), exp_cone_starts


def _repeat_blocks[T](cones: list[T], build: Callable[[T], sp.coo_array]) -> list[sp.coo_array]:
    """Return one block-diagonal matrix for each run of equal cones."""
    return [
        sp.kron(sp.eye_array(len(list(run))), build(cone), format="coo")
        for cone, run in itertools.groupby(cones)
    ]


def _build_congruence_block(order: int) -> sp.coo_array:
    """Entry (i, j) of a matrix is scaled by the geometric mean of entries (i, i) and (j, j)."""
    i, j = np.tril_indices(order)
    diagonal, entries = np.flatnonzero(i == j), np.arange(len(i))
    coordinates = np.tile(entries, 2), np.concatenate([diagonal[i], diagonal[j]])
    return sp.coo_array((np.full(2 * len(i), 0.5), coordinates))


def _build_mean_block(weights: list[float], size: int) -> sp.coo_array:
    """The leading entries are scaled freely, and the others by their weighted geometric mean."""
    count = len(weights)
    block = sp.coo_array(np.vstack([np.eye(count), np.tile(weights, (size - count, 1))]))
    block.resize(size, size)
    return block
