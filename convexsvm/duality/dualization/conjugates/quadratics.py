"""Conjugate rules for squares, quadratic forms and the Huber loss."""

from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.wraps import nsd_wrap
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm

from convexsvm._utils.arrays import Array
from convexsvm.duality.dualization import operators
from convexsvm.duality.dualization.axis_adjoints import broadcast_form
from convexsvm.duality.dualization.conjugates.builder import (
    TINY,
    ConjugateBuilder,
    is_nonzero_constant,
)
from convexsvm.duality.dualization.conjugates.definiteness import (
    build_square_root,
    validate_quadratic_matrix,
)
from convexsvm.duality.dualization.linear_form import LinearForm, raise_scalars
from convexsvm.duality.dualization.relations import (
    Relation,
    require_norm_bound,
)
from convexsvm.duality.dualization.simplification import (
    apply_weight,
    build_compact_expression,
    build_expression,
)
from convexsvm.duality.expressions.axes import get_operand, restore_reduced_axes
from convexsvm.duality.expressions.trees import flatten_expression, get_stored_value
from convexsvm.errors import UnsupportedError


def conjugate_quad_over_lin(builder: ConjugateBuilder) -> None:
    atom = builder.atom
    z, divisor = atom.args
    if not divisor.is_constant():
        _conjugate_quotient(builder)
        return
    if not (
        divisor.is_nonneg() and is_nonzero_constant(LinearForm.from_number(1.0).multiply(divisor))
    ):
        return

    def get_entry_scale(s: Array) -> Array:
        return restore_reduced_axes(atom, s) / np.reshape(divisor.value, ())

    _conjugate_squares(
        builder, z, broadcast_form(atom, builder.scale).multiply(divisor, -1), get_entry_scale
    )


def _conjugate_quotient(builder: ConjugateBuilder) -> None:
    """s‖z‖²/y = sup of ⟨u, z⟩ − vy over ‖u‖² ≤ 4sv, for a scalar atom and a constant s."""
    z, y = builder.atom.args
    if builder.atom.shape or not is_nonzero_constant(builder.scale):
        return
    u, v = builder.add_subgradient(z), builder.add_variable(y.shape)
    builder.add_linear_term(z, u)
    builder.add_linear_term(y, -v)

    def build_bound(u: LinearForm, limit: LinearForm) -> cp.Constraint:
        return cp.sum_squares(build_expression(u)) <= build_compact_expression(limit)

    def compute_maximizer(s: Array, z: Array, y: Array) -> list[Array]:
        ratio = z / max(y.item(), TINY**0.25)
        return [2 * s * ratio, s * np.sum(ratio**2)]

    limit = v.multiply(build_compact_expression(builder.scale)).scale(4)
    builder.add_constraints(Relation("other", (u, limit), build_bound))
    builder.maximizer = compute_maximizer


def conjugate_square(builder: ConjugateBuilder) -> None:
    if is_squared_norm(builder.atom):
        norm = builder.atom.args[0]
        z = get_operand(norm)
        if norm.size == 1:
            _conjugate_squares(builder, z, builder.scale.promote(z.shape), np.squeeze)
        else:
            s = broadcast_form(norm, builder.scale)
            _conjugate_squares(builder, z, s, partial(restore_reduced_axes, norm))
    else:
        _conjugate_squares(builder, builder.atom.args[0], builder.scale, lambda s: s)


def is_squared_norm(node: cp.Expression) -> bool:
    """Return whether a node is `norm(z) ** 2`, which has the rule of `sum_squares(z)`."""
    if not (isinstance(node, Power) and node.p_used == 2):
        return False
    norm = node.args[0]
    return isinstance(norm, Pnorm) and norm.p == 2 and norm.args[0].is_affine() and not norm.label


def conjugate_huber(builder: ConjugateBuilder) -> None:
    """The square's rule, with |u| ≤ 2Ms, or with |v| ≤ M where that rule has u = 2s∘v."""
    (z,), M = builder.atom.args, builder.atom.M
    u = _conjugate_squares(builder, z, builder.scale, lambda s: s)
    if builder.scale.is_constant and not is_nonzero_constant(builder.scale):
        factor = LinearForm.from_number(1.0).promote(z.shape)
    else:
        factor = builder.scale.scale(2)
    builder.add_constraints(require_norm_bound(cp.abs, u, factor.multiply(M)))
    unclipped = builder.maximizer
    assert unclipped is not None
    builder.maximizer = lambda s, z: unclipped(s, np.clip(z, -M.value, M.value))
    builder.gradient = lambda: apply_weight(cp.minimum(cp.maximum(z, -M), M), factor)


def _conjugate_squares(
    builder: ConjugateBuilder,
    z: cp.Expression,
    s: LinearForm,
    get_entry_scale: Callable[[Array], Array],
) -> LinearForm:
    """Σ s·z² = sup of ⟨u, z⟩ − Σ u²/(4s). `get_entry_scale` maps the atom's scale to s."""
    builder.is_smooth = True
    if s.is_constant and not is_nonzero_constant(s):
        # With u = 2s∘v nothing is divided by the zeros of s.
        v = builder.add_subgradient(z, "point")
        builder.add_linear_term(z, v.multiply(build_compact_expression(s)).scale(2))
        builder.add_objective_term(
            lambda v: -apply_weight(cp.square(build_expression(v)), s).sum_entries(), v
        )
        builder.maximizer = lambda _, z: [z]
        builder.gradient = lambda: LinearForm.from_leaf(z)
        return v
    u = builder.add_subgradient(z)
    builder.add_linear_term(z, u)
    builder.gradient = lambda: apply_weight(z, s).scale(2)
    if s.is_constant or s.is_uniform:
        builder.add_objective_term(build_square_term, u, s)
        builder.maximizer = lambda s, z: [2 * get_entry_scale(s) * z]
    else:
        # cvxpy has no entrywise u²/s for an unknown s, so t bounds it: u² ≤ 4st.
        t = builder.add_variable(z.shape)
        builder.add_objective_term(lambda t: -t.sum_entries(), t)
        builder.add_constraints(Relation("other", (u, s, t), _build_rotated_cones))
        builder.maximizer = lambda s, z: [2 * get_entry_scale(s) * z, get_entry_scale(s) * z**2]
    return u


def build_square_term(u: LinearForm, s: LinearForm) -> LinearForm:
    """Return −Σ u²/(4s), for an s that is constant or uniform."""
    if not u.terms:
        return LinearForm.sum([])
    number, scalars, cofactor = u.factor()
    argument = build_expression(cofactor)
    if not s.is_constant:
        factor = 1.0 if len(s.terms) > 1 else abs(s.terms[0].number)
        divisor = build_compact_expression(s.scale(1 / factor))
        is_one = cofactor.number == 1 and argument.size == 1
        atom = cp.inv_pos(divisor) if is_one else cp.quad_over_lin(argument, divisor)
        quotient = LinearForm.from_leaf(atom).scale(1 / factor)
    elif s.is_uniform:
        quotient = apply_weight(cp.sum_squares(argument), s, -1)
    else:
        quotient = apply_weight(cp.square(argument), s, -1).sum_entries()
    return quotient.scale(-(number**2) / 4, raise_scalars(scalars, 2))


def _build_rotated_cones(u: LinearForm, s: LinearForm, t: LinearForm) -> cp.Constraint:
    stacked = [flatten_expression(build_expression(form)) for form in (u, s - t)]
    return cp.SOC(flatten_expression(build_expression(s + t)), cp.vstack(stacked))


def conjugate_quad_form(builder: ConjugateBuilder) -> None:
    """s·xᵀPx = sup of 2s(Pz)ᵀx − s·zᵀPz, which needs no inverse, so P may be singular."""
    x = builder.atom.args[0]
    if builder.atom.is_atom_affine():
        # cvxpy treats a tiny matrix as zero, and then allows a weight of either sign.
        value = get_stored_value(builder.atom.args[1])
        if value is not None and abs(value).max() == 0:
            return
        if not (
            builder.weight.is_constant and build_compact_expression(builder.weight).is_nonneg()
        ):
            raise UnsupportedError(
                "The matrix of a quad_form is so small that cvxpy cannot tell its curvature. "
                "Rescale it, or wrap it in psd_wrap."
            )
    P = validate_quadratic_matrix(builder.atom.args[1], builder.sign)
    if not (x.is_affine() and builder.weight.is_constant):
        _conjugate_quad_form_by_root(builder, x, P)
        return
    z = builder.add_variable(x.shape, "point")
    Pz = z.apply(operators.premultiply(P, x.shape, x.shape, transpose=False))
    builder.add_linear_term(x, Pz.multiply(build_compact_expression(builder.weight)).scale(2))

    # `build_term` must not reference `builder`: the cycle would keep P alive.
    weight, wrap = builder.weight, cp.psd_wrap if builder.sign > 0 else nsd_wrap

    def build_term(z: LinearForm) -> LinearForm:
        number, scalars, cofactor = z.factor()
        value = apply_weight(QuadForm(build_expression(cofactor), wrap(P)), weight)
        return value.scale(-(number**2), raise_scalars(scalars, 2))

    builder.add_objective_term(build_term, z)
    builder.maximizer = lambda _, x: [x]
    builder.gradient = lambda: LinearForm.from_leaf(x)
    builder.is_smooth = True
    builder.cancellable_matrix = P if is_nonzero_constant(builder.weight) else None


def _conjugate_quad_form_by_root(
    builder: ConjugateBuilder, x: cp.Expression, P: cp.Expression
) -> None:
    """s·xᵀPx = s‖Rx‖² with RᵀR = ±P, for a variable weight or a nonlinear x."""
    R = build_square_root(P, builder.sign)
    image_shape = (R.shape[0], *x.shape[1:])
    u = builder.add_variable(image_shape, "point")
    subgradient = u.apply(operators.premultiply(R, image_shape, x.shape, transpose=True))
    builder.add_linear_term(x, subgradient)
    builder.require_convex_product(x, subgradient)
    s = builder.scale.promote(image_shape)
    builder.add_objective_term(build_square_term, u, s)
    builder.maximizer = lambda s, x: [2 * s * (R.value @ x)]
    builder.is_smooth = True
    Rx = LinearForm.from_leaf(x).apply(
        operators.premultiply(R, x.shape, image_shape, transpose=False)
    )
    builder.gradient = lambda: Rx.multiply(build_compact_expression(builder.scale)).scale(2)
