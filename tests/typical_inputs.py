"""Sets of inputs other than plain images, for random graphs to offer to any operator."""

import io
import zlib

import numpy as np


def _npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return np.frombuffer(file.getvalue(), np.uint8)


def typical_inputs(random):
    """One sample of each set, as (array, layout) pairs."""
    count = random.integers(1, 6)
    boxes = np.sort(random.random((count, 2, 2), np.float32), 1).reshape(count, 4), None
    labels = random.integers(1, 9, count, np.int32), None
    image = random.integers(0, 256, (*random.integers(5, 15, 2) * 2, 3), np.uint8), "HWC"
    skewed = np.eye(3) + random.normal(0, [[0.2, 0.2, 3], [0.2, 0.2, 3], [0.003, 0.003, 0]])
    affine, homography = (skewed[:2].astype(np.float32), None), (skewed.astype(np.float32), None)
    polygons, vertices = np.int32([[0, 0, 3], [1, 3, 7]]), random.random((7, 2), np.float32)
    waveform = random.normal(0, 0.2, random.integers(600, 900)).astype(np.float32), None
    spectra = random.random((33, count), np.float32), "ft"
    return [
        [waveform],
        [spectra],
        [boxes, labels],
        [image, boxes, labels],
        [image, affine],
        [image, homography],
        [affine, affine],
        [(image[0][..., 0].copy(), "HW")],
        [(np.int32(image[0].shape), None)],
        [(_npy(boxes[0]), None)],
        [(np.frombuffer(zlib.compress(random.bytes(4), 1), np.uint8), None)],
        [(np.int32([1]), None), (polygons, None), (vertices, None)],
    ]
