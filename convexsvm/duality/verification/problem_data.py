"""A problem's implicit constraints, and the values that its last solve left."""

from collections import Counter
from collections.abc import Iterable

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.expressions.cvxpy_internals import get_atom_domain
from convexsvm.duality.expressions.trees import (
    get_subspace_mask,
    is_nonlinear_atom,
    is_symmetric,
    iterate_nodes,
    transpose_matrix,
)
from convexsvm.duality.verification.candidates import Values


def find_nonlinear_atoms(roots: Iterable[cp.Expression]) -> list[cp.Expression]:
    return [*filter(is_nonlinear_atom, iterate_nodes(roots))]


def get_domain_constraints(atoms: Iterable[cp.Expression]) -> list[cp.Constraint]:
    """Return the atoms' own domains, where these restrict the variables to a convex set."""
    constraints = [constraint for atom in atoms for constraint in get_atom_domain(atom)]
    return [each for each in constraints if each.variables() and each.is_dcp()]


def build_subspace_constraints(variables: Iterable[cp.Variable]) -> list[cp.Constraint]:
    """Return the equalities that make variables symmetric, diagonal or sparse."""
    constraints = []
    for x in variables:
        if (mask := get_subspace_mask(x)) is not None:
            constraints.append(cp.multiply(1 - mask, x) == 0)
        elif x.size > 1 and is_symmetric(x):
            constraints.append(x == (transpose_matrix(x + 0) if x.ndim > 2 else cp.transpose(x)))
    return constraints


def read_variable_value(x: cp.Variable) -> Array | None:
    value = x.value if x.sparse_idx is None else x.value_sparse
    return None if value is None else np.array(to_dense(value), dtype=float).reshape(x.shape)


def read_solver_multipliers(derivation: Derivation) -> tuple[Values, set[cp.Variable]]:
    """Return the constraints' dual values, and the multipliers of constraints listed twice.

    cvxpy keeps the dual value of only one copy, so those multipliers are estimates.
    """
    copy_counts = Counter(map(id, derivation.primal.constraints))
    values, estimated = {}, set()
    for multiplier in derivation.multipliers:
        if not (copy_count := copy_counts[id(multiplier.constraint)]):
            continue
        for y, dual in zip(multiplier.variables, multiplier.constraint.dual_variables, strict=True):
            value = None if dual.value is None else to_dense(dual.value)
            if value is not None and value.size == y.size and np.isfinite(value).all():
                values[y] = copy_count * value.astype(float).reshape(y.shape)
                if copy_count > 1:
                    estimated.add(y)
    return values, estimated
