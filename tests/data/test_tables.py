import csv
import io
import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from convexsvm.data import read, read_samples
from convexsvm.errors import InputError

X = [[0.25, 8.5], [-2.0, 7.0], [1.5, 6.75], [4.0, 0.5], [5.25, -1.0]]
Y = [-1, -1, -1, 1, 1]
BODY = "0.25,8.5,ill\n-2,7,ill\n1.5,6.75,ill\n4,0.5,well\n5.25,-1,well\n"
HEADER = "dose,age,state\n"
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def map_lines(content, transform):
    return "".join(transform(i, line) + "\n" for i, line in enumerate(content.splitlines()))


def quote_all(_, line):
    return ",".join(f'"{cell}"' for cell in line.split(","))


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "excel in europe": "\ufeff" + EUROPEAN.replace("\n", "\r\n"),
    "old mac": ("Title\n" + CLEAN).replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces": CLEAN.replace(",", "    "),
    "indented spaces": map_lines(CLEAN, lambda _, line: f"  {line.replace(',', ' ')}  "),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "spaces under a title": "Trial of a drug\n\n" + CLEAN.replace(",", " "),
    "markdown": map_lines(
        HEADER + "---,---,---\n" + BODY, lambda _, line: f"| {line.replace(',', ' | ')} |"
    ),
    "code fence": f"```csv\n{CLEAN}```\n",
    "spaces and blank lines": CLEAN.replace(",", " ").replace("\n4", "\n  \n\t\n\n4") + " \n",
    "padded tabs": CLEAN.replace(",", "\t "),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "a comment that ends in a carriage return": CLEAN.replace("\n4", "\n# note\r4"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": map_lines(CLEAN, quote_all),
    "padded quotes": map_lines(CLEAN, quote_all).replace(",", ", "),
    "single quotes": map_lines(CLEAN, quote_all).replace('"', "'"),
    "quoted decimal commas": map_lines(CLEAN, quote_all).replace(".", ","),
    "label case": CLEAN.replace("7,ill", "7,ILL ").replace("-1,well", "-1, Well"),
    "label with a period": CLEAN.replace("-1,well", "-1,well."),
    "full-width digits": CLEAN.replace("0.25", "０．２５"),
    "padded decimal commas": EUROPEAN.replace(";", "; "),
    "sep line": "sep=;\n" + EUROPEAN,
    "title and empty rows": "Trial,,\n,,\n" + CLEAN.replace("\n4", "\n,,\n\n  \n4") + ",,\n\n",
    "title with a quote": 'The 5" trial\n' + CLEAN,
    "title of two lines": '"Trial\nof a drug",,\n' + CLEAN,
    "export details": "Exported,2024-03-01\nRows,5\n\n" + CLEAN,
    "units": HEADER + "(mg),(years),\n" + BODY,
    "bare units": HEADER + "mg,years,-\n" + BODY,
    "group names": "Inputs,,Outcome\n" + CLEAN,
    "footer": CLEAN + "\nSource: a clinic\n(5 rows)\n",
    "totals": CLEAN + "Total,21.75,\n",
    "comments": '# a, b, c, d, "e\n' + CLEAN.replace("\n4", "\n# one, two, three, four\n4"),
    "savetxt": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on data only": HEADER + BODY.replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace("7,ill", "7,ill,,"),
    "first row with a trailing separator": CLEAN.replace("8.5,ill", "8.5,ill,"),
    "empty column": map_lines(CLEAN, lambda _, line: line.replace(",", ",,", 1)),
    "pandas index": map_lines(CLEAN, lambda i, line: f"{i - 1 if i else ''},{line}"),
    "pandas index twice": map_lines(
        CLEAN, lambda i, line: f"{i},{i},{line}" if i else f",Unnamed: 0,{line}"
    ),
    "write.csv": map_lines(CLEAN, lambda i, line: f'"{f"mouse {i}" if i else ""}",{line}'),
    "write.table": map_lines(CLEAN, lambda i, line: f'"{i}",{line}' if i else line).replace(
        ",", " "
    ),
    "missing values": CLEAN + "NA,1,ill\n1,,ill\n?,1,ill\n#DIV/0!,1,ill\n1,-,ill\n1,1,\n",
    "number styles": CLEAN.replace("0.25", "25%").replace("-2", "−2").replace("-1", "($1.00)"),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_variant_matches_clean_table(write_file, content):
    data = read(write_file(content))
    assert_array_equal(data.X, X)
    assert_array_equal(data.y, Y)
    assert data.X.dtype == np.float64
    assert data.classes == ("ill", "well")
    assert data.feature_names == ("dose", "age")
    lines = content.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for line, label in zip(data.lines, data.labels, strict=True):
        assert label in lines[line - 1].lower()
    assert "6" in lines[data.lines[2] - 1]


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        "Trial, March 2024\n\n" + BODY,
        "A trial\n\n" + BODY.replace(",", " "),
        BODY.replace(",", "  "),
        BODY.replace(",", ";").replace(".", ","),
        "Trial\n" + BODY,
    ],
)
def test_table_without_header(write_file, content):
    data = read(write_file(content))
    assert_array_equal(data.X, X)
    assert data.to_dict()["header_line"] is None


@pytest.mark.parametrize("header", ["0,1,2", "0,1,state", "2019,2020,state", "dose,2020,state"])
def test_numeric_header_is_detected(write_file, header):
    body = BODY.replace("ill", "0").replace("well", "1") if header == "0,1,2" else BODY
    data = read(write_file(f"{header}\n{body}"))
    assert_array_equal(data.X, X)
    assert data.feature_names == tuple(header.split(",")[:2])


@pytest.mark.parametrize(
    "content",
    [
        "0;0,5;1\n1;0,25;0\n2;1,5;0\n",
        "0,NA,1\n2,3,0\n4,5,1\n",
        "0,1,0\n2,3,1\n4,5,1\n",
        "1,2,a\n3,4,b\n5,6,b\n",
        "1,a\n2,b\n",
        "NA,1,a\n2,3,a\n4,5,b\n",
    ],
)
def test_first_record_is_not_taken_as_header(write_file, content):
    assert read(write_file(content)).to_dict()["header_line"] is None


def test_separator_detection_ignores_spaces_in_labels(write_file):
    rows = "3;class A\n4;class B\n" * 4
    with pytest.raises(InputError, match="line 10 has 1 field"):
        read(write_file(f"A trial\n{rows}class B\n{rows}"))


def test_separator_detection_ignores_long_footer(write_file):
    data = read(write_file(HEADER + BODY * 5 + "A note on the data\n" * 12))
    assert_array_equal(data.X, X * 5)
    assert data.to_dict()["text_lines"] == list(range(27, 39))


def test_integer_range_below_header_is_data(write_file):
    assert_array_equal(read(write_file("a,b,y\n0,1,2\n5,5,3\n")).X, [[0, 1], [5, 5]])


@pytest.mark.parametrize("separator", [";", "\t", "|"])
def test_separator_detection_ignores_commas_in_text(write_file, separator):
    data = read(write_file("Paris, Texas;0\nRome, Italy;1\n".replace(";", separator) * 8))
    assert data.feature_names == ("column 1=Paris, Texas", "column 1=Rome, Italy")


@pytest.mark.parametrize(
    ("content", "separator"),
    [
        ("8\t128\t5 stars\n5\t108\t1 star\n", "\t"),
        ("x,rating\n8,5 stars\n5,1 star\n", ","),
        ("genres,city\n" + "a|b,New York\nc|d,Los Angeles\n" * 2, ","),
        ('2.5 "Rome, Italy" a\n3.5 "Paris, Texas" b\n', " "),
        ("dose state\n0,25 ill\n1,5 well\n", " "),
        ("4 3,75 ill\n2 -2,5 well\n", " "),
        ("Sample name,y\nSample 1,a\nSample 2,b\n", ","),
        ("1.5, a|b, 0\n2.5, c|d, 1\n", ","),
        ("7,83\t-0,27\till\t\t\n" + "-0,02\t5,65\till\n4,9\t0,57\twell\n", "\t"),
        ("a|b,3\nc|d,7\n", ","),
        ("c; d,3.22,a|b,Los Angeles\na;b,6.05,c|d,New York\n", ","),
        ("a;b\t5 stars\nc; d\t1 star\n", "\t"),
        ('a|b "5 stars"\nc|d "1 star"\n', " "),
        ("x y z\n" + "".join(f"a|b 1.4{i} blue\n" for i in range(9)), " "),
        ("20,96 red\n4,85 blue\n7,40 red\n1,71 blue\n-0,60 blue\n-15,31 red\n8,2 red\n", " "),
        ("a|b,5 stars,Los Angeles\nc|d,1 star,New York\n", ","),
        ("New York|a;b|red\nSan Jose|c; d|blue\n", "|"),
        ("5 stars;blue\n1 star;red\n", ";"),
        ("-0.23\tGroup 2\n8.08\tGroup 1\n", "\t"),
        ("Trial, March\n\ncodes;y\nred,2,big;a\nblue,5,big;b\n", ";"),
        ("1 2\ta\n3 4\tb\n", " "),
    ],
)
def test_separator_is_detected_among_competing_characters(write_file, content, separator):
    repeated_records = "".join(content.splitlines(keepends=True)[-2:])
    assert read_samples(write_file(content + repeated_records)).to_dict()["separator"] == separator


@pytest.mark.parametrize(
    ("content", "labels_by_separator"),
    [
        ("a|b,red\nc|d,blue\n", {",": ["red", "blue"], "|": ["b,red", "d,blue"]}),
        ("a;b|red\nc;d|blue\n", {"|": ["red", "blue"], ";": ["b|red", "d|blue"]}),
        ("x y\na|b 1\nc|d 2\n", {" ": ["1", "2"], "|": ["b 1", "d 2"]}),
        ("0,25 ill\n1,5 well\n", {" ": ["ill", "well"], ",": ["25 ill", "5 well"]}),
        ("A trial\nred,New York\nblue,San Jose\n", {",": ["New York", "San Jose"]}),
    ],
)
def test_ambiguous_separator_needs_option(write_file, content, labels_by_separator):
    path = write_file(content + "".join(content.splitlines(keepends=True)[-2:]))
    for separator, labels in labels_by_separator.items():
        with pytest.raises(InputError, match=f"equally well.*--separator '[{separator}]'"):
            read(path)
        assert list(read(path, separator=separator).labels) == labels * 2


def test_separator_option_accepts_tab_escape(write_file):
    assert_array_equal(read(write_file(CLEAN.replace(",", "\t")), separator=r"\t").X, X)


@pytest.mark.parametrize("header", ["", "colour,size,safe\n"])
def test_table_with_only_categorical_columns(write_file, header):
    data = read(write_file(header + "red,big,no\nblue,big,yes\nred,small,no\nblue,small,yes\n"))
    assert_array_equal(data.X, [[0, 1, 1, 0], [1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 0, 1]])


@pytest.mark.parametrize("spelling", ["New\xa0York", "New  York", '"New\nYork"', "Ｎｅｗ York"])
def test_spacing_and_width_variants_are_one_category(write_file, spelling):
    data = read(write_file(f"town,y\nNew York,a\n{spelling},b\nRome,a\nRome,b\n"))
    assert data.feature_names == ("town=New York", "town=Rome")


@pytest.mark.parametrize(
    "extra", ["\n", ",,\n", "1,2,\n", "# a,b,c\n", '# a, "b\n', 'NA,"2\n",a\n']
)
def test_late_irregular_line_preserves_line_numbers(write_file, extra):
    data = read(write_file(HEADER + BODY * 50 + extra + BODY))
    assert_array_equal(data.X, X * 51)
    assert data.lines[-1] == 256 + extra.count("\n")


@pytest.mark.parametrize(
    "content",
    [
        'x,y\n"1,200.5",a\n"1,234,567",b\n950,a\n',
        "x;y\n1.200,5;a\n1.234.567;b\n950;a\n",
        "x;y\n1\u202f200,5;a\n1 234 567;b\n950;a\n",
        "x;y\n1'200.5;a\n1'234'567;b\n950;a\n",
        "x;y\n1.200,50 €;a\n1.234.567,00 €;b\n950,00 €;a\n",
    ],
)
def test_thousands_separators(write_file, content):
    assert_array_equal(read(write_file(content)).X.ravel(), [1200.5, 1234567, 950])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@given(
    extra_lines=st.lists(
        st.sampled_from(["", "  ", ",,", "# a,b,c", "7,7,", '7,"7\n",']), max_size=4
    ),
    line_endings=st.lists(st.sampled_from(["\n", "\r\n", "\r"]), min_size=1, max_size=3),
    footer=st.sampled_from([[], ["Source"], ["", "Source,,", "# end"]]),
    seed=st.integers(0, 100),
)
def test_line_numbers_are_exact_with_irregular_lines(
    write_file, encoding, extra_lines, line_endings, footer, seed
):
    rows = BODY.splitlines()
    body = list(rows)
    for line, index in zip(
        extra_lines, np.random.default_rng(seed).integers(1, 6, 4), strict=False
    ):
        body.insert(index, line)
    lines = ["\ufeffTrial", HEADER.strip(), *body, *footer]
    content = "".join(line + end for line, end in zip(lines, itertools.cycle(line_endings)))
    data = read(write_file(content, encoding))
    assert_array_equal(data.X, X)
    assert [content.splitlines()[line - 1] for line in data.lines] == rows


@pytest.mark.parametrize(
    ("middle", "end", "text_lines"),
    [("", "", []), ("\n,,,\n", "\n", []), ("# half\n", "\nSource\n", [30_002, 60_004])],
    ids=["clean", "empty rows", "comment and footer"],
)
def test_table_of_several_blocks(write_file, middle, end, text_lines):
    rng = np.random.default_rng(0)
    x, site = rng.integers(1000, size=60_000) / 8, rng.choice(["north", "south"], 60_000)
    site[45_000] = "east"
    state = np.repeat(["ill", "", "well"], 20_000)
    rows = [f"{a:.80f},{b},1,{c}\n" for a, b, c in zip(x, site, state, strict=True)]
    data = read(
        write_file("".join(["x,site,one,y\n", *rows[:30_000], middle, *rows[30_000:], end]))
    )
    expected = np.column_stack([x, site[:, None] == ["east", "north", "south"], np.ones(60_000)])
    assert_array_equal(data.X, expected[state != ""])
    assert_array_equal(data.labels, state[state != ""])
    assert data.lines[-1] == 60_001 + middle.count("\n")
    assert data.to_dict()["text_lines"] == text_lines


def test_wide_table_with_mixed_column_types(write_file):
    values = np.random.default_rng(0).integers(99, size=(6, 300)) / np.resize([1, 4], 300)
    table = pd.DataFrame(values).add_prefix("x").convert_dtypes().assign(y=list("aaabbb"))
    data = read(write_file(table.to_csv(index=False)))
    assert_array_equal(data.X, values)
    assert data.classes == ("a", "b")


def test_late_decimal_comma_disambiguates_earlier_cells(write_file):
    data = read(write_file("x;y\n" + "1,250;a\n" * 300 + "0,5;b\n"))
    assert_array_equal(data.X[[0, -1], 0], [1.25, 0.5])


def test_column_type_differs_between_blocks(write_file):
    data = read(write_file("x;y\n" + "1,5;0\n" * 300_000 + "1.000,25; +1\n-;1\n"))
    assert_array_equal(data.X[[0, -2, -1], 0], [1.5, 1.5, 1000.25])
    assert data.classes == ("0", "1")


def test_numeric_looking_category_is_one_value_across_blocks(write_file):
    content = "code,y\n" + "01,a\n" * 40_000 + "north,b\nsouth,b\n" * 21_000
    assert read(write_file(content)).feature_names == ("code=01", "code=north", "code=south")


def test_floats_are_parsed_exactly(write_file):
    data = read(write_file("0.00000000000000000012345,a\n0.30000000000000004,b\n"))
    assert data.X.ravel().tolist() == [1.2345e-19, 0.1 + 0.2]


def test_long_record_at_block_boundary_is_rejected(write_file):
    row = "1," * 9 + "0\n"
    with pytest.raises(InputError, match="line 32769 has 11 fields"):
        read(write_file(row * 2**15 + "1," + row * 2))


INVALID_FILES = {
    "header only": (HEADER, "no data records"),
    "empty": ("", "is empty"),
    "blank": ("\ufeff \n\n", "is empty"),
    "one column": ("a\n1\n2\n", "one column"),
    "one class": (CLEAN.replace("well", "ill"), "only one class, 'ill'.*--label"),
    "three classes": (
        CLEAN + "9,9,odd\n",
        "3 classes.*'odd' .1 sample, first on line 7.*--classes",
    ),
    "a measurement last": ("".join(f"{i % 2},{i}.5\n" for i in range(30)), "no classes.*--label"),
    "typo in the first label": (BODY.replace("ill", "il", 1), "'il' .1 sample, first on line 1"),
    "long row": (CLEAN.replace("4,", "4,3,"), "line 5 has 4 fields"),
    "long first row": (BODY.replace("8.5,", "8.5,3,"), "line 1 has 4 fields"),
    "short row": ("a,b,c\n1,2,0\n3,1\n4,5,1\n6,7,0\n", "line 3 has 2 fields"),
    "every row short": ("a,b,c,d\n1,0\n2,1\n4,1\n", "line 2 has 2 fields"),
    "short row among empty cells": ("a,b,c\n1,2,\n3,4,0\n5,\n6,7,1\n", "line 4 has 2 fields"),
    "short row and surplus separator": ("a,b,c\n1,2,0\n3,1\n4,5,1,\n6,7,0\n", "line 3 has 2 f"),
    "quote opened after a stray one": ('a,b,y\n1,2,0\n5" x,"3,1\n4,5,1\n', "line 3 opens a quote"),
    "short first row": (CLEAN.replace("0.25,", ""), "line 2 has 2 fields"),
    "long row with spaces": ("x y\n" + "2,5 a\n3,5 b\n" * 2 + "- ,5 a\n", "--separator"),
    "truncated": (CLEAN + "7.", "line 7 has 1 field"),
    "short header": ("dose,state\n" + BODY, "header on line 1 has 2 names"),
    "typo": (CLEAN.replace("1.5", "1..5"), r"line 4, column 'dose': '1\.\.5'.*--ignore dose"),
    "typo in the first row": (BODY.replace("0.25", "O.25"), "line 1, column 1: 'O.25'"),
    "typos below the header": (CLEAN.replace("0.25,8.5", "O.25,B.5"), "line 2, column 'dose'"),
    "infinity": (CLEAN.replace("1.5", "inf"), "line 4, column 'dose'"),
    "two decimal marks": (EUROPEAN.replace("1,5", "1.5"), "line 4, column 'dose': '1.5'"),
    "repeated header": (CLEAN + CLEAN, "line 7"),
    "decimal or thousands": ("x;y\n950;a\n1.200;b\n", "line 3: '1.200' may have"),
    "open quote": (CLEAN.replace("1.5", '"1.5'), "line 4 opens a quote"),
    "dates": ("day,y\n2024-01-31,a\n2024-01-31,b\n01/02/2024,a\n", "dates.*--ignore day"),
    "names": ("who,x,y\nAl,1,a\nBo,2,b\nCy,2,b\n", "identifier.*--ignore who"),
    "ids": ("PatientId,x,y\n17,1,a\n4,2,b\n9,2,b\n", "identifier.*--ignore PatientId"),
    "a counter": ("".join(f"{i},{i % 7},{i // 20}\n" for i in range(40)), "identifier.*--ignore 1"),
    "units in cells": ("w,y\n1.5 kg,a\n1.5 kg,b\n2 kg,a\n2 kg,b\n", "line 2.*--ignore w"),
    "trailing minus": ("w,y\n1.5,a\n2.5-,b\n3.5-,a\n", "line 3.*'2.5-'.*--ignore w"),
    "no label": ("a,b,c\n1,2,\n3,4,\n", "'c' is empty.*--label"),
    "no complete row": ("a,b,c\n1,,x\n,4,y\n", "every sample has a missing value.*--ignore"),
    "pickle": (pickle.dumps({"a": 1.0}), "binary"),
    "model": ("svm_type c_svc\nkernel_type rbf\n", "--model"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_table_is_rejected_with_location(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read(write_file(content))


ZOO = """id,kind,mass,coat,legs
1,cat,4,Fur,4
2,hen,2,feathers,2
3,dog,20,fur,4
4,hen,,feathers,2
5,eel,1,none,0
6,cat,5,fur,4
"""


@pytest.mark.parametrize("label", ["kind", "KIND", "2", 2, "-4"])
def test_classes_option_selects_two_classes(write_file, label):
    data = read(write_file(ZOO), label=label, classes=["Hen", "cat"], ignore=["id", "5"])
    assert data.feature_names == ("mass", "coat=feathers", "coat=Fur")
    assert_array_equal(data.X, [[4, 0, 1], [2, 1, 0], [5, 0, 1]])
    assert_array_equal(data.y, [-1, 1, -1])
    assert_array_equal(data.lines, [2, 3, 7])


def test_notes_and_facts_describe_what_was_dropped(write_file):
    data = read(write_file("Zoo\n" + ZOO), label="kind", classes=["hen", "cat"], ignore=["id"])
    assert data.notes == (
        "Read 3 samples and 4 features from a table separated by commas, with a header on line 2. "
        "The label is 'kind'.",
        "One-hot encoded 'coat' (2 values).",
        "Merged spellings in 'coat': 'Fur' = 'fur'. --case-sensitive keeps them distinct.",
        "Dropped 'id' (ignored).",
        "Skipped text that is not part of the table: line 1.",
        "Dropped 2 samples of other classes: 'dog' and 'eel'.",
        "Dropped 1 sample with missing values: line 6.",
        "Missing values: 1 in 'mass'.",
        "The encoding is ascii.",
        "+1 is 'hen' (1 sample); −1 is 'cat' (2 samples).",
    )
    facts = json.loads(json.dumps(data.to_dict(), allow_nan=False))
    assert (facts["rows"], facts["features"]) == (3, 4)
    assert facts["lines_with_missing_values"] == [6]
    assert facts["rows_of_other_classes"] == 2
    assert facts["columns_left_out"] == {"ignored": ["id"]}
    assert facts["one_hot"] == {"coat": ["feathers", "Fur"]}
    assert facts["classes"]["positive"] == {"labels": ["hen"], "rows": 1}


def test_positive_option_gives_one_versus_rest(write_file):
    data = read(write_file(ZOO), label="kind", positive="cat", ignore="id")
    assert data.classes == ("not cat", "cat")
    assert_array_equal(data.y, [1, -1, -1, -1, 1])
    assert list(data.labels) == ["cat", "hen", "dog", "eel", "cat"]


def test_read_samples_keeps_all_classes(write_file):
    assert list(read_samples(write_file(ZOO), ignore=["id", "kind"]).labels) == list("42404")


def test_default_label_is_last_column_not_ignored(write_file):
    content = map_lines(CLEAN, lambda i, line: f"{line},remark {i}")
    assert_array_equal(read(write_file(content), ignore=[-1]).y, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "knd"}, "no column 'knd'.*--label.*'kind'"),
        ({"separator": ":"}, "--separator must be one of.*got ':'"),
        ({"label": 0}, "from 1 to 5"),
        ({"ignore": ["6"]}, "no column '6'.*--ignore"),
        ({"label": "id", "ignore": ["id"]}, "drops the label"),
        ({"ignore": [1, 2, 3, 4]}, "no feature is left"),
        ({"classes": ["4", "4.0"]}, "one class twice"),
        ({"classes": ["4"]}, "exactly two"),
        ({"classes": ["4", "3"]}, "class '3'.*'0', '2' and '4'"),
        ({"positive": "8", "ignore": [1, 2]}, "class '8' that --positive"),
    ],
)
def test_invalid_options_are_rejected(write_file, options, message):
    with pytest.raises(InputError, match=message):
        read(write_file(ZOO), **options)


@pytest.mark.parametrize(
    ("labels", "classes", "y"),
    [
        (["1", "+1", "1.0", "-1"], ("-1", "1"), [1, 1, 1, -1]),
        (["10", "9", "9", "10"], ("9", "10"), [1, -1, -1, 1]),
        (["TRUE", "false", "True", "FALSE"], ("False", "True"), [1, -1, 1, -1]),
        (["+", "-", "-", "+"], ("+", "-"), [-1, 1, 1, -1]),
        (["None", "some", "None", "Some"], ("None", "some"), [-1, 1, -1, 1]),
        (["0", "1+", "0", "1+"], ("0", "1+"), [-1, 1, -1, 1]),
        (["<=50K", ">50K", "<=50K", ">50K"], ("<=50K", ">50K"), [-1, 1, -1, 1]),
    ],
)
def test_label_spellings_and_order(write_file, labels, classes, y):
    data = read(write_file("x,y\n" + "".join(f"{i}.5,{label}\n" for i, label in enumerate(labels))))
    assert data.classes == classes
    assert_array_equal(data.y, y)


def test_line_numbers_count_multiline_fields(write_file):
    content = 'x,"my\nnote",y\n1,"a\n# b\nc",no\n2,d,yes\n3,d,no\n'
    assert_array_equal(read(write_file(content)).lines, [3, 6, 7])


def test_record_starting_with_hash_is_not_comment(write_file):
    data = read(write_file("colour,x,y\n#ff0000,1,a\n#abcdef,2,b\n#ff0000,3,a\n#abcdef,4,a\n"))
    assert data.X.shape == (4, 3)


def test_error_messages_escape_control_characters(write_file):
    with pytest.raises(InputError) as error:
        read(write_file(CLEAN.replace("dose", "do\x1b[2Jse").replace("1.5", "1\x1b[0m")))
    assert str(error.value).isprintable()


def test_one_hot_encoding_of_many_values_stays_sparse(write_file):
    path = write_file("town,y\n" + "".join(f"town {i % 5000} x,{i % 2}\n" for i in range(20_000)))
    read(write_file(CLEAN, name="imports first"))
    tracemalloc.start()
    data = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sp.issparse(data.X)
    assert data.X.shape == (20_000, 5000)
    assert data.feature_names[data.X[[5007]].indices[0]] == "town=town 7 x"
    assert peak < 20e6  # dense, it would be 800 MB


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(4, 30), st.integers(1, 40)),
    style=st.sampled_from(
        [(",", "."), (";", ","), (";", "."), ("\t", "."), (" ", "."), ("|", ".")]
    ),
    header=st.booleans(),
    index=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_round_trip_through_pandas(tmp_path, seed, shape, style, header, index, quoting):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, shape[1])
    signs = rng.permutation(np.resize([-1, 1], shape[0]))
    table = pd.DataFrame(values).add_prefix("x").assign(y=np.where(signs > 0, "yes", "no"))
    buffer = io.StringIO()
    table.to_csv(
        buffer,
        sep=style[0],
        decimal=style[1],
        header=header,
        index=index and header,
        quoting=quoting,
    )
    (tmp_path / "table").write_text(buffer.getvalue())
    data = read(tmp_path / "table")
    assert_array_equal(data.X, values)
    assert_array_equal(data.y, signs)
