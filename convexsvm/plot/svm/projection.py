"""Two plotting coordinates per sample, for any number of features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from scipy.linalg import orth
from scipy.sparse.linalg import aslinearoperator, svds

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.errors import InputError
from convexsvm.kernels import Precomputed
from convexsvm.plot.scales import (
    compute_asinh_ticks,
    compute_limits,
    needs_asinh_scale,
    set_equal_aspect,
    set_ticks,
)
from convexsvm.plot.style import format_label, prepare_axes
from convexsvm.svm.problem import SVM


@dataclass(frozen=True)
class Projection:
    """Coordinates `X` of the samples in a plane on which the decision function is defined."""

    X: Array
    axis_labels: tuple[str, str]
    decision_function: Callable[[Array], Array]
    gradient: Array | None = None  # of the decision function, if that is affine in the plane
    is_height_f: bool = False

    @classmethod
    def from_features(cls, svm: SVM) -> Projection:
        """Use the two features themselves."""
        X, (first, second) = get_features(svm, 2), svm.feature_names or ("x₁", "x₂")
        gradient = svm.primal["w"] if svm.has_point and not svm.is_kernel_expansion else None
        return cls(X, (format_label(first), format_label(second)), svm.decision_function, gradient)

    @classmethod
    def from_svm(cls, svm: SVM) -> Projection:
        """Use the features if there are two. Otherwise the vertical coordinate is f(x)."""
        if has_features(svm, 2):
            return cls.from_features(svm)
        f = svm.decision_function(svm.X)
        x, xlabel = _compute_horizontal_coordinate(svm, f)
        ylabel = "f(x) − threshold" if svm.formulation.task == "one-class" else "f(x)"
        X, gradient = np.column_stack([x, f]), np.array([0.0, 1.0])
        return cls(X, (xlabel, ylabel), lambda points: points[:, 1], gradient, is_height_f=True)

    def prepare_axes(self, ax: Axes | None, title: str, level: float = 0.0) -> Axes:
        """Label the axes and set limits that contain the samples and the margins f = ±`level`."""
        ax = prepare_axes(ax, title, *self.axis_labels)
        x, y = self.X.T
        margins = [-level, level] if self.is_height_f else []
        ax.set(xlim=compute_limits(x), ylim=compute_limits(y, margins, below=0.1, above=0.1))
        if not self.is_height_f:
            set_equal_aspect(ax)
        elif needs_asinh_scale(y, level):
            ax.set_yscale("asinh", linear_width=level)
            ax.yaxis.label.set_text(f"{self.axis_labels[1]}, asinh scale")
            set_ticks(ax.yaxis, [*compute_asinh_ticks(ax.get_ylim(), level), *margins])
        return ax


def has_features(svm: SVM, feature_count: int) -> bool:
    return svm.X.shape[1] == feature_count and not isinstance(svm.kernel, Precomputed)


def get_features(svm: SVM, feature_count: int) -> Array:
    """Return the dense training data, which must have `feature_count` features."""
    if isinstance(svm.kernel, Precomputed):
        raise InputError("This figure needs features, which kernel='precomputed' does not give.")
    if svm.X.shape[1] != feature_count:
        required = "one feature" if feature_count == 1 else "two features"
        raise InputError(f"This figure needs {required}, but X has {svm.X.shape[1]}.")
    return to_dense(svm.X)


def get_feature_label(svm: SVM) -> str:
    """Return the axis label of a model with one feature."""
    return format_label((svm.feature_names or ("x",))[0])


def _compute_horizontal_coordinate(svm: SVM, f: Array) -> tuple[Array, str]:
    """Return a coordinate that separates the samples with equal f, and its axis label."""
    X = svm.X
    if has_features(svm, 1):
        return to_dense(X)[:, 0], get_feature_label(svm)
    basis = orth(np.column_stack([np.ones(len(f)), f]))
    residual = aslinearoperator(X) - aslinearoperator(basis) @ aslinearoperator(basis.T @ X)
    random_vector = np.random.default_rng(0).normal(size=max(X.shape))
    is_zero = abs(residual @ random_vector[: X.shape[1]]).max() <= 1e-13 * abs(X).max()
    if is_zero or isinstance(svm.kernel, Precomputed):
        return np.arange(len(f)), "sample index"
    vectors, singular_values, _ = svds(residual, 1, v0=random_vector[: min(X.shape)], tol=1e-4)
    return vectors[:, 0] * singular_values, "first principal component orthogonal to f"
