"""What an operator may know about the iteration it runs in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline._codecs.jpeg.index import EntropyIndex
from feedline._codecs.native.cache import DecodedCache
from feedline._storage.batch import Batch
from feedline._storage.device_batch import DeviceWork
from feedline._storage.gpu import Gpu
from feedline._storage.pool import BufferPool

DEFAULT_MAX_IMAGE_PIXELS = 1 << 28
_VALUES_PER_PIXEL = 4


class Dataset(NamedTuple):
    """The numbers that decide how long an epoch is."""

    size: int
    shard_count: int


class Tick(NamedTuple):
    """Which batch an iteration makes. Every draw and every reader's position follow from it."""

    epoch: int = 0
    step: int = 0
    size: int = 1
    offset: int = 0
    """How many samples came before, in all epochs."""
    dataset: Dataset | None = None
    """Readers of such a dataset follow `epoch` and `start`. Others follow `offset`."""
    start: int = 0
    """How many samples came before in this epoch."""


@dataclass(frozen=True)
class Resources:
    """What lasts as long as the pipeline."""

    batch_size: int = 1
    pool: BufferPool = field(default_factory=BufferPool)
    max_image_pixels: int = DEFAULT_MAX_IMAGE_PIXELS
    index: EntropyIndex = field(default_factory=EntropyIndex)
    gpu: Gpu | None = None
    threads: int = 1
    cache: DecodedCache = field(default_factory=DecodedCache)

    @property
    def max_values(self) -> int:
        return _VALUES_PER_PIXEL * max(self.max_image_pixels, DEFAULT_MAX_IMAGE_PIXELS)

    def allowed(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of a sample that is about to be allocated, unless it is past the limit."""
        if math.prod(filter(None, shape)) > self.max_values:
            raise ValueError(
                f"an output of shape {list(shape)} is past the limit of {self.max_values} values"
            )
        return shape


class Context(NamedTuple):
    tick: Tick
    resources: Resources
    fed: Mapping[str, Sequence[Batch]]
    """The outputs of each external source, by the node's name."""
    gpu: DeviceWork | None = None
