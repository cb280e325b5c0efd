"""The search for a crop window that overlaps a sample's boxes well enough.

Windows and boxes are rows of starts and then ends, x first, as shares of the image's sides.
"""

from typing import NamedTuple

import numpy as np

from feedline._native.hashing import unit_draw
from feedline._native.jit import Float64s, Float64Table, Int64s, inlined, kernel, routine

BY_CENTRE = -1.0  # as `least_share`: a box is kept if its centre is in the window
NO_CROP = -1.0  # as a threshold: the window is the whole image

_DRAWS_PER_ATTEMPT = 7  # a threshold, then a side and a start for each of three axes
_ASPECT_SLACK = 1e-9


class _Rules(NamedTuple):
    by_union: bool
    needs_all: bool
    least_share: float


@inlined
def _areas(box: np.ndarray, window: np.ndarray) -> tuple[float, float, float]:
    """Of the box, of the window, and of what they share."""
    rank, own, whole, shared = len(box) // 2, 1.0, 1.0, 1.0
    for start in range(rank):
        end = rank + start
        own *= box[end] - box[start]
        whole *= window[end] - window[start]
        shared *= max(min(box[end], window[end]) - max(box[start], window[start]), 0.0)
    return own, whole, shared


@inlined
def _score(boxes: np.ndarray, window: np.ndarray, rules: _Rules, needed: float) -> float:
    """The least or greatest overlap. It stops early once that is known to be below `needed`."""
    score = 1.0 if rules.needs_all or len(boxes) == 0 else 0.0
    for box in range(len(boxes)):
        own, whole, shared = _areas(boxes[box], window)
        overlap = shared / (own + whole - shared if rules.by_union else own) if shared else 0.0
        score = min(score, overlap) if rules.needs_all else max(score, overlap)
        if rules.needs_all and score < needed:
            break
    return score


@routine
def _mark_kept(boxes: np.ndarray, window: np.ndarray, rules: _Rules, kept: np.ndarray) -> bool:
    """Returns whether any box is kept, or there is none."""
    rank, keeps_any = len(window) // 2, len(boxes) == 0
    for box in range(len(boxes)):
        keeps = True
        if rules.least_share == BY_CENTRE:
            for axis in range(rank):
                centre = (boxes[box, axis] + boxes[box, rank + axis]) / 2
                keeps &= window[axis] <= centre <= window[rank + axis]
        else:
            own, _, shared = _areas(boxes[box], window)
            keeps = shared > 0 and shared / own >= rules.least_share
        kept[box] = keeps
        keeps_any |= keeps
    return keeps_any


@inlined
def _fit_aspects(sides: np.ndarray, aspects: np.ndarray) -> bool:
    """Impose the ratios that have one value, keeping the longest side. Test the others."""
    rank = len(sides)
    longest = max(sides[0], sides[1], sides[rank - 1])
    for first in range(rank):
        for second in range(first + 1, rank):
            least, most = aspects[first + second - 1, 0], aspects[first + second - 1, 1]
            if least == most:
                sides[second] = sides[first] / least
    growth = longest / max(sides[0], sides[1], sides[rank - 1])
    fits = True
    for first in range(rank):
        for second in range(first + 1, rank):
            least, most = aspects[first + second - 1, 0], aspects[first + second - 1, 1]
            aspect = sides[first] / sides[second]
            fits &= least * (1 - _ASPECT_SLACK) <= aspect <= most * (1 + _ASPECT_SLACK)
        sides[first] *= growth
    return fits


@inlined
def _draw_window(
    key: int,
    sample: int,
    number: int,
    image: np.ndarray,
    fixed: np.ndarray,
    scaling: np.ndarray,
    aspects: np.ndarray,
    window: np.ndarray,
) -> bool:
    rank = len(image)
    sides = window[rank:]  # in pixels, until they become the ends
    for axis in range(rank):
        share = scaling[0] + (scaling[1] - scaling[0]) * unit_draw(key, sample, number + axis)
        sides[axis] = fixed[axis] if len(fixed) else share * image[axis]
    if len(fixed) == 0 and not _fit_aspects(sides, aspects):
        return False
    for axis in range(rank):
        room, draw = image[axis] - sides[axis], unit_draw(key, sample, number + rank + axis)
        start = min(room, 0.0) + np.floor(draw * (abs(room) + 1)) if len(fixed) else draw * room
        window[axis], sides[axis] = start / image[axis], (start + sides[axis]) / image[axis]
    return True


@inlined
def _take_whole(window: np.ndarray) -> None:
    for place in range(len(window)):
        window[place] = place >= len(window) // 2


@kernel()
def search_windows(
    key: int,
    boxes: Float64Table,
    counts: Int64s,
    images: Float64Table,
    fixed: Float64Table,
    scaling: Float64s,
    aspects: Float64Table,
    thresholds: Float64s,
    by_union: bool,
    needs_all: bool,
    least_share: float,
    attempts_each: int,
    attempts: int,
    candidate: Float64s,
    windows: Float64Table,
    kept: Int64s,
) -> int:
    """Fill `windows` and `kept`. Returns how many samples had to settle for their best attempt.

    `images` and `fixed` hold sides, in a row for each sample or one for all. `fixed` may be empty.
    """
    rules, failures, end = _Rules(by_union, needs_all, least_share), 0, 0
    for sample in range(len(counts)):
        first, end = end, end + counts[sample]
        own, marks, window = boxes[first:end], kept[first:end], windows[sample]
        image, sides = images[sample % len(images)], fixed[sample % len(fixed)]
        best, threshold, attempts_left, found = -1.0, 0.0, 0, False
        _take_whole(window)
        for attempt in range(attempts):
            number = attempt * _DRAWS_PER_ATTEMPT
            if attempts_left == 0:
                threshold = thresholds[int(unit_draw(key, sample, number) * len(thresholds))]
                attempts_left = attempts_each
            attempts_left -= 1
            if threshold == NO_CROP:
                _take_whole(window)
                found = True
            elif _draw_window(key, sample, number + 1, image, sides, scaling, aspects, candidate):
                score = _score(own, candidate, rules, min(best, threshold))
                if score >= threshold:  # this ends a threshold's turn, even if no box is kept
                    found, attempts_left = _mark_kept(own, candidate, rules, marks), 0
                if found or score > best:
                    best = score
                    for place in range(len(window)):
                        window[place] = candidate[place]
            if found:
                break
        _mark_kept(own, window, rules, marks)
        for box in range(len(marks)):
            marks[box] |= threshold == NO_CROP
        failures += not found
    return failures
