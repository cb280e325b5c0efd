"""Resizes: their filters, the rules for sizes, and the plan that maps a region to a size."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.graph import Value
from feedline._ir.shape import Dimension, DimensionLike, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.jit import Float64Cube, Float64s, Float64Table, Int64s, kernel, routine
from feedline._ops.base import require, settled_by
from feedline._ops.geometry.geometric import MAX_SIDE, Geometric, register_geometric, spatial_axes
from feedline._ops.geometry.plan import FILTER, FILTER_SUPPORT, HIGH, ORIGIN, RADIUS, SIZE, STEP
from feedline._ops.registry import derive
from feedline._ops.schema import Floats, Interpolation, PerSample, argument
from feedline._ops.tensor.axes import axis_columns

_LINEAR = Interpolation.INTERP_LINEAR
# A centre on the border of two pixels takes the later one, whatever rounding passes add.
NEAREST_NUDGE = 1e-7
# Sizes are float32, so an axis that keeps its scale can have a step a little above 1.
MOST_KEPT_STEP = 1 + 2.0**-22
_NO_FAULT = -1

# Taps outside the input cost as much as those inside, so this bounds the time of a resize.
MAX_OVERHANG = 1 << 14

MODES = ("default", "stretch", "not_larger", "not_smaller")
_DEFAULT, _STRETCH, _NOT_LARGER, _NOT_SMALLER = range(len(MODES))
ROUNDINGS = ("round", "truncate", "ceil")
_ROUND, _TRUNCATE, _CEIL = range(len(ROUNDINGS))
_CENTRED = np.full((1, 3), 0.5)
SIDES = {"D": "resize_z", "H": "resize_y", "W": "resize_x"}
_SIZE_ARGUMENTS = ("size", "resize_shorter", "resize_longer", *SIDES.values())

Sizing = tuple[np.ndarray, np.ndarray, int]
"""The wanted extents, their limits, and the mode in which to read them."""


@kernel()
def stretch(
    plans: Float64Cube,
    axes: Int64s,
    sizes: Float64Table,
    shrinking_filters: Float64Table,
    growing_filters: Float64Table,
    antialias: bool,
    max_pixels: int,
) -> int:
    """Resample each plan's window, whose extent may be fractional or negative, to a size.

    A table has a row for each sample, or one for all. Returns the first sample that can't be done.
    """
    for sample in range(len(plans)):
        pixels = 1.0
        for number, axis in enumerate(axes):
            row, size = plans[sample, axis], sizes[sample % len(sizes), number]
            pixels *= size
            if not (1 <= size <= MAX_SIDE and pixels <= max_pixels and row[HIGH] > 0):
                return sample
            for end in (row[ORIGIN], row[ORIGIN] + row[SIZE]):
                if not -MAX_OVERHANG <= end <= row[HIGH] + MAX_OVERHANG:
                    return sample
            step = row[SIZE] / size
            filters = shrinking_filters if abs(step) > MOST_KEPT_STEP else growing_filters
            kind = filters[sample % len(filters), 0]
            widening = max(abs(step), 1.0) if antialias else 1.0
            row[SIZE], row[STEP], row[FILTER] = size, step, kind
            row[RADIUS] = FILTER_SUPPORT[int(kind)] * widening
            if row[RADIUS] == 0:
                row[ORIGIN] += NEAREST_NUDGE
    return _NO_FAULT


class Resampling(Geometric):
    hints = Geometric.hints | {"minibatch_size", "temp_buffer_hint"}

    interp_type: PerSample[Interpolation] = argument(_LINEAR, "The filter.")
    min_filter: PerSample[Interpolation] = argument(_LINEAR, "The filter of axes that shrink.")
    mag_filter: PerSample[Interpolation] = argument(_LINEAR, "The filter of axes that grow.")
    antialias: bool = argument(True, "Widen the filter where an axis shrinks.")
    dtype: DataType | None = argument(None, "The output's element type, if not the input's.")

    def infer(self, image: TensorType, *_: TensorType) -> Any:
        return replace(super().infer(image), dtype=self.dtype or image.dtype)

    def lower(self) -> Value | Sequence[Value] | None:
        return self.resampled()

    def resampled(self) -> Value:
        return self.sampled(self.node.inputs[0], dtype=self.dtype, resamples=True)

    def stretch_to(
        self, plans: np.ndarray, axes: np.ndarray, sizes: np.ndarray, names: Iterable[str]
    ) -> None:
        """Resample the plans' windows to the sizes, which come from the named arguments."""
        filters = self._filters("min_filter"), self._filters("mag_filter")
        fault = stretch(plans, axes, sizes, *filters, self.antialias, self.max_pixels)
        if fault == _NO_FAULT:
            return
        if not plans[fault, axes, HIGH].all():
            raise SampleError(fault, "an image with no pixels can't be resized")
        size = sizes[fault % len(sizes)]
        if size.max() > MAX_SIDE or size.prod() > self.max_pixels:
            raise SampleError(fault, self.too_many_pixels(size, names))
        problem = f"'roi_start' and 'roi_end' must be within {MAX_OVERHANG} pixels of the input"
        raise SampleError(fault, problem)

    @settled_by("interp_type", "min_filter", "mag_filter")
    def _filters(self, preferred: str) -> np.ndarray:
        name = preferred if self.given(preferred) else "interp_type"
        numbers = self.column(name)
        if not self.known(name):
            problem = f"{name!r} must be the number of an interpolation type"
            require((numbers >= 0) & (numbers < len(Interpolation)), problem)
        return numbers


@routine
def _common_scale(plan: Float64Table, axes: Int64s, wanted: Float64s, mode: int) -> float:
    """The scale of the axes that have no size of their own."""
    given, product, least, most = 0, 1.0, math.inf, 0.0
    for number, axis in enumerate(axes):
        if wanted[number] != 0 and plan[axis, SIZE] != 0:
            scale = abs(wanted[number] / plan[axis, SIZE])
            given, product = given + 1, product * scale
            least, most = min(least, scale), max(most, scale)
    if given == 0 or mode == _STRETCH:
        return 1.0
    if mode == _DEFAULT:
        return product ** (1 / given)
    return least if mode == _NOT_LARGER else most


@kernel()
def choose_sizes(
    plans: Float64Cube,
    axes: Int64s,
    requests: Float64Table,
    limits: Float64Table,
    mode: int,
    subpixel: bool,
    rounding: int,
    alignments: Float64Table,
    sizes: Float64Table,
) -> None:
    """Fill `sizes` with whole extents, and adjust each plan's window to the rounding."""
    keeps_aspect = mode in (_NOT_LARGER, _NOT_SMALLER)
    for sample in range(len(plans)):
        plan, wanted = plans[sample], requests[sample % len(requests)]
        scale, limited = _common_scale(plan, axes, wanted, mode), False
        for request in wanted:
            limited |= request != 0
        if keeps_aspect and limited:
            for number, axis in enumerate(axes):
                scale = min(scale, limits[0, number] / abs(plan[axis, SIZE]))
        for number, axis in enumerate(axes):
            row = plan[axis]
            # No scale can bring an empty region up to a least size.
            unreachable = mode == _NOT_SMALLER and row[SIZE] == 0
            follows = wanted[number] == 0 or (keeps_aspect and not unreachable)
            exact = abs(row[SIZE]) * scale if follows else abs(wanted[number])
            exact = float(np.float32(min(exact, limits[0, number]) if limited else exact))
            whole = np.floor(exact + 0.5 if rounding == _ROUND else exact)
            sizes[sample, number] = max(np.ceil(exact) if rounding == _CEIL else whole, 1.0)
            growth = sizes[sample, number] / exact if subpixel and exact > 0 else 1.0
            growth = min(growth, 1 + MAX_OVERHANG / abs(row[SIZE]))
            if wanted[number] < 0:
                row[ORIGIN], row[SIZE] = row[ORIGIN] + row[SIZE], -row[SIZE]
            extent = row[SIZE] * growth
            row[ORIGIN] += (row[SIZE] - extent) * alignments[sample % len(alignments), number]
            row[SIZE] = extent


class Resizing(Resampling):
    """Resamples a region of some axes to extents that may be missing or fractional."""

    mode: str = argument(
        "default",
        "Missing extents scale like the given ones (default) or stay (stretch). The other two"
        " modes keep the aspect, and fit the image in the size or the size in the image.",
        choices=MODES,
    )
    max_size: Floats = argument(
        (math.inf,), "A limit on every extent, or on each, unless all sizes are 0.", minimum=0
    )
    subpixel_scale: bool = argument(True, "Keep the exact scale where a size has to be rounded.")
    roi_start: PerSample[Floats | None] = argument(None, "Where the region to resize begins.")
    roi_end: PerSample[Floats | None] = argument(None, "Where it ends; before its start flips it.")
    roi_relative: bool = argument(False, "Whether the region is in fractions of the input.")

    def check(self) -> None:
        if self.given("roi_start") != self.given("roi_end"):
            raise ValueError("'roi_start' and 'roi_end' must be given together")

    def select_region(self, plans: np.ndarray, axes: np.ndarray) -> None:
        if self.given("roi_start"):
            unit = plans[:, axes, HIGH] if self.roi_relative else 1
            start = axis_columns(self, "roi_start", len(axes), "resized") * unit
            end = axis_columns(self, "roi_end", len(axes), "resized") * unit
            plans[:, axes, ORIGIN], plans[:, axes, SIZE] = start, end - start

    def resize_to(
        self,
        plans: np.ndarray,
        axes: np.ndarray,
        sizing: Sizing,
        names: Sequence[str],
        rounding: int = _ROUND,
        alignments: np.ndarray = _CENTRED,
    ) -> None:
        sizes = np.empty((len(plans), len(axes)))
        choose_sizes(plans, axes, *sizing, self.subpixel_scale, rounding, alignments, sizes)
        self.stretch_to(plans, axes, sizes, names)

    def limits(self, count: int) -> np.ndarray:
        limits = axis_columns(self, "max_size", count, "resized")
        return np.where(limits > 0, limits, math.inf) if self.given("max_size") else limits


class ImageResizing(Resizing):
    """Resizes the axes D, H and W."""

    size: PerSample[Floats | None] = argument(None, "The extents of the spatial axes, in order.")
    resize_x: PerSample[float] = argument(0.0, "The width.")
    resize_y: PerSample[float] = argument(0.0, "The height.")
    resize_z: PerSample[float] = argument(0.0, "The depth of a volume.")
    resize_shorter: PerSample[float] = argument(0.0, "The shortest side; the aspect is kept.")
    resize_longer: PerSample[float] = argument(0.0, "The longest side; the aspect is kept.")

    def check(self) -> None:
        Resizing.check(self)
        self.exclusive("size", "resize_shorter", "resize_longer", list(SIDES.values()))
        self.exclusive("mode", ["resize_shorter", "resize_longer"])
        if not any(map(self.given, _SIZE_ARGUMENTS)):
            raise ValueError(f"needs one of {', '.join(map(repr, _SIZE_ARGUMENTS))}")

    def extents(self, image: TensorType) -> Mapping[str, DimensionLike]:
        labels = [label for label in image.layout or "" if label in SIDES]
        limits = self.limits(len(labels))[0].tolist()
        if not self.known(*_SIZE_ARGUMENTS):
            return dict.fromkeys(labels, Dimension(1, -1))
        table, mode = self._requests(labels)
        requests = np.abs(table[0]).tolist()
        if not any(requests):
            return dict.fromkeys(labels, Dimension(1, -1))
        if (sizes := np.minimum(requests, limits)).max() > MAX_SIDE:
            raise ValueError(self.too_many_pixels(sizes, _SIZE_ARGUMENTS))
        return {
            label: _extent_bounds(request, limit, mode, min(limits) < math.inf)
            for label, request, limit in zip(labels, requests, limits, strict=True)
        }

    @property
    def plans_by_kernels(self) -> bool:
        return not (self.node.arguments or self.given("roi_start"))

    def plan(self, plans: np.ndarray, layout: str) -> None:
        axes, sizing = self._sizing(layout)
        self.select_region(plans, axes)
        self.resize_to(plans, axes, sizing, _SIZE_ARGUMENTS)

    @settled_by(*_SIZE_ARGUMENTS)
    def _sizing(self, layout: str) -> tuple[np.ndarray, Sizing]:
        axes = spatial_axes(layout)
        requests, mode = self._requests([layout[axis] for axis in axes])
        return np.array(axes), (requests, self.limits(len(axes)), mode)

    def _requests(self, labels: Sequence[str]) -> tuple[np.ndarray, int]:
        """The wanted extents of these axes, and the mode in which to read them."""
        mode = MODES.index(self.mode)
        readings = (
            ("size", mode),
            ("resize_shorter", _NOT_SMALLER),
            ("resize_longer", _NOT_LARGER),
        )
        for name, reading in readings:
            if self.given(name):
                return axis_columns(self, name, len(labels), "resized"), reading
        if "D" not in labels and (self.resize_z or not self.known("resize_z")):
            raise ValueError("'resize_z' needs a volume, with an axis D")
        return np.hstack(np.broadcast_arrays(*(self.column(SIDES[x]) for x in labels))), mode


@register_geometric("resize")
class Resize(ImageResizing):
    """Resample images, frames or volumes to a new size.

    A size of 0 follows from the others and the mode. A negative size also flips the axis.
    """

    save_attrs: bool = argument(False, "Also output the input's spatial extents.")

    def output_count(self) -> int:
        return 2 if self.save_attrs else 1

    def infer(self, image: TensorType, *_: TensorType) -> Sequence[TensorType]:
        resized = super().infer(image)
        count = len(spatial_axes(resized.layout)) if resized.layout else None
        extents = TensorType(DataType.INT32, PartialShape([count]), "")
        return [resized, extents] if self.save_attrs else [resized]

    def lower(self) -> Sequence[Value] | None:
        if not self.save_attrs:
            return [self.resampled()]
        image = self.node.inputs[0]
        # A flip's plan has the input's extents, with labels where the input has none.
        labelled = derive(self.node, "flip.plan", self.whole(image), device="cpu")
        extents = derive(self.node, "extents", labelled, dtype=DataType.INT32, labels="DHW")
        return [self.resampled(), extents]


def _extent_bounds(request: float, limit: float, mode: int, any_limit: bool) -> Dimension:
    def whole(size: float) -> int:
        return max(math.floor(float(np.float32(size)) + 0.5), 1)

    if request and mode in (_DEFAULT, _STRETCH):
        return Dimension(whole(min(request, limit)))
    if request and mode == _NOT_LARGER:
        return Dimension(1, whole(min(request, limit)))
    least = whole(request) if mode == _NOT_SMALLER and not any_limit else 1
    return Dimension(least, whole(limit) if limit <= MAX_SIDE else -1)
