"""What is known about every sample of a value."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape

_Part = TypeVar("_Part")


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
        element = "?" if self.dtype is None else self.dtype.numpy.name
        return f"{element}{self.shape} {self.layout or ''}".rstrip()
