"""The sensitivity report: slacks, shadow prices and allowable ranges of every constraint."""

from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.certify import certify
from convexsvm.duality.dualization.derivation import Multiplier
from convexsvm.duality.dualization.derive import get_derivation
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES, compute_slack, sanitize_scale
from convexsvm.duality.expressions.evaluator import ClippingEvaluator, Evaluator
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.duality.printing.scope import capture_names
from convexsvm.duality.refinement.value_function import ValueFunction
from convexsvm.duality.sensitivity import SensitivityAnalysis, order_by_side
from convexsvm.duality.solve_and_certify import validate_parameters
from convexsvm.duality.verification.problem_data import read_variable_value

if TYPE_CHECKING:
    import pandas as pd

_ZERO_SLACK = 1e-10  # relative to a constraint's terms
_COLUMN_TYPES = {
    "constraint": str,
    "index": object,
    "slack": float,
    "binding": bool,
    "multiplier": float,
    "left_derivative": float,
    "right_derivative": float,
    "allowable_decrease": float,
    "allowable_increase": float,
}


def compute_sensitivity(problem: cp.Problem) -> pd.DataFrame:
    """Return the shadow price of every scalar constraint, and the range in which it holds.

    The problem is solved afresh at the current Parameter values, and is left unchanged. If it
    holds a certified solution, the slacks and multipliers are those of that solution.

    Parameters
    ----------
    problem : cvxpy.Problem
        A real, continuous DCP problem that has an optimum.

    Returns
    -------
    pandas.DataFrame
        One record for each entry of each equality, inequality, second-order cone and variable
        bound. The right side is that of the printed formula, where a constant side is on the right.

        constraint, index
            The constraint's label, or else its formula; and the entry, as a tuple.
        slack, binding
            The distance between the two sides, and whether it is 0.
        multiplier
            An optimal multiplier, with the sign of cvxpy's ``dual_value``.
        left_derivative, right_derivative
            The one-sided derivatives of p* in the right side. They differ at a breakpoint, and one
            is infinite if the problem is infeasible on that side.
        allowable_decrease, allowable_increase
            How far the right side can move while p* stays one linear function (for an LP) or one
            quadratic function (for a QP). They are NaN for other problems.

    Raises
    ------
    NotSolvedError
        If the problem is infeasible or unbounded, or no optimum can be certified.
    InputError
        If a Parameter has no value.
    UnsupportedError
        If the problem is not DCP, or has integer or complex variables.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> output = cp.Variable(2, bounds=[0, 100])
    >>> demand = (cp.sum(output) == 100).set_label("demand")
    >>> problem = cp.Problem(cp.Minimize(10 * output[0] + 50 * output[1]), [demand])
    >>> table = cs.compute_sensitivity(problem).set_index("constraint").round(6)
    >>> table.loc["demand", "left_derivative":]
    left_derivative        10.0
    right_derivative       50.0
    allowable_decrease    100.0
    allowable_increase    100.0
    Name: demand, dtype: ...
    """
    derivation = get_derivation(problem)
    validate_parameters(problem)
    analysis, printer = (
        SensitivityAnalysis(derivation),
        DerivationPrinter(derivation, names=capture_names(None)),
    )
    value_function = analysis.value_function
    point, multipliers = _select_solution(problem, value_function)
    records = []
    for multiplier, value in multipliers.items():
        constraint = multiplier.constraint
        least, greatest = value_function.compute_multiplier_ranges(multiplier)
        slack, magnitude = _measure_slack(constraint, point)
        is_binding = value_function.is_active(multiplier) | (
            slack / sanitize_scale(magnitude) <= _ZERO_SLACK
        )
        columns = (
            np.where(is_binding, 0.0, slack),
            is_binding,
            np.clip(value, least, greatest) + 0.0,
            *analysis.compute_derivatives(constraint, (least, greatest)),
            *order_by_side(constraint, value_function.compute_allowable_changes(multiplier)),
        )
        name = constraint.label or str(printer.format(constraint))
        records += [
            (name, index, *(column[index] for column in columns))
            for index in np.ndindex(least.shape)
        ]
    import pandas as pd  # Deferred: the command imports this module on every run.

    return pd.DataFrame(records, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)


def _select_solution(
    problem: cp.Problem, value_function: ValueFunction
) -> tuple[Evaluator, dict[Multiplier, Array]]:
    """Return the point and the first part of each multiplier, preferring the problem's own."""
    # Solving another problem in the same variables may have cleared them.
    has_values = all(read_variable_value(x) is not None for x in problem.variables())
    is_solved = has_values and problem.status in cp.settings.SOLUTION_PRESENT
    if is_solved and (certificate := certify(problem)).verdict == "optimal":
        point = ClippingEvaluator((x, read_variable_value(x)) for x in problem.variables())
    else:
        certificate = value_function.certificate
        point = ClippingEvaluator(value_function.primal.items())
    values = {m: certificate.multipliers[m.name] for m in value_function.multipliers}
    return point, {
        m: value[0] if len(m.variables) > 1 else value
        for m, value in values.items()
        if _has_right_side(m.constraint)
    }


def _has_right_side(constraint: cp.Constraint) -> bool:
    return type(constraint) in (*ELEMENTWISE_TYPES, cp.SOC) and constraint.size > 0


def _measure_slack(constraint: cp.Constraint, point: Evaluator) -> tuple[Array, Array]:
    """Return each entry's slack, and the magnitude of its terms."""
    if isinstance(constraint, cp.SOC):
        t, X = constraint.args
        constraint = cp.norm(X, 2, axis=constraint.axis if X.ndim == 2 else None) <= t
    return compute_slack(constraint, point), point.compute_magnitude(constraint.expr)
