"""The CPU's share: from the bytes of files to the coefficients in their slots, off the GIL."""

from typing import Any

import numpy as np

from feedline._backends.cpu.jpeg_kernel import box_of
from feedline._backends.cuda.kernels.jpeg.layout import (
    BLOCK_WORDS,
    BLOCKS,
    COMPONENTS,
    FIRST_BLOCK,
    SLOT,
    TILE_BLOCKS,
    TILE_WORDS,
    WORD_BYTES,
    WORD_CELLS,
)
from feedline._formats.jpeg import region
from feedline._formats.jpeg.frame import BLOCK_SIZE, MAX_COMPONENTS, Frame, Frames
from feedline._formats.jpeg.orientation import stored_region
from feedline._native.jit import Bytes, Float64Cube, Int16s, Int64s, Int64Table, kernel, routine
from feedline._native.memory import address_of, array_at, claim, read, write


@routine
def _store_row(
    frame: Frame, cells: Int16s, row: int, first_column: int, under: Any, target: Any
) -> None:
    """Move to the slot those blocks of a row of MCUs that are under the window."""
    components, planes, slot = target
    words = array_at(address_of(cells), len(cells) // WORD_CELLS, np.int64)
    for component in range(components):
        across, down = frame.across[component], frame.down[component]
        top, left, bottom, right = under[component].blocks
        for block_row in range(max(row * down, top), min((row + 1) * down, bottom)):
            first_in_mcu = frame.first_block[component] + (block_row - row * down) * across
            block = planes[component, FIRST_BLOCK] + (block_row - top) * (right - left)
            for column in range(left, right):
                mcu = (column >> (across - 1)) - first_column  # `across` is 1 or 2
                source = mcu * frame.blocks_per_mcu + first_in_mcu + (column & (across - 1))
                place = block // TILE_BLOCKS * TILE_WORDS + block % TILE_BLOCKS
                for word in range(BLOCK_WORDS):
                    four_cells = read(words, source * BLOCK_WORDS + word)
                    write(slot, place + word * TILE_BLOCKS, four_cells)
                block += 1


_fill_slot = region.row_decoder(_store_row)


@kernel(nogil=True)
def decode_coefficients(
    counter: Int64s,
    files: Int64s,
    sizes: Int64Table,
    frames: Frames,
    windows: Float64Cube,
    images: Int64Table,
    planes: Int64Table,
    quantizers: Int16s,
    slots: Int64s,
    index_slots: Int64s,
    fresh: Int64s,
    fresh_words: Int64s,
    scratch: Bytes,
) -> None:
    """Fill the slots of the supported files. One whose data is irregular becomes unsupported."""
    sample = claim(counter)
    while sample < len(files):
        frame, image, first_plane = frames[sample], images[sample], sample * MAX_COMPONENTS
        if frame.supported:
            data = array_at(files[sample], sizes[sample, 0], np.uint8)
            under = region.planes_under(frame, stored_region(frame, box_of(windows[sample])))
            frame.supported, scan, rest = region.open_scan(
                data, frame, under, index_slots, fresh, fresh_words, scratch
            )
            if not frame.supported:
                image[COMPONENTS] = image[BLOCKS] = 0
            if image[BLOCKS]:
                region.read_quantizers(data, frame, quantizers[first_plane * BLOCK_SIZE :])
                target = image[COMPONENTS], planes[first_plane:], slots[image[SLOT] // WORD_BYTES :]
                _fill_slot(frame, len(data), scan, under, target, rest)
        sample = claim(counter)
