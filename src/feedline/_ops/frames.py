"""Operators that take a sequence one frame at a time, and the forms of image that they take."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import (
    Allocator,
    Operator,
    Sample,
    SampleOperator,
    Stage,
    is_sequence,
    require,
)
from feedline._ops.context import Context
from feedline._storage.batch import Batch, Packed, Pending, Samples

_Self = TypeVar("_Self", bound="FrameRows")


class ImageForms:
    """Both lists are words. An unlabelled image gets the first layout of its rank.

    An empty list lets anything pass as it is.
    """

    def __init__(self, elements: str = "", layouts: str = "") -> None:
        self._elements = tuple(map(np.dtype, elements.split()))
        self._layouts = layouts.split()

    def checked_type(self, image: TensorType) -> TensorType:
        if image.dtype is not None:
            self._require_element(image.dtype.numpy)
        rank = image.shape.rank
        if rank is None:
            return TensorType(image.dtype, layout=None if self._layouts else image.layout)
        layout = self.labels(image.layout or "", rank)
        return image if image.layout is None else TensorType(image.dtype, image.shape, layout)

    def checked(self, image: Sample) -> Sample:
        self._require_element(image.array.dtype)
        return Sample(image.array, self.labels(image.layout, image.array.ndim))

    def layout_of(self, images: Batch) -> str:
        self._require_element(images.dtype.numpy)
        return self.labels(images.layout(), images.ndim())

    def labels(self, layout: str, rank: int) -> str:
        for each in self._layouts or [layout]:
            if each == layout or (not layout and len(each) == rank):
                return each
        found = layout or f"{rank} unlabelled axes"
        raise ValueError(f"the input's layout must be {' or '.join(self._layouts)}, not {found}")

    def _require_element(self, element: np.dtype[Any]) -> None:
        if self._elements and element not in self._elements:
            names = " or ".join(each.name for each in self._elements)
            raise ValueError(f"the input must be {names}, not {element}")


def require_channels(image: TensorType, *counts: int) -> None:
    """Refuse an interleaved image that can have none of these numbers of channels."""
    if image.shape.rank and not any(count in image.shape[-1] for count in counts):
        wanted = " or ".join(map(str, counts))
        raise ValueError(f"the number of channels must be {wanted}, not {image.shape[-1]}")


def as_planes(array: np.ndarray, layout: str) -> np.ndarray:
    """A view with four axes: all that come before H, then H, W and the channels after them."""
    axis, shape = layout.index("H"), array.shape
    return array.reshape(
        math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :])
    )


def plane_pairs(image: np.ndarray, out: np.ndarray, layout: str) -> Iterable[tuple[Any, Any]]:
    """Each of an image's planes with that of its result, unless the result is empty."""
    return zip(as_planes(image, layout), as_planes(out, layout), strict=True) if out.size else ()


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

    def prepare_frames(self, *inputs: Batch) -> Stage | None:
        """`prepare`, for a batch in which each frame of a sequence is a sample."""
        return None

    def prepare(self, first: Batch, *others: Batch) -> Stage | None:  # type: ignore[override]
        if not is_sequence(first.layout()):
            has_frames = any(is_sequence(x.layout()) for x in (*others, *self._fed.values()))
            return None if has_frames else self.prepare_frames(first, *others)
        counts = first.shapes()[:, 0]
        if not counts.all():
            return None
        shapes = np.repeat(first.shapes()[:, 1:], counts, 0)
        frames = Batch(Pending(shapes, first.dtype.numpy), _after_f(first.layout()))
        context = self.context._replace(tick=self.context.tick._replace(size=len(frames)))
        one = self.bind(context, {x: frames_as_samples(y, counts) for x, y in self._fed.items()})
        stage = one.prepare_frames(frames, *(frames_as_samples(each, counts) for each in others))
        if stage is None or stage.reads > 1:
            return None
        firsts = np.concatenate([[0], counts.cumsum()])
        shapes = stage.shapes[firsts[:-1]]
        if not np.array_equal(np.repeat(shapes, counts, 0), stage.shapes):
            return None
        return stage._replace(
            shapes=np.column_stack([counts, shapes]),
            layout=stage.layout and f"F{stage.layout}",
            scratch=int(np.max(stage.scratch)),
            frames=firsts,
        )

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


class FrameRows(Operator):
    """Takes every frame of every sample as a row of one table."""

    takes_frames = True

    @contextmanager
    def by_frame(self: _Self, counts: np.ndarray) -> Iterator[_Self]:
        """A copy whose columns have a row for each frame. Errors still name the sample."""
        fed = {name: frames_as_samples(batch, counts) for name, batch in self._fed.items()}
        try:
            yield self.bind(self.context, fed)
        except SampleError as error:
            sample = int(np.searchsorted(counts.cumsum(), error.index, "right"))
            raise SampleError(sample, str(error)) from None


def frame_counts(operands: Sequence[Batch]) -> np.ndarray | None:
    """How many frames each sample has, or None if no operand is a sequence."""
    counts = [each.shapes()[:, 0] for each in operands if is_sequence(each.layout())]
    if not counts:
        return None
    most = np.max(counts, axis=0)
    require(most > 0, "the sequence has no frames")
    return most


def frames_as_samples(batch: Batch, counts: np.ndarray) -> Batch:
    """A batch of all frames. A value for a whole sample is repeated for each of its frames."""
    shapes, has_frames = batch.shapes(), int(is_sequence(batch.layout()))
    given, each = shapes[:, :has_frames].prod(1), shapes[:, has_frames:]
    fits = (given == 1) | (given == counts)
    require(fits, lambda i: f"there are values for {given[i]} of {counts[i]} frames")
    require(each == each[0], "each sample and frame must have values of one shape")
    rows = np.concatenate(arrays_of(batch.samples), axis=None).reshape(given.sum(), *each[0])
    layout = _after_f(batch.layout()) if has_frames else batch.layout()
    return Batch(rows.repeat((counts // given).repeat(given), 0), layout)


def arrays_of(samples: Samples) -> list[np.ndarray]:
    """Arrays that hold the samples in turn, made with no Python call for each."""
    if isinstance(samples, Pending):
        raise ValueError("the samples are not computed yet")
    if not isinstance(samples, Packed):
        return [samples] if isinstance(samples, np.ndarray) else samples
    same = itertools.repeat(samples.dtype), itertools.repeat(samples.buffer)
    fields = zip(samples.shapes.tolist(), *same, samples.offsets.tolist(), strict=False)
    return list(itertools.starmap(np.ndarray, fields))  # type: ignore[arg-type]


def split(values: np.ndarray, shapes: np.ndarray, layout: str) -> Batch:
    """A batch of samples of these shapes, which lie end to end in `values`."""
    if (shapes == shapes[0]).all():
        return Batch(values.reshape(len(shapes), *shapes[0].tolist()), layout)
    sizes = shapes.prod(1) * values.itemsize
    memory = values.reshape(-1).view(np.uint8)
    return Batch(Packed(memory, sizes.cumsum() - sizes, shapes, values.dtype), layout)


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
