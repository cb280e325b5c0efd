import os
import shutil
import struct
from contextlib import closing

import av
import numpy as np
import psutil
import pytest
from loopback_servers import Server, serving
from small_pipelines import pipeline_of
from video_files import sequential_frames, with_display_matrix, write_video

from feedline import fn, types
from feedline._ir.errors import PipelineError

pytestmark = pytest.mark.filterwarnings("ignore:Feedline has no GPU")


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    first = write_video(root / "cats" / "a.mp4", 12)
    second = write_video(root / "dogs" / "b.webm", 7, "libvpx-vp9", size=(50, 70))
    return [str(first), str(second)]


def batches(define, count=1, batch_size=2, **settings):
    """For each batch and each output, the samples."""
    with closing(pipeline_of(define, batch_size, **{"seed": 1, **settings})) as pipeline:
        return [[list(map(np.array, x)) for x in pipeline.run()] for _ in range(count)]


def outputs_of(reading):
    return lambda: tuple(x) if isinstance(x := reading(), list) else x


def epoch(reader=fn.readers.video, **options):
    """Each sample's outputs, with lists in the place of all but the clip."""
    options = {"sequence_length": 3, "enable_frame_num": "sequence", **options}
    with closing(pipeline_of(outputs_of(lambda: reader(name="r", **options)), 1)) as pipeline:
        runs = [pipeline.run() for _ in range(pipeline.epoch_size("r"))]
    return [(clip.at(0), *(x.at(0).tolist() for x in others)) for clip, *others in runs]


def encoded(*paths):
    return fn.external_source(lambda: [np.fromfile(path, np.uint8) for path in paths])


def assert_frames(clip, path, numbers, fill=0):
    frames = [frame.to_ndarray(format="rgb24") for frame in sequential_frames(path)]
    expected = [frames[n] if n >= 0 else np.broadcast_to(fill, frames[0].shape) for n in numbers]
    np.testing.assert_allclose(np.float32(clip), expected, atol=3)


@pytest.mark.parametrize(
    "options, numbers",
    [
        ({}, range(12)),
        ({"frames": [9, 2, 2, 14]}, [9, 2, 2, -1]),
        ({"start_frame": 2, "end_frame": 11, "stride": 4}, [2, 6, 10]),
        *(
            (
                {"start_frame": 7, "sequence_length": 5, "stride": 3, "pad_mode": mode},
                [7, 10, *rest],
            )
            for mode, rest in {
                "none": [],
                "constant": [-1] * 3,
                "edge": [11] * 3,
                "reflect": [9, 6, 3],
                "symmetric": [10, 7, 4],
            }.items()
        ),
    ],
)
def test_the_decoder_chooses_frames(videos, options, numbers):
    def define():
        return fn.decoders.video(encoded(videos[0]), fill_value=[1, 200, 30], **options)

    assert_frames(batches(define, 1, 1)[0][0][0], videos[0], numbers, [1, 200, 30])


@pytest.mark.parametrize(
    "options, settings, message",
    [
        ({"start_frame": 12}, {}, "has 12 frames"),
        ({"frames": [12], "pad_mode": "none"}, {}, "from 0 to 11"),
        ({"sequence_length": 10**9}, {}, "past the limit"),
        ({}, {"max_image_pixels": 100}, "64 x 48 pixels"),
        ({"frames": [1], "stride": 2}, {}, "can't be given together"),
    ],
)
def test_the_decoder_refuses(videos, options, settings, message):
    with pytest.raises(PipelineError, match=message):
        batches(lambda: fn.decoders.video(encoded(videos[0]), **options), 1, 1, **settings)


@pytest.mark.parametrize(
    "options, numbers",
    [
        ({"stride": 2}, [[0, 2, 4], [6, 8, 10]]),
        ({"stride": 3, "step": 4}, [[0, 3, 6], [4, 7, 10]]),
        ({"stride": 3, "step": 4, "pad_mode": "edge"}, [[0, 3, 6], [4, 7, 10], [8, 11, 11]]),
        ({"stride": 4, "step": 5, "pad_mode": "constant"}, [[0, 4, 8], [5, 9, -1]]),
        ({"stride": 4, "step": 5, "pad_sequences": True}, [[0, 4, 8], [5, 9, -1], [10, -1, -1]]),
        ({"stride": 3, "step": 2}, [[0, 3, 6], [2, 5, 8], [4, 7, 10]]),
        ({"stride": 3, "step": 2, "reader": fn.experimental.readers.video}, [[0, 3, 6], [2, 5, 8]]),
        ({"uniform_sample": True}, [[0, 6, 11]]),
    ],
)
def test_the_reader_cuts_clips(videos, options, numbers):
    found = epoch(filenames=videos[0], enable_timestamps=True, **options)
    assert [each[1] for each in found] == numbers
    for clip, own, seconds in found:
        assert_frames(clip, videos[0], own)
        np.testing.assert_allclose(seconds, [n / 10 if n >= 0 else -1 for n in own], 1e-6)


def test_labels(videos):
    root = os.path.dirname(os.path.dirname(videos[0]))
    for options in ({"file_root": root}, {"filenames": videos, "labels": []}):
        found = epoch(sequence_length=6, enable_frame_num=True, **options)
        assert [each[1:] for each in found] == [([0], [0]), ([0], [6]), ([1], [0])]


@pytest.mark.parametrize(
    "bounds, options, numbers",
    [
        ("0.25 0.65", {}, [3, 4, 5]),
        ("0.3 0.6", {}, [3, 4, 5]),
        ("0.25 0.65", {"file_list_include_preceding_frame": True}, [2, 3, 4, 5, 6]),
        ("0.25 0.65", {"reader": fn.experimental.readers.video}, [2, 3, 4, 5, 6]),
        ("-0.2", {}, [10, 11]),
        ("1 99", {}, [10, 11]),
        ("-4 -1", {"file_list_frame_num": True}, [8, 9, 10]),
        ("2 4", {"file_list_format": "frames", "file_list_include_end": True}, [2, 3, 4]),
    ],
)
def test_ranges_in_a_list(videos, tmp_path, bounds, options, numbers):
    (tmp_path / "list").write_text(f"{videos[0]} 7 {bounds}\n")
    found = epoch(file_list=tmp_path / "list", sequence_length=1, **options)
    assert [each[1:] for each in found] == [([7], [n]) for n in numbers]


def test_floats_and_ycbcr(videos):
    (clip, _), *_ = epoch(filenames=videos, device="gpu", dtype=types.FLOAT, normalized=True)
    assert clip.dtype == np.float32
    assert_frames(clip * 255, videos[0], range(3))
    (clip, _), *_ = epoch(filenames=videos, image_type=types.YCbCr)
    stored = sequential_frames(videos[0])[0].to_ndarray()
    np.testing.assert_array_equal(clip[0, ..., 0], stored[:48])
    np.testing.assert_array_equal(clip[0, ::2, ::2, 2].ravel(), stored[60:].ravel())


def test_a_short_video_is_not_dropped_in_silence(videos):
    with pytest.warns(UserWarning, match="1 of 2 videos .* too short .*b.webm"):
        assert len(epoch(filenames=videos, sequence_length=8)) == 1


def random_starts(videos):
    options = {"sequence_length": 3, "stride": 2, "enable_frame_num": True, "random_shuffle": True}
    return tuple(fn.readers.video(filenames=videos, labels=[], random_start=True, **options))


def test_one_clip_of_each_video_at_a_random_start(videos):
    found = batches(lambda: random_starts(videos), 80)
    starts = [set(), set()]
    for _, labels, firsts in found:
        assert sorted(np.ravel(labels)) == [0, 1]
        for label, first in zip(np.ravel(labels), np.ravel(firsts), strict=True):
            starts[label].add(first)
    assert starts == [set(range(8)), set(range(3))]
    for clip, (label,), (first,) in zip(*found[-1], strict=True):
        assert_frames(clip, videos[label], range(first, first + 5, 2))


def random_segments(videos, **options):
    options = {"sequence_length": 3, "enable_frame_num": "sequence", **options}
    return tuple(fn.readers.video(filenames=videos, labels=[], random_segments=True, **options))


def test_a_random_frame_of_each_segment(videos):
    found = batches(lambda: random_segments(videos), 60)
    numbers = np.array([each[2] for each in found])
    seen = [[sorted(set(segment)) for segment in numbers[:, video].T] for video in range(2)]
    assert seen == [[[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]], [[0, 1], [2, 3], [4, 5, 6]]]
    assert len(np.unique(numbers[:, 0], axis=0)) > 20  # each segment draws on its own
    for clip, (label,), frames in zip(*found[-1], strict=True):
        assert_frames(clip, videos[label], frames)


def test_segments_lie_in_the_range_and_repeat_the_frames_of_a_short_one(videos, tmp_path):
    (tmp_path / "list.txt").write_text(f"{videos[0]} 0 5 8\n")
    options = {"file_list": tmp_path / "list.txt", "file_list_format": "frames"}
    ((_, _, numbers),) = epoch(random_segments=True, sequence_length=6, **options)
    assert numbers == [5, 5, 6, 6, 7, 7]


@pytest.mark.parametrize(
    "other", ["uniform_sample", "random_start", "step", "stride", "pad_sequences"]
)
def test_segments_refuse_other_ways_to_choose_frames(videos, other):
    with pytest.raises((PipelineError, ValueError), match="'random_segments'"):
        batches(lambda: random_segments(videos, **{other: 2 if other[0] == "s" else True}))


@pytest.mark.parametrize("reader", [random_starts, random_segments])
def test_random_clips_resume(videos, reader):
    settings = {"batch_size": 1, "enable_checkpointing": True}
    with closing(pipeline_of(lambda: reader(videos), seed=3, **settings)) as first:
        for _ in range(3):
            first.run()
        checkpoint = first.checkpoint()
        expected = [first.run()[2].at(0).tolist() for _ in range(8)]
    found = batches(lambda: reader(videos), 8, checkpoint=checkpoint, **settings)
    assert [each[2][0].tolist() for each in found] == expected


@pytest.mark.parametrize("labels, expected", [([7, 9], [7, 7, 9]), ([], [0, 1, 2])])
def test_names_may_be_patterns(videos, labels, expected):
    root = os.path.dirname(os.path.dirname(videos[0]))
    names = ["{cats,dogs}/*", "cats/a.mp4"]
    found = epoch(file_root=root, filenames=names, labels=labels, uniform_sample=True)
    assert [(label, numbers[-1]) for _, (label,), numbers in found] == list(
        zip(expected, [11, 6, 11], strict=True)
    )


def test_frames_are_listed_at_the_first_use_and_a_change_is_named(videos, tmp_path):
    paths = [shutil.copy(videos[0], tmp_path / f"{number}.mp4") for number in range(12)]

    def define():
        return fn.readers.video(filenames=paths, sequence_length=12)

    with closing(pipeline_of(define, 1)) as pipeline:
        pipeline.build()
        write_video(tmp_path / "11.mp4", 13)
        for _ in range(11):
            pipeline.run()
        with pytest.raises(PipelineError, match=r"11\.mp4: .*13 frames, but had 12"):
            pipeline.run()


def normalized(clips, **options):
    return fn.crop_mirror_normalize(clips, mirror=fn.random.coin_flip(), mean=[1, 2, 3], **options)


FOLLOWERS = {
    "crop": lambda x: fn.crop(x, crop=(21, 35), crop_pos_x=fn.random.uniform(range=(0, 1))),
    "resize": lambda x: fn.resize(x, resize_shorter=20),
    "to floats": lambda x: fn.resize(x, size=(20, 30), dtype=types.FLOAT),
    "to int16": lambda x: fn.resize(x, size=(20, 30), dtype=types.INT16),
    "two readers": lambda x: fn.crop(x, crop=(8, 8)) / 2 + fn.resize(x, size=(8, 8)) / 2,
    "flipped": lambda x: fn.flip(x, vertical=1),
    **{
        layout: lambda x, layout=layout: normalized(
            fn.random_resized_crop(x, size=32), output_layout=layout
        )
        for layout in ("FCHW", "CFHW", "FHWC", "HWFC")
    },
}


@pytest.mark.parametrize("form", [{}, {"dtype": types.FLOAT, "normalized": True}], ids=["8", "32"])
@pytest.mark.parametrize("name", FOLLOWERS)
def test_passes_change_a_level_at_most(videos, name, form):
    def define():
        clips = fn.readers.video(filenames=videos, sequence_length=5, pad_sequences=True, **form)
        return FOLLOWERS[name](clips)

    plain = batches(define, 3, backend="interpreter")
    level = 1 / 255 if form and name != "to int16" else 1
    for settings in ({}, {"optimize": False}):
        for (ours,), (theirs,) in zip(batches(define, 3, **settings), plain, strict=True):
            for got, expected in zip(ours, theirs, strict=True):
                assert got.dtype == expected.dtype
                np.testing.assert_allclose(np.float32(got), expected, atol=level * 1.001)


# What each display matrix makes of FHWC frames.
SHOWN = {
    (1, 0, 0, 1): lambda x: x,
    (0, 1, -1, 0): lambda x: np.rot90(x, -1, (1, 2)),
    (-1, 0, 0, -1): lambda x: np.rot90(x, 2, (1, 2)),
    (0, -1, 1, 0): lambda x: np.rot90(x, 1, (1, 2)),
    (-1, 0, 0, 1): lambda x: x[:, :, ::-1],
    (1, 0, 0, -1): lambda x: x[:, ::-1],
    (0, 1, 1, 0): lambda x: x.swapaxes(1, 2),
    (0, -1, -1, 0): lambda x: x.swapaxes(1, 2)[:, ::-1, ::-1],
    (0, 2, -2, 0): lambda x: np.rot90(x, -1, (1, 2)),
    (0, 0, 0, 0): lambda x: x,
}


@pytest.mark.parametrize(
    "matrix, pixels", [*((each, "yuv420p") for each in SHOWN), ((0, 1, -1, 0), "yuv420p10le")]
)
def test_frames_are_upright_before_they_are_cropped_or_resized(tmp_path, matrix, pixels):
    path = write_video(tmp_path / "a.mp4", 3, pixels=pixels)
    upright = np.ascontiguousarray(SHOWN[matrix](epoch(filenames=path)[0][0]))
    with_display_matrix(path, *matrix)

    def uses(clip):
        crop = fn.crop(clip(), crop=(21, 35), crop_pos_x=0.3, crop_pos_y=0.8)
        part = fn.resize(clip(), resize_shorter=20, roi_start=(3, 5), roi_end=(30, 44))
        fused = fn.crop_mirror_normalize(part, output_layout="FCHW")
        return clip(), crop, fused, fn.shapes(clip())

    expected = batches(
        lambda: uses(lambda: fn.external_source(lambda: [upright], layout="FHWC")), 1, 1
    )
    for clip in (
        lambda: fn.readers.video(filenames=path, sequence_length=3),
        lambda: fn.decoders.video(encoded(path)),
    ):
        found = batches(lambda: uses(clip), 1, 1)  # noqa: B023
        for got, wanted in zip(found[0], expected[0], strict=True):
            np.testing.assert_allclose(np.float32(got), wanted, atol=got[0].dtype == np.float32)


@pytest.mark.parametrize("kind", ["mp4", "mkv", "trimmed mp4"])
def test_every_operator_turns_a_portrait_video(tmp_path, kind):
    path = write_video(tmp_path / "a.mp4", stamps=range(-4 * kind.startswith("trimmed"), 3))
    upright = np.rot90(epoch(filenames=path)[0][0], -1, (1, 2))
    with_display_matrix(path, 0, 1, -1, 0)
    if kind == "mkv":
        with av.open(str(path)) as source, av.open(str(path := tmp_path / "a.mkv"), "w") as copy:
            stream = copy.add_stream_from_template(source.streams[0])
            for packet in filter(lambda each: each.size, source.demux()):
                packet.stream = stream
                copy.mux(packet)
    options = {"filenames": path, "sequence_length": 3}

    def define():
        return (
            fn.experimental.inputs.video(name="v", sequence_length=3),
            fn.experimental.readers.video(**options),
            fn.readers.video(dtype=types.FLOAT, **options),
            fn.readers.video_resize(resize_x=48, **options),
            fn.readers.blend(*(fn.readers.video(**options) for _ in range(2)), weights=[1, 1]),
        )

    with closing(pipeline_of(define, 1)) as pipeline:
        pipeline.feed_input("v", [np.fromfile(path, np.uint8)])
        for clips in pipeline.run():
            np.testing.assert_array_equal(clips.at(0), upright)


def test_a_slanted_video_is_refused(tmp_path):
    path = with_display_matrix(write_video(tmp_path / "a.mp4", 3), 0.8, 0.6, -0.6, 0.8)
    with pytest.raises(PipelineError, match=r"a\.mp4: .*no multiple of 90 degrees"):
        epoch(filenames=path)


def test_a_file_too_short_for_its_frames_is_refused(tmp_path):
    path = write_video(tmp_path / "a.avi", 1, "mjpeg", pixels="yuvj420p")
    content = path.read_bytes()
    for form in ("<II", ">HH"):  # in the container, and in the frame
        for sides in ((64, 48), (48, 64)):
            content = content.replace(struct.pack(form, *sides), struct.pack(form, 8000, 8000))
    path.write_bytes(content)
    with pytest.raises(PipelineError, match=r"a\.avi: .*too few for frames of 8000 x 8000"):
        epoch(filenames=path, sequence_length=1)


def test_one_step_goes_from_the_file_to_the_batch(videos):
    def define():
        clips = fn.decoders.video(encoded(*videos), sequence_length=2)
        return normalized(fn.random_resized_crop(clips, size=16), output_layout="FCHW")

    with closing(pipeline_of(define, 2)) as pipeline:
        assert "footprint" in pipeline.explain()
        assert "decode_clip+sample+normalize_channels" in pipeline.explain()
        assert pipeline.run()[0].shape() == [(2, 3, 16, 16)] * 2


def test_the_resizing_reader_is_a_reader_and_a_resize(videos):
    def define():
        options, width = (
            {"filenames": videos, "sequence_length": 4},
            fn.random.uniform(range=(9, 30)),
        )
        clips, _ = fn.readers.video_resize(labels=[], resize_x=width, device="gpu", **options)
        return clips, fn.resize(fn.readers.video(**options), resize_x=width)

    for ours, theirs in batches(define, 2):
        for got, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(got, expected)


def test_video_readers_blend(videos):
    def define():
        options = {"sequence_length": 2, "enable_frame_num": True, "random_start": True}
        parts = [fn.readers.video(filenames=x, labels=n, **options) for n, x in enumerate(videos)]
        return tuple(fn.readers.blend(*parts, weights=[1, 1]))

    for clip, (label,), (first,) in zip(*batches(define)[0], strict=True):
        assert_frames(clip, videos[label], [first, first + 1])


@pytest.mark.parametrize("policy, last", [("partial", [10, 11]), ("pad", [10, 11, -1, -1, -1])])
def test_a_fed_video_comes_out_over_several_batches(videos, policy, last):
    def define():
        return fn.experimental.inputs.video(
            name="v", sequence_length=5, last_sequence_policy=policy
        )

    with closing(pipeline_of(define, 2)) as pipeline:
        pipeline.feed_input("v", [np.fromfile(videos[0], np.uint8)])
        with pytest.raises(PipelineError, match="no video"):
            pipeline.feed_input("v", [np.zeros(99, np.uint8)])
        pipeline.feed_input("v", [np.fromfile(videos[1], np.uint8)])
        found = [pipeline.run()[0] for _ in range(3)]
        with pytest.raises(PipelineError, match="has no data"):
            pipeline.run()
    assert list(map(len, found)) == [2, 1, 2]
    assert_frames(found[0].at(1), videos[0], range(5, 10))
    assert_frames(found[1].at(0), videos[0], last)
    assert_frames(found[2].at(0), videos[1], range(5))


@pytest.mark.parametrize("fault", ["is cut", "No such file", "damaged"])
def test_a_broken_file_fails_in_its_turn_or_is_replaced(videos, tmp_path, recwarn, fault):
    content, broken = np.fromfile(videos[0], np.uint8), tmp_path / "broken.mp4"
    if fault == "damaged":
        content[len(content) // 3 :][:200] = 255
    if fault != "No such file":
        content[: 900 if fault == "is cut" else None].tofile(broken)

    def define():
        options = {"labels": [], "sequence_length": 12, "random_start": True}
        clips, labels = fn.readers.video(filenames=[videos[0], broken, videos[0]], **options)
        return fn.resize(clips, size=(8, 8)), labels

    with closing(pipeline_of(define, 1)) as pipeline:
        pipeline.run()
        with pytest.raises(PipelineError, match=f"broken.mp4: .*{fault}"):
            pipeline.run()
        assert pipeline.run()[1].at(0) == 2
    assert fault == "damaged" or "broken.mp4" in str(recwarn.pop().message)
    with closing(pipeline_of(define, 3, on_error="replace")) as pipeline:
        assert 1 not in pipeline.run()[1].as_array()
        assert [each.source for each in pipeline.bad_samples] == [str(broken)]


def test_a_file_that_goes_missing_later_is_named(videos, tmp_path):
    path = shutil.copy(videos[0], tmp_path)
    for follow in (lambda x: x, FOLLOWERS["resize"]):
        shutil.copy(videos[0], path)
        clips = fn.readers.video(filenames=path, sequence_length=2)
        with closing(pipeline_of(lambda: follow(clips))) as pipeline:  # noqa: B023
            pipeline.build()
            os.remove(path)
            with pytest.raises(PipelineError, match=r"a\.mp4: No such file"):
                pipeline.run()


def test_open_files_and_memory_stay_flat(tmp_path):
    first = write_video(tmp_path / "0.mp4", 4, size=(16, 16))
    paths = [first, *(shutil.copy(first, tmp_path / f"{n}.mp4") for n in range(1, 100))]
    process = psutil.Process()

    def open_videos():
        return sum(each.path.startswith(str(tmp_path)) for each in process.open_files())

    def define():
        return fn.readers.video(filenames=paths, sequence_length=2, random_shuffle=True)

    with closing(pipeline_of(define, 20)) as pipeline:
        sizes = []
        for _ in range(10):
            for _ in range(10):
                pipeline.run()
            assert 0 < open_videos() <= 16 + 2 * 2
            sizes.append(process.memory_info().rss)
    assert sizes[-1] - sizes[1] < 16 << 20
    assert open_videos() == 0


def test_videos_are_read_from_urls(videos):
    with open(videos[0], "rb") as file, Server(serving({"a.mp4": file.read()})) as server:
        for clip, numbers in epoch(filenames=f"{server.url}/a.mp4", step=7):
            assert_frames(clip, videos[0], numbers)
