"""An SVM's input to `exact=True`: its exact kernel matrix, and the engine's solution."""

import cvxpy as cp
import numpy as np

from convexsvm.duality.dualization.rational_derivation import create_unsupported_error
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.evaluator import RationalBindings
from convexsvm.duality.expressions.rational.reading import read_floats, read_matrix
from convexsvm.duality.expressions.rational.sparse import GramArray, LinearGram
from convexsvm.duality.refinement.exact.limits import validate_count
from convexsvm.duality.refinement.exact.structure import FloatSolution, KernelExpansion
from convexsvm.kernels import Linear, Polynomial
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.point import uncentre_primal
from convexsvm.svm.solution import SVMSolution
from convexsvm.svm.validation import get_entries
from convexsvm.svm.verification import evaluate_point

MAX_SAMPLES = 50_000
MAX_ENTRIES = 2_000_000  # of X, or its non-zeros if it is sparse
MAX_DENSE_KERNEL_SAMPLES = 1000
MAX_RANK = 500  # the lesser of the samples and the features
MAX_DEGREE = 10


def create_kernel_bindings(instance: SVMInstance) -> RationalBindings:
    """Return the exact K of a kernel expansion. Reject any other kernel, and large data."""
    kernel, X = instance.design.kernel, instance.data.X
    if not isinstance(kernel, Linear | Polynomial):
        obstacle = f"the {type(kernel).__name__} kernel, and not the linear or the polynomial one"
        raise create_unsupported_error(obstacle)
    validate_count(X.shape[0], MAX_SAMPLES, "samples")
    validate_count(get_entries(X).size, MAX_ENTRIES, "entries in X")
    if isinstance(kernel, Polynomial):
        validate_count(int(kernel.degree), MAX_DEGREE, "as the kernel's degree")
    else:
        validate_count(min(X.shape), MAX_RANK, "as the lesser of its samples and features")
    if not instance.design.is_expansion:
        return []
    if isinstance(kernel, Polynomial) or not instance.is_box_qp:
        validate_count(X.shape[0], MAX_DENSE_KERNEL_SAMPLES, "samples in a dense kernel matrix")
    gram = LinearGram(read_matrix(X))
    matrix = _apply_polynomial(kernel, gram) if isinstance(kernel, Polynomial) else gram
    return [(instance.model.f.matrix, matrix)]


def _apply_polynomial(kernel: Polynomial, gram: LinearGram) -> RationalArray:
    base = (read_floats(kernel.gamma) * gram.to_dense() + read_floats(kernel.coef0)).reduce()
    array_type, degree = GramArray if kernel.is_psd else RationalArray, int(kernel.degree)
    return array_type(base.numerators**degree, base.denominator**degree)


def create_float_solution(solution: SVMSolution) -> FloatSolution:
    """Return the engine's point or ray in the user's units."""
    instance, f = solution.instance, solution.instance.model.f
    variables, dual_values = instance.model.primal.var_dict, solution.ray
    primal = {name: np.zeros(x.shape) for name, x in variables.items()}
    if solution.point is not None:
        status, evaluator = cp.OPTIMAL, evaluate_point(instance, solution.point)
        primal |= uncentre_primal(instance, solution.point)
        dual_values = {
            name: evaluator.evaluate(u) for name, u in instance.model.dual_variables.items()
        }
    elif solution.status == cp.UNBOUNDED:
        status = cp.UNBOUNDED
        primal |= solution.certificate.ray or {}
    else:
        status = cp.INFEASIBLE
    bindings = [(variables[name], value) for name, value in primal.items()]
    operator = instance.design.create_operator(is_centred=False)
    point = instance.create_evaluator([(f.matrix, operator), *bindings])
    expansion = KernelExpansion(f.coefficients, f.matrix, f.scores)
    return FloatSolution(
        status, point, dual_values, expansion if instance.design.is_expansion else None
    )
