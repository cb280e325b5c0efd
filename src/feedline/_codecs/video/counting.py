"""How many frames `read_index` finds, told without decoding, and where possible without packets."""

from contextlib import suppress
from typing import Any, BinaryIO

from feedline._codecs.video import index, matroska, mp4
from feedline._codecs.video.container import (
    blaming_the_video,
    open_container,
    require_whole,
    states_its_frames,
    video_stream,
)

_SIGNATURE_BYTES = 12
# For each of these, FFmpeg makes one packet of each frame that the container stores.
_PLAIN_CODECS = ("h264", "hevc", "mpeg4", "msmpeg4v3", "msmpeg4v2", "mjpeg", "vp8", "vp9", "av1")


def count_frames(file: BinaryIO) -> int | None:
    """None if only `read_index` can tell, as for a file that it refuses."""
    file.seek(0)
    if not states_its_frames(file.read(_SIGNATURE_BYTES)):
        return None
    with suppress(ValueError), blaming_the_video():
        require_whole(file)
        with open_container(file) as container:
            kind, count = container.format.name, _stored_count(file, container)
        if count:
            return count if count <= index.MAX_FRAMES else None
        # Without timestamps, which frames are dropped depends on what decoding finds.
        if kind != "avi":
            with open_container(file) as container:
                return index.index_of(container, video_stream(container), 0, 0).frame_count
    return None


def _stored_count(file: BinaryIO, container: Any) -> int | None:
    stream = video_stream(container)
    codec, is_mp4 = stream.codec_context, container.format.name.startswith("mov")
    name = codec.codec.canonical_name
    # In MP4, FFmpeg leaves the size of MPEG-4 frames to their decoder.
    has_size = codec.height * codec.width or (is_mp4 and name == "mpeg4" and codec.extradata)
    # It believes the picture, and not the container, on whether a frame is a key.
    first = next(container.demux(stream), None)
    if name not in _PLAIN_CODECS or not has_size or first is None or not first.is_keyframe:
        return None
    if container.format.name.startswith("matroska"):
        return matroska.count_blocks(file, index.VP8_IS_SHOWN if name == "vp8" else 0)
    if name == "vp8":
        return None
    if is_mp4:
        return mp4.count_samples(file)
    # FFmpeg leaves dropped frames out of an AVI file's index, and the header counts them.
    return stream.frames if len(stream.index_entries) == stream.frames else None
