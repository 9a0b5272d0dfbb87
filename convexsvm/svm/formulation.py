"""A formulation: a function that builds a primal problem, and the symbols that it receives."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cvxpy as cp
import numpy as np

from convexsvm.errors import InputError
from convexsvm.svm.training_data import Task
from convexsvm.svm.validation import MAX_MAGNITUDE

type Primal = tuple[cp.Minimize, Mapping[str, cp.Constraint]]


class DecisionFunction:
    """The argument `f` of a formulation: Xw + b, or Kβ + b for a kernel expansion."""

    def __init__(self, matrix: cp.Expression, has_offset: bool, is_expansion: bool) -> None:
        self.matrix = matrix
        if is_expansion:
            self.coefficients = cp.Variable(matrix.shape[1], name="beta")
            self.squared_norm = cp.quad_form(self.coefficients, matrix, assume_PSD=True)
        else:
            self.coefficients = cp.Variable(matrix.shape[1], name="w")
            self.squared_norm = cp.sum_squares(self.coefficients)
        self.offset = cp.Variable(name="b") if has_offset else None
        self.scores = matrix @ self.coefficients
        self.values = self.scores if self.offset is None else self.scores + self.offset


class SymbolicData:
    """The argument `data` of a formulation: the targets and weights as cvxpy constants."""

    def __init__(self, y: cp.Expression, weights: cp.Expression | None) -> None:
        self.y = y
        self.sample_count: int = y.size
        self._weights = weights
        self.are_weights_used = False

    @cached_property
    def total_weight(self) -> cp.Expression:
        """The sample count n, or the sum of the sample weights."""
        weights = self._use_weights()
        return cp.Constant(self.sample_count, name="n") if weights is None else cp.sum(weights)

    def sum(self, terms: cp.Expression) -> cp.Expression:
        """Return Σ sᵢ·termsᵢ, for the sample weights s."""
        weights = self._use_weights()
        return cp.sum(terms) if weights is None else weights @ terms

    def scale_residuals(self, residuals: cp.Expression) -> cp.Expression:
        """Return √s∘residuals, whose squared norm is the weighted sum of squares."""
        weights = self._use_weights()
        return residuals if weights is None else cp.multiply(cp.sqrt(weights), residuals)

    def _use_weights(self) -> cp.Expression | None:
        self.are_weights_used = True
        return self._weights


class Hyperparameter(cp.Parameter):
    """A Parameter whose value a formulation cannot read, since its primal serves every value."""

    is_readable = True

    @property
    def value(self) -> float | None:
        if not self.is_readable:
            raise InputError(
                f"A formulation cannot read {self.name()}.value, because its primal is built once "
                f"for every value. Use {self.name()} itself, in cvxpy expressions."
            )
        return super().value

    @value.setter
    def value(self, value: float | None) -> None:
        cp.Parameter.value.fset(self, value)


@dataclass(frozen=True, eq=False)
class Formulation:
    """A family of problems, one for each data set, kernel and choice of hyperparameters."""

    name: str
    title: str
    task: Task
    builder: Callable[..., Primal]
    # Each hyperparameter's interval (low, high], or None for any number that is 0 or more.
    ranges: Mapping[str, tuple[float, float] | None]
    is_always_expansion: bool

    def validate_hyperparameters(self, values: Mapping[str, object]) -> dict[str, float]:
        return {name: self._validate_hyperparameter(name, value) for name, value in values.items()}

    def _validate_hyperparameter(self, name: str, value: object) -> float:
        number = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value
        low, high = self.ranges[name] or (-math.ulp(0), math.inf)
        if isinstance(number, numbers.Real) and low < float(number) <= min(high, MAX_MAGNITUDE):
            return float(number)
        allowed = "0 or more" if low < 0 else f"above {low:g}"
        allowed += f" and at most {high:g}" if high < math.inf else ""
        is_hard_margin = self.task == "classification" and str(number) == str(high) == "inf"
        remedy = " For an infinite cost of slack, use hard_margin_svm." * is_hard_margin
        raise InputError(
            f"{name} is {number!r}, but it must be a finite number, {allowed}.{remedy}"
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, object]:
        # The decorator rebinds the builder's name, so pickle cannot store it by reference.
        from joblib import wrap_non_picklable_objects

        return vars(self) | {"builder": wrap_non_picklable_objects(self.builder, False)}
