"""Whether a JPEG stream holds all of its image.

libjpeg fills in what is missing with grey, and neither OpenCV nor Pillow reports that it did.
"""

import struct

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from feedline._formats.images.codecs.jpeg_segments import (
    ARITHMETIC_FRAMES,
    END_OF_IMAGE,
    PROGRESSIVE_FRAMES,
    START_OF_SCAN,
    Segment,
    segments,
)
from feedline._formats.images.libraries import decode_with_pillow

_NOISE = bytes(step * 73 % 255 for step in range(1, 256))
# A stream cut at the end of a restart interval reads on only after a restart marker.
_FALSE_CONTINUATION = _NOISE + b"".join(bytes([0xFF, 0xD0 + n]) + _NOISE for n in range(8))
# An arithmetic encoder may leave out its final zero bytes.
_IMPLIED_ZEROS = bytes(4)


def has_every_scan(stream: bytes, frame: Segment, components: int) -> bool:
    """Whether the scans that start in `stream` give every coefficient its last bit."""
    finished: set[tuple[int, int]] = set()
    for marker, start, end in segments(stream):
        if marker != START_OF_SCAN:
            continue
        first, last, approximation = struct.unpack_from("BBB", stream, end - 3)
        if frame.marker not in PROGRESSIVE_FRAMES:
            first, last = 0, 63
        elif approximation & 0x0F:
            continue
        identifiers = stream[start + 1 : end - 3 : 2]
        finished.update((each, index) for each in identifiers for index in range(first, last + 1))
    return len(finished) >= 64 * components


def ends_inside_a_scan(stream: bytes, frame: Segment) -> bool:
    """Whether bytes added to `stream`, which has no end-of-image marker, change its pixels."""
    if frame.marker in ARITHMETIC_FRAMES:
        stream += _IMPLIED_ZEROS
    plain, continued = (
        decode_with_pillow("JPEG", stream + tail + END_OF_IMAGE, JpegImageFile).samples
        for tail in (b"", _FALSE_CONTINUATION)
    )
    return not np.array_equal(plain, continued)
