"""A multiplier as a shadow price: the derivative of p* in its constraint's right side."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.certify import certify
from convexsvm.duality.dualization.derivation import Derivation, Multiplier
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES
from convexsvm.duality.printing import orient_constraint
from convexsvm.duality.printing.styles import format_number
from convexsvm.duality.refinement.value_function import ValueFunction
from convexsvm.errors import NotSolvedError, TooLargeError

_MAX_READING_VARIABLES = 1000  # above this, a reading does not solve to look for a breakpoint
_BREAKPOINT_TOLERANCE = 1e-6  # relative difference of the one-sided derivatives


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The rate at which p* changes with one constraint.

    Attributes
    ----------
    name : str
        The multiplier's name.
    constraint : cvxpy.Constraint
        The constraint.
    formula : str
        The constraint as printed. A constant side is always on the right.
    rate : float, ndarray or tuple of ndarray
        ∂p*/∂t, where t is added to the right side of `formula`. A cone has one rate for each
        argument, and t is subtracted from that argument. At a breakpoint of p*, it is a
        subgradient: a value between the one-sided derivatives.
    """

    name: str
    constraint: cp.Constraint
    formula: str
    rate: float | Array | tuple[Array, ...]
    _compute_derivatives: Callable[[], tuple[Array, Array] | None]

    @cached_property
    def reading(self) -> str:
        """A sentence on the entry with the largest rate. At a breakpoint it gives both sides."""
        if isinstance(self.rate, tuple):
            largest = format_number(max(float(abs(part).max()) for part in self.rate), "unicode")
            return f"p* moves by up to {largest} per unit shift of an argument of {self.formula}"
        rates, derivatives = np.asarray(self.rate), self._compute_derivatives()
        left, right = derivatives or (rates, rates)
        magnitudes = np.maximum(*(np.where(np.isinf(d), 0.0, abs(d)) for d in (left, right)))
        flat_index = np.lexsort((left.ravel() == right.ravel(), -magnitudes.ravel()))[0]
        index = np.unravel_index(flat_index, rates.shape)
        left_rate, right_rate = left[index].item(), right[index].item()
        is_constant = left_rate == right_rate == 0
        entry = f"entry {', '.join(map(str, index))} of " * (rates.size > 1 and not is_constant)
        target = f"{entry}the right side of {self.formula}"
        caveat = "" if derivatives else ", if the multiplier is unique"
        if is_constant:
            return f"p* does not move with {target}{caveat}"
        on_increase = f"p* {_describe_change(right_rate, 'added to')} {target}"
        if np.isclose(left_rate, right_rate, rtol=_BREAKPOINT_TOLERANCE, atol=0):
            return on_increase + caveat
        return f"{on_increase}, and {_describe_change(-left_rate, 'subtracted from')} it"

    def __repr__(self) -> str:
        return self.reading


class SensitivityAnalysis:
    """One-sided derivatives of p*, computed on demand at the current Parameter values."""

    def __init__(self, derivation: Derivation) -> None:
        self._derivation = derivation
        self._parameter_values = self._read_parameters()

    @cached_property
    def value_function(self) -> ValueFunction:
        problem = self._derivation.primal
        return ValueFunction(self._derivation, lambda *point: certify(problem, *point))

    def find_current_multipliers(self) -> Mapping[str, Any]:
        """Return the last solve's multipliers if they are certified, or else a new solve's."""
        problem = self._derivation.primal
        if (certificate := certify(problem)).verdict == "optimal":
            return certificate.multipliers
        try:
            return self.value_function.certificate.multipliers
        except NotSolvedError, TooLargeError:
            if problem.parameters():  # the last solve may have been of another problem
                raise
            return certificate.multipliers

    def create_sensitivity(
        self, multiplier: Multiplier, formula: str, values: Sequence[Array]
    ) -> Sensitivity:
        factor = self._derivation.sense * _get_rate_sign(multiplier.constraint)
        rates = tuple(factor * value + 0.0 for value in values)
        rate = rates if len(rates) > 1 else rates[0] if rates[0].ndim else float(rates[0])
        compute_derivatives = partial(self._try_derivatives, multiplier)
        return Sensitivity(
            multiplier.name, multiplier.constraint, formula, rate, compute_derivatives
        )

    def compute_derivatives(
        self, constraint: cp.Constraint, multiplier_ranges: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """Return the left and the right derivative of p* in each entry's right side."""
        factor = self._derivation.sense * get_right_side_sign(constraint)
        left, right = order_by_side(constraint, multiplier_ranges)
        return factor * left + 0.0, factor * right + 0.0

    def _try_derivatives(self, multiplier: Multiplier) -> tuple[Array, Array] | None:
        """Return the derivatives if they are cheap, and the Parameters have not changed since."""
        constraint = multiplier.constraint
        variable_count = sum(x.size for x in self._derivation.primal.variables())
        is_supported = (
            type(constraint) in ELEMENTWISE_TYPES and variable_count <= _MAX_READING_VARIABLES
        )
        if not is_supported or self._read_parameters() != self._parameter_values:
            return None
        try:
            if multiplier not in self.value_function.multipliers:
                return None
            ranges = self.value_function.compute_multiplier_ranges(multiplier)
        except NotSolvedError, TooLargeError:
            return None
        return self.compute_derivatives(constraint, ranges)

    def _read_parameters(self) -> list[bytes]:
        parameters = self._derivation.primal.parameters()
        return [pickle.dumps(p.value) for p in parameters if not isinstance(p, cp.CallbackParam)]


def get_right_side_sign(constraint: cp.Constraint) -> int:
    """Return ∂p*/∂(right side) per unit of the multiplier, for a Minimize problem."""
    return -1 if isinstance(constraint, cp.SOC) else _get_rate_sign(constraint)


def order_by_side(constraint: cp.Constraint, pair: tuple[Array, Array]) -> tuple[Array, Array]:
    """Reorder values for the (least, greatest) multiplier as (decrease, increase) of the side."""
    return pair if get_right_side_sign(constraint) > 0 else pair[::-1]


def _get_rate_sign(constraint: cp.Constraint) -> int:
    # The Lagrangian holds sign·⟨multiplier, expression⟩, and t is subtracted from the expression.
    sign = get_lagrangian_terms(constraint)[0][1]
    sides = orient_constraint(constraint)
    is_reversed = sides is not None and sides[0] is not constraint.args[0]
    return sign if is_reversed else -sign


def _describe_change(rate: float, operation: str) -> str:
    if np.isinf(rate):
        return f"is infinite if any amount is {operation}"
    if rate == 0:
        return f"does not move if a small amount is {operation}"
    amount = format_number(abs(rate), "unicode")
    return f"{'rises' if rate > 0 else 'falls'} by {amount} per unit {operation}"
