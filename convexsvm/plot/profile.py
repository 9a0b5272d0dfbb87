"""The dual function of a cvxpy problem, profiled along one multiplier."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array
from convexsvm.duality.certify import certify
from convexsvm.duality.dual import Dual, dual
from convexsvm.duality.refinement.auxiliary import SolverResult, run_solver
from convexsvm.errors import InputError, NotSolvedError, TooLargeError
from convexsvm.plot.labels import LabelPlacer
from convexsvm.plot.scales import compute_limits
from convexsvm.plot.style import (
    DASHED,
    DOTTED,
    DUAL,
    GRAY,
    MEDIUM,
    PRIMAL,
    SHADE,
    THICK,
    THIN,
    Interval,
    draw_dots,
    format_coordinate,
    format_label,
    format_number,
    prepare_axes,
)
from convexsvm.svm.problem import SVM

type Index = int | tuple[int, ...] | None

MAX_KERNEL_SAMPLES = 500
_GRID_SIZE = 25
_SOLVER_ACCURACY = 1e-10
_TIGHT_TOLERANCES = dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), 1e-13)
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class _Profile(NamedTuple):
    symbol: str
    grid: Array
    g: Array
    optimizer: float
    d_star: float
    feasible_range: Interval
    limits: Interval


def dual_profile(
    problem: cp.Problem,
    along: str | cp.Constraint,
    index: Index = None,
    *,
    values: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw g along one entry of one multiplier, maximised over all the other entries.

    p* is drawn if `problem` has been solved and its solution is certified.

    Parameters
    ----------
    problem : cvxpy.Problem
        The primal problem.
    along : str or cvxpy.Constraint
        A constraint, or the name of its multiplier.
    index : int or tuple of int, optional
        The entry of the multiplier. By default, one of intermediate magnitude.
    values : array_like, optional
        The values of the entry. The dual is solved once for each.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `along` and `index` do not select one scalar multiplier.
    TooLargeError
        If `problem` is a kernel SVM with more than 500 samples.
    NotSolvedError
        If the dual has no optimum, or is too badly scaled for the solver.

    Examples
    --------
    >>> from convexsvm import plot
    >>> import cvxpy as cp
    >>> x = cp.Variable()
    >>> plot.dual_profile(cp.Problem(cp.Minimize(x**2), [x >= 1]), "lambda").get_xlabel()
    'λ'
    """
    _validate_problem(problem)
    dual_pair = dual(problem)
    symbol, grid, g, optimizer, d_star, (low, high), (left, right) = _compute_profile(
        dual_pair, along, index, values
    )
    p_star, is_concave = _get_certified_value(problem), dual_pair.derivation.sense > 0
    title = f"g along {symbol}, {'maximised' if is_concave else 'minimised'} over the rest"
    if sum(variable.size for variable in dual_pair.problem.variables()) == 1:
        title = "The dual function"

    ax = prepare_axes(ax, title, symbol)
    padding = {"above" if is_concave else "below": 0.18}
    ylim = compute_limits(_clip_poles(g, d_star), d_star, **padding)
    ax.set(xlim=(left, right), ylim=ylim)
    ax.ticklabel_format(axis="y", useOffset=bool(np.ptp(ylim) < 1e-6 * abs(d_star)))
    width, baseline = right - left, ylim[0 if is_concave else 1]
    infeasible = [ends for ends in ((left, low), (high, right)) if ends[1] - ends[0] > width / 100]
    for ends in infeasible:
        ax.axvspan(*ends, color=SHADE, linewidth=0, zorder=0)
    ax.axhline(p_star, color=PRIMAL, linewidth=MEDIUM, linestyle=DASHED, gid="p*")
    ax.plot([optimizer] * 2, [baseline, d_star], color=GRAY, linewidth=THIN, linestyle=DOTTED)
    ax.plot(grid, g, color=DUAL, linewidth=THICK, gid="g")
    draw_dots(ax, optimizer, d_star, DUAL)

    labels = LabelPlacer(ax)
    labels.label_point(f"d* = {format_coordinate(d_star, ylim)}", optimizer, d_star, DUAL)
    labels.label_curve(f"p* = {format_coordinate(p_star, ylim)}", (left, right), p_star, PRIMAL)
    text = f"{symbol}* = {format_number(optimizer if abs(optimizer) > 1e-5 * width else 0)}"
    labels.label_point(text, optimizer, baseline, GRAY, "small")
    labels.label_curve("g", grid, g, DUAL, position=0.85)
    for ends in infeasible:
        x, y = np.mean(ends), np.mean(ylim)
        labels.label_point("dual\ninfeasible", x, y, GRAY, "small", optional=True)
    return ax


def _validate_problem(problem: cp.Problem) -> None:
    if not isinstance(problem, cp.Problem):
        raise InputError(
            f"problem must be the primal cvxpy Problem; got a {type(problem).__name__}. "
            "For a ScalarProblem, use plot.dual_function."
        )
    is_kernel_svm = isinstance(problem, SVM) and problem.is_kernel_expansion
    if is_kernel_svm and problem.X.shape[0] > MAX_KERNEL_SAMPLES:
        raise TooLargeError(
            f"dual_profile solves the dual {_GRID_SIZE} times with a general solver, so a kernel "
            f"SVM may have at most {MAX_KERNEL_SAMPLES} samples; got {problem.X.shape[0]}."
        )


def _compute_profile(
    dual_pair: Dual, along: str | cp.Constraint, index: Index, values: ArrayLike | None
) -> _Profile:
    objective, constraints = dual_pair.problem.objective, dual_pair.problem.constraints
    symbol, multiplier = _get_multiplier(dual_pair, along)
    solution = _solve(objective, constraints)
    if np.isnan(d_star := solution.value):
        raise NotSolvedError("The solver found no dual optimum. See cs.certify(problem).")
    constants = {id(variable): cp.Constant(value) for variable, value in solution.primal.items()}
    optimal_multiplier = np.reshape(multiplier.tree_copy(constants).value, multiplier.shape)
    index = _resolve_index(optimal_multiplier, index)
    entry, optimizer = multiplier[index] if index else multiplier, float(optimal_multiplier[index])

    def evaluate_profile(value: float) -> float:
        return _solve(objective, [*constraints, entry == value]).value

    radius = 1.5 * float(abs(optimal_multiplier).max())
    if not radius or abs(evaluate_profile(optimizer + radius) - d_star) < _SOLVER_ACCURACY:
        radius = max(radius, 1.0)  # the multiplier is 0 to within the solver's accuracy
    left, right = optimizer - radius, optimizer + radius
    if values is not None:
        left, right = compute_limits(values, optimizer)
    domain = [*constraints, *objective.expr.domain, entry >= left, entry <= right]
    low, high = (_solve(sense(entry), domain).value for sense in (cp.Minimize, cp.Maximize))
    if values is None:
        values = np.linspace(low, high, _GRID_SIZE)
        if high - low > 1e-6 * radius:
            left, right = np.clip(compute_limits(low, high, below=0.35, above=0.35), left, right)
    grid = np.union1d(values, optimizer)
    grid = grid[np.isfinite(grid)]
    g = np.array([evaluate_profile(value) for value in grid])

    is_failed = np.isnan(g[(low <= grid) & (grid <= high)])
    overshoot = np.nanmax(dual_pair.derivation.sense * (np.append(g, d_star) - d_star))
    is_inaccurate = not _is_constant(g, d_star) and overshoot > np.nanmax(abs(g - d_star)) / 100
    if is_inaccurate or np.isnan(low + high) or 2 * is_failed.sum() > len(is_failed):
        raise NotSolvedError("The solver cannot evaluate this dual accurately. Rescale the data.")
    symbol = format_label(symbol) + ",".join(map(str, index)).translate(_SUBSCRIPTS)
    return _Profile(symbol, grid, g, optimizer, d_star, (low, high), (left, right))


def _clip_poles(g: Array, d_star: float) -> Array:
    """Return the values that set the y limits. A pole of g would flatten the rest of the curve."""
    if _is_constant(g, d_star):
        return g[:0]
    distances = np.sort(abs(g - d_star)[np.isfinite(g)])
    radius = 3 * distances[-3] if len(distances) > 9 else 0.0
    return np.clip(g, d_star - radius, d_star + radius) if radius > distances[-1] / 1e3 else g


def _is_constant(g: Array, d_star: float) -> bool:
    return not (abs(g - d_star) > 1e-8 * abs(d_star) + 1e-12).any()


def _get_multiplier(dual_pair: Dual, along: str | cp.Constraint) -> tuple[str, cp.Expression]:
    """Return the multiplier's symbol, and its expression in the dual problem's variables."""
    try:
        variable = dual_pair.multipliers[along]
    except KeyError as error:
        raise InputError(error.args[0]) from None
    if isinstance(variable, tuple):
        raise InputError(
            "along must be an equality or an inequality; got a cone constraint, whose multiplier "
            "has several blocks."
        )
    symbol = dual_pair.printer.format(variable, "unicode")
    for elimination in dual_pair.derivation.eliminations:
        if elimination.variable is variable:
            return symbol, elimination.value + np.zeros(variable.shape)
    return symbol, variable


def _resolve_index(multiplier: Array, index: Index) -> tuple[int, ...]:
    if not multiplier.shape and index in (None, 0):
        return ()
    if index is None:
        magnitudes = abs(multiplier)
        flat_index = int(abs(magnitudes - 0.6 * magnitudes.max()).argmin())
    else:
        try:
            flat_index = int(np.arange(multiplier.size).reshape(multiplier.shape)[index])
        except IndexError, TypeError:
            raise InputError(
                f"index must select one entry of a multiplier of shape {multiplier.shape}; "
                f"got {index}."
            ) from None
    return tuple(map(int, np.unravel_index(flat_index, multiplier.shape)))


def _solve(objective: cp.Minimize | cp.Maximize, constraints: list[cp.Constraint]) -> SolverResult:
    """Solve to optimality. Otherwise the value is NaN, which leaves a gap in the curve."""
    for options in (_TIGHT_TOLERANCES, {}):
        result = run_solver(objective, constraints, cp.CLARABEL, **options)
        if result.status == cp.OPTIMAL:
            return result
    return SolverResult(result.status)


def _get_certified_value(problem: cp.Problem) -> float:
    if problem.status is None:
        return np.nan
    certificate = certify(problem)
    return certificate.primal_value if certificate.verdict == "optimal" else np.nan
