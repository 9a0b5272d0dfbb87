"""Cone forms: an atom without a conjugate rule becomes epigraph variables and cone constraints."""

import cvxpy as cp
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, PowCone3DApprox, Zero
from cvxpy.constraints.second_order import RSOC

from convexsvm.duality.dualization.derivation import ConeForm
from convexsvm.duality.expressions.cvxpy_internals import canonicalize_atom
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.trees import (
    get_variables,
    is_nonlinear_atom,
    replace_nodes,
    reshape_expression,
)
from convexsvm.errors import UnsupportedError

CONSTRAINT_KINDS = {
    Inequality: "inequality",
    NonNeg: "inequality",
    NonPos: "inequality",
    Equality: "equality",
    Zero: "equality",
    cp.PSD: "semidefinite",
    cp.SOC: "cone",
    RSOC: "cone",
    cp.ExpCone: "cone",
    cp.PowCone3D: "cone",
    PowCone3DApprox: "cone",
    cp.PowConeND: "cone",
}


def build_cone_form(atom: cp.Expression) -> ConeForm:
    """Return the cone form of `atom` alone. A nonlinear argument gets an epigraph variable."""
    if isinstance(atom, PerspectiveAtom):
        return _build_perspective_form(atom)
    arguments, constraints = [], []
    for argument in atom.args:
        if argument.is_affine():
            arguments.append(argument)
        else:
            bound = cp.Variable(argument.shape)
            arguments.append(bound)
            constraints.append(argument <= bound if argument.is_convex() else argument >= bound)
    canonical = canonicalize_atom(atom, arguments)
    if canonical is None or any(type(each) not in CONSTRAINT_KINDS for each in canonical[1]):
        raise UnsupportedError(
            f"No dual is known for the atom {type(atom).__name__}. "
            "Write it with other atoms, or with cone constraints."
        )
    epigraph_expression = cp.Expression.cast(canonical[0])
    constraints += canonical[1]
    primal_ids = {id(variable) for variable in atom.variables()}
    for variable in get_variables([epigraph_expression, *constraints]):
        if id(variable) not in primal_ids:
            constraints += variable.domain
    return ConeForm(atom, epigraph_expression, tuple(constraints))


def _build_perspective_form(atom: PerspectiveAtom) -> ConeForm:
    """Homogenise the cone form of f: each affine Ax + b in it becomes Ax + sb.

    cvxpy does this on a solver's packed matrices, which fails for matrix variables.
    """
    s, *inputs = atom.args
    constraints: list[cp.Constraint] = []
    epigraph_expression = _linearize(atom.f, constraints)
    variables = get_variables([epigraph_expression, *constraints])
    origin = Evaluator().fill_values(dict.fromkeys(variables, 0.0))
    replacements = dict(zip(map(id, atom.f.variables()), inputs, strict=True))

    def homogenize(affine: cp.Expression) -> cp.Expression:
        offset, affine = origin.evaluate(affine), replace_nodes(affine, replacements)
        return affine + cp.multiply(cp.sum(s) - 1, offset) if offset.any() else affine

    constraints = [each.copy([*map(homogenize, each.args)]) for each in constraints]
    return ConeForm(atom, homogenize(epigraph_expression), tuple(constraints))


def _linearize(expression: cp.Expression, constraints: list[cp.Constraint]) -> cp.Expression:
    """Replace every nonlinear atom by its cone form, and append the affine cone constraints."""
    if not expression.args or expression.is_constant():
        return expression
    if not is_nonlinear_atom(expression):
        return expression.copy([_linearize(arg, constraints) for arg in expression.args])
    form = build_cone_form(expression)
    for constraint in form.constraints:
        arguments = [_linearize(arg, constraints) for arg in constraint.args]
        constraints.append(constraint.copy(arguments))
    linearized = _linearize(form.epigraph_expression, constraints)
    return reshape_expression(linearized, expression.shape)
