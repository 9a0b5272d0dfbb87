"""The KKT conditions of a problem, as expressions. They involve no point, scale or tolerance."""

from dataclasses import dataclass

import cvxpy as cp
from cvxpy.constraints import Inequality, NonNeg

from convexsvm.duality.dualization.derivation import Conjugate, Multiplier, Stationarity
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES, EQUALITY_TYPES
from convexsvm.duality.expressions.trees import ZERO, add_expressions
from convexsvm.duality.printing.formatter import Row
from convexsvm.duality.printing.indices import Listing
from convexsvm.duality.verification.model import ProblemModel


@dataclass(eq=False, slots=True)
class Feasibility:
    """`constraint` holds. `source` is the primal constraint that it belongs to, if any."""

    subject: str
    constraint: cp.Constraint
    source: cp.Constraint | None

    def build_cases(self) -> list[Row]:
        return [[self.constraint]]


@dataclass(eq=False, slots=True)
class Complementarity:
    """multiplier ∘ (greater − lesser) = 0. The slack has the terms of `expression`."""

    multiplier: cp.Variable
    lesser: cp.Expression
    greater: cp.Expression
    expression: cp.Expression
    source: cp.Constraint | None

    def build_cases(self) -> list[Row]:
        if self.lesser.is_constant() and self.lesser.is_zero():
            slack = self.greater
        else:
            slack = -self.lesser if self.greater is ZERO else self.greater - self.lesser
        return [[cp.multiply(self.multiplier, slack) == 0]]


@dataclass(eq=False, slots=True)
class Orthogonality:
    """Complementary slackness for a cone: ⟨multiplier, arguments⟩ = 0."""

    multiplier: Multiplier

    def build_cases(self) -> list[Row]:
        pairs = zip(self.multiplier.variables, self.multiplier.constraint.args, strict=True)
        products = [
            y @ z if y.ndim == 1 else cp.sum(cp.multiply(y, z)) if y.ndim else y * z
            for y, z in pairs
        ]
        return [[add_expressions(products) == 0]]


@dataclass(eq=False, slots=True)
class Subgradient:
    """The conjugate's variables are a subgradient of its atom: the Fenchel gap is 0."""

    conjugate: Conjugate

    def build_cases(self) -> list[Row]:
        weight, term = self.conjugate.weight, self.conjugate.atom
        if self.conjugate.weight_form.number != 1:
            term = weight * term if weight.size == 1 else cp.multiply(weight, term)
        subgradient = self.conjugate.subgradients[0]
        if subgradient.shape != term.shape:
            subgradient = Listing(subgradient)  # its entries are not subgradients on their own
        return [[subgradient, " is a subgradient of ", term]]


@dataclass(eq=False)
class KKTConditions:
    primal_feasibility: list[Feasibility]
    implicit_feasibility: list[Feasibility]  # the atoms' domains and the variables' subspaces
    dual_feasibility: list[Feasibility]
    stationarity: tuple[Stationarity, ...]
    subgradients: list[Subgradient]
    complementarity: list[Complementarity | Orthogonality]


def build_kkt_conditions(model: ProblemModel) -> KKTConditions:
    dual_feasibility = [
        Feasibility(
            ", ".join(y.name() for y in constraint.variables()),
            constraint,
            block.constraint if isinstance(block, Multiplier) else None,
        )
        for block in model.derivation.dual_blocks
        for constraint in block.domain
    ]
    complementarity = [
        _build_complementarity(multiplier)
        for multiplier in model.multipliers
        if type(multiplier.constraint) not in EQUALITY_TYPES
    ]
    subgradients = []
    for conjugate in model.conjugates:
        if isinstance(atom := conjugate.atom, cp.maximum):
            # A subgradient of a maximum has weight only on the arguments that attain it.
            pairs = zip(conjugate.variables, atom.args, strict=True)
            complementarity += [Complementarity(y, z, atom, atom, None) for y, z in pairs]
        elif not model.is_subgradient_exact(conjugate):
            subgradients.append(Subgradient(conjugate))
    return KKTConditions(
        [Feasibility(m.name, m.constraint, m.constraint) for m in model.multipliers],
        [Feasibility("domain", constraint, None) for constraint in model.implicit_constraints],
        dual_feasibility,
        model.derivation.stationarity,
        subgradients,
        complementarity,
    )


def _build_complementarity(multiplier: Multiplier) -> Complementarity | Orthogonality:
    constraint = multiplier.constraint
    if type(constraint) not in ELEMENTWISE_TYPES:
        return Orthogonality(multiplier)
    expression = constraint.expr
    if isinstance(constraint, Inequality):
        lesser, greater = constraint.args
    else:
        lesser, greater = (ZERO, expression) if type(constraint) is NonNeg else (expression, ZERO)
    return Complementarity(multiplier.variables[0], lesser, greater, expression, constraint)
