"""The result of one solve, and what can be read from it."""

from dataclasses import dataclass, field
from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array, Matrix
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import InputError, NotSolvedError, UnsupportedError
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.margin import (
    Margin,
    compute_margin,
    compute_threshold,
    identify_support,
    require_single_loss,
)
from convexsvm.svm.messages import NEAR_OVERLAP_MESSAGE, suggest_conditioning
from convexsvm.svm.point import (
    PrimalDualPoint,
    compute_function_values,
    get_coefficients,
    uncentre_offset,
)
from convexsvm.svm.qp_result import Interval, QPResult, Support
from convexsvm.svm.reduction import NamedValues

MAX_RELATIVE_GAP = 1e-8  # for the status "optimal" after the engine


@dataclass(frozen=True, eq=False)
class SVMSolution:
    """A verified solve. `point` is None if there is no solution; `ray` may then prove that."""

    instance: SVMInstance
    status: str  # one of cvxpy's
    point: PrimalDualPoint | None
    certificate: Certificate
    result: QPResult | None = None  # the engine's own solution, if it ran
    ray: NamedValues = field(default_factory=dict)

    def get_point(self) -> PrimalDualPoint:
        if self.point is None:
            raise create_no_solution_error(self.status)
        return self.point

    @property
    def convergence_message(self) -> str:
        """Why the solve did not succeed, or "" if it did."""
        certificate = self.certificate
        if self.status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
            return ""
        if self.point is None:
            return NEAR_OVERLAP_MESSAGE if self.result else certificate.reason
        gap = f"the relative gap is {certificate.relative_gap:.1e}"
        if self.status == cp.USER_LIMIT:
            return f"time ran out, and {gap}. The best point is kept; increase time_limit."
        if certificate.verdict == "optimal":
            return f"{gap}, above {MAX_RELATIVE_GAP:g}. {suggest_conditioning(self.instance)}"
        return f"{gap}, and {certificate.reason}"

    @property
    def inaccuracy_message(self) -> str:
        """Why the active set of the optimum is not known, or "" if it is."""
        if not (self.result.is_inaccurate if self.result else self.status != cp.OPTIMAL):
            return ""
        cause = f"float64 cannot resolve this problem. {suggest_conditioning(self.instance)}"
        if self.status == cp.USER_LIMIT:
            cause = "time ran out. Solve again with a larger time_limit."
        return f"This is only the best point found, and not the optimum: {cause}"

    @property
    def is_constant(self) -> bool:
        """Whether w = 0."""
        return not get_coefficients(self.instance, self.get_point()).any()

    @cached_property
    def margin(self) -> Margin:
        return compute_margin(self.instance, self.get_point())

    @property
    def has_support(self) -> bool:
        try:
            return bool(self.support)
        except NotSolvedError, UnsupportedError:
            return False

    @cached_property
    def support(self) -> Support:
        self.get_point()
        if self.result is None:
            return identify_support(self.margin)
        require_single_loss(self.instance)
        return self.result.support

    @property
    def nu_bounds(self) -> Interval:
        """The weighted fractions of the samples with ξ > 0 and with α > 0."""
        support, data = self.support, self.instance.data
        is_error, is_nonzero = np.zeros(data.sample_count, bool), np.ones(data.sample_count, bool)
        is_error[support.bound] = True
        is_error[support.degenerate] = is_nonzero[support.outside] = False
        low, high = np.average([is_error, is_nonzero], axis=1, weights=data.weights)
        return float(low), float(high)

    @property
    def offset_range(self) -> Interval:
        point = self.get_point()
        if not self.instance.design.has_offset:
            return 0.0, 0.0
        low, high = self._get_multiplier_ranges("offset_range")[0]
        return uncentre_offset(self.instance, point, low), uncentre_offset(
            self.instance, point, high
        )

    @property
    def rho_range(self) -> Interval:
        offset_range, rho_range = self._get_multiplier_ranges("rho_range")
        reduction = self.instance.reduction
        if self.instance.model.box_dual.rho is None:
            raise InputError(f"The {self.instance.formulation.name} formulation has no rho.")
        variable = reduction.mass_variable or reduction.balance_variable
        assert variable is not None
        ends = rho_range if reduction.mass_variable else offset_range
        low, high = sorted(variable.scale * end + 0.0 for end in ends)
        return low, high

    @property
    def history(self) -> list[Interval]:
        history = self._get_result("history").solution.history
        scale, constant = (r := self.instance.reduction).objective_scale, r.objective_constant
        return [(scale * lower + constant, scale * upper + constant) for lower, upper in history]

    def _get_multiplier_ranges(self, name: str) -> tuple[Interval, Interval]:
        result = self._get_result(name)
        if message := self.inaccuracy_message:
            raise NotSolvedError(f"{name} is not known. {message}")
        return result.multiplier_ranges

    def _get_result(self, name: str) -> QPResult:
        self.get_point()
        if self.result is None:
            raise UnsupportedError(
                f"{name} comes from the engine, which does not solve this formulation: the dual "
                f"of {self.instance.formulation.name} is not a box QP."
            )
        return self.result


def create_no_solution_error(status: str) -> NotSolvedError:
    return NotSolvedError(
        f"There is no solution: the solve ended as {status}. See svm.findings for the cause; "
        "if the classes overlap, use a soft margin such as slack_svm."
    )


def compute_decision_values(instance: SVMInstance, point: PrimalDualPoint, X: Matrix) -> Array:
    """Return f at the samples X, less the threshold of a one-class formulation."""
    values = compute_function_values(instance, point, X)
    is_one_class = instance.formulation.task == "one-class"
    return values - compute_threshold(instance, point) if is_one_class else values


def compute_predictions(instance: SVMInstance, point: PrimalDualPoint, X: Matrix) -> Array:
    """Return the user's labels, a regression's values, or +1 for inliers and −1 for outliers."""
    data, values = instance.data, compute_decision_values(instance, point, X)
    if data.classes is None:
        return values if instance.formulation.task == "regression" else np.where(values >= 0, 1, -1)
    if not (get_coefficients(instance, point).any() or values.any()):
        values += np.average(data.targets, weights=data.weights)  # f = 0: the larger class
    return data.classes[(values > 0).astype(int)]
