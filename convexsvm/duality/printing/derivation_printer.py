"""Print the parts of one derivation: its primal, its dual and the steps between them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import cvxpy as cp
from cvxpy.atoms.affine.hstack import Hstack

from convexsvm.duality.dualization.derivation import Conjugate, Derivation, Stationarity
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.dualization.stationarity import build_stationarity_sides
from convexsvm.duality.expressions.trees import iterate_nodes
from convexsvm.duality.printing.dual_symbols import DualSymbols
from convexsvm.duality.printing.formatter import Family, Formatter, Notation, Row
from convexsvm.duality.printing.fragments import Formula
from convexsvm.duality.printing.index_notation import LeafAxis, find_feature_axes, find_leaf_axes
from convexsvm.duality.printing.indices import Listing
from convexsvm.duality.printing.scope import Names
from convexsvm.duality.printing.statements import Statement
from convexsvm.duality.printing.symbols import SymbolTable, choose_dual_letter, get_stem

_MAX_RELETTERED = 4  # more multipliers of one kind stay numbered


class DerivationPrinter(Formatter):
    """Formats a derivation's expressions, with the same symbols in the primal and the dual.

    `names` comes from `scope.capture_names`. None stands for no names.
    """

    def __init__(
        self, derivation: Derivation, notation: Notation = "auto", names: Names | None = None
    ) -> None:
        constraints = [m.constraint for m in derivation.multipliers if m.origin != "cone form"]
        super().__init__(derivation.primal.objective.expr, constraints, notation, names or {})
        self.derivation = derivation

    @cached_property
    def displayed(self) -> Derivation:
        """The derivation to display: for a problem written in loops, that of `LoopProblem`."""
        if self._loops is None:
            return self.derivation
        dual_symbols = self._dual_symbols
        problem = self._loops.build_problem(self.derivation.sense)
        displayed = derive_dual(problem, allow_nonconvex=True)
        families = dual_symbols.add_aliases(displayed)
        for conjugate in displayed.conjugates:  # u pairs with a stacked family entry by entry
            if isinstance(conjugate.arguments[0], Hstack):
                self._loops.indexed_axes.add((id(self._resolve(conjugate.variables[0])), 0))
        retained = _find_coupled_variables(displayed, families)
        symbolic_dual = displayed.symbolic_dual._replace(
            retained_variables=retained, allows_joint_completion=False
        )
        return replace(displayed, symbolic_dual=symbolic_dual)

    def find_families(self, rows: Sequence[Row]) -> list[Family]:
        if self._loops is not None and any(isinstance(x, str) for row in rows for x in row):
            # A multiplier's name is its lookup key, and its printed symbol is an alias.
            symbols = {m.name: Listing(*m.variables) for m in self.displayed.multipliers}
            rows = [[symbols.get(x, x) if isinstance(x, str) else x for x in row] for row in rows]
        return super().find_families(rows)

    def build_stationarity_sides(
        self, stationarity: Stationarity
    ) -> tuple[cp.Expression, cp.Expression]:
        """Return the printed left and right sides of a stationarity condition of `displayed`."""
        return build_stationarity_sides(stationarity.form, self.displayed.gradients)

    def build_stationarity_cases(self, stationarity: Stationarity) -> list[Row]:
        """Return the printed equation for each block of the condition's variable."""
        sides = map(self.build_stationarity_sides, self._get_displayed(stationarity))
        return [[left == right] for left, right in sides]

    def format_stationarity(self, stationarity: Stationarity, style: str = "unicode") -> Formula:
        """Format a stationarity condition, such as w = Xᵀ(y∘α) or α + λ = C."""
        return Statement(self, partial(self.build_stationarity_cases, stationarity))(style)

    def _get_displayed(self, stationarity: Stationarity) -> list[Stationarity]:
        conditions = self._displayed_conditions
        blocks = self._loops.blocks.get(stationarity.variable, {}) if self._loops else {}
        return [conditions[x] for x in blocks.values() if x in conditions] or [stationarity]

    @cached_property
    def _displayed_conditions(self) -> dict[cp.Variable, Stationarity]:
        return {condition.variable: condition for condition in self.displayed.stationarity}

    @cached_property
    def _dual_symbols(self) -> DualSymbols:
        assert self._loops is not None
        dual_symbols = DualSymbols(self._loops, self._scope, self._aliases, self._primal_names)
        dual_symbols.add_aliases(self.derivation)
        return dual_symbols

    @cached_property
    def _symbols(self) -> SymbolTable:
        derivation = self.derivation
        origin = 0 if derivation.cone_forms else self._choose_origin()
        if self._loops is not None:
            return SymbolTable(
                self._roots, self._scope, self._dual_symbols.names.values(), {}, origin
            )
        names = [y.name() for block in derivation.dual_blocks for y in block.variables]
        names += [multiplier.name for multiplier in derivation.multipliers]
        return SymbolTable(self._roots, self._scope, names, self._choose_letters(names), origin)

    def _choose_letters(self, dual_names: list[str]) -> dict[str, str]:
        """Return new names for the dual variables whose derived names would mislead.

        A conjugate's u gives way to the user's u. In index notation λ₁ and λ₂ become λᵢ and μᵢ.
        """
        primal_stems = set(map(get_stem, self._primal_names))
        used_stems = primal_stems | set(map(get_stem, dual_names))
        groups = defaultdict(list)
        for block in self.derivation.dual_blocks:
            is_conjugate = isinstance(block, Conjugate)
            source = block.atom if isinstance(block, Conjugate) else block.constraint
            if not source.label and (is_conjugate or len(block.variables) == 1):
                for y in block.variables:
                    groups[get_stem(y.name()), is_conjugate].append(y)
        new_names = {}
        for (stem, is_conjugate), variables in groups.items():
            arrays = [y for y in variables if y.size > 1]
            if self.notation == "index" and 0 < len(arrays) <= _MAX_RELETTERED and variables[1:]:
                if len(variables) <= len(arrays) + 1:
                    arrays = variables
                    used_stems -= {stem} - primal_stems
                for y in arrays:
                    new_names[y.name()] = choose_dual_letter(stem, used_stems)
                    used_stems.add(new_names[y.name()])
            elif is_conjugate and stem in primal_stems:
                letter = choose_dual_letter(stem, used_stems)
                used_stems.add(letter)
                new_names |= {y.name(): letter + y.name().removeprefix(stem) for y in variables}
        return new_names

    @cached_property
    def _primal_names(self) -> set[str]:
        leaves = (node for node in iterate_nodes(self._roots) if not node.args)
        return set(filter(None, map(self._scope.get_name, leaves)))

    @cached_property
    def _feature_axes(self) -> set[LeafAxis]:
        """The primal's feature axes, and the conjugate variables that pair with them."""
        feature_axes = find_feature_axes(self._roots, self._symbols)
        for conjugate in self.derivation.conjugates:
            u, z = conjugate.variables[0], self._resolve(conjugate.arguments[0])
            if (
                z.ndim == 1
                and u.shape == z.shape
                and find_leaf_axes(z, 0, self._symbols) & feature_axes
            ):
                feature_axes.add((id(u), 0))
        return feature_axes


def _find_coupled_variables(
    derivation: Derivation, families: Mapping[int, Hashable]
) -> frozenset[int]:
    """Return the `id`s of the families that have two members in one stationarity condition.

    Solving Σᵢ uᵢ = 0 for u₁ would be correct, but would single out one member of the family.
    """
    coupled: set[Hashable] = set()
    for condition in derivation.stationarity:
        variable_ids = {id(term.path.leaf) for term in condition.form.terms} & families.keys()
        counts = Counter(families[variable_id] for variable_id in variable_ids)
        coupled.update(family for family, count in counts.items() if count > 1)
    return frozenset(variable_id for variable_id, family in families.items() if family in coupled)
