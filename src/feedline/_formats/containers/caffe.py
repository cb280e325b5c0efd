"""The values in Caffe's and Caffe2's databases: `Datum` and `TensorProtos` messages."""

import math
from typing import NamedTuple

import numpy as np

from feedline._formats.containers.protobuf import numbers, sized_fields

_DATA, _LABEL, _FLOAT_DATA = 4, 5, 6
_PROTOS, _DIMS, _DATA_TYPE, _BYTE_DATA, _STRING_DATA = 1, 1, 2, 5, 6
_FLOAT, _INT32, _BYTE, _STRING, _INT64 = 1, 2, 3, 4, 10
_NUMBER_FIELDS = {_FLOAT: (3, np.float32), _INT32: (4, np.int32), _INT64: (10, np.int64)}


class Datum(NamedTuple):
    data: np.ndarray
    label: np.ndarray
    """One value, or none."""
    has_floats: bool


def read_datum(value: np.ndarray) -> Datum:
    try:
        data, label = list(sized_fields(value, _DATA)), numbers(value, _LABEL, np.int32)[-1:]
        has_floats = len(numbers(value, _FLOAT_DATA, np.float32)) > 0
        if not (data or len(label) or has_floats):
            raise ValueError("it has neither data nor a label")
    except ValueError as error:
        raise ValueError(f"the value is not a Caffe Datum: {error}") from None
    return Datum(data[-1] if data else value[:0], label, has_floats)


def read_tensors(value: np.ndarray) -> list[np.ndarray]:
    """Numbers and strings come flat, and raw pixels as height, width and channels."""
    try:
        return [_tensor(proto) for proto in sized_fields(value, _PROTOS)]
    except ValueError as error:
        raise ValueError(f"the value can't be read as Caffe2 TensorProtos: {error}") from None


def _tensor(proto: np.ndarray) -> np.ndarray:
    data_type = [_FLOAT, *numbers(proto, _DATA_TYPE, np.int64).tolist()][-1]
    if data_type in _NUMBER_FIELDS:
        return numbers(proto, *_NUMBER_FIELDS[data_type])
    if data_type not in (_BYTE, _STRING):
        raise ValueError(f"data type {data_type} is not supported")
    strings = list(sized_fields(proto, _BYTE_DATA if data_type == _BYTE else _STRING_DATA))
    if len(strings) != 1:
        raise ValueError(f"a tensor has {len(strings)} strings, not one")
    if data_type == _STRING:
        return strings[0]
    dims = numbers(proto, _DIMS, np.int64).tolist()
    if len(dims) not in (2, 3) or min(dims) < 0 or math.prod(dims) != len(strings[0]):
        raise ValueError(f"{len(strings[0])} bytes are no image of the shape {dims}")
    return strings[0].reshape([*dims, 1][:3])
