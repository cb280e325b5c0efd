import itertools
import math
from typing import Any

import numpy as np

from benchmarks.operators.inputs import BATCH_SIZE, Case, Inputs

_COUNTS = [1 + 5 * n % 14 for n in range(BATCH_SIZE)]  # COCO has about seven boxes an image
# SSD300's feature maps: cells a side, pixels a cell, two box sizes, and aspect ratios.
_FEATURE_MAPS = [
    (38, 8, 21, 45, [2]),
    (19, 16, 45, 99, [2, 3]),
    (10, 32, 99, 153, [2, 3]),
    (5, 64, 153, 207, [2, 3]),
    (3, 100, 207, 261, [2]),
    (1, 300, 261, 315, [2]),
]


def _anchors() -> list[float]:
    rows = []
    for cells, step, small, large, aspects in _FEATURE_MAPS:
        sides = [(small, small), (math.sqrt(small * large),) * 2]
        for root in map(math.sqrt, aspects):
            sides += [(small * root, small / root), (small / root, small * root)]
        for (width, height), row, column in itertools.product(sides, range(cells), range(cells)):
            rows.append([(column + 0.5) * step, (row + 0.5) * step, width, height])
    centres, extents = np.hsplit(np.clip(np.array(rows) / 300, 0, 1), 2)
    return np.hstack([centres - extents / 2, centres + extents / 2]).ravel().tolist()


def _boxes(d: Inputs) -> Any:
    starts = [d.random.uniform(0, 0.6, (count, 2)) for count in _COUNTS]
    corners = [np.hstack([x, x + d.random.uniform(0.05, 0.4, x.shape)]) for x in starts]
    return d.feed([each.astype(np.float32) for each in corners])


def _labels(d: Inputs) -> Any:
    return d.feed([d.random.integers(1, 81, count, np.int32) for count in _COUNTS])


def _masks(d: Inputs) -> Any:
    """Four labels in patches with ragged edges."""
    coarse = d.pixels(64)[..., 1] // 64
    return d.feed(coarse.repeat(8, 1).repeat(8, 2))


def _ssd_crop(d: Inputs) -> Any:
    return d.fn.random_bbox_crop(
        _boxes(d),
        _labels(d),
        aspect_ratio=[0.5, 2.0],
        thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
        scaling=[0.3, 1.0],
        bbox_layout="xyXY",
        num_attempts=50,
    )


def _select_masks(d: Inputs) -> Any:
    polygons = [
        np.array([[n, 20 * n, 20 * n + 20] for n in range(count)], np.int32) for count in _COUNTS
    ]
    return d.fn.segmentation.select_masks(
        d.feed([np.arange(0, count, 2, dtype=np.int32) for count in _COUNTS]),
        d.feed(polygons),
        d.feed([d.random.random((20 * count, 2), np.float32) for count in _COUNTS]),
    )


def _ssd(d: Inputs) -> Any:
    fn, uniform = d.fn, d.fn.random.uniform
    start, shape, boxes, labels = _ssd_crop(d)
    images = fn.resize(fn.decoders.image_slice(d.files(), start, shape), size=[300, 300])
    images = fn.color_twist(
        images,
        brightness=uniform(range=[0.875, 1.125]),
        contrast=uniform(range=[0.5, 1.5]),
        saturation=uniform(range=[0.5, 1.5]),
        hue=uniform(range=[-18, 18]),
    )
    flips = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=flips, mean=[124, 116, 104], std=[58, 57, 57])
    boxes = fn.bb_flip(boxes, ltrb=True, horizontal=flips)
    return images, *fn.box_encoder(boxes, labels, anchors=_anchors())


CASES: dict[str, Case] = {
    "batch_permutation": lambda d: d.fn.batch_permutation(),
    "bb_flip": lambda d: d.fn.bb_flip(_boxes(d), ltrb=True, horizontal=d.fn.random.coin_flip()),
    "bbox_paste": lambda d: d.fn.bbox_paste(_boxes(d), ltrb=True, ratio=d.numbers(1, 4)),
    "bbox_rotate": lambda d: d.fn.bbox_rotate(
        _boxes(d), _labels(d), angle=d.numbers(-30, 30), input_shape=[480, 640], keep_size=True
    ),
    "box_encoder": lambda d: d.fn.box_encoder(_boxes(d), _labels(d), anchors=_anchors()),
    "random.beta": lambda d: d.fn.random.beta(alpha=0.4, beta=0.4, shape=[30, 30]),
    "random.beta, peaked": lambda d: d.fn.random.beta(alpha=2, beta=5, shape=[30, 30]),
    "random.choice": lambda d: d.fn.random.choice([3, 5, 9], p=[0.2, 0.3, 0.5]),
    "random_bbox_crop": _ssd_crop,
    "random_crop_generator": lambda d: d.fn.random_crop_generator(
        d.feed(d.random.integers(300, 600, (BATCH_SIZE, 2)))
    ),
    "recipe: SSD": _ssd,
    "roi_random_crop": lambda d: d.fn.roi_random_crop(
        crop_shape=[128, 128],
        roi_start=d.feed(d.random.integers(0, 300, (BATCH_SIZE, 2), np.int32)),
        roi_shape=[60, 200],
        in_shape=[512, 512],
    ),
    "segmentation.random_mask_pixel": lambda d: d.fn.segmentation.random_mask_pixel(
        _masks(d), foreground=1
    ),
    "segmentation.random_object_bbox": lambda d: d.fn.segmentation.random_object_bbox(_masks(d)),
    "segmentation.select_masks": _select_masks,
}
