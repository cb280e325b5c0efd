"""What all readers share: a random-access source, which is told which samples to read."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._io.ahead import Forecast
from feedline._ir.errors import SampleError
from feedline._ops.base import Effect, Operator, Sample
from feedline._ops.context import Context, Tick
from feedline._ops.evaluation import as_batches
from feedline._ops.random.draws import Seeded
from feedline._ops.readers.fetching import Fetcher, off_the_workers
from feedline._ops.readers.spans import Spans, fetch, remote_extents, unreadable
from feedline._ops.schema import argument
from feedline._ops.step import Step, Work, for_each
from feedline._storage.batch import Batch, Samples

if TYPE_CHECKING:
    from feedline._ops.readers.blocks import Window

_READER_HINTS = """
    dont_use_mmap initial_fill lazy_init prefetch_queue_depth read_ahead skip_cached_images
    tensor_init_bytes
"""
ORDER_ARGUMENTS = (
    *("shard_id", "num_shards", "stick_to_shard", "pad_last_batch", "sampler", "batch_sampler"),
    *("random_shuffle", "shuffle_after_epoch", "shuffle_after_epoch_seed"),
    *("shuffle_window", "shuffle_window_bytes"),
)


class Visit(NamedTuple):
    """When a sample is read. A source that draws, as for a clip's start, draws from this."""

    seed: int
    epoch: int
    position: int


class Indices(Batch):
    """A reader's input: the samples of one batch, by their numbers in the source."""

    __slots__ = ("upcoming", "visits", "window")
    samples: np.ndarray

    def __init__(
        self,
        samples: np.ndarray,
        upcoming: Callable[[int], np.ndarray] | None = None,
        visits: Sequence[Visit] = (),
        window: "Window | None" = None,
    ) -> None:
        self.samples, self._layout, self.sources = samples, "", None
        self.upcoming = upcoming
        """Gives up to that many samples that are likely to be read after these."""
        self.visits = visits
        """One for each sample, if the source `draws`."""
        self.window = window
        """Set if the order keeps to a few of the source's blocks at a time."""

    def like(self, samples: Any, layout: str = "", sources: Sequence[str] | None = None) -> Any:
        return Indices(samples, self.upcoming, self.visits, self.window)


class Source:
    """Numbered samples that can be read in any order. It knows nothing of epochs or shards.

    A subclass has `load_index`, `name_of`, `identity`, and either `outputs` or `sample`.
    """

    sample_count: int
    draws = False
    """Whether a sample differs from one visit to the next."""

    def load_index(self) -> int:
        """Find the samples, and return how many there are."""
        raise NotImplementedError

    def name_of(self, index: int, port: int) -> str:
        """A sample's `source_info` on one of the outputs."""
        raise NotImplementedError

    def path_of(self, index: int) -> str | None:
        """A sample's own file, if it has one."""
        return None

    def place_of(self, index: int) -> str:
        """How errors name a sample, so that it can be found."""
        path = self.path_of(index)
        return self.name_of(index, 0) if path is None else access.shown(path)

    def identity(self) -> Iterable[bytes | np.ndarray]:
        """What tells this dataset from another, but stays the same when it is moved."""
        raise NotImplementedError

    def spans(self, indices: np.ndarray) -> Spans | None:
        """The bytes to fetch for these samples. None if the reader opens its files itself."""
        return None

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> Sequence[Batch]:
        """The batch, from each part of its spans. A `SampleError` blames a slot of the batch."""
        raise NotImplementedError

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        """One sample's outputs, on any worker. A ValueError or OSError blames the sample.

        Per-sample arguments are plain values here.
        """
        raise NotImplementedError

    def lengths(self, name: str | None) -> np.ndarray:
        """Each sample's length, for batching by it. `name` is a column."""
        raise ValueError("this reader knows no lengths, so give the batch sampler an array of them")

    @property
    def reads_by_sample(self) -> bool:
        return type(self).sample is not Source.sample

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for each in self.identity():
            digest.update(np.ascontiguousarray(each).data if isinstance(each, np.ndarray) else each)
        return digest.hexdigest()[:32]

    def read(self, chosen: Indices) -> Sequence[Batch]:
        """The plain way, on one thread."""
        indices = chosen.samples
        spans, slots = self.spans(indices), range(len(indices))
        rows = [self.fetched(indices, spans, slot) if spans else [] for slot in slots]
        return self.made_of(chosen, [list(part) for part in zip(*rows, strict=True)])

    def made_of(self, chosen: Indices, parts: Sequence[Samples]) -> Sequence[Batch]:
        if not self.reads_by_sample:
            return self.batch_of(chosen.samples, parts)
        slots = range(len(chosen.samples))
        rows = [self.sample_in(chosen, slot, [part[slot] for part in parts]) for slot in slots]
        return self.named(chosen.samples, as_batches(rows))

    def fetched(
        self, indices: np.ndarray, spans: Spans, slot: int, fetch: Any = fetch
    ) -> list[np.ndarray]:
        try:
            return spans.read(slot, fetch)
        except (ValueError, OSError) as error:
            raise unreadable(slot, self.place_of(int(indices[slot])), error) from None

    def sample_in(self, chosen: Indices, slot: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        index, one = int(chosen.samples[slot]), self.for_slot(chosen, slot)
        try:
            return one.sample(index, parts)
        except (ValueError, OSError) as error:
            raise unreadable(slot, self.place_of(index), error) from None

    def for_slot(self, chosen: Indices, slot: int) -> "Source":
        """The source as one slot of the batch sees it."""
        return self

    def batch_of(self, indices: np.ndarray, parts: Sequence[Samples]) -> Sequence[Batch]:
        try:
            return self.named(indices, self.outputs(indices, parts))
        except SampleError as error:
            error.source = self.place_of(int(indices[error.index]))
            raise

    def named(self, indices: np.ndarray, batches: Sequence[Batch]) -> Sequence[Batch]:
        for port, batch in enumerate(batches):
            batch.sources = Names(self, indices, port)
        return batches


class Reader(Source, Seeded):
    """A source as an operator. The pipeline makes its order from the arguments here."""

    effect = Effect.STATEFUL
    arity = (0, 0)
    hints = Operator.hints | set(_READER_HINTS.split())
    devices: ClassVar[tuple[str, ...]] = ("cpu",)
    blames_data = True
    locations: ClassVar[tuple[str, ...]] = ()
    """The arguments that say where the data is. They may differ when a job resumes."""
    unlike_shuffle_after_epoch: ClassVar[tuple[str, ...]] = ("random_shuffle", "stick_to_shard")
    visit: Visit
    waits = False
    """Whether it waits for threads of its own."""

    shard_id: int = argument(0, "The shard that the first epoch reads.", minimum=0)
    num_shards: int = argument(1, "How many parts the dataset is split in.", minimum=1)
    stick_to_shard: bool = argument(False, "Read the same samples in every epoch.")
    pad_last_batch: bool = argument(False, "Fill the last batch by repeating the last sample.")
    random_shuffle: bool = argument(False, "Read in a new, fully random order in each epoch.")
    shuffle_after_epoch: bool = argument(False, "The same, in an order that ignores `seed`.")
    shuffle_after_epoch_seed: int = argument(
        0, "Seeds which samples fall in which shard. Give every rank the same."
    )

    sampler: Any = argument(
        None, "An iterable with a length, whose indices are an epoch. It is iterated in each."
    )
    batch_sampler: Any = argument(
        None, "The same with lists of indices, each a batch, or a `feedline.BatchByLength`."
    )
    independent: bool = argument(
        False, "Never go in step with another reader, whatever seed, sampler or names they share."
    )

    def check(self) -> None:
        self.check_order()

    def check_order(self) -> None:
        if self.shard_id >= self.num_shards:
            raise ValueError(
                f"'shard_id' is {self.shard_id}, but 'num_shards' is {self.num_shards}"
            )
        for name in self.unlike_shuffle_after_epoch:
            if self.shuffle_after_epoch and getattr(self, name):
                raise ValueError(f"'shuffle_after_epoch' and {name!r} can't both be set")
        for name, items in (("sampler", "indices"), ("batch_sampler", "lists of indices")):
            given = getattr(self, name)
            is_listing = isinstance(given, Sized) and isinstance(given, Iterable)
            if not (given is None or is_listing or hasattr(given, "for_reader")):
                kind = type(given).__name__
                raise ValueError(
                    f"{name!r} must be an iterable of {items} with a length, not a {kind}"
                )
        for name in ("sampler", "random_shuffle", "shuffle_after_epoch", "pad_last_batch"):
            is_set = self.sampler is not None if name == "sampler" else getattr(self, name)
            if self.batch_sampler is not None and is_set:
                raise ValueError(f"'batch_sampler' makes the batches, so there can be no {name!r}")

    def open(self) -> None:
        super().open()
        self.sample_count = self.load_index()

    def run_batch(self, chosen: Indices) -> Sequence[Batch]:
        return self.read(chosen)

    def own_step(self) -> Step:
        self.open()
        return ReaderStep(self)

    def parts(self, chosen: Indices, fetcher: Fetcher) -> Work[Sequence[Samples]]:
        """The bytes of the batch's spans."""
        indices, upcoming = chosen.samples, chosen.upcoming
        if not (spans := self.spans(indices)):
            return []
        tick, is_remote = self.context.tick, spans.paths.has_urls
        ahead = _forecast(self, upcoming, tick) if is_remote and upcoming else None
        read = functools.partial(self.fetched, indices, spans)
        return (yield from fetcher.read(spans, self.context.resources.pool, read, ahead))

    def for_slot(self, chosen: Indices, slot: int) -> "Reader":
        one = self.bind(self.context, {}) if self._fed or self.draws else self
        for name, batch in self._fed.items():
            setattr(one, name, self.schema[name].convert_sample(batch.at(slot)))
        if self.draws:
            one.visit = chosen.visits[slot]
        return one


class PathReader(Reader):
    """Each sample is in the file that has its number in `paths`."""

    paths: Paths

    def name_of(self, index: int, port: int) -> str:
        return self.paths.shown(index)  # on every output, so that a bad box names its image

    def path_of(self, index: int) -> str:
        return self.paths.full(index)


class ReaderStep(Step):
    """Fetches the batch's spans on the workers, then has the reader make its outputs."""

    def __init__(self, reader: Reader) -> None:
        self.node = reader.node
        self.operator = self._reader = reader
        self._by_sample = reader.reads_by_sample
        self.method = "by sample" if self._by_sample else "kernel"
        self._fetcher = Fetcher()
        first = reader.spans(np.zeros(1, np.int64))
        # A selection answers for all the paths. A reader without spans opens its own.
        paths = first.paths if first else getattr(reader, "paths", None)
        self.waits = reader.waits or (isinstance(paths, Paths) and paths.has_urls)
        self.replays = reader.replays and not self.waits

    def run(self, context: Context, operands: Sequence[Any]) -> Work[Sequence[Batch]]:
        chosen, *arguments = operands
        reader = self._reader.bind(context, dict(zip(self.node.arguments, arguments, strict=True)))
        indices, parts = chosen.samples, (yield from reader.parts(chosen, self._fetcher))
        if not self._by_sample:
            return reader.batch_of(indices, parts)
        rows: list[Any] = [None] * len(indices)

        def read_one(slot: int, _: object) -> None:
            rows[slot] = reader.sample_in(chosen, slot, [part[slot] for part in parts])

        reading = for_each(range(len(indices)), read_one)
        yield from off_the_workers(reading) if self.waits and not parts else reading
        return reader.named(indices, as_batches(rows))

    def close(self) -> None:
        self._fetcher.close()
        super().close()


def _forecast(source: Source, upcoming: Callable[[int], np.ndarray], tick: Tick) -> Forecast:
    return Forecast(
        tick.offset, tick.size, lambda count: remote_extents(source.spans(upcoming(count))).values()
    )


class Names(Sequence[str]):
    """The names of a batch's samples, made only when they are asked for."""

    def __init__(self, source: Source, indices: np.ndarray, port: int) -> None:
        self.source, self.indices, self.port = source, indices, port

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, slot: Any) -> Any:
        return self.source.name_of(int(self.indices[slot]), self.port)
