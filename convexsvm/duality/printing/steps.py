"""A sequence of titled steps, displayed as text or as LaTeX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from convexsvm.duality.printing.layout import ProblemTable
from convexsvm.duality.printing.line_breaking import (
    LATEX_COLUMN_PADDING,
    NOTEBOOK_WIDTH,
    SLIDE_WIDTH,
    TERMINAL_WIDTH,
    break_lines,
    format_array,
    validate_width,
)
from convexsvm.duality.printing.styles import format_text
from convexsvm.duality.printing.text_width import measure_width


class _Displayable:
    """Displays `_get_steps()`, each with its formulae indented under its title."""

    def _get_steps(self) -> Sequence[Step]:
        raise NotImplementedError

    def text(self, style: str = "unicode", width: float | None = TERMINAL_WIDTH) -> str:
        """Return the text in "unicode", "ascii" or "latex", at most `width` characters wide."""
        validate_width(width)
        blocks = [step.format_block(style, width) for step in self._get_steps()]
        if style == "latex":
            return format_array("l", *blocks)
        return "\n\n".join("\n".join(lines) for lines in blocks)

    def latex(self, width: float | None = SLIDE_WIDTH) -> str:
        """Return a LaTeX array without dollar signs. The default `width` fits a beamer frame."""
        return self.text("latex", width)

    def __repr__(self) -> str:
        return self.text()

    def _repr_latex_(self) -> str:
        return f"$${self.latex(NOTEBOOK_WIDTH)}$$"


@dataclass(frozen=True, repr=False)
class Step(_Displayable):
    """One step of a derivation: a title, formulae, and optionally a problem below them."""

    title: str
    format_formulas: Callable[[str], list[str]]  # from a style; without `table`
    table: ProblemTable | None = None

    def formulae(self, style: str = "unicode", width: float | None = None) -> list[str]:
        """Return the lines in "unicode", "ascii" or "latex", broken only if `width` is given."""
        formulas = self.format_formulas(style)
        lines = [line for formula in formulas for line in break_lines(formula, style, width)]
        if self.table:
            lines += self.table.format_lines(style, width=width)
        return lines or [format_text("none", style)]

    def format_block(self, style: str, width: float | None) -> list[str]:
        """Return the title, followed by the indented lines."""
        if style == "latex":
            title, indent, padding = rf"\textbf{{{self.title}}}", r"\quad ", LATEX_COLUMN_PADDING
        else:
            title, indent, padding = self.title, "    ", 0
        line_width = None if width is None else width - measure_width(indent, style) - padding
        return [title, *(indent + line for line in self.formulae(style, line_width))]

    def _get_steps(self) -> Sequence[Step]:
        return [self]


class Steps(_Displayable, tuple[Step, ...]):
    """The steps of a derivation, displayed one under another. A slice is also a `Steps`."""

    def __getitem__(self, key: int | slice) -> Step | Steps:  # type: ignore[override]
        selection = super().__getitem__(key)
        return selection if isinstance(selection, Step) else Steps(selection)

    def _get_steps(self) -> Sequence[Step]:
        return self
