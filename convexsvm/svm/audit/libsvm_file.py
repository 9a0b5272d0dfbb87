"""The audit of a model file written by LIBSVM's svm-train."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from convexsvm._utils.arrays import Array, Matrix, to_dense
from convexsvm._utils.text import format_list
from convexsvm.data import LibsvmModel, Samples
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import InputError, UnsupportedError
from convexsvm.kernels import Gram, Kernel, Precomputed
from convexsvm.svm.audit.cases import CoefficientTable
from convexsvm.svm.audit.causes import LibsvmRun
from convexsvm.svm.audit.class_weights import (
    describe_class_weights,
    format_class_weights,
    infer_class_weights,
    validate_class_weights,
)
from convexsvm.svm.audit.matching import DataMismatchError, match_support_vectors
from convexsvm.svm.audit.result import Audit
from convexsvm.svm.audit.review import SMALL_GAP, ImportedModel, certify_case, review_model
from convexsvm.svm.definition import get_formulation
from convexsvm.svm.formulations import nu_svm, slack_svm
from convexsvm.svm.libsvm import ProblemSpecification, create_kernel

# The formulation of each svm_type, its hyperparameter, and svm-train's option for that.
_SVM_TYPES = {"c_svc": (slack_svm, "C", "-c"), "nu_svc": (nu_svm, "nu", "-n")}
_MAX_TRAINED_GAP, _MIN_GAP_REDUCTION = 1e-2, 10  # for inferred class weights to be believed
_MIN_DENSE_FRACTION = 0.4
_DRIFT_SAMPLE_COUNT = 500


def audit_libsvm(
    model: LibsvmModel,
    samples: Samples,
    *,
    C: float | None = None,
    nu: float | None = None,
    class_weight: Mapping[str, float] | None = None,
    tol: float = 1e-6,
) -> Audit:
    """Audit a classifier that svm-train wrote against its training file.

    Parameters
    ----------
    model : LibsvmModel
        The result of `convexsvm.data.read_model`.
    samples : Samples
        The result of `convexsvm.data.read_samples` for the training file.
    C, nu : float, optional
        The value of svm-train's -c or -n, which a model file does not store.
    class_weight : dict, optional
        The factor on C of each label that svm-train had a -w for. It is not stored either.
    tol : float, default=1e-6
        The tolerance on each relative residual.

    Returns
    -------
    Audit
        The verdict, the findings, and a certificate for each pair of classes.

    Raises
    ------
    InputError
        If the value of C or nu that the model needs is missing.
    UnsupportedError
        If the model is not a c_svc or a nu_svc, or has the sigmoid kernel.

    Examples
    --------
    >>> from pathlib import Path
    >>> from convexsvm.data import read_model, read_samples
    >>> from convexsvm.svm.audit import audit_libsvm
    >>> _ = Path("pair").write_text("1 1:1\\n-1 1:-1\\n")
    >>> header = "svm_type c_svc,kernel_type linear,nr_class 2,total_sv 2,rho 0,label 1 -1"
    >>> lines = [*header.split(","), "nr_sv 1 1", "SV", "0.5 1:1", "-0.5 1:-1", ""]
    >>> _ = Path("pair.model").write_text("\\n".join(lines))
    >>> audit_libsvm(read_model("pair.model"), read_samples("pair"), C=1).verdict
    'optimal'
    """
    if model.svm_type not in _SVM_TYPES:
        raise UnsupportedError(
            f"svm_type is {model.svm_type}, but only c_svc and nu_svc model files are audited."
        )
    constructor, name, option = _SVM_TYPES[model.svm_type]
    if (value := {"C": C, "nu": nu}[name]) is None:
        raise InputError(
            f"A {model.svm_type} model file does not record {name}. Pass --{name} with the value "
            f"that svm-train had as {option}."
        )
    hyperparameters = get_formulation(constructor).validate_hyperparameters({name: value})
    kernel = create_kernel(model.kernel_type, model.gamma, model.degree, model.coef0)
    specification = ProblemSpecification(constructor, kernel, hyperparameters)
    title = f"LIBSVM {model.svm_type} model"
    weights, problem = validate_class_weights(model, class_weight), str(specification)
    if weights is not None:
        problem += f", with the class weights {format_class_weights(model, weights)}"
    try:
        imported = _import_model(model, samples, specification, weights, tol)
    except DataMismatchError as error:
        return Audit("not certified", title, problem, (error.finding,))
    audit = review_model(title, problem, imported, tol)
    if C is None or name != "C" or _compute_max_gap(audit.certificates) <= SMALL_GAP:
        return audit

    # Before reporting a solver error, try the class weights that the largest α of each class imply.
    inferred = infer_class_weights(model, C)
    max_gap = min(_MAX_TRAINED_GAP, _compute_max_gap(audit.certificates) / _MIN_GAP_REDUCTION)
    gap = 0.0
    for case in _import_model(model, samples, specification, inferred, tol).cases:
        if (gap := max(gap, certify_case(case, tol).relative_gap)) > max_gap:
            return audit
    return replace(audit, findings=(describe_class_weights(model, inferred, C, gap),))


def _compute_max_gap(certificates: Sequence[Certificate]) -> float:
    return max(certificate.relative_gap for certificate in certificates)


def _import_model(
    model: LibsvmModel,
    samples: Samples,
    specification: ProblemSpecification,
    class_weights: Array | None,
    tol: float,
) -> ImportedModel:
    names = samples.categories.names
    if set(names) != set(model.labels):
        classes = format_list(model.labels), format_list(names)
        raise DataMismatchError("its classes are {}, and the data's are {}.".format(*classes))
    codes = np.array([model.labels.index(name) for name in names])[samples.categories.codes]
    vector_codes = np.repeat(np.arange(len(names)), model.nr_sv)
    X, vectors = model.aligned(samples)
    defects, c, kernel = [], model.coefficients, specification.kernel
    if isinstance(kernel, Precomputed):
        X, serials = _split_serial_numbers(X)
        table = match_support_vectors(c, vectors[:, [0]], vector_codes, serials[:, None], codes)
    else:
        rounded = _round_like_svm_train(X)
        table = match_support_vectors(
            c, _round_like_svm_train(vectors), vector_codes, rounded, codes
        )
        if (rounded != X).nnz and (drift := _compute_drift(kernel, vectors, c, X, table)) > tol:
            defects.append(
                "The file rounds its support vectors to 8 digits, which moves the decision values "
                f"by up to {drift:.1e}. Centre and scale the features before training."
            )
        if X.nnz > _MIN_DENSE_FRACTION * X.shape[0] * X.shape[1]:
            X = to_dense(X)
    weights = None if class_weights is None else class_weights[codes]
    coefficients = CoefficientTable(specification, table, -model.rho)
    cases = coefficients.iterate_classifier_cases(X, codes, model.labels, weights)
    return ImportedModel(cases, LibsvmRun(tol=None).explain_failure, defects=defects)


def _round_like_svm_train(X: sp.csr_array) -> sp.csr_array:
    values, inverse = np.unique(X.data, return_inverse=True)
    rounded = np.array([float(f"{value:.8g}") for value in values.tolist()])
    return sp.csr_array((rounded[inverse], X.indices, X.indptr), shape=X.shape)


def _compute_drift(kernel: Kernel, vectors: Matrix, c: Array, X: Matrix, table: Array) -> float:
    """Return the largest change in f from the file's rounding of its support vectors."""
    samples = X[:: 1 + X.shape[0] // _DRIFT_SAMPLE_COUNT]
    in_file = Gram(kernel, vectors).multiply_cross(samples, c.T)
    return float(abs(in_file - Gram(kernel, X).multiply_cross(samples, table.T)).max())


def _split_serial_numbers(X: Matrix) -> tuple[Array, Array]:
    """Return K and the serial numbers. Each sample starts with its own, which is its column."""
    serials = to_dense(X[:, [0]]).ravel()
    if not np.isin(serials, np.arange(1, X.shape[1])).all():
        raise DataMismatchError(
            "its kernel is precomputed, so each line must start with 0:serial number."
        )
    return to_dense(X[:, serials.astype(int)]), serials
