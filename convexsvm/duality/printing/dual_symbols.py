"""Give the dual variables of each family one indexed symbol, such as λᵢ."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import cvxpy as cp

from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.expressions.trees import get_variables, is_symmetric
from convexsvm.duality.printing.aliases import Aliases
from convexsvm.duality.printing.indices import Node
from convexsvm.duality.printing.loops import LoopProblem, get_label_stem
from convexsvm.duality.printing.scope import Scope, create_entry
from convexsvm.duality.printing.symbols import choose_dual_letter, get_stem
from convexsvm.duality.printing.unrolling import Member


class _DualVariable(NamedTuple):
    variable: cp.Variable
    member: Member
    name: str  # its name in the derivation
    is_labelled: bool


class DualSymbols:
    """Names the dual variables of a loop problem, and the same ones in its equivalent problem."""

    def __init__(
        self, loops: LoopProblem, scope: Scope, aliases: Aliases, reserved: Collection[str]
    ) -> None:
        self.names: dict[Hashable, str] = {}  # keyed by family
        self._loops, self._scope, self._aliases = loops, scope, aliases
        self._used_stems = set(map(get_stem, reserved))

    def add_aliases(self, derivation: Derivation) -> dict[int, Hashable]:
        """Alias the dual variables of `derivation`, and return the family of each by its `id`."""
        variables = list(self._iterate_variables(derivation))
        firsts = {y.member.family: y for y in variables[::-1]}
        families = [firsts[family] for family in dict.fromkeys(y.member.family for y in variables)]
        self._choose_names([y for y in families if y.member.family not in self.names])
        for variable, (family, extents, position), _, _ in variables:
            shape = (*extents, *variable.shape) if position else variable.shape
            array = self._scope.get_placeholder(
                self.names[family], shape, cp.Variable, not position and is_symmetric(variable)
            )
            if extents == variable.shape and not position:  # the multiplier of a vectorised family
                self._loops.indexed_axes.update((id(array), axis) for axis in range(len(extents)))
            self._aliases.add(variable, create_entry(array, position) if position else array)

        return {id(y.variable): y.member.family for y in variables}

    def _choose_names(self, families: list[_DualVariable]) -> None:
        """Give each family its own letter. Other variables of one kind share a numbered letter."""
        self._used_stems.update(get_stem(y.name) for y in families if y.is_labelled)
        singles = defaultdict(list)
        for y in families:
            if y.is_labelled:
                name = (get_label_stem(y.name) or y.name) if y.member.extents else y.name
                self._add_name(y.member.family, name)
            elif y.member.extents:
                self._add_name(y.member.family, choose_dual_letter(y.name, self._used_stems))
            else:
                singles[get_stem(y.name)].append(y.member.family)
        for stem, group in singles.items():
            letter = choose_dual_letter(stem, self._used_stems)
            for number, family in enumerate(group, start=1):
                self._add_name(family, f"{letter}_{number}" if group[1:] else letter)

    def _add_name(self, family: Hashable, name: str) -> None:
        taken = {*self.names.values(), *self._scope.bound_names}
        candidates = (name + "_prime" * count for count in itertools.count())
        self.names[family] = next(x for x in candidates if x not in taken)
        self._used_stems.add(get_stem(name))

    def _iterate_variables(self, derivation: Derivation) -> Iterator[_DualVariable]:
        use_counts: Counter[int] = Counter()

        def get_member(node: Node) -> Member:
            """An atom that several constraints share is a different member in each."""
            members, use = self._loops.members.get(node.id, [Member(node.id)]), use_counts[node.id]
            use_counts[node.id] += 1
            return members[use] if use < len(members) else Member((members[0].family, use))

        cone_members: dict[int, Member] = {}
        primal_variables = set(derivation.primal.variables())
        for form in derivation.cone_forms:
            member = get_member(form.atom)
            variables = get_variables([form.epigraph_expression, *form.constraints])
            for part, t in enumerate(x for x in variables if x not in primal_variables):
                yield _DualVariable(t, _get_part(member, ("variable", part)), "t", False)
            for part, constraint in enumerate(form.constraints):
                cone_members[id(constraint)] = _get_part(member, ("constraint", part))
        for multiplier in derivation.multipliers:
            constraint = multiplier.constraint
            member = cone_members.get(id(constraint)) or get_member(constraint)
            for part, y in enumerate(multiplier.variables):
                yield _DualVariable(y, _get_part(member, part), y.name(), bool(constraint.label))
        for conjugate in derivation.conjugates:
            member, count = get_member(conjugate.atom), len(conjugate.variables)
            is_labelled = bool(conjugate.atom.label)
            is_variadic = count == len(conjugate.atom.args) > 2 and not is_labelled
            for part, u in enumerate(conjugate.variables):
                indexed = Member(member.family, (*member.extents, count), (*member.position, part))
                own = indexed if is_variadic else _get_part(member, part)
                yield _DualVariable(u, own, u.name(), is_labelled)


def _get_part(member: Member, part: Hashable) -> Member:
    return member._replace(family=(member.family, part))
