"""Build and solve the submitted dual on one instance, and detect errors that values cannot show."""

import copy
import inspect
import math
import textwrap
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import cvxpy as cp

from convexsvm.course.grading.instances import Instance, compute_maximum
from convexsvm.course.grading.quadratic_fit import rewrite_as_squares
from convexsvm.course.grading.result import UNANSWERED, Counterexample
from convexsvm.duality.expressions.trees import get_expressions, get_roots, iterate_nodes
from convexsvm.duality.printing import formula
from convexsvm.errors import InputError
from convexsvm.svm.problem import SVM

_MAX_ERROR_LENGTH = 300


@dataclass(frozen=True, eq=False)
class Submission:
    """The submitted dual on one instance. If `value` is NaN, `failure` says why."""

    instance: Instance
    arguments: Mapping[str, object]
    problem: cp.Problem | None = None
    value: float = math.nan  # as a maximum
    failure: str = ""

    @property
    def is_correct(self) -> bool:
        return self.instance.is_close(self.value, self.instance.optimum)

    def build_counterexample(self) -> Counterexample:
        sense = self.instance.derivation.sense
        comparison = "" if math.isnan(self.value) else self._format_comparison()
        return Counterexample(
            self.arguments, sense * self.instance.optimum, sense * self.value, comparison
        )

    def _format_comparison(self) -> str:
        instance, sense = self.instance, self.instance.derivation.sense

        def format_value(value: float) -> str:
            return f"{round(sense * value, 9) + 0.0:.7g}"

        def describe_dual(value: float) -> str:
            statuses = {math.inf: "is unbounded", -math.inf: "is infeasible"}
            return statuses.get(value) or f"gives {format_value(value)}"

        if instance.optimum == instance.primal_value:
            statuses = {math.inf: "is infeasible", -math.inf: "is unbounded"}
            status = statuses.get(instance.optimum) or f"has p* = {format_value(instance.optimum)}"
            expected = f"The primal {status}"
        else:
            expected = f"The correct dual {describe_dual(instance.optimum)}"
        is_negated = self.problem and type(self.problem.objective) is type(
            instance.primal.objective
        )
        note = " (its optimal value, negated)" if is_negated and math.isfinite(self.value) else ""
        return f"{expected}, but your dual {describe_dual(self.value)}{note}."


def evaluate_submission(make_dual: Callable[..., cp.Problem], instance: Instance) -> Submission:
    arguments, is_by_keyword = _bind_arguments(make_dual, instance)
    copies = copy.deepcopy(arguments)
    try:
        problem = make_dual(**copies) if is_by_keyword else make_dual(*copies.values())
    except Exception as error:
        return Submission(instance, arguments, failure=_describe_exception(error))
    if not isinstance(problem, cp.Problem):
        return Submission(instance, arguments, failure=_describe_return_value(problem))
    try:
        if not problem.objective.expr.is_dcp():
            objective = type(problem.objective)(rewrite_as_squares(problem.objective.expr))
            problem = cp.Problem(objective, problem.constraints)
        if not problem.is_dcp():
            return Submission(
                instance, arguments, problem, failure=_describe_nonconvexity(problem, instance)
            )
        value = compute_maximum(problem.objective, problem.constraints)
    except Exception as error:
        failure = f"cvxpy could not solve your problem: {_format_error(error)}"
        return Submission(instance, arguments, problem, failure=failure)
    failure = "Clarabel could not solve your problem." if math.isnan(value) else ""
    return Submission(instance, arguments, problem, value, failure)


def find_broadcast(submissions: Sequence[Submission]) -> str:
    """Return a hint if an expression combines a column with a vector, or else an empty string."""
    for submission in submissions:
        roots = [] if submission.problem is None else get_expressions(submission.problem)
        for node in iterate_nodes(roots):
            operands = [arg.args[0] for arg in node.args if isinstance(arg, cp.broadcast_to)]
            shapes = {operand.shape for operand in operands}
            n = node.shape[0] if node.ndim == 2 else 0
            if n > 1 and {(n,), (n, 1)} <= shapes and not all(x.is_constant() for x in operands):
                return (
                    "Your problem combines an array of shape (n,) with one of shape (n, 1), which "
                    "broadcasts to an n × n matrix. Give both the same shape: cp.Variable(n), not "
                    "cp.Variable((n, 1)), goes with a vector of data."
                )
    return ""


def _bind_arguments(
    make_dual: Callable[..., cp.Problem], instance: Instance
) -> tuple[dict[str, object], bool]:
    """Return the arguments of `make_dual` in its order, and whether it takes them by keyword."""
    signature, arguments, primal = (
        inspect.signature(make_dual),
        dict(instance.arguments),
        instance.primal,
    )
    names = list(signature.parameters)
    takes_gram = isinstance(primal, SVM) and "X" in arguments
    if takes_gram and "K" in names and "X" not in names:
        del arguments["X"]
        arguments = {"K": primal.instance.design.gram.dense(), **arguments}
    if _can_bind(signature, (), arguments):
        return {name: arguments[name] for name in names if name in arguments} | arguments, True
    if _can_bind(signature, [*arguments.values()], {}):
        return arguments, False
    remedy = " Name the first argument K to get the Gram matrix." * takes_gram
    raise InputError(
        f"my_dual must take ({', '.join(instance.arguments)}), but it takes {signature}.{remedy}"
    )


def _can_bind(
    signature: inspect.Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _describe_exception(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own_lines = [frame.line for frame in frames if frame.filename == frames[0].filename]
    location = f" at `{own_lines[-1]}`" if own_lines and own_lines[-1] else ""
    return f"Your function raised {type(error).__name__}{location}: {_format_error(error)}"


def _describe_return_value(value: object) -> str:
    if value is ...:
        return UNANSWERED.hint
    description = "nothing" if value is None else f"an object of type {type(value).__name__}"
    return (
        f"Your function returned {description}. It should end with "
        "`return cp.Problem(objective, constraints)`, and need not solve it."
    )


def _describe_nonconvexity(problem: cp.Problem, instance: Instance) -> str:
    if problem.objective.is_dcp():
        constraint = next(each for each in problem.constraints if not each.is_dcp())
        derived = get_roots([each.constraint for each in instance.dual.constraints])
        is_linear = all(side.is_affine() for side in derived)
        remedy = " Every constraint of this dual can be written as a linear one." * is_linear
        return f"cvxpy cannot verify that your constraint {formula(constraint)} is convex.{remedy}"
    curvature, verb = (
        ("concave", "maximised") if instance.derivation.sense > 0 else ("convex", "minimised")
    )
    if problem.objective.expr.curvature != "UNKNOWN":
        return (
            f"Your objective has the wrong curvature. This dual function is {curvature} and is "
            f"{verb}, so check the sign of each nonlinear term, and Maximize against Minimize."
        )
    return (
        f"cvxpy cannot verify that your objective is {curvature}, as this dual function is. Write "
        "each term with DCP atoms, such as cp.sum_squares, cp.quad_form or cp.quad_over_lin."
    )


def _format_error(error: Exception) -> str:
    text = "".join(filter(str.isprintable, " ".join(str(error).split())))
    return textwrap.shorten(text, _MAX_ERROR_LENGTH).rstrip(".") + "."
