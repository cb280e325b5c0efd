"""Copies and operands that keep NumPy's inner loop long, where the last axis is a few channels."""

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


def along_rows(operand: np.ndarray, values: np.ndarray) -> np.ndarray:
    """An operand with a value for each channel, repeated to be as long as a row of the values."""
    is_by_channel = (
        operand.size > 1
        and values.ndim > 1
        and operand.shape[-2:]
        in (
            values.shape[-1:],
            (1, values.shape[-1]),
        )
    )
    if not (is_by_channel and has_short_rows(values)):
        return operand
    return np.tile(operand, (values.shape[-2], 1))


def _rows_adjoin(array: np.ndarray) -> bool:
    return array.strides[-2] == array.strides[-1] * array.shape[-1]
