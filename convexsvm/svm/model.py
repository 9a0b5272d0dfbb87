"""The cvxpy problem that a formulation builds for data of one shape, and its derived dual."""

import threading
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, lru_cache

import cvxpy as cp

from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.expressions.trees import replace_nodes
from convexsvm.errors import InputError
from convexsvm.svm.box_dual import BoxDual
from convexsvm.svm.design_matrix import DesignMatrix
from convexsvm.svm.formulation import DecisionFunction, Formulation, Hyperparameter, SymbolicData
from convexsvm.svm.structure import (
    BoundConstraint,
    SampleTerm,
    contains_node,
    find_sample_terms,
    parse_bounds,
)
from convexsvm.svm.training_data import TrainingData

_MAX_CACHED_MODELS = 512


class _KernelMatrix(cp.CallbackParam):
    """K. With `symmetric=True`, cvxpy would expand it through a dense matrix of n⁴/2 entries."""

    def is_symmetric(self) -> bool:
        return True

    is_hermitian = is_symmetric


class SVMModel:
    """The primal's expressions. The leaves `f.matrix`, `y` and `weights` hold the data."""

    def __init__(
        self,
        formulation: Formulation,
        f: DecisionFunction,
        y: cp.Expression,
        weights: cp.Expression | None,
        hyperparameters: Mapping[str, float | None],
    ) -> None:
        self.f, self.y, self.weights = f, y, weights
        self.parameters = {
            name: Hyperparameter(name=name, nonneg=True, value=value)
            for name, value in hyperparameters.items()
        }
        data = SymbolicData(y, weights)
        for parameter in self.parameters.values():
            parameter.is_readable = False
        primal = formulation.builder(data, f, **self.parameters)
        for parameter in self.parameters.values():
            parameter.is_readable = True
        self.objective, self.constraints = _validate_primal(formulation.name, primal)
        self._validate_variables(formulation.name)
        self._validate_parameters(formulation.name)
        if weights is not None and not data.are_weights_used:
            raise InputError(
                f"sample_weight was given, but {formulation.name} does not use it. "
                "Sum its loss with data.sum(...) instead of cp.sum(...)."
            )

    @cached_property
    def primal(self) -> cp.Problem:
        return cp.Problem(self.objective, self.constraints)

    @cached_property
    def derivation(self) -> Derivation:
        return derive_dual(self.primal)

    @cached_property
    def sample_terms(self) -> list[SampleTerm]:
        return list(find_sample_terms(self.derivation, self.f))

    @cached_property
    def rho(self) -> cp.Variable | None:
        """The one scalar variable, other than b, that sets the margin's level."""
        variables = {x for term in self.sample_terms for x in term.separable.variables()}
        scalars = [x for x in variables if not x.shape and x is not self.f.offset]
        return scalars[0] if len(scalars) == 1 else None

    @cached_property
    def alpha(self) -> cp.Variable | None:
        """The multiplier of the first margin constraint, or else of a labelled loss."""
        losses = [each for each in self.derivation.conjugates if each.atom.label]
        variables = [term.multiplier for term in self.sample_terms]
        variables += [
            each.variables[0] for each in losses if contains_node(each.atom, self.f.scores)
        ]
        return next((x for x in variables if x.shape == self.f.scores.shape), None)

    @cached_property
    def dual_bounds(self) -> list[BoundConstraint]:
        constraints = self.derivation.constraints
        return [bound for each in constraints for bound in parse_bounds(each.constraint)]

    @cached_property
    def box_dual(self) -> BoxDual:
        """The dual's parts. Raises NotBoxQPError if it is not a box QP."""
        return BoxDual(self.derivation, self.f, self.sample_terms)

    @cached_property
    def multipliers(self) -> dict[cp.Variable, cp.Constraint | None]:
        """The named dual variables, each with its constraint. A labelled atom's have none."""
        derivation = self.derivation
        labelled = [each for each in derivation.conjugates if each.atom.label]
        multipliers = dict.fromkeys(u for conjugate in labelled for u in conjugate.variables)
        return multipliers | {m.variables[0]: m.constraint for m in derivation.multipliers}

    @cached_property
    def dual_variables(self) -> dict[str, cp.Variable]:
        return {u.name(): u for block in self.derivation.dual_blocks for u in block.variables}

    def build_constant_kernel_problem(self) -> cp.Problem:
        """Return the primal with K as a Constant: a quadratic form in a Parameter is not DPP."""
        constants = {id(self.f.matrix): cp.Constant(self.f.matrix.value)}
        objective, *constraints = (
            each.copy([replace_nodes(argument, constants) for argument in each.args])
            for each in (self.objective, *self.constraints)
        )
        return cp.Problem(objective, constraints)

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is derived: a derivation cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name not in vars(SVMModel)}

    def _validate_variables(self, name: str) -> None:
        variables = self.primal.variables()
        if not set(self.f.values.variables()) <= set(variables):
            raise InputError(f"{name} must use f.values in its objective or its constraints.")
        variable_name, count = Counter(x.name() for x in variables).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{name} has {count} variables named {variable_name!r}. Rename one; "
                "f already has w or beta, and b."
            )

    def _validate_parameters(self, name: str) -> None:
        """Reject any other Parameter: a change of its value would not invalidate the solution."""
        known = {id(x) for x in (self.f.matrix, self.y, self.weights, *self.parameters.values())}
        for parameter in self.primal.parameters():
            if id(parameter) not in known:
                raise InputError(
                    f"{name} uses the Parameter {parameter.name()}, which is not a hyperparameter. "
                    "Make it an argument of the function, or use a constant."
                )


def build_model(
    formulation: Formulation,
    data: TrainingData,
    design: DesignMatrix,
    hyperparameters: Mapping[str, float],
) -> SVMModel:
    """Return a model that contains the data, so that cvxpy can solve it."""
    if design.is_expansion:
        # A callback keeps K lazy: only a cvxpy solver asks for all of it.
        matrix = _KernelMatrix(design.gram.dense, design.gram.shape, name="K")
    else:
        matrix = cp.Constant(data.X, name="X")
    y = cp.Constant(data.targets, name="y")
    weights = None if data.weights is None else cp.Constant(data.weights, name="s")
    f = DecisionFunction(matrix, design.has_offset, design.is_expansion)
    return SVMModel(formulation, f, y, weights, hyperparameters)


def get_parametrized_model(
    formulation: Formulation, data: TrainingData, design: DesignMatrix
) -> SVMModel:
    """Return a shared model whose data are Parameters without values, bound at evaluation.

    Deriving a dual costs more than solving a small problem, so repeated fits reuse it. Each
    thread has its own, since two that derive one model's dual at once get different variables.
    """
    shape = design.gram.shape if design.is_expansion else data.X.shape
    options = data.weights is not None, design.has_offset, design.is_expansion
    return _build_parametrized_model(formulation, shape, *options, threading.get_ident())


@lru_cache(_MAX_CACHED_MODELS)
def _build_parametrized_model(
    formulation: Formulation,
    shape: tuple[int, int],
    is_weighted: bool,
    has_offset: bool,
    is_expansion: bool,
    thread_id: int,  # only part of the cache key
) -> SVMModel:
    matrix = cp.Parameter(shape, name="K" if is_expansion else "X", symmetric=is_expansion)
    y = cp.Parameter(shape[0], name="y")
    weights = cp.Parameter(shape[0], name="s", nonneg=True) if is_weighted else None
    f = DecisionFunction(matrix, has_offset, is_expansion)
    return SVMModel(formulation, f, y, weights, dict.fromkeys(formulation.ranges))


def _validate_primal(name: str, primal: object) -> tuple[cp.Minimize, list[cp.Constraint]]:
    match primal:
        case (cp.Minimize() | cp.Maximize() as objective, Mapping() as constraints):
            for label, constraint in constraints.items():
                if not (isinstance(label, str) and isinstance(constraint, cp.Constraint)):
                    raise InputError(
                        f"{name} must map each multiplier's name to a cvxpy constraint; "
                        f"got {label!r}: {type(constraint).__name__}."
                    )
            return objective, [each.set_label(label) for label, each in constraints.items()]
    kinds = map(type, primal) if isinstance(primal, tuple) else [type(primal)]
    raise InputError(
        f'{name} must return an objective and a dict, as in cp.Minimize(...), {{"alpha": ...}}; '
        f"got {', '.join(kind.__name__ for kind in kinds)}."
    )
