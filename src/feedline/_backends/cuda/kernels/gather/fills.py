"""Fill values as kernels read them: one for a sample, or one for each of its channels."""

from typing import Any, NamedTuple

import numpy as np

from feedline._backends.cuda.kernels.gather.windows import dense_strides, divided
from feedline._devices.dialect import device_routine

_FIRST, _COUNT, _CHANNEL_STRIDE = range(3)


class Fill(NamedTuple):
    values: np.ndarray
    firsts: np.ndarray | int = 0
    """Where each sample's values begin."""
    counts: np.ndarray | int = 1

    def table(self, shapes: np.ndarray, layout: str) -> np.ndarray:
        """For `fill_index`, in results of these shapes."""
        table = np.ones((len(shapes), 3), np.int64)
        table[:, _FIRST], table[:, _COUNT] = self.firsts, self.counts
        if "C" in layout:
            table[:, _CHANNEL_STRIDE] = dense_strides(shapes)[:, layout.index("C")]
        return table


@device_routine
def fill_index(item: Any, table: Any, sample: Any) -> Any:
    if table[sample, _COUNT] == 1:
        return table[sample, _FIRST]
    run, _ = divided(item, table[sample, _CHANNEL_STRIDE])
    return table[sample, _FIRST] + divided(run, table[sample, _COUNT])[1]


def as_bits(array: Any) -> Any:
    """A host or device array as unsigned integers, so that a width needs one kernel."""
    bits = np.dtype(f"u{array.dtype.itemsize}")
    return array.view(bits) if isinstance(array, np.ndarray) else array.part(0, array.shape, bits)
