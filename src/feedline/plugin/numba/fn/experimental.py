"""The older path of `numba_function`."""

from feedline.plugin.numba._function import numba_function

__all__ = ["numba_function"]
