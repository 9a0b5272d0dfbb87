"""The engine's input and output types."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.kernels import Gram

type Status = Literal["optimal", "inaccurate", "stopped", "unbounded"]


@dataclass(frozen=True)
class BoxQP:
    """A concave quadratic program over a box, with at most two linear constraints.

    ::

        maximise    linearᵀα − ½cᵀKc − ½Σ ridgeᵢαᵢ²,  where c[points[i]] sums signs[i]·α[i]
        subject to  lower ≤ α ≤ upper
                    signsᵀα = balance    (multiplier: offset)
                    1ᵀα ≥ mass           (multiplier: rho)

    With f = Kc, the KKT conditions require the gradient of the Lagrangian,
    linearᵢ − signsᵢ·(f[pointsᵢ] + offset) + rho − ridgeᵢαᵢ, to be 0 at every free αᵢ.

    Parameters
    ----------
    gram : Gram
        The positive semidefinite kernel matrix K.
    points : ndarray of int, shape (n_variables,)
        The sample index of each variable. Regression has two variables per sample.
    signs : ndarray of shape (n_variables,)
        The sign, ±1, with which each variable enters c.
    linear : ndarray of shape (n_variables,)
        The linear term of the objective.
    lower : ndarray of shape (n_variables,)
        The lower bounds: 0 or −inf.
    upper : ndarray of shape (n_variables,)
        The upper bounds. They may be +inf, or 0 for a sample of zero weight.
    ridge : ndarray of shape (n_variables,)
        A non-negative addition to the diagonal of the Hessian.
    balance : float, optional
        The right side of the equality constraint, if there is one.
    mass : float, optional
        The lower bound on the sum of α, if there is one. Requires linear = lower = 0.

    Examples
    --------
    The dual of a soft-margin SVM with C = 10:

    >>> import numpy as np
    >>> from convexsvm.engine import BoxQP
    >>> from convexsvm.kernels import Gram, Linear
    >>> gram, y, ones = Gram(Linear(), np.array([[1.0], [3.0]])), np.array([-1.0, 1.0]), np.ones(2)
    >>> qp = BoxQP(gram, np.arange(2), y, ones, 0 * ones, 10 * ones, 0 * ones, balance=0.0)
    >>> qp.compute_coefficients(np.array([0.5, 0.5]))
    array([-0.5,  0.5])
    """

    gram: Gram
    points: Array
    signs: Array
    linear: Array
    lower: Array
    upper: Array
    ridge: Array
    balance: float | None = None
    mass: float | None = None

    def compute_coefficients(self, alpha: Array) -> Array:
        """Return the coefficient of each sample in the kernel expansion.

        Parameters
        ----------
        alpha : ndarray of shape (n_variables,)
            The values of the variables.

        Returns
        -------
        ndarray of shape (n_samples,)
            The vector c.
        """
        return np.bincount(self.points, self.signs * alpha, minlength=self.gram.shape[0])


@dataclass(frozen=True)
class Solution:
    """The best point that `solve` or `polish` found for a `BoxQP`.

    Attributes
    ----------
    status : {"optimal", "inaccurate", "stopped", "unbounded"}
        "optimal" means that `gap` is at most 1e-8, and "stopped" that the time limit expired.
    alpha : ndarray of shape (n_variables,)
        The variables, or the improving ray if the status is "unbounded".
    scores : ndarray of shape (n_samples,)
        f = Kc, to within `score_error`.
    w : ndarray of shape (n_features,) or None
        The weights, for the linear kernel. More accurate than Xᵀc, whose terms cancel at large C.
    offset, rho : float
        The multipliers of the balance and mass constraints.
    gap : float
        The relative duality gap, with an allowance for rounding error.
    iterations : int
        The iterations of all methods together.
    history : list of (float, float)
        Lower and upper bounds on p* at the iterations that give them.
    upper : ndarray of shape (n_variables,) or None
        The upper bounds of the QP, by which a warm start rescales `alpha`.
    score_error : ndarray of shape (n_samples,)
        A bound on abs(scores − Kc). It covers float64 rounding, and the larger error of samples
        far outside the margin, which keep float32 scores. Infinite if the status is "unbounded".

    Examples
    --------
    >>> import numpy as np
    >>> from convexsvm.engine import BoxQP, solve
    >>> from convexsvm.kernels import Gram, Linear
    >>> gram, y, ones = Gram(Linear(), np.array([[1.0], [3.0]])), np.array([-1.0, 1.0]), np.ones(2)
    >>> solution = solve(BoxQP(gram, np.arange(2), y, ones, 0 * ones, ones, 0 * ones, balance=0.0))
    >>> (solution.scores + solution.offset).round(9)
    array([-1.,  1.])
    >>> bool(solution.score_error.max() < 1e-12)
    True
    """

    status: Status
    alpha: Array
    scores: Array
    w: Array | None
    offset: float
    rho: float
    gap: float
    iterations: int
    history: list[tuple[float, float]] = field(default_factory=list)
    upper: Array | None = None
    score_error: Array = field(kw_only=True)
