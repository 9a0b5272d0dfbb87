"""Complete formulas: names, expressions, objectives and constraints."""

import cvxpy as cp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero

from convexsvm.duality.expressions.trees import ZERO, get_literal, iterate_nodes, split_terms
from convexsvm.duality.printing import indexing, nonlinear, styles  # noqa: F401 (register rules)
from convexsvm.duality.printing.affine import render_addition
from convexsvm.duality.printing.fragments import Formula, Fragment
from convexsvm.duality.printing.index_rules import format_quantifier
from convexsvm.duality.printing.indices import Quantifier, Reduction
from convexsvm.duality.printing.printer import Printer, strip_broadcast

type Objective = cp.Minimize | cp.Maximize
type Printable = cp.Expression | cp.Constraint | Objective | Quantifier | str

_CONE_NAMES = {"ExpCone": "exp", "PowCone3D": "pow", "PowCone3DApprox": "pow", "PowConeND": "pow"}
_RELATIONS_TO_ZERO = {NonNeg: ">=", NonPos: "<=", Zero: "==", cp.PSD: ">>"}


def format_item(item: Printable, printer: Printer) -> Formula:
    """Format `item` with the symbols and style of `printer`."""
    if isinstance(item, str):
        text = printer.render_name(item).text
    elif isinstance(item, cp.Constraint):
        text = _format_constraint(item, printer)
    elif isinstance(item, Quantifier):
        text = format_quantifier(item, printer)
    else:
        text = printer.format_signed(printer.render_compact(item))
    return Formula.from_marked_text(text)


def get_objective_keyword(objective: Objective) -> str:
    return "minimise" if isinstance(objective, cp.Minimize) else "maximise"


def orient_constraint(constraint: cp.Constraint) -> tuple[cp.Expression, str, cp.Expression] | None:
    """Return the printed left side, relation and right side, or None for a multi-argument cone.

    cvxpy stores a ≥ b as b ≤ a, so the more complex side is put on the left.
    """
    if isinstance(constraint, Equality):
        left, right = constraint.args
        is_reversed = left.is_constant() and not right.is_constant()
        return (right, "==", left) if is_reversed else (left, "==", right)
    if isinstance(constraint, Inequality):
        lower, upper = constraint.args
        is_reversed = _rank_complexity(upper) > _rank_complexity(lower)
        return (upper, ">=", lower) if is_reversed else (lower, "<=", upper)
    if isinstance(constraint, cp.PSD) and (X := _match_negation(constraint.expr)) is not None:
        return X, "<<", ZERO
    relation = _RELATIONS_TO_ZERO.get(type(constraint))
    return None if relation is None else (constraint.args[0], relation, ZERO)


def _match_negation(expression: cp.Expression) -> cp.Expression | None:
    """Return X if `expression` is 0 − X, which is how cvxpy stores X ⪯ 0."""
    terms = split_terms(expression)
    terms = [term for term in terms if get_literal(strip_broadcast(term)) != 0]
    return terms[0].args[0] if len(terms) == 1 and isinstance(terms[0], NegExpression) else None


def _rank_complexity(side: cp.Expression) -> tuple[bool, bool, bool]:
    """Return a sort key: whether `side` has variables, is nonlinear, and has a matrix product."""
    if side.is_constant():
        return False, False, False
    has_matrix_product = any(type(x) in (MulExpression, Reduction) for x in iterate_nodes([side]))
    return True, not side.is_affine(), has_matrix_product


def _format_constraint(constraint: cp.Constraint, printer: Printer) -> str:
    if isinstance(constraint, cp.SOC):
        t, X = constraint.args
        norm = cp.pnorm(X, 2, axis=constraint.axis if X.ndim == 2 else None)
        return printer.format_relation(printer.render(norm), "<=", printer.render_compact(t))
    sides = orient_constraint(constraint)
    if sides is None:
        arguments = printer.render_list(printer.render_items(constraint.args))
        return printer.format_relation(arguments, "in", _render_cone(constraint, printer))
    left, relation, right = sides
    if isinstance(constraint, cp.PSD) and isinstance(left, AddExpression):
        left_side = render_addition(left, printer, show_shapes=True)  # a bare 1 would read as I
    else:
        left_side = printer.render_compact(left)
    return printer.format_relation(left_side, relation, printer.render_compact(right))


def _render_cone(constraint: cp.Constraint, printer: Printer) -> Fragment:
    class_name = type(constraint).__name__
    subscript = styles.format_text(_CONE_NAMES.get(class_name, class_name), printer.style)
    text = styles.format_subscript("K", subscript, printer.style)
    if hasattr(constraint, "alpha"):
        text += printer.render_list([printer.render_compact(constraint.alpha)]).text
    return Fragment(text)
