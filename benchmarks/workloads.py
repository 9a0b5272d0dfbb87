"""Time everyday workloads beside the faster of scikit-learn and scikit-learn-intelex (oneDAL).

    python benchmarks/workloads.py DATA_DIRECTORY [GROUP ...]

DATA_DIRECTORY holds csv/{spambase.data, phoneme.csv, banknote_authentication.csv, sonar.csv,
ionosphere.csv, pima-indians-diabetes.csv, winequality-red.csv} and libsvm/{svmguide1, svmguide1.t,
mushrooms, w1a, heart_scale, fourclass, german.numer}. It may also hold keel/NAME.dat, without the
header lines, from the KEEL repository (Alcalá-Fdez et al., 2011); a missing file is skipped. The
wide and text data are generated. Cases marked "held out" were not used to choose any threshold.
Needs the "benchmarks" extra. Prints Markdown tables.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engine import PEER_CACHE_MB, make_gaussian_data, make_text_data
from sklearn import datasets, svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearnex import svm as onedal
from timing import format_time, measure_against_peers, print_header, print_mean, print_row

import convexsvm as cs
from convexsvm._utils.arrays import to_dense

GRID = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1]}
LATENT_DIMENSION, CLUSTERS_PER_CLASS = 24, 3
KEEL_TUNING_SETS = "banana", "ring", "page-blocks0", "segment0", "abalone19", "penbased", "texture"
KEEL_HELD_OUT_SETS = "twonorm", "yeast1"
FIRST_FIT = """
import time
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from convexsvm.estimators import SVC
X, y = load_breast_cancer(return_X_y=True)
start = time.perf_counter()
SVC().fit(scale(X), y)
print(time.perf_counter() - start)
"""


class Workload(NamedTuple):
    name: str
    load: Callable  # returns X and y
    run: Callable  # takes a library, X and y
    is_held_out: bool = False
    is_available: bool = True


def make_embeddings(sample_count, feature_count, class_count, *, is_image=False):
    """Return overlapping clusters on a nonlinear manifold. Images are non-negative, half zeros."""
    rng = np.random.default_rng(sample_count + feature_count)
    clusters = rng.integers(class_count * CLUSTERS_PER_CLASS, size=sample_count)
    centers = 0.7 * rng.normal(size=(clusters.max() + 1, LATENT_DIMENSION))
    latent = centers[clusters] + rng.normal(size=(sample_count, LATENT_DIMENSION))
    X = np.tanh(latent @ rng.normal(size=(LATENT_DIMENSION, feature_count)) / LATENT_DIMENSION**0.5)
    X += 0.3 * rng.normal(size=X.shape)
    return X.clip(0) if is_image else X, clusters % class_count


def make_regression(sample_count, feature_count):
    X, y = datasets.make_friedman1(sample_count, feature_count, noise=1.0, random_state=0)
    return scale(X), scale(y)


def read_dataset(path, sample_count=None):
    samples = cs.data.read_samples(path)
    order = np.random.default_rng(0).permutation(len(samples.labels))[:sample_count]
    X = to_dense(samples.X)[order]
    labels = np.unique(samples.labels, return_inverse=True)[1][order]
    return X if path.name in ("mushrooms", "w1a") else scale(X), labels


def read_wine(path):
    X, quality = read_dataset(path)
    return X, scale(quality.astype(float))


def load_bundled(loader):
    X, y = loader(return_X_y=True)
    return scale(X), y


def fit_estimator(library, X, y, kind="SVC", **options):
    return getattr(library, kind)(cache_size=PEER_CACHE_MB, **options).fit(X, y)


def search_grid(library, X, y):
    return GridSearchCV(library.SVC(), GRID).fit(X, y)


def solve_slack_svm(library, X, y):
    if library is not cs.estimators:
        return fit_estimator(library, X, y)
    return cs.slack_svm(X, y, 1.0, kernel="rbf").solve()


def solve_kernel_ridge(library, X, y):
    """Both sides solve (K + I)β = y. oneDAL has no kernel ridge, so scikit-learn runs twice."""
    gamma = 1 / X.shape[1]
    if library is not cs.estimators:
        return KernelRidge(alpha=1.0, kernel="rbf", gamma=gamma).fit(X, y)
    return cs.kernel_ridge(X, y, 1.0, kernel=cs.kernels.RBF(gamma)).solve()


def create_groups(directory):
    def embed(*shape, is_image=False, is_held_out=False, C=1.0):
        name = f"{'images' if is_image else 'embeddings'}, {shape[2]} classes, C = {C:g}"
        load = partial(make_embeddings, *shape, is_image=is_image)
        return Workload(name, load, partial(fit_estimator, C=C), is_held_out)

    def read(path, run=fit_estimator, sample_count=None, is_held_out=False):
        load = partial(read_dataset, directory / path, sample_count)
        name = Path(path).name.removesuffix(".csv").removesuffix(".data").removesuffix(".dat")
        return Workload(name, load, run, is_held_out, (directory / path).exists())

    def bundle(name, run=fit_estimator, is_held_out=False):
        load = partial(load_bundled, getattr(datasets, f"load_{name}"))
        return Workload(name, load, run, is_held_out)

    def make_text(*shape):
        return make_text_data(np.random.default_rng(1), *shape)

    fit_svr = partial(fit_estimator, kind="SVR")
    wine = partial(read_wine, directory / "csv/winequality-red.csv")
    gaussian = partial(make_gaussian_data, np.random.default_rng(0), 4000, 300, False)
    return {
        "wide": [
            embed(5000, 784, 2, is_image=True),
            embed(10_000, 256, 2),
            embed(3000, 512, 2, C=10),
            embed(20_000, 200, 2),
            Workload("gaussian", gaussian, fit_estimator),
            embed(7000, 600, 2, C=3, is_held_out=True),
            embed(14_000, 320, 2, is_image=True, is_held_out=True),
        ],
        "multiclass": [
            embed(5000, 784, 10, is_image=True),
            embed(8000, 256, 8),
            embed(3000, 384, 10, C=10, is_held_out=True),
        ],
        "narrow": [
            *[read(f"libsvm/{name}") for name in ("svmguide1", "mushrooms", "w1a")],
            read("csv/banknote_authentication.csv"),
            *[read(f"keel/{name}.dat") for name in KEEL_TUNING_SETS],
            *[read(f"keel/{name}.dat", is_held_out=True) for name in KEEL_HELD_OUT_SETS],
            read("libsvm/svmguide1.t", is_held_out=True),
        ],
        "text": [
            Workload("text", partial(make_text, 2500, 10_000, 150), fit_estimator),
            Workload("text", partial(make_text, 4000, 30_000, 80), fit_estimator),
            Workload("text", partial(make_text, 12_000, 50_000, 60), fit_estimator),
            Workload("text", partial(make_text, 7000, 40_000, 100), fit_estimator, True),
        ],
        "svr": [
            Workload("friedman1", partial(make_regression, 8000, 10), fit_svr),
            Workload("winequality-red", wine, fit_svr),
            Workload("friedman1", partial(make_regression, 14_000, 6), fit_svr, True),
            Workload("friedman1", partial(make_regression, 3000, 20), fit_svr, True),
        ],
        "ridge": [
            Workload("friedman1", partial(make_regression, 4000, 10), solve_kernel_ridge),
            Workload("friedman1", partial(make_regression, 3000, 100), solve_kernel_ridge, True),
            Workload("winequality-red", wine, solve_kernel_ridge),
        ],
        "grid": [
            bundle("breast_cancer", search_grid),
            read("csv/pima-indians-diabetes.csv", search_grid),
            read("libsvm/german.numer", search_grid, 800),
            read("csv/spambase.data", search_grid, 700),
            read("csv/phoneme.csv", search_grid, 500),
            read("csv/banknote_authentication.csv", search_grid, 600, is_held_out=True),
            read("libsvm/svmguide1", search_grid, 750, is_held_out=True),
        ],
        "small": [
            bundle("iris"),
            read("libsvm/heart_scale"),
            read("csv/phoneme.csv", sample_count=100),
            read("csv/sonar.csv"),
            bundle("wine", is_held_out=True),
            read("csv/ionosphere.csv", sample_count=120, is_held_out=True),
            read("csv/banknote_authentication.csv", sample_count=200, is_held_out=True),
        ],
        "solve": [
            read("libsvm/fourclass", solve_slack_svm),
            read("libsvm/german.numer", solve_slack_svm),
            read("csv/spambase.data", solve_slack_svm, 600, is_held_out=True),
        ],
    }


def compare_group(name, workloads):
    print_header(name, "workload", "size", "convexsvm", "scikit-learn", "oneDAL", "speed-up")
    ratios = []
    for workload in workloads:
        if not workload.is_available:
            continue
        X, y = workload.load()
        tasks = [partial(workload.run, library, X, y) for library in (cs.estimators, svm, onedal)]
        ours, *peers = measure_against_peers(*tasks)
        ratios.append(min(peers) / ours)
        label = workload.name + " (held out)" * workload.is_held_out
        times = map(format_time, [ours, *peers])
        print_row(label, f"{X.shape[0]:,} × {X.shape[1]:,}", *times, f"{ratios[-1]:.2f}×")
    print_mean(ratios)


def measure_first_fit():
    print_header("first", "SVC on breast cancer, in a new process", "first fit")
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        output = subprocess.check_output([sys.executable, "-c", FIRST_FIT], env=environment)
    print_row("nothing compiled yet", format_time(float(output)))


def load_compiled_loops():
    """Run each loop once, so that every time is that of a process that has fitted before."""
    for shape in (3000, 10, 2), (3000, 200, 2), (3000, 200, 10), (300, 10, 2):
        X, y = make_embeddings(*shape)
        fit_estimator(cs.estimators, X, y)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("groups", nargs="*", choices=[*create_groups(Path()), "first"])
    arguments = parser.parse_args()
    load_compiled_loops()
    for name, workloads in create_groups(arguments.data_directory).items():
        if name in arguments.groups or not arguments.groups:
            compare_group(name, workloads)
    if "first" in arguments.groups or not arguments.groups:
        measure_first_fit()


if __name__ == "__main__":
    main()
