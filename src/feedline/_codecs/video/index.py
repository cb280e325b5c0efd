"""A video's frames in presentation order, found from its packets."""

import math
import os
from array import array
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline._codecs.video.container import (
    blaming_the_video,
    open_container,
    pyav,
    require_whole,
    video_stream,
)
from feedline._native.deferred import deferred

cv2 = deferred("cv2")

# An orientation is a sum of these. Rows and columns are swapped first.
UPRIGHT, MIRRORS_ACROSS, MIRRORS_DOWN, SWAPS = 0, 1, 2, 4
SLANTED = -1

_MOST_SLANT = math.tan(math.radians(1))
_FLIP_CODES = {MIRRORS_ACROSS: 1, MIRRORS_DOWN: 0, MIRRORS_ACROSS | MIRRORS_DOWN: -1}

# Cues are an int64 table with a row for each frame of a clip. A decoder needs nothing else.
NUMBER = 0  # the frame's place in presentation order, or PADDING
STAMP = 1  # its timestamp; its number, if frames have to be counted
KEY_STAMP = 2  # of the key frame to decode from
KEY_SIZE = 3  # of that packet; COUNTED where timestamps don't tell the frames apart
HEIGHT, WIDTH = 4, 5  # of the frames as they are shown
ORIENTATION = 6
VIDEO = 7  # a number under which the open video may be kept, or 0
CUE_FIELDS = 8
PADDING = -1
COUNTED = 0

MAX_FRAMES = 1 << 24
MOST_PROBED_PIXELS = 1 << 26
# A frame past the first size needs a byte of the file for that many pixels. Only a blank has less.
_ALWAYS_PLAUSIBLE_PIXELS, _MOST_PIXELS_A_BYTE = 1 << 24, 4096
_NO_STAMP = -(1 << 63)
_USUAL_RATE = 25
VP8_IS_SHOWN = 0x10
# These containers store the order of decoding alone, which is not that of showing in these codecs.
_UNTIMED_CONTAINERS = ("avi", "asf", "h264", "hevc")
_FREELY_ORDERED_CODECS = ("h264", "hevc")


def orientation_of(frame: Any) -> int:
    """By its display matrix, which shows the pixel (x, y) at (ax + cy, bx + dy)."""
    a, b, c, d = _matrix(frame)
    swaps = abs(b) + abs(c) > abs(a) + abs(d)
    across, down, *slants = (c, b, a, d) if swaps else (a, d, b, c)
    if not across * down:  # no picture could be shown by it, so players pass it over
        return UPRIGHT
    if max(map(abs, slants)) > _MOST_SLANT * max(abs(across), abs(down)):
        return SLANTED
    return SWAPS * swaps + MIRRORS_ACROSS * (across < 0) + MIRRORS_DOWN * (down < 0)


def stored_window(
    orientation: int, size: tuple[int, int], corner: tuple[int, int], extents: tuple[int, int]
) -> tuple[tuple[int, int], ...]:
    """A frame's size, and a window's corner and extents: from as they are shown, to as stored."""
    top = size[0] - corner[0] - extents[0] if orientation & MIRRORS_DOWN else corner[0]
    left = size[1] - corner[1] - extents[1] if orientation & MIRRORS_ACROSS else corner[1]
    pairs = size, (top, left), extents
    return tuple((x, y) for y, x in pairs) if orientation & SWAPS else pairs


def turn(orientation: int, stored: np.ndarray, out: np.ndarray) -> None:
    """Both are dense HWC. NumPy takes many times as long over pixels of three bytes."""
    if orientation & SWAPS:
        stored = cv2.transpose(stored, out)
    if mirrors := orientation & ~SWAPS:
        cv2.flip(stored, _FLIP_CODES[mirrors], out)


def _matrix(frame: Any) -> list[float]:
    try:
        # In PyAV 17, `frame.side_data` makes a cycle, which would keep the frame's pixels.
        matrix = pyav().sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
    except ValueError:  # PyAV 17 gives no side data if it has no name for one kind of it
        cosine, sine = (each(math.radians(frame.rotation)) for each in (math.cos, math.sin))
        return [cosine, -sine, sine, cosine]
    return [1, 0, 0, 1] if matrix is None else np.frombuffer(matrix, "i4")[[0, 1, 3, 4]].tolist()


class FrameIndex(NamedTuple):
    height: int
    width: int
    orientation: int
    file_size: int
    tick: float
    """The seconds in one unit of a timestamp."""
    stamps: np.ndarray
    key_of: np.ndarray | None
    """For each frame, its row in `keys`. None if frames have to be counted from the first."""
    keys: np.ndarray
    """The timestamp and the packet's size of each key frame."""

    @property
    def frame_count(self) -> int:
        return len(self.stamps)

    def seconds(self, numbers: np.ndarray) -> np.ndarray:
        """Since the first frame. Padding is at -1."""
        return np.where(numbers < 0, -1, (self.stamps[numbers] - self.stamps[0]) * self.tick)

    def cues(self, numbers: np.ndarray, video: int = 0) -> np.ndarray:
        cues = np.zeros((len(numbers), CUE_FIELDS), np.int64)
        cues[:, NUMBER] = cues[:, STAMP] = numbers
        cues[:, HEIGHT:] = self.height, self.width, self.orientation, video
        if self.key_of is not None:
            cues[:, STAMP] = self.stamps[numbers]
            cues[:, KEY_STAMP : KEY_SIZE + 1] = self.keys[self.key_of[numbers]]
        return cues

    def require_decodable(self, max_pixels: int) -> None:
        if self.height * self.width > max_pixels:
            raise ValueError(
                f"frames of {self.width} x {self.height} pixels are past the "
                f"'max_image_pixels' of {max_pixels}"
            )
        if self.height * self.width > plausible_pixels(self.file_size):
            raise ValueError(
                f"the video is cut or damaged: {self.file_size} bytes are too few for frames of "
                f"{self.width} x {self.height} pixels"
            )
        if self.orientation == SLANTED:
            raise ValueError(
                "the video's display matrix turns it by no multiple of 90 degrees; encode it again"
            )


def plausible_pixels(file_size: int) -> int:
    """The largest frame that a file of this size is believed to hold."""
    return max(_ALWAYS_PLAUSIBLE_PIXELS, file_size * _MOST_PIXELS_A_BYTE)


def read_index(file: BinaryIO, max_pixels: int = MOST_PROBED_PIXELS) -> FrameIndex:
    """No frame larger than `max_pixels` is decoded to learn its size."""
    require_whole(file)
    file_size = file.seek(0, os.SEEK_END)
    max_pixels = min(max_pixels, MOST_PROBED_PIXELS, plausible_pixels(file_size))
    with blaming_the_video():
        with open_container(file) as container:
            codec = video_stream(container).codec_context
            is_small = codec.height * codec.width <= max_pixels
        # Containers may state another size than the frames have. Decoders round sizes up.
        probe_pixels = 4 * max_pixels * is_small
        with open_container(file, probe_pixels) as container:
            return index_of(container, video_stream(container), probe_pixels, file_size)


def index_of(container: Any, stream: Any, probe_pixels: int, file_size: int) -> FrameIndex:
    codec = stream.codec_context
    # Decoding may change these.
    height, width, has_b_frames = codec.height, codec.width, codec.has_b_frames
    packets, orientation = _packets(container, stream, probe_pixels)
    stamps, sizes, is_key, is_shown = packets.T
    key_places = np.flatnonzero(is_key)
    key_of = np.cumsum(is_key) - 1
    if not len(key_places) or not height * width:
        raise ValueError("the video has no frames that can be decoded")
    tick = float(stream.time_base)
    is_untimed = container.format.name in _UNTIMED_CONTAINERS
    is_counted = is_untimed and (codec.name in _FREELY_ORDERED_CODECS or has_b_frames)
    if is_counted or (stamps == _NO_STAMP).any():
        is_counted, stamps = True, np.arange(len(stamps))
        tick = 1 / float(stream.guessed_rate or _USUAL_RATE)
    # In an open group, frames that are shown before their key frame need the group before it.
    key_of -= stamps < stamps[key_places[key_of]]
    frames = np.flatnonzero((key_of >= 0) & (is_shown != 0))
    if not len(frames):
        raise ValueError("the video has no frames that can be decoded")
    frames = frames[np.argsort(stamps[frames], kind="stable")]
    is_counted = is_counted or not np.diff(stamps[frames]).all()
    keys = np.stack([stamps[key_places], sizes[key_places]], axis=1)
    chosen = None if is_counted else key_of[frames].astype(np.int32)
    if orientation & SWAPS:
        height, width = width, height
    return FrameIndex(height, width, orientation, file_size, tick, stamps[frames], chosen, keys)


def _packets(container: Any, stream: Any, probe_pixels: int) -> tuple[np.ndarray, int]:
    """In decoding order: the timestamp, the size, whether it is a key, and whether it is shown.

    Then the orientation, which PyAV tells only of a frame that has been decoded.
    """
    codec = stream.codec_context
    codec.thread_count = 1
    codec.options = {"max_pixels": str(probe_pixels), "skip_loop_filter": "all"}
    table, is_vp8 = array("q"), codec.name == "vp8"
    orientation = None if probe_pixels else UPRIGHT
    for number, packet in enumerate(container.demux(stream)):
        if orientation is None and (packet.size or packet.dts is None):
            with suppress(pyav().FFmpegError):  # damage is for the clips that meet it to report
                orientation = next(map(orientation_of, codec.decode(packet)), None)
        if not (size := packet.size):
            continue
        if packet.is_corrupt:
            raise ValueError(f"the file is cut or damaged at frame {number}")
        if number >= MAX_FRAMES:
            raise ValueError(f"the video is past the limit of {MAX_FRAMES} frames")
        # An edit list hides frames, and VP8 has packets that only serve as references.
        is_hidden = packet.is_discard or (is_vp8 and not memoryview(packet)[0] & VP8_IS_SHOWN)
        stamp = packet.pts
        table.extend(
            (_NO_STAMP if stamp is None else stamp, size, packet.is_keyframe, not is_hidden)
        )
    return np.frombuffer(table, np.int64).reshape(-1, 4), orientation or UPRIGHT
