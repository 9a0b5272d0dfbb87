"""How often solve_and_certify returns a certificate, beside cvxpy's default solve.

python benchmarks/solve_and_certify.py DIRECTORY [--seeds 20] [--only SUBSTRING]

DIRECTORY holds cases/natural_units.py, and data/ with maros_meszaros/, netlib/ and sdplib/.
"""

import argparse
import runpy
import statistics
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import problem_files

import convexsvm as cs

COLLECTIONS = {
    "maros_meszaros": ("*.mat", problem_files.read_maros_meszaros),
    "netlib": ("*.mps", problem_files.read_mps),
    "sdplib": ("*.dat-s", problem_files.read_sdpa),
}
NONCONVEX_FILES = {"VALUES"}


def load_models(path, seed_count):
    """Return, for each build_* function in a file, one problem factory per seed."""
    return {
        f"{path.stem}: {name.removeprefix('build_')}": {
            f"seed {seed}": lambda build=build, seed=seed: build(np.random.default_rng(seed))
            for seed in range(seed_count)
        }
        for name, build in runpy.run_path(str(path)).items()
        if name.startswith("build_")
    }


def load_collections(directory):
    return {
        name: {
            path.stem: partial(read, path)
            for path in sorted((directory / name).glob(pattern))
            if path.stem not in NONCONVEX_FILES
        }
        for name, (pattern, read) in COLLECTIONS.items()
    }


def is_default_solve_certified(problem):
    try:
        problem.solve()
    except cp.SolverError:
        return False
    return cs.certify(problem).verdict != "not certified"


def measure_group(name, factories):
    """Print one table row. Return the counts of problems, default passes and certified ones."""
    default_count, failures, methods, times = 0, [], Counter(), []
    for label, build in factories.items():
        default_count += is_default_solve_certified(build())
        problem, start_time = build(), time.process_time()
        certificate = cs.solve_and_certify(problem)
        times.append(time.process_time() - start_time)
        if certificate.verdict == "not certified":
            failures.append(label)
        else:
            methods[str(certificate.attempts[-1])] += 1
    counts = len(factories), default_count, len(factories) - len(failures)
    last_attempts = ", ".join(f"{method}: {count}" for method, count in methods.most_common())
    cells = name, *counts, f"{statistics.median(times):.2f} s", last_attempts, ", ".join(failures)
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", default="", help="run the groups whose name contains this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # cvxpy's, about the default solves
    print("| problems | count | default | certified | median CPU | last attempt | failures |")
    print("|---" * 7 + "|")
    for groups in (
        load_models(arguments.directory / "cases" / "natural_units.py", arguments.seeds),
        load_models(Path(__file__).with_name("scaled_models.py"), arguments.seeds),
        load_collections(arguments.directory / "data"),
    ):
        counts = [measure_group(*group) for group in groups.items() if arguments.only in group[0]]
        if counts:
            print("| total |", " | ".join(map(str, np.sum(counts, axis=0))), "| | | |")


if __name__ == "__main__":
    main()
