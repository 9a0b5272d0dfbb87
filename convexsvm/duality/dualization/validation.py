"""Validate that a problem has a derivable dual. Each error names the unsupported part."""

import textwrap
from collections.abc import Iterable

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.expressions.leaf import Leaf

from convexsvm.duality.dualization.cone_forms import CONSTRAINT_KINDS
from convexsvm.duality.expressions.trees import get_expressions, iterate_nodes, replace_nodes
from convexsvm.errors import InputError, TooLargeError, UnsupportedError

# Each of these variable attributes is either a constraint or a subspace.
_MATRIX_ATTRIBUTES = ("PSD", "NSD", "symmetric", "diag", "sparsity")
SUPPORTED_ATTRIBUTES = frozenset({"nonneg", "nonpos", "pos", "neg", "bounds", *_MATRIX_ATTRIBUTES})
_DCP_REMEDY = "Rewrite it by cvxpy's rules of disciplined convex programming."
MAX_MATRIX_ORDER = 2000  # the most coupled entries of a non-DCP problem, since P(λ) is dense
_SUBMATRIX_ORDER = 200
_MAX_DESCRIPTION_LENGTH = 80


def validate_nodes(problem: cp.Problem) -> list[cp.Expression]:
    """Return every node of a real, continuous problem of supported atoms, or else raise."""
    if not isinstance(problem, cp.Problem):
        raise InputError(
            f"problem must be a cvxpy Problem; got {type(problem).__name__}. "
            "Build one with cvxpy.Problem(objective, constraints)."
        )
    nodes = []
    for node in iterate_nodes(get_expressions(problem)):
        nodes.append(node)
        if isinstance(node, Leaf):
            _validate_leaf(node)
        elif isinstance(node, PerspectiveAtom):
            _validate_perspective(node)
        elif getattr(node, "quad_approx", None):
            raise UnsupportedError(
                f"No dual is known for the atom {type(node).__name__}, as cvxpy approximates it. "
                "Write the approximation explicitly, with semidefinite constraints."
            )
        elif isinstance(node, SuppFuncAtom) or not isinstance(node, Atom):
            raise UnsupportedError(
                f"No dual is known for {type(node).__name__}. "
                "Move its variables and constraints into the problem itself."
            )
    return nodes


def validate_dcp(problem: cp.Problem) -> None:
    """Raise UnsupportedError unless the objective and every constraint are DCP."""
    for part in (problem.objective, *problem.constraints):
        if not part.is_dcp():
            raise UnsupportedError(f"{_explain_non_dcp(part)}. {_DCP_REMEDY}")


def is_dcp(problem: cp.Problem, nodes: Iterable[cp.Expression]) -> bool:
    """Return `problem.is_dcp()`, testing a principal submatrix of each large quad_form first.

    cvxpy computes every eigenvalue of a matrix that is not positive definite. A principal submatrix
    inherits semidefiniteness, so a problem that is not DCP with it is not DCP with the matrix.
    """
    restrictions = {
        id(node): _restrict_quad_form(node)
        for node in nodes
        if type(node) is QuadForm
        and node.args[0].size > MAX_MATRIX_ORDER
        and type(node.args[1]) is cp.Constant
        and isinstance(node.args[1].value, np.ndarray)
    }
    parts = problem.objective, *problem.constraints
    if restrictions and not all(
        part.copy([replace_nodes(arg, restrictions) for arg in part.args]).is_dcp()
        for part in parts
    ):
        return False
    return problem.is_dcp()


def _restrict_quad_form(atom: QuadForm) -> QuadForm:
    x, matrix = atom.args
    entries = slice(None, None, x.size // _SUBMATRIX_ORDER)
    return QuadForm(cp.vec(x, order="F")[entries], cp.Constant(matrix.value[entries, entries]))


def validate_matrix_order(order: int) -> None:
    """Raise TooLargeError if a non-DCP problem's quadratic terms couple too many entries."""
    if order > MAX_MATRIX_ORDER:
        raise TooLargeError(
            f"The problem is not DCP, and its quadratic terms couple {order} entries; the "
            f"limit is {MAX_MATRIX_ORDER}. If it is convex, rewrite it by the DCP rules."
        )


def validate_quadratic_constraints(problem: cp.Problem) -> None:
    """Raise UnsupportedError unless a non-DCP problem has only equalities and inequalities."""
    for constraint in problem.constraints:
        if CONSTRAINT_KINDS.get(type(constraint)) not in ("equality", "inequality"):
            raise create_non_quadratic_error(problem, f"a {type(constraint).__name__} constraint")
    for variable in problem.variables():
        for attribute in _MATRIX_ATTRIBUTES:
            if variable.attributes[attribute]:
                cause = f"the {attribute} variable {variable.name()}"
                raise create_non_quadratic_error(problem, cause)


def create_non_quadratic_error(problem: cp.Problem, cause: object) -> UnsupportedError:
    """Return the error for a problem that is not DCP, and that `cause` makes non-quadratic."""
    part = next(each for each in (problem.objective, *problem.constraints) if not each.is_dcp())
    return UnsupportedError(
        f"{_explain_non_dcp(part)}. Such a problem must have only quadratic terms, equalities and "
        f"inequalities, but it contains {_describe(cause)}. {_DCP_REMEDY}"
    )


def _validate_perspective(atom: PerspectiveAtom) -> None:
    if parameters := atom.f.parameters():
        raise UnsupportedError(
            "The dual of a perspective cannot follow a Parameter in its function; "
            f"got {_describe(parameters[0])}. Use a constant there."
        )
    for variable in atom.f.variables():
        if variable.attributes["bounds"] is not None:
            raise UnsupportedError(
                f"The variable {_describe(variable)} of a perspective has bounds=. cvxpy applies "
                "them to x or also to x/s, depending on the solver. Write them as constraints."
            )
    validate_nodes(cp.Problem(cp.Minimize(atom.f)))


def _validate_leaf(leaf: Leaf) -> None:
    if leaf.is_complex():
        raise UnsupportedError(
            f"The problem is complex: it contains {_describe(leaf)}. "
            "Write its real and imaginary parts separately."
        )
    if not isinstance(leaf, cp.Variable):
        return
    for attribute, value in leaf.attributes.items():
        if value is False or value is None or attribute in SUPPORTED_ATTRIBUTES:
            continue
        raise UnsupportedError(
            f"The variable {_describe(leaf)} is {attribute}, and Lagrange duality certifies only "
            f"continuous problems. Remove {attribute}= to study the relaxation."
        )


def _explain_non_dcp(part: cp.Constraint | cp.Minimize | cp.Maximize) -> str:
    """Describe the smallest subexpression of `part` that violates the DCP rules."""
    prefix = "The problem is not DCP, so it is not known to be convex:"
    expression = _find_non_dcp(part.args)
    if expression is None:
        return f"{prefix} {_describe(part)} has the wrong curvature"
    while (subexpression := _find_non_dcp(expression.args)) is not None:
        expression = subexpression
    return f"{prefix} {_describe(expression)} is neither convex nor concave by the rules"


def _find_non_dcp(expressions: Iterable[cp.Expression]) -> cp.Expression | None:
    return next((expression for expression in expressions if not expression.is_dcp()), None)


def _describe(item: object) -> str:
    return textwrap.shorten(str(item), _MAX_DESCRIPTION_LENGTH, placeholder=" ...")
