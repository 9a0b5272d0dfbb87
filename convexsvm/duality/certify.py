"""`certify`: refinement proposes candidates, and verification checks them by arithmetic."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import get_derivation
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.printing.scope import Names, capture_names
from convexsvm.duality.refinement import general
from convexsvm.duality.refinement.ray_search import generate_rays
from convexsvm.duality.verification import optimality
from convexsvm.duality.verification.candidates import Candidates, Values
from convexsvm.duality.verification.certificate import Certificate, create_uncertified_certificate
from convexsvm.duality.verification.model import GeneralModel, ProblemModel
from convexsvm.duality.verification.rays import verify_ray
from convexsvm.duality.verification.structure import Scaling, StructuredProblem
from convexsvm.duality.verification.user_values import (
    UserValues,
    parse_multipliers,
    parse_primal_values,
)
from convexsvm.errors import InputError, NotSolvedError

TOLERANCE = 1e-6
_ROUNDING_REMEDY = "Centre the variables, or rescale the problem's data."
_UNINFORMATIVE_GAP = 0.9  # bounds with a larger relative gap may hide that there is no optimum


def certify(
    problem: cp.Problem,
    primal: UserValues | None = None,
    multipliers: UserValues | None = None,
    *,
    tol: float = TOLERANCE,
    exact: bool = False,
    names: Names | None = None,
) -> Certificate:
    """Verify a point of a convex problem: its KKT conditions, duality gap and Slater's condition.

    The point is that of the last solve, except for the values that are given. The problem is not
    modified.

    Parameters
    ----------
    problem : cvxpy.Problem
        An SVM, any real, continuous DCP problem, or a quadratic problem of any curvature. If it
        is not DCP, only a closed duality gap proves optimality.
    primal : dict, optional
        Values of variables, keyed by name or by Variable.
    multipliers : dict, optional
        Values of multipliers, keyed by name or by Constraint. A cone's is a list of parts. Those
        that are left out come from the last solve, or are estimated.
    tol : float, default 1e-6
        The largest relative residual, and relative duality gap, that passes.
    exact : bool, default False
        Whether to verify in rational arithmetic with a tolerance of 0, for an LP or a convex QP.
        Values may then be Fractions, and the multipliers that are left out are computed exactly.
    names : mapping of str to object, optional
        Printed names for the variables, parameters and arrays that have none of their own. The
        default is the caller's variables. They are not keys of `primal` or `multipliers`.

    Returns
    -------
    Certificate
        The verdict, every residual, and bounds on the optimal value.

    Raises
    ------
    InputError
        If a key is unknown, a value is not finite or of the wrong shape, or `tol` is not in (0, 1).
    NotSolvedError
        If a variable has no value.
    UnsupportedError
        If no dual can be derived for `problem`, or `exact` is set for another class of problem.
    TooLargeError
        If `exact` is set and the problem is past its size limits.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(name="x")
    >>> problem = cp.Problem(cp.Minimize(x**2), [x >= 1])
    >>> cs.certify(problem, primal={"x": 1}).verdict
    'optimal'
    >>> cs.certify(problem, primal={"x": 2}).verdict
    'not certified'
    """
    if not isinstance(problem, cp.Problem):
        raise InputError(f"problem must be a cvxpy Problem; got {type(problem).__name__}.")
    _validate_tolerance(tol)
    names = capture_names(names)
    if exact:
        from convexsvm.duality.exact import certify_exactly  # it loads slowly

        return certify_exactly(problem, primal, multipliers, names)
    derivation = get_derivation(problem, allow_nonconvex=True)
    given = parse_primal_values(problem, primal), parse_multipliers(derivation, multipliers)
    if not derivation.is_convex:
        return _certify_nonconvex(derivation, *given, tol, names)
    if isinstance(problem, StructuredProblem) and (structure := problem.find_candidates(*given)):
        return certify_candidates(derivation, *structure, tol, names)
    return _certify_general(derivation, *given, tol, names)


@np.errstate(all="ignore")  # inf and NaN fail their checks
def certify_candidates(
    derivation: Derivation,
    candidates: Candidates,
    scaling: Scaling,
    tol: float = TOLERANCE,
    names: Names | None = None,
) -> Certificate:
    """Verify the candidates of a structured problem. Nothing is solved."""
    _validate_tolerance(tol)
    model = ProblemModel(derivation, names)
    if certificate := verify_ray(model, candidates.ray):
        return replace(certificate, assumptions=candidates.assumptions)
    verifier = optimality.create_structured_verifier(model, scaling, tol)
    return optimality.verify_optimality(verifier, candidates)


def _validate_tolerance(tol: float) -> None:
    if not 0 < tol < 1:
        raise InputError(f"tol is a relative tolerance, so it must lie between 0 and 1; got {tol}.")


@np.errstate(all="ignore")
def _certify_general(
    derivation: Derivation, primal: Values, multipliers: Values, tol: float, names: Names
) -> Certificate:
    status = None if primal else derivation.primal.status
    point, missing = general.read_primal_point(derivation, primal)
    if missing and status not in cp.settings.INF_OR_UNB:
        raise _create_missing_value_error(missing[0])
    model = GeneralModel(derivation, point, names)
    remedy = _suggest_remedy(derivation.primal, status)
    if status in cp.settings.INF_OR_UNB and (certificate := _certify_status(model, status, tol)):
        return certificate
    if missing:
        cause = f"the solver reported {status}, but no ray was found that proves it."
        return replace(create_uncertified_certificate(cause), remedy=remedy)

    feasible = general.find_primal_candidates(model, tol)
    verifier = optimality.create_general_verifier(model, feasible.slater_point, tol)
    candidates = general.find_candidates(
        verifier, feasible, multipliers, is_solver_point=not primal
    )
    if not verifier.scaling.is_qualified:
        remedy = f"Without Slater's condition there may be no multipliers at all. {remedy}"
    candidates = replace(candidates, remedy=remedy, get_rounding_remedy=lambda: _ROUNDING_REMEDY)
    certificate = optimality.verify_optimality(verifier, candidates)
    if status not in cp.settings.INF_OR_UNB and (
        feasible.slater_point is None or _may_have_no_optimum(certificate)
    ):
        return _certify_rays(model, feasible.slater_point) or certificate
    return certificate


@np.errstate(all="ignore")
def _certify_nonconvex(
    derivation: Derivation, primal: Values, multipliers: Values, tol: float, names: Names
) -> Certificate:
    # Deferred: these import python-flint, which a convex problem seldom needs.
    from convexsvm.duality.refinement.nonconvex import find_quadratic_candidates
    from convexsvm.duality.verification.quadratic_program import QuadraticProgram
    from convexsvm.duality.verification.weak_duality import verify_weak_duality

    point, missing = general.read_primal_point(derivation, primal)
    if missing:
        raise _create_missing_value_error(missing[0])
    program = QuadraticProgram(derivation)
    x = program.layout.pack(map(point.evaluate, program.layout.variables))
    candidates = find_quadratic_candidates(program, x, multipliers, tol)
    return verify_weak_duality(program, candidates, tol, names)


def _create_missing_value_error(name: str) -> NotSolvedError:
    return NotSolvedError(
        f"{name} has no value. Solve the problem first, or pass a point as primal=."
    )


def _certify_status(model: GeneralModel, status: str | None, tol: float) -> Certificate | None:
    """Look for the ray that the solver's status suggests, and then for the other kind."""
    is_infeasible = status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)
    if is_infeasible and (certificate := _certify_rays(model, None)):
        return certificate
    feasible = general.find_feasible_point(model, tol)
    return None if is_infeasible and feasible is None else _certify_rays(model, feasible)


def _certify_rays(model: GeneralModel, feasible: Evaluator | None) -> Certificate | None:
    certificates = (verify_ray(model, ray) for ray in generate_rays(model, feasible))
    return next(filter(None, certificates), None)


def _may_have_no_optimum(certificate: Certificate) -> bool:
    """Return whether the bounds say nothing, or are missing although every KKT condition holds."""
    if np.isfinite(certificate.upper - certificate.lower):
        return certificate.relative_gap > _UNINFORMATIVE_GAP
    return all(check.condition == "duality gap" for check in certificate.failed)


def _suggest_remedy(problem: cp.Problem, status: str | None) -> str:
    call = "cs.solve_and_certify(problem), which refines a solution until it passes."
    if status is not None and problem.parameters():
        return f"If a Parameter has changed since the solve, solve again. Otherwise call {call}"
    return f"Call {call}"
