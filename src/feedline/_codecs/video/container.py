"""Opening a video so that FFmpeg reads that one file and nothing else.

FFmpeg reads a cut file as a shorter video, so the length that it declares is checked first.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import numpy as np

from feedline._io.seekable import Seekable
from feedline._ir.errors import import_extra

_MATROSKA = b"\x1a\x45\xdf\xa3"
_FLV = b"FLV\x01"
_SEGMENT = b"\x18\x53\x80\x67"
_CLUSTER = b"\x1f\x43\xb6\x75"
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_VITAL_BOXES = (b"moov", b"moof", b"mdat")
_VIDEO_BRANDS = (b"iso", b"mp4", b"avc", b"qt ", b"M4V", b"3gp", b"das")
_HEAD_BYTES = 256
_TAG_HEADER_BYTES = 11

# Playlists (HLS, DASH, concat) and image sequences are left out, as they name other files.
_DEMUXERS = """
    mov matroska avi mpegts mpeg flv ogg asf mxf nut ivf yuv4mpegpipe gif
    h264 hevc m4v mpegvideo obu mjpeg
"""
_CONFINED = {"format_whitelist": ",".join(_DEMUXERS.split()), "protocol_whitelist": "none"}
_READ_BYTES = 1 << 16


def begins_a_video(head: bytes) -> bool:
    is_mp4 = head[4:8] == b"ftyp" and head[8:11] in _VIDEO_BRANDS
    return is_mp4 or _is_avi(head) or head.startswith((_MATROSKA, _FLV, b"DKIF"))


def is_mp4_or_matroska(head: bytes) -> bool:
    return head[4:8] in _FIRST_BOXES or head.startswith(_MATROSKA)


def states_its_frames(head: bytes) -> bool:
    return is_mp4_or_matroska(head) or _is_avi(head)


def require_whole(file: BinaryIO) -> None:
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise ValueError("the file is empty")
    if (declared := _declared_size(file, size)) > size:
        raise ValueError(f"the file is cut: it has {size} bytes of at least {declared}")


def require_whole_clusters(file: BinaryIO) -> None:
    """Walk a Matroska file's blocks. A recorder states no length, and FFmpeg passes over damage."""
    size, at = file.seek(0, os.SEEK_END), file.seek(0)
    head = file.read(_HEAD_BYTES)
    end = _end_of_segment(head) or size
    while at < end and head.startswith(_MATROSKA):
        file.seek(at)
        element = file.read(12).ljust(12, b"\1")
        name_width = 9 - element[0].bit_length()
        if name_width > len(_CLUSTER) or not element[name_width]:
            raise ValueError(f"the file is cut or damaged at byte {at}")
        width, length = _length_in(element[name_width:])
        is_entered = element[:name_width] in (_SEGMENT, _CLUSTER)
        if (at := at + name_width + width) + length > end:
            raise ValueError(f"the file is cut or damaged at byte {at}")
        at += 0 if is_entered else length


def _is_avi(head: bytes) -> bool:
    return head.startswith(b"RIFF") and head[8:12] == b"AVI "


def _declared_size(file: BinaryIO, size: int) -> int:
    """0 if the file does not say, as when it was written to a pipe."""
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    if _is_avi(head):
        length = int.from_bytes(head[4:8], "little")
        return 0 if length == 0xFFFFFFFF else 8 + length
    if head.startswith(_MATROSKA):
        return _end_of_segment(head)
    if head.startswith(_FLV):
        return _end_of_tags(file, size)
    return _end_of_boxes(file, size) if head[4:8] in _FIRST_BOXES else 0


def _end_of_segment(head: bytes) -> int:
    before, _, rest = head.partition(_SEGMENT)
    if not rest:
        return 0
    width, length = _length_in(rest)
    return length and len(before) + len(_SEGMENT) + width + length


def _length_in(field: bytes) -> tuple[int, int]:
    """The bytes that a Matroska length takes, and the length: 0 if it is left open."""
    width = 9 - field[0].bit_length()  # leading zeros count the bytes of the number
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(field[:width], "big") & unknown
    return width, 0 if length == unknown else length


def _end_of_tags(file: BinaryIO, size: int) -> int:
    """An FLV tag gives its length at both its ends, so the last one shows whether it is whole."""
    file.seek(max(size - 4, 0))
    length = int.from_bytes(file.read(4), "big")
    file.seek(max(size - 4 - length, 0))
    return size + (int.from_bytes(file.read(4)[1:], "big") + _TAG_HEADER_BYTES != length)


def _end_of_boxes(file: BinaryIO, size: int) -> int:
    at, kind = 0, b""
    while at + 8 <= size:
        file.seek(at)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        length = long_length if length == 1 else length
        if length < 8:
            return 0
        at += length
    return at if kind in _VITAL_BOXES else 0  # cameras append bytes that are no box


class NoVideoError(ValueError):
    """The file may still hold sound."""


def pyav() -> Any:
    return import_extra("av", "video")


class _MemoryFile(Seekable):
    """`BytesIO` without its copy."""

    def __init__(self, content: np.ndarray) -> None:
        self._content, self._size = content, len(content)

    def read(self, size: int = -1) -> bytes:
        piece = self._content[self._position : None if size < 0 else self._position + size]
        self._position += len(piece)
        return piece.tobytes()


def in_memory(content: np.ndarray) -> BinaryIO:
    return cast(BinaryIO, _MemoryFile(content))


def open_container(file: BinaryIO, probe_pixels: int = 0) -> Any:
    """With `probe_pixels`, FFmpeg may decode first frames of that size, to complete the header."""
    av = pyav()
    limit = {"max_pixels": str(probe_pixels)} if probe_pixels else {"codec_whitelist": "none"}
    # Before 19, PyAV has to be told to bear metadata that is not UTF-8. From 19, it can't be.
    lenience = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    file.seek(0)
    try:
        return av.open(file, "r", options=_CONFINED | limit, buffer_size=_READ_BYTES, **lenience)
    except av.FFmpegError as error:
        raise ValueError(
            f"this is no video, a damaged one, or a playlist ({error.strerror})"
        ) from None


def video_stream(container: Any) -> Any:
    """The first one that is not cover art. The others are no longer read."""
    cover = pyav().stream.Disposition.attached_pic
    found = next((x for x in container.streams.video if not x.disposition & cover), None)
    if found is None:
        raise NoVideoError("the file has no video stream")
    if found.codec_context is None:
        raise ValueError("FFmpeg has no decoder for this video's codec")
    for other in container.streams:
        if other.index != found.index:
            other.discard = pyav().stream.Discard.all
    return found


@contextmanager
def blaming_the_video() -> Iterator[None]:
    """The errors of the file object itself pass, so that an outage stays one."""
    try:
        yield
    except pyav().FFmpegError as error:
        raise ValueError(f"the video is damaged ({error.strerror})") from None
