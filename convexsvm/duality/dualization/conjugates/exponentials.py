"""Conjugate rules for exponentials, logarithms and entropies."""

import cvxpy as cp
import numpy as np
import scipy.special

from convexsvm._utils.arrays import Array, to_dense
from convexsvm.duality.dualization.axis_adjoints import broadcast_form, reduce_form
from convexsvm.duality.dualization.conjugates.builder import (
    TINY,
    ConjugateBuilder,
    is_nonzero_constant,
)
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.relations import Relation, require_nonnegative, require_zero
from convexsvm.duality.dualization.simplification import (
    apply_weight,
    build_compact_expression,
    build_expression,
)
from convexsvm.duality.expressions.axes import restore_reduced_axes
from convexsvm.duality.expressions.trees import ONE, Shape, get_stored_value


def _build_entropy(u: LinearForm, s: LinearForm) -> LinearForm:
    """Return −Σ u log(u/s)."""
    if s.number == 1:
        return LinearForm.from_leaf(cp.entr(build_expression(u))).sum_entries()
    return -LinearForm.from_leaf(
        cp.rel_entr(build_expression(u), build_expression(s))
    ).sum_entries()


def conjugate_exp(builder: ConjugateBuilder) -> None:
    """s·eᶻ = sup of uz + u − u log(u/s) over u ≥ 0."""
    (z,) = builder.atom.args
    u = builder.add_variable(z.shape)
    builder.add_linear_term(z, u)
    builder.add_constraints(require_nonnegative(u))
    builder.add_objective_term(
        lambda u, s: u.sum_entries() + _build_entropy(u, s), u, builder.scale
    )
    builder.maximizer = lambda s, z: [s * np.exp(z)]
    builder.is_smooth = True
    builder.gradient = lambda: apply_weight(cp.exp(z), builder.scale)


def conjugate_log(builder: ConjugateBuilder) -> None:
    """−s·log z = sup of −uz + s + s log(u/s) over u ≥ 0."""
    z = builder.atom.args[0] + 1 if isinstance(builder.atom, cp.log1p) else builder.atom.args[0]
    u = builder.add_variable(z.shape)
    builder.add_linear_term(z, -u)
    builder.add_constraints(require_nonnegative(u))

    def build_term(u: LinearForm, s: LinearForm) -> LinearForm:
        if s.number == 1:
            return LinearForm.from_leaf(cp.log(build_expression(u))).sum_entries() + s.sum_entries()
        return _build_entropy(s, u) + s.sum_entries()

    builder.add_objective_term(build_term, u, builder.scale)
    builder.maximizer = lambda s, z: [s / np.maximum(z, np.sqrt(TINY))]
    builder.is_smooth = True
    builder.gradient = lambda: apply_weight(1 / z, builder.scale)


def conjugate_entr(builder: ConjugateBuilder) -> None:
    """s·z log z = sup of uz − s·exp(u/s − 1)."""
    (z,), s = builder.atom.args, builder.scale
    if not is_nonzero_constant(s):
        _conjugate_in_both_arguments(builder, z, ONE, is_divergence=False)
        return
    u = builder.add_variable(z.shape)
    builder.add_linear_term(z, u)

    def build_term(u: LinearForm) -> LinearForm:
        exponent = u.multiply(build_compact_expression(s), -1) - LinearForm.from_number(1.0)
        return -apply_weight(cp.exp(build_expression(exponent)), s).sum_entries()

    builder.add_objective_term(build_term, u)
    builder.maximizer = lambda s, z: [s * (np.log(np.maximum(z, TINY)) + 1)]
    builder.is_smooth = True
    builder.gradient = lambda: apply_weight(cp.log(z) + 1, s)


def conjugate_relative_entropy(builder: ConjugateBuilder) -> None:
    """The rule for `rel_entr`, x log(x/y), and for `kl_div`, which adds y − x."""
    x, y = builder.atom.args
    is_divergence = isinstance(builder.atom, cp.kl_div)
    has_constant_scale = is_nonzero_constant(builder.scale)
    if has_constant_scale and _is_positive_constant(y, builder.atom.shape):
        _conjugate_in_first_argument(builder, x, y, is_divergence)
    elif has_constant_scale and _is_positive_constant(x, builder.atom.shape):
        _conjugate_in_second_argument(builder, x, y, is_divergence)
    else:
        _conjugate_in_both_arguments(builder, x, y, is_divergence)


def _is_positive_constant(argument: cp.Expression, shape: Shape) -> bool:
    """Return whether `argument` is a positive constant, either scalar or of this `shape`."""
    if not (argument.is_constant() and argument.is_nonneg() and argument.shape in ((), shape)):
        return False
    value = get_stored_value(argument)
    return value is not None and bool(to_dense(value).all())


def _conjugate_in_first_argument(
    builder: ConjugateBuilder, x: cp.Expression, y: cp.Expression, is_divergence: bool
) -> None:
    """s·x log(x/y) = sup of ux − sy·exp(u/s − 1). For `kl_div`, of ux − sy·(exp(u/s) − 1)."""
    s, shift = builder.scale, 0.0 if is_divergence else 1.0
    u = builder.add_variable(builder.atom.shape)
    builder.add_linear_term(x, u)
    sy = s.multiply(y)

    def build_term(u: LinearForm) -> LinearForm:
        exponent = u.multiply(build_compact_expression(s), -1) - LinearForm.from_number(shift)
        term = -apply_weight(cp.exp(build_expression(exponent)), sy).sum_entries()
        return term + sy.sum_entries() if is_divergence else term

    def compute_maximizer(s: Array, x: Array) -> list[Array]:
        return [s * (np.log(np.maximum(x / to_dense(y.value), TINY)) + shift)]

    builder.add_objective_term(build_term, u)
    builder.maximizer = compute_maximizer
    builder.is_smooth = True
    builder.gradient = lambda: apply_weight(cp.log(x / y) + shift if shift else cp.log(x / y), s)


def _conjugate_in_second_argument(
    builder: ConjugateBuilder, x: cp.Expression, y: cp.Expression, is_divergence: bool
) -> None:
    """s·x log(x/y) = sup of −vy + sx + sx·log(v/s) over v ≥ 0."""
    s = builder.scale
    v = builder.add_variable(builder.atom.shape)
    builder.add_linear_term(y, s - v if is_divergence else -v)
    builder.add_constraints(require_nonnegative(v))
    sx = s.multiply(x)

    def build_term(v: LinearForm) -> LinearForm:
        ratio = build_expression(v.multiply(build_compact_expression(s), -1))
        term = apply_weight(cp.log(ratio), sx).sum_entries()
        return term if is_divergence else term + sx.sum_entries()

    builder.add_objective_term(build_term, v)
    builder.maximizer = lambda s, y: [s * to_dense(x.value) / np.maximum(y, np.sqrt(TINY))]
    builder.is_smooth = True
    builder.gradient = lambda: apply_weight(x / y, s)


def _conjugate_in_both_arguments(
    builder: ConjugateBuilder, x: cp.Expression, y: cp.Expression, is_divergence: bool
) -> None:
    """s·x log(x/y) = sup of ux − vy over v ≥ 0 with u ≤ s + s log(v/s)."""
    s = builder.scale
    u, v = (builder.add_variable(builder.atom.shape) for _ in range(2))
    builder.add_linear_term(x, u - s if is_divergence else u)
    builder.add_linear_term(y, s - v if is_divergence else -v)

    def build_bound(u: LinearForm, v: LinearForm, s: LinearForm) -> cp.Constraint:
        if s.number == 1:
            return build_expression(u - s) <= cp.log(build_expression(v))
        entropy = cp.rel_entr(build_expression(s), build_expression(v))
        return build_expression(u) + entropy <= build_compact_expression(s)

    def compute_maximizer(s: Array, x: Array, y: Array) -> list[Array]:
        ratio = np.maximum(x, np.sqrt(TINY)) / np.maximum(y, np.sqrt(TINY))
        return [s * (np.log(ratio) + 1), s * ratio]

    builder.add_constraints(require_nonnegative(v), Relation("other", (u, v, s), build_bound))
    builder.maximizer = compute_maximizer


def conjugate_logistic(builder: ConjugateBuilder) -> None:
    """s·log(1 + eᶻ) = sup of uz − u log(u/s) − (s − u) log(1 − u/s) over 0 ≤ u ≤ s."""
    (z,) = builder.atom.args
    u = builder.add_variable(z.shape)
    builder.add_linear_term(z, u)
    builder.add_constraints(require_nonnegative(u), require_nonnegative(builder.scale - u))
    builder.add_objective_term(
        lambda u, s: _build_entropy(u, s) + _build_entropy(s - u, s), u, builder.scale
    )
    builder.maximizer = lambda s, z: [s * scipy.special.expit(z)]
    builder.is_smooth = True
    builder.gradient = lambda: apply_weight(1 / (1 + cp.exp(-z)), builder.scale)


def conjugate_log_sum_exp(builder: ConjugateBuilder) -> None:
    """s·log Σeᶻ = sup of ⟨u, z⟩ − Σ u log(u/s) over u ≥ 0 with 1ᵀu = s."""
    atom = builder.atom
    u = builder.add_variable(atom.args[0].shape)
    builder.add_linear_term(atom.args[0], u)
    builder.add_constraints(
        require_nonnegative(u), require_zero(reduce_form(atom, u) - builder.scale)
    )
    builder.add_objective_term(_build_entropy, u, broadcast_form(atom, builder.scale))
    builder.maximizer = lambda s, z: [
        restore_reduced_axes(atom, s) * scipy.special.softmax(z, axis=atom.axis)
    ]
    builder.is_smooth = True
