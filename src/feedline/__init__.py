"""Feedline reads, decodes and augments training data, with NVIDIA DALI's interface."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from feedline import fn, ir, math, ops, pipeline, tensors, tfrecord, types
from feedline._frontend.indexing import newaxis
from feedline._ir.errors import ArgumentError, PipelineError
from feedline.pipeline import Pipeline, pipeline_def

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "Pipeline",
    "PipelineError",
    "fn",
    "ir",
    "math",
    "newaxis",
    "ops",
    "pipeline",
    "pipeline_def",
    "tensors",
    "tfrecord",
    "types",
]

_ON_DEMAND = ("auto_aug", "custom", "pickling")


def __getattr__(name: str) -> _ModuleType:
    if name in _ON_DEMAND:
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'feedline' has no attribute {name!r}")
