"""Pipelines, and the decorator that makes them."""

from feedline.data_node import DataNode
from feedline.frontend.branching.conversion import do_not_convert
from feedline.frontend.decorator import pipeline_def
from feedline.frontend.pipeline import Pipeline
from feedline.pipeline import experimental

__all__ = ["DataNode", "Pipeline", "do_not_convert", "experimental", "pipeline_def"]
