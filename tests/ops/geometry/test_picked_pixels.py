"""Flips, crops and nearest-pixel resizes, which the image kernel does on bytes."""

import numpy as np
import pytest
from graph_runs import REFERENCE, feed, noise, run

from feedline import fn, types


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_they_equal_the_reference_at_every_width(channels):
    widths = [2, 15, 16, 17, 33, 100]
    images = feed([noise(5, width, channels, seed=width) for width in widths], "HWC")
    nearest = fn.resize(images, size=[13, 37], interp_type=types.INTERP_NN)
    nodes = [fn.flip(images, horizontal=x, vertical=y) for x, y in [(1, 0), (0, 1), (1, 1)]]
    nodes.append(fn.resize(images, size=[3, 20], interp_type=types.INTERP_NN))
    for source in (images, nearest):
        for layout in ("CHW", "HWC"):
            for dtype, mean in [(types.UINT8, 0), (types.UINT8, 9), (types.FLOAT, 9)]:
                form = {"output_layout": layout, "dtype": dtype, "mean": mean, "mirror": 1}
                nodes.append(fn.crop_mirror_normalize(source, **form))
    for node in nodes:
        (got,), (wanted,) = (run(node, batch_size=6, **x) for x in ({}, REFERENCE))
        for ours, theirs in zip(got.samples, wanted.samples, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
