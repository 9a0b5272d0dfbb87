import cvxpy as cp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from bs4 import BeautifulSoup

import convexsvm as cs
from convexsvm.duality import compute_iis as search
from convexsvm.duality.refinement.linear_conflict import _proves_irreducible


def create_problem(*constraints, objective=0):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def list_members(iis, problem):
    """Return (position in the problem, index) pairs. An implicit constraint's position is None."""
    positions = {id(constraint): i for i, constraint in enumerate(problem.constraints)}
    return [(positions.get(id(constraint)), index) for constraint, index in iis.members]


def is_feasible(A, b):
    result = scipy.optimize.linprog(np.zeros(A.shape[1]), A, b, bounds=(None, None))
    assert result.status in (0, 2)
    return result.success


def assert_irreducible(A, b):
    assert not is_feasible(A, b)
    assert all(is_feasible(np.delete(A, i, axis=0), np.delete(b, i)) for i in range(len(b)))


def test_production_plan_names_three_periods_of_one_product():
    make, stock = cp.Variable((5, 6), nonneg=True), cp.Variable((5, 6), nonneg=True)
    demand = np.full((5, 6), 30.0)
    demand[3, 2] = 400
    constraints = []
    for i, t in np.ndindex(5, 6):
        supply = (stock[i, t - 1] if t else 0) + make[i, t] - stock[i, t]
        constraints.append((supply == demand[i, t]).set_label(f"demand_{i}_{t}"))
        constraints.append((make[i, t] <= 100).set_label(f"line_{i}_{t}"))
    problem = cp.Problem(cp.Minimize(cp.sum(make)), constraints)

    iis = cs.compute_iis(problem)

    *listed, (bound, index) = iis.members
    expected = [f"{kind}_3_{t}" for t in range(3) for kind in ("demand", "line")]
    assert [constraint.label for constraint, _ in listed] == expected
    assert bound.variables() == [stock] and index == (3, 2)
    assert iis.is_irreducible and iis.certificate.verdict == "infeasible"
    [(changed, amount)] = iis.relaxation.items()
    assert changed in listed and abs(amount) == pytest.approx(160)
    assert "demand_3_2      stock₃,₁ + make₃,₂ − stock₃,₂ = 400" in repr(iis)
    assert problem.status is None and make.value is None and constraints[0].dual_value is None


@pytest.mark.parametrize("seed", range(8))
def test_random_lp_agrees_with_linprog_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.integers(-4, 5, (40, 5)).astype(float), rng.integers(-6, 4, 40).astype(float)
    row_scales, column_scales = (10.0 ** rng.integers(-seed, seed + 1, n) for n in A.shape)
    x = cp.Variable(5)
    scaled = (row_scales[:, None] * A * column_scales) @ x <= row_scales * b
    iis = cs.compute_iis(create_problem(scaled))
    indices = [i for _, (i,) in iis.members]
    assert iis.is_irreducible
    assert_irreducible(A[indices], b[indices])


def test_relaxation_resolves_every_conflict_with_the_printed_sign():
    x = cp.Variable(3, bounds=[0, 1])
    at_least, equal, at_most = x[0] >= 3, cp.Constant(-4) == x[1], x[2] <= -0.5
    iis = cs.compute_iis(create_problem(at_least, equal, at_most))
    assert len(iis.members) == 2
    assert iis.relaxation == pytest.approx({(equal, ()): 4, (at_least, ()): -2, (at_most, ()): 0.5})


def test_relaxation_uses_the_parameter_values_of_the_call():
    x, radius = cp.Variable(2), cp.Parameter(value=1.0)
    ball = cp.norm(x) <= radius
    iis = cs.compute_iis(create_problem(ball, 10 * x[0] >= 30))
    radius.value = 2.5
    assert iis.relaxation == pytest.approx({(ball, ()): 2})


def generate_nonlinear_cases():
    x, M, ones = cp.Variable(3), cp.Variable((3, 4)), np.ones(3)
    radii, pair = np.array([5, 5, 1, 5.0]), [(0, (2,)), (1, (2,))]
    yield "ball", [cp.norm(x) <= 1, x >= np.array([-1, 2, -1]), x <= 9], [(0, ()), (1, (1,))]
    yield "cone", [cp.SOC(cp.Constant(1), x), x[0] + x[1] >= 3, x <= 9], [(0, ()), (1, ())]
    yield "cones by column", [cp.SOC(radii, M), M[1] >= 2], pair
    yield "cones by row", [cp.SOC(radii, M.T, axis=1), M[1] >= 2], pair
    yield "norms", [cp.norm(M, axis=0) <= radii, M[1] >= 2], pair
    yield "matrix", [cp.abs(M) <= radii, M[1] >= 2], [(0, (1, 2)), (1, (2,))]
    yield "domain", [cp.sqrt(x) >= 1, x[2] <= -1], [(0, (2,)), (1, ())]
    yield "exponential", [cp.ExpCone(x, ones, np.array([9, 9, 1.0])), x >= 1], pair
    yield "power", [cp.PowCone3D(x, ones, np.array([1, 1, 5.0]), 0.3), x <= 2], pair
    S = cp.Variable((3, 3), PSD=True)
    expected = [(0, (0,)), (0, (1,)), (1, ()), (None, ())]
    yield "semidefinite", [cp.diag(S) == 1, S[0, 1] >= 2], expected
    u, v = cp.Variable(nonneg=True), cp.Variable()
    yield "sign", [cp.square(u + cp.abs(v)) <= 1, v >= 2], [(0, ()), (1, ()), (None, ())]
    perspective = cp.perspective(cp.square(v), u)
    yield "perspective", [perspective <= 1, u <= 1, v >= 2], [(0, ()), (1, ()), (2, ())]


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [pytest.param(*case, id=name) for name, *case in generate_nonlinear_cases()],
)
def test_nonlinear_members(constraints, expected):
    problem = create_problem(*constraints)
    iis = cs.compute_iis(problem)
    assert list_members(iis, problem) == expected
    assert iis.is_irreducible and iis.certificate.verdict == "infeasible"
    assert "The smallest relaxation" in repr(iis)


def test_display_omits_relaxation_after_timeout(monkeypatch):
    monkeypatch.setattr("convexsvm.duality.iis._DISPLAY_TIMEOUT", 0.0)
    x = cp.Variable(2)
    iis = cs.compute_iis(create_problem(cp.norm(x) <= 1, x[0] >= 3))
    assert "Read .relaxation" in repr(iis)
    assert sum(map(abs, iis.relaxation.values())) == pytest.approx(2)
    assert "by 2 in total" in repr(iis)


def test_domain_of_the_objective_is_a_member_that_is_not_relaxed():
    x = cp.Variable(2, name="x")
    limit = x <= np.array([1, -1])
    iis = cs.compute_iis(create_problem(limit, objective=-cp.sum(cp.log(x))))
    assert "domain of the objective  x₁ ≥ 0" in repr(iis)
    assert iis.relaxation == pytest.approx({(limit, (1,)): 1})


def test_subspaces_infinite_bounds_and_constants():
    S, D = cp.Variable((2, 2), symmetric=True), cp.Variable((2, 2), diag=True)
    problem = create_problem(S[0, 1] >= 1, np.array([[np.inf, np.inf], [0, np.inf]]) >= S)
    assert list_members(cs.compute_iis(problem), problem) == [(0, ()), (1, (1, 0))]
    for problem in (create_problem(D[0, 1] >= 1), create_problem(cp.Constant(1) <= 0)):
        iis = cs.compute_iis(problem)
        assert list_members(iis, problem) == [(0, ())] and iis.is_irreducible


def test_long_linear_conflict_needs_no_deletion_filter(monkeypatch):
    monkeypatch.delattr(search, "_filter_entries")
    make, demand = cp.Variable(500), np.ones(500)
    demand[399] = 500
    problem = create_problem(cp.cumsum(make - demand) >= 0, make <= 2, make >= 0)
    iis = cs.compute_iis(problem)
    assert list_members(iis, problem) == [(0, (399,)), *((1, (t,)) for t in range(400))]
    assert iis.is_irreducible and "and 361 more" in repr(iis)


def test_witnesses_reject_a_reducible_set():
    A, b = sp.csr_array([[1.0, 0], [-1, 0], [0, 1]]), np.array([0.0, -1, 5])
    assert _proves_irreducible(A[:2], b[:2], np.array([1.0, 1]), 2)
    assert not _proves_irreducible(A, b, np.array([1, 1, 1e-17]), 3)


def test_weakly_infeasible_remainder_is_not_called_irreducible():
    x, y = cp.Variable(), cp.Variable()
    iis = cs.compute_iis(create_problem(cp.inv_pos(x) <= y, y <= 0, x <= 5))
    assert len(iis.members) == 3 and not iis.is_irreducible
    assert "not proved" in repr(iis)


def test_hard_margin_svm():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)), rng.choice([-1.0, 1.0], 200)
    svm = cs.hard_margin_svm(X, y)
    indices = [i for _, (i,) in cs.compute_iis(svm).members]
    assert_irreducible(-(y[:, None] * np.c_[X, np.ones(200)])[indices], -np.ones(len(indices)))
    assert svm.status is None

    X[9], y[9] = X[5], -y[5]
    iis = cs.compute_iis(cs.hard_margin_svm(X, y, kernel=cs.RBF(1.0)))
    assert [index for _, index in iis.members] == [(5,), (9,)] and iis.is_irreducible


def test_invalid_problems_raise():
    x = cp.Variable()
    feasible = [
        create_problem(cp.abs(x) <= 1),
        create_problem(x >= 1, x <= 1),
        create_problem(objective=x),
        cs.hard_margin_svm([[-1], [1]], [-1, 1]),
    ]
    for problem in feasible:
        with pytest.raises(cs.InputError, match="is feasible"):
            cs.compute_iis(problem)
    with pytest.raises(cs.InputError, match="Parameter p has no value"):
        cs.compute_iis(create_problem(x <= cp.Parameter(name="p")))
    with pytest.raises(cs.UnsupportedError, match="integer"):
        cs.compute_iis(create_problem(cp.Variable(integer=True) == 0.5))
    with pytest.raises(cs.NotSolvedError, match="neither a feasible point nor a ray"):
        cs.compute_iis(create_problem(cp.inv_pos(x) <= 0))


def test_labels_stay_text():
    x, label = cp.Variable(name="x"), "<b>$a$\x1b[2J"
    iis = cs.compute_iis(create_problem((x >= 1).set_label(label), x <= 0))
    page = BeautifulSoup(iis._repr_html_(), "html.parser")
    assert page.b is None and page.td.text == "<b>$a$[2J"
    assert "\x1b" not in repr(iis) and iis.text("ascii").isascii()


def test_formulas_of_a_loop_count_from_zero():
    x = cp.Variable(3, name="x")
    problem = create_problem(*(x[i] <= [5, 1, 7][i] for i in range(3)), x >= 2)
    assert "constraints[1]     x₁ ≤ 1\n  constraints[3][1]  x₁ ≥ 2" in repr(cs.compute_iis(problem))


def test_conflict_in_the_last_digits_is_visible_and_has_no_empty_relaxation():
    x = cp.Variable(name="x")
    iis = cs.compute_iis(create_problem(x >= 1 + 1e-11, x <= 1))
    assert "x ≥ 1.00000000001" in repr(iis)
    with pytest.raises(cs.NotSolvedError, match="accuracy"):
        iis.relaxation  # noqa: B018
