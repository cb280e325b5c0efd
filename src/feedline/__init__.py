"""Feedline reads, decodes and augments training data, with NVIDIA DALI's interface."""

from typing import NoReturn as _NoReturn

from feedline import fn, ir, math, ops, pipeline, tensors, types
from feedline.frontend.indexing import newaxis
from feedline.ir.errors import ArgumentError, PipelineError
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
    "types",
]

_UNSUPPORTED = ("auto_aug", "tfrecord")


def __getattr__(name: str) -> _NoReturn:
    reason = ": this part of DALI is not supported" if name in _UNSUPPORTED else ""
    raise AttributeError(f"module 'feedline' has no attribute {name!r}{reason}")
