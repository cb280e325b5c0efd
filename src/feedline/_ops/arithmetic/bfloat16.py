"""Bfloat16, which is the upper half of a float32."""

import numpy as np

from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.jit import Bytes, Int64s
from feedline._native.memory import address_of, array_at, read, write
from feedline._ops.arithmetic import kernels
from feedline._ops.base import Sample, SampleOperator, Stage
from feedline._ops.registry import register
from feedline._ops.stages import Inputs, input_of, sample_kernel
from feedline._storage.batch import Batch

MAGNITUDE, INFINITY = 0x7FFF_FFFF, 0x7F80_0000  # of a float32
NEARLY_HALF = 0x7FFF  # with the last bit that is kept added, a tie goes to the even side
NAN = 0x7FC0


@sample_kernel
def _narrow(sample: int, inputs: Inputs, target: Bytes, scratch: Bytes) -> None:
    (words,) = input_of(inputs, 0, np.uint32)
    out = array_at(address_of(target), len(words), np.uint16)
    for at in range(len(words)):
        bits = read(words, at)
        rounded = np.uint32(bits + NEARLY_HALF + (bits >> 16 & 1)) >> 16
        write(out, at, np.uint16(NAN if np.int32(bits & MAGNITUDE) > INFINITY else rounded))


@sample_kernel
def _widen(sample: int, inputs: Inputs, target: Bytes, scratch: Bytes, row: Int64s) -> None:
    (halves,) = input_of(inputs, 0, np.uint16)
    words, size = array_at(address_of(scratch), kernels.BLOCK, np.uint32), kernels.sizes_of(row)[1]
    for start in range(0, len(halves), kernels.BLOCK):
        count = min(len(halves) - start, kernels.BLOCK)
        for at in range(count):
            write(words, at, read(halves, start + at) << 16)
        kernels.convert_at(row, address_of(words), address_of(target) + start * size, count)


def widening(data: Batch, dtype: DataType) -> Stage:
    """The stage that casts from bfloat16."""
    call = _widen.with_tables(np.array(kernels.conversion(DataType.FLOAT.numpy, dtype.numpy)))
    return Stage(call, data.shapes(), dtype.numpy, data.layout(), 4 * kernels.BLOCK)


@register("to_bfloat16", public=False)
class ToBfloat16(SampleOperator):
    """Round to nearest even. It follows any operator whose `dtype` was given as BFLOAT16."""

    replays = True

    def infer(self, data: TensorType) -> TensorType:
        if data.dtype is not DataType.FLOAT:
            raise ValueError(f"can't make BFLOAT16 of {data}")
        return TensorType(DataType.BFLOAT16, data.shape, data.layout)

    def run(self, data: Sample) -> np.ndarray:
        out = self.output(data.array.shape, DataType.BFLOAT16.numpy)
        with np.errstate(invalid="ignore"):
            out[...] = data.array
        out.view(np.uint16)[np.isnan(data.array)] = NAN
        return out

    def prepare(self, data: Batch) -> Stage:
        return Stage(_narrow.with_tables(), data.shapes(), DataType.BFLOAT16.numpy, data.layout())
