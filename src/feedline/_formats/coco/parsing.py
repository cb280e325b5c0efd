"""From a COCO file's JSON to arrays."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._formats import access
from feedline._formats.coco import fields
from feedline._formats.coco.annotations import Annotations, Options, starts_of
from feedline._formats.coco.fields import Id

_NO_RUNS = np.zeros(0, np.uint32)
_NO_KEYPOINTS = np.zeros((0, 3), np.float32)


class _Object(NamedTuple):
    box: np.ndarray
    label: int
    polygons: Sequence[np.ndarray]
    runs: np.ndarray
    keypoints: np.ndarray


class _Image(NamedTuple):
    id: Id
    name: str
    size: tuple[int, int]
    objects: list[_Object]


def read_annotations(
    path: str, options: Options, names: Sequence[str] | None = None
) -> tuple[Annotations, list[Id]]:
    """The images by id, or those named, and the image id of each annotation that has no image."""
    try:
        # Casting to float32 makes huge numbers infinite, and those are refused.
        with np.errstate(over="ignore"):
            dataset = _Dataset(_document(path), options)
        return _flattened(dataset.chosen(names), options), dataset.strays
    except ValueError as error:
        raise ValueError(f"{access.shown(path)}: {error}") from None


def _document(path: str) -> Any:
    try:
        return json.loads(access.read_whole(path))
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not valid JSON: {error}") from None


class _Dataset:
    def __init__(self, document: Any, options: Options) -> None:
        self._options = options
        self._images: dict[Id, _Image] = {}
        self._labels: dict[Id, int] = {}
        self.strays: list[Id] = []
        _visit(document, "images", self._add_image)
        if not self._images:
            raise ValueError("it lists no 'images'")
        _visit(document, "categories", self._add_category)
        _visit(document, "annotations", self._add_object)

    def chosen(self, names: Sequence[str] | None) -> list[_Image]:
        images = sorted(self._images.values(), key=lambda each: (type(each.id) is str, each.id))
        if names is not None:
            by_name = {image.name: image for image in reversed(images)}
            if unknown := [name for name in names if name not in by_name]:
                raise ValueError(f"no image has the 'file_name' {unknown[0]!r}, given in 'images'")
            images = [by_name[name] for name in names]
        images = [image for image in images if image.objects or not self._options.skip_empty]
        if not images:
            raise ValueError("no image is left after 'images' and 'skip_empty'")
        return images

    def _add_image(self, entry: Any) -> None:
        key, name = fields.identifier(entry, "id"), fields.required(entry, "file_name")
        if key in self._images:
            raise ValueError(f"the 'id' {key!r} is also that of {self._images[key].name!r}")
        if not isinstance(name, str) or not name or "\0" in name:
            raise fields.invalid("file_name", name, "a path")
        if self._options.image_ids and not _fits(key, 64):
            raise fields.invalid("id", key, "a 64-bit integer for 'image_ids'")
        size = 0, 0
        if self._options.ratio or self._options.pixelwise_masks:
            size = fields.extent(entry, "width"), fields.extent(entry, "height")
        self._images[key] = _Image(key, name, size, [])

    def _add_category(self, entry: Any) -> None:
        key = fields.identifier(entry, "id")
        if key in self._labels and not self._options.avoid_class_remapping:
            raise ValueError(f"another category also has the 'id' {key!r}")
        self._labels[key] = len(self._labels) + 1

    def _add_object(self, entry: Any) -> None:
        options, key = self._options, fields.identifier(entry, "image_id")
        if (image := self._images.get(key)) is None:
            self.strays.append(key)
            return
        if not options.include_iscrowd and fields.flag(entry, "iscrowd"):
            return
        label, box = self._label(entry), _box(entry)
        if min(box[2], box[3]) < np.float32(options.size_threshold):
            return
        polygons, runs, keypoints = [], _NO_RUNS, _NO_KEYPOINTS
        if options.polygon_masks or options.pixelwise_masks:
            segmentation = fields.optional(entry, "segmentation") or []
            if not isinstance(segmentation, dict):
                polygons = fields.polygons(segmentation)
            elif options.pixelwise_masks:
                runs = _runs_over(image, segmentation)
        if options.keypoints:
            keypoints = fields.points("keypoints", fields.listed(entry, "keypoints"), 3)
        image.objects.append(_Object(box, label, polygons, runs, keypoints))

    def _label(self, entry: Any) -> int:
        key = fields.identifier(entry, "category_id")
        if self._options.avoid_class_remapping:
            if not _fits(key, 32):
                raise fields.invalid("category_id", key, "a 32-bit integer to be kept as the label")
            return int(key)
        if key not in self._labels:
            raise ValueError(
                f"the 'category_id' {key!r} is not in 'categories'; "
                "list it there, or set 'avoid_class_remapping'"
            )
        return self._labels[key]


def _visit(document: Any, name: str, add: Callable[[Any], None]) -> None:
    entries = fields.listed(document, name)
    for position, entry in enumerate(entries):
        try:
            add(entry)
        except ValueError as error:
            raise ValueError(f"in {name}[{position}], {error}") from None
        entries[position] = None  # so that the arrays grow into the memory of the JSON


def _fits(key: Id, bits: int) -> bool:
    return isinstance(key, int) and -(1 << bits - 1) <= key < 1 << bits - 1


def _box(entry: Any) -> np.ndarray:
    """The corner, width and height. Writers of masks may leave them to be worked out."""
    if (given := fields.optional(entry, "bbox")) not in (None, []):
        boxes = fields.points("bbox", given, 4)
        if len(boxes) != 1:
            raise fields.invalid("bbox", given, "4 numbers")
        return boxes[0].copy()
    segmentation = fields.optional(entry, "segmentation")
    if not segmentation:
        raise ValueError("'bbox' is missing, and there is no 'segmentation' to take it from")
    if isinstance(segmentation, dict):
        runs, _, height = fields.run_lengths(segmentation)
        outlines = [_corners(runs, height)]
    else:
        outlines = fields.polygons(segmentation)
    if not any(map(len, outlines)):
        return np.zeros(4, np.float32)
    corners = np.concatenate(outlines, dtype=np.float32)
    return np.concatenate([corners.min(axis=0), np.ptp(corners, axis=0)])


def _corners(runs: np.ndarray, height: int) -> np.ndarray:
    """Two opposite corners of the box around each of an object's runs."""
    ends, lengths = runs.cumsum(dtype=np.int64)[1::2], runs[1::2]
    left, top = np.divmod((ends - lengths)[lengths > 0], height)
    right, bottom = np.divmod(ends[lengths > 0] - 1, height)
    top[right > left], bottom[right > left] = 0, height - 1
    return np.concatenate([np.stack([left, top], 1), np.stack([right, bottom], 1) + 1])


def _runs_over(image: _Image, mask: Any) -> np.ndarray:
    runs, width, height = fields.run_lengths(mask)
    if (width, height) != image.size:
        raise ValueError(
            f"the mask's 'size' is {[height, width]}, "
            f"but the image's height and width are {list(image.size[::-1])}"
        )
    return runs


def _flattened(images: list[_Image], options: Options) -> Annotations:
    objects = [each for image in images for each in image.objects]
    polygons = [polygon for each in objects for polygon in each.polygons]
    names = "".join(f"{image.name}\0" for image in images).encode(errors="surrogateescape")
    ids = [image.id if options.image_ids else 0 for image in images]
    return Annotations(
        names=np.frombuffer(names, np.uint8),
        image_ids=np.array(ids, np.int32 if all(_fits(each, 32) for each in ids) else np.int64),
        sizes=np.array([image.size for image in images], np.int64),
        object_starts=starts_of([len(image.objects) for image in images]),
        boxes=np.array([each.box for each in objects], np.float32).reshape(-1, 4),
        labels=np.array([each.label for each in objects], np.int32),
        keypoints=_padded_keypoints(objects, options),
        polygon_starts=starts_of([len(each.polygons) for each in objects]),
        run_starts=starts_of([len(each.runs) for each in objects]),
        vertex_starts=starts_of(list(map(len, polygons))),
        vertices=np.concatenate([np.zeros((0, 2), np.float32), *polygons]),
        runs=np.concatenate([_NO_RUNS, *(each.runs for each in objects if len(each.runs))]),
    )


def _padded_keypoints(objects: list[_Object], options: Options) -> np.ndarray:
    """COCO marks a point that is not labelled with zeros."""
    most = max((len(each.keypoints) for each in objects), default=0)
    if options.keypoints and objects and not most:
        raise ValueError("no annotation has 'keypoints'")
    table = np.zeros((len(objects), most, 3), np.float32)
    for row, each in zip(table, objects if most else (), strict=False):
        row[: len(each.keypoints)] = each.keypoints
    return table
