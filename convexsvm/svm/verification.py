"""The evaluator in which a point of an SVM is verified. Its products come from the data."""

from dataclasses import dataclass

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.svm.completion import bind_point
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.operators import KernelOperator
from convexsvm.svm.point import PrimalDualPoint, get_coefficients

_KERNEL_ROUNDINGS = 256  # in one float64 entry of K, at most


@dataclass(frozen=True, eq=False)
class KernelProducts:
    """The engine's Kβ, which `solve()` offers for reuse, with a bound on each entry's error."""

    values: Array
    errors: Array
    surpluses: Array  # how far each sample with α = 0 lies outside its margin, by `values`


def evaluate_point(
    instance: SVMInstance,
    point: PrimalDualPoint,
    rounding_slack: Array | float = 0.0,
    kernel_products: KernelProducts | None = None,
) -> Evaluator:
    """Return an evaluator at `point`. Without `kernel_products` it recomputes every product."""
    operator = instance.design.create_operator(point.is_centred)
    if kernel_products is not None and isinstance(operator, KernelOperator):
        beta = get_coefficients(instance, point)
        operator.cache_product(beta, _refine_products(operator, beta, kernel_products))
    return bind_point(instance, point, operator, rounding_slack)


def _refine_products(operator: KernelOperator, beta: Array, products: KernelProducts) -> Array:
    """Recompute the entries that are less accurate than float64, if the error could matter."""
    gram, support = operator.gram, np.flatnonzero(beta)
    norms = np.sqrt(abs(gram.diagonal()))
    float64_error = (len(support) + _KERNEL_ROUNDINGS) * EPS * norms * (norms @ abs(beta))
    values = products.values.copy()
    inexact = np.flatnonzero(products.errors > np.maximum(float64_error, products.surpluses))
    if len(inexact):
        values[inexact] = gram.multiply_block(inexact, support, beta[support])
    return values
