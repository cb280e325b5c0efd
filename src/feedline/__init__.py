"""Feedline reads, decodes and augments training data, with NVIDIA DALI's interface."""

from feedline import fn, ir, ops, pipeline, tensors, types
from feedline.ir.errors import ArgumentError, PipelineError
from feedline.pipeline import Pipeline, pipeline_def

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "Pipeline",
    "PipelineError",
    "fn",
    "ir",
    "ops",
    "pipeline",
    "pipeline_def",
    "tensors",
    "types",
]
