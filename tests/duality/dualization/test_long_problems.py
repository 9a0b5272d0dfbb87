"""Problems written one constraint at a time: the dual is correct, and of linear size."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from duality.textbook import build_minimization, solve_problem

from convexsvm.duality.dual import dual
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.expressions.trees import get_expressions, iterate_nodes


def build_entry_constraints(n, rng):
    x = cp.Variable(n)
    return build_minimization(
        cp.sum_squares(x), *(x[i] + 2 * x[i - 1] >= rng.normal() for i in range(n))
    )


def build_parameter_constraints(n, rng):
    x, coefficients = cp.Variable(n), [cp.Parameter(value=v) for v in rng.uniform(1, 2, n)]
    cost = cp.sum(cp.hstack([x[i] for i in range(n)]))
    return build_minimization(
        cost, *(coefficient * x[i] >= coefficient - 3 for i, coefficient in enumerate(coefficients))
    )


def build_dense_constraints(n, rng):
    x = cp.Variable(5)
    return build_minimization(
        cp.sum_squares(x - 3), *(rng.normal(size=5) @ x <= 1 for _ in range(n))
    )


def build_sparse_constraints(n, rng):
    x, A = cp.Variable(n), sp.random_array((n, n), density=3 / n, format="csr", rng=rng)
    return build_minimization(cp.sum_squares(x - 3), *(A[[i]] @ x <= 1 for i in range(n)))


def build_balls(n, rng):
    X = cp.Variable((n, 2))
    return build_minimization(
        cp.sum(X), *(cp.norm(X[i] - rng.normal(size=2)) <= 1 for i in range(n))
    )


def build_chain(n, rng):
    x = [cp.Variable() for _ in range(n)]
    steps = [cp.square(x[i] - x[i - 1] - rng.normal()) for i in range(n)]
    return build_minimization(cp.sum(cp.hstack(steps)), x[0] == 0)


def build_square_roots(n, rng):
    x = cp.Variable(n)
    return build_minimization(cp.sum(x), *(cp.sqrt(x[i]) >= rng.uniform() for i in range(n)))


BUILDERS = [
    build_entry_constraints,
    build_parameter_constraints,
    build_dense_constraints,
    build_sparse_constraints,
    build_balls,
    build_chain,
    build_square_roots,
]


@pytest.mark.parametrize("build", BUILDERS)
def test_dual_attains_primal_value(build):
    primal = build(24, np.random.default_rng(0))
    assert dual(primal).problem.solve() == pytest.approx(solve_problem(primal), rel=1e-5)


@pytest.mark.parametrize("build", BUILDERS)
def test_dual_size_grows_linearly(build):
    def count_entries(n):
        derivation = derive_dual(build(n, np.random.default_rng(0)))
        roots = [side for s in derivation.stationarity for side in (s.left, s.right)]
        roots += [arg for each in derivation.constraints for arg in each.constraint.args]
        return sum(x.size for x in iterate_nodes([derivation.objective, *roots]) if x.args)

    assert count_entries(160) < 4.6 * count_entries(40)


def test_derivation_does_not_modify_primal():
    primal = build_square_roots(3, np.random.default_rng(0))
    before = [(id(node), node.label) for node in iterate_nodes(get_expressions(primal))]
    dual(primal).problem.solve()
    assert [(id(node), node.label) for node in iterate_nodes(get_expressions(primal))] == before
    assert primal.status is None and primal.variables()[0].value is None
    assert all(constraint.dual_value is None for constraint in primal.constraints)
