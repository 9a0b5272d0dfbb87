"""An output stream's width, character set and colour support."""

import shutil
import textwrap
from typing import TextIO

_MIN_WIDTH, _MAX_WIDTH, _PIPE_WIDTH = 40, 100, 80
_ASCII_SPELLINGS = (
    "α:alpha β:beta γ:gamma λ:lambda ν:nu ξ:xi ρ:rho ≤:<= ≥:>= −:- ×:x ·:* ∘:.* ∞:inf ½:1/2 ‖:|| "
    "²:^2 ᵀ:' ᵢ:_i ₀:0 Σ:sum …:..."
)
_ASCII_TRANSLATION = str.maketrans(dict(pair.split(":") for pair in _ASCII_SPELLINGS.split()))
_HIGHLIGHT_STYLES = {
    r"(?m)^.+(?=\n(─+|-+)$)": "bold",
    r"(?m)^(─+|-+)$|│": "dim",
    r"(?m)^(PRIMAL|DUAL)\b|(?<=[│|] )DUAL\b": "bold",
    r"(?m)✓|^\+(?= )|^(OPTIMAL|INFEASIBLE|UNBOUNDED)(?=:)": "green",
    r"(?m)✗( not certified)?|^X(?= )|^NOT CERTIFIED(?=:)": "bold red",
}


class Console:
    """A text stream. Formulae use Unicode if its encoding is a UTF, and ASCII otherwise."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._encoding = stream.encoding or "utf-8"
        self.style = "unicode" if self._encoding.lower().startswith("utf") else "ascii"
        column_count = shutil.get_terminal_size().columns if stream.isatty() else _PIPE_WIDTH
        self.width = min(max(column_count, _MIN_WIDTH), _MAX_WIDTH)

    def sanitize_text(self, text: str) -> str:
        """Escape control characters, and replace characters that the encoding lacks."""
        text = escape_control_characters(text)
        if self.style == "ascii":
            text = text.translate(_ASCII_TRANSLATION)
        return text.encode(self._encoding, "backslashreplace").decode(self._encoding)

    def wrap_text(self, text: str, indent: str = "") -> list[str]:
        """Sanitize `text` and wrap it to the width, with `indent` before continuation lines."""
        return textwrap.wrap(
            self.sanitize_text(text), self.width, subsequent_indent=indent, break_on_hyphens=False
        )

    def print_line(self, line: str) -> None:
        print(self.sanitize_text(line), file=self._stream, flush=True)

    def print_highlighted(self, sanitized_text: str) -> None:
        """Print the text, in colour if the stream is a terminal."""
        if not self._stream.isatty():
            print(sanitized_text, file=self._stream, flush=True)
            return
        import rich.console
        import rich.text

        highlighted = rich.text.Text(sanitized_text)
        for pattern, style in _HIGHLIGHT_STYLES.items():
            highlighted.highlight_regex(pattern, style)
        rich.console.Console(file=self._stream).print(highlighted, soft_wrap=True)


def escape_control_characters(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
