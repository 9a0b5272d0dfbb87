"""The mapping from a problem's sample and feature indices to locations in the data file."""

from collections.abc import Sequence
from dataclasses import dataclass

from convexsvm._utils.arrays import Array
from convexsvm._utils.text import format_line_numbers, format_list
from convexsvm.data import Samples
from convexsvm.data.dataset import get_line_unit
from convexsvm.duality.verification.certificate import Check
from convexsvm.svm.diagnostics import format_sample_indices


@dataclass(frozen=True, eq=False)
class SourceMap:
    """Locations for a problem built from the indices `subset` of `samples`, or from all of them."""

    samples: Samples
    subset: Array | None = None

    def format_samples(self, indices: Sequence[int] | Array) -> str:
        """Return text such as "lines 5, 9 and 12". The bundled data has indices, not lines."""
        if self.samples.facts["format"] == "bundled":
            return format_sample_indices(indices)
        lines = self.samples.lines if self.subset is None else self.samples.lines[self.subset]
        return format_line_numbers(lines[list(indices)], get_line_unit(self.samples.facts))

    def format_violations(self, check: Check) -> str:
        """Return the locations of the largest violations of a failed check."""
        if check.subject != "w":
            return f"worst on {self.format_samples(check.rows)}"
        # Stationarity in w has one entry per feature.
        if self.samples.feature_names is None:
            names = format_list([self.samples.first_index + index for index in check.rows], str)
        else:
            names = format_list([self.samples.feature_names[index] for index in check.rows])
        return f"worst in {'features' if len(check.rows) > 1 else 'feature'} {names}"
