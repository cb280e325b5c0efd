"""The places at which entropy decoding can begin.

A checkpoint is one int64: a bit position in the unstuffed scan, and the three DC predictors there.
Each row of MCUs has one at its start, and more at equal intervals.
"""

from feedline._formats.jpeg.frame import Frame
from feedline._native.jit import inlined

_FILE_BYTES_PER_CHECKPOINT = 420  # so that with its key an index is at most 2% of its file
_PREDICTOR_BITS = 11
_PREDICTOR_BIAS = 1 << (_PREDICTOR_BITS - 1)
_POSITION_BITS = 31


@inlined
def spacing(frame: Frame, file_bytes: int) -> tuple[int, int]:
    """The MCUs from one checkpoint to the next, and the checkpoints in a row."""
    affordable = max(file_bytes // (_FILE_BYTES_PER_CHECKPOINT * frame.mcu_rows), 1)
    interval = -(-frame.mcu_columns // affordable)
    return interval, -(-frame.mcu_columns // interval)


@inlined
def predictor_fits(predictor: int) -> bool:
    return -_PREDICTOR_BIAS <= predictor < _PREDICTOR_BIAS


@inlined
def with_predictor(checkpoint: int, component: int, predictor: int) -> int:
    return checkpoint | (predictor + _PREDICTOR_BIAS) << (
        _POSITION_BITS + component * _PREDICTOR_BITS
    )


@inlined
def position_of(checkpoint: int) -> int:
    return checkpoint & ((1 << _POSITION_BITS) - 1)


@inlined
def predictor_of(checkpoint: int, component: int) -> int:
    biased = checkpoint >> (_POSITION_BITS + component * _PREDICTOR_BITS)
    return (biased & ((1 << _PREDICTOR_BITS) - 1)) - _PREDICTOR_BIAS
