"""A video that is fed once, and comes out over many batches."""

from collections.abc import Sequence

from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Effect, Operator
from feedline._operators.readers.external_source import ExternalSource
from feedline._operators.registry import register, typed
from feedline._operators.schema import REQUIRED, argument
from feedline._operators.video.primitives import BYTES, CUES, LAYOUT, decoded_clip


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

    def infer(self) -> Sequence[TensorType]:
        return BYTES, CUES
