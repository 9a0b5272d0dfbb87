"""The derivation of an LP or a convex QP, in which no coefficient has been rounded."""

import math
from collections.abc import Sequence
from operator import is_

import cvxpy as cp
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm

from convexsvm.duality.dualization.conjugates.quadratics import is_squared_norm
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import derive_dual
from convexsvm.duality.expressions.cones import ELEMENTWISE_TYPES
from convexsvm.duality.expressions.trees import get_literal, is_nonlinear_atom
from convexsvm.errors import UnsupportedError

QUADRATIC_ATOMS = (cp.quad_over_lin, Power, QuadForm, HuberAtom)
_PIECEWISE_LINEAR_ATOMS = (
    *(cp.abs, cp.maximum, cp.minimum, cp.max, cp.min),
    *(cp.norm1, cp.norm_inf, cp.sum_largest, cp.cummax),
)
_EXACT_FACTORS = (0.5, 1.0, 2.0)  # a product with one of these has no rounding error


def derive_rational_dual(problem: cp.Problem) -> Derivation:
    """Return the derivation of a copy of `problem`, with the same variables and constraint ids.

    Dualization multiplies and adds literal numbers as floats, so the copy's are kept symbolic.
    Each occurrence of a nonlinear atom is a node of its own, with one conjugate.

    Raises UnsupportedError, with the name of the obstacle, for any other class of problem.
    """
    copier = _Copier()
    objective = type(problem.objective)(copier.copy(problem.objective.expr, "objective"))
    constraints = []
    for constraint in {id(each): each for each in problem.constraints}.values():
        if type(constraint) not in ELEMENTWISE_TYPES:
            raise create_unsupported_error(f"the cone constraint {type(constraint).__name__}")
        copy = constraint.copy([copier.copy(arg, "constraint") for arg in constraint.args])
        constraints.append(copy.set_label(constraint.label))
    derivation = derive_dual(cp.Problem(objective, constraints))
    for form in derivation.cone_forms:
        if any(type(each) not in ELEMENTWISE_TYPES for each in form.constraints):
            name = _get_atom_name(form.atom)
            raise create_unsupported_error(
                f"the atom {name} with a weight or a divisor that may be 0"
            )
    return derivation


def create_unsupported_error(obstacle: str) -> UnsupportedError:
    return UnsupportedError(
        f"exact=True is for LPs and convex QPs with piecewise-linear atoms, but the problem has "
        f"{obstacle}. Use exact=False for a floating-point certificate."
    )


class _Copier:
    def __init__(self) -> None:
        self._affine_copies: dict[int, cp.Expression] = {}
        self._nonlinear_count = 0

    def copy(self, node: cp.Expression, context: str) -> cp.Expression:
        """Copy `node`. `context` names what contains it: a square needs "objective"."""
        if id(node) in self._affine_copies:
            return self._affine_copies[id(node)]
        count = self._nonlinear_count
        copy = self._copy_atom(node, context) if node.args else _copy_leaf(node)
        if self._nonlinear_count == count:
            self._affine_copies[id(node)] = copy
        return copy

    def _copy_atom(self, atom: cp.Expression, context: str) -> cp.Expression:
        if not is_nonlinear_atom(atom):
            arguments = [self.copy(arg, context) for arg in atom.args]
            is_unchanged = all(map(is_, arguments, atom.args, strict=True))
            return atom if is_unchanged else _rebuild_atom(atom, arguments)
        self._nonlinear_count += 1
        _validate_atom(atom, context)
        context = f"the atom {_get_atom_name(atom)}"
        if is_squared_norm(atom):
            norm = atom.args[0]
            return _rebuild_atom(atom, [norm.copy([self.copy(norm.args[0], context)])])
        return _rebuild_atom(atom, [self.copy(arg, context) for arg in atom.args])


def _copy_leaf(leaf: cp.Expression) -> cp.Expression:
    if isinstance(leaf, cp.Variable) and (leaf.attributes["PSD"] or leaf.attributes["NSD"]):
        raise create_unsupported_error(f"the semidefinite variable {leaf.name()}")
    number = get_literal(leaf)
    if number is None or abs(number) in _EXACT_FACTORS or not math.isfinite(number):
        return leaf
    literal = cp.Constant(number)
    literal.is_symbolic = True
    return literal


def _rebuild_atom(atom: cp.Expression, arguments: Sequence[cp.Expression]) -> cp.Expression:
    if isinstance(atom, HuberAtom):
        return HuberAtom(*arguments, _copy_leaf(atom.M)).set_label(atom.label)
    return atom.copy(list(arguments)).set_label(atom.label)


def _validate_atom(atom: cp.Expression, context: str) -> None:
    name = _get_atom_name(atom)
    is_power = isinstance(atom, Power)
    if isinstance(atom, _PIECEWISE_LINEAR_ATOMS) or (is_power and atom.p.value == 1):
        return
    if isinstance(atom, cp.dotsort) and not atom.args[1].args:
        return
    if not isinstance(atom, QUADRATIC_ATOMS) or (is_power and atom.p.value != 2):
        raise create_unsupported_error(f"the atom {name}")
    if not all(argument.is_constant() for argument in atom.args[1:]):
        raise create_unsupported_error(f"the atom {name} with a variable second argument")
    if isinstance(atom, QuadForm) and not atom.args[0].is_affine():
        raise create_unsupported_error("a quad_form of a nonlinear expression")
    if context != "objective":
        container = "a constraint" if context == "constraint" else context
        raise create_unsupported_error(f"the quadratic atom {name} inside {container}")


def _get_atom_name(atom: cp.Expression) -> str:
    if isinstance(atom, Power):
        return "square" if atom.p.value == 2 else f"power with p = {float(atom.p.value):g}"
    if isinstance(atom, Pnorm):
        return f"norm with p = {float(atom.p):g}"
    if isinstance(atom, cp.quad_over_lin) and atom.args[1].is_constant():
        return "sum_squares"
    names = {"QuadForm": "quad_form", "HuberAtom": "huber", "GeoMean": "geo_mean"}
    name = type(atom).__name__.removesuffix("Approx")
    return names.get(name, name)
