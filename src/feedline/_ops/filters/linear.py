"""The operators that are linear filters: any filter, a Gaussian blur and a Laplacian."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from feedline._ir.shape import Dimension, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.jit import Float64Cube, Float64Table, kernel
from feedline._ops.arithmetic.kernels import conversion
from feedline._ops.base import Allocator, Sample, Stage, is_sequence, require, settled_by, table_of
from feedline._ops.context import Context
from feedline._ops.conversion import convert
from feedline._ops.filters import correlation
from feedline._ops.filters.correlation import correlate_taps, correlate_windows
from feedline._ops.frames import FrameOperator, ImageForms
from feedline._ops.geometry.plan import BORDERS
from feedline._ops.registry import register
from feedline._ops.schema import Floats, Ints, PerSample, argument
from feedline._ops.stages import Int64Cube, SampleKernel
from feedline._ops.tensor.axes import axis_columns, per_axis
from feedline._storage.batch import Batch

_MOST_DATA_AXES = 3
_FORMS = ImageForms("uint8 int8 uint16 int16 float16 float32")
_LARGEST_WINDOW, _LARGEST_LAPLACIAN = 2047, 23
# How many sigmas out a tap still counts. Further ones weigh under 1e-4 or 1e-14 of the centre.
_REACH_FOR_BYTES, _REACH = 4.3, 8.1
# Each border with NumPy's name for it.
_PAD_MODES: dict[str, Any] = {
    "reflect_101": "reflect",
    "reflect_1001": "symmetric",
    "wrap": "wrap",
    "clamp": "edge",
    "constant": "constant",
}
_FLOAT = np.dtype(np.float32)
_NO_FILTERS = np.empty((0, 0), _FLOAT)


@functools.lru_cache(maxsize=256)
def data_axes(layout: str, rank: int) -> range:
    """The axes to filter along: all but the frames, and the channels at either end."""
    labels = layout or "?" * rank
    first = len(labels) - len(labels.lstrip("FC"))
    data = labels[first:].removesuffix("C")
    if not 1 <= len(data) <= _MOST_DATA_AXES or set(data) & set("FC*"):
        raise ValueError(
            f"the input needs 1 to {_MOST_DATA_AXES} data axes, after any F and with any C first "
            f"or last, not {layout or f'{rank} unlabelled axes'}"
        )
    return range(first, first + len(data))


def margins_around(anchors: np.ndarray, sizes: np.ndarray, window: str) -> np.ndarray:
    """For each sample, how far windows reach before their anchors, and then after them."""
    anchors, sizes = np.broadcast_arrays(anchors, sizes)
    if (is_outside := anchors >= sizes).any():
        anchor, size = anchors[is_outside][0], sizes[is_outside][0]
        raise ValueError(f"'anchor' is {anchor:.0f}, outside {window} of {size:.0f}")
    before = np.where(anchors < 0, sizes // 2, anchors)
    return np.stack([before, sizes - 1 - before], axis=1)


class LinearFilter(FrameOperator):
    """Sums are float32, and only the last is rounded."""

    is_separable: ClassVar[bool] = True

    dtype: DataType | None = argument(
        None, "The output's element type: FLOAT, or the input's, which is the default."
    )

    def run_sample(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> Sample:
        (pixels, layout), *others = operands
        if not (layout.startswith("CF") and any(is_sequence(each.layout) for each in others)):
            return super().run_sample(context, index, operands, output)
        # Only a leading axis is cut into frames, so the channels step behind it for a while.
        frames = Sample(np.ascontiguousarray(pixels.swapaxes(0, 1)), f"FC{layout[2:]}")
        filtered = super().run_sample(context, index, [frames, *others], np.empty).array
        filtered = filtered.swapaxes(0, 1)
        out = output(filtered.shape, filtered.dtype)
        out[...] = filtered
        return Sample(out, layout)

    def result_element(self, source: DataType | None) -> DataType | None:
        if source is not None and self.dtype not in (None, DataType.FLOAT, source):
            raise ValueError(f"'dtype' must be FLOAT or the input's type, which is {source.name}")
        return self.dtype or source

    def same_shape_type(self, image: TensorType) -> TensorType:
        if image.layout is not None and image.shape.rank is not None:
            data_axes(image.layout, image.shape.rank)
        return TensorType(self.result_element(image.dtype), image.shape, image.layout)

    def result_for(self, pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        return self.output(shape, self._result_dtype(pixels.dtype))

    def stage_of(
        self, kernel: SampleKernel, image: Batch, taps: np.ndarray, *tables: Any
    ) -> Stage | None:
        """A result of the input's shape. `taps` counts them by sample, term and axis."""
        shapes, layout = image.shapes(), image.layout()
        form, conversions, element = self._form(layout, shapes.shape[1], image.dtype.numpy)
        scratch = np.empty(len(shapes), np.int64)
        most = correlation.measure(shapes, form, taps, self.is_separable, scratch)
        if most > 4 * self.context.resources.max_values:
            return None
        call = kernel.with_tables(shapes, form, conversions, taps, *tables)
        return Stage(call, shapes, element, layout, scratch)

    @settled_by()
    def _form(self, layout: str, rank: int, source: np.dtype[Any]) -> tuple[Any, ...]:
        axes, element = data_axes(layout, rank), self._result_dtype(source)
        rows = conversion(source, _FLOAT), conversion(_FLOAT, element), conversion(_FLOAT, _FLOAT)
        return np.array([axes.start, len(axes)]), np.array(rows), element

    def _result_dtype(self, source: np.dtype[Any]) -> np.dtype[Any]:
        element = self.dtype and self.result_element(DataType.of(source))
        return element.numpy if element else source

    @np.errstate(all="ignore")
    def correlated(
        self, pixels: np.ndarray, weights: np.ndarray, margins: Any, border: str, fill: float = 0
    ) -> np.ndarray:
        """The weights and the margins have all the pixels' axes."""
        self.context.resources.allowed(np.add(pixels.shape, np.sum(margins, 1)).tolist())
        constant: Any = {"constant_values": np.float32(fill)} if border == "constant" else {}
        values = np.pad(pixels.astype(np.float32), margins, _PAD_MODES[border], **constant)
        total = np.zeros(np.subtract(values.shape, weights.shape) + 1, np.float32)
        for tap in np.argwhere(weights):
            total += weights[tuple(tap)] * values[tuple(map(slice, tap, tap + total.shape))]
        return total

    def separably(self, pixels: np.ndarray, axes: range, windows: Sequence[np.ndarray]) -> Any:
        """Correlate each data axis with its own centred window, reflecting at the borders."""
        for axis, window in zip(axes, windows, strict=True):
            weights = window.reshape([-1 if x == axis else 1 for x in range(pixels.ndim)])
            margins = [(count // 2,) * 2 for count in weights.shape]
            pixels = self.correlated(pixels, weights, margins, "reflect_101")
        return pixels


@register("filter")
class Filter(LinearFilter):
    """Correlate images or volumes with a filter, which is not flipped.

    The second input is the filter: float32, with an axis for each data axis. An optional third is
    the scalar that a constant border holds, 0 otherwise. Either may differ from frame to frame.
    """

    arity = (2, 3)
    is_separable = False

    anchor: PerSample[Ints] = argument(
        (-1,), "The tap that lies on the output pixel, for each axis. -1 is the middle.", minimum=-1
    )
    border: str = argument(
        "reflect_101",
        "What follows a row that ends in wxyz: yxw (`reflect_101`), zyx (`reflect_1001`), its "
        "start (`wrap`), zzz (`clamp`) or the third input (`constant`).",
        choices=_PAD_MODES,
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
        margins = np.zeros((pixels.ndim, 2), np.int64)
        sizes = np.array([pixels.shape])[:, axes]
        margins[axes] = self._margins(sizes, np.array([weights.shape]))[0].T
        weights = np.expand_dims(weights, [x for x in range(pixels.ndim) if x not in axes])
        shape = np.sum(margins, 1) + pixels.shape - weights.shape + 1
        out = self.result_for(pixels, shape.tolist())
        if out.size:
            level = 0.0 if fill is None else float(fill.array.item())
            convert(self.correlated(pixels, weights, margins, self.border, level), out)
        return out

    @np.errstate(over="ignore")
    def prepare_frames(self, image: Batch, taps: Batch, fill: Batch | None = None) -> Stage | None:  # type: ignore[override]
        _FORMS.checked_type(TensorType(image.dtype))
        _require_float(taps.dtype)
        shapes, given = image.shapes().copy(), taps.shapes()
        axes = data_axes(image.layout(), shapes.shape[1])
        fills = np.zeros((1, 1)) if fill is None else table_of(fill, "the fill")
        if given.shape[1] != len(axes) or not given.all() or fills.shape[1] != 1:
            return None
        counts = np.ones((len(given), 1, _MOST_DATA_AXES), np.int64)
        margins = np.zeros((len(given), 2, _MOST_DATA_AXES), np.int64)
        counts[:, 0, -len(axes) :] = given
        margins[..., -len(axes) :] = self._margins(shapes[:, axes], given)
        if self.mode == "valid":
            shapes[:, axes] -= given - 1
        is_dense = isinstance(taps.samples, np.ndarray)
        filters = table_of(taps, "the filter") if is_dense else _NO_FILTERS
        tables = filters, margins, BORDERS[self.border], fills.astype(np.float32).ravel()
        stage = self.stage_of(correlate_taps, image, counts, *tables)
        return stage and stage._replace(shapes=shapes, reads=1 if is_dense else 2)

    def _margins(self, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For each sample, the padding before each data axis, and that after each."""
        if self.mode == "same":
            anchors = axis_columns(self, "anchor", sizes.shape[1])
            return margins_around(anchors, counts, "a filter's axis")
        require(
            counts <= sizes,
            lambda x: (
                f"'mode' is valid, but a filter of {counts[x].tolist()} does not fit in "
                f"{sizes[x].tolist()}"
            ),
        )
        return np.zeros((len(sizes), 2, sizes.shape[1]))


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


@register("gaussian_blur")
class GaussianBlur(LinearFilter):
    """Blur along every axis but the frames and channels. Borders are reflected."""

    sigma: PerSample[Floats] = argument(
        (0.0,),
        "The standard deviation: one, or one for each data axis. 0 takes it from the window, as "
        "0.3 * (radius - 1) + 0.8.",
        minimum=0,
    )
    window_size: PerSample[Ints] = argument(
        (0,),
        "The odd number of taps, at most 2047: one, or one for each data axis. 0 gives a radius "
        "of 3 sigmas, rounded up.",
        minimum=0,
    )

    def check(self) -> None:
        if self.known("sigma", "window_size"):
            self._windows(max(len(self.sigma), len(self.window_size), 1), _REACH)

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        if image.layout:
            count = len(data_axes(image.layout, len(image.layout)))
            per_axis("sigma", self.sigma, count)
            per_axis("window_size", self.window_size, count)
        return self.same_shape_type(image)

    def run(self, image: Sample) -> np.ndarray:
        pixels = image.array
        axes, out = data_axes(image.layout, pixels.ndim), self.result_for(pixels, pixels.shape)
        windows = self._windows(len(axes), _REACH_FOR_BYTES if out.itemsize == 1 else _REACH)
        if out.size:
            self.blur(pixels, axes, windows, out)
        return out

    def blur(self, pixels: np.ndarray, axes: range, windows: Any, out: np.ndarray) -> None:
        convert(self.separably(pixels, axes, windows), out)

    def prepare_frames(self, image: Batch) -> Stage | None:  # type: ignore[override]
        count = len(data_axes(image.layout(), image.ndim()))
        given = axis_columns(self, "sigma", count), axis_columns(self, "window_size", count)
        reach = _REACH_FOR_BYTES if (self.dtype or image.dtype).numpy.itemsize == 1 else _REACH
        sigmas = np.empty((len(image), 1, _MOST_DATA_AXES))
        taps = np.empty(sigmas.shape, np.int64)
        if not plan_windows(*given, count, reach, taps, sigmas):
            return None
        return self.stage_of(correlate_windows, image, taps, sigmas, True)

    def _windows(self, count: int, reach: float) -> list[np.ndarray]:
        sigmas = per_axis("sigma", self.sigma, count)
        sizes = per_axis("window_size", self.window_size, count)
        return [_window(sigma, size, reach) for sigma, size in zip(sigmas, sizes, strict=True)]


@functools.lru_cache(maxsize=256)
def _window(sigma: float, size: int, reach: float) -> np.ndarray:
    if not (sigma or size):
        raise ValueError("'sigma' or 'window_size' must be above 0 for every axis")
    if size and size % 2 == 0:
        raise ValueError(f"'window_size' must be odd, not {size}")
    if (size // 2 if size else 3 * sigma) > _LARGEST_WINDOW // 2:
        name = "window_size" if size else "sigma"
        raise ValueError(f"{name!r} asks for a window of more than {_LARGEST_WINDOW} taps")
    radius = size // 2 if size else math.ceil(3 * sigma)
    sigma = sigma or 0.3 * (radius - 1) + 0.8
    radius = int(min(radius, reach * sigma))
    if radius == 0:
        return np.ones(1, np.float32)
    weights = [math.exp(-0.5 * (step / sigma) ** 2) for step in range(-radius, radius + 1)]
    total = sum(weights)
    return np.array([weight / total for weight in weights], np.float32)


@kernel()
def plan_windows(
    sigmas: Float64Table,
    sizes: Float64Table,
    axes: int,
    reach: float,
    taps: Int64Cube,
    settled: Float64Cube,
) -> bool:
    """The taps and the sigma of each `_window`. Returns False if that would refuse one."""
    for sample in range(len(taps)):
        for axis in range(_MOST_DATA_AXES):
            sigma, size, place = 1.0, 1.0, axis - (_MOST_DATA_AXES - axes)
            if place >= 0:
                sigma = sigmas[sample % len(sigmas), place % sigmas.shape[1]]
                size = sizes[sample % len(sizes), place % sizes.shape[1]]
            radius = np.floor(size / 2) if size else np.ceil(3 * sigma)
            if radius > _LARGEST_WINDOW // 2 or (size == 2 * radius if size else sigma == 0):
                return False
            sigma = sigma or 0.3 * (radius - 1) + 0.8
            taps[sample, 0, axis] = 2 * int(min(radius, reach * sigma)) + 1
            settled[sample, 0, axis] = sigma
    return True


@register("laplacian")
class Laplacian(LinearFilter):
    """Sum the second derivatives along all axes but the frames and channels.

    Each derivative is smoothed along the other axes. Borders are reflected.
    """

    window_size: PerSample[Ints] = argument(
        (3,), "The derivative's taps, odd and at most 23: one, or one an axis.", minimum=3
    )
    smoothing_size: PerSample[Ints | None] = argument(
        None, "The smoothing's taps, likewise; 1 is none. By default the derivative's.", minimum=1
    )
    scale: PerSample[Floats] = argument((1.0,), "A factor for the derivatives, or one for each.")
    normalized_kernel: bool = argument(
        False, "Divide each derivative by the gain of its windows. It excludes `scale`."
    )

    def check(self) -> None:
        if self.normalized_kernel:
            self.exclusive("normalized_kernel", "scale")
        for name in filter(self.given, ("window_size", "smoothing_size")):
            if self.known(name):
                _require_laplacian_sizes(name, self.column(name))

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        if image.layout and self.known("window_size", "smoothing_size", "scale"):
            self._terms(len(data_axes(image.layout, len(image.layout))))
        return self.same_shape_type(image)

    @np.errstate(all="ignore")
    def run(self, image: Sample) -> np.ndarray:
        pixels = image.array
        axes, out = data_axes(image.layout, pixels.ndim), self.result_for(pixels, pixels.shape)
        terms = self._terms(len(axes))
        if out.size:
            convert(np.sum([self.separably(pixels, axes, each) for each in terms], 0), out)
        return out

    def prepare_frames(self, image: Batch) -> Stage | None:  # type: ignore[override]
        tables = self._tables(len(data_axes(image.layout(), image.ndim())))
        return self.stage_of(correlate_windows, image, *tables, False)

    @settled_by("window_size", "smoothing_size", "scale")
    def _tables(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The taps and the factors of the windows, by sample, derivative and axis."""
        sizes, scales = axis_columns(self, "window_size", count), axis_columns(self, "scale", count)
        smoothing = sizes[:, :, None]
        if self.given("smoothing_size") and self.column("smoothing_size").size:
            smoothing = axis_columns(self, "smoothing_size", count)[:, None]
        _require_laplacian_sizes("window_size", sizes)
        _require_laplacian_sizes("smoothing_size", smoothing)
        counts = np.where(np.eye(count, dtype=bool), sizes[:, None], smoothing)
        if self.normalized_kernel:
            scales = 2.0 ** (count + 2 - counts.sum(axis=2))
        taps = np.ones((len(counts), count, _MOST_DATA_AXES), np.int64)
        factors = np.ones((len(scales), count, _MOST_DATA_AXES))
        taps[..., -count:], factors[..., -1] = counts, scales
        return taps, factors

    @np.errstate(all="ignore")
    def _terms(self, count: int) -> list[Sequence[np.ndarray]]:
        """For each derivative, a window for each axis."""
        (taps,), (factors,) = self._tables(count)
        terms: list[Sequence[np.ndarray]] = []
        for axis, sizes in enumerate(taps[:, -count:].tolist()):
            windows = [_binomial(size) for size in sizes]
            windows[axis] = np.convolve(_binomial(sizes[axis] - 2), [1, -2, 1]).astype(np.float32)
            windows[-1] = windows[-1] * np.float32(factors[axis, -1])
            terms.append(windows)
        return terms


def _require_laplacian_sizes(name: str, sizes: np.ndarray) -> None:
    if len(wrong := sizes[(sizes % 2 == 0) | (sizes > _LARGEST_LAPLACIAN)]):
        raise ValueError(f"{name!r} must be odd and at most 23, not {wrong[0]:.0f}")


def _binomial(size: int) -> np.ndarray:
    return np.array([math.comb(size - 1, tap) for tap in range(size)], np.float32)
