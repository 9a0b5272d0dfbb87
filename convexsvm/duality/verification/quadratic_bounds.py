"""Verified bounds g(y) ≤ p* ≤ f₀(x) for any quadratic problem, less its constant term."""

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions.rational.reading import read_numbers
from convexsvm.duality.expressions.rational.semidefinite import is_semidefinite
from convexsvm.duality.verification.quadratic_program import Linearization, QuadraticProgram

# Limits on rational arithmetic: the order of a matrix, and the number of coefficients.
_MAX_EXACT_ORDER = 30
_MAX_EXACT_COEFFICIENTS = 200_000


def compute_lower_bound(program: QuadraticProgram, point: Linearization, y: Array) -> float:
    """Return g(y) less its rounding error, or −∞.

    L(x + d) = L(x) + ∇Lᵀd + dᵀPd exactly, so g(y) = L(x) − ¼∇LᵀP†∇L at any `point` x.
    """
    if not np.isfinite(y).all() or (y[program.is_inequality] < 0).any():
        return -np.inf
    gradient = y @ point.jacobian
    gradient_errors = ROUNDING_TOLERANCE * (abs(y) @ point.jacobian_magnitudes)
    is_quadratic, eigenvalues, directions, error = program.compute_spectrum(y)
    if (abs(gradient) > gradient_errors)[~is_quadratic].any():
        return -np.inf
    components = abs(gradient[is_quadratic] @ directions)
    component_errors = gradient_errors[is_quadratic] @ abs(directions)
    component_errors += error * np.linalg.norm(components)
    is_positive = eigenvalues > 2 * error
    if not is_positive.all():
        is_in_range = (components <= component_errors)[~is_positive].all()
        if eigenvalues[0] < -error or not (is_in_range and _is_exactly_semidefinite(program, y)):
            return -np.inf
    squares = (components + component_errors)[is_positive] ** 2
    decrease = np.sum(squares / (eigenvalues[is_positive] - error)) / 4
    return float(y @ point.values - decrease - ROUNDING_TOLERANCE * (abs(y) @ point.magnitudes))


def _is_exactly_semidefinite(program: QuadraticProgram, y: Array) -> bool:
    """Decide for a P(y) that is singular to rounding error: by structure, or else in rationals."""
    weights, magnitudes = y @ program.W, abs(y) @ abs(program.W)
    is_square = abs(program.A - program.B)[:, :-1].sum(axis=1) == 0
    is_convex = is_square & (weights > ROUNDING_TOLERANCE * magnitudes)
    if (is_convex | (magnitudes == 0)).all():
        return True
    count = np.diff(program.A.indptr) @ np.diff(program.B.indptr) + program.W.nnz
    if program.size > _MAX_EXACT_ORDER or count > _MAX_EXACT_COEFFICIENTS:
        return False
    return is_semidefinite(read_numbers(program.compute_exact_quadratic_matrix(y)))


def compute_violations(program: QuadraticProgram, values: Array) -> Array:
    """Return each constraint's violation. Entry 0, for the objective, is 0."""
    excess = np.where(program.is_inequality, np.maximum(values, 0), 0)
    return np.where(program.is_equality, abs(values), excess)


def compute_upper_bound(program: QuadraticProgram, x: Array) -> float:
    """Return f₀ plus its error if a feasible point is proved to lie at or near `x`, or +∞."""
    point = program.linearize(x)
    errors = ROUNDING_TOLERANCE * point.magnitudes
    if not (
        np.isfinite(errors).all() and (compute_violations(program, point.values) <= errors).all()
    ):
        return np.inf
    is_active = program.is_equality | (program.is_inequality & (point.values > -2 * errors))
    is_active &= errors > 0  # the others consist of exact zeros, which do not move
    changes = _bound_newton_step(program, point, x, is_active, is_active)
    if changes is None and _is_small(program):
        changes = _bound_newton_step(
            program, point, x, is_active, _find_distinct(program, is_active)
        )
    if changes is None:
        is_polyhedral = not program.W[is_active].count_nonzero()
        if not (is_polyhedral or _is_exactly_feasible(program, x)):
            return np.inf
        return float(point.values[0] + errors[0])
    return float(point.values[0] + errors[0] + changes[0])


def _bound_newton_step(
    program: QuadraticProgram, point: Linearization, x: Array, is_active: Array, is_distinct: Array
) -> Array | None:
    """Prove by Kantorovich's theorem that the active constraints have a common root near `x`.

    Return a bound on the change of each function on the way there, or None if the test fails.
    Each entry of x moves in proportion to its magnitude. `is_distinct` omits repeated constraints.
    """
    if not is_active.any():
        return np.zeros(len(is_active))
    if is_distinct.sum() > program.size:
        return None
    jacobian = point.jacobian.multiply(abs(x)).tocsr()
    gradient_norms = scipy.sparse.linalg.norm(jacobian, axis=1)
    left, right = (np.sqrt(M[:, :-1].power(2) @ x**2) for M in (program.A, program.B))
    curvatures = abs(program.W) @ (left * right)  # bounds on the norms of the scaled Pᵢ
    norms = gradient_norms[is_distinct]
    if not norms.all():
        return None
    singular_value = scipy.linalg.svdvals(jacobian[is_distinct].toarray() / norms[:, None])[-1]
    errors = ROUNDING_TOLERANCE * point.magnitudes
    residual = np.linalg.norm((abs(point.values) + errors)[is_distinct] / norms)
    lipschitz = 2 * np.linalg.norm(curvatures[is_distinct] / norms)
    if singular_value <= np.sqrt(EPS) or 2 * lipschitz * residual > singular_value**2:
        return None
    radius = 2 * residual / singular_value
    changes = gradient_norms * radius + curvatures * radius**2
    stays_feasible = (point.values + changes + errors <= 0)[program.is_inequality & ~is_active]
    return changes if stays_feasible.all() else None


def _find_distinct(program: QuadraticProgram, is_active: Array) -> Array:
    """Return `is_active` without repeats of a function, such as the lower triangle of XᵀX = I.

    Polynomials that are exactly equal at a random point are identical.
    """
    values = program.compute_exact_values(np.random.default_rng(0).uniform(1, 2, program.size))
    representatives = {abs(values[row]): row for row in np.flatnonzero(is_active)}
    return np.isin(np.arange(len(values)), list(representatives.values()))


def _is_exactly_feasible(program: QuadraticProgram, x: Array) -> bool:
    return (
        _is_small(program)
        and not compute_violations(program, program.compute_exact_values(x)).any()
    )


def _is_small(program: QuadraticProgram) -> bool:
    count = sum(matrix.nnz for matrix in (program.A, program.B, program.C, program.W))
    return count <= _MAX_EXACT_COEFFICIENTS
