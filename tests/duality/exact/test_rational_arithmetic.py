"""The reading of floats, the semidefiniteness test and the linear solver, against Fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convexsvm.duality.expressions.rational.dense import RationalArray
from convexsvm.duality.expressions.rational.reading import read_floats
from convexsvm.duality.expressions.rational.semidefinite import is_semidefinite
from convexsvm.duality.expressions.rational.sparse import RationalMatrix
from convexsvm.duality.refinement.exact.factorization import Factorization


def read_by_definition(value):
    for exponent in range(10):
        fraction = Fraction(value).limit_denominator(10**exponent)
        if float(fraction) == value and abs(fraction.numerator) * fraction.denominator <= 10**9:
            return fraction
    decimal = f"{value:.11e}"
    return Fraction(decimal) if float(decimal) == value else Fraction(value)


FLOATS = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.builds(lambda p, q: p / q, st.integers(-30_000, 30_000), st.integers(1, 30_000)),
    st.builds("{}e{}".format, st.integers(-(10**12), 10**12), st.integers(-60, 60)).map(float),
)


@given(st.lists(FLOATS, min_size=1, max_size=40))
def test_reading_follows_the_stated_rule(values):
    assert read_floats(values).to_fractions().tolist() == [*map(read_by_definition, values)]
    assert read_floats(values, is_binary=True).to_fractions().tolist() == [*map(Fraction, values)]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1 / 19020, "1/19020"),
        (2e6 / 3, "2000000/3"),
        (1e-300, "1e-300"),
        (-99999.123, "-99999.123"),
    ],
)
def test_reading_examples(value, expected):
    assert read_floats(value).to_fractions() == Fraction(expected)


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_semidefiniteness_is_decided_far_below_rounding_error(rank):
    F = np.random.default_rng(rank).integers(-9, 10, (rank, 6)) * 10 ** np.arange(6)
    gram = RationalArray.from_integers(F.T @ F)
    shift = RationalArray.from_integers(np.eye(6, dtype=int), 10**50)
    assert is_semidefinite(gram) and is_semidefinite(gram + shift) and not is_semidefinite(-gram)
    assert is_semidefinite(gram - shift) == (rank == 6)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[0, 0], [0, 0]], True),
        ([[0, 1], [1, 5]], False),
        ([[1, 9], [-9, 0]], True),
        ([[-1]], False),
    ],
)
def test_semidefiniteness_of_small_matrices(matrix, expected):
    assert is_semidefinite(RationalArray.from_integers(matrix)) == expected


@pytest.mark.parametrize("density", [0.03, 0.1, 0.9])
def test_factorization_finds_the_rank_and_solves(density):
    rng = np.random.default_rng(0)
    A = rng.integers(-5, 6, (40, 40)) * (rng.random((40, 40)) < density)
    A[:, 1] = A[:, 0] - A[:, 2]

    def factorize(matrix):
        return Factorization(RationalMatrix.from_dense(RationalArray.from_integers(matrix)))

    columns = factorize(A).find_independent_columns()
    assert len(columns) == np.linalg.matrix_rank(A) == np.linalg.matrix_rank(A[:, columns])
    A, b = A + 101 * np.eye(40, dtype=int), rng.integers(-5, 6, 40)
    x = factorize(A).solve(RationalArray.from_integers(b, 7)).to_fractions()
    assert (7 * A.astype(object) @ x == b).all()
