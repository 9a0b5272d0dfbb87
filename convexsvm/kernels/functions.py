"""The kernel functions k(a, b), in plain NumPy. Pickles refer to these classes and their fields."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm.errors import InputError
from convexsvm.kernels.distances import (
    compute_manhattan_distances,
    compute_squared_distances,
    compute_variance,
)

type KernelFunction = Callable[[Matrix, Matrix], Matrix | ArrayLike]
type KernelLike = Kernel | str | KernelFunction

# Below this an exponential counts as 0, since arithmetic near underflow is many times slower.
MIN_EXPONENT = -600


@dataclass(frozen=True)
class Kernel:
    """The base class of the kernels. Calling one returns the matrix of k(aᵢ, bⱼ).

    Examples
    --------
    >>> from convexsvm.kernels import Kernel, Linear
    >>> isinstance(Linear(), Kernel), Linear().is_psd, Linear().is_strictly_pd
    (True, True, False)
    """

    @property
    def is_psd(self) -> bool:
        """Whether the parameters alone prove every Gram matrix positive semidefinite."""
        return False

    @property
    def is_strictly_pd(self) -> bool:
        """Whether distinct samples always have a non-singular Gram matrix."""
        return False

    def __call__(self, A: Matrix | ArrayLike, B: Matrix | ArrayLike) -> Array:
        """Evaluate the kernel on every pair of samples.

        Parameters
        ----------
        A : array-like or sparse matrix of shape (m, n_features)
            The first samples.
        B : array-like or sparse matrix of shape (n, n_features)
            The second samples. A `gamma` of "scale" or "auto" is computed from them.

        Returns
        -------
        ndarray of shape (m, n)
            The values k(aᵢ, bⱼ).
        """
        matrix_a, matrix_b = _to_float_matrix(A), _to_float_matrix(B)
        return resolve_kernel(self, matrix_b).evaluate(matrix_a, matrix_b)

    def __str__(self) -> str:
        return type(self).__name__.lower()

    def evaluate(self, A: Matrix, B: Matrix) -> Array:
        """Return the result of a call, given float64 matrices and a numeric `gamma`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(Kernel):
    """The linear kernel, k(a, b) = aᵀb.

    Examples
    --------
    >>> from convexsvm.kernels import Linear
    >>> Linear()([[1, 2]], [[3, 4], [0, 1]])
    array([[11.,  2.]])
    """

    is_psd = True

    def evaluate(self, A: Matrix, B: Matrix) -> Array:
        return to_dense(A @ B.T)


@dataclass(frozen=True)
class Radial(Kernel):
    """The base class of the translation-invariant kernels k(a, b) = exp(−γ·distance(a, b))."""

    gamma: float | str = "scale"
    is_psd = True
    is_strictly_pd = True

    def __post_init__(self) -> None:
        _validate_gamma(self.gamma)

    def _exponentiate(self, distances: Array) -> Array:
        """Overwrite `distances` with exp(−γ·distances)."""
        exponents = np.multiply(distances, -float(self.gamma), out=distances)
        is_in_range = exponents > MIN_EXPONENT
        values = np.exp(np.maximum(exponents, MIN_EXPONENT, out=exponents), out=exponents)
        return np.multiply(values, is_in_range, out=values)


@dataclass(frozen=True)
class RBF(Radial):
    """The Gaussian radial basis function kernel, k(a, b) = exp(−γ‖a − b‖²).

    Parameters
    ----------
    gamma : float, "scale" or "auto", default "scale"
        A positive number, 1 / (n_features · X.var()) for "scale", or 1 / n_features for "auto".

    Raises
    ------
    InputError
        If `gamma` is none of these.

    Examples
    --------
    >>> from convexsvm.kernels import RBF
    >>> RBF(gamma=0.25)([[0, 0]], [[0, 0], [2, 0]]).round(3)
    array([[1.   , 0.368]])
    """

    def __str__(self) -> str:
        return f"RBF (γ = {_format_gamma(self.gamma)})"

    def evaluate(self, A: Matrix, B: Matrix) -> Array:
        return self._exponentiate(compute_squared_distances(A, B, resolution=1 / float(self.gamma)))


@dataclass(frozen=True)
class Laplacian(Radial):
    """The Laplacian kernel, k(a, b) = exp(−γ‖a − b‖₁).

    Parameters
    ----------
    gamma : float, "scale" or "auto", default "scale"
        As for `RBF`.

    Raises
    ------
    InputError
        If `gamma` is invalid.

    Examples
    --------
    >>> from convexsvm.kernels import Laplacian
    >>> Laplacian(gamma=0.5)([[0, 0]], [[0, 0], [1, 1]]).round(3)
    array([[1.   , 0.368]])
    """

    def __str__(self) -> str:
        return f"Laplacian (γ = {_format_gamma(self.gamma)})"

    def evaluate(self, A: Matrix, B: Matrix) -> Array:
        return self._exponentiate(compute_manhattan_distances(A, B))


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The polynomial kernel, k(a, b) = (γ·aᵀb + coef0)^degree.

    Parameters
    ----------
    degree : int, default 3
        A non-negative integer.
    gamma : float, "scale" or "auto", default "scale"
        As for `RBF`.
    coef0 : float, default 0
        The constant term. If it is negative, the Gram matrix is tested for semidefiniteness.

    Raises
    ------
    InputError
        If a parameter is invalid or, on a call, if a value overflows.

    Examples
    --------
    >>> from convexsvm.kernels import Polynomial
    >>> Polynomial(degree=2, gamma=1, coef0=1)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0

    def __post_init__(self) -> None:
        _validate_gamma(self.gamma)
        if not (_is_finite_number(self.degree) and self.degree >= 0 and self.degree % 1 == 0):
            raise InputError(f"degree must be a non-negative integer; got {self.degree!r}.")
        if not _is_finite_number(self.coef0):
            raise InputError(f"coef0 must be a finite number; got {self.coef0!r}.")

    @property
    def is_psd(self) -> bool:
        return bool(self.coef0 >= 0)

    def __str__(self) -> str:
        gamma = _format_gamma(self.gamma)
        return f"polynomial (degree {self.degree:g}, γ = {gamma}, c = {self.coef0:g})"

    def evaluate(self, A: Matrix, B: Matrix) -> Array:
        return self.transform_inner_products(to_dense(A @ B.T))

    def transform_inner_products(self, inner_products: Array) -> Array:
        """Return the kernel's values, given aᵀb."""
        with np.errstate(over="ignore", invalid="ignore"):
            base = float(self.gamma) * inner_products + self.coef0
            # Repeated squaring is many times faster than NumPy's general power.
            power = np.ones_like(base)
            for bit in f"{int(self.degree):b}":
                power *= power
                if bit == "1":
                    power *= base
        return require_finite(power, self)


@dataclass(frozen=True)
class Precomputed(Kernel):
    """Marks X as the Gram matrix itself. New data is its m × n kernel with the training samples.

    Raises
    ------
    InputError
        On a call, unless there is one column for each training sample.

    Examples
    --------
    >>> import numpy as np
    >>> from convexsvm.kernels import Gram, Precomputed
    >>> Gram(Precomputed(), np.array([[2.0, 1.0], [1.0, 2.0]])) @ np.ones(2)
    array([3., 3.])
    """

    def evaluate(self, A: Matrix, B: Matrix) -> Array:
        if A.shape[1] != B.shape[0]:
            raise InputError(
                f"A precomputed kernel needs one column for each of the {B.shape[0]} training "
                f"samples; got {A.shape[1]}."
            )
        return to_dense(A)


@dataclass(frozen=True)
class Custom(Kernel):
    """A user-defined kernel.

    Parameters
    ----------
    function : callable
        `function(A, B)` returns the len(A) × len(B) matrix of k(aᵢ, bⱼ).

    Raises
    ------
    InputError
        If `function` is not callable or, on a call, returns another shape or a non-finite value.

    Examples
    --------
    >>> from convexsvm.kernels import Custom
    >>> Custom(lambda A, B: 1 + A @ B.T)([[1, 2]], [[3, 4]])
    array([[12.]])
    """

    function: KernelFunction

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"function must be callable as k(A, B); got {self.function!r}.")

    def __str__(self) -> str:
        return f"custom ({getattr(self.function, '__name__', type(self.function).__name__)})"

    def evaluate(self, A: Matrix, B: Matrix) -> Array:
        values = np.array(to_dense(self.function(A, B)), dtype=float)
        if values.shape != (A.shape[0], B.shape[0]):
            raise InputError(
                f"The kernel function returned shape {values.shape} for {A.shape[0]} and "
                f"{B.shape[0]} samples. It must take two matrices and return k for every pair."
            )
        return require_finite(values, self)


_KERNELS_BY_NAME: dict[str, type[Kernel]] = {
    "linear": Linear,
    "rbf": RBF,
    "poly": Polynomial,
    "polynomial": Polynomial,
    "laplacian": Laplacian,
    "precomputed": Precomputed,
}


def resolve_kernel(kernel: KernelLike, X: Matrix, weights: Array | None = None) -> Kernel:
    """Convert a name, a function or a Kernel to a Kernel whose `gamma` is a number.

    Parameters
    ----------
    kernel : Kernel, str or callable
        The names are "linear", "rbf", "poly" or "polynomial", "laplacian" and "precomputed".
    X : ndarray or csr_array of shape (n_samples, n_features)
        The training samples, from which a `gamma` of "scale" or "auto" is computed.
    weights : ndarray of shape (n_samples,), optional
        Sample weights for the variance in "scale".

    Returns
    -------
    Kernel
        The kernel, with a numeric `gamma` if it has that parameter.

    Raises
    ------
    InputError
        If `kernel` is unknown, or the variance of X overflows.

    Examples
    --------
    >>> import numpy as np
    >>> from convexsvm.kernels import resolve_kernel
    >>> resolve_kernel("rbf", np.array([[0.0], [4.0]]))
    RBF(gamma=0.25)
    """
    kernel = parse_kernel(kernel)
    if not isinstance(kernel, Radial | Polynomial):
        return kernel
    if kernel.gamma == "auto":
        return replace(kernel, gamma=1 / X.shape[1])
    if kernel.gamma == "scale":
        total_variance = X.shape[1] * compute_variance(X, weights)
        if not total_variance < math.inf:
            raise InputError("The variance of X overflows float64. Rescale the features.")
        return replace(kernel, gamma=1 / total_variance if total_variance > 0 else 1.0)
    return kernel


def parse_kernel(kernel: KernelLike) -> Kernel:
    """Convert a name or a function to a Kernel, leaving `gamma` unresolved."""
    if isinstance(kernel, type) and issubclass(kernel, Kernel):
        raise InputError(f"Pass a kernel, not its class: kernel={kernel.__name__}().")
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel):
        return Custom(kernel)
    name = kernel.lower() if isinstance(kernel, str) else None
    if name == "sigmoid":
        raise InputError(
            'kernel="sigmoid" is not positive semidefinite, so the problem would not be convex. '
            'Use kernel="rbf" instead.'
        )
    if name not in _KERNELS_BY_NAME:
        names = ", ".join(_KERNELS_BY_NAME)
        raise InputError(f"Unknown kernel {kernel!r}. Use one of {names}, or a function k(A, B).")
    return _KERNELS_BY_NAME[name]()


def require_finite(values: Array, kernel: Kernel) -> Array:
    """Return `values`, or raise InputError if one is infinite or NaN."""
    if not np.isfinite(values).all():
        raise InputError(
            f"The {kernel} kernel overflows or is NaN on this data. "
            "Standardise the features, or choose smaller parameters."
        )
    return values


def _to_float_matrix(A: Matrix | ArrayLike) -> Matrix:
    if is_sparse(A):
        csr = sparse.csr_array(A, dtype=float, copy=True)
        csr.sum_duplicates()
        return csr
    return np.atleast_2d(np.asarray(A, dtype=float))


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _validate_gamma(gamma: float | str) -> None:
    if isinstance(gamma, str):
        is_valid = gamma in ("scale", "auto")
    else:
        is_valid = _is_finite_number(gamma) and gamma > 0
    if not is_valid:
        raise InputError(f'gamma must be a positive number, "scale" or "auto"; got {gamma!r}.')


def _format_gamma(gamma: float | str) -> str:
    return gamma if isinstance(gamma, str) else f"{gamma:.4g}"
