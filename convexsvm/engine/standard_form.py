"""The KKT conditions of a BoxQP, in the form that every method of the engine works on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexsvm._utils.arrays import EPS, Array, Matrix, compute_absolute, is_sparse, to_dense
from convexsvm.engine.equalities import Equalities
from convexsvm.engine.gap import compute_duality_gap
from convexsvm.engine.hessian import Hessian
from convexsvm.engine.qp import BoxQP

MAX_DENSIFIED_ENTRIES = 200_000
FEASIBILITY_TOLERANCE = 1e-12  # for the equalities, relative to ‖α‖₁
ZERO_FUNCTION_ROUNDINGS, NEAR_ZERO_FUNCTION_ROUNDINGS = 16, 1e3
# Samples far from the support vectors magnify rounding, so a score may be larger than ‖f‖² may.
SCORE_ROUNDING_FACTOR = 64
# Relative to its terms, a w below these counts as 0: while it still shrinks, and once it stalls.
ZERO_WEIGHT_TOLERANCE, STALLED_ZERO_WEIGHT_TOLERANCE = 1e-10, 1e-6
MIN_MARGIN_FRACTION = 1e-6


class Iterate(NamedTuple):
    """α and z = (w, the multipliers of the equalities), or a step in them.

    Without explicit features, w is empty.
    """

    alpha: Array
    z: Array


@dataclass(frozen=True)
class StandardForm:
    """The KKT conditions, as two affine maps and a box.

        gradient = linear − Qα − Az − ridge∘α    is 0 at a free α, and points outwards at a bound
        residual = shift + Aᵀα − weight_mask∘z   is 0

    With a kernel, Q is the signed K and A holds only the equalities. With explicit features there
    is no Q, and A holds the signed X as well. Then w is an unknown of its own, and keeps the digits
    that Xᵀc loses to cancellation.
    """

    Q: Hessian | None
    A: Matrix
    shift: Array
    linear: Array
    lower: Array
    upper: Array
    ridge: Array
    equalities: Equalities
    base_multipliers: Array  # already subtracted from `linear`, so not included in z
    constant: float  # the objective's terms from `base_multipliers` and from fixed variables
    linear_scale: float  # the mean of |linear|
    curvature: float  # the mean of the Hessian's diagonal, with the ridge
    compiled: bool
    has_variable_pairs: bool  # whether the variables are (α, α*), as in regression

    @classmethod
    def from_qp(cls, qp: BoxQP, *, use_features: bool) -> StandardForm:
        equalities = Equalities.from_qp(qp)
        # At tiny C the offset is ±1 plus a small correction that determines w. Separate the two.
        origin = np.zeros(len(qp.linear))
        base_multipliers = equalities.estimate_multipliers(origin, qp.linear, qp.lower, qp.upper)
        linear = qp.linear - equalities.matrix @ base_multipliers
        A = _stack_signed_features(qp, equalities.matrix) if use_features else equalities.matrix
        return cls(
            Q=None if use_features else Hessian(qp),
            A=A,
            shift=np.concatenate([np.zeros(A.shape[1] - len(equalities)), -equalities.rhs]),
            linear=linear,
            lower=qp.lower,
            upper=qp.upper,
            ridge=qp.ridge,
            equalities=equalities,
            base_multipliers=base_multipliers,
            constant=float(base_multipliers @ equalities.rhs),
            linear_scale=np.abs(linear).mean(),
            curvature=qp.gram.diagonal().mean() + qp.ridge.mean() or 1.0,
            compiled=qp.gram.compiled,
            has_variable_pairs=len(qp.points) == 2 * qp.gram.shape[0],
        )

    @cached_property
    def feature_count(self) -> int:
        return self.A.shape[1] - len(self.equalities)

    @property
    def is_homogeneous(self) -> bool:
        """Whether the linear term is 0, so that the optimum may be f = 0."""
        return not self.linear_scale

    @cached_property
    def is_plain_box(self) -> bool:
        """Whether every bound is finite and there is no ridge, as in most formulations."""
        return bool(np.isfinite(self.upper - self.lower).all() and not self.ridge.any())

    @cached_property
    def weight_mask(self) -> Array:
        """1 at the entries of z that belong to w, and 0 at the multipliers."""
        return (np.arange(self.A.shape[1]) < self.feature_count).astype(float)

    @cached_property
    def A_transpose(self) -> Matrix:
        return self.A.T

    @cached_property
    def A_absolute(self) -> Matrix:
        return compute_absolute(self.A)

    @cached_property
    def feature_scales(self) -> Array:
        return to_dense(self.A_absolute.max(axis=0)).ravel()[: self.feature_count]

    def get_free_mask(self, alpha: Array) -> Array:
        return (self.lower < alpha) & (alpha < self.upper)

    def compute_gradient(self, iterate: Iterate) -> Array:
        """Return the gradient of the Lagrangian with respect to α."""
        gradient = self.linear - self.A @ iterate.z
        if not self.is_plain_box:
            gradient -= self.ridge * iterate.alpha
        return gradient if self.Q is None else gradient - self.Q @ iterate.alpha

    def compute_residual(self, iterate: Iterate) -> Array:
        """Return the KKT residuals of w = Xᵀc and of the equalities."""
        if not self.feature_count:  # pairwise sums: a dot product of equal terms drifts
            return self.shift + (self.A_transpose * iterate.alpha).sum(axis=1)
        return self.shift + self.A_transpose @ iterate.alpha - self.weight_mask * iterate.z

    def compute_objective(self, iterate: Iterate, gradient: Array, residual: Array) -> float:
        """Return the dual objective: a lower bound on p* if α satisfies the equalities."""
        alpha, z = iterate
        w = (z + residual)[: self.feature_count]
        product = self.ridge * alpha if self.Q is None else self.linear - gradient - self.A @ z
        quadratic_term = alpha @ product + w @ w
        return float(self.constant + self.linear @ alpha - quadratic_term / 2)

    def compute_gap(
        self,
        iterate: Iterate,
        gradient: Array,
        residual: Array,
        gradient_error: Array | None = None,
    ) -> float:
        """Return the primal objective at z minus the dual objective at α."""
        weight_residual = residual[: self.feature_count]
        equality_cost = np.abs(residual * iterate.z)[self.feature_count :].sum()
        return compute_duality_gap(
            iterate.alpha,
            gradient,
            self.lower,
            self.upper,
            ridge=None if self.is_plain_box else self.ridge,
            residual_cost=weight_residual @ weight_residual / 2 + equality_cost,
            gradient_error=gradient_error,
        )

    def compute_objective_and_gap(self, iterate: Iterate) -> tuple[float, float]:
        arguments = iterate, self.compute_gradient(iterate), self.compute_residual(iterate)
        return self.compute_objective(*arguments), self.compute_gap(*arguments)

    def estimate_gradient_error(self, iterate: Iterate) -> Array:
        """Return the typical rounding error of each gradient entry."""
        magnitude = np.abs(self.linear) + self.A_absolute @ np.abs(iterate.z)
        magnitude += self.ridge * np.abs(iterate.alpha)
        if self.Q is not None:
            magnitude += self.Q.bound_absolute_product(iterate.alpha)
        return EPS * magnitude

    def estimate_residual_error(self, iterate: Iterate) -> Array:
        """Return the typical rounding error of each residual."""
        alpha, z = iterate
        return EPS * (self.A_absolute.T @ np.abs(alpha) + self.weight_mask * np.abs(z))

    def is_feasible(self, alpha: Array, residual: Array) -> bool:
        tolerance = FEASIBILITY_TOLERANCE * np.abs(alpha).sum()
        return bool((np.abs(residual[self.feature_count :]) <= tolerance).all())

    def is_zero_function(
        self, iterate: Iterate, roundings: float = ZERO_FUNCTION_ROUNDINGS
    ) -> bool:
        """Return whether f = Kc is 0 to within `roundings` rounding errors."""
        alpha = iterate.alpha
        if self.Q is None:
            error = self.estimate_residual_error(iterate)[: self.feature_count]
            return bool((np.abs(self._compute_weights(alpha)) <= roundings * error).all())
        error = EPS * self.Q.bound_absolute_product(alpha)
        error += np.abs(alpha) @ error / (np.abs(alpha).sum() or 1)
        margins = self.Q @ alpha
        has_zero_norm = alpha @ margins <= roundings * np.abs(alpha) @ error
        max_margins = SCORE_ROUNDING_FACTOR * roundings * error
        return bool(has_zero_norm and (np.abs(margins) <= max_margins).all())

    def is_near_zero_optimum(self, iterate: Iterate) -> bool:
        """Return whether a homogeneous problem is so near f = 0 that the gradient is unreliable."""
        if not self.is_homogeneous:
            return False
        if self.Q is not None:
            return self.is_zero_function(iterate, NEAR_ZERO_FUNCTION_ROUNDINGS)
        w = self._compute_weights(iterate.alpha)
        # Once Xᵀc and the w in z differ by 1%, more iterations will not make either smaller.
        is_stalled = np.abs(w - iterate.z[: self.feature_count]).max() > np.abs(w).max() / 100
        tolerance = STALLED_ZERO_WEIGHT_TOLERANCE if is_stalled else ZERO_WEIGHT_TOLERANCE
        return bool((np.abs(w) <= tolerance * iterate.alpha.sum() * self.feature_scales).all())

    def compute_margin_scale(self, alpha: Array, gradient: Array) -> float:
        """Return the mean magnitude of the margins, weighted by |α|. It is positive at w = 0."""
        weights = np.abs(alpha)
        mean_margin = weights @ np.abs(self.linear - gradient) / (weights.sum() or 1)
        min_scale = MIN_MARGIN_FRACTION * min(self.linear_scale, self.curvature * weights.max())
        return max(mean_margin, min_scale) or 1.0

    def predict_active_bounds(
        self, alpha: Array, gradient: Array, ratio: float, max_distance: float
    ) -> Array:
        """Return a mask of the α with distance ≤ min(ratio·|gradient|, max_distance).

        The distance is to the bound that the gradient points at, relative to the range of α.
        The gradient is relative to the margin scale.
        """
        distance = np.where(gradient > 0, self.upper - alpha, alpha - self.lower)
        alpha_range = np.minimum(np.abs(alpha).max(), self.upper - self.lower)
        threshold = np.abs(gradient) * (ratio / self.compute_margin_scale(alpha, gradient))
        return distance <= alpha_range * np.minimum(threshold, max_distance)

    def restore_feasibility(self, alpha: Array, gradient: Array) -> Array:
        return self.equalities.restore_feasibility(alpha, gradient, self.lower, self.upper)

    def make_iterate(self, alpha: Array, w: Array | None = None) -> Iterate:
        """Complete α, and w if it is known, with the multipliers that minimise the gap."""
        z = self.weight_mask * (self.shift + self.A_transpose @ alpha)
        if w is not None and self.feature_count:
            z[: self.feature_count] = w
        gradient = self.compute_gradient(Iterate(alpha, z))
        z[self.feature_count :] = self.equalities.estimate_multipliers(
            alpha, gradient, self.lower, self.upper
        )
        return Iterate(alpha, z)

    def fit_multipliers(self, alpha: Array) -> Iterate:
        """Complete a nearly optimal α with the multipliers that centre its free gradient entries.

        The problem must have no explicit features.
        """
        free_matrix = self.mask_equalities(alpha)
        if not (free_counts := np.abs(free_matrix).sum(axis=0)).all():
            return self.make_iterate(alpha)
        gradient = self.compute_gradient(Iterate(alpha, np.zeros(len(free_counts))))
        return Iterate(alpha, gradient @ free_matrix / free_counts)

    def mask_equalities(self, alpha: Array) -> Array:
        """Return the equalities' matrix with zeros at the variables that are at a bound.

        The multiplier of a zero column is determined by the bounds, so it may depend on any sample.
        """
        return self.equalities.matrix * self.get_free_mask(alpha)[:, None]

    def restrict(self, index: Array, alpha: Array) -> StandardForm:
        """Return the subproblem in the variables `index`, with the others fixed as in `alpha`."""
        fixed = alpha.copy()
        fixed[index] = 0
        shift = self.shift + self.A_transpose @ fixed
        constant = self.constant + fixed @ (self.linear - self.ridge * fixed / 2)
        Q, linear = None, self.linear[index]
        if self.Q is not None:  # Qα is usually cached, whereas Q @ fixed would be a new product
            Q, product = self.Q.restrict(index), self.Q @ alpha
            fixed_product = product[index] - Q.to_dense() @ alpha[index]
            constant -= (fixed @ product - alpha[index] @ fixed_product) / 2
            linear -= fixed_product
        return replace(
            self,
            Q=Q,
            # A dense A stays in column-major order.
            A=self.A[index] if is_sparse(self.A) else self.A.T.take(index, axis=1).T,
            shift=shift,
            linear=linear,
            lower=self.lower[index],
            upper=self.upper[index],
            ridge=self.ridge[index],
            equalities=Equalities(self.equalities.matrix[index], -shift[self.feature_count :]),
            constant=constant,
            has_variable_pairs=False,
        )

    def _compute_weights(self, alpha: Array) -> Array:
        return (self.shift + self.A_transpose @ alpha)[: self.feature_count]


def _stack_signed_features(qp: BoxQP, equality_matrix: Array) -> Matrix:
    """Return A = [signs∘X, equality_matrix], which is sparse only if X is large and sparse."""
    X = qp.gram.X
    sample_count, feature_count = X.shape
    shape = len(qp.points), feature_count + equality_matrix.shape[1]
    if not np.array_equal(qp.points, np.arange(sample_count)):
        X = X[qp.points]
    if is_sparse(X) and sample_count * feature_count > max(MAX_DENSIFIED_ENTRIES, 4 * X.nnz):
        values = X.data * np.repeat(qp.signs, np.diff(X.indptr))
        indices, indptr = X.indices, X.indptr
        if equality_matrix.size:  # each variable is in one equality: append that entry to its row
            columns = feature_count + np.abs(equality_matrix).argmax(axis=1)
            values = np.insert(values, indptr[1:], equality_matrix.sum(axis=1))
            indices = np.insert(indices, indptr[1:], columns)
            indptr = indptr + np.arange(len(indptr), dtype=indptr.dtype)
        return sparse.csr_array((values, indices, indptr), shape=shape)
    A = np.empty(shape, order="F")
    np.multiply(to_dense(X), qp.signs[:, None], out=A[:, :feature_count])
    A[:, feature_count:] = equality_matrix
    return A
