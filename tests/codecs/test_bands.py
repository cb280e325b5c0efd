"""A decoder hands the resizer a band of rows at a time, with the pixels that a whole crop gives."""

from unittest import mock

import numpy as np
import pytest
from graph_runs import encode as saved
from graph_runs import noise
from jpeg_files import SAMPLINGS, WindowDecoder, encode, picture, with_orientation

from feedline import PipelineError, fn, pipeline_def, types
from feedline._ops.step import Workspace

RESIZES = {
    "shrunk": lambda x: fn.crop_mirror_normalize(fn.random_resized_crop(x, size=96, seed=1)),
    "to a dot": lambda x: fn.resize(x, size=[1, 2]),
    "enlarged": lambda x: fn.resize(x, size=[2100, 40], interp_type=types.INTERP_CUBIC),
    "upside down": lambda x: fn.flip(fn.resize(x, size=[70, 50]), vertical=1),
    "nearest": lambda x: fn.resize(x, size=[1500, 9], interp_type=types.INTERP_NN),
    "mirrored": lambda x: fn.crop_mirror_normalize(x, mirror=1),
    "blurred after": lambda x: fn.gaussian_blur(fn.resize(x, size=[64, 64]), sigma=1.0),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("large")
    wide, narrow = picture(random, 701, 603), picture(random, 20_000, 11)
    contents = [encode(wide, sampling, restart_interval=7) for sampling in SAMPLINGS]
    contents += [encode(wide, progressive=True), with_orientation(encode(wide), 6), encode(narrow)]
    contents += [saved(wide, kind).tobytes() for kind in ("PNG", "WEBP", "BMP")]
    for number, content in enumerate(contents):
        (folder / f"{number:02}.jpg").write_bytes(content)
    return sorted(folder.iterdir())


@pipeline_def(num_threads=1, prefetch_queue_depth=1, seed=1)
def resized(files, resize, keeps_image=False, color=types.RGB):
    image = fn.decoders.image(fn.readers.file(files=files)[0], output_type=color)
    return (resize(image), image) if keeps_image else resize(image)


@pytest.mark.parametrize("color", [types.RGB, types.GRAY])
@pytest.mark.parametrize("name", RESIZES)
def test_bands_give_the_pixels_of_a_whole_crop(files, name, color):
    settings = {"color": color, "batch_size": len(files)}
    with (
        resized(files, RESIZES[name], **settings) as banded,
        resized(files, RESIZES[name], decoded_cache_limit=1 << 26, **settings) as whole,
    ):
        for _ in range(2):
            for got, wanted in zip(banded.run()[0], whole.run()[0], strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)


def test_an_image_with_another_reader_stays_whole(files):
    with resized(files[:2], RESIZES["to a dot"], keeps_image=True, batch_size=2) as pipeline:
        images = pipeline.run()[1]
    contents = [each.read_bytes() for each in files[:2]]
    for got, wanted in zip(images, WindowDecoder(2)(contents, [(0, 0, 701, 603)] * 2), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_large_photograph_touches_little_memory(tmp_path):
    pixels, buffers, lend = np.full((3000, 2000, 3), 99, np.uint8), [], Workspace.buffer
    (tmp_path / "large.jpg").write_bytes(encode(pixels))

    def noted(*arguments):
        buffers.append(lend(*arguments))
        return buffers[-1]

    with (
        mock.patch.object(Workspace, "buffer", noted),
        resized([tmp_path / "large.jpg"], lambda x: fn.resize(x, size=224), batch_size=1) as each,
    ):
        assert (each.run()[0].as_array() == 99).all()
        assert 0 < max(map(np.count_nonzero, buffers)) < pixels.size / 10


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_slow_row_is_not_overtaken_by_more_than_the_planes_hold(sampling):
    pixels = np.repeat(np.arange(640, dtype=np.uint16) // 3, 90 * 3).reshape(640, 90, 3)
    pixels = pixels.astype(np.uint8)
    pixels[32:40], pixels[400:408] = noise(8, 90, 3), noise(8, 90, 3, seed=1)
    WindowDecoder(12).assert_exact(np.random.default_rng(0), [encode(pixels, sampling, 100)] * 12)


def test_damage_below_rows_that_were_handed_over_is_refused(tmp_path):
    content = encode(picture(np.random.default_rng(1), 900, 600), progressive=True)
    (tmp_path / "cut.jpg").write_bytes(content[:-400] + content[-2:])
    with (
        resized([tmp_path / "cut.jpg"], RESIZES["enlarged"], batch_size=1) as pipeline,
        pytest.raises(PipelineError, match=r"cut\.jpg.*truncated"),
    ):
        pipeline.run()
