import errno
import io
import struct

import numpy as np
import pytest
import soundfile
from audio_files import audio_bytes, voice

from feedline._formats import media
from feedline._formats.audio import mp3
from feedline._formats.audio.recording import Recording

KINDS = [
    *(("WAV", each) for each in ("PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW")),
    *((each, "PCM_16") for each in ("RF64", "WAVEX", "AIFF", "NIST", "FLAC")),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]
ID3 = b"ID3\4\0\0\0\0\1\0" + bytes(128)


def decode(content, max_values=1 << 24):
    with Recording(io.BytesIO(content), max_values) as recording:
        recording.require_within_limit(recording.length)
        return recording.read(0, np.empty((recording.length, recording.channels), np.float32))


def by_library(content):
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]


@pytest.mark.parametrize(("kind", "subtype"), KINDS)
def test_each_kind_decodes_and_a_cut_one_is_refused(kind, subtype):
    content = audio_bytes(voice(20000, 2), kind, subtype)
    for whole in (content, ID3 + content, content + b"TAG" + bytes(125)):
        got = decode(whole)
        np.testing.assert_allclose(got[:20000], by_library(content), 0, 1e-6)
    assert media.medium_of(np.frombuffer(content, np.uint8)) is media.medium_named("a.wav")
    for size in (30, len(content) // 2, len(content) - 3):
        with pytest.raises(ValueError, match="cut"):
            decode(content[:size])
    with pytest.raises(ValueError, match="past the limit of 39999 values"):
        decode(content, 39999)


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize("level", [0, 0.6, 1])
def test_flac_equals_the_library_bit_for_bit(subtype, level):
    random, speech = np.random.default_rng(0), voice(9001, 2)
    clicks = np.float32(random.random((9001, 1)) < 0.002) * 0.9
    signals = [
        *(speech[:length, :1] for length in (1, 5, 17, 4097)),
        *(speech, speech[:, [0, 0]], speech * [1, 0.1], speech * [0.1, 1], voice(5000, 7)),
        *(clicks, random.uniform(-1, 1, (5000, 2)), np.full((9000, 1), 0.25)),
        np.round(speech * 32) / 32,  # its low bits are wasted
        np.sin(np.arange(600_000) / 50)[:, np.newaxis] / 2,  # its frames have two-byte numbers
    ]
    for signal, rate in zip(signals, [16000, 11000, 12345, 96010] * 4, strict=False):
        content = audio_bytes(signal, "FLAC", subtype, rate, compression_level=level)
        np.testing.assert_array_equal(decode(content), by_library(content))


def test_damaged_flac_is_refused_or_unchanged():
    content = audio_bytes(voice(9000, 2))
    expected, random, refused = decode(content), np.random.default_rng(1), 0
    for _ in range(1000):
        damaged, size = bytearray(content), random.choice([1, 1, 4, 200])
        at = random.integers(42, random.choice([130, len(content) - size]))
        damaged[at : at + size] = random.choice([random.bytes(size), b"\xff" * size, b""])
        try:
            np.testing.assert_array_equal(decode(bytes(damaged)), expected)
        except ValueError:
            refused += 1
    assert refused > 600


def test_flac_of_unknown_length():
    content = audio_bytes(voice(9000))
    streamed = content[:22] + bytes(4) + content[26:]
    np.testing.assert_array_equal(decode(streamed), decode(content))
    with pytest.raises(ValueError, match="cut"):
        decode(streamed[:-9])
    with pytest.raises(ValueError, match="past the limit"):
        decode(streamed, 5000)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000, 0x80000000])
def test_streamed_wav(size):
    content = audio_bytes(voice(999), "WAV")
    outer, inner = (struct.pack("<I", min(size + more, 0xFFFFFFFF)) for more in (36, 0))
    streamed = content[:4] + outer + content[8:40] + inner + content[44:]
    np.testing.assert_array_equal(decode(streamed), decode(content))


def test_mp3_that_does_not_state_its_length_loses_nothing():
    signal = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 4000), np.zeros(40000)])
    content = audio_bytes(signal, "MP3", bitrate_mode="VARIABLE")
    bare = content[mp3.frame_size(content[:3]) :]
    assert len(by_library(bare)) < 44000 <= len(decode(bare))
    assert len(decode(content + ID3 + content)) >= 88000
    with pytest.raises(ValueError, match="cut"):
        decode(bare[:-5])


def test_chained_ogg_is_refused():
    with pytest.raises(ValueError, match="several streams"):
        decode(audio_bytes(voice(999), "OGG") + audio_bytes(voice(999), "OGG"))


@pytest.mark.parametrize("content", [b"#EXTM3U\nother.wav\n", b"\xff\xd8\xff\xe0" + bytes(99)])
def test_other_data_is_refused(content):
    with pytest.raises(ValueError, match="this is not WAV"):
        decode(content)


def test_files_in_the_current_folder_play_no_part(tmp_path, monkeypatch):
    content = audio_bytes(voice(9000), "MP3")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "._").write_bytes(bytes(500))  # what libsndfile takes for a resource fork
    assert len(decode(content)) == 9000


def test_a_failed_read_is_not_taken_for_damage():
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            raise OSError(errno.EIO, "the disk failed")

    with pytest.raises(OSError, match="the disk failed"):
        Recording(Failing(audio_bytes(voice(999), "WAV")), 9999)
