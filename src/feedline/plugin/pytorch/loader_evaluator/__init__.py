"""Measures how long training waits for a loader."""

from feedline.plugin.pytorch.loader_evaluator.loader import LoaderEvaluator

__all__ = ["LoaderEvaluator"]
