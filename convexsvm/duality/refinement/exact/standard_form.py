"""An LP or a convex QP as one exact KKT system, and the map back to its derivation's variables.

The system is that of: minimise ½xᵀPx + cᵀx subject to Ax ≤ b, with equality in some rows. Its
unknown z is x followed by one multiplier per row.
"""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.quad_form import QuadForm

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.derivation import Conjugate, Derivation
from convexsvm.duality.dualization.rational_derivation import QUADRATIC_ATOMS
from convexsvm.duality.expressions.axes import get_keepdims_shape, is_single_entry_extremum
from convexsvm.duality.expressions.cones import EQUALITY_TYPES
from convexsvm.duality.expressions.jacobian import VariableLayout
from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.evaluator import RationalEvaluator
from convexsvm.duality.expressions.rational.jacobian import RationalJacobian
from convexsvm.duality.expressions.rational.sparse import (
    LinearGram,
    RationalMatrix,
    add_matrices,
    stack_matrices,
)
from convexsvm.duality.expressions.trees import (
    get_expressions,
    get_subspace_mask,
    get_variables,
    iterate_nodes,
)
from convexsvm.duality.refinement.exact.pivoting import KKTSystem
from convexsvm.duality.refinement.exact.structure import FloatSolution, KernelExpansion
from convexsvm.duality.verification.exact import RationalValues
from convexsvm.duality.verification.rational import get_finite_excess

_ONE, _TWO = map(RationalArray.from_integers, (1, 2))


@dataclass(frozen=True, eq=False)
class _Block:
    """The rows `expression` ≤ 0, or = 0. Their multipliers add to `dual` with `sign`."""

    expression: cp.Expression
    is_equality: bool = False
    dual: cp.Variable | None = None
    sign: int = 1
    is_finite: Array | bool = True  # False where the bound is infinite


class _Lifting:
    """The affine constraints and the Hessian blocks that replace a derivation's atoms."""

    def __init__(
        self, derivation: Derivation, data: RationalEvaluator, expansion: KernelExpansion | None
    ) -> None:
        self._data = data
        self.blocks: list[_Block] = []
        self.hessians: list[tuple[cp.Variable, RationalMatrix]] = []
        self.definitions: dict[cp.Variable, cp.Expression] = {}  # each new variable's value
        self.substitutions = {id(f.atom): f.epigraph_expression for f in derivation.cone_forms}
        self.kernel_weight = _ONE  # s in ½s·βᵀKβ. Without an objective any s > 0 will do
        for node in iterate_nodes(get_expressions(derivation.primal)):
            if is_single_entry_extremum(node):
                self.substitutions[id(node)] = node.args[0]
        for multiplier in derivation.multipliers:
            expression, is_finite = get_finite_excess(multiplier.constraint)
            is_equality = type(multiplier.constraint) in EQUALITY_TYPES
            self.blocks.append(
                _Block(expression, is_equality, multiplier.variables[0], 1, is_finite)
            )
        for conjugate in derivation.conjugates:
            atom = conjugate.atom
            if expansion and isinstance(atom, QuadForm) and atom.args[0] is expansion.coefficients:
                self.kernel_weight = _TWO * data.evaluate(conjugate.weight).reshape(())
                value = cp.Constant(np.zeros(atom.shape))
            elif isinstance(atom, QUADRATIC_ATOMS):
                value = self._lift_quadratic(conjugate)
            else:
                value = self._lift_piecewise_linear(conjugate)
            self.substitutions[id(atom)] = value

    def _define(self, expression: cp.Expression) -> cp.Variable:
        variable = cp.Variable(expression.shape)
        self.definitions[variable] = expression
        return variable

    def _lift_piecewise_linear(self, conjugate: Conjugate) -> cp.Expression:
        """Return an epigraph variable, whose constraints have the conjugate's variables."""
        atom, u, z = conjugate.atom, conjugate.variables[0], conjugate.arguments[0]
        sign = 1 if atom.is_atom_convex() else -1
        if isinstance(atom, cp.maximum | cp.minimum):
            t = self._define(atom)
            pairs = zip(atom.args, conjugate.variables, strict=True)
            self.blocks += [_Block(z - t if sign > 0 else t - z, dual=u) for z, u in pairs]
            return t
        if isinstance(atom, cp.abs | cp.norm1):
            t = self._bound_magnitude(z, u)
            return t if isinstance(atom, cp.abs) else cp.sum(t, axis=atom.axis if z.shape else None)
        if isinstance(atom, cp.sum_largest):  # the least Σ pos(z − threshold) + k·threshold
            threshold = self._define(cp.min(z))
            excess = self._define(z - threshold)
            self.blocks += [_Block(z - threshold - excess, dual=u), _Block(-excess)]
            return cp.sum(excess) + atom.k * threshold
        t = self._define(atom)
        bound = cp.broadcast_to(cp.reshape(t, get_keepdims_shape(atom), order="C"), z.shape)
        self.blocks.append(_Block(z - bound if sign > 0 else bound - z, dual=u))
        if isinstance(atom, cp.norm_inf):
            self.blocks.append(_Block(-z - bound, dual=u, sign=-1))
        return t

    def _bound_magnitude(self, z: cp.Expression, dual: cp.Variable | None) -> cp.Variable:
        t = self._define(cp.abs(z))
        self.blocks += [_Block(z - t, dual=dual), _Block(-z - t, dual=dual, sign=-1)]
        return t

    def _lift_quadratic(self, conjugate: Conjugate) -> cp.Expression:
        """Add the atom's Hessian in a variable r, and return the atom's linear part."""
        atom, z = conjugate.atom, conjugate.arguments[0]
        weight, linear_part = (
            self._data.evaluate(conjugate.weight),
            cp.Constant(np.zeros(atom.shape)),
        )
        if isinstance(atom, HuberAtom):  # the least r² + 2M·|z − r|
            r = self._define(cp.minimum(cp.maximum(z, -atom.M), atom.M))
            linear_part = 2 * cp.multiply(atom.M, self._bound_magnitude(z - r, None))
        elif isinstance(z, cp.Variable) and z.ndim < 2 and get_subspace_mask(z) is None:
            r = z
        else:
            r = self._define(z)
            self.blocks.append(_Block(z - r, is_equality=True))
        if isinstance(atom, QuadForm):
            matrix = self._data.evaluate_raw(atom.args[1])
            if not isinstance(matrix, RationalMatrix):
                dense = self._data.evaluate(atom.args[1])
                matrix = RationalMatrix.from_dense(dense.reshape((z.size, z.size)))
            self.hessians.append((r, add_matrices([matrix, matrix.T]).scale(weight)))
            return linear_part
        if isinstance(atom, cp.quad_over_lin):
            weight = weight / self._data.evaluate(atom.args[1]).reshape(())
        if weight.size == 1:
            weight = weight.reshape(())
        elif weight.shape != z.shape:  # a sum of squares, or a squared norm, along an axis
            reduction = atom if isinstance(atom, cp.quad_over_lin) else atom.args[0]
            weight = weight.reshape(get_keepdims_shape(reduction))
        diagonal = (_TWO * weight).broadcast(z.shape).reshape(-1)
        self.hessians.append((r, _create_diagonal(diagonal)))
        return linear_part


class StandardForm:
    """The KKT system of a derivation from `derive_rational_dual`.

    With an `expansion`, the rows contain G·Kβ, and stationarity holds for β = −Gᵀy/s. That replaces
    β, unless K = XXᵀ, in which case w = Xᵀβ does.
    """

    def __init__(
        self,
        derivation: Derivation,
        data: RationalEvaluator,
        expansion: KernelExpansion | None = None,
    ) -> None:
        self._lifting = lifting = _Lifting(derivation, data, expansion)
        self._expansion = expansion
        stationary = [equation.variable for equation in derivation.stationarity]
        self._variables = [*dict.fromkeys([*derivation.primal.variables(), *stationary])]
        own_variables = [*lifting.definitions]
        if expansion:
            self._kernel = data.evaluate_raw(expansion.matrix)
            scores = lifting.substitutions[id(expansion.scores)] = cp.Variable(
                expansion.scores.shape
            )
            self._w = cp.Variable(
                self._kernel.X.shape[1] if isinstance(self._kernel, LinearGram) else 1
            )
            own_variables += [scores, self._w]
        self._layout = layout = VariableLayout([*self._variables, *own_variables])
        sizes = [block.expression.size for block in lifting.blocks]
        self._rows = np.split(layout.size + np.arange(sum(sizes)), np.cumsum(sizes))[:-1]
        self._size = layout.size + sum(sizes)

        jacobian = RationalJacobian(layout, data, lifting.substitutions)
        rows = stack_matrices([jacobian(b.expression) for b in lifting.blocks], layout.size + 1)
        is_finite = self._stack_flags([block.is_finite for block in lifting.blocks])
        rows = replace(rows, rows=rows.rows + layout.size, shape=(self._size, layout.size + 1))
        rows = rows.filter_entries(is_finite[rows.rows]).sum_duplicates()
        objective = jacobian(derivation.primal.objective.expr).to_dense().reshape(-1)[:-1]
        offset = rows.select(columns=np.array([layout.size])).to_dense().reshape(-1)
        offset = offset.replace_entries(
            slice(layout.size), objective if derivation.sense > 0 else -objective
        )
        is_multiplier = np.arange(self._size) >= layout.size
        offset -= RationalArray.from_integers((is_multiplier & ~is_finite).astype(int))  # 0 ≤ 1
        is_kept = rows.columns < layout.size
        if expansion:
            self._scores_map = rows.select(columns=layout.indices[id(scores)])
            is_kept &= ~np.isin(rows.columns, layout.indices[id(scores)])
        A = replace(rows.filter_entries(is_kept), shape=(self._size, self._size))
        hessians = [self._embed_hessian(*each) for each in lifting.hessians]
        self._hessian = add_matrices([A.create_zeros(A.shape), *hessians]).sum_duplicates()
        is_bounded = self._stack_flags([not block.is_equality for block in lifting.blocks])
        matrix = add_matrices([A, A.T, self._hessian])
        self._base_system = self.system = KKTSystem(matrix, offset, is_multiplier, is_bounded)
        if expansion:
            self.system = replace(self.system, matrix=self._add_kernel_terms(matrix))

    def pack(self, solution: FloatSolution) -> Array:
        """Return the z of a floating-point solution."""
        z, point, layout = np.zeros(self._size), solution.point.replace_values([]), self._layout
        for variable, expression in self._lifting.definitions.items():
            point.bind(variable, point.evaluate(expression))
        for variable in filter(point.is_bound, layout.variables):
            z[layout.indices[id(variable)]] = point.evaluate(variable)
        if self._expansion and isinstance(self._kernel, LinearGram):
            beta = point.evaluate(self._expansion.coefficients)
            z[layout.indices[id(self._w)]] = (
                RationalMatrix.from_dense(self._kernel.X).to_floats().T @ beta
            )
        gradient = self._hessian.to_floats() @ z
        for block, rows in zip(self._lifting.blocks, self._rows, strict=True):
            if block.dual is not None:
                values = block.sign * np.ravel(solution.dual_values.get(block.dual.name(), 0.0))
                z[rows] = values if block.is_equality else values.clip(0)
            elif block.is_equality:  # z − r = 0, whose multiplier is the gradient in r
                r = get_variables([block.expression])[-1]
                z[rows] = gradient[layout.indices[id(r)]].ravel()
        if self._expansion:
            z[layout.indices[id(self._expansion.coefficients)]] = 0
        return z

    def unpack(self, z: RationalArray) -> RationalValues:
        """Return the primal and dual variables, except for those of quadratic atoms."""
        values = {x: z[self._layout.indices[id(x)]] for x in self._variables}
        if self._expansion:
            gradient = self._scores_map.T @ z
            values[self._expansion.coefficients] = -gradient / self._lifting.kernel_weight
        for block, rows in zip(self._lifting.blocks, self._rows, strict=True):
            if (y := block.dual) is not None:
                part = z[rows].reshape(y.shape)
                values[y] = part if block.sign > 0 else values[y] - part
        return {variable: value.reduce() for variable, value in values.items()}

    def fix_values(self, values: RationalValues) -> KKTSystem:
        """Return the system in which some primal variables, or some multipliers, are constants."""
        system = self.system
        if self._expansion and (beta := values.get(self._expansion.coefficients)):
            offset = self._base_system.offset + self._scores_map @ (self._kernel @ beta)
            system = replace(self._base_system, offset=offset)
        indices = {x: self._layout.indices[id(x)].ravel() for x in self._variables}
        for block, rows in zip(self._lifting.blocks, self._rows, strict=True):
            if block.sign > 0:
                indices[block.dual] = rows
            else:  # a difference of two multipliers determines neither
                indices.pop(block.dual, None)
        for variable in filter(indices.__contains__, values):
            system = system.fix_entries(indices[variable], values[variable].reshape(-1))
        return system

    def _stack_flags(self, flags: list[Array | bool]) -> Array:
        stacked = np.zeros(self._size, dtype=bool)
        for flag, rows in zip(flags, self._rows, strict=True):
            stacked[rows] = np.ravel(flag)
        return stacked

    def _embed_hessian(self, variable: cp.Variable, hessian: RationalMatrix) -> RationalMatrix:
        indices = self._layout.indices[id(variable)].ravel()
        return hessian.embed((self._size, self._size), indices, indices)

    def _add_kernel_terms(self, matrix: RationalMatrix) -> RationalMatrix:
        G, weight = self._scores_map, self._lifting.kernel_weight
        if not isinstance(self._kernel, LinearGram):
            product = G.compose(RationalMatrix.from_dense(self._kernel)).compose(G.T)
            return add_matrices([matrix, product.scale(-_ONE / weight).sum_duplicates()])
        columns = self._layout.indices[id(self._w)]
        GX = G.compose(RationalMatrix.from_dense(self._kernel.X)).sum_duplicates()
        GX = GX.embed(matrix.shape, np.arange(self._size), columns)
        hessian = self._embed_hessian(self._w, _create_diagonal(weight.broadcast(columns.shape)))
        return add_matrices([matrix, GX, GX.T, hessian])


def _create_diagonal(values: RationalArray) -> RationalMatrix:
    indices = np.arange(values.size)
    return RationalMatrix((values.size, values.size), indices, indices, values)
