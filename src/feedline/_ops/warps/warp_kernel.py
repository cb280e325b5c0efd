"""The compiled sampler of all warps.

The input is copied with a border of one pixel, and positions are folded into that copy, so no
inner loop tests an edge. Each output row is located first, and then read.
"""

import math

import numpy as np

from feedline._native import vector
from feedline._native.hashing import unit_draw
from feedline._native.jit import (
    Bytes,
    Float32s,
    Float32Table,
    Float64s,
    Float64Table,
    Int64s,
    Int64Table,
    inlined,
    routine,
)
from feedline._native.memory import ALIGNMENT, address_of, carve, copy_bytes, read, write
from feedline._ops.arithmetic.kernels import convert_at, keeps_type, sizes_of
from feedline._ops.geometry.axis_filter import gather
from feedline._ops.geometry.plan import CONSTANT, REFLECT, REFLECT_101, WRAP
from feedline._ops.stages import Inputs, input_of, sample_kernel

FAR = float(1 << 24)  # positions are held to this, up to which float32 counts exactly

TAKE_NEAREST, BLEND_BYTES, BLEND_FLOATS = range(3)
MAX_BYTE_CHANNELS = 4  # two such pixels fit in one word
BY_MATRIX, BY_MAPS, WATER, SPHERE, JITTER = range(5)

# The entries of a form. The last two are those of a jitter.
_METHOD, _BORDER, _LOCATOR, _FILL_STEP, _KEY, _DEGREE = range(6)
# The conversions: to the type that is blended or picked, from it, and of the maps to floats.
_LOAD, _STORE, _MAPS = range(3)
# A sample's numbers are a 4 x 4 matrix, or what is added to its maps, or these.
_MOVES, _OWNER = range(2)

_LANES = 16
_SCRATCH_PER_COLUMN = 40
_HALF, _ONE = np.float32(0.5), np.float32(1)

_first_three_of_four = vector.shuffler(lambda lanes: [n for n in range(lanes) if n % 4 != 3])


def scratch_bytes(
    extents: np.ndarray, pixel_bytes: np.ndarray, out_widths: np.ndarray
) -> np.ndarray:
    """What `warp_planes` needs, for inputs of these spatial extents."""
    rows = (out_widths + _LANES) * (_SCRATCH_PER_COLUMN + pixel_bytes)
    return (extents + 2).prod(1) * pixel_bytes + rows + 16 * ALIGNMENT


@routine
def _surround(padded: Bytes, start: int, step: int, count: int, border: int, fill: Bytes) -> None:
    """Write the part before and the part after `count` parts of `step` bytes each."""
    before, first, last = start, start + step, start + count * step
    for target, source in ((before, first), (last + step, last)):
        if border == CONSTANT:
            for pixel in range(target, target + step, len(fill)):
                for byte in range(len(fill)):
                    write(padded, pixel + byte, read(fill, byte))
        else:
            chosen = first + last - source if border == WRAP else source
            copy_bytes(padded[target : target + step], padded[chosen:])


@routine
def _pad(
    source: Bytes,
    extents: tuple[int, int, int],
    loading: Int64s,
    border: int,
    fill: Bytes,
    padded: Bytes,
) -> None:
    (width, height, depth), pixel = extents, len(fill)
    length, row = len(source) // (max(depth, 1) * height), (width + 2) * pixel
    plane = (height + 2) * row
    for z in range(max(depth, 1)):
        top = (z + 1) * plane if depth else 0
        for y in range(height):
            start, taken = top + (y + 1) * row, address_of(source) + (z * height + y) * length
            inside = address_of(padded) + start + pixel
            convert_at(loading, taken, inside, length // sizes_of(loading)[0])
            _surround(padded, start, pixel, width, border, fill)
        _surround(padded, top, row, height, border, fill)
    if depth:
        _surround(padded, 0, plane, depth, border, fill)


@routine
def _project(
    matrix: Float64s, axis: int, left: int, y: float, z: float, origin: np.float32, places: Float32s
) -> None:
    """Places are rounded before they count from the origin, so that no window changes a pixel."""
    row = matrix[4 * axis :]
    step, start = row[0], row[1] * y + row[2] * z + row[3]
    tilt, scale = matrix[12], matrix[13] * y + matrix[14] * z + matrix[15]
    if tilt == 0 and scale == 1:
        for x in range(len(places)):
            write(places, x, np.float32(step * (np.int32(left + x) + 0.5) + start) - origin)
    else:
        for x in range(len(places)):
            write(places, x, (step * (left + x + 0.5) + start) / (tilt * (left + x + 0.5) + scale))


@inlined
def _column(x: int) -> np.float32:
    return np.float32(np.int32(x))  # few CPUs convert vectors of int64


@routine
def _displace(
    form: Int64s,
    owner: int,
    waves: Float32Table,
    y: int,
    height: int,
    across: Float32s,
    down: Float32s,
) -> None:
    """One row's places, in float32 and in the order of the operators' `locate`."""
    width, row = len(across), np.float32(y)
    if form[_LOCATOR] == WATER:
        row_shift, column_shifts = waves[0, y], waves[1]
        for x in range(width):
            write(across, x, _column(x) + row_shift)
            write(down, x, row + read(column_shifts, x))
    elif form[_LOCATOR] == SPHERE:
        middle_x, middle_y = np.float32(width / 2), np.float32(height / 2)
        radius, below = np.float32(max(width, height, 2) // 2), row + _HALF - middle_y
        for x in range(width):
            right = _column(x) + _HALF - middle_x
            distance = math.sqrt(right * right + below * below)
            write(across, x, distance * (right / radius) + middle_x)
            write(down, x, distance * (below / radius) + middle_y)
    else:
        key, degree = form[_KEY], form[_DEGREE]
        least = np.float32(0.5 - degree // 2)
        for axis in range(2):
            places, last = down if axis else across, np.float32((height if axis else width) - 0.5)
            for x in range(width):
                draw = unit_draw(key, owner, (axis * height + y) * width + x)
                own = (row if axis else _column(x)) + least
                write(places, x, _held(np.float32(np.floor(draw * degree)) + own, _HALF, last))


@routine
def _read_map(plane: Bytes, row: int, loading: Int64s, shift: float, places: Float32s) -> None:
    """Rows count on through the frames, and a map of one frame serves them all."""
    start = row * len(places) * sizes_of(loading)[0] % len(plane)
    convert_at(loading, address_of(plane) + start, address_of(places), len(places))
    for x in range(len(places)):
        write(places, x, read(places, x) + np.float32(shift))


@inlined
def _held(place: np.float32, low: np.float32, high: np.float32) -> np.float32:
    place = place if place > low else low  # so does NaN
    return place if place < high else high


@routine
def _fold(places: Float32s, extent: int, border: int) -> None:
    """Bring places, which count from the first pixel's centre, to where the border repeats."""
    shift = 0.5 if border == REFLECT else 0.0
    period = extent if border == WRAP else max(2 * extent - 2 * (border == REFLECT_101), 1)
    for x in range(len(places)):
        place = _held(read(places, x), np.float32(-FAR), np.float32(FAR)) + shift
        place -= np.floor(place / period) * period
        write(places, x, (place if border == WRAP else min(place, period - place)) - shift)


@inlined
def _from_centres(place: np.float32, blends: bool) -> np.float32:
    return place - _HALF if blends else np.floor(place)


@routine
def _locate(
    places: Float32s,
    extent: int,
    stride: int,
    border: int,
    blends: bool,
    adds: bool,
    offsets: Int64s,
) -> None:
    """An axis's part of the first taps' offsets. `places` become the second taps' weights."""
    folds = border in (REFLECT, REFLECT_101, WRAP)
    if folds:
        for x in range(len(places)):
            write(places, x, _from_centres(read(places, x), blends))
        _fold(places, extent, border)
    end, last = np.float32(extent), np.float32(extent - blends)
    for x in range(len(places)):
        place = _held(
            read(places, x) if folds else _from_centres(read(places, x), blends), -_ONE, end
        )
        first = _held(np.floor(place), -_ONE, last)
        write(places, x, place - first)
        own = (np.int64(np.int32(first)) + 1) * stride
        write(offsets, x, read(offsets, x) + own if adds else own)


@inlined
def _word(padded: Bytes, offset: int) -> vector.Vector:
    return vector.reinterpret(vector.load(padded, offset, 8), np.int64)


@inlined
def _channel(pixels: vector.Vector, shift: int) -> vector.Vector:
    return vector.convert((pixels >> shift) & 255, np.float32)


@inlined
def _between(first: vector.Vector, second: vector.Vector, share: vector.Vector) -> vector.Vector:
    return vector.multiply_add(second - first, share, first)


@inlined
def _blend_bytes(
    padded: Bytes,
    offsets: Int64s,
    across: Float32s,
    down: Float32s,
    pixel: int,
    stride: int,
    scratch: Bytes,
    row: Bytes,
) -> None:
    """Bilinear reading of 8-bit pixels. One word holds a tap and its right neighbour."""
    uppers, scratch = carve(scratch, len(offsets), np.int64)
    lowers, _ = carve(scratch, len(offsets), np.int64)
    for x in range(len(offsets)):
        vector.store(uppers, x, _word(padded, read(offsets, x)))
        vector.store(lowers, x, _word(padded, read(offsets, x) + stride))
    for x in range(0, len(offsets), _LANES):
        upper, lower = vector.load(uppers, x, _LANES), vector.load(lowers, x, _LANES)
        upper_left, lower_left = vector.convert(upper, np.int32), vector.convert(lower, np.int32)
        upper_right = vector.convert(upper >> 8 * pixel, np.int32)
        lower_right = vector.convert(lower >> 8 * pixel, np.int32)
        right, below = vector.load(across, x, _LANES), vector.load(down, x, _LANES)
        packed = vector.splat(0, np.int32, _LANES)
        for shift in range(0, 8 * pixel, 8):
            top = _between(_channel(upper_left, shift), _channel(upper_right, shift), right)
            bottom = _between(_channel(lower_left, shift), _channel(lower_right, shift), right)
            packed = packed | vector.convert(_between(top, bottom, below) + 0.5, np.int32) << shift
        if pixel == 1:
            vector.store(row, x, vector.convert(packed, np.uint8))
        elif pixel == 2:
            vector.store(row, 2 * x, vector.convert(packed, np.uint16))
        elif pixel == 3:
            channels = vector.reinterpret(packed, np.uint8)
            vector.store(row, 3 * x, _first_three_of_four(channels, channels))
        else:
            vector.store(row, 4 * x, packed)


@inlined
def _bilinear(
    padded: Bytes, offset: int, pixel: int, stride: int, right: np.float32, below: np.float32
) -> vector.Vector:
    """Four float channels at once."""
    upper_left = vector.reinterpret(vector.load(padded, offset, 16), np.float32)
    upper_right = vector.reinterpret(vector.load(padded, offset + pixel, 16), np.float32)
    lower_left = vector.reinterpret(vector.load(padded, offset + stride, 16), np.float32)
    lower_right = vector.reinterpret(vector.load(padded, offset + stride + pixel, 16), np.float32)
    top = upper_left * (_ONE - right) + upper_right * right
    return top * (_ONE - below) + (lower_left * (_ONE - right) + lower_right * right) * below


@routine
def _blend_floats(
    padded: Bytes,
    offsets: Int64s,
    shares: tuple[Float32s, Float32s, Float32s],
    strides: tuple[int, int, int],
    row: Bytes,
) -> None:
    """Bilinear reading of float32 pixels, or trilinear if there is a stride between planes."""
    (across, down, back), (pixel, stride, plane) = shares, strides
    for x in range(len(offsets)):
        right, below = read(across, x), read(down, x)
        for byte in range(0, pixel, 16):
            offset, place = read(offsets, x) + byte, x * pixel + byte
            four = _bilinear(padded, offset, pixel, stride, right, below)
            if plane:
                behind = _bilinear(padded, offset + plane, pixel, stride, right, below)
                four = four * (_ONE - read(back, x)) + behind * read(back, x)
            vector.store(row, place, four)  # spare lanes land on later pixels


@sample_kernel
def warp_planes(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    shapes: Int64Table,
    numbers: Float64Table,
    waves: Float32Table,
    fills: Bytes,
    form: Int64s,
    conversions: Int64Table,
) -> bool:
    """A sample is one or more interleaved images or volumes. An image has a depth of 0."""
    (source,), own = input_of(inputs, 0, np.uint8), numbers[sample % len(numbers)]
    planes, pixel, depth, height, width, out_depth, out_height, out_width = shapes[sample, :8]
    top, left, source_top, source_left = shapes[sample, 8:]  # of windows of the whole images
    origins = np.float32(source_left), np.float32(source_top), np.float32(0)
    method, locator, rows = form[_METHOD], form[_LOCATOR], max(out_depth, 1) * out_height
    if len(target) == 0 or len(source) == 0:
        return len(target) == 0
    if locator >= WATER and not own[_MOVES]:
        copy_bytes(target, source)
        return True
    columns, stride = -(-out_width // _LANES) * _LANES, (width + 2) * pixel
    plane = (height + 2) * stride
    padded, scratch = carve(scratch, plane * (depth + 2 if depth else 1) + ALIGNMENT, np.uint8)
    offsets, scratch = carve(scratch, columns, np.int64)
    across, scratch = carve(scratch, columns, np.float32)
    down, scratch = carve(scratch, columns, np.float32)
    back, scratch = carve(scratch, columns, np.float32)
    line, scratch = carve(scratch, columns * pixel + ALIGNMENT, np.uint8)
    shares, extents = (across, down, back), (width, height, depth)
    strides = (pixel, stride, plane if depth else 0)
    size, length = len(source) // planes, len(target) // (planes * rows)
    for number in range(planes * rows):
        part, y = number // rows, number % out_height
        if number % rows == 0:
            fill = fills[part * form[_FILL_STEP] :][:pixel]
            pixels = source[part * size : (part + 1) * size]
            _pad(pixels, extents, conversions[_LOAD], form[_BORDER], fill, padded)
        if locator >= WATER:
            _displace(form, int(own[_OWNER]), waves, y, height, across[:width], down[:width])
        for axis in range(3 if depth else 2):
            places = shares[axis]
            if locator == BY_MATRIX:
                z = number % rows // out_height + 0.5
                _project(own, axis, left, top + y + 0.5, z, origins[axis], places)
            elif locator == BY_MAPS:
                (given,) = input_of(inputs, 1 + axis, np.uint8)
                _read_map(given, number, conversions[_MAPS + axis], own[0], places[:out_width])
            blends = method != TAKE_NEAREST
            _locate(places, extents[axis], strides[axis], form[_BORDER], blends, axis > 0, offsets)
        # Rows are written in whole vectors, so the last ones go through `line` as well.
        rest, storing = target[number * length :], conversions[_STORE]
        is_direct = keeps_type(storing) and len(rest) >= len(line)
        row = rest if is_direct else line
        if method == TAKE_NEAREST:
            gather(padded, offsets[:out_width], pixel, len(padded) - ALIGNMENT, row)
        elif method == BLEND_BYTES and pixel == 3:  # as a constant, which unrolls the channels
            _blend_bytes(padded, offsets, across, down, 3, stride, scratch, row)
        elif method == BLEND_BYTES:
            _blend_bytes(padded, offsets, across, down, pixel, stride, scratch, row)
        else:
            _blend_floats(padded, offsets[:out_width], shares, strides, row)
        if not is_direct:
            convert_at(storing, address_of(line), address_of(rest), length // sizes_of(storing)[1])
    return True
