"""Facial reduction, for semidefinite constraints whose feasible matrices share a null space."""

from collections.abc import Iterator, Sequence

import cvxpy as cp
import numpy as np
import scipy.linalg

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.refinement.auxiliary import (
    TIGHT_SCS_OPTIONS,
    run_solver,
    solve_auxiliary_problem,
)
from convexsvm.duality.refinement.repair import FeasibilityRepair
from convexsvm.duality.verification.constraint_set import ConstraintSet

_NULL_THRESHOLD = 1e-5  # of the largest eigenvalue
_MAX_DENOMINATOR = 12
_INTEGER_TOLERANCE = 0.02


def generate_face_repairs(
    constraint_set: ConstraintSet,
    domain_constraints: Sequence[cp.Constraint],
    point: Evaluator,
    objective: cp.Expression,
) -> Iterator[Evaluator]:
    """Yield points that nearly maximise `objective` on the smallest face that contains the set."""
    cones = [c for c in constraint_set.nonlinear if type(c) is cp.PSD and c.args[0].ndim == 2]
    if not (cones and objective.is_concave()):
        return
    # An interior-point method that maximises the smallest eigenvalue ends at the maximal rank.
    margin, cone_ids = cp.Variable(), set(map(id, cones))
    shifted = [c.args[0] >> margin * np.eye(c.args[0].shape[0]) for c in cones]
    others = [c for c in constraint_set.constraints if id(c) not in cone_ids]
    if not (solution := solve_auxiliary_problem(margin, [*others, *shifted, margin <= 1])):
        return
    centre = point.replace_values(solution.items())
    bases = {c.id: _find_integer_null_space(centre.evaluate(c.args[0])) for c in cones}
    if not (null_spaces := {key: basis for key, basis in bases.items() if basis is not None}):
        return
    face = constraint_set.restrict_to_face(null_spaces)
    # The face's equalities are linearly dependent, which SCS tolerates better than Clarabel.
    solution = run_solver(
        cp.Maximize(objective), face.constraints, cp.SCS, **TIGHT_SCS_OPTIONS
    ).primal
    if solution and all(np.isfinite(value).all() for value in solution.values()):
        optimum = point.replace_values(solution.items())
        repair = FeasibilityRepair(face, [*face.nonlinear, *domain_constraints], is_dual=False)
        for candidate in repair.generate_repairs(optimum, face.compute_scales(optimum)):
            yield constraint_set.attach_null_spaces(candidate, null_spaces)


def _find_integer_null_space(matrix: Array) -> Array | None:
    """Return a basis of small integers for the approximate null space, if there is one."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix + matrix.T)
    basis = eigenvectors[:, eigenvalues < _NULL_THRESHOLD * eigenvalues[-1]]
    if not basis.size:
        return None
    *_, pivots = scipy.linalg.qr(basis.T, pivoting=True)
    echelon = basis @ np.linalg.inv(basis[pivots[: basis.shape[1]]])
    for denominator in range(1, _MAX_DENOMINATOR + 1):
        integers = np.round(denominator * echelon)
        if abs(denominator * echelon - integers).max() < _INTEGER_TOLERANCE:
            return integers
    return None
