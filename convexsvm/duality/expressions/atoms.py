"""Atoms that occur in derived duals and that cvxpy lacks."""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.matrix_frac import MatrixFrac

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE, Array, to_dense


class PseudoMatrixFrac(MatrixFrac):
    """qᵀP†q for a vector q in the range of P ⪰ 0, and +∞ elsewhere: the closure of qᵀP⁻¹q.

    cvxpy cannot canonicalise it. Solvers get `build_epigraph` instead.
    """

    def numeric(self, values: list[Array]) -> float:
        return compute_pseudo_matrix_frac(*map(to_dense, values))

    def build_epigraph(self) -> tuple[cp.Variable, cp.Constraint]:
        """Return t, and t ≥ qᵀP†q as a linear matrix inequality, by the Schur complement."""
        q, P = self.args
        t, column = cp.Variable(name="t"), cp.reshape(q, (q.size, 1), order="F")
        return t, cp.PSD(cp.bmat([[P, column], [column.T, cp.reshape(t, (1, 1), order="F")]]))


def compute_pseudo_matrix_frac(q: Array, P: Array) -> float:
    """Return qᵀP†q if, up to rounding error, P ⪰ 0 and q is in its range, and +∞ otherwise."""
    eigenvalues, eigenvectors = np.linalg.eigh(P)
    components = eigenvectors.T @ q
    zero_threshold = ROUNDING_TOLERANCE * len(P) * abs(eigenvalues).max()
    is_positive = eigenvalues > zero_threshold
    is_in_range = np.linalg.norm(components[~is_positive]) <= np.sqrt(EPS) * np.linalg.norm(q)
    if eigenvalues[0] < -zero_threshold or not is_in_range:
        return np.inf
    return float(np.sum(components[is_positive] ** 2 / eigenvalues[is_positive]))
