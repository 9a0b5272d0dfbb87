"""The result of `compute_iis`, and its display."""

import html
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_count
from convexsvm.duality.expressions.cones import copy_constraint
from convexsvm.duality.expressions.selection import get_entry_shape, select_constraint
from convexsvm.duality.expressions.trees import get_literal, iterate_nodes, replace_nodes
from convexsvm.duality.printing.formatter import Formatter
from convexsvm.duality.printing.scope import Names
from convexsvm.duality.printing.styles import format_number, format_text
from convexsvm.duality.printing.text_width import count_columns, pad_text
from convexsvm.duality.refinement.constraint_system import Block, ConstraintSystem, Member
from convexsvm.duality.relaxation import compute_relaxation
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import NotSolvedError

_MAX_MEMBER_COUNT, _MAX_CHANGE_COUNT = 40, 10  # of those that are displayed
_MAX_DISPLAY_NONZEROS = 50_000  # with more coefficients, a display does not start the relaxation
_DISPLAY_TIMEOUT = 2.0  # seconds that a display spends on the relaxation
_MAX_FORMULA_LENGTH = 240
_DIGITS = 12
_MIN_FORMULA_WIDTH = 20


class EntryPrinter:
    """Formats single entries of one problem's constraints."""

    def __init__(self, problem: cp.Problem, blocks: Sequence[Block], names: Names) -> None:
        constraints = [block.constraint for block in blocks]
        self._formatter = Formatter(problem.objective.expr, constraints, "matrix", names)
        self._origins = {id(block.constraint): block.origin for block in blocks}
        self._positions = {id(each): i for i, each in enumerate(problem.constraints)}

    def format_name(self, member: Member, style: str) -> str:
        """Return the label and the index, or else where the constraint comes from."""
        constraint, index = member
        if id(constraint) not in self._positions:
            return self._origins[id(constraint)]
        name = constraint.label or f"constraints[{self._positions[id(constraint)]}]"
        return format_text(name, style) + (f"[{', '.join(map(str, index))}]" if index else "")

    def format_formula(self, member: Member, style: str) -> str:
        constraint, index = member
        if index:
            flat_index = np.ravel_multi_index(index, get_entry_shape(constraint))
            constraint = select_constraint(constraint, np.array(flat_index))
        # New copies of the numbers print by value, and not as entries of a family's data.
        literals = {
            id(node): cp.Constant(value)
            for node in iterate_nodes(constraint.args)
            if (value := get_literal(node)) is not None
        }
        for side in constraint.args:  # a conflict may lie in the later digits of a right side
            if (value := get_literal(side)) is not None and float(f"{value:g}") != value:
                literals[id(side)] = cp.Constant(value, name=format_number(value, style, _DIGITS))
        args = [replace_nodes(arg, literals) for arg in constraint.args]
        constraint = copy_constraint(constraint, args)
        formula = str(self._formatter.format(constraint, style))
        return formula[:_MAX_FORMULA_LENGTH] + " ..." * (len(formula) > _MAX_FORMULA_LENGTH)


class _Section(NamedTuple):
    paragraph: str
    records: list[tuple[str, str]]  # a name and its text


class IIS:
    """An irreducible infeasible subset of a problem's constraints, as `compute_iis` returns it.

    Attributes
    ----------
    members : list of (cvxpy.Constraint, tuple)
        Each constraint with a NumPy index into it, which is () for a scalar or a single cone. A
        bound from a variable's attribute is a constraint of its own.
    is_irreducible : bool
        Whether, for each member, a point was verified to satisfy all the others.
    certificate : Certificate
        The proof, by a Farkas ray, that the members are infeasible.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(name="x", bounds=[0, 3])
    >>> cs.compute_iis(cp.Problem(cp.Minimize(x), [(x >= 5).set_label("order")]))
    INFEASIBLE: these 2 constraints cannot hold together, as a verified Farkas ray
    proves. Without any one of them, the others can.
    <BLANKLINE>
      order           x ≥ 5
      variable bound  x ≤ 3
    <BLANKLINE>
    The smallest relaxation changes the right sides by 2 in total:
    <BLANKLINE>
      order  −2 in x ≥ 5
    """

    def __init__(
        self,
        system: ConstraintSystem,
        entries: Array,
        is_irreducible: bool,
        certificate: Certificate,
        printer: EntryPrinter,
    ) -> None:
        self.members = [system.get_member(entry) for entry in np.sort(entries)]
        self.is_irreducible, self.certificate = is_irreducible, certificate
        self._system, self._entries, self._printer = system, entries, printer

    @cached_property
    def relaxation(self) -> dict[Member, float]:
        """The amounts to add to the printed right sides, by (constraint, index), largest first.

        The changes make the whole problem feasible, and have the least sum of magnitudes. They
        include entries outside `members` if there are other conflicts. They are computed on first
        use, which raises NotSolvedError if that optimum cannot be certified.
        """
        return compute_relaxation(self._system, self._entries)

    def text(self, style: str = "unicode", width: int = 80) -> str:
        """Return the members and the relaxation as plain text.

        Parameters
        ----------
        style : {"unicode", "ascii"}, default "unicode"
        width : int, default 80
            The maximum line length.

        Returns
        -------
        str
        """
        blocks = []
        for paragraph, records in self._build_sections(style):
            name_width = max((count_columns(name) for name, _ in records), default=0)
            available = max(width - name_width - 4, _MIN_FORMULA_WIDTH)
            lines = [
                f"  {pad_text('' if number else name, name_width)}  {line}"
                for name, text in records
                for number, line in enumerate(textwrap.wrap(text, available))
            ]
            blocks += [textwrap.fill(paragraph, width), "\n".join(lines)]
        return "\n\n".join(filter(None, blocks))

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        format_cell = '<td style="text-align:left">{}</td>'.format
        parts = []
        for paragraph, records in self._build_sections("unicode"):
            cells = ("".join(format_cell(html.escape(x)) for x in record) for record in records)
            table = "".join(f"<tr>{each}</tr>" for each in cells)
            parts.append(f"<p>{html.escape(paragraph)}</p><table>{table}</table>")
        # The classes keep MathJax from interpreting a dollar sign in a user's names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _build_sections(self, style: str) -> list[_Section]:
        summary = "INFEASIBLE: " + describe_conflict(len(self.members), self.is_irreducible)
        records = self._build_records(dict.fromkeys(self.members, ""), _MAX_MEMBER_COUNT, style)
        return [_Section(summary, records), self._build_relaxation_section(style)]

    @cached_property
    def _display_failure(self) -> str:
        """Why a display omits the relaxation, or "" after computing it within the timeout."""
        try:
            if self._system.linear.A.nnz <= _MAX_DISPLAY_NONZEROS:
                self.relaxation = compute_relaxation(self._system, self._entries, _DISPLAY_TIMEOUT)
                return ""
        except NotSolvedError as error:
            return str(error)
        except TimeoutError:
            pass
        return "Read .relaxation to compute the smallest relaxation."

    def _build_relaxation_section(self, style: str) -> _Section:
        if "relaxation" not in vars(self) and self._display_failure:
            return _Section(self._display_failure, [])
        changes = self.relaxation
        prefixes = {member: f"{format_signed(x, style)} in " for member, x in changes.items()}
        records = self._build_records(prefixes, _MAX_CHANGE_COUNT, style)
        return _Section(describe_relaxation([*changes.values()], style), records)

    def _build_records(
        self, prefixes: Mapping[Member, str], max_count: int, style: str
    ) -> list[tuple[str, str]]:
        printer, omitted_count = self._printer, len(prefixes) - max_count
        records = [
            (printer.format_name(member, style), prefix + printer.format_formula(member, style))
            for member, prefix in itertools.islice(prefixes.items(), max_count)
        ]
        return records + [("...", f"and {omitted_count:,} more")] * (omitted_count > 0)


def describe_conflict(member_count: int, is_irreducible: bool) -> str:
    if member_count == 1:
        return "this constraint cannot hold, as a verified Farkas ray proves."
    return (
        f"these {format_count(member_count, 'constraint')} cannot hold together, as a verified "
        "Farkas ray proves. "
        + (
            "Without any one of them, the others can."
            if is_irreducible
            else "It is not proved that each of them is needed."
        )
    )


def describe_relaxation(changes: Sequence[float], style: str) -> str:
    total = format_number(math.fsum(map(abs, changes)), style)
    return f"The smallest relaxation changes the right sides by {total} in total:"


def format_signed(value: float, style: str) -> str:
    return "+" * (value > 0) + format_number(value, style)
