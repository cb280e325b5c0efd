"""What JPEG compression does to an image. The kernel has libjpeg's results, but makes no file."""

import functools
import io

import numpy as np

from feedline._codecs.jpeg.dct import BLOCKS_AT_ONCE, COLOR_BITS, COLOR_HALF, MID_LEVEL, quantize
from feedline._codecs.jpeg.frame import BLOCK_SIDE, MAX_SIDE, NARROWEST_SMOOTHED
from feedline._codecs.jpeg.planes import convert_row, upsample_across
from feedline._ir.tensor_type import TensorType
from feedline._native import vector
from feedline._native.deferred import deferred
from feedline._native.jit import Bytes, Float32Cube, Float64Table, Int64Table, inlined, routine
from feedline._native.memory import ALIGNMENT, carve, copy_bytes, read, write
from feedline._native.vector import Vector
from feedline._ops.base import Sample, SampleOperator, Stage
from feedline._ops.frames import ImageForms, plane_pairs, require_channels
from feedline._ops.registry import register
from feedline._ops.schema import PerSample, argument
from feedline._ops.stages import Inputs, input_of, sample_kernel
from feedline._storage.batch import BYTE, Batch

imagecodecs, pillow = deferred("imagecodecs"), deferred("PIL.Image")

_FORMS = ImageForms("uint8", "HWC FHWC")
_BEST = 100
_RUN = 32  # pixels in a vector
_RUN_BYTES, _HALF_RUN = 3 * _RUN, _RUN // 2
_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 2 * BLOCKS_AT_ONCE * BLOCK_SIDE, 2 * BLOCK_SIDE  # of luma
_LINES = 7  # of scratch beside the planes: three of RGB, two of sums and two of chroma
_SCRATCH_PARTS = 7

# The weights of red, green and blue.
_LUMA, _BLUENESS, _REDNESS = (
    tuple(round(weight * (1 << COLOR_BITS)) for weight in weights)
    for weights in [(0.299, 0.587, 0.114), (-0.16874, -0.33126, 0.5), (0.5, -0.41869, -0.08131)]
)
_CHROMA_OFFSET = (MID_LEVEL << COLOR_BITS) + COLOR_HALF - 1
_MEAN_ROUNDING = np.tile(np.array([1, 2], np.int32), _RUN // 4)

_reds = vector.shuffler(lambda lanes: range(0, lanes, 3))
_greens = vector.shuffler(lambda lanes: range(1, lanes, 3))
_blues = vector.shuffler(lambda lanes: range(2, lanes, 3))
_evens = vector.shuffler(lambda lanes: range(0, lanes, 2))
_odds = vector.shuffler(lambda lanes: range(1, lanes, 2))


@register("jpeg_compression_distortion")
class JpegCompressionDistortion(SampleOperator):
    """Encode an RGB uint8 image as a 4:2:0 JPEG and decode it again."""

    quality: PerSample[int] = argument(50, "1 is the worst and 100 the best. Others are clamped.")

    def infer(self, image: TensorType) -> TensorType:
        image = _FORMS.checked_type(image)
        require_channels(image, 3)
        return image

    def run(self, image: Sample) -> Sample:
        pixels, layout = image.array, self.infer(TensorType.of(*image)).layout or ""
        if max(pixels.shape[-3:]) > MAX_SIDE:
            raise ValueError(f"a JPEG can't have a side of more than {MAX_SIDE} pixels")
        out = self.output(pixels.shape, pixels.dtype)
        quality = min(max(self.quality, 1), _BEST)
        for frame, result in plane_pairs(pixels, out, layout):
            file = imagecodecs.jpeg8_encode(frame, quality, subsampling="420")
            imagecodecs.jpeg8_decode(file, out=result)
        return Sample(out, layout)

    def prepare(self, image: Batch) -> Stage | None:  # type: ignore[override]
        shapes, layout = image.shapes(), _FORMS.layout_of(image)
        heights, widths, channels = shapes[:, -3:].T
        if (channels != 3).any() or shapes[:, -3:].max() > MAX_SIDE:
            return None
        rows = (heights + _ROWS_AT_ONCE) * 3 // 2 + _LINES
        scratch = rows * (widths + _COLUMNS_AT_ONCE) + _SCRATCH_PARTS * ALIGNMENT
        call = distort.with_tables(shapes, self.column("quality"), _quantizers())
        return Stage(call, shapes, BYTE, layout, scratch)


@functools.cache
def _quantizers() -> np.ndarray:
    """For each quality, libjpeg's steps of luma and of chroma, in row order."""
    pixel = np.zeros((1, 1, 3), BYTE)
    files = (imagecodecs.jpeg8_encode(pixel, quality + 1) for quality in range(_BEST))
    tables = (pillow.open(io.BytesIO(file)).quantization for file in files)
    return np.array([(each[0], each[1]) for each in tables], np.float32)


@inlined
def _weighed(colors: tuple[Vector, ...], weights: tuple[int, ...], offset: int) -> Vector:
    red, green, blue = colors
    return (red * weights[0] + green * weights[1] + blue * weights[2] + offset) >> COLOR_BITS


@inlined
def _converted(line: Bytes, x: int, luma: Bytes) -> tuple[Vector, Vector]:
    """Store a run's luma, and return its chroma."""
    pixels = vector.load(line, 3 * x, _RUN_BYTES)
    colors = (
        vector.convert(_reds(pixels, pixels), np.int32),
        vector.convert(_greens(pixels, pixels), np.int32),
        vector.convert(_blues(pixels, pixels), np.int32),
    )
    vector.store(luma, x, vector.convert(_weighed(colors, _LUMA, COLOR_HALF), np.uint8))
    return _weighed(colors, _BLUENESS, _CHROMA_OFFSET), _weighed(colors, _REDNESS, _CHROMA_OFFSET)


@inlined
def _halved(sums: Vector) -> Vector:
    total = _evens(sums, sums) + _odds(sums, sums) + vector.load(_MEAN_ROUNDING, 0, _HALF_RUN)
    return vector.convert(total >> 2, np.uint8)


@routine
def _extend(row: Bytes, line: Bytes) -> None:
    """The last pixel repeats."""
    copy_bytes(line, row)
    for x in range(len(row), len(line)):
        write(line, x, read(line, x - 3))


@routine
def _split(
    frame: Bytes, height: int, planes: tuple[Bytes, ...], upper: Bytes, lower: Bytes
) -> None:
    """Into luma and halved chroma. Each plane's last row repeats."""
    (luma, cb, cr), stride, row_bytes = planes, len(upper) // 3, len(frame) // height
    for y in range(0, len(luma) // stride, 2):
        _extend(frame[min(y, height - 1) * row_bytes :][:row_bytes], upper)
        _extend(frame[min(y + 1, height - 1) * row_bytes :][:row_bytes], lower)
        for x in range(0, stride, _RUN):
            above = _converted(upper, x, luma[y * stride :])
            below = _converted(lower, x, luma[(y + 1) * stride :])
            vector.store(cb, y * stride // 4 + x // 2, _halved(above[0] + below[0]))
            vector.store(cr, y * stride // 4 + x // 2, _halved(above[1] + below[1]))
    for start in range((height + 1) // 2 * stride // 2, len(cb), stride // 2):
        copy_bytes(cb[start:], cb[start - stride // 2 : start])
        copy_bytes(cr[start:], cr[start - stride // 2 : start])


@routine
def _join(planes: tuple[Bytes, ...], height: int, line: Bytes, out: Bytes, scratch: Bytes) -> None:
    (luma, cb, cr), stride, width = planes, len(line) // 3, len(out) // height // 3
    sums, scratch = carve(scratch, stride, np.int16)
    cb_row, scratch = carve(scratch, stride, np.uint8)
    cr_row, scratch = carve(scratch, stride, np.uint8)
    for y in range(height):
        other = min(max((y >> 1) + (1 if y & 1 else -1), 0), (height - 1) >> 1)
        near, far = (y >> 1) * stride // 2, other * stride // 2
        upsample_across(cb[near:], cb[far:], (width + 1) // 2, True, sums, cb_row)
        upsample_across(cr[near:], cr[far:], (width + 1) // 2, True, sums, cr_row)
        convert_row(luma[y * stride :], cb_row, cr_row, width, False, line)
        copy_bytes(out[3 * y * width :], line[: 3 * width])


@sample_kernel
def distort(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    shapes: Int64Table,
    qualities: Float64Table,
    quantizers: Float32Cube,
) -> bool:
    (source,), height, width = input_of(inputs, 0, np.uint8), shapes[sample, -3], shapes[sample, -2]
    if width < NARROWEST_SMOOTHED or height == 0:
        return False
    steps = quantizers[int(min(max(qualities[sample % len(qualities), 0], 1), _BEST)) - 1]
    stride = -(-width // _COLUMNS_AT_ONCE) * _COLUMNS_AT_ONCE
    area, size = -(-height // _ROWS_AT_ONCE) * _ROWS_AT_ONCE * stride, 3 * height * width
    luma, scratch = carve(scratch, area, np.uint8)
    cb, scratch = carve(scratch, area // 4, np.uint8)
    cr, scratch = carve(scratch, area // 4, np.uint8)
    line, scratch = carve(scratch, 3 * stride, np.uint8)
    for start in range(0, len(source), size):
        _split(source[start : start + size], height, (luma, cb, cr), line, scratch[: len(line)])
        quantize(luma, stride, steps[0])
        quantize(cb, stride // 2, steps[1])
        quantize(cr, stride // 2, steps[1])
        _join((luma, cb, cr), height, line, target[start : start + size], scratch)
    return True
