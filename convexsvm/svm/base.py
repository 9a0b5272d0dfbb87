"""An SVM as a cvxpy Problem: the choice of solver, the state of the last solve, and display."""

import copy
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution

from convexsvm._utils.arrays import Array
from convexsvm.duality.certify import certify
from convexsvm.duality.dual import Dual
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.expressions.cvxpy_internals import (
    get_picklable_state,
    store_solution,
    store_solve_summary,
)
from convexsvm.duality.verification.candidates import Candidates, Values
from convexsvm.duality.verification.structure import Scaling
from convexsvm.errors import InputError, NotSolvedError
from convexsvm.svm.completion import create_zero_point, find_changed_names, override_point
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.messages import (
    NEAR_OVERLAP_MESSAGE,
    STALE_SOLUTION_MESSAGE,
    describe_excess_nu,
    suggest_conditioning,
)
from convexsvm.svm.operators import FeatureOperator, KernelOperator
from convexsvm.svm.point import PrimalDualPoint, centre_point, uncentre_primal
from convexsvm.svm.qp_result import QPResult
from convexsvm.svm.reduction import NamedValues
from convexsvm.svm.refinement import find_candidates
from convexsvm.svm.solution import SVMSolution
from convexsvm.svm.solver import NATIVE, require_dense_kernel, solve_instance
from convexsvm.svm.verification import evaluate_point

_GIVEN_VALUES_REMEDY = "For the optimum, call solve() and then certify(svm) without values."
_NATIVE_OPTIONS = {"time_limit", "warm_start", "verbose"}
_DPP_OPTIONS = {"enforce_dpp", "requires_grad"}
_CVXPY_OPTIONS = {
    "method",
    "solver_path",
    "ignore_dpp",
    "canon_backend",
    "gp",
    "qcp",
    *_DPP_OPTIONS,
}


class SVMProblem(cp.Problem):
    """The part of an SVM that cvxpy and `convexsvm.duality` use: solving, state and display."""

    def __init__(self, instance: SVMInstance) -> None:
        super().__init__(instance.model.objective, instance.model.constraints)
        self._instance = instance
        self._solved_instance: SVMInstance | None = None  # of the last solve, by any solver
        self._default_solution: SVMSolution | None = None  # of the last default solve
        self._is_default_stored = False  # whether that was also the last solve
        self._dpp_problem: cp.Problem | None = None  # what cvxpy compiled instead of this one
        self._dual: Dual | None = None  # for display; it caches its formulae

    def solve(self, solver: str | None = None, *args: object, **options: Any) -> float:
        """Solve the problem, and return the optimal value.

        Parameters
        ----------
        solver : str, optional
            By default the native engine solves a box-QP dual to a verified relative gap of 1e-8,
            and `solve_and_certify` solves any other problem. "NATIVE" requires the engine. A
            cvxpy solver's result is left unverified, so that `certify` can compare solvers.
        *args, **options
            For the default solve, `time_limit` in seconds, `warm_start` and `verbose`. Any of
            cvxpy's own options, such as `solver_path`, selects a cvxpy solver.

        Returns
        -------
        float
            The objective's value, or inf if the problem is infeasible.

        Raises
        ------
        InputError
            If a hyperparameter is out of range, or ν is above ν_max.
        """
        instance = self._get_instance()
        if instance.is_above_nu_max:
            raise InputError(describe_excess_nu(instance))
        if str(solver).upper() == NATIVE:
            _ = instance.reduction  # raises with the reason if the dual is not a box QP
        elif solver is not None or options.keys() & _CVXPY_OPTIONS:
            return self._solve_with_cvxpy(solver, *args, **options)
        if unknown := options.keys() - _NATIVE_OPTIONS:
            raise InputError(
                f"The default solve has no option {min(unknown)}; it takes time_limit and "
                'warm_start. For a solver\'s options, name a solver: solver="CLARABEL".'
            )
        solution = self._solve_default(options.get("time_limit"), options.get("warm_start", True))
        if message := solution.convergence_message:
            warnings.warn(f"The solve ended as {solution.status}: {message}", stacklevel=2)
        if options.get("verbose"):
            print(solution.certificate)
        return self.value

    def solve_natively(self, time_limit: float | None) -> bool:
        """Run the engine without a warning. Return False if the dual is not a box QP."""
        instance = self._get_instance()
        if not instance.is_box_qp:
            require_dense_kernel(instance)
            return False
        self._solve_default(time_limit, warm_start=True)
        return True

    def unpack(self, solution: Solution) -> None:
        """Store a cvxpy solver's solution, as `cvxpy.Problem.unpack` does."""
        super().unpack(solution)
        self._solved_instance, self._is_default_stored = self._get_instance(), False
        if self._default_solution and self._default_solution.status == cp.USER_LIMIT:
            self._default_solution = None  # an unfinished solve cannot stand for the optimum

    def backward(self) -> None:
        """Compute the Parameters' gradients, as `cvxpy.Problem.backward` does."""
        cp.Problem.backward(self._dpp_problem or self)

    def derivative(self) -> None:
        """Compute the Variables' perturbations, as `cvxpy.Problem.derivative` does."""
        cp.Problem.derivative(self._dpp_problem or self)

    def copy(
        self,
        args: Sequence[object] | None = None,
        id_objects: Mapping[int, cp.Problem] | None = None,
    ) -> cp.Problem:
        """Return an independent copy, or a plain Problem if `args` replaces the arguments."""
        if id_objects is not None and id(self) in id_objects:
            return id_objects[id(self)]
        return copy.deepcopy(self) if args is None else cp.Problem(*args)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two problems cannot keep their solutions in one Variable

    def __getstate__(self) -> dict[str, object]:
        return get_picklable_state(self) | {"_dpp_problem": None, "_dual": None}

    def __repr__(self) -> str:
        return self._get_dual().text(values=self._compute_objective_values())

    __str__ = __repr__

    def _repr_latex_(self) -> str:
        return self._get_dual()._repr_latex_(self._compute_objective_values())

    def _get_dual(self) -> Dual:
        self._dual = self._dual or Dual(self._instance.model.derivation)
        return self._dual

    # The StructuredProblem protocol of convexsvm.duality

    @property
    def derivation(self) -> Derivation:
        """The derivation of the dual, which is made once."""
        # The cached one must not refer to this object, or the data would outlive it in a cycle.
        derivation = copy.copy(
            self._instance.model.derivation
        )  # unlike replace(), keeps its caches
        vars(derivation)["primal"] = self
        return derivation

    def get_operators(self) -> list[tuple[cp.Expression, FeatureOperator | KernelOperator]]:
        """Return operators that evaluate the dual without forming K.

        Centring changes no value of g, which is finite only where yᵀα = 0.
        """
        instance = self._get_instance()
        if not instance.is_box_qp:
            return []
        return [(instance.model.f.matrix, instance.design.create_operator(is_centred=True))]

    def find_candidates(
        self, primal: Values, multipliers: Values
    ) -> tuple[Candidates, Scaling] | None:
        """Return what `certify` verifies: the last solve's point, with the given values."""
        instance = self._get_instance()
        if not instance.is_box_qp:
            require_dense_kernel(instance)
            return None
        base, is_given = self._find_point(), bool(primal or multipliers)
        if instance.is_above_nu_max:
            point, remedy = create_zero_point(instance), ""
        elif is_given or base is not None:
            given = _name_values(primal.items()), _name_values(multipliers.items())
            point = override_point(instance, base, *given, self._get_result)
            remedy = _GIVEN_VALUES_REMEDY if is_given else self._explain_inaccuracy()
        else:
            point, remedy = create_zero_point(instance), self._explain_missing_point()
        evaluator = evaluate_point(instance, point)
        return find_candidates(instance, point, evaluator, self._get_result, remedy)

    # State

    def _get_instance(self) -> SVMInstance:
        """Return the instance for the Parameters' current values."""
        values = {name: each.value for name, each in self._instance.model.parameters.items()}
        self._instance = self._instance.replace_hyperparameters(values)
        return self._instance

    @property
    def _is_stale(self) -> bool:
        """Whether a Parameter has changed since the last solve."""
        solved, parameters = self._solved_instance, self._instance.model.parameters
        return solved is not None and any(
            parameters[name].value != value for name, value in solved.hyperparameters.items()
        )

    def _solve_default(self, time_limit: float | None, warm_start: bool) -> SVMSolution:
        start_time, instance = time.perf_counter(), self._get_instance()
        previous = self._default_solution.result if self._default_solution and warm_start else None
        solution = solve_instance(instance, previous, time_limit=time_limit)
        stats = instance.model.primal.solver_stats
        if instance.is_box_qp:
            iterations = solution.result.solution.iterations if solution.result else 0
            stats = SolverStats(NATIVE, time.perf_counter() - start_time, num_iters=iterations)
        self._store_solution(solution, stats)
        self._solved_instance, self._default_solution = instance, solution
        self._is_default_stored = True
        return solution

    def _store_solution(self, solution: SVMSolution, stats: SolverStats) -> None:
        """Copy the solution into the Variables, for callers of cvxpy's own interface."""
        point, model = solution.point, solution.instance.model
        primal = {} if point is None else uncentre_primal(solution.instance, point)
        multipliers = solution.ray if point is None else point.multipliers
        values = {x.id: copy.copy(primal.get(x.name())) for x in self.variables()}
        duals = {
            constraint.id: copy.copy(multipliers.get(variable.name()))
            if solution.instance.is_box_qp
            else constraint.dual_variables[0].value
            for variable, constraint in model.multipliers.items()
            if constraint is not None
        }
        certificate = solution.certificate
        value = certificate.primal_value if point or certificate.ray else np.inf
        store_solution(self, solution.status, value, values, duals, stats)

    def _solve_with_cvxpy(self, solver: str | None, *args: object, **options: Any) -> float:
        instance = self._get_instance()
        require_dense_kernel(instance)
        arguments = (solver, *args) if solver is not None or args else ()
        self._dpp_problem = None
        if instance.design.is_expansion and "method" not in options:
            if any(map(options.get, _DPP_OPTIONS)):
                problem = self._dpp_problem = instance.model.build_constant_kernel_problem()
                problem.solve(*arguments, **options)
                self.unpack(problem.solution)
                store_solve_summary(self, problem.status, problem.value, problem.solver_stats)
                return self.value
            options.setdefault("ignore_dpp", True)  # as a Parameter, K is compiled entry by entry
        return super().solve(*arguments, **options)

    def _get_optimum(self) -> SVMSolution:
        """Return the default solver's solution for the current Parameters, solving if need be."""
        instance, solution = self._get_instance(), self._default_solution
        if solution is not None and solution.instance.hyperparameters == instance.hyperparameters:
            return solution
        # A cvxpy solver works in a model of its own, so that this one's Variables do not change.
        own_instance = instance if instance.is_box_qp else instance.rebuild_model()
        optimum = solve_instance(own_instance, solution.result if solution else None)
        if not self._is_default_stored:
            self._default_solution = optimum
        return optimum

    def _get_result(self) -> QPResult:
        result = self._get_optimum().result
        assert result is not None
        return result

    def _read_variables(self) -> tuple[NamedValues, NamedValues]:
        """Return the values that a cvxpy solver, or the user, left in the Variables."""
        pairs = self._instance.model.multipliers.items()
        primal = [(x, x.value) for x in self.variables()]
        duals = [(u, each.dual_variables[0].value) for u, each in pairs if each is not None]
        return _name_values(primal), _name_values(duals)

    def _find_stored_solution(self) -> SVMSolution | None:
        """Return the last default solve, unless another solver or the user has overwritten it."""
        solution = self._default_solution
        if not self._is_default_stored or solution is None or solution.point is None:
            return None
        primal, multipliers = self._read_variables()
        expected = uncentre_primal(solution.instance, solution.point)
        is_edited = primal.keys() != expected.keys() or find_changed_names(primal, expected)
        if solution.result is not None:
            is_edited = is_edited or find_changed_names(multipliers, solution.point.multipliers)
        return None if is_edited else solution

    def _find_point(self) -> PrimalDualPoint | None:
        if solution := self._find_stored_solution():
            return solution.point
        if any(x.value is None for x in self.variables()):
            return None  # any multipliers are then a ray, or meaningless
        return centre_point(self._get_instance(), *self._read_variables())

    def _compute_objective_values(self) -> tuple[float, float] | None:
        """Return the primal and the dual objective of the last solve, if it is current."""
        if self.status is None or self._is_stale or (point := self._find_point()) is None:
            return None
        instance = self._get_instance()
        if not instance.is_box_qp:
            solution = self._find_stored_solution()
            return self.value, (solution.certificate if solution else certify(self)).dual_value
        point = override_point(instance, point, {}, {}, self._get_result)
        return self.value, evaluate_point(instance, point).evaluate(
            self.derivation.objective
        ).item()

    def _explain_inaccuracy(self) -> str:
        if self._is_stale:
            return STALE_SOLUTION_MESSAGE
        status = self.status if self._is_default_stored else None
        if status == cp.USER_LIMIT:
            return "The solve was stopped early. Solve again with a larger time_limit."
        return suggest_conditioning(self._instance) if status == cp.OPTIMAL_INACCURATE else ""

    def _explain_missing_point(self) -> str:
        if self.status is None:
            raise NotSolvedError(
                "There is no point to certify. Call solve() first, or pass primal= values."
            )
        cause = f'The solver said "{self.status}" and gave no point, but no ray proves it.'
        is_undecided = self._instance.is_hard_margin and self._get_optimum().point is None
        remedy = NEAR_OVERLAP_MESSAGE if is_undecided else "Call solve() with no solver named."
        return f"{cause} {remedy}"


def _name_values(pairs: Iterable[tuple[cp.Variable, Array | None]]) -> NamedValues:
    return {x.name(): np.array(v, float).reshape(x.shape) for x, v in pairs if v is not None}
