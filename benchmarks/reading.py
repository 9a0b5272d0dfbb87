"""Time `convexsvm.data.read` beside the bare library call on the same file.

    python benchmarks/reading.py DATA_DIRECTORY

DATA_DIRECTORY holds the public data, in csv/ and libsvm/. Its files are read as they are, and with
their rows repeated to make large files. More large files are generated. Prints two Markdown tables.

The library is pandas.read_csv, given the path and told the dialect, or scikit-learn's
load_svmlight_file. For a footer pandas is told `nrows`, since `skipfooter` needs its slow Python
parser. `read` also detects the encoding and the dialect, validates the cells, encodes the
categories and builds X.
"""

import argparse
import csv
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file
from timing import format_time, measure_interleaved, print_header, print_row

from convexsvm.data import read

MEGABYTES = 50
# For each public table: pandas' options, and ours.
TABLES = {
    "iris.csv": ({"header": None}, {"positive": "Iris-setosa"}),
    "breast-cancer-wisconsin.csv": ({"header": None, "na_values": "?"}, {}),
    "penguins.csv": ({}, {"label": "species", "positive": "Gentoo"}),
    "pima-indians-diabetes.csv": ({"header": None}, {}),
    "banknote_authentication.csv": ({"header": None}, {}),
    "ionosphere.csv": ({"header": None}, {}),
    "winequality-red.csv": ({"sep": ";"}, {"positive": 8}),
    "sonar.csv": ({"header": None}, {}),
    "phoneme.csv": ({"header": None}, {}),
    "spambase.data": ({"header": None}, {}),
    "magic04.data": ({}, {}),
}


def write_repeated(source, target, header_lines=0):
    lines = source.read_text().splitlines()
    copy_count = MEGABYTES * 10**6 // source.stat().st_size + 1
    target.write_text("\n".join(lines[:header_lines] + lines[header_lines:] * copy_count) + "\n")
    return target


def generate_table(row_count, numeric_count, text_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, numeric_count)).round(6)).add_prefix("x")
    for column in range(text_count):
        table[f"kind{column}"] = rng.choice(["north", "south", "east", "west"], row_count)
    return table.assign(sick=rng.choice(["no", "yes"], row_count))


def write_large_files(data_directory, path):
    """Yield (description, path, the library's parser) for each file."""
    yield "magic04", write_repeated(data_directory / "csv/magic04.data", path, 1), pd.read_csv
    spambase = write_repeated(data_directory / "csv/spambase.data", path)
    yield "spambase", spambase, partial(pd.read_csv, header=None)
    plain = generate_table(250_000, 20, 0)
    plain.to_csv(
        path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )
    yield "decimal commas, BOM, CRLF", path, partial(pd.read_csv, sep=";", decimal=",")
    lines = plain.to_csv(index=False).splitlines()
    path.write_text("\n".join([*lines, "", "Source: a clinic", ""]))
    yield "a footer", path, partial(pd.read_csv, nrows=len(plain))
    lines[1000::1000] = [f"# the next batch\n{line}" for line in lines[1000::1000]]
    path.write_text("\n".join([*lines, ""]))
    yield "comments among the rows", path, partial(pd.read_csv, comment="#")
    plain.loc[::4, "sick"] = None
    plain.to_csv(path, index=False)
    yield "a quarter of the labels missing", path, pd.read_csv
    generate_table(250_000, 20, 1).to_csv(path, index=False)
    yield "a text column", path, pd.read_csv
    mixed = generate_table(400_000, 10, 4)
    mixed.loc[::100, "x0"] = np.nan
    mixed.to_csv(path, index=False)
    yield "four text columns, missing values", path, pd.read_csv
    plain.dropna().to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC)
    yield "quoted text", path, pd.read_csv
    generate_table(500, 10_000, 0).to_csv(path, index=False)
    yield "wide", path, pd.read_csv
    for name in ("a9a", "phishing"):
        yield (
            f"{name} (LIBSVM)",
            write_repeated(data_directory / "libsvm" / name, path),
            load_svmlight_file,
        )


def compare_readers(name, path, library, **options):
    size = "{:,} × {:,}".format(*read(path, **options).X.shape)
    read_time, library_time = measure_interleaved(
        partial(read, path, **options), partial(library, path)
    )
    print_row(
        name,
        size,
        format_time(read_time),
        format_time(library_time),
        f"{read_time / library_time:.2f}",
    )


def benchmark_public_files(data_directory):
    print_header("Reading the public files", "file", "size", "`read`", "library", "ratio")
    for name, (dialect, options) in TABLES.items():
        compare_readers(
            name, data_directory / "csv" / name, partial(pd.read_csv, **dialect), **options
        )
    for name in ("fourclass", "heart_scale", "w1a", "svmguide1", "german.numer", "mushrooms"):
        compare_readers(f"{name} (LIBSVM)", data_directory / "libsvm" / name, load_svmlight_file)


def benchmark_large_files(data_directory):
    print_header("Reading large files", "file", "size", "`read`", "library", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        for case in write_large_files(data_directory, Path(directory) / "data"):
            compare_readers(*case)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory that holds csv/ and libsvm/")
    data_directory = parser.parse_args().data
    benchmark_public_files(data_directory)
    benchmark_large_files(data_directory)


if __name__ == "__main__":
    main()
