"""COCO annotations as arrays: their masks, their orientation and their stored form."""

import contextlib
import io
import json
import os
import zipfile
from typing import Any, NamedTuple

import numpy as np

from feedline._codecs import images, npy
from feedline._codecs.native.picture import UNUSUAL, UPRIGHT, read_integer, read_orientation
from feedline._io import access
from feedline._native.jit import Bytes, Int32s, Int64s, Int64Table, inlined, kernel, routine
from feedline._native.memory import array_at

# COCO's masks are defined on a grid that is five times finer than the pixels.
_FINE = 5
_CENTRE = _FINE // 2
_FARTHEST = 2.0**40

ORIENTATION, WIDTH, HEIGHT = range(3)
"""The columns of what `describe` finds. The sides are those of the pixels as stored."""
FIRST_TRANSPOSED = 5
UNDOING = (0, 1, 2, 3, 4, 5, 8, 7, 6)
"""For each orientation, the one that turns the upright image back."""

# For each orientation, whether x and y are reversed once the axes are in their new order.
_REVERSED = np.array([[x in (2, 3, 6, 7), x in (3, 4, 7, 8)] for x in range(9)])
_JPEG, _PNG = 0xFFD8, 0x89504E47
_SCAN, _APP1, _EXIF = 0xDA, 0xE1, 0x457869660000
_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_PNG_HEAD, _CHUNK_FRAME, _EXIF_CHUNK = 24, 12, 0x65584966

FILE_NAME = "feedline-coco.npz"
VERSION = 2
# Version 1 has these options only as what it did, and sizes only where its options use them.
_IMPLIED: dict[int, dict[str, Any]] = {
    1: {"category_order": "file", "fix_negative_boxes": False, "allow_no_objects": True},
    VERSION: {},
}


class Options(NamedTuple):
    """What is taken from a COCO file, and in which form."""

    ltrb: bool = False
    ratio: bool = False
    size_threshold: float = 0.1
    skip_empty: bool = False
    include_iscrowd: bool = True
    avoid_class_remapping: bool = False
    image_ids: bool = False
    polygon_masks: bool = False
    pixelwise_masks: bool = False
    keypoints: bool = False
    category_order: str = "id"
    fix_negative_boxes: bool = True
    allow_no_objects: bool = False

    @property
    def uses_sizes(self) -> bool:
        return self.ratio or self.pixelwise_masks


class Annotations(NamedTuple):
    """Coordinates are in pixels. Owner `i` has the rows from `starts[i]` to `starts[i + 1]`."""

    # For each image
    names: np.ndarray
    """UTF-8 bytes, with a zero after each name."""
    image_ids: np.ndarray
    sizes: np.ndarray
    """Width and height, or zeros if they are not declared."""
    object_starts: np.ndarray

    # For each object
    boxes: np.ndarray
    labels: np.ndarray
    keypoints: np.ndarray
    polygon_starts: np.ndarray
    run_starts: np.ndarray

    # For each polygon
    vertex_starts: np.ndarray

    vertices: np.ndarray
    runs: np.ndarray
    """The lengths of the background's and the object's runs in turn, down the columns."""


def starts_of(counts: np.ndarray | list[int]) -> np.ndarray:
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=starts[1:])
    return starts


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers that go up from `firsts[i]`, for each `i` in turn."""
    starts = starts_of(counts)
    return np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(counts)


def rows_of(starts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of these owners, and how many each has."""
    firsts = starts[owners]
    counts = starts[owners + 1] - firsts
    return ranges(firsts, counts), counts


# An image's polygons and run-length masks, painted as one label for each pixel.
#
# Both become spans: pairs of positions, counted down the columns, between which an object lies.


def paint_mask(annotations: Annotations, image: int, mask: np.ndarray) -> None:
    """Fill `mask`, which has the image's size. Where objects overlap, the highest label wins."""
    height, width = mask.shape[:2]
    objects = np.arange(*annotations.object_starts[image : image + 2])
    spans = np.concatenate(
        [_polygon_spans(annotations, objects, width, height), _run_spans(annotations, objects)]
    )
    mask[...] = 0
    paint_spans(spans[spans[:, 2].argsort()], width, height, mask.reshape(-1))


@kernel(nogil=True)
def paint_spans(spans: Int64Table, width: int, height: int, mask: Int32s) -> None:
    for span in range(len(spans)):
        start, end, label = spans[span, 0], min(spans[span, 1], len(mask)), spans[span, 2]
        column, row = divmod(start, height)
        for _ in range(end - start):
            mask[row * width + column] = label
            row += 1
            if row == height:
                column, row = column + 1, 0


def _run_spans(annotations: Annotations, objects: np.ndarray) -> np.ndarray:
    starts, spans = annotations.run_starts, [np.zeros((0, 3), np.int64)]
    for each in objects[starts[objects + 1] > starts[objects]]:
        runs = annotations.runs[starts[each] : starts[each + 1]]
        ends = runs.cumsum(dtype=np.int64)[1::2]
        labels = np.full_like(ends, annotations.labels[each])
        spans.append(np.stack([ends - runs[1::2], ends, labels], 1))
    return np.concatenate(spans)


def _polygon_spans(
    annotations: Annotations, objects: np.ndarray, width: int, height: int
) -> np.ndarray:
    """By the even-odd rule: in each column, a polygon's crossings pair up from the top."""
    polygons, polygon_counts = rows_of(annotations.polygon_starts, objects)
    vertices, vertex_counts = rows_of(annotations.vertex_starts, polygons)
    owners = np.arange(len(polygons)).repeat(vertex_counts)
    following = np.arange(len(vertices)) + 1
    following[vertex_counts.cumsum() - 1] -= vertex_counts
    fine = np.trunc(annotations.vertices[vertices].astype(np.float64) * _FINE + 0.5)
    fine = fine.clip(-_FARTHEST, _FARTHEST)
    edges, columns, rows = _crossings(fine, fine[following], width)
    positions, owners = columns * height + rows.clip(0, height), owners[edges]
    order = np.lexsort((positions, owners))
    labels = annotations.labels[objects].repeat(polygon_counts)[owners[order[::2]]]
    return np.column_stack([positions[order].reshape(-1, 2), labels])


def _crossings(tails: np.ndarray, heads: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """Wherever an edge passes a column's centre: the edge, the column and the first row below."""
    sides = np.sort([tails[:, 0], heads[:, 0]], axis=0)
    first, past = np.ceil((sides - _CENTRE) / _FINE).clip(0, width).astype(np.int64)
    edges, columns = np.arange(len(tails)).repeat(past - first), ranges(first, past - first)

    # An edge is a staircase on the fine grid, which is walked up its longer axis.
    across, down = (heads - tails).T
    is_steep = abs(down) > abs(across)
    is_backward = np.where(is_steep, down, across) < 0
    x, y = np.where(is_backward[:, np.newaxis], heads, tails)[edges].T
    across, down = across[edges], down[edges]
    steps = columns * _FINE + _CENTRE - x  # the centre is passed between this step and the next
    slope = down / across
    on_shallow = np.trunc(y + slope * (steps + (slope < 0)) + 0.5)
    reached = (steps + 0.5) * down / across
    on_steep = y + np.where(slope > 0, np.ceil(reached) - 1, np.floor(reached))
    fine_rows = np.where(is_steep[edges], on_steep, on_shallow)
    return edges, columns, np.ceil((fine_rows - _CENTRE) / _FINE).astype(np.int64)


@inlined
def _number(data: Bytes, start: int, length: int) -> int:
    return read_integer(data, start, length, True)


@routine
def _jpeg_orientation(data: Bytes, row: Int64s) -> int:
    orientation, has_exif, place = UPRIGHT, False, 2
    while place + 4 <= len(data) and data[place] == 0xFF:
        marker, start = data[place + 1], place + 4
        place += 2 + _number(data, place + 2, 2)
        if marker == _SCAN:
            return orientation if row[HEIGHT] else UNUSUAL
        if marker == 0xFF or not start <= place <= len(data):
            break
        if marker in _FRAMES and place - start >= 5 and not row[HEIGHT]:
            row[HEIGHT], row[WIDTH] = _number(data, start + 1, 2), _number(data, start + 3, 2)
        is_exif = marker == _APP1 and place - start >= 6 and _number(data, start, 6) == _EXIF
        if is_exif and not has_exif:
            orientation, has_exif = read_orientation(data[start + 6 : place]), True
    return UNUSUAL


@routine
def _png_orientation(data: Bytes, row: Int64s) -> int:
    row[WIDTH], row[HEIGHT] = _number(data, _PNG_HEAD - 8, 4), _number(data, _PNG_HEAD - 4, 4)
    place = 8
    while place + 8 <= len(data):
        if _number(data, place + 4, 4) == _EXIF_CHUNK:
            return UNUSUAL
        place += _CHUNK_FRAME + _number(data, place, 4)
    return UPRIGHT


@kernel()
def describe_usual(addresses: Int64s, sizes: Int64s, found: Int64Table) -> bool:
    """Fill in the rows of plain JPEG and PNG files. Returns whether those were all."""
    took_all = True
    for slot in range(len(addresses)):
        data, row = array_at(addresses[slot], sizes[slot], np.uint8), found[slot]
        row[ORIENTATION], row[WIDTH], row[HEIGHT] = UNUSUAL, 0, 0
        if len(data) >= _PNG_HEAD and _number(data, 0, 2) == _JPEG:
            row[ORIENTATION] = _jpeg_orientation(data, row)
        elif len(data) >= _PNG_HEAD and _number(data, 0, 4) == _PNG:
            row[ORIENTATION] = _png_orientation(data, row)
        took_all &= row[ORIENTATION] != UNUSUAL
    return took_all


def describe(file: np.ndarray) -> tuple[int, int, int]:
    """A row for a file of any format. One that can't be read is for the decoder to report."""
    with contextlib.suppress(ValueError):
        header = images.read_header(file)
        return header.orientation, header.width, header.height
    return UPRIGHT, 0, 0


def turn_points(points: np.ndarray, orientations: np.ndarray, sizes: np.ndarray) -> None:
    """In place, for rows of (x, y) pairs. Each row has an orientation and its size once turned."""
    _transpose(points, orientations)
    np.subtract(sizes[:, np.newaxis], points, points, where=_REVERSED[orientations, np.newaxis])


def turn_boxes(boxes: np.ndarray, orientations: np.ndarray, sizes: np.ndarray) -> None:
    """The same for rows of a corner and two sides."""
    _transpose(boxes.reshape(-1, 2, 2), orientations)
    corners, sides = boxes[:, :2], boxes[:, 2:]
    np.subtract(sizes, corners + sides, corners, where=_REVERSED[orientations])


def _transpose(points: np.ndarray, orientations: np.ndarray) -> None:
    rows = orientations >= FIRST_TRANSPOSED
    points[rows] = points[rows, :, ::-1]


# Preprocessed annotations: one .npz file, of the arrays and a JSON header. Nothing is pickled.


def save_annotations(folder: str, annotations: Annotations, options: Options) -> None:
    header = json.dumps({"version": VERSION, "options": options._asdict()}).encode()
    if not access.is_remote(folder):
        os.makedirs(folder, exist_ok=True)
    with access.writing_atomically(os.path.join(folder, FILE_NAME)) as file:
        np.savez(file, header=np.frombuffer(header, np.uint8), **annotations._asdict())


def load_annotations(folder: str) -> tuple[Annotations, Options]:
    path = os.path.join(access.shown(folder), FILE_NAME)
    try:
        content = access.read_whole(os.path.join(folder, FILE_NAME))
    except FileNotFoundError:
        raise ValueError(
            f"{path} is missing; write it with 'save_preprocessed_annotations'. "
            "DALI's .dat files are not read"
        ) from None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            header = json.loads(_array(archive, "header").tobytes())
            if (version := header["version"]) in _IMPLIED:
                annotations = Annotations(*(_array(archive, x) for x in Annotations._fields))
                _verify(annotations)
                return annotations, Options(**_IMPLIED[version] | header["options"])
    except (
        zipfile.BadZipFile,
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        RuntimeError,
    ) as error:
        raise ValueError(f"{path} is damaged ({error}); save it again") from None
    raise ValueError(f"{path} has format version {version}, but this Feedline reads 1 to {VERSION}")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """`np.load` would allocate whatever size a damaged header declares."""
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name!r} is compressed")
    content = np.frombuffer(archive.read(member), np.uint8)
    header, start = npy.locate_array(content)
    return npy.stored_array(header, content[start:])


def _verify(stored: Annotations) -> None:
    """A kernel writes where these arrays say."""
    images, objects = stored.names.tobytes().count(0), len(stored.labels)
    polygons = len(stored.vertex_starts) - 1
    forms = {
        "image_ids": (np.int64 if stored.image_ids.itemsize == 8 else np.int32, (images,)),
        "sizes": (np.int64, (images, 2)),
        "object_starts": (np.int64, (images + 1,)),
        "boxes": (np.float32, (objects, 4)),
        "labels": (np.int32, (objects,)),
        "keypoints": (np.float32, (objects, stored.keypoints.shape[1], 3)),
        "polygon_starts": (np.int64, (objects + 1,)),
        "run_starts": (np.int64, (objects + 1,)),
        "vertex_starts": (np.int64, (polygons + 1,)),
        "vertices": (np.float32, (len(stored.vertices), 2)),
        "runs": (np.uint32, (len(stored.runs),)),
    }
    for name, form in forms.items():
        if (getattr(stored, name).dtype, getattr(stored, name).shape) != form:
            raise ValueError(f"{name!r} has the wrong type or shape")
    for starts, total, least in (
        (stored.object_starts, objects, 0),
        (stored.polygon_starts, polygons, 0),
        (stored.run_starts, len(stored.runs), 0),
        (stored.vertex_starts, len(stored.vertices), 1),
    ):
        if starts[0] or starts[-1] != total or starts.min() < 0 or (np.diff(starts) < least).any():
            raise ValueError("its tables don't agree")
    if (stored.sizes < 0).any() or not np.isfinite(stored.vertices).all():
        raise ValueError("a size or a vertex is out of range")
