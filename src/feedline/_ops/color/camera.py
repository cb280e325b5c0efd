"""What a camera does to colour: demosaicing and local contrast.

CLAHE has OpenCV's results, but from a kernel, as OpenCV's own wakes its thread pool.
"""

from typing import Any

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native import vector
from feedline._native.deferred import deferred
from feedline._native.jit import Bytes, Float32s, Int64s, Int64Table, inlined, routine
from feedline._native.memory import ALIGNMENT, carve, copy_bytes, read, write
from feedline._native.vector import Vector
from feedline._ops.base import Sample, SampleOperator, Stage, require
from feedline._ops.frames import FrameOperator, ImageForms, plane_pairs, require_channels
from feedline._ops.geometry.plan import REFLECT_101, origin_of
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Ints, PerSample, argument
from feedline._ops.stages import Inputs, input_of, sample_kernel
from feedline._storage.batch import BYTE, Batch

cv2 = deferred("cv2")

# OpenCV makes a share of each 65,536 pixels, rounded, and needs no other thread for one share.
_STRIP_PIXELS = 96_000
_LAYOUTS = "HW HWC FHW FHWC"
_FORMS, _VNG_FORMS = ImageForms("uint8 uint16", _LAYOUTS), ImageForms("uint8", _LAYOUTS)
_PATTERNS: dict[Ints, str] = {(0, 0): "BG", (0, 1): "GB", (1, 0): "GR", (1, 1): "RG"}
_TARGETS = {
    "bilinear_ocv": "RGB",
    "edgeaware_ocv": "RGB_EA",
    "vng_ocv": "RGB_VNG",
    "gray_ocv": "GRAY",
}
_MARGIN, _VNG_MARGIN = 2, 8  # the rows that an algorithm reads, or treats as a border
_RUN = 32  # pixels in a vector
_LEAST_SIDES = 4, _RUN + 2
_by_turns = vector.shuffler(lambda lanes: [i + i % 2 * lanes for i in range(lanes)])
_as_pixels = vector.shuffler(lambda _: [i // 3 + i % 3 * _RUN for i in range(3 * _RUN)])

_LEVELS = 256

_CLAHE_FORMS = ImageForms("uint8", "HW HWC FHWC")
_MOST_TILES = 256
_COLUMN_BYTES = 28  # its origin, the two tiles beside it and the share of one
_ONE, _HALF = np.float32(1), np.float32(0.5)


def convert_color(pixels: np.ndarray, code: int, out: np.ndarray, margin: int = 0) -> np.ndarray:
    """Convert a strip at a time, into a dense array.

    Each strip starts on an even row and sees `margin` rows beyond it. What it writes there is
    wrong, so the rows above it are put back, and those below are left for the next strip.
    """
    height, width = pixels.shape[:2]
    step = max((_STRIP_PIXELS // width - 2 * margin) // 2 * 2, 2 * margin, 2)
    for top in range(0, height, step):
        first, end = max(top - margin, 0), top + step + margin
        finished = out[first:top].copy()
        cv2.cvtColor(pixels[first:end], code, out[first:end])
        out[first:top] = finished
    return out


@register("debayer")
class Debayer(FrameOperator):
    """Make an RGB or grey image from the one channel of a Bayer sensor. Its sides must be even."""

    blue_position: PerSample[Ints] = argument(
        REQUIRED, "The row and column of blue in the 2 x 2 tile that starts at pixel (1, 1)."
    )
    algorithm: str = argument(
        "bilinear_ocv",
        "Which of OpenCV's methods fills in the missing colours. `vng_ocv` takes only uint8, and "
        "`gray_ocv` gives one channel.",
        choices=_TARGETS,
    )

    def check(self) -> None:
        if self.known("blue_position"):
            self._code()

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        image = (_VNG_FORMS if self.algorithm == "vng_ocv" else _FORMS).checked_type(image)
        if not image.layout:
            return TensorType(image.dtype)
        if "C" in image.layout:
            require_channels(image, 1)
        labels = image.layout.removesuffix("C")
        if any(x.is_static and x.min_length % 2 for x in map(image.extent, "HW")):
            raise ValueError(f"the height and width must be even, not those of {image}")
        shape = [*map(image.extent, labels), 1 if self.algorithm == "gray_ocv" else 3]
        return TensorType(image.dtype, PartialShape(shape), f"{labels}C")

    def run(self, image: Sample) -> Sample:
        kind, code = self.infer(TensorType.of(*image)), self._code()
        out, layout = self.output(kind.shape.to_shape(), image.array.dtype), kind.layout or ""
        margin = _VNG_MARGIN if self.algorithm == "vng_ocv" else _MARGIN
        for mosaic, result in plane_pairs(image.array, out, layout):
            convert_color(mosaic, code, result, margin)
        return Sample(out, layout)

    def prepare_frames(self, image: Batch) -> Stage | None:  # type: ignore[override]
        """A kernel has the usual method, for bytes."""
        shapes, layout = image.shapes(), _FORMS.layout_of(image)
        is_usual = self.algorithm == "bilinear_ocv" and image.dtype is DataType.UINT8
        if not is_usual or layout not in ("HW", "HWC") or (shapes[:, 2:] != 1).any():
            return None
        sides, positions = shapes[:, :2], self.column("blue_position")
        if (sides % 2).any() or (sides < _LEAST_SIDES).any() or positions.shape[1] != 2:
            return None
        require((positions == 0) | (positions == 1), "'blue_position' must be 0 or 1")
        shapes = np.column_stack([sides, np.full(len(sides), 3)])
        return Stage(demosaic.with_tables(shapes, positions.astype(np.int64)), shapes, BYTE, "HWC")

    def _code(self) -> int:
        position = self.blue_position * 2 if len(self.blue_position) == 1 else self.blue_position
        if position not in _PATTERNS:
            found = list(self.blue_position)
            raise ValueError(f"'blue_position' must be two numbers, each 0 or 1, not {found}")
        return getattr(cv2, f"COLOR_Bayer{_PATTERNS[position]}2{_TARGETS[self.algorithm]}")


@inlined
def _around(row: Bytes, x: int) -> tuple[Vector, Vector]:
    """The levels from `x` on, and the sums of their two neighbours in the row."""
    left = vector.convert(vector.load(row, x - 1, _RUN), np.int16)
    right = vector.convert(vector.load(row, x + 1, _RUN), np.int16)
    return vector.convert(vector.load(row, x, _RUN), np.int16), left + right


@inlined
def _in_turns(first: Vector, second: Vector, swaps: bool) -> Vector:
    """Bytes from the first in even lanes and from the second in odd ones, or the other way."""
    return vector.convert(_by_turns(second, first) if swaps else _by_turns(first, second), np.uint8)


@sample_kernel
def demosaic(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    shapes: Int64Table,
    blues: Int64Table,
) -> None:
    """Bilinear. As in OpenCV, the pixels of the border repeat their inner neighbours."""
    (mosaic,), (height, width, _) = input_of(inputs, 0, np.uint8), shapes[sample]
    blue_row, blue_column = blues[sample % len(blues)]
    for y in range(1, height - 1):
        has_blue, out = (y - 1) % 2 == blue_row, target[3 * y * width :][: 3 * width]
        green_first = (blue_column == 1) == has_blue
        for start in range(1, width - 1, _RUN):
            x = min(start, width - 1 - _RUN)  # the last vector overlaps the one before
            above, beside_above = _around(mosaic[(y - 1) * width :], x)
            own, beside = _around(mosaic[y * width :], x)
            below, beside_below = _around(mosaic[(y + 1) * width :], x)
            green = _in_turns((beside + above + below + 2) >> 2, own, green_first)
            in_row = _in_turns(own, (beside + 1) >> 1, green_first)
            across = _in_turns(
                (beside_above + beside_below + 2) >> 2, (above + below + 1) >> 1, green_first
            )
            red, blue = (across, in_row) if has_blue else (in_row, across)
            vector.store(out, 3 * x, _as_pixels(vector.join(red, green), vector.join(blue, blue)))
        copy_bytes(out[:3], out[3:])
        copy_bytes(out[-3:], out[-6:])
    copy_bytes(target[: 3 * width], target[3 * width :])
    copy_bytes(target[-3 * width :], target[-6 * width :])


@register("clahe")
class Clahe(SampleOperator):
    """Equalize each tile of a grey or RGB uint8 image with a limit on contrast, and blend tiles."""

    tiles_x: int = argument(REQUIRED, "How many tiles across, at most 256.", minimum=1)
    tiles_y: int = argument(REQUIRED, "How many tiles down, at most 256.", minimum=1)
    clip_limit: float = argument(
        REQUIRED, "The most that a bin may hold, as a multiple of the mean. 0 sets no limit."
    )
    bins: int = argument(_LEVELS, "The histogram's size. Only 256 is offered.", choices=[_LEVELS])
    luma_only: bool = argument(
        True, "Equalize the lightness of an RGB image, L of Lab, rather than each channel."
    )

    def check(self) -> None:
        for name in ("tiles_x", "tiles_y"):
            if getattr(self, name) > _MOST_TILES:
                raise ValueError(f"{name!r} must be at most {_MOST_TILES}")

    def infer(self, image: TensorType) -> TensorType:
        image = _CLAHE_FORMS.checked_type(image)
        if image.layout and "C" in image.layout:
            require_channels(image, 1, 3)
        return image

    def run(self, image: Sample) -> Sample:
        pixels, layout = image.array, self.infer(TensorType.of(*image)).layout or ""
        out = self.output(pixels.shape, pixels.dtype)
        for frame, result in plane_pairs(pixels, out, layout):
            self._equalize_frame(frame, result)
        return Sample(out, layout)

    def prepare(self, image: Batch) -> Stage | None:  # type: ignore[override]
        shapes, layout = image.shapes(), _CLAHE_FORMS.layout_of(image)
        frames = np.ones((len(shapes), 3), np.int64)
        frames[:, : shapes.shape[1]] = shapes[:, -3:]
        if not ((frames[:, 2] == 1) | (frames[:, 2] == (1 if self.luma_only else 3))).all():
            return None  # OpenCV finds the lightness of RGB
        call = equalize_tiles.with_tables(frames, *self._settings(), 3)
        return Stage(call, shapes, image.dtype.numpy, layout, self._scratch(frames[:, 1]))

    def _equalize_frame(self, pixels: np.ndarray, out: np.ndarray) -> None:
        is_lab = self.luma_only and pixels.shape[2] == 3
        source = convert_color(pixels, cv2.COLOR_RGB2Lab, out) if is_lab else pixels.ravel()
        inputs, shapes = np.array([[source.ctypes.data, source.size]]), np.array([pixels.shape])
        scratch = np.empty(self._scratch(pixels.shape[1]), np.uint8)
        equalize_tiles(
            0, inputs, out.ravel(), scratch, shapes, *self._settings(), 1 if is_lab else 3
        )
        if is_lab:
            convert_color(out, cv2.COLOR_Lab2RGB, out)

    def _settings(self) -> tuple[int, int, float]:
        """A bin can't hold more than all the pixels, so larger limits are the same."""
        return self.tiles_y, self.tiles_x, min(max(self.clip_limit, 0), _LEVELS)

    def _scratch(self, width: Any) -> Any:
        tables = 4 * _LEVELS * (self.tiles_y * self.tiles_x + 2)
        return tables + _COLUMN_BYTES * (width + self.tiles_x) + 5 * ALIGNMENT


@inlined
def _fill_table(counts: Int64s, area: int, limit: float, table: Float32s) -> None:
    """Cut a tile's histogram at the limit, share out what was cut, and accumulate it."""
    most = max(int(limit * area / _LEVELS), 1) if limit else area
    excess = 0
    for level in range(_LEVELS):
        excess += max(counts[level] - most, 0)
        counts[level] = min(counts[level], most)
    share, left_over = divmod(excess, _LEVELS)
    for number in range(left_over):
        counts[number * (_LEVELS // left_over)] += 1
    scale, so_far = np.float32(_LEVELS - 1) / np.float32(area), 0
    for level in range(_LEVELS):
        so_far += counts[level] + share
        table[level] = np.rint(np.float32(so_far) * scale)


@inlined
def _neighbours(position: int, tile_size: int, tiles: int) -> tuple[int, int, np.float32]:
    """The tiles whose centres lie either side of a pixel, and the weight of the second."""
    place = np.float32(position) * (_ONE / np.float32(tile_size)) - _HALF
    first = np.floor(place)
    return min(max(int(first), 0), tiles - 1), min(int(first) + 1, tiles - 1), place - first


@routine
def _equalize_channel(
    pixels: Bytes, out: Bytes, shape: Int64s, tiles_y: int, tiles_x: int, limit: float, rest: Bytes
) -> None:
    """Both arrays start at the channel's first value, and may be the same."""
    height, width, channels = shape
    # As in OpenCV, if one side needs padding then the other gets it too, even a whole tile's.
    is_ragged = height % tiles_y + width % tiles_x > 0
    tile_height, tile_width = height // tiles_y + is_ragged, width // tiles_x + is_ragged
    tables, rest = carve(rest, tiles_y * tiles_x * _LEVELS, np.float32)
    counts, rest = carve(rest, _LEVELS, np.int64)
    columns, rest = carve(rest, tiles_x * tile_width, np.int64)
    sides, rest = carve(rest, 2 * width, np.int64)
    shares, rest = carve(rest, width, np.float32)
    for x in range(len(columns)):
        columns[x] = origin_of(x, width, REFLECT_101) * channels
    for tile in range(tiles_y * tiles_x):
        top, left = tile // tiles_x * tile_height, tile % tiles_x * tile_width
        for level in range(_LEVELS):
            counts[level] = 0
        for y in range(top, top + tile_height):
            row = origin_of(y, height, REFLECT_101) * width * channels
            for x in range(left, left + tile_width):
                level = read(pixels, row + read(columns, x))
                write(counts, level, read(counts, level) + 1)
        _fill_table(counts, tile_height * tile_width, limit, tables[tile * _LEVELS :])
    for x in range(width):
        left, right, shares[x] = _neighbours(x, tile_width, tiles_x)
        sides[2 * x], sides[2 * x + 1] = left * _LEVELS, right * _LEVELS
    for y in range(height):
        top, bottom, down = _neighbours(y, tile_height, tiles_y)
        above, below = tables[top * tiles_x * _LEVELS :], tables[bottom * tiles_x * _LEVELS :]
        for x in range(width):
            at, across = (y * width + x) * channels, read(shares, x)
            left = read(sides, 2 * x) + read(pixels, at)
            right = read(sides, 2 * x + 1) + read(pixels, at)
            upper = read(above, left) * (_ONE - across) + read(above, right) * across
            lower = read(below, left) * (_ONE - across) + read(below, right) * across
            write(out, at, np.int32(np.rint(upper * (_ONE - down) + lower * down)))


@sample_kernel
def equalize_tiles(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    frames: Int64Table,
    tiles_y: int,
    tiles_x: int,
    limit: float,
    most_channels: int,
) -> None:
    (source,), shape = input_of(inputs, 0, np.uint8), frames[sample]
    for frame in range(0, len(source), max(shape[0] * shape[1] * shape[2], 1)):
        for at in range(frame, frame + min(shape[2], most_channels)):
            _equalize_channel(source[at:], target[at:], shape, tiles_y, tiles_x, limit, scratch)
