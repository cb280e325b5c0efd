"""Results that docs/differences.md lists because DALI's are others."""

import numpy as np
import pytest
from graph_runs import feed, result, run

from feedline import fn, math, types

SQUARE = np.float32([[1, 2], [3, 5]])
PIXELS = np.uint8([[[1, 2, 3], [4, 5, 6]]])
NEAREST = types.INTERP_NN


def square():
    return feed([SQUARE], "HW")


def one():
    return feed([np.array(1, np.float32)])


CASES = {
    "one mean": (lambda: fn.reductions.variance(square(), one(), axes=[0]), [2, 8.5]),
    "no axes": (lambda: fn.reductions.std_dev(square(), one(), axes=[]), SQUARE - 1),
    "too few elements": (lambda: fn.reductions.variance(square(), one(), ddof=4), 0),
    "negative axis of erase": (
        lambda: fn.erase(square(), axes=[-1], anchor=[0], shape=[1]),
        [[0, 2], [0, 5]],
    ),
    "empty inputs of cat": (
        lambda: fn.cat(*[feed([np.zeros((2, 0), np.float32)])] * 3),
        np.zeros((6, 0)),
    ),
    "frames of multi_paste": (
        lambda: fn.multi_paste(feed([np.uint8([[[[1]]], [[[2]]]])], "FHWC"), in_ids=[0]),
        [[[[1]]], [[[2]]]],
    ),
    "root of zero": (lambda: math.rsqrt(one() - 1), np.inf),
    "reversed region": (
        lambda: fn.resize(square(), resize_x=2, roi_start=[2, 0], roi_end=[0, 2]),
        SQUARE[::-1],
    ),
    "two filters": (
        lambda: fn.resize(
            square(), size=[2, 1], roi_start=[1, 0], roi_end=[2, 2], mag_filter=NEAREST
        ),
        [[4], [4]],
    ),
    "aspect of listed axes": (
        lambda: fn.tensor_resize(square(), axes=[1], sizes=[1], mode="not_larger"),
        [[1.5], [4]],
    ),
    "one fill for four channels": (
        lambda: fn.paste(feed([np.full((1, 1, 4), 9, np.uint8)], "HWC"), ratio=2, fill_value=9),
        np.full((2, 2, 4), 9),
    ),
    "one scale for all channels": (
        lambda: fn.crop_mirror_normalize(
            feed([PIXELS], "HWC"),
            crop=[1, 3],
            out_of_bounds_policy="pad",
            fill_values=[7, 8, 9],
            scale=2,
            output_layout="HWC",
        ),
        [[[7, 8, 9], [2, 4, 6], [8, 10, 12]]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    make, expected = CASES[name]
    np.testing.assert_array_equal(result(make()), expected)


def test_each_sample_broadcasts_by_itself():
    first, second = (feed(list(map(np.float32, x))) for x in ([[5, 5], [5, 5, 5]], [[1, 2], [3]]))
    (least,) = run(math.min(first, second), batch_size=2)
    assert [each.tolist() for each in least.samples] == [[1, 2], [3, 3, 3]]
