import io
from pathlib import Path

import numpy as np
import pytest
from jpeg_files import (
    SAMPLINGS,
    WindowDecoder,
    encode,
    picture,
    pillow_pixels,
    random_jpeg,
    random_window,
    with_orientation,
)
from PIL import Image

from feedline import PipelineError, types


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_regions_equal_pillows_on_first_and_later_visits(sampling):
    random = np.random.default_rng(list(SAMPLINGS).index(sampling))
    contents = [random_jpeg(random, sampling) for _ in range(64)]
    decoder = WindowDecoder(len(contents))
    for _ in range(4):
        decoder.assert_exact(random, contents)
        # So the region decoder took every file, and surveyed it once.
        assert decoder.index["files"] == decoder.index["surveys"] == len(contents)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_every_size_around_a_block(sampling, progressive):
    random = np.random.default_rng(0)
    sizes = [(height, width) for height in range(1, 19) for width in range(1, 19)]
    contents = [encode(picture(random, *size), sampling, progressive=progressive) for size in sizes]
    decoded = WindowDecoder(len(sizes))(contents, [(0, 0, *size) for size in sizes])
    for got, content in zip(decoded, contents, strict=True):
        np.testing.assert_array_equal(got, pillow_pixels(content))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("restart_interval", [0, 1, 7, 1000])
def test_wide_files_with_many_checkpoints_in_a_row(restart_interval, progressive):
    random = np.random.default_rng(1)
    pixels = random.integers(0, 256, (90, 1500, 3), np.uint8)
    contents = [
        encode(pixels, sampling, 98, restart_interval, progressive=progressive)
        for sampling in SAMPLINGS
    ]
    decoder = WindowDecoder()
    for _ in range(6):
        decoder.assert_exact(random, contents)
    assert decoder.index["surveys"] == len(contents)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_regions_of_turned_images(orientation):
    random = np.random.default_rng(orientation)
    contents = [with_orientation(random_jpeg(random), orientation) for _ in range(16)]
    decoder = WindowDecoder()
    for _ in range(2):
        decoder.assert_exact(random, contents)
    assert decoder.index["files"] == len(contents)


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("color", [types.BGR, types.GRAY, types.ANY_DATA, types.YCbCr])
def test_colour_spaces_equal_the_library_decoders(color, upright):
    random = np.random.default_rng(2)
    contents = [with_orientation(random_jpeg(random), number % 8 + 1) for number in range(16)]
    windows = [random_window(random, [min(pillow_pixels(x).shape[:2])] * 2) for x in contents]
    arguments = {"output_type": color, "adjust_orientation": upright}
    ours, theirs = (WindowDecoder(16, arguments, backend=x) for x in ("cpu", "interpreter"))
    for content, window in zip(contents, windows, strict=True):
        np.testing.assert_array_equal(ours([content], [window]), theirs([content], [window]))


def saved(pixels, mode="RGB", **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(stream, "JPEG", **options)
    return stream.getvalue()


def test_other_kinds_go_to_the_library_in_the_same_batch():
    random = np.random.default_rng(3)
    pixels = picture(random, 40, 50)
    contents = [encode(pixels[:, :4]), saved(pixels), saved(pixels, keep_rgb=True)]
    decoder = WindowDecoder()
    decoder.assert_exact(random, contents)
    assert decoder.index["files"] == 1


def test_sixteen_bit_quantizers():
    random = np.random.default_rng(4)
    content = saved(picture(random, 40, 50), qtables=[[8, *range(250, 313)]] * 2)
    decoder = WindowDecoder()
    decoder.assert_exact(random, [content] * 8)
    assert b"\xff\xc1" in content and decoder.index["files"] == 1


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9 and more", b"\xff\xff\xd9"])
def test_what_follows_the_data_does_not_matter(ending):
    content = encode(picture(np.random.default_rng(5), 40, 50))
    decoder = WindowDecoder()
    (got,) = decoder([content[:-2] + ending], [(0, 0, 40, 50)])
    np.testing.assert_array_equal(got, pillow_pixels(content))
    assert decoder.index["files"] == 1


def test_a_cut_file_fails_even_if_the_window_is_before_the_cut():
    content = encode(picture(np.random.default_rng(6), 200, 200))
    with pytest.raises(PipelineError, match="truncated"):
        WindowDecoder()([content[: len(content) * 3 // 4]], [(0, 0, 8, 8)])


def test_empty_windows():
    content = encode(picture(np.random.default_rng(7), 40, 50))
    windows = [(0, 0, 0, 0), (40, 50, 40, 50), (3, 7, 20, 7)]
    shapes = [each.shape for each in WindowDecoder()([content] * 3, windows)]
    assert shapes == [(0, 0, 3), (0, 0, 3), (17, 0, 3)]


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"restart_interval": 100}, {"progressive": True}]
)
def test_a_cut_file_padded_with_zeros_fails_on_every_visit(options, ending):
    content = encode(picture(np.random.default_rng(6), 200, 200), **options)
    decoder = WindowDecoder()
    for tenths in (3, 6, 9, 9):
        padded = content[: len(content) * tenths // 10].ljust(8 * len(content), b"\0") + ending
        with pytest.raises(PipelineError, match="truncated"):
            decoder([padded], [(0, 0, 8, 8)])
    assert decoder.index["files"] == 0


def test_whole_files_with_zeros_at_the_end_keep_the_region_decoder():
    random = np.random.default_rng(5)
    content = encode(picture(random, 40, 50))
    blank = encode(np.full((64, 64, 3), 128, np.uint8), optimize=True)
    assert blank.endswith(bytes(20) + b"\xff\xd9")
    files = [content + bytes(999), content[:-2] + bytes(999) + content[-2:], blank]
    decoder = WindowDecoder()
    for _ in range(2):
        decoder.assert_exact(random, files)
    assert decoder.index["files"] == decoder.index["surveys"] == 3


def test_progressive_files_with_other_orders_of_scans():
    """`cjpeg -scans` wrote them: DC by component, many bands, many bits, and none refined."""
    random = np.random.default_rng(8)
    contents = [x.read_bytes() for x in sorted(Path(__file__).with_name("scans").iterdir())]
    decoder = WindowDecoder()
    for _ in range(8):
        decoder.assert_exact(random, contents)
    assert decoder.index["files"] == decoder.index["surveys"] == len(contents) == 4


def test_a_flat_progressive_file_whose_empty_runs_span_many_rows():
    pixels = np.full((1500, 1700, 3), 90, np.uint8)
    pixels[700:720, 800:830] = picture(random := np.random.default_rng(9), 20, 30)
    decoder = WindowDecoder()
    for _ in range(2):
        decoder.assert_exact(random, [encode(pixels, progressive=True)] * 4)
    assert decoder.index["files"] == 1


def test_a_damaged_progressive_file_gives_what_the_library_does():
    def outcome(decoder, content):
        try:
            return decoder([content], [(3, 5, 30, 40)])[0].tobytes()
        except PipelineError as error:
            return str(error)

    random = np.random.default_rng(10)
    whole = np.frombuffer(encode(picture(random, 40, 50), progressive=True), np.uint8)
    ours, theirs = (WindowDecoder(backend=x) for x in ("cpu", "interpreter"))
    first_scan = whole.tobytes().index(b"\xff\xda")
    differing = 0
    for _ in range(600):
        content = whole.copy()
        content[random.integers(first_scan, len(whole))] ^= 1 << random.integers(8)
        first, expected = outcome(ours, content), outcome(theirs, content)
        assert first == outcome(ours, content) and type(first) is type(expected)
        differing += first != expected
    assert ours.index["files"] > 50 and differing < 3  # absurd coefficients overflow otherwise
