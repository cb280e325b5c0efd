"""What all warps share: layouts, output types and sizes, and the call of the sampler."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from feedline._ir.dimension import DimensionLike
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Allocator, Sample
from feedline._operators.context import Context
from feedline._operators.enums import Interpolation
from feedline._operators.frames import FrameOperator
from feedline._operators.pasting.colours import fill_pixel
from feedline._operators.schema import Floats, PerSample, argument
from feedline._operators.warps import sampler

NEAREST, LINEAR = Interpolation.INTERP_NN, Interpolation.INTERP_LINEAR

_ASSUMED_SEQUENCES: dict[int | None, str] = {4: "FHWC", 5: "FDHWC"}


class Warp(FrameOperator):
    layouts: ClassVar[tuple[str, ...]] = ("HWC",)
    """Those of a frame. Unlabelled input has the first of its rank."""

    def output_type(self) -> DataType | None:
        return None

    def output_extents(self, extents: Sequence[DimensionLike]) -> Sequence[DimensionLike]:
        """What is known of the output's spatial extents, from the input's."""
        return extents

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        if first.layout == "":
            first = replace(first, layout=_ASSUMED_SEQUENCES.get(first.shape.rank, ""))
        return super().infer(first, *others)

    def run_sample(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> Sample:
        pixels, layout = operands[0]
        if not layout:
            operands = [Sample(pixels, _ASSUMED_SEQUENCES.get(pixels.ndim, "")), *operands[1:]]
        return super().run_sample(context, index, operands, output)

    def infer_frame(self, image: TensorType, *_: TensorType) -> TensorType:
        dtype = self.output_type() or image.dtype
        if image.layout is None or image.shape.rank is None:
            return TensorType(dtype)
        layout = self.labels_for(image.layout, image.shape.rank)
        labelled = list(zip(layout, image.shape, strict=True))
        extents = iter(self.output_extents([x for label, x in labelled if label != "C"]))
        shape = [extent if label == "C" else next(extents) for label, extent in labelled]
        return TensorType(dtype, PartialShape(shape), layout)

    def labels_for(self, layout: str, rank: int) -> str:
        for labels in self.layouts:
            if labels == layout or (not layout and len(labels) == rank):
                return labels
        found = f"the layout {layout!r}" if layout else f"{rank} unlabelled axes"
        raise ValueError(f"needs frames of the layout {' or '.join(self.layouts)}, not {found}")

    def extents_of(self, image: Sample) -> tuple[int, ...]:
        layout, shape = self.labels_for(image.layout, image.array.ndim), image.array.shape
        return shape[1:] if layout[0] == "C" else shape[: len(layout.rstrip("C"))]

    def warped(
        self,
        image: Sample,
        positions: np.ndarray,
        extents: Sequence[int],
        interpolation: Interpolation,
        fill: Floats = (0.0,),
        border: int = sampler.CONSTANT,
    ) -> Sample:
        """An output with these spatial extents. `sampler.warp` says what positions are."""
        pixels, layout = image.array, self.labels_for(image.layout, image.array.ndim)
        element = self.output_type()
        dtype = element.numpy if element else pixels.dtype
        if layout[0] == "C":
            out = self.output((len(pixels), *extents), dtype)
            pairs = list(zip(pixels[..., np.newaxis], out[..., np.newaxis], strict=True))
        else:
            out = self.output((*extents, *pixels.shape[len(extents) :]), dtype)
            has_channels = layout[-1] == "C"
            pairs = [(pixels, out) if has_channels else (pixels[..., None], out[..., None])]
        if out.size:
            if not pixels.size:
                raise ValueError("an image with no pixels can't be warped")
            colours = fill_pixel(fill, len(pairs) * pairs[0][0].shape[-1], pixels.dtype)
            for (source, target), part in zip(pairs, colours.reshape(len(pairs), -1), strict=True):
                self.sample(source, positions, sampler.Reading(interpolation, border, part), target)
        return Sample(out, layout)

    def sample(
        self, pixels: np.ndarray, positions: np.ndarray, reading: sampler.Reading, out: np.ndarray
    ) -> None:
        sampler.warp(pixels, positions, reading, out)


class SizedWarp(Warp):
    size: PerSample[Floats] = argument(
        (), "The output's (height, width) or (depth, height, width), rounded to whole pixels."
    )

    def output_extents(self, extents: Sequence[DimensionLike]) -> Sequence[DimensionLike]:
        if not self.known("size"):
            return [None] * len(extents)
        return self.chosen_size(len(extents)) or extents

    def chosen_size(self, count: int) -> list[int]:
        """The extents that 'size' asks for, or none."""
        if self.size and len(self.size) != count:
            raise ValueError(f"'size' has {len(self.size)} values for {count} spatial axes")
        if not all(0 < side <= sampler.FAR for side in self.size):
            raise ValueError(f"'size' must be above 0 and at most {sampler.FAR:.0f} a side")
        return [max(math.floor(side + 0.5), 1) for side in self.size]


class AffineWarp(SizedWarp):
    layouts = ("HWC", "DHWC")

    interp_type: Interpolation = argument(LINEAR, "The filter.", choices=[NEAREST, LINEAR])
    fill_value: float | None = argument(
        None, "The value of everything outside the input. Without one, edge pixels repeat."
    )
    dtype: DataType | None = argument(None, "The output's element type, if not the input's.")

    def output_type(self) -> DataType | None:
        return self.dtype

    def transformed(self, image: Sample, matrix: np.ndarray, extents: Sequence[int]) -> Sample:
        border = sampler.REPLICATE if self.fill_value is None else sampler.CONSTANT
        fill = (self.fill_value or 0.0,)
        return self.warped(image, matrix, extents, self.interp_type, fill, border)
