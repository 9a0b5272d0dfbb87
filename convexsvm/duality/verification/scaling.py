"""The scales of a general problem's KKT residuals, and the feasible set of its dual."""

from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import stack_triplets
from convexsvm.duality.expressions.lifting import LiftedJacobian
from convexsvm.duality.expressions.trees import get_roots
from convexsvm.duality.verification.constraint_set import ConstraintSet
from convexsvm.duality.verification.model import (
    GeneralModel,
    find_steep_boundaries,
    get_dual_constraints,
    get_dual_variables,
)
from convexsvm.duality.verification.objective_scale import ObjectiveScale
from convexsvm.duality.verification.origin import OriginFreeScales, limit_cone_magnitudes
from convexsvm.duality.verification.problem_data import find_nonlinear_atoms
from convexsvm.duality.verification.slater import is_slater_point


class GeneralScaling:
    """The `Scaling` of any problem at its model's point.

    Attributes
    ----------
    is_qualified
        Whether multipliers must exist: the constraints are polyhedral, or `slater_point` is
        strictly feasible. Otherwise nonlinear constraints get no minimum scale.
    dual_coefficients
        The magnitude of each dual variable's coefficient in the Lagrangian.
    dual_set
        The dual's constraints. A variable's minimum scale changes the Lagrangian by V.
    """

    def __init__(self, model: GeneralModel, slater_point: Evaluator | None) -> None:
        self._model, derivation = model, model.derivation
        is_polyhedral = not model.feasible_set.non_polyhedral
        self.is_qualified = is_polyhedral or is_slater_point(
            model, slater_point, model.reduced_strict_constraints
        )
        self.objective = ObjectiveScale(model, self.is_qualified)

        constraints = get_dual_constraints(derivation)
        roots = get_roots([derivation.raw_objective, *constraints])
        jacobian = LiftedJacobian(get_dual_variables(derivation), roots, model.scaled_point)
        self.dual_coefficients = _compute_dual_coefficients(model, jacobian)
        min_scales = self.compute_dual_min_scales(self.objective.at_point)
        boundaries = find_steep_boundaries(derivation)
        self.dual_set = ConstraintSet(constraints, jacobian, min_scales, boundaries)

    def compute_dual_min_scales(self, objective_scale: float) -> Array:
        """Return the value of each dual variable that changes the Lagrangian by that much."""
        coefficients = self.dual_coefficients
        return (coefficients > 0) * objective_scale / cones.sanitize_scale(coefficients)

    def compute_primal_residuals(self, constraint: cp.Constraint, point: Evaluator) -> Array:
        point, scaled = self._model.point, self._model.scaled_point
        if not (self.is_qualified or cones.is_affine(constraint)):
            scaled = point
        if type(constraint) not in cones.ELEMENTWISE_TYPES:
            return cones.compute_residual(constraint, limit_cone_magnitudes(constraint, scaled))
        violation = cones.compute_violation(constraint, point)
        if not violation.any():
            return violation
        # The minimum scales of many terms must not add up to a wide tolerance, so use their mean.
        magnitude = point.compute_magnitude(constraint.expr)
        added = scaled.compute_magnitude(constraint.expr) - magnitude
        scale = magnitude + added / self._count_terms(constraint)
        return cones.divide_by_scale(
            violation, self._origin_free_scales.limit_scales(constraint, scale)
        )

    def compute_dual_residuals(self, constraint: cp.Constraint, point: Evaluator) -> Array:
        return cones.compute_residual(constraint, self.dual_set.apply_min_scales(point))

    def compute_stationarity_scale(
        self, variable: cp.Variable, magnitude: Array, point: Evaluator
    ) -> Array:
        return magnitude + self.objective.at_point / _get_scale(self._model, variable)

    def compute_complementarity_scale(
        self, multiplier: cp.Variable, expression: cp.Expression, point: Evaluator
    ) -> float:
        return self.objective.at_point

    def compute_objective_scale(self, lower: float, upper: float) -> float:
        return self.objective.compute_scale(lower, upper)

    def compute_dual_error(self, point: Evaluator) -> float:
        """Return |∇ₓL|ᵀ|x| plus the rounding error of the dual objective."""
        derivation, scaled = self._model.derivation, self._model.scaled_point
        residual_value = sum(
            np.sum(abs(point.evaluate(each.gradient)) * scaled.compute_magnitude(each.variable))
            for each in derivation.stationarity
        )
        return residual_value + 2 * EPS * point.compute_magnitude(derivation.raw_objective).item()

    @cached_property
    def _origin_free_scales(self) -> OriginFreeScales:
        model = self._model
        matrix, _ = model.feasible_set.affine_system
        return OriginFreeScales(model.jacobian, matrix, model.point, model.scales.data_scales)

    @cached_property
    def _column_term_counts(self) -> Array:
        """1 for a variable, the number of summands for a cumulative sum, and 0 for the constant."""
        jacobian = self._model.jacobian
        return np.append(jacobian.propagate(np.ones(jacobian.size), exponent=0), 0.0)

    def _count_terms(self, constraint: cp.Constraint) -> Array:
        """Return each entry's number of variable terms. Those inside atoms are divided evenly."""
        jacobian, column_counts = self._model.jacobian, self._column_term_counts
        matrix = jacobian(constraint.expr)
        counts = np.bincount(matrix.rows, column_counts[matrix.columns], constraint.size)
        arguments = [z for atom in find_nonlinear_atoms(constraint.args) for z in atom.args]
        inner_count = sum(column_counts[jacobian(z).columns].sum() for z in arguments)
        return np.maximum(counts + inner_count / constraint.size, 1).reshape(constraint.shape)


def _get_scale(model: GeneralModel, variable: cp.Variable) -> Array:
    return cones.sanitize_scale(model.scaled_point.compute_magnitude(variable))


def _compute_dual_coefficients(model: GeneralModel, jacobian: LiftedJacobian) -> Array:
    derivation, point = model.derivation, model.scaled_point
    matrices = [
        jacobian(each.gradient).scale_rows(_get_scale(model, each.variable).ravel())
        for each in derivation.stationarity
    ]
    matrices.append(jacobian(derivation.raw_objective))
    coefficients = jacobian.sum_columns(stack_triplets(matrices))
    for multiplier in derivation.multipliers:
        constraint = multiplier.constraint
        if type(constraint) in cones.ELEMENTWISE_TYPES and not multiplier.is_affine:
            indices = jacobian.get_indices(multiplier.variables[0])
            coefficients[indices] += point.compute_magnitude(constraint.expr)
    for conjugate in derivation.conjugates:
        # A maximum's variable may multiply a constant, and an outer atom's multiplies no x itself.
        is_nested = not all(z.is_affine() for z in conjugate.arguments)
        if is_nested or isinstance(conjugate.atom, cp.maximum | cp.minimum):
            total = np.asarray(sum(_compute_argument_scale(z, point) for z in conjugate.arguments))
            for y in conjugate.variables:
                indices = jacobian.get_indices(y)
                coefficients[indices] += total if total.shape == y.shape else total.max()
    return np.where(coefficients < np.inf, coefficients, 0.0)


def _compute_argument_scale(z: cp.Expression, point: Evaluator) -> Array:
    """Return the magnitude of z or, where z is an atom that is locally 0, that of its arguments."""
    magnitude = point.compute_magnitude(z)
    if z.is_affine() or magnitude.all():
        return magnitude
    inner = max(_compute_argument_scale(arg, point).max() for arg in z.args)
    return np.where(magnitude > 0, magnitude, inner)
