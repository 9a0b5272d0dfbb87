"""The Gram matrix as an operator that computes only the entries that are requested."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from convexsvm._utils.arrays import Array, Matrix, is_sparse, to_dense
from convexsvm._utils.threads import limit_blas_threads
from convexsvm.errors import InputError, TooLargeError
from convexsvm.kernels.compilation import (
    IS_JIT_ENABLED,
    should_compile_product,
    should_compile_solver,
)
from convexsvm.kernels.distances import compute_squared_norms, estimate_density, split_row_blocks
from convexsvm.kernels.functions import (
    Custom,
    Kernel,
    Linear,
    Polynomial,
    Precomputed,
    Radial,
    require_finite,
    resolve_kernel,
)

if TYPE_CHECKING:
    from convexsvm.kernels.backend import CompiledBackend

type FloatType = type[np.floating]

MAX_DENSE_SAMPLES = 15_000  # 1.8 GB
MAX_PSD_TEST_SAMPLES, PSD_SUBSAMPLE_SIZE = 5_000, 1000
PSD_TOLERANCE = 1e-11  # relative asymmetry or negative eigenvalue that counts as rounding error
FLOAT32_PSD_TOLERANCE = 1e-6
EXPENSIVE_ENTRY_COST = 150  # in multiply-adds: from here on, storing an entry is always faster
MIN_DENSE_DENSITY = 0.15  # an array with fewer non-zero entries is evaluated as sparse
WIDE_FEATURE_COUNT, WIDE_COST_FACTOR = 2000, 8  # wide sparse samples miss the processor's cache
MIN_SYMMETRIC_SIZE = 1000  # columns: with fewer, symmetry saves less than a second call costs
NUMPY_BLOCK_COLUMNS, DIAGONAL_BLOCK_SIZE = 2048, 64


class Gram:
    """The matrix Kᵢⱼ = k(xᵢ, xⱼ) as a lazy operator. Only `dense` forms it.

    Parameters
    ----------
    kernel : Kernel
        The kernel. A `gamma` of "scale" or "auto" is computed from X.
    X : float64 ndarray or csr_array of shape (n_samples, n_features)
        The samples, or K itself for `Precomputed`.
    compiled : bool, optional
        Whether to use the compiled loops. By default they are used above 1,000 samples, and from
        100 once earlier work has repaid loading them. With ``NUMBA_DISABLE_JIT=1`` they never are.

    Raises
    ------
    InputError
        If a precomputed matrix is not square.

    Examples
    --------
    >>> import numpy as np
    >>> from convexsvm.kernels import Gram, Linear
    >>> gram = Gram(Linear(), np.array([[1.0], [2.0]]))
    >>> gram @ np.ones(2)
    array([3., 6.])
    >>> gram.dense()
    array([[1., 2.],
           [2., 4.]])
    """

    def __init__(self, kernel: Kernel, X: Matrix, *, compiled: bool | None = None) -> None:
        if isinstance(kernel, Precomputed) and X.shape[0] != X.shape[1]:
            raise InputError(
                f"A precomputed kernel must be square, but X is {X.shape[0]} × {X.shape[1]}."
            )
        self.kernel = resolve_kernel(kernel, X)
        self.X = X
        self.shape = (X.shape[0], X.shape[0])
        self._requested_compiled = None if compiled is None else compiled and IS_JIT_ENABLED
        self._backends: dict[FloatType, CompiledBackend | None] = {}

    @property
    def compiled(self) -> bool:
        """Whether the compiled loops are used. By default it can change from False to True."""
        if self._requested_compiled is None:
            return should_compile_solver(self.shape[0])
        return self._requested_compiled

    def __reduce__(self) -> tuple[Callable[..., Gram], tuple[Kernel, Matrix]]:
        """Pickle the kernel and the samples, without the cached values."""
        return partial(Gram, compiled=self._requested_compiled), (self.kernel, self.X)

    def __matmul__(self, vector: Array) -> Array:
        return self.multiply_cross(self.X, vector)

    def multiply_cross(self, X_new: Matrix, vector: Array) -> Array:
        """Multiply the kernel matrix of new samples against the training samples by a vector.

        Parameters
        ----------
        X_new : ndarray or csr_array of shape (m, n_features)
            The new samples, or their kernel with the training samples for `Precomputed`.
        vector : ndarray of shape (n_samples,) or (n_samples, k)
            The coefficients. Samples whose coefficients are 0 cost nothing.

        Returns
        -------
        ndarray of shape (m,) or (m, k)
            K(X_new, X) @ vector.

        Raises
        ------
        InputError
            If the shapes do not match, or the kernel overflows.
        """
        vector = np.asarray(vector, dtype=float)
        if X_new.shape[1] != self.X.shape[1] or len(vector) != self.shape[0]:
            raise InputError(
                f"This {self.kernel} kernel takes samples of {self.X.shape[1]} columns and "
                f"{self.shape[0]} coefficients; got {X_new.shape[1]} and {len(vector)}."
            )
        if isinstance(self.kernel, Linear):
            return X_new @ (self.X.T @ vector)
        if isinstance(self.kernel, Precomputed):
            return X_new @ vector
        support = np.flatnonzero(vector if vector.ndim == 1 else vector.any(axis=1))
        is_compiled = self.compiled
        if self._requested_compiled is None and not (is_compiled and X_new is self.X):
            is_compiled = should_compile_product(X_new.shape[0] * len(support))
        if is_compiled and (backend := self.get_backend(np.float64)):
            targets = None if X_new is self.X else backend.pack_samples(X_new)
            rows = np.arange(X_new.shape[0])
            product = backend.multiply_block(rows, support, vector[support], targets)
            return require_finite(product, self.kernel)
        return self._multiply_with_numpy(X_new, support, vector[support])

    def multiply_block(
        self, rows: Array, columns: Array, vector: Array, dtype: FloatType = np.float64
    ) -> Array:
        """Multiply a submatrix of K by a vector.

        Parameters
        ----------
        rows, columns : ndarray of int
            Sample indices.
        vector : ndarray of shape (len(columns),)
            The coefficients.
        dtype : {numpy.float64, numpy.float32}, default numpy.float64
            The least precision to use. The compiled loops are twice as fast in float32.

        Returns
        -------
        ndarray of shape (len(rows),)
            K[rows][:, columns] @ vector.

        Raises
        ------
        InputError
            If `vector` does not have one entry for each column.
        IndexError
            If an index is out of range.
        """
        columns = self._indices[columns]  # the compiled loops check no bounds
        if np.shape(vector) != columns.shape:
            raise InputError(f"vector must have shape {columns.shape}; got {np.shape(vector)}.")
        if isinstance(self.kernel, Precomputed):
            return self.compute_block(rows, columns) @ vector
        if isinstance(self.kernel, Linear):
            w = self.X[columns].T @ vector
            return self.X[rows] @ w if 4 * len(rows) < self.shape[0] else (self.X @ w)[rows]
        if self.compiled and (backend := self.get_backend(dtype)):
            # Regression has two variables per sample, so `rows` often has repeats.
            is_row, product = np.zeros(self.shape[0], bool), np.empty(self.shape[0])
            is_row[rows] = True
            if len(columns) >= MIN_SYMMETRIC_SIZE and is_row[columns].all():
                product[columns] = backend.multiply_symmetric(columns, vector)
                is_row[columns] = False
            product[is_row] = backend.multiply_block(np.flatnonzero(is_row), columns, vector)
            return product[rows]
        return self._multiply_with_numpy(self.X[rows], columns, vector)

    def compute_block(
        self, rows: Array | slice, columns: Array | slice, dtype: FloatType = np.float64
    ) -> Array:
        """Compute a submatrix of K.

        Parameters
        ----------
        rows, columns : ndarray of int, or slice
            Sample indices.
        dtype : {numpy.float64, numpy.float32}, default numpy.float64
            The least precision to use.

        Returns
        -------
        ndarray
            K[rows][:, columns], as a new dense array.
        """
        rows, columns = self._indices[rows], self._indices[columns]
        if isinstance(self.kernel, Precomputed):
            return to_dense(self.X[np.ix_(rows, columns)])
        if self.compiled and (backend := self.get_backend(dtype)):
            return backend.compute_block(rows, columns)
        return self.kernel.evaluate(self.X[rows], self.X[columns])

    def restrict(self, samples: Array) -> Gram:
        """Restrict K to a subset of the samples.

        Parameters
        ----------
        samples : ndarray of int
            Sample indices.

        Returns
        -------
        Gram
            The operator for K[samples][:, samples].
        """
        X = select_training_samples(self.kernel, self.X, samples)
        return Gram(self.kernel, X, compiled=self.compiled or self._requested_compiled)

    def diagonal(self) -> Array:
        """Return the diagonal of K.

        Returns
        -------
        ndarray of shape (n_samples,)
            The values k(xᵢ, xᵢ).
        """
        return self._diagonal.copy()

    def dense(self) -> Array:
        """Form the whole matrix.

        Returns
        -------
        ndarray of shape (n_samples, n_samples)
            K, exactly symmetric.

        Raises
        ------
        TooLargeError
            If there are more than 15,000 samples.
        """
        sample_count = self.shape[0]
        if sample_count > MAX_DENSE_SAMPLES:
            raise TooLargeError(
                f"The kernel matrix of {sample_count:,} samples would take "
                f"{8 * sample_count**2 / 1e9:,.1f} GB; the limit is {MAX_DENSE_SAMPLES:,} samples. "
                "Call solve() without naming a solver: the native engine never forms it."
            )
        K = self.kernel.evaluate(self.X, self.X)
        return (K + K.T) / 2

    def check_psd(self) -> bool:
        """Test whether K is positive semidefinite.

        Returns
        -------
        bool
            True if it is. False if there are over 5,000 samples, so that only a subsample passed.

        Raises
        ------
        InputError
            If K is asymmetric, indefinite or not finite.
        """
        if self.kernel.is_psd:
            return True
        is_complete = self.shape[0] <= MAX_PSD_TEST_SAMPLES
        samples = slice(None, None, 1 if is_complete else self.shape[0] // PSD_SUBSAMPLE_SIZE)
        _require_psd(self.compute_block(samples, samples))
        return is_complete

    def get_backend(self, dtype: FloatType) -> CompiledBackend | None:
        """Return the compiled loops' backend for `dtype`, or None if they do not apply."""
        if dtype not in self._backends:
            from convexsvm.kernels.backend import create_backend

            self._backends[dtype] = create_backend(self.kernel, self.X, dtype)
        return self._backends[dtype]

    @cached_property
    def entry_cost(self) -> float:
        """The estimated cost of one entry in a product with K, in multiply-adds."""
        X, feature_count = self.X, self.X.shape[1]
        if isinstance(self.kernel, Custom | Precomputed):
            return np.inf
        if isinstance(self.kernel, Linear):  # a sparse product goes through w
            return 0 if is_sparse(X) else feature_count
        if (density := estimate_density(X)) >= MIN_DENSE_DENSITY and not is_sparse(X):
            return feature_count
        cache_factor = WIDE_COST_FACTOR if feature_count > WIDE_FEATURE_COUNT else 1
        return density * feature_count * cache_factor

    @property
    def has_expensive_entries(self) -> bool:
        """Whether the kernel is built in and nonlinear, and float64 blocks are worth storing."""
        is_nonlinear = isinstance(self.kernel, Radial | Polynomial)
        return is_nonlinear and self.entry_cost >= EXPENSIVE_ENTRY_COST and self.compiled

    @cached_property
    def _diagonal(self) -> Array:
        if isinstance(self.kernel, Radial):
            return np.ones(self.shape[0])
        if isinstance(self.kernel, Linear):
            return compute_squared_norms(self.X)
        if isinstance(self.kernel, Polynomial):
            return self.kernel.transform_inner_products(compute_squared_norms(self.X))
        if isinstance(self.kernel, Precomputed):
            return np.array(self.X.diagonal())
        blocks = split_row_blocks(self.shape[0], 1, DIAGONAL_BLOCK_SIZE)
        return np.concatenate([self.compute_block(rows, rows).diagonal() for rows in blocks])

    @cached_property
    def _indices(self) -> Array:
        return np.arange(self.shape[0])

    def _multiply_with_numpy(self, targets: Matrix, columns: Array, vector: Array) -> Array:
        product = np.zeros((targets.shape[0], *vector.shape[1:]))
        with limit_blas_threads():  # waking its threads can cost more than a whole block
            for block in split_row_blocks(len(columns), 1, NUMPY_BLOCK_COLUMNS):
                sources = self.X[columns[block]]
                for rows in split_row_blocks(len(product), sources.shape[0]):
                    product[rows] += self.kernel.evaluate(targets[rows], sources) @ vector[block]
        return product


def select_training_samples(kernel: Kernel, X: Matrix, samples: Array) -> Matrix:
    """Return X on `samples`, along both axes if it is precomputed. It may not be a copy."""
    if np.array_equal(samples, np.arange(X.shape[0])):
        return X
    return X[np.ix_(samples, samples)] if isinstance(kernel, Precomputed) else X[samples]


def _require_psd(K: Array) -> None:
    if not np.isfinite(K).all():
        raise InputError("The kernel matrix contains NaN or infinite values.")
    asymmetry, tolerance = np.abs(K - K.T).max(), PSD_TOLERANCE * np.abs(K).max()
    if asymmetry > tolerance:
        raise InputError(
            f"The kernel matrix is not symmetric: k(a, b) and k(b, a) differ by up to "
            f"{asymmetry:.3g}. If that is rounding error, pass (K + K.T) / 2."
        )
    # A Cholesky factorisation decides the usual case at a tenth of the eigenvalues' cost.
    _, info = linalg.lapack.dpotrf((K + tolerance * np.eye(len(K))).T, overwrite_a=True)
    if info == 0:
        return
    smallest, largest = linalg.eigvalsh(K)[[0, -1]]
    if smallest >= -PSD_TOLERANCE * largest:
        return
    remedy = (
        f"That is the size of float32 rounding: compute K in float64, or add {-2 * smallest:.1g} "
        "to its diagonal."
        if smallest > -FLOAT32_PSD_TOLERANCE * largest
        else "Use a positive semidefinite kernel, such as RBF."
    )
    raise InputError(
        f"The kernel is not positive semidefinite, so the problem is not convex: its smallest "
        f"eigenvalue is {smallest:.3g} and its largest {largest:.3g}. {remedy}"
    )
