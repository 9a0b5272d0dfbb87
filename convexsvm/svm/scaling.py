"""The scales of an SVM's KKT residuals. Scaling or translating the data changes no residual."""

from functools import cached_property, reduce

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.duality.expressions.cones import compute_violation, divide_by_scale
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.reduction import QPReduction
from convexsvm.svm.zero_combination import is_zero_combination

_MIN_RELATIVE_SCALE = 1e-7  # of a constraint's terms, so that rounding stays far below tol
_ZERO_THRESHOLD = 1e-4  # of the data's scale: only a smaller value can stand for an exact 0
_WITNESS_TOLERANCE = 1e-12
_QUADRATIC_FORM_ERROR = 4 * EPS  # of Σ cᵢ²Kᵢᵢ, the terms of cᵀKc added in quadrature


class SVMScaling:
    """Scales at `point`. `zero_witness` is an α that may prove w = 0 and p* = 0; it is checked."""

    def __init__(
        self, instance: SVMInstance, point: Evaluator, zero_witness: Array | None = None
    ) -> None:
        self._instance, self._point, self._zero_witness = instance, point, zero_witness
        self._dual, self._qp = instance.model.box_dual, instance.reduction.qp
        self._slack_scales: dict[tuple[int, Evaluator], tuple[cp.Expression, Array]] = {}

    def compute_primal_residuals(self, constraint: cp.Constraint, point: Evaluator) -> Array:
        scale = self._compute_slack_scale(constraint.expr, point)
        return divide_by_scale(compute_violation(constraint, point), scale)

    def compute_dual_residuals(self, constraint: cp.Constraint, point: Evaluator) -> Array:
        scale = max(self._compute_multiplier_scale(x, point) for x in constraint.variables())
        return divide_by_scale(compute_violation(constraint, point), scale)

    def compute_complementarity_scale(
        self, multiplier: cp.Variable, expression: cp.Expression, point: Evaluator
    ) -> Array:
        slack_scale = self._compute_slack_scale(expression, point)
        return self._compute_multiplier_scale(multiplier, point) * slack_scale

    def compute_dual_error(self, point: Evaluator) -> float:
        """Return a bound on the error of the dual objective at a point feasible to rounding."""
        alpha = stack_multipliers(self._instance, point)
        error = self._compute_quadratic_form_error(alpha, point)
        return float(self._instance.reduction.objective_scale * error) + self._weigh_violations(
            alpha, point
        )

    def _weigh_violations(self, alpha: Array, point: Evaluator) -> float:
        """Return |b|·|yᵀα| + ρ·(ν − 1ᵀα)₊, by which g may exceed p*, in extended precision."""
        reduction, qp = self._instance.reduction, self._qp
        violations = []
        if qp.balance is not None:
            total = np.sum(qp.signs * alpha, dtype=np.longdouble)
            violations.append((reduction.balance_variable, abs(total - qp.balance)))
        if qp.mass is not None:
            total = np.sum(alpha, dtype=np.longdouble)
            violations.append((reduction.mass_variable, max(qp.mass - total, np.longdouble(0))))
        variables = self._instance.model.primal.var_dict
        weighted = (
            abs(point.evaluate(variables[x.name]).item() / x.scale) * float(violation)
            for x, violation in violations
            if x is not None
        )
        return reduction.objective_scale * sum(weighted)

    def _compute_quadratic_form_error(self, alpha: Array, point: Evaluator) -> float:
        """Return the rounding error of cᵀKc, for c = y∘α, beyond that which Kβ accounts for.

        It matters where c has entries that cancel, as for duplicates with opposite labels.
        """
        design, qp = self._instance.design, self._qp
        if not design.is_expansion:
            return 0.0
        c = qp.compute_coefficients(alpha)
        if design.is_linear:  # K is applied as X(Xᵀc), whose error is of second order
            error = max(0.0, -c @ (point.evaluate_raw(self._dual.f.matrix) @ c))
        else:
            norms, beta = (
                np.sqrt(abs(qp.gram.diagonal())),
                point.evaluate(self._dual.f.coefficients),
            )
            dual_norm, primal_norm = np.linalg.norm(norms * c), np.linalg.norm(norms * beta)
            error = _QUADRATIC_FORM_ERROR * dual_norm * max(0.0, dual_norm - primal_norm)
        return float(error)

    def _compute_slack_scale(self, expression: cp.Expression, point: Evaluator) -> Array:
        """Return the scale of a primal constraint's slack, or of a hinge's."""
        if (entry := self._slack_scales.get(key := (id(expression), point))) is None:
            parts = expression.args if isinstance(expression, cp.maximum) else [expression]
            magnitude = reduce(np.add, map(point.compute_magnitude, parts))
            scale = np.maximum(self._margin_scale, _MIN_RELATIVE_SCALE * magnitude)
            entry = self._slack_scales[key] = expression, scale  # so that its id is not reused
        return entry[1]

    def _compute_multiplier_scale(self, multiplier: cp.Variable, point: Evaluator) -> float:
        # λ = C − α has the rounding error of C, however small it is.
        steps = self._instance.model.derivation.eliminations
        formulae = [step.value for step in steps if step.variable is multiplier]
        return max([self._alpha_scale, *(point.compute_magnitude(x).max() for x in formulae)])

    def compute_stationarity_scale(
        self, variable: cp.Variable, magnitude: Array, point: Evaluator
    ) -> Array:
        """Return the scale of the Lagrangian's gradient, whose terms have `magnitude`."""
        if variable is not self._dual.f.coefficients:
            return magnitude + self._alpha_scale
        if self._instance.design.is_expansion:
            return magnitude
        return magnitude + abs(point.evaluate(variable)).max()

    def compute_objective_scale(self, lower: float, upper: float) -> float:
        """Return the larger magnitude, or the scale of the data if p* is proved to be 0."""
        magnitude = max(abs(lower), abs(upper))
        is_zero = magnitude < _ZERO_THRESHOLD * self._data_scale and self._is_optimum_zero
        return self._data_scale if is_zero else magnitude

    @property
    def is_near_zero(self) -> bool:
        """Whether a `zero_witness` could change a scale."""
        if not self._data_scale:
            return False
        objective = self._point.evaluate(self._instance.model.objective.expr).item()
        return abs(objective) < _ZERO_THRESHOLD * self._data_scale or self._is_margin_near_zero

    @cached_property
    def _is_optimum_zero(self) -> bool:
        """Being small is not enough: just above ν_min, the solution is small but not zero."""
        if self._zero_witness is None:
            return False
        qp, alpha = self._qp, self._zero_witness
        if qp.linear @ alpha or not is_box_feasible(
            self._instance.reduction, alpha, _WITNESS_TOLERANCE
        ):
            return False
        c = qp.compute_coefficients(alpha)
        return is_zero_combination(qp.gram, c, qp.gram @ c)

    @cached_property
    def _data_scale(self) -> float:
        """The magnitude that the objective's terms can have, or 0 if p* cannot be 0."""
        qp = self._qp
        if qp.linear.min() > 0 or qp.ridge.any():
            return 0.0
        total = qp.mass or qp.balance
        scale = total**2 * self._max_diagonal if total else qp.upper.max() * abs(qp.linear).max()
        return float(self._instance.reduction.objective_scale * scale)

    @cached_property
    def _alpha_scale(self) -> float:
        return float(max(abs(self._point.evaluate(x)).max() for x in self._dual.variables))

    @cached_property
    def _max_diagonal(self) -> float:
        return float(self._qp.gram.diagonal()[self._instance.data.weighted_samples].max())

    @cached_property
    def _margin_scale(self) -> float:
        """The required margin, or less if the multipliers cannot move the scores that far."""
        margin, max_score = self._required_margin, self._max_score
        if self._is_margin_near_zero and self._is_optimum_zero:
            return max_score
        return min(margin, max_score) or max(margin, max_score)

    @property
    def _is_margin_near_zero(self) -> bool:
        has_rho = self._dual.rho is not None
        return has_rho and self._required_margin < _ZERO_THRESHOLD * self._max_score

    @cached_property
    def _required_margin(self) -> float:
        if self._dual.rho is not None:
            return abs(self._point.evaluate(self._dual.rho).item())
        if self._instance.formulation.task == "regression":
            return float(np.ptp(self._instance.data.targets) / 2)
        return float(abs(self._qp.linear).max())

    @cached_property
    def _max_score(self) -> float:
        """A bound on the scores that the coefficients or the multipliers give."""
        alpha_total = abs(stack_multipliers(self._instance, self._point)).sum()
        scores = self._point.evaluate(self._dual.f.scores)
        return float(alpha_total * self._max_diagonal + abs(scores).max())


def stack_multipliers(instance: SVMInstance, point: Evaluator) -> Array:
    """Return the engine's variables at `point`."""
    variables = instance.model.box_dual.variables
    return instance.reduction.stack({x.name(): point.evaluate(x) for x in variables})


def is_box_feasible(reduction: QPReduction, alpha: Array, tolerance: float) -> bool:
    """Return whether α satisfies the box QP's constraints, each relative to its own terms."""
    qp, total = reduction.qp, abs(alpha).sum()
    violations = np.maximum(qp.lower - alpha, alpha - qp.upper)
    return bool(
        (violations <= tolerance * abs(alpha)).all()
        and (qp.balance is None or abs(qp.signs @ alpha - qp.balance) <= tolerance * total)
        and (not qp.mass or qp.mass - alpha.sum() <= tolerance * total)
    )
