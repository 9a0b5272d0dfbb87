"""The dual objective at given multipliers, maximised over the dual's remaining variables."""

from collections.abc import Callable, Sequence

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.evaluator import ClippingEvaluator, Evaluator
from convexsvm.duality.expressions.trees import add_expressions, iterate_nodes, split_terms
from convexsvm.duality.refinement.auxiliary import Objective, SolverResult, run_solver
from convexsvm.duality.refinement.inner_scaling import DualScaling
from convexsvm.errors import ConvexSVMError

type Magnitudes = Callable[[cp.Expression], Array]

_NONNEGATIVE_DOMAIN_ATOMS = (cp.entr, cp.rel_entr, cp.log)
_SOLVER_OPTIONS = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
_REGULARIZATION = {"static_regularization_constant": 1e-6}  # for linearly dependent equations
_FAILURE_STATUSES = (cp.SOLVER_ERROR, cp.USER_LIMIT)
_MIN_RELATIVE_VALUE = 1e-12  # a smaller optimum, relative to its terms, is lost to cancellation
_MIN_INTERIOR_SHIFT = 1e-9  # the smallest relative relaxation in which the solver finds an interior
_MAX_RELATIVE_ERROR = 1e-5  # of the value, due to constraint violations, unless 10·tol is larger
_MIN_TERM_MAGNITUDE = 0.05  # of the multiplier scale


class InnerSolveError(ConvexSVMError):
    """The inner problem could not be solved accurately."""


def maximize_dual_objective(
    objective: cp.Expression,
    constraints: Sequence[cp.Constraint],
    point: Evaluator,
    compute_magnitude: Magnitudes,
    tol: float,
    scaling: DualScaling,
) -> float:
    """Return the supremum of `objective` over the variables that `point` does not bind.

    Every constraint contains such a variable, and may be violated by `tol` times the magnitude of
    its terms. Beyond that the supremum is −∞. Without free variables no solver is called.
    """
    substitution = _Substitution(point, compute_magnitude, tol, scaling)
    scale = scaling.multiplier_scale
    sides = [[substitution.apply(side) / scale for side in _get_sides(c)] for c in constraints]
    summands = split_terms(objective)
    terms = [*map(substitution.apply, summands)]
    constant = sum(_evaluate(term).sum() for term in terms if term.is_constant())
    free_terms = [term for term in terms if not term.is_constant()]
    if constant == -np.inf or not (free_terms or constraints):
        return float(constant)

    inner = _InnerProblem(
        cp.Maximize(add_expressions([*free_terms, cp.Constant(constant)]) / scale),
        constraints,
        sides,
        use_quad_obj=not substitution.has_zero_divisor,
    )
    result, error = inner.solve(lambda side: compute_magnitude(side) / scale, tol)
    if error:
        term_magnitude = inner.compute_objective_magnitude(result) + _MIN_TERM_MAGNITUDE
        reference = max(abs(result.value), min(term_magnitude, 1.0 / scale))
        if error > max(_MAX_RELATIVE_ERROR, 10 * tol) * reference:
            raise InnerSolveError(
                "g could not be evaluated accurately, because it is too sensitive to rounding at "
                "these multipliers. cs.certify gives bounds on p*."
            )
    return scale * result.value


class _Substitution:
    """Copies trees, with constants for bound variables and scaled variables for free ones."""

    def __init__(
        self, point: Evaluator, compute_magnitude: Magnitudes, tol: float, scaling: DualScaling
    ) -> None:
        self.has_zero_divisor = False
        self._point, self._compute_magnitude = point, compute_magnitude
        self._tol, self._scaling = tol, scaling
        self._variables: dict[int, cp.Expression] = {}

    def apply(self, node: cp.Expression) -> cp.Expression:
        nodes = list(iterate_nodes([node]))
        is_free = any(isinstance(x, cp.Variable) and not self._point.is_bound(x) for x in nodes)
        restricted_atoms = (*_NONNEGATIVE_DOMAIN_ATOMS, cp.quad_over_lin)
        if not is_free and not any(isinstance(x, restricted_atoms) for x in nodes):
            # A constant matrix is kept, since it may be sparse, lazy or wrapped in psd_wrap.
            is_matrix = node.is_constant() and node.ndim == 2
            return node if is_matrix else cp.Constant(self._point.evaluate(node))
        if isinstance(node, cp.Variable):
            if id(node) not in self._variables:
                self._variables[id(node)] = self._scaling.create_variable(node)
            return self._variables[id(node)]
        args = self._clip_to_domain(node, [*map(self.apply, node.args)])
        return self._scaling.apply_atom(node, args) if is_free else self._fold_atom(node, args)

    def _clip_to_domain(
        self, atom: cp.Expression, args: list[cp.Expression]
    ) -> list[cp.Expression]:
        """Clip constant arguments that rounding left outside the domain of a log or a quotient."""
        for index, arg in enumerate(args):
            is_divisor = isinstance(atom, cp.quad_over_lin) and index == 1
            if arg.is_constant() and (is_divisor or isinstance(atom, _NONNEGATIVE_DOMAIN_ATOMS)):
                clipped = np.maximum(_evaluate(arg), 0)
                args[index] = cp.Constant(clipped)
                self.has_zero_divisor |= is_divisor and not clipped.any()
        return args

    def _fold_atom(self, atom: cp.Expression, args: list[cp.Expression]) -> cp.Constant:
        """Evaluate `atom` at constant `args`."""
        if isinstance(atom, cp.rel_entr | cp.quad_over_lin):
            # These are finite at a zero weight only if the numerator vanishes, which `tol` relaxes.
            numerator, weight = map(_evaluate, args)
            if not weight.all():
                is_small = abs(numerator) <= self._tol * self._compute_magnitude(atom.args[0])
                args[0] = cp.Constant(np.where((weight == 0) & is_small, 0.0, numerator))
        return cp.Constant(_evaluate(atom.copy(args)))


class _InnerProblem:
    """Maximisation subject to `originals`, each with its arguments replaced by `sides`."""

    def __init__(
        self,
        objective: cp.Maximize,
        originals: Sequence[cp.Constraint],
        sides: Sequence[Sequence[cp.Expression]],
        use_quad_obj: bool,
    ) -> None:
        self._objective, self._originals, self._sides = objective, originals, sides
        self._constraints = [*map(_replace_sides, originals, sides, strict=True)]
        self._use_quad_obj = use_quad_obj

    def solve(self, compute_magnitude: Magnitudes, tol: float) -> tuple[SolverResult, float]:
        """Return the optimum, and the part of its value that is due to constraint violations.

        Inconsistent constraints are relaxed by little more than makes them consistent.
        """
        result = self._run(self._objective, self._constraints)
        is_reliable = self._is_reliable(result)
        if not self._constraints or (is_reliable and result.status == cp.OPTIMAL):
            return result, self._estimate_error(result, self._constraints)

        shifts = [[cp.Variable(side.shape) for side in sides] for sides in self._sides]
        all_shifts = cp.hstack([cp.vec(shift, order="F") for own in shifts for shift in own])
        nearest = self._run(
            cp.Minimize(cp.norm(all_shifts)), self._shift_constraints(shifts, compute_magnitude)
        )
        is_consistent = nearest.status in _FAILURE_STATUSES or nearest.value <= _MIN_INTERIOR_SHIFT
        if is_reliable and is_consistent:
            return result, self._estimate_error(result, self._constraints)
        _check_convergence(nearest)
        min_shift = abs(_evaluate(all_shifts, nearest)).max() if nearest.primal else np.inf
        if min_shift > tol:
            return SolverResult(cp.INFEASIBLE, -np.inf), 0.0
        if self._objective.expr.is_constant():
            return SolverResult(cp.OPTIMAL, _evaluate(self._objective.expr).item()), 0.0

        # At the minimal shift the feasible set has no interior, so the shifts stay variable.
        # Affine constraints are first tried fixed, since the optimum is very sensitive to them.
        max_shift = min(2 * min_shift + _MIN_INTERIOR_SHIFT, tol)
        partly_fixed = [
            [nearest.primal[shift] for shift in own] if cones.is_affine(constraint) else own
            for constraint, own in zip(self._originals, shifts, strict=True)
        ]
        for attempt in (partly_fixed, shifts):
            relaxed = self._shift_constraints(attempt, compute_magnitude)
            free = [shift for own in attempt for shift in own if isinstance(shift, cp.Variable)]
            result = self._run(self._objective, relaxed + [cp.abs(e) <= max_shift for e in free])
            if self._is_reliable(result):
                break
        return result, self._estimate_error(result, relaxed)

    def compute_objective_magnitude(self, result: SolverResult) -> float:
        point = ClippingEvaluator(result.primal.items())
        return point.compute_magnitude(self._objective.expr).item()

    def _run(self, objective: Objective, constraints: Sequence[cp.Constraint]) -> SolverResult:
        for options in (_SOLVER_OPTIONS, _SOLVER_OPTIONS | _REGULARIZATION):
            result = run_solver(
                objective, constraints, cp.CLARABEL, use_quad_obj=self._use_quad_obj, **options
            )
            if result.status not in _FAILURE_STATUSES:
                break
        return result

    def _is_reliable(self, result: SolverResult) -> bool:
        """Return whether there is an optimum whose value is not lost to cancellation."""
        if result.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return False
        threshold = _MIN_RELATIVE_VALUE * self.compute_objective_magnitude(result)
        return not threshold > abs(result.value)

    def _shift_constraints(
        self, shifts: Sequence[Sequence[cp.Variable | Array]], compute_magnitude: Magnitudes
    ) -> list[cp.Constraint]:
        """Return the constraints with shift × magnitude added to each side."""
        shifted = []
        for constraint, sides, own_shifts in zip(self._originals, self._sides, shifts, strict=True):
            magnitudes = map(compute_magnitude, _get_sides(constraint))
            offsets = map(cp.multiply, magnitudes, own_shifts, strict=True)
            moved = [side + offset for side, offset in zip(sides, offsets, strict=True)]
            shifted.append(_replace_sides(constraint, moved))
        return shifted

    def _estimate_error(self, result: SolverResult, solved: Sequence[cp.Constraint]) -> float:
        """Return Σ |multiplier| · violation of the unrelaxed constraints."""
        _check_convergence(result)
        if not result.primal:
            return 0.0
        point = ClippingEvaluator(result.primal.items())
        return sum(
            _weigh_violation(constraint, result.get_multipliers(counterpart), point)
            for constraint, counterpart in zip(self._constraints, solved, strict=True)
        )


def _weigh_violation(
    constraint: cp.Constraint, multipliers: Sequence[Array], point: Evaluator
) -> float:
    if type(constraint) in cones.ELEMENTWISE_TYPES:
        return float(np.vdot(abs(multipliers[0]), cones.compute_violation(constraint, point)))
    residuals, total = cones.compute_residual(constraint, point), 0.0
    for multiplier, arg in zip(multipliers, constraint.args, strict=True):
        weights = abs(multiplier) * point.compute_magnitude(arg)
        if weights.size > residuals.size:  # several entries per cone
            axis = getattr(constraint, "axis", (-2, -1)) if residuals.size > 1 else None
            weights = weights.sum(axis)
        total += np.vdot(residuals, weights)
    return float(total)


def _evaluate(expression: cp.Expression, result: SolverResult | None = None) -> Array:
    return Evaluator(result.primal.items() if result else ()).evaluate(expression)


def _get_sides(constraint: cp.Constraint) -> Sequence[cp.Expression]:
    return [constraint.expr] if isinstance(constraint, Equality | Inequality) else constraint.args


def _replace_sides(constraint: cp.Constraint, sides: Sequence[cp.Expression]) -> cp.Constraint:
    if isinstance(constraint, Equality | Inequality):
        return type(constraint)(sides[0], cp.Constant(0.0))
    return constraint.copy(list(sides))


def _check_convergence(result: SolverResult) -> None:
    if result.status in _FAILURE_STATUSES:
        raise InnerSolveError(
            f"g could not be evaluated: its inner problem ended with status {result.status!r}. "
            "Rescale the problem's data."
        )
