"""`numba_function`, in the style of `feedline.fn`."""

from feedline.plugin.numba._function import numba_function
from feedline.plugin.numba.fn import experimental

__all__ = ["experimental", "numba_function"]
