"""Frame n is the n-th of a sequential decode, and a video is the only file that is read."""

import http.server
import io
import struct
import threading
from contextlib import closing

import av
import numpy as np
import pytest
from PIL import Image
from video_files import picture, sequential_frames, write_video

from feedline._codecs.media import medium_named, medium_of
from feedline._codecs.video.counting import count_frames
from feedline._codecs.video.decoder import Decoder
from feedline._codecs.video.index import read_index
from feedline._codecs.video.pixels import convert_window
from feedline._datasets.manifests import VideoEntry, read_video_list

LIMIT = 1 << 20
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
OPEN_GROUPS = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
HEVC = {"x265-params": "log-level=none:keyint=8:bframes=3:b-adapt=0:open-gop=1:pools=none"}
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 9, 40)).tolist()
VIDEOS = {
    "b-frames.mp4": {"options": B_FRAMES},
    "open.mp4": {"options": OPEN_GROUPS},
    "open.mkv": {"options": OPEN_GROUPS},
    "open.ts": {"options": OPEN_GROUPS},
    "refresh.mp4": {"options": {"x264-params": "intra-refresh=1:bframes=0"}},
    "edited.mp4": {"options": B_FRAMES, "stamps": range(-5, 35)},
    "late.mp4": {"options": B_FRAMES, "stamps": range(70, 110)},
    "uneven.mp4": {"options": B_FRAMES, "stamps": UNEVEN},
    "fragments.mp4": {"options": B_FRAMES, "container_options": {"movflags": "frag_keyframe"}},
    "b-frames.flv": {"options": B_FRAMES},
    "b-frames.avi": {"options": B_FRAMES},
    "bare.h264": {"options": B_FRAMES},
    "hevc.mp4": {"codec": "libx265", "options": HEVC},
    "uneven.webm": {"codec": "libvpx-vp9", "stamps": UNEVEN},
    "vp8.webm": {"codec": "libvpx"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "uneven.avi": {"codec": "mpeg4", "stamps": UNEVEN},
    "mpeg4 b-frames.avi": {"codec": "mpeg4", "max_b_frames": 2},
    "mpeg2.mpg": {"codec": "mpeg2video", "max_b_frames": 2},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj422p"},
}


def index_of(content):
    return read_index(io.BytesIO(content))


def planes(frame):
    return frame.to_ndarray(format="yuv444p").tobytes()


@pytest.mark.parametrize("name", VIDEOS)
def test_random_frames_equal_those_of_a_sequential_decode(tmp_path, name):
    path = write_video(tmp_path / name, 40, **VIDEOS[name])
    expected = list(map(planes, sequential_frames(path)))
    video, chance = index_of(path.read_bytes()), np.random.default_rng(1)
    count = video.frame_count
    assert count == len(expected) == (35 if name == "edited.mp4" else 40)
    choices = [[n] for n in chance.permutation(count)] + [[n, n + 2] for n in range(count - 2)]
    choices += [chance.integers(0, count, 5) for _ in range(10)] + [range(count)]
    with closing(Decoder(path.open("rb"), LIMIT)) as decoder:
        for numbers in map(np.array, choices):
            frames = decoder.frames(video.cues(numbers))
            found = {row: planes(frame) for rows, frame in frames for row in rows}
            assert [expected.index(found[row]) for row in sorted(found)] == numbers.tolist()


COUNTED = VIDEOS | {
    "plain.mov": {"options": B_FRAMES, "container_options": {"movflags": "faststart"}},
    "unedited.mp4": {"options": B_FRAMES, "container_options": {"use_editlist": "0"}},
    "mpeg4.mp4": {"codec": "mpeg4", "max_b_frames": 2},
    "vp9.mp4": {"codec": "libvpx-vp9"},
    "live.webm": {"codec": "libvpx-vp9", "container_options": {"live": "1"}},
    "large.mkv": {"codec": "mjpeg", "pixels": "yuvj422p", "size": (240, 320), "qmax": 2},
}
COUNTED_BY_PACKETS = ("edited.mp4", "late.mp4", "uneven.mp4", "fragments.mp4")
UNCOUNTED = ("open.ts", "b-frames.flv", "bare.h264", "mpeg2.mpg", "uneven.avi")


@pytest.mark.parametrize("name", COUNTED)
def test_frames_are_counted_without_decoding(tmp_path, monkeypatch, name):
    path = write_video(tmp_path / name, 40, **COUNTED[name])
    content = path.read_bytes()
    expected = None if name in UNCOUNTED else index_of(content).frame_count
    if name not in COUNTED_BY_PACKETS:
        monkeypatch.delattr("feedline._codecs.video.index.index_of")
    assert count_frames(io.BytesIO(content)) == expected
    if name != "live.webm":  # which states no length
        assert count_frames(io.BytesIO(content[: len(content) * 2 // 3])) is None


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_a_video_that_is_cut_from_another_is_not_miscounted(tmp_path, ending):
    """It may begin with frames that can't be decoded, whatever its tables call a key frame."""
    source, path = (
        write_video(tmp_path / "a.mp4", 24, options=OPEN_GROUPS),
        tmp_path / f"b.{ending}",
    )
    for first in range(10):
        with av.open(source) as whole, av.open(path, "w") as part:
            stream = part.add_stream_from_template(whole.streams.video[0])
            for packet in list(whole.demux())[first:-1]:
                packet.stream, packet.is_keyframe = stream, True
                part.mux(packet)
        content = path.read_bytes()
        assert count_frames(io.BytesIO(content)) in (None, index_of(content).frame_count)


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi"])
def test_sound_adds_no_frames(tmp_path, ending):
    with av.open(path := tmp_path / f"a.{ending}", "w") as container:
        sound = container.add_stream("mp2", 48000, layout="mono")
        stream = container.add_stream("libx264", 10, height=48, width=64)
        for number in range(15):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.int16), layout="mono")
            silence.rate, silence.pts = 48000, 4800 * number
            container.mux(sound.encode(silence))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(number))))
        container.mux(sound.encode() + stream.encode())
    content = path.read_bytes()
    assert count_frames(io.BytesIO(content)) == index_of(content).frame_count == 15


def test_changed_tables_are_not_miscounted(tmp_path):
    whole = write_video(tmp_path / "a.mp4", 20, options=B_FRAMES).read_bytes()
    chance, counted = np.random.default_rng(0), 0
    for kind in (b"elst", b"stts", b"ctts", b"stss", b"stsc", b"stsz", b"stco"):
        start = whole.rindex(kind)
        (length,) = struct.unpack_from(">I", whole, start - 4)
        for place in chance.choice(range(start + 8, start + length - 4, 4), 25):
            content, (word,) = bytearray(whole), struct.unpack_from(">i", whole, place)
            changed = chance.choice([0, word - 1, word + 1, word // 2, word * 9, -word])
            struct.pack_into(">i", content, place, changed)
            if count := count_frames(io.BytesIO(content)):
                assert count == index_of(content).frame_count, (kind, place - start, changed)
                counted += 1
    assert counted > 20


@pytest.mark.parametrize("name", ["b-frames.mp4", "open.mkv", "open.ts", "uneven.webm", "hevc.mp4"])
def test_decoding_starts_at_the_nearest_key_frame(tmp_path, monkeypatch, name):
    path = write_video(tmp_path / name, 40, **VIDEOS[name])
    video, sent, send = index_of(path.read_bytes()), [], Decoder._send
    monkeypatch.setattr(Decoder, "_send", lambda *given: sent.append(1) or send(*given))
    with closing(Decoder(path.open("rb"), LIMIT)) as decoder:
        assert len(list(decoder.frames(video.cues(np.array([33]))))) == 1
        assert len(sent) <= 12
        sent.clear()
        for number in range(40):
            list(decoder.frames(video.cues(np.array([number]))))
        assert len(sent) <= 60


def test_times_count_from_the_first_frame(tmp_path):
    path = write_video(tmp_path / "a.mp4", **VIDEOS["uneven.mp4"])
    seconds = index_of(path.read_bytes()).seconds(np.arange(40))
    np.testing.assert_allclose(seconds, (np.array(UNEVEN) - UNEVEN[0]) / 10)


@pytest.mark.parametrize(
    "pixels, settings",
    [
        *((name, {}) for name in ("yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuv420p10le")),
        ("gray", {}),
        ("yuv420p", {"colorspace": 1}),
        ("yuv420p", {"color_range": 2}),
    ],
)
def test_any_window_has_the_colours_of_the_library(tmp_path, pixels, settings):
    frame = sequential_frames(write_video(tmp_path / "a.mkv", 1, pixels=pixels, **settings))[0]
    convert_window(frame, (48, 64), (0, 0), 0, False, whole := np.empty((48, 64, 3), np.uint8))
    assert abs(np.int16(whole) - frame.to_ndarray(format="rgb24")).max() <= 3
    for left in range(4):
        for width in range(1, 61):
            convert_window(
                frame, (48, 64), (3, left), 0, False, out := np.empty((4, width, 3), np.uint8)
            )
            np.testing.assert_array_equal(out, whole[3:7, left : left + width])


@pytest.mark.parametrize("name", ["a.mp4", "streamed.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_cut_file_is_not_taken_for_a_short_video(tmp_path, name):
    options = {"movflags": "faststart"} if name == "streamed.mp4" else None
    content = write_video(tmp_path / name, 40, container_options=options).read_bytes()
    with pytest.raises(ValueError, match="is cut"):
        index_of(content[: len(content) * 2 // 3])


def test_bytes_after_the_last_box_are_no_cut(tmp_path):
    content = write_video(tmp_path / "a.mp4").read_bytes()
    assert index_of(content + b"a camera's own notes").frame_count == 12


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_metadata_need_not_be_utf8(tmp_path, name):
    content = write_video(tmp_path / name).read_bytes()
    assert b"Lavf" in content
    content = content.replace(b"Lavf", b"L\xe9\xffv").replace(b"VideoHandler", b"Vid\xe9oHandler")
    medium_named(name).verify(np.frombuffer(content, np.uint8), LIMIT)
    assert index_of(content).frame_count == 12


def test_frames_with_exif_data_are_turned_by_it():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "a camera"
    Image.fromarray(picture(0)).save(file := io.BytesIO(), "JPEG", exif=exif)
    video = index_of(file.getvalue() * 5)
    assert (video.frame_count, video.height, video.width) == (5, 64, 48)


def test_sound_alone_has_no_video_stream(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    with pytest.raises(ValueError, match="no video stream"):
        index_of((tmp_path / "a.mkv").read_bytes())


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests = []
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


PLAYLISTS = {
    "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.2,\n{}\n#EXT-X-ENDLIST\n",
    "a.ffconcat": "ffconcat version 1.0\nfile {}\n",
    "a.mpd": '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period>'
    '<AdaptationSet mimeType="video/mp4"><Representation id="1"><BaseURL>{}</BaseURL>'
    "</Representation></AdaptationSet></Period></MPD>",
}


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_is_refused(tmp_path, monkeypatch, server, name):
    monkeypatch.chdir(tmp_path)
    other = write_video(tmp_path / "other.ts")
    for target in (other.name, other, f"http://127.0.0.1:{server.server_port}/other.ts"):
        (tmp_path / name).write_text(PLAYLISTS[name].format(target))
        if target == other.name and name != "a.mpd":  # left alone, FFmpeg follows it
            assert len(sequential_frames(name)) == 12
        with open(name, "rb") as file, pytest.raises(ValueError, match="or a playlist"):
            read_index(file)
    assert not server.requests


def test_a_reference_movie_is_not_followed(tmp_path):
    content = write_video(tmp_path / "other.mov").read_bytes()
    target = b"/other.mov"
    record = bytes(10 + 28 + 12 + 64 + 16) + struct.pack(">HH", 1, 1) + bytes(16)
    record += struct.pack(">hH", 2, len(target)) + target + struct.pack(">hH", -1, 0)
    alias = struct.pack(">I4sI", 12 + len(record), b"alis", 0) + record
    at = content.index(b"dref") + 12
    movie = bytearray(content[:at] + alias + content[at + 12 :])
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        start = movie.rindex(box, 0, at) - 4
        struct.pack_into(
            ">I", movie, start, struct.unpack_from(">I", movie, start)[0] + len(record)
        )
    (path := tmp_path / "reference.mov").write_bytes(movie)
    with av.open(str(path), options={"enable_drefs": "1"}) as container:
        assert len(list(container.decode(video=0))) == 12
    with path.open("rb") as file, pytest.raises(ValueError, match=r"no frames|damaged"):
        read_index(file)


def test_the_check_decodes_every_frame(tmp_path):
    content = np.fromfile(write_video(tmp_path / "a.mp4", 40), np.uint8)
    medium = medium_named("A.MP4")
    assert medium_of(content) is medium
    medium.verify(content, LIMIT)
    with pytest.raises(ValueError, match="64 x 48 pixels"):
        medium.verify(content, 1000)
    content[len(content) // 2 :][:300] = 255
    with pytest.raises(ValueError, match="damaged"):
        medium.verify(content, LIMIT)


def test_lists_as_people_save_them(tmp_path):
    text = '\ufeffmy clip 2.mp4\t3\r\n\r\n"say ""hi"" 1" -4.0 .5 2e1  \r\né.mp4 0 7'
    (tmp_path / "list").write_bytes(text.encode())
    expected = [
        VideoEntry("my clip 2.mp4", 3),
        VideoEntry('say "hi" 1', -4, 0.5, 20),
        VideoEntry("é.mp4", 0, 7),
    ]
    assert read_video_list(str(tmp_path / "list")) == expected


@pytest.mark.parametrize(
    "line, cause",
    [
        (b"a.mp4", "is not 'name label"),
        (b"a.mp4,1", "is not 'name label"),
        (b"a.mp4 1.5", "label that is not"),
        (b"a.mp4 1 0,5 2", "not a number like"),
        (b"a.mp4 1 00:05 00:07", "not a number like"),
        (b"a.mp4\t1\t\t2", "cell that is empty"),
        (b"a.mp4\t1\tNaN\t2", "is not a number"),
        (b"a.mp4 1 5 2", "end before its start"),
        (b"a.mp4 1 2 3 4", "more numbers"),
        (b"\xe9.mp4 1", "not UTF-8"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "list").write_bytes(b"a.mp4 1\n" + line)
    with pytest.raises(ValueError, match=f"line 2 of .*list .*{cause}"):
        read_video_list(str(tmp_path / "list"))
