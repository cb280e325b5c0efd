"""The path under which older scripts find `pipeline_def` with conditionals."""

from feedline._frontend.decorator import pipeline_def

__all__ = ["pipeline_def"]
