"""The types that a tensor's elements can have."""

import enum
from typing import Any

import numpy as np


class DataType(enum.Enum):
    """An element type. The numbers are DALI's."""

    NO_TYPE = -1
    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    UINT64 = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    FLOAT16 = 8
    FLOAT = 9
    FLOAT64 = 10
    BOOL = 11
    # DALI has none. Complex arrays can be read and handed on, but not computed with.
    COMPLEX64 = -64
    COMPLEX128 = -128
    # A tensor of enumerations holds their numbers, so these are other names for INT32.
    DATA_TYPE = IMAGE_TYPE = INTERP_TYPE = INT32

    def __int__(self) -> int:
        return self.value

    @property
    def numpy(self) -> np.dtype[Any]:
        if self._name_ not in _TO_NUMPY:
            raise ValueError("NO_TYPE is not a type that data can have")
        return _TO_NUMPY[self._name_]

    @classmethod
    def of(cls, dtype: Any) -> "DataType":
        """The member for a NumPy type."""
        found = _FROM_NUMPY.get(np.dtype(dtype))
        if found is None:
            raise TypeError(f"tensors hold numbers or booleans, not {np.dtype(dtype)}")
        return found


_TO_NUMPY = {
    member.name: np.dtype("float32" if member is DataType.FLOAT else member.name.lower())
    for member in DataType
    if member is not DataType.NO_TYPE
}
_FROM_NUMPY = {dtype: DataType[name] for name, dtype in _TO_NUMPY.items()}
