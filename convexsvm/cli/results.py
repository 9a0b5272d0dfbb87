"""The command's results, independent of the output format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from convexsvm.cli.locations import SourceMap
from convexsvm.data import Samples
from convexsvm.duality.dual import Dual
from convexsvm.duality.printing.formatter import Notation
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.svm.problem import SVM
from convexsvm.svm.qp_result import Support

if TYPE_CHECKING:
    from convexsvm.svm.audit import Audit

_MAX_SUMMARY_PAIRS = 10


@dataclass(frozen=True, eq=False)
class Result:
    """One problem, and the certificate of one solution."""

    get_svm: Callable[[], SVM]  # deferred, since an audit shows few of its many problems
    certificate: Certificate
    source_map: SourceMap
    solver: str | None = None  # None if no solver ran
    class_pair: str | None = None  # set in an audit
    support: Support | None = None  # set for a certified optimum that the command computed
    findings: tuple[str, ...] = ()

    @property
    def svm(self) -> SVM:
        return self.get_svm()

    @property
    def formulation_name(self) -> str:
        return self.svm.formulation.name

    @property
    def is_certified(self) -> bool:
        return self.certificate.verdict != "not certified"

    @property
    def is_constant(self) -> bool:
        """Whether the certified optimum has w = 0, and so no decision boundary."""
        return self.support is not None and self.svm.is_constant

    @property
    def nu_bounds(self) -> tuple[float, float] | None:
        """The fractions of margin errors and of support vectors, which bound ν if ρ > 0."""
        if self.svm.has_nu_range and self.support and not self.is_constant:
            return self.svm.nu_bounds
        return None

    @property
    def objective_values(self) -> tuple[float, float] | None:
        """The primal and dual values, or None if the certificate has no primal-dual point."""
        if self.certificate.ray or not self.certificate.checks:
            return None
        return self.certificate.primal_value, self.certificate.dual_value

    def build_dual(self, notation: Notation) -> Dual:
        return Dual(self.svm.derivation, notation)


@dataclass(frozen=True, eq=False)
class Report:
    """The results on one data set: one per formulation, or one per class pair of a model."""

    samples: Samples
    results: tuple[Result, ...]
    audit: Audit | None = None

    @property
    def is_certified(self) -> bool:
        if self.audit is not None:
            return self.audit.verdict == "optimal"
        return all(result.is_certified for result in self.results)

    @property
    def summary_results(self) -> Sequence[Result]:
        """The results in the summary table. An audit lists the pairs with the largest gaps."""
        if self.audit is None:
            return self.results
        worst_first = sorted(
            self.results, key=lambda result: (result.is_certified, -result.certificate.relative_gap)
        )
        return worst_first[:_MAX_SUMMARY_PAIRS]

    @property
    def detailed_results(self) -> Sequence[Result]:
        """The results that have a section of their own."""
        return self.results if self.audit is None else self.summary_results[:1]
