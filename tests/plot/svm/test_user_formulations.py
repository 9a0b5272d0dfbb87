"""Every SVM figure either draws a user-defined formulation correctly, or says why it cannot."""

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure
from plot.inspection import (
    assert_legible,
    compute_distance_to_line,
    find_artists,
    get_marker_positions,
    get_points,
    get_texts,
)
from pytest import approx

import convexsvm as cs
from convexsvm import plot

Y = np.resize([1, -1], 40)
X = np.random.default_rng(0).normal(size=(40, 2)) + 0.8 * Y[:, None]


def build_soft_margin(data, f, penalty, costs, level=1, name="alpha"):
    xi = cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(penalty + cp.sum(cp.multiply(costs, xi)))
    return objective, {name: cp.multiply(data.y, f.values) >= level - xi, "lambda": xi >= 0}


@cs.define_formulation()
def l1_penalty(data, f, C=1.0):
    return build_soft_margin(data, f, cp.norm1(f.coefficients), C)


@cs.define_formulation()
def sign_constraint(data, f, C=1.0):
    objective, constraints = build_soft_margin(data, f, f.squared_norm / 2, C, name="mu")
    return objective, constraints | {"eta": f.coefficients[1] <= 0}


@cs.define_formulation()
def margin_of_two(data, f, C=1.0):
    return build_soft_margin(data, f, f.squared_norm / 2, C, level=2)


@cs.define_formulation()
def uneven_margins(data, f, C=1.0):
    return build_soft_margin(data, f, f.squared_norm / 2, C, level=2 + data.y)


@cs.define_formulation()
def per_sample_margins(data, f, C=1.0):
    return build_soft_margin(data, f, f.squared_norm / 2, C, np.linspace(1, 2, data.sample_count))


@cs.define_formulation()
def class_costs(data, f, C_plus=3.0, C_minus=0.5):
    costs = C_plus * (1 + data.y) / 2 + C_minus * (1 - data.y) / 2
    return build_soft_margin(data, f, f.squared_norm / 2, costs)


@cs.define_formulation()
def misnamed_nu(data, f, nu=0.5):
    return build_soft_margin(data, f, f.squared_norm / 2, nu)


@cs.define_formulation()
def least_squares(data, f, C=1.0):
    e = cp.Variable(data.sample_count, name="e")
    objective = cp.Minimize(f.squared_norm / 2 + C / 2 * cp.sum_squares(e))
    return objective, {"alpha": cp.multiply(data.y, f.values) == 1 - e}


@cs.define_formulation()
def logistic(data, f, C=1.0):
    loss = data.sum(cp.logistic(-cp.multiply(data.y, f.values)))
    return cp.Minimize(f.squared_norm / 2 + C * loss), {}


@cs.define_formulation()
def hard_margin_of_two(data, f):
    return cp.Minimize(f.squared_norm), {"mu": cp.multiply(data.y, f.values) >= 2}


@cs.define_formulation(task="regression")
def huber_regression(data, f, C=1.0):
    return cp.Minimize(f.squared_norm / 2 + C * data.sum(cp.huber(data.y - f.values))), {}


@cs.define_formulation(task="regression")
def asymmetric_tube(data, f, C=1.0):
    xi, zeta = (cp.Variable(data.sample_count, name=name) for name in ("xi", "zeta"))
    return cp.Minimize(cp.norm1(f.coefficients) + C * data.sum(xi + zeta)), {
        "alpha": data.y - f.values <= 0.9 + xi,
        "mu": f.values - data.y <= 0.3 + zeta,
        "lambda": xi >= 0,
        "eta": zeta >= 0,
    }


def solve(svm):
    svm.solve()
    return svm


@pytest.mark.parametrize(
    ("formulation", "margins"),
    [
        (l1_penalty, {"f = 1": 1, "f = −1": -1}),
        (sign_constraint, {"f = 1": 1, "f = −1": -1}),
        (class_costs, {"f = 1": 1, "f = −1": -1}),
        (least_squares, {"f = 1": 1, "f = −1": -1}),
        (margin_of_two, {"f = 2": 2, "f = −2": -2}),
        (uneven_margins, {"f = 3": 3, "f = −1": -1}),
        (per_sample_margins, {}),
    ],
)
def test_margins_are_drawn_at_their_levels_and_samples_lie_on_the_kkt_curve(formulation, margins):
    svm, figure = solve(formulation(X, Y)), Figure()
    left, right = plot.primal_dual(svm, ax=plot.panels(2, figure=figure))
    assert {curve.get_gid() for curve in find_artists(left, "f = ")} == {"f = 0", *margins}
    for gid, height in margins.items():
        assert svm.decision_function(get_points(left, gid)) == approx(height)
    if margins:
        width = np.ptp(list(margins.values())) / np.linalg.norm(svm.primal["w"])
        assert any(text.endswith(f"/‖w‖ = {width:.3g}") for text in get_texts(left))
    markers = get_marker_positions(right)
    assert len(markers) == len(X)
    assert compute_distance_to_line(markers, get_points(right, "step")).max() < 1e-4
    assert_legible(figure)


def test_multipliers_keep_their_names(ax):
    assert plot.multipliers(solve(sign_constraint(X, Y)), ax=ax).get_ylabel() == "μ"


def test_boundary_without_a_margin_constraint(ax):
    svm = solve(logistic(X, Y))
    plot.boundary(svm, ax=ax)
    assert [curve.get_gid() for curve in find_artists(ax, "f = ")] == ["f = 0"]
    assert svm.decision_function(get_points(ax, "f = 0")) == approx(0, abs=1e-9)
    assert len(get_points(ax, "all")) == len(X)
    assert ax.get_legend() is None


def test_l1_penalty_with_zero_coefficients_has_no_boundary(ax):
    assert plot.boundary(solve(l1_penalty(X, Y, 1e-3)), ax=ax).get_title().startswith("w = 0")


def test_asymmetric_tube(ax):
    plot.epsilon_tube(solve(asymmetric_tube(X[:, :1], X[:, 1])), ax=ax)
    fit = get_points(ax, "fit")[:, 1]
    assert get_points(ax, "f + 0.9")[:, 1] == approx(fit + 0.9)
    assert get_points(ax, "f − 0.3")[:, 1] == approx(fit - 0.3)


def test_hulls_do_not_depend_on_the_margin_level(ax):
    plot.hulls(solve(hard_margin_of_two([[0, 0], [1, 1], [2, 2], [3, 0]], [0, 0, 0, 1])), ax=ax)
    assert get_points(ax, "nearest") == approx(np.array([[3, 0], [1.5, 1.5]]))


def test_multiplier_path_of_a_custom_hyperparameter(ax):
    plot.multiplier_path(class_costs([[-1], [1]], [-1, 1]), C_plus=[0.1, 0.3, 1], ax=ax)
    paths = [path[:, 1] for lines in ax.collections for path in lines.get_segments()]
    assert paths == [approx([0.1, 0.3, 0.5])] * 2
    assert not find_artists(ax, "bound")


def test_multiplier_path_uses_the_margin_multiplier_whatever_its_name(ax):
    plot.multiplier_path(sign_constraint([[-1, 0], [1, 0]], [-1, 1]), [0.1, 0.3, 1], ax=ax)
    paths = [path[:, 1] for lines in ax.collections for path in lines.get_segments()]
    assert paths == [approx([0.1, 0.3, 0.5], abs=1e-4)] * 2


@pytest.mark.parametrize(
    ("draw", "formulation", "message"),
    [
        (plot.multipliers, logistic, "no margin constraint"),
        (plot.multiplier_path, logistic, "no margin constraint"),
        (plot.hulls, logistic, "no margin constraint"),
        (plot.hulls, least_squares, "nearest points"),
        (plot.hulls, l1_penalty, "nearest points"),
        (plot.convergence, l1_penalty, "not a box QP"),
        (lambda svm, ax: plot.multiplier_path(svm, [1, 9], ax=ax), least_squares, "either sign"),
        (plot.multiplier_path, class_costs, "'C_plus', 'C_minus'"),
        (
            lambda svm, ax: plot.nu_bounds(svm, [0.05, 0.9], ax=ax),
            misnamed_nu,
            "no hyperparameter of",
        ),
        (plot.epsilon_tube, huber_regression, "no ε-tube"),
        (plot.epsilon_tube, margin_of_two, "must be a regression"),
        (plot.boundary, asymmetric_tube, "epsilon_tube"),
    ],
)
def test_inapplicable_figure_raises(draw, formulation, message, ax):
    with pytest.raises(cs.ConvexSVMError, match=message):
        draw(solve(formulation(X, Y)), ax=ax)


@cs.define_formulation()
def renamed_l1_nu(data, f, fraction=0.5):
    t = cp.Variable(name="t", nonneg=True)
    penalty = cp.norm1(f.coefficients) / 10 - fraction * t + f.squared_norm
    return build_soft_margin(data, f, penalty, 1 / data.sample_count, t, name="mu")


def test_nu_figures_find_nu_under_another_name():
    svm = solve(renamed_l1_nu(X, Y, 0.7))
    assert plot.nu_bounds(svm, [0.7, 0.8], ax=Figure().subplots()).get_xlabel() == "fraction"
    texts = get_texts(plot.multipliers(svm, ax=Figure().subplots()))
    assert any("≤ fraction = 0.7" in text.replace("\n", " ") for text in texts)


def test_multiplier_path_finds_cost_under_another_name(ax):
    @cs.define_formulation()
    def renamed_cost(data, f, level=1.0, cost=2.0):
        return build_soft_margin(data, f, f.squared_norm / 2, cost, level)

    plot.multiplier_path(renamed_cost(X, Y), ax=ax)
    assert ax.get_xlabel() == "cost" and ax.get_xlim() == approx((0.02, 200))
