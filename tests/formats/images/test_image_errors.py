"""Bad bytes and oversized images raise ImageError with the cause."""

import struct

import numpy as np
import pytest
from formats.images.image_files import (
    FORMATS,
    HEIGHT,
    WIDTH,
    assert_same,
    decode,
    encode,
    header,
    png_chunk,
)
from PIL import Image, ImageFile

from feedline._formats.images import (
    ColorMode,
    ImageError,
    check_pixel_limit,
)

FILES = {format: encode(format) for format in FORMATS}
FILES |= {"TIFF raw": encode("TIFF", compression="raw"), "GIF disposed": encode("GIF", disposal=2)}


def test_empty_file():
    with pytest.raises(ImageError, match=r"^the file is empty$"):
        decode(b"")


@pytest.mark.parametrize("content", [b"<html>Gone</html>", b"\0", b"BMW and other makes of car"])
def test_unknown_format(content):
    with pytest.raises(ImageError, match="not an image of a known format"):
        header(content)


@pytest.mark.parametrize("lenient_host", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_cut_file_is_truncated(name, lenient_host, monkeypatch, capfd):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_host)
    for length in (20, 50, 100, len(FILES[name]) // 2, len(FILES[name]) - 30):
        with pytest.raises(ImageError, match="data is truncated"):
            decode(FILES[name][:length])
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_damaged_file_gives_the_declared_shape_or_an_image_error(name):
    random = np.random.default_rng(0)
    for _ in range(100):
        content = np.frombuffer(FILES[name], np.uint8).copy()
        content[random.integers(-200, 300, 3)] = random.integers(0, 256, 3)
        try:
            image = decode(content, color=ColorMode.ANY)
        except ImageError as error:
            assert str(error)
        else:
            assert image.shape == header(content).shape(ColorMode.ANY, True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_the_callers_limit_is_the_only_one(name, monkeypatch):
    expected = decode(FILES[name])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert_same(decode(FILES[name], max_pixels=HEIGHT * WIDTH), expected)
    with pytest.raises(ImageError, match="over the limit"):
        decode(FILES[name], max_pixels=HEIGHT * WIDTH - 1)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_limit_is_checked_from_the_header_alone():
    content = b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", struct.pack(">IIBB3x", 90000, 80000, 8, 2))
    message = r"90000 x 80000 .* limit of 1000000; Pipeline\(max_image_pixels=\.\.\.\)"
    with pytest.raises(ImageError, match=message):
        check_pixel_limit(header(content), 10**6)
    with pytest.raises(ImageError, match=message):
        decode(content)


def test_header_with_no_pixels():
    with pytest.raises(ImageError, match="declares no pixels"):
        header(b"P5 0 4 255\n")
