"""The decorator that turns a primal problem into a function from data to an SVM."""

import functools
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import get_args

from convexsvm.errors import InputError
from convexsvm.kernels.functions import KernelLike, parse_kernel
from convexsvm.svm.formulation import Formulation, Primal
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.problem import SVM
from convexsvm.svm.training_data import Task, TrainingData

_RESERVED_NAMES = ("X", "y", "kernel", "offset", "sample_weight")


def define_formulation(
    task: Task = "classification",
    kernel: KernelLike = "linear",
    offset: bool | None = None,
    *,
    name: str | None = None,
    title: str | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    expansion: bool = False,
    weighted: bool = True,
) -> Callable[[Callable[..., Primal]], Callable[..., SVM]]:
    """Return a decorator that makes an SVM formulation of a function that builds its primal.

    The function takes `data`, `f` and the hyperparameters, which arrive as non-negative cvxpy
    Parameters. It returns the objective, and the constraints keyed by their multipliers' names.
    `f` has `values`, `coefficients` and `squared_norm`. `data` has `y`, `sample_count`,
    `total_weight`, and the weighted `sum`.

    Parameters
    ----------
    task : {"classification", "regression", "one-class"}, default="classification"
        Determines how y is read and what `predict` returns.
    kernel : str, Kernel or callable, default="linear"
        The default of the formulation's `kernel` argument.
    offset : bool, optional
        The default of its `offset` argument. If this is not given it is True, except that a
        one-class formulation then has no offset.
    name, title : str, optional
        The value of `svm.form`, and the heading in reports. Both default to the function's name.
    ranges : dict of str to (float, float), optional
        The interval (low, high] of a hyperparameter. Any other must only be 0 or more.
    expansion : bool, default=False
        Whether f is Kβ + b under the linear kernel too.
    weighted : bool, default=True
        Whether the formulation has a `sample_weight` argument.

    Returns
    -------
    callable
        A decorator. Its result takes X, y, the hyperparameters, `kernel`, `offset` and
        `sample_weight`, and returns an `SVM`.

    Raises
    ------
    InputError
        If `task` is unknown, or the function's signature is not (data, f, hyperparameters).

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> @cs.define_formulation(task="classification")
    ... def wide_margin_svm(data, f, C=1.0):
    ...     xi = cp.Variable(data.sample_count, name="xi")
    ...     objective = cp.Minimize(0.5 * f.squared_norm + C * data.sum(xi))
    ...     return objective, {"alpha": cp.multiply(data.y, f.values) >= 2 - xi, "lambda": xi >= 0}
    >>> round(wide_margin_svm([[-1], [1]], [-1, 1], C=10).solve(), 9)
    2.0
    """
    if callable(task):
        raise InputError("define_formulation must be called: write @cs.define_formulation().")
    if task not in (tasks := get_args(Task.__value__)):
        raise InputError(f"task is {task!r}, but it must be one of {', '.join(map(repr, tasks))}.")
    parse_kernel(kernel)
    options: dict[str, object] = {"kernel": kernel}
    if offset is not None or task != "one-class":
        options["offset"] = offset is None or offset
    if weighted:
        options["sample_weight"] = None

    def decorate(builder: Callable[..., Primal]) -> Callable[..., SVM]:
        hyperparameters = _find_hyperparameters(builder)
        all_ranges = dict.fromkeys(each.name for each in hyperparameters) | dict(ranges or {})
        if len(all_ranges) > len(hyperparameters):
            raise InputError(f"ranges names {[*all_ranges][-1]}, which is not a hyperparameter.")
        own_name = name or builder.__name__
        formulation = Formulation(own_name, title or own_name, task, builder, all_ranges, expansion)
        return _create_constructor(formulation, _build_signature(task, hyperparameters, options))

    return decorate


def is_formulation(function: object) -> bool:
    """Return whether `define_formulation` made `function`."""
    return inspect.isfunction(function) and isinstance(
        vars(function).get("formulation"), Formulation
    )


def get_formulation(constructor: Callable[..., SVM]) -> Formulation:
    """Return the formulation of a function that `define_formulation` made."""
    return vars(constructor)["formulation"]


def _find_hyperparameters(builder: Callable[..., Primal]) -> list[Parameter]:
    signature = inspect.signature(builder)
    parameters = list(signature.parameters.values())
    is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
    if len(parameters) < 2 or is_variadic or any(p.name in _RESERVED_NAMES for p in parameters):
        raise InputError(
            f"{builder.__name__} must take (data, f) and then its hyperparameters, none of them "
            f"named {', '.join(_RESERVED_NAMES)}; got {signature}."
        )
    return [each.replace(annotation=float) for each in parameters[2:]]


def _build_signature(
    task: Task, hyperparameters: list[Parameter], options: Mapping[str, object]
) -> inspect.Signature:
    data_names = ["X"] if task == "one-class" else ["X", "y"]
    data = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in data_names]
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=x) for name, x in options.items()]
    return inspect.Signature([*data, *hyperparameters, *keywords], return_annotation=SVM)


def _create_constructor(
    formulation: Formulation, signature: inspect.Signature
) -> Callable[..., SVM]:
    @functools.wraps(formulation.builder, ("__module__", "__name__", "__qualname__", "__doc__"))
    def construct_svm(*args: object, **kwargs: object) -> SVM:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{formulation.builder.__name__}() {error}") from None
        bound.apply_defaults()
        values = bound.arguments
        data = TrainingData.from_arrays(
            formulation.task, values["X"], values.get("y"), values.get("sample_weight")
        )
        hyperparameters = {name: values[name] for name in formulation.ranges}
        has_offset = bool(values.get("offset"))
        return SVM(
            SVMInstance.create(formulation, data, values["kernel"], has_offset, hyperparameters)
        )

    vars(construct_svm).update(__signature__=signature, formulation=formulation)
    return construct_svm
