"""The smallest change of right sides that makes an infeasible problem feasible."""

import math
import time

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.certify import certify
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES
from convexsvm.duality.refinement.auxiliary import DEADLINE, run_solver
from convexsvm.duality.refinement.constraint_system import ConstraintSystem, Member
from convexsvm.duality.refinement.linear_conflict import SIMPLEX_OPTIONS
from convexsvm.duality.sensitivity import get_right_side_sign
from convexsvm.duality.solve_and_certify import solve_and_certify
from convexsvm.errors import NotSolvedError

_TIE_BREAK = 1e-6  # the extra cost of relaxing a variable bound, or an entry outside the subset
_MAX_EXTRA_COST = 1e-6  # relative, of a solution that changes fewer entries
# Relative to the largest change: those that are dropped if the rest suffice, and those that are 0.
_SMALL_CHANGE, _ZERO_CHANGE = 1e-4, 1e-12


def compute_relaxation(
    system: ConstraintSystem, subset: Array, timeout: float = math.inf
) -> dict[Member, float]:
    """Minimise the sum of all violations. Among equal sums, prefer the constraints in `subset`.

    Raise TimeoutError if a solve is still running after `timeout` seconds.
    """
    with DEADLINE.set(time.monotonic() + timeout):
        return _minimize_violations(system, subset)


def _minimize_violations(system: ConstraintSystem, subset: Array) -> dict[Member, float]:
    is_outside = ~np.isin(np.arange(system.size), subset)
    costs = 1 + _TIE_BREAK * (system.has_origin("variable bound") + 2.0 * is_outside)
    is_relaxed = np.zeros(system.size, dtype=bool)
    is_relaxed[system.entries] = ~system.has_origin("domain of the objective")[system.entries]
    changes = _solve_elastic_problem(system, costs, is_relaxed)
    if changes is None or not changes[subset].any():
        raise NotSolvedError(
            "No smallest relaxation could be certified. It may be below the solver's accuracy, or "
            "the conflict is between the atoms' domains, which have no right side."
        )
    # An interior-point solver leaves small changes in every entry.
    is_large = abs(changes) > _SMALL_CHANGE * abs(changes).max()
    if (is_large != (changes != 0)).any():
        sparse = _solve_elastic_problem(system, costs, is_large)
        max_cost = (1 + _MAX_EXTRA_COST) * costs @ abs(changes)
        if sparse is not None and costs @ abs(sparse) <= max_cost:
            changes = sparse
    entries = np.argsort(-abs(changes), kind="stable")[: np.count_nonzero(changes)]
    members = {system.get_member(entry): changes[entry] for entry in entries}
    return {m: _get_relaxation_sign(m.constraint) * float(x) for m, x in members.items()}


def _solve_elastic_problem(
    system: ConstraintSystem, costs: Array, is_relaxed: Array
) -> Array | None:
    """Return each entry's violation at a certified optimum, or None. An equality's is signed."""
    slack = cp.Variable(system.size, nonneg=True)
    constraints = system.build_constraints(system.entries, cp.multiply(is_relaxed, slack))
    problem = cp.Problem(cp.Minimize(costs @ slack), constraints)
    if not _solve_to_vertex(problem):
        certificate = solve_and_certify(problem, time_limit=_get_remaining_time())
        if certificate.verdict != "optimal":
            _get_remaining_time()  # distinguishes a timeout from a failure
            return None
    changes = np.where(
        is_relaxed & (slack.value > _ZERO_CHANGE * slack.value.max()), slack.value, 0
    )
    equalities = np.flatnonzero(system.linear.is_equality[: system.size] & (changes > 0))
    changes[equalities] = system.compute_affine_values(equalities)
    return changes


def _get_remaining_time() -> float:
    """Return the seconds until `DEADLINE`, or raise TimeoutError if it has passed."""
    if (seconds := DEADLINE.get() - time.monotonic()) <= 0:
        raise TimeoutError("The relaxation was not certified within its timeout.")
    return seconds


def _solve_to_vertex(problem: cp.Problem) -> bool:
    """Solve an LP by the simplex method, which changes few entries. Return whether it passes."""
    if not problem.is_lp():
        return False
    result = run_solver(problem.objective, problem.constraints, cp.HIGHS, **SIMPLEX_OPTIONS)
    if result.status != cp.OPTIMAL:
        return False
    problem.unpack(result.solution)
    return certify(problem).verdict == "optimal"


def _get_relaxation_sign(constraint: cp.Constraint) -> int:
    """Return the change of the printed right side that allows a unit violation."""
    has_sides = type(constraint) in (*ELEMENTWISE_TYPES, cp.PSD)
    return -get_right_side_sign(constraint) if has_sides else 1
