"""Timers and Markdown tables for the benchmarks."""

import statistics
import time

MAX_REPEATS, MIN_ROUNDS = 7, 2
MIN_ROUND_SECONDS = 0.03
SPIN_SECONDS = 0.1  # lets the previous library's threads stop spinning
TIME_BUDGET = 1.5  # seconds, after which a task is not repeated


def measure_best_time(task):
    """Return the minimum time of a few runs, and the last run's result."""
    time.sleep(2 * SPIN_SECONDS)
    times = []
    while len(times) < MAX_REPEATS and sum(times) < TIME_BUDGET:
        elapsed, result = measure_time(task)
        times.append(elapsed)
    return min(times), result


def measure_interleaved(*tasks):
    """Return the minimum time of each task, over rounds that run every task once."""
    rounds = [[measure_time(task)[0] for task in tasks] for _ in range(MAX_REPEATS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def measure_against_peers(task, *peers):
    """Return the minimum time of `task` and of each peer, over interleaved rounds.

    A slow peer that takes twice the time of another runs only once.
    """
    best = [measure_time(each)[0] for each in (task, *peers)]
    for round_index in range(MAX_REPEATS):
        if round_index >= MIN_ROUNDS and round_index * min(best[1:]) > TIME_BUDGET:
            break
        for index, each in enumerate((task, *peers)):
            if index == 0 or best[index] < max(2 * min(best[1:]), TIME_BUDGET / 3):
                time.sleep(SPIN_SECONDS)
                repeats = max(1, int(MIN_ROUND_SECONDS / best[index]))
                best[index] = min(best[index], *(measure_time(each)[0] for _ in range(repeats)))
    return best


def measure_time(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def format_time(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_mean(ratios):
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean {mean:.1f}×, minimum {min(ratios):.1f}×.")
