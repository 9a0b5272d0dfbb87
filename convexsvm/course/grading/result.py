"""The result of grading an answer."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

_LINE_WIDTH = 88
_MAX_PRINTED_SIZE = 100  # entries of an array
_MAX_PRINTED_LENGTH = 400  # characters of any other argument


@dataclass(frozen=True, eq=False)
class Counterexample:
    """Arguments for which the submitted dual has the wrong optimal value.

    Attributes
    ----------
    arguments : dict
        The arguments of the submitted function, in its order.
    optimum : float
        The correct value: p*, or d* where there is a duality gap.
    value : float
        The submitted dual's value. It is negated if the dual has the primal's sense, and NaN if
        the dual could not be built or solved.
    comparison : str
        A sentence that states both values. It is empty if `value` is NaN.
    """

    arguments: Mapping[str, object]
    optimum: float
    value: float
    comparison: str = ""

    def __str__(self) -> str:
        lines = [f"{name} = {_format_argument(value)}" for name, value in self.arguments.items()]
        return "\n".join(filter(None, [*lines, self.comparison]))


@dataclass(frozen=True, eq=False, repr=False)
class GradingResult:
    """A grade. Its truth value is `correct`.

    Attributes
    ----------
    correct : bool
        Whether the answer passed.
    hint : str
        The likely error. It is empty if the answer is correct.
    counterexample : Counterexample or None
        For a wrong dual, an instance on which it fails.
    """

    correct: bool
    hint: str = ""
    counterexample: Counterexample | None = None

    def __bool__(self) -> bool:
        return self.correct

    def __repr__(self) -> str:
        if self.correct:
            return "✓ Correct."
        prefix = "○" if self is UNANSWERED else "✗ Not yet."
        verdict = textwrap.fill(f"{prefix} {self.hint}", _LINE_WIDTH)
        details = textwrap.indent(str(self.counterexample or ""), "    ")
        return f"{verdict}\n\n{details}" if details else verdict


UNANSWERED = GradingResult(
    False, "Not answered yet. Put your answer in place of ... and run this again."
)


def _format_argument(value: object) -> str:
    if not (isinstance(value, np.ndarray) and value.dtype.kind in "fiu"):
        return textwrap.shorten(str(value), _MAX_PRINTED_LENGTH, placeholder=" …")
    if value.size > _MAX_PRINTED_SIZE:
        return f"an array of shape {value.shape}"
    return _format_nested(value.tolist())


def _format_nested(value: list[float] | float) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_nested, value))}]"
    return f"{value + 0.0:.4g}"
