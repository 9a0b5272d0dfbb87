"""Solve a problem, and escalate until its solution is certified."""

import contextvars
import math
import time
from dataclasses import dataclass, replace
from numbers import Real
from typing import Protocol, runtime_checkable

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution

from convexsvm.duality.certify import TOLERANCE, certify
from convexsvm.duality.dualization.validation import validate_dcp, validate_nodes
from convexsvm.duality.expressions.cvxpy_internals import store_solve_summary
from convexsvm.duality.printing.scope import capture_names
from convexsvm.duality.refinement.auxiliary import DEADLINE
from convexsvm.duality.refinement.escalation import generate_candidates
from convexsvm.duality.verification.certificate import (
    Attempt,
    Certificate,
    create_uncertified_certificate,
)
from convexsvm.errors import InputError

_MAX_ESCALATED_VARIABLES = 2000  # after a native solve: cvxpy's solvers need the dense matrices
# No solver runs at a tighter tolerance, so below it the search ends when it stops making progress.
_MIN_SOLVER_TOLERANCE = 1e-12
_MAX_STALLED_ATTEMPTS = 2  # one polish and one rescaled solve
_VERIFIABLE_STATUSES = (*cp.settings.SOLUTION_PRESENT, *cp.settings.INF_OR_UNB)


@runtime_checkable
class NativelySolvable(Protocol):
    """A problem with a solver of its own, such as an SVM."""

    def solve_natively(self, time_limit: float | None) -> bool:
        """Solve and store the result. Return False if the solver does not apply."""


def solve_and_certify(
    problem: cp.Problem,
    *,
    tol: float = TOLERANCE,
    exact: bool = False,
    time_limit: float | None = None,
) -> Certificate:
    """Solve a convex problem and verify the result, escalating until it is certified.

    The first attempt is one Clarabel solve, or the native engine for an SVM. While `certify`
    rejects the result, further attempts polish it on the active set, rescale the variables and
    constraints, tighten the tolerances and change the solver. The best point and its multipliers
    are left in the problem's variables and ``dual_value`` attributes, as after ``problem.solve()``.

    Parameters
    ----------
    problem : cvxpy.Problem
        A real, continuous DCP problem, or an SVM.
    tol : float, default 1e-6
        The relative tolerance of `certify`.
    exact : bool, default False
        Whether to find and verify the solution in rational arithmetic, for an LP or a convex QP.
        The certificate's ``exact`` attribute then holds it as Fractions, and `tol` is not used.
    time_limit : float, optional
        Seconds after which the running solver is stopped and no new attempt starts. Compiling the
        problem and verifying the last point are not interrupted.

    Returns
    -------
    Certificate
        The certificate of the best point or ray, whose ``attempts`` list what was tried. Its
        verdict is "not certified" if no attempt passed.

    Raises
    ------
    InputError
        If `tol` is not in (0, 1), `time_limit` is negative, or a Parameter has no value.
    UnsupportedError
        If the problem is not DCP, or has integer or complex variables, or if `exact` is set for
        a problem that is not an LP or a convex QP.
    TooLargeError
        If `exact` is set and the problem is past its size limits.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(name="x")
    >>> problem = cp.Problem(cp.Minimize(x**2), [1e-7 * x >= 1e-7])
    >>> cs.solve_and_certify(problem).verdict
    'optimal'
    >>> round(float(x.value), 6)
    1.0
    """
    if not (isinstance(tol, Real) and 0 < tol < 1):
        raise InputError(f"tol must be in (0, 1); got {tol!r}.")
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
        raise InputError(
            f"time_limit must be a number of seconds ≥ 0, or None; got {time_limit!r}."
        )
    validate_nodes(problem)
    validate_dcp(problem)
    validate_parameters(problem)
    if exact:
        return contextvars.copy_context().run(_solve_exactly, problem, time_limit)
    return contextvars.copy_context().run(_Search(problem, tol, time_limit).run)


def _solve_exactly(problem: cp.Problem, time_limit: float | None) -> Certificate:
    from convexsvm.duality.exact import create_exact_model, solve_exactly  # it loads slowly

    DEADLINE.set(time.monotonic() + (math.inf if time_limit is None else time_limit))
    model = create_exact_model(problem, capture_names(None))
    _try_native_solver(problem, time_limit)
    return solve_exactly(problem, model)


def validate_parameters(problem: cp.Problem) -> None:
    for parameter in problem.parameters():
        if not isinstance(parameter, cp.CallbackParam) and parameter.value is None:
            raise InputError(f"The Parameter {parameter.name()} has no value. Set its value first.")


@dataclass(frozen=True)
class _VerifiedSolution:
    solution: Solution
    solver: str
    certificate: Certificate


class _Search:
    """One run of `solve_and_certify`."""

    def __init__(self, problem: cp.Problem, tol: float, time_limit: float | None) -> None:
        self._problem, self._tol, self._time_limit = problem, tol, time_limit
        self._start_time = time.monotonic()
        self._deadline = self._start_time + (math.inf if time_limit is None else time_limit)
        self._attempts: list[Attempt] = []
        self._best: _VerifiedSolution | None = None
        self._min_residual, self._progress_index = math.inf, 0  # the last attempt that halved it

    @np.errstate(all="ignore")  # a failed attempt may overflow
    def run(self) -> Certificate:
        DEADLINE.set(self._deadline)
        problem = self._problem
        if _try_native_solver(problem, self._time_limit):
            self._verify("solve", problem.solver_stats.solver_name, problem.solution)
            is_large = sum(x.size for x in problem.variables()) > _MAX_ESCALATED_VARIABLES
            if is_large or self._is_finished():
                return self._build_certificate()
        for method, solver, result in generate_candidates(problem):
            is_finite = all(np.isfinite(value).all() for value in result.primal.values())
            if result.status in _VERIFIABLE_STATUSES and is_finite:
                problem.unpack(result.solution)
                self._verify(method, solver, result.solution)
            else:
                self._attempts.append(Attempt(method, solver, cp.SOLVER_ERROR, "not certified"))
            if self._is_finished():
                break
        if self._best is not None:
            self._store(self._best)
        return self._build_certificate()

    def _verify(self, method: str, solver: str, solution: Solution) -> None:
        """Certify `solution`, which the problem holds, and keep it if it is the best so far."""
        certificate = certify(self._problem, tol=self._tol)
        self._attempts.append(Attempt(method, solver, solution.status, certificate.verdict))
        if (
            residual := max(_sort_residuals(certificate), default=math.inf)
        ) < self._min_residual / 2:
            self._min_residual, self._progress_index = residual, len(self._attempts)
        if self._best is None or self._is_better(certificate, self._best.certificate):
            self._best = _VerifiedSolution(solution, solver, certificate)

    def _is_better(self, new: Certificate, old: Certificate) -> bool:
        """Compare by verdict, then infeasibility, then objective value, then residual."""
        if new.verdict != "not certified":
            return True
        infeasibilities = [_get_infeasibility(new), _get_infeasibility(old)]
        tol = max(self._tol, _MIN_SOLVER_TOLERANCE)
        if max(infeasibilities) > tol:
            return infeasibilities[0] < infeasibilities[1]
        if not math.isclose(new.primal_value, old.primal_value, rel_tol=tol):
            is_minimization = isinstance(self._problem.objective, cp.Minimize)
            return (new.primal_value < old.primal_value) == is_minimization
        return _sort_residuals(new) < _sort_residuals(old)

    def _is_finished(self) -> bool:
        is_certified = self._attempts[-1].verdict != "not certified"
        return is_certified or self._has_timed_out() or self._has_stalled()

    def _has_stalled(self) -> bool:
        """Return whether the point is accurate, but `tol` is beyond the reach of any attempt."""
        return (
            self._tol < _MIN_SOLVER_TOLERANCE
            and self._min_residual <= TOLERANCE
            and len(self._attempts) - self._progress_index >= _MAX_STALLED_ATTEMPTS
        )

    def _has_timed_out(self) -> bool:
        return time.monotonic() >= self._deadline

    def _store(self, best: _VerifiedSolution) -> None:
        """Leave `best` in the problem, with a status that agrees with its verdict."""
        problem, status = self._problem, best.solution.status
        if problem.solution is not best.solution:
            problem.unpack(best.solution)
        if best.certificate.verdict != "not certified":
            status = best.certificate.verdict  # cvxpy's statuses have the same names
        elif status in cp.settings.SOLUTION_PRESENT and self._has_timed_out():
            status = cp.USER_LIMIT
        elif status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
            status += "_inaccurate"
        has_value = best.certificate.checks or best.certificate.ray
        value = best.certificate.primal_value if has_value else problem.value
        stats = SolverStats(best.solver, solve_time=time.monotonic() - self._start_time)
        store_solve_summary(problem, status, value, stats)

    def _build_certificate(self) -> Certificate:
        if self._best is None:
            certificate = create_uncertified_certificate("no solver returned a point or a ray.")
        else:
            certificate = self._best.certificate
        remedy = ""
        if certificate.verdict == "not certified" and self._has_timed_out():
            remedy = f"The search stopped at time_limit={self._time_limit:g}; allow more time."
        elif certificate.verdict == "not certified":
            remedy = f"No attempt passed at tol={self._tol:g}; raise tol or reformulate the model."
        return replace(certificate, attempts=tuple(self._attempts), remedy=remedy)


def _try_native_solver(problem: cp.Problem, time_limit: float | None) -> bool:
    return isinstance(problem, NativelySolvable) and problem.solve_natively(time_limit)


def _get_infeasibility(certificate: Certificate) -> float:
    """Return the largest primal residual, or infinity if there is no point with a finite value."""
    if not math.isfinite(certificate.primal_value):
        return math.inf
    checks = (check for check in certificate.checks if check.condition == "primal feasibility")
    return max((check.residual for check in checks), default=0.0)


def _sort_residuals(certificate: Certificate) -> list[float]:
    return sorted((check.residual for check in certificate.checks), reverse=True)
