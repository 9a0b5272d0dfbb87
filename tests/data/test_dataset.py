import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import StandardScaler

from convexsvm.data import breast_cancer


def standardize_matrix(X):
    return replace(breast_cancer(), X=X).standardized()


def test_breast_cancer_matches_scikit_learn():
    data, expected = breast_cancer(), load_breast_cancer()
    assert_array_equal(data.X, expected.data)
    assert_array_equal(data.y, 2 * expected.target - 1)
    assert data.classes == tuple(expected.target_names)
    assert data.feature_names == tuple(expected.feature_names)


def test_breast_cancer_skips_slow_imports():
    script = (
        "import sys, convexsvm.data as d; d.breast_cancer().standardized();"
        "print(*{'sklearn', 'pandas', 'chardet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_standardized_copy_matches_scikit_learn():
    data = breast_cancer()
    result = data.standardized()
    assert_allclose(result.X, StandardScaler().fit_transform(data.X), atol=1e-12)
    assert_array_equal(data.X, load_breast_cancer().data)
    assert_array_equal(result.y, data.y)
    assert (data.to_dict()["standardized"], result.to_dict()["standardized"]) == (False, True)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e15), (1e200, 0), (1e-200, 0)])
def test_standardization_is_invariant_to_scale_and_shift(container, scale, shift):
    column = np.array([0.0, 1.0, 3.0])
    X = np.column_stack([column * scale + shift, np.full(3, 0.1)])
    expected = np.column_stack([(column - column.mean()) / column.std(), np.zeros(3)])
    assert_allclose(standardize_matrix(container(X)).X, expected, rtol=1e-14)


def test_large_sparse_data_is_scaled_and_stays_sparse():
    columns = np.array([[0, 1e15, 0.1], [2, 1e15 + 1, 0.1], [7, 1e15 + 3, 0.1]])
    data = standardize_matrix(
        sp.hstack([sp.csr_array(columns), sp.csr_array((3, 10**7))], format="csr")
    )
    deviations = [np.std([0, 2, 7]), np.std([0, 1, 3]), 1]
    assert data.X.nnz == 8
    assert_allclose(data.X[:, :3].toarray(), columns / deviations, rtol=1e-14)
    assert "without centring" in data.notes[-1]
