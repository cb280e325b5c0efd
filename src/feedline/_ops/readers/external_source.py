"""The node that takes data from Python. The cursor fetches that data."""

from collections.abc import Sequence
from typing import Any

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Effect, Operator
from feedline._ops.registry import register
from feedline._ops.schema import Ints, Strings, argument
from feedline._storage.batch import Batch

UNKNOWN_RANK = -1
_MAX_RANK = 32
_MAX_OUTPUTS = 1024
_MAX_QUEUE_DEPTH = 1024


@register("external_source", public=False)
class ExternalSource(Operator):
    """Take data from Python: from a callable or iterable, or from `Pipeline.feed_input`.

    A callable takes no argument or one: the iteration number, a `BatchInfo` or a `SampleInfo`.
    It raises `StopIteration` at the end of an epoch. A sample is an array, `bytes`, a `str` or a
    dictionary.
    """

    effect = Effect.STATEFUL
    arity = (0, 0)
    hints = Operator.hints | {"use_copy_kernel"}

    source: Any = argument(None, "A callable, an iterable or a generator function.")
    num_outputs: int | None = argument(None, "If given, items hold this many outputs.", minimum=1)
    cycle: str = argument(
        "no",
        "At the end of an iterable: stop, start again, or stop and start again at `reset`.",
        choices=["no", "quiet", "raise"],
    )
    batch: bool = argument(True, "Whether an item is a batch, and not one sample.")
    batch_info: bool = argument(False, "Pass a `BatchInfo` in place of the iteration number.")
    layout: Strings = argument((), "The axis labels, of all outputs or of each.")
    dtype: tuple[DataType, ...] = argument((), "The element type to expect.")
    ndim: Ints = argument((), "The rank to expect.", minimum=UNKNOWN_RANK)
    no_copy: bool = argument(False, "Borrow the arrays, which must then stay unchanged.")
    blocking: bool = argument(False, "Wait for `feed_input` from another thread.")
    repeat_last: bool = argument(False, "Use the last fed batch again when there is no new one.")
    parallel: bool = argument(
        False,
        "Run the source in the pipeline's `py_num_workers` processes. All of them share a "
        "callable, so its result must depend only on its argument. One of them has an iterable.",
    )
    prefetch_queue_depth: int = argument(
        1, "How many batches a `parallel` source makes ahead of the pipeline's queue.", minimum=1
    )
    sharded: bool = argument(
        False, "Says that the source gives only this rank's share, as `shard_by_rank` requires."
    )
    resumes_itself: bool = argument(
        False,
        "Says that a checkpoint need not move the source: your code does, or it has no order.",
    )
    synchronizes: bool = argument(
        False, "Wait for all work on the GPU before taking data there. `cuda_stream` sets it."
    )

    def check(self) -> None:
        if self.source is None and self.num_outputs is not None:
            raise ValueError("'num_outputs' needs a 'source'")
        if self.source is None and self.cycle != "no":
            raise ValueError("'cycle' needs a 'source'")
        if self.source is None and self.parallel:
            raise ValueError("'parallel' needs a 'source'")
        if self.prefetch_queue_depth > _MAX_QUEUE_DEPTH:
            raise ValueError(f"'prefetch_queue_depth' must be at most {_MAX_QUEUE_DEPTH}")
        if self.source is not None and self.repeat_last:
            raise ValueError("'repeat_last' is for `feed_input`, so it can't go with a 'source'")
        if max(self.ndim, default=0) > _MAX_RANK or self.output_count() > _MAX_OUTPUTS:
            raise ValueError(f"the limits are {_MAX_RANK} axes and {_MAX_OUTPUTS} outputs")
        for name in ("layout", "dtype", "ndim"):
            if len(getattr(self, name)) > self.output_count():
                raise ValueError(f"{name!r} has more values than there are outputs")
        self.infer()

    def output_count(self) -> int:
        return self.num_outputs or 1

    def infer(self) -> Sequence[TensorType]:
        def declared(values: Sequence[Any], port: int, unknown: Any) -> Any:
            value = values[port] if port < len(values) else unknown
            return None if value == unknown else value

        return [
            TensorType(
                declared(self.dtype, port, DataType.NO_TYPE),
                PartialShape.dynamic(declared(self.ndim, port, UNKNOWN_RANK)),
                declared(self.layout, port, ""),
            )
            for port in range(self.output_count())
        ]

    def run_batch(self) -> Sequence[Batch]:
        return self.context.fed[str(self.node.name)]
