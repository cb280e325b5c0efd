"""Choosing frames of a sequence."""

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator, is_sequence
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, Ints, PerSample, argument


@register("element_extract")
class ElementExtract(SampleOperator):
    """Take frames out of a sequence, each as an output of its own."""

    element_map: Ints = argument(REQUIRED, "The frame that each output is.", minimum=0)

    def check(self) -> None:
        if not self.element_map:
            raise ValueError("'element_map' is empty")

    def output_count(self) -> int:
        return len(self.element_map)

    def infer(self, frames: TensorType) -> list[TensorType]:
        _require_sequence(frames.shape.rank, frames.layout)
        shape = None if frames.shape.rank is None else list(frames.shape)[1:]
        frame = TensorType(frames.dtype, PartialShape(shape), frames.layout and frames.layout[1:])
        return [frame] * len(self.element_map)

    def run(self, frames: Sample) -> list[np.ndarray | Sample]:
        require_frames("element_map", self.element_map, frames.array.shape, frames.layout)
        outputs: list[np.ndarray | Sample] = []
        for number in self.element_map:
            out = self.output(frames.array.shape[1:], frames.array.dtype)
            out[...] = frames.array[number]
            outputs.append(Sample(out, frames.layout[1:]))
        return outputs


@register("sequence_rearrange")
class SequenceRearrange(SampleOperator):
    """Reorder, repeat or drop the frames of a sequence."""

    new_order: PerSample[Ints] = argument(REQUIRED, "The input frame that each is.", minimum=0)

    def infer(self, frames: TensorType) -> TensorType:
        _require_sequence(frames.shape.rank, frames.layout)
        if frames.shape.rank is None:
            return frames
        count = len(self.new_order) if self.known("new_order") else None
        shape = PartialShape([count, *list(frames.shape)[1:]])
        return TensorType(frames.dtype, shape, frames.layout)

    def run(self, frames: Sample) -> np.ndarray:
        require_frames("new_order", self.new_order, frames.array.shape, frames.layout)
        out = self.output((len(self.new_order), *frames.array.shape[1:]), frames.array.dtype)
        return np.take(frames.array, self.new_order, 0, out, mode="clip")  # "raise" would buffer


def _require_sequence(rank: int | None, layout: str | None) -> None:
    if rank == 0 or (layout and not is_sequence(layout)):
        found = f"the layout {layout!r}" if layout else "no axes"
        raise ValueError(f"needs a sequence, whose first axis is F, but the input has {found}")


def require_frames(name: str, numbers: Ints, shape: Ints, layout: str) -> None:
    _require_sequence(len(shape), layout)
    if not numbers:
        raise ValueError(f"{name!r} is empty")
    if max(numbers) >= shape[0]:
        raise ValueError(f"{name!r} has {max(numbers)}, but there are {shape[0]} frames")
