"""Copies that keep NumPy's inner loop long, where the last axis is a few channels."""

import numpy as np

_FEW_CHANNELS = 4
_WORTH_SPLITTING = 2048  # elements; below this, more calls cost more than short loops


def has_short_rows(array: np.ndarray) -> bool:
    return array.size >= _WORTH_SPLITTING and array.shape[-1] <= _FEW_CHANNELS


def copy_into(out: np.ndarray, source: np.ndarray) -> None:
    """Copy between arrays of one shape and any strides."""
    if has_short_rows(out) and not (_rows_adjoin(out) and _rows_adjoin(source)):
        for channel in range(out.shape[-1]):
            out[..., channel] = source[..., channel]
    else:
        out[...] = source


def _rows_adjoin(array: np.ndarray) -> bool:
    return array.strides[-2] == array.strides[-1] * array.shape[-1]
