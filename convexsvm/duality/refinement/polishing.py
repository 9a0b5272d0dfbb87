"""Solution polishing for LPs and QPs: solve the KKT equations on the active set."""

import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array
from convexsvm.duality.refinement.cone_program import ConePoint, ConeProgram
from convexsvm.duality.refinement.kkt_system import KKTSystem

_MAX_ACTIVE_SET_UPDATES = 10
_SIGN_TOLERANCE = 1e-13


def polish_point(program: ConeProgram, point: ConePoint) -> ConePoint:
    """Return a KKT point near `point` of a well-scaled polyhedral program.

    This is the primal-dual active-set method: violated constraints enter the active set, and
    those with a negative multiplier leave it.
    """
    is_equality = np.arange(len(program.b)) < program.dims.zero
    is_active = is_equality | (point.z > program.b - program.A @ point.x)
    for _ in range(_MAX_ACTIVE_SET_UPDATES):
        try:
            point = _solve_on_active_set(program, is_active, point)
        except RuntimeError:  # SuperLU's, for data that have overflowed
            break
        enters = ~is_active & (program.b - program.A @ point.x < -_SIGN_TOLERANCE)
        leaves = ~is_equality & (point.z < -_SIGN_TOLERANCE)
        if not (enters.any() or leaves.any()):
            break
        is_active = (is_active | enters) & ~leaves
    return ConePoint(point.x, np.where(is_equality, point.z, point.z.clip(0)))


def compute_kkt_residual(program: ConeProgram, point: ConePoint) -> float:
    """Return the largest absolute violation of a polyhedral program's KKT conditions."""
    slacks, equality_count = program.b - program.A @ point.x, program.dims.zero
    residuals = [
        program.P @ point.x + program.c + program.A.T @ point.z,
        slacks[:equality_count],
        np.minimum(slacks, point.z)[equality_count:],
    ]
    return float(abs(np.concatenate(residuals)).max())


def _solve_on_active_set(program: ConeProgram, is_active: Array, start: ConePoint) -> ConePoint:
    """Solve Px + c + Aᵀz = 0 and Ax = b on the active set. If singular, stay near `start`."""
    z = np.zeros(len(is_active))
    x, z[is_active] = KKTSystem(program.P, sp.csr_array(program.A)[is_active]).solve(
        np.concatenate([-program.c, program.b[is_active]]),
        np.concatenate([start.x, start.z[is_active]]),
    )
    return ConePoint(x, z)
