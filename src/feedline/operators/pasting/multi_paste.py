from collections.abc import Sequence

import numpy as np

from feedline.ir.element_type import DataType
from feedline.ir.errors import SampleError
from feedline.ir.shape import PartialShape
from feedline.ir.tensor_type import TensorType
from feedline.operators.base import Operator, is_sequence
from feedline.operators.conversion import convert
from feedline.operators.registry import register
from feedline.operators.sampling.geometric import MAX_SIDE
from feedline.operators.schema import Floats, Ints, PerSample, argument
from feedline.storage.batch import allocate
from feedline.storage.tensor_list import TensorList

_LAYOUTS = {3: "HWC", 4: "FHWC"}
_PLACEMENTS = ("in_anchors", "shapes", "out_anchors")

Pair = tuple[int, int]


@register("multi_paste")
class MultiPaste(Operator):
    """Paste regions of several images on a canvas of zeros. Later regions cover earlier ones.

    The regions come from the same sample of each input, or from any samples of one input. The
    arguments that place them hold a (y, x) pair for each.
    """

    arity = (1, 64)
    takes_frames = True

    in_ids: PerSample[Ints | None] = argument(
        None, "The sample of the only input that each region comes from.", minimum=0
    )
    output_size: PerSample[Ints | None] = argument(
        None, "The canvas's (height, width), if not that of all the inputs.", minimum=0
    )
    in_anchors: PerSample[Ints | None] = argument(None, "Where each region starts in its image.")
    in_anchors_rel: PerSample[Floats | None] = argument(None, "The same in fractions of the image.")
    shapes: PerSample[Ints | None] = argument(None, "Each region's size, if not all that is left.")
    shapes_rel: PerSample[Floats | None] = argument(None, "The same in fractions of the image.")
    out_anchors: PerSample[Ints | None] = argument(None, "Where each region starts on the canvas.")
    out_anchors_rel: PerSample[Floats | None] = argument(
        None, "The same in fractions of the canvas."
    )
    dtype: DataType | None = argument(None, "The output's element type, if not the input's.")

    def check(self) -> None:
        for name in _PLACEMENTS:
            self.exclusive(name, f"{name}_rel")
        if self.given("in_ids") and len(self.node.inputs) > 1:
            raise ValueError("'in_ids' picks from one input, but there are several")
        if self.output_size is not None:
            _checked_size(self.output_size)

    def infer(self, first: TensorType, *_: TensorType) -> TensorType:
        dtype, rank = self.dtype or first.dtype, first.shape.rank
        if rank is None:
            return TensorType(dtype)
        layout = _labels(first.layout or "", rank)
        *frames, height, width, channels = first.shape
        size = self.output_size or ([None, None] if self.given("output_size") else [height, width])
        return TensorType(dtype, PartialShape([*frames, *size, channels]), layout)

    def run_batch(self, *inputs: TensorList) -> TensorList:
        layouts = {_labels(each.layout(), each.ndim()) for each in inputs}
        if len(layouts) > 1 or len({each.dtype for each in inputs}) > 1:
            raise ValueError("the inputs must have one layout and one element type")
        batches = [list(each._samples) for each in inputs]
        if not self.given("output_size") and len({x.shape[-3:-1] for y in batches for x in y}) > 1:
            raise ValueError("'output_size' is needed, as the inputs differ in size")
        index = 0
        try:
            sources, shapes = [], []
            for index, own in enumerate(batches[0]):
                sources.append(self._sources(batches, index))
                shapes.append(self._canvas_shape(sources[-1] or [own], index))
            dtype = (self.dtype or inputs[0].dtype).numpy
            canvases = allocate(self.context.resources.pool.empty, np.array(shapes), dtype)
            for index, canvas in enumerate(canvases):
                self._compose(sources[index], index, canvas)
        except ValueError as error:
            raise SampleError(index, str(error)) from None
        return TensorList._of(canvases, layouts.pop())

    def _sources(self, batches: Sequence[Sequence[np.ndarray]], index: int) -> list[np.ndarray]:
        chosen = self._value("in_ids", index)
        if chosen is None:
            return [batch[index] for batch in batches]
        if max(chosen, default=0) >= len(batches[0]):
            raise ValueError(f"'in_ids' must be below the batch size, {len(batches[0])}")
        return [batches[0][number] for number in chosen]

    def _canvas_shape(self, sources: Sequence[np.ndarray], index: int) -> Sequence[int]:
        if len({(each.shape[:-3], each.shape[-1]) for each in sources}) > 1:
            raise ValueError("the pasted images must have the same numbers of frames and channels")
        shape, size = sources[0].shape, self._value("output_size", index)
        size = shape[-3:-1] if size is None else _checked_size(size)
        return self.context.resources.allowed((*shape[:-3], *size, shape[-1]))

    def _compose(self, sources: Sequence[np.ndarray], index: int, canvas: np.ndarray) -> None:
        canvas.fill(0)
        if canvas.ndim == 3:
            return self._paste(sources, index, canvas, None)
        for frame, picture in enumerate(canvas):
            self._paste([each[frame] for each in sources], index, picture, (frame, len(canvas)))
        return None

    def _paste(
        self, sources: Sequence[np.ndarray], index: int, canvas: np.ndarray, frame: Pair | None
    ) -> None:
        extents = [each.shape for each in sources]
        origins = [(0, 0)] * len(sources)
        starts = self._pairs("in_anchors", index, frame, extents) or origins
        places = self._pairs("out_anchors", index, frame, [canvas.shape] * len(sources)) or origins
        sizes = self._pairs("shapes", index, frame, extents) or [
            (shape[0] - y, shape[1] - x) for shape, (y, x) in zip(extents, starts, strict=True)
        ]
        for source, start, place, size in zip(sources, starts, places, sizes, strict=True):
            region = _region(source, start, size, "'in_anchors' and 'shapes'", "its image")
            convert(
                region, _region(canvas, place, size, "'out_anchors' and 'shapes'", "the canvas")
            )

    def _pairs(
        self, name: str, index: int, frame: Pair | None, extents: Sequence[Sequence[int]]
    ) -> list[Pair]:
        """Pixels for each region, from an argument or its relative form. Empty without either."""
        is_relative = not self.given(name)
        name = f"{name}_rel" if is_relative else name
        values = self._value(name, index, frame)
        if values is None:
            return []
        if len(values) != 2 * len(extents):
            raise ValueError(f"{name!r} has {len(values)} values for {len(extents)} regions")
        if is_relative:
            if not all(0 <= value <= 1 for value in values):
                raise ValueError(f"{name!r} must be from 0 to 1")
            units = np.array([shape[:2] for shape in extents], np.float32).ravel()
            values = (np.array(values, np.float32) * units).astype(int).tolist()
        return list(zip(values[::2], values[1::2], strict=True))

    def _value(self, name: str, index: int, frame: Pair | None = None) -> Ints | None:
        """An argument for one sample, and for a frame given as its number and the frame count."""
        if name not in self._fed:
            return getattr(self, name)
        value = self._fed[name].at(index)
        if is_sequence(self._fed[name].layout()):
            if frame is None or len(value) not in (1, frame[1]):
                raise ValueError(f"{name!r} can't have values for {len(value)} frames here")
            value = value[frame[0] % len(value)]
        return self.schema[name].convert_sample(np.asarray(value))


def _labels(layout: str, rank: int) -> str:
    if rank not in _LAYOUTS or layout not in ("", _LAYOUTS[rank]):
        found = f"the layout {layout!r}" if layout else f"{rank} axes"
        raise ValueError(f"needs the layout HWC or FHWC, but the input has {found}")
    return _LAYOUTS[rank]


def _checked_size(size: Ints) -> Ints:
    if len(size) != 2 or max(size) > MAX_SIDE:
        raise ValueError(f"'output_size' needs a height and a width of at most {MAX_SIDE}")
    return size


def _region(image: np.ndarray, start: Pair, size: Pair, names: str, what: str) -> np.ndarray:
    (top, left), (height, width) = start, size
    region = image[top : top + height, left : left + width]
    if min(*start, *size) < 0 or region.shape[:2] != size:
        raise ValueError(f"{names} put a region of {size} at {start}, outside {what}")
    return region
