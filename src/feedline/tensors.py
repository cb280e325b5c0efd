"""Samples and batches, as pipelines return them."""

from feedline._storage.device_tensors import TensorGPU, TensorListGPU
from feedline._storage.tensor import Tensor, TensorCPU
from feedline._storage.tensor_list import TensorList, TensorListCPU

__all__ = ["Tensor", "TensorCPU", "TensorGPU", "TensorList", "TensorListCPU", "TensorListGPU"]
