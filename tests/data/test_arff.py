"""ARFF files."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import scipy.io.arff
from numpy.testing import assert_array_equal

from convexsvm.data import read, read_samples
from convexsvm.errors import InputError

HEADER = """% Source: one, two, three
@relation trial
@attribute dose real
@attribute 'ward, site' {1, 2}
@attribute cured {no,yes}
@data
"""
CLEAN = HEADER + "0.5,1,no\n0,2,no\n4,1,yes\n%\n"
EQUIVALENT_FILES = {
    "clean": CLEAN,
    "upper case and tabs": CLEAN.replace("@attribute ", "@ATTRIBUTE\t").replace("@data", "@DATA"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "integer with a range": CLEAN.replace("real", "INTEGER [0,9]"),
    "no space before braces": CLEAN.replace("cured {", "cured{"),
    "quoted values": CLEAN.replace("no", "'no'").replace("yes", '"yes"'),
    "trailing commas": CLEAN.replace("no\n", "no,\n"),
    "trailing comments": CLEAN.replace("\n", " % it's a note\n"),
    "whitespace separators": HEADER + "0.5\t1 no\n 0 , 2 , no\n4 1 yes\n",
    "missing value": CLEAN + "?,1,no\n1,?,no\n",
    "sparse": HEADER + "{0 0.5}\n{ 1 2 }\n{0 4, 2 yes}\n",
    "sparse and dense": HEADER + "{0 0.5}\n0,2,no\n{0 4, 2 yes}\n",
    "KEEL": CLEAN.replace("@data", "@inputs dose\n@outputs cured\n@data"),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_variant_matches_clean_file(write_file, content):
    data = read(write_file(content))
    assert data.feature_names == ("dose", "ward, site=1", "ward, site=2")
    assert_array_equal(data.X, [[0.5, 1, 0], [0, 0, 1], [4, 1, 0]])
    assert_array_equal(data.y, [-1, -1, 1])
    assert_array_equal(data.lines, np.arange(3) + 7 + 2 * ("@inputs" in content))


def test_nominal_values_are_taken_literally(write_file):
    header = "@relation r\n@attribute v {NA,a,A,'5% b'}\n@attribute y {10,9}\n@data\n"
    data = read(write_file(gzip.compress((header + "NA,10\na,9\nA,9\n'5% b',9\na,9\n").encode())))
    assert data.feature_names == ("v=5% b", "v=A", "v=a", "v=NA")
    assert data.classes == ("9", "10")


def test_date_attribute_needs_ignore(write_file):
    header = (
        '@relation r\n@attribute day date "yyyy-MM-dd"\n@attribute x real\n@attribute y {a,b}\n'
    )
    path = write_file(header + "@data\n2024-01-31,1,a\n2024-02-01,2,b\n")
    with pytest.raises(InputError, match=r"dates.*--ignore day"):
        read(path)
    assert_array_equal(read(path, ignore="day").X, [[1], [2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,1\n", "line 11.*3 attributes"),
        (CLEAN + "1,3,no\n", "line 11.*does not declare"),
        (CLEAN + "1..5,1,no\n", "line 11, column 'dose': '1..5'"),
        (CLEAN + "1,1,no,{5}\n", "line 11.*instance weight"),
        (HEADER + "{0 1}\n{3 1}\n", "line 8"),
        (CLEAN.replace("real", "relational"), "line 3.*relational"),
        (CLEAN.replace("@data\n", ""), "no @data"),
        (HEADER, "no data records"),
    ],
)
def test_malformed_file_is_rejected_with_location(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read(write_file(content))


def test_iris_matches_scipy():
    path = Path(scipy.io.arff.__file__).parent / "tests/data/iris.arff"
    if not path.exists():
        pytest.skip("this build of SciPy has no test data")
    expected, _ = scipy.io.arff.loadarff(path)
    samples = read_samples(path)
    assert_array_equal(samples.X.T, [expected[name] for name in samples.feature_names])
    assert_array_equal(samples.labels, expected["class"].astype(str))
