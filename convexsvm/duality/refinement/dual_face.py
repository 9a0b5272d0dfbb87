"""The set of optimal multipliers of a cone program that is not polyhedral.

An interior-point solution z lies in the relative interior of that set, so the set is
{z + FΔw : AᵀFΔw = 0}, intersected with the smallest face of the dual cone that contains z. The
columns of F span that face.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.cones import sanitize_scale
from convexsvm.duality.refinement.auxiliary import run_solver
from convexsvm.duality.refinement.cone_program import ConePoint, ConeProgram
from convexsvm.duality.refinement.kkt_system import KKTSystem
from convexsvm.errors import NotSolvedError

_MAX_COSINE = 1e-4  # between a slack and its multiplier, if both are on the cone's boundary
_RAY_ACCURACY = 1e-5  # of the direction of a multiplier on a cone's boundary
_DATA_ACCURACY = 1e-9  # of the other columns of F
_NULL_VECTOR_TOLERANCE = 1e-6  # a smaller entry of a unit null vector is set to 0

type Membership = Callable[[cp.Expression], cp.Constraint]


class _Face(NamedTuple):
    """The vectors `basis` @ w such that `require(w)` holds, or such that w ≥ 0 if it is None."""

    basis: Array
    require: Membership | None = None


class DualFace:
    """The optimal multipliers of a well-scaled program, given an interior-point solution."""

    def __init__(self, program: ConeProgram, point: ConePoint) -> None:
        dims, slacks = program.dims, program.b - program.A @ point.x
        linear_count = dims.zero + dims.nonneg
        self.is_active = (np.arange(len(slacks)) < dims.zero) | (point.z > slacks)
        linear_basis = sp.eye_array(linear_count, format="csc")[:, self.is_active[:linear_count]]
        faces = list(_generate_faces(program, slacks[linear_count:], point.z[linear_count:]))
        self._basis = sp.csr_array(sp.block_diag([linear_basis, *(face.basis for face in faces)]))
        self._w = self._basis.T @ point.z
        self.z = self._basis @ self._w
        self.is_active[linear_count:] = self._basis[linear_count:].count_nonzero(axis=1) > 0

        self._is_nonneg = np.arange(len(self._w)) >= dims.zero
        self._cones: list[tuple[slice, Membership]] = []
        is_inexact = np.zeros(len(self._w), dtype=bool)
        start = linear_basis.shape[1]
        for face in faces:
            columns = slice(start, start := start + face.basis.shape[1])
            is_inexact[columns] = face.basis.shape[1] < face.basis.shape[0]
            if face.require:
                self._is_nonneg[columns] = False
                self._cones.append((columns, face.require))
        self._null_space = _compute_null_space(sp.csr_array(program.A.T @ self._basis), is_inexact)

    def compute_extremes(self, costs: sp.csr_array) -> Array:
        """Return the minimum and the maximum of each entry of `costs` @ z over the optimal z."""
        extremes = np.tile(costs @ self.z, (2, 1))
        gradients = costs @ self._basis @ self._null_space
        norms = np.linalg.norm(gradients, axis=1)
        for index in np.flatnonzero(norms):
            direction = gradients[index] / norms[index]
            changes = self._minimize(direction), -self._minimize(-direction)
            extremes[:, index] += norms[index] * np.array(changes)
        return extremes

    def _minimize(self, gradient: Array) -> float:
        """Return the minimum of `gradient` @ step over the steps in the null space."""
        step = cp.Variable(len(gradient))
        w, is_moving = self._w + self._null_space @ step, self._null_space.any(axis=1)
        constraints = [require(w[part]) for part, require in self._cones if is_moving[part].any()]
        constraints.append(w[np.flatnonzero(self._is_nonneg & is_moving)] >= 0)
        result = run_solver(cp.Minimize(gradient @ step), constraints)
        if result.status in (cp.SOLVER_ERROR, cp.USER_LIMIT, cp.INFEASIBLE):
            raise NotSolvedError(
                f"The search over the optimal multipliers ended with status {result.status}. "
                "Remove redundant constraints, or rescale the problem's data."
            )
        return result.value


def _generate_faces(program: ConeProgram, slacks: Array, z: Array) -> Iterator[_Face]:
    """Yield the face of each non-polyhedral dual cone, whose rows `slacks` and `z` hold."""
    dims, start = program.dims, 0

    def take_rows(count: int) -> tuple[Array, Array]:
        nonlocal start
        rows = slice(start, start := start + count)
        return slacks[rows], z[rows]

    for size in dims.soc:
        yield _find_face(*take_rows(size), lambda w: cp.norm(w[1:]) <= w[0])
    for order in dims.psd:
        yield _find_psd_face(*take_rows(order * (order + 1) // 2), order)
    for _ in range(dims.exp):
        yield _find_face(*take_rows(3), lambda w: cp.ExpCone(-w[1], -w[0], np.e * w[2]))
    for alpha in dims.p3d:
        yield _find_face(*take_rows(3), partial(_require_dual_power_cone, alpha))


def _require_dual_power_cone(alpha: float, w: cp.Expression) -> cp.Constraint:
    return cp.PowCone3D(w[0] / alpha, w[1] / (1 - alpha), w[2], alpha)


def _find_face(slack: Array, z: Array, require: Membership) -> _Face:
    """Return the face of a strictly convex cone: a ray, the whole cone, or the origin."""
    slack_norm, z_norm = np.linalg.norm(slack), np.linalg.norm(z)
    is_orthogonal = abs(slack @ z) < _MAX_COSINE * slack_norm * z_norm
    if is_orthogonal and slack_norm > _DATA_ACCURACY:
        return _Face((z / z_norm)[:, None])
    return _Face(np.eye(len(z)), require) if slack_norm < z_norm else _Face(np.empty((len(z), 0)))


def _find_psd_face(slack: Array, z: Array, order: int) -> _Face:
    """Return {VWVᵀ : W ⪰ 0}, where V spans the eigenvectors on which z dominates the slack."""
    unpack = _build_unpacking(order)
    eigenvalues, V = np.linalg.eigh((unpack @ (z - slack)).reshape(order, order))
    V = V[:, eigenvalues > 0]
    rank = V.shape[1]
    unpack_face = _build_unpacking(rank)
    basis = unpack.T @ np.kron(V, V) @ unpack_face
    return _Face(basis, lambda w: cp.reshape(unpack_face @ w, (rank, rank), order="C") >> 0)


def _build_unpacking(order: int) -> sp.csr_array:
    """Return the isometry from Clarabel's packed triangle to the flattened symmetric matrix."""
    i, j = np.tril_indices(order)
    values, entries = np.where(i == j, 0.5, 0.5**0.5), np.arange(len(i))
    coordinates = np.concatenate([i * order + j, j * order + i]), np.tile(entries, 2)
    return sp.csr_array((np.tile(values, 2), coordinates), shape=(order**2, len(i)))


def _compute_null_space(matrix: sp.csr_array, is_inexact: Array) -> Array:
    """Return a basis of the null space, allowing for the error in the `is_inexact` columns."""
    column_count = matrix.shape[1]
    if not column_count:
        return np.empty((0, 0))
    matrix = sp.diags_array(1 / sanitize_scale(scipy.sparse.linalg.norm(matrix, axis=1))) @ matrix
    column_norms = sanitize_scale(scipy.sparse.linalg.norm(matrix, axis=0))
    matrix = matrix @ sp.diags_array(1 / column_norms)
    system = KKTSystem(sp.csr_array((column_count, column_count)), matrix, _RAY_ACCURACY)
    sample_count = 4
    while True:  # until the samples span the null space
        samples, _ = system.sample_null_space(sample_count)
        U, singular_values, _ = np.linalg.svd(samples, full_matrices=False)
        basis = U[:, singular_values > _NULL_VECTOR_TOLERANCE]
        if basis.shape[1] < sample_count:
            break
        sample_count *= 4
    basis = basis @ np.linalg.svd(np.linalg.qr(matrix @ basis, mode="r")).Vh.T
    allowed = _DATA_ACCURACY + _RAY_ACCURACY * np.linalg.norm(basis[is_inexact], axis=0)
    basis = basis[:, np.linalg.norm(matrix @ basis, axis=0) <= allowed]
    is_zero = np.linalg.norm(basis, axis=1) <= _NULL_VECTOR_TOLERANCE
    return (~is_zero / column_norms)[:, None] * basis
