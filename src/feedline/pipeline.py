"""Pipelines, and the decorator that makes them."""

from feedline.data_node import DataNode
from feedline.frontend.decorator import pipeline_def
from feedline.frontend.pipeline import Pipeline

__all__ = ["DataNode", "Pipeline", "pipeline_def"]
