from collections.abc import Sequence

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.filters.borders import BORDERS, Padding, padding
from feedline._operators.filters.correlation import LinearFilter, Stencil, data_axes, per_axis
from feedline._operators.image_forms import ImageForms
from feedline._operators.registry import register
from feedline._operators.schema import Ints, PerSample, argument

_FORMS = ImageForms("uint8 int8 uint16 int16 float16 float32")


@register("filter")
class Filter(LinearFilter):
    """Correlate images or volumes with a filter, which is not flipped.

    The second input is the filter: float32, with an axis for each data axis. An optional third is
    the scalar that a constant border holds, 0 otherwise. Either may differ from frame to frame.
    """

    arity = (2, 3)

    anchor: PerSample[Ints] = argument(
        (-1,), "The tap that lies on the output pixel, for each axis. -1 is the middle.", minimum=-1
    )
    border: str = argument(
        "reflect_101",
        "What follows a row that ends in wxyz: yxw (`reflect_101`), zyx (`reflect_1001`), its "
        "start (`wrap`), zzz (`clamp`) or the third input (`constant`).",
        choices=BORDERS,
    )
    mode: str = argument(
        "same",
        "`same` keeps the size. `valid` keeps only the places where the whole filter fits.",
        choices=["same", "valid"],
    )

    def infer(self, image: TensorType, *others: TensorType) -> TensorType:
        kind = self.same_shape_type(_FORMS.checked_type(image))
        _require_float(others[0].dtype)
        if self.mode == "same" or image.shape.rank is None:
            return kind
        if image.layout is None:
            return TensorType(kind.dtype, PartialShape.dynamic(image.shape.rank))
        axes, extents = data_axes(image.layout, image.shape.rank), list(image.shape)
        taps = list(others[0].shape if others[0].shape.rank else [])[-len(axes) :]
        taps = taps if len(taps) == len(axes) else [Dimension()] * len(axes)
        for axis, count in zip(axes, taps, strict=True):
            extents[axis] = _valid_extent(extents[axis], count)
        return TensorType(kind.dtype, PartialShape(extents), kind.layout)

    def run(self, image: Sample, taps: Sample, fill: Sample | None = None) -> np.ndarray:
        pixels, weights = _FORMS.checked(image).array, taps.array
        axes = data_axes(image.layout, pixels.ndim)
        _require_float(DataType.of(weights.dtype))
        if weights.ndim != len(axes) or weights.size == 0:
            found = list(weights.shape)
            raise ValueError(f"the filter needs taps along {len(axes)} axes, not the shape {found}")
        if fill is not None and fill.array.size != 1:
            raise ValueError(f"the fill value must be one number, not {fill.array.size}")
        shape, sizes = list(pixels.shape), pixels.shape[axes.start : axes.stop]
        margins = self._margins(sizes, weights.shape)
        for axis, count, margin in zip(axes, weights.shape, margins, strict=True):
            shape[axis] += sum(margin) - count + 1
        out = self.result_for(pixels, shape)
        if out.size:
            paddings = [
                padding(size, *margin, self.border)
                for size, margin in zip(sizes, margins, strict=True)
            ]
            level = 0.0 if fill is None else float(fill.array.item())
            self._apply(_stacked(pixels, axes), weights, paddings, level, _stacked(out, axes))
        return out

    def _margins(self, sizes: Sequence[int], counts: Sequence[int]) -> list[tuple[int, int]]:
        """The padding before and after each data axis."""
        if self.mode == "valid":
            if any(count > size for size, count in zip(sizes, counts, strict=True)):
                raise ValueError(
                    f"'mode' is valid, but a filter of {list(counts)} does not fit in {list(sizes)}"
                )
            return [(0, 0)] * len(sizes)
        margins = []
        for anchor, count in zip(per_axis("anchor", self.anchor, len(sizes)), counts, strict=True):
            if anchor >= count:
                raise ValueError(f"'anchor' is {anchor} on an axis of only {count} taps")
            before = count // 2 if anchor < 0 else anchor
            margins.append((before, count - 1 - before))
        return margins

    def _apply(
        self,
        pixels: np.ndarray,
        weights: np.ndarray,
        paddings: Sequence[Padding],
        fill: float,
        out: np.ndarray,
    ) -> None:
        if weights.ndim == 1:
            stencil = Stencil(padding(1, 0, 0, self.border), paddings[0], weights[None], fill=fill)
            self.correlate(pixels[:, None], stencil, out[:, None])
        elif weights.ndim == 2:
            self.correlate(pixels, Stencil(paddings[0], paddings[1], weights, fill=fill), out)
        else:
            for volume, result in zip(pixels, out, strict=True):
                self._apply_to_volume(volume, weights, paddings, fill, result)

    @np.errstate(all="ignore")
    def _apply_to_volume(
        self,
        volume: np.ndarray,
        weights: np.ndarray,
        paddings: Sequence[Padding],
        fill: float,
        out: np.ndarray,
    ) -> None:
        self.context.resources.allowed((len(paddings[0].sources), *volume.shape[1:]))
        padded = paddings[0].applied(volume.astype(np.float32), 0, fill)
        total, term = self.floats(out.shape), self.floats(out.shape)
        total[...] = 0
        for depth, layer in enumerate(weights):
            self._apply(padded[depth : depth + len(out)], layer, paddings[1:], fill, term)
            total += term
        self.write_total(total, out)


def _stacked(array: np.ndarray, axes: range) -> np.ndarray:
    """A view with one axis before the data axes and one after them."""
    inner = array.shape[axes.stop :] or (1,)
    return array.reshape(-1, *array.shape[axes.start : axes.stop], *inner)


def _require_float(element: DataType | None) -> None:
    if element not in (None, DataType.FLOAT):
        raise ValueError("the filter must be float32")


def _valid_extent(size: Dimension, taps: Dimension) -> Dimension:
    least = 1 if taps.max_length is None else max(size.min_length - taps.max_length + 1, 1)
    if size.max_length is None:
        return Dimension(least, -1)
    most = size.max_length - max(taps.min_length, 1) + 1
    if most < 1:
        raise ValueError(f"'mode' is valid, but {taps} taps do not fit in {size} pixels")
    return Dimension(least, most)
