"""A fitted model's binary problems, each as an instance of a formulation and a point of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.libsvm import (
    ProblemSpecification,
    compute_alpha_scale,
    find_weighted_samples,
    iterate_class_pairs,
)
from convexsvm.svm.problem import SVM
from convexsvm.svm.qp_result import QPResult
from convexsvm.svm.reduction import NamedValues
from convexsvm.svm.solver import solve_qp


@dataclass(frozen=True, eq=False)
class Case:
    """One binary problem. Without `multipliers`, the point is verified against the engine's."""

    name: str
    sample_indices: Array  # in the user's data; a check numbers its samples among these
    instance: SVMInstance
    primal: NamedValues
    multipliers: NamedValues
    is_alpha_inferred: bool = False  # from w, so that it magnifies the error in w

    @cached_property
    def svm(self) -> SVM:
        return SVM(self.instance.rebuild_model())

    @cached_property
    def result(self) -> QPResult:
        """The engine's solution of the same problem."""
        return solve_qp(self.instance)

    @property
    def offset(self) -> float:
        """The constant term of the model's decision function."""
        return float(self.primal["b"] if "b" in self.primal else -self.primal.get("rho", 0.0))


@dataclass(frozen=True, eq=False)
class CoefficientTable:
    """A model in LIBSVM's layout, whose `table` has a column for every sample."""

    specification: ProblemSpecification
    table: Array
    intercepts: Array
    normals: Array | None = None  # w for each problem, if the model has it more exactly than Xᵀc

    def iterate_classifier_cases(
        self, X: Matrix, codes: Array, classes: Sequence[object] | Array, weights: Array | None
    ) -> Iterator[Case]:
        # Two classes keep their samples of weight 0, so that a check's indices are the user's.
        keeps_all = len(classes) == 2 and not self.specification.is_hard_margin
        included = find_weighted_samples(len(codes), None if keeps_all else weights)
        for index, pair in enumerate(iterate_class_pairs(codes, len(classes), included)):
            if len(classes) == 2 or pair.has_both_classes:
                instance = pair.create_instance(self.specification, X, weights)
                point = self._convert_point(instance, self.table[pair.table_index], index)
                yield Case(pair.format_name(classes), pair.sample_indices, instance, *point)

    def create_single_case(self, X: Matrix, y: ArrayLike | None, weights: Array | None) -> Case:
        instance = self.specification.create_instance(X, y, weights)
        name = "regression" if instance.formulation.task == "regression" else "one class"
        point = self._convert_point(instance, self.table[0], 0)
        return Case(name, np.arange(X.shape[0]), instance, *point)

    def _convert_point(
        self, instance: SVMInstance, c: Array, index: int
    ) -> tuple[NamedValues, NamedValues]:
        """Return the primal values and multipliers for LIBSVM's coefficients `c`."""
        task, scale = instance.formulation.task, 1 / compute_alpha_scale(instance)
        if instance.nu is not None:  # LIBSVM stores a ν classifier divided by ρ
            scale = instance.nu / abs(c).sum() if c.any() else 0.0
        c, b = scale * c, np.array(scale * self.intercepts[index])
        primal = {"beta": c}
        if instance.design.is_linear:
            w = instance.data.X.T @ c if self.normals is None else scale * self.normals[index]
            primal = {"w": w}
        if task == "one-class":
            return primal | {"rho": -b}, {"alpha": c}
        primal |= {"b": b} if instance.nu is None else {"b": b, "rho": np.array(scale)}
        if task == "regression":
            return primal, {"alpha": c.clip(0), "alpha_star": (-c).clip(0)}
        return primal, {"alpha": instance.data.targets * c}
