"""The recession cone of a DCP problem, and the recession function of its objective."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.geo_mean import GeoMean
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Inequality

from convexsvm._utils.arrays import to_dense
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES, copy_constraint

# f(tz) = t·f(z) for t ≥ 0, so each of these is its own recession function.
HOMOGENEOUS_ATOMS = (
    *(cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.sum_largest, GeoMean),
    *(cp.norm1, cp.norm_inf, Pnorm, cp.normNuc, cp.sigma_max, cp.lambda_max, cp.cummax),
)
# The same, if the constant factor is kept.
_PRODUCTS = (MulExpression, DivExpression, cp.kron, cp.convolve, cp.conv, cp.dotsort)


class RecessionProblem:
    """Conditions on a direction d under which a feasible point stays feasible along x + td.

    They use the recession function f∞, for which f(x + td) ≤ f(x) + t·f∞(d) if f is convex, and
    the reverse if it is concave. The objective then improves at the rate `improvement` or faster.
    """

    def __init__(self, derivation: Derivation, constraints: Sequence[cp.Constraint]) -> None:
        self.directions: dict[cp.Variable, cp.Variable] = {}
        # Each condition, after the constraint that it preserves or the atom that it bounds.
        self.conditions: list[tuple[cp.Constraint | cp.Expression, cp.Constraint]] = []
        self._cache: dict[int, tuple[cp.Expression, cp.Expression]] = {}
        self.improvement = -derivation.sense * self._get_rate(derivation.primal.objective.expr)
        for constraint in constraints:
            self.conditions.append((constraint, self._build_condition(constraint)))

    def _build_condition(self, constraint: cp.Constraint) -> cp.Constraint:
        if (bounded := _find_norm_bounded_expression(constraint)) is not None:
            return self._get_rate(bounded) == 0  # unlike ‖d‖ ≤ 0, this can be projected onto
        rates = [self._get_rate(arg) for arg in constraint.args]
        if type(constraint) not in ELEMENTWISE_TYPES:
            return copy_constraint(constraint, rates)
        is_finite = np.ones(constraint.shape)
        for arg in constraint.args:
            if isinstance(arg, cp.Constant) and isinstance(arg.value, np.ndarray):
                is_finite = is_finite * np.isfinite(arg.value)
        if not is_finite.all():
            rates = [cp.multiply(is_finite, rate) for rate in rates]
        return type(constraint)(*rates)

    def _get_rate(self, node: cp.Expression) -> cp.Expression:
        """Return the recession function of `node`, in the direction variables."""
        if id(node) not in self._cache:
            self._cache[id(node)] = node, self._build_rate(node)
        return self._cache[id(node)][1]

    def _build_rate(self, node: cp.Expression) -> cp.Expression:
        if node.is_constant():
            return cp.Constant(np.zeros(node.shape))
        if isinstance(node, cp.Variable):
            return self.directions.setdefault(node, cp.Variable(node.shape, name=node.name()))
        if isinstance(node, _PRODUCTS):
            return node.copy([z if z.is_constant() else self._get_rate(z) for z in node.args])
        rates = [self._get_rate(arg) for arg in node.args]
        if isinstance(node, (AffAtom, *HOMOGENEOUS_ATOMS)):
            return node.copy(rates)
        if isinstance(node, cp.logistic):
            return cp.pos(rates[0])
        if isinstance(node, cp.log_sum_exp):
            return cp.max(rates[0], axis=node.axis, keepdims=node.keepdims)
        if isinstance(node, HuberAtom):
            return 2 * node.M * cp.abs(rates[0])
        if isinstance(node, QuadForm) and node.args[0].is_affine():
            self.conditions.append((node, node.args[1] @ rates[0] == 0))
        else:
            self.conditions += [
                (node, _build_monotonicity_condition(node, index, rate))
                for index, rate in enumerate(rates)
                if not node.args[index].is_constant()
            ]
        return cp.Constant(np.zeros(node.shape))


def _find_norm_bounded_expression(constraint: cp.Constraint) -> cp.Expression | None:
    """Return the affine z of ‖z‖ ≤ constant, or None if the constraint has another form."""
    left = constraint.args[0]
    if type(constraint) is cp.SOC:
        radius, z = constraint.args
    elif type(constraint) is Inequality and isinstance(left, Pnorm | cp.normNuc | cp.sigma_max):
        radius, z = constraint.args[1], left.args[0]
    else:
        return None
    is_finite = radius.is_constant() and np.isfinite(to_dense(radius.value)).all()
    return z if is_finite and z.is_affine() else None


def _build_monotonicity_condition(
    atom: cp.Expression, index: int, rate: cp.Expression
) -> cp.Constraint:
    """Return the condition that argument `index` is constant, or moves so as to improve `atom`."""
    if not (atom.is_incr(index) or atom.is_decr(index)):
        return rate == 0
    return rate <= 0 if atom.is_incr(index) == atom.is_atom_convex() else rate >= 0
