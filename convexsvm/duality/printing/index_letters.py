"""Choose the letters of indices: the same letter for the same axis throughout a problem."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from convexsvm.duality.expressions.trees import iterate_nodes
from convexsvm.duality.printing.indices import (
    Domain,
    Index,
    Node,
    Reduction,
    iterate_index_uses,
)

_LETTERS = "ijklmprsh"  # Unicode has a subscript for each of these
_TIME_LETTERS = "ts"


class IndexLetters:
    """Assigns index letters that are not in `reserved`. Axes are told apart by their length."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._reserved = reserved
        self._letters: dict[int, str] = {}

    def mark_matrix_axes(self, shape: tuple[int, ...]) -> None:
        """Use i for the rows and j for the columns of the first matrix."""
        for length in shape:
            self._get_letter(length)

    def mark_time_axis(self, lengths: Iterable[int]) -> None:
        """Use t for the axes of a recursion."""
        letter = next((x for x in _TIME_LETTERS + _LETTERS if x not in self._reserved), "t")
        self._letters |= dict.fromkeys(lengths, letter)

    def assign_letters(self, roots: Sequence[Node], free_domains: Sequence[Domain] = ()) -> None:
        """Set the letter of each free and bound index, distinct from those that enclose it."""
        free = [index for domain in free_domains for index in domain.indices]
        conflicts: dict[Index, set[Index]] = defaultdict(set)
        scopes = dict.fromkeys(free, roots)
        for reduction in iterate_nodes(roots):
            if isinstance(reduction, Reduction):
                inner = [x for x in iterate_nodes([reduction]) if isinstance(x, Reduction)]
                nested = [index for x in inner for index in x.index_domain.indices]
                for index in reduction.index_domain.indices:
                    scopes.setdefault(index, reduction.args)
                    conflicts[index].update(free, nested)
        for index in free:
            conflicts[index].update(free)
        letters: dict[Index, str] = {}
        for index, scope in scopes.items():
            used = {x for y, x in letters.items() if y in conflicts[index] or index in conflicts[y]}
            candidates = self._iterate_candidates(index, scope)
            index.letter = letters[index] = next(x for x in candidates if x not in used)

    def _iterate_candidates(self, index: Index, scope: Sequence[Node]) -> Iterator[str]:
        uses = list(iterate_index_uses(scope, index))
        lengths = [array.shape[axis] for array, axis, _ in uses]
        known = [length for length in lengths if length in self._letters]
        preferred = self._get_letter((known or lengths or [0])[0])
        for length in lengths:
            self._letters.setdefault(length, preferred)
        letters = [preferred, *(_TIME_LETTERS if preferred == "t" else ""), *_LETTERS]
        letters = [x for x in dict.fromkeys(letters) if x not in self._reserved]
        square_axes = {axis for array, axis, _ in uses if array.shape == array.shape[:1] * 2}
        is_column_index = square_axes == {1} and preferred != "t"
        yield from letters[is_column_index:]
        yield from (f"i{number}" for number in itertools.count(1))

    def _get_letter(self, length: int) -> str:
        if length not in self._letters:
            available = [x for x in _LETTERS if x not in self._reserved] or ["i"]
            unused = (x for x in available if x not in self._letters.values())
            self._letters[length] = next(unused, available[0])
        return self._letters[length]
