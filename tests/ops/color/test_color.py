import itertools

import cv2
import numpy as np
import pytest
from graph_runs import REFERENCE, feed, next_outputs, noise, pipeline_of, result, run
from jpeg_files import encode, picture, pillow_pixels

from feedline import fn, types
from feedline._ir.errors import PipelineError

IMAGE = noise(12, 18, 3)
TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
TO_YCBCR = np.array([[0.257, 0.504, 0.098], [-0.148, -0.291, 0.439], [0.439, -0.368, -0.071]])
SHAPES = {"HWC": (5, 7, 3), "FHWC": (2, 5, 7, 3), "DHWC": (4, 5, 7, 3)}
TILES = {"tiles_x": 3, "tiles_y": 2, "clip_limit": 20.0}
TO_GREY = {"image_type": types.RGB, "output_type": types.GRAY}


def image(pixels=IMAGE, layout="HWC"):
    return feed([pixels], layout)


def assert_gives(node, exact, dtype=np.uint8, levels=0.51):
    """Each backend gives the nearest value of this type."""
    is_float = np.dtype(dtype).kind == "f"
    if not is_float:
        exact = np.clip(exact, np.iinfo(dtype).min, np.iinfo(dtype).max)
    for settings in ({}, REFERENCE):
        got = run(node, **settings)[0].samples[0]
        assert (got.dtype, got.shape) == (dtype, exact.shape)
        np.testing.assert_allclose(got.astype(float), exact, 1e-6, 1e-3 if is_float else levels)


def turned(pixels, hue=0, saturation=1):
    """As a complex number, the chroma is turned and scaled by one product."""
    luma, i, q = np.moveaxis(pixels @ TO_YIQ.T, -1, 0)
    chroma = (i + 1j * q) * saturation * np.exp(-1j * np.radians(hue))
    return np.stack([luma, chroma.real, chroma.imag], -1) @ np.linalg.inv(TO_YIQ).T


@pytest.mark.parametrize("layout", SHAPES)
@pytest.mark.parametrize(
    ("dtype", "grey", "full"),
    [(np.uint8, 128, 255), (np.int16, 16384, 32767), (np.float32, 0.5, 1)],
)
def test_brightness_and_contrast_follow_the_types_range(layout, dtype, grey, full):
    pixels = noise(*SHAPES[layout], dtype=dtype)
    node = fn.brightness_contrast(
        image(pixels, layout), brightness=0.8, contrast=1.3, brightness_shift=-0.1
    )
    assert_gives(node, 0.8 * (grey + 1.3 * (pixels.astype(float) - grey)) - 0.1 * full, dtype)


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_brightness_and_contrast_take_any_channels(channels):
    pixels = noise(7, 11, channels)
    assert_gives(fn.brightness(image(pixels), brightness=1.7), pixels * 1.7)
    node = fn.contrast(image(pixels), contrast=0.3, contrast_center=40)
    assert_gives(node, 40 + 0.3 * (pixels - 40.0))


def test_another_type_is_not_rescaled_but_sets_the_unit_of_the_shift():
    node = fn.brightness(image(), brightness_shift=0.25, dtype=types.FLOAT)
    assert_gives(node, IMAGE + 0.25, np.float32)


@pytest.mark.parametrize("layout", SHAPES)
def test_hue_saturation_and_value_act_in_yiq(layout):
    pixels = noise(*SHAPES[layout])
    source = image(pixels, layout)
    assert_gives(fn.hue(source, hue=70), turned(pixels, hue=70))
    assert_gives(fn.saturation(source, saturation=1.4), turned(pixels, saturation=1.4))
    assert_gives(fn.hsv(source, hue=-30, saturation=0.6, value=1.1), 1.1 * turned(pixels, -30, 0.6))


@pytest.mark.parametrize(("dtype", "grey"), [(np.uint8, 128), (np.int16, 128), (np.float32, 0.5)])
def test_a_twist_ends_with_contrast_and_brightness(dtype, grey):
    node = fn.color_twist(
        image(IMAGE.astype(dtype)), hue=20, saturation=0.6, contrast=1.3, brightness=0.9
    )
    assert_gives(node, 0.9 * (grey + 1.3 * (turned(IMAGE, 20, 0.6) - grey)), dtype)


def test_only_hsv_gives_bytes_by_default():
    floats = image(IMAGE.astype(np.float32))
    assert_gives(fn.hsv(floats), IMAGE, levels=0)
    assert_gives(fn.hue(floats), IMAGE, np.float32)


@pytest.mark.parametrize("settings", [{}, REFERENCE])
def test_values_differ_by_sample_and_by_frame(settings):
    clips = [noise(3, 5, 7, 3), noise(2, 6, 4, 3)]
    hues, factors = [np.float32([0, 40, 200]), np.float32([90])], np.float32([0.5, 1.5])
    node = fn.color_twist(
        feed(clips, "FHWC"), hue=fn.per_frame(feed(hues)), brightness=feed(factors)
    )
    outputs = run(node, batch_size=2, **settings)[0].samples
    for got, clip, hue, factor in zip(outputs, clips, hues, factors, strict=True):
        exact = factor * turned(clip, hue.astype(float)[:, None, None])
        np.testing.assert_allclose(got, exact.clip(0, 255), atol=0.51)


@pytest.mark.parametrize(
    ("source", "target"), list(itertools.product(["RGB", "BGR", "YCbCr", "GRAY"], repeat=2))
)
def test_every_pair_of_colour_spaces(source, target):
    def forms(rgb):
        return {
            "RGB": rgb,
            "BGR": rgb[..., ::-1],
            "YCbCr": rgb @ TO_YCBCR.T + [16, 128, 128],
            "GRAY": rgb @ TO_YIQ[:1].T,
        }

    rgb = IMAGE[..., [0, 0, 0]] if source == "GRAY" else IMAGE
    node = fn.color_space_conversion(
        image(np.rint(forms(rgb)[source]).astype(np.uint8)),
        image_type=getattr(types, source),
        output_type=getattr(types, target),
    )
    # Rounding a YCbCr input moves blue by up to 1.6 levels.
    assert_gives(node, forms(rgb)[target], levels=2.3 if source == "YCbCr" else 0.7)


@pytest.mark.parametrize("layout", ["HW", "HWC", "CHW", "FHW", "FHWC", "FCHW"])
def test_equalize_is_opencvs_on_each_plane(layout):
    pixels = noise(*({"F": 2, "C": 3, "H": 9, "W": 11}[x] for x in layout)) // 3 + 20
    got = result(fn.equalize(image(pixels, layout)))
    planes = (
        np.moveaxis(x, [layout.index("H"), layout.index("W")], [-2, -1]).reshape(-1, 9, 11)
        for x in (pixels, got)
    )
    for before, after in zip(*planes, strict=True):
        np.testing.assert_array_equal(after, cv2.equalizeHist(before))


def test_equalize_leaves_a_flat_image():
    assert (result(fn.equalize(image(np.full((4, 4, 3), 77, np.uint8)))) == 77).all()


@pytest.mark.parametrize("shape", [(12, 18), (13, 19), (330, 301)])
def test_clahe_is_opencvs_on_lightness_or_on_each_channel(shape):
    pixels, equalizer = noise(*shape, 3), cv2.createCLAHE(20.0, (3, 2))
    separate = cv2.merge([equalizer.apply(x) for x in cv2.split(pixels)])
    assert_gives(fn.clahe(image(pixels), luma_only=False, **TILES), separate, levels=0)
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)
    lab[..., 0] = equalizer.apply(lab[..., 0])
    assert_gives(fn.clahe(image(pixels), **TILES), cv2.cvtColor(lab, cv2.COLOR_Lab2RGB), levels=0)


def test_clahe_refuses_bins_that_it_would_not_use():
    with pytest.raises(PipelineError, match="'bins'"):
        fn.clahe(image(), bins=64, **TILES)


@pytest.mark.parametrize("shape", [(12, 18), (300, 700)], ids=["one strip", "several strips"])
@pytest.mark.parametrize(
    ("algorithm", "target", "dtype"),
    [
        ("bilinear_ocv", "RGB", np.uint8),
        ("bilinear_ocv", "RGB", np.uint16),
        ("edgeaware_ocv", "RGB_EA", np.uint16),
        ("vng_ocv", "RGB_VNG", np.uint8),
        ("gray_ocv", "GRAY", np.uint8),
    ],
)
def test_debayer_is_opencvs_with_a_pattern_for_each_frame(shape, algorithm, target, dtype):
    frames = noise(4, *shape, dtype=dtype)
    positions = fn.per_frame(feed([np.int32([[0, 0], [0, 1], [1, 0], [1, 1]])]))
    got = result(fn.debayer(image(frames, "FHW"), blue_position=positions, algorithm=algorithm))
    for mosaic, frame, pattern in zip(frames, got, ["BG", "GB", "GR", "RG"], strict=True):
        expected = cv2.cvtColor(mosaic, getattr(cv2, f"COLOR_Bayer{pattern}2{target}"))
        np.testing.assert_array_equal(frame, np.atleast_3d(expected))


def test_one_blue_position_stands_for_both_axes():
    mosaic = noise(6, 8, 1)
    expected = cv2.cvtColor(mosaic, cv2.COLOR_BayerRG2RGB)
    assert_gives(fn.debayer(image(mosaic), blue_position=1), expected, levels=0)


@pytest.mark.parametrize(("quality", "clamped"), [(-5, 1), (30, 30), (150, 100)])
def test_jpeg_distortion_is_a_round_trip_of_each_frame(quality, clamped):
    frames = noise(2, 13, 19, 3)
    node = fn.jpeg_compression_distortion(image(frames, "FHWC"), quality=feed([np.int32(quality)]))
    for frame, got in zip(frames, result(node), strict=True):
        _, file = cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, clamped])
        np.testing.assert_array_equal(got, cv2.imdecode(file, cv2.IMREAD_COLOR)[..., ::-1])


def test_jpeg_distortion_has_libjpegs_pixels_at_any_size_and_quality():
    random = np.random.default_rng(0)
    frames = [picture(random, *random.integers(1, 140, 2).tolist()) for _ in range(200)]
    frames[::5] = [(each > 127) * np.uint8(255) for each in frames[::5]]
    qualities = np.arange(len(frames), dtype=np.int32) % 100 + 1
    node = fn.jpeg_compression_distortion(feed(frames, "HWC"), quality=feed(list(qualities)))
    with pipeline_of(node, batch_size=len(frames)) as pipeline:
        assert "by sample" not in pipeline.explain()
        (distorted,) = next_outputs(pipeline)
    for frame, quality, got in zip(frames, qualities, distorted.samples, strict=True):
        file = encode(frame[..., ::-1], quality=quality)
        np.testing.assert_array_equal(got, pillow_pixels(file), f"{frame.shape} at {quality}")


def test_a_table_gives_its_default_to_every_other_integer():
    indices = feed([np.int32([0, 5, 1000, 3, -1, 70000])])
    table = {"keys": [0, 5, 5, 1000], "values": [-2.5, 1, 300, 0.25], "default_value": 2.5}
    assert result(fn.lookup_table(indices, **table)).tolist() == [-2.5, 300, 0.25, 2.5, 2.5, 2.5]
    rounded = result(fn.lookup_table(indices, dtype=types.INT8, **table))
    assert rounded.tolist() == [-3, 127, 0, 3, 3, 3]


def test_types_are_known_before_any_data():
    grey = fn.color_space_conversion(IMAGE, **TO_GREY)
    nodes = grey, fn.debayer(grey, blue_position=[0, 0]), fn.hue(IMAGE, dtype=types.FLOAT)
    expected = ["uint8[12,18,1] HWC", "uint8[12,18,3] HWC", "float32[12,18,3] HWC"]
    assert list(map(str, pipeline_of(*nodes).output_types())) == expected


def frame_values(*values):
    return fn.per_frame(feed([np.float32(values)]))


@pytest.mark.parametrize("settings", [{}, REFERENCE])
@pytest.mark.parametrize(
    ("name", "pixels", "layout", "arguments", "words"),
    [
        ("brightness", IMAGE, "CHW", {}, "layout must be"),
        ("brightness", noise(9, 9), None, {}, "2 unlabelled axes"),
        ("contrast", IMAGE.astype(np.int64), "HWC", {}, "not int64"),
        ("contrast", IMAGE, "HWC", {"dtype": types.UINT16}, "'dtype'"),
        ("hue", noise(9, 9, 4), "HWC", {}, "channels must be 3, not 4"),
        ("hue", IMAGE, "HWC", {"hue": frame_values(1, 2)}, "first axis is F"),
        ("hsv", noise(3, 4, 5, 3), "FHWC", {"hue": frame_values(1, 2)}, "2 frames, but 3"),
        ("color_space_conversion", noise(9, 9, 1), "HWC", TO_GREY, "channels must be 3"),
        ("color_space_conversion", IMAGE.astype(np.float32), "HWC", TO_GREY, "must be uint8"),
        ("color_space_conversion", IMAGE, "HWC", {"image_type": types.RGB}, "'output_type'"),
        ("equalize", IMAGE.astype(np.int16), "HWC", {}, "must be uint8"),
        ("equalize", noise(2, 3, 4, 1), "DHWC", {}, "layout must be"),
        ("clahe", noise(9, 9, 2), "HWC", TILES, "channels must be 1 or 3"),
        ("clahe", IMAGE, "HWC", {**TILES, "tiles_x": 0}, "'tiles_x'"),
        ("clahe", IMAGE, "HWC", {**TILES, "tiles_y": 257}, "'tiles_y'"),
        ("debayer", noise(5, 6), "HW", {"blue_position": [0, 0]}, "must be even"),
        ("debayer", IMAGE, "HWC", {"blue_position": [0, 0]}, "channels must be 1"),
        ("debayer", noise(4, 6), "HW", {"blue_position": [0, 2]}, "'blue_position'"),
        ("jpeg_compression_distortion", noise(9, 9, 1), "HWC", {}, "channels must be 3"),
        ("jpeg_compression_distortion", noise(1, 65501, 3), "HWC", {}, "65500"),
        ("lookup_table", np.float32([1]), None, {}, "not float32"),
        ("lookup_table", IMAGE, "HWC", {"keys": [1, 2], "values": [1]}, "2 'keys' but 1"),
        ("lookup_table", IMAGE, "HWC", {"keys": [65536], "values": [1]}, "at most 65535"),
    ],
)
def test_mistakes_are_refused_by_name(name, pixels, layout, arguments, words, settings):
    with pytest.raises(PipelineError, match=f"^{name}: .*{words}"):
        run(getattr(fn, name)(image(pixels, layout), **arguments), **settings)
