"""Convert a linear form to a cvxpy expression, with like terms grouped."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.linear_form import LinearForm, Path, Scalars, Term, raise_scalars
from convexsvm.duality.dualization.operators import multiply_by, multiply_expressions
from convexsvm.duality.expressions.trees import (
    ONE,
    Shape,
    add_expressions,
    create_literal,
    reshape_expression,
)

# A longer sum becomes one sparse product, since n terms of n entries each would cost O(n²).
MAX_SEPARATE_TERMS = 16
_FIRST_INDEX = np.zeros(1, dtype=int)


def build_expression(form: LinearForm) -> cp.Expression:
    """Return the form as an expression of the same shape."""
    return cp.promote(build_compact_expression(form), form.shape)


def build_compact_expression(form: LinearForm) -> cp.Expression:
    """Return the form as an expression, which is a scalar if the form is uniform."""
    terms = sorted(group_terms(form).terms, key=lambda term: term.number < 0)
    return add_expressions([_build_term(term) for term in terms])


def split_sides(form: LinearForm) -> tuple[cp.Expression, cp.Expression]:
    """Return the sums of the positive and the negative terms. The first has the form's shape."""
    terms = group_terms(form).terms
    left = add_expressions([_build_unsigned_term(term) for term in terms if term.number > 0])
    right = add_expressions([_build_unsigned_term(term) for term in terms if term.number < 0])
    return cp.promote(left, form.shape), right


def balance_sides(form: LinearForm) -> tuple[cp.Expression, cp.Expression, bool]:
    """Return the two sides of a comparison of `form` with 0, and whether it was negated.

    The variable terms and the positive constants are on the left.
    """
    variable_terms, constant_terms = _partition_terms(group_terms(form).terms)
    is_negative = [term.number < 0 for term in variable_terms]
    has_positive_number = (LinearForm(tuple(constant_terms), form.shape).number or 0) > 0
    is_negated = any(is_negative) and (all(is_negative) or has_positive_number)
    if is_negated:
        variable_terms = [term.scale(-1) for term in variable_terms]
        constant_terms = [term.scale(-1) for term in constant_terms]
    variable_terms.sort(key=lambda term: term.number < 0)
    left = variable_terms + [term for term in constant_terms if term.number > 0]
    right = [_build_unsigned_term(term) for term in constant_terms if term.number < 0]
    return add_expressions([*map(_build_term, left)]), add_expressions(right), is_negated


def group_terms(form: LinearForm) -> LinearForm:
    """Return the form with fewer terms: Xᵀα − Xᵀβ becomes Xᵀ(α − β), and a long sum a product."""
    if len(form.terms) < 2:
        return form
    groups: dict[Hashable, list[Term]] = defaultdict(list)
    for index, term in enumerate(form.terms):
        groups[_get_group_key(term) or index].append(term)
    terms = [group[0] if len(group) == 1 else _merge_terms(group) for group in groups.values()]
    if len(terms) > MAX_SEPARATE_TERMS:
        terms = [
            term for part in _partition_terms(terms) for term in _stack_terms(part, form.shape)
        ]
    return LinearForm(tuple(terms), form.shape)


def _partition_terms(terms: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    """Return the variable terms and the constant terms."""
    variable_terms = [term for term in terms if term.path.leaf is not ONE]
    return variable_terms, [term for term in terms if term.path.leaf is ONE]


def _get_group_key(term: Term) -> Hashable:
    """Return a key that terms with one outermost operator share, or None if `term` stays apart."""
    if not term.path.last or term.path.last[1].shape == ():
        return None
    operator = term.path.last[0]
    if operator.kind not in ("sum_entries", "dot"):
        return operator.key
    if term.path.leaf.args:  # sums of nonlinear terms are more readable apart
        return None
    return operator.key, abs(term.number), term.scalars_key


def _merge_terms(group: Sequence[Term]) -> Term:
    """Factor the common outermost operator out of `group`."""
    steps = [term.path.last for term in group if term.path.last]
    operator = steps[0][0]
    operands = [term._replace(path=step[1]) for term, step in zip(group, steps, strict=True)]
    operands.sort(key=lambda term: term.path.leaf is ONE)
    number, scalars, cofactor = LinearForm(tuple(operands), operator.input_shape).factor()
    operand = build_compact_expression(cofactor)
    leaf = ONE if cofactor.is_constant else operand
    return Term(number, scalars, Path(leaf, (operator, Path(operand))))


class _SparseProduct(NamedTuple):
    """A matrix in coordinate format, times the vectorised `operand`."""

    operand: Path
    input_shape: Shape
    rows: Array
    columns: Array
    values: Array


class _Summands(NamedTuple):
    """Builds the terms that a stacked product replaces, for printing."""

    terms: list[Term]

    def __call__(self) -> list[cp.Expression]:
        return [_build_term(term) for term in self.terms]

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()  # terms hold closures, so a copy has no summands


def _stack_terms(terms: Sequence[Term], shape: Shape) -> list[Term]:
    """Replace the terms whose outermost operator is numeric by one matrix-vector product."""
    stacked, remaining, rows, columns, values = [], [], [], [], []
    operands: list[cp.Expression] = []
    offsets: dict[Hashable, int] = {}
    column_count = 0
    for term in terms:
        # cvxpy cannot determine the curvature of a product with nonlinear operands.
        product = _get_sparse_product(term.path, shape) if term.path.leaf.is_affine() else None
        if product is None:
            remaining.append(term)
            continue
        operand, input_shape = product.operand, product.input_shape
        key = operand.key, input_shape, term.scalars and term.scalars_key
        if key not in offsets:
            if term.scalars or operand.shape != input_shape:
                scaled = _build_unsigned_term(Term(1.0, term.scalars, operand))
                operand = Path(cp.promote(scaled, input_shape))
            operands.append(operand.vector)
            offsets[key] = column_count
            column_count += math.prod(input_shape)
        stacked.append(term)
        rows.append(product.rows)
        columns.append(product.columns + offsets[key])
        values.append(term.number * product.values)
    if len(stacked) <= MAX_SEPARATE_TERMS:
        return list(terms)
    sign = -1.0 if all(term.number < 0 for term in stacked) else 1.0
    entries = sign * np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
    matrix = sp.coo_array(entries, shape=(math.prod(shape), column_count))
    constant = cp.Constant(matrix if shape else matrix.toarray()[0])
    total = reshape_expression(constant @ cp.hstack(operands), shape)
    total.get_summands = _Summands([term.scale(sign) for term in stacked])
    path = Path(ONE, (multiply_by(total), Path(ONE))) if terms[0].path.leaf is ONE else Path(total)
    return [Term(sign, (), path), *remaining]


def _get_sparse_product(path: Path, shape: Shape) -> _SparseProduct | None:
    """Return `path` as a numeric matrix times a shorter path, or None if it is not one."""
    if path.last is None:
        if shape != ():
            return None
        return _SparseProduct(path, (), _FIRST_INDEX, _FIRST_INDEX, np.ones(1))
    operator, operand = path.last
    if operator.shape != shape:
        return None
    if operator.indices is not None:
        count = operator.indices.size
        columns, values = np.arange(count), np.ones(count)
        return _SparseProduct(operand, operator.input_shape, operator.indices, columns, values)
    if not isinstance(operator.constant, cp.Constant):
        return None
    if operator.kind == "matrix" and len(shape) == 1:
        matrix = sp.coo_array(operator.constant.value)
        rows, columns = matrix.coords[::-1] if operator.options else matrix.coords
        return _SparseProduct(operand, operator.input_shape, rows, columns, matrix.data)
    if operator.kind == "dot" or (operator.kind == "multiply" and operand.shape == ()):
        entries = to_dense(operator.constant.value).ravel(order="F")
        indices = np.flatnonzero(entries)
        zeros, values = np.zeros_like(indices), entries[indices]
        if operator.kind == "dot":
            return _SparseProduct(operand, operator.input_shape, zeros, indices, values)
        return _SparseProduct(operand, (), indices, zeros, values)
    return None


def _build_term(term: Term) -> cp.Expression:
    return -_build_unsigned_term(term) if term.number < 0 else _build_unsigned_term(term)


def _build_unsigned_term(term: Term) -> cp.Expression:
    number = abs(term.number)
    numerator, denominator = ONE, ONE
    if term.scalars:
        numerator, denominator = _build_product(term.scalars, 1), _build_product(term.scalars, -1)
    if denominator is not ONE and number < 1 and (1 / number).is_integer():
        denominator = multiply_expressions(create_literal(1 / number), denominator)
    elif number != 1:
        numerator = multiply_expressions(create_literal(number), numerator)
    numerator = multiply_expressions(numerator, term.path.expr)
    return numerator if denominator is ONE else numerator / denominator


def _build_product(scalars: Scalars, sign: int) -> cp.Expression:
    """Multiply the `scalars` whose exponent has this `sign`, each to its absolute exponent."""
    factors = []
    for scalar, exponent in scalars:
        if sign * exponent > 0:
            # cvxpy knows the sign of a square, but not that of a repeated factor.
            factors += [cp.square(scalar) for _ in range(abs(exponent) // 2)]
            factors += [scalar] * (exponent % 2)
    return reduce(multiply_expressions, factors, ONE)


def apply_weight(expression: cp.Expression, weight: LinearForm, exponent: int = 1) -> LinearForm:
    """Return weight∘expression, or the quotient if `exponent` is −1, with scalars factored out."""
    number, scalars, cofactor = weight.factor()
    if cofactor.number != 1:
        factor = build_compact_expression(cofactor)
        expression = cp.multiply(factor, expression) if exponent == 1 else expression / factor
    form = LinearForm.from_leaf(expression)
    return form.scale(number**exponent, raise_scalars(scalars, exponent))
