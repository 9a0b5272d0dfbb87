"""An irreducible infeasible subset of linear constraints, from one LP.

The supports of the extreme rays of {y ≥ 0 : Aᵀy = 0} with bᵀy < 0 are exactly the irreducible
infeasible subsets of Ax ≤ b (Gleeson and Ryan's theorem), and a simplex method returns one.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from convexsvm._utils.arrays import EPS, Array

_SCALING_PASS_COUNT = 4
SIMPLEX_OPTIONS = dict.fromkeys(
    ("primal_feasibility_tolerance", "dual_feasibility_tolerance"), 1e-9
)
_ZERO_MULTIPLIER = 1e-13  # relative to the largest, in the scaled system
_WITNESS_TOLERANCE = 1e-11  # a witness's violation of a constraint, relative to its terms
_MAX_GAP_FRACTION = 1e-2  # of the contradiction bᵀy that a witness's errors may add up to
_MAX_WITNESS_COUNT = 128
_REFINEMENT_STEP_COUNT = 2


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """Ax ≤ b, or Ax = b where `is_equality`. Rows from `entry_count` on always hold."""

    A: sp.csr_array
    b: Array
    is_equality: Array
    entry_count: int

    def append_definitions(self, entries: Array) -> Array:
        return np.append(entries, np.arange(self.entry_count, len(self.b)))


def find_linear_conflict(system: LinearSystem, entries: Array) -> tuple[Array, bool] | None:
    """Return a subset of `entries` that seems infeasible, and whether it is proved irreducible."""
    rows = system.append_definitions(entries)
    if not system.b[rows].any():
        return None
    A, b = _equilibrate(system.A[rows], system.b[rows])
    is_entry = rows < system.entry_count
    y = _find_extreme_ray(A, b, system.is_equality[rows], is_entry)
    if y is None:
        return None
    is_member = is_entry & (abs(y) > _ZERO_MULTIPLIER * abs(y[is_entry]).max())
    kept = is_member | ~is_entry
    return rows[is_member], _proves_irreducible(A[kept], b[kept], y[kept], is_member.sum())


def _equilibrate(A: sp.csr_array, b: Array) -> tuple[sp.csr_array, Array]:
    """Scale the rows and columns of [A b] to a geometric mean of 1. Rays keep their supports."""
    matrix = sp.hstack([A, sp.csr_array(b[:, None])], format="coo")
    logarithms = np.log2(abs(matrix.data))
    exponents = np.zeros(len(logarithms))
    for indices in [matrix.col, matrix.row] * _SCALING_PASS_COUNT:
        means = np.bincount(indices, logarithms + exponents) / np.bincount(indices).clip(1)
        exponents -= np.rint(means)[indices]
    scaled = sp.csr_array((matrix.data * 2**exponents, matrix.coords), matrix.shape)
    return scaled[:, :-1], scaled[:, [-1]].toarray().ravel()


def _find_extreme_ray(
    A: sp.csr_array, b: Array, is_equality: Array, is_entry: Array
) -> Array | None:
    """Minimise the entries' ‖y‖₁, which favours a small subset, subject to bᵀy = −1."""
    rows = np.append(np.arange(len(b)), np.flatnonzero(is_equality))
    signs = np.where(np.arange(len(rows)) < len(b), 1.0, -1.0)
    matrix = sp.hstack([A, sp.csr_array(b[:, None])], format="csr")[rows].T @ sp.diags_array(signs)
    result = scipy.optimize.linprog(
        is_entry[rows].astype(float),
        A_eq=matrix,
        b_eq=np.append(np.zeros(A.shape[1]), -1.0),
        method="highs-ds",
        options=SIMPLEX_OPTIONS,
    )
    return np.bincount(rows, signs * result.x) if result.success else None


def _proves_irreducible(A: sp.csr_array, b: Array, y: Array, member_count: int) -> bool:
    """Return whether, for each of the first rows, a witness point satisfies all other rows.

    Row j's witness solves Ax = b + eⱼ·gap/yⱼ, where gap = −bᵀy. That system is consistent if y
    spans the null space of Aᵀ, and one factorisation serves every j. To keep the time linear,
    many witnesses are checked together, as a random combination.
    """
    A, gap = A[:, np.unique(A.indices)], -b @ y
    if not A.shape[1]:
        return member_count == 1
    is_independent = np.arange(len(b)) != abs(y).argmax()
    B, column_count = A[is_independent], A.shape[1]
    try:
        factors = scipy.sparse.linalg.splu(
            sp.block_array([[sp.eye_array(column_count), B.T], [B, None]], format="csc")
        )
    except RuntimeError:  # singular, so some proper subset of the rows is dependent
        return False
    members, witness_count = np.arange(member_count), min(member_count, _MAX_WITNESS_COUNT)
    weights = np.zeros((len(b), witness_count))
    weights[members, members % witness_count] = np.random.default_rng(0).uniform(1, 2, member_count)
    targets = np.outer(b, weights.sum(axis=0))
    targets[members] += weights[members] * (gap / y[members, None])
    x = np.zeros((column_count, witness_count))
    for _ in range(_REFINEMENT_STEP_COUNT):
        residuals = (targets - A @ x)[is_independent]
        x += factors.solve(np.vstack([np.zeros_like(x), residuals]))[:column_count]
    # A constraint whose terms all vanish is measured against the largest entry of x.
    magnitudes = np.outer(abs(A).sum(axis=1), abs(x).max(axis=0)) + abs(targets)
    errors, rounding_errors = abs(A @ x - targets), EPS * (abs(A) @ abs(x) + abs(targets))
    is_significant = abs(y) @ (errors + rounding_errors) <= _MAX_GAP_FRACTION * gap
    return bool(is_significant.all() and (errors <= _WITNESS_TOLERANCE * magnitudes).all())
