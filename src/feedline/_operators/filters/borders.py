"""Which pixel a position outside an image stands for."""

import functools
from typing import Any, NamedTuple

import numpy as np

OUTSIDE = -1

_NUMPY_MODES: dict[str, Any] = {
    "reflect_101": "reflect",
    "reflect_1001": "symmetric",
    "wrap": "wrap",
    "clamp": "edge",
    "constant": "constant",
}
BORDERS = tuple(_NUMPY_MODES)


class Padding(NamedTuple):
    """One axis with its margins."""

    sources: np.ndarray
    """For each position, the index that it reads, or `OUTSIDE` for a constant."""
    before: int

    def applied(self, array: np.ndarray, axis: int, fill: float) -> np.ndarray:
        result = array.take(self.sources, axis)
        result.swapaxes(0, axis)[self.sources == OUTSIDE] = fill
        return result


@functools.lru_cache(maxsize=1024)
def padding(size: int, before: int, after: int, border: str) -> Padding:
    from_one = np.pad(np.arange(1, size + 1, dtype=np.int64), (before, after), _NUMPY_MODES[border])
    return Padding(from_one - 1, before)
