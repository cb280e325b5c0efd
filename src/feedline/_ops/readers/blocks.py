"""Sources whose samples are read a block at a time, and the blocks that they hold in memory."""

import functools
import operator
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import numpy as np

from feedline._io import access
from feedline._io.background import Background
from feedline._ir.errors import SampleError
from feedline._native.deferred import deferred
from feedline._native.jit import Bytes, Int64s, inlined, kernel
from feedline._native.memory import ALIGNMENT, array_at, copy_bytes
from feedline._ops.readers.fetching import Fetcher
from feedline._ops.readers.reader import Indices, Reader
from feedline._ops.readers.spans import unreadable
from feedline._ops.schema import argument
from feedline._ops.step import Need, Section, Work, Workspace
from feedline._storage.batch import BYTE, Batch, Packed, Samples
from feedline._storage.pool import BufferPool

shard_cache = deferred("feedline._io.shard_cache")

_USUAL_SAMPLES = 10_000
_SEVERAL_BLOCKS = 16
_WINDOWS_HELD = 2  # the one that is being read, and the next
_BATCHES_KEPT = 4  # iterations in flight come in any order, so a block stays that long after use
_LOOKS_A_WINDOW = 6
_LONGEST_LOOK = 1 << 16  # samples
_REMOTE_LOADERS = 16
_BRIEF_COPY = 1 << 18  # bytes, which take less than getting the GIL back does


class Window(NamedTuple):
    """How much of a dataset is shuffled together."""

    samples: int
    byte_count: int
    """For all that is held: a window has half."""
    least_blocks: int
    """That many blocks fit, however many samples they have, if their bytes do."""
    blend_seed: int | None = None
    """Set where a blend does the shuffling, each reader in its own windows."""

    @classmethod
    def of_bytes(cls, byte_count: int) -> "Window":
        return cls(1 << 62, byte_count, 1)


class Blocks:
    """Runs of neighbouring samples. Block `n` has those from `starts[n]` to `starts[n + 1]`."""

    def __init__(self, starts: np.ndarray, byte_counts: np.ndarray) -> None:
        self.starts, self.counts, self.byte_counts = starts, np.diff(starts), byte_counts
        self.shares = functools.lru_cache(2)(functools.partial(_shares, self.counts, byte_counts))
        """For a window: how much of it each block takes."""
        self.shuffles: Any = None
        """For the order to keep its latest ones."""

    def of(self, indices: np.ndarray) -> np.ndarray:
        return self.starts.searchsorted(indices, "right") - 1


def _shares(counts: np.ndarray, byte_counts: np.ndarray, window: Window) -> np.ndarray:
    by_samples = counts / window.samples
    if window.least_blocks > 1:
        by_samples = np.minimum(by_samples, 1 / window.least_blocks)
    return np.maximum(by_samples, byte_counts * (_WINDOWS_HELD / window.byte_count))


class Block(NamedTuple):
    table: np.ndarray
    """An int64 row for each sample, with addresses in `memory`. The reader knows its columns."""
    memory: Any


class Windowed(Reader):
    """A reader that may be shuffled by blocks."""

    shuffle_window: int | None = argument(
        None,
        "Shuffle the blocks, and then windows of that many samples. By default 10,000 where data "
        "must be read by blocks. 0 asks for a full permutation.",
        minimum=0,
    )
    shuffle_window_bytes: int = argument(
        1 << 30, "The most bytes of blocks to hold: a window, and the next one.", minimum=1
    )
    prefers_blocks = False
    """Whether reading its samples one by one is slow."""

    def check_order(self) -> None:
        super().check_order()
        if self.shuffle_window and (self.sampler is not None or self.batch_sampler is not None):
            raise ValueError("a sampler chooses the order, so there can be no 'shuffle_window'")

    @property
    def window(self) -> Window | None:
        """The one that its arguments ask for."""
        is_sampled = self.sampler is not None or self.batch_sampler is not None
        is_asked = self.given("shuffle_window") or self.given("shuffle_window_bytes")
        if is_sampled or self.shuffle_window == 0 or not (is_asked or self.prefers_blocks):
            return None
        least = 1 if self.shuffle_window else _SEVERAL_BLOCKS
        return Window(self.shuffle_window or _USUAL_SAMPLES, self.shuffle_window_bytes, least)


class BlockReader(Windowed):
    """A subclass has `blocks`, `load_block` and `parts_in`, and calls `keep_shards`."""

    needs_blocks = False
    """Whether a sample can't be read without its block."""
    is_remote = False
    blocks: Blocks

    shard_cache_dir: str | None = argument(
        None, "A local folder that keeps remote files for later epochs. Ranks may share it."
    )
    shard_cache_limit: int = argument(50 << 30, "The most bytes in that folder.", minimum=0)

    def keep_shards(self, paths: Sequence[str]) -> None:
        """Call it with all the files, before any is read."""
        urls = list(filter(access.is_remote, paths))
        self.is_remote = bool(urls)
        if self.given("shard_cache_limit") and not self.shard_cache_dir:
            raise ValueError("'shard_cache_limit' needs a 'shard_cache_dir'")
        if urls and self.shard_cache_dir:
            self._shards = shard_cache.ShardCache(
                self.shard_cache_dir, self.shard_cache_limit, urls
            )

    def load_block(self, number: int) -> Block:
        """On any thread. A ValueError or OSError blames the block's samples."""
        raise NotImplementedError

    def parts_in(
        self, indices: np.ndarray, rows: np.ndarray, fetcher: Fetcher
    ) -> Work[Sequence[Samples]]:
        """The parts for `outputs` or `sample`, from each sample's row of its block's table."""
        raise NotImplementedError

    def open(self) -> None:
        super().open()
        if self.needs_blocks or self.window:
            self._held = _Held(self.blocks, self.shuffle_window_bytes)
            self.waits = True

    def close(self) -> None:
        if self.waits:
            self._held.loaders.stop()
        self._shards = None

    def read(self, chosen: Indices) -> Sequence[Batch]:
        if not self._takes_blocks(chosen):
            return super().read(chosen)
        work = self.parts(chosen, fetcher := Fetcher())
        try:
            while True:
                next(work).work(Workspace())
        except StopIteration as finished:
            return self.made_of(chosen, finished.value)
        finally:
            fetcher.close()

    def parts(self, chosen: Indices, fetcher: Fetcher) -> Work[Sequence[Samples]]:
        if not self._takes_blocks(chosen):
            return (yield from super().parts(chosen, fetcher))
        indices, threads = chosen.samples, self.context.resources.threads
        self._held.loaders.most = _REMOTE_LOADERS if self.is_remote else threads
        numbers = self.blocks.of(indices)
        answers = self._held.request(numbers.tolist(), chosen, self.load_block)
        if pending := [x for x in answers.values() if isinstance(x, Future)]:
            yield Section(functools.partial(_await, pending), 1, Need.WAITING)
        tables = {}
        for number, answer in answers.items():
            try:
                tables[number] = (answer.result() if isinstance(answer, Future) else answer).table
            except (ValueError, OSError) as error:
                slot = int(np.argmax(numbers == number))
                error = error.with_traceback(None)  # or it, its future and this frame are a cycle
                raise unreadable(slot, self.place_of(int(indices[slot])), error) from None
        places = (indices - self.blocks.starts[numbers]).tolist()
        owners: Any = map(tables.__getitem__, numbers.tolist())
        rows = np.array(list(map(operator.getitem, owners, places)))
        try:
            return (yield from self.parts_in(indices, rows, fetcher))
        except SampleError as error:
            error.source = error.source or self.place_of(int(indices[error.index]))
            raise

    def _takes_blocks(self, chosen: Indices) -> bool:
        return self.needs_blocks or (self.waits and chosen.window is not None)


def _await(answers: Collection[Future[Block]], _: object) -> None:
    wait(answers)


class _Held:
    """The blocks in memory or on their way, with the one that was used longest ago first."""

    def __init__(self, blocks: Blocks, byte_limit: int) -> None:
        self._blocks, self._lock = blocks, threading.Lock()
        self.loaders = Background(1, "feedline block")
        self._at_random = Window.of_bytes(byte_limit)
        self._answers: dict[int, Block | Future[Block]] = {}
        self._last_use: dict[int, int] = {}
        self._served = Counter[int]()
        self._coming: dict[int, None] = {}
        self._batches, self._until_next_look = 0, 0.0

    def request(
        self, numbers: list[int], chosen: Indices, load: Callable[[int], Block]
    ) -> dict[int, Block | Future[Block]]:
        """Each of these blocks. Those that come next are loaded too, as far as there is room."""
        window = chosen.window or self._at_random
        shares = self._blocks.shares(window)
        with self._lock:
            self._batches += 1
            self._served.update(numbers)
            wanted = dict.fromkeys(numbers, self._batches)
            self._last_use |= wanted
            answers = {x: self._answers.pop(x) for x in wanted if x in self._answers}
            for number, answer in list(answers.items()):
                if isinstance(answer, Future) and answer.done():
                    del answers[number]  # one that failed is tried again
                    answers |= {} if answer.exception() else {number: answer.result()}
            absent = [x for x in wanted if x not in answers]
            answers |= {x: self.loaders.submit(load, x, is_urgent=True) for x in absent}
            self._answers |= answers
            self._until_next_look -= len(numbers)
            if absent or self._until_next_look <= 0:
                reach = min(int(self._blocks.starts[-1] / max(shares.sum(), 1)), _LONGEST_LOOK)
                if chosen.window and chosen.upcoming:
                    ahead = self._blocks.of(chosen.upcoming(max(reach, len(numbers))))
                    self._coming = dict.fromkeys(ahead.tolist())
                self._until_next_look = reach / _LOOKS_A_WINDOW
                self._turn_over(shares, chosen.window is not None, load)
        return answers

    def _turn_over(self, shares: np.ndarray, in_order: bool, load: Callable[[int], Block]) -> None:
        missing = [x for x in self._coming if x not in self._answers]
        room = _WINDOWS_HELD - shares[list(self._answers)].sum()
        wanted, recent = shares[missing].sum(), self._batches - _BATCHES_KEPT * in_order
        for number in list(self._answers):
            if number in self._coming or self._last_use.get(number, 0) >= recent:
                continue
            if room < wanted or (in_order and self._served[number] >= self._blocks.counts[number]):
                room += shares[number]
                del self._answers[number], self._served[number]
        for number in missing:
            if room <= 0:
                break
            room -= shares[number]
            self._answers[number] = self.loaders.submit(load, number)


@inlined
def _copy(addresses: Int64s, sizes: Int64s, offsets: Int64s, out: Bytes) -> None:
    for piece in range(len(addresses)):
        copy_bytes(out[offsets[piece] :], array_at(addresses[piece], sizes[piece], np.uint8))


@kernel()
def _copy_pieces(addresses: Int64s, sizes: Int64s, offsets: Int64s, out: Bytes) -> None:
    _copy(addresses, sizes, offsets, out)


@kernel(nogil=True)
def _copy_without_the_gil(addresses: Int64s, sizes: Int64s, offsets: Int64s, out: Bytes) -> None:
    _copy(addresses, sizes, offsets, out)


def gathered(
    pool: BufferPool, addresses: np.ndarray, shapes: np.ndarray, dtype: np.dtype[Any]
) -> Samples:
    """Copies, so that a batch neither keeps its blocks in memory nor can change them."""
    shapes = np.ascontiguousarray(shapes)
    sizes = shapes.prod(1) * dtype.itemsize
    is_dense = (shapes == shapes[0]).all()
    steps = sizes if is_dense else -(-sizes // ALIGNMENT) * ALIGNMENT
    ends = steps.cumsum()
    buffer = pool.empty((int(ends[-1]),), BYTE)
    copy = _copy_pieces if len(buffer) < _BRIEF_COPY else _copy_without_the_gil
    copy(np.ascontiguousarray(addresses), sizes, ends - steps, buffer)
    if is_dense:
        return buffer.view(dtype).reshape(len(shapes), *shapes[0])
    return Packed(buffer, ends - steps, shapes, dtype)
