"""Unique, conventional names for the dual variables."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

# The letters for each kind of dual variable, in order of preference.
LETTERS = {
    "inequality": ("lambda", "mu", "eta"),
    "equality": ("nu", "mu", "pi"),
    "semidefinite": ("Z", "Y", "S"),
    "cone": ("mu", "eta", "zeta"),
    "cone form": ("sigma", "omega"),
    "subgradient": ("u", "v", "p", "q"),
    "matrix subgradient": ("U", "V"),
    "point": ("z", "v", "zeta"),
}


class NameGenerator:
    """Generates names that collide neither with `reserved` nor with one another.

    `counts` has the expected number of variables of each kind. A single variable gets a bare
    letter, and so do two subgradients (u and v). More are numbered.
    """

    def __init__(self, reserved: Iterable[str], counts: Mapping[str, int]) -> None:
        self._reserved = set(reserved)
        self._counts = counts
        self._used_names: set[str] = set()
        self._used_letters = {name.split("_")[0] for name in self._reserved}
        self._candidates_by_kind: dict[str, Iterator[str]] = {}
        self._candidates_by_stem: dict[str, Iterator[str]] = {}

    def create_name(self, kind: str, label: str | None = None) -> str:
        """Return `label`, numbered if it was used before, or else the next name of this `kind`."""
        if not label:
            candidates = self._candidates_by_kind.setdefault(kind, self._iterate_candidates(kind))
            return self._take_first_unused(candidates)
        if label in self._used_names:
            return self.create_numbered_name(label, start=2)
        self._used_names.add(label)
        return label

    def create_numbered_name(self, stem: str, start: int = 1) -> str:
        """Return the next unused name of the form stem_1, stem_2, …"""
        candidates = self._candidates_by_stem.setdefault(stem, _iterate_numbered(stem, start))
        return self._take_first_unused(candidates)

    def _take_first_unused(self, candidates: Iterator[str]) -> str:
        name = next(n for n in candidates if n not in self._used_names and n not in self._reserved)
        self._used_names.add(name)
        return name

    def _iterate_candidates(self, kind: str) -> Iterator[str]:
        count = self._counts.get(kind, 0)
        if count <= (2 if kind == "subgradient" else 1):
            for _ in range(count):
                yield self._take_letter(kind)
        yield from _iterate_numbered(self._take_letter(kind), start=1)

    def _take_letter(self, kind: str) -> str:
        letter = next((x for x in LETTERS[kind] if x not in self._used_letters), LETTERS[kind][0])
        self._used_letters.add(letter)
        return letter


def _iterate_numbered(stem: str, start: int) -> Iterator[str]:
    return (f"{stem}_{number}" for number in itertools.count(start))


def split_label(label: str | None, count: int) -> list[str | None]:
    """Return the names that a label such as "alpha, lambda" gives to `count` variables."""
    names: list[str | None] = [name.strip() for name in label.split(",")] if label else []
    return (names + [None] * count)[:count]
