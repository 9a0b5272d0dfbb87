"""Estimation of the multipliers and subgradients that are not given, and their repair."""

from collections.abc import Collection, Iterator
from itertools import tee

import cvxpy as cp
import numpy as np

from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import Bindings, Evaluator
from convexsvm.duality.expressions.trees import add_expressions
from convexsvm.duality.refinement.auxiliary import solve_auxiliary_problem
from convexsvm.duality.refinement.dual_preferences import DualPreferences
from convexsvm.duality.refinement.facial_reduction import generate_face_repairs
from convexsvm.duality.refinement.phase_one import scale_constraint
from convexsvm.duality.refinement.repair import FeasibilityRepair
from convexsvm.duality.verification.candidates import Values
from convexsvm.duality.verification.kkt import bind_subgradients
from convexsvm.duality.verification.model import GeneralModel
from convexsvm.duality.verification.problem_data import find_nonlinear_atoms, get_domain_constraints
from convexsvm.duality.verification.scaling import GeneralScaling

_ZERO_WEIGHT_THRESHOLD = 1e-9  # of its scale: an atom with a smaller weight has none
_BARRIER_PARAMETERS = (1e-9, 1e-7)  # guesses at the accuracy of the primal point
_FREE_PREFERENCE = 100  # times μ: a subgradient with a larger preference is at a kink
_DEVIATION_PENALTY = 2  # times a multiplier's coefficient, so that moving it never pays


class MultiplierEstimator:
    """Dual variables for the model's primal point."""

    def __init__(self, model: GeneralModel, scaling: GeneralScaling) -> None:
        self._derivation, self._primal = model.derivation, model.scaled_point
        self._scaling, self._set = scaling, scaling.dual_set
        self._jacobian = scaling.dual_set.jacobian
        self._objective_scale = scaling.objective.at_point or 1.0
        self._domains = get_domain_constraints(
            find_nonlinear_atoms([model.derivation.raw_objective])
        )
        self.repair = FeasibilityRepair(
            self._set, self._set.nonlinear + self._domains, is_dual=True
        )
        self._preferences = DualPreferences(model, scaling)
        self._has_kinks = not all(each.is_smooth for each in model.derivation.conjugates)
        self._barrier_estimates: Iterator[Evaluator] = iter(())

    def generate_completions(
        self, point: Evaluator, start: Values, fixed: Collection[cp.Variable]
    ) -> Iterator[Evaluator]:
        """Yield `point` with every dual variable bound: from `start`, and then by estimation.

        The variables in `fixed` keep their starting values.
        """
        for multiplier in self._derivation.multipliers:
            for y in multiplier.variables:
                point.bind(y, np.zeros(y.shape))
        for y, value in start.items():
            point.bind(y, value)
        bind_subgradients(self._derivation, point)
        yield point
        has_unknowns = any(
            y not in fixed for m in self._derivation.multipliers for y in m.variables
        )
        if has_unknowns or self._has_kinks:
            estimates, self._barrier_estimates = tee(self._take_barrier_steps(point, fixed))
            for estimate in estimates:
                yield estimate.replace_values((y, point.evaluate(y)) for y in fixed)
        if any(y not in fixed for y in self._jacobian.variables):
            yield self._fit_least_squares(point, fixed)
            yield from self._solve_dual(point, fixed)
            yield from self._solve_with_fixed_gradients(point, fixed)

    def generate_repairs(self, point: Evaluator) -> Iterator[Evaluator]:
        """Yield points that may be dual feasible: near `point`, then near a solver's optimum."""
        yield from self._barrier_estimates
        yield from self._repair_point(point)
        objective = self._derivation.raw_objective / self._objective_scale
        yield from generate_face_repairs(self._set, self._domains, point, objective)
        if self._derivation.conjugates or self._set.nonlinear:
            for solution in self._solve_dual(point, ()):
                yield from self._repair_point(solution)

    def _repair_point(self, point: Evaluator) -> Iterator[Evaluator]:
        if self.repair.is_projected(point):  # this may avoid computing the preferences
            yield point
        scales = self._set.compute_scales(point)
        yield from self.repair.generate_repairs(
            point, scales, self._preferences.rank_variables(point, scales)
        )

    def _take_barrier_steps(
        self, point: Evaluator, fixed: Collection[cp.Variable]
    ) -> Iterator[Evaluator]:
        """Yield points that may be dual feasible, by Newton steps on the barrier problem."""
        squared_scales = self._set.compute_scales(point) ** 2
        for mu in _BARRIER_PARAMETERS if self._has_kinks else _BARRIER_PARAMETERS[:1]:
            start, preferences = self._preferences.linearize_barrier(point, fixed, mu)
            estimate = self.repair.project_locally(start, preferences * squared_scales)
            yield estimate
            is_free = preferences > _FREE_PREFERENCE * mu
            if self._has_kinks and is_free.any() and self._set.is_affine_satisfied(estimate):
                # Restart the subgradients at kinks from this estimate, to remove the start's bias.
                vector = np.where(
                    is_free, self._set.get_vector(estimate), self._set.get_vector(point)
                )
                start = self._set.create_point(point, vector)
                yield self.repair.project_locally(start, preferences * squared_scales)

    def _fit_least_squares(self, point: Evaluator, fixed: Collection[cp.Variable]) -> Evaluator:
        """Move the variables that are not `fixed` as little as makes the point stationary."""
        scales = self._set.compute_scales(point)
        is_free = self._jacobian.pack(lambda y: y not in fixed)
        return self.repair.project(
            point, is_free * self._preferences.rank_variables(point, scales) * scales**2
        )

    def _solve_dual(self, point: Evaluator, fixed: Collection[cp.Variable]) -> Iterator[Evaluator]:
        """Solve the dual, with an exact penalty on moving the `fixed` variables."""
        factors = _DEVIATION_PENALTY * self._scaling.dual_coefficients / self._objective_scale
        penalties = [
            cp.sum(cp.abs(cp.multiply(factor, y - point.evaluate(y))))
            for y, factor in self._jacobian.unpack(factors)
            if y in fixed
        ]
        objective = self._derivation.raw_objective / self._objective_scale
        objective = objective - add_expressions(penalties)
        scaled_point = self._set.apply_min_scales(point)
        constraints = [scale_constraint(each, scaled_point) for each in self._set.constraints]
        variable_scales = self._jacobian.unpack(
            cones.sanitize_scale(self._set.compute_scales(point))
        )

        def replace_free(base: Evaluator, values: Bindings) -> Evaluator:
            return base.replace_values((y, value) for y, value in values if y not in fixed)

        for scales in (variable_scales, ()):
            solution = solve_auxiliary_problem(objective, constraints, scales, orthogonalize=True)
            if solution is not None:
                solved = replace_free(point, solution.items())
                solved = replace_free(solved, self._clip_to_bounds(solved))
                yield replace_free(solved, self._reset_unweighted_gradients(solved))

    def _solve_with_fixed_gradients(
        self, point: Evaluator, fixed: Collection[cp.Variable]
    ) -> Iterator[Evaluator]:
        """Solve the dual with smooth atoms' gradients fixed, which suits any objective's scale."""
        smooth = [c for c in self._derivation.conjugates if c.is_smooth and c.weight.is_constant()]
        if not smooth:
            return
        constant = {*fixed, *(y for conjugate in smooth for y in conjugate.variables)}
        substitutions = {id(y): cp.Constant(point.evaluate(y)) for y in constant}
        magnitudes = abs(self._set.get_vector(point))
        scale = max(self._objective_scale, (magnitudes * self._scaling.dual_coefficients).max())
        min_scales = self._scaling.compute_dual_min_scales(scale)
        scales = self._jacobian.unpack(cones.sanitize_scale(magnitudes + min_scales))
        scaled_point = point.replace_magnitudes(scales)
        constraints = [
            cones.copy_constraint(scaled, [z.tree_copy(substitutions) for z in scaled.args])
            for scaled in (scale_constraint(each, scaled_point) for each in self._set.constraints)
        ]
        objective = self._derivation.raw_objective.tree_copy(substitutions) / scale
        free_scales = [(y, value) for y, value in scales if y not in constant]
        if solution := solve_auxiliary_problem(objective, constraints, free_scales):
            yield self._fit_least_squares(point.replace_values(solution.items()), fixed)

    def _clip_to_bounds(self, point: Evaluator) -> Bindings:
        box = self.repair.polyhedron
        return self._jacobian.unpack(np.clip(self._set.get_vector(point), box.lower, box.upper))

    def _reset_unweighted_gradients(self, point: Evaluator) -> Bindings:
        """Yield exact gradients where an atom's weight is about 0, and an error would cost −∞."""
        scaled_point = self._set.apply_min_scales(point)
        for conjugate in self._derivation.conjugates:
            weight = point.evaluate(conjugate.weight)
            threshold = _ZERO_WEIGHT_THRESHOLD * scaled_point.compute_magnitude(conjugate.weight)
            is_zero = abs(weight) <= threshold
            if conjugate.is_smooth and is_zero.any():
                arguments = [*map(self._primal.evaluate, conjugate.arguments)]
                gradients = conjugate.compute_maximizer(weight, arguments)
                for y, gradient in zip(conjugate.variables, gradients, strict=True):
                    mask = is_zero if is_zero.shape == y.shape else is_zero.all()
                    yield y, np.where(mask, gradient, point.evaluate(y))
