"""One SVM problem: a formulation with its data, kernel and hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.duality.expressions.evaluator import Bindings, Evaluator
from convexsvm.kernels.functions import KernelLike
from convexsvm.svm.box_dual import NotBoxQPError
from convexsvm.svm.design_matrix import DesignMatrix, compute_target_centre
from convexsvm.svm.formulation import Formulation
from convexsvm.svm.model import SVMModel, build_model, get_parametrized_model
from convexsvm.svm.reduction import QPReduction
from convexsvm.svm.training_data import TrainingData


@dataclass(frozen=True, eq=False)
class SVMInstance:
    """An immutable problem. It has no solver and no solution."""

    formulation: Formulation
    data: TrainingData
    design: DesignMatrix
    hyperparameters: Mapping[str, float]
    model: SVMModel

    @classmethod
    def create(
        cls,
        formulation: Formulation,
        data: TrainingData,
        kernel: KernelLike,
        has_offset: bool,
        hyperparameters: Mapping[str, object],
        *,
        is_model_shared: bool = False,
    ) -> Self:
        """Validate the arguments and build the model. A shared model cannot go to cvxpy."""
        values = formulation.validate_hyperparameters(hyperparameters)
        design = DesignMatrix(data, kernel, has_offset, formulation.is_always_expansion)
        if is_model_shared:
            model = get_parametrized_model(formulation, data, design)
        else:
            model = build_model(formulation, data, design, values)
        return cls(formulation, data, design, values, model)

    def replace_hyperparameters(self, hyperparameters: Mapping[str, object]) -> Self:
        values = self.formulation.validate_hyperparameters(hyperparameters)
        return self if values == self.hyperparameters else replace(self, hyperparameters=values)

    def assign_parameters(self) -> None:
        """Set the model's Parameters, which cvxpy's solvers and atoms such as huber read."""
        for name, value in self.hyperparameters.items():
            self.model.parameters[name].value = value

    def rebuild_model(self) -> Self:
        """Return the same problem with a model of its own, which contains the data."""
        model = build_model(self.formulation, self.data, self.design, self.hyperparameters)
        return replace(self, model=model)

    def create_evaluator(self, bindings: Bindings = (), target_centre: float = 0.0) -> Evaluator:
        """Bind the targets less `target_centre`, the weights and the hyperparameters."""
        model, data = self.model, self.data
        targets = data.targets - target_centre if target_centre else data.targets
        values: list[tuple[cp.Expression, object]] = [(model.y, targets)]
        values += [(model.parameters[k], np.float64(x)) for k, x in self.hyperparameters.items()]
        if model.weights is not None:
            values.append((model.weights, data.weights))
        return Evaluator([*values, *bindings])

    @cached_property
    def is_box_qp(self) -> bool:
        """Whether the engine can solve the dual."""
        try:
            return QPReduction.accepts(self.model) and bool(self.reduction)
        except NotBoxQPError:
            return False

    @cached_property
    def reduction(self) -> QPReduction:
        """The dual for centred data as a BoxQP. Raises NotBoxQPError if it is none."""
        data = self.create_evaluator(target_centre=self.target_centre)
        return QPReduction.apply(self.model, data, self.design.centred_gram)

    @cached_property
    def target_centre(self) -> float:
        """What to subtract from a regression's targets and from b, which otherwise cancel."""
        is_regression = self.formulation.task == "regression" and self.design.has_offset
        if not (is_regression and QPReduction.accepts(self.model)):
            return 0.0
        centre = compute_target_centre(self.data.targets)
        return centre if centre and self._is_translation_invariant(centre) else 0.0

    @property
    def is_hard_margin(self) -> bool:
        return self.is_box_qp and self.reduction.is_hard_margin

    @property
    def nu(self) -> float | None:
        """The least fraction of α's upper bounds that 1ᵀα must reach, if the dual requires one."""
        if not self.is_box_qp or (mass := self.reduction.qp.mass) is None:
            return None
        return mass / float(self.reduction.qp.upper.sum())

    @cached_property
    def nu_max(self) -> float:
        qp = self.reduction.qp
        if qp.balance is None:
            return 1.0
        return compute_nu_max(np.bincount(qp.signs > 0, qp.upper / qp.upper.max()))

    @property
    def is_above_nu_max(self) -> bool:
        return self.nu is not None and exceeds_nu_max(self.nu, self.nu_max)

    def _is_translation_invariant(self, centre: float) -> bool:
        """Return whether adding one number to y and to b changes no expression of the primal."""
        model, f = self.model, self.model.f
        expressions = [model.objective.expr, *(each.expr for each in model.constraints)]
        operator = self.design.create_operator(is_centred=False)
        point = dict.fromkeys(model.primal.variables(), 1.0) | {f.coefficients: 0.0}

        def evaluate_translated(shift: float) -> Array:
            data = self.create_evaluator([(f.matrix, operator)], centre - shift)
            translated = data.fill_values(point | {f.offset: shift})
            return np.concatenate([translated.evaluate(each).ravel() for each in expressions])

        # A power of 2 that is a multiple of the centre's last bit, so that no sum rounds.
        shift = 2.0 ** np.frexp(max(np.ptp(self.data.targets), np.spacing(abs(centre))))[1]
        before, after = evaluate_translated(0.0), evaluate_translated(shift)
        return np.allclose(before, after, rtol=1e-9, atol=1e-9 * shift)


def compute_nu_max(class_weights: Array) -> float:
    """Return ν_max for the least balanced pair of classes, each of which carries half of 1ᵀα."""
    return float(2 * class_weights.min() / (class_weights.min() + class_weights.max()))


def exceeds_nu_max(nu: float, nu_max: float) -> bool:
    return nu > nu_max * (1 + 16 * EPS)
