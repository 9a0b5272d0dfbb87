"""Find an irreducible infeasible subset of a problem's constraints."""

import copy

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.validation import validate_dcp, validate_nodes
from convexsvm.duality.expressions.cones import sanitize_scale
from convexsvm.duality.iis import IIS, EntryPrinter
from convexsvm.duality.printing.scope import capture_names
from convexsvm.duality.refinement.auxiliary import TIGHT_CLARABEL_OPTIONS, run_solver
from convexsvm.duality.refinement.constraint_system import ConstraintSystem
from convexsvm.duality.refinement.linear_conflict import find_linear_conflict
from convexsvm.duality.refinement.value_function import MAX_IMPLICIT_SIZE
from convexsvm.duality.solve_and_certify import (
    NativelySolvable,
    solve_and_certify,
    validate_parameters,
)
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import InputError, NotSolvedError, TooLargeError

_ZERO_WEIGHT = 1e-6  # of an entry's multiplier, relative to the largest


def compute_iis(problem: cp.Problem) -> IIS:
    """Return constraints that cannot hold together, although every proper subset of them can.

    The subset is found entry by entry, among the constraints, the variables' bounds and the domain
    of the objective. The problem need not be solved first, and is left unchanged.

    Parameters
    ----------
    problem : cvxpy.Problem
        An infeasible SVM, or any infeasible real, continuous DCP problem.

    Returns
    -------
    IIS
        The members, the certificate of their infeasibility, and the smallest relaxation.

    Raises
    ------
    InputError
        If the problem is feasible, or a Parameter has no value.
    NotSolvedError
        If neither a feasible point nor a ray can be verified.
    TooLargeError
        If a kernel SVM has more than 2,000 samples.
    UnsupportedError
        If the problem is not DCP, or has integer or complex variables.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(3, nonneg=True, name="x")
    >>> order = (x[0] >= 5).set_label("order")
    >>> capacity = (2 * x[0] + x[1] <= 8).set_label("capacity")
    >>> iis = cs.compute_iis(cp.Problem(cp.Minimize(cp.sum(x)), [order, capacity, x[2] <= 1]))
    >>> [(constraint.label, index) for constraint, index in iis.members]
    [('order', ()), ('capacity', ()), (None, (1,))]
    >>> iis.relaxation[order, ()]
    -1.0
    """
    validate_nodes(problem)
    validate_dcp(problem)
    validate_parameters(problem)
    for parameter in problem.parameters():
        if isinstance(parameter, cp.CallbackParam) and parameter.size > MAX_IMPLICIT_SIZE:
            raise TooLargeError(
                f"compute_iis needs all {parameter.size:,} entries of {parameter.name()}; the "
                f"limit is {MAX_IMPLICIT_SIZE:,}. cs.certify(problem) lists the main contributors."
            )
    system = ConstraintSystem(problem)
    entries, certificate, is_irreducible = _find_conflict(problem, system)
    printer = EntryPrinter(problem, system.blocks, capture_names(None))
    return IIS(system, entries, is_irreducible, certificate, printer)


def _find_conflict(
    problem: cp.Problem, system: ConstraintSystem
) -> tuple[Array, Certificate, bool]:
    """Return an infeasible subset, its certificate, and whether it is proved irreducible."""
    support = _find_native_support(problem, system)
    for entries in [system.entries] if support is None else [support, system.entries]:
        if conflict := find_linear_conflict(system.linear, entries[system.is_affine[entries]]):
            entries, is_irreducible = conflict
            if (certificate := _certify_subset(system, entries)).verdict == "infeasible":
                if is_irreducible:
                    return entries, certificate, True
                return _filter_entries(system, entries)
    return _filter_entries(system, _find_infeasible_subset(system))


def _find_native_support(problem: cp.Problem, system: ConstraintSystem) -> Array | None:
    """Return the entries in the ray of the problem's own solver, which copes with a singular K."""
    if not isinstance(problem, NativelySolvable):
        return None
    duplicate: cp.Problem = copy.deepcopy(problem)
    certificate = solve_and_certify(duplicate)
    _reject_feasible(certificate)
    duals = [constraint.dual_value for constraint in duplicate.constraints]
    if certificate.ray is None or any(not isinstance(y, np.ndarray | float) for y in duals):
        return None
    is_used = ~system.has_origin("constraint")
    ray = np.concatenate([np.ravel(y) for y in duals])
    is_used[: len(ray)] = ray[: system.size] != 0
    return system.entries[is_used[system.entries]]


def _find_infeasible_subset(system: ConstraintSystem) -> Array:
    """Return infeasible entries, in increasing order of their multipliers."""
    weights = _compute_weights(system)
    entries = system.entries[np.argsort(weights[system.entries], kind="stable")]
    support = entries[weights[entries] > _ZERO_WEIGHT * weights.max(initial=0.0)]
    if _test_subset(system, support).verdict == "infeasible":
        return support
    certificate = _test_subset(system, entries)
    _reject_feasible(certificate)
    if certificate.verdict != "infeasible":
        raise NotSolvedError(
            "compute_iis found neither a feasible point nor a ray that proves infeasibility. The "
            "constraints may be infeasible by an arbitrarily small amount, or badly scaled."
        )
    return entries


def _compute_weights(system: ConstraintSystem) -> Array:
    """Return each entry's multiplier when the largest violation is minimised. Few are non-zero."""
    if not system.entries.size:
        return np.zeros(system.size)
    scales = sanitize_scale(abs(system.linear.A[: system.size]).sum(axis=1))
    slack, violation = cp.Variable(system.size), cp.Variable(nonneg=True)
    link = slack == scales * violation
    constraints = [link, *system.build_constraints(system.entries, slack)]
    result = run_solver(cp.Minimize(violation), constraints, cp.CLARABEL, **TIGHT_CLARABEL_OPTIONS)
    if not result.primal:
        return np.zeros(system.size)
    return abs(result.get_multipliers(link)[0]) * scales


def _filter_entries(system: ConstraintSystem, entries: Array) -> tuple[Array, Certificate, bool]:
    """Run a deletion filter on infeasible `entries`. The batch doubles after each deletion."""
    start, batch_size, is_irreducible = 0, 1, True
    while start < len(entries):
        remaining = np.delete(entries, slice(start, start + batch_size))
        verdict = _test_subset(system, remaining).verdict
        if verdict == "infeasible":
            entries, batch_size = remaining, 2 * batch_size
        elif batch_size > 1:
            batch_size = min(batch_size, len(entries) - start + 1) // 2
        else:
            start += 1
            is_irreducible &= verdict == "optimal"
    if (certificate := _certify_subset(system, entries)).verdict != "infeasible":
        certificate = _test_subset(system, entries)
    return entries, certificate, is_irreducible


def _test_subset(system: ConstraintSystem, entries: Array) -> Certificate:
    return solve_and_certify(cp.Problem(cp.Minimize(0), system.build_constraints(entries)))


def _certify_subset(system: ConstraintSystem, entries: Array) -> Certificate:
    return solve_and_certify(system.build_subproblem(entries))


def _reject_feasible(certificate: Certificate) -> None:
    if certificate.verdict in ("optimal", "unbounded"):
        raise InputError(
            "The problem is feasible, so it has no infeasible subset. "
            "Call cs.solve_and_certify(problem) to solve it."
        )
