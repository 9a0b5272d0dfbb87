"""Typeset a sentence that may contain mathematical symbols, for both pdfLaTeX and MathJax."""

import itertools
import re
import string
import unicodedata

from convexsvm.duality.printing.styles import format_name, format_text
from convexsvm.duality.printing.text_width import measure_width

_TEXT_CHARACTERS = frozenset(string.ascii_letters + string.digits + " .,:;!?()[]/=+-*'\"@")
_SYMBOLS = {
    "−": "-",
    "<": "{<}",  # the braces keep it from opening an HTML tag
    ">": "{>}",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "⪰": r"\succeq",
    "⪯": r"\preceq",
    "∈": r"\in",
    "∞": r"\infty",
    "∘": r"\circ",
    "·": r"\cdot",
    "×": r"\times",
    "⊗": r"\otimes",
    "√": r"\surd",
    "‖": r"\Vert",
    "⋯": r"\cdots",
    "…": r"\dots",
    "†": r"{}^\dagger",
    "′": "{}'",
    "ᵀ": r"{}^\top",
    "½": r"\frac{1}{2}",
    "¼": r"\frac{1}{4}",
    "ℓ": r"\ell",
    "∂": r"\partial",
    "∇": r"\nabla",
}
_SCRIPT_MARKS = {"<sub>": "_", "<super>": "^"}


def wrap_latex_text(text: str, width: float | None) -> list[str]:
    """Return `text` as LaTeX lines of at most `width` characters, broken between words."""
    lines: list[str] = []
    for word in text.split():
        extended = f"{lines[-1]} {word}" if lines else ""
        if extended and (
            width is None or measure_width(format_latex_text(extended), "latex") <= width
        ):
            lines[-1] = extended
        else:
            lines.append(word)
    return [*map(format_latex_text, lines)]


def format_latex_text(text: str) -> str:
    """Return `text` for math mode. No character of it acts as markup."""
    parts: list[str] = []
    for is_text, run in itertools.groupby(text, _is_text_character):
        characters = "".join(run)
        parts += [rf"\text{{{characters}}}"] if is_text else map(_format_symbol, characters)
    return " ".join(parts)


def _is_text_character(character: str) -> bool:
    is_accented_letter = re.match(r"LATIN (SMALL|CAPITAL) LETTER", unicodedata.name(character, ""))
    return character in _TEXT_CHARACTERS or bool(is_accented_letter)


def _format_symbol(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    kind, _, _ = unicodedata.decomposition(character).partition(" ")
    if kind in _SCRIPT_MARKS:
        base = "".join(map(_format_symbol, unicodedata.normalize("NFKC", character)))
        return f"{{}}{_SCRIPT_MARKS[kind]}{{{base}}}"
    return (
        format_name(character, "latex")[0]
        if character.isalpha()
        else format_text(character, "latex")
    )
