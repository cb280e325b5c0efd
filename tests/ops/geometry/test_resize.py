import numpy as np
import pytest
from graph_runs import feed, noise, result, run

from feedline import fn, types

SQUARES = np.arange(8, dtype=np.float32) ** 2


def resized_row(size, **arguments):
    row = feed([SQUARES.reshape(1, -1, 1)])
    return result(fn.resize(row, size=[1, size], **arguments)).ravel().tolist()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"size": [10.5, 7.4]}, (11, 7)),
        ({"size": [0.3, 1e-30]}, (1, 1)),
        ({"size": [0, -12.6]}, (8, 13)),
        ({"size": 12}, (12, 12)),
        ({"size": [0, 0]}, (20, 31)),
        ({"size": [0, 0], "max_size": 22}, (20, 31)),
        ({"size": [30, 10], "max_size": 20}, (20, 10)),
        ({"size": [30, 10], "mode": "not_larger"}, (6, 10)),
        ({"size": [30, 10], "mode": "not_smaller"}, (30, 47)),
        ({"resize_y": 9.5, "mode": "stretch"}, (10, 31)),
        ({"resize_shorter": 12}, (12, 19)),
        ({"resize_shorter": 12, "max_size": 14}, (9, 14)),
        ({"resize_longer": 9.3}, (6, 9)),
        ({"resize_x": 9, "roi_start": [0, 0], "roi_end": [6, 3]}, (18, 9)),
        ({"resize_shorter": 9, "roi_start": [1, 1], "roi_end": [1, 1]}, (9, 9)),
        ({"size": 4, "dtype": types.NO_TYPE}, (4, 4)),
    ],
)
def test_sizes(arguments, expected):
    image = feed([noise(20, 31, 3, dtype=np.float32)], "HWC")
    assert result(fn.resize(image, **arguments)).shape == (*expected, 3)


def test_shrinking_widens_the_filter_and_repeats_the_edge():
    assert resized_row(4) == [0.875, 7, 21, 41.125]
    assert resized_row(4, antialias=False) == [0.5, 6.5, 20.5, 42.5]


def test_the_nearest_of_two_pixels_is_the_later():
    assert resized_row(4, interp_type=types.INTERP_NN) == [1, 9, 25, 49]


def test_a_negative_size_or_a_reversed_region_flips():
    flipped = SQUARES[::-1].tolist()
    assert resized_row(-8) == resized_row(8, roi_start=[0, 8], roi_end=[1, 0]) == flipped


def test_the_region_decides_whether_an_axis_grows():
    filters = {"min_filter": types.INTERP_LINEAR, "mag_filter": types.INTERP_NN}
    assert resized_row(4, roi_start=[0, 2], roi_end=[1, 4], **filters) == [4, 4, 9, 9]


def test_each_sample_has_its_own_size_and_filter():
    rows = feed([SQUARES.reshape(1, -1, 1)] * 2)
    filters = feed([np.int32(int(types.INTERP_NN)), np.int32(int(types.INTERP_LINEAR))])
    node = fn.resize(rows, size=feed(np.float32([[1, 2], [1, 4]])), interp_type=filters)
    samples = run(node, batch_size=2)[0].samples
    assert [each.ravel().tolist() for each in samples] == [[4, 36], [0.875, 7, 21, 41.125]]


def test_saved_attributes_are_the_spatial_extents_of_the_input():
    _, extents = fn.resize(feed([noise(3, 4, 5, 6)], "CDHW"), size=2, save_attrs=True)
    assert result(extents).tolist() == [4, 5, 6]


@pytest.mark.parametrize("end", np.linspace(0.7, 0.95, 12))
def test_an_axis_that_keeps_its_scale_does_not_shrink(end):
    region = {"roi_start": [0, 0.126], "roi_end": [1, end], "roi_relative": True}
    row = feed([SQUARES.reshape(1, -1, 1)])
    plain, cubic = (
        result(fn.resize(row, resize_y=1, mode="stretch", min_filter=each, **region))
        for each in (types.INTERP_LINEAR, types.INTERP_CUBIC)
    )
    np.testing.assert_array_equal(cubic, plain)
