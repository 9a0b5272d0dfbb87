"""The time of deriving and certifying, beside declaring and solving with Clarabel.

python benchmarks/duality.py DATA_DIRECTORY

The directory contains maros_meszaros/, with a .mat file for each problem and optimal_values.csv.
"""

import argparse
import csv
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.io
import scipy.sparse as sp
from timing import format_time, print_header, print_row

import convexsvm as cs
from convexsvm.errors import UnsupportedError

ProblemBuilder = Callable[[], cp.Problem]


def load_quadratic_program(path: Path) -> ProblemBuilder:
    """min ½xᵀPx + qᵀx + r subject to l ≤ Ax ≤ u, with the arrays read and split beforehand."""
    data = scipy.io.loadmat(path)
    P, A = (sp.csr_array(data[name].astype(float)) for name in "PA")
    q, low, high, (r,) = (data[name].astype(float).ravel() for name in "qlur")
    equal = low == high
    masks = equal, ~equal & (low > -1e19), ~equal & (high < 1e19)
    E, L, U = (A[mask] for mask in masks)

    def build_problem() -> cp.Problem:
        x = cp.Variable(len(q))
        constraints = [E @ x == low[masks[0]]] if E.shape[0] else []
        constraints += [L @ x >= low[masks[1]]] if L.shape[0] else []
        constraints += [U @ x <= high[masks[2]]] if U.shape[0] else []
        return cp.Problem(cp.Minimize(cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x + r), constraints)

    return build_problem


def build_separate_constraints(count: int) -> cp.Problem:
    """Return the projection onto a polytope in 20 dimensions, with one Constraint per facet."""
    rng = np.random.default_rng(0)
    x = cp.Variable(20)
    half_spaces = [normal @ x <= 1 for normal in rng.normal(size=(count, 20))]
    return cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), half_spaces)


def build_banded_qp(nonzeros: int) -> cp.Problem:
    """The nearest non-negative point under a band of ten diagonals."""
    rng, n = np.random.default_rng(0), nonzeros // 10
    A = sp.diags_array(rng.uniform(size=(10, n)), offsets=range(10), shape=(n, n + 9)).tocsr()
    x = cp.Variable(n + 9)
    target = rng.normal(size=n + 9)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - target)), [A @ x <= 2, x >= 0])


def measure_times(
    build_problem: ProblemBuilder, repeats: int
) -> tuple[float, float, cs.Certificate]:
    """The least seconds to declare and solve, and to derive and certify, taken in turn."""
    solve_time, certify_time = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        problem = build_problem()
        problem.solve(cp.CLARABEL)
        middle = time.perf_counter()
        certificate = cs.certify(problem)
        solve_time.append(middle - start)
        certify_time.append(time.perf_counter() - middle)
    return min(solve_time), min(certify_time), certificate


def print_times(name: str, solve_time: float, certify_time: float, *rest: str) -> None:
    print_row(
        name,
        format_time(solve_time),
        format_time(certify_time),
        f"{certify_time / solve_time:.2f}",
        *rest,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory that holds maros_meszaros/")
    directory = parser.parse_args().data / "maros_meszaros"
    warnings.simplefilter("ignore")
    times = "declare + solve", "derive + certify", "ratio"

    print_header("Maros-Meszaros", "problem", *times, "Clarabel's error", "verdict")
    ratios = []
    for entry in csv.DictReader((directory / "optimal_values.csv").read_text().splitlines()):
        name, optimum = entry["name"], float(entry["published_opt"])
        try:
            solve_time, certify_time, certificate = measure_times(
                load_quadratic_program(directory / f"{name}.mat"), 15
            )
        except UnsupportedError:
            print_row(name, "", "", "", "", "unsupported: not convex")
            continue
        error = abs(certificate.primal_value - optimum) / max(abs(optimum), 1)
        print_times(name, solve_time, certify_time, f"{error:.0e}", certificate.verdict)
        ratios.append(certify_time / solve_time)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")

    for title, builder, sizes in (
        ("Separate constraints", build_separate_constraints, (100, 1000, 10_000)),
        ("Non-zeros", build_banded_qp, (10_000, 100_000, 1_000_000)),
    ):
        print_header(title, "count", *times, "µs each", "verdict")
        for size in sizes:
            solve_time, certify_time, certificate = measure_times(partial(builder, size), 2)
            time_per_entry = f"{1e6 * certify_time / size:.2f}"
            print_times(f"{size:,}", solve_time, certify_time, time_per_entry, certificate.verdict)


if __name__ == "__main__":
    main()
