"""The table of conjugate rules, and the rules for maxima, norms and the geometric mean.

A rule fills in a `ConjugateBuilder`. If it adds no variable, the atom takes its cone form.
In every rule, s is the absolute value of the atom's weight.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.geo_mean import GeoMean, GeoMeanApprox
from cvxpy.atoms.pnorm import Pnorm, PnormApprox
from cvxpy.atoms.quad_form import QuadForm

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.axis_adjoints import reduce_form
from convexsvm.duality.dualization.conjugates import exponentials, powers, quadratics, spectral
from convexsvm.duality.dualization.conjugates.builder import TINY, ConjugateBuilder
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.relations import (
    Relation,
    require_nonnegative,
    require_norm_bound,
    require_zero,
)
from convexsvm.duality.dualization.simplification import build_compact_expression, build_expression
from convexsvm.duality.expressions.axes import (
    compute_argmax_weights,
    get_operand,
    restore_reduced_axes,
)


def conjugate_maximum(builder: ConjugateBuilder) -> None:
    """s·max(z₁, z₂, …) = sup of Σ uᵢ∘zᵢ over uᵢ ≥ 0 with Σ uᵢ = s."""
    weights = [builder.add_variable(builder.atom.shape) for _ in builder.atom.args]
    for z, u in zip(builder.atom.args, weights, strict=True):
        builder.add_linear_term(z, u.scale(builder.sign))
        builder.add_constraints(require_nonnegative(u))
    builder.add_constraints(
        require_zero(LinearForm.sum([*weights, -builder.scale], builder.atom.shape))
    )

    def compute_maximizer(s: Array, *values: Array) -> list[Array]:
        argmax = np.argmax(builder.sign * np.stack(np.broadcast_arrays(*values)), axis=0)
        return [s * (argmax == index) for index in range(len(values))]

    builder.maximizer = compute_maximizer


def conjugate_max(builder: ConjugateBuilder) -> None:
    """s·max(z) = sup of ⟨u, z⟩ over u ≥ 0 with 1ᵀu = s."""
    atom = builder.atom
    u = builder.add_variable(atom.args[0].shape)
    builder.add_linear_term(atom.args[0], u.scale(builder.sign))
    builder.add_constraints(
        require_nonnegative(u), require_zero(reduce_form(atom, u) - builder.scale)
    )
    builder.maximizer = lambda s, z: [
        restore_reduced_axes(atom, s) * compute_argmax_weights(atom, builder.sign * z)
    ]


def conjugate_sum_largest(builder: ConjugateBuilder) -> None:
    """s·sum_largest(z, k) = sup of ⟨u, z⟩ over 0 ≤ u ≤ s with 1ᵀu = ks."""
    (z,), k = builder.atom.args, builder.atom.k
    if builder.atom.shape or k > z.size:
        return
    u = builder.add_variable(z.shape)
    builder.add_linear_term(z, u)
    builder.add_constraints(
        require_nonnegative(u),
        require_nonnegative(builder.scale.promote(z.shape) - u),
        require_zero(u.sum_entries() - builder.scale.scale(k)),
    )
    builder.maximizer = lambda s, z: [s * np.clip(k - np.argsort(np.argsort(-z, axis=None)), 0, 1)]


def _conjugate_norm(
    builder: ConjugateBuilder, norm: Callable[[cp.Expression], cp.Expression]
) -> None:
    """s‖z‖ = sup of ⟨u, z⟩ over the ball of radius s in the dual `norm`."""
    z = get_operand(builder.atom) if isinstance(builder.atom, Pnorm) else builder.atom.args[0]
    u = builder.add_subgradient(z)
    builder.add_linear_term(z, u)
    builder.add_constraints(require_norm_bound(norm, u, builder.scale))


def conjugate_abs(builder: ConjugateBuilder) -> None:
    _conjugate_norm(builder, cp.abs)
    builder.maximizer = lambda s, z: [s * np.sign(z)]


def conjugate_norm1(builder: ConjugateBuilder) -> None:
    atom = builder.atom
    _conjugate_norm(builder, lambda u: cp.norm_inf(u, axis=atom.axis, keepdims=atom.keepdims))
    builder.maximizer = lambda s, z: [restore_reduced_axes(atom, s) * np.sign(z)]


def conjugate_norm_inf(builder: ConjugateBuilder) -> None:
    atom = builder.atom
    _conjugate_norm(builder, lambda u: cp.norm1(u, axis=atom.axis, keepdims=atom.keepdims))
    builder.maximizer = lambda s, z: [
        restore_reduced_axes(atom, s) * np.sign(z) * compute_argmax_weights(atom, abs(z))
    ]


def conjugate_pnorm(builder: ConjugateBuilder) -> None:
    atom, p = builder.atom, builder.atom.p
    if p < 1:
        _conjugate_concave_pnorm(builder)
        return
    q = 2 if p == 2 else Fraction(p) / (Fraction(p) - 1)
    options = {"axis": atom.axis, "keepdims": atom.keepdims, "approx": p == 2}
    _conjugate_norm(builder, lambda u: cp.pnorm(u, q if p == 2 else float(q), **options))

    def compute_maximizer(s: Array, z: Array) -> list[Array]:
        norm = restore_reduced_axes(atom, atom.numeric([z]))
        direction = z / np.where(norm > 0, norm, 1)
        return [restore_reduced_axes(atom, s) * np.sign(z) * abs(direction) ** float(p - 1)]

    builder.maximizer = compute_maximizer


def conjugate_geo_mean(builder: ConjugateBuilder) -> None:
    """The dual of Π zᵢ^wᵢ is Π (uᵢ/wᵢ)^wᵢ, which for equal weights is n·geo_mean(u)."""
    z, fractions = builder.atom.args[0], builder.atom.w
    if z.ndim != 1 or z.size < 2 or len(fractions) != z.size or not all(fractions):
        return
    weights = np.array(fractions, dtype=float)
    # The dual uses the same cones as the primal. An approximation's weights are exact fractions.
    is_approximate = isinstance(builder.atom, GeoMeanApprox)

    def build_dual_mean(u: cp.Expression) -> cp.Expression:
        if len(set(fractions)) == 1:
            return z.size * cp.geo_mean(u, max_denom=z.size, approx=is_approximate)
        denominator = math.lcm(*(Fraction(w).denominator for w in fractions))
        exponents = [int(w * denominator) for w in fractions] if is_approximate else weights
        return cp.geo_mean(u / weights, exponents, max_denom=denominator, approx=is_approximate)

    def compute_gradient(z: Array) -> Array:
        logs = np.log(np.maximum(z, np.sqrt(TINY)))
        return weights * np.exp(weights @ logs - logs)

    _conjugate_antinorm(builder, build_dual_mean, compute_gradient)


def _conjugate_concave_pnorm(builder: ConjugateBuilder) -> None:
    """For p < 1, as in `harmonic_mean`, the dual of ‖z‖ₚ is ‖u‖_q with 1/p + 1/q = 1."""
    atom, p = builder.atom, float(builder.atom.p)
    if atom.args[0].ndim != 1 or atom.shape:
        return

    def compute_gradient(z: Array) -> Array:
        z = np.maximum(z, TINY ** (0.25 / max(1, -p)))
        return (z / atom.numeric([z])) ** (p - 1)

    _conjugate_antinorm(builder, lambda u: cp.pnorm(u, p / (p - 1), approx=False), compute_gradient)


def _conjugate_antinorm(
    builder: ConjugateBuilder,
    build_dual: Callable[[cp.Expression], cp.Expression],
    compute_gradient: Callable[[Array], Array],
) -> None:
    """−s·f(z) = sup of −⟨u, z⟩ over u ≥ 0 with dual(u) ≥ s, for a concave homogeneous f."""

    def build_bound(u: LinearForm, s: LinearForm) -> cp.Constraint:
        return build_dual(build_expression(u)) >= build_compact_expression(s)

    z = builder.atom.args[0]
    u = builder.add_variable(z.shape)
    builder.add_linear_term(z, -u)
    builder.add_constraints(
        require_nonnegative(u), Relation("other", (u, builder.scale), build_bound)
    )
    builder.maximizer, builder.is_smooth = lambda s, z: [s * compute_gradient(z)], True


def conjugate_spectral_norm(builder: ConjugateBuilder) -> None:
    _conjugate_norm(builder, cp.normNuc)
    builder.maximizer = lambda s, z: [s * _compute_polar_factor(z, 1)]


def conjugate_nuclear_norm(builder: ConjugateBuilder) -> None:
    _conjugate_norm(builder, cp.sigma_max)
    builder.maximizer = lambda s, z: [s * _compute_polar_factor(z, min(z.shape))]


def _compute_polar_factor(matrix: Array, rank: int) -> Array:
    """Return UVᵀ for the leading `rank` singular vectors."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :rank] @ right[:rank]


CONJUGATE_RULES: dict[type, Callable[[ConjugateBuilder], None]] = {
    cp.quad_over_lin: quadratics.conjugate_quad_over_lin,
    Power: powers.conjugate_power,
    PowerApprox: powers.conjugate_power,
    QuadForm: quadratics.conjugate_quad_form,
    HuberAtom: quadratics.conjugate_huber,
    cp.maximum: conjugate_maximum,
    cp.minimum: conjugate_maximum,
    cp.max: conjugate_max,
    cp.min: conjugate_max,
    cp.sum_largest: conjugate_sum_largest,
    cp.abs: conjugate_abs,
    cp.norm1: conjugate_norm1,
    cp.norm_inf: conjugate_norm_inf,
    Pnorm: conjugate_pnorm,
    PnormApprox: conjugate_pnorm,
    GeoMean: conjugate_geo_mean,
    GeoMeanApprox: conjugate_geo_mean,
    cp.sigma_max: conjugate_spectral_norm,
    cp.normNuc: conjugate_nuclear_norm,
    cp.lambda_max: spectral.conjugate_lambda_max,
    cp.log_det: spectral.conjugate_log_det,
    cp.exp: exponentials.conjugate_exp,
    cp.log: exponentials.conjugate_log,
    cp.log1p: exponentials.conjugate_log,
    cp.entr: exponentials.conjugate_entr,
    cp.rel_entr: exponentials.conjugate_relative_entropy,
    cp.kl_div: exponentials.conjugate_relative_entropy,
    cp.logistic: exponentials.conjugate_logistic,
    cp.log_sum_exp: exponentials.conjugate_log_sum_exp,
}
