"""Operators, numbers and names in each output style."""

import math
import re
from collections.abc import Sequence

from convexsvm.errors import InputError

STYLES = ("unicode", "latex", "ascii")

# One format string for each of STYLES, with a %s for each operand.
_TEMPLATES = {
    "minus": ("−", "-", "-"),
    "ellipsis": ("⋯", r"\cdots", "..."),
    "infinity": ("∞", r"\infty", "inf"),
    "ones": ("1", r"\mathbf{1}", "1"),
    "juxtaposition": ("%s%s", "%s %s", "%s*%s"),
    "times": ("%s·%s", r"%s \cdot %s", "%s*%s"),
    "elementwise": ("%s∘%s", r"%s \circ %s", "%s.*%s"),
    "quotient": ("%s/%s", "%s/%s", "%s/%s"),
    "kron": ("%s⊗%s", r"%s \otimes %s", "kron(%s, %s)"),
    "transpose": ("%sᵀ", r"%s^\top", "%s'"),
    "square": ("%s²", "%s^2", "%s^2"),
    "inverse": ("%s⁻¹", "%s^{-1}", "%s^-1"),
    "pseudo-inverse": ("%s†", r"%s^{\dagger}", "pinv(%s)"),
    "matrix root": ("%s^½", "%s^{1/2}", "%s^(1/2)"),
    "power": ("%s^%s", "%s^{%s}", "%s^%s"),
    "positive part": ("(%s)₊", "(%s)_+", "max(%s, 0)"),
    "abs": ("|%s|", "|%s|", "|%s|"),
    "norm": ("‖%s‖", r"\Vert %s\Vert ", "||%s||"),
    "subscript": ("%s_%s", "%s_{%s}", "%s_%s"),
    "asterisk": ("*", r"\ast", "*"),
    "sup": ("sup_{%s} %s", r"\sup_{%s} %s", "sup_{%s} %s"),
    "partial": ("∂%s/∂%s", r"\partial %s/\partial %s", "d%s/d%s"),
    "inf": ("inf", r"\inf", "inf"),
    "sum": ("Σ", r"\sum", "sum"),
    "max": ("max", r"\max", "max"),
    "min": ("min", r"\min", "min"),
    "limits": ("%s_{%s=%s…%s}", "%s_{%s=%s}^{%s}", "%s_{%s=%s..%s}"),
    "prefix": ("%s %s", "%s %s", "%s*%s"),
    "range": ("%s…%s", r"%s,\dots,%s", "%s..%s"),
    "set": ("{%s}", r"\{%s\}", "{%s}"),
    "space": (" ", r" \; ", " "),
    "gap": ("  ", r" \quad ", "  "),
    "<=": ("≤", r"\leq", "<="),
    ">=": ("≥", r"\geq", ">="),
    "==": ("=", "=", "="),
    ">>": ("⪰", r"\succeq", ">>"),
    "<<": ("⪯", r"\preceq", "<<"),
    "in": ("∈", r"\in", "in"),
    "so": ("⇒", r"\Rightarrow", "=>"),
    "becomes": ("→", r"\to", "->"),
    "rule": ("│", "|", "|"),
}

_LOWER = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma"
_UPPER = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_GREEK_LETTERS = dict(
    zip(
        f"{_LOWER} tau upsilon phi chi psi omega {_UPPER}".split(),
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        strict=True,
    )
)
_GREEK_NAMES = {letter: name for name, letter in _GREEK_LETTERS.items()}
_SYMBOL_NAME = re.compile(
    r"(?P<base>[^\W\d_]+)(?:_(?P<accent>hat|bar|tilde))?(?P<numbers>[0-9]*(?:_[0-9]+)*)"
    r"(?P<star>_star)?(?P<primes>(?:_prime)*)_?"
)
_DESCRIPTIVE_NAME = re.compile(r"(?P<base>[a-zA-Z]+)_(?P<word>[a-zA-Z]+)")
_ACCENTS = {"hat": "\u0302", "bar": "\u0304", "tilde": "\u0303"}  # combining characters
_SUBSCRIPTS = str.maketrans("0123456789+−hijklmnprst", "₀₁₂₃₄₅₆₇₈₉₊₋ₕᵢⱼₖₗₘₙₚᵣₛₜ")
_FRACTIONS = {0.5: ("½", r"\frac{1}{2}", "0.5"), 0.25: ("¼", r"\frac{1}{4}", "0.25")}

# Escapes for math mode, since MathJax and LaTeX disagree on escapes within \text.
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "_%&#${} "},
        **{character: rf"\text{{{character}}}" for character in "-'\"*[]"},
        "\\": r"\backslash ",
        "^": r"\wedge ",
        "~": r"\sim ",
        "<": r"\langle ",
        ">": r"\rangle ",
        "`": r"\text{'}",
    }
)


def format_template(key: str, style: str, *operands: str) -> str:
    """Return the template `key` in `style`, filled with `operands`."""
    return _TEMPLATES[key][_get_style_index(style)] % operands


def _get_style_index(style: str) -> int:
    if style not in STYLES:
        raise InputError(f"style must be one of {', '.join(STYLES)}; got {style!r}.")
    return STYLES.index(style)


def format_number(value: float, style: str, digits: int = 6) -> str:
    """Format `value` with at most `digits` significant digits."""
    if value < 0:
        return format_template("minus", style) + format_number(-value, style, digits)
    if math.isinf(value):
        return format_template("infinity", style)
    mantissa, _, exponent = f"{abs(value):.{digits}g}".partition("e")
    if not exponent:
        return mantissa
    if style != "latex":
        return f"{mantissa}e{int(exponent)}"
    return ("" if mantissa == "1" else mantissa + r" \times ") + f"10^{{{int(exponent)}}}"


def format_coefficient(value: float, style: str) -> str:
    """Format a non-negative factor, with ½ and ¼ as fractions."""
    if value in _FRACTIONS:
        return _FRACTIONS[value][_get_style_index(style)]
    return format_number(value, style)


def format_text(text: str, style: str) -> str:
    """Escape `text`, so that it cannot act as LaTeX markup or a terminal control sequence."""
    text = "".join(c if c.isprintable() else " " if c.isspace() else "" for c in text)
    if style == "latex":
        return rf"\mathrm{{{text.translate(_LATEX_ESCAPES)}}}"
    if _get_style_index(style) == STYLES.index("unicode"):
        return text
    transliterated = "".join(_GREEK_NAMES.get(character, character) for character in text)
    return transliterated.encode("ascii", "backslashreplace").decode()


def format_subscript(base: str, subscript: str, style: str) -> str:
    """Attach `subscript` to `base`, in Unicode's subscript characters if it has all of them."""
    if style == "unicode" and all(c in ",∞" or ord(c) in _SUBSCRIPTS for c in subscript):
        return base + subscript.translate(_SUBSCRIPTS)
    needs_braces = style == "unicode" and not subscript.replace(".", "").isalnum()
    return format_template(
        "subscript",
        style,
        base,
        f"{{{subscript}}}" if needs_braces and subscript != "*" else subscript,
    )


def attach_indices(base: str, indices: Sequence[str], style: str) -> str:
    """Index `base`: Aᵢⱼ, with commas unless every index is one letter, and A[i, j] in ASCII."""
    if style == "ascii":
        return f"{base}[{', '.join(indices)}]"
    are_letters = all(len(index) == 1 and index.isalpha() for index in indices)
    return format_subscript(base, ("" if are_letters else ",").join(indices), style)


def format_name(name: str, style: str, indices: Sequence[str] = ()) -> tuple[str, bool]:
    """Return `name` as a symbol where possible (alpha_star is α*), and whether it stays a word."""
    match = _SYMBOL_NAME.fullmatch(name)
    base = _GREEK_NAMES.get(match["base"], match["base"]) if match else ""
    if not match or style == "ascii" or not (base in _GREEK_LETTERS or len(base) == 1):
        if descriptive := _DESCRIPTIVE_NAME.fullmatch(name):
            base, is_word = format_name(descriptive["base"], style)
            if style == "latex" and not is_word:  # x_max, whose indices take the subscript
                word = format_text(descriptive["word"], style)
                text = attach_indices(f"{base}^{{{word}}}", indices, style)
                return f"{{{text}}}" if indices else format_subscript(base, word, style), False
            name = f"{base}_{descriptive['word']}" if style == "unicode" else name
        word = format_text(name, style)
        return attach_indices(word, indices, style) if indices else word, True
    is_latex = STYLES[_get_style_index(style)] == "latex"
    if base in _GREEK_LETTERS:
        base = "\\" + base.replace("epsilon", "varepsilon") if is_latex else _GREEK_LETTERS[base]
    if accent := match["accent"]:
        base = rf"\{accent}{{{base}}}" if is_latex else base + _ACCENTS[accent]
    if subscripts := [*re.findall("[0-9]+", match["numbers"]), *indices]:
        base = attach_indices(base, subscripts, style)
    if match["star"]:
        base = rf"{{{base}^\ast}}" if is_latex else base + "*"
    return base + ("'" if is_latex else "′") * match["primes"].count("_"), False
