"""The options that `read` and `read_samples` pass to the readers."""

from collections.abc import Sequence
from dataclasses import dataclass

type ColumnKey = str | int  # a name, or a number from 1


@dataclass(frozen=True)
class ReadOptions:
    label: ColumnKey | None
    ignore: Sequence[ColumnKey]
    keep: Sequence[ColumnKey]
    classes: Sequence[str | float] | None
    encoding: str | None
    separator: str | None
    sheet: str | None
    case_sensitive: bool
