"""Combine fragments in one style, with the brackets that their precedence requires."""

from collections.abc import Sequence
from dataclasses import replace

from convexsvm.duality.printing import styles
from convexsvm.duality.printing.fragments import (
    RELATION_BREAK,
    TERM_BREAK,
    Fragment,
    Precedence,
    nest_breaks,
    remove_breaks,
)


class Renderer:
    """Builds fragments in `style`: "unicode", "latex" or "ascii"."""

    def __init__(self, style: str) -> None:
        self.style = style

    def format_template(self, key: str, *operands: str) -> str:
        return styles.format_template(key, self.style, *operands)

    def format_signed(self, fragment: Fragment) -> str:
        """Return the fragment's text with its pending minus sign."""
        if not fragment.is_negative:
            return fragment.text
        return self.format_template("minus") + self.bracket(fragment, Precedence.REDUCTION).text

    def format_relation(self, left: Fragment, relation: str, right: Fragment) -> str:
        operator = f"{RELATION_BREAK} {self.format_template(relation)} "
        return self.format_signed(left) + operator + self.format_signed(right)

    def bracket(self, fragment: Fragment, minimum: Precedence) -> Fragment:
        """Bracket a fragment whose precedence is below `minimum`. Its sign stays outside."""
        if fragment.precedence >= minimum:
            return fragment
        return Fragment(f"({nest_breaks(fragment.text)})", is_negative=fragment.is_negative)

    def bracket_signed(self, fragment: Fragment) -> Fragment:
        """Return an atomic fragment with no pending sign, in brackets if necessary."""
        return self.bracket(
            Fragment(self.format_signed(fragment), Precedence.SUM)
            if fragment.is_negative
            else fragment,
            Precedence.ATOM,
        )

    def render_name(self, name: str, is_verbatim: bool = False) -> Fragment:
        text, is_word = styles.format_name(name, self.style)
        if is_verbatim:
            text, is_word = styles.format_text(name, self.style), True
        return Fragment(text, separate_left=is_word, separate_right=is_word)

    def render_number(self, value: float, is_coefficient: bool = False) -> Fragment:
        format_value = styles.format_coefficient if is_coefficient else styles.format_number
        text = format_value(abs(value), self.style)
        is_scientific = "e" in text or "^" in text
        precedence = Precedence.PRODUCT if is_scientific else Precedence.ATOM
        return Fragment(text, precedence, value < 0, True, is_scientific)

    def render_ones(self) -> Fragment:
        """The vector of ones, which never touches another factor: 2·1ᵀx, not 21ᵀx."""
        return Fragment(self.format_template("ones"), separate_left=True, separate_right=True)

    def render_sum(self, terms: Sequence[Fragment]) -> Fragment:
        terms = [term for term in terms if term.text != "0"]
        if len(terms) < 2:
            return terms[0] if terms else self.render_number(0)
        minus = self.format_template("minus")
        parts = [self.format_signed(terms[0])]
        for text in map(self.format_signed, terms[1:]):
            sign = minus if text.startswith(minus) else "+"
            parts.append(f"{TERM_BREAK} {sign} {text.removeprefix(minus)}")
        return Fragment("".join(parts), Precedence.SUM)

    def render_product(self, left: Fragment, right: Fragment) -> Fragment:
        if right.precedence == Precedence.REDUCTION:  # C Σᵢ ξᵢ needs no brackets
            left = self.bracket(left, Precedence.PRODUCT)
            return self._render_binary("prefix", Precedence.REDUCTION, left, right)
        left = self.bracket(left, Precedence.PRODUCT)
        right = self.bracket(right, Precedence.PRODUCT)
        key = "times" if left.separate_right or right.separate_left else "juxtaposition"
        return self._render_binary(key, Precedence.PRODUCT, left, right)

    def render_elementwise_product(self, left: Fragment, right: Fragment) -> Fragment:
        left, right = self.bracket(left, Precedence.POWER), self.bracket(right, Precedence.POWER)
        return self._render_binary("elementwise", Precedence.ELEMENTWISE, left, right)

    def render_quotient(self, numerator: Fragment, denominator: Fragment) -> Fragment:
        if numerator.precedence == Precedence.REDUCTION:  # (1/n) Σᵢ ξᵢ
            reciprocal = self.render_quotient(self.render_number(1), denominator)
            return self.render_product(reciprocal, numerator)
        numerator = self.bracket(numerator, Precedence.PRODUCT)
        denominator = self.bracket(denominator, Precedence.POWER)
        return self._render_binary("quotient", Precedence.QUOTIENT, numerator, denominator)

    def render_inner_product(self, left: Fragment, right: Fragment) -> Fragment:
        """leftᵀright, where the superscript already separates the factors."""
        right = replace(right, separate_left=False)
        return self.render_product(self.render_transpose(left), right)

    def render_transpose(self, base: Fragment) -> Fragment:
        """Unlike other superscripts, transposition commutes with the pending sign."""
        transposed = self.render_superscript("transpose", replace(base, is_negative=False))
        return -transposed if base.is_negative else transposed

    def render_superscript(self, key: str, base: Fragment, *exponent: str) -> Fragment:
        base = self.bracket_signed(base)
        text = self.format_template(key, base.text, *map(remove_breaks, exponent))
        return Fragment(text, Precedence.POWER, False, base.separate_left, bool(exponent))

    def render_delimited(self, key: str, text: str) -> Fragment:
        """`text` inside the delimiters of the template `key`, such as "abs"."""
        return Fragment(self.format_template(key, nest_breaks(text)))

    def render_call(self, function: str, *arguments: Fragment) -> Fragment:
        text = styles.format_text(function, self.style) + self.render_list(arguments).text
        return Fragment(text, separate_left=True)

    def render_norm(self, argument: Fragment, order: str = "") -> Fragment:
        norm = self.render_delimited("norm", argument.text)
        if not order:
            return norm
        text = styles.format_subscript(norm.text, order, self.style)
        return Fragment(text, separate_right=order.isalpha())

    def render_list(
        self, items: Sequence[Fragment], separator: str = ",", brackets: Sequence[str] = "()"
    ) -> Fragment:
        # A comma is a better break point than an operator inside an item.
        texts = (nest_breaks(self.format_signed(item)) for item in items)
        contents = nest_breaks(f"{separator}{TERM_BREAK} ".join(texts))
        return Fragment(brackets[0] + contents + brackets[1])

    def _render_binary(
        self, key: str, precedence: Precedence, left: Fragment, right: Fragment
    ) -> Fragment:
        text = self.format_template(key, left.text, right.text)
        is_negative = left.is_negative != right.is_negative
        return Fragment(text, precedence, is_negative, left.separate_left, right.separate_right)
