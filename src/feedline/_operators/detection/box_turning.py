"""Where a rotation of the image puts its boxes. Pairs are (x, y) or (width, height)."""

import math

import numpy as np

from feedline._native.jit import Float32s, Float64Table, Int64s, inlined, kernel

_SLACK = 0.01  # of a pixel, so that a right angle adds no row

_Pair = tuple[float, float]


@inlined
def _spans(sides: _Pair, cosine: float, sine: float) -> _Pair:
    along, across = abs(cosine), abs(sine)
    return along * sides[0] + across * sides[1], along * sides[1] + across * sides[0]


@inlined
def _nearest_sides(sides: _Pair, cosine: float, sine: float) -> _Pair:
    return (sides[1], sides[0]) if abs(sine) > abs(cosine) else sides


@inlined
def _grown_canvas(image: _Pair, cosine: float, sine: float) -> _Pair:
    spans, nearest = _spans(image, cosine, sine), _nearest_sides(image, cosine, sine)
    width, height = np.ceil(spans[0] - _SLACK), np.ceil(spans[1] - _SLACK)
    return width + (width - nearest[0]) % 2, height + (height - nearest[1]) % 2


@kernel()
def turn_boxes(
    corners: Float32s,
    counts: Int64s,
    degrees: Float64Table,
    images: Float64Table,
    canvases: Float64Table,
    growth: float,
    normalized: bool,
    least_share: float,
    kept: Int64s,
    kept_counts: Int64s,
) -> int:
    """Move the boxes in place, list those that stay, and return their number.

    Each table has a row for each sample or one for all. With no `canvases`, they grow to fit.
    `growth` is 0 for boxes that keep their sides, and 1 for boxes that hold their turned selves.
    """
    end = total = 0
    for sample in range(len(counts)):
        radians = math.radians(degrees[sample % len(degrees), 0])
        cosine, sine = math.cos(radians), math.sin(radians)
        image = images[sample % len(images), 0], images[sample % len(images), 1]
        if len(canvases):
            canvas = canvases[sample % len(canvases), 0], canvases[sample % len(canvases), 1]
        else:
            canvas = _grown_canvas(image, cosine, sine)
        old_unit, new_unit = (image, canvas) if normalized else ((1.0, 1.0), (1.0, 1.0))
        first, end, before = end, end + counts[sample], total
        for number in range(first, end):
            box = corners[4 * number : 4 * number + 4]
            x = ((box[0] + box[2]) * old_unit[0] - image[0]) / 2
            y = ((box[1] + box[3]) * old_unit[1] - image[1]) / 2
            centre = cosine * x + sine * y + canvas[0] / 2, cosine * y - sine * x + canvas[1] / 2
            sides = (box[2] - box[0]) * old_unit[0], (box[3] - box[1]) * old_unit[1]
            spans, nearest = _spans(sides, cosine, sine), _nearest_sides(sides, cosine, sine)
            share = 1.0
            for axis in range(2):
                side = nearest[axis] + growth * (spans[axis] - nearest[axis])
                low = min(max(centre[axis] - side / 2, 0.0), canvas[axis])
                high = min(max(centre[axis] + side / 2, 0.0), canvas[axis])
                box[axis], box[axis + 2] = low / new_unit[axis], high / new_unit[axis]
                share *= (high - low) / side
            if least_share == 0 or np.float32(share) >= np.float32(least_share):
                kept[total] = number
                total += 1
        kept_counts[sample] = total - before
    return total
