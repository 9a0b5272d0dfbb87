"""Projection of slightly infeasible multipliers onto the dual function's domain."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.expressions.cones import compute_max_residual
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.lifting import LiftedJacobian
from convexsvm.duality.expressions.trees import get_roots, get_variables
from convexsvm.duality.refinement import general
from convexsvm.duality.refinement.multipliers import MultiplierEstimator
from convexsvm.duality.refinement.repair import FeasibilityRepair
from convexsvm.duality.verification.candidates import Values
from convexsvm.duality.verification.constraint_set import ConstraintSet
from convexsvm.duality.verification.model import GeneralModel
from convexsvm.duality.verification.optimality import GeneralVerifier, create_general_verifier
from convexsvm.duality.verification.scaling import GeneralScaling
from convexsvm.duality.verification.structure import get_operators

_PRIMAL_TOLERANCE = 1e-6  # for the repair of the point at which scales are measured
_MIN_SCALE_FRACTION = 1e-3  # of the largest multiplier, added to the scale of every other
_MAX_STEP_FACTOR = 100  # times `tol`: the largest relative change by a projection
_MAX_TERM_CHANGE = 1e-2  # of g's largest term, by the repair of a solver's multipliers


def compute_scales(
    derivation: Derivation, variables: Sequence[cp.Variable], multipliers: Values
) -> Values:
    """Return, for each entry of each dual variable, the scale that its error is relative to."""
    problem = derivation.primal
    # The entries of an SVM's multiplier share a scale, and a non-convex problem has no verifier.
    if get_operators(problem) or not derivation.is_convex:
        maxima = {y: abs(value).max(initial=0.0) for y, value in multipliers.items()}
        fraction = _MIN_SCALE_FRACTION if derivation.is_convex else 1.0
        min_scale = fraction * max(maxima.values(), default=0.0)
        scales = {y: np.full(y.shape, maximum + min_scale) for y, maximum in maxima.items()}
        return {y: np.zeros(y.shape) for y in variables} | scales
    is_solved = problem.status in cp.settings.SOLUTION_PRESENT
    origin = {} if is_solved else {x: np.zeros(x.shape) for x in problem.variables()}
    scaling = _create_verifier(derivation, origin).scaling
    magnitudes = abs(_pack_multipliers(scaling, multipliers))
    # Without a solution, only the multipliers indicate the scale of the objective.
    largest_term = (magnitudes * scaling.dual_coefficients).max(initial=0.0)
    objective_scale = scaling.objective.at_point if is_solved else largest_term
    scales = magnitudes + scaling.compute_dual_min_scales(objective_scale)
    return dict(scaling.dual_set.jacobian.unpack(scales))


def project_onto_domain(
    constraints: Sequence[cp.Constraint],
    point: Evaluator,
    get_scales: Callable[[], Evaluator],
    tol: float,
) -> Evaluator | None:
    """Return a feasible point near `point`, or None if its relative violation exceeds `tol`.

    g at `point` itself would not be a bound: its error is the violation times the unknown x.
    """
    threshold = min(tol, ROUNDING_TOLERANCE)
    if not any(compute_max_residual(each, point) > threshold for each in constraints):
        return point
    jacobian = LiftedJacobian(get_variables(constraints), get_roots(constraints), point)
    start, scales = jacobian.pack(point.evaluate), jacobian.pack(get_scales().compute_magnitude)
    scaled_point = point.replace_magnitudes(jacobian.unpack(scales))
    if any(compute_max_residual(each, scaled_point) > tol for each in constraints):
        return None
    domain = ConstraintSet(constraints, jacobian, scales)
    for repair in FeasibilityRepair(domain, domain.nonlinear, is_dual=True).generate_repairs(
        point, scales
    ):
        is_near = np.all(abs(domain.get_vector(repair) - start) <= _MAX_STEP_FACTOR * tol * scales)
        if is_near and domain.is_satisfied(repair):
            return repair
    return None


def repair_solver_multipliers(derivation: Derivation, multipliers: Values) -> Iterator[Values]:
    """Yield multipliers close to those of the last solve that may lie in the domain."""
    verifier = _create_verifier(derivation, {})
    scaling, coefficients = verifier.scaling, verifier.scaling.dual_coefficients
    estimator = MultiplierEstimator(verifier.model, scaling)
    start = _pack_multipliers(scaling, multipliers)
    largest_term = max(scaling.objective.at_point, (abs(start) * coefficients).max(initial=0.0))
    for point in islice(general.generate_completions(verifier, estimator, {}, True), 2):
        for repair in estimator.generate_repairs(point):
            repaired = {y: repair.evaluate(y) for y in multipliers}
            term_changes = abs(_pack_multipliers(scaling, repaired) - start) * coefficients
            if np.all(term_changes <= _MAX_TERM_CHANGE * largest_term):
                yield repaired


def _create_verifier(derivation: Derivation, primal: Values) -> GeneralVerifier:
    model = GeneralModel(derivation, general.read_primal_point(derivation, primal)[0])
    slater_point = None
    if model.feasible_set.non_polyhedral:
        slater_point = general.find_primal_candidates(model, _PRIMAL_TOLERANCE).slater_point
    return create_general_verifier(model, slater_point, _PRIMAL_TOLERANCE)


def _pack_multipliers(scaling: GeneralScaling, multipliers: Values) -> Array:
    return scaling.dual_set.jacobian.pack(lambda y: multipliers.get(y, 0.0))
