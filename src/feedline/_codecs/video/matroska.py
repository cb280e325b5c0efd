"""The number of frames of a plain Matroska or WebM file, from the heads of its blocks."""

import os
from collections.abc import Iterator
from typing import BinaryIO

_SEGMENT, _TRACKS, _TRACK, _CLUSTER, _GROUP = 0x18538067, 0x1654AE6B, 0xAE, 0x1F43B675, 0xA0
_FOLDERS = frozenset([_SEGMENT, _TRACKS, _TRACK, _CLUSTER, _GROUP])
_BLOCKS = (0xA3, 0xA1)  # simple, and in a group
_TRACK_NUMBER, _TRACK_TYPE, _CLUSTER_TIME, _ENCODINGS = 0xD7, 0x83, 0xE7, 0x6D80
_VIDEO = 1  # a track's type
_ONE_BYTE = 0x80  # marks a number of that width
_IS_LACED_OR_HIDDEN = 0x0E
_BLOCK_HEAD = 4  # the track, the time in the cluster, and flags
_LONGEST_NAME, _LONGEST_LENGTH, _PEEKED = 4, 8, 8
_BYTES_AT_ONCE = 1 << 16


def count_blocks(file: BinaryIO, shown_bits: int) -> int | None:
    """None unless each block of the one video is a frame, and none is shown before the first.

    The first byte of a frame that is shown has the `shown_bits`.
    """
    numbers, types, stamps = list[int](), list[int](), list[int]()
    time, mark = 0, None  # the mark begins the video's blocks
    try:
        for name, head in _elements(file):
            if name in _BLOCKS:
                if mark is None:
                    (video,) = (x for x, kind in zip(numbers, types, strict=True) if kind == _VIDEO)
                    mark = _ONE_BYTE + video
                if head[0] == mark:
                    if head[3] & _IS_LACED_OR_HIDDEN or shown_bits & ~head[_BLOCK_HEAD]:
                        return None
                    stamps.append(time + int.from_bytes(head[1:3], "big", signed=True))
                elif head[0] < _ONE_BYTE:
                    return None
            elif name == _CLUSTER_TIME:
                time = int.from_bytes(head, "big")
            elif name in (_TRACK_NUMBER, _TRACK_TYPE):
                (numbers if name == _TRACK_NUMBER else types).append(int.from_bytes(head, "big"))
            elif name == _ENCODINGS:  # the frames are compressed or encrypted
                return None
        return len(stamps) if 0 <= stamps[0] == min(stamps) else None
    except (ValueError, IndexError):
        return None


def _elements(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The name and the first bytes of each element that is no folder of others."""
    size, at, segments = file.seek(0, os.SEEK_END), 0, 0
    while at < size:
        file.seek(at)
        window, place = file.read(_BYTES_AT_ONCE), 0
        # A head may not be cut by the window's end, only by the file's.
        last = min(size - at, _BYTES_AT_ONCE - _LONGEST_NAME - _LONGEST_LENGTH - _PEEKED)
        while place < last:
            name_width = 9 - window[place].bit_length()  # leading zeros count the bytes
            width = 9 - window[place + name_width].bit_length()
            start = place + name_width + width
            name = int.from_bytes(window[place : place + name_width], "big")
            length = int.from_bytes(window[start - width : start], "big") - (1 << 7 * width)
            segments += name == _SEGMENT
            if name_width > _LONGEST_NAME or width > _LONGEST_LENGTH or segments > 1:
                raise ValueError
            if name in _FOLDERS:
                place = start
            else:
                yield name, window[start : start + min(length, _PEEKED)]
                place = start + length
        at += place
    if at > size:
        raise ValueError
