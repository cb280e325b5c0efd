"""The reader of videos that are stored as a folder of images each."""

import posixpath
from collections.abc import Iterable, Sequence

import numpy as np

from feedline._codecs import images
from feedline._io import access
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Sample
from feedline._ops.decoders.image import _COLOR_MODES
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, ImageType, argument


@register("readers.sequence")
class SequenceReader(Reader):
    """Read and decode runs of frames. Each folder in the root is a video, and each image a frame.

    Both go in the order of their names. A run never leaves its video, and none is padded.
    """

    locations = ("file_root",)

    file_root: str = argument(REQUIRED, "The folder that holds the videos' folders.")
    sequence_length: int = argument(REQUIRED, "The frames in a sample.", minimum=1)
    step: int = argument(1, "From the first frame of a sample to that of the next.", minimum=1)
    stride: int = argument(1, "From one frame of a sample to the next.", minimum=1)
    image_type: ImageType = argument(ImageType.RGB, "The colour space to decode to.")

    def infer(self) -> TensorType:
        shape = PartialShape([self.sequence_length, None, None, None])
        return TensorType(DataType.UINT8, shape, "FHWC")

    @property
    def _span(self) -> int:
        return (self.sequence_length - 1) * self.stride + 1

    def load_index(self) -> int:
        self._frames: list[str] = []
        self._starts: list[int] = []
        for video in _visible(access.list_folder(self.file_root)[0]):
            names = _visible(access.list_folder(posixpath.join(self.file_root, video))[1])
            first = len(self._frames)
            self._frames += (f"{video}/{x}" for x in names if x.lower().endswith(images.EXTENSIONS))
            self._starts += range(first, len(self._frames) - self._span + 1, self.step)
        if not self._starts:
            where = access.shown(self.file_root)
            raise ValueError(f"no folder in {where} has the {self._span} images that a run spans")
        return len(self._starts)

    def name_of(self, index: int, port: int) -> str:
        return self._frames[self._starts[index]]

    def identity(self) -> Iterable[bytes | np.ndarray]:
        return "\0".join(self._frames).encode(errors="replace"), np.array(self._starts)

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        start = self._starts[index]
        frames = list(map(self._decoded, self._frames[start : start + self._span : self.stride]))
        if len(shapes := {frame.shape for frame in frames}) > 1:
            raise ValueError(f"the frames of a sequence must have one shape, not {sorted(shapes)}")
        return [Sample(np.stack(frames), "FHWC")]

    def _decoded(self, name: str) -> np.ndarray:
        data = np.frombuffer(access.read_whole(posixpath.join(self.file_root, name)), np.uint8)
        color, limit = _COLOR_MODES[self.image_type], self.context.resources.max_image_pixels
        try:
            return images.decode_image(data, color=color, max_pixels=limit)
        except ValueError as error:
            raise ValueError(f"the frame {name}: {error}") from None


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))
