"""ADMM: an approximate solution from one factorisation, where interior point needs about 20."""

import numpy as np

from convexsvm.engine.gap import compute_relative_gap
from convexsvm.engine.kkt import SchurSolver
from convexsvm.engine.monitor import Monitor
from convexsvm.engine.standard_form import Iterate, StandardForm

MIN_VARIABLES = 250  # with fewer, ADMM saves only milliseconds
MIN_RELATIVE_PENALTY = 3e-3  # of the curvature: at a larger C, ADMM cannot tell which α are 0
MAX_GAP_CHECKS, STEPS_PER_GAP_CHECK = 8, 8
TARGET_GAP = 1e-2  # leaves few changes of the active set to polishing
OVER_RELAXATION = 1.7


def is_admm_suitable(problem: StandardForm) -> bool:
    if problem.Q is None or not problem.is_plain_box or len(problem.linear) < MIN_VARIABLES:
        return False
    return _choose_penalty(problem) > MIN_RELATIVE_PENALTY * problem.curvature


def run_admm(problem: StandardForm, monitor: Monitor) -> Iterate:
    """Run scaled ADMM on the splitting α = β, where α satisfies the equalities and β the box."""
    assert problem.Q is not None
    size, penalty = len(problem.linear), _choose_penalty(problem)
    solver = SchurSolver(problem, problem.Q.to_dense(), problem.A, np.full(size, penalty))
    beta, scaled_dual = np.zeros(size), np.zeros(size)
    for _ in range(MAX_GAP_CHECKS):
        for _ in range(STEPS_PER_GAP_CHECK):
            alpha, z = solver.solve(problem.linear + penalty * (beta - scaled_dual), problem.shift)
            scaled_dual += beta + OVER_RELAXATION * (alpha - beta)
            beta = np.clip(scaled_dual, problem.lower, problem.upper)
            scaled_dual -= beta
        iterate = Iterate(problem.restore_feasibility(beta, scaled_dual), z)
        objective, gap = problem.compute_objective_and_gap(iterate)
        monitor.record_iteration(objective, objective + gap)
        if monitor.is_timed_out or compute_relative_gap(objective, gap) < TARGET_GAP:
            break
    return iterate


def _choose_penalty(problem: StandardForm) -> float:
    """Return the geometric mean of the curvature and of the linear term per box width."""
    linear_per_width = problem.linear_scale / (problem.upper - problem.lower).mean()
    return float(np.sqrt(problem.curvature * (linear_per_width or problem.curvature)))
