"""Operators on small values, which take every frame of every sample as a row of one table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from feedline._ir.errors import SampleError
from feedline._operators.base import Operator, is_sequence, require
from feedline._storage.batch import Packed, shapes_of
from feedline._storage.tensor_list import TensorList

_Self = TypeVar("_Self", bound="FrameRows")


class FrameRows(Operator):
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


def frame_counts(operands: Sequence[TensorList]) -> np.ndarray | None:
    """How many frames each sample has, or None if no operand is a sequence."""
    counts = [shapes_of(each._samples)[:, 0] for each in operands if is_sequence(each.layout())]
    if not counts:
        return None
    most = np.max(counts, axis=0)
    require(most > 0, "the sequence has no frames")
    return most


def frames_as_samples(batch: TensorList, counts: np.ndarray) -> TensorList:
    """A batch of all frames. A value for a whole sample is repeated for each of its frames."""
    has_frames, parts = is_sequence(batch.layout()), []
    for index, count in enumerate(counts.tolist()):
        frames = batch.at(index) if has_frames else batch.at(index)[np.newaxis]
        if len(frames) not in (1, count):
            raise SampleError(index, f"there are values for {len(frames)} of {count} frames")
        parts.append(np.broadcast_to(frames, (count, *frames.shape[1:])))
        if parts[-1].shape[1:] != parts[0].shape[1:]:
            raise SampleError(index, "each sample and frame must have values of one shape")
    return TensorList._of(np.concatenate(parts))


def split(values: np.ndarray, shapes: np.ndarray, layout: str) -> TensorList:
    """A batch of samples of these shapes, which lie end to end in `values`."""
    if (shapes == shapes[0]).all():
        return TensorList._of(values.reshape(len(shapes), *shapes[0].tolist()), layout)
    sizes = shapes.prod(1) * values.itemsize
    memory = values.reshape(-1).view(np.uint8)
    return TensorList._of(Packed(memory, sizes.cumsum() - sizes, shapes, values.dtype), layout)
