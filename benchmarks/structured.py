"""The time and memory of certify on problems with structured operators, beside Clarabel's solve.

python benchmarks/structured.py [--sizes N ...] [--problems NAME ...]

Times are CPU times. Memory is the peak of a fresh process, above what its imports use.
"""

import argparse
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import cvxpy as cp
import numpy as np
from timing import format_time, print_header, print_row

import convexsvm as cs


def build_cumsum_lp(rng, size):
    x, demand = cp.Variable(size), rng.uniform(1, 9, size)
    stock = cp.cumsum(x - demand)
    cost = rng.uniform(1, 2, size) @ x + 0.01 * cp.sum(stock)
    return cp.Problem(cp.Minimize(cost), [stock >= 0, x >= 0, x <= 12])


def build_cumsum_qp(rng, size):
    x, demand = cp.Variable(size), rng.uniform(1, 9, size)
    cost = cp.sum_squares(x) + rng.uniform(0, 5, size) @ x
    return cp.Problem(cp.Minimize(cost), [cp.cumsum(x) >= np.cumsum(demand), x >= 0])


def build_cumsum_socp(rng, size):
    x, path = cp.Variable((size // 2, 2)), np.cumsum(rng.normal(size=(size // 2, 2)), axis=0)
    cost = cp.sum_squares(cp.cumsum(x) - path)
    return cp.Problem(cp.Minimize(cost), [cp.norm(x, axis=1) <= 1])


def build_convolve_lp(rng, size):
    x, kernel = cp.Variable(size), np.array([1, 0.6, 0.3, 0.1])
    demand = rng.uniform(1, 9, size + 3)
    cost = rng.uniform(1, 2, size) @ x
    return cp.Problem(cp.Minimize(cost), [cp.convolve(kernel, x) >= demand, x >= 0])


def build_convolve_qp(rng, size):
    x, kernel = cp.Variable(size), np.exp(-np.arange(8) / 2)
    spikes = rng.exponential(size=size) * (rng.random(size) < 0.1)
    signal = np.convolve(kernel, spikes) + 0.05 * rng.normal(size=size + 7)
    cost = cp.sum_squares(cp.convolve(kernel, x) - signal) + 0.1 * cp.sum(x)
    return cp.Problem(cp.Minimize(cost), [x >= 0])


def build_convolve_socp(rng, size):
    x, kernel = cp.Variable(size), np.exp(-np.arange(8) / 2)
    spikes = rng.exponential(size=size) * (rng.random(size) < 0.1)
    signal = np.convolve(kernel, spikes) + 0.05 * rng.normal(size=size + 7)
    fit = cp.norm(cp.convolve(kernel, x) - signal) <= 0.06 * np.sqrt(size)
    return cp.Problem(cp.Minimize(cp.norm1(x)), [fit])


def build_kron_qp(rng, size):
    X, A = cp.Variable((size // 10, 10)), rng.uniform(0.5, 1, (2, 2))
    target = np.kron(A, rng.normal(size=X.shape)) + rng.normal(size=(2 * X.shape[0], 20))
    return cp.Problem(cp.Minimize(cp.sum_squares(cp.kron(A, X) - target)), [X >= 0])


def build_diff_lp(rng, size):
    x, signal = cp.Variable(size), np.cumsum(rng.normal(size=size)) / np.sqrt(size)
    signal += 0.1 * rng.normal(size=size)
    return cp.Problem(cp.Minimize(cp.norm1(x - signal) + 2.3 * cp.norm1(cp.diff(x))))


def build_diff_qp(rng, size):
    x, signal = cp.Variable(size), np.sin(np.arange(size) / 50) + 0.1 * rng.normal(size=size)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - signal) + 5 * cp.norm1(cp.diff(x, 2))))


def build_diff_socp(rng, size):
    x, points = cp.Variable((size // 2, 2)), rng.normal(size=(size // 2, 2))
    cost = cp.sum(cp.norm(x - points, axis=1))
    return cp.Problem(cp.Minimize(cost), [cp.norm(cp.diff(x), axis=1) <= 0.5])


BUILDERS = {
    name.removeprefix("build_"): builder
    for name, builder in globals().items()
    if name.startswith("build_")
}


def measure_usage():
    """Return the CPU seconds so far, and the peak memory in MiB."""
    return np.array(
        [time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]
    )


def measure_problem(name, size):
    warnings.simplefilter("ignore")
    warm_up = BUILDERS[name](np.random.default_rng(0), 20)
    warm_up.solve(cp.CLARABEL)
    cs.certify(warm_up)

    problem, start = BUILDERS[name](np.random.default_rng(0), size), measure_usage()
    problem.solve(cp.CLARABEL)
    solve_time, solve_memory = measure_usage() - start
    certificate = cs.certify(problem)
    total_time, total_memory = measure_usage() - start
    certify_time = total_time - solve_time
    return (
        *(format_time(solve_time), format_time(certify_time), f"{certify_time / solve_time:.2f}"),
        *(f"{solve_memory:.0f}", f"{total_memory:.0f}"),
        f"{certificate.upper - certificate.lower:.0e}",
        certificate.verdict,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--problems", nargs="+", choices=BUILDERS, default=BUILDERS)
    arguments = parser.parse_args()
    columns = "solve", "certify", "ratio", "MiB, solve", "MiB, both", "upper − lower", "verdict"
    print_header("Structured operators", "problem", "variables", *columns)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for name in arguments.problems:
            for size in arguments.sizes:
                print_row(name, f"{size:,}", *executor.submit(measure_problem, name, size).result())


if __name__ == "__main__":
    main()
