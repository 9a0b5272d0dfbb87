"""check_dual on correct and incorrect duals of the built-in formulations."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import convexsvm as cs


def compute_squared_norm(X, y, a):
    return cp.sum_squares(X.T @ cp.multiply(y, a))


def build_objective(X, y, a):
    return cp.sum(a) - compute_squared_norm(X, y, a) / 2


def build_quadratic_term(X, y, a):
    return -compute_squared_norm(X, y, a) / 2


def create_soft_dual(constraints=lambda a, y, C: [a >= 0, a <= C, y @ a == 0], g=build_objective):
    """A dual of (X, y, C or ν), from its constraints and its objective."""

    def make_dual(X, y, C):
        a = cp.Variable(len(y))
        return cp.Problem(cp.Maximize(g(X, y, a)), constraints(a, y, C))

    return make_dual


def create_hard_dual(constraints=lambda a, y: [a >= 0, y @ a == 0], g=build_objective):
    return lambda X, y: create_soft_dual(lambda a, y, _: constraints(a, y), g)(X, y, None)


def create_nu_dual(
    constraints=lambda a, y, nu: [a >= 0, a <= 1 / len(y), cp.sum(a) >= nu], g=build_quadratic_term
):
    return create_soft_dual(constraints, g)


def build_gram_objective(K, y, a):
    return cp.sum(a) - cp.quad_form(cp.multiply(y, a), cp.psd_wrap(K)) / 2


def create_rkhs_dual(constraints=lambda a, y, C: [a >= 0, a <= C], g=build_gram_objective):
    return lambda K, y, C: create_soft_dual(constraints, g)(K, y, C)


def build_minimisation(X, y, C):
    a = cp.Variable(len(y), nonneg=True)
    Q = np.outer(y, y) * (X @ X.T)
    return cp.Problem(cp.Minimize(cp.quad_form(a, Q) / 2 - cp.sum(a)), [a <= C, a @ y == 0])


def build_unsimplified_dual(X, y, C):
    a, lam, w = cp.Variable(len(y)), cp.Variable(len(y)), cp.Variable(X.shape[1])
    constraints = [w == X.T @ cp.multiply(y, a), a + lam == C, y @ a == 0, a >= 0, lam >= 0]
    return cp.Problem(cp.Maximize(cp.sum(a) - cp.norm(w) ** 2 / 2), constraints)


def build_signed_dual(X, y, C):
    c = cp.Variable(len(y), bounds=[np.minimum(C * y, 0), np.maximum(C * y, 0)])
    return cp.Problem(cp.Maximize(y @ c - cp.sum_squares(c @ X) / 2), [cp.sum(c) == 0])


def build_rescaled_dual(X, y, C):
    fraction = cp.Variable((len(y), 1), bounds=[0, 1])
    X *= y[:, None]  # modifying an argument must not affect the primal
    g = C * cp.sum(fraction) - C**2 * cp.sum_squares(X.T @ fraction) / 2
    return cp.Problem(cp.Maximize(g), [y @ fraction == 0])


def build_product_objective(X, y, a):
    return cp.sum(a) - 0.5 * a.T @ (np.outer(y, y) * (X @ X.T)) @ a


def build_double_sum(X, y, a):
    indices = range(len(y))
    return (
        sum(a)
        - sum(a[i] * a[j] * y[i] * y[j] * (X[i] @ X[j]) for i in indices for j in indices) / 2
    )


def build_svr_product_dual(X, y, C, epsilon):
    a = cp.Variable(len(y), bounds=[-C, C])
    g = y @ a - epsilon * cp.norm1(a) - (a @ X) @ (a @ X) / 2
    return cp.Problem(cp.Maximize(g), [cp.sum(a) == 0])


def build_cholesky_objective(X, y, a):
    L = np.linalg.cholesky(X @ X.T + 1e-8 * np.eye(len(y)))
    return build_objective(L, y, a)


def build_square_root_objective(K, y, a):
    eigenvalues, eigenvectors = np.linalg.eigh(K)
    F = eigenvectors * np.sqrt(eigenvalues.clip(0))
    return cp.sum(a) - cp.norm(F.T @ cp.multiply(y, a)) ** 2 / 2


def build_rbf_objective(X, y, a, gamma=None):
    gamma = gamma or 1 / (X.shape[1] * X.var())
    return build_gram_objective(np.exp(-gamma * cdist(X, X, "sqeuclidean")), y, a)


def build_box(a, y, C):
    return [a >= 0, a <= C]


def build_svr_dual(X, y, C, epsilon):
    c = cp.Variable(len(y))
    g = y @ c - epsilon * cp.norm1(c) - cp.sum_squares(X.T @ c) / 2
    return cp.Problem(cp.Maximize(g), [cp.abs(c) <= C, cp.sum(c) == 0])


def build_one_class_dual(K, nu):
    a = cp.Variable(len(K), bounds=[0, 1 / (nu * len(K))])
    return cp.Problem(cp.Minimize(cp.quad_form(a, cp.psd_wrap(K)) / 2), [cp.sum(a) == 1])


def build_ridge_dual(K, y, penalty):
    a = cp.Variable(len(y))
    Q = cp.psd_wrap(np.eye(len(y)) + K / penalty)
    return cp.Problem(cp.Maximize(y @ a - cp.quad_form(a, Q) / 4))


def build_nu_offset_constraints(a, y, nu):
    return [*build_box(a, y, 1 / len(y)), cp.sum(a) >= nu, y @ a == 0]


CORRECT = {
    "textbook": (cs.slack_svm, create_soft_dual(), {}),
    "hinge": (cs.hinge_svm, create_soft_dual(), {}),
    "minimised": (cs.slack_svm, build_minimisation, {}),
    "nothing eliminated": (cs.slack_svm, build_unsimplified_dual, {}),
    "signed": (cs.slack_svm, build_signed_dual, {}),
    "rescaled": (cs.slack_svm, build_rescaled_dual, {}),
    "cholesky": (cs.slack_svm, create_soft_dual(g=build_cholesky_objective), {}),
    "multiplied out": (cs.slack_svm, create_soft_dual(g=build_product_objective), {}),
    "arguments in another order": (cs.slack_svm, lambda y, C, X: create_soft_dual()(X, y, C), {}),
    "hard, double sum": (cs.hard_margin_svm, create_hard_dual(g=build_double_sum), {}),
    "svr, multiplied out": (cs.svr, build_svr_product_dual, {}),
    "derived": (cs.slack_svm, lambda X, y, C: cs.dual(cs.slack_svm(X, y, C)).problem, {}),
    "no offset": (cs.slack_svm, create_soft_dual(build_box), {"offset": False}),
    "hard": (cs.hard_margin_svm, create_hard_dual(), {}),
    "hard, cholesky": (cs.hard_margin_svm, create_hard_dual(g=build_cholesky_objective), {}),
    "hard, as a cone": (
        cs.hard_margin_svm,
        lambda K, y: create_hard_dual(lambda a, y: [a >= 0], build_square_root_objective)(K, y),
        {"kernel": "poly", "offset": False},
    ),
    "nu": (cs.nu_svm, create_nu_dual(), {}),
    "nu, equality": (
        cs.nu_svm,
        create_nu_dual(lambda a, y, v: [*build_box(a, y, 1 / len(y)), cp.sum(a) == v]),
        {},
    ),
    "nu, offset": (cs.nu_svm, create_nu_dual(build_nu_offset_constraints), {"offset": True}),
    "rkhs, given K": (cs.rkhs_svm, create_rkhs_dual(), {}),
    "rkhs, own K": (cs.rkhs_svm, create_soft_dual(build_box, build_rbf_objective), {}),
    "rkhs, gamma": (
        cs.rkhs_svm,
        create_soft_dual(build_box, lambda X, y, a: build_rbf_objective(X, y, a, 0.7)),
        {"kernel": cs.RBF(gamma=0.7)},
    ),
    "rkhs, precomputed": (
        cs.rkhs_svm,
        create_soft_dual(build_box, build_gram_objective),
        {"kernel": "precomputed"},
    ),
    "rkhs, linear": (cs.rkhs_svm, create_soft_dual(build_box), {"kernel": "linear"}),
    "svr": (cs.svr, build_svr_dual, {}),
    "one class": (cs.one_class_svm, build_one_class_dual, {}),
    "ridge": (cs.kernel_ridge, build_ridge_dual, {}),
}


@pytest.mark.parametrize(("formulation", "dual", "options"), CORRECT.values(), ids=CORRECT)
def test_correct_dual_is_accepted(formulation, dual, options):
    result = cs.check_dual(formulation, dual, **options)
    assert result.correct, result
    assert result.counterexample is None
    assert not result.hint


def build_objective_without_half(X, y, a):
    return cp.sum(a) - compute_squared_norm(X, y, a)


def build_objective_without_labels(X, y, a):
    return build_objective(X, abs(y), a)


def create_dual_with_bound(upper_bound):
    return create_soft_dual(lambda a, y, C: [*build_box(a, y, upper_bound(C, len(y))), y @ a == 0])


def create_nu_variant(upper_bound=lambda n: 1 / n, total=lambda s, nu: s >= nu):
    return create_nu_dual(
        lambda a, y, nu: [*build_box(a, y, upper_bound(len(y))), total(cp.sum(a), nu)]
    )


WRONG = {
    "no equality": (cs.slack_svm, create_soft_dual(build_box), "yᵀα = 0 is missing"),
    "equality ≥": (
        cs.slack_svm,
        create_soft_dual(lambda a, y, C: [*build_box(a, y, C), y @ a >= 0]),
        "yᵀα ≥ 0 in",
    ),
    "equality ≤": (
        cs.hinge_svm,
        create_soft_dual(lambda a, y, C: [*build_box(a, y, C), y @ a <= 0]),
        "yᵀα ≤ 0 in",
    ),
    "no upper bound": (
        cs.slack_svm,
        create_soft_dual(lambda a, y, C: [a >= 0, y @ a == 0]),
        "α ≤ C is missing",
    ),
    "no sign": (
        cs.slack_svm,
        create_soft_dual(lambda a, y, C: [a <= C, y @ a == 0]),
        "α ≥ 0 is missing",
    ),
    "no half": (cs.slack_svm, create_soft_dual(g=build_objective_without_half), "½ were lost"),
    "no labels": (cs.slack_svm, create_soft_dual(g=build_objective_without_labels), "yᵢyⱼ"),
    "C/n": (cs.slack_svm, create_dual_with_bound(lambda C, n: C / n), "C divided by n"),
    "1 for C": (cs.hinge_svm, create_dual_with_bound(lambda C, n: 1), "α ≤ C is 1"),
    "C, to 100": (cs.slack_svm, create_dual_with_bound(lambda C, n: min(C, 100)), "below the best"),
    "0.999 C": (
        cs.slack_svm,
        create_dual_with_bound(lambda C, n: 0.999 * C),
        "only slightly below",
    ),
    "two errors": (
        cs.slack_svm,
        create_soft_dual(build_box, build_objective_without_half),
        "two errors",
    ),
    "halved": (
        cs.slack_svm,
        create_soft_dual(g=lambda *args: build_objective(*args) / 2),
        "p* divided by 2",
    ),
    "the primal": (cs.slack_svm, cs.slack_svm, "primal?"),
    "hard, no equality": (
        cs.hard_margin_svm,
        create_hard_dual(lambda a, y: [a >= 0]),
        "yᵀα = 0 is missing",
    ),
    "hard, no sign": (
        cs.hard_margin_svm,
        create_hard_dual(lambda a, y: [y @ a == 0]),
        "α ≥ 0 is missing",
    ),
    "hard, no half": (
        cs.hard_margin_svm,
        create_hard_dual(g=build_objective_without_half),
        "½ were lost",
    ),
    "hard, large upper bound": (
        cs.hard_margin_svm,
        lambda X, y: create_soft_dual()(X, y, 1e6),
        "capped a variable",
    ),
    "nu, ≤": (cs.nu_svm, create_nu_variant(total=lambda s, nu: s <= nu), "1ᵀα ≤ ν in place"),
    "nu, halved": (cs.nu_svm, create_nu_variant(total=lambda s, nu: s >= nu / 2), "half of ν"),
    "nu, upper bound 1": (cs.nu_svm, create_nu_variant(upper_bound=lambda n: 1), "α ≤ 1/n is 1"),
    "nu, no sign": (
        cs.nu_svm,
        create_nu_dual(lambda a, y, v: [a <= 1 / len(y), cp.sum(a) >= v]),
        "α ≥ 0",
    ),
    "nu, linear term": (cs.nu_svm, create_nu_dual(g=build_objective), "extra term 1ᵀα"),
    "nu, equality": (cs.nu_svm, create_nu_dual(build_nu_offset_constraints), "no offset"),
    "rkhs, equality": (
        cs.rkhs_svm,
        create_rkhs_dual(lambda a, y, C: [*build_box(a, y, C), y @ a == 0]),
        "no offset",
    ),
    "rkhs, no sign": (cs.rkhs_svm, create_rkhs_dual(lambda a, y, C: [a <= C]), "α ≥ 0 is missing"),
    "rkhs, no upper bound": (
        cs.rkhs_svm,
        create_rkhs_dual(lambda a, y, C: [a >= 0]),
        "α ≤ C is missing",
    ),
    "rkhs, no labels": (
        cs.rkhs_svm,
        create_rkhs_dual(g=lambda K, y, a: build_gram_objective(K, abs(y), a)),
        "yᵢyⱼ",
    ),
    "rkhs, other gamma": (
        cs.rkhs_svm,
        create_soft_dual(build_box, lambda X, y, a: build_rbf_objective(X, y, a, 1.0)),
        "name your first argument K",
    ),
    "rkhs, no kernel": (cs.rkhs_svm, create_soft_dual(build_box), "xᵢᵀxⱼ"),
}


@pytest.mark.parametrize(("formulation", "dual", "hint"), WRONG.values(), ids=WRONG)
def test_hint_names_the_error_and_counterexample_reproduces(formulation, dual, hint):
    result = cs.check_dual(formulation, dual)
    assert not result.correct
    assert hint in result.hint

    example = result.counterexample
    first, *rest = example.arguments.values()
    assert len(first) <= 7
    options = {"kernel": "precomputed"} if "K" in example.arguments else {}
    optimum = formulation(first, *rest, **options).solve(solver="CLARABEL")
    problem = dual(first, *rest)
    value = problem.solve(solver="CLARABEL") * (1 if problem.objective.NAME == "maximize" else -1)
    assert (example.optimum, example.value) == pytest.approx((optimum, value), rel=1e-5, abs=1e-7)
    assert value != pytest.approx(optimum, rel=1e-4)


UNSOLVABLE = {
    "exception": (create_soft_dual(g=lambda X, y, a: 1 / 0), "ZeroDivisionError at `"),
    "no return": (lambda X, y, C: None, "returned nothing"),
    "a number": (lambda X, y, C: create_soft_dual()(X, y, C).solve(), "type float"),
    "convex": (
        create_soft_dual(g=lambda X, y, a: cp.sum(a) + compute_squared_norm(X, y, a)),
        "wrong curvature",
    ),
    "cubic": (
        create_soft_dual(g=lambda X, y, a: -a[0] * a[0] * a[1]),
        "verify that your objective is concave",
    ),
    "saddle": (
        create_soft_dual(g=lambda X, y, a: a[0] * a[1]),
        "verify that your objective is concave",
    ),
    "convex product": (
        create_soft_dual(g=lambda X, y, a: -build_product_objective(X, y, a)),
        "wrong curvature",
    ),
    "constraint": (create_soft_dual(lambda a, y, C: [cp.abs(a) >= C]), "your constraint"),
    "unset": (create_soft_dual(lambda a, y, C: [a <= cp.Parameter()]), "could not solve"),
}


@pytest.mark.parametrize(("dual", "hint"), UNSOLVABLE.values(), ids=UNSOLVABLE)
def test_unsolvable_dual_fails_with_the_reason(dual, hint):
    result = cs.check_dual(cs.slack_svm, dual)
    assert not result
    assert hint in result.hint
    assert "C = " in repr(result)


def test_error_is_named_in_a_product_of_variables():
    build_objective_without_half = create_soft_dual(
        g=lambda X, y, a: 2 * build_product_objective(X, y, a) - cp.sum(a)
    )
    assert "the ½ were lost" in cs.check_dual(cs.slack_svm, build_objective_without_half).hint


def test_ellipsis_is_reported_as_unanswered():
    result = cs.check_dual(cs.nu_svm, lambda X, y, nu: ...)
    assert not result.correct
    assert "Not answered" in result.hint


@pytest.mark.parametrize(
    ("formulation", "dual", "options", "message"),
    [
        (cs.slack_svm([[0], [1]], [0, 1]), create_soft_dual(), {}, "got an object of type SVM"),
        (cs.slack_svm, cp.Problem(cp.Maximize(0)), {}, "must be a function"),
        (cs.slack_svm, create_hard_dual(), {}, r"must take \(X, y, C\)"),
        (cs.hard_margin_svm, create_soft_dual(), {}, r"must take \(X, y\)"),
        (cs.one_class_svm, build_one_class_dual, {"offset": True}, "argument .offset."),
    ],
)
def test_invalid_call_raises(formulation, dual, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.check_dual(formulation, dual, **options)


@pytest.mark.parametrize(
    "build",
    [
        lambda optimum, a: cp.Problem(cp.Maximize(optimum)),
        lambda optimum, a: cp.Problem(cp.Maximize(optimum - cp.sum_squares(a)), [a >= 0]),
        lambda optimum, a: cp.Problem(cp.Minimize(a[0]), [a[0] >= -optimum]),
        lambda optimum, a: cp.Problem(cp.Maximize(a[0]), [a <= optimum + np.arange(a.size)]),
        lambda optimum, a: cp.Problem(cp.Maximize(cp.sum(a)), [a <= optimum / a.size]),
        lambda optimum, a: cp.Problem(cp.Maximize(2 * optimum**0.5 * a[0] - a[0] ** 2)),
    ],
)
def test_hard_coded_optimum_is_rejected(build):
    def make_dual(X, y, C):
        return build(cs.hinge_svm(X, y, C).solve(), cp.Variable(len(y)))

    result = cs.check_dual(cs.hinge_svm, make_dual)
    assert not result
    assert "optimal value as a constant" in result.hint


def test_dual_restricted_to_optimal_alpha_is_rejected():
    def make_dual(X, y, C):
        svm, a = cs.slack_svm(X, y, C), cp.Variable(len(y))
        svm.solve()
        return cp.Problem(cp.Maximize(build_objective(X, y, a)), [a == svm.multipliers["alpha"]])

    assert "as a constant" in cs.check_dual(cs.slack_svm, make_dual).hint


@pytest.mark.parametrize(("factor", "symptom"), [(-1, "has the wrong sign"), (0, "is missing")])
def test_errors_with_equal_values_are_distinguished(factor, symptom):
    """Both of these duals, and the one with α ≤ 0, have the value 0 on every instance."""
    dual = create_hard_dual(g=lambda X, y, a: factor * cp.sum(a) + build_quadratic_term(X, y, a))
    hint = cs.check_dual(cs.hard_margin_svm, dual).hint
    assert hint.startswith(f"It seems that the linear term 1ᵀα {symptom}. ")


def test_counterexample_is_on_the_side_that_the_hint_names():
    """The first instances, with C < 1, give too small a value, and the later ones too large."""
    result = cs.check_dual(cs.slack_svm, create_dual_with_bound(lambda C, n: C**1.5))
    assert "can be above p*" in result.hint
    assert result.counterexample.value > result.counterexample.optimum


def test_broadcast_of_column_against_vector_is_named():
    def make_dual(X, y, C):
        a = cp.Variable((len(y), 1))
        return cp.Problem(cp.Maximize(build_objective(X, y, a)), [a >= 0, a <= C, y @ a == 0])

    assert "shape (n,) with one of shape (n, 1)" in cs.check_dual(cs.slack_svm, make_dual).hint


@cs.define_formulation()
def l1_svm(data, f, C=1.0, margin=2.0):
    xi = cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(cp.norm1(f.coefficients) + C * data.sum(xi))
    return objective, {"alpha": cp.multiply(data.y, f.values) >= margin - xi, "lambda": xi >= 0}


@pytest.mark.parametrize(
    ("order", "hint"), [("inf", ""), (1, "It seems that you have the ℓ₁ norm")]
)
def test_user_defined_formulation(order, hint):
    def make_dual(X, y, C, margin):
        a = cp.Variable(len(y), bounds=[0, C])
        constraints = [cp.norm(X.T @ cp.multiply(y, a), order) <= 1, y @ a == 0]
        return cp.Problem(cp.Maximize(margin * cp.sum(a)), constraints)

    result = cs.check_dual(l1_svm, make_dual)
    assert result.correct == (not hint)
    assert result.hint.startswith(hint)
