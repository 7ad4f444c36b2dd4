"""Progress bars with remaining time, or periodic log lines if stderr is not a terminal."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

# Called with the completed count and an optional status, such as the current loss.
ProgressCallback = Callable[..., None]
MIN_LOG_INTERVAL_SECONDS = 20


class Display:
    """Prints messages and progress to stderr, or nothing if `quiet`."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)

    def __reduce__(self) -> tuple[type["Display"], tuple[()]]:
        """Unpickle as a non-quiet display, so that a cluster job logs its progress."""
        return Display, ()

    def print_message(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    @contextmanager
    def track_progress(self, title: str, total: int | None) -> Iterator[ProgressCallback]:
        """Show a progress bar during the block, and print the elapsed time after it."""
        progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            get_time=time.monotonic,
            speed_estimate_period=math.inf,  # a step can take many minutes
            disable=not self.console.is_terminal,
        )
        task = progress.add_task(title, total=total, status="")
        start = last_log_time = time.monotonic()

        def update_progress(completed: int, status: str = "") -> None:
            nonlocal last_log_time
            progress.update(task, completed=completed, status=status)
            remaining = progress.tasks[0].time_remaining
            interval = max(
                MIN_LOG_INTERVAL_SECONDS, (time.monotonic() - start + (remaining or 0)) / 10
            )
            if progress.disable and remaining and time.monotonic() - last_log_time > interval:
                last_log_time = time.monotonic()
                counts = f"{completed:,}/{total:,}, {_format_duration(remaining)} left"
                self.print_message(f"{title}: {counts} {status}".rstrip())

        with progress:
            yield update_progress
        self.print_message(f"{title}: done in {_format_duration(time.monotonic() - start)}")


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
