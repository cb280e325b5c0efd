"""Matching boxes to anchors, with vector loops over the anchors."""

import numpy as np

from feedline._backends.cpu.tuning import tuned_operator
from feedline._native.jit import Float32s, Int32s, Int64s, kernel, routine
from feedline._operators.detection.box_encoder import UNMATCHED, BoxEncoder, matched_places
from feedline._operators.detection.rows import Rows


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
def _last_largest(overlaps: np.ndarray) -> int:
    # Floats that are not negative sort as their bits do, and an integer maximum vectorizes.
    bits, largest = overlaps.view(np.int32), np.int32(0)
    for n in range(len(bits)):
        largest = max(largest, bits[n])
    last = np.int32(0)
    for n in range(len(bits)):
        last = max(last, np.int32(n if bits[n] == largest else 0))
    return int(last)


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
            row[n], best[n] = UNMATCHED, 0
        for box in range(first, first + counts[sample]):
            _fill_overlaps(boxes[4 * box :], anchors, overlaps)
            for n in range(size):
                overlap, held, holder = overlaps[n], best[n], row[n]
                row[n] = np.int32(box) if (overlap >= held) & (overlap > least) else holder
                best[n] = max(held, overlap)
            claims[box] = _last_largest(overlaps)
        for box in range(first, first + counts[sample]):
            row[claims[box]] = box
        first += counts[sample]


@tuned_operator("box_encoder")
class CompiledBoxEncoder(BoxEncoder):
    kernels = (match_boxes,)

    def matches(self, boxes: Rows) -> tuple[np.ndarray, np.ndarray]:
        anchors, size = self.anchor_columns().ravel(), len(self.anchors) // 4
        chosen = self.context.resources.pool.empty((len(boxes.counts) * size,), np.dtype(np.int32))
        scratch = np.empty(2 * size, np.float32), np.empty(len(boxes.values), np.int64)
        match_boxes(boxes.values.flatten(), boxes.counts, anchors, self.criteria, *scratch, chosen)
        return matched_places(chosen)
