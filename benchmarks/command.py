"""Time the command as a whole process, beside a plain script that only solves the same problems.

    python benchmarks/command.py

Prints a Markdown table. Each pair runs in turns, and the best of the rounds counts.
"""

import compileall
import json
import math
import subprocess
import sys
from functools import partial

from timing import format_time, measure_interleaved, print_header, print_row

import convexsvm

# Reads the data as the command does, so that it does not pay for importing scikit-learn.
PLAIN_SCRIPT = """
from importlib.util import find_spec
from pathlib import Path

import cvxpy as cp
import numpy as np

path = Path(find_spec("sklearn").origin).parent / "datasets/data/breast_cancer.csv"
table = np.loadtxt(path, delimiter=",", skiprows=1)
X, y = table[:, :-1], 2 * table[:, -1] - 1
X = (X - X.mean(axis=0)) / X.std(axis=0)
n, d = X.shape
squares = (X**2).sum(axis=1)
K = np.exp((2 * X @ X.T - squares - squares[:, None]) / d)

w, b, rho, xi, beta = cp.Variable(d), cp.Variable(), cp.Variable(), cp.Variable(n), cp.Variable(n)
norm, margins = cp.sum_squares(w) / 2, cp.multiply(y, X @ w + b)
for objective, constraints in [
    (norm, [margins >= 1]),
    (norm + cp.sum(cp.pos(1 - margins)), []),
    (norm + cp.sum(xi), [margins >= 1 - xi, xi >= 0]),
    (norm - rho / 2 + cp.sum(xi) / n, [cp.multiply(y, X @ w) >= rho - xi, xi >= 0, rho >= 0]),
    (
        cp.quad_form(beta, K, assume_PSD=True) / 2 + cp.sum(xi),
        [cp.multiply(y, K @ beta) >= 1 - xi, xi >= 0],
    ),
]:
    print(cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL))
"""
COMMAND = ["-m", "convexsvm.verify"]
CVXPY = "`import cvxpy`", ["-c", "import cvxpy"]
COMPARISONS = [
    (("the command", COMMAND), ("cvxpy and Clarabel, solving only", ["-c", PLAIN_SCRIPT])),
    (("`--help`", [*COMMAND, "--help"]), CVXPY),
    (("`import convexsvm`", ["-c", "import convexsvm"]), CVXPY),
    (("`from convexsvm import slack_svm`", ["-c", "from convexsvm import slack_svm"]), CVXPY),
]


def run_python(arguments):
    return subprocess.check_output([sys.executable, *arguments])


def check_same_problems():
    our_values = [
        each["primal_value"] for each in json.loads(run_python([*COMMAND, "--json"]))["results"]
    ]
    peer_values = [float(line) for line in run_python(["-c", PLAIN_SCRIPT]).split()]
    if not all(
        math.isclose(a, b, rel_tol=1e-5) for a, b in zip(our_values, peer_values, strict=True)
    ):
        sys.exit(f"The two solve different problems: {our_values} against {peer_values}.")


def main():
    # An installed package has its bytecode, as cvxpy does. A checkout may not.
    compileall.compile_dir(convexsvm.__path__[0], quiet=1)
    check_same_problems()
    print_header("Whole processes", "command", "time", "against", "time", "ratio")
    for (name, our_arguments), (peer, peer_arguments) in COMPARISONS:
        our_time, peer_time = measure_interleaved(
            partial(run_python, our_arguments), partial(run_python, peer_arguments)
        )
        print_row(
            name, format_time(our_time), peer, format_time(peer_time), f"{our_time / peer_time:.2f}"
        )


if __name__ == "__main__":
    main()
