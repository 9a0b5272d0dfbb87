"""Candidates for the bounds of a quadratic problem that is not known to be convex.

Multipliers come from the KKT conditions at the point if they close the gap, and otherwise from
the semidefinite dual.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.refinement.auxiliary import solve_auxiliary_problem
from convexsvm.duality.verification.quadratic_bounds import (
    compute_lower_bound,
    compute_upper_bound,
    compute_violations,
)
from convexsvm.duality.verification.quadratic_program import Linearization, QuadraticProgram
from convexsvm.duality.verification.weak_duality import (
    QuadraticCandidates,
    compute_constraint_scales,
    compute_gap_scale,
)

MAX_SDP_ORDER = 150
_NEWTON_ITERATION_LIMIT = 30
_ACTIVE_TOLERANCE = 1e-5  # a constraint with a smaller relative slack may have a multiplier
_ZERO_THRESHOLD = 1e-9  # of the largest entry
# The smallest eigenvalue that a repair gives the scaled Hessian. Each costs about itself in g.
_EIGENVALUE_MARGINS = (0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4)
# A multiplier whose terms are below this fraction of the largest is also tried at exactly 0.
_MULTIPLIER_ZERO_THRESHOLDS = (1e-9, 1e-5)
_NULL_SPACE_FACTOR = 100  # eigenvalues below this multiple of the margin are lifted together
_MAX_REPAIR_SIZE = 10_000_000  # entries of a repair's dense linear system


def find_quadratic_candidates(
    program: QuadraticProgram, x: Array, given: Mapping[cp.Variable, Array], tol: float
) -> QuadraticCandidates:
    """Return a feasible point near `x`, and the best multipliers that agree with `given`."""
    point, feasible = program.linearize(x), _restore_feasibility(program, x)
    upper = compute_upper_bound(program, feasible)
    fixed = np.full(len(point.values), np.nan)
    fixed[0] = 1
    for multiplier, rows in program.rows.items():
        if multiplier.variables[0] in given:
            fixed[rows] = given[multiplier.variables[0]].ravel()

    if not np.isfinite(point.magnitudes).all():  # the point overflows, and fails its checks
        return QuadraticCandidates(x, x, np.nan_to_num(fixed), np.full(len(fixed), np.nan))

    best: tuple[float, Array, Array] | None = None
    for y in _generate_multipliers(program, x, point, fixed):
        lower, repaired = _repair_multipliers(program, point, y)
        if best is None or lower > best[0]:
            best = lower, y if given or lower == -np.inf else repaired, repaired
        if upper - lower <= tol * compute_gap_scale(program, point, lower, upper):
            break
    assert best is not None
    note = ""
    if program.size > MAX_SDP_ORDER and np.isnan(fixed).any():
        note = (
            f"With more than {MAX_SDP_ORDER} scalar variables, certify does not solve the dual. "
            "Solve cs.dual(problem).problem, and pass its solution as multipliers=."
        )
    return QuadraticCandidates(x, feasible, *best[1:], note)


def _generate_multipliers(
    program: QuadraticProgram, x: Array, point: Linearization, fixed: Array
) -> Iterator[Array]:
    """Yield completions of `fixed`, which is NaN where a multiplier is not given."""
    yield _solve_stationarity(program, x, point, fixed)
    is_solvable = np.isnan(fixed).any() and program.size <= MAX_SDP_ORDER
    if is_solvable and (y := _solve_dual(program, point, fixed)) is not None:
        yield y


def _restore_feasibility(program: QuadraticProgram, x: Array) -> Array:
    """Return a point near `x` that gives an upper bound, by Newton's method, or else `x`."""
    start, is_active = x, program.is_equality.copy()
    for _ in range(_NEWTON_ITERATION_LIMIT):
        # A constraint such as x ≥ 0 or x₀x₁ = 0 can hold only through exact zeros.
        thresholded = np.where(abs(x) > _ZERO_THRESHOLD * abs(x).max(initial=0), x, 0.0)
        for candidate in (x, thresholded):
            if compute_upper_bound(program, candidate) < np.inf:
                return candidate
        point = program.linearize(x)
        if not np.isfinite(point.magnitudes).all():
            break
        violations = compute_violations(program, point.values)
        is_active |= violations > 0
        # At a degenerate vertex, rounding error is no proof, so the target lies inside.
        is_converged = (violations <= ROUNDING_TOLERANCE * point.magnitudes).all()
        margins = 8 * ROUNDING_TOLERANCE * point.magnitudes * program.is_inequality * is_converged
        is_active |= point.values + margins > 0
        is_active[0] = False
        x = x + _solve_least_norm(
            point.jacobian[is_active].toarray(), -(point.values + margins)[is_active]
        )
    return start


def _solve_least_norm(matrix: Array, right_side: Array) -> Array:
    norms = np.linalg.norm(matrix, axis=1)
    norms[norms == 0] = 1
    return np.linalg.lstsq(matrix / norms[:, None], right_side / norms)[0]


def _solve_stationarity(
    program: QuadraticProgram, x: Array, point: Linearization, fixed: Array
) -> Array:
    """Return the multipliers of the active constraints that minimise ‖∇L‖."""
    slack_limits = _ACTIVE_TOLERANCE * compute_constraint_scales(program, x, point)
    is_free = np.isnan(fixed) & (program.is_equality | (point.values >= -slack_limits))
    y = np.nan_to_num(fixed)
    if not is_free.any() or is_free.sum() * program.size > _MAX_REPAIR_SIZE:
        return y
    gradients = point.jacobian[is_free].toarray()
    norms = np.linalg.norm(gradients, axis=1)
    norms[norms == 0] = 1
    target = -(y @ point.jacobian)
    scale = np.linalg.norm(target) or 1.0
    bounds = np.where(program.is_inequality[is_free], 0, -np.inf), np.inf
    fit = scipy.optimize.lsq_linear(gradients.T / norms, target / scale, bounds, method="bvls")
    y[is_free] = scale * fit.x / norms
    return y


def _solve_dual(program: QuadraticProgram, point: Linearization, fixed: Array) -> Array | None:
    """Maximise t subject to L(x + d) ≥ t for all d, which is a linear matrix inequality."""
    quadratic = _list_quadratic_entries(program)
    rows, i, j, values = _append_affine_entries(quadratic, point.jacobian, point.values)
    # The gradients and the constraints' values may vanish at the point, so they give no scale.
    typical = _append_affine_entries(quadratic, program.C[:, :-1], point.term_scales)
    column_scales = _compute_variable_scales(typical, len(fixed), program.size)
    maxima = np.zeros(len(fixed))
    np.maximum.at(maxima, rows, abs(values) * column_scales[i] * column_scales[j])
    row_scales = 1 / np.where(maxima > 0, maxima, 1)
    values = values * row_scales[rows] * column_scales[i] * column_scales[j]
    order, y, t = program.size + 1, cp.Variable(len(fixed)), cp.Variable()
    coefficients = sp.csr_array((values, (i * order + j, rows)), shape=(order**2, len(fixed)))

    # An entry in which L is linear would leave the inequality without an interior.
    is_quadratic = program.compute_quadratic_magnitudes(np.ones(len(fixed))).sum(axis=1) > 0
    kept = np.flatnonzero(np.append(is_quadratic, True))
    block = coefficients[(kept[:, None] * order + kept).ravel()] @ y
    corner = sp.coo_array(([1.0], ([len(kept) - 1], [len(kept) - 1])))
    scales, is_fixed = row_scales / row_scales[0], ~np.isnan(fixed)
    constraints = [
        cp.reshape(block, corner.shape, order="C") - t * corner >> 0,
        y[is_fixed] == fixed[is_fixed] / scales[is_fixed],
    ]
    if (is_signed := program.is_inequality & ~is_fixed).any():
        constraints.append(y[is_signed] >= 0)
    if not is_quadratic.all():
        constraints.append(coefficients[np.flatnonzero(~is_quadratic) * order + order - 1] @ y == 0)
    solution = solve_auxiliary_problem(t, constraints)
    if solution is None:
        return None
    multipliers = np.where(is_signed, np.maximum(solution[y], 0), solution[y]) * scales
    return np.where(is_fixed, fixed, multipliers)


class _Entries(NamedTuple):
    """The entries (i, j) of each function's matrix Q, where f(x + d) = (d, 1)ᵀQ(d, 1)."""

    rows: Array
    i: Array
    j: Array
    values: Array


def _list_quadratic_entries(program: QuadraticProgram) -> list[Sequence[Array]]:
    row_count = program.W.shape[0]
    parts: list[Sequence[Array]] = []
    for row in np.flatnonzero(np.diff(program.W.indptr)):
        P = program.compute_quadratic_matrix(np.eye(1, row_count, row)[0]).tocoo()
        parts.append(np.broadcast_arrays(row, P.row, P.col, P.data))
    return parts


def _append_affine_entries(
    quadratic: list[Sequence[Array]], gradients: sp.csr_array, constants: Array
) -> _Entries:
    """Return all entries, except the objective's constant."""
    linear, last = gradients.tocoo(), gradients.shape[1]
    parts = [
        *quadratic,
        np.broadcast_arrays(linear.row, linear.col, last, linear.data / 2),
        np.broadcast_arrays(linear.row, last, linear.col, linear.data / 2),
        np.broadcast_arrays(np.arange(1, len(constants)), last, last, constants[1:]),
    ]
    return _Entries(*map(np.concatenate, zip(*parts, strict=True)))


def _compute_variable_scales(entries: _Entries, row_count: int, size: int) -> Array:
    """Return scales for (d, 1) that minimise the squared logarithms of the scaled entries.

    This is Curtis-Reid scaling.
    """
    rows, i, j, values = (column[entries.values != 0] for column in entries)
    unknowns = np.concatenate([i, j, size + 1 + rows])
    equations = np.tile(np.arange(len(values)), 3)
    shape = len(values), size + 1 + row_count
    system = sp.csr_array((np.ones(len(unknowns)), (equations, unknowns)), shape=shape)
    logarithms = scipy.sparse.linalg.lsqr(system, -np.log(abs(values)))[0]
    return np.exp(logarithms[: size + 1] - logarithms[size])


def _repair_multipliers(
    program: QuadraticProgram, point: Linearization, y: Array
) -> tuple[float, Array]:
    """Return the best lower bound from multipliers near `y`, and those multipliers."""
    y = np.where(program.is_inequality, np.maximum(y, 0), y)
    best = compute_lower_bound(program, point, y), y
    contributions = abs(y) * (point.jacobian_magnitudes.sum(axis=1) + point.magnitudes)
    starts = [y]
    for threshold in _MULTIPLIER_ZERO_THRESHOLDS:
        is_kept = contributions > threshold * contributions.max()
        is_kept[0] = True
        if (starts[-1][~is_kept]).any():
            starts.append(y * is_kept)
    for margin in _EIGENVALUE_MARGINS:
        moved = [_move_into_domain(program, point, start, margin) for start in starts]
        bounds = [(compute_lower_bound(program, point, each), each) for each in moved]
        candidate = max(bounds, key=lambda pair: pair[0])
        if candidate[0] > best[0]:
            best = candidate
        elif best[0] > -np.inf and margin:
            break
    return best


def _move_into_domain(
    program: QuadraticProgram, point: Linearization, y: Array, margin: float
) -> Array:
    """Change `y` least, so that ∇L is 0 where L is linear, and small eigenvalues reach `margin`."""
    is_quadratic, eigenvalues, directions, _ = program.compute_spectrum(y)
    if eigenvalues.min(initial=0) < -_NULL_SPACE_FACTOR * _EIGENVALUE_MARGINS[-1]:
        return y
    is_small = eigenvalues < _NULL_SPACE_FACTOR * margin if margin else eigenvalues < -np.inf
    i, j = np.triu_indices(is_small.sum())
    if (len(i) + program.size) * len(y) + len(i) * program.W.shape[1] > _MAX_REPAIR_SIZE:
        return y
    left, right = (
        M[:, :-1][:, is_quadratic] @ directions[:, is_small] for M in (program.A, program.B)
    )
    curvatures = program.W @ (left[:, i] * right[:, j] + left[:, j] * right[:, i]) / 2
    matrix = np.hstack([curvatures, point.jacobian[:, ~is_quadratic].toarray()]).T
    targets = np.append(margin * (i == j), np.zeros((~is_quadratic).sum())) - matrix @ y
    # A multiplier that must stay non-negative moves in proportion to its value. 0 stays 0.
    steps = np.where(program.is_inequality, y, np.maximum(abs(y), abs(y[1:]).max(initial=0)))
    steps[0] = steps[y == 0] = 0
    return y + steps * _solve_least_norm(matrix * steps, targets)
