"""Recognition of a derived dual as a box QP, from its expression trees alone."""

from dataclasses import dataclass

import cvxpy as cp
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, Inequality

from convexsvm.duality.dualization.derivation import Conjugate, Derivation, DualConstraint
from convexsvm.duality.dualization.derive import derive_coefficients
from convexsvm.duality.expressions.trees import (
    get_literal,
    is_nonlinear_atom,
    is_transpose,
    iterate_nodes,
    replace_nodes,
    split_terms,
    unwrap_expression,
)
from convexsvm.errors import UnsupportedError
from convexsvm.svm.formulation import DecisionFunction
from convexsvm.svm.structure import (
    BoundConstraint,
    SampleTerm,
    contains_node,
    is_elementwise,
    parse_bounds,
)

type Coefficients = dict[cp.Variable, cp.Expression]


class NotBoxQPError(UnsupportedError):
    """The dual is not a QP that the engine solves. The message gives the reason."""


@dataclass(frozen=True, eq=False)
class SumConstraint:
    """A scalar affine dual constraint, whose multiplier is the primal scalar `source`."""

    expression: cp.Expression
    coefficients: Coefficients
    source: cp.Variable
    source_coefficients: Coefficients  # of the Lagrangian's derivative in `source`


class BoxDual:
    """The parts of a dual of the following form, as expressions in the data.

        maximise    linearᵀα + constant − k·zᵀKz − ½ Σ ridgeᵢαᵢ²,  z elementwise linear in α
        subject to  bounds on α, at most one equality (balance) and one inequality (mass)

    The constructor raises NotBoxQPError for any other dual, and if some primal variable does not
    follow from α and the multipliers of those two constraints.
    """

    def __init__(
        self, derivation: Derivation, f: DecisionFunction, terms: list[SampleTerm]
    ) -> None:
        require(derivation.sense > 0, "the primal is a maximisation")
        require(not derivation.cone_forms, "an atom has no closed-form conjugate")
        self._derivation, self.f = derivation, f
        self._gradients = {each.variable: each.gradient for each in derivation.stationarity}
        self.norm = self._find_norm()
        self.coefficient_gradient = self._gradients[f.coefficients]

        self.linear_terms: list[tuple[cp.Expression, Coefficients]] = []
        self.ridge_terms: list[tuple[cp.Variable, cp.Expression]] = []  # x, and the weight of x²
        self.expansion = self._parse_objective(derivation.objective)
        self.expansion_coefficients = derive_coefficients(self.expansion)
        self.variables = derivation.objective.variables()
        for x in self.variables:
            is_valid = x.shape == f.scores.shape and x in self.expansion_coefficients
            require(is_valid, f"the dual variable {x.name()} is not a weight of the samples")
        unknown = set(self.coefficient_gradient.variables()) - {*self.variables}
        require(unknown <= {*self.norm.variables}, "w depends on an eliminated multiplier")

        self.bounds: list[BoundConstraint] = []
        self.balance: SumConstraint | None = None
        self.mass: SumConstraint | None = None
        for constraint in derivation.constraints:
            self._parse_constraint(constraint)
        self.slacks = self._find_slacks(terms)

    @property
    def rho(self) -> cp.Variable | None:
        """The primal scalar other than b: the multiplier of the mass or the balance constraint."""
        sources = (each.source for each in (self.mass, self.balance) if each is not None)
        return next((x for x in sources if x is not self.f.offset), None)

    def _find_norm(self) -> Conjugate:
        coefficients = self.f.coefficients
        norms = [each for each in self._derivation.conjugates if each.atom.args[0] is coefficients]
        is_squared_norm = len(norms) == 1 and isinstance(norms[0].atom, QuadForm | cp.quad_over_lin)
        require(is_squared_norm and norms[0].weight.is_constant(), "the penalty is not ‖f‖²")
        is_plain = isinstance(norms[0].atom, QuadForm) or get_literal(norms[0].atom.args[1]) == 1
        require(is_plain, "the penalty is not ‖f‖²")
        return norms[0]

    def _parse_objective(self, objective: cp.Expression) -> cp.Expression:
        """Collect the linear and ridge terms, and return z."""
        expansions = []
        for term in split_terms(objective):
            atoms = [node for node in iterate_nodes([term]) if is_nonlinear_atom(node)]
            require(len(atoms) <= 1, "the dual objective is not quadratic")
            if contains_node(term, self.f.matrix):
                expansions.append(self._get_expansion(atoms[0]) if atoms else None)
            elif atoms:
                self.ridge_terms.append(_parse_ridge_term(term, atoms[0]))
            else:
                self.linear_terms.append((term, derive_coefficients(term)))
        is_valid = len(expansions) == 1 and expansions[0] is not None
        require(is_valid and is_elementwise(expansions[0]), "w is not a weighted sum of samples")
        return expansions[0]

    def _get_expansion(self, atom: cp.Expression) -> cp.Expression | None:
        """Return z if `atom` is zᵀKz or ‖Xᵀz‖²."""
        matrix = self.f.matrix
        if isinstance(atom, QuadForm):
            return atom.args[0] if unwrap_expression(atom.args[1]) is matrix else None
        if isinstance(atom, cp.quad_over_lin) and type(atom.args[0]) is MulExpression:
            left, z = atom.args[0].args
            return z if is_transpose(left) and left.args[0] is matrix else None
        return None

    def _parse_constraint(self, dual_constraint: DualConstraint) -> None:
        constraint, source = dual_constraint.constraint, dual_constraint.source
        reason = "a dual constraint is neither a bound nor a sum over the samples"
        require(set(constraint.variables()) <= {*self.variables}, reason)
        require(not any(contains_node(side, self.f.matrix) for side in constraint.args), reason)
        if (bounds := parse_bounds(constraint)) and len(constraint.variables()) == 1:
            self.bounds += bounds
            return
        require(isinstance(constraint, Equality | Inequality) and not constraint.shape, reason)
        require(constraint.expr.is_affine() and source is not None and not source.shape, reason)
        source_coefficients = derive_coefficients(self._gradients[source])
        coefficients = derive_coefficients(constraint.expr)
        parsed = SumConstraint(constraint.expr, coefficients, source, source_coefficients)
        if isinstance(constraint, Equality):
            require(self.balance is None, "the dual has two equality constraints")
            self.balance = parsed
        else:
            require(self.mass is None, "the dual has two inequalities over all samples")
            self.mass = parsed

    def _find_slacks(self, terms: list[SampleTerm]) -> dict[cp.Variable, SampleTerm]:
        """Return each slack with the constraint that it relaxes. It may also be bounded by 0."""
        derivation, f = self._derivation, self.f
        terms = [term for term in terms if term.constraint is not None]
        slacks = {term.slacks[0]: term for term in terms if len(term.slacks) == 1}
        relaxed = {id(term.constraint) for term in terms if not term.slacks}
        relaxed |= {id(term.constraint) for term in slacks.values()}
        for multiplier in derivation.multipliers:
            constraint = multiplier.constraint
            is_valid = id(constraint) in relaxed or _is_sign_constraint(constraint)
            require(is_valid, f"{multiplier.name} is neither a margin nor a sign constraint")
        for conjugate in derivation.conjugates:
            argument = conjugate.atom.args[0]
            is_valid = slacks.keys().isdisjoint(conjugate.atom.variables()) or (
                isinstance(argument, cp.Variable) and _is_square(conjugate.atom)
            )
            require(is_valid, "the cost of a slack is neither linear nor its square")

        balance_source = self.balance and self.balance.source
        require(f.offset is None or balance_source is f.offset, "b is not free")
        known = {f.coefficients, f.offset, self.rho, *slacks}
        for variable in derivation.primal.variables():
            require(variable in known, f"{variable.name()} is neither a slack nor a margin")
        return slacks


def require(condition: object, reason: str) -> None:
    """Raise NotBoxQPError with `reason` unless `condition` is true."""
    if not condition:
        raise NotBoxQPError(f"The dual is not a box QP, which the engine needs: {reason}.")


def _is_square(atom: cp.Expression) -> bool:
    if isinstance(atom, cp.quad_over_lin):
        return get_literal(atom.args[1]) == 1
    return isinstance(atom, Power) and atom.p.value == 2


def _parse_ridge_term(
    term: cp.Expression, atom: cp.Expression
) -> tuple[cp.Variable, cp.Expression]:
    is_valid = _is_square(atom) and isinstance(atom.args[0], cp.Variable)
    require(is_valid, "the dual objective is not quadratic")
    square = cp.Variable(atom.shape)
    return atom.args[0], derive_coefficients(replace_nodes(term, {id(atom): square}))[square]


def _is_sign_constraint(constraint: cp.Constraint) -> bool:
    """Return whether `constraint` is x ≥ 0 for a variable x."""
    if not isinstance(constraint, Inequality):
        return False
    bound, variable = constraint.args
    is_zero = bound.is_constant() and not bound.parameters() and bound.is_zero()
    return is_zero and isinstance(variable, cp.Variable)
