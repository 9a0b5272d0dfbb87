"""The standard conic form to which cvxpy compiles a problem for Clarabel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims

from convexsvm._utils.arrays import Array


class ConePoint(NamedTuple):
    """The variables `x` of a cone program, and the multipliers `z` of its constraints."""

    x: Array
    z: Array


@dataclass(frozen=True)
class ConeProgram:
    """Minimise ½xᵀPx + cᵀx subject to b − Ax ∈ K.

    K is the product of the cones in `dims`, in Clarabel's order: zero, non-negative, second-order,
    semidefinite (the upper triangle, by columns), exponential and power.
    """

    P: sp.csc_array
    c: Array
    A: sp.csc_array
    b: Array
    dims: ConeDims

    @property
    def is_polyhedral(self) -> bool:
        return self.dims.zero + self.dims.nonneg == len(self.b)

    def compute_objective(self, x: Array) -> float:
        return float(x @ (self.P @ x / 2 + self.c))

    def compute_gap(self, point: ConePoint) -> float:
        """Return the complementarity gap sᵀz, in which violations do not cancel."""
        products = np.where(np.isinf(self.b), 0.0, self.b - self.A @ point.x) * point.z
        linear_count = self.dims.zero + self.dims.nonneg
        return float(abs(products[:linear_count]).sum() + abs(products[linear_count:].sum()))

    def estimate_objective_error(self, point: ConePoint) -> float:
        """Return the gap, plus the effect of the dual residual on the dual objective."""
        gradient = self.P @ point.x + self.c + self.A.T @ point.z
        return self.compute_gap(point) + float(abs(gradient) @ abs(point.x))
