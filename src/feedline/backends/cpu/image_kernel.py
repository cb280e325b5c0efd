"""Crop, resize, mirror, normalize and reorder 8-bit interleaved images, in one pass.

Each output row is made whole while its data is in the first-level cache: source rows are blended
into one row of floats, its columns are blended four pixels to a vector, and the result is written.
"""

import numpy as np

from feedline.backends.cpu.pixel_output import LANES, SLOTS, UINT8, round_to_level, write_row
from feedline.backends.cpu.taps import fill_taps, tap_count
from feedline.native import vector
from feedline.native.jit import (
    Bytes,
    Float32Cube,
    Float32s,
    Float64Cube,
    Float64Table,
    Int32s,
    Int64s,
    Int64Table,
    inlined,
    kernel,
    routine,
)
from feedline.native.memory import ALIGNMENT, array_at, carve, claim, copy_bytes, read, write
from feedline.operators.sampling.plan import COPY, FILTER, ORIGIN, SIZE, STEP, source_span

# The rows of a sample's coefficients, each one vector: (x - mean) * factor + shift.
MEAN, FACTOR, SHIFT = range(3)
# The entries of a format.
ELEMENT, PLANAR, ROUNDS, NORMALIZES = range(4)

_GROUP = LANES // SLOTS  # the pixels in a vector
_STRIP = 64  # the source bytes that are blended at once
_SCRATCH_PARTS = 9


@inlined
def _padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@routine
def _blend_rows(source: Bytes, start: int, stride: int, weights: Float32s, out: Float32s) -> None:
    """The weighted sum of source rows, the first of which begins at `start`."""
    count = len(out)
    if count < _STRIP:
        for x in range(count):
            level = np.float32(0)
            for tap in range(len(weights)):
                level += read(weights, tap) * np.float32(read(source, start + tap * stride + x))
            write(out, x, level)
        return
    for strip in range(0, count, _STRIP):
        x = min(strip, count - _STRIP)  # the last strip overlaps, to stay inside the row
        total = vector.splat(0, np.float32, _STRIP)
        for tap in range(len(weights)):
            levels = vector.convert(vector.load(source, start + tap * stride + x, _STRIP), np.int32)
            total = vector.multiply_add(
                vector.convert(levels, np.float32), read(weights, tap), total
            )
        vector.store(out, x, total)


@routine
def _blend_columns(
    row: Float32s,
    offsets: Int32s,
    weights: Float32s,
    taps: int,
    channels: int,
    rounds: bool,
    coefficients: np.ndarray,
    pixels: Float32s,
) -> None:
    mean = vector.load(coefficients[MEAN], 0, LANES)
    factor = vector.load(coefficients[FACTOR], 0, LANES)
    shift = vector.load(coefficients[SHIFT], 0, LANES)
    for x in range(0, len(offsets), _GROUP):
        a, b = read(offsets, x), read(offsets, x + 1)
        c, d = read(offsets, x + 2), read(offsets, x + 3)
        total = vector.splat(0, np.float32, LANES)
        for tap in range(taps):
            at = tap * channels
            left = vector.join(vector.load(row, a + at, SLOTS), vector.load(row, b + at, SLOTS))
            right = vector.join(vector.load(row, c + at, SLOTS), vector.load(row, d + at, SLOTS))
            shares = vector.load(weights, x * taps * SLOTS + tap * LANES, LANES)
            total = vector.multiply_add(vector.join(left, right), shares, total)
        if rounds:
            total = vector.convert(round_to_level(total), np.float32)
        vector.store(pixels, x * SLOTS, vector.multiply_add(total - mean, factor, shift))


@routine
def _spread_column_taps(
    plan: Float64Table, channels: int, offsets: Int32s, weights: Float32s, spread: Float32s
) -> None:
    """Lay the weights out as the vectors that `_blend_columns` multiplies by."""
    width, taps, left = int(plan[1, SIZE]), tap_count(plan[1]), source_span(plan[1])[0]
    fill_taps(plan[1], offsets, weights)
    for x in range(len(offsets)):
        write(offsets, x, (read(offsets, x) - left) * channels if x < width else 0)
        place = (x - x % _GROUP) * taps * SLOTS + x % _GROUP * SLOTS
        for tap in range(taps):
            weight = read(weights, min(x, width - 1) * taps + tap)
            vector.store(spread, place + tap * LANES, vector.splat(weight, np.float32, SLOTS))


@inlined
def is_plain_crop(plan: Float64Table, form: Int64s) -> bool:
    copies = plan[0, FILTER] == plan[1, FILTER] == COPY and plan[0, STEP] == plan[1, STEP] == 1
    return copies and form[ELEMENT] == UINT8 and not form[NORMALIZES]


@routine
def scratch_bytes(plan: Float64Table) -> int:
    height, width = int(plan[0, SIZE]), _padded(int(plan[1, SIZE]))
    left, right = source_span(plan[1])
    words = height * (1 + tap_count(plan[0])) + width * (1 + (1 + SLOTS) * tap_count(plan[1]))
    words += (right - left + 1) * SLOTS + 2 * (width + LANES) * SLOTS + LANES
    return 4 * words + _SCRATCH_PARTS * ALIGNMENT


@routine
def render(
    source: Bytes,
    stride: int,
    plan: Float64Table,
    coefficients: np.ndarray,
    form: Int64s,
    address: int,
    scratch: Bytes,
) -> None:
    """Carry out one plan on an image whose rows are `stride` bytes apart."""
    shape = height, width, channels = int(plan[0, SIZE]), int(plan[1, SIZE]), int(plan[2, SIZE])
    target = array_at(address, height * width * channels * form[ELEMENT], np.uint8)
    if len(target) == 0:
        return
    left, right = source_span(plan[1])
    span = (right - left) * channels
    if is_plain_crop(plan, form):
        for y in range(height):
            start = (int(plan[0, ORIGIN]) + y) * stride + left * channels
            copy_bytes(target[y * span :], source[start : start + span])
        return

    row_taps, column_taps, padded = tap_count(plan[0]), tap_count(plan[1]), _padded(width)
    first_rows, scratch = carve(scratch, height, np.int32)
    row_weights, scratch = carve(scratch, height * row_taps, np.float32)
    offsets, scratch = carve(scratch, padded, np.int32)
    column_weights, scratch = carve(scratch, width * column_taps, np.float32)
    spread_weights, scratch = carve(scratch, padded * column_taps * SLOTS, np.float32)
    row, scratch = carve(scratch, span + SLOTS, np.float32)
    pixels, scratch = carve(scratch, padded * SLOTS, np.float32)
    line, scratch = carve(scratch, (padded + LANES) * SLOTS, np.float32)
    spare, scratch = carve(scratch, 4 * LANES, np.uint8)

    fill_taps(plan[0], first_rows, row_weights)
    _spread_column_taps(plan, channels, offsets, column_weights, spread_weights)
    vector.store(row, span, vector.splat(0, np.float32, SLOTS))  # the last pixel's unused slots
    rounds, planar = form[ROUNDS] != 0, form[PLANAR] != 0
    for y in range(height):
        start = first_rows[y] * stride + left * channels
        _blend_rows(
            source, start, stride, row_weights[y * row_taps : (y + 1) * row_taps], row[:span]
        )
        _blend_columns(
            row, offsets, spread_weights, column_taps, channels, rounds, coefficients, pixels
        )
        write_row(pixels, line, spare, target, y, shape, form[ELEMENT], planar)


@kernel()
def survey(plans: Float64Cube, source_shapes: Int64Table, shapes: Int64Table) -> int:
    """Fill in the output shapes. Returns the scratch bytes needed, or -1 for plans not taken."""
    most, channels = 0, source_shapes[0, 2]
    for sample in range(len(plans)):
        plan = plans[sample]
        keeps_channels = plan[2, SIZE] == source_shapes[sample, 2] == channels
        if not (keeps_channels and plan[2, STEP] == 1 and 0 < channels <= SLOTS):
            return -1
        for axis in range(3):
            shapes[sample, axis] = int(plan[axis, SIZE])
        most = max(most, scratch_bytes(plan))
    return most


@kernel(nogil=True, purpose="its resize kernels")
def render_images(
    counter: Int64s,
    end: int,
    sources: Int64s,
    source_shapes: Int64Table,
    plans: Float64Cube,
    coefficients: Float32Cube,
    form: Int64s,
    targets: Int64s,
    scratch: Bytes,
) -> None:
    sample = claim(counter)
    while sample < end:
        stride = source_shapes[sample, 1] * source_shapes[sample, 2]
        source = array_at(sources[sample], source_shapes[sample, 0] * stride, np.uint8)
        own = coefficients[sample % len(coefficients)]
        render(source, stride, plans[sample], own, form, targets[sample], scratch)
        sample = claim(counter)
