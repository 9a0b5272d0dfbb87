"""The printing pipeline for one problem: aliases, families, index notation, and rendering."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import cvxpy as cp
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.vstack import Vstack

from convexsvm.duality.expressions.trees import iterate_nodes
from convexsvm.duality.printing import styles
from convexsvm.duality.printing.aliases import Aliases
from convexsvm.duality.printing.families import Bundle, FamilyFinder, Template
from convexsvm.duality.printing.formulas import Printable, format_item, get_objective_keyword
from convexsvm.duality.printing.fragments import Formula, join_formulas
from convexsvm.duality.printing.index_letters import IndexLetters
from convexsvm.duality.printing.index_notation import (
    SQUARE,
    STACK,
    IndexNotation,
    LeafAxis,
    find_feature_axes,
)
from convexsvm.duality.printing.indices import (
    FULL,
    Entry,
    Node,
    Quantifier,
    Range,
    Reduction,
    Subscript,
    iterate_index_uses,
)
from convexsvm.duality.printing.line_breaking import CLAUSE_DEPTH
from convexsvm.duality.printing.loops import LoopProblem, find_loops
from convexsvm.duality.printing.printer import Printer
from convexsvm.duality.printing.scope import (
    Names,
    Scope,
    capture_names,
    compute_leaf_key,
    drop_unrelated_arrays,
)
from convexsvm.duality.printing.symbols import SymbolTable
from convexsvm.errors import InputError

type Notation = Literal["auto", "matrix", "index"]
type Row = Sequence[Printable | None]

NOTATIONS = get_args(Notation.__value__)

# Atoms that put 0-based NumPy keys into a primal or its dual.
_INDEXING_ATOMS = (
    *(index, special_index, Hstack, Vstack, Concatenate),
    *(cp.upper_tri, cp.cumsum, cp.convolve, cp.conv, cp.kron),
)


class Family(NamedTuple):
    """Rows that print as one line: its parts, its index ranges, and the positions of the rows."""

    parts: Row
    quantifier: Quantifier | None
    members: Sequence[int]


def formula(
    thing: Printable,
    style: str = "unicode",
    *,
    notation: Notation = "auto",
    names: Names | None = None,
) -> str:
    r"""Format an expression, constraint, objective or name in textbook notation.

    Parameters
    ----------
    thing : cvxpy.Expression, cvxpy.Constraint, cvxpy.Minimize, cvxpy.Maximize or str
        The object to format. A string is formatted as a symbol name.
    style : {"unicode", "latex", "ascii"}, default "unicode"
        The output format. LaTeX has no surrounding dollar signs.
    notation : {"auto", "matrix", "index"}, default "auto"
        Matrix products, or entries and sums. "auto" uses sums for terms written in a loop.
    names : mapping of str to object, optional
        Names for the leaves that have none. The default is the caller's variables.

    Returns
    -------
    str
        The formula, on one line.

    Raises
    ------
    InputError
        If `style` or `notation` is unknown, or `names` is not a mapping.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> xi = cp.Variable(3)
    >>> cs.formula(0.5 * cp.sum_squares(xi))
    '½‖ξ‖²'
    >>> cs.formula(cp.sum(xi) <= 1, notation="index")
    'Σᵢ ξᵢ ≤ 1'
    >>> cs.formula("alpha", "latex")
    '\\alpha'
    """
    objective, constraints = cp.Constant(0), []
    if isinstance(thing, cp.Constraint):
        constraints = [thing]
    elif isinstance(thing, cp.Minimize | cp.Maximize):
        objective = thing.args[0]
    elif not isinstance(thing, str):
        objective = cp.Expression.cast(thing)
    return Formatter(objective, constraints, notation, capture_names(names)).format(thing, style)


class Formatter:
    """Formats the parts of one problem, with the same symbols and indices throughout.

    Construction is free: the problem is analysed on first use.
    """

    def __init__(
        self,
        objective: cp.Expression,
        constraints: Sequence[cp.Constraint],
        notation: Notation,
        names: Names,
    ) -> None:
        if notation not in NOTATIONS:
            raise InputError(f"notation must be one of {', '.join(NOTATIONS)}; got {notation!r}.")
        self.notation = notation
        self._objective, self._constraints = objective, constraints
        self.names = drop_unrelated_arrays(names, [objective, *constraints])
        self._aliases = Aliases()

    @property
    def has_loops(self) -> bool:
        return self._loops is not None

    def format(self, item: Printable, style: str = "unicode") -> Formula:
        """Format an expression, a constraint, an objective, a quantifier or a name."""
        printer = Printer(self._symbols, style)
        if isinstance(item, cp.Minimize | cp.Maximize):
            keyword = styles.format_text(get_objective_keyword(item), style)
            expression = self.format(item.expr, style)
            return join_formulas([keyword, expression], styles.format_template("gap", style))
        if isinstance(item, str):
            return format_item(self._symbols.new_names.get(item, item), printer)
        if isinstance(item, Quantifier):
            return format_item(item, printer)
        if isinstance(item, cp.Constraint) and not _has_indices(item):
            (family,) = self.find_families([[item]])
            return self.quantify(format_item(family.parts[0], printer), family.quantifier, style)
        if not isinstance(item, cp.Constraint):
            item = cp.Expression.cast(item)
        return format_item(item if _has_indices(item) else self._rewrite_expression(item), printer)

    def quantify(self, text: str, quantifier: Quantifier | None, style: str) -> Formula:
        """Append ", i = 1…n" to `text`, if there is a quantifier."""
        ranges = [] if quantifier is None else [self.format(quantifier, style)]
        return join_formulas(
            [text, *ranges], "," + styles.format_template("gap", style), CLAUSE_DEPTH
        )

    def find_families(self, rows: Sequence[Row]) -> list[Family]:
        """Group the rows that differ only in their indices, in order of first occurrence.

        A row holds parts that are printed together, such as a constraint and its multiplier.
        """
        trees = [
            Bundle([x for x in row if _is_node(x)], tuple(_is_node(x) or x for x in row))
            for row in rows
        ]
        trees = self._resolve(Bundle(trees)).args
        if self._loops is None:
            templates = [Template(tree, [], [position]) for position, tree in enumerate(trees)]
        else:
            templates = self._create_finder().find_families(trees)
        return [self._build_family(rows[t.members[0]], t) for t in templates]

    def select_used_names(self) -> Names:
        """Return the entries of `names` that are printed, so that the others need no pickling."""
        return self._scope.select_used_names(list(iterate_nodes(self._roots)))

    def _build_family(self, row: Row, template: Template) -> Family:
        nodes, domains = template.tree.args, list(template.domains)
        if self._index_notation is not None and nodes:
            nodes, ranges = self._index_notation.expand_row(nodes)
            domains += ranges
            self._letters.assign_letters(nodes, domains)
        remaining = iter(nodes)
        parts = tuple(next(remaining) if _is_node(part) else part for part in row)
        return Family(parts, Quantifier(domains) if domains else None, template.members)

    def _rewrite_expression(self, expression: cp.Expression) -> cp.Expression:
        expression = self._resolve(expression)
        if self._loops is not None:
            expression = self._create_finder().roll(expression)
        if self._index_notation is not None:
            expression = self._index_notation.expand(expression)
            self._letters.assign_letters([expression])
        return expression

    def _resolve[T: Node | Bundle](self, tree: T) -> T:
        return self._complete_aliases().resolve(tree, for_families=self.has_loops)

    def _complete_aliases(self) -> Aliases:
        """Return the aliases, including those that building the symbol table adds."""
        _ = self._symbols
        return self._aliases

    def _create_finder(self) -> FamilyFinder:
        symbols = self._symbols
        return FamilyFinder(
            self._scope,
            lambda x: (compute_leaf_key if symbols.is_inline(x) else symbols.get_name)(x),
        )

    @cached_property
    def _leaves(self) -> list[cp.Expression]:
        return [x for x in iterate_nodes([self._objective, *self._constraints]) if not x.args]

    @cached_property
    def _scope(self) -> Scope:
        return Scope(self.names, self._leaves)

    @cached_property
    def _loops(self) -> LoopProblem | None:
        self._aliases.add_container_entries(self._scope)
        self._aliases.add_variable_families(self._leaves, self._scope)
        return find_loops(
            self._objective, self._constraints, self._scope, self._aliases, self.notation == "index"
        )

    @cached_property
    def _roots(self) -> list[Node]:
        """The objective and the constraints, with every alias of the primal applied."""
        _ = self._loops  # the constants that vary in a family are matched together, and first
        self._aliases.add_constants(self._leaves, self._scope)
        return self._aliases.resolve(Bundle([self._objective, *self._constraints])).args

    @cached_property
    def _symbols(self) -> SymbolTable:
        return SymbolTable(self._roots, self._scope, origin=self._choose_origin())

    def _choose_origin(self) -> int:
        """Return 1 if every index runs over a whole axis, so that no NumPy subscript is shown."""
        templates = [] if self._loops is None else self._loops.templates
        nodes = list(iterate_nodes([t.tree for t in templates] or self._roots))
        domains = [domain for template in templates for domain in template.domains]
        domains += [node.index_domain for node in nodes if isinstance(node, Reduction)]
        keys = [node.key for node in nodes if isinstance(node, Entry)]
        leaves = [x for x in nodes if not x.args and self._aliases.get(x) is not None]
        is_one_based = (
            not self._aliases.has_numbered_names
            and not any(isinstance(node, _INDEXING_ATOMS) for node in nodes)
            and not any(_has_indices(self._aliases.get(leaf)) for leaf in leaves)
            and all(part == FULL or _is_bare_index(part) for key in keys for part in key)
            and all(isinstance(d, Range) and (d.first.terms or not d.first.offset) for d in domains)
        )
        return int(is_one_based)

    @cached_property
    def _letters(self) -> IndexLetters:
        letters = IndexLetters(self._symbols.used_stems)
        for leaf in iterate_nodes(self._roots):
            is_matrix = not leaf.args and leaf.ndim == 2 and leaf.shape[0] != leaf.shape[1]
            if is_matrix and all(self._should_expand({(id(leaf), axis)}) for axis in (0, 1)):
                letters.mark_matrix_axes(leaf.shape)
        for template in self._loops.templates if self._loops else []:
            for domain in template.domains:
                if isinstance(domain, Range) and (
                    lengths := _find_recursion_axes(template, domain)
                ):
                    letters.mark_time_axis([*lengths, domain.last.offset + 1])
        return letters

    @cached_property
    def _index_notation(self) -> IndexNotation | None:
        if self._loops is None and self.notation != "index":
            return None
        return IndexNotation(self._symbols, self._should_expand, self.notation == "index")

    def _should_expand(self, leaf_axes: set[LeafAxis]) -> bool:
        """Return whether an axis that runs along `leaf_axes` is written with an index."""
        if self._loops is None:
            return self._feature_axes.isdisjoint(leaf_axes)
        if self.notation == "matrix":
            return STACK in leaf_axes
        return bool(leaf_axes & {SQUARE, STACK} or leaf_axes & self._loops.indexed_axes)

    @cached_property
    def _feature_axes(self) -> set[LeafAxis]:
        return find_feature_axes(self._roots, self._symbols)


def _find_recursion_axes(template: Template, domain: Range) -> list[int]:
    """Return the lengths of the axes that an index subscripts, if it relates x[t] to x[t + 1]."""
    uses = list(iterate_index_uses([template.tree], domain.index))
    shifts = {
        (id(array), part.offset)
        for array, _, part in uses
        if isinstance(part, Subscript) and part.terms == domain.subscript.terms
    }
    is_recursion = len(shifts) > len({array_id for array_id, _ in shifts})
    return [array.shape[axis] for array, axis, _ in uses] if is_recursion else []


def _is_node(part: Printable | None) -> bool:
    return isinstance(part, cp.Expression | cp.Constraint)


def _is_bare_index(part: Subscript | slice) -> bool:
    return isinstance(part, Subscript) and not part.offset and [c for _, c in part.terms] == [1]


def _has_indices(root: Node) -> bool:
    """Return whether `root` has an Entry or a Reduction, as a tree that is ready to print may."""
    return any(isinstance(node, Entry | Reduction) for node in iterate_nodes([root]))
