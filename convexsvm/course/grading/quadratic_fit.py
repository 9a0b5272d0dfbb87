"""Rewrite a quadratic that is written with products of variables, so that cvxpy accepts it.

cvxpy cannot determine the curvature of Σᵢⱼ αᵢαⱼyᵢyⱼKᵢⱼ or of ½·αᵀ @ Q @ α. Finite differences give
a quadratic's coefficients exactly, and an eigendecomposition then gives a sum of squares.
"""

import itertools
from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import split_terms

_ZERO_THRESHOLD = 1e-12  # for an eigenvalue, relative to the largest coefficient
_FIT_TOLERANCE = 1e-9


def bind_vector(variables: Sequence[cp.Variable], vector: Array) -> Evaluator:
    """Return the point at which the variables take the entries of `vector`, in order."""
    parts = np.split(vector, np.cumsum([x.size for x in variables])[:-1])
    return Evaluator((x, part.reshape(x.shape)) for x, part in zip(variables, parts, strict=True))


def rewrite_as_squares(objective: cp.Expression) -> cp.Expression:
    """Return `objective` with its non-DCP terms as sums of squares, if they are quadratic."""
    terms = split_terms(objective)
    is_kept = [term.is_dcp() and not term.is_quadratic() for term in terms]
    quadratic = cp.sum([term for term, kept in zip(terms, is_kept, strict=True) if not kept])
    variables = quadratic.variables()

    def evaluate_at(point: Array) -> float:
        return bind_vector(variables, point).evaluate(quadratic).item()

    basis = np.eye(sum(variable.size for variable in variables))
    constant = evaluate_at(np.zeros(len(basis)))
    at_basis = np.array([*map(evaluate_at, basis)])
    hessian = np.zeros_like(basis)
    for i, j in itertools.combinations_with_replacement(range(len(basis)), 2):
        at_sum = evaluate_at(basis[i] + basis[j])
        hessian[i, j] = hessian[j, i] = at_sum - float(at_basis[i]) - float(at_basis[j]) + constant
    if not np.isfinite(hessian).all():
        return objective
    gradient = at_basis - constant - np.diag(hessian) / 2
    probe = np.random.default_rng(0).normal(size=len(basis))
    predicted = constant + gradient @ probe + probe @ hessian @ probe / 2
    if not np.isclose(evaluate_at(probe), predicted, rtol=_FIT_TOLERANCE):
        return objective

    z = cp.hstack([cp.vec(variable, order="C") for variable in variables])
    rewritten = [constant + gradient @ z, *itertools.compress(terms, is_kept)]
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    threshold = _ZERO_THRESHOLD * max(abs(eigenvalues).max(), abs(at_basis).max())
    for sign in (1, -1):
        if (selected := sign * eigenvalues > threshold).any():
            factor = eigenvectors[:, selected] * np.sqrt(sign * eigenvalues[selected] / 2)
            rewritten.append(sign * cp.sum_squares(factor.T @ z))
    return cp.sum(rewritten)
