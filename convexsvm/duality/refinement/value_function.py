"""The optimal value of a problem as a function of each constraint's right side."""

from collections.abc import Callable
from functools import cached_property

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.perspective import PerspectiveAtom

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.derivation import Derivation, Multiplier
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES
from convexsvm.duality.refinement.auxiliary import (
    RESCALED_OPTIONS,
    TIGHTEST_OPTIONS,
    CompiledProblem,
    Objective,
    SolverResult,
    substitute_in_constraint,
)
from convexsvm.duality.refinement.cone_program import ConePoint, ConeProgram
from convexsvm.duality.refinement.dual_face import DualFace
from convexsvm.duality.refinement.escalation import generate_clarabel_results
from convexsvm.duality.refinement.parametric import ParametricAnalysis
from convexsvm.duality.refinement.polishing import compute_kkt_residual, polish_point
from convexsvm.duality.refinement.rescaling import Rescaler, Rescaling
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import InputError, NotSolvedError, TooLargeError

type Verifier = Callable[[dict[cp.Variable, Array], dict[str, object]], Certificate]

MAX_IMPLICIT_SIZE = 4_000_000  # entries of a lazy matrix, such as K, that a solve would form
_BOUND_ATTRIBUTES = ("nonneg", "nonpos", "pos", "neg", "bounds")
_SUBSPACE_ATTRIBUTES = ("symmetric", "diag", "PSD", "NSD", "sparsity")
_MAX_POLISHED_RESIDUAL = 1e-10  # of the KKT conditions, in the scaled program
_RESOLVE_COUNT = 2


class ValueFunction:
    """The local behaviour of p*, from a solve of its own that `verify` has certified.

    Attributes
    ----------
    primal : dict
        The optimal value of each variable.
    certificate : Certificate
        The certificate of that point.
    multipliers : set of Multiplier
        Those of the problem's constraints, and of the bounds that variable attributes impose.
    """

    @np.errstate(all="ignore")
    def __init__(self, derivation: Derivation, verify: Verifier) -> None:
        problem = derivation.primal
        if not problem.variables():
            raise InputError("Sensitivity analysis needs a problem with at least one variable.")
        for parameter in problem.parameters():
            if isinstance(parameter, cp.CallbackParam) and parameter.size > MAX_IMPLICIT_SIZE:
                raise TooLargeError(
                    f"Sensitivity analysis forms {parameter.name()}, whose {parameter.size:,} "
                    f"entries exceed the limit of {MAX_IMPLICIT_SIZE:,}. Use fewer samples."
                )
        self._variables, objective, self._constraints = _expose_bounds(derivation)
        self.multipliers = self._constraints.keys()
        self._rows: dict[Multiplier, tuple[Array, Array]] = {}
        constraints = list(self._constraints.values())
        self._compiled = CompiledProblem(objective, constraints, cp.CLARABEL, TIGHTEST_OPTIONS)
        self.primal, self._cone_point, self.certificate = self._solve(verify)

    @np.errstate(all="ignore")
    def is_active(self, multiplier: Multiplier) -> Array:
        """Return which entries hold with equality at every optimum."""
        return self._analysis[1].is_active[self._find_rows(multiplier)[0]]

    @np.errstate(all="ignore")
    def compute_multiplier_ranges(self, multiplier: Multiplier) -> tuple[Array, Array]:
        """Return the least and the greatest optimal value of each entry's multiplier."""
        rows, signs = self._find_rows(multiplier)
        extremes = self._compute_extreme_multipliers(rows.ravel()).reshape(2, *rows.shape)
        return _orient_pair(signs * extremes, signs)

    @np.errstate(all="ignore")
    def compute_allowable_changes(self, multiplier: Multiplier) -> tuple[Array, Array]:
        """Return how far each entry may move while p* stays one linear or quadratic function.

        The first array is for the direction in which the least multiplier is the derivative.
        """
        (rows, signs), (_, analysis) = self._find_rows(multiplier), self._analysis
        if isinstance(analysis, DualFace):
            return np.full(rows.shape, np.nan), np.full(rows.shape, np.nan)
        ranges = analysis.compute_ranges(rows.ravel()).reshape(2, *rows.shape)
        return _orient_pair(ranges / self._row_scales[rows], signs)

    def _solve(self, verify: Verifier) -> tuple[dict[cp.Variable, Array], ConePoint, Certificate]:
        statuses, certificate = [], None
        for _, result in generate_clarabel_results(self._compiled):
            statuses.append(result.status)
            if result.primal and result.cone_point:
                multipliers: dict[str, object] = {}
                for m, constraint in self._constraints.items():
                    if parts := result.get_multipliers(constraint):
                        multipliers[m.name] = parts if len(parts) > 1 else parts[0]
                primal = {x: result.primal[copy] for x, copy in self._variables.items()}
                certificate = verify(primal, multipliers)
                if certificate.verdict == "optimal":
                    return primal, result.cone_point, certificate
        cause = certificate.cause if certificate else f"the solver reports {statuses[0]}."
        raise NotSolvedError(
            f"Sensitivity analysis needs a certified optimum, but {cause} "
            "Call cs.solve_and_certify(problem) for the verdict."
        )

    def _find_rows(self, multiplier: Multiplier) -> tuple[Array, Array]:
        """Return each entry's row of the cone program, and the sign between their multipliers."""
        if multiplier not in self._rows:
            numbers = self._row_numbers.get_multipliers(self._constraints[multiplier])[0]
            self._rows[multiplier] = np.rint(abs(numbers)).astype(int) - 1, np.sign(numbers)
        return self._rows[multiplier]

    @cached_property
    def _row_numbers(self) -> SolverResult:
        """A result whose multipliers are ±(1 + their row of the cone program)."""
        program = self._compiled.cone_program
        numbers = ConePoint(np.zeros(len(program.c)), 1.0 + np.arange(len(program.b)))
        return self._compiled.invert_cone_point("Solved", numbers)

    def _compute_extreme_multipliers(self, rows: Array) -> Array:
        """Return the least and the greatest optimal multiplier of `rows` of the cone program."""
        rescaling, analysis = self._analysis
        if isinstance(analysis, DualFace):
            return analysis.compute_extremes(rescaling.objective_scale * self._row_map[rows])
        scales = rescaling.objective_scale * self._row_scales[rows]
        return scales * analysis.compute_extreme_multipliers(rows)

    @cached_property
    def _row_scales(self) -> Array:
        """The diagonal of `_row_map`, which has no other entries for a polyhedral program."""
        return self._row_map.diagonal()

    @cached_property
    def _row_map(self) -> sp.csr_array:
        """The map from the scaled program's multipliers to the compiled one's."""
        rotation, scaling, _ = self._analysis[0].row_maps
        return sp.csr_array(rotation @ scaling.T @ rotation)

    @cached_property
    def _analysis(self) -> tuple[Rescaling, ParametricAnalysis | DualFace]:
        """Identify the active set in a rescaled program, where zero has an absolute meaning."""
        rescaler, point = Rescaler(self._compiled.cone_program), self._cone_point
        for _ in range(_RESOLVE_COUNT):
            rescaling = rescaler.scale_around(point, is_optimal=True)
            program = rescaling.program
            status, scaled = self._compiled.solve_cone_program(program, RESCALED_OPTIONS)
            if program.is_polyhedral:
                for start in (scaled, rescaling.apply_diagonal(point)):
                    polished = polish_point(program, start)
                    if compute_kkt_residual(program, polished) <= _MAX_POLISHED_RESIDUAL:
                        return rescaling, ParametricAnalysis(program, polished, self._solve_qp)
            elif status in ("Solved", "AlmostSolved"):
                return rescaling, DualFace(program, scaled)
            point = rescaling.invert(scaled)
        raise NotSolvedError(
            "The active constraints could not be identified, because the problem is too "
            "ill-conditioned. Rescale or centre its data."
        )

    def _solve_qp(self, program: ConeProgram) -> ConePoint:
        return self._compiled.solve_cone_program(program, TIGHTEST_OPTIONS)[1]


def _orient_pair(pair: Array, signs: Array) -> tuple[Array, Array]:
    """Return the two arrays of `pair`, swapped where `signs` is negative."""
    return np.where(signs > 0, pair[0], pair[1]), np.where(signs > 0, pair[1], pair[0])


def _expose_bounds(
    derivation: Derivation,
) -> tuple[dict[cp.Variable, cp.Variable], Objective, dict[Multiplier, cp.Constraint]]:
    """Copy the problem with its variables' bounds as constraints, so that they have multipliers.

    Return the copies of the variables, of the objective and of each multiplier's constraint.
    """
    problem = derivation.primal
    listed = [m for m in derivation.multipliers if m.origin == "constraint"]
    variables = {x: _remove_bounds(x) for x in problem.variables()}
    substitutions = {id(x): copy for x, copy in variables.items() if copy is not x}
    # cvxpy requires the scale of a perspective to have the attribute nonneg.
    if substitutions and PerspectiveAtom not in problem.atoms():
        bounds = [
            m
            for m in derivation.multipliers
            if m.origin == "attribute" and type(m.constraint) in ELEMENTWISE_TYPES
        ]
        objective = problem.objective.tree_copy(substitutions)
        constraints = {
            m: substitute_in_constraint(m.constraint, substitutions) for m in listed + bounds
        }
        # If convexity rests on a variable's sign, its bound is a domain that cannot be relaxed.
        if all(part.is_dcp() for part in (objective, *constraints.values())):
            return variables, objective, constraints
    return {x: x for x in variables}, problem.objective, {m: m.constraint for m in listed}


def _remove_bounds(x: cp.Variable) -> cp.Variable:
    if not any(x.attributes[name] for name in _BOUND_ATTRIBUTES):
        return x
    return cp.Variable(x.shape, **{name: x.attributes[name] for name in _SUBSPACE_ATTRIBUTES})
