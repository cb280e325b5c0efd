"""The single augmentations against Pillow and NumPy, and how a bin becomes a parameter."""

import numpy as np
import pytest
from graph_runs import feed, noise, run
from PIL import Image, ImageEnhance, ImageOps

from feedline import PipelineError
from feedline.auto_aug import augmentations as known
from feedline.auto_aug.core import augmentation, signed_bin

IMAGE = noise(20, 30, 3) // 2 + 40


def at(chosen, magnitude, image=IMAGE, **options):
    exact = chosen.augmentation(np.array([magnitude], np.float32), False)
    node = exact(feed([image], "FHWC"[-image.ndim :]), magnitude_bin=0, **options)
    return run(node)[0].samples[0]


@pytest.mark.parametrize(
    ("name", "magnitude", "expected"),
    [
        ("brightness", 0.5, lambda x: ImageEnhance.Brightness(x).enhance(1.5)),
        ("contrast", -0.4, lambda x: ImageEnhance.Contrast(x).enhance(0.6)),
        ("color", 0.5, lambda x: ImageEnhance.Color(x).enhance(1.5)),
        ("sharpness", 0.5, lambda x: ImageEnhance.Sharpness(x).enhance(1.5)),
        ("posterize", 3, lambda x: ImageOps.posterize(x, 3)),
        ("solarize", 100, lambda x: ImageOps.solarize(x, 100)),
        ("solarize_add", 30.9, lambda x: x.point(lambda level: level + 30 * (level < 128))),
        ("invert", 0, ImageOps.invert),
        ("auto_contrast", 0, ImageOps.autocontrast),
    ],
)
def test_colours_match_pillow(name, magnitude, expected):
    wanted = np.array(expected(Image.fromarray(IMAGE)), int)
    got = at(getattr(known, name), magnitude)
    np.testing.assert_allclose(got[1:-1, 1:-1], wanted[1:-1, 1:-1], atol=1)


def test_shifts_move_the_image_and_fill_the_rest():
    right = at(known.translate_x, 0.1, shape=(20, 30), fill_value=7)
    assert (right[:, 3:] == IMAGE[:, :-3]).all() and (right[:, :3] == 7).all()
    up = at(known.translate_y_no_shape, -4)
    assert (up[:-4] == IMAGE[4:]).all() and (up[-4:] == 128).all()


@pytest.mark.parametrize("name", ["auto_contrast", "contrast", "equalize", "shear_x", "sharpness"])
def test_each_frame_is_treated_as_an_image(name):
    frames = np.stack([IMAGE, IMAGE // 3, np.full_like(IMAGE, 9)])
    expected = [at(getattr(known, name), 0.3, frame) for frame in frames]
    np.testing.assert_array_equal(at(getattr(known, name), 0.3, frames), expected)


@augmentation(mag_range=(0, 8), randomly_negate=True, mag_to_param=lambda m: [m, 1])
def parameter(data, value, scale=1):
    return value * scale


def test_a_bin_and_a_sign_choose_the_parameter():
    bins, signs = feed(np.int32([0, 1, 4])), feed(np.int32([0, 1, 0]))
    options = {"num_magnitude_bins": 5, "scale": 2, "not_taken": 0}
    nodes = [parameter(bins, magnitude_bin=signed_bin(x, signs), **options) for x in (bins, 2)]
    varying, fixed = (np.array(each.samples).tolist() for each in run(*nodes, batch_size=3))
    assert varying == [[0, 2], [-4, 2], [16, 2]]
    assert fixed == [[8, 2], [-8, 2], [8, 2]]


def test_the_sign_is_drawn_for_each_sample():
    [drawn] = run(parameter(feed([0] * 64), magnitude_bin=1, num_magnitude_bins=2), batch_size=64)
    assert {each[0] for each in drawn.samples} == {-8, 8}


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda x: known.rotate(x, magnitude_bin=5, num_magnitude_bins=5), "'magnitude_bin'"),
        (lambda x: known.rotate(x, magnitude_bin=1), "'num_magnitude_bins'"),
        (lambda x: known.translate_x(x, magnitude_bin=1, num_magnitude_bins=5), "'shape'"),
        (lambda x: known.auto_contrast(x * 1.0), "uint8"),
        (lambda x: augmentation(lambda data: data), "a parameter"),
        (lambda x: augmentation(known.invert), "already"),
    ],
)
def test_mistakes_are_explained(use, reason):
    with pytest.raises(PipelineError, match=reason):
        run(use(feed([IMAGE], "HWC")))
