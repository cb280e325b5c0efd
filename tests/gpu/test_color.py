import numpy as np
import pytest
from gpu_runs import assert_equal_outputs, assert_kernels_agree, host_outputs, interpreted
from graph_runs import feed, noise, pipeline_of

from feedline import PipelineError, fn, types

SIZES = [(3, 4), (0, 2), (5, 1)]


def images(channels=3, dtype=np.uint8, sizes=SIZES, layout="HWC", typed=False):
    samples = [noise(*size, channels, dtype=dtype, seed=n) for n, size in enumerate(sizes)]
    return feed(samples, layout, typed).gpu()


def converted(data, source, target):
    return fn.color_space_conversion(data, image_type=source, output_type=target)


@pytest.mark.parametrize("seed", range(4))
def test_arguments_for_each_sample(seed):
    def drawn(low, high):
        return fn.random.uniform(range=(low, high))

    data, factor = images(), drawn(0, 2)
    assert_kernels_agree(
        fn.color_twist(data, hue=drawn(-180, 180), saturation=drawn(0, 2), contrast=factor),
        fn.hsv(data, hue=drawn(-30, 30), value=factor, dtype=types.FLOAT),
        fn.brightness_contrast(data, contrast=factor, brightness_shift=drawn(-0.5, 0.5)),
        batch_size=3,
        seed=seed,
        levels=1,
    )


def test_merged_stages_round_and_clamp_between_them():
    data = fn.brightness(images(typed=True), brightness=3.0)
    data = fn.contrast(converted(data, types.RGB, types.GRAY), contrast=0.4)
    data = fn.hue(converted(data, types.GRAY, types.BGR), hue=40.0, dtype=types.FLOAT)
    data = fn.brightness(data, brightness=0.5, dtype=types.UINT8)
    assert_kernels_agree(data, batch_size=3)


def test_grey_comes_and_goes():
    grey = converted(images(), types.YCbCr, types.GRAY)
    assert_kernels_agree(grey, converted(images(1), types.GRAY, types.YCbCr), batch_size=3)


@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.float32])
def test_other_types_and_any_number_of_channels(dtype):
    data = feed([noise(2, 3, n, dtype=dtype) for n in (1, 4, 5)]).gpu()
    assert_kernels_agree(fn.contrast(data, contrast=1.7), batch_size=3, levels=1)


def test_arguments_for_each_frame():
    data = images(sizes=[(3, 2, 2), (2, 1, 3)], layout="FHWC")
    hues = fn.per_frame(feed([np.float32([10, 90, 200]), np.float32([45])]))
    turned = fn.brightness(fn.hue(data, hue=hues), brightness=feed(np.float32([0.5, 1.5])))
    assert_kernels_agree(turned, fn.saturation(data, saturation=0.2), batch_size=2, levels=1)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (lambda: images(4), "channels must be 3"),
        (lambda: images(dtype=np.uint16), "must be uint8"),
        (lambda: images(layout="CHW"), "layout must be"),
    ],
)
def test_faulty_images_are_refused(data, problem):
    with pytest.raises(PipelineError, match=problem):
        pipeline_of(fn.hue(data(), hue=5.0), batch_size=3).run()


def test_the_wrong_number_of_frames_is_refused():
    hues = fn.per_frame(feed([np.float32([10, 90])]))
    with pytest.raises(PipelineError, match="values for 2 frames, but 3"):
        pipeline_of(fn.hue(images(sizes=[(3, 1, 1)], layout="FHWC"), hue=hues)).run()


@pytest.mark.parametrize("typed", [False, True])
def test_wide_integers_are_left_to_the_cpu(typed):
    node = fn.brightness(images(dtype=np.int32, typed=typed), brightness=2.0)
    got = host_outputs(pipeline_of(node, batch_size=3))
    assert_equal_outputs(got, interpreted(node, batch_size=3))


@pytest.mark.parametrize(
    ("source", "target"), [(np.uint8, types.FLOAT), (np.int8, types.INT32), (np.int64, types.UINT8)]
)
def test_lookup_table(source, target):
    data = feed([np.array(each).astype(source) for each in ([0, 3, -1, 100], [], [4, 1])]).gpu()
    table = {"keys": [0, 3, 4, 255], "values": [9.5, -2, 300, 7], "default_value": 5.0}
    assert_kernels_agree(fn.lookup_table(data, **table, dtype=target), batch_size=3)


def test_lookup_table_refuses_floats():
    with pytest.raises(PipelineError, match="not float32"):
        pipeline_of(fn.lookup_table(images(dtype=np.float32)), batch_size=3).run()


@pytest.mark.large
def test_photographs():
    data = images(sizes=[(375, 500), (224, 224)], typed=True)
    data = fn.color_twist(data, hue=fn.random.uniform(range=(-30, 30)), saturation=1.3)
    assert_kernels_agree(fn.contrast(data, contrast=0.8), batch_size=2, levels=1)


def test_a_float16_tie_rounds_away_from_zero():
    ties = np.array([[[2049, -2049, 2053]]], np.float32)
    halves = fn.brightness(feed([ties, ties], "HWC").gpu(), dtype=types.FLOAT16)
    assert_kernels_agree(halves, batch_size=2)
