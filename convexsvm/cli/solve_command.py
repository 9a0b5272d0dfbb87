"""Building, solving and certifying the selected formulations on one data set."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp

from convexsvm.cli.exact_option import prove_exactly
from convexsvm.cli.locations import SourceMap
from convexsvm.cli.results import Report, Result
from convexsvm.data import Dataset
from convexsvm.duality.certify import certify, create_uncertified_certificate
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import InputError, TooLargeError
from convexsvm.kernels import resolve_kernel
from convexsvm.svm.formulations import BUILTIN_FORMULATIONS
from convexsvm.svm.problem import SVM
from convexsvm.svm.solver import NATIVE

type KeywordArguments = dict[str, Any]

_NATIVE_ENGINE_HINT = "Omit --solver to use the native engine."


def solve_formulations(
    dataset: Dataset,
    names: Sequence[str],
    tol: float,
    solver: str = NATIVE,
    gamma: float | str | None = None,
    exact: bool = False,
    **settings: float | str | bool,
) -> Report:
    """Solve each named formulation, passing it those of `settings` that it accepts."""
    solver = _resolve_solver(solver)
    if exact:
        settings.setdefault("kernel", "linear")  # the RBF kernel of rkhs is not rational
    arguments = {name: _bind_settings(name, settings) for name in names}
    for setting in settings:
        if not any(setting in keywords for keywords in arguments.values()):
            raise InputError(
                f"--{setting} is not a parameter of --form {' or '.join(names)}. Omit --{setting}."
            )
    if gamma is not None:
        _set_kernel_gamma(list(arguments.values()), gamma, dataset)

    labels = dataset.y.astype(int)
    svms = {
        name: BUILTIN_FORMULATIONS[name](dataset.X, labels, **arguments[name]) for name in names
    }
    # Kernel expansions go first, so that one that exceeds the solver's size limit fails fast.
    solve_order = sorted(names, key=lambda name: not svms[name].is_kernel_expansion)
    source_map = SourceMap(dataset)
    results = {
        name: _compute_result(svms[name], solver, tol, exact, source_map) for name in solve_order
    }
    return Report(dataset, tuple(results[name] for name in names))


def _resolve_solver(solver: str) -> str:
    if solver.upper() != NATIVE and solver.upper() not in (installed := cp.installed_solvers()):
        raise InputError(
            f"--solver {solver!r} is unknown or not installed. "
            f"Choose one of {', '.join([NATIVE, *installed])}."
        )
    return solver.upper()


def _bind_settings(formulation_name: str, settings: KeywordArguments) -> KeywordArguments:
    """Return the formulation's optional arguments, with `settings` overriding their defaults."""
    parameters = inspect.signature(BUILTIN_FORMULATIONS[formulation_name]).parameters
    return {
        name: settings.get(name, parameter.default)
        for name, parameter in parameters.items()
        if parameter.default is not parameter.empty
    }


def _set_kernel_gamma(
    arguments: list[KeywordArguments], gamma: float | str, dataset: Dataset
) -> None:
    """Set `gamma` on each formulation's kernel that has that parameter."""
    kernels = [resolve_kernel(keywords["kernel"], dataset.X) for keywords in arguments]
    if not any(hasattr(kernel, "gamma") for kernel in kernels):
        raise InputError(
            f"the {kernels[0]} kernel has no gamma. Add --kernel rbf, or omit --gamma."
        )
    for keywords, kernel in zip(arguments, kernels, strict=True):
        if hasattr(kernel, "gamma"):
            keywords["kernel"] = replace(kernel, gamma=gamma)  # type: ignore[call-arg]


def _compute_result(
    svm: SVM, solver: str, tol: float, exact: bool, source_map: SourceMap
) -> Result:
    if exact:
        result = Result(lambda: svm, prove_exactly(svm), source_map, solver)
        if not svm.solver_stats or svm.solver_stats.solver_name != NATIVE:
            return result  # the support vectors and findings would be those of a wrong solution
    elif svm.is_above_nu_max:  # the unbounded ray is known in closed form
        result = Result(lambda: svm, certify(svm, tol=tol), source_map)
    else:
        result = Result(lambda: svm, _solve_and_certify(svm, solver, tol), source_map, solver)
    if not result.is_certified:
        return result
    support = None if result.certificate.ray else svm.support
    findings = tuple(svm.describe_findings(source_map.format_samples))
    return replace(result, support=support, findings=findings)


def _solve_and_certify(svm: SVM, solver: str, tol: float) -> Certificate:
    try:
        svm.solve(solver)
    except Exception as error:  # third-party solvers raise exceptions of any type
        if solver != NATIVE and isinstance(error, TooLargeError):
            raise TooLargeError(f"{_get_first_sentence(error)}. {_NATIVE_ENGINE_HINT}") from None
        if solver == NATIVE or isinstance(error, InputError | MemoryError):
            raise
        cause = _get_first_sentence(error) or type(error).__name__
        return create_uncertified_certificate(f"{solver} failed: {cause}. {_NATIVE_ENGINE_HINT}")

    certificate = certify(svm, tol=tol)
    if not certificate.remedy:
        return certificate
    # The library's remedy names Python arguments, so it is replaced by one that names options.
    remedy = _suggest_remedy(svm, solver)
    if not svm.has_point:
        remedy = f'{solver} returned "{svm.status}" with no solution or valid ray. {remedy}'
    return replace(certificate, remedy=remedy)


def _get_first_sentence(error: Exception) -> str:
    """Return the cause of `error`, without the advice on Python calls that follows it."""
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")


def _suggest_remedy(svm: SVM, solver: str) -> str:
    if solver != NATIVE:
        return _NATIVE_ENGINE_HINT
    if svm.has_nu_range:
        relaxation = "a larger --nu"
    else:
        relaxation = "a smaller --C" if "C" in svm.hyperparameters else "a soft margin"
    return f"Try --standardize, {relaxation}, or a larger --tol."
