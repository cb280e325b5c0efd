"""Samples and batches, as pipelines return them."""

from feedline.storage.device_tensors import TensorGPU, TensorListGPU
from feedline.storage.tensor import Tensor, TensorCPU
from feedline.storage.tensor_list import TensorList, TensorListCPU

__all__ = ["Tensor", "TensorCPU", "TensorGPU", "TensorList", "TensorListCPU", "TensorListGPU"]
