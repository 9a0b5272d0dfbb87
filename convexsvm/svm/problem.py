"""The public SVM: its data, and the ways to read its solution."""

import copy
import warnings
from typing import TYPE_CHECKING

import numpy as np

from convexsvm._utils.arrays import Array, Matrix
from convexsvm.duality.certify import certify
from convexsvm.duality.refinement.exact.structure import FloatSolution
from convexsvm.errors import InputError, NotSolvedError, UnsupportedError
from convexsvm.kernels import Kernel
from convexsvm.svm.base import SVMProblem
from convexsvm.svm.completion import override_point
from convexsvm.svm.diagnostics import SampleFormatter, describe_solution, format_sample_indices
from convexsvm.svm.formulation import Formulation
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.margin import Margin, compute_alpha_bounds
from convexsvm.svm.messages import STALE_SOLUTION_MESSAGE
from convexsvm.svm.nu_min import compute_nu_min
from convexsvm.svm.point import PrimalDualPoint, get_coefficients, uncentre_primal
from convexsvm.svm.qp_result import Interval, Support
from convexsvm.svm.solution import (
    SVMSolution,
    compute_decision_values,
    compute_predictions,
    create_no_solution_error,
)
from convexsvm.svm.validation import MatrixLike
from convexsvm.svm.verification import evaluate_point

if TYPE_CHECKING:
    from convexsvm.duality.expressions.rational.evaluator import RationalBindings


class SVM(SVMProblem):
    """A cvxpy Problem that displays as primal | dual, and interprets its own solution.

    A formulation such as `slack_svm` returns one. `support`, `margin`, the ranges and `findings`
    describe the exact optimum, even after a solve by a cvxpy solver.

    Parameters
    ----------
    instance : SVMInstance
        The formulation with its data, kernel and hyperparameters.

    Examples
    --------
    >>> import convexsvm as cs
    >>> svm = cs.slack_svm([[-1], [1]], ["no", "yes"], C=10)
    >>> svm.solve(), svm.primal["w"], svm.multipliers["alpha"], svm.predict([[3]])
    (0.5, array([1.]), array([0.5, 0.5]), array(['yes'], dtype='<U3'))
    """

    # The problem

    @property
    def instance(self) -> SVMInstance:
        """The immutable problem, for the Parameters' current values."""
        return self._get_instance()

    @property
    def formulation(self) -> Formulation:
        """The formulation, with its `name`, `title` and `task`."""
        return self._instance.formulation

    @property
    def form(self) -> str:
        """The formulation's name."""
        return self.formulation.name

    @property
    def hyperparameters(self) -> dict[str, float]:
        """The current values of C, nu and the like, by name."""
        return dict(self.instance.hyperparameters)

    @property
    def X(self) -> Matrix:
        """The training samples, as float64."""
        return self._instance.data.X

    @property
    def y(self) -> Array | None:
        """The labels as ±1, the targets of a regression, or None for a one-class task."""
        return None if self.formulation.task == "one-class" else self._instance.data.targets

    @property
    def classes(self) -> Array | None:
        """The user's labels for −1 and +1, or None if the task is not classification."""
        return self._instance.data.classes

    @property
    def sample_weight(self) -> Array | None:
        """The sample weights, if any were given."""
        return self._instance.data.weights

    @property
    def feature_names(self) -> tuple[object, ...] | None:
        """The column names, if X was a DataFrame."""
        return self._instance.data.feature_names

    @property
    def kernel(self) -> Kernel:
        """The kernel, with gamma resolved to a number."""
        return self._instance.design.kernel

    @property
    def has_offset(self) -> bool:
        """Whether f has an offset b."""
        return self._instance.design.has_offset

    @property
    def is_kernel_expansion(self) -> bool:
        """Whether f is Kβ + b rather than Xw + b."""
        return self._instance.design.is_expansion

    @property
    def matrix_size(self) -> int:
        """The number of entries of K for a kernel expansion, and of X otherwise."""
        return self._instance.model.f.matrix.size

    @property
    def alpha_bounds(self) -> Array:
        """Each sample's upper bound on α, such as C·sᵢ, sᵢ/Σs or inf."""
        instance = self.instance
        if instance.is_box_qp:
            return instance.reduction.alpha_bounds
        if not instance.model.sample_terms:
            raise UnsupportedError(f"{self.form} has no margin constraint, so it has no α.")
        return compute_alpha_bounds(instance, instance.model.sample_terms[0])

    @property
    def has_nu_range(self) -> bool:
        """Whether the dual has the constraint 1ᵀα ≥ ν of a ν-SVM."""
        return self.instance.nu is not None

    @property
    def is_above_nu_max(self) -> bool:
        """Whether ν is so large that the problem is unbounded."""
        return self.instance.is_above_nu_max

    @property
    def nu_range(self) -> Interval:
        """ν_min, at or below which w = 0, and ν_max, above which the problem is unbounded."""
        if not self.has_nu_range:
            raise InputError(f"{self.form} has no range of nu: its dual has no constraint 1ᵀα ≥ ν.")
        return compute_nu_min(self.instance), self.instance.nu_max

    # The last solve

    @property
    def has_point(self) -> bool:
        """Whether the last solve left a point."""
        return self._find_point() is not None

    @property
    def primal(self) -> dict[str, Array]:
        """The variables' values by name, in the user's units."""
        point = self._require_point()
        is_stored = self._find_stored_solution() is not None
        values = uncentre_primal(self._instance, point) if is_stored else self._read_variables()[0]
        return {x.name(): np.array(values[x.name()])[()] for x in self.variables()}

    @property
    def multipliers(self) -> dict[str, Array]:
        """The multipliers by name. If the problem is infeasible, they are a Farkas ray."""
        self._require_solve()
        model, (_, values) = self._instance.model, self._read_variables()
        if len(values) < len(model.multipliers) or not self.instance.is_box_qp:
            return self._complete_multipliers()
        if solution := self._find_stored_solution():
            values = solution.get_point().multipliers
        return {x.name(): np.array(values[x.name()])[()] for x in model.multipliers}

    def decision_function(self, X: MatrixLike) -> Array:
        """Return f at each sample, less ρ for a one-class formulation.

        Parameters
        ----------
        X : array-like or sparse matrix
            The samples. With a precomputed kernel, k(new sample, training sample).

        Returns
        -------
        ndarray
            One value per sample.
        """
        point, instance = self._get_prediction_point(), self._solved_instance or self._instance
        return compute_decision_values(instance, point, instance.data.validate_new_samples(X))

    def predict(self, X: MatrixLike, *, warn: bool = True) -> Array:
        """Return the user's labels, a regression's values, or ±1 for inliers and outliers.

        Parameters
        ----------
        X : array-like or sparse matrix
            The samples, as for `decision_function`.
        warn : bool, default=True
            Whether to warn if a classifier has w = 0, and so gives every sample one label.

        Returns
        -------
        ndarray
            One prediction per sample.
        """
        point, instance = self._get_prediction_point(), self._solved_instance or self._instance
        samples = instance.data.validate_new_samples(X)
        if warn and self.classes is not None and not get_coefficients(instance, point).any():
            message = "w = 0, so every sample gets the same label. See svm.findings."
            warnings.warn(message, stacklevel=2)
        return compute_predictions(instance, point, samples)

    # The exact optimum

    @property
    def support(self) -> Support:
        """The samples with 0 < α < C (`margin`), α = C (`bound`) and α = 0 (`outside`)."""
        return self._require_optimum().support

    @property
    def margin(self) -> Margin:
        """Each sample's margin constraint. Raises UnsupportedError if the formulation has none."""
        return self._require_optimum().margin

    @property
    def is_constant(self) -> bool:
        """Whether w = 0 at the optimum."""
        return self._require_optimum().is_constant

    @property
    def offset_range(self) -> Interval:
        """The least and the greatest optimal b; (0, 0) if there is no offset."""
        return self._require_optimum().offset_range

    @property
    def rho_range(self) -> Interval:
        """The least and the greatest optimal ρ, in a formulation that has one."""
        return self._require_optimum().rho_range

    @property
    def nu_bounds(self) -> Interval:
        """The weighted fractions of samples with ξ > 0 and with α > 0, which enclose ν if ρ > 0."""
        return self._require_optimum().nu_bounds

    @property
    def history(self) -> list[Interval]:
        """The engine's lower and upper bounds on p*, iteration by iteration."""
        return self._require_optimum().history

    @property
    def findings(self) -> list[str]:
        """What is notable about the problem and its solution, in sentences."""
        return self.describe_findings()

    def describe_findings(
        self, format_samples: SampleFormatter = format_sample_indices
    ) -> list[str]:
        """Return `findings`, with the samples named in the caller's way.

        Parameters
        ----------
        format_samples : callable, optional
            Turns an array of sample indices into a phrase.

        Returns
        -------
        list of str
            The findings.
        """
        if not self.is_above_nu_max:
            self._require_solve()
            self._require_current()
        return list(describe_solution(self._get_optimum(), format_samples))

    # What exact=True asks of a problem with its own solver

    def create_rational_bindings(self) -> RationalBindings:
        """Return the exact K, for `exact=True`."""
        from convexsvm.svm.exact import create_kernel_bindings  # it imports python-flint

        return create_kernel_bindings(self.instance)

    def find_float_solution(self) -> FloatSolution | None:
        """Return the engine's solution, from which `exact=True` starts."""
        from convexsvm.svm.exact import create_float_solution  # it imports python-flint

        return create_float_solution(self._get_optimum()) if self.instance.is_box_qp else None

    def record_external_solve(self) -> None:
        """Note that the Variables hold a solution that is not the default solver's."""
        self._solved_instance, self._is_default_stored = self.instance, False

    def _complete_multipliers(self) -> dict[str, Array]:
        """Return the multipliers where cvxpy exposes only some, as for a hinge or an attribute."""
        instance, solution = self.instance, self._default_solution
        if self._is_default_stored and solution is not None and solution.ray:
            return copy.deepcopy(solution.ray)
        point = self._require_point()
        self._require_current()
        if not instance.is_box_qp:
            is_stored = self._find_stored_solution() is not None
            return copy.deepcopy(
                point.multipliers if is_stored else dict(certify(self).multipliers)
            )
        evaluator = evaluate_point(
            instance, override_point(instance, point, {}, {}, self._get_result)
        )
        return {x.name(): np.array(evaluator.evaluate(x))[()] for x in instance.model.multipliers}

    def _get_prediction_point(self) -> PrimalDualPoint:
        point = self._require_point()
        # At or below ν_min, what a cvxpy solver leaves in w is only rounding error.
        if not self._is_stale and self.has_nu_range and self._get_optimum().is_constant:
            return self._get_optimum().get_point()
        return point

    def _require_optimum(self) -> SVMSolution:
        self._require_point()
        self._require_current()
        return self._get_optimum()

    def _require_current(self) -> None:
        if self._is_stale:
            raise NotSolvedError(STALE_SOLUTION_MESSAGE)

    def _require_solve(self) -> None:
        if self.status is None:
            raise NotSolvedError("The problem has not been solved yet. Call solve() first.")

    def _require_point(self) -> PrimalDualPoint:
        self._require_solve()
        if (point := self._find_point()) is None:
            raise create_no_solution_error(self.status)
        return point
