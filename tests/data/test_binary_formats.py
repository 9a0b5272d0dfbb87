"""Excel, Parquet, .mat and .npz files."""

import datetime
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from scipy.io import savemat

from convexsvm._utils.arrays import to_dense
from convexsvm.data import read, source
from convexsvm.errors import InputError, TooLargeError

X = np.array([[0.25, 8], [1.125, 0], [4, 0.8]])
Y = [-1, -1, 1]
FRAME = pd.DataFrame({"dose": X[:, 0], "age": X[:, 1], "state": ["ill", "ill", "well"]})
ROWS = [list(FRAME.columns), *FRAME.to_numpy().tolist()]


def serialize_workbook(**sheets):
    workbook = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def serialize_npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def serialize_mat(**arrays):
    savemat(buffer := io.BytesIO(), arrays, do_compression=True)
    return buffer.getvalue()


SHEETS = {
    "plain": ROWS,
    "title and footer": [["Trial\nof a drug"], [], *ROWS, [], ["Source: a clinic"]],
    "offset": [[], *[[None, *row] for row in ROWS]],
    "pandas index": [[index or None, *row] for index, row in enumerate(ROWS)],
    "numbers as text": [[str(cell) for cell in row] for row in ROWS],
    "decimal comma as text": [ROWS[0], ["0,25", 8, "ill"], *ROWS[2:]],
    "error and empty cells": [*ROWS, ["#DIV/0!", 1, "ill"], [1, 1]],
}


@pytest.mark.parametrize("rows", SHEETS.values(), ids=SHEETS)
def test_sheet_variant_matches_table(write_file, rows):
    data = read(write_file(serialize_workbook(hidden=[[1, 2]], trial=rows)))
    assert_array_equal(data.X, X)
    assert_array_equal(data.y, Y)
    assert data.feature_names == ("dose", "age")
    assert [rows[line - 1][-1] for line in data.lines] == list(data.labels)


def test_sheet_option_selects_sheet(write_file):
    path = write_file(serialize_workbook(notes=[["Read me"]], Trial=ROWS))
    with pytest.raises(InputError, match=r"sheet 'notes'.*--sheet.*'Trial'"):
        read(path)
    assert_array_equal(read(path, sheet="trial").X, X)
    with pytest.raises(InputError, match="no sheet 'other'"):
        read(path, sheet="other")
    with pytest.raises(InputError, match="--sheet"):
        read(write_file(FRAME.to_csv()), sheet="trial")


def test_date_cells_need_ignore(write_file):
    days = ["day", *(datetime.date(2024, 1, day) for day in (1, 2, 3))]
    path = write_file(serialize_workbook(a=[[d, *row] for d, row in zip(days, ROWS, strict=True)]))
    with pytest.raises(InputError, match=r"row 2.*dates.*--ignore day"):
        read(path)


FRAMES = {
    "plain": FRAME,
    "shuffled index": FRAME.set_axis([7, 2, 5]),
    "feature as index": FRAME.set_index("dose"),
    "named integer index": FRAME.set_axis([7, 2, 5]).rename_axis("patient"),
    "index without metadata": FRAME.assign(__index_level_0__=[7, 2, 5]),
    "binary strings": FRAME.assign(state=[b"ill", b"ill", b"well"]),
    "categorical label": FRAME.astype({"state": "category"}),
    "boolean label": FRAME.assign(state=[False, False, True]),
    "numbers as text": FRAME.astype(str),
    "nullable types": FRAME.reindex(range(4)).convert_dtypes(),
    "large labels": FRAME.assign(state=pd.array([2**53, 2**53, 2**53 + 1])).reindex(range(4)),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_parquet_variant_matches_table(write_file, frame):
    data = read(write_file(frame.to_parquet()))
    assert_array_equal(data.X, X)
    assert_array_equal(data.y, Y)
    assert data.feature_names == ("dose", "age")
    assert not data.classes[0].startswith("b'")


@pytest.mark.parametrize("values", [[10, 2, 10], ["10", "2", "10"]])
def test_parquet_categorical_feature_is_one_hot_encoded(write_file, values):
    data = read(write_file(FRAME.assign(age=pd.Categorical(values)).to_parquet()))
    assert data.feature_names == ("dose", "age=2", "age=10")
    assert_array_equal(data.X[:, 1:], [[0, 1], [1, 0], [0, 1]])


def test_parquet_list_column_needs_ignore(write_file):
    path = write_file(FRAME.assign(tags=[[1], [2, 3], []]).to_parquet())
    with pytest.raises(InputError, match="--ignore tags"):
        read(path, label="state")
    assert_array_equal(read(path, ignore="tags").X, X)


@pytest.mark.parametrize(
    ("module", "extra", "serialize"),
    [
        ("openpyxl", "excel", lambda: serialize_workbook(a=ROWS)),
        ("pyarrow.parquet", "parquet", FRAME.to_parquet),
    ],
)
def test_missing_library_names_extra(write_file, monkeypatch, module, extra, serialize):
    path = write_file(serialize())
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"convexsvm\[{extra}\]"):
        read(path)


ARRAYS = {
    "plain": {"X": X, "y": Y},
    "column of bytes": {"X": X, "y": np.array([[0], [0], [1]], np.uint8)},
    "other case": {"x": X, "Y": [False, False, True], "weights": [1, 2, 3]},
    "other names": {"data": X, "target": Y, "version": 2},
    "scikit-learn bunch": {"data": X, "target": Y, "feature_names": ["dose", "age"]},
    "transposed": {"X": X.T, "y": Y},
    "strings": {"X": X, "y": ["ill", "ill", "well"]},
    "large labels": {"X": X, "y": [2**53, 2**53, 2**53 + 1]},
    "missing values": {"X": np.vstack([X, [np.nan, 1], [1, 1]]), "y": [*Y, 1, np.nan]},
    "unused objects": {"X": X, "y": Y, "names": np.array(["dose", 1], object)},
}
serializers = pytest.mark.parametrize("serialize", [serialize_npz, serialize_mat])


@serializers
@pytest.mark.parametrize("arrays", ARRAYS.values(), ids=ARRAYS)
def test_array_variant_matches_matrix(write_file, serialize, arrays):
    data = read(write_file(serialize(**arrays)))
    assert_array_equal(data.X, X)
    assert_array_equal(data.y, Y)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": sp.csc_array(X), "y": sp.csc_array([Y])},
        {"X": X, "y": np.array(["ill", "ill", "well"], object)},
        {"data": {"X": X, "y": Y}},
        {"data": {"train": {"X": X, "y": Y}}},
    ],
    ids=["sparse", "cell array", "struct", "nested struct"],
)
def test_matlab_types(write_file, arrays):
    data = read(write_file(serialize_mat(**arrays)))
    assert_array_equal(to_dense(data.X), X)
    assert_array_equal(data.y, Y)


@pytest.mark.parametrize(
    ("arrays", "label"),
    [
        ({"X_train": -X, "y_train": Y, "X_test": X, "y_test": Y}, "y_test"),
        ({"X": -X, "y": Y, "Xtest": X, "ytest": Y}, "ytest"),
        ({"trainX": -X, "trainY": Y, "testX": X, "testY": Y}, "testY"),
        ({"train": {"X": -X, "y": Y}, "test": {"x": X, "y": Y}}, "test.y"),
    ],
)
def test_label_option_selects_matching_matrix(write_file, arrays, label):
    assert_array_equal(read(write_file(serialize_mat(**arrays)), label=label).X, X)


def test_label_option_selects_array(write_file):
    path = write_file(serialize_npz(X=X, sick=Y, old=[0, 1, 1]))
    with pytest.raises(InputError, match=r"'sick' \(3.*--label"):
        read(path)
    assert_array_equal(read(path, label="sick").y, Y)


@serializers
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X, "y": [0, 1, 0, 1]}, "does not match"),
        ({"X": X * 1j, "y": Y}, "real matrix"),
        ({"X": np.ones((3, 2, 2)), "y": Y}, "real matrix"),
        ({"X": X, "y": np.eye(3)}, "vector"),
        ({"X": np.where(X == 4, np.inf, X), "y": Y}, "row 3.*infinity"),
        ({"A": X, "B": X, "y": Y}, "no unique array 'X'"),
    ],
)
def test_invalid_arrays_are_rejected(write_file, serialize, arrays, message):
    with pytest.raises(InputError, match=message):
        read(write_file(serialize(**arrays)))


def test_object_array_is_not_unpickled(write_file):
    with pytest.raises(InputError, match="pickles are never loaded"):
        read(write_file(serialize_npz(X=X, y=np.array(Y, object))))


LARGE_FILES = {
    "xlsx": lambda: serialize_workbook(a=[ROWS[0], *ROWS[1:] * 300]),
    "parquet": lambda: pd.DataFrame({"x": np.zeros(9000), "y": [0, 1] * 4500}).to_parquet(),
    "npz": lambda: serialize_npz(X=np.zeros((2, 9000)), y=[0, 1]),
    "mat": lambda: serialize_mat(X=np.zeros((2, 9000)), y=[0, 1]),
}


@pytest.mark.parametrize("serialize", LARGE_FILES.values(), ids=LARGE_FILES)
def test_size_limit_applies_to_decoded_data(write_file, monkeypatch, serialize):
    content = serialize()
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 2 * len(content))
    with pytest.raises(TooLargeError):
        read(write_file(content))


@pytest.mark.parametrize("serialize", LARGE_FILES.values(), ids=LARGE_FILES)
def test_truncated_file_is_rejected(write_file, serialize):
    with pytest.raises(InputError, match="truncated or corrupt"):
        read(write_file(serialize()[:-20]))
