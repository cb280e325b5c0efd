"""From planes to the upright window, a pixel for each thread: upsampling and colour conversion."""

from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.jpeg import layout
from feedline._backends.cuda.kernels.jpeg.idct import clamped, row_and_column
from feedline._devices.dialect import cuda, device_kernel, device_routine
from feedline._formats.jpeg.arithmetic import (
    BLUE_CB,
    COLOR_BITS,
    COLOR_HALF,
    GREEN_CB,
    GREEN_CR,
    MID_LEVEL,
    RED_CR,
    ROUNDING_ACROSS,
    ROUNDING_BOTH_WAYS,
    ROUNDING_DOWN,
)
from feedline._formats.jpeg.frame import BLOCK_SIDE, MAX_COMPONENTS

_NEAR_WEIGHT, _WEIGHT_BITS = 3, 2  # the nearer of two samples counts for three quarters


@device_routine
def _stored_place(image: Any, pixel: int) -> Any:
    row, column = row_and_column(pixel, image[layout.WIDTH])
    y = image[layout.FIRST_Y] + row * image[layout.Y_PER_ROW] + column * image[layout.Y_PER_COLUMN]
    x = image[layout.FIRST_X] + row * image[layout.X_PER_ROW] + column * image[layout.X_PER_COLUMN]
    return np.int32(y), np.int32(x)


@device_routine
def _level(levels: Any, plane: Any, y: Any, x: Any) -> Any:
    """Places past an edge repeat that edge, so no read leaves the plane."""
    row = min(max(np.int32(y), np.int32(plane[layout.TOP])), np.int32(plane[layout.LAST_ROW]))
    left, last = np.int32(plane[layout.LEFT]), np.int32(plane[layout.LAST_COLUMN])
    row_at = plane[layout.CORNER_AT] + row * plane[layout.BLOCK_COLUMNS] * BLOCK_SIDE
    return np.int32(levels[row_at + min(max(np.int32(x), left), last)])


@device_routine
def _near_and_far(place: Any) -> Any:
    """The two samples of a halved axis that a place lies between."""
    near = place >> 1
    return np.int32(near), np.int32(near + 1 if place & 1 else near - 1)


@device_routine
def _column_sum(levels: Any, plane: Any, y: Any, x: Any, is_short: bool) -> Any:
    """Four times the level in a column of the plane, at a row of the image."""
    if not is_short:
        return np.int32(_level(levels, plane, y, x) << _WEIGHT_BITS)
    near, far = _near_and_far(y)
    return np.int32(_NEAR_WEIGHT * _level(levels, plane, near, x) + _level(levels, plane, far, x))


@device_routine
def _chroma(levels: Any, image: Any, plane: Any, y: Any, x: Any) -> Any:
    """The level at a pixel of the image, by libjpeg's smooth upsampling."""
    is_short = image[layout.IS_SHORT] != 0
    if not image[layout.IS_NARROW]:
        total = _column_sum(levels, plane, y, x, is_short) + ROUNDING_DOWN[y & 1]
        return np.int32(total) >> _WEIGHT_BITS
    near, far = _near_and_far(x)
    total = _NEAR_WEIGHT * _column_sum(levels, plane, y, near, is_short)
    total += _column_sum(levels, plane, y, far, is_short)
    total += ROUNDING_BOTH_WAYS[x & 1] if is_short else ROUNDING_ACROSS[x & 1]
    return np.int32(total) >> (2 * _WEIGHT_BITS)


@device_routine
def _channel(luma: Any, difference: Any) -> Any:
    return np.uint8(clamped(luma + (np.int32(difference + COLOR_HALF) >> COLOR_BITS)))


@device_kernel
def make_pixels(
    images: Any, planes: Any, levels: Any, slot_bytes: Any, bgr: bool, output: Any
) -> None:
    first_pixel, first_sample = cuda.grid(2)
    pixel_stride, sample_stride = cuda.gridsize(2)
    red_at, blue_at = (2, 0) if bgr else (0, 2)
    for sample in range(first_sample, len(images), sample_stride):
        image, first_plane = images[sample], sample * MAX_COMPONENTS
        channels, output_at = image[layout.CHANNELS], image[layout.OUTPUT_AT]
        if image[layout.COMPONENTS] == 0:  # a library has made the pixels
            for byte in range(first_pixel, image[layout.PIXELS] * channels, pixel_stride):
                output[output_at + byte] = slot_bytes[image[layout.SLOT] + byte]
            continue
        for pixel in range(first_pixel, image[layout.PIXELS], pixel_stride):
            y, x = _stored_place(image, pixel)
            luma, at = _level(levels, planes[first_plane], y, x), output_at + pixel * channels
            if image[layout.COMPONENTS] == 1:
                for channel in range(channels):
                    output[at + channel] = np.uint8(luma)
                continue
            blueness = _chroma(levels, image, planes[first_plane + 1], y, x) - MID_LEVEL
            redness = _chroma(levels, image, planes[first_plane + 2], y, x) - MID_LEVEL
            output[at + red_at] = _channel(luma, redness * RED_CR)
            output[at + 1] = _channel(luma, blueness * GREEN_CB + redness * GREEN_CR)
            output[at + blue_at] = _channel(luma, blueness * BLUE_CB)
