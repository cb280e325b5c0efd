import json

import numpy as np
import pytest
import scipy.fft
from audio_files import audio_bytes, muxed, voice
from graph_runs import REFERENCE, feed, result, run
from python_calls import calls_per_sample

from feedline import fn, types
from feedline._ir.errors import BadSampleError, PipelineError


def encoded(samples, *kind, **options):
    return feed([np.frombuffer(audio_bytes(samples, *kind, **options), np.uint8)])


def tone(length, period):
    return np.float32(0.5 * np.sin(2 * np.pi * np.arange(length) / period))


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_decoded_types_and_channels(kind):
    levels = np.int16([[-32768, 32766], [100, 300], [-1, -3]])
    file = encoded(levels, kind)

    def decoded(**options):
        return result(fn.decoders.audio(file, **options)[0]).tolist()

    assert decoded() == (levels / 32768).tolist()
    assert decoded(dtype=types.INT16) == levels.tolist()
    assert decoded(dtype=types.INT32) == (np.int32(levels) << 16).tolist()
    assert decoded(dtype=types.INT16, downmix=True) == [-1, 200, -2]


def test_floats_fill_an_integer_type():
    file = encoded(np.float32([0.5, -2, 2]), "WAV", "FLOAT")
    waveform, _ = fn.decoders.audio(file, dtype=types.INT16)
    assert result(waveform).tolist() == [[16384], [-32768], [32767]]


def test_the_decoder_resamples():
    file = encoded(tone(4001, 40), "WAV", "FLOAT")
    waveform, rate = fn.decoders.audio(file, sample_rate=8000, downmix=True)
    np.testing.assert_allclose(result(waveform)[200:-200], tone(2001, 20)[200:-200], 0, 1e-3)
    assert result(rate) == 8000


def test_the_limit_holds_after_resampling():
    file = encoded(np.zeros(2_000_000), rate=1000)
    with pytest.raises(PipelineError, match=r"2000000000 samples.*past the limit"):
        run(fn.decoders.audio(file, sample_rate=1e6)[0])


def test_a_cut_file_is_named(tmp_path):
    (tmp_path / "cut.wav").write_bytes(audio_bytes(voice(999), "WAV")[:500])
    files, _ = fn.readers.file(files=[str(tmp_path / "cut.wav")])
    with pytest.raises(BadSampleError, match=r"(?s)(?=.*cut\.wav).*promises 1998 bytes"):
        run(fn.decoders.audio(files)[0])


@pytest.mark.parametrize(
    "options", [{"scale": 1.5}, {"in_rate": 2, "out_rate": 3}, {"out_length": 3000}]
)
def test_resampling(options):
    got = result(fn.audio_resample(feed([tone(2000, 40)]), **options))
    np.testing.assert_allclose(got[300:-300], tone(3000, 60)[300:-300], 0, 1e-3)


def test_resampling_maps_ranges():
    node = fn.audio_resample(feed([np.uint8([0, 127, 128, 255])]), scale=1, dtype=types.INT16)
    assert result(node).tolist() == [-32767, -128, 128, 32767]


@pytest.mark.parametrize(("border", "first"), [("zero", 2), ("clamp", 1), ("reflect", 0)])
def test_preemphasis(border, first):
    node = fn.preemphasis_filter(feed([np.int16([2, 4, 8])]), preemph_coeff=0.5, border=border)
    assert result(node).tolist() == [first, 3, 6]


def test_windows_are_centred_and_mirrored():
    signal = feed([np.arange(10, 16, dtype=np.float32)])
    options = {"window_length": 4, "window_step": 2, "window_fn": [1, 0, 0, 0], "power": 1}
    assert result(fn.spectrogram(signal, **options))[0].tolist() == [12, 10, 12, 14]
    assert result(fn.spectrogram(signal, reflect_padding=False, **options))[0, 0] == 0
    assert result(fn.spectrogram(signal, center_windows=False, **options))[0].tolist() == [10, 12]


def test_power_spectrum():
    got = result(fn.power_spectrum(feed([tone(16, 4)])))
    np.testing.assert_allclose(got, 16 * np.eye(9)[4], atol=1e-5)


def test_no_bands_have_no_coefficients():
    assert result(fn.mfcc(feed([np.zeros((0, 4), np.float32)]))).shape == (0, 4)


def test_an_empty_signal_is_padded_to_nfft():
    assert result(fn.power_spectrum(feed([np.zeros(0, np.float32)]), nfft=4)).tolist() == [0] * 3


@pytest.mark.parametrize("formula", ["slaney", "htk"])
def test_mel_filters_have_unit_area(formula):
    flat = feed([np.ones((2001, 1), np.float32)])
    got = result(fn.mel_filter_bank(flat, nfilter=9, sample_rate=4000, mel_formula=formula))
    np.testing.assert_allclose(got, 1, 1e-3)


def test_decibels():
    values = feed([np.float32([100, 1, 0])])
    np.testing.assert_allclose(result(fn.to_decibels(values, cutoff_db=-80)), [0, -20, -80], 1e-6)
    got = result(fn.to_decibels(values, reference=10, multiplier=20))
    np.testing.assert_allclose(got, [20, -20, -200], 1e-6)


@pytest.mark.parametrize(("kind", "normalize"), [(1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (4, 1)])
def test_mfcc(kind, normalize):
    bands = voice(12, 3) * 100
    expected = scipy.fft.dct(bands, kind, axis=0, norm="ortho" if normalize else None)[:5]
    got = result(fn.mfcc(feed([bands]), n_mfcc=5, dct_type=kind, normalize=normalize))
    np.testing.assert_allclose(got, expected if normalize else expected / 2, atol=1e-4)


@pytest.mark.parametrize(("window", "region"), [(1, [10, 5]), (4, [7, 11]), (100, [0, 30])])
def test_nonsilent_region(window, region):
    signal = feed([np.repeat(np.float32([0, 1, 0]), [10, 5, 15])])
    assert [result(x) for x in fn.nonsilent_region(signal, window_length=window)] == region


def agree(node, count, **tolerance):
    (got,), (plain,) = (run(node, batch_size=count, **x) for x in ({}, REFERENCE))
    assert got.layout == plain.layout
    for ours, theirs in zip(got.samples, plain.samples, strict=True):
        np.testing.assert_allclose(ours, theirs, strict=True, **tolerance)


def ragged(*shapes, dtype=np.float32):
    return [(np.random.default_rng(0).normal(size=x) * 99).astype(dtype) for x in shapes]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: fn.preemphasis_filter(x, border="zero"),
        lambda x: fn.preemphasis_filter(x, preemph_coeff=fn.random.uniform(seed=1)),
        lambda x: fn.preemphasis_filter(x, border="reflect"),
        fn.to_decibels,
        lambda x: fn.to_decibels(x, reference=-3, multiplier=20, cutoff_db=-9),
    ],
)
def test_fast_levels_equal_the_plain_ones(make):
    odd = np.float32([[np.nan, 2, -np.nan, 0], [-1, -2, -0.0, -np.inf], [np.inf, 1, 0, 1e-44]])
    agree(make(feed([*ragged(0, 1, 2, 1001), *odd])), 7, rtol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.float64])
@pytest.mark.parametrize("center", [True, False])
def test_fast_spectra_take_any_type(dtype, center):
    signals = feed(ragged((25, 1), (1, 700), (33, 1), dtype=dtype))
    options = {"window_length": 28, "window_step": 9, "center_windows": center, "power": 1}
    agree(
        fn.spectrogram(fn.preemphasis_filter(signals, dtype=types.INT16), **options), 3, atol=0.01
    )
    agree(fn.spectrogram(signals, **options), 3, atol=0.01)


@pytest.mark.parametrize("layout", ["f", "ft", "tf", "cft"])
def test_fast_bands_along_any_axis(layout):
    shapes = [[{"f": 40, "t": t, "c": 2}[x] for x in layout] for t in (1, 16, 37, 0)]
    spectra = feed(ragged(*shapes), layout)
    agree(fn.mfcc(spectra, axis=layout.index("f"), lifter=2), 4, atol=0.01)
    agree(fn.mel_filter_bank(spectra, nfilter=9, normalize=False), 4, atol=0.01)


def test_no_python_runs_for_each_sample_of_speech():
    def define(_):
        length = fn.random.uniform(range=[9000, 9900], dtype=types.INT32)  # so all are pooled
        signal = fn.preemphasis_filter(fn.random.normal(shape=length))
        spectra = fn.spectrogram(signal, layout="tf")
        log_mel = fn.to_decibels(fn.mel_filter_bank(fn.spectrogram(signal)))
        return fn.mfcc(log_mel, n_mfcc=40), spectra, fn.mel_filter_bank(spectra)

    assert calls_per_sample(define) < 1


@pytest.fixture
def manifest(tmp_path):
    def write(*lines, kind="FLAC", encoding="utf-8"):
        audio = tmp_path / "é.audio"
        audio.write_bytes(audio_bytes(np.arange(16000, dtype=np.int16), kind))
        lines = [
            json.dumps({"audio_filepath": str(audio), **x}, ensure_ascii=False)
            if isinstance(x, dict)
            else x
            for x in lines
        ]
        (tmp_path / "list.json").write_text("\r\n".join(lines), encoding)
        return str(tmp_path / "list.json")

    return write


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "AU", "W64", "CAF"])
def test_nemo_reads_parts_and_text(manifest, kind):
    entries = {"text": "Kanäle\u2028"}, "", {"offset": 0.5, "duration": 0.25}, {"offset": 0.125}
    path = manifest(*entries, kind=kind, encoding="utf-8-sig")
    nodes = fn.readers.nemo_asr(manifest_filepaths=path, dtype=types.INT16, read_idxs=True)
    audio, rates, texts, indices = (each.samples for each in run(*nodes, batch_size=3))
    for got, bounds in zip(audio, [(0, 16000), (8000, 12000), (2000, 16000)], strict=True):
        np.testing.assert_array_equal(got, np.arange(*bounds))
    assert [each.tobytes().decode() for each in texts] == ["Kanäle\u2028", "", ""]
    assert (rates, np.ravel(indices).tolist()) == ([16000] * 3, [0, 1, 2])


@pytest.mark.parametrize("kind", [("ipod", "aac"), ("ipod", "alac"), ("webm", "libopus")])
def test_m4a_and_webm_in_the_decoder_and_in_a_manifest(tmp_path, kind):
    (path := tmp_path / "sound").write_bytes(muxed(voice(48001, rate=48000), *kind))
    whole = result(fn.decoders.audio(fn.readers.file(files=[path])[0], downmix=True)[0])
    assert whole.shape == (48001,)
    parts = [{"offset": 0.5, "duration": 0.25}, {"offset": 0.125}, {"offset": 0.5, "duration": 9}]
    lines = [json.dumps({"audio_filepath": str(path), **each}) for each in parts]
    (tmp_path / "list.json").write_text("\n".join(lines))
    nodes = fn.readers.nemo_asr(manifest_filepaths=str(tmp_path / "list.json"), read_text=False)
    audio, rates = (each.samples for each in run(*nodes, batch_size=3))
    for got, wanted in zip(audio, [whole[24000:36000], whole[6000:], whole[24000:]], strict=True):
        np.testing.assert_array_equal(got, wanted)
    assert rates == [48000] * 3


def test_nemo_filters_by_the_file_where_no_duration_is_given(manifest):
    path = manifest({"duration": 0.1}, {}, {"offset": 0.5}, {"duration": 0.25})
    audio = fn.readers.nemo_asr(manifest_filepaths=path, min_duration=0.2, max_duration=0.9)[0]
    assert [len(each) for each in run(audio, batch_size=3)[0].samples] == [8000, 4000, 8000]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("{", "is not JSON"),
        ("[]", "is not an object"),
        ("{}", "has no 'audio_filepath'"),
        ({"duration": "1,5"}, "'duration'"),
        ({"offset": -1}, "'offset'"),
        ({"text": 7}, "'text'"),
        ({"offset": 3}, "audio ends at 1 s"),
    ],
)
def test_a_bad_manifest_line_is_named(manifest, line, problem):
    audio = fn.readers.nemo_asr(manifest_filepaths=manifest({}, "", line))[0]
    with pytest.raises(PipelineError, match=rf"(?s)(?=.*line 3 of \S*list\.json).*{problem}"):
        run(audio, batch_size=2)
