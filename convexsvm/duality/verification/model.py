"""The constraint sets of a problem that candidate points and rays are checked against."""

from collections.abc import Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Zero

from convexsvm.duality.dualization.derivation import Conjugate, Derivation, Multiplier
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.expressions.cones import EQUALITY_TYPES, is_affine
from convexsvm.duality.expressions.cvxpy_internals import get_atom_domain
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.lifting import LiftedJacobian
from convexsvm.duality.expressions.trees import get_expressions
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.duality.printing.scope import Names
from convexsvm.duality.verification import problem_data
from convexsvm.duality.verification.constraint_set import ConstraintList, ConstraintSet
from convexsvm.duality.verification.norms import split_zero_radii
from convexsvm.duality.verification.recession import RecessionProblem
from convexsvm.duality.verification.variable_scales import VariableScales


class ProblemModel:
    """A structured problem: its objective is finite everywhere, and no constraint is implicit."""

    def __init__(self, derivation: Derivation, names: Names | None = None) -> None:
        self.derivation, self.printer = derivation, DerivationPrinter(derivation, names=names)
        # Those of the problem as written, without any that a cone form introduces.
        self.multipliers: Sequence[Multiplier] = derivation.multipliers
        self.conjugates: Sequence[Conjugate] = derivation.conjugates
        # The atoms' domains, and the subspaces of symmetric or sparse variables.
        self.implicit_constraints: Sequence[cp.Constraint] = ()

    @cached_property
    def constraints(self) -> list[cp.Constraint]:
        return [*(each.constraint for each in self.multipliers), *self.implicit_constraints]

    @cached_property
    def domain_constraints(self) -> list[cp.Constraint]:
        return [each for each in self.implicit_constraints if type(each) not in EQUALITY_TYPES]

    @cached_property
    def nonlinear_constraints(self) -> list[cp.Constraint]:
        return [each.constraint for each in self.multipliers if not each.is_affine]

    @property
    def strict_constraints(self) -> list[cp.Constraint]:
        """The constraints that Slater's condition requires to hold strictly."""
        return self.nonlinear_constraints + self.domain_constraints

    @cached_property
    def feasible_set(self) -> ConstraintList:
        return ConstraintList(self.constraints)

    @cached_property
    def feasibility(self) -> Derivation:
        """The problem without its objective, whose dual points are the rays of Farkas' lemma."""
        listed = [m.constraint for m in self.multipliers if m.origin == "constraint"]
        return derive_dual(cp.Problem(cp.Minimize(0), listed + self.domain_constraints))

    @cached_property
    def farkas_cone(self) -> ConstraintList:
        return ConstraintList(get_dual_constraints(self.feasibility))

    @cached_property
    def recession(self) -> RecessionProblem:
        return RecessionProblem(self.derivation, self.constraints)

    @cached_property
    def recession_cone(self) -> ConstraintList:
        return ConstraintList([condition for _, condition in self.recession.conditions])

    @property
    def is_objective_nonnegative(self) -> bool:
        """Whether the DCP sign rules prove that sense · f₀ ≥ 0."""
        objective = self.derivation.primal.objective.expr
        return objective.is_nonneg() if self.derivation.sense > 0 else objective.is_nonpos()

    def is_subgradient_exact(self, conjugate: Conjugate) -> bool:
        """Return whether the conjugate's variables are computed from the primal point."""
        eliminated = {id(step.variable) for step in self.derivation.eliminations}
        return conjugate.is_smooth and eliminated.issuperset(map(id, conjugate.variables))

    def evaluate_objective(self, point: Evaluator) -> float:
        """Return sense · f₀, which is minimised, or inf where it is undefined."""
        value = self.derivation.sense * point.evaluate(self.derivation.primal.objective.expr).item()
        return value if np.isfinite(value) else np.inf

    def is_feasible(self, point: Evaluator) -> bool:
        return self.feasible_set.is_feasible(point)


class GeneralModel(ProblemModel):
    """Any real, continuous DCP problem, with the scales that its data have near `point`."""

    def __init__(
        self, derivation: Derivation, point: Evaluator, names: Names | None = None
    ) -> None:
        super().__init__(derivation, names)
        problem, self.point = derivation.primal, point
        variables, expressions = problem.variables(), get_expressions(problem)
        atoms = problem_data.find_nonlinear_atoms(expressions)
        atom_ids = set(map(id, atoms))
        self.multipliers = [m for m in derivation.multipliers if m.origin != "cone form"]
        self.conjugates = [c for c in derivation.conjugates if id(c.atom) in atom_ids]
        self.implicit_constraints = [
            *problem_data.get_domain_constraints(atoms),
            *problem_data.build_subspace_constraints(variables),
        ]
        self.jacobian = LiftedJacobian(variables, expressions, point)
        terms = [term for m in self.multipliers for term, _ in get_lagrangian_terms(m.constraint)]
        terms += [arg for atom in atoms for arg in atom.args if not arg.is_constant()]
        self.scales = VariableScales(self.jacobian, problem.objective.expr, terms, point)

    @cached_property
    def feasible_set(self) -> ConstraintSet:
        return ConstraintSet(
            [part for c in self.constraints for part in self._splits.get(id(c), [c])],
            self.jacobian,
            self.scales.min_scales,
            self.domain_constraints,
            has_rounded_zeros=True,
        )

    @cached_property
    def reduced_strict_constraints(self) -> list[cp.Constraint]:
        """`strict_constraints` without norms that are bounded by 0, which are affine equalities."""
        parts = (part for c in self.nonlinear_constraints for part in self._splits[id(c)])
        return [*(part for part in parts if not is_affine(part)), *self.domain_constraints]

    @cached_property
    def _splits(self) -> dict[int, list[cp.Constraint]]:
        return {id(c): split_zero_radii(c, self.point) for c in self.nonlinear_constraints}

    @cached_property
    def scaled_point(self) -> Evaluator:
        """`point`, with the minimum scales added to its variables' magnitudes."""
        return self.feasible_set.apply_min_scales(self.point)

    @cached_property
    def farkas_cone(self) -> ConstraintSet:
        derivation = self.feasibility
        constraints, variables = get_dual_constraints(derivation), get_dual_variables(derivation)
        return ConstraintSet.create(constraints, variables, find_steep_boundaries(derivation))

    @cached_property
    def recession_cone(self) -> ConstraintSet:
        conditions = [condition for _, condition in self.recession.conditions]
        return ConstraintSet.create(conditions, [*self.recession.directions.values()])

    def is_subgradient_exact(self, conjugate: Conjugate) -> bool:
        return False

    def is_feasible(self, point: Evaluator) -> bool:
        return super().is_feasible(point) and self.evaluate_objective(point) < np.inf


def get_dual_variables(derivation: Derivation) -> list[cp.Variable]:
    return [y for block in derivation.dual_blocks for y in block.variables]


def get_dual_constraints(derivation: Derivation) -> list[cp.Constraint]:
    """Return the dual's constraints before any elimination: stationarity, then the domains."""
    stationarity = [Zero(each.gradient) for each in derivation.stationarity]
    return stationarity + [each for block in derivation.dual_blocks for each in block.domain]


def find_steep_boundaries(derivation: Derivation) -> list[cp.Constraint]:
    """Return the domains of the dual objective's divisors and logarithms, but not its entropies."""
    atoms = problem_data.find_nonlinear_atoms([derivation.raw_objective])
    domains = [get_atom_domain(atom) for atom in atoms if not isinstance(atom, cp.entr)]
    return [domain[-1] for domain in domains if domain and domain[-1].variables()]
