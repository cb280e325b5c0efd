from unittest import mock

import numpy as np
import pytest
from gpu_runs import assert_equal_outputs, assert_kernels_agree, host_outputs, interpreted
from graph_runs import encode, feed, noise, pipeline_of

from feedline import PipelineError, fn, types
from feedline._ops.schema import Interpolation
from feedline._storage.device_batch import DeviceWork

MEAN, STD = [124.0, 116.0, 104.0], [58.0, 57.0, 59.0]


def images(layout="HWC", dtype=np.uint8, channels=3, sizes=((7, 9), (10, 6)), typed=False):
    samples = []
    for seed, (height, width) in enumerate(sizes):
        extents = {"H": height, "W": width, "C": channels, "F": 2, "D": 3}
        samples.append(noise(*(extents[x] for x in layout), dtype=dtype, seed=seed))
    return feed(samples, layout, typed).gpu()


def agree(*nodes, levels=0, batch_size=2):
    assert_kernels_agree(*nodes, levels=levels, batch_size=batch_size)


@pytest.fixture
def launches():
    names, launch = [], DeviceWork.launch

    def noted(work, kernel, *arguments):
        names.append(kernel.function.__name__)
        launch(work, kernel, *arguments)

    with mock.patch.object(DeviceWork, "launch", noted):
        yield names


@pytest.mark.parametrize("kind", list(Interpolation))
@pytest.mark.parametrize("antialias", [False, True])
def test_every_filter(kind, antialias):
    options = {"interp_type": kind, "antialias": antialias, "dtype": types.FLOAT}
    agree(fn.resize(images(), size=[4, -8], **options), levels=1)


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.int32, np.float64])
def test_crops_and_flips_keep_every_bit(dtype):
    data = images(dtype=dtype)
    flipped = fn.flip(data, horizontal=feed([0, 1]), vertical=feed([1, 0]))
    agree(flipped, fn.crop(fn.flip(data), crop=[3, 4], crop_pos_x=0.9))


@pytest.mark.parametrize("layout", ["HW", "CHW", "FHWC", "FCHW", "DHWC", "FDHWC"])
def test_every_layout(layout):
    data, wanted = images(layout, channels=2, sizes=[(3, 5), (4, 3)]), layout[::-1]
    agree(fn.crop_mirror_normalize(data, mirror=1, mean=[9.0], std=[3.0], output_layout=wanted))
    resized = fn.resize(data, resize_x=4, resize_y=2, dtype=types.FLOAT)
    agree(fn.crop_mirror_normalize(resized, output_layout=wanted), levels=1)


def test_frames_are_sliced_and_volumes_are_flipped():
    frames = fn.slice(images("FHWC", typed=True), start=[1, 2], shape=[1, 3], axis_names="FW")
    agree(frames, fn.flip(images("DHWC"), depthwise=1))


@pytest.mark.parametrize("dtype", [types.UINT8, types.INT8, types.FLOAT16, types.FLOAT])
def test_normalizing_is_exact_in_every_output_type(dtype):
    options = {"mean": MEAN, "std": [0.5, 2.0, 57.0], "shift": 8.0, "dtype": dtype}
    agree(fn.crop_mirror_normalize(images(), crop=[5, 4], mirror=feed([1, 0]), **options))


def test_float16_ties_go_away_from_zero():
    values = [2049, -2049, 2051, 2048.9999, 2.0**-25, 3e-6, 0, 65519, 65520, -1e9, np.inf, np.nan]
    data = feed([np.float32([values])], "HW").gpu()
    agree(fn.crop(data, crop=[1, len(values)], dtype=types.FLOAT16), batch_size=1)


def test_a_crop_truncates_floats():
    data = feed([np.float32([[-3.7, 0.9, 7.5, 254.9, 300, np.nan, np.inf]])], "HW").gpu()
    agree(fn.crop(data, crop=[1, 7], dtype=types.UINT8), batch_size=1)


@pytest.mark.parametrize("sampled", [None, types.FLOAT16, types.INT16])
def test_sampled_values_are_rounded_before_they_are_normalized(sampled):
    resized = fn.resize(images(sizes=[(4, 4), (8, 4)]), size=[8, 8], dtype=sampled)
    agree(fn.crop_mirror_normalize(resized, mean=MEAN, std=STD))


def test_each_sample_has_its_own_mean_and_deviation():
    mean, std = feed(np.float32([MEAN, STD])), feed(np.float32([2, 5]))
    agree(fn.crop_mirror_normalize(images(), mean=mean, std=std, scale=3.0))


def test_channel_counts_may_differ():
    data = feed([noise(3, 4, count, seed=count) for count in (1, 9, 0, 4)], "HWC").gpu()
    normalized = fn.crop_mirror_normalize(data, mean=[3.0])
    agree(fn.resize(data, size=[2, 3]), normalized, levels=1, batch_size=4)


def test_empty_samples():
    data = images(sizes=[(0, 4), (3, 2), (2, 0)])
    nothing = images(sizes=[(0, 4)] * 3)
    agree(fn.flip(data), fn.crop_mirror_normalize(data), fn.flip(nothing), batch_size=3)


def test_an_empty_window_of_a_resized_image():
    resized = fn.resize(images(typed=True), size=[4, 4])
    agree(fn.slice(resized, start=[1, 1], shape=feed([[0, 2], [2, 2]]), axes=[0, 1]), levels=1)


def test_taps_stop_at_the_edge_of_an_earlier_crop():
    cropped = fn.crop(fn.flip(images()), crop=[3, 4])
    agree(fn.resize(cropped, size=[5, 6], interp_type=types.INTERP_CUBIC), levels=1)


def test_an_infinite_pixel_reaches_only_those_that_weigh_it():
    pixels = noise(4, 5, dtype=np.float32)
    pixels[1, 2] = np.inf
    data = feed([pixels], "HW").gpu()
    agree(fn.resize(data, size=[4, 5], interp_type=types.INTERP_CUBIC), batch_size=1)


def test_strong_shrinking_takes_an_axis_at_a_time(launches):
    agree(fn.resize(images(sizes=[(30, 14), (12, 25)]), size=[2, 3]), levels=1)
    assert launches.count("_filter_pixels") == 2


def test_a_region_far_past_the_edges():
    region = {"roi_start": [-300, -200], "roi_end": [250, 400], "dtype": types.FLOAT}
    agree(fn.resize(images(sizes=[(9, 10), (12, 9)]), size=[9, 9], **region), levels=1)


def test_any_axes_of_a_tensor():
    line = feed([noise(7), noise(3)]).gpu()
    resized = [fn.tensor_resize(images(), sizes=[3, 4, 2]), fn.tensor_resize(line, sizes=[5])]
    agree(*resized, fn.tensor_resize(images(), sizes=[5], axis_names="C"), levels=1)


@pytest.mark.parametrize("seed", range(24))
def test_a_sweep_of_arguments(seed):
    rng = np.random.default_rng(seed)
    layout = str(rng.choice(["HWC", "CHW", "HW", "FHWC"]))
    data = images(layout, channels=rng.integers(1, 6), sizes=rng.integers(1, 12, (2, 2)))
    start, end = rng.uniform(-0.3, 1.3, (2, 2, 2)).astype(np.float32)
    resized = fn.resize(
        fn.flip(data, vertical=feed(rng.integers(0, 2, 2))),
        size=feed(rng.integers(2, 7, (2, 2)).astype(np.float32)),
        roi_start=feed(start),
        roi_end=feed(end),
        roi_relative=True,
        interp_type=feed(rng.integers(0, len(Interpolation), 2)),
        antialias=bool(rng.integers(2)),
        dtype=types.FLOAT,
    )
    wanted = "".join(rng.permutation(list(layout)))
    options = {"mirror": feed(rng.integers(0, 2, 2)), "mean": [9.0], "output_layout": wanted}
    crop = {"crop": [2, 2]} if seed % 2 else {}
    agree(fn.crop_mirror_normalize(resized, **crop, **options), levels=1)


def test_resizing_and_normalizing_is_one_pass_over_the_pixels(launches):
    resized = fn.resize(images(), size=[5, 5], dtype=types.FLOAT)
    agree(fn.crop_mirror_normalize(resized, mirror=1, mean=MEAN, std=STD), levels=1)
    assert launches == ["_fill_taps", "_filter_pixels"]


def decoded():
    return fn.decoders.image(feed([encode(noise(8, 9, 3), "BMP")]), device="mixed")


def test_a_window_that_the_decoder_has_cut_launches_nothing(launches):
    cropped = fn.crop(decoded(), crop=[3, 4])
    assert_equal_outputs(host_outputs(pipeline_of(cropped)), interpreted(cropped))
    assert not launches


@pytest.mark.parametrize("other", [lambda x: x, lambda x: fn.crop(x, crop=[8, 9])])
def test_two_outputs_never_share_an_unchanged_image(other):
    image = decoded()
    one, another = pipeline_of(fn.flip(image, horizontal=0), other(image)).run()
    assert one.data_ptr() != another.data_ptr()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (lambda: {"mean": [1.0, 2.0]}, "'mean' has 2 values for 3 channels"),
        (lambda: {"std": feed(np.float32([1, 0]))}, "'std' must not be zero"),
        (lambda: {"output_layout": "FHW"}, "no reordering"),
    ],
)
def test_mistakes_are_reported_as_on_the_cpu(options, problem):
    with pytest.raises(PipelineError, match=problem):
        pipeline_of(fn.crop_mirror_normalize(images(), **options()), batch_size=2).run()


@pytest.mark.parametrize("typed", [False, True])
def test_wide_types_are_resized_on_the_cpu(typed):
    resized = fn.resize(images(dtype=np.float64, typed=typed), size=[3, 3])
    pipeline = pipeline_of(resized, batch_size=2)
    assert ("no GPU kernel" in pipeline.explain()) == typed
    assert_equal_outputs(host_outputs(pipeline), interpreted(resized, batch_size=2), levels=1)


@pytest.mark.large
@pytest.mark.parametrize("kind", [types.INTERP_LINEAR, types.INTERP_LANCZOS3])
def test_photographs(kind):
    data = images(sizes=[(375, 500), (500, 333), (120, 160), (900, 1200)])
    cropped = fn.random_resized_crop(data, size=[224, 224], interp_type=kind, seed=3)
    resized = fn.resize(data, resize_shorter=256, interp_type=kind, dtype=types.FLOAT)
    normalized = fn.crop_mirror_normalize(resized, crop=[224, 224], mirror=1, mean=MEAN, std=STD)
    agree(cropped, normalized, levels=1, batch_size=4)
