"""Batches as PyTorch tensors."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from feedline._ir.element_type import DataType
from feedline._storage.device_arrays import stream_handle
from feedline._storage.device_tensors import TensorGPU, TensorListGPU
from feedline._storage.tensor import Tensor
from feedline._storage.tensor_list import TensorList

to_torch_type = {
    each: getattr(torch, each.numpy.name)
    for each in DataType
    if each is not DataType.NO_TYPE and hasattr(torch, each.numpy.name)
}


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


def as_dense(data: Tensor | TensorList) -> torch.Tensor:
    if isinstance(data, TensorGPU | TensorListGPU):
        return torch.from_dlpack(data)
    return torch.from_numpy(data.as_array() if isinstance(data, TensorList) else np.asarray(data))


def as_list(batch: TensorList) -> list[torch.Tensor]:
    return [as_dense(sample) for sample in batch]


def as_sparse(batch: TensorList) -> torch.Tensor:
    """A COO tensor whose first axis is the batch, and that holds every element of every sample."""
    shapes = batch.shape()
    places = [np.indices((1, *shape)).reshape(len(shape) + 1, -1) for shape in shapes]
    for index, place in enumerate(places):
        place[0] = index
    values = as_dense(batch.as_reshaped_tensor([-1]))
    size = (len(batch), *map(max, zip(*shapes, strict=True)))
    indices = torch.from_numpy(np.concatenate(places, 1)).to(values.device)
    return torch.sparse_coo_tensor(indices, values, size, check_invariants=False)
