"""The entries of a COCO file's 'annotations', turned into columns some at a time.

msgspec decodes an entry of the usual form. The fields of any other are read by `coco_fields`.
"""

import contextlib
import functools
import itertools
import json
import operator
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from feedline._datasets import coco_fields as fields
from feedline._datasets.coco import Annotations, Options, ranges, rows_of, starts_of
from feedline._datasets.coco_fields import Id, fits

_LARGEST = float(np.finfo(np.float32).max)
_Number = Annotated[float, msgspec.Meta(ge=-_LARGEST, le=_LARGEST)]
_Polygon = Annotated[list[float], msgspec.Meta(min_length=4)]  # a pair may be a single vertex
_NO_RUNS = np.zeros(0, np.uint32)
_OWNERS_AT_ONCE = 4096
_SMALL_IDS, _UNKNOWN = 1 << 22, -1


class Image(NamedTuple):
    number: int
    """Its place in the file."""
    id: Id
    name: str
    size: tuple[int, int]


class _Usual(msgspec.Struct, gc=False):
    image_id: int
    category_id: int
    bbox: tuple[_Number, _Number, _Number, _Number]


def _usual_form(options: Options) -> type:
    """Every field that is used is required, so an entry with a misspelt one is not usual."""
    optional: list[tuple[str, Any, bool]] = [
        ("iscrowd", Literal[0, 1] | bool, not options.include_iscrowd),
        ("segmentation", list[_Polygon] | dict, options.polygon_masks or options.pixelwise_masks),
        ("keypoints", list[_Number], options.keypoints),
    ]
    used = [(name, form) for name, form, is_used in optional if is_used]
    return msgspec.defstruct("Usual", used, bases=(_Usual,), gc=False)


class Objects:
    """Those that the options keep, in the file's order, and counts of those that they don't."""

    def __init__(self, images: dict[Id, Image], labels: dict[Id, int], options: Options) -> None:
        self._images, self._labels, self._options = list(images.values()), labels, options
        self._numbers = {key: image.number for key, image in images.items()}
        self._by_id = _lookup_table(self._numbers)
        self._form = _usual_form(options)
        self._decode: Callable[[Any], Any] = msgspec.json.Decoder(self._form).decode
        self._columns: dict[str, bytearray] = defaultdict(bytearray)  # which grow without a copy
        self._row_types: dict[str, np.dtype] = {}
        self.strays: list[Id] = []
        self.small = self.crowds = self.encoded_masks = 0
        self.has_polygons = False
        self.add([])  # so that each column has its type

    def add(self, entries: list[Any]) -> None:
        """A field is looked at only in the entries that no earlier step has dropped."""
        entries, owners = self._with_images(self._all_decoded(entries))
        if not self._options.include_iscrowd:
            is_single = ~np.array(self._field(entries, "iscrowd", fields.flag), bool)
            self.crowds += len(entries) - int(is_single.sum())
            entries, owners = _kept(entries, is_single), owners[is_single]
        labels, boxes = self._labels_of(entries), self._boxes_of(entries)
        is_large = boxes[:, 2:].min(1) >= np.float32(self._options.size_threshold)
        self.small += len(entries) - int(is_large.sum())
        entries, owners = _kept(entries, is_large), owners[is_large]
        self._append(owners=owners, labels=labels[is_large], boxes=boxes[is_large])
        self._add_masks(entries, owners)
        self._add_keypoints(entries)

    def counts(self) -> np.ndarray:
        """For each image, by its number."""
        return np.bincount(
            np.frombuffer(self._columns["owners"], np.int32), minlength=len(self._images)
        )

    def of(self, images: list[Image]) -> Annotations:
        """The columns are used up, so that only one at a time is held twice."""
        numbers = np.array([image.number for image in images])
        places, object_counts = rows_of(starts_of(self.counts()), numbers)
        objects = self._take("owners").argsort(kind="stable")[places]
        polygons, polygon_counts = rows_of(starts_of(self._take("polygon_counts")), objects)
        vertices, vertex_counts = self._take_rows("vertices", "vertex_counts", polygons)
        runs, run_counts = self._take_rows("runs", "run_counts", objects)
        names = "".join(f"{image.name}\0" for image in images).encode(errors="surrogateescape")
        ids = [image.id if self._options.image_ids else 0 for image in images]
        are_short = fits(min(ids), 32) and fits(max(ids), 32)
        return Annotations(
            names=np.frombuffer(names, np.uint8),
            image_ids=np.array(ids, np.int32 if are_short else np.int64),
            sizes=np.array([image.size for image in images], np.int64),
            object_starts=starts_of(object_counts),
            boxes=self._take("boxes")[objects],
            labels=self._take("labels")[objects],
            keypoints=self._padded(*self._take_rows("keypoints", "keypoint_counts", objects)),
            polygon_starts=starts_of(polygon_counts),
            run_starts=starts_of(run_counts),
            vertex_starts=starts_of(vertex_counts),
            vertices=vertices,
            runs=runs,
        )

    # Reading entries

    def _all_decoded(self, entries: list[Any]) -> list[Any]:
        if set(map(type, entries)) == {msgspec.Raw}:
            with contextlib.suppress(msgspec.DecodeError):
                return list(map(self._decode, entries))
        return list(map(self._decoded, entries))

    def _decoded(self, entry: Any) -> Any:
        try:
            return self._decode(entry) if type(entry) is msgspec.Raw else entry
        except msgspec.DecodeError:
            return parsed(entry)

    def _field(self, entries: list[Any], name: str, read: Callable[[Any, str], Any]) -> list[Any]:
        """`read` gives the field of an unusual entry in the usual form."""
        try:
            return list(map(operator.attrgetter(name), entries))
        except AttributeError:
            return [getattr(x, name) if type(x) is self._form else read(x, name) for x in entries]

    def _with_images(self, entries: list[Any]) -> tuple[list[Any], np.ndarray]:
        """The entries whose image is listed, and the numbers of those images."""
        keys = self._field(entries, "image_id", fields.identifier)
        try:
            owners = self._by_id.take(np.frombuffer(array("I", keys), np.uintc), mode="clip")
        except (TypeError, OverflowError):  # an id is text, negative or huge
            owners = np.full(len(keys), _UNKNOWN, np.int32)
        for row in np.flatnonzero(owners == _UNKNOWN).tolist():
            owners[row] = self._numbers.get(keys[row], _UNKNOWN)
        self.strays += _kept(keys, owners < 0)
        return _kept(entries, owners >= 0), owners[owners >= 0]

    def _labels_of(self, entries: list[Any]) -> np.ndarray:
        keys = self._field(entries, "category_id", fields.identifier)
        labels = {key: self._label(key) for key in set(keys)}
        return np.fromiter(map(labels.get, keys), np.int32)

    def _label(self, key: Id) -> int:
        if self._options.avoid_class_remapping:
            if not fits(key, 32):
                raise fields.invalid("category_id", key, "a 32-bit integer to be kept as the label")
            return int(key)
        if key not in self._labels:
            raise ValueError(
                f"the 'category_id' {key!r} is not in 'categories'; "
                "list it there, or set 'avoid_class_remapping'"
            )
        return self._labels[key]

    def _boxes_of(self, entries: list[Any]) -> np.ndarray:
        boxes = _table(self._field(entries, "bbox", _read_box), 4)
        if self._options.fix_negative_boxes:
            rows = np.flatnonzero(boxes[:, 2:].min(1) < 0)
            corners, sides = boxes[rows, :2], boxes[rows, 2:]
            corners, sides = np.minimum(corners, corners + sides), abs(sides)
            # The others are off the image, like the [-1, -1, -1, -1] that means no box.
            is_on_image = (corners + sides).min(1) > 0
            boxes[rows[is_on_image]] = np.hstack([corners, sides])[is_on_image]
        return boxes

    def _add_masks(self, entries: list[Any], owners: np.ndarray) -> None:
        masks: list[Any] = [()] * len(entries)
        if self._options.polygon_masks or self._options.pixelwise_masks:
            masks = self._field(entries, "segmentation", _read_mask)
        runs, run_counts = [_NO_RUNS], np.zeros(len(masks), np.int64)
        for row in [row for row, mask in enumerate(masks) if mask and type(mask) is dict]:
            self.encoded_masks += 1
            if self._options.pixelwise_masks:
                runs.append(_runs_over(self._images[owners[row]], masks[row]))
                run_counts[row] = len(runs[-1])
            masks[row] = ()
        polygons = _joined(masks)
        if not np.isfinite(vertices := _table(polygons, 2)).all():
            raise ValueError("the vertices must be finite")
        self.has_polygons |= bool(polygons)
        self._append(runs=np.concatenate(runs), run_counts=run_counts)
        self._append(polygon_counts=_lengths(masks), vertex_counts=_lengths(polygons, 2))
        self._append(vertices=vertices)

    def _add_keypoints(self, entries: list[Any]) -> None:
        points: list[Any] = [()] * len(entries)
        if self._options.keypoints:
            points = self._field(entries, "keypoints", _read_keypoints)
        self._append(keypoint_counts=_lengths(points, 3), keypoints=_table(points, 3))

    # Columns

    def _append(self, **pieces: np.ndarray) -> None:
        for name, piece in pieces.items():
            self._columns[name] += piece.tobytes()
            if name not in self._row_types:
                self._row_types[name] = np.dtype((piece.dtype, piece.shape[1:]))

    def _take(self, name: str) -> np.ndarray:
        return np.frombuffer(self._columns.pop(name), self._row_types[name])

    def _take_rows(
        self, name: str, counted_by: str, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these owners, and how many each has."""
        rows, all_counts = self._take(name), self._take(counted_by)
        firsts, counts = starts_of(all_counts)[owners], all_counts[owners]
        starts = starts_of(counts)
        chosen = np.empty((starts[-1], *rows.shape[1:]), rows.dtype)
        # The numbers of all the rows at once would take more memory than the rows.
        for first in range(0, len(owners), _OWNERS_AT_ONCE):
            some = slice(first, first + _OWNERS_AT_ONCE)
            piece = rows.take(ranges(firsts[some], counts[some]), 0)
            chosen[starts[first] : starts[first] + len(piece)] = piece
        return chosen, counts

    def _padded(self, keypoints: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """COCO marks a point that is not labelled with zeros."""
        most = counts.max(initial=0)
        if self._options.keypoints and len(counts) and not most:
            raise ValueError("no annotation has 'keypoints'")
        table = np.zeros((len(counts), most, 3), np.float32)
        is_given = np.arange(most) < counts[:, np.newaxis]
        np.place(table, is_given.repeat(3), keypoints)
        return table


def parsed(entry: Any) -> Any:
    if not isinstance(entry, msgspec.Raw):
        return entry
    try:
        return msgspec.json.decode(entry)
    except msgspec.DecodeError:  # a number that is too large for a float
        return json.loads(bytes(entry))


def _lookup_table(numbers: dict[Id, int]) -> np.ndarray:
    """For small ids, as a large dictionary misses the processor's cache. The last is no id's."""
    small = [key for key in numbers if type(key) is int and 0 <= key < _SMALL_IDS]
    table = np.full(max(small, default=0) + 2, _UNKNOWN, np.int32)
    table[small] = [numbers[key] for key in small]
    return table


def _read_box(entry: Any, name: str) -> list[float]:
    return fields.read_box(entry).tolist()


def _read_mask(entry: Any, name: str) -> Any:
    mask = fields.optional(entry, name) or []
    if isinstance(mask, dict):
        return mask
    return [polygon.ravel().tolist() for polygon in fields.read_polygons(mask)]


def _read_keypoints(entry: Any, name: str) -> list[float]:
    return fields.points(name, fields.listed(entry, name), 3).ravel().tolist()


def _runs_over(image: Image, mask: Any) -> np.ndarray:
    runs, width, height = fields.run_lengths(mask)
    if (width, height) != image.size:
        raise ValueError(
            f"the mask's 'size' is {[height, width]}, "
            f"but the image's height and width are {list(image.size[::-1])}"
        )
    return runs


def _kept(items: list[Any], is_kept: np.ndarray) -> list[Any]:
    return list(itertools.compress(items, is_kept.tolist()))


def _joined(lists: Iterable[Any]) -> list[Any]:
    return functools.reduce(operator.iadd, lists, [])


def _lengths(lists: list[Any], width: int = 1) -> np.ndarray:
    """In groups of that width."""
    lengths, rest = np.divmod(np.fromiter(map(len, lists), np.int64, len(lists)), width)
    if rest.any():
        raise ValueError(f"the numbers must be in groups of {width}")
    return lengths


def _table(lists: list[Any], width: int) -> np.ndarray:
    numbers = _joined(lists)
    packed = struct.Struct(f"{len(numbers)}d").pack(*numbers)  # faster than NumPy's conversions
    return np.frombuffer(packed).astype(np.float32).reshape(-1, width)
