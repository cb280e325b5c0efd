"""Batches as PyTorch tensors."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from feedline._devices.driver import require_visible
from feedline._frontend.gpu import owed_to_gpu
from feedline._ir.errors import ArgumentError, PipelineError, refusal
from feedline._ir.tensor_type import ENCODED_TYPES, DataType
from feedline._storage.device_tensors import TensorGPU, TensorListGPU, stream_handle
from feedline._storage.tensors import Tensor, TensorList
from feedline.pipeline import Pipeline
from feedline.plugin.base_iterator import LastBatchPolicy
from feedline.plugin.pytorch._trainers import _TrainedIterator

to_torch_type = {
    each: getattr(torch, each.label)
    for each in DataType
    if each is not DataType.NO_TYPE and hasattr(torch, each.label)
}

Delivery = Callable[[torch.Tensor], torch.Tensor]
"""Brings a tensor to where its output was placed."""


def deliveries(pipeline: Pipeline) -> list[Delivery | None]:
    """For each output that was placed on the GPU but is made on the CPU, its way there."""
    owed = owed_to_gpu(Pipeline._executor(pipeline))
    if not (any(owed) and torch.cuda.is_available()):
        return [None] * len(owed)
    index = pipeline._internals.settings.device_id
    try:
        require_visible(index, torch.cuda.device_count())
    except ArgumentError as error:
        raise refusal("Pipeline", error) from None
    return [functools.partial(copied_to_gpu, index) if each else None for each in owed]


def copied_to_gpu(index: int | None, tensor: torch.Tensor) -> torch.Tensor:
    """The copy runs beside the work already queued, and the current stream then waits for it."""
    index = torch.cuda.current_device() if index is None else index
    with torch.cuda.device(index):  # or pinning would open a context on another GPU
        consumer, copier = torch.cuda.current_stream(), _copy_stream(index)
        pinned = tensor.pin_memory()  # PyTorch reuses it only once the copy is done
        with torch.cuda.stream(copier):
            there = pinned.to(torch.device("cuda", index), non_blocking=True)
        consumer.wait_stream(copier)
        there.record_stream(consumer)
    return there


@functools.cache
def _copy_stream(index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(index)


def feed_ndarray(
    dali_tensor: Tensor | TensorList, arr: torch.Tensor, cuda_stream: Any = None
) -> torch.Tensor:
    """Copy into a PyTorch tensor of the same shape and type, on any device, and return it."""
    stream = None
    if cuda_stream is not None and arr.is_cuda:
        stream = torch.cuda.ExternalStream(stream_handle(cuda_stream), arr.device)
    with torch.cuda.stream(stream) if stream is not None else nullcontext():
        source = as_dense(dali_tensor)
        if (source.shape, source.dtype) != (arr.shape, arr.dtype):
            found, wanted = (f"{each.dtype} {list(each.shape)}" for each in (source, arr))
            raise ValueError(f"can't copy a {found} tensor into a {wanted} one")
        arr.detach().copy_(source)
    return arr


def as_dense(data: Tensor | TensorList, deliver: Delivery | None = None) -> torch.Tensor:
    if isinstance(data, TensorGPU | TensorListGPU):
        if data.dtype is DataType.BFLOAT16:
            return torch.from_dlpack(data._as_int16()).view(torch.bfloat16)
        return torch.from_dlpack(data)
    tensor = from_numpy(data.as_array() if isinstance(data, TensorList) else np.asarray(data))
    return deliver(tensor) if deliver else tensor


def from_numpy(array: np.ndarray) -> torch.Tensor:
    """As PyTorch's, which takes no bfloat16."""
    if array.dtype.kind == "V" and DataType.of(array.dtype) is DataType.BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_list(batch: TensorList, deliver: Delivery | None = None) -> list[torch.Tensor]:
    if isinstance(batch, TensorListGPU):
        return [as_dense(sample) for sample in batch]
    if deliver is None:
        return [from_numpy(batch.at(index)) for index in range(len(batch))]
    shapes, joined = batch.shape(), as_dense(batch.as_reshaped_tensor([-1]), deliver)
    parts = joined.split([math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def as_sparse(batch: TensorList, deliver: Delivery | None = None) -> torch.Tensor:
    """A COO tensor whose first axis is the batch, and that holds every element of every sample."""
    shapes = batch.shape()
    places = [np.indices((1, *shape)).reshape(len(shape) + 1, -1) for shape in shapes]
    for index, place in enumerate(places):
        place[0] = index
    values = as_dense(batch.as_reshaped_tensor([-1]), deliver)
    size = (len(batch), *map(max, zip(*shapes, strict=True)))
    indices = torch.from_numpy(np.concatenate(places, 1))
    indices = deliver(indices) if deliver else indices.to(values.device)
    return torch.sparse_coo_tensor(indices, values, size, check_invariants=False)


Conversion = Callable[[TensorList, Delivery | None], Any]
_CONVERSIONS: dict[str, Conversion] = {
    "dense": as_dense,
    "sparse_list": as_list,
    "sparse_coo": as_sparse,
}


class DALIGenericIterator(_TrainedIterator):
    """Gives, at each step, a dictionary of tensors for each pipeline.

    The tensors use the batch's own memory, which is reused only after they are dropped.
    Outputs that were placed on the GPU come there, even if the CPU had to make them.

    Text and objects come as lists of them. docs/values.md says which outputs are lists of tensors.

    output_map: the dictionary's key for each output, unless the pipeline returns a dictionary.
    reader_name: the reader whose shard is an epoch. A sole reader is found without it, unless
        the policy is FILL, which then never ends.
    size: the samples in an epoch, over all these pipelines, in place of `reader_name`.
    auto_reset: whether `next` goes on to the next epoch after `StopIteration`. A `for` loop
        always gets a whole epoch.
    last_batch_policy: see `LastBatchPolicy`.
    prepare_first_batch: whether work starts before the first batch is asked for.
    source_key: a further key, for the list of each sample's file name.
    dynamic_shape, last_batch_padded: not needed, as shapes may always vary and readers say
        themselves whether they pad.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str] | None = None,
        size: float = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        *,
        source_key: str | None = None,
    ) -> None:
        pipelines = self._listed(pipelines)
        self._name_outputs(pipelines, output_map)
        self._source_key = source_key
        self._conversions: dict[str, Conversion] = {}
        if source_key in self.output_map:
            raise self._mistake(f"'source_key' is {source_key!r}, which is also in 'output_map'")
        super().__init__(
            pipelines,
            size,
            reader_name,
            auto_reset,
            fill_last_batch,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
        )
        self.__deliveries = list(map(deliveries, pipelines))

    def __next__(self) -> Any:
        return self._take_step(lambda step: list(map(self._to_tensors, step, self.__deliveries)))

    def _to_tensors(
        self, outputs: Sequence[TensorList], ways: Sequence[Delivery | None]
    ) -> dict[str, Any]:
        tensors: dict[str, Any] = {}
        for name, batch, deliver in zip(self.output_map, outputs, ways, strict=True):
            if batch.dtype in ENCODED_TYPES:
                tensors[name] = list(batch.as_cpu())
                continue
            convert = self._conversions.get(name)
            convert = convert or (as_list if self._comes_as_list(name, [batch]) else as_dense)
            try:
                tensors[name] = convert(batch, deliver)
            except RuntimeError as error:
                if convert is not as_dense or batch.is_dense_tensor():
                    raise  # PyTorch's own, as when the GPU is full
                advice = "Give them one size, return a dictionary, or use DALIRaggedIterator."
                raise PipelineError(f"the output {name!r}: {error}. {advice}") from None
        if self._source_key is not None:
            named = next((batch for batch in outputs if batch.sources is not None), outputs[0])
            tensors[self._source_key] = [named.source_of(x) for x in range(len(named))]
        return tensors


class DALIClassificationIterator(DALIGenericIterator):
    """A `DALIGenericIterator` whose two outputs are called "data" and "label"."""

    def __init__(
        self, pipelines: Pipeline | Sequence[Pipeline], *others: Any, **named: Any
    ) -> None:
        super().__init__(pipelines, ["data", "label"], *others, **named)


class DALIRaggedIterator(DALIGenericIterator):
    """A `DALIGenericIterator` for samples of different shapes.

    output_types: for each output, one of the tags below. Without it, outputs come as from
        `DALIGenericIterator`.
    """

    DENSE_TAG = "dense"
    SPARSE_LIST_TAG = "sparse_list"
    SPARSE_COO_TAG = "sparse_coo"

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str] | None = None,
        size: float = -1,
        reader_name: str | None = None,
        output_types: Sequence[str] | None = None,
        *others: Any,
        **named: Any,
    ) -> None:
        pipelines = self._listed(pipelines)
        self._name_outputs(pipelines, output_map)
        names = list(output_map or self.output_map)
        tags = [] if output_types is None else list(output_types)
        is_counted = output_types is None or len(tags) == len(names)
        if not (is_counted and set(tags) <= set(_CONVERSIONS)):
            raise self._mistake(f"'output_types' needs one of {list(_CONVERSIONS)} for each output")
        super().__init__(pipelines, output_map, size, reader_name, *others, **named)
        self._conversions = {x: _CONVERSIONS[tag] for x, tag in zip(names, tags, strict=False)}
