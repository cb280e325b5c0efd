"""From a COCO file's JSON to arrays.

Its entries are left as text until they are needed. As Python objects, they would take six times
the file's size.
"""

import codecs
import contextlib
import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from feedline._datasets.coco import Annotations, Options
from feedline._datasets.coco_fields import Id, extent, fits, identifier, invalid, listed, required
from feedline._datasets.coco_objects import Image, Objects, parsed
from feedline._io import access
from feedline._io.progress import tracked

_PADDING = re.compile(r"^0+(?=\d)|\.0*$")
_BYTES_AT_ONCE = 1 << 20
_ENTRIES_AT_ONCE = 256  # their numbers, as Python objects, stay in the processor's cache


class Findings(NamedTuple):
    """What a user may have to be told about a file that was read."""

    strays: list[Id]
    """The image id of each annotation that has no image."""
    renumbered: dict[Id, tuple[int, int]]
    """For each category whose label is not its place in the file: that place, and the label."""


def read_annotations(
    path: str, options: Options, names: Sequence[str] | None = None
) -> tuple[Annotations, Findings]:
    """The images by id, or those named."""
    try:
        # Casting to float32 makes huge numbers infinite, and those are refused.
        with np.errstate(over="ignore"):
            dataset = _Dataset(_read_document(path), options)
        annotations = dataset.objects.of(dataset.chosen(names))
        return annotations, Findings(dataset.objects.strays, dataset.renumbered)
    except ValueError as error:
        raise ValueError(f"{access.shown(path)}: {error}") from None


class _Document(msgspec.Struct):
    images: list[msgspec.Raw]
    categories: list[msgspec.Raw]
    annotations: list[msgspec.Raw]


def _read_document(path: str) -> Any:
    """The entries of its lists are for `parsed`."""
    content = access.read_whole(path)
    with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.structs.asdict(msgspec.json.decode(_as_utf8(content), type=_Document))
    # Python's parser also takes NaN and lone surrogates, and says on which line a fault is.
    try:
        return json.loads(content)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not valid JSON: {error}") from None


def _as_utf8(content: bytes) -> bytes | memoryview:
    encoding = json.detect_encoding(content)
    if not encoding.startswith("utf-8"):
        return content.decode(encoding).encode()
    if not content.isascii():  # msgspec does not check the text that it skips
        starts = range(0, len(content), _BYTES_AT_ONCE)
        for _ in codecs.iterdecode((content[x : x + _BYTES_AT_ONCE] for x in starts), "utf-8"):
            pass
    return memoryview(content)[len(codecs.BOM_UTF8) if encoding == "utf-8-sig" else 0 :]


class _Dataset:
    def __init__(self, document: Any, options: Options) -> None:
        self._options = options
        self._images: dict[Id, Image] = {}
        self._labels: dict[Id, int] = {}
        self.renumbered: dict[Id, tuple[int, int]] = {}
        _add_each(listed(document, "images"), "images", self._add_image)
        if not self._images:
            raise ValueError("it lists no 'images'")
        _add_each(listed(document, "categories"), "categories", self._add_category)
        if options.category_order == "id" and not options.avoid_class_remapping:
            places = self._labels
            self._labels = {key: n for n, key in enumerate(_in_order(places), 1)}
            self.renumbered = {x: (places[x], n) for x, n in self._labels.items() if places[x] != n}
        self.objects = Objects(self._images, self._labels, options)
        self._add_objects(listed(document, "annotations"))
        if not options.allow_no_objects and (problem := self._lost_objects(document)):
            raise ValueError(f"{problem}. To read it even so, set allow_no_objects=True")

    def chosen(self, names: Sequence[str] | None) -> list[Image]:
        images = [self._images[key] for key in _in_order(self._images)]
        if names is not None:
            by_name = {image.name: image for image in reversed(images)}
            if unknown := [name for name in names if name not in by_name]:
                raise ValueError(f"no image has the 'file_name' {unknown[0]!r}, given in 'images'")
            images = [by_name[name] for name in names]
        if self._options.skip_empty:
            counts = self.objects.counts()
            images = [image for image in images if counts[image.number]]
        if not images:
            raise ValueError("no image is left after 'images' and 'skip_empty'")
        return images

    def _lost_objects(self, document: Any) -> str | None:
        """Why annotations that are in the file would not be trained on."""
        if "annotations" not in document:  # as in a test set
            near = [key for key in document if key.lower().startswith(("anno", "object"))]
            return f"it has {near[0]!r}, but no 'annotations'" if near else None
        if self.objects.strays:
            by_digits = {_bare(key): key for key in self._images}
            for stray in self.objects.strays:
                if (key := by_digits.get(_bare(stray))) is not None:
                    return f"the 'image_id' {stray!r} is spelt {key!r} in 'images'"
        if not self.objects.counts().any():
            return self._why_none()
        has_polygons, encoded_masks = self.objects.has_polygons, self.objects.encoded_masks
        if self._options.polygon_masks and encoded_masks and not has_polygons:
            return "it has no polygons, only run-length masks, which 'pixelwise_masks' gives"
        if self._options.pixelwise_masks and not (encoded_masks or has_polygons):
            return "no annotation has a 'segmentation', so every mask would be empty"
        return None

    def _why_none(self) -> str | None:
        causes, objects = [], self.objects
        if objects.strays:
            causes.append(
                f"{len(objects.strays)} have an 'image_id' that is not in 'images', such as "
                f"{objects.strays[0]!r} where the first image has {next(iter(self._images))!r}"
            )
        if objects.small:
            causes.append(f"{objects.small} have a 'bbox' with a side below 'size_threshold'")
        if objects.crowds:
            causes.append(f"{objects.crowds} are crowds, and 'include_iscrowd' is False")
        return f"none of its annotations is left: {'; '.join(causes)}" if causes else None

    def _add_image(self, entry: Any) -> None:
        key, name = identifier(entry, "id"), required(entry, "file_name")
        if key in self._images:
            raise ValueError(f"the 'id' {key!r} is also that of {self._images[key].name!r}")
        if not isinstance(name, str) or not name or "\0" in name:
            raise invalid("file_name", name, "a path")
        if self._options.image_ids and not fits(key, 64):
            raise invalid("id", key, "a 64-bit integer for 'image_ids'")
        try:
            size = extent(entry, "width"), extent(entry, "height")
        except ValueError:
            if self._options.uses_sizes:
                raise
            size = 0, 0  # it would only help with turned photographs, and many files have none
        self._images[key] = Image(len(self._images), key, name, size)

    def _add_category(self, entry: Any) -> None:
        key = identifier(entry, "id")
        if key in self._labels and not self._options.avoid_class_remapping:
            raise ValueError(f"another category also has the 'id' {key!r}")
        self._labels[key] = len(self._labels) + 1

    def _add_objects(self, entries: list[Any]) -> None:
        firsts = range(0, len(entries), _ENTRIES_AT_ONCE)
        for first in tracked(firsts, len(firsts), "Reading annotations"):
            some = entries[first : first + _ENTRIES_AT_ONCE]
            try:
                self.objects.add(some)
            except ValueError:
                # One at a time, and as it is written, the first bad entry names its own fault.
                _add_each(some, "annotations", lambda entry: self.objects.add([entry]), first)
                raise
            # So that the arrays grow into the memory of the entries.
            entries[first : first + len(some)] = [None] * len(some)


def _add_each(entries: list[Any], name: str, add: Callable[[Any], None], first: int = 0) -> None:
    for position, entry in enumerate(entries, first):
        try:
            add(parsed(entry))
        except ValueError as error:
            raise ValueError(f"in {name}[{position}], {error}") from None


def _in_order(keys: Collection[Id]) -> list[Id]:
    return [*sorted(x for x in keys if type(x) is int), *sorted(x for x in keys if type(x) is str)]


def _bare(key: Id) -> str:
    """An id without padding, so that 7, "007" and "7.0" are the same."""
    return _PADDING.sub("", str(key).strip().lower())
