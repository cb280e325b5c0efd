from collections.abc import Sequence

from feedline._ir.graph import Value
from feedline._ir.tensor_type import TensorType
from feedline._operators.image.resize import ImageResizing
from feedline._operators.readers.video import VideoReader
from feedline._operators.registry import derive, register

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
