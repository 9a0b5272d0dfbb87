"""The CPU time of each feature at three sizes, beside Clarabel's solve of the same problem.

python benchmarks/features.py [--only SUBSTRING]

A cell is the feature's time and, in parentheses, its ratio to `problem.solve("CLARABEL")`, which
includes cvxpy's compilation. Each call gets a newly built problem.
"""

import argparse
import time
from functools import partial

import cvxpy as cp
import numpy as np
from timing import format_time, print_header, print_row

import convexsvm as cs

SIZES = (20, 200, 2000)
TIME_BUDGET = 0.1  # seconds, after which a call is not repeated


def build_transport(rng, size, supply_factor=1.2):
    """An LP with `size` arcs. It is infeasible if `supply_factor` is below 1."""
    count = round(size**0.5)
    demand, cost = rng.integers(10, 50, count), rng.integers(1, 100, (count, count))
    flow = cp.Variable((count, count), nonneg=True)
    supply = np.round(supply_factor * rng.permutation(demand))
    constraints = [cp.sum(flow, axis=1) <= supply, cp.sum(flow, axis=0) >= demand]
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, flow))), constraints)


def build_portfolio(rng, size):
    """A QP with `size` assets and 10 factors."""
    loadings, x = rng.normal(size=(10, size)).round(2), cp.Variable(size)
    cost = cp.sum_squares(loadings @ x) + cp.sum_squares(x) - rng.normal(size=size).round(2) @ x
    return cp.Problem(cp.Minimize(cost), [cp.sum(x) == 1, x >= 0, x <= 0.25])


def build_path(rng, size, max_step=100.0):
    """An SOCP: the shortest path through `size` / 2 discs. A small `max_step` is infeasible."""
    centres, points = 3 * rng.normal(size=(size // 2, 2)), cp.Variable((size // 2, 2))
    steps = cp.norm(cp.diff(points), axis=1)
    constraints = [cp.norm(points - centres, axis=1) <= 1, steps <= max_step]
    return cp.Problem(cp.Minimize(cp.sum(steps)), constraints)


def build_loop(rng, size):
    """An inventory LP with `size` scalar constraints, written in a loop."""
    demand, price = rng.integers(5, 20, size // 3), rng.integers(1, 9, size // 3)
    order, stock = cp.Variable(len(demand)), cp.Variable(len(demand) + 1)
    constraints = [stock[0] == 0]
    for t, amount in enumerate(demand):
        constraints += [stock[t + 1] == stock[t] + order[t] - amount]
        constraints += [order[t] >= 0, stock[t + 1] >= 0]
    return cp.Problem(cp.Minimize(price @ order + cp.sum(stock) / 2), constraints)


@cs.define_formulation(task="classification", kernel="linear", offset=True)
def l1_svm(data, f, C=1.0):
    loss = data.sum(cp.pos(1 - cp.multiply(data.y, f.values)))
    return cp.Minimize(cp.norm1(f.coefficients) + C * loss), {}


def build_l1_svm(rng, size, kernel="linear"):
    """A formulation whose dual is not a box QP, on `size` samples, or a tenth under a kernel."""
    X = rng.normal(size=(size if kernel == "linear" else max(size // 10, 8), 10))
    return l1_svm(X, np.resize([1, -1], len(X)), kernel=kernel)


def build_eigenvalue_problem(rng, size):
    """min xᵀAx on the unit sphere, for an indefinite A with about `size` entries."""
    order = round(size**0.5)
    A, x = rng.normal(size=(order, order)), cp.Variable(order)
    return cp.Problem(cp.Minimize(cp.quad_form(x, A + A.T)), [cp.sum_squares(x) == 1])


def solve_problem(problem):
    """Solve a DCP problem, or else its dual SDP, which is the yardstick of a non-convex one."""
    (problem if problem.is_dcp() else cs.dual(problem).problem).solve(cp.CLARABEL)
    return problem


def solve_dual(problem):
    dual = cs.dual(problem)
    dual.problem.solve()
    return dual


def find_eigenvector(problem):
    x, A = problem.objective.expr.args
    return problem, {x: np.linalg.eigh(A.value).eigenvectors[:, 0]}


# Each feature is an untimed preparation of the problem, and the timed call on its result.
FEATURES = {
    "dual": (None, lambda problem: cs.dual(problem).problem),
    "print, matrix": (None, lambda problem: cs.dual(problem, notation="matrix").text()),
    "print, index": (None, lambda problem: cs.dual(problem, notation="index").text()),
    "print, LaTeX": (None, lambda problem: cs.dual(problem).latex()),
    "print, steps": (None, lambda problem: str(cs.dual(problem).steps)),
    "certify": (solve_problem, cs.certify),
    "certify, non-convex": (find_eigenvector, lambda arguments: cs.certify(*arguments)),
    "solve_and_certify": (None, cs.solve_and_certify),
    "exact=True": (None, partial(cs.solve_and_certify, exact=True)),
    "compute_iis": (None, cs.compute_iis),
    "compute_sensitivity": (None, cs.compute_sensitivity),
    "recover_primal": (solve_dual, cs.Dual.recover_primal),
    "dual_function": (solve_problem, lambda problem: cs.dual_function(problem)()),
    "svm.solve": (None, lambda svm: svm.solve()),
}
PRINTING = [name for name in FEATURES if name.startswith("print")]
ANALYSIS = [
    "certify",
    "solve_and_certify",
    "compute_sensitivity",
    "recover_primal",
    "dual_function",
]
MODELS = {
    "transport LP": (build_transport, ["dual", *PRINTING, *ANALYSIS, "exact=True"]),
    "portfolio QP": (build_portfolio, ["dual", *PRINTING, *ANALYSIS, "exact=True"]),
    "path SOCP": (build_path, ["dual", *PRINTING, *ANALYSIS]),
    "loop LP": (build_loop, ["dual", *PRINTING, *ANALYSIS, "exact=True"]),
    "infeasible LP": (partial(build_transport, supply_factor=0.9), ["compute_iis"]),
    "infeasible SOCP": (partial(build_path, max_step=3.0), ["compute_iis"]),
    "non-convex QCQP": (build_eigenvalue_problem, ["print, matrix", "certify, non-convex"]),
    "L1 SVM": (build_l1_svm, ["svm.solve", "certify"]),
    "L1 kernel SVM": (partial(build_l1_svm, kernel="rbf"), ["svm.solve", "certify"]),
}


def measure_feature(build, size, prepare, call):
    """Return the least CPU time of `call`. Raise if it returns an uncertified result."""
    times = []
    while sum(times) < TIME_BUDGET and len(times) < 3:
        problem = build(np.random.default_rng(0), size)
        argument = prepare(problem) if prepare else problem
        start_time = time.process_time()
        result = call(argument)
        times.append(time.process_time() - start_time)
        if isinstance(result, cs.Certificate) and result.verdict == "not certified":
            raise RuntimeError(f"size={size}: {result.reason}")
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a substring of the models' names")
    substring = parser.parse_args().only
    print_header("CPU time", "problem", "feature", *(f"size {size:,}" for size in SIZES))
    for model, (build, features) in MODELS.items():
        if substring not in model:
            continue
        solve_times = [measure_feature(build, size, None, solve_problem) for size in SIZES]
        print_row(model, "Clarabel", *map(format_time, solve_times))
        for feature in features:
            measure_feature(build, SIZES[0], *FEATURES[feature])  # loads the lazy imports
            times = [measure_feature(build, size, *FEATURES[feature]) for size in SIZES]
            pairs = zip(times, solve_times, strict=True)
            print_row(model, feature, *(f"{format_time(a)} ({a / b:.1f}×)" for a, b in pairs))


if __name__ == "__main__":
    main()
