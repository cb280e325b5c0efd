"""JPEG coding processes, colour spaces and endings."""

import io
import struct

import jpeg_files
import numpy as np
import pytest
from image_files import (
    HEIGHT,
    WIDTH,
    assert_same,
    decode,
    encode,
    header,
    jpeg_segment,
    picture,
    pillow_pixels,
    with_segments,
)
from PIL import Image

from feedline._codecs.images import ColorMode, ImageError

VARIANTS = {
    "baseline": encode("JPEG"),
    "progressive": encode("JPEG", progressive=True),
    "restarts": encode("JPEG", restart_marker_blocks=2),
    "gray": encode("JPEG", picture("L")),
    "rgb": encode("JPEG", keep_rgb=True),
    "cmyk": encode("JPEG", picture("CMYK")),
    "flat": encode("JPEG", Image.new("RGB", (WIDTH, HEIGHT), (128, 128, 128)), optimize=True),
    "thumbnail": with_segments(encode("JPEG"), 0xE2, encode("JPEG", picture(size=(8, 8)))),
}
BASELINE = VARIANTS["baseline"]
END = b"\xff\xd9"


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "cmyk"])
def test_equals_pillow(name):
    assert_same(decode(VARIANTS[name]), pillow_pixels(VARIANTS[name]))


def test_gray_is_the_luma_plane():
    image = Image.open(io.BytesIO(BASELINE))
    image.draft("L", image.size)
    assert_same(decode(BASELINE, color=ColorMode.GRAY), np.atleast_3d(image))


@pytest.mark.parametrize("ending", [b"", b"\xff", END + bytes(99), END + b"\xff\xe1\xff\xffjunk"])
@pytest.mark.parametrize("name", VARIANTS)
def test_whole_data_decodes_whatever_follows(name, ending, capfd):
    assert_same(decode(VARIANTS[name][:-2] + ending), decode(VARIANTS[name]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", VARIANTS)
def test_any_cut_is_truncation(name, capfd):
    content = VARIANTS[name]
    markers = [at for at in range(2, len(content) - 4) if content[at] == 0xFF and content[at + 1]]
    for length in [*range(2, len(content) - 4, 61), *markers, *(at + 1 for at in markers)]:
        with pytest.raises(ImageError, match="the JPEG data is truncated"):
            decode(content[:length])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("color", [ColorMode.RGB, ColorMode.GRAY])
@pytest.mark.parametrize("name", VARIANTS)
def test_cut_file_closed_with_an_end_marker_is_truncated(name, color):
    content = VARIANTS[name]
    scans = [at for at in range(len(content)) if content.startswith(b"\xff\xda", at)]
    for length in [*range(scans[-1] + 14, len(content) - 2, 37), len(content) - 4, *scans]:
        with pytest.raises(ImageError, match="truncated"):
            decode(content[:length] + END, color=color)


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "flat"])
def test_zeros_may_follow_whole_data_with_no_end_marker(name, capfd):
    assert_same(decode(VARIANTS[name][:-2] + bytes(5000)), decode(VARIANTS[name]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["baseline", "progressive", "restarts", "cmyk"])
def test_a_hole_of_zeros_is_refused(name):
    content = VARIANTS[name]
    with pytest.raises(ImageError, match=r"truncated|corrupt"):
        decode(content[:-700] + bytes(400) + content[-300:])


def test_a_lost_restart_interval_is_refused():
    content = VARIANTS["restarts"]
    with pytest.raises(ImageError, match=r"truncated|corrupt"):
        decode(content[: content.index(b"\xff\xd1")] + content[content.index(b"\xff\xd2") :])


def test_fill_bytes_and_junk_before_markers_do_no_harm():
    content = VARIANTS["restarts"]
    padded = content.replace(b"\xff\xd1", b"\xff\xff\xff\xd1")[:-2] + b"junk" + END
    assert_same(decode(padded), decode(content))


def test_a_video_frame_with_no_huffman_tables():
    content = BASELINE[: BASELINE.index(b"\xff\xc4")] + BASELINE[BASELINE.index(b"\xff\xda") :]
    assert_same(decode(content), decode(BASELINE))


def test_whole_progressive_files_of_every_kind_pass_the_walk():
    random = np.random.default_rng(0)
    for _ in range(150):
        image = Image.fromarray(jpeg_files.picture(random, *random.integers(1, 90, 2).tolist()))
        options = {"quality": (1, 101), "subsampling": (0, 3), "restart_marker_blocks": (0, 3)}
        options = {name: int(random.integers(*limits)) for name, limits in options.items()}
        content = encode("JPEG", image, progressive=True, **options)
        assert_same(decode(content), pillow_pixels(content))


def test_height_declared_after_the_scan():
    field = BASELINE.index(b"\xff\xc0") + 5
    lines = jpeg_segment(0xDC, BASELINE[field : field + 2])
    content = BASELINE[:field] + bytes(2) + BASELINE[field + 2 : -2] + lines + END
    assert header(content).height == HEIGHT
    assert_same(decode(content), decode(BASELINE))


def test_twelve_bits_are_named():
    content = bytearray(BASELINE)
    content[BASELINE.index(b"\xff\xc0") + 4] = 12
    assert header(content) == header(BASELINE)
    with pytest.raises(ImageError, match="12 bits per sample"):
        decode(content)


@pytest.mark.parametrize("channels", [1, 3])
def test_lossless(channels):
    # Code 0 repeats the previous sample and 10 1 adds one to it; the first is predicted as 128.
    bits = "0" * channels + "101" * channels * 3
    bits += "1" * (-len(bits) % 8)
    names = b"RGB"[:channels]
    frame = struct.pack(">BHHB", 8, 1, 4, channels) + b"".join(bytes([n, 0x11, 0]) for n in names)
    scan = bytes([channels]) + b"".join(bytes([n, 0]) for n in names) + bytes([1, 0, 0])
    content = (
        b"\xff\xd8"
        + jpeg_segment(0xC3, frame)
        + jpeg_segment(0xC4, bytes([0, 1, 1, *[0] * 14, 0, 1]))
        + jpeg_segment(0xDA, scan)
        + int(bits, 2).to_bytes(len(bits) // 8, "big")
        + END
    )
    assert decode(content).tolist() == [[[level] * 3 for level in range(128, 132)]]
    assert decode(content, color=ColorMode.GRAY).ravel().tolist() == [128, 129, 130, 131]


@pytest.mark.parametrize(
    ("has_jfif", "adobe_transform", "names", "is_rgb"),
    [
        (True, 0, b"RGB", False),
        (False, 0, b"\1\2\3", True),
        (False, 1, b"RGB", False),
        (False, 2, b"RGB", False),
        (False, None, b"RGB", True),
        (False, None, b"rgb", False),
        (False, None, b"\1\2\3", False),
    ],
)
def test_what_makes_three_components_rgb(has_jfif, adobe_transform, names, is_rgb):
    content = bytearray(BASELINE if has_jfif else BASELINE[:2] + BASELINE[20:])
    frame, scan = content.index(b"\xff\xc0"), content.index(b"\xff\xda")
    content[frame + 10 : frame + 19 : 3] = content[scan + 5 : scan + 11 : 2] = names
    if adobe_transform is not None:
        content = with_segments(
            content, 0xEE, b"Adobe\0\x64" + bytes([0, 0, 0, 0, adobe_transform])
        )
    planes = Image.open(io.BytesIO(BASELINE))
    planes.draft("YCbCr", planes.size)
    assert_same(decode(content), np.array(planes) if is_rgb else decode(BASELINE))
