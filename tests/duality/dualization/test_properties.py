"""Duality on random compositions of atoms, and on the Maros-Meszaros quadratic programs."""

import csv

import cvxpy as cp
import numpy as np
import pytest
import scipy.io
from duality.textbook import solve_problem
from hypothesis import given, settings
from hypothesis import strategies as st

from convexsvm.duality.dual import dual
from convexsvm.duality.dual_function import dual_function
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

# Convex maps of vectors. An inner one takes an affine argument, and an outer one is increasing.
INNER_FUNCTIONS = [
    cp.abs,
    cp.square,
    cp.pos,
    cp.logistic,
    lambda z: cp.huber(z, 0.5),
    lambda z: cp.exp(z / 3),
    lambda z: -cp.log(z + 6),
    lambda z: -cp.entr(z + 6) / 9,
    lambda z: -cp.minimum(z, 0.2, -z),
    lambda z: cp.inv_pos(z + 6),
    lambda z: -cp.sqrt(z + 6),
    lambda z: cp.power(z / 2, 4),
    lambda z: cp.power(z / 6 + 1, 1.5),
    lambda z: cp.rel_entr(z + 6, 5) / 3,
    lambda z: cp.kl_div(4, z + 6),
    lambda z: cp.kl_div(z + 6, z[::-1] + 7),
    lambda z: z + cp.lambda_max(np.tri(2, 3, 1) @ cp.diag(z) @ np.tri(2, 3, 1).T) / 3,
    lambda z: cp.hstack([cp.norm(z), cp.norm1(z), cp.quad_form(z, np.eye(3) + 1) / 4]),
]
OUTER_FUNCTIONS = [
    lambda f: f[::-1] + 0.5,
    lambda f: np.full((3, 3), 0.2) @ f,
    lambda f: cp.multiply([0.3, 1, 2], f),
    lambda f: cp.maximum(f, 0.3),
    lambda f: cp.square(cp.pos(f / 3)),
    lambda f: cp.logistic(f),
    lambda f: cp.power(cp.pos(f / 4), 3),
    lambda f: cp.hstack([cp.max(f), cp.log_sum_exp(f), cp.sum_largest(f, 2)]),
    lambda f: cp.norm(cp.pos(f)) + f / 2,
]
compositions = st.tuples(
    st.sampled_from(INNER_FUNCTIONS), st.lists(st.sampled_from(OUTER_FUNCTIONS), max_size=2)
)


@st.composite
def draw_problem(draw):
    """A bounded problem in a vector and a matrix, strictly feasible at a known point."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    x = cp.Variable(3, value=np.full(3, 0.1), nonneg=draw(st.booleans()))
    M = cp.Variable((2, 2), value=0.1 * np.eye(2), symmetric=draw(st.booleans()))
    scale = cp.Parameter(nonneg=True, value=rng.uniform(0.5, 2))

    def draw_affine():
        mixed = rng.normal(size=(3, 3)) @ x + rng.normal(size=(3, 2)) @ M @ rng.normal(size=2)
        return draw(st.sampled_from([mixed, x, x - cp.trace(M)])) + rng.normal(size=3)

    def draw_convex():
        inner, outer = draw(compositions)
        f = inner(draw_affine())
        for atom in outer:
            f = atom(f)
        return f

    constraints = [
        f <= f.value + 0.3 for f in (draw_convex() for _ in range(draw(st.integers(1, 2))))
    ]
    if draw(st.booleans()):
        level = draw_affine()[0]
        constraints.append(level == level.value)
    distance = cp.sum_squares(x - rng.normal(size=3)) + cp.sum_squares(M - 1)
    cost = scale * cp.sum(draw_convex()) + distance
    return cp.Problem(cp.Maximize(-cost) if draw(st.booleans()) else cp.Minimize(cost), constraints)


@settings(max_examples=60)
@given(draw_problem())
def test_dual_and_its_dual_attain_primal_value(primal):
    optimum = solve_problem(primal)
    once = dual(primal).problem
    assert once.solve() == pytest.approx(optimum, rel=1e-5, abs=1e-5)
    assert dual(once).problem.solve() == pytest.approx(optimum, rel=1e-5, abs=1e-5)


@settings(max_examples=40)
@given(draw_problem(), st.integers(0, 10**6))
def test_dual_function_is_infimum_of_lagrangian(primal, seed):
    rng = np.random.default_rng(seed)
    multipliers = {
        constraint: rng.uniform(0.1, 2, constraint.shape) for constraint in primal.constraints
    }
    sense = 1 if isinstance(primal.objective, cp.Minimize) else -1
    penalty = sum(cp.sum(cp.multiply(y, constraint.expr)) for constraint, y in multipliers.items())
    infimum = solve_problem(cp.Problem(cp.Minimize(sense * primal.objective.expr + penalty)))
    bound = sense * dual_function(primal)(multipliers)
    assert bound == pytest.approx(infimum, rel=1e-5, abs=1e-5)
    assert bound <= sense * solve_problem(primal) + 1e-6


ILL_CONDITIONED = {"DUALC1", "QISRAEL", "QPCBOEI2"}


def load_quadratic_program(path):
    data = scipy.io.loadmat(path, spmatrix=False)
    P, A = data["P"].astype(float), data["A"].astype(float).tocsr()
    q, r, low, high = (data[key].astype(float).ravel() for key in "qrlu")
    x = cp.Variable(len(q))
    equal = low == high
    below, above = (abs(low) < 9e19) & ~equal, (abs(high) < 9e19) & ~equal
    constraints = [A[equal] @ x == low[equal]] if equal.any() else []
    constraints += [A[below] @ x >= low[below]] if below.any() else []
    constraints += [A[above] @ x <= high[above]] if above.any() else []
    return cp.Problem(
        cp.Minimize(0.5 * cp.quad_form(x, cp.psd_wrap(P)) + q @ x + r[0]), constraints
    )


def test_maros_meszaros_duals_attain_published_optima(shared):
    directory = shared / "data" / "maros_meszaros"
    with open(directory / "optimal_values.csv") as table:
        optima = {
            record["name"]: float(record["published_opt"]) for record in csv.DictReader(table)
        }
    with pytest.raises(UnsupportedError, match="eigenvalue"):
        derive_dual(load_quadratic_program(directory / "VALUES.mat"))
    del optima["VALUES"]
    assert len(optima) == 24
    for name, optimum in optima.items():
        primal = load_quadratic_program(directory / f"{name}.mat")
        solver = "PIQP" if name in ILL_CONDITIONED else "CLARABEL"
        value = dual(primal).problem.solve(solver=solver)
        primal.solve(solver=solver)
        assert dual_function(primal)() == pytest.approx(optimum, rel=1e-5, abs=1e-6), name
        absolute_tolerance = 0 if abs(optimum) > 1e-9 else 1e-6
        assert value == pytest.approx(optimum, rel=1e-6, abs=absolute_tolerance), name
