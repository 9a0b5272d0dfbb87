"""Linear forms in the dual variables: sums of number × scalars × operators applied to a leaf.

A scalar term is broadcast to the shape of its form, so a weight such as C·1 takes no memory.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression

from convexsvm.duality.dualization import operators
from convexsvm.duality.dualization.operators import Operator
from convexsvm.duality.expressions.trees import (
    ONE,
    Shape,
    are_transposes,
    flatten_expression,
    get_literal,
    get_squared_matrix,
    is_symbolic_literal,
    is_symmetric,
    reshape_expression,
)

type Scalars = tuple[tuple[cp.Expression, int], ...]  # symbolic factors and their exponents


class Path:
    """A leaf, or an operator applied to a shorter path. The leaf `ONE` makes it a constant."""

    def __init__(self, leaf: cp.Expression, last: tuple[Operator, Path] | None = None) -> None:
        self.leaf = leaf
        self.last = last  # the outermost operator and its operand
        self.shape: Shape = last[0].shape if last else leaf.shape
        self.key: Hashable = (last[0].key, last[1].key) if last else id(leaf)

    @cached_property
    def expr(self) -> cp.Expression:
        return self.last[0](self.last[1].expr) if self.last else self.leaf

    @cached_property
    def vector(self) -> cp.Expression:
        return flatten_expression(self.expr)

    def get_operators(self) -> list[Operator]:
        """Return the operators, innermost first."""
        outermost_first, path = [], self
        while path.last:
            operator, path = path.last
            outermost_first.append(operator)
        return outermost_first[::-1]

    def is_symmetric(self) -> bool:
        if not self.last:
            return is_symmetric(self.leaf)
        operator, inner = self.last
        if operator.kind == "multiply":
            return (inner.shape == () or inner.is_symmetric()) and is_symmetric(operator.constant)
        if (middle := self.get_congruence_operand()) is not None:
            return middle.is_symmetric()
        return operator.kind in ("symmetrize", "diagonal")

    def get_congruence_operand(self) -> Path | None:
        """Return S, if this path is AᵀSA."""
        if not (self.last and self.last[1].last):
            return None
        outer, (inner, operand) = self.last[0], self.last[1].last
        left, right = (outer, inner) if outer.kind == "matrix" else (inner, outer)
        if (left.kind, right.kind) != ("matrix", "product") or right.options:
            return None
        # They multiply by the transposes of their constants, unless `left.options` is False.
        is_congruence = are_transposes(left.constant, right.constant) and (
            left.options or is_symmetric(left.constant)
        )
        return operand if is_congruence else None


class Term(NamedTuple):
    number: float
    scalars: Scalars
    path: Path

    @property
    def scalars_key(self) -> Hashable:
        return frozenset((id(scalar), exponent) for scalar, exponent in self.scalars)

    def scale(self, number: float, scalars: Scalars = ()) -> Term:
        return Term(self.number * number, _multiply_scalars(self.scalars, scalars), self.path)

    def apply(self, operator: Operator) -> Term:
        """Return `operator` applied to this term, after any exact simplification."""
        path = self.path
        if path.shape == () and operator.preserves_uniform:
            return self
        if operator.kind == "symmetrize" and path.is_symmetric():
            return self
        if path.last and (P := get_squared_matrix(operator.constant)) is not None:
            previous, inner = path.last
            if previous.constant is operator.constant:  # RᵀRx = Px
                operator = operators.premultiply(P, previous.input_shape, operator.shape, False)
                path = inner
        if operator.kind == "reshape" and path.last and path.last[0].kind == "reshape":
            previous, inner = path.last
            if (previous.options, previous.input_shape) == (operator.options, operator.shape):
                return self._replace(path=inner)
        if operator.kind == "sum" and (simplified := _sum_broadcast(operator, path)):
            operator, path = simplified
        if operator.kind == "sum_entries":
            if path.shape == ():
                return self.scale(math.prod(operator.input_shape))
            if path.last and path.last[0].kind == "multiply":  # 1ᵀ(c∘x) = cᵀx
                operator, path = operators.dot_with(path.last[0].constant), path.last[1]
                operator, path = _dot_broadcast(operator, path)
        return Term(self.number, self.scalars, Path(path.leaf, (operator, path)))


@dataclass(eq=False, slots=True)
class LinearForm:
    """A sum of terms. Every method returns a form, and leaves this one unchanged."""

    terms: tuple[Term, ...]
    shape: Shape

    @staticmethod
    def from_leaf(leaf: cp.Expression) -> LinearForm:
        return LinearForm((Term(1.0, (), Path(leaf)),), leaf.shape)

    @staticmethod
    def from_number(number: float, shape: Shape = ()) -> LinearForm:
        return LinearForm((Term(number, (), Path(ONE)),), shape)

    @staticmethod
    def sum(forms: Iterable[LinearForm], shape: Shape = ()) -> LinearForm:
        """Return the sum, with like terms collected."""
        collected: dict[Hashable, Term] = {}
        for form in forms:
            for term in form.terms:
                key = term.path.key, term.scalars and term.scalars_key
                if key in collected:
                    term = term._replace(number=term.number + collected[key].number)
                collected[key] = term
        return LinearForm(tuple(term for term in collected.values() if term.number), shape)

    def __add__(self, other: LinearForm) -> LinearForm:
        return LinearForm.sum((self, other), self.shape)

    def __sub__(self, other: LinearForm) -> LinearForm:
        return self + -other

    def __neg__(self) -> LinearForm:
        return self.scale(-1.0)

    @property
    def is_constant(self) -> bool:
        return all(term.path.leaf is ONE for term in self.terms)

    @property
    def is_uniform(self) -> bool:
        """Whether every entry is the same scalar."""
        return all(term.path.shape == () for term in self.terms)

    @property
    def number(self) -> float | None:
        """The value of every entry, if that is a literal number."""
        if self.is_constant and not any(term.scalars or term.path.last for term in self.terms):
            return sum(term.number for term in self.terms)
        return None

    @property
    def bare_leaf(self) -> cp.Expression | None:
        """The leaf, if the form is one leaf without a coefficient or an operator."""
        if len(self.terms) != 1:
            return None
        number, scalars, path = self.terms[0]
        is_bare = number == 1 and not scalars and not path.last and path.shape == self.shape
        return path.leaf if is_bare else None

    def scale(self, number: float, scalars: Scalars = ()) -> LinearForm:
        if number == 1 and not scalars:
            return self
        terms = self.terms if number else ()
        return LinearForm(tuple([term.scale(number, scalars) for term in terms]), self.shape)

    def apply(self, operator: Operator) -> LinearForm:
        return LinearForm(tuple([term.apply(operator) for term in self.terms]), operator.shape)

    def multiply(self, constant: cp.Expression, exponent: int = 1) -> LinearForm:
        """Return the entrywise product with `constant`, or the quotient if `exponent` is −1."""
        if type(constant) is Promote:
            constant = constant.args[0]
        if constant.size == 1:
            return self.scale(*_factor_scalar(reshape_expression(constant, ()), exponent))
        if type(constant) is NegExpression:
            return -self.multiply(constant.args[0], exponent)
        if type(constant) is cp.multiply and type(constant.args[0]) is Promote:  # 2·b
            return self.multiply(constant.args[0], exponent).multiply(constant.args[1], exponent)
        create_operator = operators.multiply_by if exponent == 1 else operators.divide_by
        return self.apply(create_operator(constant))

    def sum_entries(self) -> LinearForm:
        return self.apply(operators.sum_entries(self.shape)) if self.shape else self

    def promote(self, shape: Shape) -> LinearForm:
        """Broadcast a form of one entry to `shape`."""
        return LinearForm(self.reshape(()).terms, shape)

    def sum_to_shape(self, shape: Shape) -> LinearForm:
        """Apply the adjoint of broadcasting from `shape` to this form's shape."""
        if shape == self.shape:
            return self
        if math.prod(shape) == 1:
            return self.sum_entries().promote(shape)
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        axes = tuple(axis for axis, length in enumerate(padded) if length != self.shape[axis])
        summed = self.apply(operators.sum_axes(self.shape, axes)) if axes else self
        return summed.reshape(shape)

    def reshape(self, shape: Shape, order: str = "F") -> LinearForm:
        if shape == self.shape:
            return self
        return self.apply(operators.reshape(self.shape, shape, order))

    def substitute(self, definitions: Mapping[int, LinearForm]) -> LinearForm:
        """Replace leaves by their `definitions`, keyed by `id`. Return `self` if none occurs."""
        if not any(id(term.path.leaf) in definitions for term in self.terms):
            return self
        parts = []
        for term in self.terms:
            part = definitions.get(id(term.path.leaf))
            if part is None:
                parts.append(LinearForm((term,), self.shape))
                continue
            for operator in term.path.get_operators():
                part = part.apply(operator)
            parts.append(part.scale(term.number, term.scalars))
        return LinearForm.sum(parts, self.shape)

    def factor(self) -> tuple[float, Scalars, LinearForm]:
        """Return the terms' common coefficient, with the first term's sign, and the cofactor."""
        if not self.terms:
            return 1.0, (), self
        first = self.terms[0]
        if any(
            abs(term.number) != abs(first.number) or term.scalars_key != first.scalars_key
            for term in self.terms[1:]
        ):
            sign = math.copysign(1.0, first.number)
            return sign, (), self.scale(sign)
        cofactor = tuple(Term(term.number / first.number, (), term.path) for term in self.terms)
        return first.number, first.scalars, LinearForm(cofactor, self.shape)


def _sum_broadcast(total: Operator, path: Path) -> tuple[Operator, Path] | None:
    """Simplify the column sums of λ1ᵀ to the scalar 1ᵀλ, and those of X∘λ1ᵀ to Xᵀλ. Rows alike."""
    X = None
    if path.last and path.last[0].kind == "multiply":
        X, path = path.last[0].constant, path.last[1]
    if not (path.last and path.last[0].kind == "broadcast" and len(total.input_shape) == 2):
        return None
    (broadcast, operand), axes = path.last, total.options
    keepdims_shape = tuple(n if axis in axes else 1 for axis, n in enumerate(total.input_shape))
    is_along_sum = broadcast.options == keepdims_shape and broadcast.shape == total.input_shape
    if not (is_along_sum and len(axes) == len(broadcast.input_shape) == 1):
        return None
    if X is None:
        return operators.sum_entries(broadcast.input_shape), operand
    return operators.premultiply(
        X, broadcast.input_shape, total.shape, transpose=axes == (0,)
    ), operand


def _dot_broadcast(dot: Operator, path: Path) -> tuple[Operator, Path]:
    """Simplify ⟨X, λ1ᵀ⟩ to (X1)ᵀλ, and ⟨X, 1λᵀ⟩ alike."""
    if not (path.last and path.last[0].kind == "broadcast" and len(path.shape) == 2):
        return dot, path
    broadcast, operand = path.last
    if len(broadcast.input_shape) != 1 or broadcast.options.count(1) != 1:
        return dot, path
    return operators.dot_with(cp.sum(dot.constant, axis=broadcast.options.index(1))), operand


def raise_scalars(scalars: Scalars, power: int) -> Scalars:
    return tuple((scalar, exponent * power) for scalar, exponent in scalars)


def _multiply_scalars(left: Scalars, right: Scalars) -> Scalars:
    if not (left and right):
        return left or right
    factors: dict[int, tuple[cp.Expression, int]] = {}
    for scalar, exponent in left + right:
        factors[id(scalar)] = scalar, exponent + factors.get(id(scalar), (None, 0))[1]
    return tuple(factor for factor in factors.values() if factor[1])


def _factor_scalar(scalar: cp.Expression, exponent: int) -> tuple[float, Scalars]:
    """Return a scalar constant to the `exponent` ±1, as a number and symbolic factors."""
    number = None if is_symbolic_literal(scalar) else get_literal(scalar)
    if number is not None and (number or exponent == 1):
        return number**exponent, ()
    if isinstance(scalar, NegExpression):
        number, scalars = _factor_scalar(scalar.args[0], exponent)
        return -number, scalars
    if isinstance(scalar, cp.multiply | DivExpression):
        right_exponent = -exponent if isinstance(scalar, DivExpression) else exponent
        left_number, left_scalars = _factor_scalar(scalar.args[0], exponent)
        right_number, right_scalars = _factor_scalar(scalar.args[1], right_exponent)
        return left_number * right_number, _multiply_scalars(left_scalars, right_scalars)
    return 1.0, ((scalar, exponent),)
