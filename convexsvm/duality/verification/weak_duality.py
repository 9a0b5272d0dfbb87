"""The verdict on a point of a quadratic problem that is not known to be convex.

The KKT conditions prove nothing there. Weak duality gives g(y) ≤ p* ≤ f₀(x), and the point is
optimal only if it is feasible and these bounds meet.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions.cones import divide_by_scale
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.duality.printing.scope import Names
from convexsvm.duality.printing.styles import format_text
from convexsvm.duality.verification.certificate import Certificate, Check, Slater
from convexsvm.duality.verification.kkt import create_check
from convexsvm.duality.verification.optimality import explain_bound_failure, format_gap
from convexsvm.duality.verification.quadratic_bounds import (
    compute_lower_bound,
    compute_upper_bound,
    compute_violations,
)
from convexsvm.duality.verification.quadratic_program import Linearization, QuadraticProgram

# If p* is about 0, the gap is relative to this fraction of the objective's terms, up to 1.
_ZERO_SCALE_FRACTION = 0.2
_MIN_SCALE_FRACTION = 1e-5  # of the terms at the point, however large they are
_ZERO_BOUND_FRACTION = 1e-3  # of the gap: a smaller lower bound shows that p* is 0
_MIN_OFFSET_FRACTION = 1e-8  # of the constant term, whose rounding error hides any smaller gap
_OPEN_GAP = "only these bounds are proved: a better point may exist, or d* may not equal p*"
_SLATER = Slater("undecided", "it implies p* = d* only if the problem is known to be convex")


class QuadraticCandidates(NamedTuple):
    point: Array
    primal_feasible: Array  # a point that should give an upper bound
    multipliers: Array  # the given ones, completed
    dual_feasible: Array  # multipliers near them that should give a lower bound
    note: str = ""  # why the lower bound may be weaker than d*


def verify_weak_duality(
    program: QuadraticProgram, candidates: QuadraticCandidates, tol: float, names: Names
) -> Certificate:
    """Return "optimal" if the point and the multipliers are feasible, and the bounds meet."""
    point, y = program.linearize(candidates.point), candidates.multipliers
    printer = DerivationPrinter(program.derivation, names=names)
    checks = [
        *_check_primal_feasibility(program, candidates.point, point, printer, tol),
        *_check_dual_feasibility(program, point, y, printer, tol),
    ]
    value = float(point.values[0])
    lower = compute_lower_bound(program, point, candidates.dual_feasible)
    upper = compute_upper_bound(program, candidates.primal_feasible)
    explanation = explain_bound_failure(lower, upper) or _OPEN_GAP
    if lower > upper:  # at least one of them is wrong
        lower, upper = -np.inf, np.inf
    gap = max(upper, value) - min(lower, value)
    scale = compute_gap_scale(program, point, lower, upper)
    checks.append(create_check("duality gap", "", divide_by_scale(gap, scale), tol, format_gap))

    failed = list(dict.fromkeys(check.condition for check in checks if not check.passed))
    cause = f"the point is feasible and the duality gap is closed to {tol:g}: a global optimum."
    if failed:
        cause = f"the point fails on {', '.join(failed)}."
    if failed == ["duality gap"]:
        cause += f" The problem is not known to be convex, and {explanation}."

    sense, offset = program.derivation.sense, program.offset
    error = ROUNDING_TOLERANCE * abs(offset)
    low, high = lower + offset - error, upper + offset + error
    return Certificate(
        "not certified" if failed else "optimal",
        cause,
        primal_value=sense * (value + offset),
        dual_value=sense * (lower + offset),
        lower=low if sense > 0 else -high,
        upper=high if sense > 0 else -low,
        gap=upper - lower,
        relative_gap=float(divide_by_scale(upper - lower, scale)),
        slater=_SLATER,
        checks=tuple(checks),
        multipliers={
            multiplier.name: y[rows].reshape(multiplier.variables[0].shape)[()]
            for multiplier, rows in program.rows.items()
        },
        remedy=candidates.note if failed else "",
    )


def compute_gap_scale(
    program: QuadraticProgram, point: Linearization, lower: float, upper: float
) -> float:
    """Return the scale of the gap: the smaller of |p*| with and without the constant term."""
    gap, offset = upper - lower, program.offset
    if not np.isfinite(gap):
        return 0.0
    bounds = min(
        ((lower, upper), (lower + offset, upper + offset)), key=lambda pair: max(map(abs, pair))
    )
    scale = max(*map(abs, bounds), _MIN_OFFSET_FRACTION * abs(offset))
    if min(map(abs, bounds)) > gap:
        return scale
    # The bounds cannot tell p* from 0.
    terms_at_origin = program.linearize(np.zeros(program.size)).term_scales[0]
    terms = max(point.term_scales[0], terms_at_origin)
    zero_scale = max(
        min(_ZERO_SCALE_FRACTION * terms, 1.0), _MIN_SCALE_FRACTION * point.term_scales[0]
    )
    if terms_at_origin == 0 and terms <= 2 * gap and abs(bounds[0]) <= _ZERO_BOUND_FRACTION * gap:
        # Every term vanishes at the optimum, so only a unit step defines a scale.
        magnitude_at_ones = program.linearize(np.ones(program.size)).magnitudes[0]
        zero_scale = min(_ZERO_SCALE_FRACTION * magnitude_at_ones, 1.0)
    return max(scale, zero_scale)


def compute_constraint_scales(program: QuadraticProgram, x: Array, point: Linearization) -> Array:
    """Return the scale of each constraint's violation or slack."""
    # Without a constant term, the terms may all vanish, as in x ≥ 0.
    step = min(abs(x).max(initial=0), 1.0)
    minimum = np.where(program.constants == 0, step * abs(point.jacobian).sum(axis=1), 0)
    return point.term_scales + minimum


def _check_primal_feasibility(
    program: QuadraticProgram,
    x: Array,
    point: Linearization,
    printer: DerivationPrinter,
    tol: float,
) -> Iterator[Check]:
    violations = compute_violations(program, point.values) - ROUNDING_TOLERANCE * point.magnitudes
    residuals = divide_by_scale(
        np.maximum(violations, 0), compute_constraint_scales(program, x, point)
    )
    for multiplier, rows in program.rows.items():
        constraint = multiplier.constraint
        yield create_check(
            "primal feasibility",
            multiplier.name,
            residuals[rows].reshape(constraint.shape),
            tol,
            partial(printer.format, constraint),
            constraint,
        )


def _check_dual_feasibility(
    program: QuadraticProgram,
    point: Linearization,
    y: Array,
    printer: DerivationPrinter,
    tol: float,
) -> Iterator[Check]:
    # A multiplier of the wrong sign is measured by its fraction of the Lagrangian's terms.
    weights = abs(point.jacobian).sum(axis=1) + point.term_scales
    sign_residuals = divide_by_scale(np.maximum(-y, 0) * weights, abs(y) @ weights)
    for multiplier, rows in program.rows.items():
        if multiplier.domain:
            write = partial(printer.format, multiplier.domain[0])
            yield create_check(
                "dual feasibility", multiplier.name, sign_residuals[rows], tol, write
            )
    spectrum = program.compute_spectrum(y)
    residual = max(-spectrum.eigenvalues.min(initial=0) - spectrum.error, 0.0)
    yield create_check("dual feasibility", "Hessian", residual, tol, _format_hessian_condition)
    if not spectrum.is_quadratic.all():
        residuals = divide_by_scale(abs(y @ point.jacobian), abs(y) @ point.jacobian_magnitudes)
        text = partial(format_text, "L does not depend on the entries in which it is linear")
        yield create_check("stationarity", "", residuals[~spectrum.is_quadratic].max(), tol, text)


def _format_hessian_condition(style: str) -> str:
    formulas = {"unicode": "∇²L ⪰ 0", "ascii": "Hessian(L) >> 0"}
    return formulas.get(style, r"\nabla^2 L \succeq 0")
