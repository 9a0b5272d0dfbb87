"""The matrix P(λ) of a sum of products, in diagonal blocks.

P is symbolic, such as A + λI, if each product has a recognised pattern in one variable.
Otherwise its coefficients are numeric, and come from the Jacobians of the operands.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.hstack import Hstack
from scipy.sparse.csgraph import connected_components

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization import operators
from convexsvm.duality.dualization.entries import (
    MAX_ENTRY_COUNT,
    is_written_by_entry,
    select_entry,
    split_entries,
)
from convexsvm.duality.dualization.linear_form import LinearForm, Path, Term
from convexsvm.duality.dualization.operators import Operator
from convexsvm.duality.dualization.quadratic.products import Product, compute_coefficients
from convexsvm.duality.dualization.relations import Index
from convexsvm.duality.dualization.validation import validate_matrix_order
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Jacobian, VariableLayout
from convexsvm.duality.expressions.trees import (
    ONE,
    Shape,
    iterate_nodes,
    replace_nodes,
    transpose_matrix,
)
from convexsvm.errors import TooLargeError

type Entry = tuple[cp.Variable, Index | None]  # one entry of a variable, or all of it

# Adjoints of the maps for which each entry of the result is one entry of the argument.
_SELECTION_ADJOINTS = frozenset({"sum", "sum_entries", "reshape", "transpose", "scatter"})


class Block(NamedTuple):
    """xᵀ(Diag(diagonal) + matrix)x + qᵀx, where x stacks the column-major `entries`."""

    entries: tuple[Entry, ...]
    gradients: tuple[LinearForm, ...]  # q, with one form for each of `entries`
    diagonal: LinearForm
    matrix: LinearForm
    is_numeric: bool = False  # whether `matrix` has derived coefficients, which have no names

    @property
    def size(self) -> int:
        return sum(math.prod(form.shape) for form in self.gradients)


def group_products(products: Sequence[Product]) -> list[list[int]]:
    """Return the indices of `products`, grouped so that no two groups share a variable."""
    nodes: dict[cp.Variable, int] = {}
    edges = [
        (index, nodes.setdefault(x, len(products) + len(nodes)))
        for index, product in enumerate(products)
        for x in product.variables
    ]
    if len(nodes) <= 1 or len(products) == 1:
        return [list(range(len(products)))] if products else []
    order = len(products) + len(nodes)
    graph = sp.coo_array((np.ones(len(edges)), np.transpose(edges)), shape=(order, order))
    groups = defaultdict(list)
    for index, label in enumerate(connected_components(graph, directed=False)[1][: len(products)]):
        groups[label].append(index)
    return list(groups.values())


def build_blocks(
    products: Sequence[Product],
    gradients: Mapping[cp.Variable, LinearForm],
    allow_numeric: bool = True,
) -> list[Block]:
    """Return the blocks of one group, or [] if they must be numeric and that is not allowed."""
    if allow_numeric and (block := _build_stacked_block(products, gradients)):
        return [block]
    x, gradient = next(iter(gradients.items()))
    diagonals, matrices, unrecognized = [], [], []
    for product in products:
        diagonal_term, matrix_term = (
            _match_pattern(product, x) if len(gradients) == 1 else (None, None)
        )
        if diagonal_term is not None:
            diagonals.append(diagonal_term)
        elif matrix_term is not None:
            matrices.append(matrix_term)
        else:
            unrecognized.append(product)
    if unrecognized:
        if not allow_numeric:
            return []
        if len(gradients) > 1 or x.size <= MAX_ENTRY_COUNT:
            return _build_numeric_blocks(products, gradients)
        matrices += [block.matrix for block in _build_numeric_blocks(unrecognized, gradients)]
    diagonal = LinearForm.sum(diagonals, x.shape)
    matrix = LinearForm.sum(matrices, (x.size, x.size))
    if matrix.terms or not is_written_by_entry(diagonal):
        return [Block(((x, None),), (gradient,), diagonal, matrix)]
    return [
        Block(((x, index),), (select_entry(gradient, index),), entry, LinearForm.sum([], (1, 1)))
        for index, entry in split_entries(diagonal)
    ]


def _build_stacked_block(
    products: Sequence[Product], gradients: Mapping[cp.Variable, LinearForm]
) -> Block | None:
    """Return one symbolic block for scalar variables that some product stacks into a vector."""
    if len(gradients) == 1 or any(x.shape for x in gradients):
        return None
    operands = [z for product in products for z in (product.left, product.right)]
    ids = [*map(id, gradients)]
    stacks = [node for node in iterate_nodes(operands) if _is_stack_of(node, ids)]
    if not stacks:
        return None
    vector = cp.Variable(len(ids))
    replacements = {id(stack): vector for stack in stacks} | {
        key: vector[k] for k, key in enumerate(ids)
    }
    stacked = [
        product._replace(
            left=replace_nodes(product.left, replacements),
            right=replace_nodes(product.right, replacements),
        )
        for product in products
    ]
    blocks = build_blocks(stacked, {vector: LinearForm.sum([], vector.shape)}, allow_numeric=False)
    if len(blocks) != 1:
        return None
    return blocks[0]._replace(
        entries=tuple((x, None) for x in gradients), gradients=tuple(gradients.values())
    )


def _is_stack_of(node: cp.Expression, ids: Sequence[int]) -> bool:
    """Return whether `node` is the vector of the scalar variables with these `ids`, in order."""
    if not (isinstance(node, Hstack) and node.shape == (len(ids),)):
        return False
    parts = [part for part in iterate_nodes(node.args) if not isinstance(part, cp.reshape)]
    return [*map(id, parts)] == ids


def _match_pattern(product: Product, x: cp.Variable) -> tuple[LinearForm | None, LinearForm | None]:
    """Return the product's P as a diagonal or else as a matrix. Both are None if unrecognised."""
    left = _get_adjoint(product.left, x)
    right = left if product.right is product.left else _get_adjoint(product.right, x)
    if left is None or right is None:
        return None, None
    weight = product.weight.scale(left.number, left.scalars).scale(right.number, right.scalars)
    arguments = product._replace(weight=weight), left, right, x
    diagonal = _build_diagonal(*arguments)
    return diagonal, _build_matrix(*arguments) if diagonal is None else None


def _get_adjoint(z: cp.Expression, x: cp.Variable) -> Term | None:
    """Return the adjoint of x ↦ z, if it is a single chain of operators."""
    coefficients = compute_coefficients(z, LinearForm.from_leaf(cp.Variable(z.shape)))
    terms = coefficients[x].terms if x in coefficients else ()
    return terms[0] if len(terms) == 1 else None


def _get_essential_operators(adjoint: Term) -> list[Operator]:
    """Return the operators, except those that only turn a row into a column or the reverse."""
    return [
        operator
        for operator in adjoint.path.get_operators()
        if operator.kind not in ("reshape", "transpose")
        or not (_is_vector(operator.input_shape) and _is_vector(operator.shape))
    ]


def _is_same_map(left: Term, right: Term) -> bool:
    left_keys, right_keys = (
        [each.key for each in _get_essential_operators(t)] for t in (left, right)
    )
    return left_keys == right_keys


def _is_vector(shape: Shape) -> bool:
    return sum(length > 1 for length in shape) <= 1


def _build_diagonal(product: Product, left: Term, right: Term, x: cp.Variable) -> LinearForm | None:
    """Return the diagonal of P, if both operands select the same entries of `x`."""
    if product.matrix is not None or not _is_same_map(left, right):
        return None
    if not (_is_selection(left, x) and _is_selection(right, x)):
        return None
    form = product.weight
    for operator in left.path.get_operators():
        form = form.apply(operator)
    return LinearForm(form.terms, x.shape)


def _is_selection(adjoint: Term, x: cp.Variable) -> bool:
    """Return whether this is the adjoint of a map that only copies entries of `x`."""
    chain = adjoint.path.get_operators()
    outputs = [adjoint.path.leaf.shape, *(operator.shape for operator in chain)]
    inputs = [*(operator.input_shape for operator in chain), x.shape]
    # An implicit broadcast between two operators is the adjoint of a sum.
    has_broadcast = any(math.prod(a) != math.prod(b) for a, b in zip(outputs, inputs, strict=True))
    return not has_broadcast and all(operator.kind in _SELECTION_ADJOINTS for operator in chain)


def _build_matrix(product: Product, left: Term, right: Term, x: cp.Variable) -> LinearForm | None:
    """Return P for a product of x or Ax with x or Bx, or of aᵀx with bᵀx."""
    if x.size == 1 or not (_is_vector(x.shape) and product.weight.is_uniform):
        return None
    A, B = (_get_transposed_map(each, (product.left.size, x.size)) for each in (left, right))
    if A is None or B is None:
        return None
    if A.ndim == B.ndim == 1 and product.matrix is None:
        P = cp.outer(A, B)
    elif 1 not in (A.ndim, B.ndim):
        factors = [A, product.matrix, B if B is ONE else transpose_matrix(B)]
        factors = [factor for factor in factors if factor is not None and factor is not ONE]
        P = reduce(MulExpression, factors) if factors else None
    else:
        P = None
    if P is None:
        return None
    form = LinearForm(product.weight.terms, P.shape).multiply(P)
    is_square = product.left is product.right or _is_same_map(left, right)
    return form if is_square else form.apply(operators.symmetrize(P.shape))


def _get_transposed_map(adjoint: Term, shape: Shape) -> cp.Expression | None:
    """Return Aᵀ for the adjoint of Ax, a for that of aᵀx, and `ONE` for the identity.

    `shape` is that of the map's matrix.
    """
    match _get_essential_operators(adjoint):
        case [] if shape[0] == shape[1]:
            return ONE
        case [Operator(kind="matrix", constant=A, options=is_transposed)] if A is not None:
            factor = transpose_matrix(A) if is_transposed else A
            return factor if factor.shape == shape[::-1] else None
        case [Operator(kind="multiply", constant=a)] if a is not None and (1, *a.shape) == shape:
            return a
    return None


def _build_numeric_blocks(
    products: Sequence[Product], gradients: Mapping[cp.Variable, LinearForm]
) -> list[Block]:
    """Return the blocks of any products. Few entries are split into their coupled subsets."""
    layout = VariableLayout(list(gradients))
    if any(product.weight.terms for product in products):
        validate_matrix_order(layout.size)
    shape = layout.size, layout.size
    numeric: dict[Hashable, tuple[Term, list[sp.coo_array]]] = {}
    parametric = []
    for product in products:
        has_parameters = any(
            z.parameters() for z in (product.left, product.apply_matrix(product.right))
        )
        jacobians = None if has_parameters else _compute_jacobians(product, layout)
        for scalar, weights in _split_weight(product.weight):
            if jacobians is None:
                compute = partial(_compute_current_coefficient, product, layout, weights)
                coefficient = cp.CallbackParam(compute, shape, symmetric=True)
                parametric.append(_multiply_matrix(scalar, coefficient))
            else:
                key = scalar.path.key, scalar.scalars_key
                parts = numeric.setdefault(key, (scalar._replace(number=1.0), []))[1]
                parts.append(_compute_coefficient(jacobians, scalar.number * weights))
    coefficients = [(scalar, _add_matrices(parts)) for scalar, parts in numeric.values()]

    if parametric or layout.size > MAX_ENTRY_COUNT:
        forms = [_multiply_matrix(scalar, cp.Constant(P)) for scalar, P in coefficients]
        matrix = LinearForm.sum([*forms, *parametric], shape)
        entries = tuple((x, None) for x in gradients)
        return [Block(entries, tuple(gradients.values()), LinearForm.sum([]), matrix, True)]
    return list(_split_blocks([(s, P.toarray()) for s, P in coefficients], gradients))


def _split_blocks(
    coefficients: Sequence[tuple[Term, Array]], gradients: Mapping[cp.Variable, LinearForm]
) -> Iterator[Block]:
    entries = [
        (x, index[::-1] if x.shape else None)
        for x in gradients
        for index in np.ndindex(x.shape[::-1])
    ]
    pattern = sum((abs(P) for _, P in coefficients), np.eye(len(entries)))
    block_count, labels = connected_components(pattern > 0, directed=False)
    for label in range(block_count):
        members = np.flatnonzero(labels == label)
        own_entries = tuple(entries[k] for k in members)
        q = tuple(
            gradients[x] if k is None else select_entry(gradients[x], k) for x, k in own_entries
        )
        blocks = [(scalar, P[np.ix_(members, members)]) for scalar, P in coefficients]
        if len(members) == 1:
            diagonal = LinearForm.sum(LinearForm((s.scale(P.item()),), ()) for s, P in blocks)
            yield Block(own_entries, q, diagonal, LinearForm.sum([], (1, 1)))
        else:
            forms = [_multiply_matrix(scalar, cp.Constant(P)) for scalar, P in blocks if P.any()]
            yield Block(
                own_entries, q, LinearForm.sum([]), LinearForm.sum(forms, forms[0].shape), True
            )


def _split_weight(weight: LinearForm) -> Iterator[tuple[Term, Array]]:
    """Yield scalar terms and row-major numeric vectors, whose products sum to `weight`."""
    size = math.prod(weight.shape)
    for term in weight.terms:
        if term.path.shape == ():
            yield term, np.ones(size)
        elif term.path.leaf is ONE and not term.path.expr.parameters():
            yield term._replace(path=Path(ONE)), Evaluator().evaluate(term.path.expr).ravel()
        else:
            for k, (_, entry) in enumerate(split_entries(LinearForm((term,), weight.shape))):
                yield from ((scalar, np.eye(1, size, k)[0]) for scalar in entry.terms)


def _multiply_matrix(scalar: Term, matrix: cp.Expression) -> LinearForm:
    return LinearForm((scalar,), matrix.shape).multiply(matrix)


def _compute_jacobians(product: Product, layout: VariableLayout) -> list[sp.csr_array]:
    """Return the matrices of both operands, with each variable's entries in column-major order."""
    jacobian = Jacobian(layout, Evaluator())
    columns = np.concatenate([layout.indices[id(x)].ravel(order="F") for x in layout.variables])
    operands = product.left, product.apply_matrix(product.right)
    matrices = [jacobian(z).to_csr(layout.size + 1)[:, columns] for z in operands]
    if not jacobian.is_complete:
        raise TooLargeError(
            f"A product of expressions with {product.left.size} entries is too large to expand. "
            "Write its linear maps as sparse matrix products."
        )
    return matrices


def _compute_coefficient(jacobians: Sequence[sp.csr_array], weights: Array) -> sp.coo_array:
    """Return the symmetric part of Aᵀ·Diag(weights)·B."""
    A, B = jacobians
    rows = np.flatnonzero(weights)
    P = A[rows].T @ B[rows].multiply(weights[rows, None])
    return sp.coo_array((P + P.T) / 2)


def _compute_current_coefficient(product: Product, layout: VariableLayout, weights: Array) -> Array:
    return _compute_coefficient(_compute_jacobians(product, layout), weights).toarray()


def _add_matrices(parts: Sequence[sp.coo_array]) -> sp.csc_array:
    """Return the sum in linear time, unlike repeated `+`."""
    values = np.concatenate([part.data for part in parts])
    indices = np.concatenate([part.coords for part in parts], axis=1)
    total = sp.csc_array((values, indices), shape=parts[0].shape)
    return (total + total.T) / 2  # the order of summation may differ between mirrored entries
