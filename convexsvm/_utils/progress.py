"""A progress bar that appears only for long work, and only in a terminal or a notebook."""

import math
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

_DISPLAY_DELAY = 1.5  # seconds
_FINAL_GAP_DIGITS = 10


class ProgressBar:
    def __init__(self, title: str, is_hidden: bool = False) -> None:
        self._title = title
        self._start_time = time.monotonic()
        self._is_hidden = is_hidden
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def show_fraction(self, fraction: float, detail: str) -> None:
        if self._bar is None:
            if self._is_hidden or time.monotonic() - self._start_time < _DISPLAY_DELAY:
                return
            self._bar = self._start_bar()
        task = self._bar.task_ids[0]
        self._bar.update(task, completed=fraction, description=detail, refresh=True)

    def show_gap(self, gap: float) -> None:
        is_informative = 0 < gap < 1
        digits = -math.log10(gap) if is_informative else _FINAL_GAP_DIGITS * (gap <= 0)
        self.show_fraction(min(digits / _FINAL_GAP_DIGITS, 1.0), f"gap {gap:.1e}")

    def _start_bar(self) -> Progress:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        bar = progress.Progress(
            progress.TextColumn(self._title),
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        bar.add_task("", total=1.0)
        bar.start()
        return bar
