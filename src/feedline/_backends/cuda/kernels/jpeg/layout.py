"""Where the coefficients, planes and pixels of a batch lie, as tables that every stage reads.

Each sample has a slot in the buffer that crosses to the GPU. It holds the blocks under the window,
plane after plane and row after row, each as 64 quantized 16-bit coefficients in the file's order.
A block's place follows from the headers alone, so segments of a scan can be decoded into their
places independently. The slot of a file that a library decoded holds its pixels instead.

Blocks are interleaved in tiles, a 64-bit word at a time, so that a warp with a block for each
thread reads adjacent words.
"""

import numpy as np

from feedline._backends.cpu.jpeg_kernel import box_of
from feedline._formats.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE, MAX_COMPONENTS, Frame, Frames
from feedline._formats.jpeg.orientation import stored_region
from feedline._formats.jpeg.planes import Box
from feedline._formats.jpeg.region import planes_under
from feedline._native.jit import Float64Cube, Int64s, Int64Table, inlined, kernel, routine
from feedline._operators.sampling.plan import SIZE

WORD = np.dtype(np.int64)
WORD_BYTES = WORD.itemsize
CELL_BITS = 16
WORD_CELLS = 8 * WORD_BYTES // CELL_BITS
BLOCK_WORDS = BLOCK_SIZE // WORD_CELLS
TILE_BLOCKS = 32  # a warp
TILE_WORDS = TILE_BLOCKS * BLOCK_WORDS
SLOT_ALIGNMENT = TILE_BLOCKS * WORD_BYTES

# The table of images has a row for each sample.
IMAGE_FIELDS = 16
SLOT, PLANES_AT, OUTPUT_AT = range(3)  # byte offsets
PIXELS, WIDTH, CHANNELS = range(3, 6)  # of the window
COMPONENTS, BLOCKS = range(6, 8)  # in the slot; none if it holds pixels
IS_SHORT, IS_NARROW = range(8, 10)  # chroma, against luma
# The stored place of the window's first pixel, and how it moves along the window's axes.
FIRST_Y, FIRST_X, Y_PER_ROW, X_PER_ROW, Y_PER_COLUMN, X_PER_COLUMN = range(10, IMAGE_FIELDS)

# The table of planes has a row for each component of each sample.
PLANE_FIELDS = 7
FIRST_BLOCK, BLOCK_COLUMNS = range(2)
CORNER_AT = 2  # the byte at which the whole image's plane would begin
TOP, LEFT, LAST_ROW, LAST_COLUMN = range(3, PLANE_FIELDS)  # the samples that the window needs


@inlined
def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


@routine
def _describe_orientation(frame: Frame, top: int, left: int, image: Int64s) -> None:
    first = stored_region(frame, Box(top, left, top + 1, left + 1))
    below = stored_region(frame, Box(top + 1, left, top + 2, left + 1))
    beside = stored_region(frame, Box(top, left + 1, top + 1, left + 2))
    image[FIRST_Y], image[FIRST_X] = first.top, first.left
    image[Y_PER_ROW], image[X_PER_ROW] = below.top - first.top, below.left - first.left
    image[Y_PER_COLUMN], image[X_PER_COLUMN] = beside.top - first.top, beside.left - first.left


@routine
def _describe_planes(frame: Frame, window: Box, image: Int64s, planes: Int64Table) -> None:
    image[COMPONENTS] = min(frame.components, image[CHANNELS])
    last = frame.components - 1
    image[IS_SHORT] = frame.down[last] < frame.down[0]
    image[IS_NARROW] = frame.across[last] < frame.across[0]
    under = planes_under(frame, stored_region(frame, window))
    for component in range(image[COMPONENTS]):
        plane, samples, blocks = (
            planes[component],
            under[component].samples,
            under[component].blocks,
        )
        columns = blocks.right - blocks.left
        plane[FIRST_BLOCK], plane[BLOCK_COLUMNS] = image[BLOCKS], columns
        start = image[PLANES_AT] + image[BLOCKS] * BLOCK_SIZE
        plane[CORNER_AT] = start - blocks.top * columns * BLOCK_SIZE - blocks.left * BLOCK_SIDE
        plane[TOP], plane[LEFT] = samples.top, samples.left
        plane[LAST_ROW], plane[LAST_COLUMN] = samples.bottom - 1, samples.right - 1
        image[BLOCKS] += (blocks.bottom - blocks.top) * columns


@kernel()
def lay_out(
    frames: Frames, windows: Float64Cube, images: Int64Table, planes: Int64Table
) -> tuple[int, int]:
    """Fill in tables of zeros. Returns the bytes of all slots, and of all planes."""
    slot_bytes = plane_bytes = output_bytes = 0
    for sample in range(len(frames)):
        frame, image, window = frames[sample], images[sample], box_of(windows[sample])
        image[SLOT], image[PLANES_AT], image[OUTPUT_AT] = slot_bytes, plane_bytes, output_bytes
        image[WIDTH], image[CHANNELS] = window.right - window.left, int(windows[sample, 2, SIZE])
        image[PIXELS] = (window.bottom - window.top) * image[WIDTH]
        if image[CHANNELS] not in (1, 3):  # borrowed bytes have changed since they were planned
            frame.supported = False
        if frame.supported and image[PIXELS]:
            _describe_orientation(frame, window.top, window.left, image)
            _describe_planes(frame, window, image, planes[sample * MAX_COMPONENTS :])
        pixel_bytes = image[PIXELS] * image[CHANNELS]
        block_bytes = _rounded_up(image[BLOCKS], TILE_BLOCKS) * BLOCK_WORDS * WORD_BYTES
        # A file may yet prove irregular, and then its slot must hold its pixels.
        slot_bytes += _rounded_up(max(block_bytes, pixel_bytes), SLOT_ALIGNMENT)
        plane_bytes += image[BLOCKS] * BLOCK_SIZE
        output_bytes += pixel_bytes
    return slot_bytes, plane_bytes
