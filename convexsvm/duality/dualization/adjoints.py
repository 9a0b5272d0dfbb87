"""The adjoint of each affine atom: ⟨W, atom(args)⟩ = Σ ⟨Wᵢ, argᵢ⟩."""

from collections.abc import Iterator
from functools import singledispatch
from operator import itemgetter

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap

from convexsvm.duality.dualization import operators
from convexsvm.duality.dualization.axis_adjoints import broadcast_form
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.operators import Operator
from convexsvm.duality.expressions.trees import (
    create_flat_indices,
    flatten_expression,
    is_affine_atom,
    is_symmetric,
    is_transpose,
    reshape_expression,
    transpose_matrix,
    unwrap_expression,
)
from convexsvm.errors import UnsupportedError

type WeightedExpressions = list[tuple[cp.Expression, LinearForm]]

# These are expanded even if constant, so that their terms stay separate.
_TERMWISE_ATOMS = (AddExpression, NegExpression, Promote)
_BINARY_ATOMS = (MulExpression, cp.multiply, DivExpression)


def pull_back(
    expr: cp.Expression, weight: LinearForm
) -> Iterator[tuple[cp.Expression, LinearForm]]:
    """Yield the variables, constants and nonlinear atoms that `expr` combines, with weights."""
    stack = [(expr, weight)]
    while stack:
        node, weight = stack.pop()
        if 0 in node.shape:
            continue
        if type(node) in _BINARY_ATOMS and not node.is_atom_affine():  # a product of variables
            yield node, weight
        elif type(node) in _TERMWISE_ATOMS or (is_affine_atom(node) and not node.is_constant()):
            stack += apply_adjoint(node, weight)[::-1]
        else:
            yield node, weight


@singledispatch
def apply_adjoint(atom: AffAtom, weight: LinearForm) -> WeightedExpressions:
    """Return each non-constant argument of `atom`, with the adjoint applied to `weight`."""
    raise UnsupportedError(
        f"No dual is known for the atom {type(atom).__name__}. "
        "Write the same map with matrix products, sums and indexing."
    )


@apply_adjoint.register
def _pull_back_sum(
    atom: AddExpression | Promote | cp.broadcast_to, weight: LinearForm
) -> WeightedExpressions:
    return [(arg, weight.sum_to_shape(arg.shape)) for arg in atom.args]


@apply_adjoint.register
def _pull_back_negation(atom: NegExpression, weight: LinearForm) -> WeightedExpressions:
    return [(atom.args[0], -weight)]


@apply_adjoint.register
def _pull_back_identity(atom: Wrap | cp.conj | cp.real, weight: LinearForm) -> WeightedExpressions:
    return [(atom.args[0], weight)]


@apply_adjoint.register
def _pull_back_imag(atom: cp.imag, weight: LinearForm) -> WeightedExpressions:
    return [(atom.args[0], weight.scale(0))]


@apply_adjoint.register
def _pull_back_reduction(atom: Sum, weight: LinearForm) -> WeightedExpressions:
    return [(atom.args[0], broadcast_form(atom, weight))]


@apply_adjoint.register
def _pull_back_multiply(atom: cp.multiply, weight: LinearForm) -> WeightedExpressions:
    constant, x = atom.args if atom.args[0].is_constant() else atom.args[::-1]
    return [(x, weight.multiply(constant).sum_to_shape(x.shape))]


@apply_adjoint.register
def _pull_back_divide(atom: DivExpression, weight: LinearForm) -> WeightedExpressions:
    x, constant = atom.args
    return [(x, weight.multiply(constant, -1).sum_to_shape(x.shape))]


@apply_adjoint.register
def _pull_back_matmul(atom: MulExpression, weight: LinearForm) -> WeightedExpressions:
    is_left_constant = atom.args[0].is_constant()
    A, x = atom.args if is_left_constant else atom.args[::-1]
    if A.ndim == x.ndim == 1:
        return [(x, weight.promote(x.shape).multiply(A))]
    if A.ndim == 2 and (is_left_constant or x.ndim == 1):
        if (unwrapped := unwrap_expression(A)) is not A and is_symmetric(unwrapped):
            A = unwrapped
        operator = operators.premultiply(A, weight.shape, x.shape, transpose=is_left_constant)
        return [(x, weight.apply(operator))]

    def apply_operator(w: cp.Expression) -> cp.Expression:
        if A.ndim == 1:
            return cp.outer(A, w) if is_left_constant else cp.outer(w, A)
        return transpose_matrix(A) @ w if is_left_constant else w @ transpose_matrix(A)

    operator = Operator("product", weight.shape, x.shape, apply_operator, A, is_left_constant)
    return [(x, weight.apply(operator))]


@apply_adjoint.register
def _pull_back_transpose(atom: cp.transpose, weight: LinearForm) -> WeightedExpressions:
    (x,) = atom.args
    if is_transpose(atom) and is_symmetric(x):
        return [(x, weight)]
    axes = None if atom.axes is None else tuple(np.argsort(np.mod(atom.axes, x.ndim)).tolist())
    operator = Operator(
        "transpose", atom.shape, x.shape, lambda w: cp.transpose(w, axes), options=axes
    )
    return [(x, weight.apply(operator))]


@apply_adjoint.register
def _pull_back_reshape(atom: cp.reshape, weight: LinearForm) -> WeightedExpressions:
    return [(atom.args[0], weight.reshape(atom.args[0].shape, atom.order))]


@apply_adjoint.register
def _pull_back_index(
    atom: index | special_index | cp.upper_tri, weight: LinearForm
) -> WeightedExpressions:
    (x,) = atom.args
    indices = np.asarray(atom.numeric([create_flat_indices(x.shape, "F")]), int).ravel(order="F")
    if len(indices) == x.size and np.array_equal(indices, np.arange(x.size)):  # x[:] or x[None]
        return [(x, weight.reshape(x.shape))]
    return [(x, weight.apply(operators.scatter(atom.shape, x.shape, indices)))]


@apply_adjoint.register
def _pull_back_stack(
    atom: Hstack | Vstack | Concatenate, weight: LinearForm
) -> WeightedExpressions:
    if isinstance(atom, Concatenate):
        axis = (atom.axis or 0) % atom.ndim
    else:
        axis = int(isinstance(atom, Hstack) and atom.ndim > 1)
    cross_section = atom.size // atom.shape[axis]
    parts, start = [], 0
    for arg in atom.args:
        length = arg.size // cross_section
        selection = start if arg.ndim < atom.ndim and length == 1 else slice(start, start + length)
        key = (*[slice(None)] * axis, selection)
        shape = np.broadcast_to(0, atom.shape)[key].shape
        gather = Operator("gather", atom.shape, shape, itemgetter(key), options=(axis, start))
        parts.append((arg, weight.apply(gather).reshape(arg.shape, "C")))
        start += length
    return parts


@apply_adjoint.register
def _pull_back_diag(atom: diag_mat | diag_vec, weight: LinearForm) -> WeightedExpressions:
    (x,) = atom.args
    opposite = diag_vec if isinstance(atom, diag_mat) else diag_mat
    kind = "diagonal" if opposite is diag_vec and atom.k == 0 else "band"
    operator = Operator(kind, atom.shape, x.shape, lambda w: opposite(w, atom.k), options=atom.k)
    return [(x, weight.apply(operator))]


@apply_adjoint.register
def _pull_back_trace(atom: Trace, weight: LinearForm) -> WeightedExpressions:
    (x,) = atom.args
    identity = cp.Constant(np.broadcast_to(np.eye(x.shape[-1]), x.shape), name="I")
    broadcast = operators.broadcast(atom.shape, (*atom.shape, 1, 1), x.shape)
    return [(x, weight.apply(broadcast).multiply(identity))]


@apply_adjoint.register
def _pull_back_cumsum(atom: cp.cumsum, weight: LinearForm) -> WeightedExpressions:
    (x,) = atom.args
    if x.size == 1:
        return [(x, weight.reshape(x.shape))]
    axis = (atom.axis or 0) % atom.ndim
    reverse = (*[slice(None)] * axis, slice(None, None, -1))

    def apply_operator(w: cp.Expression) -> cp.Expression:
        return cp.cumsum(w[reverse], axis)[reverse]

    operator = Operator("cumsum", atom.shape, atom.shape, apply_operator, options=axis)
    return [(x, weight.apply(operator).reshape(x.shape, "C"))]


@apply_adjoint.register
def _pull_back_convolve(atom: cp.convolve | cp.conv, weight: LinearForm) -> WeightedExpressions:
    kernel, x = atom.args if atom.args[0].is_constant() else atom.args[::-1]

    def apply_operator(w: cp.Expression) -> cp.Expression:
        correlation = cp.convolve(flatten_expression(kernel)[::-1], flatten_expression(w))
        return reshape_expression(correlation[kernel.size - 1 : atom.size], x.shape)

    return [(x, weight.apply(Operator("correlate", atom.shape, x.shape, apply_operator, kernel)))]


@apply_adjoint.register
def _pull_back_kron(atom: cp.kron, weight: LinearForm) -> WeightedExpressions:
    """A ⊗ X is (A ⊗ 1)∘(1 ⊗ X), and the second factor only repeats entries of X."""
    step = 1 if atom.args[0].is_constant() else -1
    A, x = atom.args[::step]
    repeated = cp.kron(*[A, np.ones(x.shape)][::step])
    indices = np.kron(*[np.ones(A.shape, int), create_flat_indices(x.shape, "F")][::step]).ravel(
        order="F"
    )
    return [(x, weight.multiply(repeated).apply(operators.scatter(atom.shape, x.shape, indices)))]
