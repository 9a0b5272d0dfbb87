"""The time limit, iteration count and bound history of one solve."""

import math
import time
from collections.abc import Callable

from convexsvm.engine.gap import compute_relative_gap


class Monitor:
    """Counts iterations, stores their bounds on p*, and calls `progress` with the relative gap."""

    def __init__(
        self, time_limit: float | None = None, progress: Callable[[float], None] | None = None
    ) -> None:
        self.deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        self.progress = progress
        self.iterations = 0
        self.history: list[tuple[float, float]] = []

    @property
    def is_timed_out(self) -> bool:
        return time.monotonic() >= self.deadline

    def reserve_time(self, seconds: float) -> None:
        """Time out now, unless `seconds` remain for the work that follows the last iteration."""
        if time.monotonic() + seconds >= self.deadline:
            self.deadline = -math.inf

    def record_iteration(self, lower: float, upper: float, *, is_estimate: bool = False) -> None:
        """Count an iteration. An estimate is reported as progress but left out of the history."""
        self.iterations += 1
        if not is_estimate:
            self.history.append((float(lower), float(upper)))
        if self.progress is not None:
            self.progress(compute_relative_gap(lower, upper - lower))
