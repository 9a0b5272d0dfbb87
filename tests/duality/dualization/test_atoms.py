"""Every public atom, constraint and attribute of cvxpy has a correct dual, or a clear error."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize
from duality.textbook import solve_problem

from convexsvm.duality.dual import dual
from convexsvm.duality.dualization.derive import derive_coefficients, derive_dual
from convexsvm.duality.expressions.cones import compute_residual
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.errors import InputError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore")

rng = np.random.default_rng(1)
x, z, t = cp.Variable(3, name="x"), cp.Variable(3, name="z"), cp.Variable(name="t")
M, T = cp.Variable((2, 3), name="M"), cp.Variable((2, 3, 2), name="T")
Q, S = cp.Variable((4, 4), name="Q"), cp.Variable((3, 3), symmetric=True, name="S")
A, c = rng.normal(size=(2, 3)), np.array([0.5, 1.0, 2.0])
P = A.T @ A
matrix_parameter = cp.Parameter((2, 3), value=A)
half = cp.Parameter(nonneg=True, value=0.5)
positive = cp.Variable(nonneg=True)
D = S + 4 * np.eye(3)

# Uses of each atom, beyond those that take one plain argument.
USES = {
    "AddExpression": [x + z, M + x, M + t, M + M[:, :1], T + M.T, x[:1] + t],
    "block": [cp.block([[M, A], [A, M]])],
    "bmat": [cp.bmat([[M, A[:, :1]], [S, cp.reshape(x, (3, 1), order="F")]])],
    "broadcast_to": [cp.broadcast_to(x, (2, 3)), cp.broadcast_to(M[:, :1], (4, 2, 3))],
    "concatenate": [cp.concatenate([M, A, 2 * M], axis) for axis in (0, 1, None)],
    "convolve": [cp.convolve(c[:2], x), cp.convolve(matrix_parameter.T @ c[:2], Q[0])],
    "cumsum": [cp.cumsum(M, axis) for axis in (0, 1, -1, None)],
    "cummax": [cp.cummax(M, 1)],
    "cvar": [cp.cvar(x, 0.4)],
    "diag": [cp.diag(x, 1), cp.diag(Q, -1), cp.diag(Q)],
    "diff": [cp.diff(Q, 2, 1)],
    "diff_pos": [cp.diff_pos(x, z)],
    "dist_ratio": [cp.dist_ratio(x, c, 2 * c)],
    "dotsort": [cp.dotsort(x, c[:2]), cp.dotsort(x, half * c)],
    "einsum": [cp.einsum("ij,kj->ik", A, M), cp.einsum("ii->i", Q)],
    "gen_lambda_max": [cp.gen_lambda_max(S, D)],
    "geo_mean": [
        cp.geo_mean(x, [1, 2, 3]),
        cp.geo_mean(x, [1, 0, 1]),
        cp.geo_mean(M[0] + 1),
        cp.geo_mean(cp.sqrt(x), approx=False),
    ],
    "gmatmul": [cp.gmatmul(A, cp.Variable(3, pos=True))],
    "hstack": [cp.hstack([x, 1, t, z]), cp.hstack([M, A, M[:, :1]]), cp.hstack([T, T])],
    "huber": [cp.huber(x, half), cp.huber(cp.abs(x), 0.3), cp.huber(x, 0.5, t=t)],
    "kl_div": [cp.kl_div(x, z), cp.kl_div(x, c), cp.kl_div(x, t)],
    "kron": [cp.kron(A, M.T), cp.kron(M.T, A), cp.kron(matrix_parameter, S)],
    "lambda_max": [cp.lambda_max(S)],
    "lambda_sum_largest": [cp.lambda_sum_largest(S, 2)],
    "lambda_sum_smallest": [cp.lambda_sum_smallest(S, 2)],
    "log_det": [cp.log_det(D), half * cp.log_det(A @ D @ A.T)],
    "log_sum_exp": [cp.log_sum_exp(M, 0), cp.log_sum_exp(cp.abs(M), 1, keepdims=True)],
    "matmul": [
        *(A @ x, x @ A.T, c @ x, x @ c, c @ S, M @ c, A @ M.T, M @ P, matrix_parameter @ x),
        *(sp.csr_array(A) @ x, M @ sp.csr_array(P), A @ T, T @ A, c @ T, T @ c[:2]),
        (1e-9 * rng.normal(size=(3, 3))) @ x * 1e9,
    ],
    "matrix_frac": [cp.matrix_frac(x, D), cp.matrix_frac(M.T, D), cp.matrix_frac(x, P + np.eye(3))],
    "max": [cp.max(M, 0), cp.max(cp.square(M), 1, keepdims=True), cp.max(T, (0, 2)), cp.max(t)],
    "maximum": [cp.maximum(x, z, 1), cp.maximum(M, x), cp.maximum(t, cp.abs(x))],
    "min": [cp.min(M, 1), cp.min(cp.log(M), 0), cp.min(cp.log(x[:1]))],
    "minimum": [cp.minimum(x, c), cp.minimum(cp.sqrt(x), t, z)],
    "mixed_norm": [cp.mixed_norm(M, 2, 1)],
    "moveaxis": [cp.moveaxis(T, [0], [2])],
    "multiply": [
        *(cp.multiply(c, x), cp.multiply(M, c), cp.multiply(A, t), cp.multiply(A, x)),
        *(cp.multiply(sp.csr_array(A), M), x / c, M / half, t / c, cp.exp(half) * x),
        cp.multiply([0, 1, 2], cp.square(x)),
        cp.multiply([0, 1, 2], cp.entr(x)),
        cp.multiply([0, 1, 2], cp.huber(x)),
        cp.multiply([0, 1, 2], cp.logistic(x)),
        0 * cp.log(t - 5) + t,
    ],
    "norm": [cp.norm(M, p) for p in (1, 2, "inf", "fro", "nuc")],
    "norm1": [cp.norm1(M, axis=0), cp.norm1(cp.pos(x))],
    "norm_inf": [cp.norm_inf(M, axis=1, keepdims=True)],
    "outer": [cp.outer(c, x), cp.outer(x, c)],
    "partial_trace": [cp.partial_trace(Q, (2, 2), 1)],
    "partial_transpose": [cp.partial_transpose(Q, (2, 2), 1)],
    "permute_dims": [cp.permute_dims(T, [1, 2, 0])],
    "perspective": [cp.perspective(cp.sum_squares(x) + 1, positive)],
    "pnorm": [
        *(cp.pnorm(x, p) for p in (3, 1.5, 0.5, -1)),
        *(cp.pnorm(M, 2, axis=0), cp.pnorm(x, 2.5, approx=False), cp.pnorm(cp.neg(x), 2)),
    ],
    "power": [
        *(cp.power(x, p) for p in (0, 1, 2, 3, 4, 1.5, 0.3, -2)),
        *(cp.power(cp.pos(x), 2), cp.power(-cp.abs(x), 2), cp.power(x, 1.7, approx=False)),
        *(cp.norm(x - c) ** 2, cp.norm(M, "fro") ** 2, cp.norm(M, 2, axis=0) ** 2),
        *(cp.norm(cp.pos(x)) ** 2, cp.norm(x, 3) ** 2, cp.pnorm(M[:1], 2, axis=1) ** 2),
    ],
    "promote": [cp.promote(t, (2, 2))],
    "quad_form": [
        *(cp.quad_form(x, P), cp.quad_form(x - c, -P), half * cp.quad_form(A @ x, A @ A.T)),
        cp.quad_form(x, sp.csc_array(scipy.linalg.block_diag(A @ A.T, 2.0))),
        cp.quad_form(cp.reshape(x, (3, 1), order="F"), P),
    ],
    "quad_over_lin": [cp.quad_over_lin(x, t), cp.quad_over_lin(M, half), cp.quad_over_lin(x, 3)],
    "quantum_cond_entr": [cp.quantum_cond_entr(cp.Variable((4, 4), PSD=True), [2, 2])],
    "quantum_rel_entr": [cp.quantum_rel_entr(S, D)],
    "rel_entr": [cp.rel_entr(x, z), cp.rel_entr(x, cp.sqrt(z))],
    "reshape": [cp.reshape(M, (3, 2), order) for order in "CF"],
    "resolvent": [cp.resolvent(cp.Variable((2, 2), pos=True), 2)],
    "scalar_product": [cp.scalar_product(A, M)],
    "scalene": [cp.scalene(x, 2, 3)],
    "squeeze": [cp.squeeze(M[:1])],
    "stack": [cp.stack([x, c, z], axis) for axis in (0, 1)],
    "sum": [cp.sum(M, 0), cp.sum(M, 1, keepdims=True), cp.sum(T, (0, 2)), cp.sum(x + t)],
    "sum_largest": [cp.sum_largest(M, 2), cp.sum_largest(cp.abs(x), 1.5)],
    "sum_smallest": [cp.sum_smallest(x, 2)],
    "sum_squares": [cp.sum_squares(M, axis=0), cp.sum_squares(cp.pos(x - 1))],
    "swapaxes": [cp.swapaxes(T, 0, 1)],
    "tr_inv": [cp.tr_inv(D)],
    "trace": [cp.trace(Q), cp.trace(A @ M.T), cp.trace(T[:, :2])],
    "transpose": [M.T, T.T, S.T, cp.transpose(M, (0, 1)), cp.transpose(T, (-1, 0, 1))],
    "tv": [cp.tv(Q)],
    "vdot": [cp.vdot(c, x)],
    "vec": [cp.vec(M, "C")],
    "vec_to_upper_tri": [cp.vec_to_upper_tri(x)],
    "von_neumann_entr": [cp.von_neumann_entr(S)],
    "vstack": [cp.vstack([x, M, c]), cp.vstack([t, 1, t]), cp.vstack([T, T])],
    "index": [x[-1], x[::-1], x[[0, 0, 2]], x[c > 0.7], M[1], M[:, 1:], M[[0, 1], [2, 0]], x[None]],
}
# Other spellings of atoms above.
ALIASES = {
    *("GeoMean", "GeoMeanApprox", "HuberAtom", "HuberPerspectiveAtom", "MatrixFrac", "Pnorm"),
    *("MulExpression", "PnormApprox", "Power", "PowerApprox", "QuadForm", "Sum", "Trace"),
}
SQUARE_MATRIX_ATOMS = {
    *("condition_number", "eye_minus_inv", "hermitian_wrap", "lambda_max", "lambda_min"),
    *("normNuc", "pf_eigenvalue", "psd_wrap", "sigma_max", "skew_symmetric_wrap"),
    *("symmetric_wrap", "trace", "upper_tri"),
}
# Convex, but cvxpy only approximates them.
UNSUPPORTED = {"quantum_rel_entr", "quantum_cond_entr"}
PUBLIC = sorted(
    name
    for name, value in vars(cp.atoms).items()
    if callable(value) and getattr(cp, name, None) is value and name not in ALIASES
)


def get_uses(name):
    if name == "conv":  # deprecated, so it is constructed where warnings are filtered
        return [cp.conv(c[:2], x)]
    atom, listed = getattr(cp, name, None), USES.get(name, [])
    if name in SQUARE_MATRIX_ATOMS:
        return [atom(Q + 5 * np.eye(4)), *listed]
    try:
        return [atom(x), *listed]
    except TypeError, ValueError, IndexError, AssertionError:
        assert listed, f"no use of {name} is tested"
        return listed


def build_problems(expr):
    """Yield problems with `expr` in the objective, and in a constraint."""
    generator = np.random.default_rng(expr.size)
    sign = -1 if expr.is_concave() and not expr.is_affine() else 1
    distance = sum(cp.sum_squares(v - generator.uniform(0.5, 2, v.shape)) for v in expr.variables())
    weights = generator.uniform(0.5, 2, expr.shape)
    penalized = cp.Problem(cp.Minimize(distance + sign * cp.sum(cp.multiply(weights, expr))))
    yield penalized
    if not expr.is_affine():
        solve_problem(penalized)
        yield cp.Problem(cp.Maximize(-distance), [sign * expr <= sign * expr.value + 0.01])


def assert_suprema_are_attained(derivation):
    point = Evaluator()
    for multiplier in derivation.multipliers:
        for variable in multiplier.variables:
            point.bind(variable, np.full(variable.shape, 0.7))
    for conjugate in derivation.conjugates:
        weight = point.evaluate(conjugate.weight)
        arguments = [point.evaluate(z) for z in conjugate.arguments]
        for variable, value in zip(
            conjugate.variables, conjugate.compute_maximizer(weight, arguments), strict=True
        ):
            point.bind(variable, value)
        subgradients = map(point.evaluate, conjugate.subgradients)
        linear = sum(np.sum(u * z) for u, z in zip(subgradients, arguments, strict=True))
        expected = np.sum(weight * point.evaluate(conjugate.atom))
        assert linear + point.evaluate(conjugate.objective_term) == pytest.approx(
            expected, abs=1e-9
        )
        for constraint in conjugate.domain:
            assert np.max(compute_residual(constraint, point)) < 1e-9


def assert_strong_duality(problem):
    solve_problem(problem)
    expected = problem.solution.opt_val  # cvxpy's own value of upper_tri has the wrong shape
    assert np.isfinite(expected)
    derived = dual(problem)
    if not derived.derivation.cone_forms:
        assert_suprema_are_attained(derived.derivation)
    assert derived.problem.solve() == pytest.approx(expected, rel=2e-6, abs=2e-6)
    assert derived.text("ascii").isascii() and derived.steps.text("ascii").isascii()


# cvxpy cannot solve these, so each is compared with an equal expression that it can.
EQUIVALENTS = {
    "real": (cp.real(x), x),
    "asymmetric quad_form": (
        cp.quad_form(x, cp.psd_wrap(P + np.triu(P) - np.tril(P))),
        cp.quad_form(x, P),
    ),
    "imag": (cp.imag(x), 0 * x),
    "quad_form of a convex argument": (
        cp.quad_form(cp.abs(x), abs(A).T @ abs(A)),
        cp.sum_squares(abs(A) @ cp.abs(x)),
    ),
}


@pytest.mark.parametrize("name", EQUIVALENTS)
def test_dual_matches_equivalent_problem(name):
    problem, reference = (
        cp.Problem(cp.Minimize(cp.sum(f) + cp.sum_squares(x - c))) for f in EQUIVALENTS[name]
    )
    assert dual(problem).problem.solve() == pytest.approx(solve_problem(reference), abs=1e-6)


@pytest.mark.parametrize("name", [*(name for name in PUBLIC if name not in EQUIVALENTS), "index"])
def test_atom_has_strong_duality(name):
    for expr in get_uses(name):
        if name in UNSUPPORTED or not expr.is_dcp():
            objective = (cp.Maximize if expr.is_concave() else cp.Minimize)(cp.sum(expr))
            with pytest.raises(UnsupportedError, match=r"not DCP|atom \w+_entr"):
                derive_dual(cp.Problem(objective))
        else:
            for problem in build_problems(expr):
                assert_strong_duality(problem)


CONSTRAINTS = {
    "nonneg": lambda: cp.NonNeg(cp.sqrt(x) - 2),
    "nonpos": lambda: cp.NonPos(x + 1),
    "zero": lambda: cp.Zero(A @ x - 1),
    "soc": lambda: cp.SOC(t - 1, x),
    "soc by column": lambda: cp.SOC(x - 1, M),
    "soc by row": lambda: cp.SOC(x[:2] - 1, M, axis=1),
    "rotated soc": lambda: cp.RSOC(t - 1, z[0] - 1, x),
    "exp": lambda: cp.ExpCone(x, z, M[0]),
    "scalar exp": lambda: cp.ExpCone(x[0], x[1], t),
    "power": lambda: cp.PowCone3D(x, z, M[0] + 3, [0.2, 0.5, 0.7]),
    "scalar power": lambda: cp.PowCone3D(x[0], x[1], t + 3, 0.3),
    "power of many": lambda: cp.PowConeND(x, t + 3, c / c.sum()),
    "powers of many": lambda: cp.PowConeND(M, z + 3, np.full((2, 3), 0.5)),
    "psd": lambda: S >> 3 * P,
    "psd of the symmetric part": lambda: Q >> 0.5 * np.eye(4),
    "batch of psd": lambda: T[:, :2] >> 1,
    "infinite bounds": lambda: x <= np.array([0, np.inf, -1]),
    "all infinite": lambda: x >= -np.inf,
    "symmetric equality": lambda: S[0, 1] == 3,
    "empty quad_form": lambda: c @ x + cp.quad_form(x, np.zeros((3, 3))) >= 9,
    "divisor of no sign": lambda: cp.quad_over_lin(x, cp.Parameter(value=2.0)) <= 1,
    "constant": lambda: cp.Constant(1) >= 0,
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraint_has_strong_duality(name):
    constraint = CONSTRAINTS[name]()
    generator = np.random.default_rng(0)
    distance = sum(
        cp.sum_squares(v - generator.uniform(0.5, 2, v.shape)) for v in {t, *constraint.variables()}
    )
    assert_strong_duality(cp.Problem(cp.Minimize(distance), [constraint, constraint]))


ATTRIBUTES = [
    *({name: True} for name in ("nonneg", "nonpos", "pos", "neg", "symmetric", "PSD", "NSD")),
    {"diag": True},
    {"diag": True, "nonneg": True},
    {"symmetric": True, "nonneg": True},
    {"sparsity": ([0, 1, 2], [1, 1, 0])},
    {"bounds": [-0.2, 0.3]},
    {"bounds": [None, np.where(P > 0, 0.1, np.inf)]},
    {"bounds": [-half, half]},
]


@pytest.mark.parametrize("attributes", ATTRIBUTES, ids=lambda a: "-".join(a))
def test_attribute_has_strong_duality(attributes):
    V = cp.Variable((3, 3), **attributes)
    target = np.random.default_rng(3).normal(size=(3, 3))
    assert_strong_duality(cp.Problem(cp.Minimize(cp.sum_squares(V - target) + cp.sum(A @ V))))


@pytest.mark.parametrize(
    "problem, cause",
    [
        (cp.Problem(cp.Minimize(cp.Variable(integer=True, name="i"))), "i is integer"),
        (cp.Problem(cp.Minimize(cp.sum(cp.Variable(2, boolean=[(0,)])))), "boolean"),
        (cp.Problem(cp.Minimize(cp.abs(cp.Variable(complex=True)))), "complex"),
        (cp.Problem(cp.Minimize(cp.abs(t - 1j))), "complex"),
        (cp.Problem(cp.Minimize(1 + cp.norm(x) + t * t)), r"not DCP.*: t \* t is neither"),
        (cp.Problem(cp.Maximize(cp.quad_form(x, 1e-12 * np.eye(3)))), "so small"),
        (cp.Problem(cp.Minimize(cp.suppfunc(z, [cp.norm(z) <= 1])(x))), "SuppFunc"),
        (cp.Problem(cp.Maximize(cp.von_neumann_entr(S, (2, 2)))), "von_neumann_entr"),
        (
            cp.Problem(cp.Minimize(partial_optimize(cp.Problem(cp.Minimize(t), [t >= x]), [t]))),
            "PartialProblem",
        ),
        (cp.Problem(cp.Maximize(cp.abs(t))), "wrong curvature"),
        (cp.Problem(cp.Minimize(t), [cp.FiniteSet(t, [1, 2])]), "FiniteSet"),
        (cp.Problem(cp.Minimize(t + cp.transforms.indicator([t >= 1]))), "indicator"),
        (cp.Problem(cp.Minimize(cp.perspective(half * t**2, positive))), "perspective.*Parameter"),
        (cp.Problem(cp.Minimize(cp.quad_form(x, cp.psd_wrap(P - 1e-6 * np.eye(3))))), "eigenvalue"),
        (cp.Problem(cp.Minimize(cp.quad_form(x, 1e-12 * np.diag([1, 1, -1])))), "eigenvalue"),
    ],
)
def test_unsupported_problem_error_names_cause(problem, cause):
    with pytest.raises(UnsupportedError, match=cause):
        derive_dual(problem)


def test_invalid_input_raises_input_error():
    with pytest.raises(InputError, match="cvxpy Problem"):
        derive_dual(cp.Minimize(t))
    with pytest.raises(InputError, match="infinite"):
        derive_dual(cp.Problem(cp.Minimize(t), [t <= -np.inf]))


def test_large_sparse_matrix_is_tested_for_semidefiniteness():
    laplacian = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(500, 500)).tocsc()
    v = cp.Variable(500)
    derive_dual(cp.Problem(cp.Minimize(cp.quad_form(v, cp.psd_wrap(laplacian)))))
    with pytest.raises(UnsupportedError, match="eigenvalue"):
        derive_dual(
            cp.Problem(cp.Minimize(cp.quad_form(v, cp.psd_wrap(laplacian - 1e-4 * sp.eye(500)))))
        )


def test_derive_coefficients_returns_gradients():
    gradients = derive_coefficients(cp.multiply(c[:2], A @ x + t) - 3 * cp.sum(z) + 1)
    assert gradients[x].value == pytest.approx(A.T @ c[:2])
    assert (gradients[t].value, gradients[z].value) == (1.5, -6)
    with pytest.raises(ValueError, match="affine"):
        derive_coefficients(cp.abs(t))
