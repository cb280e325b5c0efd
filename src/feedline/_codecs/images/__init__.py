"""Any image file to its header or its pixels. A format's module is imported when it is met.

The conversions use neither `cv2.cvtColor` nor a matrix product, since both run on thread pools.
"""

import functools
import importlib
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from feedline._codecs.budget import DECODING
from feedline._codecs.images.image_file import (
    TIFF_SIGNATURES,
    ColorMode,
    ImageError,
    ImageFile,
    ImageHeader,
    MissingDecoder,
    Raster,
    Window,
    check_pixel_limit,
    corrupt,
    full_intensity,
    refused,
    truncated,
    upright,
)
from feedline._native.deferred import deferred

__all__ = ["ColorMode", "ImageError", "ImageHeader", "MissingDecoder", "check_pixel_limit"]

cv2 = deferred("cv2")

_COPIES = 3  # of an image at once: a library's own, its result, and the converted one

OUTPUT_TYPES = tuple(
    np.dtype(name) for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32")
)

_LUMA = np.array([0.299, 0.587, 0.114])
# Limited-range BT.601: luma spans 219 of 255 steps and chroma 224.
_YCBCR_WEIGHTS = np.array(
    [
        219 / 255 * _LUMA,
        112 / 255 * ([0, 0, 1] - _LUMA) / (1 - _LUMA[2]),
        112 / 255 * ([1, 0, 0] - _LUMA) / (1 - _LUMA[0]),
    ]
)
_YCBCR_OFFSETS = (1 / 16, 1 / 2, 1 / 2)
_RGB_POSITIONS = {"GRAY": [0, 0, 0], "RGB": [0, 1, 2], "BGR": [2, 1, 0]}


class _Format(NamedTuple):
    signature: bytes
    """A regular expression, with no group, for a file's first bytes."""
    home: str
    extensions: str


_FORMATS = {
    "JPEG": _Format(
        rb"\xff\xd8", "jpeg.JpegFile", ".jpg .jpeg .jpe .jfif .jif .jfi .pjpeg .pjp .mpo"
    ),
    "PNG": _Format(rb"\x89PNG\r\n\x1a\n", "png.PngFile", ".png .apng"),
    "TIFF": _Format(
        b"|".join(map(re.escape, TIFF_SIGNATURES)), "tiff.TiffFile", ".tif .tiff .btf .tf8"
    ),
    # Two letters alone would match text, so the header's size has to be plausible too.
    "BMP": _Format(rb"BM.{12}[\x0c-\x7c]\0\0\0", "bitmaps.BmpFile", ".bmp .dib"),
    "WebP": _Format(rb"RIFF.{4}WEBP", "webp.WebpFile", ".webp"),
    "PNM": _Format(rb"P[1-6]\s", "bitmaps.PnmFile", ".pnm .pbm .pgm .ppm"),
    "JPEG 2000": _Format(
        rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
        "jpeg2000.Jpeg2000File",
        ".jp2 .j2k .j2c .jpc .jpf .jpx",
    ),
    "GIF": _Format(rb"GIF8[79]a", "bitmaps.GifFile", ".gif"),
    "AVIF": _Format(rb".{4}ftyp(?:.{4}){0,8}?avi[fs]", "heif.AvifFile", ".avif .avifs"),
    "HEIC": _Format(rb".{4}ftyp(?:.{4}){0,8}?he[iv][cxms]", "heif.HeicFile", ".heic .heif .hif"),
}
EXTENSIONS = tuple(ending for each in _FORMATS.values() for ending in each.extensions.split())
SIGNATURES = re.compile(b"|".join(b"(%s)" % x.signature for x in _FORMATS.values()), re.DOTALL)


def read_header(data: np.ndarray) -> ImageHeader:
    """Describe the image in `data`, a 1-D uint8 array, without decoding pixels."""
    return _open(data).header


def check_size(data: np.ndarray, max_pixels: int) -> None:
    """Refuse an image that is past the limit, or too short for what its header declares."""
    file = _open(data)
    check_pixel_limit(file.header, max_pixels)
    try:
        file.check_length()
    except struct.error as error:
        raise truncated(file.format) from error


def decode_image(
    data: np.ndarray,
    *,
    color: ColorMode = ColorMode.RGB,
    dtype: DTypeLike = np.uint8,
    adjust_orientation: bool = True,
    region: Window | None = None,
    max_pixels: int,
) -> np.ndarray:
    """Decode the image in `data`, a 1-D uint8 array, to a new C-contiguous HWC array.

    Full intensity is the largest value of an integer `dtype`, and 1 for float32. `region` is
    (top, left, bottom, right) after orientation. Bytes that cannot be decoded raise ImageError.
    """
    dtype = np.dtype(dtype)
    if dtype not in OUTPUT_TYPES:
        raise ValueError(f"images decode to {', '.join(map(str, OUTPUT_TYPES))}; not to {dtype}")
    file = _open(data)
    header = file.header
    check_pixel_limit(header, max_pixels)
    height, width, channels = header.shape(color, adjust_orientation)
    top, left, bottom, right = window = (0, 0, height, width) if region is None else region
    if not (0 <= top <= bottom <= height and 0 <= left <= right <= width):
        raise ValueError(f"region {region} is not inside {height} rows and {width} columns")

    pixel_bytes = max(header.channels * file.sample_bytes, channels * dtype.itemsize)
    with DECODING.reserved(_COPIES * height * width * pixel_bytes):
        raster = _window_of(file, color, window, header.orientation if adjust_orientation else 1)
        del file  # it may hold a library's copy of the pixels
        if top == bottom or left == right:
            return np.empty((bottom - top, right - left, channels), dtype)
        image = convert(raster, color, dtype)
        return image if image.flags.carray else image.copy()


@functools.cache
def _file_type(number: int) -> type[ImageFile]:
    module, name = list(_FORMATS.values())[number - 1].home.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def _open(data: np.ndarray) -> ImageFile:
    content = data.tobytes()
    if not content:
        raise ImageError("the file is empty")
    if not ((found := SIGNATURES.match(content)) and found.lastindex):
        known, start = ", ".join(_FORMATS), content[:16]
        raise ImageError(f"not an image of a known format ({known}); it starts with {start!r}")
    file_type = _file_type(found.lastindex)
    try:
        file = file_type(content)
    except struct.error as error:
        raise truncated(file_type.format) from error
    if min(file.header.height, file.header.width, file.header.channels) < 1:
        raise corrupt(file.format, "the header declares no pixels")
    return file


def _window_of(file: ImageFile, color: ColorMode, window: Window, orientation: int) -> Raster:
    """A window of the image, once that is turned."""
    top, left, bottom, right = window
    try:
        file.check_length()
        samples, space, white = _decode(file, color)
    except struct.error as error:
        raise truncated(file.format) from error
    return Raster(upright(samples, orientation)[top:bottom, left:right], space, white)


def _decode(file: ImageFile, color: ColorMode) -> Raster:
    is_indexed = color is ColorMode.INDICES
    raster = Raster(file.decode_indices(), "GRAY", 1) if is_indexed else file.decode(color)
    # Callers size their buffers from the header.
    header, shape = file.header, raster.samples.shape
    channels = header.channels if color is ColorMode.ANY else shape[2]
    if shape != (header.height, header.width, channels):
        raise refused(file.format, "its pixels do not have the shape that its header declares")
    return raster


def convert(raster: Raster, color: ColorMode, dtype: np.dtype) -> np.ndarray:
    samples, space, white = raster
    is_as_asked = space == color.name and samples.shape[2] == (1 if space == "GRAY" else 3)
    if is_as_asked:
        return _rescale(samples, white, dtype)
    if color is ColorMode.INDICES:
        return _unchanged(samples, dtype)
    if color is ColorMode.ANY:
        if space == "BGR":
            samples = _select(samples, [2, 1, 0, 3][: samples.shape[2]])
        return _rescale(samples, white, dtype)
    if space == "CMYK":
        samples, space = _inks_to_rgb(samples, white), "RGB"
    if color is ColorMode.GRAY and space == "GRAY":
        return _rescale(_select(samples, [0]), white, dtype)
    positions = _RGB_POSITIONS[space]
    if color is ColorMode.GRAY:
        return _mix([samples[..., at] for at in positions], white, _LUMA[None], [0], dtype)
    if color is ColorMode.YCBCR:
        planes = [samples[..., at] for at in positions]
        return _mix(planes, white, _YCBCR_WEIGHTS, _YCBCR_OFFSETS, dtype)
    order = positions if color is ColorMode.RGB else positions[::-1]
    return _rescale(_select(samples, order), white, dtype)


def _unchanged(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        cast = samples.astype(dtype, copy=False)
    if not np.can_cast(samples.dtype, dtype) and (lost := samples[cast != samples]).size:
        raise ImageError(f"the value {lost[0]} does not fit in {dtype}; give a wider 'dtype'")
    return cast


def _select(samples: np.ndarray, channels: list[int]) -> np.ndarray:
    if channels == list(range(samples.shape[2])):
        return samples
    if samples.dtype != np.uint8 or samples.shape[2] > 4:
        return samples[..., channels]
    # Several times faster than indexing.
    selected = np.empty((*samples.shape[:2], len(channels)), np.uint8)
    pairs = [at for target, source in enumerate(channels) for at in (source, target)]
    cv2.mixChannels([np.ascontiguousarray(samples)], [selected], pairs)
    return selected


def _inks_to_rgb(inks: np.ndarray, white: float) -> np.ndarray:
    if inks.dtype != np.uint8:
        light = white - inks.astype(np.float64)
        return light[..., :3] * light[..., 3:4] / white
    light = (white - inks).astype(np.uint16)
    return (light[..., :3] * light[..., 3:4] // white).astype(np.uint8)


def _rescale(samples: np.ndarray, white: float, dtype: np.dtype) -> np.ndarray:
    target = full_intensity(dtype)
    if white == target and samples.dtype.kind == dtype.kind:
        return samples.astype(dtype, copy=False)
    return _store(np.multiply(samples, target / white, dtype=_working_type(dtype)), dtype)


def _mix(
    planes: list[np.ndarray],
    white: float,
    weights: np.ndarray,
    offsets: Sequence[float],
    dtype: np.dtype,
) -> np.ndarray:
    """One channel for each row of `weights`. Offsets are fractions of the output's range."""
    target, working = full_intensity(dtype), _working_type(dtype)
    levels = target if dtype.kind == "f" else target + 1
    mixed = np.empty((*planes[0].shape, len(weights)), dtype)
    for channel, (row, offset) in enumerate(zip(weights * target / white, offsets, strict=True)):
        total = np.full(planes[0].shape, offset * levels, working)
        for plane, weight in zip(planes, row, strict=True):
            total += np.multiply(plane, weight, dtype=working)
        mixed[..., channel] = _store(total, dtype)
    return mixed


def _working_type(dtype: np.dtype) -> np.dtype:
    """The smallest float type that holds every value of `dtype`."""
    return np.promote_types(dtype, np.float32)


def _store(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round and saturate. Overwrites `values`."""
    if dtype.kind != "f":
        values += 0.5
        if dtype.kind == "i":
            np.floor(np.nan_to_num(values, copy=False), out=values)
        # Unlike clip, fmax turns the NaN of a floating-point TIFF into a number.
        np.fmax(values, np.iinfo(dtype).min, out=values)
        np.minimum(values, full_intensity(dtype), out=values)
    return values.astype(dtype, copy=False)
