"""Arrays from the bytes of .npy files."""

import numpy as np

from feedline._formats.npy import Header, locate_array, stored_array
from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.schema import argument


@register("decoders.numpy")
class NumpyDecoder(SampleOperator):
    """Read the array in a .npy file. It must hold numbers or booleans; nothing is unpickled."""

    blames_data = True

    dtype: DataType | None = argument(None, "An element type to cast to.")

    def infer(self, file: TensorType) -> TensorType:
        require_bytes(file)
        return TensorType(self.dtype, layout="")

    def run(self, file: Sample) -> Sample:
        content = bytes_of(file)
        header, start = locate_real_array(content)
        stored = stored_array(header, content[start:])
        element = self.dtype.numpy if self.dtype else stored.dtype.newbyteorder("=")
        return Sample(convert(stored, self.output(stored.shape, element)))


def locate_real_array(content: np.ndarray) -> tuple[Header, int]:
    header, start = locate_array(content)
    if header.dtype.kind == "c":
        raise ValueError("needs real numbers or booleans; only `readers.numpy` takes complex ones")
    return header, start


def require_bytes(file: TensorType) -> None:
    if file.dtype not in (None, DataType.UINT8) or file.shape.rank not in (None, 1):
        raise ValueError(f"needs bytes, as uint8 with one axis, but the input is {file}")


def bytes_of(file: Sample) -> np.ndarray:
    if file.array.dtype != np.uint8 or file.array.ndim != 1:
        require_bytes(TensorType.of(file.array))
    return file.array
