"""Residuals of affine constraints without rounding error, by error-free transformations.

In float64, x + y ≤ 1 holds at x = 1 and y = 1e-17. If y matters elsewhere, as in z ≤ 1e17·y, that
violation is worth any amount of objective value. The functions here expose such absorbed terms.
"""

import numpy as np

from convexsvm._utils.arrays import ROUNDING_TOLERANCE, Array
from convexsvm.duality.expressions.jacobian import Triplets

# The fraction of a constraint's smallest significant term by which it may be violated.
TERM_TOLERANCE = 1e-5
# An entry is significant above this fraction of its minimum scale, or of an active constraint in
# which another entry or the constant is significant, or if a constraint fails without it.
SIGNIFICANCE_THRESHOLD = 1e-6
_MAX_AMPLIFICATION_DEPTH = 20
_VELTKAMP_FACTOR = 2.0**27 + 1
_EXTRACTION_PASS_COUNT = 3


@np.errstate(all="ignore")
def multiply_accurately(matrix: Triplets, vector: Array) -> Array:
    """Return `matrix @ vector` as if computed in about three times the working precision.

    Each product is split exactly into two floats (Dekker's TwoProduct), and each sum is taken by
    repeatedly extracting the leading bits of its terms, which add without error (Rump's AccSum).
    """
    rows, row_count, factors = matrix.rows, matrix.row_count, vector[matrix.columns]
    products = matrix.values * factors
    (a_high, a_low), (b_high, b_low) = _split_mantissa(matrix.values), _split_mantissa(factors)
    errors = a_low * b_low - (((products - a_high * b_high) - a_low * b_high) - a_high * b_low)
    rows, terms = np.concatenate([rows, rows]), np.concatenate([products, errors])
    sums = np.zeros(row_count)
    for _ in range(_EXTRACTION_PASS_COUNT):
        _, exponents = np.frexp(np.bincount(rows, abs(terms), row_count))
        pivots = np.ldexp(2.0, exponents)[rows]
        leading = (pivots + terms) - pivots
        sums += np.bincount(rows, leading, row_count)
        terms = terms - leading
    sums += np.bincount(rows, terms, row_count)
    return np.where(np.isfinite(sums), sums, matrix @ vector)


@np.errstate(all="ignore")
def find_absorbed_violations(
    matrix: Triplets, is_equality: Array, vector: Array, min_scales: Array, correction: Array | None
) -> Array | None:
    """Return None, unless rounding hides a violation that is comparable to a significant term.

    If it does, return the mask of the constraints in which it could.
    The constraints are `matrix @ [v, 1]` = 0 where `is_equality`, and ≤ 0 elsewhere. They are
    evaluated at the unrounded sum v = `vector` + `correction`.
    """
    extended, row_count = np.append(vector, 1.0), matrix.row_count
    terms = matrix.values * extended[matrix.columns]
    values = np.bincount(matrix.rows, terms, row_count)
    magnitudes = np.bincount(matrix.rows, abs(terms), row_count)
    violations = np.where(is_equality, abs(values), values)
    is_active = np.isfinite(values) & (violations >= -ROUNDING_TOLERANCE * magnitudes)
    if not is_active.any():
        return None
    is_tiny = abs(extended) <= SIGNIFICANCE_THRESHOLD * np.append(min_scales, 0.0)
    is_significant = ~is_tiny
    if extended[is_tiny].any():
        tiny_totals = np.bincount(matrix.rows, abs(terms) * is_tiny[matrix.columns], row_count)
        dependent = matrix.mask_rows(
            tiny_totals > SIGNIFICANCE_THRESHOLD * (magnitudes - tiny_totals)
        )
        is_significant = _add_required_entries(dependent, is_equality, extended, is_significant)
    active = matrix.mask_rows(is_active)
    rows, columns, coefficients = active.rows, active.columns, active.values
    terms = abs(terms if active is matrix else coefficients * extended[columns])

    is_major = terms > (SIGNIFICANCE_THRESHOLD * magnitudes)[rows]
    major_rows, major_columns = rows[is_major], columns[is_major]
    for _ in range(_MAX_AMPLIFICATION_DEPTH):  # a tiny entry that balances a significant one
        if (is_known := is_significant[major_columns]).all():
            break
        has_significant = np.bincount(major_rows, is_known, row_count) > 0
        amplified = major_columns[has_significant[major_rows] & ~is_known]
        if not amplified.size:
            break
        is_significant[amplified] = True
    is_counted = is_significant[columns] & (terms > 0)
    smallest_terms = np.full(row_count, np.inf)
    np.minimum.at(smallest_terms, rows[is_counted], terms[is_counted])

    # A tiny entry that matters shows that the minimum scale is too large to excuse a violation.
    is_own_scale = np.zeros(row_count, dtype=bool)
    is_own_scale[major_rows[(is_tiny & is_significant)[major_columns]]] = True

    # A violation must not be moved to a neighbouring constraint that has only large terms.
    rows, columns, coefficients = major_rows, major_columns, abs(coefficients[is_major])
    resolutions = np.full(len(extended), np.inf)
    np.minimum.at(resolutions, columns, smallest_terms[rows] / coefficients)
    resolutions[-1] = 0.0  # of the constant term
    inherited = np.bincount(rows, coefficients * resolutions[columns], row_count)
    limits = TERM_TOLERANCE * np.minimum(smallest_terms, np.where(inherited > 0, inherited, np.inf))
    limits[is_own_scale] = np.minimum(limits, ROUNDING_TOLERANCE * magnitudes)[is_own_scale]
    is_uncertain = np.maximum(ROUNDING_TOLERANCE * magnitudes, violations) > limits
    if not is_uncertain.any():
        return None
    uncertain = active.mask_rows(is_uncertain)
    exact_violations = compute_exact_violations(uncertain, is_equality, vector, correction)
    return is_uncertain if (exact_violations > limits).any() else None


def _add_required_entries(
    matrix: Triplets, is_equality: Array, extended: Array, is_significant: Array
) -> Array:
    """Also mark the tiny entries without which a constraint fails, as y does in y ≥ 1e-17."""
    rows, columns, row_count = matrix.rows, matrix.columns, matrix.row_count
    terms = matrix.values * extended[columns]
    for _ in range(_MAX_AMPLIFICATION_DEPTH):
        is_counted = is_significant[columns]
        counted_terms = terms * is_counted
        values = np.bincount(rows, counted_terms, row_count)
        limits = SIGNIFICANCE_THRESHOLD * np.bincount(rows, abs(counted_terms), row_count)
        if not (is_violated := np.where(is_equality, abs(values), values) > limits).any():
            return is_significant
        is_required = is_violated[rows] & ~is_counted & (abs(terms) > limits[rows])
        if not is_required.any():
            return is_significant
        is_significant[columns[is_required]] = True
    return np.ones_like(is_significant)


@np.errstate(all="ignore")
def compute_exact_violations(
    matrix: Triplets, is_equality: Array, vector: Array, correction: Array | None
) -> Array:
    """Return the violations at `vector` + `correction`, less the correction's own rounding."""
    values = multiply_accurately(matrix, np.append(vector, 1.0))
    rounding_errors: Array | float = 0.0
    if correction is not None:
        is_variable = matrix.columns < len(vector)
        terms = np.where(is_variable, matrix.values * np.append(correction, 0.0)[matrix.columns], 0)
        values = values + np.bincount(matrix.rows, terms, matrix.row_count)
        rounding_errors = ROUNDING_TOLERANCE * np.bincount(
            matrix.rows, abs(terms), matrix.row_count
        )
    return np.maximum(np.where(is_equality, abs(values), values) - rounding_errors, 0.0)


def _split_mantissa(values: Array) -> tuple[Array, Array]:
    """Return two floats of at most 26 significant bits whose sum is exactly `values`."""
    scaled = _VELTKAMP_FACTOR * values
    high = scaled - (scaled - values)
    return high, values - high
