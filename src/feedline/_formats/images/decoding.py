"""The steps from an image file's bytes to its header or its pixels."""

import struct

import numpy as np
from numpy.typing import DTypeLike

from feedline._formats.images.conversion import OUTPUT_TYPES, convert
from feedline._formats.images.errors import corrupt, refused, truncated
from feedline._formats.images.header import ColorMode, ImageHeader, check_pixel_limit
from feedline._formats.images.identification import identify
from feedline._formats.images.image_file import ImageFile
from feedline._formats.images.orientation import upright
from feedline._formats.images.raster import Raster


def read_header(data: np.ndarray) -> ImageHeader:
    """Describe the image in `data`, a 1-D uint8 array, without decoding pixels."""
    return _open(data).header


def decode_image(
    data: np.ndarray,
    *,
    color: ColorMode = ColorMode.RGB,
    dtype: DTypeLike = np.uint8,
    adjust_orientation: bool = True,
    region: tuple[int, int, int, int] | None = None,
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
    check_pixel_limit(file.header, max_pixels)
    height, width, channels = file.header.shape(color, adjust_orientation)
    top, left, bottom, right = (0, 0, height, width) if region is None else region
    if not (0 <= top <= bottom <= height and 0 <= left <= right <= width):
        raise ValueError(f"region {region} is not inside {height} rows and {width} columns")

    samples, space, white = _decode(file, color)
    if adjust_orientation:
        samples = upright(samples, file.header.orientation)
    samples = samples[top:bottom, left:right]
    if samples.size == 0:
        return np.empty((*samples.shape[:2], channels), dtype)
    image = convert(Raster(samples, space, white), color, dtype)
    return np.require(image, requirements=("C_CONTIGUOUS", "WRITEABLE"))


def _open(data: np.ndarray) -> ImageFile:
    content = data.tobytes()
    file_type = identify(content)
    try:
        file = file_type(content)
    except struct.error as error:
        raise truncated(file_type.format) from error
    if min(file.header.height, file.header.width, file.header.channels) < 1:
        raise corrupt(file.format, "the header declares no pixels")
    return file


def _decode(file: ImageFile, color: ColorMode) -> Raster:
    try:
        if color is ColorMode.INDICES:
            raster = Raster(file.decode_indices(), "GRAY", 1)
        else:
            raster = file.decode(color)
    except struct.error as error:
        raise truncated(file.format) from error
    # Callers size their buffers from the header.
    header, shape = file.header, raster.samples.shape
    channels = header.channels if color is ColorMode.ANY else shape[2]
    if shape != (header.height, header.width, channels):
        raise refused(file.format, "its pixels do not have the shape that its header declares")
    return raster
