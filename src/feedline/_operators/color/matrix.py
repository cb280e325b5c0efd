"""The primitive that maps each pixel through one affine matrix after another."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.color.coefficients import FULL_RANGES, MATRIX_SIZE, MID_GREYS
from feedline._operators.conversion import convert
from feedline._operators.frames import FrameOperator
from feedline._operators.image_forms import ImageForms, require_channels
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, argument

ELEMENTS = (DataType.UINT8, DataType.INT16, DataType.INT32, DataType.FLOAT16, DataType.FLOAT)

_LAYOUTS = "HWC FHWC DHWC FDHWC"
_ANY_LEVELS = ImageForms("uint8 int16 int32 float16 float32", _LAYOUTS)
_BYTE_LEVELS = ImageForms("uint8", _LAYOUTS)


class Stage(NamedTuple):
    """What is fixed about one matrix. Its result is rounded and clamped to its type."""

    dtype: DataType | None = None
    """The result's element type, if it is not the input's."""
    channels: tuple[int, int] | None = None
    """How many it reads and writes, or None if it scales any number of them alike."""
    needs_bytes: bool = False

    @property
    def forms(self) -> ImageForms:
        return _BYTE_LEVELS if self.needs_bytes else _ANY_LEVELS

    def infer(self, image: TensorType) -> TensorType:
        image = self.forms.checked_type(image)
        shape = image.shape
        if self.channels and shape.rank:
            require_channels(image, self.channels[0])
            shape = PartialShape([*list(shape)[:-1], self.channels[1]])
        return TensorType(self.dtype or image.dtype, shape, image.layout)

    def units(self, source: np.dtype[Any]) -> tuple[float, float]:
        """The input's mid grey and the output's full range."""
        target = self.dtype.numpy if self.dtype else source
        full_range = 1 if target.kind == "f" else np.iinfo(target).max
        if source.kind == "f":
            return 0.5, full_range
        # The operators that mix channels take integers of any width to hold 8-bit levels.
        return 128 if self.channels else np.iinfo(source).max // 2 + 1, full_range

    @np.errstate(all="ignore")
    def matrices(self, rows: np.ndarray, source: np.dtype[Any]) -> np.ndarray:
        """A float32 matrix of 3 x 4 for each row of coefficients, for pixels of this type."""
        mid_grey, full_range = self.units(source)
        matrices = rows[..., :MATRIX_SIZE].reshape(*rows.shape[:-1], 3, 4).copy()
        shift = rows[..., MID_GREYS] * mid_grey + rows[..., FULL_RANGES] * full_range
        matrices[..., 3] += shift[..., np.newaxis]
        return matrices.astype(np.float32)


def infer_stages(stages: Sequence[Stage], image: TensorType) -> TensorType:
    return functools.reduce(lambda kind, stage: stage.infer(kind), stages, image)


@register("color_matrix", public=False)
class ColorMatrix(FrameOperator):
    """Takes an image, then a row of coefficients for each stage."""

    stages: Any = argument(REQUIRED, "A tuple of stages, in the order that they apply.")

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        return infer_stages(self.stages, image)

    def run(self, image: Sample, *rows: Sample) -> Sample:
        kind = infer_stages(self.stages, TensorType.of(*image))
        pixels = image.array
        for stage, row in zip(self.stages, rows, strict=True):
            values = _transformed(pixels, stage, row.array)
            element = stage.dtype.numpy if stage.dtype else pixels.dtype
            pixels = convert(values, np.empty(values.shape, element))
        return Sample(pixels, kind.layout or "")


@np.errstate(all="ignore")
def _transformed(pixels: np.ndarray, stage: Stage, row: np.ndarray) -> np.ndarray:
    matrix, values = stage.matrices(row, pixels.dtype), pixels.astype(np.float32)
    if stage.channels is None:
        return values * matrix[0, 0] + matrix[0, 3]
    read, written = stage.channels
    terms = (values[..., channel, None] * matrix[:written, channel] for channel in range(read))
    return sum(terms, matrix[:written, 3])
