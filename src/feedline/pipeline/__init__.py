"""Pipelines, and the decorator that makes them."""

from feedline._frontend.branching import do_not_convert
from feedline._frontend.decorator import pipeline_def
from feedline._frontend.pipeline import Pipeline
from feedline._frontend.settings import OperatorConcurrency, StreamPolicy
from feedline.data_node import DataNode
from feedline.pipeline import experimental

__all__ = [
    "DataNode",
    "OperatorConcurrency",
    "Pipeline",
    "StreamPolicy",
    "do_not_convert",
    "experimental",
    "pipeline_def",
]
