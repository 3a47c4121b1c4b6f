"""Showing how far a run has got: a bar in a terminal, and a few lines in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn


@contextmanager
def showing(
    unit: str, folder: Path, claim: Callable[[], None] = lambda: None
) -> Iterator[Callable[[int, int], None]]:
    """Yield a `progress` function that shows how many `unit` are done.

    A run first reports progress once it has checked that `folder` is its own. So that is when
    `claim` is called, which may then write in the folder.
    """
    console = Console(stderr=True)
    columns = unit.capitalize(), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tenths = 0

    def show(done: int, total: int) -> None:
        nonlocal tenths
        count = f"{done:,} of {total:,} {unit}"
        if not bar.tasks:
            claim()
            resuming = f"Resuming in {folder}: {count} are already saved."
            print(resuming if done else f"Saving in {folder}.", file=sys.stderr)
            bar.add_task("", total=total, completed=done)
        elif not console.is_terminal and 10 * done // total > tenths:
            print(count, file=sys.stderr)
        tenths = 10 * done // total
        bar.update(bar.task_ids[0], completed=done)

    with bar:
        yield show
