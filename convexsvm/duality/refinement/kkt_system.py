"""The KKT equations of an equality-constrained QP, which may be singular."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from convexsvm._utils.arrays import Array

_REFINEMENT_STEPS = 10


class KKTSystem:
    """The matrix [[P, Aᵀ], [A, 0]] of well-scaled data, factorised once.

    The regularisation makes it quasi-definite, and iterative refinement removes the resulting bias.
    Singular values below `regularization` are treated as 0.
    """

    def __init__(self, P: sp.sparray, A: sp.sparray, regularization: float = 1e-9) -> None:
        self._variable_count = P.shape[0]
        self._matrix = sp.block_array([[P, A.T], [A, None]], format="csc")
        signs = np.where(np.arange(self._matrix.shape[0]) < self._variable_count, 1.0, -1.0)
        regularized = self._matrix + sp.diags_array(regularization * signs)
        self._factorization = scipy.sparse.linalg.splu(regularized)

    def solve(
        self, right_side: Array, start: Array | None = None, step_count: int = _REFINEMENT_STEPS
    ) -> tuple[Array, Array]:
        """Return the primal and dual parts of the solution that is nearest to `start`."""
        solution = np.zeros_like(right_side) if start is None else start.copy()
        for _ in range(step_count):
            solution += self._factorization.solve(right_side - self._matrix @ solution)
        return solution[: self._variable_count], solution[self._variable_count :]

    def sample_null_space(self, sample_count: int) -> tuple[Array, Array]:
        """Return the projections of random vectors onto the null space, as columns."""
        start = np.random.default_rng(0).normal(size=(self._matrix.shape[0], sample_count))
        return self.solve(np.zeros_like(start), start)
