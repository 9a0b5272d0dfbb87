"""CPU time of solve_and_certify(exact=True) on SVMs, Netlib LPs and Maros-Meszaros QPs.

python benchmarks/exact.py DIRECTORY [--only SUBSTRING] [--time-limit 60]

DIRECTORY holds csv/, libsvm/, maros_meszaros/ and netlib/. Prints Markdown tables.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from solve_and_certify import load_collections

import convexsvm as cs
from convexsvm._utils.arrays import to_dense

# Each file with its positive class, if it has more than two.
DATA_FILES = {
    "csv/iris.csv": "Iris-setosa",
    "csv/sonar.csv": None,
    "libsvm/heart_scale": None,
    "csv/ionosphere.csv": None,
    "csv/breast-cancer-wisconsin.csv": None,
    "csv/pima-indians-diabetes.csv": None,
    "libsvm/fourclass": None,
    "libsvm/german.numer": None,
    "csv/banknote_authentication.csv": None,
    "csv/winequality-red.csv": "5",
    "libsvm/svmguide1": None,
    "csv/spambase.data": None,
    "csv/phoneme.csv": None,
    "libsvm/letter.scale": "1",
    "csv/magic04.data": None,
}
FORMULATIONS = {
    "hard": cs.hard_margin_svm,
    "hinge": cs.hinge_svm,
    "slack": cs.slack_svm,
    "nu": cs.nu_svm,
    "rkhs": cs.rkhs_svm,
}


def generate_datasets(directory, only):
    """Yield each data set as it is and standardised, and then random data of 20,000 × 60."""
    for name, positive in DATA_FILES.items():
        if only in f"svm {name}":
            dataset = cs.data.read(directory / name, positive=positive)
            X, label = to_dense(dataset.X), Path(name).name
            deviations = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
            yield label, X, dataset.y
            yield f"{label}, standardised", (X - X.mean(axis=0)) / deviations, dataset.y
    if only in "svm Gaussian":
        rng = np.random.default_rng(0)
        X = rng.normal(size=(20_000, 60))
        yield "Gaussian", X, X @ rng.normal(size=60) + 4 * rng.normal(size=len(X)) > 0


def measure_proof(build_problem, time_limit):
    """Return the certificate, and the CPU time of building and solving the problem."""
    start_time = time.process_time()
    certificate = cs.solve_and_certify(build_problem(), exact=True, time_limit=time_limit)
    return certificate, time.process_time() - start_time


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report_svms(directory, only, time_limit):
    print_row("data", "size", *FORMULATIONS)
    print_row(*["---"] * (2 + len(FORMULATIONS)))
    for name, X, y in generate_datasets(directory, only):
        cells = []
        for constructor in FORMULATIONS.values():
            certificate, seconds = measure_proof(
                partial(constructor, X, y, kernel="linear"), time_limit
            )
            note = "" if certificate.verdict == "optimal" else f" ({certificate.verdict})"
            cells.append(f"{seconds:.2f} s{note}")
        print_row(name, f"{X.shape[0]:,} × {X.shape[1]}", *cells)


def report_collections(directory, only, time_limit):
    print_row("problem", "verdict", "value", "time")
    print_row(*["---"] * 4)
    collections, is_proved = load_collections(directory), []
    for collection in ("netlib", "maros_meszaros"):
        for name, read_problem in collections[collection].items():
            if only in f"{collection} {name}":
                certificate, seconds = measure_proof(read_problem, time_limit)
                is_proved.append(certificate.exact is not None)
                result = f"{certificate.primal_value:.10g}" if is_proved[-1] else certificate.cause
                print_row(name, certificate.verdict, result, f"{seconds:.2f} s")
    print(f"\n{sum(is_proved)} of {len(is_proved)} proved")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", help="such as svm, netlib or a file's name")
    parser.add_argument("--time-limit", type=float, default=60)
    arguments = parser.parse_args()
    report_svms(arguments.directory, arguments.only, arguments.time_limit)
    print()
    report_collections(arguments.directory, arguments.only, arguments.time_limit)


if __name__ == "__main__":
    main()
