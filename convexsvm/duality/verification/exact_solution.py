"""The rational numbers behind an exact certificate."""

from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.printing.latex_text import format_latex_text
from convexsvm.duality.printing.styles import format_name, format_number

if TYPE_CHECKING:
    from flint import fmpq

    from convexsvm.duality.expressions.rational.dense import RationalArray

type NamedArrays = Mapping[str, RationalArray]

_MAX_SHORT_TERM = 10**12  # of a numerator or a denominator that is displayed
_MAX_DISPLAYED_ENTRIES = 8
_ENTRY_DIGITS = 8


class ExactSolution:
    """What an exact certificate has proved, as `fractions.Fraction` values.

    A scalar is one Fraction, and any other value is a NumPy array of them.

    Attributes
    ----------
    value : Fraction or None
        The optimal value, or None if the problem is infeasible or unbounded.
    primal : dict
        The optimal point by variable name, or the feasible start of a recession ray.
    multipliers : dict
        The optimal multipliers by name, or those of a Farkas ray.
    ray : dict or None
        The Farkas ray or the recession direction.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[1], [3]], [-1, 1], C=10, offset=False)
    >>> exact = cs.solve_and_certify(svm, exact=True).exact
    >>> exact.value, exact.multipliers["alpha"][1]
    (Fraction(241, 18), Fraction(31, 9))
    """

    def __init__(
        self,
        value: RationalArray | None,
        primal: NamedArrays,
        multipliers: NamedArrays,
        ray: NamedArrays | None = None,
    ) -> None:
        self._value, self._primal, self._multipliers, self._ray = value, primal, multipliers, ray

    @cached_property
    def value(self) -> Fraction | None:
        """The optimal value."""
        return None if self._value is None else Fraction(self._value.to_fractions())  # type: ignore[arg-type]

    @cached_property
    def primal(self) -> dict[str, Fraction | Array]:
        """The variables' values by name."""
        return _to_fractions(self._primal)

    @cached_property
    def multipliers(self) -> dict[str, Fraction | Array]:
        """The multipliers by name."""
        return _to_fractions(self._multipliers)

    @cached_property
    def ray(self) -> dict[str, Fraction | Array] | None:
        """The ray by name."""
        return None if self._ray is None else _to_fractions(self._ray)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON data.

        Returns
        -------
        dict
            The four attributes, with each number as a string such as "5/9".
        """
        groups = {"primal": self._primal, "multipliers": self._multipliers, "ray": self._ray}
        return {"value": self._value and _to_strings(self._value)} | {
            key: group and {name: _to_strings(value) for name, value in group.items()}
            for key, group in groups.items()
        }

    def format_short_value(self, style: str) -> str | None:
        """Return the optimal value as a fraction, if that is short.

        Parameters
        ----------
        style : {"unicode", "ascii", "latex"}
            The notation.

        Returns
        -------
        str or None
            Such as "5/9". It is None for a long fraction, and for a ray.
        """
        values = [] if self._value is None else self._value.to_scalars()
        return next((_format_fraction(x, style) for x in values if _is_short(x)), None)

    def format_value(self, style: str, digits: int) -> str:
        """Return the optimal value as an equation.

        Parameters
        ----------
        style : {"unicode", "ascii", "latex"}
            The notation.
        digits : int
            The significant digits of the decimal approximation.

        Returns
        -------
        str
            Such as "p* = 5/9 ≈ 0.5556". A long fraction is described instead.
        """
        assert self._value is not None
        (value,), number = self._value.to_scalars(), float(self._value.to_floats())
        optimum = r"p^\star" if style == "latex" else "p*"
        approximation = f"{_APPROXIMATELY[style]} {format_number(number, style, digits)}"
        if fraction := self.format_short_value(style):
            equation = f"{optimum} = {fraction}"
            if Fraction(f"{number:.{digits}g}") == self.value:
                approximation = f"= {format_number(number, style, digits)}"
            return equation if value.q == 1 else f"{equation} {approximation}"
        note = f", a fraction with a {len(str(value.q)):,}-digit denominator"
        return f"{optimum} {approximation}{format_latex_text(note) if style == 'latex' else note}"

    def __repr__(self) -> str:
        lines = [] if self._value is None else [self.format_value("unicode", _ENTRY_DIGITS)]
        for prefix, name, value in self._list_values():
            entries = ", ".join(_format_entries(value, "unicode"))
            lines.append(f"{prefix}{name} = " + (f"[{entries}]" if value.shape else entries))
        return "\n".join(lines)

    def _repr_latex_(self) -> str:
        lines = [] if self._value is None else [self.format_value("latex", _ENTRY_DIGITS)]
        for prefix, name, value in self._list_values():
            entries = r",\; ".join(_format_entries(value, "latex"))
            entries = rf"\left({entries}\right)" if value.shape else entries
            symbol, _ = format_name(name, "latex")
            lines.append(f"{prefix and format_latex_text(prefix)}{symbol} = {entries}")
        return r"$$\begin{array}{l}" + r" \\[4pt] ".join(lines) + r"\end{array}$$"

    def _list_values(self) -> list[tuple[str, str, RationalArray]]:
        """Return (label prefix, name, value) for each line of the display."""
        values = [("", *item) for item in (*self._primal.items(), *self._multipliers.items())]
        if self._ray is not None and self._ray is not self._multipliers:
            values += [("direction of ", *item) for item in self._ray.items()]
        return values


_APPROXIMATELY = {"unicode": "≈", "ascii": "~", "latex": r"\approx"}


def _is_short(value: fmpq) -> bool:
    return max(abs(value.p), value.q) <= _MAX_SHORT_TERM


def _format_fraction(value: fmpq, style: str) -> str:
    sign = "" if value >= 0 else "−" if style == "unicode" else "-"
    if style == "latex" and value.q != 1:
        return rf"{sign}\frac{{{abs(value.p)}}}{{{value.q}}}"
    return f"{sign}{abs(value)}"


def _format_entries(array: RationalArray, style: str) -> list[str]:
    first = array.reshape(-1)[:_MAX_DISPLAYED_ENTRIES]
    entries = [
        _format_fraction(value, style)
        if _is_short(value)
        else f"{_APPROXIMATELY[style]} {format_number(number, style, _ENTRY_DIGITS)}"
        for value, number in zip(first.to_scalars(), first.to_floats(), strict=True)
    ]
    return entries + [r"\ldots" if style == "latex" else "…"] * (array.size > first.size)


def _to_fractions(arrays: NamedArrays) -> dict[str, Array | Fraction]:
    return {name: array.to_fractions() for name, array in arrays.items()}


def _to_strings(array: RationalArray) -> Any:
    """Use FLINT's conversion, since Python's rejects integers of more than 4,300 digits."""
    return np.array([*map(str, array.to_scalars())], dtype=object).reshape(array.shape).tolist()
