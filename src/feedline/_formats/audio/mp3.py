"""The frames of an MP3 file, counted. libsndfile guesses a length, and stops at its guess."""

import functools
import struct
from typing import BinaryIO

from feedline._formats.audio.spliced_file import SplicedFile

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_RATES = (44100, 48000, 32000, 0)
_RATE_DIVISORS = (4, 0, 2, 1)  # by the version's code
_COUNT_TAGS = (b"Xing", b"Info")
_HAS_COUNT = 1
_WAVE_MP3 = 0x55


@functools.lru_cache(1024)
def frame_size(header: bytes) -> int:
    """The bytes in a Layer III frame whose first three are these. 0 if they begin none."""
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return 0
    divisor, rate = _RATE_DIVISORS[header[1] >> 3 & 3], _RATES[header[2] >> 2 & 3]
    kilobits = _KILOBITS[divisor == 1][header[2] >> 4]
    if not (divisor and rate and kilobits):
        return 0
    return (144_000 if divisor == 1 else 72_000) * kilobits * divisor // rate + (header[2] >> 1 & 1)


def whole_mp3(file: BinaryIO, start: int) -> tuple[SplicedFile, int | None]:
    """What the library should read, and the samples in it if it would have to guess them."""
    file.seek(start)
    content = file.read()
    count, end = _count_frames(content)
    place = _tag_place(content)
    is_tagged = content[place : place + 4] in _COUNT_TAGS and len(content) >= place + 12
    flags, promised = struct.unpack_from(">II", content, place + 4) if is_tagged else (0, 0)
    if flags & _HAS_COUNT and count < promised:
        raise ValueError(f"the MP3 file is cut: it promises {promised} frames, but has {count}")
    if flags & _HAS_COUNT and count <= promised + 1:  # joined files keep the first one's count
        return SplicedFile(file, _wave_header(end), start, start + end), None
    if is_tagged:
        skipped = frame_size(content[:3])
        content, count, start, end = content[skipped:], count - 1, start + skipped, end - skipped
    # The guess is the file's size over that of the first frame, so zeros make it large enough.
    padding = max((count + 1) * (frame_size(content[:3]) + 1) - end, 0)
    view = SplicedFile(file, _wave_header(end + padding), start, start + end, padding)
    return view, count * (1152 if count and _is_first_version(content) else 576)


def tag_size(head: bytes) -> int:
    """The bytes in the ID3v2 tag that these begin, if they begin one."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    size = sum((byte & 127) << 7 * place for place, byte in enumerate(head[9:5:-1]))
    return size + (20 if head[5] & 16 else 10)


def _count_frames(content: bytes) -> tuple[int, int]:
    """How many frames there are, and where the last ends. Tags may lie between and after them."""
    count = at = end = 0
    while at < len(content):
        head = content[at : at + 10]
        if size := frame_size(head[:3]):
            count, at = count + 1, at + size
            end = at
        elif size := tag_size(head) or (128 if head.startswith(b"TAG") else 0):
            at += size
        else:
            break
    if end > len(content) or content[at : at + 3] in (b"\xff", content[:2]):
        raise ValueError("the MP3 file is cut: it ends inside a frame")
    if _has_frames(content, at):
        raise ValueError(f"the MP3 file is damaged after {count} frames")
    return count, end


def _has_frames(content: bytes, at: int) -> bool:
    """Whether three frames in a row come later. Fewer may be chance, in a tag's picture."""
    while (at := content.find(content[:2], at + 1)) > 0:
        second = at + frame_size(content[at : at + 3])
        third = second + frame_size(content[second : second + 3])
        if at < second < third and frame_size(content[third : third + 3]):
            return True
    return False


def _is_first_version(frame: bytes) -> bool:
    return frame[1] & 0x18 == 0x18


def _tag_place(frame: bytes) -> int:
    is_mono = frame[3] >> 6 == 3
    return 4 + ((17, 9), (32, 17))[_is_first_version(frame)][is_mono]


def _wave_header(size: int) -> bytes:
    """Given bare frames, libsndfile first tries to open Macintosh resource forks on disk.

    The rate and channels here are placeholders, as the decoder takes them from the frames.
    """
    form = struct.pack("<HHIIHHHHIHHH", _WAVE_MP3, 1, 44100, 0, 1, 0, 12, 1, 0, 0, 1, 0)
    size = min(size, 0xFFFFFF00)
    chunks = b"WAVEfmt " + struct.pack("<I", len(form)) + form + b"data" + struct.pack("<I", size)
    return b"RIFF" + struct.pack("<I", len(chunks) + size) + chunks
