"""exact=True for general problems. Proofs are rechecked with `fractions.Fraction` alone."""

import json
import pickle
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import convexsvm as cs
from convexsvm.data.program import read_program
from convexsvm.duality import exact as exact_module
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.refinement.exact import search
from convexsvm.duality.verification.exact import ExactCandidate, verify_candidate
from convexsvm.errors import NotSolvedError, TooLargeError, UnsupportedError


def make_random_program(seed):
    """Return integer P, c, A, b, E, f, with duplicate rows, ties and a singular P."""
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 7), rng.integers(2, 12)
    n, m = (n, m) if seed % 15 else (4 * n, 6 * m)
    F, A, E = (rng.integers(-2, 3, (rows, n)) for rows in (seed % 3, m, 2))
    A[-1], E[-1] = A[0], 2 * E[0]
    x = rng.integers(-1, 2, n)
    b = A @ x + rng.integers(-(seed % 4 == 0), 2, m)
    return F.T @ F, rng.integers(-2, 3, n), A, b, E, E @ x


def to_fractions(values):
    return np.vectorize(lambda x: Fraction(str(x)), otypes=[object])(values)


def solve_and_recheck(P, c, A, b, E, f):
    x = cp.Variable(len(c), name="x")
    constraints = [(A @ x <= b).set_label("y"), (E @ x == f).set_label("z")]
    objective = cp.Minimize(cp.quad_form(x, P, assume_PSD=True) / 2 + c @ x)
    certificate = cs.solve_and_certify(cp.Problem(objective, constraints), exact=True)
    exact, (P, c, A, b, E, f) = certificate.exact, map(to_fractions, (P, c, A, b, E, f))
    x, y, z = exact.primal.get("x"), exact.multipliers.get("y"), exact.multipliers.get("z")
    if certificate.verdict == "infeasible":
        assert (y >= 0).all() and not (A.T @ y + E.T @ z).any() and b @ y + f @ z == -1
        return certificate.verdict
    assert (A @ x <= b).all() and (E @ x == f).all()
    if certificate.verdict == "unbounded":
        d = exact.ray["x"]
        assert (A @ d <= 0).all() and not (E @ d).any() and not (P @ d).any() and c @ d < 0
    else:
        assert (y >= 0).all() and not (P @ x + c + A.T @ y + E.T @ z).any()
        assert x @ P @ x / 2 + c @ x == -x @ P @ x / 2 - b @ y - f @ z == exact.value
    return certificate.verdict


def test_random_degenerate_programs():
    verdicts = {solve_and_recheck(*make_random_program(seed)) for seed in range(30)}
    assert verdicts == {"optimal", "infeasible", "unbounded"}


@pytest.mark.parametrize("status", ["optimal", "infeasible", "unbounded"])
def test_pivoting_recovers_from_a_random_float_solution(monkeypatch, status):
    rng = np.random.default_rng(0)

    def estimate_solution(system):
        return search._Estimate(status, rng.integers(-1, 3, system.offset.size) / 3)

    monkeypatch.setattr(search, "_solve_in_floats", estimate_solution)
    verdicts = {solve_and_recheck(*make_random_program(seed)) for seed in range(1, 13)}
    assert verdicts == {"optimal", "infeasible", "unbounded"}


MATRIX = np.array([[1.0, -2.0, 0.5], [0.3, 1.0, 1.0]])
TERMS = {
    "abs": lambda x, M: cp.sum(cp.abs(x - [1, 2, 3])) / 3,
    "shared atom": lambda x, M: (a := cp.abs(x[0] - 1)) + cp.maximum(2 * a, x[1], 0.1),
    "norm1 axis": lambda x, M: cp.norm1(M - MATRIX, axis=0) @ np.array([0.1, 0.7, 3]),
    "norm_inf axis": lambda x, M: cp.sum(cp.norm_inf(M - MATRIX, axis=1)),
    "max axis": lambda x, M: cp.sum(cp.max(M + MATRIX, axis=0, keepdims=True)),
    "minimum": lambda x, M: -cp.min(x) - cp.sum(cp.minimum(M, x[0], 0.25)),
    "single max": lambda x, M: cp.max(x[:1]) + cp.norm1(x[1]) + cp.norm_inf(x[2] + 1),
    "sum_largest": lambda x, M: 0.3 * cp.sum_largest(cp.abs(x - 1), 1.5) - cp.sum_smallest(M, 2),
    "sum_largest axis": lambda x, M: cp.sum(cp.sum_largest(M - MATRIX, 2, axis=1)) / 3,
    "cummax": lambda x, M: cp.sum(cp.cummax(M + MATRIX, axis=1)),
    "dotsort": lambda x, M: cp.dotsort(x, np.array([0.3, 2])),
    "tv": lambda x, M: cp.tv(x - [0, 5, 1]) + cp.ptp(M - MATRIX),
    "huber": lambda x, M: cp.sum(cp.huber(MATRIX @ x - 2, 0.3)),
    "squared hinge": lambda x, M: cp.sum_squares(cp.pos(1 - MATRIX @ x)),
    "weighted squares": lambda x, M: np.array([0, 0.3]) @ cp.square(MATRIX @ x - 1),
    "squares axis": lambda x, M: cp.sum_squares(M - 1, axis=1) @ np.array([1, 0.3]),
    "squared norm": lambda x, M: cp.norm(M - MATRIX, "fro") ** 2 + cp.norm(x + 1) ** 2 / 7,
    "quad_over_lin": lambda x, M: cp.quad_over_lin(x - 1, 0.7) + 0 * cp.sum_squares(M),
    "quad_form": lambda x, M: -cp.quad_form(M @ np.ones(3) - 1, -np.array([[2, 0.1], [0.1, 1]])),
    "sparse": lambda x, M: cp.norm1(sp.csr_array(MATRIX) @ x - 1) + cp.sum(x @ sp.eye_array(3)),
    "products": lambda x, M: cp.norm1(cp.kron(MATRIX, M) - 1) + cp.norm1(cp.convolve([1, 0.3], x)),
    "structure": lambda x, M: cp.trace(M @ MATRIX.T) + cp.norm1(cp.vstack([M, cp.cumsum(x)]) - 1),
    "broadcast": lambda x, M: cp.norm1(M / MATRIX + x - cp.multiply(MATRIX, x[0]) - 1),
    "long literals": lambda x, M: np.pi * (np.e * cp.sum_squares(x - np.pi) / np.sqrt(2)),
    "long sum": lambda x, M: sum(
        np.pi / k * cp.abs(x[k % 3] * np.e - k / 20) for k in range(1, 25)
    ),
    "irrational constant": lambda x, M: cp.sqrt(cp.Constant(2)) * x[0] + cp.power(x[1], 1),
}


@pytest.mark.parametrize("name", TERMS)
def test_atom_matches_a_floating_point_solver(name):
    x, M = cp.Variable(3, bounds=[-2.5, np.array([1, np.inf, 2])]), cp.Variable((2, 3))
    objective = cp.Maximize(-TERMS[name](x, M) - cp.sum_squares(M) / 10)
    problem = cp.Problem(objective, [cp.norm1(x) + cp.max(cp.abs(M)) <= 2.1, cp.sum(M) == 0.7])
    expected = problem.solve(cp.CLARABEL)
    certificate = cs.solve_and_certify(problem, exact=True)
    assert certificate.verdict == "optimal", certificate
    assert float(certificate.exact.value) == pytest.approx(expected, abs=1e-6)
    assert objective.value == pytest.approx(problem.value, abs=1e-12)
    assert len(certificate.assumptions) == 1 + (name == "irrational constant")
    assert "✗" not in certificate.text()


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [({"symmetric": True}, "1/2"), ({"diag": True}, "13"), ({"nonpos": True}, "30")],
)
def test_variable_attributes(attribute, expected):
    X = cp.Variable((2, 2), **attribute)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X - np.array([[1, 2], [3, 4]]))))
    assert str(cs.solve_and_certify(problem, exact=True).exact.value) == expected
    assert problem.objective.value == float(Fraction(expected))


def test_literals_are_multiplied_without_rounding():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(np.pi * (x / np.e)), [np.sqrt(2) * (np.pi * x) >= 1])
    expected = 1 / (Fraction(np.e) * Fraction(np.sqrt(2)))
    assert cs.solve_and_certify(problem, exact=True).exact.value == expected


def test_infeasibility_below_rounding_error_is_proved():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(x), [x >= 0.1 + 0.2, x <= 0.3])
    certificate = cs.solve_and_certify(problem, exact=True)
    assert (certificate.verdict, problem.status, x.value) == ("infeasible", "infeasible", None)
    assert "rounding error in the data" in certificate.reason
    problem = cp.Problem(cp.Minimize(x), [x - 0.1 >= 0.2, x <= 0.3])
    assert cs.solve_and_certify(problem, exact=True).exact.value == Fraction(3, 10)


def test_rays_with_piecewise_linear_atoms():
    x = cp.Variable(2, name="x")
    problem = cp.Problem(cp.Minimize(cp.abs(x[0]) - 2 * x[0] + cp.pos(x[1]) ** 2))
    direction = cs.solve_and_certify(problem, exact=True).exact.ray["x"]
    assert direction[0] > 0 >= direction[1]
    problem = cp.Problem(cp.Minimize(x[0]), [cp.sum_largest(x, 1) <= 1, cp.norm1(x - 2) <= 1.5])
    assert cs.solve_and_certify(problem, exact=True).verdict == "infeasible"
    assert cs.certify(problem, exact=True).verdict == "infeasible"


@pytest.fixture
def projection():
    """min ‖x − 1‖² subject to x₀ + 2x₁ ≤ 1/3: x = (7/15, −1/15), and the multiplier is 16/15."""
    x = cp.Variable(2, name="x")
    constraint = (x[0] + 2 * x[1] <= 1 / 3).set_label("y")
    return cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [constraint])


OPTIMUM = np.array([Fraction(7, 15), Fraction(-1, 15)])
TINY = Fraction(1, 10**400)


@pytest.mark.parametrize(
    ("shift", "multiplier", "failures"),
    [
        (0, None, set()),
        (0, Fraction(16, 15), set()),
        (0, Fraction(16, 15) + TINY, {"stationarity", "duality gap"}),
        (0, -1, {"dual feasibility", "stationarity", "duality gap"}),
        (np.array([2, -1]) * TINY, None, {"stationarity", "duality gap"}),
        (-TINY, None, {"stationarity", "complementary slackness", "duality gap"}),
        (
            TINY,
            None,
            {"primal feasibility", "stationarity", "complementary slackness", "duality gap"},
        ),
    ],
)
def test_given_point_is_checked_with_zero_tolerance(projection, shift, multiplier, failures):
    multipliers = None if multiplier is None else {"y": multiplier}
    certificate = cs.certify(projection, {"x": OPTIMUM + shift}, multipliers, exact=True)
    assert {check.condition for check in certificate.failed} == failures
    assert (certificate.verdict == "optimal") == (certificate.exact is not None) == (not failures)
    assert certificate.lower < Fraction(64, 45) < certificate.upper
    assert projection.status is projection.variables()[0].value is None


def test_checks_are_those_of_the_floating_point_certificate(projection):
    with pytest.raises(NotSolvedError, match="x has no value"):
        cs.certify(projection, exact=True)
    exact, rounded = cs.solve_and_certify(projection, exact=True), cs.certify(projection)
    assert [(c.condition, c.subject, c.formula) for c in exact.checks] == [
        (c.condition, c.subject, c.formula) for c in rounded.checks
    ]
    assert exact.checks[0].constraint is projection.constraints[0]
    assert (rounded.verdict, rounded.exact) == ("optimal", None)
    assert projection.constraints[0].dual_value == 16 / 15


def test_fractions_are_displayed_and_serialized(projection):
    certificate = pickle.loads(pickle.dumps(cs.solve_and_certify(projection, exact=True)))
    assert "p* = 64/45 ≈ 1.42222222222" in certificate.text()
    assert certificate.text("ascii").isascii() and r"\frac{64}{45}" in certificate.latex()
    assert "x = [7/15, −1/15]" in repr(certificate.exact)
    assert r"-\frac{1}{15}" in certificate.exact._repr_latex_()
    content = json.loads(json.dumps(certificate.to_dict()))["exact"]
    assert (content["primal"], content["multipliers"]) == ({"x": ["7/15", "-1/15"]}, {"y": "16/15"})


def test_verifier_rejects_false_rays(projection):
    model = exact_module.create_exact_model(projection, {})
    (x,), (y,) = projection.variables(), model.feasibility.multipliers[0].variables
    for value in (-1, 0, 1):
        ray = {y: RationalArray.from_integers(value)}
        assert verify_candidate(model, ExactCandidate("infeasible", ray)) is None
    problem = cp.Problem(cp.Minimize(x[0]), [x[1] >= 1])
    model = exact_module.create_exact_model(problem, {})

    def is_proved(start, direction):
        start, direction = ({x: RationalArray.from_integers(each)} for each in (start, direction))
        return verify_candidate(model, ExactCandidate("unbounded", start, direction)) is not None

    assert is_proved([0, 1], [-1, 0])
    assert not (
        is_proved([0, 0], [-1, 0]) or is_proved([0, 1], [-1, -1]) or is_proved([0, 1], [0, 1])
    )


def test_slightly_indefinite_matrix_is_not_certified():
    x = cp.Variable(2, name="x")
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, np.array([[1, 1], [1, 1 - 2.0**-52]]))))
    for certificate in (
        cs.solve_and_certify(problem, exact=True),
        cs.certify(problem, {"x": [0, 0]}, exact=True),
    ):
        assert certificate.verdict == "not certified" and "not semidefinite" in certificate.reason


@pytest.mark.parametrize(
    ("build_constraint", "name"),
    [
        (lambda x: cp.exp(x) <= 2, "the atom exp"),
        (lambda x: cp.norm(x) <= 1, "norm with p = 2"),
        (lambda x: cp.sqrt(x) >= 1, "power with p = 0.5"),
        (lambda x: cp.sum_squares(x) <= 1, "sum_squares inside a constraint"),
        (lambda x: cp.SOC(x[0], x), "cone constraint SOC"),
        (lambda x: cp.diag(x) >> 0, "cone constraint PSD"),
        (lambda x: cp.Variable((2, 2), PSD=True, name="Z")[0] == x, "semidefinite variable Z"),
    ],
)
def test_other_problems_are_rejected_by_name(build_constraint, name):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[0]), [build_constraint(x)])
    for function in (cs.solve_and_certify, cs.certify):
        with pytest.raises(UnsupportedError, match=name):
            function(problem, exact=True)


def test_limits(projection):
    with pytest.raises(TooLargeError, match="5,001 scalar variables, past the limit of 5,000"):
        cs.solve_and_certify(cp.Problem(cp.Minimize(cp.norm1(cp.Variable(5001)))), exact=True)
    certificate = cs.solve_and_certify(projection, exact=True, time_limit=0)
    assert certificate.verdict == "not certified" and "time_limit" in certificate.reason


@pytest.mark.parametrize(("name", "expected"), [("HS35", "1/9"), ("HS53", "176/43")])
def test_maros_meszaros_values(shared, name, expected):
    data = scipy.io.loadmat(shared / "data" / "maros_meszaros" / f"{name}.mat", spmatrix=False)
    P, A = (data[key].astype(float) for key in "PA")
    q, lower, upper, (r,) = (data[key].astype(float).ravel() for key in "qlur")
    x = cp.Variable(len(q))
    objective = cp.Minimize(cp.quad_form(x, P) / 2 + q @ x + r)
    problem = cp.Problem(objective, [A @ x >= lower, A @ x <= upper])
    assert str(cs.solve_and_certify(problem, exact=True).exact.value) == expected


@pytest.mark.parametrize(("name", "verdict"), [("afiro", "optimal"), ("galenet", "infeasible")])
def test_netlib_proofs(shared, name, verdict):
    program = read_program(str(shared / "data" / "netlib" / f"{name}.mps"), "mps", None)
    size, intervals = len(program.c), (program.constraints, program.variables)
    rows = np.vstack([program.A.toarray(), np.eye(size)])
    A = np.vstack([rows, -rows])
    b = np.concatenate([*(each.upper for each in intervals), *(-each.lower for each in intervals)])
    P, E, is_finite = np.zeros((size, size)), np.zeros((1, size)), np.isfinite(b)
    assert solve_and_recheck(P, program.c, A[is_finite], b[is_finite], E, np.zeros(1)) == verdict
