"""The width of a printed formula, in characters.

A character is one terminal column in the text styles, and half an em in LaTeX.
"""

import re
import unicodedata

_CHARACTERS_PER_EM = 2
_SCRIPT_SCALE = 0.78
_TOKEN = re.compile(r"\\text\{[^{}]*\}|\\[A-Za-z]+|\\.|\S")

# Widths in em, from Computer Modern, which both LaTeX and MathJax use by default.
_DEFAULT_WIDTH = 0.55
_CAPITAL_WIDTH = 0.8
_GLYPH_WIDTHS = {
    token: width
    for width, tokens in {
        0.0: r"\mathrm \mathbf \text \textbf \operatorname \mathcal \textstyle",
        0.17: r"\,",
        0.3: r"| , ; : . ' [ ] \cdot \; i j l",
        0.39: "( ) f r t",
        0.5: r"0 1 2 3 4 5 6 7 8 9 / \Vert \circ \ast",
        0.64: r"\alpha \beta \lambda \mu \omega \sigma",
        0.78: r"+ - = \leq \geq \succeq \preceq \in \times \otimes \top w",
        0.9: r"m \sqrt",
        1.0: r"\quad \infty \to \Rightarrow \checkmark M W",
        1.4: r"\sum \cdots \dots \ldots",
        1.7: r"\sup \inf",
    }.items()
    for token in tokens.split()
} | {"\\ ": 0.33, " ": 0.33}
# The space that TeX puts around an operator, except in a script.
_OPERATOR_SPACES = {
    token: width
    for width, tokens in {
        0.17: ", ;",
        0.45: r"+ - \cdot \circ \times \otimes",
        0.56: r"= \leq \geq \succeq \preceq \in \to \Rightarrow",
    }.items()
    for token in tokens.split()
}


def measure_width(text: str, style: str = "unicode") -> float:
    """Return the width of `text` in characters. It is an estimate for the style "latex"."""
    if style == "latex":
        return _CHARACTERS_PER_EM * _estimate_latex_width(text)
    return count_columns(text)


def count_columns(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    combining_count = sum(bool(unicodedata.combining(character)) for character in text)
    return len(text) + wide_count - combining_count


def pad_text(text: str, width: int) -> str:
    """Append spaces to `text` until it occupies `width` terminal columns."""
    return text + " " * (width - count_columns(text))


def _estimate_latex_width(text: str) -> float:
    """Return the width in em. A fraction counts as both of its parts, which overestimates."""
    width = 0.0
    group_scales = [1.0]
    pending_scripts = 0  # how many of the next tokens or groups are set in script size
    for token in _TOKEN.findall(text):
        if token in ("^", "_", r"\frac"):
            pending_scripts = 2 if token == r"\frac" else 1
            continue
        if token == "}":
            group_scales = group_scales[:-1] or [1.0]
            continue
        scale = _SCRIPT_SCALE if pending_scripts else group_scales[-1]
        pending_scripts = max(pending_scripts - 1, 0)
        if token == "{":
            group_scales.append(scale)
            continue
        width += scale * _get_glyph_width(token)
        if scale == 1:
            width += _OPERATOR_SPACES.get(token, 0)
    return width


def _get_glyph_width(token: str) -> float:
    if token.startswith(r"\text{"):
        return sum(map(_get_glyph_width, token.removeprefix(r"\text{").removesuffix("}")))
    if token in _GLYPH_WIDTHS:
        return _GLYPH_WIDTHS[token]
    if len(token) == 1 and count_columns(token) == 2:
        return 1.0
    return _CAPITAL_WIDTH if token.lstrip("\\")[:1].isupper() else _DEFAULT_WIDTH
