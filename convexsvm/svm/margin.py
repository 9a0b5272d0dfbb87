"""A formulation's margin constraint at a point, read from the primal's own expressions."""

from dataclasses import dataclass
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.printing import formula
from convexsvm.errors import UnsupportedError
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.point import PrimalDualPoint, compute_function_values
from convexsvm.svm.qp_result import Support, create_support
from convexsvm.svm.structure import SampleTerm, compute_bounds

_ACTIVE_TOLERANCE = 1e-6  # of α's and the margin's scales, for a cvxpy solver's solution
_MAX_BOUND_SLACK = 1e-3  # a nonlinear loss has samples inside the margin with α below its bound


@dataclass(frozen=True, eq=False)
class Margin:
    """Each training sample's margin constraint. Of a regression's two sides, the nearer counts.

    Attributes
    ----------
    signs : ndarray
        +1 where the constraint bounds f from below, and −1 from above. For a classifier, y.
    levels : ndarray
        The required y·f(x) for a classifier, the tube's half-width for a regression, and the
        threshold on f for a one-class formulation.
    distances : ndarray
        How far f(x) lies outside the margin. It is negative inside, where slack is needed.
    alpha, alpha_bounds : ndarray
        The multipliers, summed over a regression's two sides, and their upper bounds or inf.
    level_symbol, alpha_symbol, bound_symbol : str
        Such as "ρ", "α" and "1/n". The first and last are "" where there is no symbol.
    is_equality, has_slack : bool
        Whether the constraint is an equation, and whether it may be violated at a cost.
    """

    signs: Array
    levels: Array
    distances: Array
    alpha: Array
    alpha_bounds: Array
    level_symbol: str
    alpha_symbol: str
    bound_symbol: str
    is_equality: bool
    has_slack: bool


class _Side(NamedTuple):
    """A term that requires signs∘(f − boundaries) ≥ 0, or = 0."""

    term: SampleTerm
    signs: Array
    boundaries: Array
    orientation: Array  # −1 where an equality's multiplier has the opposite sign to α


def compute_margin(instance: SVMInstance, point: PrimalDualPoint) -> Margin:
    """Return the margin at `point`. Raise UnsupportedError if the formulation has none."""
    sides = _find_sides(instance, point)
    task, targets = instance.formulation.task, instance.data.targets
    for side in sides:
        if side.term.multiplier.name() not in point.multipliers:
            raise UnsupportedError(
                f"The multipliers of {instance.formulation.name}'s hinge have no name. "
                'Label it: cp.pos(...).set_label("alpha, lambda").'
            )
    values = compute_function_values(instance, point, instance.data.X)
    distances = np.array([side.signs * (values - side.boundaries) for side in sides])
    nearest = distances.argmin(axis=0), np.arange(len(values))
    signs = np.array([side.signs for side in sides])[nearest]
    boundaries = np.array([side.boundaries for side in sides])[nearest]
    levels = signs * (targets - boundaries if task == "regression" else boundaries)

    term = sides[0].term
    bounds = np.array([compute_alpha_bounds(instance, side.term) for side in sides])
    return Margin(
        signs=signs,
        levels=levels + 0.0,
        distances=distances[nearest],
        alpha=np.sum(
            [side.orientation * point.multipliers[side.term.multiplier.name()] for side in sides],
            axis=0,
        ),
        alpha_bounds=bounds[nearest],
        level_symbol=_find_level_symbol(instance, point, term, levels),
        alpha_symbol=formula(term.multiplier),
        bound_symbol=_find_bound_symbol(instance, term.multiplier),
        is_equality=term.is_equality,
        has_slack=term.constraint is None or bool(term.slacks),
    )


def require_single_loss(instance: SVMInstance) -> None:
    """Raise UnsupportedError unless the engine's variables are one α, or the sides of a tube."""
    blocks = instance.reduction.blocks
    is_tube = (
        instance.formulation.task == "regression"
        and len(blocks) == 2
        and not instance.reduction.qp.lower.any()
        and (blocks[0].signs != blocks[1].signs)[blocks[0].is_used & blocks[1].is_used].all()
    )
    if len(instance.model.box_dual.variables) > 1 and not is_tube:
        raise UnsupportedError(
            f"{instance.formulation.name} has several margin constraints or loss terms, each with "
            "its own α, so its support sets are not defined. Read svm.multipliers instead."
        )


def compute_threshold(instance: SVMInstance, point: PrimalDualPoint) -> float:
    """Return the value of f that separates a one-class formulation's inliers from its outliers."""
    boundaries = _find_sides(instance, point)[0].boundaries
    if np.ptp(boundaries):
        raise UnsupportedError(f"{instance.formulation.name}'s threshold differs between samples.")
    return float(boundaries[0])


def compute_alpha_bounds(instance: SVMInstance, term: SampleTerm) -> Array:
    model = instance.model
    origin = instance.create_evaluator().fill_values(
        dict.fromkeys(model.dual_variables.values(), 0.0)
    )
    return compute_bounds(term.multiplier, instance.model.dual_bounds, origin)[1]


def identify_support(margin: Margin) -> Support:
    """Identify the active set of an interior-point solution, in which no α is exactly at a bound.

    Of a multiplier and its complementary slack, each over its scale, the smaller counts as 0.
    """
    alpha_scale = abs(margin.alpha).max() or 1.0
    distances = margin.distances / (abs(margin.levels).max() or abs(margin.distances).max() or 1.0)
    is_nonzero = abs(margin.alpha) / alpha_scale > np.maximum(distances, _ACTIVE_TOLERANCE)
    bound_slack = (margin.alpha_bounds - margin.alpha) / alpha_scale
    is_at_bound = is_nonzero & (
        bound_slack <= np.clip(-distances, _ACTIVE_TOLERANCE, _MAX_BOUND_SLACK)
    )
    is_on_margin = (abs(distances) <= _ACTIVE_TOLERANCE) & (margin.alpha_bounds > 0)
    return create_support(is_nonzero, is_at_bound, is_on_margin)


def _find_sides(instance: SVMInstance, point: PrimalDualPoint) -> list[_Side]:
    """Return the one margin term of the formulation, or the two sides of a regression's tube."""
    sides = [_evaluate_term(instance, point, term) for term in instance.model.sample_terms]
    if instance.formulation.task == "regression":
        is_valid = len(sides) == 2 and (sides[0].signs == -sides[1].signs).all()
    else:
        if len(sides) == 1 and (sides[0].signs != instance.data.targets).any():
            sides = []  # it bounds y∘f from above
        is_valid = False
    if not (is_valid or len(sides) == 1):
        count = "several margin constraints" if sides else "no margin constraint"
        raise UnsupportedError(
            f"{instance.formulation.name} has {count}, so its margin and support sets are not "
            "defined. They need one constraint or hinge that bounds f.values sample by sample."
        )
    return sides


def _evaluate_term(instance: SVMInstance, point: PrimalDualPoint, term: SampleTerm) -> _Side:
    evaluator = _bind_scalars(instance, point, term)
    constant = evaluator.evaluate(term.separable)
    coefficient = evaluator.evaluate(term.coefficients[term.scores]) + np.zeros(len(constant))
    is_used = coefficient != 0  # a weight of 0 removes the sample from the constraint
    boundaries = -constant / np.where(is_used, coefficient, 1.0)
    signs = np.where(coefficient < 0, 1.0, -1.0)
    targets, ones = instance.data.targets, np.ones(len(signs))
    if instance.formulation.task == "regression":
        return _Side(term, signs, np.where(is_used, boundaries, targets), ones)
    typical_level = np.median((targets * boundaries)[is_used])
    boundaries = np.where(is_used, boundaries, targets * typical_level)
    if term.is_equality:
        return _Side(term, targets, boundaries, signs * targets)
    return _Side(term, np.where(is_used, signs, targets), boundaries, ones)


def _bind_scalars(instance: SVMInstance, point: PrimalDualPoint, term: SampleTerm) -> Evaluator:
    """Return an evaluator at f = 0 and zero slack, with variables such as ρ as in `point`."""
    scalars = [(x, point.primal[x.name()]) for x in _find_scalars(instance, term)]
    origin = instance.create_evaluator().fill_values(dict.fromkeys(term.separable.variables(), 0.0))
    return origin.replace_values(scalars)


def _find_scalars(instance: SVMInstance, term: SampleTerm) -> list[cp.Variable]:
    variables = term.separable.variables()
    return [x for x in variables if not x.shape and x is not instance.model.f.offset]


def _find_level_symbol(
    instance: SVMInstance, point: PrimalDualPoint, term: SampleTerm, levels: Array
) -> str:
    """Return the variable or hyperparameter that equals every sample's level, if there is one."""
    evaluator, tolerance = (
        _bind_scalars(instance, point, term),
        1e-9 * abs(instance.data.targets).max(),
    )
    parameters = [p for p in term.separable.parameters() if not p.shape]
    for leaf in [*_find_scalars(instance, term), *parameters]:
        if np.allclose(levels, evaluator.evaluate(leaf), rtol=1e-9, atol=tolerance):
            return formula(leaf)
    return ""


def _find_bound_symbol(instance: SVMInstance, multiplier: cp.Variable) -> str:
    for bound in instance.model.dual_bounds:
        left, right = bound.constraint.args
        if left is multiplier and right.is_constant():
            return formula(right)
    return ""
