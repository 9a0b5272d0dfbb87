"""Time each kind of slider, and each figure, from the call to the finished PNG.

    python benchmarks/course.py

A slider's redraw includes its solve. "Bare matplotlib" draws only a scatter of the same points in
each panel, and is the lower bound. Prints Markdown tables.
"""

import io
import statistics
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from timing import format_time, measure_best_time, measure_time, print_header, print_row

import convexsvm as cs
from convexsvm import plot
from convexsvm.course import Slider

SMALL_SIZE, LARGE_SIZE, VALUE_COUNT = 200, 2000, 7


def make_blobs(n, separation=1.3):
    y = np.resize([1, -1], n)
    return np.random.default_rng(1).normal(size=(n, 2)) + separation * np.outer(y, [0.8, 0.6]), y


def solve(problem):
    problem.solve()
    return problem


def fit_ridge(n):
    x = np.linspace(0, n / 20, n // 20)[:, None]
    return solve(cs.kernel_ridge(x, np.sin(x[:, 0]), kernel=cs.RBF(gamma=1)))


def make_svm_sliders(n):
    X, y = make_blobs(n)

    def draw_hyperparameter(svm, name, value, axes):
        svm.param_dict[name].value = value
        plot.primal_dual(solve(svm), ax=axes)

    def draw_width(sigma, axes):
        plot.primal_dual(solve(cs.rkhs_svm(X, y, 5, kernel=cs.RBF(0.5 / sigma**2))), ax=axes)

    return {
        "bare matplotlib": (
            lambda _, axes: [ax.scatter(*X.T, c=y) for ax in axes],
            range(VALUE_COUNT),
        ),
        "C": (
            partial(draw_hyperparameter, cs.slack_svm(X, y), "C"),
            np.logspace(-3, 2, VALUE_COUNT),
        ),
        "ν": (
            partial(draw_hyperparameter, cs.nu_svm(X, y), "nu"),
            np.linspace(0.3, 0.9, VALUE_COUNT),
        ),
        "kernel width": (draw_width, np.logspace(-1, 1, VALUE_COUNT)),
    }


def make_scalar_slider(problem, figures):
    def draw(multiplier, axes):
        for figure, ax in zip(figures, axes, strict=True):
            figure(problem, multiplier, ax=ax)

    return draw, np.linspace(0, 1, VALUE_COUNT)


def time_redraws(draw, values, count=2):
    """Return the median and the maximum time."""
    slider = Slider(draw, "", values, count=count)
    times = [measure_time(slider.picture, value)[0] for value in values]
    return f"{format_time(statistics.median(times))} ({format_time(max(times))})"


def make_data_figures(n):
    slack, kernel = solve(cs.slack_svm(*make_blobs(n))), solve(cs.rkhs_svm(*make_blobs(n)))
    return {
        "boundary, RBF": partial(plot.boundary, kernel),
        "multipliers": partial(plot.multipliers, slack),
        "hulls": partial(plot.hulls, solve(cs.hard_margin_svm(*make_blobs(n, separation=5)))),
        "convergence": partial(plot.convergence, slack),
        "residuals": partial(plot.residuals, cs.certify(slack)),
        "representer, a twentieth of the points": partial(plot.representer, fit_ridge(n)),
        "multiplier_path, 61 solves": partial(plot.multiplier_path, slack),
        "nu_bounds, 40 solves": partial(plot.nu_bounds, cs.nu_svm(*make_blobs(n))),
        "dual_profile, 30 solves": partial(plot.dual_profile, slack, "alpha"),
    }


def make_other_figures():
    def draw_uncached(figure, ax):
        figure(plot.nonconvex_example(), ax=ax)

    views = plot.lagrangian, plot.dual_function, plot.envelope, plot.value_set, plot.perturbation
    return {
        "convex_set": partial(plot.convex_set, [(0, 0), (2, 0), (2, 2), (1, 0.7), (0, 2)]),
        "chord": partial(plot.chord, np.sin, (0, 5)),
        "indicator": plot.indicator,
        "hinge_loss": plot.hinge_loss,
    } | {view.__name__: partial(draw_uncached, view) for view in views}


def time_drawing(draw):
    def render_figure():
        figure = Figure()
        draw(ax=plot.panels(figure=figure)[0])
        figure.savefig(io.BytesIO(), format="png")

    return format_time(measure_best_time(render_figure)[0])


def main():
    sizes = f"{SMALL_SIZE:,} points", f"{LARGE_SIZE:,} points"
    print_header("Sliders: median (slowest) redraw", "slider", *sizes)
    small, large = make_svm_sliders(SMALL_SIZE), make_svm_sliders(LARGE_SIZE)
    for name in small:
        print_row(name, time_redraws(*small[name]), time_redraws(*large[name]))
    for name, figures in {
        "λ, Lagrangian and g": (plot.lagrangian, plot.dual_function),
        "λ, supporting lines": (plot.value_set, plot.perturbation),
    }.items():
        print_row(name, time_redraws(*make_scalar_slider(plot.nonconvex_example(), figures)), "")
    fit, amounts = fit_ridge(SMALL_SIZE), np.linspace(-1, 1, VALUE_COUNT)
    print_row(
        "f⊥", time_redraws(lambda at, ax: plot.representer(fit, at, ax=ax[0]), amounts, 1), ""
    )

    cs.sweep(
        cs.slack_svm(*make_blobs(4)), C=[1], progress=False
    )  # its imports are not the figure's
    print_header("Figures", "figure", *sizes)
    small, large = make_data_figures(SMALL_SIZE), make_data_figures(LARGE_SIZE)
    for name in small:
        print_row(name, time_drawing(small[name]), time_drawing(large[name]))
    for name, draw in make_other_figures().items():
        print_row(name, time_drawing(draw), "")


if __name__ == "__main__":
    main()
