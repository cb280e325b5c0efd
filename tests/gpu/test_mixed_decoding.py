from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from gpu_runs import assert_equal_outputs, assert_kernels_agree, host_outputs, on_gpu
from graph_runs import REFERENCE, encode, feed, noise, pipeline_of, run
from jpeg_files import SAMPLINGS, picture, random_jpeg, random_window, with_orientation
from jpeg_files import encode as encode_jpeg
from jpeg_fuzzing import mutate, originals

from feedline import PipelineError, fn, types
from feedline._codecs.images import ColorMode, read_header
from feedline._ops.decoders.cuda import MixedDecodeStep
from feedline._storage.device_batch import DeviceWork


def jpeg(height, width, sampling="420", **options):
    return encode_jpeg(picture(np.random.default_rng(width), height, width), sampling, **options)


def arrays(contents):
    return [np.frombuffer(content, np.uint8) for content in contents]


def decoded(contents, device="mixed", **arguments):
    return fn.decoders.image(feed(arrays(contents)), device=device, **arguments)


def sliced(contents, windows, device="mixed", **arguments):
    corners = np.array(windows, np.int32)
    box = {"start": feed(corners[:, :2]), "end": feed(corners[:, 2:]), "axes": [0, 1]}
    return fn.decoders.image_slice(feed(arrays(contents)), device=device, **box, **arguments)


def spy(kind, name):
    return mock.patch.object(kind, name, autospec=True, side_effect=getattr(kind, name))


def damaged():
    """Stray bytes before a marker. Its headers are sound, so only the survey declines it."""
    content = jpeg(12, 30, "grey", restart_interval=1)
    return content.replace(b"\xff\xd2", b"stray bytes, of no block\xff\xd2")


def of_both_kinds():
    progressive = encode(noise(7, 9, 3), "JPEG", progressive=True)
    others = [encode(noise(3, 5, 3), kind) for kind in ("BMP", "PNG")]
    return [others[0], jpeg(9, 11), progressive, damaged(), jpeg(6, 5, "grey"), others[1]]


def test_a_download_that_stopped_and_was_padded_is_refused():
    content = jpeg(48, 48)
    padded = content[:-200].ljust(len(content), b"\0")
    with pytest.raises(PipelineError, match="truncated"):
        pipeline_of(decoded([padded])).run()


def test_every_sampling_in_one_batch():
    files = [jpeg(9 + n, 19 - n, sampling) for n, sampling in enumerate(SAMPLINGS)]
    with spy(MixedDecodeStep, "_decode_with_library") as library:
        assert_kernels_agree(decoded(files), batch_size=len(files))
    assert not any(call.args[4] for call in library.call_args_list)


@pytest.mark.parametrize("upright", [True, False])
def test_a_window_in_every_orientation(upright):
    files = [with_orientation(jpeg(21, 27), orientation) for orientation in range(1, 9)]
    node = sliced(files, [(7, 12, 12, 19)] * 8, adjust_orientation=upright)
    assert_kernels_agree(node, batch_size=8)


def test_windows_of_one_pixel_and_of_none():
    windows = [(0, 0, 1, 1), (3, 4, 3, 9), (17, 32, 18, 33), (5, 16, 9, 16)]
    assert_kernels_agree(sliced([jpeg(18, 33, restart_interval=1)] * 4, windows), batch_size=4)
    assert_kernels_agree(sliced([jpeg(18, 33)], windows[1:2]))


@pytest.mark.parametrize("color", [types.RGB, types.BGR, types.GRAY, types.ANY_DATA])
def test_declined_files_share_a_batch_with_the_others(color):
    with spy(MixedDecodeStep, "_decode_with_library") as library:
        assert_kernels_agree(decoded(of_both_kinds(), output_type=color), batch_size=6)
    assert [call.args[4] for call in library.call_args_list] == [
        [0, 3] + [5] * (color == types.GRAY)
    ]


@pytest.mark.parametrize("arguments", [{"output_type": types.YCbCr}, {"dtype": types.FLOAT}])
def test_other_types_are_decoded_on_the_cpu(arguments):
    node = decoded(of_both_kinds(), **arguments)
    assert_kernels_agree(node, batch_size=6)
    assert "decoding on the CPU, then" in pipeline_of(node, batch_size=6).explain()


@pytest.mark.parametrize("second_height", [3, 4])
def test_a_batch_with_no_jpeg(second_height):
    files = [encode(noise(3, 5, 3)), encode(noise(second_height, 5, 3, seed=1))]
    assert_kernels_agree(decoded(files), batch_size=2)


def test_one_transfer_carries_only_the_blocks_under_the_windows():
    node = sliced([jpeg(400, 400), encode(noise(3, 5, 3))], [(200, 200, 208, 208), (0, 0, 3, 5)])
    with spy(DeviceWork, "upload_array") as transfers, spy(DeviceWork, "launch") as launches:
        with closing(pipeline_of(node, batch_size=2, exec_pipelined=False)) as pipeline:
            assert "entropy decoding on the CPU" in pipeline.explain()
            pipeline.run()
        iterations = launches.call_count // 2
    assert transfers.call_count == iterations > 0
    work, array = transfers.call_args.args
    assert work.gpu.pinned.lent(array) and array.nbytes < 8 << 10


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (b"not an image", {}),
        (jpeg(40, 40)[:700], {}),
        (jpeg(64, 64)[:900] + bytes(9000), {}),
        (jpeg(40, 40), {"max_image_pixels": 1000}),
        (encode(noise(40, 40, 3)), {"max_image_pixels": 1000}),
    ],
    ids=["unknown", "cut short", "padded", "large JPEG", "large PNG"],
)
def test_errors_are_the_cpu_decoders(content, settings):
    messages = []
    for device, runner in (("cpu", run), ("mixed", on_gpu)):
        with pytest.raises(PipelineError, match="sample 1") as caught:
            runner(decoded([jpeg(8, 8), content], device), batch_size=2, **settings)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_with_a_cache_the_cpu_decodes_each_file_once():
    files = of_both_kinds()
    expected = run(decoded(files, "cpu"), batch_size=6)
    with closing(pipeline_of(decoded(files), batch_size=6, decoded_cache_limit=1 << 20)) as mixed:
        for _ in range(2):
            assert_equal_outputs(host_outputs(mixed), expected)
        assert mixed.stats()["cache"]["files"] == 6


def test_a_file_is_surveyed_once():
    node = sliced([jpeg(40, 40, quality=100)], [(20, 20, 25, 25)])
    with closing(pipeline_of(node)) as pipeline:
        assert_equal_outputs(host_outputs(pipeline), host_outputs(pipeline))
        assert pipeline.stats()["index"]["surveys"] == 1


@pytest.mark.large
@pytest.mark.parametrize("color", [types.RGB, types.BGR, types.GRAY, types.ANY_DATA])
def test_random_windows_on_first_and_later_visits(color):
    random, count = np.random.default_rng(int(color)), 200
    files = [with_orientation(random_jpeg(random, largest=300), n % 8 + 1) for n in range(count)]
    shapes = [read_header(each).shape(ColorMode.RGB, True) for each in arrays(files)]
    windows = [random_window(random, shape) for shape in shapes]
    expected = run(sliced(files, windows, "cpu", output_type=color), batch_size=count, **REFERENCE)
    with closing(pipeline_of(sliced(files, windows, output_type=color), batch_size=count)) as mixed:
        for _ in range(2):
            assert_equal_outputs(host_outputs(mixed), expected)
        assert mixed.stats()["index"]["surveys"] == count


@pytest.mark.large
def test_mutated_files_give_the_cpu_decoders_pixels_or_its_error():
    def outcome(pipeline, content):
        try:
            (batch,) = pipeline.run(files=arrays([content]))
        except PipelineError as error:
            assert error.__cause__ is None  # as an index out of bounds would be
            return str(error)
        image = batch.as_cpu().at(0)
        return image.shape, image.tobytes()

    def crops(device):
        node = fn.decoders.image_random_crop(
            fn.external_source(name="files"), device=device, seed=3
        )
        return closing(pipeline_of(node, max_image_pixels=1 << 22))

    random = np.random.default_rng(0)
    files = originals(random)
    with crops("cpu") as plain, crops("mixed") as mixed:
        for number in range(1500):
            content = mutate(random, files[number % len(files)])
            for _ in range(2):
                assert outcome(mixed, content) == outcome(plain, content), number
        assert mixed.stats()["index"]["files"] > 100
