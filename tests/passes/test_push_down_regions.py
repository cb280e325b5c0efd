import numpy as np
import pytest
from graph_passes import counts, through
from graph_runs import REFERENCE, encode, feed, noise, pipeline_of, run

from feedline import fn, types
from feedline._codecs import images
from feedline._passes.simplifying import push_down_regions


def decoded(seed=0):
    return fn.decoders.image(feed([encode(noise(80, 100, 3, seed=seed))]))


def corner(image, height, width, y=0.0, x=0.0):
    return fn.crop(image, crop=[height, width], crop_pos_y=y, crop_pos_x=x)


def brightness(image):
    """A number from 0 to 1 that only the pixels can tell."""
    pixel = fn.crop(image, crop=[1, 1], crop_pos_x=0.0)
    return fn.cast(pixel, dtype=types.FLOAT) / 255


def grey(seed=0):
    return fn.decoders.image(feed([encode(noise(80, 100, seed=seed))]), output_type=types.GRAY)


@pytest.fixture
def regions_of(monkeypatch):
    """Checks outputs against the reference, and gives the regions that were decoded for them."""
    regions, decode = [], images.decode_image

    def recording(*inputs, region, **options):
        regions.append(region)
        return decode(*inputs, region=region, **options)

    def check(*outputs):
        expected = run(*outputs, **REFERENCE)
        monkeypatch.setattr(images, "decode_image", recording)
        results = run(*outputs, backend="interpreter", optimize=True)
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(got.samples[0].astype(int), wanted.samples[0], 0, 1)
        return set(regions)

    return check


def test_a_crop_reaches_the_decoder(regions_of):
    assert regions_of(fn.crop(decoded(), crop=[20, 30])) == {(30, 35, 50, 65)}


def test_a_crop_passes_through_flips_and_crops(regions_of):
    image = fn.flip(corner(fn.flip(decoded()), 40, 50), horizontal=0, vertical=1)
    assert regions_of(corner(image, 10, 20)) == {(30, 80, 40, 100)}


def test_a_crop_after_a_resize_keeps_the_reach_of_the_filter(regions_of):
    half = fn.resize(decoded(), size=[40, 50])
    assert regions_of(fn.crop(half, crop=[10, 10])) == {(29, 39, 51, 61)}


def test_a_crop_before_a_resize_stops_the_filter_at_its_edge(regions_of):
    window = fn.crop(decoded(), crop=[20, 30])
    assert regions_of(fn.resize(window, size=[5, 5])) == {(30, 35, 50, 65)}


def test_a_crop_passes_through_several_resizes(regions_of):
    image = fn.resize(fn.flip(fn.resize(decoded(), size=[40, 50])), size=[20, 25])
    assert regions_of(corner(image, 2, 2)) == {(0, 89, 11, 100)}


def test_several_readers_get_the_window_that_holds_them_all(regions_of):
    image = decoded()
    outputs = corner(image, 10, 10), corner(image, 20, 20, 0.5, 0.25)
    assert regions_of(*outputs) == {(0, 0, 50, 40)}


def test_asking_for_the_shape_does_not_widen_the_window(regions_of):
    image = decoded()
    assert regions_of(corner(image, 10, 10), image.shape()) == {(0, 0, 10, 10)}


@pytest.mark.parametrize("other", [lambda image: image, lambda image: image + 1])
def test_any_other_reader_gets_the_whole_image(regions_of, other):
    image = decoded()
    assert regions_of(corner(image, 10, 10), other(image)) == {(0, 0, 80, 100)}


def test_a_plan_that_needs_the_pixels_is_not_pushed_into_their_decoder(regions_of):
    image = grey()
    assert regions_of(corner(image, 10, 10, x=brightness(image))) == {(0, 0, 80, 100)}


def test_a_plan_that_needs_the_pixels_may_come_after_more_steps(regions_of):
    image = grey()
    resized = fn.resize(fn.resize(image, size=[40, 50]), size=[20, 25])
    assert regions_of(corner(resized, 10, 10, x=brightness(image))) == {(0, 0, 80, 100)}


def test_two_images_may_each_choose_the_crop_of_the_other(regions_of):
    one, other = grey(0), grey(1)
    outputs = corner(one, 9, 9, x=brightness(other)), corner(other, 9, 9, x=brightness(one))
    assert (0, 0, 80, 100) in regions_of(*outputs)


def test_a_plan_from_the_pixels_of_another_image_is_pushed_down(regions_of):
    regions = regions_of(corner(decoded(), 10, 10, x=brightness(grey(1))))
    assert {(bottom - top, right - left) for top, left, bottom, right in regions} == {
        (1, 1),
        (10, 10),
    }


def test_a_resize_with_several_readers_is_narrowed_after_any_operator():
    image = fn.resize(decoded() * 2, size=[40, 40])
    graph = through(push_down_regions, corner(image, 4, 4), corner(image, 5, 5))
    assert counts(graph)["footprint"] == 1


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("interpolation", [types.INTERP_NN, types.INTERP_LINEAR])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_warp_makes_only_its_crop_with_the_same_pixels(backend, interpolation, channels):
    images = feed([noise(50 + 9 * n, 90 - n, channels, seed=n) for n in range(6)], "HWC", True)
    angle, options = fn.random.uniform(range=[-50, 50], seed=1), {"interp_type": interpolation}
    warps = [
        fn.rotate(images, angle=angle, **options),
        fn.rotate(images, angle=angle, keep_size=True, fill_value=9, **options),
        fn.warp_affine(images, fn.transforms.rotation(angle=angle), size=[60, 45], **options),
    ]
    place = fn.random.uniform(range=[0, 1], seed=2)
    window = {"crop_pos_x": place, "crop_pos_y": 1 - place, "out_of_bounds_policy": "pad"}
    crops = [fn.crop(each, crop=[55, 33], **window) for each in warps]
    settings = {"batch_size": 6, "backend": backend, "optimize": True}
    assert pipeline_of(*crops, **settings).explain().count(".window") == len(warps)
    assert ".window" not in pipeline_of(*crops, *warps, **settings).explain()
    for got, wanted in zip(run(*crops, **settings), run(*crops, *warps, **settings), strict=False):
        np.testing.assert_array_equal(got.samples, wanted.samples)


def test_a_crop_reaches_the_decoder_through_a_resize_and_a_warp(regions_of):
    turned = fn.rotate(fn.resize(decoded(), size=[160, 200]), angle=30, keep_size=True)
    ((top, left, bottom, right),) = regions_of(fn.crop(turned, crop=[20, 20]))
    assert max(bottom - top, right - left) <= 20


def test_equal_warps_of_two_images_each_read_their_own_window(regions_of):
    images = [image := decoded(), fn.cast(image, dtype=types.INT16)]
    first, second = (fn.warp_affine(each, matrix=[1, 0, 5, 0, 1, 5]) for each in images)
    regions_of(corner(first, 9, 9), corner(second, 9, 9, 1.0, 1.0))


def test_a_warps_crop_may_depend_on_its_own_image(regions_of):
    image = grey()
    regions_of(corner(fn.rotate(image, angle=20), 9, 9, x=brightness(image)))
