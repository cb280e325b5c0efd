"""The older path of `NumbaFunction`."""

from feedline.plugin.numba._function import NumbaFunction

__all__ = ["NumbaFunction"]
