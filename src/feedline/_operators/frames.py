"""Operators that take a sequence one frame at a time, and arguments that differ by frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Allocator, Sample, SampleOperator, is_sequence
from feedline._operators.context import Context


class FrameOperator(SampleOperator):
    """`run` and `infer_frame` never see a leading axis F.

    If the first input has one, every other operand that has one is cut into frames too. Such an
    operand has as many frames as the input, or one for them all.
    """

    takes_frames = True
    frame_index = 0

    def infer_frame(self, *inputs: Any) -> TensorType:
        raise NotImplementedError

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        if first.layout is None:  # it may turn out to be a sequence
            return TensorType(self.infer_frame(TensorType(first.dtype), *map(_frame, others)).dtype)
        frame = self.infer_frame(*map(_frame, (first, *others)))
        if not is_sequence(first.layout):
            return frame
        shape = None if frame.shape.rank is None else [first.shape[0], *frame.shape]
        return TensorType(frame.dtype, PartialShape(shape), frame.layout and f"F{frame.layout}")

    def run_sample(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> Sample:
        if not is_sequence(operands[0].layout):
            if any(is_sequence(each.layout) for each in operands):
                raise ValueError("a value for each frame needs an input whose first axis is F")
            return super().run_sample(context, index, operands, output)
        count = len(operands[0].array)
        if count == 0:
            raise ValueError("the sequence has no frames")
        whole: list[np.ndarray] = []

        def frame_output(shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
            if not whole:
                whole.append(output(context.resources.allowed((count, *shape)), dtype))
            if whole[0].shape[1:] != tuple(shape):
                raise ValueError("the frames of a sequence would have different shapes")
            return whole[0][one.frame_index, ...]

        one = self.bind(context, {})
        for one.frame_index in range(count):
            frames = [_frame_of(each, one.frame_index, count) for each in operands]
            array, layout = SampleOperator.run_sample(one, context, index, frames, frame_output)
            if not (whole and np.may_share_memory(array, whole[0])):
                frame_output(array.shape, array.dtype)[...] = array
        return Sample(whole[0], layout and f"F{layout}")


def _frame(kind: TensorType) -> TensorType:
    if kind.layout is None:
        return TensorType(kind.dtype)
    if not is_sequence(kind.layout):
        return kind
    return replace(kind, shape=PartialShape(list(kind.shape)[1:]), layout=_after_f(kind.layout))


def _frame_of(sample: Sample, number: int, count: int) -> Sample:
    if not is_sequence(sample.layout):
        return sample
    if len(sample.array) not in (1, count):
        raise ValueError(f"there are values for {len(sample.array)} frames, but {count} frames")
    return Sample(sample.array[number % len(sample.array), ...], _after_f(sample.layout))


def _after_f(layout: str) -> str:
    return layout[1:] if layout[1:].strip("*") else ""  # `per_frame` labels other axes *
