"""Grade an exercise against an answer that the notebook computes, without revealing it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_list
from convexsvm.course.grading.result import UNANSWERED, GradingResult

_RELATIVE_TOLERANCE = 1e-3  # of the largest entry, so that four significant digits pass
_ABSOLUTE_TOLERANCE = 1e-8
_HINTS_BY_FACTOR = {
    -1: "has the wrong sign",
    2: "is twice the correct value",
    0.5: "is half the correct value",
}


def check(answer: Any, expected: Any, *, at: Iterable[Any] | None = None) -> GradingResult:
    """Compare an answer with the expected one, to 10⁻³ of the largest expected entry.

    Parameters
    ----------
    answer : array_like or callable
        The student's answer. An Ellipsis (``...``) is reported as not answered yet.
    expected : array_like or callable
        The correct answer.
    at : iterable, optional
        If given, `answer` and `expected` are functions of one argument, compared at these points.

    Returns
    -------
    GradingResult
        True if the answer is correct. Otherwise its `hint` says how the answer differs.

    Examples
    --------
    >>> from convexsvm.course import check
    >>> check(0.333333, 1 / 3)
    ✓ Correct.
    >>> check(lambda t: 2 * t, lambda t: t**2, at=[0, 2, 3]).hint
    'At 3, your value is too low.'
    """
    if at is None or answer is ...:
        return _compare_values(answer, expected, "Your answer")
    for point in at:
        expected_value = expected(point)
        try:
            value = answer(point)
        except Exception as error:
            return GradingResult(False, f"At {point}, your function raised {error!r}.")
        if not (result := _compare_values(value, expected_value, f"At {point}, your value")):
            return result
    return GradingResult(True)


def _compare_values(answer: Any, expected: Any, subject: str) -> GradingResult:
    if answer is ... or (isinstance(answer, tuple | list) and any(x is ... for x in answer)):
        return UNANSWERED
    if answer is None:
        return GradingResult(False, f"{subject} is None. Is a `return` missing?")
    try:
        actual = np.squeeze(np.asarray(answer, dtype=float))
    except TypeError, ValueError:
        return GradingResult(False, f"{subject} must be numeric; got {answer!r:.60}.")
    difference = _describe_difference(actual, np.squeeze(np.asarray(expected, dtype=float)))
    return GradingResult(False, f"{subject} {difference}.") if difference else GradingResult(True)


def _describe_difference(actual: Array, expected: Array) -> str | None:
    """Return the predicate of a hint, or None if the arrays agree."""
    if actual.shape != expected.shape:
        return f"must be {_describe_shape(expected)}, not {_describe_shape(actual)}"
    magnitude = abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = _RELATIVE_TOLERANCE * magnitude + _ABSOLUTE_TOLERANCE

    def compare(first: Array, second: Array) -> Array:
        return np.isclose(first, second, rtol=0, atol=tolerance)

    is_correct = compare(actual, expected)
    if is_correct.all():
        return None
    if np.isnan(actual).any():
        return "contains NaN"
    for factor, hint in _HINTS_BY_FACTOR.items():
        if compare(actual, factor * expected).all():
            return hint
    if not expected.ndim:
        return "is too high" if actual > expected else "is too low"
    # For True/False answers, the multiset of values would reveal too much.
    is_boolean = np.isin(expected, (0, 1)).all()
    if not is_boolean and compare(np.sort(actual, None), np.sort(expected, None)).all():
        return "has the correct values in the wrong order"
    if np.isfinite([actual, expected]).all() and actual.any():
        scale = np.vdot(actual, expected) / np.vdot(actual, actual)
        if not is_boolean and scale and compare(scale * actual, expected).all():
            return "is proportional to the correct one: check the constant factor"
    if is_boolean or expected.ndim > 1:
        return f"is wrong in {np.count_nonzero(~is_correct)} of its {expected.size} entries"
    if not is_correct.any():
        return "is wrong in every entry"
    return f"is wrong at index {format_list(np.flatnonzero(~is_correct), str)}"


def _describe_shape(array: Array) -> str:
    if array.ndim > 1:
        return f"an array of shape {array.shape}"
    return f"{array.size} numbers" if array.ndim else "one number"
