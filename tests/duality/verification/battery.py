"""Families of problems, each drawn from a seed, and rescaled copies of a solved one."""

import cvxpy as cp
import numpy as np


def minimize(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def maximize(objective, *constraints):
    return cp.Problem(cp.Maximize(objective), list(constraints))


def build_families(seed, n=6):
    """Feasible, bounded and well-scaled problems in about n unknowns, by name."""
    rng = np.random.default_rng(seed)
    m, k = 2 * n, max(3, n // 3)
    A, b = rng.normal(size=(m, n)), rng.normal(size=m)
    E, inside = rng.normal(size=(n // 2, n)), rng.dirichlet(np.ones(n))
    c, signs = rng.uniform(0.1, 1, n), rng.choice([-1.0, 1.0], m)
    F = rng.normal(size=(n // 2, n))
    C, D = (M + M.T for M in rng.normal(size=(2, k, k)))
    x, t, square = cp.Variable(n, name="x"), cp.Variable(name="t"), (k, k)
    S, M = cp.Variable(square, PSD=True, name="S"), cp.Variable(square, name="M")
    p, z = cp.Variable(n, nonneg=True, name="p"), cp.Variable(n, bounds=[-0.1, 0.1], name="z")
    r, on_plane, margins = A @ x - b, E @ x == E @ inside, cp.multiply(signs, A @ x)
    return {
        "standard LP": minimize(c @ x, on_plane, x >= 0),
        "inequality LP": minimize(-A.sum(axis=0) @ x, A @ x <= abs(b)),
        "degenerate LP": maximize(A[0] @ x, A @ x <= abs(b), 2 * A[:2] @ x <= 2 * abs(b[:2])),
        "singular QP": minimize(cp.quad_form(x, cp.psd_wrap(F.T @ F)) + c @ x, on_plane, x >= 0),
        "QCQP": minimize(cp.sum_squares(r), cp.quad_form(x, cp.psd_wrap(F.T @ F)) <= 0.01),
        "inactive ball": minimize(cp.sum_squares(r), cp.sum_squares(x) <= 100),
        "least norm": minimize(cp.norm(x), on_plane),
        "basis pursuit": minimize(cp.norm1(x), on_plane),
        "3-norm": minimize(cp.norm(r, 3)),
        "least deviations": minimize(cp.norm1(r)),
        "Chebyshev": minimize(cp.norm_inf(r)),
        "exact fit": minimize(cp.norm(A @ x - A @ inside)),
        "exact squares": minimize(cp.sum_squares(A @ x - A @ inside), x >= 0),
        "origin": minimize(cp.sum_squares(A @ x), x >= 0),
        "lasso": minimize(cp.sum_squares(r) + np.sqrt(m) * cp.norm1(x)),
        "group lasso": minimize(cp.sum_squares(r) + n * (cp.norm(x[:2]) + cp.norm(x[2:]))),
        "total variation": minimize(cp.sum_squares(x - b[:n]) + cp.tv(x)),
        "hinge": minimize(cp.sum(cp.pos(1 - margins)) + cp.norm1(x)),
        "logistic": minimize(cp.sum(cp.logistic(-margins)) + cp.norm1(x) / 2),
        "Huber": minimize(cp.sum(cp.huber(r, 0.3))),
        "log-sum-exp": minimize(cp.log_sum_exp(r), cp.abs(x) <= 1),
        "entropy": maximize(cp.sum(cp.entr(x)), on_plane, cp.sum(x) == 1),
        "water filling": maximize(cp.sum(cp.log(3 * c + x)), x >= 0, cp.sum(x) == 1),
        "nonneg": minimize(cp.sum_squares(A @ p - b)),
        "bounds": minimize(cp.norm(A @ z - b)),
        "feasibility": minimize(0, on_plane, x >= 0),
        "SOCP": minimize(c @ x, cp.SOC(2 * np.linalg.norm(b) + x[0] / 9, r), cp.norm(x) <= 3),
        "exponential cone": minimize(cp.sum(p) - c @ x, cp.ExpCone(x, np.ones(n), p), on_plane),
        "power cone": maximize(t, cp.PowCone3D(x[0], x[1], t, 0.3), c @ x <= 1, x >= 0),
        "max cut": minimize(cp.trace(C @ S), cp.diag(S) == 1),
        "matrix inequality": minimize(t, t * np.eye(k) - C - x[0] * D >> 0, cp.abs(x[0]) <= 1),
        "nuclear norm": minimize(cp.sum_squares(M - C) + 3 * cp.normNuc(M)),
        "log det": maximize(cp.log_det(S) - cp.trace((C @ C + np.eye(k)) @ S)),
        "geometric mean": maximize(cp.geo_mean(x[:3]), c @ x <= 1, x >= 0),
        "square roots": maximize(c @ cp.sqrt(x), cp.sum(x) <= 1),
        "divergence": minimize(cp.sum(cp.kl_div(x, c)), on_plane),
        "largest three": minimize(cp.sum_largest(r, 3) + cp.sum(cp.inv_pos(x + 2)), x <= 2),
    }


def build_composition(seed):
    """A random DCP problem that is strictly feasible at 0 and has a coercive objective."""
    rng = np.random.default_rng(seed)
    x = cp.Variable(4, name="x")

    def build_affine():
        return rng.normal(size=(3, 4)) / 2 @ x + rng.normal(size=3) / 2

    def build_convex(depth):
        if depth == 0:
            shapes = [cp.abs, cp.square, cp.exp, cp.logistic, cp.huber, cp.pos, lambda z: z]
            shapes += [lambda z: -cp.log(z + 3), lambda z: -cp.sqrt(z + 3), lambda z: z**4]
            return shapes[rng.integers(len(shapes))](build_affine())
        inner = build_convex(depth - 1)
        return [
            lambda: cp.maximum(inner, build_affine()),
            lambda: cp.square(cp.pos(inner)),
            lambda: cp.logistic(inner),
            lambda: inner + cp.norm(build_affine(), [1, 2, "inf"][rng.integers(3)]),
            lambda: 0.5 * inner + build_convex(0),
        ][rng.integers(5)]()

    def build_scalar():
        return [cp.sum, cp.max, cp.log_sum_exp][rng.integers(3)](build_convex(rng.integers(3)))

    objective, bounded = (
        build_scalar() + cp.norm1(x) / 5 + cp.sum_squares(x) / 9,
        [build_scalar(), build_scalar()],
    )
    x.value = np.zeros(4)
    constraints = [f <= f.value + rng.uniform(0.05, 1) for f in bounded[: rng.integers(3)]]
    return minimize(objective, *constraints, *[rng.normal(size=4) @ x == 0][: rng.integers(2)])


def rescale_problem(problem, objective_factor=1.0, constraint_factor=1.0, variable_factor=1.0):
    """A solved problem in other units, with its point and multipliers in those units too."""
    copies, primal = {}, {}
    for x in problem.variables():
        kept = {name: x.attributes[name] for name in ("nonneg", "PSD") if x.attributes[name]}
        if x.attributes["bounds"] is not None:
            kept["bounds"] = [variable_factor * bound for bound in x.attributes["bounds"]]
        copy = cp.Variable(x.shape, name=x.name(), **kept)
        copies[id(x)], primal[copy] = copy / variable_factor, variable_factor * x.value
    constraints, multipliers = [], {}
    for constraint in problem.constraints:
        new = constraint.copy(
            [constraint_factor * arg.tree_copy(copies) for arg in constraint.args]
        )
        parts = [objective_factor / constraint_factor * y.value for y in constraint.dual_variables]
        constraints.append(new)
        multipliers[new] = parts if len(parts) > 1 else parts[0]
    new_objective = type(problem.objective)(
        objective_factor * problem.objective.expr.tree_copy(copies)
    )
    return cp.Problem(new_objective, constraints), primal, multipliers
