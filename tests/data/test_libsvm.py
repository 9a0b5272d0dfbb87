import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

from convexsvm.data import read, read_samples
from convexsvm.errors import InputError, TooLargeError

X = [[0.25, 0, 8], [0, 0, 0], [0, -1.5, 2]]
EQUIVALENT_FILES = {
    "plain": "-1 1:0.25 3:8\n-1\n+1 2:-1.5 3:2\n",
    "zero-based": "0 0:0.25 2:8\n0\n1 1:-1.5 2:2",
    "unsorted with comments": "# x:y\r\n-1 3:8 1:.25 # a 9:9\r\n\r\n-1 #b\r\n1 3:2 2:-15e-1\r\n",
    "queries": "1 qid:1 1:0.25 3:8\n1.0 qid:1\n2 qid:2 2:-1.5 3:2\n",
    "tabs and a BOM": "\ufeff-1\t1:0.25\t2:0\t3:8\n -1 \n1\t2:-1.5  3:2\n",
    "a missing value": "-1 1:0.25 3:8\n-1\n1 1:nan\n+1 2:-1.5 3:2\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_variants_give_same_sparse_matrix(write_file, content):
    data = read(write_file(content, name="data.csv"))
    assert isinstance(data.X, sp.csr_array)
    assert data.X.nnz == 4
    assert_array_equal(data.X.toarray(), X)
    assert_array_equal(data.y, [-1, -1, 1])


def test_lines_and_first_index(write_file):
    data = read(write_file(EQUIVALENT_FILES["unsorted with comments"]))
    assert_array_equal(data.lines, [2, 4, 5])
    assert data.first_index == 1
    assert read(write_file(EQUIVALENT_FILES["zero-based"])).first_index == 0


@pytest.mark.parametrize(
    "line",
    [
        "1 2:x",
        "1 2:",
        "1 2",
        "1 2:3:4",
        "1 -2:3",
        "1 2.5:3",
        "1 2:inf",
        "1 2:0,5",
        "1 2: 3",
        "1 2:1 4:1 2:5",
        "2:3 4:5",
        "yes 2:3",
        "1,2 2:3",
        "inf 2:3",
    ],
)
def test_malformed_line_is_reported(write_file, line):
    with pytest.raises(InputError, match=r"line 4\b"):
        read(write_file("-1 1:1 2:2\n" * 3 + line + "\n1 1:3\n"))


def test_late_malformed_line_is_reported(write_file):
    with pytest.raises(InputError, match="line 20202: '2:x'"):
        read(write_file("-1 1:1 2:2\n\n" * 10_100 + "1\n1 2:x\n"))


@pytest.mark.parametrize("index", [100_000_001, 10**11, 10**30])
def test_index_above_limit_is_rejected(write_file, index):
    with pytest.raises(TooLargeError, match=r"line 2.*100,000,000"):
        read(write_file(f"-1 1:1\n1 {index}:1\n"))


def test_large_index_stays_sparse(write_file):
    data = read(write_file("-1 1:1\n1 100000000:2\n")).standardized()
    assert data.X.shape == (2, 100_000_000)
    assert_allclose(data.X.data, [2, 2])


def test_several_classes(write_file):
    path = write_file("10 1:1\n9 1:2\n2 1:3\n+10.0 1:4\n")
    assert list(read_samples(path).labels) == ["10", "9", "2", "10"]
    assert_array_equal(read(path, positive=9).y, [-1, 1, -1, -1])
    data = read(path, classes=["+10", "9"])
    assert data.classes == ("9", "10")
    assert_array_equal(data.X.toarray().ravel(), [1, 2, 4])
    with pytest.raises(InputError, match=r"3 classes.*--classes"):
        read(path)
    with pytest.raises(InputError, match="for tables"):
        read(path, label=1)


def test_table_with_times_is_not_detected_as_libsvm(write_file):
    data = read(write_file("1 12:30 a\n2 12:45 b\n"), ignore=[2])
    assert_array_equal(data.X, [[1], [2]])


@given(seed=st.integers(0, 10**6), zero_based=st.booleans())
def test_round_trip_through_scikit_learn(tmp_path, seed, zero_based):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(8, 6)) * (rng.random((8, 6)) < 0.4)
    values[rng.integers(8), [0, -1]] = 1
    y = np.resize([-1, 1], 8)
    dump_svmlight_file(values, y, str(tmp_path / "data"), zero_based=zero_based, comment="a: b")
    data = read(tmp_path / "data")
    assert_allclose(data.X.toarray(), values, rtol=1e-15)
    assert_array_equal(data.y, y)


def test_precomputed_kernel_is_indexed_by_serial_number(write_file):
    points, serials = np.array([1.0, 2.0, -3.0, 4.0]), [3, 1, 4, 2]
    K = np.outer(points, points)
    lines = [
        f"{label} 0:{serial} " + " ".join(f"{j}:{k}" for j, k in enumerate(K[serial - 1], 1))
        for label, serial in zip([1, 2, 3, 1], serials, strict=True)
    ]
    path = write_file("\n".join(lines))
    selected = np.array([3, 1, 2]) - 1
    data = read(path, classes=[1, 2], precomputed=True)
    assert_array_equal(data.X, K[np.ix_(selected, selected)])
    assert any("--kernel precomputed" in note for note in read(path, positive=1).notes)


def test_square_precomputed_kernel_is_unchanged(write_file):
    data = read(write_file("1 0:2 1:1\n-1 0:1 1:3\n"), precomputed=True)
    assert_array_equal(data.X.toarray(), [[2, 1], [1, 3]])


@pytest.mark.parametrize("serial", [1, 0, 3, 1.5])
def test_invalid_serial_number_is_rejected(write_file, serial):
    with pytest.raises(InputError, match="0:serial"):
        read(write_file(f"1 0:1 1:2 2:1\n-1 0:{serial} 1:1 2:3\n"), precomputed=True)
