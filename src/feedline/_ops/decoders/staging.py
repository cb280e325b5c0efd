"""The CPU's half of mixed decoding: one buffer for a batch, and the tables that describe it.

Each sample has a slot in the buffer. That of a JPEG file holds its quantizers, and then the blocks
under the window, plane after plane and row after row, each as 64 quantized 16-bit coefficients in
the file's order. A block's place follows from the headers alone, so segments of a scan could be
decoded into their places independently. The slot of any other file holds its pixels.
"""

import numpy as np

from feedline._codecs.jpeg.frame import (
    BLOCK_SIDE,
    BLOCK_SIZE,
    MAX_COMPONENTS,
    Frame,
    frame_on_stack,
    read_frame,
)
from feedline._codecs.jpeg.planes import QUANTIZER_BYTES, planes_under
from feedline._codecs.native import windows as codec
from feedline._codecs.native.picture import (
    COEFFICIENTS,
    DECLINED,
    DONE,
    ROW_PADDING,
    Box,
    Picture,
    Pictures,
    stored_region,
)
from feedline._native.jit import Bytes, Float64Cube, Int64s, Int64Table, inlined, kernel, routine
from feedline._native.memory import array_at, claim
from feedline._ops.decoders.image import box_of
from feedline._ops.geometry.plan import SIZE

BLOCK_BYTES = 2 * BLOCK_SIZE
SLOT_ALIGNMENT = 256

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


@routine
def _describe_orientation(picture: Picture, top: int, left: int, image: Int64s) -> None:
    first = stored_region(picture, Box(top, left, top + 1, left + 1))
    below = stored_region(picture, Box(top + 1, left, top + 2, left + 1))
    beside = stored_region(picture, Box(top, left + 1, top + 1, left + 2))
    image[FIRST_Y], image[FIRST_X] = first.top, first.left
    image[Y_PER_ROW], image[X_PER_ROW] = below.top - first.top, below.left - first.left
    image[Y_PER_COLUMN], image[X_PER_COLUMN] = beside.top - first.top, beside.left - first.left


@routine
def _describe_planes(frame: Frame, region: Box, image: Int64s, planes: Int64Table) -> None:
    image[COMPONENTS] = min(frame.components, image[CHANNELS])
    last = frame.components - 1
    image[IS_SHORT] = frame.down[last] < frame.down[0]
    image[IS_NARROW] = frame.across[last] < frame.across[0]
    under = planes_under(frame, region)
    for component in range(image[COMPONENTS]):
        plane, (samples, blocks) = planes[component], under[component][:2]
        columns = blocks.right - blocks.left
        plane[FIRST_BLOCK], plane[BLOCK_COLUMNS] = image[BLOCKS], columns
        start = image[PLANES_AT] + image[BLOCKS] * BLOCK_SIZE
        plane[CORNER_AT] = start - blocks.top * columns * BLOCK_SIZE - blocks.left * BLOCK_SIDE
        plane[TOP], plane[LEFT] = samples.top, samples.left
        plane[LAST_ROW], plane[LAST_COLUMN] = samples.bottom - 1, samples.right - 1
        image[BLOCKS] += (blocks.bottom - blocks.top) * columns


@inlined
def _slot_bytes(image: Int64s) -> int:
    """A file may yet prove irregular, and then its slot must hold its pixels."""
    pixel_bytes = image[PIXELS] * image[CHANNELS] + ROW_PADDING
    most = max(QUANTIZER_BYTES + image[BLOCKS] * BLOCK_BYTES, pixel_bytes)
    return -(-most // SLOT_ALIGNMENT) * SLOT_ALIGNMENT


@kernel()
def lay_out(
    files: Int64s,
    sizes: Int64Table,
    pictures: Pictures,
    windows: Float64Cube,
    sends_blocks: bool,
    images: Int64Table,
    planes: Int64Table,
) -> tuple[int, int]:
    """Fill in tables of zeros. Returns the bytes of all slots, and of all planes."""
    slot_bytes = plane_bytes = output_bytes = 0
    frame = frame_on_stack()
    for sample in range(len(pictures)):
        picture, image, window = pictures[sample], images[sample], box_of(windows[sample])
        image[SLOT], image[PLANES_AT], image[OUTPUT_AT] = slot_bytes, plane_bytes, output_bytes
        image[WIDTH], image[CHANNELS] = window.right - window.left, int(windows[sample, 2, SIZE])
        image[PIXELS] = (window.bottom - window.top) * image[WIDTH]
        has_blocks = picture.outcome == DONE and picture.codec == codec.JPEG and image[PIXELS] > 0
        data = array_at(files[sample], sizes[sample, 0], np.uint8)
        if sends_blocks and has_blocks and read_frame(data, frame):
            picture.form = COEFFICIENTS
            _describe_orientation(picture, window.top, window.left, image)
            region = stored_region(picture, window)
            _describe_planes(frame, region, image, planes[sample * MAX_COMPONENTS :])
        slot_bytes += _slot_bytes(image)
        plane_bytes += image[BLOCKS] * BLOCK_SIZE
        output_bytes += image[PIXELS] * image[CHANNELS]
    return slot_bytes, plane_bytes


@kernel(nogil=True)
def fill_slots(
    counter: Int64s,
    files: Int64s,
    sizes: Int64Table,
    pictures: Pictures,
    windows: Float64Cube,
    codecs: Int64Table,
    index: Int64s,
    cache: Int64s,
    needs: Int64s,
    images: Int64Table,
    slots: Bytes,
    scratch: Bytes,
) -> None:
    """Take samples until none is left. A library gets any that is declined, or too large."""
    sample = claim(counter)
    while sample < len(files):
        own, image, window = pictures[sample:], images[sample], box_of(windows[sample])
        data = array_at(files[sample], sizes[sample, 0], np.uint8)
        slot = slots[image[SLOT] :][: _slot_bytes(image)]
        may_try = own[0].outcome == DONE and needs[sample] <= len(scratch)
        if not (
            may_try
            and codec.decode_window(data, own, codecs, window, (index, cache), slot, scratch)
        ):
            own[0].outcome, image[COMPONENTS], image[BLOCKS] = DECLINED, 0, 0
        sample = claim(counter)
