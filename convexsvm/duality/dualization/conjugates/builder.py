"""The builder that a conjugate rule fills in: weight·f(z) = sup of Σ⟨subgradient, z⟩ + terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.adjoints import WeightedExpressions
from convexsvm.duality.dualization.derivation import Conjugate
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.names import NameGenerator, split_label
from convexsvm.duality.dualization.relations import ObjectiveTerm, Relation, require_nonnegative
from convexsvm.duality.dualization.simplification import build_compact_expression, build_expression
from convexsvm.duality.expressions.trees import Shape, get_stored_value

TINY = np.finfo(float).tiny  # replaces an argument of 0 at which the gradient is infinite


@dataclass(eq=False)
class ConjugateBuilder:
    atom: cp.Expression
    weight: LinearForm
    names: NameGenerator
    variables: list[cp.Variable] = field(default_factory=list)
    linear_terms: WeightedExpressions = field(default_factory=list)
    objective_terms: list[ObjectiveTerm] = field(default_factory=list)
    domain: list[Relation] = field(default_factory=list)
    # Maps the values of `scale` and of the arguments to variables that attain the supremum.
    maximizer: Callable[..., Sequence[Array]] | None = None
    is_smooth: bool = False
    # The first variable's maximizer, as a formula in the arguments.
    gradient: Callable[[], LinearForm] | None = None
    # P, if the variable z occurs only as Pz and zᵀPz.
    cancellable_matrix: cp.Expression | None = None

    @cached_property
    def sign(self) -> int:
        """+1 for a convex atom, −1 for a concave one. The DCP rules give the weight that sign."""
        return 1 if self.atom.is_atom_convex() else -1

    @cached_property
    def scale(self) -> LinearForm:
        """The absolute value of the weight, which the rules call s."""
        return self.weight.scale(self.sign)

    def add_variable(
        self, shape: Shape, kind: str = "subgradient", symmetric: bool = False
    ) -> LinearForm:
        label = split_label(self.atom.label, len(self.variables) + 1)[-1]
        name = self.names.create_name(kind, label)
        self.variables.append(cp.Variable(shape, name=name, symmetric=symmetric))
        return LinearForm.from_leaf(self.variables[-1])

    def add_subgradient(self, argument: cp.Expression, kind: str = "subgradient") -> LinearForm:
        """Add a variable, with the sign that keeps its product with `argument` convex."""
        u = self.add_variable(argument.shape, kind)
        self.require_convex_product(argument, u)
        return u

    def require_convex_product(self, argument: cp.Expression, u: LinearForm) -> None:
        if not argument.is_affine():
            self.add_constraints(require_nonnegative(u if argument.is_convex() else -u))

    def add_linear_term(self, argument: cp.Expression, subgradient: LinearForm) -> None:
        self.linear_terms.append((argument, subgradient.sum_to_shape(argument.shape)))

    def add_objective_term(self, build: Callable[..., LinearForm], *forms: LinearForm) -> None:
        self.objective_terms.append(ObjectiveTerm(forms, build))

    def add_constraints(self, *relations: Relation) -> None:
        self.domain += relations

    def build(self) -> Conjugate:
        maximizer, sign, shape = self.maximizer, self.sign, self.atom.shape
        assert maximizer is not None
        shapes = [u.shape for u in self.variables]

        def compute_maximizer(weight: Array, arguments: Sequence[Array]) -> Sequence[Array]:
            scale = np.full(shape, sign * to_dense(weight))
            values = maximizer(scale, *(np.asarray(to_dense(z), dtype=float) for z in arguments))
            return [np.reshape(*pair) for pair in zip(values, shapes, strict=True)]

        return Conjugate(
            atom=self.atom,
            weight=build_expression(self.weight),
            weight_form=self.weight,
            variables=tuple(self.variables),
            arguments=tuple(argument for argument, _ in self.linear_terms),
            subgradients=tuple(build_expression(form) for _, form in self.linear_terms),
            objective_parts=tuple(self.objective_terms),
            domain=tuple(relation.cone_constraint for relation in self.domain),
            compute_maximizer=compute_maximizer,
            is_smooth=self.is_smooth,
            gradient=self.gradient,
        )


def is_nonzero_constant(form: LinearForm) -> bool:
    """Return whether `form` is a constant that currently has no zero entry."""
    if form.number is not None:
        return form.number != 0
    if not form.is_constant:
        return False
    value = get_stored_value(build_compact_expression(form))
    return value is None or bool(np.all(to_dense(value)))
