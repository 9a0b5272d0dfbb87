"""Scaling of the dual's free variables, which are proportional to the primal objective."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from cvxpy.atoms.quad_form import QuadForm

from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import get_roots, get_variables
from convexsvm.duality.verification.recession import HOMOGENEOUS_ATOMS


@dataclass(frozen=True)
class DualScaling:
    """A change of variables that keeps the inner problem's variables near 1."""

    multiplier_scale: float
    unscaled_ids: set[int]  # the `id` of each dual variable that stands for a primal point

    def create_variable(self, variable: cp.Variable) -> cp.Expression:
        """Return a scaled new variable to substitute for `variable`."""
        scale = 1.0 if id(variable) in self.unscaled_ids else self.multiplier_scale
        return scale * cp.Variable(variable.shape, symmetric=variable.attributes["symmetric"])

    def apply_atom(self, atom: cp.Expression, args: list[cp.Expression]) -> cp.Expression:
        """Return `atom` at `args`, using homogeneity to keep its epigraph variables near 1."""
        scale = self.multiplier_scale
        if isinstance(atom, cp.quad_over_lin) and args[1].is_constant():
            return scale**2 * atom.copy([args[0] / scale, args[1]])
        if isinstance(atom, (*HOMOGENEOUS_ATOMS, cp.rel_entr, cp.quad_over_lin)):
            return scale * atom.copy([arg / scale for arg in args])
        return atom.copy(args)


def compute_dual_scaling(
    derivation: Derivation, constraints: Sequence[cp.Constraint], point: Evaluator
) -> DualScaling:
    """Take the scale nearest to 1 within the range of the atoms' weights."""
    conjugates = derivation.conjugates
    weights = [abs(point.evaluate(c.weight)).max() for c in conjugates if c.weight.is_constant()]
    if derivation.cone_forms or not any(weights):  # the weights are constant terms of `constraints`
        free = [y for y in get_variables(constraints) if not point.is_bound(y)]
        origin = point.replace_values((y, np.zeros(y.shape)) for y in free)
        constants = (abs(origin.evaluate(side)).max() for side in get_roots(constraints))
        weights.append(np.max([0.0, *constants]))
    weights = [weight for weight in weights if 0 < weight < np.inf] or [np.float64(1)]
    unscaled_ids = {id(y) for c in conjugates if isinstance(c.atom, QuadForm) for y in c.variables}
    return DualScaling(float(np.clip(1.0, min(weights), max(weights))), unscaled_ids)
