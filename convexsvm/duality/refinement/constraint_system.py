"""A problem's constraints as a numbered list of entries, of which any subset can be solved."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.constraints import NonNeg

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions import cones
from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import stack_triplets
from convexsvm.duality.expressions.lifting import LiftedJacobian
from convexsvm.duality.expressions.selection import get_entry_shape, select_constraint
from convexsvm.duality.expressions.trees import (
    get_roots,
    get_subspace_mask,
    get_variables,
    is_symmetric,
    iterate_nodes,
    reshape_expression,
)
from convexsvm.duality.refinement.auxiliary import substitute_in_constraint
from convexsvm.duality.refinement.linear_conflict import LinearSystem
from convexsvm.duality.verification.problem_data import find_nonlinear_atoms, get_domain_constraints
from convexsvm.errors import InputError, TooLargeError

type Origin = Literal["constraint", "variable bound", "domain of the objective"]


class Member(NamedTuple):
    """One entry of a constraint, or one cone. `index` is () for a scalar or a single cone."""

    constraint: cp.Constraint
    index: tuple[int, ...]  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class Block:
    """One constraint, whose entries are numbered from `start`."""

    constraint: cp.Constraint
    origin: Origin
    start: int


class ConstraintSystem:
    """The entries of every constraint, variable bound and domain of the objective.

    Subsystems are written in one new vector variable, at the current Parameter values, and hold
    all affine entries in one sparse matrix. Solving one does not modify the problem.

    Attributes
    ----------
    blocks : list of Block
    block_indices, is_affine : ndarray
        The block of each entry, and whether it is an affine equality or inequality.
    linear : LinearSystem
        One row for each entry, which is empty unless the entry is affine; then the definitions
        of cumulative sums.
    entries : ndarray
        The entries that can be violated: all but those with an infinite bound.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self._variables = problem.variables()
        self.blocks, sizes, self.size = [], [], 0
        for constraint, origin in _list_constraints(problem):
            self.blocks.append(Block(constraint, origin, self.size))
            sizes.append(math.prod(get_entry_shape(constraint)))
            self.size += sizes[-1]
        self.block_indices = np.repeat(np.arange(len(sizes)), sizes)
        is_affine = [cones.is_affine(block.constraint) for block in self.blocks]
        self.is_affine = np.array(is_affine, dtype=bool)[self.block_indices]

        affine = [b.constraint for b, flag in zip(self.blocks, is_affine, strict=True) if flag]
        self._jacobian = LiftedJacobian(self._variables, get_roots(affine), Evaluator())
        self.linear = self._build_linear_system(affine)
        self.entries = np.flatnonzero(self.linear.b[: self.size] < np.inf)
        self._vector = cp.Variable(max(self._jacobian.size, 1))
        self._constants = {id(p): _copy_parameter(p) for p in problem.parameters()}

    def get_member(self, entry: int) -> Member:
        block = self.blocks[self.block_indices[entry]]
        index = np.unravel_index(entry - block.start, get_entry_shape(block.constraint))
        return Member(block.constraint, tuple(map(int, index)))

    def has_origin(self, origin: Origin) -> Array:
        return np.array([b.origin == origin for b in self.blocks], dtype=bool)[self.block_indices]

    def build_constraints(
        self, entries: Array, slack: cp.Expression | None = None
    ) -> list[cp.Constraint]:
        """Return the constraints of `entries`. Entry i may be violated by `slack[i]`."""
        linear, rows = self.linear, self.linear.append_definitions(entries[self.is_affine[entries]])
        equalities, inequalities = rows[linear.is_equality[rows]], rows[~linear.is_equality[rows]]
        relaxed = equalities[equalities < (0 if slack is None else self.size)]
        constraints = []
        if (exact := np.setdiff1d(equalities, relaxed)).size:
            constraints.append(linear.A[exact] @ self._vector == linear.b[exact])
        for sign, group in ((1, np.union1d(inequalities, relaxed)), (-1, relaxed)):
            if group.size:
                bound = sign * linear.b[group] + (0 if slack is None else slack[group])
                constraints.append(sign * linear.A[group] @ self._vector <= bound)
        for block, indices in self._group_entries(entries[~self.is_affine[entries]]):
            constraint, *links = self._copy_entries(block, indices, self._slice_vector)
            if slack is not None:
                constraint = _relax_constraint(constraint, slack[block.start + indices])
            constraints += [constraint, *links]
        return constraints

    def build_subproblem(self, entries: Array) -> cp.Problem:
        """Return the feasibility problem of `entries`, in the user's expressions and labels."""
        copy_variable, constraints = cache(_copy_without_bounds), []
        for block, indices in self._group_entries(entries):
            constraint, *links = self._copy_entries(block, indices, copy_variable)
            constraint.label = block.constraint.label
            constraints += [constraint, *links]
        return cp.Problem(cp.Minimize(0), constraints)

    def compute_affine_values(self, entries: Array) -> Array:
        """Return aᵢᵀx − bᵢ at the solution of the last subsystem."""
        x = np.zeros(self._vector.size) if self._vector.value is None else self._vector.value
        return self.linear.A[entries] @ x - self.linear.b[entries]

    def _copy_entries(
        self, block: Block, indices: Array, replace: Callable[[cp.Variable], cp.Expression]
    ) -> list[cp.Constraint]:
        constraint = substitute_in_constraint(block.constraint, self._constants)
        if get_entry_shape(constraint) != indices.shape:
            constraint = select_constraint(constraint, indices)
        return _substitute_variables(
            constraint, {x: replace(x) for x in get_variables([constraint])}
        )

    def _group_entries(self, entries: Array) -> Iterator[tuple[Block, Array]]:
        entries = np.sort(entries)
        _, starts = np.unique(self.block_indices[entries], return_index=True)
        for group in np.split(entries, starts)[1:]:
            block = self.blocks[self.block_indices[group[0]]]
            yield block, group - block.start

    def _slice_vector(self, x: cp.Variable) -> cp.Expression:
        indices, mask = self._jacobian.get_indices(x), get_subspace_mask(x)
        entries = self._vector[indices if x.ndim else int(indices)]
        return entries if mask is None else cp.multiply(mask, entries)

    def _build_linear_system(self, affine: Sequence[cp.Constraint]) -> LinearSystem:
        jacobian = self._jacobian
        parts = [jacobian(c.expr).scale_rows(-1.0 if type(c) is NonNeg else 1.0) for c in affine]
        matrix = stack_triplets([*parts, jacobian.definitions])
        if not jacobian.is_complete:
            raise TooLargeError(
                "compute_iis needs the matrix of the affine constraints, and one linear atom is "
                "too large to expand. Write it as a product with a sparse matrix."
            )
        row_count = self.size + jacobian.definitions.row_count
        rows = np.append(np.flatnonzero(self.is_affine), np.arange(self.size, row_count))
        is_free = np.ones(jacobian.size + 1, dtype=bool)
        for x in self._variables:
            if (mask := get_subspace_mask(x)) is not None:
                is_free[jacobian.get_indices(x)] = False
                is_free[jacobian.get_indices(x)[mask > 0]] = True
        values = np.where(is_free[matrix.columns], matrix.values, 0.0)
        shape = row_count, jacobian.size + 1
        augmented = sp.csr_array((values, (rows[matrix.rows], matrix.columns)), shape)
        augmented.eliminate_zeros()
        A, b = augmented[:, :-1], -augmented[:, [-1]].toarray().ravel()
        A.resize(row_count, max(jacobian.size, 1))
        flags = [type(block.constraint) in cones.EQUALITY_TYPES for block in self.blocks]
        is_equality = np.ones(row_count, dtype=bool)
        is_equality[: self.size] = np.array(flags, dtype=bool)[self.block_indices]
        if not (np.isfinite(A.data).all() and (np.isfinite(b) | (b > 0) & ~is_equality).all()):
            raise InputError(
                "A constraint has NaN or an infinite value in its data. Only an upper bound of inf "
                "or a lower bound of -inf is allowed."
            )
        return LinearSystem(A, b, is_equality, self.size)


def _list_constraints(problem: cp.Problem) -> Iterator[tuple[cp.Constraint, Origin]]:
    for constraint in {id(each): each for each in problem.constraints}.values():
        yield constraint, "constraint"
    for x in problem.variables():
        yield from ((bound, "variable bound") for bound in x.domain)
    for domain in get_domain_constraints(find_nonlinear_atoms([problem.objective.expr])):
        yield domain, "domain of the objective"


def _copy_parameter(parameter: cp.Parameter) -> cp.Expression:
    value = parameter.value if parameter.sparse_idx is None else parameter.value_sparse
    constant = cp.Constant(value, name=get_given_name(parameter))
    return cp.psd_wrap(constant) if parameter.attributes["PSD"] else constant


def _copy_without_bounds(x: cp.Variable) -> cp.Variable:
    subspace = {name: x.attributes[name] for name in ("diag", "sparsity") if x.attributes[name]}
    if not subspace and x.ndim > 1 and x.size > 1 and is_symmetric(x):
        subspace = {"symmetric": True}
    return cp.Variable(x.shape, name=x.name(), **subspace)


def _substitute_variables(
    constraint: cp.Constraint, replacements: Mapping[cp.Variable, cp.Expression]
) -> list[cp.Constraint]:
    """Return the constraint in `replacements`, then the equalities that define its new scales."""
    # cvxpy requires the scale of a perspective to be a variable with the attribute nonneg.
    nodes = iterate_nodes(constraint.args)
    scales = {n.args[0]: None for n in nodes if isinstance(n, PerspectiveAtom)}
    copies = {s: cp.Variable(s.shape, nonneg=True) for s in scales}
    links = [copy == replacements[s] for s, copy in copies.items()]
    replacements = {**replacements, **copies}
    result = substitute_in_constraint(constraint, {id(x): y for x, y in replacements.items()})
    if not result.is_dcp():  # its convexity rests on a variable's sign
        signed = {
            id(x): nonneg_wrap(y) if x.is_nonneg() else nonpos_wrap(y) if x.is_nonpos() else y
            for x, y in replacements.items()
        }
        signed |= {id(s): copy for s, copy in copies.items()}
        result = substitute_in_constraint(constraint, signed)
    return [result, *links]


def _relax_constraint(constraint: cp.Constraint, slack: cp.Expression) -> cp.Constraint:
    """Return a nonlinear inequality or a cone, moved outwards by the vector `slack`."""
    if type(constraint) in cones.ELEMENTWISE_TYPES:
        expression = -constraint.expr if type(constraint) is NonNeg else constraint.expr
        return expression <= reshape_expression(slack, expression.shape)
    args, directions = [], cones.get_interior_direction(constraint)
    for arg, direction in zip(constraint.args, directions, strict=True):
        shift = slack[0] if slack.size == 1 else slack
        if isinstance(constraint, cp.PowConeND) and arg.ndim > 1:
            shift = cp.reshape(slack, (-1, 1) if constraint.axis else (1, -1), order="C")
        args.append(arg + direction * shift if np.any(direction) else arg)
    return cones.copy_constraint(constraint, args)
