"""ν_min, the value of ν at or below which the solution is w = 0."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from convexsvm import engine
from convexsvm._utils.arrays import Matrix, is_sparse, to_dense
from convexsvm.engine import BoxQP
from convexsvm.engine.driver import MAX_FEATURES
from convexsvm.kernels import Gram, Linear
from convexsvm.kernels.distances import group_duplicate_rows
from convexsvm.kernels.low_rank import compute_column_basis, factorize_gram, whiten_gram
from convexsvm.svm.instance import SVMInstance

_LIMIT_C = 1e10
_MAX_NORM_FRACTION = 1e-7  # of 1ᵀα: a larger ‖w‖² means that _LIMIT_C was not large enough


def compute_nu_min(instance: SVMInstance) -> float:
    """Solve the LP: maximise 1ᵀα in the dual's feasible set, subject to Σαᵢyᵢφ(xᵢ) = 0."""
    qp = instance.reduction.qp
    return min(_maximize_zero_combination(qp) / float(qp.upper.sum()), instance.nu_max)


def _maximize_zero_combination(qp: BoxQP) -> float:
    if qp.gram.kernel.is_strictly_pd:  # only duplicate samples cancel
        groups = group_duplicate_rows(qp.gram.X).T
        positive, negative = (groups @ (qp.upper * (qp.signs == sign)) for sign in (1, -1))
        return float(2 * np.minimum(positive, negative).sum())
    basis = _compute_range_basis(qp.gram)
    sample_count, rank = basis.shape
    if rank == 0:
        basis = np.zeros((sample_count, 1))
    elif rank == sample_count and not is_sparse(basis):
        basis = sp.eye_array(sample_count, format="csr")
    is_tall = basis.shape[1] <= min(sample_count - 1, MAX_FEATURES)
    value = _solve_with_engine(qp, basis) if is_tall else None
    return _solve_with_highs(qp, basis) if value is None else value


def _compute_range_basis(gram: Gram) -> Matrix:
    """Return columns with entries of order 1 that span the range of K."""
    X = gram.X
    if not isinstance(gram.kernel, Linear):
        X = factorize_gram(whiten_gram(gram))
    elif is_sparse(X):
        magnitudes = to_dense(abs(X).max(axis=0)).ravel()
        return X[:, magnitudes > 0] @ sp.diags_array(1 / magnitudes[magnitudes > 0])
    return compute_column_basis(X) * np.sqrt(X.shape[0])


def _solve_with_engine(qp: BoxQP, basis: Matrix) -> float | None:
    """Solve the LP as the C-SVM's dual for C → ∞, which is many times faster than HiGHS.

    Beyond some C, w is constant and the mean hinge loss, (1ᵀα − ‖w‖²)/C, is the LP's value.
    """
    C = _LIMIT_C / qp.upper.max()
    gram = Gram(Linear(), basis, compiled=qp.gram.compiled)
    c_svm = replace(qp, gram=gram, linear=qp.linear + 1, upper=C * qp.upper, mass=None)
    solution = engine.solve(c_svm)
    if solution.status != "optimal" or solution.w is None:
        return None
    if not ((solution.alpha == c_svm.upper) & (qp.upper > 0)).any():
        return 0.0  # no slack: the classes are separable
    total, squared_norm = solution.alpha.sum(), solution.w @ solution.w
    return float((total - squared_norm) / C) if squared_norm <= _MAX_NORM_FRACTION * total else None


def _solve_with_highs(qp: BoxQP, basis: Matrix) -> float:
    from scipy.optimize import linprog

    columns = sp.csr_array(basis)
    if qp.balance is not None:
        columns = sp.hstack([columns, np.ones((len(qp.signs), 1))])
    scale = qp.upper.max()  # the solver's tolerances are absolute
    result = linprog(
        -np.ones(len(qp.signs)),
        A_eq=columns.T * qp.signs,
        b_eq=np.zeros(columns.shape[1]),
        bounds=np.column_stack([qp.lower, qp.upper / scale]),
        method="highs-ipm",
    )
    return float(0.0 - result.fun * scale)
