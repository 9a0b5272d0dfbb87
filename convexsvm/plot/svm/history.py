"""The solver's primal and dual objective values by iteration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from convexsvm.errors import NotSolvedError
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scales import compute_limits
from convexsvm.plot.style import (
    BLACK,
    DASHED,
    DUAL,
    PRIMAL,
    SHADE,
    THICK,
    THIN,
    format_number,
    prepare_axes,
)
from convexsvm.plot.svm.samples import validate_svm
from convexsvm.svm.problem import SVM

_MAX_MARKED_STEPS = 40
_CONVERGED_GAP = 1e-6  # relative


def convergence(svm: SVM, *, ax: Axes | None = None) -> Axes:
    """Draw the best primal and dual objective values at each step of the last solve.

    They are upper and lower bounds on p* throughout.

    Parameters
    ----------
    svm : SVM
        A problem solved by the built-in engine, so its dual is a box-constrained QP.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnsupportedError
        If the engine does not solve this formulation.
    NotSolvedError
        If `svm` has no history of finite bounds.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[-1], [1], [3]], [-1, 1, 1])
    >>> value = svm.solve()
    >>> cs.plot.convergence(svm).get_xlabel()
    'step'
    """
    history = np.array(validate_svm(svm).history, dtype=float).reshape(-1, 2)
    if not len(history) or not np.isfinite(history[-1]).all():
        raise NotSolvedError(
            "svm.history has no finite bounds. Only the built-in engine records them: call solve() "
            "without solver= on a feasible problem whose dual is a box-constrained QP."
        )
    (final_lower, final_upper), steps = history[-1], np.arange(1, len(history) + 1)
    optimum, gap = (final_lower + final_upper) / 2, max(final_upper - final_lower, 0)
    # Only the last iterate is polished, so an earlier bound can exceed it by rounding error.
    lower = np.minimum(np.fmax.accumulate(history[:, 0]), final_lower)
    upper = np.maximum(np.fmin.accumulate(history[:, 1]), final_upper)
    # The first bounds can be so loose that they would flatten the rest.
    values = np.concatenate([lower, upper])
    values = values[np.isfinite(values)]
    radius = max(1.5 * abs(optimum), np.median(abs(values - optimum)))
    visible_values = np.clip(values, optimum - radius, optimum + radius)

    ax = prepare_axes(ax, "Primal and dual values converge to p*", "step", "objective value")
    ax.set_xlim(compute_limits(steps, below=0.03, above=0.03))
    ax.set_ylim(compute_limits(visible_values, below=0.12, above=0.12))
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    ax.fill_between(steps, lower, upper, color=SHADE, linewidth=0)
    ax.axhline(optimum, color=BLACK, linewidth=THIN, linestyle=DASHED)
    marker = "o" if len(steps) <= _MAX_MARKED_STEPS else ""
    ax.plot(steps, upper, color=PRIMAL, linewidth=THICK, marker=marker, markersize=5, gid="upper")
    ax.plot(steps, lower, color=DUAL, linewidth=THICK, marker=marker, markersize=3, gid="lower")

    labels, summary = LabelPlacer(ax), f"p* = {format_number(optimum, 6)}"
    if gap > _CONVERGED_GAP * abs(optimum):
        summary = f"{format_number(final_lower, 6)} ≤ p* ≤ {format_number(final_upper, 6)}"
    labels.label_point(f"{summary}\nfinal gap {format_number(gap, 2)}", steps[::-1], optimum)
    labels.label_curve("primal", steps, upper, PRIMAL, position=0.15)
    labels.label_curve("dual", steps, lower, DUAL, position=0.15)
    return ax
