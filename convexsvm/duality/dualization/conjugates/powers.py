"""The conjugate rule for zᵖ, which includes `sqrt` and `inv_pos`.

With q = p/(p − 1), σ = ±1 for a convex or concave power, and τ = σ·sign(p),

    σs·zᵖ = sup of τuz + σ(1 − p)·s·(u/(|p|s))^q over u ≥ 0.

For p > 1 the variable u is free: its negative part enforces z ≥ 0, unless p is a power of 2.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import PowerApprox

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization.conjugates.builder import (
    TINY,
    ConjugateBuilder,
    is_nonzero_constant,
)
from convexsvm.duality.dualization.conjugates.quadratics import conjugate_square
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.relations import ObjectiveTerm, Relation, require_nonnegative
from convexsvm.duality.dualization.simplification import (
    apply_weight,
    build_compact_expression,
    build_expression,
)
from convexsvm.duality.expressions.cvxpy_internals import get_atom_domain
from convexsvm.duality.expressions.trees import flatten_expression

# An exponent that is a ratio of integers up to this value takes a few second-order cones.
_MAX_RATIONAL_TERM = 8


def conjugate_power(builder: ConjugateBuilder) -> None:
    atom = builder.atom
    if atom.p_used == 2:
        conjugate_square(builder)
        return
    (z,), p = atom.args, float(atom.p.value)
    is_even = not get_atom_domain(atom)
    # cvxpy documents the domain z ≥ 0 for an exact z⁶, but does not enforce it.
    is_ambiguous = not isinstance(atom, PowerApprox) and p > 0 and p % 2 == 0 and not is_even
    if atom.p_used in (0, 1) or is_ambiguous or (is_even and p != atom.p_used):
        return
    tau = builder.sign * math.copysign(1, p)
    u = builder.add_variable(z.shape)
    builder.add_linear_term(z, u.scale(tau))
    is_signed = p < 1 or (not is_even and (z.is_nonneg() or not z.is_affine()))
    if is_signed:
        builder.add_constraints(require_nonnegative(u))
    else:
        builder.require_convex_product(z, u)
    # For p < 1 the gradient is infinite at 0, so z is clipped to where it is at most 1/√TINY.
    minimum = -np.inf if is_even else 0.0 if p > 1 else max(TINY ** (0.5 / (1 - p)), TINY)

    def compute_gradient(s: Array, z: Array) -> Array:
        return s * abs(p) * np.maximum(z, minimum) ** (p - 1)

    s = builder.scale
    builder.maximizer = lambda s, z: [compute_gradient(s, z)]
    builder.is_smooth = p < 1 or is_even  # otherwise every u ≤ 0 is a subgradient at 0
    if builder.is_smooth:
        builder.gradient = lambda: apply_weight(_build_gradient_power(z, p), s).scale(abs(p))
    if is_nonzero_constant(s):
        _add_power_term(builder, u, p, None if is_signed else cp.abs if is_even else cp.pos)
    elif z.size == 1 and p == 0.5:
        builder.add_objective_term(_build_square_root_term, u, s)
    elif p == -1:
        builder.add_objective_term(_build_reciprocal_term, u, s)
    else:
        _add_power_cone(builder, u, p, is_symmetric=is_even or is_signed)
        count = len(builder.variables)
        builder.maximizer = lambda s, z: [
            compute_gradient(s, z),
            s * np.maximum(z, minimum) ** p,
            compute_gradient(s, z),
        ][:count]


def _build_power(base: cp.Expression, exponent: float) -> cp.Expression:
    """Return an exact power, in second-order cones if the exponent is a simple fraction."""
    fraction = Fraction(exponent).limit_denominator(_MAX_RATIONAL_TERM)
    is_simple = math.isclose(fraction, exponent, rel_tol=1e-15)
    is_simple &= abs(fraction.numerator) <= _MAX_RATIONAL_TERM
    return cp.power(base, exponent, approx=is_simple)


def _build_gradient_power(z: cp.Expression, p: float) -> cp.Expression:
    return 1 / cp.sqrt(z) if p == 0.5 else 1 / cp.square(z) if p == -1 else _build_power(z, p - 1)


def _add_power_term(
    builder: ConjugateBuilder,
    u: LinearForm,
    p: float,
    get_magnitude: Callable[[cp.Expression], cp.Expression] | None,
) -> None:
    """Add σ(1 − p)·s·(u/(|p|s))^q for a constant s, with `get_magnitude` applied to u."""
    s, coefficient = builder.scale, builder.sign * (1 - p)
    scale = build_compact_expression(s)

    def build_term(u: LinearForm) -> LinearForm:
        if p == -1:  # 2√(su)
            entries = LinearForm.from_leaf(cp.sqrt(build_expression(u.multiply(scale)))).scale(2)
        elif p == 0.5 and not scale.parameters():  # −s²/(4u)
            squared = s.scale(s.number) if s.number else LinearForm.from_leaf(cp.square(scale))
            entries = apply_weight(cp.inv_pos(build_expression(u)), squared).scale(-0.25)
        else:
            divisor = build_compact_expression(s.scale(abs(p)))
            base = build_expression(u)
            base = base if s.number == 1 / abs(p) else base / divisor
            entries = apply_weight(_build_power(base, p / (p - 1)), s).scale(coefficient)
        return entries.sum_entries()

    if get_magnitude is None:
        builder.add_objective_term(build_term, u)
        return

    def build_unsigned_term(u: LinearForm) -> LinearForm:
        return build_term(LinearForm.from_leaf(get_magnitude(build_expression(u))))

    builder.objective_terms.append(ObjectiveTerm((u,), build_unsigned_term, build_term))


def _build_square_root_term(u: LinearForm, s: LinearForm) -> LinearForm:
    """Return −s²/(4u) for scalars."""
    quotient = cp.quad_over_lin(build_compact_expression(s), build_compact_expression(u))
    return LinearForm.from_leaf(quotient).scale(-0.25)


def _build_reciprocal_term(u: LinearForm, s: LinearForm) -> LinearForm:
    """Return 2·Σ√(us)."""
    if u.number is not None and u.number > 0:
        return (
            LinearForm.from_leaf(cp.sqrt(build_expression(s.scale(u.number))))
            .sum_entries()
            .scale(2)
        )
    pair = [flatten_expression(build_expression(form)) for form in (u, s)]
    mean = cp.geo_mean(cp.vstack(pair), axis=0)
    return LinearForm.from_leaf(mean).sum_entries().scale(2)


def _add_power_cone(builder: ConjugateBuilder, u: LinearForm, p: float, is_symmetric: bool) -> None:
    """Bound t = s·(u/(|p|s))^q by a power cone, as cvxpy has no atom for it if s is a variable.

    The cone bounds |u|. Unless `is_symmetric`, a third variable w ≥ u replaces u in it.
    """
    t = builder.add_variable(u.shape)
    coefficient = builder.sign * (1 - p)
    builder.add_objective_term(lambda t: t.sum_entries().scale(coefficient), t)
    w = u
    if not is_symmetric:
        w = builder.add_variable(u.shape)
        builder.add_constraints(require_nonnegative(w - u))

    def build_cone(*forms: LinearForm) -> cp.Constraint:
        w, s, t = (flatten_expression(build_expression(form)) for form in forms)
        if p > 1:
            return cp.PowCone3D(t, s, w, 1 - 1 / p)
        return cp.PowCone3D(t, w, s, 1 - p) if p > 0 else cp.PowCone3D(w, s, t, p / (p - 1))

    builder.add_constraints(Relation("other", (w.scale(1 / abs(p)), builder.scale, t), build_cone))
