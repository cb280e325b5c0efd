"""The layouts and element types that an operator on images takes."""

import math
from typing import Any

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample


class ImageForms:
    """Both lists are words. An unlabelled image gets the first layout of its rank.

    With no layouts, any labels pass as they are.
    """

    def __init__(self, elements: str, layouts: str = "") -> None:
        self._elements = tuple(map(np.dtype, elements.split()))
        self._layouts = layouts.split()

    def checked_type(self, image: TensorType) -> TensorType:
        if image.dtype is not None:
            self._require_element(image.dtype.numpy)
        rank = image.shape.rank
        if rank is None:
            return TensorType(image.dtype, layout=None if self._layouts else image.layout)
        layout = self._labels(image.layout or "", rank)
        return image if image.layout is None else TensorType(image.dtype, image.shape, layout)

    def checked(self, image: Sample) -> Sample:
        self._require_element(image.array.dtype)
        if image.layout in self._layouts:
            return image
        return Sample(image.array, self._labels(image.layout, image.array.ndim))

    def _require_element(self, element: np.dtype[Any]) -> None:
        if element not in self._elements:
            names = " or ".join(each.name for each in self._elements)
            raise ValueError(f"the input must be {names}, not {element}")

    def _labels(self, layout: str, rank: int) -> str:
        for each in self._layouts or [layout]:
            if each == layout or (not layout and len(each) == rank):
                return each
        found = layout or f"{rank} unlabelled axes"
        raise ValueError(f"the input's layout must be {' or '.join(self._layouts)}, not {found}")


def require_channels(image: TensorType, *counts: int) -> None:
    """Refuse an interleaved image that can have none of these numbers of channels."""
    if image.shape.rank and not any(count in image.shape[-1] for count in counts):
        wanted = " or ".join(map(str, counts))
        raise ValueError(f"the number of channels must be {wanted}, not {image.shape[-1]}")


def as_planes(array: np.ndarray, layout: str) -> np.ndarray:
    """A view with four axes: all that come before H, then H, W and the channels after them."""
    axis, shape = layout.index("H"), array.shape
    return array.reshape(
        math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :])
    )
