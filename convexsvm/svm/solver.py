"""The default solve: the engine for a box-QP dual, a cvxpy solver otherwise, then verification."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real

import cvxpy as cp
import numpy as np

from convexsvm import engine
from convexsvm._utils.progress import ProgressBar
from convexsvm._utils.threads import limit_blas_threads
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.solve_and_certify import solve_and_certify
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import InputError, TooLargeError
from convexsvm.svm.completion import create_zero_point, invert_result
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.messages import suggest_conditioning
from convexsvm.svm.point import PrimalDualPoint
from convexsvm.svm.qp_result import QPResult
from convexsvm.svm.refinement import certify_point, verify_point_gap
from convexsvm.svm.solution import MAX_RELATIVE_GAP, SVMSolution
from convexsvm.svm.verification import KernelProducts, evaluate_point

NATIVE = "NATIVE"  # the engine's name among cvxpy's solvers
MAX_CVXPY_KERNEL_SAMPLES = 10_000


def solve_instance(
    instance: SVMInstance,
    previous: QPResult | None = None,
    *,
    time_limit: float | None = None,
    on_gap: Callable[[float], None] | None = None,
    reuse_products: bool = True,
) -> SVMSolution:
    """Solve and verify. `previous` is a warm start, and `on_gap` replaces the progress bar.

    With `reuse_products` the verifier starts from the engine's Kβ and its error bound.
    """
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) >= 0):
        raise InputError(f"time_limit is {time_limit!r}, but it must be a number of seconds.")
    if not instance.is_box_qp:
        return _solve_with_cvxpy(instance, time_limit)
    if instance.is_above_nu_max:
        certificate = _verify_origin(instance, lambda: solve_qp(instance))
        return SVMSolution(instance, cp.UNBOUNDED, None, certificate)
    with ProgressBar("Solving") as bar:
        result = solve_qp(instance, previous, time_limit, on_gap or bar.show_gap)
    return verify_result(instance, result, reuse_products)


def solve_qp(
    instance: SVMInstance,
    previous: QPResult | None = None,
    time_limit: float | None = None,
    on_gap: Callable[[float], None] | None = None,
) -> QPResult:
    """Run the engine on the instance's box QP. The result is not verified."""
    qp = instance.reduction.qp
    is_warm = previous and not instance.is_hard_margin and len(previous.qp.signs) == len(qp.signs)
    start = previous.solution if previous and is_warm else None
    solution = engine.solve(qp, start=start, time_limit=time_limit, progress=on_gap)
    is_repeat = previous is not None and previous.qp is qp
    if (
        previous
        and is_repeat
        and solution.status == "stopped"
        and previous.solution.gap < solution.gap
    ):
        return previous  # a second solve that times out must not lose the first one's point
    return QPResult(qp, solution)


def verify_result(
    instance: SVMInstance, result: QPResult, reuse_products: bool = True
) -> SVMSolution:
    """Return the engine's solution, completed, with the status that its certificate allows."""
    solution = result.solution
    if solution.status == "unbounded":  # the dual is, so the hard margin is infeasible
        certificate = _verify_origin(instance, lambda: result)
        status = cp.INFEASIBLE if certificate.verdict == "infeasible" else cp.INFEASIBLE_INACCURATE
        ray = instance.reduction.unstack(solution.alpha / solution.alpha.sum())
        return SVMSolution(instance, status, None, certificate, result, ray)

    point = invert_result(instance, result)
    with limit_blas_threads():  # waking BLAS's threads costs more than these few products
        evaluator = _evaluate_result(instance, point, result, reuse_products)
        remedy = suggest_conditioning(instance)
        certificate = certify_point(instance, point, evaluator, lambda: result, remedy=remedy)
    status = cp.USER_LIMIT if solution.status == "stopped" else cp.OPTIMAL_INACCURATE
    if certificate.verdict == "optimal" and certificate.relative_gap <= MAX_RELATIVE_GAP:
        status = cp.OPTIMAL
    point = _read_completed_point(instance, point, evaluator, result)
    return SVMSolution(instance, status, point, certificate, result)


def verify_result_gap(instance: SVMInstance, point: PrimalDualPoint, result: QPResult) -> float:
    """Return the verified relative gap of the engine's `point`, or inf if it is not optimal."""
    with limit_blas_threads():
        evaluator = _evaluate_result(instance, point, result, reuse_products=True)
        return verify_point_gap(instance, evaluator, MAX_RELATIVE_GAP)


def require_dense_kernel(instance: SVMInstance) -> None:
    """Raise TooLargeError if a cvxpy solver would need a kernel matrix past the limit."""
    sample_count = instance.data.sample_count
    if instance.design.is_expansion and sample_count > MAX_CVXPY_KERNEL_SAMPLES:
        remedy = "Call solve() with no solver named: it never forms K."
        if not instance.is_box_qp:
            remedy = f"The engine cannot be used: {instance.formulation.name}'s dual is no box QP."
        raise TooLargeError(
            f"A cvxpy solver needs all of K, and {sample_count:,} samples is past the limit of "
            f"{MAX_CVXPY_KERNEL_SAMPLES:,}. {remedy}"
        )


def _verify_origin(instance: SVMInstance, get_result: Callable[[], QPResult]) -> Certificate:
    """Return the certificate of a problem without a solution, which rests on a ray."""
    point = create_zero_point(instance)
    return certify_point(instance, point, evaluate_point(instance, point), get_result)


def _evaluate_result(
    instance: SVMInstance, point: PrimalDualPoint, result: QPResult, reuse_products: bool
) -> Evaluator:
    products = _get_kernel_products(instance, result) if reuse_products else None
    return evaluate_point(instance, point, result.rounding_slack, products)


def _get_kernel_products(instance: SVMInstance, result: QPResult) -> KernelProducts | None:
    if instance.design.is_linear or result.is_constant:
        return None
    qp, solution = result.qp, result.solution
    surpluses = np.where(solution.alpha == 0, -result.reduced_gradient, 0.0)
    surpluses = surpluses.reshape(-1, qp.gram.shape[0]).min(axis=0) * (not qp.lower.any())
    return KernelProducts(solution.scores, solution.score_error, surpluses)


def _read_completed_point(
    instance: SVMInstance, point: PrimalDualPoint, evaluator: Evaluator, result: QPResult
) -> PrimalDualPoint:
    model = instance.model
    primal = {x.name(): evaluator.evaluate(x) for x in model.primal.variables()}
    multipliers = {x.name(): evaluator.evaluate(x) for x in model.multipliers}
    if result.solution.status == "optimal" and result.solution.rho > 0:
        # γ = 1ᵀα − ν is only rounding error when ρ > 0.
        multipliers |= {x.name(): np.array(0.0) for x in model.multipliers if not x.shape}
    return replace(point, primal=primal, multipliers=point.multipliers | multipliers)


def _solve_with_cvxpy(instance: SVMInstance, time_limit: float | None) -> SVMSolution:
    require_dense_kernel(instance)
    problem = instance.model.primal
    instance.assign_parameters()
    certificate = solve_and_certify(problem, time_limit=time_limit)
    status = problem.status or cp.SOLVER_ERROR
    if certificate.ray is not None or not certificate.checks:
        ray = dict(certificate.ray or {}) if status == cp.INFEASIBLE else {}
        return SVMSolution(instance, status, None, certificate, ray=ray)
    primal = {x.name(): np.array(x.value) for x in problem.variables()}
    point = PrimalDualPoint(primal, dict(certificate.multipliers))
    return SVMSolution(instance, status, point, certificate)
