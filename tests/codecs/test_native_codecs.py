"""PNG and WebP through the native codecs, beside the libraries that the interpreter uses."""

from unittest import mock

import numpy as np
import pytest
from graph_runs import encode, noise
from jpeg_files import WindowDecoder, picture, pillow_pixels, random_window
from PIL import Image
from png_files import GREY, INDEXED, KINDS, RGB, RGBA, chunk, random_png, with_right_checksums

from feedline import PipelineError, types
from feedline._codecs import images
from feedline._codecs.native import windows
from feedline._codecs.native.picture import DECLINED, NOT_LOADED


def exif(orientation):
    block = Image.Exif()
    block[0x0112] = orientation
    return block.tobytes()


def random_webp(random, number):
    pixels = picture(random, *random.integers(1, 90, 2).tolist())
    if number % 3 == 0:
        pixels = np.dstack([pixels, pixels[..., :1] | 1])
    turned = {"exif": exif(number % 8 + 1)} if number % 5 else {}
    return encode(pixels, "WEBP", lossless=number % 4 == 0, **turned).tobytes()


def assert_native_and_as_the_libraries(random, contents, **arguments):
    upright = arguments.get("adjust_orientation", True)
    headers = (images.read_header(np.frombuffer(each, np.uint8)) for each in contents)
    places = [random_window(random, x.shape(images.ColorMode.RGB, upright)) for x in headers]
    expected = WindowDecoder(len(contents), arguments, backend="interpreter")(contents, places)
    with mock.patch.object(images, "decode_image", side_effect=images.decode_image) as library:
        decoded = WindowDecoder(len(contents), arguments)(contents, places)
    for got, wanted, place in zip(decoded, expected, places, strict=True):
        np.testing.assert_array_equal(got, wanted, str(place), strict=True)
    return library.call_count


@pytest.mark.parametrize(("kind", "bits"), KINDS)
def test_windows_of_every_kind_of_png(kind, bits):
    random = np.random.default_rng(kind * 8 + bits)
    turns = [chunk(b"eXIf", exif(n % 8 + 1)[6:]) if n % 2 == 0 else b"" for n in range(60)]
    contents = [random_png(random, kind, bits, more=turn) for turn in turns]
    forms = [{"output_type": x} for x in (types.RGB, types.BGR, types.ANY_DATA)]
    forms += [{"adjust_orientation": False}]
    forms += [{"palette_indices": True}] if kind in (GREY, INDEXED) else []
    forms += [] if kind in (RGB, RGBA, INDEXED) else [{"output_type": types.GRAY}]
    for arguments in forms:
        assert assert_native_and_as_the_libraries(random, contents, **arguments) == 0
    WindowDecoder(30).assert_exact(random, contents[1::2])


@pytest.mark.parametrize("color", [types.RGB, types.BGR, types.ANY_DATA])
def test_windows_of_webp(color):
    random = np.random.default_rng(0)
    contents = [random_webp(random, number) for number in range(120)]
    for _ in range(3):
        in_library = assert_native_and_as_the_libraries(random, contents, output_type=color)
        assert in_library < 10  # a file may end in zeros


def test_rare_kinds_stay_with_the_libraries():
    random = np.random.default_rng(1)
    frames = [Image.fromarray(noise(9, 9, 3, seed=1))]
    contents = [
        random_png(random, RGB, 16),
        encode(noise(9, 9, 3), "WEBP", save_all=True, append_images=frames).tobytes(),
    ]
    assert assert_native_and_as_the_libraries(random, contents) == 2
    usual = [random_png(random, RGB, 8), random_webp(random, 1)]
    assert assert_native_and_as_the_libraries(random, usual, output_type=types.GRAY) == 2


def test_a_codec_whose_library_is_not_found_leaves_its_files_to_python(monkeypatch):
    random, before = np.random.default_rng(2), windows.CODECS.copy()
    monkeypatch.setattr("feedline._codecs.native.png.FUNCTIONS", ("no_such_function",))
    try:
        windows.CODECS[1, 0] = NOT_LOADED
        assert assert_native_and_as_the_libraries(random, [random_png(random, RGB, 8)]) == 1
        assert windows.CODECS[1, 0] == DECLINED
    finally:
        windows.CODECS[1] = before[1]


def outcome(decoder, content):
    try:
        return decoder([content], [(0, 0, 1, 1)])[0].tobytes()
    except PipelineError as error:
        assert error.__cause__ is None  # as an index out of bounds would be
        return str(error)


@pytest.mark.parametrize("mends_checksums", [False, True])
def test_damage_anywhere_in_a_png_is_judged_as_the_libraries_judge_it(mends_checksums):
    random = np.random.default_rng(3)
    ours, theirs = (WindowDecoder(backend=x) for x in ("cpu", "interpreter"))
    for number in range(800):
        content = bytearray(random_png(random, *KINDS[number % len(KINDS)], largest=20))
        content[random.integers(len(content))] ^= 1 << random.integers(8)
        content = content[: random.integers(len(content)) + 1] if number % 9 == 0 else content
        content = with_right_checksums(bytes(content)) if mends_checksums else bytes(content)
        assert outcome(ours, content) == outcome(theirs, content), number


def test_an_unknown_filter_below_the_window_is_an_error():
    content = random_png(np.random.default_rng(0), RGB, 8, largest=200, last_filter=5)
    assert "corrupt" in outcome(WindowDecoder(), content)


@pytest.mark.parametrize("lossless", [False, True])
def test_a_cut_webp_is_refused_whatever_the_window(lossless):
    content = encode(picture(np.random.default_rng(4), 99, 99), "WEBP", lossless=lossless).tobytes()
    cut = content[: len(content) * 3 // 4]
    for damaged in (cut, cut.ljust(len(content), b"\0")):
        assert isinstance(outcome(WindowDecoder(), damaged), str)
    assert outcome(WindowDecoder(), content) == pillow_pixels(content)[0, 0].tobytes()


def test_mutated_webp_files_give_pixels_or_an_error():
    random, decoder = np.random.default_rng(5), WindowDecoder(max_image_pixels=1 << 22)
    originals, kinds = [random_webp(random, number) for number in range(20)], set()
    for number in range(1000):
        content = bytearray(originals[number % 20])
        content[random.integers(min(len(content), 60))] = random.integers(256)
        kinds.add(type(outcome(decoder, bytes(content))))
    assert kinds == {bytes, str}


@pytest.mark.parametrize("lossless", [False, True])
def test_damage_below_the_window_of_a_webp_is_judged_as_the_libraries_judge_it(lossless):
    random, kinds = np.random.default_rng(6), set()
    whole = encode(noise(120, 60, 3) // 8, "WEBP", lossless=lossless, quality=95)
    ours, theirs = (WindowDecoder(backend=x) for x in ("cpu", "interpreter"))
    for _ in range(40):
        content, start = whole.copy(), random.integers(len(whole) // 2, len(whole) - 99)
        content[start : start + 90] = random.integers(0, 256, 90)
        kinds.add(type(expected := outcome(theirs, content.tobytes())))
        assert outcome(ours, content.tobytes()) == outcome(ours, content.tobytes()) == expected
    assert kinds == {bytes, str} or lossless  # whose codes seldom go wrong
