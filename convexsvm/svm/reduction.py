"""The reduction of an SVM's dual to the engine's BoxQP, and its inverse."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.engine import BoxQP, Solution
from convexsvm.kernels import Gram
from convexsvm.svm.box_dual import BoxDual, Coefficients, NotBoxQPError, SumConstraint, require
from convexsvm.svm.model import SVMModel
from convexsvm.svm.structure import compute_bounds

type NamedValues = dict[str, Array]


class Block(NamedTuple):
    """One engine variable per sample, a = scale∘x, for the dual variable x called `name`.

    The engine's bounds are [0, upper] or infinite, so an x that takes both signs within finite
    bounds is split into two blocks: its positive and its negative part.
    """

    name: str
    scale: Array
    is_split: bool
    is_used: Array  # False for the samples of weight 0
    signs: Array
    lower: Array
    upper: Array


class PrimalScalar(NamedTuple):
    """A primal variable that is `scale` times the engine's offset or rho."""

    name: str
    scale: float


@dataclass(frozen=True, eq=False)
class QPReduction:
    """A dual as a BoxQP. As in cvxpy's reductions, see `accepts`, `apply` and `invert`."""

    qp: BoxQP
    blocks: tuple[Block, ...]
    objective_scale: float  # dual objective = objective_scale·(the engine's) + objective_constant
    objective_constant: float
    balance_variable: PrimalScalar | None
    mass_variable: PrimalScalar | None

    @staticmethod
    def accepts(model: SVMModel) -> bool:
        """Return whether the dual has the structure of a box QP."""
        try:
            return bool(model.box_dual)
        except NotBoxQPError:
            return False

    @classmethod
    @np.errstate(all="ignore")  # a coefficient that is not finite is rejected
    def apply(cls, model: SVMModel, data: Evaluator, gram: Gram) -> Self:
        """Evaluate the dual's coefficients. Raise NotBoxQPError if the engine cannot take them."""
        dual = model.box_dual
        origin = data.fill_values(dict.fromkeys(dual.variables, 0.0))
        objective_scale = 2 * origin.evaluate(dual.norm.weight).item()
        require(objective_scale > 0, "the weight of ‖f‖² is 0")
        blocks = tuple(_create_blocks(dual, origin, objective_scale))
        is_used, signs, lower, upper = (
            np.concatenate([getattr(block, name) for block in blocks])
            for name in ("is_used", "signs", "lower", "upper")
        )

        linear, constant = np.zeros(len(signs)), 0.0
        for term, coefficients in dual.linear_terms:
            linear += _evaluate_coefficients(coefficients, origin, blocks) / objective_scale
            constant += origin.evaluate(term).item()
        ridge = np.zeros(len(signs))
        for variable, weight in dual.ridge_terms:
            ridge -= 2 * _evaluate_coefficients({variable: weight}, origin, blocks, 2)
        require(not linear[~is_used].any(), "a multiplier does not depend on its sample")
        has_ridge = ridge[is_used] != 0
        require(has_ridge.all() or not has_ridge.any(), "only some of the losses are quadratic")
        for slack, term in dual.slacks.items():
            coefficient = origin.evaluate(term.coefficients[slack])
            is_relaxed = coefficient != 0 if term.is_equality else coefficient < 0
            require(is_relaxed.all(), f"increasing {slack.name()} does not relax its constraint")

        def reduce_sum(
            constraint: SumConstraint | None, pattern: Array, sign: int
        ) -> tuple[float | None, PrimalScalar | None]:
            """Return r, where the constraint compares patternᵀa with r, and its multiplier."""
            if constraint is None:
                return None, None
            factors, source_factors = (
                (_evaluate_coefficients(each, origin, blocks) * pattern)[is_used]
                for each in (constraint.coefficients, constraint.source_coefficients)
            )
            require(_is_uniform(factors), "a dual constraint weights the samples unequally")
            require(constraint is dual.balance or factors[0] < 0, "1ᵀα has an upper bound")
            right_side = float(0.0 - origin.evaluate(constraint.expression) / factors[0])
            scale = sign * objective_scale / source_factors[0]
            return right_side, PrimalScalar(constraint.source.name(), float(scale))

        balance, balance_variable = reduce_sum(dual.balance, signs, -1)
        mass, mass_variable = reduce_sum(dual.mass, np.ones(len(signs)), 1)
        if dual.f.offset is not None and balance_variable is not None:
            is_offset = balance == 0 and math.isclose(balance_variable.scale, 1, rel_tol=1e-14)
            require(is_offset, "b occurs apart from f.values")
            balance_variable = balance_variable._replace(scale=1.0)

        samples = np.arange(len(signs)) % gram.shape[0]
        qp = BoxQP(
            gram, samples, signs, linear, lower, upper, ridge / objective_scale, balance, mass
        )
        reduction = cls(qp, blocks, objective_scale, constant, balance_variable, mass_variable)
        reduction._validate_values()
        return reduction

    def invert(self, solution: Solution) -> tuple[NamedValues, NamedValues]:
        """Return the primal scalars and the dual variables of the engine's solution."""
        pairs = (self.balance_variable, solution.offset), (self.mass_variable, solution.rho)
        scalars = {x.name: np.array(x.scale * value + 0.0) for x, value in pairs if x is not None}
        return scalars, self.unstack(solution.alpha)

    def stack(self, multipliers: NamedValues) -> Array:
        """Return the engine's variables for the given dual variables."""
        parts = [(block, block.scale * multipliers[block.name]) for block in self.blocks]
        return np.concatenate([part.clip(0) if block.is_split else part for block, part in parts])

    def unstack(self, alpha: Array) -> NamedValues:
        """Return the dual variables for the engine's variables `alpha`."""
        return self._sum_blocks(alpha / self._scales)

    def compute_excesses(self, alpha: Array) -> NamedValues:
        """Return, by multiplier, the excess that its constraint has before slack, from the ridge.

        At an optimum a squared slack is α/2C, which at a large C is lost in rounding 1 − y∘f.
        """
        return self._sum_blocks(self.objective_scale * self._scales * self.qp.ridge * alpha)

    @property
    def alpha_bounds(self) -> Array:
        """The upper bounds on the first dual variable."""
        return self.blocks[0].upper / self.blocks[0].scale

    @cached_property
    def is_hard_margin(self) -> bool:
        return bool((np.isinf(self.qp.upper) & (self.qp.ridge == 0)).any())

    @cached_property
    def _scales(self) -> Array:
        return np.concatenate([block.scale for block in self.blocks])

    def _sum_blocks(self, values: Array) -> NamedValues:
        sums: NamedValues = {}
        for block, part in zip(self.blocks, values.reshape(len(self.blocks), -1), strict=True):
            sums[block.name] = sums.get(block.name, 0.0) + part
        return sums

    def _validate_values(self) -> None:
        """Check the engine's preconditions."""
        qp = self.qp
        require(np.isfinite(qp.linear + qp.ridge).all(), "a coefficient is not finite")
        if qp.mass is None and not self.is_hard_margin:
            if qp.balance and not qp.lower.any():
                capacity = qp.upper[qp.signs * qp.balance > 0].sum() * (1 + ROUNDING_TOLERANCE)
                require(abs(qp.balance) <= capacity, "the dual is infeasible")
            return
        require(not (qp.lower.any() or qp.ridge.any() or qp.balance), "the dual is degenerate")
        if qp.mass is None:
            is_valid = np.isinf(qp.upper).all() and _is_uniform(qp.linear) and qp.linear[0] > 0
            require(is_valid, "the hard margin differs between samples")
            require(qp.balance is None or np.ptp(qp.signs), "b alone satisfies the hard margin")
        else:
            is_valid = qp.mass > 0 and 0 < qp.upper.sum() < np.inf and not qp.linear.any()
            require(is_valid, "the dual has 1ᵀα ≥ ν, but is not that of a ν-SVM")


def _create_blocks(dual: BoxDual, origin: Evaluator, objective_scale: float) -> Iterator[Block]:
    for variable, expansion in _compute_expansions(dual, origin, objective_scale).items():
        lower, upper = compute_bounds(variable, dual.bounds, origin)
        require(lower.max() <= 0 <= upper.min(), f"{variable.name()} cannot be 0")
        is_used = expansion != 0
        magnitude = np.where(is_used, abs(expansion), 1.0)
        is_free = lower.max() == -np.inf and upper.min() == np.inf
        is_split = bool(lower.any()) and not is_free
        for side, bound in ((1.0, upper), (-1.0, -lower))[: 1 + is_split]:
            yield Block(
                variable.name(),
                scale=side * magnitude,
                is_split=is_split,
                is_used=is_used,
                signs=np.where(side * expansion < 0, -1.0, 1.0),
                lower=np.where(is_used & is_free, -np.inf, 0.0),
                upper=np.where(is_used, bound * magnitude, 0.0),
            )


def _compute_expansions(
    dual: BoxDual, origin: Evaluator, objective_scale: float
) -> dict[cp.Variable, Array]:
    """Return each dual variable's coefficients e in w = Xᵀ(Σ e∘x), or in β = Σ e∘x."""
    constant = origin.evaluate(dual.expansion)
    require(not constant.any(), "the objective has a term that is linear in f")
    z = {x: origin.evaluate(dual.expansion_coefficients[x]) + constant for x in dual.variables}
    # The dual objective gives z up to a factor. Stationarity in w gives that, whatever X is.
    first = dual.variables[0]
    probe = origin.fill_values({first: 1.0, dual.norm.variables[0]: 0.0})
    probe.bind(dual.f.matrix, _RankOneOperator(z[first], dual.f.coefficients.size))
    factor = -probe.evaluate(dual.coefficient_gradient)[0] / (z[first] @ z[first])
    return {x: factor / objective_scale * value for x, value in z.items()}


class _RankOneOperator:
    """The matrix 1·zᵀ with `row_count` rows, in place of both Xᵀ and K."""

    def __init__(self, z: Array, row_count: int) -> None:
        self._z, self._row_count = z, row_count

    @property
    def T(self) -> Self:
        return self

    def __matmul__(self, vector: Array) -> Array:
        return np.full(self._row_count, self._z @ vector)


def _evaluate_coefficients(
    coefficients: Coefficients, origin: Evaluator, blocks: Sequence[Block], degree: int = 1
) -> Array:
    """Return the coefficients of a^degree, given those of x^degree for the dual variables x."""
    values = {x.name(): origin.evaluate(value) for x, value in coefficients.items()}
    return np.concatenate([values.get(block.name, 0.0) / block.scale**degree for block in blocks])


def _is_uniform(values: Array) -> bool:
    spread = values.max() - values.min()
    return bool(values[0] != 0 and spread <= ROUNDING_TOLERANCE * abs(values[0]))
