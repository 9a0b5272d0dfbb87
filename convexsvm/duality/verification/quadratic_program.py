"""A quadratic problem of any curvature, as sparse matrices.

With z = (x, 1), its functions are f(x) = Cz + W(Az ∘ Bz). Row 0 is sense·f₀ without its constant
term, and each other row is one scalar constraint fᵢ(x) ≤ 0 or fᵢ(x) = 0. A vector of multipliers y
has y₀ = 1, so the Lagrangian is yᵀf(x). Products stay factored, since (x − 10⁹)² does not survive
expansion.
"""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Zero

from convexsvm._utils.arrays import EPS, ROUNDING_TOLERANCE, Array
from convexsvm.duality.dualization.adjoints import pull_back
from convexsvm.duality.dualization.derivation import Derivation, Multiplier
from convexsvm.duality.dualization.lagrangian import get_lagrangian_terms
from convexsvm.duality.dualization.linear_form import LinearForm
from convexsvm.duality.dualization.quadratic.products import get_product
from convexsvm.duality.dualization.simplification import build_expression
from convexsvm.duality.dualization.validation import MAX_MATRIX_ORDER
from convexsvm.duality.expressions.evaluator import Evaluator
from convexsvm.duality.expressions.jacobian import Jacobian, VariableLayout, stack_triplets
from convexsvm.errors import InputError, TooLargeError

_SPECTRUM_CACHE_SIZE = 4


class Linearization(NamedTuple):
    """f and its Jacobian at one point. A magnitude is the scale of a value's rounding error."""

    values: Array
    magnitudes: Array
    jacobian: sp.csr_array
    jacobian_magnitudes: sp.csr_array
    term_scales: Array  # |constant| + |linear part| + Σ|products|, which a translation keeps small


class Spectrum(NamedTuple):
    """The eigenvalues of D·P(y)·D, where D scales the rows that are not identically zero."""

    is_quadratic: Array  # a mask of those rows
    eigenvalues: Array
    directions: Array  # D times the eigenvectors
    error: float  # of each eigenvalue


class QuadraticProgram:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        self._spectra: dict[bytes, Spectrum] = {}
        self.layout = VariableLayout(derivation.primal.variables())
        self.size = self.layout.size
        if self.size > MAX_MATRIX_ORDER:
            raise TooLargeError(
                f"The problem is not DCP and has {self.size} scalar variables; certify's limit is "
                f"{MAX_MATRIX_ORDER}. If it is convex, rewrite it by the DCP rules."
            )
        terms = [(derivation.primal.objective.expr, derivation.sense)]
        terms += [get_lagrangian_terms(each.constraint)[0] for each in derivation.multipliers]
        sizes = [expression.size for expression, _ in terms]
        self.rows: dict[Multiplier, slice] = {
            multiplier: slice(start, stop)
            for multiplier, (start, stop) in zip(
                derivation.multipliers, itertools.pairwise(np.cumsum(sizes)), strict=True
            )
        }
        is_equality = [isinstance(each.constraint, Equality | Zero) for each in self.rows]
        self.is_equality = np.repeat([False, *is_equality], sizes)
        self.is_inequality = np.repeat([False, *np.logical_not(is_equality)], sizes)
        self.C, self.W, self.A, self.B = _build_matrices(terms, self.layout)

        constants = self.C[:, [-1]].toarray().ravel()
        self.offset = float(constants[0])
        constants[0] = 0
        # An infinite bound becomes the true constraint −1 ≤ 0.
        is_finite = np.isfinite(constants)
        keep = sp.diags_array(is_finite.astype(float))
        self.constants = np.where(is_finite, constants, -1.0)
        self.C = sp.hstack([keep @ self.C[:, :-1], self.constants[:, None]], format="csr")
        self.W = sp.csr_array(keep @ self.W)
        if not all(np.isfinite(matrix.data).all() for matrix in (self.C, self.W, self.A, self.B)):
            raise InputError("The problem has a coefficient that is NaN or infinite.")

    def linearize(self, x: Array) -> Linearization:
        z = np.append(x, 1.0)
        C, W, A, B = self.C, self.W, self.A, self.B
        a, b, a_magnitude, b_magnitude = A @ z, B @ z, abs(A) @ abs(z), abs(B) @ abs(z)
        product_magnitudes = a_magnitude * abs(b) + (abs(a) + EPS * a_magnitude) * b_magnitude
        jacobian = C + W @ (A.multiply(b[:, None]) + B.multiply(a[:, None]))
        derivative_magnitudes = abs(A).multiply(b_magnitude[:, None])
        derivative_magnitudes += abs(B).multiply(a_magnitude[:, None])
        return Linearization(
            C @ z + W @ (a * b),
            abs(C) @ abs(z) + abs(W) @ product_magnitudes,
            sp.csr_array(jacobian)[:, :-1],
            sp.csr_array(abs(C) + abs(W) @ derivative_magnitudes)[:, :-1],
            abs(self.constants) + abs(C[:, :-1] @ x) + abs(W) @ abs(a * b),
        )

    def compute_quadratic_matrix(self, y: Array) -> sp.csr_array:
        """Return P, such that the quadratic part of yᵀf(x) is xᵀPx."""
        return _build_symmetric_product(self.A, y @ self.W, self.B)

    def compute_quadratic_magnitudes(self, y: Array) -> sp.csr_array:
        return _build_symmetric_product(abs(self.A), abs(y) @ abs(self.W), abs(self.B))

    def compute_spectrum(self, y: Array) -> Spectrum:
        """Return the spectrum of P(y). It is cached, since a repair revisits its starts."""
        if (key := y.tobytes()) not in self._spectra:
            self._spectra[key] = self._decompose_quadratic_matrix(y)
        if len(self._spectra) > _SPECTRUM_CACHE_SIZE:
            del self._spectra[next(iter(self._spectra))]
        return self._spectra[key]

    def _decompose_quadratic_matrix(self, y: Array) -> Spectrum:
        magnitudes = self.compute_quadratic_magnitudes(y).toarray()
        is_quadratic = magnitudes.sum(axis=1) > 0
        block = np.ix_(is_quadratic, is_quadratic)
        magnitudes, P = magnitudes[block], self.compute_quadratic_matrix(y).toarray()[block]
        # A zero diagonal entry in a non-zero row makes P indefinite at any scale.
        diagonal = magnitudes.diagonal()
        scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, magnitudes.sum(axis=1)))
        eigenvalues, eigenvectors = np.linalg.eigh(P * np.outer(scales, scales))
        norm = (scales * (magnitudes @ scales)).max(initial=0)
        error = (ROUNDING_TOLERANCE + EPS * len(scales)) * norm
        return Spectrum(is_quadratic, eigenvalues, scales[:, None] * eigenvectors, error)

    def compute_exact_quadratic_matrix(self, y: Array) -> Array:
        """Return P in rational arithmetic."""
        P = np.full((self.size, self.size), Fraction(0))
        weights = _multiply_exactly(sp.csr_array(self.W.T), y)
        for weight, left, right in zip(weights, *map(_iterate_rows, (self.A, self.B)), strict=True):
            for (i, a), (j, b) in itertools.product(left, right):
                if max(i, j) < self.size:
                    P[i, j] += weight * a * b
        return (P + P.T) / 2

    def compute_exact_values(self, x: Array) -> Array:
        """Return f(x) in rational arithmetic."""
        z = np.append(x, 1.0)
        products = _multiply_exactly(self.A, z) * _multiply_exactly(self.B, z)
        return _multiply_exactly(self.C, z) + _multiply_exactly(self.W, products)


def _build_matrices(
    terms: list[tuple[cp.Expression, int]], layout: VariableLayout
) -> tuple[sp.csr_array, ...]:
    """Return C, W, A and B for the signed expressions."""
    atoms = {
        id(node): node
        for expression, _ in terms
        for node, _ in pull_back(expression, LinearForm.sum([], expression.shape))
        if node.args and not node.is_constant()
    }.values()
    # In this layout, each entry of a quadratic atom is one more variable.
    lifted = Jacobian(VariableLayout([*layout.variables, *atoms]), Evaluator())
    operands = Jacobian(layout, lifted.data)
    parts = [lifted(expression).scale_rows(float(sign)) for expression, sign in terms]
    outer = stack_triplets(parts).to_csr(lifted.layout.size + 1)
    sums, lefts, rights = [], [], []
    for atom in atoms:
        weight = cp.Variable(atom.shape)
        product = get_product(atom, LinearForm.from_leaf(weight))
        assert product is not None  # the derivation has validated it
        adjoint = Jacobian(VariableLayout([weight]), lifted.data)(build_expression(product.weight))
        sums.append(adjoint.to_csr(atom.size).T)
        lefts.append(operands(product.left))
        rights.append(operands(product.apply_matrix(product.right)))
    if not (lifted.is_complete and operands.is_complete):
        raise TooLargeError("The problem is not DCP, and a linear map in it is too large to form.")
    C = outer[:, np.r_[: layout.size, -1]]
    W = outer[:, layout.size : -1] @ sp.block_diag(sums or [sp.csr_array((0, 0))], format="csr")
    A, B = (stack_triplets(parts).to_csr(layout.size + 1) for parts in (lefts, rights))
    return C, W, A, B


def _build_symmetric_product(A: sp.csr_array, weights: Array, B: sp.csr_array) -> sp.csr_array:
    rows = np.flatnonzero(weights)
    P = A[rows].T @ B[rows].multiply(weights[rows, None])
    return sp.csr_array((P + P.T) / 2)[:-1, :-1]


def _iterate_rows(matrix: sp.csr_array) -> Iterator[list[tuple[int, Fraction]]]:
    for start, stop in itertools.pairwise(matrix.indptr):
        values = map(Fraction, matrix.data[start:stop])
        yield list(zip(matrix.indices[start:stop].tolist(), values, strict=True))


def _multiply_exactly(matrix: sp.csr_array, vector: Array) -> Array:
    entries = [*map(Fraction, vector)]
    sums = [sum(value * entries[j] for j, value in row) for row in _iterate_rows(matrix)]
    return np.array(sums, dtype=object)
