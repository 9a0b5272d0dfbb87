"""Columns that could be misread: case variants, labels, identifiers and large integers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convexsvm.data import read
from convexsvm.errors import InputError


def format_table(header, *columns):
    records = [",".join(map(str, record)) for record in zip(*columns, strict=True)]
    return "\n".join([header, *records]).lstrip() + "\n"


@pytest.mark.parametrize(
    "values", [["AA", "Aa", "aa"], ["A/A", "A/a", "unknown"], ["AABB", "AaBb", "ab"], ["R", "r"]]
)
def test_significant_case_is_kept(write_file, values):
    genotypes = np.resize(values, 12)
    data = read(write_file(format_table("genotype,ok", genotypes, [0] * 6 + [1] * 6)))
    assert sorted(data.feature_names) == sorted(f"genotype={value}" for value in values)
    for name, column in zip(data.feature_names, data.X.T, strict=True):
        assert_array_equal(column, genotypes == name.partition("=")[2])


def test_genotype_labels_are_distinct_classes(write_file):
    path = write_file(format_table("x,genotype", range(6), ["AA", "Aa", "aa"] * 2))
    assert_array_equal(read(path, positive="Aa").y, [-1, 1, -1] * 2)


def test_merged_spellings_are_listed_and_can_be_kept(write_file):
    path = write_file(format_table("grade,ok", list("bBab") * 2, ["no"] * 4 + ["yes"] * 4))
    merged = read(path)
    assert merged.feature_names == ("grade=a", "grade=b")
    assert merged.to_dict()["merged_spellings"] == {"grade": [["b", "B"]]}
    assert any("'b' = 'B'" in note for note in merged.notes)
    assert read(path, case_sensitive=True).feature_names == ("grade=a", "grade=B", "grade=b")


def test_labels_that_differ_only_in_case_need_option(write_file):
    path = write_file("x,y\n1,A\n2,a\n3,a\n")
    with pytest.raises(InputError, match="--case-sensitive"):
        read(path)
    assert_array_equal(read(path, case_sensitive=True).y, [-1, 1, 1])


@pytest.mark.parametrize(
    "name", ["target", "Label", "class", "y", "class_label", "target_class", "y_true"]
)
def test_feature_named_like_label_needs_label_option(write_file, name):
    path = write_file(format_table(f"{name},age,smoker", [0, 0, 1, 1], range(4), [0, 1, 0, 1]))
    with pytest.raises(InputError, match=f"--label {name} or --label smoker"):
        read(path)
    assert read(path, label=name).feature_names == ("age", "smoker")
    assert read(path, label="smoker").feature_names == (name, "age")


@pytest.mark.parametrize(
    ("header", "second_column"),
    [("x,y,kind", [0, 1, 0, 1]), ("a,class,target", [1, 2, 3, 1]), ("a,target,ok", [0.5, 1, 2, 3])],
)
def test_unambiguous_default_label_is_accepted(write_file, header, second_column):
    data = read(write_file(format_table(header, range(4), second_column, [0, 0, 1, 1])))
    assert_array_equal(data.X[:, 1], second_column)


RNG = np.random.default_rng(0)
SERIAL_NUMBERS = 2_000_000 + np.cumsum(RNG.integers(1, 9000, 60))


@pytest.mark.parametrize(
    ("header", "identifiers"),
    [
        ("", SERIAL_NUMBERS),
        ("", RNG.permutation(np.resize(SERIAL_NUMBERS[:55], 60))),
        ("", RNG.permutation(60) + 101),
        ("", np.cumsum(RNG.integers(1, 90, 60))),
        ("Sample code number,size,kind", SERIAL_NUMBERS),
        ("S.No,size,kind", np.arange(60) + 1),
        ("0,1,kind", np.arange(60) + 7),
    ],
    ids=[
        "increasing",
        "shuffled with repeats",
        "shuffled counter",
        "small",
        "named",
        "short",
        "pandas",
    ],
)
def test_identifier_column_needs_ignore_or_keep(write_file, header, identifiers):
    sizes = np.arange(60) % 7
    path = write_file(format_table(header, identifiers, sizes, np.where(sizes > 3, 4, 2)))
    with pytest.raises(InputError, match=r"identifier.*--ignore .*--keep "):
        read(path)
    assert_array_equal(read(path, ignore=1).X[:, 0], sizes)
    assert_array_equal(read(path, keep=1).X[:, 0], identifiers)


@pytest.mark.parametrize("upper_bound", [80, 5000])
def test_unnamed_integer_measurement_is_feature(write_file, upper_bound):
    values = np.random.default_rng(0).integers(upper_bound, size=30)
    assert_array_equal(read(write_file(format_table("", values, [0, 1] * 15))).X[:, 0], values)


@pytest.mark.parametrize("base", [2**53, -(2**53) - 1, 2**64, 10**30])
@pytest.mark.parametrize(
    "template",
    [
        "x,y\n1,{0}\n2,{1}\n3,{1}.0\n4,\n",
        "{0} 1:1\n{1} 1:2\n{1} 1:3\n",
        "@relation r\n@attribute x real\n@attribute y integer\n@data\n1,{0}\n2,{1}\n3,{1}\n",
        "x,y\n1,{0}\n2,{1}\n3,{1}\n",
    ],
    ids=["missing label", "libsvm", "arff", "csv"],
)
def test_large_integer_labels_stay_distinct(write_file, template, base):
    path = write_file(template.format(base, base + 1))
    assert read(path).classes == (str(base), str(base + 1))
    assert_array_equal(read(path, positive=base).y, [1, -1, -1])
