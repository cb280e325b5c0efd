"""What is known about every sample of a value: its element type, shape and axis labels."""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedline._ir.shape import Dimension, PartialShape

_Part = TypeVar("_Part")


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
    # A sample of these is one axis of bytes: UTF-8 text, or JSON. Users get the value.
    STRING = 12
    PYTHON_OBJECT = 24
    # DALI has none of these.
    BFLOAT16 = -16
    COMPLEX64 = -64
    COMPLEX128 = -128
    # A tensor of enumerations holds their numbers, so these are other names for INT32.
    DATA_TYPE = IMAGE_TYPE = INTERP_TYPE = INT32

    def __int__(self) -> int:
        return self.value

    __hash__ = object.__hash__  # an enumeration's own is written in Python

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DataType.BFLOAT16:
            import ml_dtypes  # which is slow to import

            return np.dtype(ml_dtypes.bfloat16)
        if self is DataType.NO_TYPE:
            raise ValueError("NO_TYPE is not a type that data can have")
        return _TO_NUMPY[self._name_]

    @property
    def label(self) -> str:
        """Its name in messages."""
        return self.name.lower() if self in OPAQUE_TYPES else self.numpy.name

    @classmethod
    def of(cls, dtype: Any) -> "DataType":
        """The member for a NumPy type."""
        found = _FROM_NUMPY.get(np.dtype(dtype))
        if found is None and np.dtype(dtype).name == "bfloat16":
            found = _FROM_NUMPY[np.dtype(dtype)] = cls.BFLOAT16
        if found is None:
            raise TypeError(f"tensors hold numbers or booleans, not {np.dtype(dtype)}")
        return found


ENCODED_TYPES = frozenset({DataType.STRING, DataType.PYTHON_OBJECT})
OPAQUE_TYPES = ENCODED_TYPES | {DataType.BFLOAT16, DataType.COMPLEX64, DataType.COMPLEX128}
"""They can be read and handed on, but not computed with."""
NUMBER_TYPES = tuple(x for x in DataType if x not in OPAQUE_TYPES and x is not DataType.NO_TYPE)

_NUMPY_NAMES = {"FLOAT": "float32", "STRING": "S1", "PYTHON_OBJECT": "V1"}
_TO_NUMPY = {
    member.name: np.dtype(_NUMPY_NAMES.get(member.name, member.name.lower()))
    for member in DataType
    if member not in (DataType.NO_TYPE, DataType.BFLOAT16)
}
_FROM_NUMPY = {dtype: DataType[name] for name, dtype in _TO_NUMPY.items()}


@dataclass(frozen=True, slots=True)
class TensorType:
    """An element type, a partial shape and axis labels.

    `None` marks a part that is known only at run time. The layout `""` means unlabelled axes.
    """

    dtype: DataType | None = None
    shape: PartialShape = field(default_factory=PartialShape)
    layout: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.shape, PartialShape):
            object.__setattr__(self, "shape", PartialShape(self.shape))
        if self.layout and self.shape.rank is None:
            object.__setattr__(self, "shape", PartialShape.dynamic(len(self.layout)))
        if self.layout and len(self.layout) != self.shape.rank:
            raise ValueError(f"the layout {self.layout!r} does not fit {self.shape.rank} axes")

    @classmethod
    def of(cls, array: np.ndarray, layout: str = "") -> "TensorType":
        return cls(DataType.of(array.dtype), PartialShape(array.shape), layout)

    @property
    def max_bytes(self) -> int | None:
        """The most bytes that one sample can take, or None without a bound."""
        size = self.shape.max_size
        return None if size is None or self.dtype is None else size * self.dtype.numpy.itemsize

    def extent(self, label: str) -> Dimension:
        """The dimension of the axis with this label."""
        return self.shape[(self.layout or "").index(label)]

    def admits(self, shape: Sequence[int], dtype: np.dtype[Any], layout: str | None = None) -> bool:
        """Whether a concrete sample is of this type."""
        return (
            (self.dtype is None or self.dtype.numpy == dtype)
            and (layout is None or self.layout is None or self.layout == layout)
            and self.shape.admits(shape)
        )

    def merge(self, other: "TensorType") -> "TensorType":
        """All that the two say together."""

        def agreed(ours: _Part | None, theirs: _Part | None) -> _Part | None:
            if ours is not None and theirs is not None and ours != theirs:
                raise ValueError(f"the types {self} and {other} contradict each other")
            return theirs if ours is None else ours

        dtype, layout = agreed(self.dtype, other.dtype), agreed(self.layout, other.layout)
        return TensorType(dtype, self.shape.merge(other.shape), layout)

    def __str__(self) -> str:
        element = "?" if self.dtype is None else self.dtype.label
        return f"{element}{self.shape} {self.layout or ''}".rstrip()
