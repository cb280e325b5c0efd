"""Batches as PyTorch tensors."""

from typing import Any

import numpy as np
import torch

from feedline.ir.element_type import DataType
from feedline.storage.tensor import Tensor
from feedline.storage.tensor_list import TensorList

to_torch_type = {
    each: getattr(torch, each.numpy.name)
    for each in DataType
    if each is not DataType.NO_TYPE and hasattr(torch, each.numpy.name)
}


def feed_ndarray(
    dali_tensor: Tensor | TensorList, arr: torch.Tensor, cuda_stream: Any = None
) -> torch.Tensor:
    """Copy into a PyTorch tensor of the same shape and type, on any device, and return it."""
    source = torch.from_numpy(np.asarray(dali_tensor))
    if (source.shape, source.dtype) != (arr.shape, arr.dtype):
        found, wanted = (f"{each.dtype} {list(each.shape)}" for each in (source, arr))
        raise ValueError(f"can't copy a {found} tensor into a {wanted} one")
    arr.detach().copy_(source)
    return arr


def as_dense(batch: TensorList) -> torch.Tensor:
    return torch.from_numpy(batch.as_array())


def as_list(batch: TensorList) -> list[torch.Tensor]:
    return [torch.from_numpy(batch.at(index)) for index in range(len(batch))]


def as_sparse(batch: TensorList) -> torch.Tensor:
    """A COO tensor whose first axis is the batch, and that holds every element of every sample."""
    shapes = batch.shape()
    places = [np.indices((1, *shape)).reshape(len(shape) + 1, -1) for shape in shapes]
    for index, place in enumerate(places):
        place[0] = index
    values = np.asarray(batch.as_reshaped_tensor([-1]))
    size = (len(batch), *map(max, zip(*shapes, strict=True)))
    indices = torch.from_numpy(np.concatenate(places, 1))
    return torch.sparse_coo_tensor(indices, torch.from_numpy(values), size, check_invariants=False)
