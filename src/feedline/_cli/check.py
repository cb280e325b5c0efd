"""`feedline check`: read and decode a whole dataset, and list what is broken."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Annotated

import numpy as np
import typer

from feedline import Pipeline, PipelineError
from feedline._cli.console import fail, progress_bar, say
from feedline._cli.datasets import Dataset, datasets_at
from feedline._formats import access
from feedline._formats.media import Medium, medium_named, medium_of
from feedline._ir.errors import SampleError
from feedline._operators.context import DEFAULT_MAX_IMAGE_PIXELS, Context, Tick
from feedline._operators.readers.reader import Reader

_PROBES = 8  # samples that show which outputs of a container hold media
_CHUNK = 256


def check(
    paths: Annotated[
        list[str],
        typer.Argument(help="Folders, containers, file lists or COCO annotations, or their URLs."),
    ],
    file_root: Annotated[
        str | None,
        typer.Option(help="The base of the names in lists and annotations.", show_default=False),
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, show_default="all cores")] = None,
    max_image_pixels: Annotated[
        int, typer.Option(min=1, help="A larger image is listed.")
    ] = DEFAULT_MAX_IMAGE_PIXELS,
) -> None:
    """Read and decode every sample, and list the broken ones. Exits with 1 if there are any."""
    samples = broken = 0
    for dataset in _datasets(paths, file_root):
        problems = []
        for problem in _outcomes(dataset, threads, max_image_pixels):
            samples += 1
            problems += [problem] if problem else []
        for problem in problems:
            say(" ".join(problem.splitlines()))
        broken += len(problems)
    say(f"Checked: {samples:,}. Broken: {broken:,}.", err=True)
    if broken:
        raise typer.Exit(1)


def _datasets(paths: list[str], file_root: str | None) -> Iterator[Dataset]:
    for path in paths:
        try:
            found = list(datasets_at(path, file_root))
        except (OSError, PipelineError) as error:
            fail(f"{access.shown(path)}: {getattr(error, 'strerror', None) or error}")
        if not found:
            fail(f"{access.shown(path)}: no media, arrays or containers in this folder or below it")
        yield from found


def _outcomes(dataset: Dataset, threads: int | None, max_pixels: int) -> Iterator[str | None]:
    """What is wrong with each sample, or with the dataset as a whole."""
    with closing(Pipeline(1, threads, backend="interpreter")) as pipeline:
        try:
            pipeline.set_outputs(dataset.outputs())
            executor = pipeline._executor()
        except (ValueError, OSError, PipelineError) as error:
            yield f"{access.shown(dataset.path)}: {str(error).splitlines()[0]}"
            return
        (reader,) = executor.readers.values()
        reader = reader.bind(Context(Tick(), executor.resources, {}), {})
        inspector = _Inspector(reader, dataset.is_container, max_pixels)
        count = reader.sample_count
        with ThreadPoolExecutor(pipeline.num_threads) as pool, progress_bar() as progress:
            chunks = (range(x, min(x + _CHUNK, count)) for x in range(0, count, _CHUNK))
            outcomes = itertools.chain.from_iterable(pool.map(inspector.problem, x) for x in chunks)
            yield from progress.track(outcomes, count, description="Checking")


class _Inspector:
    def __init__(self, reader: Reader, is_container: bool, max_pixels: int) -> None:
        self._reader, self._max_pixels = reader, max_pixels
        self._is_container = is_container
        seen: dict[int, list[Medium | None]] = defaultdict(list)
        for index in range(min(_PROBES * is_container, reader.sample_count)):
            with suppress(SampleError):
                for port, _, data in self._contents(index):
                    seen[port].append(medium_of(data))
        self._usual = {port: statistics.mode(media) for port, media in seen.items()}
        """What an output holds where names don't say, so that junk in it is noticed."""

    def problem(self, index: int) -> str | None:
        try:
            contents = self._contents(index)
        except SampleError as error:
            return f"{access.shown(error.source)}: {error}"
        for port, name, data in contents:
            unnamed = self._usual.get(port) if self._is_container else medium_of(data)
            medium = medium_named(name) or unnamed
            try:
                if medium:
                    medium.verify(data, self._max_pixels)
            except ValueError as error:
                place = name if port else self._reader.place_of(index)
                return f"{access.shown(place)}: {error}"
        return None

    def _contents(self, index: int) -> list[tuple[int, str, np.ndarray]]:
        """The outputs that are bytes. A tar's absent member has no name, and is left out."""
        outputs = enumerate(self._reader.read(np.array([index])))
        return [
            (port, name, data)
            for port, batch in outputs
            if (name := batch._source_of(0)) and (data := batch.at(0)).dtype == np.uint8
            if data.ndim == 1
        ]
