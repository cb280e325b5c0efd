"""What all readers share. A reader is a random-access source plus an order."""

import numpy as np

from feedline.operators.base import Effect, Operator
from feedline.operators.context import Context, Dataset
from feedline.operators.random.draws import Seeded
from feedline.operators.readers.order import Order, permute
from feedline.operators.schema import argument

_READER_HINTS = """
    dont_use_mmap initial_fill lazy_init prefetch_queue_depth read_ahead skip_cached_images
    tensor_init_bytes
"""


class Reader(Seeded):
    effect = Effect.STATEFUL
    arity = (0, 0)
    devices = ("cpu",)
    hints = Operator.hints | set(_READER_HINTS.split())
    kernels = (permute,)

    shard_id: int = argument(0, "The shard that the first epoch reads.", minimum=0)
    num_shards: int = argument(1, "How many parts the dataset is split in.", minimum=1)
    stick_to_shard: bool = argument(False, "Read the same samples in every epoch.")
    pad_last_batch: bool = argument(False, "Fill the last batch by repeating the last sample.")
    random_shuffle: bool = argument(False, "Read in a new, fully random order in each epoch.")
    shuffle_after_epoch: bool = argument(False, "The same, in an order that ignores `seed`.")
    shuffle_after_epoch_seed: int = argument(
        0, "Seeds how samples are dealt to shards. Give every rank the same."
    )

    order: Order

    def load_index(self) -> int:
        """Find the samples, and return how many there are."""
        raise NotImplementedError

    def check(self) -> None:
        if self.shard_id >= self.num_shards:
            raise ValueError(
                f"'shard_id' is {self.shard_id}, but 'num_shards' is {self.num_shards}"
            )
        for name in ("random_shuffle", "stick_to_shard"):
            if self.shuffle_after_epoch and getattr(self, name):
                raise ValueError(f"'shuffle_after_epoch' and {name!r} can't both be set")

    def open(self) -> None:
        super().open()
        size = self.load_index()
        if size < self.num_shards:
            raise ValueError(f"{size} samples are too few for {self.num_shards} shards")
        deals = self.shuffle_after_epoch or (self.random_shuffle and not self.stick_to_shard)
        self.order = Order(
            size,
            self.shard_id,
            self.num_shards,
            rotates=not (self.stick_to_shard or self.shuffle_after_epoch),
            pads=self.pad_last_batch,
            deal_seed=self.shuffle_after_epoch_seed if deals else None,
            shuffle_seed=self.seed if self.random_shuffle else None,
        )

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.order.size, self.num_shards)

    def indices(self, context: Context) -> np.ndarray:
        """The samples of an iteration's batch."""
        tick = context.tick
        if tick.dataset == self.dataset:
            return self.order.in_epoch(tick.epoch, tick.start, tick.size)
        return self.order.in_stream(tick.offset, tick.size, context.resources.batch_size)

    def meta(self) -> dict[str, int]:
        order = self.order
        return {
            "epoch_size": order.size,
            "epoch_size_padded": order.longest_shard * order.shard_count
            if order.pads
            else order.size,
            "number_of_shards": order.shard_count,
            "shard_id": order.shard_id,
            "pad_last_batch": order.pads,
            "stick_to_shard": not order.rotates,
        }
