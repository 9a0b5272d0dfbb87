"""Jacobians in which each cumulative sum is an extra variable, so that they stay sparse.

The matrix of s = cumsum(z) has n²/2 non-zeros. Its defining equations sᵢ − sᵢ₋₁ − zᵢ = 0 have 3n.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import (
    Jacobian,
    Triplets,
    VariableLayout,
    add_triplets,
    stack_triplets,
)
from convexsvm.duality.expressions.trees import create_flat_indices, iterate_nodes


class LiftedJacobian(Jacobian):
    """A Jacobian in `variables`, followed by the cumulative sums that occur under `roots`."""

    def __init__(
        self, variables: Sequence[cp.Variable], roots: Iterable[cp.Expression], data: Evaluator
    ) -> None:
        sums = [node for node in iterate_nodes(roots) if type(node) is cp.cumsum]
        self.variables = variables
        self.cumsums = sorted((s for s in sums if s.ndim and not s.is_constant()), key=_count_sums)
        super().__init__(VariableLayout([*variables, *self.cumsums]), data)
        self.size = self.layout.size

    def get_indices(self, node: cp.Expression) -> Array:
        return self.layout.indices[id(node)]

    def pack(self, get_value: Callable[[cp.Expression], ArrayLike]) -> Array:
        """Return the vector of `get_value` at each variable and each cumulative sum."""
        return self.layout.pack(map(get_value, self.layout.variables))

    def unpack(self, vector: Array) -> list[tuple[cp.Variable, Array]]:
        """Return the variables' values. The cumulative sums follow from them."""
        return [(x, vector[self.get_indices(x)]) for x in self.variables]

    @cached_property
    def definitions(self) -> Triplets:
        """The equations sᵢ − sᵢ₋₁ − zᵢ = 0 of the cumulative sums whose argument is affine."""
        parts = []
        for node in self.cumsums:
            if node.is_affine():
                rows = np.moveaxis(create_flat_indices(node.shape), node.axis or 0, 0)
                columns = self.get_indices(node).ravel()[rows[:-1]].ravel()
                previous = Triplets(node.size, rows[1:].ravel(), columns, -np.ones(columns.size))
                argument = self(node.args[0]).scale_rows(-1.0)
                parts.append(add_triplets([self(node), previous, argument]))
        return stack_triplets(parts)

    def propagate(self, vector: Array, exponent: int) -> Array:
        """Return `vector` with Σⱼ |∂sᵢ/∂xⱼ|^`exponent` · vectorⱼ in the entry of each sum sᵢ."""
        extended = np.append(vector, 0.0)
        for node in self.cumsums:
            argument = self(node.args[0])
            terms = abs(argument.values) ** exponent * extended[argument.columns]
            totals = np.bincount(argument.rows, terms, node.size).reshape(node.shape)
            extended[self.get_indices(node)] = np.cumsum(totals, node.axis or 0)
        return extended[:-1]

    def sum_columns(self, matrix: Triplets) -> Array:
        """Return the absolute column sums that `matrix` would have without the lifting."""
        sums = np.bincount(matrix.columns, abs(matrix.values), self.size + 1).astype(float)
        for node in reversed(self.cumsums):
            axis, argument = node.axis or 0, self(node.args[0])
            weights = np.flip(np.cumsum(np.flip(sums[self.get_indices(node)], axis), axis), axis)
            terms = abs(argument.values) * weights.ravel()[argument.rows]
            sums += np.bincount(argument.columns, terms, self.size + 1)
        return sums[:-1]


def _count_sums(node: cp.Expression) -> int:
    """Return the number of cumulative sums in `node`, which orders inner ones before outer."""
    return sum(type(each) is cp.cumsum for each in iterate_nodes([node]))
