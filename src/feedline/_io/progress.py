"""A progress bar for scans that take long. It shows only on a terminal."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")

PATIENCE = 1.0  # seconds before a bar appears


def tracked(items: Iterable[_Item], total: int | None, description: str) -> Iterator[_Item]:
    """The items. `total` is their number, if that is known."""
    pending, deadline, done = iter(items), time.monotonic() + PATIENCE, 0
    if sys.stderr is None or not sys.stderr.isatty():
        yield from pending
        return
    for item in pending:
        yield item
        done += 1
        if time.monotonic() > deadline:
            break
    else:
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, *Progress.get_default_columns()[1:]
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as progress:
        task = progress.add_task(description, total=total, completed=done)
        for item in pending:
            yield item
            progress.advance(task)
