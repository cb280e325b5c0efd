import itertools

import cv2
import numpy as np
import pytest
from graph_runs import REFERENCE, feed, noise, pipeline_of, result, run

from feedline import fn, types

NEAREST = types.INTERP_NN
AFFINE = [0.9137, 0.2291, -4.317, -0.1713, 1.0719, 6.241]
AFFINE_3D = [0.951, 0.103, 0.021, 1.3, -0.087, 1.043, 0.057, -0.7, 0.031, 0.013, 0.907, 0.9]
HOMOGRAPHY = np.float32([[0.93, 0.11, -23.31], [-0.07, 1.04, -17.17], [0.0011, -0.0007, 1]])
IMAGE = noise(13, 19, 3)


def image(pixels=IMAGE, layout="HWC"):
    return feed([pixels], layout)


def assert_backends_agree(node):
    tuned, plain = (run(node, **settings)[0].samples[0] for settings in ({}, REFERENCE))
    assert tuned.dtype == plain.dtype
    levels = 1e-2 if tuned.dtype.kind == "f" else 1
    np.testing.assert_allclose(tuned.astype(float), plain.astype(float), atol=levels)
    return tuned


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_the_kernel_agrees_with_the_reference(dtype, channels):
    for interpolation, fill in itertools.product([NEAREST, types.INTERP_LINEAR], [None, 99]):
        options = {"interp_type": interpolation, "fill_value": fill}
        picture = image(noise(13, 19, channels, dtype=dtype))
        volume = image(noise(5, 6, 7, channels, dtype=dtype), "DHWC")
        assert_backends_agree(fn.warp_affine(picture, matrix=AFFINE, size=[17, 33], **options))
        assert_backends_agree(fn.warp_affine(volume, matrix=AFFINE_3D, **options))


@pytest.mark.parametrize("border", ["constant", "replicate", "reflect", "reflect_101", "wrap"])
@pytest.mark.parametrize("name", ["LINEAR", "CUBIC"])
def test_perspective_is_opencvs(border, name):
    smooth = cv2.GaussianBlur(noise(20, 24, 3), (0, 0), 2)
    node = fn.experimental.warp_perspective(
        image(smooth),
        HOMOGRAPHY,
        size=[70, 80],
        border_mode=border,
        pixel_origin="center",
        interp_type=getattr(types, f"INTERP_{name}"),
    )
    flags = getattr(cv2, f"INTER_{name}") | cv2.WARP_INVERSE_MAP
    mode = getattr(cv2, f"BORDER_{border.upper()}")
    # Some versions of OpenCV get cubic samples wrong far outside the image, so it is padded first.
    padded, shift = cv2.copyMakeBorder(smooth, *[200] * 4, mode), np.eye(3)
    shift[:2, 2] = 200
    expected = cv2.warpPerspective(padded, shift @ HOMOGRAPHY, (80, 70), flags=flags)
    np.testing.assert_allclose(assert_backends_agree(node).astype(int), expected, atol=4)


def test_planar_images_are_warped_as_interleaved_ones():
    def warped(node):
        return assert_backends_agree(
            fn.experimental.warp_perspective(node, HOMOGRAPHY, size=[40, 50], fill_value=[1, 2, 3])
        )

    planar = warped(image(IMAGE.transpose(2, 0, 1).copy(), "CHW"))
    np.testing.assert_array_equal(planar.transpose(1, 2, 0), warped(image()))


@pytest.mark.parametrize("quarters", [-1, 0, 1, 2])
def test_right_angles_move_whole_pixels(quarters):
    turned = result(fn.rotate(image(), angle=90 * quarters))
    np.testing.assert_array_equal(turned, np.rot90(IMAGE, quarters))


def test_a_volume_turns_about_its_axis():
    volume = noise(4, 5, 6, 1)
    turned = result(fn.rotate(image(volume, "DHWC"), angle=90, axis=[0, 0, 2]))
    np.testing.assert_array_equal(turned, np.rot90(volume, -1, (1, 2)))


def test_frames_with_their_own_angles_share_a_canvas():
    frames = noise(2, 4, 8, 1)
    angles = fn.per_frame(feed([np.float32([0, 90])]))
    turned = result(fn.rotate(image(frames, "FHWC"), angle=angles, fill_value=0))
    np.testing.assert_array_equal(turned[0], np.pad(frames[0], [(2, 2), (0, 0), (0, 0)]))
    np.testing.assert_array_equal(turned[1], np.pad(np.rot90(frames[1]), [(0, 0), (2, 2), (0, 0)]))


def test_a_forward_matrix_is_inverted():
    shift = fn.transforms.translation(offset=[3, 2])
    moved = result(fn.warp_affine(image(), shift, inverse_map=False, fill_value=7))
    np.testing.assert_array_equal(moved[2:, 3:], IMAGE[:-2, :-3])
    assert (moved[:2] == 7).all()


@pytest.mark.parametrize(("origin", "shift"), [("center", 0), ("corner", 0.5)])
def test_remap_reads_where_the_maps_say(origin, shift):
    y, x = np.indices((5, 7), np.float32) + np.float32(shift)
    remapped = result(fn.remap(image(), feed([2 * x - shift]), feed([y + 1]), pixel_origin=origin))
    np.testing.assert_array_equal(remapped, IMAGE[1:6, :14:2])


@pytest.mark.parametrize("interpolation", [NEAREST, types.INTERP_LINEAR])
def test_places_that_are_no_numbers_are_outside(interpolation):
    places = feed([np.float32([[np.nan, np.inf, -np.inf, 1e30, -1e30]])])
    assert not result(fn.remap(image(), places, places, interp=interpolation)).any()


@pytest.mark.parametrize("interpolation", [NEAREST, types.INTERP_LINEAR])
def test_an_empty_image_is_warped_to_the_fill(interpolation):
    options = {"matrix": AFFINE, "size": [2, 3], "fill_value": 7, "interp_type": interpolation}
    warped = assert_backends_agree(fn.warp_affine(image(noise(4, 0, 3)), **options))
    np.testing.assert_array_equal(warped, np.full((2, 3, 3), 7))


def test_water_shifts_rows_and_columns():
    options = {"freq_x": 0, "freq_y": 0, "phase_x": np.pi / 2, "ampl_x": 2.5, "ampl_y": 1.5}
    np.testing.assert_array_equal(result(fn.water(image(), **options))[:-1, :-2], IMAGE[1:, 2:])
    np.testing.assert_array_equal(result(fn.water(image(), mask=0)), IMAGE)


def test_sphere_reads_at_the_square_of_the_radius():
    places = np.indices((9, 9), np.float32).transpose(1, 2, 0) - 4
    bulged = result(fn.sphere(image(places.copy()), interp_type=types.INTERP_LINEAR))
    np.testing.assert_allclose(bulged[4, :, 1], places[4, :, 1] * abs(places[4, :, 1]) / 4)


def test_jitter_takes_neighbours_and_differs_by_sample():
    places = np.indices((30, 30), np.int32).transpose(1, 2, 0).copy()
    first, second = run(fn.jitter(feed([places] * 2, "HWC"), nDegree=5), batch_size=2)[0].samples
    assert set(np.unique(first - places)) == {-2, -1, 0, 1, 2}
    assert (first != second).any()


def test_sizes_are_known_before_any_data():
    pipeline = pipeline_of(fn.rotate(IMAGE, angle=fn.random.uniform(), size=[8.5, 6]))
    assert str(pipeline.output_types()[0]) == "uint8[9,6,3] HWC"


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (lambda: fn.warp_affine(image()), "'matrix'"),
        (lambda: fn.warp_affine(image(), matrix=[1, 0, 0, 1]), "'matrix' needs 6"),
        (lambda: fn.warp_affine(image(), matrix=[0] * 6, inverse_map=False), "no inverse"),
        (lambda: fn.warp_affine(image(), np.full((2, 3), np.nan)), "'matrix' must be finite"),
        (lambda: fn.rotate(image(), angle=1, size=[1e6, 1e6]), "past the limit"),
        (lambda: fn.rotate(image(), angle=1, size=[-1, 5]), "'size'"),
        (lambda: fn.rotate(image(noise(0, 4, 3)), angle=1, size=[5, 5]), "no pixels"),
        (lambda: fn.rotate(image(noise(2, 2, 2, 1), "DHWC"), angle=1), "'axis'"),
        (lambda: fn.rotate(image(IMAGE, "CHW"), angle=1), "layout"),
        (lambda: fn.remap(image(), np.zeros((2, 2)), np.zeros((2, 3))), "one size"),
    ],
)
def test_mistakes_are_refused(graph, words):
    with pytest.raises((ValueError, RuntimeError), match=words):
        run(graph())
