"""The number of frames of a plain MP4 or QuickTime file, from its tables.

It is given only where FFmpeg would show every sample, provided that the first is a key frame.
"""

import os
import struct
from typing import BinaryIO

import numpy as np

from feedline._codecs.video.index import MAX_FRAMES

_Boxes = dict[bytes, list[bytes]]

_BOX_HEAD = struct.Struct(">I4s")
_MOST_TABLE_BYTES = 1 << 26
_MOST_OUTER_BOXES = 16
_FOLDERS = (b"mdia", b"minf", b"dinf", b"stbl", b"edts")
_FRAGMENTS = (b"moof", b"mvex")
_IN_THIS_FILE = 1  # a flag of a data reference
_NORMAL_RATE = 1 << 16
_LONGEST_DELAY = 1 << 27  # in ticks. FFmpeg mends or drops times that are longer than twice this


def count_samples(file: BinaryIO) -> int | None:
    """None for a file that is unusual or damaged."""
    try:
        return _frame_count(file)
    except (struct.error, LookupError, ValueError):
        return None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _frame_count(file: BinaryIO) -> int:
    file_size = file.seek(0, os.SEEK_END)
    movie = _boxes(_movie_box(file, file_size))
    _require(not any(kind in movie for kind in _FRAGMENTS))
    tracks = list(map(_boxes, movie[b"trak"]))
    (track,) = (x for x in tracks if x[b"hdlr"][0][8:12] == b"vide")  # a second is for the data
    # A video that another track names as its chapters is cover art.
    _require(not any(b"chap" in x for other in tracks for x in other.get(b"tref", ())))
    _require(struct.unpack_from(">4xI8xI", _one(track, b"dref")) == (1, _IN_THIS_FILE))
    sizes = _sample_sizes(track)
    _require_inside(track, sizes, file_size)
    _require_all_shown(movie, track, len(sizes))
    return len(sizes)


def _movie_box(file: BinaryIO, file_size: int) -> bytes:
    """The boxes must fill the file, and none may add samples to those in this one."""
    at, movies = 0, []
    for _ in range(_MOST_OUTER_BOXES):
        file.seek(at)
        length, kind = _BOX_HEAD.unpack(file.read(_BOX_HEAD.size))
        _require(kind not in _FRAGMENTS)
        if kind == b"moov":
            _require(_BOX_HEAD.size < length < min(_MOST_TABLE_BYTES, file_size))
            movies.append(file.read(length - _BOX_HEAD.size))
        elif length == 1:
            (length,) = struct.unpack(">Q", file.read(8))
        _require(_BOX_HEAD.size <= length <= file_size - at)
        if (at := at + length) == file_size:
            (movie,) = movies
            return movie
    raise ValueError


def _boxes(content: bytes) -> _Boxes:
    """The contents of the boxes by their kind, with those in the folders of a track."""
    found: _Boxes = {}
    folders = [content]
    for folder in folders:
        at = 0
        while at + _BOX_HEAD.size <= len(folder):
            length, kind = _BOX_HEAD.unpack_from(folder, at)
            _require(_BOX_HEAD.size <= length <= len(folder) - at)
            found.setdefault(kind, []).append(inside := folder[at + _BOX_HEAD.size : at + length])
            if kind in _FOLDERS:
                _require(len(found[kind]) == 1)
                folders.append(inside)
            at += length
    return found


def _one(boxes: _Boxes, kind: bytes) -> bytes:
    (content,) = boxes[kind]
    return content


def _table(track: _Boxes, kind: bytes, width: int, element: str = ">u4") -> np.ndarray:
    content = _one(track, kind)
    (count,) = struct.unpack_from(">4xI", content)
    _require(count)
    return np.frombuffer(content, element, count * width, 8).astype(np.int64).reshape(-1, width)


def _sample_sizes(track: _Boxes) -> np.ndarray:
    content = _one(track, b"stsz")
    same_size, count = struct.unpack_from(">4xII", content)
    _require(0 < count <= MAX_FRAMES and not same_size)
    sizes = np.frombuffer(content, ">i4", count, 12).astype(np.int64)
    _require(sizes.min() > 0)
    return sizes


def _require_inside(track: _Boxes, sizes: np.ndarray, file_size: int) -> None:
    """The chunks hold all the samples, and lie inside the file."""
    is_wide = b"co64" in track
    offsets = (_table(track, b"co64", 1, ">i8") if is_wide else _table(track, b"stco", 1)).ravel()
    firsts, counts, descriptions = _table(track, b"stsc", 3).T
    _require(firsts[0] == 1 and (firsts[1:] > firsts[:-1]).all() and firsts[-1] <= len(offsets))
    _require(counts.min() > 0 and (descriptions == 1).all())
    counts = counts[firsts.searchsorted(np.arange(1, len(offsets) + 1), "right") - 1]
    _require(counts.sum() == len(sizes))
    lengths = np.add.reduceat(sizes, counts.cumsum() - counts)
    _require(offsets.min() >= 0 and (offsets <= file_size - lengths).all())


def _require_all_shown(movie: _Boxes, track: _Boxes, count: int) -> None:
    """No sample is shown before the first, and the edit list hides none."""
    keys = _table(track, b"stss", 1).ravel() - 1 if b"stss" in track else np.arange(count)
    _require(keys[0] == 0 and (keys[1:] > keys[:-1]).all())
    durations = _for_each_sample(track, b"stts", count)
    stamps = durations.cumsum() - durations
    if b"ctts" in track:
        stamps += _for_each_sample(track, b"ctts", count)
    _require(durations.min() >= 0 and stamps.argmin() == 0)
    if b"elst" not in track:
        return
    version, edits, length, start, rate = struct.unpack(">B3xIIiI", _one(track, b"elst"))
    _require((version, edits, start, rate) == (0, 1, stamps[0], _NORMAL_RATE) and start >= 0)
    end = start + length * _ticks_a_second(track, b"mdhd") // _ticks_a_second(movie, b"mvhd")
    # FFmpeg stops at a key frame that lasts to the edit's end. With B-frames, at the second.
    keys = keys[keys < count - 1]
    stops = np.count_nonzero(stamps[keys] + durations[keys] >= end)
    _require(stamps.max() < end and stops <= (b"ctts" in track))


def _for_each_sample(track: _Boxes, kind: bytes, count: int) -> np.ndarray:
    repeats, ticks = _table(track, kind, 2, ">i4").T
    _require(repeats.min() > 0 and repeats.sum() == count and abs(ticks).max() < _LONGEST_DELAY)
    return ticks.repeat(repeats)


def _ticks_a_second(boxes: _Boxes, kind: bytes) -> int:
    header = _one(boxes, kind)
    (ticks,) = struct.unpack_from(">20xi" if header[0] == 1 else ">12xi", header)
    _require(ticks > 0)
    return int(ticks)
