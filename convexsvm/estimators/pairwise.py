"""The binary problems of a one-vs-one classifier."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

import numpy as np

from convexsvm._utils.arrays import Array, Matrix
from convexsvm._utils.threads import map_parallel
from convexsvm.engine.subsets import SubsetSolver
from convexsvm.estimators.binary_fit import BinaryFit, fit_instance
from convexsvm.svm.libsvm import ClassPair, ProblemSpecification


class PairwiseSolver:
    """Solves pairs of classes, of which there may be thousands.

    In the C-SVM's dual a sample's coefficients do not depend on the other samples. That dual is
    therefore reduced once, and each pair solves its own subset. A pair whose gap the engine does
    not clearly close is solved and verified separately, as every pair of a ν-SVM is.
    """

    def __init__(
        self, specification: ProblemSpecification, X: Matrix, weights: Array | None, classes: Array
    ) -> None:
        self._specification, self._X, self._weights = specification, X, weights
        self._classes = classes
        self._subsets, self._centre = None, None
        has_finite_cost = "C" in specification.hyperparameters and not specification.is_hard_margin
        if len(classes) > 2 and has_finite_cost:
            # Each pair supplies its own labels, so any two classes with weight will do here.
            labels = np.arange(X.shape[0]) == (0 if weights is None else weights.argmax())
            instance = specification.create_instance(X, labels, weights, copy=False)
            if not instance.design.is_adjusted:  # otherwise each pair has its own adjustment
                self._subsets = SubsetSolver(instance.reduction.qp)
                self._centre = instance.design.centre

    def solve_pairs(self, pairs: Iterable[ClassPair]) -> list[BinaryFit]:
        """Solve the pairs of moderate size in parallel. A larger pair uses the threads itself."""
        fits: list[BinaryFit] = []
        for is_parallel, group in groupby(pairs, self._is_parallel):
            fits += (map_parallel if is_parallel else map)(self._solve_pair, list(group))
        return fits

    def _is_parallel(self, pair: ClassPair) -> bool:
        return self._subsets is not None and self._subsets.is_parallel(len(pair.signs))

    def _solve_pair(self, pair: ClassPair) -> BinaryFit:
        if not pair.has_both_classes:
            return BinaryFit(0 * pair.signs, float(np.sign(pair.signs.sum())))
        if self._subsets and (part := self._subsets.solve(pair.sample_indices, pair.signs)):
            c = pair.signs * part.alpha + 0.0  # adding 0.0 turns −0.0 into 0.0
            return BinaryFit(c, part.offset, part.w, self._centre, part.gap, part.iterations)
        fit = fit_instance(
            pair.create_instance(self._specification, self._X, self._weights, copy=False)
        )
        if fit.convergence_message and len(self._classes) > 2:
            message = f"for {pair.format_name(self._classes)}, {fit.convergence_message}"
            return replace(fit, convergence_message=message)
        return fit
