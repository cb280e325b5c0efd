"""What all warps share: layouts, output types and sizes, and the plain sampler.

Positions are (x, y, z), and pixel `i` covers `[i, i + 1)`.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from feedline._ir.shape import DimensionLike, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.arithmetic.kernels import conversion
from feedline._ops.base import Allocator, Sample, Stage, is_sequence
from feedline._ops.context import Context
from feedline._ops.conversion import convert
from feedline._ops.frames import FrameOperator, ImageForms
from feedline._ops.geometry.axis_filter import FLOAT
from feedline._ops.geometry.plan import CONSTANT, bordered
from feedline._ops.pasting.paste import fill_pixel
from feedline._ops.schema import Floats, Interpolation
from feedline._ops.warps import warp_kernel
from feedline._ops.warps.warp_kernel import FAR
from feedline._storage.batch import BYTE, Batch

NEAREST, LINEAR = Interpolation.INTERP_NN, Interpolation.INTERP_LINEAR
SHARPNESS = -0.75  # of the cubic filter, as in OpenCV

_ASSUMED_SEQUENCES: dict[int | None, str] = {4: "FHWC", 5: "FDHWC"}


class Placement(NamedTuple):
    """Where the kernel reads the pixels of a batch. `warp_kernel` says what each locator takes."""

    extents: np.ndarray
    """The spatial extents of each output."""
    locator: int
    numbers: np.ndarray
    options: Sequence[int] = ()
    waves: np.ndarray = np.empty((0, 0), FLOAT)
    corners: np.ndarray | int = 0
    """If they are windows, the top and left of each output, and then of each input."""


class Reading(NamedTuple):
    """How pixels are read between their centres, and beyond the image."""

    interpolation: Interpolation
    border: int
    fill: np.ndarray
    """One pixel of the input's type, for the constant border."""


def projected(matrix: np.ndarray, extents: Sequence[int]) -> np.ndarray:
    z, y, x = (each + 0.5 for each in np.indices((1, *extents)[-3:], sparse=True))
    *planes, scale = (row[0] * x + (row[1] * y + row[2] * z + row[3]) for row in matrix)
    places = np.array(planes[: len(extents)]) / scale
    return places.astype(np.float32).reshape(len(extents), *extents)


def _taps(plane: np.ndarray, interpolation: Interpolation) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pixels along one axis that make each output, and their weights."""
    places = np.fmin(np.fmax(plane.astype(np.float64), -FAR), FAR)
    if interpolation is Interpolation.INTERP_NN:
        return [(np.floor(places).astype(np.intp), np.ones(()))]
    before = np.floor(places - 0.5).astype(np.intp)
    past = places - 0.5 - before
    if interpolation is Interpolation.INTERP_LINEAR:
        return [(before, 1 - past), (before + 1, past)]
    return [(before + step, _cubic(np.abs(past - step))) for step in range(-1, 3)]


def _cubic(t: np.ndarray) -> np.ndarray:
    near = ((SHARPNESS + 2) * t - (SHARPNESS + 3)) * t * t + 1
    return np.where(t < 1, near, SHARPNESS * (t - 1) * (t - 2) ** 2)


class Warp(FrameOperator):
    forms: ClassVar[ImageForms] = ImageForms(layouts="HWC")
    """Those of a frame."""
    frame_counts: np.ndarray | None = None
    """While a batch of sequences is prepared, the frames of each."""
    dtype: DataType | None = None

    def reading(self) -> tuple[Interpolation, Floats, int]:
        """The filter, the fill and the kind of border."""
        raise NotImplementedError

    def placement(self, extents: np.ndarray, *others: Batch) -> Placement:
        """From the spatial extents of each image, and the other inputs."""
        raise NotImplementedError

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

    def prepare(self, first: Batch, *others: Batch) -> Stage | None:  # type: ignore[override]
        first = Batch(first.samples, first.layout() or _ASSUMED_SEQUENCES.get(first.ndim(), ""))
        if is_sequence(first.layout()):
            self.frame_counts = first.shapes()[:, 0]
        return super().prepare(first, *others)

    def prepare_frames(self, image: Batch, *others: Batch) -> Stage | None:  # type: ignore[override]
        return self.warping(image, self.forms.labels(image.layout(), image.ndim()), *others)

    def warping(self, image: Batch, layout: str, *others: Batch) -> Stage | None:
        """The kernel takes an axis before the spatial ones, such as C in CHW, a plane at a time."""
        interpolation, fill, border = self.reading()
        shapes, source = image.shapes().copy(), image.dtype.numpy
        first, end = int(layout[0] in "FC"), len(layout.rstrip("C"))
        dtype, extents = self.dtype.numpy if self.dtype else source, shapes[:, first:end]
        planes, channels = shapes[:, :first].prod(1), shapes[:, end:].prod(1)
        colours = planes if layout[0] == "C" else channels
        most, placed = int(colours.max()), self.placement(extents, *others)
        if interpolation not in (NEAREST, LINEAR) or extents.max() >= FAR or not most:
            return None
        if len(fill) > 1 and colours.min() < most:
            return None

        is_shallow = end - first == 2 and channels.max() <= warp_kernel.MAX_BYTE_CHANNELS
        method = warp_kernel.TAKE_NEAREST if interpolation is NEAREST else warp_kernel.BLEND_FLOATS
        fills, loading = fill_pixel(fill, most, source), conversion(source, source)
        if interpolation is LINEAR and is_shallow and source == dtype == BYTE:
            method = warp_kernel.BLEND_BYTES
        elif interpolation is LINEAR or source != dtype:
            if not np.can_cast(source, FLOAT):
                return None
            fills, loading = fills.astype(FLOAT), conversion(source, FLOAT)
        maps = others if placed.locator == warp_kernel.BY_MAPS else ()
        conversions = [loading, conversion(fills.dtype, dtype)]
        conversions += [conversion(each.dtype.numpy, FLOAT) for each in maps]

        table = np.zeros((len(shapes), 12), np.int64)
        table[:, 0], table[:, 1] = planes, channels * fills.itemsize
        table[:, 5 - end + first : 5], table[:, 8 - end + first : 8] = extents, placed.extents
        table[:, 8:] = placed.corners
        scratch = warp_kernel.scratch_bytes(extents, table[:, 1], table[:, 7])
        fill_step = fills.itemsize * (layout[0] == "C")
        form = [method, border, placed.locator, fill_step, *placed.options]
        tables = table, placed.numbers, placed.waves, fills.view(BYTE)
        call = warp_kernel.warp_planes.with_tables(*tables, np.array(form), np.array(conversions))
        shapes[:, first:end] = placed.extents
        return Stage(call, shapes, dtype, layout, scratch, 1 + len(maps))

    def infer_frame(self, image: TensorType, *_: TensorType) -> TensorType:
        dtype = self.dtype or image.dtype
        if image.layout is None or image.shape.rank is None:
            return TensorType(dtype)
        layout = self.forms.labels(image.layout, image.shape.rank)
        labelled = list(zip(layout, image.shape, strict=True))
        extents = iter(self.output_extents([x for label, x in labelled if label != "C"]))
        shape = [extent if label == "C" else next(extents) for label, extent in labelled]
        return TensorType(dtype, PartialShape(shape), layout)

    def extents_of(self, image: Sample) -> tuple[int, ...]:
        layout, shape = self.forms.labels(image.layout, image.array.ndim), image.array.shape
        return shape[1:] if layout[0] == "C" else shape[: len(layout.rstrip("C"))]

    def warped(
        self,
        image: Sample,
        positions: np.ndarray,
        extents: Sequence[int],
        interpolation: Interpolation,
        fill: Floats,
        border: int,
    ) -> Sample:
        """An output with these spatial extents. `sample` says what positions are."""
        pixels, layout = image.array, self.forms.labels(image.layout, image.array.ndim)
        dtype = self.dtype.numpy if self.dtype else pixels.dtype
        if layout[0] == "C":
            out = self.output((len(pixels), *extents), dtype)
            pairs = list(zip(pixels[..., np.newaxis], out[..., np.newaxis], strict=True))
        else:
            out = self.output((*extents, *pixels.shape[len(extents) :]), dtype)
            has_channels = layout[-1] == "C"
            pairs = [(pixels, out) if has_channels else (pixels[..., None], out[..., None])]
        if out.size:
            if not pixels.size and border != CONSTANT:
                raise ValueError("an image with no pixels can't be warped")
            colours = fill_pixel(fill, len(pairs) * pairs[0][0].shape[-1], pixels.dtype)
            for (source, target), part in zip(pairs, colours.reshape(len(pairs), -1), strict=True):
                self.sample(source, positions, Reading(interpolation, border, part), target)
        return Sample(out, layout)

    def sample(
        self, pixels: np.ndarray, positions: np.ndarray, reading: Reading, out: np.ndarray
    ) -> None:
        """Fill `out` from `pixels`. Both are HWC, or both DHWC.

        `positions` is a 4 x 4 projective matrix, which takes the centre of an output pixel to its
        place in the input, or it is those places: a float32 plane of x and one of y.
        """
        extents = pixels.shape[:-1]
        padded = np.empty((*(extent + 2 for extent in extents), pixels.shape[-1]), pixels.dtype)
        padded[...] = reading.fill
        padded[(slice(1, -1),) * len(extents)] = pixels
        with np.errstate(all="ignore"):
            planes = positions if positions.ndim == 3 else projected(positions, out.shape[:-1])
            taps = [
                [(bordered(index, extent, reading.border) + 1, weight) for index, weight in axis]
                for plane, extent in zip(planes[::-1], extents, strict=True)
                for axis in [_taps(plane, reading.interpolation)]
            ]
            if reading.interpolation is Interpolation.INTERP_NN:
                convert(padded[tuple(axis[0][0] for axis in taps)], out)
                return
            total = np.zeros(out.shape)
            for corner in itertools.product(*taps):
                indices, weights = zip(*corner, strict=True)
                total += padded[indices] * np.expand_dims(math.prod(weights), -1)
        convert(total, out)
