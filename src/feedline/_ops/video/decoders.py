"""Decoding clips, from a reader or from videos that are given as bytes."""

import functools
import itertools
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import BinaryIO, cast

import numpy as np

from feedline._codecs.video import index, pixels
from feedline._codecs.video.container import in_memory, pyav
from feedline._codecs.video.decoder import OpenVideos
from feedline._codecs.video.index import PADDING, read_index
from feedline._io import access
from feedline._ir.errors import SampleError
from feedline._ir.graph import Node, Value
from feedline._ir.shape import DimensionLike, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Allocator, Effect, Operator, Sample, SampleOperator
from feedline._ops.chain import ChainStep
from feedline._ops.context import Context, Resources
from feedline._ops.decoders import bytes_of, require_bytes
from feedline._ops.geometry import image_kernel, plan
from feedline._ops.geometry.geometric import plan_type
from feedline._ops.geometry.sample import (
    IDENTITY_TERMS,
    RENDERED_TYPES,
    NormalizeChannels,
    operand_for,
)
from feedline._ops.readers.external_source import ExternalSource
from feedline._ops.readers.spans import unreadable
from feedline._ops.registry import derive, register, typed
from feedline._ops.schema import REQUIRED, ImageType, Ints, PerSample, argument
from feedline._ops.step import Work, Workspace, for_each
from feedline._storage.batch import Batch

PAD_MODES = (
    *("none", "constant", "edge", "repeat"),
    *("reflect_1001", "symmetric", "reflect_101", "reflect"),
)
PAD_MODE_DOC = (
    "What follows the frames ABC: nothing (none), `fill_value` (constant), CCC (edge, repeat), "
    "CBA (reflect_1001, symmetric) or BA (reflect_101, reflect)."
)

LAYOUT = "FHWC"
CUES = TensorType(DataType.INT64, PartialShape(["1..", index.CUE_FIELDS]), "")
BYTES = TensorType(DataType.UINT8, PartialShape.dynamic(1), "")

MOST_IDLE_FILES = 16
_MOST_IDLE_BUFFERS = 4  # each keeps a whole encoded video in memory

_MOST_FRAME_NUMBER = 1 << 31

_LAYOUTS = (LAYOUT, "FCHW", "CFHW")
_FRAMES, _CHANNELS = 0, 3


def padded(numbers: np.ndarray, count: int, mode: str) -> np.ndarray:
    """Frame numbers, with those outside `range(count)` replaced, or dropped if the mode is none."""
    if mode == "none":
        return numbers[(numbers >= 0) & (numbers < count)]
    border = plan.REFLECT_101 if mode == "reflect" else plan.BORDERS[mode]
    chosen = plan.bordered(numbers, count, border)
    return np.where(chosen == plan.OUTSIDE, PADDING, chosen)


def require_allowed(video: index.FrameIndex, frame_count: int, resources: Resources) -> None:
    """Refuse a clip by its full size, so that the answer depends on no pass."""
    video.require_decodable(resources.max_image_pixels)
    resources.allowed((frame_count, video.height, video.width, 3))


def whole_clip(cues: np.ndarray) -> np.ndarray:
    """The plan that keeps all of a clip."""
    shape = len(cues), cues[0, index.HEIGHT], cues[0, index.WIDTH], 3
    return plan.whole_plans(np.array(shape), LAYOUT)


class Filling(Operator):
    fill_value: Ints = argument((0,), "The level of padding frames, or one a channel.", minimum=0)

    def check_fill(self) -> None:
        if len(self.fill_value) not in (1, 3) or max(self.fill_value) > 255:
            raise ValueError("'fill_value' must be one level from 0 to 255, or three")


class ClipDecoding(Filling):
    """Makes pixels from cues."""

    image_type: ImageType = argument(
        ImageType.RGB,
        "The colour space. YCbCr gives the levels that the video stores.",
        choices=[ImageType.RGB, ImageType.YCbCr],
    )
    dtype: DataType = argument(
        DataType.UINT8, "The element type.", choices=[DataType.UINT8, DataType.FLOAT]
    )
    normalized: bool = argument(False, "Give floats from 0 to 1, and not to 255.")

    videos: OpenVideos

    @property
    def level(self) -> float:
        """What an 8-bit level is worth in the output."""
        return 1 / 255 if self.normalized else 1.0

    def clip_type(self, frames: DimensionLike, sides: str = "1..") -> TensorType:
        return TensorType(self.dtype, PartialShape([frames, sides, sides, 3]), LAYOUT)

    def each_frame(
        self,
        opener: Callable[[], BinaryIO],
        cues: np.ndarray,
        window: np.ndarray,
        place: Callable[[int], np.ndarray],
    ) -> Generator[tuple[list[int], np.ndarray], None, None]:
        """Write each frame's window to the `place` of its first row. Gives its rows, and that."""
        first, top, left, _ = map(int, window[:, plan.ORIGIN].tolist())
        size = int(cues[0, index.HEIGHT]), int(cues[0, index.WIDTH])
        orientation = int(cues[0, index.ORIENTATION])
        cues = cues[first : first + plan.shape_of(window)[0]]
        padding = np.flatnonzero(cues[:, index.NUMBER] == index.PADDING).tolist()
        if padding:
            (out := place(padding[0]))[...] = self.fill_value
            yield padding, out
        if len(padding) == len(cues):
            return
        as_ycbcr = self.image_type is ImageType.YCbCr
        with self.videos.frames(opener, cues, self.context.resources.max_image_pixels) as frames:
            for rows, frame in frames:
                out = place(rows[0])
                pixels.convert_window(frame, size, (top, left), orientation, as_ycbcr, out)
                yield rows, out

    def decode_into(
        self, opener: Callable[[], BinaryIO], cues: np.ndarray, window: np.ndarray, out: np.ndarray
    ) -> Sample:
        spare = None if out.dtype == np.uint8 else np.empty(out.shape[1:], np.uint8)
        frames = self.each_frame(opener, cues, window, lambda x: out[x] if spare is None else spare)
        with closing(frames):
            for rows, levels in frames:
                if spare is not None:
                    np.divide(levels, 1 / self.level, out=out[rows[0]], dtype=np.float32)
                for row in rows[1:]:
                    out[row] = out[rows[0]]
        return Sample(out, LAYOUT)


@register("clip_header", public=False)
class ClipHeader(Operator):
    """The plan that keeps all of a clip which is yet to be decoded."""

    def infer(self, _: TensorType) -> TensorType:
        return plan_type(len(LAYOUT))

    def run_batch(self, cues: Batch) -> Batch:
        return Batch(np.stack([whole_clip(cues.at(slot)) for slot in range(len(cues))]))


@register("decode_clip", public=False)
class DecodeClip(ClipDecoding, SampleOperator):
    """Decode what a plan, which is a plain crop, keeps of the frames that cues name."""

    arity = (3, 3)
    blames_data = True
    fuses = False

    from_path: bool = argument(False, "Whether the input is a file's name, and not its bytes.")

    def data_inputs(self) -> range:
        return range(0)

    def infer(self, *_: TensorType) -> TensorType:
        return self.clip_type("?", "?")

    def open(self) -> None:
        super().open()
        pyav()
        self.videos = OpenVideos(MOST_IDLE_FILES if self.from_path else _MOST_IDLE_BUFFERS)

    def close(self) -> None:
        self.videos.close()

    def opener(self, source: np.ndarray) -> Callable[[], BinaryIO]:
        if self.from_path:
            return functools.partial(access.open_file, os.fsdecode(source.tobytes()))
        return functools.partial(in_memory, source)

    def run_sample(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> Sample:
        try:
            return super().run_sample(context, index, operands, output)
        except OSError as error:
            raise unreadable(index, "", error) from None

    def run(self, source: Sample, window: Sample, cues: Sample) -> Sample:
        out = self.output(plan.shape_of(window.array), self.dtype.numpy)
        return self.decode_into(self.opener(source.array), cues.array, window.array, out)


def decoded_clip(maker: Operator, source: Value, cues: Value, from_path: bool = False) -> Value:
    """The whole clips, in the form that the maker's arguments ask for."""
    node = maker.node
    form = {name: node.attributes.get(name) for name in ClipDecoding.schema}
    header = derive(node, "clip_header", cues, device="cpu")
    return derive(node, "decode_clip", source, header, cues, from_path=from_path, **form)


class _FrameChoice(Operator):
    frames: PerSample[Ints | None] = argument(None, "The frames' numbers, in any order.")
    start_frame: PerSample[int] = argument(0, "The first frame.", minimum=0)
    end_frame: PerSample[int | None] = argument(None, "The frame to stop before.", minimum=1)
    sequence_length: PerSample[int | None] = argument(None, "How many frames to take.", minimum=1)
    stride: PerSample[int] = argument(1, "The distance from a frame to the next.", minimum=1)
    pad_mode: str = argument("constant", PAD_MODE_DOC, choices=PAD_MODES)


@register("decoders.video")
class Video(_FrameChoice, Filling):
    """Decode frames of video files to FHWC RGB clips. With no arguments, all of them.

    Frames are numbered in the order in which they are shown.
    """

    devices = ("cpu", "mixed")
    hints = Operator.hints | {"affine", "build_index"}

    def check(self) -> None:
        self.check_fill()
        self.exclusive("frames", ["start_frame", "end_frame", "sequence_length", "stride"])
        self.exclusive("end_frame", "sequence_length")
        if self.frames is not None and not self.frames:
            raise ValueError("'frames' is empty")
        if self.end_frame is not None and self.end_frame <= self.start_frame:
            raise ValueError("'end_frame' must be greater than 'start_frame'")

    def infer(self, file: TensorType) -> TensorType:
        require_bytes(file)
        length = self.sequence_length if self.pad_mode != "none" else None
        frames = len(self.frames) if self.frames else length or "1.."
        return TensorType(DataType.UINT8, PartialShape([frames, "1..", "1..", 3]), LAYOUT)

    def lower(self) -> Value:
        node, file = self.node, self.node.inputs[0]
        choice = {name: node.attributes.get(name) for name in _FrameChoice.schema}
        cues = derive(node, "video_cues", file, device="cpu", arguments=node.arguments, **choice)
        return decoded_clip(self, file, cues)


@register("video_cues", public=False)
class VideoCues(_FrameChoice, SampleOperator):
    """Index a video, and say where the chosen frames are."""

    blames_data = True

    def infer(self, _: TensorType) -> TensorType:
        return CUES

    def run(self, file: Sample) -> Sample:
        resources = self.context.resources
        video = read_index(in_memory(bytes_of(file)), resources.max_image_pixels)
        count = video.frame_count
        chosen = self._chosen(count)
        require_allowed(video, len(chosen), resources)
        numbers = padded(np.array(chosen, np.int64), count, self.pad_mode)
        if len(numbers) < len(chosen):
            raise ValueError(f"'frames' must be from 0 to {count - 1}, as 'pad_mode' is none")
        return Sample(video.cues(numbers))

    def _chosen(self, count: int) -> range | Ints:
        if self.frames is not None:
            if not len(self.frames) > 0 or max(map(abs, self.frames)) > _MOST_FRAME_NUMBER:
                raise ValueError("'frames' needs one or more numbers of 32 bits")
            return self.frames
        start, end = self.start_frame, self.end_frame or count
        if start >= count:
            raise ValueError(f"'start_frame' is {start}, but the video has {count} frames")
        if self.sequence_length:
            end = start + (self.sequence_length - 1) * self.stride + 1
        if not start < end <= _MOST_FRAME_NUMBER:
            raise ValueError(f"the clip would end at frame {end}, but starts at {start}")
        return range(start, min(end, count) if self.pad_mode == "none" else end, self.stride)


class _Cutting(Operator):
    sequence_length: int = argument(REQUIRED, "The frames in a clip.", minimum=1)
    last_sequence_policy: str = argument(
        "partial",
        "Whether a video's last clip may be short, or is padded with black frames.",
        choices=["partial", "pad"],
    )


@register("experimental.inputs.video")
class VideoInput(_Cutting):
    """Cut each video that `Pipeline.feed_input` queues into consecutive FHWC clips.

    Feed one file's bytes at a time. A video's last batch may be short.
    """

    effect = Effect.STATEFUL
    arity = (0, 0)
    devices = ("cpu", "mixed")
    hints = Operator.hints | {"affine"}

    no_copy: bool = argument(False, "Borrow the bytes, which must then stay unchanged.")
    blocking: bool = argument(False, "Wait for `feed_input` from another thread.")

    def infer(self) -> TensorType:
        length = self.sequence_length
        frames = length if self.last_sequence_policy == "pad" else f"1..{length}"
        return TensorType(DataType.UINT8, PartialShape([frames, "1..", "1..", 3]), LAYOUT)

    def split(self) -> Sequence[Value]:
        content, cues = typed(self.node.changed(op="video_feed", device="cpu")).outputs
        return [decoded_clip(self, content, cues)]


@register("video_feed", public=False)
class VideoFeed(_Cutting, ExternalSource):
    """For each clip, the bytes of its video and its cues."""

    _video_numbers = itertools.count(1)

    def infer(self) -> Sequence[TensorType]:
        return BYTES, CUES

    def batches_of(self, content: np.ndarray, resources: Resources) -> list[list[Batch]]:
        """The outputs for one video, batch by batch."""
        length, size = self.sequence_length, resources.batch_size
        video = read_index(in_memory(content), resources.max_image_pixels)
        count, pads = video.frame_count, self.last_sequence_policy == "pad"
        require_allowed(video, length if pads else min(length, count), resources)
        numbers = padded(np.arange(count + pads * (-count % length)), count, "constant")
        cues = video.cues(numbers, next(self._video_numbers))
        clips = [cues[start : start + length] for start in range(0, count, length)]
        batches = (clips[start : start + size] for start in range(0, len(clips), size))
        return [[Batch([content] * len(x)), Batch(x)] for x in batches]


class ClipPathStep(ChainStep):
    """Decodes a clip, and samples and normalizes each frame while it is in cache.

    What the image kernel does not take runs as any chain does.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        members = {each.node.op: each.node for each in self._operators}
        self.operator = self._decoder = cast(DecodeClip, self._operators[0])
        self._sampler, normalize = members.get("sample"), members.get("normalize_channels")
        self._normalizer = NormalizeChannels(normalize) if normalize else None

        decoded = self._decoder.dtype
        sampled = (self._sampler.attributes.get("dtype") if self._sampler else None) or decoded
        element = self._normalizer.dtype if self._normalizer else sampled
        self._dtype = element.numpy
        self._layout = (self._normalizer.output_layout if self._normalizer else "") or LAYOUT
        self._has_kernel = (
            len(members) > 1
            and sampled in (decoded, DataType.FLOAT)
            and element in RENDERED_TYPES
            and self._layout in _LAYOUTS
        )
        is_planar, rounds = self._layout != LAYOUT, sampled is DataType.UINT8
        normalizes, streams = normalize is not None, self._layout == "FCHW"
        self._form = np.array([self._dtype.itemsize, is_planar, rounds, normalizes, streams])
        if self._has_kernel:
            self.method = "by frame"

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        sources, windows, cues = (operand_for(operands, x) for x in self._decoder.node.inputs)
        if self._sampler:
            plans = operand_for(operands, self._sampler.inputs[1]).as_array()
        else:
            plan.keep_outputs_whole(windows.as_array(), plans := np.empty(windows.as_array().shape))
        takes = self._has_kernel and _samples_frames_alone(windows.as_array(), plans)
        coefficients = self._coefficients(context, operands) if takes else None
        if coefficients is None:
            return (yield from super().run(context, operands))
        decoder = self._decoder.bind(context, {})
        clips = self._allocate(context, plans)

        def render_clip(slot: int, workspace: Workspace) -> None:
            window, pool = windows.at(slot), context.resources.pool
            shape = plan.shape_of(window)[1:]
            pixels = np.ndarray(
                shape, np.uint8, workspace.buffer("frame", np.prod(shape).item(), pool)
            )
            sides, own = np.array([shape]), plans[slot : slot + 1, 1:].copy()
            terms = coefficients[slot % len(coefficients), np.newaxis]
            size = np.zeros(1, np.int64)
            image_kernel.measure(sides, own, self._form, np.empty_like(sides), size)
            work = workspace.buffer("image", size.item(), pool), sides, own, terms, self._form
            inputs = np.array([[pixels.ctypes.data, pixels.nbytes]])
            clip = clips[slot].swapaxes(0, self._layout.index("F"))
            opener = decoder.opener(sources.at(slot))
            frames = decoder.each_frame(opener, cues.at(slot), window, lambda _: pixels)
            try:
                with closing(frames):
                    for rows, _ in frames:
                        _render_frame(inputs, clip[rows[0]], *work)
                        for row in rows[1:]:
                            clip[row] = clip[rows[0]]
            except OSError as error:
                raise unreadable(slot, "", error) from None

        yield from for_each(range(len(plans)), render_clip)
        return [Batch(clips, self._layout)]

    def _allocate(self, context: Context, plans: np.ndarray) -> np.ndarray | list[np.ndarray]:
        resources, order = context.resources, [LAYOUT.index(label) for label in self._layout]
        shapes = [plan.shape_of(each[order]) for each in plans]
        for slot, shape in enumerate(shapes):
            try:
                resources.allowed(shape)
            except ValueError as error:
                raise SampleError(slot, str(error), is_mistake=True) from None
        if len(set(shapes)) == 1:
            return resources.pool.empty((len(shapes), *shapes[0]), self._dtype)
        return [resources.pool.empty(shape, self._dtype) for shape in shapes]

    def _coefficients(self, context: Context, operands: Sequence[Batch]) -> np.ndarray | None:
        """For each sample or for all, the kernel's terms. None if they are ragged or wrong."""
        level = self._decoder.level  # the kernel reads 8-bit levels, whatever the clip's type
        if self._normalizer is None:
            return IDENTITY_TERMS * np.float32(level)
        arguments = self._normalizer.node.arguments
        fed = {name: operand_for(operands, value) for name, value in arguments.items()}
        try:
            return self._normalizer.bind(context, fed).coefficients(3, level)
        except (ValueError, SampleError):
            return None


def _render_frame(inputs: np.ndarray, frame: np.ndarray, *work: np.ndarray) -> None:
    dense = frame if frame.flags.c_contiguous else np.empty(frame.shape, frame.dtype)
    image_kernel.render_image(0, inputs, dense.reshape(-1).view(np.uint8), *work)
    if dense is not frame:
        frame[...] = dense


def _samples_frames_alone(windows: np.ndarray, plans: np.ndarray) -> bool:
    """Whether the plans leave the order of frames and of channels as it is."""
    fields = [plan.SIZE, plan.STEP, plan.FILTER]
    kept, made = (x[:, [_FRAMES, _CHANNELS]][..., fields] for x in (windows, plans))
    return np.array_equal(kept, made) and bool(plans[..., plan.SIZE].all())
