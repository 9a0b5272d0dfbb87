"""The result of verification: a verdict, its checks and its bounds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.duality.printing.line_breaking import NOTEBOOK_WIDTH, SLIDE_WIDTH, validate_width
from convexsvm.duality.printing.statements import Writer, group_statements
from convexsvm.duality.printing.styles import STYLES
from convexsvm.duality.verification import display
from convexsvm.duality.verification.exact_solution import ExactSolution

Verdict = Literal["optimal", "infeasible", "unbounded", "not certified"]
Condition = Literal[
    "primal feasibility",
    "dual feasibility",
    "stationarity",
    "complementary slackness",
    "duality gap",
]


@dataclass(frozen=True, eq=False)
class Check:
    """One condition, which passes if its relative `residual` is at most `tolerance`."""

    condition: Condition
    subject: str  # the multiplier or variable that the condition belongs to
    residual: float
    tolerance: float
    rows: tuple[int, ...]  # the indices with the largest residuals; empty if it passed
    format_formula: Callable[[str], str] = field(repr=False)  # from a style, on demand
    constraint: cp.Constraint | None = field(default=None, repr=False)  # None after pickling

    @property
    def passed(self) -> bool:
        return self.residual <= self.tolerance

    @property
    def formula(self) -> str:
        return self.format_formula("unicode")

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {
            "format_formula": _freeze_writer(self.format_formula),
            "constraint": None,
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "condition": self.condition,
            "subject": self.subject,
            "formula": self.formula,
            "residual": _to_json(self.residual),
            "tolerance": self.tolerance,
            "passed": self.passed,
            "rows": list(self.rows),
        }


@dataclass(frozen=True, eq=False)
class Slater:
    """Whether Slater's condition holds, why, and the feasible point that shows it."""

    status: Literal["holds", "fails", "undecided"]
    reason: str
    witness: Mapping[str, Array] | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {"status": self.status, "reason": self.reason, "witness": _to_json(self.witness)}


@dataclass(frozen=True)
class Attempt:
    """One step of `solve_and_certify`: its method, the solver's status and the verdict on it."""

    method: str
    solver: str
    status: str
    verdict: Verdict

    def __str__(self) -> str:
        return "polish" if self.method == "polish" else f"{self.method} ({self.solver})"


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """The verdict on one point of one problem, as `certify` returns it.

    Attributes
    ----------
    verdict : {"optimal", "infeasible", "unbounded", "not certified"}
    cause, remedy : str
        Why the verdict was given, and what to do if it is "not certified".
    primal_value, dual_value : float
        The two objectives at the point. The latter is infinite outside the dual's domain.
    lower, upper : float
        Verified bounds on the optimal value, or infinite where none is proved.
    gap, relative_gap : float
        upper - lower if both are finite, or else the distance between the two values.
    slater : Slater
        The `status` of Slater's condition, with its `reason` and `witness`.
    checks : tuple of Check
        One for each KKT condition and the duality gap, or for each condition on `ray`.
    ray : dict or None
        The Farkas ray or the recession direction that proves "infeasible" or "unbounded".
    assumptions : tuple of str
        Anything that the verdict relies on and that could not be verified.
    multipliers : dict
        The multipliers that were verified, by name. A cone's is a list of parts.
    attempts : tuple of Attempt
        The steps of `solve_and_certify`, in order.
    exact : ExactSolution or None
        With ``exact=True``, the Fractions that prove the verdict, unless it is "not certified".

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(name="x")
    >>> certificate = cs.certify(cp.Problem(cp.Minimize(x), [x >= 1]), primal={"x": 3})
    >>> certificate.verdict, certificate.lower <= 1 <= certificate.upper
    ('not certified', True)
    """

    verdict: Verdict
    cause: str
    primal_value: float
    dual_value: float
    lower: float
    upper: float
    gap: float
    relative_gap: float
    slater: Slater
    checks: tuple[Check, ...]
    ray: Mapping[str, Array] | None = None
    assumptions: tuple[str, ...] = ()
    multipliers: Mapping[str, Any] = field(default_factory=dict)
    remedy: str = ""
    attempts: tuple[Attempt, ...] = ()
    exact: ExactSolution | None = None
    describe_ray: Writer | None = None  # from a style to a sentence on the largest entries

    @property
    def reason(self) -> str:
        """The cause, followed by any remedy."""
        return f"{self.cause} {self.remedy}".rstrip()

    @cached_property
    def families(self) -> list[tuple[Writer, list[Check]]]:
        """The checks grouped for display: the formula of each family, and its members."""
        families = []
        for condition in dict.fromkeys(check.condition for check in self.checks):
            checks = [check for check in self.checks if check.condition == condition]
            for write, members in group_statements([check.format_formula for check in checks]):
                families.append((write, [checks[member] for member in members]))
        return families

    def __getstate__(self) -> dict[str, object]:
        families = [(_freeze_writer(write), checks) for write, checks in self.families]
        describe_ray = self.describe_ray and _freeze_writer(self.describe_ray)
        return self.__dict__ | {"families": families, "describe_ray": describe_ray}

    @property
    def failed(self) -> tuple[Check, ...]:
        """The checks that did not pass."""
        return tuple(check for check in self.checks if not check.passed)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as strict JSON data, in which an infinity is None."""
        numbers = "primal_value", "dual_value", "lower", "upper", "gap", "relative_gap"
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            **{name: _to_json(getattr(self, name)) for name in numbers},
            "slater": self.slater.to_dict(),
            "checks": [check.to_dict() for check in self.checks],
            "multipliers": _to_json(self.multipliers),
            "ray": _to_json(self.ray),
            "assumptions": list(self.assumptions),
            **({"attempts": [*map(asdict, self.attempts)]} if self.attempts else {}),
            **({"exact": self.exact.to_dict()} if self.exact else {}),
        }

    def text(
        self,
        style: str = "unicode",
        width: int = 80,
        format_indices: Callable[[Check], str] = display.format_worst_indices,
    ) -> str:
        """Return the verdict and a line for each check.

        Parameters
        ----------
        style : {"unicode", "ascii", "latex"}, default "unicode"
        width : int, default 80
            The maximum line length.
        format_indices : callable, optional
            Maps a failed Check to the note that names its worst entries.

        Returns
        -------
        str

        Raises
        ------
        InputError
            If `style` is unknown, or `width` is not positive.
        """
        validate_width(width)
        if style == "latex":
            return display.render_latex(self, width, format_indices)
        return display.render_text(self, style, width, format_indices)

    def latex(self, width: int = SLIDE_WIDTH) -> str:
        """Return the verdict and the checks as a LaTeX array, without dollar signs.

        Parameters
        ----------
        width : int, default 54
            The greatest width in characters of half an em. The default fits a beamer frame.

        Returns
        -------
        str
            The array. It needs amsmath and amssymb.
        """
        return self.text("latex", width)

    def __repr__(self) -> str:
        return self.text()

    def _repr_latex_(self) -> str:
        return f"$${display.render_latex(self, NOTEBOOK_WIDTH, is_colored=True)}$$"


def create_uncertified_certificate(cause: str) -> Certificate:
    """Return the certificate for when there is neither a point nor a ray to verify."""
    return Certificate(
        "not certified",
        cause,
        primal_value=np.inf,
        dual_value=-np.inf,
        lower=-np.inf,
        upper=np.inf,
        gap=np.inf,
        relative_gap=np.inf,
        slater=Slater("undecided", "there is no point to examine"),
        checks=(),
    )


def _freeze_writer(write: Writer) -> Writer:
    """Return a writer that can be pickled, unlike the derivation that formulas come from."""
    return {style: write(style) for style in STYLES}.__getitem__


def _to_json(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {name: _to_json(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_to_json(part) for part in value]
    if np.ndim(value):
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    return float(value) + 0.0 if math.isfinite(value) else None
