"""Iterators that give PyTorch tensors."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "feedline.plugin.pytorch needs PyTorch: pip install torch", name="torch"
    )

from feedline.plugin.base_iterator import LastBatchPolicy
from feedline.plugin.pytorch._iterators import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
)
from feedline.plugin.pytorch._tensors import feed_ndarray, to_torch_type

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "LastBatchPolicy",
    "feed_ndarray",
    "to_torch_type",
]
