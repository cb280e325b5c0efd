"""Pipelines as TensorFlow datasets and operations."""

import importlib.util

if importlib.util.find_spec("tensorflow") is None:
    raise ModuleNotFoundError(
        'feedline.plugin.tf needs TensorFlow: pip install "feedline[tensorflow]"', name="tensorflow"
    )

from feedline.plugin.tf import experimental
from feedline.plugin.tf._dataset import (
    MIN_TENSORFLOW_VERSION,
    DALIDataset,
    dataset_compatible_tensorflow,
    dataset_options,
)
from feedline.plugin.tf._operation import (
    DALIIterator,
    DALIIteratorWrapper,
    DALIRawIterator,
    serialize_pipeline,
)

# One release of TensorFlow serves for all three.
dataset_inputs_compatible_tensorflow = dataset_compatible_tensorflow
dataset_distributed_compatible_tensorflow = dataset_compatible_tensorflow

__all__ = [
    "MIN_TENSORFLOW_VERSION",
    "DALIDataset",
    "DALIIterator",
    "DALIIteratorWrapper",
    "DALIRawIterator",
    "dataset_compatible_tensorflow",
    "dataset_distributed_compatible_tensorflow",
    "dataset_inputs_compatible_tensorflow",
    "dataset_options",
    "experimental",
    "serialize_pipeline",
]
