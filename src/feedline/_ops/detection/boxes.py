"""Rows of boxes, and the operators that flip them, paste them and match them to anchors."""

import math
from typing import NamedTuple

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.shape import Dimension, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.jit import Float32s, Int32s, Int64s, kernel, routine
from feedline._ops.base import Operator, require, settled_by
from feedline._ops.conversion import convert
from feedline._ops.frames import arrays_of, split
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Floats, PerSample, argument
from feedline._storage.batch import Batch

_STARTS, _ENDS, _SIDES = "xyz", "XYZ", "WHD"
_UNMATCHED = -1
_ANCHOR_BLOCK = 256  # most blocks hold no match
_MAX_COORDINATE = 1e18  # so that areas fit in float32


class Rows(NamedTuple):
    """A batch of short tables as one long table, so that it costs a few NumPy calls."""

    values: np.ndarray
    """The rows of all samples, end to end."""
    counts: np.ndarray
    """How many rows each sample has."""

    @property
    def owners(self) -> np.ndarray:
        """The sample of each row."""
        return np.arange(len(self.counts)).repeat(self.counts)

    @property
    def firsts(self) -> np.ndarray:
        """Where each sample's rows begin."""
        return self.counts.cumsum() - self.counts

    @property
    def numbers(self) -> np.ndarray:
        """The index of each row in its sample."""
        return np.arange(len(self.values)) - self.firsts.repeat(self.counts)

    def spread(self, table: np.ndarray) -> np.ndarray:
        """A table with a row for each sample, or one for all, as one that broadcasts to these."""
        return table if len(table) == 1 else table.repeat(self.counts, 0)

    def where(self, kept: np.ndarray) -> "Rows":
        return Rows(self.values[kept], np.bincount(self.owners[kept], minlength=len(self.counts)))

    def require(self, sound: np.ndarray, problem: str) -> None:
        """Blame the sample of the first row that is not all true, and show that row."""
        if not sound.all():
            row = np.argwhere(~sound)[0][0]
            values = ", ".join(f"{value:g}" for value in self.values[row].tolist())
            raise SampleError(self.owners[row], f"{problem}; box {self.numbers[row]} is [{values}]")

    def batch(self, layout: str = "") -> Batch:
        """The samples again, on the memory of the rows, which must be dense."""
        values, counts = self.values, self.counts.tolist()
        row_shape = values.shape[1:]
        if counts.count(counts[0]) == len(counts):
            return Batch(values.reshape(len(counts), counts[0], *row_shape), layout)
        shapes = np.empty((len(counts), values.ndim), np.int64)
        shapes[:] = values.shape
        shapes[:, 0] = self.counts
        return split(values, shapes, layout)


def rows_of(batch: Batch, name: str) -> Rows:
    """The samples joined along their first axis. A scalar is one row."""
    samples = batch.samples
    if batch.ndim() == 0:
        return Rows(batch.as_array(), np.ones(len(batch), np.int64))
    if isinstance(samples, np.ndarray):
        size, count = samples.shape[:2]
        return Rows(samples.reshape(size * count, *samples.shape[2:]), np.full(size, count))
    arrays = arrays_of(samples)
    try:
        return Rows(np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays)))
    except ValueError:
        shapes = batch.shapes()
        require(
            shapes[:, 1:] == shapes[0, 1:], f"the rows of {name} differ from the first sample's"
        )
        raise


def some_rows_of(table: TensorType) -> Dimension:
    """How many rows a selection from the table can have."""
    most = table.shape[0].max_length if table.shape.rank else None
    return Dimension(0, -1 if most is None else most)


def require_integers(element: DataType | None, name: str) -> None:
    if element is not None and element.numpy.kind not in "iu":
        raise ValueError(f"{name} must be integers, not {element.numpy}")


class BoxLayout:
    """An order of coordinates, such as "xyXY" or "xyWH"."""

    def __init__(self, labels: str) -> None:
        self.rank = rank = len(labels) // 2
        self._has_sides = "W" in labels
        usual = _STARTS[:rank] + (_SIDES if self._has_sides else _ENDS)[:rank]
        if rank not in (2, 3) or sorted(labels) != sorted(usual):
            raise ValueError(
                f"'bbox_layout' must be an order of xyXY, xyWH, xyzXYZ or xyzWHD, not {labels!r}"
            )
        self._to_usual = np.array([labels.index(label) for label in usual])
        self._from_usual = self._to_usual.argsort()

    def corners(self, boxes: Rows) -> np.ndarray:
        """A new table of starts and then ends, x first."""
        corners = boxes.values.take(self._to_usual, 1)
        if not self._has_sides:
            require_ordered(Rows(corners, boxes.counts))
            return corners
        starts, ends = corners[:, : self.rank], corners[:, self.rank :]
        has_negative_side = (ends < 0).any()
        with np.errstate(all="ignore"):
            ends += starts
        if has_negative_side:  # it was drawn from its far corner
            starts[...], ends[...] = np.minimum(starts, ends), np.maximum(starts, ends)
        return corners

    def boxes(self, corners: np.ndarray) -> np.ndarray:
        """The reverse, as float32. It may write to `corners`."""
        if self._has_sides:
            corners[:, self.rank :] -= corners[:, : self.rank]
        return corners.take(self._from_usual, 1).astype(np.float32, copy=False)


def check_boxes(boxes: TensorType, width: int | None = 4) -> None:
    if boxes.dtype not in (None, DataType.FLOAT):
        raise ValueError(f"the boxes must be float32, not {boxes}")
    if boxes.shape.rank != 1 and not boxes.shape.compatible([None, width]):
        raise ValueError(f"the boxes must be rows of {width or '4 or 6'} values, not {boxes}")


def read_boxes(batch: Batch, width: int = 4) -> Rows:
    """Boxes come as rows, or end to end along one axis."""
    rows = rows_of(batch, "the boxes")
    if rows.values.dtype == np.float32 and rows.values.shape[1:] == (width,):
        return rows
    check_boxes(TensorType.of(batch.at(0)), width)
    require(rows.counts % width == 0, f"each box must have {width} values")
    return Rows(rows.values.reshape(-1, width), rows.counts // width)


def require_ordered(corners: Rows) -> None:
    """Swapping them would hide the usual cause, which is sides that are taken for a corner."""
    rank = corners.values.shape[1] // 2
    corners.require(
        ~(corners.values[:, rank:] < corners.values[:, :rank]),
        "a box ends before it starts. The boxes must be two corners, which `readers.coco` gives "
        "with ltrb=True",
    )


def shaped_like(boxes: Rows, batch: Batch) -> Batch:
    values, counts = boxes
    if batch.ndim() == 1:
        values, counts = values.ravel(), counts * boxes.values.shape[1]
    return Rows(values, counts).batch(batch.layout())


def check_labels(labels: TensorType) -> None:
    require_integers(labels.dtype, "the labels")
    if (labels.shape.rank or 0) > 1 and not labels.shape.compatible([None, 1]):
        raise ValueError(f"the labels must be one number for each box, not {labels}")


def read_labels(batch: Batch, boxes: Rows) -> Rows:
    labels = rows_of(batch, "the labels")
    if labels.values.dtype != np.int32 or labels.values.shape[1:] not in ((), (1,)):
        check_labels(TensorType.of(batch.at(0)))
    ours, theirs = labels.counts.tolist(), boxes.counts.tolist()
    if ours != theirs:
        require(np.equal(ours, theirs), lambda i: f"{theirs[i]} boxes have {ours[i]} labels")
    return labels


def kept_boxes_type(boxes: TensorType, width: int | None = 4) -> TensorType:
    check_boxes(boxes, width)
    return TensorType(DataType.FLOAT, PartialShape([some_rows_of(boxes), width]), "")


def kept_labels_type(labels: TensorType) -> TensorType:
    check_labels(labels)
    if labels.shape.rank is None:
        return TensorType(labels.dtype, PartialShape(), "")
    shape = [some_rows_of(labels), *[Dimension(1)] * (labels.shape.rank - 1)]
    return TensorType(labels.dtype, PartialShape(shape), "")


@register("bb_flip")
class BoxFlip(Operator):
    """Mirror boxes whose coordinates are shares of the image's sides."""

    horizontal: PerSample[int] = argument(1, "Nonzero to swap left and right.")
    vertical: PerSample[int] = argument(0, "Nonzero to swap top and bottom.")
    ltrb: bool = argument(False, "Whether a box is two corners, rather than a corner and sides.")

    def infer(self, boxes: TensorType) -> TensorType:
        check_boxes(boxes)
        return boxes

    def run_batch(self, batch: Batch) -> Batch:
        boxes = read_boxes(batch)
        out = boxes.values.copy()
        for axis, name in enumerate(("horizontal", "vertical")):
            if self.known(name) and not getattr(self, name):
                continue
            flips = self.known(name) or boxes.spread(self.column(name)[:, 0] != 0)
            start, other = boxes.values[:, axis], boxes.values[:, axis + 2]
            with np.errstate(all="ignore"):
                np.subtract(1, other if self.ltrb else start + other, out[:, axis], where=flips)
                if self.ltrb:
                    np.subtract(1, start, out[:, axis + 2], where=flips)
        return shaped_like(boxes._replace(values=out), batch)


@register("bbox_paste")
class BoxPaste(Operator):
    """Move boxes to where `paste` puts their image. Coordinates are shares of the sides."""

    devices = ("cpu",)

    ratio: PerSample[float] = argument(REQUIRED, "The canvas's sides over the image's.", minimum=1)
    paste_x: PerSample[float] = argument(0.5, "From 0 at the left to 1 at the right.")
    paste_y: PerSample[float] = argument(0.5, "From 0 at the top to 1 at the bottom.")
    ltrb: bool = argument(False, "Whether a box is two corners, rather than a corner and sides.")

    def infer(self, boxes: TensorType) -> TensorType:
        check_boxes(boxes)
        return boxes

    def run_batch(self, batch: Batch) -> Batch:
        boxes = read_boxes(batch)
        with np.errstate(all="ignore"):
            scales, shifts = map(boxes.spread, self._moves())
            return shaped_like(boxes._replace(values=boxes.values * scales + shifts), batch)

    @settled_by("ratio", "paste_x", "paste_y")
    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        scales = 1 / self.column("ratio")
        places = self.column("paste_x"), self.column("paste_y")
        shifts = np.zeros((max(map(len, (scales, *places))), 4), np.float32)
        for axis, place in enumerate(places):
            shifts[:, axis :: 2 if self.ltrb else 4] = place * (1 - scales)
        return scales.astype(np.float32), shifts


@routine
def _fill_overlaps(box: np.ndarray, anchors: np.ndarray, overlaps: np.ndarray) -> None:
    count, zero = len(overlaps), np.float32(0)
    lefts, tops = anchors[:count], anchors[count : 2 * count]
    rights, bottoms = anchors[2 * count : 3 * count], anchors[3 * count :]
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    area = (right - left) * (bottom - top)
    for n in range(count):
        width = max(min(rights[n], right) - max(lefts[n], left), zero)
        shared = width * max(min(bottoms[n], bottom) - max(tops[n], top), zero)
        overlap = shared / (area + (rights[n] - lefts[n]) * (bottoms[n] - tops[n]) - shared)
        overlaps[n] = overlap if shared > zero else zero


@routine
def _take_anchors(
    box: int, overlaps: Float32s, least: np.float32, best: Float32s, holders: Int32s
) -> int:
    """Give the box each anchor that it overlaps enough and best. Returns its last best anchor."""
    # Floats that are not negative sort as their bits do, and an integer maximum vectorizes.
    bits, largest, last = overlaps.view(np.int32), np.int32(0), 0
    for first in range(0, len(bits), _ANCHOR_BLOCK):
        block, most = bits[first : first + _ANCHOR_BLOCK], np.int32(0)
        for n in range(len(block)):
            most = max(most, block[n])
        if most >= largest:
            largest, last = most, first + len(block) - 1
        own, held, row = overlaps[first:], best[first:], holders[first:]
        for n in range(len(block) if np.int32(most).view(np.float32) > least else 0):
            row[n] = np.int32(box) if (own[n] >= held[n]) & (own[n] > least) else row[n]
            held[n] = max(held[n], own[n])
    while bits[last] != largest:
        last -= 1
    return last


@kernel(nogil=True)
def match_boxes(
    boxes: Float32s,
    counts: Int64s,
    anchors: Float32s,
    criteria: float,
    scratch: Float32s,
    claims: Int64s,
    chosen: Int32s,
) -> None:
    size, least = len(anchors) // 4, np.float32(criteria)
    overlaps, best = scratch[:size], scratch[size:]
    first = 0
    for sample in range(len(counts)):
        row = chosen[sample * size : (sample + 1) * size]
        for n in range(size):
            row[n], best[n] = _UNMATCHED, 0
        for box in range(first, first + counts[sample]):
            _fill_overlaps(boxes[4 * box :], anchors, overlaps)
            claims[box] = _take_anchors(box, overlaps, least, best, row)
        for box in range(first, first + counts[sample]):
            row[claims[box]] = box
        first += counts[sample]


@register("box_encoder")
class BoxEncoder(Operator):
    """Match boxes to anchors, as SSD does. Gives a (cx, cy, w, h) row and a label for each anchor.

    The inputs are (left, top, right, bottom) boxes and their labels. An anchor takes the box that
    overlaps it most, if that is enough. Then each box in turn takes its own best anchor. An anchor
    with no box has the label 0, and its own coordinates, or zeros with `offset`.
    """

    arity = (2, 2)

    anchors: Floats = argument(REQUIRED, "Each anchor's left, top, right and bottom, in one list.")
    criteria: float = argument(0.5, "The intersection over union that a match exceeds.", minimum=0)
    offset: bool = argument(
        False,
        "Whether to give the centre's shift in anchor sides, and the logarithm of the ratio of the"
        " sides, less `means` and over `stds`.",
    )
    scale: float = argument(1.0, "Multiplies boxes and anchors alike, so it cancels in offsets.")
    means: Floats = argument((0.0, 0.0, 0.0, 0.0), "What is taken from the four offsets.")
    stds: Floats = argument((1.0, 1.0, 1.0, 1.0), "What they are then divided by.")

    def check(self) -> None:
        if not self.anchors or len(self.anchors) % 4:
            raise ValueError(f"'anchors' needs 4 values for each, not {len(self.anchors)} in all")
        if max(map(abs, self.anchors)) > _MAX_COORDINATE:
            raise ValueError(f"'anchors' must be within {_MAX_COORDINATE:g} of zero")
        if self.criteria > 1:
            raise ValueError(f"'criteria' must be at most 1, not {self.criteria}")
        if not 0 < self.scale < math.inf:
            raise ValueError(f"'scale' must be finite and above zero, not {self.scale}")
        for name in ("means", "stds"):
            if len(getattr(self, name)) != 4:
                raise ValueError(f"{name!r} needs 4 values, not {len(getattr(self, name))}")
        if 0 in self.stds:
            raise ValueError("'stds' can't hold a zero")

    def output_count(self) -> int:
        return 2

    def infer(self, boxes: TensorType, labels: TensorType) -> list[TensorType]:
        check_boxes(boxes)
        check_labels(labels)
        count = len(self.anchors) // 4
        return [
            TensorType(DataType.FLOAT, PartialShape([count, 4]), ""),
            TensorType(DataType.INT32, PartialShape([count]), ""),
        ]

    def run_batch(self, box_batch: Batch, label_batch: Batch) -> list[Batch]:
        boxes = read_boxes(box_batch)
        boxes.require(np.abs(boxes.values) <= _MAX_COORDINATE, "the boxes must be finite")
        require_ordered(boxes)
        given = read_labels(label_batch, boxes).values.ravel()
        labels = convert(given, np.empty(given.shape, np.int32))
        pool, shape = self.context.resources.pool, (len(box_batch), len(self.anchors) // 4)
        rows = pool.empty((*shape, 4), np.dtype(np.float32))
        classes = pool.empty(shape, labels.dtype)
        places, matches = self._matches(boxes)
        anchors = self._centred_anchors()
        rows[:], classes[:] = 0 if self.offset else anchors, 0
        found = _centred(boxes.values)[matches]
        if self.offset:
            found = self._offsets(found, anchors[places % len(anchors)])
        rows.reshape(-1, 4)[places], classes.reshape(-1)[places] = found, labels[matches]
        return [Batch(rows), Batch(classes)]

    def _matches(self, boxes: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The matched anchors and their boxes, both counted through the whole batch."""
        anchors, size = self._anchor_columns().ravel(), len(self.anchors) // 4
        chosen = self.context.resources.pool.empty((len(boxes.counts) * size,), np.dtype(np.int32))
        scratch = np.empty(2 * size, np.float32), np.empty(len(boxes.values), np.int64)
        match_boxes(boxes.values.flatten(), boxes.counts, anchors, self.criteria, *scratch, chosen)
        places = np.flatnonzero(chosen != _UNMATCHED)
        return places, chosen.take(places)

    @settled_by()
    def _anchor_columns(self) -> np.ndarray:
        """The lefts, tops, rights and bottoms, as four rows."""
        return np.array(self.anchors, np.float32).reshape(-1, 4).T.copy()

    @settled_by()
    def _centred_anchors(self) -> np.ndarray:
        return np.ascontiguousarray(_centred(self._anchor_columns().T))

    def _offsets(self, boxes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            shifts = (boxes[:, :2] - anchors[:, :2]) / anchors[:, 2:]
            offsets = np.hstack([shifts, np.log(boxes[:, 2:] / anchors[:, 2:])])
            return ((offsets - self.means) / self.stds).astype(np.float32)


def _centred(corners: np.ndarray) -> np.ndarray:
    starts, ends = corners[:, :2], corners[:, 2:]
    return np.hstack([(starts + ends) / 2, ends - starts])
