"""Solving and diagnosing a linear or quadratic program from an MPS or LP file."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_list
from convexsvm.cli.exact_option import prove_exactly
from convexsvm.data.program import Intervals, Program
from convexsvm.duality.certify import certify, create_uncertified_certificate
from convexsvm.duality.compute_iis import compute_iis
from convexsvm.duality.compute_sensitivity import compute_sensitivity
from convexsvm.duality.dualization.conjugates.definiteness import validate_quadratic_matrix
from convexsvm.duality.refinement.constraint_system import Member
from convexsvm.duality.solve_and_certify import solve_and_certify
from convexsvm.duality.verification.certificate import Certificate, Check
from convexsvm.errors import InputError, NotSolvedError, UnsupportedError

type Record = dict[str, Any]

MAX_RANGING_SIZE = 2000  # constraints and variables, above which ranging takes minutes
_BINDING_TOLERANCE = 1e-7  # of a slack, relative to its terms, where there is no ranging
_COMPARISONS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}
_LABELS = {"constraint": ("equal", "at_least", "at_most"), "bound": ("fixed", "lower", "upper")}


@dataclass(frozen=True, eq=False)
class Group:
    """The constraints or the bounds that have one relation, as one cvxpy constraint."""

    kind: str
    relation: str
    names: Array
    matrix: sp.csr_array
    right_sides: Array
    constraint: cp.Constraint

    def create_record(self, index: int, **fields: object) -> Record:
        return {
            "name": self.names[index],
            "kind": self.kind,
            "relation": self.relation,
            "right_side": float(self.right_sides[index]),
            **fields,
        }


@dataclass(frozen=True, eq=False)
class Conflict:
    members: list[Record]
    is_irreducible: bool
    relaxation: list[Record] | None


@dataclass(frozen=True, eq=False)
class ProgramReport:
    """The certificate of one program, and the analysis that its verdict allows."""

    program: Program
    groups: Mapping[str, Group]  # by label
    certificate: Certificate
    solver: str | None
    values: Mapping[str, float] | None = None  # an optimum, by variable
    direction: Mapping[str, float] | None = None  # the non-zero entries of a recession ray
    sensitivity: list[Record] | None = None
    conflict: Conflict | None = None
    findings: tuple[str, ...] = ()

    @property
    def is_certified(self) -> bool:
        return self.certificate.verdict != "not certified"

    def format_violations(self, check: Check) -> str:
        """Return the names of the largest violations of a failed check."""
        group = self.groups.get(check.subject)
        names = self.program.variables.names if group is None else group.names
        return f"worst in {format_list(names[list(check.rows)].tolist())}"


def solve_program(
    program: Program, tol: float, solver: str | None = None, exact: bool = False
) -> ProgramReport:
    """Solve and certify `program`. Then find its binding constraints, its conflict or its ray."""
    x = cp.Variable(len(program.c), name="x")
    groups = {group.constraint.label: group for group in _build_groups(program, x)}
    problem = cp.Problem(_build_objective(program, x), [g.constraint for g in groups.values()])
    if exact:
        certificate = prove_exactly(problem)
        remedy = certificate.remedy
    elif solver is None:
        certificate = solve_and_certify(problem, tol=tol)
        remedy = "Rescale the model, or pass a larger --tol."
    else:
        certificate = _run_named_solver(problem, solver.upper(), tol)
        remedy = "Omit --solver to refine the solution until it passes."
    # The library's remedy names Python arguments, and its sentence on a ray has no file names.
    certificate = replace(certificate, remedy=certificate.remedy and remedy, describe_ray=None)
    solver = problem.solver_stats.solver_name if problem.solver_stats else solver
    report = ProgramReport(program, groups, certificate, solver)
    names = program.variables.names
    if certificate.verdict == "optimal":
        report = replace(report, values=dict(zip(names, x.value.tolist(), strict=True)))
        return _add_sensitivity(report, problem, x.value)
    if certificate.verdict == "unbounded" and certificate.ray:
        step = certificate.ray["x"] / abs(certificate.ray["x"]).max()
        order = np.argsort(-abs(step), kind="stable")[: np.count_nonzero(step)]
        return replace(report, direction={names[j]: float(step[j]) for j in order})
    return _add_conflict(report, problem) if certificate.verdict == "infeasible" else report


def _build_groups(program: Program, x: cp.Variable) -> Iterator[Group]:
    parts: list[tuple[str, sp.csr_array, Intervals]] = [
        ("constraint", program.A, program.constraints),
        ("bound", sp.eye_array(x.size, format="csr"), program.variables),
    ]
    for kind, matrix, intervals in parts:
        lower, upper = intervals.lower, intervals.upper
        is_fixed = lower == upper
        masks = is_fixed, ~is_fixed & (lower > -np.inf), ~is_fixed & (upper < np.inf)
        sides = lower, lower, upper
        for label, relation, mask, side in zip(
            _LABELS[kind], _COMPARISONS, masks, sides, strict=True
        ):
            if not mask.any():
                continue
            is_identity = kind == "bound" and mask.all()
            left, right = x if is_identity else matrix[mask] @ x, side[mask]
            constraint = _COMPARISONS[relation](left, right).set_label(label)
            yield Group(kind, relation, intervals.names[mask], matrix[mask], right, constraint)


def _build_objective(program: Program, x: cp.Variable) -> cp.Minimize | cp.Maximize:
    sense = -1 if program.is_maximization else 1
    value = cp.Constant(program.c, name="c") @ x
    if program.Q.nnz:
        Q = cp.Constant(sense * program.Q, name="Q")
        try:
            validate_quadratic_matrix(Q, 1)
        except UnsupportedError:
            raise InputError(
                f"{program.name}: the quadratic objective is not "
                f"{'concave' if program.is_maximization else 'convex'}, and only convex problems "
                "can be solved. Check the signs of its terms, and the objective's sense."
            ) from None
        value += sense * 0.5 * cp.quad_form(x, cp.psd_wrap(Q))
    if program.offset:
        value += program.offset
    return cp.Maximize(value) if program.is_maximization else cp.Minimize(value)


def _run_named_solver(problem: cp.Problem, solver: str, tol: float) -> Certificate:
    if solver not in (installed := cp.installed_solvers()):
        raise InputError(
            f"--solver {solver!r} cannot solve an MPS or LP file. Choose one of "
            f"{', '.join(installed)}, or omit --solver."
        )
    try:
        problem.solve(solver)
        return certify(problem, tol=tol)
    except cp.SolverError, ValueError:
        return create_uncertified_certificate(f"{solver} returned no solution. Omit --solver.")


def _add_sensitivity(report: ProgramReport, problem: cp.Problem, x: Array) -> ProgramReport:
    if sum(report.program.A.shape) > MAX_RANGING_SIZE:
        cause = f"the model has more than {MAX_RANGING_SIZE:,} constraints and variables"
    else:
        try:
            table = compute_sensitivity(problem)
        except NotSolvedError:
            cause = "the model is too ill-conditioned"
        else:
            keys = zip(table.pop("constraint"), table.pop("index"), strict=True)
            records = [
                report.groups[label].create_record(index, **fields)
                for (label, (index,)), fields in zip(keys, table.to_dict("records"), strict=True)
            ]
            return replace(report, sensitivity=records)
    finding = (
        f"There are no ranges, because {cause}. At a breakpoint, a shadow price lies between the "
        "two one-sided rates."
    )
    return replace(report, sensitivity=[*_read_multipliers(report, x)], findings=(finding,))


def _read_multipliers(report: ProgramReport, x: Array) -> Iterator[Record]:
    """Yield each constraint's slack and certified multiplier."""
    magnitudes = abs(x) + abs(x).mean()
    for label, group in report.groups.items():
        slacks = abs(group.matrix @ x - group.right_sides)
        is_binding = slacks <= _BINDING_TOLERANCE * (abs(group.matrix) @ magnitudes)
        is_binding |= group.relation == "="
        for index, multiplier in enumerate(report.certificate.multipliers[label].tolist()):
            slack, binding = float(slacks[index]), bool(is_binding[index])
            yield group.create_record(index, slack=slack, binding=binding, multiplier=multiplier)


def _add_conflict(report: ProgramReport, problem: cp.Problem) -> ProgramReport:
    def create_record(member: Member, **fields: object) -> Record:
        return report.groups[member.constraint.label].create_record(member.index[0], **fields)

    try:
        iis = compute_iis(problem)
    except NotSolvedError, InputError:
        return replace(report, findings=("No smaller infeasible subset could be verified.",))
    conflict = partial(Conflict, [*map(create_record, iis.members)], iis.is_irreducible)
    try:
        changes = [create_record(member, change=x) for member, x in iis.relaxation.items()]
    except NotSolvedError:
        finding = "No smallest relaxation could be certified."
        return replace(report, conflict=conflict(None), findings=(finding,))
    return replace(report, conflict=conflict(changes))
