"""The bounding boxes of a mask's blobs: pixels of one label that are joined across faces."""

import numpy as np

from feedline._native.jit import Int64s, Int64Table, inlined, kernel


@inlined
def _root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel()
def number_blobs(starts: Int64s, ends: Int64s, labels: Int64s, shape: Int64s, blobs: Int64s) -> int:
    """Give each run the number of its blob, in order of first appearance. Returns their count."""
    for run in range(len(blobs)):
        blobs[run] = run
    stride = 1
    for axis in range(len(shape) - 2, -1, -1):
        stride *= shape[axis + 1]
        behind = 0
        for run in range(len(blobs)):
            if starts[run] // stride % shape[axis] == 0:
                continue
            while ends[behind] <= starts[run] - stride:
                behind += 1
            other = behind
            while starts[other] < ends[run] - stride:
                if labels[other] == labels[run]:
                    ours, theirs = _root(blobs, run), _root(blobs, other)
                    blobs[max(ours, theirs)] = min(ours, theirs)
                other += 1
    count = 0
    for run in range(len(blobs)):  # a parent comes before its run, so it has its number already
        is_first = blobs[run] == run
        blobs[run] = count if is_first else blobs[blobs[run]]
        count += is_first
    return count


@kernel()
def bound_blobs(
    starts: Int64s, ends: Int64s, blobs: Int64s, shape: Int64s, boxes: Int64Table
) -> None:
    rank = len(shape)
    for box in boxes:
        for axis in range(rank):
            box[axis], box[rank + axis] = shape[axis], 0
    for run in range(len(blobs)):
        box, place, length = boxes[blobs[run]], starts[run], ends[run] - starts[run]
        for axis in range(rank - 1, -1, -1):
            place, start = divmod(place, shape[axis])
            box[axis], box[rank + axis] = (
                min(box[axis], start),
                max(box[rank + axis], start + length),
            )
            length = 1


def find_blobs(mask: np.ndarray, background: int) -> tuple[np.ndarray, np.ndarray]:
    """Each blob's label, and its starts and ends as a row. The work is on runs along the rows."""
    pixels, shape = mask.ravel(), np.array(mask.shape, np.int64)
    is_edge = np.empty(len(pixels) + 1, bool)
    np.not_equal(pixels[1:], pixels[:-1], is_edge[1:-1])
    is_edge[:: max(mask.shape[-1], 1)] = True
    edges = is_edge.nonzero()[0]
    labels = pixels[edges[:-1]].astype(np.int64)
    runs = (labels != background).nonzero()[0]
    starts, ends, labels, blobs = edges[runs], edges[runs + 1], labels[runs], np.empty_like(runs)
    count = number_blobs(starts, ends, labels, shape, blobs)
    blob_labels, boxes = np.empty(count, np.int64), np.empty((count, 2 * mask.ndim), np.int64)
    blob_labels[blobs] = labels
    bound_blobs(starts, ends, blobs, shape, boxes)
    return blob_labels, boxes
