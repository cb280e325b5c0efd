from functools import partial

import numpy as np
import pytest
from gpu_runs import assert_kernels_agree, interpreted, on_gpu
from graph_runs import feed, noise

from feedline import PipelineError, fn, newaxis, types

SHAPES = [(3, 4, 3), (1, 2, 3), (4, 1, 3)]
WITH_AN_EMPTY_ONE = [(3, 4, 3), (0, 2, 3), (4, 1, 3)]
POLICIES = ["pad", "trim_to_shape", "edge", "wrap", "reflect", "reflect_101"]


def batch(shapes=SHAPES, layout="HWC", dtype=np.uint8):
    return feed([noise(*x, dtype=dtype, seed=n) for n, x in enumerate(shapes)], layout).gpu()


def agree(*nodes):
    assert_kernels_agree(*nodes, batch_size=3)


def assert_same_error(node, **settings):
    with pytest.raises(PipelineError) as expected:
        interpreted(node, **settings)
    with pytest.raises(PipelineError) as got:
        on_gpu(node, **settings)
    assert str(got.value) == str(expected.value)


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.int64])
def test_transposes(dtype):
    data = batch(WITH_AN_EMPTY_ONE, dtype=dtype)
    agree(*(fn.transpose(data, perm=x) for x in ([2, 0, 1], [1, 0, 2], [0, 1, 2], [2, 1, 0])))


def test_scalars_and_many_axes():
    scalars = feed(np.uint8([1, 2, 3])).gpu()
    many = batch([(2, 1, 2, 3, 1, 2)] * 3, None)
    agree(fn.transpose(scalars), fn.pad(scalars), fn.transpose(many, perm=[3, 4, 0, 1, 2, 5]))


def test_pads():
    data = batch(WITH_AN_EMPTY_ONE)
    fills = feed(np.float32([1.9, -4, 300]))
    agree(
        fn.pad(data), fn.pad(data, axes=[0], fill_value=fills), fn.pad(data, align=2, fill_value=7)
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_windows_outside_the_input(policy):
    window = partial(fn.slice, batch(layout=None), out_of_bounds_policy=policy)
    agree(
        window(axes=[0], start=[-7], shape=[13], fill_values=9),
        window(axes=[1, 2], start=[-1, 1], shape=[4, 4]),
        window(axes=[0, 1], start=feed(np.int32([[1, 1], [9, -9], [0, 0]])), shape=[2, 1]),
    )


@pytest.mark.parametrize(("layout", "axis"), [("HWC", 0), ("HCW", 2), ("CHW", 1)])
def test_windows_with_a_fill_for_each_channel(layout, axis):
    shapes = [[3 if label == "C" else n for label in layout] for n in (2, 0, 1)]
    options = {"out_of_bounds_policy": "pad", "fill_values": [1.7, 2, 300]}
    agree(fn.slice(batch(shapes, layout), axes=[axis], start=[-1], shape=[3], **options))


@pytest.mark.parametrize(
    ("source", "target"), [("f4", types.INT8), ("f4", types.FLOAT16), ("f2", types.UINT8)]
)
def test_windows_of_another_type(source, target):
    data = feed([np.array([1.9, -1.9, 300, np.nan, -np.inf, 2049], source)] * 3).gpu()
    options = {"out_of_bounds_policy": "pad", "fill_values": 2.5, "dtype": target}
    agree(fn.slice(data, axes=[0], start=[-1], shape=[7], **options))


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_padded_crops(layout):
    options = {"crop": (3, 5), "out_of_bounds_policy": "pad", "output_layout": layout}
    mirror = feed(np.int32([1, 0, 1]))
    nodes = (
        fn.crop(batch(), crop=(5, 3), out_of_bounds_policy="pad", fill_values=[1, 2.5, 3]),
        fn.crop_mirror_normalize(batch(), mirror=mirror, fill_values=4, pad_output=True, **options),
    )
    agree(*nodes)


def test_subscripts():
    data, rows = batch(), feed(np.int32([2, -1, 1]))
    agree(data[::-1], data[0], data[1:, ::2, -1], data[rows, :, newaxis], data[0, 0, 1], data[9:])


def test_frames():
    data = batch([(3, 2, 2), (2, 0, 2), (4, 1, 3)], "FHW")
    orders = feed([np.int32(x) for x in ([2, 2, 0, 1], [1], [3, 0])])
    first, second = fn.element_extract(data, element_map=[1, 0])
    agree(first, fn.transpose(second), fn.sequence_rearrange(data, new_order=orders))


def outside(data, policy, **options):
    return fn.slice(data, axes=[0], start=[0], shape=[2], out_of_bounds_policy=policy, **options)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: fn.transpose(x, perm=[1, 0]),
        lambda x: outside(x, "wrap"),
        lambda x: outside(x, "pad", fill_values=[1, 2]),
        lambda x: fn.slice(x, start=[0, 0], shape=[1 << 30] * 2, out_of_bounds_policy="pad"),
        lambda x: x[2],
        lambda x: fn.element_extract(fn.reshape(x, layout="FWC"), element_map=[1]),
        lambda x: fn.sequence_rearrange(fn.reshape(x, layout="FWC"), new_order=[0]),
    ],
)
def test_errors_are_those_of_the_cpu(build):
    assert_same_error(build(batch(WITH_AN_EMPTY_ONE)), batch_size=3)


@pytest.mark.large
def test_photographs():
    data = batch([(375, 500, 3), (224, 224, 3), (500, 333, 3)])
    window = fn.slice(data, start=[-20, -20], shape=[400, 400], out_of_bounds_policy="reflect")
    agree(fn.transpose(data, perm=[2, 0, 1]), fn.pad(data), window, data[::-2, 5:])
