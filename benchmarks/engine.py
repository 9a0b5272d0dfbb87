"""Time the engine, from construction to solution, beside the fastest other SVM solvers.

    python benchmarks/engine.py DATA_DIRECTORY [WORD ...]

DATA_DIRECTORY holds csv/{spambase.data, phoneme.csv, magic04.data} and libsvm/{a9a, phishing,
letter.scale, german.numer, svmguide1, mushrooms, w1a, heart_scale, fourclass}. Given words, only
the cases whose table or name contains one are run. Needs the "benchmarks" extra. Prints Markdown
tables.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse
from timing import format_time, measure_best_time, measure_time, print_header, print_mean, print_row

import convexsvm as cs
from convexsvm._utils.arrays import to_dense
from convexsvm.kernels import resolve_kernel

DATA_PATHS = {
    "spambase": "csv/spambase.data",
    "phoneme": "csv/phoneme.csv",
    "magic04": "csv/magic04.data",
    "letter": "libsvm/letter.scale",
}
PEER_CACHE_MB = 4000


class Case(NamedTuple):
    data: str
    kernel: str = "rbf"
    C: float = 1.0
    nu: float | None = None

    def __str__(self):
        return f"{self.data}, {self.kernel}, " + (
            f"ν = {self.nu}" if self.nu else f"C = {self.C:g}"
        )

    def build_svm(self, X, y):
        if self.nu:
            return cs.nu_svm(X, y, self.nu, kernel=self.kernel, offset=True)
        return cs.slack_svm(X, y, self.C, kernel=self.kernel)


TABLES = {
    "RBF kernel": [
        Case("spambase"),
        Case("phoneme", C=10),
        Case("phishing"),
        Case("magic04"),
        Case("letter", C=10),
        Case("a9a"),
    ],
    "Linear kernel": [
        Case(name, "linear") for name in ("german.numer", "spambase", "phishing", "magic04", "a9a")
    ],
    "Other formulations": [
        Case("phishing", nu=0.2),
        Case("magic04", nu=0.4),
        Case("spambase", "poly"),
        Case("magic04", "poly"),
        Case("spambase", "laplacian"),
        Case("phoneme", "laplacian", C=10),
        Case("spambase", C=1000),
        Case("phoneme", C=1000),
        Case("text", "linear"),
        Case("text"),
    ],
    "Further data": [
        Case("svmguide1"),
        Case("mushrooms"),
        Case("w1a", C=10),
        Case("gaussian", C=10),
    ],
    "Without compiled code": [Case(name) for name in ("heart_scale", "fourclass", "german.numer")],
}


def make_text_data(rng, n=5000, d=50_000, words=80):
    """Return unit-norm tf-idf samples. Words follow Zipf's law, with a small bias by class."""
    y, bias = rng.choice([-1.0, 1.0], n), np.exp(0.35 * rng.normal(size=d))
    frequencies = [bias**sign / np.arange(1, d + 1) ** 1.05 for sign in (1, -1)]
    tokens = np.where(
        y[:, None] > 0, *[rng.choice(d, (n, words), p=p / p.sum()) for p in frequencies]
    )
    coordinates = np.repeat(np.arange(n, dtype=np.int32), words), tokens.ravel().astype(np.int32)
    X = sparse.csr_array((np.ones(n * words), coordinates), shape=(n, d))
    X.data = np.log1p(X.data) * np.log(n / np.bincount(X.indices)[X.indices])
    return sparse.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None]), y


def make_gaussian_data(rng, n, d, is_nonlinear):
    X = rng.normal(size=(n, d))
    score = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) if is_nonlinear else X.sum(axis=1) / d**0.5
    return X, np.sign(score + 0.3 * rng.normal(size=n))


@cache
def load_dataset(data_directory, name):
    if name == "text":
        return make_text_data(np.random.default_rng(0))
    if name == "gaussian":
        return make_gaussian_data(np.random.default_rng(0), 12_000, 100, is_nonlinear=True)
    path = data_directory / DATA_PATHS.get(name, f"libsvm/{name}")
    if name == "letter":
        samples = cs.data.read_samples(path)
        return to_dense(samples.X), np.where(samples.labels.astype(float) > 13, 1.0, -1.0)
    data = cs.data.read(path)
    return (data.standardized() if path.parent.name == "csv" else data).X, data.y


def solve_case(case, X, y):
    svm = case.build_svm(X, y)
    svm.solve()
    return svm


def fit_library(module, case, X, y):
    """Neither library has a Laplacian kernel, so each is timed with the matrix that it needs."""
    from sklearn.metrics.pairwise import laplacian_kernel

    kernel = case.kernel
    if kernel == "laplacian":
        X, kernel = laplacian_kernel(X, gamma=resolve_kernel(kernel, X).gamma), "precomputed"
    model = partial(module.NuSVC, nu=case.nu) if case.nu else partial(module.SVC, C=case.C)
    return model(kernel=kernel, cache_size=PEER_CACHE_MB).fit(X, y)


def solve_with_cvxpy(solver, case, X, y):
    w, b, xi = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    objective = cp.Minimize(cp.sum_squares(w) / 2 + case.C * cp.sum(xi))
    cp.Problem(objective, [cp.multiply(y, X @ w + b) >= 1 - xi, xi >= 0]).solve(solver=solver)


def time_peers(case, X, y):
    """Return each peer's time. oneDAL gets the faster of sparse and dense input."""
    import sklearn.svm
    import sklearnex.svm

    layouts = [X]
    if sparse.issparse(X):
        layouts = [
            sparse.csr_matrix((X.data, X.indices.astype("i"), X.indptr.astype("i")), X.shape)
        ]
        layouts += [X.toarray()] if X.shape[1] < 1000 else []
    times = {
        "SVC": measure_best_time(partial(fit_library, sklearn.svm, case, layouts[0], y))[0],
        "oneDAL": min(
            measure_best_time(partial(fit_library, sklearnex.svm, case, A, y))[0] for A in layouts
        ),
    }
    if case.kernel == "linear" and X.shape[1] < 1000:  # on wide data they take minutes
        for solver in ("Clarabel", "PIQP"):
            times[solver] = measure_best_time(
                partial(solve_with_cvxpy, solver.upper(), case, X, y)
            )[0]
    return times, layouts[0]


def time_liblinear(case, X, y, optimum):
    """Return LIBLINEAR's time, and the relative suboptimality of its w and b on this problem."""
    from sklearn.svm import LinearSVC

    with warnings.catch_warnings(action="ignore"):
        solve_time, model = measure_best_time(
            lambda: LinearSVC(C=case.C, loss="hinge", random_state=0).fit(X, y)
        )
    hinge = np.maximum(0, 1 - y * model.decision_function(X)).sum()
    objective = (model.coef_**2).sum() / 2 + case.C * hinge
    return f"{format_time(solve_time)}, gap {objective / optimum - 1:.0e}"


def compare_with_peers(title, cases, data_directory):
    is_linear = all(case.kernel == "linear" for case in cases)
    peers = ["SVC", "oneDAL", *["Clarabel", "PIQP"] * is_linear]
    columns = "problem", "size", "convexsvm", "gap", "certify", *peers, "speed-up"
    print_header(title, *columns, *["LIBLINEAR"] * is_linear)
    ratios = []
    for case in cases:
        X, y = load_dataset(data_directory, case.data)
        cs.certify(solve_case(case, X, y))  # so that the compiled code is loaded
        solve_time, svm = measure_best_time(partial(solve_case, case, X, y))
        certify_time, certificate = min(
            (measure_time(cs.certify, solve_case(case, X, y)) for _ in range(3)),
            key=lambda run: run[0],
        )
        times, layout = time_peers(case, X, y)
        ratios.append(min(times.values()) / solve_time)
        print_row(
            case,
            "{:,} × {:,}".format(*X.shape),
            format_time(solve_time),
            format_gap(certificate),
            format_time(certify_time),
            *[format_time(times[peer]) if peer in times else "" for peer in peers],
            f"{ratios[-1]:.1f}×",
            *[time_liblinear(case, layout, y, svm.value)] if is_linear else [],
        )
    print_mean(ratios)


def format_gap(certificate):
    gap = f"{abs(certificate.relative_gap):.0e}"
    return gap if certificate.verdict == "optimal" else f"{gap}, {certificate.verdict}"


def time_large_problem(kernel, n, d):
    X, y = make_gaussian_data(np.random.default_rng(0), n, d, is_nonlinear=kernel == "rbf")
    solve_case(Case("", kernel), X[:2000], y[:2000])
    solve_time, svm = measure_time(solve_case, Case("", kernel), X, y)
    certify_time, certificate = measure_time(cs.certify, svm)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return (
        format_time(solve_time),
        format_gap(certificate),
        format_time(certify_time),
        f"{peak:.2f} GiB",
    )


def time_first_call(cache_directory):
    os.environ["NUMBA_CACHE_DIR"] = cache_directory
    X, y = make_gaussian_data(np.random.default_rng(0), 2000, 10, is_nonlinear=True)
    return [format_time(measure_time(solve_case, Case(""), X, y)[0]) for _ in range(2)]


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()

    def is_selected(name):
        return any(word.lower() in name.lower() for word in arguments.words)

    # These come first because a child's peak memory starts from its parent's.
    if is_selected("At scale"):
        print_header("At scale", "problem", "solve", "gap", "certify", "peak memory")
        for kernel, n, d in ("rbf", 100_000, 10), ("linear", 1_000_000, 50):
            print_row(
                f"{n:,} × {d}, {kernel}", *run_in_new_process(time_large_problem, kernel, n, d)
            )
    if is_selected("First call"):
        print_header("First call", "2,000 × 10, rbf", "first solve in a process", "second")
        with tempfile.TemporaryDirectory() as cache_directory:
            for state in "nothing compiled yet", "compiled code on disk":
                print_row(state, *run_in_new_process(time_first_call, cache_directory))
    for title, cases in TABLES.items():
        if selected_cases := [case for case in cases if is_selected(f"{title} {case}")]:
            compare_with_peers(title, selected_cases, arguments.data_directory)


if __name__ == "__main__":
    main()
