"""Filters that take the median, the least or the greatest of a neighbourhood."""

from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.deferred import deferred
from feedline._native.jit import Bytes, Int64Table, routine
from feedline._native.memory import ALIGNMENT, carve
from feedline._ops.base import Sample, Stage, settled_by
from feedline._ops.filters.correlation import list_origins, pad_line
from feedline._ops.filters.linear import margins_around
from feedline._ops.frames import FrameOperator, ImageForms, as_planes
from feedline._ops.geometry.plan import BORDER_MODES, BORDERS, REPLICATE, bordered, origin_of
from feedline._ops.registry import register
from feedline._ops.schema import Ints, PerSample, argument
from feedline._ops.stages import Inputs, input_of, sample_kernel
from feedline._ops.tensor.axes import axis_columns, per_axis
from feedline._storage.batch import Batch

cv2 = deferred("cv2")

_FORMS = ImageForms("uint8 int8 uint16 int16 int32 float32", "HW HWC CHW FHW FHWC FCHW")
_LARGEST_WINDOW = 255
_VALUES_AT_ONCE = 1 << 20
_WIDEST_MARGIN = 32  # the kernel makes a pass for each step, where `pick` doubles its reach


class RankFilter(FrameOperator):
    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        return _FORMS.checked_type(image)

    def run(self, image: Sample) -> Sample:
        pixels, layout = _FORMS.checked(image)
        self.check()
        out = self.output(pixels.shape, pixels.dtype)
        if out.size:
            self.pick(as_planes(pixels, layout), as_planes(out, layout))
        return Sample(out, layout)

    def pick(self, planes: np.ndarray, out: np.ndarray) -> None:
        """Both arrays have the axes (plane, row, column, channel), and are not empty."""
        raise NotImplementedError


@register("experimental.median_blur")
class MedianBlur(RankFilter):
    """Give each value the median of a rectangle around it. Edge pixels are repeated."""

    window_size: PerSample[Ints] = argument(
        (3, 3), "The width and height, odd and at most 255, or one size for both.", minimum=1
    )

    def check(self) -> None:
        for size in per_axis("window_size", self.window_size, 2):
            if size % 2 == 0 or size > _LARGEST_WINDOW:
                raise ValueError(f"'window_size' must be odd and at most 255, not {size}")

    def pick(self, planes: np.ndarray, out: np.ndarray) -> None:
        across, down = per_axis("window_size", self.window_size, 2)
        fits_any_size = planes.dtype == np.uint8 and planes.shape[3] in (1, 3, 4)
        fits_small = planes.dtype in (np.uint16, np.float32) and planes.shape[3] <= 4 and down <= 5
        for plane, result in zip(planes, out, strict=True):
            if down == across and (fits_any_size or fits_small):
                cv2.medianBlur(plane, down, result)
            else:
                self._select(plane, down, across, result)

    def _select(self, plane: np.ndarray, down: int, across: int, out: np.ndarray) -> None:
        height, width, channels = plane.shape
        self.context.resources.allowed((height + down, width + across, channels))
        padded = np.pad(plane, [(down // 2,) * 2, (across // 2,) * 2, (0, 0)], "edge")
        windows, area = sliding_window_view(padded, (down, across), (0, 1)), down * across  # type: ignore[call-overload]
        step = max(_VALUES_AT_ONCE // (area * channels), 1)
        for y in range(height):
            for x in range(0, width, step):
                values = windows[y, x : x + step].reshape(-1, channels, area)
                out[y, x : x + step] = np.partition(values, area // 2)[..., area // 2]


class Morphology(RankFilter):
    """The largest or smallest value of a rectangle, found an axis at a time."""

    winner: ClassVar[np.ufunc]

    mask_size: PerSample[Ints] = argument(
        (3, 3), "The rectangle's width and height, or one size for both.", minimum=1
    )
    anchor: PerSample[Ints] = argument(
        (-1, -1), "The x and y in the rectangle of the output pixel. -1 is the middle.", minimum=-1
    )
    iterations: int = argument(
        1, "How many times over. The rectangle is grown to match, and applied once.", minimum=0
    )
    border_mode: str = argument(
        "constant", "What lies beyond the edge. `constant` leaves it out.", choices=BORDER_MODES
    )

    def check(self) -> None:
        if self.known("mask_size", "anchor"):
            self._margins()

    def pick(self, planes: np.ndarray, out: np.ndarray) -> None:
        left, top, right, bottom = self._margins()[0]
        for axis, margins in ((1, (top, bottom)), (2, (left, right))):
            size = planes.shape[axis]
            before, after = (int(min(margin, 2 * size)) for margin in margins)  # more only repeats
            self.context.resources.allowed((planes.size // size, before + size + after))
            sources = bordered(np.arange(-before, size + after), size, self._border)
            lines, covered = planes.take(sources, axis).swapaxes(0, axis), 1
            while covered <= before + after:  # each round doubles the span that a value covers
                shift = min(covered, before + after + 1 - covered)
                lines, covered = self.winner(lines[:-shift], lines[shift:]), covered + shift
            planes = lines.swapaxes(0, axis)
        out[...] = planes

    def prepare_frames(self, image: Batch) -> Stage | None:  # type: ignore[override]
        shapes, layout, margins = image.shapes(), _FORMS.layout_of(image), self._margins()
        if image.dtype is not DataType.UINT8 or margins.max() > _WIDEST_MARGIN:
            return None
        axis = layout.index("H")
        tables = shapes, axis, margins.astype(np.int64), self._border, self.winner is np.maximum
        line = (shapes[:, axis + 1] + 2 * _WIDEST_MARGIN) * shapes[:, axis + 2 :].prod(axis=1)
        scratch = line + 16 * _WIDEST_MARGIN + ALIGNMENT
        return Stage(pick_extremes.with_tables(*tables), shapes, image.dtype.numpy, layout, scratch)

    @property
    def _border(self) -> int:
        """Pixels outside a constant border never win, and neither do repeats of the edge."""
        return REPLICATE if self.border_mode == "constant" else BORDERS[self.border_mode]

    @settled_by("mask_size", "anchor")
    def _margins(self) -> np.ndarray:
        """The reach to the left, top, right and bottom, for each sample or for all."""
        sizes = axis_columns(self, "mask_size", 2)
        margins = margins_around(axis_columns(self, "anchor", 2), sizes, "a 'mask_size'")
        return margins.reshape(-1, 4) * self.iterations


@register("experimental.dilate")
class Dilate(Morphology):
    """Give each value the largest of a rectangle around it."""

    winner = np.maximum


@register("experimental.erode")
class Erode(Morphology):
    """Give each value the smallest of a rectangle around it."""

    winner = np.minimum


@routine
def _keep(values: Bytes, best: Bytes, is_first: bool, is_max: bool) -> None:
    for x in range(len(best)):
        winner = max(best[x], values[x]) if is_max else min(best[x], values[x])
        best[x] = values[x] if is_first else winner


@sample_kernel
def pick_extremes(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    shapes: Int64Table,
    rows_axis: int,
    margins: Int64Table,
    border: int,
    is_max: bool,
) -> None:
    """For each row, the winners down the columns, and then those along the padded line."""
    (source,), shape = input_of(inputs, 0, np.uint8), shapes[sample, rows_axis:]
    height, width, channels = shape[0], shape[1], shape[2] if len(shape) > 2 else 1
    (left, top, right, bottom), size = margins[sample % len(margins)], width * channels
    origins, line = carve(scratch, left + right, np.int64)
    list_origins(origins, left, max(width, 1), border)
    inside = line[left * channels : left * channels + size]
    for row in range(len(source) // max(size, 1)):
        y, out = row % height, target[row * size : (row + 1) * size]
        for step in range(-top, bottom + 1):
            other = row - y + origin_of(y + step, height, border)
            _keep(source[other * size :], inside, step == -top, is_max)
        pad_line(line, origins, left, width, channels, 0)
        for step in range(left + right + 1):
            _keep(line[step * channels :], out, step == 0, is_max)
