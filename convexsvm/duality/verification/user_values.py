"""Validation of the primal values and multipliers that a user passes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.errors import InputError

# Keyed by a name, or by a Variable or Constraint. cvxpy exports no types for those.
type UserValues = Mapping[str | cp.Variable | cp.Constraint, ArrayLike | Sequence[ArrayLike]]
type Reader = Callable[[ArrayLike, cp.Variable], object]

_MAX_LISTED_NAMES = 12


def validate_array(value: ArrayLike, variable: cp.Variable) -> Array:
    """Return a user's value, which may contain Fractions, as floats in the variable's shape."""
    try:
        array = to_dense(value)
        is_rational = array.dtype == object and all(isinstance(x, Real) for x in array.flat)
        array = array.astype(float, casting="unsafe" if is_rational else "same_kind")
    except TypeError, ValueError, OverflowError:
        raise InputError(f"The value for {variable.name()} must be real numbers.") from None
    if array.squeeze().shape != tuple(length for length in variable.shape if length != 1):
        raise InputError(
            f"{variable.name()} needs shape {variable.shape}, but the value has {array.shape}."
        )
    if not np.isfinite(array).all():
        raise InputError(f"The value for {variable.name()} contains NaN or inf. It must be finite.")
    return array.reshape(variable.shape)


def parse_multipliers(
    derivation: Derivation, multipliers: UserValues | None, read: Reader = validate_array
) -> dict[cp.Variable, Any]:
    """Validate multipliers that are keyed by name or by Constraint."""
    if multipliers is None:
        return {}
    by_id = {m.constraint.id: m.variables for m in derivation.multipliers}
    variables_by_key = {**derivation.named_variables, **by_id}
    return _parse_values(multipliers, variables_by_key, "multipliers", "multiplier", read)


def parse_primal_values(
    problem: cp.Problem, primal: UserValues | None, read: Reader = validate_array
) -> dict[cp.Variable, Any]:
    """Validate primal values that are keyed by name or by Variable."""
    if primal is None:
        return {}
    variables = problem.variables()
    variables_by_key = {key: (x,) for x in variables for key in (x.name(), x.id)}
    values = _parse_values(primal, variables_by_key, "primal", "variable", read)
    for name, count in Counter(x.name() for x in variables).items():
        if count > 1 and name in primal:
            raise InputError(
                f"{count} variables are named {name}. Use each Variable itself as a key of primal."
            )
    return values


def _parse_values[T](
    given: UserValues,
    variables_by_key: Mapping[str | int, tuple[cp.Variable, ...]],
    parameter: str,
    kind: str,
    read: Callable[[ArrayLike, cp.Variable], T],
) -> dict[cp.Variable, T]:
    if not isinstance(given, Mapping):
        raise InputError(
            f"{parameter} must be a dict, keyed by each {kind}'s name; got {type(given).__name__}."
        )
    values = {}
    for key, value in given.items():
        is_object = isinstance(key, cp.Variable | cp.Constraint)
        if (variables := variables_by_key.get(key.id if is_object else key)) is None:
            names = [name for name in variables_by_key if isinstance(name, str)]
            ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
            listed = ", ".join(names[:_MAX_LISTED_NAMES]) + ellipsis
            raise InputError(f"The problem has no {kind} {key!s}. It has: {listed or 'none'}.")
        parts: Any = value if len(variables) > 1 else [value]
        if not isinstance(parts, Sequence | np.ndarray) or len(parts) != len(variables):
            raise InputError(
                f"The multiplier of the cone {key!s} must be a list of {len(variables)} parts, "
                "one for each argument, as in the constraint's dual_value."
            )
        for variable, part in zip(variables, parts, strict=True):
            values[variable] = read(part, variable)
    return values
