"""One formulation, solved over a grid of hyperparameters and kernels."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm._utils.progress import ProgressBar
from convexsvm.errors import InputError, UnsupportedError
from convexsvm.kernels import Precomputed
from convexsvm.kernels.functions import KernelLike, parse_kernel
from convexsvm.svm.formulation import Formulation
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.problem import SVM
from convexsvm.svm.solution import SVMSolution, compute_predictions
from convexsvm.svm.solver import solve_instance
from convexsvm.svm.training_data import TrainingData

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.model_selection import BaseCrossValidator

type Record = dict[str, object]
type Split = tuple[Array, Array]
type CrossValidation = int | BaseCrossValidator | Iterable[Split]

_SUPPORT_KINDS = "margin", "bound", "outside"


def sweep(
    svm: SVM,
    *,
    cv: CrossValidation | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    alpha: bool | Sequence[float] = False,
    **grid: Any,
) -> pd.DataFrame:
    """Solve and certify an SVM at every combination of the given values.

    Parameters
    ----------
    svm : SVM
        The problem, which is not modified.
    cv : int, splitter or iterable of splits, optional
        As in scikit-learn. Adds the mean held-out `score`: accuracy, or R² for a regression.
    n_jobs : int, optional
        The number of joblib workers.
    progress : bool, default=True
        Whether to show a progress bar if the sweep is slow.
    alpha : bool, default=False
        Whether to add a column with each fit's α. A list is the grid of a hyperparameter
        that is named alpha.
    **grid : list
        Values for `kernel` and for any of the formulation's hyperparameters.

    Returns
    -------
    pandas.DataFrame
        One record per combination, with both objective values, the gap, the verdict and the size
        of each support set. A hyperparameter with the name of one of those columns gets the
        prefix ``param_``.

    Raises
    ------
    InputError
        If the grid names no hyperparameter or an unknown one, or `cv` cannot split the data.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[-1], [1]], [-1, 1])
    >>> cs.sweep(svm, C=[0.25, 10])[["C", "primal_value", "verdict"]]
           C  primal_value  verdict
    0   0.25         0.375  optimal
    1  10.00         0.500  optimal
    """
    import pandas as pd

    if not isinstance(svm, SVM):
        raise InputError(f"svm must be an SVM, such as slack_svm(X, y); got {type(svm).__name__}.")
    instance = svm.instance
    if "alpha" in instance.hyperparameters and not isinstance(alpha, bool):
        grid, alpha = grid | {"alpha": alpha}, False
    axes = _validate_grid(instance, grid)
    kernels = axes.pop("kernel", [instance.design.kernel_argument])
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    kernel_columns = [{"kernel": kernel} if "kernel" in grid else {} for kernel in kernels]
    settings = pd.DataFrame([column | point for column in kernel_columns for point in points])

    splits = [None, *_split_samples(instance, cv)]
    paths = _create_paths(instance, kernels, points, splits, n_jobs, bool(alpha))
    records: list[Record] = [{} for _ in settings.index]
    scores: list[list[object]] = [[] for _ in records]
    for index, record in _run_paths(paths, n_jobs, progress):
        if "score" in record:
            scores[index].append(record["score"])
        else:
            records[index] = record
    results = pd.DataFrame(records).astype(dict.fromkeys(_SUPPORT_KINDS, "Int64"))
    if cv is not None:
        results["score"] = np.array(scores).mean(axis=1)
    clashes = {name: f"param_{name}" for name in grid if name in results}
    return settings.rename(columns=clashes).join(results)


@dataclass(frozen=True, eq=False)
class _Path:
    """Warm-started fits that share their samples and kernel, as picklable data."""

    formulation: Formulation
    data: TrainingData
    has_offset: bool
    kernel: KernelLike
    split: Split | None  # None for the fits on all samples
    points: Sequence[tuple[int, dict[str, float]]]  # hyperparameters, by index in the frame
    includes_alpha: bool

    def solve_points(self, on_gap: Callable[[float], None]) -> Iterator[tuple[int, Record]]:
        data = self.data if self.split is None else self._select_samples(self.split[0])
        hyperparameters = self.points[0][1]
        instance = SVMInstance.create(
            self.formulation, data, self.kernel, self.has_offset, hyperparameters
        )
        previous = None
        for index, hyperparameters in self.points:
            instance = instance.replace_hyperparameters(hyperparameters)
            instance.assign_parameters()
            solution = solve_instance(
                instance,
                previous,
                on_gap=on_gap,
                reuse_products=self.split is not None,  # a reported verdict is that of certify
            )
            previous = solution.result or previous
            if self.split is None:
                yield index, _create_record(solution, self.includes_alpha)
            else:
                yield index, {"score": self._compute_score(solution, self.split[1])}

    def _select_samples(self, indices: Array) -> TrainingData:
        data, X = self.data, self.data.X[indices]
        if self.split is not None and isinstance(parse_kernel(self.kernel), Precomputed):
            X = X[:, self.split[0]]
        weights = None if data.weights is None else data.weights[indices]
        classes = None if data.classes is None else np.array([-1.0, 1.0])
        return replace(data, X=X, targets=data.targets[indices], classes=classes, weights=weights)

    def _compute_score(self, solution: SVMSolution, indices: Array) -> float:
        from sklearn.metrics import accuracy_score, r2_score

        if solution.point is None:
            return np.nan
        test = self._select_samples(indices)
        predictions = compute_predictions(solution.instance, solution.point, test.X)
        metric = r2_score if test.classes is None else accuracy_score
        return metric(test.targets, predictions, sample_weight=test.weights)


def _create_paths(
    instance: SVMInstance,
    kernels: Sequence[KernelLike],
    points: Sequence[dict[str, float]],
    splits: Sequence[Split | None],
    n_jobs: int | None,
    includes_alpha: bool,
) -> list[_Path]:
    """Return one path per kernel and split, in several batches if there are more workers."""
    import joblib

    path_count = len(kernels) * len(splits)
    batch_count = math.ceil(joblib.effective_n_jobs(n_jobs) / path_count)
    # A warm start is best from the nearest value, whatever order the user gave.
    order = sorted(range(len(points)), key=lambda index: tuple(points[index].values()))
    return [
        _Path(
            instance.formulation,
            instance.data,
            instance.design.has_offset,
            kernel,
            split,
            [(k * len(points) + i, {**instance.hyperparameters, **points[i]}) for i in batch],
            includes_alpha=includes_alpha,
        )
        for k, kernel in enumerate(kernels)
        for split in splits
        for batch in itertools.batched(order, math.ceil(len(order) / batch_count), strict=False)
    ]


def _run_paths(
    paths: Sequence[_Path], n_jobs: int | None, progress: bool
) -> Iterator[tuple[int, Record]]:
    import joblib

    fit_count, finished_count = sum(len(path.points) for path in paths), 0

    def show_progress(gap: float | None = None) -> None:
        detail = f"{finished_count} of {fit_count} fits" + (
            "" if gap is None else f", gap {gap:.1e}"
        )
        bar.show_fraction(finished_count / fit_count, detail)

    with ProgressBar("Sweeping", is_hidden=not progress) as bar:
        batches: Iterable[Iterable[tuple[int, Record]]]
        batches = (path.solve_points(show_progress) for path in paths)
        if joblib.effective_n_jobs(n_jobs) > 1:
            backend, _ = joblib.parallel.get_active_backend()
            return_as = "generator" if backend.supports_return_generator else "list"
            batches = joblib.Parallel(n_jobs, return_as=return_as)(
                map(joblib.delayed(_solve_path), paths)
            )
        for result in itertools.chain.from_iterable(batches):
            yield result
            finished_count += 1
            show_progress()


def _solve_path(path: _Path) -> list[tuple[int, Record]]:
    return list(path.solve_points(on_gap=lambda _: None))


def _create_record(solution: SVMSolution, includes_alpha: bool) -> Record:
    instance, point, has_support = solution.instance, solution.point, solution.has_support
    fields = "primal_value", "dual_value", "gap", "relative_gap", "verdict"
    record = {name: getattr(solution.certificate, name) for name in fields}
    for kind in _SUPPORT_KINDS:
        record[kind] = len(getattr(solution.support, kind)) if has_support else None
    if includes_alpha:
        record["alpha"] = _get_alpha(solution)
    if (rho := instance.model.rho) is not None:
        record["rho"] = np.nan if point is None else point.primal[rho.name()][()]
        fractions = solution.nu_bounds if has_support else (np.nan, np.nan)
        record["error_share"], record["support_share"] = fractions
    return record


def _get_alpha(solution: SVMSolution) -> Array:
    instance, point, alpha = solution.instance, solution.point, solution.instance.model.alpha
    if point is None:
        return np.full(instance.data.sample_count, np.nan)
    if alpha is None or alpha.name() not in point.multipliers:
        raise UnsupportedError(
            f"alpha=True needs one multiplier per sample, but {instance.formulation.name} has no "
            'margin constraint or labelled loss, such as cp.pos(...).set_label("alpha, lambda").'
        )
    return point.multipliers[alpha.name()]


def _validate_grid(instance: SVMInstance, grid: dict[str, Any]) -> dict[str, list[Any]]:
    allowed = [*instance.hyperparameters, "kernel"]
    if not grid or not grid.keys() <= set(allowed):
        raise InputError(
            f"sweep takes lists for {' or '.join(allowed)}; got {', '.join(grid) or 'none'}."
        )
    axes = {}
    for name, values in grid.items():
        is_list = np.iterable(values) and not isinstance(values, str)
        axes[name] = list(values) if is_list else [values]
        if not axes[name]:
            raise InputError(f"The list for {name} is empty. Give it at least one value.")
        if name != "kernel":
            for value in axes[name]:
                instance.formulation.validate_hyperparameters({name: value})
    return axes


def _split_samples(instance: SVMInstance, cv: CrossValidation | None) -> list[Split]:
    if cv is None:
        return []
    if instance.formulation.task == "one-class":
        raise InputError("A one-class SVM has no labels to score against. Leave out cv.")
    from sklearn.model_selection import check_cv

    data, is_classifier = instance.data, instance.formulation.task == "classification"
    try:
        splitter = check_cv(cv, data.targets, classifier=is_classifier)
        splits = list(splitter.split(data.X, data.targets))
    except ValueError as error:
        raise InputError(f"cv cannot split these samples: {error}") from None
    if not splits:
        raise InputError("cv has no splits. A generator of splits can be used only once.")
    has_weight = np.ones(data.sample_count, bool) if data.weights is None else data.weights > 0
    for fold, split in enumerate(splits):
        train, test = (data.targets[indices][has_weight[indices]] for indices in split)
        if not (len(train) and len(test)) or (is_classifier and np.ptp(train) == 0):
            raise InputError(
                f"Fold {fold} of cv leaves out a whole class, or every sample with "
                "sample_weight > 0. Use fewer folds, or shuffle them."
            )
    return splits
