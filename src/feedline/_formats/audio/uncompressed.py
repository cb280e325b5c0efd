"""The lengths that WAV, AIFF and SPHERE headers promise. libsndfile hides a shortfall."""

import os
import re
from typing import BinaryIO, Literal

from feedline._formats.audio.spliced_file import SplicedFile

# What programs that write to a pipe put for a size: FFmpeg, SoX, arecord, GStreamer and others.
_UNKNOWN_SIZES = (0xFFFFFFFF, 0x7FFFF000, 0x80000000, 0x7FFF0000, 0x7FFFFFFF, 0x7F000008)
_ROUNDING = 64  # they may round it down to whole samples, or take off the header
_MOST_CHUNKS = 10_000
_SPHERE_HEADER_BYTES = 1024


def whole_chunked(file: BinaryIO) -> SplicedFile:
    """A WAV or AIFF file that has all its samples, and says how many."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(36)
    order: Literal["big", "little"] = "big" if head[:4] in (b"RIFX", b"FORM") else "little"
    start, promised = _find_samples(file, order)
    present = size - start
    if head[:4] == b"RF64":
        promised = int.from_bytes(head[28:], order)
    elif promised == 0:
        outer = int.from_bytes(head[4:8], order) + 8
        if not start < outer == size:  # else the file is empty, and other chunks follow
            file.seek(0)
            stated = min(present, _UNKNOWN_SIZES[0]).to_bytes(4, order)
            return SplicedFile(file, file.read(start - 4) + stated, start)
    elif any(0 <= each - promised < _ROUNDING for each in _UNKNOWN_SIZES):
        return SplicedFile(file)
    _require(promised, present)
    return SplicedFile(file)


def whole_sphere(file: BinaryIO) -> SplicedFile:
    file.seek(0)
    fields = dict(re.findall(rb"(\w+) -i (\d{1,18})", head := file.read(_SPHERE_HEADER_BYTES)))
    if b"shorten" in head:
        raise ValueError("SPHERE files compressed with shorten can't be decoded; convert to FLAC")
    promised = int(fields.get(b"sample_count", 0))
    promised *= int(fields.get(b"channel_count", 1)) * int(fields.get(b"sample_n_bytes", 1))
    _require(promised, max(file.seek(0, os.SEEK_END) - _SPHERE_HEADER_BYTES, 0))
    return SplicedFile(file)


def _find_samples(file: BinaryIO, order: Literal["big", "little"]) -> tuple[int, int]:
    at = 12
    for _ in range(_MOST_CHUNKS):
        file.seek(at)
        if len(chunk := file.read(8)) < 8:
            break
        size = int.from_bytes(chunk[4:], order)
        if chunk[:4] in (b"data", b"SSND"):
            return at + 8, size
        at += 8 + size + size % 2
    raise ValueError("the audio file is cut or damaged: its header leads to no samples")


def _require(promised: int, present: int) -> None:
    if promised > present:
        raise ValueError(
            f"the audio file is cut: its header promises {promised} bytes of samples, "
            f"but {present} are there"
        )
