"""The primitive that shifts and scales channels, and reorders axes."""

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, Sample, SampleOperator
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.sampling.fill import padded_channel_count
from feedline._operators.schema import Floats, PerSample, argument


class NormalizeArguments(Operator):
    mean: PerSample[Floats] = argument((0.0,), "What to subtract: one value, or one a channel.")
    std: PerSample[Floats] = argument((1.0,), "What to divide by: one value, or one a channel.")
    scale: float = argument(1.0, "A factor, applied after the division.")
    shift: float = argument(0.0, "A term, added last.")
    dtype: DataType = argument(
        DataType.FLOAT,
        "The output's element type.",
        choices=[DataType.FLOAT, DataType.FLOAT16, DataType.INT8, DataType.UINT8],
    )
    output_layout: str = argument("CHW", "The order of the output's axes. Empty keeps the order.")
    pad_output: bool = argument(
        False, "Add channels up to a power of two. They hold 0, unless the crop pads too."
    )

    def axis_order(self, layout: str) -> list[int]:
        wanted = self.output_layout or layout
        if sorted(wanted) != sorted(layout):
            raise ValueError(f"'output_layout' is {wanted!r}, which is no reordering of {layout!r}")
        return [layout.index(label) for label in wanted]

    def checked_columns(self, channels: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The means and deviations, if they suit an image of so many channels."""
        mean, std = self._by_channel("mean", channels), self._by_channel("std", channels)
        if channels is not None and not std.all():
            raise ValueError("'std' must not be zero")
        return mean, std

    def _by_channel(self, name: str, channels: int | None) -> np.ndarray:
        table = self.column(name)
        count = table.shape[1]
        if channels is None or count in (1, channels):
            return table
        if self.pad_output and count == padded_channel_count(channels):
            return table[:, :channels]
        raise ValueError(f"{name!r} has {count} values for {channels} channels")

    def normalized_type(self, image: TensorType) -> TensorType:
        if not image.layout:
            return TensorType(
                self.dtype, PartialShape.dynamic(image.shape.rank), self.output_layout or None
            )
        channels = image.extent("C") if "C" in image.layout else PartialShape([1])[0]
        self.checked_columns(channels.get_length() if channels.is_static else None)
        shape = PartialShape([image.shape[axis] for axis in self.axis_order(image.layout)])
        return TensorType(self.dtype, shape, self.output_layout or image.layout)


@register("normalize_channels", public=False)
class NormalizeChannels(NormalizeArguments, SampleOperator):
    def infer(self, image: TensorType) -> TensorType:
        return self.normalized_type(image)

    def run(self, image: Sample) -> Sample:
        pixels = image.array.transpose(self.axis_order(image.layout))
        layout = self.output_layout or image.layout
        mean, std = self.checked_columns(pixels.shape[layout.index("C")] if "C" in layout else 1)

        def by_channel(values: np.ndarray) -> np.ndarray:
            return values.astype(np.float32).reshape([-1 if x == "C" else 1 for x in layout])

        out = self.output(pixels.shape, self.dtype.numpy)
        work = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
        with np.errstate(all="ignore"):
            np.subtract(pixels, by_channel(mean), out=work, dtype=np.float32)
            work *= by_channel(self.scale / std)
            work += np.float32(self.shift)
        return Sample(out if work is out else convert(work, out), layout)
