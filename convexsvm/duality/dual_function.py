"""The dual function g, evaluated on the derived dual."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cache

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from convexsvm.duality.certify import certify
from convexsvm.duality.dual import Multipliers
from convexsvm.duality.dualization.closed_form import build_final_dual
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import derive_dual, get_derivation
from convexsvm.duality.dualization.staleness import StalenessCheck
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import get_variables
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.duality.printing.scope import capture_names
from convexsvm.duality.refinement import domain_projection
from convexsvm.duality.refinement.inner_problem import InnerSolveError, maximize_dual_objective
from convexsvm.duality.refinement.inner_scaling import compute_dual_scaling
from convexsvm.duality.sensitivity import Sensitivity, SensitivityAnalysis
from convexsvm.duality.verification.candidates import Values
from convexsvm.duality.verification.problem_data import read_solver_multipliers
from convexsvm.duality.verification.structure import StructuredProblem, get_operators
from convexsvm.duality.verification.user_values import parse_multipliers
from convexsvm.errors import InputError, NotSolvedError, UnsupportedError

type MultiplierValues = Mapping[str | cp.Constraint, ArrayLike | Sequence[ArrayLike]]

_MAX_LISTED_NAMES = 8


def dual_function(problem: cp.Problem, *, tol: float = 1e-6) -> DualFunction:
    """Return the Lagrange dual function g(λ, ν) = inf over x of L(x, λ, ν).

    For a Maximize problem, g is the supremum.

    Parameters
    ----------
    problem : cvxpy.Problem
        A real, continuous DCP or quadratic problem. It need not have been solved.
    tol : float, default 1e-6
        Multipliers within this relative distance of g's domain are first projected onto it, so
        that g is finite at a solver's output. With 0, they are used as given.

    Returns
    -------
    DualFunction
        A callable that maps multipliers to a bound on p*.

    Raises
    ------
    InputError
        If `tol` is not in [0, 1).
    UnsupportedError
        If no dual can be derived for `problem`.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(name="x")
    >>> g = cs.dual_function(cp.Problem(cp.Minimize(x**2), [x >= 1]))
    >>> g({"lambda": 2.0}), g({"lambda": -1.0})
    (1.0, -inf)
    """
    if not 0 <= tol < 1:
        raise InputError(f"tol must be in [0, 1); got {tol}.")
    return DualFunction(get_derivation(problem, allow_nonconvex=True), tol)


class DualFunction:
    """The dual function of a problem, as returned by `dual_function`.

    Attributes
    ----------
    multipliers : Mapping
        The arguments of g as cvxpy Variables, keyed by name or by the primal's Constraint.
    tol : float
        The relative distance within which multipliers are projected onto the domain.
    """

    def __init__(self, derivation: Derivation, tol: float) -> None:
        self.derivation, self.tol = derivation, tol
        self.multipliers = Multipliers(derivation)
        self._printer = DerivationPrinter(derivation, names=capture_names(None))
        self._final = build_final_dual(derivation)
        self._objective, constraints, self._eliminations, _ = self._final
        self._constraints = [each.constraint for each in constraints]
        self._variables = get_variables([self._objective, *self._constraints])
        self._staleness = StalenessCheck(
            [self._objective, *self._constraints, *(each.value for each in self._eliminations)]
        )

    def __call__(self, multipliers: MultiplierValues | None = None) -> float:
        """Evaluate g.

        Parameters
        ----------
        multipliers : dict, optional
            Values keyed by name or by Constraint. The default is those of the last solve.

        Returns
        -------
        float
            A bound on p*. Outside the domain it is −∞, or +∞ for a Maximize problem.

        Raises
        ------
        InputError
            If a multiplier is missing, unknown, of the wrong shape or not finite.
        NotSolvedError
            If `multipliers` is omitted and the problem has no solution.
        ConvexSVMError
            If the maximisation over the dual's other variables is inaccurate.
        """
        return self._refresh()._evaluate(multipliers)

    def sensitivities(self, multipliers: MultiplierValues | None = None) -> dict[str, Sensitivity]:
        """Interpret each multiplier as the derivative of p* in its constraint's right side.

        Parameters
        ----------
        multipliers : dict, optional
            Optimal multipliers, keyed by name or by Constraint. The default is those of the last
            solve; if they are not certified, as after a Parameter changes, they are recomputed.

        Returns
        -------
        dict
            A `Sensitivity` for each multiplier's name.

        Raises
        ------
        NotSolvedError
            If `multipliers` is omitted and the problem has no solution.
        UnsupportedError
            If the problem is not convex.
        """
        return self._refresh()._compute_sensitivities(multipliers)

    def __repr__(self) -> str:
        names = [*map(self._printer.format, itertools.islice(self.multipliers, _MAX_LISTED_NAMES))]
        ellipsis = ", …" if len(self.multipliers) > _MAX_LISTED_NAMES else ""
        return f"<dual function g({', '.join(names)}{ellipsis})>"

    def _refresh(self) -> DualFunction:
        """Return self, or a new derivation if a Parameter's value has invalidated this one."""
        if self._staleness.is_stale():
            return DualFunction(derive_dual(self.derivation.primal, allow_nonconvex=True), self.tol)
        return self

    @np.errstate(all="ignore")
    def _evaluate(self, multipliers: MultiplierValues | None) -> float:
        values, derivation = self._read_multipliers(multipliers), self.derivation
        self._check_completeness(values)
        if multipliers is not None or get_operators(derivation.primal) or not self.tol:
            return derivation.sense * self._compute_bound(values) + 0.0
        # A first-order solver's multipliers may lie farther than `tol` from the domain.
        repairs = domain_projection.repair_solver_multipliers(derivation, values)
        failure = None
        for candidate in itertools.chain([values], repairs):
            try:
                if (bound := self._compute_bound(candidate)) > -np.inf:
                    return derivation.sense * bound + 0.0
            except InnerSolveError as error:
                failure = error
                if (certificate := certify(derivation.primal)).verdict == "optimal":
                    return certificate.dual_value
        if failure:
            raise failure
        return derivation.sense * -np.inf

    def _compute_bound(self, values: Values) -> float:
        """Return sense · g at `values`."""
        objective, constraints = self._objective, self._constraints
        if not all(y in values for y in self._variables):  # a solver maximises over the others
            objective, constraints = self._final.build_solver_form()

        @cache  # the scales are expensive, and needed only if a constraint is violated
        def get_scales() -> Evaluator:
            variables = get_variables([objective, *constraints])
            scales = domain_projection.compute_scales(self.derivation, variables, values)
            return self._create_point(scales)

        definitions = [e.variable == e.value for e in self._eliminations if e.variable in values]
        determined: list[cp.Constraint] = []
        inner: list[cp.Constraint] = []
        for constraint in constraints + definitions:
            is_determined = all(y in values for y in get_variables([constraint]))
            (determined if is_determined else inner).append(constraint)
        point = domain_projection.project_onto_domain(
            determined, self._create_point(values), get_scales, self.tol
        )
        if point is None:
            return -np.inf
        return maximize_dual_objective(
            objective,
            inner,
            point,
            lambda expression: get_scales().compute_magnitude(expression),
            self.tol,
            compute_dual_scaling(self.derivation, inner, point),
        )

    def _compute_sensitivities(
        self, multipliers: MultiplierValues | None
    ) -> dict[str, Sensitivity]:
        if not self.derivation.is_convex:
            raise UnsupportedError(
                "The multipliers of a non-convex problem are not derivatives of p*, because there "
                "may be a duality gap. Use g(multipliers) as a bound."
            )
        analysis, values = SensitivityAnalysis(self.derivation), self._read_multipliers(multipliers)
        point = self._create_point(values)
        for elimination in self._eliminations:
            if all(y in values for y in get_variables([elimination.value])):
                values.setdefault(elimination.variable, point.evaluate(elimination.value))
        listed = [m for m in self.derivation.multipliers if m.origin != "cone form"]
        is_complete = all(m.variables[0] in values for m in listed)
        is_solved = self.derivation.primal.status in cp.settings.SOLUTION_PRESENT
        if multipliers is None:
            values |= parse_multipliers(self.derivation, analysis.find_current_multipliers())
        elif is_solved and not is_complete:
            estimates = certify(self.derivation.primal, multipliers=multipliers).multipliers
            values = parse_multipliers(self.derivation, estimates) | values
        return {
            m.name: analysis.create_sensitivity(
                m, self._printer.format(m.constraint), [values[y] for y in m.variables]
            )
            for m in listed
            if all(y in values for y in m.variables)
        }

    def _read_multipliers(self, multipliers: MultiplierValues | None) -> Values:
        if multipliers is not None:
            return parse_multipliers(self.derivation, multipliers)
        if not self.derivation.is_convex:
            raise InputError("A non-convex problem has no solver's multipliers. Pass multipliers.")
        problem = self.derivation.primal
        if problem.status not in cp.settings.SOLUTION_PRESENT:
            raise NotSolvedError(
                f"The problem has no multipliers: its status is {problem.status}. "
                "Solve it, or pass multipliers."
            )
        if isinstance(problem, StructuredProblem):
            return parse_multipliers(self.derivation, dict(problem.multipliers))
        values, _ = read_solver_multipliers(self.derivation)
        if problem.objective.expr.is_constant():  # 0 is exact, and a solver's values are error
            return {y: np.zeros(y.shape) for y in values}
        return values

    def _check_completeness(self, values: Values) -> None:
        unbound = {*self._variables} - {*values}
        if unbound:  # g is maximised over the multipliers that stationarity determines
            unbound -= {each.variable for each in self.derivation.eliminations}
        missing = [
            m.name
            for m in self.derivation.multipliers
            if m.origin == "constraint" and m.variables[0] in unbound
        ]
        if missing:
            raise InputError(
                f"multipliers has no value for {', '.join(missing[:_MAX_LISTED_NAMES])}."
            )

    def _create_point(self, values: Values) -> Evaluator:
        return Evaluator([*get_operators(self.derivation.primal), *values.items()])
