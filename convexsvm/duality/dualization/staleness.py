"""Detect the Parameter values at which a derived dual is invalid and must be derived again."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.expressions.trees import get_roots, get_stored_value, iterate_nodes


class StalenessCheck:
    """Checks expressions and constraints for a zero divisor or an infinite Parameter."""

    def __init__(self, parts: Sequence[cp.Expression | cp.Constraint]) -> None:
        nodes = list(iterate_nodes(get_roots(parts)))
        self._parameters = [node for node in nodes if isinstance(node, cp.Parameter)]
        divisors = [node.args[1] for node in nodes if isinstance(node, DivExpression)]
        self._divisors = [divisor for divisor in divisors if divisor.parameters()]

    def is_stale(self) -> bool:
        """Return whether there is one at the Parameters' current values."""
        has_infinity = any(np.isinf(value).any() for value in _get_values(self._parameters))
        return has_infinity or not all(value.all() for value in _get_values(self._divisors))


def _get_values(constants: Sequence[cp.Expression]) -> list[Array]:
    return [to_dense(value) for value in map(get_stored_value, constants) if value is not None]
