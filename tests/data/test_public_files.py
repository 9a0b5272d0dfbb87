import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

from convexsvm._utils.arrays import to_dense
from convexsvm.data import read
from convexsvm.errors import InputError

EXPECTED_MESSAGES = {
    "bad_header_only.csv": "no data records",
    "bad_huge_index.libsvm": "line 2.*limit",
    "bad_one_class.csv": "only one class",
    "bad_ragged.csv": "line 5 has 4 fields",
    "bad_repeated_index.libsvm": "line 2.*repeated",
    "bad_three_classes.csv": "3 classes.*--classes",
    "bad_typo.csv": "line 6, column 'length'",
}


def test_small_cases_match_clean_file_or_raise(shared):
    directory = shared / "cases" / "files"
    clean = np.loadtxt(directory / "clean.csv", delimiter=",", skiprows=1, usecols=[0, 1])
    for path in [directory / "clean.csv", *directory.glob("same_*")]:
        data = read(path)
        assert_array_equal(to_dense(data.X), clean, err_msg=path.name)
        assert_array_equal(data.y, [-1, -1, -1, 1, 1, 1], err_msg=path.name)
    for path in directory.glob("bad_*"):
        with pytest.raises(InputError, match=EXPECTED_MESSAGES[path.name]):
            read(path)


@pytest.mark.parametrize(
    ("name", "dialect", "options"),
    [
        ("banknote_authentication.csv", {}, {}),
        ("breast-cancer-wisconsin.csv", {"na_values": "?"}, {}),
        ("ionosphere.csv", {}, {}),
        ("iris.csv", {}, {"positive": "Iris-virginica"}),
        ("magic04.data", {"header": 0}, {}),
        ("penguins.csv", {"header": 0}, {"label": "species", "positive": "Gentoo"}),
        ("phoneme.csv", {}, {}),
        ("pima-indians-diabetes.csv", {}, {}),
        ("sonar.csv", {}, {}),
        ("spambase.data", {}, {}),
        ("winequality-red.csv", {"header": 0, "sep": ";"}, {"positive": 8}),
    ],
)
def test_tables_match_pandas_with_explicit_dialect(shared, name, dialect, options):
    path = shared / "data" / "csv" / name
    table = pd.read_csv(path, **({"header": None} | dialect)).dropna()
    labels = table.pop(options.get("label", table.columns[-1]))
    data = read(path, **options)
    if "header" in dialect:
        table = pd.get_dummies(table, prefix_sep="=")[list(data.feature_names)]
    assert_array_equal(data.X, table.to_numpy(float))
    assert_array_equal(data.y > 0, labels == labels.max())
    assert_array_equal(data.lines, table.index + 1 + ("header" in dialect))


def test_libsvm_files_match_scikit_learn(shared):
    paths = list((shared / "data" / "libsvm").iterdir())
    assert paths
    for path in paths:
        X, labels = load_svmlight_file(path)
        data = read(path, positive=26 if path.name == "letter.scale" else None)
        assert data.X.shape == X.shape
        assert (data.X != X).nnz == 0
        assert_array_equal(data.y > 0, labels == labels.max())
