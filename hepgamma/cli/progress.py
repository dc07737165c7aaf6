"""Progress on standard error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from hepgamma._types import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each task in a terminal. In a log file, a line when a task starts and at each quarter."""
    console = Console(stderr=True)
    columns = (*rich.progress.Progress.get_default_columns()[:3], rich.progress.TimeElapsedColumn())
    bars = rich.progress.Progress(*columns, console=console, disable=not console.is_terminal)
    tasks: dict[str, rich.progress.TaskID] = {}
    quarters: dict[str, int] = {}

    def update(task: str, done: float) -> None:
        if task not in tasks:
            tasks[task] = bars.add_task(task, total=1)
        bars.update(tasks[task], completed=done)
        if bars.disable and int(4 * done) != quarters.get(task):
            quarters[task] = int(4 * done)
            console.print(f"{task}: {done:.0%}", highlight=False)

    with bars:
        yield update
