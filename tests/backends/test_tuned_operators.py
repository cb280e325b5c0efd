"""Tuned kernels against the plain `run`, at the sizes and types where they change their path."""

import io

import numpy as np
import pytest
from graph_runs import REFERENCE, feed, noise, run

from feedline import fn, math, types

LEVEL_TYPES = [types.UINT8, types.INT16, types.FLOAT16, types.FLOAT]


def assert_backends_agree(node, count, levels=0):
    tuned, plain = (run(node, batch_size=count, **settings)[0] for settings in ({}, REFERENCE))
    assert tuned.layout == plain.layout
    for ours, theirs in zip(tuned.samples, plain.samples, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        relative, absolute = (1e-3, 1e-3) if levels and ours.dtype.kind == "f" else (0, levels)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), relative, absolute)
        if ours.dtype.kind != "f":  # only a near tie may round the other way
            assert np.count_nonzero(ours != theirs) <= 1 + ours.size // 50


def rows_of(widths, channels, height=1, dtype=np.uint8):
    return feed(
        [noise(height, width, channels, dtype=dtype, seed=width) for width in widths], "HWC"
    )


@pytest.mark.parametrize("source", [np.uint8, np.int16, np.float16, np.float32])
@pytest.mark.parametrize("target", LEVEL_TYPES)
def test_colour_matrices_around_a_vector_of_pixels(source, target):
    widths = [1, 15, 16, 17, 32, 47, 48, 49]
    twisted = fn.color_twist(rows_of(widths, 3, dtype=source), hue=33, contrast=1.37, dtype=target)
    assert_backends_agree(twisted, len(widths), levels=1)
    scaled = fn.brightness(rows_of(widths, 2, dtype=source), brightness=1.377, dtype=target)
    assert_backends_agree(scaled, len(widths), levels=1)


def test_colour_matrices_that_change_the_number_of_channels():
    widths = [16, 17, 47, 48, 49, 70]
    for channels, source, target in [(3, types.BGR, types.GRAY), (1, types.GRAY, types.YCbCr)]:
        images = rows_of(widths, channels)
        node = fn.color_space_conversion(images, image_type=source, output_type=target)
        assert_backends_agree(node, len(widths), levels=1)


def test_a_dense_batch_has_a_matrix_for_each_sample():
    images = fn.external_source(lambda: noise(4, 5, 7, 3), layout="HWC")
    assert_backends_agree(fn.hue(images, hue=fn.random.uniform(range=[0, 360])), 4, levels=1)


def test_values_that_are_not_finite_become_the_same_bytes():
    images = feed([np.resize(np.float32([np.nan, np.inf, -np.inf, 1e30, 7]), (2, 40, 3))], "HWC")
    assert_backends_agree(fn.brightness(images, brightness=2, dtype=types.UINT8), 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize(("channels", "height"), [(1, 1), (1, 9), (3, 4)])
def test_correlation_around_a_vector_of_values(dtype, channels, height):
    widths = [1, 2, 21, 22, 63, 64, 65, 128, 131]
    images = rows_of(widths, channels, height, dtype)
    weights = noise(4, 5, dtype=np.float32) / 2000
    weights[1] = 0
    for node in (
        fn.gaussian_blur(images, sigma=[0.8, 2.1]),
        fn.laplacian(images, window_size=5, scale=0.0137),
        fn.filter(images, weights, dtype(50), border="constant", anchor=[3, 0]),
        fn.filter(images, weights, border="wrap", dtype=types.FLOAT),
    ):
        assert_backends_agree(node, len(widths), levels=1)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_equalize_with_any_channels(channels):
    assert_backends_agree(fn.equalize(rows_of([1, 2, 40, 300], channels, 3)), 4)


@pytest.mark.parametrize("clip_limit", [0, 0.01, 2, 40, 1e9])
@pytest.mark.parametrize(("tiles_x", "tiles_y"), [(1, 1), (4, 3), (5, 7), (40, 30)])
def test_clahe_with_whole_ragged_and_too_many_tiles(clip_limit, tiles_x, tiles_y):
    images = rows_of([1, 20, 33, 200], 1, 21)
    node = fn.clahe(images, tiles_x=tiles_x, tiles_y=tiles_y, clip_limit=clip_limit)
    assert_backends_agree(node, 4)


@pytest.mark.parametrize("source", [np.int8, np.uint16, np.int32, np.uint64])
@pytest.mark.parametrize("target", [types.UINT8, types.FLOAT16, types.FLOAT, types.INT64])
def test_tables_of_every_index_and_entry_size(source, target):
    indices = np.int64([0, 1, 2, 127, 255, 256, 65535, 65536, 2**32 + 1, -1]).astype(source)
    table = {"keys": [1, 127, 255, 65535], "values": [10, 20, 30, 40], "default_value": 5}
    node = fn.lookup_table(feed([indices, indices[:0]]), dtype=target, **table)
    assert_backends_agree(node, 2)


def ragged(*tail, dtype=np.float32, layout=None):
    return feed([noise(length, *tail, dtype=dtype, seed=length) for length in (9, 70, 33)], layout)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return np.frombuffer(file.getvalue(), np.uint8)


BYTE_RUNS = {
    "copy": lambda: fn.copy(ragged(5, 3)),
    "frames": lambda: fn.element_extract(ragged(5, 3, layout="FHW"), element_map=[8, 0])[0],
    "numbers of a sequence": lambda: fn.element_extract(ragged(), element_map=[4]),
    "order": lambda: fn.sequence_rearrange(ragged(4, dtype=np.int16), new_order=[8, 0, 0, 3]),
    "window": lambda: fn.slice(ragged(2), start=[2], shape=[6], axes=[0]),
    "inner window": lambda: fn.slice(ragged(4), start=[1], shape=[2], axes=[1]),
    "padding": lambda: fn.pad(ragged(3, dtype=np.int16), fill_value=-7),
    "inner padding": lambda: fn.pad(ragged(3), axes=[1], shape=[5], fill_value=2),
    "files": lambda: fn.decoders.numpy(feed([npy(noise(n, 2, dtype="f4")) for n in (3, 0, 8)])),
    "swapped files": lambda: fn.decoders.numpy(feed([npy(noise(4, 2, dtype=">i2"))] * 3)),
    "files by column": lambda: fn.decoders.numpy(feed([npy(noise(4, 2).T)] * 3)),
}


@pytest.mark.parametrize("name", BYTE_RUNS)
def test_operators_that_only_copy(name):
    assert_backends_agree(BYTE_RUNS[name](), 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [0, 1, 2], [1, 2], [1, 2, 3], [0], [0, 2]])
def test_totals_along_any_axes(dtype, axes):
    data = feed([noise(2, height, 47, 3, dtype=dtype, seed=height) for height in (23, 64)])
    mean = fn.reductions.mean(data, axes=axes, keep_dims=True)
    for node in (
        fn.reductions.sum(data, axes=axes),
        fn.reductions.rms(data, axes=axes),
        fn.reductions.variance(data, mean, axes=axes),
        fn.normalize(data, axes=axes, scale=2.0, shift=1.0),
        fn.normalize(data, mean=120.0, stddev=60.0, epsilon=4.0, shift=1.0),
    ):
        assert_backends_agree(node, 2, levels=0.5)


def test_slow_functions_of_bytes_come_from_a_table():
    pixels = noise(40, 50, 3)
    data, positive = feed([pixels]), feed([pixels | 1])
    for node in (
        data // -3,
        data % 7,
        1000 // positive,
        math.max(100, data),
        math.sqrt(data),
        math.min(data * 1.5, 99),
    ):
        assert_backends_agree(node, 1)
