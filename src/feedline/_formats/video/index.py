"""A video's frames in presentation order, found from its packets."""

from array import array
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline._formats.video.container import blaming_the_video, open_container, video_stream
from feedline._formats.video.signatures import require_whole

# Cues are an int64 table with a row for each frame of a clip. A decoder needs nothing else.
NUMBER = 0  # the frame's place in presentation order, or PADDING
STAMP = 1  # its timestamp; its number, if frames have to be counted
KEY_STAMP = 2  # of the key frame to decode from
KEY_SIZE = 3  # of that packet; COUNTED where timestamps don't tell the frames apart
HEIGHT, WIDTH = 4, 5
VIDEO = 6  # a number under which the open video may be kept, or 0
CUE_FIELDS = 7
PADDING = -1
COUNTED = 0

MAX_FRAMES = 1 << 24
_MOST_PROBED_PIXELS = 1 << 26
_NO_STAMP = -(1 << 63)
_USUAL_RATE = 25
_VP8_IS_SHOWN = 0x10
# These containers store the order of decoding alone, which is not that of showing in these codecs.
_UNTIMED_CONTAINERS = ("avi", "asf", "h264", "hevc")
_FREELY_ORDERED_CODECS = ("h264", "hevc")


class FrameIndex(NamedTuple):
    height: int
    width: int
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
        cues[:, HEIGHT:] = self.height, self.width, video
        if self.key_of is not None:
            cues[:, STAMP] = self.stamps[numbers]
            cues[:, KEY_STAMP : KEY_SIZE + 1] = self.keys[self.key_of[numbers]]
        return cues

    def require_within(self, max_pixels: int) -> None:
        if self.height * self.width > max_pixels:
            raise ValueError(
                f"frames of {self.width} x {self.height} pixels are past the "
                f"'max_image_pixels' of {max_pixels}"
            )


def read_index(file: BinaryIO, max_pixels: int = _MOST_PROBED_PIXELS) -> FrameIndex:
    """No frame larger than `max_pixels` is decoded to learn its size."""
    require_whole(file)
    max_pixels = min(max_pixels, _MOST_PROBED_PIXELS)
    with blaming_the_video():
        with open_container(file) as container:
            codec = video_stream(container).codec_context
            is_small = codec.height * codec.width <= max_pixels
        # Containers may state another size than the frames have. Decoders round sizes up.
        with open_container(file, 4 * max_pixels * is_small) as container:
            return _index_of(container, video_stream(container))


def _index_of(container: Any, stream: Any) -> FrameIndex:
    codec = stream.codec_context
    stamps, sizes, is_key, is_shown = _packets(container, stream).T
    key_places = np.flatnonzero(is_key)
    key_of = np.cumsum(is_key) - 1
    if not len(key_places) or not codec.height * codec.width:
        raise ValueError("the video has no frames that can be decoded")
    tick = float(stream.time_base)
    is_untimed = container.format.name in _UNTIMED_CONTAINERS
    is_counted = is_untimed and (codec.name in _FREELY_ORDERED_CODECS or codec.has_b_frames)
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
    return FrameIndex(codec.height, codec.width, tick, stamps[frames], chosen, keys)


def _packets(container: Any, stream: Any) -> np.ndarray:
    """In decoding order: the timestamp, the size, whether it is a key, and whether it is shown."""
    table, is_vp8 = array("q"), stream.codec_context.name == "vp8"
    for number, packet in enumerate(container.demux(stream)):
        if not (size := packet.size):
            continue
        if packet.is_corrupt:
            raise ValueError(f"the file is cut or damaged at frame {number}")
        if number >= MAX_FRAMES:
            raise ValueError(f"the video is past the limit of {MAX_FRAMES} frames")
        # An edit list hides frames, and VP8 has packets that only serve as references.
        is_hidden = packet.is_discard or (is_vp8 and not memoryview(packet)[0] & _VP8_IS_SHOWN)
        stamp = packet.pts
        table.extend(
            (_NO_STAMP if stamp is None else stamp, size, packet.is_keyframe, not is_hidden)
        )
    return np.frombuffer(table, np.int64).reshape(-1, 4)
