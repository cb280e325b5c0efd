"""Operators from functions that Numba compiles."""

from feedline.plugin.numba import experimental, fn
from feedline.plugin.numba._function import NumbaFunction

__all__ = ["NumbaFunction", "experimental", "fn"]
