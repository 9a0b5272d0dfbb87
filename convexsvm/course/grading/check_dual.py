"""Grade a hand-derived dual."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import cvxpy as cp

from convexsvm.course.grading.hard_coding import is_hard_coded
from convexsvm.course.grading.hints import explain_values
from convexsvm.course.grading.instances import Instance, solve_final_dual
from convexsvm.course.grading.mutations import (
    Mutation,
    apply_mutations,
    describe_constraints,
    generate_mutations,
    group_parts,
    remove_part,
)
from convexsvm.course.grading.result import UNANSWERED, GradingResult
from convexsvm.course.grading.submission import (
    Submission,
    evaluate_submission,
    find_broadcast,
)
from convexsvm.course.grading.svm_instances import create_svm_instances
from convexsvm.course.grading.svm_mutations import generate_svm_mutations
from convexsvm.errors import InputError
from convexsvm.kernels.functions import KernelLike
from convexsvm.svm.definition import is_formulation
from convexsvm.svm.formulations import BUILTIN_FORMULATIONS
from convexsvm.svm.problem import SVM

_HARD_CODED_HINT = (
    "Your problem has the solution or the optimal value as a constant, so it is not a dual. "
    "A dual is a problem in the multipliers, built from the data without solving anything."
)


def check_dual(
    declaration: Callable[..., cp.Problem],
    my_dual: Callable[..., cp.Problem],
    *,
    instances: Iterable[Mapping[str, object]] | None = None,
    kernel: KernelLike | None = None,
    offset: bool | None = None,
) -> GradingResult:
    """Test whether a function builds the dual of a problem, by comparing optimal values.

    Parameters
    ----------
    declaration : callable
        An SVM formulation such as `slack_svm`, or any function that returns a cvxpy Problem.
    my_dual : callable
        A function of the same arguments that returns the dual, in any variables. A dual with the
        primal's sense is read as its negative. For an SVM, an argument named K receives the Gram
        matrix in place of X.
    instances : iterable of dict, optional
        The arguments of both functions for each test. The default is 18 small data sets for an
        SVM formulation, and otherwise one call without arguments.
    kernel : str, Kernel or callable, optional
        Passed to `declaration` only.
    offset : bool, optional
        Passed to `declaration` only.

    Returns
    -------
    GradingResult
        True if the dual is correct. Otherwise it has a `hint` and a `counterexample`.

    Raises
    ------
    InputError
        If either function does not accept the instances' arguments, or there is no instance.
    UnsupportedError
        If the dual of the primal problem cannot be derived.

    Warns
    -----
    UserWarning
        If a dual that omits one of its constraints would pass on every instance.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> def make_primal(b):
    ...     x = cp.Variable(name="x")
    ...     return cp.Problem(cp.Minimize(x**2), [x >= b])
    >>> def make_dual(b):
    ...     multiplier = cp.Variable()
    ...     return cp.Problem(cp.Maximize(b * multiplier - multiplier**2 / 4))
    >>> result = cs.check_dual(make_primal, make_dual, instances=[{"b": 1}, {"b": -2}])
    >>> result.hint
    'It seems that the constraint λ ≥ 0 is missing. ...'
    >>> print(result.counterexample)
    b = -2
    The primal has p* = 0, but your dual gives 4.
    """
    for name, function in {"declaration": declaration, "my_dual": my_dual}.items():
        if not callable(function):
            raise InputError(
                f"{name} must be a function that builds a problem from data, as in "
                "check_dual(cs.slack_svm, my_dual); "
                f"got an object of type {type(function).__name__}."
            )
    options = {
        name: value
        for name, value in {"kernel": kernel, "offset": offset}.items()
        if value is not None
    }
    tests = _create_instances(declaration, instances, options)
    if instances is not None or declaration not in BUILTIN_FORMULATIONS.values():
        _warn_of_untested_constraints(tests)
    return _grade(my_dual, tests)


def _create_instances(
    make_primal: Callable[..., cp.Problem],
    argument_sets: Iterable[Mapping[str, object]] | None,
    options: Mapping[str, object],
) -> list[Instance]:
    """Return the instances, with those last on which the dual is unbounded."""
    signature = inspect.signature(make_primal)

    def validate_call(
        bind: Callable[..., object], arguments: Mapping[str, object], remedy: str = ""
    ) -> None:
        try:
            bind(**arguments, **options)
        except TypeError as error:
            raise InputError(
                f"declaration takes ({', '.join(signature.parameters)}): {error}.{remedy}"
            ) from None

    validate_call(signature.bind_partial, {})
    if argument_sets is None and is_formulation(make_primal):
        instances = create_svm_instances(make_primal, options)
    else:
        listed = [{}] if argument_sets is None else list(argument_sets)
        if not listed or not all(isinstance(arguments, Mapping) for arguments in listed):
            raise InputError(
                f"instances must be a non-empty list of dicts; got {argument_sets!r:.80}."
            )
        for arguments in listed:
            validate_call(
                signature.bind, arguments, " Each dict in instances= must give its arguments."
            )
        instances = [Instance(make_primal, arguments, options) for arguments in listed]
    return sorted(instances, key=lambda instance: instance.optimum == math.inf)


def _warn_of_untested_constraints(instances: Sequence[Instance]) -> None:
    def is_detected(removal: Mutation, instance: Instance) -> bool:
        value = solve_final_dual(apply_mutations([removal], instance))
        return not instance.is_close(value, instance.optimum)

    reference = instances[0]
    untested = {
        selector: indices
        for selector, indices in group_parts(reference).items()
        if not selector.is_objective
        and not any(
            is_detected(Mutation(selector, "", "", remove_part), each) for each in instances
        )
    }
    names = [
        describe_constraints(indices, reference)
        for selector, indices in untested.items()
        if selector.ordinal is None or selector._replace(ordinal=None) not in untested
    ]
    if names:
        warnings.warn(
            f"A dual without {', or without '.join(names)} has the same value on every instance, "
            "so it would pass. Add an instance on which the constraint is active, unless the rest "
            "of the dual implies it.",
            stacklevel=3,
        )


def _grade(make_dual: Callable[..., cp.Problem], instances: Sequence[Instance]) -> GradingResult:
    submissions: list[Submission] = []
    for instance in instances:
        submission = evaluate_submission(make_dual, instance)
        if submission.failure == UNANSWERED.hint:
            return UNANSWERED
        # Unbounded duals come last. A solver may fail on one, which is no evidence of an error.
        if submission.failure and instance.optimum == math.inf and submissions:
            continue
        if submission.failure and all(each.is_correct for each in submissions):
            return _reject(
                find_broadcast([submission]) or submission.failure, submission, is_specific=False
            )
        if not submission.failure:
            submissions.append(submission)

    wrong = [each for each in submissions if not each.is_correct]
    if not wrong:
        return (
            GradingResult(False, _HARD_CODED_HINT)
            if is_hard_coded(submissions)
            else GradingResult(True)
        )
    if broadcast := find_broadcast(wrong):
        return _reject(broadcast, wrong[0])
    return _reject(*explain_values(submissions, _list_mutations(wrong[0].instance)))


def _list_mutations(instance: Instance) -> list[Mutation]:
    mutations = [*generate_mutations(instance)]
    if isinstance(instance.primal, SVM):
        parameters = inspect.signature(instance.make_primal).parameters
        can_add_offset = "offset" in parameters and "offset" not in instance.arguments
        mutations[:0] = generate_svm_mutations(instance, instance.primal, can_add_offset)
    return mutations


def _reject(hint: str, example: Submission, is_specific: bool = True) -> GradingResult:
    """Return a failing grade. An unspecific `hint` also mentions the kernel, where that applies."""
    primal = example.instance.primal
    if not is_specific and isinstance(primal, SVM) and "K" not in example.arguments:
        design = primal.instance.design
        if not design.is_linear and design.kernel_argument != "precomputed":
            hint += (
                " If you build K yourself, check that it is that of "
                f"kernel={design.kernel_argument!r}, or name your first argument K to receive it."
            )
    return GradingResult(False, hint, example.build_counterexample())
