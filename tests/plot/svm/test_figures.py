import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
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
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC, SVR

import convexsvm as cs
from convexsvm import plot

RNG = np.random.default_rng(0)
Y = np.resize([1, -1], 60)
X = RNG.normal(size=(60, 2)) + 0.8 * Y[:, None]
X_SEPARABLE = X + 2.0 * Y[:, None]
WEIGHTS = RNG.integers(0, 4, 60)

MODELS = {
    "hard": lambda: cs.hard_margin_svm(X_SEPARABLE, Y),
    "hinge, far from the origin": lambda: cs.hinge_svm(X + 1e6, Y > 0),
    "slack, sparse": lambda: cs.slack_svm(sp.csr_array(X), Y, kernel="poly", offset=False),
    "slack, long tail": lambda: cs.slack_svm(np.vstack([X, [90, 90]]), [*Y, 1]),
    "rkhs, weighted": lambda: cs.rkhs_svm(X, Y, sample_weight=WEIGHTS),
    "nu": lambda: cs.nu_svm(X, Y, 0.6, kernel="laplacian", offset=True),
    "squared hinge": lambda: cs.squared_hinge_svm(X, Y, sample_weight=WEIGHTS),
    "one-class": lambda: cs.one_class_svm(X, 0.3),
}


def solve(problem):
    problem.solve()
    return problem


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", MODELS)
def test_samples_lie_on_the_kkt_curve_and_boundary_is_the_zero_set(model):
    svm, figure = solve(MODELS[model]()), Figure()
    left, right = plot.primal_dual(svm, ax=plot.panels(2, figure=figure))
    sample_count = svm.X.shape[0] if svm.sample_weight is None else np.count_nonzero(WEIGHTS)
    assert len(get_marker_positions(left)) == len(get_marker_positions(right)) == sample_count
    assert (
        compute_distance_to_line(get_marker_positions(right), get_points(right, "step")).max()
        < 1e-6
    )
    curve = get_points(left, "f = ρ" if model == "one-class" else "f = 0")
    f = svm.decision_function(curve[np.isfinite(curve).all(axis=1)])
    assert abs(f).max() < 0.02 * abs(svm.decision_function(svm.X)).max()
    assert_legible(figure)


def test_slacks_end_on_the_libsvm_margin(ax):
    reference = SVC(kernel="linear", tol=1e-9).fit(X, Y)
    plot.boundary(solve(cs.slack_svm(X, Y)), ax=ax)
    starts, ends = np.array(find_artists(ax, "slacks")[0].get_segments()).transpose(1, 0, 2)
    has_slack = Y * reference.decision_function(X) < 1 - 1e-4
    assert starts == approx(X[has_slack])
    assert reference.decision_function(ends) == approx(Y[has_slack], abs=1e-4)
    assert reference.decision_function(get_points(ax, "f = −1")) == approx(-1, abs=1e-4)


def test_slacks_are_perpendicular_on_the_page_in_any_units(ax):
    plot.boundary(solve(cs.slack_svm(X * [1, 1000], Y)), ax=ax)
    slack = np.diff(
        ax.transData.transform(find_artists(ax, "slacks")[0].get_segments()[0]), axis=0
    )[0]
    margin = np.diff(ax.transData.transform(get_points(ax, "f = 1")[[0, -1]]), axis=0)[0]
    assert slack @ margin == approx(0, abs=1e-6 * np.hypot(*slack) * np.hypot(*margin))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("features", "kernel"),
    [
        (X[:, :1], "rbf"),
        (np.c_[X, X**2], "poly"),
        (sp.csr_array(np.c_[X, np.eye(60)]), "linear"),
        (np.vstack([np.c_[X, X**2][:-1], [-90, -90, 0, 0]]), "linear"),
        (X @ X.T, "precomputed"),
        (np.outer(X[:, 0], [1, 2, 3]), "linear"),
    ],
)
def test_height_is_f_without_two_features(features, kernel, ax):
    svm = solve(cs.slack_svm(features, Y, kernel=kernel))
    plot.boundary(svm, ax=ax)
    assert np.sort(get_marker_positions(ax)[:, 1]) == approx(
        np.sort(svm.decision_function(features))
    )
    assert get_points(ax, "f = −1")[:, 1] == approx(-1)
    assert_legible(ax.figure)


def test_horizontal_axis_is_the_residual_principal_component(ax):
    features = np.c_[X, X**2] + 1e6
    plot.boundary(svm := solve(cs.slack_svm(features, Y)), ax=ax)
    basis = np.c_[np.ones(60), svm.decision_function(features)]
    directions, sizes, _ = np.linalg.svd(features - basis @ np.linalg.lstsq(basis, features)[0])
    expected = abs(directions[:, 0] * sizes[0])
    assert np.sort(abs(get_marker_positions(ax)[:, 0])) == approx(np.sort(expected), abs=1e-3)


def test_regression_lies_on_the_kkt_curve(ax):
    plot.multipliers(solve(cs.svr(X[:, :1], X[:, 1], epsilon=0.5)), ax=ax)
    assert compute_distance_to_line(get_marker_positions(ax), get_points(ax, "step")).max() < 1e-6


def test_zero_function_has_no_boundary(ax):
    plot.boundary(solve(cs.nu_svm(X, Y, 0.01)), ax=ax)
    assert ax.get_title().startswith("w = 0")
    assert not find_artists(ax, "f = ")


def test_labels_are_literal_text(ax):
    table = pd.DataFrame(X, columns=[r"$\frac{$", "a\x1b\nb"])
    plot.boundary(solve(cs.slack_svm(table, np.where(Y > 0, "$x^$", "<b>" * 30))), ax=ax)
    assert {r"$\frac{$", "a  b", "$x^$", "<b>" * 7 + "…"} <= set(get_texts(ax))
    assert_legible(ax.figure)


def test_hulls_of_a_segment_and_a_point(ax):
    plot.hulls(solve(cs.hard_margin_svm([[0, 0], [1, 1], [2, 2], [3, 0]], [0, 0, 0, 1])), ax=ax)
    assert get_points(ax, "nearest") == approx(np.array([[3, 0], [1.5, 1.5]]))


def test_intersecting_hulls_show_a_common_point(ax):
    svm = cs.hard_margin_svm([[0, 0], [4, 4], [0, 2], [2, 0]], [0, 0, 1, 1])
    assert get_points(plot.hulls(solve(svm), ax=ax), "nearest") == approx(np.ones((2, 2)))
    assert "c₊ = c₋" in ax.get_title()


def test_convergence_bounds_the_optimum(ax):
    svm = solve(cs.slack_svm(X, Y))
    optimum = cs.slack_svm(X, Y).solve(solver="CLARABEL")
    plot.convergence(svm, ax=ax)
    lower, upper = get_points(ax, "lower")[:, 1], get_points(ax, "upper")[:, 1]
    assert len(lower) > 3
    assert lower.max() == approx(optimum) == upper.min()
    assert upper[0] - lower[0] > optimum / 100


def test_convergence_reports_the_last_step(ax):
    plot.convergence(solve(cs.hard_margin_svm(*load_breast_cancer(return_X_y=True))), ax=ax)
    assert any(text.startswith("p* = 2.92126×10⁸") for text in get_texts(ax))


def test_multiplier_path_of_two_samples(ax):
    svm, costs = cs.slack_svm([[-1], [1]], ["a", "b"], C=3), [0.1, 0.3, 1, 10]
    plot.multiplier_path(svm, costs, ax=ax)
    paths = [path[:, 1] for lines in ax.collections for path in lines.get_segments()]
    assert paths == [approx([0.1, 0.3, 0.5, 0.5])] * 2
    assert (svm.hyperparameters, svm.status) == ({"C": 3}, None)


def test_nu_lies_between_the_fractions(ax):
    svm = cs.nu_svm(X, Y, offset=True, sample_weight=WEIGHTS * np.where(Y > 0, 2, 1))
    plot.nu_bounds(svm, np.linspace(0.05, 1, 12), ax=ax)
    (nu, errors), (_, vectors) = (
        get_points(ax, "margin errors").T,
        get_points(ax, "support vectors").T,
    )
    nu_min, nu_max = svm.nu_range
    assert 0.05 < nu_min < nu.min() < nu.max() <= nu_max < 1
    assert (errors <= nu).all()
    assert (nu <= vectors).all()
    shaded = [(patch.get_x(), patch.get_x() + patch.get_width()) for patch in ax.patches]
    assert shaded == [approx((0, nu_min)), approx((nu_max, 1))]


def test_orthogonal_component_vanishes_at_the_samples_and_has_the_stated_norm(ax):
    x, kernel = np.array([[0], [1], [2.5], [4]]), cs.Laplacian(gamma=1)
    plot.representer(solve(cs.kernel_ridge(x, [1, 0, 2, 1], kernel=kernel)), 0.5, ax=ax)
    (grid, fit), (_, total) = get_points(ax, "fit").T, get_points(ax, "sum").T
    assert (total - fit)[np.isin(grid, x)] == approx(np.zeros(4), abs=1e-9)
    K = kernel(grid[:, None], grid[:, None])
    fit_norm, total_norm = (f @ np.linalg.lstsq(K, f)[0] for f in (fit, total))
    assert total_norm == approx(1.25 * fit_norm)
    assert f"fₛ + f⊥\nnorm² {total_norm:.3g}" in get_texts(ax)


@pytest.mark.parametrize(
    ("draw", "make_argument", "message"),
    [
        (plot.hulls, lambda: solve(cs.hard_margin_svm(np.c_[X_SEPARABLE, X], Y)), "but X has 4"),
        (plot.hulls, lambda: cs.hard_margin_svm(X_SEPARABLE, Y), r"solve\(\)"),
        (plot.boundary, lambda: solve(cs.svr(X, Y)), "no boundary"),
        (plot.boundary, lambda: cs.slack_svm(X, Y), r"solve\(\)"),
        (plot.boundary, lambda: SVC(), "convexsvm SVM"),
        (plot.multipliers, lambda: solve(cs.hard_margin_svm(X, Y)), "infeasible"),
        (plot.hulls, lambda: solve(cs.slack_svm(X, Y)), "hard_margin_svm"),
        (plot.hulls, lambda: solve(cs.hard_margin_svm(X_SEPARABLE, Y, offset=False)), "offset"),
        (plot.multiplier_path, lambda: cs.nu_svm(X, Y), "acts like C"),
        (plot.nu_bounds, lambda: cs.slack_svm(X, Y), "varies ν, but"),
        (plot.residuals, lambda: cs.slack_svm(X, Y), "certify"),
        (plot.representer, lambda: solve(cs.kernel_ridge(X, Y)), "one feature"),
        (plot.representer, lambda: solve(cs.kernel_ridge(X[:, :1], Y, kernel="linear")), "no f⊥"),
        (plot.dual_function, lambda: cs.slack_svm(X, Y), "dual_profile"),
    ],
)
def test_inapplicable_figure_raises(draw, make_argument, message, ax):
    with pytest.raises(cs.ConvexSVMError, match=message):
        draw(make_argument(), ax=ax)


@pytest.mark.parametrize(("make_svm", "symbol"), [(cs.slack_svm, "2"), (cs.nu_svm, "2ρ")])
def test_arrows_show_w_and_the_margin_width(make_svm, symbol, ax):
    svm = solve(make_svm(X, Y))
    plot.boundary(svm, ax=ax)
    w, level = svm.primal["w"], svm.primal.get("rho", 1)
    normal, width = (np.diff(get_points(ax, gid), axis=0)[0] for gid in ("normal", "width"))
    assert normal / np.linalg.norm(normal) == approx(w / np.linalg.norm(w))
    assert svm.decision_function(get_points(ax, "width")) == approx([-level, level])
    assert width == approx(2 * level * w / (w @ w))
    assert {"w", f"{symbol}/‖w‖ = {np.linalg.norm(width):.3g}"} <= set(get_texts(ax))


def test_kernel_margin_width_matches_explicit_features(ax):
    explicit = SVC(kernel="linear", tol=1e-9).fit(np.c_[X**2, np.sqrt(2) * X.prod(axis=1)], Y)
    plot.boundary(solve(cs.slack_svm(X, Y, kernel=cs.Polynomial(2, gamma=1, coef0=0))), ax=ax)
    assert f"margin width 2/‖w‖ = {2 / np.linalg.norm(explicit.coef_):.3g}" in get_texts(ax)


@pytest.mark.parametrize("feature_count", [1, 2])
def test_epsilon_tube_matches_libsvm(feature_count, ax):
    features, targets = X[:, :feature_count], np.sin(X[:, 0]) + 0.5 * Y
    fitted = SVR(epsilon=0.3, gamma=1, tol=1e-9).fit(features, targets).predict(features)
    plot.epsilon_tube(solve(cs.svr(features, targets, 1, 0.3, kernel=cs.RBF(1))), ax=ax)
    x = features[:, 0] if feature_count == 1 else fitted
    for gid, offset in {"fit": 0, "f + ε": 0.3, "f − ε": -0.3}.items():
        assert np.interp(x, *get_points(ax, gid).T) == approx(fitted + offset, abs=1e-3)
    slacks = abs(targets - fitted) - 0.3
    segments = np.array(find_artists(ax, "slacks")[0].get_segments())
    assert np.ptp(segments[:, :, 1], axis=1) == approx(slacks[slacks > 3e-5], abs=1e-4)
    assert_legible(ax.figure)


def test_multipliers_state_the_bounds_on_nu(ax):
    svm = solve(cs.nu_svm(X, Y, 0.61))
    errors, supports = np.mean(svm.primal["xi"] > 1e-9), np.mean(svm.multipliers["alpha"] > 0)
    expected = f"margin errors {errors:.3g} ≤ ν = 0.61 ≤ support vectors {supports:.3g}"
    assert expected in get_texts(plot.multipliers(svm, ax=ax))


def assert_nu_labels_are_on_their_own_side(ax):
    ax.figure.draw_without_rendering()
    for name, sign in {"support vectors": 1, "margin errors": -1}.items():
        (text,) = (text for text in ax.texts if text.get_text() == name)
        nu, fraction = ax.transData.inverted().transform(text.get_window_extent()).mean(axis=0)
        assert sign * (fraction - nu) > 0


@pytest.mark.parametrize("nu", [[0.9, 0.95, 0.99], [0.45, 0.5], [0.999, 1]])
def test_nu_labels_are_on_their_own_side_of_the_diagonal(nu, ax):
    assert_nu_labels_are_on_their_own_side(plot.nu_bounds(cs.nu_svm(X, Y), nu, ax=ax))


def test_nu_labels_on_fourclass(shared, ax):
    data = cs.data.read(shared / "data/libsvm/fourclass").standardized()
    svm = cs.nu_svm(data.X, data.y, offset=True)
    assert_nu_labels_are_on_their_own_side(plot.nu_bounds(svm, ax=ax))
