"""`ssd_random_crop`."""

import numpy as np
import pytest
from graph_runs import batches_of, feed

from feedline import fn
from feedline._ir.errors import PipelineError

BOXES = np.float32([[0.1, 0.1, 0.9, 0.9], [0.3, 0.3, 0.6, 0.7]])
PLACES = np.indices((100, 200), np.uint8).transpose(1, 2, 0).copy()


def cropped(boxes, labels, count):
    inputs = (feed([each] * count) for each in (PLACES, boxes, np.int32(labels)))
    return batches_of(*fn.ssd_random_crop(*inputs, num_attempts=50, seed=1), batch_size=count)


def test_boxes_and_labels_follow_the_window():
    images, boxes, labels = cropped(BOXES, [0, 1], 200)
    for index in range(200):
        image = images.at(index)
        start, size = np.tile(image[0, 0, ::-1], 2), np.tile(image.shape[1::-1], 2)
        expected = (BOXES[labels.at(index)] * [200, 100, 200, 100] - start) / size
        np.testing.assert_allclose(boxes.at(index), expected.clip(0, 1), atol=0.04)
    assert 30 < images.shape().count(PLACES.shape) < 70  # DALI keeps a quarter of these whole


def test_an_image_with_no_boxes_stays_whole_and_labels_must_match():
    assert cropped(BOXES[:0], [], 3)[0].shape() == [PLACES.shape] * 3
    with pytest.raises(PipelineError, match="n labels"):
        cropped(BOXES, [1], 1)
