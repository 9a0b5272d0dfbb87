"""Derive the Lagrange dual of a cvxpy problem."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import cvxpy as cp
from cvxpy.atoms.quad_form import QuadForm

from convexsvm.duality.dualization.adjoints import pull_back
from convexsvm.duality.dualization.cone_forms import CONSTRAINT_KINDS
from convexsvm.duality.dualization.conjugates.quadratics import is_squared_norm
from convexsvm.duality.dualization.derivation import Derivation, Stationarity
from convexsvm.duality.dualization.lagrangian import Lagrangian
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.names import NameGenerator, split_label
from convexsvm.duality.dualization.quadratic.nonconvex import QuadraticLagrangian
from convexsvm.duality.dualization.quadratic.squares import Minimizer
from convexsvm.duality.dualization.simplification import build_compact_expression
from convexsvm.duality.dualization.validation import (
    is_dcp,
    validate_dcp,
    validate_nodes,
    validate_quadratic_constraints,
)
from convexsvm.duality.expressions.axes import is_single_entry_extremum
from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.trees import is_nonlinear_atom

_VARIABLE_KINDS = {
    QuadForm: "point",
    cp.lambda_max: "matrix subgradient",
    cp.log_det: "matrix subgradient",
}


@runtime_checkable
class SupportsDerivation(Protocol):
    """A cvxpy Problem that keeps the derivation of its dual."""

    @property
    def derivation(self) -> Derivation: ...


def get_derivation(problem: cp.Problem, *, allow_nonconvex: bool = False) -> Derivation:
    """Return the derivation that the problem carries, or else a new one."""
    if isinstance(problem, SupportsDerivation):
        return problem.derivation
    return derive_dual(problem, allow_nonconvex=allow_nonconvex)


def derive_dual(problem: cp.Problem, *, allow_nonconvex: bool = False) -> Derivation:
    """Derive the Lagrangian, its stationarity conditions and the dual of a DCP problem.

    With `allow_nonconvex`, the problem may instead be quadratic, of any curvature.
    Parameters stay symbolic. `problem` is not modified, and no CallbackParam is evaluated.
    """
    nodes = validate_nodes(problem)
    constraints = list({id(each): each for each in problem.constraints}.values())
    attributes = [each for node in nodes if isinstance(node, cp.Variable) for each in node.domain]
    sense = 1 if isinstance(problem.objective, cp.Minimize) else -1
    names = _create_name_generator(nodes, constraints + attributes)
    if allow_nonconvex and not is_dcp(problem, nodes):
        validate_quadratic_constraints(problem)
        lagrangian: Lagrangian = QuadraticLagrangian(names, problem)
    else:
        validate_dcp(problem)
        lagrangian = Lagrangian(names)

    objective = problem.objective.expr
    lagrangian.add_term(objective, LinearForm.from_number(sense, objective.shape))
    for constraint in constraints:
        lagrangian.add_constraint(constraint, "constraint")
    for constraint in attributes:
        lagrangian.add_constraint(constraint, "attribute")

    minimizers: list[Minimizer] = []
    if isinstance(lagrangian, QuadraticLagrangian):
        dual, minimizers, gradients = lagrangian.minimize()
    else:
        dual = lagrangian.build_dual()
        gradients = {equation.source: equation.forms[0] for equation in dual.equations}
    return Derivation(
        primal=problem,
        sense=sense,
        multipliers=tuple(lagrangian.multipliers),
        conjugates=tuple(builder.build() for builder in lagrangian.conjugates),
        stationarity=tuple(Stationarity(x, form) for x, form in gradients.items()),
        cone_forms=tuple(lagrangian.cone_forms),
        symbolic_dual=dual,
        is_convex=not isinstance(lagrangian, QuadraticLagrangian),
        minimizers=tuple(minimizers),
    )


def derive_coefficients(expression: cp.Expression) -> dict[cp.Variable, cp.Expression]:
    """Return the gradient of sum(`expression`) in each Variable of an affine `expression`.

    A scalar gradient is broadcast to its variable's shape.
    """
    weights: dict[cp.Variable, list[LinearForm]] = defaultdict(list)
    for node, weight in pull_back(expression, LinearForm.from_number(1.0, expression.shape)):
        if isinstance(node, cp.Variable):
            weights[node].append(weight)
        elif not node.is_constant():
            raise ValueError(f"expression must be affine, but it contains {node}.")
    return {
        x: build_compact_expression(LinearForm.sum(forms, x.shape)) for x, forms in weights.items()
    }


def _create_name_generator(
    nodes: Sequence[cp.Expression], constraints: Sequence[cp.Constraint]
) -> NameGenerator:
    """Reserve the primal's names, and count the unnamed dual variables of each kind."""
    reserved = [each.label for each in constraints]
    counts = Counter(CONSTRAINT_KINDS.get(type(each), "") for each in constraints if not each.label)
    for node in nodes:
        if not node.args:
            reserved.append(get_given_name(node))
        elif is_nonlinear_atom(node) and not is_single_entry_extremum(node):
            variable_count = len(node.args) if isinstance(node, cp.maximum | cp.minimum) else 1
            labels = split_label(node.label, variable_count)
            reserved += labels
            counts[_VARIABLE_KINDS.get(type(node), "subgradient")] += labels.count(None)
            counts["subgradient"] -= is_squared_norm(node)  # its two atoms share one variable
    return NameGenerator(filter(None, reserved), counts)
