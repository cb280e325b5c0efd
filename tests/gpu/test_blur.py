import numpy as np
import pytest
from gpu_runs import assert_equal_outputs, assert_kernels_agree, host_outputs, interpreted
from graph_runs import feed, noise, pipeline_of

from feedline import PipelineError, fn, pipeline_def, types


def batch(shapes, layout="HWC", dtype=np.uint8):
    return feed([noise(*x, dtype=dtype, seed=n) for n, x in enumerate(shapes)], layout).gpu()


@pytest.mark.parametrize("seed", range(5))
def test_a_sigma_and_a_window_for_each_sample_and_axis(seed):
    random = np.random.default_rng(seed)
    data = batch([*random.integers(1, 7, (2, 3)), (0, 3, 1)])
    sigmas = feed(random.uniform(0.1, 3, (3, 2)).astype(np.float32))
    windows = feed(random.choice([1, 3, 5, 21], (3, 2)).astype(np.int32))
    assert_kernels_agree(
        fn.gaussian_blur(data, sigma=sigmas),
        fn.gaussian_blur(data, window_size=windows),
        fn.gaussian_blur(data, sigma=sigmas, window_size=windows, dtype=types.FLOAT),
        batch_size=3,
        levels=1,
    )


@pytest.mark.parametrize("layout", ["W", "HW", "CHW", "DHWC", "FCHW", "CFHW", ""])
def test_layouts(layout):
    shape = (2, 3, 4, 2)[: len(layout) or 3]
    data = batch([shape, shape[::-1]], layout or None, np.float32)
    assert_kernels_agree(fn.gaussian_blur(data, sigma=0.8), batch_size=2, levels=1)


@pytest.mark.parametrize("dtype", [np.int16, np.float16])
def test_element_types(dtype):
    assert_kernels_agree(fn.gaussian_blur(batch([(4, 5, 2)], dtype=dtype), sigma=1.0), levels=1)


def frame_sigmas():
    return fn.per_frame(feed([np.float32([0.5, 2]), np.float32([1])]))


def test_a_sigma_for_each_frame():
    data = batch([(2, 3, 4, 1), (3, 2, 2, 3)], "FHWC")
    assert_kernels_agree(fn.gaussian_blur(data, sigma=frame_sigmas()), batch_size=2, levels=1)


def test_a_batch_with_no_pixels():
    assert_kernels_agree(fn.gaussian_blur(batch([(0, 2, 3)]), sigma=1.0))


@pytest.mark.parametrize(("layout", "dtype"), [("CFHW", np.uint8), ("FHWC", np.int32)])
def test_what_is_left_to_the_cpu(layout, dtype):
    node = fn.gaussian_blur(batch([(2, 2, 3, 3)] * 2, layout, dtype), sigma=frame_sigmas())
    got = host_outputs(pipeline_of(node, batch_size=2))
    assert_equal_outputs(got, interpreted(node, batch_size=2), levels=1)


def test_an_even_window_is_refused():
    node = fn.gaussian_blur(batch([(2, 2, 1)] * 2), window_size=feed(np.int32([3, 4])))
    with pytest.raises(PipelineError, match="must be odd, not 4"):
        pipeline_of(node, batch_size=2).run()


@pytest.mark.parametrize("choices", [[1, 0, 1], [0, 0, 0]])
def test_samples_that_are_not_end_to_end(choices):
    @pipeline_def(batch_size=3, num_threads=2, seed=1, enable_conditionals=True)
    def graph():
        data = batch([(3, 4, 3), (2, 2, 3), (4, 2, 3)])
        blurred = turned = tinted = data
        if feed(choices):
            blurred = fn.gaussian_blur(data, sigma=1.0)
            turned, tinted = fn.rotate(data, angle=20.0), fn.hue(data, hue=50.0)
        return blurred, turned, tinted

    with pytest.warns(UserWarning, match="interpreter uses no GPU"):
        expected = host_outputs(graph(backend="interpreter"))
    assert_equal_outputs(host_outputs(graph()), expected, levels=1)


@pytest.mark.large
def test_photographs():
    sigmas = fn.random.uniform(range=(0.1, 2))
    node = fn.gaussian_blur(batch([(375, 500, 3), (224, 224, 3)]), sigma=sigmas, window_size=23)
    assert_kernels_agree(node, batch_size=2, levels=1)
