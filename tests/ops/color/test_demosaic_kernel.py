import numpy as np
import pytest
from graph_runs import REFERENCE, feed, noise, run

from feedline import fn


@pytest.mark.parametrize("width", [34, 36, 66, 130])
def test_the_kernel_equals_opencv_for_every_pattern(width):
    mosaics = feed([noise(4 + 2 * n, width, seed=n) for n in range(4)], "HW")
    node = fn.debayer(mosaics, blue_position=feed(np.int32([[0, 0], [0, 1], [1, 0], [1, 1]])))
    (got,), (wanted,) = run(node, batch_size=4), run(node, batch_size=4, **REFERENCE)
    assert got.layout == wanted.layout
    for ours, theirs in zip(got.samples, wanted.samples, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
