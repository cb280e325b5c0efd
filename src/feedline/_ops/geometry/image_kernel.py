"""Crop, resize, mirror, normalize and reorder 8-bit interleaved images, in one pass.

Each output row is made whole while its data is in the first-level cache: source rows are blended
into one row of floats, its columns are blended four pixels to a vector, and the result is written.
"""

import numpy as np

from feedline._native import bands, vector
from feedline._native.bands import BAND_WORDS
from feedline._native.jit import (
    Bytes,
    Float32Cube,
    Float32s,
    Float64Cube,
    Float64s,
    Float64Table,
    Int32s,
    Int64s,
    Int64Table,
    inlined,
    kernel,
    routine,
)
from feedline._native.memory import (
    ALIGNMENT,
    address_of,
    array_at,
    carve,
    copy_bytes,
    read,
    stack_words,
    write,
)
from feedline._native.vector import Vector
from feedline._ops.conversion import rounded_levels
from feedline._ops.geometry.axis_filter import (
    FACTOR,
    LANES,
    MEAN,
    SHIFT,
    TERMS,
    fill_taps,
    tap_count,
)
from feedline._ops.geometry.plan import COPY, FILTER, SIZE, STEP, source_span
from feedline._ops.stages import Inputs, input_of, sample_kernel

SLOTS = 4  # floats a pixel, however many channels it has
BLOCK = LANES * SLOTS  # the floats of as many pixels as a vector has lanes
_GROUP = LANES // SLOTS  # the pixels in a vector
_STRIP = 64  # the source bytes that are blended at once
_SCRATCH_PARTS = 10

# The entries of a form, which says how a batch is written.
ELEMENT, PLANAR, ROUNDS, NORMALIZES, STREAMS = range(5)
# Element types, by their size in bytes.
UINT8, FLOAT16, FLOAT32 = 1, 2, 4
_PERIOD = 3 * LANES  # after this many floats, lanes meet the same channels again
_PATTERN_FLOATS = SLOTS * TERMS * _PERIOD

_NO_FRACTION = float(1 << 23)  # adding this rounds a float32 to a whole number

_first_channel = vector.shuffler(lambda lanes: range(0, lanes, SLOTS))
_second_channel = vector.shuffler(lambda lanes: range(1, lanes, SLOTS))
_third_channel = vector.shuffler(lambda lanes: range(2, lanes, SLOTS))
_three_channels = vector.shuffler(lambda lanes: [i for i in range(lanes) if i % SLOTS < 3])
_firsts = vector.shuffler(lambda lanes: range(0, lanes, 3))
_seconds = vector.shuffler(lambda lanes: range(1, lanes, 3))
_thirds = vector.shuffler(lambda lanes: range(2, lanes, 3))
_mirrored = vector.shuffler(
    lambda lanes: np.arange(lanes).reshape(LANES, -1)[::-1].ravel().tolist()
)
_TWO = 2 * SLOTS
_first_neighbours = vector.shuffler(lambda lanes: [i for i in range(2 * lanes) if i % _TWO < SLOTS])
_second_neighbours = vector.shuffler(
    lambda lanes: [i + 3 for i in range(2 * lanes) if i % _TWO < SLOTS]
)

_SIGN_BIT = -(1 << 31)
_DROPPED_BITS = 13  # of a float32's fraction, to make a float16's
_REBIAS = (127 - 15) << 23
_LEAST_NORMAL_HALF = (127 - 14) << 23  # as the bits of a float32
_HALF_INFINITY = 0x7C00
_SUBNORMAL_STEPS = float(1 << 24)


@inlined
def _to_half(values: Vector) -> Vector:
    """The bits of the nearest float16, with ties away from zero. It needs no CPU support."""
    bits = vector.reinterpret(values, np.int32)
    size = bits & ~_SIGN_BIT
    normal = (size - _REBIAS + (1 << (_DROPPED_BITS - 1))) >> _DROPPED_BITS
    small = vector.clamp(vector.reinterpret(size, np.float32), 0, 1)
    subnormal = vector.convert(small * _SUBNORMAL_STEPS + 0.5, np.int32)
    half = vector.where_less(size, _LEAST_NORMAL_HALF, subnormal, normal)
    sign = (bits & _SIGN_BIT) >> 16
    return vector.convert(vector.clamp(half, 0, _HALF_INFINITY) | sign, np.uint16)


@routine
def _spread_coefficients(
    coefficients: np.ndarray, channels: int, planar: bool, patterns: Float32s
) -> None:
    """For each plane, and each vector of a period, the three terms lane by lane."""
    for plane in range(channels if planar else 1):
        for index in range(_PERIOD):
            start = (plane * _PERIOD + index - index % LANES) * TERMS + index % LANES
            for term in range(TERMS):
                value = coefficients[term, plane if planar else index % channels]
                write(patterns, start + term * LANES, value)


@inlined
def _to_level(values: Vector) -> Vector:
    return vector.clamp(values, 0, 255) + _NO_FRACTION - _NO_FRACTION


@inlined
def _finished(values: Vector, rounds: bool, patterns: Float32s, start: int) -> Vector:
    """Round as a resize to 8 bits would have, and then normalize."""
    mean = vector.load(patterns, start + MEAN * LANES, LANES)
    factor = vector.load(patterns, start + FACTOR * LANES, LANES)
    shift = vector.load(patterns, start + SHIFT * LANES, LANES)
    return vector.multiply_add((_to_level(values) if rounds else values) - mean, factor, shift)


@inlined
def _store(target: Bytes, offset: int, values: Vector, element: int) -> None:
    if element == FLOAT32:
        vector.store(target, offset, values)
    elif element == FLOAT16:
        vector.store(target, offset, _to_half(values))
    else:
        vector.store(target, offset, vector.convert(rounded_levels(values), np.uint8))


@inlined
def _emit_as(
    element: int, line: Float32s, patterns: Float32s, form: Int64s, target: Bytes, spare: Bytes
) -> None:
    rounds, is_plain, phase = form[ROUNDS] != 0, element == UINT8 and not form[NORMALIZES], 0
    whole = len(target) // (element * LANES) * LANES
    for index in range(0, whole if is_plain and rounds else 0, LANES):
        levels = vector.convert(_to_level(vector.load(line, index, LANES)), np.int32)
        vector.store(target, index, vector.convert(levels, np.uint8))
    for index in range(0, 0 if is_plain and rounds else whole, LANES):
        values = _finished(vector.load(line, index, LANES), rounds, patterns, phase * TERMS)
        _store(target, index * element, values, element)
        phase = phase + LANES if phase + LANES < _PERIOD else 0
    if whole * element < len(target):
        values = _finished(
            vector.load(line, whole, LANES), rounds, patterns, whole % _PERIOD * TERMS
        )
        _store(spare, 0, values, element)
        copy_bytes(target[whole * element :], spare)


@routine
def _emit(line: Float32s, patterns: Float32s, form: Int64s, target: Bytes, spare: Bytes) -> None:
    if form[ELEMENT] == FLOAT32:
        _emit_as(FLOAT32, line, patterns, form, target, spare)
    elif form[ELEMENT] == FLOAT16:
        _emit_as(FLOAT16, line, patterns, form, target, spare)
    else:
        _emit_as(UINT8, line, patterns, form, target, spare)


@inlined
def _arrange(pixels: Float32s, width: int, channels: int, plane: int, line: Float32s) -> None:
    """Drop the unused slots. Channels go `plane` floats apart, or stay interleaved if it is 0."""
    if channels not in (1, 3):
        pixel_stride, channel_stride = (1, plane) if plane else (channels, 1)
        for channel in range(channels):
            for x in range(width):
                value = read(pixels, x * SLOTS + channel)
                write(line, x * pixel_stride + channel * channel_stride, value)
        return
    for x in range(0, width, LANES):
        block = vector.load(pixels, x * SLOTS, BLOCK)
        if channels == 1:
            vector.store(line, x, _first_channel(block, block))
        elif plane:
            vector.store(line, x, _first_channel(block, block))
            vector.store(line, x + plane, _second_channel(block, block))
            vector.store(line, x + 2 * plane, _third_channel(block, block))
        else:
            vector.store(line, x * 3, _three_channels(block, block))


@routine
def _write_line(
    line: Float32s,
    plane: int,
    patterns: Float32s,
    form: Int64s,
    shape: tuple[int, int, int],
    y: int,
    target: Bytes,
    spare: Bytes,
) -> None:
    """As row `y` of an image of `shape`. The line is arranged, and padded to whole blocks."""
    height, width, channels = shape
    row_bytes = width * form[ELEMENT] * (1 if plane else channels)
    for channel in range(channels if plane else 1):
        start, own = (channel * height + y) * row_bytes, patterns[channel * TERMS * _PERIOD :]
        _emit(line[channel * plane :], own, form, target[start : start + row_bytes], spare)


@inlined
def _can_stream(form: Int64s, shape: tuple[int, int, int], target: Bytes) -> bool:
    """Whether the output is three large planes of floats, in rows of whole aligned vectors."""
    is_aligned = shape[1] % LANES == 0 and address_of(target) % (LANES * FLOAT32) == 0
    is_usual = form[PLANAR] != 0 and form[ELEMENT] == FLOAT32 and form[ROUNDS] != 0
    return form[STREAMS] != 0 and is_usual and is_aligned and shape[2] == 3


@inlined
def _stream_row(pixels: Float32s, patterns: Float32s, y: int, target: Bytes) -> None:
    """Write a row past the caches, so that the batch does not push out the next image's data."""
    plane, width, terms = len(target) // 3, len(pixels) // SLOTS, TERMS * _PERIOD
    for x in range(0, width, LANES):
        block, place = vector.load(pixels, x * SLOTS, BLOCK), (y * width + x) * FLOAT32
        first = _finished(_first_channel(block, block), True, patterns, 0)
        second = _finished(_second_channel(block, block), True, patterns, terms)
        third = _finished(_third_channel(block, block), True, patterns, 2 * terms)
        vector.stream(target, place, first)
        vector.stream(target, place + plane, second)
        vector.stream(target, place + 2 * plane, third)


@inlined
def _padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@inlined
def _blend_strips(
    source: Bytes, start: int, stride: int, weights: Float32s, taps: int, out: Float32s
) -> None:
    for strip in range(0, len(out), _STRIP):
        # The last strip of the last row overlaps the one before, to stay inside the source.
        x = min(strip, len(source) - _STRIP - start - (taps - 1) * stride)
        total = vector.splat(0, np.float32, _STRIP)
        for tap in range(taps):
            levels = vector.convert(vector.load(source, start + tap * stride + x, _STRIP), np.int32)
            total = vector.multiply_add(
                vector.convert(levels, np.float32), read(weights, tap), total
            )
        vector.store(out, x, total)


@inlined
def _blend_rows(source: Bytes, start: int, stride: int, weights: Float32s, out: Float32s) -> None:
    """The weighted sum of source rows, the first of which begins at `start`."""
    taps = len(weights)
    if start + (taps - 1) * stride + _STRIP > len(source):
        for x in range(len(source) - start - (taps - 1) * stride):
            level = np.float32(0)
            for tap in range(taps):
                level += read(weights, tap) * np.float32(read(source, start + tap * stride + x))
            write(out, x, level)
    # A constant count lets the compiler unroll the taps, which are few in most resizes.
    elif taps == 2:
        _blend_strips(source, start, stride, weights, 2, out)
    elif taps == 3:
        _blend_strips(source, start, stride, weights, 3, out)
    elif taps == 4:
        _blend_strips(source, start, stride, weights, 4, out)
    else:
        _blend_strips(source, start, stride, weights, taps, out)


@inlined
def _blend_groups(
    row: Float32s, offsets: Int32s, weights: Float32s, taps: int, channels: int, pixels: Float32s
) -> None:
    for group in range(len(offsets) >> 2):
        x = group * _GROUP
        a, b = read(offsets, x), read(offsets, x + 1)
        c, d = read(offsets, x + 2), read(offsets, x + 3)
        total = vector.splat(0, np.float32, LANES)
        paired = taps - taps % 2 if channels == 3 else 0
        for tap in range(0, paired, 2):  # one load has two neighbours
            at, place = tap * channels, (group * taps + tap) * LANES
            left = vector.join(vector.load(row, a + at, _TWO), vector.load(row, b + at, _TWO))
            right = vector.join(vector.load(row, c + at, _TWO), vector.load(row, d + at, _TWO))
            shares, more = (
                vector.load(weights, place, LANES),
                vector.load(weights, place + LANES, LANES),
            )
            total = vector.multiply_add(_first_neighbours(left, right), shares, total)
            total = vector.multiply_add(_second_neighbours(left, right), more, total)
        for tap in range(paired, taps):
            at = tap * channels
            left = vector.join(vector.load(row, a + at, SLOTS), vector.load(row, b + at, SLOTS))
            right = vector.join(vector.load(row, c + at, SLOTS), vector.load(row, d + at, SLOTS))
            shares = vector.load(weights, (group * taps + tap) * LANES, LANES)
            total = vector.multiply_add(vector.join(left, right), shares, total)
        vector.store(pixels, group * LANES, total)


@inlined
def _blend_columns(
    row: Float32s, offsets: Int32s, weights: Float32s, taps: int, channels: int, pixels: Float32s
) -> None:
    if channels == 3 and taps == 2:
        _blend_groups(row, offsets, weights, 2, 3, pixels)
    elif channels == 3 and taps == 3:
        _blend_groups(row, offsets, weights, 3, 3, pixels)
    elif channels == 3 and taps == 4:
        _blend_groups(row, offsets, weights, 4, 3, pixels)
    else:
        _blend_groups(row, offsets, weights, taps, channels, pixels)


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
def _changes_no_level(form: Int64s, coefficients: np.ndarray, channels: int) -> bool:
    """Nor their order."""
    keeps = form[ELEMENT] == UINT8 and (channels == 1 or not form[PLANAR])
    for channel in range(channels):
        mean, factor, shift = coefficients[:, channel]
        keeps &= (mean, factor, shift) == (0, 1, 0)
    return keeps


@routine
def _mirror_row(row: Bytes, channels: int, out: Bytes) -> None:
    step, done = LANES * channels, 0
    while done < len(row) and len(row) >= step and channels in (1, 3):
        start = min(done, len(row) - step)  # the last vector overlaps the one before
        if channels == 1:
            pixels = vector.load(row, len(row) - step - start, LANES)
            vector.store(out, start, _mirrored(pixels, pixels))
        else:
            triples = vector.load(row, len(row) - step - start, _PERIOD)
            vector.store(out, start, _mirrored(triples, triples))
        done += step
    for start in range(done, len(row), channels):
        for channel in range(channels):
            write(out, start + channel, read(row, len(row) - channels - start + channel))


@routine
def _pick_row(row: Bytes, columns: Float64s, offsets: Int32s, channels: int, out: Bytes) -> None:
    """For a plan's axis that reads one pixel for each, from the start of its span."""
    if columns[FILTER] != COPY:
        for x in range(len(out) if channels == 1 else 0):
            write(out, x, read(row, read(offsets, x)))
        for x in range(0 if channels == 1 else len(out) // channels):
            for channel in range(channels):
                write(out, x * channels + channel, read(row, read(offsets, x) + channel))
    elif columns[STEP] > 0:
        copy_bytes(out, row)
    else:
        _mirror_row(row, channels, out)


@routine
def _widen(levels: Bytes, width: int, channels: int, plane: int, line: Float32s) -> None:
    """Picked pixels as a line. `levels` is padded to whole blocks."""
    if channels == 3 and plane:
        for x in range(0, width, LANES):
            whole = vector.convert(vector.load(levels, 3 * x, _PERIOD), np.int32)
            triples = vector.convert(whole, np.float32)
            vector.store(line, x, _firsts(triples, triples))
            vector.store(line, x + plane, _seconds(triples, triples))
            vector.store(line, x + 2 * plane, _thirds(triples, triples))
    elif channels > 1 and plane:
        for channel in range(channels):
            for x in range(width):
                write(line, channel * plane + x, read(levels, x * channels + channel))
    else:
        for x in range(width * channels):
            write(line, x, np.int32(read(levels, x)))


@routine
def _scratch_bytes(plan: Float64Table) -> int:
    height, width = int(plan[0, SIZE]), _padded(int(plan[1, SIZE]))
    left, right = source_span(plan[1])
    words = height * (1 + tap_count(plan[0])) + width * (1 + (1 + SLOTS) * tap_count(plan[1]))
    words += (right - left + 1) * SLOTS + _STRIP + 2 * (width + LANES) * SLOTS
    words += LANES + _PATTERN_FLOATS
    return 4 * words + _SCRATCH_PARTS * ALIGNMENT


@routine
def render(
    source: Bytes,
    stride: int,
    plan: Float64Table,
    coefficients: np.ndarray,
    form: Int64s,
    output: Bytes,
    scratch: Bytes,
    first: int,
    is_whole: bool,
) -> tuple[int, int]:
    """Carry out a plan from its row `first` on, as far as the source goes.

    Returns the row to go on from, with the same scratch, and the first byte that is still needed.
    """
    shape = height, width, channels = int(plan[0, SIZE]), int(plan[1, SIZE]), int(plan[2, SIZE])
    target = output[: height * width * channels * form[ELEMENT]]
    if len(target) == 0:
        return 0, len(source)
    left, right = source_span(plan[1])
    span = (right - left) * channels
    row_taps, column_taps, padded = tap_count(plan[0]), tap_count(plan[1]), _padded(width)
    first_rows, scratch = carve(scratch, height, np.int32)
    row_weights, scratch = carve(scratch, height * row_taps, np.float32)
    offsets, scratch = carve(scratch, padded, np.int32)
    column_weights, scratch = carve(scratch, width * column_taps, np.float32)
    spread_weights, scratch = carve(scratch, padded * column_taps * SLOTS, np.float32)
    row, scratch = carve(scratch, (span + _TWO + _STRIP - 1) // _STRIP * _STRIP, np.float32)
    patterns, scratch = carve(scratch, _PATTERN_FLOATS, np.float32)
    pixels, scratch = carve(scratch, padded * SLOTS, np.float32)
    line, scratch = carve(scratch, (padded + LANES) * SLOTS, np.float32)
    spare, scratch = carve(scratch, 4 * LANES, np.uint8)

    if first == 0:
        fill_taps(plan[0], first_rows, row_weights)
        _spread_column_taps(plan, channels, offsets, column_weights, spread_weights)
        _spread_coefficients(coefficients, channels, form[PLANAR] != 0, patterns)
        vector.store(row, span, vector.splat(0, np.float32, SLOTS))  # the last pixel's unused slots
    streams, plane = _can_stream(form, shape, target), padded if form[PLANAR] else 0
    picks, row_bytes = row_taps == column_taps == 1, width * channels
    is_direct = picks and _changes_no_level(form, coefficients, channels)
    picked = array_at(address_of(pixels), padded * SLOTS, np.uint8)
    for y in range(first, height):
        if not is_whole and (first_rows[y] + row_taps) * stride + _STRIP > len(source):
            return y, min(
                min(first_rows[y], first_rows[-1]) * stride, len(source)
            )  # may be flipped
        start = first_rows[y] * stride + left * channels
        if picks:
            out = (target[y * row_bytes :] if is_direct else picked)[:row_bytes]
            if y == 0 or first_rows[y] != first_rows[y - 1]:
                _pick_row(source[start : start + span], plan[1], offsets, channels, out)
            elif is_direct:
                copy_bytes(out, target[(y - 1) * row_bytes :])
            if not is_direct:
                _widen(picked, width, channels, plane, line)
                _write_line(line, plane, patterns, form, shape, y, target, spare)
            continue
        _blend_rows(source, start, stride, row_weights[y * row_taps : (y + 1) * row_taps], row)
        _blend_columns(row, offsets, spread_weights, column_taps, channels, pixels)
        if streams:
            _stream_row(pixels, patterns, y, target)
        else:
            _arrange(pixels, width, channels, plane, line)
            _write_line(line, plane, patterns, form, shape, y, target, spare)
    return height, len(source)


@kernel()
def measure(
    sources: Int64Table, plans: Float64Cube, form: Int64s, shapes: Int64Table, scratch: Int64s
) -> int:
    """From the shapes of the sources, those of the results and their bytes of scratch.

    Returns the channels, or 0 if the kernel does not take the plans.
    """
    channels = sources[0, 2]
    for sample in range(len(plans)):
        plan = plans[sample]
        keeps_channels = plan[2, SIZE] == sources[sample, 2] == channels
        if not (keeps_channels and plan[2, STEP] == 1 and channels <= SLOTS):
            return 0
        for axis in range(3):
            shapes[sample, axis] = int(plan[(axis + 2 * form[PLANAR]) % 3, SIZE])
        scratch[sample] = _scratch_bytes(plan)
    return channels


@sample_kernel
def render_image(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    sources: Int64Table,
    plans: Float64Cube,
    coefficients: Float32Cube,
    form: Int64s,
) -> None:
    (source,), stride = input_of(inputs, 0, np.uint8), sources[sample, 1] * sources[sample, 2]
    own = coefficients[sample % len(coefficients)]
    if len(inputs) > 1:
        (band,) = input_of(inputs, 1, np.int64)
    else:
        band = stack_words(BAND_WORDS)
        band[bands.PROGRESS], band[bands.DROPPED], band[bands.READY] = 0, 0, len(source)
    ready = array_at(address_of(source) - band[bands.DROPPED], band[bands.READY], np.uint8)
    first, is_whole = band[bands.PROGRESS], len(ready) == len(source)
    band[bands.PROGRESS], band[bands.NEEDED] = render(
        ready, stride, plans[sample], own, form, target, scratch, first, is_whole
    )
