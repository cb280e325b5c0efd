"""Operators from functions that Numba compiles."""

from feedline.pipeline import Pipeline
from feedline.plugin.numba import experimental, fn
from feedline.plugin.numba._function import NumbaFunction

__all__ = ["NumbaFunction", "Pipeline", "experimental", "fn"]
