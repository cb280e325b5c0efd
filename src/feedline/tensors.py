"""Samples and batches, as pipelines return them."""

from feedline.storage.tensor import Tensor
from feedline.storage.tensor_list import TensorList

__all__ = ["Tensor", "TensorCPU", "TensorGPU", "TensorList", "TensorListCPU", "TensorListGPU"]

TensorCPU = Tensor
TensorListCPU = TensorList


class TensorGPU:
    """For `isinstance` tests in DALI scripts. All data is on the CPU, so none is of this type."""


class TensorListGPU:
    """For `isinstance` tests in DALI scripts. All data is on the CPU, so none is of this type."""
