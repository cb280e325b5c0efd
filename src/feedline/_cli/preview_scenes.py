"""One value of one sample as a figure, with an image and its annotations brought together."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from feedline._cli.preview_capture import Seen
from feedline._cli.preview_meanings import SCALE, Kind, Meaning, Meanings
from feedline._display import figures, pictures
from feedline._display.marks import Boxes, Mark, Mask, Polygons
from feedline._ir.graph import Value

_ANNOTATIONS = (Kind.MASK, Kind.VERTICES, Kind.BOXES)  # in the order that they are drawn
_LARGEST_SHARE = 2  # coordinates up to here are shares of the sides, and not pixels


def step_figure(meanings: Meanings, value: Value, seen: Seen) -> str:
    """An image with the annotations that fit it, or an annotation on the image that it fits."""
    meaning = meanings[value]
    if meaning.kind is Kind.IMAGE:
        fitting = [
            _nearest(
                meanings, value, (x for x in _of(meanings, kind) if _fits(meanings[x], meaning))
            )
            for kind in _ANNOTATIONS
        ]
        return _figure(seen, _drawn(meaning, [meanings[x] for x in fitting if x]))
    if meaning.kind in _ANNOTATIONS:
        images = (x for x in _of(meanings, Kind.IMAGE) if _fits(meaning, meanings[x]))
        if image := _nearest(meanings, value, images):
            notes = _summary(meaning), f"on the image of line {image.node.origin.line}"
            return figures.figure(_drawn(meanings[image], [meaning]), *notes)
    return _figure(seen, _alone(meaning, seen))


def output_figure(meanings: Meanings, value: Value, seen: Seen, outputs: Sequence[Value]) -> str:
    """An image gets the annotations that are returned with it, so that a mismatch shows."""
    meaning = meanings[value]
    if meaning.kind is not Kind.IMAGE:
        return _figure(seen, _alone(meaning, seen))
    returned = [meanings[each] for each in outputs if each in meanings]
    annotations = [each for kind in _ANNOTATIONS for each in returned if each.kind is kind]
    return _figure(seen, _drawn(meaning, annotations))


def _summary(annotation: Meaning) -> str:
    if annotation.kind is not Kind.BOXES:
        return ""
    unit = "relative" if _is_relative(annotation) else "in pixels"
    return f"boxes: {len(annotation.array)}, {annotation.form}, {unit}"


def _figure(seen: Seen, look: Image.Image | str) -> str:
    return figures.figure(look, figures.measures_of(seen.array, look))


def _alone(meaning: Meaning, seen: Seen) -> Image.Image | str:
    if meaning.kind is Kind.WAVEFORM:
        return pictures.waveform_picture(meaning.array)
    if meaning.kind is Kind.SPECTRUM:
        return pictures.spectrum_picture(meaning.array)
    if meaning.kind is Kind.MASK:
        blank = np.broadcast_to(np.uint8(32), meaning.array.shape)
        return figures.marked(blank, [Mask(meaning.array)])
    return figures.look_of(seen.array, seen.layout)


def _of(meanings: Meanings, kind: Kind) -> list[Value]:
    return [value for value, meaning in meanings.items() if meaning.kind is kind]


def _nearest(meanings: Meanings, value: Value, others: Iterable[Value]) -> Value | None:
    """The last of the others that comes before the value, or else of the next line with one."""
    order, found = list(meanings), list(others)
    before = [each for each in found if order.index(each) < order.index(value)]
    after = [each for each in found if each.node.origin.line == found[0].node.origin.line]
    return (before or after)[-1] if found else None


def _fits(annotation: Meaning, image: Meaning) -> bool:
    if annotation.kind is not Kind.MASK and not _is_relative(annotation):
        return annotation.moves == image.moves
    ours, theirs = ([x for x in each.moves if x != SCALE] for each in (annotation, image))
    return ours == theirs


def _is_relative(annotation: Meaning) -> bool:
    return not (np.abs(annotation.array) > _LARGEST_SHARE).any()


def _drawn(image: Meaning, annotations: Sequence[Meaning]) -> Image.Image:
    return figures.marked(image.array, [_mark(each, image) for each in annotations])


def _mark(annotation: Meaning, image: Meaning) -> Mark:
    if annotation.kind is Kind.MASK:
        return Mask(annotation.array)
    sides = (1, 1) if _is_relative(annotation) else image.array.shape[2:0:-1]
    points = annotation.array.reshape(-1, 2) / sides
    if annotation.polygons is not None:
        rows = annotation.polygons.tolist()
        return Polygons([(number, points[start:end]) for number, start, end in rows])
    first, second = points[::2], points[1::2]
    if annotation.form == "cxcywh":
        first = first - second / 2
    return Boxes(np.hstack([first, second if annotation.form == "ltrb" else first + second]))
