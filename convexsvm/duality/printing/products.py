"""Products and sums in index notation, with their factors in textbook order."""

import math
from functools import reduce

import cvxpy as cp
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.power import Power

from convexsvm.duality.expressions.trees import create_literal, get_literal
from convexsvm.duality.printing.indices import Domain, Entry, Range, Reduction, depends_on
from convexsvm.duality.printing.printer import strip_broadcast
from convexsvm.duality.printing.symbols import is_kernel_matrix

# The order of the factors of a product: C·αᵢαⱼyᵢyⱼ(1 − ξᵢ)xᵢ.
_PLAIN_SCALAR, _VARIABLE_ENTRY, _DATA_ENTRY, _COMPOUND_SCALAR, _ARRAY, _REDUCTION = range(6)


def split_factors(node: cp.Expression) -> tuple[float, list[cp.Expression]]:
    """Return a number, and factors of which at most one is not a scalar."""
    node = strip_broadcast(node)
    if isinstance(node, NegExpression):
        number, factors = split_factors(node.args[0])
        return -number, factors
    if isinstance(node, cp.multiply) and any(strip_broadcast(x).shape == () for x in node.args):
        (left_number, left), (right_number, right) = map(split_factors, node.args)
        return left_number * right_number, left + right
    literal = get_literal(node)
    return (1.0, [node]) if literal is None else (literal, [])


def multiply_factors(*operands: cp.Expression, number: float = 1.0) -> cp.Expression:
    """Return the elementwise product of `number` and `operands`, with the sign outermost."""
    numbers, factor_lists = (
        zip(*map(split_factors, operands), strict=True) if operands else ((), ())
    )
    number *= math.prod(numbers)
    factors = _sort_factors([factor for factors in factor_lists for factor in factors])
    reciprocals = [factor for factor in factors if _is_reciprocal(factor)]
    if len(reciprocals) == 1 < len(factors) and not any(isinstance(x, Reduction) for x in factors):
        numerator = reduce(cp.multiply, [x for x in factors if x is not reciprocals[0]])
        factors = [numerator / reciprocals[0].args[-1]]  # cᵢ/xᵢ
    if abs(number) != 1 or not factors:
        factors.insert(0, create_literal(abs(number)))
    product = reduce(cp.multiply, factors)
    return -product if number < 0 else product


def _is_reciprocal(factor: cp.Expression) -> bool:
    if isinstance(factor, DivExpression):
        return factor.shape == () and get_literal(factor.args[0]) == 1
    return isinstance(factor, Power) and factor.shape == () and get_literal(factor.p) == -1


def _sort_factors(factors: list[cp.Expression]) -> list[cp.Expression]:
    ranks = list(map(_rank_factor, factors))
    if [rank for rank in ranks if rank != _PLAIN_SCALAR] in (
        [_VARIABLE_ENTRY, _DATA_ENTRY],
        [_DATA_ENTRY, _VARIABLE_ENTRY],
    ):
        # In a linear term the coefficient comes first: cᵢxᵢ.
        ranks = [_COMPOUND_SCALAR if rank == _VARIABLE_ENTRY else rank for rank in ranks]
    elif ranks.count(_DATA_ENTRY) == len(ranks) - 1 and _PLAIN_SCALAR in ranks:
        ranks = [
            rank if f.is_constant() else _ARRAY for rank, f in zip(ranks, factors, strict=True)
        ]
    arrays = [id(f.args[0] if isinstance(f, Entry) else f) for f in factors]
    order = sorted(range(len(factors)), key=lambda i: (ranks[i], arrays.index(arrays[i])))
    return [factors[i] for i in order]


def _rank_factor(factor: cp.Expression) -> int:
    if isinstance(factor, Reduction):
        return _REDUCTION
    if factor.shape != () or (isinstance(factor, Entry) and is_kernel_matrix(factor.args[0])):
        return _ARRAY
    if not factor.args:
        return _PLAIN_SCALAR
    if not isinstance(factor, Entry) or factor.args[0].args:
        return _COMPOUND_SCALAR
    return _DATA_ENTRY if factor.is_constant() else _VARIABLE_ENTRY


def build_sum(domain: Domain, body: cp.Expression) -> cp.Expression:
    """Return the sum of `body` over `domain`, with constant scalar factors in front of it."""
    number, factors = split_factors(body)
    outer: list[cp.Expression] = []
    inner: list[cp.Expression] = []
    for factor in factors:
        is_outer = factor.shape == () and not depends_on(factor, domain.indices)
        (outer if is_outer else inner).append(factor)
    if not inner and isinstance(domain, Range) and not (domain.first.terms or domain.last.terms):
        count = len(range(domain.first.offset, domain.last.offset + 1, domain.step))
        total = multiply_factors(*outer, number=number * count)
    else:
        reduction = Reduction("sum", domain, multiply_factors(*inner))
        total = multiply_factors(*outer, reduction, number=number)
    return cp.promote(total, body.shape) if total.shape == () else total
