"""The result of an audit, as data and as text."""

import html
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from convexsvm.duality.verification.certificate import Certificate
from convexsvm.svm.audit.cases import Case

_MAX_PROBLEMS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Whether a fitted model solves its problem, and if not, why not and whether it matters.

    Attributes
    ----------
    verdict : {"optimal", "not certified"}
        Whether every binary problem is solved.
    model, problem : str
        The kind of model, and the problem that it was checked against.
    findings : tuple of str
        The magnitude of the gap, its effect on predictions and its cause.
    certificates : tuple of Certificate
        One for each binary problem; none if the support vectors are not in the data.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> import convexsvm as cs
    >>> X, y = [[-1], [1]], ["no", "yes"]
    >>> cs.audit(SVC(kernel="linear").fit(X, y), X, y).names
    ('no against yes',)
    """

    verdict: Literal["optimal", "not certified"]
    model: str
    problem: str
    findings: tuple[str, ...]
    cases: tuple[Case, ...] = ()
    certificates: tuple[Certificate, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each binary problem."""
        return tuple(case.name for case in self.cases)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as strict JSON data, with each name inside its certificate."""
        return {
            "verdict": self.verdict,
            "model": self.model,
            "problem": self.problem,
            "findings": list(self.findings),
            "certificates": [
                {"name": name, **certificate.to_dict()}
                for name, certificate in zip(self.names, self.certificates, strict=True)
            ],
        }

    def text(self, width: int = 80) -> str:
        """Return the verdict, the findings, and the bounds of the worst problems."""
        lines = [*textwrap.wrap(self._format_headline(), width), ""]
        for finding in self.findings:
            lines += textwrap.wrap(finding, width, initial_indent="- ", subsequent_indent="  ")
        if self.certificates:
            table = self._build_table()
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines += [
                "",
                *("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table),
            ]
        return "\n".join([*lines, *self._format_footnotes()])

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        def format_elements(tag: str, texts: Iterable[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        head, *body = self._build_table()
        rows = "".join(f"<tr>{format_elements('td', row)}</tr>" for row in body)
        headline = format_elements("b", [self._format_headline()])
        findings = format_elements("li", self.findings)
        footnotes = format_elements("p", self._format_footnotes())
        table = f"<table><tr>{format_elements('th', head)}</tr>{rows}</table>" if body else ""
        # The classes keep MathJax away from any dollar sign in a user's labels.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{headline}</p>'
            f"<ul>{findings}</ul>{table}{footnotes}</div>"
        )

    def _format_headline(self) -> str:
        return f"{self.verdict.upper()}: {self.model}, checked against {self.problem}."

    def _build_table(self) -> list[tuple[str, str, str, str, str]]:
        ranked = sorted(
            zip(self.names, self.certificates, strict=True),
            key=lambda pair: (pair[1].verdict == "optimal", -pair[1].relative_gap),
        )
        return [("problem", "lower bound", "upper bound", "relative gap", "verdict")] + [
            (name, f"{c.lower:.9g}", f"{c.upper:.9g}", f"{c.relative_gap:.1e}", c.verdict)
            for name, c in ranked[:_MAX_PROBLEMS_SHOWN]
        ]

    def _format_footnotes(self) -> list[str]:
        hidden_count = len(self.certificates) - _MAX_PROBLEMS_SHOWN
        return (
            [f"These are the worst {_MAX_PROBLEMS_SHOWN}, with {hidden_count:,} more."]
            if hidden_count > 0
            else []
        )
