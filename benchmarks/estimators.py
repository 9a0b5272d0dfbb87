"""Time the estimators, the sweep and the audit beside scikit-learn.

    python benchmarks/estimators.py DATA_DIRECTORY [WORD ...]

DATA_DIRECTORY is that of engine.py. Given words, only tables whose title contains one are run.
Needs the "benchmarks" extra. Prints Markdown tables.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.datasets
import sklearn.svm
from engine import PEER_CACHE_MB, TABLES, load_dataset
from scipy import sparse
from timing import format_time, measure_best_time, print_header, print_mean, print_row

import convexsvm as cs
from convexsvm._utils.arrays import to_dense

COSTS = np.geomspace(0.1, 100, 20)
LOSSES = "squared_hinge", "hinge"


def load_samples(directory, name):
    """LIBSVM takes only 32-bit indices."""
    X, y = load_dataset(directory, name)
    if sparse.issparse(X):
        X = sparse.csr_matrix((X.data, X.indices.astype("i"), X.indptr.astype("i")), X.shape)
    return X, y


def fit(module, X, y, **options):
    return module.SVC(cache_size=PEER_CACHE_MB, **options).fit(X, y)


def format_speed_up(own_time, peer_time):
    speed_up = peer_time / own_time
    return f"{speed_up:,.0f}×" if speed_up >= 10 else f"{speed_up:.2g}×"


def format_times(own_time, peer_time):
    return format_time(own_time), format_time(peer_time), format_speed_up(own_time, peer_time)


def compare(name, X, y, **options):
    """Print a row, and return the speed-ups of fit and of predict."""
    fit(cs.estimators, X, y, **options).predict(X)  # so that the compiled code is loaded
    times, models = zip(
        *(
            measure_best_time(partial(fit, module, X, y, **options))
            for module in (cs.estimators, sklearn.svm)
        ),
        strict=True,
    )
    predictions = [measure_best_time(partial(model.predict, X[:5000]))[0] for model in models]
    audited, audit = measure_best_time(partial(cs.audit, models[1], X, y))
    gaps = models[0].duality_gap_, max(each.relative_gap for each in audit.certificates)
    print_row(
        name,
        *format_times(*times),
        *format_times(*predictions),
        format_time(audited),
        " / ".join(f"{gap:.0e}" for gap in gaps),
    )
    return times[1] / times[0], predictions[1] / predictions[0]


def print_columns(title):
    pair = "scikit-learn", "speed-up"
    columns = (
        "fit",
        *pair,
        "predict",
        *pair,
        "audit of scikit-learn's",
        "gap: convexsvm / scikit-learn",
    )
    print_header(title, "problem", *columns)


def benchmark_binary(title, directory):
    print_columns(title)
    ratios = [
        compare(case, *load_samples(directory, case.data), kernel=case.kernel, C=case.C)
        for case in TABLES["RBF kernel"] + TABLES["Linear kernel"]
    ]
    for name, column in zip(("Fit", "Predict"), zip(*ratios, strict=True), strict=True):
        print(f"\n{name}:", end="")
        print_mean(column)


def benchmark_multiclass(title, directory):
    print_columns(title)
    samples = cs.data.read_samples(directory / "libsvm/letter.scale")
    compare("letter, 26 classes, rbf, C = 1", to_dense(samples.X), samples.categories.codes)
    X, y = sklearn.datasets.load_digits(return_X_y=True)
    for kernel in "rbf", "linear":
        compare(f"digits, 10 classes, {kernel}, C = 1", X, y, kernel=kernel)
    X, y = sklearn.datasets.make_blobs(960, 64, centers=60, cluster_std=6, random_state=0)
    compare("60 classes of 16 samples, rbf, C = 1", X, y)


def benchmark_small(title, directory):
    print_columns(title)
    X, y = load_samples(directory, "spambase")
    for count in 200, 500:
        indices = np.random.default_rng(0).permutation(len(y))[:count]
        for kernel in "rbf", "linear":
            compare(f"{count} samples of spambase, {kernel}", X[indices], y[indices], kernel=kernel)


def benchmark_liblinear(title, directory):
    print_header(title, "data", *(f"{loss}: {job}" for loss in LOSSES for job in ("fit", "audit")))
    for case in TABLES["Linear kernel"]:
        X, y = load_samples(directory, case.data)
        times = []
        for loss in LOSSES:
            with warnings.catch_warnings(action="ignore"):  # that it stopped at max_iter
                seconds, model = measure_best_time(
                    partial(sklearn.svm.LinearSVC(loss=loss, random_state=0).fit, X, y)
                )
            cs.audit(model, X, y)
            times += seconds, measure_best_time(partial(cs.audit, model, X, y))[0]
        print_row(case.data, *map(format_time, times))


def benchmark_sweeps(title, directory):
    import sklearnex.svm

    def run_sweep(X, y):
        return cs.sweep(cs.slack_svm(X, y, kernel="rbf"), C=COSTS, progress=False)

    def fit_each_cost(module, X, y):
        return [fit(module, X, y, C=C) for C in COSTS]

    print_header(title, "data", "sweep", "optimal", "20 SVC fits", "20 oneDAL fits", "speed-up")
    for name in "spambase", "phoneme", "phishing":
        X, y = load_samples(directory, name)
        X = to_dense(X)  # which oneDAL prefers
        fit(cs.estimators, X, y)
        seconds, frame = measure_best_time(partial(run_sweep, X, y))
        peers = [
            measure_best_time(partial(fit_each_cost, module, X, y))[0]
            for module in (sklearn.svm, sklearnex.svm)
        ]
        optimal = f"{sum(frame.verdict == 'optimal')} of {len(frame)}"
        print_row(
            name,
            format_time(seconds),
            optimal,
            *map(format_time, peers),
            format_speed_up(seconds, min(peers)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()
    tables = {
        "Two classes": benchmark_binary,
        "Multiclass": benchmark_multiclass,
        "Small": benchmark_small,
        "LinearSVC": benchmark_liblinear,
        "Sweep": benchmark_sweeps,
    }
    for title, table in tables.items():
        if any(word.lower() in title.lower() for word in arguments.words):
            table(title, arguments.directory)


if __name__ == "__main__":
    main()
