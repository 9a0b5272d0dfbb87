"""The solution of one binary problem, as plain arrays in LIBSVM's scale."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm._utils.progress import ProgressBar
from convexsvm.engine.subsets import solve_small_qp
from convexsvm.errors import InputError
from convexsvm.kernels import Linear
from convexsvm.svm.completion import invert_result
from convexsvm.svm.diagnostics import describe_solution
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.libsvm import compute_alpha_scale
from convexsvm.svm.messages import suggest_conditioning
from convexsvm.svm.nu_min import compute_nu_min
from convexsvm.svm.point import PrimalDualPoint, get_coefficients
from convexsvm.svm.qp_result import QPResult
from convexsvm.svm.solution import MAX_RELATIVE_GAP, SVMSolution
from convexsvm.svm.solver import solve_instance, solve_qp, verify_result, verify_result_gap

# Of the largest score. Without it, rounding would make outliers of samples on the boundary.
_BOUNDARY_TOLERANCE = 1e-11
_NOISE_FACTOR = 4


@dataclass(frozen=True, eq=False)
class BinaryFit:
    """f(x) = Σcᵢk(xᵢ, x) + offset, or (x − centre)ᵀw + offset under the linear kernel."""

    c: Array
    offset: float
    w: Array | None = None
    centre: Array | None = None
    gap: float = 0.0
    iteration_count: int = 0
    convergence_message: str = ""  # why it is not a usable optimum
    nu_min: float = 0.0  # if that is why

    def compute_offset(self, origin: Array | None) -> float:
        """Return the offset that goes with x − origin."""
        if self.w is None:
            return self.offset
        new, old = (np.longdouble(0 if point is None else point) for point in (origin, self.centre))
        return float(self.offset + np.sum((new - old) * self.w))


def fit_instance(instance: SVMInstance) -> BinaryFit:
    """Solve `instance`. The result is never worse than the best constant function."""
    if not instance.is_box_qp or instance.is_above_nu_max:
        return _convert_any_solution(solve_instance(instance))
    solution = solve_small_qp(qp := instance.reduction.qp)
    result = None if solution is None else QPResult(qp, solution)
    if result is None or result.solution.status != "optimal":
        with ProgressBar("Solving") as bar:
            result = solve_qp(instance, result, on_gap=bar.show_gap)
    # The usual case needs only the two bounds. Any other gets a whole certificate.
    if result.solution.status == "optimal" and not result.is_constant:
        point = invert_result(instance, result)
        if (gap := verify_result_gap(instance, point, result)) <= MAX_RELATIVE_GAP:
            return _convert_point(instance, point, result, gap)
    return _convert_any_solution(verify_result(instance, result))


def _convert_any_solution(solution: SVMSolution) -> BinaryFit:
    instance = solution.instance
    if solution.point is None:
        raise InputError("C is infinite, but the classes are not separable. Use a finite C.")
    if solution.status == cp.OPTIMAL:
        return _convert_solution(solution)

    certificate = solution.certificate
    fit, gap = _convert_solution(solution), certificate.relative_gap
    if not instance.is_hard_margin:
        constant = solve_instance(_remove_features(instance))
        if (value := constant.certificate.upper) < certificate.upper:
            fit = BinaryFit(np.zeros(len(fit.c)), _convert_solution(constant).offset)
            gap = (value - certificate.lower) / (max(abs(value), abs(certificate.lower)) or 1.0)
    message = (
        f"its relative duality gap is {gap:.1e}, and float64 allows no better. "
        f"{suggest_conditioning(instance)}"
    )
    return replace(fit, gap=gap, convergence_message=fit.convergence_message or message)


def _remove_features(instance: SVMInstance) -> SVMInstance:
    """Return the problem in which f is a constant."""
    data = replace(instance.data, X=np.zeros((instance.data.sample_count, 1)))
    arguments = Linear(), instance.design.has_offset, instance.hyperparameters
    return SVMInstance.create(instance.formulation, data, *arguments, is_model_shared=True)


def _convert_solution(solution: SVMSolution) -> BinaryFit:
    instance, point, result = solution.instance, solution.get_point(), solution.result
    assert result is not None
    fit = _convert_point(instance, point, result, solution.certificate.relative_gap)
    if not (result.is_constant and "rho" in point.primal):
        return fit
    nu_min = 0.0 if instance.formulation.task == "one-class" else compute_nu_min(instance)
    return replace(fit, convergence_message=" ".join(describe_solution(solution)), nu_min=nu_min)


def _convert_point(
    instance: SVMInstance, point: PrimalDualPoint, result: QPResult, gap: float
) -> BinaryFit:
    data, design = instance.data, instance.design
    rho, is_one_class = point.primal.get("rho"), instance.formulation.task == "one-class"
    # Of c·Kc, up to about 2δ‖c‖² is the rounding of K and the shift δ that makes up for it.
    c, shift = result.expansion, design.diagonal_shift
    is_noise = shift > 0 and c @ result.scores <= _NOISE_FACTOR * shift * (c @ c)
    if rho is not None and (result.is_constant or is_noise or not (is_one_class or rho > 0)):
        # f = 0. Its α cancel only to rounding, from which nothing may be predicted.
        offset = 0.0 if is_one_class else float(np.average(data.targets, weights=data.weights))
        message = "w = 0 to the precision of K, so this is a constant function." if is_noise else ""
        return BinaryFit(np.zeros(len(c)), offset, gap=gap, convergence_message=message)

    scale, offset = compute_alpha_scale(instance), point.offset + point.target_centre
    if rho is not None and is_one_class:
        # `predict` gets K without the shift, and perhaps asymmetric, which lowers the scores.
        allowance = _NOISE_FACTOR * shift * float(np.linalg.norm(c))
        offset = _BOUNDARY_TOLERANCE * abs(result.scores).max() + allowance - float(rho)
    elif rho is not None:  # LIBSVM stores a ν classifier divided by ρ
        scale = 1 / float(rho)
    w = scale * get_coefficients(instance, point) if design.is_linear else None
    iteration_count = result.solution.iterations
    return BinaryFit(
        scale * result.expansion, scale * offset, w, design.centre, gap, iteration_count
    )
