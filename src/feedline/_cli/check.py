"""`feedline check`: read and decode a whole dataset, and list what is broken."""

import functools
import itertools
import os
import posixpath
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from feedline import Pipeline, PipelineError, fn, tfrecord
from feedline._cli.console import fail, progress_bar, say
from feedline._cli.listing import (
    BINARY_TABLES,
    TEXT_TABLES,
    container_kind,
    files_below,
    is_named,
    plain_head,
)
from feedline._codecs.media import Medium, medium_named, medium_of
from feedline._datasets import tar, tar_samples
from feedline._datasets.file_list import read_file_list
from feedline._datasets.names import shard_files
from feedline._datasets.tfrecord import features_at
from feedline._io import access
from feedline._ir.errors import SampleError
from feedline._ir.tensor_type import DataType
from feedline._ops.context import DEFAULT_MAX_IMAGE_PIXELS, Context, Tick
from feedline._ops.readers.blocks import BlockReader
from feedline._ops.readers.reader import Indices, Reader

# A damaged container has no signature, and must not be passed over for that.
_ENDINGS = {
    "tar": tar.ENDINGS,
    "tfrecord": [x + y for x in ("*.tfrecord", "*.tfrecords", "*.tfrec") for y in ("", ".gz")],
    "recordio": ["*.rec"],
    "lmdb": ["*data.mdb"],
}

_PROBES = 8  # samples that show which outputs of a container hold media
_CHUNK = 256


class Dataset(NamedTuple):
    path: str
    outputs: Callable[[], Any]
    """Calls a reader, and returns its outputs."""
    is_container: bool = False


class Files(NamedTuple):
    """Where the files are that lists, annotations and tables name."""

    root: str | None
    columns: Sequence[str]


def datasets_at(name: str, files: Files) -> Iterator[Dataset]:
    media = []
    for path in shard_files([name]):
        if medium_named(path) and not os.path.isdir(path):
            media.append(path)
        elif _is_folder(path):
            yield from _in_folder(path, files)
        else:
            yield _in_file(path, files)
    if media:
        yield Dataset(name, lambda: fn.readers.file(files=media))


def _in_file(path: str, files: Files) -> Dataset:
    if is_named(path, BINARY_TABLES):
        return _table(path, files)
    if is_named(path, TEXT_TABLES) and (files.columns or not _is_file_list(path, files)):
        if not files.columns:  # it may be a file list with a mistake
            advice = "to check the files that it names, give --file-column"
            say(f"{access.shown(path)} is read as a table; {advice}", err=True)
        return _table(path, files)
    if container := _container(path):
        return container
    if path.lower().endswith(".json"):
        root = files.root or posixpath.dirname(path) or "."
        return Dataset(path, lambda: fn.readers.coco(file_root=root, annotations_file=path))
    return Dataset(path, lambda: fn.readers.file(file_root=files.root, file_list=path))


def _is_file_list(path: str, files: Files) -> bool:
    if not is_named(path, ["*.csv", "*.tsv"]):
        return False
    try:
        read_file_list(path, files.root or posixpath.dirname(path))
    except ValueError:
        return False
    return True


def _table(path: str, files: Files) -> Dataset:
    given: dict[str, Any] = {"file_columns": files.columns, "file_root": files.root}

    def columns() -> Any:
        return list(fn.readers.parquet(paths=[path], **given).values())

    return Dataset(path, columns, is_container=True)


def _is_folder(path: str) -> bool:
    if not access.is_remote(path):
        return os.path.isdir(path)
    try:
        return path.endswith("/") or not access.size_of(path)
    except (FileNotFoundError, IsADirectoryError):
        return True


def _in_folder(root: str, files: Files) -> Iterator[Dataset]:
    paths, found = files_below(root), []
    for path in paths:
        if is_named(path, BINARY_TABLES):
            found.append(_table(path, files))
        elif not medium_named(path) and (container := _container(path)):
            found.append(container)
    if media := list(filter(medium_named, paths)):
        found.append(Dataset(root, lambda: fn.readers.file(files=media)))
    if files.columns or not found:  # beside samples, they are mostly notes on those
        found += [_in_file(path, files) for path in paths if is_named(path, TEXT_TABLES)]
    return iter(found)


def _container(path: str) -> Dataset | None:
    kind = next((kind for kind, endings in _ENDINGS.items() if is_named(path, endings)), None)
    try:
        kind = kind or container_kind(plain_head(path))
    except ValueError:  # it only begins like a compressed file
        return None
    except OSError as error:
        if not access.blames_the_file(error):
            raise
        return None
    return Dataset(path, functools.partial(_read, kind, path), True) if kind else None


def _read(kind: str, path: str) -> Any:
    if kind == "tar":
        members = tar_samples.visible_members(path)
        tar.require_contents(members, path)
        # Which members a sample must have is for the user's reader to say.
        return fn.readers.webdataset(
            paths=[path],
            ext=tar_samples.every_extension(members),
            missing_component_behavior="empty",
            case_sensitive_extensions=True,
            dotted_keys=True,
        )
    if kind == "recordio":
        return fn.readers.mxnet(path=[path])
    if kind == "lmdb":
        return fn.readers.caffe(path=[path])
    features = {
        name: tfrecord.FixedLenFeature((), tfrecord.string, "")
        if element == "string"
        else tfrecord.VarLenFeature(getattr(tfrecord, element), 0)
        for name, (element, count) in features_at(path).items()
        if (count == 1 if element == "string" else count)
    }
    return list(fn.readers.tfrecord(path=[path], features=features).values())


def check(
    paths: Annotated[
        list[str],
        typer.Argument(
            help="Folders, containers, tables, file lists or COCO annotations, by path, URL or "
            "pattern."
        ),
    ],
    file_root: Annotated[
        str | None,
        typer.Option(
            help="The base of the names in lists, tables and annotations.", show_default=False
        ),
    ] = None,
    file_column: Annotated[
        list[str] | None,
        typer.Option(
            help="A table's column of files to read. It may be repeated.", show_default=False
        ),
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, show_default="all cores")] = None,
    max_image_pixels: Annotated[
        int, typer.Option(min=1, help="A larger image is listed.")
    ] = DEFAULT_MAX_IMAGE_PIXELS,
) -> None:
    """Read and decode every sample, and list the broken ones. Exits with 1 if there are any."""
    samples = broken = 0
    for dataset in _datasets(paths, Files(file_root, file_column or ())):
        problems = []
        for problem in _outcomes(dataset, threads, max_image_pixels):
            samples += 1
            problems += [problem] if problem else []
        for problem, _ in itertools.groupby(problems):  # one line for all of a damaged block
            say(" ".join(problem.splitlines()))
        broken += len(problems)
    say(f"Checked: {samples:,}. Broken: {broken:,}.", err=True)
    if broken:
        raise typer.Exit(1)


def _datasets(paths: list[str], files: Files) -> Iterator[Dataset]:
    for path in paths:
        try:
            found = list(datasets_at(path, files))
        except (ValueError, OSError, PipelineError) as error:
            fail(f"{access.shown(path)}: {getattr(error, 'strerror', None) or error}")
        if not found:
            fail(f"{access.shown(path)}: no media, containers or tables in this folder or below it")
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
        inspector = _Inspector(reader, dataset, max_pixels)
        with ThreadPoolExecutor(pipeline.num_threads) as pool, progress_bar() as progress:
            outcomes = inspector.problems(pool)
            yield from progress.track(outcomes, reader.sample_count, description="Checking")


class _Inspector:
    def __init__(self, reader: Reader, dataset: Dataset, max_pixels: int) -> None:
        self._reader, self._dataset, self._max_pixels = reader, dataset, max_pixels
        self._by_blocks = (
            reader if isinstance(reader, BlockReader) and reader.prefers_blocks else None
        )
        seen: dict[int, list[Medium | None]] = defaultdict(list)
        for index in range(min(_PROBES * dataset.is_container, reader.sample_count)):
            with suppress(SampleError):
                for port, _, data in self._contents(index):
                    seen[port].append(medium_of(data))
        self._usual = {port: statistics.mode(media) for port, media in seen.items()}
        """What an output holds where names don't say, so that junk in it is noticed."""

    def problems(self, pool: ThreadPoolExecutor) -> Iterator[str | None]:
        """The threads share one block at a time, so that none is loaded again."""
        by_blocks = self._by_blocks
        bounds = by_blocks.blocks.starts.tolist() if by_blocks else [0, self._reader.sample_count]
        for block, (first, past) in enumerate(itertools.pairwise(bounds)):
            if by_blocks and (damage := self._damage(by_blocks, block, first, past)):
                yield from itertools.repeat(damage, past - first)
                continue
            for start in range(first, past, _CHUNK):
                yield from pool.map(self._problem, range(start, min(start + _CHUNK, past)))

    def _damage(self, reader: BlockReader, block: int, first: int, past: int) -> str | None:
        """Why a block does not load. The reader would try again for each sample."""
        with suppress(SampleError):
            self._contents(first)
            return None
        try:
            reader.load_block(block)
        except (ValueError, OSError) as error:
            return f"{reader.place_of(first)}, and the {past - first - 1:,} after it: {error}"
        return None

    def _problem(self, index: int) -> str | None:
        try:
            contents = self._contents(index)
        except SampleError as error:
            return f"{access.shown(error.source)}: {error}"
        for port, name, data in contents:
            unnamed = self._usual.get(port) if self._dataset.is_container else medium_of(data)
            medium = medium_named(name) or unnamed
            try:
                if medium:
                    medium.verify(data, self._max_pixels)
            except ValueError as error:
                place = name if port else self._reader.place_of(index)
                return f"{access.shown(place)}: {error}"
        return None

    def _contents(self, index: int) -> list[tuple[int, str, np.ndarray]]:
        """The outputs that are bytes, but not a tar's absent members."""
        count = self._reader.sample_count

        def upcoming(most: int) -> np.ndarray:
            return np.arange(index, min(index + most, count))

        window = self._by_blocks.window if self._by_blocks else None
        outputs = enumerate(self._reader.read(Indices(np.array([index]), upcoming, window=window)))
        return [
            (port, name, data)
            for port, batch in outputs
            if batch.dtype is DataType.UINT8 and (name := batch.source_of(0))
            if (data := batch.at(0)).ndim == 1
        ]
