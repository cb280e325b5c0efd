"""Scans that may take long: a progress bar on a terminal, and threads if they mostly wait."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from feedline._io.background import Background

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

PATIENCE = 1.0  # seconds before a bar appears
_FILES_AT_ONCE = 16
_SHORT_WAIT = 0.02  # seconds in all


def scanned(
    scan: Callable[[_Item], _Result], files: Sequence[_Item], description: str
) -> Iterator[_Result]:
    """`map`, with a bar. Once a disk or a server is seen to be slow, several are scanned at once.

    On a quick disk, threads would only contend for the GIL.
    """

    def results() -> Iterator[_Result]:
        done, waited, worked = 0, 0.0, 0.0
        while done < len(files) and waited < max(worked, _SHORT_WAIT):
            began, used = time.perf_counter(), time.thread_time()
            result = scan(files[done])
            used = time.thread_time() - used
            waited += time.perf_counter() - began - used
            worked += used
            done += 1
            yield result
        threads = Background(_FILES_AT_ONCE, "feedline scan")
        try:
            answers = deque(threads.submit(scan, file) for file in files[done:])
            while answers:
                yield answers.popleft().result()
        finally:
            threads.stop()

    return tracked(results(), len(files), description)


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
