"""`exact=True`: the exact search proposes candidates, and the rational verifier checks them."""

import time
from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.rational_derivation import derive_rational_dual
from convexsvm.duality.dualization.validation import validate_dcp, validate_nodes
from convexsvm.duality.expressions.cvxpy_internals import store_solution
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.evaluator import RationalEvaluator
from convexsvm.duality.expressions.rational.reading import read_floats, read_numbers
from convexsvm.duality.printing.scope import Names
from convexsvm.duality.refinement.exact.limits import SearchLimitError, validate_size
from convexsvm.duality.refinement.exact.search import ExactSearch
from convexsvm.duality.refinement.exact.structure import ExactlySolvable
from convexsvm.duality.verification.certificate import (
    Attempt,
    Certificate,
    create_uncertified_certificate,
)
from convexsvm.duality.verification.exact import (
    ExactCandidate,
    ExactModel,
    RationalValues,
    verify_candidate,
)
from convexsvm.duality.verification.problem_data import read_variable_value
from convexsvm.duality.verification.user_values import (
    UserValues,
    parse_multipliers,
    parse_primal_values,
    validate_array,
)
from convexsvm.errors import NotSolvedError

_SOLVER_NAME = "FLINT"
_FLOAT_REMEDY = "Use exact=False for a floating-point certificate."
_ROUNDED_DATA_REMEDY = (
    "A floating-point solver returns a point, so rounding error in the data may be the cause."
)
_POINT_REMEDY = (
    "A float is seldom exactly optimal: pass Fractions, or call "
    "cs.solve_and_certify(problem, exact=True)."
)


def create_exact_model(problem: cp.Problem, names: Names) -> ExactModel:
    """Return the model of an LP or a convex QP. Reject any other or a large problem at once."""
    nodes = validate_nodes(problem)
    validate_dcp(problem)
    if isinstance(problem, ExactlySolvable):
        bindings = problem.create_rational_bindings()
    else:
        validate_size(problem, nodes)
        bindings = ()
    return ExactModel(derive_rational_dual(problem), RationalEvaluator(bindings), names)


@np.errstate(all="ignore")  # the floating-point estimates may overflow
def solve_exactly(problem: cp.Problem, model: ExactModel) -> Certificate:
    """Find and verify an exact optimum or ray, and leave it in `problem` as floats."""
    start_time = time.monotonic()
    if certificate := _reject_nonconvex(model):
        return certificate
    try:
        search = _start_search(problem, model)
        candidate = search.candidate
    except SearchLimitError as error:
        return _create_failure(model, f"{error}.", _FLOAT_REMEDY)
    certificate = _verify(problem, model, candidate)
    if certificate.verdict == "infeasible" and search.is_feasible_in_floats:
        certificate = replace(certificate, remedy=_ROUNDED_DATA_REMEDY)
    is_stored = problem.status == certificate.verdict and isinstance(problem, ExactlySolvable)
    if certificate.exact and not is_stored:
        _store_candidate(problem, model, candidate, certificate, time.monotonic() - start_time)
    attempt = Attempt("exact solve", _SOLVER_NAME, candidate.status, certificate.verdict)
    return replace(certificate, attempts=(attempt,))


@np.errstate(all="ignore")
def certify_exactly(
    problem: cp.Problem, primal: UserValues | None, multipliers: UserValues | None, names: Names
) -> Certificate:
    """Verify the given point. The multipliers that are not given are computed exactly."""
    model = create_exact_model(problem, names)
    given = parse_primal_values(problem, primal, _read_user_value)
    given_multipliers = parse_multipliers(model.derivation, multipliers, _read_user_value)
    # The variables of an SVM that are left out, such as its slacks, follow from the others.
    is_completed = isinstance(problem, ExactlySolvable) and bool(given or given_multipliers)
    values = given if is_completed else _read_stored_values(model.variables) | given
    missing = [x for x in model.variables if x not in values]
    expects_ray = not given and problem.status in cp.settings.INF_OR_UNB
    if missing and not (is_completed or expects_ray):
        raise NotSolvedError(
            f"{missing[0].name()} has no value. Solve first, or pass a point as primal=."
        )
    if certificate := _reject_nonconvex(model):
        return certificate
    try:
        search = _start_search(problem, model)
        if (optimum := search.candidate).status != cp.OPTIMAL:
            return _verify(problem, model, optimum)
        duals = search.complete_multipliers(given_multipliers) if given_multipliers else {}
        if values and missing:
            completed = search.complete_primal(values)
            values = {x: completed[x] for x in model.variables}
    except SearchLimitError as error:
        return _create_failure(model, f"no multipliers were found: {error}.", _FLOAT_REMEDY)
    duals = {y: value for y, value in duals.items() if y not in set(model.variables)}
    certificate = _verify(
        problem, model, ExactCandidate(cp.OPTIMAL, optimum.values | duals | values)
    )
    return certificate if certificate.exact else replace(certificate, remedy=_POINT_REMEDY)


def _start_search(problem: cp.Problem, model: ExactModel) -> ExactSearch:
    solution = problem.find_float_solution() if isinstance(problem, ExactlySolvable) else None
    return ExactSearch(model, solution)


def _verify(problem: cp.Problem, model: ExactModel, candidate: ExactCandidate) -> Certificate:
    cause = f"the problem seems to be {candidate.status}, but the ray fails in rational arithmetic."
    if (certificate := verify_candidate(model, candidate)) is None:
        return _create_failure(model, cause, _FLOAT_REMEDY)
    originals = {constraint.id: constraint for constraint in problem.constraints}
    checks = [
        check
        if check.constraint is None
        else replace(check, constraint=originals.get(check.constraint.id, check.constraint))
        for check in certificate.checks
    ]
    return replace(certificate, checks=tuple(checks))


def _reject_nonconvex(model: ExactModel) -> Certificate | None:
    if not model.has_indefinite_matrix:
        return None
    cause = "in rational arithmetic, the matrix of a quad_form is not semidefinite."
    remedy = "Rounding does that to a singular FᵀF: write the term as sum_squares(F @ x)."
    return _create_failure(model, cause, remedy)


def _create_failure(model: ExactModel, cause: str, remedy: str) -> Certificate:
    certificate = create_uncertified_certificate(cause)
    return replace(certificate, remedy=remedy, assumptions=model.list_assumptions())


def _read_user_value(value: ArrayLike, variable: cp.Variable) -> RationalArray:
    validate_array(value, variable)
    return read_numbers(value).reshape(variable.shape)


def _read_stored_values(variables: list[cp.Variable]) -> RationalValues:
    stored = {x: read_variable_value(x) for x in variables}
    return {x: read_floats(value) for x, value in stored.items() if value is not None}


def _store_candidate(
    problem: cp.Problem,
    model: ExactModel,
    candidate: ExactCandidate,
    certificate: Certificate,
    solve_time: float,
) -> None:
    primal: dict[int, Array | None] = dict.fromkeys(x.id for x in model.variables)
    duals: dict[int, Array | None] = dict.fromkeys(
        constraint.id for constraint in problem.constraints
    )
    if candidate.status == cp.OPTIMAL:
        primal = {x.id: candidate.values[x].to_floats() for x in model.variables}
    if candidate.status != cp.UNBOUNDED:
        derivation = model.derivation if candidate.status == cp.OPTIMAL else model.feasibility
        for multiplier in derivation.multipliers:
            if multiplier.origin == "constraint":
                value = candidate.values[multiplier.variables[0]]
                duals[multiplier.constraint.id] = value.to_floats()
    stats = SolverStats(_SOLVER_NAME, solve_time=solve_time)
    store_solution(problem, certificate.verdict, certificate.primal_value, primal, duals, stats)
    if isinstance(problem, ExactlySolvable):
        problem.record_external_solve()
