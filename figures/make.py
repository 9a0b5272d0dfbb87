"""Redraw the gallery: python figures/make.py [OUTPUT_DIRECTORY]. The output is deterministic."""

import sys
from functools import partial
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

import convexsvm as cs
from convexsvm import plot


def make_blobs(sample_count, separation, seed):
    """Return two Gaussian classes."""
    y = np.resize([1, -1], sample_count)
    X = np.random.default_rng(seed).normal(size=(sample_count, 2)) * (1.1, 0.8)
    return X + np.outer(y, (0.8, 0.6)) * separation / 2, y


def make_moons(sample_count, seed):
    """Return two interlocking arcs."""
    rng, y = np.random.default_rng(seed), np.resize([1, -1], sample_count)
    angle = rng.uniform(0, np.pi, sample_count)
    arcs = np.column_stack([np.cos(angle) - 0.5, np.sin(angle) - 0.2]) * y[:, None]
    return arcs + rng.normal(scale=0.2, size=(sample_count, 2)), y


def solve(problem):
    problem.solve()
    return problem


def build_gallery():
    """Return a function of `ax` for each panel, by file name."""
    convex, nonconvex = plot.convex_example(), plot.nonconvex_example()
    angle = np.linspace(0, 2 * np.pi, 240, endpoint=False)
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    sector = (1 + 0.55 * circle[:, 1]) * np.exp(1.75j * circle[:, 0])
    kidney = np.column_stack([sector.imag, -sector.real])
    slack = solve(cs.slack_svm(*make_blobs(50, separation=3.2, seed=33), C=0.25))
    hard = solve(cs.hard_margin_svm(*make_blobs(40, separation=5.5, seed=14)))
    overlapping = solve(cs.hard_margin_svm(*make_blobs(24, separation=2.2, seed=9)))
    cancer = cs.data.breast_cancer().standardized()
    kernel = solve(cs.rkhs_svm(*make_moons(100, seed=1), C=3, kernel=cs.RBF(gamma=1.5)))
    nu = solve(cs.nu_svm(*make_blobs(60, separation=3, seed=4), nu=0.4))
    X, y = make_blobs(60, separation=2.6, seed=4)
    is_selected = (y > 0) | (np.arange(len(y)) < 40)
    unbalanced = cs.nu_svm(X[is_selected], y[is_selected], offset=True)
    x = np.array([[-3], [-2.1], [-0.6], [0.3], [1.7], [3]])
    ridge = solve(cs.kernel_ridge(x, [-0.5, -1.1, -0.3, 0.8, 1.2, 0.2], 0.3, kernel=cs.RBF(0.8)))
    rng = np.random.default_rng(3)
    x = np.sort(rng.uniform(-3, 3, size=(40, 1)), axis=0)
    noisy_sine = np.sin(1.3 * x[:, 0]) + 0.25 * rng.normal(size=40)
    regression = solve(cs.svr(x, noisy_sine, C=1, epsilon=0.3, kernel=cs.RBF(0.5)))
    rounded = {name: np.round(slack.primal[name], 2) for name in ("w", "b")}

    def bind_examples(draw):
        return [partial(draw, convex), partial(draw, nonconvex)]

    return {
        "convex_sets": [
            partial(plot.convex_set, outline) for outline in (circle * (1.3, 0.9), kidney)
        ],
        "chords": [
            partial(plot.chord, lambda x: np.exp(x) - x, (-2, 1.6)),
            partial(plot.chord, lambda x: x**4 - 2 * x**2 + 0.4 * x, (-1.6, 1.5)),
        ],
        "indicators": [plot.indicator, partial(plot.indicator, (-1, 0.5, 2), equality=True)],
        "lagrangian": bind_examples(plot.lagrangian),
        "dual_function": bind_examples(plot.dual_function),
        "envelope": bind_examples(plot.envelope),
        "value_set": bind_examples(plot.value_set),
        "perturbation": bind_examples(plot.perturbation),
        "dual_profile": [partial(plot.dual_profile, slack, "alpha")],
        "hinge_loss": [plot.hinge_loss],
        "primal_dual": partial(plot.primal_dual, slack),
        "boundaries": [partial(plot.boundary, kernel), partial(plot.boundary, nu)],
        "many_features": partial(plot.primal_dual, solve(cs.slack_svm(cancer.X, cancer.y, 0.1))),
        "epsilon_tube": partial(plot.primal_dual, regression),
        "hulls": [partial(plot.hulls, hard), partial(plot.hulls, overlapping)],
        "convergence": [partial(plot.convergence, slack)],
        "multiplier_path": [partial(plot.multiplier_path, slack)],
        "nu_bounds": [partial(plot.nu_bounds, unbalanced)],
        "residuals": [
            partial(plot.residuals, cs.certify(slack)),
            partial(plot.residuals, cs.certify(slack, primal=rounded)),
        ],
        "representer": [partial(plot.representer, ridge)],
    }


def draw_figures():
    for name, drawings in build_gallery().items():
        figure = Figure()
        if callable(drawings):  # one function draws the pair
            drawings(ax=plot.panels(2, figure=figure))
        else:
            for draw, ax in zip(drawings, plot.panels(len(drawings), figure=figure), strict=True):
                draw(ax=ax)
        yield name, figure


def main(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    with matplotlib.style.context("default"):
        for name, figure in draw_figures():
            figure.savefig(output_directory / f"{name}.png", dpi=150, metadata={"Software": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
