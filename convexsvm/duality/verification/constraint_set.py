"""Feasibility tests for the points that prove a bound or a ray."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Inequality, NonNeg

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Triplets, add_triplets, stack_triplets
from convexsvm.duality.expressions.lifting import LiftedJacobian
from convexsvm.duality.expressions.trees import get_roots, get_variables
from convexsvm.duality.verification import compensated
from convexsvm.duality.verification.problem_data import find_nonlinear_atoms
from convexsvm.duality.verification.strict_feasibility import has_safe_margin

_MAX_ROUNDED_ZERO = 1e-12  # no larger constant is ever read as 0
_MAX_RESIDUE_BITS = 20  # below the rounding error of a constraint's minimum scale
_MAX_NULL_ENTRY = 64
_ACTIVE_TOLERANCE = 1e-12  # smaller relative slack may be rounding error
_MAX_SCALE_RATIO = 1e3  # of a constraint's minimum scale to that of its smallest term


class ConstraintList:
    """Constraints that need only hold to rounding error, as a structured problem's do."""

    def __init__(self, constraints: Sequence[cp.Constraint]) -> None:
        self.constraints = constraints

    def is_feasible(self, point: Evaluator) -> bool:
        return all(cones.is_satisfied(constraint, point) for constraint in self.constraints)

    def apply_min_scales(self, point: Evaluator) -> Evaluator:
        return point

    def attach_correction(self, point: Evaluator, correction: Array | None) -> Evaluator:
        return point


class ConstraintSet(ConstraintList):
    """Constraints of any type and scale, whose violation by a rounding error can matter.

    Parameters
    ----------
    jacobian
        Its layout defines the vector of variables.
    min_scales
        Added to the magnitude of each entry, so that a constraint whose terms vanish has a scale.
    domain_constraints
        The members of `constraints`, or further ones, at whose boundary a gradient may be infinite.
    has_rounded_zeros
        Whether a constant that cancellation has left, such as 0.1 + 0.2 − 0.3, is read as 0.
    """

    def __init__(
        self,
        constraints: Sequence[cp.Constraint],
        jacobian: LiftedJacobian,
        min_scales: Array | None = None,
        domain_constraints: Sequence[cp.Constraint] = (),
        has_rounded_zeros: bool = False,
    ) -> None:
        super().__init__(constraints)
        self.jacobian, self.domain_constraints = jacobian, domain_constraints
        self.min_scales = np.zeros(jacobian.size) if min_scales is None else min_scales
        self.affine: list[cp.Constraint] = []
        self.nonlinear: list[cp.Constraint] = []
        for constraint in constraints:
            is_affine = cones.is_affine(constraint) or _is_box(constraint)
            (self.affine if is_affine else self.nonlinear).append(constraint)
        self._piecewise_linear = [*filter(_is_piecewise_linear, self.nonlinear)]
        # Violating one of these by a rounding error can gain any amount of objective value.
        self.non_polyhedral = [each for each in self.nonlinear if not _is_piecewise_linear(each)]
        self.non_polyhedral += domain_constraints
        self._has_rounded_zeros, self.largest_rounded_zero = has_rounded_zeros, 0.0
        self._correction, self._null_spaces = cp.Parameter(), cp.Parameter()  # see attach_*
        self._last_scaled: tuple[Evaluator | None, Evaluator] = None, jacobian.data
        self._last_absorbed: tuple[Evaluator | None, Array | None] = None, None
        self._last_residuals: tuple[Evaluator | None, list[float]] = None, []
        self._last_feasible: Evaluator | None = None

    @classmethod
    def create(
        cls,
        constraints: Sequence[cp.Constraint],
        variables: Sequence[cp.Variable],
        domain_constraints: Sequence[cp.Constraint] = (),
    ) -> ConstraintSet:
        """Return a set without minimum scales, such as a cone of rays."""
        jacobian = LiftedJacobian(variables, get_roots(constraints), Evaluator())
        return cls(constraints, jacobian, None, domain_constraints)

    def get_vector(self, point: Evaluator) -> Array:
        return self.jacobian.pack(point.evaluate)

    def compute_scales(self, point: Evaluator) -> Array:
        """Return each entry's magnitude plus its minimum scale."""
        return abs(self.get_vector(point)) + self.min_scales

    def create_point(self, base: Evaluator, vector: Array) -> Evaluator:
        """Return `base` with the variables set to `vector`."""
        point = base.replace_values(self.jacobian.unpack(vector))
        return self.attach_correction(point, None) if base.is_bound(self._correction) else point

    def attach_correction(self, point: Evaluator, correction: Array | None) -> Evaluator:
        """Return the unrounded sum of `point` and a correction below its last bit."""
        return point.replace_values([(self._correction, 0.0 if correction is None else correction)])

    def get_correction(self, point: Evaluator) -> Array | None:
        if not point.is_bound(self._correction):
            return None
        # The objective and the nonlinear constraints ignore it, so it must stay this small.
        limits = EPS * self.jacobian.pack(point.compute_magnitude)
        return np.clip(point.evaluate(self._correction), -limits, limits)

    def attach_null_spaces(self, point: Evaluator, null_spaces: Mapping[int, Array]) -> Evaluator:
        """Return `point` with the claim that it is feasible for `restrict_to_face`."""
        return point.replace_values([(self._null_spaces, null_spaces)])

    def restrict_to_face(self, null_spaces: Mapping[int, Array]) -> ConstraintSet:
        """Return the subset where ZN = 0, for each PSD constraint on Z whose id maps to an N.

        Z ⪰ 0 then becomes Z + cNNᵀ ⪰ 0, which can hold strictly. N is rounded to small integers,
        or else ZN = 0 to rounding error would hold for any nearly singular Z.
        """
        constraints = []
        for constraint in self.constraints:
            if type(constraint) is cp.PSD and constraint.id in null_spaces:
                N = np.round(null_spaces[constraint.id]).clip(-_MAX_NULL_ENTRY, _MAX_NULL_ENTRY)
                Z = constraint.args[0]
                scales = (
                    self.jacobian(Z).values
                    * np.append(self.min_scales, 1)[self.jacobian(Z).columns]
                )
                shift = np.median(abs(scales)) / np.max(N @ N.T, initial=1) * N @ N.T
                constraints += [(Z + Z.T) @ N == 0, cp.PSD(Z + shift)]
            else:
                constraints.append(constraint)
        face = ConstraintSet(
            constraints,
            self.jacobian,
            self.min_scales,
            self.domain_constraints,
            self._has_rounded_zeros,
        )
        face._correction = self._correction
        return face

    def apply_min_scales(self, point: Evaluator) -> Evaluator:
        """Return `point` with the minimum scales added to its variables' magnitudes."""
        if self._last_scaled[0] is not point:
            magnitudes = self.jacobian.unpack(self.compute_scales(point))
            self._last_scaled = point, point.replace_magnitudes(magnitudes)
        return self._last_scaled[1]

    def apply_face_scales(self, point: Evaluator, extra: Array | float = 0.0) -> Evaluator:
        """Return the same with `extra` added, except that an exact 0 has magnitude 0."""
        vector = self.get_vector(point)
        magnitudes = (abs(vector) + self.min_scales + extra) * (vector != 0)
        return point.replace_magnitudes(self.jacobian.unpack(magnitudes))

    def apply_rounding_scales(self, point: Evaluator) -> Evaluator:
        """Return `point` with magnitudes that cover the affine constraints' rounding errors."""
        return self.apply_face_scales(point, 2 * self._compute_active_scales(point))

    @cached_property
    def affine_system(self) -> tuple[Triplets, Array]:
        """[A b] of the affine constraints Ax + b ≤ 0, and the mask of the equalities among them."""
        parts = [*map(self._build_matrix, self.affine), self.jacobian.definitions]
        is_equality = [*(type(each) in cones.EQUALITY_TYPES for each in self.affine), True]
        matrix = stack_triplets(parts)
        if self._has_rounded_zeros:
            matrix = self._remove_rounded_zeros(matrix)
        return matrix, np.repeat(is_equality, [part.row_count for part in parts])

    def is_feasible(self, point: Evaluator) -> bool:
        """Return whether every constraint holds, and does not owe that to rounding error."""
        if point is not self._last_feasible:
            if not (
                (self.is_satisfied(point) and self._is_robust(point)) or self._is_on_face(point)
            ):
                return False
            self._last_feasible = point
        return True

    def is_satisfied(self, point: Evaluator) -> bool:
        """Return whether every constraint holds up to rounding error."""
        is_inside = all(cones.is_satisfied(constraint, point) for constraint in self.nonlinear)
        return is_inside and self.is_affine_satisfied(point)

    def compute_affine_residuals(self, point: Evaluator) -> list[float]:
        """Return each affine constraint's largest violation, relative to its own terms."""
        if self._last_residuals[0] is not point:
            self._last_residuals = (
                point,
                [cones.compute_max_residual(c, point) for c in self.affine],
            )
        return self._last_residuals[1]

    def is_affine_satisfied(self, point: Evaluator) -> bool:
        pairs = zip(self.affine, self.compute_affine_residuals(point), strict=True)
        return all(
            residual <= ROUNDING_TOLERANCE or self._holds_at_min_scale(constraint, point)
            for constraint, residual in pairs
        )

    def has_absorbed_violation(self, point: Evaluator) -> bool:
        """Return whether rounding hides a significant violation of an affine constraint."""
        return self.find_absorbed_violations(point) is not None

    def find_absorbed_violations(self, point: Evaluator) -> Array | None:
        """Return the mask of the rows of `affine_system` that may have one, or None if none has."""
        if self._last_absorbed[0] is not point:
            vector, correction = self.get_vector(point), self.get_correction(point)
            is_uncertain = compensated.find_absorbed_violations(
                *self.affine_system, vector, self._rounding_scales, correction
            )
            self._last_absorbed = point, is_uncertain
        return self._last_absorbed[1]

    def is_affine_exact(self, point: Evaluator) -> bool:
        """Return whether the affine constraints hold in exact arithmetic."""
        vector, correction = self.get_vector(point), self.get_correction(point)
        violations = compensated.compute_exact_violations(*self.affine_system, vector, correction)
        return self.jacobian.is_complete and not violations.any()

    def _is_on_face(self, point: Evaluator) -> bool:
        if not point.is_bound(self._null_spaces):
            return False
        return self.restrict_to_face(point.evaluate_raw(self._null_spaces)).is_feasible(point)

    def _is_robust(self, point: Evaluator) -> bool:
        """Return whether the nonlinear constraints have a safe margin, or else hold exactly."""
        if self.has_absorbed_violation(point):
            return False
        unsafe = [each for each in self._piecewise_linear if self._absorbs_terms(each, point)]
        if not (unsafe := unsafe + self.non_polyhedral):
            return True
        scaled = self.apply_rounding_scales(point)
        if all(has_safe_margin(constraint, scaled) for constraint in unsafe):
            return True
        if any(self.compute_affine_residuals(point)):
            return False
        active = [each for each in self.constraints if not has_safe_margin(each, scaled)]
        # Deferred: python-flint takes 20 ms to import.
        from convexsvm.duality.verification.rational import is_exactly_feasible

        return is_exactly_feasible(active, point)

    def _compute_active_scales(self, point: Evaluator) -> Array:
        """Return Σᵢ |Aᵢⱼ|·mᵢ / Σᵢ Aᵢⱼ² over the active constraints i, whose magnitudes are mᵢ.

        This is the change of entry j that is comparable to their terms. Bounds do not count.
        """
        (matrix, _), size = self.affine_system, self.jacobian.size
        rows, columns, row_count = matrix.rows, matrix.columns, matrix.row_count
        terms = matrix.values * np.append(self.get_vector(point), 1.0)[columns]
        values, magnitudes = (np.bincount(rows, each, row_count) for each in (terms, abs(terms)))
        term_counts = np.bincount(rows, (columns < size) & (matrix.values != 0), row_count)
        is_active = (values >= -_ACTIVE_TOLERANCE * magnitudes) & (term_counts > 1)
        kept = (is_active & np.isfinite(values))[rows] & (columns < size)
        rows, columns, coefficients = rows[kept], columns[kept], abs(matrix.values[kept])
        numerators = np.bincount(columns, coefficients * magnitudes[rows], size)
        return numerators / cones.sanitize_scale(np.bincount(columns, coefficients**2, size))

    def _holds_at_min_scale(self, constraint: cp.Constraint, point: Evaluator) -> bool:
        """Return whether a constraint whose terms all vanish holds up to rounding error."""
        scales = compute_min_constraint_scales(self._build_matrix(constraint), self.min_scales)
        min_scale = scales.reshape(-1, constraint.size).min(axis=0).reshape(constraint.shape)
        scale = point.compute_magnitude(constraint.expr) + min_scale
        residuals = cones.divide_by_scale(cones.compute_violation(constraint, point), scale)
        return bool(residuals.max() <= ROUNDING_TOLERANCE)

    @cached_property
    def _significance_scales(self) -> Array:
        """The minimum scales. A primal entry is not negligible just because others are huge."""
        return np.minimum(self.min_scales, 1.0) if self._has_rounded_zeros else self.min_scales

    @cached_property
    def _rounding_scales(self) -> Array:
        """The minimum scales, with 0 where a piecewise linear constraint may amplify an entry."""
        scales = self._significance_scales.copy()
        for x in get_variables(self._piecewise_linear):
            scales[self.jacobian.get_indices(x)] = 0.0
        return scales

    def _absorbs_terms(self, constraint: cp.Constraint, point: Evaluator) -> bool:
        """Return whether a piecewise linear constraint's rounding error can hide a term."""
        arguments = [z for atom in find_nonlinear_atoms(constraint.args) for z in atom.args]
        matrix = stack_triplets([*map(self.jacobian, [constraint.expr, *arguments])])
        vector = abs(self.get_vector(point))
        is_significant = vector > compensated.SIGNIFICANCE_THRESHOLD * self._significance_scales
        terms = abs(matrix.values) * np.append(is_significant * vector, 1.0)[matrix.columns]
        magnitudes = point.compute_magnitude(constraint.expr)
        error = ROUNDING_TOLERANCE * magnitudes[np.isfinite(magnitudes)].max(initial=0.0)
        return bool(error > compensated.TERM_TOLERANCE * terms[terms > 0].min(initial=np.inf))

    def _remove_rounded_zeros(self, matrix: Triplets) -> Triplets:
        indices = np.flatnonzero(matrix.columns == self.jacobian.size)
        if not (indices := indices[abs(matrix.values[indices]) < _MAX_ROUNDED_ZERO]).size:
            return matrix
        errors = ROUNDING_TOLERANCE * compute_min_constraint_scales(matrix, self.min_scales)
        magnitudes, errors = abs(matrix.values[indices]), errors[matrix.rows[indices]]
        # What a cancellation leaves is a multiple of its terms' last bit, and a typed 1e-17 is not.
        quanta = np.ldexp(1.0, np.frexp(errors)[1] - _MAX_RESIDUE_BITS)
        is_zero = (magnitudes <= errors) & (magnitudes % quanta == 0)
        self.largest_rounded_zero = float(magnitudes[is_zero].max(initial=0.0))
        values = matrix.values.copy()
        values[indices[is_zero]] = 0.0
        return replace(matrix, values=values)

    def _build_matrix(self, constraint: cp.Constraint) -> Triplets:
        if not _is_box(constraint):
            matrix = self.jacobian(constraint.expr)
            return matrix.scale_rows(-1.0) if type(constraint) is NonNeg else matrix
        sides = constraint.args[0].args[0], constraint.args[1]
        shape = np.broadcast_shapes(*(side.shape for side in sides))
        z, radius = (self.jacobian.broadcast(side, shape) for side in sides)
        return stack_triplets(
            [add_triplets([z.scale_rows(sign), radius.scale_rows(-1.0)]) for sign in (1.0, -1.0)]
        )


def compute_min_constraint_scales(matrix: Triplets, min_scales: Array) -> Array:
    """Return each constraint's mean of |coefficient| · `min_scales` over its terms.

    The mean is capped, so that one large term cannot hide the others. It is 0 for a constraint
    with a single term, which can be satisfied exactly.
    """
    terms = abs(matrix.values) * np.append(min_scales, 0.0)[matrix.columns]
    is_positive = terms > 0
    rows, terms = matrix.rows[is_positive], terms[is_positive]
    smallest = np.full(matrix.row_count, np.inf)
    np.minimum.at(smallest, rows, terms)
    counts = np.bincount(rows, minlength=matrix.row_count)
    means = np.bincount(rows, terms, matrix.row_count) / counts.clip(1)
    return np.minimum((counts > 1) * means, _MAX_SCALE_RATIO * smallest)


def _is_piecewise_linear(constraint: cp.Constraint) -> bool:
    return type(constraint) in cones.ELEMENTWISE_TYPES and constraint.expr.is_pwl()


def _is_box(constraint: cp.Constraint) -> bool:
    """Return whether the constraint is |z| ≤ r or ‖z‖∞ ≤ r, for affine z and r."""
    if type(constraint) is not Inequality or type(constraint.args[0]) not in (cp.abs, cp.norm_inf):
        return False
    norm, radius = constraint.args
    is_elementwise = type(norm) is cp.abs or constraint.size == 1
    is_affine = not norm.is_constant() and norm.args[0].is_affine() and radius.is_affine()
    return is_elementwise and is_affine
