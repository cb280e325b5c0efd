"""The video readers. A pass splits each into a reader of cues and the decoding of those."""

import functools
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline._codecs.media import VIDEOS
from feedline._codecs.video.container import pyav
from feedline._codecs.video.decoder import OpenVideos
from feedline._codecs.video.index import MAX_FRAMES, FrameIndex
from feedline._datasets.lists import Locator
from feedline._datasets.manifests import VideoEntry, read_video_list
from feedline._datasets.names import sample_files
from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.hashing import derive_key
from feedline._ops.base import Sample
from feedline._ops.geometry.plan import shape_of
from feedline._ops.geometry.resize import ImageResizing
from feedline._ops.readers.file import SEARCH_ARGUMENTS, FolderSearch, relative_to_argument
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import derive, register, typed
from feedline._ops.schema import REQUIRED, Argument, Ints, Strings, argument
from feedline._ops.video import decoders
from feedline._ops.video.catalogue import Catalogue
from feedline._ops.video.decoders import ClipDecoding

ROUNDINGS = {
    "start_down_end_up": (math.floor, math.ceil),
    "start_up_end_down": (math.ceil, math.floor),
    "all_up": (math.ceil, math.ceil),
    "all_down": (math.floor, math.floor),
}
_DECIMALS = 4  # of a frame; 0.3 seconds is the time of a frame, however it was rounded


def frame_range(
    start: float, end: float | None, count: int, times: np.ndarray | None, rounding: str
) -> tuple[int, int]:
    """Half-open. Negative values count from the video's end, and an end of 0 is that end.

    The values are seconds if there are `times`, and else frames.
    """

    def place(value: float) -> float:
        if times is None:
            return min(max(value + count if value < 0 else value, 0), count)
        moment = value + times[-1] if value < 0 else value
        return round(float(np.interp(moment, times, np.arange(count + 1))), _DECIMALS)

    round_start, round_end = ROUNDINGS[rounding]
    first = round_start(place(start))
    if end == start:
        return first, first
    return first, max(round_end(place(end)) if end else count, first)


def _times(video: FrameIndex, from_first_frame: bool) -> np.ndarray:
    """When each frame begins, and the last ends. That lasts as long as the one before it."""
    times = (video.stamps - video.stamps[0] * from_first_frame) * video.tick
    return np.append(times, 2 * times[-1] - times[-2] if len(times) > 1 else times[0] + video.tick)


class _FrameNumbers(Argument):
    def convert(self, value: Any) -> Any:
        is_flag = isinstance(value, bool | np.bool_)
        return super().convert(("scalar" if value else "none") if is_flag else value)


def _frame_numbers_argument(doc: str) -> Any:
    return _FrameNumbers("none", doc, ("none", "scalar", "sequence"))


@register("readers.video")
class VideoReader(Reader, ClipDecoding, FolderSearch):
    """Read FHWC clips from video files. Labels, frame numbers and timestamps follow, if asked for.

    The videos are named by `filenames`, by `file_list`, or by the class folders in `file_root`.
    A file that can't be indexed is one sample, which fails when its turn comes.
    """

    devices = ("cpu", "gpu", "mixed")
    hints = Reader.hints | {"additional_decode_surfaces", "skip_vfr_check"}
    locations = (
        *("file_root", "file_list", "filenames", "labels"),
        *("file_filters", "relative_to", *SEARCH_ARGUMENTS),
    )

    filenames: Strings = argument((), "The names of the videos, which may have `*` and braces.")
    labels: Ints | None = argument(None, "Labels for `filenames`. An empty list counts from 0.")
    file_root: str = argument("", "The folder of class folders, or the base of names.")
    file_filters: Strings | None = argument(
        None, "Patterns for the files to take from folders. By default, all videos."
    )
    file_list: str = argument("", "A UTF-8 file with lines of `name label [start [end]]`, or CSV.")
    relative_to: str = relative_to_argument("a `file_list` with no `file_root`")
    file_list_format: str = argument(
        "timestamps", "The unit of starts and ends.", choices=["timestamps", "frames"]
    )
    file_list_frame_num: bool = argument(False, "The same as `file_list_format='frames'`.")
    file_list_rounding: str = argument(
        "start_up_end_down", "Where a start and an end between frames go.", choices=ROUNDINGS
    )
    file_list_include_preceding_frame: bool = argument(
        False, "For timestamps, the same as `file_list_rounding='start_down_end_up'`."
    )
    file_list_include_end: bool = argument(False, "Whether the frame at a range's end is in it.")
    sequence_length: int = argument(REQUIRED, "The frames in a clip.", minimum=1)
    stride: int = argument(1, "The distance from a frame to the next.", minimum=1)
    step: int = argument(-1, "From a clip's start to the next. By default, length times stride.")
    uniform_sample: bool = argument(False, "One clip a video, spread evenly over all of it.")
    random_start: bool = argument(False, "One clip a video, at a new random start in each epoch.")
    random_segments: bool = argument(
        False,
        "One clip a video, of a random frame from each of `sequence_length` equal segments. The"
        " frames are new in each epoch.",
    )
    pad_mode: str = argument(
        "none", decoders.PAD_MODE_DOC + " It adds one last clip.", choices=decoders.PAD_MODES
    )
    pad_sequences: bool = argument(False, "Keep every clip that passes the end, and pad it.")
    channels: int = argument(3, "The channels of a frame.", choices=[3])
    enable_frame_num: str = _frame_numbers_argument(
        "Also output the number of the first frame (scalar, True) or of each. Padding has -1."
    )
    enable_timestamps: bool = argument(False, "Also output each frame's seconds since frame 0.")

    is_experimental = False
    """Whether it follows the rules of `experimental.readers.video`."""

    def check(self) -> None:
        super().check()
        self.check_fill()
        if self.filenames and self.file_list:
            raise ValueError("'filenames' and 'file_list' can't be given together")
        if not (self.filenames or self.file_list or self.file_root):
            raise ValueError("needs 'filenames', 'file_list' or 'file_root'")
        self.check_search(bool(self.filenames or self.file_list))
        if self.file_filters == ():
            raise ValueError("'file_filters' is empty")
        if self.relative_to == "list" and (self.file_root or not self.file_list):
            raise ValueError("relative_to='list' needs a 'file_list', and no 'file_root'")
        if self.labels and len(self.labels) != len(self.filenames):
            counts = f"{len(self.labels)} labels for {len(self.filenames)} files"
            raise ValueError(f"'labels' goes with 'filenames', but there are {counts}")
        if any(not -(1 << 31) <= label < 1 << 31 for label in self.labels or ()):
            raise ValueError("'labels' must fit in 32 bits")
        if self.normalized and self.dtype is not DataType.FLOAT:
            raise ValueError("'normalized' gives values from 0 to 1, so 'dtype' must be FLOAT")
        if self.random_start and (self.uniform_sample or self.step > 0):
            raise ValueError("'random_start' can't go with 'uniform_sample' or 'step'")
        spaces_frames = self.uniform_sample or self.random_start or self.step > 0 or self.stride > 1
        if self.random_segments and spaces_frames:
            raise ValueError(
                "'random_segments' can't go with 'uniform_sample', 'random_start', 'step' or "
                "'stride'"
            )
        if self.random_segments and self._pad_mode != "none":
            raise ValueError(
                "'random_segments' repeats the frames of a short video, and never pads"
            )
        if self.step == 0 or max(self.step, self._span) > MAX_FRAMES:
            raise ValueError(f"'step' and a clip's span must be from 1 to {MAX_FRAMES} frames")
        self.exclusive("file_list_format", "file_list_frame_num")
        self.exclusive("file_list_rounding", "file_list_include_preceding_frame")

    def output_count(self) -> int:
        return 1 + len(self._other_types())

    def infer(self) -> Sequence[TensorType]:
        return [self.clip_type(self.sequence_length), *self._other_types()]

    def split(self) -> Sequence[Value]:
        """The same outputs, from a reader of cues and a `decode_clip`."""
        settings = {name: getattr(self, name) for name in ("file_list_rounding", "is_experimental")}
        own = {x: y for x, y in self.node.attributes.items() if x in VideoReader.schema}
        reader = self.node.changed(
            op="readers.video.cues", attributes=own | settings, arguments={}, device="cpu"
        )
        cues, *others, path = typed(reader).outputs
        return [decoders.decoded_clip(self, path, cues, from_path=True), *others]

    # The index

    def load_index(self) -> int:
        pyav()
        self.videos = OpenVideos(decoders.MOST_IDLE_FILES)
        entries = self._entries()
        if not entries:
            raise ValueError(f"{access.shown(self.file_list)!r} names no videos")
        numbers: dict[str, int] = {}
        files = [numbers.setdefault(entry.name, len(numbers)) for entry in entries]
        self.paths = Paths.under(self.file_root, list(numbers)).mend_backslashes()
        timed = {
            file
            for file, entry in zip(files, entries, strict=True)
            if entry.start is not None and not self._in_frames
        }
        self._catalogue = Catalogue(self.paths, len(numbers), timed)
        self._files = np.array(files, np.int64)
        self._labels = np.array([entry.label for entry in entries], np.int32)
        self._ranges = np.array(list(map(self._range_of, entries, files)), np.int64)
        is_broken = np.array([file in self._catalogue.faults for file in files])
        counts = np.where(is_broken, 1, self._clip_counts(self._ranges[:, 1] - self._ranges[:, 0]))
        self._report(is_broken, counts == 0)
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        return int(self._firsts[-1])

    def close(self) -> None:
        self.videos.close()

    def name_of(self, index: int, port: int) -> str:
        return access.shown(self.path_of(index))

    def path_of(self, index: int) -> str:
        return self.paths.full(self._files[self._entry_of(index)])

    def identity(self) -> Iterable[bytes | np.ndarray]:
        yield from self.paths.identity()
        yield from (self._files, self._labels, self._ranges)

    def _entries(self) -> list[VideoEntry]:
        if self.file_list:
            locate = str if self.file_root else Locator(self.file_list, self.relative_to)
            return read_video_list(self.file_list, self.file_root, locate, self._in_frames)
        if self.filenames:
            names, origins = sample_files(self.file_root, self.filenames)
            labels: Iterable[int] = self.labels or range(len(names))
            if self.labels and origins is not None:
                labels = [self.labels[origin] for origin in origins]
            return list(map(VideoEntry, names, labels))
        found = self.classes(self.file_root, [VIDEOS], file_filters=self.file_filters)
        return list(map(VideoEntry, found.names, found.labels))

    def _range_of(self, entry: VideoEntry, file: int) -> tuple[int, int]:
        count, in_frames = self._catalogue.frame_counts[file], self._in_frames
        if entry.start is None or file in self._catalogue.faults:
            return 0, count
        times = None if in_frames else _times(self._catalogue.index(file), not self.is_experimental)
        widens = self.file_list_include_preceding_frame and not in_frames
        rounding = "start_down_end_up" if widens else self.file_list_rounding
        start, end = frame_range(entry.start, entry.end, count, times, rounding)
        return start, min(end + self.file_list_include_end, count)

    def _clip_counts(self, lengths: np.ndarray) -> np.ndarray:
        pads = self._pad_mode != "none"
        if self.uniform_sample or self.random_segments:
            return lengths >= 1
        if self.random_start:
            return lengths >= (1 if pads else self._span)
        begun = -(-lengths // self._step)
        whole = np.maximum((lengths - self._room) // self._step + 1, 0)
        return begun if self.pad_sequences else np.minimum(whole + pads, begun)

    def _report(self, is_broken: np.ndarray, is_short: np.ndarray) -> None:
        problems = []
        if is_broken.any():
            file = self._files[is_broken.argmax()]
            problems.append(
                f"{is_broken.sum()} of {len(is_broken)} videos can't be read, such as "
                f"{access.shown(self.paths.full(file))}: {self._catalogue.faults[file]}"
            )
        if is_short.any():
            name = access.shown(self.paths.full(self._files[is_short.argmax()]))
            problems.append(
                f"{is_short.sum()} of {len(is_short)} videos or ranges are too short for a clip of "
                f"{self._room} frames and are left out, such as {name}; 'pad_mode' keeps those "
                "that have a frame"
            )
        if (is_broken | is_short).all():
            raise ValueError("; ".join(problems))
        for problem in problems:
            self.node.origin.warn(problem)

    # A sample

    @property
    def draws(self) -> bool:  # type: ignore[override]
        return self.random_start or self.random_segments

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        """Runs only inside a blend, where no pass can split the reader."""
        cues, *others = self.cued(index)
        window = decoders.whole_clip(cues.array)
        out = self.context.resources.pool.empty(shape_of(window), self.dtype.numpy)
        opener = functools.partial(access.open_file, self.path_of(index))
        return [self.decode_into(opener, cues.array, window, out), *others]

    def cued(self, index: int) -> list[Sample]:
        """The outputs, with cues in the place of the clip."""
        entry = self._entry_of(index)
        file = int(self._files[entry])
        video = self._catalogue.index(file)
        decoders.require_allowed(video, self.sequence_length, self.context.resources)
        numbers = self._frame_numbers(index, entry)
        outputs = [video.cues(numbers, file + 1)]
        if self._has_labels:
            outputs.append(self._labels[entry : entry + 1].copy())
        if self.enable_frame_num != "none":
            outputs.append(numbers[: 1 if self.enable_frame_num == "scalar" else None].astype("i4"))
        if self.enable_timestamps:
            outputs.append(video.seconds(numbers).astype(self._time_type.numpy))
        return list(map(Sample, outputs))

    def _frame_numbers(self, index: int, entry: int) -> np.ndarray:
        start, end = self._ranges[entry].tolist()
        if self.uniform_sample:
            return np.floor(np.linspace(start, end - 1, self.sequence_length) + 0.5).astype(
                np.int64
            )
        if self.random_segments:
            return start + self._from_segments(index, end - start)
        if self.random_start:
            seed, epoch, position = self.visit
            first = derive_key(seed, "clip", epoch, position, index) % max(
                end - start - self._span + 1, 1
            )
        else:
            first = (index - int(self._firsts[entry])) * self._step
        inside = decoders.padded(
            np.arange(first, first + self._span, self.stride), end - start, self._pad_mode
        )
        return np.where(inside < 0, inside, inside + start)

    def _from_segments(self, index: int, length: int) -> np.ndarray:
        """A segment of less than a frame gives the frame that it begins in."""
        seed, epoch, position = self.visit
        key = derive_key(seed, "segments", epoch, position, index)
        bounds = [x * length // self.sequence_length for x in range(self.sequence_length + 1)]
        segments = enumerate(itertools.pairwise(bounds))
        return np.array([x + derive_key(key, n) % max(end - x, 1) for n, (x, end) in segments])

    def _entry_of(self, index: int) -> int:
        return int(np.searchsorted(self._firsts, index, side="right")) - 1

    # What follows from the arguments

    @property
    def _in_frames(self) -> bool:
        return self.file_list_frame_num or self.file_list_format == "frames"

    @property
    def _span(self) -> int:
        return (self.sequence_length - 1) * self.stride + 1

    @property
    def _room(self) -> int:
        """The frames that a whole clip needs. The experimental reader counts a last stride too."""
        counts_last_stride = self.is_experimental and not self.random_start
        return self.sequence_length * self.stride if counts_last_stride else self._span

    @property
    def _step(self) -> int:
        return self.step if self.step > 0 else self.sequence_length * self.stride

    @property
    def _pad_mode(self) -> str:
        return "constant" if self.pad_sequences and self.pad_mode == "none" else self.pad_mode

    @property
    def _has_labels(self) -> bool:
        return self.labels is not None or not self.filenames

    @property
    def _time_type(self) -> DataType:
        return DataType.FLOAT64 if self.is_experimental else DataType.FLOAT

    def _other_types(self) -> list[TensorType]:
        length = self.sequence_length
        offered = (
            (self._has_labels, DataType.INT32, 1),
            (self.enable_frame_num == "scalar", DataType.INT32, 1),
            (self.enable_frame_num == "sequence", DataType.INT32, length),
            (self.enable_timestamps, self._time_type, length),
        )
        return [TensorType(kind, PartialShape([size]), "") for on, kind, size in offered if on]


@register("experimental.readers.video")
class ExperimentalVideoReader(VideoReader):
    """`readers.video`, with float64 timestamps, and with list ranges that are rounded outwards.

    The times in a list go by the file's own clock, which may not start at 0. A clip is whole only
    if there are `sequence_length * stride` frames for it.
    """

    is_experimental = True

    file_list_rounding: str = argument(
        "start_down_end_up", "Where a start and an end between frames go.", choices=ROUNDINGS
    )


@register("readers.video.cues", public=False)
class CueReader(VideoReader):
    """Gives cues in the place of each clip, and the video's path as a last output."""

    def infer(self) -> Sequence[TensorType]:
        return [decoders.CUES, *self._other_types(), decoders.BYTES]

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        path = np.frombuffer(bytearray(os.fsencode(self.path_of(index))), np.uint8)
        return [*self.cued(index), Sample(path)]


_RESIZE_ARGUMENTS = {x: y for x, y in ImageResizing.schema.items() if x not in VideoReader.schema}


@register("readers.video_resize")
class VideoResizeReader(VideoReader):
    """`readers.video` and then `resize`, with the arguments of both."""

    hints = VideoReader.hints | ImageResizing.hints

    def check(self) -> None:
        super().check()
        self._resize().check()

    def infer(self) -> Sequence[TensorType]:
        clip, *others = super().infer()
        return [self._resize().infer(clip), *others]

    def split(self) -> Sequence[Value]:
        clip, *others = super().split()
        node = self.node
        sizing = {name: node.attributes.get(name) for name in _RESIZE_ARGUMENTS}
        device = "cpu" if node.device == "cpu" else "gpu"
        resized = derive(node, "resize", clip, device=device, arguments=node.arguments, **sizing)
        return [resized, *others]

    def load_index(self) -> int:
        raise ValueError("can't be blended; blend `readers.video`, and resize what comes out")

    def _resize(self) -> ImageResizing:
        return ImageResizing(self.node)


VideoResizeReader.schema = VideoReader.schema | _RESIZE_ARGUMENTS
