"""What the readers of containers share, and RecordIO's."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from feedline._datasets import recordio
from feedline._datasets.index_files import Records, quoted
from feedline._datasets.names import may_be_several, shard_files
from feedline._datasets.paths import Paths
from feedline._io import access, compression
from feedline._io.progress import scanned
from feedline._ir.errors import SampleError
from feedline._ir.graph import Node
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.readers.blocks import Block, BlockReader, Blocks, gathered
from feedline._ops.readers.fetching import Fetcher
from feedline._ops.readers.spans import Spans
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Strings, argument
from feedline._ops.step import Work
from feedline._storage.batch import BYTE, Batch, Packed, Samples, addresses_of, packed, shapes_of

_Listing = TypeVar("_Listing")
# A checkpoint's order depends on these two.
_BLOCK_BYTES = 8 << 20
_LONGEST_GAP = 1 << 20
_INDEX_ENDINGS = ("*.idx", "*.index")


class SpanReader(BlockReader):
    """Samples that are spans of a few large files. A block is a run of them, in large reads."""

    _files: Paths
    _firsts: np.ndarray

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.compressed = set[str]()
        """Each of these files is one block, and its spans count in the decompressed bytes."""

    def count_samples(self, paths: Sequence[str], counts: Sequence[int]) -> int:
        """Note how many samples each file has, and return the total."""
        self._files, self._firsts = Paths.under("", paths), np.cumsum([0, *counts])
        self.needs_blocks = bool(self.compressed)
        self.prefers_blocks = self.needs_blocks or self.is_remote
        if not (total := int(self._firsts[-1])):
            others = " or in the other files" if len(paths) > 1 else ""
            raise ValueError(f"there are no samples in {quoted(paths[0])}{others}")
        return total

    @functools.cached_property
    def blocks(self) -> Blocks:  # type: ignore[override]
        starts, byte_counts = list[Any](), list[Any]()
        for file, (first, past) in enumerate(itertools.pairwise(self._firsts.tolist())):
            if first == past:
                continue
            _, offsets, sizes = self._spans_of(first, past)
            if self._files[file] in self.compressed:
                starts.append([first])
                byte_counts.append([(offsets + sizes).max()])
                continue
            weights, strides = sizes.sum(0), np.diff(offsets.max(0))
            takes_gap = (strides > weights[:-1]) & (strides <= weights[:-1] + _LONGEST_GAP)
            weights[:-1][takes_gap] = strides[takes_gap]
            count = -(-max(weights.sum(), 1) // _BLOCK_BYTES)
            turns = (weights.cumsum() - weights) * count // max(weights.sum(), 1)
            own = np.flatnonzero(np.diff(turns, prepend=-1))
            starts.append(own + first)
            byte_counts.append(np.add.reduceat(weights, own))
        return Blocks(np.concatenate([*starts, self._firsts[-1:]]), np.concatenate(byte_counts))

    def load_block(self, number: int) -> Block:
        """Its table has each part's address and size. One that the file lacks has the address 0."""
        paths, offsets, sizes = self._spans_of(*self.blocks.starts[number : number + 2])
        path, ends = paths[0], offsets + sizes
        contents: Sequence[bytes | bytearray]
        if path in self.compressed:
            firsts = np.zeros(1, np.int64)
            contents = [compression.decompress(access.read_whole(path), access.shown(path))]
        else:
            firsts, pasts = _merged(offsets[sizes > 0], ends[sizes > 0])
            contents = access.read_ranges(path, firsts.tolist(), (pasts - firsts).tolist())
        arrays = [np.frombuffer(content, BYTE) for content in contents]
        found = np.array([(x.ctypes.data, len(x)) for x in arrays] or [(0, 0)], np.int64)
        ranges = (firsts.searchsorted(offsets, "right") - 1).clip(0)
        places = offsets - (firsts[ranges] if len(firsts) else 0)
        addresses = (found[ranges, 0] + places) * (places + sizes <= found[ranges, 1])
        return Block(np.ascontiguousarray(np.concatenate([addresses, sizes]).T), arrays)

    def parts_in(
        self, indices: np.ndarray, rows: np.ndarray, fetcher: Fetcher
    ) -> Work[Sequence[Samples]]:
        yield from ()
        addresses, sizes = np.split(rows.T, 2)
        for slot in np.flatnonzero(((addresses == 0) & (sizes > 0)).any(0))[:1].tolist():
            _, start, size = self._spans_of(indices[slot], indices[slot] + 1).extent(0)
            raise SampleError(slot, f"the file is cut: it ends before byte {start + size}")
        pool, pairs = self.context.resources.pool, zip(addresses, sizes, strict=True)
        return [packed(gathered(pool, x, y[:, np.newaxis], BYTE)) for x, y in pairs]

    def _spans_of(self, first: int, past: int) -> Spans:
        return cast(Spans, self.spans(np.arange(first, past)))


def _merged(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Few ranges that cover these. A short gap costs less to read than a request does."""
    order = starts.argsort()
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    breaks = np.flatnonzero(starts[1:] - ends[:-1] > _LONGEST_GAP)
    return np.append(starts[:1], starts[breaks + 1]), np.append(ends[breaks], ends[-1:])


class ContainerReader(SpanReader):
    """Its `locations` are two arguments: the files, and their index files if they have any."""

    unlike_shuffle_after_epoch = ("stick_to_shard",)  # the two ways to shuffle may be combined
    may_share_index = False
    _offsets: np.ndarray
    _sizes: np.ndarray

    def check(self) -> None:
        super().check()
        names, index_names = (getattr(self, each) for each in self.locations)
        if not names:
            raise ValueError(f"{self.locations[0]!r} is empty")
        problem = self._other_count(len(names), len(index_names))
        if problem and not may_be_several([*names, *index_names]):
            raise ValueError(problem)

    def located(self, endings: Sequence[str]) -> tuple[list[str], list[str]]:
        """The files that the two arguments stand for."""
        names, index_names = (getattr(self, each) for each in self.locations)
        files, index_files = shard_files(names, endings), shard_files(index_names, _INDEX_ENDINGS)
        if problem := self._other_count(len(files), len(index_files)):
            raise ValueError(problem)
        self.keep_shards(files)
        return files, index_files

    def _other_count(self, file_count: int, index_count: int) -> str | None:
        if index_count in (0, file_count, self.may_share_index):
            return None
        paths, indexes = self.locations
        return f"{paths!r} has {file_count} files, but {indexes!r} has {index_count}"

    def listings(
        self,
        paths: Sequence[str],
        indexes: Sequence[str],
        scan: Callable[[str], _Listing],
        read_index: Callable[[str, str], tuple[_Listing, bool]],
    ) -> Iterator[_Listing]:
        """What each file holds, by its index if it has one."""
        self._indexes = used = list(indexes) or [""] * len(paths)
        stops_early = [False] * len(paths)

        def listing(number: int) -> _Listing:
            if used[number]:
                try:
                    listed, stops_early[number] = read_index(used[number], paths[number])
                    return listed
                except FileNotFoundError:
                    used[number] = ""
            return scan(paths[number])

        yield from scanned(listing, range(len(paths)), "Listing")
        if missing := [index for index, found in zip(indexes, used, strict=False) if not found]:
            self.warn_of_missing(missing)
        if short := list(itertools.compress(used, stops_early)):
            self.warn_of_short(short)

    def warn_of_missing(self, indexes: Sequence[str]) -> None:
        self.warn(f"the index {_first_of(indexes)} can't be found, so the data was scanned")

    def warn_of_short(self, indexes: Sequence[str]) -> None:
        """No byte tells an index that was shortened from one whose file was added to."""
        self.warn(
            f"only the first samples are listed in the index {_first_of(indexes)}, so only those "
            "are read; if the data has grown since, run `feedline index` again"
        )

    def warn(self, message: str) -> None:
        self.node.origin.warn(message)

    def identity(self) -> Iterable[bytes | np.ndarray]:
        return [*self._files.identity(), self._firsts, self._offsets, self._sizes]

    def file_of(self, indices: Any) -> Any:
        return self._firsts.searchsorted(indices, "right") - 1

    def or_stale(self, index: int) -> str:
        """The end of a message about a sample that is not where it should be."""
        name = self._indexes[self.file_of(index)]
        return f", or the index {quoted(name)} is stale" if name else ""


class RecordReader(ContainerReader):
    """A sample is one record."""

    def keep(self, paths: Sequence[str], listed: Iterable[Records]) -> int:
        offsets, sizes = zip(*listed, strict=True)
        self._offsets, self._sizes = np.concatenate(offsets), np.concatenate(sizes)
        return self.count_samples(paths, list(map(len, offsets)))

    def name_of(self, index: int, port: int) -> str:
        return f"{access.shown(self._files[self.file_of(index)])} at index {self._offsets[index]}"

    def place_of(self, index: int) -> str:
        file = self.file_of(index)
        record = index - self._firsts[file]
        return f"{access.shown(self._files[file])}, record {record} at byte {self._offsets[index]}"

    def spans(self, indices: np.ndarray) -> Spans:
        files = self._files.select(self.file_of(indices))
        return Spans(files, self._offsets[np.newaxis, indices], self._sizes[np.newaxis, indices])


def _first_of(indexes: Sequence[str]) -> str:
    return quoted(indexes[0]) + (f" and {len(indexes) - 1} more" if len(indexes) > 1 else "")


def extents_of(part: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's address and size, for kernels."""
    return np.ascontiguousarray(addresses_of(part)), np.ascontiguousarray(shapes_of(part)[:, 0])


def views_of(
    part: Samples, starts: np.ndarray, counts: np.ndarray, dtype: np.dtype[Any] = BYTE
) -> Samples:
    """That many elements from that byte of each sample on, without a copy."""
    if isinstance(part, Packed):
        shapes = np.ascontiguousarray(counts)[:, np.newaxis]
        return Packed(
            part.buffer, part.offsets + starts, shapes, dtype, addresses_of(part) + starts
        )
    places = zip(part, starts.tolist(), (starts + counts * dtype.itemsize).tolist(), strict=True)
    return [sample[start:end].view(dtype) for sample, start, end in places]


@register("readers.mxnet")
class MXNetReader(RecordReader):
    """Read MXNet's RecordIO files: each record's bytes, and its labels as floats."""

    locations = ("path", "index_path")
    may_share_index = True

    path: Strings = argument(REQUIRED, "The RecordIO files.")
    index_path: Strings = argument(
        (), "One index for all the files, or one for each. Without, they are scanned."
    )

    def output_count(self) -> int:
        return 2

    def infer(self) -> Sequence[TensorType]:
        dtypes = DataType.UINT8, DataType.FLOAT
        return [TensorType(dtype, PartialShape.dynamic(1), "") for dtype in dtypes]

    def load_index(self) -> int:
        paths, indexes = self.located(["*.rec"])
        if len(indexes) == 1 < len(paths):
            try:
                access.size_of(indexes[0])
            except FileNotFoundError:
                self.warn_of_missing(indexes)
                indexes = []
            else:
                self._indexes = indexes * len(paths)
                listed, stops_early = recordio.read_index(indexes[0], paths)
                if stops_early:
                    self.warn_of_short(indexes)
                return self.keep(paths, listed)
        return self.keep(paths, self.listings(paths, indexes, recordio.scan, _own_index))

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[Batch]:
        found = np.empty((recordio.SIZE + 1, len(indices)), np.int64)
        recordio.parse_records(*extents_of(parts[0]), found)
        faults, label_starts, label_counts, starts, sizes = found
        for slot in np.flatnonzero(faults).tolist():
            raise SampleError(slot, recordio.FAULTS[faults[slot]] + self.or_stale(indices[slot]))
        labels = views_of(parts[0], label_starts, label_counts, DataType.FLOAT.numpy)
        return [Batch(views_of(parts[0], starts, sizes)), Batch(labels)]


def _own_index(index: str, path: str) -> tuple[Records, bool]:
    (records,), stops_early = recordio.read_index(index, [path])
    return records, stops_early
