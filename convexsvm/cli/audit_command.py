"""The audit of a model file written by LIBSVM's svm-train."""

from functools import partial

from convexsvm.cli.locations import SourceMap
from convexsvm.cli.results import Report, Result
from convexsvm.data import LibsvmModel, Samples
from convexsvm.svm.audit import audit_libsvm


def audit_model(
    samples: Samples,
    model: LibsvmModel,
    tol: float,
    class_weight: dict[str, float] | None = None,
    C: float | None = None,
    nu: float | None = None,
) -> Report:
    """Return a report with one result per pair of classes. The options are those of training."""
    audit = audit_libsvm(model, samples, C=C, nu=nu, class_weight=class_weight, tol=tol)
    results = (
        Result(
            partial(getattr, case, "svm"),
            certificate,
            SourceMap(samples, case.sample_indices),
            class_pair=case.name,
        )
        for case, certificate in zip(audit.cases, audit.certificates, strict=True)
    )
    return Report(samples, tuple(results), audit)
