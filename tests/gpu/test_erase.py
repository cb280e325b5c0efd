import numpy as np
import pytest
from gpu_runs import assert_kernels_agree
from graph_runs import feed, noise

from feedline import PipelineError, fn


def batch(shapes=((4, 5, 3), (0, 2, 3), (3, 3, 3)), layout="HWC", dtype=np.uint8):
    return feed([noise(*x, dtype=dtype, seed=n) for n, x in enumerate(shapes)], layout).gpu()


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"anchor": [1, 1, -1, 3], "shape": [2, 2, 2, 9], "fill_value": [1.5, 2, 300]},
        {"anchor": [0.5], "shape": [0.5], "axes": [1], "normalized": True, "centered_anchor": True},
        {"anchor": [1, 0], "shape": [2, 2], "axis_names": "CH", "fill_value": [7, 8, 9]},
        {"anchor": [2, 2], "shape": [-1, 1]},
    ],
)
def test_boxes(dtype, options):
    assert_kernels_agree(fn.erase(batch(dtype=dtype), **options), batch_size=3)


def test_each_sample_has_its_own_boxes_and_colour():
    data = batch([(2, 3, 4), (3, 2, 2), (1, 3, 3)], "CHW")
    boxes = feed([np.float32(x) for x in ([1, 1, 0, 2], [1, 1], [2, 1])])
    colours = feed([np.float32(x) for x in ([1, 2], [3, 4, 5], [6])])
    node = fn.erase(data, anchor=boxes, shape=boxes + 1, fill_value=colours)
    assert_kernels_agree(node, batch_size=3)


def test_a_colour_of_the_wrong_length_is_refused():
    with pytest.raises(PipelineError, match="'fill_value' has 2 values for 3 channels"):
        assert_kernels_agree(fn.erase(batch(), shape=[1, 1], fill_value=[1, 2]), batch_size=3)


@pytest.mark.large
def test_photographs():
    anchors = fn.random.uniform(range=(0, 1), shape=[8])
    data = batch([(375, 500, 3), (224, 224, 3)])
    node = fn.erase(data, anchor=anchors, shape=[0.2] * 8, normalized=True, fill_value=[1, 2, 3])
    assert_kernels_agree(node, batch_size=2)
