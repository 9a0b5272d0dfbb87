"""LIBSVM's conventions, which scikit-learn shares. Audits read them, and estimators write them.

With k classes there is a binary problem for each pair i < j, in which f > 0 means class i. The
coefficients form a table of k − 1 rows: a pair keeps those of class i in row j − 1, and those of
class j in row i. Regression and one-class models have one row.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix
from convexsvm._utils.text import quote_text
from convexsvm.errors import UnsupportedError
from convexsvm.kernels import RBF, Kernel, Linear, Polynomial, Precomputed
from convexsvm.kernels.gram import select_training_samples
from convexsvm.svm import formulations
from convexsvm.svm.definition import get_formulation
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.problem import SVM
from convexsvm.svm.training_data import TrainingData

ESTIMATOR_FORMULATIONS: dict[str, Callable[..., SVM]] = {
    "SVC": formulations.slack_svm,
    "NuSVC": formulations.nu_svm,
    "SVR": formulations.svr,
    "OneClassSVM": formulations.one_class_svm,
}
_SYMBOLS = {"nu": "ν", "epsilon": "ε"}
_MAX_PLAIN_LABEL_LENGTH = 20


@dataclass(frozen=True)
class ProblemSpecification:
    """A formulation with its kernel and hyperparameters, but without data."""

    constructor: Callable[..., SVM]
    kernel: Kernel
    hyperparameters: dict[str, float]
    has_offset: bool = True

    @property
    def is_hard_margin(self) -> bool:
        """Whether this is a classifier with C = ∞."""
        is_classifier = get_formulation(self.constructor).task == "classification"
        return is_classifier and self.hyperparameters.get("C") == math.inf

    def create_instance(
        self, X: Matrix, y: ArrayLike | None, weights: Array | None, *, copy: bool = True
    ) -> SVMInstance:
        """Return the problem on these data. Without `copy`, X must not change while it is used."""
        constructor, hyperparameters = self.constructor, self.hyperparameters
        if self.is_hard_margin:
            constructor, hyperparameters, weights = formulations.hard_margin_svm, {}, None
        formulation = get_formulation(constructor)
        data = TrainingData.from_arrays(formulation.task, X, y, weights, copy=copy)
        has_offset = self.has_offset and formulation.task != "one-class"
        return SVMInstance.create(
            formulation, data, self.kernel, has_offset, hyperparameters, is_model_shared=True
        )

    def __str__(self) -> str:
        values = [f"{_SYMBOLS.get(name, name)} = {x:g}" for name, x in self.hyperparameters.items()]
        name = get_formulation(self.constructor).name
        return f"the {name} form with {', '.join(values)} and the {self.kernel} kernel"


@dataclass(frozen=True, eq=False)
class ClassPair:
    """The binary problem of class i (+1) against class j (−1)."""

    i: int
    j: int
    sample_indices: Array
    signs: Array

    @property
    def table_index(self) -> tuple[Array, Array]:
        """Where its coefficients are in a table that has a column for every sample."""
        return np.where(self.signs > 0, self.j - 1, self.i), self.sample_indices

    @property
    def has_both_classes(self) -> bool:
        return abs(self.signs.sum()) < len(self.signs)

    def format_name(self, classes: Sequence[object] | Array) -> str:
        return f"{format_class(classes[self.i])} against {format_class(classes[self.j])}"

    def create_instance(
        self,
        specification: ProblemSpecification,
        X: Matrix,
        weights: Array | None,
        *,
        copy: bool = True,
    ) -> SVMInstance:
        samples = select_training_samples(specification.kernel, X, self.sample_indices)
        own_weights = None if weights is None else weights[self.sample_indices]
        return specification.create_instance(
            samples, self.signs, own_weights, copy=copy and samples is X
        )


def iterate_class_pairs(codes: Array, class_count: int, included: Array) -> Iterator[ClassPair]:
    """Yield the pairs of classes in LIBSVM's order, each with its samples among `included`."""
    members = [included[codes[included] == code] for code in range(class_count)]
    for i, j in combinations(range(class_count), 2):
        indices = np.sort(np.concatenate([members[i], members[j]]))
        yield ClassPair(i, j, indices, np.where(codes[indices] == i, 1.0, -1.0))


def specify_estimator(kind: str, estimator: Any, gamma: float | str) -> ProblemSpecification:
    """Return the problem of a scikit-learn estimator. A callable kernel counts as precomputed."""
    constructor = ESTIMATOR_FORMULATIONS[kind]
    kernel = create_kernel(estimator.kernel, gamma, estimator.degree, estimator.coef0)
    values = {name: getattr(estimator, name) for name in get_formulation(constructor).ranges}
    return ProblemSpecification(constructor, kernel, values)


def compute_alpha_scale(instance: SVMInstance) -> float:
    """Return LIBSVM's α over the derived α. Its ν problems have α bounded by the weights."""
    if instance.nu is not None:
        return instance.data.total_weight
    if instance.formulation.task == "one-class":
        return instance.hyperparameters["nu"] * instance.data.total_weight
    return 1.0


def format_class(label: object) -> str:
    text = str(label)
    is_plain = text.isprintable() and 0 < len(text) <= _MAX_PLAIN_LABEL_LENGTH
    return text if is_plain else quote_text(text)


def find_weighted_samples(sample_count: int, weights: Array | None) -> Array:
    """Return the indices of the samples that LIBSVM keeps: those with a positive weight."""
    return np.arange(sample_count) if weights is None else np.flatnonzero(weights > 0)


def create_kernel(name: object, gamma: Any, degree: Any, coef0: Any) -> Kernel:
    if name == "sigmoid":
        raise UnsupportedError(
            "The sigmoid kernel is not positive semidefinite, so its problem is not convex and "
            'no solution can be certified. Use kernel="rbf" instead.'
        )
    if name in ("poly", "polynomial"):
        return Polynomial(degree=degree, gamma=gamma, coef0=coef0)
    if name == "rbf":
        return RBF(gamma=gamma)
    return Linear() if name == "linear" else Precomputed()
