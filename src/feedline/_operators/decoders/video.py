"""The video decoder. It decodes whole frames, until a pass narrows that to what is used."""

import numpy as np

from feedline._formats.video.container import in_memory
from feedline._formats.video.index import read_index
from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, Sample, SampleOperator
from feedline._operators.decoders.primitives import check_encoded
from feedline._operators.registry import derive, register
from feedline._operators.schema import Ints, PerSample, argument
from feedline._operators.video.padding import PAD_MODE_DOC, PAD_MODES, padded
from feedline._operators.video.primitives import (
    CUES,
    LAYOUT,
    Filling,
    decoded_clip,
    require_allowed,
)

_MOST_FRAME_NUMBER = 1 << 31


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
        check_encoded(file.shape, file.dtype)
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
        check_encoded(PartialShape(file.array.shape), DataType.of(file.array.dtype))
        resources = self.context.resources
        video = read_index(in_memory(file.array), resources.max_image_pixels)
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
