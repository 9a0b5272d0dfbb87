"""Exact Jacobians of affine cvxpy expressions."""

from collections.abc import Mapping

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from convexsvm.duality.expressions.jacobian import VariableLayout
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.evaluator import RationalEvaluator
from convexsvm.duality.expressions.rational.linear_maps import (
    PRODUCT_ATOMS,
    build_product_map,
    build_structural_map,
)
from convexsvm.duality.expressions.rational.sparse import (
    LinearGram,
    RationalMatrix,
    add_matrices,
    stack_matrices,
)
from convexsvm.duality.expressions.trees import get_subspace_mask


class RationalJacobian:
    """Maps Ax + b to [A b], once the nodes in `substitutions`, keyed by `id`, are replaced."""

    def __init__(
        self,
        layout: VariableLayout,
        data: RationalEvaluator,
        substitutions: Mapping[int, cp.Expression],
    ) -> None:
        self._layout, self._data, self._substitutions = layout, data, substitutions
        self._cache: dict[int, tuple[cp.Expression, RationalMatrix]] = {}

    def __call__(self, node: cp.Expression) -> RationalMatrix:
        if (entry := self._cache.get(id(node))) is None:
            entry = self._cache[id(node)] = node, self._compute_matrix(node)
        return entry[1]

    def _compute_matrix(self, node: cp.Expression) -> RationalMatrix:
        shape = node.size, self._layout.size + 1
        if id(node) in self._substitutions:
            return self(self._substitutions[id(node)])
        if not node.size:
            return RationalMatrix.create_zeros(shape)
        if isinstance(node, cp.Variable):
            mask = get_subspace_mask(node)
            rows = np.arange(node.size) if mask is None else np.flatnonzero(mask)
            columns = self._layout.indices[id(node)].ravel()[rows]
            ones = RationalArray.from_integers(1).broadcast(rows.shape)
            return RationalMatrix(shape, rows, columns, ones)
        if node.is_constant():
            column = RationalMatrix.from_dense(self._data.evaluate(node).reshape((-1, 1)))
            return column.embed(shape, np.arange(node.size), np.array([self._layout.size]))
        if type(node) is NegExpression:
            return -self(node.args[0])
        if type(node) is AddExpression and all(arg.size == node.size for arg in node.args):
            return add_matrices([*map(self, node.args)])
        if isinstance(node, PRODUCT_ATOMS):
            index = int(not node.args[0].is_constant())
            constant = self._data.evaluate_raw(node.args[index])
            constant = constant.to_dense() if isinstance(constant, LinearGram) else constant
            outer, inner = build_product_map(node, index, constant), self(node.args[1 - index])
        else:
            outer = build_structural_map(node)
            inner = stack_matrices([*map(self, node.args)], shape[1])
        product = outer.compose(inner)
        has_fill_in = len(product.rows) > max(len(outer.rows), len(inner.rows))
        return product.sum_duplicates() if has_fill_in else product
