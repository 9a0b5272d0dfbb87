"""Explain wrong values: find the mutations of the derived dual that give the same ones."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.course.grading.instances import Instance, solve_final_dual
from convexsvm.course.grading.mutations import Mutation, apply_mutations
from convexsvm.course.grading.quadratic_fit import bind_vector
from convexsvm.course.grading.submission import Submission
from convexsvm.duality.expressions.cones import (
    ELEMENTWISE_TYPES,
    compute_residual,
    compute_violation,
)
from convexsvm.duality.expressions.trees import get_variables
from convexsvm.svm.problem import SVM

_MAX_REPORTED_COUNT = 2
_MAX_PAIRED_COUNT = 28  # mutations that are tried in pairs, each pair at the cost of a solve
_MAX_COMPARED_PAIRS = 5
_PROBE_SCALES = (0.01, 100, -1)
_NEAR_MISS_TOLERANCE = 1e-2
_LARGE_VALUE = 1e4  # from which a finite value is a near miss of an unbounded dual


class Hint(NamedTuple):
    text: str
    example: Submission  # a wrong result that illustrates the text
    is_specific: bool = True


def explain_values(submissions: Sequence[Submission], mutations: Sequence[Mutation]) -> Hint:
    """Return the likely cause of the wrong values among `submissions`, which are all solved."""
    wrong = [each for each in submissions if not each.is_correct]
    # A wrong value rejects most mutations, so those instances are tried first.
    ordered = wrong + [each for each in submissions if each.is_correct]

    def reproduces_values(*applied: Mutation) -> bool:
        return all(
            each.instance.is_close(
                each.value, solve_final_dual(apply_mutations(applied, each.instance))
            )
            for each in ordered
        )

    # Many errors give equal values, such as 0 or infinity, so the most similar are tried first.
    measure_distances = _create_distance_function(wrong[0])
    distances = {mutation: measure_distances(mutation) for mutation in mutations}
    levels = {mutation: np.count_nonzero(each) for mutation, each in distances.items()}
    ranked = sorted(mutations, key=lambda mutation: (levels[mutation], sum(distances[mutation])))
    common = [mutation for mutation in ranked if mutation.is_common][:_MAX_PAIRED_COUNT]
    pairs = [(a, b) for a, b in itertools.combinations(common, 2) if a.selector != b.selector]

    def explain_pairs(candidates: Iterable[tuple[Mutation, Mutation]]) -> Hint | None:
        if pair := next((each for each in candidates if reproduces_values(*each)), None):
            symptoms = ", and ".join(each.symptom for each in pair)
            text = f"There seem to be two errors: {symptoms}. {_join_explanations(pair)}"
            return Hint(text, wrong[0])
        return None

    # A pair that gives the submitted problem itself makes the search among single errors needless.
    identical = (pair for pair in pairs[:_MAX_COMPARED_PAIRS] if not measure_distances(*pair).any())
    scaling = _explain_scaling([each for each in ordered if math.isfinite(each.instance.optimum)])
    if all(levels.values()) and not scaling and (hint := explain_pairs(identical)):
        return hint
    for level in sorted(set(levels.values())):
        matches = filter(reproduces_values, (each for each in mutations if levels[each] == level))
        if found := [*itertools.islice(matches, _MAX_REPORTED_COUNT + 1)]:
            return Hint(_describe_single_errors(found), wrong[0])
    return scaling or explain_pairs(pairs) or _explain_direction(wrong)


def _describe_single_errors(matches: Sequence[Mutation]) -> str:
    is_ambiguous = len(matches) > _MAX_REPORTED_COUNT
    opening = "Several errors would give your values. It may be" if is_ambiguous else "It seems"
    reported = matches[:_MAX_REPORTED_COUNT]
    symptoms = ", or that ".join(each.symptom for each in reported)
    return f"{opening} that {symptoms}. {_join_explanations(reported)}"


def _create_distance_function(submission: Submission) -> Callable[..., Array]:
    """Return a function from mutations to how far the mutated dual is from the submitted one.

    The result has the relative difference in the objective and in the total violation, summed over
    fixed points. Each is 0 for a match, and inf if the variables have different numbers of entries.
    """
    problem = submission.problem
    assert problem is not None
    own = sorted(problem.variables(), key=lambda x: x.id)
    sign = 1 if isinstance(problem.objective, cp.Maximize) else -1
    own_constraints = [*problem.constraints, *(bound for x in own for bound in x.domain)]
    expected = _summarize_dual(own, sign * problem.objective.expr, own_constraints)

    @np.errstate(invalid="ignore")
    def measure_distances(*applied: Mutation) -> Array:
        mutated = apply_mutations(applied, submission.instance)
        constraints = [each.constraint for each in mutated.constraints]
        derived = sorted(get_variables([mutated.objective, *constraints]), key=lambda x: x.id)
        if sum(x.size for x in own) != sum(x.size for x in derived) or not own:
            return np.full(2, np.inf)
        actual = _summarize_dual(derived, mutated.objective, constraints)
        errors = np.nan_to_num(abs(actual - expected) / (abs(actual) + abs(expected)), nan=1.0)
        return np.where(np.isclose(actual, expected, equal_nan=True), 0.0, errors).sum(axis=0)

    return measure_distances


def _summarize_dual(
    variables: Sequence[cp.Variable], objective: cp.Expression, constraints: Sequence[cp.Constraint]
) -> Array:
    """Return the objective and the total violation at each of some fixed points."""
    direction = np.random.default_rng(0).uniform(0.5, 1, sum(x.size for x in variables))
    summary = []
    for scale in _PROBE_SCALES:
        point = bind_vector(variables, scale * direction)
        violation = sum(
            (compute_violation if type(each) in ELEMENTWISE_TYPES else compute_residual)(
                each, point
            ).sum()
            for each in constraints
        )
        summary.append((point.evaluate(objective).item(), violation))
    return np.array(summary)


def _join_explanations(mutations: Sequence[Mutation]) -> str:
    return " ".join(dict.fromkeys(mutation.explanation for mutation in mutations))


def _explain_scaling(submissions: Sequence[Submission]) -> Hint | None:
    """Return a hint if every value is the optimum times one simple factor."""
    example = next((each for each in submissions if not each.is_correct), None)
    if example is None:
        return None

    def is_scaled_by(get_factor: Callable[[Instance], float], power: int = 1) -> bool:
        return all(
            each.instance.is_close(
                each.value / get_factor(each.instance) ** power, each.instance.optimum
            )
            for each in submissions
        )

    if is_scaled_by(lambda _: -1):
        primal, dual, keyword = (
            ("minimisation", "maximisation", "Minimize")
            if example.instance.derivation.sense > 0
            else ("maximisation", "minimisation", "Maximize")
        )
        return Hint(
            f"Your value has the wrong sign every time. The dual of a {primal} is a {dual}; if "
            f"you write it with {keyword}, negate the whole objective. Or is this the primal?",
            example,
        )
    factors: dict[str, Callable[[Instance], float]] = {"2": lambda _: 2}
    if isinstance(example.instance.primal, SVM):
        factors["n"] = lambda instance: instance.primal.X.shape[0]
        factors["n²"] = lambda instance: instance.primal.X.shape[0] ** 2
    for name in example.instance.arguments:
        factors[name] = partial(_get_scalar_argument, name)
    for (name, get_factor), power in itertools.product(factors.items(), (1, -1)):
        if is_scaled_by(get_factor, power):
            return Hint(
                f"Your value is always p* {'times' if power > 0 else 'divided by'} {name}. You may "
                "rescale the variables, but a rescaled objective is no bound on p*.",
                example,
            )
    return None


def _get_scalar_argument(name: str, instance: Instance) -> float:
    """Return the argument, or NaN if it is zero or not a number."""
    value = instance.arguments.get(name)
    return float(value) if isinstance(value, Real) and value else math.nan


def _explain_direction(wrong: Sequence[Submission]) -> Hint:
    """Return what follows from the side of the optimum on which the values lie."""
    is_minimization = wrong[0].instance.derivation.sense > 0
    beyond, short, large, small = (
        ("above", "below", "large", "small")
        if is_minimization
        else ("below", "above", "small", "large")
    )
    if example := next((each for each in wrong if each.value > each.instance.optimum), None):
        is_primal = example.instance.optimum == example.instance.primal_value
        limit = "p*, which weak duality forbids" if is_primal else "that of the correct dual"
        text = (
            f"Your value can be {beyond} {limit}. A constraint is missing or too loose, or the "
            f"objective is too {large}. Each primal variable that enters the Lagrangian linearly "
            "gives one constraint."
        )
    elif example := next((each for each in wrong if each.value == -math.inf), None):
        text = (
            "Your dual can be infeasible where the correct one is not. A constraint is extra, or "
            "has a wrong sign."
        )
    elif all(map(_is_near_miss, wrong)):
        example = wrong[0]
        text = (
            f"Your value is only slightly {short} the correct one. Have you added a small number "
            "to a diagonal or a bound, or capped a variable at a large one? cp.psd_wrap(Q) needs "
            "no ridge."
        )
    else:
        example = next(each for each in wrong if not _is_near_miss(each))
        text = (
            f"Your value is a valid bound, but it is {short} the best one. A constraint is extra "
            f"or too tight, or the objective is too {small}."
        )
    return Hint(text, example, is_specific=False)


def _is_near_miss(submission: Submission) -> bool:
    if submission.instance.optimum == math.inf:
        return submission.value > _LARGE_VALUE
    return math.isclose(submission.value, submission.instance.optimum, rel_tol=_NEAR_MISS_TOLERANCE)
