"""User-defined formulations, against the same problems written directly in cvxpy."""

import ast
import copy
import inspect
import pickle
import tracemalloc
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from svm_datasets import make_blobs

import convexsvm as cs
from convexsvm.svm import formulations
from convexsvm.svm.roles import find_cost_exponents, find_nu_name

X, y = make_blobs(40, 3, separation=0.8)
TARGETS = X @ [1.0, -2.0, 0.5] + np.sin(3 * X[:, 0]) + 4
WEIGHTS = np.resize([0.5, 2.0, 1.0], len(y))


def build_soft_margin(data, f, penalty, costs, margin=1):
    xi = cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(penalty + data.sum(cp.multiply(costs, xi)))
    return objective, {"alpha": cp.multiply(data.y, f.values) >= margin - xi, "lambda": xi >= 0}


@cs.define_formulation(task="classification", kernel="linear", offset=True)
def l1_svm(data, f, C=1.0):
    return build_soft_margin(data, f, cp.norm1(f.coefficients), C)


@cs.define_formulation()
def least_squares_svm(data, f, C=1.0):
    error = cp.Variable(data.sample_count, name="e")
    objective = cp.Minimize(0.5 * f.squared_norm + C / 2 * data.sum(cp.square(error)))
    return objective, {"alpha": cp.multiply(data.y, f.values) == 1 - error}


@cs.define_formulation()
def logistic_regression(data, f, C=1.0):
    loss = data.sum(cp.logistic(-cp.multiply(data.y, f.values)))
    return cp.Minimize(0.5 * f.squared_norm + C * loss), {}


@cs.define_formulation()
def nonnegative_svm(data, f, C=1.0):
    objective, constraints = build_soft_margin(data, f, 0.5 * f.squared_norm, C)
    return objective, constraints | {"mu": f.coefficients >= 0}


@cs.define_formulation()
def wide_margin_svm(data, f, C=1.0, margin=2.0):
    return build_soft_margin(data, f, 0.5 * f.squared_norm, C, margin)


@cs.define_formulation()
def cost_sensitive_svm(data, f, C=1.0, C_negative=0.25):
    costs = C * (data.y.value > 0) + C_negative * (data.y.value < 0)
    return build_soft_margin(data, f, 0.5 * f.squared_norm, costs)


@cs.define_formulation()
def rescaled_svm(data, f, C=1.0):
    xi = cp.Variable(data.sample_count, nonneg=True)
    objective = cp.Minimize(3 * f.squared_norm / C + data.sum(xi) / data.total_weight + 7)
    return objective, {"margin": 2 * cp.multiply(data.y, f.values) + 5 * xi >= 3}


@cs.define_formulation()
def penalised_offset_svm(data, f, C=1.0):
    return build_soft_margin(data, f, 0.5 * f.squared_norm + cp.square(f.offset), C)


@cs.define_formulation()
def shifted_slack_svm(data, f, C=1.0):
    xi = cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(0.5 * f.squared_norm + C * data.sum(cp.square(xi - 0.3)))
    return objective, {"alpha": cp.multiply(data.y, f.values) >= 1 - xi}


@cs.define_formulation()
def mean_margin_svm(data, f, C=1.0):
    mean_margin = data.sum(cp.multiply(data.y, f.values)) / data.total_weight
    return build_soft_margin(data, f, 0.5 * f.squared_norm - mean_margin, C)


@cs.define_formulation()
def free_rho_svm(data, f, C=1.0):
    rho = cp.Variable(name="rho")
    return build_soft_margin(data, f, 0.5 * f.squared_norm - 13 * rho, C, rho)


@cs.define_formulation()
def scaled_nu_svm(data, f, C=1.0):
    rho = cp.Variable(name="rho")
    objective, constraints = build_soft_margin(data, f, f.squared_norm - 24 * rho, C, 2 * rho)
    return objective, constraints | {"gamma": rho >= 0}


@cs.define_formulation(task="regression")
def huber_regression(data, f, C=1.0):
    return cp.Minimize(0.5 * f.squared_norm + C * data.sum(cp.huber(data.y - f.values, 0.3))), {}


@cs.define_formulation(task="regression")
def median_regression(data, f, C=1.0):
    return cp.Minimize(f.squared_norm + C * data.sum(cp.abs(data.y - f.values))), {}


@cs.define_formulation(task="regression")
def quantile_regression(data, f, C=1.0):
    error = data.y - f.values
    return cp.Minimize(f.squared_norm + C * data.sum(cp.maximum(0.8 * error, -0.2 * error))), {}


@cs.define_formulation(task="regression")
def relative_tube_regression(data, f, C=1.0):
    xi, eta = cp.Variable(data.sample_count), cp.Variable(data.sample_count)
    constraints = {"low": f.values >= 0.9 * data.y - xi, "high": f.values <= 1.1 * data.y + eta}
    objective = cp.Minimize(0.5 * f.squared_norm + C * data.sum(xi + eta))
    return objective, constraints | {"xi_sign": xi >= 0, "eta_sign": eta >= 0}


# Each formulation's solver, and its objective at C = 1 from w, N = ‖w‖², f, b and the weights s.
CASES = {
    l1_svm: ("cvxpy", lambda w, N, f, b, s: cp.norm1(w) + s @ cp.pos(1 - cp.multiply(y, f))),
    least_squares_svm: ("NATIVE", lambda w, N, f, b, s: N / 2 + s @ cp.square(y - f) / 2),
    logistic_regression: (
        "cvxpy",
        lambda w, N, f, b, s: N / 2 + s @ cp.logistic(-cp.multiply(y, f)),
    ),
    wide_margin_svm: ("NATIVE", lambda w, N, f, b, s: N / 2 + s @ cp.pos(2 - cp.multiply(y, f))),
    cost_sensitive_svm: (
        "NATIVE",
        lambda w, N, f, b, s: (
            N / 2 + (s * np.where(y > 0, 1, 0.25)) @ cp.pos(1 - cp.multiply(y, f))
        ),
    ),
    rescaled_svm: (
        "NATIVE",
        lambda w, N, f, b, s: 3 * N + s @ cp.pos(3 - 2 * cp.multiply(y, f)) / (5 * s.sum()) + 7,
    ),
    penalised_offset_svm: (
        "cvxpy",
        lambda w, N, f, b, s: N / 2 + b**2 + s @ cp.pos(1 - cp.multiply(y, f)),
    ),
    shifted_slack_svm: (
        "cvxpy",
        lambda w, N, f, b, s: N / 2 + s @ cp.square(cp.pos(0.7 - cp.multiply(y, f))),
    ),
    mean_margin_svm: (
        "cvxpy",
        lambda w, N, f, b, s: N / 2 - (s * y) @ f / s.sum() + s @ cp.pos(1 - cp.multiply(y, f)),
    ),
    free_rho_svm: (
        "cvxpy",
        lambda w, N, f, b, s: N / 2 - 13 * (r := cp.Variable()) + s @ cp.pos(r - cp.multiply(y, f)),
    ),
    scaled_nu_svm: (
        "NATIVE",
        lambda w, N, f, b, s: (
            N - 12 * (r := cp.Variable(nonneg=True)) + s @ cp.pos(r - cp.multiply(y, f))
        ),
    ),
    huber_regression: ("NATIVE", lambda w, N, f, b, s: N / 2 + s @ cp.huber(TARGETS - f, 0.3)),
    median_regression: ("NATIVE", lambda w, N, f, b, s: N + s @ cp.abs(TARGETS - f)),
    quantile_regression: (
        "cvxpy",
        lambda w, N, f, b, s: N + s @ (0.5 * cp.abs(TARGETS - f) + 0.3 * (TARGETS - f)),
    ),
    relative_tube_regression: (
        "NATIVE",
        lambda w, N, f, b, s: N / 2 + s @ (cp.pos(0.9 * TARGETS - f) + cp.pos(f - 1.1 * TARGETS)),
    ),
}


def get_targets(constructor):
    return TARGETS if constructor.formulation.task == "regression" else y


def solve_svm(constructor, features=X, **options):
    svm = constructor(features, get_targets(constructor), **options)
    svm.solve()
    return svm


@pytest.mark.parametrize(
    ("kernel", "weights"),
    [("linear", None), ("linear", WEIGHTS), ("rbf", None)],
    ids=["linear", "weighted", "rbf"],
)
@pytest.mark.parametrize("constructor", CASES, ids=lambda each: each.__name__)
def test_optimum_matches_direct_cvxpy_problem(constructor, kernel, weights):
    features = X + 3  # far enough from the origin to be centred
    svm = solve_svm(constructor, features, kernel=kernel, sample_weight=weights)

    matrix = features if kernel == "linear" else svm.kernel(features, features)
    w, b = cp.Variable(matrix.shape[1]), cp.Variable()
    norm = cp.sum_squares(w) if kernel == "linear" else cp.quad_form(w, cp.psd_wrap(matrix))
    solver, build_objective = CASES[constructor]
    s = np.ones(len(y)) if weights is None else weights
    objective = build_objective(w, norm, matrix @ w + b, b, s)
    expected = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")

    assert svm.value == pytest.approx(expected, rel=1e-6)
    assert (svm.solver_stats.solver_name == "NATIVE") == (solver == "NATIVE")
    assert svm.status == cs.certify(svm).verdict == "optimal"
    assert svm.objective.value == pytest.approx(expected, rel=1e-6)
    values = matrix @ svm.primal["w" if kernel == "linear" else "beta"] + svm.primal["b"]
    np.testing.assert_allclose(svm.decision_function(features), values, atol=1e-9)
    assert "DUAL" in str(svm) and isinstance(svm.findings, list)
    assert cs.certify(svm, {"b": svm.primal["b"] + 1}).verdict == "not certified"


@pytest.mark.parametrize("constructor", [least_squares_svm, rescaled_svm, scaled_nu_svm, l1_svm])
def test_multipliers_match_clarabel(constructor):
    svm, reference = solve_svm(constructor), constructor(X, y)
    reference.solve(
        "CLARABEL", ignore_dpp=True, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12
    )
    for constraint in reference.constraints:
        actual = svm.multipliers[constraint.label]
        np.testing.assert_allclose(actual, constraint.dual_value, atol=1e-5)


def test_sign_constraint_on_w_has_support_sets():
    svm = solve_svm(nonnegative_svm, X * [1, -1, 1])
    assert svm.primal["w"][1] == pytest.approx(0, abs=1e-7) and svm.multipliers["mu"][1] > 1
    expected = cs.slack_svm(X[:, [0, 2]], y)
    assert svm.value == pytest.approx(expected.solve(), rel=1e-7)
    for kind in ("margin", "bound", "outside"):
        assert np.array_equal(getattr(svm.support, kind), getattr(expected.support, kind))
    assert (svm.predict(X * [1, -1, 1]) == expected.predict(X[:, [0, 2]])).all()


@pytest.mark.parametrize(
    ("constructor", "level", "level_symbol", "bound_symbol"),
    [
        (cs.slack_svm, 1, "", "C"),
        (cs.hinge_svm, 1, "", "C"),
        (cs.svr, 0.1, "ε", "C"),
        (wide_margin_svm, 2, "margin", "C"),
        (l1_svm, 1, "", "C"),
    ],
)
def test_margin_is_read_from_primal(constructor, level, level_symbol, bound_symbol):
    svm = solve_svm(constructor)
    margin = svm.margin
    assert margin.levels == pytest.approx(np.full(len(y), level))
    assert (margin.level_symbol, margin.bound_symbol) == (level_symbol, bound_symbol)
    assert margin.distances[svm.support.margin] == pytest.approx(0, abs=1e-6)
    assert (margin.distances[svm.support.bound] < 0).all() and len(svm.support.bound)
    assert margin.alpha[svm.support.bound] == pytest.approx(1, abs=1e-6)


def test_per_class_costs_bound_alpha_by_class():
    svm = solve_svm(cost_sensitive_svm, C=2.0, C_negative=0.5)
    assert np.array_equal(svm.alpha_bounds, np.where(y > 0, 2.0, 0.5))


def test_hard_margin_of_two_scales_solution():
    @cs.define_formulation()
    def hard_svm(data, f):
        return cp.Minimize(f.squared_norm), {"alpha": cp.multiply(data.y, f.values) >= 2}

    separable = make_blobs(separation=5)
    svm = hard_svm(*separable)
    assert svm.solve() == pytest.approx(8 * cs.hard_margin_svm(*separable).solve(), rel=1e-12)
    assert svm.status == "optimal" and svm.history[-1] == pytest.approx((svm.value,) * 2)
    overlapping = hard_svm(X, y)
    assert overlapping.solve() == np.inf and cs.certify(overlapping).verdict == "infeasible"


def test_one_class_threshold_is_read_from_primal():
    @cs.define_formulation(task="one-class", kernel="rbf")
    def novelty_svm(data, f, C=1.0):
        t, xi = cp.Variable(name="t"), cp.Variable(data.sample_count)
        objective = cp.Minimize(0.5 * f.squared_norm + 2 * t + C * data.sum(xi))
        return objective, {"alpha": f.values + 2 * t >= -xi, "lambda": xi >= 0}

    actual, expected = novelty_svm(X, C=1 / (0.33 * len(X))), cs.one_class_svm(X, 0.33)
    assert actual.solve() == pytest.approx(expected.solve(), rel=1e-12)
    np.testing.assert_allclose(
        actual.decision_function(X), expected.decision_function(X), atol=1e-12
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("support", "no margin constraint"),
        ("margin", "no margin constraint"),
        ("alpha_bounds", "no margin constraint"),
        ("offset_range", "not a box QP"),
        ("history", "not a box QP"),
        ("nu_range", "no range of nu"),
    ],
)
def test_inapplicable_attribute_raises_with_reason(name, message):
    with pytest.raises(cs.ConvexSVMError, match=message):
        getattr(solve_svm(logistic_regression), name)


def test_native_solver_rejects_other_duals_with_reason():
    with pytest.raises(cs.UnsupportedError, match=r"not a box QP.*penalty"):
        l1_svm(X, y).solve(solver="NATIVE")


def test_infeasible_and_unbounded_formulations_have_no_point():
    @cs.define_formulation()
    def hard_l1_svm(data, f):
        return cp.Minimize(cp.norm1(f.coefficients)), {"alpha": cp.multiply(data.y, f.values) >= 1}

    for svm, status in ((hard_l1_svm(X, y), "infeasible"), (free_rho_svm(X, y, 0.01), "unbounded")):
        assert np.isinf(svm.solve()) and svm.status == cs.certify(svm).verdict == status
        assert status in svm.findings[0]
        with pytest.raises(cs.NotSolvedError, match=status):
            svm.predict(X)


@pytest.mark.parametrize("constructor", [l1_svm, wide_margin_svm, logistic_regression])
def test_sweep_covers_own_hyperparameters(constructor):
    frame = cs.sweep(constructor(X, y), C=[1, 0.2], cv=2)
    assert list(frame.verdict) == ["optimal"] * 2 and frame.score.min() > 0.5
    expected = [solve_svm(constructor, C=C).value for C in (1, 0.2)]
    assert list(frame.primal_value) == pytest.approx(expected, rel=1e-6)
    assert frame.margin.isna().all() == (constructor is logistic_regression)


def test_sweep_accepts_hyperparameter_named_alpha():
    @cs.define_formulation(task="regression")
    def ridge(data, f, alpha=1.0):
        return cp.Minimize(cp.sum_squares(data.y - f.values) + alpha * f.squared_norm), {}

    frame = cs.sweep(ridge(X, TARGETS), alpha=[0.0, 2.0])
    residual = np.linalg.lstsq(np.c_[X, np.ones(len(X))], TARGETS)[1].item()
    assert list(frame.alpha) == [0, 2] and frame.primal_value[0] == pytest.approx(residual)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda svm: pickle.loads(pickle.dumps(svm))])
@pytest.mark.parametrize("constructor", [l1_svm, rescaled_svm])
def test_solved_formulation_can_be_copied(constructor, clone):
    svm = solve_svm(constructor)
    duplicate = clone(svm)
    assert np.array_equal(duplicate.support.margin, svm.support.margin)
    assert cs.certify(duplicate).verdict == "optimal"
    assert cs.sweep(duplicate, C=[1]).primal_value[0] == pytest.approx(svm.value)


def build_mixed_loss(data, f):
    xi, eta = cp.Variable(data.sample_count), cp.Variable(data.sample_count, nonneg=True)
    objective = cp.Minimize(0.5 * f.squared_norm + cp.sum(cp.square(xi)) + cp.sum(eta))
    return objective, {"low": data.y - f.values <= 0.1 + xi, "high": f.values - data.y <= 0.1 + eta}


def build_negative_slack(data, f):
    xi = cp.Variable(data.sample_count)
    return cp.Minimize(f.squared_norm + cp.sum_squares(xi)), {"alpha": f.values >= data.y + xi}


def build_masked_slack(data, f):
    xi, mask = cp.Variable(data.sample_count), np.resize([0.0, 1.0], data.sample_count)
    constraints = {"alpha": cp.multiply(mask, data.y - f.values - xi) <= 0, "lambda": xi >= 0}
    return cp.Minimize(f.squared_norm + cp.sum(xi)), constraints


def build_one_sided_margin(data, f):
    return cp.Minimize(f.squared_norm), {"alpha": f.values >= 1}


@pytest.mark.parametrize(
    ("builder", "reason"),
    [
        (build_mixed_loss, "only some of the losses are quadratic"),
        (build_negative_slack, "does not relax its constraint"),
        (build_masked_slack, "does not relax its constraint"),
        (build_one_sided_margin, "b alone satisfies the hard margin"),
    ],
)
def test_dual_outside_engine_preconditions_goes_to_cvxpy(builder, reason):
    constructor = cs.define_formulation(task="regression")(builder)
    svm = solve_svm(constructor)
    expected = constructor(X, TARGETS).solve("CLARABEL")
    assert svm.value == pytest.approx(expected, rel=1e-6, abs=1e-8)
    assert svm.status == cs.certify(svm).verdict == "optimal"
    with pytest.raises(cs.UnsupportedError, match=reason):
        svm.solve(solver="NATIVE")


def test_two_sided_classifier_has_no_single_margin():
    @cs.define_formulation()
    def band_svm(data, f):
        objective, constraints = build_soft_margin(data, f, 0.5 * f.squared_norm, 1)
        excess = cp.sum(cp.pos(cp.multiply(data.y, f.values) - 1.3))
        return cp.Minimize(objective.expr + excess), constraints

    svm = solve_svm(band_svm)
    assert svm.solver_stats.solver_name == "NATIVE"
    with pytest.raises(cs.UnsupportedError, match="several margin constraints"):
        _ = svm.margin


def test_unused_sample_weight_is_rejected():
    @cs.define_formulation()
    def unweighted_svm(data, f):
        return cp.Minimize(f.squared_norm + cp.sum(cp.pos(1 - cp.multiply(data.y, f.values)))), {}

    with pytest.raises(cs.InputError, match=r"sample_weight.*data\.sum"):
        unweighted_svm(X, y, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (lambda data: None, r"must take \(data, f\)"),
        (lambda data, f, kernel=1: None, "none of them named"),
        (lambda data, f: cp.Minimize(f.squared_norm), "an objective and a dict.*got Minimize"),
        (lambda data, f: (cp.Minimize(0), [f.values >= 0]), "got Minimize, list"),
        (lambda data, f: (cp.Minimize(0), {"alpha": True}), "'alpha': bool"),
        (lambda data, f: (cp.Minimize(f.squared_norm), {}), "must use f.values"),
        (lambda data, f: (cp.Minimize(0), {"a": f.values >= cp.Variable(name="b")}), "named 'b'"),
        (lambda data, f, C=-1: None, "C is -1"),
        (lambda data, f, C=1: build_soft_margin(data, f, 0, C.value), r"cannot read C\.value"),
        (lambda data, f, C=1: build_soft_margin(data, f, 0, (2 * C).value), "cannot read C"),
        (
            lambda data, f: build_soft_margin(data, f, 0, cp.Parameter(name="cost", value=1)),
            "Parameter cost, which is not a hyperparameter",
        ),
    ],
)
def test_invalid_definition_names_cause(builder, message):
    with pytest.raises(cs.InputError, match=message):
        cs.define_formulation()(builder)(X, y)


def test_invalid_decorator_arguments_name_cause():
    with pytest.raises(cs.InputError, match="task is 'ranking'"):
        cs.define_formulation(task="ranking")
    with pytest.raises(cs.InputError, match="must be called"):
        cs.define_formulation(lambda data, f: None)


def test_type_stubs_match_runtime_signatures():
    stubs = ast.parse(Path(formulations.__file__).with_suffix(".pyi").read_text()).body
    functions = [node for node in stubs if isinstance(node, ast.FunctionDef)]
    assert len(functions) == len(formulations.BUILTIN_FORMULATIONS) == 9
    for stub in functions:
        for argument in (*stub.args.args, *stub.args.kwonlyargs):
            argument.annotation = None
        signature = inspect.signature(getattr(cs, stub.name))
        parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        assert f"({ast.unparse(stub.args)})" == str(inspect.Signature(parameters))


@pytest.mark.parametrize("constructor", [logistic_regression, cs.slack_svm])
def test_cvxpy_solve_with_kernel_needs_quadratic_memory(constructor):
    svm = constructor(*make_blobs(120), kernel="rbf")
    tracemalloc.start()
    svm.solve("CLARABEL")
    cs.solve_and_certify(svm)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert svm.status == "optimal" and peak < 120**4  # a dense map onto K has 4·120⁴ bytes


def test_unlabelled_hinge_is_certified():
    @cs.define_formulation()
    def unlabelled_svm(data, f, C=1.0):
        hinge = cp.pos(1 - cp.multiply(data.y, f.values))
        return cp.Minimize(0.5 * f.squared_norm + C * data.sum(hinge)), {}

    svm = solve_svm(unlabelled_svm)
    assert svm.status == cs.certify(svm).verdict == "optimal"
    assert svm.value == pytest.approx(cs.hinge_svm(X, y).solve(), rel=1e-12)


@cs.define_formulation(ranges={"fraction": (0, 1)})
def renamed_nu_svm(data, f, unused=0.5, fraction=0.5):
    t, s = cp.Variable(name="t"), cp.Variable(data.sample_count, name="s")
    objective = cp.Minimize(0.5 * f.squared_norm - fraction * t + data.sum(s) / data.total_weight)
    return objective, {"p": s >= 0, "q": t >= 0, "mu": cp.multiply(data.y, f.values) >= t - s}


def test_renamed_nu_formulation_has_same_sweep():
    actual = cs.sweep(renamed_nu_svm(X, y), fraction=[0.6, 0.8], alpha=True)
    expected = cs.sweep(cs.nu_svm(X, y, offset=True), nu=[0.6, 0.8], alpha=True)
    assert list(actual.columns[1:]) == list(expected.columns[1:])
    for column in ("rho", "error_share", "support_share", "alpha"):
        np.testing.assert_allclose(np.stack(actual[column]), np.stack(expected[column]), atol=1e-12)


@cs.define_formulation(task="regression")
def nu_svr(data, f, C=0.5, fraction=0.5):
    width, residuals = cp.Variable(nonneg=True), data.y - f.values
    loss = data.sum(cp.pos(residuals - width) + cp.pos(-residuals - width)) / data.total_weight
    return cp.Minimize(0.5 * f.squared_norm + C * (fraction * width + loss)), {}


@pytest.mark.parametrize(
    ("constructor", "nu_name", "exponents"),
    [
        (renamed_nu_svm, "fraction", {"fraction": -1}),
        (nu_svr, "fraction", None),
        (cs.one_class_svm, "nu", {"nu": -1}),
        (scaled_nu_svm, None, {"C": 1}),
        (rescaled_svm, None, {"C": 1}),
        (wide_margin_svm, None, {"C": 1}),
        (cs.kernel_ridge, None, {"penalty": -1}),
        (logistic_regression, None, {"C": 1}),
    ],
)
def test_hyperparameter_roles_are_read_from_expressions(constructor, nu_name, exponents):
    targets = [] if constructor is cs.one_class_svm else [get_targets(constructor)]
    instance = constructor(X, *targets).instance
    assert find_nu_name(instance) == nu_name
    assert exponents is None or find_cost_exponents(instance.model) == exponents


def test_excess_nu_error_names_own_hyperparameter():
    labels = np.resize([1, -1, -1, -1], len(y))
    with pytest.raises(cs.InputError, match=r"fraction = 0\.9 is above .* 0\.5.*Lower fraction"):
        renamed_nu_svm(X, labels, fraction=0.9).solve()
    with pytest.raises(cs.InputError, match="Increase the cost of slack") as error:
        scaled_nu_svm(X, labels, C=0.5).solve()
    assert "nu" not in str(error.value)


def test_sweep_keeps_hyperparameter_with_name_of_result_column():
    frame = cs.sweep(wide_margin_svm(X, y), margin=[0.5, 2.5])
    assert list(frame.param_margin) == [0.5, 2.5]
    assert frame.margin[1] == len(solve_svm(wide_margin_svm, margin=2.5).support.margin)


@cs.define_formulation(task="regression")
def huber_and_squares(data, f, delta=1.0):
    loss = data.sum(cp.huber(data.y - f.values, delta)) + data.sum(cp.square(data.y - f.values))
    return cp.Minimize(0.5 * f.squared_norm + loss), {}


def test_sweep_over_huber_threshold_matches_separate_solves():
    frame = cs.sweep(huber_and_squares(X, TARGETS), delta=[0.1, 1])
    expected = [huber_and_squares(X, TARGETS, delta).solve("CLARABEL") for delta in (0.1, 1)]
    assert list(frame.verdict) == ["optimal"] * 2
    assert list(frame.primal_value) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("offset", [False, True])
def test_huber_loss_with_zero_weights_is_certified(offset):
    weights, features = np.resize([0, 2, 1, 0.5], len(y)), sp.csr_array(X + 1)
    svm = solve_svm(huber_and_squares, features, offset=offset, sample_weight=weights)
    kept = weights > 0
    expected = huber_and_squares(
        X[kept] + 1, TARGETS[kept], offset=offset, sample_weight=weights[kept]
    )
    assert svm.status == cs.certify(svm).verdict == "optimal"
    assert svm.value == pytest.approx(expected.solve(), rel=1e-7)
    assert not cs.dual(svm).derivation.cone_forms


@pytest.mark.parametrize("penalty", [cp.sum_squares, cp.norm1])
def test_two_loss_terms_have_no_support_sets(penalty):
    @cs.define_formulation()
    def two_hinge_svm(data, f):
        margins = cp.multiply(data.y, f.values)
        loss = data.sum(cp.pos(1 - margins)) + data.sum(cp.pos(margins - 2))
        return cp.Minimize(penalty(f.coefficients) + loss), {}

    for svm in (solve_svm(two_hinge_svm), solve_svm(huber_and_squares)):
        with pytest.raises(cs.UnsupportedError, match="several margin constraints"):
            _ = svm.support
