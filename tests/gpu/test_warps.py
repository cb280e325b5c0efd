import numpy as np
import pytest
from gpu_runs import assert_equal_outputs, assert_kernels_agree, host_outputs, interpreted
from graph_runs import feed, noise, pipeline_of

from feedline import PipelineError, fn, types

NEAREST, LINEAR, CUBIC = types.INTERP_NN, types.INTERP_LINEAR, types.INTERP_CUBIC
BORDERS = ["constant", "replicate", "reflect", "reflect_101", "wrap"]
SHAPES = [(5, 6, 3), (1, 4, 1), (4, 3, 5)]
CLIPS = [(2, 4, 3, 2), (3, 2, 5, 1)]


def batch(shapes=SHAPES, layout="HWC", dtype=np.uint8):
    return feed([noise(*x, dtype=dtype, seed=n) for n, x in enumerate(shapes)], layout).gpu()


def matrices(seed, rows):
    spread = np.array([[0.4, 0.4, 4], [0.4, 0.4, 4], [0.03, 0.03, 0]])
    drawn = np.eye(3) + np.random.default_rng(seed).normal(size=(3, 3, 3)) * spread
    return feed(drawn[:, :rows].astype(np.float32))


@pytest.mark.parametrize("method", [NEAREST, LINEAR])
@pytest.mark.parametrize("seed", range(3))
def test_affine_warps(seed, method):
    data, matrix = batch(), matrices(seed, 2)
    sizes = feed(np.float32([[2, 7], [3, 3], [5, 1]]))
    assert_kernels_agree(
        fn.warp_affine(data, matrix.gpu(), interp_type=method),
        fn.warp_affine(data, matrix=matrix, size=sizes, inverse_map=False, interp_type=method),
        fn.rotate(data, angle=fn.random.uniform(range=(0, 360)), interp_type=method, fill_value=7),
        batch_size=3,
        seed=seed,
        levels=int(method is LINEAR),
    )


@pytest.mark.parametrize("method", [NEAREST, LINEAR, CUBIC])
@pytest.mark.parametrize("border", BORDERS)
def test_perspective(border, method):
    matrix = matrices(BORDERS.index(border), 3)
    node = fn.experimental.warp_perspective(batch(), matrix, border_mode=border, interp_type=method)
    assert_kernels_agree(node, batch_size=3, levels=int(method is not NEAREST))


@pytest.mark.parametrize(
    ("layout", "shape", "fill"),
    [("CHW", (2, 3, 4), [9, 200]), ("HW", (3, 4), [9]), ("FCHW", (2, 2, 3, 3), [9, 200])],
)
def test_planar_images(layout, shape, fill):
    data = batch([shape] * 3, layout)
    node = fn.experimental.warp_perspective(data, matrices(0, 3), fill_value=fill, size=(4, 2))
    assert_kernels_agree(node, batch_size=3, levels=1)


@pytest.mark.parametrize("border", BORDERS)
def test_no_matrix_leads_out_of_bounds(border):
    wild = [np.zeros((3, 3)), np.diag([3e38, -3e38, 1e-38]), [[1, 0, 0], [0, 1, 0], [1, 0, -1.5]]]
    settings = {"border_mode": border, "interp_type": CUBIC}
    node = fn.experimental.warp_perspective(batch(), feed(np.float32(wild)), **settings)
    assert_kernels_agree(node, batch_size=3, levels=1)


@pytest.mark.parametrize(
    ("source", "target"), [(np.int16, types.FLOAT), (np.float32, types.UINT8), (np.float16, None)]
)
def test_element_types(source, target):
    node = fn.rotate(batch(dtype=source), angle=33.0, fill_value=-4.5, dtype=target)
    assert_kernels_agree(node, batch_size=3, levels=1)


def test_arguments_for_each_frame():
    data = batch(CLIPS, "FHWC")
    angles = fn.per_frame(feed([np.float32([10, 80]), np.float32([-30])]))
    unlabelled = fn.rotate(batch(CLIPS, None), angle=15.0)
    assert_kernels_agree(fn.rotate(data, angle=angles), unlabelled, batch_size=2, levels=1)


@pytest.mark.parametrize("method", [NEAREST, LINEAR])
def test_displacements(method):
    data = batch([*SHAPES, (0, 2, 3)])
    settings = {"mask": feed(np.int32([1, 0, 1, 1])), "interp_type": method, "fill_value": 3.0}
    assert_kernels_agree(
        fn.water(data, ampl_x=2.0, ampl_y=1.5, freq_x=0.7, phase_y=0.4, **settings),
        fn.sphere(data, **settings),
        batch_size=4,
        levels=int(method is LINEAR),
    )


@pytest.mark.parametrize("degree", [1, 2, 5, 1 << 20])
def test_jitter_makes_the_same_draws_as_the_cpu(degree):
    assert_kernels_agree(
        fn.jitter(batch(SHAPES[::2]), nDegree=degree, mask=feed(np.int32([0, 1]))),
        fn.jitter(batch(CLIPS, "FHWC"), nDegree=degree),
        batch_size=2,
    )


def places(shapes, seed, layout=None):
    random = np.random.default_rng(seed)
    maps = [random.uniform(-2, 7, shape).astype(np.float32) for shape in shapes]
    maps[0].flat[seed : seed + 4] = np.nan, np.inf, -np.inf, 1e30
    return feed(maps, layout).gpu()


@pytest.mark.parametrize("origin", ["corner", "center"])
@pytest.mark.parametrize("method", [NEAREST, LINEAR, CUBIC])
def test_remap(method, origin):
    maps = [places([(4, 4), (0, 2), (2, 7)], seed) for seed in (0, 2)]
    node = fn.remap(batch(), *maps, interp=method, pixel_origin=origin)
    assert_kernels_agree(node, batch_size=3, levels=int(method is not NEAREST))


def test_a_map_for_each_frame():
    x, y = places([(2, 3, 3), (1, 2, 4)], 0, "FHW"), places([(3, 3), (2, 4)], 1)
    assert_kernels_agree(fn.remap(batch(CLIPS, "FHWC"), x, y), batch_size=2, levels=1)


@pytest.mark.parametrize(
    "node",
    [
        lambda: fn.rotate(batch([(2, 3, 4, 1)], "DHWC"), angle=20.0, axis=(1, 0, 1)),
        lambda: fn.rotate(batch([(1, 2, 3, 4, 1)], None), angle=20.0, axis=(1, 0, 1)),
        lambda: fn.rotate(batch(SHAPES[:1], dtype=np.int32), angle=20.0),
        lambda: fn.remap(batch(SHAPES[:1]), *[feed([np.eye(3)]).gpu()] * 2),
    ],
)
def test_volumes_and_wide_types_are_left_to_the_cpu(node):
    assert_equal_outputs(host_outputs(pipeline_of(node())), interpreted(node()), levels=1)


@pytest.mark.parametrize(
    ("shape", "settings", "problem"),
    [
        ((0, 2, 3), {"size": (2, 2)}, "no pixels"),
        ((2, 2, 3), {"size": (1 << 20, 1 << 20)}, "past the limit"),
        ((2, 2, 3), {"inverse_map": False}, "no inverse"),
    ],
)
def test_faults_are_refused_on_the_host(shape, settings, problem):
    node = fn.warp_affine(batch([shape]), matrix=[0.0] * 6, **settings)
    with pytest.raises(PipelineError, match=problem):
        pipeline_of(node).run()


def test_an_empty_image_is_warped_to_the_fill():
    node = fn.warp_affine(batch([(0, 2, 3)]), matrix=[0.0] * 6, size=(2, 2), fill_value=7)
    assert_equal_outputs(host_outputs(pipeline_of(node)), interpreted(node))


@pytest.mark.large
def test_photographs():
    data, angles = batch([(375, 500, 3), (224, 224, 3)]), fn.random.uniform(range=(-45, 45))
    blended = fn.water(data, interp_type=LINEAR), fn.sphere(data, interp_type=LINEAR)
    assert_kernels_agree(fn.rotate(data, angle=angles), *blended, batch_size=2, levels=1)
    nearest = fn.rotate(data, angle=angles, interp_type=NEAREST)
    assert_kernels_agree(nearest, fn.jitter(data), batch_size=2)
