"""Formatting for notes and error messages."""

import pytest

from convexsvm._utils.text import format_list, quote_argument, quote_text


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (0, ""),
        (1, "0"),
        (2, "0 and 1"),
        (3, "0, 1 and 2"),
        (10, "0, 1, 2, 3, 4, 5, 6, 7 and 2 more"),
    ],
)
def test_format_list_joins_and_truncates(count, expected):
    assert format_list(range(count), str) == expected


def test_quote_text_truncates_long_text():
    assert quote_text("x" * 100) == f"'{'x' * 40}…'"


@pytest.mark.parametrize(
    ("text", "expected"), [("dose", "dose"), ("body mass", "'body mass'"), ("a\nb", r"'a\nb'")]
)
def test_quote_argument_is_printable_shell_word(text, expected):
    assert quote_argument(text) == expected
