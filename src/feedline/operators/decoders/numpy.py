"""Arrays from the bytes of .npy files."""

import ast
import functools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from feedline.ir.element_type import DataType
from feedline.ir.tensor_type import TensorType
from feedline.operators.base import Sample, SampleOperator
from feedline.operators.conversion import convert
from feedline.operators.registry import register
from feedline.operators.schema import Ints, argument
from feedline.operators.tensor.axes import MAX_RANK

_MAGIC = b"\x93NUMPY"
_LENGTH_WIDTHS = {b"\x01": 2, b"\x02": 4, b"\x03": 4}  # by the format's major version
_LONGEST_HEADER = 4096
_PLAIN_ELEMENT = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


class _Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: Ints
    is_column_major: bool


@register("decoders.numpy")
class NumpyDecoder(SampleOperator):
    """Read the array in a .npy file. It must hold numbers or booleans; nothing is unpickled."""

    blames_data = True

    dtype: DataType | None = argument(None, "An element type to cast to.")

    def infer(self, file: TensorType) -> TensorType:
        require_bytes(file)
        return TensorType(self.dtype, layout="")

    def run(self, file: Sample) -> Sample:
        stored = _stored_array(bytes_of(file))
        element = self.dtype.numpy if self.dtype else stored.dtype.newbyteorder("=")
        return Sample(convert(stored, self.output(stored.shape, element)))


def require_bytes(file: TensorType) -> None:
    if file.dtype not in (None, DataType.UINT8) or file.shape.rank not in (None, 1):
        raise ValueError(f"needs bytes, as uint8 with one axis, but the input is {file}")


def bytes_of(file: Sample) -> np.ndarray:
    if file.array.dtype != np.uint8 or file.array.ndim != 1:
        require_bytes(TensorType.of(file.array))
    return file.array


def locate_array(file: np.ndarray) -> tuple[_Header, int]:
    """The header of a file that is whole, and where its elements start."""
    start = file[:12].tobytes()
    if not start.startswith(_MAGIC) or start[6:7] not in _LENGTH_WIDTHS:
        raise ValueError("the data is not a .npy file")
    begin = 8 + _LENGTH_WIDTHS[start[6:7]]
    end = begin + int.from_bytes(start[8:begin], "little")
    if end > min(len(file), _LONGEST_HEADER):
        raise ValueError("the .npy header is cut short or too long")
    header = _parsed(file[begin:end].tobytes())
    byte_count = math.prod(header.shape) * header.dtype.itemsize
    if byte_count > len(file) - end:
        raise ValueError(f"the array needs {byte_count} bytes, but the file has {len(file) - end}")
    return header, end


def _stored_array(file: np.ndarray) -> np.ndarray:
    (dtype, shape, is_column_major), start = locate_array(file)
    stored = np.ndarray(shape, dtype, file, start, order="F" if is_column_major else "C")
    return stored.view(np.uint8) != 0 if dtype.kind == "b" else stored


@functools.lru_cache
def _parsed(text: bytes) -> _Header:
    try:
        fields = ast.literal_eval(text.decode())
        element, shape, order = fields["descr"], tuple(fields["shape"]), fields["fortran_order"]
    except (ValueError, SyntaxError, TypeError, KeyError, MemoryError, RecursionError):
        raise ValueError("the .npy header is damaged") from None
    if not (isinstance(element, str) and _PLAIN_ELEMENT.fullmatch(element)):
        raise ValueError(f"the array must hold numbers or booleans, not {element!r}")
    if len(shape) > MAX_RANK or not all(type(x) is int and 0 <= x < 2**31 for x in shape):
        raise ValueError(f"the .npy header has the shape {shape}")
    return _Header(np.dtype(element), shape, bool(order))
