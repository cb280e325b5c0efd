"""Operators that pick or reorder elements."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import Dimension, PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import Sample, SampleOperator, Stage, is_sequence, require, table_of
from feedline._ops.registry import derive, register
from feedline._ops.schema import REQUIRED, Ints, PerSample, Strings, argument
from feedline._ops.tensor.axes import Stackable, fitting_layout
from feedline._ops.tensor.copying import copying, strides_of
from feedline._storage.batch import Batch

FROM_NODE, OTHER_AXES, NEW_AXIS = "#", "...", "+"

_FARTHEST = 2**62
_NUMBER = r"(?:-?[0-9]+|#)"
_ENTRY = re.compile(rf"{_NUMBER}|{_NUMBER}?:{_NUMBER}?:{_NUMBER}?|\.\.\.|\+.?")


@register("subscript", public=False)
class Subscript(Stackable):
    arity = (1, 97)

    entries: Strings = argument(
        REQUIRED,
        "For each axis `i`, `start:stop:step`, `...`, or `+` and perhaps a label for a new axis. "
        "A number written `#` is the next input.",
    )

    @property
    def by_sample(self) -> bool:
        return super().by_sample or (len(self.node.inputs) > 1 and self.entries != (FROM_NODE,))

    def check(self) -> None:
        if not all(map(_ENTRY.fullmatch, self.entries)):
            raise ValueError(f"{self.entries} is not an index")
        if self.entries.count(OTHER_AXES) > 1:
            raise ValueError("an index can have only one `...`")
        numbers = "".join(x for x in self.entries if not x.startswith(NEW_AXIS))
        if numbers.count(FROM_NODE) != len(self.node.inputs) - 1:
            raise ValueError("the index does not have one node for each `#`")
        if any(entry.endswith(":0") for entry in self.entries):
            raise ValueError("the step of a slice can't be 0")

    def infer(self, data: TensorType, *indices: TensorType) -> TensorType:
        for index in indices:
            is_whole = index.dtype is None or index.dtype.numpy.kind in "iu"
            if not is_whole or (index.shape.is_static and index.shape.max_size != 1):
                raise ValueError(f"an index must be one integer, not {index}")
        rank = data.shape.rank
        if rank is None:
            return TensorType(data.dtype)
        shape = []
        for entry, axis in entries_by_axis(self.entries, rank):
            if axis is None:
                shape.append(Dimension(1))
            elif ":" in entry:
                shape.append(_sliced(data.shape[axis], entry))
            elif entry != FROM_NODE and (most := data.shape[axis].max_length) is not None:
                _require_inside(int(entry), axis, most)
        layout = None if data.layout is None else _labels(self.entries, rank, data.layout)
        return TensorType(data.dtype, PartialShape(shape), layout)

    def run(self, data: Sample, *indices: Sample) -> Sample:
        shape, numbers = self.shape_of(data), map(_one_integer, indices)
        key: list[Any] = [slice(None)] * self.batch_axes
        for entry, axis in entries_by_axis(self.entries, len(shape)):
            if axis is None:
                key.append(None)
            elif ":" in entry:
                key.append(slice_of(entry, numbers))
            else:
                key.append(next(numbers) if entry == FROM_NODE else int(entry))
                _require_inside(key[-1], axis, shape[axis])
        chosen = data.array[(*key, ...)]
        out = self.output(chosen.shape[self.batch_axes :], chosen.dtype)
        out[...] = chosen
        return Sample(out, _labels(self.entries, len(shape), data.layout))

    def prepare(self, data: Batch, *indices: Batch) -> Stage:
        shapes, layout, offsets, strides = self.located(data, *indices)
        return copying(data, shapes, layout, offsets=offsets, strides=strides)

    def located(self, data: Batch, *indices: Batch) -> tuple[np.ndarray, str, np.ndarray, Any]:
        """The results' shapes and layout, and their offsets and strides in the input's elements."""
        old, numbers = data.shapes(), map(_integers, indices)
        steps, entries = strides_of(old), entries_by_axis(self.entries, data.ndim())
        shapes, strides = np.ones((2, len(data), len(entries)), np.int64)
        offsets, kept = np.zeros(len(data), np.int64), []
        for place, (entry, axis) in enumerate(entries):
            kept.append(axis is None or ":" in entry)
            if axis is None:
                continue
            extent = old[:, axis]
            if entry == "::":
                shapes[:, place], strides[:, place] = extent, steps[:, axis]
                continue
            if ":" in entry:
                start, shapes[:, place], step = _ranges(slice_of(entry, numbers), extent)
                strides[:, place] = step * steps[:, axis]
            else:
                index = next(numbers) if entry == FROM_NODE else int(entry)
                require((-extent <= index) & (index < extent), "the index is outside the axis")
                start = index % extent
            offsets += start * steps[:, axis]
        layout = _labels(self.entries, data.ndim(), data.layout())
        return shapes[:, kept], layout, offsets, strides[:, kept]

    def run_batch(self, *inputs: Batch) -> Batch:
        if len(inputs) == 1:
            return super().run_batch(*inputs)
        tables, rows = inputs[0].as_array(), inputs[1].as_array().ravel()
        _one_integer(Sample(rows[:1]))
        extent = tables.shape[1]
        require((rows >= -extent) & (rows < extent), lambda x: _outside(rows[x], 0, extent))
        chosen = tables[np.arange(len(rows)), rows.astype(np.intp)]
        return Batch(chosen, inputs[0].layout()[1:])


@functools.lru_cache(1024)
def entries_by_axis(entries: Strings, rank: int) -> Sequence[tuple[str, int | None]]:
    """An entry for every axis, each with the input axis that it takes. A new axis takes none."""
    used = sum(entry != OTHER_AXES and not entry.startswith(NEW_AXIS) for entry in entries)
    if used > rank:
        raise ValueError(f"the index is for {used} axes, but the input has {rank}")
    gap = entries.index(OTHER_AXES) if OTHER_AXES in entries else len(entries)
    whole, axes = [*entries[:gap], *["::"] * (rank - used), *entries[gap + 1 :]], iter(range(rank))
    return [(entry, None if entry.startswith(NEW_AXIS) else next(axes)) for entry in whole]


@functools.lru_cache(1024)
def _labels(entries: Strings, rank: int, layout: str) -> str:
    labels = [
        entry[1:] if axis is None else layout[axis : axis + 1]
        for entry, axis in entries_by_axis(entries, rank)
        if axis is None or ":" in entry
    ]
    return "".join(labels) if all(labels) else ""


def slice_of(entry: str, numbers: Iterator[Any]) -> slice:
    parts = entry.split(":")
    return slice(*(next(numbers) if x == FROM_NODE else int(x) if x else None for x in parts))


def _ranges(chosen: slice, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """The start, the length and the step of a slice of each extent. Its parts may be columns."""
    parts = [chosen.start, chosen.stop, 1 if chosen.step is None else chosen.step]
    *ends, step = (max(-_FARTHEST, min(x, _FARTHEST)) if isinstance(x, int) else x for x in parts)
    require(np.atleast_1d(step) != 0, "the step of a slice can't be 0")
    low, high = 0 - (step < 0), extents - (step < 0)
    defaults = np.where(step < 0, (high, low + 0 * high), (low + 0 * high, high))
    start, stop = (
        default if end is None else np.minimum(np.maximum(end + extents * (end < 0), low), high)
        for end, default in zip(ends, defaults, strict=True)
    )
    return start, np.maximum(-((start - stop) // step), 0), step


def _integers(indices: Batch) -> np.ndarray:
    table = table_of(indices, "an index")
    _one_integer(Sample(table[0]))
    return table[:, 0].astype(np.float64).clip(-_FARTHEST, _FARTHEST).astype(np.int64)


def _sliced(extent: Dimension, entry: str) -> Dimension:
    if entry == "::":
        return extent
    if FROM_NODE in entry:
        return Dimension(0, extent.max_length or -1)
    chosen = slice_of(entry, iter(()))
    if extent.is_static:
        return Dimension(len(range(extent.get_length())[chosen]))
    grows = (chosen.start or 0) >= 0 and (chosen.stop or 0) >= 0 and (chosen.step or 1) > 0
    most = chosen.stop if extent.max_length is None else extent.max_length
    if not grows or most is None or most > _FARTHEST:
        return Dimension(0, extent.max_length or -1)
    return Dimension(len(range(extent.min_length)[chosen]), len(range(most)[chosen]))


def _one_integer(index: Sample) -> int:
    array = index.array
    if array.size != 1 or array.dtype.kind not in "iu":
        raise ValueError(f"an index must be one integer, not {array.dtype}{list(array.shape)}")
    return array.item()


def _require_inside(index: int, axis: int, extent: int) -> None:
    if not -extent <= index < extent:
        raise ValueError(_outside(index, axis, extent))


def _outside(index: int, axis: int, extent: int) -> str:
    return f"the index {index} is outside axis {axis}, which is {extent} long"


@register("transpose")
class Transpose(Stackable):
    """Put the axes in another order."""

    perm: Ints = argument((), "The input axis that each axis is. If empty, they are reversed.")
    transpose_layout: bool = argument(True, "Whether the labels move with their axes.")
    output_layout: str | None = argument(None, "The output's labels, whatever the input's are.")

    def check(self) -> None:
        if sorted(self.perm) != list(range(len(self.perm))):
            raise ValueError(f"'perm' must have each axis once, counted from 0, not {self.perm}")

    def infer(self, data: TensorType) -> TensorType:
        if data.shape.rank is None:
            return TensorType(data.dtype, PartialShape.dynamic(len(self.perm) or None))
        order = self.order(data.shape.rank)
        layout = self.labels(data.layout or "", order)
        is_known = data.layout is not None or self.output_layout is not None
        shape = PartialShape([data.shape[axis] for axis in order])
        return TensorType(data.dtype, shape, layout if is_known else None)

    def run(self, data: Sample) -> Sample:
        shape, first = self.shape_of(data), self.batch_axes
        order = self.order(len(shape))
        out = self.output([shape[axis] for axis in order], data.array.dtype)
        out[...] = data.array.transpose([*range(first), *(first + axis for axis in order)])
        return Sample(out, self.labels(data.layout, order))

    def prepare(self, data: Batch) -> Stage:
        shapes, order = data.shapes(), self.order(data.ndim())
        layout, strides = self.labels(data.layout(), order), strides_of(shapes)
        return copying(data, shapes.take(order, 1), layout, strides=strides.take(order, 1))

    def order(self, rank: int) -> Ints:
        if self.perm and len(self.perm) != rank:
            raise ValueError(f"'perm' has {len(self.perm)} values for {rank} axes")
        return self.perm or tuple(reversed(range(rank)))

    def labels(self, layout: str, order: Ints) -> str:
        if self.output_layout is not None:
            return fitting_layout("output_layout", self.output_layout, len(order))
        return "".join(layout[x] for x in order) if layout and self.transpose_layout else layout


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

    def lower(self) -> list[Value] | None:
        """A node for each output, as a chain has one. A GPU takes them all in one launch."""
        if len(self.element_map) == 1 or self.node.device != "cpu":
            return None
        node = self.node
        return [derive(node, node.op, *node.inputs, element_map=(x,)) for x in self.element_map]

    def prepare(self, frames: Batch) -> Stage:
        (offsets,) = _frame_offsets(frames, self.column("element_map"))
        return copying(frames, frames.shapes()[:, 1:], frames.layout()[1:], offsets=offsets)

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

    def prepare(self, frames: Batch) -> Stage:
        offsets = _frame_offsets(frames, self.column("new_order"))
        count, shapes, extents = len(offsets), frames.shapes().copy(), frames.shapes().copy()
        shapes[:, 0], extents[:, 0] = count, 1
        places = np.zeros((count, 1, frames.ndim()), np.int64)
        places[:, 0, 0] = np.arange(count)
        layout = frames.layout()
        return copying(
            frames, shapes, layout, count=count, offsets=offsets, extents=extents, places=places
        )


def _frame_offsets(frames: Batch, numbers: np.ndarray) -> np.ndarray:
    """Where frames begin: a row for each column of their numbers."""
    shapes = frames.shapes()
    _require_sequence(frames.ndim(), frames.layout())
    if not (numbers.size and (numbers < shapes[:, :1]).all()):
        raise ValueError("a frame is missing")
    return numbers.T.astype(np.int64) * shapes[:, 1:].prod(axis=1)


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
