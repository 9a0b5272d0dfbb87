"""Problems whose displays, derivation steps and recovered solutions are tested."""

import cvxpy as cp
import numpy as np
from duality.textbook import TEXTBOOK

import convexsvm as cs

y = np.resize([1.0, -1.0], 12)
X = np.random.default_rng(0).normal(size=(12, 2)) + 2.5 * y[:, None]
FORMULATIONS = [
    cs.hard_margin_svm,
    cs.hinge_svm,
    cs.slack_svm,
    cs.nu_svm,
    cs.rkhs_svm,
    cs.squared_hinge_svm,
    cs.svr,
    cs.kernel_ridge,
]


def build_entrywise_lp():
    x = cp.Variable(3, name="x")
    constraints = [
        2 * x[0] + 3 * x[1] + x[2] <= 5,
        4 * x[0] + x[1] + 2 * x[2] <= 11,
        3 * x[0] + 4 * x[1] + 2 * x[2] <= 8,
        x >= 0,
    ]
    return cp.Problem(cp.Maximize(5 * x[0] + 4 * x[1] + 3 * x[2]), constraints)


def build_entrywise_qp():
    x = cp.Variable(2, name="x")
    objective = cp.Minimize((x[0] - 1) ** 2 + 3 * (2 - x[1]) ** 2)
    return cp.Problem(objective, [x[0] + 2 * x[1] <= 1, x[0] >= 0.5])


def build_projection():
    x, c = cp.Variable(4, name="x"), cp.Constant([0.9, -0.3, 0.7, 0.1], name="c")
    return cp.Problem(cp.Minimize(cp.sum_squares(c - x)), [cp.sum(x) == 1, x >= 0])


def build_bounded_lp():
    """The multipliers of the dual constraints are distances from these bounds, not x and z."""
    x, z = cp.Variable(name="x"), cp.Variable(name="z", bounds=[None, 7])
    return cp.Problem(cp.Minimize(3 * x - z), [2 * x >= 3, x + z <= 4, x - z >= 1])


def build_diet_lp():
    names = ["oatmeal", "chicken", "eggs", "whole_milk", "cherry_pie"]
    foods = [cp.Variable(name=name, nonneg=True) for name in names]
    prices, *contents = np.random.default_rng(1).uniform(1, 30, (3, len(foods))).round(2)

    def sum_products(weights):
        return sum(weight * food for weight, food in zip(weights, foods, strict=True))

    requirements = [sum_products(content) >= 100 for content in contents]
    return cp.Problem(cp.Minimize(sum_products(prices)), requirements)


def build_loop_svm():
    w, b, xi = cp.Variable(2, name="w"), cp.Variable(name="b"), cp.Variable(12, name="xi")
    constraints = [y[i] * (w @ X[i] + b) >= 1 - xi[i] for i in range(12)]
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + 2 * cp.sum(xi)), [*constraints, xi >= 0])


def build_scalar_qcqp():
    x = cp.Variable(name="x")
    return cp.Problem(cp.Minimize(x**2 + 1), [x**2 - 6 * x + 8 <= 0])


def build_trust_region():
    """Not convex: a linear variable t, and a quadratic one written partly by entry."""
    x, t = cp.Variable(2, name="x"), cp.Variable(name="t")
    objective = cp.quad_form(x, np.diag([-3.0, 1.0])) + 2 * x[0] + t
    return cp.Problem(cp.Minimize(objective), [cp.sum_squares(x) <= 1, t >= 1 + x[1]])


def build_cone_form():
    x = cp.Variable(3, name="x")
    return cp.Problem(cp.Minimize(cp.sum(cp.xexp(cp.pos(x)))), [np.array([1.0, 2, 3]) @ x >= 1])


BUILDERS = [
    build_entrywise_lp,
    build_entrywise_qp,
    build_projection,
    build_bounded_lp,
    build_diet_lp,
    build_loop_svm,
    build_scalar_qcqp,
    build_cone_form,
    build_trust_region,
]
CATALOGUE = {
    **{formulation.__name__: formulation(X, y) for formulation in FORMULATIONS},
    **{build.__name__.removeprefix("build_"): build() for build in BUILDERS},
    **{name: case.primal for name, case in TEXTBOOK.items()},
}


def create_certificates():
    """Return certificates of each verdict, by name."""
    x = cp.Variable(name="x")
    problems = {
        "svm": cs.svr(X, y),
        "loop": build_loop_svm(),
        "cone-form": build_cone_form(),
        "infeasible": cp.Problem(cp.Minimize(x), [x >= 1, x <= 0]),
        "unbounded": cp.Problem(cp.Minimize(x), [x <= 0]),
    }
    certificates = {}
    for name, problem in problems.items():
        problem.solve(solver="CLARABEL")
        certificates[name] = cs.certify(problem)
    certificates["failed"] = cs.certify(problems["loop"], primal={"w": [0.0, 0.0]})
    return certificates
