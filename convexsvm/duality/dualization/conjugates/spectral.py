"""Conjugate rules for functions of a symmetric matrix."""

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.dualization.conjugates.builder import ConjugateBuilder, is_nonzero_constant
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.relations import require_semidefinite, require_zero
from convexsvm.duality.dualization.simplification import (
    apply_weight,
    build_compact_expression,
    build_expression,
)
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import is_symmetric


def _add_semidefinite_subgradient(builder: ConjugateBuilder) -> LinearForm:
    (X,) = builder.atom.args
    U = builder.add_variable(X.shape, "matrix subgradient", symmetric=True)
    builder.add_linear_term(X, U.scale(builder.sign))
    builder.add_constraints(require_semidefinite(U))
    return U


def is_always_symmetric(X: cp.Expression) -> bool:
    """Return whether X is symmetric for all values of its leaves, as V·Diag(x)·Vᵀ is.

    An affine function that is not identically zero is non-zero at a random point.
    """
    if X.is_symmetric():
        return True
    generator, point = np.random.default_rng(0), Evaluator()
    for leaf in (*X.variables(), *X.parameters()):
        value = generator.uniform(1, 2, leaf.shape)
        point.bind(leaf, value + value.mT if is_symmetric(leaf) else value)
    value, magnitude = point.evaluate(X), point.compute_magnitude(X)
    return bool((abs(value - value.T) <= ROUNDING_TOLERANCE * (magnitude + magnitude.T)).all())


def conjugate_lambda_max(builder: ConjugateBuilder) -> None:
    """s·λmax(X) = sup of ⟨U, X⟩ over U ⪰ 0 with tr U = s."""
    # cvxpy constrains an asymmetric argument to be symmetric, which needs the cone form.
    if builder.atom.shape or not is_always_symmetric(builder.atom.args[0]):
        return
    U = _add_semidefinite_subgradient(builder)
    builder.add_constraints(
        require_zero(
            U.multiply(cp.Constant(np.eye(U.shape[0]), name="I")).sum_entries() - builder.scale
        )
    )

    def compute_maximizer(s: Array, X: Array) -> list[Array]:
        leading = np.linalg.eigh(X).eigenvectors[:, -1]
        return [s * np.outer(leading, leading)]

    builder.maximizer = compute_maximizer


def conjugate_log_det(builder: ConjugateBuilder) -> None:
    """−s·log det X = sup of −⟨U, X⟩ + s·log det(U/s) + sn. cvxpy uses the symmetric part of X."""
    s = builder.scale
    if not is_nonzero_constant(s):
        return
    U = _add_semidefinite_subgradient(builder)

    def build_term(U: LinearForm) -> LinearForm:
        scaled = build_expression(U.multiply(build_compact_expression(s), -1))
        return apply_weight(cp.log_det(scaled), s) + s.scale(U.shape[0])

    builder.add_objective_term(build_term, U)
    builder.maximizer = lambda s, X: [s * np.linalg.pinv((X + X.T) / 2, hermitian=True)]
    builder.is_smooth = True
