import numpy as np
import pytest

from convexsvm.course import check


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(0.3333, 1 / 3), ([2, 0], np.array([2, 1e-9])), (0, 1e-12), (-np.inf, -np.inf), (3, [3.0])],
)
def test_correct_answer_passes(answer, expected):
    assert check(answer, expected).correct


@pytest.mark.parametrize(
    ("answer", "expected", "hint"),
    [
        (..., 1, "Not answered"),
        ([1, ...], [1, 2], "Not answered"),
        (0.34, 1 / 3, "too high"),
        (1e-4, 3e-4, "too low"),
        (-5, -np.inf, "too high"),
        (np.nan, 1, "NaN"),
        (-2, 2, "wrong sign"),
        ([2, 4], [1, 2], "twice"),
        ([True, True], [True, False], "1 of its 2"),
        (1, [1, 1], "2 numbers, not one number"),
        ([3, 2], [2, 3], "wrong order"),
        ([2, 3, 1], [1 / 3, 1 / 2, 1 / 6], "proportional"),
        ([2, 5, 4], [2, 3, 4], "at index 1"),
        ([7, 5], [2, 3], "every entry"),
        (None, 1, "return"),
        ("one", 1, "numeric"),
    ],
)
def test_wrong_answer_gets_a_hint(answer, expected, hint):
    result = check(answer, expected)
    assert not result.correct
    assert hint in result.hint


def test_functions_are_compared_at_every_point():
    assert check(lambda t: t * t, np.square, at=[0, 2, 3])
    assert "At 3" in check(lambda t: 2 * t, np.square, at=[0, 2, 3]).hint
    assert "ZeroDivisionError" in check(lambda t: 1 / t, np.square, at=[1, 0]).hint
    assert "Not answered" in check(lambda t: ..., np.square, at=[1]).hint
