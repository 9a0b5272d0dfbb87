"""LinearSVC, which solves another problem than SVC does: its offset is a penalised weight."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm.errors import UnsupportedError
from convexsvm.kernels import Linear
from convexsvm.svm.audit.cases import Case
from convexsvm.svm.audit.causes import LiblinearRun
from convexsvm.svm.audit.matching import ZERO_WEIGHT_CLASS_MESSAGE, encode_classes
from convexsvm.svm.audit.review import ImportedModel
from convexsvm.svm.formulations import slack_svm, squared_hinge_svm
from convexsvm.svm.libsvm import ProblemSpecification, format_class
from convexsvm.svm.training_data import TrainingData

if TYPE_CHECKING:
    from sklearn.svm import LinearSVC


def describe_problem(model: LinearSVC) -> str:
    if model.multi_class == "crammer_singer":
        raise UnsupportedError(
            'The Crammer-Singer problem cannot be audited. Fit with multi_class="ovr".'
        )
    if model.penalty != "l2":
        raise UnsupportedError(
            'LinearSVC with an L1 penalty (penalty="l1") cannot be audited. Fit with penalty="l2".'
        )
    offset = "a penalised offset" if model.fit_intercept else "no offset"
    return f"the {model.loss.replace('_', ' ')} loss with C = {model.C:g} and {offset}"


def import_model(model: LinearSVC, data: TrainingData, y: ArrayLike | None) -> ImportedModel:
    codes = encode_classes(y, model.classes_, data.sample_count)
    if not np.bincount(codes, data.weights).all():
        raise UnsupportedError(ZERO_WEIGHT_CLASS_MESSAGE)
    loss = "(1 − yᵢf(xᵢ))₊" + ("" if model.loss == "hinge" else "²")
    scaled_offset = "b" if model.intercept_scaling == 1 else f"(b/{model.intercept_scaling:g})"
    offset = f" + ½{scaled_offset}²" * model.fit_intercept
    note = f"LinearSVC minimises ½‖w‖²{offset} + C·Σ{loss}, which is not SVC's problem."
    run = LiblinearRun(model.tol, model.max_iter if model.n_iter_ >= model.max_iter else None)
    return ImportedModel(_iterate_cases(model, data, codes), run.explain_failure, [note])


def _iterate_cases(model: LinearSVC, data: TrainingData, codes: Array) -> Iterator[Case]:
    from sklearn.utils.class_weight import compute_class_weight

    classes, X, normals = model.classes_, data.X, to_dense(model.coef_)
    if model.fit_intercept:
        X = _append_constant_feature(X, model.intercept_scaling)
        normals = np.column_stack([normals, model.intercept_ / model.intercept_scaling])
    class_weights = compute_class_weight(
        model.class_weight, classes=classes, y=classes[codes], sample_weight=data.weights
    )
    is_squared, is_binary = model.loss != "hinge", len(classes) == 2
    constructor = squared_hinge_svm if is_squared else slack_svm
    specification = ProblemSpecification(constructor, Linear(), {"C": model.C}, has_offset=False)
    for code, w in enumerate(normals, start=is_binary):
        signs = np.where(codes == code, 1.0, -1.0)
        # In one-vs-rest, only the one class has its class weight.
        weights = np.where(is_binary | (signs > 0), class_weights[codes], 1.0)
        weights *= 1 if data.weights is None else data.weights
        # The model exposes no α. The squared hinge's follows from w; the hinge's does not.
        multipliers = {}
        if is_squared:
            multipliers["alpha"] = 2 * model.C * np.sqrt(weights) * (1 - signs * (X @ w)).clip(0)
        other = format_class(classes[0]) if is_binary else "the rest"
        yield Case(
            f"{format_class(classes[code])} against {other}",
            np.arange(data.sample_count),
            specification.create_instance(X, signs, weights),
            {"w": w},
            multipliers,
            is_alpha_inferred=is_squared,
        )


def _append_constant_feature(X: Matrix, value: float) -> Matrix:
    column = np.full((X.shape[0], 1), float(value))
    return sp.hstack([X, sp.csr_array(column)], "csr") if is_sparse(X) else np.hstack([X, column])
