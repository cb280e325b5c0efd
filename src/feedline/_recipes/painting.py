"""One native call takes a sample from its file to its place in the batch."""

from typing import Annotated, Any

import numpy as np

from feedline._codecs.native import picture as pictured
from feedline._codecs.native import windows as codec
from feedline._codecs.native.picture import PICTURE, Box, Picture, pixel_bytes
from feedline._native.hashing import mix
from feedline._native.jit import (
    ArrayOf,
    Bytes,
    Float64s,
    Int64s,
    Int64Table,
    inlined,
    kernel,
    routine,
    viewing,
)
from feedline._native.memory import (
    ALIGNMENT,
    address_of,
    array_at,
    c_function,
    carve,
    claim,
    copy_bytes,
    stack_words,
)
from feedline._recipes import canvas as canvases
from feedline._recipes import recipe
from feedline._recipes.canvas import DEPTH, RUN_BYTES, Canvas, canvas_bytes, canvas_in, narrowed
from feedline._recipes.colors import COLOR_BYTES, recolor
from feedline._recipes.drawing import INVALID, OPERATION, Operation, Script, draw_script, region_of
from feedline._recipes.filtering import blur, blur_bytes, sharpen
from feedline._recipes.resizing import resize, resize_bytes
from feedline._recipes.warping import warp

# A task's source: the address of a file's name, of a file's bytes, or of interleaved pixels.
PATH, ENCODED, ARRAY = range(3)
# What became of it. A positive outcome is the bytes of memory that it needs.
WAITING, DONE, DECLINED, OTHER_SIZE, IMPOSSIBLE, NOT_LOADED = range(0, -6, -1)

TASK = np.dtype(
    [
        *((name, np.int64) for name in ("source", "address", "size")),
        *((name, np.int64) for name in ("height", "width", "depth", "stride")),  # of an array
        *((name, np.int64) for name in ("recipe", "key", "outcome", "codec")),
        *((name, np.int64) for name in ("target", "target_height", "target_width")),
    ]
)
Task = Any  # one such record
Tasks = Annotated[np.ndarray, ArrayOf(TASK)]
Operations = Annotated[np.ndarray, ArrayOf(OPERATION)]

_READ_BINARY = int.from_bytes(b"rb", "little")
_END_OF_IMAGE = 0xFF, 0xD9
_HEAD_BYTES = PICTURE.itemsize + 8 * ALIGNMENT
_OPERATION_BYTES = OPERATION.itemsize

_open, _read = c_function("fopen", np.int64), c_function("fread", np.int64)
_close = c_function("fclose", np.int32)


@inlined
def _size(operation: Operation) -> tuple[int, int]:
    return operation.height, operation.width


@inlined
def _sides(box: Box) -> tuple[int, int]:
    return box.bottom - box.top, box.right - box.left


@inlined
def _corner(crop: Operation) -> tuple[int, int]:
    return int(crop.values[0]), int(crop.values[1])


@inlined
def _is_inside(crop: Operation, source: Operation) -> bool:
    (down, across), (top, left, bottom, right) = _corner(crop), region_of(crop)
    starts_inside = top + down >= 0 and left + across >= 0
    return starts_inside and bottom + down <= source.height and right + across <= source.width


@routine
def _working_bytes(script: Script) -> tuple[int, int]:
    """Those of each of two canvases, and of the operations' scratch."""
    most, scratch, is_source = 0, COLOR_BYTES, True
    for number in range(1, len(script)):
        operation, source = script[number], script[number - 1]
        code, box, before = operation.code, region_of(operation), region_of(source)
        if code == recipe.CROP and is_source and _is_inside(operation, source):
            continue
        most, is_source = max(most, 0 if code == recipe.RESIZE else canvas_bytes(before)), False
        if code == recipe.RESIZE:
            scratch = max(scratch, resize_bytes(_size(source), _size(operation), operation.mode))
        elif code == recipe.BLUR:
            window = operation.values[1], operation.values[2]
            scratch = max(scratch, blur_bytes(source.width, window))
        most = max(most, canvas_bytes(box))
    return max(most, canvas_bytes(region_of(script[-1]))), scratch


@routine
def _copy_with(
    operation: Operation, source: Operation, canvas: Canvas, spare: Bytes, scratch: Bytes
) -> Canvas:
    """Carry out an operation that can't work in place."""
    code, mode, values = operation.code, operation.mode, operation.values
    target = canvas_in(spare, region_of(source if code >= recipe.BLUR else operation))
    if code == recipe.RESIZE:
        resize(canvas, _size(source), _size(operation), mode, target, scratch)
    elif code == recipe.CROP:
        canvases.pad(canvas, _size(source), _corner(operation), mode, operation.fill, target)
    elif code == recipe.FLIP:
        canvases.flip(canvas, int(values[0]), target)
    elif code == recipe.PERSPECTIVE:
        warp(canvas, values, mode, operation.fill, _size(operation), target)
    elif code == recipe.BLUR:
        blur(canvas, values[0], (values[1], values[2]), target, scratch)
    else:
        sharpen(canvas, values[0], target)
    return target


@inlined
def _widened(canvas: Canvas, box: Box, memory: Bytes) -> Canvas:
    target = canvas_in(memory, box)
    canvases.widen(canvas, target)
    return target


@routine
def _paint(script: Script, canvas: Canvas, scratch: Bytes) -> Canvas:
    """The canvas begins as the source, whose rows may be too close together to be written."""
    size, is_source = _working_bytes(script)[0], True
    held, scratch = carve(scratch, size, np.uint8)
    spare, scratch = carve(scratch, size, np.uint8)
    for number in range(1, len(script)):
        operation, source = script[number], script[number - 1]
        code, box = operation.code, region_of(operation)
        if code == recipe.CROP and _is_inside(operation, source):
            canvas = narrowed(canvas, box, *_corner(operation))
            continue
        if is_source and code != recipe.RESIZE:
            canvas = _widened(canvas, region_of(source), held)
        if code <= recipe.SHARPNESS:
            canvas, held, spare = _copy_with(operation, source, canvas, spare, scratch), spare, held
        elif code != recipe.ERASE:
            recolor(canvas, code, operation.values[0], scratch)
        canvas, is_source = narrowed(canvas, box, 0, 0), False
    return _widened(canvas, region_of(script[-1]), held) if is_source else canvas


@inlined
def _read_file(path: int, memory: Bytes) -> int:
    """Returns its size, or as much as fitted. Python words any error."""
    mode = stack_words(1)
    mode[0] = _READ_BINARY
    file = _open(path, address_of(mode))
    if not file:
        return 0
    size = _read(address_of(memory), 1, len(memory), file)
    _close(file)
    return size


@inlined
def _has_end(data: Bytes, picture: Picture) -> bool:
    """Pillow refuses a JPEG file without it, even if no pixel is missing."""
    if picture.codec != codec.JPEG:
        return True
    for place in range(len(data) - 2, picture.start, -1):
        if (data[place], data[place + 1]) == _END_OF_IMAGE:
            return True
    return False


@inlined
def _copy_array(task: Task, source: Canvas) -> None:
    """Into memory that can be read past a row's end."""
    for y in range(source.height):
        start = task.address + (source.top + y) * task.stride + source.left * task.depth
        copy_bytes(canvases.bytes_in(source, y), array_at(start, source.stride, np.uint8))


@viewing
def _recipe_of(task: Task) -> Float64s:
    size = array_at(task.recipe, 1, np.float64)[recipe.WORDS]
    return array_at(task.recipe, int(size), np.float64)


@routine
def _finish(task: Task, script: Script, canvas: Canvas, streams: bool) -> None:
    words, (height, width) = _recipe_of(task), _size(script[-1])
    canvases.write_result(canvas, words, streams and script[-1].code != recipe.ERASE, task.target)
    planes = array_at(task.target, int(words[recipe.CHANNELS]) * height * width, np.float32)
    for number in range(1, len(script)):
        if script[number].code == recipe.ERASE:
            values, mode = script[number].values, script[number].mode
            canvases.erase(planes, height, width, values, mode, mix(task.key, number))


@routine
def _make(
    task: Task,
    codecs: Int64Table,
    stores: tuple[Int64s, Int64s],
    most_pixels: float,
    streams: bool,
    memory: Bytes,
) -> int:
    words, scratch, data = _recipe_of(task), memory, array_at(task.address, task.size, np.uint8)
    longest = int(words[recipe.LONGEST]) + 1
    if 2 * (_HEAD_BYTES + longest * _OPERATION_BYTES) > len(memory):
        return 4 * len(memory)
    script, scratch = carve(scratch, longest, OPERATION)
    pictures, scratch = carve(scratch, 1, PICTURE)
    picture, is_array, height, width = pictures[0], task.source == ARRAY, task.height, task.width
    if task.source == PATH:
        size = _read_file(task.address, scratch)
        if size + ALIGNMENT >= len(scratch):
            return DECLINED
        data, scratch = carve(scratch, size, np.uint8)
    if not is_array:
        if not (codec.read_header(data, pictures, codecs, False) and _has_end(data, picture)):
            task.codec = picture.codec
            return NOT_LOADED if picture.outcome == pictured.NOT_LOADED else DECLINED
        picture.depth, picture.form, height, width = (
            3,
            pictured.PLAIN,
            picture.height,
            picture.width,
        )
        if height * width > most_pixels:
            return DECLINED
    length = draw_script(words, task.key, height, width, script)
    if length == INVALID:
        return IMPOSSIBLE
    script, box, depth = script[:length], region_of(script[0]), task.depth if is_array else 3
    if _size(script[-1]) != (task.target_height, task.target_width):
        task.target_height, task.target_width = _size(script[-1])
        return OTHER_SIZE

    source_bytes, working = (
        pixel_bytes(box, depth) + DEPTH * RUN_BYTES,
        _working_bytes(script),
    )
    need = 2 * working[0] + working[1]
    if not is_array:
        need = max(need, codec.scratch_bytes(data, pictures, codecs, box, stores[1]))
    need += source_bytes + _HEAD_BYTES
    if need > len(scratch):
        return need + len(memory) - len(scratch)
    pixels, scratch = carve(scratch, source_bytes, np.uint8)
    rows, columns = _sides(box)
    source = Canvas(address_of(pixels), columns * depth, depth, box.top, box.left, rows, columns)
    if is_array:
        _copy_array(task, source)
    elif not codec.decode_window(data, pictures, codecs, box, stores, pixels, scratch):
        return DECLINED
    _finish(task, script, _paint(script, source, scratch), streams)
    return DONE


@kernel(nogil=True)
def make_samples(
    counter: Int64s,
    tasks: Tasks,
    codecs: Int64Table,
    index: Int64s,
    cache: Int64s,
    most_pixels: float,
    streams: bool,
    memory: Bytes,
) -> None:
    """Take waiting tasks until none is left."""
    number = claim(counter)
    while number < len(tasks):
        if tasks[number].outcome == WAITING:
            tasks[number].outcome = _make(
                tasks[number], codecs, (index, cache), most_pixels, streams, memory
            )
        number = claim(counter)


@kernel()
def preview(
    words: Float64s, key: int, height: int, width: int, script: Operations
) -> tuple[int, int, int, int, int, int]:
    """The result's size, or zeros if there is none, and the box of the source that it reads."""
    length = draw_script(words, key, height, width, script)
    size, box = _size(script[length - 1]) if length else (0, 0), region_of(script[0])
    return size[0], size[1], box.top, box.left, box.bottom, box.right
