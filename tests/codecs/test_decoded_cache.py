import itertools
from unittest import mock

import numpy as np
import pytest
from graph_runs import encode, feed, next_outputs, noise, pipeline_of
from jpeg_files import WindowDecoder, picture, random_jpeg, with_orientation

from feedline import ArgumentError, Pipeline, PipelineError, fn, types
from feedline._codecs import images

LIMIT = 1 << 24


@pytest.fixture(scope="module")
def files():
    random = np.random.default_rng(0)
    jpegs = [with_orientation(random_jpeg(random), n + 1) for n in range(8)]
    others = [encode(picture(random, 40, 50), x) for x in ("PNG", "WEBP", "BMP", "TIFF")]
    return [*(np.frombuffer(each, np.uint8) for each in jpegs), *others]


def crops(files, arguments=(), **settings):
    node = fn.decoders.image_random_crop(feed(files), seed=1, **dict(arguments))
    return pipeline_of(node, batch_size=len(files), exec_pipelined=False, **settings)


def assert_same_batches(one, other):
    for _ in range(3):
        ours, theirs = (next_outputs(each)[0].samples for each in (one, other))
        for got, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"output_type": types.BGR}, {"output_type": types.GRAY}, {"dtype": types.FLOAT}],
)
def test_results_are_identical_and_each_file_is_decoded_once(files, arguments):
    cached = crops(files, arguments, decoded_cache_limit=LIMIT)
    assert_same_batches(cached, crops(files, arguments))
    before = cached.stats()
    with mock.patch.object(images, "decode_image", side_effect=AssertionError):
        cached.run()
    assert before["cache"]["files"] == len(files) and before["cache"] == cached.stats()["cache"]


def test_one_file_is_kept_in_each_form_that_is_asked_for(files):
    def forms(**settings):
        source = feed(files)
        nodes = [fn.decoders.image(source, output_type=x) for x in (types.RGB, types.BGR)]
        nodes.append(fn.decoders.image(source, adjust_orientation=False))
        pipeline = pipeline_of(*nodes, batch_size=len(files), **settings)
        return [x.tobytes() for _ in range(2) for y in next_outputs(pipeline) for x in y.samples]

    assert forms(decoded_cache_limit=LIMIT) == forms()


def test_past_the_limit_files_are_decoded_as_usual(files):
    cached = crops(files, decoded_cache_limit=20_000)
    assert_same_batches(cached, crops(files))
    kept = cached.stats()["cache"]
    assert 0 < kept["files"] < len(files) and kept["bytes"] <= 20_000


def test_a_broken_file_fails_every_time():
    decoder = WindowDecoder(decoded_cache_limit=LIMIT)
    for kind in ("JPEG", "PNG") * 2:
        with pytest.raises(PipelineError, match="truncated"):
            decoder([encode(noise(60, 60, 3), kind).tobytes()[:-400]], [(0, 0, 4, 4)])
    assert decoder.pipeline.stats()["cache"] == {"files": 0, "bytes": 0}


def test_dalis_arguments_turn_it_on_and_are_no_part_of_a_checkpoint(files, tmp_path):
    (tmp_path / "a.png").write_bytes(files[8].tobytes())

    def pipeline(arguments, **settings):
        content, _ = fn.readers.file(files=[str(tmp_path / "a.png")], name="reader")
        return pipeline_of(fn.decoders.image(content, **arguments), **settings)

    asked = {"cache_size": 1, "cache_type": "threshold", "cache_threshold": 0}
    plain, off = pipeline({}), pipeline(asked, decoded_cache_limit=0)
    cached = pipeline(asked, checkpoint=plain.checkpoint())
    stored = Pipeline.deserialize(cached.serialize())
    for each, count in [(plain, 0), (off, 0), (cached, 1), (stored, 1)]:
        each.run()
        assert each.stats()["cache"]["files"] == count


def test_a_negative_limit_is_refused():
    with pytest.raises(ArgumentError, match="decoded_cache_limit"):
        Pipeline(1, decoded_cache_limit=-1)


@pytest.mark.parametrize(("kind", "options"), [("BMP", {}), ("PNG", {"compress_level": 0})])
def test_sparse_uncompressed_masks_are_told_apart(kind, options):
    masks = np.zeros((120, 128, 128), np.uint8)
    for mask, rows in zip(masks, itertools.combinations(range(16), 2), strict=True):
        mask[rows, 5] = 1
    files = feed([encode(mask, kind, **options) for mask in masks])
    node = fn.decoders.image(files, palette_indices=True)
    pipeline = pipeline_of(node, batch_size=120, decoded_cache_limit=LIMIT)
    for _ in range(2):
        np.testing.assert_array_equal(pipeline.run()[0].as_array()[..., 0], masks)
