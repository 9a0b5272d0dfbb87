"""Complete the square: inf of xᵀPx + qᵀx is −¼qᵀP†q if P ⪰ 0 and q is in its range, else −∞."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import cvxpy as cp
import numpy as np
import scipy.linalg
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.wraps import symmetric_wrap
from cvxpy.atoms.matrix_frac import MatrixFrac
from cvxpy.atoms.quad_form import QuadForm

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.conjugates.builder import is_nonzero_constant
from convexsvm.duality.dualization.conjugates.quadratics import build_square_term
from convexsvm.duality.dualization.entries import (
    MAX_ENTRY_COUNT,
    build_entry_array,
    stack_entries,
    stack_unit_vectors,
)
from convexsvm.duality.dualization.linear_form import LinearForm, Scalars, raise_scalars
from convexsvm.duality.dualization.operators import Operator, multiply_by
from convexsvm.duality.dualization.quadratic.hessian import Block, Entry
from convexsvm.duality.dualization.relations import Index, ObjectiveTerm
from convexsvm.duality.dualization.simplification import (
    apply_weight,
    build_expression,
)
from convexsvm.duality.expressions.atoms import PseudoMatrixFrac
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import flatten_expression

# The largest condition number, after scaling to a unit diagonal, at which P counts as definite.
MAX_CONDITION_NUMBER = 1e6

# How qᵀP†q is written: a division, a constant P⁻¹, an inverse of P(λ) ≻ 0, or a pseudo-inverse.
type Method = Literal["divide", "constant inverse", "inverse", "pseudo-inverse"]


@dataclass(frozen=True, eq=False)
class Minimizer:
    """A block of the Lagrangian. It is minimal where `matrix`·`point` = `right_side`."""

    block: Block
    objective_term: ObjectiveTerm  # the minimum

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.block.entries

    @cached_property
    def point(self) -> cp.Expression:
        return _stack([x if k is None else x[k[0] if len(k) == 1 else k] for x, k in self.entries])

    @cached_property
    def _hessian(self) -> LinearForm:
        """P, which is a scalar for a multiple of the identity."""
        if is_scalar(self.block):
            return LinearForm(self.block.diagonal.terms, ())
        return build_matrix_form(self.block, self.block.diagonal, self.block.matrix)

    @cached_property
    def _gradient(self) -> LinearForm:
        return _stack_forms([*map(stack_entries, self.block.gradients)])

    @cached_property
    def matrix(self) -> cp.Expression:
        """2P, which is a scalar for a multiple of the identity."""
        return build_expression(self._hessian.scale(2))

    @cached_property
    def right_side(self) -> cp.Expression:
        """−q."""
        return build_expression(-self._gradient)

    def build_product(self) -> LinearForm:
        """Return Px, with the shape of `point`."""
        if not self._hessian.shape:
            return apply_weight(self.point, self._hessian)
        number, scalars, P = _factor_positive(self._hessian)
        product = MulExpression(build_expression(P), flatten_expression(self.point))
        return LinearForm.from_leaf(product).scale(number, scalars).reshape(self.point.shape)

    @cached_property
    def equation(self) -> cp.Constraint:
        return build_expression(self.build_product().scale(2)) == self.right_side

    @cached_property
    def terms(self) -> cp.Expression:
        """xᵀPx + qᵀx, for display."""
        x = self.point
        if self._hessian.shape:
            number, scalars, P = _factor_positive(self._hessian)
            vector = flatten_expression(x)
            product = MulExpression(MulExpression(vector, build_expression(P)), vector)
            quadratic = LinearForm.from_leaf(product).scale(number, scalars)
        else:
            quadratic = apply_weight(cp.sum_squares(x), self._hessian)
        number, scalars, q = self._gradient.factor()
        if not q.terms:
            return build_expression(quadratic)
        linear = apply_weight(x, q).sum_entries().scale(number, scalars)
        return build_expression(quadratic + linear)

    @cached_property
    def minimum(self) -> cp.Expression:
        term = self.objective_term
        return build_expression(term.build(*map(stack_entries, term.forms)))

    def compute_values(self, evaluator: Evaluator) -> list[tuple[cp.Variable, Index | None, Array]]:
        """Return the least-norm solution for each of `entries`, at the given multipliers."""
        matrix = evaluator.evaluate(self.matrix)
        right_side = evaluator.evaluate(self.right_side).ravel(order="F")
        if matrix.ndim:
            solution = np.linalg.lstsq(matrix, right_side)[0]
        else:
            solution = right_side / matrix if matrix else np.zeros_like(right_side)
        shapes = [form.shape for form in self.block.gradients]
        parts = np.split(solution, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return [
            (*entry, part.reshape(shape, order="F"))
            for entry, part, shape in zip(self.entries, parts, shapes, strict=True)
        ]


def complete_square(block: Block, method: Method) -> Minimizer:
    """Return the minimizer of `block`, with its minimum written by `method`."""
    forms = (block.diagonal, block.matrix, *block.gradients)
    return Minimizer(block, ObjectiveTerm(forms, partial(_build_minimum, block, method)))


def is_scalar(block: Block) -> bool:
    """Return whether P is a multiple of the identity."""
    return not block.matrix.terms and block.diagonal.is_uniform


def is_divisor(block: Block) -> bool:
    """Return whether cvxpy can divide by P, if P ⪰ 0: a variable scalar or a constant diagonal."""
    if block.diagonal.is_constant:
        return not block.matrix.terms and is_nonzero_constant(block.diagonal)
    return is_scalar(block)


def build_matrix_form(block: Block, diagonal: LinearForm, matrix: LinearForm) -> LinearForm:
    """Return Diag(`diagonal`) + `matrix`, which are the block's own forms after a substitution."""
    size = block.size
    if block.is_numeric and size <= MAX_ENTRY_COUNT:
        return LinearForm.from_leaf(build_entry_array(matrix))
    uniform = LinearForm(tuple(t for t in diagonal.terms if t.path.shape == ()), matrix.shape)
    vector = LinearForm(tuple(t for t in diagonal.terms if t.path.shape != ()), diagonal.shape)
    identity = cp.Constant(np.eye(size), name="I")
    parts = [matrix, uniform.apply(multiply_by(identity))]
    if vector.terms:
        operator = Operator("diagonal", (size,), matrix.shape, cp.diag, options=0)
        parts.append(stack_unit_vectors(vector).reshape((size,)).apply(operator))
    return LinearForm.sum(parts, matrix.shape)


def is_definite(form: LinearForm) -> bool:
    """Return whether a constant matrix without Parameters is safely positive definite."""
    P = build_expression(form)
    if not form.terms or P.parameters():
        return False
    value = Evaluator().evaluate(P)
    if not (np.isfinite(value).all() and (value.diagonal() > 0).all()):
        return False
    scales = np.sqrt(value.diagonal())
    eigenvalues = np.linalg.eigvalsh(value / np.outer(scales, scales))
    return bool(eigenvalues[0] * MAX_CONDITION_NUMBER > eigenvalues[-1])


def is_invertible_constant(P: LinearForm) -> bool:
    """Return whether P is a constant, definite matrix times non-negative scalars."""
    _, scalars, cofactor = _factor_positive(P)
    coefficient = LinearForm.from_number(1.0).scale(1.0, scalars)
    has_positive_coefficient = all(scalar.is_nonneg() for scalar, _ in scalars)
    is_constant = not build_expression(P).variables()
    return (
        is_constant
        and has_positive_coefficient
        and is_nonzero_constant(coefficient)
        and is_definite(cofactor)
    )


def _build_minimum(
    block: Block, method: Method, diagonal: LinearForm, matrix: LinearForm, *gradients: LinearForm
) -> LinearForm:
    is_negative = all(term.number < 0 for form in gradients for term in form.terms)
    q = _stack_forms([-form if is_negative else form for form in gradients])  # the sign cancels
    if not q.terms:
        return LinearForm.sum([])
    if method == "divide":
        return build_square_term(q, diagonal)
    q_number, q_scalars, q = q.reshape((block.size,)).factor()
    number, scalars, P = _factor_positive(build_matrix_form(block, diagonal, matrix))
    if method == "constant inverse":
        atom = QuadForm(build_expression(q), cp.psd_wrap(_invert_matrix(build_expression(P))))
    else:
        P, scalars = P.scale(1.0, scalars), ()  # a Parameter may be zero or negative
        fraction = MatrixFrac if method == "inverse" else PseudoMatrixFrac
        atom = fraction(build_expression(q), symmetric_wrap(build_expression(P)))
    form = LinearForm.from_leaf(atom).scale(-(q_number**2) / 4, raise_scalars(q_scalars, 2))
    return form.scale(1 / number, raise_scalars(scalars, -1))


def _factor_positive(form: LinearForm) -> tuple[float, Scalars, LinearForm]:
    """Return `form.factor()`, with the sign left in the cofactor."""
    number, scalars, cofactor = form.factor()
    return abs(number), scalars, cofactor.scale(math.copysign(1, number))


def _invert_matrix(P: cp.Expression) -> cp.Constant:
    value = Evaluator().evaluate(P)
    inverse = scipy.linalg.cho_solve(scipy.linalg.cho_factor(value), np.eye(len(value)))
    leaf = cp.Constant((inverse + inverse.T) / 2)
    leaf.inverse_of = P
    return leaf


def _stack(parts: Sequence[cp.Expression]) -> cp.Expression:
    if len(parts) == 1:
        return parts[0]
    return cp.hstack([part if part.ndim < 2 else flatten_expression(part) for part in parts])


def _stack_forms(forms: Sequence[LinearForm]) -> LinearForm:
    if len(forms) == 1:
        return forms[0]
    stack = _stack([*map(build_expression, forms)])
    has_terms = any(form.terms for form in forms)
    return LinearForm.from_leaf(stack) if has_terms else LinearForm.sum([], stack.shape)
