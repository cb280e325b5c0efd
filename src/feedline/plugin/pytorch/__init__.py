"""Iterators that give PyTorch tensors."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "feedline.plugin.pytorch needs PyTorch: pip install torch", name="torch"
    )

from feedline._frontend.namespaces import object_form as _object_form
from feedline.pipeline import Pipeline
from feedline.plugin.base_iterator import LastBatchPolicy
from feedline.plugin.pytorch import fn
from feedline.plugin.pytorch._iterators import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
    feed_ndarray,
    to_torch_type,
)
from feedline.tensors import TensorCPU, TensorGPU, TensorListGPU

TorchPythonFunction = _object_form("TorchPythonFunction", fn.torch_python_function)

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "LastBatchPolicy",
    "Pipeline",
    "TensorCPU",
    "TensorGPU",
    "TensorListGPU",
    "TorchPythonFunction",
    "feed_ndarray",
    "fn",
    "to_torch_type",
]
