"""An image's polygons and run-length masks, painted as one label for each pixel.

Both become spans: pairs of positions, counted down the columns, between which an object lies.
"""

import numpy as np

from feedline._formats.coco.annotations import Annotations, ranges, rows_of
from feedline._native.jit import Int32s, Int64Table, kernel

# COCO's masks are defined on a grid that is five times finer than the pixels.
_FINE = 5
_CENTRE = _FINE // 2
_FARTHEST = 2.0**40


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
