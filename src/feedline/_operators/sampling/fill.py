"""The primitive that surrounds a trimmed crop with fill values."""

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.sampling import plan
from feedline._operators.schema import Floats, argument


def padded_channel_count(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def check_fill_count(values: Floats, channels: int) -> None:
    if len(values) > 1 and len(values) != channels:
        raise ValueError(f"'fill_values' has {len(values)} values for {channels} channels")


@register("fill_around", public=False)
class FillAround(SampleOperator):
    """Place the part of a window that lay inside the image in the whole window."""

    arity = (2, 2)

    fill_values: Floats = argument((0.0,), "One value, or one for each output channel.")
    pad_channels: bool = argument(False, "Whether to add channels up to a power of two.")

    def infer(self, inside: TensorType, _: TensorType) -> TensorType:
        return TensorType(inside.dtype, PartialShape.dynamic(inside.shape.rank), inside.layout)

    def run(self, inside: Sample, window: Sample) -> np.ndarray:
        rows = dict(zip(plan.layout_of(window.array), window.array.tolist(), strict=True))
        shape, place = [], []
        for label, extent in zip(inside.layout, inside.array.shape, strict=True):
            row = rows[label]
            before = -row[plan.ORIGIN] if row[plan.STEP] > 0 else row[plan.ORIGIN] - row[plan.HIGH]
            start, size = max(int(before), 0), int(row[plan.SIZE])
            shape.append(padded_channel_count(size) if label == "C" and self.pad_channels else size)
            place.append(slice(start, start + extent))
        out = self.output(shape, inside.array.dtype)
        out[...] = self._fill(out, inside.layout)
        out[tuple(place)] = inside.array
        return out

    def _fill(self, out: np.ndarray, layout: str) -> np.ndarray:
        count = len(self.fill_values)
        channels = out.shape[layout.index("C")] if "C" in layout else 1
        check_fill_count(self.fill_values, channels)
        values = convert(np.array(self.fill_values), np.empty(count, out.dtype))
        return values.reshape([count if label == "C" else 1 for label in layout])
