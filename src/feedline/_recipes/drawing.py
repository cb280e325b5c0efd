"""From a recipe and an image's size to a script, and the region that each operation needs."""

import math
from typing import Any

import numpy as np

from feedline._codecs.native.picture import Box
from feedline._native.hashing import unit_draw
from feedline._native.jit import Float64s, Int64s, inlined, routine
from feedline._native.memory import stack_words
from feedline._ops.geometry.plan import CONSTANT, origin_of
from feedline._recipes import matrices, recipe
from feedline._recipes.recipe import MOST_VALUES, ROW
from feedline._recipes.resizing import source_range

OPERATION = np.dtype(
    [
        *((name, np.int64) for name in ("code", "mode", "fill", "height", "width")),
        *((name, np.int64) for name in ("top", "left", "bottom", "right")),  # what is needed
        ("values", np.float64, MOST_VALUES),
    ]
)
"""Every crop and pad is a CROP, every resize a RESIZE, and every warp a PERSPECTIVE."""
Operation = Any  # one such record
Script = Any  # an array of them, whose first is the source

INVALID = 0  # as a script's length, where the original transform would raise an error

_ATTEMPTS = 10
_PENDING_WORDS = 2 * recipe.MOST_PENDING
_KEY, _NUMBER = range(2)


@inlined
def _uniform(draws: Int64s, low: float, high: float) -> float:
    draws[_NUMBER] += 1
    return low + unit_draw(draws[_KEY], 0, draws[_NUMBER]) * (high - low)


@inlined
def _up_to(draws: Int64s, most: int) -> int:
    return min(int(_uniform(draws, 0, most + 1)), most)


@inlined
def _nearest(value: float) -> int:
    return int(np.rint(value))


@inlined
def _crop(operation: Operation, top: float, left: float, height: float, width: float) -> None:
    operation.code, operation.height, operation.width = recipe.CROP, int(height), int(width)
    operation.values[0], operation.values[1] = top, left


@inlined
def _centred(extent: int, size: int) -> int:
    return _nearest((extent - size) / 2) if size <= extent else -((size - extent) // 2)


@inlined
def _draw_sides(values: Float64s, area: int, draws: Int64s) -> tuple[int, int]:
    """The first over the second is the ratio."""
    wanted = area * _uniform(draws, values[0], values[1])
    ratio = math.exp(_uniform(draws, values[2], values[3]))
    return _nearest(math.sqrt(wanted * ratio)), _nearest(math.sqrt(wanted / ratio))


@routine
def _draw_window(operation: Operation, draws: Int64s) -> None:
    height, width, values = operation.height, operation.width, operation.values
    for _ in range(_ATTEMPTS):
        across, down = _draw_sides(values, height * width, draws)
        if 0 < across <= width and 0 < down <= height:
            top, left = _up_to(draws, height - down), _up_to(draws, width - across)
            return _crop(operation, top, left, down, across)
    least, most = math.exp(min(values[2], values[3])), math.exp(max(values[2], values[3]))
    down = _nearest(width / least) if width / height < least else height
    across = _nearest(height * most) if width / height > most else width
    return _crop(operation, (height - down) // 2, (width - across) // 2, down, across)


@routine
def _draw_erased(operation: Operation, draws: Int64s) -> None:
    """The first four values become the box, which is empty if no attempt fits."""
    height, width, values = operation.height, operation.width, operation.values
    top = left = bottom = right = 0
    for _ in range(_ATTEMPTS):
        down, across = _draw_sides(values, height * width, draws)
        if down < height and across < width:
            top, left = _up_to(draws, height - down), _up_to(draws, width - across)
            bottom, right = top + down, left + across
            break
    values[0], values[1], values[2], values[3] = top, left, bottom, right


@routine
def _draw_corners(operation: Operation, draws: Int64s) -> None:
    height, width, scale = operation.height, operation.width, operation.values[0]
    for corner in range(4):  # clockwise from the top left
        x, y = _up_to(draws, int(scale * (width // 2))), _up_to(draws, int(scale * (height // 2)))
        operation.values[2 * corner] = width - 1 - x if 1 <= corner <= 2 else x
        operation.values[2 * corner + 1] = height - 1 - y if corner >= 2 else y


@inlined
def _fit_sides(operation: Operation) -> None:
    short, long = min(operation.height, operation.width), max(operation.height, operation.width)
    wanted, most = int(operation.values[0]), int(operation.values[1])
    short, long = (wanted, int(wanted * long / short)) if wanted else (short, long)
    if most and (long > most or not wanted):
        short, long = int(most * short / long), most
    is_tall = operation.width <= operation.height
    operation.height, operation.width = (long, short) if is_tall else (short, long)


@routine
def _settle(operation: Operation, draws: Int64s) -> bool:
    """From an edit and its input's size to an operation. Returns whether that can be done."""
    code, values, height, width = (
        operation.code,
        operation.values,
        operation.height,
        operation.width,
    )
    first, second = int(values[0]), int(values[1])
    if code == recipe.CROP:
        _crop(operation, first, second, values[2], values[3])
    elif code == recipe.CENTER_CROP:
        _crop(operation, _centred(height, first), _centred(width, second), first, second)
    elif code == recipe.RANDOM_CROP:
        if first > height or second > width:
            return False
        _crop(
            operation, _up_to(draws, height - first), _up_to(draws, width - second), first, second
        )
    elif code == recipe.RANDOM_WINDOW:
        _draw_window(operation, draws)
    elif code == recipe.PAD:
        down, across = height + second + values[3], width + first + values[2]
        if min(down, across) <= 0:
            return False
        rows, columns = max(values[4] - down, 0), max(values[5] - across, 0)
        _crop(operation, -second - rows, -first - columns, down + 2 * rows, across + 2 * columns)
    elif code == recipe.RESIZE:
        operation.height, operation.width = first, second
    elif code == recipe.RESIZE_SHORTER:
        _fit_sides(operation)
        operation.code = recipe.RESIZE
    elif code == recipe.RESIZE_TO_FIT:
        down, across = height / first, width / second
        scale = max(down, across) * values[2] + min(down, across) * (1 - values[2])
        operation.height, operation.width = _nearest(height / scale), _nearest(width / scale)
        operation.code = recipe.RESIZE
    elif recipe.ROTATE <= code <= recipe.RANDOM_PERSPECTIVE:
        if code == recipe.RANDOM_PERSPECTIVE:
            _draw_corners(operation, draws)
        operation.height, operation.width = matrices.to_coefficients(code, values, height, width)
        operation.code = recipe.PERSPECTIVE
    elif code == recipe.BLUR:
        return second // 2 < height and int(values[2]) // 2 < width
    elif code == recipe.ERASE:
        _draw_erased(operation, draws)
    return operation.height > 0 and operation.width > 0


@routine
def _draw_edit(words: Float64s, row: int, draws: Int64s, operation: Operation) -> None:
    operation.code, operation.mode = words[row + recipe.CODE], words[row + recipe.MODE]
    operation.fill = words[row + recipe.FILL]
    for number in range(MOST_VALUES):
        low, high = words[row + recipe.LOW + number], words[row + recipe.HIGH + number]
        operation.values[number] = _uniform(draws, low, high) if low < high or low > high else low
    size = int(words[row + recipe.TABLE_SIZE])
    if size:
        operation.values[0] = words[int(words[row + recipe.TABLE]) + _up_to(draws, size - 1)]


@inlined
def _weight(words: Float64s, part: int, taken: Int64s) -> float:
    for earlier in taken[::2]:
        if earlier == part:
            return 0.0
    return words[part + recipe.WEIGHT]


@routine
def _draw_parts(words: Float64s, row: int, draws: Int64s, runs: Int64s) -> None:
    """Fill in the start and the end of each part that is picked, the last one first."""
    parts = range(row + ROW, row + ROW * (1 + int(words[row + recipe.PART_COUNT])), ROW)
    for place in range(len(runs) - 2, -1, -2):
        taken, total = runs[len(runs) if words[row + recipe.REPEATS] else place + 2 :], 0.0
        for part in parts:
            total += _weight(words, part, taken)
        point = _uniform(draws, 0, total)
        for part in parts:
            weight = _weight(words, part, taken)
            if weight > 0 and point >= 0:
                runs[place] = part
            point -= weight
    for place in range(0, len(runs), 2):
        part = runs[place]
        runs[place], runs[place + 1] = (
            words[part + recipe.PART_START],
            words[part + recipe.PART_END],
        )


@routine
def _split_resize(script: Script, shrinks_tall_first: bool) -> int:
    """Make the second a resize for each axis that changes. Returns how many more there are."""
    source, first, second = script[0], script[1], script[2]
    rows, columns = source.height - first.height, source.width - first.width
    if not (rows and columns):
        return 0 if rows or columns else -1
    second.code, second.mode = first.code, first.mode
    second.height, second.width = first.height, first.width
    if shrinks_tall_first and rows > max(2 * columns, 0):
        first.width = source.width
    else:
        first.height = source.height
    return 1


@inlined
def _window_range(start: int, end: int, extent: int, border: int) -> tuple[int, int]:
    """The source pixels under a part of a window. There is at least one."""
    if border == CONSTANT:
        first = min(max(start, 0), extent - 1)
        return first, min(max(end, first + 1), extent)
    first, last = extent, 0
    for position in range(start, end):
        origin = origin_of(position, extent, border)
        first, last = min(first, origin), max(last, origin)
    return first, last + 1


@routine
def _need(operation: Operation, source: Operation) -> None:
    """From what is needed of an operation's result, what is needed of its source."""
    code, mode, (top, left, bottom, right) = operation.code, operation.mode, region_of(operation)
    if code == recipe.CROP:
        down, across = int(operation.values[0]), int(operation.values[1])
        top, bottom = _window_range(top + down, bottom + down, source.height, mode)
        left, right = _window_range(left + across, right + across, source.width, mode)
    elif code == recipe.RESIZE:
        top, bottom = source_range(top, bottom, source.height, operation.height, mode)
        left, right = source_range(left, right, source.width, operation.width, mode)
    elif code == recipe.FLIP and operation.values[0] == recipe.DOWN:
        top, bottom = source.height - bottom, source.height - top
    elif code == recipe.FLIP:
        left, right = source.width - right, source.width - left
    elif code <= recipe.EQUALIZE:
        top, left, bottom, right = 0, 0, source.height, source.width
    source.top, source.left, source.bottom, source.right = top, left, bottom, right


@inlined
def region_of(operation: Operation) -> Box:
    return Box(operation.top, operation.left, operation.bottom, operation.right)


@routine
def draw_script(words: Float64s, key: int, height: int, width: int, script: Script) -> int:
    """Returns its length."""
    draws, pending = stack_words(2), stack_words(_PENDING_WORDS)
    draws[_KEY], draws[_NUMBER] = key, 0
    script[0].height, script[0].width = height, width
    length, used, pending[0], pending[1] = 1, 2, ROW, words[recipe.END]
    while used:
        row = pending[used - 2]
        if row == pending[used - 1]:
            used -= 2
        elif words[row + recipe.CODE] == recipe.PICK:
            pending[used - 2], count = words[row + recipe.PICK_END], words[row + recipe.PICK_COUNT]
            _draw_parts(words, row, draws, pending[used : used + 2 * int(count)])
            used += 2 * int(count)
        else:
            pending[used - 2], operation = row + ROW, script[length]
            operation.height, operation.width = script[length - 1].height, script[length - 1].width
            _draw_edit(words, row, draws, operation)
            if not _settle(operation, draws):
                return INVALID
            length += 1
            if operation.code == recipe.RESIZE:
                length += _split_resize(script[length - 2 :], words[recipe.SHRINKS_TALL_FIRST] != 0)
    last = script[length - 1]
    last.top, last.left, last.bottom, last.right = 0, 0, last.height, last.width
    for number in range(length - 1, 0, -1):
        _need(script[number], script[number - 1])
    return length
