"""The primal and dual figures of a solved SVM."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from convexsvm.errors import InputError
from convexsvm.plot.style import get_font_size, get_text_style, panels, set_title
from convexsvm.plot.svm.classification import draw_classifier
from convexsvm.plot.svm.regression import draw_tube
from convexsvm.plot.svm.samples import Samples
from convexsvm.plot.svm.slackness import draw_multipliers
from convexsvm.svm.problem import SVM


def primal_dual(svm: SVM, *, ax: Sequence[Axes] | None = None) -> tuple[Axes, Axes]:
    """Draw `boundary`, or `epsilon_tube` for a regression, beside `multipliers`.

    Each sample has the same marker in both panels.

    Parameters
    ----------
    svm : SVM
        A solved problem with a margin constraint.
    ax : pair of matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    left, right : matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `ax` is not a pair.
    UnsupportedError
        If the formulation has no margin constraint.
    NotSolvedError
        If `svm` has no current solution.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[0, 0], [2, 0], [3, 1]], [-1, 1, 1], C=10)
    >>> value = svm.solve()
    >>> [ax.get_title() for ax in cs.plot.primal_dual(svm)]
    ['Primal: boundary and margins', 'Dual: complementary slackness']
    """
    samples = Samples.from_svm(svm)
    title = f"Dual: {_get_multipliers_title(svm).lower()}"
    if ax is not None and np.shape(np.asarray(ax, dtype=object)) != (2,):
        raise InputError(f"ax must be a pair of axes, such as plot.panels(2); got {ax!r:.60}.")
    left, right = panels(2) if ax is None else ax
    if svm.formulation.task == "regression":
        draw_tube(svm, samples, left, "Primal: the fit and its ε-tube")
    else:
        draw_classifier(svm, samples, left, f"Primal: {_get_boundary_title(svm, samples).lower()}")
    draw_multipliers(svm, samples, right, title)
    return left, right


def boundary(svm: SVM, *, ax: Axes | None = None) -> Axes:
    """Draw the samples, the decision boundary, the margins and their width, the slacks and w.

    Two features are drawn as they are. With any other number, the height of a sample is f(x).
    A formulation without a margin constraint gets no margins, slacks or support vectors.

    Parameters
    ----------
    svm : SVM
        A solved classifier or one-class SVM.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `svm` is a regression.
    NotSolvedError
        If `svm` has no current solution.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.hard_margin_svm([[0, 0], [3, 4], [5, 3]], [-1, 1, 1])
    >>> value = svm.solve()
    >>> any("2/‖w‖ = 5" in text.get_text() for text in cs.plot.boundary(svm).texts)
    True
    """
    samples = Samples.from_svm(svm)
    if svm.formulation.task == "regression":
        raise InputError("svm is a regression, which has no boundary. Use plot.epsilon_tube.")
    return _add_legend(
        draw_classifier(svm, samples, ax, _get_boundary_title(svm, samples)), samples
    )


def epsilon_tube(svm: SVM, *, ax: Axes | None = None) -> Axes:
    """Draw the fit f of a support vector regression, the tube f ± ε and the slacks.

    The horizontal axis is the feature if there is one, and f(x) if there are more.

    Parameters
    ----------
    svm : SVM
        A solved regression with an ε-insensitive loss, such as `convexsvm.svr`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `svm` is not a regression.
    UnsupportedError
        If its constraints do not form a tube.
    NotSolvedError
        If `svm` has no current solution.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.svr([[0], [1], [2], [3]], [0.0, 1.2, 1.7, 3.4], epsilon=0.25)
    >>> value = svm.solve()
    >>> cs.plot.epsilon_tube(svm).get_title()
    'The fit and its ε-tube'
    """
    samples = Samples.from_svm(svm)
    if (task := svm.formulation.task) != "regression":
        raise InputError(f"svm must be a regression; got task={task!r}. Use plot.boundary.")
    return _add_legend(draw_tube(svm, samples, ax, "The fit and its ε-tube"), samples)


def multipliers(svm: SVM, *, ax: Axes | None = None) -> Axes:
    """Draw each multiplier αᵢ against the margin yᵢf(xᵢ), which shows complementary slackness.

    If the samples have different upper bounds, each αᵢ is divided by its own.

    Parameters
    ----------
    svm : SVM
        A solved problem with a margin constraint.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnsupportedError
        If the formulation has no margin constraint.
    NotSolvedError
        If `svm` has no current solution.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[-1], [1], [3]], [-1, 1, 1])
    >>> value = svm.solve()
    >>> cs.plot.multipliers(svm).get_ylabel()
    'α'
    """
    samples = Samples.from_svm(svm)
    return draw_multipliers(svm, samples, ax, _get_multipliers_title(svm))


def _get_multipliers_title(svm: SVM) -> str:
    return "Multipliers of an equality" if svm.margin.is_equality else "Complementary slackness"


def _get_boundary_title(svm: SVM, samples: Samples) -> str:
    has_margins = samples.levels and svm.formulation.task == "classification"
    return "Boundary and margins" if has_margins else "The decision boundary"


def _add_legend(ax: Axes, samples: Samples) -> Axes:
    """Add the key to the markers between the axes and the title."""
    if handles := samples.create_legend_handles():
        size = 0.85 * get_font_size("legend.fontsize")
        set_title(ax, ax.get_title().replace("\n", " "), pad=3 + 2 * size)
        ax.legend(
            handles=handles,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=len(handles),
            prop={"family": get_text_style()["family"], "size": size},
            handletextpad=0.1,
            columnspacing=1.0,
            borderaxespad=0,
            frameon=False,
        )
    return ax
